//! Allocates a closure in one object with the boxes that only it refers to.
//!
//! ```text
//!   %count = new Box(0)                        %captures = new "next.captures"(0, %step)
//!   %next = closure @next(%count, %step)  =>   %next = make "next.closure".Object1(%captures)
//!   ...                                        ...
//!   %r = call %next()                          %r = call @next.dispatch(%next)
//! ```
//!
//! A closure is immutable, so the object is of a new class, with a field for each field of a box and for each other
//! capture. The closure type is redefined as a data type that has a variant for each such class, and one for its remaining
//! closures. That type is unboxed, and a `match` on it replaces the closure call.
//!
//! A captured object is such a *box* if:
//!
//! - its class has no deinit. Its fields are released when the closure is, in the same order as before;
//! - the function that creates the closure allocates it, accesses its fields only before it is captured, and has no other
//!   use of it;
//! - the closure's function only accesses its fields.
//!
//! The closure's type must be [changeable](super::closure_types), and no `become` may call it, since that releases the
//! closure before its function runs. A closure that is only called is left for `stack`, and a type that
//! is erased is left alone, since an `any` would need another allocation for it. So is a module with `collect` or
//! `collect_if_grown`, which order and count objects, but not closures.

mod rewrite;
mod sites;

use crate::ir::Module;
use crate::opt::{Context, PassInfo};

const NAME: &str = "closure-boxes";

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Allocates a closure in one object with the boxes that only it refers to", run)
        .require_implicit()
}

fn run(module: &mut Module, context: &Context) -> bool {
    let sites = sites::find_box_sites(module, context);
    if sites.is_empty() {
        return false;
    }
    rewrite::merge_boxes(module, context, &sites);
    true
}

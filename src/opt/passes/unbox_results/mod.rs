//! Returns large data without a cell, if every caller only reads it.
//!
//! ```text
//!   data Reply { Ok(...), Error(...) }            data "Reply.unboxed" #unboxed { Ok(...), Error(...) }
//!   fn @step() -> Reply {                   =>    fn @step() -> "Reply.unboxed" {
//!     %reply = make Reply.Ok(...)                   %reply = make "Reply.unboxed".Ok(...)
//! ```
//!
//! Data has no identity, so only the types change. The values that flow into one another, through block parameters,
//! results and the same field of other such values, form a *web*. A web gets an `#unboxed` copy of its type if:
//!
//! - the type is [boxed only for its size](Shapes::is_large) and its copy would not be, or a field's web gets a copy;
//! - each value is built by a `make`, or is a constant, and is only matched, read, updated, kept, returned, or put in
//!   data that satisfies this condition too;
//! - each function that returns one is only called by name, from implicit bodies;
//! - no cell could have been reused all the way from a boxed value, through the web, to another boxed value.

mod retype;
mod webs;

use super::derive::{for_each_entry_point, for_each_fixed_call};
use crate::analysis::{IdSet, Shapes};
use crate::ir::{FuncId, Module, RcMode};
use crate::opt::{Context, PassInfo};
use webs::WebBuilder;

const NAME: &str = "unbox-results";

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Returns large data without a cell, if every caller only reads it", run).require_implicit()
}

fn run(module: &mut Module, context: &Context) -> bool {
    let shapes = context.shapes(module);
    let producers = find_producers(module, context, &shapes);
    if producers.is_empty() {
        return false;
    }
    let summaries = context.body_summaries(module);
    let is_involved =
        |&func: &FuncId| producers.contains(func) || summaries[func].callees().any(|callee| producers.contains(callee));
    let funcs: Vec<FuncId> = module.bodies.keys().filter(is_involved).collect();
    drop(summaries);
    let mut webs = WebBuilder::new(module, &shapes, &producers);
    for &func in &funcs {
        webs.add_body(func, &module.bodies[func]);
    }
    let webs = webs.finish();
    retype::retype_webs(module, &shapes, &webs, context.remarks)
}

/// Returns the functions that have a large result and whose signatures may change.
fn find_producers(module: &Module, context: &Context, shapes: &Shapes) -> IdSet<FuncId> {
    let summaries = context.body_summaries(module);
    let mut producers = IdSet::new();
    for (func, decl) in &module.decls.funcs {
        if decl.signature.results.iter().any(|result| shapes.contains_large(result.ty))
            && summaries[func].rc_mode == Some(RcMode::Implicit)
        {
            producers.insert(func);
        }
    }
    if !producers.is_empty() {
        for_each_entry_point(module, context, |func| _ = producers.remove(func));
        for_each_fixed_call(&summaries, |func| _ = producers.remove(func));
    }
    producers
}

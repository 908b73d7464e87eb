//! Removes the reference that would make an update copy, where that reference is about to be overwritten or is needed
//! only on paths that do not update.
//!
//! ```text
//!   %items = call @get_items(%list)            %items = call @get_items(%list)
//!                                        =>    store %list, items, #([i64]: [])
//!   %longer = push %items, %x                  %longer = push %items, %x
//!   call @set_items(%list, %longer)            call @set_items(%list, %longer)
//! ```
//!
//! Four rewrites run in this order, and each file states its conditions:
//!
//! 1. [`element_release`] sets an element that is overwritten before it is read to a placeholder.
//! 2. [`returned_args`] makes a callee return an argument that its caller needs only after a failure.
//! 3. [`early_release`] stores a placeholder in a field or a global that is overwritten before it is read.
//! 4. [`sinking`] moves an update down to the write that releases the other reference.
//!
//! All produce plain implicit instructions. Only the last applies to values whose release is observable.

mod access_path;
mod early_release;
mod element_liveness;
mod element_release;
mod guarded_insertion;
mod liveness;
mod origins;
mod pending_edits;
mod restored_location;
mod result_condition;
mod returned_args;
mod sinking;
mod update_sites;

use crate::analysis::{Effects, sparse};
use crate::ir::{Body, Constant, Decls, Module, Pos, Reason, Remark, RemarkKind, Type, TypeKind, Value};
use crate::opt::passes::body_index;
use crate::opt::{Context, PassInfo, PassOption};
use pending_edits::PendingEdits;
use smallvec::SmallVec;
use update_sites::UpdateSites;

const NAME: &str = "overwrites";
const GROWTH: PassOption<usize> = PassOption::new("growth", 5, "By how many percent a large module may grow");

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Releases a reference that is about to be overwritten before it makes an update copy", run)
        .option(&GROWTH)
        .require_implicit()
}

/// The module and its analyses, as they are at the start of one rewrite.
#[derive(Clone, Copy)]
struct Facts<'a> {
    module: &'a Module,
    decls: &'a Decls,
    effects: &'a Effects,
    context: &'a Context<'a>,
}

impl Facts<'_> {
    /// Returns a constant that may replace a value of `ty` that is never read again, if there is one and the release of
    /// `ty` is unobservable.
    fn find_placeholder(&self, ty: Type) -> Option<Constant> {
        if self.effects.observability().is_observable(ty) {
            None
        } else {
            Constant::create_any_placeholder(&self.decls.types, ty)
        }
    }

    /// Returns whether a value of `container` may be or reference one of `ty`.
    fn may_contain(&self, container: Type, ty: Type) -> bool {
        const MAX_VISITED_TYPES: usize = 48;
        let mut visited: SmallVec<Type, 8> = SmallVec::new();
        let proof = sparse::try_solve([container], |current, worklist| {
            if current == ty || visited.len() == MAX_VISITED_TYPES {
                return None;
            }
            if !visited.contains(&current) {
                visited.push(current);
                match self.decls.types.kind(current) {
                    TypeKind::Scalar => {}
                    &TypeKind::Array(element) => worklist.push(element),
                    TypeKind::Data(data) => {
                        worklist.extend(data.variants.iter().flat_map(|variant| &variant.fields).map(|field| field.ty));
                    }
                    _ => return None,
                }
            }
            Some(())
        });
        proof.is_none()
    }

    fn add_remark(&self, body: &mut Body, kind: RemarkKind, pos: Pos, value: Option<Value>, reason: Reason) {
        if self.context.remarks {
            body.remarks.push(Remark { pass: NAME, kind, pos, value, reason });
        }
    }
}

type Rewrite = fn(Facts, &mut UpdateSites, &mut PendingEdits);

const REWRITES: [Rewrite; 4] = [
    element_release::rewrite_module,
    returned_args::rewrite_module,
    early_release::rewrite_module,
    sinking::rewrite_module,
];

fn run(module: &mut Module, context: &Context) -> bool {
    let mut sites = UpdateSites::new(module, context);
    if sites.functions.is_empty() {
        return false;
    }
    let mut changed = false;
    for rewrite in REWRITES {
        let effects = context.effects(module);
        let mut edits = PendingEdits::new(module, context);
        let facts = Facts { module, decls: &module.decls, effects: &effects, context };
        sites.trace_origins(facts);
        rewrite(facts, &mut sites, &mut edits);
        sites.invalidate_origins(edits.iter_changed_functions());
        changed |= edits.apply(module);
    }
    changed
}

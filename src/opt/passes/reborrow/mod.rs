//! Borrows the references that `place` had to retain, where the finished module shows that another reference covers them.
//!
//! ```text
//!   upgrade %weak, ^alive, ^dead               upgrade %weak, ^alive, ^dead
//! ^alive(%parent: Node):                     ^alive(%parent: &Node):
//!   %name = borrow %parent, name               %name = borrow %parent, name
//!   %name.1 = copy %name                =>
//!   call @add_node(%name.1)                    call @add_node(%name)      // it writes the `name` of a new node
//!   destroy %name.1
//!   destroy %parent
//! ```
//!
//! `place` knows effects only by field, and cannot know which releases other bodies will have. This pass uses
//! [effects by object](crate::analysis::objects), which the verifier must be able to derive again, so it runs when no
//! later pass moves code between functions.
//!
//! A [candidate](candidates) is converted if the verifier's rules accept it as a borrowed value at each of its uses and,
//! if its release is observable, at each of its `destroy`s. None of those was then a last release. For an `upgrade`,
//! nothing in between may free an object of its class, test a count, or let another thread run.
//!
//! Where a converted value is consumed, it is copied. That is at most once for each retain that is removed.

mod candidates;
mod rewrite;

use crate::analysis::{BodySummary, IdSet, ObjectEffects, SummaryEntry};
use crate::ir::{Body, Decls, FuncId, Module, Op, Place, Traits, TypeKind, Value};
use crate::opt::{Context, PassInfo};
use crate::verify::find_invalid_borrows;
use candidates::Candidates;
use rewrite::Rewriter;

const NAME: &str = "reborrow";

/// The maximum number of checks of one body, each of which rejects some candidates.
const MAX_ATTEMPTS: usize = 6;
/// The maximum number of iterations over the module. A callee that has lost its releases lets its callers borrow.
const MAX_ITERATIONS: usize = 3;

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Borrows across stores to other objects, and borrows the result of an upgrade", run)
}

fn run(module: &mut Module, context: &Context) -> bool {
    let has_weak_types = module.decls.types.iter().any(|(_, kind)| matches!(kind, TypeKind::Weak(_)));
    if !has_weak_types && !module.decls.places.keys().any(|place| is_counted_field(&module.decls, place)) {
        return false;
    }
    let mut changed = false;
    for iteration in 0..MAX_ITERATIONS {
        let new_bodies = convert_bodies(module, context, has_weak_types, iteration == 0);
        if new_bodies.is_empty() {
            break;
        }
        changed = true;
        for (func, body) in new_bodies {
            module.bodies[func] = body;
        }
        if !has_weak_types {
            break;
        }
    }
    changed
}

/// Returns the new bodies of the functions that have an `upgrade`, if `selects_upgrades`, or that may write a field
/// that they borrow from, if `selects_writers`.
fn convert_bodies(
    module: &Module,
    context: &Context,
    selects_upgrades: bool,
    selects_writers: bool,
) -> Vec<(FuncId, Body)> {
    let (decls, effects, summaries) = (&module.decls, context.effects(module), context.body_summaries(module));
    let is_counted_field = |place| is_counted_field(decls, place);
    let writes_borrowed_field = |func: FuncId, summary: &BodySummary| {
        let written_places = &effects.of_func(func).writes;
        let is_written = |entry| matches!(entry, SummaryEntry::Reads(place) if written_places.contains(place) && is_counted_field(place));
        let lends_written = |callee| {
            has_borrowed_result(decls, callee)
                && effects.of_func(callee).borrowed_places.intersection(written_places).iter().any(is_counted_field)
        };
        !written_places.is_empty() && (summary.entries().any(is_written) || summary.callees().any(lends_written))
    };
    let has_upgrade = |body: &Body| body.blocks.values().any(|block| block.term.op == Op::Upgrade);
    let selected = module.defined().filter(|&(func, body)| {
        selects_upgrades && summaries[func].traits.contains(Traits::OBSERVES) && has_upgrade(body)
            || selects_writers && writes_borrowed_field(func, &summaries[func])
    });
    let object_effects = ObjectEffects::new(module, &effects, Some(summaries.clone()));
    context.workers.filter_map(selected, |(func, body)| {
        let rewriter = Rewriter { decls, effects: &effects, func, body };
        let converted = find_convertible_values(&rewriter, &object_effects)?;
        Some((func, rewriter.build_final_body(&converted, context.remarks)))
    })
}

fn is_counted_field(decls: &Decls, place: Place) -> bool {
    decls.global_at(place).is_none() && decls.place_type(place).is_counted()
}

fn has_borrowed_result(decls: &Decls, func: FuncId) -> bool {
    decls.funcs[func].signature.results.iter().any(|result| result.is_borrowed())
}

/// Returns the owned values of the body of `rewriter` that can be borrowed instead, unless there are none.
fn find_convertible_values(rewriter: &Rewriter<'_>, object_effects: &ObjectEffects<'_>) -> Option<IdSet<Value>> {
    let mut candidates = Candidates::new(rewriter.decls, object_effects, rewriter.func, rewriter.body)?;
    for _ in 0..MAX_ATTEMPTS {
        let trial = rewriter.build_trial_body(&candidates.values);
        let invalid_values = find_invalid_borrows(rewriter.decls, rewriter.func, &trial, object_effects)?;
        if invalid_values.is_empty() {
            return Some(candidates.values);
        }
        candidates.reject_sources_of(&invalid_values);
        if candidates.values.is_empty() {
            break;
        }
    }
    None
}

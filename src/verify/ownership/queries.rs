//! The ownership rules as queries, for the passes that must know what the verifier will be able to prove.

use super::{Checker, OwnershipError};
use crate::analysis::{Cfg, IdSet, ObjectEffects};
use crate::ir::{Body, Decls, FuncId, Value};
use crate::verify::dominance::Definitions;

/// Returns the values that `body` would use while they are invalid, if it replaced the body of `func`. Returns `None` if
/// it breaks some other rule.
pub fn find_invalid_borrows(
    decls: &Decls,
    func: FuncId,
    body: &Body,
    object_effects: &ObjectEffects<'_>,
) -> Option<IdSet<Value>> {
    let cfg = Cfg::new(body);
    let definitions = Definitions::check(body, &cfg).ok()?;
    let mut checker = Checker::new(decls, func, &definitions, Some(object_effects)).ok()?;
    checker.distinguish_objects();
    checker.invalid_borrows = Some(Default::default());
    if !checker.loan_table.upgraded_loans.is_empty() {
        let mut freed_classes = IdSet::new();
        for inst in body.all_insts().filter(|inst| inst.op.callee() != Some(func)) {
            for summary in object_effects.effects.of_inst(decls, body, inst).summaries() {
                freed_classes.union_with(&summary.freed_classes);
            }
        }
        checker.own_freed_classes = Some(freed_classes);
    }
    let failure = checker.find_error();
    let mut invalid_values = checker.invalid_borrows?.into_inner();
    match failure {
        None => {}
        Some((_, OwnershipError::FreesTakenObject(taken))) => _ = invalid_values.insert(taken.object?),
        Some(_) => return None,
    }
    Some(invalid_values)
}

/// Returns whether the valid `body` of `func` has a borrowed `upgrade`, or a loan that spans a write to its field.
pub fn relies_on_object_effects(decls: &Decls, func: FuncId, body: &Body, object_effects: &ObjectEffects<'_>) -> bool {
    let cfg = Cfg::new(body);
    let Ok(definitions) = Definitions::check(body, &cfg) else { return true };
    let Ok(mut checker) = Checker::new(decls, func, &definitions, Some(object_effects)) else { return true };
    !checker.loan_table.upgraded_loans.is_empty() || checker.find_error().is_some()
}

//! Inserts the fewest copies and destroys that make an implicit body explicit.
//!
//! ```text
//!   %item = load %box, item           %item = borrow %box, item
//!   call @show(%item)            =>   call @show(%item)
//!   store %other, next, %item         %item.1 = copy %item
//!                                     store %other, next, %item.1
//! ```
//!
//! [`ownership::insert_counts`] implements it. Its module lists the conditions under which a value is borrowed.

mod remarks;

use super::bodies::{self, Function};
use crate::analysis::Effects;
use crate::ir::{Body, Module, Op, RcMode, TypeKind, Value};
use crate::opt::{Context, PassInfo, PassOption};
use crate::ownership::{self, DEFAULT_CLEANUP_THRESHOLD};

pub(super) const NAME: &str = "place";
const CLEANUP: PassOption<usize> = PassOption::new(
    "cleanup",
    DEFAULT_CLEANUP_THRESHOLD,
    "How many destroys a small function's branches may have before they share them",
);

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Borrows what it can, and inserts the fewest copies and destroys", run)
        .option(&CLEANUP)
        .require_implicit()
}

/// Makes every implicit body of `module` explicit. Returns whether there was any.
pub(super) fn run(module: &mut Module, context: &Context) -> bool {
    if !module.defined().any(|(_, body)| body.rc_mode == RcMode::Implicit) {
        return false;
    }
    let effects = context.effects(module);
    bodies::edit_all(module, context, RcMode::Implicit, |function| {
        insert_counts_with_threshold(function, &effects, context.get(&CLEANUP));
        true
    })
}

/// Inserts the RC operations of the implicit `function`, with the default options of this pass.
pub(super) fn insert_counts(function: &mut Function, effects: &Effects) {
    insert_counts_with_threshold(function, effects, DEFAULT_CLEANUP_THRESHOLD);
}

fn insert_counts_with_threshold(function: &mut Function, effects: &Effects, cleanup_threshold: usize) {
    if function.wants_remarks {
        remarks::add_fixed_lifetime_remarks(function, effects);
    }
    ownership::insert_counts(
        function.decls,
        function.id,
        effects,
        function.body,
        function.wants_remarks,
        cleanup_threshold,
    );
    remove_hole_destroys(function);
    if function.wants_remarks {
        remarks::add_borrowed_load_remarks(function.body);
        remarks::retract_removal_remarks(function.body);
    }
}

/// Removes each `destroy` of a hole, which is invalid IR. A hole is only left unconsumed on a path that never returns.
fn remove_hole_destroys(function: &mut Function) {
    let Body { blocks, values, .. } = &mut *function.body;
    if blocks[Body::ENTRY].insts.iter().any(|inst| inst.op == Op::Hole) {
        let is_hole = |value: Value| matches!(function.decls.types.kind(values[value].ty), TypeKind::Hole(_));
        for block in blocks.values_mut() {
            block.insts.retain(|inst| inst.op != Op::Destroy || !is_hole(inst.args[0]));
        }
    }
}

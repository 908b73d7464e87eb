//! Removes every copy and destroy, so that the result does not depend on where the input had them.
//!
//! ```text
//!   %b = copy %a
//!   %n = call @size(%b)     =>   %n = call @size(%a)
//!   destroy %b
//! ```
//!
//! [`make_implicit`] explains why this is legal. The pipeline calls [`run`] before each pass that needs implicit
//! bodies.
//!
//! The pass of this name also turns the optimizer's own forms back into plain ones, so that a module that has been
//! optimized, fully or partially, is optimized from scratch:
//!
//! | form | becomes |
//! | --- | --- |
//! | `borrow`, `unwrap`, `view`, `open` | `load`, `cast`, `make`, `unpack` |
//! | `extract`, `drain` | `load`, `get` |
//! | `#stack`, `#reuse` | A heap allocation |
//! | A borrowed result | An owned one |
//! | `take`, `refill`, `detach`, `attach` | [`load`, `store`, `get`, `set`](regions) |
//! | `hole`, `extend`, `plug`, `abandon`, `#lends` | Itself. So a loop never turns back into recursion |
//!
//! The few bodies for which that would not be exact stay [explicit](frozen).

mod borrowed_aggregates;
mod frozen;
mod regions;

use super::bodies::{self, Function};
use crate::analysis::{BodySummary, ReleaseObservability};
use crate::ir::{Body, FuncId, Module, Op, Param, RcMode, Reason, Remark, RemarkKind, Site, Substitution};
use crate::opt::{Context, PassInfo};
use crate::ownership::{can_be_implicit, make_implicit};

pub const NAME: &str = "strip";

pub(super) fn info() -> PassInfo {
    let run = |module: &mut Module, context: &Context| run(module, context) || strip_optimized(module, context);
    PassInfo::new(NAME, "Takes out every copy and destroy, keeping only the observable releases", run).accept_implicit()
}

/// Makes every body implicit, unless that would undo the work of an earlier pass. Returns whether any body changed.
pub(super) fn run(module: &mut Module, context: &Context) -> bool {
    let decls = &module.decls;
    let summaries = context.body_summaries(module);
    let iter_explicit = || summaries.iter().filter(|(_, summary)| summary.rc_mode == Some(RcMode::Explicit));
    let is_convertible =
        |(func, summary): (FuncId, &BodySummary)| can_be_implicit(decls, &decls.funcs[func].signature, summary);
    if iter_explicit().next().is_none() || !iter_explicit().all(is_convertible) {
        return false;
    }
    drop(summaries);
    let effects = context.effects(module);
    bodies::edit_all(module, context, RcMode::Explicit, |function| {
        strip_function(function, effects.observability());
        true
    })
}

/// Makes implicit every body that is not [frozen], whatever its forms. Returns whether any body changed.
fn strip_optimized(module: &mut Module, context: &Context) -> bool {
    if context.body_summaries(module).values().all(|summary| summary.rc_mode != Some(RcMode::Explicit)) {
        return false;
    }
    let effects = context.effects(module);
    let frozen = frozen::find_frozen_functions(module, context, &effects);
    for (func, decl) in module.decls.funcs.iter_mut() {
        if decl.is_defined() && !frozen.contains(func) {
            decl.signature.borrow_sources.clear();
            for result in &mut decl.signature.results {
                *result = Param::owned(result.ty);
            }
        }
    }
    bodies::edit_all(module, context, RcMode::Explicit, |function| {
        if frozen.contains(function.id) {
            return move_to_heap(function.body);
        }
        regions::lower_regions(function.body);
        borrowed_aggregates::mark_lifetime_ends(function.body, effects.observability());
        strip_function(function, effects.observability());
        true
    })
}

/// Removes each `#stack` from `body`, since a callee that is optimized again may copy the value. Returns whether there
/// was any.
fn move_to_heap(body: &mut Body) -> bool {
    let mut changed = false;
    for inst in body.blocks.values_mut().flat_map(|block| &mut block.insts) {
        if inst.op.site() == Some(Site::Stack) {
            inst.op = inst.op.with_site(Site::Heap);
            changed = true;
        }
    }
    changed
}

fn strip_function(function: &mut Function, observability: &ReleaseObservability) {
    let had_remarks = !function.body.remarks.is_empty();
    if function.wants_remarks {
        add_copy_remarks(function, observability);
    }
    make_implicit(function.decls, function.signature, observability, function.body);
    if !had_remarks {
        function.body.trim_values();
    }
}

/// Adds a `Removed` remark for each copy in `function`. `place` deletes the remarks of the copies that it reinserts.
fn add_copy_remarks(function: &mut Function, observability: &ReleaseObservability) {
    let body = &mut *function.body;
    body.remarks.retain(|remark| remark.pass != super::place::NAME);
    let iter_copies = || body.all_insts().filter(|inst| inst.op == Op::Copy && body.is_tracked(inst.args[0]));
    let mut originals = Substitution::default();
    for copy in iter_copies() {
        originals.replace(copy.results[0], copy.args[0]);
    }
    let mut remarks = Vec::new();
    for copy in iter_copies() {
        let value = originals.resolve(copy.args[0]);
        let reason =
            if observability.is_unobservable(body.ty(value)) { Reason::UnobservableRelease } else { Reason::Covered };
        remarks.push(Remark { pass: NAME, kind: RemarkKind::Removed, pos: copy.pos, value: Some(value), reason });
    }
    body.remarks.extend(remarks);
}

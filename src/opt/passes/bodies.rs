//! Helpers with which passes select and edit the bodies of a module.

use crate::analysis::{BodySummary, InstKindSet};
use crate::ir::{Body, Decls, FuncId, Module, Pos, RcMode, Reason, Remark, RemarkKind, Signature, Value};
use crate::opt::Context;

/// One function, open for editing.
pub struct Function<'a> {
    pub decls: &'a Decls,
    pub id: FuncId,
    pub signature: &'a Signature,
    pub body: &'a mut Body,
    pub wants_remarks: bool,
}

impl<'a> Function<'a> {
    pub fn new(decls: &'a Decls, id: FuncId, body: &'a mut Body, context: &Context) -> Function<'a> {
        Function { decls, id, signature: &decls.funcs[id].signature, body, wants_remarks: context.remarks }
    }

    pub fn add_remark(&mut self, pass: &'static str, kind: RemarkKind, pos: Pos, value: Option<Value>, reason: Reason) {
        if self.wants_remarks {
            self.body.remarks.push(Remark { pass, kind, pos, value, reason });
        }
    }
}

/// Runs `edit` on each body that has `rc_mode`, on the threads of `context`. Returns whether `edit` changed any body.
pub fn edit_all(
    module: &mut Module,
    context: &Context,
    rc_mode: RcMode,
    edit: impl Fn(&mut Function) -> bool + Sync,
) -> bool {
    edit_selected(module, context, rc_mode, |_, _| true, edit)
}

/// As [`edit_all`], for the bodies that contain an instruction of one of `kinds`.
pub fn edit_containing(
    module: &mut Module,
    context: &Context,
    rc_mode: RcMode,
    kinds: InstKindSet,
    edit: impl Fn(&mut Function) -> bool + Sync,
) -> bool {
    edit_selected(module, context, rc_mode, |_, summary| summary.has_any(kinds), edit)
}

/// As [`edit_all`], for the bodies that call themselves.
pub fn edit_recursive(
    module: &mut Module,
    context: &Context,
    rc_mode: RcMode,
    edit: impl Fn(&mut Function) -> bool + Sync,
) -> bool {
    edit_selected(module, context, rc_mode, |func, summary| summary.may_call(func), edit)
}

/// As [`edit_all`], for the bodies for which `is_selected` holds. The other bodies are not accessed.
pub fn edit_selected(
    module: &mut Module,
    context: &Context,
    rc_mode: RcMode,
    is_selected: impl Fn(FuncId, &BodySummary) -> bool,
    edit: impl Fn(&mut Function) -> bool + Sync,
) -> bool {
    edit_in_any_mode(
        module,
        context,
        |func, summary| summary.rc_mode == Some(rc_mode) && is_selected(func, summary),
        edit,
    )
}

/// As [`edit_selected`], for implicit and explicit bodies alike.
///
/// If `edit` returns false, it may have added remarks and unused values, but must have changed nothing else.
pub fn edit_in_any_mode(
    module: &mut Module,
    context: &Context,
    is_selected: impl Fn(FuncId, &BodySummary) -> bool,
    edit: impl Fn(&mut Function) -> bool + Sync,
) -> bool {
    let summaries = context.body_summaries(module);
    let shapes = context.shapes(module);
    let decls = &module.decls;
    let selected = module.bodies.iter_selected_mut(|func| is_selected(func, &summaries[func]));
    let new_summaries = context.workers.filter_map(selected, |(func, body)| {
        body.prefetch();
        let changed = edit(&mut Function::new(decls, func, body, context));
        let summarize = || BodySummary::new(decls, &shapes, body);
        debug_assert!(changed || summarize() == summaries[func], "`edit` changed a body but returned false");
        // The body is summarized here because it is still in the processor's cache.
        changed.then(|| (func, summarize()))
    });
    drop(summaries);
    let changed = !new_summaries.is_empty();
    context.cache.lock().update(module, new_summaries);
    changed
}

/// Returns whether any body contains an instruction of one of `kinds`. A pass checks this before it computes an
/// analysis.
pub fn is_any_containing(module: &Module, context: &Context, kinds: InstKindSet) -> bool {
    context.body_summaries(module).values().any(|summary| summary.has_any(kinds))
}

/// Returns the number of instructions in `module`.
pub fn count_instructions(module: &Module, context: &Context) -> usize {
    context.body_summaries(module).values().map(BodySummary::size).sum()
}

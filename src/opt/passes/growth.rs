//! Selects the functions in which a pass may duplicate code to save branches and calls.

use super::bodies;
use crate::analysis::{BodySummary, SMALL_MODULE_SIZE};
use crate::ir::{FuncId, Module, RcMode, Traits};
use crate::opt::Context;
use cranelift_entity::EntitySet;

/// A larger function is never selected.
const MAX_BODY_SIZE: usize = 1500;
/// The divisor of a large module's size that gives the total size of its selected functions, beyond
/// [`SMALL_MODULE_SIZE`].
const SELECTED_SIZE_DIVISOR: usize = 50;

/// Returns the implicit functions that satisfy `is_candidate`, are not `cold`, and may grow by a constant factor.
///
/// In a large module, those are the smallest functions that are recursive or may loop.
pub fn select_growable_functions(
    module: &Module,
    context: &Context,
    is_candidate: impl Fn(&BodySummary) -> bool,
) -> EntitySet<FuncId> {
    let summaries = context.body_summaries(module);
    let module_size = bodies::count_instructions(module, context);
    let is_large_module = module_size > SMALL_MODULE_SIZE;
    let mut candidates = Vec::new();
    for (func, summary) in summaries.iter() {
        let may_repeat = || summary.may_call(func) || summary.traits.contains(Traits::LOOPS);
        if summary.size() <= MAX_BODY_SIZE
            && (!is_large_module || may_repeat())
            && summary.rc_mode == Some(RcMode::Implicit)
            && !module.decls.funcs[func].cold
            && is_candidate(summary)
        {
            candidates.push((summary.size(), func));
        }
    }
    candidates.sort_unstable();
    let mut remaining_size = SMALL_MODULE_SIZE + module_size / SELECTED_SIZE_DIVISOR;
    let mut selected = EntitySet::new();
    for (size, func) in candidates {
        let Some(new_remaining_size) = remaining_size.checked_sub(size) else { break };
        remaining_size = new_remaining_size;
        selected.insert(func);
    }
    selected
}

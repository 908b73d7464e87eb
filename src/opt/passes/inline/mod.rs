//! Replaces calls with the callee's body, where that lets RC operations, cells or closures cancel.
//!
//! ```text
//!   fn @first(%pair: &Pair) -> Tree {
//!     %a = field %pair, Of.a
//!     ret %a                               =>     %a = field %pair, Of.a
//!   }                                             call @show(%a)
//!   %a = call @first(%pair)
//!   call @show(%a)
//! ```
//!
//! Both bodies are implicit, so a parameter simply becomes its argument, and the callee's `keep`s still fix its
//! lifetime ends. A function is never inlined if it is `noinline`, has `stack` bytes, which live until it exits, has a
//! `hole`, which must be in the entry block, or tail calls a closure, which a plain call would keep alive. A function
//! that may not return is not inlined into code with observable releases, since those would then run on the path to the
//! trap.
//!
//! In a large module, only hot code gets copies of a function that is not tiny.

mod expand;

use super::bodies::{self, Function};
use super::derive::{for_each_entry_point, for_each_fixed_call};
use crate::analysis::{
    BodySummary, Cfg, Effects, HotnessEstimate, InstKindSet, ReleaseObservability, SMALL_MODULE_SIZE,
};
use crate::ir::{Body, Func, FuncId, Module, Op, RcMode};
use crate::opt::{Context, PassInfo, PassOption};
use cranelift_entity::SecondaryMap;
use expand::Expander;

const NAME: &str = "inline";
const BUDGET: PassOption<usize> = PassOption::new("budget", 40, "The most instructions of a function that is copied");
const GROWTH: PassOption<usize> = PassOption::new("growth", 6, "By how many percent a large module may grow");

/// The number of instructions by which a module may grow, regardless of its size.
const BASE_GROWTH: usize = 3000;
/// Multiplies the budget for a function with a single call site.
const SINGLE_CALL_FACTOR: usize = 25;
/// Multiplies the budget for a function that may reuse its caller's cells.
const CELL_REUSE_FACTOR: usize = 3;
/// Divides the budget for a function that is copied into code that is not hot.
const NOT_HOT_DIVISOR: usize = 5;
/// A body of at most this size is no larger than a call of it.
const TRIVIAL_SIZE: usize = 3;
/// The number of calls expanded for one copy of a function may exceed the function's size by this much.
const MAX_EXCESS_EXPANSIONS: usize = 16;

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Inlines small functions, and those with one call", run)
        .option(&BUDGET)
        .option(&GROWTH)
        .require_implicit()
}

/// The inlining decision for a function, and the facts that it depends on.
#[derive(Clone, Default)]
struct InlineInfo {
    is_inlined: bool,
    can_be_inlined: bool,
    /// Whether `is_inlined` applies only to the callers that have hot code.
    needs_hot_caller: bool,
    has_hot_code: bool,
    /// Computed only if `is_inlined` is set.
    may_not_return: bool,
    /// The size of the function after its own calls are inlined.
    size: usize,
    /// The number of calls that are expanded to reach `size`. A chain of tail calls increases this but not `size`.
    expansion_count: usize,
}

impl InlineInfo {
    fn new(decl: &Func, summary: &BodySummary) -> InlineInfo {
        let can_be_inlined = summary.rc_mode == Some(RcMode::Implicit)
            && !decl.noinline
            && !summary.has_any(InstKindSet::STACK_BYTES | InstKindSet::BECOME_CLOSURE | InstKindSet::EXPLICIT_ONLY);
        InlineInfo { can_be_inlined, size: summary.size(), ..InlineInfo::default() }
    }

    fn is_inlined_into(&self, caller: &InlineInfo) -> bool {
        self.is_inlined && (caller.has_hot_code || !self.needs_hot_caller)
    }
}

fn run(module: &mut Module, context: &Context) -> bool {
    let references = count_references(module, context);
    let infos = select_inlined_functions(module, context, &references);
    let callers = find_callers(module, context, &infos, &references);
    let changed = expand_callers(module, context, &infos, callers);
    if changed {
        super::dead_functions::run(module, context);
    }
    changed
}

/// Returns the implicit functions that call an inlined function, except those that inlining makes unreachable.
fn find_callers(
    module: &Module,
    context: &Context,
    infos: &SecondaryMap<FuncId, InlineInfo>,
    references: &SecondaryMap<FuncId, References>,
) -> Vec<FuncId> {
    let mut callers = Vec::new();
    for (func, summary) in context.body_summaries(module).iter() {
        let will_be_removed = infos[func].is_inlined
            && !infos[func].needs_hot_caller
            && !infos[func].may_not_return
            && !references[func].has_fixed_use;
        if summary.rc_mode == Some(RcMode::Implicit)
            && !will_be_removed
            && summary.callees().any(|callee| infos[callee].is_inlined_into(&infos[func]))
        {
            callers.push(func);
        }
    }
    callers
}

/// Inlines the calls in `callers`, on the threads of `context`. Returns whether any body changed.
fn expand_callers(
    module: &mut Module,
    context: &Context,
    infos: &SecondaryMap<FuncId, InlineInfo>,
    callers: Vec<FuncId>,
) -> bool {
    let effects = infos.values().any(|info| info.may_not_return).then(|| context.effects(module));
    let observability = effects.as_deref().map(Effects::observability);
    let observability = observability.filter(|observability| !observability.is_all_unobservable());
    let shapes = context.shapes(module);
    let mut jobs: Vec<(FuncId, Body, bool)> = Vec::with_capacity(callers.len());
    for func in callers {
        let has_observable_release = may_own_observable(module, observability, func);
        // A body that is copied into others must stay unchanged until all are expanded.
        let body =
            if infos[func].is_inlined { module.bodies[func].clone() } else { std::mem::take(&mut module.bodies[func]) };
        jobs.push((func, body, has_observable_release));
    }
    let expander =
        Expander { module, infos, may_own_observable: &|func| may_own_observable(module, observability, func) };
    let expanded = context.workers.map(jobs, |(func, mut body, has_observable_release)| {
        body.prefetch();
        let mut function = Function::new(&module.decls, func, &mut body, context);
        let changed = expander.expand_calls(&mut function, has_observable_release);
        (func, BodySummary::new(&module.decls, &shapes, &body), body, changed)
    });
    let mut changed = false;
    let mut new_summaries = Vec::with_capacity(expanded.len());
    for (func, summary, body, is_changed) in expanded {
        module.bodies[func] = body;
        new_summaries.push((func, summary));
        changed |= is_changed;
    }
    context.cache.lock().update(module, new_summaries);
    changed
}

/// Returns whether `func` may own a value whose release is observable. Returns false if `observability` is `None`.
fn may_own_observable(module: &Module, observability: Option<&ReleaseObservability>, func: FuncId) -> bool {
    let Some(observability) = observability else { return false };
    let params = &module.decls.funcs[func].signature.params;
    let body = &module.bodies[func];
    let block_params = body.blocks.values().skip(1).flat_map(|block| &block.params);
    let owning_insts = body.all_insts().filter(|inst| !matches!(inst.op, Op::Field { .. } | Op::Get | Op::Cast));
    let mut values = block_params.chain(owning_insts.flat_map(|inst| &inst.results));
    params.iter().any(|param| !param.is_borrowed() && observability.is_observable(param.ty))
        || values.any(|&value| observability.is_observable(body.ty(value)))
}

/// The references to one function.
#[derive(Clone, Default)]
struct References {
    call_count: usize,
    /// Whether the function is still referenced after all inlinable calls of it are inlined.
    has_fixed_use: bool,
}

fn count_references(module: &Module, context: &Context) -> SecondaryMap<FuncId, References> {
    let mut references: SecondaryMap<FuncId, References> = SecondaryMap::new();
    let summaries = context.body_summaries(module);
    for &callee in summaries.values().flat_map(BodySummary::calls) {
        references[callee].call_count += 1;
    }
    for_each_entry_point(module, context, |func| references[func].has_fixed_use = true);
    for_each_fixed_call(&summaries, |func| references[func].has_fixed_use = true);
    references
}

/// Decides, callees first, which functions are inlined. No cycle of calls consists only of inlined functions.
fn select_inlined_functions(
    module: &Module,
    context: &Context,
    references: &SecondaryMap<FuncId, References>,
) -> SecondaryMap<FuncId, InlineInfo> {
    let summaries = context.body_summaries(module);
    let mut infos: SecondaryMap<FuncId, InlineInfo> =
        summaries.iter().map(|(func, summary)| (func, InlineInfo::new(&module.decls.funcs[func], summary))).collect();
    let budget = context.get(&BUDGET);
    let module_size = bodies::count_instructions(module, context);
    let mut remaining_growth = BASE_GROWTH + module_size.saturating_mul(context.get(&GROWTH)) / 100;
    let hotness =
        (module_size > SMALL_MODULE_SIZE).then(|| HotnessEstimate::with_selectivity(module, false, context.workers));
    let mut hot_call_counts: SecondaryMap<FuncId, usize> = SecondaryMap::new();
    for (func, summary) in summaries.iter() {
        if hotness.as_ref().is_none_or(|hotness| hotness.has_hot_code(func)) {
            infos[func].has_hot_code = true;
            for &callee in summary.calls() {
                hot_call_counts[callee] += 1;
            }
        }
    }
    let roots = module.bodies.keys().filter(|&func| references[func].has_fixed_use);
    let mut is_decided: SecondaryMap<FuncId, bool> = SecondaryMap::new();
    for func in context.call_graph(module).compute_postorder(roots) {
        for &callee in summaries[func].calls() {
            infos[callee].can_be_inlined &= is_decided[callee];
            if infos[callee].is_inlined_into(&infos[func]) {
                infos[func].size += infos[callee].size - 1;
                infos[func].expansion_count += infos[callee].expansion_count + 1;
            }
        }
        let info = &mut infos[func];
        let References { mut call_count, mut has_fixed_use } = references[func];
        let is_copied = call_count > 1 || has_fixed_use;
        if is_copied && hot_call_counts[func] < call_count && info.size > budget / NOT_HOT_DIVISOR {
            (info.needs_hot_caller, call_count, has_fixed_use) = (true, hot_call_counts[func], true);
        }
        let copy_count = call_count.saturating_sub(usize::from(!has_fixed_use));
        let size_limit = compute_size_limit(&module.decls.funcs[func], &summaries[func], copy_count, budget);
        let growth = info.size.saturating_sub(TRIVIAL_SIZE) * copy_count;
        // Each copy repeats the expansions. If it stays a call, the function is expanded once, ready for the next run.
        let is_cheap_to_expand = copy_count == 0 || info.expansion_count <= info.size + MAX_EXCESS_EXPANSIONS;
        info.is_inlined = info.can_be_inlined
            && call_count > 0
            && info.size <= size_limit
            && growth <= remaining_growth
            && is_cheap_to_expand;
        if info.is_inlined {
            remaining_growth -= growth;
            let body = &module.bodies[func];
            info.may_not_return = body.may_not_return() && Cfg::new(body).can_return(body).contains(&false);
        }
        is_decided[func] = true;
    }
    infos
}

/// Returns the maximum size at which the function `decl` is inlined, if that adds `copy_count` copies of it to the
/// module.
fn compute_size_limit(decl: &Func, summary: &BodySummary, copy_count: usize, budget: usize) -> usize {
    let has_counted_type =
        decl.signature.params.iter().chain(&decl.signature.results).any(|param| param.ty.is_counted());
    match (copy_count, has_counted_type) {
        (0, _) => budget.saturating_mul(SINGLE_CALL_FACTOR),
        (1..=3, true) if summary.has_any(InstKindSet::CELL) => budget.saturating_mul(CELL_REUSE_FACTOR),
        (_, true) => budget,
        (_, false) => budget / 5,
    }
}

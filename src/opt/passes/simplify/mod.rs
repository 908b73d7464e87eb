//! Removes the instructions that hide a value's identity or construct it unnecessarily. Scalar optimization is left to
//! LLVM.
//!
//! ```text
//!   %some = make Option.Some(%x)
//!   br ^join(%some)
//! ^join(%option: Option):
//!   match %option { Some: ^use, _: ^skip }     =>     call @show(%x)
//! ^use:
//!   %y = field %option, Some.value
//!   call @show(%y)
//! ```
//!
//! Each file states the conditions of its own rewrites. One holds for all: a value whose release is observable is kept
//! alive by its later uses, so no rewrite may remove the last exit of a loop in a function that has such a value.

mod available_stores;
mod branches;
mod constants;
mod dead_code;
mod dead_stores;
mod fold;
mod forwarding;
mod params;
mod type_tests;

pub(super) use branches::{edit_keeping_loop_exits, merge_blocks};

use super::bodies::{self, Function};
use crate::analysis::{BodySummary, Cfg, Effects, InstKindSet, may_run_on_several_threads};
use crate::ir::{Body, FuncId, Module, RcMode};
use crate::opt::{Context, PassInfo, PassOption};
use cranelift_entity::{EntityRef, PrimaryMap};
use rustc_hash::FxHasher;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicBool, Ordering};

pub(super) const NAME: &str = "simplify";
const DEFAULT_ROUNDS: usize = 6;
const ROUNDS: PassOption<usize> =
    PassOption::new("rounds", DEFAULT_ROUNDS, "How often one rewrite may follow from another");

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Folds reads of known values, threads jumps, and removes dead code", run)
        .option(&ROUNDS)
        .require_implicit()
}

fn run(module: &mut Module, context: &Context) -> bool {
    let effects = context.effects(module);
    let max_iterations = context.get(&ROUNDS);
    let is_threaded = !bodies::is_any_containing(module, context, InstKindSet::COUNTED_STORE)
        || may_run_on_several_threads(
            &module.decls,
            context.body_summaries(module).values().flat_map(BodySummary::entries),
        );
    let facts = ModuleFacts { effects: &effects, is_threaded };
    let mut observability_hasher = FxHasher::default();
    for (ty, _) in module.decls.types.iter() {
        effects.observability().is_unobservable(ty).hash(&mut observability_hasher);
    }
    let hash_dependencies = |module: &Module, summary: &BodySummary| {
        let mut hasher = observability_hasher.clone();
        (is_threaded && summary.has_any(InstKindSet::COUNTED_STORE)).hash(&mut hasher);
        effects.hash_dependencies(&module.decls, summary, &mut hasher);
        hasher.finish()
    };
    // A body stays at its fixed point until it, or the effect summary of one of its call targets, changes.
    let is_stale: PrimaryMap<FuncId, bool> = {
        let summaries = context.body_summaries(module);
        let cache = context.cache.lock();
        let is_stale = |(func, summary)| {
            cache.simplified_hashes[func].is_none_or(|hash| hash != hash_dependencies(module, summary))
        };
        summaries.iter().map(is_stale).collect()
    };
    let is_at_fixed_point: PrimaryMap<FuncId, AtomicBool> = is_stale.keys().map(|_| AtomicBool::new(false)).collect();
    let changed = bodies::edit_selected(
        module,
        context,
        RcMode::Implicit,
        |func, _| is_stale[func],
        |function| {
            let outcome = simplify_function(function, facts, max_iterations);
            is_at_fixed_point[function.id].store(outcome.is_at_fixed_point, Ordering::Relaxed);
            outcome.changed
        },
    );
    let summaries = context.body_summaries(module);
    let mut cache = context.cache.lock();
    for (func, is_at_fixed_point) in &is_at_fixed_point {
        if is_at_fixed_point.load(Ordering::Relaxed) {
            cache.simplified_hashes[func] = Some(hash_dependencies(module, &summaries[func]));
        }
    }
    changed
}

/// Simplifies `function`, which another pass is building, for at most the default number of iterations.
pub(super) fn simplify_to_fixed_point(function: &mut Function, effects: &Effects) {
    simplify_function(function, ModuleFacts { effects, is_threaded: true }, DEFAULT_ROUNDS);
}

#[derive(Clone, Copy)]
struct ModuleFacts<'a> {
    effects: &'a Effects,
    /// False only if the module is known to run on one thread.
    is_threaded: bool,
}

struct Outcome {
    changed: bool,
    /// Whether another run would change nothing.
    is_at_fixed_point: bool,
}

fn simplify_function(function: &mut Function, facts: ModuleFacts, max_iterations: usize) -> Outcome {
    let effects = facts.effects;
    let mut changed = false;
    for _ in 0..max_iterations {
        let merged = branches::merge_blocks(function.body);
        let merged_again = merged && branches::merge_blocks(function.body);
        let old_empty_count = count_empty_blocks(function.body);
        let folding = fold::fold_function(function, facts);
        let redirected = branches::redirect_branches(function.body, effects.observability(), folding.taken_edges);
        let dce = dead_code::remove_dead_code(function, effects, &folding.non_trapping_reads);
        let params_changed = params::simplify_params(function, effects.shapes());
        let restructured = redirected | dce.may_enable_rewrites | params_changed;
        let has_shrunk = folding.changed | dce.changed;
        changed |= merged | has_shrunk | restructured;
        let may_enable_rewrites =
            has_shrunk && (folding.may_fold_more || count_empty_blocks(function.body) != old_empty_count);
        if !restructured && !may_enable_rewrites {
            return Outcome { changed, is_at_fixed_point: !merged_again };
        }
    }
    Outcome { changed, is_at_fixed_point: false }
}

fn count_empty_blocks(body: &Body) -> usize {
    body.blocks.values().filter(|block| block.insts.is_empty()).count()
}

/// Returns whether a `ret`, `become` or `trap` is reachable from every reachable block of `body`.
fn can_always_exit(body: &Body) -> bool {
    let cfg = Cfg::new(body);
    let reaches_exit = cfg.can_reach(body, |block| block.edges.is_empty());
    cfg.order().iter().all(|&block| reaches_exit[block.index()])
}

//! Specializes functions for the closures that they receive or return, so that those are never allocated.
//!
//! ```text
//!   %f = closure @scale(%by)              %r = call @map.scale(%by, %list)
//!   %r = call @map(%f, %list)
//!                                   =>    fn @map.scale(%by: i64, %list: List) -> List {
//!   fn @map(%f: fn(i64) -> i64, ...         %y = call @scale(%by, %x)
//!     %y = call %f(%x)                      %rest = call @map.scale(%by, %tail)
//!     %rest = call @map(%f, %tail)
//! ```
//!
//! The new function takes the captures instead of the closure, owned or borrowed as the closure was, and constructs the
//! closure again. So the captures are released as before, last to first. Simplification then calls the closure's function
//! directly, and removes the closure. A constant closure is embedded in the new function as a constant.
//!
//! | file | job |
//! | --- | --- |
//! | [`params`] | Which parameters qualify |
//! | [`requests`] | Finds the calls that pass a known closure, and the closures that capture one |
//! | [`arity`] | Arity raising: joins a call that returns a closure with the call of that closure |
//! | [`merges`] | Moves a call into the predecessors that choose its closure |
//! | [`specialization`] | Builds the new functions |
//!
//! One round follows the requests of the new functions to any depth, but specializes only the functions that existed at
//! its start. More rounds follow if closures were nested or returned. All share one budget.

mod arity;
mod merges;
mod params;
mod requests;
mod specialization;

use super::bodies::{self, Function};
use super::closure_types::collect_tail_called_closure_types;
use super::derive::Deriver;
use super::simplify::simplify_to_fixed_point;
use crate::analysis::{BodySummary, CallTarget, Effects, IdSet, SummaryEntry};
use crate::ir::{Body, FuncId, Linkage, Module, RcMode, Type};
use crate::opt::{Context, PassInfo, PassOption};
use arity::Producers;
use params::ClosureParams;
use requests::{collect_requests, redirect_sites};
use rustc_hash::{FxHashMap, FxHashSet};
use specialization::Specialization;
use std::collections::VecDeque;
use std::sync::Arc;

const NAME: &str = "closures";
const BUDGET: PassOption<usize> =
    PassOption::new("budget", 3000, "How many instructions may be added, besides a twentieth of the module");
const ROUNDS: PassOption<usize> = PassOption::new("rounds", 6, "How deeply nested closures are specialized");

/// The maximum number of merges through which a call is moved towards the definitions of its closure.
const MAX_MERGE_DEPTH: usize = 4;

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Specializes a function for a closure that it is passed, or returns to be called", run)
        .option(&BUDGET)
        .option(&ROUNDS)
        .require_implicit()
}

fn run(module: &mut Module, context: &Context) -> bool {
    let mut specializer = Specializer {
        context,
        budget: context.get(&BUDGET).saturating_add(bodies::count_instructions(module, context) / 20),
        specializations: FxHashMap::default(),
        applied_funcs: IdSet::new(),
        has_nested_closures: false,
    };
    let mut changed = false;
    for _ in 0..context.get(&ROUNDS) {
        let edited_funcs = specializer.run_round(module);
        changed |= !edited_funcs.is_empty();
        if edited_funcs.is_empty() || !specializer.has_nested_closures {
            break;
        }
        // Dead functions would use up the budget, and a dead closure would count as an escape of its captures.
        super::dead_functions::run(module, context);
        specializer.specializations.retain(|_, &mut func| module.decls.funcs[func].linkage != Linkage::Removed);
        let effects = context.effects(module);
        bodies::edit_selected(
            module,
            context,
            RcMode::Implicit,
            |func, _| edited_funcs.contains(func),
            |function| {
                simplify_to_fixed_point(function, &effects);
                true
            },
        );
    }
    changed
}

/// What one round knows about the functions that exist at its start. Their bodies do not change until its end.
struct Facts {
    params: ClosureParams,
    producers: Producers,
    tail_called_types: FxHashSet<Type>,
    effects: Arc<Effects>,
}

impl Facts {
    /// Returns `None` if `module` calls no closure.
    fn new(module: &Module, context: &Context) -> Option<Facts> {
        let summaries = context.body_summaries(module);
        if !summaries.values().any(calls_closure) {
            return None;
        }
        let effects = context.effects(module);
        Some(Facts {
            params: ClosureParams::new(module, context.workers),
            producers: Producers::new(module, &summaries, &effects),
            tail_called_types: collect_tail_called_closure_types(module, &summaries),
            effects,
        })
    }

    /// Returns whether the body that `summary` describes may have a request or a merge of closures.
    fn may_have_candidate(&self, summary: &BodySummary) -> bool {
        let closes_over_caller =
            |entry| matches!(entry, SummaryEntry::CreatesClosure(_, func) if self.params.has_called_param(func));
        calls_closure(summary)
            || summary.callees().any(|callee| self.params.has_called_param(callee))
            || summary.entries().any(closes_over_caller)
    }
}

fn calls_closure(summary: &BodySummary) -> bool {
    summary.entries().any(|entry| matches!(entry, SummaryEntry::Runs(CallTarget::Closure(_))))
}

/// The state that the rounds share.
struct Specializer<'a> {
    context: &'a Context<'a>,
    budget: usize,
    specializations: FxHashMap<Specialization, FuncId>,
    /// The [applied](Specialization::Applied) producers, and their specializations.
    applied_funcs: IdSet<FuncId>,
    /// Whether a closure was specialized that another closure captures, or that a call returns.
    has_nested_closures: bool,
}

/// The state of one round.
struct Round<'a> {
    module: &'a mut Module,
    facts: Facts,
    deriver: Deriver,
    /// The specializations that have been declared, and have no body yet.
    unbuilt: VecDeque<(FuncId, Specialization)>,
}

impl Specializer<'_> {
    /// Returns the functions that the round edited or added.
    fn run_round(&mut self, module: &mut Module) -> IdSet<FuncId> {
        let Some(facts) = Facts::new(module, self.context) else { return IdSet::new() };
        let summaries = self.context.body_summaries(module);
        let selected = summaries
            .iter()
            .filter(|(_, summary)| summary.rc_mode == Some(RcMode::Implicit) && facts.may_have_candidate(summary));
        let candidates = self.context.workers.filter_map(selected, |(func, _)| {
            let body = &module.bodies[func];
            let has_candidate = !merges::find_merged_calls(&facts, body).is_empty()
                || !collect_requests(module, &facts, func, body, false).is_empty();
            has_candidate.then(|| (func, body.clone()))
        });
        drop(summaries);
        if candidates.is_empty() {
            return IdSet::new();
        }
        let mut round = Round { deriver: Deriver::new(&module.decls), module, facts, unbuilt: VecDeque::new() };
        let mut edited_bodies = Vec::new();
        for (func, mut body) in candidates {
            let is_split = self.split_merges(&round, func, func, &mut body);
            if self.specialize_sites(&mut round, func, &mut body) || is_split {
                edited_bodies.push((func, body));
            }
        }
        while let Some((func, specialization)) = round.unbuilt.pop_front() {
            let mut body = specialization.build_body(round.module, &round.facts);
            self.simplify_body(&round, func, specialization.original(), &mut body);
            self.split_merges(&round, func, specialization.original(), &mut body);
            self.specialize_sites(&mut round, func, &mut body);
            edited_bodies.push((func, body));
        }
        let edited_funcs = edited_bodies.iter().map(|&(func, _)| func).collect();
        for (func, body) in edited_bodies {
            round.module.bodies[func] = body;
        }
        edited_funcs
    }

    /// Simplifies `body`, the new body of `func`. It must call no function of this round, since those have no effect
    /// summary.
    fn simplify_body(&self, round: &Round, func: FuncId, original: FuncId, body: &mut Body) {
        let function = Function::new(&round.module.decls, func, body, self.context);
        simplify_to_fixed_point(&mut Function { id: original, ..function }, &round.facts.effects);
    }

    /// Moves the calls of `body` into the predecessors that choose their closures. Returns whether there was any.
    fn split_merges(&mut self, round: &Round, func: FuncId, original: FuncId, body: &mut Body) -> bool {
        let mut changed = false;
        for _ in 0..MAX_MERGE_DEPTH {
            let merged_calls = merges::find_merged_calls(&round.facts, body);
            if !merges::move_into_predecessors(body, merged_calls, &mut self.budget) {
                break;
            }
            self.simplify_body(round, func, original, body);
            changed = true;
        }
        changed
    }

    /// Redirects the sites of `body`, the new body of `func`, to the specializations that they request and the budget
    /// allows. Returns whether there was any.
    fn specialize_sites(&mut self, round: &mut Round, func: FuncId, body: &mut Body) -> bool {
        let is_applied = self.applied_funcs.contains(func);
        let mut sites = Vec::new();
        for (site, specialization) in collect_requests(round.module, &round.facts, func, body, is_applied) {
            if let Some(target) = self.declare_specialization(round, specialization) {
                self.has_nested_closures |= site.is_nested(body);
                sites.push((site, target));
            }
        }
        let changed = !sites.is_empty();
        redirect_sites(&mut Function::new(&round.module.decls, func, body, self.context), sites);
        changed
    }

    /// Returns the function for `specialization`, declaring it on the first request if the budget allows.
    fn declare_specialization(&mut self, round: &mut Round, specialization: Specialization) -> Option<FuncId> {
        if let Some(&func) = self.specializations.get(&specialization) {
            return Some(func);
        }
        // Counting values rather than instructions takes constant time, and covers what is copied.
        let original = specialization.original();
        let original_body = &round.module.bodies[original];
        self.budget = self.budget.checked_sub(original_body.values.len() + original_body.blocks.len())?;
        let suffix = specialization.choose_suffix(&round.module.decls);
        let signature = specialization.build_signature(&round.module.decls, &round.facts);
        let func = round.deriver.add_derived_function(round.module, original, &suffix, signature, Body::default());
        if matches!(specialization, Specialization::Applied(_)) || self.applied_funcs.contains(original) {
            self.applied_funcs.insert(func);
        }
        self.specializations.insert(specialization.clone(), func);
        round.unbuilt.push_back((func, specialization));
        Some(func)
    }
}

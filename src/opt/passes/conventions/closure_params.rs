//! Chooses the convention of each parameter of a [changeable](crate::opt::passes::closure_types) closure type, from all
//! its targets and call sites.
//!
//! ```text
//!   fn(&[i64], i64) -> [i64]    =>   fn([i64], i64) -> [i64]    some target updates the array
//!   fn(Record) -> i64           =>   fn(&Record) -> i64         every target only reads the record
//! ```
//!
//! A borrowed parameter becomes owned if some target consumes it, some call site can move its argument, and every target
//! could own it in a direct call. No `become` of a closure in a target may then borrow it.
//!
//! An owned parameter becomes borrowed if no target consumes it, no `become` calls the type, and either the argument
//! outlives every call, or its release is unobservable and no target allocates.

use super::param_usage::{ClosureParamMasks, infer_param_usage};
use super::sites::visit_closure_arguments;
use super::{Facts, ParamMask, contains_param, get_param_bit};
use crate::analysis::{CallTarget, SummaryEntry};
use crate::ir::{Module, Op, Traits, Type};
use crate::opt::Context;
use crate::opt::passes::closure_types::{ClosureTarget, ClosureTypes};
use crate::opt::passes::signatures::SignatureChanges;

#[derive(Default)]
pub struct ClosureConventions {
    pub changed: bool,
    /// The owned parameters that no target consumes. They can be borrowed once their callers borrow the arguments.
    pub unconsumed: ClosureParamMasks,
}

/// Changes the closure types of `module`, and their targets, to the inferred conventions.
pub fn infer_closure_conventions(module: &mut Module, context: &Context) -> ClosureConventions {
    let mut conventions = ClosureConventions::default();
    let closure_types = ClosureTypes::new(module, context);
    if closure_types.iter_changeable().next().is_none() {
        return conventions;
    }
    let mut facts = Facts::new(module, context);
    let mut candidates = ClosureParamMasks::new();
    for ty in closure_types.iter_changeable() {
        candidates[ty] = select_candidates(&facts, &closure_types, ty);
    }
    if candidates.values().all(|&params| params == 0) {
        return conventions;
    }
    let consumed;
    (facts.param_usage, consumed) = infer_param_usage(&facts, Some((&closure_types, &candidates)), context);
    let moved = find_moved_params(&facts, &candidates, &consumed, context);
    let mut changes = SignatureChanges::default();
    for ty in closure_types.iter_changeable() {
        let Some(signature) = module.decls.types.closure(ty) else { continue };
        let traits = facts.effects.of_target(CallTarget::Closure(ty)).traits;
        let mut inverted = 0;
        for (index, param) in signature.params.iter().enumerate().filter(|it| contains_param(candidates[ty], it.0)) {
            let (is_consumed, is_moved) = (contains_param(consumed[ty], index), contains_param(moved[ty], index));
            if param.is_borrowed() {
                let can_own = |&target: &ClosureTarget| can_own_param(&facts, ty, target, index);
                if is_consumed && is_moved && closure_types.get_targets(ty).iter().all(can_own) {
                    inverted |= get_param_bit(index);
                }
            } else if !is_consumed {
                let can_release_later = facts.effects.observability().is_unobservable(param.ty)
                    && !traits.intersects(Traits::ALLOCATES | Traits::UPDATES);
                if can_release_later || !is_moved {
                    inverted |= get_param_bit(index);
                } else {
                    conventions.unconsumed[ty] |= get_param_bit(index);
                }
            }
        }
        changes.invert_closure_params(ty, inverted);
    }
    drop(facts);
    conventions.changed = changes.apply(module, context, &closure_types);
    conventions
}

/// Returns the parameters of the closure type `ty` whose convention may change.
fn select_candidates(facts: &Facts, closure_types: &ClosureTypes, ty: Type) -> ParamMask {
    let Some(signature) = facts.module.decls.types.closure(ty) else { return 0 };
    let is_tail_called = facts.tail_called_closure_types.contains(&ty);
    let mut candidates = 0;
    for (index, param) in signature.params.iter().enumerate() {
        let has_references = param.ty.is_counted() && facts.effects.shapes().reference_count(param.ty) > 0;
        if has_references && (param.is_borrowed() || !is_tail_called) {
            candidates |= get_param_bit(index);
        }
    }
    let targets = closure_types.get_targets(ty).iter();
    targets.fold(candidates, |candidates, target| candidates & target.to_closure_params(ParamMask::MAX))
}

/// Returns the `candidates` of each closure type whose argument may not outlive some call.
fn find_moved_params(
    facts: &Facts,
    candidates: &ClosureParamMasks,
    consumed: &ClosureParamMasks,
    context: &Context,
) -> ClosureParamMasks {
    let calls_candidate = |entry| matches!(entry, SummaryEntry::Runs(CallTarget::Closure(ty)) if candidates[ty] != 0);
    let callers = facts.body_summaries.iter().filter(|(_, summary)| summary.entries().any(calls_candidate));
    let moved_by_caller = context.workers.map(callers, |(func, _)| {
        let usage = &facts.param_usage[func];
        let mut moved_params = Vec::new();
        let owned_params = usage.declared_owned | usage.changeable & usage.consumed;
        visit_closure_arguments(facts, func, owned_params, consumed, |ty, index, outlives_call| {
            if !outlives_call {
                moved_params.push((ty, index));
            }
        });
        moved_params
    });
    let mut moved = ClosureParamMasks::new();
    for (ty, index) in moved_by_caller.into_iter().flatten() {
        moved[ty] |= get_param_bit(index);
    }
    moved
}

/// Returns whether `target` can own the borrowed parameter at `index` of its closure type `ty`.
fn can_own_param(facts: &Facts, ty: Type, target: ClosureTarget, index: usize) -> bool {
    let (decls, body) = (&facts.module.decls, &facts.module.bodies[target.func]);
    let param_index = target.capture_count + index;
    if !contains_param(facts.param_usage[target.func].changeable, param_index) {
        return false;
    }
    // The inference assumed that a `become` owns every candidate. That is certain only for this parameter, so any other
    // borrowed argument must be independent of it.
    let signature = &decls.funcs[target.func].signature;
    let mut tail_calls = body.blocks.values().map(|block| &block.term).filter(|term| term.op == Op::BecomeClosure);
    tail_calls.all(|call| {
        call.args.iter().enumerate().all(|(arg_index, &arg)| {
            !body.is_tracked(arg)
                || call.consumes(arg_index, decls, signature, body)
                || body.ty(call.args[0]) == ty && arg_index == index + 1
                || super::param_usage::find_param_index(body, arg).is_some_and(|found| found != param_index)
        })
    })
}

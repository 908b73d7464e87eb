//! Chooses for each call which arguments are owned and which are borrowed, and specializes the callee accordingly.
//!
//! ```text
//!   fn @size(%tree: Tree) -> i64               fn @size(%tree: &Tree) -> i64
//!   fn @double(%list: &List) -> List     =>    fn @double(%list: List) -> List       for the argument's last use
//!                                              fn @double.v(%list: &List) -> List    for an argument that stays live
//! ```
//!
//! Bodies are implicit, so only signatures and call targets change.
//!
//! - An argument that **outlives** the call is borrowed. No release in the callee can then have been the last.
//! - An argument whose **last use** is the call is owned if the callee [consumes](param_usage) it. Otherwise it is
//!   borrowed, and released after the call, provided that its release is unobservable, the callee allocates nothing,
//!   and the call is not a tail call.
//! - A parameter with an observable release stays owned at a last use. If it is declared borrowed it stays so, unless
//!   the callee [transfers](super::ownership_transfer::TransferredParams) it.
//! - A `become` passes as owned what its own frame holds. If its callee cannot own that, the source stays borrowed.
//! - A closure passes its captures as borrowed, unless some `become` calls a closure of its type.
//! - A closure type has one convention for all its calls, which [`closure_params`] infers first.
//! - A specialization whose outer loop replaces a borrowed parameter on some paths is [peeled](peeling).
//!
//! Each function has a *default* specialization that is valid for any caller. Others are created within a budget. An
//! entry point keeps its signature, as a wrapper if necessary. A function that a chain of `become`s may pass through
//! never gets a wrapper, whose frame would stay on the stack.

mod closure_params;
mod param_usage;
mod peeling;
mod sites;

use super::bodies::count_instructions;
use super::closure_types::{ClosureTypes, collect_tail_called_closure_types};
use super::derive::{Deriver, build_wrapper, for_each_entry_point};
use super::signatures::{ParamMask, contains_param, get_param_bit};
use crate::analysis::{BodySummaries, CallGraph, Effects, InstKindSet};
use crate::ir::{Body, FuncId, Linkage, Module, Param, RcMode, Reason, Remark, RemarkKind, Signature, Traits, Type};
use crate::opt::{Context, PassInfo, PassOption};
use closure_params::infer_closure_conventions;
use cranelift_entity::SecondaryMap;
use param_usage::{ClosureParamMasks, ParamUsage, infer_param_usage};
use peeling::{MAX_PEELED_SIZE, peel_outer_loop};
use rustc_hash::FxHashSet;
use sites::{CallSite, SpecializationRequest, collect_specialization_requests};
use smallvec::SmallVec;
use std::sync::Arc;

const NAME: &str = "conventions";
const GROWTH: PassOption<usize> = PassOption::new("growth", 10, "By how many percent a large module may grow");

/// The number of instructions by which a module may grow, regardless of its size.
const BASE_GROWTH_BUDGET: usize = 6000;
/// The divisor of the growth budget that gives the further budget for peeling.
const PEELING_BUDGET_DIVISOR: usize = 4;
const MAX_SPECIALIZATIONS_PER_FUNCTION: usize = 8;

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Infers owned and borrowed parameters, with a version for each kind of caller", run)
        .option(&GROWTH)
        .require_implicit()
}

/// The analysis results on which the choice of specializations depends.
struct Facts<'a> {
    module: &'a Module,
    effects: Arc<Effects>,
    call_graph: Arc<CallGraph>,
    body_summaries: Arc<BodySummaries>,
    param_usage: SecondaryMap<FuncId, ParamUsage>,
    /// The types of the closures that some `become` calls.
    tail_called_closure_types: FxHashSet<Type>,
}

impl<'a> Facts<'a> {
    /// Collects all facts but `param_usage`, which is left empty.
    fn new(module: &'a Module, context: &Context) -> Facts<'a> {
        let (effects, call_graph) = (context.effects(module), context.call_graph(module));
        let body_summaries = context.body_summaries(module);
        let tail_called_closure_types = collect_tail_called_closure_types(module, &body_summaries);
        let param_usage = SecondaryMap::new();
        Facts { module, effects, call_graph, body_summaries, param_usage, tail_called_closure_types }
    }
}

/// The position of a specialization in [`SpecializationPlan::specializations`].
type SpecializationIndex = usize;

struct Specialization {
    func: FuncId,
    owned_params: ParamMask,
    /// The specialization that this one calls, if it is only a wrapper.
    wrapped: Option<SpecializationIndex>,
    /// The body that replaces that of `func`, if its outer loop is peeled.
    peeled_body: Option<Body>,
    /// Each call and closure in the body, with its target.
    call_targets: Vec<(CallSite, SpecializationIndex)>,
}

#[derive(Default)]
struct SpecializationPlan {
    specializations: Vec<Specialization>,
    /// The specializations of each function. The first keeps the function's `FuncId`.
    indices_by_func: SecondaryMap<FuncId, SmallVec<SpecializationIndex, 2>>,
    /// The number of instructions by which the module may still grow.
    growth_budget: usize,
    /// The number of instructions that may still be copied by peeling.
    peeling_budget: usize,
}

fn run(module: &mut Module, context: &Context) -> bool {
    let closure_conventions = infer_closure_conventions(module, context);
    let is_specialized = specialize_functions(module, context, &closure_conventions.unconsumed);
    // An argument may outlive a closure call only now that the calling function borrows it.
    if is_specialized
        && closure_conventions.unconsumed.values().any(|&params| params != 0)
        && infer_closure_conventions(module, context).changed
    {
        specialize_functions(module, context, &ClosureParamMasks::new());
    }
    closure_conventions.changed || is_specialized
}

/// Specializes the functions of `module` for their callers. An argument for one of the `unconsumed` parameters of a
/// closure type does not count as consumed. Returns whether any signature changed.
fn specialize_functions(module: &mut Module, context: &Context, unconsumed: &ClosureParamMasks) -> bool {
    let mut facts = Facts::new(module, context);
    let has_unconsumed = unconsumed.values().any(|&params| params != 0);
    let closure_types = has_unconsumed.then(|| ClosureTypes::new(module, context));
    (facts.param_usage, _) =
        infer_param_usage(&facts, closure_types.as_ref().map(|types| (types, unconsumed)), context);
    if facts.param_usage.values().all(|usage| usage.changeable == 0) {
        return false;
    }
    let plan = plan_specializations(&facts, context);
    let param_usage = std::mem::take(&mut facts.param_usage);
    drop(facts);
    plan.apply(module, &param_usage, context)
}

/// Plans the specializations that are reachable from the entry points, breadth first. Each level is analyzed in
/// parallel.
fn plan_specializations(facts: &Facts, context: &Context) -> SpecializationPlan {
    let proportional_budget = count_instructions(facts.module, context).saturating_mul(context.get(&GROWTH)) / 100;
    let growth_budget = BASE_GROWTH_BUDGET + proportional_budget;
    let peeling_budget = growth_budget / PEELING_BUDGET_DIVISOR;
    let mut plan = SpecializationPlan { growth_budget, peeling_budget, ..Default::default() };
    for_each_entry_point(facts.module, context, |func| _ = plan.get_or_add_declared(facts, func));
    let mut next_index = 0;
    while next_index < plan.specializations.len() {
        for index in next_index..plan.specializations.len() {
            plan.peel_specialization(facts, index);
        }
        let level: Vec<&Specialization> = plan.specializations[next_index..].iter().collect();
        let level_requests = context.workers.map(level, |caller| match caller.wrapped {
            Some(_) => Vec::new(),
            None => {
                let body = caller.peeled_body.as_ref().unwrap_or(&facts.module.bodies[caller.func]);
                collect_specialization_requests(facts, caller.func, body, caller.owned_params)
            }
        });
        for requests in level_requests {
            plan.specializations[next_index].call_targets =
                requests.into_iter().map(|request| (request.site, plan.resolve_request(facts, request))).collect();
            next_index += 1;
        }
    }
    plan
}

impl SpecializationPlan {
    /// Returns the specialization of `func` for `owned_params`, unless it is missing or only a wrapper.
    fn find_specialization(&self, func: FuncId, owned_params: ParamMask) -> Option<SpecializationIndex> {
        self.indices_by_func[func].iter().copied().find(|&index| {
            let specialization = &self.specializations[index];
            specialization.owned_params == owned_params && specialization.wrapped.is_none()
        })
    }

    fn add_specialization(&mut self, func: FuncId, owned_params: ParamMask) -> SpecializationIndex {
        let index = self.specializations.len();
        self.indices_by_func[func].push(index);
        self.specializations.push(Specialization {
            func,
            owned_params,
            wrapped: None,
            peeled_body: None,
            call_targets: Vec::new(),
        });
        index
    }

    /// Gives the specialization at `index` a peeled body, if that is profitable and within the budget.
    fn peel_specialization(&mut self, facts: &Facts, index: SpecializationIndex) {
        let Specialization { func, owned_params, wrapped, .. } = self.specializations[index];
        let summary = &facts.body_summaries[func];
        if wrapped.is_none()
            && summary.rc_mode == Some(RcMode::Implicit)
            && summary.traits.contains(Traits::LOOPS)
            && summary.size() <= MAX_PEELED_SIZE.min(self.peeling_budget)
            && !summary.has_any(InstKindSet::STACK_BYTES | InstKindSet::EXPLICIT_ONLY)
            && !facts.module.decls.funcs[func].cold
            && let is_recursive = facts.call_graph.is_recursive(func)
            && let Some(body) = peel_outer_loop(
                &facts.module.bodies[func],
                (&facts.module.decls.types, facts.effects.shapes()),
                owned_params,
                is_recursive,
            )
        {
            self.peeling_budget -= summary.size();
            self.specializations[index].peeled_body = Some(body);
        }
    }

    fn get_or_add_default(&mut self, facts: &Facts, func: FuncId) -> SpecializationIndex {
        let owned_params = facts.param_usage[func].default_owned;
        self.find_specialization(func, owned_params).unwrap_or_else(|| self.add_specialization(func, owned_params))
    }

    /// Returns a specialization of `func` with the declared signature. A new one is, or wraps, the default one.
    fn get_or_add_declared(&mut self, facts: &Facts, func: FuncId) -> SpecializationIndex {
        let ParamUsage { declared_owned, default_owned, .. } = facts.param_usage[func];
        let mut indices = self.indices_by_func[func].iter().copied();
        if let Some(index) = indices.find(|&index| self.specializations[index].owned_params == declared_owned) {
            return index;
        }
        let index = self.add_specialization(func, declared_owned);
        if default_owned != declared_owned {
            self.specializations[index].wrapped = Some(self.get_or_add_default(facts, func));
        }
        index
    }

    /// Returns the specialization that `request` names or, if that exceeds a limit, another that its site can call.
    fn resolve_request(&mut self, facts: &Facts, request: SpecializationRequest) -> SpecializationIndex {
        let SpecializationRequest { site, callee, owned_params } = request;
        if let Some(index) = self.find_specialization(callee, owned_params) {
            return index;
        }
        let usage = &facts.param_usage[callee];
        let has_fixed_signature = site.has_fixed_signature;
        let is_within_limits = usage.body_size <= self.growth_budget
            && self.indices_by_func[callee].len() < MAX_SPECIALIZATIONS_PER_FUNCTION;
        if has_fixed_signature && owned_params == usage.declared_owned {
            self.get_or_add_declared(facts, callee)
        } else if owned_params == usage.default_owned {
            self.get_or_add_default(facts, callee)
        } else if is_within_limits {
            self.growth_budget -= usage.body_size;
            self.add_specialization(callee, owned_params)
        } else if has_fixed_signature {
            self.get_or_add_declared(facts, callee)
        } else if site.is_become && owned_params & !usage.default_owned != 0 {
            // A `become` cannot borrow from its own frame. This one specialization suits all such sites.
            let all_params = usage.declared_owned | usage.changeable;
            self.find_specialization(callee, all_params).unwrap_or_else(|| self.add_specialization(callee, all_params))
        } else {
            self.get_or_add_default(facts, callee)
        }
    }

    /// Rewrites `module` according to the plan. Returns whether any specialization is peeled, or differs from its
    /// declared signature.
    fn apply(mut self, module: &mut Module, param_usage: &SecondaryMap<FuncId, ParamUsage>, context: &Context) -> bool {
        let func_ids = self.create_functions(module);
        let has_declared_signature = |specialization: &Specialization| {
            specialization.owned_params == param_usage[specialization.func].declared_owned
        };
        let mut changed = false;
        for (specialization, &id) in self.specializations.iter_mut().zip(&func_ids) {
            if let Some(peeled_body) = specialization.peeled_body.take() {
                module.bodies[id] = peeled_body;
                changed = true;
            }
        }
        for (specialization, &id) in self.specializations.iter().zip(&func_ids) {
            let (decl, bodies) = (&mut module.decls.funcs[id], &mut module.bodies);
            if !has_declared_signature(specialization) {
                decl.signature = specialize_signature(&decl.signature, specialization.owned_params);
                changed = true;
            }
            if let Some(wrapped) = specialization.wrapped {
                bodies[id] = build_wrapper(&bodies[id], &decl.signature, func_ids[wrapped]);
            }
            for &(site, target_index) in &specialization.call_targets {
                let target = &self.specializations[target_index];
                let is_specialized = !has_declared_signature(target);
                if is_specialized || func_ids[target_index] != target.func {
                    site.set_target(&mut bodies[id], func_ids[target_index], is_specialized, context.remarks);
                }
            }
            if context.remarks && decl.is_defined() {
                add_param_remarks(&mut bodies[id], specialization, &param_usage[specialization.func]);
            }
        }
        // An unreachable function is removed, because its calls still assume the old signatures.
        for (func, decl) in module.decls.funcs.iter_mut().take(param_usage.iter().len()) {
            if decl.linkage == Linkage::Local && self.indices_by_func[func].is_empty() {
                decl.linkage = Linkage::Removed;
                module.bodies[func] = Body::default();
            }
        }
        changed
    }

    /// Clones each function for its specializations after the first. Returns the `FuncId` of every specialization.
    fn create_functions(&self, module: &mut Module) -> Vec<FuncId> {
        let mut deriver = Deriver::new(&module.decls);
        let mut func_ids = Vec::with_capacity(self.specializations.len());
        for (index, &Specialization { func, owned_params, .. }) in self.specializations.iter().enumerate() {
            if self.indices_by_func[func][0] == index {
                func_ids.push(func);
            } else {
                let signature = specialize_signature(&module.decls.funcs[func].signature, owned_params);
                let body = module.bodies[func].clone();
                func_ids.push(deriver.add_derived_function(module, func, "v", signature, body));
            }
        }
        func_ids
    }
}

/// Returns `declared` with `owned_params` owned, and the other parameters that a mask can represent borrowed.
fn specialize_signature(declared: &Signature, owned_params: ParamMask) -> Signature {
    let mut signature = declared.clone();
    for (index, param) in signature.params.iter_mut().enumerate().take(ParamMask::BITS as usize) {
        *param = if contains_param(owned_params, index) { Param::owned(param.ty) } else { Param::borrowed(param.ty) };
    }
    signature
}

/// Adds to `body` a remark with the reason for the convention of each changeable parameter in `specialization`.
fn add_param_remarks(body: &mut Body, specialization: &Specialization, usage: &ParamUsage) {
    let pos = body.blocks[Body::ENTRY].pos;
    for (index, param) in (0..ParamMask::BITS).zip(body.params().to_vec()) {
        if !contains_param(usage.changeable, index as usize) {
            continue;
        }
        let is_owned = contains_param(specialization.owned_params, index as usize);
        let (kind, reason) = match (is_owned, usage.find_ownership_reason(index as usize)) {
            (true, _) if specialization.wrapped.is_some() => (RemarkKind::OwnedParam(index), Reason::FixedSignature),
            (true, reason) => (RemarkKind::OwnedParam(index), reason.unwrap_or(Reason::CallersMove)),
            (false, Some(_)) => (RemarkKind::BorrowedParam(index), Reason::CallersKeep),
            (false, None) => (RemarkKind::BorrowedParam(index), Reason::OnlyRead),
        };
        body.remarks.push(Remark { pass: NAME, kind, pos, value: Some(param), reason });
    }
}

//! Chooses the specialization of its callee that each call site requests, within one specialization of the caller.

use super::param_usage::{ClosureParamMasks, find_param_index, find_tail_call};
use super::{Facts, NAME, ParamMask, contains_param, get_param_bit, specialize_signature};
use crate::analysis::{AvailableLoads, CallTarget, Cfg, IdSet, InstKindSet, Liveness, UseDef, sparse};
use crate::ir::{
    Body, FuncId, Inst, KeepHint, Op, Place, ProgramPoint, RcMode, Reason, Remark, RemarkKind, Traits, Type, Value,
};
use crate::opt::passes::signatures::get_prefix_mask;
use crate::ownership::{BorrowSources, Source};
use std::cell::OnceCell;

/// The maximum number of projections through which an argument is traced back to its aggregate.
const MAX_PROJECTION_DEPTH: usize = 32;
/// The maximum number of values that are visited to show that a value is entirely newly allocated.
const MAX_FRESHNESS_STEPS: usize = 15;

/// A `call`, `become` or `closure`.
#[derive(Clone, Copy)]
pub struct CallSite {
    point: ProgramPoint,
    /// Whether the site cannot adapt to an arbitrary specialization: it creates a closure, or its body is explicit.
    pub has_fixed_signature: bool,
    pub is_become: bool,
}

pub struct SpecializationRequest {
    pub site: CallSite,
    pub callee: FuncId,
    pub owned_params: ParamMask,
}

impl CallSite {
    fn new(body: &Body, point: ProgramPoint) -> CallSite {
        let op = body.inst_at(point).op;
        let has_fixed_signature = body.rc_mode == RcMode::Explicit || matches!(op, Op::Closure { .. });
        CallSite { point, has_fixed_signature, is_become: op.is_terminator() }
    }

    /// Redirects the site in `body` to `target`. `is_specialized` is whether the signature of `target` differs from the
    /// declared one.
    pub fn set_target(self, body: &mut Body, target: FuncId, is_specialized: bool, wants_remarks: bool) {
        let block = &mut body.blocks[self.point.block];
        let inst = block.insts.get_mut(self.point.index()).unwrap_or(&mut block.term);
        match &mut inst.op {
            Op::Call(func) | Op::Become(func) => *func = target,
            Op::Closure { func, lends, .. } => {
                *func = target;
                *lends |= is_specialized;
            }
            _ => {}
        }
        if wants_remarks && is_specialized {
            let kind = RemarkKind::Specialized(target);
            body.remarks.push(Remark { pass: NAME, kind, pos: inst.pos, value: None, reason: Reason::Applies });
        }
    }
}

/// Returns the specialization that each call site in `body` requests, given that `owned_params` are owned. `body` is
/// that of `func`, or a [peeled](super::peeling) copy.
pub fn collect_specialization_requests(
    facts: &Facts,
    func: FuncId,
    body: &Body,
    owned_params: ParamMask,
) -> Vec<SpecializationRequest> {
    let summary = &facts.body_summaries[func];
    let mut requests = Vec::new();
    if !summary.has_any(InstKindSet::CLOSURE)
        && !summary.callees().any(|callee| facts.body_summaries[callee].rc_mode.is_some())
    {
        return requests;
    }
    body.prefetch();
    let mut has_changeable_call = false;
    for (block, data) in &body.blocks {
        for (index, inst) in data.all_insts().enumerate() {
            let (Op::Call(callee) | Op::Become(callee) | Op::Closure { func: callee, .. }) = inst.op else { continue };
            let usage = &facts.param_usage[callee];
            let mut borrowed_captures = 0;
            if body.rc_mode == RcMode::Implicit {
                if !matches!(inst.op, Op::Closure { .. }) {
                    has_changeable_call |= usage.changeable != 0;
                } else if !facts.tail_called_closure_types.contains(&body.ty(inst.results[0])) {
                    let captures = get_prefix_mask(inst.args.len());
                    borrowed_captures = captures & usage.changeable & !usage.consumed_on_entry;
                }
            }
            if facts.module.decls.funcs[callee].is_defined() {
                requests.push(SpecializationRequest {
                    site: CallSite::new(body, ProgramPoint::new(block, index)),
                    callee,
                    owned_params: usage.declared_owned & !borrowed_captures,
                });
            }
        }
    }
    if has_changeable_call {
        refine_requests(facts, func, body, owned_params, &mut requests);
    }
    requests
}

/// Adapts the `requests` of the calls in `func`, which are ordered by program point, to the lifetimes of their
/// arguments.
fn refine_requests(
    facts: &Facts,
    func: FuncId,
    body: &Body,
    owned_params: ParamMask,
    requests: &mut [SpecializationRequest],
) {
    let mut calls: Vec<&mut SpecializationRequest> =
        requests.iter_mut().filter(|request| body.inst_at(request.site.point).op.callee().is_some()).collect();
    let points: Vec<ProgramPoint> = calls.iter().map(|request| request.site.point).collect();
    visit_calls(facts, func, body, owned_params, &points, |caller, index, call, site_context| {
        calls[index].owned_params = caller.choose_owned_params(call, calls[index].callee, site_context);
    });
}

/// Calls `visit` for each counted argument of a closure call in `func`, given that `owned_params` are owned: with the
/// closure's type, the index of the parameter, and whether the argument outlives the call.
pub fn visit_closure_arguments(
    facts: &Facts,
    func: FuncId,
    owned_params: ParamMask,
    consumed: &ClosureParamMasks,
    mut visit: impl FnMut(Type, usize, bool),
) {
    let body = &facts.module.bodies[func];
    let mut points = Vec::new();
    for (block, data) in &body.blocks {
        let calls = data.all_insts().enumerate().filter(|(_, inst)| is_closure_call(inst));
        points.extend(calls.map(|(index, _)| ProgramPoint::new(block, index)));
    }
    visit_calls(facts, func, body, owned_params, &points, |caller, _, call, site_context| {
        let ty = body.ty(call.args[0]);
        for (index, &arg) in call.args[1..].iter().enumerate().filter(|&(_, &arg)| body.is_tracked(arg)) {
            let is_consumed = contains_param(consumed[ty], index);
            visit(ty, index, caller.outlives_call(arg, CallTarget::Closure(ty), is_consumed, site_context));
        }
    });
}

fn is_closure_call(inst: &Inst) -> bool {
    matches!(inst.op, Op::CallClosure | Op::BecomeClosure)
}

/// Calls `visit` with the index in `points`, the instruction and the dataflow facts of each call of `func` at `points`,
/// which are ordered.
fn visit_calls(
    facts: &Facts,
    func: FuncId,
    body: &Body,
    owned_params: ParamMask,
    points: &[ProgramPoint],
    mut visit: impl FnMut(&Caller, usize, &Inst, &CallSiteContext),
) {
    let decls = &facts.module.decls;
    let signature = specialize_signature(&decls.funcs[func].signature, owned_params);
    let cfg = Cfg::new(body);
    let liveness = Liveness::new(body, &cfg);
    let accesses = MemoryAccesses::new(body);
    let available_loads = AvailableLoads::new(decls, &facts.effects, body, &cfg, accesses.loaded_places.clone())
        .compute_before_insts(body, |inst| inst.op.callee().is_some() || is_closure_call(inst));
    let caller = Caller {
        facts,
        func,
        body,
        borrow_sources: BorrowSources::new(decls, &signature, &facts.effects, body, &cfg, None),
        use_def: OnceCell::new(),
        freed_params: owned_params & facts.param_usage[func].traversed,
        accesses,
    };
    let mark_live = |value, live: &mut IdSet<Value>| {
        if body.is_tracked(value) {
            live.insert(value);
        }
    };
    let mut remaining_count = points.len();
    for block_points in points.chunk_by(|left, right| left.block == right.block).rev() {
        let block = block_points[0].block;
        let data = &body.blocks[block];
        let mut live = liveness.at_end(block).clone();
        for (inst, index) in data.all_insts().rev().zip((0..=data.insts.len()).rev()) {
            let point = ProgramPoint::new(block, index);
            if points[..remaining_count].last() == Some(&point) {
                remaining_count -= 1;
                let site_context = CallSiteContext {
                    is_tail_call: find_tail_call(data).is_some_and(|tail_call| std::ptr::eq(tail_call, inst)),
                    live_after: &live,
                    available_loads: available_loads.get(&point),
                };
                visit(&caller, remaining_count, inst, &site_context);
            }
            Liveness::transfer_backward(inst, &mut live, mark_live);
        }
    }
}

/// The dataflow facts at one call.
struct CallSiteContext<'a> {
    is_tail_call: bool,
    live_after: &'a IdSet<Value>,
    /// The loads whose places still contain their results.
    available_loads: Option<&'a IdSet<Value>>,
}

/// The places and arrays that a body accesses.
#[derive(Default)]
struct MemoryAccesses {
    /// The places from which a counted value is loaded.
    loaded_places: IdSet<Place>,
    stored_places: IdSet<Place>,
    /// The array operands of `set`s.
    updated_arrays: IdSet<Value>,
}

impl MemoryAccesses {
    fn new(body: &Body) -> MemoryAccesses {
        let mut accesses = MemoryAccesses::default();
        for inst in body.all_insts() {
            match inst.op {
                Op::Store(place) => _ = accesses.stored_places.insert(place),
                Op::Load(place) if body.is_tracked(inst.results[0]) => _ = accesses.loaded_places.insert(place),
                Op::Set => _ = accesses.updated_arrays.insert(inst.args[0]),
                _ => {}
            }
        }
        accesses
    }
}

/// One specialization of a function, with the analyses that its call sites need.
struct Caller<'a> {
    facts: &'a Facts<'a>,
    func: FuncId,
    body: &'a Body,
    borrow_sources: BorrowSources<'a>,
    use_def: OnceCell<UseDef<'a>>,
    /// The parameters that this specialization frees during its recursive traversal.
    freed_params: ParamMask,
    accesses: MemoryAccesses,
}

impl Caller<'_> {
    /// Returns the parameters that `callee` should own at `call`.
    fn choose_owned_params(&self, call: &Inst, callee: FuncId, site_context: &CallSiteContext) -> ParamMask {
        let usage = &self.facts.param_usage[callee];
        let is_recursive_tail_call =
            site_context.is_tail_call && self.facts.call_graph.is_same_component(self.func, callee);
        let mut owned_params = usage.declared_owned & !usage.changeable;
        for (index, &arg) in call.args.iter().enumerate() {
            let is_in = |mask: ParamMask| contains_param(mask, index);
            if !is_in(usage.changeable) {
                continue;
            }
            let prefers_owned = is_in(usage.default_owned | usage.consumed);
            let is_owned = if call.op.is_terminator() {
                self.borrow_sources.needs_owner(arg) || is_in(usage.declared_owned & usage.consumed_on_entry)
            } else if is_in(usage.consumed_on_entry) || !self.body.is_tracked(arg) {
                prefers_owned
            } else if self.outlives_call(arg, CallTarget::Func(callee), is_in(usage.consumed), site_context) {
                false
            } else {
                prefers_owned || is_recursive_tail_call || is_in(usage.traversed) && self.is_fresh(arg)
            };
            if is_owned {
                owned_params |= get_param_bit(index);
            }
        }
        owned_params
    }

    /// Returns whether another reference keeps `arg` alive until `callee` returns. If `is_consumed` by `callee`, a
    /// projection whose slot may be overwritten does not count as kept alive, so that it can be updated in place.
    fn outlives_call(&self, arg: Value, callee: CallTarget, is_consumed: bool, site_context: &CallSiteContext) -> bool {
        let has_hint = |value: Value, hint: KeepHint| self.body.values[value].keep_hint.contains(hint);
        let is_covered = !is_consumed && !site_context.is_tail_call && has_hint(arg, KeepHint::COVERED);
        let mut value = arg;
        for _ in 0..MAX_PROJECTION_DEPTH {
            let is_kept = is_covered
                && has_hint(value, KeepHint::KEPT)
                && self.facts.effects.observability().is_unobservable(self.body.ty(value));
            if is_kept || !self.borrow_sources.needs_owner(value) || site_context.live_after.contains(value) {
                return true;
            }
            let Source::Inst(read) = self.borrow_sources.get_source(value) else { return false };
            let is_held_by_source = match read.op {
                Op::Field { .. } | Op::Cast => true,
                Op::Get => !(is_consumed && self.accesses.updated_arrays.contains(read.args[0])),
                Op::Load(place) => {
                    !(is_consumed && self.accesses.stored_places.contains(place))
                        && !self.facts.effects.of_target(callee).writes.contains(place)
                        && site_context.available_loads.is_some_and(|available| available.contains(value))
                }
                _ => false,
            };
            match read.args.first() {
                Some(&aggregate) if is_held_by_source => value = aggregate,
                _ => return is_held_by_source,
            }
        }
        false
    }

    /// Returns whether all of `arg` is likely to be unique, because it was built from no preexisting value.
    fn is_fresh(&self, arg: Value) -> bool {
        let mut root = arg;
        for _ in 0..MAX_PROJECTION_DEPTH {
            let Source::Inst(read @ Inst { op: Op::Field { .. }, .. }) = self.borrow_sources.get_source(root) else {
                break;
            };
            root = read.args[0];
        }
        let mut remaining_steps = MAX_FRESHNESS_STEPS;
        let proof = sparse::try_solve([root], |value, worklist| {
            remaining_steps = remaining_steps.checked_sub(1)?;
            if let Some(constructor) = self.find_constructor(value) {
                worklist.extend(constructor.args.iter().copied().filter(|&operand| self.body.is_tracked(operand)));
            } else if !contains_param(self.freed_params, find_param_index(self.body, value)?) {
                return None;
            }
            Some(())
        });
        proof.is_some()
    }

    /// Returns the instruction that defines the counted `value` from its operands alone: a `make`, or a call with one
    /// result whose callee reads no place.
    fn find_constructor(&self, value: Value) -> Option<&Inst> {
        let inst = self.use_def.get_or_init(|| UseDef::new(self.body)).get_defining_inst(value)?;
        let uses_only_operands = match inst.op {
            Op::Make { .. } => true,
            Op::Call(callee) => {
                let summary = self.facts.effects.of_func(callee);
                summary.reads.is_empty() && !summary.traits.intersects(Traits::LOADS_CONST)
            }
            _ => false,
        };
        if uses_only_operands && inst.results.len() == 1 && self.body.is_tracked(value) { Some(inst) } else { None }
    }
}

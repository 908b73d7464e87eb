//! Finds the sites of a body that request a specialization, and redirects them.
//!
//! ```text
//!   %inner = closure @scale(%by)
//!   %outer = closure @twice(%inner)      =>      %outer = closure @twice.scale(%by)
//! ```
//!
//! A `closure` is a site like a call, since its captures are the first arguments of its function. It absorbs a closure
//! that has no other use, which saves an allocation.

use super::arity::{Application, Caller, ProducerCall};
use super::specialization::{KnownClosure, Specialization};
use super::{Facts, NAME};
use crate::analysis::{IdSet, UseDef};
use crate::ir::{
    Body, Constant, EditBuffer, FuncId, Inst, Module, Op, ProgramPoint, Reason, RemarkKind, Value, Values,
};
use crate::opt::passes::bodies::Function;
use crate::opt::passes::derive::redirect_call;

/// A closure with more captures is cheaper to pass as one value.
const MAX_CAPTURES: usize = 8;

/// A call or a `closure` that requests a specialization.
pub struct RequestSite {
    point: ProgramPoint,
    /// The operands that the site would pass to its specialization.
    args: Values,
    /// The call of a producer that the specialization makes instead.
    producer_point: Option<ProgramPoint>,
    /// The `keep`s that the specialization performs instead.
    keeps: Vec<ProgramPoint>,
    /// Whether the site is a call whose results are returned, and must turn into a `become`.
    needs_become: bool,
}

impl RequestSite {
    fn new(point: ProgramPoint, args: Values) -> RequestSite {
        RequestSite { point, args, producer_point: None, keeps: Vec::new(), needs_become: false }
    }

    /// Returns whether the site's closure is captured by another, or returned by a call.
    pub fn is_nested(&self, body: &Body) -> bool {
        self.producer_point.is_some() || matches!(body.inst_at(self.point).op, Op::Closure { .. })
    }
}

type Request = (RequestSite, Specialization);

/// Returns the requests of `body`, which has the signature of `func`. `is_applied` is whether `func` is an
/// [applied](Specialization::Applied) producer.
pub(super) fn collect_requests(
    module: &Module,
    facts: &Facts,
    func: FuncId,
    body: &Body,
    is_applied: bool,
) -> Vec<Request> {
    let signature = &module.decls.funcs[func].signature;
    let caller = std::cell::LazyCell::new(|| Caller { module, facts, signature, body, use_def: UseDef::new(body) });
    // The closures that a later site absorbs. Their own definitions request nothing.
    let mut absorbed = IdSet::new();
    let mut requests = Vec::new();
    for (block, data) in body.blocks.iter().rev() {
        for (inst, index) in data.all_insts().rev().zip((0..=data.insts.len()).rev()) {
            if inst.results.first().is_some_and(|&result| absorbed.contains(result)) {
                continue;
            }
            let point = ProgramPoint::new(block, index);
            requests.extend(match inst.op {
                Op::Call(callee) | Op::Become(callee) | Op::Closure { func: callee, lends: false, .. }
                    if facts.params.has_called_param(callee) =>
                {
                    caller.request_for_closures(point, callee, &mut absorbed)
                }
                Op::CallClosure | Op::BecomeClosure if !facts.producers.is_empty() => {
                    caller.request_application(point, is_applied, &mut absorbed)
                }
                _ => None,
            });
        }
    }
    requests.reverse();
    requests
}

impl Caller<'_> {
    /// Returns the request of the site at `point`, if it passes known closures to `callee`.
    fn request_for_closures(
        &self,
        point: ProgramPoint,
        callee: FuncId,
        absorbed: &mut IdSet<Value>,
    ) -> Option<Request> {
        let (body, params) = (self.body, &self.facts.params);
        let inst = body.inst_at(point);
        let is_call = inst.op.callee().is_some();
        // A closure of constants is a constant itself.
        if !is_call && inst.args.iter().all(|&arg| body.is_constant(arg)) {
            return None;
        }
        let is_defined = |func: FuncId| self.module.decls.funcs[func].is_defined();
        let mut site = RequestSite::new(point, Values::new());
        let mut closures = Vec::new();
        for (index, &arg) in inst.args.iter().enumerate() {
            if let Some(constant @ &Constant::Closure(func, _)) = body.constant(arg)
                && params.is_called(callee, index)
                && is_defined(func)
            {
                closures.push((index, KnownClosure::Constant(func, constant.clone())));
            } else if let Some(definition) = self.use_def.get_defining_inst(arg)
                && let Op::Closure { func, lends: false, .. } = definition.op
                && definition.args.len() <= MAX_CAPTURES
                && params.is_only_called(callee, index)
                && is_defined(func)
                && (is_call || self.use_def.get_uses(arg).len() == 1)
            {
                closures.push((index, KnownClosure::Constructed { func, capture_count: definition.args.len() }));
                site.args.extend(definition.args.iter().copied());
                absorbed.insert(arg);
            } else if is_call
                && params.is_called_first(callee, index)
                && let Some(ProducerCall { producer, call, point, is_kept: false, keeps }) =
                    self.find_producer_call(arg, point)
                && keeps.is_empty()
            {
                closures.push((index, KnownClosure::Returned(producer)));
                site.args.extend(call.args.iter().copied());
                site.producer_point = Some(point);
                absorbed.insert(arg);
            } else {
                site.args.push(arg);
            }
        }
        (!closures.is_empty()).then_some((site, Specialization::ForClosures { original: callee, closures }))
    }

    /// Returns the request of the closure call at `point`, if it can be joined with the call of a producer.
    fn request_application(
        &self,
        point: ProgramPoint,
        is_applied: bool,
        absorbed: &mut IdSet<Value>,
    ) -> Option<Request> {
        let (body, facts) = (self.body, self.facts);
        let inst = body.inst_at(point);
        let (closure, closure_args) = (inst.args[0], &inst.args[1..]);
        let ProducerCall { producer, call, point: producer_point, is_kept, mut keeps } =
            self.find_producer_call(closure, point)?;
        let ty = body.ty(closure);
        let is_tail_call = inst.op.is_terminator()
            || facts.tail_called_types.contains(&ty) && facts.effects.observability().is_unobservable(ty);
        let mut application = Application { producer, is_tail_call, kept_indices: Vec::new(), extra_types: Vec::new() };
        let mut args = call.args.clone();
        for kept in keeps.iter().map(|&keep| body.inst_at(keep).args[0]) {
            let index = args.iter().position(|&arg| arg == kept).unwrap_or(args.len());
            if index == args.len() {
                args.push(kept);
                application.extra_types.push(body.ty(kept));
            }
            application.kept_indices.push(index);
        }
        args.extend(closure_args.iter().copied());
        if is_kept {
            keeps.push(point.next());
        }
        // A producer's own calls have all returned when its closure runs, so their frames must not accumulate.
        let data = &body.blocks[point.block];
        let needs_become = is_applied
            && point.index() + 1 + usize::from(is_kept) == data.insts.len()
            && data.term.op == Op::Ret
            && data.term.args == inst.results;
        if needs_become {
            let params = application.build_signature(&self.module.decls, facts).params;
            if params.iter().zip(&args).any(|(param, &arg)| param.is_borrowed() && !self.is_held_by_caller(arg)) {
                return None;
            }
        }
        absorbed.insert(closure);
        let site = RequestSite { point, args, producer_point: Some(producer_point), keeps, needs_become };
        Some((site, Specialization::Applied(application)))
    }
}

/// Redirects each of the `sites` of `function` to its specialization.
pub fn redirect_sites(function: &mut Function, sites: Vec<(RequestSite, FuncId)>) {
    let mut edits = EditBuffer::default();
    for (RequestSite { point, args, producer_point, keeps, needs_become }, target) in sites {
        let body = &mut *function.body;
        let Inst { op, pos, .. } = *body.inst_at(point);
        if let Op::Closure { lends, site, .. } = op {
            let inst = &mut body.blocks[point.block].insts[point.index()];
            (inst.op, inst.args) = (Op::Closure { func: target, lends, site }, args);
        } else if needs_become {
            body.blocks[point.block].term = Inst::new(Op::Become(target), args, [], pos);
            edits.remove(point);
        } else {
            redirect_call(body, point, target, args);
        }
        for keep in keeps {
            edits.remove(keep);
        }
        if let Some(producer_point) = producer_point {
            let closure = body.inst_at(producer_point).results[0];
            edits.remove(producer_point);
            function.add_remark(NAME, RemarkKind::Fused(target), pos, Some(closure), Reason::Applies);
        } else {
            function.add_remark(NAME, RemarkKind::Specialized(target), pos, None, Reason::Applies);
        }
    }
    edits.apply(function.body);
}

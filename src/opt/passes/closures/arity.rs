//! Arity raising: a call of a *producer*, which returns a closure, is joined with the only call of that closure.
//!
//! ```text
//!   %action = call @step(%item)              %pair = call @step.applied(%item, %state)
//!   %pair = call %action(%state)
//!                                     =>     fn @step.applied(%item: i64, %state: [i64]) -> Pair {
//!   fn @step(%item: i64) -> fn(...             %pair = call @run_record(%item, %state)
//!     %action = closure @run_record(%item)     ret %pair
//!     ret %action
//! ```
//!
//! No work is repeated or skipped, so the producer may have any effect. It only runs later, after the instructions
//! between the two calls. That is legal if:
//!
//! - each of those is no call, has no effect, cannot trap, and loads nothing that the producer may write. Only a
//!   constructor may have an operand or result whose release is observable;
//! - or else it is a `keep`, which moves into the new function, to where the producer returned;
//! - each other argument that the producer borrows and whose release is observable outlives the closure's call. The new
//!   function owns the remaining arguments, so that it does not keep them alive;
//! - the producer always returns, or the new function owns no value for a `keep` or for the closure whose release is
//!   observable. That would be released on the path to a trap.

use super::Facts;
use crate::analysis::{BodySummaries, Cfg, Definition, Effects, IdSet, InstKindSet, UseDef};
use crate::ir::{
    Body, Decls, FuncId, Inst, Module, Op, Param, ProgramPoint, RcMode, Signature, Traits, Type, Value, Values,
};
use crate::opt::passes::splice::expand_become;

/// The maximum number of instructions past which the call of a producer is moved.
const MAX_DISTANCE: usize = 32;

/// The functions whose only result is a closure, and whose bodies can be extended with the call of that closure.
#[derive(Default)]
pub struct Producers {
    all: IdSet<FuncId>,
    /// Those that have a block from which they cannot return.
    diverging: IdSet<FuncId>,
}

impl Producers {
    pub fn new(module: &Module, summaries: &BodySummaries, effects: &Effects) -> Producers {
        let owns_observable = |param: &Param| !param.is_borrowed() && effects.observability().is_observable(param.ty);
        let mut producers = Producers::default();
        for (func, summary) in summaries.iter().filter(|(_, summary)| summary.rc_mode == Some(RcMode::Implicit)) {
            let Some(signature) = get_returned_signature(&module.decls, func) else { continue };
            if summary.has_any(InstKindSet::STACK_BYTES | InstKindSet::BECOME_CLOSURE | InstKindSet::EXPLICIT_ONLY) {
                continue;
            }
            let body = &module.bodies[func];
            if Cfg::new(body).can_return(body).contains(&false) {
                if signature.params.iter().any(owns_observable) {
                    continue;
                }
                producers.diverging.insert(func);
            }
            producers.all.insert(func);
        }
        producers
    }

    pub fn contains(&self, func: FuncId) -> bool {
        self.all.contains(func)
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }
}

/// Returns the signature of the closure that is the only result of `func`, if that is owned.
fn get_returned_signature(decls: &Decls, func: FuncId) -> Option<&Signature> {
    match decls.funcs[func].signature.results[..] {
        [result] if !result.is_borrowed() => decls.types.closure(result.ty),
        _ => None,
    }
}

/// Returns the parameters by which a specialization receives the arguments of `producer`.
pub(super) fn get_producer_params(decls: &Decls, facts: &Facts, producer: FuncId) -> Vec<Param> {
    let mut params = decls.funcs[producer].signature.params.clone();
    for param in &mut params {
        if param.is_borrowed() && facts.effects.observability().is_unobservable(param.ty) {
            *param = Param::owned(param.ty);
        }
    }
    params
}

/// How a producer is extended. The new function takes the producer's parameters, then one of each of `extra_types`, and
/// then the closure's.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Application {
    pub producer: FuncId,
    /// Whether the closure is called by a `become`.
    pub is_tail_call: bool,
    /// The indices of the parameters that get a `keep` before the closure is called, in order.
    pub kept_indices: Vec<usize>,
    /// The types of the kept values that are no arguments of the producer.
    pub extra_types: Vec<Type>,
}

impl Application {
    pub(super) fn build_signature(&self, decls: &Decls, facts: &Facts) -> Signature {
        let mut signature = get_returned_signature(decls, self.producer).cloned().unwrap_or_default();
        let extra_params = self.extra_types.iter().copied().map(Param::owned);
        signature.params.splice(..0, get_producer_params(decls, facts, self.producer).into_iter().chain(extra_params));
        for &index in &self.kept_indices {
            signature.params[index] = Param::owned(signature.params[index].ty);
        }
        signature
    }

    pub fn build_body(&self, module: &Module) -> Body {
        let mut body = module.bodies[self.producer].clone();
        let Some(signature) = get_returned_signature(&module.decls, self.producer) else { return body };
        let name = body.add_name("argument");
        let extra_params: Values = self.extra_types.iter().map(|&ty| body.add_value(ty, None)).collect();
        let args: Values = signature.params.iter().map(|param| body.add_value(param.ty, Some(name))).collect();
        body.blocks[Body::ENTRY].params.extend(extra_params.iter().chain(&args).copied());
        let kept_values: Values = self.kept_indices.iter().map(|&index| body.params()[index]).collect();
        for block in body.blocks.keys() {
            expand_become(&module.decls, &mut body, block);
            let Inst { op: Op::Ret, args: ref returned, pos, .. } = body.blocks[block].term else { continue };
            let closure = returned[0];
            let operands = [closure].into_iter().chain(args.iter().copied());
            body.blocks[block].insts.extend(kept_values.iter().map(|&value| Inst::new(Op::Keep, [value], [], pos)));
            if self.is_tail_call {
                body.blocks[block].term = Inst::new(Op::BecomeClosure, operands, [], pos);
                continue;
            }
            let results: Values = signature.results.iter().map(|result| body.add_value(result.ty, None)).collect();
            let data = &mut body.blocks[block];
            data.insts.push(Inst::new(Op::CallClosure, operands, results.clone(), pos));
            data.insts.push(Inst::new(Op::Keep, [closure], [], pos));
            data.term.args = results;
        }
        body
    }
}

/// A call of a producer that can be moved to the only use of its result.
pub struct ProducerCall<'a> {
    pub producer: FuncId,
    pub call: &'a Inst,
    pub point: ProgramPoint,
    /// Whether a `keep` of the closure directly follows its use.
    pub is_kept: bool,
    /// The `keep`s between the call and the use, which must move with the call.
    pub keeps: Vec<ProgramPoint>,
}

/// A body in which calls of producers are searched for.
pub(super) struct Caller<'a> {
    pub module: &'a Module,
    pub facts: &'a Facts,
    pub signature: &'a Signature,
    pub body: &'a Body,
    pub use_def: UseDef<'a>,
}

impl<'a> Caller<'a> {
    /// Returns the call that defines `closure`, if it can be moved to `use_point`.
    pub fn find_producer_call(&self, closure: Value, use_point: ProgramPoint) -> Option<ProducerCall<'a>> {
        let Definition::Result(point) = self.use_def.get_definition(closure) else { return None };
        let call = self.body.inst_at(point);
        let Op::Call(producer) = call.op else { return None };
        if !self.facts.producers.contains(producer) || point.block != use_point.block {
            return None;
        }
        let is_kept = match self.use_def.get_uses(closure) {
            [_] => false,
            [_, last] if last.point == use_point.next() && self.body.inst_at(last.point).op == Op::Keep => true,
            _ => return None,
        };
        if use_point.index() - point.index() > MAX_DISTANCE {
            return None;
        }
        let between = (point.index() + 1..use_point.index()).map(|index| ProgramPoint::new(point.block, index));
        let (mut keeps, others): (Vec<_>, Vec<_>) = between.partition(|&it| self.body.inst_at(it).op == Op::Keep);
        keeps.retain(|&keep| !self.is_held_by_caller(self.body.inst_at(keep).args[0]));
        let is_moved_by_keep = |index: usize| {
            let is_first_occurrence = || call.args.iter().position(|&arg| arg == call.args[index]) == Some(index);
            keeps.iter().any(|&keep| self.body.inst_at(keep).args[0] == call.args[index]) && is_first_occurrence()
        };
        let params = get_producer_params(&self.module.decls, self.facts, producer);
        let outlives_use = |arg: Value| {
            let uses = self.use_def.get_uses(arg);
            let next_use = uses.get(uses.partition_point(|it| it.point <= use_point));
            self.is_held_by_caller(arg) || next_use.is_some_and(|it| it.point.block == use_point.block)
        };
        let can_pass =
            |index: usize| !params[index].is_borrowed() || is_moved_by_keep(index) || outlives_use(call.args[index]);
        let is_legal = others.iter().all(|&it| self.commutes_with(self.body.inst_at(it), producer, !keeps.is_empty()))
            && (0..params.len()).all(can_pass)
            && (keeps.is_empty() || !self.facts.producers.diverging.contains(producer));
        is_legal.then_some(ProducerCall { producer, call, point, is_kept, keeps })
    }

    /// Returns whether `value` is a constant or a borrowed parameter, and so outlives the frame.
    pub fn is_held_by_caller(&self, value: Value) -> bool {
        match self.use_def.get_definition(value) {
            Definition::Param { block: Body::ENTRY, index } => self.signature.params[index as usize].is_borrowed(),
            _ => !self.body.is_tracked(value),
        }
    }

    /// Returns whether `inst` may run before a call of `producer` instead of after it, and before any `keep` if
    /// `has_keeps` is set.
    fn commutes_with(&self, inst: &Inst, producer: FuncId, has_keeps: bool) -> bool {
        let (decls, body, effects) = (&self.module.decls, self.body, &self.facts.effects);
        let is_unobservable = |&value: &Value| effects.observability().is_unobservable(body.ty(value));
        if !inst.args.iter().chain(&inst.results).all(is_unobservable) {
            return matches!(inst.op, Op::Closure { .. } | Op::Make { .. } | Op::Array { .. } | Op::Erase);
        }
        match inst.op {
            Op::Load(_) if has_keeps => false,
            Op::Field { .. } => decls.types.data(body.ty(inst.args[0])).is_some_and(|data| data.variants.len() == 1),
            Op::Fill => body.scalar(inst.args[0]).is_some_and(|count| count <= u32::MAX.into()),
            _ => {
                let inst_effects = effects.of_inst(decls, body, inst);
                let writes = &effects.of_func(producer).writes;
                !inst_effects.traits.intersects(Traits::ORDERED)
                    && inst_effects.call_targets.is_empty()
                    && inst_effects.access.is_none_or(|access| !access.writes && !writes.contains(access.place))
            }
        }
    }
}

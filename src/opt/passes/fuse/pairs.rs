//! Finds the calls whose result is passed to one parameter of one function, at most once, and has no other use.

use crate::analysis::{Effects, Use, UseDef, sparse};
use crate::ir::{Body, Decls, FuncId, Inst, Op, ProgramPoint, Traits, Value, Values};
use crate::opt::passes::derive::redirect_call;
use rustc_hash::FxHashSet;

/// The number of instructions after a call at which the search for repeated uses of its result is abandoned.
const MAX_STEPS: usize = 400;

/// A producer, and the parameter of a consumer that takes its result.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FusionKey {
    pub producer: FuncId,
    pub consumer: FuncId,
    pub param_index: usize,
}

/// A call of a producer, and the calls of a consumer that take its result.
pub struct CallPair {
    pub key: FusionKey,
    /// The result of the producer.
    pub value: Value,
    producer_call: ProgramPoint,
    consumer_calls: Vec<ProgramPoint>,
    /// The instructions that may run after `producer_call` and before `value` is used.
    intervening_points: Vec<ProgramPoint>,
}

/// Returns the pairs of `body` whose first call is of a function for which `is_producer` holds.
pub fn find_pairs(body: &Body, is_producer: impl Fn(FuncId) -> bool) -> Vec<CallPair> {
    let mut use_def = None;
    let mut pairs = Vec::new();
    for (block, data) in &body.blocks {
        for (index, inst) in data.insts.iter().enumerate() {
            if let Some(callee) = inst.op.callee()
                && is_producer(callee)
            {
                let uses = use_def.get_or_insert_with(|| UseDef::new(body)).get_uses(inst.results[0]);
                if let Some(pair) = CallPair::new(body, ProgramPoint::new(block, index), callee, uses) {
                    pairs.push(pair);
                }
            }
        }
    }
    pairs
}

/// Returns the instructions that may run between `call` and one of `uses`. Returns `None` if two of `uses` may follow
/// one execution of `call`, or if the search reaches `MAX_STEPS`.
fn find_intervening_points(body: &Body, call: ProgramPoint, uses: &[ProgramPoint]) -> Option<Vec<ProgramPoint>> {
    let is_only_use = |point: ProgramPoint| uses == [point] && point.block == call.block;
    let mut intervening_points = Vec::new();
    let mut visited = FxHashSet::default();
    let mut step_count = 0;
    sparse::try_solve([(call.next(), false)], |(point, was_used), worklist| {
        step_count += 1;
        let is_use = uses.contains(&point);
        if step_count == MAX_STEPS || is_use && was_used {
            return None;
        }
        if point == call || is_only_use(point) || !visited.insert((point, was_used)) {
            return Some(());
        }
        let is_used = was_used || is_use;
        if !is_used {
            intervening_points.push(point);
        }
        let data = &body.blocks[point.block];
        if point.index() < data.insts.len() {
            worklist.push((point.next(), is_used));
        } else {
            worklist.extend(data.edges.iter().map(|edge| (ProgramPoint::at_start(edge.to), is_used)));
        }
        Some(())
    })?;
    Some(intervening_points)
}

/// Returns whether `inst` may allocate or update, in which case no release may be delayed past it.
pub fn may_allocate_or_update(decls: &Decls, effects: &Effects, body: &Body, inst: &Inst) -> bool {
    effects.of_inst(decls, body, inst).traits.intersects(Traits::ALLOCATES | Traits::UPDATES)
}

impl CallPair {
    /// Returns the pair that starts at `producer_call`, a call of `producer` whose result has `uses`, if there is one.
    fn new(body: &Body, producer_call: ProgramPoint, producer: FuncId, uses: &[Use]) -> Option<CallPair> {
        // An edge's argument has no key, since a terminator with edges has no callee.
        let get_key = |value_use: &Use| {
            let consumer = body.inst_at(value_use.point).op.callee()?;
            Some(FusionKey { producer, consumer, param_index: value_use.operand_index as usize })
        };
        let key = get_key(uses.first()?)?;
        if !uses.iter().all(|value_use| get_key(value_use) == Some(key)) {
            return None;
        }
        let consumer_calls: Vec<ProgramPoint> = uses.iter().map(|value_use| value_use.point).collect();
        let intervening_points = find_intervening_points(body, producer_call, &consumer_calls)?;
        let value = body.inst_at(producer_call).results[0];
        Some(CallPair { key, value, producer_call, consumer_calls, intervening_points })
    }

    pub fn get_producer_call<'a>(&self, body: &'a Body) -> &'a Inst {
        body.inst_at(self.producer_call)
    }

    /// Returns whether the producer's arguments may be kept alive until the consumer is called.
    pub fn can_delay_producer(&self, decls: &Decls, effects: &Effects, body: &Body) -> bool {
        !self.get_producer_call(body).args.iter().any(|&arg| body.is_tracked(arg))
            || !self
                .intervening_points
                .iter()
                .any(|&point| may_allocate_or_update(decls, effects, body, body.inst_at(point)))
    }

    /// Makes each call of the consumer call `fused_func`. Its arguments are the result of `map_args` for the old
    /// arguments, followed by the producer's arguments.
    pub fn redirect_consumer_calls(
        &self,
        body: &mut Body,
        fused_func: FuncId,
        map_args: impl Fn(&mut Body, &[Value]) -> Values,
    ) {
        let producer_args = self.get_producer_call(body).args.clone();
        for &point in &self.consumer_calls {
            let old_args = body.inst_at(point).args.clone();
            let args = map_args(body, &old_args).into_iter().chain(producer_args.iter().copied()).collect();
            redirect_call(body, point, fused_func, args);
        }
    }
}

/// Removes each instruction of `body` for whose operation and first result `should_remove` holds.
pub fn remove_calls(body: &mut Body, should_remove: impl Fn(Op, Value) -> bool) {
    for block in body.blocks.values_mut() {
        block.insts.retain(|inst| !inst.results.first().is_some_and(|&value| should_remove(inst.op, value)));
    }
}

/// The calls that already belong to a pair.
#[derive(Default)]
pub struct ClaimedCalls(FxHashSet<ProgramPoint>);

impl ClaimedCalls {
    /// Claims the calls of `pair`, unless one of them is already claimed. Returns whether it did.
    pub fn try_claim(&mut self, pair: &CallPair) -> bool {
        let calls = pair.consumer_calls.iter().chain([&pair.producer_call]);
        if calls.clone().any(|call| self.0.contains(call)) {
            return false;
        }
        self.0.extend(calls);
        true
    }
}

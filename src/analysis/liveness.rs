//! Liveness analysis: which values may be used after a program point.

use super::dataflow::{Analysis, Direction, Solution, solve};
use super::{Cfg, EdgeId, IdSet};
use crate::ir::{Block, Body, Inst, Value};
use cranelift_entity::EntityRef;

/// The live values at the start and end of each block.
pub struct Liveness {
    at_start: Vec<IdSet<Value>>,
    at_end: Solution<IdSet<Value>>,
    empty_set: IdSet<Value>,
}

struct LivenessAnalysis<'a, F> {
    body: &'a Body,
    on_use: F,
    at_start: Vec<IdSet<Value>>,
}

impl<F: Fn(Value, &mut IdSet<Value>)> Analysis for LivenessAnalysis<'_, F> {
    type Fact = IdSet<Value>;
    const DIRECTION: Direction = Direction::Backward;

    fn initial(&self) -> IdSet<Value> {
        IdSet::new()
    }

    fn through_block(&mut self, block: Block, live: &mut IdSet<Value>) {
        let data = &self.body.blocks[block];
        for inst in data.all_insts().rev() {
            Liveness::transfer_backward(inst, live, &self.on_use);
        }
        self.at_start[block.index()] = live.clone();
        for &param in &data.params {
            live.remove(param);
        }
    }

    fn across_edge(&mut self, edge: EdgeId, live: &mut IdSet<Value>) {
        for &arg in &edge.get(self.body).args {
            (self.on_use)(arg, live);
        }
    }

    fn join(&self, into: &mut IdSet<Value>, from: &IdSet<Value>) -> bool {
        into.union_with(from)
    }
}

impl Liveness {
    /// Computes the liveness of the [tracked](Body::is_tracked) values of `body`.
    pub fn new(body: &Body, cfg: &Cfg) -> Liveness {
        Liveness::for_values(body, cfg, |value| body.is_tracked(value))
    }

    /// Computes the liveness of the values that satisfy `is_selected`. A value may be assigned more than once.
    pub fn for_values(body: &Body, cfg: &Cfg, is_selected: impl Fn(Value) -> bool) -> Liveness {
        let on_use = |value: Value, live: &mut IdSet<Value>| {
            if is_selected(value) {
                live.insert(value);
            }
        };
        let mut analysis = LivenessAnalysis { body, on_use, at_start: vec![IdSet::new(); body.blocks.len()] };
        let at_end = solve(body, cfg, &mut analysis);
        Liveness { at_start: analysis.at_start, at_end, empty_set: IdSet::new() }
    }

    /// Updates `live` from the values that are live after `inst` to those that are live before it. `on_use` adds the
    /// values that the use of one operand makes live.
    pub fn transfer_backward(inst: &Inst, live: &mut IdSet<Value>, on_use: impl Fn(Value, &mut IdSet<Value>)) {
        for &result in &inst.results {
            live.remove(result);
        }
        for &arg in &inst.args {
            on_use(arg, live);
        }
    }

    /// Returns the values that are live before the first instruction of `block`, including its live parameters.
    pub fn at_start(&self, block: Block) -> &IdSet<Value> {
        &self.at_start[block.index()]
    }

    /// Returns the values that are live after the terminator of `block` has read its operands, including edge
    /// arguments.
    pub fn at_end(&self, block: Block) -> &IdSet<Value> {
        self.at_end.get(block).unwrap_or(&self.empty_set)
    }
}

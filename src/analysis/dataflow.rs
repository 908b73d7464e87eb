//! The dense dataflow solver, for forward and backward analyses.

use super::cfg::PerBlock;
use super::{Cfg, EdgeId};
use crate::ir::{Block, Body};
use cranelift_entity::EntityRef;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Whether facts flow along the edges or against them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

/// A dataflow problem. It converges if `join` can change each block's fact only finitely often.
pub trait Analysis {
    /// The fact at a program point. It is cloned for each edge, so cloning should be cheap, as it is for an `IdSet`.
    type Fact: Clone;

    const DIRECTION: Direction;

    /// Returns the fact at the function's entry for a forward analysis, or the initial fact at the end of every block
    /// for a backward analysis.
    fn initial(&self) -> Self::Fact;

    /// Applies the transfer function of the instructions and the terminator of `block` to `fact`.
    fn through_block(&mut self, block: Block, fact: &mut Self::Fact);

    /// Applies the transfer function of `edge` to `fact`. An edge uses its arguments and defines its target's
    /// parameters.
    fn across_edge(&mut self, edge: EdgeId, fact: &mut Self::Fact);

    /// Merges `from`, the fact of another path, into `into`. Returns whether `into` changed.
    fn join(&self, into: &mut Self::Fact, from: &Self::Fact) -> bool;
}

/// The input fact of each block: at its start for a forward analysis, and at its end for a backward analysis.
pub struct Solution<F> {
    facts: Vec<Option<F>>,
}

impl<F> Solution<F> {
    /// Returns the input fact of `block`, or `None` if `block` is unreachable.
    pub fn get(&self, block: Block) -> Option<&F> {
        self.facts.get(block.index())?.as_ref()
    }
}

/// Iterates `analysis` to its fixed point on `body`.
///
/// The first sweep visits every reachable block in order, and each later sweep visits only those whose input fact has
/// changed. The last visit of each block has its final input fact.
pub fn solve<A: Analysis>(body: &Body, cfg: &Cfg, analysis: &mut A) -> Solution<A::Fact> {
    let order = cfg.order();
    let is_forward = A::DIRECTION == Direction::Forward;
    // Converts a block's rank to its step in a sweep. The conversion is its own inverse.
    let convert_rank = |rank: usize| if is_forward { rank } else { order.len() - 1 - rank };
    let mut facts: Vec<Option<A::Fact>> = vec![None; body.blocks.len()];
    for &block in order.iter().take(if is_forward { 1 } else { order.len() }) {
        facts[block.index()] = Some(analysis.initial());
    }
    let mut worklist = SweepWorklist::new(order.len());
    while let Some(step) = worklist.pop() {
        let block = order[convert_rank(step)];
        let Some(mut fact) = facts[block.index()].clone() else { continue };
        analysis.through_block(block, &mut fact);
        let successors = &body.blocks[block].edges;
        let preds = cfg.preds(block);
        let edge_count = if is_forward { successors.len() } else { preds.len() };
        // The last edge needs no clone of the fact.
        for index in 0..edge_count {
            let fact = if index + 1 == edge_count { &mut fact } else { &mut fact.clone() };
            let edge = if is_forward { EdgeId { from: block, index: index as u32 } } else { preds[index] };
            let to = if is_forward { successors[index].to } else { edge.from };
            analysis.across_edge(edge, fact);
            let changed = match &mut facts[to.index()] {
                Some(old_fact) => analysis.join(old_fact, fact),
                unknown => unknown.replace(fact.clone()).is_none(),
            };
            if changed {
                worklist.push(convert_rank(cfg.rank(to) as usize), step);
            }
        }
    }
    Solution { facts }
}

/// Yields every step in order, and then the steps that were pushed again, in further sweeps.
struct SweepWorklist {
    first_sweep: std::ops::Range<usize>,
    is_queued: PerBlock<bool>,
    current: BinaryHeap<Reverse<usize>>,
    next: BinaryHeap<Reverse<usize>>,
}

impl SweepWorklist {
    fn new(step_count: usize) -> SweepWorklist {
        SweepWorklist {
            first_sweep: 0..step_count,
            is_queued: smallvec::from_elem(true, step_count),
            current: BinaryHeap::new(),
            next: BinaryHeap::new(),
        }
    }

    fn pop(&mut self) -> Option<usize> {
        let step = self.first_sweep.next().or_else(|| {
            if self.current.is_empty() {
                std::mem::swap(&mut self.current, &mut self.next);
            }
            Some(self.current.pop()?.0)
        })?;
        self.is_queued[step] = false;
        Some(step)
    }

    fn push(&mut self, step: usize, current_step: usize) {
        if !std::mem::replace(&mut self.is_queued[step], true) {
            let queue = if step > current_step { &mut self.current } else { &mut self.next };
            queue.push(Reverse(step));
        }
    }
}

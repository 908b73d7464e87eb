//! Builds the *guard* of a function: a body that has its early exits, and calls the function on every other path.
//!
//! A guard is an acyclic subgraph of the function, with two kinds of block:
//!
//! - A *speculative* block only reads and computes. An edge that leaves the subgraph goes to the call, which repeats
//!   those instructions. That is unobservable, since nothing was written, released or initialized.
//! - From a *committed* block, every path reaches a `ret` within the subgraph, without a call. It may have any other
//!   instruction.

use crate::analysis::{Cfg, IdSet, sparse};
use crate::ir::{Block, BlockData, Body, Decls, Edge, FuncId, Inst, Op, Values};
use crate::opt::passes::base_cases::is_repeatable;

/// The number of a terminator's edges that cost as much of the budget as one instruction.
const EDGES_PER_INSTRUCTION: usize = 4;
/// The number of block parameters, `field`s and `keep`s that cost as much of the budget as one instruction.
const CHEAP_ITEMS_PER_INSTRUCTION: usize = 8;

/// Returns the guard of `func`, whose body is `original`, or `None` if no early exit fits in `budget`.
pub fn build_guard(decls: &Decls, func: FuncId, original: &Body, budget: usize) -> Option<Body> {
    let cfg = Cfg::new(original);
    let selected = ExitSelector::new(decls, original, &cfg, budget).select_blocks();
    if selected.is_empty() {
        return None;
    }
    let mut guard = original.clone();
    guard.remarks.clear();
    let pos = original.blocks[Body::ENTRY].pos;
    let fallback_block = guard.add_block(None, pos);
    let results: Values =
        decls.funcs[func].signature.results.iter().map(|result| guard.add_value(result.ty, None)).collect();
    let call = Inst::new(Op::Call(func), original.params().iter().copied(), results.clone(), pos);
    guard.blocks[fallback_block].insts.push(call);
    guard.blocks[fallback_block].term.args = results;
    let mut has_fallback = false;
    for block in selected.iter() {
        for edge in &mut guard.blocks[block].edges {
            if !selected.contains(edge.to) || cfg.rank(edge.to) <= cfg.rank(block) {
                *edge = Edge { to: fallback_block, args: Values::new(), case: edge.case };
                has_fallback = true;
            }
        }
    }
    guard.remove_unreachable_blocks();
    // `inline` decides about a function that would be copied whole.
    has_fallback.then_some(guard)
}

fn estimate_cost(data: &BlockData) -> usize {
    let instruction_count = data.insts.iter().filter(|inst| !matches!(inst.op, Op::Field { .. } | Op::Keep)).count();
    let branch_cost = if data.edges.len() > 1 { data.edges.len().div_ceil(EDGES_PER_INSTRUCTION) } else { 0 };
    instruction_count + branch_cost + (data.insts.len() + data.params.len()) / CHEAP_ITEMS_PER_INSTRUCTION
}

struct ExitSelector<'a> {
    body: &'a Body,
    cfg: &'a Cfg,
    budget: usize,
    /// The speculative blocks that the entry reaches through speculative blocks alone.
    speculative: IdSet<Block>,
    /// The blocks that can be committed.
    committable: IdSet<Block>,
}

impl<'a> ExitSelector<'a> {
    fn new(decls: &Decls, body: &'a Body, cfg: &'a Cfg, budget: usize) -> ExitSelector<'a> {
        let is_branch = |data: &BlockData| matches!(data.term.op, Op::Br | Op::If | Op::Switch | Op::Match);
        let is_field_load = |inst: &Inst| matches!(inst.op, Op::Load(_)) && inst.object(decls).is_some();
        let mut speculative = IdSet::new();
        for &block in cfg.order() {
            let data = &body.blocks[block];
            // The exit of a counting loop is seldom taken before the first iteration.
            let is_counting_loop = cfg.is_loop_head(block) && data.term.op == Op::If;
            if (block == Body::ENTRY || cfg.preds(block).iter().any(|edge| speculative.contains(edge.from)))
                && is_branch(data)
                && !is_counting_loop
                && data.insts.iter().all(|inst| is_repeatable(body, inst) || is_field_load(inst))
            {
                speculative.insert(block);
            }
        }
        let is_call = |inst: &Inst| matches!(inst.op, Op::Call(_) | Op::CallClosure | Op::CallPointer(_));
        let mut committable = IdSet::new();
        for &block in cfg.order().iter().rev() {
            let data = &body.blocks[block];
            if (data.term.op == Op::Ret || is_branch(data))
                && !cfg.is_loop_head(block)
                && data.edges.iter().all(|edge| committable.contains(edge.to))
                && !data.insts.iter().any(is_call)
            {
                committable.insert(block);
            }
        }
        ExitSelector { body, cfg, budget, speculative, committable }
    }

    /// Returns the blocks of the cheapest early exits that fit in the budget together.
    fn select_blocks(&self) -> IdSet<Block> {
        let mut exits: Vec<(usize, IdSet<Block>)> = Vec::new();
        for block in self.committable.iter() {
            if self.cfg.preds(block).iter().any(|edge| self.speculative.contains(edge.from))
                && let Some(blocks) = self.collect_exit_blocks(block)
                && self.is_short_exit(&blocks)
            {
                exits.push((self.sum_costs(&blocks), blocks));
            }
        }
        exits.sort_by_key(|&(cost, _)| cost);
        let (mut selected, mut remaining_budget) = (IdSet::new(), self.budget);
        for (_, blocks) in exits {
            if let Some(new_budget) = remaining_budget.checked_sub(self.sum_costs(&blocks.difference(&selected))) {
                remaining_budget = new_budget;
                selected.union_with(&blocks);
            }
        }
        selected
    }

    /// Returns whether the exit that consists of `blocks` builds at most one value. A longer one is rarely taken, or
    /// gains little.
    fn is_short_exit(&self, blocks: &IdSet<Block>) -> bool {
        let insts = blocks.iter().flat_map(|block| &self.body.blocks[block].insts);
        insts.filter(|inst| inst.op.site().is_some()).count() <= 1
    }

    fn sum_costs(&self, blocks: &IdSet<Block>) -> usize {
        blocks.iter().map(|block| estimate_cost(&self.body.blocks[block])).sum()
    }

    /// Returns `first_committed` with its speculative ancestors and all its descendants, unless they are more blocks
    /// than twice the budget.
    fn collect_exit_blocks(&self, first_committed: Block) -> Option<IdSet<Block>> {
        let mut blocks = IdSet::new();
        let mut remaining_count = self.budget.saturating_mul(2);
        sparse::try_solve([first_committed], |block, worklist| {
            if blocks.insert(block) {
                remaining_count = remaining_count.checked_sub(1)?;
                let is_ancestor =
                    |&from: &Block| self.speculative.contains(from) && self.cfg.rank(from) < self.cfg.rank(block);
                worklist.extend(self.cfg.preds(block).iter().map(|edge| edge.from).filter(is_ancestor));
            }
            Some(())
        })?;
        let get_successors = |block: Block| self.body.blocks[block].edges.iter().map(|edge| edge.to);
        sparse::try_solve(get_successors(first_committed), |block, worklist| {
            if blocks.insert(block) {
                remaining_count = remaining_count.checked_sub(1)?;
                worklist.extend(get_successors(block));
            }
            Some(())
        })?;
        Some(blocks)
    }
}

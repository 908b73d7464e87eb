//! The cases that a `bool` or a data value can have at a point, from the branches that dominate it.

use super::{Cfg, Dominators, EdgeId};
use crate::ir::{Block, Body, Op, Types, Value};

/// A set of variants, or of the bits of a `bool`. Bit 63 stands for all cases from 63 on.
pub type CaseSet = u64;

/// The maximum number of dominators that one query visits.
const MAX_DOMINATORS: usize = 32;
/// A terminator or a block with more edges gives no fact.
const MAX_EDGES: usize = 64;

/// Returns the set that contains `case`.
fn to_case_set(case: u64) -> CaseSet {
    1 << case.min(63)
}

pub struct BranchFacts<'a> {
    types: &'a Types,
    body: &'a Body,
    cfg: &'a Cfg,
    dominators: Dominators,
}

impl<'a> BranchFacts<'a> {
    pub fn new(types: &'a Types, body: &'a Body, cfg: &'a Cfg) -> BranchFacts<'a> {
        BranchFacts { types, body, cfg, dominators: Dominators::new(body, cfg) }
    }

    /// Returns a superset of the cases of its operand for which the terminator of `edge.from` takes `edge`.
    fn get_edge_cases(&self, edge: EdgeId) -> CaseSet {
        let data = &self.body.blocks[edge.from];
        match (data.term.op, edge.get(self.body).case) {
            (Op::If, _) => to_case_set(u64::from(edge.index == 0)),
            (Op::Match, Some(variant)) => to_case_set(variant),
            (Op::Match, None) if data.edges.len() <= MAX_EDGES => {
                let variant_count = self.types.data(self.body.ty(data.term.args[0])).map_or(64, |it| it.variants.len());
                let all_cases = if variant_count < 64 { (1 << variant_count) - 1 } else { CaseSet::MAX };
                let listed = data.edges.iter().filter_map(|other| other.case).filter(|&variant| variant < 63);
                listed.fold(all_cases, |cases, variant| cases & !to_case_set(variant))
            }
            _ => CaseSet::MAX,
        }
    }

    fn is_branch_on(&self, block: Block, value: Value) -> bool {
        self.body.blocks[block].term.args.first() == Some(&value)
    }

    /// Returns a superset of the cases that `value` can have in `block`.
    pub fn get_cases_in_block(&self, value: Value, mut block: Block) -> CaseSet {
        let mut cases = CaseSet::MAX;
        for _ in 0..MAX_DOMINATORS {
            let Some(parent) = self.dominators.parent(block) else { break };
            let preds = self.cfg.preds(block);
            if self.is_branch_on(parent, value)
                && preds.len() <= MAX_EDGES
                && preds.iter().all(|edge| edge.from == parent)
            {
                cases &= preds.iter().fold(0, |union, &edge| union | self.get_edge_cases(edge));
            }
            block = parent;
        }
        cases
    }

    /// Returns a superset of the cases that `value` can have on `edge`.
    pub fn get_cases_on_edge(&self, value: Value, edge: EdgeId) -> CaseSet {
        let cases = self.get_cases_in_block(value, edge.from);
        if self.is_branch_on(edge.from, value) { cases & self.get_edge_cases(edge) } else { cases }
    }

    /// Returns the index of an edge of `block` that is equivalent to the one that its `if` or `match` takes for each of
    /// `cases`, if there is one.
    pub fn find_taken_edge(&self, block: Block, cases: CaseSet) -> Option<usize> {
        let data = &self.body.blocks[block];
        if !matches!(data.term.op, Op::If | Op::Match) || data.edges.len() > MAX_EDGES {
            return None;
        }
        let is_feasible =
            |&index: &usize| self.get_edge_cases(EdgeId { from: block, index: index as u32 }) & cases != 0;
        let mut feasible = (0..data.edges.len()).filter(is_feasible);
        let first_index = feasible.next()?;
        let first = &data.edges[first_index];
        feasible
            .all(|index| data.edges[index].to == first.to && data.edges[index].args == first.args)
            .then_some(first_index)
    }
}

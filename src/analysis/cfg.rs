//! The control-flow graph of a body: its predecessor edges and its reverse postorder.

use super::sparse;
use crate::ir::{Block, BlockData, Body, Edge};
use cranelift_entity::EntityRef;
use smallvec::SmallVec;

/// Identifies an edge by its source block and its index among that block's edges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EdgeId {
    pub from: Block,
    pub index: u32,
}

impl EdgeId {
    pub fn get(self, body: &Body) -> &Edge {
        &body.blocks[self.from].edges[self.index as usize]
    }

    pub fn get_mut(self, body: &mut Body) -> &mut Edge {
        &mut body.blocks[self.from].edges[self.index as usize]
    }
}

/// A table with one entry per block. It is inline for small bodies, since each body is analyzed dozens of times.
pub(super) type PerBlock<T> = SmallVec<T, 16>;

/// A snapshot of a body's control-flow graph. It omits the blocks that are unreachable from the entry.
pub struct Cfg {
    order: Vec<Block>,
    /// One node for each block, and a sentinel that ends the last block's predecessors.
    nodes: Vec<Node>,
    /// The blocks in depth-first preorder, each with the preorder index of its parent in the depth-first tree.
    pub(super) preorder: Vec<(Block, u32)>,
    /// The predecessor edges, grouped by target. This is not an `Adjacency`, because counting them during the search
    /// makes the construction significantly faster.
    preds: Vec<EdgeId>,
}

#[derive(Clone, Copy)]
struct Node {
    /// The block's index in `order`, or `UNREACHABLE`.
    rank: u32,
    /// The index in `preds` of the block's first predecessor edge.
    first_pred: u32,
}

const UNREACHABLE: u32 = u32::MAX;

impl Cfg {
    pub fn new(body: &Body) -> Cfg {
        let block_count = body.blocks.len();
        // The search accesses blocks in no memory order, so it reads a compact copy of the edges. Unlike an
        // `Adjacency`, this copy needs no allocation for a small body.
        let edge_count: usize = body.blocks.values().map(|block| block.edges.len()).sum();
        let mut table: SmallVec<u32, 64> = smallvec::from_elem(0, block_count + 1 + edge_count);
        let (starts, targets) = table.split_at_mut(block_count + 1);
        let mut next_index = 0;
        for (block, end) in body.blocks.values().zip(&mut starts[1..]) {
            for edge in &block.edges {
                targets[next_index] = edge.to.as_u32();
                next_index += 1;
            }
            *end = next_index as u32;
        }
        let get_successors =
            |block: Block| &targets[starts[block.index()] as usize..starts[block.index() + 1] as usize];

        let mut cfg = Cfg {
            order: vec![Body::ENTRY; block_count],
            nodes: vec![Node { rank: UNREACHABLE, first_pred: 0 }; block_count + 1],
            preorder: Vec::with_capacity(block_count),
            preds: Vec::new(),
        };
        cfg.search_depth_first(get_successors);
        cfg.fill_ranks_and_preds(get_successors);
        cfg
    }

    /// Computes `order` and `preorder`, and stores each block's predecessor count in its `first_pred`.
    fn search_depth_first<'a>(&mut self, get_successors: impl Fn(Block) -> &'a [u32]) {
        let Some(entry) = self.order.first().copied() else { return };
        let mut stack = SmallVec::<_, 32>::new();
        // `order` is filled from its end.
        let mut order_start = self.order.len();
        let (mut block, mut preorder_index, mut unvisited) = (entry, 0, get_successors(entry));
        self.nodes[0].rank = 0;
        self.preorder.push((entry, 0));
        loop {
            // The last edge is followed first, so that the reverse postorder preserves the order of the edges.
            if let Some(&successor) = unvisited.split_off_last() {
                let node = &mut self.nodes[successor as usize];
                node.first_pred += 1;
                if std::mem::replace(&mut node.rank, 0) == UNREACHABLE {
                    stack.push((block, preorder_index, unvisited));
                    block = Block::from_u32(successor);
                    self.preorder.push((block, preorder_index));
                    preorder_index = self.preorder.len() as u32 - 1;
                    unvisited = get_successors(block);
                }
                continue;
            }
            order_start -= 1;
            self.order[order_start] = block;
            let Some(parent) = stack.pop() else { break };
            (block, preorder_index, unvisited) = parent;
        }
        self.order.drain(..order_start);
    }

    /// Assigns the ranks, and fills `preds` from the last edge of each block to its first.
    fn fill_ranks_and_preds<'a>(&mut self, get_successors: impl Fn(Block) -> &'a [u32]) {
        let mut edge_count = 0;
        for node in &mut self.nodes {
            edge_count += node.first_pred;
            node.first_pred = edge_count;
        }
        self.preds = vec![EdgeId { from: Body::ENTRY, index: 0 }; edge_count as usize];
        for (rank, &from) in self.order.iter().enumerate().rev() {
            self.nodes[from.index()].rank = rank as u32;
            for (index, &to) in get_successors(from).iter().enumerate().rev() {
                let first_pred = &mut self.nodes[to as usize].first_pred;
                *first_pred -= 1;
                self.preds[*first_pred as usize] = EdgeId { from, index: index as u32 };
            }
        }
    }

    /// Returns the reachable blocks in reverse postorder, in which each block follows its dominators.
    #[inline]
    pub fn order(&self) -> &[Block] {
        &self.order
    }

    /// Returns the index of `block` in [`order`](Self::order), or `u32::MAX` if `block` is unreachable.
    pub fn rank(&self, block: Block) -> u32 {
        self.nodes[block.index()].rank
    }

    /// Returns whether no block has more than one predecessor edge.
    pub fn is_tree(&self) -> bool {
        self.preds.len() < self.order.len()
    }

    /// Returns whether some path leads from the entry to `block`.
    pub fn is_reachable(&self, block: Block) -> bool {
        self.rank(block) != UNREACHABLE
    }

    /// Returns the predecessor edges of `block`, ordered by the [rank](Self::rank) of their sources.
    pub fn preds(&self, block: Block) -> &[EdgeId] {
        &self.preds[self.nodes[block.index()].first_pred as usize..self.nodes[block.index() + 1].first_pred as usize]
    }

    /// Returns how many parameters of `block` every predecessor edge passes. An `upgrade` defines the last one itself.
    pub fn count_passed_params(&self, body: &Body, block: Block) -> usize {
        self.preds(block).iter().map(|edge| edge.get(body).args.len()).min().unwrap_or(0)
    }

    /// Returns whether `block` is the target of a retreating edge. Every cycle contains such a block.
    pub fn is_loop_head(&self, block: Block) -> bool {
        self.preds(block).last().is_some_and(|edge| self.rank(edge.from) >= self.rank(block))
    }

    /// Returns, for each block, whether a `ret` or `become` is reachable from it.
    pub fn can_return(&self, body: &Body) -> Vec<bool> {
        self.can_reach(body, |block| block.term.op.returns())
    }

    /// Returns, for each block, whether a block that satisfies `is_goal` is reachable from it.
    pub fn can_reach(&self, body: &Body, is_goal: impl Fn(&BlockData) -> bool) -> Vec<bool> {
        let mut reaches = vec![false; body.blocks.len()];
        sparse::mark_reachable(
            self.order.iter().copied().filter(|&block| is_goal(&body.blocks[block])),
            |block| self.preds(block).iter().map(|edge| edge.from),
            |block| !std::mem::replace(&mut reaches[block.index()], true),
        );
        reaches
    }
}

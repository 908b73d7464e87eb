//! The dominator tree, by Lengauer and Tarjan's algorithm with path compression: near-linear on any graph.

use super::Cfg;
use super::cfg::PerBlock;
use crate::ir::{Block, Body};
use cranelift_entity::EntityRef;

/// The dominator tree of the reachable blocks.
pub struct Dominators {
    parent: PerBlock<Block>,
    /// Each block's index in `preorder`, and the index just past its last descendant.
    span: PerBlock<(u32, u32)>,
    preorder: PerBlock<Block>,
}

const NONE: u32 = u32::MAX;

/// The forest that the algorithm links bottom-up. Nodes are numbered in depth-first preorder.
struct Forest<'a> {
    ancestor: &'a mut [u32],
    best: &'a mut [u32],
    semi: &'a mut [u32],
    path: PerBlock<usize>,
}

impl Forest<'_> {
    /// Returns the node with the least semidominator on the path from `node` to its root, excluding the root.
    #[inline]
    fn find_lowest(&mut self, node: u32) -> u32 {
        let mut current = node as usize;
        while self.ancestor[current] != NONE && self.ancestor[self.ancestor[current] as usize] != NONE {
            self.path.push(current);
            current = self.ancestor[current] as usize;
        }
        while let Some(current) = self.path.pop() {
            let ancestor = self.ancestor[current] as usize;
            if self.semi[self.best[ancestor] as usize] < self.semi[self.best[current] as usize] {
                self.best[current] = self.best[ancestor];
            }
            self.ancestor[current] = self.ancestor[ancestor];
        }
        self.best[node as usize]
    }
}

impl Dominators {
    pub fn new(body: &Body, cfg: &Cfg) -> Dominators {
        let parent = compute_immediate_dominators(body, cfg);
        let mut subtree_size: PerBlock<_> = smallvec::from_elem(1u32, body.blocks.len());
        for &block in cfg.order().iter().skip(1).rev() {
            subtree_size[parent[block.index()].index()] += subtree_size[block.index()];
        }
        // The end of each span grows as the block's children are assigned their indices.
        let mut span: PerBlock<_> = smallvec::from_elem((0, 1), body.blocks.len());
        let mut preorder: PerBlock<_> = smallvec::from_elem(Body::ENTRY, cfg.order().len());
        for &block in cfg.order().iter().skip(1) {
            let next = &mut span[parent[block.index()].index()].1;
            let start = std::mem::replace(next, *next + subtree_size[block.index()]);
            span[block.index()] = (start, start + 1);
            preorder[start as usize] = block;
        }
        Dominators { parent, span, preorder }
    }

    /// Returns the immediate dominator of `block`, or `None` for the entry.
    pub fn parent(&self, block: Block) -> Option<Block> {
        (block != Body::ENTRY).then(|| self.parent[block.index()])
    }

    /// Returns whether every path from the entry to `b` passes through `a`. A block dominates itself.
    pub fn dominates(&self, a: Block, b: Block) -> bool {
        let (start, end) = self.span[a.index()];
        (start..end).contains(&self.span[b.index()].0)
    }

    /// Returns the blocks in preorder of the dominator tree, with siblings in the [order](Cfg::order) of the [`Cfg`].
    pub fn preorder(&self) -> &[Block] {
        &self.preorder
    }
}

fn compute_immediate_dominators(body: &Body, cfg: &Cfg) -> PerBlock<Block> {
    let node_count = cfg.preorder.len();
    let mut parents: PerBlock<_> = smallvec::from_elem(Body::ENTRY, body.blocks.len());
    if cfg.is_tree() {
        for &(block, parent) in &cfg.preorder {
            parents[block.index()] = cfg.preorder[parent as usize].0;
        }
        return parents;
    }
    // `bucket_heads` and `bucket_next` list, for each node, the nodes that have it as their semidominator.
    let mut tables = vec![NONE; 7 * body.blocks.len()];
    let mut tables = tables.chunks_mut(body.blocks.len().max(1));
    let [number, ancestor, best, semi, dominator, bucket_heads, bucket_next] =
        std::array::from_fn(|_| tables.next().unwrap_or_default());
    for (&(block, _), node) in cfg.preorder.iter().zip(0..) {
        (number[block.index()], best[node as usize], semi[node as usize]) = (node, node, node);
    }
    let mut forest = Forest { ancestor, best, semi, path: PerBlock::new() };
    for node in (1..node_count).rev() {
        let (block, parent) = cfg.preorder[node];
        for edge in cfg.preds(block) {
            let lowest = forest.find_lowest(number[edge.from.index()]);
            forest.semi[node] = forest.semi[node].min(forest.semi[lowest as usize]);
        }
        bucket_next[node] = std::mem::replace(&mut bucket_heads[forest.semi[node] as usize], node as u32);
        forest.ancestor[node] = parent;
        let mut member = std::mem::replace(&mut bucket_heads[parent as usize], NONE);
        while member != NONE {
            let lowest = forest.find_lowest(member);
            let has_lower = forest.semi[lowest as usize] < forest.semi[member as usize];
            dominator[member as usize] = if has_lower { lowest } else { parent };
            member = bucket_next[member as usize];
        }
    }
    for node in 1..node_count {
        if dominator[node] != forest.semi[node] {
            dominator[node] = dominator[dominator[node] as usize];
        }
        parents[cfg.preorder[node].0.index()] = cfg.preorder[dominator[node] as usize].0;
    }
    parents
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::{Edge, Pos};
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]
        #[test]
        fn a_dominator_cuts_every_path(edges in prop::collection::vec((0..10u32, 1..10u32), 0..25)) {
            let mut body = Body::default();
            for _ in 0..10 {
                body.add_block(None, Pos::default());
            }
            for (from, to) in edges {
                body.blocks[Block::from_u32(from)].edges.push(Edge::new(Block::from_u32(to), []));
            }
            let cfg = Cfg::new(&body);
            let dominators = Dominators::new(&body, &cfg);
            for &a in cfg.order() {
                let mut cut = body.clone();
                cut.blocks[a].edges.clear();
                let cut_cfg = Cfg::new(&cut);
                for &b in cfg.order() {
                    prop_assert_eq!(dominators.dominates(a, b), a == b || !cut_cfg.is_reachable(b));
                }
            }
        }
    }
}

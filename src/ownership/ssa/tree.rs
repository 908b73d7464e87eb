//! The dominator tree numbered in preorder, so that each subtree is a range.

use crate::analysis::{Cfg, Dominators};
use crate::ir::{Block, Body};
use cranelift_entity::SecondaryMap;

/// A block's number in preorder. The entry is 0.
pub(super) type Node = usize;

#[derive(Clone, Copy)]
struct NodeData {
    block: Block,
    parent: u32,
    /// An ancestor, chosen as in a skew-binary list so that any ancestor is a logarithmic number of steps away.
    jump: u32,
    depth: u32,
    subtree_end: u32,
}

pub(super) struct Tree {
    nodes: Vec<NodeData>,
    numbers: SecondaryMap<Block, u32>,
}

impl Tree {
    pub fn new(body: &Body, cfg: &Cfg) -> Tree {
        let dominators = Dominators::new(body, cfg);
        let block_count = body.blocks.len();
        let mut tree =
            Tree { nodes: Vec::with_capacity(block_count), numbers: SecondaryMap::with_capacity(block_count) };
        for (&block, number) in dominators.preorder().iter().zip(0..) {
            tree.numbers[block] = number;
            let mut data = NodeData { block, parent: 0, jump: 0, depth: 0, subtree_end: number + 1 };
            if let Some(parent) = dominators.parent(block) {
                data.parent = tree.numbers[parent];
                let parent = tree.nodes[data.parent as usize];
                let jump_target = tree.nodes[parent.jump as usize];
                let is_doubled =
                    parent.depth - jump_target.depth == jump_target.depth - tree.get_depth(jump_target.jump as usize);
                data.jump = if is_doubled { jump_target.jump } else { data.parent };
                data.depth = parent.depth + 1;
            }
            tree.nodes.push(data);
        }
        for node in (1..tree.len()).rev() {
            let NodeData { parent, subtree_end, .. } = tree.nodes[node];
            let parent = &mut tree.nodes[parent as usize];
            parent.subtree_end = parent.subtree_end.max(subtree_end);
        }
        tree
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn get_block(&self, node: Node) -> Block {
        self.nodes[node].block
    }

    pub fn get_node(&self, block: Block) -> Node {
        self.numbers[block] as usize
    }

    pub fn get_parent(&self, node: Node) -> Node {
        self.nodes[node].parent as usize
    }

    pub fn get_depth(&self, node: Node) -> u32 {
        self.nodes[node].depth
    }

    /// Returns the first node after those that `node` dominates.
    pub fn get_subtree_end(&self, node: Node) -> Node {
        self.nodes[node].subtree_end as usize
    }

    /// Returns the deepest node that dominates both nodes. `earlier` must not be greater than `later`.
    pub fn find_common_dominator(&self, earlier: Node, mut later: Node) -> Node {
        while later > earlier {
            let jump = self.nodes[later].jump as usize;
            later = if jump > earlier { jump } else { self.get_parent(later) };
        }
        later
    }
}

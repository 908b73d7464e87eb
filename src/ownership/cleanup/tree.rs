//! Arranges the releases of a group of exits in a tree. The path from an exit's node to the root releases its values,
//! but for a remainder that stays on its edge.
//!
//! Sets that only grow, or only shrink, from one exit to the next become a chain, which releases each value once. Any
//! other sequence is halved, as in a segment tree, so a value that consecutive exits release is in O(log N) nodes.

use super::exits::Exit;
use super::liveness::{OrderedLiveness, ValueSet};
use crate::ir::Value;
use std::ops::Range;

/// The maximum number of releases that stay on an edge so that a chain can continue.
const MAX_REMAINDER: usize = 4;

pub struct Node {
    /// An earlier node. Only the first, the root, has none.
    pub parent: Option<usize>,
    /// In the order of their release.
    pub released: Vec<Value>,
    /// The index of an exit that passes through it, for a source position.
    pub first_exit: usize,
}

pub struct Tree {
    pub nodes: Vec<Node>,
    /// For each exit, the node that it jumps to.
    pub entry_nodes: Vec<usize>,
    /// How many fewer releases the tree and the remainders have than the exits had.
    pub saved_release_count: usize,
}

impl Tree {
    /// Returns `None` if the nodes would have more than `max_size` releases.
    pub fn build(exits: &[Exit], liveness: &OrderedLiveness, max_size: usize) -> Option<Tree> {
        let (nodes, paths, entry_nodes) = (Vec::new(), Vec::new(), vec![0; exits.len()]);
        let mut builder = TreeBuilder { exits, liveness, nodes, paths, entry_nodes, remaining_size: max_size };
        builder.add_exits(0..exits.len(), None)?;
        let TreeBuilder { nodes, paths, entry_nodes, remaining_size, .. } = builder;
        let path_total: usize = entry_nodes.iter().map(|&node| paths[node].release_count).sum();
        Some(Tree { nodes, entry_nodes, saved_release_count: path_total - (max_size - remaining_size) })
    }
}

/// What a node and its ancestors release.
struct Path {
    released: ValueSet,
    release_count: usize,
}

struct TreeBuilder<'a> {
    exits: &'a [Exit],
    liveness: &'a OrderedLiveness,
    nodes: Vec<Node>,
    paths: Vec<Path>,
    entry_nodes: Vec<usize>,
    remaining_size: usize,
}

impl TreeBuilder<'_> {
    /// Attaches the exits in `range` to `parent` or to new descendants of it.
    fn add_exits(&mut self, mut range: Range<usize>, mut parent: Option<usize>) -> Option<()> {
        range.start += self.add_chain(range.clone(), &mut parent)?;
        range.end -= self.add_chain(range.clone().rev(), &mut parent)?;
        if !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            self.add_exits(range.start..middle, parent)?;
            self.add_exits(middle..range.end, parent)?;
        }
        Some(())
    }

    /// Attaches the leading exits among `indices` for as long as each releases little more than all that follow it, and
    /// returns their number. It leaves in `parent` the node that the rest have in common.
    fn add_chain(
        &mut self,
        indices: impl DoubleEndedIterator<Item = usize> + Clone,
        parent: &mut Option<usize>,
    ) -> Option<usize> {
        let mut suffixes: Vec<ValueSet> = Vec::new();
        for index in indices.clone().rev() {
            let released = &self.exits[index].released;
            suffixes
                .push(suffixes.last().map_or_else(|| released.clone(), |suffix| suffix.find_common_suffix(released)));
        }
        let mut attached_count = 0;
        for index in indices {
            let Some(common) = suffixes.pop() else { break };
            let remainder_size = self.exits[index].released.difference(&common).count_up_to(MAX_REMAINDER);
            let node = match *parent {
                // The last exit has no other to share a node with.
                Some(node) if suffixes.is_empty() => node,
                _ => self.add_node(*parent, common, index)?,
            };
            *parent = Some(node);
            if remainder_size > MAX_REMAINDER {
                break;
            }
            self.entry_nodes[index] = node;
            attached_count += 1;
        }
        Some(attached_count)
    }

    /// Returns a node whose path releases `released`: `parent` itself, or a new child of it.
    fn add_node(&mut self, parent: Option<usize>, released: ValueSet, first_exit: usize) -> Option<usize> {
        let (added, inherited_count) = match parent {
            Some(parent) => (released.difference(&self.paths[parent].released), self.paths[parent].release_count),
            None => (released.clone(), 0),
        };
        let added = self.liveness.list_values(&added);
        if added.is_empty() && parent.is_some() {
            return parent;
        }
        self.remaining_size = self.remaining_size.checked_sub(added.len())?;
        self.paths.push(Path { released, release_count: inherited_count + added.len() });
        self.nodes.push(Node { parent, released: added, first_exit });
        Some(self.nodes.len() - 1)
    }
}

//! Where the assignments of a variable meet: iterated dominance frontiers, without listing any block's frontier.
//!
//! The frontiers of nested loops are quadratic in size. So the edges that enter a merge are instead sorted by the
//! preorder of their source, which makes those that leave one subtree of the dominator tree a range, and a segment tree
//! picks from a range the edges that matter. No entry is visited twice for one variable.

use super::tree::{Node, Tree};
use std::collections::BinaryHeap;

/// A summary of the edges under one entry of the segment tree.
#[derive(Clone, Copy, Default)]
struct Span {
    /// The least depth of a node to whose frontier one of them is the first to add its target.
    min_source_depth: u32,
    /// The greatest depth of their targets.
    max_target_depth: u32,
    /// The last query that visited this entry.
    last_query: u32,
}

pub(super) struct Frontiers {
    /// The index of the first edge whose source is this node or a later one.
    first_edge: Vec<u32>,
    targets: Vec<Node>,
    /// The root is entry 1, and the leaves, one for each edge, are the second half.
    spans: Vec<Span>,
    /// The last query that found each node.
    last_queries: Vec<u32>,
    query: u32,
}

impl Frontiers {
    /// `get_successors` returns the targets of a node's edges.
    pub fn new<I: Iterator<Item = Node>>(tree: &Tree, get_successors: impl Fn(Node) -> I) -> Frontiers {
        let (mut first_edge, mut targets, mut leaves) = (Vec::with_capacity(tree.len() + 1), Vec::new(), Vec::new());
        let mut last_source = vec![None; tree.len()];
        for source in 0..tree.len() {
            first_edge.push(targets.len() as u32);
            for target in get_successors(source).filter(|&target| target != 0 && tree.get_parent(target) != source) {
                let earlier = last_source[target].replace(source);
                let below_earlier =
                    earlier.map_or(0, |earlier| tree.get_depth(tree.find_common_dominator(earlier, source)) + 1);
                let depth = tree.get_depth(target);
                leaves.push(Span {
                    min_source_depth: depth.max(below_earlier),
                    max_target_depth: depth,
                    last_query: 0,
                });
                targets.push(target);
            }
        }
        first_edge.push(targets.len() as u32);
        let mut spans = vec![Span::default(); leaves.len()];
        spans.extend(leaves);
        for index in (1..targets.len()).rev() {
            let (left, right) = (spans[2 * index], spans[2 * index + 1]);
            spans[index].min_source_depth = left.min_source_depth.min(right.min_source_depth);
            spans[index].max_target_depth = left.max_target_depth.max(right.max_target_depth);
        }
        Frontiers { first_edge, targets, spans, last_queries: vec![0; tree.len()], query: 0 }
    }

    /// Calls `visit_merge` for each node where the assignments in the sorted `nodes` may meet. It omits the nodes that
    /// their common dominator does not strictly dominate, since some path reaches those with the variable unassigned.
    pub fn for_each_merge(&mut self, tree: &Tree, nodes: &[Node], mut visit_merge: impl FnMut(Node)) {
        let [first, .., last] = *nodes else { return };
        let dominator_depth = tree.get_depth(tree.find_common_dominator(first, last));
        self.query += 1;
        // Deepest first, so that a second visit of a span could find nothing new.
        let mut sources: BinaryHeap<_> = nodes.iter().map(|&node| (tree.get_depth(node), node)).collect();
        let mut pending = Vec::new();
        while let Some((depth, source)) = sources.pop() {
            let get_leaf = |node: Node| self.targets.len() + self.first_edge[node] as usize;
            push_covering_entries(get_leaf(source), get_leaf(tree.get_subtree_end(source)), &mut pending);
            while let Some(index) = pending.pop() {
                let span = &mut self.spans[index];
                let is_new = std::mem::replace(&mut span.last_query, self.query) != self.query;
                if !is_new || span.min_source_depth > depth || span.max_target_depth <= dominator_depth {
                    continue;
                }
                let Some(edge) = index.checked_sub(self.targets.len()) else {
                    pending.extend([2 * index, 2 * index + 1]);
                    continue;
                };
                let target = self.targets[edge];
                if std::mem::replace(&mut self.last_queries[target], self.query) != self.query {
                    visit_merge(target);
                    sources.push((tree.get_depth(target), target));
                }
            }
        }
    }
}

/// Adds the fewest entries of a segment tree that cover the leaves `start..end`.
fn push_covering_entries(mut start: usize, mut end: usize, entries: &mut Vec<usize>) {
    while start < end {
        if start % 2 == 1 {
            entries.push(start);
        }
        if end % 2 == 1 {
            entries.push(end - 1);
        }
        (start, end) = (start.div_ceil(2), end / 2);
    }
}

//! The directed graph that has a node for each function, type or effect of a module. petgraph's traversals apply to it.

use super::Adjacency;
use petgraph::visit::{DfsPostOrder, GraphBase, IntoNeighbors, VisitMap, Visitable};

/// The successors of nodes that are numbered from zero.
pub struct Digraph(Adjacency<u32, u32>);

/// The nodes that a traversal has visited.
pub struct VisitedNodes(Vec<bool>);

impl VisitMap<u32> for VisitedNodes {
    fn visit(&mut self, node: u32) -> bool {
        !std::mem::replace(&mut self.0[node as usize], true)
    }

    fn is_visited(&self, node: &u32) -> bool {
        self.0[*node as usize]
    }

    fn unvisit(&mut self, node: u32) -> bool {
        std::mem::take(&mut self.0[node as usize])
    }
}

impl GraphBase for Digraph {
    type NodeId = u32;
    type EdgeId = (u32, u32);
}

impl Visitable for Digraph {
    type Map = VisitedNodes;

    fn visit_map(&self) -> VisitedNodes {
        VisitedNodes(vec![false; self.node_count()])
    }

    fn reset_map(&self, map: &mut VisitedNodes) {
        *map = self.visit_map();
    }
}

impl<'a> IntoNeighbors for &'a Digraph {
    type Neighbors = std::iter::Rev<std::iter::Copied<std::slice::Iter<'a, u32>>>;

    /// Reversed, since petgraph's depth-first searches visit the last neighbor first.
    fn neighbors(self, node: u32) -> Self::Neighbors {
        self.0.get(node).iter().copied().rev()
    }
}

impl Digraph {
    /// Creates the graph of `edges`. The edges from one node keep their order.
    pub fn new(node_count: usize, edges: impl Iterator<Item = (u32, u32)> + Clone) -> Digraph {
        Digraph(Adjacency::new(node_count, edges))
    }

    pub fn node_count(&self) -> usize {
        self.0.key_count()
    }

    #[inline]
    pub fn successors(&self, node: usize) -> &[u32] {
        self.0.get(node as u32)
    }

    /// Returns the nodes that are reachable from `roots`, each after its successors except along edges that close a
    /// cycle.
    pub fn compute_postorder(&self, roots: impl IntoIterator<Item = u32>) -> Vec<u32> {
        let mut search = DfsPostOrder::empty(self);
        let mut order = Vec::new();
        for root in roots {
            search.move_to(root);
            while let Some(node) = search.next(self) {
                order.push(node);
            }
        }
        order
    }

    /// Calls `visit` on each strongly connected component, after all the components that it has edges to.
    ///
    /// This is an iterative Tarjan's algorithm. petgraph's Tarjan recurses, so a long path would overflow the call
    /// stack, and its Kosaraju takes several times as long.
    pub fn for_each_component(&self, mut visit: impl FnMut(&[usize])) {
        const UNVISITED: u32 = u32::MAX - 1;
        const FINISHED: u32 = u32::MAX;
        // For each node on `stack`, the least index in `stack` that it is known to reach.
        let mut low_links = vec![UNVISITED; self.node_count()];
        let mut stack = Vec::new();
        let mut path = Vec::new();
        for root in 0..self.node_count() {
            if low_links[root] != UNVISITED {
                continue;
            }
            if self.successors(root).is_empty() {
                low_links[root] = FINISHED;
                visit(&[root]);
                continue;
            }
            let mut entered = Some(root);
            loop {
                if let Some(node) = entered.take() {
                    low_links[node] = stack.len() as u32;
                    path.push((node, stack.len(), self.successors(node)));
                    stack.push(node);
                }
                let Some((node, index, successors)) = path.last_mut() else { break };
                while let Some(&to) = successors.first()
                    && low_links[to as usize] != UNVISITED
                {
                    low_links[*node] = low_links[*node].min(low_links[to as usize]);
                    *successors = &successors[1..];
                }
                if let Some(&to) = successors.first() {
                    entered = Some(to as usize);
                    continue;
                }
                if low_links[*node] as usize == *index {
                    visit(&stack[*index..]);
                    for member in stack.drain(*index..) {
                        low_links[member] = FINISHED;
                    }
                }
                path.pop();
            }
        }
    }
}

/// Returns the [strongly connected components](Digraph::for_each_component) of a graph of `node_count` nodes.
pub fn compute_components(node_count: usize, edges: impl IntoIterator<Item = (usize, usize)>) -> Vec<Vec<usize>> {
    let edges: Vec<(u32, u32)> = edges.into_iter().map(|(from, to)| (from as u32, to as u32)).collect();
    let mut components = Vec::new();
    Digraph::new(node_count, edges.iter().copied()).for_each_component(|component| components.push(component.to_vec()));
    components
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    const NODE_COUNT: usize = 12;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]
        #[test]
        fn components_are_the_cycles_in_order(edges in prop::collection::vec((0..NODE_COUNT, 0..NODE_COUNT), 0..30)) {
            let mut reaches: [u32; NODE_COUNT] = std::array::from_fn(|node| 1 << node);
            for &(from, to) in edges.iter().cycle().take(NODE_COUNT * edges.len()) {
                reaches[from] |= reaches[to];
            }
            let components = compute_components(NODE_COUNT, edges.iter().copied());
            let find_component = |node| components.iter().position(|component| component.contains(&node));
            prop_assert_eq!(components.concat().len(), NODE_COUNT);
            for (a, b) in (0..NODE_COUNT).flat_map(|a| (0..NODE_COUNT).map(move |b| (a, b))) {
                prop_assert_eq!(find_component(a) == find_component(b), reaches[a] == reaches[b]);
            }
            prop_assert!(edges.iter().all(|&(from, to)| find_component(to) <= find_component(from)));
        }
    }
}

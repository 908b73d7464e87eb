//! The graph of direct calls, and its strongly connected components.

use super::body_summary::summarize_bodies;
use super::{BodySummaries, Digraph, Shapes};
use crate::ir::{FuncId, Module};
use cranelift_entity::EntityRef;
use std::sync::OnceLock;

/// The graph of a module's direct calls: `call @f` and `become @f`.
pub struct CallGraph {
    graph: Digraph,
    components: OnceLock<Components>,
}

struct Components {
    /// All functions, ordered by component.
    members: Vec<FuncId>,
    /// For each function, the range of its component in `members`.
    ranges: Vec<(u32, u32)>,
}

impl CallGraph {
    /// Computes the call graph of `module`.
    ///
    /// ```
    /// let module = rcopt::text::load(&[("a.rcir", b"fn @main() { become @main() }")], &Default::default())?;
    /// let calls = rcopt::analysis::CallGraph::new(&module);
    /// assert!(module.decls.main().is_some_and(|main| calls.is_recursive(main)));
    /// # Ok::<(), rcopt::text::Errors>(())
    /// ```
    pub fn new(module: &Module) -> CallGraph {
        CallGraph::from_summaries(&summarize_bodies(module, &Shapes::new(&module.decls.types)))
    }

    pub(crate) fn from_summaries(summaries: &BodySummaries) -> CallGraph {
        let mut edges = Vec::new();
        for (func, summary) in summaries {
            edges.extend(summary.callees().map(|callee| (func.as_u32(), callee.as_u32())));
        }
        CallGraph { graph: Digraph::new(summaries.len(), edges.iter().copied()), components: OnceLock::new() }
    }

    fn components(&self) -> &Components {
        self.components.get_or_init(|| {
            let mut members = Vec::new();
            let mut ranges = vec![(0, 0); self.graph.node_count()];
            self.graph.for_each_component(|component| {
                let range = (members.len() as u32, (members.len() + component.len()) as u32);
                for &node in component {
                    ranges[node] = range;
                    members.push(FuncId::new(node));
                }
            });
            Components { members, ranges }
        })
    }

    /// Returns the direct callees of `func`, without duplicates.
    pub fn callees(&self, func: FuncId) -> impl Iterator<Item = FuncId> {
        self.graph.successors(func.index()).iter().map(|&callee| FuncId::from_u32(callee))
    }

    /// Returns the strongly connected components, callees before callers. Every function is in exactly one.
    pub fn iter_components_bottom_up(&self) -> impl Iterator<Item = &[FuncId]> {
        self.components().members.chunk_by(|&a, &b| self.is_same_component(a, b))
    }

    /// Returns the functions that are reachable from `entries`, each after its callees except along calls that close a
    /// cycle.
    pub fn compute_postorder(&self, entries: impl IntoIterator<Item = FuncId>) -> Vec<FuncId> {
        let order = self.graph.compute_postorder(entries.into_iter().map(FuncId::as_u32));
        order.into_iter().map(FuncId::from_u32).collect()
    }

    /// Returns whether `a` and `b` are equal or mutually recursive.
    pub fn is_same_component(&self, a: FuncId, b: FuncId) -> bool {
        let ranges = &self.components().ranges;
        ranges[a.index()] == ranges[b.index()]
    }

    /// Returns whether `func` can reach itself through one or more direct calls.
    pub fn is_recursive(&self, func: FuncId) -> bool {
        let (start, end) = self.components().ranges[func.index()];
        end - start > 1 || self.graph.successors(func.index()).binary_search(&func.as_u32()).is_ok()
    }
}

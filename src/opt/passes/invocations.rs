//! The graph of which functions each function may invoke while its frame is on the stack.
//!
//! Besides the calls by name it has the implicit ones: closure calls, deinits, global initializers and callbacks from
//! C. Unlike the graph behind [`Effects`](crate::analysis::Effects), it has no edge for what another thread may do meanwhile.

use crate::analysis::{CallTarget, Digraph, ReleaseObservability, SummaryEntry, sparse};
use crate::ir::{FuncId, Linkage, Module, Purity, Type, TypeKind};
use crate::opt::Context;
use cranelift_entity::{EntityRef, EntitySet, SecondaryMap};

/// The nodes are the functions, then one for C, one for every observable release, and one for each closure type.
pub struct InvocationGraph {
    graph: Digraph,
    func_count: usize,
}

/// How the frames of a function can nest on the call stack.
#[derive(Clone, Copy, Default)]
pub struct Nesting {
    /// Whether several calls of the function can be active at once.
    pub is_recursive: bool,
    /// The maximum number of counted, non-recursive functions that can be active during one call of the function,
    /// including the function itself.
    pub height: usize,
}

impl InvocationGraph {
    pub fn new(module: &Module, context: &Context, observability: &ReleaseObservability) -> InvocationGraph {
        let decls = &module.decls;
        let func_count = decls.funcs.len();
        let c_node = func_count as u32;
        let release_node = c_node + 1;
        let get_closure_node = |ty: Type| release_node + 1 + ty.as_u32();
        let mut edges = vec![(c_node, release_node)];
        for (_, kind) in decls.types.iter() {
            match kind {
                TypeKind::Class(class) if let Some(deinit) = class.deinit => {
                    edges.push((release_node, deinit.as_u32()))
                }
                TypeKind::Foreign(foreign) => edges.push((release_node, foreign.release.as_u32())),
                _ => {}
            }
        }
        for &(ty, target) in context.global_closures(decls).iter() {
            edges.push((get_closure_node(ty), target.as_u32()));
        }
        for (func, summary) in context.body_summaries(module).iter() {
            let node = func.as_u32();
            match decls.funcs[func].linkage {
                Linkage::Export => edges.push((c_node, node)),
                Linkage::Extern(Purity::Opaque) => edges.push((node, c_node)),
                _ => {}
            }
            let initializers = summary.places().filter_map(|place| decls.find_initializer(place));
            edges.extend(summary.callees().chain(initializers).map(|callee| (node, callee.as_u32())));
            for entry in summary.entries() {
                match entry {
                    SummaryEntry::Runs(CallTarget::C) => edges.push((node, c_node)),
                    SummaryEntry::Runs(CallTarget::Collect | CallTarget::CollectIfGrown) => {
                        edges.push((node, release_node))
                    }
                    SummaryEntry::Runs(CallTarget::Closure(ty)) => edges.push((node, get_closure_node(ty))),
                    SummaryEntry::Runs(CallTarget::Release(ty)) | SummaryEntry::MayRelease(ty)
                        if observability.is_observable(ty) =>
                    {
                        edges.push((node, release_node));
                    }
                    SummaryEntry::CreatesClosure(ty, target) | SummaryEntry::HasConstantClosure(ty, target) => {
                        edges.push((get_closure_node(ty), target.as_u32()));
                    }
                    SummaryEntry::AddressOfFunc(target) => edges.push((c_node, target.as_u32())),
                    _ => {}
                }
            }
        }
        InvocationGraph { graph: Digraph::new(func_count + 2 + decls.types.count(), edges.iter().copied()), func_count }
    }

    /// Returns `roots` and every function that they may invoke.
    pub fn find_reachable(&self, roots: &[FuncId]) -> EntitySet<FuncId> {
        let mut is_reachable = vec![false; self.graph.node_count()];
        sparse::mark_reachable(
            roots.iter().map(|root| root.as_u32()),
            |node| self.graph.successors(node as usize).iter().copied(),
            |node| !std::mem::replace(&mut is_reachable[node as usize], true),
        );
        let mut reachable_funcs = EntitySet::new();
        reachable_funcs.extend((0..self.func_count).filter(|&node| is_reachable[node]).map(FuncId::new));
        reachable_funcs
    }

    /// Returns the nesting of each function. Its height counts the functions for which `is_counted` holds.
    pub fn compute_nesting(&self, is_counted: impl Fn(FuncId) -> bool) -> SecondaryMap<FuncId, Nesting> {
        let mut nesting = SecondaryMap::new();
        let mut heights = vec![0; self.graph.node_count()];
        self.graph.for_each_component(|component| {
            let successors = || component.iter().flat_map(|&node| self.graph.successors(node));
            let is_recursive = component.len() > 1 || successors().any(|&node| node as usize == component[0]);
            let mut height = successors().map(|&node| heights[node as usize]).max().unwrap_or(0);
            if !is_recursive && component[0] < self.func_count && is_counted(FuncId::new(component[0])) {
                height += 1;
            }
            for &node in component {
                heights[node] = height;
                if node < self.func_count {
                    nesting[FuncId::new(node)] = Nesting { is_recursive, height };
                }
            }
        });
        nesting
    }
}

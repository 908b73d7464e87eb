//! The graph of a module's call targets: the direct effects of each, and the targets that each runs.

use super::{CallTarget, EffectSummary, MEMORY_TRAITS, NodeNumbering};
use crate::analysis::cycles::{find_classes_exposed_to_deinits, find_finalizable_classes};
use crate::analysis::{
    BodySummaries, BodySummary, Digraph, IdSet, InstKindSet, Shapes, SummaryEntry, TypeGraph,
    get_implicitly_shared_types,
};
use crate::ir::{Decls, FuncId, Linkage, Place, Purity, RcMode, Signature, Traits, Type, TypeKind};
use rustc_hash::FxHashMap;

/// Returns each node's index into the summaries, and the summaries. Many nodes share one summary.
pub fn compute_summaries(
    decls: &Decls,
    shapes: &Shapes,
    numbering: NodeNumbering,
    body_summaries: &BodySummaries,
    global_closures: &[(Type, FuncId)],
    compute_is_threaded: impl FnOnce() -> bool,
) -> (Vec<u32>, Vec<EffectSummary>) {
    let mut graph = EffectGraph {
        decls,
        numbering,
        traits: vec![Traits::empty(); numbering.count()],
        own_summaries: FxHashMap::default(),
        edges: Vec::new(),
        potential_releases: Vec::new(),
        latest_source: vec![u32::MAX; numbering.count()],

        has_finalizers: shapes.has_finalizers(),
        has_share: false,
        has_collect: false,
        is_called_from_c: false,
    };
    graph.add_types();
    for &(ty, func) in global_closures {
        graph.add_edge(CallTarget::Closure(ty), CallTarget::Func(func));
    }
    for (func, body_summary) in body_summaries {
        if body_summary.rc_mode.is_some() {
            graph.add_body(func, body_summary);
        }
    }
    graph.add_collect(body_summaries);
    if decls.types.is_open_world {
        graph.add_unknown_clients();
    }
    graph.add_c();
    graph.add_leaves(compute_is_threaded);
    graph.propagate()
}

struct EffectGraph<'a> {
    decls: &'a Decls,
    numbering: NodeNumbering,
    traits: Vec<Traits>,
    /// The direct effects other than traits, for the few nodes that have any.
    own_summaries: FxHashMap<usize, EffectSummary>,
    edges: Vec<(u32, u32)>,
    /// Edges for the releases that RC insertion may add to an implicit body. None is an observable last release, so
    /// they propagate no traits. The verifier cannot know that, and assumes that they access what their deinits access.
    potential_releases: Vec<(u32, u32)>,
    /// For each node, the source of its most recent incoming edge. It filters out most duplicate edges.
    latest_source: Vec<u32>,
    has_finalizers: bool,
    has_share: bool,
    has_collect: bool,
    /// Whether C can call any function of the module.
    is_called_from_c: bool,
}

impl EffectGraph<'_> {
    fn add_edge(&mut self, from: CallTarget, to: CallTarget) {
        let (from, to) = (self.numbering.get_node(from) as u32, self.numbering.get_node(to) as u32);
        if std::mem::replace(&mut self.latest_source[to as usize], from) != from {
            self.edges.push((from, to));
        }
    }

    fn add_release(&mut self, from: CallTarget, ty: Type) {
        if ty.is_counted() {
            self.add_edge(from, CallTarget::Release(ty));
        }
    }

    fn add_potential_release(&mut self, func: FuncId, ty: Type) {
        if ty.is_counted() {
            let from = self.numbering.get_node(CallTarget::Func(func));
            let to = self.numbering.get_node(CallTarget::Release(ty));
            self.potential_releases.push((from as u32, to as u32));
        }
    }

    fn get_own_summary(&mut self, target: CallTarget) -> &mut EffectSummary {
        self.own_summaries.entry(self.numbering.get_node(target)).or_default()
    }

    fn add_traits(&mut self, target: CallTarget, traits: Traits) {
        self.traits[self.numbering.get_node(target)] |= traits;
    }

    /// Records that the last release of a value of `ty` is observable.
    fn mark_observable(&mut self, ty: Type) {
        let target =
            if self.decls.types.class(ty).is_some() { CallTarget::Dealloc(ty) } else { CallTarget::Release(ty) };
        let summary = self.get_own_summary(target);
        summary.witness_type = Some(ty);
        if target == CallTarget::Dealloc(ty) {
            summary.freed_classes.insert(ty);
        }
        self.add_traits(target, Traits::RELEASES);
    }

    fn add_types(&mut self) {
        let decls = self.decls;
        let type_graph = TypeGraph::new(decls);
        for (ty, kind) in decls.types.iter() {
            let release = CallTarget::Release(ty);
            match kind {
                TypeKind::Data(_) | TypeKind::Array(_) | TypeKind::Hole(_) => {
                    for retained in type_graph.get_retained(ty) {
                        self.add_edge(release, CallTarget::Release(retained));
                    }
                }
                TypeKind::Class(class) => {
                    let dealloc = CallTarget::Dealloc(ty);
                    self.add_edge(release, dealloc);
                    for retained in type_graph.get_retained(ty) {
                        self.add_edge(dealloc, CallTarget::Release(retained));
                    }
                    if let Some(base) = class.base {
                        self.add_edge(dealloc, CallTarget::Dealloc(base));
                        self.add_edge(CallTarget::Release(base), release);
                    }
                    if let Some(deinit) = class.deinit {
                        self.mark_observable(ty);
                        self.add_traits(dealloc, Traits::TRAPS);
                        self.add_edge(dealloc, CallTarget::Func(deinit));
                    }
                }
                TypeKind::Foreign(foreign) => {
                    self.mark_observable(ty);
                    self.add_traits(release, Traits::EVENT);
                    self.add_edge(release, CallTarget::Func(foreign.release));
                }
                TypeKind::Scalar | TypeKind::Any | TypeKind::Closure(_) | TypeKind::Weak(_) => {}
                TypeKind::Cell | TypeKind::Gap => {}
            }
        }
    }

    fn add_body(&mut self, func: FuncId, body_summary: &BodySummary) {
        let decls = self.decls;
        let caller = CallTarget::Func(func);
        let signature = &decls.funcs[func].signature;
        if body_summary.rc_mode == Some(RcMode::Implicit) && self.has_finalizers {
            for param in signature.params.iter().filter(|param| !param.is_borrowed()) {
                self.add_potential_release(func, param.ty);
            }
        }
        self.add_traits(caller, body_summary.traits);
        self.has_share |= body_summary.has_any(InstKindSet::SHARE);
        for callee in body_summary.callees() {
            self.add_edge(caller, CallTarget::Func(callee));
        }
        for initializer in body_summary.places().filter_map(|place| decls.find_initializer(place)) {
            self.add_traits(caller, Traits::TRAPS);
            self.add_edge(caller, CallTarget::Func(initializer));
        }
        let has_borrowed_result = || signature.results.iter().any(|result| result.is_borrowed());
        for entry in body_summary.entries() {
            match entry {
                SummaryEntry::Runs(target) => {
                    self.has_collect |= matches!(target, CallTarget::Collect | CallTarget::CollectIfGrown);
                    self.add_edge(caller, target);
                }
                SummaryEntry::MayRelease(ty) => self.add_potential_release(func, ty),
                SummaryEntry::Reads(place) if decls.is_const(place) => self.add_traits(caller, Traits::LOADS_CONST),
                SummaryEntry::Reads(place) => _ = self.get_own_summary(caller).reads.insert(place),
                SummaryEntry::Writes(place) => _ = self.get_own_summary(caller).writes.insert(place),
                SummaryEntry::Borrows(place) if has_borrowed_result() && !decls.is_const(place) => {
                    self.get_own_summary(caller).borrowed_places.insert(place);
                }
                SummaryEntry::ObservesRelease(ty) => self.mark_observable(ty),
                SummaryEntry::Contains(container, contained) => {
                    self.add_release(CallTarget::Release(container), contained)
                }
                SummaryEntry::CreatesClosure(ty, target) | SummaryEntry::HasConstantClosure(ty, target) => {
                    self.add_edge(CallTarget::Closure(ty), CallTarget::Func(target))
                }
                SummaryEntry::Forgets(ty) => self.add_release(CallTarget::C, ty),
                SummaryEntry::CallsPointer(ty) => {
                    if let Some(callee) = decls.types.closure(ty) {
                        self.add_c_boundary(callee);
                    }
                }
                SummaryEntry::AddressOfFunc(target) => self.add_c_entry(target),
                SummaryEntry::Borrows(_) | SummaryEntry::Becomes(_) | SummaryEntry::AddressOfGlobal(_) => {}
            }
        }
    }

    fn add_collect(&mut self, body_summaries: &BodySummaries) {
        if !self.has_collect {
            return;
        }
        let decls = self.decls;
        self.add_traits(CallTarget::Collect, Traits::RELEASES);
        self.get_own_summary(CallTarget::Collect).releases_external_references = true;
        for (ty, _) in decls.types.iter().filter(|&(ty, _)| decls.types.class(ty).is_some()) {
            self.add_release(CallTarget::Collect, ty);
        }
        let iter_entries = || body_summaries.values().flat_map(BodySummary::entries);
        if iter_entries().any(|entry| entry == SummaryEntry::Runs(CallTarget::CollectIfGrown)) {
            find_finalizable_classes(decls).iter().for_each(|class| self.mark_observable(class));
        }
        let erased_edges = iter_entries().filter_map(|entry| match entry {
            SummaryEntry::Contains(container, contained) => Some((container, contained)),
            _ => None,
        });
        let observed_types = iter_entries()
            .filter_map(|entry| if let SummaryEntry::ObservesRelease(ty) = entry { Some(ty) } else { None });
        for class in find_classes_exposed_to_deinits(decls, erased_edges, observed_types) {
            self.mark_observable(class);
        }
    }

    /// Records that C may release any parameter or result of a call with `signature`.
    fn add_c_boundary(&mut self, signature: &Signature) {
        for param in signature.params.iter().chain(&signature.results) {
            self.add_release(CallTarget::C, param.ty);
        }
    }

    /// Records that C may call `func`.
    fn add_c_entry(&mut self, func: FuncId) {
        self.is_called_from_c |= self.decls.funcs[func].is_defined();
        self.add_edge(CallTarget::C, CallTarget::Func(func));
        self.add_c_boundary(&self.decls.funcs[func].signature);
    }

    fn add_c(&mut self) {
        let decls = self.decls;
        let traits =
            Traits::EVENT | Traits::TRAPS | Traits::ALLOCATES | Traits::OBSERVES | Traits::RELEASES | Traits::LOOPS;
        self.add_traits(CallTarget::C, traits);
        self.get_own_summary(CallTarget::C).releases_external_references = true;
        for (id, func) in decls.funcs.iter() {
            match func.linkage {
                Linkage::Export => self.add_c_entry(id),
                Linkage::Extern(Purity::Opaque) => self.add_opaque_extern(id),
                Linkage::Extern(Purity::Leaf | Purity::Pure) | Linkage::Local | Linkage::Removed => {}
            }
        }
        // While a callback on another thread is blocked in C, the main thread continues.
        if self.is_called_from_c
            && let Some(main) = decls.main()
        {
            self.add_edge(CallTarget::C, CallTarget::Func(main));
        }
        // C may exit, which destroys the globals.
        for global in decls.globals.values().filter(|global| global.ty.is_counted() && !global.is_const) {
            self.add_release(CallTarget::C, global.ty);
            self.get_own_summary(CallTarget::C).writes.insert(global.place);
        }
    }

    /// Records what the clients of a library may do: observe any release, share any value, and run any code in a
    /// closure or a deinit. The node of C stands for that code.
    fn add_unknown_clients(&mut self) {
        let decls = self.decls;
        self.has_share = true;
        self.add_traits(CallTarget::C, Traits::all());
        self.add_edge(CallTarget::Collect, CallTarget::C);
        let places: IdSet<Place> = decls.places.keys().filter(|&place| !decls.is_const(place)).collect();
        let summary = self.get_own_summary(CallTarget::C);
        (summary.reads, summary.writes) = (places.clone(), places);
        for (ty, kind) in decls.types.iter() {
            if ty.is_counted() && !matches!(kind, TypeKind::Weak(_) | TypeKind::Cell | TypeKind::Gap) {
                self.mark_observable(ty);
            }
            match kind {
                TypeKind::Class(_) => self.add_edge(CallTarget::Dealloc(ty), CallTarget::C),
                TypeKind::Any => self.add_edge(CallTarget::Release(ty), CallTarget::C),
                TypeKind::Closure(_) => {
                    self.add_edge(CallTarget::Release(ty), CallTarget::C);
                    self.add_edge(CallTarget::Closure(ty), CallTarget::C);
                }
                _ => {}
            }
        }
    }

    fn add_opaque_extern(&mut self, func: FuncId) {
        self.add_edge(CallTarget::Func(func), CallTarget::C);
        self.add_c_boundary(&self.decls.funcs[func].signature);
    }

    /// A leaf may unlock a mutex, after which another thread may access any global, and any field of a shared object.
    fn add_leaves(&mut self, compute_is_threaded: impl FnOnce() -> bool) {
        let decls = self.decls;
        let leaves = decls.funcs.iter().filter(|(_, func)| func.linkage == Linkage::Extern(Purity::Leaf));
        let leaves: Vec<FuncId> = leaves.map(|(id, _)| id).collect();
        let is_threaded = !leaves.is_empty() && compute_is_threaded();
        if self.has_share || is_threaded && get_implicitly_shared_types(decls).next().is_some() {
            for leaf in leaves {
                self.add_opaque_extern(leaf);
            }
            return;
        }
        let mutable_globals: IdSet<Place> =
            decls.globals.values().filter(|global| !global.is_const).map(|global| global.place).collect();
        for leaf in leaves {
            self.add_traits(CallTarget::Func(leaf), Traits::EVENT | Traits::ALLOCATES);
            if is_threaded {
                let summary = self.get_own_summary(CallTarget::Func(leaf));
                (summary.reads, summary.writes) = (mutable_globals.clone(), mutable_globals.clone());
            }
        }
    }

    /// Computes the summary of each strongly connected component, bottom-up. Returns as [`compute_summaries`] does.
    fn propagate(self) -> (Vec<u32>, Vec<EffectSummary>) {
        let node_count = self.traits.len();
        let graph = Digraph::new(node_count, self.edges.iter().chain(&self.potential_releases).copied());
        let mut potential_release_counts = vec![0u32; node_count];
        for &(from, _) in &self.potential_releases {
            potential_release_counts[from as usize] += 1;
        }
        let mut table = SummaryTable {
            indices: vec![UNFINISHED; node_count],
            summaries: Vec::new(),
            traits_only_indices: FxHashMap::default(),
            empty_index: None,
        };
        graph.for_each_component(|component| {
            // A fast path: after inlining, most functions of a module have been removed.
            if let (&[node], Some(empty_index)) = (component, table.empty_index)
                && graph.successors(node).is_empty()
                && self.traits[node] == Traits::empty()
                && !self.own_summaries.contains_key(&node)
            {
                table.indices[node] = empty_index;
                return;
            }
            let (summary, candidate) = self.summarize_component(&graph, component, &potential_release_counts, &table);
            let index = table.intern(summary, candidate);
            for &node in component {
                table.indices[node] = index;
            }
        });
        (table.indices, table.summaries)
    }

    /// Returns the summary of `component`, and the index in `table` of a successor's summary that may equal it.
    fn summarize_component(
        &self,
        graph: &Digraph,
        component: &[usize],
        potential_release_counts: &[u32],
        table: &SummaryTable,
    ) -> (EffectSummary, Option<u32>) {
        let mut summary = EffectSummary::default();
        let mut traits = Traits::empty();
        let mut needs_memory = false;
        let mut candidate = None;
        for &node in component {
            traits |= self.traits[node];
            needs_memory |= self.traits[node].intersects(MEMORY_TRAITS);
            if let Some(own_summary) = self.own_summaries.get(&node) {
                summary.union_with(own_summary);
            }
            let cycle_traits = if node <= self.numbering.func_count { Traits::LOOPS } else { Traits::empty() };
            let successors = graph.successors(node);
            // The potential releases are the last edges of a node.
            let definite_edge_count = successors.len() - potential_release_counts[node] as usize;
            for (edge_index, &successor) in successors.iter().enumerate() {
                let index = table.indices[successor as usize];
                let successor_summary = table.summaries.get(index as usize);
                if edge_index < definite_edge_count {
                    traits |= successor_summary.map_or(cycle_traits, |finished| finished.traits);
                    needs_memory |= successor_summary.is_some_and(|finished| finished.needs_memory);
                }
                if let Some(finished) = successor_summary
                    && candidate != Some(index)
                    && !finished.has_only_traits()
                {
                    summary.union_with(finished);
                    if summary.writes.is_same(&finished.writes) {
                        candidate = Some(index);
                    }
                }
            }
        }
        summary.traits = traits;
        summary.needs_memory =
            needs_memory && !component.iter().all(|&node| self.is_self_contained_cold(node, &summary));
        (summary, candidate)
    }

    /// Returns whether `node` is a `cold` function that, given its `summary`, can update only the values that it builds.
    fn is_self_contained_cold(&self, node: usize, summary: &EffectSummary) -> bool {
        if !(1..=self.numbering.func_count).contains(&node) {
            return false;
        }
        let decl = &self.decls.funcs[FuncId::from_u32(node as u32 - 1)];
        let owns_param = || decl.signature.params.iter().any(|param| param.ty.is_counted() && !param.is_borrowed());
        decl.cold && (!summary.traits.contains(Traits::UPDATES) || summary.reads.is_empty() && !owns_param())
    }
}

/// The summary index of a node whose component is not finished.
const UNFINISHED: u32 = u32::MAX;

/// The summaries of the finished components.
struct SummaryTable {
    /// For each node, an index into `summaries`, or `UNFINISHED`.
    indices: Vec<u32>,
    summaries: Vec<EffectSummary>,
    traits_only_indices: FxHashMap<(Traits, bool), u32>,
    /// The index of the summary that has no effects.
    empty_index: Option<u32>,
}

impl SummaryTable {
    /// Returns the index of `summary`. It is added unless it equals `candidate` or an earlier summary of only traits.
    fn intern(&mut self, summary: EffectSummary, candidate: Option<u32>) -> u32 {
        let new_index = self.summaries.len() as u32;
        let index = match candidate {
            Some(index) if self.summaries[index as usize].is_same(&summary) => index,
            _ if summary.has_only_traits() => {
                *self.traits_only_indices.entry((summary.traits, summary.needs_memory)).or_insert(new_index)
            }
            _ => new_index,
        };
        if summary.traits == Traits::empty() && summary.has_only_traits() {
            self.empty_index.get_or_insert(index);
        }
        if index == new_index {
            self.summaries.push(summary);
        }
        index
    }
}

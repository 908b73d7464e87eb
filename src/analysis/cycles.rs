//! Which types can be on a cycle of strong references, and which the collector has to traverse.
//!
//! A value refers only to older values until a field is overwritten. So every cycle passes through a *closing field*:
//! one that the module overwrites, with a value whose type can reach the field's own class. A module without such a
//! field has no cycles.

use super::{Adjacency, Digraph, TypeGraph, sparse};
use crate::ir::{Body, Decls, Inst, Module, Op, OperandRole, Place, PlaceData, Pos, Type, TypeKind, Workers};
use bitflags::bitflags;
use cranelift_entity::{EntityRef, EntitySet, SecondaryMap};
use rustc_hash::FxHashSet;
use std::collections::{BTreeMap, BTreeSet};

/// The number of bodies in one task of a worker.
const BATCH_SIZE: usize = 64;
/// `collect_if_grown` collects if there are more finalizable objects than this, plus twice those that the last `collect`
/// left.
pub const FINALIZABLE_ALLOWANCE: u64 = 64;

bitflags! {
    /// What the collector knows of a type. All the classes of a hierarchy have the same traits, except for `CYCLIC`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct CycleTraits: u8 {
        /// A value of the type can be on a cycle.
        const CYCLIC = 1;
        /// It can be or contain an object that has a deinit, is foreign, or whose reference count is observed.
        const OBSERVABLE = 1 << 1;
        /// `acquire` can make a reference to it from a raw pointer, so it may be used while it is unreachable.
        const ACQUIRED = 1 << 2;
        /// A hierarchy whose objects are registered with the collector at their first store to a closing field.
        const REGISTERED = 1 << 3;
        /// An automatic collection traverses references to it.
        const TRACED_AUTOMATICALLY = 1 << 4;
        /// `collect` traverses references to it.
        const TRACED_EXPLICITLY = 1 << 5;
        /// A [finalizable](find_finalizable_classes) class, in a module that has a `collect_if_grown`.
        const FINALIZABLE = 1 << 6;
    }
}

/// The cycle analysis of a module, whose bodies must be well typed.
#[derive(Default)]
pub struct Cycles {
    /// Each closing field, with the position of one store to it.
    pub closing_stores: BTreeMap<Place, Pos>,
    /// Whether the module has a `collect`. An automatic collection then leaves all values of observable types to it.
    pub has_collect: bool,
    /// Whether the module has an `upgrade` with a borrowed result. A collection may then start only at a closing field.
    pub has_borrowed_upgrade: bool,
    /// Whether an automatic collection can free a value of an observable type.
    pub frees_observable_types: bool,
    /// The fields whose values are moved out by a `take`.
    pub taken_fields: FxHashSet<Place>,
    /// For each cyclic type, a closing field of a cycle that it can be on.
    closing_fields: SecondaryMap<Type, Option<Place>>,
    traits: SecondaryMap<Type, CycleTraits>,
}

/// The instructions of a module that the analysis depends on.
#[derive(Default)]
struct Facts {
    /// Each field that is overwritten with a counted value, with the position of the first such store.
    stores: BTreeMap<Place, Pos>,
    taken_fields: FxHashSet<Place>,
    /// The type of an `any` or a closure, and a type that it can hold.
    erased_edges: BTreeSet<(Type, Type)>,
    /// The types whose reference count is observed, each with whether that is by `acquire`.
    observed_types: FxHashSet<(Type, bool)>,
    has_collect: bool,
    has_collect_if_grown: bool,
    has_borrowed_upgrade: bool,
}

impl Facts {
    fn collect(module: &Module, workers: &Workers) -> Facts {
        let bodies: Vec<&Body> = module.defined().map(|(_, body)| body).collect();
        let batches = workers.map(bodies.chunks(BATCH_SIZE), |batch| {
            let mut facts = Facts::default();
            for body in batch {
                body.all_insts().for_each(|inst| facts.record_inst(body, inst));
                for block in body.blocks.values().filter(|block| block.term.op == Op::Upgrade) {
                    let upgraded = block.edges.first().and_then(|edge| body.blocks[edge.to].params.last());
                    facts.has_borrowed_upgrade |= upgraded.is_some_and(|&object| body.values[object].borrowed);
                }
            }
            facts
        });
        let mut facts = Facts::default();
        for batch in batches.into_iter().rev() {
            facts.stores.extend(batch.stores);
            facts.taken_fields.extend(batch.taken_fields);
            facts.erased_edges.extend(batch.erased_edges);
            facts.observed_types.extend(batch.observed_types);
            facts.has_collect |= batch.has_collect;
            facts.has_borrowed_upgrade |= batch.has_borrowed_upgrade;
            facts.has_collect_if_grown |= batch.has_collect_if_grown;
        }
        facts
    }

    fn record_inst(&mut self, body: &Body, inst: &Inst) {
        match (inst.op, &inst.args[..]) {
            (Op::Collect, _) => self.has_collect = true,
            (Op::CollectIfGrown, _) => (self.has_collect, self.has_collect_if_grown) = (true, true),
            (Op::Take(place), [_]) => _ = self.taken_fields.insert(place),
            (op, &[_, stored])
                if let Some(access) = op.access()
                    && body.is_tracked(stored) =>
            {
                self.stores.entry(access.place).or_insert(inst.pos);
            }
            _ => {}
        }
        if let Some(observed) = inst.observed_value() {
            self.observed_types.insert((body.ty(observed), inst.op == Op::Acquire));
        }
        if inst.has_active_operand() {
            for (operand, role) in inst.operands_with_roles() {
                if role == OperandRole::Erased && body.is_tracked(operand) {
                    self.erased_edges.insert((body.ty(inst.results[0]), body.ty(operand)));
                }
            }
        }
    }
}

/// The graph of strong references between types. A class has two nodes: that of its type stands for a reference, which
/// may be to an object of any subclass, and the other for the fields of exactly that class.
struct ReferenceGraph {
    type_count: usize,
    edges: Vec<(u32, u32)>,
}

impl ReferenceGraph {
    fn new(decls: &Decls, erased_edges: impl Iterator<Item = (Type, Type)>) -> ReferenceGraph {
        let mut graph = ReferenceGraph { type_count: decls.types.count(), edges: Vec::new() };
        graph.edges.extend(erased_edges.map(|(container, contained)| (container.as_u32(), contained.as_u32())));
        let type_graph = TypeGraph::new(decls);
        for (ty, kind) in decls.types.iter() {
            let mut container = ty.as_u32();
            if let TypeKind::Class(class) = kind {
                container = graph.get_fields_node(ty);
                graph.edges.push((ty.as_u32(), container));
                if let Some(base) = class.base {
                    graph.edges.extend([(base.as_u32(), ty.as_u32()), (container, graph.get_fields_node(base))]);
                }
            }
            graph.edges.extend(type_graph.get_retained(ty).map(|contained| (container, contained.as_u32())));
        }
        graph
    }

    fn get_fields_node(&self, class: Type) -> u32 {
        (self.type_count + class.index()) as u32
    }

    fn get_type(&self, node: u32) -> Type {
        Type::new(node as usize % self.type_count)
    }

    fn build_digraph(&self) -> Digraph {
        Digraph::new(2 * self.type_count, self.edges.iter().copied())
    }
}

/// The [`ReferenceGraph`] with one node for each class hierarchy, that of its root.
struct HierarchyGraph {
    roots: Vec<Type>,
    contained: Adjacency<Type, Type>,
    containers: Adjacency<Type, Type>,
}

impl HierarchyGraph {
    fn new(decls: &Decls, graph: &ReferenceGraph) -> HierarchyGraph {
        let find_root = |(ty, _)| decls.types.iter_class_chain(ty).last().map_or(ty, |(root, _)| root);
        let roots: Vec<Type> = decls.types.iter().map(find_root).collect();
        let get_root = |node: u32| roots[graph.get_type(node).index()];
        let edges = graph.edges.iter().map(|&(from, to)| (get_root(from), get_root(to)));
        let contained = Adjacency::new(roots.len(), edges.clone());
        let containers = Adjacency::new(roots.len(), edges.map(|(from, to)| (to, from)));
        HierarchyGraph { roots, contained, containers }
    }

    /// Returns the roots of `seeds`, and all that those reach along `edges`.
    fn find_reachable(&self, edges: &Adjacency<Type, Type>, seeds: impl IntoIterator<Item = Type>) -> EntitySet<Type> {
        let mut reachable = EntitySet::new();
        let seeds = seeds.into_iter().map(|ty| self.roots[ty.index()]);
        sparse::mark_reachable(seeds, |ty| edges.get(ty).iter().copied(), |ty| reachable.insert(ty));
        reachable
    }
}

impl Cycles {
    pub fn new(module: &Module, workers: &Workers) -> Cycles {
        let decls = &module.decls;
        let is_counted_field = |place: &PlaceData| matches!(place, PlaceData::Field { ty, .. } if ty.is_counted());
        if !decls.places.values().any(is_counted_field) {
            return Cycles::default();
        }
        let mut facts = Facts::collect(module, workers);
        let graph = ReferenceGraph::new(decls, facts.erased_edges.iter().copied());
        let taken_fields = std::mem::take(&mut facts.taken_fields);
        let mut cycles = Cycles {
            has_collect: facts.has_collect,
            has_borrowed_upgrade: facts.has_borrowed_upgrade,
            taken_fields,
            ..Cycles::default()
        };
        cycles.find_closing_fields(decls, &graph, &facts);
        if !cycles.is_acyclic() {
            cycles.find_traced_types(decls, &HierarchyGraph::new(decls, &graph), &facts);
        }
        cycles
    }

    /// Returns whether no run of the module can make a cycle.
    pub fn is_acyclic(&self) -> bool {
        self.closing_stores.is_empty()
    }

    /// Returns whether `ty` has all of `traits`. In an [acyclic](Self::is_acyclic) module no type has any.
    pub fn has_traits(&self, ty: Type, traits: CycleTraits) -> bool {
        self.traits[ty].contains(traits)
    }

    /// Returns whether any collection traverses references to `ty`.
    pub fn is_traced(&self, ty: Type) -> bool {
        self.traits[ty].intersects(CycleTraits::TRACED_AUTOMATICALLY | CycleTraits::TRACED_EXPLICITLY)
    }

    /// Returns a closing field of a cycle that a value of `ty` can be on, or `None` if `ty` is acyclic.
    pub fn get_closing_field(&self, ty: Type) -> Option<Place> {
        self.closing_fields[ty]
    }

    fn find_closing_fields(&mut self, decls: &Decls, graph: &ReferenceGraph, facts: &Facts) {
        let mut component_ids = vec![0; 2 * graph.type_count];
        graph.build_digraph().for_each_component(|component| {
            component.iter().for_each(|&node| component_ids[node] = component[0]);
        });
        let mut field_by_component = vec![None; component_ids.len()];
        for (&place, &pos) in &facts.stores {
            if let PlaceData::Field { class, ty, .. } = decls.places[place]
                && component_ids[ty.index()] == component_ids[graph.get_fields_node(class) as usize]
            {
                self.closing_stores.insert(place, pos);
                field_by_component[component_ids[ty.index()]].get_or_insert(place);
            }
        }
        for (node, &component_id) in (0..).zip(&component_ids) {
            if let Some(place) = field_by_component[component_id] {
                self.closing_fields[graph.get_type(node)] = Some(place);
                self.traits[graph.get_type(node)] |= CycleTraits::CYCLIC;
            }
        }
    }

    fn find_traced_types(&mut self, decls: &Decls, graph: &HierarchyGraph, facts: &Facts) {
        let get_root = |ty: Type| graph.roots[ty.index()];
        let iter_types = || decls.types.iter().map(|(ty, _)| ty);
        let observed_types = facts.observed_types.iter().map(|&(ty, _)| ty);
        let finalized_types = iter_types().filter(|&ty| has_finalizer(decls.types.kind(ty)));
        let finalizable = if facts.has_collect_if_grown { find_finalizable_classes(decls) } else { EntitySet::new() };
        let directly_observable = finalized_types.chain(observed_types.clone()).chain(finalizable.iter());
        let observable = graph.find_reachable(&graph.containers, directly_observable);
        let mut acquired = EntitySet::new();
        acquired.extend(facts.observed_types.iter().filter(|(_, by_acquire)| *by_acquire).map(|&(ty, _)| get_root(ty)));

        let mut registered = EntitySet::new();
        for &place in self.closing_stores.keys() {
            // Only `collect` frees an object that has a deinit.
            if let PlaceData::Field { class, .. } = decls.places[place]
                && (self.has_collect || decls.types.iter_class_chain(class).all(|(_, class)| class.deinit.is_none()))
            {
                registered.insert(get_root(class));
            }
        }
        let iter_automatic_seeds = || registered.iter().filter(|&root| !self.has_collect || !observable.contains(root));
        let below_automatic_seed = graph.find_reachable(&graph.contained, iter_automatic_seeds());
        let above_automatic_seed = graph.find_reachable(&graph.containers, iter_automatic_seeds());
        let frees_observable_types = iter_automatic_seeds().any(|root| observable.contains(root));
        let mut below_explicit_seed = EntitySet::new();
        let mut above_finalized = EntitySet::new();
        // Without observable garbage, `collect` is an automatic collection.
        if self.has_collect && registered.iter().any(|root| observable.contains(root)) {
            below_explicit_seed = graph.find_reachable(&graph.contained, registered.iter());
            let exposed = find_classes_exposed_to_deinits(decls, facts.erased_edges.iter().copied(), observed_types);
            above_finalized = graph.find_reachable(&graph.containers, observable.iter().chain(exposed));
        }

        self.frees_observable_types = frees_observable_types;
        for (ty, kind) in decls.types.iter() {
            let root = get_root(ty);
            let is_foreign = matches!(kind, TypeKind::Foreign(_));
            let is_traced_automatically = below_automatic_seed.contains(root)
                && (above_automatic_seed.contains(root) || observable.contains(root))
                && !is_foreign;
            let is_traced_explicitly =
                below_explicit_seed.contains(root) && above_finalized.contains(root) && !is_foreign;
            let traits = &mut self.traits[ty];
            traits.set(CycleTraits::OBSERVABLE, observable.contains(root));
            traits.set(CycleTraits::FINALIZABLE, finalizable.contains(ty));
            traits.set(CycleTraits::ACQUIRED, acquired.contains(root));
            traits.set(CycleTraits::REGISTERED, registered.contains(root));
            traits.set(CycleTraits::TRACED_AUTOMATICALLY, is_traced_automatically);
            traits.set(CycleTraits::TRACED_EXPLICITLY, is_traced_explicitly);
        }
    }
}

fn has_finalizer(kind: &TypeKind) -> bool {
    match kind {
        TypeKind::Class(class) => class.deinit.is_some(),
        _ => matches!(kind, TypeKind::Foreign(_)),
    }
}

/// Returns the classes whose objects `collect_if_grown` counts: those whose hierarchy has a deinit, or has fields that can
/// lead to one that does, to a foreign type, or to one that a field refers to weakly. An `any` or a closure can lead to
/// any type. So the result depends only on the declared types, which optimization does not change.
pub fn find_finalizable_classes(decls: &Decls) -> EntitySet<Type> {
    let iter_types = || decls.types.iter().map(|(ty, _)| ty);
    let mut seeds: Vec<Type> = iter_types().filter(|&ty| has_finalizer(decls.types.kind(ty))).collect();
    let type_graph = TypeGraph::new(decls);
    let mut is_declared = EntitySet::new();
    sparse::mark_reachable(
        iter_types().filter(|&ty| decls.types.class(ty).is_some()),
        |ty| type_graph.get_retained(ty),
        |ty| is_declared.insert(ty),
    );
    for ty in is_declared.iter() {
        if let TypeKind::Weak(class) = *decls.types.kind(ty) {
            seeds.push(class);
        }
    }
    let mut finalizable = EntitySet::new();
    if !seeds.is_empty() {
        seeds.extend(iter_types().filter(|&ty| matches!(decls.types.kind(ty), TypeKind::Any | TypeKind::Closure(_))));
        let graph = HierarchyGraph::new(decls, &ReferenceGraph::new(decls, std::iter::empty()));
        let roots = graph.find_reachable(&graph.containers, seeds);
        let classes = iter_types().filter(|&ty| decls.types.class(ty).is_some());
        finalizable.extend(classes.filter(|class| roots.contains(graph.roots[class.index()])));
    }
    finalizable
}

/// Returns the classes whose unreachable objects a deinit can reach: from its own object, or by an `acquire` of one of
/// `observed_types`. `erased_edges` lead from each `any` or closure type to the types that it can hold.
///
/// `collect` traps if a deinit stores such an object, so whether it is reachable is observable.
pub(super) fn find_classes_exposed_to_deinits(
    decls: &Decls,
    erased_edges: impl Iterator<Item = (Type, Type)>,
    observed_types: impl Iterator<Item = Type>,
) -> Vec<Type> {
    let has_deinit = |&ty: &Type| decls.types.class(ty).is_some_and(|class| class.deinit.is_some());
    let mut seeds: Vec<Type> = decls.types.iter().map(|(ty, _)| ty).filter(has_deinit).collect();
    if !seeds.is_empty() {
        seeds.extend(observed_types);
    }
    let graph = ReferenceGraph::new(decls, erased_edges);
    let reachable = graph.build_digraph().compute_postorder(seeds.into_iter().map(Type::as_u32));
    let types = reachable.into_iter().filter(|&node| (node as usize) < graph.type_count).map(Type::from_u32);
    types.filter(|&ty| decls.types.class(ty).is_some()).collect()
}

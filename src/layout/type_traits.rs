//! What the values of each type can contain, and what that implies for their reference counts and their drop glue.

use super::module_usage::VariantId;
use super::{Fact, Layout};
use crate::analysis::shape::{MAX_POINTER_TAGS, Packer};
use crate::analysis::{
    Adjacency, Containment, Shapes, TypeGraph, compute_components, get_implicitly_shared_types, sparse,
};
use crate::ir::{Type, TypeKind, Variant};
use cranelift_entity::{EntityRef, SecondaryMap};

/// Drop glue that nests less deeply than this is plain recursion.
const DEEP_NESTING: u32 = 16;

/// This many slots, with a reference count and an id, fit in the largest cell of the pool.
const MAX_POOLED_SLOTS: usize = 30;

/// A containing type and a contained one. A class is represented by the root of its hierarchy.
type Edge = (Type, Type);

type TraitTable = SecondaryMap<Type, TypeTraits>;

#[derive(Clone, Copy, Default)]
pub struct TypeTraits {
    /// An allocation may have two references, or be a constant. Otherwise data needs no reference count, and no update
    /// copies.
    pub is_copied: bool,
    /// An allocation may have a count of zero when it is retained: it is static, or is shared and marked at exit.
    pub may_be_constant: bool,
    /// An allocation may be retained and released on several threads.
    pub is_shared: bool,
    /// The drop glue may run a deinit or a foreign release, so its order is observable.
    pub has_observable_drop: bool,
    /// The drop glue may nest without a small bound.
    pub has_deep_drop: bool,
    /// The drop glue may do more than free cells of data that are small enough for the pool.
    pub drops_outside_pool: bool,
}

/// Returns the traits of each type. Those of a class are those of its hierarchy, and are stored under the root.
///
/// It reads neither the traits nor the records of `layout`.
pub fn compute_type_traits(layout: &Layout) -> TraitTable {
    let (mut edges, weak_edges) = collect_containment_edges(layout);
    let mut traits = compute_direct_drop_traits(layout);
    propagate_drop_traits(layout, &edges, &mut traits);
    edges.extend(weak_edges);
    mark_shared_types(layout, &edges, &mut traits);
    mark_constant_types(layout, &mut traits);
    mark_copied_types(layout, edges, &mut traits);
    traits
}

/// Returns the edges of the strong references to counted types, and those of the weak references.
fn collect_containment_edges(layout: &Layout) -> (Vec<Edge>, Vec<Edge>) {
    let decls = layout.decls;
    let mut strong_edges = Vec::new();
    let mut weak_edges = Vec::new();
    let mut add_strong_edge = |container: Type, contained: Type| {
        if contained.is_counted() {
            strong_edges.push((layout.get_root_type(container), layout.get_root_type(contained)));
        }
    };
    let type_graph = TypeGraph::new(decls);
    for (container, _) in decls.types.iter() {
        for &(contained, containment) in type_graph.get_contained(container) {
            match containment {
                Containment::DataField | Containment::ClassField | Containment::ArrayElement => {
                    add_strong_edge(container, contained);
                }
                Containment::WeakTarget => weak_edges.push((container, layout.get_root_type(contained))),
                Containment::HoleValue => {}
            }
        }
    }
    for &fact in &layout.usage.facts {
        match fact {
            Fact::Erases(ty) => add_strong_edge(Type::ANY, ty),
            Fact::CreatesClosure(ty, func, capture_count) => {
                for capture in &decls.funcs[func].signature.params[..capture_count as usize] {
                    add_strong_edge(ty, capture.ty);
                }
            }
            _ => {}
        }
    }
    (strong_edges, weak_edges)
}

fn build_graph(layout: &Layout, edges: &[Edge]) -> Adjacency<Type, Type> {
    Adjacency::new(layout.decls.types.count(), edges.iter().copied())
}

/// Returns the `loud` and `outside_pool` traits that each type has regardless of the types that it contains.
fn compute_direct_drop_traits(layout: &Layout) -> TraitTable {
    let is_oversized = |variant: &Variant| layout.shapes.flatten_fields(&variant.fields).len() > MAX_POOLED_SLOTS;
    let mut traits = TraitTable::new();
    for (ty, kind) in layout.decls.types.iter() {
        let root_traits = &mut traits[layout.get_root_type(ty)];
        root_traits.has_observable_drop |= match kind {
            TypeKind::Class(class) => class.deinit.is_some(),
            _ => matches!(kind, TypeKind::Foreign(_)),
        };
        root_traits.drops_outside_pool |= match kind {
            TypeKind::Data(data) => data.variants.iter().any(is_oversized),
            TypeKind::Scalar | TypeKind::Any => false,
            _ => true,
        };
    }
    traits
}

/// Propagates `loud` and `outside_pool` from contained types to their containers, and computes `deep`.
fn propagate_drop_traits(layout: &Layout, strong_edges: &[Edge], traits: &mut TraitTable) {
    let graph = build_graph(layout, strong_edges);
    let index_edges = strong_edges.iter().map(|(container, contained)| (container.index(), contained.index()));
    let mut heights = SecondaryMap::<Type, u32>::new();
    for component in compute_components(graph.key_count(), index_edges) {
        let component: Vec<Type> = component.into_iter().map(Type::new).collect();
        let iter_contained = || component.iter().flat_map(|&ty| graph.get(ty));
        let loud = component.iter().chain(iter_contained()).any(|&ty| traits[ty].has_observable_drop);
        let outside_pool = component.iter().chain(iter_contained()).any(|&ty| traits[ty].drops_outside_pool);
        let is_cycle = component.len() > 1 || graph.get(component[0]).contains(&component[0]);
        let min_height = if is_cycle { DEEP_NESTING } else { 0 };
        let height = iter_contained().map(|&ty| heights[ty] + 1).fold(min_height, u32::max);
        for &ty in &component {
            heights[ty] = height;
            traits[ty] = TypeTraits {
                has_observable_drop: loud,
                has_deep_drop: height >= DEEP_NESTING,
                drops_outside_pool: outside_pool,
                ..traits[ty]
            };
        }
    }
}

/// Sets `shared` for the types that are reachable along `edges` from one that the module shares.
fn mark_shared_types(layout: &Layout, edges: &[Edge], traits: &mut TraitTable) {
    let mut seeds: Vec<Type> = layout.usage.iter_shared_types().collect();
    if layout.is_threaded {
        seeds.extend(get_implicitly_shared_types(layout.decls));
    }
    let graph = build_graph(layout, edges);
    sparse::mark_reachable(
        seeds.into_iter().map(|ty| layout.get_root_type(ty)),
        |ty| graph.get(ty).iter().copied(),
        |ty| !std::mem::replace(&mut traits[ty].is_shared, true),
    );
}

/// Sets `may_be_constant`. It needs `is_shared`.
fn mark_constant_types(layout: &Layout, traits: &mut TraitTable) {
    let types = &layout.decls.types;
    let has_static_allocation = |ty: Type| {
        layout.usage.has_fact(Fact::StaticAllocation(ty))
            || layout.pointer_bytes < 8 && layout.usage.has_fact(Fact::SmallConstant(ty))
    };
    for (ty, _) in types.iter() {
        // A variant without a cell has the count of its field.
        let has_static_field = types.data(ty).is_some_and(|data| {
            let is_static = |variant: &Variant| {
                Shapes::is_reference(types, data, &variant.fields) && {
                    let field_type = layout.get_root_type(variant.fields[0].ty);
                    has_static_allocation(field_type) || traits[field_type].is_shared
                }
            };
            data.variants.iter().any(is_static)
        });
        traits[ty].may_be_constant = traits[ty].is_shared || has_static_allocation(ty) || has_static_field;
    }
}

/// Sets `copied` for the types that are reachable along `edges` from one that is shared or gets a second reference.
fn mark_copied_types(layout: &Layout, mut edges: Vec<Edge>, traits: &mut TraitTable) {
    let decls = layout.decls;
    // Copying an object or a closure copies nothing that it contains.
    edges.retain(|&(container, _)| !matches!(decls.types.kind(container), TypeKind::Class(_) | TypeKind::Closure(_)));
    // The cycle collector records in the count of a cell whether it is garbage.
    let is_traced_cell = |ty: Type| layout.cycles.is_traced(ty) && layout.shapes.is_boxed(ty);
    let all_types = decls.types.iter().map(|(ty, _)| ty);
    let mut seeds: Vec<Type> = all_types.filter(|&ty| traits[ty].is_shared || is_traced_cell(ty)).collect();
    for &fact in &layout.usage.facts {
        match fact {
            Fact::Copies(ty) | Fact::CrossesCBoundary(ty) => seeds.push(ty),
            Fact::SmallConstant(ty) if layout.pointer_bytes < 8 => seeds.push(ty),
            Fact::CreatesClosure(_, func, capture_count) => {
                let captures = &decls.funcs[func].signature.params[..capture_count as usize];
                seeds.extend(captures.iter().filter(|param| !param.is_borrowed()).map(|param| param.ty));
            }
            // A cell must fit the variant that reuses it: both have a reference count, or neither has.
            Fact::Reuses(old, new) if measure_uncounted_cell(layout, old) == measure_uncounted_cell(layout, new) => {
                edges.extend([(old.0, new.0), (new.0, old.0)]);
            }
            Fact::Reuses(old, new) => seeds.extend([old.0, new.0]),
            _ => {}
        }
    }
    let graph = build_graph(layout, &edges);
    sparse::mark_reachable(
        seeds,
        |ty| graph.get(ty).iter().copied(),
        |ty| !std::mem::replace(&mut traits[ty].is_copied, true),
    );
}

/// Returns the size of a cell that holds only the fields of `variant`, and whether the cells of `ty` also store an id.
fn measure_uncounted_cell(layout: &Layout, (ty, variant): VariantId) -> (u32, Option<bool>) {
    let types = &layout.decls.types;
    let mut packer = Packer::new(0, layout.pointer_bytes);
    packer.assign_offsets(&layout.shapes.flatten_fields(types.fields(ty, variant)));
    (packer.cell_size(), types.data(ty).map(|data| data.variants.len() > MAX_POINTER_TAGS))
}

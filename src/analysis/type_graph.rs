//! Which types the values of each type contain, by their declarations.
//!
//! An `any` or a closure contains what the module's instructions put in it. Only a client knows those edges.

use super::Adjacency;
use crate::ir::{Decls, PlaceData, Type, TypeKind, Types};

/// How a value contains another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Containment {
    /// As a field of some variant.
    DataField,
    /// As a field that the class itself declares.
    ClassField,
    ArrayElement,
    /// As the incomplete value of a hole.
    HoleValue,
    /// Through a weak reference, which does not keep the object alive.
    WeakTarget,
}

/// For each type, the types that it directly contains, scalars included, in the order of their declarations.
pub struct TypeGraph(Adjacency<Type, (Type, Containment)>);

impl TypeGraph {
    pub fn new(decls: &Decls) -> TypeGraph {
        let mut edges = collect_edges(&decls.types);
        for place in decls.places.values() {
            if let PlaceData::Field { class, ty, .. } = *place {
                edges.push((class, (ty, Containment::ClassField)));
            }
        }
        TypeGraph(Adjacency::new(decls.types.count(), edges.iter().copied()))
    }

    /// Creates the graph without its [`ClassField`](Containment::ClassField) edges, which `types` does not describe.
    pub fn without_class_fields(types: &Types) -> TypeGraph {
        TypeGraph(Adjacency::new(types.count(), collect_edges(types).iter().copied()))
    }

    /// Returns the types that `container` directly contains, with repeats.
    pub fn get_contained(&self, container: Type) -> &[(Type, Containment)] {
        self.0.get(container)
    }

    /// Returns the counted types to which a value of `container` has strong references, with repeats. Those of a class
    /// exclude the fields of its bases.
    pub fn get_retained(&self, container: Type) -> impl Iterator<Item = Type> + Clone {
        let contained = self.get_contained(container).iter();
        contained
            .filter(|&&(ty, containment)| ty.is_counted() && containment != Containment::WeakTarget)
            .map(|&(ty, _)| ty)
    }
}

fn collect_edges(types: &Types) -> Vec<(Type, (Type, Containment))> {
    let mut edges = Vec::new();
    for (container, kind) in types.iter() {
        let mut add_edge = |ty: Type, containment| edges.push((container, (ty, containment)));
        match kind {
            TypeKind::Data(data) => {
                for field in data.variants.iter().flat_map(|variant| &variant.fields) {
                    add_edge(field.ty, Containment::DataField);
                }
            }
            TypeKind::Array(element) => add_edge(*element, Containment::ArrayElement),
            TypeKind::Hole(data) => add_edge(*data, Containment::HoleValue),
            TypeKind::Weak(class) => add_edge(*class, Containment::WeakTarget),
            TypeKind::Scalar | TypeKind::Class(_) | TypeKind::Foreign(_) | TypeKind::Any | TypeKind::Closure(_) => {}
            TypeKind::Cell | TypeKind::Gap => {}
        }
    }
    edges
}

//! What the objects of one variant, class, array type or closure have in common.

use crate::analysis::{Shapes, find_finalizable_classes};
use crate::ir::{Decls, FuncId, Place, Type, TypeKind};
use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;

/// The bytes of a native allocation's header, and of an array's.
const HEADER: u32 = 8;
pub const ARRAY_HEADER: u64 = 24;

/// Which layout of a type is meant.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Form {
    /// The only one of a class, an array, a weak or foreign reference, a cell, a gap or a hole.
    Only,
    Variant(u32),
    /// A closure over this function, with this many captures.
    Closure(FuncId, u32),
    /// An `any` that holds this type.
    Erased(Type),
}

pub struct Layout {
    pub ty: Type,
    pub form: Form,
    /// Whether each field is counted. An array has one entry for all its elements.
    pub counted: Vec<bool>,
    pub is_array: bool,
    /// Whether it is a variant whose field is an `i63`.
    pub is_i63: bool,
    /// Whether `collect_if_grown` counts its objects.
    pub is_finalizable: bool,
    /// The size of the native allocation, or 0 if there is none. For an array, the size of an element.
    pub bytes: u32,
    /// The deinits of a class, most derived first.
    pub deinits: Vec<FuncId>,
    /// The retain and release functions of a foreign type.
    pub foreign: Option<(FuncId, FuncId)>,
}

impl Layout {
    #[inline]
    pub fn is_counted(&self, field: usize) -> bool {
        self.counted[if self.is_array { 0 } else { field }]
    }
}

/// The layouts that a module needs, each made when first asked for.
pub struct Layouts {
    all: Vec<Layout>,
    known: FxHashMap<(Type, Form), u32>,
    shapes: Shapes,
    finalizable_classes: EntitySet<Type>,
    /// Where each field is, in the objects of the classes seen so far.
    pub slots: SecondaryMap<Place, u32>,
}

impl std::ops::Index<u32> for Layouts {
    type Output = Layout;

    #[inline]
    fn index(&self, index: u32) -> &Layout {
        &self.all[index as usize]
    }
}

impl Layouts {
    pub const CELL: u32 = 0;
    /// Its fields are the array, the index and whether the element was moved out.
    pub const GAP: u32 = 1;

    pub fn new(decls: &Decls) -> Layouts {
        let shapes = Shapes::new(&decls.types);
        let mut layouts = Layouts {
            all: Vec::new(),
            known: FxHashMap::default(),
            shapes,
            finalizable_classes: find_finalizable_classes(decls),
            slots: SecondaryMap::new(),
        };
        layouts.of(decls, Type::CELL, Form::Only);
        layouts.of(decls, Type::GAP, Form::Only);
        layouts
    }

    pub fn of(&mut self, decls: &Decls, ty: Type, form: Form) -> u32 {
        if let Some(&known) = self.known.get(&(ty, form)) {
            return known;
        }
        let layout = self.describe(decls, ty, form);
        self.all.push(layout);
        self.known.insert((ty, form), self.all.len() as u32 - 1);
        self.all.len() as u32 - 1
    }

    fn describe(&mut self, decls: &Decls, ty: Type, form: Form) -> Layout {
        let types = &decls.types;
        let size = |ty: Type| self.shapes.slots(ty).iter().map(|slot| slot.bytes(8)).sum::<u32>();
        let allocation_size =
            |fields: &[Type]| (HEADER + fields.iter().map(|&ty| size(ty)).sum::<u32>()).next_multiple_of(8);
        let (fields, bytes): (Vec<Type>, u32) = match (form, types.kind(ty)) {
            (Form::Variant(variant), _) => {
                let fields = types.fields(ty, variant).iter().map(|field| field.ty).collect();
                (fields, self.shapes.cell_size(ty, variant).unwrap_or(0))
            }
            (Form::Closure(func, captures), _) => {
                let bound = &decls.funcs[func].signature.params[..captures as usize];
                let fields: Vec<Type> = bound.iter().map(|param| param.ty).collect();
                let bytes = if captures == 0 { 0 } else { allocation_size(&fields) + 8 };
                (fields, bytes)
            }
            (Form::Erased(inner), _) => {
                let needs_box = self.shapes.slots(inner).len() > 1;
                (vec![inner], if needs_box { allocation_size(&[inner]) } else { 0 })
            }
            (Form::Only, TypeKind::Class(_)) => {
                let places = types.all_fields(ty);
                for (slot, &place) in places.iter().enumerate() {
                    self.slots[place] = slot as u32;
                }
                let fields: Vec<Type> = places.iter().map(|&place| decls.place_type(place)).collect();
                let bytes = allocation_size(&fields);
                (fields, bytes)
            }
            (Form::Only, &TypeKind::Array(element)) => (vec![element], size(element)),
            (Form::Only, TypeKind::Gap) => (vec![Type::STRING, Type::I64, Type::BOOL], 0),
            // The aggregate, its last cell, and which field of that is missing.
            (Form::Only, &TypeKind::Hole(aggregate)) => (vec![aggregate, Type::PTR, Type::I64], 0),
            (Form::Only, TypeKind::Weak(_) | TypeKind::Foreign(_)) => (vec![Type::PTR], 0),
            (Form::Only, _) => (Vec::new(), 0),
        };
        let foreign = if let TypeKind::Foreign(def) = types.kind(ty) { Some((def.retain, def.release)) } else { None };
        Layout {
            ty,
            form,
            counted: fields.iter().map(|ty| ty.is_counted()).collect(),
            is_array: types.element(ty).is_some(),
            is_i63: matches!(form, Form::Variant(variant) if types.is_i63_variant(ty, variant)),
            is_finalizable: self.finalizable_classes.contains(ty),
            bytes,
            deinits: types.iter_class_chain(ty).filter_map(|(_, class)| class.deinit).collect(),
            foreign,
        }
    }
}

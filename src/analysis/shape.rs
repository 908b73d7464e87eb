//! How each type is represented: which machine scalars make up a value, and which data lives in heap cells.
//!
//! A data type is boxed if it contains itself through data fields alone, or if it is large. Any other is spread over a
//! few [`Slot`]s, which are passed in registers and stored inline. The representation is the same on every target.

use super::{Containment, TypeGraph, compute_components};
use crate::ir::{DataDef, Field, Type, TypeKind, Types};
use cranelift_entity::{EntityRef, SecondaryMap};
use smallvec::SmallVec;
use std::cmp::Reverse;

/// The maximum number of slots of an unboxed value.
const MAX_SLOTS: usize = 8;
/// The maximum number of references in an unboxed value. Copying the value retains each.
const MAX_REFERENCES: usize = 4;
/// The maximum number of fields of an unboxed variant, and the maximum nesting depth of unboxed data.
const MAX_FIELDS_AND_DEPTH: usize = 16;
/// The maximum number of slots, of references and of fields of a variant, for a type that is marked `#unboxed`.
pub(crate) const MAX_MARKED_SIZE: usize = 24;
/// The maximum nesting depth of the data whose large fields may be unboxed together with it.
pub(crate) const MAX_LARGE_DEPTH: usize = 4;
/// With up to this many variants, a boxed value's variant is in the low bits of its pointer.
pub const MAX_POINTER_TAGS: usize = 8;

/// One machine scalar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Slot {
    Bool,
    I8,
    I16,
    I32,
    I64,
    F32,
    F64,
    Ptr,
}

impl Slot {
    /// Returns the slot of a scalar `ty`, or `Ptr` for any other type.
    pub fn from_type(ty: Type) -> Slot {
        use Slot::*;
        [Bool, I8, I16, I32, I64, F32, F64].get(ty.index()).copied().unwrap_or(Ptr)
    }

    /// Returns the narrowest integer slot that distinguishes `case_count` cases.
    pub fn for_cases(case_count: usize) -> Slot {
        match case_count {
            0..=0x100 => Slot::I8,
            0x101..=0x1_0000 => Slot::I16,
            _ => Slot::I32,
        }
    }

    /// Returns the slot's size in memory, which is also its alignment.
    pub fn bytes(self, pointer_bytes: u32) -> u32 {
        match self {
            Slot::Bool | Slot::I8 => 1,
            Slot::I16 => 2,
            Slot::I32 | Slot::F32 => 4,
            Slot::I64 | Slot::F64 => 8,
            Slot::Ptr => pointer_bytes,
        }
    }
}

/// How an unboxed value encodes its variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// The type has only one variant.
    None,
    /// The first slot holds the variant. The variants share the other slots.
    First,
    /// The type has two variants, and a value is the variant `empty` if `slot` is null.
    Null { slot: usize, empty: u32 },
    /// The type has two variants in one `i64`: twice the `i63` of the variant `integer`, or one more than the pointer of
    /// the other.
    LowBit { integer: u32 },
}

#[derive(Clone, Debug, Default)]
struct Shape {
    slots: SmallVec<Slot, MAX_SLOTS>,
    /// `Some` for unboxed data.
    tag: Option<Tag>,
    /// A slot that is never null.
    niche: Option<usize>,
    reference_count: u32,
    depth: usize,
    /// For boxed data, the size of each variant's cell, or 0.
    cell_sizes: Vec<u32>,
    is_boxed: bool,
    is_large: bool,
    /// For non-recursive data that is or holds large data, the number of levels down to the deepest of that.
    large_depth: usize,
}

impl Shape {
    fn pointer(never_null: bool) -> Shape {
        Shape { slots: [Slot::Ptr].into(), niche: never_null.then_some(0), reference_count: 1, ..Shape::default() }
    }
}

/// The representation of every type of a module.
#[derive(Clone, Debug)]
pub struct Shapes {
    shapes: SecondaryMap<Type, Shape>,
    has_finalizers: bool,
}

impl Shapes {
    pub fn new(types: &Types) -> Shapes {
        let graph = TypeGraph::without_class_fields(types);
        let get_field_indices = |ty: Type| {
            let fields =
                graph.get_contained(ty).iter().filter(|&&(_, containment)| containment == Containment::DataField);
            fields.map(|(field_type, _)| field_type.index())
        };
        let edges = types.iter().flat_map(|(ty, _)| get_field_indices(ty).map(move |field| (ty.index(), field)));
        let mut shapes = Shapes { shapes: SecondaryMap::new(), has_finalizers: types.has_finalizers() };
        // Each component follows the components of its fields.
        for component in compute_components(types.count(), edges) {
            let is_recursive =
                component.len() > 1 || get_field_indices(Type::new(component[0])).any(|field| field == component[0]);
            for ty in component.into_iter().map(Type::new) {
                shapes.shapes[ty] = shapes.choose_shape(types, ty, is_recursive);
            }
        }
        for (ty, _) in types.iter() {
            if let Some(data) = types.data(ty)
                && shapes.is_boxed(ty)
            {
                shapes.shapes[ty].cell_sizes = data
                    .variants
                    .iter()
                    .map(|variant| shapes.compute_cell_size(types, data, &variant.fields))
                    .collect();
            }
        }
        shapes
    }

    /// Returns the cached result of [`Types::has_finalizers`].
    pub(crate) fn has_finalizers(&self) -> bool {
        self.has_finalizers
    }

    /// Returns whether `ty` is a data type whose values point to heap cells.
    pub fn is_boxed(&self, ty: Type) -> bool {
        self.shapes[ty].is_boxed
    }

    /// Returns whether `ty` is boxed, but would not be if it were marked `#unboxed`.
    pub(crate) fn is_large(&self, ty: Type) -> bool {
        self.shapes[ty].is_large
    }

    /// Returns whether `ty` is [large](Self::is_large), or is unboxed and holds such a type, within a few levels.
    pub(crate) fn contains_large(&self, ty: Type) -> bool {
        (1..=MAX_LARGE_DEPTH).contains(&self.shapes[ty].large_depth)
    }

    /// Returns the size in bytes of the cell of `variant` on 64-bit targets. Returns `None` for unboxed data, for a
    /// variant without fields, and for one that [is small](Self::is_small) or [a reference](Self::is_reference): these
    /// have no cell worth reusing.
    pub fn cell_size(&self, ty: Type, variant: u32) -> Option<u32> {
        self.shapes[ty].cell_sizes.get(variant as usize).copied().filter(|&size| size > 0)
    }

    /// Returns whether the variant of boxed `data` that has `fields` is one integer, `bool`, or integer with a
    /// `Tag::LowBit`, which a 64-bit target stores in the pointer itself. Only one that needs more than 60 bits then
    /// allocates a cell.
    pub fn is_small(types: &Types, data: &DataDef, fields: &[Field]) -> bool {
        let is_integer = |ty: Type| ty.is_int() || ty == Type::BOOL || is_small_or_big_integer(types, ty);
        data.variants.len() <= MAX_POINTER_TAGS && matches!(fields, [only] if is_integer(only.ty))
    }

    /// Returns whether the variant of boxed `data` that has `fields` is one reference to an object, array or closure.
    /// The tagged pointer can then be that reference, if it is aligned.
    pub fn is_reference(types: &Types, data: &DataDef, fields: &[Field]) -> bool {
        data.variants.len() <= MAX_POINTER_TAGS
            && matches!(fields, [only]
                if matches!(types.kind(only.ty), TypeKind::Class(_) | TypeKind::Array(_) | TypeKind::Closure(_)))
    }

    /// Returns the machine scalars that make up a value of `ty`.
    pub fn slots(&self, ty: Type) -> &[Slot] {
        &self.shapes[ty].slots
    }

    /// Returns the maximum number of references that copying a value of `ty` retains. If it is 0, `copy` and `destroy`
    /// have no effect.
    pub fn reference_count(&self, ty: Type) -> u32 {
        self.shapes[ty].reference_count
    }

    /// Returns how `ty` encodes its variant, or `None` unless `ty` is unboxed data.
    pub fn tag(&self, ty: Type) -> Option<Tag> {
        self.shapes[ty].tag
    }

    /// Returns the concatenated slots of `fields`.
    pub fn flatten_fields(&self, fields: &[Field]) -> SmallVec<Slot, MAX_SLOTS> {
        fields.iter().flat_map(|field| self.slots(field.ty)).copied().collect()
    }

    /// Returns, for each of a variant's [flattened](Self::flatten_fields) `slots`, its index in the unboxed value.
    pub fn compute_slot_indices(tag: Tag, slots: &[Slot]) -> SmallVec<usize, MAX_SLOTS> {
        let mut slot_indices: SmallVec<usize, MAX_SLOTS> = (0..slots.len()).collect();
        if tag == Tag::First {
            // Sorting every variant by the same key makes them more likely to agree on the type of a shared slot.
            let mut order = slot_indices.clone();
            order.sort_by_key(|&index| (slots[index] != Slot::Ptr, Reverse(slots[index].bytes(8))));
            for (rank, &index) in order.iter().enumerate() {
                slot_indices[index] = rank + 1;
            }
        }
        slot_indices
    }

    fn choose_shape(&self, types: &Types, ty: Type, is_recursive: bool) -> Shape {
        match types.kind(ty) {
            TypeKind::Scalar => Shape { slots: [Slot::from_type(ty)].into(), ..Shape::default() },
            TypeKind::Any => Shape { slots: [Slot::I32, Slot::I64].into(), reference_count: 1, ..Shape::default() },
            TypeKind::Data(data) if let Some(tag) = find_low_bit_tag(types, data) => {
                Shape { slots: [Slot::I64].into(), tag: Some(tag), reference_count: 1, depth: 1, ..Shape::default() }
            }
            TypeKind::Data(data) => {
                let fields = data.variants.iter().flat_map(|variant| &variant.fields);
                let depth = fields.map(|field| self.shapes[field.ty].large_depth).max().unwrap_or(0);
                if !is_recursive && let Some(shape) = self.compute_unboxed_shape(data, data.prefers_unboxed) {
                    return Shape { large_depth: depth + usize::from(depth > 0), ..shape };
                }
                let never_null = data.variants.iter().all(|variant| !variant.fields.is_empty());
                let is_large = !is_recursive && self.compute_unboxed_shape(data, true).is_some();
                let large_depth = if is_large { depth + 1 } else { 0 };
                Shape { is_boxed: true, is_large, large_depth, ..Shape::pointer(never_null) }
            }
            TypeKind::Class(_) | TypeKind::Foreign(_) | TypeKind::Array(_) | TypeKind::Closure(_) => {
                Shape::pointer(true)
            }
            TypeKind::Weak(_) => Shape::pointer(true),
            TypeKind::Cell => Shape::pointer(false),
            // The array, the index, and whether the element was moved out.
            TypeKind::Gap => Shape { slots: [Slot::Ptr, Slot::I64, Slot::Bool].into(), ..Shape::default() },
            // The root value, and the address of the uninitialized field.
            TypeKind::Hole(_) => Shape { slots: [Slot::Ptr, Slot::Ptr].into(), ..Shape::default() },
        }
    }

    /// Returns the shape of non-recursive `data`, or `None` if it is too large to be unboxed.
    fn compute_unboxed_shape(&self, data: &DataDef, is_marked: bool) -> Option<Shape> {
        let [max_fields, max_slots, max_references] =
            if is_marked { [MAX_MARKED_SIZE; 3] } else { [MAX_FIELDS_AND_DEPTH, MAX_SLOTS, MAX_REFERENCES] };
        if data.variants.iter().any(|variant| variant.fields.len() > max_fields) {
            return None;
        }
        let mut shape = Shape::default();
        for variant in &data.variants {
            let field_shapes = variant.fields.iter().map(|field| &self.shapes[field.ty]);
            shape.reference_count =
                shape.reference_count.max(field_shapes.clone().map(|field_shape| field_shape.reference_count).sum());
            shape.depth = field_shapes.map(|field_shape| field_shape.depth + 1).fold(shape.depth, usize::max);
        }
        if let [only] = &data.variants[..] {
            shape.tag = Some(Tag::None);
            shape.slots = self.flatten_fields(&only.fields);
            shape.niche = self.find_niche(&only.fields);
        } else if let Some((tag, fields)) = self.find_null_tag(data) {
            shape.tag = Some(tag);
            shape.slots = self.flatten_fields(fields);
        } else {
            shape.tag = Some(Tag::First);
            shape.slots = self.overlay_variants(data);
        }
        let is_within_limits = shape.slots.len() <= max_slots
            && shape.reference_count as usize <= max_references
            && shape.depth <= MAX_FIELDS_AND_DEPTH;
        is_within_limits.then_some(shape)
    }

    /// If `data` can use a [`Tag::Null`], returns that tag and the fields of the non-empty variant.
    fn find_null_tag<'a>(&self, data: &'a DataDef) -> Option<(Tag, &'a [Field])> {
        if data.variants.len() != 2 {
            return None;
        }
        let empty = data.variants.iter().position(|variant| variant.fields.is_empty())?;
        let fields = &data.variants[1 - empty].fields;
        Some((Tag::Null { slot: self.find_niche(fields)?, empty: empty as u32 }, fields))
    }

    /// Returns the index of a slot that is never null among the flattened `fields`.
    fn find_niche(&self, fields: &[Field]) -> Option<usize> {
        let index = fields.iter().position(|field| self.shapes[field.ty].niche.is_some())?;
        Some(self.flatten_fields(&fields[..index]).len() + self.shapes[fields[index].ty].niche?)
    }

    /// Returns a tag slot followed by slots that every variant fits into. Where the variants' types differ, the slot is
    /// an integer that is wide enough for each.
    fn overlay_variants(&self, data: &DataDef) -> SmallVec<Slot, MAX_SLOTS> {
        let mut shared: Vec<Option<Slot>> = vec![Some(Slot::for_cases(data.variants.len()))];
        for variant in &data.variants {
            let slots = self.flatten_fields(&variant.fields);
            shared.resize(shared.len().max(slots.len() + 1), None);
            for (&slot, position) in slots.iter().zip(Shapes::compute_slot_indices(Tag::First, &slots)) {
                shared[position] = Some(match shared[position] {
                    Some(other) if other != slot && other.bytes(8).max(slot.bytes(8)) == 8 => Slot::I64,
                    Some(other) if other != slot => Slot::I32,
                    _ => slot,
                });
            }
        }
        shared.into_iter().flatten().collect()
    }

    fn compute_cell_size(&self, types: &Types, data: &DataDef, fields: &[Field]) -> u32 {
        if fields.is_empty() || Shapes::is_small(types, data, fields) || Shapes::is_reference(types, data, fields) {
            return 0;
        }
        let case_count = data.variants.len();
        let tag_bytes = if case_count > MAX_POINTER_TAGS { Slot::for_cases(case_count).bytes(8) } else { 0 };
        let mut packer = Packer::new(4 + tag_bytes, 8);
        packer.assign_offsets(&self.flatten_fields(fields));
        packer.cell_size()
    }
}

/// Returns the [`Tag::LowBit`] of `data`, if it can use one.
fn find_low_bit_tag(types: &Types, data: &DataDef) -> Option<Tag> {
    let [first, second] = &data.variants[..] else { return None };
    let ([first], [second]) = (&first.fields[..], &second.fields[..]) else { return None };
    let (integer, other) = if first.is_i63 { (0, second) } else { (1, first) };
    ((first.is_i63 || second.is_i63) && has_even_address(types, other.ty)).then_some(Tag::LowBit { integer })
}

/// Returns whether `ty` has a [`Tag::LowBit`], and its pointer is to an array of scalars, which is on no cycle.
fn is_small_or_big_integer(types: &Types, ty: Type) -> bool {
    let is_flat = |field: &Field| field.is_i63 || types.element(field.ty).is_some_and(Type::is_scalar);
    types.data(ty).is_some_and(|data| {
        find_low_bit_tag(types, data).is_some() && data.variants.iter().all(|variant| is_flat(&variant.fields[0]))
    })
}

/// Returns whether every value of `ty` is an even address. An array's header moves by the size of an element when its
/// first one is removed.
fn has_even_address(types: &Types, ty: Type) -> bool {
    match *types.kind(ty) {
        TypeKind::Class(_) | TypeKind::Closure(_) | TypeKind::Weak(_) => true,
        TypeKind::Array(element) => !matches!(element, Type::BOOL | Type::I8) && types.data(element).is_none(),
        _ => false,
    }
}

/// Assigns offsets to the slots that follow a header. Small slots fill the padding in the header's last eight bytes.
#[derive(Clone, Debug)]
pub struct Packer {
    header_padding: std::ops::Range<u32>,
    end: u32,
    pointer_bytes: u32,
}

impl Packer {
    pub fn new(header_bytes: u32, pointer_bytes: u32) -> Packer {
        let end = header_bytes.next_multiple_of(8);
        Packer { header_padding: header_bytes..end, end, pointer_bytes }
    }

    /// Appends `slots`, the largest first, and returns the offset of each.
    pub fn assign_offsets(&mut self, slots: &[Slot]) -> Vec<u32> {
        let mut offsets = vec![0; slots.len()];
        for bytes in [8, 4, 2, 1] {
            for (offset, _) in offsets.iter_mut().zip(slots).filter(|(_, slot)| slot.bytes(self.pointer_bytes) == bytes)
            {
                let below = self.header_padding.end.saturating_sub(bytes) / bytes * bytes;
                if self.header_padding.len() >= bytes as usize && below >= self.header_padding.start {
                    (*offset, self.header_padding.end) = (below, below);
                } else {
                    *offset = self.end.next_multiple_of(bytes);
                    self.end = *offset + bytes;
                }
            }
        }
        offsets
    }

    /// Returns the number of bytes used so far.
    pub fn end(&self) -> u32 {
        self.end
    }

    /// Returns the size of a cell that holds the header and all slots.
    pub fn cell_size(&self) -> u32 {
        self.end.next_multiple_of(8).max(8)
    }
}

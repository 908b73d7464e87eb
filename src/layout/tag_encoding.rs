//! How a pointer to boxed data encodes its variant.

use super::{Fact, Layout};
use crate::analysis::Shapes;
use crate::analysis::shape::{MAX_POINTER_TAGS, Slot};
use crate::ir::{DataDef, Field, Type, Variant};

/// How a pointer to boxed data distinguishes the variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TagEncoding {
    /// The variants without fields are the addresses below this one. There is only one other variant.
    Below(u32),
    /// The three low bits are the tag. The variants that are addresses have the tags below `cells`. If `wide` is set,
    /// a small variant whose fourth bit is set holds the address of its integer instead of the integer.
    Tagged { cells: u32, wide: bool },
    /// A variant without fields is twice its index, plus one. A cell stores the index as its id.
    Odd,
}

/// The representation of one variant of boxed data.
#[derive(Clone, Copy, Debug)]
pub enum VariantRepr {
    /// A variant without fields, which is a pointer with these bits.
    Empty(u64),
    /// An integer that is stored in the pointer above four bits, of which these are the low three.
    Small(u32),
    /// The variant's only field, which is a reference, plus this tag. Its reference count is where a cell's would be.
    Reference(u32),
    /// A heap allocation, whose record has this index among those of the type.
    Cell(usize),
}

/// The representation of a boxed data type.
#[derive(Clone, Debug)]
pub struct BoxedLayout {
    pub tag_encoding: TagEncoding,
    /// For each variant, its form and the discriminant that a `match` switches on.
    pub variants: Vec<(VariantRepr, u32)>,
}

/// How a variant is stored, before the tags are assigned.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Storage {
    Empty,
    Small,
    Reference,
    Cell,
}

impl Storage {
    fn is_address(self) -> bool {
        matches!(self, Storage::Reference | Storage::Cell)
    }
}

impl Layout<'_> {
    /// Chooses the representation of `ty`, which is the boxed `data`. It needs the traits and the arrays' elements.
    pub(super) fn choose_boxed_layout(&self, ty: Type, data: &DataDef) -> BoxedLayout {
        let storages: Vec<Storage> =
            data.variants.iter().map(|variant| self.choose_storage(ty, data, &variant.fields)).collect();
        let encoding = self.choose_tag_encoding(data, &storages);
        let count_cells = || storages.iter().filter(|&&storage| storage == Storage::Cell).count() as u32;
        // The cells have the lowest tags, so that a type's only record needs none.
        let (mut next_cell, mut next_reference) = (0.., count_cells()..);
        let mut immediate_count = 0;
        let mut variants = Vec::with_capacity(storages.len());
        for (&storage, index) in storages.iter().zip(0u32..) {
            let address_index = match storage {
                Storage::Cell => next_cell.next(),
                Storage::Reference => next_reference.next(),
                Storage::Empty | Storage::Small => None,
            };
            let discriminant = match (encoding, address_index) {
                (TagEncoding::Odd, _) => index,
                (TagEncoding::Below(empty_count), Some(_)) => empty_count,
                (TagEncoding::Below(_), None) => immediate_count,
                (TagEncoding::Tagged { .. }, Some(tag)) => tag,
                (TagEncoding::Tagged { cells, .. }, None) => cells + immediate_count,
            };
            let form = match storage {
                Storage::Cell => VariantRepr::Cell(address_index.unwrap_or(0) as usize),
                Storage::Reference => VariantRepr::Reference(discriminant),
                Storage::Small => VariantRepr::Small(discriminant),
                Storage::Empty if encoding == TagEncoding::Odd => VariantRepr::Empty(2 * u64::from(discriminant) + 1),
                Storage::Empty => VariantRepr::Empty(discriminant.into()),
            };
            immediate_count += u32::from(!storage.is_address());
            variants.push((form, discriminant));
        }
        BoxedLayout { tag_encoding: encoding, variants }
    }

    fn choose_storage(&self, ty: Type, data: &DataDef, fields: &[Field]) -> Storage {
        let types = &self.decls.types;
        if fields.is_empty() {
            Storage::Empty
        } else if self.pointer_bytes == 8 && Shapes::is_small(types, data, fields) {
            Storage::Small
        } else if Shapes::is_reference(types, data, fields) && self.can_replace_cell(ty, fields[0].ty) {
            Storage::Reference
        } else {
            Storage::Cell
        }
    }

    /// Returns whether a reference of `field_type` has room for a tag, and is counted as the cells of `ty` are.
    fn can_replace_cell(&self, ty: Type, field_type: Type) -> bool {
        let may_be_unaligned = self.usage.has_fact(Fact::DropsFront(field_type))
            && !self.elements[&field_type].1.is_multiple_of(MAX_POINTER_TAGS as u32);
        !may_be_unaligned && self.get_inferred_traits(ty).is_shared == self.get_inferred_traits(field_type).is_shared
    }

    fn choose_tag_encoding(&self, data: &DataDef, storages: &[Storage]) -> TagEncoding {
        if storages.len() > MAX_POINTER_TAGS {
            return TagEncoding::Odd;
        }
        let empty_count = storages.iter().filter(|&&storage| storage == Storage::Empty).count();
        if storages.len() == empty_count + 1 {
            return TagEncoding::Below(empty_count as u32);
        }
        let address_count = storages.iter().filter(|storage| storage.is_address()).count();
        let is_wide = |(variant, &storage): (&Variant, &Storage)| {
            storage == Storage::Small && self.shapes.slots(variant.fields[0].ty) == [Slot::I64]
        };
        TagEncoding::Tagged { cells: address_count as u32, wide: data.variants.iter().zip(storages).any(is_wide) }
    }
}

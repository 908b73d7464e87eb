//! Data values and `any`: construction, discriminants and destructuring.

use super::counting::Visit;
use super::memory::TaggedPointer;
use super::outlining::Operation;
use crate::analysis::Shapes;
use crate::analysis::shape::{Slot, Tag};
use crate::ir::Type;
use crate::layout::{AliasClass, Record, Referent, TagEncoding, VariantRepr};
use crate::llvm::function_writer::{BranchProbability, FunctionWriter, Inlining, Source, Val, Vals};
use crate::llvm::helper::{Helper, ModuleFragment};
use crate::llvm::plan::Plan;
use rustc_hash::FxHashSet;

/// The cell of a value that an `open` has consumed.
#[derive(Clone)]
pub struct ReuseToken<'a> {
    /// Null if the value was not unique, unless `is_non_null`.
    pub allocation: Val,
    pub is_non_null: bool,
    pub record: &'a Record,
    /// The fields, whose bits are still in `allocation`.
    pub fields: Vec<Vals>,
}

/// A short list of small field indices, packed so that it can be part of a [`Helper`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FieldList {
    indices: [u8; 7],
    length: u8,
}

impl FieldList {
    /// Returns `None` if `indices` is too long, or has an index that is too large.
    fn new(indices: &[usize]) -> Option<FieldList> {
        let mut list = FieldList { indices: Default::default(), length: indices.len().try_into().ok()? };
        for (packed, &index) in list.indices.get_mut(..indices.len())?.iter_mut().zip(indices) {
            *packed = index.try_into().ok()?;
        }
        Some(list)
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        self.indices.into_iter().take(self.length.into()).map(usize::from)
    }
}

impl<'a> FunctionWriter<'a> {
    /// Returns the number that identifies the variant of `value`. See [`get_discriminant`](Self::get_discriminant).
    pub fn load_discriminant(&mut self, ty: Type, value: &[Val]) -> Val {
        match (self.plan.shapes.tag(ty), self.plan.get_boxed_layout(ty).map(|boxed| boxed.tag_encoding)) {
            (Some(Tag::First), _) => value[0],
            (Some(Tag::Null { slot, .. }), _) => self.emit_icmp_literal("ne", value[slot], 0),
            (Some(Tag::LowBit { .. }), _) => {
                let low_bit = self.emit_binary_literal("and", value[0], 1);
                self.emit_icmp_literal("ne", low_bit, 0)
            }
            (Some(Tag::None), _) | (_, None | Some(TagEncoding::Below(0))) => Val::FALSE,
            (_, Some(TagEncoding::Below(1))) => self.emit_icmp_literal("ne", value[0], 0),
            (_, Some(TagEncoding::Below(empty_count))) => {
                let bits = self.coerce_to_slot(value[0], Slot::I64);
                self.call_intrinsic(format_args!("umin.i64"), &[bits, Val::i64(empty_count)], &[Slot::I64])[0]
            }
            (_, Some(TagEncoding::Tagged { .. })) => self.extract_pointer_tag(value[0]),
            (_, Some(TagEncoding::Odd)) => self.load_odd_discriminant(ty, value[0]),
        }
    }

    /// Returns the discriminant of `pointer`, whose type has the encoding [`TagEncoding::Odd`].
    fn load_odd_discriminant(&mut self, ty: Type, pointer: Val) -> Val {
        let records = self.plan.get_records(Referent::Of(ty));
        let has_empty_variants =
            self.plan.get_boxed_layout(ty).is_some_and(|boxed| boxed.variants.len() > records.len());
        let bits = self.coerce_to_slot(pointer, Slot::I32);
        let is_empty = if has_empty_variants { self.coerce_to_slot(bits, Slot::Bool) } else { Val::FALSE };
        let emit_cell_case = |writer: &mut Self| {
            let id = match records.first().and_then(|record| record.id) {
                Some(id_field) => writer.load_id(pointer, id_field),
                None => Val::FALSE,
            };
            [writer.coerce_to_slot(id, Slot::I32)]
        };
        self.emit_if_else(
            is_empty,
            BranchProbability::Even,
            |writer| [writer.emit_binary_literal("lshr", bits, 1)],
            emit_cell_case,
        )[0]
    }

    /// Returns the result of [`load_discriminant`](Self::load_discriminant) for a value of `variant`.
    pub fn get_discriminant(&self, ty: Type, variant: u32) -> u64 {
        match (self.plan.shapes.tag(ty), self.plan.get_boxed_layout(ty)) {
            (Some(Tag::Null { empty: zero, .. } | Tag::LowBit { integer: zero }), _) => u64::from(variant != zero),
            (_, Some(boxed)) => boxed.variants[variant as usize].1.into(),
            _ => variant.into(),
        }
    }

    /// Creates a value of `variant`, on the heap if it needs a cell. Otherwise it emits nothing for constant `fields`.
    pub fn create_data(&mut self, ty: Type, variant: u32, fields: &[Vals]) -> Vals {
        let plan = self.plan;
        let Some(boxed) = plan.get_boxed_layout(ty) else { return self.create_unboxed(ty, variant, fields) };
        Vals::from([match boxed.variants[variant as usize].0 {
            VariantRepr::Empty(bits) => Val::bits(Slot::Ptr, bits),
            VariantRepr::Small(tag) => self.create_small(ty, variant, tag, fields[0][0]),
            VariantRepr::Reference(tag) => self.add_pointer_tag(fields[0][0], tag),
            VariantRepr::Cell(_) if self.should_outline() && are_all_initialized(plan, ty, variant, fields) => {
                self.call_outlined(Operation::Make(variant), ty, &fields.concat())[0]
            }
            VariantRepr::Cell(index) => self.create_record(&plan.get_records(Referent::Of(ty))[index], fields),
        }])
    }

    /// Returns what `variant` of `ty` keeps of `value`, an operand for one of its fields.
    pub fn wrap_field(&mut self, ty: Type, variant: u32, value: Vals) -> Vals {
        let is_implied = matches!(self.plan.shapes.tag(ty), Some(Tag::LowBit { .. }));
        if is_implied || !self.plan.decls.types.is_i63_variant(ty, variant) {
            return value;
        }
        let doubled = self.emit_binary_literal("shl", value[0], 1);
        [self.emit_binary_literal("ashr", doubled, 1)].into()
    }

    /// Returns the untagged `pointer` plus `tag`. Emits nothing for a constant.
    fn add_pointer_tag(&mut self, pointer: Val, tag: u32) -> Val {
        match pointer.source {
            Source::Static { index, .. } => Val { source: Source::Static { index, tag }, ..pointer },
            _ => self.offset_pointer(pointer, tag.into()),
        }
    }

    fn create_unboxed(&mut self, ty: Type, variant: u32, fields: &[Vals]) -> Vals {
        let shapes = &self.plan.shapes;
        let mut value: Vals = shapes.slots(ty).iter().map(|&slot| Val::bits(slot, 0)).collect();
        let tag = shapes.tag(ty).unwrap_or(Tag::None);
        if let Tag::LowBit { integer } = tag {
            let word = match fields[0][0] {
                pointer if variant != integer => self.add_pointer_tag(pointer, 1),
                Val { source: Source::Bits(bits), .. } => Val::i64(bits << 1),
                bits => self.emit_binary_literal("shl", bits, 1),
            };
            return [self.coerce_to_slot(word, Slot::I64)].into();
        }
        if tag == Tag::First {
            value[0].source = Source::Bits(variant.into());
        }
        let slot_indices =
            Shapes::compute_slot_indices(tag, &shapes.flatten_fields(self.plan.decls.types.fields(ty, variant)));
        for (&scalar, slot_index) in fields.iter().flatten().zip(slot_indices) {
            value[slot_index] = self.coerce_to_slot(scalar, value[slot_index].slot);
        }
        value
    }

    /// Returns the field at index `field` of `value`, borrowed. `value` must be of `variant`.
    pub fn load_field(&mut self, ty: Type, variant: u32, field: usize, value: &[Val]) -> Vals {
        let plan = self.plan;
        let fields = plan.decls.types.fields(ty, variant);
        if let Some(record) = plan.get_cell_record(ty, variant) {
            return self.load_member(record.locate(value[0]), &record.members[field]);
        }
        let slots = plan.shapes.slots(fields[field].ty);
        let Some(tag) = plan.shapes.tag(ty) else { return [self.load_tagged_field(ty, variant, value[0])].into() };
        if let Tag::LowBit { integer } = tag {
            if variant == integer {
                return [self.emit_binary_literal("ashr exact", value[0], 1)].into();
            }
            let pointer = self.coerce_to_slot(value[0], Slot::Ptr);
            return [self.offset_pointer(pointer, -1)].into();
        }
        let slot_indices = Shapes::compute_slot_indices(tag, &plan.shapes.flatten_fields(fields));
        let field_slot_indices = &slot_indices[plan.shapes.flatten_fields(&fields[..field]).len()..];
        slots
            .iter()
            .zip(field_slot_indices)
            .map(|(&slot, &slot_index)| self.coerce_to_slot(value[slot_index], slot))
            .collect()
    }

    pub fn load_fields(&mut self, ty: Type, variant: u32, value: &[Val]) -> Vec<Vals> {
        let field_count = self.plan.decls.types.fields(ty, variant).len();
        (0..field_count).map(|field| self.load_field(ty, variant, field, value)).collect()
    }

    fn is_unique(&mut self, referent: Referent, base: TaggedPointer) -> Val {
        if !self.has_count(referent) {
            return Val::TRUE;
        }
        let allocation = self.compute_address(base, 0);
        let count = self.load_count(referent, allocation);
        self.emit_icmp_literal("eq", count, 1)
    }

    /// Consumes `value`, which is of `variant`, and returns its fields. If it has a cell, the fields at the indices
    /// `unused_fields` are released, in that order.
    pub fn unpack_data(&mut self, ty: Type, variant: u32, value: &[Val], unused_fields: &[usize]) -> Vec<Vals> {
        let fields = self.load_fields(ty, variant, value);
        if let Some(record) = self.plan.get_cell_record(ty, variant) {
            if self.should_outline()
                && let Some(unused_fields) = FieldList::new(unused_fields)
            {
                self.call_outlined(Operation::Unpack(variant, unused_fields), ty, value);
            } else {
                self.consume_cell(ty, record, value[0], &fields, unused_fields);
            }
        } else if self.plan.may_be_large(ty, variant) {
            self.consume_small(ty, variant, value[0], &fields[0]);
        }
        fields
    }

    /// Consumes the cell at `pointer`, so that its loaded `fields` become owned, and releases `unused_fields`.
    pub fn consume_cell(&mut self, ty: Type, record: &Record, pointer: Val, fields: &[Vals], unused_fields: &[usize]) {
        let is_unique = self.is_unique(Referent::Of(ty), record.locate(pointer));
        let emit_free = |writer: &mut Self| {
            writer.free_record(record.locate(pointer), record);
            writer.release_fields(record, fields, unused_fields);
            []
        };
        self.emit_if_else(is_unique, BranchProbability::Likely, emit_free, |writer| {
            writer.retain_fields_and_release(ty, record, pointer, fields, unused_fields);
            []
        });
    }

    fn release_fields(&mut self, record: &Record, fields: &[Vals], indices: &[usize]) {
        for &index in indices {
            self.release_value(record.members[index].ty, &fields[index]);
        }
    }

    /// Retains the `fields` of the non-unique cell at `pointer`, except `unused_fields`, and releases the cell.
    fn retain_fields_and_release(
        &mut self,
        ty: Type,
        record: &Record,
        pointer: Val,
        fields: &[Vals],
        unused_fields: &[usize],
    ) {
        for (index, (member, field)) in record.members.iter().zip(fields).enumerate() {
            if !unused_fields.contains(&index) {
                self.retain_value(member.ty, field);
            }
        }
        self.release_non_unique(Referent::Of(ty), record.locate(pointer));
    }

    /// Like [`unpack_data`](Self::unpack_data), but keeps the cell, if `variant` has one, and returns its token. If
    /// `is_eager`, a non-unique cell is cloned.
    pub fn open_data(
        &mut self,
        ty: Type,
        variant: u32,
        is_eager: bool,
        value: &[Val],
        unused_fields: &[usize],
    ) -> (Option<ReuseToken<'a>>, Vec<Vals>) {
        let Some(record) = self.plan.get_cell_record(ty, variant) else {
            return (None, self.unpack_data(ty, variant, value, unused_fields));
        };
        let is_non_null = is_eager || !record.has_count;
        let (allocation, fields);
        if is_non_null {
            allocation = self.ensure_unique_cell(ty, variant, record, value[0]);
            fields = self.load_members(TaggedPointer::untagged(allocation), record);
            self.release_fields(record, &fields, unused_fields);
        } else {
            let base = record.locate(value[0]);
            fields = self.load_members(base, record);
            let is_unique = self.is_unique(Referent::Of(ty), base);
            let emit_unique_case = |writer: &mut Self| {
                writer.release_fields(record, &fields, unused_fields);
                [writer.compute_non_null_address(base)]
            };
            [allocation] = self.emit_if_else(is_unique, BranchProbability::Likely, emit_unique_case, |writer| {
                writer.retain_fields_and_release(ty, record, value[0], &fields, unused_fields);
                [Val::NULL]
            });
        }
        (Some(ReuseToken { allocation, is_non_null, record, fields: fields.clone() }), fields)
    }

    /// Returns the untagged address of `base`, and lets LLVM assume that it is not null.
    fn compute_non_null_address(&mut self, base: TaggedPointer) -> Val {
        let allocation = self.compute_address(base, 0);
        self.call_runtime("@rc.assume.non_null", &[allocation]);
        allocation
    }

    /// Consumes `pointer`, and returns the untagged address of a unique cell with the same fields.
    fn ensure_unique_cell(&mut self, ty: Type, variant: u32, record: &Record, pointer: Val) -> Val {
        let is_unique = self.is_unique(Referent::Of(ty), record.locate(pointer));
        let emit_clone =
            |writer: &mut Self| [writer.call_helper(Helper::Clone(ty, variant), &[pointer], &[Slot::Ptr])[0]];
        let [unique_pointer] = self.emit_if_else(is_unique, BranchProbability::Likely, |_| [pointer], emit_clone);
        self.compute_address(record.locate(unique_pointer), 0)
    }

    pub fn define_clone(self, ty: Type, variant: u32) -> ModuleFragment {
        self.define(Helper::Clone(ty, variant), Inlining::Heuristic, &[Slot::Ptr], |writer, params| {
            let pointer = params[0];
            let record = writer.plan.get_cell_record(ty, variant)?;
            let fields = writer.load_members(record.locate(pointer), record);
            writer.retain_fields_and_release(ty, record, pointer, &fields, &[]);
            Some(writer.create_record(record, &fields))
        })
    }

    pub fn replace_field(&mut self, ty: Type, variant: u32, field: usize, value: &[Val], new_field: Vals) -> Vals {
        let field_type = self.plan.decls.types.fields(ty, variant)[field].ty;
        let (result, old_field);
        if let Some(record) = self.plan.get_cell_record(ty, variant) {
            if self.plan.has_counters() && record.has_count {
                let allocation = self.compute_address(record.locate(value[0]), 0);
                self.call_runtime("@rc.counters.record_update", &[allocation]);
            }
            let allocation = self.ensure_unique_cell(ty, variant, record, value[0]);
            old_field = self.load_member(TaggedPointer::untagged(allocation), &record.members[field]);
            self.store_member(TaggedPointer::untagged(allocation), &record.members[field], &new_field);
            result = [self.offset_pointer(allocation, record.tag.into())].into();
        } else {
            let mut fields = self.unpack_data(ty, variant, value, &[]);
            old_field = std::mem::replace(&mut fields[field], new_field);
            result = self.create_data(ty, variant, &fields);
        }
        self.release_value(field_type, &old_field);
        result
    }

    fn has_allocation(&mut self, token: &ReuseToken) -> Val {
        if token.is_non_null { Val::TRUE } else { self.emit_icmp_literal("ne", token.allocation, 0) }
    }

    pub fn free_cell(&mut self, token: &ReuseToken) {
        let is_non_null = self.has_allocation(token);
        self.emit_if(is_non_null, BranchProbability::Likely, |writer| {
            writer.free_record(TaggedPointer::untagged(token.allocation), token.record)
        });
    }

    /// Creates a value of `variant`, in the cell of `token` if that has the same size and header. A field without slots
    /// is left uninitialized.
    pub fn create_data_in_cell(&mut self, token: Option<&ReuseToken>, ty: Type, variant: u32, fields: &[Vals]) -> Vals {
        let Some(token) = token else { return self.create_data(ty, variant, fields) };
        let is_compatible = |new_record: &&Record| {
            new_record.size == token.record.size && new_record.has_count == token.record.has_count
        };
        let Some(record) = self.plan.get_cell_record(ty, variant).filter(is_compatible) else {
            self.free_cell(token);
            return self.create_data(ty, variant, fields);
        };
        let emit_overwrite = |writer: &mut Self| {
            let old_contents: FxHashSet<(u32, Val)> = iter_slots_with_offsets(token.record, &token.fields).collect();
            if !std::ptr::eq(record, token.record) {
                writer.store_id(token.allocation, record);
            }
            for (offset, scalar) in iter_slots_with_offsets(record, fields) {
                if old_contents.contains(&(offset, scalar)) {
                    continue;
                }
                let address = writer.offset_pointer(token.allocation, offset.into());
                writer.emit_store(scalar, address, AliasClass::Immutable);
            }
            [writer.offset_pointer(token.allocation, record.tag.into())]
        };
        let is_non_null = self.has_allocation(token);
        self.emit_if_else(is_non_null, BranchProbability::Likely, emit_overwrite, |writer| {
            [writer.create_record(record, fields)]
        })
        .into_iter()
        .collect()
    }

    /// Consumes the box at `pointer`, and returns its contents.
    pub fn unbox_value(&mut self, ty: Type, pointer: Val) -> Vals {
        if self.cell_cache.is_some() {
            return self.open_box(ty, pointer);
        }
        self.call_helper(Helper::Unbox(ty), &[pointer], self.plan.shapes.slots(ty))
    }

    pub fn define_unbox(self, ty: Type) -> ModuleFragment {
        self.define(Helper::Unbox(ty), Inlining::Always, &[Slot::Ptr], |writer, params| writer.open_box(ty, params[0]))
    }

    fn open_box(&mut self, ty: Type, pointer: Val) -> Vals {
        let record = self.plan.get_box_record(ty);
        let base = TaggedPointer::untagged(pointer);
        let value = self.load_member(base, &record.members[0]);
        let is_unique = self.has_single_reference(Referent::Box(ty), pointer);
        let emit_free = |writer: &mut Self| {
            writer.free_record(base, record);
            []
        };
        self.emit_if_else(is_unique, BranchProbability::Likely, emit_free, |writer| {
            writer.visit_value(Visit::RETAIN, ty, &value);
            writer.release_non_unique(Referent::Box(ty), base);
            []
        });
        value
    }

    /// Returns an `any` that contains `value`. `create_box` is called if `value` has more than one slot.
    pub fn erase_value(
        &mut self,
        ty: Type,
        value: &[Val],
        create_box: impl FnOnce(&mut Self, &'a Record) -> Val,
    ) -> Vals {
        let word = match value {
            [] => Val::FALSE,
            [only] => *only,
            _ if self.should_outline() => self.call_outlined(Operation::Erase, ty, value)[0],
            _ => create_box(self, self.plan.get_box_record(ty)),
        };
        [Val::i32(self.plan.get_erased_tag(ty).unwrap_or(0)), self.coerce_to_slot(word, Slot::I64)].into()
    }

    /// Returns the payload of `any`, which must be of type `ty`. Consumes `any` if `is_owned`.
    pub fn extract_erased_value(&mut self, ty: Type, any: &[Val], is_owned: bool) -> Vals {
        let plan = self.plan;
        let slots = plan.shapes.slots(ty);
        if slots.len() <= 1 {
            return slots.iter().map(|&slot| self.coerce_to_slot(any[1], slot)).collect();
        }
        if plan.get_erased_tag(ty).is_none() {
            return slots.iter().map(|&slot| Val::bits(slot, 0)).collect();
        }
        let pointer = self.coerce_to_slot(any[1], Slot::Ptr);
        if is_owned {
            self.unbox_value(ty, pointer)
        } else {
            self.load_member(TaggedPointer::untagged(pointer), &plan.get_box_record(ty).members[0])
        }
    }
}

/// Returns whether `fields` has the slots of every field of `variant`. An `extend` omits those of its hole.
fn are_all_initialized(plan: &Plan, ty: Type, variant: u32, fields: &[Vals]) -> bool {
    let declared_fields = plan.decls.types.fields(ty, variant);
    declared_fields.iter().zip(fields).all(|(field, value)| plan.shapes.slots(field.ty).len() == value.len())
}

/// Iterates over the slots of `values`, the members of `record`, each with its offset.
pub fn iter_slots_with_offsets<'r>(record: &'r Record, values: &'r [Vals]) -> impl Iterator<Item = (u32, Val)> + 'r {
    let members = record.members.iter().zip(values);
    members.flat_map(|(member, value)| member.offsets.iter().copied().zip(value.iter().copied()))
}

//! Counted constants, as allocations in read-only memory whose reference count is zero.

use super::data::iter_slots_with_offsets;
use super::runtime_layout::{
    ALLOCATION_ALIGNMENT, ARRAY_CAPACITY_OFFSET, ARRAY_HEADER_BYTES, ARRAY_LENGTH_OFFSET, LARGE_INTEGER_ALIGNMENT,
    LARGE_INTEGER_BYTES, LARGE_INTEGER_FLAG, LARGE_INTEGER_OFFSET,
};
use super::tagged_fields::encode_small_constant;
use crate::analysis::shape::Slot;
use crate::ir::{Constant, Init, Type};
use crate::layout::{Record, VariantRepr};
use crate::llvm::function_writer::{FunctionWriter, Source, Val, Vals, escape_bytes, type_name};
use crate::llvm::plan::{ConstantSlots, Plan};
use rustc_hash::FxHashMap;
use std::fmt::Write;

/// Appends to `text` one definition of each constant that the module uses, and returns the slots of each.
pub fn define_constants(plan: &Plan, text: &mut String) -> ConstantSlots {
    let mut pool =
        ConstantPool { writer: FunctionWriter::new(plan), text, interned: FxHashMap::default(), allocation_count: 0 };
    for (ty, constant) in &plan.usage.constants {
        pool.intern_constant(*ty, constant);
    }
    let mut by_global = FxHashMap::default();
    for global in plan.decls.globals.values() {
        if let Init::Constant(constant) = &global.init {
            by_global.insert(global.place, pool.intern_constant(global.ty, constant));
        }
    }
    ConstantSlots { by_value: pool.interned, by_global }
}

struct ConstantPool<'a> {
    /// Assembles the slots of values. It emits no instruction, since all its operands are constant.
    writer: FunctionWriter<'a>,
    text: &'a mut String,
    interned: FxHashMap<(Type, Constant), Vals>,
    allocation_count: u32,
}

impl ConstantPool<'_> {
    /// Returns the slots of `constant`, defining it at its first use. [`Constant::MAX_DEPTH`] bounds the recursion.
    fn intern_constant(&mut self, ty: Type, constant: &Constant) -> Vals {
        if let &Constant::Scalar(bits) = constant {
            return [Val::bits(Slot::from_type(ty), bits)].into();
        }
        let plan = self.writer.plan;
        let key = (ty, constant.clone());
        if let Some(slots) = self.interned.get(&key) {
            return slots.clone();
        }
        let mut children = Vec::new();
        for (index, child) in constant.children().iter().enumerate() {
            if let Some(child_type) = constant.child_type(ty, index, plan.decls) {
                children.push(self.intern_constant(child_type, child));
            }
        }
        let slots = match *constant {
            Constant::Variant(variant, _) => self.define_variant(ty, variant, &children),
            Constant::Closure(func, _) => {
                [self.define_record(plan.get_closure_record(ty, func, children.len()), &children)].into()
            }
            Constant::Erased(payload_type, _) => {
                let mut box_pointer = Val::NULL;
                if children[0].len() > 1 {
                    box_pointer = self.define_record(plan.get_box_record(payload_type), &children);
                }
                self.writer.erase_value(payload_type, &children[0], |_, _| box_pointer)
            }
            Constant::Bytes(ref bytes) => {
                [self.define_allocation(create_array_header(bytes.len()), ARRAY_HEADER_BYTES, bytes, 0)].into()
            }
            Constant::Array(_) | Constant::Scalar(_) => [self.define_array(ty, &children)].into(),
        };
        self.interned.insert(key, slots.clone());
        slots
    }

    fn define_variant(&mut self, ty: Type, variant: u32, fields: &[Vals]) -> Vals {
        let plan = self.writer.plan;
        if let Some(record) = plan.get_cell_record(ty, variant) {
            return [self.define_record(record, fields)].into();
        }
        if let Some(VariantRepr::Small(tag)) = plan.get_variant_repr(ty, variant)
            && encode_small_constant(plan.decls.types.fields(ty, variant)[0].ty, fields[0][0]).is_none()
        {
            let contents = vec![(LARGE_INTEGER_OFFSET, fields[0][0])];
            return [self.define_allocation(contents, LARGE_INTEGER_BYTES, &[], LARGE_INTEGER_FLAG + tag)].into();
        }
        self.writer.create_data(ty, variant, fields)
    }

    fn define_record(&mut self, record: &Record, members: &[Vals]) -> Val {
        let id = record.id.map(|(offset, slot)| (offset, Val::bits(slot, record.discriminant.into())));
        let contents = iter_slots_with_offsets(record, members).chain(id).collect();
        self.define_allocation(contents, record.size, &[], record.tag)
    }

    fn define_array(&mut self, ty: Type, elements: &[Vals]) -> Val {
        let element_layout = self.writer.get_element_layout(ty);
        let stride = self.writer.get_stride(ty);
        let mut contents = create_array_header(elements.len());
        for (element, index) in elements.iter().zip(0..) {
            for (offset, &scalar) in element_layout.offsets.iter().zip(element) {
                contents.push((ARRAY_HEADER_BYTES + index * stride + offset, scalar));
            }
        }
        self.define_allocation(contents, ARRAY_HEADER_BYTES + stride * elements.len() as u32, &[], 0)
    }

    /// Defines an allocation of `size` bytes followed by `trailing_bytes`, and returns its address plus `tag`. Each of
    /// `contents` is an offset and the scalar there. The other bytes are zero.
    fn define_allocation(&mut self, mut contents: Vec<(u32, Val)>, size: u32, trailing_bytes: &[u8], tag: u32) -> Val {
        let mut types = String::new();
        let mut values = String::new();
        let mut end_offset = 0;
        contents.sort_by_key(|&(offset, _)| offset);
        for (offset, mut scalar) in contents {
            scalar.slot = match (scalar.source, scalar.slot) {
                (Source::Static { .. }, _) => Slot::Ptr,
                (_, Slot::Bool) => Slot::I8,
                (_, slot) => slot,
            };
            if offset > end_offset {
                _ = write!(types, "[{} x i8], ", offset - end_offset);
                _ = write!(values, "[{} x i8] zeroinitializer, ", offset - end_offset);
            }
            _ = write!(types, "{}, ", type_name(scalar.slot));
            _ = write!(values, "{scalar}, ");
            end_offset = offset + scalar.slot.bytes(self.writer.plan.options.target.pointer_bytes());
        }
        let mut tail = vec![0; (size - end_offset) as usize];
        tail.extend_from_slice(trailing_bytes);
        let tail_type = format!("[{} x i8]", tail.len());
        let tail = escape_bytes(&tail);
        let initializer = format_args!("<{{{types}{tail_type}}}> <{{{values}{tail_type} c\"{tail}\"}}>");
        let align = if tag < LARGE_INTEGER_FLAG { ALLOCATION_ALIGNMENT } else { LARGE_INTEGER_ALIGNMENT };
        let index = self.allocation_count;
        _ = writeln!(self.text, "@rc.constant.{index} = private unnamed_addr constant {initializer}, align {align}");
        self.allocation_count += 1;
        Val { slot: Slot::Ptr, source: Source::Static { index, tag } }
    }
}

/// Returns the capacity and the length of a constant array of `length` elements, each with its offset.
fn create_array_header(length: usize) -> Vec<(u32, Val)> {
    vec![(ARRAY_CAPACITY_OFFSET, Val::i32(length as u32)), (ARRAY_LENGTH_OFFSET, Val::i64(length as u64))]
}

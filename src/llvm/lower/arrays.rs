//! Arrays. `runtime/arrays.ll` defines their header and every operation that is independent of the element type.
//!
//! In this file `ty` is the type of the array, not of its elements.

use super::counting::Visit;
use super::memory::TaggedPointer;
use super::runtime_layout::{ALLOCATION_ALIGNMENT, ARRAY_HEADER_BYTES};
use crate::analysis::shape::Slot;
use crate::ir::{BinaryOp, Pos, Type};
use crate::layout::{Member, Referent};
use crate::llvm::function_writer::{BranchProbability, FunctionWriter, Inlining, Val, Vals, emit_value};
use crate::llvm::helper::{Action, ArrayOp, Helper, ModuleFragment};

/// The slots of a gap: the array, the index, and whether the element was moved out rather than retained.
pub const GAP_SLOT_COUNT: usize = 3;
const ZERO: Val = Val::bits(Slot::I64, 0);
const ONE: Val = Val::bits(Slot::I64, 1);

/// The runtime functions that depend on where an array is within its allocation.
struct StorageFunctions {
    new: &'static str,
    free: &'static str,
    grow: &'static str,
    drop_front: &'static str,
}

const FIXED_STORAGE: StorageFunctions = StorageFunctions {
    new: "@rc.array.new",
    free: "@rc.array.free",
    grow: "@rc.array.grow",
    drop_front: "@rc.array.drop_front",
};
const SLIDING_STORAGE: StorageFunctions = StorageFunctions {
    new: "@rc.sliding.new",
    free: "@rc.sliding.free",
    grow: "@rc.sliding.grow",
    drop_front: "@rc.sliding.drop_front",
};

impl<'a> FunctionWriter<'a> {
    fn get_storage_functions(&self, ty: Type) -> &'static StorageFunctions {
        if self.plan.sliding_arrays.types.contains(ty) { &SLIDING_STORAGE } else { &FIXED_STORAGE }
    }

    pub fn get_element_layout(&self, ty: Type) -> &'a Member {
        &self.plan.layout.elements[&ty].0
    }

    pub fn get_stride(&self, ty: Type) -> u32 {
        self.plan.layout.elements[&ty].1
    }

    pub fn load_length(&mut self, array: Val) -> Val {
        self.call_runtime_for_value("@rc.length", &[array], Slot::I64)
    }

    fn set_length(&mut self, array: Val, length: Val) {
        self.call_runtime("@rc.length.set", &[array, length]);
    }

    pub fn compute_element_address(&mut self, ty: Type, array: Val, index: Val) -> Val {
        let stride = self.get_stride(ty);
        let first_element = self.offset_pointer(array, ARRAY_HEADER_BYTES.into());
        if index == ZERO {
            first_element
        } else {
            emit_value!(self, Slot::Ptr, "getelementptr inbounds [{stride} x i8], {first_element}, {index}")
        }
    }

    pub fn load_element(&mut self, ty: Type, array: Val, index: Val) -> Vals {
        let address = self.compute_element_address(ty, array, index);
        self.load_member(TaggedPointer::untagged(address), self.get_element_layout(ty))
    }

    pub fn store_element(&mut self, ty: Type, array: Val, index: Val, value: &[Val]) {
        let address = self.compute_element_address(ty, array, index);
        self.store_member(TaggedPointer::untagged(address), self.get_element_layout(ty), value);
    }

    /// Stores `value` in `array`, which other threads may be able to reach.
    fn insert_element(&mut self, ty: Type, array: Val, index: Val, value: &[Val]) {
        self.share_before_store(ty, array, self.get_element_layout(ty).ty, value);
        self.store_element(ty, array, index, value);
    }

    /// Allocates an array whose elements are uninitialized.
    pub fn allocate_array(&mut self, ty: Type, length: Val, capacity: Val) -> Val {
        let function = self.get_storage_functions(ty).new;
        self.call_runtime_for_value(function, &[length, capacity, Val::i64(self.get_stride(ty))], Slot::Ptr)
    }

    /// Creates an array of `elements`, in the stack frame if `on_stack` and otherwise on the heap.
    pub fn create_array(&mut self, ty: Type, elements: &[Vals], on_stack: bool) -> Val {
        let length = Val::i64(elements.len() as u64);
        let array = if elements.is_empty() {
            self.call_runtime_for_value("@rc.array.none", &[], Slot::Ptr)
        } else if on_stack {
            let array = self
                .emit_alloca(ARRAY_HEADER_BYTES + self.get_stride(ty) * elements.len() as u32, ALLOCATION_ALIGNMENT);
            self.call_runtime("@rc.array.start", &[array, length, length]);
            array
        } else {
            self.allocate_array(ty, length, length)
        };
        for (element, index) in elements.iter().zip(0u64..) {
            self.store_element(ty, array, Val::i64(index), element);
        }
        array
    }

    /// Applies `visit` to the elements in `start..end`, in reverse order if the order is observable.
    pub fn visit_elements(&mut self, visit: Visit, ty: Type, array: Val, start: Val, end: Val) {
        let element_type = self.get_element_layout(ty).ty;
        if !self.plan.has_references(element_type) {
            return;
        }
        // In reverse order, the index and the loop counter have a constant sum.
        let mut index_sum = None;
        if self.plan.get_traits(ty).has_observable_drop && visit.action != Action::Retain {
            let bounds_sum = self.emit_binary("add", start, end);
            index_sum = Some(self.emit_binary_literal("sub", bounds_sum, 1));
        }
        self.emit_loop(start, end, |writer, counter| {
            let index = match index_sum {
                Some(index_sum) => writer.emit_binary("sub", index_sum, counter),
                None => counter,
            };
            let element = writer.load_element(ty, array, index);
            writer.visit_element(visit, element_type, &element);
        });
    }

    /// Applies `visit` to one element in a loop over many, where a call for each would cost more than the visit.
    fn visit_element(&mut self, visit: Visit, element_type: Type, element: &[Val]) {
        if matches!(visit.action, Action::Retain | Action::Release) && !self.optimizes_for_size {
            self.visit_inline(visit, element_type, element);
        } else {
            self.visit_value(visit, element_type, element);
        }
    }

    pub fn drop_array(&mut self, visit: Visit, ty: Type, array: Val) {
        let length = self.load_length(array);
        self.visit_elements(visit, ty, array, ZERO, length);
        self.free_array(ty, array);
    }

    pub fn free_array(&mut self, ty: Type, array: Val) {
        self.call_runtime(self.get_storage_functions(ty).free, &[array, Val::i64(self.get_stride(ty))]);
    }

    /// Returns whether the non-empty `array` can be updated in place.
    pub fn is_writable(&mut self, ty: Type, array: Val) -> Val {
        if self.plan.get_traits(ty).is_copied { self.has_single_reference(Referent::Of(ty), array) } else { Val::TRUE }
    }

    /// Returns whether `array` is unique and has capacity for `additional` elements.
    pub fn is_unique_with_capacity(&mut self, ty: Type, array: Val, additional: Val) -> Val {
        let is_writable = self.is_writable(ty, array);
        if additional == ZERO {
            return is_writable;
        }
        let has_capacity = self.call_runtime_for_value("@rc.array.has_room", &[array, additional], Slot::Bool);
        self.emit_binary("and", is_writable, has_capacity)
    }

    /// Consumes `array`, and returns a unique array with the same elements and capacity for `additional` more.
    fn ensure_unique(&mut self, ty: Type, array: Val, additional: Val) -> Val {
        let is_ready = self.is_unique_with_capacity(ty, array, additional);
        let emit_slow_path = |writer: &mut Self| [writer.call_array_helper(ArrayOp::Own, ty, &[array, additional])[0]];
        self.emit_if_else(is_ready, BranchProbability::VeryLikely, |_| [array], emit_slow_path)[0]
    }

    /// Copies the bits of `count` elements from `source` to `target`.
    pub fn move_elements(&mut self, ty: Type, target: Val, source: Val, count: Val) {
        let byte_count = self.emit_binary_literal("mul", count, self.get_stride(ty).into());
        self.call_runtime("@rc.move", &[target, source, byte_count]);
    }

    /// Consumes the non-unique `array`, and returns a new array of its `length` elements from index `start`.
    fn copy_range(&mut self, ty: Type, array: Val, start: Val, length: Val, capacity: Val) -> Val {
        if self.plan.has_counters() {
            self.call_runtime("@rc.counters.record_update", &[array]);
        }
        let copy = self.allocate_array(ty, length, capacity);
        let target = self.compute_element_address(ty, copy, ZERO);
        let source = self.compute_element_address(ty, array, start);
        self.move_elements(ty, target, source, length);
        self.visit_elements(Visit::RETAIN, ty, copy, ZERO, length);
        self.release_non_unique(Referent::Of(ty), TaggedPointer::untagged(array));
        copy
    }

    /// Calls the helper for `op`. The caller must have checked the bounds in `args`.
    pub fn call_array_helper(&mut self, op: ArrayOp, ty: Type, args: &[Val]) -> Vals {
        let mut results = vec![Slot::Ptr];
        if let ArrayOp::Pop | ArrayOp::Exchange = op {
            results.extend(self.plan.shapes.slots(self.get_element_layout(ty).ty));
        }
        self.call_helper(Helper::Array(op, ty), args, &results)
    }

    pub fn define_array_op(self, op: ArrayOp, ty: Type) -> ModuleFragment {
        use Slot::{I64, Ptr};
        let (fixed_slots, takes_element, inlining): (&[Slot], _, _) = match op {
            ArrayOp::Fill => (&[I64], true, Inlining::Heuristic),
            ArrayOp::Own => (&[Ptr, I64], false, Inlining::Never),
            ArrayOp::Set | ArrayOp::Exchange => (&[Ptr, I64], true, Inlining::Always),
            ArrayOp::Reserve => (&[Ptr, I64], false, Inlining::Heuristic),
            ArrayOp::Push => (&[Ptr], true, Inlining::Always),
            ArrayOp::Pop => (&[Ptr], false, Inlining::Always),
            ArrayOp::Append => (&[Ptr, Ptr], false, Inlining::Heuristic),
            ArrayOp::Slice => (&[Ptr, I64, I64], false, Inlining::Heuristic),
        };
        let element_slots = if takes_element { self.plan.shapes.slots(self.get_element_layout(ty).ty) } else { &[] };
        self.define(Helper::Array(op, ty), inlining, &[fixed_slots, element_slots].concat(), |writer, params| -> Vals {
            // The first operand is the array, or the length for `Fill`.
            let mut first = params[0];
            let value = &params[fixed_slots.len()..];
            if let ArrayOp::Set | ArrayOp::Exchange | ArrayOp::Push | ArrayOp::Pop = op {
                first = writer.ensure_unique(ty, first, if op == ArrayOp::Push { ONE } else { ZERO });
            }
            Vals::from([match op {
                ArrayOp::Fill => writer.fill_array(ty, first, value),
                ArrayOp::Own => writer.grow_or_copy(ty, first, params[1]),
                ArrayOp::Set => writer.set_element(ty, first, params[1], value),
                ArrayOp::Exchange => return writer.exchange_element(ty, first, params[1], value),
                ArrayOp::Reserve => writer.reserve_capacity(ty, first, params[1]),
                ArrayOp::Push => writer.push_element(ty, first, value),
                ArrayOp::Pop => return writer.pop_element(ty, first),
                ArrayOp::Append => writer.append_array(ty, first, params[1]),
                ArrayOp::Slice => writer.slice_array(ty, first, params[1], params[2]),
            }])
        })
    }

    fn fill_array(&mut self, ty: Type, length: Val, value: &[Val]) -> Val {
        let array = self.allocate_array(ty, length, length);
        self.emit_loop(ZERO, length, |writer, index| {
            writer.retain_value(writer.get_element_layout(ty).ty, value);
            writer.store_element(ty, array, index, value);
        });
        array
    }

    /// The slow path of [`ensure_unique`](Self::ensure_unique).
    fn grow_or_copy(&mut self, ty: Type, array: Val, additional: Val) -> Val {
        let length = self.load_length(array);
        let stride = Val::i64(self.get_stride(ty));
        let is_unique = self.has_single_reference(Referent::Of(ty), array);
        let emit_grow = |writer: &mut Self| {
            [writer.call_runtime_for_value(
                writer.get_storage_functions(ty).grow,
                &[array, additional, stride],
                Slot::Ptr,
            )]
        };
        self.emit_if_else(is_unique, BranchProbability::Even, emit_grow, |writer| {
            let capacity =
                writer.call_runtime_for_value("@rc.array.capacity_of_copy", &[length, additional, stride], Slot::I64);
            [writer.copy_range(ty, array, ZERO, length, capacity)]
        })[0]
    }

    fn reserve_capacity(&mut self, ty: Type, array: Val, capacity: Val) -> Val {
        let length = self.load_length(array);
        let capacity = self.lower_binary(BinaryOp::Max, Type::I64, capacity, length, Pos::default());
        let additional = self.emit_binary("sub", capacity, length);
        self.ensure_unique(ty, array, additional)
    }

    /// Replaces the element at `index`. Like the next three functions, it requires that `array` [is unique, with enough
    /// capacity](Self::is_unique_with_capacity).
    pub fn set_element(&mut self, ty: Type, array: Val, index: Val, value: &[Val]) -> Val {
        let results = self.exchange_element(ty, array, index, value);
        self.release_value(self.get_element_layout(ty).ty, &results[1..]);
        array
    }

    /// Returns `array` and then the slots of the element that `value` replaces.
    pub fn exchange_element(&mut self, ty: Type, array: Val, index: Val, value: &[Val]) -> Vals {
        let old_element = self.load_element(ty, array, index);
        self.insert_element(ty, array, index, value);
        [array].into_iter().chain(old_element).collect()
    }

    pub fn push_element(&mut self, ty: Type, array: Val, value: &[Val]) -> Val {
        let length = self.load_length(array);
        self.insert_element(ty, array, length, value);
        let new_length = self.emit_binary("add nuw nsw", length, ONE);
        self.set_length(array, new_length);
        array
    }

    pub fn pop_element(&mut self, ty: Type, array: Val) -> Vals {
        let length = self.load_length(array);
        let last_index = self.emit_binary("sub nuw nsw", length, ONE);
        self.set_length(array, last_index);
        [array].into_iter().chain(self.load_element(ty, array, last_index)).collect()
    }

    /// Consumes the non-empty `array`. Returns the rest of it, and then the slots of its first element.
    pub fn pop_first_element(&mut self, ty: Type, array: Val) -> Vals {
        let array = self.ensure_unique(ty, array, ZERO);
        let element = self.load_element(ty, array, ZERO);
        let length = self.load_length(array);
        let new_length = self.emit_binary("sub nuw nsw", length, ONE);
        [self.drop_front(ty, array, ONE, new_length)].into_iter().chain(element).collect()
    }

    /// Returns the unique `array` reduced to the `length` elements from index `start`. It releases no element.
    fn drop_front(&mut self, ty: Type, array: Val, start: Val, length: Val) -> Val {
        let function = self.get_storage_functions(ty).drop_front;
        self.call_runtime_for_value(function, &[array, start, length, Val::i64(self.get_stride(ty))], Slot::Ptr)
    }

    /// Consumes `array`. The caller must have checked both indices.
    pub fn swap_elements(&mut self, ty: Type, array: Val, left_index: Val, right_index: Val) -> Val {
        let array = self.ensure_unique(ty, array, ZERO);
        let left = self.load_element(ty, array, left_index);
        let right = self.load_element(ty, array, right_index);
        self.store_element(ty, array, left_index, &right);
        self.store_element(ty, array, right_index, &left);
        array
    }

    /// Emits a return of `array` from the helper if `left` equals `right`.
    fn return_array_if_equal(&mut self, array: Val, left: Val, right: Val) {
        let is_equal = self.emit_icmp("eq", left, right);
        self.emit_if(is_equal, BranchProbability::Even, |writer| writer.emit_return(&[array]));
    }

    fn append_array(&mut self, ty: Type, array: Val, other: Val) -> Val {
        let length = self.load_length(array);
        let additional = self.load_length(other);
        self.return_array_if_equal(array, additional, ZERO);
        let array = self.ensure_unique(ty, array, additional);
        let new_length = self.emit_binary("add", length, additional);
        let target = self.compute_element_address(ty, array, length);
        let source = self.compute_element_address(ty, other, ZERO);
        self.move_elements(ty, target, source, additional);
        self.visit_elements(Visit::RETAIN, ty, array, length, new_length);
        if self.plan.get_traits(ty).is_shared {
            self.emit_loop(length, new_length, |writer, index| {
                let value = writer.load_element(ty, array, index);
                writer.share_before_store(ty, array, writer.get_element_layout(ty).ty, &value);
            });
        }
        self.set_length(array, new_length);
        array
    }

    fn slice_array(&mut self, ty: Type, array: Val, start: Val, end: Val) -> Val {
        let length = self.load_length(array);
        let new_length = self.emit_binary("sub", end, start);
        self.return_array_if_equal(array, new_length, length);
        let is_writable = self.is_writable(ty, array);
        let emit_in_place = |writer: &mut Self| {
            writer.visit_elements(Visit::RELEASE, ty, array, end, length);
            writer.visit_elements(Visit::RELEASE, ty, array, ZERO, start);
            [writer.drop_front(ty, array, start, new_length)]
        };
        self.emit_if_else(is_writable, BranchProbability::Even, emit_in_place, |writer| {
            [writer.copy_range(ty, array, start, new_length, new_length)]
        })[0]
    }

    /// Returns the slots of the gap and then those of the element. The caller must have checked `index`.
    pub fn detach_element(&mut self, ty: Type, array: Val, index: Val, is_moved: Val) -> Vals {
        let element = self.load_element(ty, array, index);
        self.emit_if_else(
            is_moved,
            BranchProbability::VeryLikely,
            |_| [],
            |writer| {
                writer.retain_value(writer.get_element_layout(ty).ty, &element);
                []
            },
        );
        [array, index, is_moved].into_iter().chain(element).collect()
    }

    /// With `is_destroyed`, `value` is a constant and the result is never read, so a shared array is not copied.
    pub fn attach_element(&mut self, ty: Type, gap: &[Val], value: &[Val], is_destroyed: bool) -> Val {
        let (array, index, is_moved) = (gap[0], gap[1], gap[2]);
        let emit_in_place = |writer: &mut Self| {
            writer.insert_element(ty, array, index, value);
            [array]
        };
        let emit_set = |writer: &mut Self| {
            if is_destroyed {
                [array]
            } else {
                [writer.call_array_helper(ArrayOp::Set, ty, &[&[array, index], value].concat())[0]]
            }
        };
        self.emit_if_else(is_moved, BranchProbability::VeryLikely, emit_in_place, emit_set)[0]
    }
}

//! The C representation of values: one word each. A value that is neither a scalar nor a counted pointer is boxed.

use super::c::format_c_symbol;
use super::counting::Visit;
use super::memory::TaggedPointer;
use crate::analysis::shape::Slot;
use crate::ir::{Param, Passing, Type};
use crate::layout::Referent;
use crate::llvm::function_writer::{BranchProbability, FunctionWriter, Inlining, Val, Vals};
use crate::llvm::helper::{Helper, ModuleFragment};
use crate::llvm::plan::Plan;

impl Plan<'_> {
    /// Returns whether a value of `ty` crosses the C boundary without a box.
    pub(super) fn is_passed_unboxed(&self, ty: Type) -> bool {
        ty.is_scalar() || self.shapes.slots(ty) == [Slot::Ptr] && self.has_references(ty)
    }
}

impl FunctionWriter<'_> {
    /// Returns the C representation of `value`. A box for a borrowed `param` is added to `temporary_boxes`, which the
    /// caller must release.
    pub(super) fn convert_to_c(&mut self, param: Param, value: Vals, temporary_boxes: &mut Vec<(Type, Val)>) -> Val {
        if param.passing == Passing::Elements {
            return self.compute_element_address(param.ty, value[0], Val::i64(0u32));
        }
        if self.plan.is_passed_unboxed(param.ty) {
            return value[0];
        }
        if param.is_borrowed() {
            self.retain_value(param.ty, &value);
        }
        let pointer = self.call_helper(Helper::Box(param.ty), &value, &[Slot::Ptr])[0];
        if param.is_borrowed() {
            temporary_boxes.push((param.ty, pointer));
        }
        pointer
    }

    pub fn define_box(self, ty: Type) -> ModuleFragment {
        let slots = self.plan.shapes.slots(ty);
        self.define(Helper::Box(ty), Inlining::Heuristic, slots, |writer, value| {
            let pointer = writer.create_record(writer.plan.get_box_record(ty), &[value.into()]);
            // `share` cannot reach a box that is created later, so each box is shared from its creation.
            if writer.plan.get_referent_traits(Referent::Box(ty)).is_shared {
                writer.store_count(Referent::Box(ty), pointer, Val::i32(-1i32 as u32));
            }
            [pointer]
        })
    }

    pub fn define_release_box(self, ty: Type) -> ModuleFragment {
        self.define(Helper::ReleaseBox(ty), Inlining::Heuristic, &[Slot::Ptr], |writer, params| {
            // This needs no atomic read-modify-write unless C has copied the box.
            let referent = Referent::Box(ty);
            let pointer = params[0];
            let is_unique = writer.has_single_reference(referent, pointer);
            let emit_drop = |writer: &mut Self| {
                writer.emit_counter_increment("@rc.counters.record_release");
                writer.drop_allocation(Visit::RELEASE, referent, pointer);
                []
            };
            writer.emit_if_else(is_unique, BranchProbability::Likely, emit_drop, |writer| {
                writer.visit_pointer(Visit::RELEASE, referent, pointer);
                []
            })
        })
    }

    /// Returns the slots of the value whose C representation is `word`.
    pub(super) fn convert_from_c(&mut self, param: Param, word: Val) -> Vals {
        if self.plan.is_passed_unboxed(param.ty) {
            [word].into()
        } else if param.is_borrowed() {
            self.load_member(TaggedPointer::untagged(word), &self.plan.get_box_record(param.ty).members[0])
        } else {
            self.unbox_value(param.ty, word)
        }
    }

    /// Defines the C function `name`, which copies a value of `ty` if `is_copy`, and otherwise destroys it.
    pub fn define_c_rc_function(mut self, ty: Type, name: &str, is_copy: bool) -> ModuleFragment {
        let word = self.create_register(Slot::Ptr);
        let (visit, results, result_type): (_, &[Val], _) =
            if is_copy { (Visit::RETAIN, &[word], "ptr") } else { (Visit::RELEASE, &[], "void") };
        let was_running = self.set_running(Val::TRUE);
        if self.plan.is_passed_unboxed(ty) {
            self.visit_value(visit, ty, &[word]);
        } else {
            self.visit_pointer(visit, Referent::Box(ty), word);
        }
        self.set_running(was_running);
        self.emit_return(results);
        self.into_fragment(format_args!("{result_type} {}({word}) #0", format_c_symbol(name)))
    }
}

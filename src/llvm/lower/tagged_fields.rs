//! The variants of boxed data that have no cell, because their only field is stored in the tagged pointer: a
//! [small](VariantRepr::Small) integer, or a [reference](VariantRepr::Reference).
//!
//! An `i64` that does not fit is stored in a *large integer*, which `runtime/ref_counts.ll` allocates and counts. So is
//! a value with a [`Tag::LowBit`](crate::analysis::shape::Tag::LowBit) that does not fit or is a pointer. Its large
//! integer then owns that reference.

use super::counting::Visit;
use super::runtime_layout::SMALL_INTEGER_SHIFT;
use crate::analysis::shape::Slot;
use crate::ir::Type;
use crate::layout::{Referent, VariantRepr};
use crate::llvm::function_writer::{BranchProbability, FunctionWriter, Inlining, Source, Val};
use crate::llvm::helper::{Action, Helper, ModuleFragment};
use crate::llvm::plan::Plan;

impl Plan<'_> {
    fn get_only_field_type(&self, ty: Type, variant: u32) -> Type {
        self.decls.types.fields(ty, variant)[0].ty
    }

    /// Iterates over the variants of `ty` and their representations, if it is boxed data.
    fn iter_variant_reprs(&self, ty: Type) -> impl Iterator<Item = (u32, VariantRepr)> {
        (0..).zip(self.get_boxed_layout(ty).into_iter().flat_map(|boxed| &boxed.variants).map(|&(repr, _)| repr))
    }

    /// Returns whether `variant` of `ty` is small, and may need a large integer.
    pub(super) fn may_be_large(&self, ty: Type, variant: u32) -> bool {
        matches!(self.get_variant_repr(ty, variant), Some(VariantRepr::Small(_)))
            && self.shapes.slots(self.get_only_field_type(ty, variant)) == [Slot::I64]
    }

    /// Returns the tag and the index of each small variant of `ty` whose large integer may own a reference.
    pub(super) fn list_counted_small_variants(&self, ty: Type) -> Vec<([u64; 1], u32)> {
        let mut variants = Vec::new();
        for (variant, repr) in self.iter_variant_reprs(ty) {
            if let VariantRepr::Small(tag) = repr
                && self.get_only_field_type(ty, variant).is_counted()
            {
                variants.push(([tag.into()], variant));
            }
        }
        variants
    }
}

/// Returns the pointer, without a tag, that holds the constant `field` of `field_type`, if that needs no large integer.
pub fn encode_small_constant(field_type: Type, field: Val) -> Option<u64> {
    let Source::Bits(mut bits) = field.source else { return None };
    if field_type.is_counted() {
        bits = (bits as i64 >> 1) as u64;
    }
    let shifted = bits << SMALL_INTEGER_SHIFT;
    (shifted as i64 >> SMALL_INTEGER_SHIFT == bits as i64).then_some(shifted)
}

impl FunctionWriter<'_> {
    /// Returns the small `variant` of `ty`, which has `tag`, with `field`.
    pub fn create_small(&mut self, ty: Type, variant: u32, tag: u32, field: Val) -> Val {
        let field_type = self.plan.get_only_field_type(ty, variant);
        let bits = self.coerce_to_slot(field, Slot::I64);
        if let Some(pointer) = encode_small_constant(field_type, bits) {
            return Val::bits(Slot::Ptr, pointer | u64::from(tag));
        }
        let function = if field_type.is_counted() { "@rc.small.make.word" } else { "@rc.small.make" };
        self.call_runtime_for_value(function, &[bits, Val::i64(tag)], Slot::Ptr)
    }

    /// Returns the field of `pointer`, borrowed. It must be of `variant` of the boxed `ty`, which has no cell.
    pub fn load_tagged_field(&mut self, ty: Type, variant: u32, pointer: Val) -> Val {
        if let Some(VariantRepr::Reference(tag)) = self.plan.get_variant_repr(ty, variant) {
            return self.offset_pointer(pointer, -i64::from(tag));
        }
        let field_type = self.plan.get_only_field_type(ty, variant);
        let getter = match field_type {
            Type::I64 => "@rc.small.get",
            _ if field_type.is_counted() => "@rc.small.get.word",
            _ => "@rc.small.get.narrow",
        };
        let bits = self.call_runtime_for_value(getter, &[pointer], Slot::I64);
        self.coerce_to_slot(bits, self.plan.shapes.slots(field_type)[0])
    }

    /// Consumes `pointer`, for which [`Plan::may_be_large`] holds, so that its loaded `field` becomes owned.
    pub fn consume_small(&mut self, ty: Type, variant: u32, pointer: Val, field: &[Val]) {
        let field_type = self.plan.get_only_field_type(ty, variant);
        if !field_type.is_counted() {
            return self.call_runtime("@rc.small.release", &[pointer]);
        }
        let is_large = self.call_runtime_for_value("@rc.small.is_large", &[pointer], Slot::Bool);
        self.emit_if(is_large, BranchProbability::Unlikely, |writer| {
            writer.retain_value(field_type, field);
            writer.call_visit_large(Visit::RELEASE, ty, pointer);
        });
    }

    /// Applies `visit` to `pointer`, a value of `ty` that is small or has no fields.
    pub fn visit_small(&mut self, visit: Visit, ty: Type, pointer: Val) {
        let owns_references = !self.plan.list_counted_small_variants(ty).is_empty();
        match visit.action {
            Action::Retain => self.call_runtime("@rc.small.retain", &[pointer]),
            _ if owns_references => {
                let is_large = self.call_runtime_for_value("@rc.small.is_large", &[pointer], Slot::Bool);
                self.emit_if(is_large, BranchProbability::Unlikely, |writer| {
                    writer.call_visit_large(visit, ty, pointer)
                });
            }
            Action::Release | Action::Defer => self.call_runtime("@rc.small.release", &[pointer]),
            Action::Spare => self.call_runtime("@rc.small.mark_constant", &[pointer]),
            Action::Share => {}
        }
    }

    fn call_visit_large(&mut self, visit: Visit, ty: Type, pointer: Val) {
        self.call_helper(Helper::VisitLarge(visit.action, ty), &visit.append_context(&[pointer]), &[]);
    }

    pub fn define_visit_large(self, action: Action, ty: Type) -> ModuleFragment {
        let params: Vec<Slot> = [Slot::Ptr].into_iter().chain(action.get_context_slot()).collect();
        self.define(Helper::VisitLarge(action, ty), Inlining::Never, &params, |writer, params| {
            let (visit, value) = Visit::split_params(action, params);
            let word = writer.call_runtime_for_value("@rc.large.get", value, Slot::I64);
            let mut visits_word = Val::TRUE;
            match action {
                Action::Release | Action::Defer => {
                    let args = [value[0], Val::i64(u64::MAX)];
                    visits_word = writer.call_runtime_for_value("@rc.large.update_ref_count", &args, Slot::Bool);
                }
                Action::Spare => writer.call_runtime("@rc.small.mark_constant", value),
                Action::Retain | Action::Share => {}
            }
            writer.emit_if(visits_word, BranchProbability::Even, |writer| {
                let tag = writer.extract_pointer_tag(value[0]);
                writer.emit_dispatch(tag, false, writer.plan.list_counted_small_variants(ty), |writer, variant| {
                    writer.visit_value(visit, writer.plan.get_only_field_type(ty, variant), &[word]);
                });
            });
            []
        })
    }

    /// Emits an early return for each variant of `referent` that is a [`VariantRepr::Reference`]. If `pointer` is of
    /// that variant, the code of `emit_arm` runs first, on the type and the value of its field.
    pub fn return_if_reference(
        &mut self,
        referent: Referent,
        pointer: Val,
        mut emit_arm: impl FnMut(&mut Self, Type, Val),
    ) {
        let (plan, Referent::Of(ty)) = (self.plan, referent) else { return };
        for (variant, repr) in plan.iter_variant_reprs(ty) {
            let VariantRepr::Reference(expected_tag) = repr else { continue };
            let tag = self.extract_pointer_tag(pointer);
            let is_reference = self.emit_icmp_literal("eq", tag, u64::from(expected_tag));
            self.emit_if(is_reference, BranchProbability::Even, |writer| {
                let field = writer.load_tagged_field(ty, variant, pointer);
                emit_arm(writer, plan.get_only_field_type(ty, variant), field);
                writer.emit_return(&[]);
            });
        }
    }
}

//! The instructions that move a value out of its holder if that is unique, and otherwise retain it.

use super::objects::PlaceOp;
use crate::ir::{Place, Pos, Type};
use crate::layout::Referent;
use crate::llvm::function_writer::{BranchProbability, FunctionWriter, Val, Vals};

impl FunctionWriter<'_> {
    /// Lowers an `extract` of `place`. `args` is the object, whose static type is `class`, and then the placeholder.
    pub fn extract_field(&mut self, class: Type, place: Place, args: &[Val], pos: Pos) -> Vals {
        let plan = self.plan;
        let (object, traits) = (&args[..1], plan.get_traits(class));
        // A deinit could read the field, and another thread could upgrade a weak reference after the test.
        if traits.has_observable_drop || plan.layout.has_weak_references[plan.get_root_type(class)] {
            return self.lower_access(PlaceOp::Load, place, object, pos);
        }
        let value = self.lower_access(PlaceOp::Borrow, place, object, pos);
        let is_unique =
            if traits.is_copied { self.has_single_reference(Referent::Of(class), object[0]) } else { Val::TRUE };
        self.move_or_retain(is_unique, plan.decls.place_type(place), &value, |writer| {
            writer.lower_access(PlaceOp::Refill, place, args, pos);
        });
        value
    }

    /// Returns `array` and then the slots of its element. The caller must have checked `index`.
    pub fn drain_element(&mut self, ty: Type, array: Val, index: Val, placeholder: &[Val]) -> Vals {
        let element = self.load_element(ty, array, index);
        let is_unique = self.is_writable(ty, array);
        self.move_or_retain(is_unique, self.get_element_layout(ty).ty, &element, |writer| {
            writer.store_element(ty, array, index, placeholder);
        });
        [array].into_iter().chain(element).collect()
    }

    /// Emits `store_placeholder` if `is_unique` holds, and otherwise a retain of `value`, whose type is `ty`.
    fn move_or_retain(&mut self, is_unique: Val, ty: Type, value: &[Val], store_placeholder: impl FnOnce(&mut Self)) {
        let emit_move = |writer: &mut Self| {
            store_placeholder(writer);
            []
        };
        self.emit_if_else(is_unique, BranchProbability::Even, emit_move, |writer| {
            writer.retain_value(ty, value);
            []
        });
    }
}

//! Class objects: their fields, their types and their weak references.

use super::memory::TaggedPointer;
use super::runtime_layout::{WEAK_DEAD_FLAG, WEAK_INCREMENT};
use crate::analysis::shape::Slot;
use crate::ir::{Place, PlaceData, Pos, Type};
use crate::layout::{AliasClass, COUNT_BYTES, Referent};
use crate::llvm::function_writer::{BranchProbability, FunctionWriter, Val, Vals};

/// An instruction that accesses a field or a global.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PlaceOp {
    Load,
    Store,
    Swap,
    Borrow,
    Take,
    Refill,
}

impl FunctionWriter<'_> {
    /// Lowers `op` on `place`. Returns the previous value of `place`, if `op` reads it.
    pub fn lower_access(&mut self, op: PlaceOp, place: Place, args: &[Val], pos: Pos) -> Vals {
        let plan = self.plan;
        let ty = plan.decls.place_type(place);
        let (is_read, is_written) = match op {
            PlaceOp::Load | PlaceOp::Borrow | PlaceOp::Take => (true, false),
            PlaceOp::Store => (plan.has_references(ty), true),
            PlaceOp::Swap => (true, true),
            PlaceOp::Refill => (false, true),
        };
        let mut old_value = Vals::new();
        match plan.decls.places[place] {
            PlaceData::Field { class, .. } => {
                let object = TaggedPointer::untagged(args[0]);
                let member = &plan.layout.fields[&place];
                if is_read {
                    old_value = self.load_member(object, member);
                }
                if is_written {
                    self.share_before_store(class, args[0], ty, &args[1..]);
                    self.store_field(class, args[0], place, &args[1..]);
                }
            }
            PlaceData::Global(global) => {
                if op != PlaceOp::Refill {
                    self.ensure_initialized(global, pos);
                }
                if is_read {
                    old_value = self.load_global(global);
                }
                if is_written {
                    self.store_global(global, args);
                }
            }
        }
        match op {
            PlaceOp::Load => self.retain_value(ty, &old_value),
            PlaceOp::Store => self.release_value(ty, &old_value),
            PlaceOp::Swap | PlaceOp::Borrow | PlaceOp::Take | PlaceOp::Refill => {}
        }
        old_value
    }

    /// Returns whether `value`, an `any` or an object whose static type is `ty`, has the dynamic type `expected`.
    pub fn test_type(&mut self, ty: Type, value: &[Val], expected: Type) -> Val {
        let plan = self.plan;
        if ty != Type::ANY {
            if plan.get_root_type(ty) != plan.get_root_type(expected) {
                return Val::FALSE;
            }
            let expected_ids = plan.class_ids[expected];
            if (expected_ids.first_id..expected_ids.first_id + expected_ids.id_count)
                .contains(&plan.class_ids[ty].first_id)
            {
                return Val::TRUE;
            }
            return self.is_instance_of(value[0], expected);
        }
        let Some(tag) = plan.get_erased_tag(expected) else { return Val::FALSE };
        let has_tag = self.emit_icmp_literal("eq", value[0], tag.into());
        if plan.get_root_type(expected) == expected {
            return has_tag;
        }
        let emit_class_test = |writer: &mut Self| {
            let object = writer.coerce_to_slot(value[1], Slot::Ptr);
            [writer.is_instance_of(object, expected)]
        };
        self.emit_if_else(has_tag, BranchProbability::Even, emit_class_test, |_| [Val::FALSE])[0]
    }

    /// Returns whether `object` is an instance of `class` or of a subclass. `object` must belong to the hierarchy of
    /// `class`, and `class` must not be its root.
    fn is_instance_of(&mut self, object: Val, class: Type) -> Val {
        let id_range = self.plan.class_ids[class];
        let hierarchy_size = self.plan.class_ids[self.plan.get_root_type(class)].id_count;
        let id = self.load_id(object, (COUNT_BYTES, Slot::for_cases(hierarchy_size as usize)));
        let distance = self.emit_binary_literal("sub", id, id_range.first_id.into());
        self.emit_icmp_literal("ult", distance, id_range.id_count.into())
    }

    pub fn initialize_weak_word(&mut self, class: Type, object: Val) {
        if self.plan.layout.has_weak_references[self.plan.get_root_type(class)] {
            let address = self.compute_weak_word_address(object);
            self.emit_store(Val::i64(WEAK_INCREMENT as u64), address, AliasClass::Weak);
        }
    }

    /// Returns whether the deinits of `object`, the target of a weak reference, have not begun.
    pub fn is_alive(&mut self, class: Type, object: Val) -> Val {
        let address = self.compute_weak_word_address(object);
        let weak_word = if self.plan.get_traits(class).is_shared {
            self.call_runtime_for_value("@rc.weak.load.shared", &[address], Slot::I64)
        } else {
            self.emit_load(Slot::I64, address, AliasClass::Weak)
        };
        let dead_flag = self.emit_binary_literal("and", weak_word, WEAK_DEAD_FLAG as u64);
        self.emit_icmp_literal("eq", dead_flag, 0)
    }

    /// Returns whether `object`, the target of a weak reference, is alive, and retains it if so.
    pub fn upgrade_weak(&mut self, weak_type: Type, object: Val) -> Val {
        let Some(Referent::Weak(class)) = self.plan.get_referent(weak_type) else { return Val::FALSE };
        if self.plan.get_traits(class).is_shared {
            let address = self.compute_weak_word_address(object);
            return self.call_runtime_for_value("@rc.upgrade.shared", &[object, address], Slot::Bool);
        }
        let is_alive = self.is_alive(class, object);
        self.emit_if(is_alive, BranchProbability::Likely, |writer| writer.retain_value(class, &[object]));
        is_alive
    }
}

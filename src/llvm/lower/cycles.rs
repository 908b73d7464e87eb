//! What a module that can make cycles does for the [collector](super::collector).
//!
//! Retains and releases do nothing for it. An object is *registered* at its first store to a closing field, since only
//! such a store can close a cycle, and unregistered when it is freed. A registration is also the only point at which an
//! automatic collection starts, so every field that the collector can reach is valid there, except for one that a `take`
//! has emptied. That one is zero.

use super::collector::{CollectorHelper, Scope};
use super::memory::TaggedPointer;
use super::runtime_layout::WORK_LIST_BYTES;
use crate::analysis::CycleTraits;
use crate::analysis::shape::{Slot, Tag};
use crate::interp::Trap;
use crate::ir::{Body, Inst, Op, Place, Pos, Type};
use crate::layout::{AliasClass, Member, Referent};
use crate::llvm::function_writer::{BranchProbability, Dependency, FunctionWriter, Source, Val, Vals, emit_value};
use crate::llvm::helper::Helper;
use crate::llvm::plan::Plan;
use cranelift_entity::EntityRef;

/// The registry index of an object that is never registered: one on the stack, or one that `collect` is destroying.
pub const EXCLUDED_INDEX: u32 = u32::MAX;
/// The maximum number of instructions after a `take` that are searched for its `refill`.
const MAX_REGION_LENGTH: usize = 32;

impl Plan<'_> {
    /// Returns whether the module has a collector.
    pub fn has_collector(&self) -> bool {
        !self.registered_roots.is_empty()
    }

    /// Returns whether `place` is a field that may be zero when the collector reads it.
    pub(super) fn is_cleared_by_take(&self, place: Place) -> bool {
        let ty = self.decls.place_type(place);
        self.cycles.taken_fields.contains(&place) && self.cycles.is_traced(ty)
    }

    /// Returns the only traced field of the object that a value of `ty` optionally refers to, if its class is known, the
    /// field can be null, and no other thread can write it.
    fn find_only_link(&self, ty: Type) -> Option<&Member> {
        let is_nullable = |ty: Type| matches!(self.shapes.tag(ty), Some(Tag::Null { .. }));
        if !is_nullable(ty) || self.shapes.slots(ty).len() != 1 {
            return None;
        }
        let field = self.decls.types.data(ty)?.variants.iter().flat_map(|variant| &variant.fields).next()?;
        let referent = self.get_referent(field.ty)?;
        let (Some(_), [record]) = (self.get_root_class(referent), self.get_records(referent)) else { return None };
        let members: Vec<&Member> = record.members.iter().filter(|member| self.cycles.is_traced(member.ty)).collect();
        let &[link] = &members[..] else { return None };
        (is_nullable(link.ty) && !self.get_referent_traits(referent).is_shared).then_some(link)
    }

    /// Returns the boxed data type that `ty` is, or is an option of, if its immediates own no reference.
    fn find_tagged_payload(&self, ty: Type) -> Option<Type> {
        let mut payload = ty;
        if matches!(self.shapes.tag(ty), Some(Tag::Null { .. })) && self.shapes.slots(ty).len() == 1 {
            let mut fields = self.decls.types.data(ty)?.variants.iter().flat_map(|variant| &variant.fields);
            payload = fields.find(|field| self.has_references(field.ty))?.ty;
        }
        (self.shapes.is_boxed(payload) && self.list_counted_small_variants(payload).is_empty()).then_some(payload)
    }

    /// Returns whether `inst` is known to neither start a collection nor stop for one.
    fn is_free_of_safepoints(&self, body: &Body, inst: &Inst) -> bool {
        use Op::*;
        match inst.op {
            Destroy | Set | With { .. } | Attach => {
                inst.args.iter().all(|&arg| !self.get_traits(body.ty(arg)).has_observable_drop)
            }
            Copy | Len | Get | Push | Pop | Detach | Exchange | Field { .. } | Make { .. } | New { .. } => true,
            op => op.is_arithmetic(),
        }
    }
}

impl FunctionWriter<'_> {
    pub(super) fn get_registry(&mut self, root: Type) -> Val {
        let symbol = format!("@rc.registry.{}", root.index());
        let definition = format!("{symbol} = internal global [{WORK_LIST_BYTES} x i8] zeroinitializer, align 8\n");
        self.dependencies.insert(Dependency::Declaration(definition));
        emit_value!(self, Slot::Ptr, "bitcast ptr {symbol} to ptr")
    }

    pub(super) fn is_unregistered(&mut self, object: Val, index_offset: u32) -> Val {
        let index = self.call_runtime_for_value("@rc.registry.get_index", &[object, Val::i64(index_offset)], Slot::I32);
        self.emit_icmp_literal("eq", index, 0)
    }

    fn get_visitor(&mut self, scope: Scope) -> Val {
        self.get_helper_address(Helper::Collector(CollectorHelper::Visitor(scope)))
    }

    /// Initializes the collector's part of the header of `object`, a new object of `class`.
    pub fn initialize_collector_header(&mut self, class: Type, object: Val, is_on_stack: bool) {
        self.add_to_finalizable_count(class, 1);
        let header = self.plan.get_collector_header(class);
        if let Some(offset) = header.registry_index_offset {
            let index = Val::i32(if is_on_stack { EXCLUDED_INDEX } else { 0 });
            self.call_runtime("@rc.registry.set_index", &[object, Val::i64(offset), index]);
        }
        if let Some(offset) = header.sequence_number_offset {
            let sequence_number = self.call_runtime_for_value("@rc.cycles.next_sequence_number", &[], Slot::I64);
            let address = self.offset_pointer(object, offset.into());
            self.emit_store(sequence_number, address, AliasClass::Immutable);
        }
    }

    /// Stores `value` in the field `place` of `object`, which `class` declares, and registers `object` if that may close a
    /// cycle. The field's old value must not have been released yet.
    pub fn store_field(&mut self, class: Type, object: Val, place: Place, value: &[Val]) {
        let plan = self.plan;
        let member = &plan.layout.fields[&place];
        self.store_member(TaggedPointer::untagged(object), member, value);
        let Some(offset) = plan.get_collector_header(class).registry_index_offset else { return };
        let is_constant = value.iter().all(|scalar| !matches!(scalar.source, Source::Register(_)));
        if is_constant || !plan.cycles.closing_stores.contains_key(&place) {
            return;
        }
        let may_close_cycle = self.may_lead_back(member.ty, value);
        self.emit_if(may_close_cycle, BranchProbability::Even, |writer| {
            let is_unregistered = writer.is_unregistered(object, offset);
            writer.emit_if(is_unregistered, BranchProbability::Even, |writer| {
                let registry = writer.get_registry(plan.get_root_type(class));
                let visitor = writer.get_visitor(Scope::Automatic);
                writer.call_runtime("@rc.registry.add", &[registry, object, Val::i64(offset), visitor]);
            });
        });
        self.collect_if_stressed();
    }

    /// Returns whether `value`, of `ty`, which has just been stored, may lead back to its container. It cannot if it is
    /// an immediate, or the last node of a singly linked list, so the nodes of a queue are never registered.
    fn may_lead_back(&mut self, ty: Type, value: &[Val]) -> Val {
        if let Some(boxed_type) = self.plan.find_tagged_payload(ty) {
            return self.is_allocation(Referent::Of(boxed_type), value[0]);
        }
        let Some(link) = self.plan.find_only_link(ty) else { return Val::TRUE };
        let is_present = self.emit_icmp_literal("ne", value[0], 0);
        let emit_test = |writer: &mut Self| {
            let successor = writer.load_member(TaggedPointer::untagged(value[0]), link);
            [writer.is_any_nonzero(&successor)]
        };
        self.emit_if_else(is_present, BranchProbability::Even, emit_test, |_| [Val::FALSE])[0]
    }

    pub(super) fn is_any_nonzero(&mut self, scalars: &[Val]) -> Val {
        let mut all_bits = Val::i64(0u32);
        for &scalar in scalars {
            let bits = self.coerce_to_slot(scalar, Slot::I64);
            all_bits = self.emit_binary("or", bits, all_bits);
        }
        self.emit_icmp_literal("ne", all_bits, 0)
    }

    /// Removes `object`, of the hierarchy of `root`, from its registry if it is in one.
    pub fn unregister_object(&mut self, root: Type, object: Val) {
        let Some(offset) = self.plan.get_collector_header(root).registry_index_offset else { return };
        let is_unregistered = self.is_unregistered(object, offset);
        let is_registered = self.emit_binary("xor", is_unregistered, Val::TRUE);
        self.emit_if(is_registered, BranchProbability::Even, |writer| {
            let registry = writer.get_registry(root);
            writer.call_runtime("@rc.registry.remove", &[registry, object, Val::i64(offset)]);
        });
    }

    /// Zeroes the field `place` of the object in `args`, whose value a `take` has just moved out, unless no collection can
    /// run before its `refill` among the `following` instructions.
    pub fn clear_taken_field(&mut self, place: Place, args: &[Val], body: &Body, following: &[Inst]) {
        let plan = self.plan;
        if !plan.is_cleared_by_take(place) {
            return;
        }
        let mut region = following.iter().take(MAX_REGION_LENGTH);
        let first_safepoint = region.find(|inst| !plan.is_free_of_safepoints(body, inst));
        // A call of a foreign type's retain function lets another thread collect.
        if plan.options.stress_collector
            || plan.has_threads
            || first_safepoint.is_none_or(|inst| inst.op != Op::Refill(place))
        {
            let member = &plan.layout.fields[&place];
            let zero: Vals = plan.shapes.slots(member.ty).iter().map(|&slot| Val::bits(slot, 0)).collect();
            self.store_member(TaggedPointer::untagged(args[0]), member, &zero);
        }
    }

    pub fn collect_if_stressed(&mut self) {
        if self.plan.options.stress_collector && self.plan.has_collector() {
            let visitor = self.get_visitor(Scope::Automatic);
            self.call_runtime("@rc.cycles.collect_now", &[visitor]);
        }
    }

    /// Adds `delta` to the number of objects that `collect_if_grown` tests, if an object of `class` is one of them.
    pub fn add_to_finalizable_count(&mut self, class: Type, delta: i64) {
        if self.plan.cycles.has_traits(class, CycleTraits::FINALIZABLE) {
            self.call_runtime("@rc.collect.add_finalizable", &[Val::i64(delta as u64)]);
        }
    }

    /// Lowers a `collect`, or a `collect_if_grown` if `is_conditional`.
    pub fn lower_collect(&mut self, is_conditional: bool, pos: Pos) {
        let plan = self.plan;
        let has_roots = |scope| plan.registered_roots.iter().any(|&root| plan.is_traced(scope, root));
        if has_roots(Scope::Explicit) {
            let is_due = if is_conditional {
                self.call_runtime_for_value("@rc.collect.is_due", &[], Slot::Bool)
            } else {
                Val::TRUE
            };
            self.emit_if(is_due, BranchProbability::Unlikely, |writer| {
                let visitor = writer.get_visitor(Scope::Explicit);
                let is_destroyed = writer.call_runtime_for_value("@rc.collect", &[visitor], Slot::Bool);
                writer.trap_unless(is_destroyed, &Trap::Resurrected, pos);
            });
        }
        if has_roots(Scope::Automatic) && !is_conditional {
            let visitor = self.get_visitor(Scope::Automatic);
            self.call_runtime("@rc.cycles.collect_now", &[visitor]);
        }
    }

    /// Tells a collector on another thread whether this thread runs the module's code from now on, as `is_running` says.
    /// Returns the previous state, to pass again afterwards.
    pub fn set_running(&mut self, is_running: Val) -> Val {
        if self.plan.has_threads && self.plan.has_collector() {
            self.call_runtime_for_value("@rc.safepoint.set_running", &[is_running], Slot::Bool)
        } else {
            is_running
        }
    }
}

//! Retains and releases.
//!
//! A reference count is a signed 32-bit integer. A positive count is the number of references, all in one thread. Zero
//! marks a constant. A negative count is minus the number of references to a shared allocation. A count that overflows
//! becomes a large negative number, and stays one.

use super::memory::TaggedPointer;
use super::outlining::Operation;
use super::runtime_layout::{WEAK_DEAD_FLAG, WEAK_INCREMENT};
use crate::analysis::shape::{Slot, Tag};
use crate::ir::{FuncId, Type, TypeKind};
use crate::layout::{AliasClass, Referent, TagEncoding, TypeTraits};
use crate::llvm::function_writer::{BranchProbability, FunctionWriter, Inlining, Source, Val, Vals, emit, emit_value};
use crate::llvm::helper::{Action, Helper, ModuleFragment};

/// The recursion depth at which drop glue switches to a work list.
pub const MAX_DROP_DEPTH: u32 = 200;

/// An action, with its context.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Visit {
    pub action: Action,
    pub context: Option<Val>,
    /// For the last release in drop glue, the context parameter of that glue. The next drop glue is then a tail call.
    pub tail_context: Option<Val>,
}

impl Visit {
    pub const RETAIN: Visit = Visit { action: Action::Retain, context: None, tail_context: None };
    pub const RELEASE: Visit = Visit::new(Action::Release, Val::bits(Slot::I32, MAX_DROP_DEPTH as u64));

    pub const fn new(action: Action, context: Val) -> Visit {
        Visit { action, context: Some(context), tail_context: None }
    }

    /// Splits the `params` of a helper for `action` into the visit and the value.
    pub fn split_params(action: Action, params: &[Val]) -> (Visit, &[Val]) {
        let (value, context) = params.split_at(params.len() - usize::from(action.get_context_slot().is_some()));
        (Visit { action, context: context.first().copied(), tail_context: None }, value)
    }

    pub fn append_context(self, value: &[Val]) -> Vals {
        value.iter().copied().chain(self.context).collect()
    }
}

impl FunctionWriter<'_> {
    pub fn retain_value(&mut self, ty: Type, value: &[Val]) {
        self.visit_value(Visit::RETAIN, ty, value);
    }

    pub fn release_value(&mut self, ty: Type, value: &[Val]) {
        self.visit_value(Visit::RELEASE, ty, value);
    }

    /// Applies `visit` to each reference in `value`.
    pub fn visit_value(&mut self, visit: Visit, ty: Type, value: &[Val]) {
        let is_constant = value.iter().all(|scalar| !matches!(scalar.source, Source::Register(_)));
        let is_foreign = matches!(self.plan.decls.types.kind(ty), TypeKind::Foreign(_));
        if !self.plan.has_references(ty) || is_constant && !is_foreign {
            return;
        }
        // The test of a low bit is too cheap for a call, unless the whole function is cold.
        let is_bit_test = self.optimizes_for_size
            && self.has_hot_code
            && matches!(self.plan.shapes.tag(ty), Some(Tag::LowBit { .. }));
        if is_foreign || is_bit_test || visit.tail_context.is_some() && value.len() == 1 {
            return self.visit_inline(visit, ty, value);
        }
        let root_type = self.plan.get_root_type(ty);
        if self.optimizes_for_size && visit == Visit::RETAIN {
            self.call_outlined(Operation::Retain, root_type, value);
        } else if self.optimizes_for_size && visit == Visit::RELEASE {
            self.call_outlined(Operation::Release, root_type, value);
        } else {
            self.call_helper(Helper::Visit(visit.action, root_type), &visit.append_context(value), &[]);
        }
    }

    /// Applies `visit` to `values` in reverse order. Only the last one visited can be a tail call.
    pub fn visit_values(&mut self, visit: Visit, values: &[(Type, Vals)]) {
        let last_visited = values.iter().position(|(ty, _)| self.plan.has_references(*ty));
        for (index, (ty, value)) in values.iter().enumerate().rev() {
            let tail_context = if Some(index) == last_visited { visit.tail_context } else { None };
            self.visit_value(Visit { tail_context, ..visit }, *ty, value);
        }
    }

    pub fn define_visit(self, action: Action, ty: Type) -> ModuleFragment {
        let params: Vec<Slot> = self.plan.shapes.slots(ty).iter().copied().chain(action.get_context_slot()).collect();
        let is_hot = matches!(action, Action::Retain | Action::Release) && self.plan.shapes.tag(ty) != Some(Tag::First);
        let inlining = if is_hot { Inlining::Always } else { Inlining::Heuristic };
        self.define(Helper::Visit(action, ty), inlining, &params, |writer, params| {
            let (visit, value) = Visit::split_params(action, params);
            writer.visit_inline(visit, ty, value);
            []
        })
    }

    /// Like [`visit_value`](Self::visit_value), without a call. `ty` must have references.
    pub fn visit_inline(&mut self, visit: Visit, ty: Type, value: &[Val]) {
        let plan = self.plan;
        if let Some(referent) = plan.get_referent(ty) {
            return self.visit_pointer(visit, referent, value[0]);
        }
        let Some(data) = plan.decls.types.data(ty) else {
            let is_counted = self.emit_icmp_literal("uge", value[0], plan.plain_erased_count.into());
            return self.emit_if(is_counted, BranchProbability::Even, |writer| {
                writer.call_helper(Helper::VisitErased(visit.action), &visit.append_context(value), &[]);
            });
        };
        if let Some(Tag::LowBit { integer }) = plan.shapes.tag(ty) {
            return self.visit_low_bit_pointer(visit, ty, 1 - integer, value);
        }
        let has_references =
            |&variant: &u32| plan.decls.types.fields(ty, variant).iter().any(|field| plan.has_references(field.ty));
        let variants = (0..data.variants.len() as u32).filter(has_references);
        let discriminant = self.load_discriminant(ty, value);
        let cases: Vec<([u64; 1], u32)> =
            variants.map(|variant| ([self.get_discriminant(ty, variant)], variant)).collect();
        self.emit_dispatch(discriminant, data.variants.len() == 1, cases, |writer, variant| {
            let types = plan.decls.types.fields(ty, variant).iter().map(|field| field.ty);
            let fields: Vec<(Type, Vals)> = types.zip(writer.load_fields(ty, variant, value)).collect();
            writer.visit_values(visit, &fields);
        });
    }

    /// Applies `visit` to the pointer in `value` if it is of `variant`. `ty` has a [`Tag::LowBit`].
    fn visit_low_bit_pointer(&mut self, visit: Visit, ty: Type, variant: u32, value: &[Val]) {
        let field_type = self.plan.decls.types.fields(ty, variant)[0].ty;
        let is_pointer = self.load_discriminant(ty, value);
        self.emit_if(is_pointer, BranchProbability::Unlikely, |writer| {
            let pointer = writer.load_field(ty, variant, 0, value);
            if visit.action == Action::Release && !writer.plan.get_traits(field_type).has_deep_drop {
                writer.call_outlined(Operation::Release, writer.plan.get_root_type(field_type), &pointer);
            } else {
                writer.visit_value(visit, field_type, &pointer);
            }
        });
    }

    pub fn define_visit_erased(self, action: Action) -> ModuleFragment {
        let params: Vec<Slot> = [Slot::I32, Slot::I64].into_iter().chain(action.get_context_slot()).collect();
        self.define(Helper::VisitErased(action), Inlining::Heuristic, &params, |writer, params| {
            let (visit, value) = Visit::split_params(action, params);
            let plan = writer.plan;
            let counted_types = plan.erased_types.iter().filter_map(|&ty| {
                let tag = plan.get_erased_tag(ty)?;
                (tag >= plan.plain_erased_count).then_some(([tag.into()], ty))
            });
            writer.emit_dispatch(value[0], true, counted_types, |writer, ty| match *plan.shapes.slots(ty) {
                [slot] => {
                    let payload = writer.coerce_to_slot(value[1], slot);
                    writer.visit_value(visit, ty, &[payload]);
                }
                _ => {
                    let pointer = writer.coerce_to_slot(value[1], Slot::Ptr);
                    writer.visit_pointer(visit, Referent::Box(ty), pointer);
                }
            });
            []
        })
    }

    /// Returns whether `pointer` is the address of an allocation of `referent`, and not an immediate or a large integer.
    pub fn is_allocation(&mut self, referent: Referent, pointer: Val) -> Val {
        match self.get_tag_encoding(referent) {
            None | Some(TagEncoding::Below(0)) => Val::TRUE,
            Some(TagEncoding::Below(empty_count)) => self.emit_icmp_literal("uge", pointer, empty_count.into()),
            Some(TagEncoding::Tagged { cells: cell_count, .. }) => {
                let tag = self.extract_pointer_tag(pointer);
                self.emit_icmp_literal("ult", tag, cell_count.into())
            }
            Some(TagEncoding::Odd) => {
                let tag = self.extract_pointer_tag(pointer);
                self.emit_icmp_literal("eq", tag, 0)
            }
        }
    }

    /// Applies `visit` to `pointer`. For boxed data it may be an immediate rather than the address of an allocation.
    pub fn visit_pointer(&mut self, visit: Visit, referent: Referent, pointer: Val) {
        let is_cell = self.is_allocation(referent, pointer);
        let has_large_integers =
            matches!(self.get_tag_encoding(referent), Some(TagEncoding::Tagged { wide: true, .. }));
        if !has_large_integers {
            return self.emit_if(is_cell, BranchProbability::Probable, |writer| {
                writer.visit_allocation(visit, referent, pointer)
            });
        }
        let emit_cell_case = |writer: &mut Self| {
            writer.visit_allocation(visit, referent, pointer);
            []
        };
        self.emit_if_else(is_cell, BranchProbability::Probable, emit_cell_case, |writer| {
            if let Referent::Of(ty) = referent {
                writer.visit_small(visit, ty, pointer);
            }
            []
        });
    }

    fn visit_allocation(&mut self, visit: Visit, referent: Referent, pointer: Val) {
        match (visit.action, visit.context) {
            (Action::Release, _) => self.release_allocation(visit, referent, pointer),
            (action, Some(work_list)) => {
                let step = self.get_helper_address(Helper::Step(action, referent));
                self.call_runtime("@rc.worklist.add", &[work_list, step, pointer]);
            }
            (_, None) => self.retain_allocation(referent, pointer),
        }
    }

    /// Returns the retain and release functions of `referent`, if it is a foreign type.
    fn get_foreign_hooks(&self, referent: Referent) -> Option<(FuncId, FuncId)> {
        let Referent::Of(ty) = referent else { return None };
        if let TypeKind::Foreign(def) = self.plan.decls.types.kind(ty) { Some((def.retain, def.release)) } else { None }
    }

    /// Returns whether an allocation of `referent` begins with a reference count.
    pub fn has_count(&self, referent: Referent) -> bool {
        self.get_tag_encoding(referent).is_none() || self.plan.get_referent_traits(referent).is_copied
    }

    pub fn emit_counter_increment(&mut self, increment_function: &'static str) {
        if self.plan.has_counters() {
            self.call_runtime(increment_function, &[]);
        }
    }

    pub fn load_count(&mut self, referent: Referent, allocation: Val) -> Val {
        if self.plan.get_referent_traits(referent).is_shared {
            emit_value!(self, Slot::I32, "load atomic i32, {allocation} acquire, align 4")
        } else {
            self.emit_load(Slot::I32, allocation, AliasClass::Count)
        }
    }

    pub fn store_count(&mut self, referent: Referent, allocation: Val, count: Val) {
        if self.plan.get_referent_traits(referent).is_shared {
            emit!(self, "store atomic {count}, {allocation} release, align 4");
        } else {
            self.emit_store(count, allocation, AliasClass::Count);
        }
    }

    fn retain_allocation(&mut self, referent: Referent, pointer: Val) {
        if let Some((retain, _)) = self.get_foreign_hooks(referent) {
            self.emit_counter_increment("@rc.counters.record_retain");
            self.call_hook(retain, pointer);
        } else if let Referent::Weak(_) = referent {
            self.add_to_weak_word(referent, pointer, WEAK_INCREMENT);
        } else if self.has_count(referent) {
            let allocation = self.strip_pointer_tag(referent, pointer);
            let function = match self.plan.get_referent_traits(referent) {
                TypeTraits { is_shared: true, .. } => "@rc.retain.shared",
                TypeTraits { may_be_constant: true, .. } => "@rc.retain",
                _ => "@rc.retain.writable",
            };
            self.call_runtime(function, &[allocation]);
        }
    }

    /// Releases `pointer`. The action of `visit` is `Release` or `Defer`.
    pub fn release_allocation(&mut self, visit: Visit, referent: Referent, pointer: Val) {
        if let Some((_, release)) = self.get_foreign_hooks(referent) {
            self.emit_counter_increment("@rc.counters.record_release");
            self.call_hook(release, pointer);
        } else if let Referent::Weak(_) = referent {
            self.release_weak(referent, pointer, |writer| writer.drop_allocation(Visit::RELEASE, referent, pointer));
        } else {
            let is_last = self.decrement_count(referent, pointer);
            self.emit_if(is_last, BranchProbability::Even, |writer| writer.drop_allocation(visit, referent, pointer));
        }
    }

    /// Returns whether `pointer` is the last reference to its allocation, and decrements the count if it is not.
    fn decrement_count(&mut self, referent: Referent, pointer: Val) -> Val {
        if !self.has_count(referent) {
            self.emit_counter_increment("@rc.counters.record_release");
            return Val::TRUE;
        }
        let allocation = self.strip_pointer_tag(referent, pointer);
        let is_shared = self.plan.get_referent_traits(referent).is_shared;
        self.call_runtime_for_value(
            if is_shared { "@rc.release.shared" } else { "@rc.release" },
            &[allocation],
            Slot::Bool,
        )
    }

    /// Releases a reference to the allocation at `base`, which a test has found not to be unique.
    pub fn release_non_unique(&mut self, referent: Referent, base: TaggedPointer) {
        if self.plan.get_referent_traits(referent).is_shared {
            // The other threads may have released their references since the test.
            return self.release_allocation(Visit::RELEASE, referent, base.pointer);
        }
        let allocation = self.compute_address(base, 0);
        self.call_runtime("@rc.release.other", &[allocation]);
    }

    /// Adds `amount` to the weak word of `object`, and returns the previous value. See [`WEAK_INCREMENT`] and
    /// [`WEAK_DEAD_FLAG`] for the encoding.
    pub fn add_to_weak_word(&mut self, referent: Referent, object: Val, amount: i64) -> Val {
        let address = self.compute_weak_word_address(object);
        if self.plan.get_referent_traits(referent).is_shared {
            return emit_value!(self, Slot::I64, "atomicrmw add {address}, i64 {amount} acq_rel");
        }
        let old_word = self.emit_load(Slot::I64, address, AliasClass::Weak);
        let new_word = self.emit_binary_literal("add", old_word, amount as u64);
        self.emit_store(new_word, address, AliasClass::Weak);
        old_word
    }

    /// Releases a weak reference to `object`. The code of `emit_free` runs if no other reference to its memory remains.
    pub fn release_weak(&mut self, referent: Referent, object: Val, emit_free: impl FnOnce(&mut Self)) {
        let old_word = self.add_to_weak_word(referent, object, -WEAK_INCREMENT);
        let is_last = self.emit_icmp_literal("eq", old_word, (WEAK_INCREMENT | WEAK_DEAD_FLAG) as u64);
        self.emit_if(is_last, BranchProbability::Even, emit_free);
    }
}

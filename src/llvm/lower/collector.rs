//! The cycle collector's traversals, which are generated for each type. `runtime/cycles.ll` calls them.
//!
//! The collector finds garbage by trial deletion, in the reference counts themselves:
//!
//! 1. **Subtract.** For each [registered](super::cycles) object, it decrements the count of all that its fields refer to.
//!    An unregistered allocation whose count falls to zero is logged and treated likewise. Every cycle has a registered
//!    object, so this visits each allocation at most once, without a mark.
//! 2. **Restore.** A registered object that still has a count is referenced from a frame, a global or C. The counts of all
//!    that it reaches are incremented again. What stays at zero is garbage.
//! 3. **Sweep.** An automatic collection frees the garbage. `collect` instead holds its objects, restores all counts, and
//!    destroys them in order.
//!
//! A scan recurses up to a depth limit, and defers what lies deeper to a stack on the heap.

use super::counting::Visit;
use super::cycles::EXCLUDED_INDEX;
use super::memory::TaggedPointer;
use super::runtime_layout::{ARRAY_HEADER_BYTES, WEAK_DEAD_FLAG, WEAK_INCREMENT};
use crate::analysis::CycleTraits;
use crate::analysis::shape::Slot;
use crate::ir::Type;
use crate::layout::{AliasClass, Member, Record, Referent, VariantRepr};
use crate::llvm::function_writer::{BranchProbability, FunctionWriter, Inlining, Val};
use crate::llvm::helper::{Helper, ModuleFragment};
use crate::llvm::plan::Plan;
use crate::llvm::runtime::constants::{CollectorStep, MAX_SCAN_DEPTH};
use cranelift_entity::EntityRef;
use std::fmt::{self, Display};

const MAX_DEPTH: Val = Val::bits(Slot::I32, MAX_SCAN_DEPTH as u64);
const ZERO: Val = Val::bits(Slot::I64, 0);

/// The kind of a collection, which decides the types that it traverses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Scope {
    Automatic,
    /// That of a `collect`.
    Explicit,
}

/// What a scan does to each reference that an allocation holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Phase {
    Subtract,
    Restore,
    /// Restores a reference from garbage to a surviving allocation whose release is observable. It is never released.
    Abandon,
    /// Releases a reference that was not subtracted. The scan then frees the allocation.
    Sweep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Scan {
    scope: Scope,
    phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum CollectorHelper {
    /// Scans the references in unboxed data or an `any`. The last parameter is the remaining depth.
    ScanValue(Scan, Type),
    /// Scans the members of an allocation. The last parameter is the remaining depth.
    ScanMembers(Scan, Referent),
    /// Applies a [`CollectorStep`] to one logged or held allocation.
    Entry(Scope, Referent),
    /// Applies a [`CollectorStep`] to the registered objects.
    Visitor(Scope),
}

impl Display for CollectorHelper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::ScanValue(Scan { scope, phase }, ty) => write!(f, "@rc.{scope:?}.{phase:?}.Value.{}", ty.index()),
            Self::ScanMembers(Scan { scope, phase }, referent) => write!(f, "@rc.{scope:?}.{phase:?}.{referent}"),
            Self::Entry(scope, referent) => write!(f, "@rc.{scope:?}.Entry.{referent}"),
            Self::Visitor(scope) => write!(f, "@rc.{scope:?}.Visitor"),
        }
    }
}

impl Plan<'_> {
    pub(super) fn is_traced(&self, scope: Scope, ty: Type) -> bool {
        match scope {
            Scope::Automatic => self.cycles.has_traits(ty, CycleTraits::TRACED_AUTOMATICALLY),
            Scope::Explicit => self.cycles.has_traits(ty, CycleTraits::TRACED_EXPLICITLY),
        }
    }

    /// Returns whether `scan` has anything to do for a value of `ty`.
    fn is_scanned(&self, scan: Scan, ty: Type) -> bool {
        let is_traced = self.is_traced(scan.scope, ty);
        let is_observable = self.cycles.has_traits(ty, CycleTraits::OBSERVABLE);
        self.has_references(ty)
            && match scan.phase {
                Phase::Subtract | Phase::Restore => is_traced,
                Phase::Abandon => is_traced && is_observable,
                Phase::Sweep => is_traced || !is_observable,
            }
    }
}

impl FunctionWriter<'_> {
    pub fn define_collector_helper(self, helper: CollectorHelper) -> ModuleFragment {
        let (value_slots, inlining): (&[Slot], _) = match helper {
            CollectorHelper::ScanValue(_, ty) if self.plan.shapes.slots(ty).len() == 1 => {
                (self.plan.shapes.slots(ty), Inlining::Always)
            }
            CollectorHelper::ScanValue(_, ty) => (self.plan.shapes.slots(ty), Inlining::Heuristic),
            CollectorHelper::ScanMembers(..) | CollectorHelper::Entry(..) => (&[Slot::Ptr], Inlining::Heuristic),
            CollectorHelper::Visitor(_) => (&[], Inlining::Heuristic),
        };
        self.define(helper, inlining, &[value_slots, &[Slot::I32]].concat(), |writer, params| {
            let (value, last_param) = (&params[..value_slots.len()], params[value_slots.len()]);
            match helper {
                CollectorHelper::ScanValue(scan, Type::ANY) => writer.scan_erased(scan, value, last_param),
                CollectorHelper::ScanValue(scan, ty) => writer.scan_unboxed(scan, ty, value, last_param),
                CollectorHelper::ScanMembers(scan, referent) => {
                    writer.scan_members(scan, referent, value[0], last_param)
                }
                CollectorHelper::Entry(Scope::Automatic, referent) => {
                    writer.apply_to_logged(referent, value[0], last_param)
                }
                CollectorHelper::Entry(Scope::Explicit, referent) => {
                    writer.apply_to_held(referent, value[0], last_param)
                }
                CollectorHelper::Visitor(scope) => writer.apply_to_registered(scope, last_param),
            }
            []
        })
    }

    fn call_scan(&mut self, scope: Scope, phase: Phase, referent: Referent, pointer: Val, depth: Val) {
        let helper = CollectorHelper::ScanMembers(Scan { scope, phase }, referent);
        self.call_helper(Helper::Collector(helper), &[pointer, depth], &[]);
    }

    /// Calls the runtime's predicate `name` on the count of the allocation at `pointer`.
    fn call_on_count(&mut self, name: &'static str, referent: Referent, pointer: Val) -> Val {
        let allocation = self.strip_pointer_tag(referent, pointer);
        let may_be_shared = Val::bits(Slot::Bool, self.plan.get_referent_traits(referent).is_shared.into());
        self.call_runtime_for_value(name, &[allocation, may_be_shared], Slot::Bool)
    }

    /// Emits the code of `emit_garbage` for when `pointer` is garbage, and otherwise that of `emit_live`.
    fn branch_on_garbage(
        &mut self,
        referent: Referent,
        pointer: Val,
        emit_garbage: impl FnOnce(&mut Self),
        emit_live: impl FnOnce(&mut Self),
    ) {
        let is_garbage = self.call_on_count("@rc.trial.is_garbage", referent, pointer);
        let emit_then = |writer: &mut Self| {
            emit_garbage(writer);
            []
        };
        self.emit_if_else(is_garbage, BranchProbability::Even, emit_then, |writer| {
            emit_live(writer);
            []
        });
    }

    fn scan_value(&mut self, scan: Scan, ty: Type, value: &[Val], depth: Val) {
        let plan = self.plan;
        if !plan.is_scanned(scan, ty) {
            return;
        }
        if !plan.is_traced(scan.scope, ty) {
            return self.release_value(ty, value);
        }
        let Some(referent) = plan.get_referent(ty) else {
            let helper = Helper::Collector(CollectorHelper::ScanValue(scan, ty));
            self.call_helper(helper, &[value, &[depth]].concat(), &[]);
            return;
        };
        let Some(boxed) = plan.get_boxed_layout(ty) else {
            return self.scan_reference(scan, referent, value[0], depth);
        };
        // A sweep has nothing to do for a cell, but must release an integer that may have an allocation.
        let mut cases = Vec::new();
        let mut arms = Vec::new();
        for (&(repr, discriminant), variant) in boxed.variants.iter().zip(0..) {
            let is_selected = match repr {
                VariantRepr::Cell(_) => scan.phase != Phase::Sweep,
                VariantRepr::Small(_) => scan.phase == Phase::Sweep && plan.may_be_large(ty, variant),
                VariantRepr::Reference(_) => {
                    arms.push((vec![discriminant.into()], Some(variant)));
                    false
                }
                VariantRepr::Empty(_) => false,
            };
            if is_selected {
                cases.push(u64::from(discriminant));
            }
        }
        if !cases.is_empty() {
            arms.push((cases, None));
        }
        if !arms.is_empty() {
            let discriminant = self.load_discriminant(ty, value);
            self.emit_dispatch(discriminant, false, arms, |writer, reference_variant| match reference_variant {
                Some(variant) => {
                    let field = writer.load_field(ty, variant, 0, value);
                    writer.scan_value(scan, plan.decls.types.fields(ty, variant)[0].ty, &field, depth);
                }
                None if scan.phase == Phase::Sweep => writer.visit_small(Visit::RELEASE, ty, value[0]),
                None => writer.scan_reference(scan, referent, value[0], depth),
            });
        }
    }

    fn scan_unboxed(&mut self, scan: Scan, ty: Type, value: &[Val], depth: Val) {
        let plan = self.plan;
        let Some(data) = plan.decls.types.data(ty) else { return };
        let mut arms = Vec::new();
        for (variant, index) in data.variants.iter().zip(0..) {
            if variant.fields.iter().any(|field| plan.is_scanned(scan, field.ty)) {
                arms.push(([self.get_discriminant(ty, index)], (variant, index)));
            }
        }
        let discriminant = self.load_discriminant(ty, value);
        self.emit_dispatch(discriminant, false, arms, |writer, (variant, index)| {
            for (field, field_value) in variant.fields.iter().zip(writer.load_fields(ty, index, value)) {
                writer.scan_value(scan, field.ty, &field_value, depth);
            }
        });
    }

    fn scan_erased(&mut self, scan: Scan, any: &[Val], depth: Val) {
        let plan = self.plan;
        let tagged_types = plan.erased_types.iter().filter_map(|&ty| Some(([plan.get_erased_tag(ty)?.into()], ty)));
        let is_untraced = |ty: Type| !plan.is_traced(scan.scope, ty);
        // A value of several slots has a box, which is released even if the value has no references.
        let has_box = |ty: Type| plan.shapes.slots(ty).len() > 1;
        let arms = tagged_types.filter(|&(_, ty)| {
            plan.is_scanned(scan, ty) || scan.phase == Phase::Sweep && has_box(ty) && !plan.has_references(ty)
        });
        self.emit_dispatch(any[0], false, arms, |writer, ty| {
            if is_untraced(ty) {
                writer.release_value(Type::ANY, any);
            } else if has_box(ty) {
                let pointer = writer.coerce_to_slot(any[1], Slot::Ptr);
                writer.scan_reference(scan, Referent::Box(ty), pointer, depth);
            } else {
                let payload = writer.extract_erased_value(ty, any, false);
                writer.scan_value(scan, ty, &payload, depth);
            }
        });
    }

    /// Applies `scan` to the reference `pointer`, which is the address of a traced allocation.
    fn scan_reference(&mut self, scan: Scan, referent: Referent, pointer: Val, depth: Val) {
        // No value refers to a class that is never instantiated, or to a closure that is never created.
        if self.get_array_type(referent).is_none() && self.plan.get_records(referent).is_empty() {
            return;
        }
        match scan.phase {
            Phase::Subtract => {
                let is_last = self.call_on_count("@rc.trial.subtract", referent, pointer);
                self.emit_if(is_last, BranchProbability::Even, |writer| {
                    if scan.scope == Scope::Automatic {
                        writer.mark_if_root(referent, pointer);
                    }
                    let must_scan = writer.must_scan_at_zero(scan.scope, referent, pointer);
                    writer.emit_if(must_scan, BranchProbability::Even, |writer| {
                        if scan.scope == Scope::Automatic || writer.plan.get_root_class(referent).is_some() {
                            let entry = writer.get_entry_function(scan.scope, referent);
                            writer.call_runtime("@rc.trial.log", &[entry, pointer]);
                        }
                        writer.call_scan(scan.scope, scan.phase, referent, pointer, depth);
                    });
                });
            }
            Phase::Restore => {
                let was_garbage = self.call_on_count("@rc.trial.restore", referent, pointer);
                self.emit_if(was_garbage, BranchProbability::Even, |writer| {
                    writer.call_scan(scan.scope, scan.phase, referent, pointer, depth)
                });
            }
            Phase::Abandon => {
                let emit_restore = |writer: &mut Self| _ = writer.call_on_count("@rc.trial.restore", referent, pointer);
                self.branch_on_garbage(referent, pointer, |_| {}, emit_restore);
            }
            Phase::Sweep => {}
        }
    }

    fn get_entry_function(&mut self, scope: Scope, referent: Referent) -> Val {
        self.get_helper_address(Helper::Collector(CollectorHelper::Entry(scope, referent)))
    }

    /// Marks the allocation at `pointer`, whose count has fallen to zero, as a root if freeing it would be observable: it
    /// has a deinit or a weak reference, or can be acquired.
    fn mark_if_root(&mut self, referent: Referent, pointer: Val) {
        let plan = self.plan;
        let mark_root = |writer: &mut Self| writer.call_runtime("@rc.trial.mark_root", &[pointer]);
        if matches!(referent, Referent::Of(ty) if plan.cycles.has_traits(ty, CycleTraits::ACQUIRED)) {
            return mark_root(self);
        }
        let Some(root) = plan.get_root_class(referent) else { return };
        if plan.has_weak_references[root] {
            let address = self.compute_weak_word_address(pointer);
            let weak_word = self.emit_load(Slot::I64, address, AliasClass::Weak);
            let has_weak_reference = self.emit_icmp_literal("ne", weak_word, WEAK_INCREMENT as u64);
            self.emit_if(has_weak_reference, BranchProbability::Even, mark_root);
        }
        if plan.get_records(referent).iter().any(|record| !record.functions.is_empty()) {
            self.dispatch_on_layout(referent, pointer, |writer, record, _| {
                if !record.functions.is_empty() {
                    mark_root(writer);
                }
            });
        }
    }

    /// Returns whether the subtraction must continue into the allocation at `pointer`, whose count has fallen to zero: it
    /// is no root, and the search does not start from it.
    fn must_scan_at_zero(&mut self, scope: Scope, referent: Referent, pointer: Val) -> Val {
        let is_garbage = self.call_on_count("@rc.trial.is_garbage", referent, pointer);
        let root = self.plan.get_root_class(referent);
        let Some(offset) = root.and_then(|root| self.plan.get_collector_header(root).registry_index_offset) else {
            return is_garbage;
        };
        let is_unregistered = self.is_unregistered(pointer, offset);
        if scope == Scope::Automatic {
            return self.emit_binary("and", is_unregistered, is_garbage);
        }
        let is_full_search = self.call_runtime_for_value("@rc.collect.is_full_search", &[], Slot::Bool);
        self.emit_select(is_full_search, is_unregistered, Val::TRUE)
    }

    fn scan_members(&mut self, scan: Scan, referent: Referent, pointer: Val, mut depth: Val) {
        let plan = self.plan;
        if matches!(scan.phase, Phase::Subtract | Phase::Restore) && plan.get_referent_traits(referent).has_deep_drop {
            let is_at_limit = self.emit_icmp_literal("eq", depth, 0);
            self.emit_if(is_at_limit, BranchProbability::Unlikely, |writer| {
                writer.defer_scan(scan, referent, pointer);
                writer.emit_return(&[]);
            });
            depth = self.emit_binary_literal("sub", depth, 1);
        }
        if let Some(array_type) = self.get_array_type(referent) {
            return self.scan_elements(scan, array_type, pointer, depth);
        }
        self.dispatch_on_layout(referent, pointer, |writer, record, base| {
            if scan.phase == Phase::Restore {
                writer.call_runtime("@rc.trial.record_live", &[Val::i64(record.size)]);
            }
            for member in record.members.iter().filter(|member| plan.is_scanned(scan, member.ty)) {
                writer.scan_member(scan, base, member, depth);
            }
            if scan.phase == Phase::Sweep {
                writer.free_record(base, record);
            }
        });
    }

    fn defer_scan(&mut self, scan: Scan, referent: Referent, pointer: Val) {
        let function = self.get_helper_address(Helper::Collector(CollectorHelper::ScanMembers(scan, referent)));
        self.call_runtime("@rc.trial.defer", &[function, pointer]);
    }

    fn scan_member(&mut self, scan: Scan, base: TaggedPointer, member: &Member, depth: Val) {
        let value = self.load_member(base, member);
        let mut is_present = Val::TRUE;
        if matches!(member.alias, AliasClass::Place(place) if self.plan.is_cleared_by_take(place)) {
            is_present = self.is_any_nonzero(&value);
        }
        self.emit_if(is_present, BranchProbability::Likely, |writer| writer.scan_value(scan, member.ty, &value, depth));
    }

    fn scan_elements(&mut self, scan: Scan, array_type: Type, array: Val, depth: Val) {
        let stride = self.get_stride(array_type);
        let length = self.load_length(array);
        if scan.phase == Phase::Restore {
            let element_bytes = self.emit_binary_literal("mul", length, stride.into());
            let bytes = self.emit_binary_literal("add", element_bytes, ARRAY_HEADER_BYTES.into());
            self.call_runtime("@rc.trial.record_live", &[bytes]);
        }
        self.emit_loop(ZERO, length, |writer, index| {
            let element = writer.load_element(array_type, array, index);
            writer.scan_value(scan, writer.get_element_layout(array_type).ty, &element, depth);
        });
        if scan.phase == Phase::Sweep {
            self.free_array(array_type, array);
        }
    }

    /// Emits a switch on `step`, which is one of `steps`.
    fn dispatch_on_step(&mut self, step: Val, steps: &[CollectorStep], emit_arm: impl FnMut(&mut Self, CollectorStep)) {
        self.emit_dispatch(step, true, steps.iter().map(|&step| ([step as u64], step)), emit_arm);
    }

    /// Applies the `step` of an automatic collection to the logged allocation at `pointer`, if that is garbage.
    fn apply_to_logged(&mut self, referent: Referent, pointer: Val, step: Val) {
        let steps = [CollectorStep::Sweep, CollectorStep::Abandon];
        let steps = if self.plan.cycles.frees_observable_types { &steps[..] } else { &steps[..1] };
        let emit_garbage = |writer: &mut Self| {
            writer.dispatch_on_step(step, steps, |writer, step| {
                let phase = if step == CollectorStep::Sweep { Phase::Sweep } else { Phase::Abandon };
                writer.call_scan(Scope::Automatic, phase, referent, pointer, MAX_DEPTH);
            })
        };
        self.branch_on_garbage(referent, pointer, emit_garbage, |_| {});
    }

    /// Applies the `step` of a `collect` to `object`.
    fn apply_to_held(&mut self, referent: Referent, object: Val, step: Val) {
        use CollectorStep::*;
        let Some(root) = self.plan.get_root_class(referent) else { return };
        let has_weak_word = self.plan.has_weak_references[root];
        let steps = [Subtract, Restore, Hold, ClearWeak, Deinit, ReleaseFields, Sweep];
        self.dispatch_on_step(step, &steps, |writer, step| match step {
            Subtract => writer.call_scan(Scope::Explicit, Phase::Subtract, referent, object, MAX_DEPTH),
            Restore => writer.call_scan(Scope::Explicit, Phase::Restore, referent, object, MAX_DEPTH),
            Hold => writer.branch_on_garbage(referent, object, |writer| writer.hold_object(root, object), |_| {}),
            ClearWeak if has_weak_word => _ = writer.add_to_weak_word(referent, object, WEAK_DEAD_FLAG),
            Deinit | ReleaseFields | Sweep => writer.dispatch_on_layout(referent, object, |writer, record, base| {
                writer.destroy_held(step, root, record, base)
            }),
            ClearWeak | Abandon => {}
        });
    }

    /// Gives the garbage `object` one reference, which the list of held objects owns.
    fn hold_object(&mut self, root: Type, object: Val) {
        let header = self.plan.get_collector_header(root);
        self.call_on_count("@rc.trial.restore", Referent::Of(root), object);
        self.unregister_object(root, object);
        if let Some(offset) = header.registry_index_offset {
            self.call_runtime("@rc.registry.set_index", &[object, Val::i64(offset), Val::i32(EXCLUDED_INDEX)]);
        }
        let mut sequence_number = ZERO;
        if let Some(offset) = header.sequence_number_offset {
            let address = self.offset_pointer(object, offset.into());
            sequence_number = self.emit_load(Slot::I64, address, AliasClass::Immutable);
        }
        let entry = self.get_entry_function(Scope::Explicit, Referent::Of(root));
        self.call_runtime("@rc.collect.hold", &[entry, object, sequence_number]);
    }

    /// Emits `step`, which is `Deinit`, `ReleaseFields` or `Sweep`, for the held object at `base`.
    fn destroy_held(&mut self, step: CollectorStep, root: Type, record: &Record, base: TaggedPointer) {
        match step {
            CollectorStep::Deinit => record.functions.iter().for_each(|&deinit| self.call_hook(deinit, base.pointer)),
            CollectorStep::ReleaseFields => {
                for (ty, value) in self.load_reference_members(base, record).iter().rev() {
                    self.release_value(*ty, value);
                }
            }
            _ => self.free_object(root, record, base),
        }
    }

    fn apply_to_registered(&mut self, scope: Scope, step: Val) {
        let last_step = if scope == Scope::Automatic { CollectorStep::Sweep } else { CollectorStep::Hold };
        self.dispatch_on_step(step, &[CollectorStep::Subtract, CollectorStep::Restore, last_step], |writer, step| {
            // Whether an allocation survives can be read only until the first one is freed.
            if step == CollectorStep::Sweep && writer.plan.cycles.frees_observable_types {
                writer.apply_to_registries(scope, CollectorStep::Abandon);
            }
            writer.apply_to_registries(scope, step);
        });
    }

    fn apply_to_registries(&mut self, scope: Scope, step: CollectorStep) {
        let plan = self.plan;
        for &root in plan.registered_roots.iter().filter(|&&root| plan.is_traced(scope, root)) {
            let registry = self.get_registry(root);
            let length = self.call_runtime_for_value("@rc.list.length", &[registry], Slot::I64);
            if step == CollectorStep::Sweep {
                self.call_runtime("@rc.list.set_length", &[registry, ZERO]);
            }
            self.emit_loop(ZERO, length, |writer, mut index| {
                // Holding an object moves the last one to its index.
                if step == CollectorStep::Hold {
                    let last_index = writer.emit_binary_literal("sub", length, 1);
                    index = writer.emit_binary("sub", last_index, index);
                }
                let object = writer.call_runtime_for_value("@rc.registry.get", &[registry, index], Slot::Ptr);
                writer.apply_to_object(scope, step, root, object);
            });
        }
        if matches!(step, CollectorStep::Abandon | CollectorStep::Sweep) {
            self.call_runtime("@rc.trial.apply_to_log", &[Val::i32(step as u32)]);
        }
    }

    /// Applies `step` to the registered `object`, of the hierarchy of `root`.
    fn apply_to_object(&mut self, scope: Scope, step: CollectorStep, root: Type, object: Val) {
        let referent = Referent::Of(root);
        if step == CollectorStep::Subtract {
            // The helper is recursive, so LLVM would not inline it.
            return self.scan_members(Scan { scope, phase: Phase::Subtract }, referent, object, MAX_DEPTH);
        }
        let emit_garbage = |writer: &mut Self| match step {
            CollectorStep::Abandon => writer.call_scan(scope, Phase::Abandon, referent, object, MAX_DEPTH),
            CollectorStep::Sweep => writer.call_scan(scope, Phase::Sweep, referent, object, MAX_DEPTH),
            CollectorStep::Hold => writer.hold_object(root, object),
            _ => {}
        };
        self.branch_on_garbage(referent, object, emit_garbage, |writer| match step {
            // Scanning a root at once would make what it reaches look like roots too.
            CollectorStep::Restore => writer.defer_scan(Scan { scope, phase: Phase::Restore }, referent, object),
            CollectorStep::Sweep if let Some(offset) = writer.plan.get_collector_header(root).registry_index_offset => {
                let registry = writer.get_registry(root);
                writer.call_runtime("@rc.registry.append", &[registry, object, Val::i64(offset)]);
            }
            _ => {}
        });
    }
}

//! Drop glue, which runs when an allocation loses its last reference, and the other traversals of everything that is
//! reachable from a value.
//!
//! Drop glue recurses, which is fastest, until it reaches its depth limit. It releases anything deeper from a work list
//! on the heap, in the same order.

use super::counting::Visit;
use super::memory::TaggedPointer;
use super::runtime_layout::{WEAK_DEAD_FLAG, WORD_BYTES, WORK_LIST_BYTES};
use crate::analysis::shape::Slot;
use crate::interp::Trap;
use crate::ir::{Type, TypeKind};
use crate::layout::{Record, Referent};
use crate::llvm::function_writer::{BranchProbability, Dependency, FunctionWriter, Inlining, Val, Vals};
use crate::llvm::helper::{Action, Helper, ModuleFragment};

impl FunctionWriter<'_> {
    pub fn drop_allocation(&mut self, visit: Visit, referent: Referent, pointer: Val) {
        let is_deep = self.plan.get_referent_traits(referent).has_deep_drop;
        let visit = if visit.action == Action::Defer && !is_deep { Visit::RELEASE } else { visit };
        let helper = Helper::Drop(visit.action, referent);
        if is_deep && let Some(depth) = visit.tail_context {
            self.dependencies.insert(Dependency::Helper(helper));
            self.emit_call("musttail call", helper, &[pointer, depth], &[]);
            self.emit_return(&[]);
        } else {
            self.call_helper(helper, &[pointer].into_iter().chain(visit.context).collect::<Vals>(), &[]);
        }
    }

    pub fn define_drop(self, action: Action, referent: Referent) -> ModuleFragment {
        let params: Vec<Slot> = [Slot::Ptr].into_iter().chain(action.get_context_slot()).collect();
        self.define(Helper::Drop(action, referent), Inlining::Heuristic, &params, |writer, params| {
            let (pointer, context) = (params[0], params[1]);
            if let Referent::Weak(_) = referent {
                // The fields are already released. All the weak types of a class hierarchy share this dispatch.
                writer.dispatch_on_record(referent, pointer, |writer, record| {
                    writer.free_record(record.locate(pointer), record)
                });
                return [];
            }
            let visit = if action == Action::Release && writer.plan.get_referent_traits(referent).has_deep_drop {
                let remaining_depth = writer.branch_to_batches(referent, pointer, context);
                writer.limit_drop_depth(referent, pointer, remaining_depth)
            } else {
                Visit::new(action, context)
            };
            writer.return_if_reference(referent, pointer, |writer, field_type, field| {
                let field_referent = Referent::Of(writer.plan.get_root_type(field_type));
                // The caller tested the field's own count, unless the cells of `referent` have none.
                if writer.has_count(referent) {
                    writer.drop_allocation(visit, field_referent, field);
                } else {
                    writer.release_allocation(visit, field_referent, field);
                }
            });
            match writer.get_array_type(referent) {
                Some(array_type) => writer.drop_array(Visit { tail_context: None, ..visit }, array_type, pointer),
                None => writer.dispatch_on_layout(referent, pointer, |writer, record, base| {
                    writer.drop_record(visit, referent, record, base)
                }),
            }
            []
        })
    }

    /// Emits an early exit that drops `pointer` from a work list if `remaining_depth` is zero. Returns the visit that
    /// releases the members otherwise.
    fn limit_drop_depth(&mut self, referent: Referent, pointer: Val, remaining_depth: Val) -> Visit {
        let is_at_limit = self.emit_icmp_literal("eq", remaining_depth, 0);
        self.emit_if(is_at_limit, BranchProbability::Unlikely, |writer| {
            let deferring_drop = writer.get_helper_address(Helper::Drop(Action::Defer, referent));
            writer.call_runtime("@rc.worklist.from", &[deferring_drop, pointer]);
            writer.emit_return(&[]);
        });
        let member_depth = self.emit_binary_literal("sub", remaining_depth, 1);
        Visit { tail_context: Some(remaining_depth), ..Visit::new(Action::Release, member_depth) }
    }

    pub fn get_array_type(&self, referent: Referent) -> Option<Type> {
        let Referent::Of(ty) = referent else { return None };
        self.plan.decls.types.element(ty).and(Some(ty))
    }

    fn drop_record(&mut self, visit: Visit, referent: Referent, record: &Record, base: TaggedPointer) {
        let plan = self.plan;
        let root = plan.get_root_class(referent);
        if let Some(root) = root {
            if plan.has_weak_references[root] {
                self.add_to_weak_word(referent, base.pointer, WEAK_DEAD_FLAG);
            }
            self.run_deinits(referent, record, base.pointer);
            self.unregister_object(root, base.pointer);
        }
        if record.members.iter().filter(|member| Referent::Of(member.ty) == referent).count() > 1 {
            self.prefetch_after_node(base.pointer);
        }
        let mut members = self.load_reference_members(base, record);
        match root {
            Some(root) => self.free_object(root, record, base),
            None => self.free_record(base, record),
        }
        if !plan.get_referent_traits(referent).has_observable_drop {
            // The release order is unobservable. This one follows the allocation order, and loops along a list's spine.
            members.reverse();
            members.sort_by_key(|(ty, _)| !plan.get_traits(*ty).has_deep_drop);
        }
        self.visit_values(visit, &members);
    }

    /// Frees the dead object at `base`, of the hierarchy of `root`, unless it has weak references.
    pub fn free_object(&mut self, root: Type, record: &Record, base: TaggedPointer) {
        self.add_to_finalizable_count(root, -1);
        if self.plan.has_weak_references[root] {
            self.release_weak(Referent::Of(root), base.pointer, |writer| writer.free_record(base, record));
        } else {
            self.free_record(base, record);
        }
    }

    fn run_deinits(&mut self, referent: Referent, record: &Record, object: Val) {
        let Some(&last_deinit) = record.functions.last() else { return };
        self.store_count(referent, object, Val::i32(1));
        for &deinit in &record.functions {
            self.call_hook(deinit, object);
        }
        let is_unique = self.has_single_reference(referent, object);
        let pos = self.plan.decls.funcs[last_deinit].pos;
        self.trap_unless(is_unique, &Trap::Resurrected, pos);
    }

    /// Returns whether `allocation` has exactly one reference, whether or not it is shared.
    pub fn has_single_reference(&mut self, referent: Referent, allocation: Val) -> Val {
        let mut count = self.load_count(referent, allocation);
        if self.plan.get_referent_traits(referent).is_shared {
            count = self.call_intrinsic(format_args!("abs.i32"), &[count, Val::FALSE], &[Slot::I32])[0];
        }
        self.emit_icmp_literal("eq", count, 1)
    }

    /// Loads the members of `record` that contain references, and returns each with its type.
    pub fn load_reference_members(&mut self, base: TaggedPointer, record: &Record) -> Vec<(Type, Vals)> {
        let plan = self.plan;
        let members = record.members.iter().filter(|member| plan.has_references(member.ty));
        members.map(|member| (member.ty, self.load_member(base, member))).collect()
    }

    pub fn define_step(self, action: Action, referent: Referent) -> ModuleFragment {
        self.define(Helper::Step(action, referent), Inlining::Heuristic, &[Slot::Ptr, Slot::Ptr], |writer, params| {
            let pointer = params[0];
            let visit = Visit::new(action, params[1]);
            if action != Action::Defer {
                writer.return_if_reference(referent, pointer, |writer, ty, field| {
                    writer.visit_value(visit, ty, &[field])
                });
            }
            let is_foreign = |ty| matches!(writer.plan.decls.types.kind(ty), TypeKind::Foreign(_));
            match referent {
                _ if action == Action::Defer => writer.release_allocation(visit, referent, pointer),
                Referent::Of(ty) if is_foreign(ty) => {}
                Referent::Weak(_) if action == Action::Spare => {}
                Referent::Weak(root) => {
                    // An object that is already shared may be destroyed at any time. Its count is read first, as for an
                    // upgrade.
                    let count = writer.load_count(Referent::Of(root), pointer);
                    let is_thread_local = writer.call_runtime_for_value("@rc.is_thread_local", &[count], Slot::Bool);
                    let is_alive = writer.is_alive(root, pointer);
                    let must_visit = writer.emit_binary("and", is_thread_local, is_alive);
                    writer.emit_if(must_visit, BranchProbability::Even, |writer| {
                        writer.visit_value(visit, root, &[pointer])
                    });
                }
                Referent::Of(_) | Referent::Box(_) => writer.mark_allocation(visit, referent, pointer),
            }
            []
        })
    }

    /// Applies `visit`, a `Share` or a `Spare`, to the allocation of `pointer`. Visits its members unless it was
    /// already marked.
    fn mark_allocation(&mut self, visit: Visit, referent: Referent, pointer: Val) {
        let was_unmarked = if self.has_count(referent) {
            let allocation = self.strip_pointer_tag(referent, pointer);
            self.call_runtime_for_value(
                if visit.action == Action::Share { "@rc.share" } else { "@rc.mark_constant" },
                &[allocation],
                Slot::Bool,
            )
        } else {
            self.call_runtime("@rc.counters.decrement_live", &[]);
            Val::TRUE
        };
        self.emit_if(was_unmarked, BranchProbability::Even, |writer| match writer.get_array_type(referent) {
            Some(array_type) => {
                let length = writer.load_length(pointer);
                writer.visit_elements(visit, array_type, pointer, Val::i64(0u32), length);
            }
            None => writer.dispatch_on_record(referent, pointer, |writer, record| {
                let members = writer.load_reference_members(record.locate(pointer), record);
                writer.visit_values(visit, &members);
            }),
        });
    }

    /// Applies `action`, which is `Share` or `Spare`, to everything that is reachable from `value`.
    pub fn visit_reachable(&mut self, action: Action, ty: Type, value: &[Val]) {
        if self.plan.has_references(ty) && (action == Action::Spare || self.plan.get_traits(ty).is_shared) {
            let work_list = self.emit_alloca(WORK_LIST_BYTES, WORD_BYTES);
            self.call_runtime("@rc.worklist.start", &[work_list]);
            self.visit_value(Visit::new(action, work_list), ty, value);
            self.call_runtime("@rc.worklist.finish", &[work_list]);
        }
    }

    /// Shares `value`, which is about to be stored in `container`, if `container` is shared.
    pub fn share_before_store(&mut self, container_type: Type, container: Val, ty: Type, value: &[Val]) {
        if self.plan.get_traits(container_type).is_shared && self.plan.has_references(ty) {
            let count = self.load_count(Referent::Of(container_type), container);
            let is_shared = self.emit_icmp_literal("slt", count, 0);
            self.emit_if(is_shared, BranchProbability::Unlikely, |writer| {
                writer.visit_reachable(Action::Share, ty, value)
            });
        }
    }
}

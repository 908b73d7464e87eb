//! Records that are allocated on the heap or on the stack, as their instruction specifies, and the destruction of
//! values on the stack.

use super::counting::Visit;
use super::function::FunctionLowering;
use super::memory::TaggedPointer;
use super::runtime_layout::ALLOCATION_ALIGNMENT;
use crate::analysis::sparse;
use crate::ir::{Inst, Op, Site, Value};
use crate::layout::Record;
use crate::llvm::function_writer::{Val, Vals};

impl<'a> FunctionLowering<'a> {
    /// Allocates `record` at the site of `inst`, moves the operands of `inst` into it, and returns the tagged pointer.
    pub fn lower_allocation(&mut self, inst: &'a Inst, record: &Record) -> Val {
        self.allocate_members(inst, record, &self.get_slots_of_each(&inst.args))
    }

    /// Like [`lower_allocation`](Self::lower_allocation), with `members` for the operands.
    pub fn allocate_members(&mut self, inst: &'a Inst, record: &Record, members: &[Vals]) -> Val {
        let allocation = if inst.op.site() == Some(Site::Stack) {
            self.stack_allocations.insert(inst.results[0], inst);
            let allocation = self.writer.emit_alloca(record.size, ALLOCATION_ALIGNMENT);
            self.writer.initialize_count(allocation, record);
            allocation
        } else {
            self.writer.allocate_record(record)
        };
        if matches!(inst.op, Op::New { .. }) {
            let class = self.body.ty(inst.results[0]);
            self.writer.initialize_weak_word(class, allocation);
            self.writer.initialize_collector_header(class, allocation, inst.op.site() == Some(Site::Stack));
        }
        self.writer.initialize_record(allocation, record, members)
    }

    /// Returns the instruction that allocated `value`, if `value` is on the stack.
    pub fn find_stack_allocation(&self, value: Value) -> Option<&'a Inst> {
        self.stack_allocations.get(&self.phi_webs.as_ref()?.get_unique_definition(value)?).copied()
    }

    /// Releases the members of the stack value that `allocation` created, depth first and in reverse order. A member
    /// may itself be on the stack.
    pub fn destroy_stack_value(&mut self, allocation: &'a Inst) {
        let plan = self.writer.plan;
        let root = allocation.results[0];
        sparse::solve([(root, self.get_slots(root))], |(value, slots), worklist| {
            let ty = self.body.ty(value);
            match self.find_stack_allocation(value) {
                None => self.writer.release_value(ty, &slots),
                Some(Inst { op: Op::Array { .. }, args, .. }) => {
                    let length = Val::i64(args.len() as u64);
                    self.writer.visit_elements(Visit::RELEASE, ty, slots[0], Val::i64(0u64), length);
                }
                // A field may have been overwritten since, unless it contains a stack value.
                Some(Inst { op: Op::New { .. }, args, .. }) => {
                    self.writer.add_to_finalizable_count(ty, -1);
                    for (&arg, field) in args.iter().zip(&plan.get_object_record(ty).members) {
                        if plan.has_references(field.ty) {
                            worklist.push((arg, self.writer.load_member(TaggedPointer::untagged(slots[0]), field)));
                        }
                    }
                }
                Some(immutable) => worklist.extend(immutable.args.iter().map(|&arg| (arg, self.get_slots(arg)))),
            }
        });
    }
}

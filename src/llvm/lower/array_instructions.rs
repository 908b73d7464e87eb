//! Lowers the array instructions and their bounds checks. `args` is always the concatenated slots of the operands.

use super::function::FunctionLowering;
use super::loop_versioning::GuardedUpdate;
use crate::interp::Trap;
use crate::ir::{Inst, Site};
use crate::llvm::function_writer::{Val, Vals};
use crate::llvm::helper::ArrayOp;

impl<'a> FunctionLowering<'a> {
    pub fn lower_array_literal(&mut self, inst: &'a Inst, site: Site) -> Val {
        if site == Site::Stack {
            self.stack_allocations.insert(inst.results[0], inst);
        }
        let elements = self.get_slots_of_each(&inst.args);
        self.writer.create_array(self.body.ty(inst.results[0]), &elements, site == Site::Stack)
    }

    pub fn lower_get(&mut self, inst: &Inst, args: &[Val]) -> Vals {
        self.check_index(inst, args);
        self.writer.load_element(self.body.ty(inst.args[0]), args[0], args[1])
    }

    /// Lowers `inst` to its checks and a call of the helper for `op`.
    pub fn lower_array_op(&mut self, op: ArrayOp, inst: &Inst, args: &[Val]) -> Vals {
        match op {
            ArrayOp::Fill => self.writer.check_length(args[0], inst.pos),
            ArrayOp::Set | ArrayOp::Exchange => self.check_index(inst, args),
            ArrayOp::Pop => self.check_non_empty(inst, args),
            ArrayOp::Slice => self.check_range(inst, args),
            ArrayOp::Own | ArrayOp::Reserve | ArrayOp::Push | ArrayOp::Append => {}
        }
        let array = if op == ArrayOp::Fill { inst.results[0] } else { inst.args[0] };
        self.writer.call_array_helper(op, self.body.ty(array), args)
    }

    pub fn lower_pop_front(&mut self, inst: &Inst, args: &[Val]) -> Vals {
        self.check_non_empty(inst, args);
        self.writer.pop_first_element(self.body.ty(inst.args[0]), args[0])
    }

    pub fn lower_swap_elements(&mut self, inst: &Inst, args: &[Val]) -> Val {
        self.check_index(inst, args);
        self.check_index(inst, &[args[0], args[2]]);
        self.writer.swap_elements(self.body.ty(inst.args[0]), args[0], args[1], args[2])
    }

    pub fn lower_drain(&mut self, inst: &Inst, args: &[Val]) -> Vals {
        self.check_index(inst, args);
        self.writer.drain_element(self.body.ty(inst.args[0]), args[0], args[1], &args[2..])
    }

    pub fn lower_detach(&mut self, inst: &Inst, args: &[Val]) -> Vals {
        let ty = self.body.ty(inst.args[0]);
        self.check_index(inst, args);
        let is_moved = self.writer.is_writable(ty, args[0]);
        self.writer.detach_element(ty, args[0], args[1], is_moved)
    }

    /// Lowers an `attach`. It emits nothing if `element` is known to be still stored in `gap`.
    pub fn lower_attach(&mut self, inst: &Inst, gap: &[Val], element: &[Val], following: &[Inst]) -> Val {
        if self.detached_elements.get(&inst.args[0]).is_some_and(|detached| detached[..] == *element) {
            return gap[0];
        }
        let is_destroyed = inst.is_attach_before_destroy(self.body, following);
        self.writer.attach_element(self.body.ty(inst.results[0]), gap, element, is_destroyed)
    }

    /// Lowers `inst`, an `update` of an array that is known to be unique and to have enough capacity, and binds its
    /// results.
    pub fn lower_guarded_update(&mut self, update: GuardedUpdate, inst: &Inst) {
        let ty = self.body.ty(inst.args[0]);
        let args = self.flatten_values(&inst.args);
        match update {
            GuardedUpdate::Set | GuardedUpdate::Exchange | GuardedUpdate::Detach => self.check_index(inst, &args),
            GuardedUpdate::Pop => self.check_non_empty(inst, &args),
            GuardedUpdate::Push => {}
        }
        let results = match update {
            GuardedUpdate::Set => [self.writer.set_element(ty, args[0], args[1], &args[2..])].into(),
            GuardedUpdate::Exchange => self.writer.exchange_element(ty, args[0], args[1], &args[2..]),
            GuardedUpdate::Push => [self.writer.push_element(ty, args[0], &args[1..])].into(),
            GuardedUpdate::Pop => self.writer.pop_element(ty, args[0]),
            GuardedUpdate::Detach => self.writer.detach_element(ty, args[0], args[1], Val::TRUE),
        };
        self.bind_values(&inst.results, &results);
        if update == GuardedUpdate::Detach {
            self.detached_elements.insert(inst.results[0], self.get_slots(inst.results[1]));
        }
    }

    /// Returns the length of the first operand of `inst`.
    fn get_or_load_length(&mut self, inst: &Inst, args: &[Val]) -> Val {
        self.get_cached_length(inst.args[0]).unwrap_or_else(|| self.writer.load_length(args[0]))
    }

    /// Checks that the second operand of `inst` is an index of the first.
    fn check_index(&mut self, inst: &Inst, args: &[Val]) {
        let length = self.get_or_load_length(inst, args);
        let is_in_bounds = self.writer.emit_icmp("ult", args[1], length);
        self.writer.trap_unless(is_in_bounds, &Trap::IndexOutOfRange, inst.pos);
    }

    fn check_non_empty(&mut self, inst: &Inst, args: &[Val]) {
        let length = self.get_or_load_length(inst, args);
        let is_non_empty = self.writer.emit_icmp_literal("ne", length, 0);
        self.writer.trap_unless(is_non_empty, &Trap::IndexOutOfRange, inst.pos);
    }

    /// Checks that the second and third operands of `inst` are the start and the end of a range within the first.
    fn check_range(&mut self, inst: &Inst, args: &[Val]) {
        let length = self.get_or_load_length(inst, args);
        let is_ordered = self.writer.emit_icmp("ule", args[1], args[2]);
        let is_end_in_bounds = self.writer.emit_icmp("ule", args[2], length);
        let is_in_bounds = self.writer.emit_binary("and", is_ordered, is_end_in_bounds);
        self.writer.trap_unless(is_in_bounds, &Trap::IndexOutOfRange, inst.pos);
    }
}

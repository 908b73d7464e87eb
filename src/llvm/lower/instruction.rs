//! Selects the lowering of each instruction that is not a terminator.
//!
//! The match on [`Op`] has no wildcard, and passes each function the operation's fields or a narrower enum. So a new
//! instruction does not compile until it has a lowering.

use super::arrays::GAP_SLOT_COUNT;
use super::function::FunctionLowering;
use super::objects::PlaceOp;
use crate::analysis::shape::Slot;
use crate::interp::Trap;
use crate::ir::{Inst, Op, Pos, Type, Value};
use crate::layout::Referent;
use crate::llvm::function_writer::{Val, Vals};
use crate::llvm::helper::{Action, ArrayOp, Helper};

impl<'a> FunctionLowering<'a> {
    /// Lowers `inst`. Returns how many of the `following` instructions were fused into it, which the caller must skip.
    pub fn lower_instruction(&mut self, inst: &'a Inst, following: &[Inst]) -> usize {
        let body = self.body;
        let pos = inst.pos;
        let args = self.flatten_values(&inst.args);
        // An arm uses the type of the first operand or of the first result only if there is one.
        let get_first_type = |values: &[Value]| values.first().map_or(Type::BOOL, |&value| body.ty(value));
        let operand_type = get_first_type(&inst.args);
        let result_type = get_first_type(&inst.results);
        let plan = self.writer.plan;
        let writer = &mut self.writer;
        // The concatenated slots of all the results.
        let results: Vals = match inst.op {
            Op::Const => args,
            Op::Copy => {
                writer.retain_value(operand_type, &args);
                args
            }
            Op::Destroy => {
                self.lower_destroy(inst.args[0], &args);
                Vals::new()
            }
            Op::Share => {
                writer.visit_reachable(Action::Share, operand_type, &args);
                Vals::new()
            }
            Op::Collect | Op::CollectIfGrown => {
                writer.lower_collect(inst.op == Op::CollectIfGrown, pos);
                Vals::new()
            }
            Op::Keep | Op::Abandon => Vals::new(),
            Op::NewIdentity => [writer.call_runtime_for_value("@rc.identity.next", &[], Slot::I64)].into(),

            Op::Make { variant, .. } | Op::View { variant } => self.lower_make(inst, variant),
            Op::Field { variant, field } => self.lower_field(inst, variant, field as usize),
            Op::With { variant, field } => self.lower_with(inst, variant, field as usize),
            Op::Unpack { variant } => return self.lower_unpack(inst, variant, following),
            Op::Open { variant, eager } => return self.lower_open(inst, variant, eager, following),
            Op::Hole => self.lower_hole(),
            Op::Extend { variant, field, .. } => self.lower_extend(inst, variant, field as usize, &args),
            Op::Plug => self.lower_plug(&args),

            Op::New { .. } => [self.lower_allocation(inst, plan.get_object_record(result_type))].into(),
            Op::Closure { func, .. } => {
                [self.lower_allocation(inst, plan.get_closure_record(result_type, func, inst.args.len()))].into()
            }
            Op::Load(place) => writer.lower_access(PlaceOp::Load, place, &args, pos),
            Op::Store(place) => writer.lower_access(PlaceOp::Store, place, &args, pos),
            Op::Swap(place) => writer.lower_access(PlaceOp::Swap, place, &args, pos),
            Op::Borrow(place) => writer.lower_access(PlaceOp::Borrow, place, &args, pos),
            Op::Take(place) => {
                let value = writer.lower_access(PlaceOp::Take, place, &args, pos);
                writer.clear_taken_field(place, &args, body, following);
                value
            }
            Op::Refill(place) => writer.lower_access(PlaceOp::Refill, place, &args, pos),
            Op::Extract(place) => writer.extract_field(operand_type, place, &args, pos),
            Op::IsUnique => [writer.has_single_reference(Referent::Of(operand_type), args[0]), args[0]].into(),
            Op::Downgrade => {
                writer.retain_value(result_type, &args);
                args
            }
            Op::Erase => writer.erase_value(operand_type, &args, |writer, record| {
                writer.create_record(record, std::slice::from_ref(&args))
            }),
            Op::Is(expected) => [writer.test_type(operand_type, &args, expected)].into(),
            Op::Cast | Op::Unwrap => {
                let has_type = writer.test_type(operand_type, &args, result_type);
                writer.trap_unless(has_type, &Trap::WrongType, pos);
                if operand_type == Type::ANY {
                    writer.extract_erased_value(result_type, &args, inst.op == Op::Unwrap)
                } else {
                    args
                }
            }

            Op::Array { site } => [self.lower_array_literal(inst, site)].into(),
            Op::Len => [self.load_and_cache_length(inst.args[0], args[0])].into(),
            Op::Get => self.lower_get(inst, &args),
            Op::Fill => self.lower_array_op(ArrayOp::Fill, inst, &args),
            Op::Set => self.lower_array_op(ArrayOp::Set, inst, &args),
            Op::Exchange => self.lower_array_op(ArrayOp::Exchange, inst, &args),
            Op::Reserve => self.lower_array_op(ArrayOp::Reserve, inst, &args),
            Op::Push => self.lower_array_op(ArrayOp::Push, inst, &args),
            Op::Pop => self.lower_array_op(ArrayOp::Pop, inst, &args),
            Op::Append => self.lower_array_op(ArrayOp::Append, inst, &args),
            Op::Slice => self.lower_array_op(ArrayOp::Slice, inst, &args),
            Op::PopFront => self.lower_pop_front(inst, &args),
            Op::SwapElements => [self.lower_swap_elements(inst, &args)].into(),
            Op::Drain => self.lower_drain(inst, &args),
            Op::Detach => self.lower_detach(inst, &args),
            Op::Attach => [self.lower_attach(inst, &args[..GAP_SLOT_COUNT], &args[GAP_SLOT_COUNT..], following)].into(),

            Op::Call(func) if plan.decls.funcs[func].is_defined() => writer.call_defined(func, &args),
            Op::Call(func) => {
                let typed_args = self.get_typed_slots(&inst.args);
                self.writer.call_extern(func, &typed_args)
            }
            Op::CallPointer(ty) => {
                let typed_args = self.get_typed_slots(&inst.args);
                self.writer.call_c_pointer(ty, &typed_args)
            }
            Op::CallClosure => writer.call_closure(operand_type, &args),

            Op::Forget | Op::Address => [args[0]].into(),
            Op::Adopt => [self.convert_to_reference(args[0], pos)].into(),
            Op::Acquire => {
                let reference = self.convert_to_reference(args[0], pos);
                self.writer.retain_value(result_type, &[reference]);
                [reference].into()
            }
            Op::AddressOfFunc(func) => [writer.get_function_pointer(func)].into(),
            Op::AddressOfGlobal(global) => [writer.get_extern_address(global)].into(),
            Op::StackBytes { size, align } => [writer.emit_alloca(size, align)].into(),
            Op::Offset => [writer.offset_raw_pointer(args[0], args[1])].into(),
            Op::Peek => [writer.lower_peek(result_type, &args, pos)].into(),
            Op::Poke => {
                writer.lower_poke(args[0], body.ty(inst.args[1]), args[1]);
                Vals::new()
            }
            Op::Print => {
                writer.lower_print(inst.args.iter().map(|&arg| body.ty(arg)), &args);
                Vals::new()
            }

            Op::Unary(op) => [writer.lower_unary(op, operand_type, args[0])].into(),
            Op::Fma => [writer.lower_fma(operand_type, &args)].into(),
            Op::Binary(op) => [writer.lower_binary(op, operand_type, args[0], args[1], pos)].into(),
            Op::Checked(op) => writer.lower_checked(op, args[0], args[1]),
            Op::Compare(op) if plan.decls.types.element(operand_type).is_some() => {
                writer.call_helper(Helper::Compare(op, operand_type), &args, &[Slot::Bool])
            }
            Op::Compare(op) => [writer.lower_comparison(op, operand_type, args[0], args[1])].into(),
            Op::Convert(conversion) => [writer.lower_conversion(conversion, args[0], operand_type, result_type)].into(),
            Op::Select => [writer.emit_select(args[0], args[1], args[2])].into(),

            // Loading expands these, and the verifier refuses a module that still has them.
            Op::BeginAccess(_) | Op::EndAccess(_) | Op::BeginElement | Op::EndElement | Op::Identity => return 0,
            // See `lower_terminator`.
            Op::Br | Op::If | Op::Switch | Op::Match | Op::Upgrade => return 0,
            Op::Ret | Op::Become(_) | Op::BecomeClosure | Op::Trap => return 0,
        };
        self.bind_values(&inst.results, &results);
        if let Op::Make { variant, .. } | Op::View { variant } | Op::With { variant, .. } = inst.op {
            self.record_variant(result_type, results, variant);
        }
        0
    }

    fn get_typed_slots(&self, values: &[Value]) -> Vec<(Type, Vals)> {
        values.iter().map(|&value| (self.body.ty(value), self.get_slots(value))).collect()
    }

    fn lower_destroy(&mut self, value: Value, slots: &[Val]) {
        let ty = self.body.ty(value);
        if let Some(token) = self.reuse_tokens.get(&value) {
            self.writer.free_cell(token);
        } else if let Some(allocation) = self.find_stack_allocation(value) {
            self.destroy_stack_value(allocation);
        } else if ty != Type::CELL {
            self.writer.release_value(ty, slots);
        }
    }

    /// Emits a check that traps at `pos` if the raw `pointer` is null, and returns `pointer` in a new register.
    fn convert_to_reference(&mut self, pointer: Val, pos: Pos) -> Val {
        let is_non_null = self.writer.emit_icmp_literal("ne", pointer, 0);
        self.writer.trap_unless(is_non_null, &Trap::NullPointer, pos);
        self.writer.emit_cast("bitcast", pointer, Slot::Ptr)
    }
}

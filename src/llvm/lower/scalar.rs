//! Arithmetic, comparisons and conversions. `ir/scalar.rs` defines their results.

use crate::analysis::shape::Slot;
use crate::interp::Trap;
use crate::ir::{BinaryOp, CompareOp, Conversion, Pos, Type, UnaryOp, scalar};
use crate::llvm::function_writer::{BranchProbability, FunctionWriter, Source, Val, Vals, emit_value, type_name};

impl FunctionWriter<'_> {
    /// Calls the LLVM intrinsic `name` that is overloaded on `ty`, the type of its result.
    fn call_overloaded(&mut self, name: &str, ty: Type, args: &[Val]) -> Val {
        let kind = if ty.is_float() { 'f' } else { 'i' };
        self.call_intrinsic(format_args!("{name}.{kind}{}", ty.bits()), args, &[Slot::from_type(ty)])[0]
    }

    pub fn lower_unary(&mut self, op: UnaryOp, ty: Type, operand: Val) -> Val {
        use UnaryOp::*;
        // With `false` the result is defined, and not poison, for the minimum and for zero.
        let (name, args): (_, &[Val]) = match op {
            Abs if ty.is_float() => ("fabs", &[operand]),
            Abs => ("abs", &[operand, Val::FALSE]),
            Sqrt | Floor | Ceil | Trunc => (op.name(), &[operand]),
            LeadingZeros => ("ctlz", &[operand, Val::FALSE]),
            TrailingZeros => ("cttz", &[operand, Val::FALSE]),
            PopCount => ("ctpop", &[operand]),
            ByteSwap if ty == Type::I8 => return operand,
            ByteSwap => ("bswap", &[operand]),
        };
        self.call_overloaded(name, ty, args)
    }

    pub fn lower_fma(&mut self, ty: Type, operands: &[Val]) -> Val {
        self.call_overloaded("fma", ty, operands)
    }

    /// Emits a float `min` or `max`. LLVM 15 cannot select `llvm.minimum` and `llvm.maximum` on x86-64.
    fn select_float_extremum(&mut self, op: BinaryOp, ty: Type, left: Val, right: Val) -> Val {
        let (comparison, merge_opcode) =
            if op == BinaryOp::Min { (CompareOp::Lt, "or") } else { (CompareOp::Gt, "and") };
        let selects_left = self.lower_comparison(comparison, ty, left, right);
        let if_unequal = self.emit_select(selects_left, left, right);
        // Equal operands differ at most in the sign of zero.
        let [left_bits, right_bits] = [left, right]
            .map(|operand| self.coerce_to_slot(operand, if ty == Type::F32 { Slot::I32 } else { Slot::I64 }));
        let merged_bits = self.emit_binary(merge_opcode, left_bits, right_bits);
        let is_equal = self.lower_comparison(CompareOp::Eq, ty, left, right);
        let if_equal = self.coerce_to_slot(merged_bits, left.slot);
        let if_ordered = self.emit_select(is_equal, if_equal, if_unequal);
        let is_nan = emit_value!(self, Slot::Bool, "fcmp uno {left}, {right:#}");
        let nan = self.emit_binary("fadd", left, right);
        self.emit_select(is_nan, nan, if_ordered)
    }

    /// Emits the high half of the product of `left` and `right`, each widened by the instruction `extension`.
    fn lower_multiply_high(&mut self, extension: &str, ty: Type, left: Val, right: Val) -> Val {
        let slot = left.slot;
        let bits = ty.bits();
        let wide_bits = 2 * bits;
        // The wide registers have no slot, so they are only printed without their type.
        let [left, right] =
            [left, right].map(|operand| emit_value!(self, slot, "{extension} {operand} to i{wide_bits}"));
        let product = emit_value!(self, slot, "mul i{wide_bits} {left:#}, {right:#}");
        let high_half = emit_value!(self, slot, "lshr i{wide_bits} {product:#}, {bits}");
        emit_value!(self, slot, "trunc i{wide_bits} {high_half:#} to i{bits}")
    }

    pub fn lower_binary(&mut self, op: BinaryOp, ty: Type, left: Val, right: Val, pos: Pos) -> Val {
        use BinaryOp::*;
        match op {
            Rem if ty.is_float() && self.plan.preserves_errno => self.call_runtime_for_value(
                if ty == Type::F32 { "@rc.remainder.f32" } else { "@rc.remainder.f64" },
                &[left, right],
                left.slot,
            ),
            Min | Max if ty.is_float() => self.select_float_extremum(op, ty, left, right),
            Min => self.call_overloaded("smin", ty, &[left, right]),
            Max => self.call_overloaded("smax", ty, &[left, right]),
            UMin | UMax | CopySign => self.call_overloaded(op.name(), ty, &[left, right]),
            RotateLeft => self.call_overloaded("fshl", ty, &[left, left, right]),
            RotateRight => self.call_overloaded("fshr", ty, &[left, left, right]),
            MulHigh => self.lower_multiply_high("sext", ty, left, right),
            UMulHigh => self.lower_multiply_high("zext", ty, left, right),
            _ if ty.is_float() => self.emit_binary(&format!("f{}", op.name()), left, right),
            Div | Rem | UDiv | URem => self.lower_division(op, ty, left, right, pos),
            Shl => self.lower_shift("shl", ty, left, right),
            Shr => self.lower_shift("ashr", ty, left, right),
            UShr => self.lower_shift("lshr", ty, left, right),
            Add | Sub | Mul | And | Or | Xor => self.emit_binary(op.name(), left, right),
        }
    }

    /// Emits the shift `opcode` of `value` by `amount` modulo the width of `ty`.
    fn lower_shift(&mut self, opcode: &str, ty: Type, value: Val, amount: Val) -> Val {
        let amount = self.emit_binary_literal("and", amount, u64::from(ty.bits()) - 1);
        self.emit_binary(opcode, value, amount)
    }

    /// Emits an integer division or remainder, which traps on a zero `divisor` and wraps on overflow.
    fn lower_division(&mut self, op: BinaryOp, ty: Type, dividend: Val, divisor: Val, pos: Pos) -> Val {
        let minus_one = scalar::truncate(ty, u64::MAX);
        let is_safe_literal = matches!(divisor.source, Source::Bits(bits) if bits != 0 && bits != minus_one);
        if !is_safe_literal {
            let is_nonzero = self.emit_icmp_literal("ne", divisor, 0);
            self.trap_unless(is_nonzero, &Trap::DivisionByZero, pos);
        }
        if let BinaryOp::UDiv | BinaryOp::URem = op {
            return self.emit_binary(op.name(), dividend, divisor);
        }
        let opcode = if op == BinaryOp::Div { "sdiv" } else { "srem" };
        let zero = Val::bits(dividend.slot, 0);
        let is_minus_one = if is_safe_literal { Val::FALSE } else { self.emit_icmp_literal("eq", divisor, minus_one) };
        let emit_minus_one_case =
            |writer: &mut Self| [if op == BinaryOp::Div { writer.emit_binary("sub", zero, dividend) } else { zero }];
        let emit_general_case = |writer: &mut Self| [writer.emit_binary(opcode, dividend, divisor)];
        self.emit_if_else(is_minus_one, BranchProbability::Unlikely, emit_minus_one_case, emit_general_case)[0]
    }

    pub fn lower_checked(&mut self, op: BinaryOp, left: Val, right: Val) -> Vals {
        let name = format_args!("s{}.with.overflow.{}", op.name(), type_name(left.slot));
        self.call_intrinsic(name, &[left, right], &[left.slot, Slot::Bool])
    }

    pub fn lower_comparison(&mut self, op: CompareOp, ty: Type, left: Val, right: Val) -> Val {
        use CompareOp::*;
        match op {
            Ne if ty.is_float() => emit_value!(self, Slot::Bool, "fcmp une {left}, {right:#}"),
            _ if ty.is_float() => emit_value!(self, Slot::Bool, "fcmp o{} {left}, {right:#}", op.name()),
            Lt | Le | Gt | Ge => {
                // A `bool` is 0 or 1, and a `ptr` is compared as 64 bits.
                let [left, right] = [left, right]
                    .map(|operand| if ty.is_int() { operand } else { self.coerce_to_slot(operand, Slot::I64) });
                emit_value!(self, Slot::Bool, "icmp s{} {left}, {right:#}", op.name())
            }
            Eq | Ne | ULt | ULe | UGt | UGe => self.emit_icmp(op.name(), left, right),
        }
    }

    pub fn lower_conversion(&mut self, conversion: Conversion, value: Val, from: Type, to: Type) -> Val {
        let slot = Slot::from_type(to);
        let is_signed = conversion == Conversion::Signed && from != Type::BOOL;
        if conversion == Conversion::Bits || from == to {
            return self.coerce_to_slot(value, slot);
        }
        let to_integer_slot = |slot: Slot| if slot == Slot::Ptr { Slot::I64 } else { slot };
        let value = self.coerce_to_slot(value, to_integer_slot(value.slot));
        let result = match (from.is_float(), to) {
            (true, Type::F32) => self.emit_cast("fptrunc", value, slot),
            (true, Type::F64) => self.emit_cast("fpext", value, slot),
            (true, Type::BOOL) => {
                let magnitude = self.lower_unary(UnaryOp::Abs, from, value);
                emit_value!(self, Slot::Bool, "fcmp oge {magnitude}, 1.0")
            }
            (true, _) => {
                let name =
                    format_args!("fpto{}i.sat.i{}.f{}", if is_signed { 's' } else { 'u' }, to.bits(), from.bits());
                self.call_intrinsic(name, &[value], &[to_integer_slot(slot)])[0]
            }
            (false, Type::F32 | Type::F64) => self.emit_cast(if is_signed { "sitofp" } else { "uitofp" }, value, slot),
            (false, Type::BOOL) => self.emit_icmp_literal("ne", value, 0),
            (false, _) if is_signed && from.bits() < to.bits() => self.emit_cast("sext", value, to_integer_slot(slot)),
            (false, _) => value,
        };
        self.coerce_to_slot(result, slot)
    }
}

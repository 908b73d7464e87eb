//! The semantics of the scalar instructions, on bits zero-extended from their type's width. Constant folding and the
//! interpreter both use it.

use super::{BinaryOp, CompareOp, Conversion, Op, Type, UnaryOp};

/// Truncates `bits` to the width of `ty`.
#[inline]
pub fn truncate(ty: Type, bits: u64) -> u64 {
    bits & (u64::MAX >> (64 - ty.bits()))
}

/// Returns what an `i63` field keeps of `bits`: the low 63, sign-extended.
#[inline]
pub fn wrap_to_i63(bits: u64) -> u64 {
    ((bits << 1) as i64 >> 1) as u64
}

/// Sign-extends `bits` from the width of `ty`. A `bool` is 0 or 1.
#[inline]
pub fn to_signed(ty: Type, bits: u64) -> i64 {
    let unused_bits = if ty == Type::BOOL { 0 } else { 64 - ty.bits() };
    (bits << unused_bits) as i64 >> unused_bits
}

#[inline]
pub fn to_float(ty: Type, bits: u64) -> f64 {
    if ty == Type::F32 { f64::from(f32::from_bits(bits as u32)) } else { f64::from_bits(bits) }
}

/// Returns the bits of the float of type `ty` that is nearest to `value`.
#[inline]
fn from_float(ty: Type, value: f64) -> u64 {
    if ty == Type::F32 { u64::from((value as f32).to_bits()) } else { value.to_bits() }
}

/// Returns the mask of the most significant bit of `ty`.
#[inline]
fn sign_bit(ty: Type) -> u64 {
    1 << (ty.bits() - 1)
}

/// Applies `op` to `bits`, whose type `ty` must be one that `op` accepts.
#[inline]
pub fn evaluate_unary(op: UnaryOp, ty: Type, bits: u64) -> u64 {
    let unused_bits = 64 - ty.bits();
    match op {
        UnaryOp::Abs if ty.is_float() => bits & !sign_bit(ty),
        UnaryOp::Abs => truncate(ty, to_signed(ty, bits).unsigned_abs()),
        // An `f64` is wide enough that rounding twice gives the `f32` result.
        UnaryOp::Sqrt => from_float(ty, to_float(ty, bits).sqrt()),
        UnaryOp::Floor => from_float(ty, to_float(ty, bits).floor()),
        UnaryOp::Ceil => from_float(ty, to_float(ty, bits).ceil()),
        UnaryOp::Trunc => from_float(ty, to_float(ty, bits).trunc()),
        UnaryOp::LeadingZeros => (bits.leading_zeros() - unused_bits).into(),
        UnaryOp::TrailingZeros => bits.trailing_zeros().min(ty.bits()).into(),
        UnaryOp::PopCount => bits.count_ones().into(),
        UnaryOp::ByteSwap => bits.swap_bytes() >> unused_bits,
    }
}

/// Returns `left * right + addend`, rounded once to the float type `ty`.
#[inline]
pub fn evaluate_fma(ty: Type, left: u64, right: u64, addend: u64) -> u64 {
    if ty == Type::F32 {
        let [left, right, addend] = [left, right, addend].map(|bits| f32::from_bits(bits as u32));
        return left.mul_add(right, addend).to_bits().into();
    }
    f64::from_bits(left).mul_add(f64::from_bits(right), f64::from_bits(addend)).to_bits()
}

/// Applies `op` to `a` and `b`. Returns `None` for an integer division by zero, and if `ty` does not support `op`.
#[inline]
pub fn evaluate_binary(op: BinaryOp, ty: Type, a: u64, b: u64) -> Option<u64> {
    use BinaryOp::*;
    if ty.is_float() {
        // An `f64` is wide enough that rounding twice gives the `f32` result.
        let with_sign_of_b = a & !sign_bit(ty) | b & sign_bit(ty);
        let (a, b) = (to_float(ty, a), to_float(ty, b));
        let result = match op {
            CopySign => return Some(with_sign_of_b),
            Min | Max if a.is_nan() || b.is_nan() => a + b,
            Min => std::cmp::min_by(a, b, f64::total_cmp),
            Max => std::cmp::max_by(a, b, f64::total_cmp),
            Add => a + b,
            Sub => a - b,
            Mul => a * b,
            Div => a / b,
            Rem => a % b,
            UDiv | URem | And | Or | Xor | Shl | Shr | UShr | UMin | UMax | RotateLeft | RotateRight | MulHigh
            | UMulHigh => return None,
        };
        return Some(from_float(ty, result));
    }
    let shift_count = b as u32 & (ty.bits() - 1);
    let result = match op {
        Div | Rem | UDiv | URem if b == 0 => return None,
        Add => a.wrapping_add(b),
        Sub => a.wrapping_sub(b),
        Mul => a.wrapping_mul(b),
        Div => to_signed(ty, a).wrapping_div(to_signed(ty, b)) as u64,
        Rem => to_signed(ty, a).wrapping_rem(to_signed(ty, b)) as u64,
        UDiv => a / b,
        URem => a % b,
        And => a & b,
        Or => a | b,
        Xor => a ^ b,
        Shl => a << shift_count,
        Shr => (to_signed(ty, a) >> shift_count) as u64,
        UShr => a >> shift_count,
        Min => to_signed(ty, a).min(to_signed(ty, b)) as u64,
        Max => to_signed(ty, a).max(to_signed(ty, b)) as u64,
        UMin => a.min(b),
        UMax => a.max(b),
        RotateLeft => a << shift_count | a.unbounded_shr(ty.bits() - shift_count),
        RotateRight => a >> shift_count | a.unbounded_shl(ty.bits() - shift_count),
        MulHigh => ((i128::from(to_signed(ty, a)) * i128::from(to_signed(ty, b))) >> ty.bits()) as u64,
        UMulHigh => ((u128::from(a) * u128::from(b)) >> ty.bits()) as u64,
        CopySign => return None,
    };
    Some(truncate(ty, result))
}

/// Returns the wrapped result of `op`, and whether it overflowed as signed. Any `op` but `Add` and `Sub` multiplies.
#[inline]
pub fn evaluate_checked(op: BinaryOp, ty: Type, a: u64, b: u64) -> (u64, bool) {
    let (a, b) = (i128::from(to_signed(ty, a)), i128::from(to_signed(ty, b)));
    let exact = match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        _ => a * b,
    };
    let wrapped = truncate(ty, exact as u64);
    (wrapped, i128::from(to_signed(ty, wrapped)) != exact)
}

#[inline]
pub fn evaluate_comparison(op: CompareOp, ty: Type, a: u64, b: u64) -> bool {
    use CompareOp::*;
    let order = match op {
        _ if ty.is_float() => to_float(ty, a).partial_cmp(&to_float(ty, b)),
        Eq | Ne | ULt | ULe | UGt | UGe => Some(a.cmp(&b)),
        Lt | Le | Gt | Ge => Some(to_signed(ty, a).cmp(&to_signed(ty, b))),
    };
    order.map_or(op == Ne, |order| match op {
        Eq => order.is_eq(),
        Ne => order.is_ne(),
        Lt | ULt => order.is_lt(),
        Le | ULe => order.is_le(),
        Gt | UGt => order.is_gt(),
        Ge | UGe => order.is_ge(),
    })
}

/// Compares two arrays of `element_type` by their first unequal pair of elements or, if there is none, by their
/// lengths.
pub fn evaluate_array_comparison(op: CompareOp, element_type: Type, left: &[u64], right: &[u64]) -> bool {
    match left.iter().zip(right).find(|&(&a, &b)| evaluate_comparison(CompareOp::Ne, element_type, a, b)) {
        Some((&a, &b)) => evaluate_comparison(op, element_type, a, b),
        None => evaluate_comparison(op, Type::I64, left.len() as u64, right.len() as u64),
    }
}

/// Evaluates `op` on the bits of scalar `operands`, of which the first has `operand_type`. Returns `None` if `op` is
/// not a scalar operation with one result, or if it traps.
pub fn evaluate(op: Op, operand_type: Type, result_type: Type, operands: &[u64]) -> Option<u64> {
    match (op, operands) {
        (Op::Unary(op), &[bits]) => Some(evaluate_unary(op, operand_type, bits)),
        (Op::Binary(op), &[a, b]) => evaluate_binary(op, operand_type, a, b),
        (Op::Compare(op), &[a, b]) => Some(evaluate_comparison(op, operand_type, a, b).into()),
        (Op::Convert(conversion), &[bits]) => Some(evaluate_conversion(conversion, operand_type, result_type, bits)),
        (Op::Fma, &[left, right, addend]) => Some(evaluate_fma(operand_type, left, right, addend)),
        _ => None,
    }
}

/// Converts `bits` from the type `from` to the type `to`. An integer or `ptr` converts to `true` if it is nonzero, and
/// a float if it is nonzero after truncation.
pub fn evaluate_conversion(conversion: Conversion, from: Type, to: Type, bits: u64) -> u64 {
    let is_signed = conversion == Conversion::Signed;
    if conversion == Conversion::Bits {
        return truncate(to, bits);
    }
    if from.is_float() && to.is_float() {
        return from_float(to, to_float(from, bits));
    }
    let integer: i128 = if from.is_float() {
        let range = 1i128 << to.bits();
        let (low, high) = if is_signed { (-range / 2, range / 2 - 1) } else { (0, range - 1) };
        let integer = to_float(from, bits) as i128;
        if to == Type::BOOL { integer } else { integer.clamp(low, high) }
    } else if is_signed {
        to_signed(from, bits).into()
    } else {
        bits.into()
    };
    match to {
        Type::BOOL => u64::from(integer != 0),
        Type::F32 => u64::from((integer as f32).to_bits()),
        Type::F64 => (integer as f64).to_bits(),
        _ => truncate(to, integer as u64),
    }
}

//! Scalar literals, to bits and back.

use crate::ir::{Type, scalar};
use std::fmt::Write;

/// The type of a literal where nothing requires another.
pub fn natural_type(literal: &str) -> Type {
    match literal {
        "true" | "false" => Type::BOOL,
        "null" => Type::PTR,
        _ if literal.contains('x') || literal.bytes().all(|byte| byte == b'-' || byte.is_ascii_digit()) => Type::I64,
        _ => Type::F64,
    }
}

/// The type that the literal for a scalar of type `ty` has where nothing requires another.
pub fn natural_type_for(ty: Type) -> Type {
    match ty {
        _ if ty.is_int() => Type::I64,
        Type::F32 => Type::F64,
        _ => ty,
    }
}

/// The value of an integer token, unless it is beyond any type.
pub fn integer(literal: &str) -> Option<i128> {
    let (sign, digits) = literal.strip_prefix('-').map_or((1, literal), |digits| (-1, digits));
    let (radix, digits) = digits.strip_prefix("0x").map_or((10, digits), |digits| (16, digits));
    u64::from_str_radix(digits, radix).ok().map(|magnitude| sign * i128::from(magnitude))
}

/// The bits of an integer token that fits the width of `ty`, as signed or as unsigned.
fn integer_bits(literal: &str, ty: Type) -> Option<u64> {
    let range = 1i128 << ty.bits();
    integer(literal).filter(|value| (-range / 2..range).contains(value)).map(|value| scalar::truncate(ty, value as u64))
}

/// The NaN that `nan` stands for.
fn plain_nan(ty: Type) -> u64 {
    if ty == Type::F32 { 0x7fc0_0000 } else { 0x7ff8 << 48 }
}

/// The bits of a literal as a value of type `ty`, if it can be one.
pub fn bits(literal: &str, ty: Type) -> Option<u64> {
    match (ty, literal) {
        (Type::BOOL, "false") | (Type::PTR, "null") => Some(0),
        (Type::BOOL, "true") => Some(1),
        _ if ty.is_int() => integer_bits(literal, ty),
        (_, "nan") if ty.is_float() => Some(plain_nan(ty)),
        (Type::F32, _) => literal.parse().ok().or_else(|| Some(integer(literal)? as f32)).map(|it| it.to_bits().into()),
        (Type::F64, _) => literal.parse().ok().or_else(|| Some(integer(literal)? as f64)).map(f64::to_bits),
        _ => None,
    }
}

/// Returns whether a literal alone can represent the scalar `bits`. Pointers other than null, and NaNs other than
/// `nan`, need `#(type: ...)`.
pub fn has_literal(ty: Type, bits: u64) -> bool {
    match ty {
        Type::PTR => bits == 0,
        Type::F32 | Type::F64 => !scalar::to_float(ty, bits).is_nan() || bits == plain_nan(ty),
        _ => true,
    }
}

/// Writes a scalar so that reading it as a `ty` gives the same bits.
pub fn write(out: &mut String, ty: Type, bits: u64) {
    match ty {
        Type::BOOL => out.push_str(if bits == 0 { "false" } else { "true" }),
        Type::PTR if bits == 0 => out.push_str("null"),
        Type::PTR => _ = write!(out, "{bits:#x}"),
        Type::F32 | Type::F64 if bits == plain_nan(ty) => out.push_str("nan"),
        Type::F32 | Type::F64 if !has_literal(ty, bits) => _ = write!(out, "nan({bits:#x})"),
        Type::F32 => _ = write!(out, "{:?}", f32::from_bits(bits as u32)),
        Type::F64 => _ = write!(out, "{:?}", f64::from_bits(bits)),
        _ => out.push_str(itoa::Buffer::new().format(scalar::to_signed(ty, bits))),
    }
}

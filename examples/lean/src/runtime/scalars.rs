//! The externs on fixed-width integers, floats, `Bool` and `Char`. They come in regular families, so each is recognized
//! by its type and its method name, and emitted inline. The definitions in Lean's `lean.h` are the specification.

use super::compute_in_runtime;
use rcopt::builder::{FunctionBuilder, Result, Value};
use rcopt::ir::{BinaryOp, CompareOp, Conversion, Type, UnaryOp};

/// A Lean type that is a scalar in the IR.
#[derive(Clone, Copy, Debug)]
struct ScalarType {
    ty: Type,
    is_signed: bool,
}

impl ScalarType {
    fn from_lean_name(name: &str) -> Option<ScalarType> {
        let (ty, is_signed) = match name {
            "Bool" => (Type::BOOL, false),
            "UInt8" => (Type::I8, false),
            "UInt16" => (Type::I16, false),
            "UInt32" | "Char" => (Type::I32, false),
            "UInt64" | "USize" => (Type::I64, false),
            "Int8" => (Type::I8, true),
            "Int16" => (Type::I16, true),
            "Int32" => (Type::I32, true),
            "Int64" | "ISize" => (Type::I64, true),
            "Float32" => (Type::F32, true),
            "Float" => (Type::F64, true),
            _ => return None,
        };
        Some(ScalarType { ty, is_signed })
    }

    /// Converts `value`, which has this type, to `target`. A float saturates, and a NaN becomes 0.
    fn emit_conversion(self, f: &mut FunctionBuilder, value: Value, target: ScalarType) -> Result<Value> {
        if self.ty == target.ty {
            return Ok(value);
        }
        let is_signed = if self.ty.is_float() { target.is_signed } else { self.is_signed };
        f.convert(if is_signed { Conversion::Signed } else { Conversion::Unsigned }, target.ty, value)
    }
}

/// The type through which an integer is converted to or from `Nat`.
const WORD: ScalarType = ScalarType { ty: Type::I64, is_signed: false };

#[derive(Clone, Copy, Debug)]
enum Operation {
    Unary(UnaryOp),
    Binary(BinaryOp),
    Compare(CompareOp),
    /// An integer quotient, which is 0 if the divisor is.
    Divide,
    /// An integer remainder, which is the dividend if the divisor is 0.
    Remainder,
    Negate,
    Complement,
    Log2,
    Convert(ScalarType),
    /// From `Nat`, `Int` or `BitVec`, modulo the width.
    FromNumber,
    /// To `Nat`, `Int` or `BitVec`.
    ToNumber,
    IsNan,
    /// Compares the magnitude of a float with infinity.
    CompareWithInfinity(CompareOp),
    ToBits,
    FromBits,
}

/// An extern of Lean's that is a few scalar instructions.
#[derive(Clone, Copy, Debug)]
pub struct ScalarPrimitive {
    /// The type in whose namespace the extern is declared.
    owner: ScalarType,
    operation: Operation,
}

/// Returns the primitive that implements `lean_name`, if there is one. `lean_name` must be an extern: other functions
/// with these method names, such as `Char.ofNat`, have other meanings.
pub fn get_scalar_primitive(lean_name: &str) -> Option<ScalarPrimitive> {
    let (type_name, method) = match lean_name {
        "strictAnd" => ("Bool", "land"),
        "strictOr" => ("Bool", "lor"),
        _ => lean_name.split_once('.')?,
    };
    let owner = ScalarType::from_lean_name(type_name)?;
    let operation = if let Some(target) = method.strip_prefix("to").and_then(ScalarType::from_lean_name) {
        Operation::Convert(target)
    } else if owner.ty.is_float() {
        get_float_operation(method)?
    } else {
        get_integer_operation(method, owner.is_signed)?
    };
    Some(ScalarPrimitive { owner, operation })
}

fn get_integer_operation(method: &str, is_signed: bool) -> Option<Operation> {
    Some(match method {
        "add" => Operation::Binary(BinaryOp::Add),
        "sub" => Operation::Binary(BinaryOp::Sub),
        "mul" => Operation::Binary(BinaryOp::Mul),
        "div" => Operation::Divide,
        "mod" => Operation::Remainder,
        "land" => Operation::Binary(BinaryOp::And),
        "lor" => Operation::Binary(BinaryOp::Or),
        "xor" => Operation::Binary(BinaryOp::Xor),
        "shiftLeft" => Operation::Binary(BinaryOp::Shl),
        "shiftRight" => Operation::Binary(if is_signed { BinaryOp::Shr } else { BinaryOp::UShr }),
        "neg" => Operation::Negate,
        "complement" => Operation::Complement,
        "abs" => Operation::Unary(UnaryOp::Abs),
        "log2" => Operation::Log2,
        "decEq" => Operation::Compare(CompareOp::Eq),
        "decLt" => Operation::Compare(if is_signed { CompareOp::Lt } else { CompareOp::ULt }),
        "decLe" => Operation::Compare(if is_signed { CompareOp::Le } else { CompareOp::ULe }),
        "ofNat" | "ofNatLT" | "ofNat32" | "ofNatAux" | "ofInt" | "ofBitVec" => Operation::FromNumber,
        "toNat" | "toInt" | "toBitVec" => Operation::ToNumber,
        _ => return None,
    })
}

fn get_float_operation(method: &str) -> Option<Operation> {
    Some(match method {
        "add" => Operation::Binary(BinaryOp::Add),
        "sub" => Operation::Binary(BinaryOp::Sub),
        "mul" => Operation::Binary(BinaryOp::Mul),
        "div" => Operation::Binary(BinaryOp::Div),
        "neg" => Operation::Negate,
        "abs" => Operation::Unary(UnaryOp::Abs),
        "sqrt" => Operation::Unary(UnaryOp::Sqrt),
        "floor" => Operation::Unary(UnaryOp::Floor),
        "ceil" => Operation::Unary(UnaryOp::Ceil),
        "beq" => Operation::Compare(CompareOp::Eq),
        "lt" | "decLt" => Operation::Compare(CompareOp::Lt),
        "le" | "decLe" => Operation::Compare(CompareOp::Le),
        "isNaN" => Operation::IsNan,
        "isInf" => Operation::CompareWithInfinity(CompareOp::Eq),
        "isFinite" => Operation::CompareWithInfinity(CompareOp::Lt),
        "toBits" | "toModel" => Operation::ToBits,
        "ofBits" | "ofModel" => Operation::FromBits,
        _ => return None,
    })
}

impl ScalarPrimitive {
    /// Emits the primitive on `args`, which are the extern's non-erased arguments, and returns its result.
    pub fn emit(&self, f: &mut FunctionBuilder, args: &[Value]) -> Result<Value> {
        let ScalarType { ty, is_signed } = self.owner;
        match (self.operation, args) {
            (Operation::Unary(op), &[value]) => f.unary(op, value),
            (Operation::Binary(op), &[left, right]) => f.binary(op, left, right),
            (Operation::Compare(op), &[left, right]) => f.compare(op, left, right),
            (Operation::Divide, &[dividend, divisor]) => {
                let zero = f.int(ty, 0)?;
                emit_total_division(f, if is_signed { BinaryOp::Div } else { BinaryOp::UDiv }, dividend, divisor, zero)
            }
            (Operation::Remainder, &[dividend, divisor]) => {
                let op = if is_signed { BinaryOp::Rem } else { BinaryOp::URem };
                emit_total_division(f, op, dividend, divisor, dividend)
            }
            (Operation::Negate, &[value]) => {
                let zero = if ty.is_float() { create_float(f, ty, -0.0) } else { f.int(ty, 0)? };
                f.binary(BinaryOp::Sub, zero, value)
            }
            (Operation::Complement, &[value]) => {
                let ones = f.int(ty, -1)?;
                f.binary(BinaryOp::Xor, value, ones)
            }
            (Operation::Log2, &[value]) => {
                let (one, top_index) = (f.int(ty, 1)?, f.int(ty, i64::from(ty.bits()) - 1)?);
                let nonzero = f.binary(BinaryOp::Or, value, one)?;
                let zero_count = f.unary(UnaryOp::LeadingZeros, nonzero)?;
                f.binary(BinaryOp::Sub, top_index, zero_count)
            }
            (Operation::Convert(target), &[value]) => self.owner.emit_conversion(f, value, target),
            (Operation::FromNumber, &[number]) => {
                let word = compute_in_runtime(f, "nat_truncate", &[number])?;
                WORD.emit_conversion(f, word, self.owner)
            }
            (Operation::ToNumber, &[value]) => {
                let function_name = match (ty, is_signed) {
                    (Type::I64, true) => "nat_from_signed",
                    (Type::I64, false) => "nat_from_unsigned",
                    _ => "nat_from_small",
                };
                let word = self.owner.emit_conversion(f, value, WORD)?;
                compute_in_runtime(f, function_name, &[word])
            }
            (Operation::IsNan, &[value]) => f.compare(CompareOp::Ne, value, value),
            (Operation::CompareWithInfinity(op), &[value]) => {
                let (magnitude, infinity) = (f.unary(UnaryOp::Abs, value)?, create_float(f, ty, f32::INFINITY));
                f.compare(op, magnitude, infinity)
            }
            (Operation::ToBits, &[value]) => {
                // Lean gives every NaN the same bits.
                let (bits_type, nan_bits) =
                    if ty == Type::F32 { (Type::I32, 0x7fc0_0000) } else { (Type::I64, 0x7ff8_0000_0000_0000) };
                let (bits, nan_bits) = (f.convert(Conversion::Bits, bits_type, value)?, f.int(bits_type, nan_bits)?);
                let is_nan = f.compare(CompareOp::Ne, value, value)?;
                f.select(is_nan, nan_bits, bits)
            }
            (Operation::FromBits, &[bits]) => {
                // libm treats a signaling NaN differently from a quiet one, as in `pow(NaN, 0)`.
                let (value, nan) = (f.convert(Conversion::Bits, ty, bits)?, create_float(f, ty, f32::NAN));
                let is_nan = f.compare(CompareOp::Ne, value, value)?;
                f.select(is_nan, nan, value)
            }
            (operation, _) => unreachable!("no extern of Lean's applies {operation:?} to {} arguments", args.len()),
        }
    }
}

/// Emits `op` on `dividend` and `divisor`. The result is `fallback` if `divisor` is 0.
fn emit_total_division(
    f: &mut FunctionBuilder,
    op: BinaryOp,
    dividend: Value,
    divisor: Value,
    fallback: Value,
) -> Result<Value> {
    let (zero, one) = (f.int(divisor.ty(), 0)?, f.int(divisor.ty(), 1)?);
    let is_zero = f.compare(CompareOp::Eq, divisor, zero)?;
    let nonzero_divisor = f.select(is_zero, one, divisor)?;
    let result = f.binary(op, dividend, nonzero_divisor)?;
    f.select(is_zero, fallback, result)
}

/// Returns `value` as a constant of the float type `ty`.
fn create_float(f: &mut FunctionBuilder, ty: Type, value: f32) -> Value {
    if ty == Type::F32 { f.f32(value) } else { f.f64(value.into()) }
}

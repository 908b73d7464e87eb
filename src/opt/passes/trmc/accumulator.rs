//! The pending operations on the result of a recursive call, represented as one loop-carried value.

use crate::ir::{BinaryOp, Body, Constant, Decls, Inst, Op, Pos, Type, TypeKind, Value, scalar};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Accumulator {
    /// The result is wrapped in constructors. The accumulator is a hole of this type.
    Hole(Type),
    /// The result is combined with integers by this associative and commutative operation. The accumulator is the
    /// combination of the integers so far.
    Integer(BinaryOp),
}

impl Accumulator {
    /// Returns the accumulator that can defer `inst`, if an operand of `inst` is the result of a recursive call.
    pub fn for_inst(decls: &Decls, body: &Body, inst: &Inst) -> Option<Accumulator> {
        use BinaryOp::*;
        let ty = body.ty(*inst.results.first()?);
        match inst.op {
            Op::Make { .. } => decls.types.find(&TypeKind::Hole(ty)).map(Accumulator::Hole),
            Op::Binary(op @ (Add | Mul | And | Or | Xor)) if !ty.is_float() => Some(Accumulator::Integer(op)),
            _ => None,
        }
    }

    /// Adds to `body` a value for this accumulator, in a function that returns `result_type`.
    pub fn add_value(self, body: &mut Body, result_type: Type) -> Value {
        let (ty, name) = match self {
            Accumulator::Hole(hole_type) => (hole_type, "hole"),
            Accumulator::Integer(_) => (result_type, "so_far"),
        };
        let name = body.add_name(name);
        body.add_value(ty, Some(name))
    }

    /// Returns the instruction that defines `value` as the identity element: an empty hole, or a neutral integer.
    pub fn build_identity(self, body: &mut Body, value: Value, pos: Pos) -> Inst {
        let Accumulator::Integer(op) = self else { return Inst::new(Op::Hole, [], [value], pos) };
        let ty = body.ty(value);
        let identity = match op {
            BinaryOp::Mul => 1,
            BinaryOp::And => scalar::truncate(ty, u64::MAX),
            _ => 0,
        };
        Inst::new(Op::Const, [body.add_constant(ty, Constant::Scalar(identity))], [value], pos)
    }

    /// Rewrites `inst`, whose operand at `operand_index` is the call's result, to compute the accumulator `updated`
    /// from the accumulator `current`.
    pub fn defer_inst(inst: &mut Inst, operand_index: usize, current: Value, updated: Value) {
        if let Op::Make { variant, site } = inst.op {
            inst.op = Op::Extend { variant, field: operand_index as u32, site };
        }
        inst.args.remove(operand_index);
        inst.args.insert(0, current);
        inst.results[0] = updated;
    }

    /// Returns the operation that applies the accumulator to the result of the base case.
    pub fn get_final_op(self) -> Op {
        match self {
            Accumulator::Hole(_) => Op::Plug,
            Accumulator::Integer(op) => Op::Binary(op),
        }
    }
}

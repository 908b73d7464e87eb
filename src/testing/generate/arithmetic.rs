//! Generates the instructions that compute a scalar.

use super::Generator;
use super::scope::Val;
use super::types::{Kind, Ty, Types};
use crate::ir::{BinaryOp, CompareOp, UnaryOp};

fn accepts_unary(op: UnaryOp, ty: Ty) -> bool {
    use UnaryOp::*;
    match op {
        Abs => true,
        Sqrt | Floor | Ceil | Trunc => ty.is_float(),
        LeadingZeros | TrailingZeros | PopCount | ByteSwap => !ty.is_float(),
    }
}

fn accepts_binary(op: BinaryOp, ty: Ty) -> bool {
    use BinaryOp::*;
    match op {
        Add | Sub | Mul | Div | Rem | Min | Max => ty != Ty::BOOL,
        And | Or | Xor => !ty.is_float(),
        CopySign => ty.is_float(),
        UDiv | URem | Shl | Shr | UShr | UMin | UMax | RotateLeft | RotateRight | MulHigh | UMulHigh => {
            !ty.is_float() && ty != Ty::BOOL
        }
    }
}

fn accepts_comparison(op: CompareOp, ty: Ty) -> bool {
    use CompareOp::*;
    match op {
        Eq | Ne | Lt | Le | Gt | Ge => true,
        ULt | ULe | UGt | UGe => !ty.is_float(),
    }
}

impl Generator<'_> {
    /// Emits one instruction whose result has the scalar type `ty`.
    pub fn arithmetic(&mut self, ty: Ty) -> Val {
        let operands = [self.usable(ty), self.usable(ty)];
        let name = self.types.name(ty).to_owned();
        match self.choices.choose_index(10) {
            1 => {
                let flag = self.condition();
                self.define(ty, "select *", &[flag, operands[0], operands[1]])
            }
            2 => {
                let source_type = Types::any_scalar(&mut self.choices);
                let (source, conversion) =
                    (self.usable(source_type), self.choices.choose_one_of(["convert", "uconvert"]));
                self.define(ty, &format!("{conversion} {name} #"), &[source])
            }
            3..7 if ty == Ty::BOOL => self.emit_comparison(),
            // The bits of a computed NaN are unspecified, so floats are never cast to integers.
            3 if ty.is_float() => {
                let bits = self.usable(if ty == Ty::F32 { Ty::I32 } else { Ty::I64 });
                self.define(ty, &format!("bitcast {name} #"), &[bits])
            }
            4 if ty.is_float() => {
                let addend = self.usable(ty);
                self.define(ty, "fma *", &[operands[0], operands[1], addend])
            }
            4 => {
                let op = self.choices.choose_one_of(["add", "sub", "mul"]);
                self.emit(&[ty, Ty::BOOL], &format!("{op}_checked *"), &operands)[0]
            }
            5 => {
                let op = self.choose_op(UnaryOp::ALL, |op| accepts_unary(op, ty));
                self.define(ty, &format!("{} #", op.name()), &operands[..1])
            }
            0 if ty != Ty::BOOL => self.define(ty, "add *", &operands),
            _ => self.emit_binary(ty, operands),
        }
    }

    /// Returns one of `ops` that `is_accepted`. There must be one.
    fn choose_op<T: Copy>(&mut self, ops: &[T], is_accepted: impl Fn(T) -> bool) -> T {
        let accepted: Vec<T> = ops.iter().copied().filter(|&op| is_accepted(op)).collect();
        accepted[self.choices.choose_index(accepted.len())]
    }

    fn emit_binary(&mut self, ty: Ty, [left, mut right]: [Val; 2]) -> Val {
        let op = self.choose_op(BinaryOp::ALL, |op| accepts_binary(op, ty));
        if op == BinaryOp::CopySign {
            // The sign of a computed NaN is unspecified, and a converted integer is never a NaN.
            let integer = self.usable(Ty::I8);
            right = self.define(ty, &format!("convert {} #", self.types.name(ty)), &[integer]);
        } else if op.divides() && !ty.is_float() && !self.dares() {
            right = self.define(ty, "or #, 1", &[right]);
        }
        self.define(ty, &format!("{} *", op.name()), &[left, right])
    }

    /// Emits a comparison of two scalars, or of two arrays of scalars.
    fn emit_comparison(&mut self) -> Val {
        let get_scalar_element = |this: &Self, ty: Ty| match *this.types.kind(ty) {
            Kind::Array(element) if element.is_scalar() => Some(element),
            _ => None,
        };
        let arrays = self.visible(|value| get_scalar_element(self, self[value].ty).is_some());
        let ty = match self.choices.recent(&arrays) {
            Some(array) if self.choices.choose_with_percent(50) => self[array].ty,
            _ => Types::any_scalar(&mut self.choices),
        };
        let scalar_type = get_scalar_element(self, ty).unwrap_or(ty);
        let op = self.choose_op(CompareOp::ALL, |op| accepts_comparison(op, scalar_type));
        let left = self.usable(ty);
        let right = self.holding(&[left], |this| this.usable(ty));
        self.define(Ty::BOOL, &format!("{} *", op.name()), &[left, right])
    }
}

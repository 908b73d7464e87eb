//! Evaluates instructions whose operands are all constants.
//!
//! A constant has no identity and holds no value whose release is observable, so data built at compile time is
//! indistinguishable from data built at run time. An instruction that would trap is not evaluated.

use crate::ir::{Body, Constant, Decls, Inst, Op, Type, scalar};
use smallvec::SmallVec;
use std::sync::Arc;

/// Returns the result of `inst` as a constant, if it has one result and its operands are all constants.
pub fn evaluate_inst(decls: &Decls, body: &Body, inst: &Inst) -> Option<Constant> {
    let [result] = inst.results[..] else { return None };
    if !inst.args.iter().all(|&arg| body.is_constant(arg)) {
        return None;
    }
    let get_bits = |index: usize| body.scalar(inst.args[index]);
    let get_type = |index: usize| body.ty(inst.args[index]);
    let clone_operands =
        || -> Option<Arc<[Constant]>> { inst.args.iter().map(|&arg| body.constant(arg).cloned()).collect() };
    let constant = match (inst.op, inst.args.first().and_then(|&first| body.constant(first))) {
        (Op::Make { variant, .. }, Some(&Constant::Scalar(bits)))
            if decls.types.is_i63_variant(body.ty(result), variant) =>
        {
            Constant::Variant(variant, [Constant::Scalar(scalar::wrap_to_i63(bits))].into())
        }
        (Op::Make { variant, .. }, _) => Constant::Variant(variant, clone_operands()?),
        (Op::Closure { func, lends: false, .. }, _) if decls.funcs[func].is_defined() => {
            Constant::Closure(func, clone_operands()?)
        }
        (Op::Array { .. }, _) if body.ty(result) == Type::STRING => {
            Constant::Bytes((0..inst.args.len()).map(|index| Some(get_bits(index)? as u8)).collect::<Option<_>>()?)
        }
        (Op::Array { .. }, _) => Constant::Array(clone_operands()?),
        (Op::Erase, Some(inner)) => Constant::Erased(get_type(0), Arc::new(inner.clone())),
        (Op::Field { variant, field }, Some(Constant::Variant(actual, fields))) if variant == *actual => {
            fields.get(field as usize)?.clone()
        }
        (Op::Len, Some(Constant::Bytes(bytes))) => Constant::Scalar(bytes.len() as u64),
        (Op::Len, Some(Constant::Array(elements))) => Constant::Scalar(elements.len() as u64),
        (Op::Get, Some(Constant::Bytes(bytes))) => {
            Constant::Scalar((*bytes.get(usize::try_from(get_bits(1)?).ok()?)?).into())
        }
        (Op::Get, Some(Constant::Array(elements))) => elements.get(usize::try_from(get_bits(1)?).ok()?)?.clone(),
        (Op::Is(tested), Some(&Constant::Erased(erased_type, _))) => Constant::Scalar((tested == erased_type).into()),
        (Op::Cast, Some(Constant::Erased(erased_type, inner))) if *erased_type == body.ty(result) => {
            Constant::clone(inner)
        }
        (op, Some(Constant::Scalar(_))) => {
            let operands: SmallVec<u64, 3> = (0..inst.args.len()).map(get_bits).collect::<Option<_>>()?;
            Constant::Scalar(scalar::evaluate(op, get_type(0), body.ty(result), &operands)?)
        }
        _ => return None,
    };
    // The bits of a computed NaN differ between machines.
    let is_nan = |bits: u64| body.ty(result).is_float() && scalar::to_float(body.ty(result), bits).is_nan();
    if matches!(constant, Constant::Scalar(bits) if is_nan(bits)) {
        return None;
    }
    let has_large_operand = inst.args.iter().any(|&arg| body.constant(arg).is_some_and(|operand| !operand.is_small()));
    if has_large_operand { None } else { Some(constant) }
}

//! Checks a constant against its type.

use super::declarations::check_closure_target;
use super::indices::{create_malformed_error, is_valid_func, is_valid_type};
use crate::ir::typing::compute_closure_signature;
use crate::ir::{Constant, Decls, Diagnostic, Pos, Type, TypeKind, scalar};
use rustc_hash::FxHashSet;

/// A closure type, and the position at which a closure of that type is created that passes its captures as borrowed.
pub(super) type BorrowingClosure = (Type, Pos);

pub(super) struct ConstantChecker<'a> {
    decls: &'a Decls,
    /// The child lists that have been checked, each with its parent's type, variant and depth. Constants may share
    /// them.
    checked: FxHashSet<(*const Constant, Type, u32, usize)>,
    pub borrowing_closures: Vec<BorrowingClosure>,
}

impl<'a> ConstantChecker<'a> {
    pub fn new(decls: &'a Decls) -> ConstantChecker<'a> {
        ConstantChecker { decls, checked: FxHashSet::default(), borrowing_closures: Vec::new() }
    }

    pub fn check(&mut self, constant: &'a Constant, ty: Type, pos: Pos) -> Result<(), Diagnostic> {
        self.check_at_depth(constant, ty, pos, 0)
    }

    fn check_at_depth(&mut self, constant: &'a Constant, ty: Type, pos: Pos, depth: usize) -> Result<(), Diagnostic> {
        let (decls, types) = (self.decls, &self.decls.types);
        if depth > Constant::MAX_DEPTH {
            let message = format!("this constant is nested more than {} deep", Constant::MAX_DEPTH);
            return Err(Diagnostic::new("bad-constant", pos, message));
        }
        let mut check_children = |tag: u32, child_types: &mut dyn Iterator<Item = Type>| {
            let children = constant.children();
            if !children.is_empty() && self.checked.insert((children.as_ptr(), ty, tag, depth)) {
                for (child, ty) in children.iter().zip(child_types) {
                    self.check_at_depth(child, ty, pos, depth + 1)?;
                }
            }
            Ok(())
        };
        match (constant, types.kind(ty)) {
            (&Constant::Scalar(bits), TypeKind::Scalar) if scalar::truncate(ty, bits) == bits => Ok(()),
            (Constant::Bytes(_), _) if ty == Type::STRING => Ok(()),
            (Constant::Array(_), &TypeKind::Array(element)) if ty != Type::STRING => {
                check_children(0, &mut std::iter::repeat(element))
            }
            (&Constant::Variant(variant, ref children), _)
                if types.is_i63_variant(ty, variant)
                    && matches!(children[..], [Constant::Scalar(bits)] if scalar::wrap_to_i63(bits) != bits) =>
            {
                Err(Diagnostic::new("bad-constant", pos, "this constant's field is out of the range of an `i63`"))
            }
            (&Constant::Variant(variant, ref children), TypeKind::Data(data))
                if data
                    .variants
                    .get(variant as usize)
                    .is_some_and(|definition| definition.fields.len() == children.len()) =>
            {
                check_children(variant, &mut types.fields(ty, variant).iter().map(|field| field.ty))
            }
            (&Constant::Erased(inner, _), TypeKind::Any) if is_valid_type(decls, inner) && inner != Type::ANY => {
                check_children(inner.as_u32(), &mut std::iter::once(inner))
            }
            (&Constant::Closure(func, _), _) if !is_valid_func(decls, func) => {
                Err(create_malformed_error(pos, "a constant closure names a function that does not exist"))
            }
            (&Constant::Closure(func, ref captures), TypeKind::Closure(signature))
                if compute_closure_signature(decls, func, captures.len()).as_ref() == Some(signature) =>
            {
                check_closure_target(decls, func, pos)?;
                let bound_params = &decls.funcs[func].signature.params[..captures.len()];
                check_children(func.as_u32(), &mut bound_params.iter().map(|param| param.ty))?;
                if bound_params.iter().any(|param| param.is_borrowed()) {
                    self.borrowing_closures.push((ty, pos));
                }
                Ok(())
            }
            _ => Err(Diagnostic::new("bad-constant", pos, format!("this constant is no `{}`", decls.show_type(ty)))),
        }
    }
}

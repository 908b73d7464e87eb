//! Placeholders: constants that stand in a field, a global or an element whose value has been moved out.

use super::{Constant, Type, TypeKind, Types};
use std::sync::Arc;

/// The maximum number of types that the search for one placeholder visits.
const SEARCH_FUEL: usize = 64;
/// The maximum nesting depth of a placeholder.
const MAX_DEPTH: usize = 8;

impl Constant {
    /// Returns a small constant of type `ty`: zero, an empty array, or data whose fields are placeholders.
    ///
    /// Returns `None` if every value of `ty` holds an object, a closure, a weak reference or an `any`. Using the result
    /// changes no analysis of the module, which a constant closure or `any` would.
    pub fn create_placeholder(types: &Types, ty: Type) -> Option<Constant> {
        find_placeholder(types, ty, MAX_DEPTH, &mut { SEARCH_FUEL })
    }

    /// As [`create_placeholder`](Self::create_placeholder), but for `any` it returns an erased zero.
    pub fn create_any_placeholder(types: &Types, ty: Type) -> Option<Constant> {
        if ty == Type::ANY {
            return Some(Constant::Erased(Type::I64, Arc::new(Constant::Scalar(0))));
        }
        Constant::create_placeholder(types, ty)
    }
}

fn find_placeholder(types: &Types, ty: Type, max_depth: usize, fuel: &mut usize) -> Option<Constant> {
    *fuel = fuel.checked_sub(1)?;
    match types.kind(ty) {
        TypeKind::Scalar => Some(Constant::Scalar(0)),
        TypeKind::Array(Type::I8) => Some(Constant::Bytes(Arc::default())),
        TypeKind::Array(_) => Some(Constant::Array(Arc::default())),
        TypeKind::Data(data) => {
            let variants = || data.variants.iter().zip(0..).take(SEARCH_FUEL);
            if let Some((_, index)) = variants().find(|(variant, _)| variant.fields.is_empty()) {
                return Some(Constant::Variant(index, Arc::default()));
            }
            let max_depth = max_depth.checked_sub(1)?;
            let mut finite_variants = variants().filter(|(variant, _)| {
                variant.fields.len() <= SEARCH_FUEL && variant.fields.iter().all(|field| field.ty != ty)
            });
            finite_variants.find_map(|(variant, index)| {
                let fields = variant.fields.iter().map(|field| find_placeholder(types, field.ty, max_depth, fuel));
                Some(Constant::Variant(index, fields.collect::<Option<_>>()?))
            })
        }
        _ => None,
    }
}

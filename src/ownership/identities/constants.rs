//! Gives identities to constants. They are negative, so that `new_identity` never returns one.

use super::{Carrier, Expansion, WRAPPER_VARIANT};
use crate::ir::{Constant, Decls, Type};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Identities are multiples of this, as addresses are.
const IDENTITY_STEP: u64 = 8;

pub(super) struct ConstantRewriter<'a> {
    written_decls: &'a Decls,
    /// The identity of each constant as written. Equal constants have one identity.
    identities: FxHashMap<(Type, Constant), u64>,
}

impl<'a> ConstantRewriter<'a> {
    pub fn new(written_decls: &'a Decls) -> ConstantRewriter<'a> {
        ConstantRewriter { written_decls, identities: FxHashMap::default() }
    }

    /// Returns the identity of `constant`, whose type as written is `ty`.
    pub fn get_identity(&mut self, expansion: &Expansion, ty: Type, constant: &Constant) -> Constant {
        if let Constant::Erased(inner_type, inner) = constant
            && expansion.is_kept_by_erase[*inner_type]
        {
            return self.get_identity(expansion, *inner_type, inner);
        }
        let next_identity = (IDENTITY_STEP * (self.identities.len() as u64 + 1)).wrapping_neg();
        Constant::Scalar(*self.identities.entry((ty, constant.clone())).or_insert(next_identity))
    }

    /// Returns `constant`, whose type as written is `ty`, as a constant of the type that replaces `ty`.
    pub fn rewrite_constant(&mut self, expansion: &Expansion, ty: Type, constant: &Constant) -> Constant {
        let mut children = Vec::new();
        for (index, child) in constant.children().iter().enumerate() {
            if let Some(child_type) = constant.child_type(ty, index, self.written_decls) {
                children.push(self.rewrite_constant(expansion, child_type, child));
            }
        }
        let carrier = expansion.carriers[expansion.replace_type(ty)];
        if carrier == Carrier::DataField && !children.is_empty() {
            children.insert(0, self.get_identity(expansion, ty, constant));
        }
        let rewritten = match *constant {
            Constant::Scalar(_) | Constant::Bytes(_) => constant.clone(),
            Constant::Array(_) => Constant::Array(children.into()),
            Constant::Variant(variant, _) => Constant::Variant(variant, children.into()),
            Constant::Closure(func, _) => Constant::Closure(func, children.into()),
            Constant::Erased(inner_type, _) => {
                Constant::Erased(expansion.replace_type(inner_type), Arc::new(children.swap_remove(0)))
            }
        };
        if let Carrier::Wrapper { .. } = carrier {
            return Constant::Variant(WRAPPER_VARIANT, [self.get_identity(expansion, ty, constant), rewritten].into());
        }
        rewritten
    }
}

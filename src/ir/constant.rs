//! Compile-time constants.

use super::{Decls, FuncId, Type};
use std::sync::Arc;

/// A constant. Its type is stored by the value, global or constant that contains it.
///
/// Constants have no ownership. A constant of a counted type is in static memory and is never counted or freed, so it
/// is valid as either a consumed or a borrowed operand. It contains no class, weak or foreign reference.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Constant {
    /// A scalar's bits, zero-extended from its width.
    Scalar(u64),
    /// An `[i8]`. Such an array is never represented as [`Constant::Array`].
    Bytes(Arc<[u8]>),
    Array(Arc<[Constant]>),
    Variant(u32, Arc<[Constant]>),
    /// A function and its captures. The captures that the function borrows are passed without a copy.
    Closure(FuncId, Arc<[Constant]>),
    /// An `any` that holds a constant of this type.
    Erased(Type, Arc<Constant>),
}

impl Constant {
    /// The maximum nesting depth of constants.
    pub const MAX_DEPTH: usize = 64;

    /// Returns the constants that this one directly contains.
    pub fn children(&self) -> &[Constant] {
        match self {
            Constant::Scalar(_) | Constant::Bytes(_) => &[],
            Constant::Array(children) | Constant::Variant(_, children) | Constant::Closure(_, children) => children,
            Constant::Erased(_, inner) => std::slice::from_ref(inner),
        }
    }

    /// Returns whether the constant is short enough to be printed at each of its uses.
    pub fn is_small(&self) -> bool {
        self.fits_in_budget(&mut 16)
    }

    /// Subtracts the constant's size from `budget`. Returns false as soon as `budget` is exceeded.
    fn fits_in_budget(&self, budget: &mut usize) -> bool {
        let size = if let Constant::Bytes(bytes) = self { 1 + bytes.len() / 8 } else { 1 };
        let Some(remaining) = budget.checked_sub(size) else { return false };
        *budget = remaining;
        self.children().iter().all(|child| child.fits_in_budget(budget))
    }

    /// Returns the number of constants in this one, itself included. Eight bytes of a string count as one.
    pub fn count_nodes(&self) -> usize {
        match self {
            Constant::Bytes(bytes) => 1 + bytes.len() / 8,
            _ => 1 + self.children().iter().map(Constant::count_nodes).sum::<usize>(),
        }
    }

    /// Returns the type of the [child](Self::children) at `index`, given that this constant has type `ty`.
    pub fn child_type(&self, ty: Type, index: usize, decls: &Decls) -> Option<Type> {
        match self {
            Constant::Scalar(_) | Constant::Bytes(_) => None,
            Constant::Array(_) => decls.types.element(ty),
            Constant::Variant(variant, _) => Some(decls.types.fields(ty, *variant).get(index)?.ty),
            Constant::Closure(func, _) => Some(decls.funcs.get(*func)?.signature.params.get(index)?.ty),
            Constant::Erased(inner, _) => Some(*inner),
        }
    }

    /// Returns whether the constant is or contains a closure.
    pub fn contains_closure(&self) -> bool {
        matches!(self, Constant::Closure(..)) || self.children().iter().any(Constant::contains_closure)
    }

    /// Calls `visit` on this constant and on each one nested in it, in preorder.
    pub fn for_each_descendant(&self, visit: &mut impl FnMut(&Constant)) {
        visit(self);
        for child in self.children() {
            child.for_each_descendant(visit);
        }
    }
}

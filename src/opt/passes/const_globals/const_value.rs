//! The values that the evaluator works on. Unlike a [`Constant`], one can be updated in place.

use crate::ir::{Constant, Decls, FuncId, Type};
use std::rc::Rc;

/// No value is nested more deeply than a constant may be, which bounds the recursion here and in dropping one.
#[derive(Clone)]
pub(super) enum ConstValue {
    Scalar(u64),
    Compound(Rc<Compound>),
}

#[derive(Clone)]
pub(super) struct Compound {
    pub kind: CompoundKind,
    pub children: Vec<ConstValue>,
    /// An upper bound on the nesting depth, which is one more than that of the deepest child.
    depth: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CompoundKind {
    Array,
    Variant(u32),
    Closure(FuncId),
    Erased(Type),
}

/// The number of remaining steps. A step is one instruction, or one child that is created or copied.
pub(super) struct Fuel(pub usize);

impl Fuel {
    /// Deducts `steps`. Returns `None`, and deducts nothing, if fewer remain.
    pub fn consume(&mut self, steps: usize) -> Option<()> {
        self.0 = self.0.checked_sub(steps)?;
        Some(())
    }
}

impl ConstValue {
    pub fn new(kind: CompoundKind, children: Vec<ConstValue>) -> Option<ConstValue> {
        let depth = 1 + children.iter().map(ConstValue::depth).max().unwrap_or(0);
        (depth <= Constant::MAX_DEPTH).then(|| ConstValue::Compound(Rc::new(Compound { kind, children, depth })))
    }

    pub fn from_constant(constant: &Constant, fuel: &mut Fuel) -> Option<ConstValue> {
        let kind = match *constant {
            Constant::Scalar(bits) => return Some(ConstValue::Scalar(bits)),
            Constant::Bytes(ref bytes) => {
                fuel.consume(bytes.len() / 8)?;
                return ConstValue::new(
                    CompoundKind::Array,
                    bytes.iter().map(|&byte| ConstValue::Scalar(byte.into())).collect(),
                );
            }
            Constant::Array(_) => CompoundKind::Array,
            Constant::Variant(variant, _) => CompoundKind::Variant(variant),
            Constant::Closure(func, _) => CompoundKind::Closure(func),
            Constant::Erased(ty, _) => CompoundKind::Erased(ty),
        };
        fuel.consume(constant.children().len())?;
        ConstValue::new(
            kind,
            constant.children().iter().map(|child| ConstValue::from_constant(child, fuel)).collect::<Option<_>>()?,
        )
    }

    /// Converts this value to a constant of type `ty`. A shared child consumes `fuel` at each occurrence, since the
    /// constant is printed as a tree.
    pub fn to_constant(&self, ty: Type, decls: &Decls, fuel: &mut Fuel) -> Option<Constant> {
        let Compound { kind, children, .. } = match self {
            ConstValue::Scalar(bits) => return Some(Constant::Scalar(*bits)),
            ConstValue::Compound(compound) => &**compound,
        };
        if ty == Type::STRING {
            fuel.consume(children.len() / 8)?;
            return children
                .iter()
                .map(|byte| Some(byte.as_scalar()? as u8))
                .collect::<Option<_>>()
                .map(Constant::Bytes);
        }
        fuel.consume(children.len())?;
        let get_child_type = |index: usize| match *kind {
            CompoundKind::Array => decls.types.element(ty),
            CompoundKind::Variant(variant) => Some(decls.types.fields(ty, variant).get(index)?.ty),
            CompoundKind::Closure(func) => Some(decls.funcs[func].signature.params.get(index)?.ty),
            CompoundKind::Erased(inner) => Some(inner),
        };
        let mut children =
            children.iter().enumerate().map(|(index, child)| child.to_constant(get_child_type(index)?, decls, fuel));
        Some(match *kind {
            CompoundKind::Array => Constant::Array(children.collect::<Option<_>>()?),
            CompoundKind::Variant(variant) => Constant::Variant(variant, children.collect::<Option<_>>()?),
            CompoundKind::Closure(func) => Constant::Closure(func, children.collect::<Option<_>>()?),
            CompoundKind::Erased(inner) => Constant::Erased(inner, children.next()??.into()),
        })
    }

    pub fn as_scalar(&self) -> Option<u64> {
        if let ConstValue::Scalar(bits) = *self { Some(bits) } else { None }
    }

    /// Returns this `i64` as an index or a length, unless it is negative.
    pub fn as_index(&self) -> Option<usize> {
        usize::try_from(self.as_scalar()? as i64).ok()
    }

    pub fn as_compound(&self) -> Option<&Compound> {
        if let ConstValue::Compound(compound) = self { Some(compound) } else { None }
    }

    /// Returns the children of this value, if it is a compound of `kind`.
    pub fn get_children(&self, kind: CompoundKind) -> Option<&[ConstValue]> {
        self.as_compound().filter(|compound| compound.kind == kind).map(|compound| &compound.children[..])
    }

    /// Returns the children of this value for mutation, if it is a compound of `kind`. `added` are the values that the
    /// caller will add to them.
    pub fn get_children_mut(
        &mut self,
        kind: CompoundKind,
        added: &[ConstValue],
        fuel: &mut Fuel,
    ) -> Option<&mut Vec<ConstValue>> {
        let ConstValue::Compound(shared) = self else { return None };
        let copied_count = if Rc::strong_count(shared) > 1 { shared.children.len() } else { 0 };
        fuel.consume(added.len() + copied_count)?;
        let compound = Rc::make_mut(shared);
        compound.depth = added.iter().map(|child| 1 + child.depth()).fold(compound.depth, usize::max);
        (compound.kind == kind && compound.depth <= Constant::MAX_DEPTH).then_some(&mut compound.children)
    }

    fn depth(&self) -> usize {
        self.as_compound().map_or(0, |compound| compound.depth)
    }
}

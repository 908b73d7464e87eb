//! The macro that turns the instruction table of `op.rs` into [`Op`](super::Op) and its accessors.

use super::{BinaryOp, CompareOp, Conversion, FuncId, GlobalId, Place, Site, Type, UnaryOp};

/// The type of an immediate: a field of an [`Op`](super::Op).
pub(super) trait Immediate {
    /// The value that the parser uses until it has resolved the immediate.
    const PLACEHOLDER: Self;
}

macro_rules! impl_immediate {
    ($($ty:ident = $placeholder:expr),*) => {
        $(impl Immediate for $ty { const PLACEHOLDER: $ty = $placeholder; })*
    };
}

impl_immediate!(
    u32 = 0,
    bool = false,
    Site = Site::Heap,
    Place = Place(0),
    FuncId = FuncId(0),
    GlobalId = GlobalId(0),
    Type = Type::ANY,
    UnaryOp = UnaryOp::Abs,
    BinaryOp = BinaryOp::Add,
    CompareOp = CompareOp::Eq,
    Conversion = Conversion::Signed
);

/// Expands to the binding of the first immediate whose type is the name before the `;`, as an `Option`.
macro_rules! find_immediate {
    ($expected:ident;) => { None };
    (Site; $binding:ident Site $($rest:tt)*) => { Some($binding) };
    (Place; $binding:ident Place $($rest:tt)*) => { Some($binding) };
    ($expected:ident; $binding:ident $ty:ident $($rest:tt)*) => { find_immediate!($expected; $($rest)*) };
}

macro_rules! define_instructions {
    ($(#[$enum_doc:meta])* enum Op {$(
        $(#[$doc:meta])*
        $name:ident $(($position:ident: $position_ty:ident))? $({ $($field:ident: $field_ty:ident),* })?
        = $mnemonic:literal, $syntax:ident, [$($operand:ident),*] -> $results:ident,
        [$($trait:ident),*], [$($property:ident),*];
    )*}) => {
        $(#[$enum_doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Op {
            $($(#[$doc])* $name $(($position_ty))? $({ $($field: $field_ty),* })?,)*
        }

        #[expect(unused_variables, reason = "each accessor binds every immediate, and uses those of one type")]
        impl Op {
            /// One operation for each row, with placeholders for its immediates.
            pub(crate) const PROTOTYPES: &[Op] = &[$(
                Op::$name $(($position_ty::PLACEHOLDER))? $({ $($field: $field_ty::PLACEHOLDER),* })?
            ),*];

            #[inline(always)]
            pub(crate) fn semantics(self) -> &'static Semantics {
                enum Row { $($name),* }
                static TABLE: [Semantics; Op::PROTOTYPES.len()] = [$(
                    Semantics {
                        mnemonic: $mnemonic,
                        syntax: Syntax::$syntax,
                        operands: OperandRoles::new(&[$(OperandRole::$operand),*], Syntax::$syntax),
                        results: ResultRole::$results,
                        traits: Traits::empty()$(.union(Traits::$trait))*,
                        properties: Properties::empty()$(.union(Properties::$property))*,
                    }
                ),*];
                // A row's index equals its variant's discriminant, so this compiles to no branch.
                &TABLE[match self { $(Op::$name { .. } => Row::$name as usize),* }]
            }

            /// Returns where the operation allocates its result, if it has a [`Site`] immediate.
            #[inline(always)]
            pub fn site(self) -> Option<Site> {
                match self {$(
                    Op::$name $(($position))? $({ $($field),* })? => {
                        find_immediate!(Site; $($position $position_ty)? $($($field $field_ty)*)?)
                    }
                )*}
            }

            #[inline(always)]
            fn place(self) -> Option<Place> {
                match self {$(
                    Op::$name $(($position))? $({ $($field),* })? => {
                        find_immediate!(Place; $($position $position_ty)? $($($field $field_ty)*)?)
                    }
                )*}
            }

            /// Returns the prototype of the first row that has `mnemonic`.
            #[inline]
            #[expect(unreachable_patterns, reason = "the forms of `call`, `become` and `address` share a mnemonic")]
            fn find_prototype(mnemonic: &str) -> Option<Op> {
                match mnemonic {
                    "" => None,
                    $($mnemonic => {
                        Some(Op::$name $(($position_ty::PLACEHOLDER))? $({ $($field: $field_ty::PLACEHOLDER),* })?)
                    })*
                    _ => None,
                }
            }

            #[inline]
            fn site_mut(&mut self) -> Option<&mut Site> {
                match self {$(
                    Op::$name $(($position))? $({ $($field),* })? => {
                        find_immediate!(Site; $($position $position_ty)? $($($field $field_ty)*)?)
                    }
                )*}
            }

            /// Returns the place that the operation [accesses](Self::access).
            #[inline]
            pub fn place_mut(&mut self) -> Option<&mut Place> {
                match self {$(
                    Op::$name $(($position))? $({ $($field),* })? => {
                        find_immediate!(Place; $($position $position_ty)? $($($field $field_ty)*)?)
                    }
                )*}
            }
        }
    };
}

pub(super) use {define_instructions, find_immediate};

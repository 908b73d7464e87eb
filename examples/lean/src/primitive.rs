//! The externs that are polymorphic, and so are emitted inline for the types of each call: their names and signatures.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Primitive {
    Array(ArrayOperation),
    Mapping(MappingOperation),
    MakeReference,
    Reference(ReferenceOperation),
    AreReferencesEqual,
    GetAddress,
    /// Answers a question about Lean's own representation of a value, for which `false` is always right.
    AnswerFalse,
    MakeWorld,
    MakeAction,
    Share,
    IsThreaded,
}

/// An operation that is not `Checked` has a proof that its indices are in bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ArrayOperation {
    WithCapacity,
    Replicate,
    Size,
    WordSize,
    Get,
    WordGet,
    CheckedGet,
    Set,
    WordSet,
    CheckedSet,
    Swap,
    CheckedSwap,
    Push,
    Pop,
}

/// The steps of `Array.mapM`: see `rewrite/array_map.rs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MappingOperation {
    Begin,
    Read,
    Clear,
    Write,
    Finish,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReferenceOperation {
    Get,
    Set,
    Swap,
    Take,
}

/// The type of a parameter or result of a primitive, in terms of the type variables α and β.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Erased,
    Bool,
    Word,
    Number,
    Alpha,
    Beta,
    AlphaArray,
    BetaArray,
    AlphaReference,
    /// An array of α that is being mapped to one of β.
    Mapping,
    /// A closure that takes the IO world.
    IoAction,
    /// The runtime's `fn()`.
    RuntimeAction,
}

impl Primitive {
    pub fn from_symbol(symbol: &str) -> Option<Primitive> {
        use ArrayOperation as A;
        Some(match symbol {
            "lean_mk_empty_array_with_capacity" => Primitive::Array(A::WithCapacity),
            "lean_mk_array" => Primitive::Array(A::Replicate),
            "lean_array_get_size" => Primitive::Array(A::Size),
            "lean_array_size" => Primitive::Array(A::WordSize),
            "lean_array_fget" | "lean_array_fget_borrowed" => Primitive::Array(A::Get),
            "lean_array_uget" | "lean_array_uget_borrowed" => Primitive::Array(A::WordGet),
            "lean_array_get" | "lean_array_get_borrowed" => Primitive::Array(A::CheckedGet),
            "lean_array_fset" => Primitive::Array(A::Set),
            "lean_array_uset" => Primitive::Array(A::WordSet),
            "lean_array_set" => Primitive::Array(A::CheckedSet),
            "lean_array_fswap" => Primitive::Array(A::Swap),
            "lean_array_swap" => Primitive::Array(A::CheckedSwap),
            "lean_array_push" => Primitive::Array(A::Push),
            "lean_array_pop" => Primitive::Array(A::Pop),
            "lean_st_mk_ref" => Primitive::MakeReference,
            "lean_st_ref_get" => Primitive::Reference(ReferenceOperation::Get),
            "lean_st_ref_set" => Primitive::Reference(ReferenceOperation::Set),
            "lean_st_ref_swap" => Primitive::Reference(ReferenceOperation::Swap),
            "lean_st_ref_take" => Primitive::Reference(ReferenceOperation::Take),
            "lean_st_ref_ptr_eq" => Primitive::AreReferencesEqual,
            "lean_ptr_addr" => Primitive::GetAddress,
            "lean_is_exclusive_obj" | "lean_is_scalar" => Primitive::AnswerFalse,
            "lean_void_mk" => Primitive::MakeWorld,
            "rcopt_lean_make_action" => Primitive::MakeAction,
            "rcopt_lean_share" => Primitive::Share,
            "rcopt_lean_is_threaded" => Primitive::IsThreaded,
            _ => return None,
        })
    }

    /// Returns the roles of all of Lean's parameters, and that of the result.
    pub fn get_signature(self) -> (&'static [Role], Role) {
        use Role::*;
        match self {
            Primitive::Array(operation) => match operation {
                ArrayOperation::WithCapacity => (&[Erased, Number], AlphaArray),
                ArrayOperation::Replicate => (&[Erased, Number, Alpha], AlphaArray),
                ArrayOperation::Size => (&[Erased, AlphaArray], Number),
                ArrayOperation::WordSize => (&[Erased, AlphaArray], Word),
                ArrayOperation::Get => (&[Erased, AlphaArray, Number, Erased], Alpha),
                ArrayOperation::WordGet => (&[Erased, AlphaArray, Word, Erased], Alpha),
                ArrayOperation::CheckedGet => (&[Erased, Alpha, AlphaArray, Number], Alpha),
                ArrayOperation::Set => (&[Erased, AlphaArray, Number, Alpha, Erased], AlphaArray),
                ArrayOperation::WordSet => (&[Erased, AlphaArray, Word, Alpha, Erased], AlphaArray),
                ArrayOperation::CheckedSet => (&[Erased, AlphaArray, Number, Alpha], AlphaArray),
                ArrayOperation::Swap => (&[Erased, AlphaArray, Number, Number, Erased, Erased], AlphaArray),
                ArrayOperation::CheckedSwap => (&[Erased, AlphaArray, Number, Number], AlphaArray),
                ArrayOperation::Push => (&[Erased, AlphaArray, Alpha], AlphaArray),
                ArrayOperation::Pop => (&[Erased, AlphaArray], AlphaArray),
            },
            Primitive::Mapping(operation) => match operation {
                MappingOperation::Begin => (&[AlphaArray], Mapping),
                MappingOperation::Read => (&[Erased, Mapping, Word, Erased], Alpha),
                MappingOperation::Clear => (&[Erased, Mapping, Word, Erased, Erased], Mapping),
                MappingOperation::Write => (&[Erased, Mapping, Word, Beta, Erased], Mapping),
                MappingOperation::Finish => (&[Mapping], BetaArray),
            },
            Primitive::MakeReference => (&[Erased, Erased, Alpha, Erased], AlphaReference),
            Primitive::Reference(operation) => match operation {
                ReferenceOperation::Get | ReferenceOperation::Take => {
                    (&[Erased, Erased, AlphaReference, Erased], Alpha)
                }
                ReferenceOperation::Set => (&[Erased, Erased, AlphaReference, Alpha, Erased], Erased),
                ReferenceOperation::Swap => (&[Erased, Erased, AlphaReference, Alpha, Erased], Alpha),
            },
            Primitive::AreReferencesEqual => (&[Erased, Erased, AlphaReference, AlphaReference, Erased], Bool),
            Primitive::GetAddress => (&[Erased, Alpha], Word),
            Primitive::AnswerFalse => (&[Erased, Erased], Bool),
            Primitive::MakeWorld => (&[Erased, Erased], Erased),
            Primitive::MakeAction => (&[IoAction, Erased], RuntimeAction),
            Primitive::Share => (&[Erased, Alpha, Erased], Erased),
            Primitive::IsThreaded => (&[Erased], Bool),
        }
    }
}

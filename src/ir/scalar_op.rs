//! The operations that share one row of the instruction table. `scalar.rs` defines their results.

macro_rules! scalar_ops {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $text:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum $name { $($variant),* }

        impl $name {
            pub const ALL: &[$name] = &[$($name::$variant),*];

            /// Returns the mnemonic in the text format.
            pub fn name(self) -> &'static str {
                match self { $($name::$variant => $text),* }
            }

            pub fn from_name(name: &str) -> Option<$name> {
                match name { $($text => Some($name::$variant),)* _ => None }
            }
        }
    };
}

scalar_ops!(
    /// Arithmetic on one scalar. The result has the operand's type.
    UnaryOp {
        Abs = "abs", Sqrt = "sqrt", Floor = "floor", Ceil = "ceil", Trunc = "trunc",
        LeadingZeros = "clz", TrailingZeros = "ctz", PopCount = "popcount", ByteSwap = "bswap",
    }
);
scalar_ops!(
    /// Arithmetic on two scalars of one type.
    BinaryOp {
        Add = "add", Sub = "sub", Mul = "mul", Div = "div", Rem = "rem", UDiv = "udiv", URem = "urem",
        And = "and", Or = "or", Xor = "xor", Shl = "shl", Shr = "shr", UShr = "ushr",
        Min = "min", Max = "max", UMin = "umin", UMax = "umax", CopySign = "copysign",
        RotateLeft = "rotl", RotateRight = "rotr", MulHigh = "mul_high", UMulHigh = "umul_high",
    }
);
scalar_ops!(
    /// A comparison of two scalars or two arrays of scalars, of one type; or, for `Eq` and `Ne`, of two objects.
    CompareOp {
        Eq = "eq", Ne = "ne", Lt = "lt", Le = "le", Gt = "gt", Ge = "ge",
        ULt = "ult", ULe = "ule", UGt = "ugt", UGe = "uge",
    }
);
scalar_ops!(
    /// A conversion between scalar types.
    Conversion { Signed = "convert", Unsigned = "uconvert", Bits = "bitcast" }
);

impl BinaryOp {
    /// Returns whether the operation traps if its right operand is the integer zero.
    pub fn divides(self) -> bool {
        matches!(self, BinaryOp::Div | BinaryOp::Rem | BinaryOp::UDiv | BinaryOp::URem)
    }
}

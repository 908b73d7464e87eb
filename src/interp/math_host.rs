//! The host that supplies the pure functions of C's `<math.h>`.

use super::{Guest, Host, NoHost, Stop};
use crate::ir::{Linkage, Module, Signature, Type};
use rustc_hash::FxHashMap;

/// Supplies the pure functions of C's `<math.h>`, in `double` and `float`, to the externs that declare them with C's
/// signatures. Any other call into C is an error.
#[derive(Clone, Debug, Default)]
pub struct MathHost {
    functions: FxHashMap<String, MathFunction>,
}

#[derive(Clone, Copy, Debug)]
enum MathFunction {
    Double(Implementation<f64>),
    Float(Implementation<f32>),
}

#[derive(Clone, Copy, Debug)]
enum Implementation<T> {
    Unary(fn(T) -> T),
    Binary(fn(T, T) -> T),
    Ternary(fn(T, T, T) -> T),
    /// The second parameter is an `int`.
    Scale(fn(T, i32) -> T),
}

/// Expands to the implementation of the function `$name` for the float type `$ty`. A method of the standard library
/// calls the system's own function, so that the result is that of a native program; `libm` supplies the others.
macro_rules! find_implementation {
    ($name:expr, $ty:ident) => {{
        use Implementation::*;
        type Portable = libm::Libm<$ty>;
        match $name {
            "sin" => Some(Unary($ty::sin)),
            "cos" => Some(Unary($ty::cos)),
            "tan" => Some(Unary($ty::tan)),
            "asin" => Some(Unary($ty::asin)),
            "acos" => Some(Unary($ty::acos)),
            "atan" => Some(Unary($ty::atan)),
            "atan2" => Some(Binary($ty::atan2)),
            "sinh" => Some(Unary($ty::sinh)),
            "cosh" => Some(Unary($ty::cosh)),
            "tanh" => Some(Unary($ty::tanh)),
            "asinh" => Some(Unary(Portable::asinh)),
            "acosh" => Some(Unary(Portable::acosh)),
            "atanh" => Some(Unary(Portable::atanh)),
            "exp" => Some(Unary($ty::exp)),
            "exp2" => Some(Unary($ty::exp2)),
            "expm1" => Some(Unary($ty::exp_m1)),
            "log" => Some(Unary($ty::ln)),
            "log2" => Some(Unary($ty::log2)),
            "log10" => Some(Unary($ty::log10)),
            "log1p" => Some(Unary($ty::ln_1p)),
            "pow" => Some(Binary($ty::powf)),
            "sqrt" => Some(Unary($ty::sqrt)),
            "cbrt" => Some(Unary($ty::cbrt)),
            "hypot" => Some(Binary($ty::hypot)),
            "erf" => Some(Unary(Portable::erf)),
            "erfc" => Some(Unary(Portable::erfc)),
            "tgamma" => Some(Unary(Portable::tgamma)),
            "lgamma" => Some(Unary(Portable::lgamma)),
            "fabs" => Some(Unary($ty::abs)),
            "floor" => Some(Unary($ty::floor)),
            "ceil" => Some(Unary($ty::ceil)),
            "trunc" => Some(Unary($ty::trunc)),
            "round" => Some(Unary($ty::round)),
            "rint" | "nearbyint" => Some(Unary($ty::round_ties_even)),
            "fmod" => Some(Binary(Portable::fmod)),
            "remainder" => Some(Binary(Portable::remainder)),
            "fmin" => Some(Binary($ty::min)),
            "fmax" => Some(Binary($ty::max)),
            "fdim" => Some(Binary(Portable::fdim)),
            "copysign" => Some(Binary($ty::copysign)),
            "nextafter" => Some(Binary(Portable::nextafter)),
            "fma" => Some(Ternary($ty::mul_add)),
            "ldexp" | "scalbn" => Some(Scale(Portable::scalbn)),
            _ => None,
        }
    }};
}

impl<T> Implementation<T> {
    /// Returns whether `signature` is that of this function, where `T` is `float_type`.
    fn has_signature(&self, float_type: Type, signature: &Signature) -> bool {
        let param_types: &[Type] = match self {
            Implementation::Unary(_) => &[float_type],
            Implementation::Binary(_) => &[float_type; 2],
            Implementation::Ternary(_) => &[float_type; 3],
            Implementation::Scale(_) => &[float_type, Type::I32],
        };
        signature.params.iter().map(|param| &param.ty).eq(param_types)
            && signature.results.iter().map(|result| result.ty).eq([float_type])
    }

    fn call(&self, args: &[u64], decode: fn(u64) -> T) -> Option<T> {
        match (self, args) {
            (Implementation::Unary(function), &[x]) => Some(function(decode(x))),
            (Implementation::Binary(function), &[x, y]) => Some(function(decode(x), decode(y))),
            (Implementation::Ternary(function), &[x, y, z]) => Some(function(decode(x), decode(y), decode(z))),
            (Implementation::Scale(function), &[x, exponent]) => Some(function(decode(x), exponent as i32)),
            _ => None,
        }
    }
}

fn find_function(name: &str, signature: &Signature) -> Option<MathFunction> {
    if let Some(function) = find_implementation!(name, f64) {
        return function.has_signature(Type::F64, signature).then_some(MathFunction::Double(function));
    }
    let function = find_implementation!(name.strip_suffix('f')?, f32)?;
    function.has_signature(Type::F32, signature).then_some(MathFunction::Float(function))
}

impl MathHost {
    /// Binds the externs of `module`.
    pub fn new(module: &Module) -> MathHost {
        let mut functions = FxHashMap::default();
        for func in module.decls.funcs.values() {
            if let Linkage::Extern(_) = func.linkage
                && let Some(function) = find_function(&func.name, &func.signature)
            {
                functions.insert(func.name.clone(), function);
            }
        }
        MathHost { functions }
    }
}

impl Host for MathHost {
    fn call(&mut self, name: &str, args: &[u64], guest: &mut Guest<'_, '_>) -> Result<u64, Stop> {
        let result = self.functions.get(name).and_then(|function| match function {
            MathFunction::Double(function) => function.call(args, f64::from_bits).map(f64::to_bits),
            MathFunction::Float(function) => {
                function.call(args, |bits| f32::from_bits(bits as u32)).map(|result| result.to_bits().into())
            }
        });
        result.map_or_else(|| NoHost.call(name, args, guest), Ok)
    }
}

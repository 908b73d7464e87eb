//! Finds the implementation of each extern that a program reaches. It is the first of:
//!
//! 1. a [`Primitive`] or a scalar primitive;
//! 2. a function of the runtime's `.rcir` files that has the declaration's name, or else its symbol;
//! 3. a Lean function that is exported as `rcopt_lean_` and the name with `_` for each `.`, or else as the symbol;
//! 4. the C function with the symbol, if that is not one of Lean's and it takes and returns only scalars.

use crate::decode::Exports;
use crate::primitive::Primitive;
use crate::program::{Body, DeclaredType, Expression, Function, FunctionId, Program};
use crate::runtime::{Runtime, get_scalar_primitive};
use cranelift_entity::SecondaryMap;
use rcopt::cli::Failure;
use std::fmt::Write;

/// The number of missing externs that an error lists.
const MAX_LISTED_EXTERNS: usize = 20;

/// Returns the symbols under which a Lean function may implement `function`.
fn list_symbols(function: &Function) -> Vec<String> {
    let Body::Extern(symbol) = &function.body else { return Vec::new() };
    [format!("rcopt_lean_{}", function.name.replace('.', "_"))].into_iter().chain(symbol.clone()).collect()
}

/// Returns the implementation of `function` by rules 1 and 2. Rule 2 also replaces code in Lean's libraries.
fn find_native_body(function: &Function, runtime: &Runtime) -> Option<Body> {
    let is_ours = function.is_in_library || function.name.starts_with("RcoptLean.");
    let by_name = (is_ours && runtime.defines(&function.name)).then(|| Body::Runtime(function.name.to_string()));
    let Body::Extern(symbol) = &function.body else { return by_name };
    let symbol = symbol.as_deref().unwrap_or_default();
    if let Some(primitive) = Primitive::from_symbol(symbol)
        && primitive.get_signature().0.len() == function.parameters.len()
    {
        return Some(Body::Primitive(primitive));
    }
    if is_ours && let Some(primitive) = get_scalar_primitive(&function.name) {
        return Some(Body::ScalarPrimitive(primitive));
    }
    by_name.or_else(|| (is_reserved(symbol) && runtime.defines(symbol)).then(|| Body::Runtime(symbol.to_owned())))
}

fn is_reserved(symbol: &str) -> bool {
    symbol.starts_with("lean_") || symbol.starts_with("rcopt_lean_")
}

fn find_c_body(function: &Function) -> Option<Body> {
    let Body::Extern(Some(symbol)) = &function.body else { return None };
    let parameter_types = function.parameters.iter().map(|&parameter| function.variables[parameter].declared);
    // Lean passes C an object for a `Unit`, which would displace the arguments after it.
    let is_scalar = |declared: &DeclaredType| matches!(declared, DeclaredType::Scalar(_));
    let has_only_scalars = parameter_types.skip_while(is_scalar).all(|declared| declared == DeclaredType::Erased)
        && (is_scalar(&function.result) || function.result == DeclaredType::Erased);
    (has_only_scalars && !is_reserved(symbol)).then(|| Body::C(symbol.clone()))
}

/// Returns the runtime's Lean modules that implement externs of `program`.
pub fn list_required_modules(program: &Program, runtime: &Runtime) -> Vec<&'static str> {
    let functions = program.functions.values().filter(|function| find_native_body(function, runtime).is_none());
    functions.flat_map(list_symbols).filter_map(|symbol| runtime.find_exporting_module(&symbol)).collect()
}

/// Resolves the externs that the entry point reaches, and removes the code of the functions that it does not.
pub fn resolve_externs(program: &mut Program, exports: &Exports, runtime: &Runtime) -> Result<(), Failure> {
    // For each function that is reached, its first caller.
    let mut callers = SecondaryMap::<FunctionId, Option<FunctionId>>::new();
    callers[program.entry] = Some(program.entry);
    let (mut worklist, mut missing) = (std::collections::VecDeque::from([program.entry]), Vec::new());
    while let Some(id) = worklist.pop_front() {
        let function = &mut program.functions[id];
        if let Some(body) = find_native_body(function, runtime) {
            function.body = body;
        } else if let Some(&export) = list_symbols(function).iter().find_map(|symbol| exports.get(symbol)) {
            function.delegate(Vec::new(), export, function.list_parameter_arguments());
        } else if let Some(body) = find_c_body(function) {
            function.body = body;
        } else if matches!(function.body, Body::Extern(_)) {
            missing.push(id);
        }
        for (_, expression) in function.iter_statements() {
            if let Expression::Call(callee, _) | Expression::Initialize(callee, _) = *expression
                && callers[callee].is_none()
            {
                callers[callee] = Some(id);
                worklist.push_back(callee);
            }
        }
    }
    for (id, function) in &mut program.functions {
        if callers[id].is_none() {
            function.body = Body::Extern(None);
        }
    }
    if missing.is_empty() { Ok(()) } else { Err(create_missing_error(program, &callers, &missing)) }
}

fn create_missing_error(
    program: &Program,
    callers: &SecondaryMap<FunctionId, Option<FunctionId>>,
    missing: &[FunctionId],
) -> Failure {
    let mut message = String::from("the program reaches externs that rcopt-lean does not implement:");
    for &id in missing.iter().take(MAX_LISTED_EXTERNS) {
        let function = &program.functions[id];
        _ = write!(message, "\n  `{}`", function.name);
        if let Body::Extern(Some(symbol)) = &function.body {
            _ = write!(message, " ({symbol})");
        }
        // The entry point is in the user's module, so the search ends.
        let mut chain = std::iter::successors(callers[id], |&id| callers[id]).map(|id| &program.functions[id]);
        if let Some(caller) = chain.find(|caller| !caller.is_in_library || &*caller.name == "main.entry") {
            _ = write!(message, ", from `{}`", caller.name);
            if let Some((line, _)) = caller.position {
                _ = write!(message, " at line {line}");
            }
        }
    }
    if missing.len() > MAX_LISTED_EXTERNS {
        _ = write!(message, "\n  and {} more", missing.len() - MAX_LISTED_EXTERNS);
    }
    Failure::new(message)
}

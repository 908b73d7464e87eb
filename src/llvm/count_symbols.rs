//! The symbols through which C copies and destroys the counted values that it receives.
//!
//! Two modules in one process may have types of the same name, so each symbol contains an *anchor*: `main` or the name
//! of an export, which no other module can define. The module defines the symbol for every anchor that a header could
//! choose, so a header stays valid when exports are added or reordered.
//!
//! | the type is | anchors |
//! | --- | --- |
//! | in the signature of an export | Each such export |
//! | only in externs, callbacks or `forget`, in a module with `@main` | `main` |
//! | only in those, in a library | Every export. To keep the number of symbols linear, all these types share one dispatch function, which takes a key for the type and the operation |

use super::Target;
use super::function_writer::FunctionWriter;
use super::header::iter_exports;
use super::helper::ModuleFragment;
use super::plan::Plan;
use crate::analysis::shape::Slot;
use crate::analysis::sparse;
use crate::ir::{Decls, Inst, Module, Op, Signature, Type};
use crate::layout::ModuleUsage;
use rustc_hash::{FxHashMap, FxHashSet};
use std::fmt::Write;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Copy,
    Destroy,
}

/// A counted type whose values C receives.
pub struct CrossingType<'a> {
    pub ty: Type,
    pub access: Access<'a>,
}

/// How C reaches the operations of a type.
pub enum Access<'a> {
    /// By a symbol for each operation and each of `anchors`, which is not empty. The header uses the first anchor.
    Direct { anchors: Vec<&'a str> },
    /// By the dispatch function. The header uses its symbol for `anchor`, unless [`find_reaching_exports`] finds one.
    Dispatched { anchor: &'a str },
}

/// Returns `text` with each byte that is not a letter or digit written as `_` and two hexadecimal digits.
pub fn mangle(text: &str) -> String {
    let mut mangled = String::with_capacity(text.len());
    for byte in text.bytes() {
        if byte.is_ascii_alphanumeric() {
            mangled.push(byte.into());
        } else {
            _ = write!(mangled, "_{byte:02x}");
        }
    }
    mangled
}

pub fn format_dispatcher_symbol(anchor: &str) -> String {
    format!("rcopt_{}__dispatch", mangle(anchor))
}

impl Operation {
    pub const ALL: [Operation; 2] = [Operation::Copy, Operation::Destroy];

    pub fn format_symbol(self, decls: &Decls, anchor: &str, ty: Type) -> String {
        let verb = if self == Operation::Copy { "copy" } else { "destroy" };
        format!("rcopt_{}__{}__{verb}", mangle(anchor), mangle(&decls.show_type(ty).to_string()))
    }

    /// Returns the key for the dispatch function: the 64-bit FNV-1a hash of the symbol without an anchor.
    pub fn compute_key(self, decls: &Decls, ty: Type) -> u64 {
        let add_byte = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        self.format_symbol(decls, "", ty).bytes().fold(0xcbf2_9ce4_8422_2325, add_byte)
    }
}

/// Returns the types that C receives. A module with neither `@main` nor exports never runs, and so has none.
pub fn collect_crossing_types<'a>(decls: &'a Decls, usage: &ModuleUsage) -> Vec<CrossingType<'a>> {
    let has_main = decls.main().is_some();
    let mut anchors_by_type = FxHashMap::<Type, Vec<&str>>::default();
    for (_, func) in iter_exports(decls) {
        for param in func.signature.params.iter().chain(&func.signature.results) {
            let anchors = anchors_by_type.entry(param.ty).or_default();
            if anchors.last() != Some(&func.name.as_str()) {
                anchors.push(&func.name);
            }
        }
    }
    let first_export = iter_exports(decls).next().map(|(_, func)| func.name.as_str());
    let mut types = Vec::new();
    for ty in usage.iter_c_boundary_types() {
        let access = match (anchors_by_type.remove(&ty), first_export) {
            (Some(anchors), _) => Access::Direct { anchors },
            _ if has_main => Access::Direct { anchors: vec!["main"] },
            (None, Some(anchor)) => Access::Dispatched { anchor },
            (None, None) => continue,
        };
        types.push(CrossingType { ty, access });
    }
    types
}

/// Returns, for each type, the first export that reaches an instruction which exchanges that type with C. Unlike the
/// first export of all, this one does not change when an unrelated export is added.
pub fn find_reaching_exports(module: &Module) -> FxHashMap<Type, &str> {
    let decls = &module.decls;
    let mut anchors = FxHashMap::default();
    let mut visited = FxHashSet::default();
    for (export_id, export) in iter_exports(decls) {
        let mut add_anchor = |ty: Type| _ = anchors.entry(ty).or_insert(export.name.as_str());
        sparse::solve([export_id], |func, worklist| {
            if !visited.insert(func) {
                return;
            }
            let body = &module.bodies[func];
            for inst in body.all_insts() {
                match inst.op {
                    Op::Call(target)
                    | Op::Become(target)
                    | Op::Closure { func: target, .. }
                    | Op::AddressOfFunc(target) => worklist.push(target),
                    Op::Forget => add_anchor(body.ty(inst.args[0])),
                    _ => {}
                }
                if let Some(signature) = get_c_signature(decls, inst) {
                    for param in signature.params.iter().chain(&signature.results) {
                        add_anchor(param.ty);
                    }
                }
            }
        });
    }
    anchors
}

/// Returns the signature of the C function that `inst` refers to, or of the function that it exposes to C.
fn get_c_signature<'a>(decls: &'a Decls, inst: &Inst) -> Option<&'a Signature> {
    match inst.op {
        Op::CallPointer(ty) => decls.types.closure(ty),
        Op::AddressOfFunc(target) => Some(&decls.funcs[target].signature),
        Op::Call(target) | Op::Become(target) | Op::Closure { func: target, .. }
            if !decls.funcs[target].is_defined() =>
        {
            Some(&decls.funcs[target].signature)
        }
        _ => None,
    }
}

/// Defines the functions that copy and destroy each type that C receives, under all of their symbols.
pub fn define_functions(plan: &Plan) -> Vec<ModuleFragment> {
    let decls = plan.decls;
    let mut fragments = Vec::new();
    let mut dispatch_cases = Vec::new();
    for CrossingType { ty, access } in collect_crossing_types(decls, &plan.usage) {
        for operation in Operation::ALL {
            let anchors = match &access {
                Access::Direct { anchors } => &anchors[..],
                Access::Dispatched { anchor } => std::slice::from_ref(anchor),
            };
            let symbols: Vec<String> =
                anchors.iter().map(|anchor| operation.format_symbol(decls, anchor, ty)).collect();
            let fragment = fragments.push_mut(FunctionWriter::new(plan).define_c_rc_function(
                ty,
                &symbols[0],
                operation == Operation::Copy,
            ));
            let function_type = if operation == Operation::Copy { "ptr (ptr)" } else { "void (ptr)" };
            write_aliases(plan, &mut fragment.text, &symbols, function_type);
            if let Access::Dispatched { .. } = access {
                dispatch_cases.push((operation.compute_key(decls, ty), operation, symbols[0].clone()));
            }
        }
    }
    if !dispatch_cases.is_empty() {
        fragments.push(define_dispatcher(plan, &dispatch_cases));
    }
    fragments
}

/// Defines the function that takes a value and a key, and returns the value. Each of `cases` is a key, its operation
/// and the symbol of the function to call.
fn define_dispatcher(plan: &Plan, cases: &[(u64, Operation, String)]) -> ModuleFragment {
    let mut writer = FunctionWriter::new(plan);
    let value = writer.create_register(Slot::Ptr);
    let key = writer.create_register(Slot::I64);
    let labels: Vec<_> = cases.iter().map(|_| writer.create_label()).collect();
    let unknown_key = writer.create_label();
    writer.emit_switch(key, cases.iter().map(|case| case.0).zip(labels.iter().copied()), unknown_key);
    for ((_, operation, symbol), label) in cases.iter().zip(labels) {
        writer.start_block(label);
        let results: &[Slot] = if *operation == Operation::Copy { &[Slot::Ptr] } else { &[] };
        writer.emit_call("call", format_args!("@{symbol}"), &[value], results);
        writer.emit_return(&[value]);
    }
    writer.start_block(unknown_key);
    writer.trap_with_message("@rc.text.unknown_key", "the C header names a type that the module does not pass to C");
    let symbols: Vec<String> = iter_exports(plan.decls).map(|(_, func)| format_dispatcher_symbol(&func.name)).collect();
    let mut fragment = writer.into_fragment(format_args!("ptr @{}({value}, {key}) #0", symbols[0]));
    write_aliases(plan, &mut fragment.text, &symbols, "ptr (ptr, i64)");
    fragment
}

/// Defines each of `symbols` after the first as an alias of the first. SPIR has no aliases.
fn write_aliases(plan: &Plan, text: &mut String, symbols: &[String], function_type: &str) {
    if plan.options.target != Target::Spir64 {
        for alias in &symbols[1..] {
            _ = writeln!(text, "@{alias} = alias {function_type}, ptr @{}", symbols[0]);
        }
    }
}

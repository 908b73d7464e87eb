//! The C header of a module.

use super::count_symbols::{self, Access, CrossingType, Operation, format_dispatcher_symbol};
use crate::ir::{Decls, Func, FuncId, Linkage, Module, Param, Type, TypeKind};
use crate::layout::ModuleUsage;
use rustc_hash::{FxHashMap, FxHashSet};
use std::fmt::Write;

/// The words that C, C++ or their compilers reserve, beyond those that [`is_reserved`] covers.
const KEYWORDS: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await \
    co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete do \
    double dynamic_cast else enum explicit export extern false float for friend goto if inline int linux long mutable \
    namespace new noexcept not not_eq NULL nullptr operator or or_eq private protected public register \
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch \
    template this thread_local throw true try typedef typeid typename typeof typeof_unqual union unix unsigned using \
    virtual void volatile while xor xor_eq";

/// Returns whether `name` has a form that is reserved for the compiler or for `<stdint.h>`.
fn is_reserved(name: &str) -> bool {
    let has_prefix = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let has_suffix = |suffixes: &[&str]| suffixes.iter().any(|suffix| name.ends_with(suffix));
    name.strip_prefix('_').is_some_and(|rest| rest.starts_with(|c: char| c == '_' || c.is_ascii_uppercase()))
        || has_prefix(&["int", "uint", "char", "wchar"]) && has_suffix(&["_t"])
        || has_prefix(&["INT", "UINT", "PTRDIFF_", "SIG_ATOMIC_", "SIZE_", "WCHAR_", "WINT_"])
            && has_suffix(&["_MIN", "_MAX", "_WIDTH", "_C"])
}

/// Returns the functions that C may call by name.
pub fn iter_exports(decls: &Decls) -> impl Iterator<Item = (FuncId, &Func)> {
    decls.funcs.iter().filter(|(_, func)| func.linkage == Linkage::Export && func.name != "main")
}

/// Returns `text` as a C identifier, with `_` for each run of other characters.
fn to_c_identifier(text: &str) -> String {
    let words: Vec<&str> = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let joined = words.join("_");
    if joined.starts_with(|c: char| c.is_ascii_alphabetic()) { joined } else { format!("rc{joined}") }
}

/// Returns a name that is derived from `preferred` and is not yet in `used_names`, and adds it to that set.
fn allocate_name(used_names: &mut FxHashSet<String>, preferred: &str) -> String {
    let stem = if is_reserved(preferred) { format!("rc{preferred}") } else { preferred.to_owned() };
    let mut name = stem.clone();
    while !used_names.insert(name.clone()) {
        name = format!("{stem}_{}", used_names.len() + name.len());
    }
    name
}

/// Returns the text of the C header of `module`.
pub fn format_header(module: &Module, usage: &ModuleUsage) -> String {
    let decls = &module.decls;
    let reaching_exports = count_symbols::find_reaching_exports(module);
    let path = decls.sources.files().first().map_or("module", |file| &file.name);
    let prefix = to_c_identifier(path.rsplit('/').next().and_then(|name| name.split('.').next()).unwrap_or(path));
    let mut text =
        "/* Written by rcopt. A counted value is an opaque pointer. Destroy each result, and each copy, once. */\n\
        #pragma once\n#include <stdbool.h>\n#include <stdint.h>\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n"
            .to_owned();
    let mut used_names: FxHashSet<String> = KEYWORDS.split(' ').map(str::to_owned).collect();
    let mut export_names = Vec::new();
    for (_, func) in iter_exports(decls) {
        export_names.push(allocate_name(&mut used_names, &to_c_function_name(&func.name)));
    }
    let mut type_names = FxHashMap::default();
    for CrossingType { ty, mut access } in count_symbols::collect_crossing_types(decls, usage) {
        if let Access::Dispatched { anchor } = &mut access
            && let Some(reaching_export) = reaching_exports.get(&ty)
        {
            *anchor = reaching_export;
        }
        let suffix = to_c_identifier(&decls.show_type(ty).to_string().replace('[', " array "));
        let name = allocate_name(&mut used_names, &format!("{prefix}_{suffix}"));
        declare_type(&mut text, decls, &CrossingType { ty, access }, &name, &mut used_names);
        type_names.insert(ty, name);
    }
    text.push('\n');
    for ((_, func), name) in iter_exports(decls).zip(export_names) {
        declare_function(&mut text, decls, func, &name, &type_names);
    }
    text + "\n#ifdef __cplusplus\n}\n#endif\n"
}

/// Appends to `text` the opaque struct `name` for `crossing_type`, and the functions that copy and destroy its values.
fn declare_type(
    text: &mut String,
    decls: &Decls,
    crossing_type: &CrossingType,
    name: &str,
    used_names: &mut FxHashSet<String>,
) {
    let ty = crossing_type.ty;
    let copy_name = allocate_name(used_names, &format!("{name}_copy"));
    let destroy_name = allocate_name(used_names, &format!("{name}_destroy"));
    let copy_prototype = format!("{name} *{copy_name}({name} *borrowed)");
    let destroy_prototype = format!("void {destroy_name}({name} *owned)");
    _ = writeln!(text, "\ntypedef struct {name} {name};");
    match &crossing_type.access {
        Access::Direct { anchors } => {
            let [copy, destroy] = Operation::ALL.map(|operation| operation.format_symbol(decls, anchors[0], ty));
            _ = writeln!(text, "{copy_prototype} __asm__(\"{copy}\");\n{destroy_prototype} __asm__(\"{destroy}\");");
        }
        Access::Dispatched { anchor } => {
            let dispatcher = allocate_name(used_names, &format!("{name}_dispatch"));
            let symbol = format_dispatcher_symbol(anchor);
            let [copy, destroy] = Operation::ALL.map(|operation| operation.compute_key(decls, ty));
            _ = writeln!(text, "{name} *{dispatcher}({name} *value, uint64_t key) __asm__(\"{symbol}\");");
            _ = writeln!(text, "static inline {copy_prototype} {{ return {dispatcher}(borrowed, {copy:#x}u); }}");
            _ = writeln!(text, "static inline {destroy_prototype} {{ {dispatcher}(owned, {destroy:#x}u); }}");
        }
    }
}

fn to_c_function_name(name: &str) -> String {
    let has_only_identifier_bytes = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if has_only_identifier_bytes && name.starts_with(|c: char| !c.is_ascii_digit()) {
        name.to_owned()
    } else {
        to_c_identifier(name)
    }
}

/// Appends to `text` the prototype of the export `func`, under the C name `name`.
fn declare_function(text: &mut String, decls: &Decls, func: &Func, name: &str, type_names: &FxHashMap<Type, String>) {
    let format_c_type = |param @ Param { ty, .. }: Param| match (ty, decls.types.kind(ty)) {
        (Type::BOOL, _) => "bool ".to_owned(),
        (Type::F32, _) => "float ".to_owned(),
        (Type::F64, _) => "double ".to_owned(),
        _ if param.is_unsigned() => format!("uint{}_t ", ty.bits()),
        (_, TypeKind::Scalar) if ty.is_int() => format!("int{}_t ", ty.bits()),
        _ => format!("{} *", type_names.get(&ty).map_or("void", |name| name)),
    };
    let format_param = |(index, param): (usize, &Param)| {
        let role = if param.ty.is_scalar() {
            "value"
        } else if param.is_borrowed() {
            "borrowed"
        } else {
            "owned"
        };
        format!("{}{role}{}", format_c_type(*param), index + 1)
    };
    let params: Vec<String> = func.signature.params.iter().enumerate().map(format_param).collect();
    let result = func.signature.results.first().map_or("void ".to_owned(), |result| format_c_type(*result));
    _ = write!(text, "{result}{name}({})", if params.is_empty() { "void".to_owned() } else { params.join(", ") });
    if name != func.name {
        _ = write!(text, " __asm__(\"{}\")", func.name.bytes().map(|byte| format!("\\{byte:03o}")).collect::<String>());
    }
    text.push_str(";\n");
}

//! Assembles a module: its functions, their dependencies, and the declarations of C's symbols.

use super::function_writer::{Dependency, FunctionWriter};
use super::helper::{Helper, ModuleFragment};
use super::lower::{self, format_c_symbol};
use super::plan::Plan;
use super::runtime::Runtime;
use super::{count_symbols, header, metadata, module_guards};
use crate::ir::{Body, Diagnostic, FuncId, Init, Linkage, Pos, Workers, show_name};
use crate::verify::Verified;
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;
use std::fmt::Write;

/// The number of functions in one task of a worker.
const BATCH_SIZE: usize = 32;

/// The C functions to which LLVM may introduce calls.
const IMPLICIT_LIBCALLS: [&str; 10] =
    ["memcpy", "memmove", "memset", "memcmp", "bcmp", "strlen", "fmod", "fmodf", "fputs", "fwrite"];

/// The text of a module, in consecutive parts that each have whole definitions, and the helpers that it defines.
pub struct LinkedModule {
    pub parts: Vec<String>,
    pub helpers: Vec<Helper>,
}

/// Returns the text of `module`, which starts with `prologue`.
pub fn link(
    plan: &Plan,
    module: Verified,
    workers: &Workers,
    mut prologue: String,
) -> Result<LinkedModule, Diagnostic> {
    plan.define_globals(&mut prologue);
    module_guards::define_export_markers(plan, &mut prologue);
    let defined: Vec<(FuncId, &Body)> = module.defined().collect();
    let mut fragments = workers.map(defined.chunks(BATCH_SIZE), |batch| {
        batch.iter().map(|&(id, body)| lower::define_function(plan, id, body)).collect::<ModuleFragment>()
    });
    fragments.extend(define_entry_points(plan));
    let mut parts = vec![prologue];
    let (helpers, dependencies) = append_with_helpers(plan, workers, fragments, &mut parts);

    let text = parts.push_mut(String::new());
    let runtime_items = dependencies.iter().filter_map(|dependency| match dependency {
        Dependency::Runtime(name) => Some(*name),
        _ => None,
    });
    let runtime = Runtime::link(plan, runtime_items.collect());
    for dependency in &dependencies {
        if let Dependency::Declaration(declaration) = dependency
            && !runtime.has_item(declaration)
        {
            text.push_str(declaration);
        }
    }
    preserve_signatures(&dependencies, text);
    declare_c_symbols(plan, &runtime, &dependencies, text)?;
    lower::define_position_tables(plan, &dependencies, text);
    runtime.write(text);
    metadata::define_metadata(plan, &module, text);
    Ok(LinkedModule { parts, helpers })
}

/// Appends to `parts` the text of `fragments`, and of every helper that they transitively depend on. Returns those
/// helpers, and the other dependencies.
fn append_with_helpers(
    plan: &Plan,
    workers: &Workers,
    mut fragments: Vec<ModuleFragment>,
    parts: &mut Vec<String>,
) -> (Vec<Helper>, BTreeSet<Dependency>) {
    let mut all_helpers = Vec::new();
    let mut dependencies = FxHashSet::default();
    // Each iteration defines, in parallel, the helpers that the previous one was the first to depend on.
    while !fragments.is_empty() {
        let mut helpers = Vec::new();
        for fragment in fragments {
            parts.push(fragment.text);
            for dependency in fragment.dependencies {
                if dependencies.insert(dependency.clone())
                    && let Dependency::Helper(helper) = dependency
                {
                    helpers.push(helper);
                }
            }
        }
        helpers.sort_unstable();
        fragments =
            workers.map(helpers.chunks(BATCH_SIZE), |batch| batch.iter().map(|helper| helper.define(plan)).collect());
        all_helpers.extend(helpers);
    }
    dependencies.retain(|dependency| !matches!(dependency, Dependency::Helper(_)));
    (all_helpers, dependencies.into_iter().collect())
}

/// Takes the address of each function whose signature LLVM must not change.
fn preserve_signatures(dependencies: &BTreeSet<Dependency>, text: &mut String) {
    let mut symbols = Vec::new();
    for dependency in dependencies {
        if let Dependency::PreservedSignature(symbol) = dependency {
            symbols.push(symbol.clone());
        }
    }
    write_compiler_used(&symbols, text);
}

/// Appends the definition of `llvm.compiler.used` to `text`, unless `symbols` is empty.
pub fn write_compiler_used(symbols: &[String], text: &mut String) {
    if !symbols.is_empty() {
        let count = symbols.len();
        let list = symbols.join(", ptr ");
        _ = writeln!(
            text,
            "@llvm.compiler.used = appending global [{count} x ptr] [ptr {list}], section \"llvm.metadata\""
        );
    }
}

/// Defines the functions that C or the system calls.
fn define_entry_points(plan: &Plan) -> Vec<ModuleFragment> {
    let mut fragments = Vec::new();
    for (id, func) in header::iter_exports(plan.decls) {
        fragments.push(FunctionWriter::new(plan).define_c_wrapper(id, "", format_c_symbol(&func.name)));
    }
    fragments.extend(count_symbols::define_functions(plan));
    if let Some(main) = plan.decls.main() {
        fragments.push(FunctionWriter::new(plan).define_main(main));
    }
    if plan.has_counters() {
        fragments.push(FunctionWriter::new(plan).define_report());
    }
    fragments
}

/// Declares the externs that `runtime` does not declare, and checks every name that C shares with the module.
fn declare_c_symbols(
    plan: &Plan,
    runtime: &Runtime,
    dependencies: &BTreeSet<Dependency>,
    text: &mut String,
) -> Result<(), Diagnostic> {
    for (id, func) in &plan.decls.funcs {
        if let Linkage::Extern(_) | Linkage::Export = func.linkage {
            check_symbol(&func.name, func.pos)?;
        }
        match (func.linkage, runtime.has_declaration(&func.name)) {
            (Linkage::Extern(_), false) => text.push_str(&lower::declare_extern(plan, id)),
            (Linkage::Export, is_declared) if is_declared || is_called_by_llvm(&func.name, dependencies) => {
                let message = format!(
                    "{} cannot be exported: the runtime uses C's function of that name",
                    plan.decls.show_func(id)
                );
                return Err(Diagnostic::new("reserved-symbol", func.pos, message).help("give it another name"));
            }
            _ => {}
        }
    }
    for global in plan.decls.globals.values().filter(|global| global.init == Init::Extern) {
        check_symbol(&global.name, global.pos)?;
        if !runtime.has_declaration(&global.name) {
            _ = writeln!(text, "{} = external global [0 x i8]", format_c_symbol(&global.name));
        }
    }
    Ok(())
}

/// Returns whether LLVM may emit a call of the C function `name` in a module that has `dependencies`.
fn is_called_by_llvm(name: &str, dependencies: &BTreeSet<Dependency>) -> bool {
    let (base_name, float_type) = name.strip_suffix('f').map_or((name, "f64"), |base_name| (base_name, "f32"));
    let is_intrinsic_used = || {
        let intrinsic = format!("@llvm.{base_name}.{float_type}(");
        dependencies.iter().any(
            |dependency| matches!(dependency, Dependency::Declaration(declaration) if declaration.contains(&intrinsic)),
        )
    };
    IMPLICIT_LIBCALLS.contains(&name) || ["floor", "ceil", "trunc", "fma"].contains(&base_name) && is_intrinsic_used()
}

/// Reports an error at `pos` unless `name` can be a C symbol.
fn check_symbol(name: &str, pos: Pos) -> Result<(), Diagnostic> {
    let is_reserved = ["rc.", "rc:", "llvm."].iter().any(|prefix| name.starts_with(prefix));
    if is_reserved || name.is_empty() || name.contains(|c: char| c.is_control()) {
        let error =
            Diagnostic::new("reserved-symbol", pos, format!("`{}` cannot be a symbol of C", show_name('@', name)));
        return Err(error.help("it may not be empty, hold a control character, or begin with `rc.`, `rc:` or `llvm.`"));
    }
    Ok(())
}

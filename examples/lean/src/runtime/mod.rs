//! The files of `runtime/`, and which of them a program needs.
//!
//! | file | is used if |
//! | --- | --- |
//! | `name.rcir` | It defines a function that the program or another used file mentions |
//! | `name.c` | `name.rcir` is |
//! | `Name.lean` | It exports the symbol of an extern that the program reaches, or a used module imports it |

mod scalars;

pub use scalars::{ScalarPrimitive, get_scalar_primitive};

use crate::program::{Body, Program};
use rcopt::builder::{self, FunctionBuilder, ModuleBuilder, Value};
use rcopt::cli::Failure;
use rcopt::ir::{Signature, Type, Workers};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// The name and the text of each file.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/runtime_files.rs"));
/// The files that define the functions which the emitter calls in any program, and in one with threads.
const BASE_FILES: [&str; 3] = ["main", "nat", "string"];
const THREADS_FILE: &str = "threads";

/// The first component of the name of each Lean module.
pub const MODULE_ROOT: &str = "RcoptLean";
/// The Lean modules that nearly every program needs.
pub const BASE_MODULES: [&str; 2] = ["Core", "Values"];
/// `main.c` wraps `main` to give it a large stack.
pub const LINK_ARGUMENTS: [&str; 4] = ["-Wl,--wrap=main", "-lgmp", "-lm", "-pthread"];

/// An index of the files. It has their names without the extension.
pub struct Runtime {
    files_by_function: FxHashMap<&'static str, &'static str>,
    modules_by_export: FxHashMap<&'static str, &'static str>,
}

#[derive(Clone, Copy)]
pub struct RuntimeTypes {
    pub number: Type,
    pub string: Type,
    pub float_array: Type,
    pub action: Type,
}

/// Returns the names without `extension`, and the texts, of the files that have it.
pub fn iter_files(extension: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    FILES.iter().filter_map(move |&(name, text)| Some((name.strip_suffix(extension)?.strip_suffix('.')?, text)))
}

pub fn find_file(stem: &str, extension: &str) -> Option<&'static str> {
    iter_files(extension).find(|&(name, _)| name == stem).map(|(_, text)| text)
}

/// Returns the name at the start of `text`, which follows an `@`.
fn parse_item_name(text: &str) -> &str {
    match text.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => text.split(|c: char| !c.is_ascii_alphanumeric() && !"_.$".contains(c)).next(),
    }
    .unwrap_or_default()
}

/// Returns the runtime's Lean modules that `module` imports.
pub fn list_imports(module: &str) -> Vec<&'static str> {
    let lines = find_file(module, "lean").unwrap_or_default().lines();
    lines.filter_map(|line| line.strip_prefix("import ")?.strip_prefix(MODULE_ROOT)?.strip_prefix('.')).collect()
}

/// Calls the function `name` of a runtime file that is loaded whenever this is reached.
pub fn call_runtime(f: &mut FunctionBuilder, name: &str, arguments: &[Value]) -> builder::Result<Option<Value>> {
    let func = f.module().find_function(name).unwrap_or_else(|| panic!("the runtime defines `@{name}`"));
    Ok(f.call(func, arguments)?.pop())
}

/// Like [`call_runtime`], for a function with a result.
pub fn compute_in_runtime(f: &mut FunctionBuilder, name: &str, arguments: &[Value]) -> builder::Result<Value> {
    Ok(call_runtime(f, name, arguments)?.unwrap_or_else(|| panic!("`@{name}` has a result")))
}

impl Runtime {
    pub fn new() -> Runtime {
        let mut runtime = Runtime { files_by_function: FxHashMap::default(), modules_by_export: FxHashMap::default() };
        for (file, text) in iter_files("rcir") {
            let items = text.lines().filter(|line| !line.starts_with([' ', '/']) && !line.starts_with("extern"));
            let names = items.filter_map(|line| Some(parse_item_name(line.split_once("fn @")?.1)));
            runtime.files_by_function.extend(names.map(|name| (name, file)));
        }
        for (module, text) in iter_files("lean") {
            let symbols = text.split("export ").skip(1).map(parse_item_name);
            runtime.modules_by_export.extend(symbols.map(|symbol| (symbol, module)));
        }
        runtime
    }

    /// Returns whether an `.rcir` file defines `function`.
    pub fn defines(&self, function: &str) -> bool {
        self.files_by_function.contains_key(function)
    }

    pub fn find_exporting_module(&self, symbol: &str) -> Option<&'static str> {
        self.modules_by_export.get(symbol).copied()
    }

    /// Returns a module that has the files that `program` needs, the types that they declare, and their C code.
    pub fn load(
        &self,
        program: &Program,
        workers: &Workers,
    ) -> Result<(ModuleBuilder, RuntimeTypes, Vec<String>), Failure> {
        let mut worklist = Vec::from(BASE_FILES);
        worklist.extend(program.is_threaded().then_some(THREADS_FILE));
        for function in program.functions.values() {
            if let Body::Runtime(name) = &function.body {
                worklist.extend(self.files_by_function.get(name.as_str()));
            }
        }
        let mut used = BTreeSet::new();
        while let Some(file) = worklist.pop() {
            if used.insert(file) {
                let lines = find_file(file, "rcir").unwrap_or_default().lines();
                let mentions = lines.filter(|line| !line.starts_with("//")).flat_map(|line| line.split('@').skip(1));
                worklist.extend(mentions.filter_map(|text| self.files_by_function.get(parse_item_name(text))));
            }
        }
        let files: Vec<(String, &str)> =
            used.iter().filter_map(|file| Some((format!("runtime/{file}.rcir"), find_file(file, "rcir")?))).collect();
        let files: Vec<(&str, &[u8])> = files.iter().map(|(name, text)| (name.as_str(), text.as_bytes())).collect();
        let mut module = ModuleBuilder::from_text(&files, workers)?;
        let [number, string] = ["Nat", "String"].map(|name| module.find_type(name).expect("a base file declares it"));
        let (float_array, action) = (module.array_type(Type::F64)?, module.closure_type(Signature::default())?);
        let c_sources = used.iter().filter_map(|file| find_file(file, "c")).map(inline_headers);
        Ok((module, RuntimeTypes { number, string, float_array, action }, c_sources.collect()))
    }
}

/// Replaces each line of the C code `text` that includes one of the runtime's headers by that header.
fn inline_headers(text: &str) -> String {
    let find_header = |line: &str| find_file(line.strip_prefix("#include \"")?.strip_suffix(".h\"")?, "h");
    text.lines().map(|line| find_header(line).map_or_else(|| format!("{line}\n"), inline_headers)).collect()
}

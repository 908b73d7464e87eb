//! Checks the templates' syntax, and links all of the runtime under every configuration that a module can have.

use super::configuration::{Conditions, Configuration};
use super::{PRELUDE, Runtime, TEMPLATES, find_symbols, index_items};
use crate::llvm::Target;
use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

/// Stands in for the symbols that the lowering defines and the runtime refers to.
const MODULE_SYMBOLS: &str = "\
@rc.files = private constant [1 x ptr] zeroinitializer
@rc.reasons = private constant [1 x ptr] zeroinitializer
@rc.lines = internal global [1 x ptr] zeroinitializer
@rc.lines.fingerprint = private constant [1 x i8] zeroinitializer
@rc.lines.count = private constant i64 1
define internal void @rc.finish() { ret void }
";

/// The commands that must accept a module on standard input without a message: the newest LLVM and the oldest.
const VERIFIERS: [&str; 2] = [
    "opt-22 -passes=verify,lint -disable-output",
    "clang-15 -cc1 -x ir -emit-llvm-only -disable-llvm-passes -Wno-override-module",
];

fn build_configuration(target: Target, conditions: Conditions) -> Configuration {
    let has_threads = conditions.contains(Conditions::THREADS);
    Configuration {
        target,
        conditions,
        thread_local_storage: if has_threads { "thread_local global" } else { "global" },
        header_alignment: if has_threads { "" } else { ", align 1" },
    }
}

/// Returns whether a module for `target` can have `conditions`.
fn is_reachable(target: Target, conditions: Conditions) -> bool {
    let implies = |premise, conclusion| !conditions.contains(premise) || conclusion;
    let has_libc = target.is_posix() || target == Target::Wasm32;
    conditions.contains(Conditions::COUNTERS) == conditions.intersects(Conditions::COUNTS | Conditions::PROFILE)
        && implies(Conditions::THREADS, target.is_posix() && conditions.contains(Conditions::ERRNO))
        && implies(Conditions::SHARED_TYPES, conditions.contains(Conditions::THREADS))
        && (has_libc || !conditions.intersects(Conditions::ERRNO | Conditions::EXECUTABLE | Conditions::POOL))
}

/// Returns every reachable configuration, beginning for each target with the one that has the most conditions.
fn list_configurations() -> Vec<Configuration> {
    let mut configurations = Vec::new();
    for target in Target::ALL {
        for conditions in (0..=Conditions::all().bits()).rev().map(Conditions::from_bits_truncate) {
            if is_reachable(target, conditions) {
                configurations.push(build_configuration(target, conditions));
            }
        }
    }
    configurations
}

/// Appends the Rust sources under `directory`, except the runtime's, to `text`.
fn read_sources(directory: &Path, text: &mut String) {
    for entry in std::fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_file() {
            text.push_str(&std::fs::read_to_string(path).unwrap());
        } else if !path.ends_with("runtime") {
            read_sources(&path, text);
        }
    }
}

/// Returns the symbols of the runtime that the lowering names.
fn collect_roots() -> BTreeSet<&'static str> {
    let mut sources = String::new();
    read_sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/llvm"), &mut sources);
    let named: BTreeSet<&str> = find_symbols(&sources).collect();
    TEMPLATES.into_iter().flat_map(find_symbols).filter(|symbol| named.contains(symbol)).collect()
}

/// Links every root in `roots` that the lowering may request under `configuration`.
fn link_all(configuration: Configuration, roots: &BTreeSet<&'static str>) -> Runtime {
    let is_available = |root: &&str| match *root {
        "@rc.advise.stack" => configuration.target.is_linux(),
        "@rc.overflow.enter" => configuration.target.is_posix(),
        _ => true,
    };
    Runtime::link_with_configuration(configuration, roots.iter().copied().filter(is_available).collect())
}

fn write_module(runtime: &Runtime) -> String {
    let target = runtime.configuration.target;
    let (layout, triple) = (target.get_data_layout(), target.triple());
    let mut text = format!("target datalayout = \"{layout}\"\ntarget triple = \"{triple}\"\n{MODULE_SYMBOLS}");
    runtime.write(&mut text);
    text
}

/// Runs `command` on `module`, and returns its messages unless it succeeds without any.
fn run_verifier(command: &str, module: &str) -> Result<(), String> {
    let mut words = command.split(' ');
    let spawned = Command::new(words.next().unwrap()).args(words).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.unwrap_or_else(|error| panic!("cannot run `{command}`: {error}"));
    child.stdin.take().unwrap().write_all(module.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let messages = String::from_utf8_lossy(&output.stderr);
    // `opt` has no back end for spir64, and needs none to verify a module.
    let is_harmless = |line: &str| line.contains("failed to create target machine for 'spir64'");
    if output.status.success() && messages.lines().all(is_harmless) {
        return Ok(());
    }
    Err(format!("`{command}`: {}\n{messages}", output.status))
}

/// A configuration is passed to LLVM if it expands some item to a text that is new for its target. In the others, only
/// the references between items can differ, and those are checked here.
#[test]
fn every_line_is_linked_and_passes_the_llvm_verifier() {
    let roots = collect_roots();
    let mut verified_items = BTreeSet::new();
    let mut linked_lines = BTreeSet::new();
    for configuration in list_configurations() {
        let runtime = link_all(configuration, &roots);
        let mut new_symbols = Vec::new();
        for (symbol, item) in &runtime.linked {
            for reference in find_symbols(item) {
                let is_defined = runtime.linked.contains_key(reference)
                    || find_symbols(MODULE_SYMBOLS).any(|defined| defined == reference);
                assert!(is_defined, "{symbol} refers to the undefined {reference} under {configuration:?}");
            }
            if verified_items.insert((configuration.target.name(), item.clone())) {
                new_symbols.push(symbol);
            }
        }
        if !new_symbols.is_empty() {
            let templates = index_items(configuration);
            for symbol in new_symbols {
                linked_lines.extend(configuration.select_lines(templates[symbol]).map(str::as_ptr));
            }
            let module = write_module(&runtime);
            for command in VERIFIERS {
                run_verifier(command, &module).unwrap_or_else(|message| panic!("{configuration:?}: {message}"));
            }
        }
    }
    let has_code = |line: &&str| line.trim_start().starts_with(|first| first != ';');
    let code_lines = TEMPLATES.into_iter().flat_map(str::lines).filter(has_code);
    let unlinked_lines: Vec<&str> = code_lines.filter(|line| !linked_lines.contains(&line.as_ptr())).collect();
    assert!(unlinked_lines.is_empty(), "no configuration links these lines: {unlinked_lines:#?}");
}

#[test]
fn the_verifiers_reject_invalid_modules() {
    let use_before_definition = "define i64 @f() { %a = add i64 %b, 1 %b = add i64 %a, 1 ret i64 %b }";
    for command in VERIFIERS {
        let message = run_verifier(command, use_before_definition).unwrap_err();
        assert!(message.contains("does not dominate"), "{message}");
    }
    let mismatched_call = "declare void @g(i32) define void @f() { call void @g(i64 0) ret void }";
    let message = run_verifier(VERIFIERS[0], mismatched_call).unwrap_err();
    assert!(message.contains("argument type mismatches"), "{message}");
}

/// Returns whether `line` has only known constants, and whether a comment after its code lists only known conditions.
fn is_valid_line(line: &str) -> bool {
    let configuration = build_configuration(Target::X86_64, Conditions::empty());
    let (code, comment) = line.split_once(';').unwrap_or((line, ""));
    if configuration.expand_template(code).contains('$') {
        return false;
    }
    if code == line || code.trim().is_empty() {
        return true;
    }
    let is_known = |condition| configuration.evaluate_condition(condition).is_some();
    comment.strip_prefix(" if ").is_some_and(|conditions| conditions.split(", ").all(is_known))
}

#[test]
fn every_constant_and_condition_is_known() {
    for line in TEMPLATES.into_iter().chain([PRELUDE]).flat_map(str::lines) {
        assert!(
            is_valid_line(line),
            "expected known constants, and only `; if` and known conditions after code: {line}"
        );
    }
}

#[test]
fn a_mistyped_condition_is_invalid() {
    assert!(is_valid_line("  ret void ; if threads, !pool"));
    for comment in ["; if thread", ";if threads", "; if threads,pool", "; if !!pool", "; fi pool", "; if "] {
        assert!(!is_valid_line(&format!("  ret void {comment}")), "{comment}");
    }
}

#[test]
fn a_mistyped_constant_is_invalid() {
    assert!(is_valid_line("  ret $size_t $page_header.owner ; if pool"));
    for name in ["", "size_tt", "page_header", "page_header.own", "page_header.index", "page_header.owner.size", "SIGX"]
    {
        assert!(!is_valid_line(&format!("  ret i64 ${name} ; if pool")), "{name}");
    }
}

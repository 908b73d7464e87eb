//! The architectural rules of the source: which layer may depend on which, and which may perform I/O.

use std::path::{Path, PathBuf};

/// The directories of `src/`. Each uses only those before it.
const LAYERS: [&str; 14] = [
    "ir",
    "analysis",
    "verify",
    "ownership",
    "text",
    "builder",
    "opt",
    "interp",
    "layout",
    "llvm",
    "explain",
    "testing",
    "capi",
    "cli",
];

const MAX_LINE_COUNT: usize = 600;

struct Source {
    path: PathBuf,
    layer: usize,
    line_count: usize,
    /// The text without comments or unit tests.
    code: String,
}

fn read_sources() -> Vec<Source> {
    let mut sources = Vec::new();
    let mut worklist = list_entries(Path::new("src"));
    worklist.retain(|path| path.is_dir());
    while let Some(path) = worklist.pop() {
        if path.is_dir() {
            worklist.extend(list_entries(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let layer = LAYERS.iter().position(|layer| path.starts_with(Path::new("src").join(layer)));
            let layer = layer.unwrap_or_else(|| panic!("{} is in no layer", path.display()));
            let text = std::fs::read_to_string(&path).unwrap();
            let non_test_text =
                if path.ends_with("tests.rs") { "" } else { text.split("#[cfg(test)]\nmod tests {").next().unwrap() };
            let code = non_test_text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
            sources.push(Source { layer, line_count: text.lines().count(), code, path });
        }
    }
    sources
}

fn list_entries(directory: &Path) -> Vec<PathBuf> {
    directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Returns the segment after `crate::` of each path in `code`, including those in a list such as `crate::{a::B, c}`.
fn iter_used_layers(code: &str) -> impl Iterator<Item = &str> {
    let paths = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list[..list.find(';').unwrap()].split(',').collect(),
        None => vec![rest],
    });
    paths.filter_map(|path| path.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next())
}

#[test]
fn a_layer_uses_only_those_before_it() {
    for source in read_sources() {
        let later_layer = iter_used_layers(&source.code).find(|used| LAYERS[source.layer + 1..].contains(used));
        assert_eq!(later_layer, None, "{} uses a later layer", source.path.display());
    }
}

#[test]
fn layout_and_explain_do_not_depend_on_llvm() {
    let sources = read_sources();
    for layer in ["layout", "explain"] {
        let layer_sources: Vec<_> = sources.iter().filter(|source| LAYERS[source.layer] == layer).collect();
        assert!(!layer_sources.is_empty(), "the layer `{layer}` has no source file");
        for source in layer_sources {
            assert!(!source.code.to_lowercase().contains("llvm"), "{} depends on LLVM", source.path.display());
        }
    }
}

#[test]
fn only_the_command_line_touches_files_processes_or_the_terminal() {
    let io_names = ["std::fs", "std::process", "std::env", "stdin()", "stdout()", "stderr()", "println!", "dbg!"];
    for source in read_sources().iter().filter(|source| LAYERS[source.layer] != "cli") {
        assert_eq!(io_names.iter().find(|name| source.code.contains(*name)), None, "in {}", source.path.display());
    }
}

#[test]
fn no_file_is_too_long_to_read() {
    let long_paths: Vec<_> = read_sources()
        .into_iter()
        .filter(|source| source.line_count > MAX_LINE_COUNT)
        .map(|source| source.path)
        .collect();
    assert!(long_paths.is_empty(), "over {MAX_LINE_COUNT} lines: {long_paths:?}");
}

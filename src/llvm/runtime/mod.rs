//! Links the runtime, which is written as templates of LLVM IR. A module gets only the items that it reaches.
//!
//! An *item* is a line that begins in the first column, with the rest of its definition if it opens one. A line that
//! ends in `; if a, !b` is kept only under those conditions; on an item's first line, they apply to the whole item.
//! `$name` expands to a value from `constants.rs`, or to a target-dependent one from `configuration.rs`.

mod configuration;
pub mod constants;
mod macos;
#[cfg(test)]
mod tests;

use super::function_writer::join_with_commas;
use super::plan::Plan;
use configuration::{Conditions, Configuration};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::fmt::Write;

const PRELUDE: &str = include_str!("prelude.ll");
/// A `static`, so that a test can identify each line by its address.
static TEMPLATES: [&str; 21] = [
    include_str!("advice.ll"),
    include_str!("arrays.ll"),
    include_str!("sliding_arrays.ll"),
    include_str!("batches.ll"),
    include_str!("counters.ll"),
    include_str!("cycles.ll"),
    include_str!("errno.ll"),
    include_str!("fork.ll"),
    include_str!("globals.ll"),
    include_str!("heaps.ll"),
    include_str!("identities.ll"),
    include_str!("io.ll"),
    include_str!("libc.ll"),
    include_str!("memory.ll"),
    include_str!("overflow.ll"),
    include_str!("pages.ll"),
    include_str!("process.ll"),
    include_str!("ref_counts.ll"),
    include_str!("safepoints.ll"),
    include_str!("shared_counts.ll"),
    include_str!("worklist.ll"),
];

/// Pairs of an item and the constructor that a module with that item needs.
const CONSTRUCTORS: [(&str, &str); 3] = [
    ("@rc.pages.lock", "@rc.fork.watch_pool"),
    ("@rc.globals.lock", "@rc.fork.watch_globals"),
    ("@rc.cycles.lock", "@rc.safepoint.watch_fork"),
];
/// Pairs of an item and the destructor that a module with that item needs.
const DESTRUCTORS: [(&str, &str); 2] =
    [("@rc.cycles.visitor", "@rc.cycles.finish"), ("@rc.key", "@rc.heap.delete_key")];
/// The first priority that C leaves to programs: these constructors run before all others, and the destructors after.
const HOOK_PRIORITY: u32 = 101;
const DEFAULT_PRIORITY: u32 = 65535;

pub struct Runtime {
    configuration: Configuration,
    /// The expanded text of each linked item, by its symbol.
    linked: BTreeMap<&'static str, String>,
}

impl Runtime {
    /// Links the items named by `roots`, and every item that they refer to.
    pub fn link(plan: &Plan, roots: Vec<&'static str>) -> Runtime {
        Runtime::link_with_configuration(Configuration::new(plan), roots)
    }

    fn link_with_configuration(configuration: Configuration, roots: Vec<&'static str>) -> Runtime {
        let mut unlinked = index_items(configuration);
        let mut linked = BTreeMap::new();
        let mut worklist = roots;
        while let Some(symbol) = worklist.pop() {
            let Some(item) = unlinked.remove(symbol) else { continue };
            worklist.extend(configuration.select_lines(item).flat_map(find_symbols));
            for &(trigger, hook) in CONSTRUCTORS.iter().chain(&DESTRUCTORS) {
                if trigger == symbol {
                    worklist.push(hook);
                }
            }
            linked.insert(symbol, configuration.expand_template(item));
        }
        Runtime { configuration, linked }
    }

    /// Returns whether a linked item declares the C symbol `symbol`.
    pub fn has_declaration(&self, symbol: &str) -> bool {
        self.linked.contains_key(format!("@{symbol}").as_str())
    }

    /// Returns whether the symbol that `text` defines or declares is linked.
    pub fn has_item(&self, text: &str) -> bool {
        find_symbols(text).next().is_some_and(|symbol| self.linked.contains_key(symbol))
    }

    /// Appends the linked items, their constructors and destructors, and the prelude to `text`.
    pub fn write(&self, text: &mut String) {
        for item in self.linked.values() {
            text.push_str(item);
        }
        write_hooks(text, "@llvm.global_ctors", &self.list_hooks(&CONSTRUCTORS));
        let mut destructors = self.list_hooks(&DESTRUCTORS);
        if self.configuration.conditions.contains(Conditions::COUNTERS) {
            destructors.push((DEFAULT_PRIORITY, "@rc.finish"));
        }
        write_hooks(text, "@llvm.global_dtors", &destructors);
        text.push_str(&self.configuration.expand_template(PRELUDE));
    }

    /// Returns the priority and the symbol of each function of `hooks` that is linked.
    fn list_hooks(&self, hooks: &[(&str, &'static str)]) -> Vec<(u32, &'static str)> {
        let linked = hooks.iter().filter(|(_, hook)| self.linked.contains_key(hook));
        linked.map(|&(_, hook)| (HOOK_PRIORITY, hook)).collect()
    }
}

/// Returns the template of each item that exists under `configuration`, by its symbol.
fn index_items(configuration: Configuration) -> FxHashMap<&'static str, &'static str> {
    let mut items = FxHashMap::default();
    for mut remaining in TEMPLATES {
        while let Some((first_line, later_lines)) = remaining.split_once('\n') {
            let item;
            (item, remaining) = if first_line.starts_with("define")
                && let Some(end) = remaining.find("\n}\n")
            {
                remaining.split_at(end + "\n}\n".len())
            } else {
                (first_line, later_lines)
            };
            if let Some(code) = configuration.select_code(first_line)
                && let Some(symbol) = find_symbols(code).next()
            {
                items.insert(symbol, item);
            }
        }
    }
    items
}

/// Returns the length of the name that begins `text`, after the sigil of a symbol or a constant.
fn measure_name(text: &str) -> usize {
    text.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_')).count()
}

/// Returns the symbols in `text`, each with its `@`.
fn find_symbols(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices('@').map(|(start, _)| &text[start..=start + measure_name(&text[start + 1..])])
}

/// Defines `array_symbol`, which is LLVM's array of constructors or of destructors, unless `hooks` is empty.
fn write_hooks(text: &mut String, array_symbol: &str, hooks: &[(u32, &str)]) {
    if !hooks.is_empty() {
        let ty = "{i32, ptr, ptr}";
        let entries = hooks.iter().map(|(priority, hook)| format!("{ty} {{i32 {priority}, ptr {hook}, ptr null}}"));
        _ = writeln!(
            text,
            "{array_symbol} = appending global [{} x {ty}] [{}]",
            hooks.len(),
            join_with_commas(entries)
        );
    }
}

//! Splits a linked module into codegen units, which can be compiled in parallel and cached.
//!
//! It works on the module's text, so the lowering and the runtime need not know about units. The text of a unit depends
//! only on the code in it, and not on the rest of the module:
//!
//! | in the module | in a unit |
//! | --- | --- |
//! | A symbol that has the index of a type, function, global or constant | It has a hash of the name or the contents |
//! | A local symbol that another unit refers to | A hidden symbol, with a suffix that is unique to the module |
//! | A metadata id | The ids are numbered anew |
//! | A trap site, which has a line number | The address of the site in a table. One unit defines all the tables |

mod items;
mod merging;
mod names;
mod partition;
mod writer;

use super::function_writer::join_with_commas;
use super::link::LinkedModule;
use super::plan::Plan;
use super::runtime::constants::{SITE_COLUMN_BITS, SITE_FILE_BITS, SITE_LINE_BITS};
use crate::ir::Workers;
use items::{ItemGraph, Token, scan_tokens};
use names::StableNames;
use partition::{Partitioner, Role};
use rustc_hash::FxHashSet;
use std::fmt::Write;
use writer::{Linkage, write_unit};

/// A self-contained module of LLVM IR that defines a part of a program.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unit {
    /// A name that is unique among the module's units, is valid as a file name, and seldom changes with an edit.
    pub name: String,
    pub text: String,
}

impl Unit {
    /// The default for the `max_size` of [`emit_units`](super::emit_units).
    pub const DEFAULT_MAX_SIZE: usize = 24_000;
}

/// Returns the units of `module`. `max_size` is in LLVM instructions.
pub fn split_module(plan: &Plan, module: LinkedModule, max_size: usize, workers: &Workers) -> Vec<Unit> {
    let LinkedModule { mut parts, helpers } = module;
    let part_count = parts.len();
    parts.push(define_site_lookup());
    let mut graph = ItemGraph::parse(&parts, workers);
    let allows_inlining = !plan.options.dev;
    let partitioner = Partitioner::new(&graph, allows_inlining);
    // These targets have no linker for object files.
    let is_linkable = !plan.options.target.is_accelerator();
    if !is_linkable || partitioner.compute_total_size() <= max_size {
        return vec![Unit { name: "unit".to_owned(), text: parts[..part_count].concat() }];
    }

    let names = StableNames::new(plan, &graph, &helpers);
    merging::merge_identical_functions(&mut graph, &names);
    let partitioner = Partitioner::new(&graph, allows_inlining);
    let members = workers.map(partitioner.partition(&names, max_size), |(name_hash, definitions)| {
        (format!("unit-{name_hash:016x}"), partitioner.assign_roles(&definitions))
    });
    let mut hidden_symbols = vec![None; graph.items.len()];
    for (&index, role) in members.iter().flat_map(|(_, roles)| roles) {
        if matches!(role, Role::Import | Role::Reference) && graph.items[index].is_local {
            hidden_symbols[index].get_or_insert_with(|| names.format_hidden_symbol(&names.items[index].symbol));
        }
    }
    let preserved_items = find_preserved_items(&graph);
    let linkage = Linkage { graph: &graph, names: &names, hidden_symbols, preserved_items, allows_inlining };
    let written = workers.map(members, |(name, roles)| {
        let site_table = names.format_hidden_symbol(&format!("rc.sites.{name}"));
        let (text, sites) = write_unit(&linkage, &roles, &site_table);
        (Unit { name, text }, define_site_table(&site_table, &sites))
    });
    let (mut units, site_tables): (Vec<Unit>, String) = written.into_iter().unzip();
    let target_lines: String = graph.common_lines.iter().copied().filter(|line| line.starts_with("target ")).collect();
    units.push(Unit { name: "positions".to_owned(), text: target_lines + &site_tables });
    units
}

fn find_preserved_items(graph: &ItemGraph) -> FxHashSet<usize> {
    let mut items = FxHashSet::default();
    scan_tokens(graph.compiler_used, |_, token| {
        if let Token::Symbol(symbol) = token {
            items.extend(graph.indices.get(symbol));
        }
    });
    items
}

/// Returns the replacement for the runtime's `rc.site.resolve`. Its operand is the address of a site, or null, and the
/// runtime may have set bits of the reason above that.
fn define_site_lookup() -> String {
    let address_mask = (1u64 << (SITE_FILE_BITS + SITE_LINE_BITS + SITE_COLUMN_BITS)) - 1;
    format!(
        "define internal i64 @rc.site.resolve(i64 %operand) #0 {{\n \
         %address = and i64 %operand, {address_mask}\n \
         %is_null = icmp eq i64 %address, 0\n \
         br i1 %is_null, label %direct, label %indirect\n\
         direct:\n \
         ret i64 %operand\n\
         indirect:\n \
         %pointer = inttoptr i64 %address to ptr\n \
         %stored = load i64, ptr %pointer\n \
         %reason = xor i64 %operand, %address\n \
         %site = or i64 %stored, %reason\n \
         ret i64 %site\n\
         }}\n"
    )
}

/// Returns the definition of the table `symbol`, or nothing if `sites` is empty.
fn define_site_table(symbol: &str, sites: &[u64]) -> String {
    let mut text = String::new();
    if !sites.is_empty() {
        let entries = join_with_commas(sites.iter().map(|&site| format!("i64 {}", site as i64)));
        _ = writeln!(text, "@\"{symbol}\" = hidden constant [{} x i64] [{entries}], align 8", sites.len());
    }
    text
}

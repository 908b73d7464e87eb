//! The counters of `--profile`, which `runtime/counters.ll` increments and prints.
//!
//! Each source line has a `profile_entry`. An instruction that has [reasons](crate::llvm::Options::reasons) has a
//! `profile_site` of its own, in a linked list that begins at its line.

use super::traps::{get_file_name, resolve_position};
use crate::ir::{Inst, InstReasons, InstRef, Op, abbreviate_path};
use crate::llvm::function_writer::{Dependency, FunctionWriter, define_c_string, emit};
use crate::llvm::plan::Plan;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::fmt::Write;

/// Returns the indices of the function, the block and the instruction that `inst` refers to.
fn get_indices(inst: InstRef) -> [u32; 3] {
    [inst.func.as_u32(), inst.point.block.as_u32(), inst.point.index() as u32]
}

fn format_site_symbol(inst: InstRef) -> String {
    let [func, block, index] = get_indices(inst);
    format!("@rc.site.{func}.{block}.{index}")
}

impl FunctionWriter<'_> {
    /// If profiling, attributes the operations that follow to `inst`, which is at `inst_ref`.
    pub fn set_profile_site(&mut self, inst: &Inst, inst_ref: InstRef) {
        use Op::*;
        let may_update_counters =
            !matches!(inst.op, Const | Keep | Len | Binary(_) | Checked(_) | Compare(_) | Br | If | Ret);
        if may_update_counters
            && self.plan.options.profile
            && let Some((file, line, _)) = resolve_position(self.plan.decls, inst.pos)
        {
            self.dependencies.extend([Dependency::Line(file, line), Dependency::Runtime("@rc.line")]);
            if self.plan.options.reasons.instructions.binary_search_by_key(&inst_ref, |site| site.inst).is_ok() {
                emit!(self, "store ptr {}, ptr @rc.line", format_site_symbol(inst_ref));
            } else {
                emit!(self, "store ptr @rc.line.{file}.{line}, ptr @rc.line");
            }
        }
    }
}

/// Defines the counters of each profiled line and instruction, and returns the symbols of the lines.
pub fn define_profile_counters(plan: &Plan, dependencies: &BTreeSet<Dependency>, text: &mut String) -> Vec<String> {
    text.push_str(&define_c_string("@rc.lines.fingerprint", &plan.options.reasons.fingerprint_line));
    let mut first_sites = define_sites(plan, text);
    let mut symbols = Vec::new();
    for dependency in dependencies {
        let &Dependency::Line(file, line) = dependency else { continue };
        let symbol = format!("@rc.line.{file}.{line}");
        let caption = format!("{}:{line}", abbreviate_path(get_file_name(plan.decls, file)));
        text.push_str(&define_c_string(format_args!("{symbol}.text"), &caption));
        let first_site = first_sites.remove(&(file, line)).unwrap_or_else(|| "null".to_owned());
        let value = format_args!("{{i64 0, i64 0, i64 0, i64 {}, ptr {symbol}.text, ptr {first_site}}}", symbols.len());
        _ = writeln!(text, "{symbol} = internal global {{i64, i64, i64, i64, ptr, ptr}} {value}");
        symbols.push(symbol);
    }
    symbols
}

/// Defines each `profile_site`, and returns the symbol of the first for each file and line. Equal reasons share one
/// string, so that the runtime can compare their addresses.
fn define_sites(plan: &Plan, text: &mut String) -> FxHashMap<(u32, u32), String> {
    let mut first_sites = FxHashMap::default();
    let mut reason_numbers = FxHashMap::<&str, usize>::default();
    for InstReasons { inst, pos, reasons } in plan.options.reasons.instructions.iter().rev() {
        let Some((file, line, _)) = resolve_position(plan.decls, *pos) else { continue };
        let symbol = format_site_symbol(*inst);
        let next_site = first_sites.insert((file, line), symbol.clone()).unwrap_or_else(|| "null".to_owned());
        let [func, block, index] = get_indices(*inst);
        let mut value = format!("i64 0, i64 0, i64 0, i64 {func}, i64 {block}, i64 {index}, ptr {next_site}");
        for reason in reasons {
            let new_number = reason_numbers.len();
            let number = *reason_numbers.entry(reason).or_insert(new_number);
            if number == new_number {
                text.push_str(&define_c_string(format_args!("@rc.site.reason.{number}"), reason));
            }
            _ = write!(value, ", ptr @rc.site.reason.{number}");
        }
        _ = writeln!(
            text,
            "{symbol} = internal global {{i64, i64, i64, i64, i64, i64, ptr, ptr, ptr, ptr}} {{{value}}}"
        );
    }
    first_sites
}

//! Traps, and the source positions that they and a profile report.
//!
//! A *site* is one integer. From the most significant bit it has 4 bits for the reason, 16 for the file, 26 for the
//! line and 18 for the column. File 0 means that there is no position.

use super::profile::define_profile_counters;
use crate::analysis::shape::Slot;
use crate::interp::Trap;
use crate::ir::{Decls, Pos, SourceName};
use crate::llvm::function_writer::{Dependency, FunctionWriter, Source, Val, define_c_string, join_with_commas};
use crate::llvm::plan::Plan;
use crate::llvm::runtime::constants;
use cranelift_entity::EntityRef;
use std::collections::BTreeSet;
use std::fmt::Write;

const COLUMN_BITS: u32 = constants::SITE_COLUMN_BITS as u32;
const LINE_BITS: u32 = constants::SITE_LINE_BITS as u32;
const FILE_BITS: u32 = constants::SITE_FILE_BITS as u32;
const LINE_SHIFT: u32 = COLUMN_BITS;
const FILE_SHIFT: u32 = LINE_SHIFT + LINE_BITS;
const REASON_SHIFT: u32 = FILE_SHIFT + FILE_BITS;

/// The trap reasons, indexed by their numbers. `runtime/globals.ll` depends on the numbers of the first two.
const REASONS: [Trap; 9] = [
    Trap::GlobalBeingBuilt,
    Trap::GlobalDestroyed,
    Trap::IndexOutOfRange,
    Trap::WrongVariant,
    Trap::WrongType,
    Trap::DivisionByZero,
    Trap::NegativeLength,
    Trap::NullPointer,
    Trap::Resurrected,
];

/// Returns the file number, which starts at 1, the line and the column of `pos`.
pub(super) fn resolve_position(decls: &Decls, pos: Pos) -> Option<(u32, u32, u32)> {
    let files = decls.sources.files();
    let location = decls.sources.locate(pos)?;
    let file = match decls.sources.origin(pos) {
        Some(origin) => files.len() + origin.file.index() + 1,
        None => files.partition_point(|file| file.start <= pos.offset),
    };
    Some((file as u32, location.line, location.column))
}

pub(super) fn get_file_name(decls: &Decls, file: u32) -> &str {
    let files = decls.sources.files();
    let index = file as usize - 1;
    files.get(index).map_or_else(|| decls.sources.name(SourceName::new(index - files.len())), |file| &file.name)
}

impl FunctionWriter<'_> {
    /// Returns the site of `pos`, with zero reason bits.
    fn encode_site(&mut self, pos: Pos) -> u64 {
        let Some((file, line, column)) = resolve_position(self.plan.decls, pos) else { return 0 };
        if file >= 1 << FILE_BITS || line >= 1 << LINE_BITS {
            return 0;
        }
        self.dependencies.insert(Dependency::File(file));
        let column = column.min((1 << COLUMN_BITS) - 1);
        u64::from(file) << FILE_SHIFT | u64::from(line) << LINE_SHIFT | u64::from(column)
    }

    /// Returns the site of `pos` as an operand, with zero reason bits.
    pub fn get_trap_site(&mut self, pos: Pos) -> Val {
        Val { slot: Slot::I64, source: Source::Site(self.encode_site(pos)) }
    }

    /// Emits a check that traps at `pos` if `condition` is false.
    pub fn trap_unless(&mut self, condition: Val, trap: &Trap, pos: Pos) {
        if condition != Val::TRUE && !self.is_check_redundant {
            let reason = REASONS.iter().position(|candidate| candidate == trap).unwrap_or(0) as u64;
            let site = self.encode_site(pos) | reason << REASON_SHIFT;
            self.call_runtime("@rc.check", &[condition, Val { slot: Slot::I64, source: Source::Site(site) }]);
        }
    }

    pub fn check_length(&mut self, length: Val, pos: Pos) {
        let is_non_negative = self.emit_icmp("sge", length, Val::bits(Slot::I64, 0));
        self.trap_unless(is_non_negative, &Trap::NegativeLength, pos);
    }

    /// Traps at `pos`, with the `[i8]` `text` as the reason.
    pub fn trap_with_string(&mut self, text: Val, pos: Pos) {
        let site = self.get_trap_site(pos);
        self.call_runtime("@rc.trap.written", &[text, site]);
        self.emit_unreachable();
    }
}

/// Defines the tables in which the runtime looks up trap reasons, file names and profiled lines.
pub fn define_position_tables(plan: &Plan, dependencies: &BTreeSet<Dependency>, text: &mut String) {
    let mut file_symbols = vec!["null".to_owned()];
    for dependency in dependencies {
        if let &Dependency::File(file) = dependency {
            file_symbols.resize(file as usize, "null".to_owned());
            let symbol = file_symbols.push_mut(format!("@rc.file.{file}"));
            text.push_str(&define_c_string(symbol, get_file_name(plan.decls, file)));
        }
    }
    let mut reason_symbols = Vec::new();
    for (number, trap) in REASONS.iter().enumerate() {
        let symbol = reason_symbols.push_mut(format!("@rc.reason.{number}"));
        text.push_str(&define_c_string(symbol, trap.reason()));
    }
    define_pointer_table("@rc.files", &file_symbols, text);
    define_pointer_table("@rc.reasons", &reason_symbols, text);
    if plan.options.profile {
        let line_symbols = define_profile_counters(plan, dependencies, text);
        _ = writeln!(text, "@rc.lines.count = private constant i64 {}", line_symbols.len());
        define_pointer_table("@rc.lines", &line_symbols, text);
    }
}

fn define_pointer_table(name: &str, symbols: &[String], text: &mut String) {
    let entries = join_with_commas(symbols.iter().map(|symbol| format!("ptr {symbol}")));
    _ = writeln!(text, "{name} = private global [{} x ptr] [{entries}]", symbols.len());
}

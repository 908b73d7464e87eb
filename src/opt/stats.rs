//! The time that each pass takes, and the operations that it removes.

use super::{Listener, PassRun, explicit_view};
use crate::ir::{Module, Op, Site};
use std::fmt;
use std::time::Duration;

/// The number of operations of each kind in a module.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OperationCounts {
    /// All instructions, including terminators.
    pub instructions: usize,
    /// Each `copy` and `load` of a counted value.
    pub copies: usize,
    /// Each `destroy` of a counted value.
    pub destroys: usize,
    /// Instructions that construct a value and may allocate it on the heap.
    pub builds: usize,
}

impl OperationCounts {
    /// Counts the operations of `module`. An implicit body is counted as its `auto fn` would be.
    pub fn of(module: &Module) -> OperationCounts {
        let mut counts = OperationCounts::default();
        for (_, body) in explicit_view(module).defined() {
            counts.instructions += body.size();
            for inst in body.all_insts() {
                match inst.op {
                    _ if inst.is_retain(body) => counts.copies += 1,
                    Op::Destroy => counts.destroys += usize::from(body.is_tracked(inst.args[0])),
                    op => counts.builds += usize::from(op.site() == Some(Site::Heap)),
                }
            }
        }
        counts
    }

    fn to_columns(self) -> [i64; 4] {
        [self.instructions, self.copies, self.destroys, self.builds].map(|count| count as i64)
    }
}

/// One run of a pass, and the operation counts before and after it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct StatsRow {
    pub run: PassRun,
    pub before: OperationCounts,
    pub after: OperationCounts,
}

/// A listener that counts operations before and after each pass. Its `Display` output is the table of `--stats`.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    pub rows: Vec<StatsRow>,
    before: OperationCounts,
}

impl Listener for Stats {
    fn before_pass(&mut self, _: &'static str, module: &Module) {
        self.before = self.rows.last().map_or_else(|| OperationCounts::of(module), |last| last.after);
    }

    fn after_pass(&mut self, run: &PassRun, module: &Module) {
        self.rows.push(StatsRow { run: *run, before: self.before, after: OperationCounts::of(module) });
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Some(first), Some(last)) = (self.rows.first(), self.rows.last()) else { return Ok(()) };
        let width = self.rows.iter().map(|row| row.run.pass.len()).fold("before".len(), usize::max);
        let mut write_row = |name: &str, time: String, [instructions, copies, destroys, builds]: [String; 4]| {
            writeln!(f, "{name:width$} {time:>10} {instructions:>12} {copies:>9} {destroys:>9} {builds:>9}")
        };
        let format_milliseconds = |time: Duration| format!("{:.2}", time.as_secs_f64() * 1e3);
        write_row("pass", "ms".into(), ["instructions", "copies", "destroys", "builds"].map(String::from))?;
        write_row("before", String::new(), first.before.to_columns().map(|count| count.to_string()))?;
        for row in &self.rows {
            let (before, after) = (row.before.to_columns(), row.after.to_columns());
            let changes = std::array::from_fn(|column| match after[column] - before[column] {
                0 => "0".to_owned(),
                change => format!("{change:+}"),
            });
            write_row(row.run.pass, format_milliseconds(row.run.elapsed), changes)?;
        }
        let total_time = self.rows.iter().map(|row| row.run.elapsed).sum();
        write_row("after", format_milliseconds(total_time), last.after.to_columns().map(|count| count.to_string()))
    }
}

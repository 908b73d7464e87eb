//! Counts by instruction and by source line, each line beside its reason.
//!
//! | file | job |
//! | --- | --- |
//! | `table` | The text that the interpreter and native programs write, and how it is read back |
//! | `fingerprint` | The hashes that identify a program |
//! | `attribution` | Matches a saved profile with a module |

mod attribution;
mod fingerprint;
mod table;

use super::costs::{ALLOCATIONS, COPIES, Cost, RETAINS, select_counts};
use super::{Explainer, Kind, Note};
use crate::interp::ProfileEntry;
use crate::ir::{FuncId, InstReasons, InstRef, Module, Pos, ProfileReasons, Sources};
use crate::text::show_plain;
use fingerprint::Fingerprint;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Returns `file:line`, which names a line of a profile.
pub(super) fn line_name(sources: &Sources, pos: Pos) -> String {
    sources
        .locate(pos)
        .map_or_else(|| "unknown:0".to_owned(), |location| format!("{}:{}", show_plain(location.file), location.line))
}

/// Returns the sum of `counts`. A saved profile may hold any numbers.
pub(super) fn sum_counts(counts: [u64; 3]) -> u64 {
    counts.into_iter().fold(0, u64::saturating_add)
}

pub(super) fn add_counts(sums: &mut [u64; 3], counts: [u64; 3]) {
    for (sum, count) in sums.iter_mut().zip(counts) {
        *sum = sum.saturating_add(count);
    }
}

/// Returns why the instructions of `module` retain, allocate or copy. A native program prints these in its profile,
/// and counts each of those instructions separately, if they are passed as
/// [`Options::reasons`](crate::llvm::Options::reasons).
pub fn collect_profile_reasons(module: &Module) -> ProfileReasons {
    let explainer = Explainer::new(module);
    let mut instructions = Vec::new();
    for (func, _) in module.defined() {
        instructions.extend(format_reasons(module, &explainer, func, &explainer.collect_costs(func)));
    }
    ProfileReasons { fingerprint_line: Fingerprint::new(module).to_string(), instructions }
}

/// Returns the reasons of each instruction of `func` that has one of `costs`.
fn format_reasons(module: &Module, explainer: &Explainer<'_>, func: FuncId, costs: &[Cost]) -> Vec<InstReasons> {
    let notes = explainer.format_costs(func, costs);
    let format_inst = |notes: &[Note]| {
        let (point, pos) = (notes[0].point?, notes[0].pos);
        let max_width = table::get_reason_width(&line_name(&module.decls.sources, pos));
        let find_note = |kind: Kind| notes.iter().find(|note| note.kind == kind);
        let reasons = [Kind::Retain, Kind::Allocation, Kind::Update].map(|kind| {
            find_note(kind).or(find_note(Kind::Update)).map(|note| note.fit_message(max_width)).unwrap_or_default()
        });
        Some(InstReasons { inst: InstRef { func, point }, pos, reasons })
    };
    notes.chunk_by(|left, right| left.point == right.point).filter_map(format_inst).collect()
}

/// What a run did. It displays as a table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    /// The source lines that have counts, hottest first.
    pub lines: Vec<ProfileLine>,
    /// The retains, allocations and copying updates of each instruction that has any.
    pub instructions: BTreeMap<InstRef, [u64; 3]>,
    /// Whether the run executed this very code. If not, an instruction has counts only if no other on its line can
    /// incur them.
    pub is_exact: bool,
    fingerprint: Option<Fingerprint>,
}

/// What one source line did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProfileLine {
    /// `file:line`
    pub name: String,
    /// Retains, allocations and copying updates.
    pub counts: [u64; 3],
    pub reason: String,
    /// A position on the line. It is unknown until a saved profile is [attributed](Profile::attribute).
    pub pos: Pos,
    /// The instructions on the line that have counts, hottest first.
    pub instructions: Vec<InstRef>,
}

impl Profile {
    /// Returns the profile of an interpreted run of `module`.
    pub fn new(module: &Module, entries: &[ProfileEntry]) -> Profile {
        let to_counts =
            |entry: &ProfileEntry| (entry.inst, entry.pos, [entry.retains, entry.allocations, entry.copying_updates]);
        Profile::from_counts(module, Fingerprint::new(module), entries.iter().map(to_counts))
    }

    fn from_counts(
        module: &Module,
        fingerprint: Fingerprint,
        entries: impl Iterator<Item = (Option<InstRef>, Pos, [u64; 3])>,
    ) -> Profile {
        let sources = &module.decls.sources;
        let mut profile = Profile { is_exact: true, fingerprint: Some(fingerprint), ..Profile::default() };
        let mut lines = BTreeMap::new();
        for (inst, pos, counts) in entries {
            let key = sources.locate(pos).map(|location| (location.file, location.line));
            let create_line = || ProfileLine { name: line_name(sources, pos), pos, ..ProfileLine::default() };
            let line = lines.entry(key).or_insert_with(create_line);
            add_counts(&mut line.counts, counts);
            line.instructions.extend(inst);
            profile.instructions.extend(inst.map(|inst| (inst, counts)));
        }
        let reasons = profile.collect_reasons(module);
        for mut line in lines.into_values() {
            line.instructions.sort();
            line.reason = profile.choose_reason(&line, &reasons);
            profile.lines.push(line);
        }
        profile.sort_hottest_first();
        profile
    }

    fn sort_hottest_first(&mut self) {
        self.lines.sort_by_key(|line| Reverse(sum_counts(line.counts)));
        for line in &mut self.lines {
            line.instructions.sort_by_key(|inst| Reverse(self.instructions.get(inst).copied().map(sum_counts)));
        }
    }

    /// Returns the reasons of the instructions that have counts.
    fn collect_reasons(&self, module: &Module) -> BTreeMap<InstRef, [String; 3]> {
        let explainer = Explainer::new(module);
        let mut funcs: Vec<FuncId> = self.instructions.keys().map(|inst| inst.func).collect();
        funcs.dedup();
        let mut reasons = BTreeMap::new();
        for func in funcs {
            let mut costs = explainer.collect_costs(func);
            costs.retain(|cost| self.instructions.contains_key(&InstRef { func, point: cost.point }));
            reasons.extend(
                format_reasons(module, &explainer, func, &costs).into_iter().map(|site| (site.inst, site.reasons)),
            );
        }
        reasons
    }

    /// Returns the reason of the instruction of `line` that retained or copied most, unless another allocated over twice
    /// as often. The other reason follows if it fits. `@rc.report.row` does the same in a native program.
    fn choose_reason(&self, line: &ProfileLine, reasons: &BTreeMap<InstRef, [String; 3]>) -> String {
        let mut hottest = [(0, ""); 2];
        for (inst, reasons) in line.instructions.iter().filter_map(|inst| Some((*inst, reasons.get(inst)?))) {
            let counts = self.get_counts(inst);
            let candidates = match counts[COPIES] {
                0 => [RETAINS, ALLOCATIONS].map(|column| (counts[column], &*reasons[column])),
                _ => [(sum_counts(counts), &*reasons[COPIES]), (0, "")],
            };
            for (best, candidate) in hottest.iter_mut().zip(candidates) {
                if candidate.0 > best.0 {
                    *best = candidate;
                }
            }
        }
        let [(retain_count, mut first), (allocation_count, mut second)] = hottest;
        if allocation_count > retain_count.saturating_mul(2) {
            std::mem::swap(&mut first, &mut second);
        }
        let both = format!("{first}; {second}");
        let has_both = !first.is_empty() && !second.is_empty() && first != second;
        if has_both && both.len() <= table::get_reason_width(&line.name) { both } else { first.to_owned() }
    }

    /// Returns the retains, allocations and copying updates of `inst`.
    pub fn get_counts(&self, inst: InstRef) -> [u64; 3] {
        self.instructions.get(&inst).copied().unwrap_or_default()
    }

    /// Returns the retains, allocations and copying updates that `note`, one of those of `func`, explains.
    pub fn get_note_counts(&self, func: FuncId, note: &Note) -> [u64; 3] {
        let (Some(point), Some(op)) = (note.point, note.op) else { return [0; 3] };
        select_counts(note.kind, op, self.get_counts(InstRef { func, point }))
    }

    /// Returns the sum of the [counts of `note`](Self::get_note_counts).
    pub fn get_note_count(&self, func: FuncId, note: &Note) -> u64 {
        sum_counts(self.get_note_counts(func, note))
    }
}

//! The JSON of one function: its `Entry` and its `Detail` in `data.js`.

use super::Report;
use super::code_index::{AFTER, BEFORE, CodeIndex, LineRef};
use super::diff::Diff;
use super::side::Side;
use crate::explain::profile::sum_counts;
use crate::explain::{Kind, Note};
use crate::ir::{Body, FuncId, InstRef, Label, ProgramPoint, Remark, RemarkKind};
use rustc_hash::FxHasher;
use serde_json::{Value as Json, json};
use std::hash::{Hash, Hasher};

pub struct FunctionReport<'r, 'm> {
    report: &'r Report<'m>,
    func: FuncId,
    sides: [Option<&'r Side<'m>>; 2],
    diff: Diff,
    /// Whether the body is now in a version, which this function only calls.
    is_wrapper: bool,
    /// The costs of this function's code in its versions and inlined copies, hottest first.
    remote_costs: &'r [(FuncId, usize)],
    /// The index of each line after optimization that the profile has counts for.
    counts: Vec<(usize, [u64; 3])>,
}

impl<'r, 'm> FunctionReport<'r, 'm> {
    pub fn new(report: &'r Report<'m>, func: FuncId) -> FunctionReport<'r, 'm> {
        let sides = [BEFORE, AFTER].map(|side| report.code.get_side(func, side));
        let mut counts = Vec::new();
        if let (Some(profile), Some(after)) = (report.profile, sides[AFTER]) {
            let start = InstRef { func, point: ProgramPoint::at_start(Body::ENTRY) };
            let instructions = profile.instructions.range(start..).take_while(|(inst, _)| inst.func == func);
            counts.extend(instructions.map(|(inst, &counts)| (after.get_line_index(inst.point), counts)));
        }
        let remote_costs = report.remote_costs.get(&func).map_or(&[][..], Vec::as_slice);
        let is_wrapper = is_wrapper(&report.code, func);
        let diff = match sides {
            [Some(before), Some(after)] if !is_wrapper => {
                let retains = report.notes[func].iter().filter(|note| note.kind == Kind::Retain);
                Diff::new(before, after, &retains.filter_map(|note| Some(after.get_line_index(note.point?))).collect())
            }
            _ => Diff::without_pairs(sides),
        };
        FunctionReport { report, func, sides, diff, is_wrapper, remote_costs, counts }
    }

    pub fn format_entry(&self) -> Json {
        let (report, code) = (self.report, &self.report.code);
        let status = match self.sides[AFTER] {
            Some(_) if self.is_wrapper => "wrapper",
            Some(_) => "optimized",
            None if !code.get_inlined_copies(self.func).is_empty() => "inlined",
            None if !code.get_versions(self.func).is_empty() => "replaced",
            None => "unused",
        };
        let source = code.modules[AFTER].decls.get_source_function(self.func);
        let mut retains = [report.retain_counts[BEFORE][source], report.retain_counts[AFTER][self.func]];
        if status != "optimized" {
            let notes = self.remote_costs.iter().map(|&(func, index)| &report.notes[func][index]);
            retains[AFTER] += notes.filter(|note| note.kind == Kind::Retain).count();
        }
        let mut hasher = FxHasher::default();
        for side in self.sides.into_iter().flatten() {
            side.lines.iter().for_each(|line| line.text.hash(&mut hasher));
        }
        json!({
            "name": code.get_name(self.func),
            "fingerprint": format!("{:08x}", hasher.finish() as u32),
            "status": status,
            "retains": retains,
            "totalCount": self.counts.iter().map(|&(_, counts)| sum_counts(counts)).fold(0, u64::saturating_add),
        })
    }

    pub fn format_detail(&self) -> Json {
        let (code, func) = (&self.report.code, self.func);
        let inlined_into = code.get_inlined_copies(func).iter().map(|&(caller, pos)| {
            let head = LineRef { func: caller, side: AFTER, line: 0 };
            let line = if self.report.is_included[caller] { code.find_line_in(caller, pos) } else { None };
            code.format_line_ref(line.unwrap_or(head))
        });
        let mut detail = json!({
            "rows": self.diff.rows,
            "removed": self.diff.removed,
            "moves": self.diff.moves,
            "counts": self.counts,
            "derivedFrom": code.modules[AFTER].decls.funcs[func].derived_from.map(|source| code.get_name(source)),
        });
        detail["sides"] = self.sides.iter().map(|side| side.map(Side::to_json)).collect();
        detail["versions"] = code.get_versions(func).iter().map(|&version| code.get_name(version)).collect();
        detail["inlinedInto"] = inlined_into.collect();
        detail["inlinedRuns"] = self.collect_inlined_runs();
        detail["inlinedCalls"] = self.collect_inlined_calls();
        detail["notes"] = self.report.notes[func].iter().map(|note| self.format_note(note)).collect();
        detail["remoteCosts"] = self.remote_costs.iter().filter_map(|&cost| self.format_remote_cost(cost)).collect();
        detail
    }

    /// Returns the first line of each run of another function's code, with the corresponding line of that function.
    fn collect_inlined_runs(&self) -> Json {
        let code = &self.report.code;
        let source = code.modules[AFTER].decls.get_source_function(self.func);
        let (mut runs, mut previous_owner) = (Vec::new(), source);
        for (index, line) in self.sides[AFTER].iter().flat_map(|side| side.lines.iter().enumerate()) {
            let owner = code.find_owner(line.pos).unwrap_or(previous_owner);
            if owner != previous_owner
                && owner != source
                && let Some(line) = code.get_side(owner, BEFORE).and_then(|side| side.find_line(line.pos))
            {
                runs.push(json!([index, code.format_line_ref(LineRef { func: owner, side: BEFORE, line })]));
            }
            previous_owner = owner;
        }
        runs.into()
    }

    /// Returns the line before optimization and the callee of each call that is inlined.
    fn collect_inlined_calls(&self) -> Json {
        let code = &self.report.code;
        let format_call = |remark: &Remark| {
            let RemarkKind::Inlined(callee) = remark.kind else { return None };
            let callee = code.modules[AFTER].decls.get_source_function(callee);
            Some(json!([self.sides[BEFORE]?.find_line(remark.pos)?, code.get_name(callee)]))
        };
        self.sides[AFTER].iter().flat_map(|side| &side.body.remarks).filter_map(format_call).collect()
    }

    fn format_note(&self, note: &Note) -> Json {
        let mut lines = self.sides.map(|side| side?.find_line(note.pos));
        if let (Some(point), Some(after)) = (note.point, self.sides[AFTER]) {
            lines[AFTER] = Some(after.get_line_index(point));
        }
        if let (Kind::Removed, Some(before)) = (note.kind, self.sides[BEFORE]) {
            // An implied `copy` has the position of an adjacent instruction.
            let adjacent = lines[BEFORE].into_iter().flat_map(|line| [line, line + 1, line.saturating_sub(1)]);
            let mut removed = adjacent.filter(|line| self.diff.removed.contains(line));
            lines[BEFORE] = removed.find(|&line| before.lines[line].pos == note.pos).or(lines[BEFORE]);
        }
        let values = [note.value, note.result].into_iter().flatten();
        json!({
            "kind": note.kind.name(),
            "isCost": note.kind.is_cost(),
            "message": note.message,
            "location": self.report.format_location(note.pos),
            "pass": note.pass,
            "values": values.filter_map(|value| self.sides[AFTER]?.get_value_name(value)).collect::<Json>(),
            "lines": lines,
            "counts": self.report.get_note_counts(self.func, note),
            "evidence": note.evidence.iter().map(|label| self.format_evidence(label)).collect::<Json>(),
        })
    }

    /// Returns the `Evidence` of `data.js`, which quotes the line of `label` if that is in another function.
    fn format_evidence(&self, label: &Label) -> Json {
        let code = &self.report.code;
        let target = code.find_line_in(self.func, label.pos).or_else(|| code.find_line(label.pos));
        let text = match target {
            Some(LineRef { func, side, line }) if func != self.func => {
                code.get_side(func, side).map(|side| &side.lines[line].text)
            }
            _ => None,
        };
        json!({
            "message": label.message,
            "location": self.report.format_location(label.pos),
            "target": target.map(|target| code.format_line_ref(target)),
            "text": text,
        })
    }

    fn format_remote_cost(&self, (func, index): (FuncId, usize)) -> Option<Json> {
        let (code, note) = (&self.report.code, &self.report.notes[func][index]);
        let inst = InstRef { func, point: note.point? };
        Some(json!({
            "kind": note.kind.name(),
            "message": note.message,
            "location": self.report.format_location(note.pos),
            "target": code.format_line_ref(self.report.find_instruction(inst)?),
            "beforeLine": self.sides[BEFORE]?.find_line(note.pos).unwrap_or(0),
            "counts": self.report.get_note_counts(func, note),
        }))
    }
}

/// Returns whether `func` calls one of its own versions at a position where its source has no instruction.
fn is_wrapper(code: &CodeIndex<'_>, func: FuncId) -> bool {
    let [Some(before), Some(after)] = [BEFORE, AFTER].map(|side| code.get_side(func, side)) else { return false };
    let is_version = |callee: FuncId| code.modules[AFTER].decls.funcs[callee].derived_from == Some(func);
    let mut calls = after.body.all_insts().filter(|inst| inst.op.callee().is_some_and(is_version));
    calls.any(|call| before.find_line(call.pos).is_none_or(|line| line == 0))
}

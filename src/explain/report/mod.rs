//! One HTML page that shows each function before and after optimization.
//!
//! The page contains its style, its scripts, and the functions as JSON, whose shape `data.js` describes. The scripts
//! parse and render one function at a time, and insert every name as text, never as markup.
//!
//! | file | job |
//! | --- | --- |
//! | `side`, `code_index` | A function's printed lines; the function and the line of each source position |
//! | `diff`, `align` | Which lines are kept, moved or removed |
//! | `function` | The JSON of one function |

mod align;
mod code_index;
mod diff;
mod function;
mod side;

use super::{Explainer, Kind, Note, Profile, ProfileLine, Selection};
use crate::analysis::HotnessEstimate;
use crate::ir::{FuncId, InstRef, Module, Pos, Workers};
use crate::opt::OperationCounts;
use crate::text::{Printer, show_location};
use code_index::{AFTER, BEFORE, CodeIndex, LineRef};
use cranelift_entity::{EntityRef, SecondaryMap};
use function::FunctionReport;
use rustc_hash::FxHashMap;
use serde_json::{Value as Json, json};
use std::cmp::Reverse;
use std::fmt::Write;

/// The page's scripts. They share one scope, and the last one starts the page.
const SCRIPTS: [&str; 9] = [
    include_str!("data.js"),
    include_str!("dom.js"),
    include_str!("lifetime.js"),
    include_str!("address.js"),
    include_str!("selection.js"),
    include_str!("notes.js"),
    include_str!("code.js"),
    include_str!("graph.js"),
    include_str!("report.js"),
];

/// Returns the page for a module as it was loaded and as it was optimized, with remarks.
pub fn report(before: &Module, after: &Module, selection: &Selection, profile: Option<&Profile>) -> String {
    let printers = [before, after].map(|module| Printer::new(&module.decls));
    let report = Report::new(CodeIndex::new([before, after], &printers), selection, profile);

    let mut page = String::from(include_str!("head.html"));
    _ = write!(page, "<style>\n{}</style>\n{}", include_str!("report.css"), include_str!("body.html"));
    embed_json(&mut page, "summary", &report.format_summary());
    let mut entries = Vec::new();
    for func in report.iter_functions() {
        let function = FunctionReport::new(&report, func);
        embed_json(&mut page, &format!("function-{}", entries.len()), &function.format_detail());
        entries.push(function.format_entry());
    }
    embed_json(&mut page, "index", &entries.into());
    _ = write!(page, "<script>\n{}</script>\n</html>\n", SCRIPTS.join("\n"));
    page
}

/// Appends `data`, which the browser does not parse until a script reads it. Without a `<`, it cannot end its element.
fn embed_json(page: &mut String, id: &str, data: &Json) {
    let data = data.to_string().replace('<', "\\u003c");
    _ = writeln!(page, "<script type=\"application/json\" id=\"{id}\">{data}</script>");
}

/// What the reports of all functions share.
struct Report<'m> {
    code: CodeIndex<'m>,
    profile: Option<&'m Profile>,
    /// Whether the page has each function: it is selected, or contains inlined code of one that is.
    is_included: SecondaryMap<FuncId, bool>,
    /// The notes of each included function.
    notes: SecondaryMap<FuncId, Vec<Note>>,
    /// For each side, the number of instructions in each function that may retain.
    retain_counts: [SecondaryMap<FuncId, usize>; 2],
    /// For each source function, the costs of its code in other functions, as indices into `notes`, hottest first.
    remote_costs: FxHashMap<FuncId, Vec<(FuncId, usize)>>,
}

impl<'m> Report<'m> {
    fn new(code: CodeIndex<'m>, selection: &Selection, profile: Option<&'m Profile>) -> Report<'m> {
        let (is_included, notes, retain_counts, remote_costs) = Default::default();
        let mut report = Report { code, profile, is_included, notes, retain_counts, remote_costs };
        let (modules, decls) = (report.code.modules, &report.code.modules[AFTER].decls);
        for (func, _) in modules.into_iter().flat_map(Module::defined) {
            if selection.contains(decls, func) {
                report.is_included[func] = true;
                for &(caller, _) in report.code.get_inlined_copies(func) {
                    report.is_included[caller] = true;
                }
            }
        }
        for side in [BEFORE, AFTER] {
            let explainer = Explainer::new(modules[side]);
            for (func, _) in modules[side].defined() {
                let costs = explainer.collect_costs(func);
                report.retain_counts[side][func] = costs.iter().filter(|cost| cost.kind == Kind::Retain).count();
                if side == AFTER && report.is_included[func] {
                    report.notes[func] = explainer.notes(func);
                }
            }
        }
        report.remote_costs = report.collect_remote_costs();
        report
    }

    fn iter_functions(&self) -> impl Iterator<Item = FuncId> {
        self.is_included.keys().filter(|&func| self.is_included[func])
    }

    fn collect_remote_costs(&self) -> FxHashMap<FuncId, Vec<(FuncId, usize)>> {
        let mut remote_costs = FxHashMap::<FuncId, Vec<_>>::default();
        for (func, notes) in self.notes.iter() {
            let source = self.code.modules[AFTER].decls.get_source_function(func);
            for (index, note) in notes.iter().enumerate().filter(|(_, note)| note.kind.is_cost()) {
                let owner = self.code.find_owner(note.pos).unwrap_or(source);
                if owner != func {
                    remote_costs.entry(owner).or_default().push((func, index));
                }
            }
        }
        for costs in remote_costs.values_mut() {
            costs.sort_by_key(|&(func, index)| Reverse(self.get_note_count(func, &self.notes[func][index])));
        }
        remote_costs
    }

    fn get_note_count(&self, func: FuncId, note: &Note) -> u64 {
        self.profile.map_or(0, |profile| profile.get_note_count(func, note))
    }

    /// Returns the part of its instruction's counts that `note` explains, unless that is zero.
    fn get_note_counts(&self, func: FuncId, note: &Note) -> Option<[u64; 3]> {
        Some(self.profile?.get_note_counts(func, note)).filter(|counts| *counts != [0; 3])
    }

    fn format_location(&self, pos: Pos) -> String {
        self.code.modules[AFTER].decls.sources.locate(pos).map(show_location).unwrap_or_default()
    }

    fn find_instruction(&self, InstRef { func, point }: InstRef) -> Option<LineRef> {
        Some(LineRef { func, side: AFTER, line: self.code.get_side(func, AFTER)?.get_line_index(point) })
    }

    /// Returns the retain, or the copying update, with the highest counts. Among equals, as without a profile, it prefers one in code that is
    /// estimated to be hot, and then the first of the function with the most retains.
    fn find_hottest_retain(&self) -> Option<LineRef> {
        let module = self.code.modules[AFTER];
        let hotness = HotnessEstimate::new(module, &Workers::default());
        let mut candidates = Vec::new();
        for (func, notes) in self.notes.iter().filter(|(_, notes)| !notes.is_empty()) {
            let is_block_hot = hotness.find_hot_blocks(&module.decls, func, &module.bodies[func]);
            for note in notes {
                let count = self.get_note_count(func, note);
                if note.kind != Kind::Retain && (note.kind != Kind::Update || count == 0) {
                    continue;
                }
                let Some(point) = note.point else { continue };
                let estimate = (is_block_hot[point.block.index()], self.retain_counts[AFTER][func]);
                candidates.push((Reverse((count, estimate)), InstRef { func, point }));
            }
        }
        self.find_instruction(candidates.into_iter().min()?.1)
    }

    /// Returns the `HotLine` of `data.js`, unless `line` is in no included function.
    fn format_hot_line(&self, line: &ProfileLine) -> Option<Json> {
        let target = match line.instructions.iter().find(|inst| self.is_included[inst.func]) {
            Some(&inst) => self.find_instruction(inst)?,
            None => self.code.find_line(line.pos).filter(|target| self.is_included[target.func])?,
        };
        let target = self.code.format_line_ref(target);
        Some(json!({ "target": target, "location": line.name, "counts": line.counts, "reason": line.reason }))
    }

    /// Returns the `Summary` of `data.js`.
    fn format_summary(&self) -> Json {
        let [before, after] = [BEFORE, AFTER].map(|side| {
            let OperationCounts { instructions, destroys, builds, .. } = OperationCounts::of(self.code.modules[side]);
            [self.retain_counts[side].values().sum(), destroys, builds, instructions]
        });
        let files = self.code.modules[BEFORE].decls.sources.files();
        let hot_lines =
            |profile: &Profile| profile.lines.iter().filter_map(|line| self.format_hot_line(line)).collect();
        json!({
            "files": files.iter().map(|file| &*file.name).collect::<Json>(),
            "before": before,
            "after": after,
            "hotLines": self.profile.map::<Json, _>(hot_lines),
            "isProfileExact": self.profile.is_none_or(|profile| profile.is_exact),
            "hottestRetain": self.find_hottest_retain().map(|line| self.code.format_line_ref(line)),
        })
    }
}

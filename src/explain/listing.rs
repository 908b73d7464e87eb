//! Notes as text and as JSON.

use super::cause::truncate_to_width;
use super::cycles::{CycleNote, explain_cycles};
use super::notes::select_decisions;
use super::profile::add_counts;
use super::ranking::{Entry, rank_costs};
use super::{Explainer, Kind, Note, Profile, Selection};
use crate::ir::{Diagnostic, FuncId, MAX_LINE_WIDTH, Module, Pos, Sources, abbreviate_path, show_count};
use crate::text::{Printer, format_message_json, render_note, show_plain};
use rustc_hash::FxHashSet;
use serde_json::{Value, json};
use std::fmt::Write;

/// The number of entries that the default listing shows with their source lines. The others take one line each.
const MAX_SNIPPET_COUNT: usize = 15;

/// Returns every note of `selection` as text, as [`Listing::format_text`] does with [`Listing::all`].
pub fn text(module: &Module, selection: &Selection, color: bool) -> String {
    Listing { all: true, color, ..Listing::default() }.format_text(module, selection)
}

/// Returns every note of `selection` as JSON, as [`Listing::format_json`] does.
pub fn json(module: &Module, selection: &Selection) -> String {
    Listing::default().format_json(module, selection)
}

/// What `rcopt explain` prints.
#[derive(Clone, Copy, Debug)]
pub struct Listing<'p> {
    /// Whether the text has every note, by function, rather than the costs that matter most.
    pub all: bool,
    /// The maximum number of costs, and of cycles, in a text that does not have `all`.
    pub limit: usize,
    /// A profile that was [attributed](Profile::attribute) to the module. Its counts are shown, and rank the costs.
    pub profile: Option<&'p Profile>,
    pub color: bool,
}

impl Default for Listing<'_> {
    fn default() -> Self {
        Listing { all: false, limit: Listing::DEFAULT_LIMIT, profile: None, color: false }
    }
}

/// How many notes there are of the kinds that are summed up.
#[derive(Default)]
struct Totals {
    retains: usize,
    updates: usize,
    allocations: usize,
    removed: usize,
}

impl Totals {
    fn add(&mut self, kinds: impl IntoIterator<Item = Kind>) {
        for kind in kinds {
            match kind {
                Kind::Retain => self.retains += 1,
                Kind::Update => self.updates += 1,
                Kind::Allocation => self.allocations += 1,
                Kind::Removed => self.removed += 1,
                _ => {}
            }
        }
    }
}

impl Listing<'_> {
    pub const DEFAULT_LIMIT: usize = 60;

    /// Returns the costs of `selection` under the signatures of their functions, then its cycles, then its totals.
    pub fn format_text(&self, module: &Module, selection: &Selection) -> String {
        let (sources, explainer) = (&module.decls.sources, Explainer::new(module));
        let printer = Printer::new(&module.decls);
        let mut writer = TextWriter { module, printer, color: self.color, out: String::new(), func: None };
        let mut totals = Totals::default();
        let (mut omitted_count, mut unexecuted_count) = (0, 0);
        let limit = if self.all { usize::MAX } else { self.limit };
        if self.all {
            for (func, _) in selection.iter_functions(module) {
                let notes = select_notes(module, &explainer, selection, func);
                totals.add(notes.iter().map(|note| note.kind));
                writer.write_function(func, &notes, self.profile);
            }
        } else {
            let ranking = rank_costs(module, &explainer, selection, self.profile, limit);
            (omitted_count, unexecuted_count) = (ranking.omitted_count, ranking.unexecuted_count);
            totals.add(ranking.kinds);
            totals.removed = count_removals(module, selection);
            let mut entries: Vec<(usize, &Entry)> = ranking.entries.iter().enumerate().collect();
            if self.profile.is_none() {
                entries.sort_by_key(|(_, entry)| (entry.func, entry.note.pos.offset, entry.note.kind));
            }
            for (rank, entry) in entries {
                writer.write_entry(entry, rank < MAX_SNIPPET_COUNT);
            }
        }
        writer.end_function();

        let mut out = writer.out;
        let cycle_notes = select_cycle_notes(module, selection);
        if !cycle_notes.is_empty() {
            out.push_str("cycles\n");
            for note in cycle_notes.iter().take(limit) {
                write_brief_note(&mut out, sources, note.pos, &format!("cycle: {}", note.message));
            }
            out.push('\n');
        }
        omitted_count += cycle_notes.len().saturating_sub(limit);
        if omitted_count > 0 {
            let ranking_hint = if self.profile.is_none() { "`--profile SAVED`, " } else { "" };
            _ = writeln!(
                out,
                "not shown: {}; use {ranking_hint}`-f NAME`, `--limit N` or `--all`",
                show_count(omitted_count, "more note")
            );
        }
        if unexecuted_count > 0 {
            _ = writeln!(out, "not shown: {} with no count in the profile", show_count(unexecuted_count, "note"));
        }
        let Totals { retains, updates, allocations, removed } = totals;
        _ = writeln!(
            out,
            "retains left: {retains}; updates that may copy: {updates}; count operations removed: {removed}; heap allocations: {allocations}"
        );
        out
    }

    /// Returns `{"functions": [{"name", "derived_from", "signature", "notes"}], "cycles", "totals"}`, on one line. It
    /// always has every note.
    pub fn format_json(&self, module: &Module, selection: &Selection) -> String {
        let (decls, mut out, mut totals) = (&module.decls, String::new(), Totals::default());
        let (explainer, printer) = (Explainer::new(module), Printer::new(decls));
        for (func, _) in selection.iter_functions(module) {
            let notes = select_notes(module, &explainer, selection, func);
            totals.add(notes.iter().map(|note| note.kind));
            let derived_from = decls.funcs[func].derived_from.map(|origin| &decls.funcs[origin].name);
            let notes: Vec<Value> = notes.iter().map(|note| self.format_note_json(module, func, note)).collect();
            let (name, signature) = (&decls.funcs[func].name, format_signature(module, &printer, func));
            let function =
                json!({ "name": name, "derived_from": derived_from, "signature": signature, "notes": notes });
            _ = write!(out, "{}{function}", if out.is_empty() { "" } else { "," });
        }
        let Totals { retains, updates, allocations, removed } = totals;
        let totals = json!({ "retains": retains, "updates": updates, "allocations": allocations, "removed": removed });
        let cycles: Value =
            select_cycle_notes(module, selection).into_iter().map(|note| format_cycle_json(module, note)).collect();
        format!("{{\"functions\":[{out}],\"cycles\":{cycles},\"totals\":{totals}}}\n")
    }

    fn format_note_json(&self, module: &Module, func: FuncId, note: &Note) -> Value {
        let sources = &module.decls.sources;
        let mut object = format_message_json(sources, note.pos, &note.message);
        object["kind"] = note.kind.name().into();
        object["value"] = note.value.and_then(|value| module.bodies[func].value_name(value)).into();
        object["pass"] = note.pass.into();
        object["reason"] = note.reason.into();
        object["labels"] =
            note.evidence.iter().map(|label| format_message_json(sources, label.pos, &label.message)).collect();
        if let Some(profile) = self.profile
            && note.kind.is_cost()
        {
            let [retains, allocations, copies] = profile.get_note_counts(func, note);
            object["counts"] = json!({ "retains": retains, "allocations": allocations, "copies": copies });
        }
        object
    }
}

/// Returns the notes on `func`: all if it is selected, and otherwise those on the selected code that it has inlined.
fn select_notes(module: &Module, explainer: &Explainer<'_>, selection: &Selection, func: FuncId) -> Vec<Note> {
    let mut notes = explainer.notes(func);
    if !selection.contains(&module.decls, func) {
        notes.retain(|note| selection.covers(note.pos));
    }
    notes
}

/// Returns the number of notes of the kind [`Kind::Removed`] in `selection`.
fn count_removals(module: &Module, selection: &Selection) -> usize {
    let mut removal_count = 0;
    for (func, body) in selection.iter_functions(module) {
        let is_whole = selection.contains(&module.decls, func);
        for (kind, remark) in select_decisions(&module.decls, body) {
            removal_count += usize::from(kind == Kind::Removed && (is_whole || selection.covers(remark.pos)));
        }
    }
    removal_count
}

/// Returns the notes on cycles whose stores are in the selected functions.
fn select_cycle_notes(module: &Module, selection: &Selection) -> Vec<CycleNote> {
    let mut notes = explain_cycles(module);
    notes.retain(|note| selection.is_everything() || selection.covers(note.pos));
    notes
}

fn format_signature(module: &Module, printer: &Printer<'_>, func: FuncId) -> String {
    let mut signature = String::new();
    printer.function(func, &module.bodies[func]).head(&mut signature);
    signature
}

fn format_cycle_json(module: &Module, note: CycleNote) -> Value {
    let mut object = format_message_json(&module.decls.sources, note.pos, &note.message);
    object["field"] = note.field.into();
    object["types"] = note.types.into();
    object
}

struct TextWriter<'m> {
    module: &'m Module,
    printer: Printer<'m>,
    color: bool,
    out: String,
    /// The function whose signature was written last.
    func: Option<FuncId>,
}

impl TextWriter<'_> {
    /// Writes the signature of `func`, unless it is the current function.
    fn begin_function(&mut self, func: FuncId) {
        if self.func != Some(func) {
            self.end_function();
            let signature = format_signature(self.module, &self.printer, func);
            _ = writeln!(self.out, "{}", truncate_to_width(&signature, MAX_LINE_WIDTH));
            self.func = Some(func);
        }
    }

    fn end_function(&mut self) {
        if self.func.take().is_some() {
            self.write_blank_line();
        }
    }

    fn write_blank_line(&mut self) {
        if !self.out.ends_with("\n\n") {
            self.out.push('\n');
        }
    }

    /// Writes `notes`, all those of `func`: its decisions in one line each, and then its costs and fixed releases with
    /// their source lines. Each message appears once, and an update stands for the retain that makes it copy.
    fn write_function(&mut self, func: FuncId, notes: &[Note], profile: Option<&Profile>) {
        self.begin_function(func);
        let has_snippet = |note: &Note| note.kind.is_cost() || note.kind == Kind::Pinned;
        for note in notes.iter().filter(|note| !has_snippet(note)) {
            self.write_brief(note, None);
        }
        let get_topic = |note: &Note| (note.pos, note.value, note.reason);
        let updates: FxHashSet<_> = notes.iter().filter(|note| note.kind == Kind::Update).map(get_topic).collect();
        let is_implied =
            |note: &Note| profile.is_none() && note.kind == Kind::Retain && updates.contains(&get_topic(note));
        for at_position in notes.chunk_by(|left, right| left.pos == right.pos) {
            let mut shown: Vec<&Note> =
                at_position.iter().filter(|note| has_snippet(note) && !is_implied(note)).collect();
            shown.sort_by_key(|note| (note.kind, &note.message));
            for equal_notes in shown.chunk_by(|left, right| left.message == right.message) {
                let mut counts = [0; 3];
                for note in equal_notes {
                    add_counts(
                        &mut counts,
                        profile.map(|profile| profile.get_note_counts(func, note)).unwrap_or_default(),
                    );
                }
                self.write_snippet(equal_notes[0], format_counts(counts));
            }
        }
    }

    /// Writes `entry`, with its source lines if it `has_snippet`.
    fn write_entry(&mut self, entry: &Entry, has_snippet: bool) {
        self.begin_function(entry.func);
        let counts = match (format_counts(entry.counts), format_counts(entry.line_counts)) {
            (counts, None) => counts,
            (None, Some(line_counts)) => Some(format!("up to {line_counts}")),
            (Some(counts), Some(line_counts)) => Some(format!("{counts}, and up to {line_counts}")),
        };
        if has_snippet {
            self.write_snippet(&entry.note, counts);
        } else {
            self.write_brief(&entry.note, counts);
        }
    }

    fn write_brief(&mut self, note: &Note, counts: Option<String>) {
        let counts = counts.map(|counts| format!(" [{counts}]")).unwrap_or_default();
        let text = format!("{}: {}{counts}", note.kind.name(), note.message);
        write_brief_note(&mut self.out, &self.module.decls.sources, note.pos, &text);
    }

    /// Writes `note` with its source lines, or with only their positions if those lines are too long.
    fn write_snippet(&mut self, note: &Note, counts: Option<String>) {
        let sources = &self.module.decls.sources;
        let mut diagnostic =
            Diagnostic { labels: note.evidence.clone(), ..Diagnostic::new("", note.pos, &note.message) };
        if let Some(counts) = &counts {
            diagnostic = diagnostic.label(note.pos, counts);
        }
        let render = |color| render_note(sources, note.kind.name(), &diagnostic, color);
        let snippet = render(false);
        if snippet.lines().all(|line| line.chars().count() <= MAX_LINE_WIDTH) {
            self.write_blank_line();
            _ = writeln!(self.out, "{}\n", if self.color { render(true) } else { snippet });
            return;
        }
        self.write_brief(note, counts);
        for label in &note.evidence {
            write_brief_note(&mut self.out, sources, label.pos, &format!("note: {}", label.message));
        }
    }
}

/// Returns the counts that are not zero, as in "12 retains, 1 allocation".
fn format_counts(counts: [u64; 3]) -> Option<String> {
    let nouns = [["retain", "retains"], ["allocation", "allocations"], ["copy", "copies"]];
    let nonzero = counts.into_iter().zip(nouns).filter(|&(count, _)| count > 0);
    let parts: Vec<String> =
        nonzero.map(|(count, noun)| format!("{count} {}", noun[usize::from(count != 1)])).collect();
    if parts.is_empty() { None } else { Some(parts.join(", ")) }
}

/// Writes the location of `pos` and then `text`, wrapped at spaces.
fn write_brief_note(out: &mut String, sources: &Sources, pos: Pos, text: &str) {
    const CONTINUATION: &str = "     ";
    let mut line = " ".to_owned();
    if let Some(location) = sources.locate(pos) {
        let path = abbreviate_path(&show_plain(location.file));
        _ = write!(line, " {}:{}:{}:", truncate_to_width(&path, MAX_LINE_WIDTH - 26), location.line, location.column);
    }
    for word in show_plain(text).split(' ') {
        if line.chars().count() + 1 + word.chars().count() > MAX_LINE_WIDTH {
            _ = writeln!(out, "{}", std::mem::replace(&mut line, CONTINUATION.to_owned()));
        }
        _ = write!(line, " {}", truncate_to_width(word, MAX_LINE_WIDTH - CONTINUATION.len() - 1));
    }
    _ = writeln!(out, "{line}");
}

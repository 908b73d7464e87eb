//! Shows diagnostics with the lines that they point to.

use super::lexer::extent;
use crate::ir::{Diagnostic, Location, Pos, SourceFile, Sources};
use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use std::borrow::Cow;
use std::fmt::Write;
use std::ops::Range;

/// How many errors are shown with their lines, and how many at all.
const MOST_SNIPPETS: usize = 50;
const MOST_ERRORS: usize = 500;

/// How many bytes of a message are shown, and of a line on each side of a position.
const LONGEST_MESSAGE: usize = 600;
const REACH: usize = 160;

/// Labels further apart than this many lines get a snippet each.
const NEAR: u32 = 500;

/// Errors as a person reads them, with ANSI colours if asked.
pub fn render(sources: &Sources, diagnostics: &[Diagnostic], color: bool) -> String {
    let mut out = String::new();
    for error in diagnostics.iter().take(MOST_SNIPPETS) {
        _ = writeln!(out, "{}\n", render_one(sources, error, Level::ERROR, color));
    }
    for error in diagnostics.iter().take(MOST_ERRORS).skip(MOST_SNIPPETS) {
        let prefix = sources.locate(error.pos).map(|at| format!("{}: ", show_location(at))).unwrap_or_default();
        _ = writeln!(out, "{prefix}error[{}]: {}", error.code, show_plain(&error.message));
    }
    match diagnostics.len() {
        0 | 1 => out.truncate(out.len().saturating_sub(1)),
        count @ ..=MOST_ERRORS => _ = writeln!(out, "{count} errors"),
        count => _ = writeln!(out, "{count} errors, of which the first {MOST_ERRORS} are shown"),
    }
    out
}

/// Something that is no error, shown as one is, under a heading such as `retain`.
pub fn render_note(sources: &Sources, heading: &str, note: &Diagnostic, color: bool) -> String {
    render_one(sources, note, Level::NOTE.with_name(heading), color)
}

/// `file:line:column`, with nothing in it that a terminal would obey.
pub fn show_location(at: Location<'_>) -> String {
    format!("{}:{}:{}", show_plain(at.file), at.line, at.column)
}

/// Leaves out the middle of a long text, and escapes control characters.
pub fn show_plain(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text);
    if text.len() > LONGEST_MESSAGE {
        let (head, tail) = (LONGEST_MESSAGE / 2, text.len() - LONGEST_MESSAGE / 3);
        text =
            format!("{}...{}", &text[..text.floor_char_boundary(head)], &text[text.ceil_char_boundary(tail)..]).into();
    }
    if text.contains(char::is_control) {
        let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
        text = text.chars().map(escape).collect::<String>().into();
    }
    text
}

/// A position in a file, to be underlined.
struct Mark<'a> {
    file: &'a SourceFile,
    /// The index of its first byte in the file.
    at: usize,
    line: u32,
    column: u32,
    is_primary: bool,
    caption: String,
}

impl<'a> Mark<'a> {
    fn new(sources: &'a Sources, pos: Pos, is_primary: bool, caption: String) -> Option<Mark<'a>> {
        let file = sources.file_at(pos.offset)?;
        let (line, column) = file.line_and_column(pos.offset);
        let at = file.text.floor_char_boundary((pos.offset - file.start) as usize);
        Some(Mark { file, at, line, column, is_primary, caption })
    }

    /// The part of its line that is within reach.
    fn window(&self) -> Range<usize> {
        let text = &*self.file.text;
        let (from, to) =
            (text.floor_char_boundary(self.at.saturating_sub(REACH)), text.ceil_char_boundary(self.at + REACH));
        let start = text[from..self.at].rfind('\n').map_or(from, |newline| from + newline + 1);
        start..text[self.at..to].find(['\r', '\n']).map_or(to, |newline| self.at + newline)
    }
}

/// The front end's own position, if it gave one.
fn origin(sources: &Sources, pos: Pos) -> Option<Location<'_>> {
    sources.origin(pos).and_then(|_| sources.locate(pos))
}

fn render_one(sources: &Sources, diagnostic: &Diagnostic, level: Level<'_>, color: bool) -> String {
    let is_error = level == Level::ERROR;
    let title = level.primary_title(show_plain(&diagnostic.message));
    let mut group = Group::with_title(if is_error { title.id(diagnostic.code) } else { title });
    let (mut marks, mut notes) = (Vec::new(), Vec::new());
    for label in &diagnostic.labels {
        let (is_primary, mut caption) = (label.pos == diagnostic.pos, show_plain(&label.message).into_owned());
        if let Some(at) = origin(sources, label.pos).filter(|_| !is_primary) {
            _ = write!(caption, " ({})", show_location(at));
        }
        match sources.file_at(label.pos.offset) {
            Some(_) => marks.extend(Mark::new(sources, label.pos, is_primary, caption)),
            None if is_primary || sources.origin(label.pos).is_some() => notes.push(caption),
            None => {}
        }
    }
    if !marks.iter().any(|mark| mark.is_primary) {
        marks.extend(Mark::new(sources, diagnostic.pos, true, String::new()));
    }
    if let Some(at) = origin(sources, diagnostic.pos) {
        group = group.element(Origin::path(show_plain(at.file)).line(at.line as usize).char_column(at.column as usize));
    }
    marks.sort_by_key(|mark| (mark.file.start, mark.at));
    let mut runs: Vec<_> = marks.chunk_by(is_near).collect();
    runs.sort_by_key(|run| !run.iter().any(|mark| mark.is_primary));
    for run in runs {
        group = add_snippet(group, run);
    }
    group = group.elements(notes.into_iter().map(|note| Level::NOTE.message(note)));
    group = group.elements(diagnostic.help.iter().map(|help| Level::HELP.message(show_plain(help))));
    if color { Renderer::styled() } else { Renderer::plain() }.render(&[group])
}

/// Whether two marks can share a snippet.
fn is_near(first: &Mark<'_>, second: &Mark<'_>) -> bool {
    let fits_line = first.line != second.line
        || first.window().contains(&second.at) && first.window().start == second.window().start;
    first.file.start == second.file.start && second.line - first.line <= NEAR && fits_line
}

/// Only the marked lines, and single lines between them, are copied: the others are folded away.
fn add_snippet<'a>(group: Group<'a>, marks: &'a [Mark<'a>]) -> Group<'a> {
    let (file, mut source, mut annotations) = (marks[0].file, String::new(), Vec::new());
    let (mut line, mut line_start, mut window) = (marks[0].line, 0, marks[0].window());
    source.push_str(&file.text[window.clone()]);
    for mark in marks {
        if mark.line != line {
            let before = mark.window().start.saturating_sub(1);
            source.push('\n');
            if mark.line == line + 2 && file.text.as_bytes()[before] == b'\n' {
                let start = file.text[..before].rfind('\n').map_or(0, |newline| newline + 1);
                source.push_str(file.text[start..before.min(file.text.ceil_char_boundary(start + REACH))].trim_end());
            }
            source.extend((line + 1..mark.line).map(|_| '\n'));
            (line, line_start, window) = (mark.line, source.len(), mark.window());
            source.push_str(&file.text[window.clone()]);
        }
        let begins_line = file.text[window.start..mark.at].trim_start().is_empty();
        let start = line_start + mark.at - window.start;
        let span = start..start + extent(&file.text[mark.at..window.end.max(mark.at)], begins_line);
        let kind = if mark.is_primary { AnnotationKind::Primary } else { AnnotationKind::Context };
        annotations.push(kind.span(span).label((!mark.caption.is_empty()).then_some(&*mark.caption)));
    }
    let snippet = Snippet::source(source).line_start(marks[0].line as usize).annotations(annotations);
    let lead = marks.iter().find(|mark| mark.is_primary).unwrap_or(&marks[0]);
    if file.text[lead.window().start..lead.at].chars().count() + 1 == lead.column as usize {
        return group.element(snippet.path(show_plain(&file.name)));
    }
    // The start of the line was cut off, so the snippet would give the wrong column.
    group
        .element(Origin::path(show_plain(&file.name)).line(lead.line as usize).char_column(lead.column as usize))
        .element(snippet)
}

impl std::fmt::Display for crate::ir::Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.blame != crate::ir::Blame::Input {
            writeln!(f, "{}:", self.blame)?;
        }
        f.write_str(&render(&self.sources, &self.diagnostics, false))
    }
}

impl std::fmt::Debug for crate::ir::Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for crate::ir::Error {}

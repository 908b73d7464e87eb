//! A message with its evidence, and how it is shortened to fit a line.

use super::codes::ReasonCode;
use crate::ir::{Label, Pos};

/// A formatted reason.
pub struct Cause {
    pub code: Option<ReasonCode>,
    pub clause: String,
    /// What follows `clause` if there is room. `evidence` has the same information.
    pub detail: String,
    pub evidence: Vec<Label>,
}

impl Cause {
    pub fn new(code: ReasonCode, clause: impl Into<String>) -> Cause {
        Cause { code: Some(code), clause: clause.into(), detail: String::new(), evidence: Vec::new() }
    }

    pub fn unknown() -> Cause {
        Cause { code: None, ..Cause::new(ReasonCode::Applies, "no pass has tried to remove this copy") }
    }

    pub fn with_evidence(mut self, pos: Pos, caption: impl Into<String>) -> Cause {
        let label = Label { pos, message: caption.into() };
        if pos != Pos::default() && !self.evidence.contains(&label) {
            self.evidence.push(label);
        }
        self
    }
}

/// Returns `text`, cut at a word boundary and ended with `...` if it has more than `max_width` characters.
pub fn truncate_to_width(text: &str, max_width: usize) -> String {
    if text.chars().nth(max_width).is_none() {
        return text.to_owned();
    }
    let end = text.char_indices().nth(max_width.saturating_sub(3)).map_or(0, |(index, _)| index);
    let word_end = text[..end].rfind(' ').filter(|&index| index >= end / 2).unwrap_or(end);
    format!("{}...", text[..word_end].trim_end_matches([',', ':', ';']))
}

/// Returns the first of `variants` that has at most `max_width` characters, or else the start of the last.
pub fn fit_to_width(variants: &[String], max_width: usize) -> String {
    let fitting = variants.iter().find(|variant| variant.chars().nth(max_width).is_none());
    fitting.or(variants.last()).map_or_else(String::new, |variant| truncate_to_width(variant, max_width))
}

//! Matches the passes' remarks with the remaining code.

use super::cause::{Cause, fit_to_width};
use super::codes::ReasonCode;
use super::cost_messages::CostFormatter;
use super::costs::{Cost, collect_costs};
use super::effect_index::EffectIndex;
use super::messages::MessageFormatter;
use crate::analysis::UseDef;
use crate::ir::{Body, Decls, FuncId, Label, MAX_LINE_WIDTH, Module, Op, Pos, ProgramPoint, Remark, RemarkKind, Value};
use crate::text::show_plain;
use rustc_hash::FxHashSet;

/// The maximum number of characters in a message. It fits on a line after the longest name of a [`Kind`].
const MAX_MESSAGE_WIDTH: usize = MAX_LINE_WIDTH - "allocation: ".len();

/// What a note is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    /// How a parameter or result is passed.
    Signature,
    /// An instruction retains, or may: a `copy`, a `load`, the `unpack` of a shared value, a closure call and others.
    Retain,
    /// An update may copy its operand.
    Update,
    /// An instruction allocates on the heap, or may.
    Allocation,
    /// A release cannot move.
    Pinned,
    /// An RC operation of the source was removed.
    Removed,
    /// Any other transformation.
    Optimized,
}

impl Kind {
    /// Returns its name in text and JSON.
    pub fn name(self) -> &'static str {
        match self {
            Kind::Signature => "signature",
            Kind::Retain => "retain",
            Kind::Update => "update",
            Kind::Allocation => "allocation",
            Kind::Pinned => "pinned",
            Kind::Removed => "removed",
            Kind::Optimized => "optimized",
        }
    }

    /// Returns whether the note reports work that the program still does.
    pub fn is_cost(self) -> bool {
        matches!(self, Kind::Retain | Kind::Update | Kind::Allocation)
    }
}

/// One formatted decision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub kind: Kind,
    pub pos: Pos,
    /// The value decided on.
    pub value: Option<Value>,
    /// For a [cost](Kind::is_cost), the instruction that incurs it.
    pub point: Option<ProgramPoint>,
    /// The first result of that instruction.
    pub result: Option<Value>,
    pub pass: Option<&'static str>,
    /// The kind of reason, for tools: `used-again`, say. None for a copy that no pass has examined.
    pub reason: Option<&'static str>,
    /// What happens, and why.
    pub message: String,
    /// The source positions that force the decision.
    pub evidence: Vec<Label>,
    /// The operation at `point`.
    pub(super) op: Option<Op>,
    /// The forms of the message, from the most detailed to the shortest.
    variants: Vec<String>,
}

impl Note {
    /// Creates a note whose message is `headline` and then `cause`. A `short_headline` replaces the first where space is
    /// lacking, unless it is empty.
    pub(super) fn new(kind: Kind, pos: Pos, [headline, short_headline]: [&str; 2], cause: Cause) -> Note {
        let Cause { code, clause, detail, evidence } = cause;
        let mut variants = Vec::new();
        for detail in [&*detail, ""].into_iter().skip(usize::from(detail.is_empty())) {
            for headline in [headline, short_headline].into_iter().filter(|headline| !headline.is_empty()) {
                let separator = if clause.is_empty() { "" } else { ": " };
                variants.push(show_plain(&format!("{headline}{separator}{clause}{detail}")).into_owned());
            }
        }
        let (message, reason) = (fit_to_width(&variants, MAX_MESSAGE_WIDTH), code.map(ReasonCode::name));
        Note {
            kind,
            pos,
            value: None,
            point: None,
            result: None,
            pass: None,
            reason,
            message,
            evidence,
            op: None,
            variants,
        }
    }

    /// Returns the most detailed form of the message that has at most `max_width` characters.
    pub(super) fn fit_message(&self, max_width: usize) -> String {
        fit_to_width(&self.variants, max_width)
    }
}

/// Explains the functions of an optimized module.
pub struct Explainer<'m> {
    module: &'m Module,
    effect_index: EffectIndex,
}

impl<'m> Explainer<'m> {
    /// Indexes `module`, which was optimized with remarks.
    pub fn new(module: &'m Module) -> Explainer<'m> {
        Explainer { module, effect_index: EffectIndex::new(module) }
    }

    /// Returns all notes on `func`, in source order.
    pub fn notes(&self, func: FuncId) -> Vec<Note> {
        let (decls, body) = (&self.module.decls, &self.module.bodies[func]);
        let use_def = UseDef::new(body);
        let formatter = MessageFormatter::new(self.module, &self.effect_index, func, &use_def);
        let costs = collect_costs(self.module, &self.effect_index, func, &use_def);
        let mut notes = CostFormatter::new(&formatter).format_with_free_copies(&costs);
        for (kind, remark) in select_decisions(decls, body) {
            let value = validate_value(body, remark.value);
            let Some(headline) = formatter.format_headline(remark, value) else { continue };
            let cause = formatter.describe_cause(remark.reason, value, Pos::default(), remark.pos);
            notes.push(Note { value, pass: Some(remark.pass), ..Note::new(kind, remark.pos, [&headline, ""], cause) });
        }
        let in_text = |pos: Pos| decls.sources.file_at(pos.offset).map(|_| pos.offset);
        notes.sort_by_cached_key(|note| (in_text(note.pos), decls.sources.origin(note.pos), note.kind));
        notes
    }

    /// Returns the costs of `func`, in the order of its instructions. This formats no message.
    pub(super) fn collect_costs(&self, func: FuncId) -> Vec<Cost> {
        collect_costs(self.module, &self.effect_index, func, &UseDef::new(&self.module.bodies[func]))
    }

    /// Returns the note for each of `costs`, which are among those of `func`.
    pub(super) fn format_costs(&self, func: FuncId, costs: &[Cost]) -> Vec<Note> {
        let use_def = UseDef::new(&self.module.bodies[func]);
        let formatter = MessageFormatter::new(self.module, &self.effect_index, func, &use_def);
        let cost_formatter = CostFormatter::new(&formatter);
        costs.iter().map(|cost| cost_formatter.format_cost(cost)).collect()
    }
}

/// Remarks may come from passes that users wrote, so their values are not trusted.
pub(super) fn validate_value(body: &Body, value: Option<Value>) -> Option<Value> {
    value.filter(|&value| body.values.is_valid(value))
}

/// Returns the kind of the note for `remark`, unless it has none of its own.
fn classify_remark(decls: &Decls, remark: &Remark) -> Option<Kind> {
    use RemarkKind::*;
    Some(match remark.kind {
        Retained { .. } | NotInPlace => return None,
        Specialized(func) if decls.funcs[func].derived_from.is_none() => return None,
        Pinned => Kind::Pinned,
        Removed | Moved | NotFilled => Kind::Removed,
        OwnedParam(_) | BorrowedParam(_) | BorrowedResult | RemovedParam => Kind::Signature,
        _ => Kind::Optimized,
    })
}

/// Returns the remarks of `body` that belong to no remaining instruction. Of several on one topic, the last is kept.
pub(super) fn select_decisions<'b>(decls: &Decls, body: &'b Body) -> Vec<(Kind, &'b Remark)> {
    let (mut topics, mut decisions) = (FxHashSet::default(), Vec::new());
    for remark in body.remarks.iter().rev() {
        let Some(kind) = classify_remark(decls, remark) else { continue };
        let name = validate_value(body, remark.value).and_then(|value| body.value_name(value));
        let topic = match remark.kind {
            RemarkKind::OwnedParam(index) | RemarkKind::BorrowedParam(index) => (None, index, None),
            other @ (RemarkKind::Inlined(func) | RemarkKind::Specialized(func) | RemarkKind::Fused(func)) => {
                (Some(std::mem::discriminant(&other)), func.as_u32(), name)
            }
            other => (Some(std::mem::discriminant(&other)), 0, name),
        };
        if topics.insert((remark.pos, topic)) {
            decisions.push((kind, remark));
        }
    }
    decisions.reverse();
    decisions
}

//! Formats the notes on retains, and on updates that may copy.

use super::allocations::describe_allocation;
use super::cause::Cause;
use super::codes::ReasonCode;
use super::costs::{Cost, iter_points};
use super::instructions::get_source_op_name;
use super::messages::MessageFormatter;
use super::naming::shorten_description;
use super::notes::validate_value;
use super::sharing::Sharing;
use super::{Kind, Note};
use crate::ir::{Inst, Op, Pos, ProgramPoint, Reason, Remark, RemarkKind, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// The maximum number of projections between a retained value and one that could not be moved out.
const MAX_PROJECTION_DEPTH: usize = 8;
/// The maximum number of edges into a block that are searched for one that passes an owned reference.
const MAX_MERGED_EDGES: usize = 64;

/// Formats the costs of one function.
pub struct CostFormatter<'f> {
    formatter: &'f MessageFormatter<'f>,
    /// The last remark on each copy, by its result.
    retained: FxHashMap<Value, &'f Remark>,
    /// Why each projection that is consumed at a position was not moved out of its aggregate.
    not_in_place: FxHashMap<(Pos, Option<Value>), &'f Remark>,
}

/// The explanation of a `copy` or a `load`.
struct Retain {
    value: Value,
    pass: Option<&'static str>,
    cause: Cause,
}

impl<'f> CostFormatter<'f> {
    pub fn new(formatter: &'f MessageFormatter<'f>) -> CostFormatter<'f> {
        let (mut retained, mut not_in_place) = (FxHashMap::default(), FxHashMap::default());
        for remark in &formatter.body.remarks {
            match remark.kind {
                RemarkKind::Retained { result } => _ = retained.insert(result, remark),
                RemarkKind::NotInPlace => _ = not_in_place.entry((remark.pos, remark.value)).or_insert(remark),
                _ => {}
            }
        }
        CostFormatter { formatter, retained, not_in_place }
    }

    /// Returns the notes for `costs`, which are all of the function's, and for each copy that costs nothing.
    pub fn format_with_free_copies(&self, costs: &[Cost]) -> Vec<Note> {
        let MessageFormatter { body, namer, .. } = self.formatter;
        let mut notes: Vec<Note> = costs.iter().map(|cost| self.format_cost(cost)).collect();
        let costly_points: FxHashSet<ProgramPoint> = costs.iter().map(|cost| cost.point).collect();
        for point in
            iter_points(body).filter(|point| body.inst_at(*point).is_retain(body) && !costly_points.contains(point))
        {
            let inst = body.inst_at(point);
            let Retain { value, pass, .. } = self.explain_retain(inst, inst.pos);
            let headline = format!("copying {} is free", namer.describe_value(Some(value)));
            let cause =
                Cause::new(ReasonCode::Applies, format!("{} holds no reference", namer.describe_type(body.ty(value))));
            let note = notes.push_mut(Note::new(Kind::Optimized, inst.pos, [&headline, ""], cause));
            (note.value, note.pass) = (Some(value), pass);
        }
        notes
    }

    pub fn format_cost(&self, cost: &Cost) -> Note {
        let inst = self.formatter.body.inst_at(cost.point);
        let mut note = match (cost.kind, cost.sharing) {
            (Kind::Update, Some(sharing)) => self.format_update(inst, cost.point, sharing),
            (_, Some(sharing)) => self.format_shared_holder(cost.kind, inst, sharing),
            (Kind::Allocation, None) => describe_allocation(self.formatter, inst),
            _ => self.format_retain(inst),
        };
        (note.point, note.result, note.op) = (Some(cost.point), inst.results.first().copied(), Some(inst.op));
        note
    }

    /// Explains `copy`, a `copy` or a `load`, for a message at `here`.
    fn explain_retain(&self, copy: &Inst, here: Pos) -> Retain {
        let formatter = self.formatter;
        let original = if copy.op == Op::Copy { copy.args[0] } else { copy.results[0] };
        let Some(remark) = self.retained.get(&copy.results[0]) else {
            return Retain { value: original, pass: None, cause: Cause::unknown() };
        };
        let value = validate_value(formatter.body, remark.value).unwrap_or(original);
        let mut cause = formatter.describe_cause(remark.reason, Some(value), copy.pos, here);
        if matches!(remark.reason, Reason::StaysIn(_) | Reason::HeldBy(_))
            && let Some(missed) = self.find_missed_move(value, remark.reason, copy.pos)
        {
            cause = formatter.add_not_in_place_reason(cause, missed.reason, missed.value, here);
        }
        if let Reason::Merges(merge) = remark.reason {
            let (namer, positions) = (&formatter.namer, &formatter.positions);
            let line = positions.describe_position(merge, here);
            cause.clause = format!("it cannot stay borrowed on all the paths that merge {line}");
            if let Some((owned, pos)) = self.find_owned_alternative(copy.results[0]) {
                let name = namer.describe_value(Some(owned));
                cause.clause = match name == namer.describe_value(Some(value)) {
                    true if pos == here => format!("paths merge {line}, and another passes an owned reference"),
                    true => format!(
                        "paths merge {line}, and {} passes an owned reference",
                        positions.describe_instruction(namer, pos, here)
                    ),
                    false => format!("it merges {line} with {name}, which is owned"),
                };
                cause = cause.with_evidence(pos, "this path passes an owned reference");
            }
        }
        Retain { value, pass: Some(remark.pass), cause }
    }

    /// Returns a value that another edge passes to the block parameter that receives `retained`, with the position of
    /// that edge. It prefers one that is neither a constant nor a copy.
    fn find_owned_alternative(&self, retained: Value) -> Option<(Value, Pos)> {
        let MessageFormatter { body, use_def, namer, .. } = self.formatter;
        let usage = use_def.get_uses(retained).iter().find(|usage| usage.edge_index.is_some())?;
        let target = body.blocks[usage.point.block].edges[usage.edge_index? as usize].to;
        let edges = namer.get_cfg().preds(target).iter().take(MAX_MERGED_EDGES);
        let args =
            edges.map(|edge| (edge.get(body).args[usage.operand_index as usize], body.blocks[edge.from].term.pos));
        let is_copy = |arg: Value| use_def.get_defining_inst(arg).is_some_and(|inst| inst.is_retain(body));
        args.filter(|&(arg, _)| arg != retained && body.is_tracked(arg)).min_by_key(|&(arg, _)| is_copy(arg))
    }

    /// Returns why `value`, which is retained at `pos` for `reason`, or the data that it is a field of, was not moved
    /// out.
    fn find_missed_move(&self, value: Value, reason: Reason, pos: Pos) -> Option<&'f Remark> {
        let get_aggregate = |&projection: &Value| match self.formatter.use_def.get_defining_inst(projection) {
            Some(inst) if matches!(inst.op, Op::Field { .. } | Op::Cast) => Some(inst.args[0]),
            None if projection == value
                && let Reason::HeldBy(owner) = reason =>
            {
                validate_value(self.formatter.body, Some(owner))
            }
            _ => None,
        };
        let mut chain = std::iter::successors(Some(value), get_aggregate).take(MAX_PROJECTION_DEPTH);
        chain.find_map(|projection| self.not_in_place.get(&(pos, Some(projection))).copied())
    }

    fn format_retain(&self, inst: &Inst) -> Note {
        let MessageFormatter { body, namer, effect_index, .. } = self.formatter;
        let describe_operand = |index: usize| namer.describe_value(inst.args.get(index).copied());
        let (mut value, mut pass) = (inst.args.first().copied(), None);
        let (headline, cause) = match inst.op {
            Op::CallClosure | Op::BecomeClosure => {
                let mut cause = Cause::new(ReasonCode::OwnedCaptures, "its function may consume them");
                if let Some((func, is_only)) = effect_index.find_capture_consumer(body.ty(inst.args[0])) {
                    let name = namer.describe_function(func);
                    cause.clause = format!(
                        "it may be a closure of {name}{}, which consumes them",
                        if is_only { "" } else { " or another" }
                    );
                    cause = cause.with_evidence(self.formatter.decls.funcs[func].pos, "this takes a capture as owned");
                }
                (format!("this call retains the captures of {}", describe_operand(0)), cause)
            }
            Op::Upgrade => (
                format!("this `upgrade` retains the object of {}", describe_operand(0)),
                Cause::new(ReasonCode::NewReference, "no other reference is known to outlive its uses"),
            ),
            Op::Acquire => {
                value = inst.results.first().copied();
                (
                    "this `acquire` retains its result".to_owned(),
                    Cause::new(ReasonCode::NewReference, "the pointer carries no reference"),
                )
            }
            Op::Fill => {
                value = Some(inst.args[1]);
                (
                    format!("this `fill` retains {}", describe_operand(1)),
                    Cause::new(ReasonCode::NewReference, "each element is a reference"),
                )
            }
            Op::Append => {
                value = Some(inst.args[1]);
                let cause = Cause::new(ReasonCode::NewReference, "both arrays then hold them");
                (format!("this `append` retains the elements of {}", describe_operand(1)), cause)
            }
            Op::Extract(_) => {
                value = Some(inst.results[0]);
                let clause = format!("it is moved out only if {} is unique and has no deinit", describe_operand(0));
                (
                    format!("{} may be retained", namer.describe_value(value)),
                    Cause::new(ReasonCode::SharedHolder, clause),
                )
            }
            _ => {
                let retain = self.explain_retain(inst, inst.pos);
                (value, pass) = (Some(retain.value), retain.pass);
                (format!("{} is retained", namer.describe_value(value)), retain.cause)
            }
        };
        let subject = namer.describe_value(value);
        let short_headline =
            if inst.is_retain(body) { format!("{} is retained", shorten_description(&subject)) } else { String::new() };
        let mut note = Note::new(Kind::Retain, inst.pos, [&headline, &short_headline], cause);
        (note.value, note.pass) = (value, pass);
        note
    }

    /// Formats the note on `inst`, which moves a projection out of its operand, and has a cost if that is shared.
    fn format_shared_holder(&self, kind: Kind, inst: &Inst, sharing: Sharing) -> Note {
        let holder = self.formatter.namer.describe_value(Some(inst.args[0]));
        let consequence = match inst.op {
            _ if kind == Kind::Allocation => "its cell is copied",
            Op::Detach | Op::Drain => "its element is retained",
            Op::Unwrap => "its contents are retained",
            _ => "its fields are retained",
        };
        let Retain { cause, .. } = self.describe_sharing(inst, sharing);
        let code = if kind == Kind::Allocation { ReasonCode::ReuseMayFail } else { ReasonCode::SharedHolder };
        let mut cause = Cause { code: Some(code), ..cause };
        if matches!(sharing, Sharing::From(_) | Sharing::Parameter) {
            // The headline already says that it may be shared.
            cause.detail.clear();
        }
        if self.is_named_by_call(inst.args[0], sharing) {
            cause.clause.clear();
        }
        let headlines = [format!("if {holder} is shared, {consequence}"), format!("if shared, {consequence}")];
        let mut note = Note::new(kind, inst.pos, [&headlines[0], &headlines[1]], cause);
        note.value = Some(inst.args[0]);
        note
    }

    /// Returns whether the description of `operand` already names the call that `sharing` does.
    fn is_named_by_call(&self, operand: Value, sharing: Sharing) -> bool {
        matches!(sharing, Sharing::From(_))
            && self.formatter.namer.describe_value(Some(operand)).starts_with("the result of")
    }

    fn format_update(&self, inst: &Inst, point: ProgramPoint, sharing: Sharing) -> Note {
        let body = self.formatter.body;
        let Retain { value, pass, mut cause } = self.describe_sharing(inst, sharing);
        if self.is_named_by_call(inst.args[0], sharing) {
            (cause.clause, cause.detail) = ("it may have other references".to_owned(), String::new());
        }
        let is_certain = body.is_constant(inst.args[0])
            || matches!(sharing, Sharing::Copied(copy) if self.is_shared_until(copy, point));
        let verb = if is_certain { "copies" } else { "may copy" };
        let short_headline = format!("this `{}` {verb}", get_source_op_name(inst.op));
        let operand = if is_certain { value } else { inst.args[0] };
        let headline = format!("{short_headline} {}", self.formatter.namer.describe_value(Some(operand)));
        let mut note = Note::new(Kind::Update, inst.pos, [&headline, &format!("{short_headline} its operand")], cause);
        (note.value, note.pass) = (Some(value), pass);
        note
    }

    /// Returns whether the retain at `copy` defines the operand of the update at `update`, and nothing between them can
    /// release the other reference.
    fn is_shared_until(&self, copy: ProgramPoint, update: ProgramPoint) -> bool {
        let body = self.formatter.body;
        let is_read = |inst: &Inst| matches!(inst.op, Op::Copy | Op::Field { .. } | Op::Get | Op::Borrow(_) | Op::Cast);
        copy.block == update.block
            && copy < update
            && body.inst_at(copy).results[0] == body.inst_at(update).args[0]
            && body.blocks[copy.block].insts[copy.index() + 1..update.index()].iter().all(is_read)
    }

    /// Explains why the first operand of `inst` may be shared.
    fn describe_sharing(&self, inst: &Inst, sharing: Sharing) -> Retain {
        let MessageFormatter { body, namer, positions, .. } = self.formatter;
        let (operand, here) = (inst.args[0], inst.pos);
        let describe_inst = |inst: &Inst| positions.describe_op(namer, Some(inst.op), inst.pos, here);
        let with_detail = |cause: Cause, detail: &str| Cause { detail: detail.to_owned(), ..cause };
        let cause = match sharing {
            Sharing::Copied(point) => {
                let copy = body.inst_at(point);
                let mut retain = self.explain_retain(copy, here);
                if copy.pos != here {
                    let (subject, line) =
                        (namer.describe_value(Some(retain.value)), positions.describe_position(copy.pos, here));
                    let pronoun = if subject == namer.describe_value(Some(operand)) { "it" } else { &subject };
                    let clause = std::mem::replace(&mut retain.cause.clause, format!("{pronoun} is retained {line}"));
                    retain.cause.detail = format!(", since {clause}");
                    retain.cause = retain.cause.with_evidence(copy.pos, format!("{subject} is retained"));
                }
                return retain;
            }
            Sharing::Parameter => with_detail(
                Cause::new(ReasonCode::FromCaller, "it comes from the caller"),
                ", who may keep a reference",
            ),
            Sharing::From(point) => {
                let source = body.inst_at(point);
                let line = positions.describe_position(source.pos, here);
                let mut caption = "it comes from this".to_owned();
                let clause = match source.op {
                    op if let Some(access) = op.access() => {
                        format!("it is moved out of {} {line}", namer.describe_place(access.place))
                    }
                    // The label has the position, since the source may have only a `field` there.
                    Op::Unpack { .. } | Op::Open { .. } | Op::Unwrap => {
                        let holder = namer.describe_value(Some(source.args[0]));
                        let is_same_name = holder == namer.describe_value(Some(operand));
                        let holder = if is_same_name {
                            format!("another {}", namer.describe_type(body.ty(source.args[0])))
                        } else {
                            holder
                        };
                        caption = format!("{holder} is unpacked");
                        format!("it is read from {holder}")
                    }
                    Op::Detach | Op::Drain | Op::Exchange | Op::Pop | Op::PopFront => {
                        format!("it is read from {} {line}", namer.describe_value(Some(source.args[0])))
                    }
                    _ => format!("it comes from {}", describe_inst(source)),
                };
                let cause = with_detail(Cause::new(ReasonCode::MayBeShared, clause), ", and may have other references");
                if source.pos == here { cause } else { cause.with_evidence(source.pos, caption) }
            }
            Sharing::Borrowed(point) => {
                let borrower = body.inst_at(point);
                Cause::new(
                    ReasonCode::Lent,
                    format!("{} borrows it, and may keep a reference", describe_inst(borrower)),
                )
                .with_evidence(borrower.pos, "it is borrowed")
            }
            Sharing::Constant if body.is_constant(operand) => {
                Cause::new(ReasonCode::Constant, "it is in read-only memory")
            }
            Sharing::Constant => with_detail(
                Cause::new(ReasonCode::Constant, "it may begin as a constant"),
                ", which its first update copies",
            ),
            Sharing::Unknown => Cause::new(ReasonCode::MayBeShared, "it has too many sources to prove it unique"),
        };
        Retain { value: operand, pass: None, cause }
    }
}

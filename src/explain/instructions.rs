//! Describes the instruction at a source position, relative to the position of a note.

use super::naming::Namer;
use crate::ir::{Body, Decls, FuncId, Inst, Op, Place, Pos, RemarkKind, Value};
use rustc_hash::FxHashMap;

/// The maximum number of instructions at one position that a query examines.
const MAX_INSTS_PER_POSITION: usize = 64;

/// Returns the name of the source instruction from which the optimizer derives `op`.
pub fn get_source_op_name(op: Op) -> &'static str {
    match op {
        Op::Borrow(_) | Op::Take(_) | Op::Extract(_) => "load",
        Op::Refill(_) => "store",
        Op::Attach => "set",
        Op::Open { .. } => "unpack",
        Op::View { .. } | Op::Extend { .. } => "make",
        Op::Plug => "ret",
        Op::Unwrap => "cast",
        Op::Become(_) | Op::BecomeClosure => "call",
        op => op.name(),
    }
}

/// Returns a rank that is lower the more likely it is that the optimizer inserted `op`.
fn rank_as_written(op: Op) -> u8 {
    match op {
        Op::Copy | Op::Keep | Op::Take(_) | Op::Detach | Op::Open { .. } => 0,
        Op::Br => 1,
        Op::Destroy => 2,
        Op::Unpack { .. } | Op::Borrow(_) | Op::Unwrap => 3,
        _ => 4,
    }
}

/// The instructions of one function by source position.
pub struct PositionIndex<'m> {
    decls: &'m Decls,
    body: &'m Body,
    insts: FxHashMap<Pos, Vec<&'m Inst>>,
    /// The calls that were inlined or turned into jumps.
    removed_calls: FxHashMap<Pos, Op>,
}

impl<'m> PositionIndex<'m> {
    pub fn new(decls: &'m Decls, func: FuncId, body: &'m Body) -> PositionIndex<'m> {
        let mut index = PositionIndex { decls, body, insts: FxHashMap::default(), removed_calls: FxHashMap::default() };
        for inst in body.all_insts() {
            index.insts.entry(inst.pos).or_default().push(inst);
        }
        for remark in &body.remarks {
            match remark.kind {
                RemarkKind::Inlined(callee) => _ = index.removed_calls.insert(remark.pos, Op::Call(callee)),
                RemarkKind::TailCall if index.iter_insts(remark.pos).all(|inst| inst.op.callee().is_none()) => {
                    index.removed_calls.entry(remark.pos).or_insert(Op::Become(func));
                }
                _ => {}
            }
        }
        index
    }

    fn iter_insts(&self, pos: Pos) -> impl Iterator<Item = &'m Inst> {
        self.insts.get(&pos).into_iter().flatten().copied().take(MAX_INSTS_PER_POSITION)
    }

    /// Returns whether `pos` is that of one source instruction. A builder gives one position to many.
    pub fn is_unique(&self, pos: Pos) -> bool {
        self.decls.sources.file_at(pos.offset).is_some()
    }

    /// Returns the source operation at `pos`, if that is known.
    pub fn find_op(&self, pos: Pos) -> Option<Op> {
        let removed_call = self.removed_calls.get(&pos).copied();
        let ops = || removed_call.into_iter().chain(self.iter_insts(pos).map(|inst| inst.op));
        let op = ops().min_by_key(|&op| std::cmp::Reverse(rank_as_written(op)))?;
        let is_rival = |other: Op| other != op && rank_as_written(other) == rank_as_written(op);
        if self.is_unique(pos) || !ops().any(is_rival) { Some(op) } else { None }
    }

    pub fn is_call(&self, pos: Pos) -> bool {
        let op = self.find_op(pos);
        matches!(op, Some(Op::Call(_) | Op::Become(_) | Op::CallPointer(_) | Op::CallClosure | Op::BecomeClosure))
    }

    /// Returns whether an instruction at `pos` itself writes `place`.
    pub fn writes_place(&self, pos: Pos, place: Place) -> bool {
        self.iter_insts(pos).any(|inst| inst.op.access().is_some_and(|access| access.writes && access.place == place))
    }

    /// Returns whether an instruction at `pos` destroys `value`, or an owned copy of it.
    pub fn destroys_value(&self, pos: Pos, value: Value) -> bool {
        let get_identity = |value: Value| self.body.values.get(value).map(|data| (data.name, data.ty));
        self.iter_insts(pos).any(|inst| inst.op == Op::Destroy && get_identity(inst.args[0]) == get_identity(value))
    }

    /// Returns whether `pos` and `here` are on one source line.
    pub fn is_same_line(&self, pos: Pos, here: Pos) -> bool {
        let get_line = |pos| self.decls.sources.locate(pos).map(|location| (location.file, location.line));
        get_line(pos).is_some() && get_line(pos) == get_line(here)
    }

    /// Describes `pos` relative to `here`: "here", "on this line", "on line 3" or "at other.x:3".
    pub fn describe_position(&self, pos: Pos, here: Pos) -> String {
        let sources = &self.decls.sources;
        match (sources.locate(pos), sources.locate(here)) {
            _ if pos == here && self.is_unique(pos) => "here".to_owned(),
            _ if self.is_same_line(pos, here) => "on this line".to_owned(),
            (None, _) => "elsewhere".to_owned(),
            (Some(pos), Some(here)) if pos.file == here.file => format!("on line {}", pos.line),
            (Some(pos), _) => format!("at {}:{}", pos.file.rsplit(['/', '\\']).next().unwrap_or_default(), pos.line),
        }
    }

    /// Describes the instruction at `pos` relative to `here`: "this `print`", or "the `print` on line 3".
    pub fn describe_instruction(&self, namer: &Namer<'_>, pos: Pos, here: Pos) -> String {
        self.describe_op(namer, self.find_op(pos), pos, here)
    }

    /// Describes `op`, which is at `pos`, relative to `here`.
    pub fn describe_op(&self, namer: &Namer<'_>, op: Option<Op>, pos: Pos, here: Pos) -> String {
        let noun = match op {
            Some(Op::Call(func) | Op::Become(func)) => format!("call of {}", namer.describe_function(func)),
            Some(Op::CallClosure | Op::BecomeClosure) => "call of a closure".to_owned(),
            Some(Op::CallPointer(_)) => "call into C".to_owned(),
            Some(Op::Br) => "jump".to_owned(),
            Some(Op::Swap(_)) => "write".to_owned(),
            Some(Op::Destroy) => "release".to_owned(),
            Some(Op::Copy | Op::Take(_) | Op::Detach | Op::Open { .. }) | None => "code".to_owned(),
            Some(op) => format!("`{}`", get_source_op_name(op)),
        };
        match pos == here && self.is_unique(pos) {
            true => format!("this {noun}"),
            false => format!("the {noun} {}", self.describe_position(pos, here)),
        }
    }
}

//! Formats the notes on heap allocations: what is allocated, and what keeps it off the stack.

use super::cause::Cause;
use super::codes::ReasonCode;
use super::costs::may_grow;
use super::instructions::get_source_op_name;
use super::messages::MessageFormatter;
use super::{Kind, Note};
use crate::ir::{Inst, Op, Pos, Site, Traits, Value};

/// Returns the note on `inst`, which may allocate.
pub fn describe_allocation(formatter: &MessageFormatter<'_>, inst: &Inst) -> Note {
    let (namer, result) = (&formatter.namer, inst.results[0]);
    let short_headline = format!("this `{}` allocates", get_source_op_name(inst.op));
    let describe_operand = || namer.describe_value(Some(inst.args[0]));
    let (object, cause) = match inst.op {
        op if may_grow(op) => (
            format!("for {}", describe_operand()),
            Cause::new(ReasonCode::Grows, "it grows whenever its capacity is too small"),
        ),
        Op::Erase => {
            let clause = format!("{} is larger than a word", namer.describe_type(formatter.body.ty(inst.args[0])));
            ("a box".to_owned(), Cause::new(ReasonCode::Boxed, clause))
        }
        op if op.site() == Some(Site::Reuse) => (
            namer.describe_built_value(inst),
            Cause::new(ReasonCode::ReuseMayFail, "only if the value whose cell it reuses is shared"),
        ),
        Op::Closure { .. } => (format!("a {}", namer.describe_built_value(inst)), describe_heap_cause(formatter, inst)),
        _ => (namer.describe_built_value(inst), describe_heap_cause(formatter, inst)),
    };
    let mut note =
        Note::new(Kind::Allocation, inst.pos, [&format!("{short_headline} {object}"), &short_headline], cause);
    note.value = Some(if may_grow(inst.op) { inst.args[0] } else { result });
    note
}

/// Returns why the result of `inst` is not on the stack.
fn describe_heap_cause(formatter: &MessageFormatter<'_>, inst: &Inst) -> Cause {
    let MessageFormatter { module, decls, body, effect_index, positions, .. } = formatter;
    let result = inst.results[0];
    if let Op::Extend { .. } = inst.op {
        return Cause::new(ReasonCode::Escapes, "it is part of the returned value");
    }
    if let Some(cause) = find_escape(formatter, result, inst.pos) {
        return cause;
    }
    if inst.op == Op::Peek || inst.op == Op::Fill && !body.is_constant(inst.args[0]) {
        return Cause::new(ReasonCode::NotPromoted, "an array of variable length is never on the stack");
    }
    if decls.types.iter_class_chain(body.ty(result)).any(|(_, class)| class.deinit.is_some()) {
        return Cause::new(ReasonCode::NotPromoted, "an object with a deinit is never on the stack");
    }
    match effect_index.get_escapes(module).find_escape_position(formatter.func, result) {
        Some(pos) => {
            Cause::new(ReasonCode::Escapes, format!("it may escape {}", positions.describe_position(pos, inst.pos)))
                .with_evidence(pos, "it may escape here")
        }
        None if inst.op == Op::Fill => {
            Cause::new(ReasonCode::NotPromoted, "only a short `fill` of scalars can be on the stack")
        }
        None => Cause::new(ReasonCode::NotPromoted, "it does not escape, but was given no space in the frame"),
    }
}

/// Returns the cause that names an instruction which consumes or retains `allocated`, for a message at `here`. The
/// search follows updates and block parameters.
fn find_escape(formatter: &MessageFormatter<'_>, allocated: Value, here: Pos) -> Option<Cause> {
    let MessageFormatter { decls, body, .. } = formatter;
    let signature = &decls.funcs[formatter.func].signature;
    let rename = |user: &Inst, operand_index: usize| {
        let is_renaming =
            user.op.traits().intersects(Traits::UPDATES) || matches!(user.op, Op::Erase | Op::Drain | Op::Unwrap);
        (operand_index == 0 && is_renaming).then(|| user.results[0])
    };
    formatter.search_uses(allocated, rename, |user, operand_index| {
        let takes_reference = user.op == Op::Copy || user.consumes(operand_index, decls, signature, body);
        takes_reference.then(|| describe_escape(formatter, user, here))?
    })
}

/// Describes how a value escapes through `user`, which consumes or retains it, unless it does not.
fn describe_escape(formatter: &MessageFormatter<'_>, user: &Inst, here: Pos) -> Option<Cause> {
    let namer = &formatter.namer;
    let action = match user.op {
        Op::Destroy | Op::Abandon | Op::Unpack { .. } | Op::Open { .. } => return None,
        op if op.site() == Some(Site::Stack) => return None,
        Op::Ret | Op::Plug => "returned".to_owned(),
        Op::Copy => "retained".to_owned(),
        Op::CallClosure | Op::BecomeClosure => "consumed by a closure".to_owned(),
        op if let Some(callee) = op.callee() => format!("consumed by {}", namer.describe_function(callee)),
        op if let Some(access) = op.access() => format!("stored in {}", namer.describe_place(access.place)),
        op if op.site().is_some() => format!("stored in a new {}", namer.describe_built_value(user)),
        op if op.traits().intersects(Traits::UPDATES) => {
            format!("stored in {}", namer.describe_value(Some(user.args[0])))
        }
        op => format!("consumed by a `{}`", get_source_op_name(op)),
    };
    let cause = Cause::new(ReasonCode::Escapes, format!("it is {action}"));
    if user.pos == here {
        return Some(cause);
    }
    let detail = format!(" {}", formatter.positions.describe_position(user.pos, here));
    Some(Cause { detail, ..cause }.with_evidence(user.pos, format!("it is {action}")))
}

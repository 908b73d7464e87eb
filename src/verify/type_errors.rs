//! Formats type errors.

use crate::ir::typing::TypeError;
use crate::ir::{BinaryOp, Body, Decls, Diagnostic, Inst, Op, Pos, Type, TypeKind, Value, show_count};

/// Returns the diagnostic for the `type_error` of `inst`. The operands must be values of `body`; the results are not
/// accessed.
pub fn describe_type_error(decls: &Decls, body: &Body, inst: &Inst, type_error: &TypeError) -> Diagnostic {
    let name = inst.op.name();
    match *type_error {
        TypeError::Operand { index, expected } => match inst.args.get(index) {
            Some(&arg) => {
                let message = format!("`{name}` needs {expected}, but {}", describe_value_type(decls, body, arg));
                let help = suggest_instruction(inst.op, decls.types.kind(body.ty(arg))).map(str::to_owned);
                Diagnostic { help, ..Diagnostic::new("wrong-type", inst.pos, message) }
            }
            None => Diagnostic::new(
                "operand-count",
                inst.pos,
                format!("`{name}` needs {expected} as operand {}", index + 1),
            ),
        },
        TypeError::NamedType { expected } => {
            let message = format!("the type that this `{name}` names must be that of {expected}");
            let error = Diagnostic::new("wrong-type", inst.pos, message);
            if matches!(inst.op, Op::New { .. }) {
                error.help("build a `data` value with `make Type.Variant(...)`")
            } else {
                error
            }
        }
        TypeError::Malformed(problem) => {
            Diagnostic::new("bad-instruction", inst.pos, format!("this `{name}` {problem}"))
        }
        TypeError::Uninterned(_) => {
            Diagnostic::new("wrong-type", inst.pos, format!("the result of this `{name}` has the wrong type"))
        }
    }
}

/// Returns a help message that names the equivalent of `op` for an `operand` of this kind.
fn suggest_instruction(op: Op, operand: &TypeKind) -> Option<&'static str> {
    Some(match (op, operand) {
        (_, TypeKind::Any) => "first take the value out with `cast`",
        (_, TypeKind::Weak(_)) => "first get a strong reference with `upgrade`",
        (Op::Load(_) | Op::Store(_) | Op::Swap(_), TypeKind::Data(_)) => "a `data` value has `field` and `with`",
        (Op::Field { .. } | Op::With { .. } | Op::Unpack { .. }, TypeKind::Class(_)) => {
            "an object has `load` and `store`"
        }
        (Op::Binary(BinaryOp::Add), TypeKind::Array(_)) => "join arrays with `append`",
        (Op::Compare(_), TypeKind::Array(_) | TypeKind::Data(_)) => "call a function that compares their parts",
        (Op::Select, _) => "choose between counted values with `if`",
        _ => return None,
    })
}

/// Returns a clause such as "`%x` has type `T`".
fn describe_value_type(decls: &Decls, body: &Body, value: Value) -> String {
    let subject = if body.is_constant(value) { "the constant".into() } else { format!("`{}`", body.show_value(value)) };
    format!("{subject} has type `{}`", decls.show_type(body.ty(value)))
}

/// Returns the error that `value`, used as `role`, does not have the type `expected`.
pub(super) fn create_wrong_type_error(
    decls: &Decls,
    body: &Body,
    pos: Pos,
    role: &str,
    expected: Type,
    value: Value,
) -> Diagnostic {
    let (actual, expected_name) = (body.ty(value), decls.show_type(expected));
    let error = Diagnostic::new(
        "wrong-type",
        pos,
        format!("{role} must be `{expected_name}`, but {}", describe_value_type(decls, body, value)),
    );
    let name = body.show_value(value);
    if body.is_constant(value) {
        error
    } else if actual.is_scalar() && expected.is_scalar() {
        error.help(format!("scalars never convert by themselves: write `convert {expected_name} {name}`"))
    } else if actual == Type::ANY
        || decls.types.derives_from(actual, expected)
        || decls.types.derives_from(expected, actual)
    {
        error.help(format!("write `cast {expected_name} {name}`"))
    } else if expected == Type::ANY {
        error.help(format!("write `erase {name}`"))
    } else {
        error
    }
}

/// Returns the name of `inst` in a message, the noun for its operands, and the number of leading operands that the noun
/// does not cover.
fn describe_operands(decls: &Decls, body: &Body, inst: &Inst) -> (String, &'static str, usize) {
    let format_result_type =
        || inst.results.first().map(|&result| decls.show_type(body.ty(result)).to_string()).unwrap_or_default();
    match inst.op {
        Op::Call(func) | Op::Become(func) => (format!("`{}`", decls.show_func(func)), "argument", 0),
        Op::Closure { func, .. } => (format!("`{}`", decls.show_func(func)), "parameter", 0),
        Op::CallClosure | Op::BecomeClosure => ("the closure".into(), "argument", 1),
        Op::CallPointer(_) => ("the C function".into(), "argument", 1),
        Op::Make { .. } | Op::View { .. } => (format!("this variant of `{}`", format_result_type()), "field", 0),
        Op::New { .. } => (format!("`{}`", format_result_type()), "field", 0),
        Op::Array { .. } => (format!("this `{}`", format_result_type()), "element", 0),
        Op::Ret => ("this function".into(), "result", 0),
        op => (format!("`{}`", op.name()), "operand", 0),
    }
}

fn label_callee(decls: &Decls, inst: &Inst, error: Diagnostic) -> Diagnostic {
    let Some(func) = inst.op.callee() else { return error };
    let callee = &decls.funcs[func];
    error.label(callee.pos, format!("`{}` is a `{}`", decls.show_func(func), decls.show_signature(&callee.signature)))
}

pub(super) fn create_operand_count_error(decls: &Decls, body: &Body, inst: &Inst, expected: usize) -> Diagnostic {
    let (subject, noun, leading_count) = describe_operands(decls, body, inst);
    let (expected, actual_count) =
        (expected.saturating_sub(leading_count), inst.args.len().saturating_sub(leading_count));
    let verb = if matches!(noun, "field" | "result") { "has" } else { "takes" };
    let message = format!(
        "{subject} {verb} {}, but {actual_count} {} given",
        show_count(expected, noun),
        if actual_count == 1 { "is" } else { "are" }
    );
    label_callee(decls, inst, Diagnostic::new("operand-count", inst.pos, message))
}

pub(super) fn create_operand_type_error(
    decls: &Decls,
    body: &Body,
    inst: &Inst,
    index: usize,
    expected: Type,
) -> Diagnostic {
    let (subject, noun, leading_count) = describe_operands(decls, body, inst);
    let role = match (inst.op.access(), index.checked_sub(leading_count)) {
        (Some(access), _) if index == 0 && decls.global_at(access.place).is_none() => "the object".to_owned(),
        (Some(access), _) => format!("a value for `{}`", decls.show_place(access.place)),
        (None, Some(index)) => format!("{noun} {} of {subject}", index + 1),
        (None, None) => "the callee".to_owned(),
    };
    label_callee(decls, inst, create_wrong_type_error(decls, body, inst.pos, &role, expected, inst.args[index]))
}

//! The conditions on the optimizer's own forms that need neither dataflow nor effects.

use super::constants::BorrowingClosure;
use super::dominance::Definitions;
use super::moves;
use crate::analysis::{Escapes, PhiWebs, Shapes, UseDef};
use crate::ir::{Block, Body, Decls, Diagnostic, FuncId, Inst, Op, Pos, Site, Type};
use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use std::cell::LazyCell;

pub(super) fn check(decls: &Decls, shapes: &Shapes, definitions: &Definitions<'_>) -> Result<(), Diagnostic> {
    let body = definitions.body;
    let can_return = LazyCell::new(|| definitions.cfg.can_return(body));
    let use_def = LazyCell::new(|| UseDef::new(body));
    for (block, data) in &body.blocks {
        for (index, inst) in data.insts.iter().enumerate() {
            if inst.op == Op::Abandon && can_return[block.index()] {
                if body.ty(inst.args[0]) == Type::GAP {
                    let message = format!("a path returns without closing `{}`", body.show_value(inst.args[0]));
                    let error = Diagnostic::new("abandon-may-return", inst.pos, message);
                    return Err(error.help("store an element with `end_element` on every path that does not trap"));
                }
                let message = "`abandon` leaks its operand, and the function can still return from here";
                return Err(Diagnostic::new("abandon-may-return", inst.pos, message).help("use `destroy`"));
            }
            let violation = match inst.op {
                Op::Extract(_) => moves::find_extract_violation(decls, body, &data.insts[index..]),
                Op::Drain => moves::find_drain_violation(definitions, &use_def, inst),
                _ => find_form_violation(decls, shapes, definitions, block, inst),
            };
            if let Some(violation) = violation {
                return Err(Diagnostic::new("bad-form", inst.pos, format!("this `{}` {violation}", inst.op.name())));
            }
        }
    }
    Ok(())
}

fn find_form_violation(
    decls: &Decls,
    shapes: &Shapes,
    definitions: &Definitions<'_>,
    block: Block,
    inst: &Inst,
) -> Option<&'static str> {
    let body = definitions.body;
    let get_result_type = || body.ty(inst.results[0]);
    let lacks_cell = |ty: Type, variant: u32| {
        // Such a variant has a cell in some modules, which the layout decides.
        let is_reference = |data| Shapes::is_reference(&decls.types, data, decls.types.fields(ty, variant));
        shapes.cell_size(ty, variant).is_none()
            && !(shapes.is_boxed(ty) && decls.types.data(ty).is_some_and(is_reference))
    };
    Some(match inst.op {
        Op::Hole if block != Body::ENTRY => "is outside the entry block",
        Op::View { .. } if shapes.is_boxed(get_result_type()) => "needs unboxed data",
        Op::Open { variant, .. } if lacks_cell(body.ty(inst.args[0]), variant) => {
            "needs a variant that has a heap cell"
        }
        Op::Make { variant, site: Site::Stack } if lacks_cell(get_result_type(), variant) => {
            "has no cell to put on the stack"
        }
        Op::Extend { site: Site::Stack, .. } => "cannot be on the stack",
        Op::New { site: Site::Stack }
            if decls.types.iter_class_chain(get_result_type()).any(|(_, class)| class.deinit.is_some()) =>
        {
            "cannot be on the stack, since the class has a `deinit`"
        }
        Op::New { site: Site::Reuse } | Op::Array { site: Site::Reuse } | Op::Closure { site: Site::Reuse, .. } => {
            "cannot reuse a cell: only data can"
        }
        Op::Attach if get_gap_array_type(definitions, inst, Op::Detach) != Some(get_result_type()) => {
            "gives another type of array than was detached"
        }
        Op::EndElement if get_gap_array_type(definitions, inst, Op::BeginElement) != Some(get_result_type()) => {
            "needs the gap of a `begin_element` on this type of array"
        }
        _ => return None,
    })
}

/// Returns the type of the array that the gap operand of `inst` was created from, if `opening_op` created it.
fn get_gap_array_type(definitions: &Definitions<'_>, inst: &Inst, opening_op: Op) -> Option<Type> {
    let opening = definitions.get_defining_inst(inst.args[0]).filter(|opening| opening.op == opening_op)?;
    Some(definitions.body.ty(*opening.args.first()?))
}

/// Checks that no stack-allocated value of `body` outlives its frame.
pub(super) fn check_stack_sites(func: FuncId, body: &Body, escapes: &Escapes) -> Result<(), Diagnostic> {
    let (phi_webs, mut heap_operands) = (PhiWebs::new(body), FxHashMap::default());
    for inst in body.all_insts().filter(|inst| inst.op.site().is_some_and(|site| site != Site::Stack)) {
        heap_operands
            .extend(inst.args.iter().filter_map(|&arg| Some((phi_webs.get_unique_definition(arg)?, inst.pos))));
    }
    for inst in body.all_insts().filter(|inst| inst.op.site() == Some(Site::Stack)) {
        let value = inst.results[0];
        if let Some(escape) = escapes.find_escape_position(func, value).or_else(|| heap_operands.get(&value).copied()) {
            let message = format!("`{}` is on the stack, but may outlive its frame", body.show_value(value));
            return Err(Diagnostic::new("stack-escapes", inst.pos, message)
                .label(escape, "it may be copied, kept or handed on here")
                .help("a value on the stack may be borrowed, `set`, held by another there, and destroyed"));
        }
    }
    Ok(())
}

/// Returns an error for each tail call of a closure type that has a closure which passes its captures as borrowed. Such
/// a closure must outlive the call, which `become` prevents.
pub(super) fn check_borrowing_closures(
    decls: &Decls,
    borrowing_closures: &[BorrowingClosure],
    tail_called_closures: &[(Type, Pos)],
) -> Vec<Diagnostic> {
    let borrowing_closures: FxHashMap<Type, Pos> = borrowing_closures.iter().rev().copied().collect();
    let find_conflict = |&(ty, pos): &(Type, Pos)| {
        let creation_pos = *borrowing_closures.get(&ty)?;
        let message = format!("`become` calls a `{}`, and some of those lend their captures", decls.show_type(ty));
        Some(Diagnostic::new("become-lending-closure", pos, message).label(creation_pos, "one is made here"))
    };
    tail_called_closures.iter().filter_map(find_conflict).collect()
}

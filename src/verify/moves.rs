//! The conditions under which no instruction can read the placeholder that an `extract` or a `drain` leaves.

use super::dominance::Definitions;
use crate::analysis::{Definition, IdSet, UseDef};
use crate::ir::{BinaryOp, Body, Decls, Inst, Op, Value};

/// The maximum number of fields that are extracted from one object.
pub const MAX_EXTRACTS: usize = 16;
/// The maximum number of block parameters through which a drained array may pass on its way to a `destroy`.
const MAX_EXIT_PARAMS: usize = 256;
/// The greatest step of a drained loop's index. An index in range cannot wrap by adding it.
pub const MAX_DRAIN_STEP: u64 = 1 << 32;

/// Checks the `extract` with which `insts` begins.
pub(super) fn find_extract_violation(decls: &Decls, body: &Body, insts: &[Inst]) -> Option<&'static str> {
    let extract = &insts[0];
    let Some(object) = extract.object(decls) else { return Some("needs an object") };
    if !body.is_constant(extract.args[1]) {
        return Some("needs a constant as its placeholder");
    }
    for inst in insts.iter().skip(1).take(MAX_EXTRACTS) {
        match inst.op {
            Op::Destroy if inst.args[0] == object => return None,
            Op::Extract(_) if inst.op != extract.op && inst.args[0] == object => {}
            _ => break,
        }
    }
    Some("must be followed by the `destroy` of its object, with only `extract`s of other fields between")
}

/// Checks that the array operand of `drain` is a block parameter that only `drain` reads, and that its result returns to
/// that parameter only together with a greater index.
pub(super) fn find_drain_violation(
    definitions: &Definitions<'_>,
    use_def: &UseDef,
    drain: &Inst,
) -> Option<&'static str> {
    let body = definitions.body;
    let (array, index) = (drain.args[0], drain.args[1]);
    if !body.is_constant(drain.args[2]) {
        return Some("needs a constant as its placeholder");
    }
    let (Definition::Param { block: header, .. }, Definition::Param { block, index: index_position }) =
        (use_def.get_definition(array), use_def.get_definition(index))
    else {
        return Some("needs block parameters as its array and its index");
    };
    if block != header {
        return Some("needs parameters of one block as its array and its index");
    }
    let is_next_index = |value: Value| {
        use_def.get_defining_inst(value).is_some_and(|inst| {
            inst.op == Op::Binary(BinaryOp::Add)
                && inst.args[0] == index
                && body.scalar(inst.args[1]).is_some_and(|step| (1..=MAX_DRAIN_STEP).contains(&step))
        })
    };
    let mut visited = IdSet::new();
    let mut pending = vec![array, drain.results[0]];
    let mut param_count = 0;
    while let Some(value) = pending.pop() {
        param_count += 1;
        if param_count > MAX_EXIT_PARAMS {
            return Some("has an array that passes through too many blocks");
        }
        for site in use_def.get_uses(value) {
            let Some(edge_index) = site.edge_index else {
                let user = body.inst_at(site.point);
                if !(matches!(user.op, Op::Destroy | Op::Abandon) || value == array && std::ptr::eq(user, drain)) {
                    return Some("leaves a placeholder in an array that another instruction uses");
                }
                continue;
            };
            let edge = &body.blocks[site.point.block].edges[edge_index as usize];
            let param = body.blocks[edge.to].params[site.operand_index as usize];
            if param != array {
                if visited.insert(param) {
                    pending.push(param);
                }
            } else if value != drain.results[0]
                || !edge.args.get(index_position as usize).copied().is_some_and(is_next_index)
            {
                return Some("may read an element twice: its array must return to the loop with a greater index");
            }
        }
    }
    None
}

//! Small edits to a body, shared by the mutator and the reducer. None promises a valid result.

use crate::ir::{Body, FuncId, Inst, Module, Op, Pos, ProgramPoint, Value};

/// Identifies an instruction within a module.
#[derive(Clone, Copy, Debug)]
pub struct InstLocation {
    pub func: FuncId,
    pub point: ProgramPoint,
}

/// Returns the location of every instruction of `module` but the terminators, in order.
pub fn collect_locations(module: &Module) -> Vec<InstLocation> {
    let mut locations = Vec::new();
    for (func, body) in module.defined() {
        for (block, data) in &body.blocks {
            for index in 0..data.insts.len() {
                locations.push(InstLocation { func, point: ProgramPoint::new(block, index) });
            }
        }
    }
    locations
}

pub fn inst_at(module: &Module, InstLocation { func, point }: InstLocation) -> Option<&Inst> {
    module.bodies[func].blocks.get(point.block)?.insts.get(point.index())
}

pub fn destroy(value: Value, pos: Pos) -> Inst {
    Inst::new(Op::Destroy, [value], [], pos)
}

pub fn replace_uses(body: &mut Body, old: Value, new: Value) {
    let operands = body.blocks.values_mut().flat_map(|block| block.operands_mut());
    operands.filter(|operand| **operand == old).for_each(|operand| *operand = new);
}

/// Has each `destroy` of `value` destroy `others` instead, which may be none.
pub fn redirect_destroys(body: &mut Body, value: Value, others: &[Value]) {
    for block in body.blocks.values_mut() {
        let redirect = |inst: Inst| match inst.op == Op::Destroy && inst.args[0] == value {
            true => others.iter().map(|&other| destroy(other, inst.pos)).collect(),
            false => vec![inst],
        };
        block.insts = std::mem::take(&mut block.insts).into_iter().flat_map(redirect).collect();
    }
}

/// Removes the `copy` at `point`, and with it the destroys of `spared`: its result or its operand.
pub fn elide_copy(body: &mut Body, point: ProgramPoint, spared: Value) {
    let copy = body.blocks[point.block].insts.remove(point.index());
    redirect_destroys(body, spared, &[]);
    replace_uses(body, copy.results[0], copy.args[0]);
}

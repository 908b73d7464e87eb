//! Copies one body into another, to replace a call.

use crate::ir::{
    Block, BlockData, Body, Decls, Edge, FuncId, Inst, Op, Pos, ProgramPoint, RcMode, Remark, RemarkKind, Value, Values,
};
use cranelift_entity::EntityRef;

/// Appends a copy of the blocks of `callee` to `caller`, substituting `args` for its parameters. Returns the new
/// blocks, the entry first.
pub fn copy_body(caller: &mut Body, callee: &Body, args: &[Value]) -> Vec<Block> {
    let mut value_map: Vec<Option<Value>> = vec![None; callee.values.len()];
    for (param, &arg) in callee.params().iter().zip(args) {
        value_map[param.index()] = Some(arg);
    }
    let mut map_value = |caller: &mut Body, value: Value| {
        *value_map[value.index()].get_or_insert_with(|| {
            let imported = caller.import_value(callee, value);
            caller.values[imported].borrowed = callee.rc_mode == RcMode::Explicit && callee.values[value].borrowed;
            imported
        })
    };
    let block_offset = caller.blocks.len();
    caller.blocks.reserve(callee.blocks.len());
    caller.values.reserve(callee.values.len());
    for (block, original) in &callee.blocks {
        let mut copy = original.clone();
        if block == Body::ENTRY {
            copy.params.clear();
        }
        copy.name = original.name.map(|name| caller.add_name(callee.name(name))).into();
        // Internal iteration compiles the nested iterators of `operands_mut` to plain loops.
        copy.operands_mut().for_each(|operand| *operand = map_value(caller, *operand));
        for inst in &mut copy.insts {
            for result in &mut inst.results {
                *result = map_value(caller, *result);
            }
        }
        for param in &mut copy.params {
            *param = map_value(caller, *param);
        }
        for edge in &mut copy.edges {
            edge.to = Block::new(block_offset + edge.to.index());
        }
        caller.blocks.push(copy);
    }
    for remark in &callee.remarks {
        let value = remark.value.map(|value| map_value(caller, value));
        let kind = match remark.kind {
            RemarkKind::Retained { result } => RemarkKind::Retained { result: map_value(caller, result) },
            kind => kind,
        };
        caller.remarks.push(Remark { kind, value, ..remark.clone() });
    }
    (block_offset..caller.blocks.len()).map(Block::new).collect()
}

/// If `block` ends in a `become` of a function, replaces that with a `call` and a `ret`.
pub fn expand_become(decls: &Decls, body: &mut Body, block: Block) {
    let Op::Become(callee) = body.blocks[block].term.op else { return };
    let types = decls.funcs[callee].signature.results.iter().map(|result| result.ty);
    let results: Values = types.map(|ty| body.add_value(ty, None)).collect();
    let data = &mut body.blocks[block];
    let args = std::mem::replace(&mut data.term.args, results.clone());
    data.insts.push(Inst::new(Op::Call(callee), args, results, data.term.pos));
    data.term.op = Op::Ret;
}

/// If `block` ends in a `ret`, replaces that with a jump that passes the results to `continuation`.
pub fn redirect_return(block: &mut BlockData, continuation: Block) {
    if block.term.op == Op::Ret {
        let results = std::mem::take(&mut block.term.args);
        block.set_jump(Edge::new(continuation, results));
    }
}

/// Returns whether `block` ends by calling `func` and returning the call's results.
pub fn returns_call_of(func: FuncId, block: &BlockData) -> bool {
    let is_returned = |call: &Inst| call.op == Op::Call(func) && call.results == block.term.args;
    block.term.op == Op::Ret && block.insts.last().is_some_and(is_returned)
}

/// Replaces the call at `call_point` with `callee`, which has no `become`. Takes time linear in the remainder of
/// its block, which is left unreachable if it only returns the call's results.
pub fn inline_call(body: &mut Body, call_point: ProgramPoint, callee: &Body) {
    let continuation = body.split_block(call_point.block, call_point.index());
    let call = body.blocks[continuation].insts.remove(0);
    let copied_blocks = copy_body(body, callee, &call.args);
    body.blocks[call_point.block].edges[0].to = copied_blocks[0];
    let remainder = &mut body.blocks[continuation];
    if remainder.insts.is_empty() && remainder.term.op == Op::Ret && remainder.term.args == call.results {
        return;
    }
    remainder.params = call.results;
    for copied_block in copied_blocks {
        redirect_return(&mut body.blocks[copied_block], continuation);
    }
}

/// Replaces the call at `call_point` with `guard`: some paths of its callee, and a block that falls back to the same call.
/// That block gets the source position of the original call, which is returned.
pub fn inline_guard(body: &mut Body, call_point: ProgramPoint, guard: &Body) -> Pos {
    let (call, old_block_count) = (body.inst_at(call_point).clone(), body.blocks.len());
    inline_call(body, call_point, guard);
    // The first new block is the rest of the original one.
    for block in (old_block_count + 1..body.blocks.len()).map(Block::new) {
        let data = &mut body.blocks[block];
        if let [fallback] = &mut data.insts[..]
            && (fallback.op, &fallback.args) == (call.op, &call.args)
        {
            (data.pos, fallback.pos, data.term.pos) = (call.pos, call.pos, call.pos);
        }
    }
    call.pos
}

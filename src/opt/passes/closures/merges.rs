//! Moves a call into the predecessors of its block, if they choose its closure.
//!
//! ```text
//!   %f = closure @scale(%by)              %f = closure @scale(%by)
//!   br ^join(%f)                          %y.1 = call %f(%x)
//! ^join(%g: fn(i64) -> i64):       =>     br ^join(%y.1)
//!   %y = call %g(%x)                    ^join(%y: i64):
//! ```
//!
//! Each edge gets a copy of the block's instructions up to the call, so every path runs the same instructions as before.
//! The call is one of the closure, or of a function that only calls it.

use super::Facts;
use crate::analysis::{Cfg, Definition, EdgeId, UseDef};
use crate::ir::{Block, Body, Edge, Inst, Op, ProgramPoint, Value, Values};
use rustc_hash::FxHashMap;
use std::cell::LazyCell;

/// The maximum number of instructions before a call that is moved.
const MAX_PREFIX_LENGTH: usize = 12;
const MAX_PREDECESSORS: usize = 16;

/// The start of a block, up to a call whose closure is a parameter of the block.
pub struct MergedCall {
    block: Block,
    /// The number of instructions to move. It includes the terminator if that is the call.
    prefix_length: usize,
    predecessors: Vec<EdgeId>,
    /// The block's parameters, and the results of the prefix, that are used after the prefix.
    live_values: Values,
}

/// Returns the calls of `body` that would have a known closure in some predecessor.
pub(super) fn find_merged_calls(facts: &Facts, body: &Body) -> Vec<MergedCall> {
    let cfg = LazyCell::new(|| Cfg::new(body));
    let use_def = LazyCell::new(|| UseDef::new(body));
    let is_known = |closure: Value| match use_def.get_definition(closure) {
        Definition::None => true,
        Definition::Param { block, .. } => block != Body::ENTRY && !cfg.is_loop_head(block),
        Definition::Result(point) => match body.inst_at(point).op {
            Op::Call(callee) => facts.producers.contains(callee),
            op => matches!(op, Op::Closure { .. }),
        },
    };
    let mut merged_calls = Vec::new();
    for (block, data) in body.blocks.iter().skip(1).filter(|(_, data)| !data.params.is_empty()) {
        // Each `stack` instruction has a slot of its own.
        let prefix =
            data.all_insts().take(MAX_PREFIX_LENGTH).take_while(|inst| !matches!(inst.op, Op::StackBytes { .. }));
        let merged_call = prefix.enumerate().find_map(|(index, inst)| {
            iter_called_operands(facts, inst).find_map(|closure| {
                let Definition::Param { block: defining_block, index: param_index } = use_def.get_definition(closure)
                else {
                    return None;
                };
                let predecessors = cfg.preds(block);
                if defining_block != block
                    || cfg.is_loop_head(block)
                    || predecessors.len() > MAX_PREDECESSORS
                    || cfg.count_passed_params(body, block) < data.params.len()
                    || !predecessors.iter().any(|edge| is_known(edge.get(body).args[param_index as usize]))
                {
                    return None;
                }
                let is_keep = |next: &Inst| next.op == Op::Keep && next.args[0] == closure;
                let prefix_length = index + 1 + usize::from(data.insts.get(index + 1).is_some_and(is_keep));
                let is_live = |&value: &Value| {
                    let (uses, end) = (use_def.get_uses(value), ProgramPoint::new(block, prefix_length));
                    uses.iter().any(|it| it.point.block != block || it.point >= end)
                };
                let results = data.all_insts().take(prefix_length).flat_map(|inst| &inst.results);
                (!is_live(&closure)).then(|| MergedCall {
                    block,
                    prefix_length,
                    predecessors: predecessors.to_vec(),
                    live_values: data.params.iter().chain(results).copied().filter(is_live).collect(),
                })
            })
        });
        merged_calls.extend(merged_call);
    }
    merged_calls
}

/// Returns the operands of `inst` that are closures which it, or its callee, only calls.
fn iter_called_operands(facts: &Facts, inst: &Inst) -> impl Iterator<Item = Value> {
    let callee = inst.op.callee().filter(|&callee| facts.params.has_called_param(callee));
    let candidate_count = match inst.op {
        Op::CallClosure | Op::BecomeClosure => 1,
        _ => callee.map_or(0, |_| inst.args.len()),
    };
    let is_called = move |&index: &usize| callee.is_none_or(|callee| facts.params.is_only_called(callee, index));
    (0..candidate_count).filter(is_called).map(|index| inst.args[index])
}

/// Moves those of `merged_calls` that fit in `budget`, and deducts their cost. Returns whether there was any.
pub fn move_into_predecessors(body: &mut Body, merged_calls: Vec<MergedCall>, budget: &mut usize) -> bool {
    let mut changed = false;
    for MergedCall { block, prefix_length, predecessors, live_values } in merged_calls {
        let data = &body.blocks[block];
        let size: usize = data.all_insts().take(prefix_length).map(|inst| 1 + inst.args.len() / 4).sum();
        let Some(remaining_budget) = budget.checked_sub(size * predecessors.len()) else { continue };
        (*budget, changed) = (remaining_budget, true);
        let prefix: Vec<Inst> = data.all_insts().take(prefix_length).cloned().collect();
        let data = &mut body.blocks[block];
        data.insts.drain(..prefix_length.min(data.insts.len()));
        let params = std::mem::replace(&mut data.params, live_values);
        for edge in predecessors {
            copy_prefix_onto_edge(body, edge, &params, &prefix);
        }
    }
    if changed {
        let cfg = Cfg::new(body);
        body.reorder_blocks(cfg.order());
    }
    changed
}

/// Splits `edge` with a copy of `prefix`, in which its arguments replace `old_params`. The copy passes the new
/// parameters of the edge's target.
fn copy_prefix_onto_edge(body: &mut Body, edge: EdgeId, old_params: &[Value], prefix: &[Inst]) {
    let target = edge.get(body).to;
    let copy = body.add_block(None, body.blocks[target].pos);
    edge.get_mut(body).to = copy;
    let args = std::mem::take(&mut edge.get_mut(body).args);
    let mut copies: FxHashMap<Value, Value> = old_params.iter().copied().zip(args).collect();
    for original in prefix {
        let mut inst = original.clone();
        for arg in &mut inst.args {
            *arg = copies.get(arg).copied().unwrap_or(*arg);
        }
        for result in &mut inst.results {
            let new_result = body.add_value_like(*result);
            copies.insert(std::mem::replace(result, new_result), new_result);
        }
        if inst.op.is_terminator() {
            body.blocks[copy].term = inst;
            return;
        }
        body.blocks[copy].insts.push(inst);
    }
    let outgoing = Edge::new(target, body.blocks[target].params.iter().map(|param| copies[param]));
    body.blocks[copy].set_jump(outgoing);
}

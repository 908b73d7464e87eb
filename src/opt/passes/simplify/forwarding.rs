//! Bypasses the empty blocks that only forward their parameters. Shared cleanup code leaves such blocks when its
//! releases are stripped.
//!
//! ```text
//!   if %c, ^a(%e, 1), ^on
//! ^a(%x: i64, %exit: i32):
//!   br ^b(%x, %exit)                        =>     if %c, ^second(%e), ^on
//! ^b(%y: i64, %exit.1: i32):
//!   switch %exit.1 { 0: ^first(%y), 1: ^second(%y), ... }
//! ```
//!
//! No other block may use the parameters. A loop head's `switch` stays, so that no loop gets a second entry.

use crate::analysis::Cfg;
use crate::ir::{Block, BlockData, Body, Op, Value};
use cranelift_entity::{EntityRef, EntitySet};
use rustc_hash::FxHashMap;

/// A smaller `switch` is left to jump threading.
const MIN_SWITCH_EDGES: usize = 8;
const MAX_PARAMS: usize = 64;

/// Returns whether any edge changed.
pub fn bypass_blocks(body: &mut Body) -> bool {
    if !body.blocks.values().skip(1).any(|data| is_forwarder(data) || is_dispatcher(data)) {
        return false;
    }
    let has_outside_use = find_params_with_outside_uses(body);
    let mut forwarders = EntitySet::new();
    let mut dispatchers = Vec::new();
    for (block, data) in body.blocks.iter().skip(1) {
        if !data.params.iter().any(|&param| has_outside_use.contains(param)) {
            if is_forwarder(data) {
                forwarders.insert(block);
            } else if is_dispatcher(data) {
                dispatchers.push(block);
            }
        }
    }
    let mut changed = false;
    // Last to first, so that a chain of forward jumps is skipped in one step.
    for block in body.blocks.keys().rev() {
        for index in 0..body.blocks[block].edges.len() {
            let edge = &body.blocks[block].edges[index];
            let target = &body.blocks[edge.to];
            if forwarders.contains(edge.to)
                && !forwarders.contains(target.edges[0].to)
                && edge.args.len() == target.params.len()
            {
                body.blocks[block].edges[index].to = target.edges[0].to;
                changed = true;
            }
        }
    }
    if !dispatchers.is_empty() {
        changed |= bypass_dispatchers(body, &dispatchers);
    }
    changed
}

/// Returns whether `data` only passes its parameters, unchanged, to one successor.
fn is_forwarder(data: &BlockData) -> bool {
    data.insts.is_empty() && data.term.op == Op::Br && !data.params.is_empty() && data.edges[0].args == data.params
}

/// Returns whether `data` is only a large `switch` on its last parameter.
fn is_dispatcher(data: &BlockData) -> bool {
    data.insts.is_empty()
        && data.term.op == Op::Switch
        && data.edges.len() >= MIN_SWITCH_EDGES
        && data.params.len() <= MAX_PARAMS
        && data.params.last() == data.term.args.first()
        && data.edges.iter().all(|edge| edge.args.len() <= MAX_PARAMS)
}

fn find_params_with_outside_uses(body: &Body) -> EntitySet<Value> {
    let mut defining_blocks = vec![None; body.values.len()];
    for (block, data) in &body.blocks {
        for param in &data.params {
            defining_blocks[param.index()] = Some(block);
        }
    }
    let mut params = EntitySet::with_capacity(body.values.len());
    for (block, data) in &body.blocks {
        let is_param_of_other_block =
            |value: &Value| defining_blocks[value.index()].is_some_and(|other| other != block);
        params.extend(data.operands().filter(is_param_of_other_block));
    }
    params
}

fn bypass_dispatchers(body: &mut Body, dispatchers: &[Block]) -> bool {
    let cfg = Cfg::new(body);
    let mut changed = false;
    for &block in dispatchers.iter().filter(|&&block| !cfg.is_loop_head(block)) {
        let BlockData { params, edges, .. } = body.blocks[block].clone();
        let edge_indices: FxHashMap<Option<u64>, usize> = edges.iter().map(|edge| edge.case).zip(0..).collect();
        for &incoming in cfg.preds(block) {
            let args = incoming.get(body).args.clone();
            let Some(selector) = args.get(params.len() - 1).and_then(|&arg| body.scalar(arg)) else { continue };
            let Some(&taken_index) = edge_indices.get(&Some(selector)).or(edge_indices.get(&None)) else { continue };
            let substitute =
                |value: &Value| params.iter().position(|param| param == value).map_or(*value, |index| args[index]);
            let edge = incoming.get_mut(body);
            edge.to = edges[taken_index].to;
            edge.args = edges[taken_index].args.iter().map(substitute).collect();
            changed = true;
        }
    }
    changed
}

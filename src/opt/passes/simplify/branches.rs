//! Simplifies the control flow graph.
//!
//! - A block whose only predecessor edge is a `br` is merged into its predecessor, and a `br` to a lone `ret` becomes
//!   that `ret`.
//! - An edge to an empty block that only jumps is redirected to that jump's target.
//! - A branch on a known value becomes a `br`.
//! - Jump threading: an edge that passes a known value to an empty block which branches on it is redirected to a copy
//!   of that block without the branch. Loop heads are excluded, so that no loop gets a second entry.

use super::{can_always_exit, forwarding};
use crate::analysis::{Cfg, EdgeId, ReleaseObservability};
use crate::ir::{Block, BlockData, Body, Constant, Edge, Inst, Op, Substitution, Value};
use crate::ownership::ssa;
use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

/// The maximum number of operands of a `ret` or a `br` that is duplicated into its predecessors.
const MAX_DUPLICATED_OPERANDS: usize = 8;
/// The maximum total number of parameters of the copies that jump threading may make of one block.
const MAX_THREADED_PARAMS: usize = 256;

/// Bypasses empty blocks, and merges chains of blocks. Returns whether `body` changed.
pub fn merge_blocks(body: &mut Body) -> bool {
    if body.blocks.len() == 1 {
        return false;
    }
    let bypassed = forwarding::bypass_blocks(body) | bypass_empty_blocks(body);
    if bypassed {
        body.remove_unreachable_blocks();
    }
    merge_chains(body) | bypassed
}

fn merge_chains(body: &mut Body) -> bool {
    let mut predecessor_counts = vec![0u32; body.blocks.len()];
    for data in body.blocks.values() {
        for edge in &data.edges {
            predecessor_counts[edge.to.index()] += 1;
        }
    }
    let get_mergeable_successor = |body: &Body, block: Block| {
        let data = &body.blocks[block];
        let successor = data.edges.first()?.to;
        (matches!(data.term.op, Op::Br) && predecessor_counts[successor.index()] == 1).then_some(successor)
    };
    // A chain is merged from its first block, so that each instruction moves once.
    let mut is_chain_head = vec![true; body.blocks.len()];
    for successor in body.blocks.keys().filter_map(|block| get_mergeable_successor(body, block)) {
        is_chain_head[successor.index()] = false;
    }
    let mut substitution = Substitution::default();
    let mut changed = false;
    for block in body.blocks.keys().filter(|block| is_chain_head[block.index()]) {
        while let Some(successor) = get_mergeable_successor(body, block) {
            merge_successor(body, block, successor, &mut substitution);
            changed = true;
        }
        changed |= duplicate_return(body, block);
    }
    if changed {
        body.remove_unreachable_blocks();
        substitution.apply(body);
    }
    changed
}

/// Moves the contents of `successor` to the end of `block`, and adds the arguments of its parameters to `substitution`.
fn merge_successor(body: &mut Body, block: Block, successor: Block, substitution: &mut Substitution) {
    for (&param, &arg) in body.blocks[successor].params.iter().zip(&body.blocks[block].edges[0].args) {
        substitution.replace(param, arg);
    }
    let source = &mut body.blocks[successor];
    let insts = std::mem::take(&mut source.insts);
    let edges = std::mem::take(&mut source.edges);
    let term = source.term.clone();
    let data = &mut body.blocks[block];
    if data.insts.is_empty() {
        data.insts = insts;
    } else {
        data.insts.extend(insts);
    }
    data.term = term;
    data.edges = edges;
}

/// If `block` ends in a `br` to a lone `ret`, replaces the `br` with that `ret`. Returns whether it did.
fn duplicate_return(body: &mut Body, block: Block) -> bool {
    let data = &body.blocks[block];
    let Some(edge) = data.edges.first() else { return false };
    let target = &body.blocks[edge.to];
    let is_small =
        target.insts.is_empty() && target.params.len().max(target.term.args.len()) <= MAX_DUPLICATED_OPERANDS;
    if !matches!(data.term.op, Op::Br) || !matches!(target.term.op, Op::Ret) || !is_small {
        return false;
    }
    let substitute =
        |&value: &Value| target.params.iter().position(|&param| param == value).map_or(value, |index| edge.args[index]);
    let ret = Inst::new(Op::Ret, target.term.args.iter().map(substitute), [], target.term.pos);
    body.blocks[block].term = ret;
    body.blocks[block].edges = Vec::new();
    true
}

fn bypass_empty_blocks(body: &mut Body) -> bool {
    let is_empty = |data: &BlockData| data.insts.is_empty() && data.params.is_empty() && matches!(data.term.op, Op::Br);
    let mut changed = false;
    // Last to first, so that a chain of empty blocks is usually bypassed in one step.
    for block in body.blocks.keys().rev() {
        for index in 0..body.blocks[block].edges.len() {
            let target = &body.blocks[body.blocks[block].edges[index].to];
            if is_empty(target)
                && !is_empty(&body.blocks[target.edges[0].to])
                && target.edges[0].args.len() <= MAX_DUPLICATED_OPERANDS
            {
                let outgoing = target.edges[0].clone();
                let edge = &mut body.blocks[block].edges[index];
                edge.to = outgoing.to;
                edge.args = outgoing.args;
                changed = true;
            }
        }
    }
    changed
}

/// Replaces the terminator of each of `taken_edges` with a jump along that edge. If there are none, threads jumps
/// instead. Returns whether `body` changed.
pub fn redirect_branches(body: &mut Body, observability: &ReleaseObservability, taken_edges: Vec<EdgeId>) -> bool {
    let threadable_edges = if taken_edges.is_empty() { find_threadable_edges(body) } else { Vec::new() };
    if taken_edges.is_empty() && threadable_edges.is_empty() {
        return false;
    }
    let mut redefined_params = Vec::new();
    let redirect = |body: &mut Body| {
        for EdgeId { from, index } in taken_edges {
            let edge = body.blocks[from].edges.swap_remove(index as usize);
            body.blocks[from].set_jump(Edge::new(edge.to, edge.args));
        }
        redefined_params = thread_jumps(body, threadable_edges);
    };
    if !edit_keeping_loop_exits(body, observability, redirect) {
        return false;
    }
    body.remove_unreachable_blocks();
    // Each copy of a block defines its parameters again, and every path to a use passes one of the definitions.
    _ = ssa::construct(body, redefined_params);
    true
}

/// Applies `edit` to `body`, unless `body` has a value with an observable release and would have a loop without an
/// exit. Returns whether it did.
pub fn edit_keeping_loop_exits(
    body: &mut Body,
    observability: &ReleaseObservability,
    edit: impl FnOnce(&mut Body),
) -> bool {
    let has_observable_release = |value: Value| body.is_tracked(value) && observability.is_observable(body.ty(value));
    let must_keep_exits = body.may_have_loop() && body.values.keys().any(has_observable_release);
    let backup = must_keep_exits.then(|| body.clone());
    edit(body);
    if let Some(backup) = backup
        && !can_always_exit(body)
    {
        *body = backup;
        return false;
    }
    true
}

/// An edge whose arguments determine the branch of its target.
struct ThreadableEdge {
    edge: EdgeId,
    /// The index of the edge that the target then takes.
    taken_index: usize,
}

/// Returns the index of the parameter that `data` branches on, if the block does nothing else.
fn find_selector_param(data: &BlockData) -> Option<usize> {
    if !data.insts.is_empty() || !matches!(data.term.op, Op::If | Op::Switch | Op::Match) {
        return None;
    }
    data.params.iter().position(|&param| param == data.term.args[0])
}

fn find_threadable_edges(body: &Body) -> Vec<ThreadableEdge> {
    let candidates: Vec<_> =
        body.blocks.iter().filter_map(|(block, data)| Some((block, find_selector_param(data)?))).collect();
    if candidates.is_empty() {
        return Vec::new();
    }
    let mut constructed_variants = body.create_value_table(None::<u64>);
    for inst in body.all_insts() {
        if let Op::Make { variant, .. } = inst.op {
            constructed_variants[inst.results[0]] = Some(variant.into());
        }
    }
    let get_selector = |value: Value| match body.constant(value) {
        Some(&Constant::Scalar(bits)) => Some(bits),
        Some(&Constant::Variant(variant, _)) => Some(variant.into()),
        _ => constructed_variants[value],
    };
    let cfg = Cfg::new(body);
    let mut threadable_edges = Vec::new();
    for (block, selector_index) in candidates {
        let data = &body.blocks[block];
        let max_copy_count = data.edges.len().min(cfg.preds(block).len());
        if cfg.is_loop_head(block) || max_copy_count * data.params.len() > MAX_THREADED_PARAMS {
            continue;
        }
        for &edge in cfg.preds(block) {
            let args = &edge.get(body).args;
            if args.len() == data.params.len()
                && let Some(selector) = get_selector(args[selector_index])
                && let Some(taken_index) = data.find_taken_edge(selector)
            {
                threadable_edges.push(ThreadableEdge { edge, taken_index });
            }
        }
    }
    threadable_edges
}

/// Redirects each of `edges` to a copy of its target that ends in a jump. Returns the parameters that now have several
/// definitions.
fn thread_jumps(body: &mut Body, edges: Vec<ThreadableEdge>) -> Vec<Value> {
    let mut copies = FxHashMap::default();
    let mut redefined_params = Vec::new();
    for ThreadableEdge { edge, taken_index } in edges {
        let target = edge.get(body).to;
        edge.get_mut(body).to = *copies.entry((target, taken_index)).or_insert_with(|| {
            let data = &body.blocks[target];
            let params = data.params.clone();
            let outgoing = data.edges[taken_index].clone();
            let copy = body.add_block(data.name.expand(), data.pos);
            redefined_params.extend(&params);
            body.blocks[copy].params = params;
            body.blocks[copy].set_jump(Edge::new(outgoing.to, outgoing.args));
            copy
        });
    }
    redefined_params
}

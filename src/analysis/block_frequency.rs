//! Estimates how often each block runs in one call of its function.

use super::{Cfg, Digraph};
use crate::ir::{Block, BlockData, Body, Decls, Edge, FuncId, Op};
use cranelift_entity::EntityRef;

/// The maximum size of a function that has no [unlikely](BlockFrequency::Unlikely) blocks.
const MAX_UNIFORM_SIZE: usize = 100;
/// The least probability, in one call or one loop iteration, of a block that is not unlikely.
const MIN_LIKELY_PROBABILITY: f32 = 0.2;

/// How often a block is expected to run in one call of its function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BlockFrequency {
    /// The block is on a path that traps or calls a `cold` function.
    Rare,
    /// The block is in a large function, and most paths avoid it.
    Unlikely,
    AtMostOnce,
    Repeated,
}

impl BlockFrequency {
    pub fn is_likely(self) -> bool {
        matches!(self, BlockFrequency::AtMostOnce | BlockFrequency::Repeated)
    }
}

/// Calls `visit` on each node of `graph` that can reach itself.
pub fn for_each_node_in_cycle(graph: &Digraph, mut visit: impl FnMut(usize)) {
    graph.for_each_component(|component| {
        if component.len() > 1 || graph.successors(component[0]).contains(&(component[0] as u32)) {
            component.iter().copied().for_each(&mut visit);
        }
    });
}

/// Returns the frequency of each block of `body`, the body of `func`. No block is
/// [unlikely](BlockFrequency::Unlikely) unless `is_selective`.
pub fn estimate_block_frequencies(decls: &Decls, func: FuncId, body: &Body, is_selective: bool) -> Vec<BlockFrequency> {
    let cfg = &Cfg::new(body);
    let mut frequencies = vec![BlockFrequency::AtMostOnce; body.blocks.len()];
    let jumps_to_entry = |block: &BlockData| block.term.op == Op::Become(func);
    if cfg.order().iter().any(|&block| cfg.is_loop_head(block) || jumps_to_entry(&body.blocks[block])) {
        let mut edges = Vec::new();
        for (block, data) in &body.blocks {
            let targets = data.edges.iter().map(|edge| edge.to).chain(jumps_to_entry(data).then_some(Body::ENTRY));
            edges.extend(targets.map(|target| (block.as_u32(), target.as_u32())));
        }
        let graph = Digraph::new(body.blocks.len(), edges.iter().copied());
        for_each_node_in_cycle(&graph, |index| frequencies[index] = BlockFrequency::Repeated);
    }
    mark_rare_blocks(decls, body, cfg, &mut frequencies);
    if is_selective && body.size() > MAX_UNIFORM_SIZE {
        mark_unlikely_blocks(body, cfg, &mut frequencies);
    }
    frequencies
}

/// Marks each block that traps or calls a `cold` function, and each that leads only to those or is reached only from
/// them. Neither rule follows a back edge, so a loop before or after such a block stays hot.
fn mark_rare_blocks(decls: &Decls, body: &Body, cfg: &Cfg, frequencies: &mut [BlockFrequency]) {
    let is_rare = |frequencies: &[BlockFrequency], block: Block| frequencies[block.index()] == BlockFrequency::Rare;
    let is_rare_op = |op: Op| match op {
        Op::Call(callee) | Op::Become(callee) => decls.funcs[callee].cold,
        op => op == Op::Trap,
    };
    for &block in cfg.order().iter().rev() {
        let data = &body.blocks[block];
        let leads_only_to_rare = !data.edges.is_empty() && data.edges.iter().all(|edge| is_rare(frequencies, edge.to));
        if leads_only_to_rare || data.all_insts().any(|inst| is_rare_op(inst.op)) {
            frequencies[block.index()] = BlockFrequency::Rare;
        }
    }
    for &block in cfg.order() {
        if block != Body::ENTRY
            && !cfg.is_loop_head(block)
            && cfg.preds(block).iter().all(|edge| is_rare(frequencies, edge.from))
        {
            frequencies[block.index()] = BlockFrequency::Rare;
        }
    }
}

/// Marks the blocks whose probability is below [`MIN_LIKELY_PROBABILITY`]. The entry and each loop head have a
/// probability of one. A branch prefers the successor with the longer path ahead, since an early exit is usually an
/// error.
fn mark_unlikely_blocks(body: &Body, cfg: &Cfg, frequencies: &mut [BlockFrequency]) {
    let mut path_lengths = vec![0; body.blocks.len()];
    for &block in cfg.order().iter().rev() {
        let data = &body.blocks[block];
        if frequencies[block.index()] != BlockFrequency::Rare {
            let longest_suffix = data.edges.iter().map(|edge| path_lengths[edge.to.index()]).max().unwrap_or(0);
            path_lengths[block.index()] = data.insts.len() + 1 + longest_suffix;
        }
    }
    let mut probabilities = vec![0.0; body.blocks.len()];
    for &block in cfg.order() {
        let is_restart = block == Body::ENTRY || cfg.is_loop_head(block);
        let probability: f32 = if is_restart { 1.0 } else { probabilities[block.index()] };
        let is_in_loop = frequencies[block.index()] == BlockFrequency::Repeated;
        // An edge that leaves a loop is taken once, whatever follows it.
        let get_weight = |edge: &Edge| {
            let is_exit = is_in_loop && frequencies[edge.to.index()] != BlockFrequency::Repeated;
            if is_exit { 1.0 } else { path_lengths[edge.to.index()] as f32 }
        };
        let edges = &body.blocks[block].edges;
        let total_weight = edges.iter().map(get_weight).sum::<f32>().max(1.0);
        for edge in edges {
            probabilities[edge.to.index()] += probability * get_weight(edge) / total_weight;
        }
        if probability < MIN_LIKELY_PROBABILITY && frequencies[block.index()].is_likely() {
            frequencies[block.index()] = BlockFrequency::Unlikely;
        }
    }
}

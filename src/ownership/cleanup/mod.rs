//! Shares the releases of many edges in one tree of blocks. N live values and N early exits then take about N destroys
//! rather than N².
//!
//! ```text
//!   %a = call @open()                   %a = call @open()
//!   if %p, ^first, ^on                  if %p, ^cleanup.1(0), ^on
//! ^on:                                ^on:
//!   %b = call @open()                   %b = call @open()
//!   if %q, ^second, ^use          =>    if %q, ^cleanup(1), ^use
//!                                     ^cleanup(%exit: i32):
//!                                       keep %b
//!                                       br ^cleanup.1(%exit)
//!                                     ^cleanup.1(%exit.1: i32):
//!                                       keep %a
//!                                       switch %exit.1 { 0: ^first, _: ^second }
//! ```
//!
//! This rewrites an implicit body, just before its RC operations are inserted. Each `keep` is its value's last use, and
//! so becomes the `destroy` that each edge would have had. It is legal because:
//!
//! - every value is still released between the edge's source and its target, and the observable ones in the same order;
//! - a value that only some of the targets use is passed through the tree as a block parameter, so the `switch` extends
//!   no lifetime.

mod abandoned;
mod exits;
mod liveness;
mod tree;

pub use abandoned::share_abandoned_values;

use super::LastUses;
use crate::analysis::{Cfg, EdgeId};
use crate::ir::{Block, Body, Constant, Edge, Inst, Op, Type, Types, Value, Values};
use exits::{Exit, Group, Target};
use liveness::OrderedLiveness;
use rustc_hash::FxHashMap;
use tree::Tree;

/// The number of releases on the edges of a small function above which they are shared.
pub const DEFAULT_CLEANUP_THRESHOLD: usize = 512;

/// The maximum number of releases in one tree, for each instruction of the body.
const MAX_TREE_SIZE_FACTOR: usize = 32;

/// What the end of a value's lifetime requires.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Release {
    /// An observable release. Of those on one edge, the one of highest rank runs first.
    Ordered {
        rank: u32,
    },
    Unordered,
    /// Nothing: the value is a scalar, or is borrowed for the whole call.
    None,
}

/// What the caller knows about a body.
pub struct CleanupOptions<'a> {
    pub types: &'a Types,
    /// See [`DEFAULT_CLEANUP_THRESHOLD`]. The other size limits are fractions of it, so 0 shares all that can be shared.
    pub threshold: usize,
    pub get_release: &'a dyn Fn(Value) -> Release,
    /// Whether a value may be merged with others in a block parameter.
    pub can_merge: &'a dyn Fn(Value) -> bool,
    /// Whether the edges into a block release anything.
    pub needs_cleanup: &'a dyn Fn(Block) -> bool,
}

/// Returns true for every body for which [`has_large_cleanup`] does. It needs no liveness analysis.
pub fn may_have_large_cleanup(body: &Body, threshold: usize) -> bool {
    let edge_count: usize = body.blocks.values().map(|block| block.edges.len()).filter(|&count| count > 1).sum();
    edge_count.saturating_mul(body.values.len()) > threshold
        && edge_count.saturating_mul(body.values.keys().filter(|&value| body.is_tracked(value)).count())
            > compute_release_limit(body, threshold)
}

/// Returns whether the releases on the edges of `body` are out of proportion to its size.
pub fn has_large_cleanup(body: &Body, cfg: &Cfg, last_uses: &LastUses, threshold: usize) -> bool {
    let mut remaining = compute_release_limit(body, threshold);
    for edge in list_branch_edges(body, cfg) {
        let release_count = last_uses.compute_dead_on_edge(body, edge).iter().take(remaining.saturating_add(1)).count();
        if release_count > remaining {
            return true;
        }
        if release_count > compute_edge_limit(threshold) {
            remaining -= release_count;
        }
    }
    false
}

/// Returns the maximum number of releases that stay on the edges of `body`: by default, two for each instruction of a large one.
fn compute_release_limit(body: &Body, threshold: usize) -> usize {
    threshold.max(threshold.saturating_mul(body.size()) / 256)
}

/// Returns the maximum number of releases for which an edge is never redirected.
fn compute_edge_limit(threshold: usize) -> usize {
    threshold / 64
}

/// Lists the edges of the conditional branches, in reverse postorder of their sources.
fn list_branch_edges(body: &Body, cfg: &Cfg) -> impl Iterator<Item = EdgeId> {
    let branches = cfg.order().iter().filter(|&&block| body.blocks[block].edges.len() > 1);
    branches.flat_map(|&from| (0..body.blocks[from].edges.len() as u32).map(move |index| EdgeId { from, index }))
}

/// The trees to add to a body.
pub struct CleanupPlan {
    trees: Vec<(Group, Tree)>,
}

impl CleanupPlan {
    /// Returns `None` if no tree would make `body` smaller.
    pub fn new(body: &Body, cfg: &Cfg, options: &CleanupOptions<'_>) -> Option<CleanupPlan> {
        let liveness = OrderedLiveness::new(body, cfg, options.get_release);
        let max_size = MAX_TREE_SIZE_FACTOR * body.size();
        let mut trees = Vec::new();
        for group in exits::collect_groups(body, cfg, &liveness, options) {
            // Each exit costs a jump, and perhaps a case and some arguments.
            let min_saving = group.exits.len().saturating_mul(options.threshold / 128);
            if let Some(tree) = Tree::build(&group.exits, &liveness, max_size)
                && tree.saved_release_count >= min_saving
            {
                trees.push((group, tree));
            }
        }
        if trees.is_empty() { None } else { Some(CleanupPlan { trees }) }
    }

    /// Appends the trees' blocks to `body`, and redirects the edges. Returns, for each parameter that it adds to an
    /// existing block, the value that the parameter replaces there.
    pub fn apply(mut self, body: &mut Body) -> FxHashMap<Value, Value> {
        let mut originals = FxHashMap::default();
        for (group, _) in &mut self.trees {
            if group.targets.len() > 1 {
                for exit in &mut group.exits {
                    hoist_payload_reads(body, exit, &mut group.targets[exit.target_index]);
                }
                for target in &group.targets {
                    add_target_params(body, target, &mut originals);
                }
            }
        }
        for (group, tree) in &self.trees {
            insert_tree(body, group, tree);
        }
        originals
    }
}

/// Moves the hoisted instructions of `target` to a new block on its only incoming edge, which is that of `exit`.
fn hoist_payload_reads(body: &mut Body, exit: &mut Exit, target: &mut Target) {
    if target.hoisted_count > 0 {
        let middle = body.split_edge(exit.edge.from, exit.edge.index as usize);
        body.blocks[middle].insts = body.blocks[target.block].insts.drain(..target.hoisted_count).collect();
        exit.edge = EdgeId { from: middle, index: 0 };
        target.incoming = vec![exit.edge];
    }
}

/// Gives `target` a parameter for each of its local values, and uses that throughout its region.
fn add_target_params(body: &mut Body, target: &Target, originals: &mut FxHashMap<Value, Value>) {
    for &value in &target.local_values {
        let param = body.add_value_like(value);
        originals.insert(param, value);
        body.blocks[target.block].params.push(param);
        for edge in &target.incoming {
            edge.get_mut(body).args.push(value);
        }
        for &block in &target.region {
            for operand in body.blocks[block].operands_mut() {
                if *operand == value {
                    *operand = param;
                }
            }
        }
    }
}

/// Returns the indices of the parameters of `block`, sorted by type. The tree passes the arguments in this order.
fn sort_params_by_type(body: &Body, block: Block) -> Vec<usize> {
    let params = &body.blocks[block].params;
    let mut indices: Vec<usize> = (0..params.len()).collect();
    indices.sort_by_key(|&index| body.ty(params[index]));
    indices
}

fn insert_tree(body: &mut Body, group: &Group, tree: &Tree) {
    let (first_target, has_selector) = (group.targets[0].block, group.targets.len() > 1);
    let orders: Vec<Vec<usize>> = group.targets.iter().map(|target| sort_params_by_type(body, target.block)).collect();
    let models: Values = orders[0].iter().map(|&index| body.blocks[first_target].params[index]).collect();
    let (block_name, selector_name) = (body.add_name("cleanup"), body.add_name("exit"));
    let pos = body.blocks[group.exits[0].edge.from].term.pos;

    // The root comes last, so that every jump within the tree goes forward.
    let mut blocks: Vec<Block> = tree.nodes.iter().map(|_| body.add_block(Some(block_name), pos)).collect();
    blocks.reverse();
    for (node, &block) in tree.nodes.iter().zip(&blocks) {
        let mut params: Values = models.iter().map(|&model| body.add_value_like(model)).collect();
        if has_selector {
            params.push(body.add_value(Type::I32, Some(selector_name)));
        }
        let pos = body.blocks[group.exits[node.first_exit].edge.from].term.pos;
        let data = &mut body.blocks[block];
        (data.pos, data.term.pos) = (pos, pos);
        data.insts = node.released.iter().map(|&value| Inst::new(Op::Keep, [value], [], pos)).collect();
        if let Some(parent) = node.parent {
            data.set_jump(Edge::new(blocks[parent], params.iter().copied()));
        } else {
            for (case, (target, order)) in group.targets.iter().zip(&orders).enumerate() {
                let mut args: Values = params[..order.len()].into();
                for (&index, &param) in order.iter().zip(&params) {
                    args[index] = param;
                }
                let case = if case + 1 < orders.len() { Some(case as u64) } else { None };
                data.edges.push(Edge { to: target.block, args, case });
            }
            let op = if has_selector { Op::Switch } else { Op::Br };
            data.term = Inst::new(op, params[models.len()..].iter().copied(), [], pos);
        }
        data.params = params;
    }

    for (exit, &node) in group.exits.iter().zip(&tree.entry_nodes) {
        let mut args: Values = orders[exit.target_index].iter().map(|&index| exit.edge.get(body).args[index]).collect();
        if has_selector {
            args.push(body.add_constant(Type::I32, Constant::Scalar(exit.target_index as u64)));
        }
        let edge = exit.edge.get_mut(body);
        (edge.to, edge.args) = (blocks[node], args);
    }
}

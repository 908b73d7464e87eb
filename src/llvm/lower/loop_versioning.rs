//! Loop versioning: moves the slow paths of array updates out of small loops, so that LLVM sees loops without calls. It
//! can then keep lengths, rows and fields in registers, test uniqueness once, and vectorize.
//!
//! ```text
//!   restart --> peeled iteration --> fast loop <-+
//!      ^              |               |   |      |
//!      |              v               v   +------+
//!      +------ the rest of the iteration, unguarded
//! ```
//!
//! In the first two copies each update has a guard: if the array is not unique or is full, the iteration finishes in
//! the third copy. The first iteration is peeled so that the loop's invariant loads have already been executed, after
//! the checks that they need.

use crate::analysis::{Cfg, Dominators, IdSet, sparse};
use crate::ir::{Block, BlockData, Body, Edge, Inst, Op, Site, Type, Value, Values};
use crate::llvm::plan::Plan;
use crate::ownership::ssa;
use rustc_hash::FxHashMap;

/// The maximum size of a versioned loop, in instructions and edges.
const MAX_LOOP_SIZE: usize = 100;
/// The maximum total size of the versioned loops of one function.
const MAX_TOTAL_SIZE: usize = 2000;
/// The number of a block's predecessors that add one to the size of a loop.
const PREDECESSORS_PER_SIZE_UNIT: usize = 8;

/// An array update that has a fast path behind a guard.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GuardedUpdate {
    Set,
    Exchange,
    Push,
    Pop,
    Detach,
}

impl GuardedUpdate {
    /// Returns `None` for an instruction that gets no guard, and so has its ordinary lowering.
    pub fn from_op(op: Op) -> Option<GuardedUpdate> {
        match op {
            Op::Set => Some(GuardedUpdate::Set),
            Op::Exchange => Some(GuardedUpdate::Exchange),
            Op::Push => Some(GuardedUpdate::Push),
            Op::Pop => Some(GuardedUpdate::Pop),
            Op::Detach => Some(GuardedUpdate::Detach),
            _ => None,
        }
    }
}

pub struct VersionedLoops {
    /// The transformed body, which is valid only for lowering: a guard is an `if` without an operand.
    pub body: Body,
    /// The blocks to which a guard branches if it passes. Each begins with the guarded update.
    pub guarded_blocks: IdSet<Block>,
}

/// Returns a copy of `body` with its loops versioned, or `None` if no loop qualifies.
pub fn version_loops(plan: &Plan, body: &Body) -> Option<VersionedLoops> {
    if !body.may_have_loop() || !body.all_insts().any(|inst| needs_guard(plan, body, inst)) {
        return None;
    }
    let loops = find_loops(plan, body, &Cfg::new(body));
    if loops.is_empty() {
        return None;
    }
    let mut versioned = VersionedLoops { body: body.clone(), guarded_blocks: IdSet::new() };
    let mut restart_by_header = FxHashMap::default();
    for blocks in &loops {
        restart_by_header.insert(blocks[0], versioned.copy_loop(plan, blocks));
    }
    // Redirect every edge into a loop to its restart block, including the edges from the copies of another loop.
    for edge in versioned.body.blocks.values_mut().flat_map(|block| &mut block.edges) {
        edge.to = restart_by_header.get(&edge.to).copied().unwrap_or(edge.to);
    }
    versioned.renumber_blocks();
    let redefined_values = loops.iter().flatten().flat_map(|&block| iter_defined_values(&body.blocks[block]));
    ssa::construct(&mut versioned.body, redefined_values).ok()?;
    Some(versioned)
}

fn iter_defined_values(block: &BlockData) -> impl Iterator<Item = Value> {
    block.params.iter().chain(block.insts.iter().flat_map(|inst| &inst.results)).copied()
}

fn needs_guard(plan: &Plan, body: &Body, inst: &Inst) -> bool {
    GuardedUpdate::from_op(inst.op)
        .is_some_and(|update| update == GuardedUpdate::Push || plan.get_traits(body.ty(inst.args[0])).is_copied)
}

/// Returns whether `inst` calls nothing that LLVM must assume to clobber all memory, except an update's slow path.
fn is_allowed_in_loop(plan: &Plan, body: &Body, inst: &Inst) -> bool {
    use Op::*;
    let has_no_references = |value: &Value| !plan.has_references(body.ty(*value));
    match inst.op {
        Set | Store(_) | Destroy => inst.args.last().is_some_and(has_no_references),
        Call(_) => inst.args.iter().chain(&inst.results).all(has_no_references),
        Make { site: Site::Heap, .. } => plan.get_boxed_layout(body.ty(inst.results[0])).is_none(),
        Unpack { .. } | With { .. } => {
            plan.get_boxed_layout(body.ty(inst.args[0])).is_none() && inst.args[1..].iter().all(has_no_references)
        }
        Const | Copy | Keep | Field { .. } | View { .. } | Len | Get | Exchange | Push | Pop | Detach | Attach => true,
        Load(_) | Borrow(_) | Swap(_) | Take(_) | Refill(_) | Is(_) | Cast => true,
        Br | If | Switch | Match => true,
        op => op.is_arithmetic(),
    }
}

/// Returns the blocks, header first, of each loop to version: one that is small, has only allowed instructions, and is
/// the innermost loop around some update.
fn find_loops(plan: &Plan, body: &Body, cfg: &Cfg) -> Vec<Vec<Block>> {
    let dominators = Dominators::new(body, cfg);
    // The lowering identifies a reuse token or a stack value by its defining instruction, so no phi may merge two.
    let stack_allocations = body.all_insts().filter(|inst| inst.op.site() == Some(Site::Stack));
    let unmergeable_types: IdSet<Type> =
        stack_allocations.map(|inst| body.ty(inst.results[0])).chain([Type::CELL]).collect();
    let can_copy_block = |block: &BlockData| {
        block.all_insts().all(|inst| is_allowed_in_loop(plan, body, inst))
            && !iter_defined_values(block).any(|value| unmergeable_types.contains(body.ty(value)))
    };
    let mut loops = Vec::new();
    let mut selected_blocks = IdSet::new();
    let mut total_size = 0;
    for &header in cfg.order().iter().rev().filter(|&&block| cfg.is_loop_head(block)) {
        let Some((blocks, size)) = collect_loop_blocks(body, cfg, &dominators, header) else { continue };
        if total_size + size <= MAX_TOTAL_SIZE
            && !blocks.iter().any(|&block| selected_blocks.contains(block))
            && blocks.iter().flat_map(|&block| &body.blocks[block].insts).any(|inst| needs_guard(plan, body, inst))
            && blocks.iter().all(|&block| can_copy_block(&body.blocks[block]))
        {
            total_size += size;
            selected_blocks.extend(blocks.iter().copied());
            loops.push(blocks);
        }
    }
    loops
}

/// Returns the blocks and the size of the loop of `header`, unless it is too large or has another entry.
fn collect_loop_blocks(body: &Body, cfg: &Cfg, dominators: &Dominators, header: Block) -> Option<(Vec<Block>, usize)> {
    let iter_predecessors = |block: Block| cfg.preds(block).iter().map(|edge| edge.from);
    let get_size = |block: Block| {
        let data = &body.blocks[block];
        data.insts.len() + data.edges.len() + cfg.preds(block).len() / PREDECESSORS_PER_SIZE_UNIT
    };
    let mut size = get_size(header);
    if size > MAX_LOOP_SIZE {
        return None;
    }
    let mut blocks = vec![header];
    let latches = iter_predecessors(header).filter(|&source| cfg.rank(source) >= cfg.rank(header));
    sparse::try_solve(latches, |block, worklist| {
        if !blocks.contains(&block) {
            size += get_size(block);
            if size > MAX_LOOP_SIZE || !dominators.dominates(header, block) {
                return None;
            }
            blocks.push(block);
            worklist.extend(iter_predecessors(block));
        }
        Some(())
    })?;
    Some((blocks, size))
}

impl VersionedLoops {
    /// Adds the three copies of the loop of `blocks`, which redefine its values, and returns the restart block.
    fn copy_loop(&mut self, plan: &Plan, blocks: &[Block]) -> Block {
        let update_blocks = self.split_before_updates(plan, blocks);
        let blocks = [blocks, &update_blocks].concat();
        let header = blocks[0];
        let restart = self.body.add_block(None, self.body.blocks[header].pos);
        let peeled = self.clone_blocks(&blocks);
        let fast = self.clone_blocks(&blocks);
        let slow = self.clone_blocks(&blocks);
        let params: Values = self.body.blocks[header].params.clone();
        self.body.blocks[restart].set_jump(Edge::new(peeled[&header], params.iter().copied()));
        self.body.blocks[restart].params = params;

        for (copies, next_iteration, has_guards) in
            [(&peeled, fast[&header], true), (&fast, fast[&header], true), (&slow, restart, false)]
        {
            for block in &blocks {
                let data = &mut self.body.blocks[copies[block]];
                let successor = data.edges.first().map(|edge| edge.to);
                for edge in &mut data.edges {
                    edge.to = if edge.to == header {
                        next_iteration
                    } else {
                        copies.get(&edge.to).copied().unwrap_or(edge.to)
                    };
                }
                if has_guards
                    && let Some(successor) = successor
                    && update_blocks.contains(&successor)
                {
                    data.term.op = Op::If;
                    data.edges.push(Edge::new(slow[&successor], []));
                    self.guarded_blocks.insert(copies[&successor]);
                }
            }
        }
        restart
    }

    /// Splits `blocks` before each update that needs a guard, and returns the new blocks.
    fn split_before_updates(&mut self, plan: &Plan, blocks: &[Block]) -> Vec<Block> {
        let mut update_blocks = Vec::new();
        for &block in blocks {
            for index in (0..self.body.blocks[block].insts.len()).rev() {
                if needs_guard(plan, &self.body, &self.body.blocks[block].insts[index]) {
                    update_blocks.push(self.body.split_block(block, index));
                }
            }
        }
        update_blocks
    }

    /// Appends a copy of each of `blocks`, and returns the map from original to copy.
    fn clone_blocks(&mut self, blocks: &[Block]) -> FxHashMap<Block, Block> {
        let mut copies = FxHashMap::default();
        for &block in blocks {
            copies.insert(block, self.body.blocks.push(self.body.blocks[block].clone()));
        }
        copies
    }

    /// Puts the reachable blocks in reverse postorder, and removes the others.
    fn renumber_blocks(&mut self) {
        let order = Cfg::new(&self.body).order().to_vec();
        let guarded = order.iter().zip(0..).filter(|(block, _)| self.guarded_blocks.contains(**block));
        self.guarded_blocks = guarded.map(|(_, index)| Block::from_u32(index)).collect();
        self.body.reorder_blocks(&order);
    }
}

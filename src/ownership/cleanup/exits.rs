//! Finds the edges with many releases, and groups those that can share one tree.
//!
//! The targets of a group must have the same live values, apart from a few *local* ones that are passed as arguments,
//! whose types must agree. A value is local if it is live only within the blocks that the target dominates.

use super::liveness::{OrderedLiveness, ValueSet};
use super::{CleanupOptions, Release, compute_edge_limit, list_branch_edges};
use crate::analysis::{Cfg, Dominators, EdgeId};
use crate::ir::{Block, Body, Op, Type, Value};
use cranelift_entity::{EntityRef, EntitySet};
use rustc_hash::FxHashMap;

/// The maximum number of arguments that an exit passes through a tree.
const MAX_ARGUMENTS: usize = 32;
/// The maximum number of blocks in the region of a target that has local values.
const MAX_REGION_SIZE: usize = 64;

/// An edge with many releases.
pub struct Exit {
    pub edge: EdgeId,
    pub released: ValueSet,
    /// An index into the targets of its group.
    pub target_index: usize,
}

/// A block that exits go to.
pub struct Target {
    pub block: Block,
    pub incoming: Vec<EdgeId>,
    /// The blocks that it dominates, if it has local values.
    pub region: Vec<Block>,
    pub local_values: Vec<Value>,
    /// How many of its first instructions run before the tree: see [`TargetFinder::count_payload_reads`].
    pub hoisted_count: usize,
    /// The block whose live values are the target's non-local ones. It is `None` if no edge leaves the region.
    continuation: Option<Block>,
}

#[derive(Default)]
pub struct Group {
    /// In reverse postorder of their sources, where neighbours tend to release the same values.
    pub exits: Vec<Exit>,
    pub targets: Vec<Target>,
}

#[derive(PartialEq, Eq, Hash)]
struct GroupKey {
    continuation: Option<Block>,
    argument_types: Vec<Type>,
    /// No return may become reachable from an `abandon`.
    can_return: bool,
}

/// Returns the groups of two or more exits.
pub fn collect_groups(body: &Body, cfg: &Cfg, liveness: &OrderedLiveness, options: &CleanupOptions<'_>) -> Vec<Group> {
    let exits = collect_exits(body, cfg, liveness, options);
    let mut sources = EntitySet::with_capacity(body.blocks.len());
    sources.extend(exits.iter().map(|exit| exit.edge.from));
    let finder = TargetFinder { body, cfg, dominators: Dominators::new(body, cfg), liveness, options, sources };
    let can_return = cfg.can_return(body);

    let (mut groups, mut group_indices) = (Vec::<Group>::new(), FxHashMap::default());
    let mut target_indices: FxHashMap<Block, (usize, usize)> = FxHashMap::default();
    for mut exit in exits {
        let block = exit.edge.get(body).to;
        let (group_index, target_index) = *target_indices.entry(block).or_insert_with(|| {
            let target = finder.find_target(block);
            let arguments = body.blocks[block].params.iter().chain(&target.local_values);
            let mut argument_types: Vec<Type> = arguments.map(|&value| body.ty(value)).collect();
            argument_types.sort_unstable();
            let key =
                GroupKey { continuation: target.continuation, argument_types, can_return: can_return[block.index()] };
            let group_index = *group_indices.entry(key).or_insert_with(|| {
                groups.push(Group::default());
                groups.len() - 1
            });
            groups[group_index].targets.push(target);
            (group_index, groups[group_index].targets.len() - 1)
        });
        exit.target_index = target_index;
        groups[group_index].exits.push(exit);
    }
    groups.retain(|group| group.exits.len() > 1);
    groups
}

fn collect_exits(body: &Body, cfg: &Cfg, liveness: &OrderedLiveness, options: &CleanupOptions<'_>) -> Vec<Exit> {
    let (moved_out_counts, edge_limit) = (count_moved_out_values(body, cfg), compute_edge_limit(options.threshold));
    let mut exits = Vec::new();
    for edge in list_branch_edges(body, cfg) {
        let (target, params) = (edge.get(body).to, &body.blocks[edge.get(body).to].params);
        // An `upgrade` supplies the last parameter itself.
        if params.len() == edge.get(body).args.len()
            && params.len() <= MAX_ARGUMENTS
            && params.iter().all(|&param| (options.can_merge)(param))
            && moved_out_counts[edge.from.index()] == 0
            && (options.needs_cleanup)(target)
            && !liveness.has_unused_ordered_param(target)
        {
            let released = liveness.compute_edge_releases(body, edge);
            if released.count_up_to(edge_limit) > edge_limit {
                exits.push(Exit { edge, released, target_index: 0 });
            }
        }
    }
    exits
}

/// Returns how many `take`s and `detach`es may be open at the end of each block. Such a path cannot merge with others.
fn count_moved_out_values(body: &Body, cfg: &Cfg) -> Vec<usize> {
    let mut counts = vec![0usize; body.blocks.len()];
    for &block in cfg.order() {
        let mut count = cfg.preds(block).iter().map(|edge| counts[edge.from.index()]).max().unwrap_or(0);
        for inst in &body.blocks[block].insts {
            match inst.op {
                Op::Take(_) | Op::Detach => count += 1,
                Op::Refill(_) | Op::Attach => count = count.saturating_sub(1),
                _ => {}
            }
        }
        counts[block.index()] = count;
    }
    counts
}

struct TargetFinder<'a> {
    body: &'a Body,
    cfg: &'a Cfg,
    dominators: Dominators,
    liveness: &'a OrderedLiveness,
    options: &'a CleanupOptions<'a>,
    /// The blocks that exits leave.
    sources: EntitySet<Block>,
}

impl TargetFinder<'_> {
    fn find_target(&self, block: Block) -> Target {
        self.find_local_target(block).unwrap_or_else(|| Target {
            block,
            incoming: Vec::new(),
            region: Vec::new(),
            local_values: Vec::new(),
            hoisted_count: 0,
            continuation: Some(block),
        })
    }

    /// Returns a target with local values if `block` dominates a small region that contains no exit and has at most one
    /// successor.
    fn find_local_target(&self, block: Block) -> Option<Target> {
        let (mut region, mut continuation, mut visited_count) = (vec![block], None, 0);
        while let Some(&member) = region.get(visited_count) {
            visited_count += 1;
            if self.sources.contains(member) {
                return None;
            }
            for edge in &self.body.blocks[member].edges {
                if !self.dominators.dominates(block, edge.to) {
                    if *continuation.get_or_insert(edge.to) != edge.to {
                        return None;
                    }
                } else if !region.contains(&edge.to) {
                    region.push(edge.to);
                    if region.len() > MAX_REGION_SIZE {
                        return None;
                    }
                }
            }
        }
        let mut local = self.liveness.get_live_in(block).clone();
        if let Some(continuation) = continuation {
            local = local.difference(self.liveness.get_live_in(continuation));
        }
        let param_count = self.body.blocks[block].params.len();
        if param_count + local.count_up_to(MAX_ARGUMENTS) > MAX_ARGUMENTS
            || self.cfg.count_passed_params(self.body, block) != param_count
        {
            return None;
        }
        let mut local_values = self.liveness.list_values(&local);
        let hoisted_count = self.count_payload_reads(&region, &local_values).unwrap_or(0);
        for read in &self.body.blocks[block].insts[..hoisted_count] {
            local_values.retain(|&value| value != read.args[0]);
            local_values.extend(&read.results);
        }
        if !local_values.iter().all(|&value| (self.options.can_merge)(value)) {
            return None;
        }
        Some(Target {
            block,
            incoming: self.cfg.preds(block).to_vec(),
            region,
            local_values,
            hoisted_count,
            continuation,
        })
    }

    /// Counts the instructions with which a `match` arm, the first block of `region`, takes the subject's fields, if it
    /// has no other use for the subject. Passing the fields instead lets `Result`s of many types share one tree.
    ///
    /// These reads cannot trap. The subject is released earlier, which is unobservable while all its fields are live.
    fn count_payload_reads(&self, region: &[Block], local_values: &[Value]) -> Option<usize> {
        let (body, arm) = (self.body, &self.body.blocks[region[0]]);
        let &[edge] = self.cfg.preds(region[0]) else { return None };
        let branch = &body.blocks[edge.from].term;
        let (Op::Match, &[subject], Some(case)) = (branch.op, &branch.args[..], edge.get(body).case) else {
            return None;
        };
        let field_count = self.options.types.fields(body.ty(subject), case as u32).len();
        if field_count > MAX_ARGUMENTS || !arm.params.is_empty() || !local_values.contains(&subject) {
            return None;
        }
        let (mut is_read, mut read_count) = (vec![false; field_count], 0);
        for inst in arm.insts.iter().take(field_count).take_while(|inst| inst.args[..] == [subject]) {
            match inst.op {
                Op::Field { variant, field } if u64::from(variant) == case => is_read[field as usize] = true,
                Op::Unpack { variant } if u64::from(variant) == case => is_read.fill(true),
                _ => break,
            }
            read_count += 1;
        }
        let count_uses = |value: Value| {
            region.iter().flat_map(|&block| body.blocks[block].operands()).filter(|&operand| operand == value).count()
        };
        let is_ordered = matches!((self.options.get_release)(subject), Release::Ordered { .. });
        let mut results = arm.insts[..read_count].iter().flat_map(|inst| &inst.results);
        if is_ordered && is_read.contains(&false) || count_uses(subject) > read_count {
            return None;
        }
        if results.all(|&result| count_uses(result) > 0) { Some(read_count) } else { None }
    }
}

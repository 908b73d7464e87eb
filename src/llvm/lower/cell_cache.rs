//! The frame-local cell cache: finds where a function frees a cell and may then allocate one of the same size, but not
//! on every path, only after a join, or only in a later loop iteration, so that the `reuse` pass could not pair the two.
//!
//! The stack frame then has a few *slots*, each of which holds such a cell or null. That avoids the allocator, and keeps
//! a rebuilt node near its former children. Each instruction uses one fixed slot. Any choice is correct, since a free
//! evicts the slot's cell and an allocation tests for null.

use crate::analysis::Cfg;
use crate::ir::{Block, Body, Inst, Op, Site, Type, TypeKind, Value};
use crate::llvm::plan::Plan;
use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

/// The maximum number of cell sizes that are tried for one function.
const MAX_SIZES: usize = 4;
/// The maximum number of slots of one function.
const MAX_SLOTS: usize = 6;
const MAX_SLOTS_PER_SIZE: usize = 4;

#[derive(Default)]
pub struct CellCache {
    /// The size of the cells in each slot.
    pub cell_sizes: Vec<u32>,
    /// The index of the slot that each instruction puts a cell in or takes one from, by the instruction's first result.
    pub sites: FxHashMap<Value, usize>,
}

/// Returns the cache for the cells that `body` frees and may later allocate. It may have no slot.
pub fn find_cell_cache(plan: &Plan, body: &Body, cfg: &Cfg) -> CellCache {
    let mut sizes = Vec::new();
    for size in body.all_insts().filter_map(|inst| get_freed_size(plan, body, inst)) {
        if sizes.len() < MAX_SIZES && !sizes.contains(&size) {
            sizes.push(size);
        }
    }
    let mut cache = CellCache::default();
    for size in sizes {
        let sites = list_sites(plan, body, cfg, size);
        let slot_count =
            count_useful_slots(cfg, &sites).min(MAX_SLOTS_PER_SIZE).min(MAX_SLOTS - cache.cell_sizes.len());
        if slot_count > 0 {
            assign_slots(cfg, &sites, slot_count, &mut cache);
            cache.cell_sizes.extend(std::iter::repeat_n(size, slot_count));
        }
    }
    cache
}

/// An instruction that uses the cache.
#[derive(Clone, Copy)]
struct CacheSite {
    result: Value,
    is_allocation: bool,
}

/// Returns, for each block, its allocations of `size`, and its frees of `size` that such an allocation may follow.
fn list_sites(plan: &Plan, body: &Body, cfg: &Cfg, size: u32) -> Vec<Vec<CacheSite>> {
    let allocates = |inst: &Inst| get_allocated_size(plan, body, inst) == Some(size);
    let reaches_allocation = cfg.can_reach(body, |block| block.insts.iter().any(allocates));
    let mut sites = vec![Vec::new(); body.blocks.len()];
    for (block, block_sites) in body.blocks.values().zip(&mut sites) {
        let mut may_allocate_later = block.edges.iter().any(|edge| reaches_allocation[edge.to.index()]);
        for inst in block.insts.iter().rev() {
            let is_allocation = allocates(inst);
            may_allocate_later |= is_allocation;
            if is_allocation || may_allocate_later && get_freed_size(plan, body, inst) == Some(size) {
                block_sites.push(CacheSite { result: inst.results[0], is_allocation });
            }
        }
        block_sites.reverse();
    }
    sites
}

/// Returns the smaller of the greatest number of frees and the greatest number of allocations on an acyclic path.
fn count_useful_slots(cfg: &Cfg, sites: &[Vec<CacheSite>]) -> usize {
    let count_on_longest_path = |is_allocation: bool| {
        let mut counts = vec![0; sites.len()];
        for &block in cfg.order() {
            let own_count = sites[block.index()].iter().filter(|site| site.is_allocation == is_allocation).count();
            let incoming_count = cfg.preds(block).iter().map(|edge| counts[edge.from.index()]).max();
            counts[block.index()] = incoming_count.unwrap_or(0) + own_count;
        }
        counts.into_iter().max().unwrap_or(0)
    };
    count_on_longest_path(false).min(count_on_longest_path(true))
}

/// Two masks of slots: those that a free has filled on some path, and on every path.
#[derive(Clone, Copy, Default)]
struct Occupancy {
    possible: u8,
    certain: u8,
}

impl Occupancy {
    fn join(self, other: Occupancy) -> Occupancy {
        Occupancy { possible: self.possible | other.possible, certain: self.certain & other.certain }
    }

    /// Returns the slot among the first `slot_count` that suits `site` best, and updates the masks.
    fn choose_slot(&mut self, site: CacheSite, slot_count: usize) -> usize {
        let preferences =
            if site.is_allocation { [self.certain, self.possible] } else { [!self.possible, !self.certain] };
        let mut first_slots = preferences.into_iter().map(|mask| mask.trailing_zeros() as usize);
        let slot = first_slots.find(|&slot| slot < slot_count).unwrap_or(0);
        for mask in [&mut self.possible, &mut self.certain] {
            *mask = *mask & !(1 << slot) | u8::from(!site.is_allocation) << slot;
        }
        slot
    }
}

/// Assigns `sites` to the next `slot_count` slots of `cache`. The second sweep knows what each loop's iteration leaves.
fn assign_slots(cfg: &Cfg, sites: &[Vec<CacheSite>], slot_count: usize, cache: &mut CellCache) {
    let mut at_end: Vec<Option<Occupancy>> = vec![None; sites.len()];
    let mut visit_block = |block: Block| {
        let incoming = cfg.preds(block).iter().filter_map(|edge| at_end[edge.from.index()]);
        let mut occupancy = incoming.reduce(Occupancy::join).unwrap_or_default();
        for &site in &sites[block.index()] {
            cache.sites.insert(site.result, cache.cell_sizes.len() + occupancy.choose_slot(site, slot_count));
        }
        at_end[block.index()] = Some(occupancy);
    };
    for &block in cfg.order().iter().chain(cfg.order()) {
        visit_block(block);
    }
}

fn get_cell_size(plan: &Plan, ty: Type, variant: u32) -> Option<u32> {
    Some(plan.get_cell_record(ty, variant)?.size)
}

/// Returns the size of the box that an `any` has for a value of `ty`, if it has one.
fn get_box_size(plan: &Plan, ty: Type) -> Option<u32> {
    let has_box = plan.shapes.slots(ty).len() > 1 && plan.get_erased_tag(ty).is_some();
    has_box.then(|| plan.get_box_record(ty).size)
}

fn get_freed_size(plan: &Plan, body: &Body, inst: &Inst) -> Option<u32> {
    match inst.op {
        Op::Unpack { variant } => get_cell_size(plan, body.ty(inst.args[0]), variant),
        Op::Unwrap if body.ty(inst.args[0]) == Type::ANY => get_box_size(plan, body.ty(inst.results[0])),
        _ => None,
    }
}

fn get_allocated_size(plan: &Plan, body: &Body, inst: &Inst) -> Option<u32> {
    let result_type = body.ty(*inst.results.first()?);
    match (inst.op, plan.decls.types.kind(result_type)) {
        (Op::Make { variant, site: Site::Heap }, _) => get_cell_size(plan, result_type, variant),
        (Op::Extend { variant, site: Site::Heap, .. }, &TypeKind::Hole(ty)) => get_cell_size(plan, ty, variant),
        (Op::Erase, _) => get_box_size(plan, body.ty(inst.args[0])),
        _ => None,
    }
}

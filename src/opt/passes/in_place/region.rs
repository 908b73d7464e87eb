//! Finds moved-out regions: the code during which a slot may be uninitialized.
//!
//! A region has one start, and every path from there overwrites the slot, traps, or releases the slot's array if
//! that is unobservable. Along those paths:
//!
//! - for an element, no other instruction uses the array;
//! - for a place, nothing may read or write it on any object: no instruction, callee, C function, or deinit of a value
//!   whose lifetime ends there, and none of the code that is inserted for another region. `share` reads every field;
//! - where only a trap can follow, there is no observable release and no reference count is observed, since the slot's
//!   owner is then leaked.

use super::projections::{Projection, Slot};
use crate::analysis::sparse::{self, Worklist};
use crate::analysis::{CallTarget, Cfg, Dominators, EdgeId, Effects, IdSet, Liveness};
use crate::ir::{Block, Body, Constant, Inst, Op, Place, ProgramPoint, Reason, Traits, Value};
use crate::opt::passes::bodies::Function;
use crate::opt::passes::ownership_transfer::OwnershipTransfer;
use crate::ownership::BorrowSources;
use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::OnceCell;
use std::collections::hash_map::Entry;

/// The searches in one function may visit `BASE_FUEL` instructions and edges, plus `FUEL_PER_INSTRUCTION` for each of
/// the function's instructions.
const FUEL_PER_INSTRUCTION: usize = 32;
const BASE_FUEL: usize = 100_000;
/// The maximum number of other regions that may end within one. The verifier limits how many places are moved out at
/// once.
const MAX_OTHER_STORES: usize = 120;
/// The maximum number of times that a region's start moves up the dominator tree to cover another entry edge.
const MAX_WIDENINGS: usize = 8;

pub struct MovedOutRegion {
    pub start: ProgramPoint,
    /// The instructions that overwrite the slot.
    pub ends: Vec<ProgramPoint>,
    /// The edges on which the slot's array is released with the element still moved out.
    pub releasing_edges: Vec<EdgeId>,
    /// For each block that the region intersects, the index of the region's last instruction in that block.
    last_indices: FxHashMap<Block, usize>,
}

impl MovedOutRegion {
    /// Returns the points of the region, in unspecified order.
    pub fn iter_points(&self) -> impl Iterator<Item = ProgramPoint> {
        self.last_indices.iter().flat_map(|(&block, &last_index)| {
            let first_index = if block == self.start.block { self.start.index() } else { 0 };
            (first_index..=last_index).map(move |index| ProgramPoint::new(block, index))
        })
    }

    /// Returns the instructions of the region except its `ends`, in unspecified order.
    pub fn iter_insts<'a>(&self, body: &'a Body) -> impl Iterator<Item = (ProgramPoint, &'a Inst)> {
        let is_end = |point: ProgramPoint| {
            point.index() == self.last_indices[&point.block] && point.index() < body.blocks[point.block].insts.len()
        };
        self.iter_points().filter(move |&point| !is_end(point)).map(|point| (point, body.inst_at(point)))
    }

    pub fn contains(&self, point: ProgramPoint) -> bool {
        self.last_indices.get(&point.block).is_some_and(|&last_index| point.index() <= last_index)
            && (point.block != self.start.block || point >= self.start)
    }

    fn contains_terminator(&self, body: &Body, block: Block) -> bool {
        self.last_indices.get(&block) == Some(&body.blocks[block].insts.len())
    }
}

/// The state of one forward search for the writes of `slot`.
struct RegionSearch {
    slot: Slot,
    region: MovedOutRegion,
    /// The number of stores of counted values to other slots in `region`.
    other_store_count: usize,
}

/// Finds the regions of one function, and detects conflicts with those that are already reserved.
pub struct RegionFinder<'a> {
    function: &'a Function<'a>,
    effects: &'a Effects,
    cfg: &'a Cfg,
    dominators: &'a Dominators,
    ownership_transfer: OnceCell<OwnershipTransfer<'a>>,
    borrow_sources: OnceCell<BorrowSources<'a>>,
    array_liveness: OnceCell<Liveness>,
    can_return: Vec<bool>,
    reserved_starts: FxHashSet<ProgramPoint>,
    reserved_ends: FxHashSet<ProgramPoint>,
    /// The places that are uninitialized at each point.
    uninitialized_places: FxHashMap<ProgramPoint, IdSet<Place>>,
    /// The places that the code inserted at each point may read or write.
    accessed_places: FxHashMap<ProgramPoint, IdSet<Place>>,
    fuel: usize,
}

impl<'a> RegionFinder<'a> {
    pub fn new(function: &'a Function, effects: &'a Effects, cfg: &'a Cfg, dominators: &'a Dominators) -> Self {
        RegionFinder {
            function,
            effects,
            cfg,
            dominators,
            ownership_transfer: OnceCell::new(),
            borrow_sources: OnceCell::new(),
            array_liveness: OnceCell::new(),
            can_return: cfg.can_return(function.body),
            reserved_starts: FxHashSet::default(),
            reserved_ends: FxHashSet::default(),
            uninitialized_places: FxHashMap::default(),
            accessed_places: FxHashMap::default(),
            fuel: BASE_FUEL + FUEL_PER_INSTRUCTION * function.body.size(),
        }
    }

    pub fn ownership_transfer(&self) -> &OwnershipTransfer<'a> {
        let Function { decls, id, body, .. } = self.function;
        self.ownership_transfer.get_or_init(|| OwnershipTransfer::new(decls, *id, body, self.effects, self.cfg))
    }

    /// Returns the smallest region for the slot of `projection` that contains `point`.
    pub fn find_enclosing_region(
        &mut self,
        projection: &Projection,
        point: ProgramPoint,
    ) -> Result<MovedOutRegion, Reason> {
        let defined_at = projection.defined_at;
        let mut start = point;
        for _ in 0..MAX_WIDENINGS {
            let region = self.search_region(projection.slot, start)?;
            let is_defined_at_start = self.dominators.dominates(defined_at.block, start.block)
                && (start.block != defined_at.block || start >= defined_at);
            if !is_defined_at_start {
                break;
            }
            let Some(side_entry) = self.find_side_entry(&region) else { return Ok(region) };
            match self.dominators.parent(side_entry) {
                Some(dominator) if dominator != start.block => {
                    start = ProgramPoint::at_terminator(self.function.body, dominator);
                }
                _ => break,
            }
        }
        Err(Reason::RegionTooComplex)
    }

    /// Returns the first block of `region`, in reverse postorder, that has a predecessor edge from outside `region`.
    /// The start block is exempt, and so is a block whose `trap` is in `region`.
    fn find_side_entry(&self, region: &MovedOutRegion) -> Option<Block> {
        let body = &*self.function.body;
        let is_side_entry = |&block: &Block| {
            let is_trap = body.blocks[block].term.op == Op::Trap && region.contains_terminator(body, block);
            block != region.start.block
                && !is_trap
                && !self.cfg.preds(block).iter().all(|edge| region.contains_terminator(body, edge.from))
        };
        region.last_indices.keys().copied().filter(is_side_entry).min_by_key(|&block| self.cfg.rank(block))
    }

    /// Reserves `region`, unless it conflicts with a reserved one: the code inserted for either may access the place
    /// that the other leaves uninitialized.
    ///
    /// Code is inserted at the start and, if `has_released_projection`, after the end, where that projection is
    /// released.
    pub fn reserve_region(
        &mut self,
        projection: &Projection,
        region: &MovedOutRegion,
        has_released_projection: bool,
    ) -> Result<(), Reason> {
        let accessed = self.collect_accessed_places(projection);
        let insertion_points: &[ProgramPoint] = if accessed.is_empty() {
            &[]
        } else if has_released_projection {
            &[region.start, region.ends[0].next()]
        } else {
            &[region.start]
        };
        let accesses_uninitialized_place = |point| {
            self.uninitialized_places.get(point).is_some_and(|places| !places.intersection(&accessed).is_empty())
        };
        if insertion_points.iter().any(accesses_uninitialized_place) {
            return Err(Reason::RegionTooComplex);
        }
        if let Some(place) = projection.slot.as_place() {
            let is_accessed_at = |point| self.accessed_places.get(&point).is_some_and(|places| places.contains(place));
            if region.iter_points().any(is_accessed_at) {
                return Err(Reason::RegionTooComplex);
            }
            for point in region.iter_points() {
                self.uninitialized_places.entry(point).or_default().insert(place);
            }
        }
        for &point in insertion_points {
            self.accessed_places.entry(point).or_default().union_with(&accessed);
        }
        self.reserved_ends.extend(&region.ends);
        self.reserved_starts.insert(region.start);
        Ok(())
    }

    /// Returns the places that the code inserted for `projection` may read or write. A `take` of a global may run its
    /// initializer. A redundant reference to `projection` is released, and the verifier must assume that it is the
    /// last.
    fn collect_accessed_places(&self, projection: &Projection) -> IdSet<Place> {
        let release = CallTarget::Release(self.function.body.ty(projection.value));
        let initializer = projection.slot.as_place().and_then(|place| self.function.decls.find_initializer(place));
        let mut accessed = IdSet::new();
        for target in [release].into_iter().chain(initializer.map(CallTarget::Func)) {
            let summary = self.effects.of_target(target);
            accessed.union_with(&summary.reads);
            accessed.union_with(&summary.writes);
        }
        accessed
    }

    /// Returns whether a reserved region starts at `point`.
    pub fn is_reserved_start(&self, point: ProgramPoint) -> bool {
        self.reserved_starts.contains(&point)
    }

    /// Returns whether the instruction at `point` ends a reserved region.
    pub fn is_reserved_end(&self, point: ProgramPoint) -> bool {
        self.reserved_ends.contains(&point)
    }

    /// Returns the region that extends from `start` to the next write of `slot` on each path.
    fn search_region(&mut self, slot: Slot, start: ProgramPoint) -> Result<MovedOutRegion, Reason> {
        let last_indices = FxHashMap::from_iter([(start.block, 0)]);
        let region = MovedOutRegion { start, ends: Vec::new(), releasing_edges: Vec::new(), last_indices };
        let mut search = RegionSearch { slot, region, other_store_count: 0 };
        let mut result = Ok(());
        sparse::try_solve([start], |first_point, worklist| {
            result = self.scan_block(&mut search, first_point, worklist);
            result.ok()
        });
        result?;
        let region = search.region;
        if region.ends.is_empty() || region.ends.iter().any(|&end| self.is_reserved_end(end)) {
            return Err(Reason::RegionTooComplex);
        }
        Ok(region)
    }

    /// Extends the region from `first_point` to a write of the slot in that block, or else to the block's successors.
    fn scan_block(
        &mut self,
        search: &mut RegionSearch,
        first_point: ProgramPoint,
        worklist: &mut Worklist<ProgramPoint>,
    ) -> Result<(), Reason> {
        let (decls, body) = (self.function.decls, &*self.function.body);
        let (slot, block) = (search.slot, first_point.block);
        let data = &body.blocks[block];
        for index in first_point.index()..=data.insts.len() {
            let point = ProgramPoint::new(block, index);
            let inst = body.inst_at(point);
            self.consume_fuel()?;
            if Slot::from_write(inst, decls).is_some_and(|written| written.to_key(body) == slot.to_key(body)) {
                search.region.last_indices.insert(block, index);
                search.region.ends.push(point);
                return Ok(());
            }
            if matches!(inst.op, Op::Store(place) if decls.place_type(place).is_counted()) {
                search.other_store_count += 1;
                if search.other_store_count > MAX_OTHER_STORES {
                    return Err(Reason::RegionTooComplex);
                }
            }
            self.check_inst(slot, inst, point)?;
        }
        search.region.last_indices.insert(block, data.insts.len());
        for (edge, index) in data.edges.iter().zip(0..) {
            self.consume_fuel()?;
            let edge_id = EdgeId { from: block, index };
            if self.can_release_array_on(edge_id, slot) {
                search.region.releasing_edges.push(edge_id);
                continue;
            }
            if edge.to == search.region.start.block {
                return Err(Reason::NotReplaced(data.term.pos));
            }
            if self.may_edge_access_slot(edge_id, slot) {
                return Err(Reason::ContainerAccessed(slot.as_place(), data.term.pos));
            }
            if let Entry::Vacant(entry) = search.region.last_indices.entry(edge.to) {
                entry.insert(0);
                worklist.push(ProgramPoint::at_start(edge.to));
            }
        }
        Ok(())
    }

    /// Returns whether `slot` is an element of an array that is dead on the edge, and that can be released there with a
    /// placeholder in `slot`. A path that can only trap needs no release.
    fn can_release_array_on(&self, edge_id: EdgeId, slot: Slot) -> bool {
        let Slot::Element(array, _) = slot else { return false };
        let (types, body) = (&self.function.decls.types, &*self.function.body);
        let (edge, is_array) = (edge_id.get(body), |value| types.element(body.ty(value)).is_some());
        let is_live = || {
            let liveness = self.array_liveness.get_or_init(|| Liveness::for_values(body, self.cfg, is_array));
            edge.args.contains(&array)
                || liveness.at_start(edge.to).contains(array) && !body.blocks[edge.to].params.contains(&array)
        };
        body.blocks[edge_id.from].edges.len() > 1
            && self.can_return[edge.to.index()]
            && body.is_tracked(array)
            && self.effects.observability().is_unobservable(body.ty(array))
            && !is_live()
            && types.element(body.ty(array)).is_some_and(|ty| Constant::create_any_placeholder(types, ty).is_some())
    }

    fn consume_fuel(&mut self) -> Result<(), Reason> {
        self.fuel = self.fuel.checked_sub(1).ok_or(Reason::RegionTooComplex)?;
        Ok(())
    }

    /// Checks that `inst`, which is at `point`, may execute while `slot` is uninitialized.
    fn check_inst(&self, slot: Slot, inst: &Inst, point: ProgramPoint) -> Result<(), Reason> {
        let inst_effects = self.effects.of_inst(self.function.decls, self.function.body, inst);
        let depends_on_ref_counts = inst_effects.traits.intersects(Traits::RELEASES | Traits::OBSERVES);
        if inst.op.returns() || depends_on_ref_counts && !self.can_return[point.block.index()] {
            return Err(Reason::NotReplaced(inst.pos));
        }
        let may_access_slot = match slot {
            Slot::Element(array, _) => inst.args.contains(&array),
            Slot::Place(place, _) => {
                let last_used = self.ownership_transfer().last_uses.get_dead_after_inst(point);
                inst.op == Op::Share
                    || inst_effects.may_access(place)
                    || last_used
                        .iter()
                        .any(|&value| self.may_release_access(value, place) && !self.is_moved(value, inst))
            }
        };
        if may_access_slot { Err(Reason::ContainerAccessed(slot.as_place(), inst.pos)) } else { Ok(()) }
    }

    /// Returns whether `inst` uses `value`, and every such use is consuming.
    fn is_moved(&self, value: Value, inst: &Inst) -> bool {
        let Function { decls, signature, body, .. } = self.function;
        inst.args.contains(&value)
            && (0..inst.args.len())
                .all(|index| inst.args[index] != value || inst.consumes(index, decls, signature, body))
    }

    fn may_edge_access_slot(&self, edge_id: EdgeId, slot: Slot) -> bool {
        let body = &*self.function.body;
        let edge = edge_id.get(body);
        match slot {
            Slot::Element(array, _) => edge.args.contains(&array),
            Slot::Place(place, _) => {
                let last_used = self.ownership_transfer().last_uses.compute_dead_on_edge(body, edge_id);
                let params = body.blocks[edge.to].params.iter().copied();
                last_used.iter().chain(params).any(|value| self.may_release_access(value, place))
            }
        }
    }

    /// Returns whether the function may have to release `value`, and a deinit that this could run accesses `place`.
    pub fn may_release_access(&self, value: Value, place: Place) -> bool {
        let &Function { decls, id, signature, ref body, .. } = self.function;
        let effects = self.effects;
        let compute_borrow_sources =
            || BorrowSources::new(decls, signature, effects, body, self.cfg, Some(&effects.of_func(id).writes));
        let summary = effects.of_target(CallTarget::Release(body.ty(value)));
        (summary.reads.contains(place) || summary.writes.contains(place))
            && self.borrow_sources.get_or_init(compute_borrow_sources).needs_owner(value)
    }
}

//! Available loads: those that would return the same value if they were executed again.

use super::dataflow::{Analysis, Direction, Solution, solve};
use super::{Cfg, EdgeId, Effects, IdSet};
use crate::ir::{Block, Body, Decls, Inst, Op, Place, ProgramPoint, Value};
use rustc_hash::FxHashMap;

/// For each program point, the results of the tracked loads whose place no path has written since the load.
pub struct AvailableLoads<'a> {
    decls: &'a Decls,
    effects: &'a Effects,
    tracked_places: IdSet<Place>,
    /// Whether any of `tracked_places` is writable.
    has_mutable_place: bool,
    loads_by_place: FxHashMap<Place, IdSet<Value>>,
    /// The available loads at the start of each block. `None` if no place is tracked.
    solution: Option<Solution<IdSet<Value>>>,
}

impl<'a> AvailableLoads<'a> {
    /// Analyzes the loads of `tracked_places` in `body`.
    pub fn new(
        decls: &'a Decls,
        effects: &'a Effects,
        body: &Body,
        cfg: &Cfg,
        tracked_places: IdSet<Place>,
    ) -> AvailableLoads<'a> {
        let has_mutable_place = tracked_places.iter().any(|place| !decls.is_const(place));
        let loads_by_place = if has_mutable_place { group_loads_by_place(body) } else { FxHashMap::default() };
        let mut loads =
            AvailableLoads { decls, effects, tracked_places, has_mutable_place, loads_by_place, solution: None };
        if !loads.tracked_places.is_empty() {
            loads.solution = Some(solve(body, cfg, &mut AvailabilityAnalysis { loads: &loads, body }));
        }
        loads
    }

    /// Returns the loads that are available at the start of `block`.
    pub fn at_start(&self, block: Block) -> IdSet<Value> {
        self.solution.as_ref().and_then(|solution| solution.get(block)).cloned().unwrap_or_default()
    }

    /// Returns the loads that are available before each instruction that satisfies `is_selected`. Empty sets are
    /// omitted.
    pub fn compute_before_insts(
        &self,
        body: &Body,
        is_selected: impl Fn(&Inst) -> bool,
    ) -> FxHashMap<ProgramPoint, IdSet<Value>> {
        let mut available_at = FxHashMap::default();
        if self.tracked_places.is_empty() {
            return available_at;
        }
        for (block, data) in &body.blocks {
            let mut available = self.at_start(block);
            for (index, inst) in data.all_insts().enumerate() {
                if !available.is_empty() && is_selected(inst) {
                    available_at.insert(ProgramPoint::new(block, index), available.clone());
                }
                self.transfer_inst(body, inst, &mut available);
            }
        }
        available_at
    }

    /// Updates `available` from the loads that are available before `inst` to those that are available after it.
    #[inline]
    pub fn transfer_inst(&self, body: &Body, inst: &Inst, available: &mut IdSet<Value>) {
        if !available.is_empty() && self.has_mutable_place {
            let inst_effects = self.effects.of_inst(self.decls, body, inst);
            let mut written_places = IdSet::new();
            if let Some(access) = inst_effects.access
                && access.writes
            {
                written_places.insert(access.place);
            }
            for summary in inst_effects.summaries() {
                written_places.union_with(&summary.writes.intersection(&self.tracked_places));
            }
            for place in written_places.iter() {
                if let Some(invalidated_loads) = self.loads_by_place.get(&place) {
                    *available = available.difference(invalidated_loads);
                }
            }
        }
        if matches!(inst.op, Op::Load(place) if self.tracked_places.contains(place)) {
            available.insert(inst.results[0]);
        }
    }
}

fn group_loads_by_place(body: &Body) -> FxHashMap<Place, IdSet<Value>> {
    let mut loads_by_place: FxHashMap<Place, IdSet<Value>> = FxHashMap::default();
    for inst in body.all_insts() {
        if let Op::Load(place) = inst.op {
            loads_by_place.entry(place).or_default().insert(inst.results[0]);
        }
    }
    loads_by_place
}

struct AvailabilityAnalysis<'a> {
    loads: &'a AvailableLoads<'a>,
    body: &'a Body,
}

impl Analysis for AvailabilityAnalysis<'_> {
    type Fact = IdSet<Value>;
    const DIRECTION: Direction = Direction::Forward;

    fn initial(&self) -> IdSet<Value> {
        IdSet::new()
    }

    fn through_block(&mut self, block: Block, available: &mut IdSet<Value>) {
        for inst in &self.body.blocks[block].insts {
            self.loads.transfer_inst(self.body, inst, available);
        }
    }

    fn across_edge(&mut self, _: EdgeId, _: &mut IdSet<Value>) {}

    fn join(&self, into: &mut IdSet<Value>, from: &IdSet<Value>) -> bool {
        into.intersect_with(from)
    }
}

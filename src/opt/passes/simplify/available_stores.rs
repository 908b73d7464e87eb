//! Available stores: the `store`s, `swap`s and operands of `new` whose value is still in its place on every path.
//!
//! ```text
//!   %a = new Cell(1)
//!   %b = new Cell(2)
//!   store %b, n, %x          =>    the operand 1 is available for `%a`, and `%x` for `%b`
//!   %n = load %a, n
//! ```
//!
//! A store invalidates the earlier ones to its place, unless the objects are known to differ: the result of a `new` is
//! neither a parameter of the function nor the result of another `new`.

use crate::analysis::dataflow::{Analysis, Direction, Solution, solve};
use crate::analysis::{Cfg, Dominators, EdgeId, Effects, IdSet};
use crate::ir::{Block, Body, Decls, Inst, Op, Place, ProgramPoint, Value};
use cranelift_entity::{EntityRef, entity_impl};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// One write of a value to a tracked place.
#[derive(Clone, Copy, PartialEq, Eq)]
struct StoreId(u32);
entity_impl!(StoreId);

/// What is known about which object a store writes.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Origin {
    /// Any object, or a global.
    Unknown,
    Param,
    /// The object that this result of a `new` names.
    Allocation(Value),
}

/// The transfer functions of one body.
struct StoreTable<'a> {
    decls: &'a Decls,
    effects: &'a Effects,
    tracked_places: IdSet<Place>,
    stores: FxHashMap<(ProgramPoint, Place), (StoreId, Origin)>,
    by_place: FxHashMap<Place, IdSet<StoreId>>,
    by_origin: FxHashMap<(Place, Origin), IdSet<StoreId>>,
}

/// The state of a walk down the dominator tree.
pub struct AvailableStores<'a> {
    table: StoreTable<'a>,
    dominators: &'a Dominators,
    solution: Solution<IdSet<StoreId>>,
    available: IdSet<StoreId>,
    current_block: Block,
    /// For each place and object, the stores that were visited, with their blocks and values. The newest is last.
    visited: FxHashMap<(Place, Option<Value>), Vec<VisitedStore>>,
}

struct VisitedStore {
    id: StoreId,
    block: Block,
    value: Value,
}

/// Returns each place that `inst` writes directly, with the index of the operand that it writes there.
fn list_writes(decls: &Decls, body: &Body, inst: &Inst) -> SmallVec<(Place, usize), 4> {
    match inst.op {
        Op::Store(place) | Op::Swap(place) => [(place, inst.args.len() - 1)].into(),
        Op::New { .. } => decls.types.all_fields(body.ty(inst.results[0])).into_iter().zip(0..).collect(),
        _ => SmallVec::new(),
    }
}

/// Returns the object that `inst` creates or accesses, or `None` for a global.
fn get_written_object(decls: &Decls, inst: &Inst) -> Option<Value> {
    if matches!(inst.op, Op::New { .. }) { Some(inst.results[0]) } else { inst.object(decls) }
}

impl<'a> StoreTable<'a> {
    fn new(decls: &'a Decls, effects: &'a Effects, body: &Body, accessed_places: &IdSet<Place>) -> StoreTable<'a> {
        let mut origins: FxHashMap<Value, Origin> = body.params().iter().map(|&param| (param, Origin::Param)).collect();
        for inst in body.all_insts().filter(|inst| matches!(inst.op, Op::New { .. })) {
            origins.insert(inst.results[0], Origin::Allocation(inst.results[0]));
        }
        let mut writes = Vec::new();
        for (block, data) in &body.blocks {
            for (index, inst) in data.insts.iter().enumerate() {
                for (place, _) in list_writes(decls, body, inst) {
                    if accessed_places.contains(place) {
                        let origin = get_written_object(decls, inst).and_then(|object| origins.get(&object).copied());
                        writes.push((place, origin.unwrap_or(Origin::Unknown), ProgramPoint::new(block, index)));
                    }
                }
            }
        }
        // Each set is then a range of ids, so removing one from another takes logarithmic time.
        writes.sort_unstable();
        let (tracked_places, stores, by_place, by_origin) = Default::default();
        let mut table = StoreTable { decls, effects, tracked_places, stores, by_place, by_origin };
        for (index, (place, origin, point)) in writes.into_iter().enumerate() {
            let id = StoreId::new(index);
            table.tracked_places.insert(place);
            table.stores.insert((point, place), (id, origin));
            table.by_place.entry(place).or_default().insert(id);
            table.by_origin.entry((place, origin)).or_default().insert(id);
        }
        table
    }

    /// Updates `available` from the stores that are available before `inst`, which is at `point`, to those after it.
    fn transfer_inst(&self, body: &Body, point: ProgramPoint, inst: &Inst, available: &mut IdSet<StoreId>) {
        for (place, _) in list_writes(self.decls, body, inst) {
            let Some(&(id, origin)) = self.stores.get(&(point, place)) else { continue };
            if origin == Origin::Unknown {
                *available = available.difference(&self.by_place[&place]);
            } else if !matches!(inst.op, Op::New { .. }) {
                for aliased in [origin, Origin::Unknown].iter().filter_map(|&other| self.by_origin.get(&(place, other)))
                {
                    *available = available.difference(aliased);
                }
            }
            available.insert(id);
        }
        if available.is_empty() {
            return;
        }
        // This comes last, since a `store` releases the old value, and so runs deinits, after it has written.
        for summary in self.effects.of_inst(self.decls, body, inst).summaries() {
            for place in summary.writes.intersection(&self.tracked_places).iter() {
                *available = available.difference(&self.by_place[&place]);
            }
        }
    }
}

impl<'a> AvailableStores<'a> {
    /// Analyzes the stores to `accessed_places` in the implicit `body`. Returns `None` if it has none.
    pub fn new(
        decls: &'a Decls,
        effects: &'a Effects,
        body: &Body,
        (cfg, dominators): (&Cfg, &'a Dominators),
        accessed_places: &IdSet<Place>,
    ) -> Option<AvailableStores<'a>> {
        let table = StoreTable::new(decls, effects, body, accessed_places);
        if table.stores.is_empty() {
            return None;
        }
        let solution = solve(body, cfg, &mut AvailabilityAnalysis { table: &table, body });
        let (available, visited) = Default::default();
        Some(AvailableStores { table, dominators, solution, available, current_block: Body::ENTRY, visited })
    }

    /// Makes `block` current. Blocks must be entered in dominator tree preorder.
    pub fn enter_block(&mut self, block: Block) {
        self.current_block = block;
        self.available = self.solution.get(block).cloned().unwrap_or_default();
    }

    /// Advances past `inst`, which was at `index` in the current block when the body was analyzed. `get_identity` maps
    /// the operands that name the same object to one value.
    pub fn transfer_inst(&mut self, body: &Body, index: usize, inst: &Inst, get_identity: impl Fn(Value) -> Value) {
        let (decls, block) = (self.table.decls, self.current_block);
        let point = ProgramPoint::new(block, index);
        self.table.transfer_inst(body, point, inst, &mut self.available);
        for (place, operand_index) in list_writes(decls, body, inst) {
            if let Some(&(id, _)) = self.table.stores.get(&(point, place)) {
                let key = (place, get_written_object(decls, inst).map(&get_identity));
                self.visited.entry(key).or_default().push(VisitedStore { id, block, value: inst.args[operand_index] });
            }
        }
    }

    /// Returns the value that is in `place` at the current point, if it is known. `object` is an identity, or `None`
    /// for a global.
    pub fn find_stored_value(&mut self, place: Place, object: Option<Value>) -> Option<Value> {
        let stores = self.visited.get_mut(&(place, object))?;
        while stores.pop_if(|store| !self.dominators.dominates(store.block, self.current_block)).is_some() {}
        let newest = stores.last()?;
        self.available.contains(newest.id).then_some(newest.value)
    }
}

struct AvailabilityAnalysis<'a> {
    table: &'a StoreTable<'a>,
    body: &'a Body,
}

impl Analysis for AvailabilityAnalysis<'_> {
    type Fact = IdSet<StoreId>;
    const DIRECTION: Direction = Direction::Forward;

    fn initial(&self) -> IdSet<StoreId> {
        IdSet::new()
    }

    fn through_block(&mut self, block: Block, available: &mut IdSet<StoreId>) {
        for (index, inst) in self.body.blocks[block].insts.iter().enumerate() {
            self.table.transfer_inst(self.body, ProgramPoint::new(block, index), inst, available);
        }
    }

    fn across_edge(&mut self, _: EdgeId, _: &mut IdSet<StoreId>) {}

    fn join(&self, into: &mut IdSet<StoreId>, from: &IdSet<StoreId>) -> bool {
        into.intersect_with(from)
    }
}

//! Removes the stores to a field that a later store overwrites unread, on every path that returns.
//!
//! ```text
//!   store %o, callback, %some
//!   %r = call @f(%o)                  =>    %r = call @f(%o)
//!   store %o, callback, %none               store %o, callback, %none
//! ```
//!
//! Without the first store, the field's old value is released later and the stored one earlier. So it is dead if:
//!
//! - the field's release is unobservable, and no instruction between the stores may access the field;
//! - the old value is a constant or has no references. Or else the stored value is no constant, which may be there to
//!   release the old one, and no instruction between the stores may allocate or update;
//! - the stored value is a constant or has no references, or the module runs on one thread. A store to a shared object
//!   shares the value.

use super::ModuleFacts;
use crate::analysis::dataflow::{Analysis, Direction, solve};
use crate::analysis::{Cfg, EdgeId};
use crate::ir::{Block, Body, Decls, EditBuffer, Inst, Op, Place, ProgramPoint, Reason, RemarkKind, Traits, Value};
use crate::opt::passes::bodies::Function;
use rustc_hash::FxHashMap;

/// One bit for each tracked pair of a field and an object.
type LocationMask = u64;

/// A `store` to a field.
pub struct FieldStore {
    pub point: ProgramPoint,
    pub place: Place,
    /// The identity of the object.
    pub object: Value,
    /// Whether the value that it overwrites is known to be a constant.
    pub overwrites_constant: bool,
}

/// For each location, what some path does before it next stores there.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct PendingUses {
    reads: LocationMask,
    allocates: LocationMask,
}

struct LocationLiveness<'a> {
    decls: &'a Decls,
    facts: ModuleFacts<'a>,
    body: &'a Body,
    /// The location that each tracked store writes.
    stores: FxHashMap<ProgramPoint, (LocationMask, &'a FieldStore)>,
    by_place: FxHashMap<Place, LocationMask>,
    by_object: FxHashMap<Value, LocationMask>,
    /// What follows each tracked store.
    after_stores: FxHashMap<ProgramPoint, PendingUses>,
}

/// Removes those of `stores`, all the stores of `function` to fields, that are dead. Returns whether any was.
pub fn remove_dead_stores(function: &mut Function, facts: ModuleFacts, cfg: &Cfg, stores: &[FieldStore]) -> bool {
    let (decls, body) = (function.decls, &*function.body);
    let mut liveness = LocationLiveness::new(decls, facts, body, stores);
    if liveness.stores.is_empty() {
        return false;
    }
    solve(body, cfg, &mut liveness);
    let dead_points: Vec<ProgramPoint> =
        stores.iter().map(|store| store.point).filter(|&point| liveness.is_dead(point)).collect();
    let mut edits = EditBuffer::default();
    for point in dead_points {
        let pos = function.body.inst_at(point).pos;
        function.add_remark(super::NAME, RemarkKind::DeadStore, pos, None, Reason::UnobservableRelease);
        edits.remove(point);
    }
    edits.apply(function.body)
}

impl<'a> LocationLiveness<'a> {
    /// Tracks the first locations that several of `stores` write.
    fn new(decls: &'a Decls, facts: ModuleFacts<'a>, body: &'a Body, stores: &'a [FieldStore]) -> LocationLiveness<'a> {
        let (by_place, by_object, after_stores) = Default::default();
        let mut liveness =
            LocationLiveness { decls, facts, body, stores: FxHashMap::default(), by_place, by_object, after_stores };
        let is_unobservable = |place| facts.effects.observability().is_unobservable(decls.place_type(place));
        let mut sorted: Vec<&FieldStore> = stores.iter().filter(|store| is_unobservable(store.place)).collect();
        sorted.sort_by_key(|store| (store.object, store.place));
        let locations = sorted.chunk_by(|left, right| (left.object, left.place) == (right.object, right.place));
        for (group, bit) in locations.filter(|group| group.len() > 1).zip(0..LocationMask::BITS) {
            *liveness.by_place.entry(group[0].place).or_default() |= 1 << bit;
            *liveness.by_object.entry(group[0].object).or_default() |= 1 << bit;
            liveness.stores.extend(group.iter().map(|&store| (store.point, (1 << bit, store))));
        }
        liveness
    }

    fn is_dead(&self, point: ProgramPoint) -> bool {
        let (Some(&(location, store)), Some(after)) = (self.stores.get(&point), self.after_stores.get(&point)) else {
            return false;
        };
        let has_references = self.facts.effects.shapes().reference_count(self.decls.place_type(store.place)) > 0;
        let is_constant = self.body.is_constant(self.body.inst_at(point).args[1]);
        let can_delay_release = store.overwrites_constant || !is_constant && after.allocates & location == 0;
        let may_share = self.facts.is_threaded && !is_constant;
        after.reads & location == 0 && (!has_references || can_delay_release && !may_share)
    }

    /// Marks the locations in the objects `definitions` as read: above its definition, a name denotes another object.
    fn transfer_definitions(&self, definitions: &[Value], pending: &mut PendingUses) {
        for definition in definitions {
            pending.reads |= self.by_object.get(definition).unwrap_or(&0);
        }
    }

    fn transfer_inst(&mut self, point: ProgramPoint, inst: &Inst, pending: &mut PendingUses) {
        self.transfer_definitions(&inst.results, pending);
        if inst.op.returns() {
            pending.reads = LocationMask::MAX;
        }
        let inst_effects = self.facts.effects.of_inst(self.decls, self.body, inst);
        if inst_effects.traits.intersects(Traits::ALLOCATES | Traits::UPDATES) {
            pending.allocates = LocationMask::MAX;
        }
        let after = *pending;
        if inst_effects.access.is_some() || !inst_effects.call_targets.is_empty() {
            for (_, locations) in self.by_place.iter().filter(|&(&place, _)| inst_effects.may_access(place)) {
                pending.reads |= locations;
            }
        }
        if matches!(inst.op, Op::Store(_))
            && let Some(&(location, _)) = self.stores.get(&point)
        {
            self.after_stores.insert(point, after);
            pending.reads &= !location;
            pending.allocates &= !location;
        }
    }
}

impl Analysis for LocationLiveness<'_> {
    type Fact = PendingUses;
    const DIRECTION: Direction = Direction::Backward;

    fn initial(&self) -> PendingUses {
        PendingUses::default()
    }

    fn through_block(&mut self, block: Block, pending: &mut PendingUses) {
        let data = &self.body.blocks[block];
        for (inst, index) in data.all_insts().rev().zip((0..=data.insts.len()).rev()) {
            self.transfer_inst(ProgramPoint::new(block, index), inst, pending);
        }
        self.transfer_definitions(&data.params, pending);
    }

    fn across_edge(&mut self, _: EdgeId, _: &mut PendingUses) {}

    fn join(&self, into: &mut PendingUses, from: &PendingUses) -> bool {
        let joined = PendingUses { reads: into.reads | from.reads, allocates: into.allocates | from.allocates };
        std::mem::replace(into, joined) != joined
    }
}

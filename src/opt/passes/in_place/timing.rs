//! Preserves the release timing of a projection whose release is observable.
//!
//! In the input, the slot references the old value until it is overwritten, and whatever only the old value references
//! is released then. Moving the reference out early is equivalent if the slot still contains the projection, and:
//!
//! - every observable component of the projection is [transferred](crate::opt::passes::ownership_transfer) or outlives
//!   the region;
//! - no instruction in the region has an observable release, or observes a reference count.
//!
//! A region within one block may have one [`ReleasedProjection`]: a field that is replaced, or the element that a `set`
//! overwrites. Its lifetime is extended to the end of the region.

use super::projections::{Projection, Slot};
use super::region::{MovedOutRegion, RegionFinder};
use crate::analysis::{AvailableLoads, Cfg, Effects, IdSet, UseDef};
use crate::ir::{Op, Place, ProgramPoint, Traits, Value};
use crate::opt::passes::bodies::Function;
use crate::opt::passes::ownership_transfer::LastUse;
use rustc_hash::FxHashMap;
use std::cell::OnceCell;

/// The maximum nesting depth of a released projection within the moved-out value.
const MAX_DEPTH: usize = 16;

/// The `keep` or the `set` that releases a projection of the slot's old value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ReleasedProjection(pub ProgramPoint);

/// What the rewrite of a region must do to preserve release timing.
#[derive(Clone, Copy, Default)]
pub struct TimingRequirements {
    /// Whether the region's first instruction must use the moved-out value instead of the projection.
    pub uses_moved_value: bool,
    /// The release to defer until the end of the region.
    pub released: Option<ReleasedProjection>,
}

pub struct TimingChecker<'a> {
    function: &'a Function<'a>,
    effects: &'a Effects,
    cfg: &'a Cfg,
    /// The [`AvailableLoads`] before each instruction.
    available_loads: OnceCell<FxHashMap<ProgramPoint, IdSet<Value>>>,
}

impl<'a> TimingChecker<'a> {
    pub fn new(function: &'a Function, effects: &'a Effects, cfg: &'a Cfg) -> TimingChecker<'a> {
        TimingChecker { function, effects, cfg, available_loads: OnceCell::new() }
    }

    /// Returns the requirements for moving `projection` out during `region`, or `None` if that would be observable.
    pub fn check_region(
        &self,
        projection: &Projection,
        region: &MovedOutRegion,
        regions: &RegionFinder,
    ) -> Option<TimingRequirements> {
        let (decls, body) = (self.function.decls, &*self.function.body);
        let (value, start) = (projection.value, region.start);
        if self.effects.observability().is_unobservable(body.ty(value)) {
            return Some(TimingRequirements::default());
        }
        let mut released = None;
        for (point, inst) in region.iter_insts(body).filter(|&(point, _)| !regions.is_reserved_end(point)) {
            if self.effects.of_inst(decls, body, inst).traits.intersects(Traits::RELEASES | Traits::OBSERVES) {
                let can_defer = matches!(inst.op, Op::Keep | Op::Set)
                    && released.is_none()
                    && region.ends[0].block == start.block
                    && self.is_contained_in(inst.args[0], value, &regions.ownership_transfer().use_def);
                if !can_defer {
                    return None;
                }
                released = Some(ReleasedProjection(point));
            }
        }
        let is_in_region = |last_use: LastUse| match last_use {
            LastUse::UnusedParam(block) => block != start.block && region.contains(ProgramPoint::at_start(block)),
            LastUse::Inst(point) => region.contains(point),
            LastUse::Edge(edge) => region.contains(ProgramPoint::at_terminator(body, edge.from)),
        };
        let transfer = regions.ownership_transfer();
        if !transfer
            .is_transferred(value, start, is_in_region, |point, _, _| released == Some(ReleasedProjection(point)))
        {
            return None;
        }
        let Slot::Place(place, _) = projection.slot else {
            return Some(TimingRequirements { uses_moved_value: false, released });
        };
        // The verifier assumes that any release in the region runs the deinits, even that of a redundant reference.
        let uses_moved_value = regions.may_release_access(value, place);
        if !self.is_load_available(value, start) || uses_moved_value && !self.can_replace_operand(value, start, regions)
        {
            return None;
        }
        Some(TimingRequirements { uses_moved_value, released })
    }

    /// Returns whether the instruction at `point` is the last use of `value`, uses it once, and starts no other region.
    fn can_replace_operand(&self, value: Value, point: ProgramPoint, regions: &RegionFinder) -> bool {
        let inst = self.function.body.inst_at(point);
        !regions.is_reserved_start(point)
            && regions.ownership_transfer().last_uses.get_dead_after_inst(point).contains(&value)
            && !inst.op.is_terminator()
            && inst.args.iter().filter(|&&arg| arg == value).count() == 1
    }

    /// Returns whether the load that defines `loaded` would return the same value at `point`.
    fn is_load_available(&self, loaded: Value, point: ProgramPoint) -> bool {
        let available_loads = self.available_loads.get_or_init(|| {
            let (decls, body) = (self.function.decls, &*self.function.body);
            let mut stored_places: IdSet<Place> = IdSet::new();
            for inst in body.all_insts() {
                if let Op::Store(place) = inst.op
                    && self.effects.observability().is_observable(decls.place_type(place))
                {
                    stored_places.insert(place);
                }
            }
            AvailableLoads::new(decls, self.effects, body, self.cfg, stored_places).compute_before_insts(body, |_| true)
        });
        available_loads.get(&point).is_some_and(|available| available.contains(loaded))
    }

    /// Returns whether `value` is `aggregate`, or is read from it through immutable values only.
    fn is_contained_in(&self, value: Value, aggregate: Value, use_def: &UseDef) -> bool {
        let get_parent = |&child: &Value| {
            let read = use_def.get_defining_inst(child)?;
            let is_projection = matches!(read.op, Op::Field { .. } | Op::Cast | Op::Get | Op::Pop)
                && read.results.last() == Some(&child)
                && self.effects.shapes().reference_count(self.function.body.ty(child)) > 0;
            if is_projection { Some(read.args[0]) } else { None }
        };
        std::iter::successors(Some(value), get_parent).take(MAX_DEPTH).any(|ancestor| ancestor == aggregate)
    }
}

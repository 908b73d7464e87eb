//! Updates a projection (a field, a global or an array element) in place when it is read, modified and written back.
//!
//! ```text
//!   %rows = load %grid, rows             %rows = take %grid, rows
//!   %row = get %rows, %y                 %gap, %row = detach %rows, %y
//!   %row2 = push %row, %x          =>    %row2 = push %row, %x
//!   %rows2 = set %rows, %y, %row2        %rows2 = attach %gap, %row2
//!   store %grid, rows, %rows2            refill %grid, rows, %rows2
//! ```
//!
//! In the input, the field or the array still references the projection during the update, so the update copies. The
//! pass moves that reference out just before the projection is first consumed. Records and payloads only need
//! `hoist-reads`, because a dead value is unpacked anyway.
//!
//! On a path that releases the array without overwriting the element, a placeholder is attached first. That `attach`
//! [never copies](Inst::is_attach_before_destroy).
//!
//! [`region`] lists the conditions on the code between the move and the write, and [`timing`] those for a projection
//! whose release is observable. RC operations are inserted immediately, so that no later pass moves a release into a
//! moved-out region.

mod projections;
mod region;
mod timing;

use super::bodies::{self, Function};
use crate::analysis::{Cfg, Dominators, EdgeId, Effects, InstKindSet};
use crate::ir::{
    Body, Constant, Decls, EditBuffer, FuncId, Inst, Module, Op, Place, ProgramPoint, RcMode, Reason, RemarkKind, Type,
    Value,
};
use crate::opt::{Context, PassInfo};
use projections::{Projection, Projections, Slot};
use region::{MovedOutRegion, RegionFinder};
use rustc_hash::{FxHashMap, FxHashSet};
use timing::{ReleasedProjection, TimingChecker, TimingRequirements};

const NAME: &str = "in-place";

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Takes a field, global or element out while it is updated", run).require_implicit()
}

fn run(module: &mut Module, context: &Context) -> bool {
    if !bodies::is_any_containing(module, context, InstKindSet::COUNTED_STORE) {
        return false;
    }
    let effects = context.effects(module);
    bodies::edit_containing(module, context, RcMode::Implicit, InstKindSet::COUNTED_STORE, |function| {
        move_out_projections(function, &effects)
    })
}

/// A projection that will be moved out of its slot for one region.
struct InPlaceUpdate {
    projection: Projection,
    region: MovedOutRegion,
    requirements: TimingRequirements,
}

/// A `projection` that is consumed at `point`, but cannot be moved out there.
struct MissedOptimization {
    point: ProgramPoint,
    projection: Value,
    reason: Reason,
}

#[derive(Default)]
struct UpdatePlan {
    updates: Vec<InPlaceUpdate>,
    missed: Vec<MissedOptimization>,
}

/// Moves out the projections of the implicit `function` wherever that is legal. Returns whether it moved any, in which
/// case the body is now explicit.
pub(super) fn move_out_projections(function: &mut Function, effects: &Effects) -> bool {
    let UpdatePlan { updates, missed } = plan_updates(function, effects);
    for MissedOptimization { point, projection, reason } in missed {
        function.add_remark(NAME, RemarkKind::NotInPlace, function.body.inst_at(point).pos, Some(projection), reason);
    }
    if updates.is_empty() {
        return false;
    }
    let mut rewriter = Rewriter::default();
    for update in updates {
        let pos = function.body.inst_at(update.region.start).pos;
        function.add_remark(NAME, RemarkKind::InPlace, pos, Some(update.projection.value), Reason::Applies);
        rewriter.rewrite_update(function.decls, function.body, update);
    }
    rewriter.apply(function.body);
    super::place::insert_counts(function, effects);
    true
}

/// Returns the writes that would end a moved-out region if [`move_out_projections`] ran on `function` now.
pub(super) fn find_region_ends(function: &Function, effects: &Effects) -> FxHashSet<ProgramPoint> {
    plan_updates(function, effects).updates.into_iter().flat_map(|update| update.region.ends).collect()
}

/// The regions that [`move_out_projections`] would create in a body as it is now.
pub(super) struct PlannedRegions {
    regions_by_projection: FxHashMap<Value, Vec<MovedOutRegion>>,
    moved_out_places: FxHashSet<(Place, ProgramPoint)>,
}

impl PlannedRegions {
    pub fn new(decls: &Decls, func: FuncId, body: &Body, effects: &Effects) -> PlannedRegions {
        let signature = &decls.funcs[func].signature;
        let function = Function { decls, id: func, signature, body: &mut body.clone(), wants_remarks: false };
        let (regions_by_projection, moved_out_places) = Default::default();
        let mut planned = PlannedRegions { regions_by_projection, moved_out_places };
        for InPlaceUpdate { projection, region, .. } in plan_updates(&function, effects).updates {
            if let Some(place) = projection.slot.as_place() {
                planned.moved_out_places.extend(region.iter_points().map(|point| (place, point)));
            }
            planned.regions_by_projection.entry(projection.value).or_default().push(region);
        }
        planned
    }

    /// Returns whether `place` is uninitialized, in some object, at `point`.
    pub fn is_place_moved_out(&self, place: Place, point: ProgramPoint) -> bool {
        self.moved_out_places.contains(&(place, point))
    }

    /// Returns whether `value` is the result of a `load` or a `get` whose slot is uninitialized at `point`. If
    /// `is_array_held`, a region that may release its array does not count, since the array's holder still needs it then.
    pub fn is_value_moved_out(&self, value: Value, point: ProgramPoint, is_array_held: bool) -> bool {
        let mut regions = self.regions_by_projection.get(&value).into_iter().flatten();
        regions.any(|region| region.contains(point) && (!is_array_held || region.releasing_edges.is_empty()))
    }
}

/// Plans inner projections first, because moving an element out of an array consumes the array.
fn plan_updates(function: &Function, effects: &Effects) -> UpdatePlan {
    let body = &*function.body;
    let cfg = Cfg::new(body);
    let dominators = Dominators::new(body, &cfg);
    let mut projections = Projections::new(function, effects, &dominators);
    let mut plan = UpdatePlan::default();
    if !projections.has_consuming_use() {
        return plan;
    }
    let mut regions = RegionFinder::new(function, effects, &cfg, &dominators);
    let timing = TimingChecker::new(function, effects, &cfg);
    while let Some((projection, consuming_uses)) = projections.pop_innermost() {
        let first_update_index = plan.updates.len();
        for point in consuming_uses {
            let latest_update = plan.updates[first_update_index..].last();
            if latest_update.is_some_and(|update| update.region.contains(point)) {
                continue;
            }
            match plan_update(body, projection, point, &mut regions, &timing) {
                Ok(update) => {
                    if let Slot::Element(array, _) = projection.slot {
                        projections.record_consuming_use(array, update.region.start);
                    }
                    plan.updates.push(update);
                }
                Err(reason) => plan.missed.push(MissedOptimization { point, projection: projection.value, reason }),
            }
        }
    }
    plan
}

/// Finds, checks and reserves a region in which `projection` is moved out at `consuming_use`.
fn plan_update(
    body: &Body,
    projection: Projection,
    consuming_use: ProgramPoint,
    regions: &mut RegionFinder,
    timing: &TimingChecker,
) -> Result<InPlaceUpdate, Reason> {
    let region = regions.find_enclosing_region(&projection, consuming_use)?;
    let Some(requirements) = timing.check_region(&projection, &region, regions) else {
        return Err(Reason::ReleasedLater(body.inst_at(region.ends[0]).pos));
    };
    regions.reserve_region(&projection, &region, requirements.released.is_some())?;
    Ok(InPlaceUpdate { projection, region, requirements })
}

#[derive(Default)]
struct Rewriter {
    edits: EditBuffer,
    /// The new instructions. Those at one point execute in reverse order, since an outer projection is rewritten after
    /// an inner one, but must be moved out before it.
    insertions: Vec<(ProgramPoint, Inst)>,
    /// The `attach` of a placeholder on each edge on which a detached array is released.
    edge_insertions: Vec<(EdgeId, Inst)>,
    /// Each value that must outlive a region, and the region end until which it is kept alive.
    extended_lifetimes: FxHashMap<ReleasedProjection, (Value, ProgramPoint)>,
}

impl Rewriter {
    fn rewrite_update(&mut self, decls: &Decls, body: &mut Body, update: InPlaceUpdate) {
        let InPlaceUpdate { projection, region, requirements } = update;
        let start = region.start;
        let pos = body.inst_at(start).pos;
        let moved_value = body.add_value_like(projection.value);
        let move_inst = match projection.slot {
            Slot::Place(place, object) => {
                for end in &region.ends {
                    body.blocks[end.block].insts[end.index()].op = Op::Refill(place);
                }
                Inst::new(Op::Take(place), object, [moved_value], pos)
            }
            Slot::Element(array, index) => {
                let gap = body.add_value(Type::GAP, None);
                for end in &region.ends {
                    let write = &mut body.blocks[end.block].insts[end.index()];
                    write.op = Op::Attach;
                    write.args = [gap, write.args[2]].into_iter().collect();
                }
                let element_type = body.ty(moved_value);
                for &edge in &region.releasing_edges {
                    let placeholder = Constant::create_any_placeholder(&decls.types, element_type);
                    let placeholder = placeholder.map(|constant| body.add_constant(element_type, constant));
                    let args = [gap].into_iter().chain(placeholder);
                    self.edge_insertions.push((edge, Inst::new(Op::Attach, args, [body.add_value_like(array)], pos)));
                }
                Inst::new(Op::Detach, [array, index], [gap, moved_value], pos)
            }
        };
        if let Some(released) = requirements.released {
            self.extend_lifetime(body, released, region.ends[0]);
        }
        self.insertions.push((start, move_inst));
        if requirements.uses_moved_value {
            for arg in &mut body.blocks[start.block].insts[start.index()].args {
                if *arg == projection.value {
                    *arg = moved_value;
                }
            }
        }
    }

    /// Keeps the value of `released` alive until `region_end`. An outer region's end replaces an inner region's.
    fn extend_lifetime(&mut self, body: &mut Body, released: ReleasedProjection, region_end: ProgramPoint) {
        let value = match self.extended_lifetimes.get(&released) {
            Some(&(value, _)) => value,
            None => self.defer_release(body, released),
        };
        self.extended_lifetimes.insert(released, (value, region_end));
    }

    /// Returns the value that is released at `point`. Removes a `keep`, or reads the element that a `set` overwrites.
    fn defer_release(&mut self, body: &mut Body, ReleasedProjection(point): ReleasedProjection) -> Value {
        let inst = body.inst_at(point).clone();
        if inst.op == Op::Keep {
            self.edits.remove(point);
            return inst.args[0];
        }
        let old_element = body.add_value(body.ty(inst.args[2]), None);
        self.insertions.push((point, Inst::new(Op::Get, [inst.args[0], inst.args[1]], [old_element], inst.pos)));
        old_element
    }

    fn apply(mut self, body: &mut Body) {
        let mut extended_lifetimes: Vec<(Value, ProgramPoint)> = self.extended_lifetimes.into_values().collect();
        extended_lifetimes.sort_unstable();
        for (value, region_end) in extended_lifetimes {
            self.insertions.push((region_end.next(), Inst::new(Op::Keep, [value], [], body.inst_at(region_end).pos)));
        }
        for (point, inst) in self.insertions.into_iter().rev() {
            self.edits.insert(point, inst);
        }
        self.edits.apply(body);
        for (edge, inst) in self.edge_insertions {
            body.insert_on_edge(edge.from, edge.index as usize, false, vec![inst]);
        }
    }
}

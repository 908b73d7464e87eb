//! Stores a placeholder in a field or a global before an update, if the location is overwritten before it is read.
//!
//! ```text
//!   %items = load %target, items               %items = load %target, items
//!                                              %differs = ne %target, %source
//!                                              if %differs, ^release, ^update
//!                                        =>  ^release:
//!                                              store %target, items, #([i64]: [])
//!                                              br ^update
//!                                            ^update:
//!   %new = call @extend(%items, %source)       %new = call @extend(%items, %source)
//!   store %target, items, %new                 store %target, items, %new
//! ```
//!
//! The location need not hold the updated value for this to be legal. The conditions are:
//!
//! - the release of the location's type is unobservable;
//! - every path from the update [overwrites the location unread](super::liveness), or never returns. If the same field
//!   of other objects is read meanwhile, as `@extend` reads `%source`, the store depends on a comparison with each;
//! - a global has been initialized on every path to the update.
//!
//! An update that `in-place` will move the value out for is left to that pass, which needs no placeholder.

use super::access_path::AccessPath;
use super::body_index::BodyIndex;
use super::guarded_insertion::{GuardedInsertion, apply_insertions};
use super::liveness::LocationLiveness;
use super::origins::{Container, OriginTracer};
use super::pending_edits::PendingEdits;
use super::update_sites::UpdateSites;
use super::{Facts, NAME};
use crate::ir::{Body, CompareOp, Constant, FuncId, Inst, Op, ProgramPoint, Reason, Remark, RemarkKind, Type, Value};
use crate::opt::passes::in_place::PlannedRegions;
use rustc_hash::FxHashMap;
use std::cell::LazyCell;

struct EarlyRelease {
    point: ProgramPoint,
    location: AccessPath,
    aliases: Vec<AccessPath>,
    placeholder: Constant,
    updated: Value,
}

struct Planner<'a> {
    facts: Facts<'a>,
    tracer: OriginTracer<'a>,
    liveness: LocationLiveness<'a>,
}

pub fn rewrite_module(facts: Facts, sites: &mut UpdateSites, edits: &mut PendingEdits) {
    let mut planner = Planner { facts, tracer: OriginTracer::new(facts), liveness: LocationLiveness::new(facts) };
    for func in sites.list_functions(|container| matches!(container, Container::Place(_))) {
        let releases = planner.plan_function(func, sites, edits);
        if releases.is_empty() {
            continue;
        }
        let mut body = facts.module.bodies[func].clone();
        let insertions = releases.into_iter().filter_map(|release| build_release(facts, &mut body, release)).collect();
        apply_insertions(&mut body, insertions);
        edits.replaced_bodies.push((func, body));
    }
}

impl Planner<'_> {
    fn plan_function(&mut self, func: FuncId, sites: &mut UpdateSites, edits: &mut PendingEdits) -> Vec<EarlyRelease> {
        let Facts { decls, effects, module, context } = self.facts;
        let body = &module.bodies[func];
        let index = BodyIndex::new(body);
        let mut candidates = Vec::new();
        for (point, updated) in sites.iter_sites(decls, body) {
            let origins = self.tracer.trace_values(&index, [updated]);
            for (location, read_point) in origins.locations {
                if let Some((place, _)) = location.split_last()
                    && effects.of_func(func).writes.contains(place)
                    && let Some(placeholder) = self.facts.find_placeholder(decls.place_type(place))
                {
                    let release = EarlyRelease { point, location, aliases: Vec::new(), placeholder, updated };
                    candidates.push((release, place, read_point, origins.loop_entry));
                }
            }
        }
        if candidates.is_empty() {
            return Vec::new();
        }
        self.liveness.add_fuel_for(body);
        candidates.sort_by_key(|(release, ..)| (index.cfg().rank(release.point.block), release.point.index()));
        let in_place_regions = LazyCell::new(|| PlannedRegions::new(decls, func, body, effects));
        // For each read of a location, the point of the latest release.
        let mut release_points: FxHashMap<(ProgramPoint, AccessPath), ProgramPoint> = FxHashMap::default();
        let mut releases = Vec::new();
        for (mut release, place, read_point, loop_entry) in candidates {
            let (site, key) = (release.point, (read_point, release.location.clone()));
            if !release_points.get(&key).is_some_and(|&earlier| index.dominates(earlier, site)) {
                let loop_entry = loop_entry.filter(|&entry| index.dominates(entry, site));
                if let Err(reason) = self.choose_point(func, &index, &mut release, loop_entry) {
                    // `in-place` gives the reason for a value that is loaded directly.
                    if context.remarks && body.inst_at(read_point).op.callee().is_some() {
                        let (kind, pos, value) =
                            (RemarkKind::NotInPlace, body.inst_at(site).pos, Some(release.updated));
                        edits.remarks.push((func, Remark { pass: NAME, kind, pos, value, reason }));
                    }
                    continue;
                }
                release_points.insert(key, release.point);
                if !in_place_regions.is_place_moved_out(place, site) {
                    releases.push(release);
                }
            }
            if let Some(&result) = body.inst_at(site).results.first() {
                sites.optimized_results.insert((func, result));
            }
        }
        releases
    }

    /// Checks `release` at `loop_entry`, where it runs less often, and otherwise at its update.
    fn choose_point(
        &mut self,
        func: FuncId,
        index: &BodyIndex,
        release: &mut EarlyRelease,
        loop_entry: Option<ProgramPoint>,
    ) -> Result<(), Reason> {
        if let Some(point) = loop_entry
            && self.check_release(func, index, release, point).is_ok()
        {
            return Ok(());
        }
        self.check_release(func, index, release, release.point)
    }

    /// Checks that `release` is legal at `point`. If so, moves it there and records its aliases.
    fn check_release(
        &mut self,
        func: FuncId,
        index: &BodyIndex,
        release: &mut EarlyRelease,
        point: ProgramPoint,
    ) -> Result<(), Reason> {
        let facts = self.facts;
        let mut location = release.location.clone();
        if !location.is_accessible_at(facts, func, index, point) {
            location = location.expand_root(facts.decls, index, |_, _| true);
        }
        if !self.can_access(func, index, point, &location) {
            return Err(Reason::RegionTooComplex);
        }
        let unread = self.liveness.search_paths(func, index, point, &location)?;
        if let Some(reason) = unread.escape {
            return Err(reason);
        }
        let is_comparable = |alias: &AccessPath| {
            alias.places.last().is_none_or(|&place| facts.decls.types.class(facts.decls.place_type(place)).is_some())
                && self.can_access(func, index, point, alias)
        };
        if !unread.is_overwritten_on_some_path || !unread.aliases.iter().all(is_comparable) {
            return Err(Reason::RegionTooComplex);
        }
        (release.point, release.location, release.aliases) = (point, location, unread.aliases);
        Ok(())
    }

    fn can_access(&mut self, func: FuncId, index: &BodyIndex, point: ProgramPoint, path: &AccessPath) -> bool {
        path.is_accessible_at(self.facts, func, index, point) && self.liveness.is_initialized_at(index, point, path)
    }
}

fn build_release(facts: Facts, body: &mut Body, release: EarlyRelease) -> Option<GuardedInsertion> {
    let EarlyRelease { point, location, aliases, placeholder, updated } = release;
    let (decls, pos, (place, _)) = (facts.decls, body.inst_at(point).pos, location.split_last()?);
    facts.add_remark(body, RemarkKind::ReleasedEarly, pos, Some(updated), Reason::Applies);
    let placeholder = body.add_constant(decls.place_type(place), placeholder);
    let (mut code, mut guards) = (Vec::new(), Vec::new());
    let object = location.emit_store(placeholder, decls, body, pos, &mut code);
    for alias in aliases {
        let mut guard = Vec::new();
        let other = alias.emit_loads(alias.places.len(), decls, body, pos, &mut guard);
        let differs = body.add_value(Type::BOOL, None);
        guard.push(Inst::new(Op::Compare(CompareOp::Ne), object.into_iter().chain(other), [differs], pos));
        guards.push(guard);
    }
    Some(GuardedInsertion { point, code, guards })
}

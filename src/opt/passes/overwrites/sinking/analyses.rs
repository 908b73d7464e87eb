//! Finds the updates that are worth sinking, and the instructions that they must not cross.

use super::deferred_update::DeferredUpdate;
use super::instructions::{find_written_container, is_deferrable};
use super::motion::MAX_CALLS;
use crate::analysis::{CallTarget, sparse};
use crate::ir::{Body, FuncId, Inst, Op, ProgramPoint, RcMode, Traits, Type, Value};
use crate::opt::passes::in_place::PlannedRegions;
use crate::opt::passes::overwrites::Facts;
use crate::opt::passes::overwrites::body_index::BodyIndex;
use crate::opt::passes::overwrites::origins::{Containers, MAX_CALL_DEPTH, OriginTracer, add_origin};
use crate::opt::passes::overwrites::update_sites::{MAX_TRACED_VALUES, UpdateSites, collect_sources};
use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::cell::LazyCell;

/// The rewrites in a module may visit `BASE_FUEL` instructions, plus `FUEL_PER_INSTRUCTION` for each instruction of the
/// functions that have a candidate.
const BASE_FUEL: usize = 500_000;
const FUEL_PER_INSTRUCTION: usize = 32;
/// An update that is worth sinking.
pub struct Candidate {
    pub result: Value,
    /// The kinds of location that the operand is read from and the result is written to.
    pub containers: Containers,
}

/// The analyses of callees, and the budget, that all candidates share.
pub struct Analyses<'a> {
    facts: Facts<'a>,
    pub tracer: OriginTracer<'a>,
    /// The kinds of location that each function may store a parameter in.
    param_destinations: FxHashMap<(FuncId, usize), Containers>,
    /// Whether each function may update a value of a type.
    updated_types: FxHashMap<(FuncId, Type), bool>,
    fuel: usize,
    depth: usize,
}

impl<'a> Analyses<'a> {
    pub fn new(facts: Facts<'a>) -> Analyses<'a> {
        let (param_destinations, updated_types) = Default::default();
        Analyses {
            facts,
            tracer: OriginTracer::new(facts),
            param_destinations,
            updated_types,
            fuel: BASE_FUEL,
            depth: 0,
        }
    }

    pub fn add_fuel_for(&mut self, body: &Body) {
        self.fuel += FUEL_PER_INSTRUCTION * body.size();
    }

    pub fn find_candidates(&mut self, func: FuncId, sites: &UpdateSites) -> Vec<Candidate> {
        let Facts { decls, module, effects, .. } = self.facts;
        let body = &module.bodies[func];
        let index = BodyIndex::new(body);
        let in_place_regions = LazyCell::new(|| PlannedRegions::new(decls, func, body, effects));
        let mut candidates = Vec::new();
        for (point, operand) in sites.iter_sites(decls, body) {
            let inst = body.inst_at(point);
            let &[result] = &inst.results[..] else { continue };
            if !is_deferrable(self.facts, body, inst) || sites.optimized_results.contains(&(func, result)) {
                continue;
            }
            let mut containers = self.tracer.trace_values(&index, [operand]).containers;
            let is_nested = containers.len() > 1;
            if !containers.is_empty() {
                let destinations = self.find_destinations(&index, result);
                containers.retain(|container| destinations.contains(container));
            }
            if !containers.is_empty()
                && collect_sources(&index, operand)
                    .iter()
                    .any(|&source| in_place_regions.is_value_moved_out(source, point, is_nested))
            {
                continue;
            }
            if !containers.is_empty() || is_replaced_on_some_edge(&index, point, operand, result) {
                candidates.push(Candidate { result, containers });
            }
        }
        candidates
    }

    /// Estimates the kinds of location that `value` is written to, by itself or inside other values.
    fn find_destinations(&mut self, index: &BodyIndex, value: Value) -> Containers {
        let body = index.body;
        let mut destinations = Containers::new();
        let mut visited: SmallVec<Value, 8> = SmallVec::new();
        sparse::solve([value], |value, worklist| {
            if visited.len() == MAX_TRACED_VALUES || visited.contains(&value) {
                return;
            }
            visited.push(value);
            for value_use in index.use_def().get_uses(value).iter().take(MAX_TRACED_VALUES) {
                let (inst, operand_index) = (body.inst_at(value_use.point), value_use.operand_index as usize);
                if let Some(edge_index) = value_use.edge_index {
                    let target = body.blocks[value_use.point.block].edges[edge_index as usize].to;
                    worklist.push(body.blocks[target].params[operand_index]);
                    continue;
                }
                let is_make = matches!(inst.op, Op::Make { .. });
                if let Some(container) = find_written_container(&self.facts.decls.types, body, inst)
                    && (is_make || operand_index == inst.args.len() - 1)
                {
                    add_origin(&mut destinations, container);
                    if !is_make {
                        continue;
                    }
                }
                if is_deferrable(self.facts, body, inst) {
                    worklist.extend(inst.results.iter().copied().filter(|&result| body.is_tracked(result)));
                } else if let Some(callee) = inst.op.callee() {
                    for container in self.find_param_destinations(callee, operand_index) {
                        add_origin(&mut destinations, container);
                    }
                }
            }
        });
        destinations
    }

    pub fn find_param_destinations(&mut self, func: FuncId, param_index: usize) -> Containers {
        if let Some(destinations) = self.param_destinations.get(&(func, param_index)) {
            return destinations.clone();
        }
        let Some(body) = self.facts.module.bodies.get(func) else { return Containers::new() };
        if self.depth == MAX_CALL_DEPTH || body.rc_mode != RcMode::Implicit || !self.consume_fuel(body.values.len()) {
            return Containers::new();
        }
        // A recursive call finds this entry.
        self.param_destinations.insert((func, param_index), Containers::new());
        self.depth += 1;
        let destinations = self.find_destinations(&BodyIndex::new(body), body.params()[param_index]);
        self.depth -= 1;
        self.param_destinations.insert((func, param_index), destinations.clone());
        destinations
    }

    pub fn consume_fuel(&mut self, amount: usize) -> bool {
        let has_fuel = amount <= self.fuel;
        self.fuel = self.fuel.saturating_sub(amount);
        has_fuel
    }

    /// Returns whether `update` must run before `inst`, although `inst` uses none of its outputs.
    pub fn is_barrier(&mut self, body: &Body, inst: &Inst, update: &DeferredUpdate) -> bool {
        let Facts { decls, effects, .. } = self.facts;
        if inst.op.callee().is_some_and(|callee| callee.index() >= decls.funcs.len()) {
            return true;
        }
        if update.delays_release {
            return effects.of_inst(decls, body, inst).traits.intersects(Traits::ALLOCATES | Traits::UPDATES);
        }
        update.array_types.iter().any(|&ty| self.may_inst_update(body, inst, ty))
    }

    /// Returns whether `inst`, or the code that it runs, may update a value of `ty`.
    fn may_inst_update(&mut self, body: &Body, inst: &Inst, ty: Type) -> bool {
        let Facts { decls, effects, .. } = self.facts;
        let inst_effects = effects.of_inst(decls, body, inst);
        if !inst_effects.traits.contains(Traits::UPDATES) {
            return false;
        }
        let is_direct = inst.op.traits().contains(Traits::UPDATES)
            && inst.results.first().is_some_and(|&result| body.ty(result) == ty);
        is_direct
            || inst_effects.call_targets.iter().any(|&target| match target {
                _ if !effects.of_target(target).traits.contains(Traits::UPDATES) => false,
                CallTarget::Func(func) if decls.funcs[func].is_defined() => self.may_func_update(func, ty),
                _ => true,
            })
    }

    fn may_func_update(&mut self, func: FuncId, ty: Type) -> bool {
        if let Some(&may_update) = self.updated_types.get(&(func, ty)) {
            return may_update;
        }
        let body = &self.facts.module.bodies[func];
        if self.depth == MAX_CALL_DEPTH || !self.consume_fuel(body.values.len()) {
            return true;
        }
        // A mutually recursive call finds this entry.
        self.updated_types.insert((func, ty), true);
        self.depth += 1;
        let may_update =
            body.all_insts().any(|inst| inst.op.callee() != Some(func) && self.may_inst_update(body, inst, ty));
        self.depth -= 1;
        self.updated_types.insert((func, ty), may_update);
        may_update
    }
}

/// Returns whether the block of the update at `point` has an edge on which its `result` is live and its `operand` is
/// not, and one on which the reverse holds.
fn is_replaced_on_some_edge(index: &BodyIndex, point: ProgramPoint, operand: Value, result: Value) -> bool {
    let edges = &index.body.blocks[point.block].edges;
    let has_edge = |live: Value, dead: Value| {
        edges.iter().any(|edge| index.is_live_on_edge(live, edge) && !index.is_live_on_edge(dead, edge))
    };
    (2..MAX_CALLS).contains(&edges.len())
        && index.use_def().get_uses(operand).len() > 1
        && has_edge(operand, result)
        && has_edge(result, operand)
}

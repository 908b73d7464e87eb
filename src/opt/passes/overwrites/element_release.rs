//! Sets an element to a placeholder before an update, if the element is overwritten before the array is read.
//!
//! ```text
//!   %row = call @get_row(%rows, %y)               %row = call @get_row(%rows, %y)
//!                                           =>    %cleared = set %rows, %y, #([i64]: [])    // if %y is in range
//!   %new = call @sort(%row)                       %new = call @sort(%row)
//!   %rows2 = call @set_row(%rows, %y, %new)       %rows2 = call @set_row(%cleared, %y, %new)
//! ```
//!
//! The array's release must be unobservable, and the element [dead](super::element_liveness) at the update.
//!
//! If the update is a call, and the element is dead only after some of its results, the `set` goes into a
//! specialization of the callee that takes the array and the index and returns the array. There it precedes each update
//! from which only those results can follow. So a call that fails neither changes nor copies the array.

use super::Facts;
use super::body_index::BodyIndex;
use super::element_liveness::{Element, ElementLiveness};
use super::guarded_insertion::{GuardedInsertion, apply_insertions};
use super::origins::{Container, OriginTracer};
use super::pending_edits::{PendingEdits, Specialization};
use super::result_condition::{Condition, ResultBuilder, find_tested_call, prepare_callee};
use super::update_sites::{MAX_TRACED_VALUES, UpdateSites, collect_sources, find_source_params, get_index_bit};
use crate::analysis::sparse;
use crate::ir::{
    Body, CompareOp, Constant, FuncId, Inst, Op, Param, ProgramPoint, Reason, RemarkKind, Type, Value, Values,
};
use crate::opt::passes::in_place::PlannedRegions;
use crate::ownership::ssa;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::cell::LazyCell;

/// The maximum number of elements that are tried for one update.
const MAX_CANDIDATES: usize = 4;

struct ElementRelease {
    point: ProgramPoint,
    element: Element,
    placeholder: Constant,
    updated: Value,
    /// Whether the index is known to be in range.
    is_checked: bool,
    /// The version of the callee at `point` that releases the element.
    specialization: Option<FuncId>,
}

struct Planner<'a, 'p> {
    facts: Facts<'a>,
    sites: &'p mut UpdateSites,
    edits: &'p mut PendingEdits,
    tracer: OriginTracer<'a>,
    liveness: ElementLiveness<'a>,
    /// The specialization for a callee, a parameter index, a type of array and a condition, if there is one.
    specializations: FxHashMap<(FuncId, usize, Type, Condition), Option<FuncId>>,
}

pub fn rewrite_module(facts: Facts, sites: &mut UpdateSites, edits: &mut PendingEdits) {
    let (tracer, liveness) = (OriginTracer::new(facts), ElementLiveness::new(facts));
    let mut planner = Planner { facts, sites, edits, tracer, liveness, specializations: FxHashMap::default() };
    for func in planner.sites.list_functions(|container| matches!(container, Container::Array(_))) {
        let releases = planner.plan_function(func);
        if !releases.is_empty() {
            let mut body = facts.module.bodies[func].clone();
            insert_releases(facts, &mut body, releases);
            planner.edits.replaced_bodies.push((func, body));
        }
    }
}

impl Planner<'_, '_> {
    fn plan_function(&mut self, func: FuncId) -> Vec<ElementRelease> {
        let Facts { decls, effects, module, .. } = self.facts;
        let body = &module.bodies[func];
        let index = BodyIndex::new(body);
        self.liveness.add_fuel_for(body);
        let in_place_regions = LazyCell::new(|| PlannedRegions::new(decls, func, body, effects));
        // The point of the latest unconditional release of each element.
        let mut release_points: FxHashMap<Element, ProgramPoint> = FxHashMap::default();
        let mut releases: Vec<ElementRelease> = Vec::new();
        for (point, updated) in self.sites.iter_sites(decls, body) {
            let containers = self.tracer.trace_values(&index, [updated]).containers;
            let is_origin = |ty: Type| containers.contains(&Container::Array(ty));
            if containers.is_empty() || releases.last().is_some_and(|last| last.point == point) {
                continue;
            }
            for element in find_destinations(&index, point, is_origin) {
                let array_type = body.ty(element.array);
                let Some(placeholder) = decls.types.element(array_type).and_then(|ty| self.facts.find_placeholder(ty))
                else {
                    continue;
                };
                let sources = collect_sources(&index, updated);
                let is_released = release_points.get(&element).is_some_and(|&earlier| index.dominates(earlier, point));
                if !is_released {
                    let is_dead = self.liveness.is_overwritten(func, &index, point, None, element);
                    let condition = if is_dead { None } else { self.find_condition(func, &index, point, element) };
                    if !is_dead && condition.is_none()
                        || sources
                            .iter()
                            .any(|&source| in_place_regions.is_value_moved_out(source, point, containers.len() > 1))
                    {
                        continue;
                    }
                    let mut specialization = None;
                    if let Some(condition) = condition {
                        let call = body.inst_at(point);
                        specialization = self.get_or_specialize(call, updated, array_type, &placeholder, condition);
                        if specialization.is_none() {
                            continue;
                        }
                    } else {
                        release_points.insert(element, point);
                    }
                    let is_checked = sources.iter().any(|&source| {
                        matches!(index.use_def().get_defining_inst(source), Some(Inst { op: Op::Get, args, .. })
                            if args[0] == element.array && element.has_index(body, args[1]) && index.is_defined_at(source, point))
                    });
                    releases.push(ElementRelease { point, element, placeholder, updated, is_checked, specialization });
                }
                self.sites.optimized_results.extend(body.inst_at(point).results.first().map(|&result| (func, result)));
                break;
            }
        }
        releases
    }

    /// Returns the results of the call at `point` after which `element` is live, if it is dead after some others.
    fn find_condition(
        &mut self,
        func: FuncId,
        index: &BodyIndex,
        point: ProgramPoint,
        element: Element,
    ) -> Option<Condition> {
        let (call_point, discriminant) = find_tested_call(self.facts.decls, index, point.block)?;
        let data = &index.body.blocks[point.block];
        if call_point != point
            || data.insts[point.index()..].iter().any(|inst| inst.op != Op::Len && inst.args.contains(&element.array))
        {
            return None;
        }
        Condition::new(discriminant, data, |edge_index, _| {
            !self.liveness.is_overwritten(func, index, point, Some(edge_index), element)
        })
    }

    fn get_or_specialize(
        &mut self,
        call: &Inst,
        updated: Value,
        array_type: Type,
        placeholder: &Constant,
        condition: Condition,
    ) -> Option<FuncId> {
        let (callee, param_index) = (call.op.callee()?, call.args.iter().position(|&arg| arg == updated)?);
        let key = (callee, param_index, array_type, condition);
        if let Some(&specialization) = self.specializations.get(&key) {
            return specialization;
        }
        let specialization = self.specialize(callee, param_index, array_type, placeholder, &key.3);
        self.specializations.insert(key, specialization);
        specialization
    }

    /// Returns a version of `callee` that releases an element before it updates its parameter at `param_index`, on paths
    /// whose result does not satisfy `condition`.
    fn specialize(
        &mut self,
        callee: FuncId,
        param_index: usize,
        array_type: Type,
        placeholder: &Constant,
        condition: &Condition,
    ) -> Option<FuncId> {
        let decls = self.facts.decls;
        let mut body = prepare_callee(self.facts, self.edits, callee)?;
        let index = BodyIndex::new(&body);
        // In this body, some value of `probes` is live wherever a result that satisfies `condition` can follow.
        let builder = ResultBuilder::new(self.facts, &index, param_index, condition)?;
        let (probe_body, probes) = builder.build_body(&mut |_, _, _| None);
        let probe_index = BodyIndex::new(&probe_body);
        let updates: Vec<(ProgramPoint, Value)> = (self.sites.iter_sites(decls, &body))
            .filter(|&(point, operand)| {
                find_source_params(&index, operand) & get_index_bit(param_index) != 0
                    && !probes.iter().any(|&probe| probe_index.is_live_at(probe, point.next()))
            })
            .collect();
        if updates.is_empty() {
            return None;
        }
        let element = Element { array: body.add_value(array_type, None), index: body.add_value(Type::I64, None) };
        body.blocks[Body::ENTRY].params.extend([element.array, element.index]);
        for data in body.blocks.values_mut().filter(|data| data.term.op == Op::Ret) {
            data.term.args.push(element.array);
        }
        let create_release = |(point, updated)| {
            let placeholder = placeholder.clone();
            ElementRelease { point, element, placeholder, updated, is_checked: false, specialization: None }
        };
        insert_releases(self.facts, &mut body, updates.into_iter().map(create_release).collect());
        let mut signature = decls.funcs[callee].signature.clone();
        let updated_params = self.sites.updated_params[callee] | get_index_bit(signature.params.len());
        signature.params.extend([Param::owned(array_type), Param::owned(Type::I64)]);
        signature.results.push(Param::owned(array_type));
        let id = self.edits.add_specialization(Specialization { original: callee, suffix: "e", signature, body });
        self.sites.updated_params[id] = updated_params;
        Some(id)
    }
}

/// Estimates the elements that the results of the instruction at `point` are written to: those that a `set` or a call
/// selects with values that are defined at `point`, in an array whose type satisfies `is_origin`.
fn find_destinations(
    index: &BodyIndex,
    point: ProgramPoint,
    is_origin: impl Fn(Type) -> bool,
) -> SmallVec<Element, MAX_CANDIDATES> {
    let body = index.body;
    let mut elements = SmallVec::new();
    let mut add_elements = |inst: &Inst| {
        let args = &inst.args[..inst.args.len().min(MAX_TRACED_VALUES)];
        for &array in args.iter().filter(|&&arg| body.is_tracked(arg) && is_origin(body.ty(arg))) {
            for &element_index in args.iter().filter(|&&arg| body.ty(arg) == Type::I64) {
                let element = Element { array, index: element_index };
                if elements.len() < MAX_CANDIDATES
                    && !elements.contains(&element)
                    && index.is_defined_at(array, point)
                    && index.is_defined_at(element_index, point)
                {
                    elements.push(element);
                }
            }
        }
    };
    let site = body.inst_at(point);
    if site.op.callee().is_some() {
        add_elements(site);
    }
    let mut visited = Values::new();
    sparse::solve(site.results.iter().copied(), |value, worklist| {
        if !body.is_tracked(value) || visited.len() == MAX_TRACED_VALUES || visited.contains(&value) {
            return;
        }
        visited.push(value);
        for value_use in index.use_def().get_uses(value).iter().take(MAX_TRACED_VALUES) {
            let inst = body.inst_at(value_use.point);
            if let Some(edge_index) = value_use.edge_index {
                let target = body.blocks[value_use.point.block].edges[edge_index as usize].to;
                worklist.push(body.blocks[target].params[value_use.operand_index as usize]);
                continue;
            }
            if inst.op == Op::Set || inst.op.callee().is_some() {
                add_elements(inst);
            }
            worklist.extend(inst.results.iter().copied());
        }
    });
    elements
}

fn insert_releases(facts: Facts, body: &mut Body, releases: Vec<ElementRelease>) {
    let arrays: Vec<Value> = releases.iter().map(|release| release.element.array).collect();
    let mut insertions = Vec::new();
    for ElementRelease { point, element, placeholder, updated, is_checked, specialization } in releases {
        let (Element { array, index }, pos) = (element, body.inst_at(point).pos);
        if let Some(specialization) = specialization {
            facts.add_remark(body, RemarkKind::Specialized(specialization), pos, None, Reason::Applies);
            let call = &mut body.blocks[point.block].insts[point.index()];
            call.op = Op::Call(specialization);
            call.args.extend([array, index]);
            call.results.push(array);
            continue;
        }
        facts.add_remark(body, RemarkKind::ReleasedEarly, pos, Some(updated), Reason::Applies);
        let placeholder = facts.decls.types.element(body.ty(array)).map(|ty| body.add_constant(ty, placeholder));
        let set = Inst::new(Op::Set, [array, index].into_iter().chain(placeholder), [array], pos);
        let mut guards = Vec::new();
        if !is_checked {
            let (length, is_in_range) = (body.add_value(Type::I64, None), body.add_value(Type::BOOL, None));
            let comparison = Inst::new(Op::Compare(CompareOp::ULt), [index, length], [is_in_range], pos);
            guards.push(vec![Inst::new(Op::Len, [array], [length], pos), comparison]);
        }
        insertions.push(GuardedInsertion { point, code: vec![set], guards });
    }
    apply_insertions(body, insertions);
    ssa::construct(body, arrays).expect("each array keeps the definition that dominates its uses");
}

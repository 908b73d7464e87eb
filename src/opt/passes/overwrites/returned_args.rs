//! Specializes a callee to return an argument that it may update, for a caller that needs the old value only after some
//! results, such as an error.
//!
//! ```text
//!   %buffer = load %stream, buffer               %buffer = load %stream, buffer
//!   %result = call @append(%buffer)              %result, %old = call @append.r(%buffer)
//!   match %result { Ok: ^ok, Error: ^error }     match %result { Ok: ^ok, Error: ^error }
//! ^error:                                  =>  ^error:
//!                                                store %stream, buffer, %old
//!   ret                                          ret
//! ^ok:                                         ^ok:
//!   ...                                          ...
//!   store %stream, buffer, %new                  store %stream, buffer, %new
//! ```
//!
//! The additional result is the argument wherever the callee's result may satisfy the caller's [`Condition`], and a
//! placeholder elsewhere. On the edges for that condition it replaces the argument, and the unboxed data that the
//! argument is a field of. So none of those is live across the call. The release of each must be unobservable.
//!
//! If the value was read from a location that is live on only those edges, it is also stored back there, so that the
//! location is dead at the call. That store changes nothing if nothing has written the location since the read, and no
//! other thread can be reading it.

use super::Facts;
use super::access_path::AccessPath;
use super::body_index::BodyIndex;
use super::origins::MAX_CALL_DEPTH;
use super::pending_edits::{PendingEdits, Specialization};
use super::restored_location::RestoredLocationFinder;
use super::result_condition::{Condition, Discriminant, ResultBuilder, find_tested_call, prepare_callee};
use super::update_sites::{UpdateSites, find_source_params, get_index_bit, iter_masked};
use crate::ir::{
    Body, EditBuffer, FuncId, Inst, Op, Param, ProgramPoint, Reason, RemarkKind, Site, Substitution, Value, Values,
};
use crate::ownership::ssa;
use rustc_hash::FxHashMap;

/// The maximum number of aggregates that are rebuilt around a returned argument.
const MAX_AGGREGATES: usize = 3;

/// A call that is redirected to `specialization`.
struct CallRewrite {
    point: ProgramPoint,
    specialization: FuncId,
    /// The argument, followed by the aggregates that are rebuilt: each is the operand of the `field` that defines the
    /// preceding value.
    chain: Values,
    /// The location that the last value of `chain` is stored back in, and whether each edge needs that.
    restored: Option<(AccessPath, Vec<bool>)>,
    condition: Condition,
}

struct Rewriter<'a, 'r> {
    facts: Facts<'a>,
    sites: &'r mut UpdateSites,
    edits: &'r mut PendingEdits,
    locations: RestoredLocationFinder<'a>,
    /// The specialization for a callee, a parameter index and a condition, if it is profitable.
    specializations: FxHashMap<(FuncId, usize, Condition), Option<FuncId>>,
    depth: usize,
}

pub fn rewrite_module(facts: Facts, sites: &mut UpdateSites, edits: &mut PendingEdits) {
    let (specializations, locations) = (FxHashMap::default(), RestoredLocationFinder::new(facts));
    let mut rewriter = Rewriter { facts, sites, edits, locations, specializations, depth: 0 };
    let summaries = facts.context.body_summaries(facts.module);
    for func in rewriter.sites.functions.iter().map(|&(func, _)| func).collect::<Vec<FuncId>>() {
        if summaries[func].callees().any(|callee| rewriter.sites.updated_params[callee] != 0)
            && let Some(body) = rewriter.rewrite_body(Some(func), &facts.module.bodies[func])
        {
            rewriter.edits.replaced_bodies.push((func, body));
        }
    }
}

impl Rewriter<'_, '_> {
    /// Returns `body` with its calls redirected, if any is. `func` is `None` for the body of a new specialization.
    fn rewrite_body(&mut self, func: Option<FuncId>, body: &Body) -> Option<Body> {
        let index = BodyIndex::new(body);
        let is_updating_call = |sites: &UpdateSites, inst: &Inst| matches!(inst.op, Op::Call(callee) if sites.updated_params[callee] != 0 && !inst.results.is_empty());
        self.locations.liveness.add_fuel_for(body);
        let mut rewrites = Vec::new();
        for (block, data) in &body.blocks {
            if data.insts.iter().any(|inst| is_updating_call(self.sites, inst))
                && let Some((point, discriminant)) = find_tested_call(self.facts.decls, &index, block)
                && let Inst { op: Op::Call(callee), args, .. } = body.inst_at(point)
            {
                let mut arguments = iter_masked(args, self.sites.updated_params[*callee]);
                rewrites.extend(
                    arguments.find_map(|(arg_index, _)| self.plan_call(func, &index, point, arg_index, discriminant)),
                );
            }
        }
        (!rewrites.is_empty()).then(|| self.apply_rewrites(&index, rewrites))
    }

    fn plan_call(
        &mut self,
        func: Option<FuncId>,
        index: &BodyIndex,
        point: ProgramPoint,
        arg_index: usize,
        discriminant: Discriminant,
    ) -> Option<CallRewrite> {
        let (body, data) = (index.body, &index.body.blocks[point.block]);
        let call = body.inst_at(point);
        let mut chain = self.collect_aggregates(index, call.args[arg_index])?;
        let restored =
            func.and_then(|func| self.locations.find_restored_location(func, index, point, chain[chain.len() - 1]));
        let has_other_uses = |&value: &Value| index.use_def().get_uses(value).len() > 1;
        if restored.is_none() && !chain.iter().any(has_other_uses) {
            return None;
        }
        let is_used_before_branch = |&value: &Value| {
            let uses = index.use_def().get_uses(value);
            let later_uses = uses[uses.partition_point(|other| other.point < point)..].iter();
            let mut later_uses = later_uses.take_while(|other| other.point.block == point.block);
            later_uses.any(|other| {
                other.edge_index.is_none() && (other.point, other.operand_index as usize) != (point, arg_index)
            })
        };
        if chain.iter().any(is_used_before_branch) {
            return None;
        }
        if restored.is_none() {
            let live = index.liveness().at_end(point.block);
            chain.truncate(chain.iter().rposition(|&value| live.contains(value))? + 1);
        }
        let condition = Condition::new(discriminant, data, |edge_index, edge| {
            restored.as_ref().is_some_and(|(_, is_restored)| is_restored[edge_index])
                || chain.iter().any(|&value| index.is_live_on_edge(value, edge))
        })?;
        let specialization = self.get_or_specialize(call.op.callee()?, arg_index, &condition)?;
        Some(CallRewrite { point, specialization, chain, restored, condition })
    }

    /// Returns `argument`, followed by the unboxed data that it is nested in.
    fn collect_aggregates(&self, index: &BodyIndex, argument: Value) -> Option<Values> {
        let (body, effects) = (index.body, self.facts.effects);
        if !body.is_tracked(argument) || effects.observability().is_observable(body.ty(argument)) {
            return None;
        }
        let get_aggregate = |&value: &Value| {
            let read = index.use_def().get_defining_inst(value)?;
            let aggregate = *read.args.first()?;
            let can_rebuild = matches!(read.op, Op::Field { .. })
                && body.is_tracked(aggregate)
                && !effects.shapes().is_boxed(body.ty(aggregate))
                && effects.observability().is_unobservable(body.ty(aggregate));
            can_rebuild.then_some(aggregate)
        };
        Some(std::iter::successors(Some(argument), get_aggregate).take(1 + MAX_AGGREGATES).collect())
    }

    fn apply_rewrites(&self, index: &BodyIndex, rewrites: Vec<CallRewrite>) -> Body {
        let decls = self.facts.decls;
        let mut body = index.body.clone();
        let (mut reads, mut edge_code, mut variables) = (EditBuffer::default(), Vec::new(), Vec::new());
        for CallRewrite { point, specialization, chain, restored, condition } in rewrites {
            let pos = body.inst_at(point).pos;
            let returned = redirect_call(self.facts, &mut body, point, specialization, chain[0]);
            let mut assignments = vec![Inst::new(Op::Copy, [returned], [chain[0]], pos)];
            for (&inner, &aggregate) in chain.iter().zip(&chain[1..]) {
                let Some(&Inst { op: Op::Field { variant, field: inner_field }, .. }) =
                    index.use_def().get_defining_inst(inner)
                else {
                    continue;
                };
                let mut fields = Values::new();
                for (declared, field) in decls.types.fields(body.ty(aggregate), variant).iter().zip(0..) {
                    let value = if field == inner_field { inner } else { body.add_value(declared.ty, None) };
                    if field != inner_field {
                        reads.insert(point, Inst::new(Op::Field { variant, field }, [aggregate], [value], pos));
                    }
                    fields.push(value);
                }
                assignments.push(Inst::new(Op::Make { variant, site: Site::Heap }, fields, [aggregate], pos));
            }
            for edge_index in condition.iter_edge_indices() {
                let mut code = assignments.clone();
                if let Some((location, is_restored)) = &restored
                    && is_restored[edge_index]
                {
                    location.emit_store(chain[chain.len() - 1], decls, &mut body, pos, &mut code);
                }
                edge_code.push((point.block, edge_index, code));
            }
            variables.extend(chain);
        }
        reads.apply(&mut body);
        for (block, edge_index, code) in edge_code {
            let is_only_pred = index.cfg().preds(body.blocks[block].edges[edge_index].to).len() == 1;
            body.insert_on_edge(block, edge_index, is_only_pred, code);
        }
        ssa::construct(&mut body, variables).expect("each variable keeps the definition that dominates its uses");
        remove_copies(&mut body);
        body
    }

    /// Returns a version of `callee` that also returns its parameter at `param_index` whenever `condition` holds, if that
    /// version can update the parameter without a copy.
    fn get_or_specialize(&mut self, callee: FuncId, param_index: usize, condition: &Condition) -> Option<FuncId> {
        let key = (callee, param_index, condition.clone());
        if let Some(&specialization) = self.specializations.get(&key) {
            return specialization;
        }
        if self.depth == MAX_CALL_DEPTH {
            return None;
        }
        // A recursive call finds this entry.
        self.specializations.insert(key.clone(), None);
        self.depth += 1;
        let specialization = self.specialize(callee, param_index, condition);
        self.depth -= 1;
        self.specializations.insert(key, specialization);
        specialization
    }

    fn specialize(&mut self, callee: FuncId, param_index: usize, condition: &Condition) -> Option<FuncId> {
        let facts @ Facts { decls, .. } = self.facts;
        let original = prepare_callee(facts, self.edits, callee)?;
        let (original_index, param) = (BodyIndex::new(&original), original.params()[param_index]);
        let builder = ResultBuilder::new(facts, &original_index, param_index, condition)?;
        let (body, _) = builder.build_body(&mut |body, point, condition| {
            let call = body.inst_at(point);
            let inner_callee = call.op.callee()?;
            let updated_args = self.sites.updated_params[inner_callee];
            let (arg_index, _) = iter_masked(&call.args, updated_args).find(|&(_, arg)| arg == param)?;
            let specialization = self.get_or_specialize(inner_callee, arg_index, condition)?;
            Some(redirect_call(facts, body, point, specialization, param))
        });
        let body = self.rewrite_body(None, &body).unwrap_or(body);

        let index = BodyIndex::new(&body);
        let is_in_place = |(point, operand): (ProgramPoint, Value)| {
            find_source_params(&index, operand) & get_index_bit(param_index) != 0
                && !index.is_live_at(param, point.next())
        };
        if !self.sites.iter_sites(decls, &body).any(is_in_place) {
            return None;
        }
        let mut signature = decls.funcs[callee].signature.clone();
        signature.results.push(Param::owned(body.ty(param)));
        let id = self.edits.add_specialization(Specialization { original: callee, suffix: "r", signature, body });
        self.sites.updated_params[id] = self.sites.updated_params[callee];
        Some(id)
    }
}

/// Makes the call at `point` call `specialization`, and returns its additional result, which is like `argument`.
fn redirect_call(facts: Facts, body: &mut Body, point: ProgramPoint, specialization: FuncId, argument: Value) -> Value {
    let returned = body.add_value_like(argument);
    let call = &mut body.blocks[point.block].insts[point.index()];
    call.op = Op::Call(specialization);
    call.results.push(returned);
    let pos = call.pos;
    facts.add_remark(body, RemarkKind::Specialized(specialization), pos, None, Reason::Applies);
    returned
}

/// Replaces the result of each `copy` in the implicit `body` with its operand.
fn remove_copies(body: &mut Body) {
    let mut substitution = Substitution::default();
    for block in body.blocks.values_mut() {
        for copy in block.insts.extract_if(.., |inst| inst.op == Op::Copy) {
            substitution.replace(copy.results[0], copy.args[0]);
        }
    }
    substitution.apply(body);
}

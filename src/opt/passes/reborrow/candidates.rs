//! The owned values that are worth trying as borrowed ones.
//!
//! A candidate is the result of a `copy`, a `load` or an `upgrade`, an `unwrap` of a candidate, or a block parameter that
//! receives only candidates and constants. Some `destroy` must release it, or a candidate parameter that it is passed to.

use super::has_borrowed_result;
use crate::analysis::{Adjacency, Cfg, EdgeId, Effects, IdSet, ObjectEffects, sparse};
use crate::ir::{BlockData, Body, Decls, FuncId, Inst, Op, ProgramPoint, Traits, Value};
use crate::ownership::LastUses;

pub struct Candidates {
    pub values: IdSet<Value>,
    destroyed: Vec<Value>,
    /// For each owned value, the owned block parameters that it is passed to, and the results of its `unwrap`s.
    params_by_arg: Adjacency<Value, Value>,
    args_by_param: Adjacency<Value, Value>,
    /// For each borrowed value, its direct borrow sources.
    borrow_sources: Adjacency<Value, Value>,
}

impl Candidates {
    /// Returns the candidates of the explicit `body` of `func`, unless there are none.
    pub fn new(decls: &Decls, object_effects: &ObjectEffects<'_>, func: FuncId, body: &Body) -> Option<Candidates> {
        let signature = &decls.funcs[func].signature;
        // A new `borrow` there would add to the places that the callers' loans depend on.
        let converts_loads = !has_borrowed_result(decls, func);
        let (mut values, mut destroyed, mut rejected) = (IdSet::new(), Vec::new(), Vec::new());
        let (mut moves, mut loans) = (Vec::new(), Vec::new());
        for block in body.blocks.values() {
            for inst in &block.insts {
                match inst.op {
                    Op::Copy if body.is_tracked(inst.args[0]) => _ = values.insert(inst.results[0]),
                    Op::Load(_) if converts_loads && body.is_tracked(inst.results[0]) => {
                        _ = values.insert(inst.results[0])
                    }
                    Op::Unwrap if body.is_tracked(inst.args[0]) && body.is_tracked(inst.results[0]) => {
                        moves.push((inst.args[0], inst.results[0]))
                    }
                    Op::Destroy => destroyed.push(inst.args[0]),
                    Op::Take(_) | Op::View { .. } => {}
                    // Any other form that borrows an operand may depend on its reference count.
                    op if op.is_explicit_only() => {
                        let operands = inst.args.iter().enumerate();
                        rejected.extend(
                            operands
                                .filter(|&(index, _)| !inst.consumes(index, decls, signature, body))
                                .map(|(_, &arg)| arg),
                        );
                    }
                    _ => {}
                }
                for &result in inst.results.iter().filter(|&&result| body.values[result].borrowed) {
                    loans.extend(inst.borrow_sources(decls).iter().map(|&source| (result, source)));
                }
            }
            for edge in &block.edges {
                for (index, &param) in
                    body.blocks[edge.to].params.iter().enumerate().filter(|&(_, &param)| body.is_tracked(param))
                {
                    match (edge.args.get(index), body.is_owned(param)) {
                        (Some(&arg), true) if body.is_tracked(arg) => moves.push((arg, param)),
                        (Some(&arg), false) => loans.push((param, arg)),
                        (None, true) if object_effects.get_upgrade_barriers().is_some() => _ = values.insert(param),
                        (None, true) => rejected.push(param),
                        _ => {}
                    }
                }
            }
        }
        if values.is_empty() {
            return None;
        }
        values.extend(moves.iter().map(|&(_, param)| param));
        rejected.extend(moves.iter().filter(|&&(arg, _)| !values.contains(arg)).map(|&(_, param)| param));
        let value_count = body.values.len();
        let mut candidates = Candidates {
            values,
            destroyed,
            params_by_arg: Adjacency::new(value_count, moves.iter().copied()),
            args_by_param: Adjacency::new(value_count, moves.iter().map(|&(arg, param)| (param, arg))),
            borrow_sources: Adjacency::new(value_count, loans.iter().copied()),
        };
        candidates.reject(rejected);
        if !candidates.values.is_empty() && body.may_not_return() {
            candidates.reject(find_leaked_values(decls, object_effects.effects, func, body, &candidates.values));
        }
        if candidates.values.is_empty() { None } else { Some(candidates) }
    }

    /// Rejects each of `invalid_values` that is a candidate, and the nearest candidates among the borrow sources of the others.
    pub fn reject_sources_of(&mut self, invalid_values: &IdSet<Value>) {
        let (mut visited, mut rejected) = (IdSet::new(), Vec::new());
        sparse::solve(invalid_values.iter(), |value, worklist| {
            if self.values.contains(value) {
                rejected.push(value);
            } else if (value.as_u32() as usize) < self.borrow_sources.key_count() && visited.insert(value) {
                worklist.extend(self.borrow_sources.get(value).iter().copied());
            }
        });
        if rejected.is_empty() {
            self.values = IdSet::new();
        }
        self.reject(rejected);
    }

    /// Removes `rejected`, the parameters that they are passed to, and the candidates that then reach no `destroy`.
    fn reject(&mut self, rejected: Vec<Value>) {
        let get_params = |value: Value| self.params_by_arg.get(value).iter().copied();
        sparse::mark_reachable(rejected, get_params, |value| self.values.remove(value));
        let mut profitable = IdSet::new();
        let get_args = |value: Value| self.args_by_param.get(value).iter().copied();
        sparse::mark_reachable(self.destroyed.iter().copied(), get_args, |value| {
            self.values.contains(value) && profitable.insert(value)
        });
        self.values = profitable;
    }
}

/// Returns the `candidates` with an observable release that a path to a trap leaves unconsumed, while something may yet
/// depend on their reference.
fn find_leaked_values(
    decls: &Decls,
    effects: &Effects,
    func: FuncId,
    body: &Body,
    candidates: &IdSet<Value>,
) -> Vec<Value> {
    let signature = &decls.funcs[func].signature;
    let is_selected =
        |value: Value| candidates.contains(value) && effects.observability().is_observable(body.ty(value));
    if !candidates.iter().any(is_selected) {
        return Vec::new();
    }
    let depends_on_ref_counts =
        |inst: &Inst| effects.of_inst(decls, body, inst).traits.intersects(Traits::RELEASES | Traits::OBSERVES);
    let is_dead_end = |block: &BlockData| block.term.op == Op::Trap && !block.insts.iter().any(depends_on_ref_counts);
    let dead_ends: IdSet<_> = body.blocks.keys().filter(|&block| is_dead_end(&body.blocks[block])).collect();
    let last_uses = LastUses::new(body, &Cfg::new(body), is_selected);
    let mut leaked = IdSet::new();
    for (block, data) in &body.blocks {
        // A path from a dead end's own parameters, or from an edge to one, runs nothing that could tell.
        if dead_ends.contains(block) {
            continue;
        }
        leaked.extend(
            data.params.iter().copied().filter(|&param| is_selected(param) && !last_uses.is_live_at(block, param)),
        );
        for (index, inst) in data.insts.iter().enumerate() {
            let consumed =
                inst.args.iter().enumerate().filter(|&(index, _)| inst.consumes(index, decls, signature, body));
            let consumed: IdSet<Value> = consumed.map(|(_, &arg)| arg).collect();
            let dead_values = last_uses.get_dead_after_inst(ProgramPoint::new(block, index));
            leaked.extend(dead_values.iter().copied().filter(|&value| !consumed.contains(value)));
        }
        for (edge, index) in data.edges.iter().zip(0..) {
            let mut dead_values = last_uses.compute_dead_on_edge(body, EdgeId { from: block, index });
            for (&arg, &param) in edge.args.iter().zip(&body.blocks[edge.to].params) {
                if body.is_owned(param) {
                    dead_values.remove(arg);
                }
            }
            if !dead_ends.contains(edge.to) {
                leaked.union_with(&dead_values);
            }
        }
    }
    leaked.iter().collect()
}

//! Finds the explicit bodies of an optimized module that must stay explicit.
//!
//! A body is *frozen* if it has a form with no exact implicit equivalent:
//!
//! - a moved-out region that cannot be [lowered](super::regions);
//! - a `drain` of elements whose release is observable;
//! - a `become` that borrows a `view` or a borrowed result, which would then have to be owned by the frame that it
//!   leaves;
//! - a `become` of a function with borrowed results.
//!
//! So is a function that calls itself and reuses a cell after a join. `base-cases` creates such joins after `reuse` has
//! run, and a second `reuse` would consume the reuse token in the base case, leaving none for the other paths.
//!
//! The verifier checks a frozen body against the effect summaries of all functions that it invokes, and reinserting RC
//! operations can add two things to a summary: the places that a finalizer accesses, and those that a borrowed result
//! is read through. So every function that a function may invoke is frozen too if the invoking function:
//!
//! - is frozen, and accesses a place that some finalizer does;
//! - has borrowed results, and is frozen or called by a frozen body.
//!
//! If a frozen body has a loan that only `reborrow` could create, its proof depends on every body, so all are frozen.

use super::regions::can_lower_regions;
use crate::analysis::{CallTarget, Cfg, Effects, FrameDependentValues, IdSet, ObjectEffects};
use crate::ir::{Body, Decls, FuncId, Inst, Module, Op, RcMode, Site};
use crate::opt::Context;
use crate::opt::passes::invocations::InvocationGraph;
use crate::verify::relies_on_object_effects;
use cranelift_entity::{EntityRef, EntitySet};
use rustc_hash::FxHashMap;
use std::cell::LazyCell;

pub fn find_frozen_functions(module: &Module, context: &Context, effects: &Effects) -> EntitySet<FuncId> {
    let decls = &module.decls;
    let explicit = module.defined().filter(|(_, body)| body.rc_mode == RcMode::Explicit);
    let summaries = context.body_summaries(module);
    let irreversible = context.workers.filter_map(explicit, |(func, body)| {
        let is_irreversible = has_dependent_become(decls, func, body)
            || summaries[func].may_call(func) && reuses_cell_after_join(body)
            || body
                .all_insts()
                .any(|inst| inst.op == Op::Drain && effects.observability().is_observable(body.ty(inst.args[0])))
            || !can_lower_regions(decls, effects, func, body);
        is_irreversible.then_some(func)
    });
    if irreversible.is_empty() {
        return EntitySet::new();
    }
    let mut finalizer_places = IdSet::new();
    for (ty, _) in decls.types.iter() {
        finalizer_places.union_with(&effects.of_target(CallTarget::Release(ty)).reads);
        finalizer_places.union_with(&effects.of_target(CallTarget::Release(ty)).writes);
    }
    let mut roots = Vec::new();
    for &func in &irreversible {
        roots.extend(summaries[func].callees().filter(|&callee| has_borrowed_results(decls, callee)));
        let mut places = summaries[func].places().chain(effects.of_func(func).borrowed_places.iter());
        if has_borrowed_results(decls, func) || places.any(|place| finalizer_places.contains(place)) {
            roots.push(func);
        }
    }
    let mut frozen = InvocationGraph::new(module, context, effects.observability()).find_reachable(&roots);
    frozen.extend(irreversible);
    let object_effects = ObjectEffects::new(module, effects, Some(summaries));
    let mut frozen_bodies =
        module.defined().filter(|&(func, body)| frozen.contains(func) && body.rc_mode == RcMode::Explicit);
    if frozen_bodies.any(|(func, body)| relies_on_object_effects(decls, func, body, &object_effects)) {
        frozen.extend(decls.funcs.keys());
    }
    frozen
}

fn has_borrowed_results(decls: &Decls, func: FuncId) -> bool {
    decls.funcs[func].signature.results.iter().any(|result| result.is_borrowed())
}

/// Returns whether a `become` in `body` is only valid with a `view` or with borrowed results.
fn has_dependent_become(decls: &Decls, func: FuncId, body: &Body) -> bool {
    let signature = &decls.funcs[func].signature;
    let frame_dependent = LazyCell::new(|| FrameDependentValues::for_lowered_borrows(decls, body));
    let borrows_from_frame = |term: &Inst| {
        (0..term.args.len())
            .any(|index| !term.consumes(index, decls, signature, body) && frame_dependent.contains(term.args[index]))
    };
    body.blocks.values().any(|block| match block.term.op {
        Op::Become(callee) => has_borrowed_results(decls, callee) || borrows_from_frame(&block.term),
        Op::BecomeClosure => borrows_from_frame(&block.term),
        _ => false,
    })
}

/// Returns whether paths join between some `open` of `body` and a reuse of its cell.
fn reuses_cell_after_join(body: &Body) -> bool {
    let cfg = Cfg::new(body);
    // For each block, and for the block that defines each cell, the latest join on the path to it.
    let mut block_joins = vec![Body::ENTRY; body.blocks.len()];
    let mut cell_joins = FxHashMap::default();
    for &block in cfg.order() {
        let join = if let [predecessor] = cfg.preds(block) { block_joins[predecessor.from.index()] } else { block };
        block_joins[block.index()] = join;
        for inst in &body.blocks[block].insts {
            if let Op::Open { .. } = inst.op {
                cell_joins.insert(inst.results[0], join);
            } else if let (Some(Site::Reuse), Some(cell)) = (inst.op.site(), inst.args.last())
                && cell_joins.get(cell) != Some(&join)
            {
                return true;
            }
        }
    }
    false
}

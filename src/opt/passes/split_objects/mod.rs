//! Turns an object into one variable for each field, and allocates it only on the paths where it escapes.
//!
//! ```text
//!   %p = new Point(%x, 0)               %y = add 0, 1
//!   %old = load %p, y                   if %rare, ^save, ^next
//!   %y = add %old, 1                  ^save:
//!   store %p, y, %y            =>       %p = new Point(%x, %y)
//!   if %rare, ^save, ^next              store @last, %p
//! ^save:
//!   store @last, %p
//! ```
//!
//! An object is *virtual* while it and its casts have only been used to read and write its fields, to test its class,
//! and by `keep`. Nothing else can then reach those fields. It is *materialized* just before any other use, and on each
//! edge to a block that it may also reach materialized. So each run of its `new` still allocates at most once.
//!
//! A block parameter that receives only virtual objects of one class is virtual too, and is replaced by one parameter
//! for each field. That copies the fields, so each argument must be dead after its edge, unless none of the objects that
//! merge is ever written or materialized.
//!
//! Data, an array literal, a closure or an `any` is treated as an object whose fields are never written, if it needs an
//! allocation or holds an object that does.
//!
//! An object is split if:
//!
//! - its type has an unobservable release, so that nothing can observe when it, or a value that it held, is released;
//! - that saves an allocation on some path that need not trap, or leaves fewer `new`s;
//! - the operands and block parameters that its fields may need fit in a budget, which is linear in the function's size.
//!
//! An object that was held by a split one is considered in the next iteration. A fresh object that is returned is first
//! [moved to the callers](results).

mod allocations;
mod candidates;
mod escapes;
mod results;
mod rewrite;

use super::bodies;
use crate::analysis::{Cfg, IdSet, InstKindSet};
use crate::ir::{Body, Decls, Module, RcMode, Traits, Value};
use crate::opt::{Context, PassInfo, PassOption};
use allocations::find_allocations;
use candidates::Candidates;
use escapes::EscapeStates;

const NAME: &str = "split-objects";
const DEPTH: PassOption<usize> = PassOption::new("depth", 6, "How deeply objects that hold one another are split");

/// A function's budget of added operands is `BASE_ARGUMENTS`, plus `ARGUMENTS_PER_INSTRUCTION` times its size.
const ARGUMENTS_PER_INSTRUCTION: usize = 8;
const BASE_ARGUMENTS: usize = 2000;

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Turns objects into plain values, and allocates them only where they escape", run)
        .option(&DEPTH)
        .require_implicit()
}

fn run(module: &mut Module, context: &Context) -> bool {
    // Moving a result relies on the callee's object being split.
    let has_moved_results = context.get(&DEPTH) > 0 && results::move_result_allocations(module, context);
    split_local_objects(module, context) | has_moved_results
}

fn split_local_objects(module: &mut Module, context: &Context) -> bool {
    let shapes = context.shapes(module);
    let summaries = context.body_summaries(module);
    let allocators = module.defined().filter(|&(func, body)| {
        let summary = &summaries[func];
        summary.has_any(InstKindSet::NEW) || body.blocks.len() > 1 && summary.traits.contains(Traits::ALLOCATES)
    });
    let funcs = context.workers.filter_map(allocators, |(func, body)| {
        body.prefetch();
        (!find_allocations(&module.decls, &shapes, body).is_empty()).then_some(func)
    });
    drop(summaries);
    if funcs.is_empty() {
        return false;
    }
    let effects = context.effects(module);
    let is_selected = |func, _: &_| funcs.binary_search(&func).is_ok();
    bodies::edit_selected(module, context, RcMode::Implicit, is_selected, |function| {
        let mut budget = BASE_ARGUMENTS + ARGUMENTS_PER_INSTRUCTION * function.body.size();
        let mut changed = false;
        for _ in 0..context.get(&DEPTH) {
            let (decls, body) = (function.decls, &*function.body);
            let mut allocations = find_allocations(decls, &shapes, body);
            allocations.retain(|&value| effects.observability().is_unobservable(body.ty(value)));
            if allocations.is_empty() {
                break;
            }
            let cfg = Cfg::new(body);
            let selection = select_objects(decls, body, &cfg, &allocations.into_iter().collect(), &mut budget);
            let Some((candidates, states)) = selection else { break };
            rewrite::split_objects(function, &cfg, &candidates, &states);
            changed = true;
        }
        changed
    })
}

/// Returns the objects to split among `allocations`, if there are any, and deducts their cost from `budget`.
fn select_objects(
    decls: &Decls,
    body: &Body,
    cfg: &Cfg,
    allocations: &IdSet<Value>,
    budget: &mut usize,
) -> Option<(Candidates, EscapeStates)> {
    let mut candidates = Candidates::new(decls, body, cfg, allocations)?;
    let mut states = EscapeStates::new(decls, body, cfg, &candidates, *budget);
    // The objects of a web that cannot be split together may still be split one by one, up to where they merge.
    if candidates.dissolve_webs(|web| !states.get_usage(web).can_split()) {
        states = EscapeStates::new(decls, body, cfg, &candidates, *budget);
    }
    let mut selected = candidates.list_webs();
    selected.retain(|&web| {
        let usage = states.get_usage(web);
        let is_selected = usage.can_split() && usage.cost <= *budget;
        if is_selected {
            *budget -= usage.cost;
        }
        is_selected
    });
    candidates.retain_webs(&selected.iter().copied().collect());
    (!selected.is_empty()).then_some((candidates, states))
}

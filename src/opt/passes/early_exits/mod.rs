//! Partial inlining: copies the early exits of a function to its calls, so that the caller sees their results.
//!
//! ```text
//!                                        match %link { End: ^after(%link), To: ^call }
//!                                      ^call:
//!   %last = call @follow(%link)   =>     %result = call @follow(%link)
//!                                        br ^after(%result)
//!                                      ^after(%last: Link):
//! ```
//!
//! The copy is the callee's [guard](guards). Both bodies are implicit, so the callee's `keep`s still fix its lifetime
//! ends. [`thread`](super::thread) then resolves the caller's branches on the copied results.
//!
//! A function's call of itself is left to `trmc` and [`base-cases`](super::base_cases), unless a call or a store follows it.
//! So is one on a field of data that the function may rebuild: each exit would unpack the data, and the cell could not be
//! reused after they merge.

mod guards;

use super::bodies::{self, Function};
use super::growth::select_growable_functions;
use super::simplify::merge_blocks;
use super::splice::inline_guard;
use crate::analysis::{BodySummary, Cfg, InstKindSet, Shapes, sparse};
use crate::ir::{Body, FuncId, Inst, Module, Op, ProgramPoint, RcMode, Reason, RemarkKind, Value};
use crate::opt::{Context, PassInfo, PassOption};
use cranelift_entity::EntitySet;
use guards::build_guard;
use rustc_hash::FxHashMap;
use std::cell::LazyCell;

const NAME: &str = "early-exits";
const BUDGET: PassOption<usize> = PassOption::new("budget", 24, "The most instructions that are copied to one call");

/// A larger callee gains too little.
const MAX_CALLEE_SIZE: usize = 600;
/// The number of instructions by which a caller may grow, beyond its own size.
const BASE_GROWTH: usize = 200;
/// The maximum number of blocks that are searched for a call or a store that follows a recursive call.
const MAX_SEARCHED_BLOCKS: usize = 16;

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Copies the early exits of a function to its calls", run).option(&BUDGET).require_implicit()
}

fn run(module: &mut Module, context: &Context) -> bool {
    let callers = select_growable_functions(module, context, |summary| !summary.calls().is_empty());
    let summaries = context.body_summaries(module);
    let mut callees = EntitySet::new();
    for caller in callers.iter() {
        callees.extend(summaries[caller].callees().filter(|&callee| can_copy_from(module, callee, &summaries[callee])));
    }
    drop(summaries);
    let budget = context.get(&BUDGET);
    let guards = context.workers.filter_map(callees.iter(), |callee| {
        Some((callee, build_guard(&module.decls, callee, &module.bodies[callee], budget)?))
    });
    let guards: FxHashMap<FuncId, Body> = guards.into_iter().collect();
    let shapes = context.shapes(module);
    bodies::edit_selected(
        module,
        context,
        RcMode::Implicit,
        |func, summary| callers.contains(func) && summary.callees().any(|callee| guards.contains_key(&callee)),
        |function| inline_guards(function, &guards, &shapes),
    )
}

fn can_copy_from(module: &Module, callee: FuncId, summary: &BodySummary) -> bool {
    let decl = &module.decls.funcs[callee];
    summary.rc_mode == Some(RcMode::Implicit)
        && summary.size() <= MAX_CALLEE_SIZE
        && !summary.has_any(InstKindSet::STACK_BYTES | InstKindSet::EXPLICIT_ONLY)
        && !decl.noinline
        && !decl.signature.results.iter().any(|result| result.is_borrowed())
}

fn inline_guards(function: &mut Function, guards: &FxHashMap<FuncId, Body>, shapes: &Shapes) -> bool {
    let sites = select_sites(function, guards, shapes);
    for &(point, callee) in sites.iter().rev() {
        let pos = inline_guard(function.body, point, &guards[&callee]);
        function.add_remark(NAME, RemarkKind::BaseCases, pos, None, Reason::Applies);
    }
    if sites.is_empty() {
        return false;
    }
    let cfg = Cfg::new(function.body);
    function.body.reorder_blocks(cfg.order());
    merge_blocks(function.body);
    true
}

/// Returns the calls of `function` that get their callee's guard, in ascending order within each block.
fn select_sites(function: &Function, guards: &FxHashMap<FuncId, Body>, shapes: &Shapes) -> Vec<(ProgramPoint, FuncId)> {
    let body = &*function.body;
    let mut remaining_growth = BASE_GROWTH + body.size();
    let mut sites = Vec::new();
    let rebuilt_fields = LazyCell::new(|| find_fields_of_built_types(body, shapes));
    for (block, data) in &body.blocks {
        for (index, inst) in data.insts.iter().enumerate() {
            let point = ProgramPoint::new(block, index);
            if let Op::Call(callee) = inst.op
                && let Some(guard) = guards.get(&callee)
                && guard.size() <= remaining_growth
                && (callee != function.id
                    || is_followed_by_call_or_store(body, point)
                        && !inst.args.iter().any(|&arg| rebuilt_fields.contains(arg)))
            {
                remaining_growth -= guard.size();
                sites.push((point, callee));
            }
        }
    }
    sites
}

/// Returns the counted fields that `body` reads from data of a boxed type that it also builds.
fn find_fields_of_built_types(body: &Body, shapes: &Shapes) -> EntitySet<Value> {
    let is_constructor = |inst: &&Inst| {
        matches!(inst.op, Op::Make { .. }) && !inst.args.is_empty() && shapes.is_boxed(body.ty(inst.results[0]))
    };
    let mut built_types = EntitySet::new();
    built_types.extend(body.all_insts().filter(is_constructor).map(|inst| body.ty(inst.results[0])));
    let mut fields = EntitySet::new();
    for inst in body.all_insts().filter(|inst| matches!(inst.op, Op::Field { .. })) {
        if body.is_tracked(inst.results[0]) && built_types.contains(body.ty(inst.args[0])) {
            fields.insert(inst.results[0]);
        }
    }
    fields
}

/// Returns whether each path from the instruction at `point` to a `ret` has a call or a `store`, within the search limit.
fn is_followed_by_call_or_store(body: &Body, point: ProgramPoint) -> bool {
    let is_barrier = |inst: &Inst| {
        matches!(inst.op, Op::Store(_) | Op::Call(_) | Op::CallClosure | Op::Become(_) | Op::BecomeClosure)
    };
    let mut remaining_blocks = MAX_SEARCHED_BLOCKS;
    let outcome = sparse::try_solve([(point.block, point.index() + 1)], |(block, first_index), worklist| {
        remaining_blocks = remaining_blocks.checked_sub(1)?;
        let data = &body.blocks[block];
        if !data.all_insts().skip(first_index).any(is_barrier) {
            if data.term.op == Op::Ret {
                return None;
            }
            worklist.extend(data.edges.iter().map(|edge| (edge.to, 0)));
        }
        Some(())
    });
    outcome.is_some()
}

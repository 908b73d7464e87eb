//! Wraps values in a tuple or an option without retaining them, when the wrapper is only borrowed.
//!
//! ```text
//!   %some = make Option.Some(%name)      =>      %some = view Option.Some(%name)
//!   call @show(%some)                            call @show(%some)
//!   print %name                                  print %name
//! ```
//!
//! The data must be unboxed, and its release unobservable. RC insertion copies a view wherever it would outlive its
//! operands, so converting any such `make` is legal. It is profitable if nothing consumes the wrapper, and each operand
//! would have been copied.

use super::bodies::{self, Function};
use crate::analysis::{Cfg, Effects, IdSet, InstKindSet, Liveness};
use crate::ir::{Body, Inst, Module, Op, RcMode, Site, Value};
use crate::opt::{Context, PassInfo};
use crate::ownership::{BorrowSources, Source};

pub(super) fn info() -> PassInfo {
    PassInfo::new("views", "Wraps values in small data that is only borrowed without retaining them", run)
        .require_implicit()
}

fn run(module: &mut Module, context: &Context) -> bool {
    if !bodies::is_any_containing(module, context, InstKindSet::HEAP_ALLOCATION) {
        return false;
    }
    let effects = context.effects(module);
    bodies::edit_containing(module, context, RcMode::Implicit, InstKindSet::HEAP_ALLOCATION, |function| {
        let views = find_views(function, &effects);
        if views.is_empty() {
            return false;
        }
        convert_to_views(function.body, &views);
        if !super::in_place::move_out_projections(function, &effects) {
            super::place::insert_counts(function, &effects);
        }
        true
    })
}

/// Turns each `make` in `body` whose result is in `views` into a `view`.
pub(super) fn convert_to_views(body: &mut Body, views: &IdSet<Value>) {
    for inst in body.blocks.values_mut().flat_map(|block| &mut block.insts) {
        if let Op::Make { variant, .. } = inst.op
            && views.contains(inst.results[0])
        {
            inst.op = Op::View { variant };
        }
    }
}

/// Returns the results of the `make`s in `function` that should become views.
fn find_views(function: &Function, effects: &Effects) -> IdSet<Value> {
    let body = &*function.body;
    let is_wrapper = |inst: &&Inst| {
        matches!(inst.op, Op::Make { site: Site::Heap, .. })
            && !effects.shapes().is_boxed(body.ty(inst.results[0]))
            && effects.observability().is_unobservable(body.ty(inst.results[0]))
            && inst.args.iter().any(|&arg| body.is_tracked(arg))
    };
    let mut views: IdSet<Value> = body.all_insts().filter(is_wrapper).map(|inst| inst.results[0]).collect();
    if !views.is_empty() {
        remove_consumed_wrappers(function, &mut views);
    }
    if !views.is_empty() {
        remove_wrappers_with_moved_operands(function, effects, &mut views);
    }
    views
}

/// Removes from `views` each value that is consumed, returned or passed to a block parameter.
fn remove_consumed_wrappers(function: &Function, views: &mut IdSet<Value>) {
    let body = &*function.body;
    for block in body.blocks.values() {
        for inst in block.all_insts() {
            for (index, &arg) in inst.args.iter().enumerate() {
                if inst.op.returns() || inst.consumes(index, function.decls, function.signature, body) {
                    views.remove(arg);
                }
            }
        }
        for &arg in block.edges.iter().flat_map(|edge| &edge.args) {
            views.remove(arg);
        }
    }
}

/// Removes from `views` the result of each `make` that can move an operand instead of copying it.
fn remove_wrappers_with_moved_operands(function: &Function, effects: &Effects, views: &mut IdSet<Value>) {
    let body = &*function.body;
    let cfg = Cfg::new(body);
    let borrow_sources = BorrowSources::new(function.decls, function.signature, effects, body, &cfg, None);
    let liveness = Liveness::new(body, &cfg);
    for (block, data) in &body.blocks {
        let mut live = liveness.at_end(block).clone();
        for inst in data.all_insts().rev() {
            let is_copied = |&arg: &Value| {
                !borrow_sources.needs_owner(arg)
                    || live.contains(arg)
                    || matches!(borrow_sources.get_source(arg), Source::Inst(Inst { op: Op::Get | Op::Load(_), .. }))
            };
            if matches!(inst.op, Op::Make { .. }) && views.contains(inst.results[0]) && !inst.args.iter().all(is_copied)
            {
                views.remove(inst.results[0]);
            }
            Liveness::transfer_backward(inst, &mut live, |value, live| {
                if body.is_tracked(value) {
                    live.insert(value);
                }
            });
        }
    }
}

//! Allocates a value in its function's stack frame when no reference to it can outlive the frame.
//!
//! ```text
//!   %c = new Cell(0)              %c = new Cell(0) #stack
//!   call @bump(%c)          =>    call @bump(%c)
//!   destroy %c                    destroy %c
//! ```
//!
//! An object, a closure, boxed data, an array literal or a short `fill` of scalars is promoted to the stack if:
//!
//! - it does not [escape](Escapes): no code copies it, and this function eventually destroys it;
//! - any object or closure that contains it is promoted too;
//! - it would otherwise need a heap allocation;
//! - neither its class nor a base has a `deinit`, which could retain it;
//! - the frame stays within its budget. Recursion, direct or through [implicit calls](InvocationGraph), multiplies a
//!   frame, so a recursive function's budget is smaller. So is that of a function with [`MAX_LARGE_FRAMES`] large
//!   frames below it.
//!
//! Its `destroy` still releases its contents, so no event moves. This pass runs after RC insertion.
//! The emitter keeps LLVM from inlining a function with such a value, which would add it to the caller's frame.

use super::bodies::{self, Function};
use super::invocations::{InvocationGraph, Nesting};
use crate::analysis::{Cfg, Escapes, InstKindSet, PhiWebs, ReleaseObservability, Shapes};
use crate::ir::{Body, Decls, FuncId, Inst, Module, Op, ProgramPoint, RcMode, Reason, RemarkKind, Site, Value};
use crate::opt::{Context, PassInfo, PassOption};
use cranelift_entity::EntitySet;
use std::cell::LazyCell;

const NAME: &str = "stack";
const WORDS: PassOption<usize> = PassOption::new("words", 512, "The most words that one frame gives to such values");
const RECURSIVE_WORDS: PassOption<usize> =
    PassOption::new("recursive-words", 24, "The same, in a function that may call itself");

/// The maximum length of a `fill` that is expanded into an array literal.
const MAX_FILL_LENGTH: u64 = 32;
/// The maximum number of frames with the non-recursive budget that can be on one stack at once.
const MAX_LARGE_FRAMES: usize = 16;
/// The estimated size of an allocation's header.
const HEADER_WORDS: usize = 2;

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Puts objects, closures, data and small arrays that do not escape on the stack", run)
        .option(&WORDS)
        .option(&RECURSIVE_WORDS)
}

fn run(module: &mut Module, context: &Context) -> bool {
    let candidates = find_candidates(module, context);
    if candidates.is_empty() {
        return false;
    }
    let shapes = context.shapes(module);
    let is_candidate = |func| candidates.binary_search(&func).is_ok();
    // Without a finalizer no release invokes a function, so the effects need not be computed.
    let invocations = if shapes.has_finalizers() {
        InvocationGraph::new(module, context, context.effects(module).observability())
    } else {
        InvocationGraph::new(module, context, &ReleaseObservability::default())
    };
    let nesting = invocations.compute_nesting(is_candidate);
    let escapes = Escapes::for_allocations_in(module, &shapes, candidates.iter().copied());
    bodies::edit_selected(
        module,
        context,
        RcMode::Explicit,
        |func, _| is_candidate(func),
        |function| {
            let Nesting { is_recursive, height } = nesting[function.id];
            let budget = context.get(if is_recursive || height > MAX_LARGE_FRAMES { &RECURSIVE_WORDS } else { &WORDS });
            let allocations = select_allocations(function, &escapes, &shapes, budget);
            for &point in allocations.iter().rev() {
                promote_to_stack(function, point);
            }
            !allocations.is_empty()
        },
    )
}

/// Returns, in ascending order, the functions that both allocate and destroy some value. No other value can be
/// promoted, so this spares most modules the escape analysis.
fn find_candidates(module: &Module, context: &Context) -> Vec<FuncId> {
    let body_summaries = context.body_summaries(module);
    let funcs = module.defined().filter(|&(func, _)| {
        body_summaries[func].has_any(InstKindSet::HEAP_ALLOCATION) && body_summaries[func].has_any(InstKindSet::DESTROY)
    });
    context.workers.filter_map(funcs, |(func, body)| destroys_own_allocation(body).then_some(func))
}

fn destroys_own_allocation(body: &Body) -> bool {
    body.prefetch();
    let mut allocated = EntitySet::new();
    allocated.extend(body.all_insts().filter(|inst| inst.is_on_heap()).map(|inst| inst.results[0]));
    if allocated.is_empty() {
        return false;
    }
    let phi_webs = LazyCell::new(|| PhiWebs::new(body));
    let mut destroyed = body.all_insts().filter(|inst| matches!(inst.op, Op::Destroy)).map(|inst| inst.args[0]);
    destroyed
        .any(|value| phi_webs.get_unique_definition(value).is_some_and(|definition| allocated.contains(definition)))
}

/// Returns the allocations of `function` to promote, last first, within a frame of `budget` words.
fn select_allocations(function: &Function, escapes: &Escapes, shapes: &Shapes, budget: usize) -> Vec<ProgramPoint> {
    let body = &*function.body;
    let is_non_escaping = |inst: &Inst| inst.is_on_heap() && escapes.is_confined(function.id, inst.results[0]);
    if !body.all_insts().any(is_non_escaping) {
        return Vec::new();
    }
    let estimate_words = |inst: &Inst| estimate_frame_words(function.decls, shapes, body, inst);
    let stack_allocations = body.all_insts().filter(|inst| inst.op.site() == Some(Site::Stack));
    let mut remaining_words = budget.saturating_sub(stack_allocations.filter_map(estimate_words).sum());
    let phi_webs = PhiWebs::new(body);
    let mut referenced_from_heap = EntitySet::new();
    let mut selected = Vec::new();
    // In reverse order, so that a container is decided before its contents.
    for &block in Cfg::new(body).order().iter().rev() {
        for (index, inst) in body.blocks[block].insts.iter().enumerate().rev().filter(|(_, inst)| inst.is_on_heap()) {
            if is_non_escaping(inst)
                && !referenced_from_heap.contains(inst.results[0])
                && let Some(word_count) = estimate_words(inst)
                && word_count <= remaining_words
            {
                remaining_words -= word_count;
                selected.push(ProgramPoint::new(block, index));
            } else {
                referenced_from_heap.extend(inst.args.iter().filter_map(|&arg| phi_webs.get_unique_definition(arg)));
            }
        }
    }
    selected
}

fn promote_to_stack(function: &mut Function, point: ProgramPoint) {
    let fill_length = get_expandable_fill_length(function.body, function.body.inst_at(point));
    let inst = &mut function.body.blocks[point.block].insts[point.index()];
    if let Some(length) = fill_length {
        inst.op = Op::Array { site: Site::Stack };
        inst.args = std::iter::repeat_n(inst.args[1], length).collect();
    } else {
        inst.op = inst.op.with_site(Site::Stack);
    }
    let (pos, value) = (inst.pos, inst.results[0]);
    function.add_remark(NAME, RemarkKind::OnStack, pos, Some(value), Reason::Applies);
}

/// Returns the length of `inst`, if it is a `fill` that can be expanded into an array literal.
fn get_expandable_fill_length(body: &Body, inst: &Inst) -> Option<usize> {
    let (Op::Fill, &[count, element]) = (inst.op, &inst.args[..]) else { return None };
    let length = body.scalar(count)?;
    if (1..=MAX_FILL_LENGTH).contains(&length) && !body.is_tracked(element) { Some(length as usize) } else { None }
}

/// Returns the approximate number of frame words for the result of `inst`, or `None` if it cannot be on the stack or
/// needs no memory.
fn estimate_frame_words(decls: &Decls, shapes: &Shapes, body: &Body, inst: &Inst) -> Option<usize> {
    let ty = body.ty(inst.results[0]);
    let count_slots = |operand: &Value| shapes.slots(body.ty(*operand)).len();
    let can_promote = match inst.op {
        Op::Fill => return Some(HEADER_WORDS + get_expandable_fill_length(body, inst)? * count_slots(&inst.args[1])),
        Op::Make { variant, .. } => shapes.cell_size(ty, variant).is_some(),
        Op::New { .. } => decls.types.iter_class_chain(ty).all(|(_, class)| class.deinit.is_none()),
        Op::Array { .. } | Op::Closure { .. } => !inst.args.is_empty(),
        _ => false,
    };
    if can_promote { Some(HEADER_WORDS + inst.args.iter().map(count_slots).sum::<usize>()) } else { None }
}

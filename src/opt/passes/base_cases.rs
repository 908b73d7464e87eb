//! Partial inlining: copies the base cases of a recursive function to its recursive calls, so that a leaf costs no
//! call.
//!
//! ```text
//!                                        match %left { Leaf: ^leaf, Node: ^call }
//!                                      ^leaf:
//!   %n = call @size(%left)       =>      br ^after(0)
//!                                      ^call:
//!                                        %m = call @size(%left)
//!                                        br ^after(%m)
//! ```
//!
//! The pass copies each early exit: a short path from the callee's entry to a `ret` that only computes scalars and
//! reads fields, and after its last branch may also have RC operations and build data. Any other path falls back to the
//! call, which repeats those reads. That is unobservable.

use super::bodies::{self, Function};
use super::simplify::merge_blocks;
use super::splice::inline_guard;
use crate::analysis::{BranchFacts, CaseSet, Cfg};
use crate::ir::{
    Block, Body, Edge, Inst, Module, Op, ProgramPoint, RcMode, Reason, Remark, RemarkKind, Site, Value, Values,
};
use crate::opt::{Context, PassInfo, PassOption};
use rustc_hash::FxHashMap;

const NAME: &str = "base-cases";
const BUDGET: PassOption<usize> = PassOption::new("budget", 16, "The most instructions that are copied to one call");

/// A larger function gains too little.
const MAX_BODY_SIZE: usize = 400;
/// A function with more calls of itself would grow too much.
const MAX_RECURSIVE_CALLS: usize = 12;
/// The maximum number of blocks that the search for early exits may visit.
const MAX_VISITS: usize = 64;
/// The number of a terminator's edges that cost as much of the budget as one instruction.
const EDGES_PER_INSTRUCTION: usize = 8;

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Copies the base cases of a recursive function to its calls of itself", run).option(&BUDGET)
}

fn run(module: &mut Module, context: &Context) -> bool {
    let budget = context.get(&BUDGET);
    bodies::edit_recursive(module, context, RcMode::Explicit, |function| inline_base_cases(function, budget))
}

fn is_eligible(function: &Function) -> bool {
    let call_count = function.body.all_insts().filter(|inst| inst.op == Op::Call(function.id)).count();
    (1..=MAX_RECURSIVE_CALLS).contains(&call_count)
        && function.body.size() <= MAX_BODY_SIZE
        && !function.signature.results.iter().any(|result| result.is_borrowed())
        && !function.decls.funcs[function.id].noinline
}

fn inline_base_cases(function: &mut Function, budget: usize) -> bool {
    if !is_eligible(function) {
        return false;
    }
    let Some(guard) = build_guard(function, budget) else { return false };
    let calls = find_unguarded_calls(function, &guard);
    for &point in calls.iter().rev() {
        let pos = inline_guard(function.body, point, &guard);
        function.add_remark(NAME, RemarkKind::BaseCases, pos, None, Reason::Applies);
    }
    if calls.is_empty() {
        return false;
    }
    function.body.remove_unreachable_blocks();
    merge_blocks(function.body);
    let cfg = Cfg::new(function.body);
    function.body.reorder_blocks(cfg.order());
    true
}

/// Returns the calls of `function` to itself, in ascending order, except those that are only reached for the variants
/// of an argument that a dominating `match` has selected, as by `early-exits`, if `guard` would test that argument first.
fn find_unguarded_calls(function: &Function, guard: &Body) -> Vec<ProgramPoint> {
    let body = &*function.body;
    let first_branch =
        Cfg::new(guard).order().iter().map(|&block| &guard.blocks[block].term).find(|term| term.op != Op::Br);
    let matched_value = first_branch.filter(|term| term.op == Op::Match).map(|term| term.args[0]);
    let matched_index = guard.params().iter().position(|&param| Some(param) == matched_value);
    let cfg = Cfg::new(body);
    let facts = BranchFacts::new(&function.decls.types, body, &cfg);
    let mut calls = Vec::new();
    for (block, data) in &body.blocks {
        for (index, call) in data.insts.iter().enumerate().filter(|(_, inst)| inst.op == Op::Call(function.id)) {
            let is_matched = |arg_index: usize| facts.get_cases_in_block(call.args[arg_index], block) != CaseSet::MAX;
            if !matched_index.is_some_and(is_matched) {
                calls.push(ProgramPoint::new(block, index));
            }
        }
    }
    calls
}

/// Returns a body that contains the early exits of `function`, and calls `function` on every other path. Returns `None`
/// if no early exit fits in `budget`.
fn build_guard(function: &Function, budget: usize) -> Option<Body> {
    let original = &*function.body;
    let pos = original.blocks[Body::ENTRY].pos;
    let mut guard = original.clone();
    guard.blocks = Default::default();
    guard.remarks = Vec::new();
    let entry = guard.add_block(None, pos);
    let fallback_block = guard.add_block(None, pos);
    let results: Values = function.signature.results.iter().map(|result| guard.add_value(result.ty, None)).collect();
    guard.blocks[entry].params = original.params().into();
    let call = Inst::new(Op::Call(function.id), original.params().iter().copied(), results.clone(), pos);
    guard.blocks[fallback_block].insts.push(call);
    guard.blocks[fallback_block].term.args = results;

    let mut builder =
        GuardBuilder { original, guard, fallback_block, budget, remaining_visits: MAX_VISITS, path: Vec::new() };
    let first_block = builder.copy_early_exits(Body::ENTRY, ValueMap::default())?;
    let mut guard = builder.guard;
    guard.blocks[entry].set_jump(Edge::new(first_block, []));
    guard.remove_unreachable_blocks();
    Some(guard)
}

struct GuardBuilder<'a> {
    original: &'a Body,
    /// It has all the values of `original`. Its blocks form a tree, except for `fallback_block`.
    guard: Body,
    /// The block of `guard` that calls the function.
    fallback_block: Block,
    /// The number of instructions that may still be copied.
    budget: usize,
    remaining_visits: usize,
    /// The blocks of `original` on the path to the current one.
    path: Vec<Block>,
}

/// The guard's value for each value of the original, on one path. A hole that has not been extended maps to `None`.
type ValueMap = FxHashMap<Value, Option<Value>>;

impl GuardBuilder<'_> {
    /// Copies `block` and the early exits that continue from it. Returns the copy of `block`, if there is any such
    /// exit.
    fn copy_early_exits(&mut self, block: Block, mut value_map: ValueMap) -> Option<Block> {
        let original = self.original;
        let data = &original.blocks[block];
        let is_return = data.term.op == Op::Ret;
        let is_branch = matches!(data.term.op, Op::Br | Op::If | Op::Switch | Op::Match);
        let can_copy = |inst: &Inst| is_repeatable(original, inst) || is_return && is_allowed_before_return(inst.op);
        if !(is_return || is_branch) || self.path.contains(&block) || !data.insts.iter().all(can_copy) {
            return None;
        }
        let initial_budget = self.budget;
        let cost = data.insts.len() + data.edges.len().div_ceil(EDGES_PER_INSTRUCTION).max(1);
        self.budget = initial_budget.checked_sub(cost)?;
        self.remaining_visits = self.remaining_visits.checked_sub(1)?;
        let insts = data.insts.iter().filter_map(|inst| self.copy_inst(inst, &mut value_map)).collect();
        let term = self.copy_inst(&data.term, &mut value_map)?;
        self.path.push(block);
        let edges: Vec<Edge> = data.edges.iter().map(|edge| self.copy_edge(edge, &value_map)).collect();
        self.path.pop();
        if is_branch && edges.iter().all(|edge| edge.to == self.fallback_block) {
            self.budget = initial_budget;
            return None;
        }
        let copied_block = self.guard.add_block(data.name.expand(), data.pos);
        let copied_data = &mut self.guard.blocks[copied_block];
        copied_data.insts = insts;
        copied_data.term = term;
        copied_data.edges = edges;
        Some(copied_block)
    }

    /// Returns an edge to the copy of the target of `edge`, or to `fallback_block` if that leads to no early exit.
    fn copy_edge(&mut self, edge: &Edge, value_map: &ValueMap) -> Edge {
        let mut target_map = value_map.clone();
        let params = self.original.blocks[edge.to].params.iter().copied();
        target_map.extend(params.zip(edge.args.iter().map(|&arg| map_value(value_map, arg))));
        let to = self.copy_early_exits(edge.to, target_map).unwrap_or(self.fallback_block);
        Edge { to, args: Values::new(), case: edge.case }
    }

    /// Returns a copy of `inst`, and adds its results to `value_map`. A `hole` or a `plug` is folded, and has no copy.
    fn copy_inst(&mut self, inst: &Inst, value_map: &mut ValueMap) -> Option<Inst> {
        if let Op::Hole | Op::Plug = inst.op {
            value_map.insert(inst.results[0], inst.args.last().and_then(|&plugged| map_value(value_map, plugged)));
            return None;
        }
        let args: Values = inst.args.iter().filter_map(|&arg| map_value(value_map, arg)).collect();
        let mut results = Values::new();
        for &result in &inst.results {
            let copied_result = self.guard.values.push(self.original.values[result]);
            value_map.insert(result, Some(copied_result));
            results.push(copied_result);
        }
        if inst.op == Op::Copy {
            let original_kind = RemarkKind::Retained { result: inst.results[0] };
            if let Some(remark) = self.original.remarks.iter().find(|remark| remark.kind == original_kind) {
                self.guard.remarks.push(Remark { kind: RemarkKind::Retained { result: results[0] }, ..remark.clone() });
            }
        }
        Some(Inst::new(inst.op, args, results, inst.pos))
    }
}

fn map_value(value_map: &ValueMap, value: Value) -> Option<Value> {
    value_map.get(&value).copied().unwrap_or(Some(value))
}

/// Returns whether `inst` only reads or computes, so that the fallback call may execute it again.
pub(super) fn is_repeatable(body: &Body, inst: &Inst) -> bool {
    use Op::*;
    inst.op.is_arithmetic()
        || matches!(inst.op, Field { .. } | Len | Get | Is(_) | Hole)
        || inst.op == Const && body.ty(inst.results[0]).is_scalar()
}

/// Returns whether `op` is cheap enough to be copied in the last block of an early exit.
fn is_allowed_before_return(op: Op) -> bool {
    matches!(op, Op::Const | Op::Copy | Op::Destroy | Op::Plug | Op::Erase | Op::Make { site: Site::Heap, .. })
}

//! Rewrites the loops that visit each index of an array once. Both rewrites need elements whose release is
//! unobservable, since they change when the array releases them.
//!
//! A `fill` whose elements are all overwritten, unread and in order, is built by `push`:
//!
//! ```text
//!   %a = fill %n, %x                        %a = reserve EMPTY, %n
//!   br ^loop(%a, 0)                         br ^loop(%a, 0)
//! ^loop(%b: [T], %i: i64):                ^loop(%b: [T], %i: i64):
//!   ... while %i < %n                =>     ... while %i < %n
//!   %c = set %b, %i, %v                     %c = push %b, %v
//!   br ^loop(%c, %i + 1)                    br ^loop(%c, %i + 1)
//! ```
//!
//! The elements of an array that is likely to die with the loop are moved out, if they are consumed and have a placeholder:
//!
//! ```text
//!   br ^loop(0)                             br ^loop(0, %old)
//! ^loop(%i: i64):                         ^loop(%i: i64, %rest: [T]):
//!   %x = get %old, %i                =>     %rest2, %x = drain %rest, %i, PLACEHOLDER
//!   br ^loop(%i + 1)                        br ^loop(%i + 1, %rest2)
//! ```
//!
//! That `get` must run exactly once in each iteration. If the array has another reference, nothing is moved or copied.

use super::{NAME, has_references};
use crate::analysis::{Definition, EdgeId, Effects, IdSet, sparse};
use crate::ir::{
    BinaryOp, Block, Body, CompareOp, Constant, EditBuffer, Inst, Op, ProgramPoint, Reason, RemarkKind, Site,
    Substitution, Type, Value,
};
use crate::opt::passes::bodies::Function;
use crate::opt::passes::body_index::BodyIndex;
use crate::verify::MAX_DRAIN_STEP;
use rustc_hash::FxHashSet;

/// The maximum number of edges into a loop's header.
const MAX_HEADER_EDGES: usize = 16;
/// The maximum number of blocks, or of uses, that the check of one candidate visits.
const SEARCH_FUEL: usize = 256;

/// A loop whose header has a parameter that each back edge increases by a literal.
struct CountedLoop {
    header: Block,
    index_position: usize,
    entry: EdgeId,
    /// Each back edge, with the amount that it adds to the index.
    back_edges: Vec<(EdgeId, u64)>,
}

impl CountedLoop {
    /// Returns the loop that `index` counts, if it has one entry edge.
    fn find(analyses: &BodyIndex, index: Value) -> Option<CountedLoop> {
        let body = analyses.body;
        let Definition::Param { block: header, index: position } = analyses.use_def().get_definition(index) else {
            return None;
        };
        let (preds, index_position) = (analyses.cfg().preds(header), position as usize);
        let (&entry, latches) = preds.split_first().filter(|_| (2..=MAX_HEADER_EDGES).contains(&preds.len()))?;
        if analyses.cfg().count_passed_params(body, header) != body.blocks[header].params.len() {
            return None;
        }
        let mut back_edges = Vec::new();
        for &edge in latches {
            let increment = analyses.use_def().get_defining_inst(edge.get(body).args[index_position])?;
            if increment.op != Op::Binary(BinaryOp::Add) || increment.args[0] != index {
                return None;
            }
            back_edges.push((edge, body.scalar(increment.args[1])?));
        }
        Some(CountedLoop { header, index_position, entry, back_edges })
    }
}

fn is_movable(function: &Function, effects: &Effects, element: Value) -> bool {
    has_references(function, effects, element) && effects.observability().is_unobservable(function.body.ty(element))
}

/// Returns whether it replaced any `fill` of `function`.
pub(super) fn replace_fills(function: &mut Function, effects: &Effects) -> bool {
    let body = &*function.body;
    let is_candidate = |inst: &&Inst| {
        inst.op == Op::Fill && body.is_tracked(inst.args[1]) && is_movable(function, effects, inst.args[1])
    };
    let fills: Vec<&Inst> = body.all_insts().filter(is_candidate).collect();
    if fills.is_empty() {
        return false;
    }
    let analyses = BodyIndex::new(body);
    let mut rewrites = Vec::new();
    for fill in fills {
        if let Some(set_point) = find_overwriting_set(&analyses, fill)
            && let Some(fill_point) = analyses.get_defining_point(fill.results[0])
        {
            let is_length = analyses.use_def().get_defining_inst(fill.args[0]).is_some_and(|inst| inst.op == Op::Len);
            let is_non_negative = is_length || body.scalar(fill.args[0]).is_some_and(|count| count.cast_signed() >= 0);
            rewrites.push((fill_point, set_point, is_non_negative));
        }
    }
    drop(analyses);
    let mut edits = EditBuffer::default();
    for (fill_point, set_point, is_non_negative) in rewrites {
        let body = &mut *function.body;
        let Inst { args, results, pos, .. } = body.inst_at(fill_point).clone();
        let (count, array) = (args[0], results[0]);
        let empty = body.add_value_like(array);
        if is_non_negative {
            edits.insert(fill_point, Inst::new(Op::Array { site: Site::Heap }, [], [empty], pos));
        } else {
            // This traps where the original did.
            let (zero, clamped) = (body.add_constant(Type::I64, Constant::Scalar(0)), body.add_value(Type::I64, None));
            edits.insert(fill_point, Inst::new(Op::Binary(BinaryOp::Min), [count, zero], [clamped], pos));
            edits.insert(fill_point, Inst::new(Op::Fill, [clamped, args[1]], [empty], pos));
        }
        edits.replace(fill_point, [Inst::new(Op::Reserve, [empty, count], [array], pos)]);
        let set = &mut body.blocks[set_point.block].insts[set_point.index()];
        set.op = Op::Push;
        set.args.remove(1);
        let set_pos = set.pos;
        function.add_remark(NAME, RemarkKind::NotFilled, pos, Some(array), Reason::Replaced(set_pos));
    }
    edits.apply(function.body)
}

/// Returns the `set` by which a loop overwrites every element of `fill` before anything else uses the array.
fn find_overwriting_set(analyses: &BodyIndex, fill: &Inst) -> Option<ProgramPoint> {
    let (body, use_def) = (analyses.body, analyses.use_def());
    let [entry_use] = use_def.get_uses(fill.results[0]) else { return None };
    let entry = EdgeId { from: entry_use.point.block, index: entry_use.edge_index? };
    let header = &body.blocks[entry.get(body).to];
    let test = use_def.get_defining_inst(*header.term.args.first()?)?;
    if (header.term.op, test.op) != (Op::If, Op::Compare(CompareOp::Lt)) {
        return None;
    }
    let (index, bound, count) = (test.args[0], test.args[1], fill.args[0]);
    let counted_loop = CountedLoop::find(analyses, index)?;
    let is_whole_range = counted_loop.entry == entry
        && body.scalar(entry.get(body).args[counted_loop.index_position]) == Some(0)
        && (bound == count || body.is_constant(bound) && body.scalar(bound) == body.scalar(count));
    let is_reached_only_by = |edge_index: usize, point: ProgramPoint| {
        let successor = header.edges[edge_index].to;
        analyses.cfg().preds(successor).len() == 1 && analyses.dominators().dominates(successor, point.block)
    };
    let array_position = entry_use.operand_index as usize;
    let array_uses = use_def.get_uses(header.params[array_position]).iter();
    let mut inner_uses = array_uses.filter(|site| {
        let is_exit_argument = site.point.block == counted_loop.header && site.edge_index == Some(1);
        !is_exit_argument && !is_reached_only_by(1, site.point)
    });
    let set_point = inner_uses.next()?.point;
    let set = body.inst_at(set_point);
    let is_overwritten = is_whole_range
        && inner_uses.next().is_none()
        && set.op == Op::Set
        && set.args[..2] == [header.params[array_position], index]
        && is_reached_only_by(0, set_point)
        && use_def.get_uses(set.results[0]).len() == counted_loop.back_edges.len()
        && counted_loop
            .back_edges
            .iter()
            .all(|&(edge, step)| step == 1 && edge.get(body).args[array_position] == set.results[0]);
    is_overwritten.then_some(set_point)
}

/// A `get` that becomes a `drain`.
struct DrainPlan {
    point: ProgramPoint,
    counted_loop: CountedLoop,
    placeholder: Constant,
    /// Where the array is first defined, and its `len` instructions, which move there.
    first_point: ProgramPoint,
    length_points: Vec<ProgramPoint>,
}

/// Returns whether any `get` of `function` became a `drain`.
pub(super) fn drain_arrays(function: &mut Function, effects: &Effects) -> bool {
    let body = &*function.body;
    let is_candidate = |inst: &&Inst| inst.op == Op::Get && is_movable(function, effects, inst.results[0]);
    if !body.may_have_loop() || !body.all_insts().any(|inst| is_candidate(&inst)) {
        return false;
    }
    let analyses = BodyIndex::new(body);
    let stores = body.all_insts().filter_map(|inst| match inst.op {
        Op::Store(place) => Some((Op::Load(place), inst.object(function.decls))),
        _ => None,
    });
    let overwritten_loads: FxHashSet<(Op, Option<Value>)> = stores.collect();
    let may_be_unique = |array: Value| match analyses.use_def().get_definition(array) {
        Definition::None => false,
        Definition::Param { block, index } => {
            block == Body::ENTRY && !function.signature.params[index as usize].is_borrowed()
        }
        Definition::Result(point) => match body.inst_at(point) {
            load @ Inst { op: Op::Load(_), .. } => overwritten_loads.contains(&(load.op, load.object(function.decls))),
            inst => !(0..inst.results.len()).any(|index| inst.is_result_borrowed(index, function.decls)),
        },
    };
    let gets = body.all_insts().filter(is_candidate).filter(|get| may_be_unique(get.args[0]));
    let plans: Vec<DrainPlan> = gets.filter_map(|get| plan_drain(function, &analyses, get)).collect();
    drop(analyses);
    let (mut edits, mut lengths) = (EditBuffer::default(), Substitution::default());
    let changed = !plans.is_empty();
    for plan in plans {
        apply_drain(function, plan, &mut edits, &mut lengths);
    }
    edits.apply(function.body);
    lengths.apply(function.body);
    changed
}

fn plan_drain(function: &Function, analyses: &BodyIndex, get: &Inst) -> Option<DrainPlan> {
    let (body, dominators) = (analyses.body, &analyses.dominators());
    let (array, element) = (get.args[0], get.results[0]);
    let counted_loop = CountedLoop::find(analyses, get.args[1])?;
    let (header, point) = (counted_loop.header, analyses.get_defining_point(element)?);
    let first_point = analyses.use_def().get_first_point(array);
    let is_before_loop = |block: Block| block != header && dominators.dominates(block, header);
    let is_advanced_after_get = |&(edge, step): &(EdgeId, u64)| {
        (1..=MAX_DRAIN_STEP).contains(&step) && dominators.dominates(point.block, edge.from)
    };
    let uses = analyses.use_def().get_uses(array);
    if !is_before_loop(first_point.block)
        || !counted_loop.back_edges.iter().all(is_advanced_after_get)
        || uses.len() > SEARCH_FUEL
    {
        return None;
    }
    let mut length_points = Vec::new();
    for site in uses.iter().filter(|site| site.point != point) {
        let user = body.inst_at(site.point);
        if user.op == Op::Len {
            length_points.push(site.point);
        } else if !is_before_loop(site.point.block) || site.edge_index.is_some() {
            return None;
        }
    }
    if !is_consumed(function, analyses, element) || may_repeat(body, point.block, header) {
        return None;
    }
    let placeholder = Constant::create_any_placeholder(&function.decls.types, body.ty(element))?;
    Some(DrainPlan { point, counted_loop, placeholder, first_point, length_points })
}

/// Returns whether an instruction consumes `element` or one of its fields.
fn is_consumed(function: &Function, analyses: &BodyIndex, element: Value) -> bool {
    let body = analyses.body;
    let search = sparse::try_solve([element], |value, worklist| {
        for site in analyses.use_def().get_uses(value).iter().filter(|site| site.edge_index.is_none()) {
            let user = body.inst_at(site.point);
            if user.consumes(site.operand_index as usize, function.decls, function.signature, body) {
                return None;
            }
            if matches!(user.op, Op::Field { .. }) && body.is_tracked(user.results[0]) {
                worklist.push(user.results[0]);
            }
        }
        Some(())
    });
    search.is_none()
}

/// Returns false if every cycle through `block` passes through `header`.
fn may_repeat(body: &Body, block: Block, header: Block) -> bool {
    let (mut visited, mut fuel) = (IdSet::new(), SEARCH_FUEL);
    let search = sparse::try_solve([block], |current, worklist| {
        for edge in body.blocks[current].edges.iter().filter(|edge| edge.to != header) {
            fuel = fuel.checked_sub(1).filter(|_| edge.to != block)?;
            if visited.insert(edge.to) {
                worklist.push(edge.to);
            }
        }
        Some(())
    });
    search.is_none()
}

fn apply_drain(function: &mut Function, plan: DrainPlan, edits: &mut EditBuffer, lengths: &mut Substitution) {
    let body = &mut *function.body;
    let Inst { args, results, pos, .. } = body.inst_at(plan.point).clone();
    let (array, index, element) = (args[0], args[1], results[0]);
    let (param, rest) = (body.add_value_like(array), body.add_value_like(array));
    let placeholder = body.add_constant(body.ty(element), plan.placeholder);
    body.blocks[plan.counted_loop.header].params.push(param);
    plan.counted_loop.entry.get_mut(body).args.push(array);
    for (edge, _) in plan.counted_loop.back_edges {
        edge.get_mut(body).args.push(rest);
    }
    body.blocks[plan.point.block].insts[plan.point.index()] =
        Inst::new(Op::Drain, [param, index, placeholder], [rest, element], pos);
    if let Some(&first_length_point) = plan.length_points.first() {
        let length = body.add_value_like(body.inst_at(first_length_point).results[0]);
        edits.insert(plan.first_point, Inst::new(Op::Len, [array], [length], pos));
        for point in plan.length_points {
            lengths.replace(body.inst_at(point).results[0], length);
            edits.remove(point);
        }
    }
    function.add_remark(NAME, RemarkKind::Moved, pos, Some(element), Reason::HolderDies);
}

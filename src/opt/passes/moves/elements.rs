//! Takes an element from the instruction that removes it from its array, if an earlier `get` of it is used afterwards.
//!
//! | `%x = get %a, %i`, and then | becomes |
//! | --- | --- |
//! | `set %a, %i, %v` | `exchange %a, %i, %v` |
//! | `slice %a, 1, LENGTH`, if `%i` is 0 | `pop_front %a` |
//! | `slice %a, 0, %i`, if `%i` is the length less 1 | `pop %a` |
//! | `%y = get %a, %j`, `%b = set %a, %i, %y` and `set %b, %j, %x` | `swap_elements %a, %i, %j` |
//!
//! The uses that the removal dominates get the new result. So do the uses of the element's fields and casts, which are
//! read again. The `get` stays, and is the first to trap. An observable release keeps its time: the array holds the
//! element until the removal, whose own release was not the last.

use super::{NAME, has_references};
use crate::analysis::{Effects, Use, sparse};
use crate::ir::{BinaryOp, EditBuffer, IndexKey, Inst, Op, ProgramPoint, Reason, RemarkKind, Value};
use crate::opt::passes::bodies::Function;
use crate::opt::passes::body_index::BodyIndex;
use rustc_hash::{FxHashMap, FxHashSet};

/// The maximum number of `get`s of one element that one removal examines.
const MAX_READS: usize = 8;

/// An instruction that becomes `op`, and so returns the element that it removes.
struct Removal {
    point: ProgramPoint,
    op: Op,
    /// The results of the `get`s of the element.
    elements: Vec<Value>,
    /// The projections of those, each after its operand.
    projections: Vec<Inst>,
    /// The uses of all these values that the removal dominates.
    later_uses: Vec<Use>,
}

/// Two `set`s that exchange two elements.
struct ElementSwap {
    first: ProgramPoint,
    second: ProgramPoint,
}

/// Returns whether it changed `function`.
pub(super) fn move_elements(function: &mut Function, effects: &Effects) -> bool {
    let body = &*function.body;
    let is_counted_update = |inst: &Inst| match inst.op {
        Op::Set => has_references(function, effects, inst.args[2]),
        op => op == Op::Slice,
    };
    if !body.all_insts().any(is_counted_update) {
        return false;
    }
    let analyses = BodyIndex::new(body);
    let mut reads: FxHashMap<(Value, IndexKey), Vec<Value>> = FxHashMap::default();
    let (mut removals, mut swaps, mut swapped_points) = (Vec::new(), Vec::new(), FxHashSet::default());
    for &block in analyses.dominators().preorder() {
        for (index, inst) in body.blocks[block].insts.iter().enumerate() {
            let point = ProgramPoint::new(block, index);
            if inst.op == Op::Get && has_references(function, effects, inst.results[0]) {
                reads.entry((inst.args[0], body.get_index_key(inst.args[1]))).or_default().push(inst.results[0]);
            } else if !is_counted_update(inst) || swapped_points.contains(&point) {
                continue;
            } else if let Some(second) = find_second_set(&analyses, point) {
                swapped_points.insert(second);
                swaps.push(ElementSwap { first: point, second });
            } else if let Some((op, index)) = classify_removal(&analyses, inst)
                && let Some(elements) = reads.get_mut(&(inst.args[0], index))
            {
                // Each `get` serves one removal, which bounds the time.
                let is_earlier = |element: &mut Value| {
                    analyses.get_defining_point(*element).is_some_and(|read| analyses.precedes(read, point))
                };
                let elements = elements.extract_if(elements.len().saturating_sub(MAX_READS).., is_earlier).collect();
                removals.extend(plan_removal(&analyses, point, op, elements));
            }
        }
    }
    drop(analyses);
    let changed = !removals.is_empty() || !swaps.is_empty();
    let mut edits = EditBuffer::default();
    // A removal changes operands by their indices, so all are renamed before any instruction loses one.
    for removal in &removals {
        rename_later_uses(function, removal, &mut edits);
    }
    for removal in removals {
        let inst = &mut function.body.blocks[removal.point.block].insts[removal.point.index()];
        inst.op = removal.op;
        if removal.op != Op::Exchange {
            inst.args = [inst.args[0]].into_iter().collect();
        }
    }
    for ElementSwap { first, second } in swaps {
        let (first_set, second_set) = (function.body.inst_at(first).clone(), function.body.inst_at(second).clone());
        for set in [&first_set, &second_set] {
            function.add_remark(NAME, RemarkKind::Moved, set.pos, Some(set.args[2]), Reason::Applies);
        }
        let args = [first_set.args[0], first_set.args[1], second_set.args[1]];
        edits.remove(first);
        edits.replace(second, [Inst::new(Op::SwapElements, args, second_set.results, first_set.pos)]);
    }
    edits.apply(function.body);
    changed
}

/// If the instruction at `point` is the first of two `set`s that exchange two elements, returns the second.
fn find_second_set(analyses: &BodyIndex, point: ProgramPoint) -> Option<ProgramPoint> {
    let body = analyses.body;
    let first = body.inst_at(point);
    let [only_use] = analyses.use_def().get_uses(first.results[0]) else { return None };
    let second = body.inst_at(only_use.point);
    let is_element_at = |value: Value, index: Value| {
        analyses.use_def().get_defining_inst(value).is_some_and(|read| {
            read.op == Op::Get
                && read.args[0] == first.args[0]
                && body.get_index_key(read.args[1]) == body.get_index_key(index)
        })
    };
    let is_swap = (first.op, second.op) == (Op::Set, Op::Set)
        && only_use.point.block == point.block
        && is_element_at(first.args[2], second.args[1])
        && is_element_at(second.args[2], first.args[1])
        && analyses.get_defining_point(second.args[2]).is_some_and(|read| analyses.precedes(read, point));
    is_swap.then_some(only_use.point)
}

/// If the `set` or `slice` `inst` removes one element, returns the operation that would also return it, and its index.
fn classify_removal(analyses: &BodyIndex, inst: &Inst) -> Option<(Op, IndexKey)> {
    let (body, use_def) = (analyses.body, analyses.use_def());
    if inst.op == Op::Set {
        return Some((Op::Exchange, body.get_index_key(inst.args[1])));
    }
    let is_length = |value: Value| {
        use_def.get_defining_inst(value).is_some_and(|it| it.op == Op::Len && it.args[0] == inst.args[0])
    };
    let is_last_index = |value: Value| {
        use_def.get_defining_inst(value).is_some_and(|it| match it.op {
            Op::Binary(BinaryOp::Sub) => is_length(it.args[0]) && body.scalar(it.args[1]) == Some(1),
            Op::Binary(BinaryOp::Add) => is_length(it.args[0]) && body.scalar(it.args[1]) == Some(u64::MAX),
            _ => false,
        })
    };
    match body.scalar(inst.args[1])? {
        0 if is_last_index(inst.args[2]) => Some((Op::Pop, IndexKey::Value(inst.args[2]))),
        1 if is_length(inst.args[2]) => Some((Op::PopFront, IndexKey::Literal(0))),
        _ => None,
    }
}

/// Returns the plan for the removal at `point`, unless it dominates no use of `elements` or of their projections.
fn plan_removal(analyses: &BodyIndex, point: ProgramPoint, op: Op, elements: Vec<Value>) -> Option<Removal> {
    let body = analyses.body;
    let (mut projections, mut later_uses) = (Vec::new(), Vec::new());
    sparse::solve(elements.iter().copied(), |value, worklist| {
        for &site in analyses.use_def().get_uses(value) {
            let user = body.inst_at(site.point);
            if analyses.precedes(point, site.point) {
                later_uses.push(site);
            } else if matches!(user.op, Op::Field { .. } | Op::Cast)
                && body.is_tracked(user.results[0])
                && analyses.precedes(site.point, point)
            {
                projections.push(user.clone());
                worklist.push(user.results[0]);
            }
        }
    });
    if later_uses.is_empty() { None } else { Some(Removal { point, op, elements, projections, later_uses }) }
}

/// Adds the element to the results of `removal`, and makes its later uses refer to that.
fn rename_later_uses(function: &mut Function, removal: &Removal, edits: &mut EditBuffer) {
    let body = &mut *function.body;
    let moved = body.add_value_like(removal.elements[0]);
    let inst = &mut body.blocks[removal.point.block].insts[removal.point.index()];
    inst.results.push(moved);
    let pos = inst.pos;
    let mut new_values: FxHashMap<Value, Value> = removal.elements.iter().map(|&element| (element, moved)).collect();
    for projection in &removal.projections {
        new_values.insert(projection.results[0], body.add_value_like(projection.results[0]));
    }
    let mut used_values = FxHashSet::default();
    for site in &removal.later_uses {
        let operand = site.get_operand_mut(body);
        *operand = new_values[operand];
        used_values.insert(*operand);
    }
    let mut reads = Vec::new();
    for projection in removal.projections.iter().rev() {
        let (aggregate, result) = (new_values[&projection.args[0]], new_values[&projection.results[0]]);
        if used_values.contains(&result) {
            used_values.insert(aggregate);
            reads.push(Inst::new(projection.op, [aggregate], [result], projection.pos));
        }
    }
    for read in reads.into_iter().rev() {
        edits.insert(removal.point.next(), read);
    }
    function.add_remark(NAME, RemarkKind::Moved, pos, Some(moved), Reason::Replaced(pos));
}

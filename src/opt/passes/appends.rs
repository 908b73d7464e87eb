//! Appends the operands of a temporary array directly, since `append` is associative.
//!
//! ```text
//!   %digit = array i8(%byte)                 %text.1 = append %text, #"line "
//!   %piece = append #"line ", %digit    =>   %longer = push %text.1, %byte
//!   %longer = append %text, %piece
//! ```
//!
//! The second operand of an `append` is a *temporary* if an `append`, a `push` or a short literal defines it, and it has
//! no other use. The operands of a temporary may be temporaries in turn. One is expanded if:
//!
//! - its release is unobservable, and it is defined in the same iteration of the same loop;
//! - no instruction in between may update one of its operands, which now live until the `append`.
//!
//! An operand that stays live could also be the very array that is appended to, whose update would then copy. Where that
//! cannot be excluded, the two lengths are compared at run time, and the original code runs if they are equal.

use super::bodies::{self, Function};
use crate::analysis::{Cfg, Definition, Effects, IdSet, UseDef};
use crate::ir::{
    BinaryOp, Block, Body, CompareOp, Edge, Inst, Module, Op, OperandRole, Pos, ProgramPoint, RcMode, Reason,
    RemarkKind, Traits, Type, Value,
};
use crate::opt::{Context, PassInfo};
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;

const NAME: &str = "appends";
/// The maximum length of an array literal whose elements are pushed one by one.
const MAX_PUSHED_ELEMENTS: usize = 4;
/// The maximum number of instructions and edges between a temporary and the `append` that it is expanded into.
const MAX_DISTANCE: usize = 256;

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Appends the operands of a temporary array directly", run).require_implicit()
}

fn run(module: &mut Module, context: &Context) -> bool {
    let summaries = context.body_summaries(module);
    let updaters = module.defined().filter(|&(func, _)| summaries[func].traits.contains(Traits::UPDATES));
    let candidates = context.workers.filter_map(updaters, |(func, body)| appends_concatenation(body).then_some(func));
    drop(summaries);
    if candidates.is_empty() {
        return false;
    }
    let effects = context.effects(module);
    let is_candidate = |func, _: &_| candidates.binary_search(&func).is_ok();
    bodies::edit_selected(module, context, RcMode::Implicit, is_candidate, |function| {
        let expansions = ExpansionFinder::new(function, &effects).find_expansions();
        apply_expansions(function, &expansions);
        !expansions.is_empty()
    })
}

/// Returns whether the result of `inst` is the concatenation of its operands.
fn is_concatenation(inst: &Inst) -> bool {
    match inst.op {
        Op::Append | Op::Push => true,
        Op::Array { .. } => (1..=MAX_PUSHED_ELEMENTS).contains(&inst.args.len()),
        _ => false,
    }
}

/// Returns whether the second operand of some `append` in `body` is a concatenation.
fn appends_concatenation(body: &Body) -> bool {
    let appended: IdSet<Value> =
        body.all_insts().filter(|inst| inst.op == Op::Append).map(|inst| inst.args[1]).collect();
    !appended.is_empty() && body.all_insts().any(|inst| is_concatenation(inst) && appended.contains(inst.results[0]))
}

/// Groups the arrays that are connected by edges and updates. A web is *private* if all its arrays are created in this
/// body or are constants, and none is ever stored, captured or passed to a call.
struct ArrayWebs {
    webs: UnionFind<u32>,
    /// The representatives of the webs that are not private.
    exposed: IdSet<Value>,
}

impl ArrayWebs {
    fn new(body: &Body) -> ArrayWebs {
        let mut webs = UnionFind::new(body.values.len());
        let mut connect = |source: Value, target: Value| {
            if body.is_tracked(source) {
                webs.union(source.as_u32(), target.as_u32());
            }
        };
        let mut exposed = body.params().to_vec();
        for block in body.blocks.values() {
            for inst in block.all_insts() {
                use OperandRole::*;
                let mut created_count = usize::from(matches!(inst.op, Op::Const | Op::Array { .. } | Op::Fill));
                for (operand, role) in inst.operands_with_roles() {
                    match role {
                        Updated | Truncated => {
                            connect(operand, inst.results[0]);
                            created_count = 1;
                        }
                        Read | Projected | ElementsRetained | Kept | Returned => {}
                        _ => exposed.push(operand),
                    }
                }
                exposed.extend(&inst.results[created_count..]);
            }
            for edge in &block.edges {
                for (&arg, &param) in edge.args.iter().zip(&body.blocks[edge.to].params) {
                    connect(arg, param);
                }
            }
        }
        let exposed = exposed.into_iter().map(|value| Value::from_u32(webs.find_mut(value.as_u32()))).collect();
        ArrayWebs { webs, exposed }
    }

    fn is_exposed(&self, array: Value) -> bool {
        self.exposed.contains(Value::from_u32(self.webs.find(array.as_u32())))
    }

    /// Returns whether `left` and `right` may be two references to one heap array.
    fn may_alias(&self, body: &Body, left: Value, right: Value) -> bool {
        body.is_tracked(left)
            && body.is_tracked(right)
            && body.ty(left) == body.ty(right)
            && (self.webs.equiv(left.as_u32(), right.as_u32()) || self.is_exposed(left) && self.is_exposed(right))
    }
}

/// What replaces the `append` at `point`.
struct Expansion {
    point: ProgramPoint,
    /// Each `append` or `push` in order, with its second operand.
    updates: Vec<(Op, Value)>,
    /// The definitions of the temporaries, each before those of its operands.
    temporaries: Vec<Inst>,
    /// The appended operands that may be the array that is appended to.
    guarded: Vec<Value>,
}

struct ExpansionFinder<'a> {
    function: &'a Function<'a>,
    effects: &'a Effects,
    cfg: Cfg,
    use_def: UseDef<'a>,
    webs: ArrayWebs,
    /// The temporaries of the expansions that were found.
    expanded: IdSet<Value>,
}

impl<'a> ExpansionFinder<'a> {
    fn new(function: &'a Function, effects: &'a Effects) -> ExpansionFinder<'a> {
        let body = &*function.body;
        let (cfg, use_def, webs) = (Cfg::new(body), UseDef::new(body), ArrayWebs::new(body));
        ExpansionFinder { function, effects, cfg, use_def, webs, expanded: IdSet::new() }
    }

    /// Returns the expansions last to first, the order in which the outermost `append` of a tree is found first.
    fn find_expansions(mut self) -> Vec<Expansion> {
        let body = &*self.function.body;
        let mut expansions = Vec::new();
        for block in self.cfg.order().to_vec().into_iter().rev() {
            for (index, inst) in body.blocks[block].insts.iter().enumerate().rev() {
                if inst.op == Op::Append
                    && !self.expanded.contains(inst.results[0])
                    && self.effects.observability().is_unobservable(body.ty(inst.results[0]))
                {
                    expansions.extend(self.expand_append(ProgramPoint::new(block, index), inst));
                }
            }
        }
        expansions
    }

    fn expand_append(&mut self, point: ProgramPoint, append: &Inst) -> Option<Expansion> {
        let body = &*self.function.body;
        let mut expansion = Expansion { point, updates: Vec::new(), temporaries: Vec::new(), guarded: Vec::new() };
        // The operands to visit, last on top, each with whether the original code updates it. If such an operand is
        // also the array that is appended to, that update copies too.
        let mut stack = vec![(Op::Append, append.args[1], false)];
        let mut absorbed = IdSet::new();
        while let Some((op, operand, is_updated)) = stack.pop() {
            if op == Op::Append
                && let Some(inst) = self.find_temporary(operand, point, &absorbed)
            {
                absorbed.insert(operand);
                expansion.temporaries.push(inst.clone());
                stack.extend(inst.args.iter().enumerate().map(|(index, &arg)| match (inst.op, index) {
                    (Op::Append | Op::Push, 0) => (Op::Append, arg, true),
                    (Op::Append, _) => (Op::Append, arg, false),
                    _ => (Op::Push, arg, false),
                }));
                continue;
            }
            if !is_updated && self.webs.may_alias(body, operand, append.args[0]) {
                expansion.guarded.push(operand);
            }
            expansion.updates.push((op, operand));
        }
        self.expanded.union_with(&absorbed);
        expansion.updates.reverse();
        (!expansion.temporaries.is_empty()).then_some(expansion)
    }

    /// Returns the definition of `array`, if it is a temporary that can be expanded into the `append` at `point`.
    /// `absorbed` has the temporaries that were expanded into it so far.
    fn find_temporary(&self, array: Value, point: ProgramPoint, absorbed: &IdSet<Value>) -> Option<&'a Inst> {
        let Definition::Result(definition) = self.use_def.get_definition(array) else { return None };
        let inst = self.use_def.get_defining_inst(array)?;
        let is_absorbed = |other: &Inst| other.results.first().is_some_and(|&result| absorbed.contains(result));
        let is_temporary = is_concatenation(inst)
            && self.use_def.get_uses(array).len() == 1
            && !inst.args.contains(&self.function.body.inst_at(point).args[0])
            && self
                .is_all_between(definition, point, |other| is_absorbed(other) || !self.may_update_operand(other, inst));
        is_temporary.then_some(inst)
    }

    /// Returns whether `inst` may update an array that `temporary` concatenates.
    fn may_update_operand(&self, inst: &Inst, temporary: &Inst) -> bool {
        let body = &*self.function.body;
        // Elements are held for as long as they were by the temporary.
        let array_type = body.ty(temporary.results[0]);
        let mut arrays = temporary.args.iter().filter(|&&arg| body.ty(arg) == array_type && body.is_tracked(arg));
        if inst.op.traits().contains(Traits::UPDATES) {
            return arrays.any(|&array| self.webs.may_alias(body, array, inst.args[0]));
        }
        let inst_effects = self.effects.of_inst(self.function.decls, body, inst);
        inst_effects.traits.contains(Traits::UPDATES)
            && arrays.any(|&array| self.webs.is_exposed(array))
            && (inst.args.iter().any(|&arg| body.is_tracked(arg))
                || inst_effects.summaries().any(|summary| !summary.reads.is_empty()))
    }

    /// Returns whether `predicate` holds for each instruction on the paths from `start` to `end`, which it dominates.
    /// Returns false if those are too many, or if `end` can run again before `start` does.
    fn is_all_between(&self, start: ProgramPoint, end: ProgramPoint, predicate: impl Fn(&Inst) -> bool) -> bool {
        let body = &*self.function.body;
        let mut distance = 0;
        let mut visited = IdSet::new();
        let mut worklist = vec![end];
        while let Some(point) = worklist.pop() {
            let is_first_block = point.block == start.block;
            let first_index = if is_first_block { start.index() + 1 } else { 0 };
            let insts = &body.blocks[point.block].insts[first_index..point.index()];
            let predecessors = if is_first_block { &[] } else { self.cfg.preds(point.block) };
            distance += insts.len() + predecessors.len();
            if distance > MAX_DISTANCE || !insts.iter().all(&predicate) {
                return false;
            }
            for edge in predecessors {
                if edge.from == end.block {
                    return false;
                }
                if visited.insert(edge.from) {
                    worklist.push(ProgramPoint::at_terminator(body, edge.from));
                }
            }
        }
        true
    }
}

/// Applies `expansions`, of which those in one block are ordered last to first.
fn apply_expansions(function: &mut Function, expansions: &[Expansion]) {
    let old_block_count = function.body.blocks.len();
    let mut removed = IdSet::new();
    let mut replacements = FxHashMap::default();
    for expansion in expansions {
        let append = function.body.inst_at(expansion.point).clone();
        for temporary in &expansion.temporaries {
            let result = temporary.results[0];
            function.add_remark(
                NAME,
                RemarkKind::Reassociated,
                temporary.pos,
                Some(result),
                Reason::UnobservableRelease,
            );
            removed.insert(result);
        }
        if expansion.guarded.is_empty() {
            replacements.insert(append.results[0], build_updates(function.body, expansion, &append, append.results[0]));
        } else {
            insert_guarded_updates(function.body, expansion, &append);
        }
    }
    let body = &mut *function.body;
    for block in body.blocks.values_mut() {
        block.rewrite_insts(|_, inst, output| match inst.as_ref().and_then(|inst| inst.results.first()) {
            Some(&result) if removed.contains(result) => {}
            Some(result) if let Some(updates) = replacements.remove(result) => output.extend(updates),
            _ => output.extend(inst),
        });
    }
    if body.blocks.len() != old_block_count {
        body.reorder_blocks(Cfg::new(body).order());
    }
}

/// Returns the updates that replace `append`. The last one defines `result`.
fn build_updates(body: &mut Body, expansion: &Expansion, append: &Inst, result: Value) -> Vec<Inst> {
    let mut array = append.args[0];
    let mut insts = Vec::with_capacity(expansion.updates.len());
    for (index, &(op, operand)) in expansion.updates.iter().enumerate() {
        let updated = if index + 1 == expansion.updates.len() { result } else { body.add_value_like(result) };
        insts.push(Inst::new(op, [array, operand], [updated], append.pos));
        array = updated;
    }
    insts
}

/// Returns copies of the temporaries of `expansion` and of `append`, with new results.
fn copy_original_insts(body: &mut Body, expansion: &Expansion, append: &Inst) -> Vec<Inst> {
    let mut copies = FxHashMap::default();
    let copy_inst = |inst: &Inst| {
        let args: Vec<Value> = inst.args.iter().map(|arg| *copies.get(arg).unwrap_or(arg)).collect();
        let result = body.add_value_like(inst.results[0]);
        copies.insert(inst.results[0], result);
        Inst::new(inst.op, args, [result], inst.pos)
    };
    expansion.temporaries.iter().rev().chain([append]).map(copy_inst).collect()
}

/// Replaces `append` with a branch between the original code and the updates of `expansion`.
fn insert_guarded_updates(body: &mut Body, expansion: &Expansion, append: &Inst) {
    let (block, pos) = (expansion.point.block, append.pos);
    let join = body.split_block(block, expansion.point.index());
    body.blocks[join].insts.remove(0);
    body.blocks[join].params.push(append.results[0]);
    let result = body.add_value_like(append.results[0]);
    let arms = [copy_original_insts(body, expansion, append), build_updates(body, expansion, append, result)];
    body.blocks[block].edges.clear();
    for insts in arms {
        let arm = body.add_block(None, pos);
        body.blocks[arm].set_jump(Edge::new(join, insts.last().map(|inst| inst.results[0])));
        body.blocks[arm].insts = insts;
        body.blocks[block].edges.push(Edge::new(arm, []));
    }
    let length = emit_scalar(body, block, Op::Len, &append.args[..1], Type::I64, pos);
    let mut condition = None;
    for &operand in &expansion.guarded {
        let operand_length = emit_scalar(body, block, Op::Len, &[operand], Type::I64, pos);
        let is_equal = emit_scalar(body, block, Op::Compare(CompareOp::Eq), &[length, operand_length], Type::BOOL, pos);
        condition = Some(condition.map_or(is_equal, |earlier| {
            emit_scalar(body, block, Op::Binary(BinaryOp::Or), &[earlier, is_equal], Type::BOOL, pos)
        }));
    }
    body.blocks[block].term = Inst::new(Op::If, condition, [], pos);
}

/// Adds an instruction to the end of `block`, and returns its result, which has the type `ty`.
fn emit_scalar(body: &mut Body, block: Block, op: Op, args: &[Value], ty: Type, pos: Pos) -> Value {
    let result = body.add_value(ty, None);
    body.blocks[block].insts.push(Inst::new(op, args.iter().copied(), [result], pos));
    result
}

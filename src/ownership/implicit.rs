//! Removes the copies and destroys from a body, so that passes see each object under one name.
//!
//! ```text
//!   %b = copy %a
//!   %n = call @size(%b)          %n = call @size(%a)
//!   destroy %b              =>   keep %a              // only if its release is observable
//!   destroy %a                   keep %a
//! ```
//!
//! An implicit value holds a reference until its last use. Of the explicit references to a value with an observable
//! release, the last is consumed, or destroyed where a `keep` now stands, or left to a trap where an `abandon` now
//! stands. So any other lifetime end releases a reference that is not the last.

use super::kept_holders::add_keep_hints;
use super::last_uses::LastUses;
use crate::analysis::{BodySummary, Cfg, IdSet, InstKindSet, ReleaseObservability, SummaryEntry, compute_components};
use crate::ir::{
    Block, Body, Constant, Decls, EditBuffer, Inst, Op, ProgramPoint, RcMode, Signature, Site, Substitution, Type,
    TypeKind, Value,
};
use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

/// Returns whether the body that `summary` describes is free of the forms that require explicit RC operations.
pub fn can_be_implicit(decls: &Decls, signature: &Signature, summary: &BodySummary) -> bool {
    let has_borrowed_result = |signature: &Signature| signature.results.iter().any(|result| result.is_borrowed());
    let is_borrowing_tail_call =
        |entry| matches!(entry, SummaryEntry::Becomes(func) if has_borrowed_result(&decls.funcs[func].signature));
    !(has_borrowed_result(signature)
        || summary.has_any(InstKindSet::EXPLICIT_ONLY)
        || summary.has_any(InstKindSet::BECOME) && summary.entries().any(is_borrowing_tail_call))
}

/// Makes implicit a valid explicit body that [can be](can_be_implicit), or whose only other forms are views, reused cells
/// and holes. Holes stay as they are.
pub fn make_implicit(decls: &Decls, signature: &Signature, observability: &ReleaseObservability, body: &mut Body) {
    if body.all_insts().any(|inst| inst.op == Op::Keep) {
        add_keep_hints(body, observability);
    }
    if body.may_not_return() {
        abandon_unconsumed(decls, signature, observability, body);
    }
    let mut substitution = Substitution::default();
    for block in body.blocks.keys() {
        let mut insts = std::mem::take(&mut body.blocks[block].insts);
        let mut has_unpack = false;
        insts.retain_mut(|inst| {
            match inst.op {
                Op::Const if !body.constant(inst.args[0]).is_some_and(Constant::is_small) => {}
                Op::Copy | Op::Const => {
                    substitution.replace(inst.results[0], inst.args[0]);
                    return false;
                }
                Op::Keep => return false,
                Op::Abandon if body.ty(inst.args[0]) == Type::CELL => return false,
                Op::Destroy if observability.is_unobservable(body.ty(inst.args[0])) => return false,
                Op::Destroy => inst.op = Op::Keep,
                Op::Unpack { .. } => has_unpack = true,
                Op::Borrow(place) => inst.op = Op::Load(place),
                Op::Extract(place) => {
                    inst.args.remove(1);
                    inst.op = Op::Load(place);
                }
                Op::Drain => {
                    substitution.replace(inst.results.remove(0), inst.args[0]);
                    inst.args.remove(2);
                    inst.op = Op::Get;
                }
                Op::Unwrap => inst.op = Op::Cast,
                Op::View { variant } => inst.op = Op::Make { variant, site: Site::Heap },
                Op::Open { variant, .. } => {
                    inst.results.remove(0);
                    (inst.op, has_unpack) = (Op::Unpack { variant }, true);
                }
                // As a literal it would become a constant, whose first update allocates.
                Op::Array { site: Site::Stack } if is_repeated_literal(body, &inst.args) => {
                    let count = body.add_constant(Type::I64, Constant::Scalar(inst.args.len() as u64));
                    *inst = Inst::new(Op::Fill, [count, inst.args[0]], [inst.results[0]], inst.pos);
                }
                op => {
                    if op.site() == Some(Site::Reuse) {
                        inst.args.remove(inst.args.len() - 1);
                    }
                    inst.op = op.with_site(Site::Heap);
                }
            }
            true
        });
        body.blocks[block].insts = insts;
        if has_unpack {
            body.blocks[block].rewrite_insts(|_, inst, code| match inst {
                Some(Inst { op: Op::Unpack { variant }, args, results, pos }) if !results.is_empty() => {
                    let create_field_read =
                        |(result, field)| Inst::new(Op::Field { variant, field }, [args[0]], [result], pos);
                    code.extend(results.into_iter().zip(0..).map(create_field_read));
                }
                other => code.extend(other),
            });
        }
    }
    substitution.apply(body);
    body.remove_empty_edge_blocks();
    body.rc_mode = RcMode::Implicit;
}

/// Returns whether `elements` are one or more copies of one scalar literal.
fn is_repeated_literal(body: &Body, elements: &[Value]) -> bool {
    let first = elements.first().and_then(|&first| body.scalar(first));
    first.is_some() && elements.iter().all(|&element| body.scalar(element) == first)
}

/// Inserts an `abandon` at each point, on a path to a trap, after which a reference with an observable release is
/// neither used nor consumed.
fn abandon_unconsumed(decls: &Decls, signature: &Signature, observability: &ReleaseObservability, body: &mut Body) {
    // RC insertion never releases a hole.
    let needs_abandon = |body: &Body, value: Value| {
        let ty = body.ty(value);
        body.is_owned(value) && observability.is_observable(ty) && !matches!(decls.types.kind(ty), TypeKind::Hole(_))
    };
    if !body.values.keys().any(|value| needs_abandon(body, value)) {
        return;
    }
    super::cleanup::share_abandoned_values(&decls.types, body, needs_abandon);
    let cfg = Cfg::new(body);
    let can_return = cfg.can_return(body);
    let last_uses = LastUses::new(body, &cfg, |value| needs_abandon(body, value));
    let infinite_loop_values = find_infinite_loop_values(body, &last_uses);
    let mut edits = EditBuffer::default();
    let mut edge_insertions = Vec::new();
    for (block, data) in body.blocks.iter().filter(|(block, _)| !can_return[block.index()]) {
        let create_abandon = |value: Value, pos| Inst::new(Op::Abandon, [value], [], pos);
        for &edge in cfg.preds(block) {
            let mut dead_values = last_uses.compute_dead_on_edge(body, edge);
            let passed = edge.get(body).args.iter().zip(&data.params);
            for (&arg, &param) in passed {
                if body.is_owned(param) {
                    dead_values.remove(arg);
                }
            }
            edge_insertions
                .push((edge, dead_values.iter().map(|value| create_abandon(value, data.pos)).collect::<Vec<Inst>>()));
        }
        let start = ProgramPoint::at_start(block);
        for &param in &data.params {
            if needs_abandon(body, param) && !last_uses.is_live_at(block, param) {
                edits.insert(start, create_abandon(param, data.pos));
            }
        }
        // These get a `destroy`, since that is what the caller turns into a `keep`.
        for &value in infinite_loop_values.get(&block).into_iter().flatten() {
            edits.insert(start, Inst::new(Op::Destroy, [value], [], data.pos));
        }
        for (index, inst) in data.insts.iter().enumerate() {
            let consumed =
                inst.args.iter().enumerate().filter(|&(arg_index, _)| inst.consumes(arg_index, decls, signature, body));
            let consumed: IdSet<Value> = consumed.map(|(_, &arg)| arg).collect();
            for &value in last_uses.get_dead_after_inst(ProgramPoint::new(block, index)) {
                if !consumed.contains(value) {
                    edits.insert(ProgramPoint::new(block, index).next(), create_abandon(value, inst.pos));
                }
            }
        }
    }
    edits.apply(body);
    for (edge, code) in edge_insertions {
        let is_only_entry = cfg.preds(edge.get(body).to).len() == 1;
        body.insert_on_edge(edge.from, edge.index as usize, is_only_entry, code);
    }
}

/// Returns the values that each block of a loop without an exit must keep. No trap follows such a loop at which to
/// abandon them, and their other uses in the loop may all be removed.
fn find_infinite_loop_values(body: &Body, last_uses: &LastUses) -> FxHashMap<Block, Vec<Value>> {
    let successors = |block: usize| body.blocks[Block::new(block)].edges.iter().map(|edge| edge.to.index());
    let edges = (0..body.blocks.len()).flat_map(|from| successors(from).map(move |to| (from, to)));
    let mut kept_values = FxHashMap::default();
    for mut component in compute_components(body.blocks.len(), edges) {
        component.sort_unstable();
        let has_no_exit = |&block: &usize| successors(block).all(|to| component.binary_search(&to).is_ok());
        if successors(component[0]).next().is_some() && component.iter().all(has_no_exit) {
            for block in component.iter().map(|&block| Block::new(block)) {
                let params = body.blocks[block].params.iter().copied();
                kept_values.insert(block, params.filter(|&param| last_uses.is_live_at(block, param)).collect());
            }
            // A value that is defined outside is live throughout the loop, so it suffices that one block keeps it.
            kept_values
                .insert(Block::new(component[0]), last_uses.get_live_in(Block::new(component[0])).iter().collect());
        }
    }
    kept_values
}

//! The remarks of RC insertion, other than the reason for each copy: which lifetime ends are fixed, and which loads no
//! longer retain.

use super::NAME;
use crate::analysis::{Cfg, Effects};
use crate::ir::{Block, Body, Inst, Op, ProgramPoint, Reason, Remark, RemarkKind, Traits, Value};
use crate::opt::passes::bodies::Function;
use crate::ownership::LastUses;
use rustc_hash::FxHashMap;

/// The maximum number of instructions that are searched backward for the one that fixes a lifetime end.
const MAX_SEARCH_DISTANCE: usize = 200;

/// Adds a remark for each `keep` in the implicit `function` that delays a release past an instruction that can observe
/// it.
pub fn add_fixed_lifetime_remarks(function: &mut Function, effects: &Effects) {
    let body = &*function.body;
    let cfg = Cfg::new(body);
    let last_uses = LastUses::new(body, &cfg, |value| body.is_tracked(value));
    let mut remarks = Vec::new();
    for (block, data) in &body.blocks {
        for (index, keep) in data.insts.iter().enumerate().filter(|(_, inst)| inst.op == Op::Keep) {
            let point = ProgramPoint::new(block, index);
            if let Some(&value) = last_uses.get_dead_after_inst(ProgramPoint::new(block, index)).first()
                && let Some(observer) = find_release_observer(function, effects, &cfg, point, value)
                && let Some(witness_type) = effects.observability().get_witness_type(body.ty(value))
            {
                remarks.push((keep.pos, value, Reason::ObservableRelease(witness_type, observer.pos)));
            }
        }
    }
    for (pos, value, reason) in remarks {
        function.add_remark(NAME, RemarkKind::Pinned, pos, Some(value), reason);
    }
}

/// Returns an instruction that could observe an earlier release of `value`, between its previous use and `keep_point`.
fn find_release_observer<'a>(
    function: &'a Function,
    effects: &Effects,
    cfg: &'a Cfg,
    keep_point: ProgramPoint,
    value: Value,
) -> Option<&'a Inst> {
    let body = &*function.body;
    let observing_traits = Traits::EVENT | Traits::OBSERVES | Traits::RELEASES;
    iter_preceding_insts(body, cfg, keep_point)
        .take(MAX_SEARCH_DISTANCE)
        .filter(|inst| inst.op != Op::Keep)
        .take_while(|inst| !inst.args.contains(&value) && !inst.results.contains(&value))
        .find(|inst| effects.of_inst(function.decls, body, inst).traits.intersects(observing_traits))
}

/// Returns the instructions on one path to `point`, in reverse order.
fn iter_preceding_insts<'a>(body: &'a Body, cfg: &'a Cfg, point: ProgramPoint) -> impl Iterator<Item = &'a Inst> {
    let get_first_predecessor = |&block: &Block| cfg.preds(block).first().map(|edge| edge.from);
    let predecessors = std::iter::successors(get_first_predecessor(&point.block), get_first_predecessor);
    let same_block = body.blocks[point.block].insts[..point.index()].iter().rev();
    same_block.chain(predecessors.flat_map(|block| body.blocks[block].all_insts().rev()))
}

/// Adds a `Removed` remark for each `borrow` in the explicit `body`.
pub fn add_borrowed_load_remarks(body: &mut Body) {
    let mut remarks = Vec::new();
    for inst in body.all_insts() {
        if let Op::Borrow(place) = inst.op {
            let (value, reason) = (Some(inst.results[0]), Reason::NotWritten(place));
            remarks.push(Remark { pass: NAME, kind: RemarkKind::Removed, pos: inst.pos, value, reason });
        }
    }
    // They come first, so that the remark of a load whose retain has only moved is the first to be retracted.
    body.remarks.splice(..0, remarks);
}

/// For each inserted copy of a value, retracts one `Removed` remark about that value, if there is any.
pub fn retract_removal_remarks(body: &mut Body) {
    let mut copy_counts: FxHashMap<Option<Value>, usize> = FxHashMap::default();
    for remark in body.remarks.iter().filter(|remark| matches!(remark.kind, RemarkKind::Retained { .. })) {
        *copy_counts.entry(remark.value).or_default() += 1;
    }
    body.remarks.retain(|remark| match copy_counts.get_mut(&remark.value) {
        Some(copy_count) if *copy_count > 0 && remark.kind == RemarkKind::Removed => {
            *copy_count -= 1;
            false
        }
        _ => true,
    });
}

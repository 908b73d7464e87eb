//! Marks the lifetime ends of the borrowed values that `strip` turns into owned ones, and that can hold their own borrow
//! source: the results of `view` and of calls.
//!
//! ```text
//!   %pair = view Pair.Of(%a, %b)        %pair = make Pair.Of(%a, %b)
//!   call @show(%pair)              =>   call @show(%pair)
//!                                       keep %pair
//!   print "done"                        print "done"
//!   destroy %a                          keep %a
//! ```
//!
//! Without `keep %pair`, `unpin` would take `%pair` to hold `%a` to the end of the block, and remove `keep %a`. The added
//! release is never the last, since the borrow source is alive at each use of the value.

use crate::analysis::{Cfg, EdgeId, IdSet, ReleaseObservability};
use crate::ir::{Body, EditBuffer, Inst, Op, ProgramPoint, Value};
use crate::ownership::LastUses;

/// Inserts a `destroy`, which `strip` turns into a `keep`, at each lifetime end of those values in the explicit `body`.
pub fn mark_lifetime_ends(body: &mut Body, observability: &ReleaseObservability) {
    let is_candidate = |value: &&Value| body.values[**value].borrowed && observability.is_observable(body.ty(**value));
    let producers = body.all_insts().filter(|inst| matches!(inst.op, Op::View { .. } | Op::Call(_)));
    let mut selected: IdSet<Value> = producers.flat_map(|inst| &inst.results).filter(is_candidate).copied().collect();
    if selected.is_empty() {
        return;
    }
    // They may continue under the name of a block parameter.
    let block_params = || body.blocks.values().skip(1).flat_map(|block| &block.params);
    selected.extend(block_params().filter(is_candidate).copied());

    let cfg = Cfg::new(body);
    let last_uses = LastUses::new(body, &cfg, |value| selected.contains(value));
    let (mut edits, mut edge_insts) = (EditBuffer::default(), Vec::new());
    for (block, data) in &body.blocks {
        let create_destroy = |value: Value| Inst::new(Op::Destroy, [value], [], data.term.pos);
        for &param in &data.params {
            if selected.contains(param) && !last_uses.is_live_at(block, param) {
                edits.insert(ProgramPoint::at_start(block), create_destroy(param));
            }
        }
        for (index, inst) in data.insts.iter().enumerate() {
            for &value in last_uses.get_dead_after_inst(ProgramPoint::new(block, index)) {
                edits.insert(ProgramPoint::new(block, index + 1), Inst { pos: inst.pos, ..create_destroy(value) });
            }
        }
        for index in 0..data.edges.len() as u32 {
            let edge = EdgeId { from: block, index };
            edge_insts.push((
                edge,
                last_uses.compute_dead_on_edge(body, edge).iter().map(create_destroy).collect::<Vec<Inst>>(),
            ));
        }
    }
    edits.apply(body);
    for (edge, insts) in edge_insts {
        let is_only_predecessor = cfg.preds(edge.get(body).to).len() == 1;
        body.insert_on_edge(edge.from, edge.index as usize, is_only_predecessor, insts);
    }
}

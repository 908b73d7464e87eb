//! Finds the values that are cheaper to own from their definition on.
//!
//! ```text
//!   %node = get %queue, %at                 %node.1 = get %queue, %at
//!   %edges = borrow %node, edges            %node = copy %node.1
//!   %node.1 = copy %node                    %edges = borrow %node, edges
//!   br ^loop                          =>    br ^loop
//! ^loop:                                  ^loop:
//!   %edges.1 = borrow %node.1, edges
//!   %next = get %edges.1, %i                %next = get %edges, %i
//! ```
//!
//! A value that is copied before the end of its defining block costs the same retain if it is copied at its definition.
//! Its borrowers then need no rematerialization, which matters in a loop. Owning a value is always legal.

use super::flow::BlockCode;
use super::tracker::OwnershipTracker;
use crate::ir::{Op, Reason, RemarkKind, Value};
use crate::ownership::Source;
use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

/// Returns the values to copy at their definition, each with the reason for its copy.
pub fn find_early_copies(tracker: &OwnershipTracker<'_>, blocks: &[BlockCode]) -> Vec<(Value, Reason)> {
    let (borrow_sources, cfg) = (tracker.borrow_sources, tracker.borrow_sources.cfg);
    if tracker.last_rematerialization_ranks.is_empty() || cfg.is_tree() {
        return Vec::new();
    }
    let loop_headers = cfg.order().iter().filter(|&&block| cfg.is_loop_head(block));
    let header_ranks: Vec<u32> = loop_headers.map(|&block| cfg.rank(block)).collect();
    let count_headers_up_to = |rank: u32| header_ranks.partition_point(|&header_rank| header_rank <= rank);

    // The candidates, keyed by their owned copies: a loop header lies between the definition and a rematerialization.
    let mut candidates: FxHashMap<Value, Value> = FxHashMap::default();
    for (&value, &last_rank) in &tracker.last_rematerialization_ranks {
        if matches!(borrow_sources.get_source(value), Source::Inst(_))
            && count_headers_up_to(cfg.rank(borrow_sources.get_defining_block(value))) < count_headers_up_to(last_rank)
            && let Some(&owned_copy) = tracker.owned_copies.get(&value)
        {
            candidates.insert(owned_copy, value);
        }
    }
    if candidates.is_empty() {
        return Vec::new();
    }

    let mut early_copies: FxHashMap<Value, Reason> = FxHashMap::default();
    for (block, data) in &borrow_sources.body.blocks {
        let emitted = &blocks[block.index()];
        let jump_edges = if data.edges.len() == 1 { &emitted.edges[..] } else { &[] };
        let mut record_copy = |owned_copy: Value, reason: Reason| {
            if let Some(&value) = candidates.get(&owned_copy)
                && borrow_sources.get_defining_block(value) == block
            {
                early_copies.insert(value, reason);
            }
        };
        for code in jump_edges.iter().map(|edge| &edge.code).chain([&emitted.code]) {
            for copy in code.insts.iter().filter(|inst| matches!(inst.op, Op::Copy)) {
                record_copy(copy.results[0], Reason::Applies);
            }
            for remark in &code.remarks {
                if let RemarkKind::Retained { result } = remark.kind {
                    record_copy(result, remark.reason);
                }
            }
        }
    }
    early_copies.into_iter().collect()
}

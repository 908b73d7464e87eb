//! Finds the releases at the end of the program that would only return cells to the pool just before the process exits.

use crate::ir::{Block, Body, FuncId, Inst, Op, Value};
use crate::layout::Fact;
use crate::llvm::Allocator;
use crate::llvm::plan::Plan;
use rustc_hash::FxHashSet;

/// Returns the block and the operand of each `destroy` in `body` that can be omitted, because the program can only
/// print and exit after it. `order` has the blocks in reverse postorder.
pub fn find_releases_at_exit(plan: &Plan, func: FuncId, body: &Body, order: &[Block]) -> FxHashSet<(Block, Value)> {
    let mut releases = FxHashSet::default();
    if !is_last_to_run(plan, func) {
        return releases;
    }
    let is_allowed_at_exit = |inst: &Inst| match inst.op {
        Op::Destroy => !plan.get_traits(body.ty(inst.args[0])).has_observable_drop,
        op => op.is_arithmetic() || matches!(op, Op::Print | Op::Field { .. } | Op::Len),
    };
    // The blocks from whose start only allowed instructions run.
    let mut exit_blocks = FxHashSet::default();
    for &block in order.iter().rev() {
        let data = &body.blocks[block];
        if !matches!(data.term.op, Op::Ret | Op::Br | Op::If | Op::Switch | Op::Match)
            || !data.edges.iter().all(|edge| exit_blocks.contains(&edge.to))
        {
            continue;
        }
        let suffix_start = data.insts.iter().rposition(|inst| !is_allowed_at_exit(inst)).map_or(0, |index| index + 1);
        for inst in &data.insts[suffix_start..] {
            if inst.op == Op::Destroy && !plan.get_traits(body.ty(inst.args[0])).drops_outside_pool {
                releases.insert((block, inst.args[0]));
            }
        }
        if suffix_start == 0 {
            exit_blocks.insert(block);
        }
    }
    releases
}

/// Returns whether none of the program's code runs after `func` returns, and no counter reports its pool allocations.
fn is_last_to_run(plan: &Plan, func: FuncId) -> bool {
    let has_observable_release = |ty| plan.get_traits(ty).has_observable_drop;
    plan.decls.funcs[func].name == "main"
        && plan.options.allocator == Allocator::Pool
        && !plan.has_counters()
        && !plan.usage.facts.iter().any(|fact| matches!(fact, Fact::ExposesToC(_) | Fact::CallsMain))
        && !plan.decls.globals.values().any(|global| has_observable_release(global.ty))
}

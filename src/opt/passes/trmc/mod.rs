//! Tail recursion modulo cons: a function that returns its own result inside new cells builds them top down, in a loop.
//!
//! ```text
//!   fn @double(%list: &List) -> List {              %start = hole List
//!                                                   br ^again(%list.0, %start)
//!                                                 ^again(%list: &List, %hole: #hole List):
//!     ...                                           ...
//!     %rest = call @double(%tail)             =>    %longer = extend %hole, Cons.tail(%twice)
//!     %r = make List.Cons(%twice, %rest)            br ^again(%tail, %longer)
//!     ret %r
//!   ^nil:                                         ^nil:
//!     ret %nil                                      %whole = plug %hole, %nil
//!                                                   ret %whole
//! ```
//!
//! A function that adds to, multiplies or masks its own integer result carries an integer accumulator in the same way.
//!
//! [`sites`] lists the conditions on a call. The function must also:
//!
//! - have no `stack` bytes, since each activation needs its own;
//! - `become` no other function, unless that one can `become` only itself. Such a tail call turns into a `call`, so
//!   that its result can be plugged in, and a chain of them must not grow the stack.

mod accumulator;
mod sites;

use super::bodies::{self, Function};
use super::loops::{has_hole, has_stack_bytes};
use super::splice::expand_become;
use crate::analysis::{Effects, IdSet};
use crate::ir::{Block, Body, Edge, FuncId, Inst, Module, Op, RcMode, Reason, RemarkKind, Value};
use crate::opt::{Context, PassInfo};
use accumulator::Accumulator;
use sites::{LoopPlan, RecursiveCall, ReturnBlock, Wrapper, plan_loop};

const NAME: &str = "trmc";

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Turns recursion under a constructor, a sum or a product into a loop", run)
}

fn run(module: &mut Module, context: &Context) -> bool {
    let candidates = find_candidates(module, context);
    if candidates.is_empty() {
        return false;
    }
    let effects = context.effects(module);
    bodies::edit_selected(
        module,
        context,
        RcMode::Explicit,
        |func, _| candidates.contains(func),
        |function| convert_to_loop(function, &effects),
    )
}

fn find_candidates(module: &Module, context: &Context) -> IdSet<FuncId> {
    let owns_results =
        |func: FuncId| module.decls.funcs[func].signature.results.iter().all(|result| !result.is_borrowed());
    let body_summaries = context.body_summaries(module);
    let recursive = module.defined().filter(|&(func, _)| body_summaries[func].may_call(func) && owns_results(func));
    let candidates = context.workers.map(recursive, |(func, body)| is_candidate(module, func, body).then_some(func));
    candidates.into_iter().flatten().collect()
}

/// Returns whether `func` meets the conditions on the function, and wraps the result of some call of itself.
fn is_candidate(module: &Module, func: FuncId, body: &Body) -> bool {
    let calls = body.all_insts().filter(|inst| inst.op == Op::Call(func));
    let call_results: IdSet<Value> = calls.flat_map(|call| call.results.iter().copied()).collect();
    let is_wrapper = |inst: &Inst| {
        inst.args.iter().any(|&arg| call_results.contains(arg))
            && Accumulator::for_inst(&module.decls, body, inst).is_some()
    };
    if call_results.is_empty() || !body.all_insts().any(is_wrapper) {
        return false;
    }
    let mut tail_calls: Vec<Op> = iter_non_self_tail_calls(func, body).collect();
    tail_calls.dedup();
    let ends_chain = |callee: FuncId| iter_non_self_tail_calls(callee, &module.bodies[callee]).next().is_none();
    tail_calls.into_iter().all(|op| op.callee().is_some_and(ends_chain)) && !has_stack_bytes(body) && !has_hole(body)
}

fn iter_non_self_tail_calls(func: FuncId, body: &Body) -> impl Iterator<Item = Op> {
    let ops = body.blocks.values().map(|block| block.term.op);
    ops.filter(move |&op| matches!(op, Op::Become(_) | Op::BecomeClosure) && op != Op::Become(func))
}

/// Replaces the eligible recursive calls of `function` with back edges. Returns whether there was any.
fn convert_to_loop(function: &mut Function, effects: &Effects) -> bool {
    let Some(plan) = plan_loop(function, effects) else { return false };
    let result_type = function.signature.results[plan.result_index].ty;
    let initial_value = plan.accumulator.add_value(function.body, result_type);
    let loop_value = plan.accumulator.add_value(function.body, result_type);
    for call in &plan.calls {
        function.add_remark(NAME, RemarkKind::TailCall, function.body.inst_at(call.point).pos, None, Reason::Applies);
        replace_call_with_back_edges(function.body, call, loop_value);
    }
    for block in function.body.blocks.keys() {
        rewrite_exit(function, block, &plan, loop_value);
    }
    let body = &mut *function.body;
    let header = body.prepend_entry_block("again");
    let identity = plan.accumulator.build_identity(body, initial_value, body.blocks[Body::ENTRY].pos);
    let entry = &mut body.blocks[Body::ENTRY];
    entry.insts.push(identity);
    entry.edges[0].args.push(initial_value);
    body.blocks[header].params.push(loop_value);
    true
}

/// Removes `call`. Each of its return blocks updates the accumulator `loop_value` instead, and jumps to the entry
/// block.
fn replace_call_with_back_edges(body: &mut Body, call: &RecursiveCall, loop_value: Value) {
    let call_args = body.inst_at(call.point).args.clone();
    for &ReturnBlock { block, ref wrappers } in &call.return_blocks {
        let mut current = loop_value;
        for &Wrapper { inst_index, operand_index } in wrappers.iter().rev() {
            let updated = body.add_value_like(current);
            let insts = &mut body.blocks[block].insts;
            let mut inst = insts.remove(inst_index);
            Accumulator::defer_inst(&mut inst, operand_index, current, updated);
            insts.push(inst);
            current = updated;
        }
        body.blocks[block].set_jump(Edge::new(Body::ENTRY, call_args.iter().copied().chain([current])));
    }
    body.blocks[call.point.block].insts.remove(call.point.index());
}

/// If `block` exits `function`, turns a tail call of `function` itself into a back edge, or else applies the
/// accumulator `loop_value` to the returned value.
fn rewrite_exit(function: &mut Function, block: Block, plan: &LoopPlan, loop_value: Value) {
    let body = &mut *function.body;
    if body.blocks[block].term.op == Op::Become(function.id) {
        let args = std::mem::take(&mut body.blocks[block].term.args);
        body.blocks[block].set_jump(Edge::new(Body::ENTRY, args.into_iter().chain([loop_value])));
        return;
    }
    expand_become(function.decls, body, block);
    if body.blocks[block].term.op == Op::Ret {
        let name = body.add_name("whole");
        let final_result = body.add_value(function.signature.results[plan.result_index].ty, Some(name));
        let data = &mut body.blocks[block];
        let base_result = std::mem::replace(&mut data.term.args[plan.result_index], final_result);
        let final_op = plan.accumulator.get_final_op();
        data.insts.push(Inst::new(final_op, [loop_value, base_result], [final_result], data.term.pos));
    }
}

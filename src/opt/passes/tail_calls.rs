//! Turns a recursive call in tail position into a `become`, which uses no stack.
//!
//! ```text
//!   %r = call @odd(%tail)          destroy %scratch
//!   destroy %scratch         =>    become @odd(%tail)
//!   ret %r
//! ```
//!
//! A call is converted if:
//!
//! - its callee is in the caller's component of the call graph, and has the same results;
//! - only `destroy`s with an unobservable release come between it and the `ret` of its results. They move above it;
//! - it borrows no [frame-dependent](FrameDependentValues) value, so none of those `destroy`s ends a loan either;
//! - the function has no `stack` bytes, which the callee might be using.

use super::bodies::Function;
use super::loops::has_stack_bytes;
use crate::analysis::{CallGraph, FrameDependentValues};
use crate::ir::{BlockData, Body, Decls, FuncId, Inst, Module, Op, ProgramPoint, Reason, RemarkKind};
use crate::opt::{Context, PassInfo};
use std::cell::LazyCell;

const NAME: &str = "tail-calls";

pub(super) fn info() -> PassInfo {
    PassInfo::new(
        NAME,
        "Turns recursive calls in tail position into `become`, moving unobservable releases above them",
        run,
    )
}

/// A call that can be converted if the `destroy`s after it are unobservable.
struct TailCall {
    caller: FuncId,
    point: ProgramPoint,
    callee: FuncId,
}

fn run(module: &mut Module, context: &Context) -> bool {
    let decls = &module.decls;
    let call_graph = context.call_graph(module);
    let recursive = module.defined().filter(|&(func, _)| call_graph.is_recursive(func));
    let calls_by_caller =
        context.workers.map(recursive, |(func, body)| find_tail_calls(decls, &call_graph, func, body));
    let mut calls: Vec<TailCall> = calls_by_caller.into_iter().flatten().collect();
    remove_calls_with_observable_cleanup(module, context, &mut calls);
    for call in &calls {
        convert_to_become(&mut Function::new(decls, call.caller, &mut module.bodies[call.caller], context), call);
    }
    !calls.is_empty()
}

fn find_tail_calls(decls: &Decls, call_graph: &CallGraph, caller: FuncId, body: &Body) -> Vec<TailCall> {
    let frame_dependent = LazyCell::new(|| FrameDependentValues::for_tail_call(decls, body));
    let mut calls = Vec::new();
    for (block, data) in &body.blocks {
        if let Some((index, callee)) = find_returned_call(data)
            && call_graph.is_same_component(caller, callee)
            && decls.funcs[callee].signature.results == decls.funcs[caller].signature.results
            && !frame_dependent.is_borrowed_by(decls, &data.insts[index])
        {
            calls.push(TailCall { caller, point: ProgramPoint::new(block, index), callee });
        }
    }
    if calls.is_empty() || has_stack_bytes(body) { Vec::new() } else { calls }
}

/// Returns the index and the callee of a call whose results `block` returns, with only `destroy`s in between.
fn find_returned_call(block: &BlockData) -> Option<(usize, FuncId)> {
    if block.term.op != Op::Ret {
        return None;
    }
    let index = block.insts.iter().rposition(|inst| inst.op != Op::Destroy)?;
    match block.insts[index].op {
        Op::Call(callee) if block.insts[index].results == block.term.args => Some((index, callee)),
        _ => None,
    }
}

fn remove_calls_with_observable_cleanup(module: &Module, context: &Context, calls: &mut Vec<TailCall>) {
    let effects = LazyCell::new(|| context.effects(module));
    calls.retain(|call| {
        let body = &module.bodies[call.caller];
        let destroys = &body.blocks[call.point.block].insts[call.point.index() + 1..];
        destroys.iter().all(|destroy| effects.observability().is_unobservable(body.ty(destroy.args[0])))
    });
}

fn convert_to_become(function: &mut Function, call: &TailCall) {
    let data = &mut function.body.blocks[call.point.block];
    let Inst { args, pos, .. } = data.insts.remove(call.point.index());
    data.term = Inst::new(Op::Become(call.callee), args, [], pos);
    function.add_remark(NAME, RemarkKind::TailCall, pos, None, Reason::Applies);
}

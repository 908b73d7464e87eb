//! Turns a function's tail calls of itself into a loop.
//!
//! ```text
//!   fn @last(%list: List, %seen: i64) -> i64 {       fn @last(%list.0: List, %seen.0: i64) -> i64 {
//!                                                      br ^again(%list.0, %seen.0)
//!                                               =>   ^again(%list: List, %seen: i64):
//!     ...                                              ...
//!     %r = call @last(%tail, %head)                    br ^again(%tail, %head)
//!     ret %r
//! ```
//!
//! A `become` of the function itself is converted, and so is a `call` of it whose results are returned immediately, if:
//!
//! - the function has no `stack` bytes, which each call allocates anew, and no `hole`, which must be in the entry
//!   block;
//! - some other exit remains, since only a later use keeps alive a value whose release is observable;
//! - for a `call`, no `become` of another function borrows. A value that a `become` borrows must come from the caller,
//!   and the arguments of a `call` need not.

use super::bodies::{self, Function};
use super::splice::returns_call_of;
use crate::ir::{BlockData, Body, Edge, Inst, Module, Op, RcMode, Reason, RemarkKind};
use crate::opt::{Context, PassInfo};

const NAME: &str = "loops";

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Turns a function's tail calls of itself into a loop", run).require_implicit()
}

fn run(module: &mut Module, context: &Context) -> bool {
    bodies::edit_recursive(module, context, RcMode::Implicit, convert_tail_recursion)
}

fn convert_tail_recursion(function: &mut Function) -> bool {
    let func = function.id;
    let body = &*function.body;
    let becomes_itself = |block: &BlockData| block.term.op == Op::Become(func);
    if !body.blocks.values().any(|block| becomes_itself(block) || returns_call_of(func, block)) {
        return false;
    }
    let has_borrowed_results = function.signature.results.iter().any(|result| result.is_borrowed());
    if has_borrowed_results || has_stack_bytes(body) || has_hole(body) {
        return false;
    }
    let can_convert_calls =
        !body.blocks.values().any(|block| !becomes_itself(block) && is_borrowing_become(function, &block.term));
    let is_convertible = |block: &BlockData| becomes_itself(block) || can_convert_calls && returns_call_of(func, block);
    let iter_exits = || body.blocks.values().filter(|block| block.edges.is_empty());
    if iter_exits().all(is_convertible) || !iter_exits().any(is_convertible) {
        return false;
    }
    for block in function.body.blocks.keys() {
        let data = &mut function.body.blocks[block];
        if is_convertible(data) {
            let call = if data.term.op == Op::Ret
                && let Some(call) = data.insts.pop()
            {
                call
            } else {
                data.term.clone()
            };
            data.set_jump(Edge::new(Body::ENTRY, call.args));
            function.add_remark(NAME, RemarkKind::TailCall, call.pos, None, Reason::Applies);
        }
    }
    function.body.prepend_entry_block("again");
    true
}

/// Returns whether `term` is a `become` that borrows a counted value.
fn is_borrowing_become(function: &Function, term: &Inst) -> bool {
    let Function { decls, signature, body, .. } = function;
    let is_borrowed = |index: usize| body.is_tracked(term.args[index]) && !term.consumes(index, decls, signature, body);
    matches!(term.op, Op::Become(_) | Op::BecomeClosure) && (0..term.args.len()).any(is_borrowed)
}

/// Returns whether `body` has `stack` bytes. If so, each call needs its own frame until it returns.
pub(super) fn has_stack_bytes(body: &Body) -> bool {
    body.all_insts().any(|inst| matches!(inst.op, Op::StackBytes { .. }))
}

/// Returns whether `body` has a `hole`, which must stay in its entry block.
pub(super) fn has_hole(body: &Body) -> bool {
    body.blocks[Body::ENTRY].insts.iter().any(|inst| inst.op == Op::Hole)
}

//! A quick test for the values that may be worth splitting. Most escape in the block that builds them, on every path.

use super::candidates::is_immutable_constructor;
use crate::analysis::Shapes;
use crate::ir::{Body, Decls, Inst, Op, Value};
use cranelift_entity::EntityRef;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Other,
    /// An allocation, or an unboxed value that holds one, that escapes in its block or was built in an earlier one.
    Allocated,
    /// Such a value that was built in the current block, and has not escaped so far.
    Pending,
}

/// Returns whether the immutable constructor `inst` allocates.
fn needs_cell(shapes: &Shapes, body: &Body, inst: &Inst) -> bool {
    match inst.op {
        Op::Make { variant, .. } => shapes.cell_size(body.ty(inst.results[0]), variant).is_some(),
        Op::Erase => shapes.slots(body.ty(inst.args[0])).len() > 1,
        _ => !inst.args.is_empty(),
    }
}

/// Returns the results of the `new`s and immutable constructors of `body` that allocate, or hold an allocation, and that
/// no instruction of their own block needs.
pub fn find_allocations(decls: &Decls, shapes: &Shapes, body: &Body) -> Vec<Value> {
    let mut states = vec![State::Other; body.values.len()];
    let (mut allocations, mut built) = (Vec::new(), Vec::new());
    for block in body.blocks.values() {
        for inst in block.all_insts() {
            let mut holds_allocation = false;
            if !built.is_empty() || is_immutable_constructor(inst) {
                let is_read =
                    matches!(inst.op, Op::Field { .. } | Op::Cast | Op::Copy | Op::Is(_) | Op::Keep | Op::Abandon)
                        || inst.object(decls).is_some();
                for arg in inst.args.iter().skip(usize::from(is_read)) {
                    if states[arg.index()] != State::Other {
                        (states[arg.index()], holds_allocation) = (State::Allocated, true);
                    }
                }
            }
            if matches!(inst.op, Op::New { .. })
                || is_immutable_constructor(inst) && (holds_allocation || needs_cell(shapes, body, inst))
            {
                states[inst.results[0].index()] = State::Pending;
                built.push(inst.results[0]);
            } else if inst.op == Op::Cast && states[inst.args[0].index()] != State::Other {
                states[inst.results[0].index()] = State::Allocated;
            }
        }
        // Only objects of a class can stay virtual as the arguments of a jump.
        let passed = if block.term.op == Op::Br { &block.edges[0].args[..] } else { &[] };
        for &arg in passed {
            if states[arg.index()] == State::Pending && decls.types.class(body.ty(arg)).is_none() {
                states[arg.index()] = State::Allocated;
            }
        }
        for value in built.drain(..) {
            if std::mem::replace(&mut states[value.index()], State::Allocated) == State::Pending {
                allocations.push(value);
            }
        }
    }
    allocations
}

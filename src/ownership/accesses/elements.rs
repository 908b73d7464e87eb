//! Expands the exclusive accesses of array elements. The gap becomes the array itself.
//!
//! | | the element type has a placeholder | otherwise |
//! | --- | --- | --- |
//! | `begin_element` | `exchange` for the placeholder | `swap_elements` with the last element, and `pop` |
//! | `end_element` | `set` | `push`, and the same `swap_elements` |

use crate::ir::{BinaryOp, Body, Constant, Inst, Op, Type, Types, Value};
use rustc_hash::FxHashMap;

struct ElementAccess {
    index: Value,
    filler: Filler,
}

/// What stands at the accessed index.
#[derive(Clone, Copy)]
enum Filler {
    Placeholder(Value),
    /// The last element, whose index this value is.
    LastElement(Value),
}

pub(super) fn expand_element_accesses(types: &Types, body: &mut Body) {
    let begins: Vec<Inst> = body.all_insts().filter(|inst| inst.op == Op::BeginElement).cloned().collect();
    if begins.is_empty() {
        return;
    }
    let mut accesses = FxHashMap::default();
    for begin in begins {
        let (gap, element_type) = (begin.results[0], body.ty(begin.results[1]));
        body.values[gap].ty = body.ty(begin.args[0]);
        let filler = match Constant::create_placeholder(types, element_type) {
            Some(placeholder) => Filler::Placeholder(body.add_constant(element_type, placeholder)),
            None => Filler::LastElement(body.add_value(Type::I64, None)),
        };
        accesses.insert(gap, ElementAccess { index: begin.args[1], filler });
    }
    for block in body.blocks.keys() {
        let mut code = Vec::new();
        for inst in std::mem::take(&mut body.blocks[block].insts) {
            match inst.op {
                Op::BeginElement => expand_begin(body, &accesses[&inst.results[0]], inst, &mut code),
                Op::EndElement => expand_end(body, &accesses[&inst.args[0]], inst, &mut code),
                _ => code.push(inst),
            }
        }
        body.blocks[block].insts = code;
    }
}

fn expand_begin(body: &mut Body, access: &ElementAccess, Inst { args, results, pos, .. }: Inst, code: &mut Vec<Inst>) {
    let (array, index) = (args[0], access.index);
    match access.filler {
        Filler::Placeholder(placeholder) => {
            code.push(Inst::new(Op::Exchange, [array, index, placeholder], results, pos))
        }
        Filler::LastElement(last_index) => {
            let (length, swapped) = (body.add_value(Type::I64, None), body.add_value_like(results[0]));
            let one = body.add_constant(Type::I64, Constant::Scalar(1));
            code.extend([
                Inst::new(Op::Len, [array], [length], pos),
                Inst::new(Op::Binary(BinaryOp::Sub), [length, one], [last_index], pos),
                Inst::new(Op::SwapElements, [array, index, last_index], [swapped], pos),
                Inst::new(Op::Pop, [swapped], results, pos),
            ]);
        }
    }
}

fn expand_end(body: &mut Body, access: &ElementAccess, Inst { args, results, pos, .. }: Inst, code: &mut Vec<Inst>) {
    match access.filler {
        Filler::Placeholder(_) => code.push(Inst::new(Op::Set, [args[0], access.index, args[1]], results, pos)),
        Filler::LastElement(last_index) => {
            let pushed = body.add_value_like(args[0]);
            code.push(Inst::new(Op::Push, args, [pushed], pos));
            code.push(Inst::new(Op::SwapElements, [pushed, access.index, last_index], results, pos));
        }
    }
}

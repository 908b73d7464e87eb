//! What sinking needs to know about single instructions: which can be deferred, and which write a location.

use crate::ir::{
    BinaryOp, BlockData, Body, Constant, Inst, Op, ProgramPoint, Substitution, Traits, Type, Types, Value,
};
use crate::opt::passes::overwrites::Facts;
use crate::opt::passes::overwrites::origins::Container;
use cranelift_entity::EntityRef;

/// The maximum number of instructions, and of inputs, of a deferred update.
pub const MAX_UPDATE_SIZE: usize = 24;
/// Returns whether `inst` can be deferred, provided that its bounds or variant check stays behind.
pub fn is_deferrable(facts: Facts, body: &Body, inst: &Inst) -> bool {
    let is_pure = match inst.op {
        // These release nothing that their result does not hold.
        Op::Push | Op::Append | Op::Reserve | Op::Make { .. } | Op::Erase => return inst.args.len() < MAX_UPDATE_SIZE,
        Op::Set | Op::Len => true,
        Op::With { .. } => !facts.effects.shapes().is_boxed(body.ty(inst.args[0])),
        Op::Call(callee) if callee.index() < facts.decls.funcs.len() => {
            let summary = facts.effects.of_func(callee);
            (Traits::ALLOCATES | Traits::UPDATES).contains(summary.traits)
                && summary.reads.is_empty()
                && summary.writes.is_empty()
                && facts.decls.funcs[callee].is_defined()
        }
        _ => false,
    };
    is_pure && inst.args.len() < MAX_UPDATE_SIZE && !has_observable_value(facts, body, inst)
}

/// Returns whether the release of an operand or a result of `inst` is observable.
pub fn has_observable_value(facts: Facts, body: &Body, inst: &Inst) -> bool {
    inst.args.iter().chain(&inst.results).any(|&value| facts.effects.observability().is_observable(body.ty(value)))
}

/// Returns the number of operands in `body` that are among `values`.
pub fn count_uses(body: &Body, values: &[Value]) -> usize {
    body.blocks.values().flat_map(BlockData::operands).filter(|operand| values.contains(operand)).count()
}

/// Returns the kind of location that `inst` writes its last operand to, or for a `make` all its operands.
pub fn find_written_container(types: &Types, body: &Body, inst: &Inst) -> Option<Container> {
    match inst.op {
        Op::Store(place) => Some(Container::Place(place)),
        Op::Set => Some(Container::Array(body.ty(inst.args[0]))),
        Op::With { variant, .. } | Op::Make { variant, .. } => {
            Container::from_variant(types, body.ty(inst.results[0]), variant)
        }
        _ => None,
    }
}

/// Computes the length of the result of the update at `point` from its operands, in place of each `len` of it. Returns
/// the update's new point.
pub fn forward_length(body: &mut Body, point: ProgramPoint) -> ProgramPoint {
    let update = body.inst_at(point).clone();
    let is_length_read = |inst: &mut Inst| inst.op == Op::Len && inst.args == update.results;
    let (old_length, mut substitution) = (body.add_value(Type::I64, None), Substitution::default());
    let mut code = vec![Inst::new(Op::Len, [update.args[0]], [old_length], update.pos)];
    let increment = match update.op {
        Op::Set | Op::Reserve => None,
        Op::Push => Some(body.add_constant(Type::I64, Constant::Scalar(1))),
        Op::Append => {
            let other_length = body.add_value(Type::I64, None);
            code.push(Inst::new(Op::Len, [update.args[1]], [other_length], update.pos));
            Some(other_length)
        }
        _ => return point,
    };
    let mut length = old_length;
    if let Some(increment) = increment {
        length = body.add_value(Type::I64, None);
        code.push(Inst::new(Op::Binary(BinaryOp::Add), [old_length, increment], [length], update.pos));
    }
    for read in body.blocks.values_mut().flat_map(|data| data.insts.extract_if(.., is_length_read)) {
        substitution.replace(read.results[0], length);
    }
    if !substitution.apply(body) {
        return point;
    }
    let new_point = ProgramPoint::new(point.block, point.index() + code.len());
    body.blocks[point.block].insts.splice(point.index()..point.index(), code);
    new_point
}

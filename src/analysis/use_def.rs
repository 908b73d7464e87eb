//! Where each value of a body is defined, and where it is used.

use super::Adjacency;
use crate::ir::{Block, Body, Inst, ProgramPoint, Value};
use cranelift_entity::EntityRef;
use std::cell::OnceCell;

/// What defines a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Definition {
    /// Nothing: it is a constant, or is no longer in the body.
    None,
    /// The parameter at `index` of `block`.
    Param { block: Block, index: u32 },
    /// A result of the instruction at this point.
    Result(ProgramPoint),
}

/// One occurrence of a value as an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Use {
    /// The instruction or terminator.
    pub point: ProgramPoint,
    /// The index of the terminator's edge, if the value is an argument of that.
    pub edge_index: Option<u32>,
    /// The index among the operands of the instruction, or among the arguments of the edge.
    pub operand_index: u32,
}

impl Use {
    /// Returns the operand itself.
    pub fn get_operand_mut(self, body: &mut Body) -> &mut Value {
        let block = &mut body.blocks[self.point.block];
        let operands = match (self.edge_index, block.insts.get_mut(self.point.index())) {
            (Some(edge_index), _) => &mut block.edges[edge_index as usize].args,
            (None, Some(inst)) => &mut inst.args,
            (None, None) => &mut block.term.args,
        };
        &mut operands[self.operand_index as usize]
    }
}

/// The definitions and uses of the values of a body in SSA form. The uses are computed at the first query.
pub struct UseDef<'a> {
    body: &'a Body,
    definitions: Vec<Definition>,
    uses: OnceCell<Adjacency<Value, Use>>,
}

impl<'a> UseDef<'a> {
    pub fn new(body: &'a Body) -> UseDef<'a> {
        let mut definitions = vec![Definition::None; body.values.len()];
        for (block, data) in &body.blocks {
            for (param, index) in data.params.iter().zip(0..) {
                definitions[param.index()] = Definition::Param { block, index };
            }
            for (index, inst) in data.insts.iter().enumerate() {
                for result in &inst.results {
                    definitions[result.index()] = Definition::Result(ProgramPoint::new(block, index));
                }
            }
        }
        UseDef { body, definitions, uses: OnceCell::new() }
    }

    #[inline]
    pub fn get_definition(&self, value: Value) -> Definition {
        self.definitions[value.index()]
    }

    /// Returns the instruction that has `value` as a result, if any does.
    #[inline]
    pub fn get_defining_inst(&self, value: Value) -> Option<&'a Inst> {
        match self.get_definition(value) {
            Definition::Result(point) => Some(&self.body.blocks[point.block].insts[point.index()]),
            Definition::None | Definition::Param { .. } => None,
        }
    }

    /// Returns the first point at which `value` is defined. For a constant that is the start of the function.
    #[inline]
    pub fn get_first_point(&self, value: Value) -> ProgramPoint {
        match self.get_definition(value) {
            Definition::None => ProgramPoint::at_start(Body::ENTRY),
            Definition::Param { block, .. } => ProgramPoint::at_start(block),
            Definition::Result(point) => point.next(),
        }
    }

    /// Returns the uses of `value`, ordered by program point. A terminator's operands precede its edges' arguments.
    pub fn get_uses(&self, value: Value) -> &[Use] {
        self.uses.get_or_init(|| collect_uses(self.body)).get(value)
    }
}

fn collect_uses(body: &Body) -> Adjacency<Value, Use> {
    let mut uses = Vec::new();
    let mut add_uses = |operands: &[Value], point: ProgramPoint, edge_index: Option<u32>| {
        for (&operand, operand_index) in operands.iter().zip(0..) {
            uses.push((operand, Use { point, edge_index, operand_index }));
        }
    };
    for (block, data) in &body.blocks {
        for (index, inst) in data.all_insts().enumerate() {
            add_uses(&inst.args, ProgramPoint::new(block, index), None);
        }
        for (edge, edge_index) in data.edges.iter().zip(0..) {
            add_uses(&edge.args, ProgramPoint::at_terminator(body, block), Some(edge_index));
        }
    }
    Adjacency::new(body.values.len(), uses.iter().copied())
}

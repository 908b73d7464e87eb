//! Finds the projections that are read from a slot that is also written, and the consuming uses of each.

use crate::analysis::{Dominators, Effects};
use crate::ir::{Block, Body, Decls, IndexKey, Inst, Op, Place, ProgramPoint, Value};
use crate::opt::passes::bodies::Function;
use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

/// The maximum number of values written to one slot that are considered for reusing the cell of its old value.
const MAX_REPLACEMENTS: usize = 8;

/// The storage of a projection.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Slot<Index = Value> {
    /// A field of an object, or a global.
    Place(Place, Option<Value>),
    /// An array and an index.
    Element(Value, Index),
}

impl Slot {
    /// Returns the slot that `inst` writes, if it is a `store` or a `set`.
    pub fn from_write(inst: &Inst, decls: &Decls) -> Option<Slot> {
        match inst.op {
            Op::Store(place) => Some(Slot::Place(place, inst.object(decls))),
            Op::Set => Some(Slot::Element(inst.args[0], inst.args[1])),
            _ => None,
        }
    }

    /// Returns the slot that `inst` reads, if it is a `load` or a `get`.
    fn from_read(inst: &Inst, decls: &Decls) -> Option<Slot> {
        match inst.op {
            Op::Load(place) => Some(Slot::Place(place, inst.object(decls))),
            Op::Get => Some(Slot::Element(inst.args[0], inst.args[1])),
            _ => None,
        }
    }

    pub fn as_place(self) -> Option<Place> {
        if let Slot::Place(place, _) = self { Some(place) } else { None }
    }

    pub fn to_key(self, body: &Body) -> Slot<IndexKey> {
        match self {
            Slot::Place(place, object) => Slot::Place(place, object),
            Slot::Element(array, index) => Slot::Element(array, body.get_index_key(index)),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Projection {
    pub value: Value,
    pub slot: Slot,
    /// The point after the instruction that reads `value` from `slot`.
    pub defined_at: ProgramPoint,
}

#[derive(Default)]
pub struct Projections {
    /// Each projection, after those that it is read from, with the points that consume it or a field of it.
    entries: Vec<(Projection, Vec<ProgramPoint>)>,
    /// For each value, the index in `entries` of the projection that it is, or is a field or a cast of.
    entry_indices: SecondaryMap<Value, Option<u32>>,
    /// The index of each block in the preorder of the dominator tree.
    preorder_indices: SecondaryMap<Block, usize>,
}

impl Projections {
    pub fn new(function: &Function, effects: &Effects, dominators: &Dominators) -> Projections {
        let (decls, body) = (function.decls, &*function.body);
        let written_values = group_written_values(decls, body);
        let mut projections = Projections::default();
        // For each value that is written back, the projection whose cell it could reuse.
        let mut replaced_projections: FxHashMap<Value, Value> = FxHashMap::default();
        for (preorder_index, &block) in dominators.preorder().iter().enumerate() {
            let data = &body.blocks[block];
            projections.preorder_indices[block] = preorder_index;
            for (index, inst) in data.all_insts().enumerate() {
                let point = ProgramPoint::new(block, index);
                for (operand_index, &operand) in inst.args.iter().enumerate() {
                    if inst.consumes(operand_index, decls, function.signature, body) {
                        projections.record_consuming_use(operand, point);
                    }
                }
                let Some(&result) = inst.results.last() else { continue };
                if effects.shapes().reference_count(body.ty(result)) == 0 {
                    continue;
                }
                if matches!(inst.op, Op::Field { .. } | Op::Cast) {
                    projections.entry_indices[result] = projections.entry_indices[inst.args[0]];
                } else if matches!(inst.op, Op::Make { .. }) && effects.shapes().is_boxed(body.ty(result)) {
                    if let Some(&replaced) = replaced_projections.get(&result) {
                        projections.record_consuming_use(replaced, point);
                    }
                } else if let Some(slot) = Slot::from_read(inst, decls)
                    && let Some(replacements) = written_values.get(&slot.to_key(body))
                {
                    projections.add_projection(Projection { value: result, slot, defined_at: point.next() });
                    replaced_projections.extend(replacements.iter().take(MAX_REPLACEMENTS).map(|&new| (new, result)));
                }
            }
            for &arg in data.edges.iter().flat_map(|edge| &edge.args) {
                projections.record_consuming_use(arg, ProgramPoint::at_terminator(body, block));
            }
        }
        projections
    }

    fn add_projection(&mut self, projection: Projection) {
        self.entry_indices[projection.value] = Some(self.entries.len() as u32);
        self.entries.push((projection, Vec::new()));
    }

    pub fn has_consuming_use(&self) -> bool {
        self.entries.iter().any(|(_, consuming_uses)| !consuming_uses.is_empty())
    }

    /// Records that `value` is consumed at `point`, if it belongs to a projection that has not been popped.
    pub fn record_consuming_use(&mut self, value: Value, point: ProgramPoint) {
        if let Some(entry_index) = self.entry_indices[value]
            && let Some((_, consuming_uses)) = self.entries.get_mut(entry_index as usize)
        {
            consuming_uses.push(point);
        }
    }

    /// Removes the innermost projection, and returns it with its consuming uses, each after those that dominate it.
    pub fn pop_innermost(&mut self) -> Option<(Projection, Vec<ProgramPoint>)> {
        let (projection, mut consuming_uses) = self.entries.pop()?;
        consuming_uses.sort_by_key(|point| (self.preorder_indices[point.block], point.index()));
        consuming_uses.dedup();
        Some((projection, consuming_uses))
    }
}

/// Returns the values that `body` writes to each slot.
fn group_written_values(decls: &Decls, body: &Body) -> FxHashMap<Slot<IndexKey>, Vec<Value>> {
    let mut written_values: FxHashMap<Slot<IndexKey>, Vec<Value>> = FxHashMap::default();
    for inst in body.all_insts() {
        if let Some(slot) = Slot::from_write(inst, decls)
            && let Some(&value) = inst.args.last()
        {
            written_values.entry(slot.to_key(body)).or_default().push(value);
        }
    }
    written_values
}

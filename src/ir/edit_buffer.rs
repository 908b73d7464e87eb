//! Collects insertions and removals of instructions, so that program points stay valid until all are applied.

use super::{Body, Inst, ProgramPoint};

/// An instruction to insert at a point, or `None` to remove the one that is there.
type Edit = (ProgramPoint, Option<Inst>);

/// Pending edits of one body. Each names a [`ProgramPoint`] of the body as it is before [`apply`](Self::apply).
#[derive(Clone, Debug, Default)]
pub struct EditBuffer {
    edits: Vec<Edit>,
}

impl EditBuffer {
    pub fn is_empty(&self) -> bool {
        self.edits.is_empty()
    }

    /// Inserts `inst` at `point`, after those that were inserted there earlier.
    pub fn insert(&mut self, point: ProgramPoint, inst: Inst) {
        self.edits.push((point, Some(inst)));
    }

    /// Removes the instruction at `point`, which is not a terminator. Removing it twice has no further effect.
    pub fn remove(&mut self, point: ProgramPoint) {
        self.edits.push((point, None));
    }

    /// Replaces the instruction at `point` with `insts`.
    pub fn replace(&mut self, point: ProgramPoint, insts: impl IntoIterator<Item = Inst>) {
        self.remove(point);
        self.edits.extend(insts.into_iter().map(|inst| (point, Some(inst))));
    }

    /// Edits `body`, in one walk over each affected block. Returns whether there was any edit.
    pub fn apply(mut self, body: &mut Body) -> bool {
        self.edits.sort_by_key(|&(point, _)| point);
        for block_edits in self.edits.chunk_by_mut(|left, right| left.0.block == right.0.block) {
            let insts = &mut body.blocks[block_edits[0].0.block].insts;
            if block_edits.iter().all(|(_, inserted)| inserted.is_none()) {
                remove_insts(insts, block_edits);
            } else {
                merge_edits(insts, block_edits);
            }
        }
        !self.is_empty()
    }
}

/// Applies the sorted `removals` to `insts` in place.
fn remove_insts(insts: &mut Vec<Inst>, mut removals: &[Edit]) {
    let mut index = 0;
    insts.retain(|_| {
        let remaining_count = removals.len();
        while let [(point, _), rest @ ..] = removals
            && point.index() == index
        {
            removals = rest;
        }
        index += 1;
        removals.len() == remaining_count
    });
}

/// Applies the sorted `edits` to `insts`. A point beyond the last instruction stands for that of the terminator.
fn merge_edits(insts: &mut Vec<Inst>, edits: &mut [Edit]) {
    let mut old_insts = std::mem::replace(insts, Vec::with_capacity(insts.len() + edits.len())).into_iter();
    let mut next_index = 0;
    for point_edits in edits.chunk_by_mut(|left, right| left.0 == right.0) {
        let index = point_edits[0].0.index();
        insts.extend(old_insts.by_ref().take(index - next_index));
        next_index = index;
        if point_edits.iter().any(|(_, inserted)| inserted.is_none()) {
            old_insts.next();
            next_index += 1;
        }
        insts.extend(point_edits.iter_mut().filter_map(|(_, inserted)| inserted.take()));
    }
    insts.extend(old_insts);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::{Op, Pos};

    #[test]
    fn edits_refer_to_the_original_points() {
        let create_inst = |size| Inst::new(Op::StackBytes { size, align: 1 }, [], [], Pos::default());
        let mut body = Body::default();
        let block = body.add_block(None, Pos::default());
        body.blocks[block].insts = [0, 1, 2].map(create_inst).into();
        let mut edits = EditBuffer::default();
        edits.insert(ProgramPoint::at_terminator(&body, block), create_inst(30));
        edits.replace(ProgramPoint::new(block, 1), [10, 11].map(create_inst));
        edits.remove(ProgramPoint::at_start(block));
        edits.insert(ProgramPoint::new(block, 1), create_inst(12));
        assert!(edits.apply(&mut body));
        assert_eq!(body.blocks[block].insts, [10, 11, 12, 2, 30].map(create_inst));
    }
}

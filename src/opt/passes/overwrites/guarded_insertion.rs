//! Inserts instructions that may have to run only under conditions, in time linear in the body.

use crate::ir::{Body, Edge, EditBuffer, Inst, Op, ProgramPoint};

pub struct GuardedInsertion {
    pub point: ProgramPoint,
    /// The instructions to insert, at least one. Only the last depends on `guards`.
    pub code: Vec<Inst>,
    /// The code of each condition that must hold. Its last result is the flag.
    pub guards: Vec<Vec<Inst>>,
}

/// Applies `insertions`, whose points refer to `body` as it is now.
pub fn apply_insertions(body: &mut Body, mut insertions: Vec<GuardedInsertion>) {
    insertions.sort_by_key(|insertion| insertion.point);
    let (mut edits, mut guarded_insts) = (EditBuffer::default(), Vec::new());
    for block_insertions in insertions.chunk_by_mut(|left, right| left.point.block == right.point.block) {
        let mut inserted_count = 0;
        for GuardedInsertion { point, code, guards } in block_insertions {
            inserted_count += code.len();
            for inst in code.drain(..) {
                edits.insert(*point, inst);
            }
            if !guards.is_empty() {
                guarded_insts
                    .push((ProgramPoint::new(point.block, point.index() + inserted_count - 1), std::mem::take(guards)));
            }
        }
    }
    edits.apply(body);
    // Splitting a block invalidates only its later points.
    for (point, guards) in guarded_insts.into_iter().rev() {
        let continuation = body.split_block(point.block, point.index());
        let inst = body.blocks[continuation].insts.remove(0);
        let mut block = point.block;
        for guard in guards {
            let next = body.add_block(None, inst.pos);
            let data = &mut body.blocks[block];
            data.term = Inst::new(Op::If, guard.last().map(|test| test.results[0]), [], inst.pos);
            data.insts.extend(guard);
            data.edges = vec![Edge::new(next, []), Edge::new(continuation, [])];
            block = next;
        }
        body.blocks[block].insts.push(inst);
        body.blocks[block].set_jump(Edge::new(continuation, []));
    }
}

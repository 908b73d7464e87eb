//! Positions within a body.

use super::{Block, Body};

/// The point before one instruction or the terminator of a block. It also identifies that instruction.
///
/// Points are ordered by block and then by index. An edit of a block invalidates its points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ProgramPoint {
    pub block: Block,
    index: u32,
}

impl ProgramPoint {
    /// Creates the point before the instruction at `index` in `block`. The terminator follows the last instruction.
    #[inline]
    pub const fn new(block: Block, index: usize) -> ProgramPoint {
        ProgramPoint { block, index: index as u32 }
    }

    /// Returns the first point of `block`, where its parameters are defined.
    #[inline]
    pub const fn at_start(block: Block) -> ProgramPoint {
        ProgramPoint::new(block, 0)
    }

    /// Returns the point before the terminator of `block`.
    #[inline]
    pub fn at_terminator(body: &Body, block: Block) -> ProgramPoint {
        ProgramPoint::new(block, body.blocks[block].insts.len())
    }

    #[inline]
    pub fn index(self) -> usize {
        self.index as usize
    }

    /// Returns the point after this point's instruction, where its results are defined.
    #[inline]
    pub fn next(self) -> ProgramPoint {
        ProgramPoint { index: self.index + 1, ..self }
    }

    /// Returns the point of the preceding instruction in the block, if there is one.
    #[inline]
    pub fn previous(self) -> Option<ProgramPoint> {
        Some(ProgramPoint { index: self.index.checked_sub(1)?, ..self })
    }
}

//! Iterators over the instructions and operands of blocks.
//!
//! Nearly every pass runs these in a `for` loop, where the equivalent `chain` and `flat_map` are slower.

use super::{BlockData, Edge, Inst, Value};
use std::slice;

/// The instructions of a block, and then its terminator.
#[derive(Clone, Default)]
pub(super) struct BlockInsts<'a> {
    insts: slice::Iter<'a, Inst>,
    terminator: Option<&'a Inst>,
}

impl<'a> BlockInsts<'a> {
    #[inline]
    pub fn new(block: &'a BlockData) -> BlockInsts<'a> {
        BlockInsts { insts: block.insts.iter(), terminator: Some(&block.term) }
    }
}

impl<'a> Iterator for BlockInsts<'a> {
    type Item = &'a Inst;

    #[inline]
    fn next(&mut self) -> Option<&'a Inst> {
        self.insts.next().or_else(|| self.terminator.take())
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let count = self.insts.len() + usize::from(self.terminator.is_some());
        (count, Some(count))
    }
}

impl DoubleEndedIterator for BlockInsts<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.terminator.take().or_else(|| self.insts.next_back())
    }
}

/// Returns the instructions and terminators of `blocks`.
#[inline]
pub(super) fn iter_insts<'a>(mut blocks: impl Iterator<Item = &'a BlockData>) -> impl Iterator<Item = &'a Inst> {
    let mut current = BlockInsts::default();
    std::iter::from_fn(move || {
        current.next().or_else(|| {
            current = BlockInsts::new(blocks.next()?);
            current.next()
        })
    })
}

/// Returns the operands of `insts`, and then the arguments of `edges`.
#[inline]
pub(super) fn iter_operands<'a>(mut insts: BlockInsts<'a>, edges: &'a [Edge]) -> impl Iterator<Item = Value> {
    let (mut current, mut edges) = (slice::Iter::default(), edges.iter());
    std::iter::from_fn(move || {
        loop {
            if let Some(&operand) = current.next() {
                return Some(operand);
            }
            current = if let Some(inst) = insts.next() { inst.args.iter() } else { edges.next()?.args.iter() };
        }
    })
}

/// As [`iter_operands`], for all operands of `block` and with mutable access.
#[inline]
pub(super) fn iter_operands_mut(block: &mut BlockData) -> impl Iterator<Item = &mut Value> {
    let (mut insts, mut terminator, mut edges) =
        (block.insts.iter_mut(), Some(&mut block.term), block.edges.iter_mut());
    let mut current = slice::IterMut::default();
    std::iter::from_fn(move || {
        loop {
            if let Some(operand) = current.next() {
                return Some(operand);
            }
            current = match insts.next().or_else(|| terminator.take()) {
                Some(inst) => inst.args.iter_mut(),
                None => edges.next()?.args.iter_mut(),
            };
        }
    })
}

//! The blocks and values of one function.

use super::iterators::{BlockInsts, iter_insts, iter_operands, iter_operands_mut};
use super::{Block, Constant, Inst, Name, Op, Pos, ProgramPoint, Remark, Type, Value, Values};
use cranelift_entity::packed_option::PackedOption;
use cranelift_entity::{PrimaryMap, SecondaryMap};

/// Whether a body's RC operations are written out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RcMode {
    /// Every `copy` and `destroy` is present. `text::load`, the builder and a complete pipeline produce only this mode,
    /// and the verifier, the interpreter and the emitter accept only this mode.
    #[default]
    Explicit,
    /// An `auto fn` in SSA form: each value owns a reference until its last use. Most passes operate on this mode.
    Implicit,
}

/// A function's code.
///
/// Every block is reachable from [`Body::ENTRY`], which has the function's parameters and no predecessors. `values` may
/// contain entries that are no longer defined or used.
#[derive(Clone, Debug, Default)]
pub struct Body {
    pub blocks: PrimaryMap<Block, BlockData>,
    pub values: PrimaryMap<Value, ValueData>,
    pub rc_mode: RcMode,
    /// The optimizer's decisions about this body, with their reasons. Empty unless remarks were requested.
    pub remarks: Vec<Remark>,
    constants: Vec<Constant>,
    name_text: String,
    name_ends: PrimaryMap<Name, u32>,
}

/// The type, name and ownership of one value.
#[derive(Clone, Copy, Debug)]
pub struct ValueData {
    pub ty: Type,
    /// Names need not be unique: the printer disambiguates them.
    pub name: PackedOption<Name>,
    /// Whether this counted value is borrowed rather than owned. Meaningless in an [implicit](RcMode::Implicit) body.
    pub borrowed: bool,
    pub(crate) keep_hint: KeepHint,
    /// An index into the body's constants, or `NOT_CONSTANT`.
    constant: u32,
}

bitflags::bitflags! {
    /// What remains, in an implicit body, of a `keep` whose operand has an unobservable release. It affects no event.
    #[derive(Clone, Copy, Debug)]
    pub(crate) struct KeepHint: u8 {
        /// The value was the operand.
        const KEPT = 1;
        /// The value is read from a kept value, and all its uses preceded the `keep`.
        const COVERED = 1 << 1;
    }
}

const NOT_CONSTANT: u32 = u32::MAX;

/// A basic block: its parameters, instructions, terminator and edges.
#[derive(Clone, Debug)]
pub struct BlockData {
    pub name: PackedOption<Name>,
    /// The source position of the label, and so of the parameters' definitions.
    pub pos: Pos,
    pub params: Values,
    pub insts: Vec<Inst>,
    pub term: Inst,
    /// The successor edges of `term`, in source order. Two edges may have the same target.
    pub edges: Vec<Edge>,
}

/// A successor edge of a block, with the arguments for its target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edge {
    pub to: Block,
    pub args: Values,
    /// A `switch`'s value (zero-extended) or a `match`'s variant. `None` for `_`, which is last, and for the edges of
    /// other terminators.
    pub case: Option<u64>,
}

impl Edge {
    pub fn new(to: Block, args: impl IntoIterator<Item = Value>) -> Edge {
        Edge { to, args: args.into_iter().collect(), case: None }
    }
}

impl BlockData {
    /// Returns the instructions, followed by the terminator.
    #[inline]
    pub fn all_insts(&self) -> impl DoubleEndedIterator<Item = &Inst> {
        BlockInsts::new(self)
    }

    /// Returns every operand of the instructions and the terminator, followed by the arguments of the edges.
    #[inline]
    pub fn operands(&self) -> impl Iterator<Item = Value> {
        iter_operands(BlockInsts::new(self), &self.edges)
    }

    #[inline]
    pub fn operands_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        iter_operands_mut(self)
    }

    /// Returns the index of the edge that an `if`, `switch` or `match` takes if its operand has the bits or the variant
    /// `discriminant`.
    pub fn find_taken_edge(&self, discriminant: u64) -> Option<usize> {
        match self.term.op {
            Op::If => Some(usize::from(discriminant == 0)),
            _ => self.edges.iter().position(|edge| edge.case.is_none_or(|case| case == discriminant)),
        }
    }

    /// Replaces the instructions with those that `write` appends to its vector. `write` receives each instruction with
    /// its index, and finally `None` for the end of the block.
    pub fn rewrite_insts(&mut self, mut write: impl FnMut(usize, Option<Inst>, &mut Vec<Inst>)) {
        let old_insts = std::mem::take(&mut self.insts);
        self.insts.reserve(old_insts.len() + 1);
        for (index, inst) in old_insts.into_iter().map(Some).chain([None]).enumerate() {
            write(index, inst, &mut self.insts);
        }
    }

    /// Replaces the terminator with a `br` along `edge`.
    pub fn set_jump(&mut self, edge: Edge) {
        self.term = Inst::new(Op::Br, [], [], self.term.pos);
        self.edges = vec![edge];
    }
}

/// Moves `items` to a new vector without excess capacity. An allocator may ignore a request to shrink an allocation.
pub(crate) fn take_exact<T>(items: &mut Vec<T>) -> Vec<T> {
    let mut exact = Vec::with_capacity(items.len());
    exact.append(items);
    exact
}

/// Identifies an array index. Equal literals have equal keys, even if they are distinct values.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum IndexKey {
    Literal(u64),
    Value(Value),
}

impl Body {
    /// The first block. Its parameters are the function's.
    pub const ENTRY: Block = Block(0);

    /// Adds an empty block, whose terminator is a `ret` without operands until it is replaced.
    pub fn add_block(&mut self, name: Option<Name>, pos: Pos) -> Block {
        let term = Inst::new(Op::Ret, [], [], pos);
        let (params, insts, edges) = Default::default();
        self.blocks.push(BlockData { name: name.into(), pos, params, insts, term, edges })
    }

    /// Adds a value, which is owned if `ty` is counted. An instruction or a block must then define it.
    pub fn add_value(&mut self, ty: Type, name: Option<Name>) -> Value {
        self.values.push(ValueData {
            ty,
            name: name.into(),
            borrowed: false,
            keep_hint: KeepHint::empty(),
            constant: NOT_CONSTANT,
        })
    }

    /// Adds an owned value with the type and name of `template`.
    pub fn add_value_like(&mut self, template: Value) -> Value {
        self.add_value(self.ty(template), self.values[template].name.expand())
    }

    /// Adds a constant operand. It has no definition, and may be used anywhere in the body.
    pub fn add_constant(&mut self, ty: Type, constant: Constant) -> Value {
        let index = self.constants.len() as u32;
        self.constants.push(constant);
        self.values.push(ValueData {
            ty,
            name: None.into(),
            borrowed: false,
            keep_hint: KeepHint::empty(),
            constant: index,
        })
    }

    /// Stores a name for a value or a block.
    pub fn add_name(&mut self, name: &str) -> Name {
        self.name_text.push_str(name);
        self.name_ends.push(self.name_text.len() as u32)
    }

    #[inline(always)]
    pub fn name(&self, name: Name) -> &str {
        let start = name.0.checked_sub(1).map_or(0, |before| self.name_ends[Name(before)]);
        &self.name_text[start as usize..self.name_ends[name] as usize]
    }

    pub fn value_name(&self, value: Value) -> Option<&str> {
        self.values[value].name.map(|name| self.name(name))
    }

    /// Returns the instruction or the terminator at `point`.
    #[inline]
    pub fn inst_at(&self, point: ProgramPoint) -> &Inst {
        self.blocks[point.block].insts.get(point.index()).unwrap_or(&self.blocks[point.block].term)
    }

    pub fn ty(&self, value: Value) -> Type {
        self.values[value].ty
    }

    /// Returns the constant that `value` denotes, if it is a constant operand.
    pub fn constant(&self, value: Value) -> Option<&Constant> {
        self.constants.get(self.values[value].constant as usize)
    }

    /// Returns every constant that was added, whether or not it is still used.
    pub fn constants(&self) -> &[Constant] {
        &self.constants
    }

    pub fn is_constant(&self, value: Value) -> bool {
        self.values[value].constant != NOT_CONSTANT
    }

    /// Returns the bits of `value`, if it is a scalar constant.
    pub fn scalar(&self, value: Value) -> Option<u64> {
        if let Some(&Constant::Scalar(bits)) = self.constant(value) { Some(bits) } else { None }
    }

    pub(crate) fn get_index_key(&self, index: Value) -> IndexKey {
        self.scalar(index).map_or(IndexKey::Value(index), IndexKey::Literal)
    }

    /// Returns whether the ownership rules apply to `value`: it is counted and not a constant.
    pub fn is_tracked(&self, value: Value) -> bool {
        let data = &self.values[value];
        data.ty.is_counted() && data.constant == NOT_CONSTANT
    }

    /// Returns whether `value` holds a reference that must be consumed.
    pub fn is_owned(&self, value: Value) -> bool {
        self.is_tracked(value) && !self.values[value].borrowed
    }

    /// Creates a table that maps every existing value to `default`.
    pub fn create_value_table<T: Clone>(&self, default: T) -> SecondaryMap<Value, T> {
        let mut table = SecondaryMap::with_default(default);
        table.resize(self.values.len());
        table
    }

    /// Returns the function's parameters.
    pub fn params(&self) -> &[Value] {
        self.blocks.get(Body::ENTRY).map_or(&[], |entry| &entry.params)
    }

    /// Returns every instruction and terminator, in block order.
    #[inline]
    pub fn all_insts(&self) -> impl Iterator<Item = &Inst> {
        iter_insts(self.blocks.values())
    }

    /// Returns the number of instructions, including terminators.
    pub fn size(&self) -> usize {
        self.blocks.values().map(|block| block.insts.len() + 1).sum()
    }

    /// Frees the excess capacity of the tables of blocks, values, constants and names.
    pub fn shrink_to_fit(&mut self) {
        fn shrink_table<T, Table: Default + Into<Vec<T>> + From<Vec<T>>>(table: &mut Table) {
            let mut items: Vec<T> = std::mem::take(table).into();
            let has_excess_capacity = items.capacity() > items.len() + items.len() / 8;
            *table = if has_excess_capacity { take_exact(&mut items) } else { items }.into();
        }
        shrink_table::<BlockData, _>(&mut self.blocks);
        shrink_table::<ValueData, _>(&mut self.values);
        shrink_table::<Constant, _>(&mut self.constants);
        shrink_table::<u32, _>(&mut self.name_ends);
        self.name_text = self.name_text.clone();
    }

    /// Loads a small body, or the start of a large one, into the processor's caches. These loads overlap, whereas a
    /// traversal that branches on each instruction serializes them.
    pub fn prefetch(&self) {
        const MAX_BLOCKS: usize = 512;
        const MAX_INSTS: usize = 64;
        let mut checksum =
            self.values.values().take(4 * MAX_BLOCKS).step_by(4).fold(0, |checksum, value| checksum ^ value.constant);
        for block in self.blocks.values().take(MAX_BLOCKS) {
            checksum ^= block.term.pos.offset ^ block.edges.first().map_or(0, |edge| edge.to.0);
            checksum = block.insts.iter().take(MAX_INSTS).fold(checksum, |checksum, inst| checksum ^ inst.pos.offset);
        }
        std::hint::black_box(checksum);
    }

    /// Conservatively tests for a loop, by the numbers of the blocks. If it returns false, there is none.
    pub(crate) fn may_have_loop(&self) -> bool {
        self.blocks.iter().any(|(id, block)| block.edges.iter().any(|edge| edge.to <= id))
    }

    /// Conservatively tests for blocks from which no `ret` or `become` is reachable. If it returns false, there are
    /// none.
    pub fn may_not_return(&self) -> bool {
        self.blocks.iter().any(|(id, block)| !block.term.op.returns() && block.edges.iter().all(|edge| edge.to <= id))
    }

    /// Removes the blocks that are unreachable from the entry, and renumbers the others in their order. Returns whether
    /// any was removed.
    pub fn remove_unreachable_blocks(&mut self) -> bool {
        let mut is_reachable = vec![false; self.blocks.len()];
        let mut worklist: Vec<Block> = self.blocks.keys().take(1).collect();
        while let Some(block) = worklist.pop() {
            if !std::mem::replace(&mut is_reachable[block.0 as usize], true) {
                worklist.extend(self.blocks[block].edges.iter().map(|edge| edge.to));
            }
        }
        if !is_reachable.contains(&false) {
            return false;
        }
        let mut renumbered = Vec::with_capacity(is_reachable.len());
        let mut kept_count = 0;
        for &is_kept in &is_reachable {
            renumbered.push(Block(kept_count));
            kept_count += u32::from(is_kept);
        }
        let mut blocks = Vec::from(std::mem::take(&mut self.blocks));
        let mut is_kept = is_reachable.into_iter();
        blocks.retain_mut(|block| {
            for edge in &mut block.edges {
                edge.to = renumbered[edge.to.0 as usize];
            }
            is_kept.next() == Some(true)
        });
        self.blocks = blocks.into();
        true
    }

    /// Renumbers the blocks to follow `order`, which must start with the entry and have no duplicates. The blocks that
    /// `order` omits are removed, so no remaining block may have an edge to one.
    pub fn reorder_blocks(&mut self, order: &[Block]) {
        const DROPPED: Block = Block(u32::MAX);
        let mut blocks = Vec::from(std::mem::take(&mut self.blocks));
        let mut renumbered = vec![DROPPED; blocks.len()];
        for (old, new_index) in order.iter().zip(0..) {
            renumbered[old.0 as usize] = Block(new_index);
        }
        for edge in blocks.iter_mut().flat_map(|block| &mut block.edges) {
            edge.to = renumbered[edge.to.0 as usize];
        }
        // Each swap moves one block to its final index.
        for index in 0..blocks.len() {
            while renumbered[index] != DROPPED && renumbered[index].0 as usize != index {
                let to = renumbered[index].0 as usize;
                blocks.swap(index, to);
                renumbered.swap(index, to);
            }
        }
        blocks.truncate(order.len());
        self.blocks = blocks.into();
    }
}

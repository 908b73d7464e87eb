//! Drop glue for a tree that shares nodes with other trees, such as an old version of a persistent map.
//!
//! Whether each child dies with its parent is unpredictable, and recursive glue learns it from one cache miss at a time.
//! This glue works level by level instead. It frees all the dead nodes of a level and collects their children, and then
//! releases those with no branch, so the misses overlap. The recursive glue is faster for a single path, and
//! for a large tree that dies whole. So it gets a root with fewer than two dying children, and the nodes that exceed a batch.
//!
//! It applies if the order of the releases is unobservable, the counts are not atomic, and all cells have one layout.

use super::counting::{MAX_DROP_DEPTH, Visit};
use super::memory::TaggedPointer;
use super::runtime_layout::WORD_BYTES;
use crate::analysis::shape::Slot;
use crate::ir::Type;
use crate::layout::{Record, Referent, TagEncoding, VariantRepr};
use crate::llvm::function_writer::{BranchProbability, FunctionWriter, Inlining, Val, emit, emit_value};
use crate::llvm::helper::{Action, Helper, ModuleFragment};
use crate::llvm::plan::Plan;

/// The number of pointers in each of the two buffers.
const BATCH_CAPACITY: u32 = 128;
/// The maximum number of children of one node.
const MAX_CHILDREN: usize = 8;
/// A drop uses batches only if its remaining depth is above this one, which it passes on. So batches never nest.
const NESTED_DEPTH: u32 = MAX_DROP_DEPTH - 8;

fn count_children(record: &Record, ty: Type) -> usize {
    record.members.iter().filter(|member| member.ty == ty).count()
}

impl Plan<'_> {
    /// Returns whether the cells of `ty` are dropped in batches.
    fn drops_in_batches(&self, ty: Type) -> bool {
        let (Some(boxed), [record, others @ ..]) = (self.get_boxed_layout(ty), self.get_records(Referent::Of(ty)))
        else {
            return false;
        };
        let traits = self.get_traits(ty);
        let has_only_cells = !matches!(boxed.tag_encoding, TagEncoding::Tagged { wide: true, .. })
            && !boxed.variants.iter().any(|(repr, _)| matches!(repr, VariantRepr::Reference(_)));
        self.options.target.is_posix()
            && !self.options.dev
            && traits.is_copied
            && !traits.is_shared
            && !traits.has_observable_drop
            && has_only_cells
            && (2..=MAX_CHILDREN).contains(&count_children(record, ty))
            && others.iter().all(|other| other.has_same_layout(record))
    }
}

impl FunctionWriter<'_> {
    /// In the drop glue of `referent`, emits an early exit that drops `pointer` in batches, if those apply. Returns the
    /// remaining depth for the other path.
    pub fn branch_to_batches(&mut self, referent: Referent, pointer: Val, remaining_depth: Val) -> Val {
        let Referent::Of(ty) = referent else { return remaining_depth };
        if self.optimizes_for_size || !self.plan.drops_in_batches(ty) {
            return remaining_depth;
        }
        let is_outermost = self.emit_icmp_literal("ugt", remaining_depth, NESTED_DEPTH.into());
        let emit_outermost_case = |writer: &mut Self| {
            let dying_count = writer.count_dying_children(ty, pointer);
            let is_fork = writer.emit_icmp_literal("ugt", dying_count, 1);
            writer.emit_if(is_fork, BranchProbability::Even, |writer| {
                writer.call_helper(Helper::DropInBatches(ty), &[pointer], &[]);
                writer.emit_return(&[]);
            });
            [Val::i32(NESTED_DEPTH)]
        };
        self.emit_if_else(is_outermost, BranchProbability::Even, emit_outermost_case, |_| [remaining_depth])[0]
    }

    /// Returns the number of children of `node`, a cell of `ty`, that have no other reference.
    fn count_dying_children(&mut self, ty: Type, node: Val) -> Val {
        let referent = Referent::Of(ty);
        let base = TaggedPointer::untagged(self.strip_pointer_tag(referent, node));
        let mut dying_count = Val::i32(0);
        for member in self.plan.get_records(referent)[0].members.iter().filter(|member| member.ty == ty) {
            let child = self.load_member(base, member)[0];
            let is_cell = self.is_allocation(referent, child);
            let readable = self.emit_select(is_cell, child, node);
            let allocation = self.strip_pointer_tag(referent, readable);
            let is_unique = self.has_single_reference(referent, allocation);
            let is_dying = self.emit_binary("and", is_cell, is_unique);
            let increment = self.coerce_to_slot(is_dying, Slot::I32);
            dying_count = self.emit_binary("add", dying_count, increment);
        }
        dying_count
    }

    pub fn define_drop_in_batches(self, ty: Type) -> ModuleFragment {
        self.define(Helper::DropInBatches(ty), Inlining::Never, &[Slot::Ptr], |writer, params| {
            let referent = Referent::Of(ty);
            let record = &writer.plan.get_records(referent)[0];
            let max_batch_size = Val::i64(BATCH_CAPACITY / count_children(record, ty) as u32);
            let [dead, children] = [(); 2].map(|()| writer.emit_alloca(BATCH_CAPACITY * WORD_BYTES, WORD_BYTES));
            let [dead_count_address, child_count_address] =
                [(); 2].map(|()| writer.emit_alloca(WORD_BYTES, WORD_BYTES));
            let load_dead_node = |writer: &mut Self, index: Val| {
                let address = emit_value!(writer, Slot::Ptr, "getelementptr inbounds ptr, {dead}, {index}");
                emit_value!(writer, Slot::Ptr, "load ptr, {address}")
            };
            emit!(writer, "store {}, {dead}", params[0]);
            emit!(writer, "store i64 1, {dead_count_address}");

            let [level_label, exit_label] = writer.create_labels();
            writer.emit_jump(level_label);
            writer.start_block(level_label);
            emit!(writer, "store i64 0, {child_count_address}");
            let dead_count = emit_value!(writer, Slot::I64, "load i64, {dead_count_address}");
            let operands = [dead_count, max_batch_size];
            let batch_size = writer.call_intrinsic(format_args!("umin.i64"), &operands, &[Slot::I64])[0];
            writer.emit_loop(Val::i64(0u32), batch_size, |writer, index| {
                let node = load_dead_node(writer, index);
                writer.free_node(ty, record, node, [children, child_count_address]);
            });
            writer.emit_loop(batch_size, dead_count, |writer, index| {
                let node = load_dead_node(writer, index);
                writer.drop_allocation(Visit::new(Action::Release, Val::i32(NESTED_DEPTH)), referent, node);
            });
            let child_count = emit_value!(writer, Slot::I64, "load i64, {child_count_address}");
            let next_count =
                writer.call_runtime_for_value("@rc.batch.release", &[children, child_count, dead], Slot::I64);
            emit!(writer, "store {next_count}, {dead_count_address}");
            let has_next_level = writer.emit_icmp_literal("ne", next_count, 0);
            writer.emit_branch(has_next_level, BranchProbability::Even, level_label, exit_label);
            writer.start_block(exit_label);
            []
        })
    }

    /// Frees the dead `node` of `ty`, appends its children to `batch`, and releases its other members.
    fn free_node(&mut self, ty: Type, record: &Record, node: Val, batch: [Val; 2]) {
        let referent = Referent::Of(ty);
        let base = TaggedPointer::untagged(self.strip_pointer_tag(referent, node));
        let mut members = self.load_reference_members(base, record);
        self.free_record(base, record);
        for (_, child) in members.extract_if(.., |(member_type, _)| *member_type == ty) {
            let is_cell = self.is_allocation(referent, child[0]);
            self.call_runtime("@rc.batch.append", &[batch[0], batch[1], child[0], is_cell]);
        }
        self.visit_values(Visit::new(Action::Release, Val::i32(NESTED_DEPTH)), &members);
    }
}

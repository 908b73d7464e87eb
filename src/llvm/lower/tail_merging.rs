//! Finds the equivalent arms of a `match`: those that run the same instructions on variants with the same layout, as
//! in a traversal of a syntax tree. One copy of the code then serves them all, and the processor need not predict the
//! next variant.

use crate::analysis::{Cfg, Dominators, find_non_trapping_reads, sparse};
use crate::ir::{Block, BlockData, Body, Edge, Inst, Op, Site, Traits, Value};
use crate::layout::Record;
use crate::llvm::plan::Plan;
use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;
use std::cell::OnceCell;

/// The maximum number of arms of a `match` whose arms are compared.
const MAX_ARMS: usize = 32;
/// The maximum size of a compared arm, in instructions and edges.
const MAX_ARM_SIZE: usize = 64;

pub struct EquivalentArms<'a> {
    pub plan: &'a Plan<'a>,
    pub body: &'a Body,
    pub cfg: &'a Cfg,
    pub dominators: &'a Dominators,
    pub non_trapping_reads: &'a OnceCell<EntitySet<Value>>,
}

impl EquivalentArms<'_> {
    /// Returns, for each of the `edges` of a `match` on `subject`, the index of the first edge with an equivalent arm.
    pub fn find_representatives(&self, subject: Value, edges: &[Edge]) -> Vec<usize> {
        // A debugger and a profile must be able to distinguish the arms.
        if edges.len() > MAX_ARMS || self.plan.options.debug_info || self.plan.options.profile {
            return (0..edges.len()).collect();
        }
        let find_representative = |index: usize| {
            (0..index).find(|&earlier| self.are_equivalent(subject, [&edges[earlier], &edges[index]])).unwrap_or(index)
        };
        (0..edges.len()).map(find_representative).collect()
    }

    /// Returns the cell of the variant that `edge` selects, if `edge` has no arguments and is its arm's only entry.
    fn get_mergeable_record(&self, subject: Value, edge: &Edge) -> Option<&Record> {
        if !edge.args.is_empty() || self.cfg.preds(edge.to).len() != 1 {
            return None;
        }
        self.plan.get_cell_record(self.body.ty(subject), edge.case? as u32)
    }

    fn are_equivalent(&self, subject: Value, arms: [&Edge; 2]) -> bool {
        let [Some(first), Some(second)] = arms.map(|arm| self.get_mergeable_record(subject, arm)) else { return false };
        first.has_same_layout(second) && ArmComparison::new(self, subject, arms).compare_arms()
    }
}

/// The state of a comparison of two arms.
struct ArmComparison<'a> {
    context: &'a EquivalentArms<'a>,
    subject: Value,
    arms: [&'a Edge; 2],
    /// For each value that the second arm defines, the corresponding value of the first.
    value_map: FxHashMap<Value, Value>,
    /// The field index of each value that is a field of `subject`. The position of its read does not matter.
    field_indices: FxHashMap<Value, u32>,
}

impl<'a> ArmComparison<'a> {
    fn new(context: &'a EquivalentArms<'a>, subject: Value, arms: [&'a Edge; 2]) -> Self {
        ArmComparison { context, subject, arms, value_map: FxHashMap::default(), field_indices: FxHashMap::default() }
    }

    /// Returns whether the two arms are equivalent.
    fn compare_arms(mut self) -> bool {
        let EquivalentArms { body, dominators, .. } = *self.context;
        let [first_entry, second_entry] = self.arms.map(|arm| arm.to);
        let mut block_pairs = Vec::<(Block, Block)>::new();
        let mut size = 0;
        let outcome = sparse::try_solve([(first_entry, second_entry)], |(first, second), worklist| {
            let (first, second) = (&body.blocks[first], &body.blocks[second]);
            size += first.insts.len().max(second.insts.len()) + first.edges.len().max(1);
            if size > MAX_ARM_SIZE || !self.compare_blocks(first, second) {
                return None;
            }
            for (first_edge, second_edge) in first.edges.iter().zip(&second.edges) {
                let targets = (first_edge.to, second_edge.to);
                if dominators.dominates(first_entry, targets.0)
                    && dominators.dominates(second_entry, targets.1)
                    && !block_pairs.iter().any(|pair| pair.0 == targets.0 || pair.1 == targets.1)
                {
                    block_pairs.push(targets);
                    worklist.push(targets);
                }
                let are_targets_equivalent = targets.0 == targets.1 || block_pairs.contains(&targets);
                if !are_targets_equivalent
                    || first_edge.case != second_edge.case
                    || !self.are_operands_equivalent(&first_edge.args, &second_edge.args)
                {
                    return None;
                }
            }
            Some(())
        });
        outcome.is_some()
    }

    /// Returns whether `first` and `second` have equivalent parameters and instructions, and equally many edges. Maps
    /// the values that they define.
    fn compare_blocks(&mut self, first: &BlockData, second: &BlockData) -> bool {
        let first_insts = self.filter_out_field_reads(first, self.arms[0]);
        let second_insts = self.filter_out_field_reads(second, self.arms[1]);
        if first_insts.len() != second_insts.len()
            || first.edges.len() != second.edges.len()
            || !self.map_definitions(&first.params, &second.params)
        {
            return false;
        }
        for (first_inst, second_inst) in first_insts.into_iter().zip(second_insts) {
            if !self.are_operations_equivalent(first_inst, second_inst)
                || !self.are_operands_equivalent(&first_inst.args, &second_inst.args)
                || !self.map_definitions(&first_inst.results, &second_inst.results)
            {
                return false;
            }
        }
        true
    }

    /// Returns the instructions of `block`, a block of `arm`, except the reads of the subject's fields as that arm's
    /// variant. It records those in `field_indices`.
    fn filter_out_field_reads<'b>(&mut self, block: &'b BlockData, arm: &Edge) -> Vec<&'b Inst> {
        let mut insts = Vec::new();
        for inst in block.all_insts() {
            if let Op::Field { variant, field } = inst.op
                && inst.args[0] == self.subject
                && arm.case == Some(variant.into())
            {
                self.field_indices.insert(inst.results[0], field);
            } else {
                insts.push(inst);
            }
        }
        insts
    }

    /// Returns whether `first` and `second` have the same types, and if so maps each of `second` to its counterpart.
    fn map_definitions(&mut self, first: &[Value], second: &[Value]) -> bool {
        let get_type = |&value: &Value| self.context.body.ty(value);
        if !first.iter().map(get_type).eq(second.iter().map(get_type)) {
            return false;
        }
        self.value_map.extend(second.iter().copied().zip(first.iter().copied()));
        true
    }

    fn are_operands_equivalent(&self, first: &[Value], second: &[Value]) -> bool {
        let body = self.context.body;
        let is_equivalent = |(&first, &second): (&Value, &Value)| match body.constant(first) {
            Some(constant) => body.ty(first) == body.ty(second) && body.constant(second) == Some(constant),
            None if self.field_indices.contains_key(&first) => {
                self.field_indices.get(&first) == self.field_indices.get(&second)
            }
            None => first == self.value_map.get(&second).copied().unwrap_or(second),
        };
        first.len() == second.len() && first.iter().zip(second).all(is_equivalent)
    }

    /// Returns whether one instruction can replace both `first` and `second`, given equivalent operands. Neither may
    /// trap, since a trap's message has its source position.
    fn are_operations_equivalent(&self, first: &Inst, second: &Inst) -> bool {
        let EquivalentArms { plan, body, cfg, non_trapping_reads, .. } = *self.context;
        let uses_subject = first.args.first() == Some(&self.subject);
        match (first.op, second.op) {
            (Op::Unpack { variant: first_variant }, Op::Unpack { variant: second_variant }) if uses_subject => {
                self.arms.map(|arm| arm.case) == [Some(first_variant.into()), Some(second_variant.into())]
            }
            _ if first.op != second.op || uses_subject && matches!(first.op, Op::Match | Op::Field { .. }) => false,
            (Op::Field { .. }, _) => {
                let reads = non_trapping_reads.get_or_init(|| find_non_trapping_reads(&plan.decls.types, body, cfg));
                reads.contains(first.results[0]) && reads.contains(second.results[0])
            }
            (op, _) => {
                let accesses_global = op.access().is_some_and(|access| plan.decls.global_at(access.place).is_some());
                !op.traits().intersects(Traits::TRAPS)
                    && !accesses_global
                    && op.site().is_none_or(|site| site == Site::Heap)
            }
        }
    }
}

//! The known variants of data values, during a preorder traversal of the dominator tree.

use super::{Cfg, Dominators};
use crate::ir::{Block, Body, Constant, Inst, Op, Types, Value};
use cranelift_entity::{EntitySet, SecondaryMap};

/// The fact that a value has `variant` from a program point on.
#[derive(Clone, Copy, Debug)]
pub struct VariantFact {
    pub variant: u32,
    pub block: Block,
    /// The index of the first instruction of `block` at which it holds.
    pub index: u32,
}

/// Derives facts from `match`, from `make`, and from each read that would have trapped on another variant. Blocks must
/// be entered in dominator tree [preorder](Dominators::preorder), so that a fact that stops holding never holds again.
pub struct KnownVariants<'a> {
    types: &'a Types,
    cfg: &'a Cfg,
    dominators: &'a Dominators,
    facts: SecondaryMap<Value, Option<VariantFact>>,
    block: Block,
}

impl<'a> KnownVariants<'a> {
    pub fn new(types: &'a Types, body: &Body, cfg: &'a Cfg, dominators: &'a Dominators) -> KnownVariants<'a> {
        KnownVariants { types, cfg, dominators, facts: body.create_value_table(None), block: Body::ENTRY }
    }

    /// Makes `block` current. If its only predecessor edge is a case of a `match`, returns the matched value and its
    /// variant.
    pub fn enter_block(&mut self, body: &Body, block: Block) -> Option<(Value, u32)> {
        self.block = block;
        let &[edge] = self.cfg.preds(block) else { return None };
        let source = &body.blocks[edge.from];
        if !matches!(source.term.op, Op::Match) {
            return None;
        }
        let value = source.term.args[0];
        let variant = source.edges.get(edge.index as usize).filter(|edge| edge.to == block)?.case.or_else(|| {
            // `_` matches exactly one variant if all others are listed.
            let variant_count = self.types.data(body.ty(value))?.variants.len() as u64;
            let listed_sum: u64 = source.edges.iter().filter_map(|edge| edge.case).sum();
            (source.edges.len() as u64 == variant_count).then(|| variant_count * (variant_count - 1) / 2 - listed_sum)
        })?;
        self.record_variant(value, variant as u32, 0);
        Some((value, variant as u32))
    }

    /// Records the facts that follow from `inst`, which is at `index` in the current block.
    #[inline]
    pub fn transfer_inst(&mut self, inst: &Inst, index: usize) {
        match inst.op {
            Op::Field { variant, .. } => self.record_variant(inst.args[0], variant, index + 1),
            Op::Make { variant, .. } | Op::View { variant } | Op::With { variant, .. } => {
                self.record_variant(inst.results[0], variant, index + 1);
            }
            _ => {}
        }
    }

    pub fn record_variant(&mut self, value: Value, variant: u32, index: usize) {
        if self.get_fact(value).is_none() {
            self.facts[value] = Some(VariantFact { variant, block: self.block, index: index as u32 });
        }
    }

    pub fn get_fact(&self, value: Value) -> Option<VariantFact> {
        self.facts[value].filter(|fact| self.dominators.dominates(fact.block, self.block))
    }

    /// Returns the variant of `value` at the current point, if it is known.
    pub fn get_variant(&self, body: &Body, value: Value) -> Option<u32> {
        match body.constant(value) {
            Some(&Constant::Variant(variant, _)) => Some(variant),
            _ if self.types.data(body.ty(value))?.variants.len() == 1 => Some(0),
            _ => self.get_fact(value).map(|fact| fact.variant),
        }
    }
}

/// Returns the results of the `field` instructions whose operand is known to have the expected variant.
pub fn find_non_trapping_reads(types: &Types, body: &Body, cfg: &Cfg) -> EntitySet<Value> {
    let mut non_trapping = EntitySet::new();
    let dominators = Dominators::new(body, cfg);
    let mut variants = KnownVariants::new(types, body, cfg, &dominators);
    for &block in dominators.preorder() {
        variants.enter_block(body, block);
        for (index, inst) in body.blocks[block].insts.iter().enumerate() {
            if matches!(inst.op, Op::Field { variant, .. } if variants.get_variant(body, inst.args[0]) == Some(variant))
            {
                non_trapping.insert(inst.results[0]);
            }
            variants.transfer_inst(inst, index);
        }
    }
    non_trapping
}

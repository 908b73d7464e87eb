//! Dead code elimination for the borrowed reads that RC insertion has left without a use.
//!
//! ```text
//!   match %list { Cons: ^more, _: ^done }        match %list { Cons: ^more, _: ^done }
//! ^more:                                       ^more:
//!   %tail = field %list, Cons.tail        =>     %head, %tail.1 = unpack %list, Cons
//!   %head, %tail.1 = unpack %list, Cons
//! ```
//!
//! A `field` is removed if its variant is known, so that it cannot trap, and a `borrow` if it runs no global's
//! initializer.

use super::bodies::{self, Function};
use crate::analysis::{Cfg, Dominators, InstKindSet, KnownVariants};
use crate::ir::{Body, Decls, Inst, Module, Op, RcMode};
use crate::opt::{Context, PassInfo};
use cranelift_entity::{EntityRef, EntitySet};

pub(super) fn info() -> PassInfo {
    PassInfo::new("tidy", "Removes the borrowed reads that are left without a use", run)
}

fn run(module: &mut Module, context: &Context) -> bool {
    let kinds = InstKindSet::FIELD | InstKindSet::BORROW;
    bodies::edit_containing(module, context, RcMode::Explicit, kinds, remove_dead_borrows)
}

fn remove_dead_borrows(function: &mut Function) -> bool {
    let body = &mut *function.body;
    let mut use_counts = vec![0u32; body.values.len()];
    for operand in body.blocks.values().flat_map(|block| block.operands()) {
        use_counts[operand.index()] += 1;
    }
    let is_read = |inst: &&Inst| matches!(inst.op, Op::Field { .. } | Op::Borrow(_));
    if body.all_insts().filter(is_read).all(|read| use_counts[read.results[0].index()] > 0) {
        return false;
    }
    let mut dead_results = EntitySet::with_capacity(body.values.len());
    for read in collect_pure_reads(function.decls, body).into_iter().rev() {
        if use_counts[read.results[0].index()] == 0 {
            dead_results.insert(read.results[0]);
            for operand in &read.args {
                use_counts[operand.index()] -= 1;
            }
        }
    }
    for block in body.blocks.values_mut() {
        block.insts.retain(|inst| inst.results.first().is_none_or(|&result| !dead_results.contains(result)));
    }
    !dead_results.is_empty()
}

/// Returns the `field`s and `borrow`s of `body` that have no side effect, each after those that dominate it.
fn collect_pure_reads<'a>(decls: &Decls, body: &'a Body) -> Vec<&'a Inst> {
    let cfg = Cfg::new(body);
    let dominators = Dominators::new(body, &cfg);
    let mut variants = KnownVariants::new(&decls.types, body, &cfg, &dominators);
    let mut reads = Vec::new();
    for &block in dominators.preorder() {
        variants.enter_block(body, block);
        for (index, inst) in body.blocks[block].insts.iter().enumerate() {
            match inst.op {
                Op::Field { variant, .. } if variants.get_variant(body, inst.args[0]) == Some(variant) => {
                    reads.push(inst)
                }
                Op::Borrow(place) if decls.find_initializer(place).is_none() => reads.push(inst),
                _ => {}
            }
            variants.transfer_inst(inst, index);
        }
    }
    reads
}

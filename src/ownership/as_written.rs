//! Inserts the RC operations of an `auto fn` exactly where the language specifies them. This defines the function's
//! semantics, so it relies on no analysis and borrows nothing.
//!
//! ```text
//!                                           %part = field %list, Cons.tail
//!   %tail = field %list, Cons.tail          %tail = copy %part
//!   %pair = make Pair.Of(%tail, %tail)  =>  destroy %list
//!                                           %again = copy %tail
//!                                           %pair = make Pair.Of(%again, %tail)
//! ```

use super::last_uses::{LastUses, Use, UseClassifier};
use crate::analysis::{Cfg, EdgeId, IdSet};
use crate::ir::{
    Block, Body, Decls, Inst, Op, Pos, ProgramPoint, RcMode, Signature, Substitution, Type, Value, Values, take_exact,
};
use cranelift_entity::SecondaryMap;
use cranelift_entity::packed_option::PackedOption;
use smallvec::SmallVec;
use std::cmp::Reverse;

/// Makes the implicit `body` explicit. Of the values whose lifetimes end at one point, the one of highest rank is
/// released first, and of two with one rank, the newer. A counted [`Op::Copy`] is an assignment.
pub fn insert_counts_as_written(
    decls: &Decls,
    signature: &Signature,
    body: &mut Body,
    get_rank: &dyn Fn(Value) -> u32,
) {
    for data in body.values.values_mut() {
        data.borrowed = false;
    }
    for (value, param) in Values::from(body.params()).into_iter().zip(&signature.params) {
        body.values[value].borrowed = param.is_borrowed();
    }
    let cfg = Cfg::new(body);
    let last_uses = LastUses::new(body, &cfg, |value| body.is_owned(value));
    let classifier = UseClassifier::new(body);
    let swapped_operands = body.create_value_table(None.into());
    let mut inserter = Inserter {
        decls,
        signature,
        body,
        get_rank,
        last_uses: &last_uses,
        classifier,
        assignments: Substitution::default(),
        swapped_operands,
        code: Vec::new(),
    };
    // Edges come first, while `last_uses` can still count each block's instructions.
    let mut edges = Vec::new();
    for &edge in cfg.order().iter().flat_map(|&block| cfg.preds(block)) {
        let emitted = inserter.rewrite_edge(edge);
        if !emitted.code.is_empty() {
            edges.push((edge, emitted));
        }
    }
    for &block in cfg.order() {
        inserter.rewrite_block(block);
    }
    let Inserter { mut assignments, swapped_operands, .. } = inserter;
    let params =
        body.blocks.iter().skip(1).flat_map(|(block, data)| data.params.iter().map(move |&param| (block, param)));
    let unused = params.filter(|&(block, param)| body.is_owned(param) && !last_uses.is_live_at(block, param));
    let unused: IdSet<Value> = unused.map(|(_, param)| param).collect();
    for (edge, EdgeCode { code, upgraded }) in edges {
        let is_only_entry = cfg.preds(edge.get(body).to).len() == 1;
        if let Some(upgraded) = upgraded {
            let middle = body.split_edge(edge.from, edge.index as usize);
            assignments.replace(upgraded, body.blocks[middle].params[0]);
            body.blocks[middle].insts = code;
        } else {
            body.insert_on_edge(edge.from, edge.index as usize, is_only_entry, code);
        }
    }
    // The edges have destroyed what these would have received.
    body.remove_params(|param| unused.contains(param));
    for operand in body.blocks.values_mut().flat_map(|block| block.operands_mut()) {
        let value = assignments.resolve(*operand);
        *operand = swapped_operands[value].expand().unwrap_or(value);
    }
    body.rc_mode = RcMode::Explicit;
}

struct Inserter<'a> {
    decls: &'a Decls,
    signature: &'a Signature,
    body: &'a mut Body,
    get_rank: &'a dyn Fn(Value) -> u32,
    last_uses: &'a LastUses,
    classifier: UseClassifier,
    /// The assignments that move a reference.
    assignments: Substitution,
    /// Maps each borrowed result to its copy and back: the two are exchanged as operands. Thus the result keeps its
    /// number, and removing the copies restores the original body.
    swapped_operands: SecondaryMap<Value, PackedOption<Value>>,
    code: Vec<Inst>,
}

struct EdgeCode {
    code: Vec<Inst>,
    /// The placeholder in `code` for the reference that an `upgrade` supplies, if that is unused.
    upgraded: Option<Value>,
}

/// A reference to release. These sort in the order of their release.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PendingRelease {
    order: Reverse<(u32, bool)>,
    value: Value,
}

impl Inserter<'_> {
    fn rewrite_block(&mut self, block: Block) {
        if block == Body::ENTRY {
            let params = self.body.params().iter().copied();
            let unused = params.filter(|&param| self.body.is_owned(param) && !self.last_uses.is_live_at(block, param));
            let releases = unused.map(|param| self.create_release(param, param, true)).collect();
            self.emit_releases(releases, self.body.blocks[block].pos);
        }
        let insts = std::mem::take(&mut self.body.blocks[block].insts);
        let inst_count = insts.len();
        self.code.reserve(2 * inst_count);
        for (index, inst) in insts.into_iter().enumerate() {
            self.rewrite_inst(inst, self.last_uses.get_dead_after_inst(ProgramPoint::new(block, index)));
        }
        let mut term = self.body.blocks[block].term.clone();
        self.rewrite_operands(&mut term, self.last_uses.get_dead_after_inst(ProgramPoint::new(block, inst_count)));
        self.body.blocks[block].term = term;
        self.body.blocks[block].insts = take_exact(&mut self.code);
    }

    fn rewrite_inst(&mut self, mut inst: Inst, dead_values: &[Value]) {
        let unconsumed = self.rewrite_operands(&mut inst, dead_values);
        // The order matters only if there are several releases.
        let results: IdSet<Value> =
            if unconsumed.len() > 1 { inst.results.iter().copied().collect() } else { IdSet::new() };
        let mut releases = SmallVec::new();
        for &value in &unconsumed {
            releases.push(self.create_release(value, value, results.contains(value)));
        }
        let pos = inst.pos;
        if inst.op == Op::Copy && self.body.ty(inst.args[0]).is_counted() {
            self.assignments.replace(inst.results[0], inst.args[0]);
        } else {
            let inst_index = self.code.len();
            self.code.push(inst);
            for index in 0..self.code[inst_index].results.len() {
                let result = self.code[inst_index].results[index];
                if self.body.is_tracked(result) && self.code[inst_index].is_result_borrowed(index, self.decls) {
                    let copy = self.body.add_value_like(result);
                    self.body.values[result].borrowed = true;
                    (self.swapped_operands[result], self.swapped_operands[copy]) = (copy.into(), result.into());
                    self.code.push(Inst::new(Op::Copy, [copy], [copy], pos));
                }
            }
        }
        self.emit_releases(releases, pos);
    }

    /// Copies the operands that `inst` consumes but may not move. Returns the values to release after `inst`.
    fn rewrite_operands(&mut self, inst: &mut Inst, dead_values: &[Value]) -> Values {
        let consumes = |index| inst.op == Op::Copy || inst.consumes(index, self.decls, self.signature, self.body);
        let (uses, unconsumed) = self.classifier.classify_uses(&inst.args, consumes, dead_values);
        self.copy_shared_operands(&mut inst.args, &uses, inst.pos);
        unconsumed
    }

    fn copy_shared_operands(&mut self, operands: &mut [Value], uses: &[Use], pos: Pos) {
        for (operand, use_kind) in operands.iter_mut().zip(uses) {
            if matches!(use_kind, Use::Share | Use::Repeat) && self.body.is_tracked(*operand) {
                let copy = self.body.add_value_like(*operand);
                self.code.push(Inst::new(Op::Copy, [std::mem::replace(operand, copy)], [copy], pos));
            }
        }
    }

    fn rewrite_edge(&mut self, id: EdgeId) -> EdgeCode {
        let (pos, to) = (self.body.blocks[id.from].term.pos, id.get(self.body).to);
        let dead_values: Values = self.last_uses.compute_dead_on_edge(self.body, id).iter().collect();
        if dead_values.is_empty() && self.body.blocks[to].params.is_empty() {
            return EdgeCode { code: Vec::new(), upgraded: None };
        }
        let mut args = std::mem::take(&mut id.get_mut(self.body).args);
        let (uses, unconsumed) = self.classifier.classify_uses(&args, |_| true, &dead_values);
        self.copy_shared_operands(&mut args, &uses, pos);
        let mut releases: SmallVec<PendingRelease, 8> =
            unconsumed.iter().map(|&value| self.create_release(value, value, false)).collect();
        let mut upgraded = None;
        for (index, param) in self.body.blocks[to].params.clone().into_iter().enumerate() {
            if self.body.is_owned(param) && !self.last_uses.is_live_at(to, param) {
                let value = args.get(index).copied();
                let value = value.unwrap_or_else(|| *upgraded.insert(self.body.add_value_like(param)));
                releases.push(self.create_release(value, param, true));
            }
        }
        self.emit_releases(releases, pos);
        id.get_mut(self.body).args = args;
        EdgeCode { code: take_exact(&mut self.code), upgraded }
    }

    fn create_release(&self, value: Value, name: Value, is_new: bool) -> PendingRelease {
        PendingRelease { order: Reverse(((self.get_rank)(name), is_new)), value }
    }

    fn emit_releases(&mut self, mut releases: SmallVec<PendingRelease, 8>, pos: Pos) {
        releases.sort_unstable();
        for release in &releases {
            // The verifier then reports a gap that some path to a return does not close.
            let op = if self.body.ty(release.value) == Type::GAP { Op::Abandon } else { Op::Destroy };
            self.code.push(Inst::new(op, [release.value], [], pos));
        }
    }
}

//! Lowers the terminator of a block.

use super::function::FunctionLowering;
use super::tail_merging::EquivalentArms;
use crate::analysis::shape::Tag;
use crate::ir::{BlockData, Body, Edge, FuncId, Inst, Op, Value};
use crate::layout::Referent;
use crate::llvm::function_writer::{BranchProbability, FunctionWriter, Label, Val};

impl<'a> FunctionLowering<'a> {
    pub fn lower_terminator(&mut self, BlockData { term, edges, .. }: &BlockData) {
        let args = self.flatten_values(&term.args);
        match term.op {
            Op::Br => self.jump_to(edges[0].to, self.flatten_values(&edges[0].args)),
            Op::If if args.is_empty() => self.lower_guard(edges),
            Op::If => self.lower_conditional(args[0], BranchProbability::Even, edges),
            Op::Switch => self.lower_switch(term, edges, &args),
            Op::Match => {
                let edges = self.merge_equivalent_arms(term.args[0], edges);
                self.lower_switch(term, &edges, &args);
            }
            Op::Upgrade => self.lower_upgrade(term, edges, args[0]),
            Op::Ret => self.writer.return_results(self.result_pointer, &args),
            Op::Become(callee) if callee == self.id => self.jump_to(Body::ENTRY, args),
            Op::Become(callee) => self.lower_tail_call(term, Some(callee), &args),
            Op::BecomeClosure => self.lower_tail_call(term, None, &args),
            Op::Trap => self.writer.trap_with_string(args[0], term.pos),
            op => unreachable!("{op:?} has no lowering as a terminator"),
        }
    }

    /// Ends the block with the terminator that `emit_terminator` writes, given a label for each of `edges`.
    ///
    /// A phi cannot distinguish two edges from one block, so each edge after the first to a block with parameters is
    /// split.
    fn lower_edges(&mut self, edges: &[Edge], emit_terminator: impl FnOnce(&mut FunctionWriter<'a>, &[Label])) {
        let mut labels = Vec::with_capacity(edges.len());
        let mut split_edges = Vec::new();
        for edge in edges {
            if self.has_phi_operand_from_current_block(edge.to) {
                let label = self.writer.create_label();
                labels.push(label);
                split_edges.push((label, edge));
            } else {
                labels.push(self.add_edge(edge.to, self.flatten_values(&edge.args)));
            }
        }
        emit_terminator(&mut self.writer, &labels);
        for (label, edge) in split_edges {
            self.writer.start_block(label);
            self.jump_to(edge.to, self.flatten_values(&edge.args));
        }
    }

    fn lower_conditional(&mut self, condition: Val, probability: BranchProbability, edges: &[Edge]) {
        self.lower_edges(edges, |writer, labels| writer.emit_branch(condition, probability, labels[0], labels[1]));
    }

    /// Lowers a [guard](super::loop_versioning) of the update that begins the target of the first of `edges`.
    fn lower_guard(&mut self, edges: &[Edge]) {
        let update = &self.body.blocks[edges[0].to].insts[0];
        let array_type = self.body.ty(update.args[0]);
        let array = self.get_slots(update.args[0])[0];
        let additional = Val::i64(u32::from(update.op == Op::Push));
        let can_update_in_place = self.writer.is_unique_with_capacity(array_type, array, additional);
        self.lower_conditional(can_update_in_place, BranchProbability::VeryLikely, edges);
    }

    /// Lowers an `upgrade`, whose first edge passes `object` as an additional argument.
    fn lower_upgrade(&mut self, term: &Inst, edges: &[Edge], object: Val) {
        let weak_type = self.body.ty(term.args[0]);
        let is_borrowed = self.body.blocks[edges[0].to].params.last().is_some_and(|&last| !self.body.is_owned(last));
        let is_alive = match self.writer.plan.get_referent(weak_type) {
            Some(Referent::Weak(class)) if is_borrowed => self.writer.is_alive(class, object),
            _ => self.writer.upgrade_weak(weak_type, object),
        };
        let [alive_label, dead_label] = self.writer.create_labels();
        self.writer.emit_branch(is_alive, BranchProbability::Likely, alive_label, dead_label);
        self.writer.start_block(alive_label);
        let mut alive_args = self.flatten_values(&edges[0].args);
        alive_args.push(object);
        self.jump_to(edges[0].to, alive_args);
        self.writer.start_block(dead_label);
        self.jump_to(edges[1].to, self.flatten_values(&edges[1].args));
    }

    /// Lowers a tail call of `callee`, or if that is `None`, of the closure that is the first operand of `term`.
    fn lower_tail_call(&mut self, term: &Inst, callee: Option<FuncId>, args: &[Val]) {
        let plan = self.writer.plan;
        self.writer.preserve_signature(plan.format_function_symbol(self.id), &plan.decls.funcs[self.id].signature);
        match callee {
            Some(callee) => self.writer.become_function(callee, self.result_pointer, args),
            None => self.writer.become_closure(self.body.ty(term.args[0]), self.result_pointer, args),
        }
    }

    /// Returns the `edges` of a `match` on `subject`, each redirected to the first arm that is equivalent to its own.
    fn merge_equivalent_arms(&mut self, subject: Value, edges: &[Edge]) -> Vec<Edge> {
        let FunctionLowering { body, cfg, dominators, non_trapping_reads, .. } = &*self;
        let representatives = EquivalentArms { plan: self.writer.plan, body, cfg, dominators, non_trapping_reads }
            .find_representatives(subject, edges);
        let mut merged_edges = edges.to_vec();
        for (index, representative) in representatives.into_iter().enumerate() {
            if representative != index {
                self.merged_arms.insert(edges[representative].to);
                merged_edges[index].to = edges[representative].to;
            }
        }
        merged_edges
    }

    /// Lowers a `switch` or a `match`.
    fn lower_switch(&mut self, term: &Inst, edges: &[Edge], args: &[Val]) {
        let ty = self.body.ty(term.args[0]);
        let is_match = term.op == Op::Match;
        let expects_integer = matches!(self.writer.plan.shapes.tag(ty), Some(Tag::LowBit { .. }));
        let selector = if is_match { self.writer.load_discriminant(ty, args) } else { args[0] };
        self.lower_edges(edges, |writer, labels| {
            let mut cases = Vec::new();
            for (edge, &label) in edges.iter().zip(labels) {
                if let Some(case) = edge.case {
                    cases.push((if is_match { writer.get_discriminant(ty, case as u32) } else { case }, label));
                }
            }
            match (labels.get(cases.len()), &cases[..]) {
                (_, &[(case, label), ..]) if expects_integer && labels.len() == 2 => {
                    let [pointer_label, integer_label] =
                        if case == 0 { [labels[1], label] } else { [label, labels[1]] };
                    writer.emit_branch(selector, BranchProbability::Unlikely, pointer_label, integer_label);
                }
                (Some(&default), _) => writer.emit_switch(selector, cases, default),
                (None, &[first_case, (_, second_label)]) => writer.emit_switch(selector, [first_case], second_label),
                (None, _) => {
                    let unreachable_label = writer.create_label();
                    writer.emit_switch(selector, cases, unreachable_label);
                    writer.start_block(unreachable_label);
                    writer.emit_unreachable();
                }
            }
        });
    }
}

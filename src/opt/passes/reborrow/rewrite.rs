//! Turns owned values of an explicit body into borrowed ones.

use super::NAME;
use crate::analysis::{Cfg, Effects, IdSet, UseDef};
use crate::ir::{Body, Decls, FuncId, Inst, Op, Pos, Reason, Remark, RemarkKind, Substitution, Value};
use rustc_hash::FxHashMap;

/// The maximum number of projections through which a copied value is traced to its place, for its remark.
const MAX_PROJECTION_DEPTH: usize = 16;

pub struct Rewriter<'a> {
    pub decls: &'a Decls,
    pub effects: &'a Effects,
    pub func: FuncId,
    pub body: &'a Body,
}

impl Rewriter<'_> {
    /// Returns the body in which to check that `values` can be borrowed. Each of their copies is a `cast`, so that it
    /// keeps its name, and each of their observable releases is a `keep`. It is not well typed.
    pub fn build_trial_body(&self, values: &IdSet<Value>) -> Body {
        let mut body = self.build_borrowing_body(values, false);
        let Body { blocks, values: value_data, .. } = &mut body;
        for block in blocks.values_mut() {
            block.insts.retain_mut(|inst| match inst.op {
                Op::Copy if values.contains(inst.results[0]) => {
                    inst.op = Op::Cast;
                    true
                }
                Op::Destroy if values.contains(inst.args[0]) => {
                    inst.op = Op::Keep;
                    self.effects.observability().is_observable(value_data[inst.args[0]].ty)
                }
                _ => true,
            });
        }
        body
    }

    /// Returns the body in which `values` are borrowed.
    pub fn build_final_body(&self, values: &IdSet<Value>, wants_remarks: bool) -> Body {
        let mut body = self.build_borrowing_body(values, wants_remarks);
        let mut substitution = Substitution::default();
        for block in body.blocks.values_mut() {
            block.insts.retain(|inst| match inst.op {
                Op::Copy if values.contains(inst.results[0]) => {
                    substitution.replace(inst.results[0], inst.args[0]);
                    false
                }
                Op::Destroy => !values.contains(inst.args[0]),
                _ => true,
            });
        }
        substitution.apply(&mut body);
        body.remove_empty_edge_blocks();
        if wants_remarks {
            body.remarks.retain(|remark| match remark.kind {
                RemarkKind::Retained { result } => !values.contains(result),
                RemarkKind::Pinned => !remark.value.is_some_and(|value| values.contains(value)),
                _ => true,
            });
            self.add_removal_remarks(&mut body, values);
        }
        body
    }

    /// Returns a clone of the body in which `values` are marked as borrowed, and are copied wherever they are consumed
    /// other than by a `destroy`. Their own copies and destroys are still there.
    fn build_borrowing_body(&self, values: &IdSet<Value>, wants_remarks: bool) -> Body {
        let (old_body, signature) = (self.body, &self.decls.funcs[self.func].signature);
        let mut body = old_body.clone();
        for value in values.iter() {
            body.values[value].borrowed = true;
        }
        let create_copy = |body: &mut Body, operand: &mut Value, pos: Pos| {
            let (value, result) = (*operand, body.add_value_like(*operand));
            if wants_remarks {
                let (kind, reason) = (RemarkKind::Retained { result }, Reason::Consumed(pos));
                body.remarks.push(Remark { pass: NAME, kind, pos, value: Some(value), reason });
            }
            *operand = result;
            Inst::new(Op::Copy, [value], [result], pos)
        };
        let cfg = Cfg::new(old_body);
        let mut edge_copies = Vec::new();
        for (block, data) in &old_body.blocks {
            let mut insts = Vec::with_capacity(data.insts.len() + 1);
            for old_inst in data.all_insts() {
                let mut inst = old_inst.clone();
                if inst.op == Op::Unwrap && values.contains(inst.results[0]) {
                    insts.push(Inst { op: Op::Cast, ..inst });
                    continue;
                }
                for (index, arg) in inst.args.iter_mut().enumerate() {
                    if values.contains(*arg)
                        && old_inst.op != Op::Destroy
                        && old_inst.consumes(index, self.decls, signature, old_body)
                    {
                        insts.push(create_copy(&mut body, arg, old_inst.pos));
                    }
                }
                if let Op::Load(place) = inst.op
                    && values.contains(inst.results[0])
                {
                    inst.op = Op::Borrow(place);
                }
                insts.push(inst);
            }
            if let Some(term) = insts.pop() {
                (body.blocks[block].insts, body.blocks[block].term) = (insts, term);
            }
            for (index, edge) in data.edges.iter().enumerate() {
                let (mut args, mut copies) = (edge.args.clone(), Vec::new());
                for (arg, &param) in args.iter_mut().zip(&old_body.blocks[edge.to].params) {
                    if values.contains(*arg) && body.is_owned(param) {
                        copies.push(create_copy(&mut body, arg, data.term.pos));
                    }
                }
                if !copies.is_empty() {
                    body.blocks[block].edges[index].args = args;
                    edge_copies.push((block, index, cfg.preds(edge.to).len() == 1, copies));
                }
            }
        }
        for (block, index, is_only_pred, copies) in edge_copies {
            body.insert_on_edge(block, index, is_only_pred, copies);
        }
        body
    }

    /// Adds to `body` a remark for each `copy`, `load` and `upgrade` that defined one of `values`.
    fn add_removal_remarks(&self, body: &mut Body, values: &IdSet<Value>) {
        let use_def = UseDef::new(self.body);
        let get_subject = |remark: &Remark| match remark.kind {
            RemarkKind::Retained { result } => Some((result, remark.value?)),
            _ => None,
        };
        let subjects: FxHashMap<Value, Value> = self.body.remarks.iter().filter_map(get_subject).collect();
        let mut add_remark = |result: Value, pos: Pos, reason: Reason| {
            let value = Some(subjects.get(&result).copied().unwrap_or(result));
            body.remarks.push(Remark { pass: NAME, kind: RemarkKind::Removed, pos, value, reason });
        };
        for block in self.body.blocks.values() {
            for inst in &block.insts {
                if let [result] = inst.results[..]
                    && values.contains(result)
                    && inst.op != Op::Unwrap
                {
                    add_remark(result, inst.pos, self.find_removal_reason(&use_def, inst));
                }
            }
            if block.term.op == Op::Upgrade
                && let Some(&object) = self.body.blocks[block.edges[0].to].params.last()
                && values.contains(object)
            {
                add_remark(object, block.term.pos, Reason::NotReleased);
            }
        }
    }

    /// Returns why the result of `retain`, a `copy` or a `load`, needs no reference of its own.
    fn find_removal_reason(&self, use_def: &UseDef<'_>, retain: &Inst) -> Reason {
        let get_source = |inst: &&Inst| match inst.op {
            Op::Copy | Op::Field { .. } | Op::Get | Op::Cast | Op::Load(_) | Op::Borrow(_) => {
                use_def.get_defining_inst(*inst.args.first()?)
            }
            _ => None,
        };
        let reads = std::iter::successors(Some(retain), get_source).take(MAX_PROJECTION_DEPTH);
        let mut places = reads.filter_map(|inst| inst.op.access()).map(|access| access.place);
        let written_places = &self.effects.of_func(self.func).writes;
        places.find(|&place| written_places.contains(place)).map_or(Reason::Covered, Reason::OtherObjectsWritten)
    }
}

//! Moves the call of one deferred update, a step at a time, and finally inlines it.

use super::analyses::Analyses;
use super::deferred_update::DeferredUpdate;
use super::instructions::{
    MAX_UPDATE_SIZE, count_uses, find_written_container, forward_length, has_observable_value, is_deferrable,
};
use crate::analysis::{CallTarget, IdSet, Liveness, sparse};
use crate::ir::{
    Block, BlockData, Body, Constant, FuncId, Inst, Op, Param, ProgramPoint, Reason, RemarkKind, Site, Traits, Type,
    Value, Values,
};
use crate::opt::passes::derive::redirect_call;
use crate::opt::passes::overwrites::Facts;
use crate::opt::passes::overwrites::body_index::{BodyIndex, iter_insts_with_points};
use crate::opt::passes::overwrites::origins::{Container, Containers};
use crate::opt::passes::overwrites::pending_edits::{PendingEdits, Specialization};
use crate::opt::passes::simplify::merge_blocks;
use crate::opt::passes::splice::inline_call;
use crate::ownership::ssa;
use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// The maximum number of calls that one update's instructions are moved as, over all paths and callees.
pub const MAX_CALLS: usize = 64;
/// The `FuncId` of the first call of a deferred update. No module has this many functions.
const FIRST_CALL_ID: usize = 1 << 31;

/// A callee, an update, the index of the output that each argument is, and the callee's version that runs the update.
type KnownSpecialization = (FuncId, Rc<DeferredUpdate>, Vec<Option<usize>>, FuncId);

/// Sinks one update.
pub struct Sinker<'a, 's> {
    facts: Facts<'a>,
    analyses: &'s mut Analyses<'a>,
    edits: &'s mut PendingEdits,
    containers: Containers,
    /// The update that each call runs, by the offset of its callee from [`FIRST_CALL_ID`].
    calls: Vec<Rc<DeferredUpdate>>,
    specializations: Vec<KnownSpecialization>,
}

/// The calls of deferred updates in one body that may still move, and whether any has reached its goal.
struct Progress {
    worklist: Vec<Op>,
    is_profitable: bool,
    /// The block in which the update was written, if that is in this body.
    first_block: Option<Block>,
}

impl<'a, 's> Sinker<'a, 's> {
    /// Creates a sinker whose goal is a write to one of `containers`. If there are none, any motion is profitable.
    pub fn new(
        facts: Facts<'a>,
        analyses: &'s mut Analyses<'a>,
        edits: &'s mut PendingEdits,
        containers: Containers,
    ) -> Self {
        Sinker { facts, analyses, edits, containers, calls: Vec::new(), specializations: Vec::new() }
    }

    /// Returns `original` with the update that defines `result` sunk, if that is profitable.
    pub fn sink_update(&mut self, original: &Body, result: Value) -> Option<Body> {
        if !self.analyses.consume_fuel(original.values.len()) {
            return None;
        }
        let (point, inst) = iter_insts_with_points(original).find(|(_, inst)| inst.results.contains(&result))?;
        let mut body = original.clone();
        let point = forward_length(&mut body, point);
        let (mut update, mut call) = (DeferredUpdate::new(inst.pos), Inst::new(Op::Keep, [], [], inst.pos));
        let mut code = self.absorb_inst(&mut body, &mut update, &mut call, inst.clone());
        call.op = self.add_call(Rc::new(update));
        let progress = Progress {
            worklist: vec![call.op],
            is_profitable: self.containers.is_empty(),
            first_block: Some(point.block),
        };
        code.push(call);
        body.blocks[point.block].insts.splice(point.index()..=point.index(), code);
        self.facts.add_remark(&mut body, RemarkKind::Deferred, inst.pos, Some(result), Reason::Applies);
        self.sink_calls(&mut body, progress).then_some(body)
    }

    fn add_call(&mut self, update: Rc<DeferredUpdate>) -> Op {
        self.calls.push(update);
        Op::Call(FuncId::new(FIRST_CALL_ID + self.calls.len() - 1))
    }

    fn find_update(&self, op: Op) -> Option<Rc<DeferredUpdate>> {
        self.calls.get(op.callee()?.index().checked_sub(FIRST_CALL_ID)?).cloned()
    }

    /// Moves each call of a deferred update in `body` as far as it goes, and inlines it. Returns whether that is
    /// profitable.
    fn sink_calls(&mut self, body: &mut Body, mut progress: Progress) -> bool {
        while let Some(op) = progress.worklist.pop() {
            if self.calls.len() >= MAX_CALLS || !self.analyses.consume_fuel(body.values.len()) {
                break;
            }
            let point = iter_insts_with_points(body).find(|(_, inst)| inst.op == op).map(|(point, _)| point);
            if let (Some(point), Some(update)) = (point, self.find_update(op)) {
                self.move_call(body, point, update, &mut progress);
            }
        }
        if !progress.is_profitable {
            return false;
        }
        let calls: Vec<(ProgramPoint, Rc<DeferredUpdate>)> = iter_insts_with_points(body)
            .filter_map(|(point, inst)| Some((point, self.find_update(inst.op)?)))
            .collect();
        for (point, update) in calls.into_iter().rev() {
            inline_call(body, point, &update.body);
        }
        body.remove_unreachable_blocks();
        merge_blocks(body);
        true
    }

    /// Moves the call at `point` to the next instruction of its block that needs it, and then takes one step.
    fn move_call(&mut self, body: &mut Body, point: ProgramPoint, update: Rc<DeferredUpdate>, progress: &mut Progress) {
        let block = point.block;
        let outputs = body.inst_at(point).results.clone();
        let stop = self.find_stop(body, point.next(), &outputs, &update);
        let stop_index = stop.unwrap_or(body.blocks[block].insts.len());
        body.blocks[block].insts[point.index()..stop_index].rotate_left(1);
        let point = ProgramPoint::new(block, stop_index - 1);
        let next = body.inst_at(point.next()).clone();
        if stop.is_none() {
            let data = &body.blocks[block];
            if next.op == Op::Br && data.edges[0].args.iter().any(|arg| outputs.contains(arg)) {
                self.move_through_merge(body, point, &update, progress);
            } else {
                self.move_to_successors(body, point, &update, progress);
            }
            return;
        }
        if !next.args.iter().any(|arg| outputs.contains(arg)) {
            return;
        }
        // A node that is rebuilt needs no placeholder, since the old one is dead by then.
        let is_rebuilt = matches!(next.op, Op::Make { .. })
            && progress.first_block != Some(block)
            && find_written_container(&self.facts.decls.types, body, &next)
                .is_some_and(|node| self.containers.contains(&node));
        if is_rebuilt || self.clear_destination(body, point, &update) {
            progress.is_profitable = true;
        } else if self.can_absorb(body, &update, body.inst_at(point), &next) {
            let (mut update, mut call) = (DeferredUpdate::clone(&update), body.inst_at(point).clone());
            let mut code = self.absorb_inst(body, &mut update, &mut call, next);
            body.blocks[block].insts.drain(point.index()..=stop_index);
            let operands = body.blocks.values().flat_map(BlockData::operands);
            let used: IdSet<Value> = operands.filter(|operand| call.results.contains(operand)).collect();
            update.retain_outputs(&mut call, |output| used.contains(output));
            update.delays_release |= !matches!(call.results[..], [output] if body.is_tracked(output));
            call.op = self.add_call(Rc::new(update));
            progress.worklist.push(call.op);
            code.push(call);
            body.blocks[block].insts.splice(point.index()..point.index(), code);
        } else {
            self.move_into_callee(body, point, update, progress);
        }
    }

    /// Returns the index of the first instruction or terminator from `start` on in its block that uses one of `outputs`
    /// or is a barrier.
    fn find_stop(
        &mut self,
        body: &Body,
        start: ProgramPoint,
        outputs: &[Value],
        update: &DeferredUpdate,
    ) -> Option<usize> {
        let data = &body.blocks[start.block];
        let mut insts = data.insts[start.index()..].iter().chain([&data.term]);
        let offset = insts.position(|inst| {
            inst.args.iter().any(|arg| outputs.contains(arg)) || self.analyses.is_barrier(body, inst, update)
        });
        Some(start.index() + offset?)
    }

    /// Returns whether `inst` only wraps or further updates the outputs of `call`, and any check of it can stay behind.
    fn can_absorb(&self, body: &Body, update: &DeferredUpdate, call: &Inst, inst: &Inst) -> bool {
        let outputs = &call.results;
        let is_observable =
            has_observable_value(self.facts, body, call) || has_observable_value(self.facts, body, inst);
        if is_observable && (outputs.len() != 1 || count_uses(body, outputs) != 1) {
            return false;
        }
        let is_output = |index: usize| outputs.contains(&inst.args[index]);
        let has_expected_operands = match inst.op {
            Op::Push | Op::Append | Op::Reserve => is_output(0),
            Op::With { .. } => !is_output(0),
            Op::Set => false,
            // A call that takes another counted value may be the one that stores the output there.
            Op::Call(_) => (0..inst.args.len()).all(|index| is_output(index) || !body.is_tracked(inst.args[index])),
            _ => true,
        };
        has_expected_operands
            && is_deferrable(self.facts, body, inst)
            && update.body.size().max(update.body.params().len()) < MAX_UPDATE_SIZE
    }

    /// Moves `inst` into `update`, which `call` runs. Returns the reads that must precede `call`, with any checks.
    fn absorb_inst(&self, body: &mut Body, update: &mut DeferredUpdate, call: &mut Inst, mut inst: Inst) -> Vec<Inst> {
        let types = &self.facts.decls.types;
        let mut reads = Vec::new();
        match inst.op {
            Op::Set => {
                let old_element = body.add_value(body.ty(inst.args[2]), None);
                reads.push(Inst::new(Op::Get, [inst.args[0], inst.args[1]], [old_element], inst.pos));
                update.delays_release |= body.ty(old_element).is_counted();
            }
            // As an input, the old aggregate would keep the replaced field alive.
            Op::With { variant, field: replaced_field } => {
                let mut fields = Values::new();
                for (declared, field) in types.fields(body.ty(inst.args[0]), variant).iter().zip(0..) {
                    let old_field = body.add_value(declared.ty, None);
                    reads.push(Inst::new(Op::Field { variant, field }, [inst.args[0]], [old_field], inst.pos));
                    fields.push(if field == replaced_field { inst.args[1] } else { old_field });
                }
                (inst.op, inst.args) = (Op::Make { variant, site: Site::Heap }, fields);
            }
            Op::Call(_) => update.delays_release = true,
            _ => {}
        }
        if inst.op.traits().contains(Traits::UPDATES) {
            update.array_types.push(body.ty(inst.args[0]));
        }
        update.absorb_inst(body, call, &inst);
        reads
    }

    /// If the instruction after the call at `point` writes an output to one of the containers, inserts a write of a
    /// placeholder to the same location before the call. Returns whether it did.
    fn clear_destination(&mut self, body: &mut Body, point: ProgramPoint, update: &DeferredUpdate) -> bool {
        let (call, write) = (body.inst_at(point), body.inst_at(point.next()));
        let (Some(container), Some((&stored, location))) =
            (find_written_container(&self.facts.decls.types, body, write), write.args.split_last())
        else {
            return false;
        };
        if matches!(write.op, Op::Make { .. })
            || !self.containers.contains(&container)
            || location.iter().any(|operand| call.results.contains(operand))
        {
            return false;
        }
        // An input that references the array would make the first write copy it.
        if let Container::Array(ty) | Container::Node(ty) = container
            && (update.array_types.contains(&ty)
                || update.delays_release && call.args.iter().any(|&input| self.facts.may_contain(body.ty(input), ty)))
        {
            return false;
        }
        let ty = body.ty(stored);
        let Some(placeholder) = Constant::create_any_placeholder(&self.facts.decls.types, ty) else { return false };
        if self.facts.effects.observability().is_observable(ty) {
            let release = self.facts.effects.of_target(CallTarget::Release(ty));
            let has_conflict = match container {
                Container::Place(place) => release.reads.contains(place) || release.writes.contains(place),
                // `in-place` could not move the array out of its own location across two observable releases.
                Container::Array(_) | Container::Node(_) => {
                    !self.analyses.tracer.trace_values(&BodyIndex::new(body), [location[0]]).containers.is_empty()
                }
            };
            if has_conflict || release.traits.contains(Traits::UPDATES) {
                return false;
            }
        }
        let mut clear = write.clone();
        clear.args.pop();
        clear.args.push(body.add_constant(body.ty(stored), placeholder));
        if !clear.results.is_empty() {
            clear.results[0] = body.add_value_like(clear.args[0]);
            body.blocks[point.block].insts[point.index() + 1].args[0] = clear.results[0];
        }
        body.blocks[point.block].insts.insert(point.index(), clear);
        true
    }

    /// Moves the call at `point`, the last of its block, to the latest point of each path at which it has not yet run on
    /// any other path.
    fn move_to_successors(
        &mut self,
        body: &mut Body,
        point: ProgramPoint,
        update: &Rc<DeferredUpdate>,
        progress: &mut Progress,
    ) {
        let call = body.inst_at(point).clone();
        let is_output = |value: &Value| call.results.contains(value);
        let index = BodyIndex::new(body);
        let cfg = index.cfg();
        let liveness = Liveness::for_values(body, cfg, |value| is_output(&value));
        let is_live_in = |block: Block| !liveness.at_start(block).is_empty();
        // The blocks that are entered before the call has run, each with the index at which it must run there.
        let mut stops: FxHashMap<Block, Option<usize>> = FxHashMap::default();
        let live_blocks: Vec<Block> = body.blocks.keys().filter(|&block| is_live_in(block)).collect();
        for &block in &live_blocks {
            stops.insert(block, self.find_stop(body, ProgramPoint::at_start(block), &call.results, update));
        }
        let is_deferred_at_end = |stops: &FxHashMap<Block, Option<usize>>, block: Block| {
            block == point.block || stops.get(&block) == Some(&None)
        };
        sparse::solve([point.block].into_iter().chain(live_blocks.iter().copied()), |block, worklist| {
            for edge in &body.blocks[block].edges {
                let has_run = !is_deferred_at_end(&stops, block) || edge.args.iter().any(is_output);
                if has_run && stops.remove(&edge.to).is_some() {
                    worklist.push(edge.to);
                }
            }
        });
        if body.blocks[point.block].term.op == Op::Br && !stops.contains_key(&body.blocks[point.block].edges[0].to) {
            return;
        }
        let (mut points, mut edges) = (Vec::new(), Vec::new());
        for block in [point.block].into_iter().chain(live_blocks) {
            if let Some(&Some(stop_index)) = stops.get(&block) {
                points.push(ProgramPoint::new(block, stop_index));
            } else if is_deferred_at_end(&stops, block) {
                for (edge_index, edge) in body.blocks[block].edges.iter().enumerate() {
                    if edge.args.iter().any(is_output) || is_live_in(edge.to) && !stops.contains_key(&edge.to) {
                        edges.push((block, edge_index));
                    }
                }
            }
        }
        if self.calls.len() + points.len() + edges.len() > MAX_CALLS {
            return;
        }
        body.blocks[point.block].insts.pop();
        let mut create_call = || {
            let op = self.add_call(update.clone());
            progress.worklist.push(op);
            Inst { op, ..call.clone() }
        };
        for point in points {
            body.blocks[point.block].insts.insert(point.index(), create_call());
        }
        for (block, edge_index) in edges {
            body.insert_on_edge(block, edge_index, false, vec![create_call()]);
        }
        ssa::construct(body, call.results).expect("a call precedes each use of an output");
    }

    /// Moves the call at `point`, whose outputs only the `br` after it uses, to the start of that branch's target. A new
    /// parameter tells whether it must run there.
    fn move_through_merge(
        &mut self,
        body: &mut Body,
        point: ProgramPoint,
        update: &DeferredUpdate,
        progress: &mut Progress,
    ) {
        let (call, edge) = (body.inst_at(point).clone(), body.blocks[point.block].edges[0].clone());
        let index = BodyIndex::new(body);
        let cfg = index.cfg();
        let is_only_passed =
            |&output: &Value| index.use_def().get_uses(output).iter().all(|other| other.point == point.next());
        if self.containers.is_empty()
            || cfg.is_loop_head(edge.to)
            || cfg.count_passed_params(body, edge.to) != body.blocks[edge.to].params.len()
            || !call.results.iter().all(is_only_passed)
        {
            return;
        }
        let preds = cfg.preds(edge.to).to_vec();
        let find_output = |arg: &Value| call.results.iter().position(|output| output == arg);
        let (param_indices, output_indices): (Vec<usize>, Vec<usize>) = edge
            .args
            .iter()
            .enumerate()
            .filter_map(|(param_index, arg)| Some((param_index, find_output(arg)?)))
            .unzip();
        let mut placeholders = Values::new();
        for value in call.args.iter().copied().chain(param_indices.iter().map(|&param_index| edge.args[param_index])) {
            let Some(placeholder) = self.facts.find_placeholder(body.ty(value)) else { return };
            placeholders.push(body.add_constant(body.ty(value), placeholder));
        }
        let (unused_inputs, unused_alternatives) = placeholders.split_at(call.args.len());
        body.blocks[point.block].insts.pop();
        for pred in preds {
            let is_deferred = pred.from == point.block;
            let flag = body.add_constant(Type::BOOL, Constant::Scalar(is_deferred.into()));
            let args = &mut pred.get_mut(body).args;
            args.push(flag);
            args.extend(if is_deferred { &call.args[..] } else { unused_inputs }.iter().copied());
        }
        let mut new_params: Values = [body.add_value(Type::BOOL, None)].into_iter().collect();
        new_params.extend(call.args.iter().map(|&input| body.add_value_like(input)));
        let op = self.add_call(Rc::new(update.to_conditional(&output_indices)));
        let mut conditional_call = Inst::new(op, new_params.clone(), [], call.pos);
        for (&param_index, &unused) in param_indices.iter().zip(unused_alternatives) {
            body.blocks[point.block].edges[0].args[param_index] = unused;
            let param = body.blocks[edge.to].params[param_index];
            let alternative = body.add_value_like(param);
            body.blocks[edge.to].params[param_index] = alternative;
            conditional_call.args.push(alternative);
            conditional_call.results.push(param);
        }
        body.blocks[edge.to].params.extend(new_params);
        body.blocks[edge.to].insts.insert(0, conditional_call);
        progress.worklist.push(op);
    }

    /// If the instruction after the call at `point` passes all its outputs to a function that may store one in a
    /// container, redirects it to a specialization that takes the inputs instead.
    fn move_into_callee(
        &mut self,
        body: &mut Body,
        point: ProgramPoint,
        update: Rc<DeferredUpdate>,
        progress: &mut Progress,
    ) {
        let (call, outer_call) = (body.inst_at(point).clone(), body.inst_at(point.next()).clone());
        let Some(callee) = outer_call.op.callee() else { return };
        let output_indices: Vec<Option<usize>> =
            outer_call.args.iter().map(|arg| call.results.iter().position(|output| output == arg)).collect();
        let use_count = count_uses(body, &call.results);
        let is_passed = |output: &Value| outer_call.args.contains(output);
        let is_stored = |(param_index, output_index): (usize, &Option<usize>)| {
            output_index.is_some()
                && self
                    .analyses
                    .find_param_destinations(callee, param_index)
                    .iter()
                    .any(|found| self.containers.contains(found))
        };
        if use_count != call.results.len()
            || !call.results.iter().all(is_passed)
            || !output_indices.iter().enumerate().any(is_stored)
        {
            return;
        }
        let known = self.specializations.iter().find(|(other_callee, other_update, other_indices, _)| {
            *other_callee == callee && Rc::ptr_eq(other_update, &update) && *other_indices == output_indices
        });
        let specialization = if let Some(&(.., specialization)) = known {
            specialization
        } else if let Some(specialization) = self.specialize(callee, update, &output_indices) {
            progress.is_profitable = true;
            specialization
        } else {
            return;
        };
        let other_args = outer_call.args.iter().copied().filter(|arg| !call.results.contains(arg));
        redirect_call(body, point.next(), specialization, other_args.chain(call.args.iter().copied()).collect());
        body.blocks[point.block].insts.remove(point.index());
        self.facts.add_remark(body, RemarkKind::Specialized(specialization), outer_call.pos, None, Reason::Applies);
    }

    /// Returns a version of `callee` in which each parameter with an index in `output_indices` is that output of
    /// `update`, if sinking `update` there is profitable.
    fn specialize(
        &mut self,
        callee: FuncId,
        update: Rc<DeferredUpdate>,
        output_indices: &[Option<usize>],
    ) -> Option<FuncId> {
        let mut body = self.edits.clone_within_budget(&self.facts.module.bodies[callee])?;
        let mut signature = self.facts.decls.funcs[callee].signature.clone();
        let has_tail_call = body.blocks.values().any(|data| matches!(data.term.op, Op::Become(_) | Op::BecomeClosure));
        let mut call = Inst::new(self.add_call(update.clone()), [], [], body.blocks[Body::ENTRY].pos);
        let mut outputs = Vec::new();
        let old_params = std::mem::take(&mut body.blocks[Body::ENTRY].params);
        for ((param, declared), output_index) in
            old_params.into_iter().zip(std::mem::take(&mut signature.params)).zip(output_indices)
        {
            match output_index {
                // A `become` can borrow only a parameter, and only a caller releases one that is borrowed.
                Some(_)
                    if declared.is_borrowed()
                        && (has_tail_call || self.facts.effects.observability().is_observable(declared.ty)) =>
                {
                    return None;
                }
                Some(output_index) => outputs.push((output_index, param)),
                None => {
                    body.blocks[Body::ENTRY].params.push(param);
                    signature.params.push(declared);
                }
            }
        }
        outputs.sort_unstable();
        call.results = outputs.into_iter().map(|(_, param)| param).collect();
        for &input in update.body.params() {
            let param = body.import_value(&update.body, input);
            call.args.push(param);
            body.blocks[Body::ENTRY].params.push(param);
            signature.params.push(Param::owned(body.ty(param)));
        }
        let progress = Progress { worklist: vec![call.op], is_profitable: false, first_block: None };
        body.blocks[Body::ENTRY].insts.insert(0, call);

        let known_count = self.specializations.len();
        let id = self.edits.add_specialization(Specialization {
            original: callee,
            suffix: "u",
            signature,
            body: Body::default(),
        });
        self.specializations.push((callee, update, output_indices.to_vec(), id));
        if !self.sink_calls(&mut body, progress) {
            self.specializations.truncate(known_count);
            self.edits.remove_specializations(id);
            return None;
        }
        self.edits.set_body(id, body);
        Some(id)
    }
}

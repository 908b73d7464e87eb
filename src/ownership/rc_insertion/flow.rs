//! Walks a body's blocks and edges, emitting each instruction with the copies and destroys that it needs.

use super::tracker::{EmittedInsts, OwnershipState, OwnershipTracker};
use crate::analysis::dataflow::{Analysis, Direction};
use crate::analysis::{EdgeId, IdSet, InstEffects};
use crate::ir::{Block, Body, Inst, Op, ProgramPoint, Signature, Traits, Value, Values};
use crate::ownership::last_uses::{LastUses, Use, UseClassifier};
use crate::ownership::{BorrowSources, Source};
use cranelift_entity::EntityRef;
use smallvec::SmallVec;

/// The traits of the instructions before which deferred releases must be performed.
const NEEDS_MEMORY: Traits = Traits::ALLOCATES.union(Traits::UPDATES);
/// The maximum number of releases that stay deferred past a call that allocates only in `cold` functions.
const MAX_DEFERRED_PAST_COLD: usize = 16;

/// The code that was emitted for a block when it was last visited.
#[derive(Default)]
pub struct BlockCode {
    /// The terminator comes last. There are no instructions if the block is unchanged.
    pub code: EmittedInsts,
    pub borrowed_at_end: IdSet<Value>,
    /// The edges that change, or may yet have to, in order.
    pub edges: Vec<EdgeCode>,
}

pub struct EdgeCode {
    pub index: u32,
    pub code: EmittedInsts,
    pub args: Values,
    /// The state at the end of the edge, unless it has no loans.
    pub state: Option<OwnershipState>,
}

pub struct InsertionAnalysis<'a> {
    pub tracker: OwnershipTracker<'a>,
    pub blocks: Vec<BlockCode>,
    signature: &'a Signature,
    body: &'a Body,
    last_uses: &'a LastUses,
    classifier: UseClassifier,
    /// For each block, whether it traps before any reference count could matter.
    is_dead_end: Vec<bool>,
}

/// Returns, for each block, whether it traps before any reference count could matter.
pub fn find_dead_ends(borrow_sources: &BorrowSources<'_>) -> Vec<bool> {
    let body = borrow_sources.body;
    let is_untracked = |values: &[Value]| !values.iter().any(|&value| body.is_tracked(value));
    let is_independent_of_ref_counts = |inst: &Inst| {
        let relevant_traits = NEEDS_MEMORY | Traits::RELEASES | Traits::OBSERVES;
        let traits = borrow_sources.effects.of_inst(borrow_sources.decls, body, inst).traits;
        matches!(inst.op, Op::Abandon)
            || is_untracked(&inst.args) && is_untracked(&inst.results) && !traits.intersects(relevant_traits)
    };
    let is_dead_end = body.blocks.values().map(|block| {
        matches!(block.term.op, Op::Trap)
            && is_untracked(&block.params)
            && block.all_insts().all(is_independent_of_ref_counts)
    });
    is_dead_end.collect()
}

impl Analysis for InsertionAnalysis<'_> {
    type Fact = OwnershipState;
    const DIRECTION: Direction = Direction::Forward;

    fn initial(&self) -> OwnershipState {
        OwnershipState::default()
    }

    fn through_block(&mut self, block: Block, state: &mut OwnershipState) {
        let data = &self.body.blocks[block];
        if self.is_trivial_state(state) && self.is_block_unchanged(block) {
            self.blocks[block.index()].edges.clear();
            return;
        }
        self.tracker.begin_sequence(std::mem::take(state));
        if self.is_dead_end[block.index()] {
            for inst in data.all_insts().filter(|inst| !matches!(inst.op, Op::Abandon)) {
                self.tracker.emit(inst.clone());
            }
        } else {
            self.tracker.set_position(ProgramPoint::at_start(block), data.pos);
            let unused: Values = self.iter_unused_params(block).collect();
            self.tracker.release_dead_values(&unused);
            for (index, inst) in data.all_insts().enumerate() {
                self.tracker.set_position(ProgramPoint::new(block, index).next(), inst.pos);
                self.rewrite_inst(inst, self.last_uses.get_dead_after_inst(ProgramPoint::new(block, index)));
            }
        }
        let code;
        (*state, code) = self.tracker.end_sequence(data.all_insts());
        self.blocks[block.index()] = BlockCode { code, borrowed_at_end: state.borrowed.clone(), edges: Vec::new() };
    }

    fn across_edge(&mut self, id: EdgeId, state: &mut OwnershipState) {
        let (edge, from) = (id.get(self.body), &self.body.blocks[id.from]);
        if self.is_trivial_state(state) && self.is_edge_unchanged(id) {
            return;
        }
        let entry_state = std::mem::take(state);
        if self.is_dead_end[edge.to.index()] {
            return;
        }
        self.tracker.begin_sequence(entry_state);
        self.tracker.set_position(ProgramPoint::at_start(edge.to), from.term.pos);
        let args = self.rewrite_edge(id);
        let code;
        (*state, code) = self.tracker.end_sequence([]);
        let state = if state.has_no_loans() { None } else { Some(state.clone()) };
        if state.is_some() || !code.insts.is_empty() || args != edge.args {
            let edges = &mut self.blocks[id.from.index()].edges;
            edges.reserve_exact(from.edges.len() - id.index as usize);
            edges.push(EdgeCode { index: id.index, code, args, state });
        }
    }

    fn join(&self, into: &mut OwnershipState, from: &OwnershipState) -> bool {
        into.join(from)
    }
}

impl<'a> InsertionAnalysis<'a> {
    pub fn new(
        signature: &'a Signature,
        last_uses: &'a LastUses,
        tracker: OwnershipTracker<'a>,
    ) -> InsertionAnalysis<'a> {
        let body = tracker.borrow_sources.body;
        let is_dead_end = find_dead_ends(tracker.borrow_sources);
        let blocks = body.blocks.keys().map(|_| BlockCode::default()).collect();
        InsertionAnalysis {
            is_dead_end,
            tracker,
            blocks,
            signature,
            body,
            last_uses,
            classifier: UseClassifier::new(body),
        }
    }

    fn iter_unused_params(&self, block: Block) -> impl Iterator<Item = Value> {
        let is_unused = move |&param: &Value| {
            self.tracker.borrow_sources.needs_owner(param) && !self.last_uses.is_live_at(block, param)
        };
        self.body.blocks[block].params.iter().copied().filter(is_unused)
    }

    /// Returns whether every value in `state` keeps its name, and is owned or valid for the whole call. Most code is
    /// then unchanged, and need not be emitted.
    fn is_trivial_state(&self, state: &OwnershipState) -> bool {
        self.tracker.loans.is_empty() && state.taken_fields.is_empty()
    }

    fn is_block_unchanged(&self, block: Block) -> bool {
        let mut insts = self.body.blocks[block].all_insts().enumerate();
        self.iter_unused_params(block).next().is_none()
            && insts.all(|(index, inst)| {
                self.is_inst_unchanged(inst, self.last_uses.get_dead_after_inst(ProgramPoint::new(block, index)))
            })
    }

    /// Returns whether `inst` needs no RC operation: it has no borrowed result, and either consumes nothing while no
    /// lifetime ends, or consumes exactly `dead_values`.
    fn is_inst_unchanged(&self, inst: &Inst, dead_values: &[Value]) -> bool {
        let (borrow_sources, body) = (self.tracker.borrow_sources, self.body);
        if matches!(inst.op, Op::Keep | Op::Abandon | Op::Take(_))
            || inst.results.iter().any(|&result| !matches!(borrow_sources.get_source(result), Source::None))
        {
            return false;
        }
        let consumes = |index| inst.consumes(index, borrow_sources.decls, self.signature, body);
        let mut tracked_args = inst.args.iter().enumerate().filter(|&(_, &arg)| body.is_tracked(arg));
        if dead_values.is_empty() {
            return tracked_args.all(|(index, _)| !consumes(index));
        }
        let mut expected_args = dead_values.iter();
        tracked_args.all(|(index, arg)| consumes(index) && expected_args.next() == Some(arg))
            && expected_args.next().is_none()
    }

    fn is_edge_unchanged(&self, id: EdgeId) -> bool {
        let passes_tracked =
            self.body.blocks[id.get(self.body).to].params.iter().any(|&param| self.body.is_tracked(param));
        !passes_tracked && self.last_uses.compute_dead_on_edge(self.body, id).is_empty()
    }

    fn rewrite_inst(&mut self, inst: &Inst, dead_values: &[Value]) {
        let (borrow_sources, body) = (self.tracker.borrow_sources, self.body);
        if matches!(inst.op, Op::Keep) || matches!(inst.op, Op::Abandon) && !borrow_sources.needs_owner(inst.args[0]) {
            return self.tracker.release_dead_values(dead_values);
        }
        self.prepare_for_effects(inst);
        if inst.args.iter().chain(&inst.results).any(|&value| body.is_tracked(value)) {
            self.rewrite_tracked_inst(inst, dead_values);
        } else {
            self.rewrite_untracked_inst(inst);
        }
    }

    /// Emits `inst`, which has a tracked operand or result, and releases `dead_values`.
    fn rewrite_tracked_inst(&mut self, inst: &Inst, dead_values: &[Value]) {
        let mut new_inst = inst.clone();
        let consumes = |index| inst.consumes(index, self.tracker.borrow_sources.decls, self.signature, self.body);
        let (uses, mut unconsumed) = self.classifier.classify_uses(&inst.args, consumes, dead_values);
        // The value that `take` or `detach` moves out may be one that was read earlier.
        let is_old_value_unused = inst.results.last().is_some_and(|result| unconsumed.contains(result));
        let mut element = None;
        if matches!(inst.op, Op::Detach) && is_old_value_unused && uses[0] == Use::Last {
            element = self.tracker.transfer_from_element(inst.args[0], inst.args[1]);
        }
        self.tracker.consume_operands(&mut new_inst.args, &uses, None);
        self.borrow_operands(&mut new_inst, &uses);
        // The borrowed operands of a terminator are released on its edges.
        if inst.op.is_terminator() {
            return self.tracker.emit(new_inst);
        }
        self.tracker.mark_dead(&unconsumed);
        if let Some(recipient) = self.end_loans_for_write(inst, is_old_value_unused).or(element) {
            if let Some(&unused_result) = inst.results.last() {
                unconsumed.retain(|value| *value != unused_result);
                self.tracker.state.deferred_releases.remove(unused_result);
            }
            unconsumed.push(recipient);
            self.define_recipient(&mut new_inst, recipient);
        }
        self.emit_definition(inst, new_inst);
        self.tracker.release_marked_values(&unconsumed);
    }

    /// Emits `inst`, which has no tracked operand or result, but may still overwrite a place with a constant.
    fn rewrite_untracked_inst(&mut self, inst: &Inst) {
        let mut new_inst = inst.clone();
        let recipient = self.end_loans_for_write(inst, false);
        if let Some(recipient) = recipient {
            self.define_recipient(&mut new_inst, recipient);
        }
        self.tracker.emit(new_inst);
        if !inst.op.is_terminator() {
            self.tracker.release_marked_values(recipient.as_slice());
        }
    }

    /// Performs the deferred releases that could hinder the code that `inst` runs, and ends the loans that this code
    /// could invalidate.
    fn prepare_for_effects(&mut self, inst: &Inst) {
        if self.tracker.state.has_no_loans() {
            return;
        }
        let borrow_sources = self.tracker.borrow_sources;
        let effects = borrow_sources.effects.of_inst(borrow_sources.decls, self.body, inst);
        if inst.op.returns() {
            self.tracker.flush_deferred_releases();
        } else if effects.traits.intersects(NEEDS_MEMORY) && !self.can_defer_past(&effects)
            || matches!(inst.op, Op::Take(_))
        {
            self.tracker.flush_unkept_releases();
        }
        for &target in effects.call_targets.iter() {
            self.tracker.end_loans_before(target);
        }
    }

    /// Returns whether all deferred releases may wait until after an instruction with `effects`, which may allocate.
    fn can_defer_past(&self, effects: &InstEffects<'_>) -> bool {
        let OwnershipState { deferred_releases, borrowed, .. } = &self.tracker.state;
        !effects.needs_memory
            && deferred_releases.iter().enumerate().all(|(index, value)| {
                index < MAX_DEFERRED_PAST_COLD
                    && (borrowed.contains(value) || !effects.must_release_before(self.body.ty(value)))
            })
    }

    /// Replaces each borrowed operand of `inst` with its current name, and tracks `take` and `refill`.
    fn borrow_operands(&mut self, inst: &mut Inst, uses: &[Use]) {
        match (inst.op, inst.args.first()) {
            (Op::Take(place), Some(&object)) => self.tracker.begin_take(place, object),
            (Op::Refill(place), _) => self.tracker.state.taken_fields.retain(|&(taken_place, _)| taken_place != place),
            _ => {}
        }
        for (arg, _) in inst.args.iter_mut().zip(uses).filter(|&(_, &use_kind)| use_kind == Use::Borrow) {
            *arg = self.tracker.resolve_name(*arg);
        }
    }

    /// Ends the loans through the place that `inst` writes. If the old contents are otherwise unused and were loaded
    /// earlier, the loaded value takes over the place's reference, and is returned.
    fn end_loans_for_write(&mut self, inst: &Inst, is_old_value_unused: bool) -> Option<Value> {
        let place = inst.op.access().filter(|access| access.writes)?.place;
        let object = inst.object(self.tracker.borrow_sources.decls);
        let can_transfer =
            matches!(inst.op, Op::Store(_)) || is_old_value_unused && matches!(inst.op, Op::Take(_) | Op::Swap(_));
        let recipient = if can_transfer { self.tracker.transfer_from_place(place, object) } else { None };
        self.tracker.end_loans_through(place, None);
        recipient
    }

    /// Changes `inst`, which overwrites a reference, to return the old one as the owned copy of `recipient`.
    fn define_recipient(&mut self, inst: &mut Inst, recipient: Value) {
        match inst.op {
            Op::Store(place) => inst.op = Op::Swap(place),
            _ => _ = inst.results.pop(),
        }
        inst.results.push(self.tracker.get_owned_copy(recipient));
    }

    /// Emits `new_inst`, the rewritten `inst`, and a copy of each borrowed result that must be owned.
    fn emit_definition(&mut self, inst: &Inst, mut new_inst: Inst) {
        let mut owners: SmallVec<(Value, Value), 1> = SmallVec::new();
        for (index, &result) in inst.results.iter().enumerate() {
            if matches!(self.tracker.borrow_sources.get_source(result), Source::None) {
                continue;
            }
            let is_borrowed =
                self.tracker.borrow_sources.outlives_call(result) || self.tracker.begin_loan(result, &new_inst);
            match inst.op {
                Op::Load(place) if is_borrowed => new_inst.op = Op::Borrow(place),
                Op::Load(_) => self.tracker.record_owned_remark(result),
                _ if is_borrowed => {}
                _ => {
                    new_inst.results[index] = self.tracker.add_value(result, true);
                    owners.push((new_inst.results[index], result));
                }
            }
        }
        self.tracker.emit(new_inst);
        for (projection, owner) in owners {
            self.tracker.emit(Inst::new(Op::Copy, [projection], [owner], inst.pos));
            self.tracker.record_owned_remark(owner);
        }
    }

    /// Emits the RC operations of the edge `id`, and returns its new arguments.
    fn rewrite_edge(&mut self, id: EdgeId) -> Values {
        let (edge, borrow_sources, loans) = (id.get(self.body), self.tracker.borrow_sources, self.tracker.loans);
        let target = &self.body.blocks[edge.to];
        let mut dead_values = self.last_uses.compute_dead_on_edge(self.body, id);
        let mut dead_args = Values::new();
        for &arg in &edge.args {
            if dead_values.remove(arg) {
                dead_args.push(arg);
            }
        }
        self.tracker.release_dead_values(&dead_values.iter().collect::<Values>());
        let mut args = edge.args.clone();
        if !target.params.iter().any(|&param| self.body.is_tracked(param)) {
            return args;
        }
        let is_owned = |index: usize| {
            borrow_sources.needs_owner(target.params[index]) && loans.get(target.params[index]).is_none()
        };
        let (uses, unconsumed) = self.classifier.classify_uses(&edge.args, is_owned, &dead_args);
        self.tracker.consume_operands(&mut args, &uses, Some(target));
        let mut borrowers = Values::new();
        for ((arg, &param), _) in
            args.iter_mut().zip(&target.params).zip(&uses).filter(|&(_, &use_kind)| use_kind == Use::Borrow)
        {
            if loans.get(param).is_some() {
                match self.tracker.find_unbacked_source(*arg, param) {
                    None => borrowers.push(param),
                    Some(source) => self.tracker.propagate_loan_end(param, source),
                }
            }
            *arg = self.tracker.resolve_name(*arg);
        }
        self.tracker.mark_dead(&unconsumed);
        let is_available = |&source: &Value| {
            self.last_uses.is_live_at(edge.to, source) || self.tracker.state.deferred_releases.contains(source)
        };
        borrowers.retain(|param| loans.get_sources(*param).iter().all(is_available));
        self.tracker.pass_loans(&unconsumed, &target.params, &borrowers);
        args
    }
}

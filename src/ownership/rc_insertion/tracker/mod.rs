//! Tracks which values are owned and which are borrowed at one point, and emits the instructions that change that.
//!
//! A value with a loan starts out borrowed, under its original name. When the loan must end, it gets a reference under
//! a second name, its *owned copy*. From then on its borrowers are *rematerialized*: each is read again from the owned
//! copy wherever it is used, so that no borrowed name has to cross a merge of owned copies.

mod copy_reasons;
mod ending;
mod merging;
mod release;

use super::loans::{ForcedOwned, Loans};
use super::reasons::ReasonFinder;
use crate::analysis::IdSet;
use crate::ir::{
    BlockData, Body, Inst, Name, Op, Place, Pos, ProgramPoint, Reason, Remark, RemarkKind, Type, Value, Values,
    take_exact,
};
use crate::ownership::BorrowSources;
use crate::ownership::last_uses::Use;
use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// Enough for the instructions of most blocks, and the new values of most bodies.
const INITIAL_CAPACITY: usize = 32;

/// The dataflow fact. Every borrow source of a borrowed value is live or has a deferred release.
#[derive(Clone, Default)]
pub struct OwnershipState {
    /// The values that are currently borrowed. Any other live value is owned, or is valid for the whole call.
    pub borrowed: IdSet<Value>,
    /// The dead values that are kept for their borrowers. Each is itself borrowed, or has an unobservable release.
    pub deferred_releases: IdSet<Value>,
    /// The objects with a field taken. Each must keep its name until the refill.
    pub taken_fields: Vec<(Place, Value)>,
}

impl OwnershipState {
    pub fn has_no_loans(&self) -> bool {
        self.borrowed.is_empty() && self.deferred_releases.is_empty()
    }

    pub fn join(&mut self, other: &OwnershipState) -> bool {
        let old_count = self.taken_fields.len();
        for field in &other.taken_fields {
            if !self.taken_fields.contains(field) {
                self.taken_fields.push(*field);
            }
        }
        self.borrowed.intersect_with(&other.borrowed)
            | self.deferred_releases.intersect_with(&other.deferred_releases)
            | (self.taken_fields.len() > old_count)
    }
}

#[derive(Default)]
pub struct EmittedInsts {
    pub insts: Vec<Inst>,
    pub remarks: Vec<Remark>,
}

pub struct OwnershipTracker<'a> {
    pub borrow_sources: &'a BorrowSources<'a>,
    pub loans: &'a Loans<'a>,
    pub state: OwnershipState,
    /// The loans that proved impossible. If there are any, the emitted code is invalid.
    pub failed_loans: Vec<(Value, Reason)>,
    /// The values to add to the body: the type and name of each, and whether it is borrowed.
    pub added_values: Vec<(Type, Option<Name>, bool)>,
    pub owned_copies: FxHashMap<Value, Value>,
    /// For each value from whose owned copy a borrower was rematerialized, the highest rank of a block where that
    /// happened.
    pub last_rematerialization_ranks: FxHashMap<Value, u32>,
    /// With `reasons`, why each value's loan ended on some path. A merge with that path has the same cause.
    loan_ends: FxHashMap<Value, Reason>,
    /// The borrow sources whose release may stay deferred while memory is needed.
    kept_sources: IdSet<Value>,
    forced_owned: &'a ForcedOwned,
    reasons: Option<&'a ReasonFinder<'a>>,
    code: EmittedInsts,
    /// The point of the next instruction.
    point: ProgramPoint,
    pos: Pos,
    /// Identifies the current visit of a block or an edge.
    sequence_id: u32,
    /// For each rematerialized value: the `sequence_id`, the name of its borrow source, and its own name at that time.
    rematerialized: FxHashMap<Value, (u32, Value, Value)>,
    /// The borrow sources that have lost a borrower, and so may now be releasable.
    release_worklist: Vec<Value>,
    /// The dead values whose release must stay deferred for now.
    protected: IdSet<Value>,
    /// The `deferred_releases` and `borrowed` sets of an earlier state, in which all of the first was borrowed or kept.
    last_flushed: (IdSet<Value>, IdSet<Value>),
}

impl<'a> OwnershipTracker<'a> {
    pub fn new(
        borrow_sources: &'a BorrowSources<'a>,
        loans: &'a Loans<'a>,
        kept_sources: IdSet<Value>,
        forced_owned: &'a ForcedOwned,
        reasons: Option<&'a ReasonFinder<'a>>,
    ) -> OwnershipTracker<'a> {
        OwnershipTracker {
            borrow_sources,
            loans,
            state: OwnershipState::default(),
            failed_loans: Vec::new(),
            added_values: Vec::with_capacity(INITIAL_CAPACITY),
            owned_copies: FxHashMap::default(),
            last_rematerialization_ranks: FxHashMap::default(),
            loan_ends: FxHashMap::default(),
            kept_sources,
            forced_owned,
            reasons,
            code: EmittedInsts { insts: Vec::with_capacity(INITIAL_CAPACITY), remarks: Vec::new() },
            point: ProgramPoint::at_start(Body::ENTRY),
            pos: Pos::default(),
            sequence_id: 0,
            rematerialized: FxHashMap::default(),
            release_worklist: Vec::new(),
            protected: IdSet::new(),
            last_flushed: Default::default(),
        }
    }

    /// Begins the instruction sequence of a block or an edge, in `state`.
    pub fn begin_sequence(&mut self, state: OwnershipState) {
        self.state = state;
        self.sequence_id += 1;
        self.release_worklist.clear();
    }

    pub fn set_position(&mut self, point: ProgramPoint, pos: Pos) {
        self.point = point;
        self.pos = pos;
    }

    /// Returns the final state and the emitted code, which has no instructions if they equal `old_insts`.
    pub fn end_sequence<'i>(
        &mut self,
        old_insts: impl IntoIterator<Item = &'i Inst>,
    ) -> (OwnershipState, EmittedInsts) {
        let insts = if self.code.insts.iter().eq(old_insts) { Vec::new() } else { take_exact(&mut self.code.insts) };
        self.code.insts.clear();
        (std::mem::take(&mut self.state), EmittedInsts { insts, remarks: std::mem::take(&mut self.code.remarks) })
    }

    pub fn emit(&mut self, inst: Inst) {
        self.code.insts.push(inst);
    }

    pub fn add_value(&mut self, original: Value, is_borrowed: bool) -> Value {
        let data = &self.borrow_sources.body.values[original];
        self.add_value_of_type(data.ty, data.name.expand(), is_borrowed)
    }

    fn add_value_of_type(&mut self, ty: Type, name: Option<Name>, is_borrowed: bool) -> Value {
        self.added_values.push((ty, name, is_borrowed));
        Value::new(self.borrow_sources.body.values.len() + self.added_values.len() - 1)
    }

    /// Returns the name that `value` has after its loan has ended, and creates that name on first use.
    pub fn get_owned_copy(&mut self, value: Value) -> Value {
        if let Some(&owned_copy) = self.owned_copies.get(&value) {
            return owned_copy;
        }
        let owned_copy = self.add_value(value, false);
        self.owned_copies.insert(value, owned_copy);
        owned_copy
    }

    fn is_borrowed(&self, value: Value) -> bool {
        self.state.borrowed.contains(value)
    }

    /// Returns whether `value` has been marked dead and is not yet released.
    fn is_dead(&self, value: Value) -> bool {
        self.state.deferred_releases.contains(value)
    }

    fn has_owned_copy(&self, value: Value) -> bool {
        self.loans.get(value).is_some() && !self.is_borrowed(value)
    }

    /// Returns the values that currently borrow directly from `value`.
    fn get_borrowers(&self, value: Value) -> Values {
        self.loans
            .get_borrowers(value)
            .map_or_else(Values::new, |borrowers| borrowers.intersection(&self.state.borrowed).iter().collect())
    }

    fn has_borrowers(&self, value: Value) -> bool {
        self.loans
            .get_borrowers(value)
            .is_some_and(|borrowers| !borrowers.intersection(&self.state.borrowed).is_empty())
    }

    /// Returns the current name of `value`, which is live or has a deferred release. Rematerializes it if its borrow
    /// source has been renamed.
    pub fn resolve_name(&mut self, value: Value) -> Value {
        let Some(loan) = self.loans.get(value) else { return value };
        if !self.is_borrowed(value) {
            return self.get_owned_copy(value);
        }
        let (Some(inst), &[source]) = (loan.rematerialization, &loan.sources[..]) else { return value };
        let source_name = self.resolve_name(source);
        match self.rematerialized.get(&value) {
            _ if source_name == source => value,
            Some(&(sequence_id, cached_source_name, name))
                if (sequence_id, cached_source_name) == (self.sequence_id, source_name) =>
            {
                name
            }
            _ => {
                let name = self.add_value(value, true);
                let op = if let Op::Load(place) = inst.op { Op::Borrow(place) } else { inst.op };
                let args = [source_name].into_iter().chain(inst.args[1..].iter().copied());
                self.emit(Inst::new(op, args, [name], inst.pos));
                self.rematerialized.insert(value, (self.sequence_id, source_name, name));
                if self.has_owned_copy(source) {
                    let last_rank = self.last_rematerialization_ranks.entry(source).or_default();
                    *last_rank = self.borrow_sources.cfg.rank(self.point.block).max(*last_rank);
                }
                name
            }
        }
    }

    /// Begins the loan of `value`, which `inst` defines. Returns whether it has a loan.
    pub fn begin_loan(&mut self, value: Value, inst: &Inst) -> bool {
        let Some(loan) = self.loans.get(value) else { return false };
        if loan.rematerialization.is_some() && loan.sources.first().is_some_and(|&source| source != inst.args[0]) {
            self.rematerialized.insert(value, (self.sequence_id, inst.args[0], value));
        }
        self.state.borrowed.insert(value);
        true
    }

    /// Replaces each consumed operand with an owned value: the operand itself at its last use, or else a copy. `target`
    /// is set if `operands` are the arguments of an edge.
    pub fn consume_operands(&mut self, operands: &mut [Value], uses: &[Use], target: Option<&BlockData>) {
        for (&operand, _) in operands.iter().zip(uses).filter(|&(_, &use_kind)| use_kind == Use::Last) {
            self.acquire_from_dead_owner(operand);
        }
        let (mut moved_indices, mut copied_last_uses) = (SmallVec::<usize, 8>::new(), Values::new());
        for (index, (operand, &use_kind)) in operands.iter_mut().zip(uses).enumerate() {
            if use_kind == Use::Last && !self.is_borrowed(*operand) && !self.is_taken_from(*operand) {
                moved_indices.push(index);
            } else if use_kind != Use::Borrow && self.borrow_sources.body.is_tracked(*operand) {
                if use_kind == Use::Last {
                    copied_last_uses.push(*operand);
                }
                let (value, copy) = (*operand, self.add_value(*operand, false));
                self.emit_copy(value, copy, |tracker, reasons| {
                    tracker.explain_consumed_copy(reasons, value, use_kind, target.map(|target| (target, index)))
                });
                *operand = copy;
            }
        }
        if !copied_last_uses.is_empty() {
            self.release_dead_values(&copied_last_uses);
        }
        for index in moved_indices {
            self.end_loans_from(operands[index]);
            operands[index] = self.resolve_name(operands[index]);
        }
    }

    fn emit_copy(&mut self, value: Value, result: Value, reason: impl FnOnce(&Self, &ReasonFinder<'_>) -> Reason) {
        let name = self.resolve_name(value);
        self.emit(Inst::new(Op::Copy, [name], [result], self.pos));
        self.record_remark(value, result, reason);
    }

    /// Records why `value`, which is read from another value, is owned from its definition on.
    pub fn record_owned_remark(&mut self, value: Value) {
        let forced_reason = self.forced_owned.reasons.get(&value).copied();
        self.record_remark(value, value, |_, _| forced_reason.unwrap_or(Reason::RegionTooComplex));
    }

    fn record_remark(&mut self, value: Value, result: Value, reason: impl FnOnce(&Self, &ReasonFinder<'_>) -> Reason) {
        if let Some(reasons) = self.reasons {
            let (kind, reason) = (RemarkKind::Retained { result }, reason(self, reasons));
            self.code.remarks.push(Remark { pass: "place", kind, pos: self.pos, value: Some(value), reason });
        }
    }

    /// Records a `take` from `place` of `object`, and ensures that the object's name is still valid at the `refill`.
    pub fn begin_take(&mut self, place: Place, object: Value) {
        let get_rematerialization_source = |&value: &Value| {
            let loan = self.loans.get(value)?;
            if loan.rematerialization.is_some() { loan.sources.first().copied() } else { None }
        };
        let mut sources = std::iter::successors(get_rematerialization_source(&object), get_rematerialization_source);
        if self.is_borrowed(object)
            && let Some(renamed) = sources.find(|&source| self.has_owned_copy(source))
        {
            // What ended the loan of `renamed` is the cause of this copy too.
            self.end_loan(object, self.loan_ends.get(&renamed).copied().unwrap_or(Reason::HeldBy(renamed)));
        }
        self.state.taken_fields.push((place, object));
    }

    fn is_taken_from(&self, value: Value) -> bool {
        self.state.taken_fields.iter().any(|&(_, object)| object == value)
    }
}

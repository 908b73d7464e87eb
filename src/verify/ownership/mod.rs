//! Ownership, as one forward dataflow problem over a well-typed body in SSA form.
//!
//! The [`OwnershipState`] at a point records which owned values are unconsumed, which loans are valid and which places
//! are taken. Paths that disagree are not an error by themselves, since both may continue to a trap: the value then
//! cannot be used, and must reach neither a return nor its own definition. States change monotonically as the solver
//! iterates, so an error found before the fixed point is real, and the first one ends the check.
//!
//! A borrowed value is usable while the owners that it depends on are unconsumed. That needs no record of when it was
//! defined: an owner that dominates it cannot be redefined without it being redefined too. An owner that reaches a `&`
//! block parameter without dominating it cannot be named, and so cannot be consumed, until it is redefined, which is a
//! leak.

mod conflicts;
mod loans;
mod queries;
mod report;

pub(crate) use queries::{find_invalid_borrows, relies_on_object_effects};

use super::dominance::Definitions;
use crate::analysis::dataflow::{Analysis, Direction, solve};
use crate::analysis::{CallTarget, EdgeId, Effects, IdSet, InstEffects, ObjectEffects};
use crate::ir::{Block, Body, Decls, Diagnostic, FuncId, Inst, Op, Place, ProgramPoint, Signature, Type, Value};
use conflicts::ConflictFinder;
use loans::{Loan, LoanTable, Owner, Provenance};
use std::cell::RefCell;

/// The maximum number of places that are taken at once.
const MAX_TAKEN: usize = 256;

/// Checks the ownership rules in the body of `func`, which is that of `definitions`. If `object_effects` is `None`, the
/// code that the body runs is assumed to access no place.
pub(super) fn check(
    decls: &Decls,
    func: FuncId,
    definitions: &Definitions<'_>,
    object_effects: Option<&ObjectEffects<'_>>,
) -> Result<(), Diagnostic> {
    let mut checker = Checker::new(decls, func, definitions, object_effects)?;
    let mut failure = checker.find_error();
    // Effects by field suffice for most bodies, and cost far less.
    if let Some((_, OwnershipError::UsedAfterWrite(_) | OwnershipError::FreesTakenObject(_))) = failure {
        checker.distinguish_objects();
        failure = checker.find_error();
    }
    failure.map_or(Ok(()), |(location, error)| Err(checker.describe_error(location, error)))
}

#[derive(Clone, Default)]
struct OwnershipState {
    /// Unconsumed on every path.
    live: IdSet<Owner>,
    /// Unconsumed on some paths only.
    maybe_live: IdSet<Owner>,
    /// The loans through places that no path has written since, and from `upgrade`s that no path may have released since.
    valid_loans: IdSet<Loan>,
    taken: Vec<TakenPlace>,
    /// Whether the block ends in a trap, so that nothing can leak.
    ends_in_trap: bool,
}

/// A `take` that some path has not refilled.
#[derive(Clone, Copy, PartialEq)]
struct TakenPlace {
    place: Place,
    object: Option<Value>,
    point: ProgramPoint,
    on_every_path: bool,
}

impl TakenPlace {
    fn matches(&self, place: Place, object: Option<Value>) -> bool {
        (self.place, self.object) == (place, object)
    }
}

/// An instruction, or one edge of a terminator.
#[derive(Clone, Copy, PartialEq)]
struct Location {
    point: ProgramPoint,
    edge_index: Option<u32>,
}

impl Location {
    fn at_inst(point: ProgramPoint) -> Location {
        Location { point, edge_index: None }
    }

    fn at_edge(body: &Body, edge: EdgeId) -> Location {
        Location { point: ProgramPoint::at_terminator(body, edge.from), edge_index: Some(edge.index) }
    }
}

/// A violation of the ownership rules at a [`Location`].
#[derive(Clone, Copy)]
enum OwnershipError {
    ConsumesBorrowed(Value),
    /// `owner` is the value itself or one of its borrow sources.
    UsedAfterConsume {
        value: Value,
        owner: Value,
    },
    /// A place that the value was read through may have been written, or the object of its `upgrade` released.
    UsedAfterWrite(Value),
    BorrowsSharedUpgrade(Value),
    Leaked(Value),
    DefinedAgain(Value),
    TailCallBorrows(Value),
    InvalidResultSource(Value),
    AccessesTaken(TakenPlace),
    FreesTakenObject(TakenPlace),
    ReturnsWithTaken(TakenPlace),
    NotTaken(Place),
    TooManyTaken,
}

type CheckResult = Result<(), OwnershipError>;

struct Checker<'a> {
    decls: &'a Decls,
    signature: &'a Signature,
    body: &'a Body,
    definitions: &'a Definitions<'a>,
    func: FuncId,
    effects: Option<&'a Effects>,
    object_effects: Option<&'a ObjectEffects<'a>>,
    /// If it is `None`, a write to a field invalidates the loans through that field of every object.
    conflict_finder: Option<ConflictFinder<'a>>,
    /// If it is set, the classes whose objects a call of `func` itself may free, whatever `effects` says.
    own_freed_classes: Option<IdSet<Type>>,
    /// If it is set, the values that are used while they are invalid are collected here, and are not errors.
    invalid_borrows: Option<RefCell<IdSet<Value>>>,
    loan_table: LoanTable,
    /// The parameters that the borrowed results may be borrowed from.
    result_sources: IdSet<Value>,
    failure: Option<(Location, OwnershipError)>,
}

impl Analysis for Checker<'_> {
    type Fact = OwnershipState;

    const DIRECTION: Direction = Direction::Forward;

    fn initial(&self) -> OwnershipState {
        let owner = |&param: &Value| {
            if let Provenance::Owner(owner) = self.loan_table.get_provenance(param) { Some(owner) } else { None }
        };
        OwnershipState { live: self.body.params().iter().filter_map(owner).collect(), ..OwnershipState::default() }
    }

    fn through_block(&mut self, block: Block, state: &mut OwnershipState) {
        if self.failure.is_some() {
            return;
        }
        for (index, inst) in self.body.blocks[block].all_insts().enumerate() {
            let point = ProgramPoint::new(block, index);
            if let Err(error) = self.check_inst(inst, point, state) {
                self.failure = Some((Location::at_inst(point), error));
                return;
            }
        }
    }

    fn across_edge(&mut self, id: EdgeId, state: &mut OwnershipState) {
        if self.failure.is_none() {
            let location = Location::at_edge(self.body, id);
            if let Err(error) = self.check_edge(id, location.point, state) {
                self.failure = Some((location, error));
            }
        }
    }

    fn join(&self, into: &mut OwnershipState, from: &OwnershipState) -> bool {
        if self.failure.is_some() {
            return false;
        }
        let mut changed = false;
        if !into.ends_in_trap {
            changed |= into.maybe_live.union_with(&from.maybe_live);
            changed |= into.maybe_live.union_with(&into.live.difference(&from.live));
            changed |= into.maybe_live.union_with(&from.live.difference(&into.live));
        }
        changed |= into.live.intersect_with(&from.live);
        changed |= into.valid_loans.intersect_with(&from.valid_loans);
        changed | (into.taken != from.taken && join_taken(&mut into.taken, &from.taken))
    }
}

fn join_taken(into: &mut Vec<TakenPlace>, from: &[TakenPlace]) -> bool {
    let mut changed = false;
    for existing in into.iter_mut().filter(|existing| existing.on_every_path) {
        existing.on_every_path =
            from.iter().any(|other| other.on_every_path && other.matches(existing.place, existing.object));
        changed |= !existing.on_every_path;
    }
    for other in from {
        if !into.iter().any(|existing| existing.matches(other.place, other.object)) {
            into.push(TakenPlace { on_every_path: false, ..*other });
            changed = true;
        }
    }
    changed
}

impl<'a> Checker<'a> {
    fn new(
        decls: &'a Decls,
        func: FuncId,
        definitions: &'a Definitions<'a>,
        object_effects: Option<&'a ObjectEffects<'a>>,
    ) -> Result<Checker<'a>, Diagnostic> {
        let (body, signature) = (definitions.body, &decls.funcs[func].signature);
        let effects = object_effects.map(|object_effects| object_effects.effects);
        let get_param = |&index: &u32| body.params().get(index as usize).copied();
        Ok(Checker {
            decls,
            signature,
            body,
            definitions,
            func,
            effects,
            object_effects,
            conflict_finder: None,
            own_freed_classes: None,
            invalid_borrows: None,
            loan_table: LoanTable::new(decls, signature, body, definitions.cfg, effects)?,
            result_sources: signature.borrow_sources.iter().filter_map(get_param).collect(),
            failure: None,
        })
    }

    fn distinguish_objects(&mut self) {
        let create_finder =
            |effects| ConflictFinder::new(self.func, self.decls, self.definitions, effects, &self.loan_table);
        self.conflict_finder = self.object_effects.map(create_finder);
    }

    fn find_error(&mut self) -> Option<(Location, OwnershipError)> {
        solve(self.body, self.definitions.cfg, self);
        self.failure.take()
    }

    /// An instruction first consumes its operands, then runs code, and only then stops using its borrowed operands. So
    /// those must remain valid through the first two phases. Its own write to a place comes last.
    #[inline]
    fn check_inst(&self, inst: &Inst, point: ProgramPoint, state: &mut OwnershipState) -> CheckResult {
        let consumes = |index: usize| inst.consumes(index, self.decls, self.signature, self.body);
        let operands = || inst.args.iter().copied().enumerate().filter(|&(_, arg)| self.body.is_tracked(arg));
        let mut has_borrowed_operand = false;
        for (index, arg) in operands() {
            if consumes(index) {
                self.consume(arg, matches!(inst.op, Op::Abandon), state)?;
            } else {
                has_borrowed_operand = true;
            }
        }
        if !self.loan_table.upgraded_loans.is_empty()
            && !state.valid_loans.is_empty()
            && let Some(inst_effects) = self.get_inst_effects(inst)
        {
            self.remove_valid_loans(&self.find_invalidated_upgrades(inst, &inst_effects), state)?;
        }
        // A `refill` runs nothing: its `take` has initialized the global.
        if (!state.valid_loans.is_empty() || !state.taken.is_empty()) && !matches!(inst.op, Op::Refill(_)) {
            self.apply_call_effects(inst, state)?;
        }
        if has_borrowed_operand {
            for (_, arg) in operands().filter(|&(index, _)| !consumes(index)) {
                self.check_borrow(arg, point, state)?;
                match inst.op {
                    Op::Become(_) | Op::BecomeClosure => self.check_tail_call_borrow(arg)?,
                    Op::Ret => self.check_borrowed_result(arg)?,
                    _ => {}
                }
            }
        }
        if let Some(access) = inst.op.access() {
            self.check_access(inst, access.place, point, state)?;
            if access.writes {
                self.invalidate_loans(inst, None, access.place, state)?;
            }
        }
        if inst.op.returns() {
            return self.check_return(inst, state);
        }
        for &result in &inst.results {
            self.define(result, state)?;
        }
        Ok(())
    }

    fn check_edge(&self, id: EdgeId, point: ProgramPoint, state: &mut OwnershipState) -> CheckResult {
        let edge = id.get(self.body);
        let target = &self.body.blocks[edge.to];
        state.ends_in_trap = matches!(target.term.op, Op::Trap);
        let passed = || edge.args.iter().copied().zip(&target.params).filter(|&(arg, _)| self.body.is_tracked(arg));
        for (arg, &param) in passed() {
            if !self.body.values[param].borrowed {
                self.consume(arg, false, state)?;
            }
        }
        for (arg, &param) in passed() {
            if self.body.values[param].borrowed {
                self.check_borrow(arg, point, state)?;
            }
        }
        for &param in &target.params {
            self.define(param, state)?;
        }
        if let Some(&upgraded) = target.params.get(edge.args.len())
            && self.body.values[upgraded].borrowed
            && self.object_effects.is_some_and(|effects| effects.get_upgrade_barriers().is_none())
        {
            return Err(OwnershipError::BorrowsSharedUpgrade(upgraded));
        }
        Ok(())
    }

    #[inline]
    fn define(&self, value: Value, state: &mut OwnershipState) -> CheckResult {
        match self.loan_table.get_provenance(value) {
            Provenance::Owner(owner) if !self.body.values[value].borrowed => {
                let is_fresh = state.live.insert(owner) && !state.maybe_live.contains(owner);
                return if is_fresh { Ok(()) } else { Err(OwnershipError::DefinedAgain(value)) };
            }
            // A projection of a loan is defined only while the loan is valid, so for a projection this changes nothing.
            Provenance::Loan(loan) if self.loan_table.loans[loan].depends_on_effects() => {
                _ = state.valid_loans.insert(loan)
            }
            _ => {}
        }
        Ok(())
    }

    /// An abandoned value is never freed, so one of its fields may stay taken.
    #[inline]
    fn consume(&self, value: Value, is_abandoned: bool, state: &mut OwnershipState) -> CheckResult {
        let owner = match self.loan_table.get_provenance(value) {
            Provenance::Owner(owner) if !self.body.values[value].borrowed => owner,
            _ => return Err(OwnershipError::ConsumesBorrowed(value)),
        };
        if !state.live.remove(owner) {
            return Err(OwnershipError::UsedAfterConsume { value, owner: value });
        }
        if is_abandoned {
            return Ok(());
        }
        for &taken in &state.taken {
            if let Some(object) = taken.object
                && self.loan_table.get_dependencies(object).owners.contains(owner)
            {
                return Err(OwnershipError::FreesTakenObject(taken));
            }
        }
        Ok(())
    }

    #[inline]
    fn check_borrow(&self, value: Value, point: ProgramPoint, state: &OwnershipState) -> CheckResult {
        match (self.check_validity(value, point, state), &self.invalid_borrows) {
            (Err(_), Some(invalid_borrows)) => _ = invalid_borrows.borrow_mut().insert(value),
            (result, _) => return result,
        }
        Ok(())
    }

    #[inline]
    fn check_validity(&self, value: Value, point: ProgramPoint, state: &OwnershipState) -> CheckResult {
        let consumed = match self.loan_table.get_provenance(value) {
            Provenance::Static | Provenance::Caller(_) => None,
            Provenance::Owner(owner) if state.live.contains(owner) => None,
            Provenance::Owner(owner) => Some(self.loan_table.owners[owner]),
            Provenance::Loan(loan) => {
                let dependencies = &self.loan_table.loans[loan];
                if dependencies.depends_on_effects() && !state.valid_loans.contains(loan) {
                    return Err(OwnershipError::UsedAfterWrite(value));
                }
                let missing = dependencies.owners.difference(&state.live);
                missing
                    .iter()
                    .map(|owner| self.loan_table.owners[owner])
                    .find(|&owner| self.definitions.dominates(owner, point))
            }
        };
        consumed.map_or(Ok(()), |owner| Err(OwnershipError::UsedAfterConsume { value, owner }))
    }

    fn get_inst_effects(&self, inst: &Inst) -> Option<InstEffects<'_>> {
        self.effects.map(|effects| effects.of_inst(self.decls, self.body, inst))
    }

    /// Applies the effects of the code that `inst` runs: callees, deinits, initializers and C functions.
    fn apply_call_effects(&self, inst: &Inst, state: &mut OwnershipState) -> CheckResult {
        // `share` reads every field of all that its operand reaches.
        if let Some(&taken) = state.taken.iter().find(|taken| matches!(inst.op, Op::Share) && taken.object.is_some()) {
            return Err(OwnershipError::AccessesTaken(taken));
        }
        let Some(inst_effects) = self.get_inst_effects(inst) else { return Ok(()) };
        for (&target, summary) in inst_effects.call_targets.iter().zip(inst_effects.summaries()) {
            let is_accessed =
                |taken: &&TakenPlace| summary.reads.contains(taken.place) || summary.writes.contains(taken.place);
            if let Some(&taken) = state.taken.iter().find(is_accessed) {
                return Err(OwnershipError::AccessesTaken(taken));
            }
            for place in summary.writes.intersection(&self.loan_table.places).iter() {
                self.invalidate_loans(inst, Some(target), place, state)?;
            }
        }
        Ok(())
    }

    /// Returns the loans from each `upgrade` whose object `inst` may free, or whose count it may depend on.
    fn find_invalidated_upgrades(&self, inst: &Inst, inst_effects: &InstEffects<'_>) -> IdSet<Loan> {
        let barriers = self.object_effects.and_then(ObjectEffects::get_upgrade_barriers);
        if inst.op != Op::Upgrade && barriers.is_some_and(|barriers| inst_effects.traits.intersects(barriers))
            || self.object_effects.is_some_and(|object_effects| object_effects.may_start_collection(inst_effects))
        {
            return self.loan_table.upgraded_loans.clone();
        }
        let mut loans = IdSet::new();
        for summary in inst_effects.summaries() {
            let freed_classes = match &self.own_freed_classes {
                Some(classes) if inst.op.callee() == Some(self.func) => classes,
                _ => &summary.freed_classes,
            };
            for class in freed_classes.intersection(&self.loan_table.upgraded_classes).iter() {
                loans.union_with(&self.loan_table.loans_by_class[&class]);
            }
        }
        loans
    }

    /// Checks the direct access of `inst` to `place`.
    fn check_access(&self, inst: &Inst, place: Place, point: ProgramPoint, state: &mut OwnershipState) -> CheckResult {
        let object = inst.object(self.decls);
        if let Op::Refill(_) = inst.op {
            let refilled_index =
                state.taken.iter().position(|taken| taken.on_every_path && taken.matches(place, object));
            state.taken.remove(refilled_index.ok_or(OwnershipError::NotTaken(place))?);
        }
        if let Some(&taken) = state.taken.iter().find(|taken| taken.place == place) {
            return Err(OwnershipError::AccessesTaken(taken));
        }
        if let Op::Take(_) = inst.op {
            if state.taken.len() >= MAX_TAKEN {
                return Err(OwnershipError::TooManyTaken);
            }
            state.taken.push(TakenPlace { place, object, point, on_every_path: true });
        }
        Ok(())
    }

    /// Invalidates the loans through `place`, which `inst` writes by running `target` or, for `None`, directly.
    fn invalidate_loans(
        &self,
        inst: &Inst,
        target: Option<CallTarget>,
        place: Place,
        state: &mut OwnershipState,
    ) -> CheckResult {
        let Some(loans) = self.loan_table.loans_by_place.get(&place) else { return Ok(()) };
        if let Some(finder) = &self.conflict_finder
            && !loans.intersection(&state.valid_loans).is_empty()
            && let Some(conflicting_loans) = finder.find_invalidated_loans(inst, target, place)
        {
            return self.remove_valid_loans(&conflicting_loans, state);
        }
        self.remove_valid_loans(loans, state)
    }

    fn remove_valid_loans(&self, loans: &IdSet<Loan>, state: &mut OwnershipState) -> CheckResult {
        state.valid_loans = state.valid_loans.difference(loans);
        let is_invalidated = |taken: &&TakenPlace| {
            let provenance = taken.object.map(|object| self.loan_table.get_provenance(object));
            matches!(provenance, Some(Provenance::Loan(loan)) if loans.contains(loan))
        };
        state.taken.iter().find(is_invalidated).map_or(Ok(()), |&taken| Err(OwnershipError::FreesTakenObject(taken)))
    }

    /// Nothing checks a loan once the frame is gone, so `value` may depend on no mutable place.
    fn check_tail_call_borrow(&self, value: Value) -> CheckResult {
        let dependencies = self.loan_table.get_dependencies(value);
        if dependencies.owners.is_empty() && !dependencies.depends_on_effects() {
            Ok(())
        } else {
            Err(OwnershipError::TailCallBorrows(value))
        }
    }

    /// The caller checks the writes to places, and keeps alive only the parameters that the signature names.
    fn check_borrowed_result(&self, value: Value) -> CheckResult {
        let dependencies = self.loan_table.get_dependencies(value);
        let is_valid = dependencies.owners.is_empty()
            && !dependencies.is_upgraded()
            && dependencies.params.difference(&self.result_sources).is_empty();
        if is_valid { Ok(()) } else { Err(OwnershipError::InvalidResultSource(value)) }
    }

    fn check_return(&self, term: &Inst, state: &OwnershipState) -> CheckResult {
        // The borrowed results of a tail call are this function's.
        if let Op::Become(func) = term.op {
            for source in term.select_args(&self.decls.funcs[func].signature.borrow_sources) {
                self.check_borrowed_result(source)?;
            }
        }
        if let Some(&taken) = state.taken.first() {
            return Err(OwnershipError::ReturnsWithTaken(taken));
        }
        let leaked = state.live.iter().chain(state.maybe_live.iter()).next();
        leaked.map_or(Ok(()), |owner| Err(OwnershipError::Leaked(self.loan_table.owners[owner])))
    }
}

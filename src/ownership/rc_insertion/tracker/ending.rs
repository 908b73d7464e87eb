//! Ends loans, because a place is about to be written or a borrow source to be consumed.

use super::OwnershipTracker;
use crate::analysis::CallTarget;
use crate::ir::{FuncId, Op, Place, Reason, Value};

impl OwnershipTracker<'_> {
    /// Ends the loans through each place that `target` may write.
    pub fn end_loans_before(&mut self, target: CallTarget) {
        if self.state.borrowed.is_empty() {
            return;
        }
        let writer = if let CallTarget::Func(func) = target { Some(func) } else { None };
        for place in self.borrow_sources.effects.of_target(target).writes.intersection(&self.loans.places).iter() {
            self.end_loans_through(place, writer);
        }
    }

    pub fn end_loans_through(&mut self, place: Place, writer: Option<FuncId>) {
        let Some(borrowers) = self.loans.borrowers_by_place.get(&place) else { return };
        for value in borrowers.intersection(&self.state.borrowed).iter() {
            self.end_loan(value, Reason::Overwritten(place, self.pos, writer));
        }
    }

    /// Finds a needed value that was loaded from `place` of `object`, and converts it to owned without a copy. The
    /// caller must define the returned value's owned copy as the old contents of `place`.
    pub fn transfer_from_place(&mut self, place: Place, object: Option<Value>) -> Option<Value> {
        let loaded = self.loans.borrowers_by_place.get(&place)?.intersection(&self.state.borrowed);
        let is_recipient = |&value: &Value| {
            let load = self.loans.get(value).and_then(|loan| loan.rematerialization);
            load.is_some_and(|load| load.op == Op::Load(place) && load.args.first().copied() == object)
                && self.is_needed(value)
        };
        let recipient = loaded.iter().find(is_recipient)?;
        let reason = Reason::Overwritten(place, self.pos, None);
        // The other loans through `place` may depend on `recipient`, whose owned copy is defined only by the write.
        for other in loaded.iter().filter(|&other| other != recipient) {
            self.end_loan(other, reason);
        }
        if !self.is_borrowed(recipient) {
            return None;
        }
        self.convert_to_owned(recipient, reason);
        Some(recipient)
    }

    /// As [`transfer_from_place`](Self::transfer_from_place), for the element at `index` of `array`, which is about to
    /// be consumed.
    pub fn transfer_from_element(&mut self, array: Value, index: Value) -> Option<Value> {
        let body = self.borrow_sources.body;
        let is_same_index =
            |other: Value| other == index || body.is_constant(index) && body.scalar(other) == body.scalar(index);
        let is_recipient = |&value: &Value| {
            let get = self.loans.get(value).and_then(|loan| loan.rematerialization);
            get.is_some_and(|get| get.op == Op::Get && is_same_index(get.args[1])) && self.is_needed(value)
        };
        if self.is_borrowed(array) {
            return None;
        }
        let recipient = self.get_borrowers(array).into_iter().find(is_recipient)?;
        self.convert_to_owned(recipient, Reason::OutlivesBorrowSource(array, self.pos));
        Some(recipient)
    }

    fn is_needed(&self, value: Value) -> bool {
        !self.is_dead(value) || self.has_borrowers(value)
    }

    /// Ends the loans from `source`, which is about to be consumed.
    pub(super) fn end_loans_from(&mut self, source: Value) {
        for borrower in self.get_borrowers(source) {
            self.end_loan(borrower, Reason::OutlivesBorrowSource(source, self.pos));
        }
    }

    /// Makes `value` independent of its borrow sources: by a copy if it is live, or else by ending its borrowers'
    /// loans.
    pub(super) fn end_loan(&mut self, value: Value, reason: Reason) {
        if !self.is_borrowed(value) {
            return;
        }
        let reason = self.find_root_cause(value, reason);
        if self.is_dead(value) && !self.protected.contains(value) {
            self.record_loan_end(value, reason);
            for borrower in self.get_borrowers(value) {
                self.end_loan(borrower, reason);
            }
            self.remove_dead_borrow(value);
        } else {
            let owned_copy = self.get_owned_copy(value);
            self.emit_copy(value, owned_copy, |_, _| reason);
            self.convert_to_owned(value, reason);
        }
    }

    /// Marks `value` as owned, so that later uses refer to its owned copy. This must precede the consumption of its
    /// borrow source.
    pub(super) fn convert_to_owned(&mut self, value: Value, reason: Reason) {
        self.record_loan_end(value, reason);
        self.prepare_rename(value, reason);
        self.state.borrowed.remove(value);
        self.release_worklist.extend(self.loans.get_sources(value));
    }

    /// Prepares for `value` to get another name. Its borrowers will be rematerialized; those that cannot be have their
    /// loans ended.
    fn prepare_rename(&mut self, value: Value, reason: Reason) {
        if self.is_taken_from(value) {
            self.failed_loans.push((value, reason));
        }
        for borrower in self.get_borrowers(value) {
            match self.loans.get(borrower).and_then(|loan| loan.rematerialization) {
                Some(_) => self.prepare_rename(borrower, reason),
                None => self.end_loan(borrower, reason),
            }
        }
    }

    /// Stops tracking `value`, which is dead, is borrowed and has no borrowers.
    pub(super) fn remove_dead_borrow(&mut self, value: Value) {
        self.state.borrowed.remove(value);
        self.state.deferred_releases.remove(value);
        self.release_worklist.extend(self.loans.get_sources(value));
    }
}

//! Propagates loans across an edge, and reconciles the states of the edges into a block.

use super::{OwnershipState, OwnershipTracker};
use crate::analysis::{IdSet, sparse};
use crate::ir::{Reason, Value};

impl OwnershipTracker<'_> {
    /// Returns a value that `arg` depends on and that is not borrowed from the borrow sources of `param`, if any.
    pub fn find_unbacked_source(&self, arg: Value, param: Value) -> Option<Value> {
        let mut visited = IdSet::new();
        let mut unbacked_source = None;
        sparse::try_solve([arg], |value, worklist| {
            if self.borrow_sources.needs_owner(value)
                && !self.loans.get_sources(param).contains(&value)
                && visited.insert(value)
            {
                if !self.is_borrowed(value) {
                    unbacked_source = Some(value);
                    return None;
                }
                worklist.extend(self.loans.get_sources(value).iter().copied());
            }
            Some(())
        });
        unbacked_source
    }

    /// Records that `param` cannot borrow because of whatever ended the loan of `source`.
    pub fn propagate_loan_end(&mut self, param: Value, source: Value) {
        if let Some(&reason) = self.loan_ends.get(&source).or(self.forced_owned.reasons.get(&source)) {
            self.record_loan_end(param, reason);
        }
    }

    /// Records the first cause, other than a merge, for which the loan of `value` ends.
    pub(super) fn record_loan_end(&mut self, value: Value, reason: Reason) {
        if self.reasons.is_some() && !matches!(reason, Reason::Merges(_) | Reason::Applies) {
            self.loan_ends.entry(value).or_insert(reason);
        }
    }

    /// Replaces a `reason` that is a merge by what ended the loan of `value` on another path, if anything did, and
    /// the release of a borrow source by the write that made it owned.
    pub fn find_root_cause(&self, value: Value, reason: Reason) -> Reason {
        let get_current_inst = || Some(self.borrow_sources.body.inst_at(self.point.previous()?));
        if let Reason::OutlivesBorrowSource(source, _) = reason
            && let Some(&write @ Reason::Overwritten(..)) = self.loan_ends.get(&source)
            && !get_current_inst().is_some_and(|inst| inst.args.contains(&source))
        {
            return write;
        }
        match (reason, self.loan_ends.get(&value).or(self.forced_owned.reasons.get(&value))) {
            (Reason::Merges(_), Some(&cause)) if !matches!(cause, Reason::Merges(_) | Reason::Applies) => cause,
            _ => reason,
        }
    }

    /// Releases `dead_args`, an edge's borrowed arguments that have been marked dead, and begins the loans of
    /// `borrowers`, which are among the target's `params`.
    pub fn pass_loans(&mut self, dead_args: &[Value], params: &[Value], borrowers: &[Value]) {
        self.protected = borrowers.iter().flat_map(|&param| self.loans.get_sources(param)).copied().collect();
        self.release_marked_values(dead_args);
        // End what remains of the parameters' values from the previous iteration.
        for &param in params {
            if self.is_borrowed(param) {
                self.end_loan(param, Reason::Merges(self.pos));
            } else if self.is_dead(param) {
                self.release(param);
            }
        }
        self.protected = IdSet::new();
        self.state.borrowed.extend(borrowers.iter().copied());
    }

    /// Ends the loans, and performs the deferred releases, that the joined state `target` does not have.
    pub fn conform_to(&mut self, target: &OwnershipState, reason: Reason) {
        self.protected = target.deferred_releases.clone();
        self.flush_deferred_releases();
        for value in self.state.borrowed.difference(&target.borrowed).iter() {
            self.end_loan(value, reason);
        }
        self.flush_deferred_releases();
        self.protected = IdSet::new();
        // A block parameter cannot be rematerialized, so its loan ends with that of any value in its chain of borrow
        // sources.
        for ended in target.borrowed.difference(&self.state.borrowed).iter() {
            let failure_count = self.failed_loans.len();
            for &source in self.loans.get_sources(ended) {
                if self.loans.get(source).is_some() {
                    self.failed_loans.push((source, reason));
                }
            }
            if self.failed_loans.len() == failure_count {
                self.failed_loans.push((ended, reason));
            }
        }
    }

    /// Fails the loan of each transitive borrow source of `param` that is in `borrowed_at_dominator` but is owned in
    /// `block_state`. Its owned copy is defined on the way to the block, and merging that would consume a borrow source
    /// of `param`.
    pub fn check_param_sources(
        &mut self,
        param: Value,
        block_state: &OwnershipState,
        borrowed_at_dominator: &IdSet<Value>,
        reason: Reason,
    ) {
        let mut visited = IdSet::new();
        sparse::solve(self.loans.get_sources(param).iter().copied(), |value, worklist| {
            if !visited.insert(value) {
                return;
            }
            if block_state.borrowed.contains(value) {
                worklist.extend(self.loans.get_sources(value).iter().copied());
            } else if borrowed_at_dominator.contains(value) {
                self.failed_loans.push((value, reason));
            }
        });
    }
}

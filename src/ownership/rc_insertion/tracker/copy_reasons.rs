//! Chooses the reason for the copy of a consumed operand.

use super::OwnershipTracker;
use crate::ir::{BlockData, Reason, Value};
use crate::ownership::last_uses::Use;
use crate::ownership::rc_insertion::reasons::ReasonFinder;

impl OwnershipTracker<'_> {
    /// Returns why `value` is copied for a consuming use. If that is an edge's argument, `target` is the edge's block
    /// and the argument's index.
    pub(super) fn explain_consumed_copy(
        &self,
        reasons: &ReasonFinder<'_>,
        value: Value,
        use_kind: Use,
        target: Option<(&BlockData, usize)>,
    ) -> Reason {
        // The last use of a value whose owner is dead takes over that reference, so only another use needs a copy.
        let is_movable = match self.is_borrowed(value) {
            true => self.find_dead_owner(value).is_some(),
            false => self.borrow_sources.needs_owner(value),
        };
        match (use_kind, target) {
            (Use::Repeat, _) if is_movable => Reason::UsedTwice,
            (Use::Share, _) if is_movable => reasons.find_next_use(value, self.point),
            (_, None) => reasons.find_owner(value),
            (_, Some((block, index))) => {
                let merge = Reason::Merges(block.pos);
                let root_cause = self.find_root_cause(block.params[index], merge);
                if reasons.applies_to(value, root_cause) {
                    return root_cause;
                }
                match self.find_expiring_source(reasons, value) {
                    Some(source) => Reason::OutlivesBorrowSource(source, self.pos),
                    None => merge,
                }
            }
        }
    }

    /// Returns the owned value that `value` is borrowed from, if that is dead in the block that is being entered.
    fn find_expiring_source(&self, reasons: &ReasonFinder<'_>, value: Value) -> Option<Value> {
        let get_source = |&borrower: &Value| match self.loans.get_sources(borrower) {
            &[source] if self.is_borrowed(borrower) => Some(source),
            _ => None,
        };
        let owner = std::iter::successors(get_source(&value), get_source).last()?;
        let is_expiring = !self.is_borrowed(owner) && !reasons.is_live_at(self.point.block, owner);
        is_expiring.then_some(owner)
    }
}

//! Releases dead values.
//!
//! An observable release is emitted at once. An unobservable one is deferred while the value has borrowers, until
//! memory is needed or a projection of it is consumed. The value is then unpacked, which costs no retain if it is
//! unique.

use super::{OwnershipState, OwnershipTracker};
use crate::analysis::{CallTarget, IdSet};
use crate::ir::{Inst, Op, Reason, Type, Value, Values};
use smallvec::SmallVec;

/// The maximum number of fields of a variant that is unpacked rather than destroyed.
const MAX_UNPACKED_FIELDS: usize = 64;

impl OwnershipTracker<'_> {
    pub(super) fn has_unobservable_release(&self, value: Value) -> bool {
        self.borrow_sources.effects.observability().is_unobservable(self.borrow_sources.body.ty(value))
    }

    /// Returns whether `value` is the borrower or a borrow source of some loan.
    fn participates_in_loan(&self, value: Value) -> bool {
        self.loans.get(value).is_some() || self.loans.get_borrowers(value).is_some()
    }

    /// Releases the dead `values`, and each borrow source whose release was deferred only for them.
    pub fn release_dead_values(&mut self, values: &[Value]) {
        self.mark_dead(values);
        self.release_marked_values(values);
    }

    /// The first half of [`release_dead_values`](Self::release_dead_values). After it, nothing copies `values`.
    ///
    /// An object's lifetime can end with a field taken only on a path to a trap. It is then not released.
    pub fn mark_dead(&mut self, values: &[Value]) {
        for &value in values {
            if self.participates_in_loan(value) && !self.is_taken_from(value) {
                self.state.deferred_releases.insert(value);
            }
        }
    }

    /// The second half of [`release_dead_values`](Self::release_dead_values).
    pub fn release_marked_values(&mut self, values: &[Value]) {
        if values.is_empty() && self.release_worklist.is_empty() {
            return;
        }
        // Process borrowers first, or their borrow sources would be unpacked for them.
        self.release_worklist.extend(values.iter().filter(|&&value| self.state.borrowed.contains(value)));
        self.drain_release_worklist();
        for &value in values {
            if self.participates_in_loan(value) {
                self.release_if_dead(value);
            } else if !self.is_taken_from(value) {
                self.emit_destroy(value, self.borrow_sources.body.ty(value));
            }
        }
        self.drain_release_worklist();
    }

    fn drain_release_worklist(&mut self) {
        while let Some(value) = self.release_worklist.pop() {
            if self.is_borrowed(value) || self.has_unobservable_release(value) {
                self.release_if_dead(value);
            }
        }
    }

    /// Releases `value` if it is dead and its release need not be deferred.
    pub(super) fn release_if_dead(&mut self, value: Value) {
        if !self.is_dead(value) || self.protected.contains(value) {
            return;
        }
        match (self.is_borrowed(value), self.has_borrowers(value)) {
            (true, false) => self.remove_dead_borrow(value),
            (true, true) => {}
            (false, true) if self.has_unobservable_release(value) => {}
            (false, _) => self.release(value),
        }
    }

    /// Performs the deferred release of every owned value that is not protected.
    pub fn flush_deferred_releases(&mut self) {
        loop {
            self.flush_unkept_releases();
            let OwnershipState { deferred_releases, borrowed, .. } = &self.state;
            let kept =
                self.kept_sources.intersection(deferred_releases).difference(borrowed).difference(&self.protected);
            if kept.is_empty() {
                return;
            }
            self.release_each(&kept);
        }
    }

    /// As [`flush_deferred_releases`](Self::flush_deferred_releases), except for the values that the input kept.
    pub fn flush_unkept_releases(&mut self) {
        loop {
            // The difference of two versions of one set is cheap, unlike that of `deferred_releases` and `borrowed`.
            let OwnershipState { deferred_releases, borrowed, .. } = &self.state;
            let (old_deferred, old_borrowed) = &self.last_flushed;
            let mut owned = deferred_releases.difference(old_deferred).difference(borrowed);
            owned.union_with(&old_borrowed.difference(borrowed).intersection(deferred_releases));
            let owned = owned.difference(&self.kept_sources);
            if owned.is_empty() {
                self.last_flushed = (deferred_releases.clone(), borrowed.clone());
            }
            let releasable = owned.difference(&self.protected);
            if releasable.is_empty() {
                return;
            }
            self.release_each(&releasable);
        }
    }

    fn release_each(&mut self, values: &IdSet<Value>) {
        for value in values.iter() {
            if self.is_dead(value) {
                self.release(value);
            }
        }
    }

    /// Transfers to the borrowed `value` the reference that a dead aggregate holds to it, if there is one.
    pub(super) fn acquire_from_dead_owner(&mut self, value: Value) {
        while let Some(owner) = self.find_dead_owner(value) {
            self.release(owner);
        }
    }

    /// Returns the dead, owned value from which `projection` is borrowed through dead fields and casts only.
    pub(super) fn find_dead_owner(&self, mut projection: Value) -> Option<Value> {
        while self.is_borrowed(projection) {
            if !matches!(self.get_defining_op(projection), Some(Op::Field { .. } | Op::Cast)) {
                return None;
            }
            let &aggregate = self.loans.get_sources(projection).first()?;
            if !self.is_dead(aggregate) {
                return None;
            }
            projection = aggregate;
        }
        if self.is_dead(projection) { Some(projection) } else { None }
    }

    fn get_defining_op(&self, value: Value) -> Option<Op> {
        Some(self.loans.get(value)?.rematerialization?.op)
    }

    /// Releases the dead, owned `aggregate`: by unpacking it if a projection is borrowed, or else by a `destroy`.
    pub(super) fn release(&mut self, aggregate: Value) {
        self.state.deferred_releases.remove(aggregate);
        let (borrowers, ty) = (self.get_borrowers(aggregate), self.borrow_sources.body.ty(aggregate));
        let fields = |variant| self.borrow_sources.decls.types.fields(ty, variant);
        let unpacking = borrowers.iter().find_map(|&projection| match self.get_defining_op(projection)? {
            Op::Field { variant, .. } if fields(variant).len() <= MAX_UNPACKED_FIELDS => Some((
                Op::Unpack { variant },
                fields(variant).iter().map(|field| field.ty).collect::<SmallVec<Type, 8>>(),
            )),
            Op::Cast => Some((Op::Unwrap, [self.borrow_sources.body.ty(projection)].into())),
            _ => None,
        });
        if let Some((op, types)) = unpacking {
            return self.unpack_aggregate(aggregate, op, &types, &borrowers);
        }
        self.end_loans_from(aggregate);
        let name = self.resolve_name(aggregate);
        // The output keeps the value too, so that optimizing it again gives the same result.
        if self.kept_sources.contains(aggregate) {
            self.emit(Inst::new(Op::Keep, [name], [], self.pos));
        }
        self.emit_destroy(name, ty);
    }

    /// Emits `op`, which consumes `aggregate` and has results of `types`. Each of `borrowers` that equals a result
    /// becomes its owner; the loans of the others end.
    fn unpack_aggregate(&mut self, aggregate: Value, op: Op, types: &[Type], borrowers: &[Value]) {
        let reason = Reason::OutlivesBorrowSource(aggregate, self.pos);
        let mut recipients: SmallVec<Option<Value>, 8> = smallvec::from_elem(None, types.len());
        for &projection in borrowers {
            let index = match (op, self.get_defining_op(projection)) {
                (Op::Unpack { variant }, Some(Op::Field { variant: read_variant, field }))
                    if read_variant == variant =>
                {
                    Some(field)
                }
                (Op::Unwrap, Some(Op::Cast)) if self.borrow_sources.body.ty(projection) == types[0] => Some(0),
                _ => None,
            };
            match index.map(|index| &mut recipients[index as usize]) {
                Some(recipient @ None) => *recipient = Some(projection),
                _ => self.end_loan(projection, reason),
            }
        }
        for &recipient in recipients.iter().flatten() {
            self.convert_to_owned(recipient, reason);
        }
        let create_result = |(&recipient, &ty): (&Option<Value>, &Type)| match recipient {
            Some(recipient) => self.get_owned_copy(recipient),
            None => self.add_value_of_type(ty, None, false),
        };
        let results: Values = recipients.iter().zip(types).map(create_result).collect();
        let name = self.resolve_name(aggregate);
        // A profile attributes the retains of a shared aggregate to the read that needs them.
        let read = recipients.iter().flatten().find_map(|&recipient| self.loans.get(recipient)?.rematerialization);
        self.emit(Inst::new(op, [name], results.clone(), read.map_or(self.pos, |read| read.pos)));
        // Release the fields last to first, as destroying the aggregate would.
        for ((recipient, result), &ty) in recipients.into_iter().zip(results).zip(types).rev() {
            match recipient {
                Some(recipient) => self.release_if_dead(recipient),
                None if ty.is_counted() => self.emit_destroy(result, ty),
                None => {}
            }
        }
    }

    fn emit_destroy(&mut self, name: Value, ty: Type) {
        // The lifetime of a gap ends unconsumed only on a path to a trap.
        if !self.borrow_sources.decls.types.is_linear(ty) {
            self.end_loans_before(CallTarget::Release(ty));
            self.emit(Inst::new(Op::Destroy, [name], [], self.pos));
        }
    }
}

//! The bodies of a module, which record when each is opened for writing.

use super::{Body, FuncId, RcMode, Revision, Workers};
use cranelift_entity::{EntityRef, PrimaryMap};
use std::fmt;
use std::ops::{Deref, Index, IndexMut};
use std::sync::{Mutex, OnceLock, PoisonError};

type BodyTable = PrimaryMap<FuncId, Body>;

/// Produces the table with its `auto` functions in the given RC mode.
type Completion = Box<dyn FnOnce(RcMode, &Workers) -> BodyTable + Send>;

/// One body for each function. It dereferences to a [`PrimaryMap`], and lets an analysis of a body be cached until that
/// body may have changed.
///
/// A loader may defer the RC operations of `auto` functions, since a pipeline would only remove them again. The first
/// access inserts them, so the deferral is not observable.
pub struct Bodies {
    /// Unset exactly while `completion` is set.
    table: OnceLock<BodyTable>,
    completion: Mutex<Option<Completion>>,
    /// For each body, the `write_count` when it was last opened for writing.
    opened_at: Vec<u64>,
    write_count: u64,
    revision: Revision,
}

impl Bodies {
    pub fn with_capacity(capacity: usize) -> Bodies {
        Bodies {
            table: PrimaryMap::with_capacity(capacity).into(),
            completion: Mutex::new(None),
            opened_at: Vec::with_capacity(capacity),
            write_count: 0,
            revision: Revision::default(),
        }
    }

    pub fn push(&mut self, body: Body) -> FuncId {
        let func = self.open_table().0.push(body);
        self.opened_at.push(self.write_count);
        func
    }

    pub fn iter_mut(&mut self) -> impl DoubleEndedIterator<Item = (FuncId, &mut Body)> {
        self.iter_selected_mut(|_| true)
    }

    pub fn values_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut Body> {
        self.iter_mut().map(|(_, body)| body)
    }

    /// Opens for writing only the bodies of the functions that satisfy `is_selected`.
    pub fn iter_selected_mut(
        &mut self,
        mut is_selected: impl FnMut(FuncId) -> bool,
    ) -> impl DoubleEndedIterator<Item = (FuncId, &mut Body)> {
        let (table, mut record_write) = self.open_table();
        table.iter_mut().filter(move |&(func, _)| {
            let is_selected = is_selected(func);
            if is_selected {
                record_write(func);
            }
            is_selected
        })
    }

    pub fn revision(&self) -> &Revision {
        &self.revision
    }

    /// Returns a number that grows whenever a body is added or opened for writing.
    pub(crate) fn write_count(&self) -> u64 {
        self.write_count
    }

    /// Returns, in order, the functions whose bodies were added or opened for writing after `write_count`.
    pub(crate) fn opened_since(&self, write_count: u64) -> impl Iterator<Item = FuncId> {
        let functions = self.opened_at.iter().enumerate();
        functions.filter(move |&(_, &opened_at)| opened_at > write_count).map(|(index, _)| FuncId::new(index))
    }

    /// Registers `complete` to finish the table at its first access.
    pub(crate) fn defer(&mut self, complete: impl FnOnce(&mut BodyTable, RcMode, &Workers) + Send + 'static) {
        let mut table = std::mem::take(self.open_table().0);
        self.table = OnceLock::new();
        self.completion = Mutex::new(Some(Box::new(move |rc_mode, workers| {
            complete(&mut table, rc_mode, workers);
            table
        })));
    }

    /// Inserts the deferred RC operations, if there are any, on `workers`.
    pub(crate) fn complete(&self, workers: &Workers) {
        self.complete_as(RcMode::Explicit, workers);
    }

    /// Completes the deferred bodies as the pass `strip` would leave them. Returns whether there were any.
    pub(crate) fn complete_stripped(&mut self, workers: &Workers) -> bool {
        let is_deferred = self.table.get().is_none();
        if is_deferred {
            self.complete_as(RcMode::Implicit, workers);
            self.revision.advance();
        }
        is_deferred
    }

    #[cold]
    fn complete_as(&self, rc_mode: RcMode, workers: &Workers) -> &BodyTable {
        self.table.get_or_init(|| {
            let completion = self.completion.lock().unwrap_or_else(PoisonError::into_inner).take();
            completion.map(|complete| complete(rc_mode, workers)).unwrap_or_default()
        })
    }

    /// Returns the table, and a function that records a write to one body.
    fn open_table(&mut self) -> (&mut BodyTable, impl FnMut(FuncId)) {
        _ = Deref::deref(self);
        self.revision.advance();
        self.write_count += 1;
        let (opened_at, write_count) = (&mut self.opened_at, self.write_count);
        let table = self.table.get_mut().expect("dereferencing has set the table");
        (table, move |func: FuncId| opened_at[func.index()] = write_count)
    }
}

impl Default for Bodies {
    fn default() -> Bodies {
        Bodies::with_capacity(0)
    }
}

impl Clone for Bodies {
    fn clone(&self) -> Bodies {
        Bodies {
            table: BodyTable::clone(self).into(),
            completion: Mutex::new(None),
            opened_at: self.opened_at.clone(),
            write_count: self.write_count,
            revision: self.revision.clone(),
        }
    }
}

impl fmt::Debug for Bodies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        BodyTable::fmt(self, f)
    }
}

impl Deref for Bodies {
    type Target = PrimaryMap<FuncId, Body>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        self.table.get().unwrap_or_else(|| self.complete_as(RcMode::Explicit, &Workers::default()))
    }
}

impl Index<FuncId> for Bodies {
    type Output = Body;

    #[inline]
    fn index(&self, func: FuncId) -> &Body {
        &self.deref()[func]
    }
}

impl IndexMut<FuncId> for Bodies {
    fn index_mut(&mut self, func: FuncId) -> &mut Body {
        let (table, mut record_write) = self.open_table();
        record_write(func);
        &mut table[func]
    }
}

//! The hooks through which a run reports each primitive operation of the machine.

use super::heap::{Word, index};
use crate::ir::{FuncId, Inst, Place, Traits};

/// The index of a heap object. It is reused after [`Observer::record_free`]. Index 0 is no object.
pub type ObjectIndex = usize;

/// An operation on an object that requires more than read access to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectUse {
    Retain,
    /// It is updated or destructured, in place if it is unique.
    Consume,
    /// Its reference count becomes observable: it is tested for uniqueness, downgraded or acquired.
    ObserveCount,
    Share,
    PassToC,
}

/// Receives the operations of a run.
///
/// The machine is generic over its observer, so the empty hooks of `()` compile to nothing. Each hook is called by the
/// code that performs the operation, never on the word of an analysis or of the instruction table.
pub trait Observer {
    /// Declares the next step of the bytecode. `inst` is `None` in the stub of an extern.
    fn declare_step(&mut self, _func: FuncId, _inst: Option<&Inst>) {}

    /// The step with this index starts. All that follows is its effect, until the next step of the same frame.
    fn record_step(&mut self, _step: u32) {}

    /// The current step is suspended for a global's initializer, and will start again.
    fn record_restart(&mut self) {}

    /// The first result of the current step is this object, if the result is counted.
    fn record_result(&mut self, _object: ObjectIndex) {}

    /// A frame is pushed: for a call, a deinit, an initializer, a callback, or a foreign retain or release.
    fn record_call(&mut self) {}

    /// The current frame is reused for a tail call.
    fn record_tail_call(&mut self) {}

    fn record_return(&mut self) {}

    /// The host runs the extern `func`.
    fn record_extern_call(&mut self, _func: FuncId) {}

    fn record_read(&mut self, _place: Place) {}

    fn record_write(&mut self, _place: Place) {}

    /// An event, a trap, an allocation, a copying update, or a read of a reference count or of raw memory.
    fn record_effect(&mut self, _effect: Traits) {}

    fn record_use(&mut self, _object: ObjectIndex, _kind: ObjectUse) {}

    /// A reference is released. `has_finalizer` is whether the object is foreign or has a deinit.
    fn record_release(&mut self, _object: ObjectIndex, _has_finalizer: bool) {}

    fn record_free(&mut self, _object: ObjectIndex) {}
}

impl Observer for () {}

impl<O: Observer> super::heap::Heap<O> {
    #[inline(always)]
    pub fn record_use(&mut self, value: Word, kind: ObjectUse) {
        self.observer.record_use(index(value), kind);
    }
}

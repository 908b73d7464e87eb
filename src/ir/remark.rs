//! Optimization remarks: the optimizer's decisions, recorded by the passes that make them.

use super::{FuncId, Place, Pos, Type, Value};

/// One decision of a pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remark {
    /// The name of the pass.
    pub pass: &'static str,
    pub kind: RemarkKind,
    /// The source position of the affected instruction.
    pub pos: Pos,
    /// The affected value. It may have been removed from the code, but its name and type remain.
    pub value: Option<Value>,
    pub reason: Reason,
}

/// The outcome of a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RemarkKind {
    /// The `copy`, or the copying `load`, that defines `result` remains.
    Retained {
        result: Value,
    },
    /// A release remains where it was written.
    Pinned,
    /// A `copy`, `destroy` or copying `load` of the input was removed.
    Removed,
    /// The parameter at this index is owned.
    OwnedParam(u32),
    /// The parameter at this index is borrowed.
    BorrowedParam(u32),
    BorrowedResult,
    /// A parameter is unused, and is not passed.
    RemovedParam,
    /// The fields of an object are stored in the only closure that refers to it.
    MergedIntoClosure,
    Inlined(FuncId),
    /// A call was redirected to this specialization of its callee.
    Specialized(FuncId),
    /// An intermediate value is eliminated: this function fuses its producer and its consumer.
    Fused(FuncId),
    /// A projection is moved out, updated and moved back without a copy.
    InPlace,
    /// A projection is consumed here and later replaced, but cannot be moved out first.
    NotInPlace,
    /// A value is moved out of a field, a global or an element instead of being retained.
    Moved,
    /// An array is built by `push`, so the value that would have filled it is not retained.
    NotFilled,
    /// A location that is overwritten later releases its reference before the value is updated.
    ReleasedEarly,
    /// The update that defines the value is moved down to where its operand has no other reference.
    Deferred,
    /// A value is allocated in the cell of another.
    Reused,
    OnStack,
    /// An object is not allocated: its fields are replaced by SSA values.
    Split,
    /// An object is allocated only on the paths where it escapes.
    Sunk,
    /// A load is replaced by the value that an earlier instruction stored.
    Forwarded,
    /// A store is removed, since another overwrites its value unread.
    DeadStore,
    /// A temporary array is not built: its operands are appended directly.
    Reassociated,
    /// A large result is returned without a cell.
    UnboxedResult,
    /// A value is evaluated at compile time.
    Static,
    /// A recursive call is made only if none of the callee's base cases applies.
    BaseCases,
    /// A call does not grow the stack.
    TailCall,
}

/// The reason for a decision about a [`Remark`]'s value. A [`Pos`] in a variant is that of the instruction that forces
/// the decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The transformation is legal, and needs no further reason.
    Applies,
    /// The value is consumed here, and used again at the position.
    UsedAgain(Pos),
    /// The value is consumed here, but its release is observable and was written at the position.
    ReleasedLater(Pos),
    /// One instruction or edge uses the value twice.
    UsedTwice,
    /// The value is consumed here, but is owned by the caller, which passed this parameter as borrowed.
    CallerKeeps(Value),
    /// The value is consumed here, but is a projection or an alias of this value, which still holds it.
    HeldBy(Value),
    /// The value is consumed here, but the place still holds it.
    StaysIn(Place),
    /// The value is consumed here, but is borrowed from constants.
    BorrowedConstant,
    /// The value outlives this borrow source, which is destroyed or consumed at the position.
    OutlivesBorrowSource(Value, Pos),
    /// The instruction at the position may write the place that holds the value, directly or by running the function.
    Overwritten(Place, Pos, Option<FuncId>),
    /// Another predecessor of the block at the position passes an owned reference.
    Merges(Pos),
    /// The value can contain this type, which has a deinit, is foreign, or is the subject of `downgrade` or
    /// `is_unique`. The instruction at the position could observe the release.
    ObservableRelease(Type, Pos),
    /// The instruction at the position overwrites or removes the value's location, which nothing reads until then.
    Replaced(Pos),
    /// The object or array that holds the value is released without being read again.
    HolderDies,
    /// The value's release is unobservable, so its lifetime ends at its last use.
    UnobservableRelease,
    /// Another reference outlives every use.
    Covered,
    /// No code that runs while the value is live writes the place.
    NotWritten(Place),
    /// The code that runs while the value is live writes the place only in other objects.
    OtherObjectsWritten(Place),
    /// No code that runs while the result of an `upgrade` is live may release the object.
    NotReleased,
    /// The value, or a projection of it, is stored, returned, updated or rebuilt at the position.
    Consumed(Pos),
    /// No instruction consumes the value.
    OnlyRead,
    /// The callers of this specialization keep the value alive until the call returns.
    CallersKeep,
    /// The callers of this specialization do not use the value after the call.
    CallersMove,
    /// Callers pass the value as owned, and its release is observable, so it must be released where that was written.
    ReleasedInCallee,
    /// If the caller held the value for the whole call, that could keep memory alive or prevent an in-place update.
    HoldsMemory,
    /// The instruction at the position may access this place, or for `None` the array that contains the value, while
    /// the value would be moved out.
    ContainerAccessed(Option<Place>, Pos),
    /// A path through the position does not replace the value.
    NotReplaced(Pos),
    /// The region up to the value's replacement has other entries, or exceeds the search limit.
    RegionTooComplex,
    /// The tail call at the position requires it.
    TailCall(Pos),
    /// C, a closure or the runtime calls the function, so its signature is fixed.
    FixedSignature,
}

impl Reason {
    /// Returns the place that the reason refers to, so that it can be renumbered.
    pub fn place_mut(&mut self) -> Option<&mut Place> {
        match self {
            Reason::StaysIn(place) | Reason::Overwritten(place, ..) | Reason::NotWritten(place) => Some(place),
            Reason::OtherObjectsWritten(place) => Some(place),
            Reason::ContainerAccessed(place, _) => place.as_mut(),
            _ => None,
        }
    }
}

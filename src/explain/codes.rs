//! The names of the reasons, which tools read from JSON.

macro_rules! define_reason_codes {
    ($($variant:ident = $name:literal, $kinds:literal, $meaning:literal;)*) => {
        /// The kind of reason that a [`Note`](super::Note) gives.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum ReasonCode {
            $($variant,)*
        }

        /// Every reason: its name, the kinds of note that give it, and its meaning.
        pub const REASONS: &[[&str; 3]] = &[$([$name, $kinds, $meaning],)*];
    };
}

define_reason_codes! {
    UsedAgain = "used-again", "retain, update", "The value is consumed, and is used later";
    UsedTwice = "used-twice", "retain, update", "One instruction or edge needs two references to the value";
    CallerKeeps = "caller-keeps", "retain, update", "The value is consumed, but is only borrowed from the caller";
    HeldBy = "held-by", "retain, update", "The value is consumed while the data, array or object that it was read from still holds it";
    StaysIn = "stays-in", "retain, update", "The value is consumed while the field or global that it was loaded from still holds it";
    Overwritten = "overwritten", "retain, update", "A field or global that the value was read through may be written while the value is in use";
    OutlivesLender = "outlives-lender", "retain, update", "The value's borrow source is released or consumed while the value is in use";
    DiesLater = "dies-later", "retain, update", "The value is consumed, but its release is observable and comes later";
    Consumed = "consumed", "retain, update, signature", "The value, or a projection of it, is stored, returned or updated";
    Merges = "merges", "retain, update, signature", "The value is passed to a block parameter that another path gives an owned reference";
    TooTangled = "too-tangled", "retain, update", "The code exceeds a limit of the analysis, so the value is owned";
    SharedHolder = "shared-holder", "retain", "A field or element is moved out of a value that may be shared. It is retained only if that is";
    OwnedCaptures = "owned-captures", "retain", "The function of the called closure consumes a capture, which the closure still holds";
    NewReference = "new-reference", "retain", "`upgrade`, `acquire`, `fill` and `append` create references by definition";
    FromCaller = "from-caller", "update", "The operand is a parameter, to which the caller may keep a reference";
    MayBeShared = "may-be-shared", "update", "The operand comes from a call or a container, and the module copies values of its type";
    Lent = "lent", "update", "The operand was borrowed by a call that may keep a reference";
    Constant = "constant", "retain, update", "The value may be a constant. A retain of one changes no count, and its first update copies it";
    Escapes = "escapes", "allocation", "The new value is returned, stored, retained or consumed by a call, so it cannot be on the stack";
    NotPromoted = "not-promoted", "allocation", "The new value has a deinit or a variable size, exceeds the frame's budget, or the pass `stack` did not run";
    ReuseMayFail = "reuse-may-fail", "allocation", "The new value reuses a cell, and allocates only if the old value was shared";
    Grows = "grows", "allocation", "The array is reallocated whenever its capacity is too small";
    Boxed = "boxed", "allocation", "The value is larger than the one word that an `any` holds";
    Noticeable = "noticeable", "pinned", "A deinit, weak reference, `is_unique` or C library could observe an earlier release";
    Quiet = "quiet", "removed, optimized", "The value's release is unobservable";
    Covered = "covered", "removed", "Another reference outlives every use";
    NotWritten = "not-written", "removed", "Nothing writes the field or global while the value is in use";
    OtherObjects = "other-objects", "removed", "The field is written only in other objects while the value is in use";
    NotReleased = "not-released", "removed", "Nothing can release the object of an `upgrade` while it is in use";
    Replaced = "replaced", "removed", "The value's location is overwritten before it is read again";
    HolderDies = "holder-dies", "removed", "The object or array that holds the value is released before it is read again";
    OnlyRead = "only-read", "signature, optimized", "Nothing consumes the value";
    CallersKeep = "callers-keep", "signature", "The callers of this version keep the argument alive anyway";
    CallersGive = "callers-give", "signature", "The callers of this version do not use the argument afterwards";
    DiesInside = "dies-inside", "signature", "The argument may be the last reference, and its release is observable";
    HoldsMemory = "holds-memory", "signature", "The function allocates, and a caller would keep the argument in memory meanwhile";
    TailCall = "tail-call", "signature", "A tail call requires this convention";
    FixedSignature = "fixed-signature", "signature", "C, a closure or the runtime calls the function";
    Applies = "applies", "signature, removed, optimized", "The transformation is legal, and needs no further reason";
}

impl ReasonCode {
    pub fn name(self) -> &'static str {
        REASONS[self as usize][0]
    }
}

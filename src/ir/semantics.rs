//! The columns of the instruction table in `op.rs`.

use super::Place;
use bitflags::bitflags;

/// One row of the instruction table.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Semantics {
    /// Empty if the mnemonic is that of the operation's immediate, as for [`Op::Binary`](super::Op::Binary).
    pub mnemonic: &'static str,
    pub syntax: Syntax,
    pub operands: OperandRoles,
    pub results: ResultRole,
    /// The union over all immediates and operands.
    pub traits: Traits,
    pub properties: Properties,
}

/// The grammar rule of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    /// `collect`
    Bare,
    /// `len %array`
    Plain,
    /// `cast T %value`
    Typed,
    /// `make T.Variant(...)`
    Make,
    /// `field %data, Variant.field`
    Projection,
    /// `extend %hole, Variant.field(...)`
    Extend,
    /// `new T(...)`
    Construct,
    /// `load %object, field`
    Access,
    /// `if %flag, ^yes, ^no`
    Branch,
    /// `switch %value { ... }`
    Table,
    /// The mnemonic has a token and a rule of its own.
    Custom,
}

/// What an instruction does with one operand. Analyses match on this exhaustively, so that each must handle a new role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OperandRole {
    /// Borrowed, and only inspected while the instruction runs. Also the role of a scalar.
    Read,
    /// Borrowed. The result is a borrowed projection of it.
    Projected,
    /// Borrowed. The result is the same reference, or holds it, as a borrowed value.
    Aliased,
    /// Borrowed, and retained.
    Retained,
    /// A borrowed array whose elements are retained.
    ElementsRetained,
    /// Borrowed. A weak reference to it makes its last release observable.
    Downgraded,
    /// Borrowed, and made countable from other threads.
    Shared,
    /// Borrowed. In an implicit body it may be released here.
    Kept,
    /// A borrowed closure that is called.
    CalledClosure,
    /// A C function pointer that is called.
    CalledPointer,

    /// Owned or borrowed, as the callee's signature declares.
    Argument,
    /// Owned or borrowed, as the enclosing function's signature declares.
    Returned,

    /// Consumed: moved into the results or into a place, or destructured.
    Moved,
    /// Consumed, and moved into a result whose type does not name the operand's: a closure or an `any`.
    Erased,
    /// Consumed, and moved into a location whose old value, of the same type, is released.
    Overwriting,
    /// Consumed, and updated in place if it is unique.
    Updated,
    /// As [`Updated`](Self::Updated), and some of its elements are released.
    Truncated,
    /// Consumed and released.
    Destroyed,
    /// Consumed, and never released.
    Abandoned,
    /// Consumed, and its reference count is read.
    CountTested,
    /// Consumed, and passed to C as a pointer.
    Forgotten,
    /// A closure that is consumed, called and released.
    TailCalledClosure,
}

impl OperandRole {
    /// Returns whether the role releases nothing, runs no code, observes no reference count, and passes the operand
    /// nowhere that its type does not show. Most instructions have only such operands.
    const fn is_passive(self) -> bool {
        use OperandRole::*;
        match self {
            Read | Projected | Aliased | Retained | ElementsRetained | Argument | Returned | Moved | Updated
            | Abandoned => true,
            Downgraded | Shared | Kept | CalledClosure | CalledPointer | Erased | Overwriting | Truncated
            | Destroyed | CountTested | Forgotten | TailCalledClosure => false,
        }
    }

    /// Returns whether the operand is consumed regardless of any signature.
    #[inline]
    pub fn is_always_consumed(self) -> bool {
        use OperandRole::*;
        match self {
            Moved | Erased | Overwriting | Updated | Truncated | Destroyed | Abandoned | CountTested | Forgotten
            | TailCalledClosure => true,
            Read | Projected | Aliased | Retained | ElementsRetained | Downgraded | Shared | Kept | CalledClosure
            | CalledPointer | Argument | Returned => false,
        }
    }

    /// Returns whether the program can afterwards observe the release of a reference to the operand.
    #[inline]
    pub fn is_count_observed(self) -> bool {
        use OperandRole::*;
        match self {
            Downgraded | CountTested => true,
            Read | Projected | Aliased | Retained | ElementsRetained | Shared | Kept | CalledClosure
            | CalledPointer | Argument | Returned | Moved | Erased | Overwriting | Updated | Truncated | Destroyed
            | Abandoned | Forgotten | TailCalledClosure => false,
        }
    }
}

/// The ownership of an instruction's counted results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ResultRole {
    /// There is no counted result.
    Scalar,
    /// Owned: newly built, or moved from an operand or a place.
    Owned,
    /// Owned: one more reference to an existing value.
    Copied,
    /// Owned: one more reference to a value that only a raw pointer refers to, which makes its last release observable.
    Acquired,
    /// Borrowed from the [`Projected`](OperandRole::Projected) or [`Aliased`](OperandRole::Aliased) operands.
    Borrowed,
    /// Owned or borrowed, as the callee's signature declares.
    Declared,
}

/// The roles of an instruction's operands, by index.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OperandRoles {
    /// The last entry applies to all further operands.
    roles: [OperandRole; 3],
    /// Whether index 0 of `roles` is the last operand. The object operand of a place is optional, and comes first.
    is_reversed: bool,
    /// Whether some role is not [passive](OperandRole::is_passive).
    pub has_active_role: bool,
}

impl OperandRoles {
    /// `listed` has at most three roles, in the order of the operands.
    pub const fn new(listed: &[OperandRole], syntax: Syntax) -> OperandRoles {
        let is_reversed = matches!(syntax, Syntax::Access);
        let mut roles = [OperandRole::Read; 3];
        assert!(listed.len() <= roles.len());
        let (mut index, mut has_active_role) = (0, false);
        while index < roles.len() && !listed.is_empty() {
            let clamped = if index < listed.len() { index } else { listed.len() - 1 };
            roles[index] = listed[if is_reversed { listed.len() - 1 - clamped } else { clamped }];
            has_active_role |= !roles[index].is_passive();
            index += 1;
        }
        OperandRoles { roles, is_reversed, has_active_role }
    }

    #[inline]
    pub fn get(&self, index: usize, operand_count: usize) -> OperandRole {
        let index = if self.is_reversed { operand_count.wrapping_sub(index + 1) } else { index };
        self.roles[index.min(self.roles.len() - 1)]
    }
}

/// How an instruction accesses a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub place: Place,
    pub reads: bool,
    pub writes: bool,
}

bitflags! {
    /// What an instruction may do by itself, excluding the code that it calls or that its releases run.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Traits: u8 {
        /// It is an event other than a trap.
        const EVENT = 1;
        const TRAPS = 1 << 1;
        const ALLOCATES = 1 << 2;
        /// It changes a value in place if that is unique, and copies it otherwise.
        const UPDATES = 1 << 3;
        /// Its result depends on a reference count, or on raw memory.
        const OBSERVES = 1 << 4;
        /// It may perform an observable release. Set by the effect analysis, which knows the types.
        const RELEASES = 1 << 5;
        /// It may not terminate. Set by the effect analysis, for loops and recursion.
        const LOOPS = 1 << 6;
        /// It loads a `const`, which shares what it holds. Set by the effect analysis, in the summaries of functions.
        const LOADS_CONST = 1 << 7;
    }
}

impl Traits {
    /// The traits that forbid reordering an instruction.
    pub const ORDERED: Traits = Traits::all().difference(Traits::ALLOCATES.union(Traits::LOADS_CONST));
}

bitflags! {
    /// The structural properties of an instruction. Unlike [`Traits`], they do not propagate to callers.
    #[derive(Clone, Copy, Debug)]
    pub(crate) struct Properties: u8 {
        const TERMINATES = 1;
        /// It exits the function other than by a trap.
        const RETURNS = 1 << 1;
        const READS_PLACE = 1 << 2;
        const WRITES_PLACE = 1 << 3;
        /// It is valid only in a body whose RC operations are explicit.
        const EXPLICIT_ONLY = 1 << 4;
        /// It computes scalars from the values of its operands alone.
        const ARITHMETIC = 1 << 5;
        /// It is expanded when a module is loaded, so no pass, interpreter or emitter sees it.
        const SOURCE_ONLY = 1 << 6;
    }
}

//! The instruction table: the one description of what each instruction does with its operands.
//!
//! A row is `Name = mnemonic, syntax, [operand roles] -> result role, [traits], [properties]`, and `semantics.rs`
//! defines the columns. The last operand role applies to all further operands; under the syntax `Access` the first role
//! is that of the optional object. Ownership, effects, escapes, layout and the lexer are all derived from these rows.

use super::op_table::{Immediate, define_instructions, find_immediate};
use super::semantics::{OperandRoles, Properties, Semantics};
use super::{Access, OperandRole, ResultRole, Syntax, Traits};
use super::{BinaryOp, CompareOp, Conversion, FuncId, GlobalId, Place, Site, Type, UnaryOp};

define_instructions! {
    /// The operation of an instruction, with its immediates. `docs/language.md` defines each. A type that the text
    /// names, as in `cast T`, is the type of the result unless it is an immediate.
    enum Op {
        /// `constant -> value`: both `const T literal` and `string "text"`.
        Const = "const", Custom, [Read] -> Owned, [], [];
        Copy = "copy", Plain, [Retained] -> Copied, [], [];
        Destroy = "destroy", Plain, [Destroyed] -> Scalar, [], [];
        Keep = "keep", Plain, [Kept] -> Scalar, [], [];
        Share = "share", Plain, [Shared] -> Scalar, [OBSERVES], [];
        /// `value -> i64`
        Identity = "identity", Plain, [Read] -> Scalar, [], [SOURCE_ONLY];
        /// Destroys all unreachable objects.
        Collect = "collect", Bare, [] -> Scalar, [OBSERVES, TRAPS], [];
        /// A `collect` that runs only if the number of finalizable objects has doubled since the last.
        CollectIfGrown = "collect_if_grown", Bare, [] -> Scalar, [OBSERVES, TRAPS], [];

        /// `fields -> data`
        Make { variant: u32, site: Site } = "make", Make, [Moved] -> Owned, [ALLOCATES], [];
        /// `data -> field`
        Field { variant: u32, field: u32 } = "field", Projection, [Projected] -> Borrowed, [TRAPS], [];
        /// `data -> fields`
        Unpack { variant: u32 } = "unpack", Custom, [Moved] -> Owned, [TRAPS], [];
        /// `data, value -> data`
        With { variant: u32, field: u32 } =
            "with", Projection, [Updated, Overwriting] -> Owned, [UPDATES, ALLOCATES, TRAPS], [];

        /// `fields -> object`
        New { site: Site } = "new", Construct, [Moved] -> Owned, [ALLOCATES], [];
        /// `[object] -> value`
        Load(place: Place) = "load", Access, [Read] -> Copied, [], [READS_PLACE];
        /// `[object], value`
        Store(place: Place) = "store", Access, [Read, Overwriting] -> Scalar, [], [READS_PLACE, WRITES_PLACE];
        /// `[object], value -> old value`
        Swap(place: Place) = "swap", Access, [Read, Moved] -> Owned, [], [READS_PLACE, WRITES_PLACE];
        /// `[object] -> value`. Moves the value out, and makes any other use of the place trap until an `end_access`.
        BeginAccess(place: Place) =
            "begin_access", Access, [Read] -> Owned, [TRAPS], [READS_PLACE, WRITES_PLACE, SOURCE_ONLY];
        /// `[object], value`
        EndAccess(place: Place) =
            "end_access", Access, [Read, Moved] -> Scalar, [TRAPS], [READS_PLACE, WRITES_PLACE, SOURCE_ONLY];
        /// `object -> flag, object`
        IsUnique = "is_unique", Plain, [CountTested] -> Owned, [OBSERVES], [];
        Downgrade = "downgrade", Plain, [Downgraded] -> Owned, [ALLOCATES], [];

        /// `elements -> array`
        Array { site: Site } = "array", Construct, [Moved] -> Owned, [ALLOCATES], [];
        /// `length, value -> array`
        Fill = "fill", Plain, [Read, Retained] -> Owned, [ALLOCATES, TRAPS], [];
        Len = "len", Plain, [Read] -> Scalar, [], [];
        /// `array, index -> element`
        Get = "get", Plain, [Projected, Read] -> Borrowed, [TRAPS], [];
        /// `array, index, value -> array`
        Set = "set", Plain, [Updated, Read, Overwriting] -> Owned, [UPDATES, ALLOCATES, TRAPS], [];
        /// `array, index, value -> array, old element`
        Exchange = "exchange", Plain, [Updated, Read, Moved] -> Owned, [UPDATES, ALLOCATES, TRAPS], [];
        /// `array, capacity -> array`
        Reserve = "reserve", Plain, [Updated, Read] -> Owned, [UPDATES, ALLOCATES], [];
        /// `array, value -> array`
        Push = "push", Plain, [Updated, Moved] -> Owned, [UPDATES, ALLOCATES], [];
        /// `array -> array, element`
        Pop = "pop", Plain, [Updated] -> Owned, [UPDATES, ALLOCATES, TRAPS], [];
        /// `array -> array, element`
        PopFront = "pop_front", Plain, [Updated] -> Owned, [UPDATES, ALLOCATES, TRAPS], [];
        /// `array, index, index -> array`
        SwapElements = "swap_elements", Plain, [Updated, Read] -> Owned, [UPDATES, ALLOCATES, TRAPS], [];
        /// `array, index -> gap, element`. Makes the array unique, and moves the element out.
        BeginElement =
            "begin_element", Plain, [Updated, Read] -> Owned, [UPDATES, ALLOCATES, TRAPS], [EXPLICIT_ONLY, SOURCE_ONLY];
        /// `gap, value -> array`
        EndElement = "end_element", Typed, [Updated, Moved] -> Owned, [UPDATES], [SOURCE_ONLY];
        /// `array, other -> array`
        Append = "append", Plain, [Updated, ElementsRetained] -> Owned, [UPDATES, ALLOCATES], [];
        /// `array, from, to -> array`
        Slice = "slice", Plain, [Truncated, Read] -> Owned, [UPDATES, ALLOCATES, TRAPS], [];

        /// `captures -> closure`. With `lends`, the optimizer's form, bound parameters may be borrowed, and a call
        /// passes those captures without copying them. No `become` in the module may then call a closure of this type;
        /// the same holds for a constant closure.
        Closure { func: FuncId, lends: bool, site: Site } = "closure", Custom, [Erased] -> Owned, [ALLOCATES], [];
        Call(func: FuncId) = "call", Custom, [Argument] -> Declared, [], [];
        /// `closure, arguments -> results`
        CallClosure = "call", Custom, [CalledClosure, Argument] -> Owned, [], [];
        Erase = "erase", Plain, [Erased] -> Owned, [ALLOCATES], [];
        /// `value -> flag`
        Is(tested: Type) = "is", Typed, [Read] -> Scalar, [], [];
        Cast = "cast", Typed, [Aliased] -> Borrowed, [TRAPS], [];
        /// Strings among the operands are constants.
        Print = "print", Plain, [Read] -> Scalar, [EVENT], [];

        Forget = "forget", Plain, [Forgotten] -> Scalar, [], [];
        Adopt = "adopt", Typed, [Read] -> Owned, [TRAPS, OBSERVES], [];
        Acquire = "acquire", Typed, [Read] -> Acquired, [TRAPS, OBSERVES], [];
        /// `foreign object -> ptr`
        Address = "address", Custom, [Read] -> Scalar, [], [];
        AddressOfFunc(func: FuncId) = "address", Custom, [] -> Scalar, [], [];
        AddressOfGlobal(global: GlobalId) = "address", Custom, [] -> Scalar, [], [];
        /// `ptr, arguments -> result`. The immediate is the closure type with the C function's signature.
        CallPointer(signature: Type) = "call", Custom, [CalledPointer, Argument] -> Owned, [], [];
        StackBytes { size: u32, align: u32 } = "stack", Custom, [] -> Scalar, [], [];
        /// `ptr -> scalar` or `ptr, length -> array`
        Peek = "peek", Typed, [Read] -> Owned, [OBSERVES, ALLOCATES, TRAPS], [];
        /// `ptr, scalar or array`
        Poke = "poke", Plain, [Read] -> Scalar, [EVENT], [];
        Offset = "offset", Plain, [Read] -> Scalar, [], [];

        Unary(op: UnaryOp) = "", Plain, [Read] -> Scalar, [], [ARITHMETIC];
        Binary(op: BinaryOp) = "", Plain, [Read] -> Scalar, [TRAPS], [ARITHMETIC];
        /// `left, right -> result, overflowed`, for `Add`, `Sub` and `Mul`.
        Checked(op: BinaryOp) = "", Plain, [Read] -> Scalar, [], [ARITHMETIC];
        Compare(op: CompareOp) = "", Plain, [Read] -> Scalar, [], [ARITHMETIC];
        Convert(conversion: Conversion) = "", Typed, [Read] -> Scalar, [], [ARITHMETIC];
        /// `left, right, addend -> result`, rounded once.
        Fma = "fma", Plain, [Read] -> Scalar, [], [ARITHMETIC];
        Select = "select", Plain, [Read] -> Scalar, [], [ARITHMETIC];

        // The instructions that the optimizer introduces.

        /// `-> i64`. A positive multiple of 8 that no other execution of this instruction returns. It may be moved, or
        /// removed if it is unused.
        NewIdentity = "new_identity", Bare, [] -> Scalar, [], [];
        /// Consumes a reference without releasing it. Only in a block from which no `ret` or `become` is reachable,
        /// where the program could as well have left it unconsumed. Allowed in an `auto fn`.
        Abandon = "abandon", Plain, [Abandoned] -> Scalar, [], [];
        /// `[object] -> value`. A `load` that makes no copy. The result is borrowed from the object, and may not be
        /// used during or after anything that may write the place, on any object.
        Borrow(place: Place) = "borrow", Access, [Projected] -> Borrowed, [], [READS_PLACE];
        /// `[object] -> value`. Moves the value out of a place, initializing a global first as `load` does. Until the
        /// `refill` with the same object operand, nothing may run that may access the place, on any object, the object
        /// stays usable, and the function exits only by a trap.
        Take(place: Place) = "take", Access, [Read] -> Owned, [], [READS_PLACE, WRITES_PLACE, EXPLICIT_ONLY];
        /// `[object], value`. Ends a `take`; releases nothing.
        Refill(place: Place) = "refill", Access, [Read, Moved] -> Scalar, [], [WRITES_PLACE];
        /// `array, index -> gap, element`. Traps out of range. Moves the element out if the array is unique, and
        /// otherwise copies the element and leaves the array unchanged.
        Detach = "detach", Plain, [Updated, Read] -> Owned, [UPDATES, ALLOCATES, TRAPS], [EXPLICIT_ONLY];
        /// `gap, value -> array`. Stores in place if the element was moved out, and otherwise acts as `set`.
        Attach = "attach", Typed, [Updated, Overwriting] -> Owned, [UPDATES, ALLOCATES], [];
        /// `object, placeholder -> value`. A `load` that may move the value out, leaving the constant `placeholder`, if
        /// the object has no other reference and no deinit. Only `extract`s of other fields come before its `destroy`.
        Extract(place: Place) = "extract", Access, [Read, Moved] -> Copied, [], [READS_PLACE, EXPLICIT_ONLY];
        /// `array, index, placeholder -> array, element`. An `exchange` for the constant `placeholder` if the array is
        /// unique; otherwise it copies the element. The array is a loop's variable, which is only drained at increasing
        /// indices and then destroyed.
        Drain = "drain", Plain, [Moved, Read, Moved] -> Owned, [TRAPS], [EXPLICIT_ONLY];
        /// A `cast` that consumes its operand.
        Unwrap = "unwrap", Typed, [Moved] -> Owned, [TRAPS], [];
        /// `fields -> data`. A `make` of unboxed data that consumes nothing; the result is borrowed from the operands.
        View { variant: u32 } = "view", Make, [Aliased] -> Borrowed, [], [EXPLICIT_ONLY];
        /// `data -> reuse token, fields`. An `unpack` of a boxed variant that keeps the cell, with the old fields' bits
        /// still in it. If the value was shared, the token is empty or, with `eager`, a new cell with the same bits.
        Open { variant: u32, eager: bool } = "open", Custom, [Moved] -> Owned, [ALLOCATES, TRAPS], [EXPLICIT_ONLY];
        /// `-> hole`. A value that is yet to be built. Only in the entry block.
        Hole = "hole", Custom, [] -> Owned, [], [EXPLICIT_ONLY];
        /// `hole, all fields but one -> hole`. Fills the hole with a new boxed value, of the hole's type, whose
        /// `field`, of that type too, is the next hole. The site is never the stack.
        Extend { variant: u32, field: u32, site: Site } =
            "extend", Extend, [Moved] -> Owned, [ALLOCATES], [EXPLICIT_ONLY];
        /// `hole, value -> data`. Fills the last hole, and returns the complete value.
        Plug = "plug", Plain, [Moved] -> Owned, [], [EXPLICIT_ONLY];

        // Terminators.

        Br = "br", Custom, [] -> Scalar, [], [TERMINATES];
        /// `condition`; the edges are for true and for false.
        If = "if", Branch, [Read] -> Scalar, [], [TERMINATES];
        Switch = "switch", Table, [Read] -> Scalar, [], [TERMINATES];
        Match = "match", Table, [Read] -> Scalar, [], [TERMINATES];
        /// `weak`; the edges are for alive and for dead. The first has one argument fewer than its target has
        /// parameters.
        Upgrade = "upgrade", Branch, [Read] -> Scalar, [OBSERVES], [TERMINATES];
        Ret = "ret", Custom, [Returned] -> Scalar, [], [TERMINATES, RETURNS];
        Become(func: FuncId) = "become", Custom, [Argument] -> Scalar, [], [TERMINATES, RETURNS];
        /// `closure, arguments`
        BecomeClosure = "become", Custom, [TailCalledClosure, Argument] -> Scalar, [], [TERMINATES, RETURNS];
        /// `constant string`
        Trap = "trap", Custom, [Read] -> Scalar, [TRAPS], [TERMINATES];
    }
}

const CHECKED_OPS: [(&str, BinaryOp); 3] =
    [("add_checked", BinaryOp::Add), ("sub_checked", BinaryOp::Sub), ("mul_checked", BinaryOp::Mul)];

impl Op {
    /// Returns the mnemonic. The forms of `call`, of `become` and of `address` share theirs.
    #[inline]
    pub fn name(self) -> &'static str {
        match self {
            Op::Unary(op) => op.name(),
            Op::Binary(op) => op.name(),
            Op::Checked(op) => CHECKED_OPS.iter().find(|entry| entry.1 == op).map_or("checked", |entry| entry.0),
            Op::Compare(op) => op.name(),
            Op::Convert(conversion) => conversion.name(),
            _ => self.semantics().mnemonic,
        }
    }

    /// Returns the operation that has `mnemonic`, with placeholders for the immediates that the mnemonic leaves open.
    #[inline]
    pub(crate) fn from_name(mnemonic: &str) -> Option<Op> {
        Op::find_prototype(mnemonic)
            .or_else(|| BinaryOp::from_name(mnemonic).map(Op::Binary))
            .or_else(|| CompareOp::from_name(mnemonic).map(Op::Compare))
            .or_else(|| UnaryOp::from_name(mnemonic).map(Op::Unary))
            .or_else(|| Conversion::from_name(mnemonic).map(Op::Convert))
            .or_else(|| CHECKED_OPS.iter().find(|entry| entry.0 == mnemonic).map(|entry| Op::Checked(entry.1)))
    }

    /// Returns every mnemonic, some more than once.
    pub(crate) fn list_names() -> impl Iterator<Item = &'static str> {
        let rows = Op::PROTOTYPES.iter().map(|op| op.semantics().mnemonic).filter(|name| !name.is_empty());
        rows.chain(BinaryOp::ALL.iter().map(|op| op.name()))
            .chain(CompareOp::ALL.iter().map(|op| op.name()))
            .chain(UnaryOp::ALL.iter().map(|op| op.name()))
            .chain(Conversion::ALL.iter().map(|conversion| conversion.name()))
            .chain(CHECKED_OPS.map(|entry| entry.0))
    }

    #[inline(always)]
    fn has_property(self, property: Properties) -> bool {
        self.semantics().properties.contains(property)
    }

    #[inline]
    pub fn is_terminator(self) -> bool {
        self.has_property(Properties::TERMINATES)
    }

    /// Returns whether the operation exits the function other than by a trap.
    #[inline]
    pub fn returns(self) -> bool {
        self.has_property(Properties::RETURNS)
    }

    /// Returns whether the operation computes scalars from the values of its operands alone.
    #[inline]
    pub fn is_arithmetic(self) -> bool {
        self.has_property(Properties::ARITHMETIC)
    }

    /// Returns the callee of a direct `call` or `become`.
    #[inline]
    pub fn callee(self) -> Option<FuncId> {
        if let Op::Call(func) | Op::Become(func) = self { Some(func) } else { None }
    }

    /// Returns the same operation with `new_site`, if it has a [site](Self::site).
    #[inline]
    pub fn with_site(mut self, new_site: Site) -> Op {
        if let Some(site) = self.site_mut() {
            *site = new_site;
        }
        self
    }

    /// Returns whether the operation is valid only in a body whose RC operations are explicit.
    #[inline]
    pub fn is_explicit_only(self) -> bool {
        self.has_property(Properties::EXPLICIT_ONLY) || self.site() == Some(Site::Reuse)
    }

    /// Returns whether the operation is one of those that loading a module expands into others.
    #[inline]
    pub fn is_source_only(self) -> bool {
        self.has_property(Properties::SOURCE_ONLY)
    }

    /// Returns the operation's direct access to a field or a global.
    #[inline(always)]
    pub fn access(self) -> Option<Access> {
        let place = self.place()?;
        let (reads, writes) = (self.has_property(Properties::READS_PLACE), self.has_property(Properties::WRITES_PLACE));
        Some(Access { place, reads, writes })
    }

    /// Returns the traits that the operation has for some operands: those of its row, less those that its immediates
    /// exclude.
    #[inline]
    pub fn traits(self) -> Traits {
        match self {
            Op::Binary(op) if !op.divides() => Traits::empty(),
            Op::Open { eager: false, .. } => Traits::TRAPS,
            _ => self.semantics().traits,
        }
    }
}

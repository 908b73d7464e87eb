//! How a run ended, and what it counted.

use super::Leaks;
use crate::ir::{Decls, Diagnostic, FuncId, InstRef, Pos};
use std::fmt::{self, Display};

/// All that a run returns besides its output.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The exit status, or what stopped the program.
    pub result: Result<i64, Failure>,
    pub counts: Counts,
    /// What was left behind. Empty unless the program exited.
    pub leaks: Leaks,
    /// The counts of each position that has any, hottest first. Empty unless asked for.
    pub profile: Vec<ProfileEntry>,
    /// How many instructions ran.
    pub steps: u64,
    /// How deep calls nested.
    pub peak_frames: usize,
}

impl Outcome {
    /// Creates the outcome of a run that `cause` stopped before its first instruction.
    pub(super) fn before_start(cause: Cause) -> Outcome {
        let result = Err(Failure { cause, stack: Vec::new(), omitted_frames: 0 });
        Outcome {
            result,
            counts: Counts::default(),
            leaks: Leaks::default(),
            profile: Vec::new(),
            steps: 0,
            peak_frames: 0,
        }
    }
}

/// The counts that a native program would show, as nearly as the interpreter can tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    pub retains: u64,
    pub releases: u64,
    pub allocations: u64,
    pub peak_bytes: u64,
    /// Blocks still live at exit, but for those that a `const` holds.
    pub leaked: u64,
    /// Updates that found their operand shared, a constant aside, and copied it.
    pub copying_updates: u64,
    /// Cycle collections, automatic or by `collect`.
    pub collections: u64,
    /// Blocks that those freed.
    pub collected: u64,
}

impl Counts {
    /// One line of JSON, as `--counts` writes it.
    pub fn to_json(&self) -> String {
        let Counts { retains, releases, allocations, peak_bytes, leaked, copying_updates, collections, collected } =
            self;
        format!(
            "{{\"retains\":{retains},\"releases\":{releases},\"allocations\":{allocations},\
             \"peak_bytes\":{peak_bytes},\
             \"collections\":{collections},\"collected\":{collected},\
             \"leaked\":{leaked},\"copying_updates\":{copying_updates}}}"
        )
    }
}

/// What one instruction did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProfileEntry {
    /// `None` for the call of an extern through a closure or a pointer, whose `pos` is that of the extern.
    pub inst: Option<InstRef>,
    pub pos: Pos,
    pub retains: u64,
    pub allocations: u64,
    pub copying_updates: u64,
}

impl ProfileEntry {
    pub(super) fn total(&self) -> u64 {
        self.retains + self.allocations + self.copying_updates
    }
}

/// Why and where a program stopped before its exit.
#[derive(Debug)]
#[non_exhaustive]
pub struct Failure {
    pub cause: Cause,
    /// The innermost calls, innermost first.
    pub stack: Vec<StackFrame>,
    /// How many more calls there were.
    pub omitted_frames: usize,
}

/// A function that was running, and its current instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StackFrame {
    pub func: FuncId,
    pub pos: Pos,
}

/// Why a program stopped.
#[derive(Debug)]
#[non_exhaustive]
pub enum Cause {
    /// An event of the program.
    Trap(Trap),
    /// Something undefined. Only raw pointers can lead a module that verifies to one.
    Fault(Fault),
    Limit(Limit),
    /// The program used this function or global of C's, and the host does not supply it.
    NeedsC(String),
    /// The host reported an error.
    Host(String),
    /// There is no `@main`, or the arguments do not fit it.
    Usage(String),
    /// The module does not verify. This is its first error.
    Invalid(Box<Diagnostic>),
    Output(std::io::Error),
}

/// The reason for a trap. Two traps are the same event if their reasons are equal.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trap {
    /// `trap "why"`
    Written(String),
    IndexOutOfRange,
    WrongVariant,
    WrongType,
    DivisionByZero,
    NegativeLength,
    NullPointer,
    Resurrected,
    GlobalBeingBuilt,
    GlobalDestroyed,
}

impl Trap {
    /// The words that a program prints for it.
    pub fn reason(&self) -> &str {
        match self {
            Trap::Written(reason) => reason,
            Trap::IndexOutOfRange => "index out of range",
            Trap::WrongVariant => "wrong variant",
            Trap::WrongType => "wrong type",
            Trap::DivisionByZero => "division by zero",
            Trap::NegativeLength => "negative length",
            Trap::NullPointer => "null pointer",
            Trap::Resurrected => "object resurrected by its deinit",
            Trap::GlobalBeingBuilt => "global used while it is being built",
            Trap::GlobalDestroyed => "global used after its destruction began",
        }
    }
}

/// What the checks on the heap and on raw memory found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    UseAfterFree,
    DoubleRelease,
    /// A place was used between its `take` and `refill`, or a field or element while it was moved out.
    UseOfTaken,
    RefillWithoutTake,
    /// A stack object was copied, consumed by more than `destroy`, or alive when its frame ended or its slot was refilled.
    StackEscape,
    BadAddress,
    /// A pointer does not refer to an object or function of the type that it is used as.
    BadPointer,
}

/// A resource that ran out. That is no event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    Frames(usize),
    Steps(u64),
    Bytes(u64),
    Callbacks(usize),
}

/// What unwinds the interpreter: a [`Cause`], or a host's call of [`Stop::exit`].
#[derive(Debug)]
pub struct Stop(pub(super) Box<Result<i64, Cause>>);

impl Stop {
    /// Acts as C's `exit`: globals are destroyed, and nothing else is released.
    pub fn exit(status: i64) -> Stop {
        Stop(Box::new(Ok(status)))
    }
}

impl From<Cause> for Stop {
    #[cold]
    fn from(cause: Cause) -> Stop {
        Stop(Box::new(Err(cause)))
    }
}

macro_rules! stops {
    ($($from:ty => $cause:ident),*) => {$(
        impl From<$from> for Stop {
            #[cold]
            fn from(what: $from) -> Stop {
                Cause::$cause(what).into()
            }
        }
    )*};
}
stops!(Trap => Trap, Fault => Fault, Limit => Limit, std::io::Error => Output);

/// The result of anything that may stop the program.
pub(super) type Flow<T = ()> = Result<T, Stop>;

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Fault::UseAfterFree => "use after free",
            Fault::DoubleRelease => "double release",
            Fault::UseOfTaken => "use of something that was taken out",
            Fault::RefillWithoutTake => "refill of a place that was not taken",
            Fault::StackEscape => "a stack object escapes",
            Fault::BadAddress => "access outside any live block of raw memory",
            Fault::BadPointer => "a pointer is not what it is used as",
        })
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Cause::Trap(trap) => write!(f, "trap: {}", trap.reason()),
            Cause::Fault(fault) => write!(f, "error: {fault}"),
            Cause::Limit(Limit::Frames(most)) => write!(f, "error: stack overflow: more than {most} nested calls"),
            Cause::Limit(Limit::Steps(most)) => write!(f, "error: still running after {most} instructions"),
            Cause::Limit(Limit::Bytes(most)) => write!(f, "error: out of memory: more than {} MiB", most >> 20),
            Cause::Limit(Limit::Callbacks(most)) => write!(f, "error: more than {most} nested callbacks from C"),
            Cause::NeedsC(name) => {
                write!(f, "error: the interpreter cannot call into C (use `rcopt build`): `@{name}` is used")
            }
            Cause::Invalid(diagnostic) => write!(f, "error: the module is invalid: {diagnostic}"),
            Cause::Host(message) | Cause::Usage(message) => write!(f, "error: {message}"),
            Cause::Output(error) => write!(f, "error: cannot write the output: {error}"),
        }
    }
}

/// ` at FILE:LINE:COLUMN`, or nothing.
pub(super) fn at(decls: &Decls, pos: Pos) -> impl Display {
    fmt::from_fn(move |f| decls.sources.locate(pos).map_or(Ok(()), |location| write!(f, " at {location}")))
}

impl Failure {
    /// Whether the program itself trapped, which is an event of its own.
    pub fn is_trap(&self) -> bool {
        matches!(self.cause, Cause::Trap(_))
    }

    /// The instruction that failed.
    pub fn pos(&self) -> Pos {
        self.stack.first().map_or_else(Pos::default, |frame| frame.pos)
    }

    /// The cause and its position on one line, then a line for each call. There is no last newline.
    pub fn show<'a>(&'a self, decls: &'a Decls) -> impl Display + 'a {
        fmt::from_fn(move |f| {
            write!(f, "{}{}", self.cause, at(decls, self.pos()))?;
            for frame in &self.stack {
                let written = decls.get_source_function(frame.func);
                write!(f, "\n  in @{}{}", decls.funcs[written].name, at(decls, frame.pos))?;
            }
            if self.omitted_frames > 0 {
                write!(f, "\n  and {} more calls", self.omitted_frames)?;
            }
            Ok(())
        })
    }
}

//! The reference semantics: an interpreter with a checked heap.
//!
//! A module is first decoded into register code (`bytecode`). The machine (`machine`) keeps its frames, and the work that
//! releases leave behind (`tasks`), in vectors, so that no call, deinit, initializer or drop uses the host's stack.
//! Every reference carries the generation of its object (`heap`), which turns a use after free into a [`Fault`].
//!
//! A module is verified before it runs, unless it is unchanged since a loader or a pipeline did that.

mod arrays;
mod bytecode;
mod c;
mod collector;
mod data;
mod heap;
mod host;
mod layout;
mod leaks;
mod machine;
mod math_host;
mod memory;
mod observer;
mod outcome;
mod step;
mod tasks;
#[cfg(test)]
mod tests;

pub use host::{Guest, Host, NoHost};
pub use leaks::{LeakCause, LeakGroup, Leaks};
pub use math_host::MathHost;
pub use outcome::{Cause, Counts, Failure, Fault, Limit, Outcome, ProfileEntry, StackFrame, Stop, Trap};

pub(crate) use observer::Observer;
#[cfg(feature = "testing")]
pub(crate) use observer::{ObjectIndex, ObjectUse};

use crate::analysis::Cycles;
use crate::ir::{Module, Workers};
use crate::verify::Verified;
use std::io::Write;

/// The limits of a run, and what it records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// How deep calls may nest.
    pub max_frames: usize,
    /// How many instructions may run.
    pub max_steps: u64,
    /// About how much of the host's memory the frames may take; so may the heap, and raw memory.
    pub max_bytes: u64,
    /// Whether to fill in [`Outcome::profile`].
    pub profile: bool,
    /// Whether to collect cycles before every allocation of data, an object, a closure or an array literal.
    pub stress_collector: bool,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            max_frames: 16_000_000,
            max_steps: u64::MAX,
            max_bytes: 4 << 30,
            profile: false,
            stress_collector: false,
        }
    }
}

/// Runs `@main` with these arguments. Calling into C is an error, but for the functions of [`MathHost`].
pub fn run(module: &Module, args: &[i64], out: &mut dyn Write, options: &Options) -> Outcome {
    run_with_host(module, args, out, options, &mut MathHost::new(module))
}

/// Runs `@main` with these arguments, and with `host` standing in for C.
pub fn run_with_host(
    module: &Module,
    args: &[i64],
    out: &mut dyn Write,
    options: &Options,
    host: &mut dyn Host,
) -> Outcome {
    run_observed(module, args, out, options, host, ()).0
}

/// As [`run_with_host`], and reports each operation to `observer`, which it returns.
pub(crate) fn run_observed<O: Observer>(
    module: &Module,
    args: &[i64],
    out: &mut dyn Write,
    options: &Options,
    host: &mut dyn Host,
    observer: O,
) -> (Outcome, O) {
    match Verified::new(module, &Workers::default()) {
        Ok(module) => run_verified(module, args, out, options, host, observer),
        Err(diagnostic) => (Outcome::before_start(Cause::Invalid(Box::new(diagnostic))), observer),
    }
}

fn run_verified<O: Observer>(
    module: Verified,
    args: &[i64],
    out: &mut dyn Write,
    options: &Options,
    host: &mut dyn Host,
    observer: O,
) -> (Outcome, O) {
    let (code, heap) = bytecode::decode(module, options, observer);
    let cycles = Cycles::new(&module, &Workers::default());
    let mut machine = machine::Machine::new(&module.decls, &code, heap, cycles, out, options);
    (machine.run_main(args, host), machine.heap.observer)
}

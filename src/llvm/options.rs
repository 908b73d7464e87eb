//! The options of code generation, and the clang flags that they imply.

use super::Target;
use crate::ir::{Diagnostic, Pos, ProfileReasons};

/// The source of the program's heap allocations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Allocator {
    /// Small allocations come from the runtime's own pages, inline; large ones from `malloc`.
    #[default]
    Pool,
    /// Every allocation comes from `malloc`: for valgrind, sanitizers and hosts with an allocator of their own.
    Malloc,
}

impl std::str::FromStr for Allocator {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Allocator, Diagnostic> {
        match text {
            "pool" => Ok(Allocator::Pool),
            "malloc" => Ok(Allocator::Malloc),
            _ => {
                let message = format!("unknown allocator `{text}`; the allocators are pool, malloc");
                Err(Diagnostic::new("allocator", Pos::default(), message))
            }
        }
    }
}

/// The options of [`emit`](super::emit).
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub allocator: Allocator,
    /// Makes the program write its totals, as one line of JSON, to standard error as it exits.
    pub counts: bool,
    /// Makes the program write its retains, allocations and copying updates by source line as it exits.
    pub profile: bool,
    /// The reasons that a profile prints beside its lines, and the instructions that it counts one by one. See
    /// [`collect_profile_reasons`](crate::explain::collect_profile_reasons).
    pub reasons: ProfileReasons,
    /// Makes the program collect cycles whenever it allocates data, an object or a closure, to test the collector.
    pub stress_collector: bool,
    pub target: Target,
    /// Describes functions and source lines for debuggers. The frame that an inlined function was called from has its
    /// line only if the pipeline kept [remarks](crate::opt::Pipeline::remarks).
    pub debug_info: bool,
    /// Minimizes the time that clang takes, at the cost of the program's speed.
    pub dev: bool,
}

impl Options {
    /// Returns whether the module should be optimized with [remarks](crate::opt::Pipeline::remarks): a profile prints
    /// the optimizer's reasons, and debug information describes the inlined calls.
    pub fn wants_remarks(&self) -> bool {
        self.profile || self.debug_info
    }
}

/// Returns the clang flags for compiling a module that was emitted with `options`, and any C that is linked with it.
pub fn clang_flags(options: &Options) -> Vec<String> {
    let level = if options.dev { "-O0" } else { "-O3" };
    let mut flags = vec![level.to_owned(), "-Wno-override-module".to_owned()];
    if Some(options.target) != Target::host() {
        flags.push(format!("--target={}", options.target.triple()));
    }
    // This applies only to the functions that the lowering marks.
    let mut llvm_options = vec!["-inlinehint-threshold=1500"];
    if options.target.to_constant() == Target::X86_64 {
        // Otherwise the alignment of a short loop can nearly halve its speed.
        flags.push("-falign-loops=64".to_owned());
        // A few comparisons are predicted better than a jump table, and a conditional move needs no prediction.
        llvm_options.extend(["-min-jump-table-entries=9", "-x86-cmov-converter=false"]);
        // RC operations leave many short blocks. A copy of one saves a taken jump, and has its own branch history.
        llvm_options.extend(["-tail-dup-placement-aggressive-threshold=12", "-tail-merge-size=12"]);
        // A value that only a cold call needs to keep is spilled there, so recursive functions get smaller frames.
        llvm_options.push("-regalloc-csr-first-time-cost=4000");
    }
    flags.extend(llvm_options.into_iter().flat_map(|option| ["-mllvm", option]).map(str::to_owned));
    if options.target.to_constant() == Target::Wasm32 {
        // Newer clangs prefer the name `wasip1`, under which older C libraries are not found.
        flags.extend(["-mtail-call", "-Wno-deprecated"].map(str::to_owned));
    }
    if options.debug_info {
        flags.push("-g".to_owned());
    }
    flags
}

/// Returns the clang flags for linking a module that was emitted with `options`. They must follow the inputs.
pub fn link_flags(options: &Options) -> Vec<String> {
    let flags: &[&str] = match options.target.to_constant() {
        Target::X86_64 | Target::Aarch64 => &["-pthread", "-Wl,--push-state,--as-needed", "-lm", "-Wl,--pop-state"],
        // With the stack first, overflowing it traps rather than overwriting data.
        Target::Wasm32 => &["-Wl,-z,stack-size=8388608", "-Wl,--stack-first"],
        _ => &[],
    };
    flags.iter().map(|&flag| flag.to_owned()).collect()
}

//! The command line: the only code that accesses files, processes or the terminal.
//!
//! [`main`] is the `rcopt` command, and [`run_front_end`] gives its subcommands to a compiler for another language.
//! Each is a whole process: it parses the arguments, and handles signals so as to remove its temporary files.

// A command is a struct of arguments with a `run` method. Commands share `Input`, `Optimization` and `Output`.

mod build;
mod cache;
mod clang;
mod compile;
mod explain;
mod failure;
mod front_end;
mod fuzz;
mod generate;
mod input;
mod lower;
mod manual;
mod native;
mod ninja;
mod optimization;
mod output;
mod reduce;
mod rewrite;
mod run;
mod temporary;
mod toolchain;

pub use cache::find_cache_directory;
pub use failure::Failure;
pub use front_end::{Compilation, FrontEnd, run_front_end};
pub use temporary::{Temporaries, TemporaryDirectory};

use clap::Parser;
use failure::Outcome;
use input::{Input, Loaded};
use optimization::Optimization;
use output::{Output, tell};
use std::process::ExitCode;

/// A reference-counting optimizer: ownership-aware SSA (.rcir) in, LLVM IR or a native program out.
#[derive(Parser)]
#[command(name = "rcopt", version, arg_required_else_help = true)]
#[command(after_help = "Exit status: 1 for bad input, 2 for bad usage. `run` gives the program's, and 134 for a trap.")]
enum Command {
    Check(rewrite::Check),
    Opt(rewrite::Opt),
    Emit(lower::Emit),
    Build(build::Build),
    Run(run::Run),
    Explain(explain::Explain),
    Report(explain::Report),
    Header(lower::Header),
    Generate(generate::Generate),
    Fuzz(fuzz::Fuzz),
    Reduce(reduce::Reduce),
    Passes(manual::Passes),
    Completions(manual::Completions),
    Man(manual::Man),
}

/// Runs the `rcopt` command on the arguments of the process.
pub fn main() -> ExitCode {
    let temporaries = Temporaries::new();
    let outcome = match Command::parse() {
        Command::Check(command) => command.run(),
        Command::Opt(command) => command.run(&temporaries),
        Command::Emit(command) => command.run(&temporaries),
        Command::Build(command) => command.run(&temporaries),
        Command::Run(command) => command.run(),
        Command::Explain(command) => command.run(&temporaries),
        Command::Report(command) => command.run(&temporaries),
        Command::Header(command) => command.run(&temporaries),
        Command::Generate(command) => command.run(&temporaries),
        Command::Fuzz(command) => command.run(&temporaries),
        Command::Reduce(command) => command.run(&temporaries),
        Command::Passes(command) => command.run(&temporaries),
        Command::Completions(command) => command.run(&temporaries),
        Command::Man(command) => command.run(&temporaries),
    };
    ExitCode::from(outcome.unwrap_or_else(Failure::report))
}

//! `run`: interprets `@main`.

use super::{Failure, Input, Optimization, Outcome, Output, tell};
use crate::explain::Profile;
use crate::interp::{self, Cause};
use clap::{Arg, Args};
use std::io::BufWriter;
use std::num::IntErrorKind;
use std::path::{Path, PathBuf};

/// The status of a process that aborted, which is how a native program traps.
const TRAPPED: u8 = 134;

/// Interpret @main, on a checked heap; needs no LLVM
#[derive(Args)]
#[command(allow_negative_numbers = true, override_usage = "rcopt run [OPTIONS] <FILE>... [ARG]...")]
#[command(mut_args(files_then_arguments))]
pub struct Run {
    #[command(flatten)]
    input: Input,
    /// Write the retains, releases, allocations and leaks to standard error, as one line of JSON
    #[arg(long)]
    counts: bool,
    /// Write the retains, allocations and copying updates by source line to standard error
    #[arg(long)]
    profile: bool,
    /// Collect cycles at every allocation, to test the collector
    #[arg(long)]
    stress_collector: bool,
    /// Say nothing of objects that the program leaves behind
    #[arg(long)]
    no_leak_report: bool,
    #[command(flatten)]
    optimization: Optimization,
}

impl Run {
    pub fn run(mut self) -> Outcome {
        let args = take_arguments(&mut self.input.files)?;
        let loaded = self.optimization.load(&self.input, self.profile)?;
        let module = &loaded.compilation.module;
        let options =
            interp::Options { profile: self.profile, stress_collector: self.stress_collector, ..Default::default() };
        let outcome = interp::run(module, &args, &mut BufWriter::new(std::io::stdout().lock()), &options);
        let status = match &outcome.result {
            Ok(status) => *status as u8,
            Err(failure) if failure.is_trap() => {
                tell(failure.show(&module.decls));
                TRAPPED
            }
            Err(failure) => {
                return Err(match &failure.cause {
                    Cause::Usage(message) if module.decls.main().is_some() => Failure::usage(message),
                    Cause::Output(error) => Output::default().failure(error),
                    _ => Failure::rendered(failure.show(&module.decls).to_string()),
                });
            }
        };
        if outcome.result.is_ok() && !self.no_leak_report && !outcome.leaks.is_empty() {
            tell(outcome.leaks.show(&module.decls));
        }
        if self.profile {
            tell(Profile::new(module, &outcome.profile));
        }
        if self.counts {
            tell(outcome.counts.to_json());
        }
        Ok(status)
    }
}

/// Words the help of [`Input`]'s files for a command that calls [`take_arguments`].
pub fn files_then_arguments(arg: Arg) -> Arg {
    if arg.get_id() == "files" {
        arg.help("The .rcir files of one module, then the integer arguments of @main")
    } else {
        arg
    }
}

/// Takes the arguments of `@main` off the end of the operands: all from the first number on, which cannot be the
/// very first.
pub fn take_arguments(operands: &mut Vec<PathBuf>) -> Result<Vec<i64>, Failure> {
    let is_number = |operand: &Path| operand.to_string_lossy().parse::<f64>().is_ok_and(f64::is_finite);
    let files = 1 + operands.iter().skip(1).take_while(|operand| !is_number(operand)).count();
    let parse = |operand: PathBuf| {
        let word = operand.to_string_lossy();
        word.parse::<i64>().map_err(|error| match error.kind() {
            IntErrorKind::PosOverflow | IntErrorKind::NegOverflow => {
                Failure::usage(format_args!("the argument `{word}` does not fit an i64"))
            }
            _ => Failure::usage(format_args!(
                "`{word}` is not an integer; give the files, then the arguments of `@main`"
            )),
        })
    };
    operands.drain(files..).map(parse).collect()
}

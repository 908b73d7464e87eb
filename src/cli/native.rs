//! Builds a module and runs it, to compare it with the interpreter.

use super::build::assemble_command;
use super::compile::{Source, UnitCompiler};
use super::toolchain::list_common_flags;
use super::{Failure, Temporaries, TemporaryDirectory, clang};
use crate::ir::{Module, Workers};
use crate::llvm::{self, Allocator, Target};
use crate::testing::{End, TestHost, Trace};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

/// Stops a program that runs without end, and keeps one that traps from leaving a core file.
const LIMITED: [&str; 3] = ["-c", "ulimit -c 0; ulimit -t 60; exec \"$@\"", "sh"];

/// A clang, and the test host compiled by it.
pub struct Toolchain {
    temporaries: Temporaries,
    clang: PathBuf,
    directory: TemporaryDirectory,
    target: Target,
}

/// A native program, which is deleted when this is dropped.
pub struct Program {
    directory: TemporaryDirectory,
    /// Whether it collects cycles at every allocation.
    stress_collector: bool,
}

/// How a module is divided into codegen units.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Splitting {
    OneUnit,
    ManyUnits,
    /// Many units, as under `--dev`.
    ManyDevUnits,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Launcher<'a> {
    Valgrind,
    /// The words, if any, of a command that runs the target's programs.
    Command(&'a [OsString]),
}

/// Returns `status` as a shell reports it: the exit code, or 128 plus the number of the fatal signal.
fn get_shell_status(status: ExitStatus) -> Option<i32> {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return Some(128 + signal);
    }
    status.code()
}

impl Toolchain {
    pub fn find(temporaries: &Temporaries, target: Target) -> Result<Toolchain, Failure> {
        let tools = Toolchain {
            temporaries: temporaries.clone(),
            clang: clang::choose(None)?,
            directory: temporaries.create_directory()?,
            target,
        };
        let flags = llvm::clang_flags(&llvm::Options { target, ..Default::default() });
        let mut arguments: Vec<OsString> = flags.into_iter().map(Into::into).collect();
        arguments.extend(["-c", "-x", "c", "-", "-o"].map(Into::into));
        arguments.push(tools.host());
        clang::run(temporaries, &tools.clang, &arguments, TestHost::C_SOURCE)?;
        Ok(tools)
    }

    fn host(&self) -> OsString {
        self.directory.path().join("host.o").into()
    }

    pub fn build(&self, module: &Module, allocator: Allocator, splitting: Splitting) -> Result<Program, String> {
        // With lines, valgrind says where a fault is.
        let debug_info = allocator == Allocator::Malloc;
        let dev = splitting == Splitting::ManyDevUnits;
        // Which observable garbage is left depends on when collections run, so valgrind's leak check needs a build without.
        let stress_collector = splitting != Splitting::OneUnit;
        let options =
            llvm::Options { allocator, target: self.target, debug_info, dev, stress_collector, ..Default::default() };
        let max_size = if splitting == Splitting::OneUnit { usize::MAX } else { compute_small_unit_size(module) };
        let units = llvm::emit_units(module, &options, max_size, &Workers::default()).map_err(|error| error.message)?;
        let program = Program {
            directory: self.temporaries.create_directory().map_err(Failure::into_message)?,
            stress_collector,
        };
        let mut flags = list_common_flags(&options);
        if allocator == Allocator::Malloc {
            // Unoptimized code keeps every access that valgrind could object to, and builds sooner.
            flags.extend(["-O0", "-gdwarf-4", "-Werror"].map(OsString::from));
        }
        let sources: Vec<Source> = units.iter().map(Source::from).collect();
        let objects = UnitCompiler::new(&self.temporaries, &self.clang, flags).compile_units(
            &sources,
            program.directory.path(),
            1,
        );
        let mut arguments = vec![self.host()];
        arguments.extend(llvm::link_flags(&options).into_iter().map(Into::into));
        let command =
            assemble_command(&options, objects.map_err(Failure::into_message)?, arguments, program.path().as_ref());
        clang::run(&self.temporaries, &self.clang, &command, "").map_err(Failure::into_message)?;
        Ok(program)
    }
}

/// Returns a unit size that splits `module` into roughly ten to twenty units.
fn compute_small_unit_size(module: &Module) -> usize {
    const MIN_SIZE: usize = 300;
    MIN_SIZE + module.defined().map(|(_, body)| body.size()).sum::<usize>()
}

impl Program {
    fn path(&self) -> OsString {
        self.directory.path().join("program").into()
    }

    /// Runs the program, and says how it differs from a run on the interpreter.
    pub fn compare(&self, args: &[i64], expected: &Trace, launcher: Launcher) -> Result<(), String> {
        let (status, reason) = match &expected.end {
            End::Exit(status) => (i32::from(*status as u8), ""),
            End::Trap(reason) => (134, reason.as_str()),
            End::Fault(_) | End::Unknown(_) => return Ok(()),
        };
        let mut command = Command::new("sh");
        command.args(LIMITED).stdin(Stdio::null());
        if let Launcher::Command(words) = launcher {
            command.args(words);
        } else if launcher == Launcher::Valgrind {
            command.args(["valgrind", "-q", "--error-exitcode=99"]);
            // A constant is held by a tagged pointer, which valgrind takes for one that is possibly lost.
            command.args(["--errors-for-leak-kinds=definite", "--show-leak-kinds=definite"]);
            command.arg(
                if status == 0
                    && expected.counts.leaked == 0
                    && (!self.stress_collector || expected.counts.collected == 0)
                {
                    "--leak-check=full"
                } else {
                    "--leak-check=no"
                },
            );
        }
        let ran = command.arg(self.path()).args(args.iter().map(i64::to_string)).output();
        let ran = ran.map_err(|error| format!("cannot run `sh`: {error}"))?;
        let (found, stderr) = (get_shell_status(ran.status), String::from_utf8_lossy(&ran.stderr));
        if found != Some(status) || !stderr.contains(reason) || launcher == Launcher::Valgrind && stderr.contains("== ")
        {
            let stderr: Vec<&str> = stderr.lines().take(12).collect();
            return Err(format!("it ends with {}, not {:?}\n{}", ran.status, expected.end, stderr.join("\n")));
        }
        expected.output_difference(&ran.stdout).map_or(Ok(()), Err)
    }
}

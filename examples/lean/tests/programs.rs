//! Builds each Lean program in `tests/programs` with `rcopt-lean`, and compares its standard output and exit status with
//! those under Lean itself, which must be on `PATH`.
//!
//! | comment in a program | meaning |
//! | --- | --- |
//! | `-- args: A B` | The arguments of `main` |
//! | `-- oracle: compiled` | Lean's interpreter cannot run it, so the expected result is that of Lean's own executable |
//! | `-- checker: valgrind`, `-- checker: thread-sanitizer` | It is built for that checker, and must give no report |
//!
//! With `RCOPT_THOROUGH=1` the programs in `tests/long` run too, and one that has a checker also runs without it.

mod driver;

use libtest_mimic::{Arguments, Failed, Trial};
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use tempfile::TempDir;

const RCOPT_LEAN: &str = env!("CARGO_BIN_EXE_rcopt-lean");
const CACHE_DIRECTORY: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/lean-cache");
/// The wall-clock limit of each command, which ends a deadlock.
const TIMEOUT_SECONDS: &str = "600";
/// The exit status with which a checker reports an error.
const CHECKER_STATUS: i32 = 99;

#[derive(Clone, Copy, PartialEq)]
enum Checker {
    Valgrind,
    ThreadSanitizer,
}

struct Program {
    path: PathBuf,
    args: Vec<String>,
    has_compiled_oracle: bool,
    checkers: Vec<Checker>,
}

/// What a command did.
struct Outcome {
    /// As a shell reports it: 128 plus the number, for a signal.
    status: i32,
    stdout: String,
    stderr: String,
}

fn main() -> ExitCode {
    let is_thorough = std::env::var("RCOPT_THOROUGH").is_ok_and(|value| value == "1");
    let directories: &[&str] = if is_thorough { &["programs", "long"] } else { &["programs"] };
    let mut trials = driver::list_trials();
    for directory in directories {
        for path in list_programs(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(directory)) {
            let name = format!("{directory}::{}", path.file_stem().unwrap().display());
            trials.push(Trial::test(name, move || check_program(&read_program(path)?, is_thorough)));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn list_programs(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "lean"));
    paths.sort();
    paths
}

fn read_program(path: PathBuf) -> Result<Program, Failed> {
    let source = fs::read_to_string(&path)?;
    let mut program = Program { path, args: Vec::new(), has_compiled_oracle: false, checkers: Vec::new() };
    for (key, value) in source.lines().filter_map(|line| line.strip_prefix("-- ")?.split_once(':')) {
        match (key, value.trim()) {
            ("args", args) => program.args = args.split_whitespace().map(str::to_owned).collect(),
            ("oracle", "compiled") => program.has_compiled_oracle = true,
            ("checker", "valgrind") => program.checkers.push(Checker::Valgrind),
            ("checker", "thread-sanitizer") => program.checkers.push(Checker::ThreadSanitizer),
            ("oracle" | "checker", value) => return Err(format!("`{value}` is no valid value of `{key}`").into()),
            _ => {}
        }
    }
    Ok(program)
}

fn check_program(program: &Program, is_thorough: bool) -> Result<(), Failed> {
    let output_directory = TempDir::new()?;
    let expected = run_oracle(program, output_directory.path())?;
    if expected.stdout.is_empty() {
        return Err(format!("the program prints nothing under Lean:\n{}", expected.stderr).into());
    }
    let mut checkers: Vec<Option<Checker>> = program.checkers.iter().copied().map(Some).collect();
    if is_thorough || checkers.is_empty() {
        checkers.insert(0, None);
    }
    for checker in checkers {
        compare_outcomes(&expected, &run_with_rcopt(program, checker, output_directory.path())?)?;
    }
    Ok(())
}

fn run_oracle(program: &Program, output_directory: &Path) -> Result<Outcome, Failed> {
    // The module's name, which panic messages include, is the file's stem.
    let root_option = format!("--root={}", program.path.parent().unwrap().display());
    if !program.has_compiled_oracle {
        return run_command(
            create_command("lean").args([&root_option, "--run"]).arg(&program.path).args(&program.args),
        );
    }
    let (c_file, executable) = (output_directory.join("oracle.c"), output_directory.join("oracle"));
    run_build_step(create_command("lean").args([&root_option, "-c"]).args([&c_file, &program.path]))?;
    run_build_step(create_command("leanc").arg(&c_file).arg("-o").arg(&executable))?;
    run_command(create_command(&executable).args(&program.args))
}

fn run_with_rcopt(program: &Program, checker: Option<Checker>, output_directory: &Path) -> Result<Outcome, Failed> {
    let executable = output_directory.join("main");
    let mut build = create_compiler_command();
    build.arg("build").arg(&program.path).arg("-o").arg(&executable);
    let mut run = create_command(&executable);
    match checker {
        None => {}
        Some(Checker::Valgrind) => {
            build.args(["--allocator", "malloc"]);
            run = create_command("valgrind");
            run.args(["-q", "--leak-check=full", "--errors-for-leak-kinds=definite", "--show-leak-kinds=definite"]);
            run.arg(format!("--error-exitcode={CHECKER_STATUS}")).arg(&executable);
        }
        Some(Checker::ThreadSanitizer) => {
            build.args(["--allocator", "malloc", "--", "-fsanitize=thread"]);
            run.env("TSAN_OPTIONS", format!("halt_on_error=1 exitcode={CHECKER_STATUS}"));
        }
    }
    if checker.is_some() {
        // A checker takes time in proportion to the size of each thread's stack.
        run.env("LEAN_STACK_SIZE_KB", "16384");
    }
    run_build_step(&mut build)?;
    run_command(run.args(&program.args))
}

fn compare_outcomes(expected: &Outcome, actual: &Outcome) -> Result<(), Failed> {
    let mut differences = Vec::new();
    if actual.status != expected.status {
        differences.push(format!("the status is {}, and {} under Lean", actual.status, expected.status));
    }
    if actual.stdout != expected.stdout {
        let [actual_lines, expected_lines] =
            [actual, expected].map(|outcome| outcome.stdout.split_inclusive('\n').collect::<Vec<_>>());
        let index = actual_lines.iter().zip(&expected_lines).take_while(|(left, right)| left == right).count();
        let (actual_line, expected_line) = (actual_lines.get(index), expected_lines.get(index));
        differences.push(format!("line {} is {actual_line:?}, and {expected_line:?} under Lean", index + 1));
    }
    if differences.is_empty() {
        return Ok(());
    }
    Err(format!("{}\nstandard error:\n{}", differences.join("\n"), actual.stderr).into())
}

fn create_command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("timeout");
    command.arg(TIMEOUT_SECONDS).arg(program).stdin(Stdio::null());
    command
}

/// Returns a command that runs `rcopt-lean`, with one cache for all tests.
fn create_compiler_command() -> Command {
    let mut command = create_command(RCOPT_LEAN);
    command.env("RCOPT_CACHE_DIR", CACHE_DIRECTORY);
    command
}

/// Runs `command` in an empty directory of its own.
fn run_command(command: &mut Command) -> Result<Outcome, Failed> {
    let working_directory = TempDir::new()?;
    let output = command.current_dir(working_directory.path()).output()?;
    let status = output.status.code().or(output.status.signal().map(|signal| 128 + signal)).unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ok(Outcome { status, stdout, stderr })
}

fn run_build_step(command: &mut Command) -> Result<(), Failed> {
    let Outcome { status, stdout, stderr } = run_command(command)?;
    if status == 0 { Ok(()) } else { Err(format!("{command:?} exits with {status}:\n{stdout}{stderr}").into()) }
}

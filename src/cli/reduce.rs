//! `reduce`: shrinks a module that shows a fault.

use super::native::{Launcher, Splitting, Toolchain};
use super::run::{files_then_arguments, take_arguments};
use super::{Failure, Input, Outcome, Output, Temporaries, tell};
use crate::ir::{Module, Workers};
use crate::llvm::Allocator;
use crate::opt::{Pipeline, Plan};
use crate::testing::{self, Check, Checker, Trace, Violation};
use clap::{Args, ValueHint};
use indicatif::ProgressBar;
use std::ffi::OsString;
use std::io::IsTerminal;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Shrink a module, keeping it valid, while a check or a command still fails on it
///
/// The built-in check fails if a pass panics, breaks verification or changes what @main does.
#[derive(Args)]
#[command(allow_negative_numbers = true)]
#[command(mut_args(files_then_arguments))]
pub struct Reduce {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    output: Output,
    /// The passes to check
    #[arg(long, value_name = "LIST", default_value = "default")]
    passes: String,
    /// Check instead that the native program, with either allocator, does what the interpreter does
    #[arg(long)]
    native: bool,
    /// Run the native program under valgrind too
    #[arg(long, requires = "native")]
    valgrind: bool,
    /// Check with this command instead. It is given a file, in place of `{}` or else last, and must keep failing with
    /// the same status
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = ["native", "passes"], value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

impl Reduce {
    pub fn run(mut self, temporaries: &Temporaries) -> Outcome {
        let args = take_arguments(&mut self.input.files)?;
        let mut checker = Checker { args, max_steps: 200_000_000, ..Checker::default() };
        let plan: Plan = self.passes.parse()?;
        let pipeline = Pipeline::new(&checker.registry, &plan)?;
        let loaded = self.input.load()?;
        let module = &loaded.compilation.module;
        if !self.command.is_empty() {
            return self.output.print(temporaries, &self.by_command(temporaries, module)?);
        }
        // A candidate that runs much longer than the original has most likely lost the exit of a loop.
        checker.max_steps = 10_000 + 2 * Trace::of(module, &checker.args, checker.max_steps).steps;
        silence_panics();
        let reduced = if self.native {
            let launcher = if self.valgrind { Launcher::Valgrind } else { Launcher::Command(&[]) };
            let tools = Toolchain::find(temporaries, Default::default())?;
            let native = |module: &Module| check_natively(&tools, &pipeline, &checker, module, launcher).err();
            native(module).ok_or_else(|| Failure::new("the native program does what the interpreter does"))?;
            let (text, module) = shrink(module, &mut |module, _| native(module).is_some());
            (native(&module).unwrap_or_default(), text)
        } else {
            let checks = [
                Check::RoundTrip,
                Check::Optimize(plan.clone()),
                Check::RunsClean,
                Check::Threads(plan.clone()),
                Check::Summaries(Plan::empty()),
                Check::Summaries(plan),
            ];
            let failing = checks.into_iter().find_map(|check| Some((checker.check(&check, module).err()?, check)));
            let (violation, check) = failing.ok_or_else(|| nothing_fails(&checker, module))?;
            by_check(&checker, check, violation, module)
        };
        tell(&reduced.0);
        self.output.print(temporaries, &with_comment(&reduced.0, &reduced.1))
    }

    fn by_command(&self, temporaries: &Temporaries, module: &Module) -> Result<String, Failure> {
        let cannot = |error| Failure::new(format_args!("cannot run `{}`: {error}", self.command[0].display()));
        let directory = temporaries.create_directory()?;
        let path = directory.path().join("candidate.rcir");
        let mut words: Vec<OsString> =
            self.command.iter().map(|it| if it == "{}" { path.clone().into() } else { it.clone() }).collect();
        words.extend((words == self.command).then(|| path.clone().into()));
        let status_on = |text: &str, timeout: Duration| {
            std::fs::write(&path, text)?;
            let mut command = Command::new(&words[0]);
            let mut child =
                command.args(&words[1..]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
            let start = Instant::now();
            while child.try_wait()?.is_none() {
                if start.elapsed() > timeout {
                    return child.kill().and_then(|()| child.wait()).map(|_| None);
                }
                std::thread::sleep(Duration::from_millis(1).max(start.elapsed() / 20));
            }
            child.wait().map(Some)
        };
        let start = Instant::now();
        let first = status_on(&crate::text::print(module, &Workers::default()), Duration::MAX).map_err(cannot)?;
        if first.is_some_and(|status| status.success()) {
            return Err(Failure::new(
                "the command succeeds on this module; it must fail for there to be something to keep",
            ));
        }
        // Shrinking may make a loop endless.
        let timeout = Duration::from_secs(1) + 5 * start.elapsed();
        Ok(shrink(module, &mut |_, text| status_on(text, timeout).is_ok_and(|status| status == first)).0)
    }
}

fn nothing_fails(checker: &Checker, module: &Module) -> Failure {
    let note = match Trace::of(module, &checker.args, checker.max_steps).end {
        testing::End::Unknown(why) => format!(" (its runs could not be compared: {why})"),
        _ => String::new(),
    };
    Failure::new(format_args!(
        "the built-in check passes on this module{note}; try --native, or give a command after `--`"
    ))
}

/// Shows only the first panic. The checker catches them, and a reduction brings the same one about many times.
pub fn silence_panics() {
    let (usual, has_shown) = (std::panic::take_hook(), AtomicBool::new(false));
    std::panic::set_hook(Box::new(move |info| {
        if !has_shown.swap(true, Ordering::Relaxed) {
            usual(info);
        }
    }));
}

pub fn with_comment(comment: &str, text: &str) -> String {
    comment.lines().map(|line| format!("// {line}\n")).collect::<String>() + text
}

/// Optimizes and builds a module with each allocator, and compares its runs with the interpreter's.
pub fn check_natively(
    tools: &Toolchain,
    pipeline: &Pipeline,
    checker: &Checker,
    module: &Module,
    launcher: Launcher,
) -> Result<(), String> {
    let (expected, mut optimized) = (Trace::of(module, &checker.args, checker.max_steps), module.clone());
    if !matches!(expected.end, testing::End::Exit(_) | testing::End::Trap(_)) {
        return Ok(());
    }
    pipeline.run(&mut optimized, &Workers::default()).map_err(|error| error.to_string())?;
    for splitting in [Splitting::OneUnit, Splitting::ManyUnits] {
        tools.build(&optimized, Allocator::Malloc, splitting)?.compare(&checker.args, &expected, launcher)?;
        let program = tools.build(&optimized, Allocator::Pool, splitting)?;
        program.compare(&checker.args, &expected, Launcher::Command(&[]))?;
    }
    Ok(())
}

/// Reduces the passes and then the module. Returns a description of the fault, and the module's text.
pub fn by_check(checker: &Checker, mut check: Check, mut violation: Violation, module: &Module) -> (String, String) {
    let mut plan = checker.shortest_failing_plan(&check, module);
    if let Some(plan) = &plan {
        check = check.with_plan(plan.clone());
        violation = checker.check(&check, module).err().unwrap_or(violation);
    }
    let fails =
        |check: &Check, module: &Module| checker.check(check, module).is_err_and(|it| it.kind == violation.kind);
    let (text, module) = shrink(module, &mut |module, _| fails(&check, module));
    if let Some(plan) = &mut plan {
        for at in (0..plan.steps.len()).rev() {
            let step = plan.steps.remove(at);
            if !fails(&check.with_plan(plan.clone()), &module) {
                plan.steps.insert(at, step);
            }
        }
        check = check.with_plan(plan.clone());
    }
    let mut description = checker.check(&check, &module).err().unwrap_or(violation).message;
    if let (Some(plan), Some(pass)) = (plan, checker.blame(&check, &module)) {
        description += &format!("\nThe first pass at fault is `{pass}`, with --passes '{plan}'");
    }
    (description, text)
}

/// Reduces a module, showing progress on standard error.
fn shrink(module: &Module, is_interesting: &mut dyn FnMut(&Module, &str) -> bool) -> (String, Module) {
    let (spinner, mut smallest, mut tries) = (ProgressBar::new_spinner(), module.clone(), 0);
    let mut last_told = Instant::now();
    let text = testing::reduce(module, &mut |candidate, text| {
        let is_kept = is_interesting(candidate, text);
        if is_kept {
            smallest.clone_from(candidate);
        }
        tries += 1;
        spinner.set_message(format!("{} of {} instructions left after {tries} tries", smallest.size(), module.size()));
        if !std::io::stderr().is_terminal() && last_told.elapsed() > Duration::from_secs(5) {
            last_told = Instant::now();
            tell(spinner.message());
        }
        is_kept
    });
    spinner.finish_and_clear();
    tell(format_args!("reduced from {} instructions to {} in {tries} tries", module.size(), smallest.size()));
    (text, smallest)
}

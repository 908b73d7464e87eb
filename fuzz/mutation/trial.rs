//! Becomes a binary of the instrumented copy. It runs in the repository root.
//!
//! An input is `KIND:ARGUMENT`: `seed:7`, or `rejected`, `snapshot`, `interpreted` or `native` with the path of a case.
//!
//! - `trial coverage SEED_COUNT CASE...` prints a line for each input that passes without a mutant: the input, the hash
//!   of the compiler's output for it, its cost in microseconds, and the mutants that it covers.
//! - `trial MUTANT INPUT=HASH...` activates one mutant, prints each input whose output it changes, and fails if an input
//!   kills it. A program is run only if its hash has changed.

use rcopt::ir::{Module, Workers};
use rcopt::llvm::{self, Options};
use rcopt::mutation::{ACTIVE, COVERED};
use rcopt::opt::{Pipeline, Plan};
use rcopt::testing::{Check, Checker, End, Property, Trace, bytes_of_seed};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

#[path = "../../tests/corpus/case.rs"]
#[allow(dead_code)]
mod case;
use case::Case;

const TRAP_STATUS: i32 = 134;
const NO_MUTANT: usize = usize::MAX;

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let Ok(mutant) = args[0].parse() else {
        let seeds = (0..args[1].parse().unwrap()).map(|seed: u64| format!("seed:{seed}"));
        args[2..].iter().flat_map(|path| list_inputs(path)).chain(seeds).for_each(|input| print_coverage(&input));
        return ExitCode::SUCCESS;
    };
    let mut native_budget: usize = std::env::var("NATIVE_RUN_LIMIT").unwrap().parse().unwrap();
    for (input, expected_hash) in args[1..].iter().filter_map(|arg| arg.rsplit_once('=')) {
        let is_native = input.starts_with("native:");
        if is_native && native_budget == 0 {
            continue;
        }
        ACTIVE.store(mutant, Relaxed);
        let should_run = |hash: u64| {
            let is_changed = hash.to_string() != expected_hash;
            if is_changed {
                println!("{input}");
                native_budget -= usize::from(is_native);
            }
            is_changed
        };
        if test_input(input, should_run).is_none() {
            // The coverage run builds no native program, so this failure may not be the mutant's.
            ACTIVE.store(NO_MUTANT, Relaxed);
            if !is_native || test_input(input, |_| true).is_some() {
                return ExitCode::FAILURE;
            }
            eprintln!("{input} fails without a mutant, and is skipped");
        }
    }
    ExitCode::SUCCESS
}

fn read_case(path: &str) -> Case {
    Case { path: path.to_owned(), text: String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned() }
}

fn list_inputs(path: &str) -> Vec<String> {
    let case = read_case(path);
    let is_invalid = path.starts_with("corpus/errors/") || case.is_marked("rejected");
    let kinds = [
        (is_invalid, "rejected"),
        (case.get_directive_values("passes").next().is_some(), "snapshot"),
        (!is_invalid, "interpreted"),
        (case.states_behaviour(), "native"),
    ];
    kinds.into_iter().filter(|&(applies, _)| applies).map(|(_, kind)| format!("{kind}:{path}")).collect()
}

/// Returns the mutants that were covered since the last call.
fn take_covered() -> Vec<String> {
    let covered = COVERED.iter().enumerate().filter(|(_, flag)| flag.load(Relaxed) && flag.swap(false, Relaxed));
    covered.map(|(mutant, _)| mutant.to_string()).collect()
}

fn print_coverage(input: &str) {
    let (start, mut output_hash) = (Instant::now(), 0);
    let should_run = |hash| {
        output_hash = hash;
        input.starts_with("interpreted:")
    };
    let result = test_input(input, should_run);
    let (cost, covered) = (start.elapsed().as_micros(), take_covered().join(" "));
    match result {
        Some(()) => println!("{input} {output_hash} {cost} {covered}"),
        None => eprintln!("{input} fails without a mutant, and is skipped"),
    }
}

fn compute_hash(value: impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

/// Returns `None` if `input` fails. `should_run` receives the hash of the compiler's output, and returns whether to
/// check that output; for a case with an expected output, whether it has changed.
fn test_input(input: &str, should_run: impl FnOnce(u64) -> bool) -> Option<()> {
    let (kind, argument) = input.split_once(':')?;
    if kind == "seed" {
        let bytes = bytes_of_seed(argument.parse().ok()?);
        let properties = [Property::Pipeline, Property::AnyOrder, Property::Verifier];
        return require(properties.into_iter().all(|property| Checker::default().test(property, &bytes).is_ok()));
    }
    let (case, workers) = (read_case(argument), Workers::default());
    let load_case = || rcopt::text::load(&[(argument, case.text.as_bytes())], &workers);
    if kind == "rejected" {
        let report = load_case().err()?.to_string();
        if case.is_marked("rejected") {
            return require(report.contains(&format!("{argument}:{}:", case.guilty_line())));
        }
        let headlines = report.lines().filter(|line| line.starts_with("error") || line.contains("--> "));
        return require(!should_run(compute_hash(headlines.collect::<Vec<_>>())));
    }

    let args = case.args().iter().map(|arg| arg.parse().ok()).collect::<Option<_>>()?;
    let checker = Checker { args, ..Checker::default() };
    let passes: Vec<&str> = case.get_directive_values("passes").collect();
    let plan = if kind == "snapshot" { passes.join(",").parse().ok()? } else { Plan::default() };
    // A clone of a module has its RC operations inserted, so it would not test their deferral by the loader.
    let mut optimized = load_case().ok()?;
    Pipeline::new(&checker.registry, &plan).ok()?.run(&mut optimized, &workers).ok()?;
    if kind == "native" {
        return test_natively(&case, &optimized, should_run);
    }
    let text = rcopt::text::print(&optimized, &workers);
    if kind == "snapshot" {
        return require(text == std::fs::read_to_string(Path::new(argument).with_extension("expected")).ok()?);
    }
    if !should_run(compute_hash(&text)) {
        return Some(());
    }
    let module = load_case().ok()?;
    checker.check(&Check::Optimize(Plan::default()), &module).ok()?;
    checker.check(&Check::Optimize(Plan::default()), &optimized).ok()?;
    // A mutant in the loader changes the written program too, so that the checks above cannot detect it.
    let trace = Trace::of(&optimized, &checker.args, checker.max_steps);
    if case.states_behaviour() && !case.calls_c() && matches!(trace.end, End::Exit(_) | End::Trap(_)) {
        let is_trap = matches!(trace.end, End::Trap(_));
        require(trace.output == case.output().as_bytes() && is_trap == (case.status() == TRAP_STATUS))?;
    }
    if meets_limits(&case, &trace) {
        return Some(());
    }
    // The limits are on a native program, which may allocate less than the interpreter does.
    let (mutant, mut baseline) = (ACTIVE.swap(NO_MUTANT, Relaxed), module);
    Pipeline::default().run(&mut baseline, &workers).ok()?;
    ACTIVE.store(mutant, Relaxed);
    require(!meets_limits(&case, &Trace::of(&baseline, &checker.args, checker.max_steps)))
}

fn meets_limits(case: &Case, Trace { counts, .. }: &Trace) -> bool {
    case.limits().into_iter().all(|(counter, limit)| match counter {
        "retains" => counts.retains <= limit,
        "allocations" => counts.allocations <= limit,
        "peak_bytes" => counts.peak_bytes <= limit,
        "copying_updates" => counts.copying_updates <= limit,
        _ => true,
    })
}

/// Lowers `optimized` with counters and, if it has a collector, once more to collect at every allocation.
fn test_natively(case: &Case, optimized: &Module, should_run: impl FnOnce(u64) -> bool) -> Option<()> {
    if !case.calls_c() {
        // The interpreter tests the passes on this case at less cost, so only the lowering counts as coverage.
        take_covered();
    }
    let emit = |options: Options| llvm::emit(optimized, &options, &Workers::default()).ok();
    let mut programs = vec![emit(Options { counts: !case.limits().is_empty(), ..Options::default() })?];
    if programs[0].contains("@rc.cycles.") && case.has_small_heap() {
        programs.push(emit(Options { stress_collector: true, ..Options::default() })?);
    }
    if !should_run(compute_hash(&programs)) {
        return Some(());
    }
    let report = run_natively(case, &programs[0])?;
    if !case.limits().is_empty() {
        let counts: serde_json::Value =
            serde_json::from_str(report.lines().rfind(|line| line.starts_with('{'))?).ok()?;
        for (counter, limit) in case.limits().into_iter().chain([("leaked", 0)]) {
            require(counts[counter].as_u64()? <= limit)?;
        }
    }
    programs[1..].iter().try_for_each(|program| run_natively(case, program).map(drop))
}

/// Builds and runs `llvm_ir`, and returns its standard error if its output and its status are those of `case`.
fn run_natively(case: &Case, llvm_ir: &str) -> Option<String> {
    let directory = tempfile::tempdir_in("target/mutation").unwrap();
    let executable = directory.path().join("case");
    let (source, options) = (executable.with_extension("ll"), Options::default());
    std::fs::write(&source, llvm_ir).unwrap();
    let mut clang = Command::new(std::env::var("CLANG").unwrap());
    clang.args(llvm::clang_flags(&options)).arg(&source).args(case.needs_probe().then_some("corpus/probe.c"));
    require(clang.args(llvm::link_flags(&options)).arg("-o").arg(&executable).output().ok()?.status.success())?;
    // The shell turns a signal into a status, as a case states it.
    let mut command = Command::new("sh");
    command.args(["-c", "ulimit -s 8192; timeout 60 \"$@\"; exit $?", "sh"]).arg(&executable).args(case.args());
    let output = command.output().ok()?;
    require(output.status.code() == Some(case.status()) && output.stdout == case.output().as_bytes())?;
    Some(String::from_utf8_lossy(&output.stderr).into_owned())
}

//! Runs the cases under `corpus/` through the command line. `corpus/README.md` says how to write one.

mod case;
#[path = "../common/mod.rs"]
mod common;
mod directives;
mod errors;

use case::Case;
use common::{EMULATED, Finished, RCOPT, VALGRIND, finish, limited};
use libtest_mimic::{Arguments, Trial};
use std::path::Path;
use std::process::ExitCode;
use tempfile::TempDir;

/// Larger arguments take too long under valgrind.
const VALGRIND_UP_TO: i64 = 100_000;

type Check = fn(&Case);

fn main() -> ExitCode {
    let mut trials = Vec::new();
    for case in &Case::all_under(Path::new("corpus")) {
        for (kind, check) in checks(case) {
            let case = case.clone();
            trials.push(Trial::test(format!("{kind}::{}", &case.path["corpus/".len()..]), move || {
                check(&case);
                Ok(())
            }));
        }
    }
    trials.push(Trial::test("directives::errors_are_found", || {
        directives::check_errors_are_found();
        Ok(())
    }));
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn checks(case: &Case) -> Vec<(&'static str, Check)> {
    if directives::find_error(case).is_some() {
        return vec![("directives", |case| panic!("{}", directives::find_error(case).unwrap()))];
    }
    if case.path.starts_with("corpus/errors/") {
        return vec![("reported", errors::reported_as_marked)];
    }
    if case.is_marked("rejected") {
        return vec![("rejected", rejected)];
    }
    let (has_passes, runs) = (case.get_directive_values("passes").next().is_some(), case.states_behaviour());
    let is_portable = case.path.starts_with("corpus/exact/") || case.is_marked("every target");
    let all: [(bool, &str, Check); 11] = [
        (!runs, "optimizes", optimizes),
        (has_passes, "snapshot", snapshot),
        (has_passes && case.has_main() && !case.calls_c(), "unchanged", behaviour_unchanged),
        (runs && !case.calls_c(), "interpreted", interpreted),
        (runs && !case.is_marked("optimized only"), "native_o0", native_o0),
        (runs, "native", native),
        (runs && has_small_args(case) && case.status() != 134, "valgrind", valgrind),
        (runs && case.has_small_heap(), "stressed", stressed),
        (is_portable, "oldest_llvm", oldest_llvm),
        (is_portable, "emulated", emulated),
        (is_portable, "accelerators", accelerators),
    ];
    all.into_iter().filter(|(applies, ..)| *applies).map(|(_, kind, check)| (kind, check)).collect()
}

fn has_small_args(case: &Case) -> bool {
    case.args().iter().all(|arg| arg.parse::<i64>().unwrap() <= VALGRIND_UP_TO)
}

fn rcopt(words: &[&str]) -> Finished {
    finish(limited([RCOPT]).args(words))
}

/// Runs a command with the case's arguments, and checks its output and status.
#[track_caller]
fn behaves(case: &Case, command: &[&str]) -> Finished {
    finish(limited(command).args(case.args())).with_status(case.status()).with_stdout(&case.output())
}

/// Has a command of rcopt write a file, and gives its path to `then`.
fn with_output<R>(command: &[&str], then: impl FnOnce(&str) -> R) -> R {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("case");
    let path = path.to_str().unwrap();
    rcopt(&[command, &["-o", path]].concat()).with_status(0);
    then(path)
}

/// Builds the case with `flags`, and runs it under `launcher`.
fn behaves_natively(case: &Case, flags: &[&str], launcher: &[&str]) -> Finished {
    let probe: &[&str] = if case.needs_probe() { &["corpus/probe.c"] } else { &[] };
    with_output(&[&["build", &case.path], probe, flags].concat(), |exe| behaves(case, &[launcher, &[exe]].concat()))
}

fn rejected(case: &Case) {
    let (message, line) = (rcopt(&["check", &case.path]).with_status(1).stderr, case.guilty_line());
    assert!(message.contains(&format!("{}:{line}:", case.path)), "the error is not at line {line}:\n{message}");
}

fn optimizes(case: &Case) {
    with_output(&["opt", "--verify-each", &case.path], |text| rcopt(&["check", text]).with_status(0));
}

fn passes(case: &Case) -> String {
    format!("--passes={}", case.get_directive_values("passes").collect::<Vec<_>>().join(","))
}

fn snapshot(case: &Case) {
    let text = rcopt(&["opt", "--verify-each", &passes(case), &case.path]).with_status(0).stdout;
    let expected = snapbox::Data::read_from(&Path::new(&case.path).with_extension("expected"), None);
    snapbox::assert_data_eq!(text, expected.raw());
}

fn behaviour_unchanged(case: &Case) {
    let [before, after] =
        ["-O0", &passes(case)].map(|how| finish(limited([RCOPT, "run", how, &case.path]).args(case.args())));
    after.with_status(case.status()).with_stdout(&before.with_status(case.status()).stdout);
}

fn interpreted(case: &Case) {
    // The interpreter's collector examines every object, so a large heap is interpreted only once.
    let is_large_heap = case.path.starts_with("corpus/cycles/") && !has_small_args(case);
    if !case.is_marked("optimized only") && !is_large_heap {
        behaves(case, &[RCOPT, "run", "-O0", &case.path]);
    }
    with_output(&["opt", "--verify-each", &case.path], |text| {
        behaves(case, &[RCOPT, "run", "-O0", text]);
        // The passes must be safe on their own output too. The benchmarks take too long to run once more.
        if !case.path.starts_with("corpus/programs/") && !is_large_heap {
            behaves(case, &[RCOPT, "run", text]);
        }
    });
}

fn native_o0(case: &Case) {
    behaves_natively(case, &["-O0"], &[]);
}

fn native(case: &Case) {
    let limits = case.limits();
    if limits.is_empty() {
        behaves_natively(case, &[], &[]);
        return;
    }
    let report = behaves_natively(case, &["--counts"], &[]).stderr;
    let counts = report.lines().rfind(|line| line.starts_with('{')).expect("the program reports its counts");
    let counts: serde_json::Value = serde_json::from_str(counts).unwrap();
    let seen_by_c = report.lines().find_map(|line| line.strip_prefix("probe retains: ")?.parse().ok()).unwrap_or(0);
    for (counter, most) in limits.into_iter().chain([("leaked", 0)]) {
        let count = counts[counter].as_u64().unwrap().max(if counter == "retains" { seen_by_c } else { 0 });
        assert!(count <= most, "{counter} = {count}, and at most {most} are allowed");
    }
}

fn valgrind(case: &Case) {
    behaves_natively(case, &["--allocator", "malloc"], &VALGRIND);
}

/// A collection at every allocation changes no event, and touches no freed memory.
fn stressed(case: &Case) {
    if !rcopt(&["explain", "-O0", &case.path]).stdout.contains("can close a cycle") {
        return has_no_collector(case);
    }
    if !case.calls_c() {
        behaves(case, &[RCOPT, "run", "--stress-collector", &case.path]);
    }
    behaves_natively(case, &["--stress-collector"], &[]);
    if case.status() != 134 {
        let launcher = [&VALGRIND[..], &["--leak-check=no"]].concat();
        behaves_natively(case, &["--stress-collector", "--allocator", "malloc"], &launcher);
    }
}

/// A module that cannot make a cycle has no collector.
fn has_no_collector(case: &Case) {
    let ir = rcopt(&["emit", "-O0", "--stress-collector", &case.path]).with_status(0).stdout;
    assert!(!ir.contains("@rc.cycles."), "an acyclic module links the collector");
}

fn oldest_llvm(case: &Case) {
    behaves_natively(case, &["--clang", "clang-15", "-g"], &[]);
}

fn emulated(case: &Case) {
    for (target, emulator) in EMULATED {
        behaves_natively(case, &["--target", target], &emulator);
    }
}

/// Nothing here can run these targets' code, but LLVM must accept it.
fn accelerators(case: &Case) {
    for target in ["spir64", "amdgcn"] {
        with_output(&["emit", &case.path, "--target", target, "--allocator", "malloc", "-g"], |ir| {
            let verified = finish(&mut limited(["llvm-as-22", ir, "-o", "/dev/null"]));
            assert_eq!(verified.with_status(0).stderr, "");
        });
    }
}

//! The commands `generate`, `fuzz` and `reduce`.

use crate::common::EMULATED;
use crate::sandbox::Sandbox;

#[test]
fn a_seed_always_gives_one_program_which_runs() {
    let script = "rcopt generate --seed 3 -o a.rcir; rcopt generate --seed 3 | cmp - a.rcir; rcopt run a.rcir >out
        rcopt run -O0 a.rcir | cmp - out; test -s out; ! rcopt generate --seed 4 | cmp -s - a.rcir";
    Sandbox::with(&[]).prints(script, "");
}

#[test]
fn native_programs_do_what_the_interpreter_does() {
    let report = Sandbox::with(&[]).sh("rcopt fuzz --seeds 40 --native 40 --from 40 --valgrind").with_status(0).stdout;
    assert!(report.starts_with("40 programs interpreted, 40 native, 0 failed\n"), "{report}");
}

const TWENTY_PASS: &str = "0 programs interpreted, 20 native, 0 failed\n";

#[test]
fn so_do_those_that_the_oldest_llvm_builds() {
    Sandbox::with(&[]).prints("RCOPT_CLANG=clang-15 rcopt fuzz --seeds 0 --native 20 --batch 10", TWENTY_PASS);
}

#[test]
fn so_do_those_for_other_targets() {
    for (target, emulator) in EMULATED {
        let emulator = emulator.map(|word| format!("'{word}'")).join(" ");
        let script = format!("rcopt fuzz --seeds 0 --native 20 --batch 10 --from 20 --target {target} -- {emulator}");
        Sandbox::with(&[]).prints(&script, TWENTY_PASS);
    }
}

#[test]
fn reduce_keeps_what_a_command_needs() {
    let script = "rcopt generate --seed 5 | rcopt reduce - -o small.rcir -- sh -c '! grep -q print $0' {}
        rcopt check small.rcir; grep -c print small.rcir; test $(wc -l <small.rcir) -lt 10";
    let stderr = Sandbox::with(&[]).prints(script, "1\n").stderr;
    assert!(stderr.contains("reduced from "), "{stderr}");
}

#[test]
fn reduce_finds_a_fault_by_itself() {
    let dangling = "fn @local() -> ptr { %p = stack 8, 8 ret %p }
        fn @main(%n: i64) { print %n %p = call @local() %m = add %n, 1 poke %p, %m ret }";
    let small = Sandbox::with(&[("a.rcir", dangling)]).sh("rcopt reduce a.rcir 5").with_status(0).stdout;
    assert!(small.starts_with("// error: access outside any live block") && !small.contains("print"), "{small}");
}

#[test]
fn reduce_refuses_a_module_on_which_nothing_fails() {
    let sandbox = Sandbox::with(&[("a.rcir", "fn @main() { ret }")]);
    sandbox.fails("rcopt reduce a.rcir", 1, "the built-in check passes");
    sandbox.fails("rcopt reduce a.rcir --native", 1, "does what the interpreter does");
    sandbox.fails("rcopt reduce a.rcir -- true", 1, "the command succeeds");
    sandbox.fails("rcopt reduce a.rcir -- ./absent", 1, "cannot run `./absent`");
    sandbox.fails("rcopt reduce a.rcir --passes absent", 2, "there is no pass");
}

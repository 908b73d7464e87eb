//! Programs with POSIX threads. Their modules are in `threads/`.

use crate::sandbox::Sandbox;

fn files(name: &str) -> String {
    format!("\"$PROJECT\"/tests/embedding/threads/{{pthread,{name}}}.rcir")
}

/// The program prints this, leaks nothing, and has no race that ThreadSanitizer sees, with either allocator.
#[track_caller]
fn runs_without_races(name: &str, args: &str, expected: &str) {
    let (sandbox, files) = (Sandbox::with(&[]), files(name));
    let counts = sandbox.prints(&format!("rcopt build --counts {files} -o a; ./a {args}"), expected).stderr;
    assert!(counts.contains("\"leaked\":0,"), "{counts}");
    // Only `--allocator malloc` asks for the sanitizers, so the pool's functions are marked here.
    let with_pool = "| sed '/^attributes/s/nounwind/& sanitize_thread/'";
    for how in ["--allocator malloc", "--allocator malloc -O0", with_pool] {
        let build = format!("rcopt emit {files} -g {how} | clang-22 -w -O1 -fsanitize=thread -x ir - -o a");
        assert_eq!(sandbox.prints(&format!("{build}; ./a {args}"), expected).stderr, "", "with {how}");
    }
}

#[test]
fn shared_values_are_counted_from_several_threads() {
    runs_without_races("counts", "3000", "iterations: 12000\n");
}

#[test]
fn the_sanitizer_finds_a_race_without_share() {
    let script = "cp \"$PROJECT\"/tests/embedding/threads/* .; sed -i '/share %job/d' pthread.rcir
        rcopt build --allocator malloc pthread.rcir counts.rcir -o a -- -fsanitize=thread
        ! TSAN_OPTIONS=halt_on_error=1 ./a 3000";
    let report = Sandbox::with(&[]).prints(script, "").stderr;
    assert!(report.contains("ThreadSanitizer"), "{report}");
}

#[test]
fn an_upgrade_races_with_the_last_release() {
    runs_without_races("weak", "300", "deinits: 300\n");
}

#[test]
fn a_global_is_initialized_once_in_a_race() {
    runs_without_races("globals", "100", "numbers\nregistry\nclosed\n");
}

#[test]
fn memory_that_another_thread_frees_or_leaves_is_used_again() {
    runs_without_races("cross-thread-free", "20 5000", "kept: 40\n");
    let sandbox = Sandbox::with(&[]);
    sandbox.prints(&format!("rcopt build {} -o a", files("cross-thread-free")), "");
    // 900 MiB are allocated in all, of which 5 are live at a time.
    let peak = sandbox.peak_mebibytes("./a 200 100000", "kept: 400\n");
    assert!(peak < 32.0, "{peak} MiB");
}

#[test]
fn a_thread_that_adopts_a_heap_loses_no_page() {
    let sandbox = Sandbox::with(&[]);
    sandbox.prints(&format!("rcopt build {} -o a", files("short-lived")), "");
    // A page for each thread would be 156 MiB, of which at least 19 are resident.
    let peak = sandbox.peak_mebibytes("./a 5000", "done\n");
    assert!(peak < 8.0, "{peak} MiB");
}

#[test]
fn a_module_that_shares_nothing_counts_without_atomics() {
    let program = "export auto fn @twice(%a: &[i64]) -> [[i64]] { %both = array [i64](%a, %a) ret %both }";
    let ir = Sandbox::with(&[("a.rcir", program)]).sh("rcopt emit --allocator malloc a.rcir").with_status(0).stdout;
    assert!(ir.contains("@rc.retain") && !ir.contains("atomic"), "{ir}");
}

#[test]
fn initializers_that_need_each_other_on_two_threads_trap() {
    let script = format!("rcopt build {} -o a; exec timeout 60 ./a", files("initializer-cycle"));
    let message = Sandbox::with(&[]).sh(&script).with_status(134).with_stdout("").stderr;
    assert!(message.starts_with("trap: global used while it is being built at "), "{message}");
}

#[test]
fn a_global_is_reloaded_after_leaf_calls_that_synchronize() {
    for flags in ["", "-O0", "--clang clang-15"] {
        let script =
            format!("rcopt build {flags} \"$PROJECT\"/tests/embedding/threads/leaf-synchronizes.rcir -o a; ./a");
        Sandbox::with(&[]).prints(&script, "0 42\n");
    }
}

#[test]
fn share_passes_through_a_saturated_count() {
    let script = "rcopt build -O0 \"$PROJECT\"/tests/embedding/threads/saturated.rcir -o a; ./a";
    Sandbox::with(&[]).prints(script, "false\ntrue\ntrue\n");
}

#[test]
fn cycles_are_collected_while_several_threads_run() {
    runs_without_races("cycles", "3000", "done\n");
    let sandbox = Sandbox::with(&[]);
    sandbox.prints(&format!("rcopt build {} -o a", files("cycles")), "");
    // 220 MiB of garbage cycles are made in all.
    let peak = sandbox.peak_mebibytes("./a 100000", "done\n");
    assert!(peak < 64.0, "{peak} MiB");
}

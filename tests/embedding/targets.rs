//! Target triples, and globals in other address spaces. `tests/corpus` runs the `exact` cases on each target.

use crate::common::EMULATED;
use crate::sandbox::Sandbox;
use rcopt::llvm::Target;

fn with_global_in(space: u32) -> Sandbox {
    let program = format!(
        "class Log deinit @close {{ lines: i64 }}
         data Logs {{ Logs(first: Log, second: Log) }}
         global @logs: Logs addrspace({space}) = @open
         global @lines: i64 addrspace({space}) = 2
         auto fn @open() -> Logs {{ %a = new Log(1) %n = load @lines %b = new Log(%n) %l = make Logs.Logs(%a, %b) ret %l }}
         auto fn @close(%log: &Log) {{ %lines = load %log, lines print \"closed\", %lines ret }}
         auto fn @main(%n: i64) {{ store @lines, %n %logs = load @logs print \"end\" ret }}"
    );
    Sandbox::with(&[("a.rcir", &program)])
}

#[test]
fn a_global_in_another_address_space_is_destroyed_at_exit() {
    for flags in ["", "-O0", "--clang clang-15"] {
        with_global_in(1).prints(&format!("rcopt build {flags} a.rcir -o a; ./a 7"), "end\nclosed 7\nclosed 1\n");
    }
}

#[test]
fn a_global_keeps_its_address_space_and_is_passed_at_exit_only_in_the_targets_own() {
    for (target, own) in [("x86-64", 0), ("amdgcn", 0), ("spir64", 4)] {
        for space in [0, 1, 4] {
            let script = format!(
                "rcopt emit --target {target} --allocator malloc a.rcir -o a.ll
                 opt-22 -passes=verify -disable-output a.ll; cat a.ll"
            );
            let ir = with_global_in(space).sh(&script).with_status(0).stdout;
            assert!(ir.contains(&format!("internal addrspace({space}) global")), "{ir}");
            let registration = ir.lines().find(|line| line.contains("call void @rc.at_exit")).unwrap();
            assert_eq!(registration.ends_with(" null)"), space != own, "{target}, {space}: {registration}");
        }
    }
}

#[test]
fn a_target_that_cannot_be_served_is_refused() {
    let sandbox = with_global_in(0);
    assert!(sandbox.sh("rcopt emit --target spir64 a.rcir").with_status(1).stderr.contains("--allocator malloc"));
    assert!(sandbox.sh("rcopt emit --target mips a.rcir").with_status(2).stderr.contains("wasm32-wasi"));
}

#[test]
fn a_triple_that_cannot_be_served_is_refused() {
    let sandbox = with_global_in(0);
    for triple in [
        "x86_64-linux-android",
        "aarch64-unknown-linux-android21",
        "x86_64-unknown-linux-gnux32",
        "aarch64-unknown-linux-gnu_ilp32",
        "aarch64_be-unknown-linux-gnu",
        "x86_64-apple-darwin",
        "arm64-apple-ios17",
        "arm64e-apple-macosx",
        "x86_64-pc-windows-gnu",
        "wasm32-wasip2",
        "wasm32-wasip1-threads",
        "wasm32-unknown-unknown",
        "amdgcn-amd-amdpal",
        "spir64-apple-macosx",
        "x86_64-\"-linux-gnu",
        &format!("x86_64-{}-linux-gnu", "v".repeat(64)),
    ] {
        let message = sandbox.sh(&format!("rcopt emit --target '{triple}' a.rcir")).with_status(2).stderr;
        assert!(message.contains(&format!("unsupported target `{triple}`")), "{message}");
    }
}

#[test]
fn a_triple_is_kept_and_changes_nothing_else() {
    let sandbox = with_global_in(0);
    for (name, given, kept) in [
        ("x86-64", "x86_64-unknown-linux-musl", "x86_64-unknown-linux-musl"),
        ("x86-64", "x86_64-redhat-linux", "x86_64-redhat-linux"),
        ("x86-64", "x86_64-pc-linux-gnu", "x86_64-pc-linux-gnu"),
        ("aarch64", "aarch64-linux-musl", "aarch64-unknown-linux-musl"),
        ("aarch64-macos", "arm64-apple-macosx14.2", "arm64-apple-macosx14.2"),
        ("aarch64-macos", "aarch64-apple-darwin", "aarch64-apple-darwin"),
        ("wasm32-wasi", "wasm32-wasip1", "wasm32-unknown-wasip1"),
    ] {
        let script = format!(
            "diff <(rcopt emit --target {name} a.rcir) <(rcopt emit --target {given} a.rcir) | grep '^>' || true"
        );
        sandbox.prints(&script, &format!("> target triple = \"{kept}\"\n"));
        assert_eq!(given.parse::<Target>().unwrap().to_string(), kept);
    }
    assert_eq!(Target::ALL.map(|target| target.triple().parse()), Target::ALL.map(Ok));
    assert_eq!(Target::ALL.map(|target| target.to_string().parse()), Target::ALL.map(Ok));
}

#[test]
fn build_gives_clang_the_triple() {
    let sandbox = with_global_in(0);
    let script = "rcopt build -c --target x86_64-alpine-linux-musl a.rcir -o a.bc -- -emit-llvm
        llvm-dis-22 a.bc -o - | grep '^target triple'";
    sandbox.prints(script, "target triple = \"x86_64-alpine-linux-musl\"\n");
    let expected = "end\nclosed 7\nclosed 1\n";
    sandbox.prints("rcopt build -c --target x86_64-linux-musl a.rcir -o a.o; musl-gcc a.o -o a; ./a 7", expected);
    sandbox
        .prints(&format!("rcopt build --target wasm32-wasip1 a.rcir -o a; {} a 7", EMULATED[1].1.join(" ")), expected);
}

//! The runtime at its limits. The longer modules are in `runtime_stress/`.

use crate::sandbox::Sandbox;

fn built(name: &str, flags: &str) -> Sandbox {
    let sandbox = Sandbox::with(&[]);
    sandbox.prints(&format!("rcopt build {flags} \"$PROJECT\"/tests/embedding/runtime_stress/{name}.rcir -o a"), "");
    sandbox
}

#[test]
fn a_count_that_overflows_keeps_its_object_for_ever() {
    let sandbox = built("many-references", "");
    for shared in [0, 1] {
        sandbox.prints(&format!("./a 1000000 {shared}"), "7\ngone\n");
    }
    // A shared count saturates after 2^30 atomic steps, which take too long for every run.
    for shared in 0..=u8::from(crate::is_thorough()) {
        sandbox.prints(&format!("./a {} {shared}", (1u64 << 32) + 5), "7\n");
    }
}

#[test]
fn an_allocation_that_fails_or_overflows_traps() {
    let fill = "auto fn @main(%n: i64) { print 1 %a = fill %n, %n %i = sub %n, 1 %x = get %a, %i print %x ret }";
    let grow = "auto fn @main() { print 1 %a = fill 1, 0 br ^more ^more: %b = copy %a %a = append %a, %b %x = get %a, 0
        switch %x { 0: ^more, _: ^done } ^done: ret }";
    let sandbox = Sandbox::with(&[("fill.rcir", fill), ("grow.rcir", grow)]);
    for allocator in ["pool", "malloc"] {
        let cells = "\"$PROJECT\"/tests/embedding/runtime_stress/two-sizes.rcir";
        let build = format!("rcopt build --allocator {allocator}");
        sandbox.prints(&format!("{build} fill.rcir -o fill; {build} grow.rcir -o grow; {build} {cells} -o cells"), "");
        let fills = [1 << 30, 1 << 40, 1 << 61, (1 << 61) + 1, i64::MAX].map(|n| (format!("fill {n}"), "1\n"));
        for (command, printed) in fills.into_iter().chain([("grow".into(), "1\n"), ("cells 1024".into(), "")]) {
            let ran = sandbox.sh(&format!("ulimit -v 200000; exec ./{command}")).with_status(134).with_stdout(printed);
            assert_eq!(ran.stderr, "trap: out of memory\n");
        }
    }
}

#[test]
fn freed_pages_serve_cells_of_another_size() {
    let peak = built("two-sizes", "").peak_mebibytes("./a 1024", "done\n");
    assert!((1024.0..1536.0).contains(&peak), "{peak} MiB");
}

#[test]
fn a_small_program_stays_small() {
    let allocating = "auto fn @main() { %s = string \"a\" %s = push %s, 98 print %s ret }";
    for (program, printed) in [("fn @main() { ret }", ""), (allocating, "ab\n")] {
        let sandbox = Sandbox::with(&[("a.rcir", program)]);
        sandbox.prints("rcopt build a.rcir -o a", "");
        let peak = sandbox.peak_mebibytes("./a", printed);
        assert!(peak < 4.0, "{peak} MiB");
    }
}

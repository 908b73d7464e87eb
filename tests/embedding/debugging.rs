//! `-g`, as gdb sees it.

use crate::sandbox::Sandbox;

const SOURCE: &str = "def greet(n):\n  print(n * 2)\ndef outer(n):\n  greet(n + 1)\n  print(n)\nouter(argv[1])\n";

const PROGRAM: &str = "\
fn @greet(%n: i64) !\"a.x\":1:1 {
  %twice = mul %n, 2 !\"a.x\":2:11
  print %twice !\"a.x\":2:3
  ret !\"a.x\":2:3
}
fn @outer(%n: i64) !\"a.x\":3:1 {
  %next = add %n, 1 !\"a.x\":4:11
  call @greet(%next) !\"a.x\":4:3
  print %n !\"a.x\":5:3
  ret !\"a.x\":5:3
}
fn @main(%n: i64) !\"a.x\":6:1 {
  call @outer(%n) !\"a.x\":6:1
  ret !\"a.x\":6:1
}
";

/// What gdb says when it runs the program up to a breakpoint and prints the stack.
fn stopped_at(location: &str, program: &str, flags: &str) -> String {
    let script = format!(
        "rcopt build -g {flags} a.rcir -o a; gdb -nx -batch -ex 'break {location}' -ex run -ex backtrace --args ./a 20"
    );
    Sandbox::with(&[("a.x", SOURCE), ("a.rcir", program)]).sh(&script).with_status(0).stdout
}

/// The function and the location of each frame.
fn frames(output: &str) -> Vec<String> {
    let frame = |line: &str| {
        let (function, location) = line.split_once(" () at ")?;
        Some(format!("{} {location}", function.rsplit(' ').next()?))
    };
    output.lines().filter(|line| line.starts_with('#')).filter_map(frame).collect()
}

#[test]
fn gdb_shows_the_front_ends_lines_through_inlining() {
    // At -O0 it is LLVM that inlines.
    for flags in ["-O0", "", "--clang clang-15"] {
        for location in ["a.x:2", "greet"] {
            let output = stopped_at(location, PROGRAM, flags);
            assert!(output.contains("2\t  print(n * 2)\n"), "with `{flags}`: {output}");
            assert_eq!(frames(&output), ["greet a.x:2", "outer a.x:4", "main a.x:6"], "with `{flags}`: {output}");
        }
    }
}

#[test]
fn gdb_stops_in_what_only_the_runtime_calls() {
    let program = "class Loud deinit @gone {}  global @loud: Loud = @build
        fn @gone(%it: &Loud) { print 1 ret }
        auto fn @build() -> Loud { print 2 %it = new Loud() ret %it }
        fn @bound(%n: i64) { print %n ret }
        noinline fn @apply(%all: &[fn()]) { %c = get %all, 0 call %c() ret }
        auto fn @main(%n: i64) { %it = load @loud %c = closure @bound(%n) %all = fill %n, %c call @apply(%all) ret }";
    for (function, line) in [("gone", 2), ("build", 3), ("bound", 4)] {
        let output = stopped_at(&format!("a.rcir:{line}"), program, "");
        assert_eq!(frames(&output).first(), Some(&format!("{function} a.rcir:{line}")), "{output}");
    }
}

#[test]
fn without_positions_gdb_shows_the_lines_of_the_module() {
    let output = stopped_at(
        "a.rcir:3",
        "fn @greet(%n: i64) {\n\n  print %n\n  ret\n}\nfn @main(%n: i64) {\n  call @greet(%n)\n  ret\n}\n",
        "",
    );
    assert!(output.contains("3\t  print %n\n"), "{output}");
    assert_eq!(frames(&output), ["greet a.rcir:3", "main a.rcir:7"], "{output}");
}

//! Modules linked with real C libraries, and with each other.

use crate::common::VALGRIND;
use crate::sandbox::Sandbox;

/// The flags of each build configuration, and the launcher of its program.
fn builds() -> [(&'static str, String); 3] {
    [("-O0", String::new()), ("", String::new()), ("--allocator malloc", VALGRIND.join(" "))]
}

/// Builds a module of `tests/embedding/c` in each configuration. It must print this, and nothing to standard error.
#[track_caller]
fn runs_clean(name: &str, libraries: &str, args: &str, expected: &str) {
    let sandbox = Sandbox::with(&[]);
    for (flags, launcher) in builds() {
        let build = format!("rcopt build {flags} \"$PROJECT\"/tests/embedding/c/{name}.rcir {libraries} -o program");
        assert_eq!(sandbox.prints(&format!("{build}; {launcher} ./program {args}"), expected).stderr, "");
    }
}

#[test]
fn isl_frees_its_context_after_the_last_set() {
    let expected = "{ [i] : 0 <= i <= 19 }\n1 0\n{ [i] : 10 <= i <= 19 }\ncontext freed\nend\n";
    runs_clean("isl", "-lisl", "", expected);
}

#[test]
fn a_gobject_handler_overwrites_a_field_that_its_caller_loaded() {
    let expected = "handled: 2\ntitle gone: 1\nwas: 1\nhandled: 3\ntitle gone: 2\nwas: 2\n\
                    last use\ndisconnected\ntitle gone: 3\nend\n";
    runs_clean("gobject", "-lgobject-2.0", "", expected);
}

#[test]
fn libc_takes_variadics_buffers_and_callbacks() {
    runs_clean("libc", "", "49", "-3 1.50 7.0 naïve 49 1\n15 30 7\nthrough stdout\n");
}

#[test]
fn two_modules_link_into_one_program() {
    let sandbox = Sandbox::with(&[]);
    sandbox.prints("cp \"$PROJECT\"/tests/embedding/c/{notes.rcir,shelf.rcir,two_modules.c} .", "");
    sandbox.prints("for module in notes shelf; do rcopt header $module.rcir -o $module.h; done", "");
    for (flags, launcher) in builds() {
        let script = format!(
            "rcopt build {flags} -c notes.rcir -o notes.o
             rcopt build {flags} shelf.rcir notes.o two_modules.c -o program
             {launcher} ./program"
        );
        let expected = "note closed: 0\nshelf closed: 2\nnote closed: 1\nend\nnote closed: 2\n";
        assert_eq!(sandbox.prints(&script, expected).stderr, "");
    }
}

#[test]
fn the_interpreter_calls_libm_as_a_native_program_does() {
    let program = "extern pure fn @cos(f64) -> f64  extern fn @powf(f32, f32) -> f32
        extern leaf fn @ldexp(f64, i32) -> f64  extern pure fn @erf(f64) -> f64
        auto fn @main(%n: i64) {
          %x = convert f64 %n  %cosine = call @cos(%x)  %power = call @powf(2.0, 3.0)
          %scaled = call @ldexp(%x, -2)  %error = call @erf(%x)
          print %cosine, %power, %scaled, %error  ret
        }";
    let mistyped = "extern pure fn @cos(i64) -> f64  fn @main() { %x = call @cos(1)  print %x  ret }";
    let sandbox = Sandbox::with(&[("a.rcir", program), ("mistyped.rcir", mistyped)]);
    let expected = "0.540302306 8.000000000 0.250000000 0.842700793\n";
    sandbox.prints("rcopt run a.rcir 1", expected);
    sandbox.prints("rcopt build a.rcir -o a; ./a 1", expected);
    assert!(sandbox.sh("rcopt run mistyped.rcir").with_status(1).stderr.contains("@cos"));
}

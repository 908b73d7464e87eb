//! Generated code in a process: `fork`, `dlclose`, signals, `errno`, locales, page sizes and failures of the system.
//! The longer inputs are in `processes/`.

use crate::common::EMULATED;
use crate::sandbox::Sandbox;

/// Returns a sandbox that holds the files of `processes/`, in which `script` has succeeded.
#[track_caller]
fn prepare_sandbox(script: &str) -> Sandbox {
    let sandbox = Sandbox::with(&[]);
    sandbox.prints(&format!("cp \"$PROJECT\"/tests/embedding/processes/* .; {script}"), "");
    sandbox
}

#[test]
fn a_child_forked_while_another_thread_holds_a_pool_lock_can_allocate() {
    prepare_sandbox("rcopt build fork-lock.{rcir,c} -o a -- -Wl,--wrap=pthread_mutex_lock").prints("./a", "ok\n");
}

#[test]
fn a_child_initializes_a_global_whose_initializer_it_did_not_inherit() {
    prepare_sandbox("rcopt build fork-initializer.rcir -o a").prints("./a", "child text\nparent text\n");
}

#[test]
fn a_plugin_can_be_unloaded_before_its_thread_ends() {
    let build = "rcopt build plugin.rcir -o plugin.so -- -shared -fPIC; clang-22 -rdynamic plugin-host.c -o a";
    prepare_sandbox(build).prints("./a ./plugin.so", "unloaded\n");
}

#[test]
fn musl_loads_a_plugin() {
    let build = "rcopt build -c --target x86_64-unknown-linux-musl plugin.rcir -o plugin.o -- -fPIC
        musl-gcc -shared plugin.o -o plugin.so; musl-gcc -rdynamic plugin-host.c -o a";
    prepare_sandbox(build).prints("./a ./plugin.so", "unloaded\n");
}

#[test]
fn a_signal_handler_preserves_the_arguments_of_an_interrupted_tail_call() {
    prepare_sandbox("rcopt build signal-tail-arguments.rcir -o a").prints("./a 100000000", "100000000\n");
}

#[test]
fn a_trap_flushes_and_aborts_while_another_thread_reads_standard_input() {
    let sandbox = prepare_sandbox("rcopt build trap-while-reading.{rcir,c} -o a");
    let message = sandbox.sh("exec timeout 60 ./a").with_status(134).stderr;
    assert!(message.starts_with("trap: stop at "), "{message}");
    assert_eq!(sandbox.read("log"), "buffered");
}

#[test]
fn the_pool_keeps_live_cells_where_system_pages_have_64_kibibytes() {
    prepare_sandbox("rcopt build large-pages.{rcir,c} -o a")
        .prints("for n in 700 800 900; do ./a $n; done", "1050000 1\n1200000 1\n1350000 1\n");
}

#[test]
fn implicit_calls_of_c_preserve_errno() {
    const EBADF: i32 = 9;
    let wraps = "-Wl,--wrap={malloc,calloc,realloc,free,madvise,__cxa_atexit}";
    for allocator in ["pool", "malloc"] {
        let sandbox = prepare_sandbox(&format!("rcopt build --allocator {allocator} errno.{{rcir,c}} -o a -- {wraps}"));
        sandbox.sh("./a").with_status(EBADF).with_stdout("deep\n1000001 nan nan 2.500000000\n");
        // A library leaves the failure of a `print` to its host.
        sandbox.sh("stdbuf -o0 ./a >/dev/full").with_status(EBADF);
    }
}

#[test]
fn print_ignores_the_locale() {
    // The decimal separator of `ps_AF` has two bytes.
    for locale in ["de_DE", "ps_AF"] {
        let build = format!(
            "sed -i s/de_DE/{locale}/ locale.rcir; rcopt build locale.rcir -o a
             printf 'LC_NUMERIC\\ncopy \"{locale}\"\\nEND LC_NUMERIC\\n' >definition
             localedef --quiet -c -i ./definition -f UTF-8 ./{locale}.UTF-8 || test $? = 1"
        );
        prepare_sandbox(&build).prints("LOCPATH=$PWD ./a", "true 1.500000000 -0.250000000 -inf\n");
    }
}

#[test]
fn c_can_unwind_the_frames_of_a_module() {
    prepare_sandbox("rcopt build backtrace.{rcir,c} -o a").prints("./a 10", "true\n");
}

#[test]
fn llvm_keeps_each_poke() {
    let program =
        "export auto fn @write_twice(%p: ptr, %a: &[i8]) { poke %p, 1 poke %p, 2 poke %p, %a poke %p, %a ret }";
    let script = "rcopt emit a.rcir | opt-22 -O3 -S | sed -n '/^define.*@write_twice/,/^}/p'";
    let ir = Sandbox::with(&[("a.rcir", program)]).sh(script).with_status(0).stdout;
    assert_eq!((ir.matches("store ").count(), ir.matches("@llvm.memmove").count()), (2, 2), "{ir}");
}

#[test]
fn a_program_whose_output_cannot_be_written_fails() {
    let programs = [
        "fn @main() { print 1 ret }",
        "fn @main() { br ^again ^again: print \"for ever\" br ^again }",
        "extern fn @putchar(i32) -> i32 extern fn @exit(i32) fn @main() { %c = call @putchar(65) call @exit(0) ret }",
        "class Log deinit @close {} global @log: Log = @open fn @open() -> Log { %log = new Log() ret %log }
         fn @close(%log: &Log) { print 1.5 ret } auto fn @main() { %log = load @log ret }",
    ];
    for program in programs {
        let script = "rcopt build a.rcir -o a; timeout 60 ./a >/dev/full";
        Sandbox::with(&[("a.rcir", program)]).fails(script, 1, "standard output: No space left on device");
    }
}

#[test]
fn a_stack_overflow_traps_and_any_other_segmentation_fault_does_not() {
    let builds = [
        ("rcopt build overflow.rcir -o a", String::new()),
        ("rcopt build --clang clang-15 overflow.rcir -o a", String::new()),
        ("rcopt build -c --target x86_64-unknown-linux-musl overflow.rcir -o a.o; musl-gcc a.o -o a", String::new()),
        ("rcopt build --target aarch64 overflow.rcir -o a", EMULATED[0].1.join(" ")),
    ];
    for (build, launcher) in builds {
        let sandbox = prepare_sandbox(build);
        for mode in 0..4 {
            let finished = sandbox.sh(&format!("exec {launcher} ./a {mode}")).with_status(134).with_stdout("started\n");
            assert!(finished.stderr.starts_with("trap: stack overflow\n"), "{build}, mode {mode}: {}", finished.stderr);
        }
        for mode in 4..6 {
            sandbox.sh(&format!("exec {launcher} ./a {mode}")).with_status(139);
        }
    }
}

#[test]
fn address_sanitizer_reports_a_stack_overflow_itself() {
    let sandbox = prepare_sandbox("rcopt build --allocator malloc overflow.rcir -o a -- -fsanitize=address");
    let report = sandbox.sh("ASAN_OPTIONS=symbolize=0 ./a 0").with_status(1).stderr;
    assert!(report.contains("AddressSanitizer: stack-overflow"), "{report}");
}

#[test]
fn a_library_installs_no_signal_handler() {
    prepare_sandbox("rcopt build -c plugin.rcir -o a.o").prints("nm a.o | { ! grep sigaltstack; }", "");
}

#[test]
fn a_native_program_counts_copying_updates_as_the_interpreter_does() {
    let program = "data List { Nil, Cons(head: i64, tail: List) }
        auto fn @main(%n: i64) {
          %a = fill %n, 0  %b = set %a, 0, 1  %c = push %a, 2  %b = set %b, 1, 1  keep %a
          %nil = make List.Nil  %list = make List.Cons(%n, %nil)  %other = with %list, Cons.head, 1  keep %list
          ret
        }";
    for command in ["rcopt run -O0 --counts a.rcir 5", "rcopt build -O0 --counts a.rcir -o a; ./a 5"] {
        let counts = Sandbox::with(&[("a.rcir", program)]).prints(command, "").stderr;
        assert!(counts.ends_with("\"leaked\":0,\"copying_updates\":3}\n"), "{command}: {counts}");
    }
}

//! The command line's own duties: arguments, files, statuses and messages.

use crate::sandbox::Sandbox;

const SUM: &str = "fn @main(%a: i64, %b: i64) -> i64 {\n  %sum = add %a, %b\n  print %sum\n  ret 3\n}\n";
const BAD: &str = "fn @main() {\n  %s = string \"x\"\n  ret\n}\n";
const CHATTY: &str = "fn @main() {\n  br ^again\n^again:\n  print \"y\"\n  br ^again\n}\n";
const LIBRARY: &str = "export fn @twice(%n: i64) -> i64 {\n  %r = mul %n, 2\n  ret %r\n}\n";

fn create_sandbox() -> Sandbox {
    Sandbox::with(&[("sum.rcir", SUM), ("bad.rcir", BAD), ("chatty.rcir", CHATTY), ("library.rcir", LIBRARY)])
}

#[test]
fn run_passes_negative_arguments_and_gives_the_programs_status() {
    let sandbox = create_sandbox();
    sandbox.sh("rcopt run sum.rcir -5 -9223372036854775803").with_status(3).with_stdout("-9223372036854775808\n");
    sandbox.sh("rcopt run sum.rcir library.rcir 1 -O0 -2").with_status(3).with_stdout("-1\n");
    sandbox.sh("rcopt run - 1 2 < sum.rcir").with_status(3).with_stdout("3\n");
}

#[test]
fn run_refuses_bad_arguments() {
    let sandbox = create_sandbox();
    sandbox.fails("rcopt run sum.rcir 1", 2, "2");
    sandbox.fails("rcopt run sum.rcir 1 two", 2, "`two` is not an integer");
    sandbox.fails("rcopt run sum.rcir 1.5 2", 2, "`1.5` is not an integer");
    sandbox.fails("rcopt run sum.rcir 1 9223372036854775808", 2, "does not fit an i64");
    sandbox.fails("rcopt run library.rcir", 1, "`@main`");
}

#[test]
fn a_native_program_reads_its_arguments_as_run_does() {
    let sandbox = create_sandbox();
    sandbox
        .sh("rcopt build sum.rcir -o sum; ./sum -9223372036854775808 +9223372036854775807")
        .with_status(3)
        .with_stdout("-1\n");
    sandbox.fails("./sum 1", 2, "takes 2 integer argument(s), but was given 1");
    for bad in ["", "-", " 1", "1x", "1.5", "9223372036854775808", "-9223372036854775809", "18446744073709551617"] {
        sandbox.fails(&format!("./sum 1 '{bad}'"), 2, &format!("`{bad}` is not a 64-bit integer"));
    }
}

#[test]
fn a_trap_flushes_the_output_and_shows_its_call_stack() {
    let program = "noinline fn @fail() {\n  trap \"boom\" !\"a.x\":7:2\n}\n\
                   fn @main() {\n  print 1\n  call @fail() !\"a.x\":9:1\n  print 2\n  ret\n}";
    let done = Sandbox::with(&[("trap.rcir", program)]).sh("rcopt run -O0 trap.rcir").with_status(134);
    assert_eq!(done.with_stdout("1\n").stderr, "trap: boom at a.x:7:2\n  in @fail at a.x:7:2\n  in @main at a.x:9:1\n");
}

#[test]
fn run_points_to_build_for_a_call_into_c() {
    let program = "extern fn @getpid() -> i32\nfn @main() {\n  %id = call @getpid()\n  ret\n}";
    assert!(Sandbox::with(&[("c.rcir", program)]).sh("rcopt run c.rcir").with_status(1).stderr.contains("rcopt build"));
}

#[test]
fn run_reports_leaks_unless_told_not_to() {
    let program = "class Ring deinit @drop { next: [Ring] } fn @drop(%r: &Ring) { ret }\n\
                   auto fn @main() {\n  %none = array Ring()\n  %r = new Ring(%none)\n  \
                   %self = array Ring(%r)\n  store %r, next, %self\n  ret\n}";
    let sandbox = Sandbox::with(&[("ring.rcir", program)]);
    let report = sandbox.prints("rcopt run -O0 ring.rcir", "").stderr;
    assert!(report.contains("ring.rcir:4:") && report.contains("next"), "{report}");
    let counts = sandbox.prints("rcopt run -O0 --no-leak-report --counts ring.rcir", "").stderr;
    assert_eq!(serde_json::from_str::<serde_json::Value>(&counts).unwrap()["leaked"], 2);
}

#[test]
fn diagnostics_come_as_json() {
    let report = create_sandbox().sh("rcopt check --format json bad.rcir").with_status(1).stderr;
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["diagnostics"].as_array().unwrap().len(), 1);
    assert_eq!(report["diagnostics"][0]["location"]["file"], "bad.rcir");
    assert!(report["diagnostics"][0]["message"].as_str().unwrap().contains("%s"));
    let report = create_sandbox().sh("rcopt check --format json missing.rcir").with_status(1).stderr;
    assert_eq!(serde_json::from_str::<serde_json::Value>(&report).unwrap()["diagnostics"][0]["code"], "unreadable");
}

#[test]
fn unreadable_and_unwritable_files_get_one_line() {
    let sandbox = create_sandbox();
    sandbox.fails("rcopt check missing.rcir", 1, "cannot read `missing.rcir`");
    sandbox.fails("rcopt run sum.rcir host.c", 1, "only `rcopt build` takes it");
    sandbox.fails("rcopt check .", 1, "cannot read `.`");
    sandbox.fails("rcopt build sum.rcir missing.c -o sum", 1, "cannot read `missing.c`");
    sandbox.fails("rcopt opt sum.rcir -o no/such/directory", 1, "cannot write `no/such/directory`");
    sandbox.fails("rcopt opt sum.rcir -o .", 1, "cannot write `.`");
    sandbox.fails("rcopt opt sum.rcir > /dev/full", 1, "cannot write to standard output");
    sandbox.fails("ln -s loop loop; rcopt opt sum.rcir -o loop", 1, "symbolic links");
}

#[test]
fn a_closed_pipe_gets_one_line() {
    create_sandbox().fails("rcopt run chatty.rcir | head -n 1", 1, "cannot write to standard output");
}

#[test]
fn a_failed_command_leaves_the_output_as_it_was() {
    let sandbox = create_sandbox();
    sandbox.write("out", "old");
    for command in ["opt bad.rcir", "emit bad.rcir", "build bad.rcir", "build sum.rcir -lno-such-library"] {
        sandbox.sh(&format!("rcopt {command} -o out")).with_status(1);
        assert_eq!(sandbox.read("out"), "old");
    }
    sandbox.prints("ls -A", "bad.rcir\nchatty.rcir\nlibrary.rcir\nout\nsum.rcir\n");
}

#[test]
fn the_output_may_be_a_link_a_descriptor_or_an_input() {
    let sandbox = create_sandbox();
    let text = sandbox.sh("rcopt opt sum.rcir").with_status(0).stdout;
    sandbox.prints("mkdir d; ln -s real d/link; rcopt opt sum.rcir -o d/link; test -L d/link; cat d/real", &text);
    sandbox.prints("chmod 600 d/real; rcopt opt sum.rcir -o d/link; stat -c %a d/real", "600\n");
    sandbox.prints("rcopt opt sum.rcir -o /dev/stdout", &text);
    sandbox.prints("echo first > log; rcopt opt sum.rcir -o /dev/stdout >> log; cat log", &format!("first\n{text}"));
    sandbox.prints("rcopt opt sum.rcir -o /dev/null; rcopt opt sum.rcir -o -", &text);
    sandbox.prints("rcopt opt sum.rcir -o sum.rcir; cat sum.rcir", &text);
    for command in ["build", "emit", "header", "explain", "report", "opt --dot"] {
        sandbox.fails(&format!("rcopt {command} sum.rcir -o ./sum.rcir"), 2, "would replace the input");
    }
}

#[test]
fn build_makes_a_program_whatever_its_files_are_called() {
    let sandbox = create_sandbox();
    sandbox
        .write("@é -x.c", "#include <stdio.h>\nlong twice(long);\nint main(void) { printf(\"%ld\\n\", twice(21)); }");
    sandbox.prints("touch 'my program'; rcopt build library.rcir '@é -x.c' -o 'my program'; './my program'", "42\n");
}

#[test]
fn build_says_what_it_lacks() {
    let sandbox = create_sandbox();
    sandbox.fails("rcopt build library.rcir -o x", 1, "no `@main`");
    sandbox.fails("r=$(command -v rcopt); PATH=$PWD $r build sum.rcir -o x", 1, "found no clang");
    sandbox.fails("rcopt build --clang ./nothing sum.rcir -o x", 1, "cannot run `./nothing`");
    sandbox.fails("RCOPT_CLANG=false rcopt build sum.rcir -o x", 1, "`false` failed");
}

#[test]
fn build_takes_the_newest_clang_on_the_path() {
    let sandbox = create_sandbox();
    let build_with = |versions: &str| {
        format!(
            "for v in {versions}; do printf '#!/bin/sh\\nexit 1' > clang-$v; chmod +x clang-$v; done
             r=$(command -v rcopt); PATH=$PWD $r build sum.rcir -o x"
        )
    };
    sandbox.fails(&build_with("9 14"), 1, "is clang 14; install 15 or later");
    sandbox.fails(&build_with("100 16 tidy"), 1, "clang-100` failed");
    sandbox.write("clang", "#!/bin/sh\ntest \"$1\" = -dumpversion && echo 101.0.1");
    sandbox.fails(&format!("chmod +x clang; {}", build_with("16")), 1, "/clang` failed");
}

#[test]
fn bad_usage_exits_with_2_before_any_file_is_read() {
    let sandbox = create_sandbox();
    sandbox.fails("rcopt opt --passes inlin missing.rcir", 2, "did you mean `inline`?");
    sandbox.fails("rcopt opt --print-after inlin missing.rcir", 2, "did you mean `inline`?");
    sandbox.fails("rcopt opt --set inline.budget=lots missing.rcir", 2, "takes a whole number");
    sandbox.fails("rcopt opt --set budget missing.rcir", 2, "PASS.OPTION=VALUE");
    sandbox.fails("rcopt opt -O0 --passes inline missing.rcir", 2, "-O0");
    for words in ["", "opt", "build sum.rcir", "emit --allocator gc sum.rcir", "check --jobs 0 sum.rcir"] {
        sandbox.sh(&format!("rcopt {words}")).with_status(2);
    }
}

#[test]
fn stats_and_print_after_go_to_standard_error() {
    let sandbox = create_sandbox();
    let case = "$PROJECT/corpus/pairs/list-walk.rcir";
    let plain = sandbox.sh(&format!("rcopt opt {case}")).with_status(0).stdout;
    let report =
        sandbox.prints(&format!("rcopt opt --stats --verify-each --print-after all -j2 {case}"), &plain).stderr;
    for pass in rcopt::opt::Pipeline::default().passes() {
        assert!(report.contains(&format!("// after {pass}")) && report.contains(&format!("\n{pass} ")), "{report}");
    }
}

#[test]
fn far_too_many_threads_are_not_started() {
    create_sandbox().sh("rcopt run -j 100000 sum.rcir 1 2").with_status(3).with_stdout("3\n");
}

#[test]
fn passes_lists_the_registry() {
    let listing = create_sandbox().sh("rcopt passes").with_status(0).stdout;
    for pass in rcopt::opt::Registry::default().passes() {
        assert!(listing.contains(pass.summary) && pass.options.iter().all(|option| listing.contains(option.help)));
    }
}

#[test]
fn completions_work_in_bash() {
    let script = "source <(rcopt completions bash); COMP_WORDS=(rcopt build --alloc); COMP_CWORD=2
                  _rcopt rcopt --alloc build; echo ${COMPREPLY[@]}";
    create_sandbox().prints(script, "--allocator\n");
}

#[test]
fn the_man_page_renders_with_every_command() {
    let page = create_sandbox().sh("rcopt man -o rcopt.1; MANWIDTH=200 man --warnings -l rcopt.1").with_status(0);
    assert_eq!(page.stderr, "");
    for part in ["RCOPT CHECK", "RCOPT BUILD", "RCOPT RUN", "--allocator", "Exit status"] {
        assert!(page.stdout.contains(part), "no `{part}` in {}", page.stdout);
    }
}

#[test]
fn no_output_replaces_any_input_under_any_name() {
    let sandbox = create_sandbox();
    let setup = "rcopt run --profile sum.rcir 1 2 > /dev/null 2> saved || true
        echo 'int unused;' > host.c; cp host.c libhost.a; ln -s saved symbolic; ln saved hard
        sha256sum saved sum.rcir host.c libhost.a > sums";
    sandbox.prints(setup, "");
    for command in [
        "report sum.rcir --profile saved -o saved",
        "report sum.rcir --profile saved -o symbolic",
        "report sum.rcir --profile symbolic -o hard",
        "report sum.rcir --profile - -o saved < saved",
        "emit - -o sum.rcir < sum.rcir",
        "build sum.rcir -o host.c -- host.c",
        "build sum.rcir -L . -l host -o libhost.a",
    ] {
        sandbox.fails(&format!("rcopt {command}"), 2, "the output would replace the input");
    }
    sandbox.prints("sha256sum --check --quiet sums", "");
}

/// Returns a sandbox with a `clang` that writes its output and an intermediate file, sends `$SIGNAL` to rcopt, and then
/// runs `last_command`.
fn create_signaling_sandbox(last_command: &str) -> Sandbox {
    let sandbox = create_sandbox();
    let script =
        format!("#!/bin/bash\ncat > \"${{@: -1}}\"; mktemp > /dev/null; kill -s $SIGNAL $PPID; {last_command}\n");
    sandbox.write("clang", script);
    sandbox.prints("chmod +x clang; mkdir temporary output", "");
    sandbox
}

#[test]
fn a_signal_leaves_no_temporary_file() {
    let sandbox = create_signaling_sandbox("exit 1");
    for (signal, status) in [("HUP", 129), ("INT", 130), ("TERM", 143)] {
        for output in ["output/sum", "-"] {
            let script = format!(
                "env --default-signal SIGNAL={signal} TMPDIR=$PWD/temporary rcopt build --clang ./clang sum.rcir -o {output} || echo $?
                 find temporary output -mindepth 1"
            );
            sandbox.prints(&script, &format!("{status}\n"));
        }
    }
}

#[test]
fn an_ignored_signal_stays_ignored() {
    let script = "SIGNAL=HUP nohup rcopt build --clang ./clang sum.rcir -o output/sum; ls -A output";
    create_signaling_sandbox("exit 0").prints(script, "sum\n");
}

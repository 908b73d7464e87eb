//! Codegen units: their behavior, their stability under edits, the cache, and `build.ninja`.

use crate::get_seeds;
use crate::sandbox::Sandbox;
use rcopt::ir::Workers;
use rcopt::llvm::{self, Unit};
use rcopt::testing::{GenerateOptions, generate};
use rcopt::{opt::Pipeline, text};
use std::fmt::Write;

/// A clang that appends a line to `compiled` for each unit that it compiles.
const LOGGING_CLANG: &str =
    "#!/bin/sh\ncase \"$*\" in *'-###'*) ;; *'-c -x ir'*) echo >> compiled ;; esac\nexec clang-22 \"$@\"\n";

/// Returns a function that uses its own type, global, constant and closure, an `any`, and a check that can trap.
fn format_section(name: &str) -> String {
    format!(
        "data Tree_{name} {{ Leaf, Node(left: Tree_{name}, label: [i8], right: Tree_{name}) }}
         global @calls_{name}: i64 = 0
         auto fn @add_{name}(%left: i64, %right: i64) -> i64 {{ %sum = add %left, %right ret %sum }}
         noinline auto fn @step_{name}(%n: i64) -> i64 {{
           %label = string \"{name} @not !1 i64 u0x1\"
           %leaf = make Tree_{name}.Leaf
           %labels = push %label, 33
           %tree = make Tree_{name}.Node(%leaf, %labels, %leaf)
           %erased = erase %tree
           %closure = closure @add_{name}(%n)
           store @saved_value, %erased
           store @saved_closure, %closure
           %count = load @calls_{name} %count = add %count, 1 store @calls_{name}, %count
           %quotient = div 100, %n
           %result = call @apply_saved(%quotient)
           ret %result
         }}\n"
    )
}

/// Returns a program with `section_count` sections, whose `@main` prints a result of each.
fn format_program(section_count: usize) -> String {
    let mut source: String = (0..section_count).map(|index| format_section(&format!("s{index}"))).collect();
    source += "global @saved_value: any = @make_value
        global @saved_closure: fn(i64) -> i64 = @make_closure
        auto fn @make_value() -> any { %value = erase 0 ret %value }
        auto fn @make_closure() -> fn(i64) -> i64 { %closure = closure @add_s0(0) ret %closure }
        noinline auto fn @apply_saved(%n: i64) -> i64 { %f = load @saved_closure %result = call %f(%n) ret %result }
        auto fn @main(%n: i64) {\n";
    for index in 0..section_count {
        _ = writeln!(source, "%result = call @step_s{index}(%n) print %result");
    }
    source + "ret }\n"
}

fn create_sandbox() -> Sandbox {
    let sandbox = Sandbox::with(&[("a.rcir", &format_program(3)), ("clang", LOGGING_CLANG)]);
    sandbox.prints("chmod +x clang", "");
    sandbox
}

/// Builds `a.rcir` with `flags` and the cache in `cache`, checks its output, and returns how many units were compiled.
fn count_compilations(sandbox: &Sandbox, flags: &str) -> usize {
    let build = "RCOPT_CACHE_DIR=cache rcopt build --clang ./clang --dev --unit-size 600 a.rcir -o a";
    sandbox.prints(&format!(": > compiled; {build} {flags}; ./a 10"), "20\n20\n20\n");
    sandbox.read("compiled").lines().count()
}

fn emit_units(source: &str, max_size: usize, workers: &Workers) -> Vec<Unit> {
    let mut module = text::load(&[("a.rcir", source.as_bytes())], workers).unwrap();
    Pipeline::default().run(&mut module, workers).unwrap();
    llvm::emit_units(&module, &llvm::Options::default(), max_size, workers).unwrap()
}

#[test]
fn an_edit_changes_few_units() {
    let source = format_program(130);
    let original = emit_units(&source, 1500, &Workers::default());
    assert!(original.len() >= 15, "only {} units", original.len());
    assert!(original == emit_units(&source, 1500, &Workers::new(3)));
    let count_changed_units = |edited: &str| {
        emit_units(edited, 1500, &Workers::default()).iter().filter(|unit| !original.contains(unit)).count()
    };
    assert_eq!(count_changed_units(&format!("\n\n{source}")), 1, "only the positions depend on line numbers");
    assert_eq!(count_changed_units(&source.replacen("div 100", "div 101", 1)), 1);
    // This shifts the index of every function, type, global and constant, and adds a tag and a closure id. So the
    // drop glue of `any` and of closures changes too, and so does the table of closure functions.
    let with_section = format_section("new") + &source.replace("ret }\n", "%r = call @step_new(%n) print %r ret }\n");
    let changed_count = count_changed_units(&with_section);
    assert!(changed_count <= original.len() / 2, "{changed_count} of {} units changed", original.len());
}

#[test]
fn no_unit_depends_on_the_index_of_a_declaration() {
    let unused = "class Unused { items: [Unused] } global @unused_count: i64 = 0 fn @unused() { ret }\n";
    for seed in get_seeds(10) {
        let source = generate(seed, &GenerateOptions { externs: true, ..GenerateOptions::default() });
        let [original, shifted] =
            [source.clone(), format!("{unused}{source}")].map(|source| emit_units(&source, 10, &Workers::default()));
        assert!(original.len() > 2 && original.len() == shifted.len(), "seed {seed}");
        for (expected, actual) in original.iter().zip(&shifted).filter(|(unit, _)| unit.name != "positions") {
            let difference = expected.text.lines().zip(actual.text.lines()).find(|(left, right)| left != right);
            assert_eq!(difference, None, "seed {seed}");
        }
    }
}

#[test]
fn a_small_program_is_the_unit_that_emit_prints() {
    let script = "rcopt emit --units units a.rcir; rcopt emit a.rcir | cmp - units/unit.ll; ls units";
    create_sandbox().prints(script, "build.ninja\nunit.ll\n");
}

#[test]
fn a_split_program_has_the_same_output_and_trap_position() {
    let sandbox = create_sandbox();
    let expected = sandbox.sh("rcopt run a.rcir 0").with_status(134).stderr;
    for flags in ["", "--clang clang-15 -g --counts", "--dev --allocator malloc -- -fsanitize=address"] {
        sandbox.prints(&format!("rcopt build --unit-size 900 a.rcir -o a {flags}; ./a 10"), "20\n20\n20\n");
        assert_eq!(sandbox.sh("./a 0").with_status(134).stderr.lines().next(), expected.lines().next());
    }
}

#[test]
fn split_object_files_of_two_modules_link_together() {
    let sandbox = create_sandbox();
    for name in ["first", "second"] {
        let source = format_program(1).replace("auto fn @main", &format!("export auto fn @{name}"));
        sandbox.write(&format!("{name}.rcir"), source.replace("@step_s0", "@\"step@v1 \\\"\\n\""));
        let script = format!("rcopt build -c --dev --unit-size 1000 {name}.rcir -o {name}.o; nm -g {name}.o");
        assert!(sandbox.sh(&script).with_status(0).stdout.contains(" T rc."), "{name}.o was not split");
    }
    sandbox.write("main.c", "void first(long), second(long); int main(void) { first(10); second(50); }");
    sandbox.prints("clang-22 main.c first.o second.o -o a; ./a", "20\n52\n");
}

#[test]
fn an_object_file_needs_no_linker() {
    let script = "rcopt build -c --dev --unit-size 600 a.rcir -o a.o -- -fuse-ld=missing; clang-22 a.o -o a; ./a 10";
    create_sandbox().prints(script, "20\n20\n20\n");
}

#[test]
fn an_unknown_clang_argument_gets_the_whole_module() {
    let script = "rcopt build -c --dev --unit-size 600 a.rcir -o a.s -- -S; clang-22 a.s -o a; ./a 10";
    create_sandbox().prints(script, "20\n20\n20\n");
}

#[test]
fn the_cache_is_keyed_on_the_text_and_the_flags() {
    let sandbox = create_sandbox();
    let unit_count = count_compilations(&sandbox, "--no-cache");
    assert!(unit_count > 2);
    sandbox.prints("test ! -e cache", "");
    assert_eq!(count_compilations(&sandbox, ""), unit_count);
    assert_eq!(count_compilations(&sandbox, "-- -lm"), 0);
    assert_eq!(count_compilations(&sandbox, "-- -fPIC"), unit_count);
    sandbox.prints("sed -i '1i// A comment.' a.rcir", "");
    assert_eq!(count_compilations(&sandbox, ""), 1);
    sandbox.prints("sed -i s/clang-22/clang-15/ clang", "");
    assert_eq!(count_compilations(&sandbox, ""), unit_count);
}

#[test]
fn a_corrupt_entry_is_replaced() {
    let sandbox = create_sandbox();
    count_compilations(&sandbox, "");
    sandbox.prints("set -- cache/*/*; cp $1 $2; : > $1; truncate -s -1 $3", "");
    assert_eq!(count_compilations(&sandbox, ""), 3);
    assert_eq!(count_compilations(&sandbox, ""), 0);
}

#[test]
fn an_unwritable_cache_does_not_fail_a_build() {
    let sandbox = create_sandbox();
    sandbox.write("cache", "a file, in which even root cannot create an entry");
    assert!(count_compilations(&sandbox, "") > 0);
}

#[test]
fn concurrent_builds_share_a_cache_while_it_evicts() {
    let script = "export RCOPT_CACHE_DIR=cache; count=0
        for size in 0 0 1 1; do
          RCOPT_CACHE_SIZE=$size rcopt build --dev --unit-size 900 a.rcir -o a$count & count=$((count + 1))
        done
        wait; for program in a[0-9]; do ./$program 10; done | grep -c 20";
    create_sandbox().prints(script, "12\n");
}

#[test]
fn the_cache_evicts_only_its_own_least_recently_used_entries() {
    let sandbox = create_sandbox();
    let script = "for shard in {0..9} {a..f}; do
          mkdir -p cache/$shard; head -c 65536 /dev/zero > cache/$shard/old.rcopt-unit; touch cache/$shard/notes
        done
        touch -d 2000-01-01 cache/*/*
        RCOPT_CACHE_DIR=cache RCOPT_CACHE_SIZE=1 rcopt build a.rcir -o a
        ls cache/*/old.rcopt-unit | wc -l; ls cache/*/*.rcopt-unit | wc -l; ls cache/*/notes | wc -l";
    sandbox.prints(script, "15\n16\n16\n");
}

#[test]
fn progress_is_shown_only_on_a_terminal() {
    let sandbox = create_sandbox();
    sandbox.write("clang", LOGGING_CLANG.replace("echo >> compiled", "sleep 1.1"));
    let build = "rcopt build --clang ./clang --no-cache --dev a.rcir -o a";
    assert_eq!(sandbox.prints(build, "").stderr, "");
    let on_terminal = sandbox.sh(&format!("TERM=xterm script -qec '{build}' /dev/null")).with_status(0);
    assert!(on_terminal.stdout.contains("1/1 units"), "{:?}", on_terminal.stdout);
}

#[test]
fn ninja_builds_the_units_and_rebuilds_only_those_that_changed() {
    let sandbox = create_sandbox();
    sandbox.write(
        "it's $a: file.c",
        "#include <stdio.h>\n__attribute__((constructor)) static void f(void) { puts(\"C\"); }",
    );
    let emit = "rcopt emit --dev --clang ./clang --units 'the units' a.rcir *.c";
    let build = "ninja -C 'the units' > /dev/null; 'the units'/program 10";
    sandbox.prints(&format!("{emit} --unit-size 600; {build}"), "C\n20\n20\n20\n");
    sandbox.prints(&format!("sed -i '0,/div 100/s//div 200/' a.rcir; {emit} --unit-size 600"), "");
    sandbox.prints("ninja -n -C 'the units' | grep -c compile", "1\n");
    sandbox.prints(build, "C\n30\n20\n20\n");
    sandbox.prints(&format!("{emit}; cd 'the units'; ls *.ll *.o 2> /dev/null || true"), "unit.ll\n");
}

#[test]
fn ninja_merges_a_library_into_one_object_file() {
    let sandbox = create_sandbox();
    sandbox.write("library.rcir", format_program(1).replace("auto fn @main", "export auto fn @run"));
    sandbox.write("main.c", "void run(long); int main(void) { run(10); }");
    let script = "rcopt emit --dev --unit-size 1000 --units units library.rcir; ninja -C units > /dev/null
        clang-22 main.c units/module.o -o a; ./a";
    sandbox.prints(script, "20\n");
    sandbox.fails("rcopt emit --units units library.rcir -- -flto", 2, "`-flto`");
}

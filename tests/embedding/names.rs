//! Users' names and strings stay text in LLVM IR and in C headers, and collide with nothing.

use crate::sandbox::Sandbox;

/// Names as they stand between quotes.
const ODD: [&str; 12] = [
    "a b",
    "naïve<T>",
    r#"\"; ret void"#,
    r"back\\slash\\22",
    r"two\nlines",
    "%s%n",
    "*/ /*",
    "??/",
    "$size",
    "1st",
    "@0",
    "-",
];

#[test]
fn local_names_collide_with_nothing() {
    let taken = [
        "malloc",
        "free",
        "fprintf",
        "stdout",
        "memmove",
        "abort",
        "rc.alloc",
        "rc:main",
        "llvm.trap",
        r"\0",
        r"\x01x",
    ];
    let (mut items, mut calls, mut expected) = (String::new(), String::new(), String::new());
    for (number, name) in taken.iter().chain(&ODD).enumerate() {
        items += &format!(
            r#"class "{name}" {{ "{name}": i64 }}
               global @"{name} ": "{name}" = @"{name}"
               noinline auto fn @"{name}"() -> "{name}" !"{name}":1:1 {{ br ^"{name}" ^"{name}": %"{name}" = new "{name}"({number}) ret %"{name}" }}
            "#
        );
        calls += &format!(r#"%o{number} = load @"{name} " %n = load %o{number}, "{name}" print %n "#);
        expected += &format!("{number}\n");
    }
    let sandbox = Sandbox::with(&[("a.rcir", &format!("{items} auto fn @main() {{ {calls} ret }}"))]);
    for flags in ["", "-O0 -g --profile", "-g --clang clang-15"] {
        sandbox.prints(&format!("rcopt build {flags} a.rcir -o a; ./a"), &expected);
    }
}

#[test]
fn strings_and_positions_come_out_as_they_went_in() {
    let all = ODD.concat();
    let sandbox =
        Sandbox::with(&[("a.rcir", &format!(r#"fn @main() {{ print "{all}\0\x7f" trap "{all}" !"{all}":3:4 }}"#))]);
    let interpreted = sandbox.sh("rcopt run a.rcir").with_status(134);
    let native = sandbox.sh("rcopt build -g a.rcir -o a; exec ./a").with_status(134).with_stdout(&interpreted.stdout);
    assert!(native.stderr.ends_with(":3:4\n") && interpreted.stderr.starts_with(&native.stderr), "{}", native.stderr);
}

#[test]
fn an_export_may_not_replace_what_the_generated_code_calls() {
    // LLVM itself brings in calls to the second half.
    for name in
        ["fprintf", "exit", "rc.alloc", "llvm.trap", "", "memcpy", "memmove", "memset", "fmod", "fputs", "fwrite"]
    {
        let program = format!("export fn @\"{name}\"() {{ ret }} fn @main() {{ print 1 ret }}");
        let message = Sandbox::with(&[("a.rcir", &program)]).sh("rcopt emit a.rcir").with_status(1).stderr;
        assert!(message.contains("a.rcir:1:"), "{message}");
    }
}

#[test]
fn an_extern_may_be_one_that_the_runtime_uses_too() {
    let program =
        "extern fn @malloc(i32) -> ptr  extern fn @free(ptr) -> i32  extern fn @exit(i64)  extern global @stderr
        auto fn @main(%n: i64) { %a = fill %n, 7 %p = call @malloc(8) %r = call @free(%p) %e = address @stderr
        %x = get %a, 999 print %x call @exit(3) ret }";
    Sandbox::with(&[("a.rcir", program)]).sh("rcopt build a.rcir -o a; ./a 1000").with_status(3).with_stdout("7\n");
}

#[test]
fn c_and_cxx_can_call_every_export_through_the_header() {
    let kept = [
        "int", "class", "co_await", "xor_eq", "int64_t", "INT8_MAX", "NULL", "linux", "__LINE__", "_Bool", "a_b", "a.b",
    ];
    let names: Vec<&str> = ODD.into_iter().filter(|name| !name.contains(r"\n")).chain(kept).collect();
    let export = |name: &&str| {
        format!(
            r#"class "{name}!" {{}} export auto fn @"{name}"(%n: i64) -> "{name}!" {{ print %n %o = new "{name}!"() ret %o }}"#
        )
    };
    let sandbox = Sandbox::with(&[("2 é*.rcir", &names.iter().map(export).collect::<String>())]);
    let header = sandbox.sh("rcopt header 2*.rcir | tee a.h").with_status(0).stdout;
    let declared = header.lines().filter_map(|line| line.split_once("(int64_t ")?.0.split_once(" *"));
    let calls: String = declared.map(|(ty, function)| format!("{ty}_destroy({function}(1));\n")).collect();
    sandbox.write("client.c", format!("#include <stddef.h>\n#include \"a.h\"\nint main(void) {{ {calls} }}"));
    for compiler in ["clang-22 -std=gnu23", "clang-22 -x c++ -std=gnu++20"] {
        let script = format!("{compiler} -Wall -Werror -c client.c; rcopt build 2*.rcir client.o -o a; ./a");
        sandbox.prints(&script, &"1\n".repeat(names.len()));
    }
}

#[test]
fn an_export_cannot_replace_the_function_that_an_instruction_calls() {
    let export = "export fn @floor(%x: f64) -> f64 { %y = OP %x ret %y }";
    let sandbox =
        Sandbox::with(&[("a.rcir", &export.replace("OP", "abs")), ("b.rcir", &export.replace("OP", "floor"))]);
    sandbox.sh("rcopt emit a.rcir").with_status(0);
    assert!(sandbox.sh("rcopt emit b.rcir").with_status(1).stderr.contains("reserved-symbol"));
}

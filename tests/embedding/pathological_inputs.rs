//! Files of absurd shapes. Each works in every command, or gets a short and clear error.

use crate::sandbox::Sandbox;

const DEEP: usize = 100_000;
/// More than 16 bits can number.
const WIDE: usize = 70_000;

const COMMANDS: [&str; 7] = ["check", "opt", "opt --dot", "emit", "run", "explain", "report"];

fn joined(count: usize, separator: &str, each: impl Fn(usize) -> String) -> String {
    (0..count).map(each).collect::<Vec<_>>().join(separator)
}

#[track_caller]
fn is_refused(source: impl AsRef<[u8]>, first_line: &str) -> String {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("a.rcir", source);
    let message = sandbox.sh("rcopt check a.rcir").with_status(1).stderr;
    assert!(message.starts_with(first_line) && message.len() < 100_000, "{:.2000}", message);
    message
}

/// These are slow in a debug build, so only a thorough run tries every command.
#[track_caller]
fn works(source: String, output: &str) {
    let sandbox = Sandbox::with(&[("a.rcir", &source)]);
    sandbox.prints("rcopt run a.rcir", output);
    for command in if crate::is_thorough() { &COMMANDS[..] } else { &["emit -O0"] } {
        let peak = sandbox.peak_mebibytes(&format!("rcopt {command} a.rcir > /dev/null"), "");
        assert!(peak < 2048.0, "`{command}` takes {peak} MiB");
    }
}

#[test]
fn every_command_refuses_a_bad_file_alike() {
    let sandbox = Sandbox::with(&[("a.rcir", "fn @main() { print")]);
    let messages =
        COMMANDS.map(|command| sandbox.sh(&format!("rcopt {command} a.rcir")).with_status(1).with_stdout("").stderr);
    assert!(messages.iter().all(|message| *message == messages[0] && message.contains("a.rcir:1:19")), "{messages:?}");
}

#[test]
fn every_command_takes_types_nested_to_the_limit() {
    let (array, closure) = (format!("{}i8{}", "[".repeat(198), "]".repeat(198)), "fn() -> ".repeat(197));
    let source = format!("export auto fn @f(%a: {array}, %c: {closure}i8) {{ ret }} fn @main() {{ ret }}");
    let sandbox = Sandbox::with(&[("a.rcir", &source)]);
    COMMANDS.iter().for_each(|command| drop(sandbox.prints(&format!("rcopt {command} a.rcir > /dev/null"), "")));
}

#[test]
fn text_that_is_not_utf8_is_refused() {
    assert!(is_refused(b"fn @f() {\n  print \"caf\xe9\"\n", "error[encoding]").contains("a.rcir:2:13"));
    assert!(is_refused(b"\xff\xfef\0n\0", "error[encoding]").contains("UTF-16"));
}

#[test]
fn deep_nesting_is_refused() {
    let fills = joined(DEEP, "\n", |k| format!("%a{} = fill 1, %a{k}", k + 1));
    for source in [
        format!("extern fn @f({}i8{})", "[".repeat(DEEP), "]".repeat(DEEP)),
        format!("extern fn @f() {}", "-> fn() ".repeat(DEEP)),
        format!("extern fn @f({})", "fn(".repeat(DEEP)),
        format!("fn @f() {{ keep {} }}", "#(any: ".repeat(DEEP)),
        format!("auto fn @f(%a0: i8) {{ {fills} ret }}"),
    ] {
        is_refused(source, "error[too-deep]");
    }
    let classes = joined(DEEP, "\n", |k| format!("class C{} : C{k} {{}}", k + 1));
    is_refused(classes + "class C0 {}", "error[class-too-deep]");
    is_refused("class A : A {} fn @f(%a: &A) { %x = load %a, x ret }", "error[base-cycle]");
}

#[test]
fn a_flood_of_errors_is_cut_short() {
    let message =
        is_refused(joined(DEEP, " ", |k| format!("fn @f{k}() {{ call @g{k}() ret }}")), "error[unknown-name]");
    assert!(message.ends_with("100000 errors, of which the first 500 are shown\n"));
    is_refused("fn @f() {\n".repeat(DEEP / 10), "error[syntax]");
    is_refused(format!("fn @f() {{ {} ret }}", "keep %x\n".repeat(DEEP)), "error[undefined]");
}

#[test]
fn a_line_may_be_very_long() {
    let long = "x".repeat(if crate::is_thorough() { 100 << 20 } else { 4 << 20 });
    works(format!("fn @main() {{ %{long} = add 1, 2 print %{long} ret }} // {long}"), "3\n");
    works("//\n".repeat(10 * DEEP) + "fn @main() { ret }", "");
    is_refused(&long, "error[syntax]: expected an item");
}

#[test]
fn a_type_may_have_very_many_variants_or_fields() {
    let (variants, last) = (joined(WIDE, ",", |k| format!("V{k}(x: i64)")), WIDE - 1);
    let main =
        format!("%d = make D.V{last}(7) match %d {{ V{last}: ^last, _: ^other }} ^last: print 1 ret ^other: ret");
    works(format!("data D {{ {variants} }} auto fn @main() {{ {main} }}"), "1\n");
    let (fields, values) = (joined(WIDE, ",", |k| format!("f{k}: i64")), joined(WIDE, ",", |k| k.to_string()));
    let main = format!("%c = new C({values}) %d = make D.V({values}) %x = load %c, f{last} %y = field %d, V.f{last}");
    let types = format!("class C {{ {fields} }} data D {{ V({fields}) }}");
    works(format!("{types} auto fn @main() {{ {main} print %x, %y ret }}"), "69999 69999\n");
}

#[test]
fn chains_of_calls_types_and_blocks_may_be_very_long() {
    let calls = joined(DEEP, "\n", |k| format!("fn @f{k}() {{ call @f{}() ret }}", k + 1));
    works(format!("{calls} fn @f{DEEP}() {{ print 1 ret }} fn @main() {{ call @f0() ret }}"), "1\n");
    let types = joined(DEEP, "\n", |k| format!("data T{k} {{ Stop, Next(it: T{}) }}", k + 1));
    works(format!("{types} data T{DEEP} {{}} auto fn @main() {{ %t = make T0.Stop ret }}"), "");
    let backwards = joined(DEEP, "\n", |k| format!("^b{}: br ^b{k}", k + 1));
    works(format!("fn @main() {{ br ^b{DEEP} ^b0: print 1 ret {backwards} }}"), "1\n");
}

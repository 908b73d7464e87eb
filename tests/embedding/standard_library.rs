//! A library that `rcopt opt --library` has optimized, beside a client that it has never seen.

use crate::get_seeds;
use crate::sandbox::Sandbox;
use rcopt::ir::{Module, Workers};
use rcopt::opt::Pipeline;
use rcopt::testing::{End, GenerateOptions, Trace, generate};
use rcopt::text;

const MAX_STEPS: u64 = 200_000;

/// Alone, it has no closure, no deinit and no store to `items`.
const LIBRARY: &str = "
class Shelf { items: [i64] }
auto fn @visit(%shelf: &Shelf, %visitor: &fn() -> ()) -> (i64, i64) {
  %items = load %shelf, items
  call %visitor()
  %new_items = load %shelf, items
  %old_length = len %items %new_length = len %new_items
  ret %old_length, %new_length
}
auto fn @hold(%value: any) { print \"holding\" keep %value ret }
";

const CLIENT: &str = "
class Lock deinit @unlock {}
fn @unlock(%lock: &Lock) { print \"unlocked\" ret }
auto fn @append(%shelf: Shelf) { %items = load %shelf, items %items = push %items, 1 store %shelf, items, %items ret }
auto fn @main() {
  %empty = array i64() %shelf = new Shelf(%empty) %visitor = closure @append(%shelf)
  %old_length, %new_length = call @visit(%shelf, %visitor)
  print %old_length, %new_length
  %lock = new Lock() %value = erase %lock call @hold(%value)
  ret
}
";

#[test]
fn a_library_assumes_nothing_about_its_client() {
    let sandbox = Sandbox::with(&[("std.rcir", LIBRARY), ("main.rcir", CLIENT)]);
    sandbox.prints("rcopt opt --library std.rcir -o std.opt.rcir", "");
    for command in ["run -O0 main.rcir std.rcir", "run -O0 main.rcir std.opt.rcir", "run main.rcir std.opt.rcir"] {
        sandbox.prints(&format!("rcopt {command}"), "0 1\nholding\nunlocked\n");
    }
}

#[test]
fn the_unused_part_of_a_library_adds_no_code() {
    let unused = include_str!("../../corpus/programs/json.auto.rcir").replace("@main", "@unused_main");
    let client = "auto fn @main(%n: i64) { %twice = call @double_integer(%n) print %twice ret }";
    let used = "auto fn @double_integer(%n: i64) -> i64 { %twice = mul %n, 2 ret %twice }";
    let sandbox = Sandbox::with(&[("main.rcir", client), ("used.rcir", used), ("unused.rcir", &unused)]);
    let script = "rcopt opt --library used.rcir unused.rcir -o std.rcir; grep -q @unused_main std.rcir
        for library in used std; do
          rcopt build main.rcir $library.rcir -o $library; ./$library 21; size $library | awk 'END {print $1}' > $library.size
        done; cmp used.size std.size";
    sandbox.prints(script, "42\n42\n");
}

#[test]
fn a_library_with_an_exclusive_access_is_refused() {
    let library = "global @count: i64 = 0 fn @bump() { %n = begin_access @count end_access @count, %n ret }";
    let failed = Sandbox::with(&[("std.rcir", library)]).sh("rcopt opt --library std.rcir").with_status(1);
    assert!(failed.stderr.contains("ship this function's file as it is"), "{}", failed.stderr);
}

#[test]
fn a_library_that_takes_an_identity_is_refused() {
    let library = "fn @get_key(%text: &[i8]) -> i64 { %key = identity %text ret %key }";
    let failed = Sandbox::with(&[("std.rcir", library)]).sh("rcopt opt --library std.rcir").with_status(1);
    assert!(failed.stderr.contains("a library with `identity` cannot be optimized alone"), "{}", failed.stderr);
}

fn load_files(files: &[&str]) -> Module {
    let named: Vec<(&str, &[u8])> = files.iter().map(|text| ("input.rcir", text.as_bytes())).collect();
    text::load(&named, &Workers::default()).unwrap()
}

/// Splits `source` into a library and a client. The client has `@main`, and some functions that only the client names.
fn split_program(source: &str) -> (String, String) {
    let (mut library, mut client) = (source.to_owned(), String::new());
    let headers = source.lines().filter(|line| line.contains("fn @") && line.ends_with('{'));
    let (main, others): (Vec<&str>, Vec<&str>) = headers.partition(|header| header.contains("fn @main("));
    for header in main.into_iter().chain(others.into_iter().step_by(2)) {
        let start = library.find(header).unwrap();
        let end = start + library[start..].find("\n}\n").unwrap() + 3;
        let name = &header[header.find('@').unwrap()..header.find('(').unwrap()];
        if !library[..start].contains(name) && !library[end..].contains(name) {
            client.extend(library.drain(start..end));
        }
    }
    (library, client)
}

#[test]
fn a_generated_library_keeps_its_events_with_its_client() {
    let mut compared_count = 0;
    for seed in get_seeds(20) {
        let (library, client) = split_program(&generate(seed, &GenerateOptions::default()));
        assert!(client.contains("@main"), "seed {seed}");
        // Such a library is refused, and such a client can tell which of its values the library has made constants.
        if library.contains("begin_access") || library.contains("= identity") || client.contains("= identity") {
            continue;
        }
        let expected = Trace::of(&load_files(&[&client, &library]), &[], MAX_STEPS);
        let mut module = load_files(&[&library]);
        Pipeline::for_library().run(&mut module, &Workers::default()).unwrap();
        let mut combined = load_files(&[&client, &text::print(&module, &Workers::default())]);
        Pipeline::default().run(&mut combined, &Workers::default()).unwrap();
        if matches!(expected.end, End::Exit(_)) {
            compared_count += 1;
            assert_eq!(expected.difference(&Trace::of(&combined, &[], 2 * MAX_STEPS)), None, "seed {seed}");
        }
    }
    assert!(compared_count >= 5, "only {compared_count} programs were compared");
}

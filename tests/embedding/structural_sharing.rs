//! What the lowering does for trees that share nodes: comparisons skip identical parts, and drops work in batches.

use crate::sandbox::Sandbox;

/// `@equal` compares two terms, with `KEYS` as the instructions that compute `%is_same` from their keys.
const COMPARISON: &str = "
    data Term { Name(text: [i8]), Apply(key: i64, weight: f64, arguments: Terms) }
    data Terms { Nil, Cons(head: Term, tail: Terms) }
    auto fn @equal(%x: Term, %y: Term) -> bool { match %x { Name: ^name, Apply: ^apply }
    ^name: match %y { Name: ^names, _: ^no }
    ^names: %a = field %x, Name.text %b = field %y, Name.text %result = eq %a, %b ret %result
    ^apply: match %y { Apply: ^applies, _: ^no }
    ^applies: %k = field %x, Apply.key %l = field %y, Apply.key
      %v = field %x, Apply.weight %w = field %y, Apply.weight
      KEYS
      if %is_same, ^arguments, ^no
    ^arguments: %xs = field %x, Apply.arguments %ys = field %y, Apply.arguments
      %result = call @equal_lists(%xs, %ys) ret %result
    ^no: ret false }
    auto fn @equal_lists(%xs: Terms, %ys: Terms) -> bool { match %xs { Nil: ^nil, Cons: ^cons }
    ^nil: match %ys { Nil: ^yes, Cons: ^no }
    ^cons: match %ys { Nil: ^no, Cons: ^heads }
    ^heads: %x = field %xs, Cons.head %y = field %ys, Cons.head %result = call @equal(%x, %y) if %result, ^tails, ^no
    ^tails: %xs = field %xs, Cons.tail %ys = field %ys, Cons.tail %result = call @equal_lists(%xs, %ys) ret %result
    ^yes: ret true
    ^no: ret false }
    auto fn @main(%depth: i64) { %text = string \"x\" %term = make Term.Name(%text) %nil = make Terms.Nil br ^loop
    ^loop: %list = make Terms.Cons(%term, %nil) %list = make Terms.Cons(%term, %list) %depth = sub %depth, 1
      %float = convert f64 %depth %weight = div %float, %float
      %term = make Term.Apply(%depth, %weight, %list) switch %depth { 0: ^done, _: ^loop }
    ^done: %result = call @equal(%term, %term) print %result keep %term ret }";

fn create_comparison(keys: &str) -> Sandbox {
    Sandbox::with(&[("a.rcir", &COMPARISON.replace("KEYS", keys))])
}

#[test]
fn a_comparison_skips_identical_parts() {
    // Without the shortcut this would visit 2^100 nodes.
    for keys in ["%is_same = eq %k, %l", "%difference = xor %k, %l %is_same = le %difference, 0"] {
        create_comparison(keys).prints("rcopt build a.rcir -o a && (ulimit -t 20; ./a 100)", "true\n");
    }
}

#[test]
fn a_comparison_that_is_not_reflexive_or_has_events_is_not_skipped() {
    let cases = [
        ("%is_same = eq %v, %w", "false\n"),
        ("%is_same = lt %k, %l", "false\n"),
        ("%is_same = ne %k, 1", "false\n"),
        ("%is_same = eq %k, %l print %k", "0\n1\n1\ntrue\n"),
        ("%is_same = eq %k, %l %quotient = div 1, %k", "status 134\n"),
        ("%is_same = eq %k, %l %wrong = field %x, Name.text", "status 134\n"),
    ];
    for (keys, expected) in cases {
        let script = "rcopt build a.rcir -o a && (./a 2 || echo status $?) 2>/dev/null";
        create_comparison(keys).prints(script, expected);
    }
}

#[test]
fn a_comparison_that_may_not_end_is_not_skipped() {
    let has_shortcut = |arguments: &str| {
        let program = format!(
            "data List {{ Nil, Cons(head: i64, tail: List) }}
             fn @compare(%x: &List, %y: &List) -> i64 {{ match %x {{ Nil: ^end, Cons: ^more }}
             ^more: %xs = field %x, Cons.tail %ys = field %y, Cons.tail become @compare({arguments})
             ^end: ret 0 }}
             fn @main() {{ %order = call @compare(#(List: Nil), #(List: Nil)) print %order ret }}"
        );
        let ir = Sandbox::with(&[("a.rcir", &program)]).sh("rcopt emit -O0 a.rcir").with_status(0).stdout;
        let definition = ir.split("\ndefine ").find(|text| text.starts_with("internal i64 @\"rc:compare\"")).unwrap();
        definition.contains("icmp eq ptr")
    };
    assert_eq!(["%xs, %ys", "%x, %y", "%xs, %y"].map(has_shortcut), [true, false, false]);
}

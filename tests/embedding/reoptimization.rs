//! The output of `rcopt opt` as an input: it keeps its events, and optimizes as well as its source.

use crate::get_seeds;
use rcopt::ir::{Module, Workers};
use rcopt::opt::{Pipeline, Plan};
use rcopt::testing::{Check, Checker, End, GenerateOptions, Trace, generate};
use rcopt::text;

const MAX_STEPS: u64 = 100_000;
/// The arguments of corpus programs are cut down to this, so that most finish within `MAX_STEPS`.
const MAX_ARGUMENT: i64 = 6;

fn load_module(source: &str) -> Module {
    text::load(&[("input.rcir", source.as_bytes())], &Workers::default()).unwrap()
}

fn optimize_text(source: &str) -> String {
    let mut module = load_module(source);
    Pipeline::default().run(&mut module, &Workers::default()).unwrap();
    text::print(&module, &Workers::default())
}

/// Returns how `actual` is worse than `expected`, if it is.
fn find_regression(expected: &Trace, actual: &Trace) -> Option<String> {
    let get_costs = |Trace { counts, .. }: &Trace| [counts.retains, counts.allocations, counts.copying_updates];
    let (limits, costs) = (get_costs(expected), get_costs(actual));
    if costs.iter().zip(limits).any(|(&cost, limit)| cost > limit) {
        return Some(format!("retains, allocations and copying updates are {costs:?}, not {limits:?}"));
    }
    if actual.peak_frames > expected.peak_frames + 2 {
        return Some(format!("the depth of calls is {}, not {}", actual.peak_frames, expected.peak_frames));
    }
    expected.difference(actual)
}

#[test]
fn a_second_optimization_costs_the_corpus_nothing() {
    let (mut failures, mut compared_count) = (Vec::new(), 0);
    for directory in ["exact", "pairs", "calls", "memory", "programs"] {
        for entry in std::fs::read_dir(format!("{}/corpus/{directory}", env!("CARGO_MANIFEST_DIR"))).unwrap() {
            let path = entry.unwrap().path();
            if path.extension().is_none_or(|extension| extension != "rcir") {
                continue;
            }
            let source = std::fs::read_to_string(&path).unwrap();
            let args = source.lines().find_map(|line| line.strip_prefix("// args:")).unwrap_or_default();
            let args: Vec<i64> = args.split_whitespace().map(|arg| MAX_ARGUMENT.min(arg.parse().unwrap())).collect();
            let once = optimize_text(&source);
            let twice = load_module(&optimize_text(&once));
            let expected = Trace::of(&load_module(&once), &args, MAX_STEPS);
            // The others need C or more steps, and only have to verify.
            if matches!(expected.end, End::Exit(_) | End::Trap(_)) {
                compared_count += 1;
                if let Some(regression) = find_regression(&expected, &Trace::of(&twice, &args, 2 * MAX_STEPS)) {
                    failures.push(format!("{}: {regression}", path.display()));
                }
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(compared_count >= 80, "only {compared_count} programs ran to their end");
}

#[test]
fn a_second_optimization_keeps_the_events_of_generated_programs() {
    for seed in get_seeds(20) {
        let source = generate(seed, &GenerateOptions { externs: true, ..GenerateOptions::default() });
        let once = load_module(&optimize_text(&source));
        if let Err(violation) = Checker::default().check(&Check::Optimize(Plan::default()), &once) {
            panic!("seed {seed}: {violation}");
        }
    }
}

const LIBRARY: &str = "
data List { Nil, Cons(head: i64, tail: List) }
class Shelf { items: [i64] }
export auto fn @add_item(%shelf: &Shelf, %item: i64) {
  %items = load %shelf, items %items = push %items, %item store %shelf, items, %items ret
}
export auto fn @get_items(%shelf: &Shelf) -> [i64] { %items = load %shelf, items ret %items }
export auto fn @push_to_row(%rows: &[[i64]], %item: i64) -> [[i64]] {
  %row = get %rows, 0 %row = push %row, %item %new = set %rows, 0, %row ret %new
}
export auto fn @double(%list: &List) -> List {
  match %list { Nil: ^end, Cons: ^more }
^end:
  %nil = make List.Nil ret %nil
^more:
  %head = field %list, Cons.head %tail = field %list, Cons.tail %head = mul %head, 2
  %rest = call @double(%tail) %new = make List.Cons(%head, %rest) ret %new
}
";

const CLIENT: &str = "
auto fn @main(%n: i64) {
  %empty = array i64() %shelf = new Shelf(%empty) %row = array i64(%n) %rows = array [i64](%row) %list = make List.Nil
  br ^loop
^loop:
  call @add_item(%shelf, %n)
  %rows = call @push_to_row(%rows, %n)
  %list = make List.Cons(%n, %list)
  %list = call @double(%list)
  %n = sub %n, 1 %again = gt %n, 0
  if %again, ^loop, ^done
^done:
  %items = call @get_items(%shelf) %item_count = len %items
  %row = get %rows, 0 %row_length = len %row %head = field %list, Cons.head
  print %item_count, %row_length, %head
  ret
}
";

/// Its `take` lets the object be freed before the `refill`, so it has no equivalent with `load` and `store`.
const EARLY_RELEASE: &str = "
class Lock deinit @unlock {}
class Door { lock: Lock }
fn @unlock(%lock: &Lock) { print \"unlocked\" ret }
export fn @replace_lock(%door: &Door) {
  %old = take %door, lock destroy %old print \"replacing\" %new = new Lock() refill %door, lock, %new ret
}
";

fn trace_optimized(source: &str) -> Trace {
    Trace::of(&load_module(&optimize_text(source)), &[50], MAX_STEPS)
}

#[test]
fn a_client_of_an_optimized_library_costs_no_more_than_with_its_source() {
    let expected = trace_optimized(&format!("{LIBRARY}{CLIENT}"));
    assert_eq!((&expected.output[..], expected.counts.copying_updates), (&b"50 51 2\n"[..], 0));
    let actual = trace_optimized(&format!("{}{CLIENT}", optimize_text(LIBRARY)));
    assert_eq!(find_regression(&expected, &actual), None);
}

#[test]
fn a_body_that_must_stay_explicit_leaves_the_rest_to_the_optimizer() {
    let client =
        CLIENT.replace("  br ^loop", "%lock = new Lock() %door = new Door(%lock) call @replace_lock(%door) br ^loop");
    let trace = trace_optimized(&format!("{EARLY_RELEASE}{LIBRARY}{client}"));
    assert_eq!(String::from_utf8_lossy(&trace.output), "unlocked\nreplacing\nunlocked\n50 51 2\n");
    assert_eq!(trace.counts.copying_updates, 0);
}

//! Each remedy in `docs/explain.md` works: after it, the note is gone and the program does less.

use super::{collect_notes, optimized};
use rcopt::interp;
use std::collections::BTreeSet;

const DECLARATIONS: &str = "
    class Bag { items: [i64] }
    class Lock deinit @unlock { name: [i8] }
    data Pair { Of(left: [i64], right: [i64]) }
    data List { Nil, Cons(head: [i64], tail: List) }
    extern fn @consume([i64])
    extern fn @consume_lock(Lock)
    extern fn @run_c()
    extern leaf fn @create_lock() -> Lock
    fn @unlock(%lock: &Lock) { print 0 ret }
    export auto fn @clear(%bag: &Bag, %items: [i64]) { store %bag, items, %items ret }
    export noinline auto fn @print_size(%bag: &Bag) { %items = load %bag, items %n = len %items print %n ret }
    noinline auto fn @print_first(%items: &[i64]) { %x = get %items, 0 print %x ret }";

/// The words of a remedy in the manual, the reason, a function that has it, and the edits that apply the remedy.
type Remedy = (&'static str, &'static str, &'static str, &'static [[&'static str; 2]]);

const STATIC_REMEDIES: &[Remedy] = &[
    (
        "Move the later use up",
        "used-again",
        "(%items: [i64]) { call @consume(%items) call @print_first(%items) ret }",
        &[["call @consume(%items) call @print_first(%items)", "call @print_first(%items) call @consume(%items)"]],
    ),
    (
        "Make the parameter owned",
        "caller-keeps",
        "(%items: &[i64]) -> [i64] { ret %items }",
        &[["%items: &[i64]) ->", "%items: [i64]) ->"]],
    ),
    (
        "Put it back on every path",
        "stays-in",
        "(%bag: &Bag, %flag: bool) { %a = load %bag, items %a = push %a, 1 call @print_first(%a)
           if %flag, ^yes, ^no ^yes: store %bag, items, %a ret ^no: ret }",
        &[["^no: ret", "^no: store %bag, items, %a ret"]],
    ),
    (
        "before anything else reads it",
        "stays-in",
        "(%bag: &Bag) { %a = load %bag, items %a = push %a, 1 call @print_first(%a) call @print_size(%bag) store %bag, items, %a ret }",
        &[["call @print_size(%bag) store %bag, items, %a", "store %bag, items, %a call @print_size(%bag)"]],
    ),
    (
        "`swap`",
        "stays-in",
        "(%bag: &Bag) -> [i64] { %a = load %bag, items ret %a }",
        &[["%a = load %bag, items", "%empty = array i64() %a = swap %bag, items, %empty"]],
    ),
    (
        "`begin_access`",
        "stays-in",
        "(%bag: &Bag) { %a = load %bag, items %a = push %a, 1 call @print_first(%a) call @run_c() store %bag, items, %a ret }",
        &[
            ["%a = load %bag", "%a = begin_access %bag"],
            ["store %bag, items, %a ret", "end_access %bag, items, %a ret"],
        ],
    ),
    (
        "`unpack`",
        "held-by",
        "(%pair: Pair) -> Pair { %left = field %pair, Of.left call @consume(%left) ret %pair }",
        &[
            ["%left = field %pair, Of.left", "%left, %right = unpack %pair, Of"],
            ["ret %pair", "%empty = array i64() %pair = make Pair.Of(%empty, %right) ret %pair"],
        ],
    ),
    (
        "`pop`",
        "held-by",
        "(%rows: [[i64]]) -> [[i64]] { %n = len %rows %n = sub %n, 1 %row = get %rows, %n call @consume(%row) ret %rows }",
        &[["%row = get %rows, %n", "%rows, %row = pop %rows"]],
    ),
    (
        "`exchange`",
        "held-by",
        "(%rows: [[i64]]) -> [[i64]] { %row = get %rows, 0 call @consume(%row) ret %rows }",
        &[["%row = get %rows, 0", "%empty = array i64() %rows, %row = exchange %rows, 0, %empty"]],
    ),
    (
        "Finish with it first",
        "overwritten",
        "(%bag: &Bag) { %a = load %bag, items call @run_c() call @print_first(%a) ret }",
        &[["call @run_c() call @print_first(%a)", "call @print_first(%a) call @run_c()"]],
    ),
    (
        "Declare the extern `leaf`",
        "overwritten",
        "(%bag: &Bag) { %a = load %bag, items call @run_c() call @print_first(%a) ret }",
        &[["extern fn @run_c", "extern leaf fn @run_c"]],
    ),
    (
        "`keep` the holder for longer",
        "outlives-lender",
        "() { %lock = call @create_lock() %name = load %lock, name print %name ret }",
        &[["print %name", "print %name keep %lock"]],
    ),
    (
        "Release it sooner",
        "dies-later",
        "() { %lock = call @create_lock() call @consume_lock(%lock) print 1 keep %lock ret }",
        &[["keep %lock", ""]],
    ),
    (
        "Release it sooner",
        "noticeable",
        "() { %lock = call @create_lock() print 1 keep %lock ret }",
        &[["print 1 keep %lock", "keep %lock print 1"]],
    ),
    (
        "Use it before the paths merge",
        "merges",
        "(%items: &[i64], %flag: bool, %n: i64) { if %flag, ^old, ^new ^old: %a = copy %items br ^join
           ^new: %a = fill %n, 0 br ^join ^join: call @print_first(%a) ret }",
        &[["^join: call @print_first(%a)", "^join:"], ["br ^join", "call @print_first(%a) br ^join"]],
    ),
    (
        "Only borrow the holder",
        "shared-holder",
        "(%list: List, %n: i64) { %head = field %list, Cons.head %new = fill %n, 0 call @consume(%new) call @print_first(%head) ret }",
        &[["%list: List,", "%list: &List,"]],
    ),
    (
        "Pass it only as borrowed",
        "escapes",
        "(%n: i64) { %a = array i64(%n, %n) call @consume(%a) ret }",
        &[["call @consume(%a)", "call @print_first(%a)"]],
    ),
];

/// Their notes stay, since only a run shows the difference. Each has the body of `@main`.
const DYNAMIC_REMEDIES: &[Remedy] = &[
    (
        "Pass the last reference",
        "from-caller",
        "%a = fill %n, 1 %b = call @update(%a) call @print_first(%b) call @print_first(%a)",
        &[["%b = call @update(%a) call @print_first(%b) call @print_first(%a)", "call @print_first(%a) %b = call @update(%a) call @print_first(%b)"]],
    ),
    (
        "`reserve` the final length",
        "grows",
        "%a = fill 1, %n br ^loop ^loop: %a = push %a, %n %length = len %a %again = lt %length, %n if %again, ^loop, ^done
         ^done: call @print_first(%a)",
        &[["br ^loop", "%a = reserve %a, %n br ^loop"]],
    ),
];

fn apply_edits(source: &str, edits: &[[&str; 2]]) -> String {
    edits.iter().fold(source.to_owned(), |source, [old, new]| {
        assert!(source.contains(old), "`{old}` is not in {source}");
        source.replace(old, new)
    })
}

#[test]
fn each_remedy_removes_its_note_and_adds_no_retain() {
    for &(remedy, reason, function, edits) in STATIC_REMEDIES {
        let source = format!("{DECLARATIONS}\nexport auto fn @test{function}");
        let [before, after] = [source.clone(), apply_edits(&source, edits)].map(|source| {
            let module = optimized(&source);
            let notes = collect_notes(&module).into_iter().filter(|(func, _)| module.decls.funcs[*func].name == "test");
            notes.map(|(_, note)| note).collect::<Vec<_>>()
        });
        assert!(before.iter().any(|note| note.reason == Some(reason)), "{remedy}: {before:#?}");
        let is_remaining = |note: &&rcopt::explain::Note| note.reason == Some(reason) || note.kind.name() == "retain";
        assert_eq!(after.iter().find(is_remaining), None, "{remedy}");
    }
}

#[test]
fn each_remedy_for_a_conditional_cost_lowers_the_allocations() {
    for &(remedy, reason, body, edits) in DYNAMIC_REMEDIES {
        let source = format!(
            "noinline auto fn @print_first(%items: &[i64]) {{ %x = get %items, 0 print %x ret }}
            export noinline auto fn @update(%items: [i64]) -> [i64] {{ %items = set %items, 0, 2 ret %items }}
            auto fn @main(%n: i64) {{ {body} ret }}"
        );
        let modules = [source.clone(), apply_edits(&source, edits)].map(|source| optimized(&source));
        assert!(collect_notes(&modules[0]).iter().any(|(_, note)| note.reason == Some(reason)), "{remedy}");
        let [before, after] =
            modules.map(|module| interp::run(&module, &[100], &mut Vec::new(), &Default::default()).counts);
        assert!(
            after.allocations < before.allocations && after.copying_updates == 0,
            "{remedy}: {before:?}, {after:?}"
        );
    }
}

#[test]
fn the_manual_gives_exactly_the_tested_remedies() {
    let page = std::fs::read_to_string("docs/explain.md").unwrap();
    let table = page.split_once("| reason | meaning | remedy |\n").unwrap().1.lines().skip(1);
    let mut documented = BTreeSet::new();
    for row in table.take_while(|row| row.starts_with('|')) {
        let cells: Vec<&str> = row.split('|').map(str::trim).collect();
        let reasons: Vec<&str> = cells[1].split(", ").map(|reason| reason.trim_matches('`')).collect();
        let cases = STATIC_REMEDIES.iter().chain(DYNAMIC_REMEDIES).filter(|case| reasons.contains(&case.1));
        let phrases: Vec<&str> = cases.map(|case| case.0).collect();
        for sentence in cells[3].split(". ").filter(|sentence| !sentence.is_empty()) {
            assert!(phrases.iter().any(|phrase| sentence.contains(phrase)), "no test applies: {sentence}");
        }
        documented.extend(phrases.into_iter().filter(|phrase| cells[3].contains(phrase)));
    }
    assert_eq!(documented, STATIC_REMEDIES.iter().chain(DYNAMIC_REMEDIES).map(|case| case.0).collect());
}

//! Reasons are true: removing the cause that a note names removes the retain, or changes its reason.
//!
//! Each program has one planted cause among similar lines that are harmless, in each of several control-flow shapes.
//! The test deletes the line that the note blames, not the one that was planted.

use super::{collect_notes, get_line, optimized};
use rcopt::analysis::{Cfg, UseDef};
use rcopt::explain::{Kind, Note};
use rcopt::ir::{FuncId, Module};
use std::collections::BTreeSet;

const DECLARATIONS: &str = "\
class Item { count: i64 }
class Holder { item: Item, items: [Item], spare: Item }
class Root { holder: Holder, total: i64 }
class Guard deinit @reset_at_deinit { root: Root }
data Pair { Of(left: [i8], right: [i8]) }
extern fn @run_c()
extern leaf fn @run_leaf()
extern leaf fn @create_holder() -> Holder
extern leaf fn @create_text() -> [i8]
extern fn @consume_text([i8])
auto fn @get_holder(%root: &Root) -> Holder { %holder = load %root, holder ret %holder }
noinline auto fn @count_call(%root: &Root) { store %root, total, 1 ret }
noinline auto fn @print_text(%text: &[i8]) { print %text ret }
auto fn @reset_inlined(%root: &Root) {
  %holder = call @create_holder()
  store %root, holder, %holder
  ret
}
export noinline auto fn @reset(%root: &Root) { %holder = call @create_holder() store %root, holder, %holder ret }
noinline auto fn @reset_indirectly(%root: &Root) { call @reset(%root) call @run_leaf() ret }
auto fn @reset_at_deinit(%guard: &Guard) { %root = load %guard, root call @reset(%root) ret }
";

/// Code around `CAUSE`, which is on a line of its own.
const CONTEXTS: [&str; 5] = [
    "CAUSE",
    "if %flag, ^then, ^join\n^then:\nCAUSE\nbr ^join\n^join:",
    "if %flag, ^then, ^else\n^then:\nCAUSE\nbr ^join\n^else:\ncall @run_leaf()\nbr ^join\n^join:",
    "%i = copy %n\nbr ^loop\n^loop:\nCAUSE\n%i = sub %i, 1\n%again = gt %i, 0\nif %again, ^loop, ^done\n^done:",
    "%i = copy %n\nbr ^loop\n^loop:\nif %flag, ^then, ^next\n^then:\nCAUSE\nbr ^next\n^next:\n%i = sub %i, 1
     %again = gt %i, 0\nif %again, ^loop, ^done\n^done:",
];

fn format_program(body: &str) -> String {
    format!("{DECLARATIONS}export auto fn @test(%root: &Root, %flag: bool, %n: i64) {{\n{body}\nret\n}}")
}

/// Returns the retain notes on `@test`.
fn collect_retains(module: &Module) -> Vec<Note> {
    let is_selected =
        |(func, note): &(FuncId, Note)| module.decls.funcs[*func].name == "test" && note.kind == Kind::Retain;
    collect_notes(module).into_iter().filter(is_selected).map(|(_, note)| note).collect()
}

/// Checks that `source` has a retain for `reason`, and none once the line whose label contains `caption` is deleted.
#[track_caller]
fn check_blamed_line(source: &str, reason: &str, caption: &str) {
    let module = optimized(source);
    let retains = collect_retains(&module);
    let labels = retains.iter().filter(|note| note.reason == Some(reason)).flat_map(|note| &note.evidence);
    let blamed_lines: BTreeSet<u32> =
        labels.filter(|label| label.message.contains(caption)).map(|label| get_line(&module, label.pos)).collect();
    assert!(
        !blamed_lines.is_empty() && retains.iter().all(|note| note.reason != Some("merges")),
        "{retains:#?}\n{source}"
    );
    for blamed_line in blamed_lines {
        let mut lines: Vec<&str> = source.lines().collect();
        lines[blamed_line as usize - 1] = "";
        let remaining = collect_retains(&optimized(&lines.join("\n")));
        assert!(
            remaining.len() < retains.len() && remaining.iter().all(|note| note.reason != Some(reason)),
            "without line {blamed_line}: {remaining:#?}\n{source}"
        );
    }
}

#[test]
fn deleting_the_blamed_write_removes_the_retain() {
    let reads = [
        "%holder = load %root, holder\n%item = load %holder, item",
        "%holder = call @get_holder(%root)\n%items = load %holder, items\n%item = get %items, 0",
    ];
    let writes = [
        "%other = call @create_holder() store %root, holder, %other",
        "call @reset(%root)",
        "call @reset_inlined(%root)",
        "call @reset_indirectly(%root)",
        "call @run_c()",
    ];
    for read in reads {
        for context in CONTEXTS {
            for write in writes {
                let middle = context.replace("CAUSE", &format!("call @count_call(%root)\n{write}\ncall @run_leaf()"));
                let source = format_program(&format!("{read}\n{middle}\n%count = load %item, count\nprint %count"));
                check_blamed_line(&source, "overwritten", "this may write `Root.holder`");
            }
        }
    }
}

#[test]
fn deleting_the_blamed_use_removes_the_retain() {
    let definitions = [
        "%text = call @create_text()",
        // A field of a dead value could be moved out, so its holder is not the cause.
        "%pair = call @create_pair()\n%text = field %pair, Of.left",
    ];
    let consumers = ["call @consume_text(%text)", "%longer = push %text, 33\nprint %longer"];
    for definition in definitions {
        for consumer in consumers {
            for context in CONTEXTS {
                let middle = context.replace("CAUSE", "call @run_leaf()\ncall @print_text(%text)");
                let source = format_program(&format!("{definition}\n{consumer}\n{middle}"));
                let source = format!("{source}\nextern leaf fn @create_pair() -> Pair");
                check_blamed_line(&source, "used-again", "is used again");
            }
        }
    }
}

#[test]
fn deleting_the_blamed_consumer_of_a_borrow_source_removes_the_retain() {
    // The other contexts have a call that may allocate, before which the dead array would be released anyway.
    for context in &CONTEXTS[..2] {
        let middle = context.replace("CAUSE", "call @consume_texts(%texts)");
        let body = format!("%texts = call @create_texts()\n%text = get %texts, 0\n{middle}\nprint %text");
        let externs = "extern leaf fn @create_texts() -> [[i8]]\nextern fn @consume_texts([[i8]])";
        check_blamed_line(&format!("{}\n{externs}", format_program(&body)), "outlives-lender", "is consumed");
    }
}

#[test]
fn deleting_the_blamed_release_removes_the_retain() {
    let body = "%guard = call @create_guard()\ncall @consume_guard(%guard)\nprint 1\nkeep %guard";
    let externs = "extern leaf fn @create_guard() -> Guard\nextern fn @consume_guard(Guard)";
    check_blamed_line(&format!("{}\n{externs}", format_program(body)), "dies-later", "it is released");
}

#[test]
fn a_write_is_not_blamed_for_a_value_that_was_not_read_through_it() {
    let source = format!(
        "{DECLARATIONS}export auto fn @test(%root: &Root, %holder: &Holder, %n: i64) {{
          %current = copy %holder
          br ^loop
        ^loop:
          %item = load %current, item
          %count = load %item, count
          %current = load %root, holder
          call @reset(%root)
          %again = gt %count, 0
          if %again, ^loop, ^done
        ^done:
          ret
        }}"
    );
    let module = optimized(&source);
    let get_name = |note: &Note| note.message.split('`').nth(1).unwrap().to_owned();
    let reasons: Vec<_> = collect_retains(&module).iter().map(|note| (get_name(note), note.reason.unwrap())).collect();
    assert_eq!(reasons, [("%holder".to_owned(), "merges"), ("%current".to_owned(), "overwritten")]);
}

#[test]
fn an_update_does_not_blame_a_copy_on_another_path() {
    let source = "extern fn @consume([i64])
        export auto fn @test(%flag: bool, %n: i64) -> [i64] {
          %items = fill %n, 0
          if %flag, ^share, ^update
        ^share:
          call @consume(%items)
          ret %items
        ^update:
          %items = set %items, 0, 1
          ret %items
        }";
    let kinds: Vec<Kind> = collect_notes(&optimized(source)).iter().map(|(_, note)| note.kind).collect();
    assert!(kinds.contains(&Kind::Retain) && !kinds.contains(&Kind::Update), "{kinds:?}");
}

#[test]
fn a_shared_holder_does_not_blame_the_copy_of_an_empty_variant() {
    let module = optimized(&std::fs::read_to_string("corpus/programs/versions.auto.rcir").unwrap());
    let notes = collect_notes(&module).into_iter().filter(|(_, note)| note.reason == Some("shared-holder"));
    let messages: Vec<String> = notes.map(|(_, note)| note.message).collect();
    assert!(
        !messages.is_empty() && messages.iter().all(|message| !message.contains("it is retained on")),
        "{messages:?}"
    );
}

#[test]
fn only_data_that_has_a_cell_is_said_to_allocate() {
    let source = "data Point { At(x: i64, y: i64) }  data List { Nil, Cons(head: Point, tail: List) }
        export auto fn @test(%x: i64, %tail: List) -> List {
          %point = make Point.At(%x, %x)
          %list = make List.Cons(%point, %tail)
          ret %list
        }";
    let notes = collect_notes(&optimized(source));
    let costs: Vec<&str> =
        notes.iter().filter(|(_, note)| note.kind.is_cost()).map(|(_, note)| &*note.message).collect();
    assert_eq!(costs, ["this `make` allocates `List.Cons`: it is returned on line 5"]);
}

/// Checks against the code of `module` that each retain which blames another path into a block is passed to a block
/// parameter, and that some other argument of that parameter is owned for another reason. Returns how many there are.
pub fn check_merge_reasons(module: &Module, notes: &[(FuncId, Note)], seed: u64) -> usize {
    let is_merge = |note: &Note| note.kind == Kind::Retain && note.reason == Some("merges");
    let merges: Vec<_> = notes.iter().filter(|(_, note)| is_merge(note)).collect();
    for (func, note) in &merges {
        let body = &module.bodies[*func];
        let (use_def, cfg) = (UseDef::new(body), Cfg::new(body));
        let usage = use_def.get_uses(note.result.unwrap()).iter().find(|usage| usage.edge_index.is_some());
        let usage = usage.unwrap_or_else(|| panic!("seed {seed}: no edge passes the result of {note:?}"));
        let target = body.blocks[usage.point.block].edges[usage.edge_index.unwrap() as usize].to;
        let mut args = cfg.preds(target).iter().map(|edge| edge.get(body).args[usage.operand_index as usize]);
        let is_merge_copy = |arg| merges.iter().any(|(owner, other)| owner == func && other.result == Some(arg));
        assert!(args.any(|arg| body.is_owned(arg) && !is_merge_copy(arg)), "seed {seed}: {note:?}");
    }
    merges.len()
}

/// Checks that some note on `source` has the message `expected`.
#[track_caller]
fn check_message(source: &str, expected: &str) {
    let messages: Vec<String> = collect_notes(&optimized(source)).into_iter().map(|(_, note)| note.message).collect();
    assert!(messages.iter().any(|message| message == expected), "{messages:#?}");
}

#[test]
fn a_later_use_is_an_instruction_and_not_a_jump() {
    let source = "export auto fn @f(%text: [i8], %other: [i8], %flag: bool) -> [i8] {
          %longer = push %text, 1
          if %flag, ^replace, ^join
        ^replace:
          %text = copy %other
          br ^join
        ^join:
          print %text
          ret %longer }";
    check_message(source, "this `push` copies `%text`: it is used again on line 8");
}

#[test]
fn a_later_use_in_an_inlined_loop_is_the_call() {
    let source = "data List { Nil, Cons(tail: List) }
        auto fn @walk(%list: List) {
          match %list { Nil: ^done, Cons: ^more }
        ^more:
          %tail = field %list, Cons.tail
          print 1
          become @walk(%tail)
        ^done:
          ret }
        export auto fn @f(%list: List) {
          %longer = make List.Cons(%list)
          call @consume(%longer)
          call @walk(%list)
          ret }
        extern fn @consume(List)";
    check_message(source, "`%list` is retained: it is used again on line 13");
}

#[test]
fn a_borrow_source_is_consumed_by_an_instruction_and_not_by_a_jump() {
    let source = "export auto fn @f(%rows: [[i8]], %other: &[i8], %n: i64) -> [[i8]] {
          %row = get %rows, 0
          br ^loop
        ^loop:
          %rows = set %rows, %n, %other
          print %row
          %n = sub %n, 1
          switch %n { 0: ^done, _: ^loop }
        ^done:
          ret %rows }";
    check_message(source, "`%row` is retained: it outlives `%rows`, which is consumed on line 5");
}

#[test]
fn a_call_whose_base_cases_are_inlined_keeps_its_line() {
    let source = "data Tree { Leaf, Node(left: Tree, right: Tree) }
        export auto fn @grow(%tree: Tree, %n: i64) -> Tree {
          switch %n { 0: ^done, _: ^more }
        ^done:
          ret %tree
        ^more:
          %n = sub %n, 1
          %tree = call @grow(%tree, %n)
          %node = make Tree.Node(%tree, %tree)
          %tree = call @grow(%node, %n)
          print %n
          ret %tree }";
    check_message(source, "this `make` allocates `Tree.Node`: it is consumed by `@grow` on line 10");
}

#[test]
fn a_cast_is_retained_for_the_write_that_ended_the_loan_of_its_operand() {
    let source = "class Widget deinit @close {} class Panel: Widget { items: [Widget] }
        fn @close(%widget: &Widget) { print 1 ret }
        extern fn @run_c()
        export auto fn @f(%root: &Panel, %item: Widget) {
          %siblings = load %root, items
          %widget = get %siblings, 0
          %panel = cast Panel %widget
          call @run_c()
          %items = load %panel, items
          %items = set %items, 0, %item
          store %panel, items, %items
          keep %widget
          ret }";
    check_message(
        source,
        "`%panel` is retained: the call of `@run_c` on line 8 may overwrite `Panel.items`, which holds it",
    );
}

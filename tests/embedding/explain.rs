//! `explain`, profiles, leaks, graphs and the report.

mod causes;
mod codes;
mod profiles;
mod readability;
mod remedies;

use crate::sandbox::Sandbox;
use rcopt::explain::{Explainer, Kind, Note, REASONS};
use rcopt::ir::{FuncId, Module, Pos, Workers};
use rcopt::opt::Pipeline;
use rcopt::testing::{GenerateOptions, generate};
use serde_json::{Value, json};

/// Copies its array in each iteration, and has names that mean something in HTML, JSON and Graphviz.
const AWKWARD: &str = r#"
class Holder { item: [i8] }

export noinline auto fn @"</script><img src=x>"(%"<!--\"&amp;": &Holder, %rows: &[[i8]]) {
  %row = get %rows, 0
  br ^"<b>"
^"<b>":
  print "</script>%row", %row
  store %"<!--\"&amp;", item, %row !"a <i>.x":4:2
  ret
}

auto fn @main(%n: i64) {
  %items = array i64()
  br ^loop
^loop:
  %longer = push %items, %n !"main.x":7:3
  %first = get %longer, 0
  %same = call @ends(%items, %longer) !"main.x":8:3
  %items = copy %longer
  %n = sub %n, 1
  %again = gt %n, 0
  if %again, ^loop, ^done
^done:
  ret
}

export noinline auto fn @ends(%a: &[i64], %b: &[i64]) -> bool {
  %m = len %a
  %x = get %b, %m
  print %x
  ret true
}
"#;

fn awkward() -> Sandbox {
    Sandbox::with(&[("a.rcir", AWKWARD)])
}

fn optimized(source: &str) -> Module {
    let mut module = rcopt::text::load(&[("a.rcir", source.as_bytes())], &Workers::default()).unwrap();
    Pipeline::default().remarks(true).run(&mut module, &Workers::default()).unwrap();
    module
}

/// Returns every note on `module`, each with its function.
fn collect_notes(module: &Module) -> Vec<(FuncId, Note)> {
    let explainer = Explainer::new(module);
    module.defined().flat_map(|(func, _)| explainer.notes(func).into_iter().map(move |note| (func, note))).collect()
}

fn get_line(module: &Module, pos: Pos) -> u32 {
    module.decls.sources.locate(pos).unwrap().line
}

#[test]
fn every_note_on_a_generated_program_has_a_listed_and_consistent_reason() {
    let (mut retain_count, mut merge_count) = (0, 0);
    for seed in crate::get_seeds(70) {
        let module = optimized(&generate(seed, &GenerateOptions { externs: true, ..GenerateOptions::default() }));
        let notes = collect_notes(&module);
        for (_, note) in &notes {
            let [_, kinds, _] = REASONS.iter().find(|[name, ..]| Some(*name) == note.reason).unwrap();
            assert!(kinds.contains(note.kind.name()), "seed {seed}: {note:?}");
            assert_ne!(note.reason, Some("too-tangled"), "seed {seed}: {note:?}");
        }
        for (func, body) in module.defined() {
            for copy in body.all_insts().filter(|inst| inst.is_retain(body)) {
                let is_its_note = |note: &Note| match note.kind {
                    Kind::Retain => note.result == Some(copy.results[0]),
                    _ => note.pos == copy.pos && note.message.contains("holds no reference"),
                };
                assert!(notes.iter().any(|(owner, note)| *owner == func && is_its_note(note)), "seed {seed}: {copy:?}");
                retain_count += 1;
            }
        }
        merge_count += causes::check_merge_reasons(&module, &notes, seed);
    }
    assert!(retain_count > 100 && merge_count > 10, "{retain_count} retains, {merge_count} at merges");
}

/// `SNAPSHOTS=overwrite` rewrites the file, whose every line must then be checked against its case.
#[test]
fn each_copy_that_stays_in_the_exact_cases_has_its_true_cause() {
    let mut paths: Vec<_> = std::fs::read_dir("corpus/exact").unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "rcir"));
    paths.sort();
    let mut listing = String::new();
    let is_listed = |note: &Note| matches!(note.kind, Kind::Retain | Kind::Update | Kind::Pinned);
    for path in paths {
        let module = optimized(&std::fs::read_to_string(&path).unwrap());
        let explainer = Explainer::new(&module);
        for note in module.defined().flat_map(|(func, _)| explainer.notes(func)).filter(is_listed) {
            let (case, line) =
                (path.file_stem().unwrap().display(), module.decls.sources.locate(note.pos).unwrap().line);
            listing += &format!("{case}:{line}: {}\n", note.message);
        }
    }
    snapbox::assert_data_eq!(listing, snapbox::Data::read_from("corpus/exact/reasons.txt".as_ref(), None).raw());
}

/// The messages of one kind about a function with this body.
fn messages(kind: Kind, body: &str) -> Vec<String> {
    let module = optimized(&format!(
        "class Bag {{ items: [i64], rows: [[i64]] }}
        noinline auto fn @size(%b: &Bag) -> i64 {{ %a = load %b, items  %n = len %a  ret %n }}
        export auto fn @f(%b: &Bag, %c: bool) {{\n{body} }}"
    ));
    let (func, _) = module.defined().find(|&(func, _)| module.decls.funcs[func].name == "f").unwrap();
    Explainer::new(&module).notes(func).into_iter().filter(|note| note.kind == kind).map(|note| note.message).collect()
}

#[test]
fn an_update_that_copies_says_what_kept_it_from_working_in_place() {
    let cases = [
        (
            "%a = load %b, items  %a = push %a, 1  %x = get %a, 0  print %x  %n = call @size(%b)  print %n  store %b, items, %a  ret",
            "the call of `@size` on this line may access it first",
        ),
        (
            "%a = load %b, items  %a = push %a, 1  %x = get %a, 0  print %x  if %c, ^yes, ^no  ^yes: store %b, items, %a  ret  ^no:\n ret",
            "a path reaches the `ret` on line 5 without replacing it",
        ),
        (
            "%all = load %b, rows  %a = get %all, 0  %a = push %a, 1  %other = get %all, 1  %n = len %other  print %n
             %all = set %all, 0, %a  store %b, rows, %all  ret",
            "the `get` on this line uses the array first",
        ),
    ];
    for (body, cause) in cases {
        let updates = messages(Kind::Update, body);
        assert!(updates[0].ends_with(&format!("still holds it, and {cause}")), "{updates:?}");
    }
}

#[test]
fn a_load_whose_retain_only_moved_is_not_called_removed() {
    let body = "%a = load %b, items  %rows = array [i64](%a)  store %b, rows, %rows  ret";
    assert_eq!((messages(Kind::Retain, body).len(), messages(Kind::Removed, body)), (1, vec![]));
}

#[test]
fn a_closure_that_c_may_hold_is_reported_as_observed() {
    let source = "export fn @f(%p: ptr) { %c = acquire fn() %p  print 1  destroy %c  ret }";
    let listing = Sandbox::with(&[("a.rcir", source)]).sh("rcopt explain --all a.rcir").stdout;
    assert!(listing.contains("cannot move up: `fn()` is observed by `acquire`"), "{listing}");
}

#[test]
fn no_update_may_copy_a_type_that_is_never_shared() {
    let listing = Sandbox::with(&[]).sh("rcopt explain \"$PROJECT\"/corpus/memory/swap-elements.rcir").stdout;
    assert!(listing.contains("retains left: 0; updates that may copy: 0;"), "{listing}");
}

#[test]
fn json_gives_each_note_with_its_evidence() {
    let listing: Value =
        serde_json::from_str(&awkward().sh("rcopt explain a.rcir -f main --format json").stdout).unwrap();
    let [function] = &listing["functions"].as_array().unwrap()[..] else { panic!("{listing}") };
    let update = function["notes"].as_array().unwrap().iter().find(|note| note["kind"] == "update").unwrap();
    assert_eq!(update["message"], "this `push` copies `%items`: it is used again on line 8");
    assert_eq!((&update["reason"], &update["value"]), (&json!("used-again"), &json!("items")));
    assert_eq!(update["location"], json!({ "file": "main.x", "line": 7, "column": 3 }));
    assert_eq!((&update["labels"][0]["location"]["line"], &update["rcir"]["line"]), (&json!(8), &json!(17)));
}

#[test]
fn an_unknown_function_is_bad_usage() {
    awkward().fails("rcopt explain a.rcir -f @mian", 2, "did you mean `@main`?");
}

#[test]
fn a_function_is_explained_where_it_was_inlined() {
    let source = "auto fn @pair(%a: [i8]) -> [[i8]] {\n %p = array [i8](%a, %a) ret %p }
        export auto fn @user(%a: [i8]) -> [[i8]] { %p = call @pair(%a) ret %p }";
    let listing = Sandbox::with(&[("a.rcir", source)]).sh("rcopt explain a.rcir -f pair").with_status(0).stdout;
    assert!(listing.contains("it is an operand twice") && listing.contains("a.rcir:2:2"), "{listing}");
}

#[test]
fn graphviz_draws_a_graph_with_its_facts() {
    let drawing = awkward().sh("rcopt opt --dot a.rcir | dot -Tsvg").with_status(0);
    assert_eq!(drawing.stderr, "");
    for text in ["// lent by %rows", "// writes: Holder.item", "// live: %items", "&lt;/script&gt;", "&amp;amp;"] {
        assert!(drawing.stdout.replace("&#160;", " ").contains(text), "the graph lacks `{text}`");
    }
}

#[test]
fn a_retain_at_a_merge_names_the_write_that_ends_the_loan() {
    let declarations = "
        class Node { count: i64, next: Node }
        class Queue { head: Node }
        export noinline auto fn @advance(%queue: &Queue, %node: Node) { store %queue, head, %node ret }";
    let step = "%count = load %node, count  call @advance(%queue, %other)  %again = gt %count, 0";
    let bodies = [
        // The loan would span the loop.
        format!("%first = load %queue, head %node = load %first, next br ^loop ^loop: {step} if %again, ^loop, ^done"),
        // It ends on one of two paths.
        format!(
            "%node = load %queue, head if %flag, ^write, ^join ^write: {step} br ^join
             ^join: %count = load %node, count print %count br ^done"
        ),
        // It is that of a block parameter.
        format!("%node = load %queue, head br ^loop ^loop: {step} %node = load %node, next if %again, ^loop, ^done"),
    ];
    for body in bodies {
        let signature = "export auto fn @process(%queue: &Queue, %other: &Node, %flag: bool)";
        let module = optimized(&format!("{declarations}\n{signature} {{ {body} ^done: ret }}"));
        let explainer = Explainer::new(&module);
        let notes = module.defined().flat_map(|(func, _)| explainer.notes(func));
        let retains = notes.filter(|note| note.kind == Kind::Retain && !note.message.starts_with("`%other`"));
        let messages: Vec<String> = retains.map(|note| note.message).collect();
        assert!(!messages.is_empty() && messages.iter().all(|it| it.contains("`Queue.head`")), "{messages:#?}");
    }
}

//! Explanations are short, name what a reader knows, and say each thing once.

use super::profiles::{check_counts_have_notes, run_with_profile};
use super::{collect_notes, optimized};
use crate::sandbox::Sandbox;
use rcopt::explain::{Kind, Listing, Selection};
use rcopt::ir::{MAX_LINE_WIDTH, Workers};
use rcopt::opt::Pipeline;
use std::collections::BTreeSet;
use std::fmt::Write;

#[track_caller]
fn check_line_widths(text: &str) {
    assert_eq!(text.lines().find(|line| line.chars().count() > MAX_LINE_WIDTH), None);
}

fn names_temporary(message: &str) -> bool {
    message.split("`%").skip(1).any(|name| name.starts_with(|c: char| c.is_ascii_digit()))
}

#[test]
fn every_line_in_the_profile_of_each_benchmark_has_a_readable_reason() {
    let mut row_count = 0;
    for path in std::fs::read_dir("corpus/programs").unwrap().map(|entry| entry.unwrap().path()) {
        let (name, source) = (path.display().to_string(), std::fs::read_to_string(&path).unwrap());
        let args = source.lines().find_map(|line| line.strip_prefix("// args:")).unwrap();
        let args: Vec<i64> = args.split_whitespace().map(|arg| arg.parse().unwrap()).collect();
        let mut module = rcopt::text::load(&[(&name, source.as_bytes())], &Workers::default()).unwrap();
        Pipeline::default().remarks(true).run(&mut module, &Workers::default()).unwrap();
        let profile = run_with_profile(&module, &args);
        check_counts_have_notes(&module, &profile, &name);
        for line in &profile.lines {
            let sentences: Vec<&str> = line.reason.split("; ").collect();
            assert!(!line.reason.is_empty() && !names_temporary(&line.reason), "{line:?}");
            assert_eq!(BTreeSet::from_iter(&sentences).len(), sentences.len(), "{line:?}");
            assert!(line.counts[1] > 0 || !line.reason.contains("allocates"), "{line:?}");
            assert!(line.counts[0] + line.counts[2] > 0 || !line.reason.contains("is retained:"), "{line:?}");
        }
        let listing = Listing::default().format_text(&module, &Selection::default());
        assert!(listing.lines().count() < 400, "{name}");
        check_line_widths(&format!("{profile}{listing}"));
        row_count += profile.lines.len();
    }
    assert!(row_count > 100, "{row_count}");
}

#[test]
fn a_temporary_is_named_by_its_origin() {
    let cases = [
        (
            "%1 = load %vector, storage %2 = get %1, 0",
            "the element of `Vector.storage` is retained: the array still holds it",
        ),
        ("%2 = load %vector, name", "the value from `Vector.name` is retained: the field still holds it"),
        (
            "%2 = field %pair, Of.left",
            "`Pair.left` of `%pair` is retained: it is read from `%pair`, which the caller keeps",
        ),
        (
            "%2 = call @create() call @consume(%2)",
            "the result of `@create` is retained: it is used again by the `ret` on this line",
        ),
        (
            "%2 = fill %n, #(i8: 0) call @consume(%2)",
            "the new `[i8]` is retained: it is used again by the `ret` on this line",
        ),
        ("%2 = copy %0", "parameter 4 is retained: it is only borrowed from the caller"),
    ];
    for (body, expected) in cases {
        let notes = collect_notes(&optimized(&format!(
            "class Vector {{ storage: [[i8]], name: [i8] }}  data Pair {{ Of(left: [i8], right: [i8]) }}
            extern fn @create() -> [i8]  extern fn @consume([i8])
            export auto fn @f(%vector: &Vector, %pair: &Pair, %n: i64, %0: &[i8]) -> [i8] {{ {body} ret %2 }}"
        )));
        let retains = notes.iter().filter(|(_, note)| note.kind == Kind::Retain);
        assert_eq!(retains.map(|(_, note)| &*note.message).collect::<Vec<_>>(), [expected]);
    }
}

#[test]
fn long_names_and_paths_fit_in_a_line() {
    let (name, directory) = ("long_name_".repeat(30), "directory/".repeat(20));
    let source = format!(
        "noinline auto fn @{name}(%old: &[i64], %new: &[i64]) {{ %x = get %old, 0 %y = get %new, 0 print %x, %y ret }}
        auto fn @main(%n: i64) {{ %{name} = fill %n, 0 %b = push %{name}, 1 call @{name}(%{name}, %b) ret }}"
    );
    let sandbox = Sandbox::with(&[("a.rcir", &source)]);
    let path = format!("{directory}a.rcir");
    let script = format!(
        "mkdir -p {directory}; mv a.rcir {path}; rcopt run --profile {path} 3 2> saved; cat saved
        rcopt explain {path} --profile saved; rcopt explain --all {path}"
    );
    let output = sandbox.sh(&script).with_status(0).stdout;
    check_line_widths(&output);
    assert!(output.contains("/directory/a.rcir:2  this `push` copies") && output.contains("1 copy]"), "{output}");
}

#[test]
fn a_message_appears_once_for_all_its_instructions() {
    let source = "export auto fn @f(%text: &[i8]) -> [[i8]] { %texts = array [i8](%text, %text, %text) ret %texts }";
    for option in ["", "--all"] {
        let listing = Sandbox::with(&[("a.rcir", source)]).sh(&format!("rcopt explain a.rcir {option}")).stdout;
        assert_eq!(listing.matches("`%text` is retained").count(), 1, "{listing}");
        assert!(listing.contains("retains left: 3;"), "{listing}");
    }
}

#[test]
fn a_block_label_has_a_source_position() {
    for (label, expected_line) in [("^join:", 9), ("^join: !\"main.x\":8:1", 8)] {
        let module = optimized(&format!(
            "noinline auto fn @show(%text: &[i8]) {{ print %text ret }}
            export auto fn @f(%text: &[i8], %flag: bool, %n: i64) {{
              if %flag, ^new, ^join !\"main.x\":3:1
            ^new:
              %text = fill %n, #(i8: 0) !\"main.x\":5:1
              br ^join !\"main.x\":6:1
            {label}
              call @show(%text) !\"main.x\":9:1
              ret !\"main.x\":10:1
            }}"
        ));
        let (_, note) = collect_notes(&module).into_iter().find(|(_, note)| note.kind == Kind::Retain).unwrap();
        assert!(note.message.contains(&format!("paths merge on line {expected_line},")), "{note:?}");
        let locations = note.evidence.iter().map(|label| module.decls.sources.locate(label.pos).unwrap().to_string());
        assert_eq!(locations.collect::<Vec<_>>(), [format!("main.x:{expected_line}:1"), "main.x:6:1".to_owned()]);
    }
}

#[test]
fn the_default_listing_has_only_costs_and_all_has_the_rest() {
    let source = "auto fn @pair(%a: [i8]) -> [[i8]] { %pair = array [i8](%a, %a) ret %pair }
        export auto fn @f(%a: [i8]) -> [[i8]] { %pair = call @pair(%a) ret %pair }
        export auto fn @free(%n: i64) -> i64 { ret %n }";
    let sandbox = Sandbox::with(&[("a.rcir", source)]);
    let [costs, everything] = ["", "--all"].map(|option| sandbox.sh(&format!("rcopt explain a.rcir {option}")).stdout);
    for text in ["retain: `%a` is retained", "allocation: this `array` allocates `[[i8]]`: it is returned"] {
        assert!(costs.contains(text) && everything.contains(text), "{text}: {costs}{everything}");
    }
    for text in ["`@pair` is inlined", "fn @free("] {
        assert!(!costs.contains(text) && everything.contains(text), "{text}: {costs}{everything}");
    }
    assert_eq!(costs.lines().last(), everything.lines().last());
}

/// As in a module from Lean, every instruction has the position of its declaration.
#[test]
fn the_listing_of_many_functions_is_short_and_keeps_the_likely_costs() {
    let mut source = String::from("extern fn @consume([i64])  extern leaf fn @inspect(&[i64])\n");
    for index in 1..=400 {
        let position = format!("!\"Main.lean\":{index}:0");
        let (label, branch) =
            if index == 300 { ("br ^loop ^loop:", "if %flag, ^loop, ^done ^done:") } else { ("", "") };
        _ = writeln!(
            source,
            "export auto fn @f{index}(%x_1: [i64], %flag: bool) {position} {{ {label}
               call @consume(%x_1) {position}
               call @inspect(%x_1) {position}
               {branch} ret {position} }}"
        );
    }
    let sandbox = Sandbox::with(&[("a.rcir", &source)]);
    let listing = sandbox.sh("rcopt explain a.rcir").with_status(0).stdout;
    assert!(listing.lines().count() < 400 && listing.contains("not shown: 340 more notes"), "{listing}");
    assert!(
        listing.contains("parameter 1 is retained: it is used again by the call of `@inspect` on this line"),
        "{listing}"
    );
    let listing = sandbox.sh("rcopt explain a.rcir --limit 1").with_status(0).stdout;
    assert!(listing.starts_with("export fn @f300("), "{listing}");
}

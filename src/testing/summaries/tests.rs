use super::check_summaries;
use crate::analysis::{Effects, Escapes};
use crate::opt::Plan;
use crate::testing::{Check, Checker, Kind, load};
use std::path::PathBuf;

/// Checks that `source` stays within its own summaries, but not within those of `source` without the text `omitted`.
#[track_caller]
fn assert_omission_detected(source: &str, omitted: &str, expected_kind: Kind, expected_message: &str) {
    let (checker, module) = (Checker::default(), load(source.as_bytes()).unwrap());
    checker.check(&Check::Summaries(Plan::empty()), &module).unwrap();
    let incomplete = load(source.replace(omitted, "").as_bytes()).unwrap();
    let (effects, escapes) = if expected_kind == Kind::Effects {
        let effects = Effects::new(&incomplete);
        let escapes = Escapes::new(&module, effects.shapes());
        (effects, escapes)
    } else {
        let effects = Effects::new(&module);
        let escapes = Escapes::new(&incomplete, effects.shapes());
        (effects, escapes)
    };
    let violation = check_summaries(&checker, &module, &effects, &escapes).unwrap_err();
    assert_eq!(violation.kind, expected_kind, "{violation}");
    assert!(violation.message.contains(expected_message), "{violation}");
}

/// Each body of `@main` that reaches `@target`, with the declarations that it needs.
const CALL_PATHS: [(&str, &str); 7] = [
    ("", "call @target()\n ret"),
    ("", "become @target()"),
    ("", "%f = closure @target()\n call %f()\n destroy %f\n ret"),
    ("", "%f = closure @target()\n become %f()"),
    (
        "class Guard deinit @close {}\nfn @close(%self: &Guard) {\n call @target()\n ret\n}",
        "%guard = new Guard()\n destroy %guard\n ret",
    ),
    ("global @lazy: i64 = @init\nfn @init() -> i64 {\n call @target()\n ret 1\n}", "%n = load @lazy\n ret"),
    (
        "extern leaf fn @probe_hook(ptr)\nextern fn @probe_opaque()",
        "%p = address @target\n call @probe_hook(%p)\n call @probe_opaque()\n ret",
    ),
];

fn format_program(declarations: &str, main_body: &str, target_body: &str) -> String {
    format!(
        "global @state: i64 = 0\n{declarations}\nfn @target() {{\n {target_body}\n ret\n}}\nfn @main() {{\n {main_body}\n}}\n"
    )
}

#[test]
fn an_omitted_write_is_detected_on_each_call_path() {
    for (declarations, main_body) in CALL_PATHS {
        let source = format_program(declarations, main_body, "store @state, 1");
        assert_omission_detected(&source, "store @state, 1", Kind::Effects, "omits a");
    }
}

#[test]
fn an_omitted_call_edge_is_detected_in_the_outermost_caller() {
    for (declarations, main_body) in &CALL_PATHS[4..6] {
        let source = format_program(declarations, main_body, "%n = load @state");
        assert_omission_detected(&source, "call @target()", Kind::Effects, "`@main` omits a read of `@state`");
    }
}

#[test]
fn each_omitted_effect_is_detected() {
    let declarations = "class Box { n: i64 }\nclass Guard deinit @close {}\nfn @close(%self: &Guard) {\n ret\n}";
    let cases = [
        ("%n = load @state", "a read of `@state`"),
        ("print 1", "an event"),
        ("%n = div 1, 0", "a trap"),
        ("%box = new Box(1)\n destroy %box", "an allocation"),
        (
            "br ^head(0)\n^head(%i: i64):\n %j = add %i, 1\n %more = lt %j, 3\n if %more, ^head(%j), ^done\n^done:",
            "a loop",
        ),
    ];
    for (target_body, expected) in cases {
        let source = format_program(declarations, "call @target()\n ret", target_body);
        assert_omission_detected(&source, target_body, Kind::Effects, &format!("`@main` omits {expected}"));
    }
    let source = format_program(declarations, "%guard = new Guard()\n destroy %guard\n ret", "");
    assert_omission_detected(&source, "deinit @close", Kind::Effects, "omits an observable release");
}

#[test]
fn an_omitted_escape_is_detected() {
    let source = "class Box { n: i64 }
        fn @inspect(%box: &Box) {\n %other = copy %box\n destroy %other\n ret\n}
        fn @main() {\n %box = new Box(1)\n call @inspect(%box)\n destroy %box\n ret\n}";
    assert_omission_detected(source, "%other = copy %box\n destroy %other", Kind::Escapes, "is retained, by `copy`");
}

#[test]
fn an_object_that_outlives_its_frame_is_detected() {
    let format_source = |body: &str| {
        format!(
            "class Box {{ n: i64 }}
            fn @make(%old: Box) -> Box {{\n %new = new Box(1)\n {body}\n}}
            fn @main() {{\n %old = new Box(0)\n %box = call @make(%old)\n destroy %box\n ret\n}}"
        )
    };
    let [module, incomplete] = ["destroy %old\n ret %new", "destroy %new\n ret %old"]
        .map(|body| load(format_source(body).as_bytes()).unwrap());
    let effects = Effects::new(&module);
    let escapes = Escapes::new(&incomplete, effects.shapes());
    let violation = check_summaries(&Checker::default(), &module, &effects, &escapes).unwrap_err();
    assert!(violation.message.contains("outlives its frame"), "{violation}");
}

#[test]
fn an_object_that_its_deinit_copies_is_not_confined() {
    let source = "class Guard deinit @close {}
        fn @close(%self: &Guard) {\n %other = copy %self\n destroy %other\n ret\n}
        fn @main() {\n %guard = new Guard()\n destroy %guard\n ret\n}";
    Checker::default().check(&Check::Summaries(Plan::empty()), &load(source.as_bytes()).unwrap()).unwrap();
}

#[test]
fn corpus_programs_stay_within_their_summaries() {
    let (mut pending, mut program_count) = (vec![PathBuf::from("corpus")], 0);
    let mut failures = Vec::new();
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let is_invalid = path.starts_with("corpus/errors") || path.starts_with("corpus/rejected");
        if is_invalid || path.extension().is_none_or(|extension| extension != "rcir") {
            continue;
        }
        let text = std::fs::read_to_string(&path).unwrap();
        if !text.contains("fn @main(") || text.lines().any(|line| line == "// rejected") {
            continue;
        }
        let args = text.lines().filter_map(|line| line.strip_prefix("// args:")).flat_map(str::split_whitespace);
        let args = args.map(|arg| arg.parse().unwrap()).collect();
        let checker = Checker { args, max_steps: 20_000, ..Checker::default() };
        let module = load(text.as_bytes()).unwrap_or_else(|errors| panic!("{}: {errors}", path.display()));
        for plan in [Plan::empty(), Plan::default()] {
            if let Err(violation) = checker.check(&Check::Summaries(plan.clone()), &module) {
                failures.push(format!("{} after `{plan}`: {violation}", path.display()));
            }
        }
        program_count += 1;
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(program_count > 100, "only {program_count} programs were checked");
}

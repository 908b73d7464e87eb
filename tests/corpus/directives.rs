//! Finds the directives in a case that would otherwise be ignored: mistyped, misplaced, or without effect.

use crate::case::Case;

/// The directives of the form `// KEY: VALUE`.
const KEYS: [&str; 6] = ["args", "benchmark args", "out", "status", "at most", "passes"];
/// The directives that are a whole line.
const MARKS: [&str; 3] = ["optimized only", "every target", "rejected"];
const COUNTERS: [&str; 8] =
    ["retains", "releases", "allocations", "peak_bytes", "collections", "collected", "leaked", "copying_updates"];

/// Returns a message about the first directive of `case` that would be ignored.
pub fn find_error(case: &Case) -> Option<String> {
    for (line, number) in case.text.lines().zip(1..) {
        if !is_directive(line) && resembles_directive(line) {
            return Some(format!("{}:{number}: `{line}` is not a directive; see corpus/README.md", case.path));
        }
    }
    find_ineffective_directive(case).map(|message| format!("{}: {message}", case.path))
}

fn is_directive(line: &str) -> bool {
    let Some(comment) = line.strip_prefix("// ") else { return false };
    MARKS.contains(&comment) || comment.split_once(':').is_some_and(|(key, _)| KEYS.contains(&key) || key == "error")
}

fn resembles_directive(line: &str) -> bool {
    let Some((code, comment)) = line.split_once("//") else { return false };
    let comment = comment.trim_start_matches(['/', '!']).trim();
    let (head, has_colon) = comment.split_once(':').map_or((comment, false), |(head, _)| (head.trim(), true));
    if !code.trim().is_empty() {
        return has_colon && KEYS.contains(&head) || MARKS.contains(&comment);
    }
    let is_near =
        |name: &&str| strsim::damerau_levenshtein(name, &head.to_lowercase()) <= name.len().div_ceil(4).min(2);
    let is_key_shaped = head.split(' ').count() <= 2
        && head.starts_with(|c: char| c.is_ascii_lowercase())
        && head.chars().all(|c| c.is_ascii_lowercase() || matches!(c, ' ' | '-' | '_'));
    // Prose may continue on a line that begins with `out`, but it then has a period or a comma, or many words.
    let lacks_colon = |key: &&str| {
        let value = comment.strip_prefix(key).and_then(|rest| rest.strip_prefix([' ', '=', ';']));
        value.is_some_and(|value| !value.ends_with(['.', ',']) && value.split(' ').count() <= 6)
    };
    KEYS.iter().chain(&MARKS).any(is_near) || has_colon && is_key_shaped || KEYS.iter().any(lacks_colon)
}

fn find_ineffective_directive(case: &Case) -> Option<String> {
    let has_directive = |name: &str| case.get_directive_values(name).next().is_some() || case.is_marked(name);
    let is_invalid = case.path.starts_with("corpus/errors/") || case.is_marked("rejected");
    let is_run = case.states_behaviour() || has_directive("passes") && case.has_main();
    for name in KEYS.into_iter().chain(MARKS) {
        let has_effect = match name {
            "rejected" => true,
            _ if is_invalid => false,
            "args" => is_run,
            "optimized only" | "every target" => case.states_behaviour(),
            "benchmark args" => case.path.starts_with("corpus/programs/"),
            _ => true,
        };
        if !has_effect && has_directive(name) {
            return Some(format!("`{name}` has no effect in this case"));
        }
    }
    if !is_invalid && case.text.lines().any(|line| line.ends_with("// error") || line.contains("// error: ")) {
        return Some("`error` has no effect in a case that is not `rejected` or in `errors`".to_owned());
    }
    if case.get_directive_values("status").count() > 1 {
        return Some("`status` is given twice".to_owned());
    }
    let is_limit = |limit: &&str| {
        limit.split_once('=').is_some_and(|(counter, most)| COUNTERS.contains(&counter) && most.parse::<u64>().is_ok())
    };
    let invalid_limit =
        case.get_directive_values("at most").flat_map(str::split_whitespace).find(|limit| !is_limit(limit));
    invalid_limit.map(|limit| format!("`{limit}` is not COUNTER=NUMBER"))
}

pub fn check_errors_are_found() {
    let check = |text: &str| find_error(&Case { path: "corpus/exact/a.rcir".to_owned(), text: text.to_owned() });
    let invalid_cases = [
        "// otu: 1",
        "// Out: 1",
        "//out: 1",
        "//  out: 1",
        "/// out: 1",
        "// out : 1",
        "// out 1",
        "  // out: 1",
        "ret // out: 1",
        "// output: 1",
        "// exit code: 3",
        "// at_most: retains=0",
        "// at most retains=0",
        "// at most: retain=0",
        "// optimised only",
        "// every targets",
        "// rejected.",
        "// args: 1",
        "// status: 1\n// status: 2",
        "// rejected\n// out: 1",
        "ret // error",
    ];
    for text in invalid_cases {
        assert!(check(text).is_some(), "`{text}` is accepted");
    }
    assert_eq!(
        check("// Note: the value moves\n// out of the loop.\n// args: 1\n// out:\n// at most: retains=0"),
        None
    );
}

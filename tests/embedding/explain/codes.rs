//! `docs/codes.md` is generated from the source: `SNAPSHOTS=overwrite` rewrites it.

use rcopt::explain::{ERROR_CODES, REASONS};
use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};

/// The ends of the names of the functions whose first parameter is an error code.
const CONSTRUCTORS: [&str; 4] = ["Diagnostic::new(", "error(", "fail(", "check_expected_signature("];

/// Returns the text of each file under `directory` that has `extension`, with its path.
fn read_files(directory: &Path, extension: &str) -> Vec<(PathBuf, String)> {
    let mut files = Vec::new();
    for path in directory.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            files.extend(read_files(&path, extension));
        } else if path.extension().is_some_and(|actual| actual == extension) {
            let text = std::fs::read_to_string(&path).unwrap();
            files.push((path, text));
        }
    }
    files
}

/// Returns the string literal that `text` begins with, if it has the form of an error code.
fn parse_code(text: &str) -> Option<&str> {
    let (code, rest) = text.trim_start().strip_prefix('"')?.split_once('"')?;
    let is_code =
        rest.starts_with([',', ';']) && !code.is_empty() && code.chars().all(|c| c.is_ascii_lowercase() || c == '-');
    is_code.then_some(code)
}

/// Returns the codes that the source passes to a constructor of errors: directly, by a variable or by a constant.
fn scan_error_codes() -> BTreeSet<String> {
    let mut codes = BTreeSet::new();
    for (path, text) in read_files(Path::new("src"), "rs").iter().filter(|(path, _)| !path.ends_with("tests.rs")) {
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let mut add_codes = |text: &str, prefix: &str| {
            codes.extend(text.split(prefix).skip(1).filter_map(parse_code).map(str::to_owned))
        };
        for constructor in CONSTRUCTORS {
            add_codes(code, constructor);
        }
        for line in code.lines().filter(|line| line.contains("let (code, ")) {
            add_codes(line, "{ (");
        }
        if path.starts_with("src/verify") {
            add_codes(code, ": &str =");
        }
    }
    codes
}

#[test]
fn the_list_of_error_codes_is_that_of_the_source() {
    let listed: Vec<&str> = ERROR_CODES.iter().map(|[code, _]| *code).collect();
    assert_eq!(listed, Vec::from_iter(scan_error_codes()), "update `ERROR_CODES` in src/explain/error_codes.rs");
    // The errors that the corpus provokes show that the scan misses no way of creating one.
    for (path, text) in read_files(Path::new("corpus/errors"), "rcir") {
        for (code, _) in text.split("// error: ").skip(1).filter_map(|rest| rest.split_once(':')) {
            assert!(listed.contains(&code), "{} has the unlisted code `{code}`", path.display());
        }
    }
}

#[test]
fn the_page_of_codes_is_up_to_date() {
    let mut page = String::from(
        "# Error codes and reasons\n\n\
        These names are stable, for tools that read `--format json`. This page is generated from `src/explain/error_codes.rs`\n\
        and `src/explain/codes.rs`, by `SNAPSHOTS=overwrite cargo test --all-features --test embedding explain::codes`.\n\n\
        ## Error codes\n\n\
        The `code` of a [diagnostic](cli.md#files-and-statuses), which the text shows as `error[CODE]`.\n\n\
        | code | meaning |\n| --- | --- |\n",
    );
    for [code, meaning] in ERROR_CODES {
        writeln!(page, "| `{code}` | {meaning} |").unwrap();
    }
    page += "\n## Reasons\n\nThe `reason` of a note of [`rcopt explain`](explain.md#json), with the kinds of note that give it.\n\n\
        | reason | kinds | meaning |\n| --- | --- | --- |\n";
    for [name, kinds, meaning] in REASONS {
        writeln!(page, "| `{name}` | {kinds} | {meaning} |").unwrap();
    }
    snapbox::assert_data_eq!(page, snapbox::Data::read_from("docs/codes.md".as_ref(), None).raw());
}

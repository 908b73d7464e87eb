//! Runs the examples in the README and the manual.
//!
//! A block fenced with `file=NAME` after its language is written to that file. In a `console` block, each line that
//! begins with `$ ` is run, and must print the lines below it; there `...` stands for any lines and `[..]` for any text.

use crate::sandbox::Sandbox;
use std::path::{Path, PathBuf};

/// Runs one page's examples in order, and returns how each command went.
fn run_examples(page: &str) -> Vec<Result<(), String>> {
    let sandbox = Sandbox::with(&[]);
    sandbox.prints("ln -s \"$PROJECT\"/{corpus,examples,benches} .", "");
    let mut outcomes = Vec::new();
    for block in page.split("\n```").skip(1).step_by(2) {
        let (fence, text) = block.split_once('\n').unwrap_or((block, ""));
        if let Some((_, name)) = fence.split_once(" file=") {
            sandbox.write(name, format!("{text}\n"));
        } else if fence == "console" {
            for example in format!("\n{text}").split("\n$ ").skip(1) {
                let (command, expected) = example.split_once('\n').unwrap_or((example, ""));
                outcomes.push(run_command(&sandbox, command, expected));
            }
        }
    }
    outcomes
}

fn run_command(sandbox: &Sandbox, command: &str, expected: &str) -> Result<(), String> {
    let done = sandbox.sh(&format!("exec 2>&1; set +e; {command}"));
    if done.status != 0 && expected.is_empty() {
        return Err(format!("`{command}` failed: {}", done.stdout));
    }
    let lines = |text: &str| text.trim_end().lines().flat_map(|line| [line, "\n"]).collect::<String>().into();
    let comparison = snapbox::Assert::new().normalize_paths(false);
    comparison.try_eq(Some(&command), lines(&done.stdout), lines(expected)).map_err(|difference| difference.to_string())
}

fn pages() -> Vec<PathBuf> {
    let mut pages: Vec<PathBuf> = std::fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path()).collect();
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    pages.push("README.md".into());
    pages
}

/// Whether a page has a heading that a link may name so.
fn has_anchor(page: &Path, anchor: &str) -> bool {
    let slug = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    };
    std::fs::read_to_string(page).unwrap().lines().any(|line| line.starts_with('#') && slug(line) == anchor)
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for page in pages() {
        let prose: String = std::fs::read_to_string(&page).unwrap().split("\n```").step_by(2).collect();
        let links = prose.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains([':', ' '])) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists() || !anchor.is_empty() && !has_anchor(&target, anchor) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_page_of_passes_has_a_row_for_each_with_its_options() {
    let page = std::fs::read_to_string("docs/passes.md").unwrap();
    for pass in rcopt::opt::Registry::default().passes() {
        let row = page.lines().find(|line| line.starts_with(&format!("| `{}` |", pass.name)));
        let row = row.unwrap_or_else(|| panic!("docs/passes.md lacks `{}`", pass.name));
        for option in pass.options.iter() {
            assert!(
                row.contains(&format!("`{}`", option.name)),
                "docs/passes.md lacks `{}` of `{}`",
                option.name,
                pass.name
            );
        }
    }
}

#[test]
fn the_examples_print_what_the_pages_say() {
    let outcomes: Vec<_> =
        pages().iter().flat_map(|page| run_examples(&std::fs::read_to_string(page).unwrap())).collect();
    assert!(!outcomes.is_empty());
    let failures: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn the_command_line_page_names_every_command_and_option() {
    let (sandbox, page) = (Sandbox::with(&[]), std::fs::read_to_string("docs/cli.md").unwrap());
    let overview = sandbox.sh("rcopt --help").with_status(0).stdout;
    let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1);
    for command in listed.map_while(|line| line.split_whitespace().next()).filter(|&command| command != "help") {
        assert!(page.contains(&format!("rcopt {command}")), "docs/cli.md lacks `rcopt {command}`");
        let help = sandbox.sh(&format!("rcopt {command} -h")).with_status(0).stdout;
        let words = help.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        for option in words.filter(|word| word.starts_with("--") && *word != "--help") {
            assert!(page.contains(option), "docs/cli.md lacks `{option}`, of `rcopt {command}`");
        }
    }
}

#[test]
fn the_python_example_prints_what_cpython_prints() {
    let sandbox = Sandbox::with(&[]);
    let expected = sandbox.sh("python3 \"$PROJECT\"/examples/python/primes.py").with_status(0).stdout;
    sandbox.prints("cd \"$PROJECT\"/examples/python; ./compile.py primes.py | rcopt run -", &expected);
}

/// `SNAPSHOTS=overwrite` rewrites the header.
#[test]
fn the_c_header_is_what_cbindgen_makes_of_the_source() {
    let (config, mut header) = (cbindgen::Config::from_file("src/capi/cbindgen.toml").unwrap(), Vec::new());
    cbindgen::Builder::new().with_config(config).with_src("src/capi/mod.rs").generate().unwrap().write(&mut header);
    let kept = snapbox::Data::read_from("src/capi/rcopt.h".as_ref(), None).raw();
    snapbox::assert_data_eq!(String::from_utf8(header).unwrap(), kept);
}

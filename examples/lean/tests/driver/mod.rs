//! Tests of what `rcopt-lean` accepts as a program, and of its errors.

use crate::{CACHE_DIRECTORY, Outcome, create_command, create_compiler_command, run_build_step, run_command};
use libtest_mimic::{Failed, Trial};
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use tempfile::TempDir;

const LAKE_PROJECT: [(&str, &str); 4] = [
    (
        "lakefile.toml",
        r#"name = "greeter"
[[lean_lib]]
name = "Greeting"
[[lean_exe]]
name = "greet"
root = "Main"
[[lean_exe]]
name = "other"
root = "Other"
"#,
    ),
    (
        "Greeting.lean",
        r#"initialize salutation : IO.Ref String ← IO.mkRef "hello"
@[noinline] def greet (name : String) : IO Unit := do IO.println s!"{← salutation.get}, {name}"
"#,
    ),
    ("Main.lean", "import Greeting\ndef main (names : List String) : IO Unit := names.forM greet\n"),
    ("Other.lean", "import Greeting\ndef main : IO Unit := greet \"sibling\"\n"),
];

pub fn list_trials() -> Vec<Trial> {
    type Test = fn() -> Result<(), Failed>;
    let tests: [(&str, Test); 7] = [
        ("builds_the_executable_of_a_lake_project", build_lake_executable),
        ("builds_a_file_that_imports_a_sibling", build_project_file),
        ("builds_with_an_unwritable_cache", build_with_unwritable_cache),
        ("names_a_missing_extern", report_missing_extern),
        ("names_an_unsupported_version", report_unsupported_version),
        ("reports_a_missing_main", report_missing_main),
        ("shows_the_errors_of_lean", report_lean_error),
    ];
    tests.into_iter().map(|(name, test)| Trial::test(format!("driver::{name}"), test)).collect()
}

fn write_files(files: &[(&str, &str)]) -> Result<TempDir, Failed> {
    let directory = TempDir::new()?;
    for (name, text) in files {
        fs::write(directory.path().join(name), text)?;
    }
    Ok(directory)
}

/// Returns the command that builds `input` as `main` in `directory`, without LLVM's optimizations.
fn create_build_command(directory: &Path, input: &str) -> Command {
    let mut command = create_compiler_command();
    command.args(["build", "--dev"]).arg(directory.join(input)).arg("-o").arg(directory.join("main"));
    command
}

/// Checks that `command` fails without a panic, and that its standard error has each of `expected_texts`.
fn expect_error(command: &mut Command, expected_texts: &[&str]) -> Result<(), Failed> {
    let Outcome { status, stderr, .. } = run_command(command)?;
    assert!(matches!(status, 1 | 2), "the status is {status}:\n{stderr}");
    for expected in expected_texts {
        assert!(stderr.contains(expected), "no `{expected}` in:\n{stderr}");
    }
    Ok(())
}

fn expect_source_error(source: &str, expected_texts: &[&str]) -> Result<(), Failed> {
    let directory = write_files(&[("Main.lean", source)])?;
    expect_error(&mut create_build_command(directory.path(), "Main.lean"), expected_texts)?;
    assert!(!directory.path().join("main").exists());
    Ok(())
}

fn build_lake_executable() -> Result<(), Failed> {
    let project = write_files(&LAKE_PROJECT)?;
    let create_project_command = || create_build_command(project.path(), ".");
    expect_error(&mut create_project_command(), &["choose an executable with --exe: greet, other"])?;
    expect_error(create_project_command().args(["--exe", "missing"]), &["no executable `missing`"])?;
    run_build_step(create_project_command().args(["--exe", "greet"]))?;
    let outcome = run_command(create_command(project.path().join("main")).args(["a", "b"]))?;
    assert_eq!((&*outcome.stdout, outcome.status), ("hello, a\nhello, b\n", 0));
    Ok(())
}

fn build_project_file() -> Result<(), Failed> {
    let project = write_files(&LAKE_PROJECT)?;
    run_build_step(&mut create_build_command(project.path(), "Other.lean"))?;
    let outcome = run_command(&mut create_command(project.path().join("main")))?;
    assert_eq!((&*outcome.stdout, outcome.status), ("hello, sibling\n", 0));
    Ok(())
}

fn build_with_unwritable_cache() -> Result<(), Failed> {
    let directory = write_files(&[("Main.lean", "def main : IO Unit := pure ()\n")])?;
    let mut command = create_build_command(directory.path(), "Main.lean");
    run_build_step(&mut command)?;
    let cache = directory.path().join("cache");
    for entry in fs::read_dir(Path::new(CACHE_DIRECTORY).join("lean"))? {
        let modules_directory = cache.join("lean").join(entry?.file_name());
        fs::create_dir_all(&modules_directory)?;
        // Even root cannot create a file in this directory.
        symlink("/proc", modules_directory.join("RcoptLean"))?;
    }
    run_build_step(command.env("RCOPT_CACHE_DIR", cache))
}

fn report_missing_extern() -> Result<(), Failed> {
    let source = "@[extern \"lean_unknown_function\"] opaque lookUp (key : String) : IO String\n\
        def main : IO Unit := do IO.println (← lookUp \"key\")\n";
    expect_source_error(source, &["`lookUp` (lean_unknown_function)", "at line 2"])
}

fn report_unsupported_version() -> Result<(), Failed> {
    // The mock's prefix is its own directory.
    let mock = "#!/bin/sh\ndirname \"$0\"\n";
    let directory = write_files(&[("lean", mock), ("Main.lean", "def main : IO Unit := pure ()\n")])?;
    fs::create_dir_all(directory.path().join("include/lean"))?;
    fs::write(directory.path().join("include/lean/version.h"), "#define LEAN_VERSION_STRING \"4.3.0\"\n")?;
    fs::set_permissions(directory.path().join("lean"), fs::Permissions::from_mode(0o755))?;
    let mut command = create_build_command(directory.path(), "Main.lean");
    command.env("PATH", format!("{}:{}", directory.path().display(), std::env::var("PATH")?));
    expect_error(&mut command, &["Lean 4.3.0 is not supported", "4.33"])
}

fn report_missing_main() -> Result<(), Failed> {
    expect_source_error("def start : IO Unit := pure ()\n", &["`main`"])
}

fn report_lean_error() -> Result<(), Failed> {
    expect_source_error("def main : IO Unit :=\n  IO.println undefinedName\n", &["Main.lean:2:13", "undefinedName"])
}

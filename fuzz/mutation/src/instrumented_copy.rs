//! Builds a copy of the crate with a switch on every condition.

use crate::{Result, conditions};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The directories whose conditions get a switch.
pub const INSTRUMENTED: [&str; 5] = ["src/opt/passes", "src/ownership", "src/analysis", "src/verify", "src/layout"];
pub const TRIAL_PATH: &str = "target/mutation/target/quick/trial";

const COPY_DIRECTORY: &str = "target/mutation/crate";
/// What the build reads, and the targets that the manifest must find.
const COPIED: &str = "Cargo.toml Cargo.lock build.rs README.md grammar src docs tests benches examples fuzz";
const SKIPPED_DIRECTORIES: [&str; 3] = ["target", "node_modules", "artifacts"];

/// One condition, forced to a constant. Its number is its index.
pub struct Mutant {
    pub file: PathBuf,
    /// `file:line`, the condition and the constant.
    pub description: String,
}

/// Returns the files under `path` in ascending order, or `path` itself if it is a file.
pub fn list_files(path: &Path) -> Result<Vec<PathBuf>> {
    if path.is_file() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in path.read_dir().map_err(|error| format!("cannot read `{}`: {error}", path.display()))? {
        let path = entry?.path();
        if !SKIPPED_DIRECTORIES.iter().any(|name| path.ends_with(name)) && !path.ends_with("fuzz/corpus") {
            files.extend(list_files(&path)?);
        }
    }
    files.sort();
    Ok(files)
}

fn is_instrumented(file: &Path) -> bool {
    let is_source = file.extension().is_some_and(|extension| extension == "rs") && !file.ends_with("tests.rs");
    is_source && INSTRUMENTED.iter().any(|directory| file.starts_with(directory))
}

/// Updates and builds the copy, and returns its mutants.
pub fn build_copy() -> Result<Vec<Mutant>> {
    let (mut files, mut mutants) = (BTreeMap::<PathBuf, Vec<u8>>::new(), Vec::new());
    for root in COPIED.split(' ') {
        for file in list_files(Path::new(root))? {
            let mut contents = fs::read(&file)?;
            if is_instrumented(&file) {
                contents = instrument_file(&file, str::from_utf8(&contents)?, &mut mutants)?.into_bytes();
            }
            files.insert(file, contents);
        }
    }
    files.entry("src/lib.rs".into()).or_default().extend(b"pub mod mutation;\n");
    files.insert("src/mutation.rs".into(), include_bytes!("../switch.rs").into());
    files.insert("src/bin/trial.rs".into(), include_bytes!("../trial.rs").into());
    synchronize_directory(Path::new(COPY_DIRECTORY), &files)?;

    let mut cargo = Command::new("cargo");
    cargo.args("build --quiet --target-dir ../target --profile quick --bin trial".split(' '));
    if cargo.current_dir(COPY_DIRECTORY).status()?.success() {
        Ok(mutants)
    } else {
        Err(format!("{cargo:?} failed").into())
    }
}

/// Returns `source` with switches, and appends their mutants to `mutants`.
fn instrument_file(file: &Path, source: &str, mutants: &mut Vec<Mutant>) -> Result<String> {
    let found = conditions::find(source)?;
    let instrumented = conditions::instrument(source, &found, mutants.len());
    for condition in found {
        let text = source[condition.bytes].split_whitespace().collect::<Vec<_>>().join(" ");
        let description = format!("{}:{}: `{text}` made {}", file.display(), condition.line, condition.forced);
        mutants.push(Mutant { file: file.to_owned(), description });
    }
    Ok(instrumented)
}

/// Makes `directory` hold exactly `files`. An unchanged file is not written, so that cargo does not rebuild it.
fn synchronize_directory(directory: &Path, files: &BTreeMap<PathBuf, Vec<u8>>) -> Result<()> {
    for (file, contents) in files {
        let path = directory.join(file);
        if !fs::read(&path).is_ok_and(|existing| existing == *contents) {
            fs::create_dir_all(path.parent().unwrap_or(directory))?;
            fs::write(path, contents)?;
        }
    }
    for path in list_files(directory)? {
        if !files.contains_key(path.strip_prefix(directory)?) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

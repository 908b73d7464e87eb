//! Finding clang, and running it.

use super::{Failure, Temporaries};
use crate::llvm::Target;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The first version that reads the emitted IR.
const OLDEST: u32 = 15;

/// The clang that the user named, by an option or else by `RCOPT_CLANG`; or else the newest.
pub fn choose(named: Option<PathBuf>) -> Result<PathBuf, Failure> {
    let named = named.or_else(|| Some(std::env::var_os("RCOPT_CLANG")?.into()));
    named.filter(|name| !name.as_os_str().is_empty()).map_or_else(newest, Ok)
}

/// The newest `clang` or `clang-N` on `PATH`. Of two with one version, the earlier on it.
fn newest() -> Result<PathBuf, Failure> {
    let search = std::env::var_os("PATH").unwrap_or_default();
    let mut found: Vec<(u32, PathBuf)> = Vec::new();
    for entry in std::env::split_paths(&search).flat_map(std::fs::read_dir).flatten().flatten() {
        if is_clang(&entry.file_name()) && entry.path().is_file() {
            found.extend(version(&entry.path()).map(|version| (version, entry.path())));
        }
    }
    match found.into_iter().rev().max_by_key(|(version, _)| *version) {
        Some((OLDEST.., path)) => Ok(path),
        Some((version, path)) => Err(Failure::new(format_args!(
            "`{}` is clang {version}; install {OLDEST} or later, or name one with --clang",
            path.display()
        ))),
        None => Err(Failure::new(format_args!(
            "found no clang on PATH; install clang {OLDEST} or later, or name one with --clang (`rcopt run` needs none)"
        ))),
    }
}

fn is_clang(name: &OsStr) -> bool {
    name == "clang" || version_in_name(name).is_some()
}

fn version_in_name(name: &OsStr) -> Option<u32> {
    name.to_str()?.strip_prefix("clang-")?.parse().ok()
}

fn version(clang: &Path) -> Option<u32> {
    version_in_name(clang.file_name()?).or_else(|| {
        let answer = Command::new(clang).arg("-dumpversion").stdin(Stdio::null()).output().ok()?;
        String::from_utf8_lossy(&answer.stdout).trim().split('.').next()?.parse().ok()
    })
}

/// Returns whether `clang`, given `extra_arguments`, finds a static C library for `target`.
pub fn has_libc(clang: &Path, target: Target, extra_arguments: &[OsString]) -> bool {
    let mut command = Command::new(clang);
    command.arg(format!("--target={}", target.triple())).args(extra_arguments).arg("-print-file-name=libc.a");
    // Clang prints the bare name of a file that it does not find.
    command.stdin(Stdio::null()).output().is_ok_and(|output| output.stdout.trim_ascii().ends_with(b"/libc.a"))
}

/// Runs `clang` with empty input, and returns its standard error if it succeeds. `directory` is for temporary files.
pub fn capture_stderr(clang: &Path, arguments: &[OsString], directory: &Path) -> Option<String> {
    let output = Command::new(clang).args(arguments).env("TMPDIR", directory).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

/// Returns bytes that identify what `clang` makes of an input, given `arguments`: its version, its executable, and the
/// commands that its driver would run. Those reflect configuration files, the environment and `-march=native`.
pub fn identify_compilation(clang: &Path, arguments: &[OsString], directory: &Path) -> Option<Vec<u8>> {
    let mut query = arguments.to_vec();
    // The working directory would be in the commands, but has no effect on LLVM IR.
    query.extend(["-###", "-ffile-compilation-dir=.", "-o"].map(Into::into));
    query.push(directory.join("query.o").into());
    let description = capture_stderr(clang, &query, directory)?;
    let executable = description.lines().find_map(|line| line.strip_prefix(" \"")?.split('"').next())?;
    let metadata = std::fs::metadata(executable).ok()?;
    let description = description.replace(directory.to_str()?, "");
    Some(format!("{description}{arguments:?} {} {:?}", metadata.len(), metadata.modified().ok()).into_bytes())
}

/// Returns the C code `text` as `clang` preprocesses it with `flags`, unless that fails.
pub fn preprocess(clang: &Path, flags: &[OsString], text: &str) -> Option<Vec<u8>> {
    let mut command = Command::new(clang);
    command.args(flags).args(["-E", "-x", "c", "-"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    // Clang reads all its input before it writes, so neither pipe blocks the other.
    let sent = child.stdin.take()?.write_all(text.as_bytes());
    let output = child.wait_with_output().ok()?;
    (sent.is_ok() && output.status.success()).then_some(output.stdout)
}

/// Runs clang with `ir` on its standard input. Its own messages go straight to standard error.
pub fn run(temporaries: &Temporaries, clang: &Path, arguments: &[OsString], ir: &str) -> Result<(), Failure> {
    let cannot_run = |error| Failure::new(format_args!("cannot run `{}`: {error}", clang.display()));
    let mut command = Command::new(clang);
    // Clang leaves its intermediate files behind when a signal ends it. With `-c` it needs no directory for them.
    let directory = temporaries.create_directory();
    if let Ok(directory) = &directory {
        command.env("TMPDIR", directory.path());
    }
    let mut child = command.args(arguments).stdin(Stdio::piped()).spawn().map_err(cannot_run)?;
    let sent = child.stdin.take().map_or(Ok(()), |mut pipe| pipe.write_all(ir.as_bytes()));
    let status = child.wait().map_err(cannot_run)?;
    if !status.success() {
        return Err(Failure::new(format_args!("`{}` failed ({status})", clang.display())));
    }
    sent.map_err(cannot_run)
}

//! Running programs from tests.

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

/// The `rcopt` under test.
pub const RCOPT: &str = env!("CARGO_BIN_EXE_rcopt");

/// Runs a program so that it fails on any error in memory, or any block that is lost for certain.
pub const VALGRIND: [&str; 5] =
    ["valgrind", "-q", "--error-exitcode=99", "--leak-check=full", "--errors-for-leak-kinds=definite"];

/// The other targets whose programs can be run, and what runs them.
pub const EMULATED: [(&str, [&str; 3]); 2] = [
    ("aarch64", ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]),
    ("wasm32-wasi", ["node", "--no-warnings", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/common/wasi.mjs")]),
];

/// What a program did.
#[derive(Debug)]
pub struct Finished {
    command: String,
    /// As a shell gives it: 128 and the number, for a signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A command with the usual 8 MiB of stack, no core file, a limit on its CPU time, and a cache in `target`.
pub fn limited(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "ulimit -s 8192; ulimit -c 0; ulimit -t 300; exec \"$@\"", "sh"]).args(words);
    command.env("RCOPT_CACHE_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/unit-cache"));
    command
}

/// Runs a command to its end.
pub fn finish(command: &mut Command) -> Finished {
    let output = command.output().expect("the command starts");
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let status = output.status.code().or(output.status.signal().map(|signal| 128 + signal)).unwrap();
    Finished { command: format!("{command:?}"), status, stdout, stderr }
}

impl Finished {
    #[track_caller]
    pub fn with_status(self, expected: i32) -> Finished {
        assert_eq!(self.status, expected, "the status of {}\n{}", self.command, self.stderr);
        self
    }

    #[track_caller]
    pub fn with_stdout(self, expected: &str) -> Finished {
        assert_eq!(self.stdout, expected, "the output of {}\n{}", self.command, self.stderr);
        self
    }
}

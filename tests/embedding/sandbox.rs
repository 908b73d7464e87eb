//! A scratch directory to run shell commands in.

use crate::common::{Finished, RCOPT, finish, limited};
use std::path::Path;
use tempfile::TempDir;

pub struct Sandbox(TempDir);

impl Sandbox {
    /// A directory that holds these files.
    pub fn with(files: &[(&str, &str)]) -> Sandbox {
        let sandbox = Sandbox(TempDir::new().unwrap());
        files.iter().for_each(|(name, text)| sandbox.write(name, text));
        sandbox
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// Runs a script here. The `rcopt` under test is first on `PATH`, and `$PROJECT` is the checkout.
    pub fn sh(&self, script: &str) -> Finished {
        let path = format!("{}:{}", Path::new(RCOPT).parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut command = limited(["bash", "-e", "-o", "pipefail", "-c", script]);
        finish(command.current_dir(&self.0).env("PATH", path).env("PROJECT", env!("CARGO_MANIFEST_DIR")))
    }

    /// Runs a script that must succeed and print this.
    #[track_caller]
    pub fn prints(&self, script: &str, expected: &str) -> Finished {
        self.sh(script).with_status(0).with_stdout(expected)
    }

    /// Runs a command that must succeed and print this, and returns the most memory that it had resident, in MiB.
    #[track_caller]
    pub fn peak_mebibytes(&self, command: &str, expected: &str) -> f64 {
        self.prints(&format!("command time -f %M -o peak {command}"), expected);
        self.read("peak").trim().parse::<f64>().unwrap() / 1024.0
    }

    /// Runs a script that must fail with this status, and with one line of error that holds `part`.
    #[track_caller]
    pub fn fails(&self, script: &str, status: i32, part: &str) {
        let message = self.sh(script).with_status(status).stderr;
        assert!(message.starts_with("error: ") && message.contains(part), "`{script}` printed: {message}");
        assert_eq!(message.lines().count(), 1, "`{script}` printed: {message}");
    }
}

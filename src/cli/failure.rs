//! How a command fails.

use super::input::Format;
use super::tell;
use crate::opt::PlanError;
use std::fmt::Display;

/// A command's exit status, or why it stopped.
pub type Outcome = Result<u8, Failure>;

/// A message for standard error, and an exit status.
#[derive(Debug)]
pub struct Failure {
    status: u8,
    text: String,
}

impl Failure {
    /// Bad input, or something wrong with the machine: one line, and status 1.
    pub fn new(message: impl Display) -> Failure {
        Failure::rendered(format!("error: {message}"))
    }

    pub fn unreadable(name: impl Display, error: &std::io::Error) -> Failure {
        Failure::new(format_args!("cannot read `{name}`: {error}"))
    }

    pub fn unwritable(path: &std::path::Path, error: &std::io::Error) -> Failure {
        Failure::new(format_args!("cannot write `{}`: {error}", path.display()))
    }

    /// Bad usage: one line, and status 2.
    pub fn usage(message: impl Display) -> Failure {
        Failure { status: 2, ..Failure::new(message) }
    }

    /// Bad input, already put into words.
    pub fn rendered(text: String) -> Failure {
        Failure { status: 1, text }
    }

    /// The message without its heading.
    pub fn into_message(self) -> String {
        self.text.strip_prefix("error: ").unwrap_or(&self.text).to_owned()
    }

    /// Prints the message, and returns the exit status.
    pub fn report(self) -> u8 {
        tell(self.text);
        self.status
    }
}

impl From<crate::Error> for Failure {
    fn from(error: crate::Error) -> Failure {
        Format::Text.failure(&error.sources, &error.diagnostics)
    }
}

impl From<PlanError> for Failure {
    fn from(error: PlanError) -> Failure {
        Failure::usage(error)
    }
}

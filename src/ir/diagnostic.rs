//! Errors in a module, as data. `text` renders them.

use super::{Pos, Sources};

/// A message attached to a source position.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub pos: Pos,
    pub message: String,
}

/// One error.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnostic {
    /// The kind of error, for tools and tests, such as `use-after-consume`.
    pub code: &'static str,
    pub message: String,
    /// The primary source position.
    pub pos: Pos,
    /// The related positions. A label at `pos` annotates the primary position.
    pub labels: Vec<Label>,
    pub help: Option<String>,
}

impl Diagnostic {
    /// Creates an error of the kind `code`, without labels or help.
    pub fn new(code: &'static str, pos: Pos, message: impl Into<String>) -> Diagnostic {
        Diagnostic { code, message: message.into(), pos, labels: Vec::new(), help: None }
    }

    /// Adds a label with `message` at the related position `pos`.
    pub fn label(mut self, pos: Pos, message: impl Into<String>) -> Diagnostic {
        self.labels.push(Label { pos, message: message.into() });
        self
    }

    /// Sets the suggestion for fixing the error.
    pub fn help(mut self, help: impl Into<String>) -> Diagnostic {
        self.help = Some(help.into());
        self
    }
}

impl std::error::Error for Diagnostic {}

/// Displays only the message. `text::render` adds the source positions.
impl std::fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

/// The errors of an invalid module, as returned by the loaders, the builder, the verifier and the pipeline. It displays
/// in the format of the command line.
#[derive(Clone)]
#[non_exhaustive]
pub struct Error {
    /// The sources that [locate](Sources::locate) the positions of `diagnostics`.
    pub sources: Box<Sources>,
    /// At least one diagnostic, in source order.
    pub diagnostics: Vec<Diagnostic>,
    pub blame: Blame,
}

/// What made a module invalid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Blame {
    /// The module was invalid before any pass ran.
    Input,
    /// The pass with this name.
    Pass(&'static str),
    /// An unidentified pass. Verifying after each pass identifies it.
    Pipeline,
}

impl Error {
    /// Creates an error in the input, whose positions refer to `sources`.
    pub(crate) fn new(sources: &Sources, diagnostics: Vec<Diagnostic>) -> Error {
        Error { sources: Box::new(sources.clone()), diagnostics, blame: Blame::Input }
    }

    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }

    pub fn sources(&self) -> &Sources {
        &self.sources
    }
}

impl std::fmt::Display for Blame {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Blame::Input => f.write_str("the module was invalid before it was optimized"),
            Blame::Pass(pass) => write!(f, "the pass `{pass}` made the module invalid"),
            Blame::Pipeline => f.write_str("a pass made the module invalid (verify after each to find which)"),
        }
    }
}

//! Reading a module from files, and showing what is wrong with it.

use super::front_end::{Compilation, Compiler};
use super::{Failure, Output};
use crate::ir::{Diagnostic, Pos, Sources, Workers};
use crate::text;
use clap::{Args, ValueEnum, ValueHint};
use std::io::{IsTerminal, Read};
use std::mem::ManuallyDrop;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

/// Less text than this is done sooner than threads would start.
const PARALLEL_FROM_BYTES: usize = 128 << 10;

/// Files with these endings go to clang. Any other is `.rcir`.
const FOR_CLANG: &[&str] = &["c", "cc", "cpp", "cxx", "s", "S", "ll", "bc", "o", "a", "so", "dylib"];

#[derive(Args)]
pub struct Input {
    /// The .rcir files of one module; `-` is standard input
    #[arg(value_name = "FILE", required = true, value_hint = ValueHint::FilePath)]
    pub files: Vec<PathBuf>,
    /// How many threads to use, up to 256 [default: one for each core, or one in all for a small input]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// How to write diagnostics and reports
    #[arg(long, value_enum, default_value_t = Format::Text)]
    pub format: Format,
    /// What compiles `files`, if they are not `.rcir`.
    #[arg(skip)]
    pub compiler: Option<Compiler>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// A verified module, and what goes with it for the rest of a command.
pub struct Loaded {
    /// Never dropped: the process is about to end, and freeing a large module takes a while.
    pub compilation: ManuallyDrop<Compilation>,
    pub workers: Workers,
    pub format: Format,
}

impl Input {
    /// Reads, parses and verifies the files, or has the front end compile them.
    pub fn load(&self) -> Result<Loaded, Failure> {
        let (compilation, workers) = match &self.compiler {
            Some(compile) => {
                let workers = Workers::new(self.get_job_count());
                (compile(&self.files, &workers)?, workers)
            }
            None => self.load_text()?,
        };
        Ok(Loaded { compilation: ManuallyDrop::new(compilation), workers, format: self.format })
    }

    fn load_text(&self) -> Result<(Compilation, Workers), Failure> {
        let files = self.files.iter().map(|path| self.read_text(path)).collect::<Result<Vec<_>, _>>()?;
        let is_large = files.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() >= PARALLEL_FROM_BYTES;
        let jobs = self.jobs.or_else(|| is_large.then(std::thread::available_parallelism)?.ok());
        let workers = Workers::new(jobs.map_or(1, NonZeroUsize::get));
        match text::load_owned(files, &workers) {
            Ok(module) => Ok((Compilation::new(module), workers)),
            Err(errors) => Err(self.format.failure(&errors.sources, &errors.diagnostics)),
        }
    }

    /// Returns the number of processes that may run at once: `--jobs`, or else one for each core.
    pub fn get_job_count(&self) -> usize {
        self.jobs.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get).min(Workers::MOST)
    }

    fn read_text(&self, path: &Path) -> Result<NamedBytes, Failure> {
        let not_text =
            || Failure::new(format_args!("`{}` is not `.rcir`; only `rcopt build` takes it", path.display()));
        let result = if is_for_clang(path) { Err(not_text()) } else { read(path) };
        result.map_err(|failure| match self.format {
            Format::Text => failure,
            Format::Json => {
                let diagnostic = Diagnostic::new("unreadable", Pos::default(), failure.into_message());
                self.format.failure(&Sources::default(), &[diagnostic])
            }
        })
    }

    /// An output of another kind that overwrites its own source is always an error.
    pub fn refuse_to_be_replaced_by(&self, output: &Output) -> Result<(), Failure> {
        output.reject_inputs(&self.files)
    }
}

pub fn is_for_clang(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    // A shared library may carry its version: `libisl.so.23`.
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    name.rsplit_once('.').is_some_and(|(_, ending)| FOR_CLANG.contains(&ending))
}

/// The name to show for a file, and its bytes.
type NamedBytes = (String, Vec<u8>);

pub fn read(path: &Path) -> Result<NamedBytes, Failure> {
    let (name, bytes) = if path.as_os_str() == "-" {
        let mut bytes = Vec::new();
        ("<stdin>".to_owned(), std::io::stdin().read_to_end(&mut bytes).map(|_| bytes))
    } else {
        (path.display().to_string(), std::fs::read(path))
    };
    let bytes = bytes.map_err(|error| Failure::unreadable(&name, &error))?;
    Ok((name, bytes))
}

/// Whether text for this stream should be in colour.
pub fn should_use_color(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty())
}

impl Format {
    /// Diagnostics as a command's failure.
    pub fn failure(self, sources: &Sources, diagnostics: &[Diagnostic]) -> Failure {
        let color = should_use_color(&std::io::stderr());
        Failure::rendered(match self {
            Format::Text => text::render(sources, diagnostics, color),
            Format::Json => text::diagnostics_json(sources, diagnostics).to_string(),
        })
    }
}

impl Loaded {
    /// Diagnostics about this module as a command's failure.
    pub fn failure(&self, diagnostics: &[Diagnostic]) -> Failure {
        self.format.failure(&self.compilation.module.decls.sources, diagnostics)
    }
}

//! `explain` and `report`: why each retain stays.

use super::input::{Format, Loaded, read, should_use_color};
use super::{Failure, Input, Optimization, Outcome, Output, Temporaries};
use crate::explain::{self, Listing, Profile, Selection};
use crate::ir::Module;
use clap::{Args, ValueHint};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

#[derive(Args)]
pub struct Functions {
    /// Show only this function, and the versions made of it; may be given many times
    #[arg(short = 'f', long = "function", value_name = "NAME")]
    functions: Vec<String>,
}

impl Functions {
    pub fn select(&self, module: &Module) -> Result<Selection, Failure> {
        Selection::named(&module.decls, &self.functions).map_err(Failure::usage)
    }
}

/// Say why each retain, copying update and heap allocation stays
#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    pub(super) input: Input,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    functions: Functions,
    /// Show every note, with what was removed, inferred and transformed; JSON always has them all
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Show at most this many costs
    #[arg(long, value_name = "N", default_value_t = Listing::DEFAULT_LIMIT)]
    limit: usize,
    /// Rank by the counts in this file: the standard error of `run --profile`, or of a program built with `--profile`
    #[arg(long, value_name = "SAVED", value_hint = ValueHint::FilePath)]
    profile: Option<PathBuf>,
    #[command(flatten)]
    optimization: Optimization,
}

impl Explain {
    pub fn run(self, temporaries: &Temporaries) -> Outcome {
        self.input.refuse_to_be_replaced_by(&self.output)?;
        self.output.reject_inputs(&self.profile)?;
        let (loaded, profile) = match self.profile.as_deref() {
            None => (self.optimization.load(&self.input, true)?, None),
            path => {
                let Versions { after, profile, .. } = Versions::load(&self.input, &self.optimization, path)?;
                (after, profile)
            }
        };
        let (module, selection) = (&loaded.compilation.module, self.functions.select(&loaded.compilation.module)?);
        let color = self.output.file().is_none() && should_use_color(&std::io::stdout());
        let listing = Listing { all: self.all, limit: self.limit, profile: profile.as_ref(), color };
        self.output.print(
            temporaries,
            &match loaded.format {
                Format::Text => listing.format_text(module, &selection),
                Format::Json => listing.format_json(module, &selection),
            },
        )
    }
}

/// Write one HTML page that shows each function before and after, with lifetimes and reasons
#[derive(Args)]
pub struct Report {
    #[command(flatten)]
    pub(super) input: Input,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    functions: Functions,
    /// Show the counts in this file: the standard error of `run --profile`, or of a program built with `--profile`
    #[arg(long, value_name = "SAVED", value_hint = ValueHint::FilePath)]
    profile: Option<PathBuf>,
    #[command(flatten)]
    optimization: Optimization,
}

impl Report {
    pub fn run(self, temporaries: &Temporaries) -> Outcome {
        self.input.refuse_to_be_replaced_by(&self.output)?;
        self.output.reject_inputs(&self.profile)?;
        let Versions { before, after, profile } =
            Versions::load(&self.input, &self.optimization, self.profile.as_deref())?;
        let selection = self.functions.select(&after.compilation.module)?;
        self.output
            .print(temporaries, &explain::report(&before, &after.compilation.module, &selection, profile.as_ref()))
    }
}

/// A module before and after optimization, and a saved profile that is attributed to it.
struct Versions {
    before: ManuallyDrop<Module>,
    after: Loaded,
    profile: Option<Profile>,
}

impl Versions {
    fn load(input: &Input, optimization: &Optimization, profile_path: Option<&Path>) -> Result<Versions, Failure> {
        let pipeline = optimization.pipeline()?;
        let saved = profile_path.map(read_profile).transpose()?;
        let mut after = input.load()?;
        let before = ManuallyDrop::new(Module::clone(&after.compilation.module));
        optimization.run(pipeline.remarks(true), &mut after)?;
        let attribute = |(name, profile): (String, Profile)| {
            profile.attribute(&before, &after.compilation.module).map_err(|mismatch| {
                Failure::new(format_args!(
                    "`{name}` is not a profile of this program: {mismatch}; record a new one with `--profile`"
                ))
            })
        };
        let profile = saved.map(attribute).transpose()?;
        Ok(Versions { before, after, profile })
    }
}

/// Returns the name of the file at `path`, and the profile in it.
fn read_profile(path: &Path) -> Result<(String, Profile), Failure> {
    let (name, bytes) = read(path)?;
    match Profile::parse(&String::from_utf8_lossy(&bytes)) {
        Some(profile) => Ok((name, profile)),
        None => Err(Failure::new(format_args!(
            "`{name}` holds no profile; save one with `rcopt run --profile FILE 2> SAVED`"
        ))),
    }
}

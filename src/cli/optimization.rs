//! The options that configure and observe the pipeline.

use super::{Failure, Input, Loaded, tell};
use crate::ir::{Blame, Module, Workers};
use crate::opt::{Listener, PassRun, Pipeline, Plan, Registry, Stats};
use crate::text;
use clap::Args;

#[derive(Args)]
#[command(next_help_heading = "Optimization")]
pub struct Optimization {
    /// -O0 turns off rcopt's passes; LLVM still optimizes. Every other level is the default
    #[arg(short = 'O', value_name = "LEVEL", value_parser = ["0", "1", "2", "3"], overrides_with = "level")]
    level: Option<String>,
    /// The passes to run, as in 'inline(budget=40),reuse'; `default` stands for the usual ones. See `rcopt passes`
    #[arg(long, value_name = "LIST")]
    passes: Option<String>,
    /// Give an option of a pass a value, wherever that pass runs
    #[arg(long = "set", value_name = "PASS.OPTION=VALUE")]
    settings: Vec<String>,
    /// Print the module to standard error after each run of these passes, or of `all`
    #[arg(long, value_name = "PASS", value_delimiter = ',')]
    print_after: Vec<String>,
    /// Verify the module after every pass, not only after the last
    #[arg(long)]
    verify_each: bool,
    /// Print each pass's time and the operations that it removed to standard error
    #[arg(long)]
    stats: bool,
}

impl Optimization {
    /// Loads a module and optimizes it. Bad options are reported before any file is read.
    pub fn load(&self, input: &Input, remarks: bool) -> Result<Loaded, Failure> {
        let pipeline = self.pipeline()?;
        let mut loaded = input.load()?;
        self.run(pipeline.remarks(remarks), &mut loaded)?;
        Ok(loaded)
    }

    /// Loads a module and optimizes it as a library.
    pub fn load_library(&self, input: &Input) -> Result<Loaded, Failure> {
        let mut loaded = input.load()?;
        self.run(Pipeline::for_library().verify_each(self.verify_each), &mut loaded)?;
        Ok(loaded)
    }

    /// The pipeline asked for. At `-O0` it has no passes.
    pub fn pipeline(&self) -> Result<Pipeline, Failure> {
        let mut plan = match (self.level.as_deref(), &self.passes) {
            (Some("0"), Some(_)) => return Err(Failure::usage("-O0 runs no passes, so it cannot go with --passes")),
            (Some("0"), None) => Plan::empty(),
            (_, Some(text)) => text.parse()?,
            (_, None) => Plan::default(),
        };
        for setting in &self.settings {
            let parts = setting.split_once('=').and_then(|(name, value)| Some((name.split_once('.')?, value)));
            let ((pass, option), value) =
                parts.ok_or_else(|| Failure::usage(format_args!("--set takes PASS.OPTION=VALUE, not `{setting}`")))?;
            plan.set(pass, option, value)?;
        }
        let pipeline = Pipeline::new(&Registry::default(), &plan)?;
        self.print_after.iter().filter(|&pass| pass != "all").try_for_each(|pass| plan.require(pass))?;
        Ok(pipeline.verify_each(self.verify_each))
    }

    /// Runs a pipeline, with the listeners asked for.
    pub fn run(&self, pipeline: Pipeline, loaded: &mut Loaded) -> Result<(), Failure> {
        let mut printer = PrintAfter { passes: &self.print_after, workers: &loaded.workers };
        let mut stats = (self.stats && pipeline.passes().len() > 0).then(Stats::default);
        let mut listeners: Vec<&mut dyn Listener> = Vec::new();
        if !self.print_after.is_empty() {
            listeners.push(&mut printer);
        }
        listeners.extend(stats.as_mut().map(|stats| stats as &mut dyn Listener));
        let result = pipeline.run_with(&mut loaded.compilation.module, &loaded.workers, &mut listeners);
        stats.into_iter().for_each(tell);
        let Err(mut error) = result else { return Ok(()) };
        if error.blame == Blame::Input {
            return Err(loaded.failure(&error.diagnostics));
        }
        let help =
            format!("{}: this is a fault in rcopt, and `rcopt reduce` shrinks the input for a report", error.blame);
        error.diagnostics.iter_mut().for_each(|diagnostic| diagnostic.help = Some(help.clone()));
        Err(loaded.failure(&error.diagnostics))
    }
}

struct PrintAfter<'a> {
    passes: &'a [String],
    workers: &'a Workers,
}

impl Listener for PrintAfter<'_> {
    fn after_pass(&mut self, run: &PassRun, module: &Module) {
        if self.passes.iter().any(|name| name == run.pass || name == "all") {
            let unchanged = if run.changed { "" } else { " (no change)" };
            tell(format_args!("// after {}{unchanged}\n{}", run.pass, text::print(module, self.workers)));
        }
    }
}

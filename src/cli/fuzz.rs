//! `fuzz`: tries the properties on many generated programs, and reduces what fails.

use super::native::{Launcher, Splitting, Toolchain};
use super::reduce::{by_check, silence_panics, with_comment};
use super::{Failure, Outcome, Output, Temporaries, tell};
use crate::ir::Workers;
use crate::llvm::{Allocator, Target};
use crate::opt::Pipeline;
use crate::testing::{Batch, Checker, End, Finding, Passed, Property, bytes_of_seed};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueHint};
use indicatif::ProgressBar;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Write;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::PathBuf;

/// How many seeds are tested between two checks of the failure count.
const SEEDS_PER_ITERATION: u64 = 100;

/// Test rcopt on generated programs; reduce and save those that show a fault
#[derive(Args)]
pub struct Fuzz {
    /// How many programs to interpret
    #[arg(long, value_name = "N", default_value_t = 2000)]
    seeds: u64,
    /// The first seed
    #[arg(long, value_name = "N", default_value_t = 0)]
    from: u64,
    /// The properties to try on every program [default: `pipeline` on every one, and the others in turn]
    #[arg(long = "property", value_name = "NAME", value_delimiter = ',', value_parser = property_parser())]
    properties: Vec<Property>,
    /// How many of the programs to build and run too, with both allocators
    #[arg(long, value_name = "N", default_value_t = 0)]
    native: u64,
    /// How many programs go into one native module. Few are slower, but leave more to what depends on a whole module
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..=1000))]
    batch: u64,
    /// Run the native programs under valgrind too
    #[arg(long)]
    valgrind: bool,
    /// The target to build the native programs for
    #[arg(long, value_name = "NAME", default_value_t)]
    target: Target,
    /// Stop after this many failures
    #[arg(long, value_name = "N", default_value_t = 3)]
    max_failures: usize,
    /// The directory to save failures in
    #[arg(long, value_name = "DIR", default_value = "rcopt-failures", value_hint = ValueHint::DirPath)]
    failures: PathBuf,
    /// How many threads to use [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// The command that runs the target's programs
    #[arg(last = true, value_name = "EMULATOR", conflicts_with = "valgrind")]
    emulator: Vec<OsString>,
}

fn property_parser() -> impl TypedValueParser<Value = Property> {
    let find = |name: String| Property::ALL.into_iter().find(|it| it.name() == name).ok_or("no such property");
    PossibleValuesParser::new(Property::ALL.map(Property::name)).try_map(find)
}

/// What the default pipeline's runs showed.
#[derive(Default)]
struct FuzzStatistics {
    programs: u64,
    native: u64,
    failures: usize,
    ends: BTreeMap<&'static str, u64>,
    fired: BTreeMap<&'static str, u64>,
}

fn chunks(seeds: Range<u64>, size: u64) -> impl Iterator<Item = Range<u64>> {
    seeds.clone().step_by(size as usize).map(move |start| start..seeds.end.min(start.saturating_add(size)))
}

impl Fuzz {
    pub fn run(self, temporaries: &Temporaries) -> Outcome {
        let jobs = self.jobs.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        let tools = (self.native > 0).then(|| Toolchain::find(temporaries, self.target)).transpose()?;
        if self.valgrind && std::process::Command::new("valgrind").arg("--version").output().is_err() {
            return Err(Failure::new("found no valgrind on PATH"));
        }
        let (workers, checker, mut statistics) = (Workers::new(jobs), Checker::default(), FuzzStatistics::default());
        statistics.fired.extend(Pipeline::default().passes().map(|pass| (pass, 0)));
        silence_panics();
        self.interpret(temporaries, &checker, &workers, &mut statistics)?;
        if let Some(tools) = &tools {
            self.run_natively(temporaries, tools, &workers, jobs as u64, &mut statistics)?;
        }
        Output::default().print(temporaries, &statistics.to_string())?;
        Ok(u8::from(statistics.failures > 0))
    }

    fn properties_for(&self, seed: u64) -> Vec<Property> {
        use Property::*;
        let in_turn = [AnyOrder, Verifier, AnyOrder, Text, AnyOrder, Verifier, EachPass, Threads, Summaries];
        if self.properties.is_empty() {
            vec![Pipeline, in_turn[seed as usize % in_turn.len()]]
        } else {
            self.properties.clone()
        }
    }

    fn interpret(
        &self,
        temporaries: &Temporaries,
        checker: &Checker,
        workers: &Workers,
        statistics: &mut FuzzStatistics,
    ) -> Result<(), Failure> {
        let bar = ProgressBar::new(self.seeds);
        for seed_range in chunks(self.from..self.from.saturating_add(self.seeds), SEEDS_PER_ITERATION) {
            let results = workers.map(seed_range, |seed| {
                let (bytes, mut seen) = (bytes_of_seed(seed), Passed::default());
                for property in self.properties_for(seed) {
                    let passed = checker.test(property, &bytes).map_err(|finding| (seed, property, finding))?;
                    seen = if property == Property::Pipeline { passed } else { seen };
                }
                Ok(seen)
            });
            for result in results {
                bar.inc(1);
                statistics.add(result.as_ref().ok());
                if let Err((seed, property, finding)) = result {
                    bar.suspend(|| self.report(temporaries, checker, seed, property, finding))?;
                    if statistics.failures >= self.max_failures {
                        return Ok(());
                    }
                }
            }
        }
        bar.finish_and_clear();
        Ok(())
    }

    fn report(
        &self,
        temporaries: &Temporaries,
        checker: &Checker,
        seed: u64,
        property: Property,
        finding: Finding,
    ) -> Result<(), Failure> {
        tell(format_args!("seed {seed} fails the property `{}`", property.name()));
        let name = format!("{}-{seed}", property.name());
        let Some(module) = finding.module() else {
            return self.save(temporaries, &name, &finding.violation.message, &finding.input);
        };
        let (description, text) = by_check(checker, finding.check, finding.violation, &module);
        self.save(temporaries, &name, &description, text.as_bytes())
    }

    fn save(&self, temporaries: &Temporaries, name: &str, description: &str, text: &[u8]) -> Result<(), Failure> {
        let output = Output { path: Some(self.failures.join(format!("{name}.rcir"))) };
        std::fs::create_dir_all(&self.failures).map_err(|error| output.failure(&error))?;
        output.write(temporaries, |out| out.write_all(&[text, with_comment(description, "").as_bytes()].concat()))?;
        tell(format_args!("{description}\nsaved as {}/{name}.rcir\n\n", self.failures.display()));
        Ok(())
    }

    fn run_natively(
        &self,
        temporaries: &Temporaries,
        tools: &Toolchain,
        workers: &Workers,
        jobs: u64,
        statistics: &mut FuzzStatistics,
    ) -> Result<(), Failure> {
        let bar = ProgressBar::new(self.native);
        for seed_range in chunks(self.from..self.from.saturating_add(self.native), self.batch * jobs * 4) {
            if statistics.failures >= self.max_failures {
                break;
            }
            let results = workers
                .map(chunks(seed_range.clone(), self.batch), |seeds| (seeds.clone(), self.run_batch(tools, seeds)));
            for (seeds, result) in results {
                let Err(failure) = result else { continue };
                // One program alone is far easier to read and to reduce than its batch.
                let alone = |seed: u64| Some((seed..seed + 1, self.run_batch(tools, seed..seed + 1).err()?));
                let (seeds, (arg, message)) = seeds.clone().find_map(alone).unwrap_or((seeds, failure));
                let description = format!("{message}\nShrink it with `rcopt reduce FILE {arg} --native`");
                statistics.failures += 1;
                bar.suspend(|| {
                    tell(format_args!("the seeds {seeds:?} fail as a native program"));
                    self.save(
                        temporaries,
                        &format!("native-{}", seeds.start),
                        &description,
                        self.batch_of(seeds.clone()).text.as_bytes(),
                    )
                })?;
            }
            statistics.native += seed_range.end - seed_range.start;
            bar.set_position(statistics.native);
        }
        bar.finish_and_clear();
        Ok(())
    }

    fn batch_of(&self, seeds: Range<u64>) -> Batch {
        let meets_c = (seeds.start / self.batch).is_multiple_of(2);
        Batch::of(seeds, meets_c)
    }

    /// On a failure, returns the argument of `@main` that shows it, and what went wrong.
    fn run_batch(&self, tools: &Toolchain, seeds: Range<u64>) -> Result<(), (i64, String)> {
        let batch = self.batch_of(seeds.clone());
        let mut module = batch.module().map_err(|message| (0, message))?;
        let runs = batch.runs(&module);
        // One batch in five goes to the backend as it was written.
        if seeds.start / self.batch % 5 != 3 {
            Pipeline::default().run(&mut module, &Workers::default()).map_err(|error| (0, error.to_string()))?;
        }
        // Each batch is built once as one unit and once as many.
        let (pool_splitting, malloc_splitting) = match seeds.start / self.batch % 3 {
            0 => (Splitting::ManyUnits, Splitting::OneUnit),
            1 => (Splitting::OneUnit, Splitting::ManyUnits),
            _ => (Splitting::OneUnit, Splitting::ManyDevUnits),
        };
        for (allocator, splitting) in [(Allocator::Pool, pool_splitting), (Allocator::Malloc, malloc_splitting)] {
            let program = tools.build(&module, allocator, splitting).map_err(|message| (0, message))?;
            for (arg, expected) in &runs {
                let uses_valgrind = self.valgrind && allocator == Allocator::Malloc && *arg == Batch::TOGETHER;
                let launcher = if uses_valgrind { Launcher::Valgrind } else { Launcher::Command(&self.emulator) };
                program
                    .compare(&[*arg], expected, launcher)
                    .map_err(|message| (*arg, format!("with {allocator:?} and {splitting:?}: {message}")))?;
            }
        }
        Ok(())
    }
}

impl FuzzStatistics {
    fn add(&mut self, passed: Option<&Passed>) {
        self.programs += 1;
        let Some(passed) = passed else { return self.failures += 1 };
        passed.fired.iter().for_each(|pass| *self.fired.entry(pass).or_default() += 1);
        let end = passed.end.as_ref().map(|end| match end {
            End::Exit(_) => "exit",
            End::Trap(_) => "trap",
            End::Fault(_) | End::Unknown(_) => "run too long",
        });
        end.into_iter().for_each(|end| *self.ends.entry(end).or_default() += 1);
    }
}

impl std::fmt::Display for FuzzStatistics {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(f, "{} programs interpreted, {} native, {} failed", self.programs, self.native, self.failures)?;
        let total: u64 = self.ends.values().sum();
        let mut table = String::new();
        for (heading, rows) in [("programs that", &self.ends), ("programs changed by", &self.fired)] {
            writeln!(table, "{heading}")?;
            for (name, count) in rows {
                writeln!(table, "  {name:16} {:5.1}%", 100.0 * *count as f64 / total as f64)?;
            }
        }
        f.write_str(if total > 0 { &table } else { "" })
    }
}

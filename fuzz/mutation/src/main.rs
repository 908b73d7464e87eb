//! Mutation testing: forces each condition in the optimizer to a constant in turn, and lists the mutants that survive.
//!
//! A copy of the crate is built once, with a switch on every condition. One run over the corpus and some seeds records
//! on which inputs each mutant would change its condition's value, and the mutant is then tested on those alone.

mod conditions;
mod instrumented_copy;

use clap::Parser;
use instrumented_copy::{INSTRUMENTED, TRIAL_PATH, build_copy, list_files};
use std::collections::BTreeMap;
use std::error::Error;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Force each condition to a constant in turn, and list the mutants that survive. Run it in the repository root
#[derive(Parser)]
struct Options {
    /// The files and directories whose conditions to mutate, in this order
    #[arg(value_name = "PATH", default_values = INSTRUMENTED)]
    paths: Vec<PathBuf>,
    /// Test only the mutants with these numbers, which an earlier run on the same source printed
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    mutants: Vec<usize>,
    /// Start no mutant after this time. The order is then pseudorandom, so those that are tested are a sample
    #[arg(long, value_name = "SECONDS")]
    time_limit: Option<u64>,
    /// The number of generated programs whose coverage is measured
    #[arg(long, value_name = "N", default_value_t = 4000)]
    seeds: u64,
    /// The maximum number of generated programs for each mutant
    #[arg(long, value_name = "N", default_value_t = 300)]
    seeds_per_mutant: usize,
    /// The maximum number of interpreted cases, and of native cases, for each mutant; the fastest are taken
    #[arg(long, value_name = "N")]
    cases_per_mutant: Option<usize>,
    /// The maximum number of cases that are built by clang for each mutant, of those whose LLVM IR it changes
    #[arg(long, value_name = "N", default_value_t = 20)]
    native_runs_per_mutant: usize,
    /// The compiler of the native cases
    #[arg(long, value_name = "PROGRAM", default_value = "clang-22")]
    clang: String,
}

/// The kinds of input that `trial.rs` accepts, in the order in which they are tried.
const INPUT_KINDS: [&str; 5] = ["rejected", "snapshot", "interpreted", "native", "seed"];

/// One input of `trial.rs`.
struct Input {
    /// `KIND:ARGUMENT=HASH`
    argument: String,
    cost_microseconds: u64,
    /// In ascending order.
    covered_mutants: Vec<usize>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(path) =
        options.paths.iter().find(|path| !path.exists() || !INSTRUMENTED.iter().any(|it| path.starts_with(it)))
    {
        return Err(format!("`{}` is not a path under {}", path.display(), INSTRUMENTED.join(", ")).into());
    }
    let has_clang = Command::new(&options.clang).arg("--version").output().is_ok();
    if options.native_runs_per_mutant > 0 && !has_clang {
        return Err(format!("cannot run `{}`; name another compiler with --clang", options.clang).into());
    }
    let mutants = build_copy()?;
    let find_path_index = |number: usize| options.paths.iter().position(|path| mutants[number].file.starts_with(path));
    let is_selected = |number: &usize| {
        find_path_index(*number).is_some() && (options.mutants.is_empty() || options.mutants.contains(number))
    };
    let mut selected: Vec<usize> = (0..mutants.len()).filter(is_selected).collect();
    if options.time_limit.is_some() {
        selected.sort_by_key(|number| BuildHasherDefault::<DefaultHasher>::default().hash_one(number));
    } else {
        selected.sort_by_key(|&number| find_path_index(number));
    }

    let inputs = measure_coverage(&options)?;
    let (start, mut verdict_counts) = (Instant::now(), BTreeMap::<&str, usize>::new());
    for &number in &selected {
        if options.time_limit.is_some_and(|limit| start.elapsed().as_secs() >= limit) {
            break;
        }
        let (verdict, changed_input) = test_mutant(&options, number, &inputs)?;
        *verdict_counts.entry(verdict).or_default() += 1;
        let example = changed_input.map(|input| format!(" ({input})")).unwrap_or_default();
        println!("{number} {verdict}: {}{example}", mutants[number].description);
    }
    println!("{} of {} mutants tested: {verdict_counts:?}", verdict_counts.values().sum::<usize>(), selected.len());
    Ok(())
}

/// Returns the verdict on the mutant `number` and, if it survives, a case whose output it changes.
fn test_mutant(options: &Options, number: usize, inputs: &[Input]) -> Result<(&'static str, Option<String>)> {
    let mut arguments = Vec::new();
    for kind in INPUT_KINDS {
        let limit = match kind {
            "seed" => Some(options.seeds_per_mutant),
            "interpreted" | "native" => options.cases_per_mutant,
            _ => None,
        };
        let is_relevant =
            |input: &&Input| input.argument.starts_with(kind) && input.covered_mutants.binary_search(&number).is_ok();
        arguments.extend(inputs.iter().filter(is_relevant).take(limit.unwrap_or(usize::MAX)).map(|it| &it.argument));
    }
    if arguments.is_empty() {
        return Ok(("not covered", None));
    }
    let output = create_trial_command(options, "20").arg(number.to_string()).args(arguments).output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    errors.lines().filter(|line| line.contains("fails without a mutant")).for_each(|line| eprintln!("{line}"));
    if !output.status.success() {
        return Ok(("killed", None));
    }
    Ok(("survives", String::from_utf8(output.stdout)?.lines().next().map(String::from)))
}

/// A mutant may loop or allocate without bound, and is then killed by `cpu_seconds` or by a limit on its memory.
fn create_trial_command(options: &Options, cpu_seconds: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", "ulimit -c 0; ulimit -v 3000000; ulimit -t $0; exec \"$@\"", cpu_seconds, TRIAL_PATH]);
    command.env("RUST_BACKTRACE", "0").env("CLANG", &options.clang);
    command.env("NATIVE_RUN_LIMIT", options.native_runs_per_mutant.to_string());
    command
}

/// Returns the inputs that pass without a mutant: the cases, fastest first, and the seeds, in ascending order.
fn measure_coverage(options: &Options) -> Result<Vec<Input>> {
    let mut cases = list_files(Path::new("corpus"))?;
    cases.retain(|file| file.extension().is_some_and(|extension| extension == "rcir"));
    let mut command = create_trial_command(options, "unlimited");
    let output =
        command.args(["coverage", &options.seeds.to_string()]).args(cases).stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err(format!("the coverage run ended with {}", output.status).into());
    }
    let mut inputs = Vec::new();
    for line in String::from_utf8(output.stdout)?.lines() {
        let [input, hash, cost, covered @ ..] = &line.split_whitespace().collect::<Vec<_>>()[..] else { continue };
        inputs.push(Input {
            argument: format!("{input}={hash}"),
            cost_microseconds: if input.starts_with("seed:") { 0 } else { cost.parse()? },
            covered_mutants: covered.iter().map(|number| number.parse()).collect::<std::result::Result<_, _>>()?,
        });
    }
    inputs.sort_by_key(|input| input.cost_microseconds);
    Ok(inputs)
}

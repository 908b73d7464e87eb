//! rcopt as its users meet it: the command line, the pipeline's API, real C libraries and the manual.

mod c_abi;
mod cli;
mod code_size;
#[path = "../common/mod.rs"]
mod common;
mod debugging;
mod diagnostic_help;
mod explain;
mod fuzzing;
mod growth;
mod layering;
mod libraries;
mod loaders;
mod macos;
mod manual;
mod names;
mod pathological_inputs;
mod pipeline;
mod processes;
mod races;
mod reoptimization;
mod runtime_stress;
mod sandbox;
mod stack_depth;
mod standard_library;
mod structural_sharing;
mod targets;
mod text;
mod threads;
mod units;

/// Returns whether the slow checks are enabled, as they are by `tests/long`.
fn is_thorough() -> bool {
    std::env::var_os("RCOPT_THOROUGH").is_some()
}

/// Returns the seeds of a property test: `0..default_count`, or as many as `RCOPT_SEED_COUNT` says.
fn get_seeds(default_count: u64) -> std::ops::Range<u64> {
    0..std::env::var("RCOPT_SEED_COUNT").map_or(default_count, |count| count.parse().unwrap())
}

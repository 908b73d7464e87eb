//! `emit` and `header`, and the options of the generated code.

use super::toolchain::Toolchain;
use super::{Failure, Input, Loaded, Optimization, Outcome, Output, Temporaries, ninja};
use crate::explain;
use crate::llvm::{self, Allocator, Target, Unit};
use clap::{Arg, Args, ValueHint};
use std::path::{Path, PathBuf};

#[derive(Args)]
#[command(next_help_heading = "Generated code")]
pub struct Lowering {
    /// `pool`, or `malloc` to send every allocation to malloc and free, for valgrind, sanitizers and hosts
    #[arg(long, value_name = "NAME", default_value = "pool")]
    allocator: Allocator,
    /// Make the program write its retains, releases, allocations and leaks to standard error, as one line of JSON
    #[arg(long)]
    counts: bool,
    /// Make the program write its retains, allocations and copying updates by source line to standard error
    #[arg(long)]
    profile: bool,
    /// Make the program collect cycles at every allocation, to test the collector
    #[arg(long)]
    stress_collector: bool,
    /// x86-64, aarch64, aarch64-macos, wasm32-wasi, spir64, amdgcn, or a triple such as x86_64-unknown-linux-musl
    /// [default: the host]
    #[arg(long, value_name = "NAME")]
    target: Option<Target>,
    /// Describe functions and source lines for debuggers
    #[arg(short = 'g')]
    debug_info: bool,
    /// Minimize the build time: rcopt's passes run, but LLVM does not optimize
    #[arg(long)]
    dev: bool,
    /// The size of a codegen unit, in LLVM instructions, above which it is split
    #[arg(long, value_name = "N", default_value_t = Unit::DEFAULT_MAX_SIZE)]
    unit_size: usize,
}

impl Lowering {
    pub fn options(&self) -> Result<llvm::Options, Failure> {
        let Lowering { allocator, counts, profile, stress_collector, target, debug_info, dev, unit_size: _ } = *self;
        let target = target.or_else(Target::host).ok_or_else(|| {
            let (architecture, system) = (std::env::consts::ARCH, std::env::consts::OS);
            Failure::usage(format_args!("the host ({architecture} {system}) is not a supported target; pass --target"))
        })?;
        Ok(llvm::Options {
            allocator,
            counts,
            profile,
            stress_collector,
            target,
            debug_info,
            dev,
            ..Default::default()
        })
    }

    /// Returns the options, with the reasons that a profile of `loaded` prints.
    fn create_module_options(&self, loaded: &Loaded) -> Result<llvm::Options, Failure> {
        let mut options = self.options()?;
        if options.profile {
            options.reasons = explain::collect_profile_reasons(&loaded.compilation.module);
        }
        Ok(options)
    }

    pub fn emit(&self, loaded: &Loaded) -> Result<Vec<String>, Failure> {
        let options = self.create_module_options(loaded)?;
        llvm::emit_parts(&loaded.compilation.module, &options, &loaded.workers)
            .map_err(|error| loaded.failure(&[error]))
    }

    pub fn emit_units(&self, loaded: &Loaded) -> Result<Vec<Unit>, Failure> {
        self.emit_units_of_size(loaded, self.unit_size)
    }

    pub fn emit_units_of_size(&self, loaded: &Loaded, max_size: usize) -> Result<Vec<Unit>, Failure> {
        let options = self.create_module_options(loaded)?;
        llvm::emit_units(&loaded.compilation.module, &options, max_size, &loaded.workers)
            .map_err(|error| loaded.failure(&[error]))
    }
}

/// Print one LLVM IR module, runtime included, that needs only libc
#[derive(Args)]
#[command(mut_args(require_units))]
pub struct Emit {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    output: Output,
    /// Instead write the codegen units to this directory, with a build.ninja that links them into `program`
    #[arg(long, value_name = "DIRECTORY", conflicts_with = "path", value_hint = ValueHint::DirPath)]
    units: Option<PathBuf>,
    #[command(flatten)]
    optimization: Optimization,
    #[command(flatten)]
    lowering: Lowering,
    #[command(flatten)]
    toolchain: Toolchain,
}

/// Makes `arg` require `--units` if it only affects the units or their `build.ninja`.
fn require_units(arg: Arg) -> Arg {
    let is_for_units = arg.get_help_heading() == Some("Clang") || arg.get_id() == "unit_size";
    if is_for_units { arg.requires("units") } else { arg }
}

impl Emit {
    pub fn run(mut self, temporaries: &Temporaries) -> Outcome {
        if let Some(directory) = self.units.take() {
            return self.write_units(temporaries, &directory);
        }
        self.input.refuse_to_be_replaced_by(&self.output)?;
        let loaded = self.optimization.load(&self.input, self.lowering.options()?.wants_remarks())?;
        let parts = self.lowering.emit(&loaded)?;
        self.output.write(temporaries, |out| parts.iter().try_for_each(|part| out.write_all(part.as_bytes())))
    }

    fn write_units(mut self, temporaries: &Temporaries, directory: &Path) -> Outcome {
        let options = self.lowering.options()?;
        let tools = &mut self.toolchain;
        tools.take_linked_files(&mut self.input)?;
        tools.check_linked_files()?;
        tools.make_paths_absolute().map_err(|error| Failure::unreadable(".", &error))?;
        let loaded = self.optimization.load(&self.input, options.wants_remarks())?;
        let units = self.lowering.emit_units(&loaded)?;
        let has_main = loaded.compilation.module.decls.main().is_some() || tools.has_link_inputs();
        let build_file = ninja::format_build_file(&units, options, tools, has_main)?;
        let inputs: Vec<&Path> = self.input.files.iter().chain(&tools.linked_files).map(PathBuf::as_path).collect();
        ninja::write_directory(temporaries, directory, &units, &build_file, &inputs).map(|()| 0)
    }
}

/// Print a C header for a module's exports
#[derive(Args)]
pub struct Header {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    output: Output,
}

impl Header {
    pub fn run(self, temporaries: &Temporaries) -> Outcome {
        self.input.refuse_to_be_replaced_by(&self.output)?;
        let loaded = self.input.load()?;
        self.output
            .print(temporaries, &llvm::c_header(&loaded.compilation.module).map_err(|error| loaded.failure(&[error]))?)
    }
}

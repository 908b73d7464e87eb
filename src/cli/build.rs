//! `build`: from `.rcir` to a native program, through clang.

use super::compile::{Source, UnitCompiler};
use super::lower::Lowering;
use super::toolchain::{Toolchain, list_common_flags};
use super::{
    Failure, Input, Loaded, Optimization, Outcome, Output, Temporaries, TemporaryDirectory, clang, find_cache_directory,
};
use crate::llvm;
use clap::{Arg, Args};
use std::ffi::OsString;
use std::path::Path;

/// The arguments that make clang read LLVM IR from standard input. `-x none` is for any files that follow.
const IR_INPUT: [&str; 5] = ["-x", "ir", "-", "-x", "none"];

/// Build a native program, through clang
#[derive(Args)]
#[command(mut_args(adapt_shared))]
pub struct Build {
    #[command(flatten)]
    pub(super) input: Input,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    optimization: Optimization,
    #[command(flatten)]
    lowering: Lowering,
    #[command(flatten)]
    toolchain: Toolchain,
    /// Write an object file and link nothing
    #[arg(short = 'c', help_heading = "Clang")]
    object: bool,
    /// Neither read nor write the cache of compiled units, which is in $RCOPT_CACHE_DIR or the user's cache directory
    #[arg(long, help_heading = "Clang")]
    no_cache: bool,
}

/// What the arguments that all commands share mean to this one.
fn adapt_shared(arg: Arg) -> Arg {
    match arg.get_id().as_str() {
        "files" => arg.help("The .rcir files of one module, and any .c, .o, .a or .so files to link"),
        "path" => arg.required(true).value_name("EXE").help("The program to write"),
        "jobs" => arg.help("How many threads and clang processes to use, up to 256 [default: one for each core]"),
        _ => arg,
    }
}

impl Build {
    pub fn run(mut self, temporaries: &Temporaries) -> Outcome {
        self.input.refuse_to_be_replaced_by(&self.output)?;
        self.output.reject_inputs(self.toolchain.list_inputs())?;
        let mut options = self.lowering.options()?;
        self.toolchain.take_linked_files(&mut self.input)?;
        let tools = &self.toolchain;
        if self.object
            && let Some(file) = tools.linked_files.first()
        {
            return Err(Failure::usage(format_args!("-c links nothing, so it cannot take `{}`", file.display())));
        }
        tools.check_linked_files()?;
        let loaded = self.optimization.load(&self.input, options.wants_remarks())?;
        self.toolchain.extra.extend(loaded.compilation.link_arguments.iter().map(Into::into));
        let tools = &self.toolchain;
        let has_other_inputs = tools.has_link_inputs() || !loaded.compilation.c_sources.is_empty();
        if !self.object && !has_other_inputs && loaded.compilation.module.decls.main().is_none() {
            return Err(Failure::new("the module has no `@main`; add one, link a C file that has one, or pass -c"));
        }
        let clang = clang::choose(tools.clang.clone())?;
        tools.adapt_target(&clang, &mut options);
        self.output.create(temporaries, |output| match tools.list_unit_flags(&options) {
            Ok(flags) => self.build_from_units(temporaries, &loaded, &clang, &options, flags, output),
            Err(_) => self.build_in_one_command(temporaries, &loaded, &clang, &options, output),
        })
    }

    /// Compiles the whole module, and links it, with one clang command that has all the extra arguments.
    fn build_in_one_command(
        &self,
        temporaries: &Temporaries,
        loaded: &Loaded,
        clang: &Path,
        options: &llvm::Options,
        output: &Path,
    ) -> Result<(), Failure> {
        let ir = self.lowering.emit(loaded)?.concat();
        let arguments = if self.object {
            [self.toolchain.list_user_arguments(), vec!["-c".into()]].concat()
        } else {
            self.toolchain.list_link_arguments(options)
        };
        let mut inputs: Vec<OsString> = IR_INPUT.map(Into::into).into();
        let directory = (!loaded.compilation.c_sources.is_empty())
            .then(|| self.create_directory(temporaries, output))
            .transpose()?;
        if let Some(directory) = &directory {
            for (index, source) in loaded.compilation.c_sources.iter().enumerate() {
                let path = directory.path().join(format!("{index}.c"));
                std::fs::write(&path, source).map_err(|error| Failure::unwritable(&path, &error))?;
                inputs.push(path.into());
            }
        }
        clang::run(temporaries, clang, &assemble_command(options, inputs, arguments, output), &ir)
    }

    /// Creates a directory for intermediate files: the system's, or else one beside `output`.
    fn create_directory(&self, temporaries: &Temporaries, output: &Path) -> Result<TemporaryDirectory, Failure> {
        temporaries
            .create_directory()
            .or_else(|_| temporaries.create_directory_in(output.parent().unwrap_or(output)))
            .map_err(|error| self.output.failure(&error))
    }

    /// Compiles each unit with `flags`, and links or merges the object files.
    fn build_from_units(
        &self,
        temporaries: &Temporaries,
        loaded: &Loaded,
        clang: &Path,
        options: &llvm::Options,
        flags: Vec<OsString>,
        output: &Path,
    ) -> Result<(), Failure> {
        let mut units = self.lowering.emit_units(loaded)?;
        let directory = self.create_directory(temporaries, output)?;
        let arguments = if self.object {
            self.toolchain.list_merge_arguments(options)
        } else {
            self.toolchain.list_link_arguments(options)
        };
        if self.object && units.len() > 1 {
            // `-c` must work without a linker for the target, or with one that cannot merge object files.
            let probe = assemble_command(options, IR_INPUT, arguments.clone(), &directory.path().join("probe.o"));
            if clang::capture_stderr(clang, &probe, directory.path()).is_none() {
                units = self.lowering.emit_units_of_size(loaded, usize::MAX)?;
            }
        }
        let mut compiler = UnitCompiler::new(temporaries, clang, flags);
        if !self.no_cache
            && let Some(cache_directory) = find_cache_directory()
        {
            compiler.enable_cache(cache_directory, directory.path());
        }
        let c_sources =
            loaded.compilation.c_sources.iter().enumerate().map(|(index, source)| Source::from_c(index, source));
        let sources: Vec<Source> = units.iter().map(Source::from).chain(c_sources).collect();
        let objects = compiler.compile_units(&sources, directory.path(), self.input.get_job_count())?;
        match &objects[..] {
            [only] if self.object => std::fs::copy(only, output).map(drop).map_err(|error| self.output.failure(&error)),
            _ => clang::run(temporaries, clang, &assemble_command(options, objects, arguments, output), ""),
        }
    }
}

/// Returns the arguments of a clang command that has `inputs` and then `arguments`, and writes `output`.
pub fn assemble_command(
    options: &llvm::Options,
    inputs: impl IntoIterator<Item = impl Into<OsString>>,
    arguments: Vec<OsString>,
    output: &Path,
) -> Vec<OsString> {
    let mut command = list_common_flags(options);
    command.extend(inputs.into_iter().map(Into::into));
    command.extend(arguments);
    command.extend(["-o".into(), output.into()]);
    command
}

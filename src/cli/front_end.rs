//! rcopt's subcommands for a compiler of another language, which supplies the module in place of `.rcir` files.

use super::{Failure, Input, Temporaries, build, explain, rewrite};
use crate::ir::{Module, Workers};
use clap::{Args, CommandFactory, FromArgMatches, Parser};
use std::path::PathBuf;
use std::process::ExitCode;

/// A compiler from another language. Its options, if it has any, are added to each subcommand.
pub trait FrontEnd: Args + 'static {
    /// The name of the command.
    const NAME: &str;
    /// The summary in `--help`.
    const ABOUT: &str;
    /// The help for the positional arguments.
    const FILES_HELP: &str;

    /// Compiles `files`, the positional arguments. For `build`, those that go to clang are not among them.
    /// Intermediate files belong in a directory from `temporaries`, which a signal does not leave behind.
    fn compile(&self, files: &[PathBuf], workers: &Workers, temporaries: &Temporaries) -> Result<Compilation, Failure>;
}

/// What a [`FrontEnd`] produces.
#[non_exhaustive]
pub struct Compilation {
    pub module: Module,
    /// The texts of C files that include only system headers. `build` compiles them beside the codegen units, with the
    /// same flags and through the same cache.
    pub c_sources: Vec<String>,
    /// Further arguments for the clang command with which `build` links, such as `-lgmp`.
    pub link_arguments: Vec<String>,
}

impl Compilation {
    /// Returns a compilation of `module` that needs no C.
    pub fn new(module: Module) -> Compilation {
        Compilation { module, c_sources: Vec::new(), link_arguments: Vec::new() }
    }
}

/// [`FrontEnd::compile`], bound to the front end's options and the command's temporary directories.
pub(super) type Compiler = Box<dyn Fn(&[PathBuf], &Workers) -> Result<Compilation, Failure>>;

#[derive(Parser)]
#[command(version, arg_required_else_help = true)]
enum Command {
    Build(build::Build),
    Opt(rewrite::Opt),
    Explain(explain::Explain),
    Report(explain::Report),
}

/// Runs `build`, `opt`, `explain` or `report` for the front end `F`, on the arguments of the process.
pub fn run_front_end<F: FrontEnd>() -> ExitCode {
    let add_options = |subcommand: clap::Command| {
        let about = subcommand.get_about().cloned().unwrap_or_default();
        F::augment_args(subcommand.next_help_heading(None))
            .about(about)
            .long_about(None)
            .mut_args(|arg| if arg.get_id() == "files" { arg.help(F::FILES_HELP) } else { arg })
    };
    let matches = Command::command().name(F::NAME).about(F::ABOUT).mut_subcommands(add_options).get_matches();
    let options = matches.subcommand().map_or(&matches, |(_, options)| options);
    let front_end = F::from_arg_matches(options).unwrap_or_else(|error| error.exit());
    let mut command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let input: &mut Input = match &mut command {
        Command::Build(command) => &mut command.input,
        Command::Opt(command) => &mut command.input,
        Command::Explain(command) => &mut command.input,
        Command::Report(command) => &mut command.input,
    };
    let temporaries = Temporaries::new();
    input.compiler = Some(Box::new({
        let temporaries = temporaries.clone();
        move |files, workers| front_end.compile(files, workers, &temporaries)
    }));
    let outcome = match command {
        Command::Build(command) => command.run(&temporaries),
        Command::Opt(command) => command.run(&temporaries),
        Command::Explain(command) => command.run(&temporaries),
        Command::Report(command) => command.run(&temporaries),
    };
    ExitCode::from(outcome.unwrap_or_else(Failure::report))
}

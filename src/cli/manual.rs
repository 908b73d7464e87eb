//! The commands that describe rcopt itself.

use super::{Command, Outcome, Output, Temporaries};
use crate::opt::{Plan, Registry};
use clap::{Args, CommandFactory};

/// List the passes, their options and the default pipeline
#[derive(Args)]
pub struct Passes {}

impl Passes {
    pub fn run(self, temporaries: &Temporaries) -> Outcome {
        Output::default().print(temporaries, &format!("{}\ndefault: {}\n", Registry::default(), Plan::default()))
    }
}

/// Print a shell's completion script
#[derive(Args)]
pub struct Completions {
    shell: clap_complete::Shell,
    #[command(flatten)]
    output: Output,
}

impl Completions {
    pub fn run(self, temporaries: &Temporaries) -> Outcome {
        // Into memory first, since the generator panics when a write fails.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Command::command(), "rcopt", &mut script);
        self.output.write(temporaries, |out| out.write_all(&script))
    }
}

/// Print the man page
#[derive(Args)]
pub struct Man {
    #[command(flatten)]
    output: Output,
}

impl Man {
    /// One page for all: the overview, then a section for each command.
    pub fn run(self, temporaries: &Temporaries) -> Outcome {
        let mut root = Command::command().disable_help_subcommand(true);
        root.build();
        self.output.write(temporaries, |out| {
            let page = clap_mangen::Man::new(root.clone());
            page.render_title(out)?;
            page.render_name_section(out)?;
            page.render_synopsis_section(out)?;
            page.render_extra_section(out)?;
            for command in root.get_subcommands() {
                let (page, mut sections) = (clap_mangen::Man::new(command.clone()), Vec::new());
                page.render_description_section(&mut sections)?;
                page.render_synopsis_section(&mut sections)?;
                page.render_options_section(&mut sections)?;
                let subsections = String::from_utf8_lossy(&sections).replace("\n.SH ", "\n.SS ");
                write!(out, ".SH \"RCOPT {}\"\n{subsections}", command.get_name().to_uppercase())?;
            }
            Ok(())
        })
    }
}

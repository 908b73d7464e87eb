//! `check` and `opt`: the commands that stay in `.rcir`.

use super::explain::Functions;
use super::{Input, Optimization, Outcome, Output, Temporaries};
use crate::{explain, text};
use clap::Args;

/// Parse and verify a module
#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    pub(super) input: Input,
}

impl Check {
    pub fn run(self) -> Outcome {
        self.input.load().map(|_| 0)
    }
}

/// Print the optimized module as .rcir
#[derive(Args)]
#[command(mut_arg("functions", |functions| functions.requires("dot")))]
pub struct Opt {
    #[command(flatten)]
    pub(super) input: Input,
    #[command(flatten)]
    output: Output,
    /// Print control-flow graphs with their dataflow facts, for Graphviz
    #[arg(long)]
    dot: bool,
    /// Optimize a library for any client: keep every function and global, and assume nothing about the other files
    #[arg(long, conflicts_with_all = ["level", "passes", "settings"])]
    library: bool,
    #[command(flatten)]
    functions: Functions,
    #[command(flatten)]
    optimization: Optimization,
}

impl Opt {
    pub fn run(self, temporaries: &Temporaries) -> Outcome {
        let loaded = if self.library {
            self.optimization.load_library(&self.input)?
        } else {
            self.optimization.load(&self.input, false)?
        };
        if self.dot {
            self.input.refuse_to_be_replaced_by(&self.output)?;
            return self.output.print(
                temporaries,
                &explain::dot(&loaded.compilation.module, &self.functions.select(&loaded.compilation.module)?),
            );
        }
        self.output.write(temporaries, |out| text::write(&loaded.compilation.module, &loaded.workers, out))
    }
}

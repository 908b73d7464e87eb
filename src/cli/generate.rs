//! `generate`: prints a random program.

use super::{Outcome, Output, Temporaries};
use crate::testing::{self, GenerateOptions};
use clap::Args;

/// Print a random program that is valid and ends; its @main takes no arguments
#[derive(Args)]
pub struct Generate {
    /// Which program
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Let it call C, as it may in `rcopt fuzz`
    #[arg(long)]
    externs: bool,
    /// Print instead the C library that such programs are linked with
    #[arg(long, conflicts_with_all = ["seed", "externs"])]
    c_library: bool,
    #[command(flatten)]
    output: Output,
}

impl Generate {
    pub fn run(self, temporaries: &Temporaries) -> Outcome {
        if self.c_library {
            return self.output.print(temporaries, testing::TestHost::C_SOURCE);
        }
        self.output.print(
            temporaries,
            &testing::generate(self.seed, &GenerateOptions { externs: self.externs, ..Default::default() }),
        )
    }
}

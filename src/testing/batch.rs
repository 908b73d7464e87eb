//! Many generated programs in one module, so that one run of clang and one of valgrind serve them all.

use super::generate::EXTERN_DECLARATIONS;
use super::{End, GenerateOptions, Trace, generate, load};
use crate::ir::Module;
use std::fmt::Write;
use std::ops::Range;

const MAX_STEPS: u64 = 1_000_000;

/// A module whose `@main` takes the number of the program to run, counted from 0.
#[derive(Clone, Debug)]
pub struct Batch {
    pub text: String,
    programs: i64,
}

impl Batch {
    /// The argument that runs, one after another, every program that exits by itself and leaks nothing.
    pub const TOGETHER: i64 = -1;

    /// Without `meets_c` the module has no externs or exports, and so is lowered for one thread.
    pub fn of(seeds: Range<u64>, meets_c: bool) -> Batch {
        let mut text = if meets_c { EXTERN_DECLARATIONS.to_owned() } else { String::new() };
        let [mut cases, mut blocks, mut together] = [const { String::new() }; 3];
        for (number, seed) in seeds.clone().enumerate() {
            let program = |prefix: String| generate(seed, &GenerateOptions { externs: meets_c, prefix });
            text += program(format!("s{seed}_")).trim_start_matches(EXTERN_DECLARATIONS);
            _ = write!(cases, "{number}: ^s{seed}, ");
            _ = writeln!(blocks, "^s{seed}:\n  become @s{seed}_main()");
            let alone = load(program(String::new()).as_bytes()).map(|module| Trace::of(&module, &[], MAX_STEPS));
            if alone.is_ok_and(|run| run.end == End::Exit(0) && run.counts.leaked == 0) {
                _ = writeln!(together, "  call @s{seed}_main()");
            }
        }
        _ = writeln!(
            text,
            "\nfn @main(%which: i64) {{\n  switch %which {{ {cases}_: ^all }}\n{blocks}^all:\n{together}  ret\n}}"
        );
        if !meets_c {
            text = text.replace("\nexport ", "\n");
        }
        Batch { text, programs: seeds.count() as i64 }
    }

    pub fn module(&self) -> Result<Module, String> {
        load(self.text.as_bytes()).map_err(|errors| errors.to_string())
    }

    /// Each argument of `@main`, and what the interpreter does with it.
    pub fn runs(&self, module: &Module) -> Vec<(i64, Trace)> {
        let steps = |arg: i64| MAX_STEPS * if arg == Batch::TOGETHER { self.programs as u64 } else { 1 };
        (0..self.programs).chain([Batch::TOGETHER]).map(|arg| (arg, Trace::of(module, &[arg], steps(arg)))).collect()
    }
}

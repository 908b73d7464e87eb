//! The properties. Each takes bytes, which proptest, the fuzzer or a seed supplies.

use super::check::catching;
use super::generate::ChoiceSource;
use super::{Check, Checker, GenerateOptions, Kind, Passed, Violation, generate_from_bytes, load, mutate, print};
use crate::ir::{Module, Workers};
use crate::opt::Plan;
use crate::verify::verify;
use std::fmt;

/// How many mutants of one program are tried.
const MUTANTS: usize = 12;

/// Something that must hold of every input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Property {
    /// Any bytes load or give diagnostics, and what loads survives printing, optimizing and lowering.
    Parse,
    /// A generated program is valid, survives printing, and runs clean; damaged, it is as good as any bytes.
    Text,
    /// The default pipeline passes [`Check::Optimize`], and gives the same text after either loader.
    Pipeline,
    /// So does each pass alone.
    EachPass,
    /// So do passes in any order, and the whole pipeline on what they give.
    AnyOrder,
    /// Whatever still verifies after its RC operations have been tampered with runs clean, and optimizes.
    Verifier,
    /// The default pipeline passes [`Check::Threads`].
    Threads,
    /// A program passes [`Check::Summaries`] as written, after the default pipeline, and after passes in any order.
    Summaries,
}

/// An input on which a check fails.
#[derive(Clone, Debug)]
pub struct Finding {
    pub input: Vec<u8>,
    pub check: Check,
    pub violation: Violation,
}

impl Property {
    pub const ALL: [Property; 8] = {
        use Property::*;
        [Parse, Text, Pipeline, EachPass, AnyOrder, Verifier, Threads, Summaries]
    };

    /// Tries it with the built-in passes, for a fuzzer or a test.
    ///
    /// # Panics
    ///
    /// If it does not hold. The message is the failing module, as `rcopt reduce` takes it.
    pub fn assert(self, bytes: &[u8]) {
        if let Err(finding) = Checker::default().test(self, bytes) {
            panic!("the property `{}` does not hold:\n{finding}", self.name());
        }
    }

    /// What the command line and the fuzz targets call it.
    pub fn name(self) -> &'static str {
        match self {
            Property::Parse => "parse",
            Property::Text => "text",
            Property::Pipeline => "pipeline",
            Property::EachPass => "each-pass",
            Property::AnyOrder => "any-order",
            Property::Verifier => "verifier",
            Property::Threads => "threads",
            Property::Summaries => "summaries",
        }
    }
}

impl Checker {
    /// Tries a property. Returns what its first check saw.
    pub fn test(&self, property: Property, bytes: &[u8]) -> Result<Passed, Finding> {
        if property == Property::Parse {
            return self.parses(bytes);
        }
        let text = generate_from_bytes(bytes, &GenerateOptions { externs: true, ..GenerateOptions::default() });
        let invalid = |errors| Violation { kind: Kind::Invalid, message: format!("it does not load:\n{errors}") };
        let module = catching(|| load(text.as_bytes()).map_err(invalid));
        let module =
            module.map_err(|violation| Finding { input: text.clone().into(), check: Check::RoundTrip, violation })?;
        // The property's own choices come from the far end, so that they stay put while a fuzzer varies the program.
        let reversed: Vec<u8> = bytes.iter().rev().copied().collect();
        let choices = &mut ChoiceSource::new(&reversed);
        match property {
            Property::Parse | Property::Text => {
                let passed = self.expect(Check::RunsClean, &module)?;
                self.expect(Check::RoundTrip, &module)?;
                self.parses(&mutate::damage(text.into_bytes(), choices)).map(|_| passed)
            }
            Property::Pipeline => {
                let passed = self.expect(Check::Optimize(Plan::default()), &module)?;
                self.expect_loaders_to_agree(text.as_bytes()).map(|()| passed)
            }
            Property::EachPass => self.registry.passes().iter().try_fold(Passed::default(), |mut all, pass| {
                all.fired.extend(self.expect(Check::Optimize(Plan::empty().then(pass.name)), &module)?.fired);
                Ok(all)
            }),
            Property::AnyOrder => self.expect(Check::Optimize(self.any_plan(choices)), &module),
            Property::Verifier => self.mutants_are_safe(module, choices),
            Property::Threads => self.expect(Check::Threads(Plan::default()), &module),
            Property::Summaries => {
                let passed = self.expect(Check::Summaries(Plan::empty()), &module)?;
                self.expect(Check::Summaries(Plan::default()), &module)?;
                self.expect(Check::Summaries(self.any_plan(choices)), &module).map(|_| passed)
            }
        }
    }

    fn expect(&self, check: Check, module: &Module) -> Result<Passed, Finding> {
        self.check(&check, module).map_err(|violation| Finding { input: print(module).into(), check, violation })
    }

    fn expect_loaders_to_agree(&self, text: &[u8]) -> Result<(), Finding> {
        let finding = |violation| Finding { input: text.to_vec(), check: Check::RoundTrip, violation };
        catching(|| self.loaders_agree(text)).map_err(|it| finding(Violation { kind: Kind::Loaders, ..it }))
    }

    fn parses(&self, bytes: &[u8]) -> Result<Passed, Finding> {
        let finding = |violation| Finding { input: bytes.to_vec(), check: Check::RoundTrip, violation };
        let load_or_render = || Ok(load(bytes).map_err(|errors| errors.to_string()).ok());
        if let Some(module) = catching(load_or_render).map_err(finding)? {
            self.check(&Check::RoundTrip, &module).map_err(finding)?;
            // Raw pointers can make any module's behaviour undefined, so nothing is run.
            self.expect(Check::Threads(Plan::default()), &module)?;
        }
        self.expect_loaders_to_agree(bytes).map(|()| Passed::default())
    }

    fn any_plan(&self, choices: &mut ChoiceSource) -> Plan {
        let names: Vec<_> = self.registry.passes().iter().map(|pass| pass.name).collect();
        let mut plan = Plan::empty();
        for _ in 0..choices.choose_integer(2, 10) {
            plan = choices.pick(&names).into_iter().fold(plan, Plan::then);
        }
        plan.steps.extend(Plan::default().steps.into_iter().take(if choices.choose_with_percent(30) {
            usize::MAX
        } else {
            0
        }));
        plan
    }

    fn mutants_are_safe(&self, mut module: Module, choices: &mut ChoiceSource) -> Result<Passed, Finding> {
        if choices.choose_with_percent(50) {
            let optimized = catching(|| self.optimized(&Plan::default(), &module, &Workers::default()));
            module = optimized.map_or(module, |optimized| optimized.module);
        }
        for _ in 0..MUTANTS {
            let mut mutant = module.clone();
            (0..choices.choose_one_of([1, 1, 1, 2])).for_each(|_| mutate::tamper(&mut mutant, choices));
            let verifies = catching(|| Ok(verify(&mutant, &Workers::default()).is_ok()));
            let finding = |violation| Finding { input: print(&mutant).into(), check: Check::RunsClean, violation };
            if verifies.map_err(finding)? {
                self.expect(Check::RunsClean, &mutant)?;
                module = mutant;
            }
        }
        self.expect(Check::Optimize(Plan::default()), &module)
    }
}

impl Finding {
    /// The input as a module, if it loads and the fault is not one of loading.
    pub fn module(&self) -> Option<Module> {
        catching(|| Ok(load(&self.input).ok())).ok().flatten().filter(|_| self.violation.kind != Kind::Loaders)
    }
}

impl std::error::Error for Finding {}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Check::Optimize(plan) | Check::Threads(plan) | Check::Summaries(plan) = &self.check {
            writeln!(f, "// passes: {plan}")?;
        }
        self.violation.message.lines().try_for_each(|line| writeln!(f, "// {line}"))?;
        f.write_str(&String::from_utf8_lossy(&self.input))
    }
}

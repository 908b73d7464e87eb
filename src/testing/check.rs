//! What must hold of one valid module.

use super::generate::BALLAST_LENGTH;
use super::summaries::check_summaries;
use super::{End, Trace, load, print};
use crate::analysis::{Effects, Escapes};
use crate::ir::{Module, Validity, Workers};
use crate::opt::{Pipeline, Plan, Registry};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The length of the longest run that is repeated with a collection at every allocation, which takes quadratic time.
const MAX_STRESSED_STEPS: u64 = 10_000;

/// How far the peak of memory may rise: by half a ballast array, and by a few cells for each frame.
const PEAK_SLACK: u64 = BALLAST_LENGTH as u64;
const PEAK_SLACK_PER_FRAME: u64 = 256;

/// One thing to try on a module.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Check {
    /// Its text loads, and prints the same again.
    RoundTrip,
    /// It runs without a fault on the checked heap.
    RunsClean,
    /// These passes give a module that verifies, survives printing, and has the same events; and it copies no more,
    /// holds little more memory, and keeps its tail calls.
    Optimize(Plan),
    /// Loading, these passes, printing and lowering give the same text on one thread and on several.
    Threads(Plan),
    /// After these passes, all that each instruction and call does in a run is in its [`Effects`] and [`Escapes`].
    Summaries(Plan),
}

/// The kinds of check failure. Reduction keeps to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    Panic,
    Invalid,
    Text,
    Fault,
    Events,
    Copies,
    Memory,
    Stack,
    Unstable,
    /// A run has an effect that its static summary omits.
    Effects,
    /// An object escapes although the escape analysis calls it confined.
    Escapes,
    /// The two loaders differ. Only the text shows it, since a module has no `auto` functions.
    Loaders,
}

/// How a module failed a check.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub kind: Kind,
    pub message: String,
}

/// What a check that passed saw.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Passed {
    /// The passes that changed something.
    pub fired: Vec<&'static str>,
    /// How the module as written ended, if it was run.
    pub end: Option<End>,
}

/// Runs checks and properties.
#[derive(Clone, Debug)]
pub struct Checker {
    pub registry: Registry,
    /// The arguments of `@main`.
    pub args: Vec<i64>,
    /// The events of a program that runs longer are not compared.
    pub max_steps: u64,
}

impl Default for Checker {
    fn default() -> Checker {
        Checker::new(Registry::default())
    }
}

pub(super) fn require(holds: bool, kind: Kind, message: impl FnOnce() -> String) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(Violation { kind, message: message() }) }
}

/// Turns a panic into a violation.
pub(super) fn catching<T>(job: impl FnOnce() -> Result<T, Violation>) -> Result<T, Violation> {
    catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(Violation { kind: Kind::Panic, message: format!("panic: {}", text.unwrap_or("no message")) })
    })
}

impl Checker {
    pub fn new(registry: Registry) -> Checker {
        Checker { registry, args: Vec::new(), max_steps: 1_000_000 }
    }

    /// Tries one check on a module that verifies.
    pub fn check(&self, check: &Check, module: &Module) -> Result<Passed, Violation> {
        catching(|| match check {
            Check::RoundTrip => round_trip(module).map(|_| Passed::default()),
            Check::RunsClean => match Trace::of(module, &self.args, self.max_steps).end {
                End::Fault(message) => Err(Violation { kind: Kind::Fault, message }),
                end => Ok(Passed { end: Some(end), ..Passed::default() }),
            },
            Check::Optimize(plan) => self.optimize(plan, module),
            Check::Threads(plan) => self.threads(plan, module).map(|()| Passed::default()),
            Check::Summaries(plan) => {
                let Optimized { module, fired } = self.optimized(plan, module, &Workers::default())?;
                let effects = Effects::new(&module);
                check_summaries(self, &module, &effects, &Escapes::new(&module, effects.shapes()))?;
                Ok(Passed { fired, end: None })
            }
        })
    }

    /// The shortest start of a failing check's plan that fails too. Its last pass is the first at fault.
    pub fn shortest_failing_plan(&self, check: &Check, module: &Module) -> Option<Plan> {
        let (Check::Optimize(plan) | Check::Threads(plan) | Check::Summaries(plan)) = check else { return None };
        let mut starts = (0..=plan.steps.len()).map(|length| Plan { steps: plan.steps[..length].to_vec() });
        starts.find(|start| self.check(&check.with_plan(start.clone()), module).is_err())
    }

    /// The first pass after which a check fails.
    pub fn blame(&self, check: &Check, module: &Module) -> Option<&'static str> {
        let plan = self.shortest_failing_plan(check, module)?;
        self.registry.find(&plan.steps.last()?.pass).ok().map(|pass| pass.name)
    }

    pub(super) fn optimized(&self, plan: &Plan, module: &Module, workers: &Workers) -> Result<Optimized, Violation> {
        self.optimize_owned(plan, module.clone(), workers)
    }

    fn optimize_owned(&self, plan: &Plan, mut module: Module, workers: &Workers) -> Result<Optimized, Violation> {
        let invalid = |message: String| Violation { kind: Kind::Invalid, message };
        let pipeline = Pipeline::new(&self.registry, plan).map_err(|error| invalid(error.to_string()))?;
        let summary = pipeline.run(&mut module, workers).map_err(|error| {
            invalid(format!("the result does not verify: {}", error.diagnostics.first().map_or("", |it| &it.message)))
        })?;
        Ok(Optimized { module, fired: summary.fired })
    }

    fn optimize(&self, plan: &Plan, module: &Module) -> Result<Passed, Violation> {
        let Optimized { module: optimized, fired } = self.optimized(plan, module, &Workers::default())?;
        let reread = round_trip(&optimized)?;
        let before = Trace::of(module, &self.args, self.max_steps);
        let max_steps = before.steps.saturating_mul(20).saturating_add(10_000);
        if matches!(before.end, End::Exit(_) | End::Trap(_)) {
            // No automatic collection may change an event either.
            let after = Trace::record(&reread, &self.args, max_steps, before.steps <= MAX_STRESSED_STEPS);
            compare(&before, &after)?;
            // Boxed data may stay alive while a `cold` function allocates.
            if !before.has_cold_allocation {
                compare_peak_memory(&before, &after)?;
            }
        }
        // `reread` will not do, since its instructions have their positions in the printed text.
        if let Some(expected) = &before.trap_position {
            let actual = Trace::of(&optimized, &self.args, max_steps).trap_position.unwrap_or_default();
            require(actual == *expected, Kind::Events, || {
                format!("once optimized, the trap is at `{actual}`, not `{expected}`")
            })?;
        }
        Ok(Passed { fired, end: Some(before.end) })
    }

    /// Checks that the optimized text of the module in `text` is the same whether or not the RC operations of its `auto`
    /// functions were inserted first; and that those verify.
    pub(super) fn loaders_agree(&self, text: &[u8]) -> Result<(), Violation> {
        let (Ok(deferred), Ok(inserted)) = (load(text), load(text)) else { return Ok(()) };
        let was_deferred = deferred.validity() == Validity::Loaded;
        let workers = Workers::default();
        let optimize = |module| self.optimize_owned(&Plan::default(), module, &workers).map(|it| print(&it.module));
        // Verifying reads the bodies, which inserts the operations.
        let is_same = !was_deferred
            || crate::verify::verify(&inserted, &workers).is_ok() && optimize(deferred)? == optimize(inserted)?;
        require(is_same, Kind::Loaders, || "the result depends on whether the counts are placed as written".into())
    }

    fn threads(&self, plan: &Plan, module: &Module) -> Result<(), Violation> {
        let text = print(module);
        let outputs = |threads: usize| {
            let workers = Workers::new(threads);
            let module = crate::text::load(&[("input.rcir", text.as_bytes())], &workers).map_err(unreadable)?;
            let module = self.optimized(plan, &module, &workers)?.module;
            Ok((crate::text::print(&module, &workers), crate::llvm::emit(&module, &Default::default(), &workers)))
        };
        let (alone, together) = (outputs(1)?, outputs(3)?);
        require(alone.0 == together.0, Kind::Unstable, || "the optimized text differs from run to run".into())?;
        require(alone.1 == together.1, Kind::Unstable, || "the LLVM IR differs from run to run".into())
    }
}

pub(super) struct Optimized {
    pub module: Module,
    pub fired: Vec<&'static str>,
}

impl Check {
    /// The same check of other passes.
    pub fn with_plan(&self, plan: Plan) -> Check {
        match self {
            Check::Optimize(_) => Check::Optimize(plan),
            Check::Threads(_) => Check::Threads(plan),
            Check::Summaries(_) => Check::Summaries(plan),
            Check::RoundTrip | Check::RunsClean => self.clone(),
        }
    }
}

fn unreadable(errors: crate::text::Errors) -> Violation {
    Violation { kind: Kind::Text, message: format!("printed text does not load:\n{errors}") }
}

/// Returns the module that a module's text loads as.
fn round_trip(module: &Module) -> Result<Module, Violation> {
    let text = print(module);
    let reread = load(text.as_bytes()).map_err(unreadable)?;
    let again = print(&reread);
    require(text == again, Kind::Text, || {
        let (first, second) = text.lines().zip(again.lines()).find(|(a, b)| a != b).unwrap_or_default();
        format!("text changes when it is loaded and printed: `{first}` becomes `{second}`")
    })?;
    Ok(reread)
}

fn require_at_most(kind: Kind, what: &str, [old, new, most]: [u64; 3]) -> Result<(), Violation> {
    require(new <= most, kind, || format!("optimization raises {what} from {old} to {new}"))
}

fn compare(before: &Trace, after: &Trace) -> Result<(), Violation> {
    if let End::Fault(message) = &after.end {
        return Err(Violation { kind: Kind::Fault, message: format!("the optimized program faults: {message}") });
    }
    if let Some(difference) = before.difference(after) {
        return Err(Violation { kind: Kind::Events, message: format!("once optimized, {difference}") });
    }
    let [old, new] = [before, after].map(|trace| trace.counts.copying_updates);
    // A `set` that copies may have been moved above the trap, once for each update that was under way.
    let slack = if matches!(before.end, End::Trap(_)) { 2 * before.peak_frames as u64 } else { 0 };
    require_at_most(Kind::Copies, "the updates that copy", [old, new, old + slack])?;
    let [frames, new] = [before, after].map(|trace| trace.peak_frames as u64);
    // An exported function may gain a wrapper, and so take two frames.
    require_at_most(Kind::Stack, "the depth of calls", [frames, new, 2 * frames + 8])
}

fn compare_peak_memory(before: &Trace, after: &Trace) -> Result<(), Violation> {
    let frames = before.peak_frames as u64;
    let [old, new] = [before, after].map(|trace| trace.counts.peak_bytes);
    require_at_most(Kind::Memory, "the peak of bytes", [old, new, old + PEAK_SLACK + PEAK_SLACK_PER_FRAME * frames])
}

impl std::error::Error for Violation {}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

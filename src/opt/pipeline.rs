//! Runs passes in order, and verifies their output.

use super::cache::Cache;
use super::pass::BodyForm;
use super::{Context, Listener, OptionValue, PassInfo, PassInvocation, PassRun, Plan, PlanError, Registry, passes};
use crate::ir::{Blame, Diagnostic, Error, Module, Validity, Workers};
use std::borrow::Cow;
use std::time::Instant;

/// A sequence of passes with their option values. It retains no state between runs, so many modules and threads may
/// share it. The default runs the built-in plan.
#[derive(Clone, Debug)]
pub struct Pipeline {
    stages: Vec<Stage>,
    verify_each: bool,
    remarks: bool,
    is_for_library: bool,
}

/// The passes for a library. They keep every name and signature, and assume about the rest of the module only what
/// its [effects](crate::analysis::Effects) say.
const LIBRARY_PASSES: &str = "strip,const-globals,unpin,simplify,inline,simplify,unpin,place,tidy";

/// A pass invocation whose option names and types have been checked.
#[derive(Clone, Debug)]
struct Stage {
    info: PassInfo,
    option_values: Vec<(&'static str, OptionValue)>,
}

/// The outcome of a run of a pipeline.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The passes that changed the module, each listed once, in the order of their first change.
    pub fired: Vec<&'static str>,
}

impl Default for Pipeline {
    fn default() -> Pipeline {
        Pipeline::new(&Registry::default(), &Plan::default()).expect("the built-in plan names built-in passes")
    }
}

impl Pipeline {
    /// Creates a pipeline from `plan`, checking its pass names and option values against `registry`.
    pub fn new(registry: &Registry, plan: &Plan) -> Result<Pipeline, PlanError> {
        let stages = plan.steps.iter().map(|step| Stage::new(registry, step)).collect::<Result<_, _>>()?;
        Ok(Pipeline { stages, verify_each: false, remarks: false, is_for_library: false })
    }

    /// Creates a pipeline of built-in passes from `text`, the textual form of a [`Plan`].
    pub fn parse(text: &str) -> Result<Pipeline, PlanError> {
        Pipeline::new(&Registry::default(), &text.parse()?)
    }

    /// Creates the pipeline for a library that will be loaded beside other files. Its result has the same functions and
    /// globals, and with any client it has the same events as its source. It refuses a module with `begin_access`.
    pub fn for_library() -> Pipeline {
        let pipeline = Pipeline::parse(LIBRARY_PASSES).expect("the built-in plan names built-in passes");
        Pipeline { is_for_library: true, ..pipeline }
    }

    /// Sets whether to verify after every pass, which identifies a faulty one. The final result is always verified.
    pub fn verify_each(mut self, is_enabled: bool) -> Pipeline {
        self.verify_each = is_enabled;
        self
    }

    /// Sets whether passes record their decisions in [`Body::remarks`](crate::ir::Body::remarks) even if no listener
    /// requests remarks.
    pub fn remarks(mut self, is_enabled: bool) -> Pipeline {
        self.remarks = is_enabled;
        self
    }

    /// Returns the name of each pass that runs, in order.
    pub fn passes(&self) -> impl ExactSizeIterator<Item = &'static str> {
        self.stages.iter().map(|stage| stage.info.name)
    }

    /// Returns this pipeline truncated to its first `count` passes.
    pub fn truncated(mut self, count: usize) -> Pipeline {
        self.stages.truncate(count);
        self
    }

    /// Optimizes `module`, and verifies the result. It verifies the input too, unless that is unchanged since it was
    /// loaded. After an error the module is left in its invalid state, to be printed.
    pub fn run(&self, module: &mut Module, workers: &Workers) -> Result<Summary, Error> {
        self.run_with(module, workers, &mut [])
    }

    /// As [`run`](Self::run), and notifies `listeners` of each step.
    pub fn run_with(
        &self,
        module: &mut Module,
        workers: &Workers,
        listeners: &mut [&mut dyn Listener],
    ) -> Result<Summary, Error> {
        if module.validity() == Validity::Unknown {
            crate::verify::verify(module, workers)?;
        }
        if !self.is_for_library {
            return self.run_stages(module, workers, listeners);
        }
        if let Some(pos) = module.decls.expanded_access_pos {
            let error = Diagnostic::new("library", pos, "a library with `begin_access` cannot be optimized alone")
                .help("the checks for conflicts depend on the client; ship this function's file as it is");
            return Err(Error::new(&module.decls.sources, vec![error]));
        }
        if let Some(pos) = module.decls.expanded_identity_pos {
            let error = Diagnostic::new("library", pos, "a library with `identity` cannot be optimized alone")
                .help("it adds a field to types that the client builds too; ship this function's file as it is");
            return Err(Error::new(&module.decls.sources, vec![error]));
        }
        // The RC operations as written are observable by a client, so their insertion cannot be skipped.
        module.bodies.complete(workers);
        module.decls.types.is_open_world = true;
        let result = self.run_stages(module, workers, listeners);
        module.decls.types.is_open_world = false;
        result
    }

    fn run_stages(
        &self,
        module: &mut Module,
        workers: &Workers,
        listeners: &mut [&mut dyn Listener],
    ) -> Result<Summary, Error> {
        let remarks = self.remarks || listeners.iter().any(|listener| listener.wants_remarks());
        let mut summary = Summary::default();
        // Only remarks and listeners can observe that `strip` had no RC operations to remove.
        let may_skip_insertion = !remarks && listeners.is_empty() && self.passes().next() == Some(passes::STRIP);
        if may_skip_insertion && module.bodies.complete_stripped(workers) {
            summary.fired.push(passes::STRIP);
        }
        module.bodies.complete(workers);
        let cache = Cache::default();
        let context = Context { workers, remarks, option_values: &[], cache: &cache, is_built_in: true };
        for stage in &self.stages {
            let run = stage.run(module, context, listeners);
            if run.changed && !summary.fired.contains(&run.pass) {
                summary.fired.push(run.pass);
            }
            if self.verify_each {
                verify_output(module, workers, Blame::Pass(run.pass))?;
            }
        }
        passes::convert_bodies(module, &context, BodyForm::Explicit);
        drop(cache);
        if module.validity() != Validity::Verified {
            verify_output(module, workers, Blame::Pipeline)?;
            module.set_validity(Validity::Verified);
        }
        deliver_remarks(module, listeners);
        Ok(summary)
    }
}

fn deliver_remarks(module: &Module, listeners: &mut [&mut dyn Listener]) {
    for listener in listeners.iter_mut().filter(|listener| listener.wants_remarks()) {
        for (func, body) in module.bodies.iter() {
            for remark in &body.remarks {
                listener.remark(remark, func, module);
            }
        }
    }
}

impl Stage {
    fn new(registry: &Registry, invocation: &PassInvocation) -> Result<Stage, PlanError> {
        let info = registry.find(&invocation.pass)?.clone();
        let pass = info.name;
        let mut option_values = Vec::new();
        for (name, given) in &invocation.values {
            let Some(option) = info.options.iter().find(|option| option.name == name) else {
                let known = info.options.iter().map(|option| option.name).collect();
                return Err(PlanError::UnknownOption { pass, name: name.clone(), known });
            };
            let value = given.convert_to_type_of(&option.default).map_err(|expected| PlanError::IllTyped {
                pass,
                option: option.name,
                given: given.clone(),
                expected,
                default: option.default.clone(),
            })?;
            option_values.push((option.name, value));
        }
        Ok(Stage { info, option_values })
    }

    fn run(&self, module: &mut Module, context: Context, listeners: &mut [&mut dyn Listener]) -> PassRun {
        let PassInfo { name, form, is_built_in, .. } = self.info;
        passes::convert_bodies(module, &context, form);
        for listener in listeners.iter_mut() {
            listener.before_pass(name, module);
        }
        let start = Instant::now();
        if !is_built_in {
            context.cache.synchronize(module);
        }
        let changed =
            self.info.pass.run(module, &Context { option_values: &self.option_values, is_built_in, ..context });
        if !is_built_in {
            context.cache.clear_if_changed(module);
        }
        let run = PassRun { pass: name, changed, elapsed: start.elapsed() };
        for listener in listeners {
            listener.after_pass(&run, module);
        }
        run
    }
}

/// Returns `module`, which may be in the middle of a pipeline, with every copy and destroy explicit, so that it can be
/// verified, run or lowered.
pub fn explicit_view(module: &Module) -> Cow<'_, Module> {
    if !passes::has_implicit_bodies(module) {
        return Cow::Borrowed(module);
    }
    let mut module = module.clone();
    let workers = Workers::default();
    let cache = Cache::default();
    let context = Context { workers: &workers, remarks: false, option_values: &[], cache: &cache, is_built_in: true };
    passes::convert_bodies(&mut module, &context, BodyForm::Explicit);
    Cow::Owned(module)
}

/// Verifies `module`, and attributes any error to `blame`.
fn verify_output(module: &Module, workers: &Workers, blame: Blame) -> Result<(), Error> {
    crate::verify::verify(&explicit_view(module), workers).map_err(|error| Error { blame, ..error })
}

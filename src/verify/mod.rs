//! The verifier. It trusts no pass and reads none of their results.
//!
//! | file | rules |
//! | --- | --- |
//! | `indices` | Every type, function, global and place that a declaration mentions exists |
//! | `declarations` | Bases, deinits, foreign types, initializers, `@main`, and what crosses to C |
//! | `constants` | A constant has its type |
//! | `types` | Each instruction's and edge's operands, results and cases; what may be written, bound or tail called |
//! | `dominance` | Each value is defined once, before its uses |
//! | `ownership` | Each owned value is consumed once, and nothing is used after its borrow source is consumed or its place written |
//! | `forms` | Sites, views, holes, gaps, `abandon` and closures that borrow their captures |
//! | `moves` | Nothing reads the placeholder that an `extract` or a `drain` leaves |
//!
//! Each stage relies on those before it, so a function's errors all come from one stage. Once a module verifies, no
//! later step needs to check an index, a count or a type.

mod constants;
mod declarations;
mod dominance;
mod forms;
mod indices;
mod moves;
mod ownership;
#[cfg(test)]
mod tests;
mod type_errors;
mod types;
mod verified;

pub(crate) use declarations::can_check_bodies;
pub use declarations::{MAX_CLASS_DEPTH, check_declarations, is_fatal};
pub(crate) use moves::{MAX_DRAIN_STEP, MAX_EXTRACTS};
pub(crate) use ownership::{find_invalid_borrows, relies_on_object_effects};
pub use type_errors::describe_type_error;
pub use types::check_types;
pub(crate) use types::{check_instruction, check_types_and_forms, has_valid_references};
pub(crate) use verified::Verified;

use crate::analysis::{Cfg, Effects, Escapes, ObjectEffects, Shapes};
use crate::ir::{Body, Decls, Diagnostic, Error, FuncId, Module, Pos, RcMode, Workers};
use dominance::Definitions;
use indices::create_malformed_error;
use std::sync::OnceLock;
use types::FormUsage;

/// Checks all of `module`, and returns the errors of every function.
///
/// A defined function without blocks is assumed to have failed earlier, and is skipped.
pub fn verify(module: &Module, workers: &Workers) -> Result<(), Error> {
    module.bodies.complete(workers);
    verify_bodies(module, Stage::Loaded, workers).map_err(|diagnostics| Error::new(&module.decls.sources, diagnostics))
}

/// Where a module is in its processing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// It is being loaded. It may have [source-only](crate::ir::Op::is_source_only) instructions. Its implicit bodies are
    /// skipped: those must be well typed, and have no [form that needs proof](check_types_and_forms).
    Loading,
    Loaded,
}

/// As [`verify`], for a module at `stage`.
pub(crate) fn verify_bodies(module: &Module, stage: Stage, workers: &Workers) -> Result<(), Vec<Diagnostic>> {
    if module.bodies.len() != module.decls.funcs.len() {
        return Err(vec![create_malformed_error(
            Pos::default(),
            "the module does not have one body for each function",
        )]);
    }
    let (mut errors, mut borrowing_closures) = declarations::check(&module.decls);
    if errors.iter().any(is_fatal) {
        return Err(errors);
    }
    let has_mutable_place = module.decls.places.keys().any(|place| !module.decls.is_const(place));
    let verifier = Verifier { module, shapes: OnceLock::new(), has_mutable_place, stage };
    let mut bodies: Vec<_> = module.defined().filter(|(_, body)| !body.blocks.is_empty()).collect();
    let mut is_well_typed = errors.is_empty() && bodies.len() == module.defined().count();
    bodies.retain(|(_, body)| stage == Stage::Loaded || body.rc_mode == RcMode::Explicit);
    let outcomes = workers.map(bodies.iter().copied(), |(func, body)| verifier.check_local(func, body));

    let (mut tail_called_closures, mut pending) = (Vec::new(), Vec::new());
    for (&(func, body), outcome) in bodies.iter().zip(outcomes) {
        let add_context = |error| add_function_context(&module.decls, func, error);
        match outcome {
            Outcome::Valid => {}
            Outcome::Pending(mut forms) => {
                borrowing_closures.append(&mut forms.borrowing_closures);
                tail_called_closures.append(&mut forms.tail_called_closures);
                pending.push((func, body, forms));
            }
            Outcome::IllTyped(type_errors) => {
                is_well_typed = false;
                errors.extend(type_errors.into_iter().map(add_context));
            }
            Outcome::Invalid(error) => errors.push(add_context(*error)),
        }
    }
    // The interprocedural analyses require a well-typed module. Otherwise the checks that need them are skipped.
    let is_needed =
        |predicate: fn(&FormUsage) -> bool| is_well_typed && pending.iter().any(|(.., forms)| predicate(forms));
    let effects = if is_needed(|forms| forms.relies_on_effects) { Some(Effects::for_verifier(module)) } else { None };
    let effects = effects.as_ref().map(|effects| ObjectEffects::new(module, effects, None));
    let with_stack_sites = pending.iter().filter(|(.., forms)| forms.has_stack_site).map(|&(func, ..)| func);
    let escapes = if is_needed(|forms| forms.has_stack_site) {
        Some(Escapes::for_allocations_in(module, verifier.shapes(), with_stack_sites))
    } else {
        None
    };
    let outcomes = workers.map(pending, |(func, body, forms)| {
        let error = verifier.check_interprocedural(func, body, &forms, effects.as_ref(), escapes.as_ref()).err()?;
        Some(Box::new(add_function_context(&module.decls, func, error)))
    });
    errors.extend(outcomes.into_iter().flatten().map(|error| *error));
    errors.extend(forms::check_borrowing_closures(&module.decls, &borrowing_closures, &tail_called_closures));
    errors.sort_by_key(|error| error.pos.offset);
    if errors.is_empty() { Ok(()) } else { Err(errors) }
}

/// Prefixes the message of `error` with the name of `func`, if it has no source position.
pub(crate) fn add_function_context(decls: &Decls, func: FuncId, mut error: Diagnostic) -> Diagnostic {
    if error.pos == Pos::default() {
        error.message = format!("in `{}`: {}", decls.show_func(func), error.message);
    }
    error
}

/// The result of checking one body without the others.
enum Outcome {
    Valid,
    /// It has forms whose proof needs the other bodies.
    Pending(Box<FormUsage>),
    IllTyped(Vec<Diagnostic>),
    Invalid(Box<Diagnostic>),
}

struct Verifier<'a> {
    module: &'a Module,
    shapes: OnceLock<Shapes>,
    has_mutable_place: bool,
    stage: Stage,
}

impl Verifier<'_> {
    fn shapes(&self) -> &Shapes {
        self.shapes.get_or_init(|| Shapes::new(&self.module.decls.types))
    }

    /// Runs the checks of `body` that need no other body.
    fn check_local(&self, func: FuncId, body: &Body) -> Outcome {
        let decls = &self.module.decls;
        if body.rc_mode != RcMode::Explicit {
            let message = format!("the counts of `{}` have not been placed", decls.show_func(func));
            return Outcome::IllTyped(vec![create_malformed_error(decls.funcs[func].pos, message)]);
        }
        body.prefetch();
        let mut forms = match types::check(decls, func, body) {
            Ok(forms) => forms,
            Err(errors) => return Outcome::IllTyped(errors),
        };
        if let (Some(pos), Stage::Loaded) = (forms.source_only_pos, self.stage) {
            let message = "an exclusive access is valid only in the input of `text::load` or of the builder";
            return Outcome::IllTyped(vec![create_malformed_error(pos, message)]);
        }
        forms.relies_on_effects = forms.relies_on_effects && self.has_mutable_place || forms.has_borrowed_upgrade;
        if !forms.relies_on_effects
            && let Err(error) = self.check_control_flow(func, body, &forms, None)
        {
            return Outcome::Invalid(Box::new(error));
        }
        if forms.depends_on_other_bodies() { Outcome::Pending(Box::new(forms)) } else { Outcome::Valid }
    }

    /// Runs the checks of `body` that need the interprocedural analyses.
    fn check_interprocedural(
        &self,
        func: FuncId,
        body: &Body,
        forms: &FormUsage,
        effects: Option<&ObjectEffects<'_>>,
        escapes: Option<&Escapes>,
    ) -> Result<(), Diagnostic> {
        if forms.relies_on_effects {
            body.prefetch();
            self.check_control_flow(func, body, forms, effects)?;
        }
        if forms.has_stack_site
            && let Some(escapes) = escapes
        {
            forms::check_stack_sites(func, body, escapes)?;
        }
        Ok(())
    }

    /// Checks all that depends on the control flow of a well-typed body.
    fn check_control_flow(
        &self,
        func: FuncId,
        body: &Body,
        forms: &FormUsage,
        effects: Option<&ObjectEffects<'_>>,
    ) -> Result<(), Diagnostic> {
        let (decls, cfg) = (&self.module.decls, Cfg::new(body));
        let definitions = Definitions::check(body, &cfg)?;
        if forms.has_optimizer_form {
            forms::check(decls, self.shapes(), &definitions)?;
        }
        ownership::check(decls, func, &definitions, effects)
    }
}

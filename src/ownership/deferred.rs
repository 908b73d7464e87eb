//! The last step of loading a module, from text or through the builder: RC insertion in `auto` functions, verification,
//! and the expansion of exclusive accesses and of `identity`.
//!
//! The default pipeline begins by removing the RC operations again. So if no release in the module is observable, their
//! insertion is [deferred](crate::ir::Bodies) until it is known whether anything reads them.

use super::accesses::expand_accesses;
use super::auto::{PendingInsertion, declarations_depend_on_ref_counts, depends_on_ref_counts};
use super::capture_wrappers::insert_capture_wrappers;
use super::identities::expand_identities;
use crate::ir::{Body, Decls, Diagnostic, FuncId, Module, RcMode, Validity, Workers};
use crate::verify::{Stage, verify_bodies};

/// The `auto` functions of a module that are in SSA form, and have no RC operations yet.
#[derive(Clone, Debug, Default)]
pub struct DeferredBodies {
    bodies: Vec<(FuncId, PendingInsertion)>,
    /// Whether some body of the module depends on the RC operations of the others.
    is_insertion_required: bool,
    has_source_only_inst: bool,
}

/// What [`DeferredBodies`] needs to know of one body. It is computed while the body is in the processor's cache.
pub struct BodyState {
    pending_insertion: Option<PendingInsertion>,
    depends_on_ref_counts: bool,
    has_source_only_inst: bool,
}

impl BodyState {
    /// Describes `body`. `pending_insertion` is set if it is an `auto` function whose RC operations are yet to be
    /// inserted.
    pub fn new(body: &Body, pending_insertion: Option<PendingInsertion>) -> BodyState {
        let depends_on_ref_counts = depends_on_ref_counts(body);
        let has_source_only_inst = depends_on_ref_counts && body.all_insts().any(|inst| inst.op.is_source_only());
        BodyState { pending_insertion, depends_on_ref_counts, has_source_only_inst }
    }
}

impl DeferredBodies {
    /// Returns whether insertion can be deferred in a module with `decls`, provided that its bodies allow it.
    pub fn is_possible(decls: &Decls) -> bool {
        !declarations_depend_on_ref_counts(decls)
    }

    /// Records the `state` of the body of `func`.
    pub fn add(&mut self, func: FuncId, state: BodyState) {
        self.is_insertion_required |= state.depends_on_ref_counts;
        self.has_source_only_inst |= state.has_source_only_inst;
        if let Some(pending_insertion) = state.pending_insertion {
            self.bodies.push((func, pending_insertion));
        }
    }

    /// Arranges for the RC operations of `module` to be inserted at the first access to its bodies.
    pub fn defer(mut self, module: &mut Module) {
        if self.bodies.is_empty() {
            return;
        }
        self.bodies.sort_by_key(|&(func, _)| func);
        let decls = module.decls.clone();
        module.bodies.defer(move |table, form, workers| {
            let complete =
                if form == RcMode::Explicit { PendingInsertion::insert_counts } else { PendingInsertion::strip };
            let implicit_bodies = table.iter_mut().filter(|(_, body)| body.rc_mode == RcMode::Implicit);
            workers.map(implicit_bodies.zip(self.bodies), |((func, body), (_, pending_insertion))| {
                body.prefetch();
                complete(pending_insertion, &decls, &decls.funcs[func].signature, body);
            });
        });
    }

    /// Verifies `module`, and returns its errors. It inserts the RC operations first, unless they can be deferred.
    pub fn finish(self, module: &mut Module, workers: &Workers) -> Vec<Diagnostic> {
        let is_deferred =
            !self.bodies.is_empty() && !self.is_insertion_required && DeferredBodies::is_possible(&module.decls);
        let (result, validity) = if is_deferred {
            let result = verify_input(module, workers);
            self.defer(module);
            (result, Validity::Loaded)
        } else {
            let has_source_only_inst = self.has_source_only_inst;
            self.defer(module);
            module.bodies.complete(workers);
            let mut result = verify_input(module, workers);
            if has_source_only_inst && result.is_ok() && module.defined().all(|(_, body)| !body.blocks.is_empty()) {
                expand_accesses(module);
                expand_identities(module);
                result = verify_bodies(module, Stage::Loaded, workers);
            }
            (result, Validity::Verified)
        };
        if result.is_ok() {
            module.set_validity(validity);
        }
        result.err().unwrap_or_default()
    }
}

/// Verifies the explicit bodies of `module`. If its only errors are tail calls of closures that lend their captures, which
/// arise from loading optimized code beside other code, it inserts wrappers for those closures.
fn verify_input(module: &mut Module, workers: &Workers) -> Result<(), Vec<Diagnostic>> {
    let verify = |module: &Module| verify_bodies(module, Stage::Loading, workers);
    match verify(module) {
        Err(errors)
            if errors.iter().all(|error| error.code == "become-lending-closure")
                && module.defined().all(|(_, body)| !body.blocks.is_empty()) =>
        {
            insert_capture_wrappers(module);
            verify(module)
        }
        result => result,
    }
}

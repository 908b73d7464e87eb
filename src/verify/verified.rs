//! The proof, in a type, that a module is valid.

use super::verify;
use crate::ir::{Diagnostic, Module, Validity, Workers};
use std::ops::Deref;

/// A module that has passed the verifier and cannot change. The emitter and the interpreter take nothing else.
#[derive(Clone, Copy)]
pub struct Verified<'a>(&'a Module);

impl<'a> Verified<'a> {
    /// Verifies `module`, unless it is unchanged since a loader or a pipeline did. Returns the first error, if any.
    pub fn new(module: &'a Module, workers: &Workers) -> Result<Verified<'a>, Diagnostic> {
        if module.validity() == Validity::Verified {
            return Ok(Verified(module));
        }
        verify(module, workers).map_err(|mut error| error.diagnostics.swap_remove(0))?;
        // The verifier skips these.
        if let Some((func, _)) = module.defined().find(|(_, body)| body.blocks.is_empty()) {
            let message = format!("`{}` has no body", module.decls.show_func(func));
            return Err(Diagnostic::new("no-body", module.decls.funcs[func].pos, message));
        }
        Ok(Verified(module))
    }

    /// Skips verification, for the tests that the interpreter detects ownership errors at run time.
    #[cfg(test)]
    pub fn new_unchecked(module: &'a Module) -> Verified<'a> {
        Verified(module)
    }
}

impl Deref for Verified<'_> {
    type Target = Module;

    fn deref(&self) -> &Module {
        self.0
    }
}

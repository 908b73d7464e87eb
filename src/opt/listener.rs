//! Callbacks that observe a pipeline run.

use crate::ir::{FuncId, Module, Remark};
use std::time::Duration;

/// The outcome of one run of a pass.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PassRun {
    pub pass: &'static str,
    pub changed: bool,
    /// The wall time of the pass, excluding listeners and verification.
    pub elapsed: Duration,
}

/// Receives a callback for each step of one run of a pipeline, on the caller's thread.
///
/// Between passes some bodies may be implicit; [`explicit_view`](super::explicit_view) inserts their RC operations.
pub trait Listener {
    fn before_pass(&mut self, _pass: &'static str, _module: &Module) {}

    fn after_pass(&mut self, _run: &PassRun, _module: &Module) {}

    /// Returns whether passes should record remarks, which this listener then receives.
    fn wants_remarks(&self) -> bool {
        false
    }

    /// Receives one remark about the function `func`. Remarks are delivered after the last pass, since a pass may undo
    /// another's decision.
    fn remark(&mut self, _remark: &Remark, _func: FuncId, _module: &Module) {}
}

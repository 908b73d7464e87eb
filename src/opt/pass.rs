//! The `Pass` trait, a pass's description, and the context that a pass receives.

use super::cache::Cache;
use super::{OptionInfo, OptionType, OptionValue, PassOption};
use crate::ir::{Module, Workers};
use std::fmt;
use std::sync::Arc;

/// A transformation of a whole module. Any `Fn(&mut Module, &Context) -> bool` is one.
pub trait Pass: Send + Sync {
    /// Transforms the valid `module` into a valid one with the same events. Returns whether `module` changed.
    fn run(&self, module: &mut Module, context: &Context) -> bool;
}

impl<F: Fn(&mut Module, &Context) -> bool + Send + Sync> Pass for F {
    fn run(&self, module: &mut Module, context: &Context) -> bool {
        self(module, context)
    }
}

/// The resources of one run of a pass, including the cached analyses of the whole module.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    /// The threads that the pass may distribute work over.
    pub workers: &'a Workers,
    /// Whether to record decisions in [`Body::remarks`](crate::ir::Body::remarks).
    pub remarks: bool,
    pub(super) option_values: &'a [(&'static str, OptionValue)],
    pub(super) cache: &'a Cache,
    /// Whether the pass is [built in](PassInfo::is_built_in).
    pub(super) is_built_in: bool,
}

impl Context<'_> {
    /// Returns the value that the plan sets for `option` in this pass, or else the option's default.
    pub fn get<T: OptionType>(&self, option: &PassOption<T>) -> T {
        let setting = self.option_values.iter().rfind(|(name, _)| *name == option.name);
        setting.and_then(|(_, value)| T::from_value(value)).unwrap_or_else(|| option.default.clone())
    }
}

/// The form of body that a pass needs. The pipeline converts the module to it before the pass runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BodyForm {
    Explicit,
    /// Every body that can be implicit is.
    Implicit,
    Either,
}

/// A pass with its name, summary and options.
#[derive(Clone)]
pub struct PassInfo {
    pub name: &'static str,
    pub summary: &'static str,
    pub options: Vec<OptionInfo>,
    pub(super) form: BodyForm,
    /// A built-in pass changes the shape of no type without clearing the cache, and never replaces the module's tables,
    /// so more of the cache survives it.
    pub(super) is_built_in: bool,
    pub(super) pass: Arc<dyn Pass>,
}

impl PassInfo {
    /// Describes a pass that has no options and receives only explicit bodies.
    pub fn new(name: &'static str, summary: &'static str, pass: impl Pass + 'static) -> PassInfo {
        PassInfo {
            name,
            summary,
            options: Vec::new(),
            form: BodyForm::Explicit,
            is_built_in: false,
            pass: Arc::new(pass),
        }
    }

    /// Adds an option.
    pub fn option<T: OptionType>(mut self, option: &PassOption<T>) -> PassInfo {
        self.options.push(option.to_info());
        self
    }

    /// Passes the bodies in the form that the previous pass left, [implicit](crate::ir::RcMode::Implicit) or explicit.
    pub fn accept_implicit(mut self) -> PassInfo {
        self.form = BodyForm::Either;
        self
    }

    /// Makes the pipeline run `strip` before the pass.
    pub(super) fn require_implicit(mut self) -> PassInfo {
        self.form = BodyForm::Implicit;
        self
    }
}

impl fmt::Debug for PassInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PassInfo").field("name", &self.name).field("options", &self.options).finish_non_exhaustive()
    }
}

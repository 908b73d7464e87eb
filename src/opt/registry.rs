//! The passes that a plan may name.

use super::{OptionInfo, PassInfo, PlanError, passes};
use std::fmt;

/// Descriptions of passes. The default holds the built-in ones. Its `Display` output is that of `rcopt passes`.
#[derive(Clone, Debug)]
pub struct Registry {
    passes: Vec<PassInfo>,
}

impl Default for Registry {
    fn default() -> Registry {
        let mut registry = Registry::empty();
        passes::register(&mut registry);
        for pass in &mut registry.passes {
            pass.is_built_in = true;
        }
        registry
    }
}

impl Registry {
    /// Creates a registry without any pass, not even the built-in ones.
    pub fn empty() -> Registry {
        Registry { passes: Vec::new() }
    }

    /// Adds `pass`, replacing any pass of the same name.
    pub fn add(&mut self, pass: PassInfo) -> &mut Registry {
        match self.passes.iter_mut().find(|registered| registered.name == pass.name) {
            Some(registered) => *registered = pass,
            None => self.passes.push(pass),
        }
        self
    }

    /// Returns every pass, in the order of registration.
    pub fn passes(&self) -> &[PassInfo] {
        &self.passes
    }

    /// Returns the pass called `name`, or an error that suggests a similar name.
    pub fn find(&self, name: &str) -> Result<&PassInfo, PlanError> {
        self.passes.iter().find(|pass| pass.name == name).ok_or_else(|| PlanError::UnknownPass {
            name: name.to_owned(),
            known: self.passes.iter().map(|pass| pass.name).collect(),
        })
    }
}

impl fmt::Display for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.passes.iter().map(|pass| pass.name.len()).max().unwrap_or(0);
        for pass in &self.passes {
            writeln!(f, "{:width$}  {}", pass.name, pass.summary)?;
            for option in &pass.options {
                let OptionInfo { name, default, help } = option;
                writeln!(f, "{:width$}    {name}={default} ({}): {help}", "", default.type_name())?;
            }
        }
        Ok(())
    }
}

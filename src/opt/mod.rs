//! The optimizer: passes, their options, and the pipeline that runs them.
//!
//! There is no global state. A [`Registry`] describes passes, a [`Plan`] lists the passes to run and their option
//! values, and a [`Pipeline`] is a plan checked against a registry. One pipeline serves any number of modules and
//! threads.
//!
//! ```
//! use rcopt::ir::{Module, Workers};
//! use rcopt::opt::{Context, PassInfo, PassOption, Pipeline, Plan, Registry};
//!
//! const ABOVE: PassOption<usize> = PassOption::new("above", 100, "Functions of more instructions stay calls");
//!
//! fn pin_large(module: &mut Module, context: &Context) -> bool {
//!     let large: Vec<_> = module.defined().filter(|(_, body)| body.size() > context.get(&ABOVE)).map(|f| f.0).collect();
//!     for &func in &large {
//!         module.decls.funcs[func].noinline = true;
//!     }
//!     !large.is_empty()
//! }
//!
//! let mut registry = Registry::default();
//! registry.add(PassInfo::new("pin-large", "Marks large functions noinline", pin_large).option(&ABOVE));
//! let pipeline = Pipeline::new(&registry, &"pin-large(above=0),default".parse::<Plan>()?)?;
//!
//! let mut module = rcopt::text::load(&[("f.rcir", b"export fn @f() { ret }")], &Workers::default())?;
//! assert_eq!(pipeline.run(&mut module, &Workers::default())?.fired[0], "pin-large");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cache;
mod listener;
mod options;
mod pass;
mod passes;
mod pipeline;
mod plan;
mod registry;
mod stats;

pub use crate::ir::Blame;
pub use listener::{Listener, PassRun};
pub use options::{OptionInfo, OptionType, OptionValue, PassOption};
pub use pass::{Context, Pass, PassInfo};
pub use pipeline::{Pipeline, Summary, explicit_view};
pub use plan::{PassInvocation, Plan, PlanError};
pub use registry::Registry;
pub use stats::{OperationCounts, Stats, StatsRow};

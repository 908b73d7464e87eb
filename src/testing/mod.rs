//! The net under the optimizer: a generator of programs, properties that compare runs, and a reducer.
//!
//! It serves passes of your own too:
//!
//! ```
//! use rcopt::opt::{Context, PassInfo, Registry};
//! use rcopt::testing::{Checker, Property, bytes_of_seed};
//!
//! fn forget_prints(module: &mut rcopt::ir::Module, _: &Context) -> bool {
//!     let blocks = module.bodies.values_mut().flat_map(|body| body.blocks.values_mut());
//!     blocks.for_each(|block| block.insts.retain(|inst| inst.op != rcopt::ir::Op::Print));
//!     true
//! }
//!
//! let mut registry = Registry::default();
//! registry.add(PassInfo::new("forget-prints", "Is wrong", forget_prints));
//! let checker = Checker::new(registry);
//! let finding = (0..).find_map(|seed| checker.test(Property::EachPass, &bytes_of_seed(seed)).err()).unwrap();
//! assert_eq!(checker.blame(&finding.check, &finding.module().unwrap()), Some("forget-prints"));
//! ```

mod batch;
mod check;
mod edit;
mod generate;
mod host;
mod mutate;
mod property;
mod reduce;
mod summaries;
#[cfg(test)]
mod tests;
mod trace;

pub use batch::Batch;
pub use check::{Check, Checker, Kind, Passed, Violation};
pub use generate::{GenerateOptions, bytes_of_seed, generate, generate_from_bytes};
pub use host::TestHost;
pub use property::{Finding, Property};
pub use reduce::reduce;
pub use trace::{End, Trace};

use crate::ir::{Module, Workers};
use crate::text;

fn load(bytes: &[u8]) -> Result<Module, text::Errors> {
    text::load(&[("input.rcir", bytes)], &Workers::default())
}

fn print(module: &Module) -> String {
    text::print(module, &Workers::default())
}

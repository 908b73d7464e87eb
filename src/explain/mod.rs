//! Tells users what the optimizer did and why.
//!
//! The passes record a [`Remark`](crate::ir::Remark) where they decide, if
//! [`Pipeline::remarks`](crate::opt::Pipeline::remarks) is on. This layer matches those with the remaining code, and
//! formats them.
//!
//! | file | job |
//! | --- | --- |
//! | `notes` | One [`Note`] for each cost that is left, and for each other decision |
//! | `costs`, `sharing` | Which instructions can retain, allocate or copy, and why their operands may be shared |
//! | `cycles` | Which types can form a cycle, and through which store |
//! | `messages`, `cost_messages`, `allocations` | The messages for remarks, for retains and updates, and for allocations |
//! | `cause`, `naming`, `instructions`, `effect_index` | Their parts, and the module-wide facts that they cite |
//! | `codes`, `error_codes` | The names and meanings of the reasons and of the errors |
//! | `ranking`, `listing` | Which costs matter most; notes as text and as JSON |
//! | `profile` | Counts by instruction and by source line, each line beside its reason |
//! | `dot`, `report` | A function's graph for Graphviz, and the HTML page |
//!
//! ```
//! use rcopt::explain::{self, Selection};
//! use rcopt::{ir::Workers, opt::Pipeline, text};
//!
//! let source = b"export auto fn @twice(%a: [i64]) -> [[i64]] { %both = array [i64](%a, %a) ret %both }";
//! let mut module = text::load(&[("twice.rcir", source)], &Workers::default())?;
//! Pipeline::default().remarks(true).run(&mut module, &Workers::default())?;
//! assert!(explain::text(&module, &Selection::default(), false).contains("`%a` is retained"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod allocations;
mod cause;
mod codes;
mod cost_messages;
mod costs;
mod cycles;
mod dot;
mod effect_index;
mod error_codes;
mod instructions;
mod listing;
mod messages;
mod naming;
mod notes;
mod profile;
mod ranking;
mod report;
mod selection;
mod sharing;

pub use codes::REASONS;
pub use dot::dot;
pub use error_codes::ERROR_CODES;
pub use listing::{Listing, json, text};
pub use notes::{Explainer, Kind, Note};
pub use profile::{Profile, ProfileLine, collect_profile_reasons};
pub use report::report;
pub use selection::Selection;

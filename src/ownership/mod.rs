//! Decides what is owned and what is borrowed, and inserts copies and destroys.
//!
//! ```text
//! auto fn --PendingInsertion::insert_counts--> explicit --make_implicit--> implicit --insert_counts--> explicit
//! ```
//!
//! If no release is observable, [`PendingInsertion::strip`] performs the first two steps as one.

mod accesses;
mod as_written;
mod auto;
mod borrow_sources;
mod capture_wrappers;
mod cleanup;
mod deferred;
mod identities;
mod implicit;
mod kept_holders;
mod last_uses;
mod rc_insertion;
pub mod ssa;

pub use as_written::insert_counts_as_written;
pub use auto::PendingInsertion;
pub use borrow_sources::{BorrowSources, Source};
pub use cleanup::DEFAULT_CLEANUP_THRESHOLD;
pub use deferred::{BodyState, DeferredBodies};
pub use implicit::{can_be_implicit, make_implicit};
pub use last_uses::LastUses;
pub use rc_insertion::insert_counts;

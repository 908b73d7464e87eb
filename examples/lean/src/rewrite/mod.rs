//! The rewrites of a [`Program`](crate::program::Program) that precede type inference.

mod array_map;
mod closed_terms;
mod externs;

pub use array_map::rewrite_array_maps;
pub use closed_terms::extract_closed_terms;
pub use externs::{list_required_modules, resolve_externs};

//! Lowers functions, and writes the helpers that they call.

mod array_comparison;
mod array_instructions;
mod arrays;
mod boxes;
mod c;
mod calls;
mod cell_cache;
mod collector;
mod constants;
mod counting;
mod cycles;
mod data;
mod data_instructions;
mod drop_glue;
mod exit;
mod function;
mod globals;
mod instruction;
mod loop_versioning;
mod main_entry;
mod memory;
mod moves;
mod objects;
mod outlining;
mod runtime_layout;
mod scalar;
mod stack_values;
mod tail_merging;
mod terminators;
mod traps;

pub use c::{declare_extern, format_c_symbol};
pub use collector::CollectorHelper;
pub use constants::define_constants;
pub use function::define_function;
pub use outlining::Operation;
pub use traps::define_position_tables;

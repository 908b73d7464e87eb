//! Lowers a verified module to textual LLVM IR.
//!
//! `plan` holds the module's layout and the other module-wide decisions. `lower` then writes each function
//! independently, and records the helpers and the items of the `runtime` that it calls. `link` adds only those, and
//! `units` splits the result for parallel compilation.

mod control_flow;
mod count_symbols;
mod function_writer;
mod header;
mod helper;
mod link;
mod lower;
mod metadata;
mod module_guards;
mod options;
mod plan;
mod runtime;
mod sliding_arrays;
mod sole_callers;
mod target;
mod units;

pub use options::{Allocator, Options, clang_flags, link_flags};
pub use target::Target;
pub use units::Unit;

use crate::ir::{Diagnostic, Module, Pos, Workers};
use crate::layout::ModuleUsage;
use crate::verify::Verified;
use plan::Plan;

/// Lowers `module` to one LLVM IR module that needs only libc. It verifies `module` first, unless a loader or a
/// pipeline has verified it since its last change.
pub fn emit(module: &Module, options: &Options, workers: &Workers) -> Result<String, Diagnostic> {
    emit_parts(module, options, workers).map(|parts| parts.concat())
}

/// As [`emit`], but returns the text in consecutive parts, which avoids a copy of a large module's text.
pub fn emit_parts(module: &Module, options: &Options, workers: &Workers) -> Result<Vec<String>, Diagnostic> {
    lower_module(module, options, workers, |_, linked| linked.parts)
}

/// As [`emit`], but splits the module into units of about `max_size` LLVM instructions at most, for which
/// [`Unit::DEFAULT_MAX_SIZE`] is a good value. Each is compiled alone, with [`clang_flags`], and the object files are
/// linked. An edit changes the text of few units, so that text is a key for a cache. A module that is no larger than
/// `max_size` is one unit, with the text that [`emit`] returns.
pub fn emit_units(
    module: &Module,
    options: &Options,
    max_size: usize,
    workers: &Workers,
) -> Result<Vec<Unit>, Diagnostic> {
    lower_module(module, options, workers, |plan, linked| units::split_module(plan, linked, max_size, workers))
}

/// Returns what `finish` makes of the plan of `module` and its text.
fn lower_module<T>(
    module: &Module,
    options: &Options,
    workers: &Workers,
    finish: impl FnOnce(&Plan, link::LinkedModule) -> T,
) -> Result<T, Diagnostic> {
    let triple = options.target.triple();
    let target = options.target.to_constant();
    if target.is_accelerator() && options.allocator == Allocator::Pool {
        let error = Diagnostic::new("target", Pos::default(), format!("the pool allocator does not run on {target}"));
        return Err(error.help("pass `--allocator malloc`"));
    }
    let module = Verified::new(module, workers)?;
    let mut text = format!("target datalayout = \"{}\"\ntarget triple = \"{triple}\"\n", target.get_data_layout());
    // The lowering compares its target with the constants of `Target`.
    let options = Options { target, ..options.clone() };
    let mut plan = Plan::new(&module, &options, workers);
    plan.uses_musl = triple.ends_with("-musl");
    plan.constants = lower::define_constants(&plan, &mut text);
    link::link(&plan, module, workers, text).map(|linked| finish(&plan, linked))
}

/// Returns a C header for the exports of `module`, and for the functions with which C copies and destroys the counted
/// values that it receives.
pub fn c_header(module: &Module) -> Result<String, Diagnostic> {
    let module = Verified::new(module, &Workers::default())?;
    Ok(header::format_header(&module, &ModuleUsage::new(&module, &Workers::default())))
}

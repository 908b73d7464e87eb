//! The built-in passes.

mod appends;
mod base_cases;
mod bodies;
mod body_index;
mod closure_boxes;
mod closure_types;
mod closures;
mod const_globals;
mod conventions;
mod dead_functions;
mod dead_parameters;
mod derive;
mod early_exits;
mod extract;
mod fuse;
mod growth;
mod hoist_reads;
mod in_place;
mod inline;
mod invocations;
mod lend;
mod loops;
mod moves;
mod overwrites;
mod ownership_transfer;
mod place;
mod reborrow;
mod reuse;
mod signatures;
mod simplify;
mod splice;
mod split_objects;
mod stack;
mod strip;
mod tail_calls;
mod thread;
mod tidy;
mod trmc;
mod unbox_results;
mod unpin;
mod views;

pub(super) use strip::NAME as STRIP;

use super::pass::BodyForm;
use super::{Context, Registry};
use crate::ir::{Module, RcMode};

/// The default pipeline. `docs/passes.md` explains its order.
pub const DEFAULT: &str = "strip,const-globals,dead-functions,unpin,simplify,unpin,fuse,loops,inline,simplify,\
    closures,inline,simplify,closure-boxes,split-objects,dead-parameters,simplify,appends,unbox-results,unpin,loops,\
    early-exits,thread,simplify,hoist-reads,overwrites,conventions,dead-functions,lend,views,moves,in-place,place,reuse,trmc,\
    tail-calls,extract,tidy,base-cases,reborrow,stack";

/// Adds every built-in pass to `registry`.
pub(super) fn register(registry: &mut Registry) {
    registry.add(const_globals::info());
    registry.add(strip::info());
    registry.add(simplify::info());
    registry.add(unpin::info());
    registry.add(fuse::info());
    registry.add(loops::info());
    registry.add(inline::info());
    registry.add(closures::info());
    registry.add(closure_boxes::info());
    registry.add(split_objects::info());
    registry.add(appends::info());
    registry.add(unbox_results::info());
    registry.add(dead_parameters::info());
    registry.add(early_exits::info());
    registry.add(thread::info());
    registry.add(hoist_reads::info());
    registry.add(overwrites::info());
    registry.add(conventions::info());
    registry.add(dead_functions::info());
    registry.add(lend::info());
    registry.add(views::info());
    registry.add(moves::info());
    registry.add(in_place::info());
    registry.add(place::info());
    registry.add(reuse::info());
    registry.add(trmc::info());
    registry.add(tail_calls::info());
    registry.add(extract::info());
    registry.add(tidy::info());
    registry.add(base_cases::info());
    registry.add(reborrow::info());
    registry.add(stack::info());
}

/// Converts the bodies of `module` to `form`.
pub(super) fn convert_bodies(module: &mut Module, context: &Context, form: BodyForm) {
    match form {
        BodyForm::Explicit if has_implicit_bodies(module) => _ = place::run(module, context),
        BodyForm::Implicit => _ = strip::run(module, context),
        BodyForm::Explicit | BodyForm::Either => {}
    }
}

pub(super) fn has_implicit_bodies(module: &Module) -> bool {
    module.defined().any(|(_, body)| body.rc_mode == RcMode::Implicit)
}

//! Evaluates the initializers of `const`s, and of scalar globals, at compile time.
//!
//! ```text
//!   const @names: [[i8]] = @make_names
//!   fn @make_names() -> [[i8]] {
//!     %a = string "even"                    =>    const @names: [[i8]] = #([[i8]]: ["even", "odd"])
//!     %b = string "odd"
//!     %all = array [i8](%a, %b)
//!     ret %all
//!   }
//! ```
//!
//! The value then lives in static memory and is never counted, and a small one replaces its loads. That is done if the
//! initializer, when [evaluated](evaluate):
//!
//! - returns, within the fuel, with no event, so that nothing can observe when or whether it ran;
//! - creates no object and reads no global but other such `const`s, so that its result is always the same;
//! - returns a value within the limits of size and depth.
//!
//! A counted global that is not `const` keeps its initializer: it is destroyed at exit, after which a use traps.

mod const_value;
mod evaluate;

use super::bodies::{self, Function};
use crate::analysis::BodySummary;
use crate::ir::{Global, Init, Module, Op, Place, RcMode, Reason, RemarkKind, Substitution};
use crate::opt::{Context, PassInfo, PassOption};
use cranelift_entity::EntitySet;
use evaluate::Evaluator;

const NAME: &str = "const-globals";
const FUEL: PassOption<usize> = PassOption::new(
    "fuel",
    1_000_000,
    "The steps that the initializers share, beyond a few for each of their instructions",
);
const SIZE: PassOption<usize> = PassOption::new("size", 100_000, "The most fields and elements in one value");

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Initializes `const` globals at compile time", run)
        .option(&FUEL)
        .option(&SIZE)
        .accept_implicit()
}

fn run(module: &mut Module, context: &Context) -> bool {
    let mut evaluator = Evaluator::new(module, context.get(&FUEL));
    let mut initial_values = Vec::new();
    for (id, global) in module.decls.globals.iter() {
        if is_candidate(global)
            && let Some(constant) = evaluator.evaluate_global(id, context.get(&SIZE))
        {
            initial_values.push((id, constant));
        }
    }
    if initial_values.is_empty() {
        return false;
    }
    let mut constant_places = EntitySet::new();
    for (id, constant) in initial_values {
        let global = &mut module.decls.globals[id];
        global.init = Init::Constant(constant);
        if global.is_const {
            constant_places.insert(global.place);
        }
    }
    let loads_constant = |_, summary: &BodySummary| summary.places().any(|place| constant_places.contains(place));
    bodies::edit_in_any_mode(module, context, loads_constant, |function| rewrite_loads(function, &constant_places));
    true
}

fn is_candidate(global: &Global) -> bool {
    matches!(global.init, Init::Initializer(_)) && (global.is_const || global.ty.is_scalar())
}

/// Replaces each load of one of `constant_places` with its constant, if that is small. Returns whether any load
/// changed.
fn rewrite_loads(function: &mut Function, constant_places: &EntitySet<Place>) -> bool {
    let decls = function.decls;
    let mut substitution = Substitution::default();
    let mut changed = false;
    for block in function.body.blocks.keys() {
        let mut insts = std::mem::take(&mut function.body.blocks[block].insts);
        insts.retain_mut(|inst| {
            let Op::Load(place) = inst.op else { return true };
            if !constant_places.contains(place) {
                return true;
            }
            let Some(global) = decls.global_at(place) else { return true };
            function.add_remark(NAME, RemarkKind::Static, inst.pos, Some(inst.results[0]), Reason::Applies);
            let Init::Constant(constant) = &global.init else { return true };
            if !constant.is_small() {
                return true;
            }
            let operand = function.body.add_constant(global.ty, constant.clone());
            changed = true;
            if function.body.rc_mode == RcMode::Implicit {
                substitution.replace(inst.results[0], operand);
                return false;
            }
            // An explicit body consumes the result later, so the definition must remain.
            inst.op = Op::Const;
            inst.args.push(operand);
            true
        });
        function.body.blocks[block].insts = insts;
    }
    substitution.apply(function.body);
    changed
}

//! Moves a value out of a field, a global or an element that is about to lose it, instead of retaining it.
//!
//! ```text
//!   %top = get %piles, %i
//!   %rest = set %piles, %i, %next     =>   %rest, %top = exchange %piles, %i, %next
//!   ret %top                               ret %top
//! ```
//!
//! | file | input | becomes |
//! | --- | --- | --- |
//! | [`places`] | A `load`, and a `store` of a value that is already there | `swap` |
//! | [`elements`] | A `get`, and the `set` or `slice` that removes the element | `exchange`, `swap_elements`, `pop`, `pop_front` |
//! | [`loops`] | A loop that overwrites all of a `fill`, or that reads each element of a dying array once | `push`, `drain` |
//!
//! Each file has its conditions. A body with a `drain` gets its RC operations at once, since no other pass may change
//! that loop.

mod elements;
mod loops;
mod places;

use super::bodies::{self, Function};
use crate::analysis::{Effects, InstKindSet};
use crate::ir::{Module, RcMode, Value};
use crate::opt::{Context, PassInfo};

const NAME: &str = "moves";

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Moves a value out of a location that is about to lose it", run).require_implicit()
}

const REMOVALS: InstKindSet = InstKindSet::COUNTED_STORE.union(InstKindSet::COUNTED_GET);

fn run(module: &mut Module, context: &Context) -> bool {
    if !bodies::is_any_containing(module, context, REMOVALS) {
        return false;
    }
    let effects = context.effects(module);
    bodies::edit_containing(module, context, RcMode::Implicit, REMOVALS, |function| {
        let mut changed = places::join_element_stores(function, &effects);
        changed |= places::swap_loads(function, &effects);
        changed |= elements::move_elements(function, &effects);
        changed |= loops::replace_fills(function, &effects);
        if loops::drain_arrays(function, &effects) {
            if !super::in_place::move_out_projections(function, &effects) {
                super::place::insert_counts(function, &effects);
            }
            return true;
        }
        changed
    })
}

/// Returns whether a copy of `value` would retain anything.
fn has_references(function: &Function, effects: &Effects, value: Value) -> bool {
    effects.shapes().reference_count(function.body.ty(value)) > 0
}

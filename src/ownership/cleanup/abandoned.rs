//! Shares the `abandon`s of an explicit body that leaves many values to many traps.

use super::{
    CleanupOptions, CleanupPlan, DEFAULT_CLEANUP_THRESHOLD, Release, has_large_cleanup, may_have_large_cleanup,
};
use crate::analysis::Cfg;
use crate::ir::{Body, Types, Value};
use crate::ownership::LastUses;
use cranelift_entity::EntityRef;

/// Moves the last uses of the values that `needs_abandon` selects off the edges from which no return can be reached, to
/// `keep`s in a tree of blocks. Each then needs an `abandon` only there. `body` must be made implicit next.
pub fn share_abandoned_values(types: &Types, body: &mut Body, needs_abandon: impl Fn(&Body, Value) -> bool) {
    let threshold = DEFAULT_CLEANUP_THRESHOLD;
    if !may_have_large_cleanup(body, threshold) {
        return;
    }
    let (cfg, is_selected) = (Cfg::new(body), |value| needs_abandon(body, value));
    if !has_large_cleanup(body, &cfg, &LastUses::new(body, &cfg, is_selected), threshold) {
        return;
    }
    let can_return = cfg.can_return(body);
    let options = CleanupOptions {
        types,
        threshold,
        get_release: &|value| if is_selected(value) { Release::Unordered } else { Release::None },
        // A new parameter would own, and so abandon, a value that was only borrowed.
        can_merge: &|value| !body.is_tracked(value),
        needs_cleanup: &|block| !can_return[block.index()],
    };
    if let Some(plan) = CleanupPlan::new(body, &cfg, &options) {
        plan.apply(body);
    }
}

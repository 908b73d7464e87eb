//! Merges a `store` into the preceding `load` of the same field or global.
//!
//! ```text
//!   %next = load %node, next              %next = swap %node, next, #(Link: None)
//!   store %list, top, %next          =>   store %list, top, %next
//!   store %node, next, #(Link: None)
//! ```
//!
//! The two are in one block, and nothing between them may access the place on any object, or `share`. The stored value
//! is defined before the `load`, and is not used between them. If its release is observable, the loaded value must be
//! used after the `store`, and nothing between them may have an observable release or observe a reference count: the
//! release by the `store` was then not the last.
//!
//! It also joins two element stores through one place, as in `this.items[i] = y; this.items[j] = x`, so that
//! [`elements`](super::elements) sees them as updates of one array.

use super::{NAME, has_references};
use crate::analysis::Effects;
use crate::ir::{EditBuffer, Inst, Op, Place, ProgramPoint, Reason, RemarkKind, Substitution, Traits};
use crate::opt::passes::bodies::Function;
use crate::opt::passes::body_index::BodyIndex;

/// The maximum number of instructions from a `load` to its `store`.
const MAX_DISTANCE: usize = 32;

/// Returns whether any `load` of `function` became a `swap`.
pub(super) fn swap_loads(function: &mut Function, effects: &Effects) -> bool {
    let body = &*function.body;
    let analyses = BodyIndex::new(body);
    let mut pairs = Vec::new();
    for (block, data) in &body.blocks {
        for (index, inst) in data.insts.iter().enumerate() {
            let store_point = ProgramPoint::new(block, index);
            if let Op::Store(place) = inst.op
                && let Some(load_point) = find_load(function, effects, place, store_point)
            {
                let loaded = body.inst_at(load_point).results[0];
                if effects.observability().is_unobservable(body.ty(loaded))
                    || analyses.use_def().get_uses(loaded).iter().any(|site| analyses.precedes(store_point, site.point))
                {
                    pairs.push((place, load_point, store_point));
                }
            }
        }
    }
    drop(analyses);
    let mut edits = EditBuffer::default();
    for (place, load_point, store_point) in pairs {
        let store = function.body.inst_at(store_point).clone();
        let load = &mut function.body.blocks[load_point.block].insts[load_point.index()];
        (load.op, load.args) = (Op::Swap(place), store.args);
        let (pos, loaded) = (load.pos, load.results[0]);
        function.add_remark(NAME, RemarkKind::Moved, pos, Some(loaded), Reason::Replaced(store.pos));
        edits.remove(store_point);
    }
    edits.apply(function.body)
}

/// Removes each `store` and `load` of an array from between two `set`s, if the array is stored again at once and its
/// release is unobservable. Returns whether there was any.
pub(super) fn join_element_stores(function: &mut Function, effects: &Effects) -> bool {
    let body = &*function.body;
    let (mut edits, mut forwarded) = (EditBuffer::default(), Substitution::default());
    let get_object = |access: &Inst| access.object(function.decls);
    for (block, data) in &body.blocks {
        for (index, [first_set, store, load, second_set, last_store]) in data.insts.array_windows().enumerate() {
            if let Op::Store(place) = store.op
                && (first_set.op, load.op, second_set.op, last_store.op)
                    == (Op::Set, Op::Load(place), Op::Set, store.op)
                && (get_object(load), get_object(last_store)) == (get_object(store), get_object(store))
                && store.args.last() == first_set.results.first()
                && second_set.args[0] == load.results[0]
                && has_references(function, effects, second_set.args[2])
                && effects.observability().is_unobservable(body.ty(load.results[0]))
                && function.decls.find_initializer(place).is_none()
            {
                forwarded.replace(load.results[0], first_set.results[0]);
                edits.remove(ProgramPoint::new(block, index + 1));
                edits.remove(ProgramPoint::new(block, index + 2));
            }
        }
    }
    edits.apply(function.body) && forwarded.apply(function.body)
}

/// Returns the `load` that the `store` to `place` at `store_point` can move up to.
fn find_load(function: &Function, effects: &Effects, place: Place, store_point: ProgramPoint) -> Option<ProgramPoint> {
    let (decls, body) = (function.decls, &*function.body);
    let store = body.inst_at(store_point);
    let (&stored, object) = store.args.split_last()?;
    if !has_references(function, effects, stored) {
        return None;
    }
    let is_observable = effects.observability().is_observable(body.ty(stored));
    for point in std::iter::successors(store_point.previous(), |point| point.previous()).take(MAX_DISTANCE) {
        let inst = body.inst_at(point);
        if inst.results.contains(&stored) || body.is_tracked(stored) && inst.args.contains(&stored) {
            return None;
        }
        if inst.op == Op::Load(place) && inst.args[..] == *object {
            return Some(point);
        }
        let inst_effects = effects.of_inst(decls, body, inst);
        if inst.op == Op::Share
            || inst_effects.may_access(place)
            || is_observable && inst_effects.traits.intersects(Traits::RELEASES | Traits::OBSERVES)
        {
            return None;
        }
    }
    None
}

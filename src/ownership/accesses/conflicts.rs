//! Finds the places whose exclusive accesses may trap.
//!
//! A place has no conflict if, in every function, each `begin_access` reaches an `end_access` of the same object on every
//! path that does not trap, no other path reaches that `end_access`, and nothing in between may use the place on any
//! object.

use crate::analysis::Effects;
use crate::ir::{Block, Body, Decls, Op, Place, Substitution, Value};
use cranelift_entity::SecondaryMap;
use std::collections::BTreeSet;

/// The maximum number of accesses that are tracked at one point. A further one counts as a conflict.
const MAX_OPEN_ACCESSES: usize = 32;

/// The accesses that have begun and not ended: each place, with its object.
type OpenAccesses = Vec<(Place, Option<Value>)>;

/// Adds to `conflicting` each place for which the explicit `body` breaks those conditions.
pub(super) fn collect_conflicting_places(
    decls: &Decls,
    effects: &Effects,
    body: &Body,
    conflicting: &mut BTreeSet<Place>,
) {
    if !body.all_insts().any(|inst| matches!(inst.op, Op::BeginAccess(_) | Op::EndAccess(_))) {
        return;
    }
    let mut originals = Substitution::default();
    for copy in body.all_insts().filter(|inst| inst.op == Op::Copy) {
        originals.replace(copy.results[0], copy.args[0]);
    }
    // A place on which two predecessors disagree has a conflict, so each block needs only its first state.
    let mut entry_states: SecondaryMap<Block, Option<OpenAccesses>> = SecondaryMap::new();
    let mut pending = vec![(Body::ENTRY, OpenAccesses::new())];
    while let Some((block, mut open)) = pending.pop() {
        let data = &body.blocks[block];
        if let Some(first_state) = &entry_states[block] {
            if !(data.insts.is_empty() && data.term.op == Op::Trap) {
                let disputed =
                    open.iter().chain(first_state).filter(|it| open.contains(it) != first_state.contains(it));
                conflicting.extend(disputed.map(|&(place, _)| place));
            }
            continue;
        }
        entry_states[block] = Some(open.clone());
        for inst in data.all_insts() {
            let object = inst.object(decls).map(|object| originals.resolve(object));
            if let Op::EndAccess(place) = inst.op {
                match open.iter().position(|&access| access == (place, object)) {
                    Some(index) => _ = open.remove(index),
                    None => _ = conflicting.insert(place),
                }
            } else if !open.is_empty() {
                let inst_effects = effects.of_inst(decls, body, inst);
                let places = open.iter().map(|&(place, _)| place);
                conflicting.extend(places.filter(|&place| inst.op.returns() || inst_effects.may_access(place)));
            }
            match inst.op {
                Op::BeginAccess(place) if open.len() < MAX_OPEN_ACCESSES => open.push((place, object)),
                Op::BeginAccess(place) => _ = conflicting.insert(place),
                _ => {}
            }
        }
        pending.extend(data.edges.iter().map(|edge| (edge.to, open.clone())));
    }
}

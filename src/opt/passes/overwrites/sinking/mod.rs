//! Moves an update down to the write that stores its result, and overwrites that location with a placeholder first.
//!
//! ```text
//!   %old = call @lookup(%table, %key)          %old = call @lookup(%table, %key)
//!   %new = push %old, %x
//!   ...  // a search for %index          =>    ...  // a search for %index
//!                                              %cleared = set %table, %index, #([i64]: [])
//!                                              %new = push %old, %x
//!   %table2 = set %table, %index, %new         %table2 = set %cleared, %index, %new
//! ```
//!
//! The update is [outlined](deferred_update), together with the instructions that wrap its result. Its call moves to the
//! first use on each path: past loops, through merges under a flag, and into specializations of callees. It is inlined
//! wherever it stops. A `len` of its result is computed from its operands instead.
//!
//! The rewrite is kept if the call reaches a write to the kind of location that the operand was read from, or a path on
//! which the operand is no longer live. The conditions are:
//!
//! - the moved instructions have no event and access no place. A bounds or variant check stays where it was, as an
//!   unused read;
//! - if the release of an input is observable, their only output holds all that the input holds, and no deinit that the
//!   placeholder's write runs may access its place;
//! - they cross no update of an array of their own type, which their operand could make copy;
//! - if they release anything, they cross no update or allocation at all.

mod analyses;
mod deferred_update;
mod instructions;
mod motion;

use super::Facts;
use super::pending_edits::PendingEdits;
use super::update_sites::UpdateSites;
use analyses::{Analyses, Candidate};
use motion::Sinker;

pub fn rewrite_module(facts: Facts, sites: &mut UpdateSites, edits: &mut PendingEdits) {
    let mut analyses = Analyses::new(facts);
    for &(func, _) in &sites.functions {
        let original = &facts.module.bodies[func];
        let candidates = analyses.find_candidates(func, sites);
        if candidates.is_empty() {
            continue;
        }
        analyses.add_fuel_for(original);
        let mut rewritten = None;
        for Candidate { result, containers } in candidates {
            let first_id = edits.get_next_id();
            let mut sinker = Sinker::new(facts, &mut analyses, edits, containers);
            match sinker.sink_update(rewritten.as_ref().unwrap_or(original), result) {
                Some(body) => rewritten = Some(body),
                None => edits.remove_specializations(first_id),
            }
        }
        edits.replaced_bodies.extend(rewritten.map(|body| (func, body)));
    }
}

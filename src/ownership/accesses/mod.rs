//! Expands exclusive accesses into ordinary instructions when a module is loaded. Those really move the value out, so
//! that it stays unique whatever the optimizer does.
//!
//! ```text
//!   %v = begin_access %o, items          %v = swap %o, items, #([i64]: [])
//!   %w = push %v, 1                 =>   %w = push %v, 1
//!   end_access %o, items, %w             store %o, items, %w
//! ```
//!
//! That form needs a [placeholder](Constant::create_placeholder) and a proof that there is no [conflict](conflicts).
//! Any other place gets a [guard](guards), which each of its uses tests. An [element](elements) has no conflicts, since
//! its array is consumed.

mod conflicts;
mod elements;
mod guards;

use crate::analysis::Effects;
use crate::ir::{Body, Constant, Decls, Module, Op, Place};
use std::collections::BTreeSet;

/// Replaces every exclusive access of `module`, which is valid and explicit.
pub(super) fn expand_accesses(module: &mut Module) {
    let first_access =
        module.bodies.values().flat_map(Body::all_insts).find(|inst| matches!(inst.op, Op::BeginAccess(_)));
    module.decls.expanded_access_pos = first_access.map(|inst| inst.pos);
    let effects = Effects::new(module);
    let mut guarded_places = BTreeSet::new();
    for (_, body) in module.defined() {
        conflicts::collect_conflicting_places(&module.decls, &effects, body, &mut guarded_places);
        for inst in body.all_insts() {
            if let Op::BeginAccess(place) = inst.op
                && Constant::create_placeholder(&module.decls.types, module.decls.place_type(place)).is_none()
            {
                guarded_places.insert(place);
            }
        }
    }
    for body in module.bodies.values_mut() {
        elements::expand_element_accesses(&module.decls.types, body);
        expand_unguarded_accesses(&module.decls, body, &guarded_places);
    }
    guards::insert_guards(module, &guarded_places);
}

fn expand_unguarded_accesses(decls: &Decls, body: &mut Body, guarded_places: &BTreeSet<Place>) {
    for block in body.blocks.keys() {
        let mut insts = std::mem::take(&mut body.blocks[block].insts);
        for inst in &mut insts {
            match inst.op {
                Op::BeginAccess(place) if !guarded_places.contains(&place) => {
                    let ty = decls.place_type(place);
                    inst.op = Op::Load(place);
                    if ty.is_counted()
                        && let Some(placeholder) = Constant::create_placeholder(&decls.types, ty)
                    {
                        inst.op = Op::Swap(place);
                        inst.args.push(body.add_constant(ty, placeholder));
                    }
                }
                Op::EndAccess(place) if !guarded_places.contains(&place) => inst.op = Op::Store(place),
                _ => {}
            }
        }
        body.blocks[block].insts = insts;
    }
}

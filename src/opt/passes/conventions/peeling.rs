//! Peels a function's outer loop for a specialization that borrows a parameter which the loop may replace.
//!
//! ```text
//!   fn @eval.v(%scope: &Scope, %term: &Term) {       fn @eval.v(%scope: &Scope, %term: &Term) {
//!     br ^again(%scope, %term)                         br ^first(%scope, %term)
//!                                                    ^first(%scope.1: Scope, %term.1: Term):
//!                                              =>      ... br ^first(%scope.1, %branch)
//!                                                      ... br ^again(%new_scope.1, %body.1)
//!   ^again(%scope.2: Scope, %term.2: Term):          ^again(%scope.2: Scope, %term.2: Term):
//!     ... br ^again(%scope.2, %branch)                 ...
//!     ... br ^again(%new_scope, %body)
//! ```
//!
//! The loop's parameter must be owned, since one back edge passes a new value, and so every call would retain the
//! argument. The copy runs until such an edge is first taken, and borrows. Every execution keeps its instructions.

use super::{ParamMask, contains_param};
use crate::analysis::{Cfg, Shapes};
use crate::ir::{Block, Body, Edge, Op, Type, Types, Value};
use crate::ownership::ssa;
use cranelift_entity::{EntityRef, EntitySet};

/// A larger function is not peeled.
pub const MAX_PEELED_SIZE: usize = 400;
/// The maximum number of sweeps that propagate ownership along back edges.
const MAX_SWEEPS: usize = 4;

/// Returns a copy of the implicit `body` with its outer loop peeled, if that lets the loop borrow from a parameter
/// outside `owned_params`. Unless the function `is_recursive`, it must borrow for more than one iteration.
pub fn peel_outer_loop(
    body: &Body,
    (types, shapes): (&Types, &Shapes),
    owned_params: ParamMask,
    is_recursive: bool,
) -> Option<Body> {
    let entry = &body.blocks[Body::ENTRY];
    if entry.term.op != Op::Br || !entry.insts.is_empty() {
        return None;
    }
    let header = entry.edges[0].to;
    let mut borrowed_indices = Vec::new();
    for (index, arg) in entry.edges[0].args.iter().enumerate() {
        if let Some(param_index) = body.params().iter().position(|param| param == arg)
            && !contains_param(owned_params, param_index)
            && shapes.reference_count(body.ty(*arg)) > 0
            && !is_usually_small_integer(types, body.ty(*arg))
        {
            borrowed_indices.push(index);
        }
    }
    if borrowed_indices.is_empty() {
        return None;
    }
    let cfg = Cfg::new(body);
    let owned_values = find_owned_values(body, &cfg, owned_params, header, &borrowed_indices);
    let passes_owned = |edge: &Edge| {
        borrowed_indices.iter().any(|&index| edge.args.get(index).is_none_or(|&arg| owned_values.contains(arg)))
    };
    let back_edges = || cfg.preds(header).iter().filter(|edge| edge.from != Body::ENTRY).map(|edge| edge.get(body));
    if !back_edges().any(passes_owned) || !is_recursive && back_edges().all(passes_owned) {
        return None;
    }

    let mut peeled = body.clone();
    let get_copy = |block: Block| Block::new(block.index() + body.blocks.len() - 1);
    let mut redefined_values = Vec::new();
    for original in body.blocks.values().skip(1) {
        let mut data = original.clone();
        for edge in &mut data.edges {
            if edge.to != header || !passes_owned(edge) {
                edge.to = get_copy(edge.to);
            }
        }
        redefined_values.extend(data.params.iter().chain(data.insts.iter().flat_map(|inst| &inst.results)));
        peeled.blocks.push(data);
    }
    peeled.blocks[Body::ENTRY].edges[0].to = get_copy(header);
    peeled.reorder_blocks(Cfg::new(&peeled).order());
    ssa::construct(&mut peeled, redefined_values).ok()?;
    Some(peeled)
}

/// Returns whether `ty` has a variant with an `i63` field. Its values are then seldom counted.
fn is_usually_small_integer(types: &Types, ty: Type) -> bool {
    let variant_count = types.data(ty).map_or(0, |data| data.variants.len() as u32);
    (0..variant_count).any(|variant| types.fields(ty, variant).first().is_some_and(|field| field.is_i63))
}

/// Returns the values that may be new, or be read from a new value or from one of `owned_params`, given that the
/// parameters of `header` at `borrowed_indices` are not.
fn find_owned_values(
    body: &Body,
    cfg: &Cfg,
    owned_params: ParamMask,
    header: Block,
    borrowed_indices: &[usize],
) -> EntitySet<Value> {
    let mut owned_values = EntitySet::new();
    for (index, &param) in body.params().iter().enumerate() {
        if contains_param(owned_params, index) {
            owned_values.insert(param);
        }
    }
    for _ in 0..MAX_SWEEPS {
        let mut changed = false;
        for &block in cfg.order() {
            let data = &body.blocks[block];
            for inst in &data.insts {
                let is_read = matches!(inst.op, Op::Field { .. } | Op::Get | Op::Cast | Op::Load(_));
                if !is_read || inst.args.first().is_some_and(|&aggregate| owned_values.contains(aggregate)) {
                    owned_values.extend(inst.results.iter().copied());
                }
            }
            for edge in &data.edges {
                for (index, &param) in body.blocks[edge.to].params.iter().enumerate() {
                    let is_borrowed = edge.to == header && borrowed_indices.contains(&index);
                    if !is_borrowed && edge.args.get(index).is_none_or(|&arg| owned_values.contains(arg)) {
                        changed |= owned_values.insert(param) && cfg.rank(edge.to) <= cfg.rank(block);
                    }
                }
            }
        }
        if !changed {
            break;
        }
    }
    owned_values
}

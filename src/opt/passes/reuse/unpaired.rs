//! Exposes the frees that no reuse token pairs with an allocation, so that the emitter's cell cache can.
//!
//! ```text
//!   %pair = cast Pair %any                 %pair = cast Pair %any
//!   ...                                    ...
//!   destroy %any                    =>     %old = unwrap Pair %any
//!   ...                                    destroy %old
//!   %next = erase %new_pair                ...
//! ```
//!
//! A `destroy` of an `any` whose type is known becomes an `unwrap`, and one of data whose variant is known an `unpack`,
//! if a box, or a cell of that size, may be allocated afterwards. The contents are released in the same order.

use super::{MAX_FIELDS, get_built_variant};
use crate::analysis::{Cfg, Dominators, IdSet, KnownVariants, Shapes};
use crate::ir::{Block, Body, EditBuffer, Inst, Op, ProgramPoint, Site, Type, Types, Value, Values};
use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

/// The allocations that are likely to be interchangeable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CellKind {
    Data { size: u32 },
    Box { slot_count: usize },
}

/// The maximum number of kinds that are considered in one function.
const MAX_KINDS: usize = 4;

/// Returns the kind of the box that an `any` needs for a value of `ty`, if it needs one.
pub fn get_box_kind(shapes: &Shapes, ty: Type) -> Option<CellKind> {
    let slot_count = shapes.slots(ty).len();
    (slot_count > 1).then_some(CellKind::Box { slot_count })
}

fn get_cell_kind(shapes: &Shapes, ty: Type, variant: u32) -> Option<CellKind> {
    Some(CellKind::Data { size: shapes.cell_size(ty, variant)? })
}

fn get_allocated_kind(types: &Types, shapes: &Shapes, body: &Body, inst: &Inst) -> Option<CellKind> {
    if inst.op == Op::Erase {
        return get_box_kind(shapes, body.ty(inst.args[0]));
    }
    let (ty, variant) = get_built_variant(types, body, inst)?;
    get_cell_kind(shapes, ty, variant)
}

/// A `destroy` that frees a cell of a known kind, if its operand is unique.
struct KnownFree {
    point: ProgramPoint,
    kind: CellKind,
    /// The operation that destructures the operand, and the types of its results.
    op: Op,
    result_types: Vec<Type>,
}

/// Returns whether `body` changed.
pub fn expose_frees(types: &Types, shapes: &Shapes, body: &mut Body) -> bool {
    let get_kind = |inst: &Inst| get_allocated_kind(types, shapes, body, inst);
    let mut kinds = Vec::new();
    for kind in body.all_insts().filter_map(get_kind) {
        if kinds.len() < MAX_KINDS && !kinds.contains(&kind) {
            kinds.push(kind);
        }
    }
    let may_have_cell = |ty: Type| ty == Type::ANY || shapes.is_boxed(ty);
    if kinds.is_empty() || !body.all_insts().any(|inst| inst.op == Op::Destroy && may_have_cell(body.ty(inst.args[0])))
    {
        return false;
    }
    let cfg = Cfg::new(body);
    let frees = find_known_frees(types, shapes, body, &cfg);
    let mut exposed = Vec::new();
    for kind in kinds.into_iter().filter(|&kind| frees.iter().any(|free| free.kind == kind)) {
        let allocates = |inst: &Inst| get_kind(inst) == Some(kind);
        let reaches_allocation = cfg.can_reach(body, |block| block.insts.iter().any(allocates));
        // For each block, an allocation may follow the instructions below this index.
        let mut limits = Vec::with_capacity(body.blocks.len());
        for block in body.blocks.values() {
            let is_followed = block.edges.iter().any(|edge| reaches_allocation[edge.to.index()]);
            limits.push(if is_followed { usize::MAX } else { block.insts.iter().rposition(allocates).unwrap_or(0) });
        }
        exposed.extend(
            frees.iter().filter(|free| free.kind == kind && free.point.index() < limits[free.point.block.index()]),
        );
    }
    let mut edits = EditBuffer::default();
    for free in exposed {
        let Inst { args, pos, .. } = body.inst_at(free.point).clone();
        let results: Values = free.result_types.iter().map(|&ty| body.add_value(ty, None)).collect();
        edits.replace(free.point, [Inst::new(free.op, args, results.clone(), pos)]);
        for &result in results.iter().rev().filter(|&&result| body.is_tracked(result)) {
            edits.insert(free.point, Inst::new(Op::Destroy, [result], [], pos));
        }
    }
    edits.apply(body)
}

fn find_known_frees(types: &Types, shapes: &Shapes, body: &Body, cfg: &Cfg) -> Vec<KnownFree> {
    // A value that is built here may be on the stack, now or after `stack`, and may then only be destroyed.
    if body.all_insts().any(|inst| inst.op.site() == Some(Site::Stack)) {
        return Vec::new();
    }
    let built: IdSet<Value> = body.all_insts().filter(|inst| inst.is_on_heap()).map(|inst| inst.results[0]).collect();
    let dominators = Dominators::new(body, cfg);
    let mut variants = KnownVariants::new(types, body, cfg, &dominators);
    // For each `any`, the type that it was cast to, and the block from which on that is known.
    let mut payload_types: FxHashMap<Value, (Type, Block)> = FxHashMap::default();
    let mut frees = Vec::new();
    for &block in dominators.preorder() {
        variants.enter_block(body, block);
        for (index, inst) in body.blocks[block].insts.iter().enumerate() {
            variants.transfer_inst(inst, index);
            let (Op::Cast | Op::Destroy, &[operand]) = (inst.op, &inst.args[..]) else { continue };
            let (ty, point) = (body.ty(operand), ProgramPoint::new(block, index));
            let payload_type = payload_types.get(&operand).filter(|&&(_, since)| dominators.dominates(since, block));
            match (inst.op, payload_type) {
                (Op::Cast, None) if ty == Type::ANY => {
                    payload_types.insert(operand, (body.ty(inst.results[0]), block));
                }
                _ if inst.op == Op::Cast || !body.is_tracked(operand) || built.contains(operand) => {}
                (_, Some(&(payload_type, _))) => {
                    let create_free =
                        |kind| KnownFree { point, kind, op: Op::Unwrap, result_types: vec![payload_type] };
                    frees.extend(get_box_kind(shapes, payload_type).map(create_free));
                }
                (_, None) => {
                    if let Some(variant) = variants.get_variant(body, operand)
                        && let Some(kind) = get_cell_kind(shapes, ty, variant)
                        && types.fields(ty, variant).len() <= MAX_FIELDS
                    {
                        let result_types = types.fields(ty, variant).iter().map(|field| field.ty).collect();
                        frees.push(KnownFree { point, kind, op: Op::Unpack { variant }, result_types });
                    }
                }
            }
        }
    }
    frees
}

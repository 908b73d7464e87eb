//! Which instructions can retain, allocate or copy at run time.

use super::Kind;
use super::effect_index::EffectIndex;
use super::sharing::{Sharing, SharingAnalysis};
use crate::analysis::{Shapes, UseDef};
use crate::ir::{Body, Decls, FuncId, Inst, Module, Op, ProgramPoint, Site, Traits, Type};

/// The indices of a profile's counts.
pub const RETAINS: usize = 0;
pub const ALLOCATIONS: usize = 1;
pub const COPIES: usize = 2;

/// One way in which an instruction costs time. Each gets a [`Note`](super::Note).
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub kind: Kind,
    pub point: ProgramPoint,
    /// Why the operand may be shared, if the cost depends on that.
    pub sharing: Option<Sharing>,
}

/// Returns whether `op` may have to increase the capacity of its array.
pub fn may_grow(op: Op) -> bool {
    matches!(op, Op::Push | Op::Append | Op::Reserve)
}

/// Returns the part of `counts`, those of an instruction `op`, that its note of `kind` explains. Once an update has
/// copied, its allocations and retains are attributed to the copies.
pub fn select_counts(kind: Kind, op: Op, counts: [u64; 3]) -> [u64; 3] {
    match kind {
        Kind::Update if counts[COPIES] > 0 => counts,
        _ if counts[COPIES] > 0 => [0; 3],
        Kind::Retain => [counts[RETAINS], 0, 0],
        Kind::Allocation => [0, counts[ALLOCATIONS], 0],
        // The interpreter does not count the copy of a constant as one.
        Kind::Update if !may_grow(op) => counts,
        _ => [0; 3],
    }
}

/// Decides from types alone which costs an instruction of `body` can have.
pub struct CostModel<'m> {
    pub decls: &'m Decls,
    pub shapes: &'m Shapes,
    pub body: &'m Body,
}

impl CostModel<'_> {
    /// Returns whether a profile can have retains, allocations and copies for `inst`, the terminator of the block if
    /// `point` is.
    pub fn get_possible_counts(&self, point: ProgramPoint) -> [bool; 3] {
        let may_copy = self.may_copy(point);
        let inst = self.body.inst_at(point);
        [may_copy || self.may_retain(point), may_copy || self.may_allocate(inst), may_copy]
    }

    fn has_references(&self, ty: Type) -> bool {
        ty.is_counted() && self.shapes.reference_count(ty) > 0
    }

    fn may_retain(&self, point: ProgramPoint) -> bool {
        let (body, inst) = (self.body, self.body.inst_at(point));
        let has_references = |value: &_| body.is_tracked(*value) && self.has_references(body.ty(*value));
        match inst.op {
            Op::Copy | Op::Load(_) | Op::Extract(_) | Op::Acquire => inst.results.iter().any(has_references),
            Op::Unpack { variant } | Op::Open { variant, .. } => {
                let fields = self.decls.types.fields(body.ty(inst.args[0]), variant);
                self.shapes.cell_size(body.ty(inst.args[0]), variant).is_some()
                    && fields.iter().any(|field| self.has_references(field.ty))
            }
            Op::Unwrap => {
                let result = inst.results[0];
                body.ty(inst.args[0]) == Type::ANY && self.needs_box(body.ty(result)) && has_references(&result)
            }
            Op::Detach | Op::Drain => inst.results.last().is_some_and(has_references),
            Op::Fill => has_references(&inst.args[1]),
            Op::Append => self.decls.types.element(body.ty(inst.args[0])).is_some_and(|ty| self.has_references(ty)),
            Op::CallClosure | Op::BecomeClosure => true,
            Op::Upgrade => {
                let target = &body.blocks[body.blocks[point.block].edges[0].to];
                target.params.last().is_some_and(|&object| body.is_owned(object))
            }
            _ => false,
        }
    }

    fn needs_box(&self, erased: Type) -> bool {
        erased != Type::ANY && self.shapes.slots(erased).len() > 1
    }

    fn may_allocate(&self, inst: &Inst) -> bool {
        let body = self.body;
        match inst.op {
            op if op.site() == Some(Site::Stack) => false,
            Op::Make { variant, .. } => self.shapes.cell_size(body.ty(inst.results[0]), variant).is_some(),
            Op::Closure { .. } => !inst.args.is_empty(),
            Op::Erase => self.needs_box(body.ty(inst.args[0])),
            Op::Peek => body.is_tracked(inst.results[0]),
            Op::Open { eager, .. } => eager,
            Op::New { .. } | Op::Array { .. } | Op::Extend { .. } | Op::Fill => true,
            op => may_grow(op),
        }
    }

    /// Returns whether the instruction at `point` is an update whose operand has an allocation of its own.
    fn may_copy(&self, point: ProgramPoint) -> bool {
        let (body, inst) = (self.body, self.body.inst_at(point));
        match inst.op {
            Op::With { variant, .. } => self.shapes.cell_size(body.ty(inst.args[0]), variant).is_some(),
            // A shared array is copied when its element is put back.
            Op::Detach => false,
            Op::Attach => !inst.is_attach_before_destroy(body, &body.blocks[point.block].insts[point.index() + 1..]),
            op => op.traits().intersects(Traits::UPDATES),
        }
    }
}

/// Returns the point of each instruction and terminator of `body`, in order.
pub fn iter_points(body: &Body) -> impl Iterator<Item = ProgramPoint> {
    body.blocks
        .iter()
        .flat_map(|(block, data)| (0..=data.insts.len()).map(move |index| ProgramPoint::new(block, index)))
}

/// Returns the costs of `func`, in the order of its instructions.
pub fn collect_costs(module: &Module, index: &EffectIndex, func: FuncId, use_def: &UseDef<'_>) -> Vec<Cost> {
    let (decls, body) = (&module.decls, &module.bodies[func]);
    let model = CostModel { decls, shapes: index.effects.shapes(), body };
    let analysis = std::cell::LazyCell::new(|| SharingAnalysis::new(module, index, func, use_def));
    let mut costs = Vec::new();
    for point in iter_points(body) {
        let inst = body.inst_at(point);
        let mut add_cost = |kind, sharing| costs.push(Cost { kind, point, sharing });
        // The operand of an `attach` is a gap, so the type of its array is that of the result.
        let find_sharing = |ignores_constants| {
            let ty = body.ty(if inst.op == Op::Attach { inst.results[0] } else { inst.args[0] });
            if ty == Type::ANY || index.is_ever_shared(ty) {
                analysis.find_sharing(inst.args[0], point, ignores_constants)
            } else {
                None
            }
        };
        if model.may_retain(point) {
            match inst.op {
                Op::Unpack { .. } | Op::Open { .. } | Op::Unwrap | Op::Detach | Op::Drain => {
                    if let Some(sharing) = find_sharing(true) {
                        add_cost(Kind::Retain, Some(sharing));
                    }
                }
                Op::CallClosure | Op::BecomeClosure if index.find_capture_consumer(body.ty(inst.args[0])).is_none() => {
                }
                _ => add_cost(Kind::Retain, None),
            }
        }
        if model.may_copy(point)
            && let Some(sharing) = find_sharing(false)
        {
            add_cost(Kind::Update, Some(sharing));
        }
        if model.may_allocate(inst) {
            match inst.op {
                Op::Open { .. } => {
                    if let Some(sharing) = find_sharing(false) {
                        add_cost(Kind::Allocation, Some(sharing));
                    }
                }
                _ if has_eager_cell(&model, use_def, inst) => {}
                _ => add_cost(Kind::Allocation, None),
            }
        }
    }
    costs
}

/// Returns whether `inst` builds in the cell of an eager `open` of the same size, which is never empty.
fn has_eager_cell(model: &CostModel<'_>, use_def: &UseDef<'_>, inst: &Inst) -> bool {
    let (Op::Make { variant, site: Site::Reuse } | Op::Extend { variant, site: Site::Reuse, .. }) = inst.op else {
        return false;
    };
    let Some(open) = inst.args.last().and_then(|&cell| use_def.get_defining_inst(cell)) else { return false };
    let Op::Open { variant: opened_variant, eager: true } = open.op else { return false };
    let built_type = super::naming::get_built_type(model.decls, model.body, inst);
    model.shapes.cell_size(model.body.ty(open.args[0]), opened_variant) == model.shapes.cell_size(built_type, variant)
}

//! Moves the fields that are read last out of an object that is then released, if it has no other reference.
//!
//! ```text
//!   %items = borrow %builder, items
//!   %result = copy %items             =>   %result = extract %builder, items, #([i64]: [])
//!   destroy %builder                       destroy %builder
//! ```
//!
//! Only reads and copies of other values lie between the retain and the `destroy`, and none uses the retained value.
//! The field's type has a placeholder, and the object's release is unobservable. `extract` tests the reference count at
//! run time, so nothing needs to be known about the object.

use super::bodies::{self, Function};
use crate::analysis::{Effects, InstKindSet};
use crate::ir::{Constant, EditBuffer, Inst, Module, Op, Place, ProgramPoint, RcMode, Reason, RemarkKind, Value};
use crate::opt::{Context, PassInfo};
use crate::verify::MAX_EXTRACTS;

const NAME: &str = "extract";

/// The maximum number of instructions before a `destroy` that are examined.
const MAX_DISTANCE: usize = 2 * MAX_EXTRACTS;

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Moves the fields that are read last out of a dying object", run)
}

fn run(module: &mut Module, context: &Context) -> bool {
    if module.decls.types.iter().all(|(ty, _)| module.decls.types.class(ty).is_none()) {
        return false;
    }
    let effects = context.effects(module);
    bodies::edit_containing(module, context, RcMode::Explicit, InstKindSet::DESTROY, |function| {
        let mut edits = EditBuffer::default();
        for block in function.body.blocks.keys() {
            for index in 0..function.body.blocks[block].insts.len() {
                extract_fields(function, &effects, ProgramPoint::new(block, index), &mut edits);
            }
        }
        edits.apply(function.body)
    })
}

/// If the instruction at `destroy_point` destroys an object, turns the preceding retains of its fields into `extract`s.
fn extract_fields(function: &mut Function, effects: &Effects, destroy_point: ProgramPoint, edits: &mut EditBuffer) {
    let (types, body) = (&function.decls.types, &*function.body);
    let Inst { op: Op::Destroy, args, .. } = body.inst_at(destroy_point) else { return };
    let object = args[0];
    if types.class(body.ty(object)).is_none() || effects.observability().is_observable(body.ty(object)) {
        return;
    }
    let earlier_insts = &body.blocks[destroy_point.block].insts[..destroy_point.index()];
    let is_read = |inst: &&Inst| {
        inst.op.is_arithmetic()
            || matches!(inst.op, Op::Copy | Op::Load(_) | Op::Borrow(_) | Op::Len | Op::Field { .. })
    };
    // The first use of a global runs its initializer, which could write the field.
    let is_pure_read = |inst: &&Inst| is_read(inst) && (inst.op.access().is_none() || !inst.args.is_empty());
    let read_count = earlier_insts.iter().rev().take(MAX_DISTANCE).take_while(is_pure_read).count();
    let first_index = earlier_insts.len() - read_count;
    let reads = &earlier_insts[first_index..];
    let mut retains: Vec<(usize, Place, Value, Constant)> = Vec::new();
    for (offset, inst) in reads.iter().enumerate() {
        let source = match inst.op {
            Op::Copy => reads[..offset].iter().find(|read| read.results.first() == inst.args.first()),
            Op::Load(_) => Some(inst),
            _ => None,
        };
        if let Some(Inst { op: Op::Load(place) | Op::Borrow(place), args, .. }) = source
            && let result = inst.results[0]
            && args[0] == object
            && effects.shapes().reference_count(body.ty(result)) > 0
            && retains.len() < MAX_EXTRACTS
            && retains.iter().all(|retain| retain.1 != *place)
            && reads[offset..].iter().all(|later| !later.args.contains(&result))
            && let Some(placeholder) = Constant::create_any_placeholder(types, body.ty(result))
        {
            retains.push((first_index + offset, *place, result, placeholder));
        }
    }
    for (index, place, result, placeholder) in retains {
        let point = ProgramPoint::new(destroy_point.block, index);
        let pos = function.body.inst_at(point).pos;
        let placeholder = function.body.add_constant(function.body.ty(result), placeholder);
        edits.remove(point);
        edits.insert(destroy_point, Inst::new(Op::Extract(place), [object, placeholder], [result], pos));
        function.add_remark(NAME, RemarkKind::Moved, pos, Some(result), Reason::HolderDies);
    }
}

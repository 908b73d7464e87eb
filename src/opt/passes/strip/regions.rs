//! Turns the moved-out regions of a body back into plain reads and writes.
//!
//! ```text
//!   %rows = take %grid, rows                 %rows = load %grid, rows
//!   %gap, %row = detach %rows, %y            %row.1 = get %rows, %y
//!                                      =>    %row = copy %row.1
//!   %row2 = push %row, %x                    %row2 = push %row, %x
//!   %rows2 = attach %gap, %row2              %rows2 = set %rows, %y, %row2
//!   refill %grid, rows, %rows2               store %grid, rows, %rows2
//! ```
//!
//! The container then keeps its reference to the old value until the region ends. That is legal if:
//!
//! - the value's release is unobservable, or nothing in the region has an observable release or observes a reference
//!   count;
//! - `in-place` finds each region again, so that no update starts to copy.

use crate::analysis::{Effects, IdSet, sparse};
use crate::ir::{Body, Decls, FuncId, Inst, Op, ProgramPoint, Traits, Value};
use crate::opt::passes::bodies::Function;
use crate::opt::passes::in_place;
use crate::ownership::make_implicit;
use rustc_hash::FxHashMap;

/// The walks over the regions of a body may visit `BASE_FUEL` instructions, plus `FUEL_PER_INSTRUCTION` times its size.
const FUEL_PER_INSTRUCTION: usize = 32;
const BASE_FUEL: usize = 100_000;

fn starts_region(inst: &Inst) -> bool {
    matches!(inst.op, Op::Take(_) | Op::Detach)
}

/// Returns whether every moved-out region of the explicit `body` of `func` may be [lowered](lower_regions).
pub fn can_lower_regions(decls: &Decls, effects: &Effects, func: FuncId, body: &Body) -> bool {
    !body.all_insts().any(starts_region)
        || preserves_release_timing(decls, effects, body) && preserves_in_place_updates(decls, effects, func, body)
}

/// Replaces each `take`, `refill`, `detach` and `attach` of the explicit `body`.
pub fn lower_regions(body: &mut Body) {
    let detaches = body.all_insts().filter(|inst| inst.op == Op::Detach);
    let detach_operands: FxHashMap<Value, [Value; 2]> =
        detaches.map(|detach| (detach.results[0], [detach.args[0], detach.args[1]])).collect();
    for block in body.blocks.keys() {
        for mut inst in std::mem::take(&mut body.blocks[block].insts) {
            match inst.op {
                Op::Take(place) => inst.op = Op::Load(place),
                Op::Refill(place) => inst.op = Op::Store(place),
                Op::Detach => {
                    let element = body.add_value_like(inst.results[1]);
                    body.values[element].borrowed = body.is_tracked(element);
                    body.blocks[block].insts.push(Inst::new(Op::Get, inst.args, [element], inst.pos));
                    inst = Inst::new(Op::Copy, [element], [inst.results[1]], inst.pos);
                }
                Op::Attach => {
                    let [array, index] = detach_operands[&inst.args[0]];
                    inst = Inst::new(Op::Set, [array, index, inst.args[1]], inst.results, inst.pos);
                }
                // The gap holds the reference to the array.
                Op::Abandon if let Some(&[array, _]) = detach_operands.get(&inst.args[0]) => inst.args[0] = array,
                _ => {}
            }
            body.blocks[block].insts.push(inst);
        }
    }
}

/// Returns whether lowering the regions of `body` delays no release observably.
fn preserves_release_timing(decls: &Decls, effects: &Effects, body: &Body) -> bool {
    let mut fuel = BASE_FUEL + FUEL_PER_INSTRUCTION * body.size();
    let has_observable_release = |&value: &Value| effects.observability().is_observable(body.ty(value));
    for (block, data) in &body.blocks {
        for (index, inst) in data.insts.iter().enumerate() {
            if starts_region(inst)
                && inst.results.last().is_some_and(has_observable_release)
                && !is_region_unobservable(decls, effects, body, ProgramPoint::new(block, index), &mut fuel)
            {
                return false;
            }
        }
    }
    true
}

/// Returns whether nothing in the region that begins at `start` has an observable release or observes a reference
/// count. Returns false once `fuel` is exhausted.
fn is_region_unobservable(
    decls: &Decls,
    effects: &Effects,
    body: &Body,
    start: ProgramPoint,
    fuel: &mut usize,
) -> bool {
    let start_inst = body.inst_at(start);
    let mut visited = IdSet::new();
    let mut inner_gaps = IdSet::new();
    let outcome = sparse::try_solve([start.next()], |point, worklist| {
        let data = &body.blocks[point.block];
        for inst in data.insts[point.index()..].iter().chain([&data.term]) {
            *fuel = fuel.checked_sub(1)?;
            match inst.op {
                Op::Refill(place) if start_inst.op == Op::Take(place) => return Some(()),
                Op::Attach if inst.args[0] == start_inst.results[0] => return Some(()),
                // A region that is nested in this one has moved its element out, or else shares it with another array.
                Op::Attach if inner_gaps.contains(inst.args[0]) => {}
                Op::Detach => _ = inner_gaps.insert(inst.results[0]),
                _ if effects.of_inst(decls, body, inst).traits.intersects(Traits::RELEASES | Traits::OBSERVES) => {
                    return None;
                }
                _ => {}
            }
        }
        for edge in &data.edges {
            if visited.insert(edge.to) {
                worklist.push(ProgramPoint::at_start(edge.to));
            }
        }
        Some(())
    });
    outcome.is_some()
}

/// Returns whether `in-place` would find every region of `body` again after lowering.
fn preserves_in_place_updates(decls: &Decls, effects: &Effects, func: FuncId, body: &Body) -> bool {
    let signature = &decls.funcs[func].signature;
    let mut lowered = body.clone();
    lower_regions(&mut lowered);
    make_implicit(decls, signature, effects.observability(), &mut lowered);
    let function = Function { decls, id: func, signature, body: &mut lowered, wants_remarks: false };
    let region_ends = in_place::find_region_ends(&function, effects);
    // Neither `lower_regions` nor `make_implicit` adds, removes or reorders a write.
    let mut old_writes =
        body.all_insts().filter(|inst| matches!(inst.op, Op::Store(_) | Op::Set | Op::Refill(_) | Op::Attach));
    for (block, data) in &lowered.blocks {
        for (index, inst) in data.insts.iter().enumerate() {
            if matches!(inst.op, Op::Store(_) | Op::Set)
                && old_writes.next().is_some_and(|old| old.op != inst.op)
                && !region_ends.contains(&ProgramPoint::new(block, index))
            {
                return false;
            }
        }
    }
    true
}

//! Reads a value back from where it has just been stored, so that the store can move it and its later uses can borrow.
//!
//! ```text
//!   %items = fill %size, 1                     %items = fill %size, 1
//!   %storage = make Storage.Set(%items)        %storage = make Storage.Set(%items)
//!   store %element, children, %storage   =>    store %element, children, %storage
//!   br ^done(%items)                           %storage.1 = load %element, children
//!                                              %items.1 = field %storage.1, Set.items
//!                                              br ^done(%items.1)
//! ```
//!
//! Once a lazy property's getter is inlined, the path that finds it initialized then needs no retain either.
//!
//! The value is owned, is defined in the block of the store, is not the store's object, and no later instruction consumes
//! it. The release of the old contents must not write the place.

use super::access_paths::{Read, build_reads, collect_contents};
use crate::analysis::{Cfg, Definition, Effects, UseDef};
use crate::ir::{Block, Body, EditBuffer, Inst, Op, ProgramPoint, Type, Value};
use crate::opt::passes::bodies::Function;
use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

/// A `value` that is replaced, after the store at `point`, by `reads` from the store's object.
struct Reload {
    point: ProgramPoint,
    value: Value,
    reads: Vec<(Read, Type)>,
}

/// Reloads the stored values of the implicit `function` that have later uses. Returns whether there were any.
pub fn reload_stored_values(function: &mut Function, effects: &Effects) -> bool {
    let reloads = plan_reloads(function, effects);
    if reloads.is_empty() {
        return false;
    }
    let (decls, body) = (function.decls, &mut *function.body);
    let mut edits = EditBuffer::default();
    let mut originals = FxHashMap::default();
    for Reload { point, value, reads } in reloads {
        let store = body.inst_at(point);
        let (object, pos) = (store.object(decls), store.pos);
        let (insts, Some(result)) = build_reads(body, object, &reads, pos) else { continue };
        body.values[result].name = body.values[value].name;
        for inst in insts {
            edits.insert(point.next(), inst);
        }
        originals.insert(result, value);
    }
    edits.apply(body);
    rename_later_uses(body, &originals);
    true
}

/// Replaces each value in `originals` with its key, wherever the definition of that key has run.
fn rename_later_uses(body: &mut Body, originals: &FxHashMap<Value, Value>) {
    let mut replacements = FxHashMap::default();
    for &block in Cfg::new(body).order() {
        let data = &mut body.blocks[block];
        for inst in data.insts.iter_mut().chain([&mut data.term]) {
            for arg in inst.args.iter_mut() {
                *arg = replacements.get(arg).copied().unwrap_or(*arg);
            }
            replacements.extend(inst.results.iter().filter_map(|result| Some((*originals.get(result)?, *result))));
        }
        for arg in data.edges.iter_mut().flat_map(|edge| &mut edge.args) {
            *arg = replacements.get(arg).copied().unwrap_or(*arg);
        }
    }
}

/// How a value is used, by indices in its defining block. A use in another block has the index `usize::MAX`.
#[derive(Clone, Copy, Default)]
struct LastUseIndices {
    any: usize,
    consuming: usize,
}

fn plan_reloads(function: &Function, effects: &Effects) -> Vec<Reload> {
    let (decls, body) = (function.decls, &*function.body);
    let use_def = UseDef::new(body);
    let mut last_uses = find_last_use_indices(function, &use_def);
    let mut reloads = Vec::new();
    for (block, data) in &body.blocks {
        for (index, store) in data.insts.iter().enumerate() {
            let (Op::Store(place), Some(&stored)) = (store.op, store.args.last()) else { continue };
            if !body.is_tracked(stored) {
                continue;
            }
            for (value, mut reads) in collect_contents(body, &use_def, stored) {
                let last_use = &mut last_uses[value.index()];
                if last_use.any > index
                    && last_use.consuming <= index
                    && store.object(decls) != Some(value)
                    && effects.shapes().reference_count(body.ty(value)) > 0
                    && is_owned_from_block(function, &use_def, value, block)
                    && !effects.of_inst(decls, body, store).summaries().any(|summary| summary.writes.contains(place))
                {
                    last_use.any = index;
                    reads.insert(0, (Read::Unary(Op::Load(place)), body.ty(stored)));
                    reloads.push(Reload { point: ProgramPoint::new(block, index), value, reads });
                }
            }
        }
    }
    reloads
}

fn find_last_use_indices(function: &Function, use_def: &UseDef<'_>) -> Vec<LastUseIndices> {
    let (decls, body) = (function.decls, &*function.body);
    let mut last_uses = vec![LastUseIndices::default(); body.values.len()];
    for (block, data) in &body.blocks {
        let mut record_use = |value: Value, index: usize, is_consumed: bool| {
            let index = if use_def.get_first_point(value).block == block { index } else { usize::MAX };
            let last_use = &mut last_uses[value.index()];
            last_use.any = last_use.any.max(index);
            if is_consumed {
                last_use.consuming = last_use.consuming.max(index);
            }
        };
        for (index, inst) in data.all_insts().enumerate() {
            for (arg_index, &arg) in inst.args.iter().enumerate().filter(|&(_, &arg)| body.is_tracked(arg)) {
                record_use(arg, index, inst.consumes(arg_index, decls, function.signature, body));
            }
        }
        for &arg in data.edges.iter().flat_map(|edge| &edge.args).filter(|&&arg| body.is_tracked(arg)) {
            record_use(arg, data.insts.len(), false);
        }
    }
    last_uses
}

/// Returns whether `block` defines `value`, and with a reference that the store can take.
fn is_owned_from_block(function: &Function, use_def: &UseDef<'_>, value: Value, block: Block) -> bool {
    let has_owned_results = |inst: &Inst| {
        !matches!(inst.op, Op::Load(_))
            && !(0..inst.results.len()).any(|index| inst.is_result_borrowed(index, function.decls))
    };
    match use_def.get_definition(value) {
        Definition::Result(point) => point.block == block && has_owned_results(function.body.inst_at(point)),
        Definition::Param { block: Body::ENTRY, index } => {
            block == Body::ENTRY && !function.signature.params[index as usize].is_borrowed()
        }
        Definition::Param { .. } | Definition::None => false,
    }
}

//! Builds the fused function.
//!
//! It begins as the producer, with each result passed to the consumer. Where that result's variant is known, one step
//! of the consumer replaces the call, and its reads fold. The results of the producer's remaining recursive calls are
//! then passed directly to the consumer, and each such pair of calls becomes a call of the fused function.

use super::pairs::{self, FusionKey};
use super::roles::Consumer;
use crate::analysis::{Effects, IdSet};
use crate::ir::{BlockData, Body, FuncId, Inst, Module, Op, Param, ProgramPoint, Signature, Value, Values};
use crate::opt::Context;
use crate::opt::passes::bodies::Function;
use crate::opt::passes::simplify;
use crate::opt::passes::splice::{expand_become, inline_call, returns_call_of};

/// The maximum number of nested constructors of one result that are unfolded.
const MAX_DEPTH: usize = 4;
const MAX_SIZE: usize = 600;

/// Builds the fused function for `key`, and deducts the copied instructions from `budget`. The function must be the
/// next one added to `module`. It owns all its parameters.
pub fn build_fused_function(
    module: &Module,
    effects: &Effects,
    context: &Context,
    key: FusionKey,
    consumer: &Consumer,
    budget: &mut usize,
) -> Option<(Signature, Body)> {
    let decls = &module.decls;
    let fused_func = decls.funcs.next_key();
    *budget = budget.checked_sub(module.bodies[key.producer].size())?;
    let (signature, mut body) = compose_functions(module, key, consumer);
    for _ in 0..MAX_DEPTH {
        if !unfold_consumer_calls(&mut body, key.consumer, consumer, budget)? {
            break;
        }
        let mut function =
            Function { decls, id: fused_func, signature: &signature, body: &mut body, wants_remarks: context.remarks };
        simplify::simplify_to_fixed_point(&mut function, effects);
    }
    if !fold_recursive_pairs(&mut body, key, consumer, fused_func) {
        return None;
    }

    let has_call_of = |func: FuncId| body.all_insts().any(|inst| inst.op == Op::Call(func));
    if has_call_of(key.producer) || consumer.is_loop && has_call_of(key.consumer) {
        return None;
    }
    let delays_releases = decls.funcs[key.producer].signature.params.iter().any(|param| param.ty.is_counted());
    let may_allocate_or_update =
        |inst: &Inst| inst.op != Op::Call(fused_func) && pairs::may_allocate_or_update(decls, effects, &body, inst);
    if delays_releases && body.all_insts().any(may_allocate_or_update) {
        return None;
    }
    for block in body.blocks.values_mut().filter(|block| returns_call_of(fused_func, block)) {
        let call = block.insts.pop()?;
        block.term = Inst::new(Op::Become(fused_func), call.args, [], call.pos);
    }
    Some((signature, body))
}

/// Replaces each call of the producer in `body` whose result is passed to the consumer's next step with a call of
/// `fused_func`. Returns whether there was any.
fn fold_recursive_pairs(body: &mut Body, key: FusionKey, consumer: &Consumer, fused_func: FuncId) -> bool {
    let param_index = consumer.param_index;
    let mut recursive_pairs = pairs::find_pairs(body, |func| func == key.producer);
    recursive_pairs.retain(|pair| pair.key == FusionKey { param_index, ..key });
    for pair in &recursive_pairs {
        pair.redirect_consumer_calls(body, fused_func, |_, args| {
            args[..param_index].iter().chain(&args[param_index + 1..]).copied().collect()
        });
    }
    let used_values: IdSet<Value> = body.blocks.values().flat_map(BlockData::operands).collect();
    pairs::remove_calls(body, |op, value| op == Op::Call(key.producer) && !used_values.contains(value));
    !recursive_pairs.is_empty()
}

/// Returns a copy of the producer that calls the consumer on each of its results.
fn compose_functions(module: &Module, key: FusionKey, consumer: &Consumer) -> (Signature, Body) {
    let mut body = module.bodies[key.producer].clone();
    let step_params = consumer.step.params().iter().enumerate().filter(|(index, _)| *index != consumer.param_index);
    let other_params: Values = step_params.map(|(_, &param)| body.import_value(&consumer.step, param)).collect();
    body.blocks[Body::ENTRY].params.insert_many(0, other_params.iter().copied());
    let mut signature = module.decls.funcs[key.consumer].signature.clone();
    signature.params = body.params().iter().map(|&param| Param::owned(body.ty(param))).collect();
    for block in body.blocks.keys() {
        expand_become(&module.decls, &mut body, block);
        if body.blocks[block].term.op == Op::Ret {
            let results: Values = signature.results.iter().map(|result| body.add_value(result.ty, None)).collect();
            let data = &mut body.blocks[block];
            let mut args = other_params.clone();
            args.insert(consumer.param_index, std::mem::replace(&mut data.term.args, results.clone())[0]);
            data.insts.push(Inst::new(Op::Call(key.consumer), args, results, data.term.pos));
        }
    }
    (signature, body)
}

/// Inlines one step of `consumer` at each call of `func` in `body` that consumes a newly constructed value or a
/// constant. Returns whether there was any such call, or `None` if that exceeds `budget` or `MAX_SIZE`.
fn unfold_consumer_calls(body: &mut Body, func: FuncId, consumer: &Consumer, budget: &mut usize) -> Option<bool> {
    let constructors = body.all_insts().filter(|inst| matches!(inst.op, Op::Make { .. }));
    let constructed_values: IdSet<Value> = constructors.map(|inst| inst.results[0]).collect();
    let mut changed = false;
    for block in body.blocks.keys() {
        for index in (0..body.blocks[block].insts.len()).rev() {
            let inst = &body.blocks[block].insts[index];
            let has_known_variant = |value: Value| constructed_values.contains(value) || body.is_constant(value);
            if inst.op == Op::Call(func) && has_known_variant(inst.args[consumer.param_index]) {
                if body.size() > MAX_SIZE {
                    return None;
                }
                *budget = budget.checked_sub(consumer.step.size())?;
                inline_call(body, ProgramPoint::new(block, index), &consumer.step);
                changed = true;
            }
        }
    }
    body.remove_unreachable_blocks();
    Some(changed)
}

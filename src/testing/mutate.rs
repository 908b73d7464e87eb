//! Tampers with valid input, as a wrong pass or a damaged file would.

use super::edit::{self, InstLocation, destroy, redirect_destroys};
use super::generate::ChoiceSource;
use crate::ir::{Body, Inst, Module, Op, Param, Site, Type, Value};

/// Cuts, repeats, moves or overwrites a few runs of bytes.
pub fn damage(mut text: Vec<u8>, choices: &mut ChoiceSource) -> Vec<u8> {
    let is_gap = |byte: &u8| b" \n,()".contains(byte);
    for _ in 0..choices.choose_integer(1, 3) {
        let gaps: Vec<usize> = text.iter().enumerate().filter(|(_, byte)| is_gap(byte)).map(|(at, _)| at).collect();
        let mut word = || {
            let first = choices.choose_index(gaps.len());
            gaps.get(first).copied().unwrap_or(0)
                ..gaps.get(first + choices.choose_one_of([1, 1, 2, 6])).copied().unwrap_or(text.len())
        };
        let (target, source) = (word(), word());
        let replacement = match choices.choose_index(8) {
            0 => Vec::new(),
            1 => vec![choices.choose_index(256) as u8],
            2 => text[target.clone()].repeat(2),
            _ => text[source].to_vec(),
        };
        text.splice(target, replacement);
    }
    text.truncate(if choices.choose_with_percent(5) { choices.choose_index(text.len()) } else { usize::MAX });
    text
}

/// Which instructions a mutation suits, and what it does to one.
type Mutation = (fn(Op) -> bool, fn(&mut Module, InstLocation, &mut ChoiceSource));

fn is_rc_operation(op: Op) -> bool {
    matches!(op, Op::Copy | Op::Destroy)
}

fn is_own_form(op: Op) -> bool {
    matches!(op, Op::Borrow(_) | Op::Take(_) | Op::Refill(_) | Op::Detach | Op::Attach | Op::Open { .. })
}

/// The verifier cannot know what a raw pointer relies on, so the instructions that make or guard one are left alone.
fn is_safe(op: Op) -> bool {
    !matches!(op, Op::Keep | Op::Address | Op::Forget | Op::Adopt | Op::Acquire | Op::Peek | Op::Poke | Op::Offset)
}

const MUTATIONS: [Mutation; 16] = [
    (is_rc_operation, |module, location, _| _ = insts(module, location).remove(location.point.index())),
    (
        |op| op == Op::Destroy,
        |module, location, _| {
            let duplicate = insts(module, location)[location.point.index()].clone();
            insts(module, location).insert(location.point.index(), duplicate);
        },
    ),
    (is_rc_operation, relocate),
    (is_rc_operation, relocate),
    (is_own_form, relocate),
    (
        |op| op == Op::Copy,
        |module, location, choices| {
            let copy = &insts(module, location)[location.point.index()];
            let spared = choices.choose_one_of([copy.results[0], copy.results[0], copy.args[0]]);
            edit::elide_copy(&mut module.bodies[location.func], location.point, spared);
        },
    ),
    (is_safe, swap_operand),
    (|op| op == Op::Destroy, |module, location, _| insts(module, location)[location.point.index()].op = Op::Abandon),
    (|op| matches!(op, Op::Load(_) | Op::Make { .. }), borrow_result),
    (|op| matches!(op, Op::Load(_)), borrow_result),
    (|op| matches!(op, Op::Load(_)), take_and_refill),
    (|op| op.site() == Some(Site::Heap), put_on_stack),
    (|op| op.site() == Some(Site::Heap), put_on_stack),
    (|op| matches!(op, Op::Unpack { .. }), open_and_reuse),
    (|op| matches!(op, Op::Closure { .. }), borrow_capture),
    (|op| matches!(op, Op::Call(_)), borrow_call_result),
];

/// Drops, doubles or moves an RC operation, or swaps in one of the optimizer's own forms, proving nothing.
pub fn tamper(module: &mut Module, choices: &mut ChoiceSource) {
    let (suits, mutate) = choices.choose_one_of(MUTATIONS);
    let mut locations = edit::collect_locations(module);
    locations.retain(|&location| edit::inst_at(module, location).is_some_and(|inst| suits(inst.op)));
    if let Some(location) = choices.pick(&locations) {
        mutate(module, location, choices);
    }
}

fn insts(module: &mut Module, location: InstLocation) -> &mut Vec<Inst> {
    &mut module.bodies[location.func].blocks[location.point.block].insts
}

/// Moves an instruction within its block, or to the start of every successor, or anywhere.
fn relocate(module: &mut Module, location: InstLocation, choices: &mut ChoiceSource) {
    let inst = insts(module, location).remove(location.point.index());
    let body = &mut module.bodies[location.func];
    let blocks: Vec<_> = match choices.choose_index(6) {
        0 => body.blocks[location.point.block].edges.iter().map(|edge| edge.to).collect(),
        1 => choices.pick(&body.blocks.keys().collect::<Vec<_>>()).into_iter().collect(),
        _ => vec![location.point.block],
    };
    for block in blocks {
        let insts = &mut body.blocks[block].insts;
        let near = (location.point.index() + choices.choose_index(9)).saturating_sub(4);
        insts.insert(
            if block == location.point.block { near } else { choices.choose_index(3) }.min(insts.len()),
            inst.clone(),
        );
    }
}

fn swap_operand(module: &mut Module, location: InstLocation, choices: &mut ChoiceSource) {
    let body = &mut module.bodies[location.func];
    let block = &body.blocks[location.point.block];
    let slot = choices.choose_index(block.insts[location.point.index()].args.len());
    let Some(&old) = block.insts[location.point.index()].args.get(slot).filter(|&&old| body.is_tracked(old)) else {
        return;
    };
    // An array that C reads goes with its length.
    let alike: Vec<Value> =
        block.operands().filter(|&it| body.ty(it) == body.ty(old) && body.ty(it) != Type::STRING).collect();
    body.blocks[location.point.block].insts[location.point.index()].args[slot] = choices.pick(&alike).unwrap_or(old);
}

/// Makes a value borrowed, and has its destroys release `borrow_sources` instead.
fn make_borrowed(body: &mut Body, value: Value, borrow_sources: &[Value]) {
    body.values[value].borrowed = body.is_tracked(value);
    redirect_destroys(body, value, borrow_sources);
}

fn borrow_result(module: &mut Module, location: InstLocation, _: &mut ChoiceSource) {
    let inst = &mut insts(module, location)[location.point.index()];
    let (result, mut borrow_sources) = (inst.results[0], inst.args.clone());
    match inst.op {
        Op::Load(place) => (inst.op, borrow_sources) = (Op::Borrow(place), Default::default()),
        Op::Make { variant, .. } => inst.op = Op::View { variant },
        _ => return,
    }
    make_borrowed(&mut module.bodies[location.func], result, &borrow_sources);
}

fn take_and_refill(module: &mut Module, location: InstLocation, _: &mut ChoiceSource) {
    let Op::Load(place) = insts(module, location)[location.point.index()].op else { return };
    insts(module, location)[location.point.index()].op = Op::Take(place);
    let blocks = module.bodies[location.func].blocks.iter_mut().filter(|(block, _)| *block >= location.point.block);
    let mut later = blocks.flat_map(|(_, block)| &mut block.insts).skip(location.point.index());
    if let Some(store) = later.find(|inst| inst.op == Op::Store(place)) {
        store.op = Op::Refill(place);
    }
}

fn put_on_stack(module: &mut Module, location: InstLocation, _: &mut ChoiceSource) {
    let op = &mut insts(module, location)[location.point.index()].op;
    *op = op.with_site(Site::Stack);
}

fn open_and_reuse(module: &mut Module, location: InstLocation, choices: &mut ChoiceSource) {
    let cell = module.bodies[location.func].add_value(Type::CELL, None);
    let insts = insts(module, location);
    let Op::Unpack { variant } = insts[location.point.index()].op else { return };
    insts[location.point.index()].op = Op::Open { variant, eager: choices.choose_with_percent(30) };
    insts[location.point.index()].results.insert(0, cell);
    for inst in &mut insts[location.point.index()..] {
        if let Op::Make { site: site @ Site::Heap, .. } = &mut inst.op {
            *site = Site::Reuse;
            return inst.args.push(cell);
        }
    }
    insts.push(destroy(cell, insts[location.point.index()].pos));
}

fn borrow_capture(module: &mut Module, location: InstLocation, _: &mut ChoiceSource) {
    let closure = &mut insts(module, location)[location.point.index()];
    let (Op::Closure { func, lends, .. }, false) = (&mut closure.op, closure.args.is_empty()) else { return };
    *lends = true;
    let func = *func;
    let param = &mut module.decls.funcs[func].signature.params[0];
    *param = Param::borrowed(param.ty);
    if let Some(&value) = module.bodies[func].params().first() {
        make_borrowed(&mut module.bodies[func], value, &[]);
    }
}

/// Has a function return, in place of a copy, what it copied; and its callers borrow that.
fn borrow_call_result(module: &mut Module, location: InstLocation, choices: &mut ChoiceSource) {
    let Op::Call(callee) = insts(module, location)[location.point.index()].op else { return };
    let signature = &mut module.decls.funcs[callee].signature;
    let Some(result) = signature.results.first_mut().filter(|result| result.ty.is_counted()) else { return };
    *result = Param::borrowed(result.ty);
    let borrowed: Vec<u32> =
        (0..).zip(&signature.params).filter(|(_, it)| it.is_borrowed()).map(|(at, _)| at).collect();
    signature.borrow_sources = borrowed.into_iter().filter(|_| choices.choose_with_percent(70)).collect();
    for block in module.bodies[callee].blocks.values_mut().filter(|block| block.term.op == Op::Ret) {
        let returned = &mut block.term.args[0];
        let copy = block.insts.iter().position(|inst| inst.op == Op::Copy && inst.results[0] == *returned);
        *returned = copy.map_or(*returned, |copy| block.insts.remove(copy).args[0]);
    }
    for body in module.bodies.values_mut() {
        let calls = body.all_insts().filter(|inst| inst.op == Op::Call(callee));
        let results: Vec<Value> = calls.map(|call| call.results[0]).collect();
        results.into_iter().for_each(|result| make_borrowed(body, result, &[]));
    }
}

//! The reductions of a module. Each repairs ownership where that is simple; the verifier checks the result.

use crate::ir::{Block, BlockData, Body, Constant, Edge, FuncId, Inst, Linkage, Module, Op, Place, PlaceData, Site};
use crate::ir::{ProgramPoint, Type, TypeKind, Value};
use crate::testing::edit::{self, InstLocation, collect_locations, destroy, inst_at, redirect_destroys, replace_uses};
use std::ops::Range;

/// An edge, a parameter or the terminator of a block, according to the reduction that takes it.
#[derive(Clone, Copy)]
pub struct BlockItem {
    func: FuncId,
    block: Block,
    index: usize,
}

/// One kind of edit, and the sites where it may apply.
#[derive(Clone, Copy)]
pub enum Reduction {
    /// At each instruction.
    Inst(fn(&mut Module, InstLocation) -> Option<()>),
    /// At each item of each block. The first function counts the items.
    Block(fn(&BlockData) -> usize, fn(&mut Module, BlockItem) -> Option<()>),
    /// At each function.
    Func(fn(&mut Module, FuncId) -> Option<()>),
    DataField,
    ClassField,
}

/// The steps, in groups after each of which unused items are removed.
pub const STAGES: [&[Reduction]; 4] = [
    &[Reduction::Func(trap_at_once), Reduction::Inst(trap_before)],
    &[Reduction::Block(|block| block.edges.len(), take_edge), Reduction::Inst(remove_inst)],
    &[
        Reduction::Block(|block| block.edges.len(), merge_successor),
        Reduction::Block(|block| block.params.len(), remove_param),
        Reduction::Func(remove_last_result),
        Reduction::Inst(forward_operand),
        Reduction::Inst(elide_copy),
        Reduction::Block(|_| 1, return_plainly),
    ],
    &[Reduction::Func(make_plain), Reduction::Func(remove_deinit), Reduction::DataField, Reduction::ClassField],
];

type Edit = Box<dyn FnOnce(&mut Module) -> Option<()>>;

impl Reduction {
    fn edits(self, module: &Module) -> Vec<Edit> {
        fn each<T: 'static>(sites: impl Iterator<Item = T>, edit: fn(&mut Module, T) -> Option<()>) -> Vec<Edit> {
            sites.map(|site| Box::new(move |module: &mut Module| edit(module, site)) as Edit).collect()
        }
        let types = &module.decls.types;
        match self {
            Reduction::Inst(edit) => each(collect_locations(module).into_iter(), edit),
            Reduction::Block(count, edit) => {
                let blocks = module.defined().flat_map(|(func, body)| body.blocks.iter().map(move |it| (func, it)));
                let sites = |(func, (block, data))| (0..count(data)).map(move |index| BlockItem { func, block, index });
                each(blocks.flat_map(sites), edit)
            }
            Reduction::Func(edit) => each(module.defined().map(|(func, _)| func), edit),
            Reduction::DataField => {
                let count = |ty: Type| types.data(ty).map_or(0, |data| data.variants.len() as u32);
                let variants = types.iter().flat_map(|(ty, _)| (0..count(ty)).map(move |variant| (ty, variant)));
                let fields = |(ty, variant)| (0..types.fields(ty, variant).len()).map(move |at| (ty, variant, at));
                each(variants.flat_map(fields), remove_data_field)
            }
            Reduction::ClassField => each(module.decls.places.keys(), remove_class_field),
        }
    }

    pub fn count(self, module: &Module) -> usize {
        self.edits(module).len()
    }

    /// Returns an edited module, unless the step applies at none of these sites.
    pub fn apply(self, module: &Module, sites: Range<usize>) -> Option<Module> {
        let mut edited = module.clone();
        let applied = self.edits(module).drain(sites).rev().filter_map(|edit| edit(&mut edited)).count();
        edited.bodies.values_mut().for_each(|body| _ = body.remove_unreachable_blocks());
        (applied > 0).then_some(edited)
    }
}

fn trap_at_once(module: &mut Module, func: FuncId) -> Option<()> {
    trap_before(module, InstLocation { func, point: ProgramPoint::at_start(Body::ENTRY) })
}

fn trap_before(module: &mut Module, location: InstLocation) -> Option<()> {
    let body = &mut module.bodies[location.func];
    let reason = body.add_constant(Type::STRING, Constant::Bytes([].into()));
    let block = &mut body.blocks[location.point.block];
    block.insts.truncate(location.point.index());
    block.edges.clear();
    block.term = Inst::new(Op::Trap, [reason], [], block.term.pos);
    Some(())
}

fn take_edge(module: &mut Module, item: BlockItem) -> Option<()> {
    let block = &mut module.bodies[item.func].blocks[item.block];
    let edge = block.edges.get(item.index).filter(|_| block.term.op != Op::Br)?.clone();
    block.set_jump(Edge { case: None, ..edge });
    Some(())
}

/// Joins a block to the only one that leads to it, or else sends an edge past a block that does nothing.
fn merge_successor(module: &mut Module, item: BlockItem) -> Option<()> {
    let body = &mut module.bodies[item.func];
    let edge = body.blocks[item.block].edges.get(item.index)?.clone();
    let next = body.blocks[edge.to].clone();
    let entries = body.blocks.values().flat_map(|block| &block.edges).filter(|other| other.to == edge.to).count();
    let block = &mut body.blocks[item.block];
    if block.term.op == Op::Br && entries == 1 {
        block.insts.extend(next.insts);
        (block.term, block.edges) = (next.term, next.edges);
        body.blocks[edge.to].edges.clear();
        next.params.iter().zip(&edge.args).for_each(|(&param, &arg)| replace_uses(body, param, arg));
        return Some(());
    }
    let is_bare = next.insts.is_empty() && next.params.is_empty() && next.term.op == Op::Br;
    is_bare.then(|| block.edges[item.index] = Edge { case: edge.case, ..next.edges[0].clone() })
}

/// Whether more than a `destroy` uses a value.
fn is_needed(body: &Body, value: Value) -> bool {
    let destroys = body.all_insts().filter(|inst| inst.op == Op::Destroy && inst.args[0] == value).count();
    body.blocks.values().flat_map(BlockData::operands).filter(|&operand| operand == value).count() > destroys
}

/// Does without a value that is about to lose its definition. Returns the instructions that replace it.
fn do_without(module: &mut Module, func: FuncId, value: Value) -> Option<Vec<Inst>> {
    let (body, types) = (&mut module.bodies[func], &module.decls.types);
    let ty = body.ty(value);
    if !is_needed(body, value) {
        return Some(Vec::new());
    }
    if ty.is_scalar() {
        let zero = body.add_constant(ty, Constant::Scalar(0));
        return Some(vec![Inst::new(Op::Const, [zero], [value], Default::default())]);
    }
    let op = match types.kind(ty) {
        TypeKind::Array(_) => Op::Array { site: Site::Heap },
        TypeKind::Data(data) => {
            let variant = data.variants.iter().position(|variant| variant.fields.is_empty())? as u32;
            Op::Make { variant, site: Site::Heap }
        }
        TypeKind::Class(_) if types.all_fields(ty).is_empty() => Op::New { site: Site::Heap },
        _ => return None,
    };
    Some(vec![Inst::new(op, [], [value], Default::default())])
}

/// A `destroy` for each operand that the instruction consumes.
fn releases(module: &Module, func: FuncId, inst: &Inst, predicate: impl Fn(usize) -> bool) -> Vec<Inst> {
    let (body, own) = (&module.bodies[func], &module.decls.funcs[func].signature);
    let consumed = |&(at, &arg): &(usize, &Value)| {
        body.is_owned(arg) && inst.consumes(at, &module.decls, own, body) && predicate(at)
    };
    inst.args.iter().enumerate().filter(consumed).map(|(_, &arg)| destroy(arg, inst.pos)).collect()
}

/// Replaces the instruction at `location` by `replacement`, and does without `results`.
fn replace(module: &mut Module, location: InstLocation, mut replacement: Vec<Inst>, results: &[Value]) -> Option<()> {
    let mut unneeded = Vec::new();
    for &result in results {
        let stand_in = do_without(module, location.func, result)?;
        unneeded.extend(stand_in.is_empty().then_some(result));
        replacement.extend(stand_in);
    }
    let body = &mut module.bodies[location.func];
    body.blocks[location.point.block].insts.splice(location.point.index()..=location.point.index(), replacement);
    unneeded.into_iter().for_each(|result| redirect_destroys(body, result, &[]));
    Some(())
}

fn remove_inst(module: &mut Module, location: InstLocation) -> Option<()> {
    let inst = inst_at(module, location)?.clone();
    let is_scalar = inst.results.len() == 1 && module.bodies[location.func].ty(inst.results[0]) == Type::I64;
    if inst.op == Op::Const && is_scalar {
        replace_uses(&mut module.bodies[location.func], inst.results[0], inst.args[0]);
    }
    let releases = releases(module, location.func, &inst, |_| inst.op != Op::Destroy);
    replace(module, location, releases, &inst.results)
}

/// Replaces an instruction by an operand of its result's type.
fn forward_operand(module: &mut Module, location: InstLocation) -> Option<()> {
    let (inst, body) = (inst_at(module, location)?.clone(), &module.bodies[location.func]);
    let alike = |(slot, &result): (usize, &Value)| {
        Some((slot, inst.args.iter().position(|&arg| body.ty(arg) == body.ty(result))?))
    };
    let (slot, operand) = inst.results.iter().enumerate().find_map(alike)?;
    let (result, arg) = (inst.results[slot], inst.args[operand]);
    let mut replacement = releases(module, location.func, &inst, |at| at != operand);
    let needs_copy = body.is_owned(result) && releases(module, location.func, &inst, |at| at == operand).is_empty();
    let others: Vec<Value> = inst.results.iter().copied().filter(|&other| other != result).collect();
    replacement.splice(..0, needs_copy.then(|| Inst::new(Op::Copy, [arg], [result], inst.pos)));
    replace(module, location, replacement, &others)?;
    if !needs_copy {
        replace_uses(&mut module.bodies[location.func], result, arg);
    }
    Some(())
}

fn elide_copy(module: &mut Module, location: InstLocation) -> Option<()> {
    let copy = inst_at(module, location).filter(|inst| inst.op == Op::Copy)?;
    let spared = if is_needed_owned(module, location.func, copy.results[0]) { copy.args[0] } else { copy.results[0] };
    edit::elide_copy(&mut module.bodies[location.func], location.point, spared);
    Some(())
}

fn is_needed_owned(module: &Module, func: FuncId, value: Value) -> bool {
    !module.bodies[func].all_insts().any(|inst| inst.op == Op::Destroy && inst.args[0] == value)
}

/// Takes an operand off each instruction that `slot` returns one for, and destroys it if it was consumed.
fn remove_operands(module: &mut Module, slot: impl Fn(FuncId, &Body, &Inst) -> Option<usize>) {
    for func in module.bodies.keys() {
        for block in module.bodies[func].blocks.keys() {
            let mut insts = Vec::new();
            for inst in module.bodies[func].blocks[block].all_insts() {
                let (slot, mut shorter) = (slot(func, &module.bodies[func], inst), inst.clone());
                insts.extend(releases(module, func, inst, |at| Some(at) == slot));
                slot.map(|slot| shorter.args.remove(slot));
                insts.push(shorter);
            }
            let block = &mut module.bodies[func].blocks[block];
            block.term = insts.pop().unwrap_or(block.term.clone());
            block.insts = insts;
        }
    }
}

/// Takes a result off each instruction that `slot` returns one for.
fn remove_results(module: &mut Module, slot: impl Fn(&Body, &Inst) -> Option<usize>) -> Option<()> {
    for location in collect_locations(module).into_iter().rev() {
        let Some(mut inst) = inst_at(module, location).cloned() else { continue };
        if let Some(slot) = slot(&module.bodies[location.func], &inst) {
            let result = inst.results.remove(slot);
            replace(module, location, vec![inst], &[result])?;
        }
    }
    Some(())
}

fn remove_param(module: &mut Module, item: BlockItem) -> Option<()> {
    let param = *module.bodies[item.func].blocks[item.block].params.get(item.index)?;
    let stand_in = do_without(module, item.func, param)?;
    if item.block == Body::ENTRY {
        let names_it =
            |op: Op| op.callee() == Some(item.func) || matches!(op, Op::Closure { func, .. } if func == item.func);
        remove_operands(module, |_, _, inst| (names_it(inst.op) && item.index < inst.args.len()).then_some(item.index));
        module.decls.funcs[item.func].signature.params.remove(item.index);
    }
    let body = &mut module.bodies[item.func];
    remove_edge_args(body, item.block, item.index, param);
    if stand_in.is_empty() {
        redirect_destroys(body, param, &[]);
    }
    body.blocks[item.block].params.remove(item.index);
    body.blocks[item.block].insts.splice(..0, stand_in);
    Some(())
}

fn remove_edge_args(body: &mut Body, target: Block, index: usize, param: Value) {
    let is_owned = body.is_owned(param);
    for block in body.blocks.values_mut() {
        let edges = block.edges.iter_mut().filter(|edge| edge.to == target && index < edge.args.len());
        let mut args: Vec<Value> = edges.map(|edge| edge.args.remove(index)).filter(|_| is_owned).collect();
        args.dedup();
        block.insts.extend(args.into_iter().map(|arg| destroy(arg, block.term.pos)));
    }
}

fn remove_last_result(module: &mut Module, callee: FuncId) -> Option<()> {
    let last = module.decls.funcs[callee].signature.results.len().checked_sub(1)?;
    remove_operands(module, |func, _, inst| (func == callee && inst.op == Op::Ret).then_some(last));
    module.decls.funcs[callee].signature.results.pop();
    remove_results(module, |_, inst| (inst.op == Op::Call(callee)).then_some(last))
}

/// Ends a block that traps or makes a tail call with a bare `ret`.
fn return_plainly(module: &mut Module, item: BlockItem) -> Option<()> {
    let term = &module.bodies[item.func].blocks[item.block].term;
    let releases = matches!(term.op, Op::Trap | Op::Become(_) | Op::BecomeClosure)
        .then(|| releases(module, item.func, term, |_| true))?;
    let block = &mut module.bodies[item.func].blocks[item.block];
    block.insts.extend(releases);
    block.term = Inst::new(Op::Ret, [], [], block.term.pos);
    Some(())
}

fn make_plain(module: &mut Module, func: FuncId) -> Option<()> {
    let func = &mut module.decls.funcs[func];
    (func.noinline || func.linkage == Linkage::Export).then(|| (func.noinline, func.linkage) = (false, Linkage::Local))
}

fn remove_deinit(module: &mut Module, func: FuncId) -> Option<()> {
    let class = module.decls.funcs[func].signature.params.first()?.ty;
    let TypeKind::Class(def) = module.decls.types.definition_mut(class) else { return None };
    def.deinit.take_if(|deinit| *deinit == func).map(drop)
}

fn remove_data_field(module: &mut Module, (ty, variant, at): (Type, u32, usize)) -> Option<()> {
    let is_of = |body: &Body, values: &[Value], other: u32| other == variant && body.ty(values[0]) == ty;
    let reads = |body: &Body, inst: &Inst| match inst.op {
        Op::Field { variant, field } | Op::With { variant, field } if is_of(body, &inst.args, variant) => Some(field),
        _ => None,
    };
    if module.bodies.values().any(|body| body.all_insts().any(|inst| reads(body, inst) == Some(at as u32))) {
        return None;
    }
    for location in collect_locations(module) {
        let is_later = reads(&module.bodies[location.func], inst_at(module, location)?) > Some(at as u32);
        let inst = &mut module.bodies[location.func].blocks[location.point.block].insts[location.point.index()];
        if let Op::Field { field, .. } | Op::With { field, .. } = &mut inst.op {
            *field -= u32::from(is_later);
        }
    }
    remove_operands(module, |_, body, inst| {
        matches!(inst.op, Op::Make { variant, .. } if is_of(body, &inst.results, variant)).then_some(at)
    });
    remove_results(module, |body, inst| {
        matches!(inst.op, Op::Unpack { variant } if is_of(body, &inst.args, variant)).then_some(at)
    })?;
    let TypeKind::Data(data) = module.decls.types.definition_mut(ty) else { return None };
    data.variants[variant as usize].fields.remove(at);
    Some(())
}

fn remove_class_field(module: &mut Module, place: Place) -> Option<()> {
    let PlaceData::Field { class, .. } = module.decls.places[place] else { return None };
    if module.bodies.values().flat_map(Body::all_insts).any(|inst| inst.op.access().is_some_and(|it| it.place == place))
    {
        return None;
    }
    let types = module.decls.types.clone();
    remove_operands(module, |_, body, inst| {
        let Op::New { .. } = inst.op else { return None };
        types.all_fields(body.ty(inst.results[0])).iter().position(|&field| field == place)
    });
    let TypeKind::Class(def) = module.decls.types.definition_mut(class) else { return None };
    def.fields.retain(|&field| field != place);
    Some(())
}

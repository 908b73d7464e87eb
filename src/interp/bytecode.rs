//! Decodes a module into one flat array of steps that work on registers.
//!
//! A frame has a register for each value that is used outside its own block; the other values share a few. Constants
//! sit below all frames, and a negative register names one of them.

use super::Options;
use super::heap::{Heap, Storage, Word, empty_variant, index};
use super::layout::{Form, Layouts};
use super::observer::Observer;
use super::outcome::ProfileEntry;
use crate::ir::{
    Block, BlockData, Body, Constant, Decls, FuncId, GlobalId, Init, Inst, InstRef, Linkage, Op, Pos, ProgramPoint,
};
use crate::ir::{Type, TypeKind, Value};
use crate::verify::Verified;
use cranelift_entity::{EntityRef, SecondaryMap};
use rustc_hash::FxHashMap;

/// An offset into the frame or, complemented, the index of a constant.
pub type Register = i32;

/// A run of [`Bytecode::registers`], and of [`Bytecode::types`] beside it.
#[derive(Clone, Copy, Default)]
pub struct List {
    start: u32,
    len: u32,
}

impl List {
    #[inline]
    fn range(self) -> std::ops::Range<usize> {
        self.start as usize..(self.start + self.len) as usize
    }
}

#[derive(Clone, Copy)]
pub struct BytecodeInst {
    pub op: Op,
    /// The layout of what it makes, the type of its first operand, or its first jump, as `op` needs.
    pub info: u32,
    /// Its first two operands and its first result, repeated here for speed.
    pub first: Register,
    pub second: Register,
    pub result: Register,
    pub args: List,
    /// For a `switch` or `match`, only the length counts: the number of its cases.
    pub results: List,
}

impl BytecodeInst {
    #[inline]
    pub fn ty(&self) -> Type {
        Type::from_u32(self.info)
    }

    /// The jumps of a `switch` or `match` that have a case, in rising order. That for `_` follows them.
    #[inline]
    pub fn cases(&self) -> std::ops::Range<usize> {
        self.info as usize..(self.info + self.results.len) as usize
    }
}

pub struct Jump {
    pub case: u64,
    pub to: u32,
    pub args: List,
    pub params: List,
    /// Whether the last parameter is borrowed, so that an `upgrade` does not retain it.
    pub is_last_borrowed: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub step: u32,
    /// The size of a frame. The parameters come first.
    pub registers: u32,
    pub is_extern: bool,
}

#[derive(Default)]
pub struct Bytecode {
    pub steps: Vec<BytecodeInst>,
    /// The function and position of each step.
    pub origins: Vec<(FuncId, Pos)>,
    pub jumps: Vec<Jump>,
    /// An extern has one too, whose code calls it, for closures and tasks.
    pub entries: SecondaryMap<FuncId, Entry>,
    pub constants: Vec<Word>,
    /// The first value of each global that has no initializer.
    pub initial: SecondaryMap<GlobalId, Word>,
    registers: Vec<Register>,
    types: Vec<Type>,
    /// The layout of each foreign and hole type.
    only_layouts: SecondaryMap<Type, u32>,
}

impl Bytecode {
    #[inline]
    pub fn registers(&self, list: List) -> &[Register] {
        &self.registers[list.range()]
    }

    #[inline]
    pub fn types(&self, list: List) -> &[Type] {
        &self.types[list.range()]
    }

    /// The layout of a foreign or hole type.
    pub fn layout_of(&self, ty: Type) -> u32 {
        self.only_layouts[ty]
    }

    fn list(&mut self, items: impl IntoIterator<Item = (Register, Type)>) -> List {
        let start = self.registers.len() as u32;
        for (register, ty) in items {
            self.registers.push(register);
            self.types.push(ty);
        }
        List { start, len: self.registers.len() as u32 - start }
    }

    fn push(&mut self, op: Op, info: u32, args: List, results: List, origin: (FuncId, Pos)) {
        let nth = |list, at: usize| self.registers(list).get(at).copied().unwrap_or(0);
        let (first, second, result) = (nth(args, 0), nth(args, 1), nth(results, 0));
        self.steps.push(BytecodeInst { op, info, first, second, result, args, results });
        self.origins.push(origin);
    }
}

/// Returns a module's code, and a heap that holds its constants.
pub fn decode<O: Observer>(module: Verified, options: &Options, observer: O) -> (Bytecode, Heap<O>) {
    let decls = &module.decls;
    let heap = Heap::new(Layouts::new(decls), observer);
    let mut decoder = Decoder {
        decls,
        code: Bytecode::default(),
        heap,
        scalars: FxHashMap::default(),
        profile: options.profile.then(Vec::new),
    };
    for (ty, kind) in decls.types.iter() {
        if matches!(kind, TypeKind::Foreign(_) | TypeKind::Hole(_)) {
            decoder.code.only_layouts[ty] = decoder.layout(ty, Form::Only);
        }
    }
    for (id, global) in &decls.globals {
        if let Init::Constant(constant) = &global.init {
            decoder.code.initial[id] = decoder.constant(global.ty, constant);
        }
    }
    for (id, func) in &decls.funcs {
        match func.linkage {
            Linkage::Local | Linkage::Export => decoder.function(id, &module.bodies[id]),
            Linkage::Extern(_) => decoder.extern_stub(id),
            Linkage::Removed => {}
        }
    }
    let Decoder { code, mut heap, profile, .. } = decoder;
    heap.start(options.max_bytes, profile.unwrap_or_default());
    (code, heap)
}

struct Decoder<'a, O> {
    decls: &'a Decls,
    code: Bytecode,
    heap: Heap<O>,
    /// The register of each constant word.
    scalars: FxHashMap<Word, Register>,
    /// If profiling, an entry for each step.
    profile: Option<Vec<ProfileEntry>>,
}

impl<O: Observer> Decoder<'_, O> {
    fn layout(&mut self, ty: Type, form: Form) -> u32 {
        self.heap.layouts.of(self.decls, ty, form)
    }

    /// Recurses no deeper than [`Constant::MAX_DEPTH`].
    fn constant(&mut self, ty: Type, constant: &Constant) -> Word {
        let decls = self.decls;
        let mut encode_children = |types: &mut dyn Iterator<Item = Type>| -> Vec<Word> {
            constant.children().iter().zip(types).map(|(child, ty)| self.constant(ty, child)).collect()
        };
        let (form, fields) = match *constant {
            Constant::Scalar(bits) => return bits,
            Constant::Variant(variant, ref fields) if fields.is_empty() => return empty_variant(variant),
            Constant::Bytes(_) => (Form::Only, Vec::new()),
            Constant::Array(_) => (Form::Only, encode_children(&mut decls.types.element(ty).into_iter().cycle())),
            Constant::Variant(variant, _) => (
                Form::Variant(variant),
                encode_children(&mut decls.types.fields(ty, variant).iter().map(|field| field.ty)),
            ),
            Constant::Closure(func, ref captures) => {
                let params = &decls.funcs[func].signature.params;
                (Form::Closure(func, captures.len() as u32), encode_children(&mut params.iter().map(|param| param.ty)))
            }
            Constant::Erased(inner, _) => (Form::Erased(inner), encode_children(&mut std::iter::once(inner))),
        };
        let layout = self.layout(ty, form);
        let object = self.heap.create_object(layout, Storage::Static, 0, &fields).expect("the heap has no limit yet");
        if let Constant::Bytes(bytes) = constant {
            // A byte takes a whole word, so a long string is worth building in place and to size.
            let elements = &mut self.heap.objects[index(object)].fields;
            elements.reserve_exact(bytes.len());
            elements.extend(bytes.iter().map(|&byte| Word::from(byte)));
        }
        object
    }

    fn extern_stub(&mut self, id: FuncId) {
        let func = &self.decls.funcs[id];
        let (signature, code) = (&func.signature, &mut self.code);
        let registers = signature.params.len().max(signature.results.len()).max(1) as u32;
        code.entries[id] = Entry { step: code.steps.len() as u32, registers, is_extern: true };
        let args = code.list((0..).zip(signature.params.iter().map(|param| param.ty)));
        let results = code.list((0..).zip(signature.results.iter().map(|result| result.ty)));
        code.push(Op::Call(id), 0, args, results, (id, func.pos));
        self.heap.observer.declare_step(id, None);
        code.push(Op::Ret, 0, results, List::default(), (id, func.pos));
        self.heap.observer.declare_step(id, None);
        self.extend_profile(None, func.pos);
    }

    /// If profiling, attributes the steps that have no entry yet to `inst`, which is at `pos`.
    fn extend_profile(&mut self, inst: Option<InstRef>, pos: Pos) {
        if let Some(profile) = &mut self.profile {
            profile.resize(self.code.steps.len(), ProfileEntry { inst, pos, ..ProfileEntry::default() });
        }
    }

    fn function(&mut self, id: FuncId, body: &Body) {
        let (mut registers, frame_size) = allocate_registers(body);
        for value in body.blocks.values().flat_map(BlockData::operands) {
            if let (Some(constant), 0..) = (body.constant(value), registers[value]) {
                let word = self.constant(body.ty(value), constant);
                registers[value] = *self.scalars.entry(word).or_insert_with(|| {
                    self.code.constants.push(word);
                    !(self.code.constants.len() as Register - 1)
                });
            }
        }
        let list =
            |code: &mut Bytecode, values: &[Value]| code.list(values.iter().map(|&v| (registers[v], body.ty(v))));
        let params: Vec<List> = body.blocks.values().map(|block| list(&mut self.code, &block.params)).collect();
        let mut starts = SecondaryMap::<Block, u32>::new();
        let first_jump = self.code.jumps.len();
        self.code.entries[id] = Entry { step: self.code.steps.len() as u32, registers: frame_size, is_extern: false };
        for (block, data) in &body.blocks {
            starts[block] = self.code.steps.len() as u32;
            for (index, inst) in data.all_insts().enumerate() {
                if let Some((op, info)) = self.instruction(inst, body, data.insts.get(index + 1..).unwrap_or(&[])) {
                    let (args, results) = (list(&mut self.code, &inst.args), list(&mut self.code, &inst.results));
                    self.code.push(op, info, args, results, (id, inst.pos));
                    self.heap.observer.declare_step(id, Some(inst));
                    self.extend_profile(Some(InstRef { func: id, point: ProgramPoint::new(block, index) }), inst.pos);
                }
            }
            let mut edges: Vec<_> = data.edges.iter().collect();
            edges.sort_by_key(|edge| (edge.case.is_none(), edge.case));
            for edge in edges {
                let (args, params) = (list(&mut self.code, &edge.args), params[edge.to.index()]);
                let is_last_borrowed =
                    body.blocks[edge.to].params.last().is_some_and(|&last| body.values[last].borrowed);
                let (case, to) = (edge.case.unwrap_or(0), edge.to.as_u32());
                self.code.jumps.push(Jump { case, to, args, params, is_last_borrowed });
                let terminator = self.code.steps.len() - 1;
                self.code.steps[terminator].results.len += u32::from(edge.case.is_some());
            }
        }
        for jump in &mut self.code.jumps[first_jump..] {
            jump.to = starts[Block::from_u32(jump.to)];
        }
    }

    /// The operation and [`BytecodeInst::info`] of an instruction, unless it does nothing. `Const` is a plain move.
    fn instruction(&mut self, inst: &Inst, body: &Body, following: &[Inst]) -> Option<(Op, u32)> {
        let type_of = |values: &[Value]| values.first().map_or(Type::I64, |&value| body.ty(value));
        let (operand, result) = (type_of(&inst.args), type_of(&inst.results));
        let info = match inst.op {
            Op::Copy if operand.is_scalar() => return Some((Op::Const, 0)),
            Op::Destroy | Op::Keep | Op::Share | Op::Abandon if operand.is_scalar() => return None,
            Op::Make { variant, .. } | Op::View { variant } => self.layout(result, Form::Variant(variant)),
            Op::Extend { variant, .. } => match *self.decls.types.kind(result) {
                TypeKind::Hole(aggregate) => self.layout(aggregate, Form::Variant(variant)),
                _ => 0,
            },
            Op::New { .. } | Op::Array { .. } | Op::Fill | Op::Downgrade | Op::Peek => self.layout(result, Form::Only),
            Op::Closure { func, .. } => self.layout(result, Form::Closure(func, inst.args.len() as u32)),
            Op::Erase => self.layout(Type::ANY, Form::Erased(operand)),
            Op::Attach => inst.is_attach_before_destroy(body, following).into(),
            op if op.is_terminator() => self.code.jumps.len() as u32,
            _ => operand.as_u32(),
        };
        Some((inst.op, info))
    }
}

/// Assigns a register to each non-constant value of `body`, and also returns the number of registers.
fn allocate_registers(body: &Body) -> (SecondaryMap<Value, Register>, u32) {
    // For each result that is used in its own block alone: the point of its last use.
    let mut local = SecondaryMap::<Value, Option<ProgramPoint>>::new();
    for (block, data) in &body.blocks {
        for (index, inst) in data.insts.iter().enumerate() {
            for &result in &inst.results {
                local[result] = Some(ProgramPoint::new(block, index));
            }
        }
    }
    for (block, data) in &body.blocks {
        let mut record_use = |value: Value, point: ProgramPoint| {
            let is_local = local[value].is_some_and(|previous| previous.block == block);
            local[value] = is_local.then_some(point);
        };
        for (index, inst) in data.insts.iter().enumerate() {
            for &value in &inst.args {
                record_use(value, ProgramPoint::new(block, index));
            }
        }
        for &value in data.term.args.iter().chain(data.edges.iter().flat_map(|edge| &edge.args)) {
            record_use(value, ProgramPoint::at_terminator(body, block));
        }
    }

    let mut registers = SecondaryMap::<Value, Register>::new();
    let mut first_shared = 0;
    for data in body.blocks.values() {
        let results = data.insts.iter().flat_map(|inst| &inst.results);
        for &value in data.params.iter().chain(results).filter(|&&value| local[value].is_none()) {
            registers[value] = first_shared;
            first_shared += 1;
        }
    }
    let mut size = first_shared.max(1);
    let mut free = Vec::new();
    for (block, data) in &body.blocks {
        let mut next = first_shared;
        free.clear();
        for (index, inst) in data.insts.iter().enumerate() {
            for &result in inst.results.iter().filter(|&&result| local[result].is_some()) {
                registers[result] = free.pop().unwrap_or_else(|| {
                    next += 1;
                    next - 1
                });
            }
            for &value in inst.args.iter().chain(&inst.results) {
                if local[value].take_if(|last| *last == ProgramPoint::new(block, index)).is_some() {
                    free.push(registers[value]);
                }
            }
        }
        size = size.max(next);
    }
    (registers, size as u32)
}

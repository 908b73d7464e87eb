//! Makes each use of a place test at run time that no exclusive access of it is in progress.
//!
//! ```text
//!   class Box { node: Node }             data "accessible Node" { Accessed, Present(value: Node) }
//!                                        class Box { node: "accessible Node" }
//!
//!   %v = begin_access %o, node      =>   %old = swap %o, node, #("accessible Node": Accessed)
//!                                        match %old { Present: ^present, _: ^conflict }
//!                                      ^present:
//!                                        %v = unpack %old, Present
//! ```
//!
//! A scalar global gets a `bool` global beside it instead, since a counted global would be destroyed at exit.

use crate::ir::{
    Block, Body, Constant, DataDef, Decls, Edge, Field, Func, FuncId, Init, Inst, Linkage, Module, Op, Place,
    PlaceData, Pos, Signature, Site, Type, TypeKind, Value, Variant,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::sync::Arc;

/// The variants of a wrapper type.
const ACCESSED: u32 = 0;
const PRESENT: u32 = 1;

/// How a place records that it is being accessed.
#[derive(Clone, Copy)]
enum Guard {
    /// The place has this wrapper type.
    Wrapper(Type),
    /// This `bool` global is true.
    Flag(Place),
}

/// Guards `places`, and expands their `begin_access` and `end_access` instructions.
pub(super) fn insert_guards(module: &mut Module, places: &BTreeSet<Place>) {
    if places.is_empty() {
        return;
    }
    let mut declarer = GuardDeclarer::new(&module.decls);
    let guards = places.iter().map(|&place| (place, declarer.declare_guard(module, place))).collect();
    let decls = &*module.decls;
    for body in module.bodies.values_mut() {
        for block in body.blocks.keys() {
            GuardWriter { decls, guards: &guards, body, block, pos: Pos::default() }.rewrite_block();
        }
    }
}

struct GuardDeclarer {
    /// The names of all types, functions and globals.
    names: FxHashSet<String>,
    wrapper_types: FxHashMap<Type, Type>,
}

impl GuardDeclarer {
    fn new(decls: &Decls) -> GuardDeclarer {
        let symbols = decls.funcs.values().map(|func| &func.name).chain(decls.globals.values().map(|it| &it.name));
        let names = decls.types.iter_names().map(str::to_owned).chain(symbols.cloned()).collect();
        GuardDeclarer { names, wrapper_types: FxHashMap::default() }
    }

    fn create_name(&mut self, mut name: String) -> String {
        while !self.names.insert(name.clone()) {
            name.push('_');
        }
        name
    }

    fn declare_guard(&mut self, module: &mut Module, place: Place) -> Guard {
        let ty = module.decls.place_type(place);
        let PlaceData::Global(id) = module.decls.places[place] else {
            let wrapper_type = self.declare_wrapper_type(&mut module.decls, ty);
            if let PlaceData::Field { ty, .. } = &mut module.decls.places[place] {
                *ty = wrapper_type;
            }
            return Guard::Wrapper(wrapper_type);
        };
        let global = module.decls.globals[id].clone();
        let (true, Init::Initializer(initializer)) = (ty.is_counted(), global.init) else {
            let name = self.create_name(format!("{}.accessed", global.name));
            let flag = module.decls.add_global(name, Type::BOOL, Init::Constant(Constant::Scalar(0)));
            return Guard::Flag(module.decls.globals[flag].place);
        };
        let wrapper_type = self.declare_wrapper_type(&mut module.decls, ty);
        let name = self.create_name(format!("{}.initialize", global.name));
        let func = Func { pos: global.pos, ..Func::new(name, Signature::new([], [wrapper_type]), Linkage::Local) };
        let func = module.add_function(func, build_initializer(initializer, ty, wrapper_type, global.pos));
        let global = &mut module.decls.globals[id];
        (global.ty, global.init) = (wrapper_type, Init::Initializer(func));
        Guard::Wrapper(wrapper_type)
    }

    fn declare_wrapper_type(&mut self, decls: &mut Decls, ty: Type) -> Type {
        if let Some(&wrapper_type) = self.wrapper_types.get(&ty) {
            return wrapper_type;
        }
        let name = self.create_name(format!("accessible {}", decls.show_type(ty)));
        let variants = vec![
            Variant { name: "Accessed".to_owned(), fields: Vec::new() },
            Variant { name: "Present".to_owned(), fields: vec![Field::new("value", ty)] },
        ];
        let wrapper_type = decls.types.declare(TypeKind::Data(DataDef { name, variants, prefers_unboxed: false }));
        self.wrapper_types.insert(ty, wrapper_type);
        wrapper_type
    }
}

/// Builds a body that wraps the result of `initializer`, whose type is `ty`.
fn build_initializer(initializer: FuncId, ty: Type, wrapper_type: Type, pos: Pos) -> Body {
    let mut body = Body::default();
    let entry = body.add_block(None, pos);
    let (value, wrapped) = (body.add_value(ty, None), body.add_value(wrapper_type, None));
    body.blocks[entry].insts = vec![
        Inst::new(Op::Call(initializer), [], [value], pos),
        Inst::new(Op::Make { variant: PRESENT, site: Site::Heap }, [value], [wrapped], pos),
    ];
    body.blocks[entry].term.args.push(wrapped);
    body
}

/// Rewrites one block, which each test splits.
struct GuardWriter<'a> {
    decls: &'a Decls,
    guards: &'a FxHashMap<Place, Guard>,
    body: &'a mut Body,
    /// The block that receives the next instruction.
    block: Block,
    /// The position of the instruction that is being rewritten.
    pos: Pos,
}

impl GuardWriter<'_> {
    fn rewrite_block(mut self) {
        let data = &mut self.body.blocks[self.block];
        let (insts, term, edges) =
            (std::mem::take(&mut data.insts), data.term.clone(), std::mem::take(&mut data.edges));
        for mut inst in insts {
            self.pos = inst.pos;
            // A test may come between an `extract` and the `destroy` that must follow it.
            if let Op::Extract(place) = inst.op {
                inst = Inst::new(Op::Load(place), [inst.args[0]], inst.results, inst.pos);
            }
            match inst.op.access().and_then(|access| Some((access.place, *self.guards.get(&access.place)?))) {
                Some((place, Guard::Wrapper(wrapper_type))) => self.rewrite_with_wrapper(inst, place, wrapper_type),
                Some((place, Guard::Flag(flag))) => self.rewrite_with_flag(inst, place, flag),
                None => {
                    if let Op::New { .. } = inst.op {
                        self.wrap_fields(&mut inst);
                    }
                    self.body.blocks[self.block].insts.push(inst);
                }
            }
        }
        let data = &mut self.body.blocks[self.block];
        (data.term, data.edges) = (term, edges);
    }

    fn emit(&mut self, op: Op, args: impl IntoIterator<Item = Value>, results: impl IntoIterator<Item = Value>) {
        self.body.blocks[self.block].insts.push(Inst::new(op, args, results, self.pos));
    }

    fn wrap_value(&mut self, value: Value, wrapper_type: Type) -> Value {
        let wrapped = self.body.add_value(wrapper_type, None);
        self.emit(Op::Make { variant: PRESENT, site: Site::Heap }, [value], [wrapped]);
        wrapped
    }

    fn wrap_fields(&mut self, new: &mut Inst) {
        let fields = self.decls.types.all_fields(self.body.ty(new.results[0]));
        for (arg, field) in new.args.iter_mut().zip(fields) {
            if let Some(&Guard::Wrapper(wrapper_type)) = self.guards.get(&field) {
                *arg = self.wrap_value(*arg, wrapper_type);
            }
        }
    }

    fn rewrite_with_wrapper(&mut self, Inst { op, mut args, results, .. }: Inst, place: Place, wrapper_type: Type) {
        match op {
            Op::BeginAccess(_) => {
                args.push(self.body.add_constant(wrapper_type, Constant::Variant(ACCESSED, Arc::default())));
            }
            Op::Store(_) | Op::Swap(_) | Op::Refill(_) | Op::EndAccess(_) => {
                let last_index = args.len() - 1;
                args[last_index] = self.wrap_value(args[last_index], wrapper_type);
            }
            _ => {}
        }
        let old = self.body.add_value(wrapper_type, None);
        self.body.values[old].borrowed = matches!(op, Op::Borrow(_));
        match op {
            Op::Refill(_) => return self.emit(op, args, []),
            Op::Load(_) | Op::Borrow(_) | Op::Take(_) => self.emit(op, args, [old]),
            _ => self.emit(Op::Swap(place), args, [old]),
        }
        let expected_variant = if let Op::EndAccess(_) = op { ACCESSED } else { PRESENT };
        let (success, failure) = self.create_test_blocks(op, place);
        let edges = [Edge { case: Some(expected_variant.into()), ..Edge::new(success, []) }, Edge::new(failure, [])];
        self.branch_to(success, Op::Match, old, edges);
        match op {
            Op::Store(_) | Op::EndAccess(_) => self.emit(Op::Destroy, [old], []),
            Op::Borrow(_) => self.emit(Op::Field { variant: PRESENT, field: 0 }, [old], results),
            _ => self.emit(Op::Unpack { variant: PRESENT }, [old], results),
        }
    }

    fn rewrite_with_flag(&mut self, Inst { op, args, results, .. }: Inst, place: Place, flag: Place) {
        let (plain_op, new_flag) = match op {
            Op::BeginAccess(_) => (Op::Load(place), Some(true)),
            Op::EndAccess(_) => (Op::Store(place), Some(false)),
            _ => (op, None),
        };
        self.emit(plain_op, args, results);
        let is_accessed = self.body.add_value(Type::BOOL, None);
        self.emit(Op::Load(flag), [], [is_accessed]);
        let (success, failure) = self.create_test_blocks(op, place);
        let targets = if let Op::EndAccess(_) = op { [success, failure] } else { [failure, success] };
        self.branch_to(success, Op::If, is_accessed, targets.map(|target| Edge::new(target, [])));
        if let Some(new_flag) = new_flag {
            let new_flag = self.body.add_constant(Type::BOOL, Constant::Scalar(new_flag.into()));
            self.emit(Op::Store(flag), [new_flag], []);
        }
    }

    /// Returns an empty block, and one that traps because `op` cannot use `place`.
    fn create_test_blocks(&mut self, op: Op, place: Place) -> (Block, Block) {
        let place = self.decls.show_place(place);
        let message = match op {
            Op::EndAccess(_) => format!("end_access of {place} without a begin_access"),
            _ => format!("conflicting access to {place}"),
        };
        let message = self.body.add_constant(Type::STRING, Constant::Bytes(message.as_bytes().into()));
        let (success, failure) = (self.body.add_block(None, self.pos), self.body.add_block(None, self.pos));
        self.body.blocks[failure].term = Inst::new(Op::Trap, [message], [], self.pos);
        (success, failure)
    }

    /// Ends the current block with the terminator `op`, and continues in `next`.
    fn branch_to(&mut self, next: Block, op: Op, operand: Value, edges: [Edge; 2]) {
        let data = &mut self.body.blocks[self.block];
        (data.term, data.edges) = (Inst::new(op, [operand], [], self.pos), edges.into());
        self.block = next;
    }
}

//! One function's body: its values and blocks, and how an instruction is added.

use super::{Error, ModuleBuilder, Result};
use crate::analysis::Cfg;
use crate::ir::typing::{self, Operand, TypeError};
use crate::ir::{self, Body, Constant, Diagnostic, FuncId, Inst, Op, Param, Pos, RcMode, Type, Values, scalar};
use crate::ownership::{BodyState, PendingInsertion, ssa};
use crate::verify::{add_function_context, check_instruction, check_types, describe_type_error, has_valid_references};
use cranelift_entity::EntitySet;

/// A parameter, a result or a constant. It can be used only in the function that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    func: FuncId,
    id: ir::Value,
    ty: Type,
}

impl Value {
    /// Its type.
    pub fn ty(self) -> Type {
        self.ty
    }
}

/// A basic block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    func: FuncId,
    id: ir::Block,
}

/// A function's body in the making, from [`ModuleBuilder::define`] or [`ModuleBuilder::define_auto`].
///
/// Instructions go to the end of the current block, at first the entry, and each is type-checked as it is added. A
/// terminator ends the block; [`switch_to`](Self::switch_to) picks the next. [`finish`](Self::finish) stores the body.
///
/// ```
/// use rcopt::builder::ModuleBuilder;
/// use rcopt::ir::{Param, Signature, Type, Workers};
///
/// let mut module = ModuleBuilder::new();
/// let twice = module.declare_export("twice", Signature::new([Param::borrowed(Type::STRING)], [Type::STRING]))?;
/// let mut f = module.define(twice)?;
/// f.set_position("main.x", 12, 5);
/// let text = f.params()[0];
/// let owned = f.copy(text)?;
/// let doubled = f.append(owned, text)?;
/// f.ret(&[doubled])?;
/// f.finish()?;
/// assert_eq!(module.finish(&Workers::default())?.size(), 3);
/// # Ok::<(), rcopt::builder::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a body counts only once `finish` has been called"]
pub struct FunctionBuilder<'m> {
    pub(super) module: &'m mut ModuleBuilder,
    pub(super) func: FuncId,
    pub(super) body: Body,
    /// The variables, and the values read from them.
    pub(super) assigned: EntitySet<ir::Value>,
    rc_mode: RcMode,
    params: Vec<Value>,
    pub(super) current: ir::Block,
    ended: EntitySet<ir::Block>,
    pub(super) pos: Pos,
}

impl<'m> FunctionBuilder<'m> {
    pub(super) fn new(module: &'m mut ModuleBuilder, func: FuncId, rc_mode: RcMode) -> FunctionBuilder<'m> {
        let declared = &module.decls().funcs[func];
        let (pos, signature) = (declared.pos, declared.signature.clone());
        let (body, assigned, params, ended) = Default::default();
        let mut this =
            FunctionBuilder { module, func, body, assigned, rc_mode, params, current: Body::ENTRY, ended, pos };
        this.block("entry");
        this.params = signature.params.iter().map(|&param| this.push_param(Body::ENTRY, param)).collect();
        this
    }

    /// The module, in which more may be declared and other functions defined meanwhile: a closure's body, say.
    pub fn module(&mut self) -> &mut ModuleBuilder {
        self.module
    }

    /// The function's parameters.
    pub fn params(&self) -> &[Value] {
        &self.params
    }

    /// Sets the position, in the front end's own source, of the instructions and blocks that follow.
    pub fn set_position(&mut self, file: &str, line: u32, column: u32) {
        self.pos = self.module.position(file, line, column);
    }

    /// Names a value, for messages and printed text. Names need not be unique.
    pub fn set_name(&mut self, value: Value, name: &str) -> Result {
        let id = self.value_id(value)?;
        if !self.body.is_constant(id) {
            self.body.values[id].name = self.body.add_name(name).into();
        }
        Ok(())
    }

    /// Adds an empty block. It is dropped unchecked if nothing reaches it.
    pub fn block(&mut self, name: &str) -> Block {
        let name = self.body.add_name(name);
        Block { func: self.func, id: self.body.add_block(Some(name), self.pos) }
    }

    /// Adds a parameter to a block: a [`Type`] for an owned one, or [`Param::borrowed`].
    pub fn block_param(&mut self, block: Block, param: impl Into<Param>) -> Result<Value> {
        let (block, param) = (self.block_id(block)?, param.into());
        self.module.check_types([param.ty])?;
        Ok(self.push_param(block, param))
    }

    /// Makes a block the current one. The block that is left may be taken up again, unless it has its terminator.
    pub fn switch_to(&mut self, block: Block) -> Result {
        let block = self.block_id(block)?;
        self.check_open(block)?;
        self.current = block;
        Ok(())
    }

    /// Whether the current block has its terminator.
    pub fn is_ended(&self) -> bool {
        self.ended.contains(self.current)
    }

    /// An `i64` constant. Constants are no instructions: they have no ownership, and may be used in any block.
    pub fn i64(&mut self, value: i64) -> Value {
        self.constant(Type::I64, Constant::Scalar(value as u64))
    }

    /// An integer constant, which must fit its type as signed or as unsigned.
    pub fn int(&mut self, ty: Type, value: i64) -> Result<Value> {
        self.module.check_types([ty])?;
        let bits = scalar::truncate(ty, value as u64);
        if !ty.is_int() || (bits != value as u64 && scalar::to_signed(ty, bits) != value) {
            let message = format!("{value} is no `{}`", self.module.decls().show_type(ty));
            return Err(self.error(Diagnostic::new("bad-constant", self.pos, message)));
        }
        Ok(self.constant(ty, Constant::Scalar(bits)))
    }

    /// An `f64` constant.
    pub fn f64(&mut self, value: f64) -> Value {
        self.constant(Type::F64, Constant::Scalar(value.to_bits()))
    }

    /// An `f32` constant.
    pub fn f32(&mut self, value: f32) -> Value {
        self.constant(Type::F32, Constant::Scalar(value.to_bits().into()))
    }

    /// `true` or `false`.
    pub fn bool(&mut self, value: bool) -> Value {
        self.constant(Type::BOOL, Constant::Scalar(value.into()))
    }

    /// The null `ptr`.
    pub fn null(&mut self) -> Value {
        self.constant(Type::PTR, Constant::Scalar(0))
    }

    /// A constant `[i8]`.
    pub fn string(&mut self, bytes: impl AsRef<[u8]>) -> Value {
        self.constant(Type::STRING, Constant::Bytes(bytes.as_ref().into()))
    }

    /// Builds SSA form, and stores the body in the module.
    /// Ownership is checked by [`ModuleBuilder::finish`].
    pub fn finish(mut self) -> Result {
        self.check_terminators()?;
        self.body.remove_unreachable_blocks();
        let (decls, body) = (self.module.decls(), &mut self.body);
        let errors = check_types(decls, self.func, body);
        if !errors.is_empty() {
            return Err(self.errors(errors));
        }
        let in_ssa_form = match self.rc_mode {
            RcMode::Implicit => PendingInsertion::new(decls, &decls.funcs[self.func].signature, body).map(Some),
            RcMode::Explicit => {
                ssa::promote(body, &self.assigned).map(|()| None).map_err(|error| error.to_diagnostic(body))
            }
        };
        let pending_insertion = in_ssa_form.map_err(|error| self.errors(vec![error]))?;
        self.module.deferred.add(self.func, BodyState::new(&self.body, pending_insertion));
        self.module.module.bodies[self.func] = self.body;
        Ok(())
    }

    fn check_terminators(&self) -> Result {
        let cfg = Cfg::new(&self.body);
        let Some(&block) = cfg.order().iter().find(|&&block| !self.ended.contains(block)) else { return Ok(()) };
        let message = format!("`{}` has no terminator", self.body.show_block(block));
        let help = "call `switch_to` on it, then `ret`, `br` or another terminator";
        Err(self.error(Diagnostic::new("no-terminator", self.body.blocks[block].pos, message).help(help)))
    }

    fn constant(&mut self, ty: Type, constant: Constant) -> Value {
        let id = self.body.add_constant(ty, constant);
        self.handle(id)
    }

    pub(super) fn add_value(&mut self, Param { ty, passing }: Param) -> ir::Value {
        let id = self.body.add_value(ty, None);
        self.body.values[id].borrowed = ty.is_counted() && passing != ir::Passing::Owned;
        id
    }

    fn push_param(&mut self, block: ir::Block, param: Param) -> Value {
        let id = self.add_value(param);
        self.body.blocks[block].params.push(id);
        self.handle(id)
    }

    /// Adds an instruction or a terminator, and returns its results. `named_type` is as for [`typing::infer`].
    pub(super) fn add(&mut self, op: Op, named_type: Option<Type>, args: &[Value]) -> Result<Values> {
        self.module.check_types(named_type)?;
        if !has_valid_references(self.module.decls(), op) {
            return Err(self.module.create_foreign_handle_error("function, global, field or type"));
        }
        let args = args.iter().map(|&arg| self.value_id(arg)).collect::<Result<_>>()?;
        let mut inst = Inst { op, args, results: Values::new(), pos: self.pos };
        for (index, ty) in self.result_types(&inst, named_type)?.into_iter().enumerate() {
            let is_borrowed = inst.is_result_borrowed(index, self.module.decls());
            inst.results.push(self.add_value(if is_borrowed { Param::borrowed(ty) } else { Param::owned(ty) }));
        }
        let results = inst.results.clone();
        self.insert(inst)?;
        Ok(results)
    }

    pub(super) fn insert(&mut self, inst: Inst) -> Result {
        self.check_open(self.current)?;
        check_instruction(self.module.decls(), self.func, &self.body, &inst).map_err(|error| self.error(error))?;
        let block = &mut self.body.blocks[self.current];
        if inst.op.is_terminator() {
            block.term = inst;
            self.ended.insert(self.current);
        } else {
            block.insts.push(inst);
        }
        Ok(())
    }

    /// Ends the current block.
    pub(super) fn end(&mut self, op: Op, args: &[Value], edges: Vec<ir::Edge>) -> Result {
        self.add(op, None, args)?;
        self.body.blocks[self.current].edges = edges;
        Ok(())
    }

    fn result_types(&mut self, inst: &Inst, named_type: Option<Type>) -> Result<smallvec::SmallVec<Type, 4>> {
        let operands: Vec<_> = inst.args.iter().map(|&arg| Operand::Typed(self.body.ty(arg))).collect();
        loop {
            let decls = self.module.decls();
            match typing::infer(decls, &decls.funcs[self.func].signature, inst.op, named_type, &operands) {
                Ok(found) => return Ok(found.results),
                Err(TypeError::Uninterned(kind)) => _ = self.module.module.decls.types.intern(*kind),
                Err(type_error) => return Err(self.error(describe_type_error(decls, &self.body, inst, &type_error))),
            }
        }
    }

    pub(super) fn handle(&self, id: ir::Value) -> Value {
        Value { func: self.func, id, ty: self.body.ty(id) }
    }

    pub(super) fn value_id(&self, value: Value) -> Result<ir::Value> {
        let is_own = value.func == self.func && self.body.values.is_valid(value.id);
        if is_own { Ok(value.id) } else { Err(self.create_foreign_handle_error("value")) }
    }

    pub(super) fn block_id(&self, block: Block) -> Result<ir::Block> {
        let is_own = block.func == self.func && self.body.blocks.is_valid(block.id);
        if is_own { Ok(block.id) } else { Err(self.create_foreign_handle_error("block")) }
    }

    fn check_open(&self, block: ir::Block) -> Result {
        if !self.ended.contains(block) {
            return Ok(());
        }
        let message = format!("`{}` already has its terminator", self.body.show_block(block));
        let help = "call `switch_to` on a new block before adding more";
        Err(self.error(Diagnostic::new("block-ended", self.pos, message).help(help)))
    }

    pub(super) fn create_foreign_handle_error(&self, what: &str) -> Error {
        let error = Diagnostic::new("other-function", self.pos, format!("this {what} belongs to another function"));
        self.error(error.help("make it with this `FunctionBuilder`; a closure receives its captures as parameters"))
    }

    pub(super) fn error(&self, diagnostic: Diagnostic) -> Error {
        self.errors(vec![diagnostic])
    }

    fn errors(&self, diagnostics: Vec<Diagnostic>) -> Error {
        let decls = self.module.decls();
        Error::new(
            &decls.sources,
            diagnostics.into_iter().map(|it| add_function_context(decls, self.func, it)).collect(),
        )
    }
}

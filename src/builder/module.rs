//! Declarations: types, functions and globals.

use super::{Error, FunctionBuilder, Result};
use crate::ir::{self, Body, ClassDef, DataDef, Decls, Diagnostic, Field, ForeignDef, Func, FuncId, GlobalId, RcMode};
use crate::ir::{Init, Linkage, Module, Origin, Param, Place, Pos, Purity, Signature, Type, TypeKind, Workers};
use crate::ownership::DeferredBodies;
use cranelift_entity::{EntityRef, EntitySet};
use rustc_hash::FxHashMap;

/// A module in the making.
///
/// A type or function is declared first and filled in later, so declarations may refer to one another in cycles.
#[derive(Clone, Debug, Default)]
pub struct ModuleBuilder {
    pub(super) module: Module,
    pub(super) deferred: DeferredBodies,
    /// The functions for which a [`FunctionBuilder`] has been made.
    begun: EntitySet<FuncId>,
    /// The functions that were read from text.
    functions_by_name: FxHashMap<String, FuncId>,
    pos: Pos,
    positions: FxHashMap<Origin, Pos>,
}

/// One variant of a data type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    pub(super) data: Type,
    pub(super) index: u32,
}

impl Variant {
    /// The type that it belongs to.
    pub fn data(self) -> Type {
        self.data
    }
}

/// A type stands for an owned parameter of it.
impl From<Type> for Param {
    fn from(ty: Type) -> Param {
        Param::owned(ty)
    }
}

impl ModuleBuilder {
    /// An empty module.
    pub fn new() -> ModuleBuilder {
        ModuleBuilder::default()
    }

    /// Begins with the items of `files`, the names and contents of `.rcir` files: a runtime library, say.
    ///
    /// ```
    /// use rcopt::builder::ModuleBuilder;
    /// use rcopt::ir::{Signature, Workers};
    ///
    /// let runtime = b"class Token {}  auto fn @show(%token: Token) { print \"shown\"  ret }";
    /// let mut module = ModuleBuilder::from_text(&[("runtime.rcir", runtime)], &Workers::default())?;
    /// let (token, show) = (module.find_type("Token").unwrap(), module.find_function("show").unwrap());
    /// let main = module.declare_function("main", Signature::default())?;
    /// let mut f = module.define_auto(main)?;
    /// let value = f.new_object(token, &[])?;
    /// f.call(show, &[value])?;
    /// f.ret(&[])?;
    /// f.finish()?;
    /// module.finish(&Workers::default())?;
    /// # Ok::<(), rcopt::builder::Error>(())
    /// ```
    pub fn from_text(files: &[(&str, &[u8])], workers: &Workers) -> Result<ModuleBuilder> {
        let (module, deferred) = crate::text::read_unfinished(files, workers)?;
        let mut begun = EntitySet::new();
        begun.extend(module.defined().map(|(func, _)| func));
        let functions_by_name = module.decls.funcs.iter().map(|(id, func)| (func.name.clone(), id)).collect();
        Ok(ModuleBuilder { module, deferred, begun, functions_by_name, ..Default::default() })
    }

    /// Returns the function or extern called `name` in the files of [`from_text`](Self::from_text).
    pub fn find_function(&self, name: &str) -> Option<FuncId> {
        self.functions_by_name.get(name).copied()
    }

    /// Returns the first data, class or foreign type called `name`. It takes time in proportion to the types before it.
    pub fn find_type(&self, name: &str) -> Option<Type> {
        self.decls().types.iter().find(|(_, kind)| kind.name() == Some(name)).map(|(ty, _)| ty)
    }

    /// All that has been declared so far.
    pub fn decls(&self) -> &Decls {
        &self.module.decls
    }

    /// Sets the position, in the front end's own source, of the declarations that follow.
    pub fn set_position(&mut self, file: &str, line: u32, column: u32) {
        self.pos = self.position(file, line, column);
    }

    /// Declares a data type, with no variants yet.
    pub fn declare_data(&mut self, name: &str) -> Type {
        self.declare_type(TypeKind::Data(DataDef {
            name: name.to_owned(),
            variants: Vec::new(),
            prefers_unboxed: false,
        }))
    }

    /// Adds a variant, with these fields, to a data type.
    pub fn add_variant(&mut self, data: Type, name: &str, fields: &[(&str, Type)]) -> Result<Variant> {
        self.check_types(fields.iter().map(|&(_, ty)| ty))?;
        self.push_variant(data, name, fields.iter().map(|&(name, ty)| Field::new(name, ty)).collect())
    }

    /// Adds a variant whose only field is an `i63`: an `i64` of which it keeps the low 63 bits, sign-extended.
    pub fn add_i63_variant(&mut self, data: Type, name: &str, field_name: &str) -> Result<Variant> {
        self.push_variant(data, name, vec![Field::new_i63(field_name)])
    }

    fn push_variant(&mut self, data: Type, name: &str, fields: Vec<Field>) -> Result<Variant> {
        self.check_types([data])?;
        let TypeKind::Data(def) = self.module.decls.types.definition_mut(data) else {
            return Err(self.wrong_kind(data, "a data type", "declare_data"));
        };
        def.variants.push(ir::Variant { name: name.to_owned(), fields });
        Ok(Variant { data, index: def.variants.len() as u32 - 1 })
    }

    /// Declares a class, with no fields of its own yet.
    pub fn declare_class(&mut self, name: &str, base: Option<Type>) -> Result<Type> {
        base.map_or(Ok(()), |base| self.check_class(base))?;
        let class = ClassDef { name: name.to_owned(), base, deinit: None, fields: Vec::new() };
        Ok(self.declare_type(TypeKind::Class(class)))
    }

    /// Adds a field to the end of a class.
    pub fn add_field(&mut self, class: Type, name: &str, ty: Type) -> Result<Place> {
        self.check_class(class)?;
        self.check_types([ty])?;
        Ok(self.module.decls.add_field(class, name, ty))
    }

    /// Makes a `fn(&Class)` the `deinit` of a class.
    pub fn set_deinit(&mut self, class: Type, deinit: FuncId) -> Result {
        self.check_class(class)?;
        self.check_func(deinit)?;
        if let TypeKind::Class(def) = self.module.decls.types.definition_mut(class) {
            def.deinit = Some(deinit);
        }
        Ok(())
    }

    /// Declares a pointer type that a C library counts with these two externs.
    pub fn declare_foreign(&mut self, name: &str, retain: FuncId, release: FuncId) -> Result<Type> {
        self.check_func(retain)?;
        self.check_func(release)?;
        Ok(self.declare_type(TypeKind::Foreign(ForeignDef { name: name.to_owned(), retain, release })))
    }

    /// `[element]`
    pub fn array_type(&mut self, element: Type) -> Result<Type> {
        self.check_types([element])?;
        Ok(self.module.decls.types.intern(TypeKind::Array(element)))
    }

    /// `weak Class`
    pub fn weak_type(&mut self, class: Type) -> Result<Type> {
        self.check_class(class)?;
        Ok(self.module.decls.types.intern(TypeKind::Weak(class)))
    }

    /// `fn(...) -> ...`, the type of closures and of C function pointers with this signature. Only that of a C
    /// function pointer may have a [`Param::unsigned`].
    pub fn closure_type(&mut self, signature: Signature) -> Result<Type> {
        self.check_signature(&signature)?;
        Ok(self.module.decls.types.intern(TypeKind::Closure(signature)))
    }

    /// Declares a function, which may be called at once and must be given a body before [`finish`](Self::finish).
    pub fn declare_function(&mut self, name: &str, signature: Signature) -> Result<FuncId> {
        self.declare_func(Func::new(name, signature, Linkage::Local))
    }

    /// Declares a function that keeps its name and signature for C.
    pub fn declare_export(&mut self, name: &str, signature: Signature) -> Result<FuncId> {
        self.declare_func(Func::new(name, signature, Linkage::Export))
    }

    /// Declares a function of C's.
    pub fn declare_extern(&mut self, name: &str, signature: Signature, purity: Purity) -> Result<FuncId> {
        self.declare_func(Func::new(name, signature, Linkage::Extern(purity)))
    }

    /// Keeps each call of a function a call.
    pub fn set_noinline(&mut self, func: FuncId) -> Result {
        self.check_func(func)?;
        self.module.decls.funcs[func].noinline = true;
        Ok(())
    }

    /// Marks a function as one that rarely runs, which implies [`set_noinline`](Self::set_noinline).
    pub fn set_cold(&mut self, func: FuncId) -> Result {
        self.set_noinline(func)?;
        self.module.decls.funcs[func].cold = true;
        Ok(())
    }

    /// Declares a mutable global or, with [`Init::Extern`] and the type `ptr`, a global of C's.
    pub fn declare_global(&mut self, name: &str, ty: Type, init: Init) -> Result<GlobalId> {
        self.check_types([ty])?;
        if let Init::Initializer(builder) = init {
            self.check_func(builder)?;
        }
        let global = self.module.decls.add_global(name, ty, init);
        self.module.decls.globals[global].pos = self.pos;
        Ok(global)
    }

    /// Declares a global that is never written or destroyed.
    pub fn declare_const(&mut self, name: &str, ty: Type, init: Init) -> Result<GlobalId> {
        let global = self.declare_global(name, ty, init)?;
        self.module.decls.globals[global].is_const = true;
        Ok(global)
    }

    /// Puts a global's storage in an LLVM address space.
    pub fn set_addrspace(&mut self, global: GlobalId, addrspace: u32) -> Result {
        self.place_of(global)?;
        self.module.decls.globals[global].addrspace = addrspace;
        Ok(())
    }

    /// Begins a body in which every `copy` and `destroy` is written out.
    pub fn define(&mut self, func: FuncId) -> Result<FunctionBuilder<'_>> {
        self.begin(func, RcMode::Explicit)
    }

    /// Begins the body of an `auto fn`, whose copies and destroys rcopt inserts.
    pub fn define_auto(&mut self, func: FuncId) -> Result<FunctionBuilder<'_>> {
        self.begin(func, RcMode::Implicit)
    }

    /// Verifies the module, and returns it.
    pub fn finish(mut self, workers: &Workers) -> Result<Module> {
        let unfinished = self.module.defined().filter(|(_, body)| body.blocks.is_empty());
        let mut errors: Vec<_> = unfinished.map(|(func, _)| self.lacks_body(func)).collect();
        errors.extend(std::mem::take(&mut self.deferred).finish(&mut self.module, workers));
        if errors.is_empty() { Ok(self.module) } else { Err(Error::new(&self.decls().sources, errors)) }
    }

    fn lacks_body(&self, func: FuncId) -> Diagnostic {
        let (name, pos) = (self.decls().show_func(func), self.decls().funcs[func].pos);
        let (fault, help) = if self.begun.contains(func) {
            ("was begun, but never finished", "call `finish` on its `FunctionBuilder`")
        } else {
            ("is declared, but never defined", "call `define` or `define_auto`, or declare it with `declare_extern`")
        };
        Diagnostic::new("no-body", pos, format!("`{name}` {fault}")).help(help)
    }

    fn begin(&mut self, func: FuncId, rc_mode: RcMode) -> Result<FunctionBuilder<'_>> {
        self.check_func(func)?;
        let declared = &self.decls().funcs[func];
        let (fault, help) = if !declared.is_defined() {
            ("is an extern, so it cannot have a body", "declare it with `declare_function` or `declare_export`")
        } else if self.begun.contains(func) {
            ("is defined twice", "call `declare_function` once for each body")
        } else {
            self.begun.insert(func);
            return Ok(FunctionBuilder::new(self, func, rc_mode));
        };
        let message = format!("`{}` {fault}", self.decls().show_func(func));
        Err(self.error(Diagnostic::new("bad-definition", declared.pos, message).help(help)))
    }

    fn declare_type(&mut self, kind: TypeKind) -> Type {
        let ty = self.module.decls.types.declare(kind);
        self.module.decls.type_positions[ty] = self.pos;
        ty
    }

    fn declare_func(&mut self, func: Func) -> Result<FuncId> {
        self.check_signature(&func.signature)?;
        Ok(self.module.add_function(Func { pos: self.pos, ..func }, Body::default()))
    }

    pub(super) fn position(&mut self, file: &str, line: u32, column: u32) -> Pos {
        let file = self.module.decls.sources.intern_name(file);
        let add = |&origin: &Origin| self.module.decls.sources.add_origin(origin);
        *self.positions.entry(Origin { file, line, column }).or_insert_with_key(add)
    }

    pub(super) fn place_of(&self, global: GlobalId) -> Result<Place> {
        Ok(self.decls().globals.get(global).ok_or_else(|| self.create_foreign_handle_error("global"))?.place)
    }

    pub(super) fn check_types(&self, types: impl IntoIterator<Item = Type>) -> Result {
        let are_known = types.into_iter().all(|ty| ty.index() < self.decls().types.count());
        if are_known { Ok(()) } else { Err(self.create_foreign_handle_error("type")) }
    }

    fn check_signature(&self, signature: &Signature) -> Result {
        self.check_types(signature.params.iter().chain(&signature.results).map(|param| param.ty))
    }

    fn check_class(&self, ty: Type) -> Result {
        self.check_types([ty])?;
        self.decls().types.class(ty).map(|_| ()).ok_or_else(|| self.wrong_kind(ty, "a class", "declare_class"))
    }

    fn check_func(&self, func: FuncId) -> Result {
        if self.decls().funcs.is_valid(func) { Ok(()) } else { Err(self.create_foreign_handle_error("function")) }
    }

    fn wrong_kind(&self, ty: Type, expected: &str, method: &str) -> Error {
        let message = format!("`{}` is not {expected}", self.decls().show_type(ty));
        self.error(Diagnostic::new("wrong-type", self.pos, message).help(format!("make one with `{method}`")))
    }

    /// The error for an index that this module did not create.
    pub(super) fn create_foreign_handle_error(&self, what: &str) -> Error {
        let error = Diagnostic::new("other-module", self.pos, format!("this {what} belongs to another module"));
        self.error(error.help("declare it with this `ModuleBuilder`"))
    }

    fn error(&self, diagnostic: Diagnostic) -> Error {
        Error::new(&self.decls().sources, vec![diagnostic])
    }
}

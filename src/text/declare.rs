//! Turns the items of all files into the module's declarations.
//!
//! Items may come in any order, so they are gone through four times: for the names of types, for functions, for what
//! is in each type, and for globals. An item with an error is left out or marked, so that the others are still checked.

use super::lexer::same_words;
use super::parser::Outline;
use super::resolve::{DeclsRef, Resolver};
use super::scope::{Lowered, Scope, Stop, Symbol, Table, fail};
use super::syntax::{self, Head, Item, ItemKind, Operand, Span, Text, error, pos};
use crate::ir::{ClassDef, Constant, DataDef, Decls, Field, ForeignDef, Func, FuncId, Init, Linkage, Pos, Signature};
use crate::ir::{Origin, Type, TypeKind, Variant, show_name, show_word};
use rustc_hash::FxHashMap;
use std::borrow::Cow;

/// A function whose body has yet to be read.
#[derive(Clone, Copy)]
pub struct Pending<'a, 't> {
    /// None if its head has an error.
    pub func: Option<FuncId>,
    pub head: &'a Head<'a>,
    pub file: Text<'t>,
    pub body: Span,
}

/// What is known once the items have been read.
#[derive(Default)]
pub struct Declared<'a, 't> {
    pub decls: Decls,
    pub scope: Scope<'t>,
    pub pending: Vec<Pending<'a, 't>>,
    pub stops: Vec<Stop>,
    pub origins: Vec<(u32, Origin)>,
}

/// An item and its file.
type ItemInFile<'o, 'a, 't> = (Text<'t>, &'o Item<'a>);

impl<'a, 't> Declared<'a, 't> {
    pub fn declare(&mut self, outlines: &[Outline<'a, 't>]) {
        let built_in = Type::SCALARS.into_iter().chain([(Type::ANY, "any")]);
        self.scope.types.extend(built_in.map(|(ty, name)| (name.into(), ty)));
        for outline in outlines {
            // A file name that is not UTF-8 is reported where it is used.
            for name in outline.file_names.iter().filter_map(|&name| outline.text.name(name).ok()) {
                self.add_file_name(name);
            }
        }
        let (type_items, symbols) = self.distinct(outlines);
        let is_global = |item: &Item<'_>| matches!(item.kind, ItemKind::Global { .. } | ItemKind::ExternGlobal { .. });
        let globals = symbols.iter().filter(|(_, item)| is_global(item)).count();
        self.decls.funcs.reserve(with_room_for_versions(symbols.len() - globals));
        self.pending.reserve(symbols.len() - globals);
        self.decls.globals.reserve(globals);
        let mut types = Vec::new();
        for (text, item) in type_items {
            types.extend(self.try_to(|this| this.name_type(text, item)).map(|ty| (ty, text, item)));
        }
        for (number, &(text, item)) in symbols.iter().enumerate() {
            self.try_to(|this| this.declare_function(number, text, item));
        }
        for (ty, text, item) in types {
            if self.try_to(|this| this.define_type(ty, text, item)).is_none() {
                self.scope.broken.insert(ty);
            }
        }
        for (number, &(text, item)) in symbols.iter().enumerate() {
            self.try_to(|this| this.declare_global(number, text, item));
        }
    }

    fn try_to<T>(&mut self, step: impl FnOnce(&mut Self) -> Lowered<T>) -> Option<T> {
        step(self).map_err(|stop| self.stops.push(*stop)).ok()
    }

    fn resolver(&mut self, text: Text<'t>) -> Resolver<'_, 't> {
        Resolver { scope: &self.scope, decls: DeclsRef::Exclusive(&mut self.decls), text }
    }

    fn add_file_name(&mut self, name: Cow<'t, str>) {
        self.scope.file_names.entry(name).or_insert_with_key(|name| self.decls.sources.intern_name(name));
    }

    /// The first item of each type's name and of each `@name`. Every `@name` is in scope afterwards, with its index here
    /// as its number.
    fn distinct<'o>(
        &mut self,
        outlines: &'o [Outline<'a, 't>],
    ) -> (Vec<ItemInFile<'o, 'a, 't>>, Vec<ItemInFile<'o, 'a, 't>>) {
        let (mut types, mut symbols, mut type_numbers) = (Vec::new(), Vec::new(), Table::default());
        for (text, item) in outlines.iter().flat_map(|outline| outline.items.iter().map(|item| (outline.text, item))) {
            let Some(name) = self.try_to(|_| Ok(text.name(item.name())?)) else { continue };
            let (number, items) = match item.is_type() {
                true => (*type_numbers.entry(name.clone()).or_insert(types.len()), &mut types),
                false => (self.scope.symbols.number(name.clone()), &mut symbols),
            };
            match items.get(number) {
                Some(&first) => _ = self.try_to(|_| check_repeat(&name, first, (text, item))),
                None => items.push((text, item)),
            }
        }
        (types, symbols)
    }

    fn name_type(&mut self, text: Text<'t>, item: &Item<'a>) -> Lowered<Type> {
        let name = text.name(item.name())?;
        if matches!(&*name, "fn" | "weak") || self.scope.types.contains_key(&name) {
            return fail("reserved-name", item.name().start, format!("a type cannot be called `{name}`"));
        }
        // A foreign type stands in as a class until its functions are known.
        let ty = self.decls.types.declare(match *item.kind {
            ItemKind::Data { prefers_unboxed, .. } => {
                TypeKind::Data(DataDef { name: name.to_string(), variants: Vec::new(), prefers_unboxed })
            }
            _ => TypeKind::Class(ClassDef { name: name.to_string(), base: None, deinit: None, fields: Vec::new() }),
        });
        self.decls.type_positions[ty] = pos(item.span.start);
        self.scope.types.insert(name, ty);
        Ok(ty)
    }

    fn define_type(&mut self, ty: Type, text: Text<'t>, item: &Item<'a>) -> Lowered<()> {
        let name = text.name(item.name())?.into_owned();
        match *item.kind {
            ItemKind::Data { variants, prefers_unboxed, .. } => {
                let variants = variants.iter().zip(0..).map(|(variant, index)| self.variant(ty, index, text, variant));
                let variants = variants.collect::<Lowered<_>>()?;
                *self.decls.types.definition_mut(ty) = TypeKind::Data(DataDef { name, variants, prefers_unboxed });
            }
            ItemKind::Class { base, deinit, fields, .. } => {
                let resolver = self.resolver(text);
                let base = base.map(|base| resolver.class(base, "a base")).transpose()?;
                let deinit = deinit.map(|deinit| resolver.func(deinit)).transpose()?;
                let class = ClassDef { name, base, deinit, fields: Vec::new() };
                *self.decls.types.definition_mut(ty) = TypeKind::Class(class);
                for field in fields {
                    let (name, field_type) = (text.name(field.name)?, self.resolver(text).ty(field.ty)?);
                    let place = self.decls.add_field(ty, &*name, field_type);
                    self.scope.members.entry((ty, name)).or_insert(place);
                }
            }
            ItemKind::Foreign { retain, release, .. } => {
                let resolver = self.resolver(text);
                let foreign = ForeignDef { name, retain: resolver.func(retain)?, release: resolver.func(release)? };
                *self.decls.types.definition_mut(ty) = TypeKind::Foreign(foreign);
            }
            _ => {}
        }
        Ok(())
    }

    fn variant(&mut self, data: Type, index: u32, text: Text<'t>, variant: &syntax::Variant<'a>) -> Lowered<Variant> {
        let mut fields = Vec::with_capacity(variant.fields.len());
        for (field, position) in variant.fields.iter().zip(0..) {
            let name = text.name(field.name)?;
            let is_i63 = matches!(field.ty.kind, syntax::TypeKind::Named(span) if text.name(span)? == Field::I63_NAME)
                && !self.scope.types.contains_key(Field::I63_NAME);
            fields.push(if is_i63 {
                Field::new_i63(&*name)
            } else {
                Field::new(&*name, self.resolver(text).ty(field.ty)?)
            });
            self.scope.fields.entry((data, index, name)).or_insert(position);
        }
        let name = text.name(variant.name)?;
        self.scope.variants.entry((data, name.clone())).or_insert(index);
        Ok(Variant { name: name.into_owned(), fields })
    }

    fn position(&mut self, text: Text<'t>, item: &Item<'a>, origin: Option<&syntax::Origin>) -> Lowered<Pos> {
        if let Some(origin) = origin {
            self.add_file_name(text.name(origin.file)?);
        }
        Resolver { scope: &self.scope, decls: DeclsRef::Shared(&self.decls), text }.pos(
            item.span.start,
            origin,
            &mut self.origins,
        )
    }

    fn declare_function(&mut self, number: usize, text: Text<'t>, item: &Item<'a>) -> Lowered<()> {
        let (signature, linkage, modifiers, origin) = match *item.kind {
            ItemKind::Extern { purity, signature, origin, .. } => {
                (self.resolver(text).signature(signature)?, Linkage::Extern(purity), Default::default(), origin)
            }
            ItemKind::Function { head, body } => {
                self.pending.push(Pending { func: None, head, file: text, body });
                let linkage = if head.modifiers.export { Linkage::Export } else { Linkage::Local };
                (self.head_signature(text, head)?, linkage, head.modifiers, head.origin)
            }
            _ => return Ok(()),
        };
        let (name, pos) = (text.name(item.name())?, self.position(text, item, origin)?);
        let (noinline, cold) = (modifiers.noinline || modifiers.cold, modifiers.cold);
        let func = self.decls.funcs.push(Func { noinline, cold, pos, ..Func::new(&*name, signature, linkage) });
        self.scope.symbols.set(number, Symbol::Func(func));
        if let (ItemKind::Function { .. }, Some(pending)) = (item.kind, self.pending.last_mut()) {
            pending.func = Some(func);
        }
        Ok(())
    }

    fn head_signature(&mut self, text: Text<'t>, head: &Head<'a>) -> Lowered<Signature> {
        let mut resolver = self.resolver(text);
        let params = head.params.iter().map(|(_, param)| resolver.param(param)).collect::<Lowered<_>>()?;
        let results = head.results.iter().map(|result| resolver.param(result)).collect::<Lowered<_>>()?;
        let mut signature = Signature { params, results, borrow_sources: Vec::new(), variadic: false };
        let Some(borrow_sources) = head.borrow_sources else { return Ok(signature) };
        if borrow_sources.is_empty() {
            return fail("bad-lender", head.name.start, "`from` names no parameter");
        }
        let mut param_indices = FxHashMap::default();
        for (index, (param, _)) in (0..).zip(head.params) {
            param_indices.entry(text.name(*param)?).or_insert(index);
        }
        for &borrow_source in borrow_sources {
            let name = text.name(borrow_source)?;
            let Some(&index) = param_indices.get(&name) else {
                return fail("bad-lender", borrow_source.start, format!("`{}` is no parameter", show_name('%', &name)));
            };
            signature.borrow_sources.push(index);
        }
        signature.borrow_sources.sort_unstable();
        signature.borrow_sources.dedup();
        Ok(signature)
    }

    fn declare_global(&mut self, number: usize, text: Text<'t>, item: &Item<'a>) -> Lowered<()> {
        let (ty, init, is_const, addrspace) = match item.kind {
            ItemKind::ExternGlobal { .. } => (Type::PTR, Init::Extern, false, 0),
            ItemKind::Global { is_const, ty, addrspace, init, .. } => {
                let mut resolver = self.resolver(text);
                let ty = resolver.ty(ty)?;
                (ty, first_value(&mut resolver, ty, init, item.span.start)?, *is_const, addrspace.unwrap_or(0))
            }
            _ => return Ok(()),
        };
        let name = text.name(item.name())?;
        let id = self.decls.add_global(&*name, ty, init);
        let global = &mut self.decls.globals[id];
        (global.is_const, global.addrspace, global.pos) = (is_const, addrspace, pos(item.span.start));
        self.scope.symbols.set(number, Symbol::Global(id));
        Ok(())
    }
}

/// Room that is never written costs nothing, whereas moving the tables of a large module does.
pub fn with_room_for_versions(funcs: usize) -> usize {
    funcs + funcs / 4
}

fn first_value(resolver: &mut Resolver<'_, '_>, ty: Type, init: &syntax::Init<'_>, at: u32) -> Lowered<Init> {
    match *init {
        syntax::Init::Builder(builder) => resolver.func(builder).map(Init::Initializer),
        syntax::Init::Constant(Operand::Literal(literal)) if ty.is_scalar() => {
            Ok(Init::Constant(Constant::Scalar(resolver.literal(literal, ty)?)))
        }
        syntax::Init::Constant(Operand::Typed(typed)) => match resolver.typed(typed)? {
            (found, constant) if found == ty => Ok(Init::Constant(constant)),
            _ => fail("bad-constant", at, format!("this constant is no `{}`", resolver.decls.show_type(ty))),
        },
        syntax::Init::Constant(_) => {
            let message = format!("a `{}` is counted, so a function must build it", resolver.decls.show_type(ty));
            Err(error("bad-builder", at, message).help("write `= @name`, of a function that returns it").into())
        }
    }
}

/// Only a type or an extern may be declared again, and only word for word.
fn check_repeat(
    name: &str,
    (first_text, first): ItemInFile<'_, '_, '_>,
    (text, item): ItemInFile<'_, '_, '_>,
) -> Lowered<()> {
    let may_repeat = |item: &Item<'_>| !matches!(item.kind, ItemKind::Function { .. } | ItemKind::Global { .. });
    if may_repeat(first) && may_repeat(item) && same_words(first_text.get(first.span), text.get(item.span)) {
        return Ok(());
    }
    let name = if item.is_type() { show_word(name).to_string() } else { show_name('@', name).to_string() };
    let error = error("duplicate-name", item.span.start, format!("`{name}` is declared twice"))
        .label(pos(first.span.start), "also declared here");
    Err(match (may_repeat(first), may_repeat(item)) {
        (true, true) => error.help("a declaration may be repeated only word for word"),
        (false, false) => error,
        _ => error.help("the files of a module see each other's functions and globals without an `extern`"),
    }
    .into())
}

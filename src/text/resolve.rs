//! Turns the names and types of the syntax tree into those of the IR.

use super::lexer::MAX_NESTING;
use super::scope::{Lowered, Namespace, Scope, Stop, Symbol, fail};
use super::syntax::{self, Span, Text, error};
use crate::ir::{
    self, Decls, FuncId, GlobalId, Param, Passing, Place, Pos, Signature, Type, TypeKind, show_name, typing,
};
use std::ops::Deref;

/// The module's declarations, to which a thread that has them to itself may add unnamed types.
pub enum DeclsRef<'d> {
    Shared(&'d Decls),
    Exclusive(&'d mut Decls),
}

impl Deref for DeclsRef<'_> {
    type Target = Decls;

    #[inline]
    fn deref(&self) -> &Decls {
        match self {
            DeclsRef::Shared(decls) => decls,
            DeclsRef::Exclusive(decls) => decls,
        }
    }
}

/// Looks up what one file mentions.
pub struct Resolver<'s, 't> {
    pub scope: &'s Scope<'t>,
    pub decls: DeclsRef<'s>,
    pub text: Text<'t>,
}

impl Resolver<'_, '_> {
    /// An array, closure, weak or hole type that is needed at `at`.
    pub fn unnamed(&mut self, kind: TypeKind, at: u32) -> Lowered<Type> {
        if let Some(ty) = self.decls.types.find(&kind) {
            return Ok(ty);
        }
        // Instructions such as `fill` nest types without naming them.
        if let TypeKind::Array(element) = kind
            && std::iter::successors(Some(element), |&ty| self.decls.types.element(ty)).nth(MAX_NESTING).is_some()
        {
            return fail("too-deep", at, format!("this array type is nested more than {MAX_NESTING} deep"));
        }
        match &mut self.decls {
            DeclsRef::Exclusive(decls) => Ok(decls.types.intern(kind)),
            DeclsRef::Shared(_) => Err(Box::new(Stop::NewType)),
        }
    }

    pub fn named_type(&self, span: Span) -> Lowered<Type> {
        let name = self.text.name(span)?;
        self.scope.types.get(&*name).copied().ok_or_else(|| self.scope.unknown(span.start, &name, Namespace::Types))
    }

    pub fn class(&self, span: Span, role: &str) -> Lowered<Type> {
        let ty = self.named_type(span)?;
        if self.decls.types.class(ty).is_none() {
            let message = format!("{role} must be a class, but `{}` is not one", self.decls.show_type(ty));
            return fail("not-a-class", span.start, message);
        }
        Ok(ty)
    }

    pub fn ty(&mut self, ty: &syntax::Type<'_>) -> Lowered<Type> {
        let kind = match ty.kind {
            syntax::TypeKind::Named(name) => return self.named_type(name),
            syntax::TypeKind::Array(element) => TypeKind::Array(self.ty(element)?),
            syntax::TypeKind::Weak(class) => TypeKind::Weak(self.class(class, "the target of `weak`")?),
            syntax::TypeKind::Hole(data) => return self.hole(self.named_type(data)?, ty.at),
            syntax::TypeKind::Closure(signature) => {
                let signature = self.resolve_signature(signature, Self::signless_param)?;
                if !typing::is_plain(&signature) {
                    return fail("extern-only", ty.at, "only an extern's parameters may have `*[T]` or `...`");
                }
                TypeKind::Closure(signature)
            }
        };
        self.unnamed(kind, ty.at)
    }

    pub fn hole(&self, data: Type, at: u32) -> Lowered<Type> {
        let hole = self.decls.types.find(&TypeKind::Hole(data));
        hole.map_or_else(|| fail("wrong-type", at, "only a `data` value can have a hole"), Ok)
    }

    /// Resolves a parameter or result of a function that C may call or define, where `u8` to `u64` are allowed.
    /// A declared type with such a name takes precedence.
    pub fn param(&mut self, param: &syntax::Param<'_>) -> Lowered<Param> {
        if let syntax::TypeKind::Named(span) = param.ty.kind
            && param.passing != Passing::Elements
            && let name = self.text.name(span)?
            && let Some(ty) = Type::from_unsigned_name(&name)
            && !self.scope.types.contains_key(&*name)
        {
            return Ok(Param::unsigned(ty));
        }
        self.signless_param(param)
    }

    /// Resolves a parameter of a block or of a closure type.
    pub fn signless_param(&mut self, param: &syntax::Param<'_>) -> Lowered<Param> {
        let ty = self.ty(param.ty)?;
        match param.passing {
            Passing::Owned | Passing::Unsigned => Ok(Param::owned(ty)),
            Passing::Borrowed => Ok(Param::borrowed(ty)),
            Passing::Elements if self.decls.types.element(ty).is_some_and(Type::is_scalar) => {
                Ok(Param { ty, passing: Passing::Elements })
            }
            Passing::Elements => {
                let message = format!("`*` needs an array of scalars, not `{}`", self.decls.show_type(ty));
                Err(error("bad-elements", param.ty.at, message).help("a C pointer is a `ptr`").into())
            }
        }
    }

    /// Resolves the signature of an extern or of a `call extern`.
    pub fn signature(&mut self, signature: &syntax::Signature<'_>) -> Lowered<Signature> {
        self.resolve_signature(signature, Self::param)
    }

    fn resolve_signature(
        &mut self,
        signature: &syntax::Signature<'_>,
        resolve_param: fn(&mut Self, &syntax::Param<'_>) -> Lowered<Param>,
    ) -> Lowered<Signature> {
        let params = signature.params.iter().map(|param| resolve_param(self, param)).collect::<Lowered<_>>()?;
        let results =
            signature.results.iter().map(|ty| resolve_param(self, &syntax::Param { passing: Passing::Owned, ty }));
        let results = results.collect::<Lowered<_>>()?;
        Ok(Signature { params, results, borrow_sources: Vec::new(), variadic: signature.is_variadic })
    }

    /// Returns a function or a global.
    #[inline]
    pub fn symbol(&self, span: Span, among: Namespace) -> Lowered<Symbol> {
        let name = self.text.name(span)?;
        match self.scope.symbols.get(&name) {
            None => Err(self.scope.unknown(span.start, &name, among)),
            Some(Symbol::Broken) => Err(Box::new(Stop::Consequence)),
            Some(symbol) => Ok(symbol),
        }
    }

    pub fn func(&self, span: Span) -> Lowered<FuncId> {
        match self.symbol(span, Namespace::Functions)? {
            Symbol::Func(func) => Ok(func),
            _ => self.wrong_symbol(span, "a global, not a function"),
        }
    }

    pub fn global(&self, span: Span) -> Lowered<GlobalId> {
        match self.symbol(span, Namespace::Globals)? {
            Symbol::Global(global) => Ok(global),
            _ => self.wrong_symbol(span, "a function, not a global"),
        }
    }

    fn wrong_symbol<T>(&self, span: Span, fault: &str) -> Lowered<T> {
        fail("wrong-symbol", span.start, format!("`{}` is {fault}", show_name('@', &self.text.name(span)?)))
    }

    /// Stops if the fields of a type, or of its bases, are not all known.
    pub fn check_not_broken(&self, ty: Type) -> Lowered<()> {
        let (broken, mut class_chain) = (&self.scope.broken, self.decls.types.iter_class_chain(ty));
        if !broken.is_empty() && (broken.contains(&ty) || class_chain.any(|(class, _)| broken.contains(&class))) {
            return Err(Box::new(Stop::Consequence));
        }
        Ok(())
    }

    pub fn variant(&self, data: Type, span: Span) -> Lowered<u32> {
        self.check_not_broken(data)?;
        let key = (data, self.text.name(span)?);
        let found = self.scope.variants.get(&key).copied();
        found.ok_or_else(|| self.scope.unknown(span.start, &key.1, Namespace::Variants(data)))
    }

    pub fn field(&self, data: Type, variant: u32, span: Span) -> Lowered<u32> {
        let key = (data, variant, self.text.name(span)?);
        let found = self.scope.fields.get(&key).copied();
        found.ok_or_else(|| self.scope.unknown(span.start, &key.2, Namespace::Fields(data, variant)))
    }

    /// A field of a class or of its bases, the most derived first.
    pub fn member(&self, class: Type, span: Span) -> Lowered<Place> {
        self.check_not_broken(class)?;
        let mut key = (class, self.text.name(span)?);
        let found = self.decls.types.iter_class_chain(class).find_map(|(owner, _)| {
            key.0 = owner;
            self.scope.members.get(&key).copied()
        });
        found.ok_or_else(|| self.scope.unknown(span.start, &key.1, Namespace::Members(class)))
    }

    /// Returns a position, and adds what the front end says of it to `origins`.
    #[inline]
    pub fn pos(
        &self,
        offset: u32,
        origin: Option<&syntax::Origin>,
        origins: &mut Vec<(u32, ir::Origin)>,
    ) -> Lowered<Pos> {
        if let Some(&syntax::Origin { file, line, column }) = origin {
            let file = self.scope.file_names.get(&*self.text.name(file)?);
            origins.extend(file.map(|&file| (offset, ir::Origin { file, line, column })));
        }
        Ok(Pos { offset })
    }
}

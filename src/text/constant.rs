//! Turns literals and the optimizer's `#(type: value)` into constants.

use super::lexer::unquote;
use super::literal;
use super::resolve::Resolver;
use super::scope::{Lowered, fail};
use super::syntax::{self, Span, Typed, error};
use crate::ir::{Constant, Type};

impl Resolver<'_, '_> {
    /// The bits of a literal that stands where a `ty` is required.
    pub fn literal(&self, span: Span, ty: Type) -> Lowered<u64> {
        let lexeme = self.text.get(span);
        literal::bits(lexeme, ty).ok_or_else(|| {
            let shown = self.decls.show_type(ty);
            let error = if ty.is_int() && literal::natural_type(lexeme) == Type::I64 {
                error("literal", span.start, format!("`{lexeme}` does not fit in an `{shown}`"))
            } else {
                error("wrong-type", span.start, format!("expected a value of type `{shown}`, found `{lexeme}`"))
            };
            match ty {
                Type::BOOL => error.help("a `bool` is `true` or `false`").into(),
                Type::PTR => error.help("the only `ptr` literal is `null`").into(),
                Type::ANY => error.help(format!("make one with `erase {lexeme}`")).into(),
                _ if ty.is_counted() && lexeme == "null" => error
                    .help(format!("no reference is null: declare `data Maybe {{ None, Some(it: {shown}) }}`"))
                    .into(),
                _ => error.into(),
            }
        })
    }

    pub fn string(&self, span: Span) -> Constant {
        Constant::Bytes(unquote(self.text.get(span)).into())
    }

    pub fn typed(&mut self, typed: &Typed<'_>) -> Lowered<(Type, Constant)> {
        let ty = typed.ty.map_or(Ok(Type::STRING), |ty| self.ty(ty))?;
        Ok((ty, self.constant(typed.value, ty)?))
    }

    fn constant(&mut self, constant: &syntax::Constant<'_>, ty: Type) -> Lowered<Constant> {
        use syntax::Constant::*;
        match *constant {
            Atom(head, children) if ty.is_scalar() => self.scalar(head, children, ty).map(Constant::Scalar),
            Atom(head, []) if ty == Type::STRING && self.text.get(head).starts_with('"') => Ok(self.string(head)),
            Atom(head, children) if self.decls.types.data(ty).is_some() => {
                let variant = self.variant(ty, head)?;
                let types = self.decls.types.fields(ty, variant).iter().map(|field| field.ty).collect();
                Ok(Constant::Variant(variant, self.resolve_children(children, types, head.start)?.into()))
            }
            Array(at, children) if let Some(element) = self.decls.types.element(ty) => {
                Ok(Constant::Array(self.resolve_children(children, vec![element; children.len()], at)?.into()))
            }
            Closure(name, children) => {
                let func = self.func(name)?;
                let types =
                    self.decls.funcs[func].signature.params.iter().take(children.len()).map(|it| it.ty).collect();
                Ok(Constant::Closure(func, self.resolve_children(children, types, name.start)?.into()))
            }
            Erased(inner) => self.typed(inner).map(|(ty, inner)| Constant::Erased(ty, inner.into())),
            Atom(Span { start: at, .. }, _) | Array(at, _) => {
                fail("bad-constant", at, format!("this constant is no `{}`", self.decls.show_type(ty)))
            }
        }
    }

    fn resolve_children(
        &mut self,
        children: &[&syntax::Constant<'_>],
        types: Vec<Type>,
        at: u32,
    ) -> Lowered<Vec<Constant>> {
        if children.len() != types.len() {
            return fail(
                "bad-constant",
                at,
                format!("this constant has {} parts, not {}", types.len(), children.len()),
            );
        }
        children.iter().zip(types).map(|(child, ty)| self.constant(child, ty)).collect()
    }

    /// A literal, or what no literal can represent: an address, or `nan(bits)`.
    fn scalar(&self, head: Span, children: &[&syntax::Constant<'_>], ty: Type) -> Lowered<u64> {
        match children {
            [] if ty == Type::PTR && self.text.get(head) != "null" => self.literal(head, Type::I64),
            [] => self.literal(head, ty),
            [syntax::Constant::Atom(bits, [])] if ty.is_float() && self.text.get(head) == "nan" => {
                self.literal(*bits, if ty == Type::F32 { Type::I32 } else { Type::I64 })
            }
            _ => fail("bad-constant", head.start, "a scalar has no parts"),
        }
    }
}

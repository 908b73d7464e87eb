//! The syntax tree, which lives in an arena and points into the text.

use super::lexer::unquote;
use crate::ir::{Diagnostic, FuncId, Op, Passing, Pos, Purity, Site, Value};
use std::borrow::Cow;
use std::ops::Range;

/// The result of a step that stops at its first error.
pub type Checked<T> = Result<T, Box<Diagnostic>>;

/// A position in the text.
pub fn pos(offset: u32) -> Pos {
    Pos { offset }
}

#[cold]
pub fn error(code: &'static str, at: u32, message: impl Into<String>) -> Box<Diagnostic> {
    Box::new(Diagnostic::new(code, pos(at), message))
}

/// A range of [`Pos::offset`]s.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

/// A file or a part of one.
#[derive(Clone, Copy)]
pub struct Text<'t> {
    pub source: &'t str,
    /// The [`Pos::offset`] of its first byte.
    pub start: u32,
}

impl<'t> Text<'t> {
    #[inline]
    pub fn get(self, span: Span) -> &'t str {
        &self.source[(span.start - self.start) as usize..(span.end - self.start) as usize]
    }

    pub fn part(self, span: Span) -> Text<'t> {
        Text { source: self.get(span), start: span.start }
    }

    pub fn from(self, start: u32) -> Text<'t> {
        Text { source: &self.source[(start - self.start) as usize..], start }
    }

    /// The name in a token, without its sigil or quotes.
    #[inline(always)]
    pub fn name(self, span: Span) -> Checked<Cow<'t, str>> {
        let token = self.get(span);
        let name = if matches!(token.as_bytes()[0], b'%' | b'@' | b'^') { &token[1..] } else { token };
        if name.starts_with('"') { quoted_name(name, span.start) } else { Ok(name.into()) }
    }
}

#[inline(never)]
fn quoted_name(token: &str, at: u32) -> Checked<Cow<'_, str>> {
    match unquote(token) {
        Cow::Borrowed(_) => Ok(token[1..token.len() - 1].into()),
        Cow::Owned(bytes) => {
            String::from_utf8(bytes).map(Cow::Owned).map_err(|_| error("syntax", at, "a name must be UTF-8"))
        }
    }
}

pub struct Item<'a> {
    pub span: Span,
    pub kind: &'a ItemKind<'a>,
}

impl Item<'_> {
    pub fn name(&self) -> Span {
        use ItemKind::*;
        match *self.kind {
            Data { name, .. } | Class { name, .. } | Foreign { name, .. } => name,
            Extern { name, .. } | ExternGlobal { name } | Global { name, .. } => name,
            Function { head, .. } => head.name,
        }
    }

    pub fn is_type(&self) -> bool {
        matches!(self.kind, ItemKind::Data { .. } | ItemKind::Class { .. } | ItemKind::Foreign { .. })
    }
}

pub enum ItemKind<'a> {
    Data { name: Span, prefers_unboxed: bool, variants: &'a [&'a Variant<'a>] },
    Class { name: Span, base: Option<Span>, deinit: Option<Span>, fields: &'a [Field<'a>] },
    Foreign { name: Span, retain: Span, release: Span },
    Extern { purity: Purity, name: Span, signature: &'a Signature<'a>, origin: Option<&'a Origin> },
    ExternGlobal { name: Span },
    Global { is_const: bool, name: Span, ty: &'a Type<'a>, addrspace: Option<u32>, init: Init<'a> },
    Function { head: &'a Head<'a>, body: Span },
}

pub struct Variant<'a> {
    pub name: Span,
    pub fields: &'a [Field<'a>],
}

#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub name: Span,
    pub ty: &'a Type<'a>,
}

pub enum Init<'a> {
    Builder(Span),
    Constant(Operand<'a>),
}

/// All of a function that comes before its `{`.
pub struct Head<'a> {
    pub modifiers: Modifiers,
    pub name: Span,
    pub params: &'a [&'a (Span, Param<'a>)],
    pub results: &'a [Param<'a>],
    pub borrow_sources: Option<&'a [Span]>,
    pub origin: Option<&'a Origin>,
}

#[derive(Clone, Copy, Default)]
pub struct Modifiers {
    pub export: bool,
    pub noinline: bool,
    pub cold: bool,
    pub auto: bool,
}

pub struct Origin {
    pub file: Span,
    pub line: u32,
    pub column: u32,
}

pub struct Type<'a> {
    pub at: u32,
    pub kind: TypeKind<'a>,
}

pub enum TypeKind<'a> {
    Named(Span),
    Array(&'a Type<'a>),
    Closure(&'a Signature<'a>),
    Weak(Span),
    Hole(Span),
}

pub struct Signature<'a> {
    pub params: &'a [Param<'a>],
    pub is_variadic: bool,
    pub results: &'a [&'a Type<'a>],
}

#[derive(Clone, Copy)]
pub struct Param<'a> {
    pub passing: Passing,
    pub ty: &'a Type<'a>,
}

/// The inside of a function.
#[derive(Default)]
pub struct Body<'a> {
    pub blocks: Vec<Block<'a>>,
    pub insts: Vec<Inst<'a>>,
}

impl<'a> Body<'a> {
    pub fn insts_of(&self, block: &Block<'a>) -> &[Inst<'a>] {
        &self.insts[block.insts.start as usize..block.insts.end as usize]
    }

    pub fn edges_of(&self, block: &Block<'a>) -> &'a [Edge<'a>] {
        if let Some(Inst { detail: Detail::Edges(edges), .. }) = self.insts_of(block).last() { edges } else { &[] }
    }
}

pub struct Block<'a> {
    pub at: u32,
    pub label: Option<Label>,
    pub params: &'a [&'a (Local, Param<'a>)],
    pub origin: Option<&'a Origin>,
    /// Indices into the body's instructions. The last is the terminator.
    pub insts: Range<u32>,
}

#[derive(Clone, Copy)]
pub struct Inst<'a> {
    pub at: u32,
    pub results: &'a [Local],
    /// What `detail` has yet to resolve is zero. Every call is a call of a closure until then.
    pub op: Op,
    pub operands: &'a [Operand<'a>],
    pub detail: Detail<'a>,
    pub origin: Option<&'a Origin>,
}

/// What an instruction names besides its operands.
#[derive(Clone, Copy)]
pub enum Detail<'a> {
    None,
    Type(&'a Type<'a>),
    Signature(&'a Signature<'a>),
    Variant { ty: Span, variant: Span },
    Field { variant: Span, field: Span },
    Fields { variant: Span },
    Member { class: Option<Span>, field: Span },
    Symbol(Span),
    Edges(&'a [Edge<'a>]),
}

/// `closure`, before its function is known.
pub fn closure(lends: bool) -> Op {
    Op::Closure { func: FuncId::from_u32(0), lends, site: Site::Heap }
}

#[derive(Clone, Copy)]
pub struct Edge<'a> {
    pub to: Label,
    pub args: &'a [Operand<'a>],
    pub case: Option<Span>,
}

#[derive(Clone, Copy)]
pub enum Operand<'a> {
    Value(Local),
    Literal(Span),
    String(Span),
    Typed(&'a Typed<'a>),
}

/// `#(type: value)`, or `#"text"`, which has no type.
pub struct Typed<'a> {
    pub ty: Option<&'a Type<'a>>,
    pub value: &'a Constant<'a>,
}

pub enum Constant<'a> {
    /// A literal, a string or a variant: the type says which.
    Atom(Span, &'a [&'a Constant<'a>]),
    Array(u32, &'a [&'a Constant<'a>]),
    Closure(Span, &'a [&'a Constant<'a>]),
    Erased(&'a Typed<'a>),
}

/// One mention of a value's name.
#[derive(Clone, Copy)]
pub struct Local {
    pub value: Value,
    pub at: u32,
}

/// One mention of a label. Equal names have equal indices.
#[derive(Clone, Copy)]
pub struct Label {
    pub index: u32,
    pub at: u32,
}

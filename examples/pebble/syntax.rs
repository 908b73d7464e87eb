//! Pebble's syntax tree.

use rcopt::ir::{BinaryOp, CompareOp};

/// A line and a column, from 1.
pub type Position = (u32, u32);

/// A name, and where it was written.
#[derive(Clone, Copy)]
pub struct Name<'s> {
    pub text: &'s str,
    pub at: Position,
}

#[derive(Default)]
pub struct Program<'s> {
    pub datas: Vec<Data<'s>>,
    pub classes: Vec<Class<'s>>,
    pub functions: Vec<(Name<'s>, Function<'s>)>,
}

/// `data List { Nil, Cons(head: Int, tail: List) }`
pub struct Data<'s> {
    pub name: Name<'s>,
    pub variants: Vec<(Name<'s>, Vec<Typed<'s>>)>,
}

/// `class File(name: String) deinit { ... }`
pub struct Class<'s> {
    pub name: Name<'s>,
    pub fields: Vec<Typed<'s>>,
    pub deinit: Option<Expr<'s>>,
}

/// `(x: Int) -> Int { ... }`
pub struct Function<'s> {
    pub params: Vec<Typed<'s>>,
    pub result: Option<TypeName<'s>>,
    pub body: Expr<'s>,
}

/// `name: Type`
pub type Typed<'s> = (Name<'s>, TypeName<'s>);

pub enum TypeName<'s> {
    Named(Name<'s>),
    Closure(Vec<TypeName<'s>>, Option<Box<TypeName<'s>>>),
}

pub struct Expr<'s> {
    pub kind: Box<ExprKind<'s>>,
    pub at: Position,
}

pub enum ExprKind<'s> {
    Int(i64),
    Bool(bool),
    String(&'s str),
    Name(Name<'s>),
    Binary(Operator, Expr<'s>, Expr<'s>),
    Call(Expr<'s>, Vec<Expr<'s>>),
    Field(Expr<'s>, Name<'s>),
    /// `fn(x: Int) -> Int { ... }`, and every name that occurs in it.
    Lambda(Function<'s>, Vec<&'s str>),
    /// `{ statements; value }`
    Block(Vec<Expr<'s>>, Option<Expr<'s>>),
    Let(Name<'s>, Expr<'s>),
    Assign(Expr<'s>, Expr<'s>),
    If(Expr<'s>, Expr<'s>, Expr<'s>),
    While(Expr<'s>, Expr<'s>),
    Match(Expr<'s>, Vec<Arm<'s>>),
}

#[derive(Clone, Copy)]
pub enum Operator {
    Arithmetic(BinaryOp),
    Compare(CompareOp),
    /// `++`, on strings.
    Append,
}

/// `Cons(head, tail) => ...`
pub struct Arm<'s> {
    pub variant: Name<'s>,
    pub bindings: Vec<Name<'s>>,
    pub body: Expr<'s>,
}

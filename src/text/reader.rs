//! The state that the grammar's actions build a syntax tree with.

use super::literal;
use super::name_table::NameTable;
use super::syntax::{
    Block, Body, Checked, Detail, Edge, Head, Inst, Item, Label, Local, Modifiers, Operand, Origin, Param,
};
use super::syntax::{Span, Text, Type, TypeKind, error};
use crate::ir::{self, Op, Site, Value};
use bumpalo::Bump;
use std::cell::Cell;

/// The names within one function. Its tables are used again for the next.
#[derive(Default)]
pub struct Locals {
    values: NameTable,
    labels: NameTable,
    /// The name of each label, in `body`.
    pub label_names: Vec<ir::Name>,
    /// Has one value for each name, in the order of their first mention. Their types are not known yet.
    pub body: ir::Body,
}

impl Locals {
    pub fn clear(&mut self) {
        self.values.clear();
        self.labels.clear();
        self.label_names.clear();
        self.body = ir::Body::default();
    }

    #[inline]
    pub fn value(&mut self, name: &str) -> Value {
        // Only names have been given values so far.
        let (body, new) = (&mut self.body, self.values.len());
        let index = self.values.find_or_add(name, |index| body.value_name(Value::from_u32(index)) == Some(name));
        if index == new {
            let name = body.add_name(name);
            body.add_value(ir::Type::I64, Some(name));
        }
        Value::from_u32(index)
    }

    fn label(&mut self, name: &str) -> u32 {
        let (body, names) = (&mut self.body, &mut self.label_names);
        let index = self.labels.find_or_add(name, |index| body.name(names[index as usize]) == name);
        if index as usize == names.len() {
            names.push(body.add_name(name));
        }
        index
    }
}

/// A list that is still being read, by its last item.
pub struct Chain<'a, T> {
    before: Option<&'a Chain<'a, T>>,
    last: T,
}

pub struct Reader<'a, 'r, 't> {
    arena: &'a Bump,
    text: Text<'t>,
    skip_body: &'r Cell<bool>,
    locals: &'r mut Locals,
    /// The items so far, which outlast a syntax error.
    pub items: Vec<Item<'a>>,
    pub body: Body<'a>,
    /// The parts of the instruction that is being read.
    pub results: Vec<Local>,
    pub operands: Vec<Operand<'a>>,
    edges: Vec<Edge<'a>>,
}

/// Moves the end of a list to the arena.
#[inline]
fn split_off<'a, T: Copy>(arena: &'a Bump, list: &mut Vec<T>, from: usize) -> &'a [T] {
    let moved: &[T] = match list[from..] {
        [] => &[],
        [only] => arena.alloc([only]),
        ref several => arena.alloc_slice_copy(several),
    };
    list.truncate(from);
    moved
}

impl<'a, 'r, 't> Reader<'a, 'r, 't> {
    pub fn new(arena: &'a Bump, text: Text<'t>, skip_body: &'r Cell<bool>, locals: &'r mut Locals) -> Self {
        let (items, body, results, operands, edges) = Default::default();
        Reader { arena, text, skip_body, locals, items, body, results, operands, edges }
    }

    #[inline]
    pub fn alloc<T>(&self, node: T) -> &'a T {
        self.arena.alloc(node)
    }

    pub fn link<T>(&self, before: Option<&'a Chain<'a, T>>, last: T) -> &'a Chain<'a, T> {
        self.alloc(Chain { before, last })
    }

    pub fn slice<T: Copy>(&self, chain: &Chain<'a, T>) -> &'a [T] {
        let links = || std::iter::successors(Some(chain), |link| link.before);
        let items = self.arena.alloc_slice_fill_copy(links().count(), chain.last);
        items.iter_mut().rev().zip(links()).for_each(|(item, link)| *item = link.last);
        items
    }

    pub fn ty(&self, at: u32, kind: TypeKind<'a>) -> &'a Type<'a> {
        self.alloc(Type { at, kind })
    }

    pub fn modify(&self, before: Modifiers, word: Span) -> Modifiers {
        match self.text.get(word) {
            "export" => Modifiers { export: true, ..before },
            "cold" => Modifiers { cold: true, ..before },
            "noinline" => Modifiers { noinline: true, ..before },
            _ => Modifiers { auto: true, ..before },
        }
    }

    /// Ends a function's head. The parser has seen one token more, the `{`.
    pub fn head(&self, head: Head<'a>) -> &'a Head<'a> {
        self.skip_body.set(true);
        self.alloc(head)
    }

    pub fn end_block(
        &mut self,
        at: u32,
        label: Option<Label>,
        params: &'a [&'a (Local, Param<'a>)],
        origin: Option<&'a Origin>,
    ) {
        let Body { blocks, insts } = &mut self.body;
        let first = blocks.last().map_or(0, |block| block.insts.end);
        blocks.push(Block { at, label, params, origin, insts: first..insts.len() as u32 });
    }

    /// The operation of a word whose token stands for several.
    pub fn operation(&self, word: Span) -> Op {
        Op::from_name(self.text.get(word)).unwrap_or(Op::Keep)
    }

    pub fn with(&mut self, operand: Operand<'a>) -> &mut Self {
        self.operands.push(operand);
        self
    }

    /// Adds an instruction with the results and operands that have gathered.
    #[inline]
    pub fn add(&mut self, op: Op, detail: Detail<'a>) {
        let results = split_off(self.arena, &mut self.results, 0);
        let operands = split_off(self.arena, &mut self.operands, 0);
        self.body.insts.push(Inst { at: 0, results, op, operands, detail, origin: None });
    }

    /// Adds an instruction that makes a value, which may have a `#stack` or `#reuse` at some position.
    pub fn add_sited(&mut self, mut op: Op, detail: Detail<'a>, given: Option<(u32, Site)>) -> Checked<()> {
        use Op::*;
        match (&mut op, given) {
            (_, None) => {}
            (
                Make { site, .. } | New { site } | Array { site } | Closure { site, .. } | Extend { site, .. },
                Some((_, given)),
            ) => *site = given,
            (_, Some((at, _))) => return Err(error("syntax", at, "a `view` takes no memory")),
        }
        self.add(op, detail);
        Ok(())
    }

    pub fn add_branch(&mut self, op: Op) {
        let edges = split_off(self.arena, &mut self.edges, 0);
        self.add(op, Detail::Edges(edges));
    }

    /// Sets the source position of the last instruction.
    #[inline]
    pub fn set_position(&mut self, at: u32, origin: Option<&'a Origin>) {
        if let Some(inst) = self.body.insts.last_mut() {
            (inst.at, inst.origin) = (at, origin);
        }
    }

    /// Adds an edge that passes the last `count` operands.
    pub fn add_edge(&mut self, to: Label, count: u32) {
        let first = self.operands.len() - count as usize;
        self.edges.push(Edge { to, args: split_off(self.arena, &mut self.operands, first), case: None });
    }

    /// Sets the case of the last edge.
    pub fn name_case(&mut self, case: Span) {
        if let Some(edge) = self.edges.last_mut() {
            edge.case = Some(case);
        }
    }

    pub fn local(&mut self, span: Span) -> Checked<Local> {
        Ok(Local { value: self.locals.value(&self.text.name(span)?), at: span.start })
    }

    pub fn label(&mut self, span: Span) -> Checked<Label> {
        Ok(Label { index: self.locals.label(&self.text.name(span)?), at: span.start })
    }

    /// A line, a column, a size or an address space.
    pub fn number(&self, span: Span) -> Checked<u32> {
        let number = literal::integer(self.text.get(span)).and_then(|number| u32::try_from(number).ok());
        number.ok_or_else(|| error("literal", span.start, format!("expected a number from 0 to {}", u32::MAX)))
    }
}

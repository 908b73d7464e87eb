//! Turns the syntax tree of one function into a body.
//!
//! The text gives no type to an instruction's results, and blocks may come in any order. So each block is taken after
//! one of its predecessors: then, in a valid function, every value has met a definition before it meets a use.

use super::declare::Pending;
use super::instruction::blank;
use super::parser;
use super::reader::Locals;
use super::resolve::Resolver;
use super::scope::{Lowered, Stop, fail};
use super::suggest::did_you_mean;
use super::syntax::{self, Label, Local, error, pos};
use crate::ir::{Block, BlockData, Body, Diagnostic, Edge, FuncId, Op, Origin, Param, Passing, Type, show_name};
use crate::ownership::{BodyState, PendingInsertion};
use crate::verify;
use bumpalo::Bump;
use cranelift_entity::EntityRef;

/// How many errors are looked for in one function.
const MOST_ERRORS: usize = 20;

/// What one thread uses again for each function.
#[derive(Default)]
pub struct Scratch {
    arena: Bump,
    locals: Locals,
    /// The front end's positions in all the functions that were read.
    pub origins: Vec<(u32, Origin)>,
}

/// An arena that has grown beyond this many bytes is freed.
const KEPT_BYTES: usize = 1 << 20;

impl Scratch {
    fn clear(&mut self) {
        self.locals.clear();
        self.arena.reset();
        if self.arena.allocated_bytes() > KEPT_BYTES {
            self.arena = Bump::new();
        }
    }
}

/// A function that has been read.
pub struct Read {
    pub body: Body,
    pub state: BodyState,
}

/// Reads the body of a function. If it is `auto`, inserts its RC operations, or defers that if `can_defer_rc`.
pub fn read<'t>(
    mut resolver: Resolver<'_, 't>,
    pending: &Pending<'_, 't>,
    can_defer_rc: bool,
    scratch: &mut Scratch,
) -> Result<Read, Vec<Stop>> {
    let as_written = read_as_written(&mut resolver, pending, scratch);
    scratch.clear();
    let ((func, mut body), decls, mut pending_insertion) = (as_written?, &*resolver.decls, None);
    if pending.head.modifiers.auto {
        let stops = |errors: Vec<Diagnostic>| errors.into_iter().map(Stop::Error).collect::<Vec<Stop>>();
        let needs_proof = verify::check_types_and_forms(decls, func, &body).map_err(stops)?;
        let own = &decls.funcs[func].signature;
        let insertion = PendingInsertion::new(decls, own, &mut body).map_err(|error| stops(vec![error]))?;
        if can_defer_rc && !needs_proof {
            pending_insertion = Some(insertion);
        } else {
            insertion.insert_counts(decls, own, &mut body);
        }
    }
    body.shrink_to_fit();
    let state = BodyState::new(&body, pending_insertion);
    Ok(Read { state, body })
}

fn read_as_written<'t>(
    resolver: &mut Resolver<'_, 't>,
    pending: &Pending<'_, 't>,
    Scratch { arena, locals, origins }: &mut Scratch,
) -> Result<(FuncId, Body), Vec<Stop>> {
    let only = |error: Box<Diagnostic>| vec![Stop::Error(*error)];
    let mut params = Vec::with_capacity(pending.head.params.len());
    for &&(name, _) in pending.head.params {
        params.push(Local { value: locals.value(&pending.file.name(name).map_err(only)?), at: name.start });
    }
    let syntax = &parser::body(arena, pending.file.part(pending.body), locals).map_err(only)?;
    let func = pending.func.ok_or_else(Vec::new)?;

    let (body, is_auto) = (std::mem::take(&mut locals.body), pending.head.modifiers.auto);
    let (typed_at, targets, stops) = (vec![UNTYPED; body.values.len()], Vec::new(), Vec::new());
    let mut lowering = Lowering { resolver, func, is_auto, syntax, locals, origins, body, typed_at, targets, stops };
    if let Err(stop) = lowering.lower(&params) {
        lowering.stops.push(*stop);
    }
    if lowering.stops.is_empty() { Ok((func, lowering.body)) } else { Err(lowering.stops) }
}

const UNTYPED: u32 = 0;

/// The block that a label names.
#[derive(Clone, Copy)]
struct Target {
    /// Its index in the text.
    index: u32,
    /// None if the entry cannot reach it.
    block: Option<Block>,
}

pub struct Lowering<'a, 's, 't> {
    pub resolver: &'a mut Resolver<'s, 't>,
    pub func: FuncId,
    pub is_auto: bool,
    pub body: Body,
    pub origins: &'a mut Vec<(u32, Origin)>,
    syntax: &'a syntax::Body<'a>,
    locals: &'a Locals,
    /// Where each named value was given its type.
    typed_at: Vec<u32>,
    /// For each label.
    targets: Vec<Option<Target>>,
    stops: Vec<Stop>,
}

impl<'a> Lowering<'a, '_, '_> {
    fn lower(&mut self, params: &[Local]) -> Lowered<()> {
        self.find_labels()?;
        let order = self.reachable()?;
        let blocks = self.add_blocks(&order);
        for (index, &param) in params.iter().enumerate() {
            let declared = self.resolver.decls.funcs[self.func].signature.params[index];
            self.define(param, declared.ty, declared.is_borrowed() && !self.is_auto)?;
            self.body.blocks[Body::ENTRY].params.push(param.value);
        }
        for &index in &order {
            self.add_params(blocks[index], &self.syntax.blocks[index])?;
        }
        for index in order {
            self.add_insts(blocks[index], &self.syntax.blocks[index])?;
        }
        Ok(())
    }

    fn show_label(&self, label: Label) -> String {
        show_name('^', self.body.name(self.locals.label_names[label.index as usize])).to_string()
    }

    fn find_labels(&mut self) -> Lowered<()> {
        self.targets = vec![None; self.locals.label_names.len()];
        for (label, index) in
            self.syntax.blocks.iter().zip(0..).filter_map(|(block, index)| Some((block.label?, index)))
        {
            if let Some(first) = self.targets[label.index as usize].replace(Target { index, block: None }) {
                let error =
                    error("duplicate-label", label.at, format!("`{}` labels two blocks", self.show_label(label)));
                return Err(error
                    .label(pos(self.syntax.blocks[first.index as usize].at), "it also labels this one")
                    .into());
            }
        }
        if let [(param, _), ..] = self.syntax.blocks[0].params {
            let error = error("entry-block", param.at, "the first block cannot have parameters");
            return Err(error.help("it sees the function's; to loop, begin with a `br` to another block").into());
        }
        Ok(())
    }

    /// The index in the text of the block that an edge goes to.
    fn follow(&self, to: Label) -> Lowered<usize> {
        match self.targets[to.index as usize] {
            Some(Target { index: 0, .. }) => {
                let error = error(
                    "entry-block",
                    to.at,
                    format!("nothing may go to the first block, `{}`", self.show_label(to)),
                );
                Err(error.help("to loop, begin with a `br` to another block").into())
            }
            Some(target) => Ok(target.index as usize),
            None => {
                let name = |label: Label| self.body.name(self.locals.label_names[label.index as usize]);
                let mut error = error("unknown-name", to.at, format!("there is no block `{}`", self.show_label(to)));
                let labels = self.syntax.blocks.iter().filter_map(|block| block.label).map(name);
                error.help = did_you_mean(name(to), labels, |name| show_name('^', name).to_string());
                Err(error.into())
            }
        }
    }

    /// The blocks that the entry reaches, each after a predecessor, and otherwise in the order of the text.
    fn reachable(&self) -> Lowered<Vec<usize>> {
        let mut is_reached = vec![false; self.syntax.blocks.len()];
        let (mut order, mut passed_over) = (Vec::with_capacity(self.syntax.blocks.len()), Vec::new());
        is_reached[0] = true;
        for furthest in 0..self.syntax.blocks.len() {
            let mut next = is_reached[furthest].then_some(furthest);
            while let Some(index) = next {
                order.push(index);
                for edge in self.syntax.edges_of(&self.syntax.blocks[index]) {
                    let to = self.follow(edge.to)?;
                    if !std::mem::replace(&mut is_reached[to], true) && to < furthest {
                        passed_over.push(to);
                    }
                }
                next = passed_over.pop();
            }
        }
        Ok(order)
    }

    /// Adds the reachable blocks in the order of the text. Returns the block for each index in the text.
    fn add_blocks(&mut self, reachable: &[usize]) -> Vec<Block> {
        let mut in_order = reachable.to_vec();
        in_order.sort_unstable();
        let mut blocks = vec![Body::ENTRY; self.syntax.blocks.len()];
        self.body.blocks.reserve_exact(in_order.len());
        for index in in_order {
            let syntax::Block { at, label, .. } = self.syntax.blocks[index];
            let name = label.map(|label| self.locals.label_names[label.index as usize]);
            let pos = if index == 0 { self.resolver.decls.funcs[self.func].pos } else { pos(at) };
            blocks[index] = self.body.add_block(name, pos);
            if let Some(label) = label {
                self.targets[label.index as usize] = Some(Target { index: index as u32, block: Some(blocks[index]) });
            }
        }
        blocks
    }

    fn add_params(&mut self, block: Block, syntax: &syntax::Block<'_>) -> Lowered<()> {
        for (local, param) in syntax.params {
            let Param { ty, passing } = self.resolver.signless_param(param)?;
            if passing == Passing::Elements {
                return fail("extern-only", param.ty.at, "only an extern's parameters may have `*[T]`");
            }
            self.define(*local, ty, passing == Passing::Borrowed)?;
            self.body.blocks[block].params.push(local.value);
        }
        Ok(())
    }

    fn add_insts(&mut self, block: Block, syntax: &syntax::Block<'a>) -> Lowered<()> {
        let Some((term, straight)) = self.syntax.insts_of(syntax).split_last() else { return Ok(()) };
        if block != Body::ENTRY {
            // A label without a position of its own has that of its first instruction.
            self.resolver.pos(syntax.at, syntax.origin.or(straight.first().unwrap_or(term).origin), self.origins)?;
        }
        let mut insts = Vec::with_capacity(straight.len());
        for inst in straight {
            self.inst(insts.push_mut(blank(inst)), inst).or_else(|stop| self.note(stop))?;
        }
        self.body.blocks[block].insts = insts;
        self.add_terminator(block, term, self.syntax.edges_of(syntax)).or_else(|stop| self.note(stop))
    }

    /// Records an error, unless the function has reached the error limit.
    fn note(&mut self, stop: Box<Stop>) -> Lowered<()> {
        if matches!(*stop, Stop::NewType) || self.stops.len() + 1 >= MOST_ERRORS {
            return Err(stop);
        }
        self.stops.push(*stop);
        Ok(())
    }

    fn add_terminator(&mut self, block: Block, last: &syntax::Inst<'_>, syntax: &[syntax::Edge<'_>]) -> Lowered<()> {
        let mut term = blank(last);
        self.inst(&mut term, last)?;
        let (mut edges, mut default) = (Vec::with_capacity(syntax.len()), None);
        for edge in syntax {
            let to = self.targets[edge.to.index as usize].and_then(|target| target.block).unwrap_or(Body::ENTRY);
            let mut lowered = Edge::new(to, []);
            for (index, &arg) in edge.args.iter().enumerate() {
                let BlockData { params, .. } = &self.body.blocks[to];
                lowered.args.push(self.operand(arg, params.get(index).map(|&param| self.body.ty(param)))?);
            }
            match edge.case {
                Some(case) if self.resolver.text.get(case) == "_" => {
                    if default.replace(lowered).is_some() {
                        return fail("repeated-case", case.start, "the case `_` is given twice");
                    }
                    continue;
                }
                Some(case) => lowered.case = Some(self.case(term.op, self.body.ty(term.args[0]), case)?),
                None => {}
            }
            edges.push(lowered);
        }
        edges.extend(default);
        let data = &mut self.body.blocks[block];
        (data.term, data.edges) = (term, edges);
        Ok(())
    }

    fn case(&self, op: Op, subject: Type, case: syntax::Span) -> Lowered<u64> {
        if op == Op::Match {
            self.resolver.variant(subject, case).map(u64::from)
        } else {
            self.resolver.literal(case, subject)
        }
    }

    /// Sets the type of a value.
    #[inline]
    pub fn define(&mut self, local: Local, ty: Type, is_borrowed: bool) -> Lowered<()> {
        let (data, typed_at) = (&mut self.body.values[local.value], &mut self.typed_at[local.value.index()]);
        if *typed_at == UNTYPED {
            (*typed_at, data.ty) = (local.at, ty);
        } else if data.ty != ty {
            return Err(self.retyped(local, ty));
        }
        data.borrowed |= is_borrowed;
        Ok(())
    }

    #[cold]
    fn retyped(&self, local: Local, ty: Type) -> Box<Stop> {
        let (decls, name) = (&self.resolver.decls, self.body.show_value(local.value));
        let error = if self.is_auto {
            error(
                "wrong-type",
                local.at,
                format!("`{name}` is given the type `{}`, but has another", decls.show_type(ty)),
            )
            .help("a name keeps one type throughout its function")
        } else {
            *error("defined-twice", local.at, format!("`{name}` is defined twice"))
        };
        let evidence = format!("here its type is `{}`", decls.show_type(self.body.ty(local.value)));
        error.label(pos(self.typed_at[local.value.index()]), evidence).into()
    }

    /// The type of a value that is being used.
    #[inline]
    pub fn type_of(&self, local: Local) -> Lowered<Type> {
        if self.typed_at[local.value.index()] == UNTYPED {
            return Err(self.undefined(local));
        }
        Ok(self.body.ty(local.value))
    }

    #[cold]
    fn undefined(&self, local: Local) -> Box<Stop> {
        let definitions = || {
            let params = self.syntax.blocks.iter().flat_map(|block| block.params).map(|(param, _)| param);
            params.chain(self.syntax.insts.iter().flat_map(|inst| inst.results))
        };
        let name = self.body.show_value(local.value);
        let Some(definition) = definitions().find(|defined| defined.value == local.value) else {
            let mut error = error("undefined", local.at, format!("`{name}` is used, but never defined"));
            let defined = self.body.params().iter().copied().chain(definitions().map(|defined| defined.value));
            let names = defined.filter_map(|value| self.body.value_name(value));
            let wrong = self.body.value_name(local.value).unwrap_or_default();
            error.help = did_you_mean(wrong, names, |name| show_name('%', name).to_string());
            return error.into();
        };
        if !self.stops.is_empty() {
            return Box::new(Stop::Consequence);
        }
        let (code, defined) = if self.is_auto { ("unassigned", "assigned") } else { ("not-dominated", "defined") };
        let error = error(code, local.at, format!("`{name}` can be used here before it is {defined}"));
        error.label(pos(definition.at), format!("{defined} here")).into()
    }
}

//! Prints one function.

use super::items::braces;
use super::names::Names;
use super::{Printer, commas, string};
use crate::ir::typing::{self, Operand};
use crate::ir::{
    Access, Block, BlockData, Body, Constant, Edge, FuncId, Inst, Linkage, Op, RcMode, Site, Syntax, Type, TypeKind,
    Value,
};
use crate::text::literal;
use cranelift_entity::EntityRef;
use std::fmt::Write;

/// Prints a function whole, or a line at a time for those who show more beside it.
pub struct FunctionPrinter<'p> {
    module: &'p Printer<'p>,
    func: FuncId,
    body: &'p Body,
    values: Names,
    labels: Names,
}

/// How the scalar constants of an instruction are written.
#[derive(Clone, Copy, PartialEq)]
enum Scalars {
    Literal,
    /// With their types where those are not a literal's own, since the instruction would give its literals other ones.
    Typed,
}

impl<'p> FunctionPrinter<'p> {
    pub(super) fn new(module: &'p Printer<'p>, func: FuncId, body: &'p Body) -> FunctionPrinter<'p> {
        let results = |block: &'p BlockData| block.insts.iter().flat_map(|inst| &inst.results);
        let defined = body.blocks.values().flat_map(|block| block.params.iter().chain(results(block)));
        let values = Names::new('%', body.values.len(), defined.map(|&it| (it.index(), body.value_name(it))));
        let labelled = body.blocks.iter().filter(|(block, data)| *block != Body::ENTRY || data.name.is_some());
        let labels = labelled.map(|(block, data)| (block.index(), data.name.map(|name| body.name(name))));
        FunctionPrinter { module, func, body, values, labels: Names::new('^', body.blocks.len(), labels) }
    }

    /// The whole function.
    pub fn all(&self, out: &mut String) {
        self.head(out);
        self.module.origin(out, self.module.decls.funcs[self.func].pos);
        out.push_str(" {\n");
        for (block, data) in &self.body.blocks {
            if self.block_name(block).is_some() {
                self.label(out, block);
                out.push('\n');
            }
            for inst in data.all_insts() {
                out.push_str("  ");
                self.inst(out, inst, &data.edges);
                self.module.origin(out, inst.pos);
                out.push('\n');
            }
        }
        out.push_str("}\n");
    }

    /// `%name`, if the value is defined.
    pub fn value_name(&self, value: Value) -> Option<&str> {
        self.values.get(value.index())
    }

    /// `^name`, unless this is an entry block without one.
    pub fn block_name(&self, block: Block) -> Option<&str> {
        self.labels.get(block.index())
    }

    /// `fn @f(%a: &A) -> B`, with the words before it.
    pub fn head(&self, out: &mut String) {
        let func = &self.module.decls.funcs[self.func];
        let is_auto = self.body.rc_mode == RcMode::Implicit;
        let words = [
            (func.linkage == Linkage::Export, "export "),
            (func.noinline && !func.cold, "noinline "),
            (func.cold, "cold "),
            (is_auto, "auto "),
        ];
        out.extend(words.into_iter().filter_map(|(applies, word)| applies.then_some(word)));
        out.push_str("fn ");
        self.module.func(out, self.func);
        out.push('(');
        commas(out, self.body.params().iter().zip(&func.signature.params), |out, (&value, param)| {
            if param.is_unsigned() {
                self.value(out, value);
                _ = write!(out, ": {}", self.module.decls.show_param(*param));
            } else {
                self.param(out, value, param.is_borrowed());
            }
        });
        out.push(')');
        self.module.results(out, &func.signature);
        let borrow_sources = func.signature.borrow_sources.iter();
        for (index, &source) in borrow_sources.filter_map(|&index| self.body.params().get(index as usize)).enumerate() {
            out.push_str(if index == 0 { " from " } else { ", " });
            self.value(out, source);
        }
    }

    fn param(&self, out: &mut String, value: Value, is_borrowed: bool) {
        self.value(out, value);
        out.push_str(if is_borrowed { ": &" } else { ": " });
        self.module.ty(out, self.body.ty(value));
    }

    /// `^name(%a: A):`
    pub fn label(&self, out: &mut String, block: Block) {
        out.push_str(self.block_name(block).unwrap_or("^entry"));
        let params = &self.body.blocks[block].params;
        if block != Body::ENTRY && !params.is_empty() {
            out.push('(');
            commas(out, params, |out, &param| {
                let data = &self.body.values[param];
                self.param(out, param, self.body.rc_mode == RcMode::Explicit && data.borrowed && data.ty.is_counted());
            });
            out.push(')');
        }
        out.push(':');
    }

    #[inline]
    fn value(&self, out: &mut String, value: Value) {
        match self.value_name(value) {
            Some(name) => out.push_str(name),
            None => _ = write!(out, "%undefined.{}", value.index()),
        }
    }

    #[inline]
    fn operand(&self, out: &mut String, value: Value, scalars: Scalars) {
        let Some(constant) = self.body.constant(value) else { return self.value(out, value) };
        let ty = self.body.ty(value);
        let keeps_type = scalars == Scalars::Literal || literal::natural_type_for(ty) == ty;
        match *constant {
            Constant::Scalar(bits) if keeps_type && literal::has_literal(ty, bits) => {
                literal::write(out, ty, bits);
            }
            _ => self.module.typed(out, ty, constant),
        }
    }

    fn operands(&self, out: &mut String, values: &[Value], scalars: Scalars) {
        commas(out, values, |out, &value| self.operand(out, value, scalars));
    }

    fn arguments(&self, out: &mut String, values: &[Value], scalars: Scalars) {
        out.push('(');
        self.operands(out, values, scalars);
        out.push(')');
    }

    /// Whether literals would be read back with the types that the constants have.
    fn scalars(&self, inst: &Inst) -> Scalars {
        let (body, decls) = (self.body, self.module.decls);
        let read_as = |&arg: &Value| match (body.scalar(arg), body.ty(arg)) {
            (Some(bits), ty) if literal::has_literal(ty, bits) => Operand::Literal(literal::natural_type_for(ty)),
            (_, ty) => Operand::Typed(ty),
        };
        if inst.args.iter().all(|arg| !body.is_constant(*arg) || read_as(arg) == Operand::Literal(body.ty(*arg))) {
            return Scalars::Literal;
        }
        let given: smallvec::SmallVec<Operand, 8> = inst.args.iter().map(read_as).collect();
        let named_type = inst.results.first().map(|&result| body.ty(result));
        match typing::infer(decls, &decls.funcs[self.func].signature, inst.op, named_type, &given) {
            Ok(types) if types.operands.iter().copied().eq(inst.args.iter().map(|&arg| body.ty(arg))) => {
                Scalars::Literal
            }
            _ => Scalars::Typed,
        }
    }

    /// An instruction without its source position. `edges` are those of its block.
    pub fn inst(&self, out: &mut String, inst: &Inst, edges: &[Edge]) {
        if !inst.results.is_empty() {
            commas(out, &inst.results, |out, &result| self.value(out, result));
            out.push_str(" = ");
        }
        if let (Op::Const, &[constant]) = (inst.op, &inst.args[..]) {
            return self.constant(out, constant);
        }
        out.push_str(inst.op.name());
        let (args, cell) = match inst.args.split_last() {
            Some((cell, args)) if inst.op.site() == Some(Site::Reuse) => (args, Some(*cell)),
            _ => (&inst.args[..], None),
        };
        if !(matches!(inst.op, Op::Ret | Op::Collect | Op::CollectIfGrown | Op::NewIdentity) && args.is_empty()) {
            out.push(' ');
        }
        self.after_name(out, inst, args);
        if inst.op.is_terminator() {
            self.edges(out, inst, edges);
        }
        match inst.op {
            Op::Open { eager: true, .. } => out.push_str(" #eager"),
            Op::Closure { lends: true, .. } => out.push_str(" #lends"),
            _ => {}
        }
        if let Some(cell) = cell {
            out.push_str(" #reuse ");
            self.value(out, cell);
        } else if inst.op.site() == Some(Site::Stack) {
            out.push_str(" #stack");
        }
    }

    fn constant(&self, out: &mut String, value: Value) {
        let ty = self.body.ty(value);
        if let Some(Constant::Bytes(bytes)) = self.body.constant(value) {
            out.push_str("string ");
            return string(out, bytes);
        }
        out.push_str("const ");
        if self.body.scalar(value).is_some_and(|bits| literal::has_literal(ty, bits)) {
            self.module.ty(out, ty);
            out.push(' ');
        }
        self.operand(out, value, Scalars::Literal);
    }

    /// The operands, with what the instruction names among them.
    fn after_name(&self, out: &mut String, inst: &Inst, args: &[Value]) {
        let (module, scalars) = (self.module, self.scalars(inst));
        let (first, rest) = args.split_at(args.len().min(1));
        let result = || inst.results.first().map_or(Type::ANY, |&result| self.body.ty(result));
        let subject = || first.first().map_or(Type::ANY, |&subject| self.body.ty(subject));
        let inner =
            |ty| if let TypeKind::Array(it) | TypeKind::Hole(it) = *module.decls.types.kind(ty) { it } else { ty };
        let typed = |out: &mut String, ty| {
            module.ty(out, ty);
            out.push(' ');
            self.operands(out, args, scalars);
        };
        let part = |out: &mut String, variant, field| {
            self.operands(out, first, scalars);
            out.push_str(", ");
            module.part(out, inner(subject()), variant, field);
        };
        let then = |out: &mut String, values: &[Value]| {
            out.push_str(if values.is_empty() { "" } else { ", " });
            self.operands(out, values, scalars);
        };
        match inst.op {
            Op::Make { variant, .. } | Op::View { variant } => {
                module.ty(out, result());
                out.push('.');
                module.part(out, result(), variant, None);
                if !args.is_empty() {
                    self.arguments(out, args, scalars);
                }
            }
            Op::Field { variant, field } | Op::With { variant, field } => {
                part(out, variant, Some(field));
                then(out, rest);
            }
            Op::Unpack { variant } | Op::Open { variant, .. } => part(out, variant, None),
            Op::Extend { variant, field, .. } => {
                part(out, variant, Some(field));
                self.arguments(out, rest, scalars);
            }
            Op::Hole => module.ty(out, inner(result())),
            Op::New { .. } | Op::Array { .. } => {
                module.ty(out, inner(result()));
                self.arguments(out, args, scalars);
            }
            op if let Some(Access { place, .. }) = op.access() => {
                let object = inst.object(module.decls);
                if let Some(object) = object {
                    self.operand(out, object, scalars);
                    out.push_str(", ");
                }
                module.place(out, place, object.map(|object| self.body.ty(object)));
                then(out, if object.is_some() { rest } else { args });
            }
            Op::Closure { func, .. } | Op::Call(func) | Op::Become(func) => {
                module.func(out, func);
                self.arguments(out, args, scalars);
            }
            Op::CallClosure | Op::BecomeClosure | Op::CallPointer(_) => {
                if let Op::CallPointer(signature) = inst.op {
                    _ = write!(out, "extern {} ", module.decls.show_type(signature));
                }
                self.operands(out, first, scalars);
                self.arguments(out, rest, scalars);
            }
            Op::Is(tested) => typed(out, tested),
            op if op.semantics().syntax == Syntax::Typed => typed(out, result()),
            Op::AddressOfFunc(func) => module.func(out, func),
            Op::AddressOfGlobal(global) => module.place(out, module.decls.globals[global].place, None),
            Op::StackBytes { size, align } => _ = write!(out, "{size}, {align}"),
            Op::Print | Op::Trap => commas(out, args, |out, &arg| match self.body.constant(arg) {
                Some(Constant::Bytes(bytes)) => string(out, bytes),
                _ => self.operand(out, arg, scalars),
            }),
            // The instruction has no immediate to print.
            _ => self.operands(out, args, scalars),
        }
    }

    fn edges(&self, out: &mut String, term: &Inst, edges: &[Edge]) {
        if let Op::Switch | Op::Match = term.op {
            return braces(out, edges, |out, edge| {
                self.case(out, term, edge);
                out.push_str(": ");
                self.edge(out, edge);
            });
        }
        for edge in edges {
            out.push_str(if matches!(term.op, Op::Br) { "" } else { ", " });
            self.edge(out, edge);
        }
    }

    /// When a terminator takes one of its edges: a case, `true`, `alive` and so on, or nothing for a `br`.
    pub fn edge_name(&self, term: &Inst, index: usize, edge: &Edge) -> String {
        let mut name = String::new();
        match term.op {
            Op::If => name.push_str(if index == 0 { "true" } else { "false" }),
            Op::Upgrade => name.push_str(if index == 0 { "alive" } else { "dead" }),
            Op::Switch | Op::Match => self.case(&mut name, term, edge),
            _ => {}
        }
        name
    }

    fn case(&self, out: &mut String, term: &Inst, edge: &Edge) {
        let subject = term.args.first().map_or(Type::I64, |&subject| self.body.ty(subject));
        match edge.case {
            None => out.push('_'),
            Some(variant) if matches!(term.op, Op::Match) => self.module.part(out, subject, variant as u32, None),
            Some(bits) => literal::write(out, subject, bits),
        }
    }

    fn edge(&self, out: &mut String, edge: &Edge) {
        out.push_str(self.block_name(edge.to).unwrap_or("^undefined"));
        if !edge.args.is_empty() {
            self.arguments(out, &edge.args, Scalars::Literal);
        }
    }
}

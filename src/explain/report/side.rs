//! One function, before or after optimization, as printed lines.

use crate::analysis::Cfg;
use crate::explain::messages::get_source_op_name;
use crate::explain::profile::line_name;
use crate::ir::{Block, Body, FuncId, Inst, Module, Op, Pos, ProgramPoint, Value};
use crate::text::{FunctionPrinter, Printer};
use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use serde_json::{Value as Json, json};

pub struct Line<'m> {
    pub text: String,
    pub pos: Pos,
    /// `None` for the function's head and for a label.
    pub inst: Option<&'m Inst>,
}

pub struct Side<'m> {
    module: &'m Module,
    pub body: &'m Body,
    printer: FunctionPrinter<'m>,
    /// The head, which stands for the entry block's label, comes first.
    pub lines: Vec<Line<'m>>,
    /// The index of the first line of each block.
    block_starts: Vec<usize>,
    lines_by_pos: FxHashMap<Pos, usize>,
}

impl<'m> Side<'m> {
    /// Returns `None` if `func` has no body in `module`.
    pub fn new(module: &'m Module, printer: &'m Printer<'m>, func: FuncId) -> Option<Side<'m>> {
        let body = module.bodies.get(func).filter(|body| !body.blocks.is_empty())?;
        let (lines, block_starts, lines_by_pos) = Default::default();
        let mut side = Side { module, body, printer: printer.function(func, body), lines, block_starts, lines_by_pos };
        body.blocks.keys().for_each(|block| side.add_block(block));

        // An inserted RC operation has the position of its neighbour, so it counts only if no other line has that.
        let (rc_lines, other_lines): (Vec<_>, Vec<_>) =
            (0..side.lines.len()).rev().partition(|&index| side.is_copy_or_destroy(index));
        side.lines_by_pos =
            rc_lines.into_iter().chain(other_lines).map(|index| (side.lines[index].pos, index)).collect();
        side.lines_by_pos.insert(module.decls.funcs[func].pos, 0);
        side.lines_by_pos.remove(&Pos::default());
        Some(side)
    }

    fn add_block(&mut self, block: Block) {
        let (data, mut text) = (&self.body.blocks[block], String::new());
        self.block_starts.push(self.lines.len());
        if block == Body::ENTRY {
            self.printer.head(&mut text);
        } else {
            self.printer.label(&mut text, block);
        }
        self.lines.push(Line { text, pos: data.pos, inst: None });
        for inst in data.all_insts() {
            let mut text = String::new();
            self.printer.inst(&mut text, inst, &data.edges);
            self.lines.push(Line { text, pos: inst.pos, inst: Some(inst) });
        }
    }

    /// Returns whether the line at `index` is a `copy` or a `destroy` of a counted value.
    pub fn is_copy_or_destroy(&self, index: usize) -> bool {
        let inst = self.lines[index].inst;
        inst.is_some_and(|inst| matches!(inst.op, Op::Copy | Op::Destroy) && self.body.is_tracked(inst.args[0]))
    }

    /// Returns the position and the operation of the source line from which the line at `index` is derived.
    pub fn get_source_key(&self, index: usize) -> (Pos, &'static str) {
        match self.lines[index] {
            _ if index == 0 => (Pos::default(), "fn"),
            Line { pos, inst, .. } => (pos, inst.map_or("^", |inst| get_source_op_name(inst.op))),
        }
    }

    /// Returns the index of the first line at `pos`.
    pub fn find_line(&self, pos: Pos) -> Option<usize> {
        self.lines_by_pos.get(&pos).copied()
    }

    /// Returns the index of the line of the instruction at `point`.
    pub fn get_line_index(&self, point: ProgramPoint) -> usize {
        self.block_starts[point.block.index()] + 1 + point.index()
    }

    /// Returns the printed name of `value`, with its `%`.
    pub fn get_value_name(&self, value: Value) -> Option<&str> {
        self.printer.value_name(value)
    }

    /// Returns a pair for each borrowed value and each of its borrow sources.
    fn collect_loans(&self) -> Json {
        let body = self.body;
        let of_results = |inst: &'m Inst| {
            let borrow_sources = inst.borrow_sources(&self.module.decls);
            let sources = inst.args.iter().filter(move |arg| borrow_sources.contains(arg));
            sources.flat_map(|source| inst.results.iter().map(move |result| (result, source)))
        };
        let edges = body.blocks.values().flat_map(|block| &block.edges);
        let of_params = edges.flat_map(|edge| body.blocks[edge.to].params.iter().zip(&edge.args));
        let loans = body.all_insts().flat_map(of_results).chain(of_params);
        loans
            .filter(|&(&value, &source)| body.is_tracked(value) && !body.is_owned(value) && body.is_tracked(source))
            .filter_map(|(&value, &source)| Some(json!([self.get_value_name(value)?, self.get_value_name(source)?])))
            .collect()
    }

    /// Returns the `Side` of `data.js`.
    pub fn to_json(&self) -> Json {
        let (mut locations, mut location_indices, mut lines) = (Vec::new(), FxHashMap::default(), Vec::new());
        for (index, line) in self.lines.iter().enumerate() {
            let location = line_name(&self.module.decls.sources, line.pos);
            let location_index = *location_indices.entry(location).or_insert_with_key(|location| {
                locations.push(location.clone());
                locations.len() - 1
            });
            let kind = match line.inst {
                Some(_) => "code",
                None if index == 0 => "head",
                None => "label",
            };
            lines.push(json!([line.text, kind, location_index]));
        }
        let cfg = Cfg::new(self.body);
        let blocks = self.body.blocks.iter().zip(&self.block_starts).map(|((block, data), start)| {
            let edges = data.edges.iter().enumerate();
            let edges =
                edges.map(|(index, edge)| json!([edge.to.as_u32(), self.printer.edge_name(&data.term, index, edge)]));
            json!([self.printer.block_name(block).unwrap_or("entry"), start, cfg.rank(block), edges.collect::<Json>()])
        });
        let blocks: Json = blocks.collect();
        json!({ "lines": lines, "locations": locations, "blocks": blocks, "loans": self.collect_loans() })
    }
}

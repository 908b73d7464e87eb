//! A function's control-flow graph and dataflow facts, for Graphviz.

use super::Selection;
use crate::analysis::{Cfg, Dominators, Effects, IdSet, Liveness};
use crate::ir::{Block, Body, Decls, FuncId, Inst, Module, Op, Place, Traits, Value};
use crate::text::{FunctionPrinter, Printer};
use std::fmt::Write;

/// How many members of a set are named.
const MAX_LISTED_MEMBERS: usize = 16;

const TRAITS: [(Traits, &str); 5] = [
    (Traits::EVENT, "has events"),
    (Traits::TRAPS, "may trap"),
    (Traits::ALLOCATES, "may allocate"),
    (Traits::RELEASES, "may release something noticeable"),
    (Traits::LOOPS, "may loop"),
];

/// One graph, with a cluster for each selected function.
///
/// A function shows its effects. A block shows its immediate dominator and the counted values that are live at its
/// start and end. A borrowed value shows its borrow sources.
pub fn dot(module: &Module, selection: &Selection) -> String {
    let (decls, effects, printer) = (&module.decls, Effects::new(module), Printer::new(&module.decls));
    let mut out = String::from("digraph {\n  graph [fontname=monospace, labeljust=l]\n");
    out.push_str("  node [shape=box, fontname=monospace]\n  edge [fontname=monospace]\n");
    for (func, body) in module.defined().filter(|&(func, _)| selection.contains(decls, func)) {
        let cfg = Cfg::new(body);
        let (dominators, liveness) = (Dominators::new(body, &cfg), Liveness::new(body, &cfg));
        let graph = Graph { decls, func, body, printer: printer.function(func, body), dominators, liveness };
        _ = writeln!(out, "  subgraph cluster_{} {{\n    label={}", func.as_u32(), label(graph.heading(&effects)));
        body.blocks.keys().for_each(|block| graph.block(&mut out, block));
        out.push_str("  }\n");
    }
    out + "}\n"
}

/// Lines as one left-justified string, in which nothing is taken for an escape or an entity.
fn label(lines: Vec<String>) -> String {
    let escape = |line: &String| line.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;") + "\\l";
    format!("\"{}\"", lines.iter().map(escape).collect::<String>())
}

fn format_list(mut names: impl Iterator<Item = String>) -> String {
    let shown: Vec<String> = names.by_ref().take(MAX_LISTED_MEMBERS).collect();
    let more = if names.next().is_some() { " ..." } else { "" };
    if shown.is_empty() { "none".to_owned() } else { shown.join(" ") + more }
}

struct Graph<'m> {
    decls: &'m Decls,
    func: FuncId,
    body: &'m Body,
    printer: FunctionPrinter<'m>,
    dominators: Dominators,
    liveness: Liveness,
}

impl Graph<'_> {
    fn heading(&self, effects: &Effects) -> Vec<String> {
        let (summary, mut head) = (effects.of_func(self.func), String::new());
        self.printer.head(&mut head);
        let places = |set: &IdSet<Place>| format_list(set.iter().map(|place| self.decls.show_place(place).to_string()));
        let mut lines = vec![
            head,
            format!("// reads: {}", places(&summary.reads)),
            format!("// writes: {}", places(&summary.writes)),
        ];
        let traits: Vec<_> =
            TRAITS.iter().filter(|(traits, _)| summary.traits.intersects(*traits)).map(|(_, name)| *name).collect();
        lines.extend((!traits.is_empty()).then(|| format!("// {}", traits.join(", "))));
        lines
    }

    fn values(&self, values: impl Iterator<Item = Value>) -> String {
        format_list(values.filter_map(|value| self.printer.value_name(value).map(str::to_owned)))
    }

    fn block(&self, out: &mut String, block: Block) {
        let (data, mut first) = (&self.body.blocks[block], String::new());
        self.printer.label(&mut first, block);
        if let Some(parent) = self.dominators.parent(block) {
            _ = write!(first, "  // dominated by {}", self.printer.block_name(parent).unwrap_or("the entry"));
        }
        let mut lines = vec![first, format!("  // live: {}", self.values(self.liveness.at_start(block).iter()))];
        lines.extend(data.all_insts().map(|inst| self.line(block, inst)));
        if !data.edges.is_empty() {
            lines.push(format!("  // live: {}", self.values(self.liveness.at_end(block).iter())));
        }
        let node = |block: Block| format!("f{}b{}", self.func.as_u32(), block.as_u32());
        _ = writeln!(out, "    {} [label={}]", node(block), label(lines));
        for (index, edge) in data.edges.iter().enumerate() {
            let case = self.printer.edge_name(&data.term, index, edge);
            let attributes = if case.is_empty() { case } else { format!(" [label={}]", label(vec![case])) };
            _ = writeln!(out, "    {} -> {}{attributes}", node(block), node(edge.to));
        }
    }

    fn line(&self, block: Block, inst: &Inst) -> String {
        let mut line = String::from("  ");
        self.printer.inst(&mut line, inst, &self.body.blocks[block].edges);
        if inst.results.iter().any(|&result| self.body.is_tracked(result) && !self.body.is_owned(result)) {
            let sources = inst.borrow_sources(self.decls);
            let borrow_sources = sources.iter().copied().filter(|&source| self.body.is_tracked(source));
            let borrow_sources = match inst.op {
                Op::Borrow(place) if inst.args.is_empty() => self.decls.show_place(place).to_string(),
                _ => self.values(borrow_sources),
            };
            _ = write!(line, "  // lent by {borrow_sources}");
        }
        line
    }
}

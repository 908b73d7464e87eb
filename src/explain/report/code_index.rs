//! Finds the code of each source function in the module before and after optimization.

use super::side::Side;
use crate::ir::{FuncId, Module, Pos, RemarkKind};
use crate::text::Printer;
use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value as Json, json};
use std::cell::OnceCell;

/// The indices of the two sides, here and in the page.
pub const BEFORE: usize = 0;
pub const AFTER: usize = 1;

/// A line of one side of a function.
#[derive(Clone, Copy)]
pub struct LineRef {
    pub func: FuncId,
    pub side: usize,
    pub line: usize,
}

pub struct CodeIndex<'m> {
    pub modules: [&'m Module; 2],
    printers: &'m [Printer<'m>; 2],
    /// The two sides of each function, which are printed on first use.
    sides: Vec<[OnceCell<Option<Side<'m>>>; 2]>,
    /// The source function that contains each position, or `None` if several do.
    owners: FxHashMap<Pos, Option<FuncId>>,
    /// For each source function, the functions that it is inlined into, each with the first position of its code there.
    inlined_into: FxHashMap<FuncId, Vec<(FuncId, Pos)>>,
    versions: FxHashMap<FuncId, Vec<FuncId>>,
}

impl<'m> CodeIndex<'m> {
    pub fn new(modules: [&'m Module; 2], printers: &'m [Printer<'m>; 2]) -> CodeIndex<'m> {
        let [before, after] = modules;
        let sides = after.decls.funcs.keys().map(|_| Default::default()).collect();
        let (owners, inlined_into, versions) = Default::default();
        let mut index = CodeIndex { modules, printers, sides, owners, inlined_into, versions };
        for (func, body) in before.defined() {
            let positions = body.all_insts().map(|inst| inst.pos).chain(body.blocks.values().map(|block| block.pos));
            for pos in positions.chain([before.decls.funcs[func].pos]) {
                let owner = index.owners.entry(pos).or_insert(Some(func));
                if *owner != Some(func) {
                    *owner = None;
                }
            }
        }
        index.owners.remove(&Pos::default());

        for (func, body) in after.defined() {
            let source = after.decls.get_source_function(func);
            if source != func {
                index.versions.entry(source).or_default().push(func);
            }
            let instructions = body.all_insts().filter_map(|inst| Some(((*index.owners.get(&inst.pos)?)?, inst.pos)));
            // Inlining may leave no instruction of the callee.
            let calls = body.remarks.iter().filter_map(|remark| match remark.kind {
                RemarkKind::Inlined(callee) => Some((after.decls.get_source_function(callee), remark.pos)),
                _ => None,
            });
            let mut visited = FxHashSet::from_iter([source]);
            for (callee, pos) in instructions.chain(calls) {
                if visited.insert(callee) {
                    index.inlined_into.entry(callee).or_default().push((func, pos));
                }
            }
        }
        index
    }

    /// Returns one side of `func`. Before optimization, a version has the code of its source function.
    pub fn get_side(&self, func: FuncId, side: usize) -> Option<&Side<'m>> {
        let func = if side == BEFORE { self.modules[AFTER].decls.get_source_function(func) } else { func };
        let cell = &self.sides.get(func.index())?[side];
        cell.get_or_init(|| Side::new(self.modules[side], &self.printers[side], func)).as_ref()
    }

    pub fn get_name(&self, func: FuncId) -> &'m str {
        &self.modules[AFTER].decls.funcs[func].name
    }

    /// Returns the source function that contains `pos`.
    pub fn find_owner(&self, pos: Pos) -> Option<FuncId> {
        *self.owners.get(&pos)?
    }

    pub fn get_inlined_copies(&self, source: FuncId) -> &[(FuncId, Pos)] {
        self.inlined_into.get(&source).map_or(&[], Vec::as_slice)
    }

    pub fn get_versions(&self, source: FuncId) -> &[FuncId] {
        self.versions.get(&source).map_or(&[], Vec::as_slice)
    }

    /// Returns the line of `func` at `pos`: after optimization if it is left, and otherwise before.
    pub fn find_line_in(&self, func: FuncId, pos: Pos) -> Option<LineRef> {
        let find_on_side = |side| Some(LineRef { func, side, line: self.get_side(func, side)?.find_line(pos)? });
        find_on_side(AFTER).or_else(|| find_on_side(BEFORE))
    }

    /// Returns the line at `pos` in the source function that contains it.
    pub fn find_line(&self, pos: Pos) -> Option<LineRef> {
        self.find_line_in(self.find_owner(pos)?, pos)
    }

    /// Returns the `LineRef` of `data.js`.
    pub fn format_line_ref(&self, LineRef { func, side, line }: LineRef) -> Json {
        json!({ "function": self.get_name(func), "side": side, "line": line })
    }
}

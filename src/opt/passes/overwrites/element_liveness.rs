//! The liveness of one element of an array: whether every path replaces it before the array has any other use.
//!
//! The search descends into callees that receive both the array and the index. It also shows that a `set` at its start
//! copies the array only if the later one would: no other reference to the array can be released in between.

use super::Facts;
use super::body_index::BodyIndex;
use super::origins::MAX_CALL_DEPTH;
use crate::analysis::IdSet;
use crate::ir::{Body, FuncId, Inst, Op, ProgramPoint, RcMode, Type, Value};
use rustc_hash::FxHashMap;

/// The searches in a module may visit `BASE_FUEL` instructions, plus `FUEL_PER_INSTRUCTION` for each instruction of the
/// functions in which they start.
const BASE_FUEL: usize = 200_000;
const FUEL_PER_INSTRUCTION: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Element {
    pub array: Value,
    pub index: Value,
}

impl Element {
    pub fn has_index(self, body: &Body, index: Value) -> bool {
        index == self.index || body.is_constant(index) && body.constant(index) == body.constant(self.index)
    }
}

pub struct ElementLiveness<'a> {
    facts: Facts<'a>,
    /// Whether each function overwrites the element that two of its parameters select.
    callee_summaries: FxHashMap<(FuncId, Element), bool>,
    fuel: usize,
    depth: usize,
}

impl<'a> ElementLiveness<'a> {
    pub fn new(facts: Facts<'a>) -> ElementLiveness<'a> {
        ElementLiveness { facts, callee_summaries: FxHashMap::default(), fuel: BASE_FUEL, depth: 0 }
    }

    pub fn add_fuel_for(&mut self, body: &Body) {
        self.fuel += FUEL_PER_INSTRUCTION * body.size();
    }

    fn consume_fuel(&mut self, amount: usize) -> Option<()> {
        let remaining = self.fuel.checked_sub(amount);
        self.fuel = remaining.unwrap_or(0);
        remaining.map(|_| ())
    }

    /// Returns whether `element` is overwritten unread on some path from `start` of `func`, and on each one that returns.
    /// With `first_edge`, only the paths that leave the block of `start` by the edge at that index count.
    pub fn is_overwritten(
        &mut self,
        func: FuncId,
        index: &BodyIndex,
        start: ProgramPoint,
        first_edge: Option<usize>,
        element: Element,
    ) -> bool {
        self.find_overwrites(index, start, first_edge, element)
            .and_then(|overwrites| self.check_other_references(func, index, start, element.array, &overwrites))
            .is_some()
    }

    /// Returns the first overwrite of `element` on each path, if there is any and nothing else uses the array before.
    fn find_overwrites(
        &mut self,
        index: &BodyIndex,
        start: ProgramPoint,
        first_edge: Option<usize>,
        element: Element,
    ) -> Option<Vec<ProgramPoint>> {
        let body = index.body;
        let defining_blocks = [element.array, element.index].map(|value| index.use_def().get_first_point(value).block);
        let (mut overwrites, mut worklist, mut entered_blocks) = (Vec::new(), vec![start], IdSet::new());
        'blocks: while let Some(first_point) = worklist.pop() {
            let data = &body.blocks[first_point.block];
            for inst_index in first_point.index()..=data.insts.len() {
                self.consume_fuel(1)?;
                let point = ProgramPoint::new(first_point.block, inst_index);
                let inst = body.inst_at(point);
                if inst.op != Op::Len && inst.args.contains(&element.array) {
                    self.check_overwrite(body, inst, element)?;
                    if index.is_live_at(element.array, point.next()) {
                        return None;
                    }
                    overwrites.push(point);
                    continue 'blocks;
                }
                if inst.op.returns() {
                    return None;
                }
                self.check_writes(body, inst, body.ty(element.array))?;
            }
            for (edge_index, edge) in data.edges.iter().enumerate() {
                self.consume_fuel(1)?;
                if first_point == start && first_edge.is_some_and(|first_edge| first_edge != edge_index) {
                    continue;
                }
                if edge.args.contains(&element.array) || edge.to == start.block || defining_blocks.contains(&edge.to) {
                    return None;
                }
                if entered_blocks.insert(edge.to) {
                    worklist.push(ProgramPoint::at_start(edge.to));
                }
            }
        }
        (!overwrites.is_empty()).then_some(overwrites)
    }

    /// Checks that `inst` uses the array of `element` only to overwrite `element`.
    fn check_overwrite(&mut self, body: &Body, inst: &Inst, element: Element) -> Option<()> {
        let array_index = inst.args.iter().position(|&arg| arg == element.array)?;
        if inst.args[array_index + 1..].contains(&element.array) {
            return None;
        }
        if inst.op == Op::Set {
            return (array_index == 0 && element.has_index(body, inst.args[1])).then_some(());
        }
        let callee = inst.op.callee()?;
        let params = self.facts.module.bodies[callee].params();
        let array = *params.get(array_index)?;
        let mut index_params = inst.args.iter().zip(params).filter(|&(&arg, _)| element.has_index(body, arg));
        index_params.any(|(_, &index)| self.does_callee_overwrite(callee, Element { array, index })).then_some(())
    }

    fn does_callee_overwrite(&mut self, callee: FuncId, element: Element) -> bool {
        if let Some(&overwrites) = self.callee_summaries.get(&(callee, element)) {
            return overwrites;
        }
        let body = &self.facts.module.bodies[callee];
        if self.depth == MAX_CALL_DEPTH
            || body.rc_mode != RcMode::Implicit
            || self.consume_fuel(body.values.len()).is_none()
        {
            return false;
        }
        // A recursive call finds this entry.
        self.callee_summaries.insert((callee, element), false);
        self.depth += 1;
        let entry = ProgramPoint::at_start(Body::ENTRY);
        let overwrites = self.find_overwrites(&BodyIndex::new(body), entry, None, element).is_some();
        self.depth -= 1;
        self.callee_summaries.insert((callee, element), overwrites);
        overwrites
    }

    /// Checks that `inst` writes no place that may reference an array of `array_type`.
    fn check_writes(&mut self, body: &Body, inst: &Inst, array_type: Type) -> Option<()> {
        let facts = self.facts;
        let inst_effects = facts.effects.of_inst(facts.decls, body, inst);
        let written = inst_effects.access.filter(|access| access.writes).map(|access| access.place);
        for place in written.into_iter().chain(inst_effects.summaries().flat_map(|summary| summary.writes.iter())) {
            self.consume_fuel(1)?;
            if facts.may_contain(facts.decls.place_type(place), array_type) {
                return None;
            }
        }
        Some(())
    }

    /// Checks that each other value that may reference `array` at `start` is still live after all `overwrites`.
    fn check_other_references(
        &mut self,
        func: FuncId,
        index: &BodyIndex,
        start: ProgramPoint,
        array: Value,
        overwrites: &[ProgramPoint],
    ) -> Option<()> {
        let (body, data) = (index.body, &index.body.blocks[start.block]);
        let later_operands = data.insts[start.index()..].iter().chain([&data.term]).flat_map(|inst| &inst.args);
        for value in index.liveness().at_end(start.block).iter().chain(later_operands.copied()) {
            self.consume_fuel(1)?;
            if value != array
                && body.is_tracked(value)
                && index.is_defined_at(value, start)
                && !index.is_borrowed_param(self.facts.decls, func, value)
                && self.facts.may_contain(body.ty(value), body.ty(array))
            {
                self.consume_fuel(overwrites.len())?;
                if !overwrites.iter().all(|overwrite| index.is_live_at(value, overwrite.next())) {
                    return None;
                }
            }
        }
        Some(())
    }
}

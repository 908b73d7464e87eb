//! Finds the location that a call's argument can be stored back in, on the edges after the call where it is live.

use super::Facts;
use super::access_path::{AccessPath, Root};
use super::body_index::BodyIndex;
use super::liveness::LocationLiveness;
use super::origins::MAX_CALL_DEPTH;
use crate::analysis::{
    BodySummary, Definition, IdSet, InstKindSet, get_implicitly_shared_types, may_run_on_several_threads,
};
use crate::ir::{FuncId, Inst, Op, ProgramPoint, Value};
use rustc_hash::FxHashMap;
use std::cell::OnceCell;

/// The maximum number of instructions between the read of a location and the test of the call's result.
const MAX_AVAILABILITY_STEPS: usize = 256;

pub struct RestoredLocationFinder<'a> {
    facts: Facts<'a>,
    pub liveness: LocationLiveness<'a>,
    /// The location whose value each function returns, relative to its parameters.
    getter_locations: FxHashMap<FuncId, Option<AccessPath>>,
    /// Whether another thread may access a global, and whether it may access a field.
    concurrency: OnceCell<(bool, bool)>,
    depth: usize,
}

impl<'a> RestoredLocationFinder<'a> {
    pub fn new(facts: Facts<'a>) -> RestoredLocationFinder<'a> {
        let (getter_locations, concurrency) = Default::default();
        RestoredLocationFinder {
            facts,
            liveness: LocationLiveness::new(facts),
            getter_locations,
            concurrency,
            depth: 0,
        }
    }

    /// Returns the location that holds `value` throughout the call at `point`, and whether it is live on each edge that
    /// follows, if storing `value` back on those edges is legal and makes the location dead at the call.
    pub fn find_restored_location(
        &mut self,
        func: FuncId,
        index: &BodyIndex,
        point: ProgramPoint,
        value: Value,
    ) -> Option<(AccessPath, Vec<bool>)> {
        let Facts { decls, effects, .. } = self.facts;
        let body = index.body;
        let Definition::Result(read_point) = index.use_def().get_definition(value) else { return None };
        let location = self.find_read_location(body.inst_at(read_point))?;
        let (place, _) = location.split_last()?;
        let end = ProgramPoint::at_terminator(body, point.block);
        if !effects.of_func(func).writes.contains(place)
            || self.may_race(&location)
            || !self.is_unwritten_between(index, read_point, end, &location)
            || !location.is_accessible_at(self.facts, func, index, end)
            || !self.liveness.is_initialized_at(index, end, &location)
        {
            return None;
        }
        let (mut is_live, mut has_overwrite) = (Vec::new(), false);
        for edge in &body.blocks[point.block].edges {
            let start = ProgramPoint::at_start(edge.to);
            let is_root_redefined = matches!(location.root, Root::Object(object)
                if !index.is_defined_at(object, start) || index.use_def().get_first_point(object).block == edge.to);
            let unread =
                if is_root_redefined { None } else { self.liveness.search_paths(func, index, start, &location).ok() };
            let dead = unread.filter(|unread| unread.escape.is_none());
            has_overwrite |= dead.as_ref().is_some_and(|dead| dead.is_overwritten_on_some_path);
            is_live.push(dead.is_none());
        }
        let is_global_read =
            decls.global_at(place).is_some() && effects.of_inst(decls, body, body.inst_at(point)).may_access(place);
        (has_overwrite && is_live.contains(&true) && !is_global_read).then_some((location, is_live))
    }

    /// Returns the location whose value is the result of `inst`: a `load`, or a call of a getter.
    fn find_read_location(&mut self, inst: &Inst) -> Option<AccessPath> {
        match inst.op {
            Op::Load(_) => AccessPath::from_access(self.facts.decls, inst),
            Op::Call(callee) | Op::Become(callee) => {
                self.find_getter_location(callee)?.to_caller_relative(&self.facts.module.bodies[callee], &inst.args)
            }
            _ => None,
        }
    }

    /// Returns the location that `func` does not write, and whose value it returns on every path.
    fn find_getter_location(&mut self, func: FuncId) -> Option<AccessPath> {
        if let Some(location) = self.getter_locations.get(&func) {
            return location.clone();
        }
        let (decls, body) = (self.facts.decls, &self.facts.module.bodies[func]);
        let summary = self.facts.effects.of_func(func);
        if self.depth == MAX_CALL_DEPTH || decls.funcs[func].signature.results.len() != 1 || summary.reads.is_empty() {
            return None;
        }
        // A recursive call finds this entry.
        self.getter_locations.insert(func, None);
        let index = BodyIndex::new(body);
        self.depth += 1;
        let exits = body.blocks.values().map(|block| &block.term).filter(|term| term.op.returns());
        let mut locations = exits.map(|exit| {
            let read = if exit.op == Op::Ret { index.use_def().get_defining_inst(exit.args[0])? } else { exit };
            self.find_read_location(read)?.expand_root(decls, &index, |_, _| true).to_param_relative(&index)
        });
        let first = locations.next().flatten();
        let is_getter =
            first.as_ref().is_some_and(|first| !first.places.iter().any(|&place| summary.writes.contains(place)))
                && locations.all(|location| location == first);
        self.depth -= 1;
        let location = if is_getter { first } else { None };
        self.getter_locations.insert(func, location.clone());
        location
    }

    /// Returns whether another thread may be reading `location` while this one only reads it.
    fn may_race(&self, location: &AccessPath) -> bool {
        let Facts { module, decls, context, .. } = self.facts;
        let (are_globals_shared, are_fields_shared) = *self.concurrency.get_or_init(|| {
            let summaries = context.body_summaries(module);
            let is_threaded = may_run_on_several_threads(decls, summaries.values().flat_map(BodySummary::entries));
            let has_shared_object = summaries.values().any(|summary| summary.has_any(InstKindSet::SHARE))
                || get_implicitly_shared_types(decls).next().is_some();
            (is_threaded, is_threaded && has_shared_object)
        });
        if location.root == Root::Global { are_globals_shared } else { are_fields_shared }
    }

    /// Returns whether nothing may write a place of `location` after the instruction at `first` and before `end`, which
    /// it dominates.
    fn is_unwritten_between(
        &self,
        index: &BodyIndex,
        first: ProgramPoint,
        end: ProgramPoint,
        location: &AccessPath,
    ) -> bool {
        let Facts { decls, effects, .. } = self.facts;
        let (mut worklist, mut visited) = (vec![end], IdSet::new());
        let mut step_count = 0;
        while let Some(end) = worklist.pop() {
            let first_index = if end.block == first.block { first.index() + 1 } else { 0 };
            let insts = &index.body.blocks[end.block].insts[first_index..end.index()];
            let preds = if end.block == first.block { &[] } else { index.cfg().preds(end.block) };
            step_count += insts.len() + preds.len();
            let may_write = |inst: &Inst| {
                let inst_effects = effects.of_inst(decls, index.body, inst);
                location.places.iter().any(|&place| inst_effects.may_write(place))
            };
            if step_count > MAX_AVAILABILITY_STEPS || insts.iter().any(may_write) {
                return false;
            }
            for edge in preds {
                if visited.insert(edge.from) {
                    worklist.push(ProgramPoint::at_terminator(index.body, edge.from));
                }
            }
        }
        true
    }
}

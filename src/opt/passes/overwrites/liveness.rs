//! The liveness of one field or global: whether the value that it holds at a point may be read later.
//!
//! The search follows every path until the location is overwritten, and descends into the callees that access its
//! place. It fails at anything else that may access the place: a deinit, a closure, an initializer, C, or `share`. A
//! read of the same field of an object that can be named at the start is recorded as a possible alias instead.

use super::Facts;
use super::access_path::{AccessPath, Root};
use super::body_index::BodyIndex;
use super::origins::MAX_CALL_DEPTH;
use crate::analysis::{CallTarget, IdSet, InstKindSet};
use crate::ir::{Block, Body, FuncId, Inst, Op, Place, ProgramPoint, Reason, Traits};
use rustc_hash::FxHashMap;

/// The searches in a module may visit `BASE_FUEL` instructions, plus `FUEL_PER_INSTRUCTION` for each instruction of the
/// functions in which they start.
const BASE_FUEL: usize = 200_000;
const FUEL_PER_INSTRUCTION: usize = 16;
/// The maximum number of objects that one location's object is compared with at run time.
const MAX_ALIASES: usize = 4;

/// What the paths from a point do with a location, given that none reads it before overwriting it.
#[derive(Clone, Default)]
pub struct UnreadLocation {
    pub is_overwritten_on_some_path: bool,
    /// Why the location is live: a path returns without overwriting it.
    pub escape: Option<Reason>,
    /// The objects whose field is read, and which must therefore differ from the location's object.
    pub aliases: Vec<AccessPath>,
}

/// The state of one search.
struct Search<'s, 'b> {
    func: FuncId,
    index: &'s BodyIndex<'b>,
    start: ProgramPoint,
    location: AccessPath,
    place: Place,
    result: UnreadLocation,
}

pub struct LocationLiveness<'a> {
    facts: Facts<'a>,
    has_share: bool,
    /// What each function does with a location, relative to its parameters. `None` if it may read it.
    callee_summaries: FxHashMap<(FuncId, AccessPath), Option<UnreadLocation>>,
    /// Whether each function accesses a global on every path that returns.
    always_accesses: FxHashMap<(FuncId, Place), bool>,
    fuel: usize,
    depth: usize,
}

impl<'a> LocationLiveness<'a> {
    pub fn new(facts: Facts<'a>) -> LocationLiveness<'a> {
        let summaries = facts.context.body_summaries(facts.module);
        let has_share = summaries.values().any(|summary| summary.has_any(InstKindSet::SHARE));
        let (callee_summaries, always_accesses) = Default::default();
        LocationLiveness { facts, has_share, callee_summaries, always_accesses, fuel: BASE_FUEL, depth: 0 }
    }

    pub fn add_fuel_for(&mut self, body: &Body) {
        self.fuel += FUEL_PER_INSTRUCTION * body.size();
    }

    fn consume_fuel(&mut self) -> Result<(), Reason> {
        self.fuel = self.fuel.checked_sub(1).ok_or(Reason::RegionTooComplex)?;
        Ok(())
    }

    /// Searches the paths from `start` of `func` for the accesses of `location`, whose root is defined at `start`.
    pub fn search_paths(
        &mut self,
        func: FuncId,
        index: &BodyIndex,
        start: ProgramPoint,
        location: &AccessPath,
    ) -> Result<UnreadLocation, Reason> {
        let (place, _) = location.split_last().ok_or(Reason::RegionTooComplex)?;
        let mut search = Search { func, index, start, location: location.clone(), place, result: Default::default() };
        search.location = self.canonicalize(&search, location.clone());
        let mut entered_blocks = IdSet::new();
        let mut worklist = vec![start];
        while let Some(point) = worklist.pop() {
            if self.search_block(&mut search, point)? {
                continue;
            }
            for edge in &index.body.blocks[point.block].edges {
                self.consume_fuel()?;
                if entered_blocks.insert(edge.to) {
                    worklist.push(ProgramPoint::at_start(edge.to));
                }
            }
        }
        // Past its definition in a loop, a value names another object.
        let is_redefined = |path: &AccessPath| {
            matches!(path.root, Root::Object(object)
            if [object, index.strip_casts(object)].iter().any(|&value| {
                let definition = index.use_def().get_first_point(value);
                entered_blocks.contains(definition.block)
            }))
        };
        if is_redefined(location) || is_redefined(&search.location) || search.result.aliases.iter().any(is_redefined) {
            return Err(Reason::RegionTooComplex);
        }
        Ok(search.result)
    }

    /// Expands the root of `path` through each load that gives what its place holds at the start of `search`, provided
    /// that the searched paths do not write that place.
    fn canonicalize(&self, search: &Search, path: AccessPath) -> AccessPath {
        let writes = &self.facts.effects.of_func(search.func).writes;
        path.expand_root(self.facts.decls, search.index, |loaded, place| {
            !writes.contains(place) || !search.index.is_defined_at(loaded, search.start)
        })
    }

    /// Searches the rest of the block from `point`. Returns whether it overwrites the location.
    fn search_block(&mut self, search: &mut Search, point: ProgramPoint) -> Result<bool, Reason> {
        let data = &search.index.body.blocks[point.block];
        for inst in data.insts[point.index()..].iter().chain([&data.term]) {
            self.consume_fuel()?;
            let is_overwrite = self.search_inst(search, inst);
            if is_overwrite.ok_or(Reason::ContainerAccessed(Some(search.place), inst.pos))? {
                return Ok(true);
            }
        }
        if data.term.op.returns() {
            search.result.escape.get_or_insert(Reason::NotReplaced(data.term.pos));
        }
        Ok(false)
    }

    /// Returns whether `inst` overwrites the location or else does not return, or `None` if it may read the location.
    fn search_inst(&mut self, search: &mut Search, inst: &Inst) -> Option<bool> {
        let Facts { decls, effects, .. } = self.facts;
        let inst_effects = effects.of_inst(decls, search.index.body, inst);
        let (place, prefix) = search.location.split_last()?;
        let may_share = self.has_share && inst_effects.traits.contains(Traits::OBSERVES);
        if may_share || prefix.iter().any(|&earlier_place| inst_effects.may_write(earlier_place)) {
            return None;
        }
        if !inst_effects.may_access(place) {
            return Some(false);
        }
        if let Some(callee) = inst.op.callee() {
            return self.search_call(search, callee, inst);
        }
        let mut accessed = self.canonicalize(search, AccessPath::from_access(decls, inst)?);
        if accessed.places.last() != Some(&place) {
            return None;
        }
        let is_same =
            accessed.has_same_root(&search.location, search.index) && accessed.places == search.location.places;
        let is_old_value_unused = || search.index.use_def().get_uses(inst.results[0]).is_empty();
        if matches!(inst.op, Op::Store(_)) || matches!(inst.op, Op::Swap(_)) && is_old_value_unused() {
            search.result.is_overwritten_on_some_path |= is_same;
            return Some(is_same);
        }
        accessed.places.pop();
        self.record_alias(search, accessed)?;
        Some(false)
    }

    fn search_call(&mut self, search: &mut Search, callee: FuncId, call: &Inst) -> Option<bool> {
        let decls = self.facts.decls;
        if !decls.funcs[callee].is_defined() {
            return None;
        }
        let callee_body = &self.facts.module.bodies[callee];
        let location = &search.location;
        let mut relative = match location.root {
            Root::Global => Some(location.clone()),
            Root::Object(_) | Root::Unknown => None,
        };
        for (&arg, &param) in call.args.iter().zip(callee_body.params()) {
            if decls.types.class(search.index.body.ty(arg)).is_none() {
                continue;
            }
            let arg_path = self.canonicalize(search, AccessPath::from_object(arg));
            if arg_path.has_same_root(location, search.index)
                && let Some(rest @ [_, ..]) = location.places.strip_prefix(&arg_path.places[..])
                && relative.as_ref().is_none_or(|best| rest.len() < best.places.len())
            {
                relative = Some(AccessPath { root: Root::Object(param), places: rest.into() });
            }
        }
        let unknown = || AccessPath { root: Root::Unknown, places: [search.place].into_iter().collect() };
        let summary = self.summarize_callee(callee, relative.unwrap_or_else(unknown))?;
        for alias in &summary.aliases {
            let alias = self.canonicalize(search, alias.to_caller_relative(callee_body, &call.args)?);
            self.record_alias(search, alias)?;
        }
        search.result.is_overwritten_on_some_path |= summary.is_overwritten_on_some_path;
        Some(summary.escape.is_none())
    }

    fn summarize_callee(&mut self, callee: FuncId, location: AccessPath) -> Option<UnreadLocation> {
        let key = (callee, location);
        if let Some(summary) = self.callee_summaries.get(&key) {
            return summary.clone();
        }
        if self.depth == MAX_CALL_DEPTH {
            return None;
        }
        let body = &self.facts.module.bodies[callee];
        self.fuel = self.fuel.checked_sub(body.values.len())?;
        // A recursive call finds this entry.
        self.callee_summaries.insert(key.clone(), None);
        let index = BodyIndex::new(body);
        self.depth += 1;
        let result = self.search_paths(callee, &index, ProgramPoint::at_start(Body::ENTRY), &key.1);
        self.depth -= 1;
        let mut summary = result.ok()?;
        summary.aliases = summary.aliases.iter().map(|alias| alias.to_param_relative(&index)).collect::<Option<_>>()?;
        self.callee_summaries.insert(key, Some(summary.clone()));
        Some(summary)
    }

    /// Records that the searched field of `object` is read. Returns `None` if no comparison at the start of `search` can
    /// show that `object` is another than the location's.
    fn record_alias(&self, search: &mut Search, mut object: AccessPath) -> Option<()> {
        let (index, (_, prefix)) = (search.index, search.location.split_last()?);
        let is_global = object.root == Root::Global && object.places.is_empty();
        if is_global || object.has_same_root(&search.location, index) && object.places[..] == *prefix {
            return None;
        }
        if let Root::Object(root) = object.root
            && !index.is_defined_at(root, search.start)
        {
            let root = index.strip_casts(root);
            if !index.is_defined_at(root, search.start) {
                let is_new = matches!(index.use_def().get_defining_inst(root)?.op, Op::New { .. });
                return (is_new && object.places.is_empty()).then_some(());
            }
            object.root = Root::Object(root);
        }
        let writes = &self.facts.effects.of_func(search.func).writes;
        if object.places.iter().any(|&place| writes.contains(place)) {
            return None;
        }
        let aliases = &mut search.result.aliases;
        if !aliases.contains(&object) {
            aliases.push(object);
        }
        (aliases.len() <= MAX_ALIASES).then_some(())
    }

    /// Returns whether an access of `path` at `point` runs no initializer and cannot trap: it starts at no global with
    /// an initializer, or every path to `point` has already accessed that global.
    pub fn is_initialized_at(&mut self, index: &BodyIndex, point: ProgramPoint, path: &AccessPath) -> bool {
        match path.places.first() {
            Some(&place) if self.facts.decls.find_initializer(place).is_some() => {
                self.is_accessed_before(index, vec![(point.block, point.index())], place)
            }
            _ => true,
        }
    }

    /// Returns whether each path to any of `ends` accesses `place`. An end is a block and a number of its instructions.
    fn is_accessed_before(&mut self, index: &BodyIndex, mut ends: Vec<(Block, usize)>, place: Place) -> bool {
        let mut visited = IdSet::new();
        'blocks: while let Some((block, inst_count)) = ends.pop() {
            let data = &index.body.blocks[block];
            for inst_index in (0..inst_count.min(data.insts.len() + 1)).rev() {
                if self.consume_fuel().is_err() {
                    return false;
                }
                if self.does_inst_always_access(index.body.inst_at(ProgramPoint::new(block, inst_index)), place) {
                    continue 'blocks;
                }
            }
            if block == Body::ENTRY {
                return false;
            }
            for edge in index.cfg().preds(block) {
                if visited.insert(edge.from) {
                    ends.push((edge.from, usize::MAX));
                }
            }
        }
        true
    }

    fn does_inst_always_access(&mut self, inst: &Inst, place: Place) -> bool {
        let Some(callee) = inst.op.callee() else {
            return inst.op.access().is_some_and(|access| access.place == place);
        };
        if let Some(&always_accesses) = self.always_accesses.get(&(callee, place)) {
            return always_accesses;
        }
        let may_access = self.facts.decls.is_const(place)
            || self.facts.effects.of_target(CallTarget::Func(callee)).reads.contains(place);
        if !may_access || self.depth == MAX_CALL_DEPTH || !self.facts.decls.funcs[callee].is_defined() {
            return false;
        }
        let body = &self.facts.module.bodies[callee];
        let Some(fuel) = self.fuel.checked_sub(body.blocks.len()) else { return false };
        self.fuel = fuel;
        // A recursive call finds this entry.
        self.always_accesses.insert((callee, place), false);
        let exits = body.blocks.iter().filter(|(_, data)| data.term.op.returns()).map(|(block, _)| (block, usize::MAX));
        self.depth += 1;
        let always_accesses = self.is_accessed_before(&BodyIndex::new(body), exits.collect(), place);
        self.depth -= 1;
        self.always_accesses.insert((callee, place), always_accesses);
        always_accesses
    }
}

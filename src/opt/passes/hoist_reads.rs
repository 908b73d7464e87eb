//! Hoists the reads of a value above the point where it, or a projection of it, is consumed. The value is then dead
//! there, and can be moved, unpacked or updated in place.
//!
//! ```text
//!   %log = field %state, Busy.log            %log = field %state, Busy.log
//!   %longer = push %log, %i            =>    %since = field %state, Busy.since
//!   %since = field %state, Busy.since        %index = len %log
//!   %index = len %log                        %longer = push %log, %i
//! ```
//!
//! All of these instructions read immutable data, and their results' lifetimes grow only where the operand was alive
//! anyway. So only traps restrict the motion:
//!
//! - `len` cannot trap, and moves to the definition of its operand.
//! - `field` moves to the point where the variant becomes known. It also moves above a `make` in its block, which can
//!   then reuse the cell.
//! - `get` moves above an update in its own block, with the arithmetic for its index, if no instruction between them is
//!   an event or may trap other than in a bounds check. Each bounds check that it crosses is repeated before it, by an
//!   unused `get` with that check's source position, so that the same check is the first to fail.

use super::bodies::{self, Function};
use crate::analysis::{Cfg, Dominators, Effects, InstKindSet, KnownVariants, sparse};
use crate::ir::{
    Block, Body, EditBuffer, Inst, Module, Op, Pos, ProgramPoint, RcMode, Substitution, Traits, Value, Values,
};
use crate::opt::{Context, PassInfo};
use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The maximum number of index computations that are hoisted with one `get`.
const MAX_INDEX_INSTS: usize = 16;
/// The maximum number of bounds checks that one `get` may cross, and of `set`s through which each check's array is
/// traced.
const MAX_CROSSED_CHECKS: usize = 16;

pub(super) fn info() -> PassInfo {
    PassInfo::new("hoist-reads", "Reads an old value before it is updated or consumed", run).require_implicit()
}

const READS: InstKindSet = InstKindSet::FIELD.union(InstKindSet::ARRAY_READ);

fn run(module: &mut Module, context: &Context) -> bool {
    if !bodies::is_any_containing(module, context, READS) {
        return false;
    }
    let effects = context.effects(module);
    bodies::edit_containing(module, context, RcMode::Implicit, READS, |function| hoist_reads(function, &effects))
}

fn hoist_reads(function: &mut Function, effects: &Effects) -> bool {
    let cfg = Cfg::new(function.body);
    let dominators = Dominators::new(function.body, &cfg);
    let mut hoister = Hoister {
        variants: KnownVariants::new(&function.decls.types, function.body, &cfg, &dominators),
        available_from: function.body.create_value_table(ProgramPoint::at_start(Body::ENTRY)),
        aggregates: function.body.create_value_table(None),
        is_consumed: function.body.create_value_table(false),
        last_updates: FxHashMap::default(),
        set_operands: function.body.create_value_table(None),
        length_sources: function.body.create_value_table(None),
        bounds_checks: Vec::new(),
        checked_elements: FxHashMap::default(),
        dominators: &dominators,
        barrier_index: 0,
        last_make_index: None,
        edits: EditBuffer::default(),
        hoisted_reads: FxHashMap::default(),
        substitution: Substitution::default(),
        function,
        effects,
    };
    for &block in dominators.preorder() {
        hoister.visit_block(block);
    }
    let Hoister { edits, mut substitution, .. } = hoister;
    let changed = edits.apply(function.body);
    substitution.apply(function.body);
    changed
}

/// The bounds check of a `get` or `set` that may fail.
struct BoundsCheck {
    array: Value,
    index: Value,
    pos: Pos,
    /// The least instruction index in its block before which it has run.
    done_before: usize,
}

/// The first array of a chain of `set`s, and an index: a literal's bits, or else its value.
type ElementKey = (Value, Result<u64, Value>);

/// The state of a walk over the dominator tree. All points refer to the body as it is before `edits` are applied.
struct Hoister<'a, 'f> {
    function: &'a mut Function<'f>,
    effects: &'a Effects,
    dominators: &'a Dominators,
    variants: KnownVariants<'a>,
    /// The first point at which each value is defined. It is updated when the value's definition is hoisted.
    available_from: SecondaryMap<Value, ProgramPoint>,
    /// The operand of the `field` or `cast` that defines each value.
    aggregates: SecondaryMap<Value, Option<Value>>,
    /// Whether each value, or a projection of it, has been consumed earlier in the walk.
    is_consumed: SecondaryMap<Value, bool>,
    /// The latest update of each array.
    last_updates: FxHashMap<Value, ProgramPoint>,
    /// The array operand of the `set` that defines each array.
    set_operands: SecondaryMap<Value, Option<Value>>,
    /// The first array of the chain of `set`s that defines each array.
    length_sources: SecondaryMap<Value, Option<Value>>,
    /// The bounds checks of the current block, in execution order.
    bounds_checks: Vec<BoundsCheck>,
    /// The block that checks each element, and the check's index in that block's `bounds_checks`.
    checked_elements: FxHashMap<ElementKey, (Block, usize)>,
    /// The least instruction index in the current block to which a `get` may be hoisted.
    barrier_index: usize,
    /// The index of the latest `make` of boxed data in the current block.
    last_make_index: Option<usize>,
    edits: EditBuffer,
    /// The result of each hoisted `field` or `len`, by its target, operation and operand.
    hoisted_reads: FxHashMap<(ProgramPoint, Op, Value), Value>,
    /// Merges equal reads that are hoisted to one point, such as from two branches.
    substitution: Substitution,
}

impl Hoister<'_, '_> {
    fn visit_block(&mut self, block: Block) {
        self.variants.enter_block(self.function.body, block);
        self.barrier_index = 0;
        self.last_make_index = None;
        self.bounds_checks.clear();
        let data = &self.function.body.blocks[block];
        for &param in &data.params {
            self.available_from[param] = ProgramPoint::at_start(block);
        }
        for index in 0..data.insts.len() {
            let inst = &mut self.function.body.blocks[block].insts[index];
            self.substitution.resolve_all(&mut inst.args);
            let inst = inst.clone();
            self.visit_inst(&inst, ProgramPoint::new(block, index));
        }
        let data = &mut self.function.body.blocks[block];
        self.substitution.resolve_all(&mut data.term.args);
        let edge_args: Values = data.edges.iter().flat_map(|edge| &edge.args).copied().collect();
        for arg in edge_args {
            self.mark_consumed(arg);
        }
    }

    fn visit_inst(&mut self, inst: &Inst, point: ProgramPoint) {
        for &result in &inst.results {
            self.available_from[result] = point.next();
        }
        let is_non_trapping_field = matches!(inst.op,
            Op::Field { variant, .. } if self.variants.get_variant(self.function.body, inst.args[0]) == Some(variant));
        let target = match inst.op {
            Op::Field { .. } if is_non_trapping_field => self.find_field_target(inst.args[0], point.block),
            Op::Len if self.is_consumed[inst.args[0]] => Some(self.available_from[inst.args[0]]),
            Op::Get => self.prepare_get_target(inst, point),
            _ => None,
        };
        if matches!(inst.op, Op::Get | Op::Set) {
            self.record_bounds_check(inst, target.unwrap_or(point.next()));
        }
        match inst.op {
            Op::Field { .. } | Op::Cast => self.aggregates[inst.results[0]] = Some(inst.args[0]),
            Op::Len | Op::Get | Op::Is(_) | Op::Keep | Op::Print | Op::Load(_) | Op::Compare(_) => {}
            _ => {
                for &arg in &inst.args {
                    self.mark_consumed(arg);
                }
            }
        }
        match target {
            Some(target) if target != point => self.hoist_inst(inst, point, target),
            _ => self.record_effects(inst, point, is_non_trapping_field),
        }
    }

    /// Records how `inst`, which stays at `point`, affects the hoisting of later reads.
    fn record_effects(&mut self, inst: &Inst, point: ProgramPoint, is_non_trapping_field: bool) {
        let body = &*self.function.body;
        self.variants.transfer_inst(inst, point.index());
        if matches!(inst.op, Op::Make { .. }) && self.effects.shapes().is_boxed(body.ty(inst.results[0])) {
            self.last_make_index = Some(point.index());
        }
        if inst.op.traits().contains(Traits::UPDATES) || matches!(inst.op, Op::Call(_)) {
            self.last_updates.extend(inst.args.iter().filter(|&&arg| body.is_tracked(arg)).map(|&arg| (arg, point)));
        }
        let mut barrier_traits = Traits::EVENT | Traits::RELEASES | Traits::LOOPS;
        if !is_non_trapping_field && !matches!(inst.op, Op::Get | Op::Set) {
            barrier_traits |= Traits::TRAPS;
        }
        if self.effects.of_inst(self.function.decls, body, inst).traits.intersects(barrier_traits) {
            self.barrier_index = point.index() + 1;
        }
    }

    /// Marks `value` as consumed, with each aggregate of which it is a projection.
    fn mark_consumed(&mut self, value: Value) {
        let mut value = self.substitution.resolve(value);
        if !self.function.body.is_tracked(value) {
            return;
        }
        while !self.is_consumed[value] {
            self.is_consumed[value] = true;
            let Some(aggregate) = self.aggregates[value] else { break };
            value = aggregate;
        }
    }

    /// Returns the first point at which the variant of `aggregate` is known.
    fn find_known_variant_point(&self, aggregate: Value) -> ProgramPoint {
        let data = self.function.decls.types.data(self.function.body.ty(aggregate));
        match self.variants.get_fact(aggregate) {
            Some(fact) if data.is_some_and(|data| data.variants.len() > 1) => {
                ProgramPoint::new(fact.block, fact.index as usize)
            }
            _ => self.available_from[aggregate],
        }
    }

    /// Returns the point to which a `field` of `aggregate` in `block` should be hoisted, given that its variant is
    /// known. Unless `aggregate` has been consumed, the read only moves within `block`, above a `make` that could reuse
    /// the cell.
    fn find_field_target(&self, aggregate: Value, block: Block) -> Option<ProgramPoint> {
        let known_from = self.find_known_variant_point(aggregate);
        if self.is_consumed[aggregate] {
            return Some(known_from);
        }
        let target = if known_from.block == block { known_from } else { ProgramPoint::at_start(block) };
        let is_boxed = self.effects.shapes().is_boxed(self.function.body.ty(aggregate));
        if is_boxed && self.last_make_index? >= target.index() { Some(target) } else { None }
    }

    fn get_element_key(&self, access: &Inst) -> ElementKey {
        let (array, index) = (access.args[0], access.args[1]);
        (self.length_sources[array].unwrap_or(array), self.function.body.scalar(index).ok_or(index))
    }

    /// Records that the bounds check of the `get` or `set` `access` has run before `point`.
    fn record_bounds_check(&mut self, access: &Inst, point: ProgramPoint) {
        let element = self.get_element_key(access);
        let (array, index) = (access.args[0], access.args[1]);
        if access.op == Op::Set {
            self.set_operands[access.results[0]] = Some(array);
            self.length_sources[access.results[0]] = Some(element.0);
        }
        let earlier_check = self.checked_elements.get(&element);
        if !earlier_check.is_some_and(|&(block, _)| self.dominators.dominates(block, point.block)) {
            self.checked_elements.insert(element, (point.block, self.bounds_checks.len()));
            self.bounds_checks.push(BoundsCheck { array, index, pos: access.pos, done_before: point.index() });
        }
    }

    /// Returns the range of `bounds_checks` that must be repeated at `target` for `get` to move there.
    fn find_crossed_checks(&self, get: &Inst, target: ProgramPoint) -> Range<usize> {
        let first = self.bounds_checks.partition_point(|check| check.done_before <= target.index());
        match self.checked_elements.get(&self.get_element_key(get)) {
            // `get` cannot fail once the earlier check of the same element has run.
            Some(&(block, index)) if block == target.block => first..first.max(index + 1),
            Some(&(block, _)) if self.dominators.dominates(block, target.block) => first..first,
            _ => first..self.bounds_checks.len(),
        }
    }

    /// Returns whether `value`, which is defined at the current instruction, is already defined at `target`, an earlier
    /// point of the current block.
    fn is_available_at(&self, value: Value, target: ProgramPoint) -> bool {
        let available_from = self.available_from[value];
        available_from.block != target.block || available_from <= target
    }

    /// Returns an array that is live at `target` and has the length of `array`.
    fn find_array_at(&self, array: Value, target: ProgramPoint) -> Option<Value> {
        let versions = std::iter::successors(Some(array), |&version| self.set_operands[version]);
        versions.take(MAX_CROSSED_CHECKS).find(|&version| self.is_available_at(version, target))
    }

    /// Returns the point before the latest update of the array of `get`, if `get` can be hoisted there from `point`. In
    /// that case, first hoists the index computations, and repeats the crossed bounds checks there.
    fn prepare_get_target(&mut self, get: &Inst, point: ProgramPoint) -> Option<ProgramPoint> {
        let target = *self.last_updates.get(&get.args[0])?;
        if target.block != point.block || target.index() < self.barrier_index {
            return None;
        }
        let crossed_range = self.find_crossed_checks(get, target);
        if crossed_range.len() > MAX_CROSSED_CHECKS {
            return None;
        }
        let crossed_checks = &self.bounds_checks[crossed_range.clone()];
        let mut checked_arrays = Values::new();
        for check in crossed_checks {
            checked_arrays.push(self.find_array_at(check.array, target)?);
        }
        let indices = [get.args[1]].into_iter().chain(crossed_checks.iter().map(|check| check.index));
        for index_point in self.find_index_computations(indices, target)? {
            let inst = self.function.body.inst_at(index_point).clone();
            self.hoist_inst(&inst, index_point, target);
        }
        for (check, array) in self.bounds_checks[crossed_range].iter_mut().zip(checked_arrays) {
            let body = &mut *self.function.body;
            let unused_element = body.add_value(self.function.decls.types.element(body.ty(array))?, None);
            self.edits.insert(target, Inst::new(Op::Get, [array, check.index], [unused_element], check.pos));
            check.done_before = target.index();
        }
        Some(target)
    }

    /// Returns, in execution order, the instructions that must be hoisted to make `indices` available at `target`.
    /// Returns `None` if there are too many, or if one is not arithmetic that cannot trap.
    fn find_index_computations(
        &self,
        indices: impl Iterator<Item = Value>,
        target: ProgramPoint,
    ) -> Option<Vec<ProgramPoint>> {
        let mut points = Vec::new();
        sparse::try_solve(indices, |value, worklist| {
            if self.is_available_at(value, target) {
                return Some(());
            }
            let point = self.available_from[value].previous()?;
            if !points.contains(&point) {
                let inst = self.function.body.inst_at(point);
                let is_pure = matches!(inst.op, Op::Binary(op) if !op.divides()) || matches!(inst.op, Op::Convert(_));
                if !is_pure || inst.results[0] != value || points.len() == MAX_INDEX_INSTS {
                    return None;
                }
                points.push(point);
                worklist.extend(inst.args.iter().copied());
            }
            Some(())
        })?;
        points.sort_unstable();
        Some(points)
    }

    /// Moves `inst` from `source` to `target`, or merges it with an equal read that is already there.
    fn hoist_inst(&mut self, inst: &Inst, source: ProgramPoint, target: ProgramPoint) {
        self.edits.remove(source);
        let result = inst.results[0];
        if matches!(inst.op, Op::Field { .. } | Op::Len) {
            let first_result = *self.hoisted_reads.entry((target, inst.op, inst.args[0])).or_insert(result);
            if first_result != result {
                self.substitution.replace(result, first_result);
                return;
            }
        }
        self.available_from[result] = target;
        self.edits.insert(target, inst.clone());
    }
}

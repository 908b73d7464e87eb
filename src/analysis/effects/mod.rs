//! Effect analysis: what executing a function or an instruction may do.
//!
//! Much code runs without a direct call: a release runs deinits, a closure call runs the closure's function, the first
//! use of a global runs its initializer, and C calls back. Each of these is a node in one graph with the functions, and
//! each node's summary is the union over the nodes that it reaches.

mod graph;

use super::{
    BodySummaries, BodySummary, IdSet, ReleaseObservability, Shapes, SummaryEntry, collect_global_closures,
    may_run_on_several_threads,
};
use crate::ir::{Access, Body, Decls, FuncId, Inst, Module, Op, OperandRole, Place, RcMode, Site, Traits, Type, Value};
use cranelift_entity::EntityRef;
use smallvec::SmallVec;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// The effects that a [`CallTarget`] may have, directly or through the code that it runs.
#[derive(Clone, Debug, Default)]
pub struct EffectSummary {
    pub traits: Traits,
    /// Whether the target may allocate or update outside `cold` functions, or may update a value that existed before
    /// the call of one. Only then must dead boxed data be released before it runs.
    needs_memory: bool,
    /// The mutable places that the target may read.
    pub reads: IdSet<Place>,
    /// The places that the target may write.
    pub writes: IdSet<Place>,
    /// For a function with borrowed results, the mutable places that those may be borrowed from.
    pub borrowed_places: IdSet<Place>,
    /// The classes with an observable release whose objects the target may free. An object is of its bases too.
    pub(crate) freed_classes: IdSet<Type>,
    /// Whether the target may release references that no place, argument or local value holds: those of C, or of garbage.
    pub(crate) releases_external_references: bool,
    /// A type whose observable release the target may perform.
    witness_type: Option<Type>,
}

impl EffectSummary {
    fn union_with(&mut self, other: &EffectSummary) {
        self.traits |= other.traits;
        self.reads.union_with(&other.reads);
        self.writes.union_with(&other.writes);
        self.borrowed_places.union_with(&other.borrowed_places);
        self.freed_classes.union_with(&other.freed_classes);
        self.releases_external_references |= other.releases_external_references;
        self.witness_type = self.witness_type.or(other.witness_type);
    }

    fn has_only_traits(&self) -> bool {
        self.reads.is_empty()
            && self.writes.is_empty()
            && self.borrowed_places.is_empty()
            && !self.releases_external_references
            && self.witness_type.is_none()
    }

    /// Tests equality in constant time. It may return false for equal summaries.
    fn is_same(&self, other: &EffectSummary) -> bool {
        (self.traits, self.needs_memory, self.witness_type) == (other.traits, other.needs_memory, other.witness_type)
            && self.releases_external_references == other.releases_external_references
            && self.freed_classes.is_same(&other.freed_classes)
            && self.reads.is_same(&other.reads)
            && self.writes.is_same(&other.writes)
            && self.borrowed_places.is_same(&other.borrowed_places)
    }
}

/// The traits of the instructions that may take memory from the allocator.
const MEMORY_TRAITS: Traits = Traits::ALLOCATES.union(Traits::UPDATES);

/// Code that an instruction may run, by an explicit or an implicit call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum CallTarget {
    Func(FuncId),
    /// The last release of a value of this static type.
    Release(Type),
    /// The deallocation of an object of exactly this class.
    Dealloc(Type),
    /// A call of a closure of this type.
    Closure(Type),
    /// C code, which may call back, release the values that it received, exit, or let another thread run.
    C,
    /// A `collect`, which may destroy an object of any class.
    Collect,
    /// A `collect_if_grown`. It has the same effects, and also observes the number of finalizable objects.
    CollectIfGrown,
}

/// The effects that one instruction may have.
pub struct InstEffects<'a> {
    effects: &'a Effects,
    /// The traits of the instruction and of all the code that it runs.
    pub traits: Traits,
    /// Whether the instruction allocates or updates, or runs code that [needs memory](EffectSummary::needs_memory).
    pub(crate) needs_memory: bool,
    /// The instruction's direct access to a place.
    pub access: Option<Access>,
    /// The targets that the instruction may run directly.
    pub call_targets: SmallVec<CallTarget, 2>,
}

impl<'a> InstEffects<'a> {
    /// Returns the summary of each target in [`call_targets`](Self::call_targets).
    pub fn summaries(&self) -> impl Iterator<Item = &'a EffectSummary> {
        self.call_targets.iter().map(|&target| self.effects.of_target(target))
    }

    /// Returns whether a dead value of `ty` must be released before the instruction, to bound the use of memory.
    pub(crate) fn must_release_before(&self, ty: Type) -> bool {
        if self.effects.shapes.is_boxed(ty) { self.needs_memory } else { self.traits.intersects(MEMORY_TRAITS) }
    }

    /// Returns whether the instruction, or the code that it runs, may write `place`.
    pub fn may_write(&self, place: Place) -> bool {
        self.access.is_some_and(|access| access.writes && access.place == place)
            || self.summaries().any(|summary| summary.writes.contains(place))
    }

    /// Returns whether the instruction, or the code that it runs, may read or write `place`.
    pub fn may_access(&self, place: Place) -> bool {
        self.access.is_some_and(|access| access.place == place)
            || self.summaries().any(|summary| summary.reads.contains(place) || summary.writes.contains(place))
    }
}

/// The effect summaries of a module, whose bodies must be well typed.
pub struct Effects {
    numbering: NodeNumbering,
    /// For each node, an index into `summaries`.
    summary_indices: Vec<u32>,
    summaries: Vec<EffectSummary>,
    observability: ReleaseObservability,
    shapes: Arc<Shapes>,
}

/// Maps call targets to the nodes of the effect graph.
#[derive(Clone, Copy)]
struct NodeNumbering {
    func_count: usize,
    type_count: usize,
}

impl NodeNumbering {
    fn get_node(self, target: CallTarget) -> usize {
        match target {
            CallTarget::C => 0,
            CallTarget::Collect | CallTarget::CollectIfGrown => self.count() - 1,
            CallTarget::Func(func) => 1 + func.index(),
            CallTarget::Release(ty) => 1 + self.func_count + ty.index(),
            // No type is both a class and a closure.
            CallTarget::Dealloc(ty) | CallTarget::Closure(ty) => 1 + self.func_count + self.type_count + ty.index(),
        }
    }

    fn count(self) -> usize {
        2 + self.func_count + 2 * self.type_count
    }
}

impl Effects {
    pub fn new(module: &Module) -> Effects {
        let shapes = Arc::new(Shapes::new(&module.decls.types));
        let body_summaries = super::body_summary::summarize_bodies(module, &shapes);
        Effects::from_summaries(&module.decls, shapes, &body_summaries, &collect_global_closures(&module.decls))
    }

    /// Returns the effects that the verifier checks `module` against. Without a `share`, a borrow that spans a `leaf`
    /// call is valid: the optimizer creates none that another thread could invalidate, and one in the input would be a
    /// data race.
    pub(crate) fn for_verifier(module: &Module) -> Effects {
        let shapes = Arc::new(Shapes::new(&module.decls.types));
        let body_summaries = super::body_summary::summarize_bodies(module, &shapes);
        Effects::summarize(&module.decls, shapes, &body_summaries, &collect_global_closures(&module.decls), || false)
    }

    /// Computes the effects from a module's `body_summaries` and the [`closures` of its
    /// globals](collect_global_closures).
    pub(crate) fn from_summaries(
        decls: &Decls,
        shapes: Arc<Shapes>,
        body_summaries: &BodySummaries,
        closures: &[(Type, FuncId)],
    ) -> Effects {
        let entries = body_summaries.values().flat_map(BodySummary::entries);
        Effects::summarize(decls, shapes, body_summaries, closures, || may_run_on_several_threads(decls, entries))
    }

    fn summarize(
        decls: &Decls,
        shapes: Arc<Shapes>,
        body_summaries: &BodySummaries,
        closures: &[(Type, FuncId)],
        compute_is_threaded: impl FnOnce() -> bool,
    ) -> Effects {
        let numbering = NodeNumbering { func_count: decls.funcs.len(), type_count: decls.types.count() };
        let (summary_indices, summaries) =
            graph::compute_summaries(decls, &shapes, numbering, body_summaries, closures, compute_is_threaded);
        let get_witness_type =
            |(ty, _)| summaries[summary_indices[numbering.get_node(CallTarget::Release(ty))] as usize].witness_type;
        let observability = ReleaseObservability { witness_types: decls.types.iter().map(get_witness_type).collect() };
        Effects { numbering, summary_indices, summaries, observability, shapes }
    }

    pub fn observability(&self) -> &ReleaseObservability {
        &self.observability
    }

    pub fn shapes(&self) -> &Shapes {
        &self.shapes
    }

    pub fn of_target(&self, target: CallTarget) -> &EffectSummary {
        &self.summaries[self.summary_indices[self.numbering.get_node(target)] as usize]
    }

    pub fn of_func(&self, func: FuncId) -> &EffectSummary {
        self.of_target(CallTarget::Func(func))
    }

    /// Returns whether a dead value of `ty` must be released before code with `summary` runs, to bound the use of memory.
    pub(crate) fn must_release_before(&self, summary: &EffectSummary, ty: Type) -> bool {
        if self.shapes.is_boxed(ty) { summary.needs_memory } else { summary.traits.intersects(MEMORY_TRAITS) }
    }

    /// Returns the effects of `inst`, an instruction of `body`. In an implicit body a `keep` may release its operand.
    pub fn of_inst(&self, decls: &Decls, body: &Body, inst: &Inst) -> InstEffects<'_> {
        let mut runs = SmallVec::new();
        let mut own_traits = compute_own_traits(decls, &self.shapes, body, inst);
        let access = inst.op.access();
        if let Some(initializer) = access.and_then(|access| decls.find_initializer(access.place)) {
            own_traits = Traits::TRAPS;
            runs.push(CallTarget::Func(initializer));
        }
        for_each_call_target(body, inst, |target| runs.push(target));
        let traits = runs.iter().fold(own_traits, |traits, &target| traits | self.of_target(target).traits);
        let needs_memory = traits.intersects(MEMORY_TRAITS)
            && (own_traits.intersects(MEMORY_TRAITS) || runs.iter().any(|&target| self.of_target(target).needs_memory));
        InstEffects { effects: self, traits, needs_memory, access, call_targets: runs }
    }

    /// Hashes, for each target that a body runs, its traits, whether it writes any place, and which of the body's
    /// places it reads and writes.
    pub(crate) fn hash_dependencies(&self, decls: &Decls, body_summary: &BodySummary, hasher: &mut impl Hasher) {
        let is_mutable = |&place: &Place| !decls.is_const(place);
        let places: IdSet<Place> = body_summary.places().filter(is_mutable).collect();
        let indirect_targets = body_summary.entries().filter_map(|entry| match entry {
            SummaryEntry::Runs(target) => Some(target),
            SummaryEntry::Reads(place) | SummaryEntry::Writes(place) => {
                decls.find_initializer(place).map(CallTarget::Func)
            }
            _ => None,
        });
        for summary in
            body_summary.callees().map(CallTarget::Func).chain(indirect_targets).map(|target| self.of_target(target))
        {
            (summary.traits, summary.writes.is_empty()).hash(hasher);
            for (is_write, accessed) in [(false, &summary.reads), (true, &summary.writes)] {
                for place in accessed.intersection(&places).iter() {
                    (place, is_write).hash(hasher);
                }
            }
        }
    }
}

/// Returns the traits of `inst` itself, refined by its types and constant operands. Excludes a global's initialization.
#[inline(always)]
pub(super) fn compute_own_traits(decls: &Decls, shapes: &Shapes, body: &Body, inst: &Inst) -> Traits {
    let is_unboxed = |value: Value| decls.types.data(body.ty(value)).is_some() && !shapes.is_boxed(body.ty(value));
    match inst.op {
        op if op.site() == Some(Site::Stack) => Traits::empty(),
        Op::Make { .. } if inst.args.is_empty() || is_unboxed(inst.results[0]) => Traits::empty(),
        Op::Array { .. } | Op::Closure { .. } if inst.args.is_empty() => Traits::empty(),
        Op::Erase if !is_unboxed(inst.args[0]) => Traits::empty(),
        Op::With { .. } if is_unboxed(inst.args[0]) => Traits::TRAPS,
        Op::Binary(_)
            if body.ty(inst.args[1]).is_float() || body.scalar(inst.args[1]).is_some_and(|divisor| divisor != 0) =>
        {
            Traits::empty()
        }

        op => op.traits(),
    }
}

/// Calls `visit` on each target that `inst` may run, except for a global's initializer.
#[inline(always)]
pub(super) fn for_each_call_target(body: &Body, inst: &Inst, mut visit: impl FnMut(CallTarget)) {
    use OperandRole::*;
    if let Some(callee) = inst.op.callee() {
        return visit(CallTarget::Func(callee));
    }
    match inst.op {
        Op::Collect => return visit(CallTarget::Collect),
        Op::CollectIfGrown => return visit(CallTarget::CollectIfGrown),
        _ => {}
    }
    if !inst.has_active_operand() {
        return;
    }
    for (operand, role) in inst.operands_with_roles() {
        let is_released = match role {
            Destroyed | Truncated | Overwriting => true,
            Kept => body.rc_mode == RcMode::Implicit,
            CalledClosure | TailCalledClosure => {
                visit(CallTarget::Closure(body.ty(operand)));
                role == TailCalledClosure
            }
            CalledPointer => {
                visit(CallTarget::C);
                false
            }
            Read | Projected | Aliased | Retained | ElementsRetained | Downgraded | Shared | Argument | Returned
            | Moved | Erased | Updated | Abandoned | CountTested | Forgotten => false,
        };
        if is_released && body.ty(operand).is_counted() {
            visit(CallTarget::Release(body.ty(operand)));
        }
    }
}

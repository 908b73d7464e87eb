//! A compact summary of the contents of one body.
//!
//! A large module far exceeds the processor's caches, so a traversal of all its bodies is bound by memory latency.
//! Module analyses read these summaries instead, and passes use them to select the bodies to visit.

use super::effects::{CallTarget, compute_own_traits, for_each_call_target};
use super::shape::Shapes;
use crate::ir::{
    Block, BlockData, Body, Constant, Decls, FuncId, GlobalId, Init, Inst, Module, Op, OperandRole, Place, RcMode,
    Site, Traits, Type, Value,
};
use bitflags::bitflags;
use cranelift_entity::PrimaryMap;
use smallvec::SmallVec;
use std::sync::Arc;

/// The summary of each function of a module.
pub type BodySummaries = PrimaryMap<FuncId, BodySummary>;

pub(super) fn summarize_bodies(module: &Module, shapes: &Shapes) -> BodySummaries {
    module.bodies.values().map(|body| BodySummary::with_prefetch(&module.decls, shapes, body)).collect()
}

bitflags! {
    /// A set of instruction kinds.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct InstKindSet: u32 {
        const KEEP = 1;
        const DESTROY = 1 << 1;
        const FIELD = 1 << 2;
        /// A `len` or a `get`.
        const ARRAY_READ = 1 << 3;
        /// A `get` of a counted element.
        const COUNTED_GET = 1 << 31;
        const BORROW = 1 << 4;
        /// A `store` or `set` of a counted value.
        const COUNTED_STORE = 1 << 5;
        const NEW = 1 << 6;
        /// A `make` that allocates a heap cell.
        const CELL = 1 << 7;
        /// Any [heap allocation](Inst::is_on_heap).
        const HEAP_ALLOCATION = 1 << 8;
        const CLOSURE = 1 << 9;
        const STACK_BYTES = 1 << 10;
        /// A direct `become`.
        const BECOME = 1 << 11;
        const BECOME_CLOSURE = 1 << 12;
        /// An instruction that [requires explicit RC operations](Op::is_explicit_only).
        const EXPLICIT_ONLY = 1 << 13;
        const SHARE = 1 << 14;
    }
}

/// A fact about a body that analyses of other functions depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SummaryEntry {
    /// The body runs this target, which is not a direct callee.
    Runs(CallTarget),
    /// The body is implicit, and RC insertion may add a `destroy` of this type. Omitted unless some type has a
    /// [finalizer](Shapes::has_finalizers).
    MayRelease(Type),
    Becomes(FuncId),
    Reads(Place),
    Writes(Place),
    /// The body has a `borrow` of a counted value from this place, or a `load` that may become one.
    Borrows(Place),
    /// The body can observe the last release of a value of this type.
    ObservesRelease(Type),
    /// The body stores a value of the second type in an `any` or a closure of the first type.
    Contains(Type, Type),
    /// The body creates a closure of this type and function.
    CreatesClosure(Type, FuncId),
    /// A constant of the body contains a closure of this type and function.
    HasConstantClosure(Type, FuncId),
    Forgets(Type),
    /// The body calls a C function pointer with the signature of this closure type.
    CallsPointer(Type),
    AddressOfFunc(FuncId),
    AddressOfGlobal(GlobalId),
}

/// The summary of a well-typed body. It depends on no declarations but types, so it is valid until the body changes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BodySummary {
    /// The body's RC mode, or `None` for a function without a body.
    pub rc_mode: Option<RcMode>,
    /// The traits of the instructions, excluding the code that they run, and whether the body may loop.
    pub traits: Traits,
    inst_kinds: InstKindSet,
    size: u32,
    calls: SmallVec<FuncId, 4>,
    entries: SmallVec<SummaryEntry, 3>,
}

impl BodySummary {
    pub fn new(decls: &Decls, shapes: &Shapes, body: &Body) -> BodySummary {
        let mut builder = SummaryBuilder {
            decls,
            shapes,
            body,
            summary: BodySummary {
                rc_mode: (!body.blocks.is_empty()).then_some(body.rc_mode),
                ..BodySummary::default()
            },
            entries: SmallVec::new(),
            calls: SmallVec::new(),
            records_releases: body.rc_mode == RcMode::Implicit && shapes.has_finalizers(),
            has_constant_closure: body.constants().iter().any(Constant::contains_closure),
            last_released_type: Type::I64,
        };
        for block in body.blocks.keys() {
            builder.record_block(block);
        }
        builder.summary.size = builder.summary.size.saturating_add(measure_large_constants(body));
        builder.calls.sort_unstable();
        builder.entries.sort_unstable();
        builder.entries.dedup();
        BodySummary { calls: builder.calls[..].into(), entries: builder.entries[..].into(), ..builder.summary }
    }

    /// As [`new`](Self::new), for a `body` that is unlikely to be in the processor's caches.
    pub fn with_prefetch(decls: &Decls, shapes: &Shapes, body: &Body) -> BodySummary {
        body.prefetch();
        BodySummary::new(decls, shapes, body)
    }

    /// Returns whether the body has an instruction of any of `kinds`.
    pub fn has_any(&self, kinds: InstKindSet) -> bool {
        self.inst_kinds.intersects(kinds)
    }

    /// Returns the cost of copying the body: the number of its instructions and terminators, plus a fraction of its
    /// long operand lists and large constants.
    pub fn size(&self) -> usize {
        self.size as usize
    }

    /// Returns the callee of each direct call, sorted.
    pub fn calls(&self) -> &[FuncId] {
        &self.calls
    }

    /// Returns the direct callees, without duplicates.
    pub fn callees(&self) -> impl Iterator<Item = FuncId> {
        self.calls.chunk_by(FuncId::eq).map(|calls| calls[0])
    }

    pub fn may_call(&self, func: FuncId) -> bool {
        self.calls.binary_search(&func).is_ok()
    }

    /// Returns the entries, without duplicates.
    pub fn entries(&self) -> impl Iterator<Item = SummaryEntry> {
        self.entries.iter().copied()
    }

    /// Applies a renumbering of places and globals, which must preserve their order.
    pub fn renumber(&mut self, map_place: impl Fn(Place) -> Place, map_global: impl Fn(GlobalId) -> GlobalId) {
        for entry in &mut self.entries {
            match entry {
                SummaryEntry::Reads(place) | SummaryEntry::Writes(place) | SummaryEntry::Borrows(place) => {
                    *place = map_place(*place)
                }
                SummaryEntry::AddressOfGlobal(global) => *global = map_global(*global),
                _ => {}
            }
        }
    }

    /// Returns the places that the body reads or writes. A place that it both reads and writes appears twice.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.entries().filter_map(|entry| match entry {
            SummaryEntry::Reads(place) | SummaryEntry::Writes(place) => Some(place),
            _ => None,
        })
    }
}

/// Returns the type and function of each closure in the constant initial values of the globals.
pub fn collect_global_closures(decls: &Decls) -> Arc<[(Type, FuncId)]> {
    let mut closures = Vec::new();
    for global in decls.globals.values() {
        if let Init::Constant(constant) = &global.init {
            for_each_closure(decls, global.ty, constant, &mut |ty, func| closures.push((ty, func)));
        }
    }
    closures.into()
}

/// The number of operands, cases or nested constants that add one to a body's [size](BodySummary::size).
const OPERANDS_PER_INSTRUCTION: usize = 16;

/// Returns what the large constants that `body` uses add to its [size](BodySummary::size).
fn measure_large_constants(body: &Body) -> u32 {
    if body.constants().iter().all(Constant::is_small) {
        return 0;
    }
    let operands = body.blocks.values().flat_map(BlockData::operands);
    let node_counts = operands.filter_map(|operand| body.constant(operand)).map(Constant::count_nodes);
    u32::try_from(node_counts.map(|count| count / OPERANDS_PER_INSTRUCTION).sum::<usize>()).unwrap_or(u32::MAX)
}

/// Calls `visit` with the type and function of each closure in `constant`, whose type is `ty`.
fn for_each_closure(decls: &Decls, ty: Type, constant: &Constant, visit: &mut impl FnMut(Type, FuncId)) {
    if let Constant::Closure(func, _) = constant {
        visit(ty, *func);
    }
    for (index, child) in constant.children().iter().enumerate() {
        if let Some(child_type) = constant.child_type(ty, index, decls) {
            for_each_closure(decls, child_type, child, visit);
        }
    }
}

/// The number of most recent entries that a new one is compared with. This removes most duplicates before the sort.
const RECENT_ENTRY_COUNT: usize = 4;

struct SummaryBuilder<'a> {
    decls: &'a Decls,
    shapes: &'a Shapes,
    body: &'a Body,
    summary: BodySummary,
    entries: SmallVec<SummaryEntry, 32>,
    calls: SmallVec<FuncId, 32>,
    /// Whether to record [`SummaryEntry::MayRelease`].
    records_releases: bool,
    has_constant_closure: bool,
    last_released_type: Type,
}

impl SummaryBuilder<'_> {
    #[inline]
    fn add_entry(&mut self, entry: SummaryEntry) {
        if !self.entries[self.entries.len().saturating_sub(RECENT_ENTRY_COUNT)..].contains(&entry) {
            self.entries.push(entry);
        }
    }

    fn add_kind(&mut self, kind: InstKindSet) {
        self.summary.inst_kinds |= kind;
    }

    /// Records the types of `values`, since RC insertion may destroy any value that an implicit body defines.
    #[inline]
    fn record_possible_releases(&mut self, values: &[Value]) {
        if !self.records_releases {
            return;
        }
        for &value in values {
            let ty = self.body.ty(value);
            if ty.is_counted() && std::mem::replace(&mut self.last_released_type, ty) != ty {
                self.add_entry(SummaryEntry::MayRelease(ty));
            }
        }
    }

    fn record_constant_closures(&mut self, block: &BlockData) {
        let (decls, body) = (self.decls, self.body);
        for operand in block.operands() {
            if let Some(constant) = body.constant(operand)
                && constant.contains_closure()
            {
                let mut record = |ty, func| self.add_entry(SummaryEntry::HasConstantClosure(ty, func));
                for_each_closure(decls, body.ty(operand), constant, &mut record);
            }
        }
    }

    fn record_block(&mut self, block: Block) {
        let data = &self.body.blocks[block];
        self.summary.size += data.insts.len() as u32 + 1 + (data.edges.len() / OPERANDS_PER_INSTRUCTION) as u32;
        if block != Body::ENTRY {
            self.record_possible_releases(&data.params);
        }
        if self.has_constant_closure {
            self.record_constant_closures(data);
        }
        for inst in &data.insts {
            self.record_inst(inst);
        }
        if !matches!(data.term.op, Op::Br | Op::If | Op::Switch | Op::Match | Op::Ret) {
            self.record_inst(&data.term);
        }
        if data.edges.iter().any(|edge| edge.to <= block) {
            self.summary.traits |= Traits::LOOPS;
        }
    }

    #[inline(always)]
    fn record_inst(&mut self, inst: &Inst) {
        let (decls, body) = (self.decls, self.body);
        self.summary.traits |= compute_own_traits(decls, self.shapes, body, inst);
        self.summary.size += (inst.args.len() / OPERANDS_PER_INSTRUCTION) as u32;
        for_each_call_target(body, inst, |target| match target {
            CallTarget::Func(callee) => self.calls.push(callee),
            target => self.add_entry(SummaryEntry::Runs(target)),
        });
        // Releasing an aggregate subsumes releasing its projections. A cast is not one: its type may be a base class.
        if !matches!(inst.op, Op::Field { .. } | Op::Get) {
            self.record_possible_releases(&inst.results);
        }
        if let Some(access) = inst.op.access() {
            if access.reads {
                self.add_entry(SummaryEntry::Reads(access.place));
            }
            if access.writes {
                self.add_entry(SummaryEntry::Writes(access.place));
            }
            let is_borrow = matches!((inst.op, body.rc_mode), (Op::Borrow(_), _) | (Op::Load(_), RcMode::Implicit));
            if is_borrow && body.ty(inst.results[0]).is_counted() {
                self.add_entry(SummaryEntry::Borrows(access.place));
            }
        }
        if inst.is_on_heap() {
            self.add_kind(InstKindSet::HEAP_ALLOCATION);
        }
        if inst.op.is_explicit_only() {
            self.add_kind(InstKindSet::EXPLICIT_ONLY);
        }
        if let Some(observed) = inst.observed_value() {
            self.add_entry(SummaryEntry::ObservesRelease(body.ty(observed)));
        }
        if inst.has_active_operand() {
            self.record_operands(inst);
        }
        self.record_op(inst);
    }

    /// Records what `inst` does with its counted operands that other functions can depend on.
    #[inline(always)]
    fn record_operands(&mut self, inst: &Inst) {
        use OperandRole::*;
        let body = self.body;
        for (operand, role) in inst.operands_with_roles() {
            match role {
                Erased if body.ty(operand).is_counted() => {
                    self.add_entry(SummaryEntry::Contains(body.ty(inst.results[0]), body.ty(operand)));
                }
                Forgotten => self.add_entry(SummaryEntry::Forgets(body.ty(operand))),
                Shared => self.add_kind(InstKindSet::SHARE),
                Kept => self.add_kind(InstKindSet::KEEP),
                Destroyed => self.add_kind(InstKindSet::DESTROY),
                TailCalledClosure => self.add_kind(InstKindSet::BECOME_CLOSURE),
                Read | Projected | Aliased | Retained | ElementsRetained | Downgraded | CalledClosure
                | CalledPointer | Argument | Returned | Moved | Erased | Overwriting | Updated | Truncated
                | Abandoned | CountTested => {}
            }
        }
    }

    /// Records the immediates that name other items, and the instructions by which passes select bodies.
    #[inline(always)]
    fn record_op(&mut self, inst: &Inst) {
        let body = self.body;
        let get_result_type = || body.ty(inst.results[0]);
        match inst.op {
            Op::Field { .. } => self.add_kind(InstKindSet::FIELD),
            Op::Get if get_result_type().is_counted() => {
                self.add_kind(InstKindSet::ARRAY_READ | InstKindSet::COUNTED_GET)
            }
            Op::Len | Op::Get => self.add_kind(InstKindSet::ARRAY_READ),
            Op::Borrow(_) => self.add_kind(InstKindSet::BORROW),
            Op::Store(_) | Op::Set if inst.args.last().is_some_and(|&stored| body.ty(stored).is_counted()) => {
                self.add_kind(InstKindSet::COUNTED_STORE)
            }
            Op::New { .. } => self.add_kind(InstKindSet::NEW),
            Op::Make { variant, site: Site::Heap } if self.shapes.cell_size(get_result_type(), variant).is_some() => {
                self.add_kind(InstKindSet::CELL)
            }
            Op::StackBytes { .. } => self.add_kind(InstKindSet::STACK_BYTES),
            Op::Become(callee) => {
                self.add_kind(InstKindSet::BECOME);
                self.add_entry(SummaryEntry::Becomes(callee));
            }
            Op::Closure { func, .. } => {
                self.add_kind(InstKindSet::CLOSURE);
                self.add_entry(SummaryEntry::CreatesClosure(get_result_type(), func));
            }
            Op::CallPointer(ty) => self.add_entry(SummaryEntry::CallsPointer(ty)),
            Op::AddressOfFunc(func) => self.add_entry(SummaryEntry::AddressOfFunc(func)),
            Op::AddressOfGlobal(global) => self.add_entry(SummaryEntry::AddressOfGlobal(global)),
            _ => {}
        }
    }
}

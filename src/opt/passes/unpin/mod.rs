//! Removes each `keep` that cannot be a last release, so that a value with an observable release may be moved, or a
//! call become a tail call.
//!
//! ```text
//!   %holder = new Holder(%x)           %holder = new Holder(%x)
//!   %square = mul %i, %i         =>    %square = mul %i, %i
//!   keep %x
//! ```
//!
//! `keep %x` is removed if any of these holds:
//!
//! - `%x` is live after it, or the caller keeps `%x` alive for the whole call;
//! - `%x` is in an immutable container that is live after it;
//! - `%x` was moved into a container earlier in the block, and no instruction since could have released that container
//!   or observed a reference count;
//! - `%x` was stored earlier in the block, in an object that is live after it, and no instruction since may write that
//!   place.
//!
//! No `keep` is removed from a loop without an exit, where the later use may be that same `keep`.
//!
//! The pass also moves the release of an [upgraded](upgrades) argument from the callee to the caller.

mod upgrades;

use super::bodies::{self, Function};
use super::ownership_transfer::TransferredParams;
use crate::analysis::{Cfg, Effects, IdSet, InstKindSet, Liveness};
use crate::ir::{Block, Body, EditBuffer, Inst, Module, Op, Place, ProgramPoint, RcMode, Traits, Value};
use crate::opt::{Context, PassInfo};
use crate::ownership::BorrowSources;
use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

/// The maximum number of recent stores that are tracked in one block.
const MAX_STORES: usize = 16;
/// The maximum depth at which a value is found in a stored container.
const MAX_NESTING_DEPTH: usize = 16;

pub(super) fn info() -> PassInfo {
    PassInfo::new("unpin", "Frees the releases that cannot be the last from where they were written", run)
        .require_implicit()
}

fn run(module: &mut Module, context: &Context) -> bool {
    if !bodies::is_any_containing(module, context, InstKindSet::KEEP) {
        return false;
    }
    let has_added_keeps = upgrades::keep_upgraded_arguments(module, context);
    let effects = context.effects(module);
    let transferred_params = TransferredParams::new(module, context, &effects);
    bodies::edit_containing(module, context, RcMode::Implicit, InstKindSet::KEEP, |function| {
        remove_redundant_keeps(function, &effects, &transferred_params)
    }) || has_added_keeps
}

fn remove_redundant_keeps(function: &mut Function, effects: &Effects, transferred_params: &TransferredParams) -> bool {
    let body = &*function.body;
    let cfg = Cfg::new(body);
    let written_places = Some(&effects.of_func(function.id).writes);
    let borrow_sources = &BorrowSources::new(function.decls, function.signature, effects, body, &cfg, written_places);
    let analysis = KeepAnalysis {
        function,
        effects,
        transferred_params,
        borrow_sources,
        liveness: Liveness::for_values(body, &cfg, |value| borrow_sources.needs_owner(value)),
        immutable_containers: collect_immutable_containers(body),
    };
    let can_reach_exit = cfg.can_reach(body, |block| block.edges.is_empty());
    let mut edits = EditBuffer::default();
    for (block, data) in &body.blocks {
        if can_reach_exit[block.index()] && data.insts.iter().any(|inst| matches!(inst.op, Op::Keep)) {
            let remaining_keeps = analysis.remove_keeps_of_live_values(block, &mut edits);
            analysis.remove_keeps_of_retained_values(block, remaining_keeps, &mut edits);
        }
    }
    edits.apply(function.body)
}

/// A `keep` that liveness alone does not prove redundant.
struct RemainingKeep {
    index: usize,
    live_after: IdSet<Value>,
}

struct KeepAnalysis<'a> {
    function: &'a Function<'a>,
    effects: &'a Effects,
    transferred_params: &'a TransferredParams,
    borrow_sources: &'a BorrowSources<'a>,
    liveness: Liveness,
    immutable_containers: FxHashMap<Value, IdSet<Value>>,
}

impl KeepAnalysis<'_> {
    /// Returns whether `value` is in `live`, or is kept alive from outside the function.
    fn is_alive(&self, value: Value, live: &IdSet<Value>) -> bool {
        !self.borrow_sources.needs_owner(value) || live.contains(value)
    }

    /// Removes each `keep` in `block` whose operand, or an immutable container of it, is alive afterwards. Returns the
    /// other `keep`s, last first.
    fn remove_keeps_of_live_values(&self, block: Block, edits: &mut EditBuffer) -> Vec<RemainingKeep> {
        let data = &self.function.body.blocks[block];
        let mark_live = |value, live: &mut IdSet<Value>| {
            if self.borrow_sources.needs_owner(value) {
                live.insert(value);
            }
        };
        let mut live = self.liveness.at_end(block).clone();
        let mut remaining_keeps = Vec::new();
        for (inst, index) in data.all_insts().rev().zip((0..=data.insts.len()).rev()) {
            if let (Op::Keep, &[value]) = (inst.op, &inst.args[..]) {
                let is_any_live = |containers: &IdSet<Value>| !containers.intersection(&live).is_empty();
                if self.is_alive(value, &live) || self.immutable_containers.get(&value).is_some_and(is_any_live) {
                    edits.remove(ProgramPoint::new(block, index));
                } else {
                    remaining_keeps.push(RemainingKeep { index, live_after: live.clone() });
                }
            }
            Liveness::transfer_backward(inst, &mut live, mark_live);
        }
        remaining_keeps
    }

    /// Removes each of `remaining_keeps` whose operand is retained by an earlier instruction in `block`.
    fn remove_keeps_of_retained_values(
        &self,
        block: Block,
        mut remaining_keeps: Vec<RemainingKeep>,
        edits: &mut EditBuffer,
    ) {
        let mut retained = RetainedValues::default();
        for (index, inst) in self.function.body.blocks[block].insts.iter().enumerate() {
            if remaining_keeps.is_empty() {
                break;
            }
            if matches!(inst.op, Op::Keep) {
                // Any other `keep` has already been removed.
                let Some(keep) = remaining_keeps.pop_if(|keep| keep.index == index) else { continue };
                if retained.contains(inst.args[0], |object| self.is_alive(object, &keep.live_after)) {
                    edits.remove(ProgramPoint::new(block, index));
                    continue;
                }
            }
            retained.transfer_inst(self, inst);
        }
    }
}

/// Returns whether the result of `inst` permanently references everything that its consumed operands referenced.
fn builds_immutable_container(inst: &Inst) -> bool {
    matches!(
        inst.op,
        Op::Make { .. } | Op::Array { .. } | Op::Closure { .. } | Op::Erase | Op::Push | Op::Append | Op::Reserve
    )
}

/// Returns the immutable containers of each value. Wherever one is live, its definition has run since the value's.
fn collect_immutable_containers(body: &Body) -> FxHashMap<Value, IdSet<Value>> {
    let mut containers: FxHashMap<Value, IdSet<Value>> = FxHashMap::default();
    for inst in body.all_insts().filter(|inst| builds_immutable_container(inst)) {
        for &operand in inst.args.iter().filter(|&&arg| body.is_tracked(arg)) {
            containers.entry(operand).or_default().insert(inst.results[0]);
        }
    }
    containers
}

/// A store to a place that has not been clobbered since.
struct AvailableStore {
    place: Place,
    /// `None` for a global.
    object: Option<Value>,
    /// The stored value, and the values that it is known to contain.
    retained: IdSet<Value>,
}

/// The values that another reference is known to keep alive, at one point of a forward walk over a block.
#[derive(Default)]
struct RetainedValues {
    /// The values that were moved into a container since the last release.
    contained: IdSet<Value>,
    /// The container of each of those, where it is known.
    containers: FxHashMap<Value, Value>,
    /// The most recent stores, oldest first.
    stores: Vec<AvailableStore>,
}

impl RetainedValues {
    /// Returns whether `value` is retained. A store to a field only counts if its object satisfies `is_alive`.
    fn contains(&self, value: Value, is_alive: impl Fn(Value) -> bool) -> bool {
        self.contained.contains(value)
            || self.stores.iter().any(|store| store.retained.contains(value) && store.object.is_none_or(&is_alive))
    }

    /// Updates the state from before `inst` to after it.
    fn transfer_inst(&mut self, analysis: &KeepAnalysis, inst: &Inst) {
        let &KeepAnalysis { function, effects, transferred_params, .. } = analysis;
        let (decls, body) = (function.decls, &*function.body);
        let inst_effects = effects.of_inst(decls, body, inst);
        self.stores.retain(|store| !inst_effects.may_write(store.place));
        let is_observable = |place: Place| effects.observability().is_observable(decls.place_type(place));
        let mut stored_values = IdSet::new();
        // Releasing the overwritten value cannot release the stored one, unless a deinit overwrites some place.
        if let Op::Store(place) | Op::Swap(place) = inst.op
            && let Some(&stored) = inst.args.last()
            && is_observable(place)
            && !inst_effects.summaries().any(|summary| summary.writes.iter().any(is_observable))
        {
            stored_values = self.record_store(place, inst.object(decls), stored);
        }
        let depends_on_ref_counts = inst_effects.traits.intersects(Traits::RELEASES | Traits::OBSERVES);
        if depends_on_ref_counts {
            self.contained = IdSet::new();
            self.containers = FxHashMap::default();
        }
        self.contained.union_with(&stored_values);
        for (index, &operand) in inst.args.iter().enumerate().filter(|&(_, &arg)| body.is_tracked(arg)) {
            let (is_retained, is_result_container) = match inst.op {
                Op::Call(callee) if !depends_on_ref_counts && decls.funcs[callee].is_defined() => (
                    inst.consumes(index, decls, function.signature, body) || transferred_params.contains(callee, index),
                    inst.results.len() == 1 && effects.of_func(callee).writes.is_empty(),
                ),
                Op::CallClosure if !depends_on_ref_counts && index > 0 => {
                    let is_consumed = inst.consumes(index, decls, function.signature, body);
                    (is_consumed || transferred_params.contains_argument(body, inst, index), false)
                }
                Op::New { .. } => (true, false),
                _ => (builds_immutable_container(inst), true),
            };
            if is_retained {
                self.contained.insert(operand);
                if is_result_container {
                    self.containers.insert(operand, inst.results[0]);
                }
            }
        }
    }

    /// Records a store of `stored` to `place` of `object`. Returns `stored` and the values that it is known to contain.
    fn record_store(&mut self, place: Place, object: Option<Value>, stored: Value) -> IdSet<Value> {
        let containers = std::mem::take(&mut self.containers);
        let is_in_stored = |&value: &Value| {
            let ancestors = std::iter::successors(Some(value), |child| containers.get(child).copied());
            ancestors.take(MAX_NESTING_DEPTH).any(|ancestor| ancestor == stored)
        };
        let retained: IdSet<Value> = containers.keys().copied().filter(is_in_stored).chain([stored]).collect();
        if self.stores.len() == MAX_STORES {
            self.stores.remove(0);
        }
        self.stores.push(AvailableStore { place, object, retained: retained.clone() });
        retained
    }
}

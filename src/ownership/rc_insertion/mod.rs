//! Inserts the fewest copies and destroys into an implicit body.
//!
//! ```text
//!   %left = field %tree, Node.left            %left = field %tree, Node.left
//!   %right = field %tree, Node.right          %right = field %tree, Node.right
//!   if %go, ^rebuild, ^read                   if %go, ^rebuild, ^read
//! ^rebuild:                                 ^rebuild:
//!                                             %left.1, %right.1 = unpack %tree, Node
//!   %new = make Tree.Node(%right, %left)  =>  %new = make Tree.Node(%right.1, %left.1)
//!   ret %new                                  ret %new
//! ^read:                                    ^read:
//!   call @show(%left)                         call @show(%left)
//!                                             destroy %tree
//! ```
//!
//! Every `field`, `get`, `cast`, `load` and block parameter starts out borrowed, and takes a reference only on the paths
//! where one of two things happens:
//!
//! - Its owner may **change**: a place that it was read through is written, by the instruction itself or by any code
//!   that the instruction runs, or its borrow source is consumed.
//! - Something **relies** on a reference count: the value itself is consumed; its borrow source has an observable
//!   release that is due now; or its borrow source is dead and the next instruction may allocate or update in place,
//!   unless the input [kept](kept_sources) it.
//!
//! This is legal because a lifetime ends either at a `keep`, where the value is released exactly, or at a point where
//! the release is unobservable or is not of the last reference. [`make_implicit`](super::make_implicit) establishes
//! that invariant, and each pass preserves it.

mod early_copies;
mod flow;
mod kept_sources;
mod loans;
mod reasons;
mod tracker;
mod traversals;

use super::cleanup::{CleanupOptions, CleanupPlan, Release, has_large_cleanup, may_have_large_cleanup};
use super::{BorrowSources, DEFAULT_CLEANUP_THRESHOLD, LastUses, ssa};
use crate::analysis::dataflow::{Solution, solve};
use crate::analysis::{Cfg, EdgeId, Effects, IdSet};
use crate::ir::{
    Block, Body, Decls, FuncId, Name, Op, ProgramPoint, RcMode, Reason, Remark, RemarkKind, Signature, Type, Value,
};
use cranelift_entity::EntityRef;
use flow::{BlockCode, EdgeCode, InsertionAnalysis};
use loans::{ForcedOwned, Loans};
use reasons::ReasonFinder;
use rustc_hash::FxHashMap;
use tracker::{OwnershipState, OwnershipTracker};
use traversals::TraversalChooser;

/// After this many attempts with failed loans, all block parameters are owned; after twice as many, all values are.
const MAX_ATTEMPTS: usize = 6;

/// How many loans may end on one edge into a merge without counting against the [`CopyBudget`].
const FREE_COPIES_PER_EDGE: usize = 8;

/// Makes the implicit `body` explicit. If `explain` is set, each copy gets a remark with its reason. Edges share their
/// releases if there are more than `cleanup_threshold`, or proportionally more in a large body.
pub fn insert_counts(
    decls: &Decls,
    func: FuncId,
    effects: &Effects,
    body: &mut Body,
    explain: bool,
    cleanup_threshold: usize,
) {
    let signature = &decls.funcs[func].signature;
    let cfg = Cfg::new(body);
    let borrow_sources = BorrowSources::new(decls, signature, effects, body, &cfg, Some(&effects.of_func(func).writes));
    let last_uses = LastUses::new(body, &cfg, |value| borrow_sources.needs_owner(value));
    if let Some(plan) = plan_cleanup(signature, &borrow_sources, &last_uses, cleanup_threshold) {
        plan.apply(body);
        return insert_counts(decls, func, effects, body, explain, usize::MAX);
    }
    let reasons = if explain { Some(ReasonFinder::new(&borrow_sources, &last_uses)) } else { None };
    let traversals = TraversalChooser::new(func, &borrow_sources, &last_uses);
    let mut forced_owned = ForcedOwned::default();
    let mut attempt_count = 0;
    let mut has_applied_early_copies = false;
    let result = loop {
        let loans = Loans::new(&borrow_sources, &last_uses, &traversals, &forced_owned);
        match try_insertion(
            signature,
            &borrow_sources,
            &last_uses,
            &loans,
            &forced_owned,
            reasons.as_ref(),
            &mut has_applied_early_copies,
        ) {
            Ok(result) => break result,
            Err(failed_loans) => forced_owned.reasons.extend(failed_loans),
        }
        attempt_count += 1;
        forced_owned.includes_all_params = attempt_count >= MAX_ATTEMPTS;
        forced_owned.includes_all_values = attempt_count >= 2 * MAX_ATTEMPTS;
    };
    result.apply(body, &cfg);
}

/// Plans shared cleanup blocks. The releases on an edge are unordered here, since every observable one is at a `keep`.
fn plan_cleanup(
    signature: &Signature,
    borrow_sources: &BorrowSources<'_>,
    last_uses: &LastUses,
    threshold: usize,
) -> Option<CleanupPlan> {
    let (body, cfg) = (borrow_sources.body, borrow_sources.cfg);
    if !may_have_large_cleanup(body, threshold) || !has_large_cleanup(body, cfg, last_uses, threshold) {
        return None;
    }
    // A borrowed result, and a borrowed argument of a tail call, must not depend on a merge with other values.
    let has_borrowed_result = signature.results.iter().any(|result| result.is_borrowed());
    let has_tail_call = body.blocks.values().any(|block| matches!(block.term.op, Op::Become(_) | Op::BecomeClosure));
    let is_dead_end = flow::find_dead_ends(borrow_sources);
    let options = CleanupOptions {
        types: &borrow_sources.decls.types,
        threshold,
        get_release: &|value| if borrow_sources.needs_owner(value) { Release::Unordered } else { Release::None },
        can_merge: &|value| !((has_borrowed_result || has_tail_call) && borrow_sources.outlives_call(value)),
        needs_cleanup: &|block| !is_dead_end[block.index()],
    };
    CleanupPlan::new(body, cfg, &options)
}

/// Bounds the copies on the edges into merges. N edges that each end N loans would otherwise need N² copies.
struct CopyBudget {
    remaining: usize,
    /// The values whose copies exceeded the budget. They must be owned from their definition on.
    excess: IdSet<Value>,
}

impl CopyBudget {
    /// Returns whether `values` may be copied on one edge.
    fn try_spend(&mut self, values: &IdSet<Value>) -> bool {
        let count = values.iter().skip(FREE_COPIES_PER_EDGE).take(self.remaining + 1).count();
        let is_within_budget = count <= self.remaining;
        self.remaining = self.remaining.saturating_sub(count);
        if !is_within_budget {
            self.excess.union_with(values);
        }
        is_within_budget
    }
}

/// The rewritten instructions and new values of a body.
struct InsertionResult {
    blocks: Vec<BlockCode>,
    is_borrowed: Vec<bool>,
    added_values: Vec<(Type, Option<Name>, bool)>,
    owned_copies: Vec<Value>,
}

/// Returns the rewritten body, or else the values to force to be owned: those whose loans failed or, only once, those
/// that are cheaper to [copy early](early_copies).
fn try_insertion(
    signature: &Signature,
    borrow_sources: &BorrowSources<'_>,
    last_uses: &LastUses,
    loans: &Loans<'_>,
    forced_owned: &ForcedOwned,
    reasons: Option<&ReasonFinder<'_>>,
    has_applied_early_copies: &mut bool,
) -> Result<InsertionResult, Vec<(Value, Reason)>> {
    let kept_sources = kept_sources::find_kept_sources(signature, borrow_sources, loans);
    let tracker = OwnershipTracker::new(borrow_sources, loans, kept_sources, forced_owned, reasons);
    let mut analysis = InsertionAnalysis::new(signature, last_uses, tracker);
    let states = solve(borrow_sources.body, borrow_sources.cfg, &mut analysis);
    let InsertionAnalysis { mut tracker, mut blocks, .. } = analysis;
    if !loans.is_empty() {
        let remaining = DEFAULT_CLEANUP_THRESHOLD + 2 * borrow_sources.body.values.len();
        let mut budget = CopyBudget { remaining, excess: IdSet::new() };
        for &block in &borrow_sources.cfg.order()[1..] {
            reconcile_predecessors(block, last_uses, &states, &mut tracker, &mut blocks, &mut budget);
        }
        for value in budget.excess.iter() {
            tracker.failed_loans.push((value, Reason::RegionTooComplex));
        }
    }
    if !tracker.failed_loans.is_empty() {
        let failures = tracker.failed_loans.iter();
        return Err(failures.map(|&(value, reason)| (value, tracker.find_root_cause(value, reason))).collect());
    }
    if !*has_applied_early_copies {
        let early_copies = early_copies::find_early_copies(&tracker, &blocks);
        if !early_copies.is_empty() {
            *has_applied_early_copies = true;
            return Err(early_copies);
        }
    }
    let values = borrow_sources.body.values.keys();
    let is_borrowed = values.map(|value| borrow_sources.outlives_call(value) || loans.get(value).is_some()).collect();
    let owned_copies = tracker.owned_copies.into_values().collect();
    Ok(InsertionResult { blocks, is_borrowed, added_values: tracker.added_values, owned_copies })
}

/// Appends to each edge into `block` the code that converts the edge's state to the join of all of them.
fn reconcile_predecessors(
    block: Block,
    last_uses: &LastUses,
    states: &Solution<OwnershipState>,
    tracker: &mut OwnershipTracker<'_>,
    blocks: &mut [BlockCode],
    budget: &mut CopyBudget,
) {
    let Some(target) = states.get(block) else { return };
    let borrow_sources = tracker.borrow_sources;
    let data = &borrow_sources.body.blocks[block];
    let reason = Reason::Merges(data.pos);
    for &param in data.params.iter().filter(|&&param| tracker.loans.get(param).is_some()) {
        if target.borrowed.contains(param)
            && let Some(dominator) = borrow_sources.dominators().parent(block)
        {
            tracker.check_param_sources(param, target, &blocks[dominator.index()].borrowed_at_end, reason);
        } else {
            tracker.failed_loans.push((param, reason));
        }
    }
    // Only a trap is entered both with a field taken and without. There, a merge of the object's owned copies would
    // consume the object.
    if data.term.op == Op::Trap && borrow_sources.cfg.preds(block).len() > 1 {
        for &(_, object) in target.taken_fields.iter().filter(|&&(_, object)| !target.borrowed.contains(object)) {
            let is_needed = last_uses.is_live_at(block, object) || target.deferred_releases.contains(object);
            if is_needed && tracker.loans.get(object).is_some() {
                tracker.failed_loans.push((object, reason));
            }
        }
    }
    for &EdgeId { from, index } in borrow_sources.cfg.preds(block) {
        let edges = &mut blocks[from.index()].edges;
        let Ok(position) = edges.binary_search_by_key(&index, |edge| edge.index) else { continue };
        let edge = &mut edges[position];
        let Some(state) = edge.state.take() else { continue };
        if !budget.try_spend(&state.borrowed.difference(&target.borrowed)) {
            continue;
        }
        tracker.begin_sequence(state);
        tracker.set_position(ProgramPoint::at_start(block), borrow_sources.body.blocks[from].term.pos);
        tracker.conform_to(target, reason);
        let (_, code) = tracker.end_sequence([]);
        edge.code.insts.extend(code.insts);
        edge.code.remarks.extend(code.remarks);
    }
}

impl InsertionResult {
    fn apply(self, body: &mut Body, cfg: &Cfg) {
        for (data, is_borrowed) in body.values.values_mut().zip(self.is_borrowed) {
            data.borrowed = is_borrowed;
        }
        body.values.reserve_exact(self.added_values.len());
        for (ty, name, borrowed) in self.added_values {
            let value = body.add_value(ty, name);
            body.values[value].borrowed = borrowed;
        }
        let mut edge_insertions = Vec::new();
        for ((from, data), mut emitted) in body.blocks.iter_mut().zip(self.blocks) {
            if let Some(term) = emitted.code.insts.pop() {
                // Reuse the old allocation: it is adjacent to those of the other blocks, and usually has the capacity.
                data.insts.clear();
                data.insts.reserve_exact(emitted.code.insts.len());
                data.insts.append(&mut emitted.code.insts);
                data.term = term;
            }
            body.remarks.append(&mut emitted.code.remarks);
            for EdgeCode { index, args, mut code, .. } in emitted.edges {
                let edge = &mut data.edges[index as usize];
                edge.args = args;
                body.remarks.append(&mut code.remarks);
                if !code.insts.is_empty() {
                    edge_insertions.push((from, index as usize, cfg.preds(edge.to).len() == 1, code.insts));
                }
            }
        }
        for (from, index, is_only_entry, code) in edge_insertions {
            body.insert_on_edge(from, index, is_only_entry, code);
        }
        body.rc_mode = RcMode::Explicit;
        rename_owned_copies(body, self.owned_copies);
    }
}

/// Restores SSA form for the `owned_copies` that are defined on several paths.
fn rename_owned_copies(body: &mut Body, mut owned_copies: Vec<Value>) {
    if owned_copies.is_empty() {
        return;
    }
    let mut definition_counts = vec![0u32; body.values.len()];
    for result in body.all_insts().flat_map(|inst| &inst.results) {
        definition_counts[result.index()] += 1;
    }
    owned_copies.retain(|owned_copy| definition_counts[owned_copy.index()] > 1);
    owned_copies.sort_unstable();
    // Every path to a use defines the owned copy. If one did not, the verifier would report it.
    let Ok(renamed) = ssa::construct(body, owned_copies) else { return };
    let get_site = |remark: &Remark| match remark.kind {
        RemarkKind::Retained { result } if definition_counts[result.index()] > 1 => Some((result, remark.pos)),
        _ => None,
    };
    let remarks_by_site: FxHashMap<_, Remark> =
        body.remarks.iter().filter_map(|remark| Some((get_site(remark)?, remark.clone()))).collect();
    body.remarks.retain(|remark| get_site(remark).is_none());
    if remarks_by_site.is_empty() {
        return;
    }
    let mut renamed_remarks = Vec::new();
    for copy in body.all_insts().filter(|inst| inst.op == Op::Copy) {
        let result = copy.results[0];
        if let Some(remark) = remarks_by_site.get(&(renamed.get_variable(result), copy.pos)) {
            renamed_remarks.push(Remark { kind: RemarkKind::Retained { result }, ..remark.clone() });
        }
    }
    body.remarks.extend(renamed_remarks);
}

//! The candidate loans: which values could be borrowed, and from which borrow sources.
//!
//! This is only a plan. Whether a loan still holds at a given point is decided by the dataflow in `flow.rs`.

use super::traversals::TraversalChooser;
use crate::analysis::IdSet;
use crate::ir::{Block, Body, Inst, KeepHint, Op, Place, Reason, Value, Values};
use crate::ownership::{BorrowSources, LastUses, Source};
use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};

/// The maximum length of a chain of loans. The next value in the chain is owned, which bounds every walk along a chain.
const MAX_DEPTH: u8 = 32;
/// The maximum number of borrow sources of one block parameter.
const MAX_SOURCES: usize = 8;
/// The maximum number of values that the search for a block parameter's borrow sources visits.
const MAX_SEARCH_SIZE: usize = 256;

/// The values and places that a borrowed value depends on.
pub struct Loan<'a> {
    /// The borrow sources that [need an owner](BorrowSources::needs_owner).
    pub sources: Values,
    /// A write to any of these ends the loan.
    pub places: IdSet<Place>,
    /// The instruction that can recompute the value from another reference to its borrow source, if there is one.
    pub rematerialization: Option<&'a Inst>,
    depth: u8,
}

/// The values that must be owned from their definition on, although they could be borrowed.
#[derive(Default)]
pub struct ForcedOwned {
    pub reasons: FxHashMap<Value, Reason>,
    pub includes_all_params: bool,
    pub includes_all_values: bool,
}

/// The candidate loans of one insertion attempt.
#[derive(Default)]
pub struct Loans<'a> {
    /// For each value, its index in `loans`, or `u32::MAX`.
    loan_indices: Vec<u32>,
    loans: Vec<Loan<'a>>,
    borrowers: Vec<IdSet<Value>>,
    pub places: IdSet<Place>,
    pub borrowers_by_place: FxHashMap<Place, IdSet<Value>>,
}

impl<'a> Loans<'a> {
    pub fn new(
        borrow_sources: &BorrowSources<'a>,
        last_uses: &LastUses,
        traversals: &TraversalChooser<'_>,
        forced_owned: &ForcedOwned,
    ) -> Loans<'a> {
        let body = borrow_sources.body;
        let mut loans = Loans::default();
        if forced_owned.includes_all_values {
            return loans;
        }
        for &block in borrow_sources.cfg.order() {
            let data = &body.blocks[block];
            for &value in data.params.iter().chain(data.insts.iter().flat_map(|inst| &inst.results)) {
                let loan = match borrow_sources.get_source(value) {
                    Source::None => None,
                    _ if borrow_sources.outlives_call(value) || forced_owned.reasons.contains_key(&value) => None,
                    Source::Inst(inst) => Some(Loan::for_inst_result(borrow_sources, value, inst)),
                    Source::BlockParam(..) if forced_owned.includes_all_params => None,
                    Source::BlockParam(..) => {
                        Loan::for_block_param(borrow_sources, last_uses, traversals, forced_owned, &loans, value, block)
                    }
                };
                if let Some(loan) = loan {
                    loans.add_loan(body, value, loan);
                }
            }
        }
        loans
    }

    fn add_loan(&mut self, body: &Body, value: Value, mut loan: Loan<'a>) {
        let source_loans = loan.sources.iter().filter_map(|&source| self.get(source));
        loan.depth = source_loans.map(|source_loan| source_loan.depth + 1).max().unwrap_or(0);
        if loan.depth >= MAX_DEPTH {
            return;
        }
        self.loan_indices.resize(body.values.len(), u32::MAX);
        self.borrowers.resize(body.values.len(), IdSet::new());
        for source in &loan.sources {
            self.borrowers[source.index()].insert(value);
        }
        for place in loan.places.iter() {
            self.borrowers_by_place.entry(place).or_default().insert(value);
        }
        self.places.union_with(&loan.places);
        self.loan_indices[value.index()] = self.loans.len() as u32;
        self.loans.push(loan);
    }

    pub fn is_empty(&self) -> bool {
        self.loans.is_empty()
    }

    pub fn get(&self, value: Value) -> Option<&Loan<'a>> {
        self.loans.get(*self.loan_indices.get(value.index())? as usize)
    }

    pub fn get_sources(&self, value: Value) -> &[Value] {
        self.get(value).map_or(&[], |loan| &loan.sources)
    }

    /// Returns the values that may borrow directly from `value`, or `None` if there are none.
    pub fn get_borrowers(&self, value: Value) -> Option<&IdSet<Value>> {
        self.borrowers.get(value.index()).filter(|set| !set.is_empty())
    }
}

impl<'a> Loan<'a> {
    fn for_inst_result(borrow_sources: &BorrowSources<'a>, value: Value, inst: &'a Inst) -> Loan<'a> {
        let mut sources = Values::new();
        borrow_sources.for_each_input(value, |input| {
            if borrow_sources.needs_owner(input) {
                sources.push(input);
            }
        });
        let can_rematerialize = matches!(inst.op, Op::Field { .. } | Op::Get | Op::Cast | Op::Load(_));
        let rematerialization = if can_rematerialize { Some(inst) } else { None };
        Loan { sources, places: borrow_sources.get_source_places(value), rematerialization, depth: 0 }
    }

    /// Traces the arguments of `param` back to values that dominate `block` and are still available on entry to it.
    fn for_block_param(
        borrow_sources: &BorrowSources<'a>,
        last_uses: &LastUses,
        traversals: &TraversalChooser<'_>,
        forced_owned: &ForcedOwned,
        earlier_loans: &Loans,
        param: Value,
        block: Block,
    ) -> Option<Loan<'a>> {
        let mut loan = Loan { sources: Values::new(), places: IdSet::new(), rematerialization: None, depth: 0 };
        let (mut stack, mut visited) = (Vec::new(), FxHashSet::default());
        let (mut has_only_fields_and_casts, mut has_borrowed_param_input) = (true, false);
        borrow_sources.for_each_input(param, |input| stack.push(input));
        while let Some(value) = stack.pop() {
            if value == param || !borrow_sources.needs_owner(value) || !visited.insert(value) {
                continue;
            }
            let defining_block = borrow_sources.get_defining_block(value);
            let is_dominating = defining_block != block && borrow_sources.dominators().dominates(defining_block, block);
            let source =
                if forced_owned.reasons.contains_key(&value) { Source::None } else { borrow_sources.get_source(value) };
            match source {
                Source::Inst(inst) if !(is_dominating && last_uses.is_live_at(block, value)) => {
                    has_only_fields_and_casts &= matches!(inst.op, Op::Field { .. } | Op::Cast);
                    loan.places.union_with(&borrow_sources.get_source_places(value));
                }
                // An earlier parameter that is borrowed, and is dead here, is replaced by its own borrow sources.
                Source::BlockParam(..) if earlier_loans.get(value).is_some() && !last_uses.is_live_at(block, value) => {
                    has_borrowed_param_input |= borrow_sources.cfg.is_loop_head(defining_block);
                }
                _ if is_dominating => {
                    loan.sources.push(value);
                    continue;
                }
                Source::BlockParam(..) => {}
                _ => return None,
            }
            borrow_sources.for_each_input(value, |input| stack.push(input));
            if visited.len() > MAX_SEARCH_SIZE || stack.len() > MAX_SEARCH_SIZE + borrow_sources.cfg.preds(block).len()
            {
                return None;
            }
        }
        // A borrow source with no other use is better unpacked on the way to `block`, if it can be and is unique.
        let can_defer_release = |source: Value| {
            loan.sources.len() == 1
                && borrow_sources.effects.observability().is_unobservable(borrow_sources.body.ty(source))
                && (!has_only_fields_and_casts
                    || has_borrowed_param_input
                    || borrow_sources.body.values[source].keep_hint.contains(KeepHint::KEPT)
                        && borrow_sources.body.values[param].keep_hint.contains(KeepHint::COVERED)
                    || traversals.prefers_borrowing(block, source))
        };
        let is_available = |&source: &Value| last_uses.is_live_at(block, source) || can_defer_release(source);
        if loan.sources.len() <= MAX_SOURCES && loan.sources.iter().all(is_available) { Some(loan) } else { None }
    }
}

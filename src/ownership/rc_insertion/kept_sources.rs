//! Finds the borrow sources whose release may be deferred past an allocation, because the input [kept](KeepHint) them.

use super::loans::Loans;
use crate::analysis::{IdSet, sparse};
use crate::ir::{KeepHint, Op, Signature, Value};
use crate::ownership::BorrowSources;

/// Returns the kept values for which deferring the release is both allowed and profitable: the `keep` covers every
/// borrower, and none is consumed, which could make an update copy.
pub fn find_kept_sources(signature: &Signature, borrow_sources: &BorrowSources<'_>, loans: &Loans<'_>) -> IdSet<Value> {
    let (decls, body) = (borrow_sources.decls, borrow_sources.body);
    let has_hint = |value: Value, hint: KeepHint| body.values[value].keep_hint.contains(hint);
    let mut kept: IdSet<Value> = IdSet::new();
    if !loans.is_empty() {
        let is_source = |value: Value| loans.get_borrowers(value).is_some();
        kept.extend(body.values.keys().filter(|&value| has_hint(value, KeepHint::KEPT) && is_source(value)));
    }
    if kept.is_empty() {
        return kept;
    }
    // An object is never updated by copying, so it does no harm that its holder still refers to it.
    let is_rejected = |value: Value, is_consumed: bool| {
        !has_hint(value, KeepHint::COVERED) || is_consumed && decls.types.class(body.ty(value)).is_none()
    };
    let mut rejected_borrowers = Vec::new();
    for block in body.blocks.values() {
        // A value that is only projected, as within an inlined getter, is judged by its own borrowers.
        for inst in block.all_insts().filter(|inst| {
            !matches!(inst.op, Op::Field { .. } | Op::Get | Op::Cast | Op::Load(_) | Op::Match | Op::Len | Op::Is(_))
        }) {
            for (index, &arg) in inst.args.iter().enumerate() {
                if loans.get(arg).is_some() && is_rejected(arg, inst.consumes(index, decls, signature, body)) {
                    rejected_borrowers.push(arg);
                }
            }
        }
        for (&arg, &param) in block.edges.iter().flat_map(|edge| edge.args.iter().zip(&body.blocks[edge.to].params)) {
            if loans.get(arg).is_some() && loans.get(param).is_none() && is_rejected(arg, true) {
                rejected_borrowers.push(arg);
            }
        }
    }
    let mut rejected = IdSet::new();
    let get_sources = |value: Value| loans.get_sources(value).iter().copied();
    sparse::mark_reachable(rejected_borrowers, get_sources, |value| rejected.insert(value));
    kept.difference(&rejected)
}

//! Merges identical functions, such as the drop glue of types with one layout, or the instances of a generic function.
//!
//! Two local functions are equivalent if their texts are equal apart from symbols, and each pair of corresponding
//! symbols is equal or equivalent. The text includes the attributes, the trap sites, the alias tags and the debug
//! locations. The classes start as coarse as possible and are refined, so recursive functions merge too.

use super::items::{Item, ItemGraph, ItemKind, Token, scan_tokens};
use super::names::StableNames;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::hash::Hash;

/// Each round of refinement sees one more level of calls. If this many do not reach a fixed point, nothing is merged.
const MAX_ROUNDS: usize = 100;
/// The least size at which one of the user's functions is replaced. Smaller ones are often identical by chance, and an
/// edit of their representative would invalidate the cached units of all their callers.
const MIN_USER_FUNCTION_SIZE: usize = 24;

/// A function that may be equivalent to another.
struct Candidate {
    index: usize,
    /// The item of each symbol in its text, in order, beginning with its own.
    operands: Vec<usize>,
}

/// Redirects each reference to a function to the equivalent one that has the least name in `names`.
pub fn merge_identical_functions(graph: &mut ItemGraph, names: &StableNames) {
    let Some(classes) = compute_classes(graph) else { return };
    let mut representatives = FxHashMap::<usize, usize>::default();
    for (index, &class) in classes.iter().enumerate() {
        let representative = representatives.entry(class).or_insert(index);
        if names.items[index].symbol < names.items[*representative].symbol {
            *representative = index;
        }
    }
    let mut replacements = Vec::with_capacity(classes.len());
    for (index, item) in graph.items.iter().enumerate() {
        let is_kept = item.symbol.starts_with("rc:") && item.size < MIN_USER_FUNCTION_SIZE;
        replacements.push(if is_kept { index } else { representatives[&classes[index]] });
    }
    for index in graph.indices.values_mut() {
        *index = replacements[*index];
    }
    for (index, item) in graph.items.iter_mut().enumerate() {
        let mut counts = BTreeMap::<usize, usize>::new();
        for &(target, count) in &item.references {
            *counts.entry(replacements[target]).or_default() += count;
        }
        counts.remove(&index);
        item.references = counts.into_iter().collect();
    }
}

/// Returns whether `item` is a function of the user's or a helper, and no code can compare its address.
fn is_mergeable(item: &Item) -> bool {
    let is_helper = item.symbol.strip_prefix("rc.").is_some_and(|name| name.starts_with(char::is_uppercase));
    item.kind == ItemKind::Function
        && item.is_local
        && (item.symbol.starts_with("rc:") || is_helper && !item.symbol.starts_with("rc.Callback."))
}

/// Returns the class of each item, which is the index of its first member.
fn compute_classes(graph: &ItemGraph) -> Option<Vec<usize>> {
    let mut classes: Vec<usize> = (0..graph.items.len()).collect();
    let (mut candidates, mut texts) = (Vec::new(), Vec::new());
    for (index, item) in graph.items.iter().enumerate().filter(|(_, item)| is_mergeable(item)) {
        let (mut segments, mut operands) = (Vec::new(), Vec::new());
        let mut offset = 0;
        scan_tokens(item.text, |range, token| {
            if let Token::Symbol(symbol) = token
                && let Some(&operand) = graph.indices.get(symbol)
            {
                segments.push(&item.text[offset..range.start]);
                operands.push(operand);
                offset = range.end;
            }
        });
        segments.push(&item.text[offset..]);
        candidates.push(Candidate { index, operands });
        texts.push(segments);
    }
    assign_classes(&mut candidates, texts, &mut classes);
    for _ in 0..MAX_ROUNDS {
        let list_operand_classes = |candidate: &Candidate| -> Vec<usize> {
            candidate.operands.iter().map(|&operand| classes[operand]).collect()
        };
        let keys = candidates.iter().map(list_operand_classes).collect();
        if !assign_classes(&mut candidates, keys, &mut classes) {
            return Some(classes);
        }
    }
    None
}

/// Gives the `candidates` that have equal `keys` one class, and removes those that are alone in theirs. Returns whether
/// any entry of `classes` changed.
fn assign_classes<K: Eq + Hash>(candidates: &mut Vec<Candidate>, keys: Vec<K>, classes: &mut [usize]) -> bool {
    let mut class_by_key = FxHashMap::default();
    let mut member_counts = FxHashMap::<usize, usize>::default();
    let mut changed = false;
    for (candidate, key) in candidates.iter().zip(keys) {
        let class = *class_by_key.entry(key).or_insert(candidate.index);
        changed |= std::mem::replace(&mut classes[candidate.index], class) != class;
        *member_counts.entry(class).or_default() += 1;
    }
    candidates.retain(|candidate| member_counts[&classes[candidate.index]] > 1);
    changed
}

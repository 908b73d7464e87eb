//! Chooses the costs that matter most: by their counts in a profile, or else by an estimate.
//!
//! Only the chosen costs are formatted, so a module with many thousands of them is explained quickly.

use super::costs::{Cost, select_counts};
use super::profile::{add_counts, sum_counts};
use super::sharing::Sharing;
use super::{Explainer, Kind, Note, Profile, Selection};
use crate::analysis::{BlockFrequency, CallGraph, estimate_block_frequencies};
use crate::ir::{FuncId, InstRef, Module, Op, Pos};
use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A cost with what ranks it.
struct Candidate {
    func: FuncId,
    cost: Cost,
    pos: Pos,
    counts: [u64; 3],
    /// The counts of its line that the profile attributes to no instruction, and that it may have incurred.
    line_counts: [u64; 3],
    estimate: u32,
}

/// One message, for all the versions and inlined copies of an instruction that have it.
pub struct Entry {
    /// The function of the hottest of them.
    pub func: FuncId,
    pub note: Note,
    pub counts: [u64; 3],
    /// The counts that this and other instructions of its line incurred together.
    pub line_counts: [u64; 3],
    estimate: u32,
}

#[derive(Default)]
pub struct Ranking {
    /// The costliest first.
    pub entries: Vec<Entry>,
    /// The kind of each cost in the selection, whether or not it has an entry.
    pub kinds: Vec<Kind>,
    /// The number of costs that exceed the limit.
    pub omitted_count: usize,
    /// The number of costs that the profile has no count for.
    pub unexecuted_count: usize,
}

/// Returns a rank that is higher the more time `cost` is likely to take, in a block that has `frequency`.
fn estimate_cost(cost: &Cost, op: Op, frequency: BlockFrequency, is_recursive: bool) -> u32 {
    let frequency_rank = match frequency {
        BlockFrequency::Rare => 0,
        BlockFrequency::Repeated => 7,
        _ if is_recursive => 7,
        _ => 2,
    };
    let kind_rank = match (cost.kind, cost.sharing) {
        // A copy takes time in proportion to the array.
        (Kind::Update, Some(Sharing::Copied(_))) => 6,
        // It is seldom known which closure is called.
        (Kind::Retain, None) if matches!(op, Op::CallClosure | Op::BecomeClosure) => 0,
        (Kind::Retain, None) | (Kind::Update, _) => 2,
        (Kind::Allocation, None) => 1,
        _ => 0,
    };
    (frequency_rank + 1) * (kind_rank + 1)
}

/// Returns, by file and line, the counts that `profile` attributes to no instruction.
fn collect_unattributed_counts<'m>(module: &'m Module, profile: &Profile) -> FxHashMap<(&'m str, u32), [u64; 3]> {
    let mut unattributed = FxHashMap::default();
    for line in &profile.lines {
        let mut counts = line.counts;
        for &inst in &line.instructions {
            counts = std::array::from_fn(|column| counts[column].saturating_sub(profile.get_counts(inst)[column]));
        }
        if let Some(location) = module.decls.sources.locate(line.pos)
            && counts != [0; 3]
        {
            unattributed.insert((location.file, location.line), counts);
        }
    }
    unattributed
}

fn collect_candidates(
    module: &Module,
    explainer: &Explainer<'_>,
    selection: &Selection,
    profile: Option<&Profile>,
) -> Vec<Candidate> {
    let decls = &module.decls;
    let unattributed = profile.map(|profile| collect_unattributed_counts(module, profile)).unwrap_or_default();
    let initializers: FxHashSet<FuncId> =
        decls.globals.values().filter_map(|global| decls.find_initializer(global.place)).collect();
    let call_graph = CallGraph::new(module);
    let mut candidates = Vec::new();
    for (func, body) in selection.iter_functions(module) {
        let (frequencies, is_whole) =
            (estimate_block_frequencies(decls, func, body, false), selection.contains(decls, func));
        for cost in explainer.collect_costs(func) {
            let inst = body.inst_at(cost.point);
            if !is_whole && !selection.covers(inst.pos) {
                continue;
            }
            let counts = profile.map(|profile| profile.get_counts(InstRef { func, point: cost.point }));
            let location = if unattributed.is_empty() { None } else { decls.sources.locate(inst.pos) };
            let line_counts = location.and_then(|location| unattributed.get(&(location.file, location.line)).copied());
            let [counts, line_counts] =
                [counts, line_counts].map(|counts| select_counts(cost.kind, inst.op, counts.unwrap_or_default()));
            let frequency = match frequencies[cost.point.block.index()] {
                BlockFrequency::AtMostOnce if initializers.contains(&func) => BlockFrequency::Rare,
                frequency => frequency,
            };
            let estimate = estimate_cost(&cost, inst.op, frequency, call_graph.is_recursive(func));
            candidates.push(Candidate { func, cost, pos: inst.pos, counts, line_counts, estimate });
        }
    }
    candidates
}

/// Returns the at most `limit` costliest entries of `selection`.
pub fn rank_costs(
    module: &Module,
    explainer: &Explainer<'_>,
    selection: &Selection,
    profile: Option<&Profile>,
    limit: usize,
) -> Ranking {
    let mut candidates = collect_candidates(module, explainer, selection, profile);
    let kinds: Vec<Kind> = candidates.iter().map(|candidate| candidate.cost.kind).collect();
    if profile.is_some() {
        candidates.retain(|candidate| candidate.counts != [0; 3] || candidate.line_counts != [0; 3]);
    }
    let (unexecuted_count, executed_count) = (kinds.len() - candidates.len(), candidates.len());

    // Each position has at least one entry, so the hottest `limit` positions are enough.
    let mut scores = FxHashMap::<Pos, (u64, u64, u32)>::default();
    for candidate in &candidates {
        let (count, line_count, estimate) = scores.entry(candidate.pos).or_default();
        *count = count.saturating_add(sum_counts(candidate.counts));
        *line_count = sum_counts(candidate.line_counts).max(*line_count);
        *estimate = candidate.estimate.max(*estimate);
    }
    let mut positions: Vec<_> = scores.into_iter().collect();
    positions.sort_unstable_by_key(|&(pos, (count, line_count, estimate))| {
        (Reverse((count.saturating_add(line_count), estimate)), pos.offset)
    });
    let chosen_positions: FxHashSet<Pos> = positions.into_iter().take(limit).map(|(pos, _)| pos).collect();
    candidates.retain(|candidate| chosen_positions.contains(&candidate.pos));

    let mut entries = merge_candidates(explainer, &candidates);
    entries.sort_by_key(|(entry, _)| {
        let count = sum_counts(entry.counts).saturating_add(sum_counts(entry.line_counts));
        (Reverse((count, entry.estimate)), entry.note.pos.offset)
    });
    entries.truncate(limit);
    let omitted_count = executed_count - entries.iter().map(|&(_, cost_count)| cost_count).sum::<usize>();
    Ranking { entries: entries.into_iter().map(|(entry, _)| entry).collect(), kinds, omitted_count, unexecuted_count }
}

/// Formats `candidates`, and merges those with one position and message. An update also stands for the retain that makes
/// it copy. Returns each entry with its number of costs.
fn merge_candidates(explainer: &Explainer<'_>, candidates: &[Candidate]) -> Vec<(Entry, usize)> {
    let mut formatted = Vec::new();
    for group in candidates.chunk_by(|left, right| left.func == right.func) {
        let costs: Vec<Cost> = group.iter().map(|candidate| candidate.cost).collect();
        formatted.extend(group.iter().zip(explainer.format_costs(group[0].func, &costs)));
    }
    let mut updates_by_retain = FxHashMap::default();
    for (candidate, note) in &formatted {
        if let (Kind::Update, Some(Sharing::Copied(point))) = (note.kind, candidate.cost.sharing) {
            updates_by_retain
                .entry((InstRef { func: candidate.func, point }, note.pos))
                .or_insert_with(|| note.clone());
        }
    }
    formatted.sort_by_key(|(candidate, _)| Reverse(sum_counts(candidate.counts)));
    let mut entries = BTreeMap::new();
    for (&Candidate { func, cost, pos, counts, line_counts, estimate }, note) in formatted {
        let note = updates_by_retain.remove(&(InstRef { func, point: cost.point }, pos)).unwrap_or(note);
        let key = (pos.offset, note.kind, note.message.clone());
        let (entry, cost_count) =
            entries.entry(key).or_insert((Entry { func, note, counts: [0; 3], line_counts, estimate }, 0));
        add_counts(&mut entry.counts, counts);
        entry.line_counts = std::array::from_fn(|column| entry.line_counts[column].max(line_counts[column]));
        entry.estimate = entry.estimate.max(estimate);
        *cost_count += 1;
    }
    entries.into_values().collect()
}

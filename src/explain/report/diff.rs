//! Compares a function before and after optimization: which lines are kept, which moved, and which are removed.
//!
//! An ordinary instruction is identified by its source position. The optimizer deletes every `copy` and `destroy` and
//! inserts new ones, so those are identified by the value that they count instead.

use super::align::pair_in_order;
use super::side::Side;
use crate::analysis::Cfg;
use crate::ir::{Body, Op, Pos, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::hash::Hash;
use std::ops::Range;

/// The index of a line before optimization, of one after it, or both.
pub type Row = [Option<usize>; 2];

#[derive(Default)]
pub struct Diff {
    /// Every line of each side once, in order.
    pub rows: Vec<Row>,
    /// The index before and the index after of each operation that is now in another row.
    pub moves: Vec<(usize, usize)>,
    /// The indices before of the lines whose retain or release has no counterpart.
    pub removed: BTreeSet<usize>,
}

/// A value, up to copies, as both sides can identify it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Subject<'m> {
    /// The name in the source, which several SSA values may share.
    Named(&'m str),
    /// The position of the definition of a value that has no name, or that belongs to inlined code.
    DefinedAt(Pos),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum RcOperation<'m> {
    Retain(Subject<'m>),
    Release(Subject<'m>),
}

impl Diff {
    /// Returns the rows of `sides` that are not comparable: one of them is missing, or is only a wrapper.
    pub fn without_pairs(sides: [Option<&Side<'_>>; 2]) -> Diff {
        let [before_count, after_count] = sides.map(|side| side.map_or(0, |side| side.lines.len()));
        let after_rows = (0..after_count).map(|index| [None, Some(index)]);
        let rows = after_rows.chain((0..before_count).map(|index| [Some(index), None])).collect();
        Diff { rows, ..Diff::default() }
    }

    /// Compares two sides. `retaining_lines` are the indices of the lines of `after` that may retain.
    pub fn new<'m>(before: &Side<'m>, after: &Side<'m>, retaining_lines: &FxHashSet<usize>) -> Diff {
        let sides = [before, after];
        let classifiers = sides.map(|side| Classifier::new(side, before));
        let mut operations = classifiers.each_ref().map(Classifier::classify_lines);
        let rows = build_rows(&pair_lines(sides, &operations), sides.map(|side| side.lines.len()));

        let mut moves = match_nearest(&rows, |row, side| {
            let index = row[side]?;
            (row[1 - side].is_none() && !sides[side].is_copy_or_destroy(index))
                .then(|| sides[side].get_source_key(index))
        });
        let kept = rows.iter().filter_map(|row| row[0].zip(row[1]));
        for (left, right) in kept.chain(moves.iter().copied()) {
            // A `load` that became a `borrow` has lost its retain, which may be found elsewhere.
            if operations[0][left].is_some() && operations[1][right].is_some() {
                (operations[0][left], operations[1][right]) = (None, None);
            }
        }
        let rc_moves = match_nearest(&rows, |row, side| match *row {
            [None, Some(index)] if side == 1 && operations[1][index].is_none() && retaining_lines.contains(&index) => {
                classifiers[1].list_fused_operations(index)
            }
            _ => Vec::from_iter(row[side].and_then(|index| operations[side][index])),
        });
        for &(left, _) in &rc_moves {
            operations[0][left] = None;
        }
        moves.extend(rc_moves);
        let removed = (0..before.lines.len()).filter(|&index| operations[0][index].is_some()).collect();
        Diff { rows, moves, removed }
    }
}

/// Finds the RC operations of one side.
struct Classifier<'s, 'm> {
    side: &'s Side<'m>,
    /// The function before optimization.
    source: &'s Side<'m>,
    /// The value that each result of a `copy` is a copy of, directly or not.
    originals: FxHashMap<Value, Value>,
    /// The position of the definition of each value but the function's parameters.
    definitions: FxHashMap<Value, Pos>,
}

impl<'s, 'm> Classifier<'s, 'm> {
    fn new(side: &'s Side<'m>, source: &'s Side<'m>) -> Classifier<'s, 'm> {
        let (mut originals, mut definitions) = (FxHashMap::default(), FxHashMap::default());
        for &block in Cfg::new(side.body).order() {
            let data = &side.body.blocks[block];
            if block != Body::ENTRY {
                definitions.extend(data.params.iter().map(|&param| (param, data.pos)));
            }
            for inst in data.all_insts() {
                definitions.extend(inst.results.iter().map(|&result| (result, inst.pos)));
                if inst.op == Op::Copy {
                    originals.insert(inst.results[0], originals.get(&inst.args[0]).copied().unwrap_or(inst.args[0]));
                }
            }
        }
        Classifier { side, source, originals, definitions }
    }

    fn get_subject(&self, value: Value) -> Subject<'m> {
        let original = self.originals.get(&value).copied().unwrap_or(value);
        let pos = self.definitions.get(&original).copied().unwrap_or_default();
        match self.side.body.value_name(original) {
            Some(name) if pos == Pos::default() || self.source.find_line(pos).is_some() => Subject::Named(name),
            _ => Subject::DefinedAt(pos),
        }
    }

    /// Returns, for each line, the retain of a `copy` or a `load`, or the release of a `destroy`.
    fn classify_lines(&self) -> Vec<Option<RcOperation<'m>>> {
        let side = self.side;
        let classify = |index: usize| match side.lines[index].inst? {
            inst if inst.is_retain(side.body) => Some(RcOperation::Retain(self.get_subject(inst.results[0]))),
            inst if side.is_copy_or_destroy(index) => Some(RcOperation::Release(self.get_subject(inst.args[0]))),
            _ => None,
        };
        (0..side.lines.len()).map(classify).collect()
    }

    /// Returns the operations that the line at `index` performs if it takes a shared value apart.
    fn list_fused_operations(&self, index: usize) -> Vec<RcOperation<'m>> {
        let Some(inst) = self.side.lines[index].inst else { return Vec::new() };
        let retains = inst.results.iter().map(|&result| RcOperation::Retain(self.get_subject(result)));
        match inst.op {
            Op::Unpack { .. } | Op::Open { .. } | Op::Unwrap => {
                retains.chain([RcOperation::Release(self.get_subject(inst.args[0]))]).collect()
            }
            Op::Extract(_) | Op::Detach | Op::Drain => retains.collect(),
            _ => Vec::new(),
        }
    }
}

/// Pairs the ordinary lines of `sides`, and then the copies and destroys between each two of those pairs.
fn pair_lines(sides: [&Side<'_>; 2], operations: &[Vec<Option<RcOperation<'_>>>; 2]) -> Vec<(usize, usize)> {
    let [left, right] = sides.map(|side| {
        let indices = (0..side.lines.len()).filter(|&index| !side.is_copy_or_destroy(index));
        indices.map(|index| (index, side.get_source_key(index)))
    });
    let iter_rc_lines = |side: usize, range: Range<usize>| {
        let indices = range.filter(move |&index| sides[side].is_copy_or_destroy(index));
        indices.map(move |index| (index, operations[side][index]))
    };
    let (mut pairs, mut start) = (Vec::new(), (0, 0));
    for end in pair_in_order(left, right).into_iter().chain([(sides[0].lines.len(), sides[1].lines.len())]) {
        pairs.extend(pair_in_order(iter_rc_lines(0, start.0..end.0), iter_rc_lines(1, start.1..end.1)));
        pairs.push(end);
        start = (end.0 + 1, end.1 + 1);
    }
    pairs.pop();
    pairs
}

/// Returns a row for each of `pairs`, and one for each other line.
fn build_rows(pairs: &[(usize, usize)], line_counts: [usize; 2]) -> Vec<Row> {
    let (mut rows, mut start) = (Vec::new(), (0, 0));
    for end in pairs.iter().copied().chain([line_counts.into()]) {
        rows.extend((start.0..end.0).map(|index| [Some(index), None]));
        rows.extend((start.1..end.1).map(|index| [None, Some(index)]));
        rows.push([Some(end.0), Some(end.1)]);
        start = (end.0 + 1, end.1 + 1);
    }
    rows.pop();
    rows
}

/// Matches each key of each line after optimization with the nearest unmatched line before that has the same key.
/// `get_keys` receives a row and a side, 0 for before or 1 for after.
fn match_nearest<K: Hash + Eq, I: IntoIterator<Item = K>>(
    rows: &[Row],
    get_keys: impl Fn(&Row, usize) -> I,
) -> Vec<(usize, usize)> {
    let mut unmatched_rows = FxHashMap::<K, BTreeSet<usize>>::default();
    for (row_index, row) in rows.iter().enumerate() {
        for key in get_keys(row, 0) {
            unmatched_rows.entry(key).or_default().insert(row_index);
        }
    }
    let mut matches = Vec::new();
    for (row_index, row) in rows.iter().enumerate() {
        for key in get_keys(row, 1) {
            let Some(candidates) = unmatched_rows.get_mut(&key) else { continue };
            let neighbors = [candidates.range(..row_index).next_back(), candidates.range(row_index..).next()];
            if let Some(&nearest) = neighbors.into_iter().flatten().min_by_key(|other| other.abs_diff(row_index)) {
                candidates.remove(&nearest);
                matches.extend(rows[nearest][0].zip(row[1]));
            }
        }
    }
    matches
}

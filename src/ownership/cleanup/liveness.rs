//! Liveness over values that are numbered in release order, so that two sets' common final releases are cheap to find.

use super::Release;
use crate::analysis::dataflow::{Analysis, Direction, Solution, solve};
use crate::analysis::{Cfg, EdgeId, IdSet};
use crate::ir::{Block, Body, Value};
use cranelift_entity::{EntityRef, PrimaryMap, entity_impl};

/// The index of a value among those sorted by [`Release`]. A lower one is released later.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SortIndex(u32);
entity_impl!(SortIndex);

const ORDERED: usize = 0;
const UNORDERED: usize = 1;
const UNRELEASED: usize = 2;

/// A set of values, partitioned by their kind of [`Release`].
#[derive(Clone, Default)]
pub struct ValueSet([IdSet<SortIndex>; 3]);

impl ValueSet {
    pub fn difference(&self, other: &ValueSet) -> ValueSet {
        ValueSet(std::array::from_fn(|kind| self.0[kind].difference(&other.0[kind])))
    }

    /// Returns the largest set of releases that can end both `self` and `other` without reordering either.
    pub fn find_common_suffix(&self, other: &ValueSet) -> ValueSet {
        let (left, right) = (&self.0[ORDERED], &other.0[ORDERED]);
        let mismatches = [left.difference(right).iter().next(), right.difference(left).iter().next()];
        let ordered =
            mismatches.into_iter().flatten().min().map_or_else(|| left.clone(), |index| left.take_below(index));
        ValueSet([ordered, self.0[UNORDERED].intersection(&other.0[UNORDERED]), IdSet::new()])
    }

    /// Returns the number of members, or `limit + 1` if there are more than `limit`.
    pub fn count_up_to(&self, limit: usize) -> usize {
        self.0.iter().flat_map(IdSet::iter).take(limit.saturating_add(1)).count()
    }
}

/// Maps values to the members of a [`ValueSet`].
struct Numbering {
    values: PrimaryMap<SortIndex, Value>,
    /// Each value's kind and index. It is `None` for one that needs no release and is available in every block.
    members: Vec<Option<(usize, SortIndex)>>,
}

impl Numbering {
    fn new(body: &Body, get_release: &dyn Fn(Value) -> Release) -> Numbering {
        let mut sorted = Vec::with_capacity(body.values.len());
        for (block, data) in &body.blocks {
            for &value in data.params.iter().chain(data.insts.iter().flat_map(|inst| &inst.results)) {
                let release = get_release(value);
                if release != Release::None || block != Body::ENTRY {
                    sorted.push((release, value));
                }
            }
        }
        sorted.sort_unstable();
        let mut numbering = Numbering { values: PrimaryMap::new(), members: vec![None; body.values.len()] };
        for (release, value) in sorted {
            let kind = match release {
                Release::Ordered { .. } => ORDERED,
                Release::Unordered => UNORDERED,
                Release::None => UNRELEASED,
            };
            numbering.members[value.index()] = Some((kind, numbering.values.push(value)));
        }
        numbering
    }

    fn insert_all(&self, set: &mut ValueSet, values: &[Value]) {
        for (kind, index) in values.iter().filter_map(|value| self.members[value.index()]) {
            set.0[kind].insert(index);
        }
    }

    fn remove_all(&self, set: &mut ValueSet, values: &[Value]) {
        for (kind, index) in values.iter().filter_map(|value| self.members[value.index()]) {
            set.0[kind].remove(index);
        }
    }
}

struct LivenessAnalysis<'a> {
    body: &'a Body,
    numbering: &'a Numbering,
    live_in: Vec<ValueSet>,
    has_unused_ordered_param: Vec<bool>,
}

impl Analysis for LivenessAnalysis<'_> {
    type Fact = ValueSet;
    const DIRECTION: Direction = Direction::Backward;

    fn initial(&self) -> ValueSet {
        ValueSet::default()
    }

    fn through_block(&mut self, block: Block, live: &mut ValueSet) {
        let data = &self.body.blocks[block];
        for inst in data.all_insts().rev() {
            self.numbering.remove_all(live, &inst.results);
            self.numbering.insert_all(live, &inst.args);
        }
        let mut params = data.params.iter().filter_map(|param| self.numbering.members[param.index()]);
        self.has_unused_ordered_param[block.index()] =
            params.any(|(kind, index)| kind == ORDERED && !live.0[ORDERED].contains(index));
        self.numbering.remove_all(live, &data.params);
        self.live_in[block.index()] = live.clone();
    }

    fn across_edge(&mut self, edge: EdgeId, live: &mut ValueSet) {
        self.numbering.insert_all(live, &edge.get(self.body).args);
    }

    fn join(&self, into: &mut ValueSet, from: &ValueSet) -> bool {
        into.0.iter_mut().zip(&from.0).fold(false, |changed, (into, from)| into.union_with(from) | changed)
    }
}

pub struct OrderedLiveness {
    numbering: Numbering,
    live_in: Vec<ValueSet>,
    live_out: Solution<ValueSet>,
    has_unused_ordered_param: Vec<bool>,
}

impl OrderedLiveness {
    pub fn new(body: &Body, cfg: &Cfg, get_release: &dyn Fn(Value) -> Release) -> OrderedLiveness {
        let (numbering, block_count) = (Numbering::new(body, get_release), body.blocks.len());
        let (live_in, has_unused_ordered_param) = (vec![ValueSet::default(); block_count], vec![false; block_count]);
        let mut analysis = LivenessAnalysis { body, numbering: &numbering, live_in, has_unused_ordered_param };
        let live_out = solve(body, cfg, &mut analysis);
        let LivenessAnalysis { live_in, has_unused_ordered_param, .. } = analysis;
        OrderedLiveness { numbering, live_in, live_out, has_unused_ordered_param }
    }

    /// Returns the values that are live on entry to `block`, without its parameters.
    pub fn get_live_in(&self, block: Block) -> &ValueSet {
        &self.live_in[block.index()]
    }

    /// Returns whether the edges into `block` release one of their arguments, in order among their other releases.
    pub fn has_unused_ordered_param(&self, block: Block) -> bool {
        self.has_unused_ordered_param[block.index()]
    }

    /// Returns the values that are released on `edge`, which its arguments are not.
    pub fn compute_edge_releases(&self, body: &Body, edge: EdgeId) -> ValueSet {
        let mut live = self.live_out.get(edge.from).cloned().unwrap_or_default();
        self.numbering.insert_all(&mut live, &body.blocks[edge.from].term.args);
        live.0[UNRELEASED] = IdSet::new();
        let mut released = live.difference(self.get_live_in(edge.get(body).to));
        self.numbering.remove_all(&mut released, &edge.get(body).args);
        released
    }

    /// Returns the members of `set`, in the order of their release.
    pub fn list_values(&self, set: &ValueSet) -> Vec<Value> {
        let mut values: Vec<Value> =
            set.0.iter().flat_map(IdSet::iter).map(|index| self.numbering.values[index]).collect();
        values.reverse();
        values
    }
}

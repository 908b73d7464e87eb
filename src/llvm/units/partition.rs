//! Decides which unit defines each item, and which bodies each unit also needs for inlining.
//!
//! An item that only one other refers to joins that one's *cluster*, so that it keeps its internal linkage. The clusters
//! are sorted by name, which keeps a namespace together. A range that is too large for one unit is divided at the
//! cluster whose name has the least hash, so an edit seldom moves a boundary, and then only in its own neighbourhood.

use super::items::{Item, ItemGraph, ItemKind};
use super::names::StableNames;
use crate::layout::compute_stable_hash;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BinaryHeap;
use std::ops::Range;

/// The maximum size of a callee that a unit imports for inlining, and of one that a cold function imports.
const MAX_IMPORT_SIZE: usize = 200;
const MAX_COLD_IMPORT_SIZE: usize = 6;
/// The maximum that one inlined call adds to a size estimate, which could otherwise grow exponentially.
const MAX_INLINED_SIZE: usize = 1000;

/// The form in which a unit has an item.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The one definition in the program.
    Definition,
    /// A copy of an `alwaysinline` function, or of a declaration.
    Duplicate,
    /// An `available_externally` copy, which LLVM may inline or fold, but does not compile.
    Import,
    /// A declaration of another unit's definition.
    Reference,
}

pub struct Partitioner<'a> {
    graph: &'a ItemGraph<'a>,
    /// The reachable items.
    postorder: Vec<usize>,
    /// The size of each item once its calls of duplicated functions are inlined.
    sizes: Vec<usize>,
    allows_inlining: bool,
}

/// Items that stay in one unit.
struct Cluster<'a> {
    sort_key: &'a str,
    members: Vec<usize>,
}

impl<'a> Partitioner<'a> {
    /// Unless `allows_inlining`, no unit gets the body of a function that another defines.
    pub fn new(graph: &'a ItemGraph<'a>, allows_inlining: bool) -> Partitioner<'a> {
        let mut partitioner =
            Partitioner { graph, postorder: graph.list_reachable_in_postorder(), sizes: Vec::new(), allows_inlining };
        let mut sizes = vec![0; graph.items.len()];
        for &index in &partitioner.postorder {
            let item = &graph.items[index];
            let mut size = item.size;
            for &(target, count) in &item.references {
                if graph.items[target].kind == ItemKind::Function && partitioner.is_duplicated(target) {
                    size += count * sizes[target].min(MAX_INLINED_SIZE);
                }
            }
            sizes[index] = size;
        }
        partitioner.sizes = sizes;
        partitioner
    }

    fn is_duplicated(&self, index: usize) -> bool {
        let item = &self.graph.items[index];
        item.kind == ItemKind::Declaration || self.allows_inlining && item.is_local && item.attributes.is_always_inline
    }

    /// Returns the items that exactly one unit must define.
    fn iter_definitions(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.postorder.iter().copied().filter(|&index| !self.is_duplicated(index))
    }

    pub fn compute_total_size(&self) -> usize {
        self.iter_definitions().map(|index| self.sizes[index]).sum()
    }

    /// Returns the items that each unit defines, with a hash that names the unit. Only a unit that has a single cluster
    /// is larger than `max_size`.
    pub fn partition(&self, names: &StableNames, max_size: usize) -> Vec<(u64, Vec<usize>)> {
        let clusters = self.form_clusters(names, max_size / 2);
        let hashes: Vec<u64> = clusters.iter().map(|cluster| compute_stable_hash(&[cluster.sort_key])).collect();
        let mut offsets = vec![0];
        for cluster in &clusters {
            let size: usize = cluster.members.iter().map(|&index| self.sizes[index]).sum();
            offsets.push(offsets[offsets.len() - 1] + size);
        }
        let mut units = Vec::new();
        let mut worklist: Vec<Range<usize>> = Vec::new();
        worklist.push(0..clusters.len());
        while let Some(Range { start, end }) = worklist.pop() {
            let is_unbalanced = |boundary: usize| {
                (offsets[boundary] - offsets[start]).min(offsets[end] - offsets[boundary]) < max_size / 4
            };
            if offsets[end] - offsets[start] > max_size
                && let Some(boundary) = (start + 1..end).min_by_key(|&index| (is_unbalanced(index), hashes[index]))
            {
                worklist.extend([boundary..end, start..boundary]);
            } else if start < end {
                let name_hash = if start == 0 { 0 } else { hashes[start] };
                let members = clusters[start..end].iter().flat_map(|cluster| &cluster.members);
                units.push((name_hash, members.copied().collect()));
            }
        }
        units
    }

    /// Returns, for each item that only one other refers to, that referrer. An alias has its aliasee.
    fn find_parents(&self) -> Vec<Option<usize>> {
        let items = &self.graph.items;
        let mut parents = vec![None; items.len()];
        let mut referrer_counts = vec![0u32; items.len()];
        for &index in &self.postorder {
            for target in items[index].iter_references() {
                referrer_counts[target] += 1;
                // A function belongs with the declaration that it is named after, not with a table that lists it.
                let is_table_entry =
                    items[target].kind == ItemKind::Function && items[index].kind != ItemKind::Function;
                let can_join = items[target].is_local && !self.is_duplicated(index) && !is_table_entry;
                parents[target] = (can_join && referrer_counts[target] == 1).then_some(index);
            }
        }
        for &index in &self.postorder {
            if items[index].kind == ItemKind::Alias {
                parents[index] = items[index].iter_references().next();
            }
        }
        parents
    }

    /// Returns the clusters in the order of their keys, which are distinct. `max_size` limits the items that join one.
    fn form_clusters<'n>(&self, names: &'n StableNames, max_size: usize) -> Vec<Cluster<'n>> {
        let items = &self.graph.items;
        let mut parents = self.find_parents();
        // An item precedes its only referrer in postorder.
        let mut tree_sizes = self.sizes.clone();
        for index in self.iter_definitions() {
            let mut children: Vec<usize> = items[index].iter_references().collect();
            children.retain(|&child| {
                parents[child] == Some(index) && !self.is_duplicated(child) && items[child].kind != ItemKind::Alias
            });
            children.sort_by_key(|&child| (tree_sizes[child], &names.items[child].symbol));
            for child in children {
                if tree_sizes[index] + tree_sizes[child] <= max_size {
                    tree_sizes[index] += tree_sizes[child];
                } else {
                    parents[child] = None;
                }
            }
        }
        let mut leaders: Vec<usize> = (0..items.len()).collect();
        for index in self.iter_definitions().rev() {
            leaders[index] = parents[index].map_or(index, |parent| leaders[parent]);
        }
        let get_sort_key = |index: usize| names.items[leaders[index]].sort_key.as_str();
        let mut definitions: Vec<usize> = self.iter_definitions().collect();
        definitions.sort_by_key(|&index| (get_sort_key(index), &names.items[index].symbol));
        let runs = definitions.chunk_by(|&left, &right| get_sort_key(left) == get_sort_key(right));
        runs.map(|run| Cluster { sort_key: get_sort_key(run[0]), members: run.to_vec() }).collect()
    }

    /// Returns the role of each item in the unit that defines `definitions`.
    pub fn assign_roles(&self, definitions: &[usize]) -> FxHashMap<usize, Role> {
        let items = &self.graph.items;
        let mut roles: FxHashMap<usize, Role> = definitions.iter().map(|&index| (index, Role::Definition)).collect();
        // Each entry is the maximum size of the imports of an item, and the item. The limit shrinks along a chain of
        // imports. The largest comes first, so the result does not depend on the order of the indices.
        let mut worklist = BinaryHeap::new();
        for &index in definitions {
            let limit = if items[index].attributes.is_cold { MAX_COLD_IMPORT_SIZE } else { MAX_IMPORT_SIZE };
            worklist.push((limit, index));
        }
        let mut expanded = FxHashSet::default();
        while let Some((limit, index)) = worklist.pop() {
            if !expanded.insert(index) {
                continue;
            }
            for &(target, inlinable_count) in &items[index].references {
                let role = roles.entry(target).or_insert(Role::Reference);
                if self.is_duplicated(target) {
                    *role = Role::Duplicate;
                    worklist.push((limit, target));
                } else if *role != Role::Definition
                    && self.allows_inlining
                    && inlinable_count > 0
                    && is_importable(&items[target], &items[index])
                    && self.sizes[target] <= limit
                {
                    *role = Role::Import;
                    worklist.push((limit / 2, target));
                }
            }
        }
        roles
    }
}

/// Returns whether LLVM can use the definition of `item` to optimize `referrer`.
fn is_importable(item: &Item, referrer: &Item) -> bool {
    item.is_local
        && match item.kind {
            ItemKind::Function => !item.attributes.is_noinline && referrer.kind == ItemKind::Function,
            // The other constants are tables, which change with unrelated edits.
            ItemKind::Constant => item.symbol.starts_with("rc.constant."),
            ItemKind::Variable | ItemKind::Alias | ItemKind::Declaration => false,
        }
}

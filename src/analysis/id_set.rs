//! A persistent set of entities.
//!
//! A dataflow analysis keeps a set for each block, and adjacent blocks' sets differ little. A bit set of all values for
//! each block takes quadratic memory, so this is a Patricia tree with 64-bit leaves: clones share all nodes, an update
//! copies one path, and comparing or combining two related sets visits only the subtrees in which they differ.

use cranelift_entity::EntityRef;
use std::marker::PhantomData;
use std::sync::Arc;

/// A set of entities that is cloned in constant time.
#[derive(Clone)]
pub struct IdSet<E> {
    root: Tree,
    entity: PhantomData<E>,
}

#[derive(Clone)]
enum Tree {
    /// The members from `64 * key` on. It has no bits only as the root of an empty set.
    Leaf { key: u32, bits: u64 },
    /// The leaves whose keys agree with `middle` above its lowest set bit, split by that bit.
    Branch { middle: u32, halves: Arc<[Tree; 2]> },
}

// A dataflow analysis keeps several sets for each block.
const _: () = assert!(size_of::<Tree>() <= 16);

const EMPTY: Tree = Tree::Leaf { key: 0, bits: 0 };

#[derive(Clone, Copy, PartialEq)]
enum SetOperation {
    Union,
    Intersection,
    Difference,
}

impl SetOperation {
    #[inline]
    fn apply(self, x: u64, y: u64) -> u64 {
        match self {
            SetOperation::Union => x | y,
            SetOperation::Intersection => x & y,
            SetOperation::Difference => x & !y,
        }
    }
}

fn mask_above(key: u32, bit: u32) -> u32 {
    key & !(bit | (bit - 1))
}

impl Tree {
    fn is_empty(&self) -> bool {
        matches!(self, Tree::Leaf { bits: 0, .. })
    }

    /// Returns the common prefix of the keys, and the bit that splits them, which is 0 for a leaf.
    fn get_span(&self) -> (u32, u32) {
        match *self {
            Tree::Leaf { key, .. } => (key, 0),
            Tree::Branch { middle, .. } => (middle & (middle - 1), middle.isolate_lowest_one()),
        }
    }

    /// Tests equality in constant time. It may return false for equal trees.
    fn is_same(&self, other: &Tree) -> bool {
        match (self, other) {
            (Tree::Leaf { key: a, bits: x }, Tree::Leaf { key: b, bits: y }) => x == y && (a == b || *x == 0),
            (Tree::Branch { halves: a, .. }, Tree::Branch { halves: b, .. }) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }

    fn get_word(&self, word_key: u32) -> u64 {
        let mut tree = self;
        loop {
            match tree {
                Tree::Leaf { key, bits } => return if *key == word_key { *bits } else { 0 },
                Tree::Branch { middle, halves } => tree = &halves[usize::from(word_key >= *middle)],
            }
        }
    }

    /// Joins trees whose spans do not overlap.
    fn join(a: Tree, b: Tree) -> Tree {
        if a.is_empty() || b.is_empty() {
            return if a.is_empty() { b } else { a };
        }
        let (first, second) = (a.get_span().0, b.get_span().0);
        let bit = 1 << (first ^ second).ilog2();
        Tree::Branch {
            middle: mask_above(first, bit) | bit,
            halves: Arc::new(if first < second { [a, b] } else { [b, a] }),
        }
    }

    /// Flips the bits `flipped` of the word at `word_key`, in place where no node is shared.
    fn flip_bits(&mut self, word_key: u32, flipped: u64) {
        match self {
            Tree::Leaf { key, bits } if *key == word_key => *bits ^= flipped,
            Tree::Branch { middle, halves } if mask_above(word_key ^ *middle, middle.isolate_lowest_one()) == 0 => {
                let side = usize::from(word_key >= *middle);
                let halves = Arc::make_mut(halves);
                halves[side].flip_bits(word_key, flipped);
                if halves[side].is_empty() {
                    *self = std::mem::replace(&mut halves[1 - side], EMPTY);
                }
            }
            _ => *self = Tree::join(std::mem::replace(self, EMPTY), Tree::Leaf { key: word_key, bits: flipped }),
        }
    }

    /// Returns the subtrees whose keys have `bit` clear and set. The keys must agree above `bit`.
    fn split(&self, bit: u32) -> [&Tree; 2] {
        match self {
            Tree::Branch { middle, halves } if middle.isolate_lowest_one() == bit => [&halves[0], &halves[1]],
            _ if self.get_span().0 & bit == 0 => [self, &EMPTY],
            _ => [&EMPTY, self],
        }
    }

    /// Returns the members below `64 * limit_key`, and those of that word that are in `mask`.
    fn take_below(&self, limit_key: u32, mask: u64) -> Tree {
        match self {
            Tree::Leaf { key, .. } if *key > limit_key => EMPTY,
            Tree::Leaf { key, bits } => {
                Tree::Leaf { key: *key, bits: if *key < limit_key { *bits } else { bits & mask } }
            }
            Tree::Branch { middle, halves } if limit_key < *middle => halves[0].take_below(limit_key, mask),
            Tree::Branch { halves, .. } => Tree::join(halves[0].clone(), halves[1].take_below(limit_key, mask)),
        }
    }

    /// Applies `operation` to `a` and `b`. The result shares the root of `a` whenever it equals `a`.
    fn combine(a: &Tree, b: &Tree, operation: SetOperation) -> Tree {
        let ((a_prefix, a_bit), (b_prefix, b_bit)) = (a.get_span(), b.get_span());
        let bit = a_bit.max(b_bit);
        let overlap =
            if bit == 0 { a_prefix == b_prefix } else { mask_above(a_prefix, bit) == mask_above(b_prefix, bit) };
        if a.is_empty() || b.is_empty() || !overlap {
            return match operation {
                SetOperation::Union => Tree::join(a.clone(), b.clone()),
                SetOperation::Intersection => EMPTY,
                SetOperation::Difference => a.clone(),
            };
        }
        if a.is_same(b) {
            return if operation == SetOperation::Difference { EMPTY } else { a.clone() };
        }
        if let (Tree::Leaf { key, bits: x }, Tree::Leaf { bits: y, .. }) = (a, b) {
            return Tree::Leaf { key: *key, bits: operation.apply(*x, *y) };
        }
        let (a_halves, b_halves) = (a.split(bit), b.split(bit));
        let (low, high) =
            (Tree::combine(a_halves[0], b_halves[0], operation), Tree::combine(a_halves[1], b_halves[1], operation));
        for (tree, halves) in [(a, a_halves), (b, b_halves)] {
            if low.is_same(halves[0]) && high.is_same(halves[1]) {
                return tree.clone();
            }
        }
        Tree::join(low, high)
    }
}

impl<E> Default for IdSet<E> {
    fn default() -> Self {
        IdSet { root: EMPTY, entity: PhantomData }
    }
}

impl<E: EntityRef> IdSet<E> {
    pub fn new() -> Self {
        Self::default()
    }

    fn locate_bit(entity: E) -> (u32, u64) {
        ((entity.index() / 64) as u32, 1 << (entity.index() % 64))
    }

    pub fn is_empty(&self) -> bool {
        self.root.is_empty()
    }

    /// Tests equality in constant time. It may return false for equal sets that do not share their nodes.
    pub fn is_same(&self, other: &Self) -> bool {
        self.root.is_same(&other.root)
    }

    pub fn contains(&self, entity: E) -> bool {
        let (key, bit) = Self::locate_bit(entity);
        self.root.get_word(key) & bit != 0
    }

    /// Adds `entity`, and returns whether it was absent.
    pub fn insert(&mut self, entity: E) -> bool {
        self.set(entity, true)
    }

    /// Removes `entity`, and returns whether it was present.
    pub fn remove(&mut self, entity: E) -> bool {
        self.set(entity, false)
    }

    #[inline]
    fn set(&mut self, entity: E, is_member: bool) -> bool {
        let (key, bit) = Self::locate_bit(entity);
        if let Tree::Leaf { key: leaf_key, bits } = &mut self.root
            && (*leaf_key == key || *bits == 0)
        {
            let old = std::mem::replace(bits, if is_member { *bits | bit } else { *bits & !bit });
            *leaf_key = key;
            return old != *bits;
        }
        let changes = self.contains(entity) != is_member;
        if changes {
            self.root.flip_bits(key, bit);
        }
        changes
    }

    #[inline]
    fn combine(&self, other: &Self, operation: SetOperation) -> Self {
        let root = match (&self.root, &other.root) {
            (&Tree::Leaf { key, bits: x }, &Tree::Leaf { key: other, bits: y }) if key == other || y == 0 => {
                Tree::Leaf { key, bits: operation.apply(x, y) }
            }
            (a, b) => Tree::combine(a, b, operation),
        };
        IdSet { root, entity: PhantomData }
    }

    fn replace(&mut self, new: Self) -> bool {
        let changed = !self.root.is_same(&new.root);
        *self = new;
        changed
    }

    /// Adds the members of `other`, and returns whether the set changed.
    pub fn union_with(&mut self, other: &Self) -> bool {
        !other.is_empty() && self.replace(self.combine(other, SetOperation::Union))
    }

    /// Removes the members that `other` lacks, and returns whether the set changed.
    pub fn intersect_with(&mut self, other: &Self) -> bool {
        self.replace(self.intersection(other))
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.combine(other, SetOperation::Intersection)
    }

    pub fn difference(&self, other: &Self) -> Self {
        self.combine(other, SetOperation::Difference)
    }

    /// Returns the members that are less than `limit`.
    pub fn take_below(&self, limit: E) -> Self {
        let (key, bit) = Self::locate_bit(limit);
        IdSet { root: self.root.take_below(key, bit - 1), entity: PhantomData }
    }

    /// Returns the members in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = E> {
        let mut stack: smallvec::SmallVec<&Tree, 8> = [&self.root].into();
        let (mut base, mut rest) = (0, 0u64);
        std::iter::from_fn(move || {
            while rest == 0 {
                match stack.pop()? {
                    Tree::Leaf { key, bits } => (base, rest) = (*key as usize * 64, *bits),
                    Tree::Branch { halves, .. } => stack.extend([&halves[1], &halves[0]]),
                }
            }
            let member = E::new(base + rest.trailing_zeros() as usize);
            rest &= rest - 1;
            Some(member)
        })
    }
}

impl<E: EntityRef> PartialEq for IdSet<E> {
    fn eq(&self, other: &Self) -> bool {
        self.difference(other).is_empty() && other.difference(self).is_empty()
    }
}

impl<E: EntityRef> Extend<E> for IdSet<E> {
    fn extend<I: IntoIterator<Item = E>>(&mut self, entities: I) {
        for entity in entities {
            self.insert(entity);
        }
    }
}

impl<E: EntityRef> FromIterator<E> for IdSet<E> {
    fn from_iter<I: IntoIterator<Item = E>>(entities: I) -> Self {
        let mut set = Self::new();
        set.extend(entities);
        set
    }
}

impl<E: EntityRef + std::fmt::Debug> std::fmt::Debug for IdSet<E> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Value;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use std::collections::BTreeSet;

    fn generate_members() -> impl Strategy<Value = Vec<Value>> {
        prop::collection::vec(prop_oneof![0..300u32, 0..100_000u32].prop_map(Value::from_u32), 0..40)
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]
        #[test]
        fn agrees_with_a_btree_set(
            common in generate_members(),
            added in generate_members(),
            removed in generate_members(),
            related: bool
        ) {
            let a: IdSet<Value> = common.iter().copied().collect();
            let a_model: BTreeSet<Value> = common.iter().copied().collect();
            let (mut b, mut b_model) = if related { (a.clone(), a_model.clone()) } else { Default::default() };
            for &value in &added {
                prop_assert_eq!(b.insert(value), b_model.insert(value));
            }
            for &value in removed.iter().chain(common.iter().step_by(3)) {
                prop_assert_eq!(b.remove(value), b_model.remove(&value));
            }
            let (mut union, mut both) = (a.clone(), a.clone());
            prop_assert_eq!(union.union_with(&b), !b_model.is_subset(&a_model));
            prop_assert_eq!(both.intersect_with(&b), !a_model.is_subset(&b_model));
            prop_assert!(union.iter().eq(a_model.union(&b_model).copied()));
            prop_assert!(both.iter().eq(a_model.intersection(&b_model).copied()));
            prop_assert!(a.difference(&b).iter().eq(a_model.difference(&b_model).copied()));
            for &limit in added.iter().chain(&common) {
                prop_assert!(a.take_below(limit).iter().eq(a_model.range(..limit).copied()));
            }
            prop_assert!(a.iter().eq(a_model.iter().copied()));
        }
    }
}

//! Pairs the equal elements of two sequences, in order.

use rustc_hash::FxHashMap;
use std::hash::Hash;

/// Returns pairs of a left and a right index whose keys are equal. Both indices increase from each pair to the next.
///
/// The nth occurrence of a key is paired with its nth occurrence on the other side. Of those pairs, a longest
/// increasing subsequence is kept, so this takes O(n log n) time.
pub fn pair_in_order<K: Hash + Eq>(
    left: impl Iterator<Item = (usize, K)>,
    right: impl DoubleEndedIterator<Item = (usize, K)>,
) -> Vec<(usize, usize)> {
    let mut unpaired = FxHashMap::<K, Vec<usize>>::default();
    for (index, key) in right.rev() {
        unpaired.entry(key).or_default().push(index);
    }
    let pairs: Vec<_> = left.filter_map(|(index, key)| Some((index, unpaired.get_mut(&key)?.pop()?))).collect();
    find_longest_increasing(&pairs)
}

/// Returns a longest subsequence of `pairs` whose second members increase.
fn find_longest_increasing(pairs: &[(usize, usize)]) -> Vec<(usize, usize)> {
    // The last pair of the best subsequence of each length, and the predecessor of each pair in its subsequence.
    let (mut ends, mut predecessors) = (Vec::<usize>::new(), Vec::with_capacity(pairs.len()));
    for (index, pair) in pairs.iter().enumerate() {
        let length = ends.partition_point(|&end| pairs[end].1 < pair.1);
        predecessors.push(length.checked_sub(1).map(|shorter| ends[shorter]));
        match ends.get_mut(length) {
            Some(end) => *end = index,
            None => ends.push(index),
        }
    }
    let indices = std::iter::successors(ends.last().copied(), |&index| predecessors[index]);
    let mut subsequence: Vec<_> = indices.map(|index| pairs[index]).collect();
    subsequence.reverse();
    subsequence
}

#[cfg(test)]
mod tests {
    fn pair_bytes(left: &[u8], right: &[u8]) -> Vec<(usize, usize)> {
        super::pair_in_order(left.iter().enumerate(), right.iter().enumerate())
    }

    #[test]
    fn a_moved_element_is_left_unpaired() {
        assert_eq!(pair_bytes(b"abc", b"bcax"), [(1, 0), (2, 1)]);
    }

    #[test]
    fn one_side_may_be_empty() {
        assert_eq!(pair_bytes(b"a", b""), []);
    }
}

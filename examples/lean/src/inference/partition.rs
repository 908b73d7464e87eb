//! Finds the nodes of a labelled graph that no path tells apart, by partition refinement.

use rustc_hash::FxHashMap;
use std::hash::Hash;

pub type Class = u32;

/// Returns the coarsest classes in which nodes have equal `labels`, and `successors` in the same classes.
///
/// A node is looked at again only when one of its successors has moved to a new class.
pub fn refine_partition<L: Eq + Hash>(labels: Vec<L>, successors: &[Vec<u32>]) -> Vec<Class> {
    let mut sizes: Vec<usize> = Vec::new();
    let mut classes_by_label = FxHashMap::default();
    let mut classes = Vec::with_capacity(labels.len());
    for label in labels {
        let class = *classes_by_label.entry(label).or_insert_with(|| {
            sizes.push(0);
            sizes.len() - 1
        });
        sizes[class] += 1;
        classes.push(class as Class);
    }
    let mut predecessors = vec![Vec::new(); classes.len()];
    for (node, successors) in (0..).zip(successors) {
        successors.iter().for_each(|&successor| predecessors[successor as usize].push(node));
    }

    let mut changed: Vec<u32> = (0..classes.len() as u32).collect();
    while !changed.is_empty() {
        // A signature is a node's class and then those of its successors.
        let get_signature = |node: u32| -> Vec<Class> {
            [node].iter().chain(&successors[node as usize]).map(|&node| classes[node as usize]).collect()
        };
        changed.retain(|&node| sizes[classes[node as usize] as usize] > 1);
        let mut signed: Vec<(Vec<Class>, u32)> = changed.drain(..).map(|node| (get_signature(node), node)).collect();
        signed.sort_unstable();
        for members in signed.chunk_by(|left, right| left.0[0] == right.0[0]) {
            let class = members[0].0[0] as usize;
            let mut groups: Vec<_> = members.chunk_by(|left, right| left.0 == right.0).collect();
            // The nodes that did not change keep the class. If there are none, the largest group does.
            if members.len() == sizes[class] {
                groups.sort_by_key(|group| group.len());
                groups.pop();
            }
            for group in groups {
                sizes[class] -= group.len();
                for &(_, node) in group {
                    classes[node as usize] = sizes.len() as Class;
                    changed.extend(&predecessors[node as usize]);
                }
                sizes.push(group.len());
            }
        }
        changed.sort_unstable();
        changed.dedup();
    }
    classes
}

#[cfg(test)]
mod tests {
    use super::refine_partition;

    #[test]
    fn cycles_of_different_lengths_are_equivalent() {
        let classes = refine_partition(vec!['a'; 3], &[vec![0], vec![2], vec![1]]);
        assert_eq!(classes, [classes[0]; 3]);
    }

    #[test]
    fn a_difference_at_the_end_of_a_chain_separates_all_of_it() {
        let successors = [vec![1], vec![2], vec![], vec![4], vec![5], vec![], vec![7], vec![8], vec![]];
        let classes = refine_partition("aabaacaab".chars().collect(), &successors);
        assert_eq!(classes[..3], classes[6..]);
        assert!(classes[..3].iter().all(|class| !classes[3..6].contains(class)));
        assert_ne!(classes[0], classes[1]);
    }
}

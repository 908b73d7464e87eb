//! Hashes and small ids that depend only on names, so that they survive unrelated edits of the module.

use siphasher::sip::SipHasher13;
use std::hash::Hasher;

/// The minimum size of an id space. A space only doubles, which renumbers all of its ids.
const MIN_ID_COUNT: usize = 8;

/// Returns a hash of `parts` that is the same on every host.
pub fn compute_stable_hash(parts: &[&str]) -> u64 {
    let mut hasher = SipHasher13::new();
    for part in parts {
        hasher.write(part.as_bytes());
        // This byte never occurs in UTF-8.
        hasher.write(&[0xff]);
    }
    hasher.finish()
}

/// Returns a distinct id for each of `hashes`, and the size of the id space, a power of two. An id is the slot of its
/// hash in a table with linear probing, so one more hash seldom changes another's id.
pub fn assign_stable_ids(hashes: &[u64]) -> (Vec<u32>, u32) {
    let id_count = (hashes.len() * 3 / 2).max(MIN_ID_COUNT).next_power_of_two();
    let mut order: Vec<usize> = (0..hashes.len()).collect();
    order.sort_by_key(|&index| hashes[index]);
    let mut is_taken = vec![false; id_count];
    let mut ids = vec![0; hashes.len()];
    for index in order {
        let mut id = hashes[index] as usize % id_count;
        while is_taken[id] {
            id = (id + 1) % id_count;
        }
        is_taken[id] = true;
        ids[index] = id as u32;
    }
    (ids, id_count as u32)
}

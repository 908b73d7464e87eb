//! Numbers the names of one function's values or labels, or of a module's symbols.
//!
//! The table for a huge input is far larger than the processor's caches. But names that are written near one another
//! mostly differ in their last digit, so those are given neighbouring slots.

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

/// Emptying a table takes time in its capacity, so one that has grown beyond this is not kept.
const KEPT_CAPACITY: usize = 1 << 10;

/// The hash and the number of each name. The text is kept by the caller.
#[derive(Default)]
pub struct NameTable(HashTable<(u32, u32)>);

impl NameTable {
    pub fn len(&self) -> u32 {
        self.0.len() as u32
    }

    pub fn clear(&mut self) {
        self.0.clear();
        self.0.shrink_to(KEPT_CAPACITY, |entry| widen(entry.0));
    }

    /// The number of this name. `is_it` tells it from others with the same hash.
    #[inline]
    pub fn find(&self, name: &str, is_it: impl Fn(u32) -> bool) -> Option<u32> {
        let hash = hash(name);
        self.0.find(widen(hash), |entry| entry.0 == hash && is_it(entry.1)).map(|entry| entry.1)
    }

    /// What [`find`](Self::find) returns, or else the next number, which is from then on this name's.
    #[inline]
    pub fn find_or_add(&mut self, name: &str, is_it: impl Fn(u32) -> bool) -> u32 {
        let (hash, next) = (hash(name), self.len());
        let entry = self.0.entry(widen(hash), |entry| entry.0 == hash && is_it(entry.1), |entry| widen(entry.0));
        entry.or_insert((hash, next)).get().1
    }
}

#[inline]
fn hash(name: &str) -> u32 {
    let (last, stem) = name.as_bytes().split_last().unwrap_or((&0, &[]));
    (FxBuildHasher.hash_one(stem) as u32).wrapping_add(u32::from(*last))
}

/// The low bits choose a slot, and the high ones tell neighbours apart.
fn widen(hash: u32) -> u64 {
    u64::from(hash.wrapping_mul(0x9e37_79b9)) << 32 | u64::from(hash)
}

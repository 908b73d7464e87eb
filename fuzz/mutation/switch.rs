//! Becomes the module `mutation` of the instrumented copy.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// The number of the condition that is mutated.
pub static ACTIVE: AtomicUsize = AtomicUsize::new(usize::MAX);
/// For each condition, whether it has had the value that its mutant would change.
pub static COVERED: [AtomicBool; 1 << 14] = [const { AtomicBool::new(false) }; 1 << 14];

#[inline]
pub fn switch(number: usize, forced: bool, value: bool) -> bool {
    if value != forced {
        COVERED[number].store(true, Relaxed);
    }
    if ACTIVE.load(Relaxed) == number { forced } else { value }
}

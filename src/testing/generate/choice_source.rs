//! The generator's only source of choices.

use arbitrary::Unstructured;

/// Choices read from bytes, so that a fuzzer's small change to them is a small change to the program. Once the bytes
/// run out every number is the lowest and every chance fails, which is always the simplest choice.
pub struct ChoiceSource<'a>(Unstructured<'a>);

impl<'a> ChoiceSource<'a> {
    pub fn new(bytes: &'a [u8]) -> ChoiceSource<'a> {
        ChoiceSource(Unstructured::new(bytes))
    }

    /// Returns an integer in `low..=high`, or `low` once the input bytes are exhausted.
    pub fn choose_integer(&mut self, low: usize, high: usize) -> usize {
        let count = high.saturating_sub(low) + 1;
        // A draw that is wide beside the count keeps the low numbers from being favoured.
        let widest = if count <= 32 || count == 256 {
            0xff
        } else if count <= 0x2000 {
            0xffff
        } else {
            0xff_ffff
        };
        low + if count > 1 { self.0.int_in_range(0..=widest).unwrap_or(0) % count } else { 0 }
    }

    /// Returns an index in `0..count`, or 0 if `count` is 0.
    pub fn choose_index(&mut self, count: usize) -> usize {
        self.choose_integer(0, count.saturating_sub(1))
    }

    pub fn choose_with_percent(&mut self, chance: usize) -> bool {
        255 - self.choose_index(256) < chance * 256 / 100
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> Option<T> {
        items.get(self.choose_index(items.len())).cloned()
    }

    pub fn choose_one_of<T: Clone, const N: usize>(&mut self, items: [T; N]) -> T {
        items[self.choose_index(N)].clone()
    }

    /// Like [`pick`](Self::pick), but favours the last items.
    pub fn recent<T: Clone>(&mut self, items: &[T]) -> Option<T> {
        let back = self.choose_index(items.len()).min(self.choose_index(items.len()));
        items.iter().rev().nth(back).cloned()
    }

    /// An index, with a chance in proportion to its weight.
    pub fn weighted(&mut self, weights: &[usize]) -> usize {
        let mut left = self.choose_index(weights.iter().sum());
        weights.iter().position(|&weight| left.checked_sub(weight).map(|rest| left = rest).is_none()).unwrap_or(0)
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, last - self.choose_integer(0, last));
        }
    }
}

/// The bytes that a seed stands for: more than any program uses. The sequence is SplitMix64.
pub fn bytes_of_seed(seed: u64) -> Vec<u8> {
    let mix = |state: u64| {
        let state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        state ^ state >> 31
    };
    let start = mix(seed);
    (1..=2048u64)
        .flat_map(|step| mix(start.wrapping_add(step.wrapping_mul(0x9e37_79b9_7f4a_7c15))).to_le_bytes())
        .collect()
}

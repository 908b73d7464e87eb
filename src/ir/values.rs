//! The lists of operands, results and parameters.

use super::Value;
use std::fmt;
use std::ops::{Deref, DerefMut};
use thin_vec::ThinVec;

/// A list of values that stores up to three inline, without a heap allocation.
///
/// These lists are most of a module's memory, and a `SmallVec` is 50% larger.
#[derive(Clone)]
pub struct Values(Storage);

#[derive(Clone)]
enum Storage {
    Inline(Length, [Value; INLINE_CAPACITY]),
    Heap(ThinVec<Value>),
}

const INLINE_CAPACITY: usize = 3;

/// The length of an inline list. It is an enum so that the compiler can omit bounds checks, and as wide as a [`Value`]
/// so that a list has no padding and is moved in whole words.
#[derive(Clone, Copy)]
#[repr(u32)]
enum Length {
    Zero,
    One,
    Two,
    Three,
}

const LENGTHS: [Length; INLINE_CAPACITY + 1] = [Length::Zero, Length::One, Length::Two, Length::Three];

impl Values {
    #[inline]
    pub const fn new() -> Values {
        Values(Storage::Inline(Length::Zero, [Value(0); INLINE_CAPACITY]))
    }

    #[inline]
    pub fn push(&mut self, value: Value) {
        match &mut self.0 {
            Storage::Inline(length, values) if (*length as usize) < INLINE_CAPACITY => {
                values[*length as usize] = value;
                *length = LENGTHS[*length as usize + 1];
            }
            _ => self.spill_to_heap(1).push(value),
        }
    }

    pub fn pop(&mut self) -> Option<Value> {
        let last = *self.last()?;
        self.truncate(self.len() - 1);
        Some(last)
    }

    /// Shortens the list to at most `count` values.
    pub fn truncate(&mut self, count: usize) {
        match &mut self.0 {
            Storage::Inline(length, _) => *length = LENGTHS[count.min(*length as usize)],
            Storage::Heap(values) => values.truncate(count),
        }
    }

    pub fn clear(&mut self) {
        *self = Values::new();
    }

    pub fn insert(&mut self, index: usize, value: Value) {
        self.insert_many(index, [value]);
    }

    /// Inserts `values` before the value at `index`, or at the end if `index` is the length.
    pub fn insert_many(&mut self, index: usize, values: impl IntoIterator<Item = Value>) {
        let old_len = self.len();
        self.extend(values);
        self[index..].rotate_left(old_len - index);
    }

    pub fn remove(&mut self, index: usize) -> Value {
        let removed = self[index];
        self[index..].rotate_left(1);
        self.pop();
        removed
    }

    pub fn retain(&mut self, mut is_kept: impl FnMut(&Value) -> bool) {
        let (values, mut kept_count) = (&mut **self, 0);
        for index in 0..values.len() {
            values[kept_count] = values[index];
            kept_count += usize::from(is_kept(&values[index]));
        }
        self.truncate(kept_count);
    }

    /// Moves the list to the heap if it is inline, and reserves capacity for `additional` values.
    fn spill_to_heap(&mut self, additional: usize) -> &mut ThinVec<Value> {
        if let Storage::Inline(..) = self.0 {
            let mut values = ThinVec::with_capacity(self.len() + additional);
            values.extend_from_slice(self);
            self.0 = Storage::Heap(values);
        }
        let Storage::Heap(values) = &mut self.0 else { unreachable!("the list has just been moved to the heap") };
        values.reserve(additional);
        values
    }
}

impl Default for Values {
    fn default() -> Values {
        Values::new()
    }
}

impl Deref for Values {
    type Target = [Value];

    #[inline]
    fn deref(&self) -> &[Value] {
        match &self.0 {
            Storage::Inline(length, values) => &values[..*length as usize],
            Storage::Heap(values) => values,
        }
    }
}

impl DerefMut for Values {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Value] {
        match &mut self.0 {
            Storage::Inline(length, values) => &mut values[..*length as usize],
            Storage::Heap(values) => values,
        }
    }
}

impl Extend<Value> for Values {
    #[inline]
    fn extend<I: IntoIterator<Item = Value>>(&mut self, values: I) {
        let values = values.into_iter();
        match values.size_hint().0 {
            additional if additional > 0 && self.len() + additional > INLINE_CAPACITY => {
                self.spill_to_heap(additional).extend(values)
            }
            _ => values.for_each(|value| self.push(value)),
        }
    }
}

impl FromIterator<Value> for Values {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Value>>(values: I) -> Values {
        let mut list = Values::new();
        list.extend(values);
        list
    }
}

impl From<&[Value]> for Values {
    fn from(values: &[Value]) -> Values {
        values.iter().copied().collect()
    }
}

/// An owning iterator over a [`Values`].
#[derive(Clone)]
pub struct IntoValues {
    list: Values,
    remaining: std::ops::Range<usize>,
}

impl Iterator for IntoValues {
    type Item = Value;

    #[inline]
    fn next(&mut self) -> Option<Value> {
        self.remaining.next().map(|index| self.list[index])
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.remaining.size_hint()
    }
}

impl DoubleEndedIterator for IntoValues {
    fn next_back(&mut self) -> Option<Value> {
        self.remaining.next_back().map(|index| self.list[index])
    }
}

impl ExactSizeIterator for IntoValues {}

impl IntoIterator for Values {
    type Item = Value;
    type IntoIter = IntoValues;

    fn into_iter(self) -> IntoValues {
        IntoValues { remaining: 0..self.len(), list: self }
    }
}

impl<'a> IntoIterator for &'a Values {
    type Item = &'a Value;
    type IntoIter = std::slice::Iter<'a, Value>;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a> IntoIterator for &'a mut Values {
    type Item = &'a mut Value;
    type IntoIter = std::slice::IterMut<'a, Value>;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

impl PartialEq for Values {
    fn eq(&self, other: &Values) -> bool {
        **self == **other
    }
}

impl Eq for Values {}

impl fmt::Debug for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]
        #[test]
        fn agrees_with_a_vector(steps in prop::collection::vec((0..6, 0..8usize, 0..5u32), 0..30)) {
            let (mut list, mut model) = (Values::new(), Vec::new());
            for (step, (kind, position, count)) in (0..).zip(steps) {
                let (position, new) = (position.min(model.len()), (0..count).map(|index| Value(10 * step + index)));
                match kind {
                    0 => (list.extend(new.clone()), model.extend(new)).0,
                    1 => {
                        // The filter hides the iterator's length, which selects the other path of `extend`.
                        list.insert_many(position, new.clone().filter(|_| true));
                        model.splice(position..position, new);
                    }
                    2 if position < model.len() => prop_assert_eq!(list.remove(position), model.remove(position)),
                    3 => (list.retain(|value| value.0 % 5 != count), model.retain(|value| value.0 % 5 != count)).0,
                    4 => (list.truncate(position), model.truncate(position)).0,
                    _ => prop_assert_eq!(list.pop(), model.pop()),
                }
                prop_assert_eq!(&list[..], &model[..]);
            }
            prop_assert!(list.into_iter().rev().eq(model.into_iter().rev()));
        }
    }
}

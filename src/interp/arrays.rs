//! The instructions on arrays.

use super::heap::{Heap, Storage, TAKEN, Word, index};
use super::layout::Layouts;
use super::observer::Observer;
use super::outcome::{Fault, Flow, Trap};
use super::tasks::Task;
use std::ops::Range;

/// The capacity to which an array grows first.
const LEAST_GROWTH: u64 = 8;

impl<O: Observer> Heap<O> {
    #[inline]
    pub fn elements(&self, array: Word) -> Flow<&[Word]> {
        Ok(&self.get(array)?.fields)
    }

    #[inline]
    pub fn element(&self, array: Word, at: Word) -> Flow<Word> {
        let element = usize::try_from(at).ok().and_then(|at| Some(self.find(array)?.fields.get(at)));
        match element.flatten() {
            Some(&element) => Ok(element),
            None => self.get(array).and(Err(Trap::IndexOutOfRange.into())),
        }
    }

    #[inline]
    fn holds_counted(&self, array: Word) -> bool {
        self.layouts[self.objects[index(array)].layout].is_counted(0)
    }

    /// Makes an array that takes over these elements.
    pub fn array(&mut self, layout: u32, elements: &[Word]) -> Flow<Word> {
        let array = self.make_array(layout, elements.len() as u64)?;
        self.get_mut(array)?.fields.extend_from_slice_copy(elements);
        Ok(array)
    }

    pub fn fill(&mut self, layout: u32, count: Word, value: Word) -> Flow<Word> {
        if (count as i64) < 0 {
            return Err(Trap::NegativeLength.into());
        }
        let array = self.make_array(layout, count)?;
        self.objects[index(array)].fields.resize(count as usize, value);
        if self.holds_counted(array) {
            for at in 0..count as usize {
                self.objects[index(array)].fields[at] = self.copy(value)?;
            }
        }
        Ok(array)
    }

    /// Adds copies of some elements of `source` to the end of `array`.
    fn push_copies(&mut self, array: Word, source: Word, range: Range<usize>) -> Flow {
        let is_counted = self.holds_counted(array);
        for at in range {
            let element = self.objects[index(source)].fields[at];
            if is_counted {
                self.retain(element)?;
            }
            self.objects[index(array)].fields.push(element);
        }
        Ok(())
    }

    /// Consumes a shared array, and returns a unique copy of the elements in `range`.
    fn unshare(&mut self, array: Word, range: Range<usize>, capacity: u64) -> Flow<Word> {
        self.copied(array);
        let copy = self.make_array(self.get(array)?.layout, capacity)?;
        self.push_copies(copy, array, range)?;
        self.release(array)?;
        Ok(copy)
    }

    /// Consumes an array, and returns a unique one with the same elements and room for `more`.
    #[inline]
    fn own(&mut self, array: Word, more: u64) -> Flow<Word> {
        let object = self.get(array)?;
        let (length, capacity) = (object.fields.len(), u64::from(object.size));
        let needed = length as u64 + more;
        if !self.is_unique(array)? {
            return self.unshare(array, 0..length, if more == 0 { needed } else { needed.max(LEAST_GROWTH) });
        }
        if needed > capacity {
            self.reallocate(array, needed.max(2 * capacity).max(LEAST_GROWTH))?;
        }
        Ok(self.renew(array))
    }

    #[inline]
    pub fn set(&mut self, array: Word, at: Word, value: Word) -> Flow<Word> {
        let old = self.element(array, at)?;
        let array = if self.get(array)?.storage == Storage::Stack { array } else { self.own(array, 0)? };
        self.objects[index(array)].fields[at as usize] = value;
        if self.holds_counted(array) {
            self.release(old)?;
        }
        Ok(array)
    }

    /// Returns the array with `value` at `element_index`, and the element that was there.
    pub fn exchange(&mut self, array: Word, element_index: Word, value: Word) -> Flow<[Word; 2]> {
        let old_element = self.element(array, element_index)?;
        let array = self.own(array, 0)?;
        self.objects[index(array)].fields[element_index as usize] = value;
        Ok([array, old_element])
    }

    pub fn reserve(&mut self, array: Word, capacity: i64) -> Flow<Word> {
        let length = self.elements(array)?.len() as i64;
        self.own(array, (capacity.max(length) - length) as u64)
    }

    #[inline]
    pub fn push(&mut self, array: Word, value: Word) -> Flow<Word> {
        let array = self.own(array, 1)?;
        self.objects[index(array)].fields.push(value);
        Ok(array)
    }

    pub fn pop(&mut self, array: Word) -> Flow<[Word; 2]> {
        let last = *self.elements(array)?.last().ok_or(Trap::IndexOutOfRange)?;
        let array = self.own(array, 0)?;
        self.objects[index(array)].fields.pop();
        Ok([array, last])
    }

    pub fn pop_front(&mut self, array: Word) -> Flow<[Word; 2]> {
        let first = self.element(array, 0)?;
        let array = self.own(array, 0)?;
        self.objects[index(array)].fields.remove(0);
        Ok([array, first])
    }

    pub fn swap_elements(&mut self, array: Word, left_index: Word, right_index: Word) -> Flow<Word> {
        self.element(array, left_index.max(right_index))?;
        let array = self.own(array, 0)?;
        self.objects[index(array)].fields.swap(left_index as usize, right_index as usize);
        Ok(array)
    }

    /// Returns the array and its element, which is moved out for `placeholder` if the array is unique.
    pub fn drain(&mut self, array: Word, element_index: Word, placeholder: Word) -> Flow<[Word; 2]> {
        let element = self.element(array, element_index)?;
        if self.is_unique(array)? {
            return self.exchange(array, element_index, placeholder);
        }
        if self.holds_counted(array) {
            self.retain(element)?;
        }
        Ok([array, element])
    }

    pub fn append(&mut self, array: Word, other: Word) -> Flow<Word> {
        let more = self.elements(other)?.len();
        let array = self.own(array, more as u64)?;
        self.get(other)?;
        self.push_copies(array, other, 0..more)?;
        Ok(array)
    }

    pub fn slice(&mut self, array: Word, from: Word, to: Word) -> Flow<Word> {
        if from > to || to > self.elements(array)?.len() as u64 {
            return Err(Trap::IndexOutOfRange.into());
        }
        let kept = from as usize..to as usize;
        if !self.is_unique(array)? {
            return self.unshare(array, kept, to - from);
        }
        let is_counted = self.holds_counted(array);
        let fields = &mut self.objects[index(array)].fields;
        if is_counted {
            let dropped = fields[..kept.start].iter().chain(&fields[kept.end..]);
            self.tasks.extend(dropped.map(|&element| Task::Release(element)));
        }
        fields.truncate(kept.end);
        fields.drain(..kept.start);
        Ok(self.renew(array))
    }

    /// Returns the gap and the element.
    pub fn detach(&mut self, mut array: Word, at: Word) -> Flow<[Word; 2]> {
        let element = self.element(array, at)?;
        let is_moved = self.is_unique(array)?;
        if is_moved {
            array = self.renew(array);
            self.objects[index(array)].fields[at as usize] = TAKEN;
        } else if self.holds_counted(array) {
            self.retain(element)?;
        }
        Ok([self.create_object(Layouts::GAP, Storage::Inline, 0, &[array, at, is_moved.into()])?, element])
    }

    /// With `is_destroyed`, `value` is a constant and the result is never read, so a shared array is not copied.
    pub fn attach(&mut self, gap: Word, value: Word, is_destroyed: bool) -> Flow<Word> {
        let &[array, at, is_moved] = self.elements(gap)? else { return Err(Fault::BadPointer.into()) };
        self.free(gap);
        if is_moved == 0 {
            return if is_destroyed { Ok(array) } else { self.set(array, at, value) };
        }
        self.get_mut(array)?.fields[at as usize] = value;
        Ok(array)
    }
}

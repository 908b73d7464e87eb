//! The checked heap: objects, their reference counts, and the counters of `--counts`.
//!
//! Every counted value is one word. Its low half is the index of an object and its high half that object's generation,
//! which changes when the object is freed or updated in place. Index 0 stands for a variant without fields, whose number
//! is then the high half. What native code keeps unboxed is an object here too, but is counted as its fields would be.

use super::layout::{ARRAY_HEADER, Layout, Layouts};
use super::observer::{ObjectUse, Observer};
use super::outcome::{Counts, Fault, Flow, Limit, ProfileEntry};
use super::tasks::Task;
use crate::ir::Traits;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

/// A scalar's bits, or a reference.
pub type Word = u64;
pub type Fields = SmallVec<Word, 4>;

/// What stands in a counted field or element while its value is out.
pub const TAKEN: Word = u64::MAX << 32;
/// An empty cell, or a hole of which all is missing.
pub const EMPTY: Word = 0;

pub fn empty_variant(variant: u32) -> Word {
    u64::from(variant) << 32
}

#[inline]
pub fn is_immediate(value: Word) -> bool {
    value as u32 == 0
}

#[inline]
pub fn index(value: Word) -> usize {
    value as u32 as usize
}

/// Where a native program would keep an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Free,
    Heap,
    /// Nowhere: its fields would be in registers, or in whatever holds it.
    Inline,
    /// Like `Inline`, but it owns nothing and nothing owns it. See [`Heap::sweep_views`].
    View,
    /// In C. The count here is that of the program's own references.
    Foreign,
    Stack,
    Static,
}

pub struct Object {
    pub generation: u32,
    /// It stays at `u32::MAX` once there.
    pub count: u32,
    pub layout: u32,
    /// The step that made it.
    pub made_at: u32,
    /// An array's capacity, the bytes of any other allocation, or how many retains copying an inline value takes.
    pub size: u32,
    /// How many objects were created before it.
    pub sequence_number: u64,
    pub storage: Storage,
    /// Whether its deinits have begun.
    pub is_deinitializing: bool,
    pub fields: Fields,
}

pub struct Heap<O> {
    pub observer: O,
    pub objects: Vec<Object>,
    pub layouts: Layouts,
    /// What releases have left to do, last first.
    pub tasks: Vec<Task>,
    /// Calls of foreign retain functions, which go before any task.
    pub pending_retains: Vec<Task>,
    /// The step that is running.
    pub at: u32,
    pub counts: Counts,
    /// The counters of each instruction, or none.
    pub profile: Vec<ProfileEntry>,
    free: Vec<u32>,
    views: Vec<Word>,
    views_kept: usize,
    pub live_bytes: u64,
    /// The number of objects that `collect_if_grown` counts.
    pub finalizable_count: u64,
    created_count: u64,
    /// The capacity of all arrays together.
    elements: u64,
    max_bytes: u64,
}

impl<O: Observer> Heap<O> {
    pub fn new(layouts: Layouts, observer: O) -> Heap<O> {
        let (tasks, pending_retains, profile, free, views, counts) = Default::default();
        Heap {
            observer,
            objects: vec![Object::unused()],
            layouts,
            tasks,
            pending_retains,
            at: 0,
            counts,
            profile,
            free,
            views,
            views_kept: 0,
            live_bytes: 0,
            finalizable_count: 0,
            created_count: 0,
            elements: 0,
            max_bytes: u64::MAX,
        }
    }

    /// Sets what holds once the constants have been made.
    pub fn start(&mut self, max_bytes: u64, profile: Vec<ProfileEntry>) {
        self.max_bytes = max_bytes;
        self.profile = profile;
    }

    #[inline]
    pub fn find(&self, value: Word) -> Option<&Object> {
        let object = self.objects.get(index(value))?;
        (object.generation == (value >> 32) as u32 && object.storage != Storage::Free).then_some(object)
    }

    #[inline]
    pub fn get(&self, value: Word) -> Flow<&Object> {
        self.find(value).ok_or_else(|| if value == TAKEN { Fault::UseOfTaken } else { Fault::UseAfterFree }.into())
    }

    #[inline]
    pub fn get_mut(&mut self, value: Word) -> Flow<&mut Object> {
        self.get(value)?;
        Ok(&mut self.objects[index(value)])
    }

    #[inline]
    pub fn layout(&self, value: Word) -> Flow<&Layout> {
        Ok(&self.layouts[self.get(value)?.layout])
    }

    /// Checks that a counted value may be used.
    #[inline]
    pub fn check(&self, value: Word) -> Flow {
        if !is_immediate(value) || value == TAKEN {
            self.get(value)?;
        }
        Ok(())
    }

    /// Makes an object, other than an array, wherever its layout says.
    #[inline]
    pub fn make(&mut self, layout: u32, fields: &[Word]) -> Flow<Word> {
        match self.layouts[layout].bytes {
            0 => self.make_inline(layout, Storage::Inline, fields),
            bytes => {
                self.allocated(bytes.into());
                self.create_object(layout, Storage::Heap, bytes, fields)
            }
        }
    }

    fn make_inline(&mut self, layout: u32, storage: Storage, fields: &[Word]) -> Flow<Word> {
        let mut retains = 0u32;
        for (&field, &counted) in fields.iter().zip(&self.layouts[layout].counted) {
            if counted && !is_immediate(field) {
                retains = retains.saturating_add(self.get(field)?.retains_to_copy());
            }
        }
        self.create_object(layout, storage, retains, fields)
    }

    pub fn make_view(&mut self, layout: u32, fields: &[Word]) -> Flow<Word> {
        let view = self.make_inline(layout, Storage::View, fields)?;
        self.views.push(view);
        Ok(view)
    }

    /// Frees the views that no register leads to, if there are enough by now to pay for the search.
    pub fn sweep_views(&mut self, registers: &[Word]) {
        if self.views.len() < 256 + registers.len() + 2 * self.views_kept {
            return;
        }
        let mut reached = FxHashSet::default();
        let mut pending = registers.to_vec();
        while let Some(word) = pending.pop() {
            if let Some(object) = self.find(word).filter(|object| object.storage == Storage::View)
                && reached.insert(word)
            {
                pending.extend(&object.fields);
            }
        }
        let (kept, unreached) = self.views.iter().partition(|view| reached.contains(*view));
        self.views = kept;
        self.views_kept = self.views.len();
        unreached.into_iter().for_each(|view| self.free(view));
    }

    /// Creates an object with one reference, and increments no counter.
    #[inline]
    pub fn create_object(&mut self, layout: u32, storage: Storage, size: u32, fields: &[Word]) -> Flow<Word> {
        let index = match self.free.pop() {
            Some(index) => index,
            None => {
                self.check_room(0)?;
                self.objects.push(Object::unused());
                self.objects.len() as u32 - 1
            }
        };
        let object = &mut self.objects[index as usize];
        (object.count, object.layout, object.made_at) = (1, layout, self.at);
        (object.size, object.storage, object.is_deinitializing) = (size, storage, false);
        object.sequence_number = self.created_count;
        self.created_count += 1;
        self.finalizable_count += u64::from(self.layouts[layout].is_finalizable);
        fields.iter().for_each(|&field| object.fields.push(field));
        Ok(u64::from(object.generation) << 32 | u64::from(index))
    }

    fn check_room(&self, more_elements: u64) -> Flow {
        let elements = self.elements.saturating_add(more_elements);
        let bytes = elements.saturating_mul(8).saturating_add((self.objects.len() * size_of::<Object>()) as u64);
        if bytes > self.max_bytes || more_elements.max(self.objects.len() as u64) >= u32::MAX.into() {
            return Err(Limit::Bytes(self.max_bytes).into());
        }
        Ok(())
    }

    /// Makes an empty array on the heap.
    pub fn make_array(&mut self, layout: u32, capacity: u64) -> Flow<Word> {
        let array = self.create_object(layout, Storage::Heap, 0, &[])?;
        self.live_bytes += ARRAY_HEADER;
        self.reallocate(array, capacity)?;
        Ok(array)
    }

    /// Raises the capacity of an array on the heap.
    pub fn reallocate(&mut self, array: Word, capacity: u64) -> Flow {
        let more = capacity - u64::from(self.get(array)?.size);
        self.check_room(capacity)?;
        self.elements += more;
        self.allocated(more * u64::from(self.layout(array)?.bytes));
        let object = self.get_mut(array)?;
        object.size = capacity as u32;
        object.fields.reserve_exact(capacity as usize - object.fields.len());
        Ok(())
    }

    #[inline]
    fn allocated(&mut self, bytes: u64) {
        // An empty array is a constant in native code.
        if bytes > 0 {
            self.observer.record_effect(Traits::ALLOCATES);
        }
        self.live_bytes += bytes;
        self.counts.peak_bytes = self.counts.peak_bytes.max(self.live_bytes);
        self.counts.allocations += 1;
        if let Some(entry) = self.profile.get_mut(self.at as usize) {
            entry.allocations += 1;
        }
    }

    /// Counts an update that has to copy `value`.
    pub fn copied(&mut self, value: Word) {
        if self.objects[index(value)].storage == Storage::Heap {
            self.observer.record_effect(Traits::UPDATES);
            self.counts.copying_updates += 1;
            if let Some(entry) = self.profile.get_mut(self.at as usize) {
                entry.copying_updates += 1;
            }
        }
    }

    /// Frees a live object, without reading its fields.
    #[inline]
    pub fn free(&mut self, value: Word) {
        self.observer.record_free(index(value));
        let object = &mut self.objects[index(value)];
        let layout = &self.layouts[object.layout];
        self.finalizable_count -= u64::from(layout.is_finalizable);
        if object.storage == Storage::Heap {
            let size = u64::from(object.size);
            if layout.is_array {
                self.elements -= size;
                self.live_bytes -= ARRAY_HEADER + size * u64::from(layout.bytes);
            } else {
                self.live_bytes -= size;
            }
        }
        if object.fields.capacity() > 16 {
            object.fields = Fields::new();
        }
        object.fields.clear();
        object.storage = Storage::Free;
        // A slot that has run out of generations is retired, so that no old reference ever comes alive again.
        if let Some(next) = object.generation.checked_add(1) {
            object.generation = next;
            self.free.push(value as u32);
        }
    }

    /// Returns a new reference to a unique object, so that whatever still borrows from the old one faults.
    #[inline]
    pub fn renew(&mut self, value: Word) -> Word {
        let object = &mut self.objects[index(value)];
        object.generation = object.generation.saturating_add(1);
        u64::from(object.generation) << 32 | index(value) as u64
    }

    /// Abandons a reference without a release. A stack value leaves its slot, as do the stack values that it holds.
    pub fn abandon(&mut self, value: Word) -> Flow {
        self.check(value)?;
        let mut pending = vec![value];
        while let Some(value) = pending.pop() {
            if self.find(value).is_some_and(|object| object.storage == Storage::Stack) {
                pending.extend(self.counted_fields(index(value)).map(|(_, field)| field));
                // It is not destroyed, so it still counts.
                self.finalizable_count += u64::from(self.layout(value)?.is_finalizable);
                self.free(value);
            }
        }
        Ok(())
    }

    /// Whether an operand that is being taken apart or updated is the only reference to its object.
    #[inline]
    pub fn is_unique(&mut self, value: Word) -> Flow<bool> {
        self.record_use(value, ObjectUse::Consume);
        let object = self.get(value)?;
        match object.storage {
            Storage::Stack => Err(Fault::StackEscape.into()),
            Storage::View => Err(Fault::DoubleRelease.into()),
            Storage::Static => Ok(false),
            Storage::Heap | Storage::Inline | Storage::Foreign | Storage::Free => Ok(object.count == 1),
        }
    }

    /// Adds a reference, and returns the number of retains that native code would spend on it.
    #[inline]
    pub fn hold(&mut self, value: Word) -> Flow<u32> {
        if is_immediate(value) {
            return self.check(value).map(|()| 0);
        }
        self.record_use(value, ObjectUse::Retain);
        let object = self.get_mut(value)?;
        object.count = object.count.saturating_add(1);
        let retains = object.retains_to_copy();
        match object.storage {
            Storage::Stack => return Err(Fault::StackEscape.into()),
            Storage::Foreign => {
                let (layout, pointer) = (object.layout, object.fields[0]);
                self.pending_retains
                    .extend(self.layouts[layout].foreign.map(|(retain, _)| Task::Call(retain, pointer)));
            }
            Storage::Heap | Storage::Inline | Storage::View | Storage::Static | Storage::Free => {}
        }
        Ok(retains)
    }

    #[inline]
    pub fn retain(&mut self, value: Word) -> Flow {
        let retains = self.hold(value)?;
        self.retained(retains);
        Ok(())
    }

    #[inline]
    pub fn retained(&mut self, retains: u32) {
        self.counts.retains += u64::from(retains);
        if let Some(entry) = self.profile.get_mut(self.at as usize) {
            entry.retains += u64::from(retains);
        }
    }

    /// An owned reference to what a register holds. That is a new object if it holds a view.
    #[inline]
    pub fn copy(&mut self, value: Word) -> Flow<Word> {
        if self.is_view(value) {
            return self.copy_view(value);
        }
        self.retain(value)?;
        Ok(value)
    }

    #[inline]
    fn is_view(&self, value: Word) -> bool {
        self.find(value).is_some_and(|object| object.storage == Storage::View)
    }

    fn copy_view(&mut self, view: Word) -> Flow<Word> {
        let duplicate = |heap: &mut Self, view: Word| {
            let Object { layout, size, ref fields, .. } = *heap.get(view)?;
            heap.create_object(layout, Storage::Inline, size, &fields.clone())
        };
        let root = duplicate(self, view)?;
        let mut pending = vec![root];
        while let Some(owner) = pending.pop() {
            for (slot, field) in self.counted_fields(index(owner)).collect::<Vec<_>>() {
                if self.is_view(field) {
                    let child = duplicate(self, field)?;
                    self.get_mut(owner)?.fields[slot] = child;
                    pending.push(child);
                } else {
                    self.retain(field)?;
                }
            }
        }
        Ok(root)
    }

    /// The counted fields of the object with this index, with their positions.
    pub fn counted_fields(&self, index: usize) -> impl Iterator<Item = (usize, Word)> {
        let object = &self.objects[index];
        let layout = &self.layouts[object.layout];
        let fields = if layout.is_array && !layout.is_counted(0) { &[] } else { &object.fields[..] };
        fields.iter().copied().enumerate().filter(|&(slot, _)| layout.is_counted(slot))
    }

    /// Releases a reference. If it was the last, the rest is left in `tasks`.
    #[inline]
    pub fn release(&mut self, value: Word) -> Flow {
        if is_immediate(value) {
            return self.check(value);
        }
        self.find(value).ok_or(Fault::DoubleRelease)?;
        let object = &mut self.objects[index(value)];
        let layout = &self.layouts[object.layout];
        self.observer.record_release(index(value), layout.foreign.is_some() || !layout.deinits.is_empty());
        match object.storage {
            Storage::Static => return Ok(()),
            Storage::View => return Err(Fault::DoubleRelease.into()),
            Storage::Foreign => {
                self.tasks.extend(layout.foreign.map(|(_, release)| Task::Call(release, object.fields[0])))
            }
            Storage::Heap | Storage::Inline | Storage::Stack | Storage::Free => {}
        }
        if object.count > 1 || object.storage != Storage::Inline {
            self.counts.releases += u64::from(object.retains_to_copy());
        }
        if object.count > 1 {
            object.count -= u32::from(object.count != u32::MAX);
        } else if object.is_deinitializing {
            return Err(Fault::DoubleRelease.into());
        } else if layout.deinits.is_empty() {
            self.drop_object(value);
        } else {
            object.is_deinitializing = true;
            self.tasks.push(Task::Deinit(value, 0));
        }
        Ok(())
    }

    /// Decrements the count of an object that has more references, or frees it, and does nothing else.
    #[inline]
    pub fn release_shallow(&mut self, value: Word) {
        let object = &mut self.objects[index(value)];
        match object.count {
            _ if object.storage == Storage::Static => {}
            1 => self.free(value),
            count => object.count -= u32::from(count != u32::MAX),
        }
    }

    /// Frees an object, and leaves its fields to be released, last to first.
    #[inline]
    pub fn drop_object(&mut self, value: Word) {
        let object = &self.objects[index(value)];
        let layout = &self.layouts[object.layout];
        if !layout.is_array || layout.is_counted(0) {
            for (slot, &field) in object.fields.iter().enumerate() {
                if layout.is_counted(slot) && (!is_immediate(field) || field == TAKEN) {
                    self.tasks.push(Task::Release(field));
                }
            }
        }
        self.free(value);
    }
}

impl Object {
    fn unused() -> Object {
        let fields = Fields::new();
        Object {
            generation: 1,
            count: 0,
            layout: 0,
            made_at: 0,
            size: 0,
            sequence_number: 0,
            storage: Storage::Free,
            is_deinitializing: false,
            fields,
        }
    }

    #[inline]
    fn retains_to_copy(&self) -> u32 {
        match self.storage {
            Storage::Heap | Storage::Foreign => 1,
            Storage::Inline | Storage::View => self.size,
            Storage::Stack | Storage::Static | Storage::Free => 0,
        }
    }
}

//! Cycle collection, automatic and by `collect`.
//!
//! Both find garbage by trial deletion: an object that has more references than other objects hold is a root, and what
//! no root reaches is garbage. Unlike native code, they examine every object, so they do not depend on the proof that
//! other types are acyclic.

use super::heap::{EMPTY, Heap, Storage, Word, index};
use super::leaks::LeakCause;
use super::machine::Machine;
use super::observer::Observer;
use super::outcome::{Flow, Trap};
use super::tasks::Task;
use crate::analysis::{CycleTraits, Cycles, FINALIZABLE_ALLOWANCE};
use crate::ir::{FuncId, Place, Traits, TypeKind};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// The least growth of the heap, in bytes, between two automatic collections.
const MIN_GROWTH_BYTES: u64 = 1 << 20;
/// The growth that each slot of the object table allows, since a collection examines them all.
const GROWTH_BYTES_PER_SLOT: u64 = 8;

pub struct Collector {
    cycles: Cycles,
    /// The size of the heap above which the next write to a closing field collects.
    threshold_bytes: u64,
    /// The number of finalizable objects when the last `collect` ended.
    surviving_count: u64,
    /// The `collect` instructions that are running, innermost last.
    collections: Vec<Collection>,
    /// For each object, the references to it from freed garbage, which were not released since that is observable.
    pub unreleased_references: FxHashMap<usize, u64>,
}

/// One execution of `collect`.
#[derive(Default)]
struct Collection {
    /// The garbage objects, in the order of their destruction. The collection holds one reference to each.
    held: Vec<Word>,
}

/// The next step of the innermost `collect`.
#[derive(Clone, Copy)]
pub enum CollectStep {
    /// Runs the deinit at the second index of the held object at the first.
    Deinit(u32, u32),
    /// Releases the fields of the held object at this index.
    ReleaseFields(u32),
}

impl Collector {
    pub fn new(cycles: Cycles, is_stressed: bool) -> Collector {
        let threshold_bytes = match (cycles.is_acyclic(), is_stressed) {
            (true, _) => u64::MAX,
            (false, true) => 0,
            (false, false) => MIN_GROWTH_BYTES,
        };
        Collector {
            cycles,
            threshold_bytes,
            surviving_count: 0,
            collections: Vec::new(),
            unreleased_references: FxHashMap::default(),
        }
    }
}

impl<O: Observer> Heap<O> {
    /// Returns the indices of the objects that own their fields.
    fn iter_owners(&self) -> impl Iterator<Item = usize> {
        (0..self.objects.len()).filter(|&object| self.is_owner(object))
    }

    fn is_owner(&self, object: usize) -> bool {
        !matches!(self.objects[object].storage, Storage::Free | Storage::Static | Storage::View)
    }

    fn iter_children(&self, object: usize) -> impl Iterator<Item = usize> {
        self.counted_fields(object).map(|(_, field)| index(field)).filter(|&child| self.is_owner(child))
    }

    fn get_reference(&self, object: usize) -> Word {
        u64::from(self.objects[object].generation) << 32 | object as u64
    }

    /// Returns, for each object, whether it is garbage. `extra_roots` are not, and one reference to each of `held` is
    /// ignored.
    fn find_garbage(&self, mut extra_roots: Vec<usize>, held: &[Word]) -> Vec<bool> {
        let mut external_counts: Vec<u32> = self.objects.iter().map(|object| object.count).collect();
        let children = self.iter_owners().flat_map(|owner| self.iter_children(owner));
        for child in children.chain(held.iter().map(|&object| index(object))) {
            external_counts[child] = external_counts[child].saturating_sub(1);
        }
        let mut is_garbage: Vec<bool> = (0..self.objects.len()).map(|object| self.is_owner(object)).collect();
        extra_roots.extend(self.iter_owners().filter(|&object| external_counts[object] > 0));
        let mut worklist = extra_roots;
        while let Some(object) = worklist.pop() {
            if std::mem::take(&mut is_garbage[object]) {
                worklist.extend(self.iter_children(object));
            }
        }
        is_garbage
    }

    /// Returns the objects that releasing the fields of `held` would destroy, or `None` if an object of `held` would
    /// still have a reference other than the collection's.
    fn find_exclusively_owned(&self, held: &[Word]) -> Option<Vec<usize>> {
        let mut remaining_counts = FxHashMap::<usize, u32>::default();
        let mut worklist: Vec<usize> = held.iter().map(|&object| index(object)).collect();
        let mut owned = Vec::new();
        while let Some(object) = worklist.pop() {
            for child in self.iter_children(object) {
                let count = remaining_counts.entry(child).or_insert(self.objects[child].count);
                *count -= 1;
                if *count == 0 {
                    owned.push(child);
                    worklist.push(child);
                }
            }
        }
        let get_count = |object: usize| remaining_counts.get(&object).copied().unwrap_or(self.objects[object].count);
        held.iter().all(|&object| get_count(index(object)) == 1).then_some(owned)
    }
}

impl<O: Observer> Machine<'_, O> {
    /// Collects before a write to `place`, if that is a closing field and the heap has grown enough. The current
    /// instruction must not have consumed an operand yet.
    #[inline(always)]
    pub fn poll_collector(&mut self, place: Place) {
        if self.heap.live_bytes > self.collector.threshold_bytes
            && self.collector.cycles.closing_stores.contains_key(&place)
        {
            self.collect_automatically();
        }
    }

    /// Collects before an allocation, if the options ask for that.
    #[inline(always)]
    pub fn collect_if_stressed(&mut self) {
        if self.options.stress_collector && !self.collector.cycles.has_borrowed_upgrade {
            self.collect_automatically();
        }
    }

    /// Frees the garbage that can be freed without an event, unless a `collect` is running.
    #[cold]
    pub fn collect_automatically(&mut self) {
        if self.collector.cycles.is_acyclic() || !self.collector.collections.is_empty() {
            return;
        }
        let roots = self.find_observable_roots().into_iter().map(|(object, _)| object).collect();
        let is_garbage = self.heap.find_garbage(roots, &[]);
        let garbage: Vec<usize> = (0..is_garbage.len()).filter(|&object| is_garbage[object]).collect();
        let children = garbage.iter().flat_map(|&object| self.heap.iter_children(object));
        for survivor in children.filter(|&child| !is_garbage[child]).collect::<Vec<usize>>() {
            if self.has_cycle_traits(survivor, CycleTraits::OBSERVABLE) {
                *self.collector.unreleased_references.entry(survivor).or_default() += 1;
            } else {
                self.heap.release_shallow(self.heap.get_reference(survivor));
            }
        }
        for object in garbage {
            self.heap.counts.collected += u64::from(self.heap.objects[object].storage == Storage::Heap);
            self.heap.free(self.heap.get_reference(object));
        }
        self.heap.counts.collections += 1;
        if !self.options.stress_collector {
            let min_growth = MIN_GROWTH_BYTES.max(GROWTH_BYTES_PER_SLOT * self.heap.objects.len() as u64);
            self.collector.threshold_bytes = self.heap.live_bytes + self.heap.live_bytes.max(min_growth);
        }
    }

    fn has_cycle_traits(&self, object: usize, traits: CycleTraits) -> bool {
        self.collector.cycles.has_traits(self.heap.layouts[self.heap.objects[object].layout].ty, traits)
    }

    /// Returns the objects that an automatic collection must keep even if they are unreachable.
    pub fn find_observable_roots(&self) -> Vec<(usize, LeakCause)> {
        let heap = &self.heap;
        let mut roots = Vec::new();
        for owner in heap.iter_owners() {
            let object = &heap.objects[owner];
            let layout = &heap.layouts[object.layout];
            if !layout.deinits.is_empty() {
                roots.push((owner, LeakCause::HasDeinit));
            } else if layout.foreign.is_some() {
                roots.push((owner, LeakCause::IsForeign));
            } else if self.has_cycle_traits(owner, CycleTraits::ACQUIRED) {
                roots.push((owner, LeakCause::CanBeRecovered));
            } else if self.collector.cycles.has_collect && self.has_cycle_traits(owner, CycleTraits::OBSERVABLE) {
                roots.push((owner, LeakCause::HasObservableRelease));
            } else if matches!(self.decls.types.kind(layout.ty), TypeKind::Weak(_))
                && heap.find(object.fields[0]).is_some()
            {
                roots.push((index(object.fields[0]), LeakCause::CanBeRecovered));
            }
        }
        roots
    }

    /// Starts a `collect`, or a `collect_if_grown` if `is_conditional`. Its deinits and releases are left in the tasks.
    pub fn start_collection(&mut self, is_conditional: bool) {
        self.heap.observer.record_effect(Traits::OBSERVES);
        let has_grown = self.heap.finalizable_count > 2 * self.collector.surviving_count + FINALIZABLE_ALLOWANCE;
        let is_due = !is_conditional || has_grown && self.collector.collections.is_empty();
        if is_due && !self.collector.cycles.is_acyclic() {
            self.heap.counts.collections += 1;
            let is_garbage = self.heap.find_garbage(Vec::new(), &[]);
            self.hold_garbage(Collection::default(), (0..is_garbage.len()).filter(|&object| is_garbage[object]));
        }
    }

    /// Adds the class objects among `garbage` to `collection`, newest first, clears the weak references to them, and
    /// schedules their deinits.
    fn hold_garbage(&mut self, mut collection: Collection, garbage: impl Iterator<Item = usize>) {
        let heap = &mut self.heap;
        let first_new_index = collection.held.len();
        for object in garbage {
            if !heap.objects[object].is_deinitializing {
                heap.counts.collected += u64::from(heap.objects[object].storage == Storage::Heap);
                if self.decls.types.class(heap.layouts[heap.objects[object].layout].ty).is_some() {
                    heap.objects[object].is_deinitializing = true;
                    heap.objects[object].count += 1;
                    collection.held.push(heap.get_reference(object));
                }
            }
        }
        let new_objects = &mut collection.held[first_new_index..];
        new_objects.sort_by_key(|&object| Reverse(heap.objects[index(object)].sequence_number));
        let has_deinit = |&object: &Word| !heap.layouts[heap.objects[index(object)].layout].deinits.is_empty();
        let step = if new_objects.iter().any(has_deinit) {
            CollectStep::Deinit(first_new_index as u32, 0)
        } else {
            CollectStep::ReleaseFields(0)
        };
        heap.tasks.push(Task::Collect(step));
        self.collector.collections.push(collection);
    }

    /// Runs `step` of the innermost `collect`, and schedules the next. Returns a deinit to call, with its object.
    pub fn continue_collection(&mut self, step: CollectStep) -> Flow<Option<(FuncId, Word)>> {
        let (CollectStep::Deinit(held_index, _) | CollectStep::ReleaseFields(held_index)) = step;
        let object =
            self.collector.collections.last().and_then(|collection| collection.held.get(held_index as usize)).copied();
        match (step, object) {
            (CollectStep::Deinit(_, deinit_index), Some(object)) => {
                let Some(&deinit) = self.heap.layout(object)?.deinits.get(deinit_index as usize) else {
                    self.heap.tasks.push(Task::Collect(CollectStep::Deinit(held_index + 1, 0)));
                    return Ok(None);
                };
                self.heap.tasks.push(Task::Collect(CollectStep::Deinit(held_index, deinit_index + 1)));
                return Ok(Some((deinit, object)));
            }
            (CollectStep::Deinit(..), None) => self.check_resurrection()?,
            (CollectStep::ReleaseFields(_), Some(object)) => {
                self.heap.tasks.push(Task::Collect(CollectStep::ReleaseFields(held_index + 1)));
                for (slot, field) in self.heap.counted_fields(index(object)).collect::<Vec<_>>() {
                    self.heap.objects[index(object)].fields[slot] = EMPTY;
                    self.heap.tasks.push(Task::Release(field));
                }
            }
            (CollectStep::ReleaseFields(_), None) => {
                for object in self.collector.collections.pop().unwrap_or_default().held {
                    self.heap.free(object);
                }
                self.collector.surviving_count = self.heap.finalizable_count;
            }
        }
        Ok(None)
    }

    /// Traps if the deinits have made a held object reachable. Otherwise it adds the objects that only the held ones
    /// refer to, or all new garbage if some of that refers to a held object.
    fn check_resurrection(&mut self) -> Flow {
        let collection = self.collector.collections.pop().unwrap_or_default();
        let mut garbage = self.heap.find_exclusively_owned(&collection.held);
        if garbage.is_none() {
            let is_garbage = self.heap.find_garbage(Vec::new(), &collection.held);
            if collection.held.iter().all(|&object| is_garbage[index(object)]) {
                garbage = Some((0..is_garbage.len()).filter(|&object| is_garbage[object]).collect());
            }
        }
        let mut garbage = garbage.ok_or(Trap::Resurrected)?;
        // The other allocations were counted in the first round.
        garbage
            .retain(|&object| self.decls.types.class(self.heap.layouts[self.heap.objects[object].layout].ty).is_some());
        self.hold_garbage(collection, garbage.into_iter());
        Ok(())
    }
}

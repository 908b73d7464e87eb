//! The unification graph. A *slot* holds values: a variable, a field, an element, or a closure's parameter or result.
//! A *term* is a type constructor, its *kind*, applied to slots.
//!
//! A slot has one term for each kind that is put in it or expected of it. So a slot with several kinds, which becomes
//! `any`, still knows the exact type of each, and no other slot is affected.

use crate::program::{DeclaredType, InductiveId, Program, define_index_types};
use crate::runtime::RuntimeTypes;
use cranelift_entity::{PrimaryMap, entity_impl};
use rcopt::ir::Type;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

define_index_types!(Slot, Term);

impl Slot {
    /// The slot of erased values, to and from which nothing flows.
    pub const ERASED: Slot = Slot(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    /// A type of the IR that has no slots.
    Leaf(Type),
    Data(InductiveId),
    /// Has an [`ELEMENT`].
    Array,
    /// Has an [`ELEMENT`].
    Reference,
    /// Has an [`ELEMENT`] and a [`RESULT`].
    Mapping,
    /// Has a [`PARAMETER`] and a [`RESULT`]. Closures are curried here, and get their arity afterwards.
    Function,
}

/// The position of a slot in a term. For data it is the index of a constructor and that of a field.
pub type Key = (u32, u32);
pub const ELEMENT: Key = (0, 0);
pub const PARAMETER: Key = (0, 0);
pub const RESULT: Key = (0, 1);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rigidity {
    /// It takes any kind, and is merged with each free slot that it exchanges values with.
    Free,
    /// It has the one kind that Lean declares, unless an `unsafeCast` turns out to put another there.
    Declared,
    /// It has the one kind that an operation produces or requires.
    Fixed,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub kind: Kind,
    pub term: Term,
    /// Whether a value of this kind is put in the slot, and not only expected of it.
    pub is_produced: bool,
}

pub struct SlotData {
    parent: Slot,
    pub rigidity: Rigidity,
    /// Sorted by kind.
    pub entries: Vec<Entry>,
    /// Whether it holds values that passed through a slot that was declared with another kind.
    pub is_cast: bool,
    /// Whether it is `any` even with one kind.
    pub is_dynamic: bool,
}

pub struct TermData {
    parent: Term,
    pub kind: Kind,
    pub children: BTreeMap<Key, Slot>,
    /// The constructors that are ever used to build it.
    pub constructors: BTreeSet<u32>,
    /// The fewest arguments that one of its closures takes, and that one of its calls passes.
    pub min_parameter_count: usize,
    pub min_argument_count: usize,
    /// What its closures capture.
    pub captures: Vec<Slot>,
}

pub struct Graph<'p> {
    pub program: &'p Program,
    runtime_types: RuntimeTypes,
    pub slots: PrimaryMap<Slot, SlotData>,
    pub terms: PrimaryMap<Term, TermData>,
    /// The one term of each kind that has no type parameters.
    canonical_terms: FxHashMap<Kind, Term>,
    /// The flows that did not merge two slots.
    pub flows: Vec<(Slot, Slot)>,
    pending_terms: Vec<(Term, Term)>,
}

impl SlotData {
    pub fn find_entry(&self, kind: Kind) -> Option<&Entry> {
        self.entries.binary_search_by_key(&kind, |entry| entry.kind).ok().map(|index| &self.entries[index])
    }

    pub fn has_produced(&self, kind: Kind) -> bool {
        self.find_entry(kind).is_some_and(|entry| entry.is_produced)
    }
}

impl TermData {
    /// Returns the number of parameters of its closures. It is never more than both a closure takes and a call passes,
    /// so no work moves from a partial application into each later call.
    pub fn get_arity(&self) -> usize {
        let counts = [self.min_parameter_count, self.min_argument_count];
        counts.into_iter().filter(|&count| count != usize::MAX).max().unwrap_or(1)
    }
}

impl<'p> Graph<'p> {
    pub fn new(program: &'p Program, runtime_types: RuntimeTypes) -> Graph<'p> {
        let (slots, terms, canonical_terms, flows, pending_terms) = Default::default();
        let mut graph = Graph { program, runtime_types, slots, terms, canonical_terms, flows, pending_terms };
        graph.create_free_slot();
        graph
    }

    pub fn find_slot(&self, mut slot: Slot) -> Slot {
        while self.slots[slot].parent != slot {
            slot = self.slots[slot].parent;
        }
        slot
    }

    pub fn find_term(&self, mut term: Term) -> Term {
        while self.terms[term].parent != term {
            term = self.terms[term].parent;
        }
        term
    }

    fn compress_slot(&mut self, mut slot: Slot) -> Slot {
        let root = self.find_slot(slot);
        while slot != root {
            slot = std::mem::replace(&mut self.slots[slot].parent, root);
        }
        root
    }

    fn compress_term(&mut self, mut term: Term) -> Term {
        let root = self.find_term(term);
        while term != root {
            term = std::mem::replace(&mut self.terms[term].parent, root);
        }
        root
    }

    /// Makes every later search take one step.
    pub fn compress_paths(&mut self) {
        self.slots.keys().for_each(|slot| _ = self.compress_slot(slot));
        self.terms.keys().for_each(|term| _ = self.compress_term(term));
    }

    pub fn get_slot(&self, slot: Slot) -> &SlotData {
        &self.slots[self.find_slot(slot)]
    }

    pub fn get_term(&self, term: Term) -> &TermData {
        &self.terms[self.find_term(term)]
    }

    pub fn get_term_mut(&mut self, term: Term) -> &mut TermData {
        let root = self.compress_term(term);
        &mut self.terms[root]
    }

    /// Returns the term of a slot that is not free.
    pub fn get_only_term(&self, slot: Slot) -> Term {
        self.find_term(self.get_slot(slot).entries[0].term)
    }

    pub fn create_term(&mut self, kind: Kind) -> Term {
        let is_canonical = match kind {
            Kind::Leaf(_) => true,
            Kind::Data(inductive) => !self.program.inductives[inductive].has_parameters,
            Kind::Array | Kind::Reference | Kind::Mapping | Kind::Function => false,
        };
        if is_canonical && let Some(&term) = self.canonical_terms.get(&kind) {
            return term;
        }
        let mut constructors = BTreeSet::new();
        // Lean's erased value is also the first constructor of any type, if that has no fields.
        if let Kind::Data(inductive) = kind
            && let Some(first) = self.program.inductives[inductive].constructors.first()
            && first.fields.iter().all(|field| field.declared == DeclaredType::Erased)
        {
            constructors.insert(0);
        }
        let term = self.terms.push(TermData {
            parent: self.terms.next_key(),
            kind,
            children: BTreeMap::new(),
            constructors,
            min_parameter_count: usize::MAX,
            min_argument_count: usize::MAX,
            captures: Vec::new(),
        });
        if is_canonical {
            self.canonical_terms.insert(kind, term);
        }
        term
    }

    pub fn create_free_slot(&mut self) -> Slot {
        let parent = self.slots.next_key();
        let rigidity = Rigidity::Free;
        self.slots.push(SlotData { parent, rigidity, entries: Vec::new(), is_cast: false, is_dynamic: false })
    }

    fn create_rigid_slot(&mut self, term: Term, rigidity: Rigidity) -> Slot {
        let slot = self.create_free_slot();
        self.slots[slot].rigidity = rigidity;
        self.slots[slot].entries.push(Entry { kind: self.terms[term].kind, term, is_produced: true });
        slot
    }

    pub fn create_fixed_slot(&mut self, term: Term) -> Slot {
        self.create_rigid_slot(term, Rigidity::Fixed)
    }

    /// Returns a fixed slot with a new term of `kind`.
    pub fn create_slot_of_kind(&mut self, kind: Kind) -> Slot {
        let term = self.create_term(kind);
        self.create_fixed_slot(term)
    }

    pub fn find_kind(&self, declared: DeclaredType) -> Option<Kind> {
        Some(match declared {
            DeclaredType::Unknown | DeclaredType::Erased => return None,
            DeclaredType::Scalar(ty) => Kind::Leaf(ty),
            DeclaredType::Number => Kind::Leaf(self.runtime_types.number),
            DeclaredType::String => Kind::Leaf(self.runtime_types.string),
            DeclaredType::ScalarArray(Type::F64) => Kind::Leaf(self.runtime_types.float_array),
            DeclaredType::ScalarArray(_) => Kind::Leaf(Type::STRING),
            DeclaredType::Array => Kind::Array,
            DeclaredType::Function => Kind::Function,
            DeclaredType::Data(inductive) => Kind::Data(inductive),
        })
    }

    /// Returns the slot of a parameter or a field.
    pub fn create_declared_slot(&mut self, declared: DeclaredType) -> Slot {
        if declared == DeclaredType::Erased { Slot::ERASED } else { self.create_result_slot(declared) }
    }

    /// Returns the slot of a result or of a `let`, whose value Lean keeps even if its type is erased.
    pub fn create_result_slot(&mut self, declared: DeclaredType) -> Slot {
        let Some(kind) = self.find_kind(declared) else { return self.create_free_slot() };
        let term = self.create_term(kind);
        // Lean unboxes a scalar, so nothing else can pass for one.
        let is_scalar = matches!(declared, DeclaredType::Scalar(_));
        self.create_rigid_slot(term, if is_scalar { Rigidity::Fixed } else { Rigidity::Declared })
    }

    /// Returns the child of `term` at `key`, which it creates at the first request.
    pub fn get_child(&mut self, term: Term, key: Key) -> Slot {
        let term = self.compress_term(term);
        if let Some(&child) = self.terms[term].children.get(&key) {
            return child;
        }
        let child = match self.terms[term].kind {
            Kind::Data(inductive) => {
                let fields = &self.program.inductives[inductive].constructors[key.0 as usize].fields;
                match fields.get(key.1 as usize).map_or(DeclaredType::Erased, |field| field.declared) {
                    DeclaredType::Data(it) if it == inductive => self.create_rigid_slot(term, Rigidity::Declared),
                    declared => self.create_declared_slot(declared),
                }
            }
            _ => self.create_free_slot(),
        };
        self.terms[term].children.insert(key, child);
        child
    }

    /// Returns the child of `term` at `key`, or [`Slot::ERASED`] if nothing ever used it.
    pub fn find_child(&self, term: Term, key: Key) -> Slot {
        self.get_term(term).children.get(&key).copied().unwrap_or(Slot::ERASED)
    }

    /// Records that the values of `source` go to `target`.
    pub fn add_flow(&mut self, source: Slot, target: Slot) {
        if source == Slot::ERASED || target == Slot::ERASED {
            return;
        }
        let (source, target) = (self.compress_slot(source), self.compress_slot(target));
        let (from, to) = (&self.slots[source], &self.slots[target]);
        let is_final = match (from.rigidity, to.rigidity) {
            (Rigidity::Free, Rigidity::Free) => true,
            (Rigidity::Fixed, Rigidity::Fixed) => from.entries[0].kind == to.entries[0].kind,
            _ => source == target,
        };
        if !is_final {
            self.flows.push((source, target));
        }
        self.connect_slots(source, target);
    }

    /// Unifies what a flow from `source` to `target` requires, given their present rigidity.
    pub fn connect_slots(&mut self, source: Slot, target: Slot) {
        let (source, target) = (self.compress_slot(source), self.compress_slot(target));
        let (from, to) = (&self.slots[source], &self.slots[target]);
        match (from.rigidity, to.rigidity) {
            (Rigidity::Free, Rigidity::Free) => self.merge_slots(source, target),
            (Rigidity::Free, _) => self.add_entry(source, Entry { is_produced: false, ..to.entries[0] }),
            (_, Rigidity::Free) => self.add_entry(target, from.entries[0]),
            _ if from.entries[0].kind == to.entries[0].kind => self.add_entry(target, from.entries[0]),
            _ => {}
        }
        while let Some((left, right)) = self.pending_terms.pop() {
            self.merge_terms(left, right);
        }
    }

    fn add_entry(&mut self, slot: Slot, entry: Entry) {
        let entries = &mut self.slots[slot].entries;
        match entries.binary_search_by_key(&entry.kind, |it| it.kind) {
            Ok(index) => {
                entries[index].is_produced |= entry.is_produced;
                self.pending_terms.push((entries[index].term, entry.term));
            }
            Err(index) => entries.insert(index, entry),
        }
    }

    fn merge_slots(&mut self, left: Slot, right: Slot) {
        let (mut child, mut root) = (self.compress_slot(left), self.compress_slot(right));
        if child == root {
            return;
        }
        if self.slots[child].entries.len() > self.slots[root].entries.len() {
            (child, root) = (root, child);
        }
        let SlotData { parent, rigidity, entries, is_cast, .. } = &mut self.slots[child];
        let (rigidity, entries, is_cast) = (*rigidity, std::mem::take(entries), *is_cast);
        *parent = root;
        self.slots[root].rigidity = self.slots[root].rigidity.min(rigidity);
        self.slots[root].is_cast |= is_cast;
        entries.into_iter().for_each(|entry| self.add_entry(root, entry));
    }

    fn merge_terms(&mut self, left: Term, right: Term) {
        let (mut child, mut root) = (self.compress_term(left), self.compress_term(right));
        if child == root {
            return;
        }
        let measure = |term: &TermData| term.children.len() + term.constructors.len() + term.captures.len();
        if measure(&self.terms[child]) > measure(&self.terms[root]) {
            (child, root) = (root, child);
        }
        let Ok([from, to]) = self.terms.get_disjoint_mut([child, root]) else { return };
        from.parent = root;
        to.constructors.extend(std::mem::take(&mut from.constructors));
        to.captures.append(&mut from.captures);
        to.min_parameter_count = to.min_parameter_count.min(from.min_parameter_count);
        to.min_argument_count = to.min_argument_count.min(from.min_argument_count);
        for (key, slot) in std::mem::take(&mut from.children) {
            let existing = *self.terms[root].children.entry(key).or_insert(slot);
            self.merge_slots(slot, existing);
        }
    }
}

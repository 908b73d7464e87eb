//! The offset of each member of each heap allocation.

use super::stable_ids::{assign_stable_ids, compute_stable_hash};
use super::{Fact, Layout, TagEncoding, VariantRepr};
use crate::analysis::CycleTraits;
use crate::analysis::shape::{Packer, Slot};
use crate::ir::{DataDef, FuncId, Place, Type, TypeKind};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// The size of a reference count, which is at offset zero in every allocation that has one.
pub const COUNT_BYTES: u32 = 4;
/// The offset of the 64-bit word of an object that may have weak references.
pub const WEAK_WORD_OFFSET: i64 = 8;
/// A closure type with more functions than this has ids that are derived from their names, not consecutive ones.
const MAX_CONSECUTIVE_CLOSURE_IDS: usize = 8;

/// A kind of heap allocation that pointers refer to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Referent {
    /// The allocation of boxed data, an array, a closure, a foreign object, or the root of a class hierarchy.
    Of(Type),
    /// An object of the hierarchy with this root, accessed through a weak reference.
    Weak(Type),
    /// The box of a value that is not one word, for `any` and for C.
    Box(Type),
}

/// An alias class. Accesses of different classes never overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AliasClass {
    Count,
    /// All that is written once: the fields of data, captures, and the id of an allocation. They share one class
    /// because a reused cell changes its type.
    Immutable,
    Weak,
    Place(Place),
    Elements(Type),
}

/// A value within an allocation.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub ty: Type,
    /// The byte offset of each slot.
    pub offsets: SmallVec<u32, 2>,
    pub alias: AliasClass,
}

/// The layout of the allocation of one variant, class or closure function.
#[derive(Clone, Debug, Default)]
pub struct Record {
    /// The discriminant among the records of its referent: the pointer tag or the id.
    pub discriminant: u32,
    /// The tag that is added to a pointer to the allocation.
    pub tag: u32,
    /// The offset and the slot of the id, if one is stored.
    pub id: Option<(u32, Slot)>,
    pub has_count: bool,
    pub size: u32,
    pub members: Vec<Member>,
    /// A closure's function, or a class's deinits in the order in which they run.
    pub functions: Vec<FuncId>,
}

/// The offsets of what the objects of a class hierarchy store for the cycle collector.
#[derive(Clone, Copy, Default)]
pub struct CollectorHeader {
    /// That of the 32-bit index in the hierarchy's registry.
    pub registry_index_offset: Option<u32>,
    /// That of the 64-bit number by which `collect` finds the newest object.
    pub sequence_number_offset: Option<u32>,
}

impl Record {
    /// Returns whether the same code can read and free both `self` and `other`.
    pub fn has_same_layout(&self, other: &Record) -> bool {
        self.size == other.size && self.members == other.members && self.functions == other.functions
    }
}

impl Layout<'_> {
    /// Computes every record and array element. In `class_preorder`, each base precedes its derived classes.
    pub(super) fn compute_records(&mut self, class_preorder: &[Type]) {
        for (ty, kind) in self.decls.types.iter() {
            if let TypeKind::Array(element_type) = kind {
                self.add_array_element(ty, *element_type);
            }
        }
        for (ty, kind) in self.decls.types.iter() {
            if let TypeKind::Data(data) = kind
                && self.shapes.is_boxed(ty)
            {
                self.add_data_records(ty, data);
            }
        }
        let mut closures_by_type = FxHashMap::<Type, Vec<(FuncId, usize)>>::default();
        for &fact in &self.usage.facts {
            match fact {
                Fact::CreatesClosure(ty, func, capture_count) => {
                    closures_by_type.entry(ty).or_default().push((func, capture_count as usize));
                }
                Fact::Downgrades(class) => {
                    let root = self.get_root_type(class);
                    self.has_weak_references[root] = true;
                }
                Fact::Instantiates(class) if self.cycles.has_traits(class, CycleTraits::REGISTERED) => {
                    let root = self.get_root_type(class);
                    self.registered_roots.push(root);
                }
                Fact::Erases(ty) | Fact::CrossesCBoundary(ty) => {
                    let record = self.create_record(true, None, &[ty]);
                    self.records.insert(Referent::Box(ty), vec![record]);
                }
                _ => {}
            }
        }
        for (ty, closures) in closures_by_type {
            self.add_closure_records(ty, &closures);
        }
        self.registered_roots.sort_unstable();
        self.registered_roots.dedup();
        self.add_class_records(class_preorder);
    }

    /// Returns a member for each of `types`, at the offsets that `packer` assigns.
    fn pack_members(&self, packer: &mut Packer, types: &[Type], alias: AliasClass) -> Vec<Member> {
        let slots: Vec<Slot> = types.iter().flat_map(|&ty| self.shapes.slots(ty)).copied().collect();
        let mut all_offsets = packer.assign_offsets(&slots).into_iter();
        let mut members = Vec::with_capacity(types.len());
        for &ty in types {
            let offsets = all_offsets.by_ref().take(self.shapes.slots(ty).len()).collect();
            members.push(Member { ty, offsets, alias });
        }
        members
    }

    /// Returns a record of immutable members of `member_types`, after an optional reference count and id.
    fn create_record(&self, has_count: bool, id_slot: Option<Slot>, member_types: &[Type]) -> Record {
        let id_offset = if has_count { COUNT_BYTES } else { 0 };
        let mut packer = Packer::new(id_offset + id_slot.map_or(0, |slot| slot.bytes(8)), self.pointer_bytes);
        let members = self.pack_members(&mut packer, member_types, AliasClass::Immutable);
        let id = id_slot.map(|slot| (id_offset, slot));
        Record { id, has_count, size: packer.cell_size(), members, ..Record::default() }
    }

    fn add_array_element(&mut self, array_type: Type, element_type: Type) {
        let mut packer = Packer::new(0, self.pointer_bytes);
        let member = self.pack_members(&mut packer, &[element_type], AliasClass::Elements(array_type)).remove(0);
        let slot_sizes = self.shapes.slots(element_type).iter().map(|slot| slot.bytes(self.pointer_bytes));
        let alignment = slot_sizes.fold(1, u32::max);
        let stride = packer.end().max(1).next_multiple_of(alignment);
        self.elements.insert(array_type, (member, stride));
    }

    fn add_data_records(&mut self, ty: Type, data: &DataDef) {
        let boxed = self.choose_boxed_layout(ty, data);
        let id_slot = (boxed.tag_encoding == TagEncoding::Odd).then(|| Slot::for_cases(data.variants.len()));
        let mut records = Vec::new();
        for (variant, &(form, case)) in data.variants.iter().zip(&boxed.variants) {
            if let VariantRepr::Cell(_) = form {
                let field_types: Vec<Type> = variant.fields.iter().map(|field| field.ty).collect();
                let tag = if matches!(boxed.tag_encoding, TagEncoding::Tagged { .. }) { case } else { 0 };
                records.push(Record {
                    discriminant: case,
                    tag,
                    ..self.create_record(self.traits[ty].is_copied, id_slot, &field_types)
                });
            }
        }
        self.records.insert(Referent::Of(ty), records);
        self.boxed_layouts.insert(ty, boxed);
    }

    /// Adds the records of the closure type `ty`. Each of `closures` is a function and its capture count.
    fn add_closure_records(&mut self, ty: Type, closures: &[(FuncId, usize)]) {
        let (ids, id_count) = if closures.len() <= MAX_CONSECUTIVE_CLOSURE_IDS {
            ((0..closures.len() as u32).collect(), closures.len() as u32)
        } else {
            let hash_function = |&(func, _): &(FuncId, usize)| compute_stable_hash(&[&self.decls.funcs[func].name]);
            assign_stable_ids(&closures.iter().map(hash_function).collect::<Vec<u64>>())
        };
        let id_slot = (closures.len() > 1).then(|| Slot::for_cases(id_count as usize));
        let mut records = Vec::with_capacity(closures.len());
        for (&(func, capture_count), case) in closures.iter().zip(ids) {
            let captures = &self.decls.funcs[func].signature.params[..capture_count];
            let capture_types: Vec<Type> = captures.iter().map(|param| param.ty).collect();
            self.closure_record_indices.insert((func, capture_count), records.len());
            records.push(Record {
                discriminant: case,
                functions: vec![func],
                ..self.create_record(true, id_slot, &capture_types)
            });
        }
        self.records.insert(Referent::Of(ty), records);
    }

    /// Assigns the offsets of every class's fields, and adds a record for each class that is instantiated.
    fn add_class_records(&mut self, class_preorder: &[Type]) {
        let types = &self.decls.types;
        // The state after the last field of each class, from which its derived classes continue.
        let mut packers = FxHashMap::<Type, Packer>::default();
        for &ty in class_preorder {
            let Some(class) = types.class(ty) else { continue };
            let root = self.get_root_type(ty);
            let hierarchy_size = self.class_ids[root].id_count as usize;
            let id_slot = (hierarchy_size > 1).then(|| Slot::for_cases(hierarchy_size));
            let mut packer = match class.base {
                Some(base) => packers[&base].clone(),
                None => self.pack_object_header(root, id_slot),
            };
            let field_types: Vec<Type> = class.fields.iter().map(|&place| self.decls.place_type(place)).collect();
            let members = self.pack_members(&mut packer, &field_types, AliasClass::Immutable);
            for (member, &place) in members.into_iter().zip(&class.fields) {
                self.fields.insert(place, Member { alias: AliasClass::Place(place), ..member });
            }
            if self.usage.has_fact(Fact::Instantiates(ty)) {
                let record = Record {
                    discriminant: self.class_ids[ty].first_id,
                    tag: 0,
                    id: id_slot.map(|slot| (COUNT_BYTES, slot)),
                    has_count: true,
                    size: packer.cell_size(),
                    members: types.all_fields(ty).iter().map(|place| self.fields[place].clone()).collect(),
                    functions: types.iter_class_chain(ty).filter_map(|(_, class)| class.deinit).collect(),
                };
                let records = self.records.entry(Referent::Of(root)).or_default();
                self.class_record_indices.insert(ty, records.len());
                records.push(record);
            }
            packers.insert(ty, packer);
        }
    }

    /// Returns a packer that has reserved the reference count, the id, the weak word and the [`CollectorHeader`] of
    /// the hierarchy of `root`.
    fn pack_object_header(&mut self, root: Type, id_slot: Option<Slot>) -> Packer {
        let mut packer = Packer::new(COUNT_BYTES + id_slot.map_or(0, |slot| slot.bytes(8)), self.pointer_bytes);
        if self.has_weak_references[root] {
            packer.assign_offsets(&[Slot::I64]);
        }
        let header = &mut self.collector_headers[root];
        if self.registered_roots.binary_search(&root).is_ok() {
            header.registry_index_offset = Some(packer.assign_offsets(&[Slot::I32])[0]);
        }
        if self.cycles.has_traits(root, CycleTraits::TRACED_EXPLICITLY) && self.traits[root].has_observable_drop {
            header.sequence_number_offset = Some(packer.assign_offsets(&[Slot::I64])[0]);
        }
        packer
    }
}

//! Loads and stores, and the creation and freeing of allocations.

use super::runtime_layout::POINTER_TAG_MASK;
use crate::analysis::shape::Slot;
use crate::layout::{AliasClass, Member, Record, Referent, TagEncoding, WEAK_WORD_OFFSET};
use crate::llvm::function_writer::{FunctionWriter, Val, Vals, emit, emit_value, type_name};
use crate::llvm::metadata;

/// The maximum number of distinct layouts of a type with which each of its records is compared.
const MAX_LAYOUTS: usize = 32;

/// The address of an allocation, represented by a `pointer` that is `tag` bytes past it.
#[derive(Clone, Copy)]
pub struct TaggedPointer {
    pub pointer: Val,
    pub tag: u32,
}

impl TaggedPointer {
    pub fn untagged(pointer: Val) -> TaggedPointer {
        TaggedPointer { pointer, tag: 0 }
    }
}

impl Record {
    /// Returns the allocation that `pointer`, a reference to this record, refers to.
    pub fn locate(&self, pointer: Val) -> TaggedPointer {
        TaggedPointer { pointer, tag: self.tag }
    }
}

impl FunctionWriter<'_> {
    pub fn compute_address(&mut self, base: TaggedPointer, offset: u32) -> Val {
        self.offset_pointer(base.pointer, i64::from(offset) - i64::from(base.tag))
    }

    /// Returns the text that follows the address of a non-atomic access of the class `alias`.
    fn get_alignment_suffix(&self, alias: AliasClass) -> &'static str {
        if alias == AliasClass::Count { self.plan.sliding_arrays.header_alignment } else { "" }
    }

    pub fn emit_load(&mut self, slot: Slot, address: Val, alias: AliasClass) -> Val {
        let (alignment, tag) = (self.get_alignment_suffix(alias), metadata::get_alias_tag(self.plan.decls, alias));
        emit_value!(self, slot, "load {}, {address}{alignment}, !tbaa !{tag}", type_name(slot))
    }

    pub fn emit_store(&mut self, value: Val, address: Val, alias: AliasClass) {
        let (alignment, tag) = (self.get_alignment_suffix(alias), metadata::get_alias_tag(self.plan.decls, alias));
        emit!(self, "store {value}, {address}{alignment}, !tbaa !{tag}");
    }

    pub fn load_member(&mut self, base: TaggedPointer, member: &Member) -> Vals {
        let mut value = Vals::new();
        for (&slot, &offset) in self.plan.shapes.slots(member.ty).iter().zip(&member.offsets) {
            let address = self.compute_address(base, offset);
            value.push(self.emit_load(slot, address, member.alias));
        }
        value
    }

    pub fn load_members(&mut self, base: TaggedPointer, record: &Record) -> Vec<Vals> {
        record.members.iter().map(|member| self.load_member(base, member)).collect()
    }

    pub fn store_member(&mut self, base: TaggedPointer, member: &Member, value: &[Val]) {
        for (&scalar, &offset) in value.iter().zip(&member.offsets) {
            let address = self.compute_address(base, offset);
            self.emit_store(scalar, address, member.alias);
        }
    }

    /// Allocates `record` on the heap. Its reference count is one, and the rest is uninitialized.
    pub fn allocate_record(&mut self, record: &Record) -> Val {
        if !self.plan.cycles.has_borrowed_upgrade {
            self.collect_if_stressed();
        }
        let allocation = match self.cell_cache {
            Some(cache_address) => {
                self.call_runtime_for_value("@rc.cell_cache.take", &[cache_address, Val::i64(record.size)], Slot::Ptr)
            }
            None => self.call_runtime_for_value("@rc.alloc", &[Val::i64(record.size)], Slot::Ptr),
        };
        self.initialize_count(allocation, record);
        allocation
    }

    pub fn initialize_count(&mut self, allocation: Val, record: &Record) {
        if record.has_count {
            self.emit_store(Val::i32(1), allocation, AliasClass::Count);
        }
    }

    pub fn store_id(&mut self, allocation: Val, record: &Record) {
        if let Some((offset, slot)) = record.id {
            let address = self.offset_pointer(allocation, offset.into());
            self.emit_store(Val::bits(slot, record.discriminant.into()), address, AliasClass::Immutable);
        }
    }

    /// Stores the id of `record` and the member `values` in `allocation`, and returns the tagged pointer to it.
    pub fn initialize_record(&mut self, allocation: Val, record: &Record, values: &[Vals]) -> Val {
        self.store_id(allocation, record);
        for (member, value) in record.members.iter().zip(values) {
            self.store_member(TaggedPointer::untagged(allocation), member, value);
        }
        self.offset_pointer(allocation, record.tag.into())
    }

    /// Creates `record` on the heap, consuming `values`, and returns the tagged pointer to it.
    pub fn create_record(&mut self, record: &Record, values: &[Vals]) -> Val {
        let allocation = self.allocate_record(record);
        self.initialize_record(allocation, record, values)
    }

    pub fn free_record(&mut self, base: TaggedPointer, record: &Record) {
        let allocation = self.compute_address(base, 0);
        match self.cell_cache {
            Some(cache_address) => {
                self.call_runtime("@rc.cell_cache.put", &[cache_address, allocation, Val::i64(record.size)])
            }
            None => self.call_runtime("@rc.free", &[allocation, Val::i64(record.size)]),
        }
    }

    pub fn compute_weak_word_address(&mut self, object: Val) -> Val {
        self.offset_pointer(object, WEAK_WORD_OFFSET)
    }

    pub fn load_id(&mut self, allocation: Val, (offset, slot): (u32, Slot)) -> Val {
        let address = self.offset_pointer(allocation, offset.into());
        self.emit_load(slot, address, AliasClass::Immutable)
    }

    pub fn get_tag_encoding(&self, referent: Referent) -> Option<TagEncoding> {
        if let Referent::Of(ty) = referent { Some(self.plan.get_boxed_layout(ty)?.tag_encoding) } else { None }
    }

    /// Emits a switch on the record that `pointer` refers to, and calls `emit_arm` for each record of `referent`.
    pub fn dispatch_on_record(&mut self, referent: Referent, pointer: Val, emit_arm: impl FnMut(&mut Self, &Record)) {
        let records = self.plan.get_records(referent);
        let case = self.load_record_case(referent, pointer);
        self.emit_dispatch(case, true, records.iter().map(|record| ([record.discriminant.into()], record)), emit_arm);
    }

    /// Like [`dispatch_on_record`](Self::dispatch_on_record), with one arm for all records that have [the same
    /// layout](Record::has_same_layout).
    pub fn dispatch_on_layout(
        &mut self,
        referent: Referent,
        pointer: Val,
        mut emit_arm: impl FnMut(&mut Self, &Record, TaggedPointer),
    ) {
        let mut groups: Vec<(Vec<u64>, &Record)> = Vec::new();
        for record in self.plan.get_records(referent) {
            match groups.iter_mut().take(MAX_LAYOUTS).find(|(_, representative)| representative.has_same_layout(record))
            {
                Some((cases, _)) => cases.push(record.discriminant.into()),
                None => groups.push((vec![record.discriminant.into()], record)),
            }
        }
        let case = if groups.len() > 1 { self.load_record_case(referent, pointer) } else { Val::i32(0) };
        let groups = groups.into_iter().map(|(cases, record)| (cases.clone(), (record, cases.len())));
        self.emit_dispatch(case, true, groups, |writer, (record, record_count)| {
            let base = if record_count > 1 {
                TaggedPointer::untagged(writer.strip_pointer_tag(referent, pointer))
            } else {
                record.locate(pointer)
            };
            emit_arm(writer, record, base);
        });
    }

    /// Returns the `case` of the record that `pointer` refers to.
    pub fn load_record_case(&mut self, referent: Referent, pointer: Val) -> Val {
        match self.plan.get_records(referent) {
            [] | [_] => Val::i32(0),
            [Record { id: Some(id), .. }, ..] => self.load_id(pointer, *id),
            _ => self.extract_pointer_tag(pointer),
        }
    }

    pub fn extract_pointer_tag(&mut self, pointer: Val) -> Val {
        let bits = self.coerce_to_slot(pointer, Slot::I64);
        self.emit_binary_literal("and", bits, POINTER_TAG_MASK)
    }

    /// Returns the address of the allocation that `pointer` refers to, whichever record that has.
    pub fn strip_pointer_tag(&mut self, referent: Referent, pointer: Val) -> Val {
        match self.get_tag_encoding(referent) {
            Some(TagEncoding::Tagged { cells: 2.., .. }) => {
                self.call_runtime_for_value("@rc.untag", &[pointer], Slot::Ptr)
            }
            _ => pointer,
        }
    }
}

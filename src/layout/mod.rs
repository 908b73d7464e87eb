//! Decides, for the whole module, how the values of each type are represented in memory.
//!
//! It knows no code generator. Its only input from the target is the pointer width.
//!
//! | file | computes |
//! | --- | --- |
//! | `module_usage` | What the module does with each type and function |
//! | `class_ids` | The numbering of each class hierarchy |
//! | `type_traits` | Which types need a reference count, which an atomic one, and what releasing them can do |
//! | `records` | The offset of each member of each heap allocation |
//! | `stable_ids` | The tags of `any` and the ids of closures, from hashes of names |
//! | `tag_encoding` | How a pointer to boxed data encodes its variant |

mod class_ids;
mod module_usage;
mod records;
mod stable_ids;
mod tag_encoding;
mod type_traits;

pub use module_usage::{Fact, ModuleUsage};
pub use records::{AliasClass, COUNT_BYTES, CollectorHeader, Member, Record, Referent, WEAK_WORD_OFFSET};
pub use stable_ids::compute_stable_hash;
pub use tag_encoding::{BoxedLayout, TagEncoding, VariantRepr};
pub use type_traits::TypeTraits;

use crate::analysis::shape::Slot;
use crate::analysis::{Cycles, Shapes, SummaryEntry, may_run_on_several_threads};
use crate::ir::{Decls, FuncId, Module, Param, Place, Type, TypeKind, Workers};
use class_ids::{ClassIdRange, number_classes};
use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use stable_ids::assign_stable_ids;

/// The representation of every type of one module.
pub struct Layout<'a> {
    pub decls: &'a Decls,
    pub shapes: Shapes,
    pub usage: ModuleUsage,
    pub cycles: Cycles,
    /// The roots of the instantiated class hierarchies whose objects are registered with the cycle collector.
    pub registered_roots: Vec<Type>,
    /// The ids of each class and of those derived from it.
    pub class_ids: SecondaryMap<Type, ClassIdRange>,
    /// Whether C can run the module's code, and so perhaps on several threads.
    pub is_threaded: bool,
    /// The member that stores each field of a class.
    pub fields: FxHashMap<Place, Member>,
    /// For each array type, its element and the stride in bytes.
    pub elements: FxHashMap<Type, (Member, u32)>,
    /// For each root class, whether its hierarchy has weak references.
    pub has_weak_references: SecondaryMap<Type, bool>,
    /// The types that an `any` can hold. A class hierarchy has one tag, that of its root.
    pub erased_types: Vec<Type>,
    /// The tags below this number are reserved for the types that have no reference and at most one slot.
    pub plain_erased_count: u32,
    erased_tags: FxHashMap<Type, u32>,
    collector_headers: SecondaryMap<Type, CollectorHeader>,
    pointer_bytes: u32,
    /// The traits of a class are those of its hierarchy, and are stored under the root.
    traits: SecondaryMap<Type, TypeTraits>,
    records: FxHashMap<Referent, Vec<Record>>,
    boxed_layouts: FxHashMap<Type, BoxedLayout>,
    /// For each class that is instantiated, its index among the records of its hierarchy.
    class_record_indices: FxHashMap<Type, usize>,
    /// For each closure's function and capture count, its index among the records of the closure type.
    closure_record_indices: FxHashMap<(FuncId, usize), usize>,
}

impl<'a> Layout<'a> {
    /// Computes the layout of `module` for a target whose pointers have `pointer_bytes` bytes, which is 4 or 8.
    pub fn new(module: &'a Module, pointer_bytes: u32, workers: &Workers) -> Layout<'a> {
        let decls = &module.decls;
        let usage = ModuleUsage::new(module, workers);
        let c_entries = usage.filter_facts(|fact| match fact {
            Fact::ExposesToC(func) => Some(SummaryEntry::AddressOfFunc(func)),
            Fact::CrossesCBoundary(ty) => Some(SummaryEntry::Forgets(ty)),
            _ => None,
        });
        let is_threaded = may_run_on_several_threads(decls, c_entries);
        let (class_ids, class_preorder) = number_classes(&decls.types);
        let mut layout = Layout {
            decls,
            shapes: Shapes::new(&decls.types),
            usage,
            cycles: Cycles::new(module, workers),
            registered_roots: Vec::new(),
            collector_headers: SecondaryMap::new(),
            class_ids,
            is_threaded,
            fields: FxHashMap::default(),
            elements: FxHashMap::default(),
            has_weak_references: SecondaryMap::new(),
            erased_types: Vec::new(),
            plain_erased_count: 0,
            erased_tags: FxHashMap::default(),
            pointer_bytes,
            traits: SecondaryMap::new(),
            records: FxHashMap::default(),
            boxed_layouts: FxHashMap::default(),
            class_record_indices: FxHashMap::default(),
            closure_record_indices: FxHashMap::default(),
        };
        // The records depend on the traits: a cell that is never copied has no reference count.
        layout.traits = type_traits::compute_type_traits(&layout);
        layout.compute_records(&class_preorder);
        layout.assign_erased_tags();
        layout
    }

    fn assign_erased_tags(&mut self) {
        let is_plain = |ty: Type| !self.has_references(ty) && self.shapes.slots(ty).len() <= 1;
        let mut erased: Vec<Type> = self.usage.iter_erased_types().map(|ty| self.get_root_type(ty)).collect();
        erased.sort_by_key(|&ty| (!is_plain(ty), ty));
        erased.dedup();
        let (plain_types, counted_types) = erased.split_at(erased.partition_point(|&ty| is_plain(ty)));
        let decls = self.decls;
        let assign_tags = |types: &[Type]| {
            let hash_type = |&ty: &Type| compute_stable_hash(&[&decls.show_type(ty).to_string()]);
            assign_stable_ids(&types.iter().map(hash_type).collect::<Vec<u64>>())
        };
        let (plain_tags, plain_count) = assign_tags(plain_types);
        let counted_tags = assign_tags(counted_types).0.into_iter().map(|tag| plain_count + tag);
        self.plain_erased_count = plain_count;
        self.erased_tags = erased.iter().copied().zip(plain_tags.into_iter().chain(counted_tags)).collect();
        self.erased_types = erased;
    }

    /// Returns the type that represents all those that are reference-counted like `ty`: the root of its hierarchy if
    /// it is a class, and otherwise `ty` itself.
    pub fn get_root_type(&self, ty: Type) -> Type {
        self.class_ids[ty].root.unwrap_or(ty)
    }

    /// Returns the traits that the module implies for `ty`. A target without threads can ignore `shared`.
    pub fn get_inferred_traits(&self, ty: Type) -> TypeTraits {
        self.traits[self.get_root_type(ty)]
    }

    /// Returns what a value of `ty` points to, if the value is one pointer and not a wrapper around one.
    pub fn get_referent(&self, ty: Type) -> Option<Referent> {
        match self.decls.types.kind(ty) {
            TypeKind::Data(_) => self.shapes.is_boxed(ty).then_some(Referent::Of(ty)),
            TypeKind::Class(_) | TypeKind::Foreign(_) | TypeKind::Array(_) | TypeKind::Closure(_) => {
                Some(Referent::Of(self.get_root_type(ty)))
            }
            TypeKind::Weak(class) => Some(Referent::Weak(self.get_root_type(*class))),
            TypeKind::Scalar | TypeKind::Any | TypeKind::Cell | TypeKind::Gap | TypeKind::Hole(_) => None,
        }
    }

    /// Returns the root class of `referent`, if it is an object.
    pub fn get_root_class(&self, referent: Referent) -> Option<Type> {
        let Referent::Of(ty) = referent else { return None };
        self.decls.types.class(ty).and(Some(ty))
    }

    pub fn get_collector_header(&self, class: Type) -> CollectorHeader {
        self.collector_headers[self.get_root_type(class)]
    }

    /// Returns the records that an allocation of `referent` can have.
    pub fn get_records(&self, referent: Referent) -> &[Record] {
        let referent = if let Referent::Weak(root) = referent { Referent::Of(root) } else { referent };
        self.records.get(&referent).map_or(&[], |records| records)
    }

    pub fn get_boxed_layout(&self, ty: Type) -> Option<&BoxedLayout> {
        self.boxed_layouts.get(&ty)
    }

    /// Returns the representation of `variant`, if `ty` is boxed data.
    pub fn get_variant_repr(&self, ty: Type, variant: u32) -> Option<VariantRepr> {
        Some(self.get_boxed_layout(ty)?.variants[variant as usize].0)
    }

    /// Returns the record of `variant` of `ty`, if that variant has a cell.
    pub fn get_cell_record(&self, ty: Type, variant: u32) -> Option<&Record> {
        let VariantRepr::Cell(index) = self.get_variant_repr(ty, variant)? else { return None };
        Some(&self.get_records(Referent::Of(ty))[index])
    }

    pub fn get_object_record(&self, class: Type) -> &Record {
        &self.get_records(Referent::Of(self.get_root_type(class)))[self.class_record_indices[&class]]
    }

    pub fn get_closure_record(&self, ty: Type, func: FuncId, capture_count: usize) -> &Record {
        &self.get_records(Referent::Of(ty))[self.closure_record_indices[&(func, capture_count)]]
    }

    /// Returns the record of the box that holds a value of `ty` for an `any` or for C.
    pub fn get_box_record(&self, ty: Type) -> &Record {
        &self.get_records(Referent::Box(ty))[0]
    }

    /// Returns the tag of an `any` that holds a value of `ty`, or `None` if none does.
    pub fn get_erased_tag(&self, ty: Type) -> Option<u32> {
        self.erased_tags.get(&self.get_root_type(ty)).copied()
    }

    pub fn has_references(&self, ty: Type) -> bool {
        self.shapes.reference_count(ty) > 0
    }

    /// Returns the concatenated slots of `params`, which are parameters or results.
    pub fn flatten_params(&self, params: &[Param]) -> Vec<Slot> {
        params.iter().flat_map(|param| self.shapes.slots(param.ty)).copied().collect()
    }
}

/// Returns, for each array or data type of `module` by index, whether one of its allocations can ever have two
/// references on a 64-bit target.
pub fn find_copied_types(module: &Module) -> Vec<bool> {
    let layout = Layout::new(module, 8, &Workers::default());
    module.decls.types.iter().map(|(ty, _)| layout.get_inferred_traits(ty).is_copied).collect()
}

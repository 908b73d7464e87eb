//! The IR's type for each class of terms.

use super::{Emitter, Names};
use crate::inference::{Class, Kind, Representation, Slot, Term};
use crate::program::InductiveId;
use rcopt::builder::{ModuleBuilder, Result, Variant};
use rcopt::ir::{Param, Place, Signature, Type, TypeKind};
use rustc_hash::FxHashMap;

/// The type of an element or a reference's value that is erased.
const ERASED_STORAGE: Type = Type::BOOL;

pub struct TypeCache {
    types: FxHashMap<Class, Type>,
    /// By type and constructor.
    variants: FxHashMap<(Type, u32), Variant>,
    references: FxHashMap<Type, ReferenceLayout>,
    names: Names,
    /// What an `any` holds for an erased value.
    pub erased: Variant,
    /// A value that has nothing but an identity of its own.
    pub token: Variant,
}

#[derive(Clone, Copy)]
pub struct ReferenceLayout {
    pub value: Place,
    /// Whether the value has been taken, if threads may wait for it.
    pub is_taken: Option<Place>,
}

/// The constructors of the wrapper of a runtime object, and the only one of a mapping.
pub const ABSENT: u32 = 0;
pub const PRESENT: u32 = 1;

impl TypeCache {
    pub fn new(module: &mut ModuleBuilder) -> Result<TypeCache> {
        let mut names = Names::default();
        names.used.extend(module.decls().types.iter().map(|(ty, _)| module.decls().show_type(ty).to_string()));
        names.used.extend(["fn", "weak", "i63", "u8", "u16", "u32", "u64"].map(String::from));
        let [erased, token] = ["Erased", "Token"].map(|name| module.declare_data(&names.create_unique(name)));
        let erased = module.add_variant(erased, "Value", &[])?;
        let token = module.add_variant(token, "Of", &[("unused", Type::BOOL)])?;
        let (types, variants, references) = Default::default();
        Ok(TypeCache { types, variants, references, names, erased, token })
    }

    /// Returns `None` if no value of `ty` has `constructor`.
    pub fn find_variant(&self, ty: Type, constructor: u32) -> Option<Variant> {
        self.variants.get(&(ty, constructor)).copied()
    }

    pub fn get_variant(&self, ty: Type, constructor: u32) -> Variant {
        self.variants[&(ty, constructor)]
    }

    pub fn get_reference_layout(&self, ty: Type) -> ReferenceLayout {
        self.references[&ty]
    }

    fn add_variant(
        &mut self,
        module: &mut ModuleBuilder,
        key: (Type, u32),
        name: &str,
        fields: &[(&str, Type)],
    ) -> Result {
        self.variants.insert(key, module.add_variant(key.0, name, fields)?);
        Ok(())
    }
}

/// Returns whether a value of the runtime's type `ty` is held in an option, since no placeholder of it can be made.
pub fn is_wrapped(module: &ModuleBuilder, ty: Type) -> bool {
    match module.decls().types.kind(ty) {
        TypeKind::Scalar | TypeKind::Array(_) => false,
        TypeKind::Data(data) => !["Nat", "String"].contains(&data.name.as_str()),
        _ => true,
    }
}

impl Emitter<'_> {
    pub(super) fn get_slot_type(&mut self, module: &mut ModuleBuilder, slot: Slot) -> Result<Option<Type>> {
        Ok(match self.typing.get_representation(slot) {
            Representation::Empty => None,
            Representation::Exact(term) => Some(self.get_term_type(module, term)?),
            Representation::Any => Some(Type::ANY),
        })
    }

    /// Returns the type of a slot that is stored even if it is empty.
    pub(super) fn get_storage_type(&mut self, module: &mut ModuleBuilder, slot: Slot) -> Result<Type> {
        Ok(self.get_slot_type(module, slot)?.unwrap_or(ERASED_STORAGE))
    }

    pub(super) fn create_signature(
        &mut self,
        module: &mut ModuleBuilder,
        parameters: &[Slot],
        result: Slot,
    ) -> Result<Signature> {
        let mut types = Vec::new();
        for &parameter in parameters {
            types.extend(self.get_slot_type(module, parameter)?.map(Param::owned));
        }
        Ok(Signature::new(types, self.get_slot_type(module, result)?))
    }

    pub(super) fn get_term_type(&mut self, module: &mut ModuleBuilder, term: Term) -> Result<Type> {
        let (class, kind) = (self.typing.get_term_class(term), self.typing.get_kind(term));
        if let Some(&ty) = self.types.types.get(&class) {
            return Ok(ty);
        }
        let [first, second] = self.typing.get_children(term);
        let ty = match kind {
            Kind::Leaf(ty) if is_wrapped(module, ty) => {
                let wrapper = module.declare_data(&self.types.names.create_unique("Opaque"));
                self.types.add_variant(module, (wrapper, ABSENT), "Absent", &[])?;
                self.types.add_variant(module, (wrapper, PRESENT), "Present", &[("value", ty)])?;
                wrapper
            }
            Kind::Leaf(ty) => ty,
            Kind::Array => {
                let element = self.get_storage_type(module, first)?;
                module.array_type(element)?
            }
            Kind::Function => {
                let (parameters, result) = self.typing.get_signature(term, self.typing.get_arity(term));
                let signature = self.create_signature(module, &parameters, result)?;
                module.closure_type(signature)?
            }
            Kind::Mapping => {
                let elements = [self.get_storage_type(module, first)?, self.get_storage_type(module, second)?];
                let (source, target) = (module.array_type(elements[0])?, module.array_type(elements[1])?);
                if source == target {
                    source
                } else {
                    let ty = module.declare_data(&self.types.names.create_unique("Mapping"));
                    self.types.add_variant(module, (ty, PRESENT), "Of", &[("source", source), ("target", target)])?;
                    ty
                }
            }
            Kind::Reference => {
                let ty = module.declare_class(&self.types.names.create_unique("Ref"), None)?;
                self.types.types.insert(class, ty);
                let value = self.get_storage_type(module, first)?;
                let value = module.add_field(ty, "value", value)?;
                let is_taken = self.typing.is_locked(term).then(|| module.add_field(ty, "is_taken", Type::BOOL));
                self.types.references.insert(ty, ReferenceLayout { value, is_taken: is_taken.transpose()? });
                ty
            }
            Kind::Data(inductive) => {
                let name = self.program.inductives[inductive].name.trim_end_matches("._impl");
                let ty = module.declare_data(&self.types.names.create_unique(name));
                self.types.types.insert(class, ty);
                self.add_constructors(module, ty, term, inductive)?;
                ty
            }
        };
        // A recursive type may have asked for this one meanwhile.
        Ok(*self.types.types.entry(class).or_insert(ty))
    }

    fn add_constructors(&mut self, module: &mut ModuleBuilder, ty: Type, term: Term, inductive: InductiveId) -> Result {
        let mut variant_names = Names::default();
        for &index in &self.typing.graph.get_term(term).constructors {
            let constructor = &self.program.inductives[inductive].constructors[index as usize];
            let (mut field_names, mut fields) = (Names::default(), Vec::new());
            for (field, slot) in self.typing.list_fields(term, index) {
                let name = field_names.create_unique(&constructor.fields[field as usize].name);
                fields.push((name, self.get_storage_type(module, slot)?));
            }
            let fields: Vec<(&str, Type)> = fields.iter().map(|(name, ty)| (name.as_str(), *ty)).collect();
            self.types.add_variant(module, (ty, index), &variant_names.create_unique(&constructor.name), &fields)?;
        }
        Ok(())
    }
}

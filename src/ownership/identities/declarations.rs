//! Finds the types whose identity is taken, and changes the declarations so that their values carry one.

use super::{Carrier, Expansion};
use crate::analysis::{TypeGraph, compute_components};
use crate::ir::{
    Constant, DataDef, Decls, Field, Init, Module, Op, Param, Passing, Place, PlaceData, Signature, Type, TypeKind,
    Types, Variant,
};
use cranelift_entity::{EntityRef, EntitySet, SecondaryMap};
use rustc_hash::FxHashSet;

/// Gives a carrier to each type of `module` whose identity is taken, and replaces the types in all declarations.
pub(super) fn declare_carriers(module: &mut Module) -> Expansion {
    let mut expansion = Expansion { is_kept_by_erase: find_kept_types(&module.decls.types), ..Expansion::default() };
    let identified_types = find_identified_types(module, &expansion.is_kept_by_erase);
    let decls = &mut *module.decls;
    let written_types: Vec<Type> = decls.types.iter().map(|(ty, _)| ty).collect();
    let wrapper_names = name_wrappers(decls, &identified_types);
    // A type without a name follows the types in it.
    for &ty in &written_types {
        let mut replacement = match *decls.types.kind(ty) {
            TypeKind::Array(element) => decls.types.intern(TypeKind::Array(expansion.replace_type(element))),
            TypeKind::Closure(ref signature) => {
                let signature = replace_signature(&expansion, signature);
                decls.types.intern(TypeKind::Closure(signature))
            }
            _ => ty,
        };
        if let Some(name) = &wrapper_names[ty] {
            let inner = replacement;
            replacement = declare_wrapper(&mut decls.types, name.clone(), inner);
            expansion.carriers[replacement] = Carrier::Wrapper { inner };
        }
        expansion.replacements.push(replacement);
    }
    replace_declared_types(decls, &expansion, &written_types);
    for ty in identified_types.iter() {
        if decls.types.class(ty).is_some() {
            expansion.carriers[ty] = add_class_field(decls, ty);
        } else if find_optional_object(&decls.types, ty).is_some() {
            expansion.carriers[ty] = Carrier::OptionalObject;
        } else if let TypeKind::Data(data) = decls.types.definition_mut(ty) {
            for (variant, index) in data.variants.iter_mut().zip(0..) {
                if let [only] = &mut variant.fields[..]
                    && std::mem::take(&mut only.is_i63)
                {
                    expansion.widened_variants.insert((ty, index));
                }
            }
            add_data_fields(data);
            expansion.carriers[ty] = Carrier::DataField;
        }
    }
    for ty in written_types {
        if let Some((root, _)) = decls.types.iter_class_chain(ty).last() {
            expansion.carriers[ty] = expansion.carriers[root];
        }
    }
    expansion
}

/// Marks the classes, and the data types that contain themselves through data and arrays.
fn find_kept_types(types: &Types) -> SecondaryMap<Type, bool> {
    let graph = TypeGraph::without_class_fields(types);
    let edges = types.iter().flat_map(|(ty, _)| graph.get_retained(ty).map(move |inner| (ty.index(), inner.index())));
    let mut is_kept = SecondaryMap::new();
    for component in compute_components(types.count(), edges) {
        for ty in component.iter().map(|&index| Type::new(index)) {
            let is_recursive = component.len() > 1 || graph.get_retained(ty).any(|inner| inner == ty);
            is_kept[ty] = types.class(ty).is_some() || types.data(ty).is_some() && is_recursive;
        }
    }
    is_kept
}

/// Returns the types whose identity is read, directly or for a value that holds them. A class stands for its root.
fn find_identified_types(module: &Module, is_kept_by_erase: &SecondaryMap<Type, bool>) -> EntitySet<Type> {
    let types = &module.decls.types;
    let (mut taken_types, mut erased_types) = (Vec::new(), Vec::new());
    for body in module.bodies.values() {
        for inst in body.all_insts() {
            match inst.op {
                Op::Identity => taken_types.push(body.ty(inst.args[0])),
                Op::Erase => erased_types.push(body.ty(inst.args[0])),
                _ => {}
            }
        }
    }
    if taken_types.contains(&Type::ANY) {
        let global_constants = module.decls.globals.values().filter_map(|global| match &global.init {
            Init::Constant(constant) => Some(constant),
            _ => None,
        });
        for constant in module.bodies.values().flat_map(|body| body.constants()).chain(global_constants) {
            constant.for_each_descendant(&mut |descendant| {
                if let Constant::Erased(ty, _) = descendant {
                    erased_types.push(*ty);
                }
            });
        }
        taken_types.extend(erased_types.into_iter().filter(|&ty| is_kept_by_erase[ty]));
    }
    let mut identified_types = EntitySet::new();
    while let Some(ty) = taken_types.pop() {
        if identified_types.insert(types.iter_class_chain(ty).last().map_or(ty, |(root, _)| root)) {
            taken_types.extend(find_optional_object(types, ty));
        }
    }
    identified_types
}

/// If `ty` has one empty variant and one that holds only a class or foreign object, returns the type of that.
fn find_optional_object(types: &Types, ty: Type) -> Option<Type> {
    let [first, second] = &types.data(ty)?.variants[..] else { return None };
    let (([], [field]) | ([field], [])) = (&first.fields[..], &second.fields[..]) else { return None };
    matches!(types.kind(field.ty), TypeKind::Class(_) | TypeKind::Foreign(_)).then_some(field.ty)
}

/// Returns an unused name for each of `identified_types` that needs a wrapper. It adds only punctuation to the type as
/// written, so that the type's name in a C header stays the same.
fn name_wrappers(decls: &Decls, identified_types: &EntitySet<Type>) -> SecondaryMap<Type, Option<String>> {
    let mut used_names: FxHashSet<String> = decls.types.iter_names().map(str::to_owned).collect();
    let mut names = SecondaryMap::new();
    for ty in identified_types.iter() {
        if let TypeKind::Any | TypeKind::Array(_) | TypeKind::Closure(_) | TypeKind::Weak(_) = decls.types.kind(ty) {
            let mut name = format!("{}_", decls.show_type(ty));
            while !used_names.insert(name.clone()) {
                name.push('_');
            }
            names[ty] = Some(name);
        }
    }
    names
}

fn declare_wrapper(types: &mut Types, name: String, inner: Type) -> Type {
    let fields = vec![Field::new("value", inner)];
    let mut data = DataDef { name, variants: vec![Variant { name: "Of".to_owned(), fields }], prefers_unboxed: false };
    add_data_fields(&mut data);
    types.declare(TypeKind::Data(data))
}

/// Returns `signature` with its types replaced, but for the arrays whose elements C receives.
fn replace_signature(expansion: &Expansion, signature: &Signature) -> Signature {
    let replace_param = |&param: &Param| {
        if param.passing == Passing::Elements { param } else { Param { ty: expansion.replace_type(param.ty), ..param } }
    };
    Signature {
        params: signature.params.iter().map(replace_param).collect(),
        results: signature.results.iter().map(replace_param).collect(),
        ..signature.clone()
    }
}

fn replace_declared_types(decls: &mut Decls, expansion: &Expansion, written_types: &[Type]) {
    for &ty in written_types {
        if let TypeKind::Data(data) = decls.types.definition_mut(ty) {
            for field in data.variants.iter_mut().flat_map(|variant| &mut variant.fields) {
                field.ty = expansion.replace_type(field.ty);
            }
        }
    }
    for place in decls.places.values_mut() {
        if let PlaceData::Field { ty, .. } = place {
            *ty = expansion.replace_type(*ty);
        }
    }
    for global in decls.globals.values_mut() {
        global.ty = expansion.replace_type(global.ty);
    }
    for func in decls.funcs.values_mut() {
        func.signature = replace_signature(expansion, &func.signature);
    }
}

/// Returns the name for an identity field: one that `is_used` rejects.
fn name_field(is_used: impl Fn(&str) -> bool) -> String {
    let mut name = "identity".to_owned();
    while is_used(&name) {
        name.push('_');
    }
    name
}

/// Adds the field to the class `root`.
fn add_class_field(decls: &mut Decls, root: Type) -> Carrier {
    let places = decls.types.all_fields(root);
    let has_name = |place: Place, candidate: &str| matches!(&decls.places[place], PlaceData::Field { name, .. } if name == candidate);
    let name = name_field(|candidate| places.iter().any(|&place| has_name(place, candidate)));
    Carrier::ClassField { place: decls.add_field(root, name, Type::I64), index: places.len() }
}

/// Adds the field to each variant that has fields. It is the first, so that it has the same offset in all their cells.
fn add_data_fields(data: &mut DataDef) {
    for variant in &mut data.variants {
        if !variant.fields.is_empty() {
            let name = name_field(|candidate| variant.fields.iter().any(|field| field.name == candidate));
            variant.fields.insert(0, Field::new(name, Type::I64));
        }
    }
}

//! Checks that every index in the declarations is valid, so that the other checks need not validate indices.
//! Only a faulty pass, or declarations constructed by hand, can fail here.

use crate::ir::{Decls, Diagnostic, FuncId, Init, Linkage, Param, PlaceData, Pos, Signature, Type, TypeKind};
use cranelift_entity::EntityRef;

/// The code of the errors that no text can cause.
pub(super) const MALFORMED: &str = "malformed";

pub(super) fn create_malformed_error(pos: Pos, message: impl Into<String>) -> Diagnostic {
    Diagnostic::new(MALFORMED, pos, message).help("whatever built or last changed this module is at fault")
}

pub(super) fn is_valid_type(decls: &Decls, ty: Type) -> bool {
    ty.index() < decls.types.count()
}

pub(super) fn is_valid_func(decls: &Decls, func: FuncId) -> bool {
    decls.funcs.get(func).is_some_and(|func| func.linkage != Linkage::Removed)
}

pub(super) fn check(decls: &Decls) -> Result<(), Diagnostic> {
    let fail = |pos, subject: String| {
        Err(create_malformed_error(pos, format!("{subject} refers to something that does not exist")))
    };
    if let Some((ty, _)) = decls.types.iter().find(|&(ty, kind)| !has_valid_type_indices(decls, ty, kind)) {
        return fail(decls.type_positions[ty], format!("type number {}", ty.index()));
    }
    for (id, func) in &decls.funcs {
        if !has_valid_signature_indices(&func.signature, decls.types.count()) {
            return fail(func.pos, format!("the signature of `{}`", decls.show_func(id)));
        }
    }
    for (id, global) in &decls.globals {
        let has_valid_initializer =
            if let Init::Initializer(initializer) = global.init { is_valid_func(decls, initializer) } else { true };
        if !is_valid_type(decls, global.ty)
            || !has_valid_initializer
            || decls.places.get(global.place) != Some(&PlaceData::Global(id))
        {
            return fail(global.pos, format!("`{}`", decls.show_global(id)));
        }
    }
    let mut listing_counts = vec![0; decls.places.len()];
    let classes = decls.types.iter().filter_map(|(ty, _)| decls.types.class(ty));
    for place in classes.flat_map(|class| &class.fields) {
        listing_counts[place.index()] += 1;
    }
    for (place, data) in &decls.places {
        let is_valid = match *data {
            PlaceData::Field { ty, .. } => is_valid_type(decls, ty) && listing_counts[place.index()] == 1,
            PlaceData::Global(global) => decls.globals.get(global).is_some_and(|global| global.place == place),
        };
        if !is_valid {
            return fail(Pos::default(), format!("place number {}", place.index()));
        }
    }
    Ok(())
}

/// An anonymous type may refer only to earlier types, which rules out cycles among anonymous types.
fn has_valid_type_indices(decls: &Decls, ty: Type, kind: &TypeKind) -> bool {
    match kind {
        TypeKind::Scalar => ty.is_scalar(),
        TypeKind::Any | TypeKind::Cell | TypeKind::Gap => matches!(ty, Type::ANY | Type::CELL | Type::GAP),
        TypeKind::Data(data) => {
            data.variants.iter().flat_map(|variant| &variant.fields).all(|field| is_valid_type(decls, field.ty))
        }
        TypeKind::Class(class) => {
            let is_own_field =
                |&place| matches!(decls.places.get(place), Some(PlaceData::Field { class, .. }) if *class == ty);
            class.base.is_none_or(|base| is_valid_type(decls, base))
                && class.deinit.is_none_or(|deinit| is_valid_func(decls, deinit))
                && class.fields.iter().all(is_own_field)
        }
        TypeKind::Foreign(foreign) => is_valid_func(decls, foreign.retain) && is_valid_func(decls, foreign.release),
        TypeKind::Array(inner) | TypeKind::Weak(inner) => *inner < ty,
        TypeKind::Hole(data) => *data < ty && decls.types.data(*data).is_some(),
        TypeKind::Closure(signature) => has_valid_signature_indices(signature, ty.index()),
    }
}

fn has_valid_signature_indices(signature: &Signature, type_count: usize) -> bool {
    let is_valid = |param: &Param| param.ty.index() < type_count;
    signature.params.iter().chain(&signature.results).all(is_valid)
}

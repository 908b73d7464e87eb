//! Which types can form a cycle, and through which store.

use crate::analysis::{CycleTraits, Cycles};
use crate::ir::{Module, Place, PlaceData, Pos, Type, Workers};
use rustc_hash::FxHashMap;

/// The maximum number of types that one message names.
const MAX_NAMED_TYPES: usize = 8;

/// A store that can close a cycle.
pub struct CycleNote {
    pub pos: Pos,
    /// The field that it writes, as `Class.field`.
    pub field: String,
    /// The types that can be on the cycle. Only the first note on those types lists them.
    pub types: Vec<String>,
    pub message: String,
}

/// Returns a note for each field of `module` that can close a cycle.
pub fn explain_cycles(module: &Module) -> Vec<CycleNote> {
    let decls = &module.decls;
    let cycles = Cycles::new(module, &Workers::default());
    let mut types_by_field = FxHashMap::<Place, Vec<Type>>::default();
    for (ty, _) in decls.types.iter() {
        if let Some(place) = cycles.get_closing_field(ty) {
            types_by_field.entry(place).or_default().push(ty);
        }
    }
    let mut notes = Vec::new();
    for (&place, &pos) in &cycles.closing_stores {
        let PlaceData::Field { class, ref name, .. } = decls.places[place] else { continue };
        let field = format!("{}.{name}", decls.show_type(class));
        let types = types_by_field.remove(&place).unwrap_or_default();
        let types: Vec<String> = types.into_iter().map(|ty| decls.show_type(ty).to_string()).collect();
        let mut message = format!("this store to `{field}` can close a cycle");
        if !types.is_empty() {
            message += &format!(" of `{}`", types[..types.len().min(MAX_NAMED_TYPES)].join("`, `"));
        }
        if types.len() > MAX_NAMED_TYPES {
            message += &format!(" and {} more types", types.len() - MAX_NAMED_TYPES);
        }
        message += describe_collection(&cycles, class);
        notes.push(CycleNote { pos, field, types, message });
    }
    notes
}

/// Returns the end of the message on a cycle through `class`, which says what frees it.
fn describe_collection(cycles: &Cycles, class: Type) -> &'static str {
    let is_automatic = cycles.has_traits(class, CycleTraits::REGISTERED | CycleTraits::TRACED_AUTOMATICALLY);
    match (is_automatic, cycles.has_traits(class, CycleTraits::OBSERVABLE)) {
        (true, false) => "; it is collected automatically",
        (true, true) => "; it is collected automatically, except for objects whose release is observable",
        (false, _) => "; its release is observable, so only `collect` frees it",
    }
}

//! Whether a module's code may run on several threads.

use super::SummaryEntry;
use crate::ir::{Decls, Init, Linkage, Passing, Signature, Type, TypeKind};

/// Returns whether the code of a module whose body summaries have `entries` may run on several threads.
///
/// A module starts no thread by itself, so that needs C to enter it: through an export, through the address of a
/// function, or through the copy and destroy functions of a counted value that C receives.
pub fn may_run_on_several_threads(decls: &Decls, entries: impl IntoIterator<Item = SummaryEntry>) -> bool {
    let is_module_counted = |ty: Type| ty.is_counted() && !matches!(decls.types.kind(ty), TypeKind::Foreign(_));
    let passes_counted_value = |signature: &Signature| {
        let mut params = signature.params.iter().chain(&signature.results);
        params.any(|param| param.passing != Passing::Elements && is_module_counted(param.ty))
    };
    let is_entered_by_declaration = decls.funcs.values().any(|func| match func.linkage {
        Linkage::Export => func.name != "main",
        Linkage::Extern(_) => passes_counted_value(&func.signature),
        Linkage::Local | Linkage::Removed => false,
    });
    is_entered_by_declaration
        || entries.into_iter().any(|entry| match entry {
            SummaryEntry::AddressOfFunc(func) => decls.funcs[func].is_defined(),
            SummaryEntry::Forgets(ty) => is_module_counted(ty),
            SummaryEntry::CallsPointer(ty) => decls.types.closure(ty).is_some_and(passes_counted_value),
            _ => false,
        })
}

/// Returns the types of the counted `const`s that are initialized at run time. Every thread may load those, so their
/// values are shared without a `share` wherever [`may_run_on_several_threads`] holds.
pub fn get_implicitly_shared_types(decls: &Decls) -> impl Iterator<Item = Type> {
    let consts = decls.globals.values().filter(|global| global.is_const && matches!(global.init, Init::Initializer(_)));
    consts.map(|global| global.ty).filter(|ty| ty.is_counted())
}

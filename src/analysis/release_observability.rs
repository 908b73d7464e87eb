//! Which types have an observable release.

use crate::ir::Type;
use cranelift_entity::EntityRef;

/// Classifies types by whether a program can observe when their values are released.
///
/// A type's release is *observable* if its values can be or contain anything that has a deinit, is foreign, or is the
/// subject of `downgrade`, `is_unique` or `acquire`. Otherwise it is *unobservable*, and may be moved earlier or later
/// than written. Explanations call these `noticeable` and `quiet`.
///
/// An `any` or a closure can contain only what the module erases or captures in a value of that type. In the default
/// value, every release is unobservable.
#[derive(Clone, Debug, Default)]
pub struct ReleaseObservability {
    pub(super) witness_types: Vec<Option<Type>>,
}

impl ReleaseObservability {
    pub fn is_observable(&self, ty: Type) -> bool {
        self.get_witness_type(ty).is_some()
    }

    pub fn is_unobservable(&self, ty: Type) -> bool {
        !self.is_observable(ty)
    }

    pub fn is_all_unobservable(&self) -> bool {
        self.witness_types.iter().all(Option::is_none)
    }

    /// Returns a type that `ty` is or can contain and whose own release is observable, or `None` if there is none.
    pub fn get_witness_type(&self, ty: Type) -> Option<Type> {
        self.witness_types.get(ty.index()).copied().flatten()
    }
}

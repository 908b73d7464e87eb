//! Expands `identity` into ordinary instructions when a module is loaded.
//!
//! ```text
//!   data List { Nil, Cons(tail: List) }         data List { Nil, Cons(identity: i64, tail: List) }
//!
//!   %list = make List.Cons(%tail)          =>   %new = new_identity
//!                                               %list = make List.Cons(%new, %tail)
//!   %i = identity %list                         %i = call @"identity of List"(%list)
//! ```
//!
//! An identity is a serial number that the value carries, and not its address. So no pass needs to know of it: a value
//! that is unboxed, rebuilt, moved to the stack or released early keeps its number, and a reused cell gets a new one.
//!
//! | file | does |
//! | --- | --- |
//! | `declarations` | Finds the types whose identity is taken, and gives each a [`Carrier`] |
//! | `constants` | Numbers the constants of those types |
//! | `readers` | Builds the function that reads the identity of a data type |
//! | `instructions` | Rewrites the instructions that build, update or read those types |

mod constants;
mod declarations;
mod instructions;
mod readers;

use crate::ir::{Body, FuncId, Init, Module, Op, Place, Type};
use constants::ConstantRewriter;
use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashSet;

/// Where the values of a type have their identity.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Carrier {
    /// Nowhere: it is never taken, or it is the value's bits, as for a scalar or a foreign object.
    #[default]
    None,
    /// In this field of the root class, which has `index` fields before it.
    ClassField { place: Place, index: usize },
    /// In a new first field of each variant that has fields.
    DataField,
    /// In the object that the data may hold. C sees such a type as a nullable pointer, so it cannot have another field.
    OptionalObject,
    /// Beside the array, closure, weak reference or `any`, of type `inner`, in a data type that replaces its own.
    Wrapper { inner: Type },
}

/// How the types of a module have changed.
#[derive(Default)]
struct Expansion {
    /// For each type of the module as written, by index, the type that replaces it.
    replacements: Vec<Type>,
    /// The carrier of each replacement.
    carriers: SecondaryMap<Type, Carrier>,
    /// For each data type whose identity is taken, the function that reads it.
    readers: SecondaryMap<Type, Option<FuncId>>,
    /// Whether an `any` that holds a value of the type has that value's identity.
    is_kept_by_erase: SecondaryMap<Type, bool>,
    /// The variants whose `i63` has become an `i64`, since it is no longer their only field.
    widened_variants: FxHashSet<(Type, u32)>,
}

/// The only variant of a wrapper, and its fields.
const WRAPPER_VARIANT: u32 = 0;
const IDENTITY_FIELD: u32 = 0;
const INNER_FIELD: u32 = 1;

impl Expansion {
    fn replace_type(&self, ty: Type) -> Type {
        self.replacements[ty.as_u32() as usize]
    }

    /// Returns the type that `ty` wraps, if it is a wrapper.
    fn get_inner_type(&self, ty: Type) -> Option<Type> {
        if let Carrier::Wrapper { inner } = self.carriers[ty] { Some(inner) } else { None }
    }
}

/// Replaces every `identity` of `module`, which is valid and explicit, and has no exclusive access.
pub(super) fn expand_identities(module: &mut Module) {
    let first_use = module.bodies.values().flat_map(Body::all_insts).find(|inst| inst.op == Op::Identity);
    let Some(pos) = first_use.map(|inst| inst.pos) else { return };
    module.decls.expanded_identity_pos = Some(pos);
    let written_decls = (*module.decls).clone();
    let mut expansion = declarations::declare_carriers(module);
    let mut constants = ConstantRewriter::new(&written_decls);
    let written_function_count = module.bodies.len();
    readers::define_readers(module, &mut expansion, &mut constants, pos);
    for (id, global) in written_decls.globals.iter() {
        if let Init::Constant(constant) = &global.init {
            module.decls.globals[id].init = Init::Constant(constants.rewrite_constant(&expansion, global.ty, constant));
        }
    }
    let decls = &*module.decls;
    for body in module.bodies.values_mut().take(written_function_count) {
        instructions::rewrite_body(decls, &expansion, &mut constants, body);
    }
}

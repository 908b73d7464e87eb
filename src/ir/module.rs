//! A whole program: its declarations and its bodies.

use super::{
    Bodies, Body, ClassDef, Constant, FuncId, GlobalId, Place, Pos, Revision, Signature, Sources, Tracked, Type,
    TypeKind, Types,
};
use cranelift_entity::{PrimaryMap, SecondaryMap};

/// A whole program, except for its C code. It borrows no data.
#[derive(Clone, Debug, Default)]
pub struct Module {
    pub decls: Tracked<Decls>,
    /// One body for each of `decls.funcs`. The body of an extern or a removed function has no blocks.
    pub bodies: Bodies,
    /// The most recently established validity, and the revisions of `decls` and `bodies` for which it holds.
    validity: Option<(Validity, Revision, Revision)>,
}

/// How much of a module is known to be valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Validity {
    Unknown,
    /// The input has no error, but the verifier has not seen the RC operations inserted into its `auto` functions.
    Loaded,
    Verified,
}

/// The declarations of a module: everything except its bodies.
#[derive(Clone, Debug, Default)]
pub struct Decls {
    pub types: Types,
    /// The source position of each named type's declaration.
    pub type_positions: SecondaryMap<Type, Pos>,
    pub funcs: PrimaryMap<FuncId, Func>,
    pub globals: Tracked<PrimaryMap<GlobalId, Global>>,
    pub places: PrimaryMap<Place, PlaceData>,
    pub sources: Sources,
    /// The position of a `begin_access`, if there was one. The loader has expanded it for this module's uses only.
    pub(crate) expanded_access_pos: Option<Pos>,
    /// The position of an `identity`, if there was one. The loader has changed types for this module's uses only.
    pub(crate) expanded_identity_pos: Option<Pos>,
}

/// A function's declaration. Names are unique among functions and globals.
#[derive(Clone, Debug)]
pub struct Func {
    pub name: String,
    pub signature: Signature,
    pub linkage: Linkage,
    pub noinline: bool,
    /// Whether the function rarely runs. The loader and the builder then set `noinline` too.
    pub cold: bool,
    pub pos: Pos,
    /// The source function from which the optimizer derived this one.
    pub derived_from: Option<FuncId>,
}

/// Where a function is defined, and who may call it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Linkage {
    Local,
    Export,
    Extern(Purity),
    /// The function was unused and has been deleted. Only its index remains; it is not printed, verified or lowered.
    Removed,
}

/// The declared limit on an extern's effects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purity {
    Opaque,
    Leaf,
    Pure,
}

impl Func {
    pub fn new(name: impl Into<String>, signature: Signature, linkage: Linkage) -> Func {
        Func {
            name: name.into(),
            signature,
            linkage,
            noinline: false,
            cold: false,
            pos: Pos::default(),
            derived_from: None,
        }
    }

    /// Returns whether the function has a body in this module.
    pub fn is_defined(&self) -> bool {
        matches!(self.linkage, Linkage::Local | Linkage::Export)
    }
}

/// A `global`, a `const`, or an extern global.
#[derive(Clone, Debug)]
pub struct Global {
    pub name: String,
    /// `ptr` for an extern global, which has only an address.
    pub ty: Type,
    pub init: Init,
    pub is_const: bool,
    pub addrspace: u32,
    pub place: Place,
    pub pos: Pos,
}

/// The source of a global's initial value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Init {
    /// A scalar literal, or a `const` that was evaluated at compile time. A counted global that is not `const` always
    /// has an initializer.
    Constant(Constant),
    /// The result of this function, which runs at the global's first use.
    Initializer(FuncId),
    Extern,
}

/// The memory location that a [`Place`] denotes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PlaceData {
    /// A field, and the class that declares it.
    Field {
        class: Type,
        name: String,
        ty: Type,
    },
    Global(GlobalId),
}

impl Decls {
    /// Appends a field to `class`, and returns its place.
    pub fn add_field(&mut self, class: Type, name: impl Into<String>, ty: Type) -> Place {
        let place = self.places.push(PlaceData::Field { class, name: name.into(), ty });
        if let TypeKind::Class(def) = self.types.definition_mut(class) {
            def.fields.push(place);
        }
        place
    }

    /// Adds a mutable global in the default address space.
    pub fn add_global(&mut self, name: impl Into<String>, ty: Type, init: Init) -> GlobalId {
        let place = self.places.push(PlaceData::Global(self.globals.next_key()));
        let name = name.into();
        self.globals.push(Global { name, ty, init, is_const: false, addrspace: 0, place, pos: Pos::default() })
    }

    /// Returns the source function from which `func` was derived, or `func` if it is not derived.
    pub fn get_source_function(&self, func: FuncId) -> FuncId {
        self.funcs[func].derived_from.unwrap_or(func)
    }

    /// Returns the type of the value in `place`.
    pub fn place_type(&self, place: Place) -> Type {
        match self.places[place] {
            PlaceData::Field { ty, .. } => ty,
            PlaceData::Global(global) => self.globals[global].ty,
        }
    }

    /// Returns the global that `place` denotes, or `None` for a field.
    pub fn global_at(&self, place: Place) -> Option<&Global> {
        if let PlaceData::Global(global) = self.places[place] { Some(&self.globals[global]) } else { None }
    }

    /// Returns whether `place` is a `const`, which is never written.
    pub fn is_const(&self, place: Place) -> bool {
        self.global_at(place).is_some_and(|global| global.is_const)
    }

    /// Returns the function that the first use of `place` runs, if `place` is a global with an initializer.
    pub fn find_initializer(&self, place: Place) -> Option<FuncId> {
        if let Init::Initializer(initializer) = self.global_at(place)?.init { Some(initializer) } else { None }
    }

    /// Calls `visit` on `@main`, the exports, and the functions that types refer to: deinits, retains and releases.
    pub fn for_each_root(&self, mut visit: impl FnMut(FuncId)) {
        let exports = self.funcs.iter().filter(|(_, func)| func.linkage == Linkage::Export).map(|(id, _)| id);
        for func in self.main().into_iter().chain(exports) {
            visit(func);
        }
        for (_, kind) in self.types.iter() {
            match kind {
                &TypeKind::Class(ClassDef { deinit: Some(deinit), .. }) => visit(deinit),
                TypeKind::Foreign(foreign) => {
                    visit(foreign.retain);
                    visit(foreign.release);
                }
                _ => {}
            }
        }
    }

    /// Returns the defined function named `main`.
    pub fn main(&self) -> Option<FuncId> {
        self.funcs.iter().find(|(_, func)| func.is_defined() && func.name == "main").map(|(id, _)| id)
    }
}

impl Module {
    /// Creates a module that has one of `bodies` for each function of `decls`.
    pub fn new(decls: Decls, bodies: Bodies) -> Module {
        Module { decls: decls.into(), bodies, validity: None }
    }

    /// Returns what was recorded by [`set_validity`](Self::set_validity), unless the module may have changed since.
    pub(crate) fn validity(&self) -> Validity {
        match &self.validity {
            Some((validity, decls, bodies)) if decls == self.decls.revision() && bodies == self.bodies.revision() => {
                *validity
            }
            _ => Validity::Unknown,
        }
    }

    pub(crate) fn set_validity(&mut self, validity: Validity) {
        self.validity = Some((validity, self.decls.revision().clone(), self.bodies.revision().clone()));
    }

    pub fn add_function(&mut self, func: Func, body: Body) -> FuncId {
        self.bodies.push(body);
        self.decls.funcs.push(func)
    }

    /// Returns the defined functions, with their bodies.
    pub fn defined(&self) -> impl Iterator<Item = (FuncId, &Body)> {
        self.bodies.iter().filter(|(id, _)| self.decls.funcs[*id].is_defined())
    }

    /// Returns the number of instructions in all bodies, including terminators.
    pub fn size(&self) -> usize {
        self.bodies.values().map(Body::size).sum()
    }
}

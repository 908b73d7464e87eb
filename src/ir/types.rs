//! Types and signatures.

use super::{FuncId, Place, Type};
use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashMap;

/// The built-in types, which every module has.
impl Type {
    pub const BOOL: Type = Type(0);
    pub const I8: Type = Type(1);
    pub const I16: Type = Type(2);
    pub const I32: Type = Type(3);
    pub const I64: Type = Type(4);
    pub const F32: Type = Type(5);
    pub const F64: Type = Type(6);
    pub const PTR: Type = Type(7);
    pub const ANY: Type = Type(8);
    /// `[i8]`.
    pub const STRING: Type = Type(9);
    /// See [`TypeKind::Cell`].
    pub const CELL: Type = Type(10);
    /// See [`TypeKind::Gap`].
    pub const GAP: Type = Type(11);

    /// The scalar types and their names.
    pub const SCALARS: [(Type, &'static str); 8] = [
        (Type::BOOL, "bool"),
        (Type::I8, "i8"),
        (Type::I16, "i16"),
        (Type::I32, "i32"),
        (Type::I64, "i64"),
        (Type::F32, "f32"),
        (Type::F64, "f64"),
        (Type::PTR, "ptr"),
    ];

    /// The integer types and their unsigned names. See [`Passing::Unsigned`].
    pub const UNSIGNED_NAMES: [(Type, &'static str); 4] =
        [(Type::I8, "u8"), (Type::I16, "u16"), (Type::I32, "u32"), (Type::I64, "u64")];

    /// Returns the integer type whose unsigned name is `name`, if `name` is one of `u8` to `u64`.
    pub fn from_unsigned_name(name: &str) -> Option<Type> {
        Type::UNSIGNED_NAMES.into_iter().find(|&(_, unsigned_name)| unsigned_name == name).map(|(ty, _)| ty)
    }

    pub fn is_scalar(self) -> bool {
        self <= Type::PTR
    }

    /// Returns whether the ownership rules apply to the type, as they do to all but the scalars.
    pub fn is_counted(self) -> bool {
        !self.is_scalar()
    }

    /// Returns whether the type is one of `i8` to `i64`. `bool` is not an integer.
    pub fn is_int(self) -> bool {
        (Type::I8..=Type::I64).contains(&self)
    }

    pub fn is_float(self) -> bool {
        self == Type::F32 || self == Type::F64
    }

    /// Returns the width of a scalar type in bits. A `ptr` counts as 64.
    pub fn bits(self) -> u32 {
        match self {
            Type::BOOL => 1,
            Type::I8 => 8,
            Type::I16 => 16,
            Type::I32 | Type::F32 => 32,
            _ => 64,
        }
    }
}

/// The structure of a type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TypeKind {
    Scalar,
    Any,
    Data(DataDef),
    Class(ClassDef),
    Foreign(ForeignDef),
    Array(Type),
    Closure(Signature),
    /// A weak reference to an object of this class.
    Weak(Type),
    /// A reuse token: the uninitialized cell of a data value, from [`Op::Open`](super::Op::Open). It is only destroyed
    /// or reused; it is never copied, stored or passed, even to a block.
    Cell,
    /// An array with one element moved out, from `detach` or `begin_element`. Its only use is the instruction that
    /// stores the element.
    Gap,
    /// A value of this data type with one field still uninitialized, from [`Op::Hole`](super::Op::Hole). It is only
    /// extended, plugged, or passed to an owned block parameter.
    Hole(Type),
}

impl TypeKind {
    /// Returns the name of a data, class or foreign type.
    pub(crate) fn name(&self) -> Option<&str> {
        match self {
            TypeKind::Data(data) => Some(&data.name),
            TypeKind::Class(class) => Some(&class.name),
            TypeKind::Foreign(foreign) => Some(&foreign.name),
            _ => None,
        }
    }
}

/// The definition of a `data` type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DataDef {
    pub name: String,
    pub variants: Vec<Variant>,
    /// `#unboxed`: the size up to which the type's values have no cell is larger. See `Shapes`.
    pub prefers_unboxed: bool,
}

/// One variant of a `data` type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    pub name: String,
    pub fields: Vec<Field>,
}

/// One field of a variant.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    pub name: String,
    pub ty: Type,
    /// Whether the field is declared as `i63`: it is an `i64` of which the variant keeps the low 63 bits,
    /// sign-extended. It is then the only field of its variant.
    pub is_i63: bool,
}

impl Field {
    /// The name of the type of a field that [`is_i63`](Self::is_i63).
    pub const I63_NAME: &'static str = "i63";

    pub fn new(name: impl Into<String>, ty: Type) -> Field {
        Field { name: name.into(), ty, is_i63: false }
    }

    /// Creates a field that is declared as `i63`.
    pub fn new_i63(name: impl Into<String>) -> Field {
        Field { is_i63: true, ..Field::new(name, Type::I64) }
    }
}

/// The definition of a `class`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClassDef {
    pub name: String,
    pub base: Option<Type>,
    pub deinit: Option<FuncId>,
    /// The fields that this class adds to its base's.
    pub fields: Vec<Place>,
}

/// The definition of a `foreign` type: a pointer whose reference count C manages through two externs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ForeignDef {
    pub name: String,
    pub retain: FuncId,
    pub release: FuncId,
}

/// How a parameter or result is passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Passing {
    /// `T`. A scalar that is written with `&` is passed this way too.
    Owned,
    /// `&T`.
    Borrowed,
    /// `*[T]`: an extern borrows the array and receives the address of its elements.
    Elements,
    /// `u8` to `u64`: an integer, passed by value, that C declares as unsigned. It is zero-extended when passed to C.
    /// Within the module it is the same as [`Owned`](Self::Owned).
    Unsigned,
}

/// A parameter or a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Param {
    pub ty: Type,
    pub passing: Passing,
}

impl Param {
    /// Creates a parameter that the callee must consume.
    pub fn owned(ty: Type) -> Param {
        Param { ty, passing: Passing::Owned }
    }

    /// Creates the parameter `&T`, which for a scalar is the same as `T`.
    pub fn borrowed(ty: Type) -> Param {
        Param { ty, passing: if ty.is_scalar() { Passing::Owned } else { Passing::Borrowed } }
    }

    /// Creates the parameter `u8`, `u16`, `u32` or `u64`, for the integer type `ty` of that width.
    pub fn unsigned(ty: Type) -> Param {
        Param { ty, passing: Passing::Unsigned }
    }

    pub fn is_borrowed(self) -> bool {
        matches!(self.passing, Passing::Borrowed | Passing::Elements)
    }

    pub fn is_unsigned(self) -> bool {
        self.passing == Passing::Unsigned
    }

    /// Returns the parameter as code within the module sees it: `i8` for `u8`, and so on.
    pub fn to_signless(self) -> Param {
        if self.is_unsigned() { Param::owned(self.ty) } else { self }
    }
}

/// The parameters and results of a function, closure or C function pointer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Signature {
    pub params: Vec<Param>,
    /// Only a defined function that is neither exported nor referenced other than by direct calls may have borrowed
    /// results.
    pub results: Vec<Param>,
    /// The indices, in ascending order, of the borrowed parameters that the borrowed results may be borrowed from. If
    /// there are none, the results are borrowed only from globals and constants.
    pub borrow_sources: Vec<u32>,
    pub variadic: bool,
}

impl Signature {
    /// Creates a signature whose results are owned.
    pub fn new(params: impl IntoIterator<Item = Param>, results: impl IntoIterator<Item = Type>) -> Signature {
        let results = results.into_iter().map(Param::owned).collect();
        Signature { params: params.into_iter().collect(), results, borrow_sources: Vec::new(), variadic: false }
    }

    /// Returns the signature with [`Param::to_signless`] applied to each parameter and result.
    pub fn to_signless(&self) -> Signature {
        let convert = |params: &[Param]| params.iter().map(|param| param.to_signless()).collect();
        Signature {
            params: convert(&self.params),
            results: convert(&self.results),
            borrow_sources: self.borrow_sources.clone(),
            ..*self
        }
    }
}

/// The table of a module's types.
#[derive(Clone, Debug)]
pub struct Types {
    kinds: PrimaryMap<Type, TypeKind>,
    /// The structural types, which have no declared name.
    interned: FxHashMap<TypeKind, Type>,
    /// Whether the module is being optimized as a library, whose clients may add types, closures and stores.
    pub(crate) is_open_world: bool,
}

impl Default for Types {
    fn default() -> Types {
        let kinds = Type::SCALARS.iter().map(|_| TypeKind::Scalar).collect();
        let mut types = Types { kinds, interned: FxHashMap::default(), is_open_world: false };
        for kind in [TypeKind::Any, TypeKind::Array(Type::I8), TypeKind::Cell, TypeKind::Gap] {
            types.intern(kind);
        }
        types
    }
}

impl Types {
    /// Returns the unique index of the array, closure, weak or hole type `kind`, and adds the type if it is new.
    pub fn intern(&mut self, kind: TypeKind) -> Type {
        *self.interned.entry(kind).or_insert_with_key(|kind| self.kinds.push(kind.clone()))
    }

    /// Returns the index of `kind`, if it has been [interned](Self::intern).
    pub fn find(&self, kind: &TypeKind) -> Option<Type> {
        self.interned.get(kind).copied()
    }

    /// Adds a data, class or foreign type. A data type's hole type is interned with it.
    pub fn declare(&mut self, kind: TypeKind) -> Type {
        let is_data = matches!(kind, TypeKind::Data(_));
        let ty = self.kinds.push(kind);
        if is_data {
            self.intern(TypeKind::Hole(ty));
        }
        ty
    }

    /// Returns the definition of the declared type `ty`, so that it can be completed once the types that it refers to
    /// exist.
    pub fn definition_mut(&mut self, ty: Type) -> &mut TypeKind {
        &mut self.kinds[ty]
    }

    /// Replaces the definition of the closure type `ty` with `kind`: a closure type that is not in the table, or a data
    /// type. Every type that names `ty` changes with it.
    pub(crate) fn redefine(&mut self, ty: Type, kind: TypeKind) {
        self.interned.remove(&self.kinds[ty]);
        if let TypeKind::Data(_) = kind {
            self.intern(TypeKind::Hole(ty));
        } else {
            self.interned.insert(kind.clone(), ty);
        }
        self.kinds[ty] = kind;
    }

    pub fn kind(&self, ty: Type) -> &TypeKind {
        &self.kinds[ty]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (Type, &TypeKind)> {
        self.kinds.iter()
    }

    /// Returns the names of the data, class and foreign types.
    pub(crate) fn iter_names(&self) -> impl Iterator<Item = &str> {
        self.kinds.values().filter_map(TypeKind::name)
    }

    pub fn count(&self) -> usize {
        self.kinds.len()
    }

    /// Returns whether any type has a deinit or is foreign. Otherwise no release runs any code.
    pub fn has_finalizers(&self) -> bool {
        self.is_open_world
            || self.iter().any(|(_, kind)| match kind {
                TypeKind::Class(class) => class.deinit.is_some(),
                kind => matches!(kind, TypeKind::Foreign(_)),
            })
    }

    pub fn data(&self, ty: Type) -> Option<&DataDef> {
        if let TypeKind::Data(data) = self.kind(ty) { Some(data) } else { None }
    }

    pub fn class(&self, ty: Type) -> Option<&ClassDef> {
        if let TypeKind::Class(class) = self.kind(ty) { Some(class) } else { None }
    }

    pub fn closure(&self, ty: Type) -> Option<&Signature> {
        if let TypeKind::Closure(signature) = self.kind(ty) { Some(signature) } else { None }
    }

    pub fn element(&self, ty: Type) -> Option<Type> {
        if let TypeKind::Array(element) = self.kind(ty) { Some(*element) } else { None }
    }

    /// Returns the fields of `variant`, or an empty slice if `ty` has no such variant.
    pub fn fields(&self, ty: Type, variant: u32) -> &[Field] {
        self.data(ty).and_then(|data| data.variants.get(variant as usize)).map_or(&[], |variant| &variant.fields)
    }

    /// Returns whether the only field of `variant` is an `i63`, which may therefore differ from the operand that the
    /// value was built from.
    pub fn is_i63_variant(&self, ty: Type, variant: u32) -> bool {
        matches!(self.fields(ty, variant), [only] if only.is_i63)
    }

    /// Returns the class `ty` and its bases, most derived first. The iterator is empty if `ty` is not a class.
    pub fn iter_class_chain(&self, ty: Type) -> impl Iterator<Item = (Type, &ClassDef)> {
        let with_def = |ty: Type| Some((ty, self.class(ty)?));
        std::iter::successors(with_def(ty), move |(_, class)| with_def(class.base?)).take(self.count())
    }

    /// Returns whether `ty` is the class `base` or derives from it.
    pub fn derives_from(&self, ty: Type, base: Type) -> bool {
        self.iter_class_chain(ty).any(|(class, _)| class == base)
    }

    /// Returns every field of the class `ty`, starting with those of its bases.
    pub fn all_fields(&self, ty: Type) -> Vec<Place> {
        let class_chain: Vec<_> = self.iter_class_chain(ty).collect();
        class_chain.iter().rev().flat_map(|(_, class)| class.fields.iter().copied()).collect()
    }

    /// Returns whether `ty` is one of the optimizer's linear types: a cell, gap or hole.
    pub fn is_linear(&self, ty: Type) -> bool {
        matches!(self.kind(ty), TypeKind::Cell | TypeKind::Gap | TypeKind::Hole(_))
    }
}

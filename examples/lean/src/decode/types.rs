//! Inductive types, and the `Expr`s that are types.

use super::format_name;
use crate::program::{Constructor, DeclaredType, Field, Inductive, InductiveId};
use crate::region::Object;
use cranelift_entity::PrimaryMap;
use rcopt::ir::Type;
use rustc_hash::{FxHashMap, FxHashSet};

const CONST_TAG: u8 = 4;
const APP_TAG: u8 = 5;
const FORALL_TAG: u8 = 7;
const MDATA_TAG: u8 = 10;

/// How the values of an inductive type are represented.
#[derive(Clone, Copy)]
pub enum Encoding {
    Data(InductiveId),
    Bool,
    /// By nothing.
    Unit,
    /// By the field with this index.
    Transparent(usize),
    /// By a type of the runtime's, whose constructors and projections are externs.
    Builtin(DeclaredType),
}

#[derive(Clone, Copy)]
pub struct ConstructorInfo {
    pub encoding: Encoding,
    pub index: u32,
    /// The number of arguments that precede the fields.
    pub parameter_count: usize,
}

/// The maps are by the identity of a name.
#[derive(Default)]
pub struct TypeTable {
    pub inductives: PrimaryMap<InductiveId, Inductive>,
    pub encodings: FxHashMap<u64, Encoding>,
    pub constructors: FxHashMap<u64, ConstructorInfo>,
}

fn find_builtin_encoding(name: &str) -> Option<Encoding> {
    Some(Encoding::Builtin(match name {
        "Bool" => return Some(Encoding::Bool),
        "PUnit" => return Some(Encoding::Unit),
        "UInt8" => DeclaredType::Scalar(Type::I8),
        "UInt16" => DeclaredType::Scalar(Type::I16),
        "UInt32" => DeclaredType::Scalar(Type::I32),
        "UInt64" | "USize" => DeclaredType::Scalar(Type::I64),
        "Float32" => DeclaredType::Scalar(Type::F32),
        "Float" => DeclaredType::Scalar(Type::F64),
        "Nat" | "Int" => DeclaredType::Number,
        "String" => DeclaredType::String,
        "ByteArray" => DeclaredType::ScalarArray(Type::I8),
        "FloatArray" => DeclaredType::ScalarArray(Type::F64),
        "Array" => DeclaredType::Array,
        "Task" | "Thunk" => DeclaredType::Unknown,
        _ => return None,
    }))
}

fn skip_metadata(mut ty: Object) -> Object {
    while ty.get_tag() == MDATA_TAG {
        ty = ty.get_field(1);
    }
    ty
}

/// Returns the function of the application `ty`, and its arguments from the last.
fn split_application(ty: Object) -> (Object, Vec<Object>) {
    let (mut head, mut arguments) = (skip_metadata(ty), Vec::new());
    while head.get_tag() == APP_TAG {
        arguments.push(head.get_field(1));
        head = skip_metadata(head.get_field(0));
    }
    (head, arguments)
}

/// Returns whether `ty` is one of the constants with these `names`, which have one component.
fn is_constant(ty: Object, names: &[&str]) -> bool {
    let name = ty.get_field(0);
    ty.get_tag() == CONST_TAG && name.get_field(0).is_scalar() && names.contains(&name.get_field(1).to_str())
}

/// Returns the binders of the function type `ty`, each of which has a name, a domain and a body.
fn iter_binders(ty: Object) -> impl Iterator<Item = Object> {
    let get_binder = |ty| Some(skip_metadata(ty)).filter(|ty| ty.get_tag() == FORALL_TAG);
    std::iter::successors(get_binder(ty), move |binder| get_binder(binder.get_field(2)))
}

impl TypeTable {
    pub fn new(items: &[Object]) -> TypeTable {
        let mut table = TypeTable::default();
        for item in items {
            let [name, parameter_count, constructors, transparent] = item.to_tuple();
            let parameter_count = parameter_count.unbox() as usize;
            let encoding =
                match (find_builtin_encoding(&name.list_name_components().join(".")), transparent.to_option()) {
                    (Some(encoding), _) => encoding,
                    (None, Some(info)) => Encoding::Transparent(info.get_field(2).unbox() as usize),
                    (None, None) => Encoding::Data(table.inductives.push(Inductive {
                        name: format_name(name),
                        has_parameters: parameter_count > 0,
                        constructors: Vec::new(),
                    })),
                };
            table.encodings.insert(name.get_identity(), encoding);
            for (constructor, index) in constructors.iter_list().zip(0..) {
                let info = ConstructorInfo { encoding, index, parameter_count };
                table.constructors.insert(constructor.get_field(0).get_identity(), info);
            }
        }
        // A type with computed fields is compiled as its `_impl` type.
        for name in items.iter().map(|item| item.get_field(0)) {
            if name.list_name_components().last().is_some_and(|last| last == "_impl") {
                table.encodings.insert(name.get_field(0).get_identity(), table.encodings[&name.get_identity()]);
            }
        }
        for item in items {
            for [name, ty] in item.to_tuple::<4>()[2].iter_list().map(Object::to_tuple) {
                let info = table.constructors[&name.get_identity()];
                if let Encoding::Data(inductive) = info.encoding {
                    let constructor = table.decode_constructor(name, ty, info.parameter_count);
                    table.inductives[inductive].constructors.push(constructor);
                }
            }
        }
        table
    }

    fn decode_constructor(&self, name: Object, ty: Object, parameter_count: usize) -> Constructor {
        let decode_field = |binder: Object| Field {
            name: binder.get_field(0).list_name_components().into_iter().next().unwrap_or_default(),
            declared: self.decode_type(binder.get_field(1)),
        };
        let name = name.list_name_components().into_iter().rfind(|component| component != "_impl");
        let fields = iter_binders(ty).skip(parameter_count).map(decode_field).collect();
        Constructor { name: name.unwrap_or_default(), fields }
    }

    pub fn decode_type(&self, ty: Object) -> DeclaredType {
        let (head, _) = split_application(ty);
        if head.get_tag() == FORALL_TAG {
            return DeclaredType::Function;
        }
        if is_constant(head, &["lcErased", "lcVoid"]) {
            return DeclaredType::Erased;
        }
        match self.encodings.get(&head.get_field(0).get_identity()) {
            Some(Encoding::Data(inductive)) => DeclaredType::Data(*inductive),
            Some(Encoding::Bool) => DeclaredType::Scalar(Type::BOOL),
            Some(Encoding::Unit) => DeclaredType::Erased,
            Some(Encoding::Builtin(declared)) => *declared,
            Some(Encoding::Transparent(_)) | None => DeclaredType::Unknown,
        }
    }

    /// Decodes what a function of the type `ty` returns for `arity` arguments.
    pub fn decode_result(&self, ty: Object, arity: usize) -> DeclaredType {
        let result = iter_binders(ty).take(arity).last().map_or(ty, |binder| binder.get_field(2));
        match split_application(result) {
            (head, arguments) if Self::is_world_result(head, "ST") && !arguments.is_empty() => {
                self.decode_type(arguments[0])
            }
            _ => self.decode_type(result),
        }
    }

    /// Returns whether `head` is the type that an action of `monad` returns: `ST.Out σ α`, or `EST.Out ε σ α`.
    fn is_world_result(head: Object, monad: &str) -> bool {
        head.get_tag() == CONST_TAG && head.get_field(0).list_name_components() == [monad, "Out"]
    }

    /// Returns whether the signature `ty` leaves the type of some value open. A closure's arity counts as open.
    pub fn is_polymorphic(&self, ty: Object) -> bool {
        let binders: Vec<Object> = iter_binders(ty).collect();
        let result = binders.last().map_or(ty, |binder| binder.get_field(2));
        let mut worklist: Vec<Object> = binders.iter().map(|binder| binder.get_field(1)).chain([result]).collect();
        worklist.retain(|&ty| !is_constant(ty, &["lcErased"]));
        let mut visited = FxHashSet::default();
        while let Some(ty) = worklist.pop() {
            if !visited.insert(ty.get_identity()) {
                continue;
            }
            let (head, mut arguments) = split_application(ty);
            if head.get_tag() == FORALL_TAG || is_constant(head, &["lcAny", "lcErased"]) {
                return true;
            }
            if arguments.len() > 1 && (Self::is_world_result(head, "ST") || Self::is_world_result(head, "EST")) {
                arguments.remove(1);
            }
            worklist.extend(arguments);
        }
        false
    }
}

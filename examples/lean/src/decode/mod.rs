//! Turns the objects that `Dump.lean` saved into a [`Program`]. The field indices and constructor tags here are those
//! of the types in Lean's `Lean/Compiler/LCNF/Basic.lean`.

mod code;
mod entry;
mod types;

use crate::program::{Body, Function, FunctionId, FunctionKind, Program};
use crate::region::{Object, Region};
use crate::runtime;
use cranelift_entity::{EntityRef, PrimaryMap};
use rcopt::cli::Failure;
use rustc_hash::FxHashMap;
use types::TypeTable;

/// The functions that have an `@[export]` attribute, by its symbol.
pub type Exports = FxHashMap<String, FunctionId>;

/// What the decoding of a body needs to know of the other declarations.
struct Declarations {
    /// By the identity of the name.
    functions: FxHashMap<u64, FunctionId>,
    types: TypeTable,
}

pub fn decode_program(region: &Region) -> Result<(Program, Exports), Failure> {
    let [items, exports, initializers] = region.get_root().to_tuple();
    let list_items = |tag| -> Vec<Object> {
        items.iter_array().filter(|item| item.get_tag() == tag).map(|item| item.get_field(0)).collect()
    };
    let function_items = list_items(0);
    let get_name = |item: &Object| item.get_field(0).get_field(0).get_field(0).get_identity();
    let declarations = Declarations {
        functions: function_items.iter().map(get_name).zip((0..).map(FunctionId::new)).collect(),
        types: TypeTable::new(&list_items(1)),
    };
    let find_function = |name: Object| declarations.functions.get(&name.get_identity()).copied();

    // An entry names an `IO Unit` action, or a constant and the action that gives its value.
    let mut actions = Vec::new();
    for [declaration, action] in initializers.iter_list().map(Object::to_tuple) {
        if let Some(declaration) = find_function(declaration) {
            actions.push(find_function(action).map_or((declaration, None), |action| (action, Some(declaration))));
        }
    }
    let constants: rustc_hash::FxHashSet<_> = actions.iter().filter_map(|&(_, constant)| constant).collect();

    let mut functions = PrimaryMap::new();
    for item in function_items {
        let is_initialized = constants.contains(&functions.next_key());
        functions.push(decode_function(&declarations, item, is_initialized)?);
    }
    let exports = exports.iter_list().map(Object::to_tuple);
    let exports = exports.filter_map(|[name, symbol]| Some((format_name(symbol), find_function(name)?))).collect();
    let inductives = declarations.types.inductives;
    let entry = entry::add_entry(&mut functions, &inductives, &actions)?;
    Ok((Program { functions, inductives, entry }, exports))
}

/// Formats a `Name`, without the prefix that makes a private one unique.
fn format_name(name: Object) -> String {
    let mut components = name.list_name_components();
    while let Some(start) = components.iter().position(|component| component == "_private")
        && let Some(length) = components[start..].iter().position(|component| component == "0")
    {
        components.drain(start..=start + length);
    }
    components.join(".")
}

fn decode_function(declarations: &Declarations, item: Object, is_initialized: bool) -> Result<Function, Failure> {
    const CODE_TAG: u8 = 0;
    const NOINLINE_TAG: u8 = 1;
    let [declaration, module, position, is_never_extracted, is_in_library] = item.to_tuple();
    let [is_never_extracted, is_in_library] = [is_never_extracted, is_in_library].map(|flag| flag.unbox() == 1);
    let [signature, value, inline_attribute] = [0, 1, 2].map(|index| declaration.get_field(index));
    let (ty, parameters) = (signature.get_field(2), signature.get_field(3));
    let module = module.list_name_components();
    let decode_position = |position: Object| [0, 1].map(|index| position.get_field(index).unbox() as u32);
    let name = format_name(signature.get_field(0));
    let mut function = Function {
        kind: classify_function(&name, is_never_extracted),
        name: name.into(),
        is_in_library,
        position: position.to_option().map(decode_position).map(|[line, column]| (line, column + 1)),
        variables: PrimaryMap::new(),
        parameters: Vec::new(),
        result: declarations.types.decode_result(ty, parameters.iter_array().count()),
        is_polymorphic: declarations.types.is_polymorphic(ty) && !is_initialized,
        is_never_extracted,
        // Elsewhere the attribute is for Lean's own inliner, and does not bind its C compiler either.
        is_noinline: module.first().is_some_and(|root| root == runtime::MODULE_ROOT)
            && inline_attribute.to_option().is_some_and(|kind| kind.get_tag() == NOINLINE_TAG),
        module: module.into(),
        body: Body::Initialized,
    };
    let mut decoder = code::Decoder::new(declarations, &mut function);
    let parameters = decoder.decode_parameters(parameters);
    if !is_initialized {
        let payload = value.get_field(0);
        function.body = if value.get_tag() == CODE_TAG {
            Body::Code(decoder.decode_body(payload)?)
        } else {
            Body::Extern(find_c_symbol(payload))
        };
    }
    function.parameters = parameters;
    Ok(function)
}

/// The name of a specialization or an auxiliary function begins with that of its declaration.
fn classify_function(name: &str, is_never_extracted: bool) -> FunctionKind {
    if is_never_extracted && name.starts_with("panic") {
        FunctionKind::Panic
    } else if name.starts_with("unsafeBaseIO") {
        FunctionKind::UnsafeIo
    } else {
        FunctionKind::Ordinary
    }
}

/// Returns the symbol in `entries`, the list of an `@[extern]` attribute, unless it has inline code or none for C.
fn find_c_symbol(entries: Object) -> Option<String> {
    const STANDARD_TAG: u8 = 2;
    let is_for_c = |entry: &Object| ["c", "all"].contains(&format_name(entry.get_field(0)).as_str());
    let entry = entries.iter_list().filter(|entry| entry.get_tag() == STANDARD_TAG).find(is_for_c)?;
    Some(entry.get_field(1).to_str().to_owned())
}

//! Names values, functions, types and places in messages. A temporary is named by its origin.

use crate::analysis::{Cfg, Definition, UseDef};
use crate::ir::{Body, Decls, FuncId, Inst, Name, Op, Place, Traits, Type, TypeKind, Value};
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::fmt::Display;

/// The maximum number of characters of a name in a message.
const MAX_NAME_WIDTH: usize = 44;
/// The maximum number of renamings, and of edges into one block, that the search for a value's origin follows.
const MAX_SEARCH_SIZE: usize = 24;
/// The maximum number of instructions that one description names.
const MAX_DESCRIPTION_DEPTH: usize = 2;
/// What front ends put before the number of a temporary.
const TEMPORARY_PREFIXES: [&str; 6] = ["", "t", "v", "x_", "tmp", "temp"];

/// Returns `name` in backquotes, without its middle if it is long.
pub fn quote(name: impl Display) -> String {
    let name = name.to_string();
    let width = name.chars().count();
    if width <= MAX_NAME_WIDTH {
        return format!("`{name}`");
    }
    let head: String = name.chars().take(MAX_NAME_WIDTH / 4).collect();
    let tail: String = name.chars().skip(width - (MAX_NAME_WIDTH - MAX_NAME_WIDTH / 4 - 3)).collect();
    format!("`{head}...{tail}`")
}

/// Returns the shortest part of `description`, from [`Namer::describe_value`], that still identifies the value.
pub fn shorten_description(description: &str) -> &str {
    let prefixes = ["the value from ", "the field "];
    let shortened = prefixes.iter().find_map(|prefix| description.strip_prefix(prefix)).unwrap_or(description);
    // In "`Cons.head` of `%list`", the field is enough.
    shortened.find("` of `%").map_or(shortened, |index| &shortened[..=index])
}

/// Returns whether `name` is a serial number, such as `32`, `_7` or `tmp.4`, which tells a reader nothing.
fn is_temporary_name(name: &str) -> bool {
    let name = name.trim_start_matches(['_', '$']);
    let is_number = |suffix: &str| {
        suffix.contains(|c: char| c.is_ascii_digit()) && suffix.chars().all(|c| c.is_ascii_digit() || "._".contains(c))
    };
    // In `t.1` the number only tells apart the values of a variable `t`.
    let is_version = |prefix: &str, suffix: &str| prefix.len() == 1 && suffix.starts_with('.');
    TEMPORARY_PREFIXES
        .iter()
        .any(|prefix| name.strip_prefix(prefix).is_some_and(|suffix| is_number(suffix) && !is_version(prefix, suffix)))
}

/// Returns the type of the value that `inst` builds. The result of an `extend` is only its hole.
pub fn get_built_type(decls: &Decls, body: &Body, inst: &Inst) -> Type {
    let ty = body.ty(inst.results[0]);
    if let TypeKind::Hole(built_type) = *decls.types.kind(ty) { built_type } else { ty }
}

/// Describes the values of one function.
pub struct Namer<'m> {
    decls: &'m Decls,
    func: FuncId,
    body: &'m Body,
    use_def: &'m UseDef<'m>,
    cfg: OnceCell<Cfg>,
    /// The first instruction result with each name. It stands for the values of that name that were removed.
    results_by_name: OnceCell<FxHashMap<Name, Value>>,
}

impl<'m> Namer<'m> {
    pub fn new(decls: &'m Decls, func: FuncId, body: &'m Body, use_def: &'m UseDef<'m>) -> Namer<'m> {
        Namer { decls, func, body, use_def, cfg: OnceCell::new(), results_by_name: OnceCell::new() }
    }

    pub fn get_cfg(&self) -> &Cfg {
        self.cfg.get_or_init(|| Cfg::new(self.body))
    }

    /// Returns "`@name`" for the source function of `func`.
    pub fn describe_function(&self, func: FuncId) -> String {
        quote(self.decls.show_func(self.decls.get_source_function(func)))
    }

    pub fn describe_type(&self, ty: Type) -> String {
        quote(self.decls.show_type(ty))
    }

    pub fn describe_place(&self, place: Place) -> String {
        quote(self.decls.show_place(place))
    }

    /// Returns "`Type.Variant`", the closure's function, or else the type of the value that `inst` builds.
    pub fn describe_built_value(&self, inst: &Inst) -> String {
        let ty = get_built_type(self.decls, self.body, inst);
        match (inst.op, self.decls.types.data(ty)) {
            (Op::Make { variant, .. } | Op::Extend { variant, .. } | Op::View { variant }, Some(data)) => {
                quote(format_args!("{}.{}", data.name, data.variants[variant as usize].name))
            }
            (Op::Closure { func, .. }, _) => format!("closure of {}", self.describe_function(func)),
            _ => self.describe_type(ty),
        }
    }

    /// Returns "`%name`" for a variable, and otherwise where `value` comes from, or else its type.
    pub fn describe_value(&self, value: Option<Value>) -> String {
        match value.filter(|&value| self.body.values.is_valid(value)) {
            Some(value) => self.describe_with_depth(value, MAX_DESCRIPTION_DEPTH),
            None => "the value".to_owned(),
        }
    }

    /// Describes `value` through at most `depth` projections.
    fn describe_with_depth(&self, value: Value, depth: usize) -> String {
        let origin = self.find_origin(value);
        if self.is_variable(origin) {
            return quote(self.body.show_value(origin));
        }
        let description = match self.use_def.get_definition(origin) {
            _ if self.body.is_constant(origin) => Some("a constant".to_owned()),
            Definition::Param { block: Body::ENTRY, index } if self.decls.funcs[self.func].derived_from.is_none() => {
                Some(format!("parameter {}", index + 1))
            }
            Definition::Param { block: Body::ENTRY, .. } => {
                Some(format!("the {} parameter", self.describe_type(self.body.ty(origin))))
            }
            Definition::Result(point) if depth > 0 => self.describe_result(self.body.inst_at(point), origin, depth - 1),
            _ => None,
        };
        description.unwrap_or_else(|| format!("a temporary {}", self.describe_type(self.body.ty(value))))
    }

    fn is_variable(&self, value: Value) -> bool {
        self.body.value_name(value).is_some_and(|name| !is_temporary_name(name))
    }

    /// Returns the variable, or else the only definition, that `value` comes from through copies, casts, updates and
    /// block parameters. If there are several, it is `value` itself.
    fn find_origin(&self, value: Value) -> Value {
        let (mut values, mut origin) = (vec![value], None);
        let mut visited_count = 0;
        while let Some(&current) = values.get(visited_count) {
            visited_count += 1;
            let inputs = if self.is_variable(current) { Vec::new() } else { self.list_renamed_values(current) };
            // A constant only begins a variable that another path defines.
            if inputs.is_empty() && !(self.body.is_constant(current) && values.len() > 1) {
                let name_of = |value: Value| self.body.value_name(value);
                if origin.is_some_and(|origin| name_of(origin).is_none() || name_of(origin) != name_of(current)) {
                    return value;
                }
                origin.get_or_insert(current);
            }
            for input in inputs {
                if !values.contains(&input) {
                    values.push(input);
                }
            }
            if values.len() > MAX_SEARCH_SIZE {
                return value;
            }
        }
        origin.unwrap_or(value)
    }

    /// Returns the values that `value` is another name or a later version of.
    fn list_renamed_values(&self, value: Value) -> Vec<Value> {
        match self.use_def.get_definition(value) {
            Definition::Param { block, index } => {
                let edges = self.get_cfg().preds(block).iter().take(MAX_SEARCH_SIZE + 1);
                edges.filter_map(|edge| edge.get(self.body).args.get(index as usize).copied()).collect()
            }
            Definition::Result(point) => {
                let inst = self.body.inst_at(point);
                let is_update = inst.op.traits().intersects(Traits::UPDATES) || inst.op == Op::Drain;
                let is_renaming = matches!(inst.op, Op::Copy | Op::Cast | Op::Unwrap | Op::Erase | Op::IsUnique);
                if is_renaming || is_update && inst.results[0] == value { vec![inst.args[0]] } else { Vec::new() }
            }
            Definition::None => {
                let name = self.body.values[value].name.expand();
                name.and_then(|name| self.get_results_by_name().get(&name).copied()).into_iter().collect()
            }
        }
    }

    fn get_results_by_name(&self) -> &FxHashMap<Name, Value> {
        self.results_by_name.get_or_init(|| {
            let mut results = FxHashMap::default();
            for &result in self.body.all_insts().flat_map(|inst| &inst.results) {
                if let Some(name) = self.body.values[result].name.expand() {
                    results.entry(name).or_insert(result);
                }
            }
            results
        })
    }

    /// Describes `result`, which `inst` defines, through at most `depth` further projections.
    fn describe_result(&self, inst: &Inst, result: Value, depth: usize) -> Option<String> {
        let result_index = inst.results.iter().position(|&candidate| candidate == result)?;
        Some(match inst.op {
            Op::Field { variant, field } => self.describe_field(inst.args[0], variant, field as usize)?,
            Op::Unpack { variant } => self.describe_field(inst.args[0], variant, result_index)?,
            Op::Open { variant, .. } => self.describe_field(inst.args[0], variant, result_index.checked_sub(1)?)?,
            Op::Get | Op::Detach | Op::Drain | Op::Exchange | Op::Pop | Op::PopFront => {
                format!("the element of {}", self.describe_with_depth(inst.args[0], depth))
            }
            Op::Call(callee) => format!("the result of {}", self.describe_function(callee)),
            Op::CallClosure => "the result of a closure call".to_owned(),
            Op::Const => "a constant".to_owned(),
            Op::Copy | Op::Cast | Op::Unwrap => return None,
            // The place may hold another value by now, so it names the value by itself only within a longer description.
            op if let Some(access) = op.access() => match depth + 1 == MAX_DESCRIPTION_DEPTH {
                true => format!("the value from {}", self.describe_place(access.place)),
                false => self.describe_place(access.place),
            },
            op if op.site().is_some() || matches!(op, Op::Fill | Op::Plug | Op::View { .. }) => {
                format!("the new {}", self.describe_built_value(inst))
            }
            op => format!("the result of `{}`", op.name()),
        })
    }

    fn describe_field(&self, aggregate: Value, variant: u32, field_index: usize) -> Option<String> {
        let data = self.decls.types.data(self.body.ty(aggregate))?;
        let variant = &data.variants[variant as usize];
        // The only variant of a record often has a name such as `mk`.
        let qualifier = if data.variants.len() == 1 { &data.name } else { &variant.name };
        let field = quote(format_args!("{qualifier}.{}", variant.fields.get(field_index)?.name));
        let origin = self.find_origin(aggregate);
        Some(match self.is_variable(origin) {
            true => format!("{field} of {}", quote(self.body.show_value(origin))),
            false => format!("the field {field}"),
        })
    }
}

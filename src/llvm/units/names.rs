//! Gives each item a name that does not depend on the indices of types, functions, globals or constants.

use super::items::{ItemGraph, Token, scan_tokens};
use crate::ir::{Decls, FuncId, GlobalId, Linkage, PlaceData, Type};
use crate::layout::{AliasClass, Referent, compute_stable_hash};
use crate::llvm::function_writer::escape_bytes;
use crate::llvm::helper::Helper;
use crate::llvm::metadata::get_alias_tag;
use crate::llvm::plan::Plan;
use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use std::fmt::Write;

/// The stable names of one item.
pub struct ItemName {
    /// The symbol within a unit, escaped for a string literal. It is unique in the module.
    pub symbol: String,
    /// The name of the declaration that the item belongs to. Items with adjacent keys tend to share a unit.
    pub sort_key: String,
}

pub struct StableNames {
    pub items: Vec<ItemName>,
    /// The hash that names each TBAA type node of a place or an array type, by the node's id.
    pub alias_classes: FxHashMap<u32, u64>,
    /// A symbol that no other module of the same program can define.
    anchor: String,
}

impl StableNames {
    pub fn new(plan: &Plan, graph: &ItemGraph, helpers: &[Helper]) -> StableNames {
        let helpers: FxHashMap<String, Helper> =
            helpers.iter().map(|&helper| (helper.to_string().split_off("@".len()), helper)).collect();
        let mut items: Vec<ItemName> = Vec::with_capacity(graph.items.len());
        let mut occurrence_counts = FxHashMap::<u64, u32>::default();
        for item in &graph.items {
            let mut name = if !item.is_local {
                ItemName { symbol: item.symbol.to_owned(), sort_key: item.symbol.to_owned() }
            } else if item.symbol.starts_with("rc.constant.") {
                name_constant(item.text, graph, &items)
            } else if let Some(&helper) = helpers.get(item.symbol) {
                name_helper(plan, helper)
            } else {
                name_data(plan.decls, item.symbol).unwrap_or_else(|| ItemName {
                    symbol: item.symbol.to_owned(),
                    sort_key: item.symbol.strip_prefix("rc:").unwrap_or(item.symbol).to_owned(),
                })
            };
            // Constants of different types can have the same bytes.
            let count = occurrence_counts.entry(compute_stable_hash(&[&name.symbol])).or_default();
            if *count > 0 && item.is_local {
                _ = write!(name.symbol, "#{count}");
            }
            *count += 1;
            items.push(name);
        }
        StableNames { items, alias_classes: name_alias_classes(plan.decls), anchor: choose_anchor(plan.decls) }
    }

    /// Returns the hidden symbol by which other units refer to the local `symbol`. It differs between modules, and
    /// has no character that a linker interprets, such as `@`.
    pub fn format_hidden_symbol(&self, symbol: &str) -> String {
        let readable = symbol.replace(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '.' | ':'), "_");
        format!("{readable}.{:016x}", compute_stable_hash(&[&self.anchor, symbol]))
    }
}

/// Returns `main`, or else the export whose name has the least hash, which one more export seldom changes.
fn choose_anchor(decls: &Decls) -> String {
    if decls.main().is_some() {
        return "main".to_owned();
    }
    let exports = decls.funcs.values().filter(|func| func.linkage == Linkage::Export);
    exports.map(|func| &func.name).min_by_key(|name| compute_stable_hash(&[name])).cloned().unwrap_or_default()
}

/// Names the constant that `text` defines by its contents. `earlier_names` has the constants that it refers to.
fn name_constant(text: &str, graph: &ItemGraph, earlier_names: &[ItemName]) -> ItemName {
    let mut parts = Vec::new();
    let mut offset = 0;
    scan_tokens(text, |range, token| {
        if let Token::Symbol(symbol) = token {
            parts.push(&text[offset..range.start]);
            let name = graph.indices.get(symbol).and_then(|&index| earlier_names.get(index));
            parts.extend(name.map(|name| name.symbol.as_str()));
            offset = range.end;
        }
    });
    parts.push(&text[offset..]);
    let symbol = format!("rc.constant.{:016x}", compute_stable_hash(&parts));
    ItemName { sort_key: symbol.clone(), symbol }
}

/// A declaration whose index is part of a symbol.
#[derive(Clone, Copy)]
enum Entity {
    Type(Type),
    Func(FuncId),
    Global(GlobalId),
}

impl Entity {
    /// Parses the `Debug` form of an index, such as `type12`.
    fn parse(word: &str) -> Option<Entity> {
        let (prefix, index) = split_trailing_index(word)?;
        match prefix {
            "type" => Some(Entity::Type(Type::new(index))),
            "@fn" => Some(Entity::Func(FuncId::new(index))),
            "@global" => Some(Entity::Global(GlobalId::new(index))),
            _ => None,
        }
    }

    fn format_sort_key(self, decls: &Decls) -> String {
        match self {
            Entity::Type(ty) => format!("rc.type.{}", decls.show_type(ty)),
            Entity::Func(func) => escape_bytes(decls.funcs[func].name.as_bytes()).to_string(),
            Entity::Global(global) => escape_bytes(decls.globals[global].name.as_bytes()).to_string(),
        }
    }
}

fn split_trailing_index(text: &str) -> Option<(&str, usize)> {
    let prefix = text.trim_end_matches(|c: char| c.is_ascii_digit());
    Some((prefix, text[prefix.len()..].parse().ok()?))
}

/// Names `helper` by its `Debug` form, with names in place of indices. That covers every variant.
fn name_helper(plan: &Plan, helper: Helper) -> ItemName {
    let description = match helper {
        Helper::CallRecord(ty, record_index) => {
            let record = &plan.get_records(Referent::Of(ty))[record_index as usize];
            format!("CallRecord({ty:?}, {:?})", record.functions)
        }
        _ => format!("{helper:?}"),
    };
    let mut words = description.split(|c: char| !c.is_ascii_alphanumeric() && c != '@');
    let mut prefix = format!("rc.{}", words.next().unwrap_or_default());
    let mut sort_key = prefix.clone();
    let mut hashed_text = String::new();
    for word in words {
        if let Some(entity) = Entity::parse(word) {
            sort_key = entity.format_sort_key(plan.decls);
            hashed_text.extend([&sort_key, " "]);
        } else if word.starts_with(|c: char| c.is_ascii_uppercase()) {
            prefix.extend([".", word]);
        } else {
            hashed_text.extend([word, " "]);
        }
    }
    ItemName { symbol: format!("{prefix}.{:016x}", compute_stable_hash(&[&hashed_text])), sort_key }
}

/// Names the data `symbol` by its declaration, if it ends in the index of one.
fn name_data(decls: &Decls, symbol: &str) -> Option<ItemName> {
    let (prefix, index) = split_trailing_index(symbol)?;
    let entity = match prefix {
        "rc.global." | "rc.state." => Entity::Global(GlobalId::new(index)),
        "rc.text.guard." => Entity::Func(FuncId::new(index)),
        "rc.Forms." | "rc.registry." => Entity::Type(Type::new(index)),
        _ => return None,
    };
    let sort_key = entity.format_sort_key(decls);
    Some(ItemName { symbol: format!("{prefix}{:016x}", compute_stable_hash(&[&sort_key])), sort_key })
}

fn name_alias_classes(decls: &Decls) -> FxHashMap<u32, u64> {
    let mut hashes = FxHashMap::default();
    let mut add_class = |alias: AliasClass, name: &[&str]| {
        hashes.insert(get_alias_tag(decls, alias) as u32 - 1, compute_stable_hash(name));
    };
    for (place, data) in &decls.places {
        match data {
            PlaceData::Field { class, name, .. } => {
                add_class(AliasClass::Place(place), &["field", &decls.show_type(*class).to_string(), name]);
            }
            PlaceData::Global(global) => {
                // A place outlives a global that was removed.
                if let Some(global) = decls.globals.get(*global).filter(|global| global.place == place) {
                    add_class(AliasClass::Place(place), &["global", &global.name]);
                }
            }
        }
    }
    for (ty, _) in decls.types.iter() {
        if decls.types.element(ty).is_some() {
            add_class(AliasClass::Elements(ty), &["elements", &decls.show_type(ty).to_string()]);
        }
    }
    hashes
}

//! Writes the text of one unit, with stable symbols, its own metadata ids, and no source positions.

use super::items::{Item, ItemGraph, ItemKind, Token, scan_tokens};
use super::names::StableNames;
use super::partition::Role;
use crate::llvm::link::write_compiler_used;
use rustc_hash::{FxHashMap, FxHashSet};
use std::fmt::Write;
use std::hash::Hash;

/// What all the units of a module agree on.
pub struct Linkage<'a> {
    pub graph: &'a ItemGraph<'a>,
    pub names: &'a StableNames,
    /// The symbol of each local item that a unit other than its own refers to.
    pub hidden_symbols: Vec<Option<String>>,
    /// The items that `llvm.compiler.used` lists.
    pub preserved_items: FxHashSet<usize>,
    pub allows_inlining: bool,
}

impl Linkage<'_> {
    fn get_symbol(&self, index: usize) -> &str {
        self.hidden_symbols[index].as_ref().unwrap_or(&self.names.items[index].symbol)
    }
}

/// Numbers values in the order of their first use.
#[derive(Default)]
struct Numbering<T> {
    values: Vec<T>,
    numbers: FxHashMap<T, usize>,
}

impl<T: Copy + Eq + Hash> Numbering<T> {
    fn intern(&mut self, value: T) -> usize {
        *self.numbers.entry(value).or_insert_with(|| {
            self.values.push(value);
            self.values.len() - 1
        })
    }
}

struct UnitWriter<'a> {
    linkage: &'a Linkage<'a>,
    site_table: &'a str,
    text: String,
    metadata: Numbering<u32>,
    sites: Numbering<u64>,
}

/// Returns the text of the unit that has the items of `roles`, and the sites that it expects in the table whose symbol
/// is `site_table`.
pub fn write_unit(linkage: &Linkage, roles: &FxHashMap<usize, Role>, site_table: &str) -> (String, Vec<u64>) {
    let mut writer = UnitWriter {
        linkage,
        site_table,
        text: String::new(),
        metadata: Default::default(),
        sites: Default::default(),
    };
    for line in &linkage.graph.common_lines {
        if !linkage.allows_inlining && line.starts_with("attributes ") {
            writer.text.push_str(&line.replace(" alwaysinline", ""));
        } else {
            writer.copy_text(line);
        }
    }
    let mut members: Vec<(usize, Role)> = roles.iter().map(|(&index, &role)| (index, role)).collect();
    members.sort_unstable_by_key(|&(index, _)| {
        let name = &linkage.names.items[index];
        (&name.sort_key, &name.symbol)
    });
    let mut preserved_symbols = Vec::new();
    for (index, role) in members {
        let item = &linkage.graph.items[index];
        let is_hidden = linkage.hidden_symbols[index].is_some();
        match role {
            Role::Definition if is_hidden => writer.write_with_linkage(index, "hidden"),
            Role::Definition | Role::Duplicate => writer.copy_text(item.text),
            Role::Import => writer.write_with_linkage(index, "available_externally hidden"),
            Role::Reference => writer.write_declaration(index),
        }
        if matches!(role, Role::Definition | Role::Duplicate) && linkage.preserved_items.contains(&index) {
            preserved_symbols.push(format!("@\"{}\"", linkage.get_symbol(index)));
        }
    }
    write_compiler_used(&preserved_symbols, &mut writer.text);
    if !writer.sites.values.is_empty() {
        _ = writeln!(writer.text, "@\"{site_table}\" = external hidden constant [0 x i64]");
    }
    writer.write_metadata();
    (writer.text, writer.sites.values)
}

impl UnitWriter<'_> {
    /// Appends `text`, with each token in its form for this unit.
    fn copy_text(&mut self, text: &str) {
        let mut offset = 0;
        scan_tokens(text, |range, token| {
            self.text.push_str(&text[offset..range.start]);
            offset = range.end;
            match token {
                Token::Symbol(symbol) => match self.linkage.graph.indices.get(symbol) {
                    Some(&index) if self.linkage.get_symbol(index) != symbol => {
                        self.text.extend(["@\"", self.linkage.get_symbol(index), "\""]);
                    }
                    _ => self.text.push_str(&text[range]),
                },
                Token::Metadata(id) => self.text.extend(["!", itoa::Buffer::new().format(self.metadata.intern(id))]),
                Token::Site(bits) => {
                    let (table, index) = (self.site_table, self.sites.intern(bits));
                    _ = write!(self.text, "ptrtoint (ptr getelementptr (i64, ptr @\"{table}\", i32 {index}) to i64)");
                }
            }
        });
        self.text.push_str(&text[offset..]);
    }

    /// Appends the definition of the local item `index`, with `keywords` as its linkage.
    fn write_with_linkage(&mut self, index: usize, keywords: &str) {
        let item = &self.linkage.graph.items[index];
        if item.kind == ItemKind::Function {
            _ = write!(self.text, "define {keywords} ");
        } else {
            _ = write!(self.text, "@\"{}\" = {keywords} ", self.linkage.get_symbol(index));
        }
        self.copy_text(get_text_after_linkage(item));
    }

    fn write_declaration(&mut self, index: usize) {
        let item = &self.linkage.graph.items[index];
        let line = get_text_after_linkage(item).lines().next().unwrap_or_default();
        // An unused hidden declaration becomes an untyped symbol, which GNU ld will not match with a thread-local one.
        let is_thread_local = line.trim_start().starts_with("thread_local");
        let visibility = if item.is_local && !is_thread_local { "hidden " } else { "" };
        if item.kind == ItemKind::Function {
            _ = write!(self.text, "declare {visibility}");
            let header = line.trim_end_matches(" {");
            let without_id = header.trim_end_matches(|c: char| c.is_ascii_digit());
            self.copy_text(without_id.strip_suffix(" !dbg !").unwrap_or(header));
        } else {
            let keyword = if item.kind == ItemKind::Constant { "constant " } else { "global " };
            let (qualifiers, value) = line.split_once(keyword).unwrap_or_default();
            // The length of a table must not be part of the units that use it.
            let ty = if item.kind == ItemKind::Constant { "[0 x i8]" } else { get_leading_type(value) };
            let symbol = self.linkage.get_symbol(index);
            _ = write!(self.text, "@\"{symbol}\" = external {visibility}{qualifiers}{keyword}{ty}");
            if let Some((_, alignment)) = value.rsplit_once(", align ")
                && let Ok(alignment) = alignment.parse::<u32>()
            {
                _ = write!(self.text, ", align {alignment}");
            }
        }
        self.text.push('\n');
    }

    /// Appends the metadata nodes that the text reaches.
    fn write_metadata(&mut self) {
        let mut written_count = 0;
        while let Some(&id) = self.metadata.values.get(written_count) {
            written_count += 1;
            let line = self.linkage.graph.metadata.get(&id).copied().unwrap_or_default();
            match self.linkage.names.alias_classes.get(&id) {
                Some(hash) => self.copy_text(&line.replacen(&format!("\"{id}\""), &format!("\"{hash:016x}\""), 1)),
                None => self.copy_text(line),
            }
        }
    }
}

/// Returns the definition of `item` from the first word after its linkage, or after the position of one.
fn get_text_after_linkage<'a>(item: &Item<'a>) -> &'a str {
    let text = item.text.strip_prefix("define ").unwrap_or_else(|| {
        let after_symbol = item.text.split_once(item.symbol).unwrap_or_default().1;
        after_symbol.split_once(" = ").unwrap_or_default().1
    });
    if item.is_local { text.split_once(' ').unwrap_or_default().1 } else { text }
}

/// Returns the type that `text` begins with.
fn get_leading_type(text: &str) -> &str {
    let mut depth = 0;
    let is_end = |character: char| {
        match character {
            '[' | '{' | '<' => depth += 1,
            ']' | '}' | '>' => depth -= 1,
            _ => {}
        }
        depth == 0 && character == ' '
    };
    &text[..text.find(is_end).unwrap_or(text.len())]
}

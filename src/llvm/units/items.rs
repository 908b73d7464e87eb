//! Parses the text of a linked module into its top-level items, and the references among them.
//!
//! It reads only the subset of LLVM IR that the lowering writes: an item is one line, or a `define` up to a line that
//! is `}`, and there are no comments.

use crate::ir::Workers;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The number of bytes of a global's definition that take as long to compile as one instruction.
const DATA_BYTES_PER_INSTRUCTION: usize = 200;

/// An operand whose text may differ between the module and a unit.
#[derive(Clone, Copy)]
pub enum Token<'a> {
    /// A global's name, without its `@` and its quotes.
    Symbol(&'a str),
    Metadata(u32),
    Site(u64),
}

/// Calls `visit` with the byte range of each token of `text`. String literals contain no tokens.
pub fn scan_tokens<'a>(text: &'a str, mut visit: impl FnMut(Range<usize>, Token<'a>)) {
    let bytes = text.as_bytes();
    let skip_string = |quote: usize| memchr::memchr(b'"', &bytes[quote + 1..]).map_or(bytes.len(), |n| quote + n + 2);
    let skip_while = |start: usize, predicate: fn(&u8) -> bool| {
        start + bytes[start..].iter().take_while(|byte| predicate(byte)).count()
    };
    let mut sites = memchr::memmem::find_iter(bytes, b"u0x").peekable();
    let mut offset = 0;
    loop {
        let start = memchr::memchr3(b'@', b'!', b'"', &bytes[offset..]).map_or(bytes.len(), |length| offset + length);
        while let Some(site) = sites.next_if(|&site| site < start) {
            let end = skip_while(site + 3, u8::is_ascii_hexdigit);
            if site >= offset
                && text[..site].ends_with("i64 ")
                && let Ok(bits) = u64::from_str_radix(&text[site + 3..end], 16)
            {
                visit(site..end, Token::Site(bits));
            }
        }
        match bytes[start..] {
            [] => return,
            [b'"', ..] => offset = skip_string(start),
            [b'@', b'"', ..] => {
                offset = skip_string(start + 1);
                visit(start..offset, Token::Symbol(&text[start + 2..offset - 1]));
            }
            [b'@', ..] => {
                offset = skip_while(start + 1, |byte| byte.is_ascii_alphanumeric() || b"._$-".contains(byte));
                visit(start..offset, Token::Symbol(&text[start + 1..offset]));
            }
            _ => {
                offset = skip_while(start + 1, u8::is_ascii_digit);
                if let Ok(id) = text[start + 1..offset].parse() {
                    visit(start..offset, Token::Metadata(id));
                }
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ItemKind {
    Function,
    Variable,
    Constant,
    Alias,
    /// A function or a global that C or LLVM defines.
    Declaration,
}

/// The attributes of a function that decide which units get its body.
#[derive(Clone, Copy, Default)]
pub struct Attributes {
    pub is_always_inline: bool,
    pub is_noinline: bool,
    /// Whether it is cold or optimized for size.
    pub is_cold: bool,
}

impl Attributes {
    fn add_word(&mut self, word: &str) {
        self.is_always_inline |= word == "alwaysinline";
        self.is_noinline |= word == "noinline";
        self.is_cold |= matches!(word, "cold" | "optsize" | "minsize");
    }
}

/// A function, a global or an alias.
pub struct Item<'a> {
    pub symbol: &'a str,
    pub text: &'a str,
    pub kind: ItemKind,
    /// Whether its linkage is `internal` or `private`.
    pub is_local: bool,
    pub attributes: Attributes,
    /// The number of its instructions, or the equivalent for a global.
    pub size: usize,
    /// The index of each other item that it names, in ascending order, with the number of times that it does so
    /// other than in a `noinline` call.
    pub references: Vec<(usize, usize)>,
}

impl<'a> Item<'a> {
    /// Returns `None` unless `text` defines or declares a symbol.
    fn parse(text: &'a str, groups: &FxHashMap<&str, &str>) -> Option<Item<'a>> {
        let is_function = text.starts_with("define ");
        let header = if is_function { text.lines().next()? } else { text };
        let mut first_symbol = None;
        scan_tokens(header, |range, token| {
            if let Token::Symbol(symbol) = token {
                first_symbol.get_or_insert((symbol, range.end));
            }
        });
        let (symbol, symbol_end) = first_symbol?;
        let mut attributes = Attributes::default();
        let mut size = 1 + text.len() / DATA_BYTES_PER_INSTRUCTION;
        let mut words = text[symbol_end..].split(' ').skip(2);
        let (kind, linkage) = if is_function {
            for word in header[symbol_end..].split(' ') {
                groups.get(word).unwrap_or(&word).split(' ').for_each(|word| attributes.add_word(word));
            }
            size = memchr::memmem::find_iter(text.as_bytes(), b"\n ").count();
            (ItemKind::Function, text.split(' ').nth(1)?)
        } else if text.starts_with("declare ") {
            (ItemKind::Declaration, "")
        } else {
            let linkage = words.clone().next()?;
            let kind = words.find_map(|word| match word {
                "external" | "extern_weak" => Some(ItemKind::Declaration),
                "global" => Some(ItemKind::Variable),
                "constant" => Some(ItemKind::Constant),
                "alias" => Some(ItemKind::Alias),
                _ => None,
            });
            (kind?, linkage)
        };
        let is_local = matches!(linkage, "internal" | "private");
        Some(Item { symbol, text, kind, is_local, attributes, size, references: Vec::new() })
    }

    /// Returns whether the linker can refer to it, so that it is kept even if no item does.
    pub fn is_root(&self) -> bool {
        !self.is_local && self.kind != ItemKind::Declaration
    }

    pub fn iter_references(&self) -> impl Iterator<Item = usize> {
        self.references.iter().map(|&(index, _)| index)
    }
}

/// A parsed module.
#[derive(Default)]
pub struct ItemGraph<'a> {
    pub items: Vec<Item<'a>>,
    /// The index of each item, by its symbol.
    pub indices: FxHashMap<&'a str, usize>,
    /// The lines that every unit has: the target, the attribute groups and the named metadata.
    pub common_lines: Vec<&'a str>,
    /// The line that defines each numbered metadata node.
    pub metadata: FxHashMap<u32, &'a str>,
    /// The text of `llvm.compiler.used`, of which each unit has its own part.
    pub compiler_used: &'a str,
}

impl<'a> ItemGraph<'a> {
    /// Parses the module whose text is `parts`, each of which has whole items. An item of a later part replaces an
    /// earlier one with the same symbol.
    pub fn parse(parts: &'a [String], workers: &Workers) -> ItemGraph<'a> {
        let mut graph = ItemGraph::default();
        let mut groups = FxHashMap::default();
        let mut item_texts = Vec::new();
        for text in workers.map(parts, |part| split_items(part)).into_iter().flatten() {
            if text.starts_with("@llvm.compiler.used ") {
                graph.compiler_used = text;
            } else if ["define ", "declare ", "@", "$"].iter().any(|prefix| text.starts_with(prefix)) {
                item_texts.push(text);
            } else if let Some((name, value)) = text.split_once(" = ") {
                if let Some(id) = name.strip_prefix('!').and_then(|id| id.parse().ok()) {
                    graph.metadata.insert(id, text);
                } else {
                    groups.extend(name.strip_prefix("attributes ").map(|group| (group, value)));
                    graph.common_lines.push(text);
                }
            }
        }
        graph.items = workers.filter_map(item_texts, |text| Item::parse(text, &groups));
        graph.indices = graph.items.iter().map(|item| item.symbol).zip(0..).collect();
        workers.map(graph.items.iter_mut().enumerate(), |(index, item)| {
            item.references = collect_references(item.text, index, &graph.indices);
        });
        graph
    }

    /// Returns the items that the roots reach. Except on a cycle, each follows the items that it refers to.
    pub fn list_reachable_in_postorder(&self) -> Vec<usize> {
        let mut is_visited = vec![false; self.items.len()];
        let mut postorder = Vec::new();
        let roots = (0..self.items.len()).filter(|&index| self.items[index].is_root());
        let mut stack: Vec<(usize, bool)> = roots.map(|index| (index, false)).collect();
        while let Some((index, is_finished)) = stack.pop() {
            if is_finished {
                postorder.push(index);
            } else if !std::mem::replace(&mut is_visited[index], true) {
                stack.push((index, true));
                stack.extend(self.items[index].iter_references().map(|target| (target, false)));
            }
        }
        postorder
    }
}

/// Returns the [references](Item::references) of the item at `index`, whose definition is `text`.
fn collect_references(text: &str, index: usize, indices: &FxHashMap<&str, usize>) -> Vec<(usize, usize)> {
    let mut uses = Vec::new();
    let (mut line_end, mut may_inline) = (0, true);
    scan_tokens(text, |range, token| {
        if let Token::Symbol(symbol) = token
            && let Some(&target) = indices.get(symbol)
            && target != index
        {
            if range.end > line_end {
                line_end = text[range.end..].find('\n').map_or(text.len(), |length| range.end + length);
                may_inline = !text[range.end..line_end].contains(") noinline");
            }
            uses.push((target, may_inline));
        }
    });
    uses.sort_unstable();
    let runs = uses.chunk_by(|left, right| left.0 == right.0);
    runs.map(|run| (run[0].0, run.iter().filter(|&&(_, may_inline)| may_inline).count())).collect()
}

/// Returns the text of each top-level entity in `part`. A COMDAT group stays with the global on the next line.
fn split_items(mut part: &str) -> Vec<&str> {
    let mut texts = Vec::new();
    while !part.is_empty() {
        let find_line_end = |start: usize| part[start..].find('\n').map_or(part.len(), |length| start + length + 1);
        let end = if part.starts_with("define ") {
            memchr::memmem::find(part.as_bytes(), b"\n}\n").map_or(part.len(), |length| length + 3)
        } else if part.starts_with('$') {
            find_line_end(find_line_end(0))
        } else {
            find_line_end(0)
        };
        let text;
        (text, part) = part.split_at(end);
        texts.push(text);
    }
    texts
}

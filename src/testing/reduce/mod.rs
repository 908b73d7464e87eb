//! Shrinks a module, keeping it valid, while it stays interesting.
//!
//! Each kind of step (`steps`) is tried on all its sites at once, then on halves, and so on down to single sites. A
//! candidate counts only if it verifies, and is judged as its printed text loads, so the result reproduces from a file.

mod steps;

use super::check::catching;
use super::{load, print};
use crate::ir::{Module, Workers};
use crate::verify::verify;
use std::ops::Range;

/// Returns the text of a smaller module for which `is_interesting` holds, as it must for `module`. That is shown each
/// candidate and its text, and every one that it accepts is the smallest so far.
///
/// ```
/// use rcopt::testing::{GenerateOptions, generate, reduce};
///
/// let text = generate(1, &GenerateOptions::default());
/// let module = rcopt::text::load(&[("1.rcir", text.as_bytes())], &Default::default())?;
/// let small = reduce(&module, &mut |_, text| text.contains("print"));
/// assert!(small.contains("print") && small.lines().count() < 12);
/// # Ok::<(), rcopt::text::Errors>(())
/// ```
pub fn reduce(module: &Module, is_interesting: &mut dyn FnMut(&Module, &str) -> bool) -> String {
    let mut reducer = Reducer { module: module.clone(), text: print(module), is_interesting };
    loop {
        let before = reducer.text.clone();
        for stage in steps::STAGES {
            for step in stage {
                reducer.sweep(&|reducer| step.count(&reducer.module), &|reducer, sites| {
                    let module = step.apply(&reducer.module, sites)?;
                    verify(&module, &Workers::default()).ok().map(|()| print(&module))
                });
            }
            reducer.remove_unused_items();
        }
        if reducer.text == before {
            return before;
        }
    }
}

struct Reducer<'a> {
    module: Module,
    text: String,
    is_interesting: &'a mut dyn FnMut(&Module, &str) -> bool,
}

impl Reducer<'_> {
    /// Works from the last site to the first, so that an edit leaves the numbers of those yet to come.
    fn sweep(&mut self, count: &dyn Fn(&Self) -> usize, edit: &dyn Fn(&Self, Range<usize>) -> Option<String>) {
        let mut chunk = count(self);
        while chunk > 0 {
            let mut end = count(self);
            while end > 0 {
                let start = end.saturating_sub(chunk);
                let candidate = catching(|| Ok(edit(self, start..end))).ok().flatten();
                let is_kept = candidate.is_some_and(|text| self.try_text(text));
                end = if is_kept { start.min(count(self)) } else { start };
            }
            chunk = if chunk > 1 { chunk.div_ceil(4) } else { 0 };
        }
    }

    fn try_text(&mut self, text: String) -> bool {
        let is_smaller = weight(&text) < weight(&self.text);
        let module = catching(|| Ok(is_smaller.then(|| load(text.as_bytes()).ok()))).ok().flatten().flatten();
        let Some(module) = module.filter(|module| (self.is_interesting)(module, &text)) else { return false };
        (self.module, self.text) = (module, text);
        true
    }

    /// Removes functions, globals and types: first all that `@main` does not lead to, then those that it can spare.
    fn remove_unused_items(&mut self) {
        let items = items(&self.text);
        self.try_text(reached_from_main(&items).concat().trim_start().to_owned());
        self.sweep(&|reducer| self::items(&reducer.text).len(), &|reducer, sites| {
            let mut items = self::items(&reducer.text);
            items.drain(sites);
            Some(items.concat().trim_start().to_owned())
        });
    }
}

/// What must fall with each step, so that reduction ends. A `destroy` weighs little, since steps add them.
fn weight(text: &str) -> (usize, usize) {
    let tokens = |line: &str| line.split([' ', '(']).filter(|word| !word.is_empty()).count();
    let of_line = |line: &str| if line.starts_with("  destroy") { 1 } else { 4 + 2 * tokens(line) };
    (text.lines().filter(|line| !line.is_empty()).map(of_line).sum(), text.len())
}

/// Splits printed text into its items, each with the blank line before it.
fn items(text: &str) -> Vec<&str> {
    let (mut items, mut start, mut end, mut is_in_body) = (Vec::new(), 0, 0, false);
    for line in text.split_inclusive('\n') {
        end += line.len();
        is_in_body = if is_in_body { line != "}\n" } else { line.ends_with("{\n") };
        if !is_in_body && line != "\n" {
            items.push(&text[std::mem::replace(&mut start, end)..end]);
        }
    }
    items
}

/// The items that `@main` leads to, going by the names that each mentions. It only guesses: the result is checked.
fn reached_from_main<'a>(items: &[&'a str]) -> Vec<&'a str> {
    fn words(item: &str) -> impl Iterator<Item = &str> {
        let words = item.split(|letter: char| letter.is_whitespace() || "()[]{},:&".contains(letter));
        words.flat_map(|word| [word, word.split('.').next().unwrap_or(word)]).filter(|word| !word.is_empty())
    }
    let is_keyword = |word: &&str| {
        "data class foreign extern leaf pure global const export noinline fn".split(' ').any(|it| it == *word)
    };
    let named =
        items.iter().enumerate().filter_map(|(at, item)| Some((words(item).find(|word| !is_keyword(word))?, at)));
    let mut unreached: rustc_hash::FxHashMap<&str, usize> = named.collect();
    let mut reached = Vec::from_iter(unreached.remove("@main"));
    let mut done = 0;
    while let Some(&at) = reached.get(done) {
        reached.extend(words(items[at]).filter_map(|word| unreached.remove(word)));
        done += 1;
    }
    reached.sort_unstable();
    reached.into_iter().map(|at| items[at]).collect()
}

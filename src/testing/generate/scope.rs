//! Writes one function's text while keeping the rules of ownership.
//!
//! Both styles are written by the same code, as if explicit. In an `auto fn` a `destroy` becomes a `keep` or nothing,
//! a `copy` may be left out, and the name of a consumed operand may be assigned again.

use super::callees::Recursion;
use super::control::Target;
use super::types::Ty;
use super::{Generator, commas};
use std::fmt::{Display, Write};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Val(usize);

#[derive(Clone)]
pub struct ValData {
    /// As it is written: `%v1`, or a literal.
    pub name: String,
    pub ty: Ty,
    /// The owned values that must outlive it: itself, if it is owned.
    pub roots: Vec<Val>,
    /// Its variant, or the least length of an array, if that is known.
    pub known: Option<usize>,
    /// Whether another value goes by its name, which therefore must not be assigned again.
    pub aliased: bool,
}

/// The values at one point of a function.
#[derive(Clone, Default)]
pub struct Scope {
    /// What the next statement may use.
    pub visible: Vec<Val>,
    /// Owned values set aside for an instruction or edge that will consume them.
    pub reserved: Vec<Val>,
    /// Values that something yet to be written needs. Neither they nor their borrow sources may be consumed.
    pub held: Vec<Val>,
    /// In a function that returns what it observes rather than printing it, the checksum so far.
    pub sum: Option<Val>,
    /// An object of which statements see only the fields, so that it never escapes.
    pub private: Option<Val>,
}

#[derive(Default)]
pub struct Function {
    pub text: String,
    pub is_auto: bool,
    pub is_noinline: bool,
    pub params: Vec<Val>,
    pub results: Vec<Ty>,
    pub scope: Scope,
    /// Where a `break` or a `continue` may go.
    pub exits: Vec<Target>,
    pub recursion: Option<Recursion>,
    pub has_trap_block: bool,
    /// Whether every path from here ends in a trap, so that nothing need be consumed.
    pub is_doomed: bool,
    /// Whether a loop has begun. In one, a value must be consumed before its definition runs again, trap or not.
    pub has_loop: bool,
    /// How many more statements it may have.
    pub budget: usize,
    /// About how many instructions one call runs, and how many times the current point runs in it.
    pub cost: usize,
    pub repeats: usize,
    /// How many statements enclose the current point.
    pub nesting: usize,
    values: Vec<ValData>,
    labels: usize,
}

impl std::ops::Index<Val> for Generator<'_> {
    type Output = ValData;

    fn index(&self, value: Val) -> &ValData {
        &self.func.values[value.0]
    }
}

impl std::ops::IndexMut<Val> for Generator<'_> {
    fn index_mut(&mut self, value: Val) -> &mut ValData {
        &mut self.func.values[value.0]
    }
}

impl Generator<'_> {
    pub fn line(&mut self, line: impl Display) {
        self.func.cost += self.func.repeats;
        _ = writeln!(self.func.text, "  {line}");
    }

    pub fn new_label(&mut self, purpose: &str) -> String {
        self.func.labels += 1;
        format!("^{purpose}{}", self.func.labels)
    }

    pub fn start_block(&mut self, header: &str) {
        _ = writeln!(self.func.text, "{header}:");
    }

    /// A value, owned if it is counted, that is not yet defined or visible.
    pub fn declare(&mut self, ty: Ty) -> Val {
        let value = Val(self.func.values.len());
        let roots = if ty.is_scalar() { Vec::new() } else { vec![value] };
        self.func.values.push(ValData { name: format!("%v{}", value.0), ty, roots, known: None, aliased: false });
        value
    }

    pub fn literal(&mut self, ty: Ty, text: impl Display) -> Val {
        let value = self.declare(ty);
        (self[value].name, self[value].aliased) = (text.to_string(), true);
        value
    }

    pub fn names(&self, values: &[Val]) -> String {
        commas(values.iter().map(|&value| &self[value].name))
    }

    /// Writes an instruction. Each `#` in `template` stands for the next operand, and a `*` for all the rest. Reserved
    /// operands are consumed. The results are owned and visible.
    pub fn emit(&mut self, results: &[Ty], template: &str, operands: &[Val]) -> Vec<Val> {
        let results: Vec<Val> = results.iter().map(|&ty| self.declare(ty)).collect();
        let (mut text, mut rest) = (String::new(), operands);
        for letter in template.chars() {
            let count = match letter {
                '#' => 1,
                '*' => rest.len(),
                _ => {
                    text.push(letter);
                    continue;
                }
            };
            text += &self.names(rest.split_off(..count).unwrap_or_default());
        }
        let consumed: Vec<Val> = self.func.scope.reserved.extract_if(.., |value| operands.contains(value)).collect();
        if let Some(&result) = results.last()
            && let Some(&old) = consumed.iter().find(|&&old| self[old].ty == self[result].ty && !self[old].aliased)
            && self.func.is_auto
            && self.choices.choose_with_percent(70)
        {
            self[result].name = self[old].name.clone();
        }
        self.line(if results.is_empty() { text } else { format!("{} = {text}", self.names(&results)) });
        self.func.scope.visible.extend(&results);
        results
    }

    /// Writes an instruction with one result.
    pub fn define(&mut self, ty: Ty, template: &str, operands: &[Val]) -> Val {
        self.emit(&[ty], template, operands)[0]
    }

    /// Writes an instruction whose result is borrowed from the first operand.
    pub fn define_borrowed(&mut self, ty: Ty, template: &str, operands: &[Val]) -> Val {
        let result = self.define(ty, template, operands);
        if !ty.is_scalar() {
            self[result].roots = self[operands[0]].roots.clone();
        }
        result
    }

    pub fn is_owned(&self, value: Val) -> bool {
        self[value].roots == [value]
    }

    /// Whether it is owned and nothing still needs it.
    pub fn is_movable(&self, value: Val) -> bool {
        self.is_owned(value) && !self.func.scope.held.iter().any(|&held| self[held].roots.contains(&value))
    }

    /// Runs `job` with these values safe from being consumed. What `job` itself holds is no longer held afterwards.
    pub fn holding<T>(&mut self, values: &[Val], job: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.func.scope.held.len();
        self.func.scope.held.extend(values);
        let result = job(self);
        self.func.scope.held.truncate(before);
        result
    }

    pub fn visible(&self, predicate: impl Fn(Val) -> bool) -> Vec<Val> {
        self.func.scope.visible.iter().copied().filter(|&value| predicate(value)).collect()
    }

    /// Hides an owned value and all values borrowed from it.
    pub fn hide(&mut self, value: Val) {
        self.func.scope.visible = self.visible(|other| !self[other].roots.contains(&value));
    }

    /// Sets a movable value aside to be consumed.
    pub fn reserve(&mut self, value: Val) -> Val {
        if self.is_owned(value) {
            self.hide(value);
            self.func.scope.reserved.push(value);
        }
        value
    }

    /// Makes a reserved value visible again.
    pub fn unreserve(&mut self, value: Val) {
        if self.func.scope.reserved.contains(&value) {
            self.func.scope.reserved.retain(|&other| other != value);
            self.func.scope.visible.push(value);
        }
    }

    pub fn copy(&mut self, value: Val) -> Val {
        let copy = self.define(self[value].ty, "copy #", &[value]);
        self[copy].known = self[value].known;
        copy
    }

    /// Reserves a value, or else a copy of it.
    pub fn give(&mut self, value: Val) -> Val {
        if self[value].ty.is_scalar()
            || self.is_movable(value) && !self.choices.choose_with_percent(self.swarm.redundant_copies)
        {
            return self.reserve(value);
        }
        if self.func.is_auto && self.choices.choose_with_percent(85) {
            self[value].aliased = true;
            let alias = self.literal(self[value].ty, self[value].name.clone());
            self[alias].known = self[value].known;
            return self.reserve(alias);
        }
        let copy = self.copy(value);
        self.reserve(copy)
    }

    /// Releases an owned value, visible or reserved.
    pub fn destroy(&mut self, value: Val) {
        self.hide(value);
        self.func.scope.reserved.retain(|&other| other != value);
        if self.func.is_doomed && !self.func.has_loop && self.choices.choose_with_percent(40) {
            return;
        }
        if !self.func.is_auto {
            self.line(format!("destroy {}", self[value].name));
        } else if self.choices.choose_with_percent(self.swarm.lexical) {
            self.line(format!("keep {}", self[value].name));
        }
    }

    /// Destroys a value if nothing needs it, with this chance.
    pub fn maybe_destroy(&mut self, value: Val, chance: usize) {
        if self.is_movable(value)
            && self.func.scope.visible.contains(&value)
            && self.choices.choose_with_percent(chance)
        {
            self.destroy(value);
        }
    }

    /// Destroys every owned value but these, in some order.
    pub fn clean_up(&mut self, spared: &[Val]) {
        let Scope { visible, reserved, .. } = &self.func.scope;
        let all = visible.iter().chain(reserved).rev().copied();
        let mut doomed: Vec<Val> = all.filter(|value| self.is_owned(*value) && !spared.contains(value)).collect();
        if self.choices.choose_with_percent(40) {
            self.choices.shuffle(&mut doomed);
        }
        doomed.into_iter().for_each(|value| self.destroy(value));
    }
}

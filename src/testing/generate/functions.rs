//! Functions, each written when a call first needs it, so that it fits the caller's values and does run.
//!
//! Every program ends, for these reasons. A function calls only those that were finished before it, or else its own
//! group on a smaller first argument. A closure type gets no new function once it has been called, and is not called
//! while one of its functions is being written. Deinits and callbacks, which can run anywhere, draw on a global's fuel.

use super::scope::{Function, Val};
use super::types::{Kind, Param, Signature, Ty};
use super::{Generator, MAX_COST};

/// How many functions may be in the writing at once.
const MAX_DEPTH: usize = 4;

#[derive(Clone)]
pub struct Callee {
    pub name: String,
    pub signature: Signature,
    /// Whether its first parameter counts down, and so must start small.
    pub counts_down: bool,
    pub cost: usize,
}

impl Generator<'_> {
    pub fn new_name(&mut self, purpose: &str) -> String {
        self.names += 1;
        format!("@{}{purpose}{}", self.prefix, self.names)
    }

    /// Writes a function whose `body` gets the parameters and ends every path. Returns its cost.
    pub fn function(&mut self, name: &str, signature: &Signature, body: impl FnOnce(&mut Self, &[Val])) -> usize {
        let mut func = Function::default();
        (func.is_auto, func.repeats) = (self.choices.choose_with_percent(self.swarm.auto), 1);
        func.budget = self.choices.choose_integer(0, 6).min(self.budget);
        func.results.clone_from(&signature.results);
        self.budget -= func.budget;
        let caller = std::mem::replace(&mut self.func, func);
        self.depth += 1;
        let params: Vec<Val> = signature.params.iter().map(|param| self.declare(param.ty)).collect();
        for (&value, param) in params.iter().zip(&signature.params) {
            self[value].roots.retain(|_| !param.borrowed);
        }
        self.func.scope.visible.clone_from(&params);
        self.func.params.clone_from(&params);
        let header = self.types.show_signature(signature, |at| format!("{}: ", self[params[at]].name));
        if signature.results.contains(&Ty::I64) && self.choices.choose_with_percent(80) {
            self.func.scope.sum = Some(self.literal(Ty::I64, self.names));
        }
        body(self, &params);
        self.depth -= 1;
        let Function { text, is_auto, is_noinline, has_trap_block, cost, .. } =
            std::mem::replace(&mut self.func, caller);
        let exports = signature.results.len() < 2
            && name.contains("work")
            && self.choices.choose_with_percent(self.swarm.exports);
        let words = [
            (exports, "export "),
            (is_noinline || self.choices.choose_with_percent(self.swarm.noinline), "noinline "),
            (self.choices.choose_with_percent(self.swarm.noinline / 2), "cold "),
            (is_auto, "auto "),
        ];
        let words: String = words.into_iter().filter_map(|(applies, word)| applies.then_some(word)).collect();
        let trap = if has_trap_block { "^trap:\n  trap \"shared\"\n" } else { "" };
        self.text += &format!("\n{words}fn {name}{header} {{\n{text}{trap}}}\n");
        cost
    }

    /// Ends the program: with a call of a function that traps, or that never leaves a loop but by calling one.
    pub fn call_doomed(&mut self) {
        let params = (0..3).map(|_| Param::choose(self.handy_type(), &mut self.choices)).collect();
        let (name, signature) = (self.new_name("doomed"), Signature { params, results: Vec::new() });
        let stop = self.fixture("stop", |_, name| {
            format!("\nnoinline fn {name}(%n: i64) {{\n  %left = sub 2, %n\n  %share = div 1, %left\n  ret\n}}\n")
        });
        self.function(&name, &signature, |this, _| {
            (this.func.is_doomed, this.func.budget) = (true, 6);
            this.block();
            if this.choices.choose_with_percent(40) { this.repeat_for_ever(&stop) } else { this.plain_body() }
        });
        self.call(&Callee { name, signature, counts_down: false, cost: 0 }, None);
    }

    /// Spends the function's budget, and returns.
    pub fn plain_body(&mut self) {
        while self.func.budget > 0 {
            self.statement();
        }
        self.leave();
    }

    /// Returns, perhaps by a tail call.
    pub fn leave(&mut self) {
        if self.func.is_doomed {
            return self.trap();
        }
        self.func.scope.held.clear();
        let results = self.func.results.clone();
        if let Some(value) = self.subject().filter(|_| self.choices.choose_with_percent(40)) {
            self.observe(value);
        }
        if self.choices.choose_with_percent(15) {
            let closure = self.subject_where(|kind| matches!(kind, Kind::Closure(it) if it.results == results));
            if let Some((closure, signature)) = closure.and_then(|it| Some((it, self.callable(self[it].ty)?))) {
                return self.tail_call(None, &signature, Some(closure));
            }
            if let Some(callee) = self.old_callee(|callee| callee.signature.results == results && !callee.counts_down) {
                return self.tail_call(Some(&callee.name), &callee.signature, None);
            }
        }
        self.finish(Vec::new());
    }

    /// Returns these reserved values as the first results, and whatever fits as the rest.
    pub fn finish(&mut self, mut results: Vec<Val>) {
        self.func.scope.held.clear();
        let mut sum = self.func.scope.sum;
        for at in results.len()..self.func.results.len() {
            let ty = self.func.results[at];
            results.push(sum.take_if(|_| ty == Ty::I64).unwrap_or_else(|| self.owned(ty)));
        }
        self.clean_up(&results);
        self.emit(&[], if results.is_empty() { "ret" } else { "ret *" }, &results);
    }

    /// Calls `name` with `first` as its first argument if that is given, or else the closure `first`, and returns what
    /// it returns: by `become`, or by a call that cleanup follows.
    pub fn tail_call(&mut self, name: Option<&str>, signature: &Signature, first: Option<Val>) {
        self.func.scope.held.clear();
        let prefers_become = self.choices.choose_with_percent(50);
        let is_first_borrowed =
            name.map_or(!prefers_become, |_| signature.params.first().is_some_and(|param| param.borrowed));
        let mut args = Vec::from_iter(first.map(|first| if is_first_borrowed { first } else { self.give(first) }));
        self.func.scope.held.extend(first.filter(|_| is_first_borrowed));
        args.extend(self.arguments(&signature.params[usize::from(name.is_some() && first.is_some())..]));
        let callee = name.unwrap_or("#");
        let borrowed_args = std::mem::take(&mut self.func.scope.held);
        let is_borrowed_from_caller =
            |&arg: &Val| self[arg].roots.is_empty() && (!self.func.is_auto || self.func.params.contains(&arg));
        if prefers_become && borrowed_args.iter().all(is_borrowed_from_caller) {
            self.clean_up(&args);
            self.emit(&[], &format!("become {callee}(*)"), &args);
            return;
        }
        args.first().filter(|_| name.is_none()).inspect(|&&closure| self.unreserve(closure));
        self.call_and_return(&signature.results, callee, &args);
    }

    pub fn call_and_return(&mut self, results: &[Ty], callee: &str, args: &[Val]) {
        let results = self.emit(results, &format!("call {callee}(*)"), args);
        results.iter().for_each(|&result| _ = self.reserve(result));
        self.interleave_statements();
        self.finish(results);
    }

    /// Whether the caller may spend this much more, which it then has.
    pub fn affords(&mut self, cost: usize) -> bool {
        let total = self.func.cost + cost * self.func.repeats;
        let affords = total <= MAX_COST / self.depth.pow(2).max(1);
        self.func.cost = if affords { total } else { self.func.cost };
        affords
    }

    fn old_callee(&mut self, predicate: impl Fn(&Callee) -> bool) -> Option<Callee> {
        let fitting: Vec<&Callee> = self.callees.iter().filter(|callee| predicate(callee)).collect();
        self.choices.pick(&fitting).cloned().filter(|callee| self.affords(callee.cost))
    }

    pub fn has_room(&self) -> bool {
        self.budget > 0 && self.depth < MAX_DEPTH
    }

    /// The type of a visible value, or else any.
    pub fn handy_type(&mut self) -> Ty {
        let handy = self.subject().filter(|_| self.choices.choose_with_percent(75));
        handy.map(|value| self[value].ty).unwrap_or_else(|| self.types.any(&mut self.choices))
    }

    pub fn call(&mut self, callee: &Callee, first: Option<Val>) -> Vec<Val> {
        let Signature { params, results } = &callee.signature;
        let count = self.choices.choose_index(5);
        let first = first.or_else(|| callee.counts_down.then(|| self.literal(Ty::I64, count)));
        let args = self.holding(&[], |this| {
            let mut args = Vec::from_iter(first.map(|first| if params[0].borrowed { first } else { this.give(first) }));
            this.func.scope.held.extend(first.filter(|_| params[0].borrowed));
            args.extend(this.arguments(&params[args.len()..]));
            args
        });
        self.emit_call(results, &format!("call {}(*)", callee.name), &args)
    }

    /// Writes a call, and observes the scalars that it returns.
    pub fn emit_call(&mut self, results: &[Ty], template: &str, args: &[Val]) -> Vec<Val> {
        let results = self.emit(results, template, args);
        for &result in &results {
            if self[result].ty.is_scalar() {
                self.observe(result);
            }
        }
        results
    }

    pub fn call_something(&mut self) {
        let is_new = self.has_room() && (self.callees.is_empty() || self.choices.choose_with_percent(65));
        let callee = if is_new { Some(self.new_callee()) } else { self.old_callee(|_| true) };
        let Some(callee) = callee else { return };
        self.func.cost += if is_new { callee.cost * self.func.repeats } else { 0 };
        let before = self.visible(|value| callee.signature.params.iter().any(|param| param.ty == self[value].ty));
        let results = self.call(&callee, None);
        self.choices.recent(&before).inspect(|&argument| self.maybe_destroy(argument, 40));
        if let Some(&result) =
            results.first().filter(|&&it| !self[it].ty.is_scalar() && self.choices.choose_with_percent(60))
        {
            self.holding(&[result], Self::interleave_statements);
            self.observe(result);
            self.maybe_destroy(result, 50);
        }
    }

    /// Has a function change a value.
    pub fn call_updater(&mut self, old: Val) -> Option<Val> {
        let ty = self[old].ty;
        let fits = |it: &Callee| {
            it.signature.results == [ty] && it.signature.params.first().is_some_and(|first| first.ty == ty)
        };
        let callee = self.old_callee(fits).or_else(|| self.has_room().then(|| self.updater(ty)))?;
        self.call(&callee, Some(old)).pop()
    }
}

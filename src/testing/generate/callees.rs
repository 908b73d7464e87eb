//! The kinds of function that a call may ask for: getters, updaters, maps and folds, countdowns, and any other.

use super::Generator;
use super::closures::is_closure;
use super::control::Fork;
use super::functions::Callee;
use super::scope::Val;
use super::types::{Kind, Param, Projection, Signature, Ty};

const LONG_COUNT: usize = 24;

/// The functions that may call each other.
pub struct Recursion(Vec<Callee>);

impl Generator<'_> {
    fn signature_from(&mut self, first: Ty, results: Vec<Ty>) -> Signature {
        let others: Vec<Ty> = (0..self.choices.choose_index(3)).map(|_| self.handy_type()).collect();
        let params = [first].into_iter().chain(others).map(|ty| Param::choose(ty, &mut self.choices)).collect();
        Signature { params, results }
    }

    fn any_results(&mut self) -> Vec<Ty> {
        let mut results: Vec<Ty> =
            (0..self.choices.choose_one_of([0, 0, 1, 1, 1, 2])).map(|_| self.handy_type()).collect();
        results.extend(self.choices.choose_with_percent(45).then_some(Ty::I64));
        results
    }

    fn add_callee(&mut self, purpose: &str, signature: Signature, body: impl FnOnce(&mut Self, &[Val])) -> Callee {
        let name = self.new_name(purpose);
        self.budget = self.budget.saturating_sub(1);
        let cost = self.function(&name, &signature, body);
        self.callees.push(Callee { name, signature, counts_down: false, cost });
        self.callees[self.callees.len() - 1].clone()
    }

    pub fn new_callee(&mut self) -> Callee {
        let list = self
            .choices
            .choose_with_percent(25)
            .then(|| self.subject_or_new(|kind| matches!(kind, Kind::Data(it) if it.len() > 1)));
        let first = list.flatten().map(|list| self[list].ty).unwrap_or_else(|| self.handy_type());
        let is_recursive = self.types.is_recursive(first);
        if let Some(closure) = self.choices.choose_with_percent(35).then(|| self.subject_or_new(is_closure)).flatten() {
            return self.applier(self[closure].ty);
        }
        match self.choices.choose_index(14) {
            10 | 13 => self.long_countdown(),
            4..6 if !self.types.projections(first).is_empty() => self.getter(first),
            6 | 11 | 12 => self.recursive(Ty::I64),
            2.. if is_recursive && self.types.variants(first).len() < 5 && self.choices.choose_with_percent(70) => {
                self.recursive(first)
            }
            7 => self.updater(first),
            _ => {
                let results = self.any_results();
                let signature = self.signature_from(first, results);
                self.add_callee("work", signature, |this, _| this.plain_body())
            }
        }
    }

    /// Calls the closure that it is given, the last time perhaps in tail position.
    fn applier(&mut self, closure: Ty) -> Callee {
        let results =
            if let Kind::Closure(called) = self.types.kind(closure) { called.results.clone() } else { Vec::new() };
        let signature = self.signature_from(closure, results);
        self.add_callee("apply", signature, |this, params| {
            this.holding(&params[..1], |this| {
                this.interleave_statements();
                (0..this.choices.choose_index(2)).for_each(|_| this.call_closure());
            });
            match this.callable(closure) {
                Some(called) => this.tail_call(None, &called, Some(params[0])),
                None => this.plain_body(),
            }
        })
    }

    /// Rotates its parameters through so many tail calls that losing one shows in the depth of the stack.
    fn long_countdown(&mut self) -> Callee {
        let (first, results) = (self.handy_type(), self.any_results());
        let outer = self.signature_from(first, results);
        let mut inner = outer.clone();
        inner.params.insert(0, Param::owned(Ty::I64));
        let names: Vec<String> =
            (0..self.choices.choose_one_of([1, 2, 2, 2])).map(|_| self.new_name("countdown")).collect();
        let mut cost = 0;
        for (name, next) in names.iter().zip(names.iter().rev()) {
            cost += self.function(name, &inner, |this, params| this.count_down(params, &inner, next));
        }
        self.add_callee("start", outer, |this, _| {
            this.func.cost += cost;
            let count = this.literal(Ty::I64, LONG_COUNT);
            this.tail_call(Some(&names[0]), &inner, Some(count));
        })
    }

    fn count_down(&mut self, params: &[Val], signature: &Signature, next: &str) {
        let more = self.define(Ty::BOOL, "gt #, 0", &params[..1]);
        self.require(&Fork::If(more), Self::leave);
        self.func.repeats = LONG_COUNT;
        let mut args = vec![self.define(Ty::I64, "sub #, 1", &params[..1])];
        for (&value, param) in params.iter().zip(&signature.params).skip(1) {
            if self.func.scope.visible.contains(&value) && self.choices.choose_with_percent(40) {
                self.observe(value);
            }
            args.push(if param.borrowed { value } else { self.owned(param.ty) });
        }
        if self.choices.choose_with_percent(70) {
            return self.call_and_return(&signature.results, next, &args);
        }
        self.clean_up(&args);
        self.emit(&[], &format!("become {next}(*)"), &args);
    }

    /// Returns a projection of its argument, perhaps inside other data.
    fn getter(&mut self, aggregate: Ty) -> Callee {
        let longest = self.choices.choose_integer(1, 3);
        let path = self.any_path(aggregate, longest);
        let member_type = path.last().map_or(aggregate, |&(_, ty)| ty);
        let holders =
            self.types.counted.iter().flat_map(|&ty| self.types.projections(ty).into_iter().map(move |it| (ty, it)));
        let holders: Vec<_> =
            holders.filter(|(_, (step, ty))| *ty == member_type && matches!(step, Projection::Field { .. })).collect();
        let holder = self.choices.pick(&holders).filter(|_| self.choices.choose_with_percent(50));
        let signature = self.signature_from(aggregate, vec![holder.map_or(member_type, |(ty, _)| ty)]);
        self.add_callee("get", signature, |this, params| {
            this.holding(&params[..1], Self::interleave_statements);
            let found = this.follow(params[0], &path, &mut |this| {
                if this.dares() { this.trap() } else { this.finish(Vec::new()) }
            });
            let mut result = this.give(found);
            this.interleave_statements();
            if let Some((ty, (Projection::Field { variant, field }, _))) = holder {
                let made = this.make_around(ty, variant, field, result);
                result = this.reserve(made);
            }
            this.finish(vec![result]);
        })
    }

    /// Returns a changed version of its first argument.
    pub fn updater(&mut self, ty: Ty) -> Callee {
        let signature = self.signature_from(ty, vec![ty]);
        self.add_callee("change", signature, |this, params| {
            let new = this.updated(params[0], 2);
            let new = this.give(new);
            this.interleave_statements();
            this.finish(vec![new]);
        })
    }

    /// One function or two that recur on a count, or on the fields of data.
    fn recursive(&mut self, first: Ty) -> Callee {
        let lists: Vec<Ty> = self.types.counted.iter().copied().filter(|&ty| self.types.is_recursive(ty)).collect();
        let list = if first != Ty::I64 && self.choices.choose_with_percent(75) {
            Some(first)
        } else {
            self.choices.pick(&lists)
        };
        let results =
            list.filter(|_| self.choices.choose_with_percent(65)).map_or_else(|| self.any_results(), |list| vec![list]);
        let size = 1 + usize::from(self.choices.choose_with_percent(40));
        let member = |_| {
            let signature = self.signature_from(first, results.clone());
            Callee { name: self.new_name("recur"), signature, counts_down: first == Ty::I64, cost: 0 }
        };
        let group: Vec<Callee> = (0..size).map(member).collect();
        self.budget = self.budget.saturating_sub(size);
        let mut cost = 0;
        for member in &group {
            cost += self.function(&member.name, &member.signature, |this, params| {
                this.func.recursion = Some(Recursion(group.clone()));
                this.func.repeats = 6;
                this.recursive_body(params[0]);
            });
        }
        self.callees.extend(group.into_iter().map(|member| Callee { cost, ..member }));
        self.callees[self.callees.len() - size].clone()
    }

    fn recursive_body(&mut self, first: Val) {
        let ty = self[first].ty;
        if ty == Ty::I64 {
            let more = self.define(Ty::BOOL, "gt #, 0", &[first]);
            self.require(&Fork::If(more), Self::leave);
            let less = self.define(ty, "sub #, 1", &[first]);
            self.block();
            let smaller = vec![less; self.choices.choose_one_of([1, 1, 1, 2])];
            return self.recur_and_return(&smaller, usize::MAX);
        }
        self.diverge(&self.match_all(first), &mut |this, variant| {
            let mut smaller = this.destructure(first, variant);
            smaller.retain(|&field| this[field].ty == ty);
            this.holding(&smaller, |this| {
                this.interleave_statements();
                if this.subject_where(is_closure).is_some() && this.choices.choose_with_percent(70) {
                    this.call_closure();
                }
            });
            if !smaller.is_empty() && this.choices.choose_with_percent(35) {
                // As in a search or an insertion, which ends here or goes down one side.
                let (flag, last) = (this.condition(), smaller.split_off(smaller.len() - 1));
                this.require(&Fork::If(flag), |this| this.recur_and_return(&smaller, variant));
                smaller = last;
            }
            this.recur_and_return(&smaller, variant);
        });
    }

    /// Recurs on each smaller value: the last perhaps in tail position, or just before data is made of the results.
    fn recur_and_return(&mut self, smaller: &[Val], variant: usize) {
        let result = self.func.results.first().copied().filter(|&ty| !self.types.variants(ty).is_empty());
        let builds = result.filter(|_| self.choices.choose_with_percent(if smaller.is_empty() { 30 } else { 70 }));
        let mut field_values = Vec::new();
        for (at, &value) in smaller.iter().enumerate() {
            let Some(callee) = self.func.recursion.as_ref().and_then(|group| self.choices.pick(&group.0)) else {
                break;
            };
            if at + 1 == smaller.len() && builds.is_none() && self.choices.choose_with_percent(70) {
                return self.tail_call(Some(&callee.name), &callee.signature, Some(value));
            }
            let results = self.holding(&smaller[at + 1..], |this| this.call(&callee, Some(value)));
            field_values
                .extend(results.first().filter(|_| builds.is_some()).map(|&field_value| self.reserve(field_value)));
            self.holding(&smaller[at + 1..], Self::interleave_statements);
        }
        let built = builds.map(|ty| {
            let variants = self.types.variants(ty);
            let variant = if variant < variants.len() { variant } else { variants.len() - 1 };
            let built = self.assemble(ty, variant, field_values);
            self.reserve(built)
        });
        self.finish(Vec::from_iter(built));
    }
}

//! Idioms whose allocations can be removed: values that merge or rarely escape, large results, and temporary arrays.

use super::Generator;
use super::control::Fork;
use super::functions::Callee;
use super::scope::Val;
use super::types::{Kind, Param, Signature, Ty};

impl Generator<'_> {
    pub fn use_short_lived_value(&mut self) {
        match self.choices.choose_index(10) {
            0 => self.merge_objects(),
            1 => self.escape_on_one_path(),
            2 => self.store_and_load(),
            3 | 4 | 8 | 9 => self.append_temporary(),
            5 => _ = self.choices.pick(&self.types.classes()).map(|class| self.read_fresh_result(class)),
            6 => self.read_fresh_result(self.types.large_result),
            _ => self.read_fresh_result(self.types.wrapped_result),
        }
    }

    /// Makes an object or an `any` on each path, and then reads and writes the one that arrives.
    fn merge_objects(&mut self) {
        let ty = self.choices.pick(&self.types.classes()).unwrap_or(Ty::ANY);
        let fork = Fork::If(self.condition());
        let merged = self.branch(&fork, &[ty], 2, &mut |this, _| {
            let object = this.fresh(ty);
            this.holding(&[object], Self::interleave_statements);
            vec![this.give(object)]
        })[0];
        self.holding(&[merged], |this| {
            for _ in 0..this.choices.choose_integer(1, 3) {
                this.access_member(merged);
            }
        });
        self.maybe_destroy(merged, 90);
    }

    /// Reads a member of `aggregate`, which is held, or writes one of its fields.
    fn access_member(&mut self, aggregate: Val) {
        if self.choices.choose_with_percent(30)
            && let Some(place) = self.field_of(aggregate)
        {
            let value = self.owned(place.ty);
            self.store(&place, value);
        } else {
            self.with_member(aggregate, &mut Self::observe);
        }
    }

    fn escape_on_one_path(&mut self) {
        let class = self.choices.pick(&self.types.classes());
        let other = self.types.any_counted(&mut self.choices);
        let ty = if self.choices.choose_with_percent(60) { class.unwrap_or(other) } else { other };
        let value = self.fresh(ty);
        self.holding(&[value], |this| {
            this.access_member(value);
            for _ in 0..this.choices.choose_integer(1, 2) {
                let fork = Fork::If(this.condition());
                this.branch(&fork, &[], 1, &mut |this, arm| {
                    if arm == 0 {
                        this.observe(value);
                    }
                    this.access_member(value);
                    this.interleave_statements();
                    Vec::new()
                });
            }
        });
        self.maybe_destroy(value, 90);
    }

    /// Stores a value in a field, loads it again, and may overwrite it.
    fn store_and_load(&mut self) {
        let Some(object) = self.subject_or_new(|kind| matches!(kind, Kind::Class { .. })) else { return };
        let Some(place) = self.field_of(object) else { return };
        self.holding(&[object], |this| {
            for _ in 0..this.choices.choose_integer(1, 2) {
                let value = this.fresh(place.ty);
                let value = this.give(value);
                this.store(&place, value);
                this.interleave_statements();
                let loaded = this.load(&place);
                if place.ty.is_scalar() {
                    this.observe(loaded);
                } else {
                    this.with_member(loaded, &mut Self::observe);
                }
                this.maybe_destroy(loaded, 80);
            }
        });
    }

    /// Concatenates some arrays, which may be the target itself, and appends the result to the target.
    fn append_temporary(&mut self) {
        let is_array = |kind: &Kind| matches!(kind, Kind::Array(_));
        let target = self.subject_or_new(is_array).unwrap_or_else(|| self.fresh(Ty::STRING));
        let ty = self[target].ty;
        let &Kind::Array(element) = self.types.kind(ty) else { return };
        let temporary = self.holding(&[target], |this| {
            let mut temporary = this.owned(ty);
            for _ in 0..this.choices.choose_integer(1, 3) {
                this.interleave_statements();
                let is_pushed = this.choices.choose_with_percent(40);
                let operand = if is_pushed { this.owned(element) } else { this.usable(ty) };
                let longer = this.define(ty, if is_pushed { "push *" } else { "append *" }, &[temporary, operand]);
                temporary = this.reserve(longer);
                this.maybe_destroy(operand, 60);
            }
            temporary
        });
        self.unreserve(temporary);
        let given = self.holding(&[temporary], |this| this.give(target));
        let longer = self.define(ty, "append *", &[given, temporary]);
        self.destroy(temporary);
        self.holding(&[longer], |this| this.observe(longer));
        // The length may have been multiplied, so the array is not used again.
        self.destroy(longer);
    }

    /// Calls a function that builds an object or large data of type `ty`, and reads a field of that.
    fn read_fresh_result(&mut self, ty: Ty) {
        if !self.has_room() {
            return;
        }
        let params = vec![Param::choose(self.handy_type(), &mut self.choices)];
        let (name, signature) = (self.new_name("reply"), Signature { params, results: vec![ty] });
        self.budget -= 1;
        let cost = self.function(&name, &signature, |this, _| {
            this.func.is_noinline = true;
            let fork = Fork::If(this.condition());
            this.diverge(&fork, &mut |this, variant| {
                this.interleave_statements();
                let is_object = this.types.variants(ty).is_empty();
                let result = if is_object { this.fresh(ty) } else { this.assemble(ty, variant, Vec::new()) };
                this.holding(&[result], Self::interleave_statements);
                let result = this.reserve(result);
                this.finish(vec![result]);
            });
        });
        self.func.cost += cost * self.func.repeats;
        let result = self.call(&Callee { name, signature, counts_down: false, cost }, None)[0];
        self.holding(&[result], |this| {
            this.interleave_statements();
            this.with_member(result, &mut |this, member| {
                if this[member].ty == this.types.large_result {
                    this.with_member(member, &mut Self::observe);
                } else {
                    this.observe(member);
                }
            });
        });
        self.maybe_destroy(result, 90);
    }
}

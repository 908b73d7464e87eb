//! Updates of a value that a location still holds: between accessors, by a callee that may fail, or before a search.

use super::Generator;
use super::control::Fork;
use super::projections::Place;
use super::scope::Val;
use super::types::{Kind, Param, Signature, Ty};

/// The depth of nested functions from which an idiom calls no new one.
const MAX_DEPTH: usize = 3;

impl Generator<'_> {
    pub fn update_before_overwrite(&mut self) {
        if self.depth >= MAX_DEPTH {
            return;
        }
        let idiom = self.choices.choose_index(7);
        if idiom < 2 {
            return self.update_element();
        }
        let place = self.choose_array_place();
        self.holding(place.object.as_slice(), |this| {
            let old = this.read_place(&place);
            if idiom < 4 {
                return this.update_fallibly(old, &mut |this, new| this.write_place(&place, new));
            }
            let new = this.update_array(old);
            if this.choices.choose_with_percent(25) {
                let flag = this.condition();
                this.unreserve(new);
                this.run_if(flag, &[new], &mut |this| {
                    let given = this.give(new);
                    this.write_place(&place, given);
                });
            } else {
                this.write_place(&place, new);
            }
        });
    }

    /// Returns a field or a global that holds an array, or less often data.
    fn choose_array_place(&mut self) -> Place {
        for _ in 0..self.choices.choose_index(4) {
            let object = self.subject_or_new(|kind| matches!(kind, Kind::Class { .. }));
            let place = match object {
                Some(object) if self.choices.choose_with_percent(80) => self.field_of(object),
                _ => self.any_global(true),
            };
            if let Some(place) = place
                && matches!(self.types.kind(place.ty), Kind::Array(_) | Kind::Data(_))
            {
                return place;
            }
        }
        let text = self.fixture("buffer", |_, name| {
            let initializer = format!("fn {name}.build() -> [i8] {{\n  %text = fill 2, #(i8: 65)\n  ret %text\n}}");
            format!("\nglobal {name}: [i8] = {name}.build\n\n{initializer}\n")
        });
        Place { object: None, text, ty: Ty::STRING }
    }

    /// Runs `job` only if `flag` is true. It may use `needed`.
    fn run_if(&mut self, flag: Val, needed: &[Val], job: &mut dyn FnMut(&mut Self)) {
        self.holding(needed, |this| {
            this.branch(&Fork::If(flag), &[], 1, &mut |this, arm| {
                if arm == 0 {
                    job(this);
                }
                Vec::new()
            })
        });
    }

    /// Writes a function with `body`, and calls it with `args`, which are reserved if their parameters are owned.
    fn call_new_function(
        &mut self,
        purpose: &str,
        signature: &Signature,
        args: &[Val],
        body: impl FnOnce(&mut Self, &[Val]),
    ) -> Vec<Val> {
        let name = self.new_name(purpose);
        self.budget = self.budget.saturating_sub(1);
        let noinline = std::mem::replace(&mut self.swarm.noinline, 85);
        let cost = self.function(&name, signature, body);
        self.swarm.noinline = noinline;
        self.func.cost += cost * self.func.repeats;
        self.emit(&signature.results, &format!("call {name}(*)"), args)
    }

    fn list_object_params(&self, place: &Place) -> Vec<Param> {
        Vec::from_iter(place.object.map(|object| Param { ty: self[object].ty, borrowed: true }))
    }

    /// Reads `place`, directly or through nested getters.
    fn read_place(&mut self, place: &Place) -> Val {
        if self.depth >= MAX_DEPTH || self.choices.choose_with_percent(50) {
            return self.load(place);
        }
        let signature = Signature { params: self.list_object_params(place), results: vec![place.ty] };
        self.call_new_function("read", &signature, place.object.as_slice(), |this, params| {
            this.interleave_statements();
            let value = this.read_place(&Place { object: params.first().copied(), ..place.clone() });
            let value = this.give(value);
            this.interleave_statements();
            this.finish(vec![value]);
        })[0]
    }

    /// Writes the reserved `value` to `place`, directly or through nested setters.
    fn write_place(&mut self, place: &Place, value: Val) {
        if self.depth >= MAX_DEPTH || self.choices.choose_with_percent(35) {
            return self.store(place, value);
        }
        let params = [Param::owned(place.ty)].into_iter().chain(self.list_object_params(place)).collect();
        let args: Vec<Val> = [value].into_iter().chain(place.object).collect();
        self.call_new_function("write", &Signature { params, results: Vec::new() }, &args, |this, params| {
            let place = Place { object: params.get(1).copied(), ..place.clone() };
            let value = this.reserve(params[0]);
            this.interleave_statements();
            this.maybe_read_other_object(&place);
            if this.choices.choose_with_percent(15) {
                let flag = this.condition();
                this.require(&Fork::If(flag), |this| this.finish(Vec::new()));
            }
            this.write_place(&place, value);
            this.finish(Vec::new());
        });
    }

    /// May observe the field of `place` in an object that may be the same one.
    fn maybe_read_other_object(&mut self, place: &Place) {
        if let Some(object) = place.object
            && self.choices.choose_with_percent(15)
        {
            let other = self.usable(self[object].ty);
            let value = self.load(&Place { object: Some(other), ..place.clone() });
            self.observe(value);
        }
    }

    /// Returns a reserved update of `old`, after which other statements may have run.
    fn update_array(&mut self, old: Val) -> Val {
        let ty = self[old].ty;
        let new = match *self.types.kind(ty) {
            Kind::Array(element) if self.choices.choose_with_percent(60) => {
                let added = self.holding(&[old], |this| this.owned(element));
                let given = self.give(old);
                self.define(ty, "push *", &[given, added])
            }
            _ => self.updated(old, 1),
        };
        let new = self.give(new);
        self.afterthought(old);
        self.interleave_statements();
        if self.choices.choose_with_percent(15) {
            self.repeat();
        }
        new
    }

    /// Passes `old` to a function that either fails or updates it. `on_success` consumes the reserved result.
    fn update_fallibly(&mut self, old: Val, on_success: &mut dyn FnMut(&mut Self, Val)) {
        let needed = Vec::from_iter(self.choices.choose_with_percent(30).then_some(old));
        self.holding(&needed, |this| {
            let (succeeded, new) = this.call_fallible_update(old);
            this.holding(&[new], |this| {
                this.branch(&Fork::If(succeeded), &[], 2, &mut |this, arm| {
                    if arm == 0 {
                        let given = this.give(new);
                        on_success(this, given);
                    } else if let Some(&old) = needed.first() {
                        this.observe(old);
                    }
                    Vec::new()
                })
            });
        });
    }

    /// Returns whether a new function succeeds in updating `old`, and its result.
    fn call_fallible_update(&mut self, old: Val) -> (Val, Val) {
        let (ty, flag) = (self[old].ty, self.holding(&[old], Self::condition));
        let signature =
            Signature { params: vec![Param::owned(ty), Param::owned(Ty::BOOL)], results: vec![Ty::BOOL, ty] };
        let given = self.give(old);
        let results = self.call_new_function("try", &signature, &[given, flag], |this, params| {
            this.holding(&params[..1], Self::interleave_statements);
            this.require(&Fork::If(params[1]), |this| {
                let failed = this.literal(Ty::BOOL, false);
                this.finish(vec![failed]);
            });
            let results = if this.depth < MAX_DEPTH && this.choices.choose_with_percent(25) {
                let (succeeded, new) = this.call_fallible_update(params[0]);
                vec![succeeded, this.give(new)]
            } else {
                vec![this.literal(Ty::BOOL, true), this.update_array(params[0])]
            };
            this.finish(results);
        });
        (results[0], results[1])
    }

    /// Reads an element of an array, updates it, and writes it at an index that may be another.
    fn update_element(&mut self) {
        let has_counted_elements =
            |ty: &Ty| matches!(*self.types.kind(*ty), Kind::Array(element) if !element.is_scalar());
        let array_types: Vec<Ty> = self.types.counted.iter().copied().filter(has_counted_elements).collect();
        let Some(ty) = self.choices.pick(&array_types) else { return };
        let Kind::Array(element) = *self.types.kind(ty) else { return };
        let mut array = self.owned(ty);
        for _ in 0..2 {
            let added = self.owned(element);
            array = self.define(ty, "push *", &[array, added]);
            array = self.reserve(array);
        }
        self.unreserve(array);
        let index = self.holding(&[array], Self::compute_small_index);
        let old = self.define_borrowed(element, "get *", &[array, index]);
        let result = if self.choices.choose_with_percent(35) {
            let (succeeded, new) = self.holding(&[array], |this| this.call_fallible_update(old));
            let is_array_dropped = self.choices.choose_with_percent(40);
            self.branch(&Fork::If(succeeded), &[ty], 2, &mut |this, arm| {
                let result = match arm {
                    0 => {
                        let given = this.give(new);
                        this.write_element(array, index, given)
                    }
                    _ if is_array_dropped => this.fresh(ty),
                    _ => array,
                };
                vec![this.give(result)]
            })[0]
        } else {
            let (new, index) = self.holding(&[array], |this| {
                let new = this.update_array(old);
                (new, if this.choices.choose_with_percent(50) { index } else { this.compute_small_index() })
            });
            self.write_element(array, index, new)
        };
        self.observe(result);
    }

    /// Returns 0 or 1.
    fn compute_small_index(&mut self) -> Val {
        let number = self.varying();
        self.define(Ty::I64, "and #, 1", &[number])
    }

    /// Returns `array` with the reserved `value` at `index`, written directly or through nested setters.
    fn write_element(&mut self, array: Val, index: Val, value: Val) -> Val {
        let ty = self[array].ty;
        let args = [self.give(array), index, value];
        if self.depth >= MAX_DEPTH || self.choices.choose_with_percent(50) {
            return self.define(ty, "set *", &args);
        }
        let signature = Signature { params: args.map(|arg| Param::owned(self[arg].ty)).to_vec(), results: vec![ty] };
        self.call_new_function("insert", &signature, &args, |this, params| {
            let value = this.reserve(params[2]);
            let index = this.holding(&params[..1], |this| {
                this.interleave_statements();
                if this.choices.choose_with_percent(50) { params[1] } else { this.compute_small_index() }
            });
            let result = this.write_element(params[0], index, value);
            let result = this.give(result);
            this.finish(vec![result]);
        })[0]
    }
}

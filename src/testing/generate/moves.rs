//! The idioms in which a value can be moved instead of retained, and exclusive accesses.

use super::Generator;
use super::control::Fork;
use super::scope::Val;
use super::types::{Kind, Ty};

impl Generator<'_> {
    pub fn write_move_idiom(&mut self) {
        match self.choices.choose_index(9) {
            0 | 1 => self.unlink_place(),
            2 => self.access_place(),
            3 => self.read_dying_object(),
            4 => self.finish_builder(),
            _ => {
                let Some(array) = self.subject_or_new(|kind| matches!(kind, Kind::Array(_))) else { return };
                let &Kind::Array(element_type) = self.types.kind(self[array].ty) else { return };
                let length = self.define(Ty::I64, "len #", &[array]);
                let fork = Fork::If(self.define(Ty::BOOL, "gt #, 0", &[length]));
                let result = self.branch(&fork, &[self[array].ty], 2, &mut |this, arm| {
                    let result = if arm == 0 { this.rearrange_array(array, element_type, length) } else { array };
                    vec![this.give(result)]
                })[0];
                self.observe(result);
            }
        }
    }

    /// Loads a place, overwrites it with a value that was there before, and uses the old value.
    fn unlink_place(&mut self) {
        let Some(place) = self.any_place(true) else { return };
        self.holding(place.object.as_slice(), |this| {
            let new = this.owned(place.ty);
            let old = this.load(&place);
            this.holding(&[old], Self::interleave_statements);
            this.store(&place, new);
            this.keep_busy(old);
        });
    }

    /// Updates a place under an exclusive access. An interleaved statement may conflict with it.
    fn access_place(&mut self) {
        let Some(place) = self.any_place(true) else { return };
        self.holding(place.object.as_slice(), |this| {
            let old = this.define(place.ty, &format!("begin_access {}", place.text), place.object.as_slice());
            if this.choices.choose_with_percent(20) {
                this.holding(&[old], Self::interleave_statements);
            }
            let new = this.updated(old, 0);
            let operands: Vec<Val> = place.object.into_iter().chain([this.give(new)]).collect();
            this.emit(&[], &format!("end_access {}, #", place.text), &operands);
        });
    }

    /// Loads fields from an object that is released next, and moves them on.
    fn read_dying_object(&mut self) {
        let Some(class) = self.choices.pick(&self.types.classes()) else { return };
        let object = if self.choices.choose_with_percent(50) { self.fresh(class) } else { self.usable(class) };
        let mut values = Vec::new();
        for _ in 0..self.choices.choose_integer(1, 2) {
            if let Some(place) = self.field_of(object) {
                values.push(self.load(&place));
            }
        }
        self.maybe_destroy(object, 100);
        for value in values {
            if self.func.scope.visible.contains(&value) {
                let new = self.updated(value, 0);
                self.observe(new);
            }
        }
    }

    /// Passes a string through an object that dies as it is read, and that has a second reference at times.
    fn finish_builder(&mut self) {
        let function = self.fixture("finish", |_, name| {
            let class = format!("\"{}.Builder\"", &name[1..]);
            format!(
                "\nclass {class} {{ text: [i8] }}\n\
                 noinline auto fn {name}.create(%text: [i8]) -> {class} {{\n  %builder = new {class}(%text)\n  \
                 ret %builder\n}}\n\
                 auto fn {name}(%text: [i8], %is_shared: bool) -> [i8] {{\n  %builder = call {name}.create(%text)\n  \
                 %other = copy %builder\n  if %is_shared, ^read, ^separate\n\
                 ^separate:\n  %other = call {name}.create(%text)\n  br ^read\n\
                 ^read:\n  %first = load %builder, text\n  %first = push %first, 33\n  \
                 %second = load %other, text\n  %first = append %first, %second\n  \
                 %first = slice %first, 0, 1\n  ret %first\n}}\n"
            )
        });
        let (text, is_shared) = (self.owned(Ty::STRING), self.condition());
        let result = self.define(Ty::STRING, &format!("call {function}(*)"), &[text, is_shared]);
        self.observe(result);
    }

    /// Returns a visible array that is made from the non-empty `array`, which has `length` elements.
    fn rearrange_array(&mut self, array: Val, element_type: Ty, length: Val) -> Val {
        let ty = self[array].ty;
        let (zero, one) = (self.literal(Ty::I64, 0), self.literal(Ty::I64, 1));
        let last_index = self.define(Ty::I64, "sub #, 1", &[length]);
        let number = self.varying();
        let any_index = self.define(Ty::I64, "urem *", &[number, length]);
        let (result, removed) = match self.choices.choose_index(10) {
            0 => {
                let given = self.give(array);
                (self.emit(&[ty, element_type], "pop_front #", &[given])[0], None)
            }
            1 => {
                let given = self.give(array);
                (self.define(ty, "swap_elements *", &[given, any_index, last_index]), None)
            }
            2 => {
                let (left, right) =
                    (self.copy_element(array, element_type, any_index), self.copy_element(array, element_type, zero));
                let (right, given) = (self.reserve(right), self.give(array));
                let half = self.define(ty, "set *", &[given, any_index, right]);
                let (left, half) = (self.reserve(left), self.reserve(half));
                (self.define(ty, "set *", &[half, zero, left]), None)
            }
            3 | 4 => {
                let (index, from, to) =
                    self.choices.choose_one_of([(zero, one, length), (last_index, zero, last_index)]);
                let (removed, given) = (self.copy_element(array, element_type, index), self.give(array));
                (self.define(ty, "slice *", &[given, from, to]), Some(removed))
            }
            5 => {
                let removed = self.copy_element(array, element_type, any_index);
                let added = self.holding(&[array, removed], |this| {
                    this.interleave_statements();
                    this.owned(element_type)
                });
                let given = self.give(array);
                (self.define(ty, "set *", &[given, any_index, added]), Some(removed))
            }
            6 => (self.access_element(array, element_type, any_index), None),
            kind => {
                let function = self.write_copy_loop(ty, element_type, kind == 7);
                let given = self.give(array);
                (self.define(ty, &format!("call {function}(#)"), &[given]), None)
            }
        };
        if let Some(removed) = removed {
            self.holding(&[result], |this| this.keep_busy(removed));
        }
        result
    }

    fn copy_element(&mut self, array: Val, element_type: Ty, index: Val) -> Val {
        let element = self.define_borrowed(element_type, "get *", &[array, index]);
        if element_type.is_scalar() { element } else { self.copy(element) }
    }

    /// Updates the element of `array` at `index` under an exclusive access, and returns the array.
    fn access_element(&mut self, array: Val, element_type: Ty, index: Val) -> Val {
        let ty = self[array].ty;
        let given = self.give(array);
        // The scope does not track a scalar, so no statement uses or releases the gap.
        let results = self.emit(&[Ty::I64, element_type], "begin_element *", &[given, index]);
        self.func.scope.visible.retain(|&value| value != results[0]);
        self.observe(results[1]);
        let element = self.give(results[1]);
        self.define(ty, &format!("end_element {} *", self.types.name(ty)), &[results[0], element])
    }

    /// Returns a function that copies an array of type `ty` in a loop: into a `fill` if `is_filled`, else by `push`.
    fn write_copy_loop(&mut self, ty: Ty, element_type: Ty, is_filled: bool) -> String {
        let word = format!("{}{}", if is_filled { "refill" } else { "repush" }, super::types::Types::tag(ty));
        self.fixture(&word, |this, name| {
            let (array_name, element_name) = (this.types.name(ty), this.types.name(element_type));
            let (create, add) = if is_filled {
                ("%first = get %old, 0\n  %new = fill %length, %first".to_owned(), "set %new, %i, %element")
            } else {
                (format!("%new = array {element_name}()"), "push %new, %element")
            };
            // The `reserve` makes the parameter owned.
            format!(
                "\nauto fn {name}(%old: {array_name}) -> {array_name} {{\n  %old = reserve %old, 0\n  \
                 %length = len %old\n  {create}\n  %i = copy 0\n  br ^loop\n^loop:\n  %more = lt %i, %length\n  \
                 if %more, ^body, ^done\n^body:\n  %element = get %old, %i\n  %new = {add}\n  %i = add %i, 1\n  \
                 br ^loop\n^done:\n  ret %new\n}}\n"
            )
        })
    }
}

//! Closes cycles of strong references, and collects them.

use super::projections::Place;
use super::scope::Val;
use super::types::{Kind, Ty, Types};
use super::{ChoiceSource, Generator};

/// About how many instructions one iteration of the function from `define_garbage_loop` runs.
const GARBAGE_ITERATION_COST: usize = 12;

impl Generator<'_> {
    /// Links one to three objects in a ring, and usually leaves it unreachable.
    pub fn close_cycle(&mut self) {
        let Some((class, link_type, field)) = self.choices.pick(&self.types.links) else { return };
        let mut ring = Vec::new();
        for _ in 0..self.choices.choose_one_of([1, 1, 2, 2, 3]) {
            ring.push(self.holding(&ring.clone(), |this| {
                if this.choices.choose_with_percent(30) { this.usable(class) } else { this.fresh(class) }
            }));
        }
        self.holding(&ring, |this| {
            for (index, &object) in ring.iter().enumerate() {
                let link = this.create_link(link_type, ring[(index + 1) % ring.len()]);
                let place =
                    Place { object: Some(object), text: format!("#, {}", Types::field_name(field)), ty: link_type };
                this.store(&place, link);
                this.interleave_statements();
            }
        });
        for object in ring {
            self.maybe_destroy(object, 80);
            if self.choices.choose_with_percent(40) {
                self.collect_cycles();
            }
        }
    }

    /// Returns a reserved value of `link_type` that refers to `target`, or that may if it is a closure.
    fn create_link(&mut self, link_type: Ty, target: Val) -> Val {
        if matches!(self.types.kind(link_type), Kind::Closure(_)) {
            return self.owned(link_type);
        }
        let reference = self.give(target);
        let link = match self.types.kind(link_type) {
            Kind::Array(element) => {
                self.define(link_type, &format!("array {}(#)", self.types.name(*element)), &[reference])
            }
            Kind::Any => self.define(link_type, "erase #", &[reference]),
            _ => self.assemble(link_type, 1, vec![reference]),
        };
        self.give(link)
    }

    pub fn collect_cycles(&mut self) {
        if !self.swarm.collects {
            return;
        }
        if self.swarm.deinits && self.func.repeats <= 4 && self.choices.choose_with_percent(15) {
            let function = self.define_garbage_loop();
            let iteration_count = self.choices.choose_integer(30, 70);
            self.func.cost += GARBAGE_ITERATION_COST * iteration_count * self.func.repeats;
            self.line(format!("call {function}({iteration_count})"));
        } else {
            self.line("collect");
        }
    }

    /// Returns a function that makes a number of garbage cycles with deinits, and runs `collect_if_grown` after each.
    fn define_garbage_loop(&mut self) -> String {
        self.fixture("garbage", |_, name| {
            let class = format!("\"{}\"", &name[1..]);
            format!(
                "\nclass {class} deinit {name}.deinit {{ next: [{class}], index: i64 }}\n\
                 fn {name}.deinit(%object: &{class}) {{\n  %index = load %object, index\n  \
                 switch %index {{ 1: ^print, _: ^done }}\n^print:\n  print \"{name}\"\n  br ^done\n^done:\n  ret\n}}\n\
                 auto fn {name}(%count: i64) {{\n  br ^loop\n^loop:\n  %next = array {class}()\n  \
                 %object = new {class}(%next, %count)\n  %next = push %next, %object\n  store %object, next, %next\n  \
                 collect_if_grown\n  %count = sub %count, 1\n  %more = gt %count, 0\n  if %more, ^loop, ^done\n\
                 ^done:\n  ret\n}}\n"
            )
        })
    }
}

impl Types {
    /// Gives `class` a field through which it can refer to itself: an array, data, an `any` or a closure.
    pub fn add_link_field(&mut self, class: Ty, choices: &mut ChoiceSource) {
        let name = format!("{}_link", self.name(class));
        let link_type = match choices.choose_index(6) {
            0 | 1 => self.add_array(class),
            2 => self.add(name, Kind::Data(vec![Vec::new(), vec![class]])),
            3 => {
                let list = self.add(name, Kind::Data(vec![Vec::new()]));
                self.add_variant(list, vec![class, list]);
                self.add_variant(list, vec![Ty::I64]);
                list
            }
            4 => self.add("any".to_owned(), Kind::Any),
            _ => self.add_closure(choices),
        };
        let field = self.add_field(class, link_type);
        self.links.push((class, link_type, field));
    }
}

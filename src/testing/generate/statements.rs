//! Chooses what a function does next.

use super::control::Fork;
use super::projections::Place;
use super::scope::Val;
use super::types::{Kind, Ty, Types};
use super::{ChoiceSource, Generator};

/// How deeply statements nest in one function.
const MAX_NESTING: usize = 3;

type Statement = fn(&mut Generator<'_>);

/// Each kind of statement, and its usual weight. Those after [`SIMPLE`] hold other statements.
const STATEMENTS: &[(usize, Statement)] = &[
    (5, |this| this.observe_something()),
    (5, |this| this.create()),
    (5, |this| _ = this.subject().map(|value| this.copy(value))),
    (8, |this| _ = this.subject().map(|value| this.maybe_destroy(value, 100))),
    (1, |this| this.keep_or_share()),
    (6, |this| this.compute()),
    (5, |this| this.collect_cycles()),
    (8, |this| this.overwrite()),
    (8, |this| this.ask()),
    (2, |this| this.assert()),
    (20, |this| this.call_something()),
    (6, |this| this.call_closure()),
    (2, |this| this.use_raw_pointers()),
    (4, |this| this.call_host()),
    (16, |this| this.update()),
    (8, |this| this.use_place()),
    (8, |this| _ = this.subject().map(|value| this.with_member(value, &mut Generator::keep_busy))),
    (3, |this| this.run_chain()),
    (2, |this| this.run_walk()),
    (1, |this| this.run_tree_versions()),
    (3, |this| this.hold_loans()),
    (10, |this| this.write_move_idiom()),
    (6, |this| this.call_higher_order()),
    (10, |this| this.update_before_overwrite()),
    (6, |this| this.choose()),
    (4, |this| this.match_data()),
    (5, |this| this.loop_around()),
    (3, |this| this.walk_links()),
    (4, |this| this.use_private_object()),
    (8, |this| this.use_short_lived_value()),
    (14, |this| this.close_cycle()),
    (14, |this| this.compare_identities()),
];
const SIMPLE: usize = 14;

/// One program's weights. Leaving kinds out makes the others meet more often, and lets more proofs go through.
pub fn choose_weights(choices: &mut ChoiceSource) -> Vec<usize> {
    let mut weights: Vec<usize> =
        STATEMENTS.iter().map(|(usual, _)| usual * choices.choose_one_of([1, 1, 1, 3, 0])).collect();
    weights[..2].iter_mut().for_each(|weight| *weight = 4.max(*weight));
    weights
}

impl Generator<'_> {
    pub fn statement(&mut self) {
        let Some(budget) = self.func.budget.checked_sub(1) else { return };
        self.func.budget = budget;
        let kinds = if self.func.nesting < MAX_NESTING { STATEMENTS.len() } else { SIMPLE };
        self.func.nesting += 1;
        STATEMENTS[self.choices.weighted(&self.swarm.weights[..kinds])].1(self);
        self.func.nesting -= 1;
    }

    pub fn block(&mut self) {
        // An inner block gets a statement even when the budget is spent, or late loops would all be empty.
        self.func.budget = self.func.budget.max(usize::from(self.func.nesting < MAX_NESTING));
        for _ in 0..self.choices.choose_integer(1, 3) {
            self.statement();
        }
    }

    /// May write a statement in the middle of an idiom.
    pub fn interleave_statements(&mut self) {
        if self.choices.choose_with_percent(self.swarm.interleaving) {
            self.func.budget += usize::from(self.func.nesting < MAX_NESTING);
            self.statement();
        }
    }

    /// A counted value to work on.
    pub fn subject(&mut self) -> Option<Val> {
        self.subject_where(|kind| !matches!(kind, Kind::Scalar))
    }

    pub fn subject_where(&mut self, predicate: impl Fn(&Kind) -> bool) -> Option<Val> {
        let candidates = self.visible(|value| predicate(self.types.kind(self[value].ty)));
        self.choices.recent(&candidates)
    }

    /// Like [`subject_where`](Self::subject_where), but makes a value if there is none.
    pub fn subject_or_new(&mut self, predicate: impl Fn(&Kind) -> bool) -> Option<Val> {
        self.subject_where(&predicate).or_else(|| {
            let types: Vec<Ty> =
                self.types.counted.iter().copied().filter(|&ty| predicate(self.types.kind(ty))).collect();
            self.choices.pick(&types).map(|ty| self.fresh(ty))
        })
    }

    /// Makes the output depend on a value.
    pub fn observe(&mut self, value: Val) {
        let ty = self[value].ty;
        let is_printable = ty.is_scalar() || ty == Ty::STRING;
        let number = match self.types.kind(ty) {
            _ if ty == Ty::PTR => self.define(Ty::BOOL, "eq #, null", &[value]),
            _ if is_printable && self.func.scope.sum.is_none() => value,
            Kind::Scalar => value,
            Kind::Array(_) if self.choices.choose_with_percent(40) => self.define(Ty::I64, "len #", &[value]),
            _ => self.digest(value),
        };
        let Some(sum) = self.func.scope.sum else {
            let label = self.func.text.len();
            self.emit(&[], &format!("print \"at{label}\", #"), &[number]);
            return;
        };
        let number = if self[number].ty == Ty::I64 { number } else { self.define(Ty::I64, "convert i64 #", &[number]) };
        self.func.scope.sum = Some(self.define(Ty::I64, "sub *", &[number, sum]));
    }

    fn observe_something(&mut self) {
        match self.subject().filter(|_| self.choices.choose_with_percent(85)) {
            Some(value) if self.choices.choose_with_percent(35) => self.with_member(value, &mut Self::observe),
            Some(value) => self.observe(value),
            None => self.line(format!("print \"at{}\"", self.func.text.len())),
        }
    }

    pub fn create(&mut self) {
        let ty = self.types.any_counted(&mut self.choices);
        self.fresh(ty);
    }

    fn keep_or_share(&mut self) {
        let word = self.choices.choose_one_of(["keep #", "keep #", "share #"]);
        self.subject().map(|value| self.emit(&[], word, &[value]));
    }

    fn compute(&mut self) {
        for _ in 0..self.choices.choose_integer(1, 4) {
            let ty = if self.choices.choose_with_percent(30) { Ty::BOOL } else { Types::any_scalar(&mut self.choices) };
            let result = self.arithmetic(ty);
            self.observe(result);
        }
    }

    /// A path to a trap that is hardly ever taken.
    fn assert(&mut self) {
        let number = self.varying();
        let holds = self.define(Ty::BOOL, "ne #, 12345", &[number]);
        self.require(&Fork::If(holds), Self::trap);
    }

    /// Uses a value after other statements, which may take away what it was read from.
    pub fn keep_busy(&mut self, value: Val) {
        self.holding(&[value], |this| (0..this.choices.choose_index(3)).for_each(|_| this.statement()));
        if self.choices.choose_with_percent(70) {
            self.observe(value);
        }
        self.maybe_destroy(value, 50);
    }

    pub fn any_place(&mut self, for_writing: bool) -> Option<Place> {
        let private = self.func.scope.private.filter(|_| self.choices.choose_with_percent(80));
        let object = private.or_else(|| self.subject_where(|kind| matches!(kind, Kind::Class { .. })));
        match object.filter(|_| self.choices.choose_with_percent(70)) {
            Some(object) => self.field_of(object),
            None => self.any_global(for_writing),
        }
    }

    fn overwrite(&mut self) {
        let Some(place) = self.any_place(true) else { return };
        self.holding(place.object.as_slice(), |this| {
            let value = this.owned(place.ty);
            this.store(&place, value);
        });
    }

    fn use_place(&mut self) {
        let Some(place) = self.any_place(false) else { return };
        let value = self.load(&place);
        place.object.inspect(|&object| self.maybe_destroy(object, 10));
        self.keep_busy(value);
    }

    pub fn update(&mut self) {
        if let Some(place) = self.any_place(true).filter(|_| self.choices.choose_with_percent(45)) {
            return self.update_place(&place, 2);
        }
        let array = self
            .choices
            .choose_with_percent(25)
            .then(|| self.subject_or_new(|kind| matches!(kind, Kind::Array(_))))
            .flatten();
        let Some(old) = array.or_else(|| self.subject()) else { return };
        if self.updated(old, 3) != old {
            self.afterthought(old);
        }
    }

    /// Writes an instruction that observes the lifetime or the identity of an object.
    fn ask(&mut self) {
        let weak =
            self.subject_or_new(|kind| matches!(kind, Kind::Weak(_))).filter(|_| self.choices.choose_with_percent(70));
        if let Some(weak) = weak
            && let &Kind::Weak(class) = self.types.kind(self[weak].ty)
        {
            let object = self.declare(class);
            self.branch(&Fork::Upgrade(weak, object), &[], 1, &mut |this, arm| {
                let seen = if arm == 0 { object } else { this.literal(Ty::I64, -1) };
                this.holding(&[seen], Self::interleave_statements);
                this.observe(seen);
                Vec::new()
            });
        } else if let Some(object) = self.subject_or_new(|kind| matches!(kind, Kind::Class { .. } | Kind::Foreign)) {
            let ty = self[object].ty;
            let flag = if self.swarm.uniqueness && ty != Ty::PROBE && self.choices.choose_with_percent(80) {
                let given = if self.is_movable(object) { self.reserve(object) } else { self.give(object) };
                self.emit(&[Ty::BOOL, ty], "is_unique #", &[given])[0]
            } else {
                let other = self.holding(&[object], |this| this.usable(ty));
                let test = self.choices.choose_one_of(["eq *", "ne *"]);
                self.define(Ty::BOOL, test, &[object, other])
            };
            self.observe(flag);
        }
    }

    /// An `if` or a `switch`, which may choose between values.
    fn choose(&mut self) {
        let fork = if self.choices.choose_with_percent(20) {
            let number = self.varying();
            let cases =
                ["0", "3", "1"][..self.choices.choose_index(4)].iter().chain(&["_"]).map(|&case| case.to_owned());
            Fork::Cases("switch", self.define(Ty::I64, "and #, 3", &[number]), cases.collect())
        } else {
            Fork::If(self.condition())
        };
        let (results, idle) = (self.types.some(&mut self.choices, 0, 1), self.choices.choose_integer(1, 2));
        let chosen = self.branch(&fork, &results, idle, &mut |this, _| {
            if results.is_empty() || this.choices.choose_with_percent(40) {
                this.block();
            }
            results.iter().map(|&ty| this.owned(ty)).collect()
        });
        // Branching at once on what was just chosen is what jump threading looks for.
        if let Some(&value) = chosen.first().filter(|_| self.choices.choose_with_percent(50)) {
            self.with_member(value, &mut Self::observe);
        }
    }

    pub fn match_all(&self, data: Val) -> Fork {
        let variants = 0..self.types.variants(self[data].ty).len();
        Fork::Cases("match", data, variants.map(|variant| format!("V{variant}")).collect())
    }

    /// Unpacks data and usually builds other data from its fields.
    fn match_data(&mut self) {
        let is_data = |kind: &Kind| matches!(kind, Kind::Data(variants) if variants.len() < 5);
        let Some(data) = self.subject_or_new(is_data) else { return };
        let result =
            self.subject_where(is_data).filter(|_| self.choices.choose_with_percent(75)).map(|model| self[model].ty);
        self.branch(&self.match_all(data), result.as_slice(), usize::MAX, &mut |this, variant| {
            let fields = this.destructure(data, variant);
            this.interleave_statements();
            let Some(ty) = result else {
                let left = this.visible(|value| fields.contains(&value));
                this.choices.pick(&left).inspect(|&field| this.observe(field));
                return Vec::new();
            };
            let built = this.assemble(ty, variant, Vec::new());
            vec![this.reserve(built)]
        });
    }

    /// Makes data, as a rule of this variant, from these reserved values and from visible ones.
    pub fn assemble(&mut self, ty: Ty, variant: usize, mut field_values: Vec<Val>) -> Val {
        let count = self.types.variants(ty).len();
        let variant = if variant >= count || self.choices.choose_with_percent(20) {
            self.choices.choose_index(count)
        } else {
            variant
        };
        let types = self.types.variants(ty)[variant].clone();
        let field = |ty: Ty| match field_values.iter().position(|&field_value| self[field_value].ty == ty) {
            Some(at) => field_values.remove(at),
            None => self.owned(ty),
        };
        let fields: Vec<Val> = types.into_iter().map(field).collect();
        field_values.into_iter().for_each(|field_value| self.unreserve(field_value));
        self.make(ty, variant, &fields)
    }

    fn use_private_object(&mut self) {
        let Some(class) = self.choices.pick(&self.types.classes()) else { return };
        let object = self.fresh(class);
        self.reserve(object);
        // An instruction consumes its reserved operands, so it is given another value of the same name.
        let view = self.literal(class, self[object].name.clone());
        self[view].roots.clear();
        let outer = self.func.scope.private.replace(view);
        self.func.budget += usize::from(self.func.nesting == 1) * 2;
        self.overwrite();
        if self.choices.choose_with_percent(50) {
            self.loop_around()
        } else {
            self.block()
        }
        self.use_place();
        self.func.scope.private = outer;
        self.destroy(object);
    }

    fn loop_around(&mut self) {
        if self.func.repeats <= 8 {
            self.repeat();
        }
    }

    fn walk_links(&mut self) {
        let Some(start) = self.subject().filter(|_| self.func.repeats <= 4) else { return };
        let ty = self[start].ty;
        for _ in 0..4 {
            let path = self.any_path(ty, 3);
            if let Some(last) = path.iter().position(|&(_, member_type)| member_type == ty) {
                return self.walk(start, &path[..=last]);
            }
        }
    }
}

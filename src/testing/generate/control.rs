//! Branches, loops and exits.
//!
//! Before a branch or a loop, each movable value is chosen to survive it, and is then held throughout, or to end its
//! lifetime in it. Every path to the block that follows therefore arrives with the same values, and its parameters.

use super::scope::{Scope, Val};
use super::types::{Param, Projection, Ty};
use super::{Generator, commas};

/// A block that paths meet at.
#[derive(Clone)]
pub struct Target {
    label: String,
    /// The leading parameters, whose arguments whoever jumps must supply.
    given: Vec<Val>,
    /// The other parameters, each with a value that can stand for it: in the old scope if it is borrowed.
    carried: Vec<(Val, Val)>,
    sum: Option<Val>,
    /// What is there besides the parameters.
    scope: Scope,
    /// Whether, in an `auto fn`, the parameters are names that each path assigns.
    is_assigned: bool,
    /// The arguments for `given` that a `continue` passes.
    next: Vec<Val>,
}

/// A terminator that chooses among arms.
pub enum Fork {
    If(Val),
    /// The cases of a `switch` or a `match`.
    Cases(&'static str, Val, Vec<String>),
    /// The weak reference, and the parameter that the first arm receives.
    Upgrade(Val, Val),
}

impl Fork {
    fn arms(&self) -> usize {
        if let Fork::Cases(_, _, cases) = self { cases.len() } else { 2 }
    }
}

type Arm<'a, 'g> = &'a mut dyn FnMut(&mut Generator<'g>, usize) -> Vec<Val>;

impl<'g> Generator<'g> {
    /// Writes a fork, and returns the header of each arm's block. An arm with an edge in `direct` has no block.
    fn write_fork(&mut self, fork: &Fork, direct: &[Option<String>]) -> Vec<String> {
        let edge = |arm: usize| direct.get(arm).cloned().flatten().unwrap_or_else(|| self.new_label("arm"));
        let mut edges: Vec<String> = (0..fork.arms()).map(edge).collect();
        match *fork {
            Fork::If(flag) => self.line(format!("if {}, {}", self[flag].name, commas(&edges))),
            Fork::Cases(word, subject, ref cases) => {
                let cases = commas(cases.iter().zip(&edges).map(|(case, edge)| format!("{case}: {edge}")));
                self.line(format!("{word} {} {{ {cases} }}", self[subject].name));
            }
            Fork::Upgrade(weak, object) => {
                self.line(format!("upgrade {}, {}", self[weak].name, commas(&edges)));
                edges[0] += &format!("({})", self.show_params(&[object]));
            }
        }
        edges
    }

    fn show_params(&self, params: &[Val]) -> String {
        commas(params.iter().map(|&param| {
            let ty = self[param].ty;
            let borrowed = !ty.is_scalar() && !self.is_owned(param) && !self.func.is_auto;
            format!("{}: {}", self[param].name, self.types.show_param(Param { ty, borrowed }))
        }))
    }

    /// Writes a fork whose arms never meet again: `arm` ends each.
    pub fn diverge(&mut self, fork: &Fork, arm: &mut dyn FnMut(&mut Self, usize)) {
        let scope = self.func.scope.clone();
        for (index, header) in self.write_fork(fork, &[]).into_iter().enumerate() {
            self.func.scope = scope.clone();
            self.start_block(&header);
            arm(self, index);
        }
    }

    /// Goes on in the first arm of a fork of two; `otherwise` ends the other.
    pub fn require(&mut self, fork: &Fork, otherwise: impl FnOnce(&mut Self)) {
        let scope = self.func.scope.clone();
        let headers = self.write_fork(fork, &[]);
        self.start_block(&headers[1]);
        otherwise(self);
        self.func.scope = scope;
        self.start_block(&headers[0]);
    }

    /// Chooses which lifetimes end before `target`, and which are carried to it, and holds the rest.
    fn plan(&mut self, given: &[Ty], end_percent: usize) -> (Target, Vec<Val>) {
        let mut ending = self.visible(|value| self.is_movable(value));
        ending.retain(|_| self.choices.choose_with_percent(end_percent));
        let mut scope = self.func.scope.clone();
        scope.visible = self.visible(|value| !self[value].roots.iter().any(|root| ending.contains(root)));
        let mut carried = Vec::new();
        for &value in &ending {
            if self.choices.choose_with_percent(75) {
                carried.push((self.declare(self[value].ty), value));
            }
        }
        let borrowable: Vec<Val> = scope.visible.iter().copied().filter(|&value| !self[value].ty.is_scalar()).collect();
        if let Some(first) = self.choices.recent(&borrowable).filter(|_| self.choices.choose_with_percent(15)) {
            let alike: Vec<Val> = borrowable.into_iter().filter(|&value| self[value].ty == self[first].ty).collect();
            let (second, param) = (self.choices.pick(&alike).unwrap_or(first), self.declare(self[first].ty));
            self[param].roots = [&self[first].roots[..], &self[second].roots].concat();
            carried.push((param, first));
        }
        self.func.scope.held.extend(&scope.visible);
        let target = Target {
            label: self.new_label("join"),
            given: given.iter().map(|&ty| self.declare(ty)).collect(),
            carried,
            sum: scope.sum.map(|_| self.declare(Ty::I64)),
            scope,
            is_assigned: false,
            next: Vec::new(),
        };
        (target, ending)
    }

    /// Another block with the same surviving values and parameters of the same kinds.
    fn create_sibling_target(&mut self, model: &Target, given: &[Ty], purpose: &str) -> Target {
        let mut sibling = Target { label: self.new_label(purpose), is_assigned: false, ..model.clone() };
        sibling.given = given.iter().map(|&ty| self.declare(ty)).collect();
        sibling.sum = sibling.sum.map(|_| self.declare(Ty::I64));
        for (param, _) in &mut sibling.carried {
            let old = std::mem::replace(param, self.declare(self[*param].ty));
            if !self.is_owned(old) {
                self[*param].roots = self[old].roots.clone();
            }
        }
        sibling
    }

    /// In an `auto fn`, may turn the parameters into variables that go on under the names of what they carry.
    fn maybe_assign(&mut self, target: &mut Target) {
        target.is_assigned = self.func.is_auto && self.choices.choose_with_percent(70);
        for &(param, value) in target.carried.iter().filter(|_| target.is_assigned) {
            if self.is_owned(param) && !self[value].aliased {
                self[param].name = self[value].name.clone();
            }
        }
    }

    /// Gathers the arguments for a jump and destroys what does not survive it.
    fn depart(&mut self, target: &Target, given: &[Val]) -> Vec<Val> {
        self.func.scope.held.clone_from(&target.scope.visible);
        self.func.scope.held.extend(given.iter().filter(|value| !self.func.scope.reserved.contains(value)));
        let mut args = given.to_vec();
        for &(param, stand_in) in &target.carried {
            let ty = self[param].ty;
            let fits = |value: Val| match self.is_owned(param) {
                true => self.is_movable(value),
                false => self[value].roots.iter().all(|root| self[param].roots.contains(root)),
            };
            let candidates = self.visible(|value| self[value].ty == ty && fits(value));
            args.push(match self.choices.recent(&candidates) {
                chosen if !self.is_owned(param) => chosen.unwrap_or(stand_in),
                Some(chosen) if !self.choices.choose_with_percent(12) => self.give(chosen),
                _ => self.owned(ty),
            });
        }
        args.extend(self.func.scope.sum.filter(|_| target.sum.is_some()));
        self.clean_up(&[&args[..], &target.scope.visible, &target.scope.reserved].concat());
        args
    }

    fn edge(&self, target: &Target, args: &[Val]) -> String {
        if args.is_empty() { target.label.clone() } else { format!("{}({})", target.label, self.names(args)) }
    }

    fn jump(&mut self, target: &Target, given: &[Val]) {
        let mut args = self.depart(target, given);
        if target.is_assigned {
            for (param, arg) in target.params().into_iter().zip(args.drain(..)) {
                if self[param].name != self[arg].name {
                    self.line(format!("{} = copy {}", self[param].name, self[arg].name));
                }
            }
        }
        self.line(format!("br {}", self.edge(target, &args)));
    }

    fn arrive(&mut self, target: &Target) {
        let params = target.params();
        if target.is_assigned || params.is_empty() {
            self.start_block(&target.label);
        } else {
            self.start_block(&format!("{}({})", target.label, self.show_params(&params)));
        }
        self.func.scope = Scope { sum: target.sum, ..target.scope.clone() };
        self.func.scope.visible.extend(target.carried.iter().map(|&(param, _)| param).chain(target.given.clone()));
    }

    /// Writes a fork whose arms meet again. Each gives a reserved value for each of `results`, which come back visible.
    /// The arms from `idle` on may be left out, if there are no results.
    pub fn branch(&mut self, fork: &Fork, results: &[Ty], idle: usize, arm: Arm<'_, 'g>) -> Vec<Val> {
        let (mut join, ending) = self.plan(results, if results.is_empty() { 35 } else { 60 });
        let mut stand_ins: Vec<Val> = join.carried.iter().map(|&(_, value)| value).collect();
        let needs_no_block = results.is_empty() && ending.iter().all(|value| stand_ins.contains(value));
        stand_ins.extend(self.func.scope.sum);
        let is_direct = |index: usize| index >= idle && needs_no_block && self.choices.choose_with_percent(80);
        let direct: Vec<bool> = (0..fork.arms()).map(is_direct).collect();
        let direct: Vec<_> = direct.into_iter().map(|direct| direct.then(|| self.edge(&join, &stand_ins))).collect();
        if direct.iter().all(Option::is_none) {
            self.maybe_assign(&mut join);
        }
        let scope = self.func.scope.clone();
        for (index, header) in self.write_fork(fork, &direct).into_iter().enumerate() {
            if direct[index].is_some() {
                continue;
            }
            self.func.scope = scope.clone();
            self.start_block(&header);
            if let (&Fork::Upgrade(_, object), 0) = (fork, index) {
                self.func.scope.visible.push(object);
            }
            let given = arm(self, index);
            if index > 0 && self.choices.choose_with_percent(10) { self.escape() } else { self.jump(&join, &given) }
        }
        self.arrive(&join);
        join.given
    }

    /// Ends a block by a `break`, a `continue`, a return or a trap.
    fn escape(&mut self) {
        if self.dares() {
            self.trap();
        } else if let Some(exit) =
            self.choices.recent(&self.func.exits).filter(|_| self.choices.choose_with_percent(80))
        {
            self.jump(&exit, &exit.next);
        } else {
            self.leave();
        }
    }

    pub fn trap(&mut self) {
        let exits = std::mem::take(&mut self.func.exits);
        let was_doomed = std::mem::replace(&mut self.func.is_doomed, true);
        self.func.scope.held.clear();
        if let Some(value) = self.subject().filter(|_| self.choices.choose_with_percent(40)) {
            self.maybe_destroy(value, 100);
        }
        self.interleave_statements();
        (self.func.exits, self.func.is_doomed) = (exits, was_doomed);
        if self.choices.choose_with_percent(60) {
            self.func.has_trap_block = true;
            self.line("br ^trap");
        } else {
            self.line("trap \"here\"");
        }
    }

    /// A loop of a few iterations, in one of three shapes.
    pub fn repeat(&mut self) {
        let iterations = self.choices.choose_integer(1, 4);
        let held = self.func.scope.held.clone();
        let (mut head, _) = self.plan(&[Ty::I64], 50);
        let exit = self.create_sibling_target(&head, &[], "exit");
        let zero = self.literal(Ty::I64, 0);
        self.func.repeats *= iterations;
        match self.choices.choose_index(5) {
            0..3 => {
                self.maybe_assign(&mut head);
                self.jump(&head, &[zero]);
                self.emit_iteration(&head, &head, &exit, iterations, &mut Self::block);
            }
            3 => {
                self.jump(&head, &[zero]);
                let (next, more) = self.start_iteration(&head, iterations - 1);
                self.block();
                let args = self.depart(&head, &[next]);
                let edges = commas([self.edge(&head, &args), self.edge(&exit, &args[1..])]);
                self.line(format!("if {}, {edges}", self[more].name));
            }
            _ => {
                // Either of two heads may be entered first, so neither dominates: the loop is irreducible.
                let (other, flag) = (self.create_sibling_target(&head, &[Ty::I64], "other"), self.condition());
                let args = self.depart(&head, &[zero]);
                let edges = commas([self.edge(&head, &args), self.edge(&other, &args)]);
                self.line(format!("if {}, {edges}", self[flag].name));
                self.emit_iteration(&head, &other, &exit, iterations, &mut Self::block);
                self.emit_iteration(&other, &head, &exit, iterations, &mut Self::block);
            }
        }
        self.func.repeats /= iterations;
        self.arrive(&exit);
        self.func.scope.held = held;
    }

    /// A loop with no exit, except that `stop` traps on the number of some iteration.
    pub fn repeat_for_ever(&mut self, stop: &str) {
        let (head, _) = self.plan(&[Ty::I64], 50);
        let zero = self.literal(Ty::I64, 0);
        self.jump(&head, &[zero]);
        let (next, _) = self.start_iteration(&head, 0);
        self.block();
        self.emit(&[], &format!("call {stop}(#)"), &head.given);
        self.jump(&head, &[next]);
    }

    /// Returns the next iteration's number, and whether this one is below `iterations`.
    fn start_iteration(&mut self, head: &Target, iterations: usize) -> (Val, Val) {
        self.arrive(head);
        self.func.has_loop = true;
        self.func.scope.held.extend(&head.scope.visible);
        let next = self.define(Ty::I64, "add #, 1", &head.given);
        (next, self.define(Ty::BOOL, &format!("lt #, {iterations}"), &head.given))
    }

    fn emit_iteration(
        &mut self,
        head: &Target,
        then: &Target,
        exit: &Target,
        iterations: usize,
        body: &mut dyn FnMut(&mut Self),
    ) {
        let (next, more) = self.start_iteration(head, iterations);
        self.require(&Fork::If(more), |this| this.jump(exit, &[]));
        self.func.exits.extend([exit.clone(), Target { next: vec![next], ..then.clone() }]);
        body(self);
        self.func.exits.truncate(self.func.exits.len() - 2);
        self.jump(then, &[next]);
    }

    /// A loop that follows a `path` from a value to another of its type, as along a list or a chain of objects.
    pub fn walk(&mut self, start: Val, path: &[(Projection, Ty)]) {
        const ITERATIONS: usize = 5;
        let (ty, held) = (self[start].ty, self.func.scope.held.clone());
        let is_borrowed = path.iter().all(|(step, _)| !matches!(step, Projection::Slot { .. }))
            && self.choices.choose_with_percent(40);
        let first = if is_borrowed { start } else { self.give(start) };
        self.func.scope.held.extend(is_borrowed.then_some(start));
        let (mut head, _) = self.plan(&[Ty::I64, ty], 30);
        head.scope.reserved.retain(|&value| value != first || is_borrowed);
        let (exit, cursor) = (self.create_sibling_target(&head, &[], "exit"), head.given[1]);
        if is_borrowed {
            self[cursor].roots = self[start].roots.clone();
        }
        self.maybe_assign(&mut head);
        let zero = self.literal(Ty::I64, 0);
        self.jump(&head, &[zero, first]);
        self.func.repeats *= ITERATIONS;
        let (next, more) = self.start_iteration(&head, ITERATIONS);
        self.require(&Fork::If(more), |this| this.jump(&exit, &[]));
        let link = self.follow(cursor, path, &mut |this| this.jump(&exit, &[]));
        let link = if is_borrowed { link } else { self.give(link) };
        self.func.scope.held.extend(is_borrowed.then_some(link));
        self.maybe_destroy(cursor, 30);
        self.func.exits.push(exit.clone());
        self.block();
        self.func.exits.pop();
        self.jump(&head, &[next, link]);
        self.func.repeats /= ITERATIONS;
        self.arrive(&exit);
        self.func.scope.held = held;
    }
}

impl Target {
    fn params(&self) -> Vec<Val> {
        self.given.iter().copied().chain(self.carried.iter().map(|&(param, _)| param)).chain(self.sum).collect()
    }
}

//! Closures: the functions that they run, and calls of them.

use super::Generator;
use super::types::{Kind, Param, Signature, Ty};

/// The functions that closures of one type may run.
#[derive(Default)]
pub struct ClosureFunctions {
    /// Each with the types that it captures. The first captures only scalars.
    targets: Vec<(String, Vec<Ty>)>,
    unfinished: usize,
    is_called: bool,
    cost: usize,
}

pub fn is_closure(kind: &Kind) -> bool {
    matches!(kind, Kind::Closure(_))
}

impl Generator<'_> {
    /// A function for a closure of this type, and what it captures.
    pub fn closure_target(&mut self, ty: Ty, signature: &Signature, may_capture: bool) -> (String, Vec<Ty>) {
        let has_room = self.has_room();
        let known = self.closures.entry(ty).or_default();
        let is_first = known.targets.is_empty();
        if !is_first && (known.is_called || !may_capture || !has_room || self.choices.choose_with_percent(40)) {
            let choices = if may_capture { known.targets.len() } else { 1 };
            return known.targets
                [choices - 1 - self.choices.choose_index(choices).min(self.choices.choose_index(choices))]
            .clone();
        }
        let captures: Vec<Ty> = match is_first {
            true => vec![Ty::I64; self.choices.choose_index(2)],
            false => (0..self.choices.choose_integer(1, 3)).map(|_| self.handy_type()).collect(),
        };
        let name = self.new_name("closed");
        let params = captures.iter().map(|&ty| Param::owned(ty)).chain(signature.params.clone()).collect();
        let known = self.closures.entry(ty).or_default();
        known.targets.push((name.clone(), captures.clone()));
        known.unfinished += 1;
        self.budget = self.budget.saturating_sub(1);
        let whole = Signature { params, results: signature.results.clone() };
        let cost = self.function(&name, &whole, |this, _| this.plain_body());
        let known = self.closures.entry(ty).or_default();
        (known.unfinished, known.cost) = (known.unfinished - 1, known.cost.max(cost));
        if is_first && may_capture && self.choices.choose_with_percent(70) {
            return self.closure_target(ty, signature, true);
        }
        (name, captures)
    }

    /// The signature of a closure type, if a call of one is sure to end.
    pub fn callable(&mut self, ty: Ty) -> Option<Signature> {
        let Kind::Closure(signature) = self.types.kind(ty).clone() else { return None };
        if !self.closures.contains_key(&ty) {
            self.closure_target(ty, &signature, true);
        }
        let cost = self.closures.get(&ty).filter(|known| known.unfinished == 0)?.cost;
        self.closures.entry(ty).or_default().is_called = true;
        self.affords(cost).then_some(signature)
    }

    pub fn call_closure(&mut self) {
        let Some(closure) = self.subject_or_new(is_closure) else { return };
        let Some(signature) = self.callable(self[closure].ty) else { return };
        let args = self.holding(&[closure], |this| this.arguments(&signature.params));
        self.emit_call(&signature.results, "call #(*)", &[&[closure], &args[..]].concat());
        self.maybe_destroy(closure, 30);
    }
}

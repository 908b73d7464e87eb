//! Takes the identities of values. Their numbers are unspecified, so a program only prints whether two are equal.

use super::Generator;
use super::scope::Val;
use super::types::Ty;

impl Generator<'_> {
    /// Compares the identity of a value with that of another of its type, which may be built after the first is released.
    pub fn compare_identities(&mut self) {
        if !self.swarm.identities {
            return;
        }
        let Some(first) = self.subject() else { return };
        let ty = self[first].ty;
        let first_identity = self.take_identity(first);
        // C may give a new foreign object the address of a released one.
        let kept_values = if self.swarm.externs { vec![first] } else { Vec::new() };
        self.holding(&kept_values, |this| {
            this.interleave_statements();
            let second = if this.choices.choose_with_percent(25) { this.fresh(ty) } else { this.usable(ty) };
            let second_identity = this.take_identity(second);
            let is_same = this.define(Ty::BOOL, "eq #, #", &[first_identity, second_identity]);
            this.observe(is_same);
        });
        for value in kept_values {
            self.emit(&[], "keep #", &[value]);
        }
    }

    /// Returns the identity of `value`, which is not visible to other statements.
    fn take_identity(&mut self, value: Val) -> Val {
        let identity = self.declare(Ty::I64);
        self.line(format!("{} = identity {}", self[identity].name, self[value].name));
        identity
    }
}

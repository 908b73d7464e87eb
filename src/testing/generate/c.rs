//! The C instructions, and calls to the externs that [`TestHost`](crate::testing::TestHost) supplies.

use super::Generator;
use super::scope::Val;
use super::types::{Kind, Param, Signature, Ty, Types};

pub const DECLARATIONS: &str = "\
foreign Probe retain @probe_retain release @probe_release
extern fn @probe_retain(ptr)
extern fn @probe_release(ptr)
extern fn @probe_new(i64) -> Probe
extern leaf fn @probe_id(&Probe) -> i64
extern leaf fn @probe_id_at(ptr) -> i64
extern fn @probe_take(Probe) -> i64
extern fn @probe_opaque()
extern leaf fn @probe_hook(ptr)
extern fn @probe_apply(ptr, ptr) -> i64
extern leaf fn @probe_note(i64) -> i64
extern pure fn @probe_mix(i64, i64) -> i64
extern leaf fn @probe_bytes(*[i8], i64) -> i64
extern leaf fn @probe_sum(i64, ...) -> i64
extern fn @probe_exit(i64)
extern global @probe_cell
";

fn is_pointer_like(kind: &Kind) -> bool {
    matches!(kind, Kind::Class { .. } | Kind::Closure(_) | Kind::Foreign)
}

impl Generator<'_> {
    /// Writes an instruction that gives a pointer, which no other statement may see.
    fn pointer(&mut self, template: &str, operands: &[Val]) -> Val {
        let pointer = self.define(Ty::PTR, template, operands);
        self.func.scope.visible.pop();
        pointer
    }

    /// Converts a reference to a raw pointer, or returns `None` if there is no object.
    fn forgotten(&mut self) -> Option<(Val, Ty)> {
        let object = self.subject_where(is_pointer_like)?;
        let given = self.give(object);
        Some((self.pointer("forget #", &[given]), self[object].ty))
    }

    fn recover(&mut self, word: &str, pointer: Val, ty: Ty) -> Val {
        self.define(ty, &format!("{word} {} #", self.types.name(ty)), &[pointer])
    }

    pub fn use_raw_pointers(&mut self) {
        match self.choices.choose_index(4) {
            0 => self.peek_and_poke(),
            1 => {
                let first = self.subject().map_or(Ty::I64, |value| self[value].ty);
                let signature =
                    Signature { params: vec![Param::choose(first, &mut self.choices)], results: vec![Ty::I64] };
                let Some(target) = self.address_of_new(&signature, |this, _| this.plain_body()) else { return };
                let args = self.holding(&[], |this| this.arguments(&signature.params));
                let ty = self.types.show_signature(&signature, |_| String::new());
                self.emit_call(&signature.results, &format!("call extern fn{ty} #(#)"), &[target, args[0]]);
            }
            _ => {
                let Some((pointer, ty)) = self.forgotten() else { return };
                if self.choices.choose_with_percent(40) {
                    self.recover("acquire", pointer, ty);
                }
                self.interleave_statements();
                self.recover("adopt", pointer, ty);
            }
        }
    }

    fn peek_and_poke(&mut self) {
        let start = self.pointer("stack 64, 8", &[]);
        let at = self.pointer("offset #, 8", &[start]);
        let is_flat = |kind: &Kind| matches!(kind, Kind::Array(element) if element.is_scalar());
        let read = if let Some(array) = self.subject_where(is_flat) {
            let short = self.holding(&[array], |this| this.sliced(array));
            let length = self.define(Ty::I64, "len #", &[short]);
            self.emit(&[], "poke *", &[at, short]);
            self.interleave_statements();
            self.define(self[array].ty, &format!("peek {} *", self.types.name(self[array].ty)), &[at, length])
        } else {
            // Floats are left out, since the bits of a NaN may differ from run to run.
            let ty = Some(Types::any_scalar(&mut self.choices)).filter(|ty| !ty.is_float()).unwrap_or(Ty::I64);
            let value = self.usable(ty);
            self.emit(&[], "poke *", &[at, value]);
            self.interleave_statements();
            self.recover("peek", at, ty)
        };
        self.observe(read);
    }

    fn address_of_new(&mut self, signature: &Signature, body: impl FnOnce(&mut Self, &[Val])) -> Option<Val> {
        self.budget = self.budget.checked_sub(1)?;
        let name = self.new_name("callback");
        self.func.cost += self.function(&name, signature, body) * self.func.repeats;
        Some(self.pointer(&format!("address {name}"), &[]))
    }

    /// Passes the host a function to call from `probe_opaque` and from the last release of a probe.
    pub fn install_hook(&mut self) {
        self.pending_hook = Some(self.new_name("hook"));
        let hook = self.pointer(&format!("address {}", self.pending_hook.as_deref().unwrap_or_default()), &[]);
        self.emit(&[], "call @probe_hook(#)", &[hook]);
    }

    pub fn call_host(&mut self) {
        if !self.swarm.externs {
            return;
        }
        let (number, probe) = (self.usable(Ty::I64), self.subject_where(|kind| matches!(kind, Kind::Foreign)));
        let (template, args) = match (self.choices.choose_index(12), probe) {
            (0, _) => ("call @probe_note(#)", vec![number]),
            (1, _) => ("call @probe_mix(#, 7)", vec![number]),
            (2, _) => ("call @probe_sum(2, *)", vec![number, self.usable(Ty::I64)]),
            (3, _) => {
                let text = self.usable(Ty::STRING);
                ("call @probe_bytes(*)", vec![text, self.define(Ty::I64, "len #", &[text])])
            }
            (4, _) => {
                let cell = self.pointer("address @probe_cell", &[]);
                let old = self.define(Ty::I64, "peek i64 #", &[cell]);
                self.emit(&[], "poke *", &[cell, number]);
                return self.observe(old);
            }
            (5, _) => return self.call_back(),
            (6, _) if self.dares() => return self.line("call @probe_exit(3)"),
            (7, Some(probe)) => {
                let pointer = self.pointer("address #", &[probe]);
                self.emit_call(&[Ty::I64], "call @probe_id_at(#)", &[pointer]);
                if self.choices.choose_with_percent(50) {
                    self.recover("acquire", pointer, Ty::PROBE);
                }
                return self.line(format!("keep {}", self[probe].name));
            }
            (8 | 9, Some(probe)) => ("call @probe_take(#)", vec![self.give(probe)]),
            _ => return self.line("call @probe_opaque()"),
        };
        self.emit_call(&[Ty::I64], template, &args);
    }

    /// Has the host call a function, with an object as its user data.
    fn call_back(&mut self) {
        let Some((data, ty)) = self.forgotten() else { return };
        let is_consumed = self.choices.choose_with_percent(50);
        let signature = Signature { params: vec![Param::owned(Ty::PTR)], results: vec![Ty::I64] };
        let callback = self.address_of_new(&signature, |this, params| {
            this.func.scope.visible.clear();
            this.recover(if is_consumed { "adopt" } else { "acquire" }, params[0], ty);
            this.plain_body();
        });
        callback.map(|callback| self.emit_call(&[Ty::I64], "call @probe_apply(*)", &[callback, data]));
        if !is_consumed || callback.is_none() {
            self.recover("adopt", data, ty);
        }
    }
}

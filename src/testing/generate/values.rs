//! Finds or builds a value of a given type, with no branch.

use super::Generator;
use super::scope::Val;
use super::types::{Kind, Param, Ty};

/// How deeply a new value nests, beyond what its type requires.
const DEPTH: usize = 2;
/// The bytes of a function beyond which it builds each type once.
const LONG_TEXT: usize = 100_000;

impl Generator<'_> {
    fn existing(&mut self, ty: Ty, chance: usize) -> Option<Val> {
        let candidates = self.visible(|value| self[value].ty == ty);
        self.choices.recent(&candidates).filter(|_| self.choices.choose_with_percent(chance))
    }

    /// A visible value or a literal.
    pub fn usable(&mut self, ty: Ty) -> Val {
        self.existing(ty, if ty.is_scalar() { 60 } else { 90 }).unwrap_or_else(|| self.fresh(ty))
    }

    /// A reserved value.
    pub fn owned(&mut self, ty: Ty) -> Val {
        self.owned_within(ty, DEPTH, 75)
    }

    fn owned_within(&mut self, ty: Ty, depth: usize, chance_of_old: usize) -> Val {
        // Types that each hold several of the one before need exponentially many objects, unless those are shared.
        if self.func.text.len() > LONG_TEXT && !ty.is_scalar() {
            let model = self.existing(ty, 100).unwrap_or_else(|| self.build(ty, 0, chance_of_old));
            let copy = self.copy(model);
            return self.reserve(copy);
        }
        if let Some(old) = self.existing(ty, if ty.is_scalar() { chance_of_old / 2 } else { chance_of_old }) {
            return self.give(old);
        }
        let new = self.build(ty, depth, chance_of_old.min(self.swarm.aliasing));
        if self.choices.choose_with_percent(self.swarm.aliasing / 3) { self.give(new) } else { self.reserve(new) }
    }

    /// A value for each parameter: reserved if that is owned, and otherwise held.
    pub fn arguments(&mut self, params: &[Param]) -> Vec<Val> {
        let mut argument = |param: &Param| {
            if !param.borrowed {
                return self.owned(param.ty);
            }
            let borrowed = self.usable(param.ty);
            self.func.scope.held.push(borrowed);
            borrowed
        };
        params.iter().map(&mut argument).collect()
    }

    /// A new, visible value. Some are made of literals alone.
    pub fn fresh(&mut self, ty: Ty) -> Val {
        let chance_of_old = if self.choices.choose_with_percent(30) { 0 } else { self.swarm.aliasing };
        self.build(ty, DEPTH, chance_of_old)
    }

    fn build(&mut self, ty: Ty, depth: usize, chance_of_old: usize) -> Val {
        let build_members = |this: &mut Self, types: &[Ty]| -> Vec<Val> {
            types.iter().map(|&ty| this.owned_within(ty, depth.saturating_sub(1), chance_of_old)).collect()
        };
        let name = self.types.name(ty).to_owned();
        match self.types.kind(ty).clone() {
            Kind::Scalar => self.scalar_literal(ty),
            Kind::Data(variants) => {
                let is_smallest = depth == 0 || variants.len() == 1 || !self.choices.choose_with_percent(85);
                let variant = if is_smallest { 0 } else { self.choices.choose_integer(1, variants.len() - 1) };
                let fields = build_members(self, &variants[variant]);
                self.make(ty, variant, &fields)
            }
            Kind::Class { .. } => {
                let subclass = self.choices.pick(&self.types.relatives(ty)).filter(|&other| other > ty && depth > 0);
                if let Some(subclass) = subclass.filter(|_| self.choices.choose_with_percent(40)) {
                    let object = self.build(subclass, depth - 1, chance_of_old);
                    let view = self.define_borrowed(ty, &format!("cast {name} #"), &[object]);
                    let copy = self.copy(view);
                    self.maybe_destroy(object, 80);
                    return copy;
                }
                let fields: Vec<Ty> = self.types.slots(ty).into_iter().map(|(_, ty)| ty).collect();
                let fields = build_members(self, &fields);
                self.define(ty, &format!("new {name}(*)"), &fields)
            }
            Kind::Array(element) => {
                let length =
                    if depth == 0 && !element.is_scalar() { 0 } else { self.choices.choose_one_of([0, 1, 2, 2, 3]) };
                let array = if ty == Ty::STRING && self.choices.choose_with_percent(80) {
                    let text = ["", "a", "bc", "d\\n\\xff"][length];
                    self.define(ty, &format!("string \"{text}\""), &[])
                } else if depth > 0 && self.choices.choose_with_percent(20) {
                    let model = build_members(self, &[element])[0];
                    self.unreserve(model);
                    let array = self.define(ty, &format!("fill {length}, #"), &[model]);
                    self.maybe_destroy(model, 70);
                    array
                } else {
                    let elements = build_members(self, &vec![element; length]);
                    self.define(ty, &format!("array {}(*)", self.types.name(element)), &elements)
                };
                self[array].known = Some(length);
                array
            }
            Kind::Any => {
                let held = self.choices.pick(&self.types.erased()).filter(|_| depth > 0).unwrap_or(Ty::I64);
                let held = build_members(self, &[held]);
                self.define(ty, "erase #", &held)
            }
            Kind::Weak(class) => {
                let object = self.existing(class, 90);
                let object = object.unwrap_or_else(|| self.build(class, depth.saturating_sub(1), chance_of_old));
                self.define(ty, "downgrade #", &[object])
            }
            Kind::Closure(signature) => {
                let (callee, captures) = self.closure_target(ty, &signature, depth > 0);
                let captures = build_members(self, &captures);
                self.define(ty, &format!("closure {callee}(*)"), &captures)
            }
            Kind::Ballast => {
                let maker = self.ballast_maker();
                let filler = build_members(self, &[Ty::I64]);
                self.define(ty, &format!("call {maker}(#)"), &filler)
            }
            Kind::Foreign => {
                let id = build_members(self, &[Ty::I64]);
                self.define(ty, "call @probe_new(#)", &id)
            }
        }
    }

    pub fn make(&mut self, ty: Ty, variant: usize, fields: &[Val]) -> Val {
        let list = if fields.is_empty() { "" } else { "(*)" };
        let made = self.define(ty, &format!("make {}.V{variant}{list}", self.types.name(ty)), fields);
        self[made].known = Some(variant);
        made
    }

    fn scalar_literal(&mut self, ty: Ty) -> Val {
        let text = match ty {
            Ty::BOOL => self.choices.choose_one_of(["false", "true"]).to_owned(),
            Ty::I64 if self.choices.choose_with_percent(8) => self
                .choices
                .choose_one_of(["-1", "0x7fffffffffffffff", "-9223372036854775808", "0x100000000"])
                .to_owned(),
            _ if ty.is_float() => {
                self.choices.choose_one_of(["0.0", "1.5", "-2.25", "1e10", "3e-4", "-inf", "nan"]).to_owned()
            }
            _ => self.choices.choose_index(if ty == Ty::I8 { 256 } else { 100 }).to_string(),
        };
        if matches!(ty, Ty::I64 | Ty::BOOL | Ty::F64) && self.choices.choose_with_percent(90) {
            return self.literal(ty, text);
        }
        self.define(ty, &format!("const {} {text}", self.types.name(ty)), &[])
    }

    /// An `i64` that is hard to know before the program runs.
    pub fn varying(&mut self) -> Val {
        self.existing(Ty::I64, 75).unwrap_or_else(|| {
            let random = self.random_source();
            self.define(Ty::I64, &format!("call {random}()"), &[])
        })
    }

    pub fn condition(&mut self) -> Val {
        if let Some(flag) = self.existing(Ty::BOOL, 30) {
            return flag;
        }
        if self.choices.choose_with_percent(6) {
            return self.scalar_literal(Ty::BOOL);
        }
        let (number, mask) = (self.varying(), self.choices.choose_one_of([1, 1, 2, 3]));
        let bits = self.define(Ty::I64, &format!("and #, {mask}"), &[number]);
        let test = self.choices.choose_one_of(["eq #, 0", "ne #, 0"]);
        self.define(Ty::BOOL, test, &[bits])
    }
}

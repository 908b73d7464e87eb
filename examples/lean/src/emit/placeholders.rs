//! Where Lean passes an erased value, or empties a location, a typed slot needs some value of its type.

use super::body::{emit_string, emit_unreachable};
use super::types::{ABSENT, is_wrapped};
use super::{Emitter, FunctionKey, Job, Operand, compute_in_runtime, continue_if};
use crate::inference::{Class, Kind, Representation, Slot, Term};
use rcopt::builder::{FunctionBuilder, ModuleBuilder, Result, Value};
use rcopt::ir::{FuncId, Type};
use rustc_hash::{FxHashMap, FxHashSet};

impl Emitter<'_> {
    /// Returns a function that returns a placeholder for `slot`.
    pub(super) fn get_placeholder_function(&mut self, module: &mut ModuleBuilder, slot: Slot) -> Result<FuncId> {
        let key = FunctionKey::Placeholder(self.typing.get_slot_class(slot));
        let signature = self.create_signature(module, &[], slot)?;
        self.get_function(module, key, "placeholder", signature, Job::Placeholder(slot))
    }

    pub(super) fn emit_placeholder(&mut self, f: &mut FunctionBuilder, term: Term) -> Result<Value> {
        let ty = self.get_term_type(f.module(), term)?;
        if let Some(element) = f.module().decls().types.element(ty) {
            return f.array(element, &[]);
        }
        match self.typing.get_kind(term) {
            Kind::Leaf(leaf) if is_wrapped(f.module(), leaf) => f.make(self.types.get_variant(ty, ABSENT), &[]),
            Kind::Leaf(_) => self.emit_zero(f, ty),
            Kind::Function => {
                let key = FunctionKey::PlaceholderClosure(self.typing.get_term_class(term));
                let signature = f.module().decls().types.closure(ty).cloned().unwrap_or_default();
                let func = self.get_function(f.module(), key, "erased", signature, Job::PlaceholderClosure(term))?;
                f.closure(func, &[])
            }
            _ if !self.has_placeholder(term) => emit_impossible_value(f, ty),
            Kind::Data(_) => {
                let constructor = self.placeholder_constructors[&self.typing.get_term_class(term)];
                let mut fields = FxHashMap::default();
                for (index, slot) in self.typing.list_fields(term, constructor) {
                    fields.insert(index, self.emit_nested_placeholder(f, slot)?);
                }
                self.construct(f, term, constructor, |index| fields[&index])
            }
            Kind::Reference => {
                let value = self.emit_nested_placeholder(f, self.typing.get_children(term)[0])?;
                self.create_reference(f, term, value)
            }
            Kind::Array | Kind::Mapping => emit_impossible_value(f, ty),
        }
    }

    /// Returns a placeholder for `slot`, through a call if it has parts, so that the code does not grow with its depth.
    fn emit_nested_placeholder(&mut self, f: &mut FunctionBuilder, slot: Slot) -> Result<Operand> {
        match self.typing.get_representation(slot) {
            Representation::Exact(term) if matches!(self.typing.get_kind(term), Kind::Data(_) | Kind::Reference) => {
                let func = self.get_placeholder_function(f.module(), slot)?;
                Ok(Operand { value: f.call(func, &[])?.pop(), slot })
            }
            _ => Ok(Operand::ERASED),
        }
    }

    fn emit_zero(&self, f: &mut FunctionBuilder, ty: Type) -> Result<Value> {
        match ty {
            Type::BOOL => Ok(f.bool(false)),
            Type::F32 => Ok(f.f32(0.0)),
            Type::F64 => Ok(f.f64(0.0)),
            Type::PTR => Ok(f.null()),
            _ if ty == self.runtime_types.string => emit_string(f, ""),
            _ if ty == self.runtime_types.number => {
                let zero = f.i64(0);
                compute_in_runtime(f, "nat_from_small", &[zero])
            }
            _ => f.int(ty, 0),
        }
    }

    /// Returns whether `term` has a finite value, and chooses the constructors of one.
    fn has_placeholder(&mut self, term: Term) -> bool {
        loop {
            let known_count = self.placeholder_constructors.len();
            if self.search_placeholder(term, &mut FxHashSet::default()) {
                return true;
            }
            // A term may have failed only because another was still being searched.
            if self.placeholder_constructors.len() == known_count {
                return false;
            }
        }
    }

    fn search_placeholder(&mut self, term: Term, visited: &mut FxHashSet<Class>) -> bool {
        let (typing, class) = (self.typing, self.typing.get_term_class(term));
        let mut choices: Vec<(u32, Vec<Slot>)> = match typing.get_kind(term) {
            _ if self.placeholder_constructors.contains_key(&class) => return true,
            Kind::Reference => vec![(0, vec![typing.get_children(term)[0]])],
            Kind::Data(_) => {
                let list_slots = |index| typing.list_fields(term, index).into_iter().map(|(_, slot)| slot).collect();
                typing.graph.get_term(term).constructors.iter().map(|&index| (index, list_slots(index))).collect()
            }
            Kind::Leaf(_) | Kind::Array | Kind::Mapping | Kind::Function => return true,
        };
        if !visited.insert(class) {
            return false;
        }
        choices.sort_by_key(|(_, slots)| slots.len());
        for (constructor, slots) in choices {
            let mut has_placeholder = |&slot: &Slot| match typing.get_representation(slot) {
                Representation::Exact(child) => self.search_placeholder(child, visited),
                Representation::Empty | Representation::Any => true,
            };
            if slots.iter().all(&mut has_placeholder) {
                self.placeholder_constructors.insert(class, constructor);
                return true;
            }
        }
        false
    }
}

/// Traps, and returns a value of `ty` in code that cannot run.
fn emit_impossible_value(f: &mut FunctionBuilder, ty: Type) -> Result<Value> {
    let always = f.bool(true);
    let never = continue_if(f, always)?;
    emit_unreachable(f)?;
    f.switch_to(never)?;
    let nothing = f.erase(always)?;
    f.cast(ty, nothing)
}

//! The new bodies and functions of one rewrite. The module stays as its analyses describe it until they are applied.

use super::GROWTH;
use crate::ir::{Body, FuncId, Module, Remark, Signature};
use crate::opt::Context;
use crate::opt::passes::bodies::count_instructions;
use crate::opt::passes::derive::Deriver;
use cranelift_entity::EntityRef;

/// The number of instructions by which a module may grow, regardless of its size.
const BASE_GROWTH_BUDGET: usize = 6000;

pub struct Specialization {
    pub original: FuncId,
    pub suffix: &'static str,
    pub signature: Signature,
    pub body: Body,
}

pub struct PendingEdits {
    pub replaced_bodies: Vec<(FuncId, Body)>,
    /// Remarks for bodies that may be otherwise unchanged.
    pub remarks: Vec<(FuncId, Remark)>,
    specializations: Vec<Specialization>,
    /// The number of functions that the module has before the edits.
    func_count: usize,
    /// The number of instructions that may still be cloned, whether or not the clones are kept.
    growth_budget: usize,
}

impl PendingEdits {
    pub fn new(module: &Module, context: &Context) -> PendingEdits {
        let proportional_budget = count_instructions(module, context).saturating_mul(context.get(&GROWTH)) / 100;
        PendingEdits {
            replaced_bodies: Vec::new(),
            remarks: Vec::new(),
            specializations: Vec::new(),
            func_count: module.decls.funcs.len(),
            growth_budget: BASE_GROWTH_BUDGET.saturating_add(proportional_budget),
        }
    }

    /// Returns a clone of `body`, unless that exceeds the growth budget.
    pub fn clone_within_budget(&mut self, body: &Body) -> Option<Body> {
        // The number of blocks is known in constant time, and is at most the size.
        if body.blocks.len() > self.growth_budget {
            return None;
        }
        let remaining = self.growth_budget.checked_sub(body.size());
        self.growth_budget = remaining.unwrap_or(self.growth_budget / 2);
        remaining.map(|_| body.clone())
    }

    /// Returns the `FuncId` that the next specialization gets.
    pub fn get_next_id(&self) -> FuncId {
        FuncId::new(self.func_count + self.specializations.len())
    }

    pub fn add_specialization(&mut self, specialization: Specialization) -> FuncId {
        let id = self.get_next_id();
        self.specializations.push(specialization);
        id
    }

    pub fn set_body(&mut self, specialization: FuncId, body: Body) {
        self.specializations[specialization.index() - self.func_count].body = body;
    }

    /// Removes the specializations from `first` on.
    pub fn remove_specializations(&mut self, first: FuncId) {
        self.specializations.truncate(first.index() - self.func_count);
    }

    /// Returns the functions that get a new body, and those that are new.
    pub fn iter_changed_functions(&self) -> impl Iterator<Item = FuncId> {
        let new_funcs = (self.func_count..self.get_next_id().index()).map(FuncId::new);
        self.replaced_bodies.iter().map(|&(func, _)| func).chain(new_funcs)
    }

    /// Edits `module`. Returns whether any code changed.
    pub fn apply(self, module: &mut Module) -> bool {
        let changed = !self.replaced_bodies.is_empty() || !self.specializations.is_empty();
        if !self.specializations.is_empty() {
            let mut deriver = Deriver::new(&module.decls);
            for Specialization { original, suffix, signature, body } in self.specializations {
                deriver.add_derived_function(module, original, suffix, signature, body);
            }
        }
        for (func, body) in self.replaced_bodies {
            module.bodies[func] = body;
        }
        for (func, remark) in self.remarks {
            module.bodies[func].remarks.push(remark);
        }
        changed
    }
}

//! Decides which functions are cloned for each call, so that each clone can have types of its own.
//!
//! The polymorphic functions that call one another are cloned together, as a *group*; recursion within one stays in
//! that clone. Cloning a group clones those that it calls, which could take exponential time. So a group whose clone
//! would be too large is shared by its callers instead, and has `any` wherever they disagree.

use crate::program::{Body, Components, FunctionId, FunctionKind, Program};
use cranelift_entity::{EntitySet, SecondaryMap};

/// The most statements in one clone, with the clones that it makes.
const MAX_CLONE_SIZE: usize = 20_000;
/// The most statements in all instances: a constant part, and a multiple of the size of the program.
const BASE_BUDGET: usize = 300_000;
const BUDGET_FACTOR: usize = 8;

pub struct CloningPlan {
    pub groups: Components,
    pub is_cloned: SecondaryMap<FunctionId, bool>,
}

/// Returns the functions that may run an IO action without taking the world, and so may create a mutable object.
fn find_impure_functions(program: &Program) -> EntitySet<FunctionId> {
    let mut impure = EntitySet::new();
    for component in &program.compute_components(|_, _| true).members {
        let is_impure = component.iter().map(|&id| &program.functions[id]).any(|function| {
            let calls_impure = function.iter_calls().any(|(callee, argument_count)| {
                let parameter_count = program.functions[callee].parameters.len();
                impure.contains(callee) && (1..=argument_count).contains(&parameter_count)
            });
            match function.kind {
                FunctionKind::Ordinary => calls_impure,
                FunctionKind::Panic => false,
                FunctionKind::UnsafeIo => true,
            }
        });
        if is_impure {
            impure.extend(component.iter().copied());
        }
    }
    impure
}

impl CloningPlan {
    pub fn new(program: &Program) -> CloningPlan {
        let impure = find_impure_functions(program);
        let is_candidate = |id: FunctionId| {
            let function = &program.functions[id];
            let has_identity = function.parameters.is_empty() && impure.contains(id);
            function.is_polymorphic && matches!(function.body, Body::Code(_)) && !has_identity
        };
        let groups = program.compute_components(|caller, callee| is_candidate(caller) && is_candidate(callee));
        let get_size = |id: FunctionId| 1 + program.functions[id].variables.len();
        let budget = BASE_BUDGET + BUDGET_FACTOR * program.functions.keys().map(get_size).sum::<usize>();

        let mut max_clone_size = MAX_CLONE_SIZE;
        loop {
            // The size of a clone of each group, or 0 if it is shared. The shared ones have all been decided when the
            // groups that are not candidates are measured.
            let mut clone_sizes = vec![0; groups.members.len()];
            let mut total_size = 0;
            for is_candidate_turn in [true, false] {
                for (index, members) in groups.members.iter().enumerate() {
                    if is_candidate(members[0]) != is_candidate_turn {
                        continue;
                    }
                    let calls = members.iter().flat_map(|&id| program.functions[id].iter_calls());
                    let size = members.iter().map(|&id| get_size(id)).sum::<usize>()
                        + calls.map(|(callee, _)| clone_sizes[groups.indices[callee]]).sum::<usize>();
                    if is_candidate_turn && size <= max_clone_size {
                        clone_sizes[index] = size;
                    } else {
                        total_size += size;
                    }
                }
            }
            if total_size <= budget {
                let mut is_cloned = SecondaryMap::new();
                program.functions.keys().for_each(|id| is_cloned[id] = clone_sizes[groups.indices[id]] > 0);
                return CloningPlan { groups, is_cloned };
            }
            max_clone_size /= 2;
        }
    }
}

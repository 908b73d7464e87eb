//! Finds the tail calls that may repeat without bound: those on a cycle of tail calls, by name or through closures.
//!
//! Only those need `become`, which constrains rcopt's choice of conventions. They are the loops of a program, and its
//! monadic code where Lean has not specialized that.

use super::{Class, Instance, InstanceId, Kind, Slot, Term, Typing};
use crate::program::{Block, Body, Expression, Terminator};
use petgraph::graphmap::DiGraphMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

/// The graph has a node for each class of instances and of closure terms.
pub struct TailCycles {
    /// The index of the strongly connected component of each node, if that has an instance.
    components: FxHashMap<Class, usize>,
}

impl Typing<'_> {
    /// Returns the class of the instance, or of the closures, that `block` of `instance` calls in tail position.
    fn find_tail_callee(&self, instance: &Instance, block: &Block) -> Option<Class> {
        let (variable, expression) = block.statements.last()?;
        if !matches!(block.terminator, Terminator::Return(result) if result == Some(*variable)) {
            return None;
        }
        let closure: Slot = match expression {
            Expression::Apply(closure, _) => instance.variables[(*closure)?],
            Expression::Call(_, arguments) => {
                let id = instance.callees[*variable]?;
                match arguments.len().checked_sub(self.instances[id].parameters.len())? {
                    0 => return Some(self.get_instance_class(id)),
                    _ => self.instances[id].result,
                }
            }
            _ => return None,
        };
        Some(self.get_term_class(self.find_closure_term(closure)?))
    }
}

impl TailCycles {
    pub fn new(typing: &Typing) -> TailCycles {
        let mut graph = DiGraphMap::<Class, (), FxBuildHasher>::default();
        for (id, instance) in &typing.instances {
            let Body::Code(code) = &typing.graph.program.functions[instance.function].body else { continue };
            for block in code.blocks.values() {
                if let Some(callee) = typing.find_tail_callee(instance, block) {
                    graph.add_edge(typing.get_instance_class(id), callee, ());
                }
                for (variable, expression) in &block.statements {
                    if let (Expression::Call(_, arguments), Some(callee)) = (expression, instance.callees[*variable])
                        && arguments.len() < typing.instances[callee].parameters.len()
                        && let Some(term) = typing.find_closure_term(instance.variables[*variable])
                    {
                        graph.add_edge(typing.get_term_class(term), typing.get_instance_class(callee), ());
                    }
                }
            }
        }
        // A closure that returns closures stands for those too, since a call may go through several at once.
        for term in typing.iter_classified_terms().filter(|&term| typing.get_kind(term) == Kind::Function) {
            if let Some(next) = typing.find_closure_term(typing.get_children(term)[1]) {
                let (term, next) = (typing.get_term_class(term), typing.get_term_class(next));
                graph.add_edge(term, next, ());
                graph.add_edge(next, term, ());
            }
        }
        let instances: FxHashSet<Class> = typing.instances.keys().map(|id| typing.get_instance_class(id)).collect();
        let mut components = FxHashMap::default();
        for (index, members) in petgraph::algo::kosaraju_scc(&graph).into_iter().enumerate() {
            if members.iter().any(|class| instances.contains(class)) {
                components.extend(members.into_iter().map(|class| (class, index)));
            }
        }
        TailCycles { components }
    }

    /// Returns whether `block` of the instance `id` ends in a tail call that is on a cycle.
    pub fn contains_block(&self, typing: &Typing, id: InstanceId, block: &Block) -> bool {
        let callee = typing.find_tail_callee(&typing.instances[id], block);
        let component = callee.and_then(|callee| self.components.get(&callee));
        component.is_some() && component == self.components.get(&typing.get_instance_class(id))
    }

    /// Returns whether the calls of closures of `term` are on a cycle.
    pub fn contains_closures(&self, typing: &Typing, term: Term) -> bool {
        self.components.contains_key(&typing.get_term_class(term))
    }
}

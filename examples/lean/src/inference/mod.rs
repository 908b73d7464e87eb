//! Infers a monomorphic type for every value, by unification over clones of the polymorphic functions.
//!
//! | step | file |
//! | --- | --- |
//! | Decide what to clone | `cloning` |
//! | Unify along every flow of values | `constraints`, on a `graph` |
//! | Account for `unsafeCast` | `casts` |
//! | Break the cycles that no type can express, and find the references that need locks | this one |
//! | Merge equal types and equal clones | `equivalence`, by `partition` refinement |
//! | Find the cycles of tail calls | `tail_calls` |
//!
//! Lean's own types serve only to keep slots apart. Polymorphic recursion, dependent types and shared functions put
//! several kinds in one slot, which then is `any`.

mod casts;
mod cloning;
mod constraints;
mod equivalence;
mod graph;
mod partition;
mod tail_calls;

pub use casts::{match_fields, may_be_reinterpreted};
pub use graph::{Kind, Slot, Term};
pub use partition::Class;
pub use tail_calls::TailCycles;

use crate::primitive::Primitive;
use crate::program::{BlockId, Body, FunctionId, Program, Variable, define_index_types};
use crate::runtime::RuntimeTypes;
use cranelift_entity::{EntitySet, PrimaryMap, SecondaryMap, entity_impl};
use graph::{ELEMENT, Graph, RESULT};
use rcopt::builder::ModuleBuilder;
use rcopt::cli::Failure;

/// The deepest that arrays and closures nest in one type. The IR's limit is higher.
const MAX_TYPE_DEPTH: usize = 100;

define_index_types!(InstanceId);

/// A function with types of its own.
pub struct Instance {
    pub function: FunctionId,
    pub parameters: Vec<Slot>,
    pub result: Slot,
    pub variables: SecondaryMap<Variable, Slot>,
    /// For a variable that is a field, the subject as a value of its inductive type.
    pub operands: SecondaryMap<Variable, Slot>,
    /// The same for a block that ends in a case analysis.
    pub subjects: SecondaryMap<BlockId, Slot>,
    pub callees: SecondaryMap<Variable, Option<InstanceId>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Representation {
    /// Only erased values get there, so nothing is stored or passed.
    Empty,
    Exact(Term),
    Any,
}

pub struct Typing<'p> {
    pub graph: Graph<'p>,
    pub instances: PrimaryMap<InstanceId, Instance>,
    pub entry: InstanceId,
    /// Whether the program may run on several threads.
    pub is_threaded: bool,
    /// The terms that several threads may reach.
    shared_terms: EntitySet<Term>,
    classes: equivalence::Classes,
}

#[derive(Clone, Copy, Default)]
enum Depth {
    #[default]
    Unvisited,
    InProgress,
    Known(usize),
}

impl<'p> Typing<'p> {
    /// Infers the types of `program`. `module` has the runtime.
    pub fn infer(
        program: &'p Program,
        module: &ModuleBuilder,
        runtime_types: RuntimeTypes,
    ) -> Result<Typing<'p>, Failure> {
        let plan = cloning::CloningPlan::new(program);
        let mut generator =
            constraints::Generator::new(Graph::new(program, runtime_types), plan, module, runtime_types);
        let entry = generator.generate_program()?;
        let constraints::Generator { mut graph, instances, .. } = generator;
        casts::resolve_casts(&mut graph);
        graph.compress_paths();
        let (shared_terms, classes) = Default::default();
        let mut typing = Typing { graph, instances, entry, is_threaded: program.is_threaded(), shared_terms, classes };
        let mut depths = SecondaryMap::new();
        for term in typing.graph.terms.keys() {
            typing.limit_depth(typing.graph.find_term(term), &mut depths);
        }
        if typing.is_threaded {
            typing.find_shared_terms();
        }
        typing.classes = equivalence::Classes::new(&typing);
        Ok(typing)
    }

    /// Returns whether `term` has any values.
    pub fn is_inhabited(&self, term: Term) -> bool {
        let term = self.graph.get_term(term);
        !matches!(term.kind, Kind::Data(_)) || !term.constructors.is_empty()
    }

    /// Returns the terms of the values that get to `slot`.
    pub fn iter_produced_terms(&self, slot: Slot) -> impl Iterator<Item = Term> {
        let entries = self.graph.get_slot(slot).entries.iter();
        let produced = entries.filter(|entry| entry.is_produced && self.is_inhabited(entry.term));
        produced.map(|entry| self.graph.find_term(entry.term))
    }

    pub fn get_representation(&self, slot: Slot) -> Representation {
        let mut terms = self.iter_produced_terms(slot);
        match (terms.next(), terms.next()) {
            (None, _) => Representation::Empty,
            (Some(term), None) if !self.graph.get_slot(slot).is_dynamic => Representation::Exact(term),
            _ => Representation::Any,
        }
    }

    pub fn get_kind(&self, term: Term) -> Kind {
        self.graph.get_term(term).kind
    }

    /// Returns the element, or the parameter, of a term that is not data; and then its result, if it has one.
    pub fn get_children(&self, term: Term) -> [Slot; 2] {
        [ELEMENT, RESULT].map(|key| self.graph.find_child(term, key))
    }

    /// Returns the indices and slots of the fields of `constructor` that are stored in values of `term`.
    pub fn list_fields(&self, term: Term, constructor: u32) -> Vec<(u32, Slot)> {
        let children = self.graph.get_term(term).children.range((constructor, 0)..=(constructor, u32::MAX));
        let stored = children.filter(|&(_, &slot)| self.get_representation(slot) != Representation::Empty);
        stored.map(|(&(_, index), &slot)| (index, slot)).collect()
    }

    /// Returns the term of the closures that get to `slot`.
    pub fn find_closure_term(&self, slot: Slot) -> Option<Term> {
        self.iter_produced_terms(slot).find(|&term| self.get_kind(term) == Kind::Function)
    }

    /// Returns the slots of the parameters of the closures of `term`, and that of their result, for `arity` arguments.
    pub fn get_signature(&self, term: Term, arity: usize) -> (Vec<Slot>, Slot) {
        let (mut parameters, mut result, mut closure) = (Vec::new(), Slot::ERASED, Some(term));
        for _ in 0..arity {
            let [parameter, rest] = closure.map_or([Slot::ERASED; 2], |term| self.get_children(term));
            parameters.push(parameter);
            result = rest;
            closure = self.graph.get_slot(rest).find_entry(Kind::Function).map(|entry| entry.term);
        }
        (parameters, result)
    }

    pub fn get_arity(&self, term: Term) -> usize {
        self.graph.get_term(term).get_arity()
    }

    /// Returns whether `term` is a reference whose accesses must be atomic.
    pub fn is_locked(&self, term: Term) -> bool {
        self.get_kind(term) == Kind::Reference && self.shared_terms.contains(self.graph.find_term(term))
    }

    /// Returns how deeply arrays and closures nest in `term`. Those types have no names, so it makes a slot `any` where
    /// one would contain itself or be too deep.
    fn limit_depth(&mut self, term: Term, depths: &mut SecondaryMap<Term, Depth>) -> usize {
        match depths[term] {
            Depth::Known(depth) => return depth,
            Depth::InProgress => return MAX_TYPE_DEPTH,
            Depth::Unvisited => depths[term] = Depth::InProgress,
        }
        let slots = match self.get_kind(term) {
            Kind::Array | Kind::Mapping => self.get_children(term).into(),
            Kind::Function => {
                let (parameters, result) = self.get_signature(term, self.get_arity(term));
                [parameters, vec![result]].concat()
            }
            Kind::Leaf(_) | Kind::Data(_) | Kind::Reference => Vec::new(),
        };
        let mut depth = 0;
        for slot in slots {
            if let Representation::Exact(child) = self.get_representation(slot) {
                match self.limit_depth(child, depths) {
                    MAX_TYPE_DEPTH.. => {
                        let root = self.graph.find_slot(slot);
                        self.graph.slots[root].is_dynamic = true;
                    }
                    child_depth => depth = depth.max(child_depth + 1),
                }
            }
        }
        depths[term] = Depth::Known(depth);
        depth
    }

    /// Finds the terms that a constant, or a value that is given to another thread, can reach.
    fn find_shared_terms(&mut self) {
        let mut worklist = Vec::new();
        for instance in self.instances.values() {
            let function = &self.graph.program.functions[instance.function];
            if function.parameters.is_empty() {
                worklist.push(instance.result);
            } else if matches!(function.body, Body::Primitive(Primitive::Share | Primitive::MakeAction)) {
                worklist.extend(&instance.parameters);
            }
        }
        let mut visited = EntitySet::new();
        while let Some(slot) = worklist.pop() {
            if !visited.insert(self.graph.find_slot(slot)) {
                continue;
            }
            for entry in &self.graph.get_slot(slot).entries {
                let term = self.graph.find_term(entry.term);
                if self.shared_terms.insert(term) {
                    worklist.extend(self.graph.terms[term].children.values().chain(&self.graph.terms[term].captures));
                }
            }
        }
    }
}

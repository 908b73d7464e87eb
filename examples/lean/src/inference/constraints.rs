//! Instantiates the functions that the entry point reaches, and adds the flows of each to the graph.

use super::cloning::CloningPlan;
use super::graph::{ELEMENT, Graph, Kind, PARAMETER, RESULT, Rigidity, Slot};
use super::{Instance, InstanceId};
use crate::primitive::{Primitive, Role};
use crate::program::{Argument, Body, Code, DeclaredType, Expression, Function, FunctionId, Terminator, Variable};
use crate::runtime::RuntimeTypes;
use cranelift_entity::{PrimaryMap, SecondaryMap};
use rcopt::builder::ModuleBuilder;
use rcopt::cli::Failure;
use rcopt::ir::Type;
use rustc_hash::FxHashMap;

/// Identifies one clone of a group. That of the shared functions is 0.
type CloneIndex = usize;

pub struct Generator<'a, 'p> {
    pub graph: Graph<'p>,
    pub instances: PrimaryMap<InstanceId, Instance>,
    plan: CloningPlan,
    module: &'a ModuleBuilder,
    runtime_types: RuntimeTypes,
    instances_by_clone: FxHashMap<(FunctionId, CloneIndex), InstanceId>,
    worklist: Vec<(InstanceId, CloneIndex)>,
}

impl<'a, 'p> Generator<'a, 'p> {
    pub fn new(graph: Graph<'p>, plan: CloningPlan, module: &'a ModuleBuilder, runtime_types: RuntimeTypes) -> Self {
        let (instances, instances_by_clone, worklist) = Default::default();
        Generator { graph, instances, plan, module, runtime_types, instances_by_clone, worklist }
    }

    /// Generates the constraints of the whole program, and returns the instance of its entry point.
    pub fn generate_program(&mut self) -> Result<InstanceId, Failure> {
        let program = self.graph.program;
        let entry = self.get_instance(program.entry, 0)?;
        while let Some((instance, clone)) = self.worklist.pop() {
            let function = &program.functions[self.instances[instance].function];
            if let Body::Code(code) = &function.body {
                self.generate_body(instance, clone, function, code)?;
            }
        }
        Ok(entry)
    }

    /// Returns the instance of `callee` for a call in `caller`, which is in the clone `clone`.
    fn get_callee(&mut self, caller: InstanceId, clone: CloneIndex, callee: FunctionId) -> Result<InstanceId, Failure> {
        if matches!(self.graph.program.functions[callee].body, Body::Primitive(_)) {
            return self.create_instance(callee);
        }
        let groups = &self.plan.groups.indices;
        let is_recursive = groups[callee] == groups[self.instances[caller].function];
        match (self.plan.is_cloned[callee], is_recursive) {
            (false, _) => self.get_instance(callee, 0),
            (true, true) => self.get_instance(callee, clone),
            (true, false) => self.get_instance(callee, self.instances.len()),
        }
    }

    fn get_instance(&mut self, function: FunctionId, clone: CloneIndex) -> Result<InstanceId, Failure> {
        if let Some(&instance) = self.instances_by_clone.get(&(function, clone)) {
            return Ok(instance);
        }
        let instance = self.create_instance(function)?;
        self.instances_by_clone.insert((function, clone), instance);
        self.worklist.push((instance, clone));
        Ok(instance)
    }

    fn create_instance(&mut self, id: FunctionId) -> Result<InstanceId, Failure> {
        let function = &self.graph.program.functions[id];
        let declared_types = function.parameters.iter().map(|&parameter| function.variables[parameter].declared);
        let (parameters, result) = match &function.body {
            Body::Primitive(primitive) => self.create_primitive_slots(*primitive),
            Body::Runtime(name) => self.create_runtime_slots(function, name)?,
            Body::ScalarPrimitive(_) | Body::C(_) => {
                let mut create_slot = |declared| match self.graph.find_kind(declared) {
                    Some(kind) => self.graph.create_slot_of_kind(kind),
                    None => Slot::ERASED,
                };
                (declared_types.map(&mut create_slot).collect(), create_slot(function.result))
            }
            Body::Code(_) | Body::Initialized | Body::Extern(_) => {
                let parameters = declared_types.map(|declared| self.graph.create_declared_slot(declared)).collect();
                (parameters, self.graph.create_result_slot(function.result))
            }
        };
        Ok(self.instances.push(Instance {
            function: id,
            parameters,
            result,
            variables: SecondaryMap::with_default(Slot::ERASED),
            operands: SecondaryMap::with_default(Slot::ERASED),
            subjects: SecondaryMap::with_default(Slot::ERASED),
            callees: SecondaryMap::new(),
        }))
    }

    /// Returns the slots of the parameters and of the result of `function`, which the runtime's `name` implements.
    fn create_runtime_slots(&mut self, function: &Function, name: &str) -> Result<(Vec<Slot>, Slot), Failure> {
        let is_erased = |&parameter: &Variable| function.variables[parameter].declared == DeclaredType::Erased;
        let signature = self.module.find_function(name).map(|func| &self.module.decls().funcs[func].signature);
        let count = function.parameters.iter().filter(|parameter| !is_erased(parameter)).count();
        let Some(signature) = signature.filter(|signature| signature.params.len() == count) else {
            return Err(Failure::new(format_args!("`{}` does not have the parameters of `{name}`", function.name)));
        };
        let mut create_slot = |ty: Option<&rcopt::ir::Param>| {
            ty.map_or(Slot::ERASED, |it| self.graph.create_slot_of_kind(Kind::Leaf(it.ty)))
        };
        let mut types = signature.params.iter();
        let parameters =
            function.parameters.iter().map(|it| create_slot(if is_erased(it) { None } else { types.next() }));
        Ok((parameters.collect(), create_slot(signature.results.first())))
    }

    fn create_primitive_slots(&mut self, primitive: Primitive) -> (Vec<Slot>, Slot) {
        let graph = &mut self.graph;
        let (alpha, beta) = (graph.create_free_slot(), graph.create_free_slot());
        let mut create_slot = |role| {
            let (kind, children): (Kind, &[Slot]) = match role {
                Role::Erased => return Slot::ERASED,
                Role::Alpha => return alpha,
                Role::Beta => return beta,
                Role::Bool => (Kind::Leaf(Type::BOOL), &[]),
                Role::Word => (Kind::Leaf(Type::I64), &[]),
                Role::Number => (Kind::Leaf(self.runtime_types.number), &[]),
                Role::RuntimeAction => (Kind::Leaf(self.runtime_types.action), &[]),
                Role::AlphaArray => (Kind::Array, &[alpha]),
                Role::BetaArray => (Kind::Array, &[beta]),
                Role::AlphaReference => (Kind::Reference, &[alpha]),
                Role::Mapping => (Kind::Mapping, &[alpha, beta]),
                Role::IoAction => (Kind::Function, &[]),
            };
            let term = graph.create_term(kind);
            if role == Role::IoAction {
                graph.terms[term].min_argument_count = 1;
            }
            if !children.is_empty() {
                graph.terms[term].children.extend([ELEMENT, RESULT].into_iter().zip(children.iter().copied()));
            }
            graph.create_fixed_slot(term)
        };
        let (parameters, result) = primitive.get_signature();
        (parameters.iter().copied().map(&mut create_slot).collect(), create_slot(result))
    }

    fn get_slot(&self, instance: InstanceId, argument: Argument) -> Slot {
        argument.map_or(Slot::ERASED, |variable| self.instances[instance].variables[variable])
    }

    fn generate_body(
        &mut self,
        id: InstanceId,
        clone: CloneIndex,
        function: &Function,
        code: &Code,
    ) -> Result<(), Failure> {
        let instance = &mut self.instances[id];
        for (&parameter, &slot) in function.parameters.iter().zip(&instance.parameters) {
            instance.variables[parameter] = slot;
        }
        for &parameter in code.blocks.values().flat_map(|block| &block.parameters) {
            instance.variables[parameter] = self.graph.create_declared_slot(function.variables[parameter].declared);
        }
        for &block in &code.order {
            for (variable, expression) in &code.blocks[block].statements {
                let slot = self.generate_expression(id, clone, *variable, expression)?;
                // A declared type keeps the variable's uses apart from the other values of a slot that may be `any`.
                let declared = function.variables[*variable].declared;
                let is_free = self.graph.get_slot(slot).rigidity == Rigidity::Free;
                self.instances[id].variables[*variable] = if is_free && self.graph.find_kind(declared).is_some() {
                    let declared_slot = self.graph.create_result_slot(declared);
                    self.graph.add_flow(slot, declared_slot);
                    declared_slot
                } else {
                    slot
                };
            }
            match &code.blocks[block].terminator {
                Terminator::Jump(target, arguments) => {
                    for (&argument, &parameter) in arguments.iter().zip(&code.blocks[*target].parameters) {
                        self.graph.add_flow(self.get_slot(id, argument), self.get_slot(id, Some(parameter)));
                    }
                }
                Terminator::Cases { inductive, subject, .. } => {
                    let kind = inductive.map_or(Kind::Leaf(Type::BOOL), Kind::Data);
                    self.instances[id].subjects[block] = self.require_kind(self.get_slot(id, *subject), kind);
                }
                Terminator::Return(argument) => {
                    self.graph.add_flow(self.get_slot(id, *argument), self.instances[id].result);
                }
                Terminator::Unreachable => {}
            }
        }
        Ok(())
    }

    /// Returns a fixed slot of `kind`, to which `source` flows.
    fn require_kind(&mut self, source: Slot, kind: Kind) -> Slot {
        let existing = self.graph.get_slot(source).find_entry(kind).map(|entry| entry.term);
        let term = existing.unwrap_or_else(|| self.graph.create_term(kind));
        let target = self.graph.create_fixed_slot(term);
        self.graph.add_flow(source, target);
        target
    }

    /// Returns the slot of the value of `expression`, which defines `variable`.
    fn generate_expression(
        &mut self,
        id: InstanceId,
        clone: CloneIndex,
        variable: Variable,
        expression: &Expression,
    ) -> Result<Slot, Failure> {
        let get_slots = |this: &Self, arguments: &[Argument]| -> Vec<Slot> {
            arguments.iter().map(|&argument| this.get_slot(id, argument)).collect()
        };
        Ok(match expression {
            Expression::Number(_) => self.graph.create_slot_of_kind(Kind::Leaf(self.runtime_types.number)),
            Expression::String(_) => self.graph.create_slot_of_kind(Kind::Leaf(self.runtime_types.string)),
            Expression::Scalar(ty, _) => self.graph.create_slot_of_kind(Kind::Leaf(*ty)),
            Expression::Construct { inductive, constructor, fields } => {
                let term = self.graph.create_term(Kind::Data(*inductive));
                self.graph.get_term_mut(term).constructors.insert(*constructor);
                for (field, index) in get_slots(self, fields).into_iter().zip(0..) {
                    let child = self.graph.get_child(term, (*constructor, index));
                    self.graph.add_flow(field, child);
                }
                self.graph.create_fixed_slot(term)
            }
            Expression::Field { inductive, constructor, index, subject } => {
                let subject = self.require_kind(self.get_slot(id, *subject), Kind::Data(*inductive));
                self.instances[id].operands[variable] = subject;
                self.graph.get_child(self.graph.get_only_term(subject), (*constructor, *index))
            }
            Expression::Call(callee, arguments) => {
                let callee = self.get_callee(id, clone, *callee)?;
                self.instances[id].callees[variable] = Some(callee);
                self.generate_call(callee, &get_slots(self, arguments))
            }
            Expression::Apply(callee, arguments) => {
                self.generate_application(self.get_slot(id, *callee), &get_slots(self, arguments))
            }
            Expression::Initialize(constant, value) => {
                let constant = self.get_instance(*constant, 0)?;
                self.instances[id].callees[variable] = Some(constant);
                self.graph.add_flow(self.get_slot(id, *value), self.instances[constant].result);
                Slot::ERASED
            }
        })
    }

    fn generate_call(&mut self, callee: InstanceId, arguments: &[Slot]) -> Slot {
        let (parameters, result) = (self.instances[callee].parameters.clone(), self.instances[callee].result);
        arguments.iter().zip(&parameters).for_each(|(&argument, &parameter)| self.graph.add_flow(argument, parameter));
        if let Some(rest) = arguments.get(parameters.len()..) {
            return self.generate_application(result, rest);
        }
        // Each further argument gives another closure, and the last gives the result.
        let mut closure = result;
        for index in (arguments.len()..parameters.len()).rev() {
            let term = self.graph.create_term(Kind::Function);
            self.graph.terms[term].min_parameter_count = parameters.len() - index;
            self.graph.terms[term].captures = parameters[..index].to_vec();
            let (parameter, result) = (self.graph.get_child(term, PARAMETER), self.graph.get_child(term, RESULT));
            self.graph.add_flow(parameter, parameters[index]);
            self.graph.add_flow(closure, result);
            closure = self.graph.create_fixed_slot(term);
        }
        closure
    }

    /// Returns the slot of the result of applying a value of `callee` to `arguments`.
    fn generate_application(&mut self, mut callee: Slot, arguments: &[Slot]) -> Slot {
        for (index, &argument) in arguments.iter().enumerate() {
            let closure = self.require_kind(callee, Kind::Function);
            let term = self.graph.get_only_term(closure);
            let count = &mut self.graph.get_term_mut(term).min_argument_count;
            *count = (*count).min(arguments.len() - index);
            let parameter = self.graph.get_child(term, PARAMETER);
            self.graph.add_flow(argument, parameter);
            callee = self.graph.get_child(term, RESULT);
        }
        callee
    }
}

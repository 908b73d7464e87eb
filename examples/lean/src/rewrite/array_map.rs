//! Gives `Array.mapM` and `Array.mapFinIdxM` a type.
//!
//! Lean maps an array in place, so one array holds elements of both types, and inference would make them all `any`.
//! In a copy of each specialization of the loop, that array becomes a *mapping*, which has a type for each:
//!
//! ```text
//! map(size, 0, array)                        typed(size, 0, begin(array))
//!
//! map(size, i, bs):                          typed(size, i, m):
//!   if i >= size: return bs                    if i >= size: return finish(m)
//!   v = uget(bs, i)                            v = read(m, i)
//!   bs' = uset(bs, i, 0)                       m' = clear(m, i)
//!   map(size, i + 1, uset(bs', i, f(v)))       typed(size, i + 1, write(m', i, f(v)))
//! ```
//!
//! That is legal if the call starts at 0, and the array goes through those steps in that order: in the loop, in its
//! continuations, or in another specialization that it calls. Any other call is left as it is, which is right too.

use crate::primitive::{ArrayOperation, MappingOperation, Primitive};
use crate::program::{Argument, Body, Code, DeclaredType, Expression, FunctionId, Program, Terminator, Variable};
use cranelift_entity::{EntitySet, SecondaryMap};
use rcopt::ir::Type;
use rustc_hash::FxHashMap;

const LOOP_PREFIXES: [&str; 2] = ["Array.mapMUnsafe.map", "Array.mapFinIdxMUnsafe.map"];
/// The name of the parameter that is mapped in place. The one before it is the index.
const ARRAY_PARAMETER: &str = "bs";

/// How far a mapping is in one iteration.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Ready,
    Cleared,
    Written,
}

type Stages = SecondaryMap<Variable, Option<Stage>>;

/// What an expression does with the mappings among its arguments.
enum Use {
    /// It takes them as mappings, and returns one at this stage or none.
    Step(Option<Stage>),
    Other,
}

struct Rewriter<'p> {
    program: &'p mut Program,
    operations: FxHashMap<MappingOperation, FunctionId>,
    /// The index of each loop's array parameter.
    array_indices: FxHashMap<FunctionId, usize>,
    /// The typed copy of each loop that has been tried, or `None` if it has none or is being rewritten.
    typed_loops: FxHashMap<FunctionId, Option<FunctionId>>,
}

/// A loop that is being rewritten.
#[derive(Clone, Copy)]
struct Loop {
    original: FunctionId,
    typed: FunctionId,
}

pub fn rewrite_array_maps(program: &mut Program) {
    let find_loop = |id| Some((id, find_array_parameter(program, id)?));
    let array_indices = program.functions.keys().filter_map(find_loop).collect();
    let (operations, typed_loops) = Default::default();
    let mut rewriter = Rewriter { program, operations, array_indices, typed_loops };
    for id in rewriter.program.functions.keys() {
        if rewriter.array_indices.contains_key(&id) {
            rewriter.program.functions[id].is_polymorphic = true;
            rewriter.get_typed_loop(id);
        }
    }
    rewriter.program.functions.keys().for_each(|id| rewriter.redirect_calls(id));
}

/// Returns the operation and the array of `expression`, if it is a call of an array's extern.
fn find_array_operation(program: &Program, expression: &Expression) -> Option<(ArrayOperation, Argument)> {
    let Expression::Call(callee, arguments) = expression else { return None };
    let callee = &program.functions[*callee];
    match callee.body {
        Body::Primitive(Primitive::Array(operation)) if arguments.len() == callee.parameters.len() => {
            Some((operation, arguments[1]))
        }
        _ => None,
    }
}

/// Returns the index of the parameter of `id` that is mapped in place, if `id` is one of the loops.
fn find_array_parameter(program: &Program, id: FunctionId) -> Option<usize> {
    let function = &program.functions[id];
    if !LOOP_PREFIXES.iter().any(|prefix| function.name.starts_with(prefix)) {
        return None;
    }
    // The variables that `f` captures come first.
    let has_name = |&parameter: &Variable| function.variables[parameter].name.as_deref() == Some(ARRAY_PARAMETER);
    let index = function.parameters.iter().rposition(has_name).filter(|&index| index > 0)?;
    let clearing = Some((ArrayOperation::WordSet, Some(function.parameters[index])));
    function.iter_statements().any(|(_, it)| find_array_operation(program, it) == clearing).then_some(index)
}

impl Rewriter<'_> {
    fn get_operation(&mut self, operation: MappingOperation) -> FunctionId {
        *self.operations.entry(operation).or_insert_with(|| {
            let primitive = Primitive::Mapping(operation);
            let mut function = self.program.functions[self.program.entry].create_auxiliary(&format!("{primitive:?}"));
            primitive.get_signature().0.iter().for_each(|_| _ = function.add_parameter(DeclaredType::Unknown));
            function.body = Body::Primitive(primitive);
            self.program.functions.push(function)
        })
    }

    /// Removes the code of `id`, which the caller puts back.
    fn take_code(&mut self, id: FunctionId) -> Option<Code> {
        let Body::Code(code) = &mut self.program.functions[id].body else { return None };
        Some(std::mem::take(code))
    }

    /// Replaces `argument` by the result of `operation` on it, which it adds to `statements` of the function `id`.
    fn apply_operation(
        &mut self,
        id: FunctionId,
        operation: MappingOperation,
        argument: &mut Argument,
        statements: &mut Vec<(Variable, Expression)>,
    ) {
        let result = self.program.functions[id].add_variable(DeclaredType::Unknown);
        statements.push((result, Expression::Call(self.get_operation(operation), vec![argument.replace(result)])));
    }

    /// Makes the calls in `id` that start a loop call its typed copy.
    fn redirect_calls(&mut self, id: FunctionId) {
        let Some(mut code) = self.take_code(id) else { return };
        let mut zeros = EntitySet::new();
        for &block in &code.order {
            let mut statements = Vec::new();
            for (variable, mut expression) in std::mem::take(&mut code.blocks[block].statements) {
                if let Expression::Scalar(Type::I64, 0) = expression {
                    zeros.insert(variable);
                } else if let Expression::Call(callee, arguments) = &mut expression
                    && let Some(&Some(typed)) = self.typed_loops.get(callee)
                    && let Some([Some(start), array, ..]) = arguments.get_mut(self.array_indices[callee] - 1..)
                    && zeros.contains(*start)
                {
                    *callee = typed;
                    self.apply_operation(id, MappingOperation::Begin, array, &mut statements);
                }
                statements.push((variable, expression));
            }
            code.blocks[block].statements = statements;
        }
        self.program.functions[id].body = Body::Code(code);
    }

    fn get_typed_loop(&mut self, original: FunctionId) -> Option<FunctionId> {
        if let Some(&known) = self.typed_loops.get(&original) {
            return known;
        }
        self.typed_loops.insert(original, None);
        let the_loop = Loop { original, typed: self.program.functions.next_key() };
        let typed = self.create_typed_copy(original, &[(self.array_indices[&original], Stage::Ready)], the_loop);
        self.typed_loops.insert(original, typed);
        typed
    }

    /// Copies `source`, the loop or a continuation, for mappings at these indices and stages among its parameters.
    fn create_typed_copy(
        &mut self,
        source: FunctionId,
        mappings: &[(usize, Stage)],
        the_loop: Loop,
    ) -> Option<FunctionId> {
        let id = self.program.functions.push(self.program.functions[source].clone());
        let mut code = self.take_code(id)?;
        let mut stages = Stages::new();
        for &(index, stage) in mappings {
            stages[*self.program.functions[id].parameters.get(index)?] = Some(stage);
        }
        // The parameters of the blocks that a jump has been seen to.
        let mut joined = EntitySet::new();
        for &block in &code.order {
            let mut statements = Vec::new();
            for (variable, mut expression) in std::mem::take(&mut code.blocks[block].statements) {
                match self.rewrite_call(&mut expression, &stages, the_loop)? {
                    Use::Step(stage) => stages[variable] = stage,
                    Use::Other => {
                        self.finish_mappings(id, expression.iter_arguments_mut(), &stages, &mut statements)?
                    }
                }
                statements.push((variable, expression));
            }
            let mut terminator = std::mem::take(&mut code.blocks[block].terminator);
            if let Terminator::Jump(target, arguments) = &terminator {
                for (&parameter, argument) in code.blocks[*target].parameters.iter().zip(arguments) {
                    let stage = argument.and_then(|variable| stages[variable]);
                    if !joined.insert(parameter) && stages[parameter] != stage {
                        return None;
                    }
                    stages[parameter] = stage;
                }
            } else {
                self.finish_mappings(id, terminator.get_arguments_mut().iter_mut(), &stages, &mut statements)?;
            }
            (code.blocks[block].statements, code.blocks[block].terminator) = (statements, terminator);
        }
        let function = &mut self.program.functions[id];
        for (variable, _) in stages.iter().filter(|(_, stage)| stage.is_some()) {
            function.variables[variable].declared = DeclaredType::Unknown;
        }
        (function.body, function.is_polymorphic) = (Body::Code(code), true);
        Some(id)
    }

    /// If `expression` is a step on a mapping, gives it a callee that takes one. Returns `None` if the loop cannot be typed.
    fn rewrite_call(&mut self, expression: &mut Expression, stages: &Stages, the_loop: Loop) -> Option<Use> {
        let get_stage = |argument: Argument| stages[argument?];
        let step = find_array_operation(self.program, expression).and_then(|(it, array)| Some((it, get_stage(array)?)));
        let Expression::Call(callee, arguments) = expression else { return Some(Use::Other) };
        let mappings: Vec<_> =
            (0..arguments.len()).filter_map(|index| Some((index, get_stage(arguments[index])?))).collect();
        let suffix =
            self.program.functions[*callee].name.strip_prefix(&*self.program.functions[the_loop.original].name);
        let is_continuation = suffix.is_some_and(|suffix| suffix.starts_with("._lam"));
        let continues_loop = self.array_indices.get(callee).is_some_and(|&index| mappings == [(index, Stage::Written)]);
        let stage;
        (*callee, stage) = match step {
            Some((ArrayOperation::WordGet, Stage::Ready)) => (self.get_operation(MappingOperation::Read), None),
            Some((ArrayOperation::WordSet, Stage::Ready)) => {
                (self.get_operation(MappingOperation::Clear), Some(Stage::Cleared))
            }
            Some((ArrayOperation::WordSet, Stage::Cleared)) => {
                (self.get_operation(MappingOperation::Write), Some(Stage::Written))
            }
            _ if continues_loop && *callee == the_loop.original => (the_loop.typed, None),
            _ if continues_loop => (self.get_typed_loop(*callee)?, None),
            _ if is_continuation && !mappings.is_empty() => {
                (self.create_typed_copy(*callee, &mappings, the_loop)?, None)
            }
            _ => return Some(Use::Other),
        };
        Some(Use::Step(stage))
    }

    /// Replaces each mapping among `arguments` by its result, which it adds to `statements` of the function `id`.
    /// Returns `None` if one is in the middle of an iteration.
    fn finish_mappings<'a>(
        &mut self,
        id: FunctionId,
        arguments: impl Iterator<Item = &'a mut Argument>,
        stages: &Stages,
        statements: &mut Vec<(Variable, Expression)>,
    ) -> Option<()> {
        for argument in arguments {
            match argument.and_then(|variable| stages[variable]) {
                Some(Stage::Ready) => self.apply_operation(id, MappingOperation::Finish, argument, statements),
                Some(Stage::Cleared | Stage::Written) => return None,
                None => {}
            }
        }
        Some(())
    }
}

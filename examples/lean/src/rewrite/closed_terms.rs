//! Moves the expressions that depend on no parameter out of functions, as Lean's later phases would.
//!
//! ```text
//! f(x):                            f.closed: sieve(1000)
//!   n = 1000                       f(x):
//!   table = sieve(n)                 table = f.closed
//!   empty = []                       empty1 = []
//!   g(x, table, empty, empty)        empty2 = []
//!                                    g(x, table, empty1, empty2)
//! ```
//!
//! A costly one becomes a constant, which is evaluated once. Every use gets its own copy of a cheap one, or its own
//! mention of the constant, since Lean merges equal expressions even if their types differ.
//!
//! An expression is not closed if it calls a `never_extract` function, or one that may call this function again.

use crate::primitive::{ArrayOperation, Primitive};
use crate::program::{Argument, Block, Body, Code, Components, DeclaredType, Expression, Function, FunctionId};
use crate::program::{Program, Terminator, Variable};
use cranelift_entity::SecondaryMap;

/// The number of statements up to which a closed term without calls is copied to its uses.
const MAX_COPIED_SIZE: usize = 16;
/// The number of digits up to which a number is certainly small.
const MAX_SMALL_DIGITS: usize = 18;
/// The externs, besides the scalar primitives, that cost less than reading a constant.
const CHEAP_EXTERNS: [&str; 5] =
    ["Int.ofNat", "Int.neg", "Int.negSucc", "ByteArray.emptyWithCapacity", "FloatArray.emptyWithCapacity"];

#[derive(Clone)]
struct ClosedTerm {
    expression: Expression,
    /// The number of statements in a copy, or more than [`MAX_COPIED_SIZE`] if it is costly.
    size: usize,
    constant: Option<FunctionId>,
}

struct Extractor<'p> {
    program: &'p mut Program,
    source: FunctionId,
    terms: SecondaryMap<Variable, Option<ClosedTerm>>,
    use_counts: SecondaryMap<Variable, usize>,
}

pub fn extract_closed_terms(program: &mut Program) {
    let components = program.compute_components(|_, _| true);
    for source in program.functions.keys() {
        let function = &mut program.functions[source];
        if let Body::Code(code) = &mut function.body {
            let mut code = std::mem::take(code);
            let mut extractor =
                Extractor { program, source, terms: SecondaryMap::new(), use_counts: SecondaryMap::new() };
            extractor.remove_closed_terms(&mut code, &components);
            extractor.define_closed_terms_at_uses(&mut code);
            program.functions[source].body = Body::Code(code);
        }
    }
}

impl Extractor<'_> {
    fn remove_closed_terms(&mut self, code: &mut Code, components: &Components) {
        for &block in &code.order {
            let block = &mut code.blocks[block];
            block.statements.retain_mut(|(variable, expression)| {
                expression.iter_arguments_mut().flatten().for_each(|argument| self.use_counts[*argument] += 1);
                let size = self.measure_closed_term(expression, components);
                self.terms[*variable] =
                    size.map(|size| ClosedTerm { expression: expression.clone(), size, constant: None });
                size.is_none()
            });
            block.terminator.get_arguments_mut().iter().flatten().for_each(|&argument| self.use_counts[argument] += 1);
        }
    }

    /// Returns the size of `expression` if it is closed.
    fn measure_closed_term(&self, expression: &mut Expression, components: &Components) -> Option<usize> {
        let is_cheap = match expression {
            Expression::Number(digits) => digits.len() <= MAX_SMALL_DIGITS,
            Expression::String(_) | Expression::Scalar(..) | Expression::Construct { .. } => true,
            // A field of another type is read only after a test of the constructor.
            Expression::Field { inductive, .. } if self.program.inductives[*inductive].constructors.len() == 1 => true,
            Expression::Field { .. } | Expression::Initialize(..) => return None,
            Expression::Apply(..) => false,
            Expression::Call(id, arguments) => {
                let callee = &self.program.functions[*id];
                if callee.is_never_extracted || components.indices[*id] == components.indices[self.source] {
                    return None;
                }
                arguments.is_empty() || arguments.len() < callee.parameters.len() || is_cheap_extern(callee)
            }
        };
        let mut size = if is_cheap { 1 } else { MAX_COPIED_SIZE + 1 };
        for argument in expression.iter_arguments_mut().flatten() {
            size = size.saturating_add(self.terms[*argument].as_ref()?.size);
        }
        Some(size)
    }

    fn define_closed_terms_at_uses(&mut self, code: &mut Code) {
        for block in code.blocks.values_mut() {
            let mut statements = Vec::new();
            for (variable, mut expression) in std::mem::take(&mut block.statements) {
                for argument in expression.iter_arguments_mut() {
                    self.define_argument(self.source, argument, &mut statements);
                }
                statements.push((variable, expression));
            }
            for argument in block.terminator.get_arguments_mut() {
                self.define_argument(self.source, argument, &mut statements);
            }
            block.statements = statements;
        }
    }

    /// If `argument` is a closed term, adds its definition to `statements` of the function `user` and renames it.
    fn define_argument(
        &mut self,
        user: FunctionId,
        argument: &mut Argument,
        statements: &mut Vec<(Variable, Expression)>,
    ) {
        let Some(variable) = *argument else { return };
        let Some(term) = &self.terms[variable] else { return };
        let runs_once = self.program.functions[user].parameters.is_empty() && self.use_counts[variable] == 1;
        let expression = if term.size <= MAX_COPIED_SIZE || runs_once {
            self.copy_term(user, term.expression.clone(), statements)
        } else {
            let constant = term.constant;
            let expression = term.expression.clone();
            Expression::Call(constant.unwrap_or_else(|| self.create_constant(variable, expression)), Vec::new())
        };
        // The declared type may be that of another use.
        let copy = self.program.functions[user].add_variable(DeclaredType::Unknown);
        statements.push((copy, expression));
        *argument = Some(copy);
    }

    /// Returns the closed `expression` for the function `user`, after adding its arguments to `statements`.
    fn copy_term(
        &mut self,
        user: FunctionId,
        mut expression: Expression,
        statements: &mut Vec<(Variable, Expression)>,
    ) -> Expression {
        expression.iter_arguments_mut().for_each(|argument| self.define_argument(user, argument, statements));
        expression
    }

    fn create_constant(&mut self, variable: Variable, expression: Expression) -> FunctionId {
        let source = &self.program.functions[self.source];
        let mut function = source.create_auxiliary(&format!("{}.closed", source.name));
        function.is_polymorphic = match source.variables[variable].declared {
            DeclaredType::Data(inductive) => self.program.inductives[inductive].has_parameters,
            declared => [DeclaredType::Unknown, DeclaredType::Array, DeclaredType::Function].contains(&declared),
        };
        let result = function.add_variable(DeclaredType::Unknown);
        let constant = self.program.functions.push(function);
        let mut statements = Vec::new();
        let expression = self.copy_term(constant, expression, &mut statements);
        statements.push((result, expression));
        let block = Block { parameters: Vec::new(), statements, terminator: Terminator::Return(Some(result)) };
        self.program.functions[constant].body = Body::Code(Code::from_block(block));
        self.terms[variable].iter_mut().for_each(|term| term.constant = Some(constant));
        constant
    }
}

fn is_cheap_extern(function: &Function) -> bool {
    match function.body {
        Body::ScalarPrimitive(_)
        | Body::Primitive(Primitive::Array(ArrayOperation::WithCapacity) | Primitive::IsThreaded) => true,
        Body::Runtime(_) => CHEAP_EXTERNS.contains(&&*function.name),
        _ => false,
    }
}

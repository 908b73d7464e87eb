//! The body of a function. Aliases, erased values and transparent structures disappear here.

use super::types::{ConstructorInfo, Encoding};
use super::{Declarations, format_name};
use crate::program::{Argument, Block, BlockId, Code, DeclaredType, Expression, Function, Terminator};
use crate::program::{Variable, VariableData};
use crate::region::Object;
use rcopt::cli::Failure;
use rcopt::ir::Type;
use rustc_hash::FxHashMap;

/// The tags of the constructors of `Code`.
const LET: u8 = 0;
const JOIN_POINT: u8 = 2;
const JUMP: u8 = 3;
const CASES: u8 = 4;
const RETURN: u8 = 5;
const UNREACHABLE: u8 = 6;

/// The tags of the constructors of `LetValue`.
const LITERAL: u8 = 0;
const ERASED: u8 = 1;
const PROJECTION: u8 = 2;
const CONSTANT: u8 = 3;
const APPLICATION: u8 = 4;

/// What a `let` binds its variable to.
enum Binding {
    Alias(Argument),
    Value(Expression),
    /// The code is ill-typed, which Lean's optimizations leave only where it cannot run.
    Unreachable,
}

pub struct Decoder<'a> {
    declarations: &'a Declarations,
    function: &'a mut Function,
    code: Code,
    /// By the identity of the `FVarId`.
    scope: FxHashMap<u64, Argument>,
    join_points: FxHashMap<u64, BlockId>,
    /// Stands for the erased fields of transparent structures. One of those is the IO world, so it must not be a
    /// constant: a call that takes it is no closed term.
    world: Variable,
}

impl<'a> Decoder<'a> {
    pub fn new(declarations: &'a Declarations, function: &'a mut Function) -> Decoder<'a> {
        let world = function.add_variable(DeclaredType::Erased);
        let (code, scope, join_points) = Default::default();
        Decoder { declarations, function, code, scope, join_points, world }
    }

    pub fn decode_parameters(&mut self, parameters: Object) -> Vec<Variable> {
        parameters.iter_array().map(|parameter| self.declare_variable(parameter)).collect()
    }

    pub fn decode_body(mut self, code: Object) -> Result<Code, Failure> {
        let entry = self.code.blocks.push(Block::default());
        self.decode_block(entry, code)?;
        Ok(self.code)
    }

    /// Declares the variable of `binder`, a `Param` or a `LetDecl`.
    fn declare_variable(&mut self, binder: Object) -> Variable {
        let name = binder.get_field(1).list_name_components().into_iter().next();
        let variable = self.function.variables.push(VariableData {
            name: name.filter(|name| !name.starts_with('_')).map(Into::into),
            declared: self.declarations.types.decode_type(binder.get_field(2)),
        });
        self.bind_variable(binder, Some(variable));
        variable
    }

    fn bind_variable(&mut self, binder: Object, value: Argument) {
        self.scope.insert(binder.get_field(0).get_identity(), value);
    }

    fn get_variable(&self, id: Object) -> Argument {
        self.scope.get(&id.get_identity()).copied().flatten()
    }

    fn decode_arguments(&self, arguments: Object) -> Vec<Argument> {
        const VARIABLE_TAG: u8 = 1;
        let decode_argument = |argument: Object| match argument.get_tag() {
            VARIABLE_TAG => self.get_variable(argument.get_field(0)),
            _ => None,
        };
        arguments.iter_array().map(decode_argument).collect()
    }

    fn create_error(&self, construct: &str) -> Failure {
        Failure::new(format_args!("`{}` uses {construct}, which is not supported", self.function.name))
    }

    fn decode_block(&mut self, block: BlockId, mut code: Object) -> Result<(), Failure> {
        self.code.order.push(block);
        // The blocks that follow this one, with their code. Inner join points may jump to outer ones.
        let (mut arms, mut join_points) = (Vec::new(), Vec::new());
        let terminator = loop {
            let first = code.get_field(0);
            match code.get_tag() {
                LET => {
                    match self.decode_value(first.get_field(3))? {
                        Binding::Alias(value) => self.bind_variable(first, value),
                        Binding::Value(expression) => self.define_variable(block, first, expression),
                        Binding::Unreachable => break Terminator::Unreachable,
                    }
                    code = code.get_field(1);
                }
                JOIN_POINT => {
                    let parameters = self.decode_parameters(first.get_field(2));
                    let target = self.code.blocks.push(Block { parameters, ..Block::default() });
                    self.join_points.insert(first.get_field(0).get_identity(), target);
                    join_points.push((target, first.get_field(4)));
                    code = code.get_field(1);
                }
                JUMP => {
                    let target = self.join_points.get(&first.get_identity()).copied();
                    let target = target.ok_or_else(|| self.create_error("an undeclared join point"))?;
                    break Terminator::Jump(target, self.decode_arguments(code.get_field(1)));
                }
                CASES => {
                    let subject = self.get_variable(first.get_field(2));
                    let alternatives: Vec<Object> = first.get_field(3).iter_array().collect();
                    match alternatives[..] {
                        [] => break Terminator::Unreachable,
                        [only] => code = self.bind_fields(block, subject, only)?.1,
                        _ => break self.decode_cases(subject, &alternatives, &mut arms)?,
                    }
                }
                RETURN => break Terminator::Return(self.get_variable(first)),
                UNREACHABLE => break Terminator::Unreachable,
                _ => return Err(self.create_error("a local function that was not lifted")),
            }
        };
        self.code.blocks[block].terminator = terminator;
        let mut successors = arms.into_iter().chain(join_points.into_iter().rev());
        successors.try_for_each(|(block, code)| self.decode_block(block, code))
    }

    fn define_variable(&mut self, block: BlockId, binder: Object, expression: Expression) {
        let variable = self.declare_variable(binder);
        self.code.blocks[block].statements.push((variable, expression));
    }

    /// Returns the terminator for `alternatives`, and adds their blocks and code to `successors`.
    fn decode_cases<'r>(
        &mut self,
        subject: Argument,
        alternatives: &[Object<'r>],
        successors: &mut Vec<(BlockId, Object<'r>)>,
    ) -> Result<Terminator, Failure> {
        let (mut inductive, mut arms, mut default) = (None, Vec::new(), None);
        for &alternative in alternatives {
            let block = self.code.blocks.push(Block::default());
            let (constructor, code) = self.bind_fields(block, subject, alternative)?;
            successors.push((block, code));
            match constructor {
                Some(constructor) => arms.push((constructor.index, block)),
                None => default = Some(block),
            }
            if let Some(ConstructorInfo { encoding: Encoding::Data(id), .. }) = constructor {
                inductive = Some(id);
            }
        }
        Ok(Terminator::Cases { inductive, subject, arms, default })
    }

    /// Reads the fields that `alternative` names in `block`. Returns its constructor, unless it is the default, and its
    /// code.
    fn bind_fields<'r>(
        &mut self,
        block: BlockId,
        subject: Argument,
        alternative: Object<'r>,
    ) -> Result<(Option<ConstructorInfo>, Object<'r>), Failure> {
        const DEFAULT_TAG: u8 = 2;
        if alternative.get_tag() == DEFAULT_TAG {
            return Ok((None, alternative.get_field(0)));
        }
        let constructor = self.get_constructor(alternative.get_field(0))?;
        for (parameter, index) in alternative.get_field(1).iter_array().zip(0..) {
            match self.project(constructor.encoding, constructor.index, index, subject)? {
                Binding::Value(expression) => self.define_variable(block, parameter, expression),
                Binding::Alias(value) => self.bind_variable(parameter, value),
                Binding::Unreachable => {}
            }
        }
        Ok((Some(constructor), alternative.get_field(2)))
    }

    fn get_constructor(&self, name: Object) -> Result<ConstructorInfo, Failure> {
        let found = self.declarations.types.constructors.get(&name.get_identity()).copied();
        found.ok_or_else(|| {
            Failure::new(format_args!("`{}` uses `{}`, which has no code", self.function.name, format_name(name)))
        })
    }

    fn project(&self, encoding: Encoding, constructor: u32, index: u32, subject: Argument) -> Result<Binding, Failure> {
        Ok(match encoding {
            Encoding::Data(inductive) => Binding::Value(Expression::Field { inductive, constructor, index, subject }),
            Encoding::Transparent(field) if field == index as usize => Binding::Alias(subject),
            Encoding::Transparent(_) | Encoding::Bool | Encoding::Unit => Binding::Alias(Some(self.world)),
            Encoding::Builtin(_) => return Err(self.create_error("a field of a built-in type")),
        })
    }

    fn decode_value(&self, value: Object) -> Result<Binding, Failure> {
        let first = value.get_field(0);
        Ok(match value.get_tag() {
            LITERAL => Binding::Value(decode_literal(first)),
            ERASED => Binding::Alias(None),
            PROJECTION => {
                let encoding = self.declarations.types.encodings.get(&first.get_identity());
                let encoding = encoding.ok_or_else(|| self.create_error("a field of an undeclared type"))?;
                self.project(*encoding, 0, value.get_field(1).unbox() as u32, self.get_variable(value.get_field(2)))?
            }
            CONSTANT => {
                let arguments = self.decode_arguments(value.get_field(2));
                match self.declarations.functions.get(&first.get_identity()) {
                    Some(&callee) => Binding::Value(Expression::Call(callee, arguments)),
                    None => self.construct(first, &arguments)?,
                }
            }
            APPLICATION => match (self.get_variable(first), self.decode_arguments(value.get_field(1))) {
                (callee, arguments) if arguments.is_empty() || callee.is_none() => Binding::Alias(callee),
                (callee, arguments) => Binding::Value(Expression::Apply(callee, arguments)),
            },
            _ => return Err(self.create_error("an instruction of the impure phase")),
        })
    }

    fn construct(&self, name: Object, arguments: &[Argument]) -> Result<Binding, Failure> {
        let ConstructorInfo { encoding, index, parameter_count } = self.get_constructor(name)?;
        let fields = arguments.get(parameter_count..).unwrap_or_default();
        Ok(match encoding {
            Encoding::Data(inductive) => {
                let constructor = &self.declarations.types.inductives[inductive].constructors[index as usize];
                if fields.len() != constructor.fields.len() {
                    return Ok(Binding::Unreachable);
                }
                Binding::Value(Expression::Construct { inductive, constructor: index, fields: fields.to_vec() })
            }
            Encoding::Bool => Binding::Value(Expression::Scalar(Type::BOOL, index.into())),
            Encoding::Unit => Binding::Alias(None),
            Encoding::Transparent(field) => fields.get(field).map_or(Binding::Unreachable, |&it| Binding::Alias(it)),
            Encoding::Builtin(_) => return Err(self.create_error(&format!("the constructor `{}`", format_name(name)))),
        })
    }
}

fn decode_literal(literal: Object) -> Expression {
    let ty = match literal.get_tag() {
        0 => return Expression::Number(literal.get_field(0).format_nat().into()),
        1 => return Expression::String(literal.get_field(0).to_str().into()),
        2 => Type::I8,
        3 => Type::I16,
        4 => Type::I32,
        _ => Type::I64,
    };
    Expression::Scalar(ty, literal.read_word(0) & (u64::MAX >> (64 - ty.bits())))
}

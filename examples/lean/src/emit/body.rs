//! The blocks and statements of an instance.

use super::{Emitter, Operand, call_runtime, compute_in_runtime};
use crate::inference::{Instance, InstanceId, Representation, Slot};
use crate::program::{Argument, BlockId, Body, Code, Expression, Function, Terminator, Variable};
use cranelift_entity::SecondaryMap;
use rcopt::builder::{self, FunctionBuilder, Result, Value};
use rcopt::ir::{Conversion, Type};
use rustc_hash::FxHashMap;

/// The numbers below this are `Small`.
pub(super) const SMALL_LIMIT: i64 = 1 << 62;

/// The state of one function while it is emitted.
struct Frame<'a> {
    function: &'a Function,
    id: InstanceId,
    instance: &'a Instance,
    code: &'a Code,
    values: SecondaryMap<Variable, Option<Value>>,
    /// The blocks that are reached so far. An arm for a constructor that is never used is not.
    blocks: SecondaryMap<BlockId, Option<builder::Block>>,
}

impl Frame<'_> {
    fn get_operand(&self, argument: Argument) -> Operand {
        argument.map_or(Operand::ERASED, |it| Operand { value: self.values[it], slot: self.instance.variables[it] })
    }

    fn list_operands(&self, arguments: &[Argument]) -> Vec<Operand> {
        arguments.iter().map(|&argument| self.get_operand(argument)).collect()
    }

    fn define_variable(&mut self, f: &mut FunctionBuilder, variable: Variable, value: Option<Value>) -> Result {
        self.values[variable] = value;
        let named = value.zip(self.function.variables[variable].name.as_ref());
        named.map_or(Ok(()), |(value, name)| f.set_name(value, name))
    }
}

impl<'a> Emitter<'a> {
    /// Returns the parameters of `f` as operands of `slots`, of which the empty ones have no parameter.
    pub(super) fn list_parameter_operands(&self, f: &FunctionBuilder, slots: &[Slot]) -> Vec<Operand> {
        let mut values = f.params().iter().copied();
        let has_value = |slot| self.typing.get_representation(slot) != Representation::Empty;
        slots.iter().map(|&slot| Operand { value: if has_value(slot) { values.next() } else { None }, slot }).collect()
    }

    /// Returns `operand` as a value of `result`. If `is_tail_call`, the call that gave it becomes a `become`.
    pub(super) fn emit_return(
        &mut self,
        f: &mut FunctionBuilder,
        operand: Operand,
        result: Slot,
        is_tail_call: bool,
    ) -> Result {
        let value = self.coerce(f, operand, result)?;
        if is_tail_call { f.ret_by_tail_call(value.as_slice()) } else { f.ret(value.as_slice()) }
    }

    pub(super) fn emit_body(&mut self, f: &mut FunctionBuilder, id: InstanceId) -> Result {
        let (instance, function) = (&self.typing.instances[id], self.get_source_function(id));
        let Body::Code(code) = &function.body else { unreachable!("only an instance with code has a function") };
        let mut frame =
            Frame { function, id, instance, code, values: SecondaryMap::new(), blocks: SecondaryMap::new() };
        for (&parameter, operand) in
            function.parameters.iter().zip(self.list_parameter_operands(f, &instance.parameters))
        {
            frame.define_variable(f, parameter, operand.value)?;
        }
        self.emit_block(f, &mut frame, code.order[0])?;
        for &block in &code.order[1..] {
            if let Some(reached) = frame.blocks[block] {
                f.switch_to(reached)?;
                self.emit_block(f, &mut frame, block)?;
            }
        }
        Ok(())
    }

    fn emit_block(&mut self, f: &mut FunctionBuilder, frame: &mut Frame<'a>, id: BlockId) -> Result {
        let block = &frame.code.blocks[id];
        for (variable, expression) in &block.statements {
            let operand = self.emit_expression(f, frame, *variable, expression)?;
            let value = self.coerce(f, operand, frame.instance.variables[*variable])?;
            frame.define_variable(f, *variable, value)?;
        }
        match &block.terminator {
            Terminator::Jump(target, arguments) => {
                let parameters = frame.code.blocks[*target].parameters.iter();
                let slots: Vec<Slot> = parameters.map(|&parameter| frame.instance.variables[parameter]).collect();
                let arguments = self.coerce_all(f, &frame.list_operands(arguments), &slots)?;
                let target = self.reach_block(f, frame, *target)?;
                f.br(target.with(&arguments))
            }
            Terminator::Cases { subject, arms, default, .. } => {
                self.emit_cases(f, frame, frame.get_operand(*subject), frame.instance.subjects[id], arms, *default)
            }
            Terminator::Return(result) => {
                let is_tail_call = self.tail_cycles.contains_block(self.typing, frame.id, block);
                self.emit_return(f, frame.get_operand(*result), frame.instance.result, is_tail_call)
            }
            Terminator::Unreachable => emit_unreachable(f),
        }
    }

    fn reach_block(&mut self, f: &mut FunctionBuilder, frame: &mut Frame, id: BlockId) -> Result<builder::Block> {
        if let Some(block) = frame.blocks[id] {
            return Ok(block);
        }
        let parameters = &frame.code.blocks[id].parameters;
        let block = f.block(if parameters.is_empty() { "case" } else { "join" });
        for &parameter in parameters {
            let ty = self.get_slot_type(f.module(), frame.instance.variables[parameter])?;
            let value = ty.map(|ty| f.block_param(block, ty)).transpose()?;
            frame.define_variable(f, parameter, value)?;
        }
        Ok(*frame.blocks[id].insert(block))
    }

    fn emit_cases(
        &mut self,
        f: &mut FunctionBuilder,
        frame: &mut Frame,
        subject: Operand,
        slot: Slot,
        arms: &[(u32, BlockId)],
        default: Option<BlockId>,
    ) -> Result {
        let subject = self.coerce(f, subject, slot)?;
        let constructors = match subject {
            Some(value) if value.ty() == Type::BOOL => vec![0, 1],
            Some(_) => {
                self.typing.graph.get_term(self.typing.graph.get_only_term(slot)).constructors.iter().copied().collect()
            }
            None => vec![0],
        };
        let arms: FxHashMap<u32, BlockId> = arms.iter().copied().collect();
        let (mut targets, mut missing) = (Vec::new(), None);
        for &constructor in &constructors {
            targets.push(match arms.get(&constructor).copied().or(default) {
                Some(block) => self.reach_block(f, frame, block)?,
                None => *missing.get_or_insert_with(|| f.block("unreachable")),
            });
        }
        match (subject, &targets[..]) {
            (Some(value), &[otherwise, then]) if value.ty() == Type::BOOL => f.branch(value, then, otherwise)?,
            (Some(value), [_, _, ..]) => {
                let variants = constructors.iter().map(|&constructor| self.types.get_variant(value.ty(), constructor));
                f.match_variant(value, variants.zip(targets.iter().copied().map(Into::into)), None)?;
            }
            _ => f.br(targets[0])?,
        }
        if let Some(block) = missing {
            f.switch_to(block)?;
            emit_unreachable(f)?;
        }
        Ok(())
    }

    fn emit_expression(
        &mut self,
        f: &mut FunctionBuilder,
        frame: &Frame,
        variable: Variable,
        expression: &Expression,
    ) -> Result<Operand> {
        let (slot, callee) = (frame.instance.variables[variable], frame.instance.callees[variable]);
        Ok(match (expression, callee) {
            (Expression::Number(digits), _) => Operand::new(emit_number(f, digits)?, slot),
            (Expression::String(text), _) => Operand::new(emit_string(f, text)?, slot),
            (Expression::Scalar(Type::BOOL, bits), _) => Operand::new(f.bool(*bits != 0), slot),
            (Expression::Scalar(ty, bits), _) => Operand::new(f.int(*ty, bits.cast_signed())?, slot),
            (Expression::Construct { constructor, fields, .. }, _) => {
                let term = self.typing.graph.get_only_term(slot);
                let get_field = |index: u32| frame.get_operand(fields[index as usize]);
                Operand::new(self.construct(f, term, *constructor, get_field)?, slot)
            }
            (Expression::Field { constructor, index, subject, .. }, _) => {
                let slot = frame.instance.operands[variable];
                match self.coerce(f, frame.get_operand(*subject), slot)? {
                    Some(value) => {
                        self.read_field(f, value, self.typing.graph.get_only_term(slot), (*constructor, *index))?
                    }
                    None => Operand::ERASED,
                }
            }
            (Expression::Call(_, arguments), Some(callee)) => {
                self.emit_call(f, callee, &frame.list_operands(arguments), slot)?
            }
            (Expression::Apply(closure, arguments), _) => {
                self.emit_application(f, frame.get_operand(*closure), &frame.list_operands(arguments))?
            }
            (Expression::Initialize(_, value), Some(constant)) => {
                let value = self.coerce(f, frame.get_operand(*value), self.typing.instances[constant].result)?;
                if let Some((global, value)) = self.get_global(f.module(), constant)?.zip(value) {
                    if self.typing.is_threaded && value.ty().is_counted() {
                        f.share(value)?;
                    }
                    f.store_global(global, value)?;
                }
                Operand::ERASED
            }
            (Expression::Call(..) | Expression::Initialize(..), None) => {
                unreachable!("inference gives each call a callee")
            }
        })
    }

    /// Calls `id` with exactly its parameters.
    pub(super) fn emit_saturated_call(
        &mut self,
        f: &mut FunctionBuilder,
        id: InstanceId,
        arguments: &[Operand],
    ) -> Result<Operand> {
        let instance = &self.typing.instances[id];
        let body = &self.get_source_function(id).body;
        if let Body::Primitive(primitive) = body {
            return self.emit_primitive(f, *primitive, instance, arguments);
        }
        let mut values = self.coerce_all(f, arguments, &instance.parameters)?;
        let value = match body {
            Body::ScalarPrimitive(primitive) => Some(primitive.emit(f, &values)?),
            Body::C(symbol) => f.call(self.c_functions[symbol.as_str()], &values)?.pop(),
            Body::Runtime(name) => {
                values.iter_mut().try_for_each(|value| self.unwrap_opaque(f, *value).map(|it| *value = it))?;
                let result = call_runtime(f, name, &values)?;
                result.map(|value| self.wrap_opaque(f, value, instance.result)).transpose()?
            }
            _ if instance.parameters.is_empty() => {
                self.get_global(f.module(), id)?.map(|global| f.load_global(global)).transpose()?
            }
            _ => {
                let func = self.get_instance_function(f.module(), id)?;
                f.call(func, &values)?.pop()
            }
        };
        Ok(Operand { value, slot: instance.result })
    }
}

pub(super) fn emit_unreachable(f: &mut FunctionBuilder) -> Result {
    f.trap("unreachable code has been reached")
}

fn emit_number(f: &mut FunctionBuilder, digits: &str) -> Result<Value> {
    let (name, argument) = match digits.parse() {
        Ok(small @ ..SMALL_LIMIT) => ("nat_from_small", f.i64(small)),
        _ => ("nat_parse", f.string(digits)),
    };
    compute_in_runtime(f, name, &[argument])
}

pub(super) fn emit_string(f: &mut FunctionBuilder, text: &str) -> Result<Value> {
    let arguments = [f.string(text), f.i64(text.chars().count() as i64)];
    compute_in_runtime(f, "string_from_literal", &arguments)
}

/// Converts the unsigned `value` to the integer type `ty`.
pub(super) fn resize_integer(f: &mut FunctionBuilder, value: Value, ty: Type) -> Result<Value> {
    if value.ty() == ty { Ok(value) } else { f.convert(Conversion::Unsigned, ty, value) }
}

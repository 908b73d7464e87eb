//! Partial applications and calls of closures.
//!
//! All closures of one type have one arity, while Lean's take any number of arguments at a time. An *adapter* makes up
//! the difference: it returns another closure if it has too few arguments, and applies the result to any that are left.

use super::{Emitter, FunctionKey, Job, Operand};
use crate::inference::{InstanceId, Representation, Slot, Term};
use crate::program::Body;
use rcopt::builder::{FunctionBuilder, Result, Value};

#[derive(Clone, Copy)]
enum Callee {
    Instance(InstanceId),
    /// The closure that is the first capture.
    Captured,
}

pub(super) struct Adapter {
    callee: Callee,
    /// The captures, and then the parameters of the closure type.
    parameters: Vec<Slot>,
    result: Slot,
    is_tail_call: bool,
}

impl Emitter<'_> {
    /// Applies `callee` to any number of `arguments`. If they are too few, the closure is one of `slot`.
    pub(super) fn emit_call(
        &mut self,
        f: &mut FunctionBuilder,
        callee: InstanceId,
        arguments: &[Operand],
        slot: Slot,
    ) -> Result<Operand> {
        let parameters = &self.typing.instances[callee].parameters;
        if let Some((saturated, rest)) = arguments.split_at_checked(parameters.len()) {
            let result = self.emit_saturated_call(f, callee, saturated)?;
            return self.emit_application(f, result, rest);
        }
        self.emit_closure(f, Callee::Instance(callee), arguments, parameters, slot)
    }

    pub(super) fn emit_application(
        &mut self,
        f: &mut FunctionBuilder,
        closure: Operand,
        arguments: &[Operand],
    ) -> Result<Operand> {
        if arguments.is_empty() {
            return Ok(closure);
        }
        // In Lean too, an erased function gives an erased result.
        let (Some(term), Some(_)) = (self.typing.find_closure_term(closure.slot), closure.value) else {
            return Ok(Operand::ERASED);
        };
        let arity = self.typing.get_arity(term);
        let (parameters, result) = self.typing.get_signature(term, arity.min(arguments.len()));
        let Some((saturated, rest)) = arguments.split_at_checked(arity) else {
            let slots = [vec![closure.slot], parameters].concat();
            return self.emit_closure(f, Callee::Captured, &[&[closure], arguments].concat(), &slots, result);
        };
        let callee = self.coerce_to_term(f, closure, term)?;
        let values = self.coerce_all(f, saturated, &parameters)?;
        let value = f.call_closure(callee, &values)?.pop();
        self.emit_application(f, Operand { value, slot: result }, rest)
    }

    /// Returns a closure of `slot` that has `captures`, in the representations of the first of `slots`.
    fn emit_closure(
        &mut self,
        f: &mut FunctionBuilder,
        callee: Callee,
        captures: &[Operand],
        slots: &[Slot],
        slot: Slot,
    ) -> Result<Operand> {
        let Some(term) = self.typing.find_closure_term(slot) else { return Ok(Operand::ERASED) };
        let values = self.coerce_all(f, captures, slots)?;
        let closure = self.create_closure(f, callee, &values, &slots[..captures.len()], term)?;
        let is_any = self.typing.get_representation(slot) == Representation::Any;
        Ok(Operand::new(if is_any { f.erase(closure)? } else { closure }, slot))
    }

    fn create_closure(
        &mut self,
        f: &mut FunctionBuilder,
        callee: Callee,
        values: &[Value],
        slots: &[Slot],
        term: Term,
    ) -> Result<Value> {
        let (parameters, result) = self.typing.get_signature(term, self.typing.get_arity(term));
        let parameters = [slots, &parameters].concat();
        let list_classes = |parameters: &[Slot], result| -> Vec<_> {
            parameters.iter().chain([&result]).map(|&slot| self.typing.get_slot_class(slot)).collect()
        };
        let mut classes = list_classes(&parameters, result);
        let mut name = "partial".to_owned();
        if let Callee::Instance(id) = callee {
            let (instance, function) = (&self.typing.instances[id], self.get_source_function(id));
            if matches!(function.body, Body::Code(_)) && classes == list_classes(&instance.parameters, instance.result)
            {
                let func = self.get_instance_function(f.module(), id)?;
                return f.closure(func, values);
            }
            // No slot has the class of an instance.
            classes.push(self.typing.get_instance_class(id));
            name = format!("{}.closure", function.name);
        }
        let is_tail_call = self.tail_cycles.contains_closures(self.typing, term);
        classes.push(is_tail_call.into());
        let key = FunctionKey::Adapter(classes);
        let signature = self.create_signature(f.module(), &parameters, result)?;
        let job = Job::Adapter(Adapter { callee, parameters, result, is_tail_call });
        let func = self.get_function(f.module(), key, &name, signature, job)?;
        f.closure(func, values)
    }

    pub(super) fn emit_adapter(&mut self, f: &mut FunctionBuilder, adapter: &Adapter) -> Result {
        let operands = self.list_parameter_operands(f, &adapter.parameters);
        let result = match adapter.callee {
            Callee::Instance(id) => self.emit_call(f, id, &operands, adapter.result)?,
            Callee::Captured => self.emit_application(f, operands[0], &operands[1..])?,
        };
        self.emit_return(f, result, adapter.result, adapter.is_tail_call)
    }

    /// Returns a closure of the runtime's type `fn()` that runs `action`, an IO action.
    pub(super) fn create_runtime_action(&mut self, f: &mut FunctionBuilder, action: Operand) -> Result<Value> {
        let key = FunctionKey::Adapter(vec![self.typing.get_slot_class(action.slot)]);
        let signature = self.create_signature(f.module(), &[action.slot], Slot::ERASED)?;
        let parameters = vec![action.slot, Slot::ERASED];
        let job =
            Job::Adapter(Adapter { callee: Callee::Captured, parameters, result: Slot::ERASED, is_tail_call: false });
        let func = self.get_function(f.module(), key, "action", signature, job)?;
        f.closure(func, action.value.as_slice())
    }
}

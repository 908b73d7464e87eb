//! The polymorphic externs, inline.

use super::body::SMALL_LIMIT;
use super::{Emitter, Operand, compute_in_runtime, continue_if};
use crate::inference::{Instance, Slot};
use crate::primitive::{Primitive, Role};
use rcopt::builder::{FunctionBuilder, Result, Value};
use rcopt::ir::{BinaryOp, CompareOp, Type};

impl Emitter<'_> {
    pub(super) fn emit_primitive(
        &mut self,
        f: &mut FunctionBuilder,
        primitive: Primitive,
        instance: &Instance,
        arguments: &[Operand],
    ) -> Result<Operand> {
        // The arguments that are not erased, as they are stored.
        let (mut values, mut slots) = (Vec::new(), Vec::new());
        for ((&argument, &slot), &role) in arguments.iter().zip(&instance.parameters).zip(primitive.get_signature().0) {
            if role != Role::Erased {
                values.push(self.coerce_for_storage(f, argument, slot)?);
                slots.push(slot);
            }
        }
        let get_term = |slot: Slot| self.typing.graph.get_only_term(slot);
        let value = match primitive {
            Primitive::Array(operation) => self.emit_array_operation(f, operation, &values, instance.result)?,
            Primitive::Mapping(operation) => {
                let mapping = if primitive.get_signature().1 == Role::Mapping { instance.result } else { slots[0] };
                self.emit_mapping_operation(f, operation, &values, get_term(mapping))?
            }
            Primitive::MakeReference => {
                let value = self.create_stored_operand(values[0], slots[0]);
                self.create_reference(f, get_term(instance.result), value)?
            }
            Primitive::Reference(operation) => {
                self.emit_reference_operation(f, operation, &values, get_term(slots[0]))?
            }
            Primitive::AreReferencesEqual => f.compare(CompareOp::Eq, values[0], values[1])?,
            Primitive::GetAddress => self.emit_address(f, values[0])?,
            Primitive::AnswerFalse => f.bool(false),
            Primitive::IsThreaded => f.bool(self.typing.is_threaded),
            Primitive::MakeAction => {
                let action = self.create_runtime_action(f, Operand::new(values[0], slots[0]))?;
                self.wrap_opaque(f, action, instance.result)?
            }
            Primitive::Share if values[0].ty().is_counted() => return f.share(values[0]).map(|()| Operand::ERASED),
            Primitive::Share | Primitive::MakeWorld => return Ok(Operand::ERASED),
        };
        Ok(self.create_stored_operand(value, instance.result))
    }

    /// Returns what `ptrAddrUnsafe` does: a word that only equal values have in common.
    fn emit_address(&mut self, f: &mut FunctionBuilder, value: Value) -> Result<Value> {
        if value.ty() != self.runtime_types.number {
            return f.identity(value);
        }
        // An identity would make every number larger. So a small one is tagged as in Lean, and a big one equals no other.
        let (done, one) = (f.block("address"), f.i64(1));
        let address = f.block_param(done, Type::I64)?;
        let (index, limit) = (compute_in_runtime(f, "nat_to_index", &[value])?, f.i64(SMALL_LIMIT));
        let is_small = f.compare(CompareOp::Lt, index, limit)?;
        let big = continue_if(f, is_small)?;
        let doubled = f.binary(BinaryOp::Shl, index, one)?;
        let tagged = f.binary(BinaryOp::Or, doubled, one)?;
        f.br(done.with(&[tagged]))?;
        f.switch_to(big)?;
        let token = f.make(self.types.token, &[is_small])?;
        let fresh = f.identity(token)?;
        f.br(done.with(&[fresh]))?;
        f.switch_to(done)?;
        Ok(address)
    }
}

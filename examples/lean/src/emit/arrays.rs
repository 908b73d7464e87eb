//! The externs of `Array`, and the steps of `Array.mapM`.

use super::types::PRESENT;
use super::{Emitter, Operand, call_runtime, compute_in_runtime, continue_if};
use crate::inference::{Slot, Term};
use crate::primitive::{ArrayOperation, MappingOperation};
use rcopt::builder::{FunctionBuilder, Result, Value};
use rcopt::ir::{BinaryOp, CompareOp, Type};

/// Returns the result of `emit_operation` if `condition` holds, and otherwise `fallback`, after a panic if `is_error`.
fn emit_guarded(
    f: &mut FunctionBuilder,
    condition: Value,
    (fallback, is_error): (Value, bool),
    emit_operation: impl FnOnce(&mut FunctionBuilder) -> Result<Value>,
) -> Result<Value> {
    let done = f.block("done");
    let result = f.block_param(done, fallback.ty())?;
    let otherwise = continue_if(f, condition)?;
    let value = emit_operation(f)?;
    f.br(done.with(&[value]))?;
    f.switch_to(otherwise)?;
    if is_error {
        call_runtime(f, "panic_index_out_of_bounds", &[])?;
    }
    f.br(done.with(&[fallback]))?;
    f.switch_to(done)?;
    Ok(result)
}

/// Returns `number` as an index, and whether `array` has it.
fn check_index(f: &mut FunctionBuilder, array: Value, number: Value) -> Result<(Value, Value)> {
    let (index, length) = (compute_in_runtime(f, "nat_to_index", &[number])?, f.len(array)?);
    Ok((index, f.compare(CompareOp::ULt, index, length)?))
}

/// Returns `number`, a `Nat` or a `USize` that is proved to be in bounds, as an index.
fn get_valid_index(f: &mut FunctionBuilder, number: Value) -> Result<Value> {
    if number.ty() == Type::I64 { Ok(number) } else { compute_in_runtime(f, "nat_get_small", &[number]) }
}

impl Emitter<'_> {
    /// `values` are the arguments that are not erased, and `result` is the slot of the result.
    pub(super) fn emit_array_operation(
        &mut self,
        f: &mut FunctionBuilder,
        operation: ArrayOperation,
        values: &[Value],
        result: Slot,
    ) -> Result<Value> {
        let first = values[0];
        match operation {
            ArrayOperation::WithCapacity => {
                let empty = self.coerce_for_storage(f, Operand::ERASED, result)?;
                let (capacity, zero) = (compute_in_runtime(f, "nat_to_size", &[first])?, f.i64(0));
                let is_positive = f.compare(CompareOp::Ne, capacity, zero)?;
                emit_guarded(f, is_positive, (empty, false), |f| f.reserve(empty, capacity))
            }
            ArrayOperation::Replicate => {
                let count = compute_in_runtime(f, "nat_to_size", &[first])?;
                f.fill(count, values[1])
            }
            ArrayOperation::Size => {
                let length = f.len(first)?;
                compute_in_runtime(f, "nat_from_small", &[length])
            }
            ArrayOperation::WordSize => f.len(first),
            ArrayOperation::Get | ArrayOperation::WordGet => {
                let index = get_valid_index(f, values[1])?;
                f.get(first, index)
            }
            ArrayOperation::CheckedGet => {
                let (index, is_valid) = check_index(f, values[1], values[2])?;
                emit_guarded(f, is_valid, (first, true), |f| f.get(values[1], index))
            }
            ArrayOperation::Set | ArrayOperation::WordSet => {
                let index = get_valid_index(f, values[1])?;
                f.set(first, index, values[2])
            }
            ArrayOperation::CheckedSet => {
                let (index, is_valid) = check_index(f, first, values[1])?;
                emit_guarded(f, is_valid, (first, true), |f| f.set(first, index, values[2]))
            }
            ArrayOperation::Swap => {
                let (left, right) = (get_valid_index(f, values[1])?, get_valid_index(f, values[2])?);
                f.swap_elements(first, left, right)
            }
            ArrayOperation::CheckedSwap => {
                let (left, right) = (check_index(f, first, values[1])?, check_index(f, first, values[2])?);
                let are_valid = f.binary(BinaryOp::And, left.1, right.1)?;
                emit_guarded(f, are_valid, (first, false), |f| f.swap_elements(first, left.0, right.0))
            }
            ArrayOperation::Push => f.push(first, values[1]),
            ArrayOperation::Pop => {
                let (length, zero) = (f.len(first)?, f.i64(0));
                let has_element = f.compare(CompareOp::Ne, length, zero)?;
                emit_guarded(f, has_element, (first, false), |f| Ok(f.pop(first)?.0))
            }
        }
    }

    /// A mapping of `term` is one array if its two element types are the same, and otherwise a source and a target.
    pub(super) fn emit_mapping_operation(
        &mut self,
        f: &mut FunctionBuilder,
        operation: MappingOperation,
        values: &[Value],
        term: Term,
    ) -> Result<Value> {
        let [source_slot, target_slot] = self.typing.get_children(term);
        let ty = self.get_term_type(f.module(), term)?;
        let (first, pair) = (values[0], self.types.find_variant(ty, PRESENT));
        let get_part = |f: &mut FunctionBuilder, index| pair.map_or(Ok(first), |pair| f.field(first, pair, index));
        match (operation, pair) {
            (MappingOperation::Begin, None) => Ok(first),
            (MappingOperation::Begin, Some(pair)) => {
                let element = self.get_storage_type(f.module(), target_slot)?;
                let (empty, length) = (f.array(element, &[])?, f.len(first)?);
                let target = f.reserve(empty, length)?;
                f.make(pair, &[first, target])
            }
            (MappingOperation::Read, _) => {
                let source = get_part(f, 0)?;
                f.get(source, values[1])
            }
            (MappingOperation::Clear, _) => {
                // That lets `f` update the element in place, which it cannot do with a number.
                let element = self.get_storage_type(f.module(), source_slot)?;
                if element.is_scalar() || element == self.runtime_types.number {
                    return Ok(first);
                }
                let placeholder = self.coerce_for_storage(f, Operand::ERASED, source_slot)?;
                let Some(pair) = pair else { return f.set(first, values[1], placeholder) };
                let parts = f.unpack(first, pair)?;
                let source = f.set(parts[0], values[1], placeholder)?;
                f.make(pair, &[source, parts[1]])
            }
            (MappingOperation::Write, None) => f.set(first, values[1], values[2]),
            (MappingOperation::Write, Some(pair)) => {
                let parts = f.unpack(first, pair)?;
                let target = f.push(parts[1], values[2])?;
                f.make(pair, &[parts[0], target])
            }
            (MappingOperation::Finish, _) => get_part(f, 1),
        }
    }
}

//! `ST.Ref`. One that several threads can reach is accessed under a lock, and after a `take` the other threads wait
//! until it is set again, which makes `modify` atomic.

use super::{Emitter, FunctionKey, Job, Operand, call_runtime, continue_if};
use crate::inference::Term;
use crate::primitive::ReferenceOperation;
use rcopt::builder::{FunctionBuilder, Result, Value};
use rcopt::ir::{Param, Signature};

impl Emitter<'_> {
    pub(super) fn create_reference(&mut self, f: &mut FunctionBuilder, term: Term, value: Operand) -> Result<Value> {
        let ty = self.get_term_type(f.module(), term)?;
        let mut fields = vec![self.coerce_for_storage(f, value, self.typing.get_children(term)[0])?];
        if self.typing.is_locked(term) {
            fields.push(f.bool(false));
        }
        f.new_object(ty, &fields)
    }

    /// Returns the value that the reference held. `values` are the reference, and any value to store.
    pub(super) fn emit_reference_operation(
        &mut self,
        f: &mut FunctionBuilder,
        operation: ReferenceOperation,
        values: &[Value],
        term: Term,
    ) -> Result<Value> {
        if !self.typing.is_locked(term) {
            return self.emit_access(f, operation, values, term);
        }
        let key = FunctionKey::LockedAccess(self.typing.get_term_class(term), operation);
        let result = self.get_storage_type(f.module(), self.typing.get_children(term)[0])?;
        let signature = Signature::new(values.iter().map(|value| Param::owned(value.ty())), [result]);
        let name = format!("Ref.locked{operation:?}");
        let func = self.get_function(f.module(), key, &name, signature, Job::LockedAccess(term, operation))?;
        Ok(f.call(func, values)?[0])
    }

    fn emit_access(
        &mut self,
        f: &mut FunctionBuilder,
        operation: ReferenceOperation,
        values: &[Value],
        term: Term,
    ) -> Result<Value> {
        let (reference, layout) = (values[0], self.types.get_reference_layout(values[0].ty()));
        match operation {
            ReferenceOperation::Get => f.load(reference, layout.value),
            ReferenceOperation::Set | ReferenceOperation::Swap => f.swap(reference, layout.value, values[1]),
            ReferenceOperation::Take => {
                let placeholder = self.coerce_for_storage(f, Operand::ERASED, self.typing.get_children(term)[0])?;
                f.swap(reference, layout.value, placeholder)
            }
        }
    }

    pub(super) fn emit_locked_access(
        &mut self,
        f: &mut FunctionBuilder,
        term: Term,
        operation: ReferenceOperation,
    ) -> Result {
        let values = f.params().to_vec();
        let reference = values[0];
        let Some(is_taken) = self.types.get_reference_layout(reference.ty()).is_taken else {
            unreachable!("a locked reference has the field `is_taken`")
        };
        let (key, attempt) = (f.identity(reference)?, f.block("attempt"));
        f.br(attempt)?;
        f.switch_to(attempt)?;
        call_runtime(f, "lock_reference", &[key])?;
        if operation != ReferenceOperation::Set {
            let must_wait = f.load(reference, is_taken)?;
            let available = continue_if(f, must_wait)?;
            call_runtime(f, "unlock_reference", &[key])?;
            call_runtime(f, "yield_thread", &[])?;
            f.br(attempt)?;
            f.switch_to(available)?;
        }
        let old = self.emit_access(f, operation, &values, term)?;
        if matches!(operation, ReferenceOperation::Set | ReferenceOperation::Take) {
            let flag = f.bool(operation == ReferenceOperation::Take);
            f.store(reference, is_taken, flag)?;
        }
        call_runtime(f, "unlock_reference", &[key])?;
        f.ret(&[old])
    }
}

//! Changes the representation of a value as it flows from one slot to another. Almost always that is nothing.

use super::body::resize_integer;
use super::types::{PRESENT, is_wrapped};
use super::{Emitter, FunctionKey, Job, Operand, compute_in_runtime, continue_if};
use crate::inference::{Kind, Representation, Slot, Term, match_fields, may_be_reinterpreted};
use rcopt::builder::{FunctionBuilder, Result, Value};
use rcopt::ir::{CompareOp, Conversion, Param, Signature, Type};
use rustc_hash::FxHashMap;

impl Emitter<'_> {
    /// Returns `operand` in the representation of `target`, or `None` if that is empty.
    pub(super) fn coerce(&mut self, f: &mut FunctionBuilder, operand: Operand, target: Slot) -> Result<Option<Value>> {
        Ok(Some(match (self.typing.get_representation(target), operand.value) {
            (Representation::Empty, _) => return Ok(None),
            (Representation::Exact(term), _) => self.coerce_to_term(f, operand, term)?,
            (Representation::Any, Some(value)) if value.ty() == Type::ANY => value,
            (Representation::Any, Some(value)) => f.erase(value)?,
            (Representation::Any, None) => {
                let erased = f.make(self.types.erased, &[])?;
                f.erase(erased)?
            }
        }))
    }

    /// Like [`coerce`](Self::coerce), for a slot that is stored even if it is empty.
    pub(super) fn coerce_for_storage(
        &mut self,
        f: &mut FunctionBuilder,
        operand: Operand,
        target: Slot,
    ) -> Result<Value> {
        Ok(self.coerce(f, operand, target)?.unwrap_or_else(|| f.bool(false)))
    }

    /// Returns the operand for `value`, which was stored in `slot`.
    pub(super) fn create_stored_operand(&self, value: Value, slot: Slot) -> Operand {
        let is_empty = self.typing.get_representation(slot) == Representation::Empty;
        if is_empty { Operand::ERASED } else { Operand::new(value, slot) }
    }

    pub(super) fn coerce_all(
        &mut self,
        f: &mut FunctionBuilder,
        operands: &[Operand],
        targets: &[Slot],
    ) -> Result<Vec<Value>> {
        let coerced = operands.iter().zip(targets).map(|(&operand, &target)| self.coerce(f, operand, target));
        coerced.filter_map(Result::transpose).collect()
    }

    pub(super) fn coerce_to_term(&mut self, f: &mut FunctionBuilder, operand: Operand, target: Term) -> Result<Value> {
        let Some(value) = operand.value else { return self.emit_placeholder(f, target) };
        let target_class = self.typing.get_term_class(target);
        match self.typing.get_representation(operand.slot) {
            Representation::Exact(source) if self.typing.get_kind(source) == self.typing.get_kind(target) => Ok(value),
            Representation::Exact(source) => self.convert(f, value, source, target),
            Representation::Any | Representation::Empty => {
                let key = FunctionKey::Cast(self.typing.get_slot_class(operand.slot), target_class);
                self.call_helper(f, key, "cast", value, target, Job::Cast { source: operand.slot, target })
            }
        }
    }

    /// Calls the function for `key`, which takes `value` and returns a value of `target`.
    fn call_helper(
        &mut self,
        f: &mut FunctionBuilder,
        key: FunctionKey,
        name: &str,
        value: Value,
        target: Term,
        job: Job,
    ) -> Result<Value> {
        let is_cold = matches!(job, Job::CastFallback { .. });
        let signature = Signature::new([Param::owned(value.ty())], [self.get_term_type(f.module(), target)?]);
        let func = self.get_function(f.module(), key, name, signature, job)?;
        if is_cold {
            f.module().set_cold(func)?;
        }
        Ok(f.call(func, &[value])?[0])
    }

    fn convert(&mut self, f: &mut FunctionBuilder, value: Value, source: Term, target: Term) -> Result<Value> {
        let key = FunctionKey::Conversion(self.typing.get_term_class(source), self.typing.get_term_class(target));
        self.call_helper(f, key, "reinterpret", value, target, Job::Conversion { source, target })
    }

    /// Defines the function from the `any` of `source` to `target`.
    pub(super) fn emit_cast(&mut self, f: &mut FunctionBuilder, source: Slot, target: Term) -> Result {
        let (value, ty) = (f.params()[0], self.get_term_type(f.module(), target)?);
        let has_type = f.is(ty, value)?;
        let otherwise = continue_if(f, has_type)?;
        let result = f.cast(ty, value)?;
        f.ret(&[result])?;
        f.switch_to(otherwise)?;
        let key = FunctionKey::CastFallback(self.typing.get_slot_class(source), self.typing.get_term_class(target));
        let result = self.call_helper(f, key, "cast.fallback", value, target, Job::CastFallback { source, target })?;
        f.ret(&[result])
    }

    /// Defines the part of a cast for a value that is erased or reinterpreted.
    pub(super) fn emit_cast_fallback(&mut self, f: &mut FunctionBuilder, source: Slot, target: Term) -> Result {
        let (value, typing, kind) = (f.params()[0], self.typing, self.typing.get_kind(target));
        let is_erased = f.is(self.types.erased.data(), value)?;
        let mut otherwise = continue_if(f, is_erased)?;
        let result = self.emit_placeholder(f, target)?;
        f.ret(&[result])?;
        f.switch_to(otherwise)?;
        if may_be_reinterpreted(typing.graph.get_slot(source), kind) {
            for other in typing.iter_produced_terms(source).filter(|&other| typing.get_kind(other) != kind) {
                let ty = self.get_term_type(f.module(), other)?;
                let has_type = f.is(ty, value)?;
                otherwise = continue_if(f, has_type)?;
                let content = f.cast(ty, value)?;
                let result = self.convert(f, content, other, target)?;
                f.ret(&[result])?;
                f.switch_to(otherwise)?;
            }
        }
        emit_invalid_cast(f)
    }

    /// Defines the function that reinterprets a value of `source` as Lean would: a number is the same as a constructor
    /// without fields that has it as its index, and constructors with one index have the same fields.
    pub(super) fn emit_conversion(&mut self, f: &mut FunctionBuilder, source: Term, target: Term) -> Result {
        let (value, typing) = (f.params()[0], self.typing);
        let Kind::Data(_) = typing.get_kind(source) else {
            let number = match value.ty() {
                ty if ty == self.runtime_types.number => compute_in_runtime(f, "nat_truncate", &[value])?,
                ty if ty.is_int() || ty == Type::BOOL => resize_integer(f, value, Type::I64)?,
                Type::F64 => f.convert(Conversion::Bits, Type::I64, value)?,
                _ => return emit_invalid_cast(f),
            };
            return self.return_number_as(f, number, target);
        };
        let constructors = typing.graph.get_term(source).constructors.iter();
        let arms: Vec<_> = constructors.map(|&constructor| (constructor, f.block("case"))).collect();
        let cases =
            arms.iter().map(|&(constructor, block)| (self.types.get_variant(value.ty(), constructor), block.into()));
        f.match_variant(value, cases, None)?;
        for (constructor, block) in arms {
            f.switch_to(block)?;
            let pairs = match_fields(self.program, typing.get_kind(source), typing.get_kind(target), constructor);
            match pairs {
                Some(pairs) if typing.graph.get_term(target).constructors.contains(&constructor) => {
                    let mut fields = FxHashMap::default();
                    for (source_key, (_, index)) in pairs {
                        fields.insert(index, self.read_field(f, value, source, source_key)?);
                    }
                    let get_field = |index| fields.get(&index).copied().unwrap_or(Operand::ERASED);
                    let result = self.construct(f, target, constructor, get_field)?;
                    f.ret(&[result])?;
                }
                _ => {
                    let number = f.i64(constructor.into());
                    self.return_number_as(f, number, target)?;
                }
            }
        }
        Ok(())
    }

    /// Returns the `i64` `number` from `f`, as a value of `target`.
    fn return_number_as(&mut self, f: &mut FunctionBuilder, number: Value, target: Term) -> Result {
        let (typing, zero) = (self.typing, f.i64(0));
        let result = match typing.get_kind(target) {
            Kind::Leaf(Type::BOOL) => f.compare(CompareOp::Ne, number, zero)?,
            Kind::Leaf(Type::F64) => f.convert(Conversion::Bits, Type::F64, number)?,
            Kind::Leaf(ty) if ty.is_int() => resize_integer(f, number, ty)?,
            Kind::Leaf(ty) if ty == self.runtime_types.number => compute_in_runtime(f, "nat_from_small", &[number])?,
            _ => {
                let constructors = typing.graph.get_term(target).constructors.iter();
                let arms: Vec<_> = constructors.map(|&constructor| (constructor, f.block("case"))).collect();
                let default = f.block("default");
                f.switch(number, arms.iter().map(|&(constructor, block)| (constructor.into(), block.into())), default)?;
                for (constructor, block) in arms {
                    f.switch_to(block)?;
                    let result = self.construct(f, target, constructor, |_| Operand::ERASED)?;
                    f.ret(&[result])?;
                }
                f.switch_to(default)?;
                // Unsafe code uses 0 as a placeholder of any type.
                let is_zero = f.compare(CompareOp::Eq, number, zero)?;
                let otherwise = continue_if(f, is_zero)?;
                let result = self.emit_placeholder(f, target)?;
                f.ret(&[result])?;
                f.switch_to(otherwise)?;
                return emit_invalid_cast(f);
            }
        };
        f.ret(&[result])
    }

    /// Builds `constructor` of `term`. `get_field` gives the operand for each index.
    pub(super) fn construct(
        &mut self,
        f: &mut FunctionBuilder,
        term: Term,
        constructor: u32,
        get_field: impl Fn(u32) -> Operand,
    ) -> Result<Value> {
        let (operands, slots): (Vec<_>, Vec<_>) = self
            .typing
            .list_fields(term, constructor)
            .into_iter()
            .map(|(index, slot)| (get_field(index), slot))
            .unzip();
        let values = self.coerce_all(f, &operands, &slots)?;
        let ty = self.get_term_type(f.module(), term)?;
        f.make(self.types.get_variant(ty, constructor), &values)
    }

    /// Reads the field of `value`, a value of `term`, that has this constructor and index.
    pub(super) fn read_field(
        &mut self,
        f: &mut FunctionBuilder,
        value: Value,
        term: Term,
        (constructor, index): (u32, u32),
    ) -> Result<Operand> {
        let fields = self.typing.list_fields(term, constructor);
        let position = fields.iter().position(|&(stored, _)| stored == index);
        match self.types.find_variant(value.ty(), constructor).zip(position) {
            Some((variant, position)) => {
                Ok(Operand::new(f.field(value, variant, position as u32)?, fields[position].1))
            }
            None => Ok(Operand::ERASED),
        }
    }

    /// Returns `value`, a result of the runtime's, in the representation of the fixed `slot`.
    pub(super) fn wrap_opaque(&mut self, f: &mut FunctionBuilder, value: Value, slot: Slot) -> Result<Value> {
        if !is_wrapped(f.module(), value.ty()) {
            return Ok(value);
        }
        let wrapper = self.get_storage_type(f.module(), slot)?;
        f.make(self.types.get_variant(wrapper, PRESENT), &[value])
    }

    /// Returns `value`, which has a leaf's type, as the runtime takes it.
    pub(super) fn unwrap_opaque(&self, f: &mut FunctionBuilder, value: Value) -> Result<Value> {
        self.types.find_variant(value.ty(), PRESENT).map_or(Ok(value), |variant| f.field(value, variant, 0))
    }
}

fn emit_invalid_cast(f: &mut FunctionBuilder) -> Result {
    f.trap("a value is used as a type with another layout, after an unsafe cast")
}

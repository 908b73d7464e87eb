//! The C instructions, and the conversion of values to and from the host.

use super::bytecode::BytecodeInst;
use super::heap::{Storage, Word, empty_variant, is_immediate};
use super::layout::Form;
use super::machine::{Local, Machine};
use super::observer::{ObjectUse, Observer};
use super::outcome::{Cause, Fault, Flow, Limit, Trap};
use super::{Guest, Host};
use crate::ir::{FuncId, Linkage, Op, Param, Passing, Signature, Traits, Type, TypeKind, scalar};

/// How deep calls from the host may nest. They alone use the host's stack.
const MAX_CALLBACKS: usize = 64;
/// The address of the first function.
const FUNCTIONS: Word = 1 << 61;

/// A data type that crosses as one object's pointer or null.
struct Optional {
    none: u32,
    some: u32,
    object: Type,
}

fn size_in_memory(scalar: Type) -> usize {
    scalar.bits().div_ceil(8) as usize
}

impl<O: Observer> Machine<'_, O> {
    fn is_foreign(&self, ty: Type) -> bool {
        matches!(self.decls.types.kind(ty), TypeKind::Foreign(_))
    }

    fn optional(&self, ty: Type) -> Option<Optional> {
        let [first, second] = &self.decls.types.data(ty)?.variants[..] else { return None };
        let (some, object) = match (&first.fields[..], &second.fields[..]) {
            ([], [only]) => (1, only.ty),
            ([only], []) => (0, only.ty),
            _ => return None,
        };
        let is_object = self.is_foreign(object) || self.decls.types.class(object).is_some();
        is_object.then_some(Optional { none: 1 - some, some, object })
    }

    /// The pointer that an object is to C.
    pub fn identity(&self, value: Word) -> Flow<Word> {
        let object = self.heap.get(value)?;
        Ok(if object.storage == Storage::Foreign { object.fields[0] } else { value })
    }

    pub fn give_to_c(&mut self, value: Word) {
        if self.is_counted_for_c(value) {
            *self.given_to_c.entry(value).or_default() += 1;
        }
    }

    pub fn take_from_c(&mut self, value: Word) -> Flow {
        self.heap.check(value)?;
        if self.is_counted_for_c(value) {
            let held = self.given_to_c.get_mut(&value).ok_or(Fault::BadPointer)?;
            *held -= 1;
            if *held == 0 {
                self.given_to_c.remove(&value);
            }
        }
        Ok(())
    }

    fn is_counted_for_c(&self, value: Word) -> bool {
        self.heap.find(value).is_some_and(|object| object.storage != Storage::Static)
    }

    /// What C sees of a value. An owned one is consumed.
    fn lower(&mut self, mut value: Word, Param { mut ty, passing }: Param) -> Flow<Word> {
        if ty.is_scalar() {
            return Ok(value);
        }
        if let Some(optional) = self.optional(ty) {
            if is_immediate(value) {
                return Ok(0);
            }
            let wrapper = value;
            (value, ty) = (self.heap.get(wrapper)?.fields[0], optional.object);
            if passing == Passing::Owned {
                self.heap.unpack(wrapper, &mut Vec::new())?;
            }
        }
        self.heap.check(value)?;
        self.heap.record_use(value, ObjectUse::PassToC);
        let pointer = if self.is_foreign(ty) { self.identity(value)? } else { value };
        if passing == Passing::Owned && !is_immediate(value) {
            self.heap.is_unique(value)?;
            if self.is_foreign(ty) { self.heap.release_shallow(value) } else { self.give_to_c(value) }
        }
        Ok(pointer)
    }

    /// The value that C means. The objects that stand for a borrowed one are added to `temporaries`.
    fn lift(&mut self, bits: Word, Param { ty, passing }: Param, temporaries: &mut Vec<Word>) -> Flow<Word> {
        if ty.is_scalar() {
            return Ok(scalar::truncate(ty, bits));
        }
        let made = if let Some(optional) = self.optional(ty) {
            if bits == 0 {
                return Ok(empty_variant(optional.none));
            }
            let object = self.lift(bits, Param { ty: optional.object, passing }, temporaries)?;
            let layout = self.heap.layouts.of(self.decls, ty, Form::Variant(optional.some));
            if passing != Passing::Owned {
                return self.heap.make_view(layout, &[object]);
            }
            self.heap.make(layout, &[object])?
        } else if self.is_foreign(ty) {
            self.heap.create_object(self.code.layout_of(ty), Storage::Foreign, 0, &[bits])?
        } else {
            let fits = if is_immediate(bits) {
                let variant = self.decls.types.data(ty).and_then(|data| data.variants.get((bits >> 32) as usize));
                variant.is_some_and(|variant| variant.fields.is_empty())
            } else {
                let actual = self.heap.layout(bits)?.ty;
                actual == ty || self.decls.types.derives_from(actual, ty)
            };
            if !fits {
                return Err(Fault::BadPointer.into());
            }
            if passing == Passing::Owned {
                self.take_from_c(bits)?;
            }
            return Ok(bits);
        };
        temporaries.extend((passing != Passing::Owned).then_some(made));
        Ok(made)
    }

    /// Runs the program's code on behalf of the host.
    pub fn reenter<T>(&mut self, job: impl FnOnce(&mut Self) -> Flow<T>) -> Flow<T> {
        if self.callbacks == MAX_CALLBACKS {
            return Err(Limit::Callbacks(MAX_CALLBACKS).into());
        }
        self.callbacks += 1;
        let floor = std::mem::replace(&mut self.floor, self.heap.tasks.len());
        let result = job(self);
        self.floor = floor;
        self.callbacks -= 1;
        result
    }

    /// Calls a function on the values in `scratch` and then these arguments from C.
    pub fn call_from_c(&mut self, func: FuncId, args: &[Word], host: &mut dyn Host) -> Flow<Word> {
        let callee = &self.decls.funcs[func];
        let params = &callee.signature.params[self.scratch.len()..];
        if params.len() != args.len() || callee.signature.results.len() > 1 {
            return Err(Cause::Host(format!("C called `@{}` with the wrong signature", callee.name)).into());
        }
        let mut temporaries = Vec::new();
        for (&arg, &param) in args.iter().zip(params) {
            let value = self.lift(arg, param, &mut temporaries)?;
            self.scratch.push(value);
        }
        self.reenter(|machine| {
            machine.call_to_completion(func, host)?;
            let result = callee.signature.results.first().map(|&result| machine.lower(machine.scratch[0], result));
            for temporary in temporaries {
                machine.heap.get(temporary)?;
                machine.heap.release_shallow(temporary);
            }
            machine.finish_tasks(host)?;
            result.unwrap_or(Ok(0))
        })
    }

    /// Calls out to C, which `callee` stands for, on the operands of `step` after the first `skipped`.
    fn call_c(
        &mut self,
        signature: &Signature,
        (step, skipped): (&BytecodeInst, usize),
        host: &mut dyn Host,
        callee: impl FnOnce(&mut Self, &[Word], &mut dyn Host) -> Flow<Word>,
    ) -> Flow {
        let operands = self.code.registers(step.args).iter().zip(self.code.types(step.args)).skip(skipped);
        let (mut args, mut allocations) = (Vec::new(), Vec::new());
        for (at, (&register, &ty)) in operands.enumerate() {
            let value = self.read(register);
            args.push(match signature.params.get(at) {
                Some(&param) if param.passing != Passing::Elements => self.lower(value, param)?,
                None if ty.is_float() => scalar::to_float(ty, value).to_bits(),
                None if ty.is_scalar() => scalar::to_signed(ty, value) as Word,
                Some(_) | None => {
                    let bytes = self.raw_bytes(value, ty)?;
                    let address = self.memory.allocate(bytes.len() as u64, 1)?;
                    self.memory.bytes(address, bytes.len() as u64)?.copy_from_slice(&bytes);
                    allocations.push(address);
                    address
                }
            });
        }
        // Moving an optional object to C may have retained it, and C must see that retain first.
        if self.has_tasks() {
            self.reenter(|machine| machine.finish_tasks(host))?;
        }
        let bits = callee(self, &args, host)?;
        allocations.into_iter().try_for_each(|address| self.memory.free(address))?;
        if let Some(&result) = signature.results.first() {
            let value = self.lift(bits, result, &mut Vec::new())?;
            self.write(step.result, value);
        }
        Ok(())
    }

    pub fn call_extern(&mut self, func: FuncId, step: &BytecodeInst, host: &mut dyn Host) -> Flow {
        let signature = &self.decls.funcs[func].signature;
        self.call_c(signature, (step, 0), host, |machine, args, host| machine.call_host(func, args, host))
    }

    fn call_host(&mut self, func: FuncId, args: &[Word], host: &mut dyn Host) -> Flow<Word> {
        self.heap.observer.record_extern_call(func);
        host.call(&self.decls.funcs[func].name, args, &mut Guest(self))
    }

    pub fn call_pointer(&mut self, ty: Type, step: &BytecodeInst, host: &mut dyn Host) -> Flow {
        let id = self.function_at(self.read(step.first))?;
        let (func, signature) = (&self.decls.funcs[id], self.decls.types.closure(ty).ok_or(Fault::BadPointer)?);
        if func.is_defined() && func.signature == *signature {
            self.scratch.clear();
            self.gather_more(&self.code.registers(step.args)[1..]);
            return self.call(id, step.results);
        }
        self.call_c(signature, (step, 1), host, |machine, args, host| {
            machine.scratch.clear();
            if func.is_defined() { machine.call_from_c(id, args, host) } else { machine.call_host(id, args, host) }
        })
    }

    pub fn function_at(&self, pointer: Word) -> Flow<FuncId> {
        let index = pointer.checked_sub(FUNCTIONS).filter(|&index| index < self.decls.funcs.len() as u64);
        let func = index.map(|index| FuncId::from_u32(index as u32));
        Ok(func.filter(|&func| self.decls.funcs[func].linkage != Linkage::Removed).ok_or(Fault::BadPointer)?)
    }

    /// Runs `forget`, `adopt`, `acquire` or `address`.
    pub fn pointer_instruction(&mut self, step: &BytecodeInst, host: &mut dyn Host) -> Flow<Word> {
        let (operand, result) = (self.read(step.first), self.code.types(step.results)[0]);
        match step.op {
            Op::Forget => self.lower(operand, Param::owned(step.ty())),
            Op::Adopt | Op::Acquire if operand == 0 => Err(Trap::NullPointer.into()),
            Op::Adopt => self.lift(operand, Param::owned(result), &mut Vec::new()),
            Op::Acquire => {
                let mut temporaries = Vec::new();
                let object = self.lift(operand, Param::borrowed(result), &mut temporaries)?;
                self.heap.record_use(object, ObjectUse::ObserveCount);
                self.heap.retain(object)?;
                temporaries.into_iter().for_each(|temporary| self.heap.release_shallow(temporary));
                Ok(object)
            }
            Op::AddressOfFunc(func) => Ok(FUNCTIONS + u64::from(func.as_u32())),
            Op::AddressOfGlobal(global) => host.global(&self.decls.globals[global].name, &mut Guest(self)),
            _ => self.identity(operand),
        }
    }

    pub fn stack_bytes(&mut self, size: u32, align: u32) -> Flow<Word> {
        if let Some(Local::Bytes(address)) = self.local() {
            return Ok(address);
        }
        let address = self.memory.allocate(size.into(), align.into())?;
        self.set_local(Local::Bytes(address));
        Ok(address)
    }

    /// A scalar or the elements of an array of scalars, as they lie in memory.
    fn raw_bytes(&self, value: Word, ty: Type) -> Flow<Vec<u8>> {
        let (words, ty) = match self.decls.types.element(ty) {
            Some(element) => (self.heap.elements(value)?, element),
            None => (std::slice::from_ref(&value), ty),
        };
        Ok(words.iter().flat_map(|word| word.to_le_bytes().into_iter().take(size_in_memory(ty))).collect())
    }

    pub fn peek(&mut self, step: &BytecodeInst) -> Flow<Word> {
        let result = self.code.types(step.results)[0];
        let (ty, count) = self.decls.types.element(result).map_or((result, 1), |ty| (ty, self.read(step.second)));
        if (count as i64) < 0 {
            return Err(Trap::NegativeLength.into());
        }
        let size = size_in_memory(ty);
        self.heap.observer.record_effect(Traits::OBSERVES);
        let bytes = self.memory.bytes(self.read(step.first), count.saturating_mul(size as u64))?;
        let word =
            |bytes: &[u8]| scalar::truncate(ty, bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
        let words: Vec<Word> = bytes.chunks(size).map(word).collect();
        if result.is_scalar() { Ok(words[0]) } else { self.heap.array(step.info, &words) }
    }

    pub fn poke(&mut self, step: &BytecodeInst, host: &mut dyn Host) -> Flow {
        let bytes = self.raw_bytes(self.read(step.second), self.code.types(step.args)[1])?;
        self.memory.bytes(self.read(step.first), bytes.len() as u64)?.copy_from_slice(&bytes);
        self.heap.observer.record_effect(Traits::EVENT);
        host.poked(&bytes, &mut Guest(self))
    }
}

//! The meaning of each instruction.

use super::Host;
use super::bytecode::{BytecodeInst, Jump};
use super::heap::{EMPTY, Storage, TAKEN, Word, empty_variant, index};
use super::layout::Form;
use super::machine::Machine;
use super::observer::{ObjectUse, Observer};
use super::outcome::{Fault, Flow, Limit, Trap};
use crate::ir::{FuncId, Op, Place, Site, Traits, Type, scalar};
use std::io::Write;

impl<O: Observer> Machine<'_, O> {
    /// Runs until a return leaves `depth` frames.
    pub fn execute(&mut self, depth: usize, host: &mut dyn Host) -> Flow {
        let code = self.code;
        loop {
            if self.has_tasks() {
                self.do_tasks()?;
            }
            let step = &code.steps[self.next as usize];
            self.heap.at = self.next;
            self.heap.observer.record_step(self.next);
            self.next += 1;
            self.steps_left = self.steps_left.checked_sub(1).ok_or(Limit::Steps(self.options.max_steps))?;
            if let Op::Ret = step.op {
                self.gather(step.args);
                self.ret()?;
                if self.frames.len() == depth {
                    return Ok(());
                }
            } else {
                self.step(step, host)?;
            }
        }
    }

    /// Runs any instruction but `ret`. An arm returns the only result, or writes its results and returns.
    #[inline(always)]
    fn step(&mut self, step: &BytecodeInst, host: &mut dyn Host) -> Flow {
        let code = self.code;
        let first = self.read(step.first);
        let result = match step.op {
            Op::Const => first,
            Op::Copy => self.heap.copy(first)?,
            Op::Destroy => return self.heap.release(first),
            Op::Abandon => return self.heap.abandon(first),
            Op::Keep => return self.heap.check(first),
            Op::Share => {
                self.heap.record_use(first, ObjectUse::Share);
                return self.heap.check(first);
            }
            // The number of steps so far differs at each execution.
            Op::NewIdentity => 8 * (self.options.max_steps - self.steps_left),
            Op::Collect | Op::CollectIfGrown => {
                self.start_collection(step.op == Op::CollectIfGrown);
                return Ok(());
            }

            Op::Make { variant, site } => self.make(step, variant, site)?,
            Op::Field { variant, field } => self.heap.fields_of(first, variant)?[field as usize],
            Op::Unpack { variant } => {
                self.heap.fields_of(first, variant)?;
                self.heap.unpack(first, &mut self.scratch)?;
                self.scatter(code.registers(step.results));
                return Ok(());
            }
            Op::With { variant, field } => {
                self.heap.fields_of(first, variant)?;
                let mut value = self.read(step.second);
                if self.heap.layout(first)?.is_i63 {
                    value = scalar::wrap_to_i63(value);
                }
                self.heap.with(first, field as usize, value, &mut self.scratch)?
            }
            Op::View { variant } if code.registers(step.args).is_empty() => empty_variant(variant),
            Op::View { .. } => {
                self.heap.sweep_views(&self.registers[code.constants.len()..self.top]);
                self.gather_fields(step);
                self.heap.make_view(step.info, &self.scratch)?
            }
            Op::Open { variant, eager } => {
                self.heap.fields_of(first, variant)?;
                let cell = self.heap.open(first, eager, &mut self.scratch)?;
                self.scatter(&code.registers(step.results)[1..]);
                cell
            }
            Op::Hole => EMPTY,
            Op::Extend { field, site, .. } => {
                self.gather(step.args);
                let cell = self.cell_operand(site);
                self.scratch.insert(1 + field as usize, TAKEN);
                let part = self.heap.make_in(cell, step.info, &self.scratch[1..])?;
                self.heap.extend(first, code.layout_of(code.types(step.results)[0]), part, field)?
            }
            Op::Plug => self.heap.plug(first, self.read(step.second))?,

            Op::New { site } | Op::Closure { site, .. } | Op::Array { site } => {
                self.collect_if_stressed();
                self.gather(step.args);
                match (site, step.op) {
                    (Site::Stack, _) => self.make_on_stack(step.info)?,
                    (_, Op::Array { .. }) => self.heap.array(step.info, &self.scratch)?,
                    _ => self.heap.make(step.info, &self.scratch)?,
                }
            }
            Op::Load(place) | Op::Borrow(place) => {
                let Some(value) = self.read_place(place, step.first)? else { return Ok(()) };
                if matches!(step.op, Op::Load(_)) && self.decls.place_type(place).is_counted() {
                    self.heap.retain(value)?;
                }
                value
            }
            Op::Store(place) | Op::Swap(place) => {
                self.poll_collector(place);
                let value = self.last_operand(step);
                let Some(old) = self.replace_place(place, step.first, value)? else { return Ok(()) };
                if let Op::Store(_) = step.op {
                    return if self.decls.place_type(place).is_counted() { self.heap.release(old) } else { Ok(()) };
                }
                old
            }
            Op::Take(place) => {
                let Some(value) = self.take(place, step.first)? else { return Ok(()) };
                value
            }
            Op::Refill(place) => {
                self.poll_collector(place);
                return self.refill(place, step.first, self.last_operand(step));
            }
            Op::Extract(place) => {
                let Some(value) = self.read_place(place, step.first)? else { return Ok(()) };
                self.extract(first, place, self.last_operand(step), value)?;
                value
            }
            // Loading expands these, and the verifier refuses a module that still has them.
            Op::BeginAccess(_) | Op::EndAccess(_) | Op::BeginElement | Op::EndElement | Op::Identity => {
                return Err(Fault::UseOfTaken.into());
            }
            Op::IsUnique => {
                self.heap.record_use(first, ObjectUse::ObserveCount);
                self.heap.observer.record_effect(Traits::OBSERVES);
                self.two_results(step, [(self.heap.get(first)?.count == 1).into(), first])
            }
            Op::Downgrade => {
                self.heap.record_use(first, ObjectUse::ObserveCount);
                if self.heap.get(first)?.storage == Storage::Stack {
                    return Err(Fault::StackEscape.into());
                }
                self.heap.make(step.info, &[first])?
            }

            Op::Fill => self.heap.fill(step.info, first, self.read(step.second))?,
            Op::Len => self.heap.elements(first)?.len() as Word,
            Op::Get => self.heap.element(first, self.read(step.second))?,
            Op::Set => self.heap.set(first, self.read(step.second), self.last_operand(step))?,
            Op::Exchange => {
                let results = self.heap.exchange(first, self.read(step.second), self.last_operand(step))?;
                self.two_results(step, results)
            }
            Op::Reserve => self.heap.reserve(first, self.read(step.second) as i64)?,
            Op::Push => self.heap.push(first, self.read(step.second))?,
            Op::Append => self.heap.append(first, self.read(step.second))?,
            Op::Slice => self.heap.slice(first, self.read(step.second), self.last_operand(step))?,
            Op::Pop => self.heap.pop(first).map(|results| self.two_results(step, results))?,
            Op::PopFront => self.heap.pop_front(first).map(|results| self.two_results(step, results))?,
            Op::SwapElements => self.heap.swap_elements(first, self.read(step.second), self.last_operand(step))?,
            Op::Drain => {
                let results = self.heap.drain(first, self.read(step.second), self.last_operand(step))?;
                self.two_results(step, results)
            }
            Op::Detach => self.heap.detach(first, self.read(step.second)).map(|both| self.two_results(step, both))?,
            Op::Attach => self.heap.attach(first, self.read(step.second), step.info != 0)?,

            Op::Call(func) if code.entries[func].is_extern => return self.call_extern(func, step, host),
            Op::Call(func) => {
                self.gather(step.args);
                return self.call(func, step.results);
            }
            Op::CallClosure => {
                let func = self.gather_closure_call(step)?;
                return self.call(func, step.results);
            }
            Op::Become(func) => {
                self.gather(step.args);
                self.end_locals()?;
                self.heap.observer.record_tail_call();
                return self.enter(func);
            }
            Op::BecomeClosure => {
                let func = self.gather_closure_call(step)?;
                self.heap.release(first)?;
                self.end_locals()?;
                self.heap.observer.record_tail_call();
                return self.enter(func);
            }
            Op::Erase => self.heap.make(step.info, &[first])?,
            Op::Is(ty) => self.view_as(first, ty)?.is_some().into(),
            Op::Cast | Op::Unwrap => {
                let inner = self.view_as(first, code.types(step.results)[0])?.ok_or(Trap::WrongType)?;
                if step.op == Op::Unwrap && step.ty() == Type::ANY && code.types(step.results) != [Type::ANY] {
                    self.heap.unpack(first, &mut self.scratch)?;
                }
                inner
            }
            Op::Print => return self.print(step),

            Op::Forget | Op::Adopt | Op::Acquire | Op::Address | Op::AddressOfFunc(_) | Op::AddressOfGlobal(_) => {
                self.pointer_instruction(step, host)?
            }
            Op::CallPointer(ty) => return self.call_pointer(ty, step, host),
            Op::StackBytes { size, align } => self.stack_bytes(size, align)?,
            Op::Peek => self.peek(step)?,
            Op::Poke => return self.poke(step, host),
            Op::Offset => first.wrapping_add(self.read(step.second)),

            Op::Unary(op) => scalar::evaluate_unary(op, step.ty(), first),
            Op::Fma => scalar::evaluate_fma(step.ty(), first, self.read(step.second), self.last_operand(step)),
            // The commonest type has an arm of its own, in which the compiler folds the tests on the type away.
            Op::Binary(op) if step.ty() == Type::I64 => {
                scalar::evaluate_binary(op, Type::I64, first, self.read(step.second)).ok_or(Trap::DivisionByZero)?
            }
            Op::Binary(op) => {
                scalar::evaluate_binary(op, step.ty(), first, self.read(step.second)).ok_or(Trap::DivisionByZero)?
            }
            Op::Checked(op) => {
                let (wrapped, overflowed) = scalar::evaluate_checked(op, step.ty(), first, self.read(step.second));
                self.two_results(step, [wrapped, overflowed.into()])
            }
            Op::Compare(op) if step.ty().is_scalar() => {
                scalar::evaluate_comparison(op, step.ty(), first, self.read(step.second)).into()
            }
            Op::Compare(op) if let Some(element_type) = self.decls.types.element(step.ty()) => {
                let (left, right) = (self.heap.elements(first)?, self.heap.elements(self.read(step.second))?);
                scalar::evaluate_array_comparison(op, element_type, left, right).into()
            }
            Op::Compare(op) => {
                let (left, right) = (self.identity(first)?, self.identity(self.read(step.second))?);
                scalar::evaluate_comparison(op, Type::PTR, left, right).into()
            }
            Op::Convert(how) => scalar::evaluate_conversion(how, step.ty(), code.types(step.results)[0], first),
            Op::Select if first != 0 => self.read(step.second),
            Op::Select => self.last_operand(step),

            Op::Br | Op::If | Op::Switch | Op::Match => {
                let jump = match step.op {
                    Op::If => step.info as usize + usize::from(first == 0),
                    Op::Switch => self.case(step, first),
                    Op::Match => self.case(step, self.heap.variant(first)?.into()),
                    _ => step.info as usize,
                };
                self.jump(&code.jumps[jump], None);
                return Ok(());
            }
            Op::Upgrade => {
                let object = self.heap.get(first)?.fields[0];
                self.heap.observer.record_effect(Traits::OBSERVES);
                let is_alive = self.heap.find(object).is_some_and(|object| !object.is_deinitializing);
                let jump = &code.jumps[step.info as usize + usize::from(!is_alive)];
                if is_alive && !jump.is_last_borrowed {
                    self.heap.retain(object)?;
                }
                self.jump(jump, is_alive.then_some(object));
                return Ok(());
            }
            Op::Trap => return Err(Trap::Written(String::from_utf8_lossy(&self.bytes(first)?).into_owned()).into()),
            Op::Ret => unreachable!("`execute` runs it"),
        };
        self.heap.observer.record_result(index(result));
        self.write(step.result, result);
        Ok(())
    }

    /// Gives `value`, which is in the field `place` of `object`, a reference of its own: the field's, if no code can
    /// read the field again.
    fn extract(&mut self, object: Word, place: Place, placeholder: Word, value: Word) -> Flow {
        let (types, class) = (&self.decls.types, self.heap.layout(object)?.ty);
        let has_deinit = types.iter_class_chain(class).any(|(_, class)| class.deinit.is_some());
        let field_index = self.heap.layouts.slots[place] as usize;
        let object = self.heap.get_mut(object)?;
        if object.count == 1 && !has_deinit {
            object.fields[field_index] = placeholder;
        } else if self.decls.place_type(place).is_counted() {
            self.heap.retain(value)?;
        }
        Ok(())
    }

    #[inline]
    fn last_operand(&self, step: &BytecodeInst) -> Word {
        self.code.registers(step.args).last().map_or(0, |&register| self.read(register))
    }

    /// Writes the second result, and returns the first.
    #[inline]
    fn two_results(&mut self, step: &BytecodeInst, [first, second]: [Word; 2]) -> Word {
        self.write(self.code.registers(step.results)[1], second);
        first
    }

    /// Takes the cell, if the site has one, off the end of `scratch`.
    #[inline]
    fn cell_operand(&mut self, site: Site) -> Word {
        self.scratch.pop_if(|_| site == Site::Reuse).unwrap_or(EMPTY)
    }

    #[inline]
    fn make(&mut self, step: &BytecodeInst, variant: u32, site: Site) -> Flow<Word> {
        self.collect_if_stressed();
        self.gather_fields(step);
        let cell = self.cell_operand(site);
        if self.scratch.is_empty() {
            self.heap.release(cell)?;
            Ok(empty_variant(variant))
        } else if site == Site::Stack {
            self.make_on_stack(step.info)
        } else {
            self.heap.make_in(cell, step.info, &self.scratch)
        }
    }

    /// Gathers the operands of a `make` or a `view`, as its variant stores them.
    #[inline]
    fn gather_fields(&mut self, step: &BytecodeInst) {
        self.gather(step.args);
        if self.heap.layouts[step.info].is_i63 {
            self.scratch[0] = scalar::wrap_to_i63(self.scratch[0]);
        }
    }

    /// The jump that a `switch` or `match` takes.
    #[inline]
    fn case(&self, step: &BytecodeInst, case: u64) -> usize {
        let range = step.cases();
        let cases = &self.code.jumps[range.clone()];
        if cases.get(case as usize).is_some_and(|jump| jump.case == case) {
            return range.start + case as usize;
        }
        cases.binary_search_by_key(&case, |jump| jump.case).map_or(range.end, |at| range.start + at)
    }

    #[inline(always)]
    fn jump(&mut self, jump: &Jump, one_more: Option<Word>) {
        self.next = jump.to;
        let params = self.code.registers(jump.params);
        if !params.is_empty() {
            self.gather(jump.args);
            self.scratch.extend(one_more);
            self.scatter(params);
        }
    }

    /// Leaves the captures of the first operand and then the other operands in `scratch`, and returns the function.
    fn gather_closure_call(&mut self, step: &BytecodeInst) -> Flow<FuncId> {
        let func = self.gather_captures(self.read(step.first))?;
        self.gather_more(&self.code.registers(step.args)[1..]);
        Ok(func)
    }

    /// Leaves a closure's captures in `scratch`, copied unless its function borrows them, and returns that function.
    pub fn gather_captures(&mut self, closure: Word) -> Flow<FuncId> {
        let Form::Closure(func, _) = self.heap.layout(closure)?.form else { return Err(Fault::BadPointer.into()) };
        self.scratch.clear();
        self.scratch.extend(&self.heap.get(closure)?.fields);
        for (&capture, param) in self.scratch.iter().zip(&self.decls.funcs[func].signature.params) {
            if param.ty.is_counted() && !param.is_borrowed() {
                self.heap.retain(capture)?;
            }
        }
        Ok(func)
    }

    /// What an `any` holds, or a class object itself, if that is of type `target`.
    fn view_as(&self, value: Word, target: Type) -> Flow<Option<Word>> {
        let object = self.heap.get(value)?;
        let layout = &self.heap.layouts[object.layout];
        let (ty, inner) = match layout.form {
            Form::Erased(ty) if target != Type::ANY => (ty, object.fields[0]),
            _ => (layout.ty, value),
        };
        let types = &self.decls.types;
        let fits = ty == target || types.class(ty).is_some() && types.derives_from(self.heap.layout(inner)?.ty, target);
        Ok(fits.then_some(inner))
    }

    pub fn bytes(&self, string: Word) -> Flow<Vec<u8>> {
        Ok(self.heap.elements(string)?.iter().map(|&byte| byte as u8).collect())
    }

    fn print(&mut self, step: &BytecodeInst) -> Flow {
        let mut line = Vec::new();
        for (&register, &ty) in self.code.registers(step.args).iter().zip(self.code.types(step.args)) {
            let value = self.read(register);
            match ty {
                Type::BOOL => write!(line, "{}", value != 0)?,
                _ if ty.is_float() && scalar::to_float(ty, value).is_nan() => line.extend(b"nan"),
                _ if ty.is_float() => write!(line, "{:.9}", scalar::to_float(ty, value))?,
                _ if ty.is_scalar() => line.extend(itoa::Buffer::new().format(scalar::to_signed(ty, value)).bytes()),
                _ => line.extend(self.bytes(value)?),
            }
            line.push(b' ');
        }
        line.pop();
        line.push(b'\n');
        self.write_out(&line)
    }

    pub fn write_out(&mut self, bytes: &[u8]) -> Flow {
        self.heap.observer.record_effect(Traits::EVENT);
        self.prints += 1;
        Ok(self.out.write_all(bytes)?)
    }
}

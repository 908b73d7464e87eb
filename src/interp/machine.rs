//! The machine's state: registers, frames, places, and a run from start to exit.

use super::bytecode::{Bytecode, List, Register};
use super::collector::Collector;
use super::heap::{Heap, Storage, TAKEN, Word};
use super::memory::Memory;
use super::observer::Observer;
use super::outcome::{Cause, Failure, Fault, Flow, Limit, Outcome, ProfileEntry, StackFrame, Stop, Trap};
use super::tasks::Task;
use super::{Host, Leaks, Options, leaks};
use crate::analysis::Cycles;
use crate::ir::{Decls, FuncId, GlobalId, Init, Place, PlaceData, Traits, scalar, show_count};
use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use std::io::Write;

/// How many calls a failure shows.
const SHOWN_FRAMES: usize = 24;

/// What a return restores.
#[derive(Clone, Copy)]
pub struct Frame {
    next: u32,
    at: u32,
    base: u32,
    floor: u32,
    results: List,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum GlobalState {
    #[default]
    Ready,
    Uninitialized(FuncId),
    Initializing,
    Destroyed,
}

/// Something that lasts until its frame is left.
#[derive(Clone, Copy)]
pub enum Local {
    Object(Word),
    Bytes(Word),
}

pub struct Machine<'a, O> {
    pub decls: &'a Decls,
    pub code: &'a Bytecode,
    pub options: Options,
    pub heap: Heap<O>,
    pub collector: Collector,
    pub memory: Memory,
    pub out: &'a mut dyn Write,
    pub prints: u64,
    /// The constants, then the registers of each frame.
    pub registers: Vec<Word>,
    pub frames: Vec<Frame>,
    /// The step to run next.
    pub next: u32,
    /// The current frame's part of `registers`.
    pub base: usize,
    pub top: usize,
    /// How many of the heap's tasks belong to the callers.
    pub floor: usize,
    /// Operands and results that are being passed. After a return, its results.
    pub scratch: Vec<Word>,
    pub globals: SecondaryMap<GlobalId, (GlobalState, Word)>,
    /// The counted globals that exit has yet to destroy, in the order in which they were finished.
    pub initialized_globals: Vec<GlobalId>,
    /// The references that C holds.
    pub given_to_c: FxHashMap<Word, u64>,
    pub steps_left: u64,
    pub callbacks: usize,
    /// The object from which each place has been taken, or 0 for a global.
    taken: SecondaryMap<Place, Option<Word>>,
    /// What each frame has on its stack, by depth and step, and those keys in the order of their depth.
    locals: FxHashMap<(usize, u32), Local>,
    local_keys: Vec<(usize, u32)>,
    peak_frames: usize,
}

impl<'a, O: Observer> Machine<'a, O> {
    pub fn new(
        decls: &'a Decls,
        code: &'a Bytecode,
        heap: Heap<O>,
        cycles: Cycles,
        out: &'a mut dyn Write,
        options: &Options,
    ) -> Self {
        let mut globals = SecondaryMap::new();
        for (id, global) in &decls.globals {
            let state = if let Init::Initializer(func) = global.init {
                GlobalState::Uninitialized(func)
            } else {
                GlobalState::Ready
            };
            globals[id] = (state, code.initial[id]);
        }
        let (frames, scratch, initialized_globals, given_to_c, taken, locals, local_keys) = Default::default();
        Machine {
            decls,
            code,
            options: *options,
            heap,
            collector: Collector::new(cycles, options.stress_collector),
            memory: Memory::new(options.max_bytes),
            out,
            prints: 0,
            registers: code.constants.clone(),
            frames,
            next: 0,
            base: code.constants.len(),
            top: code.constants.len(),
            floor: 0,
            scratch,
            globals,
            initialized_globals,
            given_to_c,
            steps_left: options.max_steps,
            callbacks: 0,
            taken,
            locals,
            local_keys,
            peak_frames: 0,
        }
    }

    pub fn run_main(&mut self, args: &[i64], host: &mut dyn Host) -> Outcome {
        let mut ended = self.call_main(args, host).or_else(|stop| *stop.0);
        // A deinit that exit runs may have C exit again, which goes on with the remaining globals.
        while ended.is_ok() {
            self.frames.clear();
            self.local_keys.clear();
            self.locals.clear();
            self.heap.tasks = vec![Task::Exit];
            self.floor = 0;
            let Err(stop) = self.finish_tasks(host) else { break };
            ended = *stop.0;
        }
        if matches!(ended, Err(Cause::Trap(_))) {
            self.heap.observer.record_effect(Traits::TRAPS);
        }
        let flushed = self.out.flush();
        let result = ended.and_then(|status| flushed.map(|()| status).map_err(Cause::Output));
        if result.is_ok() {
            self.collect_automatically();
        }
        let leaks = if result.is_ok() { leaks::find(self) } else { Leaks::default() };
        Outcome {
            result: result.map_err(|cause| self.failure(cause)),
            counts: super::Counts { leaked: leaks.blocks(), ..self.heap.counts },
            leaks,
            profile: self.profile(),
            steps: self.options.max_steps - self.steps_left,
            peak_frames: self.peak_frames,
        }
    }

    fn call_main(&mut self, args: &[i64], host: &mut dyn Host) -> Flow<i64> {
        let main = self.decls.main().ok_or_else(|| Cause::Usage("the module has no `@main`".into()))?;
        let signature = &self.decls.funcs[main].signature;
        let (expected, given) = (signature.params.len(), args.len());
        if expected != given {
            return Err(Cause::Usage(format!("`@main` takes {}, not {given}", show_count(expected, "argument"))).into());
        }
        self.scratch = args.iter().map(|&arg| arg as Word).collect();
        self.call_to_completion(main, host)?;
        Ok(signature.results.first().map_or(0, |result| scalar::to_signed(result.ty, self.scratch[0])))
    }

    /// Calls a function on the arguments in `scratch`, and leaves its results there.
    pub fn call_to_completion(&mut self, func: FuncId, host: &mut dyn Host) -> Flow {
        let depth = self.frames.len();
        self.call(func, List::default())?;
        self.execute(depth, host)
    }

    /// Does the tasks above the floor, and all that they call.
    pub fn finish_tasks(&mut self, host: &mut dyn Host) -> Flow {
        let depth = self.frames.len();
        while self.has_tasks() {
            self.do_tasks()?;
            if self.frames.len() > depth {
                self.execute(depth, host)?;
            }
        }
        Ok(())
    }

    fn failure(&self, cause: Cause) -> Failure {
        // The first frame's saved state is that of no function.
        let callers = self.frames.iter().skip(1).rev().map(|frame| frame.at);
        let steps = std::iter::once(self.heap.at).take(self.frames.len()).chain(callers);
        let mut calls = steps
            .map(|step| self.code.origins[step as usize])
            .filter(|&(func, _)| self.decls.funcs[func].is_defined())
            .map(|(func, pos)| StackFrame { func, pos });
        let stack = calls.by_ref().take(SHOWN_FRAMES).collect();
        Failure { cause, stack, omitted_frames: calls.count() }
    }

    fn profile(&self) -> Vec<ProfileEntry> {
        let mut entries: Vec<_> = self.heap.profile.iter().copied().filter(|entry| entry.total() > 0).collect();
        entries.sort_by_key(|entry| (!entry.total(), self.decls.sources.locate(entry.pos), entry.pos.offset));
        entries
    }

    #[inline(always)]
    pub fn read(&self, register: Register) -> Word {
        self.registers[if register < 0 { !register as usize } else { self.base + register as usize }]
    }

    #[inline(always)]
    pub fn write(&mut self, register: Register, value: Word) {
        self.registers[self.base + register as usize] = value;
    }

    /// Reads registers onto the end of `scratch`.
    #[inline]
    pub fn gather_more(&mut self, registers: &[Register]) {
        for &register in registers {
            self.scratch.push(self.read(register));
        }
    }

    #[inline]
    pub fn gather(&mut self, list: List) {
        self.scratch.clear();
        self.gather_more(self.code.registers(list));
    }

    /// Writes `scratch` to registers.
    #[inline]
    pub fn scatter(&mut self, registers: &[Register]) {
        for (&register, &value) in registers.iter().zip(&self.scratch) {
            self.registers[self.base + register as usize] = value;
        }
    }

    /// Starts a call on the arguments in `scratch`.
    #[inline]
    pub fn call(&mut self, func: FuncId, results: List) -> Flow {
        if self.frames.len() >= self.peak_frames {
            if self.frames.len() >= self.options.max_frames {
                return Err(Limit::Frames(self.options.max_frames).into());
            }
            self.peak_frames += 1;
        }
        self.heap.observer.record_call();
        let (base, floor) = (self.base as u32, self.floor as u32);
        self.frames.push(Frame { next: self.next, at: self.heap.at, base, floor, results });
        (self.base, self.floor) = (self.top, self.heap.tasks.len());
        self.enter(func)
    }

    /// Makes the current frame one of `func`, with the arguments in `scratch`.
    #[inline]
    pub fn enter(&mut self, func: FuncId) -> Flow {
        let entry = self.code.entries[func];
        self.top = self.base + entry.registers as usize;
        if self.top > self.registers.len() {
            if self.top as u64 > (self.options.max_bytes / 8).min(u32::MAX.into()) {
                return Err(Limit::Frames(self.frames.len() - 1).into());
            }
            self.registers.resize(self.top, 0);
        }
        for (register, &arg) in self.registers[self.base..self.top].iter_mut().zip(&self.scratch) {
            *register = arg;
        }
        self.next = entry.step;
        Ok(())
    }

    /// Returns the results in `scratch`.
    #[inline]
    pub fn ret(&mut self) -> Flow {
        self.end_locals()?;
        if let Some(frame) = self.frames.pop() {
            self.heap.observer.record_return();
            self.top = self.base;
            (self.next, self.heap.at) = (frame.next, frame.at);
            (self.base, self.floor) = (frame.base as usize, frame.floor as usize);
            self.scatter(self.code.registers(frame.results));
        }
        Ok(())
    }

    /// What the current step last put on this frame's stack.
    pub fn local(&self) -> Option<Local> {
        self.locals.get(&(self.frames.len(), self.heap.at)).copied()
    }

    pub fn set_local(&mut self, local: Local) {
        let key = (self.frames.len(), self.heap.at);
        if self.locals.insert(key, local).is_none() {
            self.local_keys.push(key);
        }
    }

    /// Makes an object with the fields in `scratch`, in the current step's slot of this frame.
    pub fn make_on_stack(&mut self, layout: u32) -> Flow<Word> {
        if matches!(self.local(), Some(Local::Object(earlier)) if self.heap.find(earlier).is_some()) {
            return Err(Fault::StackEscape.into());
        }
        let object = self.heap.create_object(layout, Storage::Stack, 0, &self.scratch)?;
        self.set_local(Local::Object(object));
        Ok(object)
    }

    /// Ends what the current frame has on its stack.
    #[inline]
    pub fn end_locals(&mut self) -> Flow {
        while let Some(key) = self.local_keys.pop_if(|key| key.0 == self.frames.len()) {
            match self.locals.remove(&key) {
                Some(Local::Object(object)) if self.heap.find(object).is_some() => {
                    return Err(Fault::StackEscape.into());
                }
                Some(Local::Bytes(address)) => self.memory.free(address)?,
                Some(Local::Object(_)) | None => {}
            }
        }
        Ok(())
    }

    /// Returns the word that stores `place`. For an uninitialized global, starts its initializer and returns `None`;
    /// the current instruction then runs again.
    #[inline]
    fn resolve_place(&mut self, place: Place, object: Register) -> Flow<Option<&mut Word>> {
        let owner = self.owner(place, object);
        if self.taken[place] == Some(owner) {
            return Err(Fault::UseOfTaken.into());
        }
        match self.decls.places[place] {
            PlaceData::Field { .. } => {
                let slot = self.heap.layouts.slots[place] as usize;
                Ok(Some(&mut self.heap.get_mut(owner)?.fields[slot]))
            }
            PlaceData::Global(global) => match self.globals[global].0 {
                GlobalState::Ready => Ok(Some(&mut self.globals[global].1)),
                GlobalState::Uninitialized(initializer) => self.start_initializer(global, initializer).map(|()| None),
                GlobalState::Initializing => Err(Trap::GlobalBeingBuilt.into()),
                GlobalState::Destroyed => Err(Trap::GlobalDestroyed.into()),
            },
        }
    }

    /// Returns the value of `place`, or `None` if an initializer was started.
    #[inline(always)]
    pub fn read_place(&mut self, place: Place, object: Register) -> Flow<Option<Word>> {
        let Some(&mut value) = self.resolve_place(place, object)? else { return Ok(None) };
        self.heap.observer.record_read(place);
        Ok(Some(value))
    }

    /// Writes `value` to `place` and returns the old value, or `None` if an initializer was started.
    #[inline(always)]
    pub fn replace_place(&mut self, place: Place, object: Register, value: Word) -> Flow<Option<Word>> {
        let Some(word) = self.resolve_place(place, object)? else { return Ok(None) };
        let old = std::mem::replace(word, value);
        self.heap.observer.record_read(place);
        self.heap.observer.record_write(place);
        Ok(Some(old))
    }

    #[inline]
    fn owner(&self, place: Place, object: Register) -> Word {
        if matches!(self.decls.places[place], PlaceData::Field { .. }) { self.read(object) } else { 0 }
    }

    #[cold]
    fn start_initializer(&mut self, global: GlobalId, initializer: FuncId) -> Flow {
        self.globals[global].0 = GlobalState::Initializing;
        self.heap.tasks.push(Task::StoreInitialValue(global));
        self.next = self.heap.at;
        self.heap.observer.record_restart();
        self.scratch.clear();
        self.call(initializer, List::default())
    }

    pub fn take(&mut self, place: Place, object: Register) -> Flow<Option<Word>> {
        let Some(value) = self.replace_place(place, object, TAKEN)? else { return Ok(None) };
        let owner = self.owner(place, object);
        if self.taken[place].replace(owner).is_some() {
            return Err(Fault::UseOfTaken.into());
        }
        Ok(Some(value))
    }

    pub fn refill(&mut self, place: Place, object: Register, value: Word) -> Flow {
        if self.taken[place].take() != Some(self.owner(place, object)) {
            return Err(Stop::from(Fault::RefillWithoutTake));
        }
        if let Some(word) = self.resolve_place(place, object)? {
            *word = value;
            self.heap.observer.record_write(place);
        }
        Ok(())
    }
}

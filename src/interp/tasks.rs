//! What is left to do after an instruction: drops, deinits, foreign RC operations, initializers and exit.
//!
//! Tasks form one stack. One that calls a function leaves the rest below that call's floor, and they go on when it returns.

use super::bytecode::List;
use super::collector::CollectStep;
use super::heap::Word;
use super::machine::{GlobalState, Machine};
use super::observer::Observer;
use super::outcome::{Flow, Trap};
use crate::ir::{FuncId, GlobalId};

#[derive(Clone, Copy)]
pub enum Task {
    Release(Word),
    /// Runs this one of an object's deinits or, after the last, drops it.
    Deinit(Word, u32),
    /// Calls a foreign type's retain or release function.
    Call(FuncId, Word),
    /// Stores what a global's initializer has just returned.
    StoreInitialValue(GlobalId),
    /// Continues a `collect`.
    Collect(CollectStep),
    /// Destroys the globals.
    Exit,
}

impl<O: Observer> Machine<'_, O> {
    #[inline(always)]
    pub fn has_tasks(&self) -> bool {
        self.heap.tasks.len() > self.floor || !self.heap.pending_retains.is_empty()
    }

    /// Does the current frame's tasks until none is left or one has started a call.
    pub fn do_tasks(&mut self) -> Flow {
        if !self.heap.pending_retains.is_empty() {
            self.heap.tasks.append(&mut self.heap.pending_retains);
        }
        while self.heap.tasks.len() > self.floor
            && let Some(task) = self.heap.tasks.pop()
        {
            match task {
                Task::Release(value) => self.heap.release(value)?,
                Task::Deinit(object, done) => match self.heap.layout(object)?.deinits.get(done as usize) {
                    Some(&deinit) => {
                        self.heap.tasks.push(Task::Deinit(object, done + 1));
                        return self.call_with(deinit, object);
                    }
                    None if self.heap.get(object)?.count > 1 => return Err(Trap::Resurrected.into()),
                    None => self.heap.drop_object(object),
                },
                Task::Call(func, pointer) => return self.call_with(func, pointer),
                Task::StoreInitialValue(id) => {
                    self.globals[id] = (GlobalState::Ready, self.scratch[0]);
                    let global = &self.decls.globals[id];
                    if global.ty.is_counted() && !global.is_const {
                        self.initialized_globals.push(id);
                    }
                }
                Task::Collect(step) => {
                    if let Some((deinit, object)) = self.continue_collection(step)? {
                        return self.call_with(deinit, object);
                    }
                }
                Task::Exit => {
                    if let Some(id) = self.initialized_globals.pop() {
                        self.heap.observer.record_write(self.decls.globals[id].place);
                        self.globals[id].0 = GlobalState::Destroyed;
                        self.heap.tasks.extend([Task::Exit, Task::Release(self.globals[id].1)]);
                    }
                }
            }
        }
        Ok(())
    }

    fn call_with(&mut self, func: FuncId, arg: Word) -> Flow {
        self.scratch.clear();
        self.scratch.push(arg);
        self.call(func, List::default())
    }
}

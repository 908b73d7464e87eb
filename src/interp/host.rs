//! The interface through which an embedder stands in for C.

use super::machine::Machine;
use super::memory::Memory;
use super::observer::Observer;
use super::outcome::{Cause, Fault, Flow, Stop};
use crate::ir::Linkage;

/// Supplies a module's externs.
///
/// Values cross as they do to C, each as 64 bits. A scalar is its bits, zero-extended; a variadic one is promoted to
/// `i64` or `f64`. A foreign object is its pointer, which is whatever the host likes; `*[T]` is an address for
/// [`Guest::memory`]; any other counted value is opaque.
pub trait Host {
    /// Runs the extern `name`, and returns its result; that is ignored if it has none.
    fn call(&mut self, name: &str, args: &[u64], guest: &mut Guest<'_, '_>) -> Result<u64, Stop>;

    /// The address of an extern global.
    fn global(&mut self, name: &str, _guest: &mut Guest<'_, '_>) -> Result<u64, Stop> {
        Err(Cause::NeedsC(name.to_owned()).into())
    }

    /// Sees the bytes that a `poke` has written.
    fn poked(&mut self, _bytes: &[u8], _guest: &mut Guest<'_, '_>) -> Result<(), Stop> {
        Ok(())
    }
}

/// The host that supplies nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoHost;

impl Host for NoHost {
    fn call(&mut self, name: &str, _: &[u64], _: &mut Guest<'_, '_>) -> Result<u64, Stop> {
        Err(Cause::NeedsC(name.to_owned()).into())
    }
}

/// The running program, as a [`Host`] sees it. A [`Stop`] that a method returns must be passed on.
///
/// The methods that run the program's code take the host itself, which that code may call again.
pub struct Guest<'a, 'm>(pub(super) &'a mut (dyn GuestMachine + 'm));

impl Guest<'_, '_> {
    /// Writes to the program's standard output.
    pub fn print(&mut self, bytes: &[u8]) -> Flow {
        self.0.print(bytes)
    }

    /// How often the program or the host has printed, by which to order other events among those.
    pub fn prints(&self) -> u64 {
        self.0.prints()
    }

    /// A live range of raw memory.
    pub fn memory(&mut self, address: u64, size: u64) -> Flow<&mut [u8]> {
        self.0.get_memory().bytes(address, size)
    }

    /// Acts as `calloc`.
    pub fn allocate(&mut self, size: u64) -> Flow<u64> {
        self.0.get_memory().allocate(size, 1)
    }

    /// Frees an allocation of raw memory.
    pub fn free(&mut self, address: u64) -> Flow {
        self.0.get_memory().free(address)
    }

    /// Calls an exported function.
    pub fn call_export(&mut self, host: &mut dyn Host, name: &str, args: &[u64]) -> Flow<u64> {
        self.0.call_export(host, name, args)
    }

    /// Calls the function whose `address` the program took.
    pub fn call_pointer(&mut self, host: &mut dyn Host, pointer: u64, args: &[u64]) -> Flow<u64> {
        self.0.call_pointer(host, pointer, args)
    }

    /// Calls a closure with at most one result, and keeps it.
    pub fn call_closure(&mut self, host: &mut dyn Host, closure: u64, args: &[u64]) -> Flow<u64> {
        self.0.call_closure(host, closure, args)
    }

    /// Returns one more reference to an opaque value.
    pub fn copy(&mut self, value: u64) -> Flow<u64> {
        self.0.copy(value)
    }

    /// Releases a reference to an opaque value.
    pub fn destroy(&mut self, host: &mut dyn Host, value: u64) -> Flow {
        self.0.destroy(host, value)
    }
}

/// The operations of [`Guest`], on a machine with any [`Observer`].
pub(super) trait GuestMachine {
    fn get_memory(&mut self) -> &mut Memory;
    fn print(&mut self, bytes: &[u8]) -> Flow;
    fn prints(&self) -> u64;
    fn call_export(&mut self, host: &mut dyn Host, name: &str, args: &[u64]) -> Flow<u64>;
    fn call_pointer(&mut self, host: &mut dyn Host, pointer: u64, args: &[u64]) -> Flow<u64>;
    fn call_closure(&mut self, host: &mut dyn Host, closure: u64, args: &[u64]) -> Flow<u64>;
    fn copy(&mut self, value: u64) -> Flow<u64>;
    fn destroy(&mut self, host: &mut dyn Host, value: u64) -> Flow;
}

impl<O: Observer> GuestMachine for Machine<'_, O> {
    fn get_memory(&mut self) -> &mut Memory {
        &mut self.memory
    }

    fn print(&mut self, bytes: &[u8]) -> Flow {
        self.write_out(bytes)
    }

    fn prints(&self) -> u64 {
        self.prints
    }

    fn call_export(&mut self, host: &mut dyn Host, name: &str, args: &[u64]) -> Flow<u64> {
        let mut funcs = self.decls.funcs.iter();
        let export = funcs.find(|(_, func)| func.linkage == Linkage::Export && func.name == name);
        let (func, _) = export.ok_or_else(|| Cause::Host(format!("the module does not export `@{name}`")))?;
        self.scratch.clear();
        self.call_from_c(func, args, host)
    }

    fn call_pointer(&mut self, host: &mut dyn Host, pointer: u64, args: &[u64]) -> Flow<u64> {
        let func = self.function_at(pointer)?;
        self.scratch.clear();
        self.call_from_c(func, args, host)
    }

    fn call_closure(&mut self, host: &mut dyn Host, closure: u64, args: &[u64]) -> Flow<u64> {
        let func = self.gather_captures(closure)?;
        self.call_from_c(func, args, host)
    }

    fn copy(&mut self, value: u64) -> Flow<u64> {
        let copy = self.heap.copy(value)?;
        self.give_to_c(copy);
        Ok(copy)
    }

    fn destroy(&mut self, host: &mut dyn Host, value: u64) -> Flow {
        self.take_from_c(value).map_err(|_| Fault::DoubleRelease)?;
        self.reenter(|machine| {
            machine.heap.release(value)?;
            machine.finish_tasks(host)
        })
    }
}

//! The externs that generated programs call, for the interpreter. `host.c` is the same for native programs.

use crate::interp::{Cause, Guest, Host, Stop};

/// The address of the first probe.
const PROBES: u64 = 1 << 40;

/// A C library that counts references to its *probes*, prints each call that is an event, and calls back.
#[derive(Debug, Default)]
pub struct TestHost {
    /// The count and the number of each probe ever made.
    probes: Vec<(u64, i64)>,
    hook: Option<u64>,
    is_in_hook: bool,
    cell: Option<u64>,
    /// Each call that is an event and each `poke`, with the number of `print`s before it.
    pub(super) log: Vec<(u64, String)>,
    pub(super) has_exited: bool,
}

impl TestHost {
    /// The source of the same library in C.
    pub const C_SOURCE: &str = include_str!("host.c");

    fn probe(&mut self, pointer: u64) -> Result<&mut (u64, i64), Stop> {
        let probe = self.probes.get_mut(pointer.wrapping_sub(PROBES) as usize).filter(|(count, _)| *count > 0);
        probe.ok_or_else(|| Cause::Host("a probe is used after its last release".into()).into())
    }

    fn release(&mut self, pointer: u64, guest: &mut Guest<'_, '_>) -> Result<i64, Stop> {
        let (count, id) = self.probe(pointer)?;
        *count -= 1;
        let id = *id;
        if *count == 0 {
            guest.print(format!("free {id}\n").as_bytes())?;
            self.run_hook(guest)?;
        }
        Ok(id)
    }

    fn run_hook(&mut self, guest: &mut Guest<'_, '_>) -> Result<(), Stop> {
        let Some(hook) = self.hook.filter(|_| !self.is_in_hook) else { return Ok(()) };
        self.is_in_hook = true;
        guest.print(b"hook\n")?;
        guest.call_pointer(self, hook, &[])?;
        self.is_in_hook = false;
        Ok(())
    }
}

fn note(guest: &mut Guest<'_, '_>, word: &str, number: u64) -> Result<u64, Stop> {
    guest.print(format!("{word} {}\n", number as i64).as_bytes()).map(|()| number)
}

impl Host for TestHost {
    fn call(&mut self, name: &str, args: &[u64], guest: &mut Guest<'_, '_>) -> Result<u64, Stop> {
        if !matches!(name, "probe_retain" | "probe_release" | "probe_mix") {
            self.log.push((guest.prints(), name.to_owned()));
        }
        match (name, args) {
            ("probe_new", &[id]) => {
                self.probes.push((1, id as i64));
                Ok(PROBES + self.probes.len() as u64 - 1)
            }
            ("probe_retain", &[pointer]) => self.probe(pointer).map(|(count, _)| *count += 1).map(|()| 0),
            ("probe_release" | "probe_take", &[pointer]) => self.release(pointer, guest).map(|id| id as u64),
            ("probe_id" | "probe_id_at", &[pointer]) => Ok(self.probe(pointer)?.1 as u64),
            ("probe_opaque", []) => self.run_hook(guest).map(|()| 0),
            ("probe_hook", &[hook]) => Ok(*self.hook.insert(hook)),
            ("probe_apply", &[callback, data]) => guest.call_pointer(self, callback, &[data]),
            ("probe_note", &[number]) => note(guest, "note", number),
            ("probe_mix", &[a, b]) => Ok(a.wrapping_mul(31) ^ b),
            ("probe_bytes", &[address, length]) => {
                let sum = guest.memory(address, length)?.iter().map(|&byte| u64::from(byte)).sum();
                note(guest, "bytes", sum)
            }
            ("probe_sum", [_, rest @ ..]) => note(guest, "sum", rest.iter().fold(0, |sum, &n| n.wrapping_add(sum))),
            ("probe_exit", &[status]) if !self.has_exited => {
                self.has_exited = true;
                Err(Stop::exit(status as i64))
            }
            ("probe_exit", [_]) => Ok(0),
            _ => Err(Cause::NeedsC(name.to_owned()).into()),
        }
    }

    fn global(&mut self, name: &str, guest: &mut Guest<'_, '_>) -> Result<u64, Stop> {
        match (name, self.cell) {
            ("probe_cell", Some(cell)) => Ok(cell),
            ("probe_cell", None) => Ok(*self.cell.insert(guest.allocate(8)?)),
            _ => Err(Cause::NeedsC(name.to_owned()).into()),
        }
    }

    fn poked(&mut self, bytes: &[u8], guest: &mut Guest<'_, '_>) -> Result<(), Stop> {
        self.log.push((guest.prints(), format!("poke {bytes:?}")));
        Ok(())
    }
}

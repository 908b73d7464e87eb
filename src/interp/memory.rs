//! Simulated raw memory. No address is given out twice, so a dangling pointer always faults.

use super::outcome::{Fault, Flow, Limit};
use std::collections::BTreeMap;

const FIRST_ADDRESS: u64 = 1 << 62;
/// The unused addresses after each allocation, which catch an access that runs off its end.
const GUARD: u64 = 1 << 12;

pub struct Memory {
    allocations: BTreeMap<u64, Vec<u8>>,
    next: u64,
    live_bytes: u64,
    max_bytes: u64,
}

impl Memory {
    pub fn new(max_bytes: u64) -> Memory {
        Memory { allocations: BTreeMap::new(), next: FIRST_ADDRESS, live_bytes: 0, max_bytes }
    }

    /// Returns the address of a new allocation of zeros.
    pub fn allocate(&mut self, size: u64, align: u64) -> Flow<u64> {
        if size > self.max_bytes - self.live_bytes {
            return Err(Limit::Bytes(self.max_bytes).into());
        }
        let address = self.next.next_multiple_of(align.max(16));
        self.next = address + size + GUARD;
        self.live_bytes += size;
        self.allocations.insert(address, vec![0; size as usize]);
        Ok(address)
    }

    pub fn free(&mut self, address: u64) -> Flow {
        self.live_bytes -= self.allocations.remove(&address).ok_or(Fault::BadAddress)?.len() as u64;
        Ok(())
    }

    pub fn bytes(&mut self, address: u64, size: u64) -> Flow<&mut [u8]> {
        if size == 0 {
            return Ok(&mut []);
        }
        let (start, allocation) = self.allocations.range_mut(..=address).next_back().ok_or(Fault::BadAddress)?;
        let from = usize::try_from(address - start).ok().and_then(|from| allocation.get_mut(from..));
        Ok(from.and_then(|rest| rest.get_mut(..usize::try_from(size).ok()?)).ok_or(Fault::BadAddress)?)
    }
}

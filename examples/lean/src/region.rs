//! Reads a compacted region: a graph of Lean objects, in the 64-bit layout of `lean.h`, that Lean has saved to a file.
//!
//! Lean shares equal objects in a region, so two names are equal exactly if their addresses are.

/// The offsets in the file's header of its flags, of the address that it was laid out for, and of its root.
const FLAGS_OFFSET: usize = 6;
const BASE_OFFSET: usize = 80;
const ROOT_OFFSET: usize = 88;
const FORMAT_PREFIX: &[u8] = b"olean\x02";
const USES_GMP_FLAG: u8 = 1;
const WORD_BYTES: usize = 8;

pub struct Region {
    bytes: Vec<u8>,
    base: u64,
}

/// A pointer to an object, or a boxed scalar.
#[derive(Clone, Copy)]
pub struct Object<'r> {
    region: &'r Region,
    word: u64,
}

impl Region {
    /// Returns `None` if `bytes` has another format.
    pub fn new(bytes: Vec<u8>) -> Option<Region> {
        if !bytes.starts_with(FORMAT_PREFIX) || bytes.get(FLAGS_OFFSET)? & USES_GMP_FLAG == 0 {
            return None;
        }
        let base = u64::from_le_bytes(*bytes.get(BASE_OFFSET..)?.first_chunk()?);
        Some(Region { bytes, base })
    }

    pub fn get_root(&self) -> Object<'_> {
        Object { region: self, word: self.read_word(ROOT_OFFSET) }
    }

    fn read_word(&self, offset: usize) -> u64 {
        self.bytes.get(offset..).and_then(<[u8]>::first_chunk).map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }
}

impl<'r> Object<'r> {
    /// Returns a number that is the same for equal objects.
    pub fn get_identity(self) -> u64 {
        self.word
    }

    pub fn is_scalar(self) -> bool {
        self.word & 1 == 1
    }

    /// Returns the value of a boxed scalar.
    pub fn unbox(self) -> u64 {
        self.word >> 1
    }

    fn get_offset(self) -> usize {
        self.word.wrapping_sub(self.region.base) as usize
    }

    /// Returns the word with this `index` after the object's header.
    pub fn read_word(self, index: usize) -> u64 {
        self.region.read_word(self.get_offset().saturating_add(WORD_BYTES * (index + 1)))
    }

    /// Returns the index of the object's constructor.
    pub fn get_tag(self) -> u8 {
        if self.is_scalar() { self.unbox() as u8 } else { (self.region.read_word(self.get_offset()) >> 56) as u8 }
    }

    pub fn get_field(self, index: usize) -> Object<'r> {
        Object { region: self.region, word: self.read_word(index) }
    }

    /// Returns the components of nested pairs.
    pub fn to_tuple<const N: usize>(self) -> [Object<'r>; N] {
        let mut rest = self;
        std::array::from_fn(|index| {
            if index + 1 == N {
                return rest;
            }
            let component = rest.get_field(0);
            rest = rest.get_field(1);
            component
        })
    }

    pub fn to_option(self) -> Option<Object<'r>> {
        (!self.is_scalar()).then(|| self.get_field(0))
    }

    pub fn iter_array(self) -> impl Iterator<Item = Object<'r>> {
        // The size and the capacity precede the elements.
        (0..self.read_word(0) as usize).map(move |index| self.get_field(2 + index))
    }

    pub fn iter_list(self) -> impl Iterator<Item = Object<'r>> {
        let cells = std::iter::successors(Some(self), |cell| (!cell.is_scalar()).then(|| cell.get_field(1)));
        cells.filter_map(Object::to_option)
    }

    pub fn to_str(self) -> &'r str {
        // The size, which counts a final NUL, the capacity and the length precede the bytes.
        let bytes = self.region.bytes.get(self.get_offset().saturating_add(4 * WORD_BYTES)..).unwrap_or_default();
        let bytes = bytes.get(..(self.read_word(0) as usize).saturating_sub(1)).unwrap_or_default();
        str::from_utf8(bytes).unwrap_or_default()
    }

    /// Returns the components of a `Name`, from the first.
    pub fn list_name_components(self) -> Vec<String> {
        const STRING_TAG: u8 = 1;
        let (mut components, mut name) = (Vec::new(), self);
        while !name.is_scalar() {
            let last = name.get_field(1);
            components.push(if name.get_tag() == STRING_TAG { last.to_str().to_owned() } else { last.format_nat() });
            name = name.get_field(0);
        }
        components.reverse();
        components
    }

    /// Formats a `Nat` in decimal.
    pub fn format_nat(self) -> String {
        const CHUNK: u128 = 10_000_000_000_000_000_000;
        if self.is_scalar() {
            return self.unbox().to_string();
        }
        // GMP's `mpz_t`: the capacity and the number of limbs, then the address of the limbs.
        let (limb_count, limbs_offset) = ((self.read_word(0) >> 32) as usize, self.get_field(1).get_offset());
        let mut limbs: Vec<u64> =
            (0..limb_count).map(|index| self.region.read_word(limbs_offset + WORD_BYTES * index)).collect();
        let mut chunks = Vec::new();
        while !limbs.is_empty() {
            let mut remainder = 0;
            for limb in limbs.iter_mut().rev() {
                let dividend = remainder << 64 | u128::from(*limb);
                (*limb, remainder) = ((dividend / CHUNK) as u64, dividend % CHUNK);
            }
            limbs.pop_if(|limb| *limb == 0);
            chunks.push(format!("{remainder:019}"));
        }
        chunks.reverse();
        chunks.concat().trim_start_matches('0').to_owned()
    }
}

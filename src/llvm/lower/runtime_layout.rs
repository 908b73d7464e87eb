//! The sizes, offsets and bit encodings that lowered code shares with `runtime/*.ll`.

pub use crate::llvm::runtime::constants::{
    ARRAY_CAPACITY_OFFSET, ARRAY_HEADER_BYTES, ARRAY_LENGTH_OFFSET, GLOBAL_STATE_WORDS, LARGE_INTEGER_BYTES,
    LARGE_INTEGER_FLAG, LARGE_INTEGER_OFFSET, SMALL_INTEGER_SHIFT, WORK_LIST_BYTES,
};

/// The size and alignment of a word that can hold any slot, on any target.
pub const WORD_BYTES: u32 = 8;

/// The alignment of every allocation: on the heap, on the stack or constant.
pub const ALLOCATION_ALIGNMENT: u32 = 8;
/// The bits of a pointer that hold its tag.
pub const POINTER_TAG_MASK: u64 = ALLOCATION_ALIGNMENT as u64 - 1;

/// The alignment of a large integer's allocation, which leaves [`LARGE_INTEGER_FLAG`] clear in its address.
pub const LARGE_INTEGER_ALIGNMENT: u32 = 2 * LARGE_INTEGER_FLAG;

/// What each weak reference adds to an object's weak word. All the strong references together add the same.
pub const WEAK_INCREMENT: i64 = 2;
/// The bit of the weak word that is set once the object is dead.
pub const WEAK_DEAD_FLAG: i64 = 1;

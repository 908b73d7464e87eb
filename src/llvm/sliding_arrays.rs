//! Chooses the array types that drop their first elements in constant time. See `runtime/sliding_arrays.ll`.

use super::Target;
use crate::analysis::IdSet;
use crate::ir::Type;
use crate::layout::{Fact, Layout};

/// The alignment of an array's header, unless it has slid by a multiple of a narrower stride.
const HEADER_ALIGNMENT: u32 = 8;

pub struct SlidingArrays {
    pub types: IdSet<Type>,
    /// The suffix of each non-atomic access to a reference count or to an array's header.
    pub header_alignment: &'static str,
}

impl SlidingArrays {
    pub fn new(layout: &Layout, target: Target, has_threads: bool) -> SlidingArrays {
        let mut sliding = SlidingArrays { types: IdSet::new(), header_alignment: "" };
        for ty in layout.usage.filter_facts(|fact| if let Fact::DropsFront(ty) = fact { Some(ty) } else { None }) {
            if !layout.elements[&ty].1.is_multiple_of(HEADER_ALIGNMENT) {
                // An atomic count must be aligned.
                if target.is_accelerator() || has_threads && layout.get_inferred_traits(ty).is_shared {
                    continue;
                }
                sliding.header_alignment = ", align 1";
            }
            sliding.types.insert(ty);
        }
        sliding
    }
}

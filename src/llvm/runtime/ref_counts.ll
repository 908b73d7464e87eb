; Reference counts, as `lower/counting.rs` describes them, and integers stored in tagged pointers.

; With the intrinsic, LLVM can see that the result is a new allocation, and fold its count.
define internal ptr @rc.untag(ptr %pointer) $always_inline {
  %allocation = call ptr @llvm.ptrmask.p0.i64(ptr %pointer, i64 $tagged.pointer_mask) ; if posix
  %allocation = call ptr @rc.mask(ptr %pointer, i64 $tagged.pointer_mask) ; if !posix
  ret ptr %allocation
}

define internal void @rc.assume.non_null(ptr %allocation) $always_inline {
  %is_present = icmp ne ptr %allocation, null
  call void @llvm.assume(i1 %is_present)
  ret void
}

define internal void @rc.retain(ptr %allocation) $always_inline {
  %count = load i32, ptr %allocation$header_alignment, !tbaa $tbaa.ref_count
  %is_counted = icmp sgt i32 %count, 0
  br i1 %is_counted, label %increment, label %done, !prof $very_likely
increment:
  call void @rc.counters.record_retain() ; if counters
  %incremented = add i32 %count, 1
  store i32 %incremented, ptr %allocation$header_alignment, !tbaa $tbaa.ref_count
  br label %done
done:
  ret void
}

; The same for an `%allocation` that is not a constant. On x86-64 this is one instruction and a branch.
define internal void @rc.retain.writable(ptr %allocation) $always_inline {
  call void @rc.counters.record_retain() ; if counters
  %count = load i32, ptr %allocation$header_alignment, !tbaa $tbaa.ref_count
  %incremented = add i32 %count, 1
  store i32 %incremented, ptr %allocation$header_alignment, !tbaa $tbaa.ref_count
  %has_overflowed = icmp slt i32 %incremented, 0
  br i1 %has_overflowed, label %saturate, label %done, !prof $unlikely
saturate:
  ; LLVM would merge two plain stores into one of a selected value.
  store volatile i32 $INT32_MIN, ptr %allocation$header_alignment, !tbaa $tbaa.ref_count
  br label %done
done:
  ret void
}

; Returns whether the last reference to `%allocation` was released. In that case its count is left unchanged.
define internal i1 @rc.release(ptr %allocation) $always_inline {
  %count = load i32, ptr %allocation$header_alignment, !tbaa $tbaa.ref_count
  call void @rc.counters.record_release_of(i32 %count) ; if counters
  %has_other_references = icmp sgt i32 %count, 1
  br i1 %has_other_references, label %decrement, label %at_most_one
decrement:
  %decremented = add nsw i32 %count, -1
  store i32 %decremented, ptr %allocation$header_alignment, !tbaa $tbaa.ref_count
  ret i1 false
at_most_one:
  %is_last = icmp eq i32 %count, 1
  br i1 %is_last, label %last, label %uncounted, !prof $very_likely
last:
  ret i1 true
uncounted:
  ret i1 false
}

define internal void @rc.release.other(ptr %allocation) $always_inline {
  %is_last = call i1 @rc.release(ptr %allocation)
  ret void
}

; At exit, marks `%allocation` as a `const`'s, so that it is not reported as a leak. Returns false if it was marked
; already.
define internal i1 @rc.mark_constant(ptr %allocation) $default {
  %count = load i32, ptr %allocation$header_alignment
  %is_counted = icmp ne i32 %count, 0
  br i1 %is_counted, label %mark_constant, label %done
mark_constant:
  store i32 0, ptr %allocation$header_alignment
  call void @rc.counters.decrement_live()
  br label %done
done:
  ret i1 %is_counted
}

; A small variant has its tag in the low three bits of its pointer, and its integer above the fourth. An integer that
; does not fit is stored in a `large_integer`, aligned to 16 bytes; the pointer then addresses its `value`.
define internal ptr @rc.small.make(i64 %integer, i64 %tag) $always_inline {
  %shifted = shl i64 %integer, $tagged.integer_shift
  %restored = ashr i64 %shifted, $tagged.integer_shift
  %fits = icmp eq i64 %restored, %integer
  br i1 %fits, label %done, label %large, !prof $very_likely
large:
  %address = call i64 @rc.large.make(i64 %integer)
  br label %done
done:
  %bits = phi i64 [%shifted, %0], [%address, %large]
  %tagged = or i64 %bits, %tag
  %pointer = inttoptr i64 %tagged to ptr
  ret ptr %pointer
}

; The same for a `%word` that is twice an integer, or else an odd pointer.
define internal ptr @rc.small.make.word(i64 %word, i64 %tag) $always_inline {
  %shifted = shl i64 %word, $tagged.word_shift
  %restored = ashr i64 %shifted, $tagged.word_shift
  %restored.even = and i64 %restored, -2
  %fits = icmp eq i64 %restored.even, %word
  br i1 %fits, label %done, label %large, !prof $very_likely
large:
  %address = call i64 @rc.large.make(i64 %word)
  br label %done
done:
  %bits = phi i64 [%shifted, %0], [%address, %large]
  %tagged = or i64 %bits, %tag
  %pointer = inttoptr i64 %tagged to ptr
  ret ptr %pointer
}

define internal i64 @rc.large.make(i64 %integer) $cold {
  %allocation = call ptr @rc.alloc(i64 $large_integer.size)
  store i64 1, ptr %allocation
  %value.address = getelementptr i8, ptr %allocation, i64 $large_integer.value
  store i64 %integer, ptr %value.address
  %address = ptrtoint ptr %value.address to i64
  ret i64 %address
}

define internal i1 @rc.small.is_large(ptr %pointer) $always_inline {
  %bits = ptrtoint ptr %pointer to i64
  %flag = and i64 %bits, $tagged.large_flag
  %is_large = icmp ne i64 %flag, 0
  ret i1 %is_large
}

define internal i64 @rc.small.get.narrow(ptr %pointer) $always_inline {
  %bits = ptrtoint ptr %pointer to i64
  %integer = ashr i64 %bits, $tagged.integer_shift
  ret i64 %integer
}

define internal i64 @rc.small.get(ptr %pointer) $always_inline {
  %is_large = call i1 @rc.small.is_large(ptr %pointer)
  br i1 %is_large, label %large, label %small, !prof $unlikely
small:
  %inline_value = call i64 @rc.small.get.narrow(ptr %pointer)
  ret i64 %inline_value
large:
  %integer = call i64 @rc.large.get(ptr %pointer)
  ret i64 %integer
}

define internal i64 @rc.small.get.word(ptr %pointer) $always_inline {
  %is_large = call i1 @rc.small.is_large(ptr %pointer)
  br i1 %is_large, label %large, label %small, !prof $unlikely
small:
  %inline_value = call i64 @rc.small.get.narrow(ptr %pointer)
  %doubled = shl nsw i64 %inline_value, 1
  ret i64 %doubled
large:
  %word = call i64 @rc.large.get(ptr %pointer)
  ret i64 %word
}

define internal i64 @rc.large.get(ptr %pointer) $always_inline {
  %value.address = call ptr @rc.untag(ptr %pointer)
  %integer = load i64, ptr %value.address
  ret i64 %integer
}

define internal void @rc.small.retain(ptr %pointer) $always_inline {
  %is_large = call i1 @rc.small.is_large(ptr %pointer)
  br i1 %is_large, label %large, label %done, !prof $unlikely
large:
  call $preserve_most void @rc.large.add_ref_count(ptr %pointer, i64 1)
  br label %done
done:
  ret void
}

define internal void @rc.small.release(ptr %pointer) $always_inline {
  %is_large = call i1 @rc.small.is_large(ptr %pointer)
  br i1 %is_large, label %large, label %done, !prof $unlikely
large:
  call $preserve_most void @rc.large.add_ref_count(ptr %pointer, i64 -1)
  br label %done
done:
  ret void
}

define internal void @rc.small.mark_constant(ptr %pointer) $default {
  %is_large = call i1 @rc.small.is_large(ptr %pointer)
  br i1 %is_large, label %large, label %done
large:
  %allocation = call ptr @rc.mask(ptr %pointer, i64 $tagged.allocation_mask)
  %was_counted = call i1 @rc.mark_constant(ptr %allocation)
  br label %done
done:
  ret void
}

define internal $preserve_most void @rc.large.add_ref_count(ptr %pointer, i64 %delta) $cold {
  %was_freed = call i1 @rc.large.update_ref_count(ptr %pointer, i64 %delta)
  ret void
}

; Adds `%delta` to the count of a large integer, and frees it at zero. Returns whether it did.
define internal i1 @rc.large.update_ref_count(ptr %pointer, i64 %delta) $always_inline {
  %allocation = call ptr @rc.mask(ptr %pointer, i64 $tagged.allocation_mask)
  %count = load atomic i64, ptr %allocation monotonic, align 8 ; if shared_types
  %count = load i64, ptr %allocation ; if !shared_types
  %is_constant = icmp eq i64 %count, 0
  br i1 %is_constant, label %done, label %update
update:
  %old = atomicrmw add ptr %allocation, i64 %delta acq_rel ; if shared_types
  %new = add i64 %old, %delta ; if shared_types
  %new = add i64 %count, %delta ; if !shared_types
  store i64 %new, ptr %allocation ; if !shared_types
  %is_dead = icmp eq i64 %new, 0
  br i1 %is_dead, label %free, label %done
free:
  call void @rc.free(ptr %allocation, i64 $large_integer.size)
  ret i1 true
done:
  ret i1 false
}

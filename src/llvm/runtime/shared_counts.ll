; The reference counts of allocations that may be shared between threads. A count at or below -2^30 has saturated. That
; of an unshared allocation saturates at exactly -2^31, which no shared count reaches.

; Returns whether `%count` is that of an allocation which is neither shared nor constant: above zero, or -2^31.
define internal i1 @rc.is_thread_local(i32 %count) $always_inline {
  %decremented = sub i32 %count, 1
  %is_thread_local = icmp sge i32 %decremented, 0
  ret i1 %is_thread_local
}

; Makes the reference count of `%allocation` atomic. Returns whether it was thread-local before.
define internal i1 @rc.share(ptr %allocation) $default {
  %count = load atomic i32, ptr %allocation monotonic, align 4
  %is_thread_local = call i1 @rc.is_thread_local(i32 %count)
  br i1 %is_thread_local, label %share, label %done
share:
  %is_saturated = icmp slt i32 %count, 0
  %magnitude = select i1 %is_saturated, i32 $INT32_MAX, i32 %count
  %negated = sub i32 0, %magnitude
  store atomic i32 %negated, ptr %allocation release, align 4
  br label %done
done:
  ret i1 %is_thread_local
}

; Returns whether `%count` is negative and has not saturated.
define internal i1 @rc.is_atomic(i32 %count) $always_inline {
  %is_atomic = icmp ugt i32 %count, $ref_count.shared_saturation
  ret i1 %is_atomic
}

define internal void @rc.retain.shared(ptr %allocation) $always_inline {
  %count = load atomic i32, ptr %allocation monotonic, align 4
  %is_positive = icmp sgt i32 %count, 0
  br i1 %is_positive, label %increment, label %not_positive, !prof $likely
increment:
  call void @rc.counters.record_retain() ; if counters
  %incremented = add i32 %count, 1
  store atomic i32 %incremented, ptr %allocation monotonic, align 4
  ret void
not_positive:
  %is_atomic = call i1 @rc.is_atomic(i32 %count)
  br i1 %is_atomic, label %atomic, label %done
atomic:
  call void @rc.counters.record_retain() ; if counters
  %old = atomicrmw sub ptr %allocation, i32 1 monotonic
  br label %done
done:
  ret void
}

define internal i1 @rc.release.shared(ptr %allocation) $always_inline {
  %count = load atomic i32, ptr %allocation monotonic, align 4
  call void @rc.counters.record_release_of(i32 %count) ; if counters
  %has_other_references = icmp sgt i32 %count, 1
  br i1 %has_other_references, label %decrement, label %at_most_one
decrement:
  %decremented = add nsw i32 %count, -1
  store atomic i32 %decremented, ptr %allocation monotonic, align 4
  ret i1 false
at_most_one:
  %is_atomic = call i1 @rc.is_atomic(i32 %count)
  br i1 %is_atomic, label %atomic, label %not_atomic
atomic:
  %old = atomicrmw add ptr %allocation, i32 1 acq_rel
  %was_last = icmp eq i32 %old, -1
  ret i1 %was_last
not_atomic:
  %is_last = icmp eq i32 %count, 1
  ret i1 %is_last
}

define internal i64 @rc.weak.load.shared(ptr %word) $always_inline {
  %bits = load atomic i64, ptr %word acquire, align 8
  ret i64 %bits
}

; The count is read before `%word`: an object is marked dead before its count is set to one for its deinits.
define internal i1 @rc.upgrade.shared(ptr %object, ptr %word) $default {
  br label %retry
retry:
  %count = load atomic i32, ptr %object acquire, align 4
  %bits = call i64 @rc.weak.load.shared(ptr %word)
  %is_marked_dead = trunc i64 %bits to i1
  %is_zero = icmp eq i32 %count, 0
  %is_dead = or i1 %is_marked_dead, %is_zero
  br i1 %is_dead, label %dead, label %alive
alive:
  %is_atomic = call i1 @rc.is_atomic(i32 %count)
  br i1 %is_atomic, label %exchange_count, label %not_atomic
exchange_count:
  %retained = sub i32 %count, 1
  %exchange = cmpxchg weak ptr %object, i32 %count, i32 %retained acquire monotonic
  %succeeded = extractvalue {i32, i1} %exchange, 1
  br i1 %succeeded, label %done, label %retry
done:
  call void @rc.counters.record_retain() ; if counters
  ret i1 true
not_atomic:
  call void @rc.retain.shared(ptr %object)
  ret i1 true
dead:
  ret i1 false
}

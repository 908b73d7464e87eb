; The parts of the cycle collector that do not depend on types. `lower/collector.rs` describes the algorithm.
;
; A *visitor* is a generated function that applies a `step` to the registered objects. An *entry* of the stack, of the
; log or of a list of held objects is a generated function and the allocation to call it on.

; The number of bytes by which the heap may still grow before the next collection.
@rc.cycles.budget = internal global i64 $cycles.min_budget
; The size of the live allocations that the latest collection traversed.
@rc.cycles.live_bytes = internal global i64 0
; The scans that were deferred at the depth limit.
@rc.cycles.stack = internal global $worklist.type zeroinitializer
; The unregistered allocations whose counts have fallen to zero.
@rc.cycles.log = internal global $worklist.type zeroinitializer
; The visitor of automatic collections, or null until an object is registered.
@rc.cycles.visitor = internal global ptr null
; The number of `collect` instructions that are running.
@rc.cycles.explicit_depth = internal global i64 0
; While `collect` searches: its list of held objects, and whether it starts from the registered objects too.
@rc.cycles.held = internal global ptr null
@rc.cycles.is_full_search = internal global i1 false
@rc.cycles.sequence_number = internal global i64 0

; Loads a counter that other threads may update.
define internal i64 @rc.cycles.load(ptr %counter) $always_inline {
  %value = load atomic i64, ptr %counter monotonic, align 8 ; if threads
  %value = load i64, ptr %counter ; if !threads
  ret i64 %value
}

define internal void @rc.cycles.record_alloc(i64 %bytes) $always_inline {
  %delta = sub i64 0, %bytes
  call void @rc.cycles.record_free(i64 %delta)
  ret void
}

define internal void @rc.cycles.record_free(i64 %bytes) $always_inline {
  %budget = call i64 @rc.counter.add(ptr @rc.cycles.budget, i64 %bytes)
  ret void
}

define internal i64 @rc.cycles.next_sequence_number() $always_inline {
  %number = call i64 @rc.counter.add(ptr @rc.cycles.sequence_number, i64 1)
  ret i64 %number
}

; Lists. Each has the layout of a `worklist`.

define internal i64 @rc.list.length(ptr %list) $always_inline {
  %length.address = getelementptr $worklist.type, ptr %list, i32 0, i32 $worklist.length.index
  %length = load i64, ptr %length.address, !tbaa $tbaa.heap
  ret i64 %length
}

define internal void @rc.list.set_length(ptr %list, i64 %length) $always_inline {
  %length.address = getelementptr $worklist.type, ptr %list, i32 0, i32 $worklist.length.index
  store i64 %length, ptr %length.address, !tbaa $tbaa.heap
  ret void
}

; Returns the address of the element at `%index`, where each element has `%words` pointers.
define internal ptr @rc.list.element(ptr %list, i64 %index, i64 %words) $always_inline {
  %elements = load ptr, ptr %list, !tbaa $tbaa.heap
  %offset = mul i64 %index, %words
  %address = getelementptr ptr, ptr %elements, i64 %offset
  ret ptr %address
}

; Adds an uninitialized element of `%words` pointers to `%list`, and returns its address.
define internal ptr @rc.list.extend(ptr %list, i64 %words) $always_inline {
  %length = call i64 @rc.list.length(ptr %list)
  %capacity.address = getelementptr $worklist.type, ptr %list, i32 0, i32 $worklist.capacity.index
  %capacity = load i64, ptr %capacity.address, !tbaa $tbaa.heap
  %is_full = icmp eq i64 %length, %capacity
  br i1 %is_full, label %grow, label %extend, !prof $unlikely
grow:
  call $preserve_most void @rc.list.grow(ptr %list, i64 %words)
  br label %extend
extend:
  %new_length = add i64 %length, 1
  call void @rc.list.set_length(ptr %list, i64 %new_length)
  %address = call ptr @rc.list.element(ptr %list, i64 %length, i64 %words)
  ret ptr %address
}

; The capacity stays below 2^32 - 1, so that a registry index fits in 32 bits.
define internal $preserve_most void @rc.list.grow(ptr %list, i64 %words) $cold {
  %capacity.address = getelementptr $worklist.type, ptr %list, i32 0, i32 $worklist.capacity.index
  %capacity = load i64, ptr %capacity.address
  %doubled = shl i64 %capacity, 1
  %new_capacity = add i64 %doubled, $worklist.capacity_increment
  %is_too_large = icmp uge i64 %new_capacity, $UINT32_MAX
  %error = zext i1 %is_too_large to i32
  call void @rc.check_allocation(i32 %error)
  %stride = mul i64 %words, $pointer_size
  %bytes = mul i64 %new_capacity, %stride
  %old = load ptr, ptr %list
  %new = call ptr @rc.system.resize(ptr %old, i64 %bytes)
  store ptr %new, ptr %list
  store i64 %new_capacity, ptr %capacity.address
  ret void
}

define internal void @rc.list.clear(ptr %list) $default {
  %elements = load ptr, ptr %list
  call void @rc.system.free(ptr %elements)
  store $worklist.type zeroinitializer, ptr %list
  ret void
}

define internal ptr @rc.list.add_entry(ptr %list, i64 %words, ptr %function, ptr %allocation) $always_inline {
  %entry = call ptr @rc.list.extend(ptr %list, i64 %words)
  store ptr %function, ptr %entry, !tbaa $tbaa.page
  %allocation.address = getelementptr ptr, ptr %entry, i64 1
  store ptr %allocation, ptr %allocation.address, !tbaa $tbaa.page
  ret ptr %entry
}

define internal void @rc.list.call_entry(ptr %list, i64 %index, i64 %words, i32 %argument) $always_inline {
  %entry = call ptr @rc.list.element(ptr %list, i64 %index, i64 %words)
  %function = load ptr, ptr %entry
  %allocation.address = getelementptr ptr, ptr %entry, i64 1
  %allocation = load ptr, ptr %allocation.address
  call void %function(ptr %allocation, i32 %argument)
  ret void
}

; Applies `%step` to the entries of `%list` from the index `%start` on.
define internal void @rc.list.apply(ptr %list, i64 %start, i64 %words, i32 %step) $default {
  %length = call i64 @rc.list.length(ptr %list)
  br label %next
next:
  %index = phi i64 [%start, %0], [%next_index, %apply]
  %has_next = icmp ult i64 %index, %length
  br i1 %has_next, label %apply, label %done
apply:
  call void @rc.list.call_entry(ptr %list, i64 %index, i64 %words, i32 %step)
  %next_index = add i64 %index, 1
  br label %next
done:
  ret void
}

; Registries. An object stores its one-based index in the registry of its hierarchy, at `%index_offset`, or else zero.

define internal i32 @rc.registry.get_index(ptr %object, i64 %index_offset) $always_inline {
  %address = getelementptr inbounds i8, ptr %object, i64 %index_offset
  %index = load atomic i32, ptr %address monotonic, align 4 ; if threads
  %index = load i32, ptr %address, !tbaa $tbaa.capacity ; if !threads
  ret i32 %index
}

define internal void @rc.registry.set_index(ptr %object, i64 %index_offset, i32 %index) $always_inline {
  %address = getelementptr inbounds i8, ptr %object, i64 %index_offset
  store atomic i32 %index, ptr %address monotonic, align 4 ; if threads
  store i32 %index, ptr %address, !tbaa $tbaa.capacity ; if !threads
  ret void
}

define internal ptr @rc.registry.get(ptr %registry, i64 %index) $always_inline {
  %address = call ptr @rc.list.element(ptr %registry, i64 %index, i64 1)
  %object = load ptr, ptr %address, !tbaa $tbaa.page
  ret ptr %object
}

define internal void @rc.registry.append(ptr %registry, ptr %object, i64 %index_offset) $always_inline {
  %address = call ptr @rc.list.extend(ptr %registry, i64 1)
  %length = call i64 @rc.list.length(ptr %registry)
  store ptr %object, ptr %address, !tbaa $tbaa.page
  %index = trunc i64 %length to i32
  call void @rc.registry.set_index(ptr %object, i64 %index_offset, i32 %index)
  ret void
}

; Registers `%object`, and collects with `%visitor` if the budget is exhausted.
define internal void @rc.registry.add(ptr %registry, ptr %object, i64 %index_offset, ptr %visitor) $default inlinehint {
  call void @rc.lock(ptr @rc.cycles.lock) ; if threads
  %index = call i32 @rc.registry.get_index(ptr %object, i64 %index_offset) ; if threads
  %is_unregistered = icmp eq i32 %index, 0 ; if threads
  br i1 %is_unregistered, label %append, label %unlock ; if threads
append: ; if threads
  call void @rc.registry.append(ptr %registry, ptr %object, i64 %index_offset)
  call void @rc.cycles.collect_at_exit(ptr %visitor)
  br label %unlock ; if threads
unlock: ; if threads
  call void @rc.unlock(ptr @rc.cycles.lock) ; if threads
  call void @rc.safepoint.poll() ; if threads
  %budget = call i64 @rc.cycles.load(ptr @rc.cycles.budget)
  %is_exhausted = icmp slt i64 %budget, 0
  br i1 %is_exhausted, label %collect, label %done, !prof $unlikely
collect:
  call $preserve_most void @rc.cycles.collect_automatically(ptr %visitor)
  br label %done
done:
  ret void
}

; Moves the last object of `%registry` to the index of `%object`.
define internal void @rc.registry.remove(ptr %registry, ptr %object, i64 %index_offset) $default {
  call void @rc.lock(ptr @rc.cycles.lock) ; if threads
  %index = call i32 @rc.registry.get_index(ptr %object, i64 %index_offset)
  %length = call i64 @rc.list.length(ptr %registry)
  %new_length = sub i64 %length, 1
  call void @rc.list.set_length(ptr %registry, i64 %new_length)
  %last = call ptr @rc.registry.get(ptr %registry, i64 %new_length)
  %index.wide = zext i32 %index to i64
  %position = sub i64 %index.wide, 1
  %address = call ptr @rc.list.element(ptr %registry, i64 %position, i64 1)
  store ptr %last, ptr %address, !tbaa $tbaa.page
  call void @rc.registry.set_index(ptr %last, i64 %index_offset, i32 %index)
  call void @rc.unlock(ptr @rc.cycles.lock) ; if threads
  ret void
}

; Trial deletion. Zero is the count of a constant, so a count that falls to zero becomes `trial.zero` instead, with the
; flags `trial.shared` if it was negative and `trial.root` if the allocation must be kept.

; Removes one reference from the count of `%allocation`. Returns whether it was the last.
define internal i1 @rc.trial.subtract(ptr %allocation, i1 %may_be_shared) $always_inline {
  %count = load i32, ptr %allocation, !tbaa $tbaa.ref_count
  %has_other_references = icmp sgt i32 %count, 1
  br i1 %has_other_references, label %decrement, label %at_most_one
decrement:
  %decremented = sub i32 %count, 1
  store i32 %decremented, ptr %allocation, !tbaa $tbaa.ref_count
  ret i1 false
at_most_one:
  %is_last = icmp eq i32 %count, 1
  br i1 %is_last, label %last, label %not_positive
last:
  store i32 $trial.zero, ptr %allocation, !tbaa $tbaa.ref_count
  ret i1 true
not_positive:
  %is_atomic = call i1 @rc.is_atomic(i32 %count)
  %is_shared = and i1 %is_atomic, %may_be_shared
  br i1 %is_shared, label %shared, label %uncounted
shared:
  %is_last_shared = icmp eq i32 %count, -1
  %incremented = add i32 %count, 1
  %new_count = select i1 %is_last_shared, i32 $trial.shared_zero, i32 %incremented
  store i32 %new_count, ptr %allocation, !tbaa $tbaa.ref_count
  ret i1 %is_last_shared
uncounted:
  ret i1 false
}

; Adds one reference to the count of `%allocation`. Returns whether it was garbage until now.
define internal i1 @rc.trial.restore(ptr %allocation, i1 %may_be_shared) $always_inline {
  %count = load i32, ptr %allocation, !tbaa $tbaa.ref_count
  %is_positive = icmp sgt i32 %count, 0
  br i1 %is_positive, label %increment, label %not_positive
increment:
  %incremented = add i32 %count, 1
  store i32 %incremented, ptr %allocation, !tbaa $tbaa.ref_count
  ret i1 false
not_positive:
  %flags = sub i32 %count, $trial.zero
  %is_zero = icmp ule i32 %flags, $trial.all_flags
  br i1 %is_zero, label %zero, label %negative
zero:
  %has_shared_flag = trunc i32 %flags to i1
  %was_shared = and i1 %has_shared_flag, %may_be_shared
  %first_count = select i1 %was_shared, i32 -1, i32 1
  store i32 %first_count, ptr %allocation, !tbaa $tbaa.ref_count
  %was_garbage = icmp ult i32 %flags, $trial.root
  ret i1 %was_garbage
negative:
  %is_atomic = call i1 @rc.is_atomic(i32 %count)
  %is_shared = and i1 %is_atomic, %may_be_shared
  br i1 %is_shared, label %shared, label %uncounted
shared:
  %decremented = sub i32 %count, 1
  store i32 %decremented, ptr %allocation, !tbaa $tbaa.ref_count
  ret i1 false
uncounted:
  ret i1 false
}

define internal void @rc.trial.mark_root(ptr %allocation) $always_inline {
  %count = load i32, ptr %allocation, !tbaa $tbaa.ref_count
  %marked = or i32 %count, $trial.root
  store i32 %marked, ptr %allocation, !tbaa $tbaa.ref_count
  ret void
}

define internal i1 @rc.trial.is_garbage(ptr %allocation, i1 %may_be_shared) $always_inline {
  %count = load i32, ptr %allocation, !tbaa $tbaa.ref_count
  %ignored_flags = zext i1 %may_be_shared to i32
  %flags = sub i32 %count, $trial.zero
  %is_garbage = icmp ule i32 %flags, %ignored_flags
  ret i1 %is_garbage
}

define internal void @rc.trial.record_live(i64 %bytes) $always_inline {
  %old = load i64, ptr @rc.cycles.live_bytes, !tbaa $tbaa.heap
  %new = add i64 %old, %bytes
  store i64 %new, ptr @rc.cycles.live_bytes, !tbaa $tbaa.heap
  ret void
}

define internal void @rc.trial.defer(ptr %scan, ptr %allocation) $no_inline {
  %entry = call ptr @rc.list.add_entry(ptr @rc.cycles.stack, i64 2, ptr %scan, ptr %allocation)
  ret void
}

define internal void @rc.trial.log(ptr %function, ptr %allocation) $always_inline {
  %entry = call ptr @rc.list.add_entry(ptr @rc.cycles.log, i64 2, ptr %function, ptr %allocation)
  ret void
}

define internal void @rc.trial.apply_to_log(i32 %step) $always_inline {
  call void @rc.list.apply(ptr @rc.cycles.log, i64 0, i64 2, i32 %step)
  ret void
}

; Runs the deferred scans, and all that those defer.
define internal void @rc.trial.drain() $default {
  br label %next
next:
  %length = call i64 @rc.list.length(ptr @rc.cycles.stack)
  %is_empty = icmp eq i64 %length, 0
  br i1 %is_empty, label %done, label %scan
scan:
  %top = sub i64 %length, 1
  call void @rc.list.set_length(ptr @rc.cycles.stack, i64 %top)
  call void @rc.list.call_entry(ptr @rc.cycles.stack, i64 %top, i64 2, i32 $trial.max_depth)
  br label %next
done:
  ret void
}

; Subtracts the references that the registered objects hold, and restores those that are reachable from a root.
define internal void @rc.trial.find_garbage(ptr %visitor) $default {
  call void %visitor(i32 $step.subtract)
  call void @rc.trial.drain()
  call void %visitor(i32 $step.restore)
  call void @rc.trial.drain()
  ret void
}

; Automatic collection.

; Collects unless a `collect` is running, whose result would depend on it, or another thread cannot be stopped.
define internal $preserve_most void @rc.cycles.collect_automatically(ptr %visitor) $cold {
  %is_collector = call i1 @rc.safepoint.request() ; if threads
  br i1 %is_collector, label %wait, label %done ; if threads
wait: ; if threads
  %is_stopped = call i1 @rc.safepoint.wait_for_threads() ; if threads
  br i1 %is_stopped, label %stopped, label %postpone ; if threads
stopped: ; if threads
  %explicit_depth = call i64 @rc.cycles.load(ptr @rc.cycles.explicit_depth)
  %is_suspended = icmp ne i64 %explicit_depth, 0
  br i1 %is_suspended, label %postpone, label %collect
postpone:
  ; Doubles the next budget, so that a thread that never stops causes only a logarithmic number of timeouts.
  %old_bytes = load i64, ptr @rc.cycles.live_bytes
  %postponed_bytes = call i64 @rc.cycles.compute_budget(i64 %old_bytes)
  %doubled = shl i64 %postponed_bytes, 1
  %bounded = call i64 @llvm.umin.i64(i64 %doubled, i64 $array.impossible_capacity)
  store i64 %bounded, ptr @rc.cycles.live_bytes
  br label %renew_budget
collect:
  %old_live_count = call i64 @rc.counters.begin_collection() ; if counters
  store i64 0, ptr @rc.cycles.live_bytes
  call void @rc.trial.find_garbage(ptr %visitor)
  call void %visitor(i32 $step.sweep)
  call void @rc.list.set_length(ptr @rc.cycles.log, i64 0)
  call void @rc.counters.end_collection(i64 %old_live_count) ; if counters
  br label %renew_budget
renew_budget:
  %live_bytes = load i64, ptr @rc.cycles.live_bytes
  %budget = call i64 @rc.cycles.compute_budget(i64 %live_bytes)
  store atomic i64 %budget, ptr @rc.cycles.budget monotonic, align 8 ; if threads
  store i64 %budget, ptr @rc.cycles.budget ; if !threads
  call void @rc.safepoint.release() ; if threads
  br label %done
done:
  ret void
}

; The budget is at least `%live_bytes`, so that the work of all collections is proportional to allocation.
define internal i64 @rc.cycles.compute_budget(i64 %live_bytes) $always_inline {
  %scaled = mul i64 %live_bytes, $cycles.extra_budget_factor
  %extra = call i64 @llvm.umin.i64(i64 %scaled, i64 $cycles.max_extra_budget)
  %sum = add i64 %live_bytes, %extra
  %budget = call i64 @llvm.umax.i64(i64 %sum, i64 $cycles.min_budget)
  ret i64 %budget
}

define internal void @rc.cycles.collect_now(ptr %visitor) $always_inline {
  call $preserve_most void @rc.cycles.collect_automatically(ptr %visitor)
  ret void
}

; Arranges for a last collection in a program whose leaks may be examined.
define internal void @rc.cycles.collect_at_exit(ptr %visitor) $always_inline {
  store ptr %visitor, ptr @rc.cycles.visitor ; if leak_check
  ret void
}

; A destructor. It runs after the globals have been destroyed.
define internal void @rc.cycles.finish() $default {
  %was_running = call i1 @rc.safepoint.set_running(i1 true) ; if threads
  call void @rc.lock(ptr @rc.cycles.lock) ; if threads
  %visitor = load ptr, ptr @rc.cycles.visitor
  store ptr null, ptr @rc.cycles.visitor
  call void @rc.unlock(ptr @rc.cycles.lock) ; if threads
  %has_visitor = icmp ne ptr %visitor, null
  br i1 %has_visitor, label %collect, label %done
collect:
  call void @rc.cycles.collect_now(ptr %visitor)
  br label %done
done:
  %ignored = call i1 @rc.safepoint.set_running(i1 %was_running) ; if threads
  ret void
}

; `collect`. An entry of its list of held objects is followed by the object's sequence number, or by zero.

@rc.collect.finalizable_count = internal global i64 0
@rc.collect.threshold = internal global i64 $collect.allowance

define internal void @rc.collect.add_finalizable(i64 %delta) $always_inline {
  %count = call i64 @rc.counter.add(ptr @rc.collect.finalizable_count, i64 %delta)
  ret void
}

; Returns whether a `collect_if_grown` collects.
define internal i1 @rc.collect.is_due() $always_inline {
  %count = call i64 @rc.cycles.load(ptr @rc.collect.finalizable_count)
  %threshold = call i64 @rc.cycles.load(ptr @rc.collect.threshold)
  %has_grown = icmp ugt i64 %count, %threshold
  br i1 %has_grown, label %grown, label %not_grown, !prof $unlikely
grown:
  %explicit_depth = call i64 @rc.cycles.load(ptr @rc.cycles.explicit_depth)
  %is_outermost = icmp eq i64 %explicit_depth, 0
  ret i1 %is_outermost
not_grown:
  ret i1 false
}

define internal i1 @rc.collect.is_full_search() $always_inline {
  %is_full_search = load i1, ptr @rc.cycles.is_full_search
  ret i1 %is_full_search
}

define internal void @rc.collect.hold(ptr %function, ptr %object, i64 %sequence_number) $default {
  %held = load ptr, ptr @rc.cycles.held
  %entry = call ptr @rc.list.add_entry(ptr %held, i64 4, ptr %function, ptr %object)
  %number.address = getelementptr ptr, ptr %entry, i64 2
  store i64 %sequence_number, ptr %number.address, align 4
  ret void
}

define internal i64 @rc.collect.get_sequence_number(ptr %entry) $always_inline {
  %number.address = getelementptr ptr, ptr %entry, i64 2
  %sequence_number = load i64, ptr %number.address, align 4
  ret i64 %sequence_number
}

; The comparator for `qsort`: the newer object is first.
define internal i32 @rc.collect.compare(ptr %left, ptr %right) $default {
  %left.number = call i64 @rc.collect.get_sequence_number(ptr %left)
  %right.number = call i64 @rc.collect.get_sequence_number(ptr %right)
  %is_older = icmp ult i64 %left.number, %right.number
  %is_newer = icmp ugt i64 %left.number, %right.number
  %older = zext i1 %is_older to i32
  %newer = zext i1 %is_newer to i32
  %order = sub i32 %older, %newer
  ret i32 %order
}

; Returns whether an object of `%held` has a reference other than that of the list.
define internal i1 @rc.collect.is_any_referenced(ptr %held) $default {
  %length = call i64 @rc.list.length(ptr %held)
  br label %next
next:
  %index = phi i64 [0, %0], [%next_index, %inspect]
  %has_next = icmp ult i64 %index, %length
  br i1 %has_next, label %inspect, label %done
inspect:
  %entry = call ptr @rc.list.element(ptr %held, i64 %index, i64 4)
  %object.address = getelementptr ptr, ptr %entry, i64 1
  %object = load ptr, ptr %object.address
  %count = load i32, ptr %object
  %biased = add i32 %count, 1
  %is_referenced = icmp ugt i32 %biased, 2
  %next_index = add i64 %index, 1
  br i1 %is_referenced, label %done, label %next
done:
  ret i1 %has_next
}

; Adds to `%held` the objects that only it leads to or, if `%is_full_search`, all garbage objects. Adds none, and
; returns false, if another reference leads to an object that it already has.
define internal i1 @rc.collect.search(ptr %held, ptr %visitor, i1 %is_full_search) $default {
  call void @rc.safepoint.stop_threads() ; if threads
  store ptr %held, ptr @rc.cycles.held
  store i1 %is_full_search, ptr @rc.cycles.is_full_search
  store i64 0, ptr @rc.cycles.live_bytes
  call void @rc.list.apply(ptr %held, i64 0, i64 4, i32 $step.subtract)
  call void @rc.trial.drain()
  br i1 %is_full_search, label %find_garbage, label %check
find_garbage:
  call void @rc.trial.find_garbage(ptr %visitor)
  br label %check
check:
  %is_referenced = call i1 @rc.collect.is_any_referenced(ptr %held)
  br i1 %is_referenced, label %restore, label %hold
hold:
  call void @rc.trial.apply_to_log(i32 $step.hold)
  br i1 %is_full_search, label %hold_registered, label %restore
hold_registered:
  call void %visitor(i32 $step.hold)
  br label %restore
restore:
  call void @rc.list.set_length(ptr @rc.cycles.log, i64 0)
  call void @rc.list.apply(ptr %held, i64 0, i64 4, i32 $step.restore)
  call void @rc.trial.drain()
  call void @rc.safepoint.release() ; if threads
  %is_garbage = xor i1 %is_referenced, true
  ret i1 %is_garbage
}

; Destroys all garbage objects. Returns false if a deinit resurrected one.
define internal i1 @rc.collect(ptr %visitor) $no_inline {
  %held = alloca $worklist.type ; if !amdgcn
  %held.private = alloca $worklist.type, addrspace(5) ; if amdgcn
  %held = addrspacecast ptr addrspace(5) %held.private to ptr ; if amdgcn
  call void @rc.worklist.start(ptr %held)
  %entered = call i64 @rc.counter.add(ptr @rc.cycles.explicit_depth, i64 1)
  br label %full_search
full_search:
  %held_count = call i64 @rc.list.length(ptr %held)
  %is_unreachable = call i1 @rc.collect.search(ptr %held, ptr %visitor, i1 true)
  br i1 %is_unreachable, label %found, label %resurrected
resurrected:
  ret i1 false
found:
  %start = phi i64 [%held_count, %full_search], [%end, %finalize]
  %end = call i64 @rc.list.length(ptr %held)
  %new_count = sub i64 %end, %start
  %has_new_objects = icmp ne i64 %new_count, 0
  br i1 %has_new_objects, label %sort, label %destroy
sort:
  %first = call ptr @rc.list.element(ptr %held, i64 %start, i64 4)
  %entry_count = call $size_t @rc.to_size_t(i64 %new_count)
  %entry_bytes = mul $size_t $pointer_size, 4
  %errno = call i32 @rc.errno.save()
  call void @qsort(ptr %first, $size_t %entry_count, $size_t %entry_bytes, ptr @rc.collect.compare)
  call void @rc.errno.restore(i32 %errno)
  call void @rc.list.apply(ptr %held, i64 %start, i64 4, i32 $step.clear_weak)
  %newest_number = call i64 @rc.collect.get_sequence_number(ptr %first)
  %may_have_deinit = icmp ne i64 %newest_number, 0
  br i1 %may_have_deinit, label %finalize, label %destroy
finalize:
  call void @rc.list.apply(ptr %held, i64 %start, i64 4, i32 $step.deinit)
  %is_isolated = call i1 @rc.collect.search(ptr %held, ptr %visitor, i1 false)
  br i1 %is_isolated, label %found, label %full_search
destroy:
  %old_live_count = call i64 @rc.counters.begin_collection() ; if counters
  call void @rc.list.apply(ptr %held, i64 0, i64 4, i32 $step.release_fields)
  call void @rc.list.apply(ptr %held, i64 0, i64 4, i32 $step.sweep)
  call void @rc.counters.end_collection(i64 %old_live_count) ; if counters
  call void @rc.list.clear(ptr %held)
  %surviving_count = call i64 @rc.cycles.load(ptr @rc.collect.finalizable_count)
  %doubled = shl i64 %surviving_count, 1
  %threshold = add i64 %doubled, $collect.allowance
  store atomic i64 %threshold, ptr @rc.collect.threshold monotonic, align 8 ; if threads
  store i64 %threshold, ptr @rc.collect.threshold ; if !threads
  %left = call i64 @rc.counter.add(ptr @rc.cycles.explicit_depth, i64 -1)
  ret i1 true
}

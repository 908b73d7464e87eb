; Heap allocation. A size is a multiple of 8. The pool allocator serves sizes up to `cell.max_size` from `pages.ll`.

define internal ptr @rc.system.resize(ptr %old, i64 %bytes) $no_inline {
  %size = call $size_t @rc.to_size_t(i64 %bytes)
  %errno = call i32 @rc.errno.save()
  %new = call ptr @realloc(ptr %old, $size_t %size) $no_builtin
  call void @rc.check_not_null(ptr %new)
  call void @rc.advise(ptr %new, i64 %bytes) ; if pool, linux
  call void @rc.errno.restore(i32 %errno)
  ret ptr %new
}

define internal void @rc.system.free(ptr %allocation) $always_inline { ; if !errno
  call void @free(ptr %allocation) $no_builtin
  ret void
}

; Only recent C libraries preserve `errno` in `free`.
define internal void @rc.system.free(ptr %allocation) $no_inline { ; if errno
  %errno = call i32 @rc.errno.save()
  call void @free(ptr %allocation) $no_builtin
  call void @rc.errno.restore(i32 %errno)
  ret void
}

; Traps unless `%error` is 0. It is the result of a C function that fails only for lack of memory.
define internal void @rc.check_allocation(i32 %error) $always_inline {
  %failed = icmp ne i32 %error, 0
  br i1 %failed, label %fail, label %done
fail:
  call void @rc.out_of_memory()
  unreachable
done:
  ret void
}

define internal void @rc.check_not_null(ptr %allocation) $always_inline {
  %failed = icmp eq ptr %allocation, null
  br i1 %failed, label %fail, label %done
fail:
  call void @rc.out_of_memory()
  unreachable
done:
  ret void
}

define internal noalias ptr @rc.system.alloc(i64 %bytes) $no_inline {
  call void @rc.pages.purge(i64 %bytes) ; if pool, linux
  %size = call $size_t @rc.to_size_t(i64 %bytes)
  %errno = call i32 @rc.errno.save()
  %allocation = call ptr @malloc($size_t %size) $no_builtin
  call void @rc.check_not_null(ptr %allocation)
  call void @rc.advise(ptr %allocation, i64 %bytes) ; if pool, linux
  call void @rc.errno.restore(i32 %errno)
  ret ptr %allocation
}

define internal ptr @rc.alloc(i64 %bytes) $always_inline { ; if !pool
  call void @rc.counters.record_alloc(i64 %bytes) ; if counters
  call void @rc.cycles.record_alloc(i64 %bytes) ; if cycles
  %allocation = call ptr @rc.system.alloc(i64 %bytes)
  ret ptr %allocation
}

define internal void @rc.free(ptr %allocation, i64 %bytes) $always_inline { ; if !pool
  call void @rc.counters.record_free(i64 %bytes) ; if counters
  call void @rc.cycles.record_free(i64 %bytes) ; if cycles
  call void @rc.system.free(ptr %allocation)
  ret void
}

define internal ptr @rc.resize(ptr %old, i64 %old.bytes, i64 %bytes) $default { ; if !pool
  call void @rc.counters.record_free(i64 %old.bytes) ; if counters
  call void @rc.counters.record_alloc(i64 %bytes) ; if counters
  %growth = sub i64 %bytes, %old.bytes ; if cycles
  call void @rc.cycles.record_alloc(i64 %growth) ; if cycles
  %new = call ptr @rc.system.resize(ptr %old, i64 %bytes)
  ret ptr %new
}

define internal i1 @rc.is_small(i64 %bytes) $always_inline {
  %is_small = icmp ule i64 %bytes, $cell.max_size
  ret i1 %is_small
}

define internal ptr @rc.alloc(i64 %bytes) $always_inline { ; if pool
  call void @rc.counters.record_alloc(i64 %bytes) ; if counters
  %is_small = call i1 @rc.is_small(i64 %bytes)
  br i1 %is_small, label %small, label %large, !prof $likely
small:
  %cell = call ptr @rc.cell.alloc(i64 %bytes)
  ret ptr %cell
large:
  call void @rc.cycles.record_alloc(i64 %bytes) ; if cycles
  %allocation = call ptr @rc.system.alloc(i64 %bytes)
  ret ptr %allocation
}

define internal void @rc.free(ptr %allocation, i64 %bytes) $always_inline { ; if pool
  call void @rc.counters.record_free(i64 %bytes) ; if counters
  %is_small = call i1 @rc.is_small(i64 %bytes)
  br i1 %is_small, label %small, label %large, !prof $likely
small:
  call void @rc.cell.free(ptr %allocation, i64 %bytes)
  ret void
large:
  call void @rc.cycles.record_free(i64 %bytes) ; if cycles
  call void @rc.system.free(ptr %allocation)
  ret void
}

; Grows the allocation `%old` from `%old.bytes` to `%bytes`.
define internal ptr @rc.resize(ptr %old, i64 %old.bytes, i64 %bytes) $default { ; if pool
  %is_small = call i1 @rc.is_small(i64 %old.bytes)
  br i1 %is_small, label %small, label %large
small:
  %copy = call ptr @rc.alloc(i64 %bytes)
  call void @rc.move(ptr %copy, ptr %old, i64 %old.bytes)
  call void @rc.free(ptr %old, i64 %old.bytes)
  ret ptr %copy
large:
  call void @rc.counters.record_free(i64 %old.bytes) ; if counters
  call void @rc.counters.record_alloc(i64 %bytes) ; if counters
  call void @rc.pages.purge(i64 %bytes) ; if linux
  %growth = sub i64 %bytes, %old.bytes ; if cycles
  call void @rc.cycles.record_alloc(i64 %growth) ; if cycles
  %new = call ptr @rc.system.resize(ptr %old, i64 %bytes)
  ret ptr %new
}

; Prefetches `%address`, which need not be mapped, for reading, into every level of the data cache.
define internal void @rc.prefetch(ptr %address) $always_inline {
  call void @llvm.prefetch.p0(ptr %address, i32 0, i32 3, i32 1)
  ret void
}

; The frame-local cell cache: `%slot` holds a free cell or null. See `lower/cell_cache.rs`.
define internal void @rc.cell_cache.put(ptr %slot, ptr %allocation, i64 %bytes) $always_inline {
  %old = load ptr, ptr %slot
  store ptr %allocation, ptr %slot
  %is_present = icmp ne ptr %old, null
  br i1 %is_present, label %free, label %done
free:
  call void @rc.free(ptr %old, i64 %bytes)
  br label %done
done:
  ret void
}

define internal ptr @rc.cell_cache.take(ptr %slot, i64 %bytes) $always_inline {
  %cached = load ptr, ptr %slot
  store ptr null, ptr %slot
  %is_present = icmp ne ptr %cached, null
  br i1 %is_present, label %hit, label %miss
hit:
  ret ptr %cached
miss:
  %allocation = call ptr @rc.alloc(i64 %bytes)
  ret ptr %allocation
}

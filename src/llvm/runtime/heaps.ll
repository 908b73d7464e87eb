; The pool allocator with threads. Each thread has a heap. A cell that another thread frees is pushed on the remote-free
; list of the heap that owns its page. The heap of a thread that exits is abandoned: a new thread adopts the whole heap,
; and running threads take single pages from it.

@rc.pages.lock = internal global [$mutex.size x i8] zeroinitializer, align 8
@rc.abandoned.lock = internal global [$mutex.size x i8] zeroinitializer, align 8
@rc.abandoned = internal global ptr null
; The key whose destructor runs when a thread exits. Its state is `key.uncreated`, `key.created` or `key.deleted`.
@rc.key = internal global $pthread_key_t 0
@rc.key.state = internal global i8 $key.uncreated

; A lock begins as zeros. On macOS that is no valid `pthread_mutex_t`, but it is an unlocked `os_unfair_lock`.
define internal void @rc.lock(ptr %lock) $always_inline {
  %ignored = call i32 @pthread_mutex_lock(ptr %lock) ; if !macos
  call void @os_unfair_lock_lock(ptr %lock) ; if macos
  ret void
}

define internal void @rc.unlock(ptr %lock) $always_inline {
  %ignored = call i32 @pthread_mutex_unlock(ptr %lock) ; if !macos
  call void @os_unfair_lock_unlock(ptr %lock) ; if macos
  ret void
}

define internal ptr @rc.cell.get_owner(ptr %cell) $always_inline {
  %page = call ptr @rc.mask(ptr %cell, i64 $page.mask)
  %owner.address = getelementptr inbounds i8, ptr %page, i64 $page_header.owner
  %owner = load atomic ptr, ptr %owner.address monotonic, align 8
  ret ptr %owner
}

define internal $preserve_most void @rc.cell.free_remote(ptr %cell, ptr %owner) $cold {
  %remote_frees.address = getelementptr i8, ptr %owner, i64 $heap.remote_frees
  br label %retry
retry:
  %old_head = load atomic ptr, ptr %remote_frees.address monotonic, align 8
  store ptr %old_head, ptr %cell
  %exchange = cmpxchg weak ptr %remote_frees.address, ptr %old_head, ptr %cell release monotonic
  %succeeded = extractvalue {ptr, i1} %exchange, 1
  br i1 %succeeded, label %done, label %retry
done:
  ret void
}

; Frees the cells on the remote-free list of `%heap`.
define internal void @rc.heap.drain_remote_frees(ptr %heap) $default {
  %remote_frees.address = getelementptr i8, ptr %heap, i64 $heap.remote_frees
  %bits = atomicrmw xchg ptr %remote_frees.address, i64 0 acquire
  %first = inttoptr i64 %bits to ptr
  call void @rc.heap.return_cells(ptr %heap, ptr %first)
  ret void
}

; Returns this thread's heap, after collecting the cells of size `%bytes` that are available without an empty page.
define internal ptr @rc.heap.prepare(i64 %bytes) $default {
  %old_heap = load ptr, ptr @rc.heap.of_thread
  %is_new = icmp eq ptr %old_heap, @rc.heap
  br i1 %is_new, label %start, label %drain
start:
  call void @rc.heap.start()
  call void @rc.size_class.return_bump_cells(i64 %bytes)
  br label %drain
drain:
  %heap = load ptr, ptr @rc.heap.of_thread
  call void @rc.heap.drain_remote_frees(ptr %heap)
  %partial_pages.address = call ptr @rc.size_class.get_field(ptr %heap, i64 %bytes, i64 $size_class.partial_pages)
  %partial_page = load ptr, ptr %partial_pages.address
  %abandoned = load atomic ptr, ptr @rc.abandoned monotonic, align 8
  %has_no_page = icmp eq ptr %partial_page, null
  %has_abandoned = icmp ne ptr %abandoned, null
  %should_scavenge = and i1 %has_no_page, %has_abandoned
  br i1 %should_scavenge, label %scavenge, label %done
scavenge:
  call void @rc.lock(ptr @rc.abandoned.lock)
  call void @rc.heap.scavenge(ptr %partial_pages.address, i64 %bytes)
  call void @rc.unlock(ptr @rc.abandoned.lock)
  br label %done
done:
  ret ptr %heap
}

; Returns the cells from `bump` to `bump_end`, in this thread's size class for `%bytes`, to their page. An adopted heap may
; have some, and `@rc.refill` overwrites both fields.
define internal void @rc.size_class.return_bump_cells(i64 %bytes) $default {
  %heap = load ptr, ptr @rc.heap.of_thread
  %bump.address = call ptr @rc.size_class.get_field(ptr %heap, i64 %bytes, i64 $size_class.bump)
  %bump_end.address = call ptr @rc.size_class.get_field(ptr %heap, i64 %bytes, i64 $size_class.bump_end)
  %bump = load ptr, ptr %bump.address
  %bump_end = load ptr, ptr %bump_end.address
  store ptr %bump_end, ptr %bump.address
  br label %next
next:
  %cell = phi ptr [%bump, %0], [%following_cell, %link]
  %list = phi ptr [null, %0], [%cell, %link]
  %has_next = icmp ne ptr %cell, %bump_end
  br i1 %has_next, label %link, label %done
link:
  store ptr %list, ptr %cell
  %following_cell = getelementptr i8, ptr %cell, i64 %bytes
  br label %next
done:
  call void @rc.heap.return_cells(ptr %heap, ptr %list)
  ret void
}

; Drains the remote frees of abandoned heaps, until one has a partial page for size `%bytes`. Moves that page to the
; empty `%list`.
define internal void @rc.heap.scavenge(ptr %list, i64 %bytes) $default {
  br label %next
next:
  %link = phi ptr [@rc.abandoned, %0], [%next.address, %inspect]
  %heap = load atomic ptr, ptr %link monotonic, align 8
  %has_next = icmp ne ptr %heap, null
  br i1 %has_next, label %inspect, label %done
inspect:
  call void @rc.heap.drain_remote_frees(ptr %heap)
  %next.address = getelementptr i8, ptr %heap, i64 $heap.next_abandoned
  %partial_pages.address = call ptr @rc.size_class.get_field(ptr %heap, i64 %bytes, i64 $size_class.partial_pages)
  %page = load ptr, ptr %partial_pages.address
  %has_page = icmp ne ptr %page, null
  br i1 %has_page, label %take, label %next
take:
  call void @rc.page.unlink(ptr %page)
  %page.next.address = getelementptr i8, ptr %page, i64 $page_header.next
  store ptr null, ptr %page.next.address
  call void @rc.page.link(ptr %list, ptr %page)
  %current_heap = load ptr, ptr @rc.heap.of_thread
  %owner.address = getelementptr i8, ptr %page, i64 $page_header.owner
  store atomic ptr %current_heap, ptr %owner.address monotonic, align 8
  br label %done
done:
  ret void
}

define internal void @rc.heap.start() $default {
  %errno = call i32 @rc.errno.save()
  call void @rc.lock(ptr @rc.abandoned.lock)
  %key.state = load i8, ptr @rc.key.state
  %needs_key = icmp eq i8 %key.state, $key.uncreated
  br i1 %needs_key, label %create_key, label %select_heap
create_key:
  %error = call i32 @pthread_key_create(ptr @rc.key, ptr @rc.heap.abandon)
  call void @rc.check_allocation(i32 %error)
  store i8 $key.created, ptr @rc.key.state
  br label %select_heap
select_heap:
  %abandoned = load atomic ptr, ptr @rc.abandoned monotonic, align 8
  %has_abandoned = icmp ne ptr %abandoned, null
  br i1 %has_abandoned, label %adopt, label %create
adopt:
  %next.address = getelementptr i8, ptr %abandoned, i64 $heap.next_abandoned
  %successor = load ptr, ptr %next.address
  store atomic ptr %successor, ptr @rc.abandoned monotonic, align 8
  br label %selected
create:
  %new = call ptr @calloc(i64 1, i64 $heap.size)
  call void @rc.check_not_null(ptr %new)
  br label %selected
selected:
  %heap = phi ptr [%abandoned, %adopt], [%new, %create]
  %is_deleted = icmp eq i8 %key.state, $key.deleted
  br i1 %is_deleted, label %done, label %register
register:
  %key = load $pthread_key_t, ptr @rc.key
  %ignored = call i32 @pthread_setspecific($pthread_key_t %key, ptr %heap)
  br label %done
done:
  call void @rc.unlock(ptr @rc.abandoned.lock)
  store ptr %heap, ptr @rc.heap.of_thread
  call void @rc.errno.restore(i32 %errno)
  ret void
}

; A destructor. After `dlclose`, a thread that ends must not call into the module, and the key must be free again.
; It also runs at exit, when other threads may still allocate, so the pages stay mapped.
define internal void @rc.heap.delete_key() $default {
  call void @rc.lock(ptr @rc.abandoned.lock)
  %key.state = load i8, ptr @rc.key.state
  store i8 $key.deleted, ptr @rc.key.state
  %has_key = icmp eq i8 %key.state, $key.created
  br i1 %has_key, label %delete, label %done
delete:
  %key = load $pthread_key_t, ptr @rc.key
  %ignored = call i32 @pthread_key_delete($pthread_key_t %key)
  br label %done
done:
  call void @rc.unlock(ptr @rc.abandoned.lock)
  ret void
}

define internal void @rc.heap.abandon(ptr %heap) $default {
  call void @rc.heap.flush(ptr %heap)
  store ptr @rc.heap, ptr @rc.heap.of_thread
  call void @rc.lock(ptr @rc.abandoned.lock)
  %old_head = load atomic ptr, ptr @rc.abandoned monotonic, align 8
  %next.address = getelementptr i8, ptr %heap, i64 $heap.next_abandoned
  store ptr %old_head, ptr %next.address
  store atomic ptr %heap, ptr @rc.abandoned monotonic, align 8
  call void @rc.unlock(ptr @rc.abandoned.lock)
  ret void
}

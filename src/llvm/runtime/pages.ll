; The pool allocator. A page has `page.size` bytes, is aligned to that size, and holds cells of one size after a
; `page_header`. A `heap` has a `size_class` for each cell size. `constants.rs` has these structures.
;
; A freed cell goes on the free list of its size class, so that the next allocation finds it in the cache. When that
; list exceeds `free_list.max_bytes` it is *flushed*: its cells return to their pages. Once an eighth of its cells have
; returned, a page is *partial*, and is linked into its size class, which claims all those cells at once. Once all have,
; it moves to the list of empty pages, which any size class takes and fills in address order.

@rc.heap = internal global [$heap.size x i8] zeroinitializer, align 64
; Until a thread first allocates, this points to `@rc.heap`, which is never written in a module with threads.
@rc.heap.of_thread = internal $thread_local ptr @rc.heap
@rc.pages.empty = internal global ptr null
@rc.pages.empty_count = internal global i64 0
@rc.chunk.next = internal global ptr null
@rc.chunk.end = internal global ptr null
@rc.chunk.size = internal global i64 0

define internal ptr @rc.heap.current() $always_inline {
  %heap = load ptr, ptr @rc.heap.of_thread, !tbaa $tbaa.heap ; if threads
  ret ptr %heap ; if threads
  ret ptr @rc.heap ; if !threads
}

define internal ptr @rc.size_class.get_field(ptr %heap, i64 %bytes, i64 %field_offset) $always_inline {
  %class_offset = mul i64 %bytes, $size_class.words
  %offset = add i64 %class_offset, %field_offset
  %address = getelementptr inbounds i8, ptr %heap, i64 %offset
  ret ptr %address
}

define internal ptr @rc.cell.alloc(i64 %bytes) $always_inline {
  %heap = call ptr @rc.heap.current()
  %free_list.address = call ptr @rc.size_class.get_field(ptr %heap, i64 %bytes, i64 $size_class.free_list)
  %first = load ptr, ptr %free_list.address, !tbaa $tbaa.heap, !align $cell_alignment
  %has_free_cell = icmp ne ptr %first, null
  br i1 %has_free_cell, label %pop, label %try_bump, !prof $likely
pop:
  %successor = load ptr, ptr %first, !tbaa $tbaa.first_word
  call void @rc.prefetch(ptr %successor)
  store ptr %successor, ptr %free_list.address, !tbaa $tbaa.heap
  %budget = call i64 @rc.size_class.add_to_budget(ptr %heap, i64 %bytes, i64 %bytes)
  br label %done
try_bump:
  %bump.address = call ptr @rc.size_class.get_field(ptr %heap, i64 %bytes, i64 $size_class.bump)
  %bump_end.address = call ptr @rc.size_class.get_field(ptr %heap, i64 %bytes, i64 $size_class.bump_end)
  %bump = load ptr, ptr %bump.address, !tbaa $tbaa.heap, !align $cell_alignment
  %bump_end = load ptr, ptr %bump_end.address, !tbaa $tbaa.heap
  %can_bump = icmp ne ptr %bump, %bump_end
  br i1 %can_bump, label %advance, label %refill, !prof $very_likely
advance:
  %new_bump = getelementptr i8, ptr %bump, i64 %bytes
  store ptr %new_bump, ptr %bump.address, !tbaa $tbaa.heap
  br label %done
refill:
  call $preserve_most void @rc.refill(i64 %bytes)
  %refilled_heap = call ptr @rc.heap.current()
  %refill_result = load ptr, ptr %refilled_heap, !tbaa $tbaa.heap, !align $cell_alignment
  br label %done
done:
  %cell = phi ptr [%bump, %advance], [%first, %pop], [%refill_result, %refill]
  ret ptr %cell
}

; Adds `%delta` to the budget of the free list for `%bytes`, and returns the new budget.
define internal i64 @rc.size_class.add_to_budget(ptr %heap, i64 %bytes, i64 %delta) $always_inline {
  %address = call ptr @rc.size_class.get_field(ptr %heap, i64 %bytes, i64 $size_class.budget)
  %old = load i64, ptr %address, !tbaa $tbaa.heap
  %new = add i64 %old, %delta
  store i64 %new, ptr %address, !tbaa $tbaa.heap
  ret i64 %new
}

define internal void @rc.cell.free(ptr %cell, i64 %bytes) $always_inline {
  %heap = call ptr @rc.heap.current()
  %owner = call ptr @rc.cell.get_owner(ptr %cell) ; if threads
  %is_local = icmp eq ptr %owner, %heap ; if threads
  br i1 %is_local, label %local, label %remote, !prof $very_likely ; if threads
remote: ; if threads
  call $preserve_most void @rc.cell.free_remote(ptr %cell, ptr %owner) ; if threads
  ret void ; if threads
local: ; if threads
  ; The cell's next use may have other alias classes, so no access may move past this point. It is no instruction.
  fence syncscope("singlethread") acq_rel
  %free_list.address = call ptr @rc.size_class.get_field(ptr %heap, i64 %bytes, i64 $size_class.free_list)
  %old_head = load ptr, ptr %free_list.address, !tbaa $tbaa.heap
  store ptr %old_head, ptr %cell, !tbaa $tbaa.first_word
  store ptr %cell, ptr %free_list.address, !tbaa $tbaa.heap
  %delta = sub i64 0, %bytes
  %budget = call i64 @rc.size_class.add_to_budget(ptr %heap, i64 %bytes, i64 %delta)
  %is_full = icmp slt i64 %budget, 0
  br i1 %is_full, label %flush, label %done, !prof $unlikely
flush:
  call $preserve_most void @rc.size_class.flush(ptr %heap, i64 %bytes)
  br label %done
done:
  ret void
}

define internal $preserve_most void @rc.size_class.flush(ptr %heap, i64 %bytes) $cold {
  %free_list.address = call ptr @rc.size_class.get_field(ptr %heap, i64 %bytes, i64 $size_class.free_list)
  %budget.address = call ptr @rc.size_class.get_field(ptr %heap, i64 %bytes, i64 $size_class.budget)
  %first = load ptr, ptr %free_list.address
  store ptr null, ptr %free_list.address
  store i64 $free_list.max_bytes, ptr %budget.address
  call void @rc.heap.return_cells(ptr %heap, ptr %first)
  ret void
}

; Flushes every free list of `%heap`, whose cells may be all that is left of many pages.
define internal void @rc.heap.flush(ptr %heap) $no_inline {
  br label %inspect
inspect:
  %bytes = phi i64 [$cell.max_size, %0], [%smaller, %next]
  %free_list.address = call ptr @rc.size_class.get_field(ptr %heap, i64 %bytes, i64 $size_class.free_list)
  %first = load ptr, ptr %free_list.address
  %has_free_cell = icmp ne ptr %first, null
  br i1 %has_free_cell, label %flush, label %next
flush:
  call $preserve_most void @rc.size_class.flush(ptr %heap, i64 %bytes)
  br label %next
next:
  %smaller = sub i64 %bytes, $cell.size_step
  %has_next = icmp ne i64 %smaller, 0
  br i1 %has_next, label %inspect, label %done
done:
  ret void
}

; Returns each cell of the list `%first` to its page. With threads, the page's owner may no longer be `%heap`.
define internal void @rc.heap.return_cells(ptr %heap, ptr %first) $no_inline {
  br label %next
next:
  %cell = phi ptr [%first, %0], [%successor, %returned]
  %has_next = icmp ne ptr %cell, null
  br i1 %has_next, label %free, label %done
free:
  %successor = load ptr, ptr %cell
  %owner = call ptr @rc.cell.get_owner(ptr %cell) ; if threads
  %is_local = icmp eq ptr %owner, %heap ; if threads
  br i1 %is_local, label %local, label %remote ; if threads
remote: ; if threads
  call $preserve_most void @rc.cell.free_remote(ptr %cell, ptr %owner) ; if threads
  br label %returned ; if threads
local: ; if threads
  %page = call ptr @rc.mask(ptr %cell, i64 $page.mask)
  call void @rc.page.free_cell(ptr %page, ptr %cell)
  br label %returned
returned:
  br label %next
done:
  ret void
}

define internal void @rc.page.free_cell(ptr %page, ptr %cell) $always_inline {
  %old_head = load ptr, ptr %page, !tbaa $tbaa.page
  store ptr %old_head, ptr %cell, !tbaa $tbaa.first_word
  store ptr %cell, ptr %page, !tbaa $tbaa.page
  %countdown.address = getelementptr inbounds i8, ptr %page, i64 $page_header.countdown
  %countdown = load i32, ptr %countdown.address, !tbaa $tbaa.page
  %decremented = add i32 %countdown, -1
  store i32 %decremented, ptr %countdown.address, !tbaa $tbaa.page
  %is_expired = icmp eq i32 %decremented, 0
  br i1 %is_expired, label %reclassify, label %done, !prof $unlikely
reclassify:
  call $preserve_most void @rc.page.reclassify(ptr %page)
  br label %done
done:
  ret void
}

define internal $preserve_most void @rc.page.reclassify(ptr %page) $cold {
  %countdown.address = getelementptr i8, ptr %page, i64 $page_header.countdown
  %next_countdown.address = getelementptr i8, ptr %page, i64 $page_header.next_countdown
  %next_countdown = load i32, ptr %next_countdown.address
  %is_empty = icmp eq i32 %next_countdown, 0
  br i1 %is_empty, label %empty, label %partial
partial:
  call void @rc.cycles.record_free(i64 $page.size) ; if cycles
  store i32 %next_countdown, ptr %countdown.address
  store i32 0, ptr %next_countdown.address
  %owner.address = getelementptr i8, ptr %page, i64 $page_header.owner
  %owner = load ptr, ptr %owner.address
  %bytes.address = getelementptr i8, ptr %page, i64 $page_header.cell_size
  %bytes = load i64, ptr %bytes.address
  %partial_pages.address = call ptr @rc.size_class.get_field(ptr %owner, i64 %bytes, i64 $size_class.partial_pages)
  %first_partial = load ptr, ptr %partial_pages.address
  %next.address = getelementptr i8, ptr %page, i64 $page_header.next
  call void @rc.page.link(ptr %next.address, ptr %first_partial)
  call void @rc.page.link(ptr %partial_pages.address, ptr %page)
  ret void
empty:
  call void @rc.page.unlink(ptr %page)
  call void @rc.lock(ptr @rc.pages.lock) ; if threads
  %old_head = load ptr, ptr @rc.pages.empty
  store ptr %old_head, ptr %page
  store ptr %page, ptr @rc.pages.empty
  call void @rc.pages.add_empty_count(i64 1)
  call void @rc.unlock(ptr @rc.pages.lock) ; if threads
  ret void
}

define internal void @rc.pages.add_empty_count(i64 %delta) $always_inline {
  %old = load i64, ptr @rc.pages.empty_count
  %new = add i64 %old, %delta
  store i64 %new, ptr @rc.pages.empty_count
  ret void
}

; Stores `%page`, which may be null, in `%link`, and updates the back link of `%page`.
define internal void @rc.page.link(ptr %link, ptr %page) $default {
  store ptr %page, ptr %link
  %is_present = icmp ne ptr %page, null
  br i1 %is_present, label %set_back_link, label %done
set_back_link:
  %back_link.address = getelementptr i8, ptr %page, i64 $page_header.back_link
  store ptr %link, ptr %back_link.address
  br label %done
done:
  ret void
}

define internal void @rc.page.unlink(ptr %page) $default {
  %next.address = getelementptr i8, ptr %page, i64 $page_header.next
  %next = load ptr, ptr %next.address
  %back_link.address = getelementptr i8, ptr %page, i64 $page_header.back_link
  %back_link = load ptr, ptr %back_link.address
  call void @rc.page.link(ptr %back_link, ptr %next)
  ret void
}

; Accounts for all the cells of `%page` as allocated by `%heap`, and returns their number.
define internal i32 @rc.page.claim(ptr %page, ptr %heap, i64 %bytes) $default {
  %bytes.narrow = trunc i64 %bytes to i32
  %cell_count = udiv i32 $page.payload_size, %bytes.narrow
  %countdown = lshr i32 %cell_count, $page.partial_shift
  %next_countdown = sub i32 %cell_count, %countdown
  store ptr null, ptr %page
  %countdown.address = getelementptr i8, ptr %page, i64 $page_header.countdown
  store i32 %countdown, ptr %countdown.address
  %next_countdown.address = getelementptr i8, ptr %page, i64 $page_header.next_countdown
  store i32 %next_countdown, ptr %next_countdown.address
  %owner.address = getelementptr i8, ptr %page, i64 $page_header.owner
  store atomic ptr %heap, ptr %owner.address monotonic, align 8 ; if threads
  store ptr %heap, ptr %owner.address ; if !threads
  %bytes.address = getelementptr i8, ptr %page, i64 $page_header.cell_size
  store i64 %bytes, ptr %bytes.address
  ret i32 %cell_count
}

; Refills the size class for `%bytes`, and allocates one cell into the heap's `refill_result`.
define internal $preserve_most void @rc.refill(i64 %bytes) $cold {
  call void @rc.cycles.record_alloc(i64 $page.size) ; if cycles
  %heap = call ptr @rc.heap.prepare(i64 %bytes) ; if threads
  %heap = call ptr @rc.heap.current() ; if !threads
  %budget.address = call ptr @rc.size_class.get_field(ptr %heap, i64 %bytes, i64 $size_class.budget)
  %partial_pages.address = call ptr @rc.size_class.get_field(ptr %heap, i64 %bytes, i64 $size_class.partial_pages)
  %partial_page = load ptr, ptr %partial_pages.address
  %has_partial_page = icmp ne ptr %partial_page, null
  br i1 %has_partial_page, label %use_partial, label %use_empty
use_partial:
  call void @rc.page.unlink(ptr %partial_page)
  %cell = load ptr, ptr %partial_page
  %countdown.address = getelementptr i8, ptr %partial_page, i64 $page_header.countdown
  %used_count = load i32, ptr %countdown.address
  %capacity = call i32 @rc.page.claim(ptr %partial_page, ptr %heap, i64 %bytes)
  %free_count = sub i32 %capacity, %used_count
  %listed_count = sub i32 %free_count, 1
  %listed_count.wide = zext i32 %listed_count to i64
  %listed_bytes = mul i64 %listed_count.wide, %bytes
  %budget = sub i64 $free_list.max_bytes, %listed_bytes
  store i64 %budget, ptr %budget.address
  %successor = load ptr, ptr %cell
  %free_list.address = call ptr @rc.size_class.get_field(ptr %heap, i64 %bytes, i64 $size_class.free_list)
  store ptr %successor, ptr %free_list.address
  store ptr %cell, ptr %heap
  ret void
use_empty:
  store i64 $free_list.max_bytes, ptr %budget.address
  call void @rc.heap.count_empty_page(ptr %heap)
  call void @rc.lock(ptr @rc.pages.lock) ; if threads
  %page = call ptr @rc.page.take_empty()
  call void @rc.unlock(ptr @rc.pages.lock) ; if threads
  %cell_count = call i32 @rc.page.claim(ptr %page, ptr %heap, i64 %bytes)
  %cell_count.wide = zext i32 %cell_count to i64
  %span = mul i64 %cell_count.wide, %bytes
  %first = getelementptr i8, ptr %page, i64 $page_header.size
  %bump = getelementptr i8, ptr %first, i64 %bytes
  %bump_end = getelementptr i8, ptr %first, i64 %span
  %bump.address = call ptr @rc.size_class.get_field(ptr %heap, i64 %bytes, i64 $size_class.bump)
  %bump_end.address = call ptr @rc.size_class.get_field(ptr %heap, i64 %bytes, i64 $size_class.bump_end)
  store ptr %bump, ptr %bump.address
  store ptr %bump_end, ptr %bump_end.address
  store ptr %first, ptr %heap
  ret void
}

; Counts one more empty page that `%heap` needs, and flushes `%heap` after each `free_list.flush_page_interval` of them.
define internal void @rc.heap.count_empty_page(ptr %heap) $default {
  %count.address = getelementptr i8, ptr %heap, i64 $heap.taken_page_count
  %old_count = load i64, ptr %count.address
  %count = add i64 %old_count, 1
  store i64 %count, ptr %count.address
  %remainder = urem i64 %count, $free_list.flush_page_interval
  %is_due = icmp eq i64 %remainder, 0
  br i1 %is_due, label %flush, label %done
flush:
  call void @rc.heap.flush(ptr %heap)
  br label %done
done:
  ret void
}

; Returns an empty page: a cached one, a purged one, or the next of the current chunk.
define internal ptr @rc.page.take_empty() $default {
  %cached = load ptr, ptr @rc.pages.empty
  %has_cached = icmp ne ptr %cached, null
  br i1 %has_cached, label %reuse, label %no_cached
reuse:
  %successor = load ptr, ptr %cached
  store ptr %successor, ptr @rc.pages.empty
  call void @rc.pages.add_empty_count(i64 -1)
  ret ptr %cached
no_cached:
  %purged.count = load i64, ptr @rc.pages.purged_count ; if linux
  %has_purged = icmp ne i64 %purged.count, 0 ; if linux
  br i1 %has_purged, label %reuse_purged, label %new ; if linux
reuse_purged: ; if linux
  %last = sub i64 %purged.count, 1 ; if linux
  store i64 %last, ptr @rc.pages.purged_count ; if linux
  %purged_pages = load ptr, ptr @rc.pages.purged ; if linux
  %last.address = getelementptr ptr, ptr %purged_pages, i64 %last ; if linux
  %purged = load ptr, ptr %last.address ; if linux
  ret ptr %purged ; if linux
new: ; if linux
  %next = load ptr, ptr @rc.chunk.next
  %end = load ptr, ptr @rc.chunk.end
  %is_exhausted = icmp eq ptr %next, %end
  br i1 %is_exhausted, label %map, label %take
map:
  %errno = call i32 @rc.errno.save()
  call void @rc.chunk.map()
  call void @rc.errno.restore(i32 %errno)
  br label %take
take:
  %page = load ptr, ptr @rc.chunk.next
  %following_page = getelementptr i8, ptr %page, i64 $page.size
  store ptr %following_page, ptr @rc.chunk.next
  ret ptr %page
}

; Maps a new chunk of pages. The first has `chunk.first_size`, so that a small program stays small. Later ones consist
; of huge pages, and double in size up to `chunk.max_size`.
define internal void @rc.chunk.map() $default { ; if linux
  %previous_size = load i64, ptr @rc.chunk.size
  %is_first = icmp eq i64 %previous_size, 0
  %doubled = shl i64 %previous_size, 1
  %at_least_huge = call i64 @llvm.umax.i64(i64 %doubled, i64 $huge_page.size)
  %grown_size = call i64 @llvm.umin.i64(i64 %at_least_huge, i64 $chunk.max_size)
  %bytes = select i1 %is_first, i64 $chunk.first_size, i64 %grown_size
  store i64 %bytes, ptr @rc.chunk.size
  %start = call ptr @rc.chunk.map_aligned(i64 %bytes)
  %failed = icmp eq ptr %start, null
  br i1 %failed, label %fail, label %mapped
fail:
  call void @rc.out_of_memory()
  unreachable
mapped:
  store ptr %start, ptr @rc.chunk.next
  %end = getelementptr i8, ptr %start, i64 %bytes
  store ptr %end, ptr @rc.chunk.end
  %ignored = call i32 @madvise(ptr %start, i64 %bytes, i32 $MADV_HUGEPAGE)
  ret void
}

; Maps and returns `%bytes` of private memory that is aligned to a huge page. Returns null on failure.
define internal ptr @rc.chunk.map_aligned(i64 %bytes) $default {
  %padded = add i64 %bytes, $huge_page.size
  %raw = call ptr @mmap(ptr null, i64 %padded, i32 $PROT_READ_WRITE, i32 $chunk.map_flags, i32 -1, i64 0)
  %failed = icmp eq ptr %raw, inttoptr (i64 $MAP_FAILED to ptr)
  %rounded_up = getelementptr i8, ptr %raw, i64 $huge_page.max_offset
  %aligned = call ptr @rc.mask(ptr %rounded_up, i64 $huge_page.mask)
  %start = select i1 %failed, ptr null, ptr %aligned
  ret ptr %start
}

define internal void @rc.chunk.map() $default { ; if !linux
  %start = call ptr @aligned_alloc($size_t $page.size, $size_t $chunk.portable_size)
  call void @rc.check_not_null(ptr %start)
  store ptr %start, ptr @rc.chunk.next
  %end = getelementptr i8, ptr %start, i64 $chunk.portable_size
  store ptr %end, ptr @rc.chunk.end
  ret void
}

; The *purged* pages, which are empty pages whose memory was returned to the system, in an array from `malloc`.
@rc.pages.purged = internal global ptr null
@rc.pages.purged_count = internal global i64 0

; Before `malloc` is asked for `%bytes`, if that is at least `purge.min_request`, purges empty pages of the same total
; size, but keeps `purge.retained_pages`. Does nothing if the system's pages are larger than the pool's, since `madvise`
; would also discard the adjacent pages.
define internal void @rc.pages.purge(i64 %bytes) $default {
  %is_large = icmp uge i64 %bytes, $purge.min_request
  br i1 %is_large, label %large, label %done, !prof $unlikely
large:
  %page_size = call i32 @getpagesize()
  %is_separable = icmp ule i32 %page_size, $page.size
  br i1 %is_separable, label %lock, label %done
lock:
  %errno = call i32 @rc.errno.save()
  %heap = call ptr @rc.heap.current()
  call void @rc.heap.flush(ptr %heap)
  call void @rc.lock(ptr @rc.pages.lock) ; if threads
  %empty_count = load i64, ptr @rc.pages.empty_count
  %excess = sub i64 %empty_count, $purge.retained_pages
  %has_excess = icmp sgt i64 %excess, 0
  br i1 %has_excess, label %begin, label %end
begin:
  %requested = lshr i64 %bytes, $page.shift
  %count = call i64 @llvm.umin.i64(i64 %excess, i64 %requested)
  %first = load i64, ptr @rc.pages.purged_count
  %total = add i64 %first, %count
  %total.bytes = shl i64 %total, $word.shift
  %old = load ptr, ptr @rc.pages.purged
  %purged_pages = call ptr @rc.system.resize(ptr %old, i64 %total.bytes)
  store ptr %purged_pages, ptr @rc.pages.purged
  store i64 %total, ptr @rc.pages.purged_count
  br label %purge
purge:
  %index = phi i64 [%first, %begin], [%next, %purge]
  %page = call ptr @rc.page.take_empty()
  %page.address = getelementptr ptr, ptr %purged_pages, i64 %index
  store ptr %page, ptr %page.address
  %ignored = call i32 @madvise(ptr %page, i64 $page.size, i32 $MADV_DONTNEED)
  %next = add i64 %index, 1
  %has_next = icmp ult i64 %next, %total
  br i1 %has_next, label %purge, label %end
end:
  call void @rc.unlock(ptr @rc.pages.lock) ; if threads
  call void @rc.errno.restore(i32 %errno)
  br label %done
done:
  ret void
}

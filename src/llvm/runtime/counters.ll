; The counters of `--counts` and `--profile`.

@rc.retains = internal global i64 0
@rc.releases = internal global i64 0
@rc.allocations = internal global i64 0
@rc.live = internal global i64 0
@rc.bytes = internal global i64 0
@rc.peak = internal global i64 0
@rc.copying_updates = internal global i64 0
@rc.collections = internal global i64 0
@rc.collected = internal global i64 0
; The `profile_site` of the instruction that is running, or else the `profile_entry` of its line.
@rc.line = internal $thread_local ptr @rc.line.none
@rc.line.none = internal global [$profile.counter_count x i64] zeroinitializer
@rc.text.counts = private unnamed_addr constant [144 x i8] c"{\22retains\22:%llu,\22releases\22:%llu,\22allocations\22:%llu,\22peak_bytes\22:%llu,\22collections\22:%llu,\22collected\22:%llu,\22leaked\22:%lld,\22copying_updates\22:%llu}\0A\00"
@rc.text.columns = private unnamed_addr constant [41 x i8] c"   retains allocations     copies  line\0A\00"
@rc.text.line = private unnamed_addr constant [25 x i8] c"%10llu %11llu %10llu  %s\00"
@rc.text.first_reason = private unnamed_addr constant [5 x i8] c"  %s\00"
@rc.text.second_reason = private unnamed_addr constant [5 x i8] c"\3B %s\00"
@rc.text.site = private unnamed_addr constant [31 x i8] c" %llu.%llu.%llu=%llu,%llu,%llu\00"
@rc.text.site_line = private unnamed_addr constant [3 x i8] c"\0A#\00"
@rc.text.no_reason = private unnamed_addr constant [1 x i8] zeroinitializer

; Adds `%delta` to `%counter`, and returns the new value.
define internal i64 @rc.counter.add(ptr %counter, i64 %delta) $default {
  %old = atomicrmw add ptr %counter, i64 %delta monotonic ; if threads
  %old = load i64, ptr %counter ; if !threads
  %new = add i64 %old, %delta
  store i64 %new, ptr %counter ; if !threads
  ret i64 %new
}

define internal void @rc.profile.add(i64 %column, i64 %delta) $default {
  %profile_entry = load ptr, ptr @rc.line
  %counter = getelementptr i64, ptr %profile_entry, i64 %column
  %total = call i64 @rc.counter.add(ptr %counter, i64 %delta)
  ret void
}

define internal void @rc.counters.record_retain() $default {
  %total = call i64 @rc.counter.add(ptr @rc.retains, i64 1)
  call void @rc.profile.add(i64 $profile_entry.retains.index, i64 1) ; if profile
  ret void
}

define internal void @rc.counters.record_release() $default {
  %total = call i64 @rc.counter.add(ptr @rc.releases, i64 1)
  ret void
}

; Records a release, unless the reference count `%count` is a constant's.
define internal void @rc.counters.record_release_of(i32 %count) $default {
  %is_counted = icmp ne i32 %count, 0
  %delta = zext i1 %is_counted to i64
  %total = call i64 @rc.counter.add(ptr @rc.releases, i64 %delta)
  ret void
}

; Records a copying update if `%allocation` is neither unique nor a constant.
define internal void @rc.counters.record_update(ptr %allocation) $default {
  %count = load atomic i32, ptr %allocation monotonic, align 4 ; if threads
  %count = load i32, ptr %allocation ; if !threads
  %is_copy = icmp ugt i32 %count, 1
  %delta = zext i1 %is_copy to i64
  %total = call i64 @rc.counter.add(ptr @rc.copying_updates, i64 %delta)
  call void @rc.profile.add(i64 $profile_entry.copying_updates.index, i64 %delta) ; if profile
  ret void
}

define internal void @rc.counters.record_alloc(i64 %bytes) $default {
  %total = call i64 @rc.counter.add(ptr @rc.allocations, i64 1)
  %live = call i64 @rc.counter.add(ptr @rc.live, i64 1)
  %live_bytes = call i64 @rc.counter.add(ptr @rc.bytes, i64 %bytes)
  %old_peak = atomicrmw umax ptr @rc.peak, i64 %live_bytes monotonic ; if threads
  %old_peak = load i64, ptr @rc.peak ; if !threads
  %peak = call i64 @llvm.umax.i64(i64 %old_peak, i64 %live_bytes) ; if !threads
  store i64 %peak, ptr @rc.peak ; if !threads
  call void @rc.profile.add(i64 $profile_entry.allocations.index, i64 1) ; if profile
  ret void
}

define internal void @rc.counters.record_free(i64 %bytes) $default {
  %delta = sub i64 0, %bytes
  %live_bytes = call i64 @rc.counter.add(ptr @rc.bytes, i64 %delta)
  call void @rc.counters.decrement_live()
  ret void
}

define internal void @rc.counters.decrement_live() $default {
  %live = call i64 @rc.counter.add(ptr @rc.live, i64 -1)
  ret void
}

; Returns the argument for `@rc.counters.end_collection`.
define internal i64 @rc.counters.begin_collection() $default {
  %total = call i64 @rc.counter.add(ptr @rc.collections, i64 1)
  %live = call i64 @rc.counter.add(ptr @rc.live, i64 0)
  ret i64 %live
}

; Other threads may have allocated since the start of a `collect`, so the difference may be negative.
define internal void @rc.counters.end_collection(i64 %old_live) $default {
  %live = call i64 @rc.counter.add(ptr @rc.live, i64 0)
  %smaller = call i64 @llvm.umin.i64(i64 %live, i64 %old_live)
  %freed = sub i64 %old_live, %smaller
  %total = call i64 @rc.counter.add(ptr @rc.collected, i64 %freed)
  ret void
}

define internal void @rc.report() $default {
  call void @rc.cycles.finish() ; if cycles
  %stdout = call ptr @rc.get_stdout()
  %flushed = call i32 @fflush(ptr %stdout)
  %stderr = call ptr @rc.get_stderr()
  call void @rc.report.lines(ptr %stderr) ; if profile
  call void @rc.report.counts(ptr %stderr) ; if counts
  ret void
}

define internal void @rc.report.counts(ptr %stderr) $default {
  %retains = call i64 @rc.counter.add(ptr @rc.retains, i64 0)
  %releases = call i64 @rc.counter.add(ptr @rc.releases, i64 0)
  %allocations = call i64 @rc.counter.add(ptr @rc.allocations, i64 0)
  %peak_bytes = call i64 @rc.counter.add(ptr @rc.peak, i64 0)
  %collections = call i64 @rc.counter.add(ptr @rc.collections, i64 0)
  %collected = call i64 @rc.counter.add(ptr @rc.collected, i64 0)
  %leaked = call i64 @rc.counter.add(ptr @rc.live, i64 0)
  %copying_updates = call i64 @rc.counter.add(ptr @rc.copying_updates, i64 0)
  %ignored = call i32 (ptr, ptr, ...) @fprintf(ptr %stderr, ptr @rc.text.counts, i64 %retains, i64 %releases, i64 %allocations, i64 %peak_bytes, i64 %collections, i64 %collected, i64 %leaked, i64 %copying_updates)
  ret void
}

define internal i64 @rc.line.get_column(ptr %line, i64 %column) $default {
  %address = getelementptr i64, ptr %line, i64 %column
  %value = load i64, ptr %address
  ret i64 %value
}

define internal i64 @rc.line.sum_counters(ptr %line) $default {
  %retains = call i64 @rc.line.get_column(ptr %line, i64 $profile_entry.retains.index)
  %allocations = call i64 @rc.line.get_column(ptr %line, i64 $profile_entry.allocations.index)
  %copies = call i64 @rc.line.get_column(ptr %line, i64 $profile_entry.copying_updates.index)
  %subtotal = add i64 %retains, %allocations
  %total = add i64 %subtotal, %copies
  ret i64 %total
}

; The comparator for `qsort`: by descending sum of counters, and then by ascending rank.
define internal i32 @rc.line.compare(ptr %a.address, ptr %b.address) $default {
  %a = load ptr, ptr %a.address
  %b = load ptr, ptr %b.address
  %a.total = call i64 @rc.line.sum_counters(ptr %a)
  %b.total = call i64 @rc.line.sum_counters(ptr %b)
  %a.rank = call i64 @rc.line.get_column(ptr %a, i64 $profile_entry.rank.index)
  %b.rank = call i64 @rc.line.get_column(ptr %b, i64 $profile_entry.rank.index)
  %is_tie = icmp eq i64 %a.total, %b.total
  %is_earlier = icmp ult i64 %a.rank, %b.rank
  %is_greater = icmp ugt i64 %a.total, %b.total
  %is_first = select i1 %is_tie, i1 %is_earlier, i1 %is_greater
  %order = select i1 %is_first, i32 -1, i32 1
  ret i32 %order
}

define internal ptr @rc.line.get_pointer(ptr %entry, i64 %offset) $default {
  %address = getelementptr i8, ptr %entry, i64 %offset
  %value = load ptr, ptr %address
  ret ptr %value
}

; Adds the counter at index `%column` of `%site` to that of `%line`.
define internal void @rc.line.add_column(ptr %line, ptr %site, i64 %column) $default {
  %delta = call i64 @rc.line.get_column(ptr %site, i64 %column)
  %counter = getelementptr i64, ptr %line, i64 %column
  %total = call i64 @rc.counter.add(ptr %counter, i64 %delta)
  ret void
}

; Adds the counters of the instructions of `%line` to its own.
define internal void @rc.line.add_sites(ptr %line) $default {
  %first_site = call ptr @rc.line.get_pointer(ptr %line, i64 $profile_entry.first_site)
  br label %next
next:
  %site = phi ptr [%first_site, %0], [%next_site, %add]
  %is_end = icmp eq ptr %site, null
  br i1 %is_end, label %done, label %add
add:
  call void @rc.line.add_column(ptr %line, ptr %site, i64 $profile_site.retains.index)
  call void @rc.line.add_column(ptr %line, ptr %site, i64 $profile_site.allocations.index)
  call void @rc.line.add_column(ptr %line, ptr %site, i64 $profile_site.copying_updates.index)
  %next_site = call ptr @rc.line.get_pointer(ptr %site, i64 $profile_site.next)
  br label %next
done:
  ret void
}

; Returns the highest count among the instructions of `%line`, with its reason: of allocations if `%is_allocation`, and
; otherwise of retains. All counts of an update that copied are taken as retains, and have the reason for the copy.
define internal {i64, ptr} @rc.line.find_reason(ptr %line, i1 %is_allocation) $default {
  %first_site = call ptr @rc.line.get_pointer(ptr %line, i64 $profile_entry.first_site)
  %column = select i1 %is_allocation, i64 $profile_site.allocations.index, i64 $profile_site.retains.index
  %column_offset = select i1 %is_allocation, i64 $profile_site.allocation_reason, i64 $profile_site.retain_reason
  br label %next
next:
  %site = phi ptr [%first_site, %0], [%next_site, %compare]
  %best_count = phi i64 [0, %0], [%new_count, %compare]
  %best_reason = phi ptr [@rc.text.no_reason, %0], [%new_reason, %compare]
  %is_end = icmp eq ptr %site, null
  br i1 %is_end, label %done, label %compare
compare:
  %copies = call i64 @rc.line.get_column(ptr %site, i64 $profile_site.copying_updates.index)
  %has_copied = icmp ne i64 %copies, 0
  %total = call i64 @rc.line.sum_counters(ptr %site)
  %copy_count = select i1 %is_allocation, i64 0, i64 %total
  %column_count = call i64 @rc.line.get_column(ptr %site, i64 %column)
  %count = select i1 %has_copied, i64 %copy_count, i64 %column_count
  %offset = select i1 %has_copied, i64 $profile_site.copy_reason, i64 %column_offset
  %reason = call ptr @rc.line.get_pointer(ptr %site, i64 %offset)
  %is_higher = icmp ugt i64 %count, %best_count
  %new_count = select i1 %is_higher, i64 %count, i64 %best_count
  %new_reason = select i1 %is_higher, ptr %reason, ptr %best_reason
  %next_site = call ptr @rc.line.get_pointer(ptr %site, i64 $profile_site.next)
  br label %next
done:
  %partial = insertvalue {i64, ptr} poison, i64 %best_count, 0
  %result = insertvalue {i64, ptr} %partial, ptr %best_reason, 1
  ret {i64, ptr} %result
}

; Prints the row of `%line` with the reason for its retains, unless it has over twice as many allocations. The other
; reason follows if it fits.
define internal void @rc.report.row(ptr %stderr, ptr %line) $default {
  %retains = call i64 @rc.line.get_column(ptr %line, i64 $profile_entry.retains.index)
  %allocations = call i64 @rc.line.get_column(ptr %line, i64 $profile_entry.allocations.index)
  %copies = call i64 @rc.line.get_column(ptr %line, i64 $profile_entry.copying_updates.index)
  %caption = call ptr @rc.line.get_pointer(ptr %line, i64 $profile_entry.caption)
  %counts_width = call i32 (ptr, ptr, ...) @fprintf(ptr %stderr, ptr @rc.text.line, i64 %retains, i64 %allocations, i64 %copies, ptr %caption)
  %retain = call {i64, ptr} @rc.line.find_reason(ptr %line, i1 false)
  %allocation = call {i64, ptr} @rc.line.find_reason(ptr %line, i1 true)
  %retain_count = extractvalue {i64, ptr} %retain, 0
  %allocation_count = extractvalue {i64, ptr} %allocation, 0
  %retain_reason = extractvalue {i64, ptr} %retain, 1
  %allocation_reason = extractvalue {i64, ptr} %allocation, 1
  %retain_weight = shl i64 %retain_count, 1
  %is_allocation_first = icmp ugt i64 %allocation_count, %retain_weight
  %first = select i1 %is_allocation_first, ptr %allocation_reason, ptr %retain_reason
  %second = select i1 %is_allocation_first, ptr %retain_reason, ptr %allocation_reason
  %first_byte = load i8, ptr %first
  %has_first = icmp ne i8 %first_byte, 0
  br i1 %has_first, label %print_first, label %done
print_first:
  %first_width = call i32 (ptr, ptr, ...) @fprintf(ptr %stderr, ptr @rc.text.first_reason, ptr %first)
  %used_width = add i32 %counts_width, %first_width
  %second_start = add i32 %used_width, 2
  %second_start.wide = sext i32 %second_start to i64
  %start = call $size_t @rc.to_size_t(i64 %second_start.wide)
  %second_length = call $size_t @strlen(ptr %second)
  %end = add $size_t %start, %second_length
  %fits = icmp ule $size_t %end, $profile.line_width
  %has_second = icmp ne $size_t %second_length, 0
  %is_distinct = icmp ne ptr %first, %second
  %is_informative = and i1 %has_second, %is_distinct
  %is_printed = and i1 %is_informative, %fits
  br i1 %is_printed, label %print_second, label %done
print_second:
  %second_width = call i32 (ptr, ptr, ...) @fprintf(ptr %stderr, ptr @rc.text.second_reason, ptr %second)
  br label %done
done:
  %newline = call i32 @fputc(i32 10, ptr %stderr)
  ret void
}

; Prints the instructions of `%line` that have counts. The output line has `%initial_width` characters, and a new one
; begins once it is half full. Returns the new width.
define internal i32 @rc.report.sites(ptr %stderr, ptr %line, i32 %initial_width) $default {
  %first_site = call ptr @rc.line.get_pointer(ptr %line, i64 $profile_entry.first_site)
  br label %next
next:
  %site = phi ptr [%first_site, %0], [%next_site, %inspect], [%next_site, %print]
  %width = phi i32 [%initial_width, %0], [%width, %inspect], [%new_width, %print]
  %is_end = icmp eq ptr %site, null
  br i1 %is_end, label %done, label %inspect
inspect:
  %next_site = call ptr @rc.line.get_pointer(ptr %site, i64 $profile_site.next)
  %total = call i64 @rc.line.sum_counters(ptr %site)
  %is_zero = icmp eq i64 %total, 0
  br i1 %is_zero, label %next, label %measure
measure:
  %doubled_width = shl i32 %width, 1
  %is_full = icmp sge i32 %doubled_width, $profile.line_width
  br i1 %is_full, label %wrap, label %print
wrap:
  %ignored = call i32 (ptr, ptr, ...) @fprintf(ptr %stderr, ptr @rc.text.site_line)
  br label %print
print:
  %start = phi i32 [%width, %measure], [1, %wrap]
  %func = call i64 @rc.line.get_column(ptr %site, i64 $profile_site.func.index)
  %block = call i64 @rc.line.get_column(ptr %site, i64 $profile_site.block.index)
  %inst = call i64 @rc.line.get_column(ptr %site, i64 $profile_site.inst.index)
  %retains = call i64 @rc.line.get_column(ptr %site, i64 $profile_site.retains.index)
  %allocations = call i64 @rc.line.get_column(ptr %site, i64 $profile_site.allocations.index)
  %copies = call i64 @rc.line.get_column(ptr %site, i64 $profile_site.copying_updates.index)
  %length = call i32 (ptr, ptr, ...) @fprintf(ptr %stderr, ptr @rc.text.site, i64 %func, i64 %block, i64 %inst, i64 %retains, i64 %allocations, i64 %copies)
  %new_width = add i32 %start, %length
  br label %next
done:
  ret i32 %width
}

define internal ptr @rc.lines.get(i64 %index) $default {
  %address = getelementptr ptr, ptr @rc.lines, i64 %index
  %line = load ptr, ptr %address
  ret ptr %line
}

; Prints the table, and then the program's fingerprint and the counts by instruction, if the module has those.
define internal void @rc.report.lines(ptr %stderr) $default {
  %count = load i64, ptr @rc.lines.count
  br label %next_sum
next_sum:
  %sum_index = phi i64 [0, %0], [%next_sum_index, %sum]
  %has_next_sum = icmp ult i64 %sum_index, %count
  br i1 %has_next_sum, label %sum, label %sort
sum:
  %summed_line = call ptr @rc.lines.get(i64 %sum_index)
  call void @rc.line.add_sites(ptr %summed_line)
  %next_sum_index = add i64 %sum_index, 1
  br label %next_sum
sort:
  %size = call $size_t @rc.to_size_t(i64 %count)
  call void @qsort(ptr @rc.lines, $size_t %size, $size_t $pointer_size, ptr @rc.line.compare)
  %header.status = call i32 (ptr, ptr, ...) @fprintf(ptr %stderr, ptr @rc.text.columns)
  br label %next_row
next_row:
  %row_index = phi i64 [0, %sort], [%next_row_index, %print_row]
  %has_next_row = icmp ult i64 %row_index, %count
  br i1 %has_next_row, label %inspect_row, label %end_table
inspect_row:
  %line = call ptr @rc.lines.get(i64 %row_index)
  %total = call i64 @rc.line.sum_counters(ptr %line)
  %is_nonzero = icmp ne i64 %total, 0
  br i1 %is_nonzero, label %print_row, label %end_table
print_row:
  call void @rc.report.row(ptr %stderr, ptr %line)
  %next_row_index = add i64 %row_index, 1
  br label %next_row
end_table:
  %fingerprint_width = call i32 (ptr, ptr, ...) @fprintf(ptr %stderr, ptr @rc.text.string, ptr @rc.lines.fingerprint)
  %has_fingerprint = icmp sgt i32 %fingerprint_width, 0
  br i1 %has_fingerprint, label %next_sites, label %done
next_sites:
  %sites_index = phi i64 [0, %end_table], [%next_sites_index, %print_sites]
  %width = phi i32 [$profile.line_width, %end_table], [%new_width, %print_sites]
  %has_next_sites = icmp ult i64 %sites_index, %row_index
  br i1 %has_next_sites, label %print_sites, label %end_sites
print_sites:
  %sites_line = call ptr @rc.lines.get(i64 %sites_index)
  %new_width = call i32 @rc.report.sites(ptr %stderr, ptr %sites_line, i32 %width)
  %next_sites_index = add i64 %sites_index, 1
  br label %next_sites
end_sites:
  %newline = call i32 @fputc(i32 10, ptr %stderr)
  br label %done
done:
  ret void
}

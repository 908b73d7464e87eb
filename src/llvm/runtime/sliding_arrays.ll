; Arrays of the types whose first elements the module removes. Such an array drops its front in constant time, by moving
; its header forward within the allocation.
;
; An array that is too large for the pool is preceded by a `slide_prefix`, which describes its allocation. The prefix and
; the header overwrite elements, so these stores have no alias tag, and they need not be aligned.

define internal ptr @rc.sliding.prefix(ptr %array) $always_inline {
  %prefix = getelementptr i8, ptr %array, i64 -$slide_prefix.size
  ret ptr %prefix
}

; Returns the array that begins `%offset` bytes into the `%allocation` of `%bytes`, and writes its prefix.
define internal ptr @rc.sliding.locate(ptr %allocation, i64 %offset, i64 %bytes) $always_inline {
  %array = getelementptr inbounds i8, ptr %allocation, i64 %offset
  %prefix = call ptr @rc.sliding.prefix(ptr %array)
  store i64 %offset, ptr %prefix, align 1
  %bytes.address = getelementptr inbounds i8, ptr %prefix, i64 $slide_prefix.bytes
  store i64 %bytes, ptr %bytes.address, align 1
  ret ptr %array
}

define internal i64 @rc.sliding.offset(ptr %array) $always_inline {
  %prefix = call ptr @rc.sliding.prefix(ptr %array)
  %offset = load i64, ptr %prefix, align 1
  ret i64 %offset
}

define internal ptr @rc.sliding.allocation(ptr %array) $always_inline {
  %offset = call i64 @rc.sliding.offset(ptr %array)
  %negated = sub i64 0, %offset
  %allocation = getelementptr i8, ptr %array, i64 %negated
  ret ptr %allocation
}

define internal i64 @rc.sliding.bytes(ptr %array) $always_inline {
  %prefix = call ptr @rc.sliding.prefix(ptr %array)
  %bytes.address = getelementptr inbounds i8, ptr %prefix, i64 $slide_prefix.bytes
  %bytes = load i64, ptr %bytes.address, align 1
  ret i64 %bytes
}

define internal ptr @rc.sliding.new(i64 %length, i64 %requested, i64 %stride) $default {
  %capacity = call i64 @rc.array.adjust_capacity(i64 %requested, i64 %stride)
  %bytes = call i64 @rc.array.bytes(i64 %capacity, i64 %stride)
  %is_small = call i1 @rc.is_small(i64 %bytes)
  br i1 %is_small, label %small, label %large, !prof $likely
small:
  %cell = call ptr @rc.alloc(i64 %bytes)
  br label %done
large:
  %total_bytes = add i64 %bytes, $slide_prefix.size
  %allocation = call ptr @rc.alloc(i64 %total_bytes)
  %located = call ptr @rc.sliding.locate(ptr %allocation, i64 $slide_prefix.size, i64 %total_bytes)
  br label %done
done:
  %array = phi ptr [%cell, %small], [%located, %large]
  call void @rc.array.start(ptr %array, i64 %length, i64 %capacity)
  ret ptr %array
}

define internal void @rc.sliding.free(ptr %array, i64 %stride) $always_inline {
  %bytes = call i64 @rc.array.bytes.of(ptr %array, i64 %stride)
  %is_small = call i1 @rc.is_small(i64 %bytes)
  br i1 %is_small, label %small, label %large, !prof $likely
small:
  call void @rc.free(ptr %array, i64 %bytes)
  ret void
large:
  call void @rc.sliding.free.large(ptr %array)
  ret void
}

define internal void @rc.sliding.free.large(ptr %array) $no_inline {
  %allocation = call ptr @rc.sliding.allocation(ptr %array)
  %bytes = call i64 @rc.sliding.bytes(ptr %array)
  call void @rc.free(ptr %allocation, i64 %bytes)
  ret void
}

; As `rc.array.grow`.
define internal ptr @rc.sliding.grow(ptr %array, i64 %extra_count, i64 %stride) $default {
  %length = call i64 @rc.length(ptr %array)
  %capacity = call i64 @rc.array.grown_capacity(i64 %length, i64 %extra_count, i64 %stride)
  %old.bytes = call i64 @rc.array.bytes.of(ptr %array, i64 %stride)
  %is_small = call i1 @rc.is_small(i64 %old.bytes)
  br i1 %is_small, label %move, label %large
large:
  %offset = call i64 @rc.sliding.offset(ptr %array)
  %is_at_start = icmp eq i64 %offset, $slide_prefix.size
  br i1 %is_at_start, label %resize, label %move
resize:
  %old.allocation = call ptr @rc.sliding.allocation(ptr %array)
  %old.total_bytes = call i64 @rc.sliding.bytes(ptr %array)
  %bytes = call i64 @rc.array.bytes(i64 %capacity, i64 %stride)
  %total_bytes = add i64 %bytes, $slide_prefix.size
  %allocation = call ptr @rc.resize(ptr %old.allocation, i64 %old.total_bytes, i64 %total_bytes)
  %resized = call ptr @rc.sliding.locate(ptr %allocation, i64 $slide_prefix.size, i64 %total_bytes)
  call void @rc.capacity.set(ptr %resized, i64 %capacity)
  ret ptr %resized
move:
  %moved = call ptr @rc.sliding.new(i64 %length, i64 %capacity, i64 %stride)
  %element_bytes = mul i64 %length, %stride
  %used_bytes = add i64 %element_bytes, $array_header.size
  call void @rc.move(ptr %moved, ptr %array, i64 %used_bytes)
  call void @rc.capacity.set(ptr %moved, i64 %capacity)
  call void @rc.sliding.free(ptr %array, i64 %stride)
  ret ptr %moved
}

; As `rc.array.drop_front`. A short array is moved instead, so one that has slid is never taken for a cell of the pool.
define internal ptr @rc.sliding.drop_front(ptr %array, i64 %start, i64 %length, i64 %stride) $default {
  %capacity = call i32 @rc.capacity(ptr %array)
  %capacity.wide = zext i32 %capacity to i64
  %new_capacity = sub i64 %capacity.wide, %start
  %is_huge = icmp slt i64 %new_capacity, %length
  %count = select i1 %is_huge, i64 %new_capacity, i64 %length
  %element_bytes = mul i64 %count, %stride
  %is_long = icmp sgt i64 %element_bytes, $cell.max_size
  br i1 %is_long, label %slide, label %move
slide:
  %ref_count = load i32, ptr %array, align 1
  %allocation = call ptr @rc.sliding.allocation(ptr %array)
  %bytes = call i64 @rc.sliding.bytes(ptr %array)
  %old.offset = call i64 @rc.sliding.offset(ptr %array)
  %distance = mul i64 %start, %stride
  %offset = add i64 %old.offset, %distance
  %slid = call ptr @rc.sliding.locate(ptr %allocation, i64 %offset, i64 %bytes)
  store i32 %ref_count, ptr %slid, align 1
  %capacity.address = getelementptr inbounds i8, ptr %slid, i64 $array_header.capacity
  %low_bits = trunc i64 %new_capacity to i32
  store i32 %low_bits, ptr %capacity.address, align 1
  %length.address = getelementptr inbounds i8, ptr %slid, i64 $array_header.length
  store i64 %length, ptr %length.address, align 1
  ret ptr %slid
move:
  %moved = call ptr @rc.array.drop_front(ptr %array, i64 %start, i64 %length, i64 %stride)
  ret ptr %moved
}

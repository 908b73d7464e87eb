; An array is an `array_header` followed by the elements.
;
; The header has only the low 32 bits of the capacity. They are a lower bound on the spare capacity, which is all that
; `push` needs. They are small only if the capacity is, so they also identify the allocator that the array came from.

@rc.array.empty = private unnamed_addr constant [$array_header.words x i64] zeroinitializer, align 8

define internal ptr @rc.array.none() $always_inline {
  ret ptr @rc.array.empty
}

define internal i64 @rc.length(ptr %array) $always_inline {
  %address = getelementptr inbounds i8, ptr %array, i64 $array_header.length
  %length = load i64, ptr %address$header_alignment, !tbaa $tbaa.length, !range $length_range
  ret i64 %length
}

define internal void @rc.length.set(ptr %array, i64 %length) $always_inline {
  %address = getelementptr inbounds i8, ptr %array, i64 $array_header.length
  store i64 %length, ptr %address$header_alignment, !tbaa $tbaa.length
  ret void
}

define internal i32 @rc.capacity(ptr %array) $always_inline {
  %address = getelementptr inbounds i8, ptr %array, i64 $array_header.capacity
  %capacity = load i32, ptr %address$header_alignment, !tbaa $tbaa.capacity
  ret i32 %capacity
}

define internal void @rc.capacity.set(ptr %array, i64 %capacity) $always_inline {
  %address = getelementptr inbounds i8, ptr %array, i64 $array_header.capacity
  %low_bits = trunc i64 %capacity to i32
  store i32 %low_bits, ptr %address$header_alignment, !tbaa $tbaa.capacity
  ret void
}

define internal i1 @rc.array.has_room(ptr %array, i64 %extra_count) $always_inline {
  %length = call i64 @rc.length(ptr %array)
  %capacity = call i32 @rc.capacity(ptr %array)
  %low_length = trunc i64 %length to i32
  %spare_capacity = sub i32 %capacity, %low_length
  %spare_capacity.wide = zext i32 %spare_capacity to i64
  %fits = icmp uge i64 %spare_capacity.wide, %extra_count
  ret i1 %fits
}

define internal void @rc.array.start(ptr %array, i64 %length, i64 %capacity) $always_inline {
  store i32 1, ptr %array$header_alignment, !tbaa $tbaa.ref_count
  call void @rc.capacity.set(ptr %array, i64 %capacity)
  call void @rc.length.set(ptr %array, i64 %length)
  ret void
}

define internal i64 @rc.array.bytes(i64 %capacity, i64 %stride) $always_inline {
  %element_bytes = mul nuw i64 %capacity, %stride
  %padded = add nuw i64 %element_bytes, $array.header_and_rounding
  %bytes = and i64 %padded, $word.mask
  ret i64 %bytes
}

define internal i64 @rc.array.bytes.of(ptr %array, i64 %stride) $always_inline {
  %capacity = call i32 @rc.capacity(ptr %array)
  %capacity.wide = zext i32 %capacity to i64
  %bytes = call i64 @rc.array.bytes(i64 %capacity.wide, i64 %stride)
  ret i64 %bytes
}

; Returns the capacity to allocate for `%requested` elements. Traps if that exceeds any address space.
define internal i64 @rc.array.adjust_capacity(i64 %requested, i64 %stride) $always_inline {
  %is_ordinary = icmp ult i64 %requested, $array.huge_capacity
  br i1 %is_ordinary, label %ordinary, label %huge, !prof $very_likely
ordinary:
  ret i64 %requested
huge:
  %is_possible = icmp ult i64 %requested, $array.impossible_capacity
  br i1 %is_possible, label %mark, label %impossible
mark:
  %capacity = or i64 %requested, $array.huge_capacity_marker
  ret i64 %capacity
impossible:
  call void @rc.out_of_memory()
  unreachable
}

define internal ptr @rc.array.new(i64 %length, i64 %requested, i64 %stride) $default {
  %capacity = call i64 @rc.array.adjust_capacity(i64 %requested, i64 %stride)
  %bytes = call i64 @rc.array.bytes(i64 %capacity, i64 %stride)
  %array = call ptr @rc.alloc(i64 %bytes)
  call void @rc.array.start(ptr %array, i64 %length, i64 %capacity)
  ret ptr %array
}

define internal void @rc.array.free(ptr %array, i64 %stride) $always_inline {
  %bytes = call i64 @rc.array.bytes.of(ptr %array, i64 %stride)
  call void @rc.free(ptr %array, i64 %bytes)
  ret void
}

; Returns the minimum capacity of a growing array whose elements have `%stride` bytes.
define internal i64 @rc.array.min_capacity(i64 %stride) $always_inline {
  %is_narrow = icmp ult i64 %stride, 4
  %is_wide = icmp ugt i64 %stride, 16
  %multibyte_minimum = select i1 %is_wide, i64 4, i64 8
  %minimum = select i1 %is_narrow, i64 16, i64 %multibyte_minimum
  ret i64 %minimum
}

define internal i64 @rc.array.capacity_of_copy(i64 %length, i64 %extra_count, i64 %stride) $always_inline {
  %required = add i64 %length, %extra_count
  %minimum = call i64 @rc.array.min_capacity(i64 %stride)
  %grown_capacity = call i64 @llvm.umax.i64(i64 %required, i64 %minimum)
  %grows = icmp ne i64 %extra_count, 0
  %capacity = select i1 %grows, i64 %grown_capacity, i64 %length
  ret i64 %capacity
}

define internal i64 @rc.array.grown_capacity(i64 %length, i64 %extra_count, i64 %stride) $always_inline {
  %required = call i64 @rc.array.capacity_of_copy(i64 %length, i64 %extra_count, i64 %stride)
  %doubled = shl i64 %length, 1
  %requested = call i64 @llvm.umax.i64(i64 %required, i64 %doubled)
  %capacity = call i64 @rc.array.adjust_capacity(i64 %requested, i64 %stride)
  ret i64 %capacity
}

; Reallocates the unique `%array` with capacity for at least `%extra_count` more elements.
define internal ptr @rc.array.grow(ptr %array, i64 %extra_count, i64 %stride) $always_inline {
  %length = call i64 @rc.length(ptr %array)
  %capacity = call i64 @rc.array.grown_capacity(i64 %length, i64 %extra_count, i64 %stride)
  %old.bytes = call i64 @rc.array.bytes.of(ptr %array, i64 %stride)
  %new.bytes = call i64 @rc.array.bytes(i64 %capacity, i64 %stride)
  %grown = call ptr @rc.resize(ptr %array, i64 %old.bytes, i64 %new.bytes)
  call void @rc.capacity.set(ptr %grown, i64 %capacity)
  ret ptr %grown
}

; Returns the unique `%array` reduced to the `%length` elements from the index `%start`. It releases no element.
define internal ptr @rc.array.drop_front(ptr %array, i64 %start, i64 %length, i64 %stride) $always_inline {
  %is_prefix = icmp eq i64 %start, 0
  br i1 %is_prefix, label %done, label %move
move:
  %target = getelementptr inbounds i8, ptr %array, i64 $array_header.size
  %distance = mul i64 %start, %stride
  %source = getelementptr inbounds i8, ptr %target, i64 %distance
  %bytes = mul i64 %length, %stride
  call void @rc.move(ptr %target, ptr %source, i64 %bytes)
  br label %done
done:
  call void @rc.length.set(ptr %array, i64 %length)
  ret ptr %array
}

define internal i32 @rc.array.compare_bytes(ptr %left, ptr %right, i64 %byte_count) $always_inline {
  %size = call $size_t @rc.to_size_t(i64 %byte_count)
  %order = call i32 @memcmp(ptr %left, ptr %right, $size_t %size)
  ret i32 %order
}

; The type-independent steps of `lower/drop_batches.rs`. A batch is an array of tagged pointers and a length in memory.

; Appends `%pointer` to the batch if `%is_cell`, without a branch.
define internal void @rc.batch.append(ptr %cells, ptr %length.address, ptr %pointer, i1 %is_cell) $always_inline {
  call void @rc.prefetch(ptr %pointer)
  %length = load i64, ptr %length.address
  %end = getelementptr inbounds ptr, ptr %cells, i64 %length
  store ptr %pointer, ptr %end
  %increment = zext i1 %is_cell to i64
  %new_length = add nuw i64 %length, %increment
  store i64 %new_length, ptr %length.address
  ret void
}

; Releases each of the `%length` unshared `%cells`, without a branch on its count. Writes those that lost their last
; reference to `%dead`, which has capacity for all of them, and returns their number.
define internal i64 @rc.batch.release(ptr %cells, i64 %length, ptr %dead) $always_inline {
  br label %next
next:
  %index = phi i64 [0, %0], [%next_index, %release]
  %dead_count = phi i64 [0, %0], [%new_dead_count, %release]
  %has_next = icmp ult i64 %index, %length
  br i1 %has_next, label %release, label %done
release:
  %address = getelementptr inbounds ptr, ptr %cells, i64 %index
  %pointer = load ptr, ptr %address
  %allocation = call ptr @rc.untag(ptr %pointer)
  %count = load i32, ptr %allocation
  call void @rc.counters.record_release_of(i32 %count) ; if counters
  %dead_end = getelementptr inbounds ptr, ptr %dead, i64 %dead_count
  ; A count that must not change, as in read-only memory, is stored where the next line overwrites it.
  %has_other_references = icmp sgt i32 %count, 1
  %destination = select i1 %has_other_references, ptr %allocation, ptr %dead_end
  %decremented = add i32 %count, -1
  store i32 %decremented, ptr %destination
  store ptr %pointer, ptr %dead_end
  %is_last = icmp eq i32 %count, 1
  %increment = zext i1 %is_last to i64
  %new_dead_count = add nuw i64 %dead_count, %increment
  %next_index = add nuw i64 %index, 1
  br label %next, !llvm.loop $rolled_loop
done:
  ret i64 %dead_count
}

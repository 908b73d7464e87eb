; Worklists, with which the traversal of a structure of any depth takes constant stack space.
;
; An entry is a function and its first argument; the second argument is the `worklist`. The entries that one entry adds
; run next, in the order in which they were added.

define internal void @rc.worklist.start(ptr %list) $always_inline {
  store $worklist.type zeroinitializer, ptr %list
  ret void
}

define internal void @rc.worklist.add(ptr %list, ptr %function, ptr %argument) $no_inline {
  %length.address = getelementptr $worklist.type, ptr %list, i32 0, i32 $worklist.length.index
  %capacity.address = getelementptr $worklist.type, ptr %list, i32 0, i32 $worklist.capacity.index
  %length = load i64, ptr %length.address
  %capacity = load i64, ptr %capacity.address
  %is_full = icmp eq i64 %length, %capacity
  br i1 %is_full, label %grow, label %add, !prof $unlikely
grow:
  %doubled = shl i64 %capacity, 1
  %new_capacity = add i64 %doubled, $worklist.capacity_increment
  %bytes = shl i64 %new_capacity, $worklist.entry_shift
  %old = load ptr, ptr %list
  %new = call ptr @rc.system.resize(ptr %old, i64 %bytes)
  store ptr %new, ptr %list
  store i64 %new_capacity, ptr %capacity.address
  br label %add
add:
  %entries = load ptr, ptr %list
  %function.address = getelementptr [2 x ptr], ptr %entries, i64 %length, i32 0
  %argument.address = getelementptr [2 x ptr], ptr %entries, i64 %length, i32 1
  store ptr %function, ptr %function.address
  store ptr %argument, ptr %argument.address
  %new_length = add i64 %length, 1
  store i64 %new_length, ptr %length.address
  ret void
}

; Runs entries until `%list` is empty, and frees its storage.
define internal void @rc.worklist.finish(ptr %list) $no_inline {
  %length.address = getelementptr $worklist.type, ptr %list, i32 0, i32 $worklist.length.index
  br label %next
next:
  %first_new = phi i64 [0, %0], [%top, %run]
  %entries = load ptr, ptr %list
  %length = load i64, ptr %length.address
  %top = sub i64 %length, 1
  br label %reverse
reverse:
  %low = phi i64 [%first_new, %next], [%next_low, %swap]
  %high = phi i64 [%top, %next], [%next_high, %swap]
  %is_before = icmp slt i64 %low, %high
  br i1 %is_before, label %swap, label %reversed
swap:
  %low.address = getelementptr [2 x ptr], ptr %entries, i64 %low
  %high.address = getelementptr [2 x ptr], ptr %entries, i64 %high
  %low_entry = load [2 x ptr], ptr %low.address
  %high_entry = load [2 x ptr], ptr %high.address
  store [2 x ptr] %high_entry, ptr %low.address
  store [2 x ptr] %low_entry, ptr %high.address
  %next_low = add i64 %low, 1
  %next_high = sub i64 %high, 1
  br label %reverse
reversed:
  %is_empty = icmp eq i64 %length, 0
  br i1 %is_empty, label %done, label %run
run:
  store i64 %top, ptr %length.address
  %entry.address = getelementptr [2 x ptr], ptr %entries, i64 %top
  %entry = load [2 x ptr], ptr %entry.address
  %function = extractvalue [2 x ptr] %entry, 0
  %argument = extractvalue [2 x ptr] %entry, 1
  call void %function(ptr %argument, ptr %list)
  br label %next
done:
  call void @rc.system.free(ptr %entries)
  ret void
}

; Calls `%function` on `%argument`, and then runs every entry that is added as a result.
define internal void @rc.worklist.from(ptr %function, ptr %argument) $cold {
  %list = alloca $worklist.type ; if !amdgcn
  %list.private = alloca $worklist.type, addrspace(5) ; if amdgcn
  %list = addrspacecast ptr addrspace(5) %list.private to ptr ; if amdgcn
  call void @rc.worklist.start(ptr %list)
  call void %function(ptr %argument, ptr %list)
  call void @rc.worklist.finish(ptr %list)
  ret void
}

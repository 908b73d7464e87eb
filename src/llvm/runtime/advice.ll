; Performance hints for Linux and its C library. Behaviour is the same if they are ignored.

@rc.advise.is_primed = internal global i8 0
; Written only so that LLVM does not remove the otherwise unused allocation.
@rc.advise.sample = internal global ptr null

; Runs after each call of `malloc` or `realloc`.
define internal void @rc.advise(ptr %allocation, i64 %bytes) $always_inline {
  %is_large = icmp uge i64 %bytes, $advice.min_size
  br i1 %is_large, label %large, label %done, !prof $unlikely
large:
  call void @rc.advise.large(ptr %allocation, i64 %bytes)
  br label %done
done:
  ret void
}

define internal void @rc.advise.large(ptr %allocation, i64 %bytes) $cold {
  %was_primed = atomicrmw xchg ptr @rc.advise.is_primed, i8 1 monotonic
  %is_first = icmp eq i8 %was_primed, 0
  br i1 %is_first, label %prime, label %primed
prime:
  ; glibc trims the top of its heap, only to fault it in again, until a larger allocation has been freed. After this one
  ; its trim threshold is 8 MiB.
  %sample = call ptr @malloc(i64 $advice.sample_size) $no_builtin
  store volatile ptr %sample, ptr @rc.advise.sample
  call void @free(ptr %sample) $no_builtin
  br label %primed
primed:
  %is_huge = icmp uge i64 %bytes, $advice.huge_size
  br i1 %is_huge, label %huge, label %done
huge:
  ; Requests huge pages for the whole allocation: `realloc` cannot remap a mapping that `madvise` has split.
  %usable = call i64 @malloc_usable_size(ptr %allocation)
  %address = ptrtoint ptr %allocation to i64
  %page_size.narrow = call i32 @getpagesize()
  %page_size = zext i32 %page_size.narrow to i64
  %page_offset = urem i64 %address, %page_size
  %length = add i64 %usable, %page_offset
  %aligned = sub i64 %address, %page_offset
  %start = inttoptr i64 %aligned to ptr
  %ignored = call i32 @madvise(ptr %start, i64 %length, i32 $MADV_HUGEPAGE)
  br label %done
done:
  ret void
}

; Requests huge pages for the main stack, from `stack_advice.top_margin` below this frame down to its limit, or to
; `stack_advice.max_limit`. `madvise` applies only where the stack has grown to, and a system call that reads an address
; makes it grow there, or else fails without a signal.
define internal void @rc.advise.stack() $no_inline {
  %limits = alloca [$rlimit.words x i64]
  store i64 0, ptr %limits
  %status = call i32 @getrlimit(i32 $RLIMIT_STACK, ptr %limits)
  %limit = load i64, ptr %limits
  %is_limit_large = icmp uge i64 %limit, $stack_advice.min_limit
  ; The kernel's stack is at the top of the address space. One from valgrind or an emulator is lower, and is skipped.
  %frame_address = ptrtoint ptr %limits to i64
  %is_kernel_stack = icmp uge i64 %frame_address, $stack_advice.min_address
  %should_advise = and i1 %is_limit_large, %is_kernel_stack
  br i1 %should_advise, label %advise, label %done
advise:
  %clamped_limit = call i64 @llvm.umin.i64(i64 %limit, i64 $stack_advice.max_limit)
  %length = sub i64 %clamped_limit, $stack_advice.total_margin
  %top = sub i64 %frame_address, $stack_advice.top_margin
  %bottom = sub i64 %top, %length
  %aligned = and i64 %bottom, $stack_advice.alignment_mask
  %start = inttoptr i64 %aligned to ptr
  %access.status = call i32 @faccessat(i32 $AT_FDCWD, ptr %start, i32 $F_OK, i32 0)
  %ignored = call i32 @madvise(ptr %start, i64 %length, i32 $MADV_HUGEPAGE)
  br label %done
done:
  ret void
}

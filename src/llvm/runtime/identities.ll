; The counter behind `new_identity`. Its values are positive multiples of 8, as addresses are.

; The identity that this thread returned last, or 0.
@rc.identity.last = internal $thread_local i64 0
; The start of the next range that a thread reserves. A range spans 2^20.
@rc.identity.next_range = internal global i64 0 ; if threads

define internal i64 @rc.identity.next() $always_inline { ; if !threads
  %last = load i64, ptr @rc.identity.last, !tbaa $tbaa.heap
  %next = add i64 %last, 8
  store i64 %next, ptr @rc.identity.last, !tbaa $tbaa.heap
  ret i64 %next
}

; A range's identities are those above its start, up to and including its end.
define internal i64 @rc.identity.next() $always_inline { ; if threads
entry:
  %last = load i64, ptr @rc.identity.last, !tbaa $tbaa.heap
  %offset = and i64 %last, 1048575
  %is_exhausted = icmp eq i64 %offset, 0
  br i1 %is_exhausted, label %reserve, label %advance, !prof $unlikely
reserve:
  %start = atomicrmw add ptr @rc.identity.next_range, i64 1048576 monotonic
  br label %advance
advance:
  %previous = phi i64 [%last, %entry], [%start, %reserve]
  %next = add i64 %previous, 8
  store i64 %next, ptr @rc.identity.last, !tbaa $tbaa.heap
  ret i64 %next
}

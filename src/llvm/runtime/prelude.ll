; The attribute groups and metadata of every module. `constants.rs` names their numbers, and `function_writer.rs` and
; `metadata.rs` depend on them.

attributes $default = { $common_attributes }
attributes $always_inline = { alwaysinline $common_attributes }
attributes $no_inline = { noinline $common_attributes }
attributes $cold = { cold noinline $common_attributes }
attributes $no_return = { cold noinline noreturn $common_attributes }
attributes $no_builtin = { nobuiltin }

; In the order of `BranchProbability`.
$likely = !{!"branch_weights", i32 12, i32 1}
$very_likely = !{!"branch_weights", i32 2000, i32 1}
$unlikely = !{!"branch_weights", i32 1, i32 2000}
$probable = !{!"branch_weights", i32 4, i32 1}

$length_range = !{i64 0, i64 4611686018427387904}
$cell_alignment = !{i64 $cell.size_step}
$rolled_loop = distinct !{$rolled_loop, !7}
!7 = !{!"llvm.loop.unroll.disable"}

; TBAA type nodes, each followed by its access tag. Freed memory is reused only after a fence or a call that is opaque
; to LLVM, so only the free-list link in its first word can alias an access of another type.
!10 = !{!"rcopt"}
!11 = !{!"first word", !10, i64 0}
$tbaa.first_word = !{!11, !11, i64 0}
!13 = !{!"count", !11, i64 0}
$tbaa.ref_count = !{!13, !13, i64 0}
!15 = !{!"frozen", !11, i64 0}
$tbaa.frozen = !{!15, !15, i64 0}
!17 = !{!"weak", !10, i64 0}
$tbaa.weak = !{!17, !17, i64 0}
!19 = !{!"length", !10, i64 0}
$tbaa.length = !{!19, !19, i64 0}
!21 = !{!"capacity", !11, i64 0}
$tbaa.capacity = !{!21, !21, i64 0}
!23 = !{!"heap", !10, i64 0}
$tbaa.heap = !{!23, !23, i64 0}
!25 = !{!"page", !10, i64 0}
$tbaa.page = !{!25, !25, i64 0}

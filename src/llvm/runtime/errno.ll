; Preserves `errno` as the program's last C call set it. In a module that cannot read `errno`, this generates no code.

define internal ptr @rc.errno.address() $always_inline {
  %address = call ptr @__errno_location() ; if linux
  %address = call ptr @__error() ; if macos
  ret ptr %address ; if posix
  ret ptr @errno ; if !posix
}

; The accesses are volatile because LLVM assumes that `malloc` and `free` do not write `errno`.
define internal i32 @rc.errno.save() $always_inline {
  %address = call ptr @rc.errno.address() ; if errno
  %errno = load volatile i32, ptr %address ; if errno
  ret i32 %errno ; if errno
  ret i32 0 ; if !errno
}

define internal void @rc.errno.restore(i32 %errno) $always_inline {
  %address = call ptr @rc.errno.address() ; if errno
  store volatile i32 %errno, ptr %address ; if errno
  ret void
}

; Float `rem`. LLVM moves `frem` freely, and then calls `fmod` for it, which sets `errno` on a domain error.
define internal double @rc.remainder.f64(double %dividend, double %divisor) $always_inline {
  %magnitude = call double @llvm.fabs.f64(double %dividend)
  %is_infinite = fcmp oeq double %magnitude, $INFINITY
  %is_by_zero = fcmp oeq double %divisor, 0.0
  %is_domain_error = or i1 %is_infinite, %is_by_zero
  br i1 %is_domain_error, label %nan, label %defined, !prof $unlikely
nan:
  ret double $NAN
defined:
  %remainder = call double @fmod(double %dividend, double %divisor) nobuiltin nounwind readnone willreturn
  ret double %remainder
}

define internal float @rc.remainder.f32(float %dividend, float %divisor) $always_inline {
  %magnitude = call float @llvm.fabs.f32(float %dividend)
  %is_infinite = fcmp oeq float %magnitude, $INFINITY
  %is_by_zero = fcmp oeq float %divisor, 0.0
  %is_domain_error = or i1 %is_infinite, %is_by_zero
  br i1 %is_domain_error, label %nan, label %defined, !prof $unlikely
nan:
  ret float $NAN
defined:
  %remainder = call float @fmodf(float %dividend, float %divisor) nobuiltin nounwind readnone willreturn
  ret float %remainder
}

; The C symbols and LLVM intrinsics that the runtime uses.

@stdout = external global ptr
@stderr = external global ptr
@__stdoutp = external global ptr
@__stderrp = external global ptr
@errno = external thread_local global i32 ; if !posix
@__libc_single_threaded = extern_weak global i8
@__dso_handle = external hidden global i8
declare noalias ptr @malloc($size_t)
declare noalias ptr @calloc($size_t, $size_t)
declare noalias ptr @aligned_alloc($size_t, $size_t)
declare ptr @realloc(ptr, $size_t)
declare void @free(ptr)
declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare i32 @munmap(ptr, i64)
declare i32 @getpagesize()
declare i32 @madvise(ptr, i64, i32)
declare i64 @malloc_usable_size(ptr)
declare i32 @getrlimit(i32, ptr)
declare i32 @faccessat(i32, ptr, i32, i32)
declare i32 @fprintf(ptr, ptr, ...)
declare $size_t @fwrite(ptr, $size_t, $size_t, ptr)
declare i32 @fputc(i32, ptr)
declare i32 @fflush(ptr)
declare i32 @ferror(ptr)
declare void @perror(ptr)
declare i32 @snprintf(ptr, i64, ptr, ...)
declare i64 @strspn(ptr, ptr)
declare ptr @__errno_location() nounwind readnone
declare ptr @__error() nounwind readnone
declare double @fmod(double, double)
declare float @fmodf(float, float)
declare $size_t @strlen(ptr)
declare i32 @memcmp(ptr, ptr, $size_t)
declare void @qsort(ptr, $size_t, $size_t, ptr)
declare void @abort() noreturn
declare void @exit(i32) noreturn
declare void @_Exit(i32) noreturn
declare i32 @sigaction(i32, ptr, ptr)
declare i32 @sigaltstack(ptr, ptr)
declare i32 @pthread_sigmask(i32, ptr, ptr)
declare i32 @setitimer(i32, ptr, ptr)
declare i32 @pthread_kill(i64, i32)
declare i32 @pthread_atfork(ptr, ptr, ptr)
declare i32 @__cxa_atexit(ptr, $atexit_ptr, ptr)
declare i32 @usleep(i32)
declare i64 @pthread_self()
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_trylock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare void @os_unfair_lock_lock(ptr)
declare zeroext i1 @os_unfair_lock_trylock(ptr)
declare void @os_unfair_lock_unlock(ptr)
declare i32 @pthread_key_create(ptr, ptr)
declare i32 @pthread_key_delete($pthread_key_t)
declare i32 @pthread_setspecific($pthread_key_t, ptr)
declare void @llvm.assume(i1)
declare ptr @llvm.ptrmask.p0.i64(ptr, i64)
declare void @llvm.prefetch.p0(ptr, i32, i32, i32)
declare void @llvm.memmove.p0.p0.i64(ptr, ptr, i64, i1)
declare double @llvm.fabs.f64(double)
declare float @llvm.fabs.f32(float)
declare i64 @llvm.umax.i64(i64, i64)
declare i64 @llvm.umin.i64(i64, i64)

define internal ptr @rc.get_stdout() $always_inline {
  %stream = load ptr, ptr @stdout ; if !macos
  %stream = load ptr, ptr @__stdoutp ; if macos
  ret ptr %stream
}

define internal ptr @rc.get_stderr() $always_inline {
  %stream = load ptr, ptr @stderr ; if !macos
  %stream = load ptr, ptr @__stderrp ; if macos
  ret ptr %stream
}

; Converts `%bytes` to a `size_t`. It saturates, so that the allocation of an unrepresentable size fails.
define internal $size_t @rc.to_size_t(i64 %bytes) $always_inline {
  ret i64 %bytes ; if ptr64
  %clamped = call i64 @llvm.umin.i64(i64 %bytes, i64 $UINT32_MAX) ; if !ptr64
  %truncated = trunc i64 %clamped to i32 ; if !ptr64
  ret i32 %truncated ; if !ptr64
}

; Avoids `llvm.ptrmask`: LLVM 22 replaces its result with its operand when it compares addresses.
define internal ptr @rc.mask(ptr %pointer, i64 %mask) $always_inline {
  %address = ptrtoint ptr %pointer to i64
  %masked = and i64 %address, %mask
  %result = inttoptr i64 %masked to ptr
  ret ptr %result
}

define internal void @rc.move(ptr %destination, ptr %source, i64 %bytes) $always_inline {
  call void @llvm.memmove.p0.p0.i64(ptr %destination, ptr %source, i64 %bytes, i1 false)
  ret void
}

define internal void @rc.move.volatile(ptr %destination, ptr %source, i64 %bytes) $always_inline {
  call void @llvm.memmove.p0.p0.i64(ptr %destination, ptr %source, i64 %bytes, i1 true)
  ret void
}

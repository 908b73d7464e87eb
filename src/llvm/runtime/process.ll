; The startup of an executable, and abnormal termination of the process.

@rc.text.output = private unnamed_addr constant [39 x i8] c"error: cannot write to standard output\00"

; Runs before the module's `@main`.
define internal void @rc.process.start() $default {
  call void @rc.overflow.install() ; if posix
  ; Registered first, so that it runs after the destruction of the globals, which may print.
  call void @rc.at_exit(ptr @rc.process.check_output, $atexit_ptr null)
  call void @rc.errno.restore(i32 0)
  ret void
}

define internal void @rc.process.check_output(ptr %unused) $default {
  %stdout = call ptr @rc.get_stdout()
  %status = call i32 @fflush(ptr %stdout)
  %error = call i32 @ferror(ptr %stdout)
  %flush_failed = icmp ne i32 %status, 0
  %has_error = icmp ne i32 %error, 0
  br i1 %has_error, label %fail, label %done
fail:
  call void @rc.process.fail_output(i1 %flush_failed)
  unreachable
done:
  ret void
}

; Exits with status 1, releasing nothing. `%has_errno` is true if `errno` still holds the cause.
define internal void @rc.process.fail_output(i1 %has_errno) $no_return {
  %stderr = call ptr @rc.get_stderr()
  br i1 %has_errno, label %with_cause, label %without_cause
with_cause:
  call void @perror(ptr @rc.text.output)
  br label %exit
without_cause:
  %ignored = call i32 (ptr, ptr, ...) @fprintf(ptr %stderr, ptr @rc.text.string_and_char, ptr @rc.text.output, i32 $char.newline)
  br label %exit
exit:
  call void @rc.flush_all(ptr @rc.process.exit_with_failure)
  call void @_Exit(i32 $EXIT_FAILURE)
  unreachable
}

define internal void @rc.process.exit_with_failure(i32 %signal) $no_return {
  call void @_Exit(i32 $EXIT_FAILURE)
  unreachable
}

define internal void @rc.process.abort(i32 %signal) $no_return {
  call void @abort()
  unreachable
}

define internal void @rc.flush_all(ptr %on_timeout) $default { ; if !posix
  %ignored = call i32 @fflush(ptr null)
  ret void
}

; Flushes C's streams just before the process ends. That locks each of them, and a thread that is blocked in a read
; holds the lock of its stream, so with other threads the signal handler `%on_timeout` ends the process after a second.
define internal void @rc.flush_all(ptr %on_timeout) $default { ; if posix
  %signals = alloca [$sigset.words x i64]
  %timer = alloca [$itimerval.words x i64]
  %is_known = icmp ne ptr @__libc_single_threaded, null ; if linux
  br i1 %is_known, label %known, label %arm ; if linux
known: ; if linux
  %flag = load i8, ptr @__libc_single_threaded ; if linux
  %is_single_threaded = icmp ne i8 %flag, 0 ; if linux
  br i1 %is_single_threaded, label %flush, label %arm ; if linux
arm: ; if linux
  store [$itimerval.words x i64] [i64 0, i64 0, i64 $flush.timeout_seconds, i64 0], ptr %timer
  %armed = call i32 @setitimer(i32 $ITIMER_REAL, ptr %timer, ptr null)
  call void @rc.signal.set_handler(i32 $SIGALRM, ptr %on_timeout, i32 0)
  store [$sigset.words x i64] zeroinitializer, ptr %signals
  store i64 $flush.signal_mask, ptr %signals
  %unblocked = call i32 @pthread_sigmask(i32 $SIG_UNBLOCK, ptr %signals, ptr null)
  br label %flush
flush:
  %ignored = call i32 @fflush(ptr null)
  ret void
}

define internal void @rc.signal.set_handler(i32 %signal, ptr %handler, i32 %flags) $default {
  %action = alloca [$sigaction.words x i64]
  store [$sigaction.words x i64] zeroinitializer, ptr %action
  store ptr %handler, ptr %action
  %flags.address = getelementptr i8, ptr %action, i64 $sigaction.sa_flags
  store i32 %flags, ptr %flags.address
  %ignored = call i32 @sigaction(i32 %signal, ptr %action, ptr null)
  ret void
}

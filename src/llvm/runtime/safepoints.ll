; Stops the other threads for a cycle collection.
;
; A thread is *running* while it executes the module's code, and not while it is in C or waits here. A running thread
; stops when it next registers an object, calls C or returns to C. The collector waits until no other is running.

@rc.safepoint.running_count = internal global i64 0 ; if threads
@rc.safepoint.is_requested = internal global i32 0 ; if threads
@rc.safepoint.is_running = internal $thread_local i1 false ; if threads
; Guards the registries. No thread stops while it holds this lock.
@rc.cycles.lock = internal global [$mutex.size x i8] zeroinitializer, align 8 ; if threads
@rc.safepoint.was_running_at_fork = internal global i1 false ; if threads

; Sets whether this thread is running, and returns the previous state. To start running, it waits for any collection.
define internal i1 @rc.safepoint.set_running(i1 %is_running) $default { ; if threads
  %was_running = load volatile i1, ptr @rc.safepoint.is_running
  %is_unchanged = icmp eq i1 %is_running, %was_running
  br i1 %is_unchanged, label %done, label %change
change:
  br i1 %is_running, label %start, label %stop
stop:
  store volatile i1 false, ptr @rc.safepoint.is_running
  %before_stop = atomicrmw sub ptr @rc.safepoint.running_count, i64 1 release
  br label %done
start:
  %before_start = atomicrmw add ptr @rc.safepoint.running_count, i64 1 seq_cst
  %request = load atomic i32, ptr @rc.safepoint.is_requested seq_cst, align 4
  %must_wait = icmp ne i32 %request, 0
  br i1 %must_wait, label %withdraw, label %started, !prof $unlikely
withdraw:
  %before_wait = atomicrmw sub ptr @rc.safepoint.running_count, i64 1 release
  br label %wait
wait:
  call void @rc.safepoint.sleep(i32 $safepoint.poll_microseconds)
  %later_request = load atomic i32, ptr @rc.safepoint.is_requested monotonic, align 4
  %is_still_requested = icmp ne i32 %later_request, 0
  br i1 %is_still_requested, label %wait, label %start
started:
  store volatile i1 true, ptr @rc.safepoint.is_running
  br label %done
done:
  ret i1 %was_running
}

define internal void @rc.safepoint.sleep(i32 %microseconds) $cold { ; if threads
  %errno = call i32 @rc.errno.save()
  %ignored = call i32 @usleep(i32 %microseconds)
  call void @rc.errno.restore(i32 %errno)
  ret void
}

; Waits for the end of another thread's collection.
define internal void @rc.safepoint.yield() $cold { ; if threads
  %was_running = call i1 @rc.safepoint.set_running(i1 false)
  %ignored = call i1 @rc.safepoint.set_running(i1 %was_running)
  ret void
}

define internal void @rc.safepoint.poll() $always_inline { ; if threads
  %request = load atomic i32, ptr @rc.safepoint.is_requested monotonic, align 4
  %is_requested = icmp ne i32 %request, 0
  br i1 %is_requested, label %yield, label %done, !prof $unlikely
yield:
  call void @rc.safepoint.yield()
  br label %done
done:
  ret void
}

; Asks the other threads to stop. If another thread has done so first, waits for its collection and returns false.
define internal i1 @rc.safepoint.request() $default { ; if threads
  %exchange = cmpxchg ptr @rc.safepoint.is_requested, i32 0, i32 1 seq_cst seq_cst
  %is_first = extractvalue {i32, i1} %exchange, 1
  br i1 %is_first, label %done, label %yield
yield:
  call void @rc.safepoint.yield()
  br label %done
done:
  ret i1 %is_first
}

; Returns whether all other threads have stopped before the timeout.
define internal i1 @rc.safepoint.wait_for_threads() $default { ; if threads
  br label %check
check:
  %poll_count = phi i32 [0, %0], [%next_poll_count, %wait]
  %running_count = load atomic i64, ptr @rc.safepoint.running_count seq_cst, align 8
  %is_stopped = icmp ule i64 %running_count, 1
  %has_timed_out = icmp eq i32 %poll_count, $safepoint.max_polls
  %is_finished = or i1 %is_stopped, %has_timed_out
  br i1 %is_finished, label %done, label %wait
wait:
  call void @rc.safepoint.sleep(i32 $safepoint.poll_microseconds)
  %next_poll_count = add i32 %poll_count, 1
  br label %check
done:
  ret i1 %is_stopped
}

; Stops the other threads for `collect`, which cannot be postponed. The request is withdrawn at each timeout, since a
; running thread may be waiting for a stopped one.
define internal void @rc.safepoint.stop_threads() $default { ; if threads
  br label %request
request:
  %is_collector = call i1 @rc.safepoint.request()
  br i1 %is_collector, label %wait, label %request
wait:
  %is_stopped = call i1 @rc.safepoint.wait_for_threads()
  br i1 %is_stopped, label %done, label %withdraw
withdraw:
  call void @rc.safepoint.release()
  call void @rc.safepoint.sleep(i32 $safepoint.retry_microseconds)
  br label %request
done:
  ret void
}

define internal void @rc.safepoint.release() $always_inline { ; if threads
  store atomic i32 0, ptr @rc.safepoint.is_requested seq_cst, align 4
  ret void
}

; A constructor. The child of a `fork` must not inherit a collection or a registration that is in progress.
define internal void @rc.safepoint.watch_fork() $default { ; if threads
  %error = call i32 @pthread_atfork(ptr @rc.safepoint.before_fork, ptr @rc.safepoint.after_fork, ptr @rc.safepoint.reset)
  call void @rc.check_allocation(i32 %error)
  ret void
}

define internal void @rc.safepoint.before_fork() $default { ; if threads
  %was_running = call i1 @rc.safepoint.set_running(i1 true)
  br label %request
request:
  %is_first = call i1 @rc.safepoint.request()
  br i1 %is_first, label %wait, label %request
wait:
  %is_stopped = call i1 @rc.safepoint.wait_for_threads()
  call void @rc.lock(ptr @rc.cycles.lock)
  store i1 %was_running, ptr @rc.safepoint.was_running_at_fork
  ret void
}

define internal void @rc.safepoint.after_fork() $default { ; if threads
  %was_running = load i1, ptr @rc.safepoint.was_running_at_fork
  call void @rc.unlock(ptr @rc.cycles.lock)
  call void @rc.safepoint.release()
  %ignored = call i1 @rc.safepoint.set_running(i1 %was_running)
  ret void
}

; The child has only the thread that forked.
define internal void @rc.safepoint.reset() $default { ; if threads
  store atomic i64 1, ptr @rc.safepoint.running_count monotonic, align 8
  ; An `os_unfair_lock` can be unlocked only by its owner, and the child's thread has a new identity.
  store i32 0, ptr @rc.cycles.lock ; if macos
  call void @rc.lock(ptr @rc.cycles.lock) ; if macos
  call void @rc.safepoint.after_fork()
  ret void
}

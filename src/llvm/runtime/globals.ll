; Lazy initialization of globals. A global that has an initializer has a `global_state`. Its `status` is
; `global.uninitialized`, then `global.initialized`, and `global.destroyed` once its destruction has begun. During
; initialization it is a larger number, which identifies the initializing thread.
;
; With threads, `next` links the state into a list of all the globals whose initialization has ever begun.

; Guards both lists, and each transition from `global.uninitialized`.
@rc.globals.lock = internal global [$mutex.size x i8] zeroinitializer, align 8
; This list ends at its own head, so the link of a listed global is never null.
@rc.globals.registered = internal global ptr @rc.globals.registered
; A list of `waiter` records, which are in the frames of the waiting threads.
@rc.globals.waiters = internal global ptr null

define internal i1 @rc.global.is_missing(ptr %state) $always_inline {
  %status = load atomic i64, ptr %state acquire, align 8 ; if threads
  %status = load i64, ptr %state ; if !threads
  %is_missing = icmp ne i64 %status, $global.initialized
  ret i1 %is_missing
}

; Returns whether the caller must initialize the global. Traps at `%site` if the global cannot be used.
define internal i1 @rc.global.begin(ptr %state, i64 %site) $cold {
  %previous = call i64 @rc.global.claim(ptr %state)
  switch i64 %previous, label %cycle [i64 $global.uninitialized, label %claimed i64 $global.initialized, label %initialized i64 $global.destroyed, label %destroyed]
claimed:
  ret i1 true
initialized:
  ret i1 false
destroyed:
  %destroyed_site = or i64 %site, $site.global_destroyed
  call void @rc.trap(i64 %destroyed_site)
  unreachable
cycle:
  call void @rc.trap(i64 %site)
  unreachable
}

; Returns the previous status of `%state`. If that is `global.uninitialized`, this thread must run the initializer.
define internal i64 @rc.global.claim(ptr %state) $default { ; if !threads
  %previous = load i64, ptr %state
  %is_new = icmp eq i64 %previous, $global.uninitialized
  %next = select i1 %is_new, i64 $global.initializing, i64 %previous
  store i64 %next, ptr %state
  ret i64 %previous
}

; As above, after waiting for any other initializing thread. Returns a thread's ID only if waiting would deadlock.
define internal i64 @rc.global.claim(ptr %state) $default { ; if threads
  %waiter = alloca $waiter.type
  %errno = call i32 @rc.errno.save()
  %self = call i64 @pthread_self()
  %thread.address = getelementptr i8, ptr %waiter, i64 $waiter.thread
  store i64 %self, ptr %thread.address
  %awaited.address = getelementptr i8, ptr %waiter, i64 $waiter.awaited_state
  store ptr %state, ptr %awaited.address
  call void @rc.lock(ptr @rc.globals.lock)
  %old_head = load ptr, ptr @rc.globals.waiters
  store ptr %old_head, ptr %waiter
  store ptr %waiter, ptr @rc.globals.waiters
  call void @rc.global.register(ptr %state)
  br label %poll
poll:
  %exchange = cmpxchg ptr %state, i64 $global.uninitialized, i64 %self acq_rel acquire
  %previous = extractvalue {i64, i1} %exchange, 0
  %is_busy = icmp ugt i64 %previous, $global.destroyed
  br i1 %is_busy, label %busy, label %done
busy:
  %is_cycle = call i1 @rc.global.waits_for(i64 %previous, i64 %self)
  br i1 %is_cycle, label %done, label %wait
wait:
  call void @rc.unlock(ptr @rc.globals.lock)
  %ignored = call i32 @usleep(i32 $global.poll_microseconds)
  call void @rc.lock(ptr @rc.globals.lock)
  br label %poll
done:
  %link = call ptr @rc.global.find_waiter(i64 %self)
  %successor = load ptr, ptr %waiter
  store ptr %successor, ptr %link
  call void @rc.unlock(ptr @rc.globals.lock)
  call void @rc.errno.restore(i32 %errno)
  ret i64 %previous
}

; Adds `%state` to `@rc.globals.registered` unless it is linked. The list is valid between any two stores, for `fork`.
define internal void @rc.global.register(ptr %state) $default {
  %next.address = getelementptr i8, ptr %state, i64 $global_state.next
  %next = load ptr, ptr %next.address
  %first = load ptr, ptr @rc.globals.registered
  %is_unlinked = icmp eq ptr %next, null
  br i1 %is_unlinked, label %link, label %done
link:
  store ptr %first, ptr %next.address
  store atomic ptr %state, ptr @rc.globals.registered release, align 8
  br label %done
done:
  ret void
}

; Returns the address of the link to the record of `%thread`. That link is null if the thread is not waiting.
define internal ptr @rc.global.find_waiter(i64 %thread) $default {
  br label %next
next:
  %link = phi ptr [@rc.globals.waiters, %0], [%waiter, %compare]
  %waiter = load ptr, ptr %link
  %is_end = icmp eq ptr %waiter, null
  br i1 %is_end, label %done, label %compare
compare:
  %waiting_thread.address = getelementptr i8, ptr %waiter, i64 $waiter.thread
  %waiting_thread = load i64, ptr %waiting_thread.address
  %is_found = icmp eq i64 %waiting_thread, %thread
  br i1 %is_found, label %done, label %next
done:
  ret ptr %link
}

; Returns whether the thread `%first` is `%self`, or waits for it through any chain of globals. The chain has no other
; cycle, since the thread that closes one removes its record before it releases the lock.
define internal i1 @rc.global.waits_for(i64 %first, i64 %self) $default {
  br label %next
next:
  %thread = phi i64 [%first, %0], [%initializer, %follow]
  %is_self = icmp eq i64 %thread, %self
  br i1 %is_self, label %done, label %find
find:
  %link = call ptr @rc.global.find_waiter(i64 %thread)
  %waiter = load ptr, ptr %link
  %is_running = icmp eq ptr %waiter, null
  br i1 %is_running, label %done, label %follow
follow:
  %awaited.address = getelementptr i8, ptr %waiter, i64 $waiter.awaited_state
  %awaited = load ptr, ptr %awaited.address
  %initializer = load atomic i64, ptr %awaited monotonic, align 8
  br label %next
done:
  ret i1 %is_self
}

define internal void @rc.global.mark_initialized(ptr %state) $always_inline {
  store atomic i64 $global.initialized, ptr %state release, align 8 ; if threads
  store i64 $global.initialized, ptr %state ; if !threads
  ret void
}

; Marks `%state` as destroyed, and returns whether the global was initialized. A child of `fork` may have inherited the
; exit handler of an initialization that never finished.
define internal i1 @rc.global.end(ptr %state) $always_inline {
  %is_missing = call i1 @rc.global.is_missing(ptr %state)
  store atomic i64 $global.destroyed, ptr %state release, align 8 ; if threads
  store i64 $global.destroyed, ptr %state ; if !threads
  %is_initialized = xor i1 %is_missing, true
  ret i1 %is_initialized
}

define internal void @rc.at_exit(ptr %function, $atexit_ptr %argument) $always_inline {
  %errno = call i32 @rc.errno.save()
  %error = call i32 @__cxa_atexit(ptr %function, $atexit_ptr %argument, ptr @__dso_handle)
  call void @rc.errno.restore(i32 %errno)
  call void @rc.check_allocation(i32 %error)
  ret void
}

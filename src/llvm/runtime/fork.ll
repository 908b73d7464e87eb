; Recovers, in the child of a `fork`, from the loss of the parent's other threads.
;
; No handler takes a lock before the fork, so none can deadlock with the locks of the host. Instead the child discards
; the data guarded by each lock that it finds held. That leaks free memory, and only in the child.

; Constructors, so that these handlers are registered before any lock is taken, and run before those of the host.
define internal void @rc.fork.watch_pool() $default {
  call void @rc.fork.register(ptr @rc.fork.reset_pool)
  ret void
}

define internal void @rc.fork.watch_globals() $default {
  call void @rc.fork.register(ptr @rc.fork.reset_globals)
  ret void
}

define internal void @rc.fork.register(ptr %child_handler) $default {
  %error = call i32 @pthread_atfork(ptr null, ptr null, ptr %child_handler)
  call void @rc.check_allocation(i32 %error)
  ret void
}

; Leaves `%lock` unlocked, and returns whether it was held.
define internal i1 @rc.fork.reset_lock(ptr %lock) $default {
  %error = call i32 @pthread_mutex_trylock(ptr %lock) ; if !macos
  %was_held = icmp ne i32 %error, 0 ; if !macos
  %is_acquired = call zeroext i1 @os_unfair_lock_trylock(ptr %lock) ; if macos
  %was_held = xor i1 %is_acquired, true ; if macos
  br i1 %was_held, label %held, label %free
held:
  store [$mutex.words x i64] zeroinitializer, ptr %lock
  ret i1 true
free:
  call void @rc.unlock(ptr %lock)
  ret i1 false
}

define internal void @rc.fork.reset_pool() $default {
  %pages_were_locked = call i1 @rc.fork.reset_lock(ptr @rc.pages.lock)
  br i1 %pages_were_locked, label %reset_pages, label %heaps
reset_pages:
  store ptr null, ptr @rc.pages.empty
  store i64 0, ptr @rc.pages.empty_count
  store ptr null, ptr @rc.chunk.next
  store ptr null, ptr @rc.chunk.end
  store ptr null, ptr @rc.pages.purged
  store i64 0, ptr @rc.pages.purged_count
  br label %heaps
heaps:
  %heaps_were_locked = call i1 @rc.fork.reset_lock(ptr @rc.abandoned.lock)
  br i1 %heaps_were_locked, label %reset_heaps, label %done
reset_heaps:
  store atomic ptr null, ptr @rc.abandoned monotonic, align 8
  br label %done
done:
  ret void
}

; A global that another thread was initializing is initialized anew at its next use, as under `pthread_once`.
define internal void @rc.fork.reset_globals() $default {
  %was_held = call i1 @rc.fork.reset_lock(ptr @rc.globals.lock)
  store ptr null, ptr @rc.globals.waiters
  %self = call i64 @pthread_self()
  %first = load ptr, ptr @rc.globals.registered
  br label %next
next:
  %state = phi ptr [%first, %0], [%successor, %advance]
  %is_end = icmp eq ptr %state, @rc.globals.registered
  br i1 %is_end, label %done, label %inspect
inspect:
  %initializer = load atomic i64, ptr %state monotonic, align 8
  %is_busy = icmp ugt i64 %initializer, $global.destroyed
  %is_other = icmp ne i64 %initializer, %self
  %is_orphaned = and i1 %is_busy, %is_other
  br i1 %is_orphaned, label %reset, label %advance
reset:
  store atomic i64 $global.uninitialized, ptr %state monotonic, align 8
  br label %advance
advance:
  %successor.address = getelementptr i8, ptr %state, i64 $global_state.next
  %successor = load ptr, ptr %successor.address
  br label %next
done:
  ret void
}

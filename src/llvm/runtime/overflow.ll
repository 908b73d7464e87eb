; Turns a stack overflow in an executable into a trap: a SIGSEGV handler runs on a signal stack, which each thread maps
; when it first enters the module. Large frames are probed, so none skips the guard page. On macOS the guard page of
; any thread but the main one raises SIGBUS instead, so that has the same handler.

@rc.text.overflow = private unnamed_addr constant [15 x i8] c"stack overflow\00"
; An address in the frame from which this thread first entered the module, or 0 until it has.
@rc.overflow.stack_top = internal $thread_local i64 0
; The key whose destructor unmaps the signal stack of a thread, plus one. It is 0 if threads get no signal stack.
@rc.overflow.key = internal global $pthread_key_t 0, align 8

define internal i1 @rc.overflow.has_default_action(i32 %signal) $default {
  %action = alloca [$sigaction.words x i64]
  store ptr null, ptr %action
  %ignored = call i32 @sigaction(i32 %signal, ptr null, ptr %action)
  %handler = load ptr, ptr %action
  %is_default = icmp eq ptr %handler, null
  ret i1 %is_default
}

; Installs the SIGSEGV handler, unless the process already has one, such as a sanitizer's.
define internal void @rc.overflow.install() $no_inline {
  %key.address = alloca $pthread_key_t
  %is_default = call i1 @rc.overflow.has_default_action(i32 $SIGSEGV)
  br i1 %is_default, label %install, label %done
install:
  %stack = call ptr @rc.overflow.map_stack()
  call void @rc.signal.set_handler(i32 $SIGSEGV, ptr @rc.overflow.handle, i32 $overflow.handler_flags)
  %error = call i32 @pthread_key_create(ptr %key.address, ptr @rc.overflow.unmap_stack) ; if threads
  call void @rc.check_allocation(i32 %error) ; if threads
  %key = load $pthread_key_t, ptr %key.address ; if threads
  %biased_key = add $pthread_key_t %key, 1 ; if threads
  store atomic $pthread_key_t %biased_key, ptr @rc.overflow.key release, align 8 ; if threads
  %is_bus_default = call i1 @rc.overflow.has_default_action(i32 $SIGBUS) ; if macos
  br i1 %is_bus_default, label %install_bus, label %done ; if macos
install_bus: ; if macos
  call void @rc.signal.set_handler(i32 $SIGBUS, ptr @rc.overflow.handle, i32 $overflow.handler_flags) ; if macos
  br label %done
done:
  ret void
}

; Runs at the entry of each function that C calls.
define internal void @rc.overflow.enter() $always_inline {
  %top = load i64, ptr @rc.overflow.stack_top
  %is_new = icmp eq i64 %top, 0
  br i1 %is_new, label %new, label %done, !prof $unlikely
new:
  call void @rc.overflow.start_thread()
  br label %done
done:
  ret void
}

define internal void @rc.overflow.start_thread() $cold {
  %biased_key = load atomic $pthread_key_t, ptr @rc.overflow.key acquire, align 8
  %is_installed = icmp ne $pthread_key_t %biased_key, 0
  br i1 %is_installed, label %start, label %done
start:
  %errno = call i32 @rc.errno.save()
  %stack = call ptr @rc.overflow.map_stack()
  %key = sub $pthread_key_t %biased_key, 1
  %ignored = call i32 @pthread_setspecific($pthread_key_t %key, ptr %stack)
  call void @rc.errno.restore(i32 %errno)
  br label %done
done:
  ret void
}

; Maps and returns a signal stack for this thread. Returns null if the thread already has one, or `mmap` fails.
define internal ptr @rc.overflow.map_stack() $default {
  %local = alloca i8
  %frame_address = ptrtoint ptr %local to i64
  store i64 %frame_address, ptr @rc.overflow.stack_top
  %current = call ptr @rc.overflow.get_signal_stack()
  %has_none = icmp eq ptr %current, null
  br i1 %has_none, label %map, label %none
map:
  %stack = call ptr @mmap(ptr null, i64 $signal_stack.size, i32 $PROT_READ_WRITE, i32 $signal_stack.map_flags, i32 -1, i64 0)
  %failed = icmp eq ptr %stack, inttoptr (i64 $MAP_FAILED to ptr)
  br i1 %failed, label %none, label %register
register:
  call void @rc.overflow.set_signal_stack(ptr %stack, i32 0)
  ret ptr %stack
none:
  ret ptr null
}

define internal void @rc.overflow.set_signal_stack(ptr %stack, i32 %flags) $default {
  %description = alloca $stack_t.type
  store ptr %stack, ptr %description
  %flags.address = getelementptr i8, ptr %description, i64 $stack_t.ss_flags
  store i32 %flags, ptr %flags.address
  %size.address = getelementptr i8, ptr %description, i64 $stack_t.ss_size
  store i64 $signal_stack.size, ptr %size.address
  %ignored = call i32 @sigaltstack(ptr %description, ptr null)
  ret void
}

; Returns the address of this thread's signal stack, or null.
define internal ptr @rc.overflow.get_signal_stack() $default {
  %description = alloca $stack_t.type
  store $stack_t.type zeroinitializer, ptr %description
  %ignored = call i32 @sigaltstack(ptr null, ptr %description)
  %address = load ptr, ptr %description
  %flags.address = getelementptr i8, ptr %description, i64 $stack_t.ss_flags
  %flags = load i32, ptr %flags.address
  %is_disabled = icmp eq i32 %flags, $SS_DISABLE
  %stack = select i1 %is_disabled, ptr null, ptr %address
  ret ptr %stack
}

define internal void @rc.overflow.unmap_stack(ptr %stack) $default {
  %current = call ptr @rc.overflow.get_signal_stack()
  %is_current = icmp eq ptr %current, %stack
  br i1 %is_current, label %disable, label %unmap
disable:
  call void @rc.overflow.set_signal_stack(ptr null, i32 $SS_DISABLE)
  br label %unmap
unmap:
  %unmapped = call i32 @munmap(ptr %stack, i64 $signal_stack.size)
  ret void
}

; A fault is an overflow if its address is below the thread's first frame, and in the `overflow.range_size` bytes that
; begin `overflow.range_below` bytes below the stack pointer, which allows for C's unprobed frames. Any other SIGSEGV
; takes its default action: a page fault when its instruction runs again, and the rest when they are sent again.
define internal void @rc.overflow.handle(i32 %signal, ptr %info, ptr %context) $default {
  %code.address = getelementptr i8, ptr %info, i64 $siginfo.si_code
  %code = load i32, ptr %code.address
  %address.address = getelementptr i8, ptr %info, i64 $siginfo.si_addr
  %address = load i64, ptr %address.address
  %stack_pointer.address = getelementptr i8, ptr %context, i64 $ucontext_x86_64.rsp ; if x86_64
  %stack_pointer.address = getelementptr i8, ptr %context, i64 $ucontext_aarch64.sp ; if linux, !x86_64
  %registers.address = getelementptr i8, ptr %context, i64 $ucontext_macos.uc_mcontext ; if macos
  %registers = load ptr, ptr %registers.address ; if macos
  %stack_pointer.address = getelementptr i8, ptr %registers, i64 $mcontext_macos.sp ; if macos
  %stack_pointer = load i64, ptr %stack_pointer.address
  %lowest = sub i64 %stack_pointer, $overflow.range_below
  %distance = sub i64 %address, %lowest
  %is_near = icmp ult i64 %distance, $overflow.range_size
  %top = load i64, ptr @rc.overflow.stack_top
  %is_below_top = icmp ult i64 %address, %top
  %is_in_stack = and i1 %is_near, %is_below_top
  ; SEGV_MAPERR or SEGV_ACCERR. On macOS, also BUS_ADRALN and BUS_ADRERR, which have the same values.
  %code.index = sub i32 %code, $SEGV_MAPERR
  %is_page_fault = icmp ult i32 %code.index, 2
  %is_overflow = and i1 %is_page_fault, %is_in_stack
  br i1 %is_overflow, label %overflow, label %other
overflow:
  call void @rc.stop(ptr @rc.text.overflow, i64 14, i64 0)
  unreachable
other:
  call void @rc.signal.set_handler(i32 %signal, ptr null, i32 0)
  br i1 %is_page_fault, label %done, label %resend ; if !macos
  ; The code does not tell a signal that was sent from a fault.
  br label %resend ; if macos
resend:
  %self = call i64 @pthread_self()
  %ignored = call i32 @pthread_kill(i64 %self, i32 %signal)
  br label %done
done:
  ret void
}

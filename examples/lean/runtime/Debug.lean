import RcoptLean.Core
/-! Traces, timing and `sorry`. Their externs are in `environment.rcir` and `main.rcir`. -/
namespace RcoptLean

/-- Exits with an internal panic. `message` ends with a NUL. -/
@[extern "rcopt_lean_exit_with_panic"] opaque exitWithPanic (message : @& ByteArray) : BaseIO Unit
@[extern "rcopt_lean_sleep"] opaque sleep (milliseconds : UInt32) : BaseIO Unit
@[extern "rcopt_lean_print_stack_trace"] opaque printStackTrace : BaseIO Unit
@[extern "rcopt_lean_format_duration"] opaque formatDuration (nanoseconds : UInt64) : BaseIO Unit
@[extern "rcopt_lean_get_monotonic_time"] opaque getMonotonicTime : BaseIO UInt64

/-- Writes `line` to this thread's standard error stream, and ignores a failure. -/
@[noinline] def writeTrace (line : String) : BaseIO Unit := discard (IO.eprintln line).toBaseIO

/-- Exits with an internal panic. The recursive call, which never runs, gives the result any type. -/
@[noinline, never_extract] unsafe def exitWithMessage {α : Type} (message : String) : BaseIO α := do
  exitWithPanic (message.toUTF8.push 0)
  exitWithMessage message

@[export lean_sorry] unsafe def runSorry (α : Type) (_isSynthetic : Bool) : α :=
  unsafeBaseIO (exitWithMessage "executed 'sorry'")

@[export lean_dbg_trace] unsafe def dbgTrace {α : Type} (message : String) (continuation : Unit → α) : α :=
  unsafeBaseIO do writeTrace message; return continuation ()

/-- Reports nothing: rcopt chooses the reference counts, and `rcopt explain` shows which updates copy. -/
@[export lean_dbg_trace_if_shared] def dbgTraceIfShared {α : Type} (_message : String) (value : α) : α := value

@[export lean_dbg_stack_trace] unsafe def dbgStackTrace {α : Type} (continuation : Unit → α) : α :=
  unsafeBaseIO do printStackTrace; return continuation ()

@[export lean_dbg_sleep] unsafe def dbgSleep {α : Type} (milliseconds : UInt32) (continuation : Unit → α) : α :=
  unsafeBaseIO do sleep milliseconds; return continuation ()

@[export lean_io_timeit] unsafe def timeit {α : Type} (message : String) (action : IO α) : IO α := do
  let start ← getMonotonicTime
  let result ← action.toBaseIO
  formatDuration ((← getMonotonicTime) - start)
  writeTrace (message ++ " " ++ (← takeText))
  EIO.ofExcept result

@[export lean_io_allocprof] def allocprof {α : Type} (message : String) (action : IO α) : IO α := do
  let result ← action.toBaseIO
  writeTrace (message ++ "\nAllocation profiling data is not available, compile lean using `-D RUNTIME_STATS=ON`\n")
  EIO.ofExcept result

end RcoptLean

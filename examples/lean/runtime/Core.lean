/-!
What every program needs: running `main`, the standard streams, `IO.Error`s from `errno`, panics and exit.
This module is elaborated for every build, so it stays small. Its externs are in `main.rcir`.
-/
namespace RcoptLean

/-- Takes the bytes that the last C function of this thread left as its result. -/
@[extern "rcopt_lean_take_result"] opaque takeResult : BaseIO ByteArray
@[extern "rcopt_lean_report_panic"] opaque reportPanic (message : @& ByteArray) : BaseIO Unit
@[extern "rcopt_lean_classify_error"] opaque classifyError (code : UInt32) : UInt8
@[extern "rcopt_lean_describe_error"] opaque describeError (code : UInt32) : BaseIO Unit
-- A `file` is the address of a C `FILE`, or the descriptor of a standard stream. A `UInt32` is 0 or an `errno` value.
@[extern "rcopt_lean_write_file"] opaque writeFile (file : USize) (data : @& ByteArray) : BaseIO UInt32
@[extern "rcopt_lean_flush_file"] opaque flushFile (file : USize) : BaseIO UInt32
@[extern "rcopt_lean_is_terminal"] opaque isTerminal (file : USize) : BaseIO Bool
@[extern "rcopt_lean_read_file"] opaque readFile (file capacity : USize) : BaseIO UInt32
@[extern "rcopt_lean_read_line"] opaque readLine (file : USize) : BaseIO UInt32
@[extern "rcopt_lean_get_stream_slot"] opaque getStreamSlot (descriptor : USize) : BaseIO USize
@[extern "rcopt_lean_get_argument"] opaque getArgument (index : UInt64) : BaseIO Bool
@[extern "rcopt_lean_end_initialization"] opaque endInitialization : BaseIO Unit
@[extern "rcopt_lean_wait_for_tasks"] opaque waitForTasks : BaseIO Unit
/-- Never returns. -/
@[extern "rcopt_lean_exit"] opaque exitProcess (status : UInt8) (shouldFlush : Bool) : BaseIO Unit

/-- Takes a result that C has made valid UTF-8. -/
@[noinline] unsafe def takeText : BaseIO String := takeResult.map fun bytes => .ofByteArray bytes lcProof

/-- Returns the error whose constructor has the index `kind`. -/
@[noinline] def makeError (kind : UInt8) (code : UInt32) (path? : Option String) (details : String) : IO.Error :=
  if kind == 0 then .alreadyExists path? code details
  else if kind == 2 then .resourceBusy code details
  else if kind == 3 then .resourceVanished code details
  else if kind == 4 then .unsupportedOperation code details
  else if kind == 5 then .hardwareFault code details
  else if kind == 6 then .unsatisfiedConstraints code details
  else if kind == 7 then .illegalOperation code details
  else if kind == 8 then .protocolError code details
  else if kind == 9 then .timeExpired code details
  else if kind == 10 then .interrupted (path?.getD "") code details
  else if kind == 11 then .noFileOrDirectory (path?.getD "") code details
  else if kind == 12 then .invalidArgument path? code details
  else if kind == 13 then .permissionDenied path? code details
  else if kind == 14 then .resourceExhausted path? code details
  else if kind == 15 then .inappropriateType path? code details
  else if kind == 16 then .noSuchThing path? code details
  else .otherError code details

/-- Throws the error for the `errno` value `code`, unless that is 0. -/
@[noinline] unsafe def checkCode (code : UInt32) (path? : Option String := none) : IO Unit := do
  if code != 0 then
    describeError code
    throw (makeError (classifyError code) code path? (← takeText))

@[inline] unsafe def makeStream (file : USize) : IO.FS.Stream where
  flush := do checkCode (← flushFile file)
  read capacity := do checkCode (← readFile file capacity); takeResult
  write data := do checkCode (← writeFile file data)
  getLine := do checkCode (← readLine file); takeText
  putStr text := do checkCode (← writeFile file text.toUTF8)
  isTty := isTerminal file

/-- The streams that threads have set in place of the standard ones. Each thread has its own slots in the array. -/
@[noinline] unsafe def redirectedStreams : IO.Ref (Array IO.FS.Stream) := unsafeBaseIO (IO.mkRef #[])

@[noinline] unsafe def getStream (descriptor : USize) : BaseIO IO.FS.Stream := do
  let slot ← getStreamSlot descriptor
  if slot == 0 then return makeStream descriptor
  return (← redirectedStreams.get).uget (slot - 1) lcProof

@[export lean_get_stdin] unsafe def getStdin : BaseIO IO.FS.Stream := getStream 0
@[export lean_get_stdout] unsafe def getStdout : BaseIO IO.FS.Stream := getStream 1
@[export lean_get_stderr] unsafe def getStderr : BaseIO IO.FS.Stream := getStream 2

/-- Writes to the process's standard error even if that stream is redirected, so that a possible panic runs no closure. -/
@[export lean_panic_fn_borrowed] unsafe def panicCore {α : Type} [Inhabited α] (message : String) : α :=
  unsafeBaseIO ((reportPanic message.toUTF8).map fun _ => default)

@[export lean_io_exit] def exit {α : Type} (status : UInt8) : IO α :=
  (exitProcess status true).toIO *> throw .unexpectedEof

@[export lean_io_force_exit] def forceExit {α : Type} (status : UInt8) : IO α :=
  (exitProcess status false).toIO *> throw .unexpectedEof

unsafe def getArguments (index : UInt64) (reversed : List String) : BaseIO (List String) := do
  if ← getArgument index then getArguments (index + 1) ((← takeText) :: reversed) else return reversed.reverse

/-- Runs the `initialize` blocks and then `main`, waits for the remaining tasks, and returns the exit status. -/
unsafe def runMain (initializers : IO Unit) (main : List String → IO UInt32) : BaseIO UInt32 := do
  let result ← EIO.toBaseIO do
    initializers
    endInitialization
    main (← getArguments 1 [])
  waitForTasks
  match result with
  | .ok status => return status
  | .error error =>
    let _ ← writeFile 2 ("uncaught exception: " ++ error.toString ++ "\n").toUTF8
    return 1

end RcoptLean

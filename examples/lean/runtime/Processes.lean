import RcoptLean.Files
/-!
Child processes. Their externs are in `processes.rcir`.

Lean keeps the process id in a part of a `Child` that has no field. Here all three fields hold a handle, also where
their type is `Unit`, and each handle has the process id.
-/
namespace RcoptLean

open IO.Process (Child SpawnArgs Stdio StdioConfig)

/-- Returns the process id in the low 32 bits, and above them 1 if the process leads its own session. -/
@[extern "rcopt_lean_get_process"] opaque getProcess (handle : @& IO.FS.Handle) : UInt64
@[extern "rcopt_lean_spawn_process"]
opaque spawnProcess (options command directory variables : @& ByteArray) : BaseIO UInt32
@[extern "rcopt_lean_wait_for_process"] opaque waitForProcess (processId : UInt32) (shouldBlock : Bool) : BaseIO UInt32
@[extern "rcopt_lean_kill_process"] opaque killProcess (processId : UInt32) (isGroup : Bool) : BaseIO UInt32

/-- Applies the private constructor of `Child`. -/
@[inline] unsafe def makeChild (config : StdioConfig) (stdin stdout stderr : IO.FS.Handle) : Child config := by
  constructor
  · exact unsafeCast stdin
  · exact unsafeCast stdout
  · exact unsafeCast stderr

@[inline] unsafe def getChildProcess {config : StdioConfig} (child : Child config) : UInt64 :=
  getProcess (unsafeCast child.stderr)

def encodeStdio : Stdio → UInt8
  | .piped => 0
  | .inherit => 1
  | .null => 2

@[export lean_io_process_spawn] unsafe def spawnChild (args : SpawnArgs) : IO (Child args.toStdioConfig) := do
  let options := ByteArray.empty.push (encodeStdio args.stdin) |>.push (encodeStdio args.stdout)
    |>.push (encodeStdio args.stderr) |>.push args.inheritEnv.toUInt8 |>.push args.setsid.toUInt8
    |>.push args.cwd.isSome.toUInt8
  let command := args.args.foldl appendCString (appendCString .empty args.cmd)
  let directory := appendCString .empty ((args.cwd.map (·.toString)).getD "")
  let variables := args.env.foldl (init := .empty) fun buffer (name, value?) =>
    appendCString (appendCString buffer name) ((value?.map ("=" ++ ·)).getD "")
  checkCode (← spawnProcess options command directory variables)
  let word := getWord (← takeResult)
  let makePipe (index : Nat) := makeHandle (word index).toUSize (word 3 ||| args.setsid.toUInt64 <<< 32)
  return makeChild _ (← makePipe 0) (← makePipe 1) (← makePipe 2)

/-- Returns the exit status of `child`, if it has ended. Its pipes stay open during the wait. -/
@[noinline] unsafe def waitForChild {config : StdioConfig} (child : Child config) (shouldBlock : Bool) :
    IO (Option UInt32) := do
  checkCode (← waitForProcess (getChildProcess child).toUInt32 shouldBlock)
  let word := getWord (← takeResult)
  keepHandle (unsafeCast child.stdin)
  keepHandle (unsafeCast child.stdout)
  keepHandle (unsafeCast child.stderr)
  return if word 0 == 0 then none else some (word 1).toUInt32

@[export lean_io_process_child_wait] unsafe def waitChild {config : StdioConfig} (child : Child config) : IO UInt32 :=
  return (← waitForChild child true).getD 0

@[export lean_io_process_child_try_wait]
unsafe def tryWaitChild {config : StdioConfig} (child : Child config) : IO (Option UInt32) := waitForChild child false

@[export lean_io_process_child_kill] unsafe def killChild {config : StdioConfig} (child : Child config) : IO Unit := do
  let process := getChildProcess child
  checkCode (← killProcess process.toUInt32 (process >>> 32 != 0))

@[export lean_io_process_child_pid] unsafe def getChildId {config : StdioConfig} (child : Child config) : UInt32 :=
  (getChildProcess child).toUInt32

@[export lean_io_process_child_take_stdin]
unsafe def takeStdin {config : StdioConfig} (child : Child config) :
    IO (config.stdin.toHandleType × Child { config with stdin := .null }) := do
  let closed ← makeHandle 0 (getChildProcess child)
  return (child.stdin, makeChild _ closed (unsafeCast child.stdout) (unsafeCast child.stderr))

end RcoptLean

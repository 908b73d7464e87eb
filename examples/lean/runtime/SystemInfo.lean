import Std.Internal.UV.System
import RcoptLean.Files
/-!
The externs of `Std.Internal.UV.System`, without libuv: from `system_info.rcir`, and from the files in which Linux
describes the machine.
-/
namespace RcoptLean.SystemInfo

open Std.Internal.UV.System

@[extern "rcopt_lean_list_variables"] opaque listVariables : BaseIO Unit
@[extern "rcopt_lean_set_variable"] opaque setVariable (name value : @& ByteArray) (shouldRemove : Bool) : BaseIO UInt32
@[extern "rcopt_lean_get_parent_id"] opaque getParentId : BaseIO UInt64
@[extern "rcopt_lean_get_clock_ticks"] opaque getClockTicks : BaseIO UInt64
@[extern "rcopt_lean_set_thread_name"] opaque setThreadName (name : @& ByteArray) : BaseIO Unit
@[extern "rcopt_lean_get_system_names"] opaque getSystemNames : BaseIO Unit
@[extern "rcopt_lean_get_user"] opaque getUser : BaseIO UInt32
@[extern "rcopt_lean_get_group"] opaque getGroup (groupId : UInt64) : BaseIO UInt32
@[extern "rcopt_lean_get_priority"] opaque getPriority (processId : UInt64) : BaseIO UInt32
@[extern "rcopt_lean_set_priority"] opaque setPriority (processId : UInt64) (priority : Int64) : BaseIO UInt32
@[extern "rcopt_lean_get_resource_usage"] opaque getResourceUsage : BaseIO Unit

/-! ## The process -/

@[noinline] unsafe def processTitle : IO.Ref (Option String) := unsafeBaseIO (IO.mkRef none)

@[export lean_uv_get_process_title] unsafe def getTitle : IO String := do
  if let some title ← processTitle.get then return title
  if ← getArgument 0 then takeText else return ""

@[export lean_uv_set_process_title] unsafe def setTitle (title : String) : IO Unit := do
  setThreadName (← toCString title)
  processTitle.set title

@[export lean_uv_os_getpid] def getPid : IO UInt64 := return (← IO.Process.getPID).toUInt64
@[export lean_uv_os_getppid] def getParentPid : IO UInt64 := getParentId
@[export lean_uv_hrtime] def getTime : IO UInt64 := getMonotonicTime

@[export lean_uv_os_getpriority] unsafe def readPriority (processId : UInt64) : IO Int64 := do
  checkLibuvCode (← getPriority processId)
  return (getWord (← takeResult) 0).toInt64

@[export lean_uv_os_setpriority] unsafe def writePriority (processId : UInt64) (priority : Int64) : IO Unit := do
  checkLibuvCode (← setPriority processId priority)

@[export lean_uv_getrusage] def readResourceUsage : IO RUsage := do
  getResourceUsage
  let word := getWord (← takeResult)
  return ⟨word 0, word 1, word 2, word 3, word 4, word 5, word 6, word 7, word 8, word 9, word 10, word 11, word 12,
    word 13, word 14, word 15⟩

@[export lean_uv_cwd] unsafe def getWorkingDirectory : IO String := do checkLibuvCode (← getDirectory); takeText
@[export lean_uv_exepath] unsafe def getExePath : IO String := do checkLibuvCode (← getExecutablePath); takeText
@[export lean_uv_os_tmpdir] unsafe def getTmpDir : IO String := getTemporaryDirectory

@[export lean_uv_chdir] unsafe def setWorkingDirectory (path : String) : IO Unit := do
  checkLibuvCode (← changeDirectory (← toCString path)) path

@[export lean_uv_random] def getRandom (size : UInt64) : IO (IO.Promise (Except IO.Error ByteArray)) := do
  let promise ← IO.Promise.new
  promise.resolve (← (IO.getRandomBytes size.toUSize).toBaseIO)
  return promise

/-! ## The environment and the user -/

@[export lean_uv_os_getenv] def readVariable (name : String) : IO (Option String) := IO.getEnv name

@[export lean_uv_os_setenv] unsafe def writeVariable (name value : String) : IO Unit := do
  checkLibuvCode (← setVariable (← toCString name) (← toCString value) false)

@[export lean_uv_os_unsetenv] unsafe def removeVariable (name : String) : IO Unit := do
  checkLibuvCode (← setVariable (← toCString name) .empty true)

@[export lean_uv_os_environ] unsafe def readVariables : IO (Array (String × String)) := do
  listVariables
  return (← takeTexts).filterMap fun entry =>
    match entry.splitOn "=" with
    | name :: value :: rest => some (name, "=".intercalate (value :: rest))
    | _ => none

@[export lean_uv_os_get_passwd] unsafe def readUser : IO PasswdInfo := do
  checkLibuvCode (← getUser)
  let texts ← takeTexts
  return ⟨texts[0]!, texts[1]!.toNat?.map (·.toUInt64), texts[2]!.toNat?.map (·.toUInt64), texts[3]?, texts[4]?⟩

@[export lean_uv_os_homedir] unsafe def getHomeDirectory : IO String := do
  if let some home ← IO.getEnv "HOME" then return home
  return (← readUser).homedir.getD ""

@[export lean_uv_os_get_group] unsafe def readGroup (groupId : UInt64) : IO (Option GroupInfo) := do
  checkLibuvCode (← getGroup groupId)
  let texts ← takeTexts
  return texts[0]?.map (⟨·, groupId, texts.extract 1⟩)

/-! ## The machine -/

@[export lean_uv_os_uname] unsafe def readUname : IO UnameInfo := do
  getSystemNames
  let texts ← takeTexts
  return ⟨texts[0]!, texts[1]!, texts[2]!, texts[3]!⟩

@[export lean_uv_os_gethostname] unsafe def getHostName : IO String := do
  getSystemNames
  return (← takeTexts)[4]!

/-- Returns the lines of the file `path`, or none if it cannot be read. -/
def readLines (path : String) : BaseIO (Array String) := (IO.FS.lines path).catchExceptions fun _ => pure #[]

/-- Returns each maximal run of digits in `line`, as a number. -/
def parseNumbers (line : String) : Array UInt64 :=
  let (numbers, _) := (line.push ' ').foldl (init := (#[], none)) fun (numbers, number?) character =>
    if character.isDigit then (numbers, some (number?.getD 0 * 10 + (character.val - '0'.val).toUInt64))
    else (number?.elim numbers numbers.push, none)
  numbers

/-- Returns the first number in the first line of the file `path` that begins with `key`. -/
def readNumber? (path : String) (key := "") : BaseIO (Option UInt64) := do
  return ((← readLines path).find? (·.startsWith key)).bind fun line => (parseNumbers line)[0]?

def readMemorySize (key : String) : BaseIO UInt64 := return (← readNumber? "/proc/meminfo" key).getD 0 * 1024

@[export lean_uv_uptime] def getUptime : IO UInt64 := return (← readNumber? "/proc/uptime").getD 0
@[export lean_uv_get_total_memory] def getTotalMemory : IO UInt64 := readMemorySize "MemTotal:"
@[export lean_uv_get_free_memory] def getFreeMemory : IO UInt64 := readMemorySize "MemAvailable:"

/-- Returns the size in a file of the process's control group, whose name depends on the version of control groups. It is
0 if there is no such file, and the maximum if it is unlimited. -/
def readControlGroupSize (version1Name version2Name : String) : BaseIO UInt64 := do
  let groups ← readLines "/proc/self/cgroup"
  let paths : List String := match groups.findSome? fun (line : String) => (line.splitOn ":memory:")[1]? with
    | some group => [s!"/sys/fs/cgroup/memory{group}/{version1Name}", s!"/sys/fs/cgroup/memory/{version1Name}"]
    | none => groups.toList.map fun (line : String) => s!"/sys/fs/cgroup{line.drop 3}/{version2Name}"
  let some line ← paths.findSomeM? fun path => return (← readLines path)[0]? | return 0
  -- No limit is the word `max` in version 2, and nearly 2^63 in version 1.
  let unlimited : UInt64 := 0 - 1
  let size := (parseNumbers line).getD 0 unlimited
  return if size >>> 62 == 0 then size else unlimited

@[export lean_uv_get_constrained_memory] def getMemoryLimit : IO UInt64 := do
  let hardLimit ← readControlGroupSize "memory.limit_in_bytes" "memory.max"
  return min hardLimit (← readControlGroupSize "memory.soft_limit_in_bytes" "memory.high")

@[export lean_uv_get_available_memory] def getAvailableMemory : IO UInt64 := do
  let limit ← getMemoryLimit
  if limit == 0 || limit > (← getTotalMemory) then return ← getFreeMemory
  return limit - min limit (← readControlGroupSize "memory.usage_in_bytes" "memory.current")

@[export lean_uv_cpu_info] def readProcessors : IO (Array CPUInfo) := do
  let models := (← readLines "/proc/cpuinfo").filterMap fun line =>
    if line.startsWith "model name" then some (": ".intercalate ((line.splitOn ": ").drop 1)) else none
  let millisecondsPerTick := 1000 / (← getClockTicks)
  let lines := (← readLines "/proc/stat").filter fun line => line.startsWith "cpu" && !line.startsWith "cpu "
  lines.mapM fun line => do
    let numbers := parseNumbers line
    let time (index : Nat) := numbers.getD index 0 * millisecondsPerTick
    let kilohertz ← readNumber? s!"/sys/devices/system/cpu/cpu{numbers[0]!}/cpufreq/scaling_cur_freq"
    return ⟨models.getD numbers[0]!.toNat "unknown", kilohertz.getD 0 / 1000, ⟨time 1, time 2, time 3, time 4, time 6⟩⟩

end RcoptLean.SystemInfo

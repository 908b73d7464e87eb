-- The externs of `Std.Internal.UV.System` and `Std.Time`, reduced to what is the same in two runs on one machine.
-- oracle: compiled
import Std.Internal.UV.System
import Std.Time
open Std.Internal.UV.System

def report [Repr α] (label : String) (action : IO α) : IO Unit := do
  try IO.println s!"{label}: {repr (← action)}" catch error => IO.println s!"{label} failed: {error}"

def main : IO Unit := do
  report "user" osGetPasswd
  report "groups" (return (← osGetGroup 0, ← osGetGroup 987654))
  report "names" (return (← osUname, ← osGetHostname, ← osHomedir, ← osTmpdir))
  osSetenv "RCOPT_VARIABLE" "a=b"
  report "variable" (return (← osGetenv "RCOPT_VARIABLE", (← osEnviron).filter (·.1 == "RCOPT_VARIABLE")))
  osUnsetenv "RCOPT_VARIABLE"
  report "removed" (IO.getEnv "RCOPT_VARIABLE")
  report "invalid name" (osSetenv "a=b" "")
  report "missing directory" (chdir "missing")
  report "directory" (do chdir "/dev"; cwd)
  report "executable" (return (← exePath) == (← IO.appPath).toString)
  report "title" (do setProcessTitle "title"; getProcessTitle)
  report "ids" (return (← osGetPid) == (← IO.Process.getPID).toUInt64 && (← osGetPpid) != (← osGetPid))
  report "priority" (do osSetPriority 0 19; osGetPriority 0)
  report "invalid priority" (osSetPriority 0 100)
  report "memory" (return (← totalMemory, ← constrainedMemory))
  report "free memory" (return [← freeMemory, ← availableMemory].map fun size => decide (size > 0))
  report "processors" (return (← cpuInfo).map fun processor => (processor.model, decide (processor.times.idle > 0)))
  report "times" (return [← uptime, ← hrtime, (← getrusage).maxRSS].map fun value => decide (value > 0))
  report "random" (do return (← IO.ofExcept (← random 9).result!.get).size)
  report "now" (return decide ((← Std.Time.Timestamp.now).toSecondsSinceUnixEpoch.val > 1600000000))
  report "zone identifier" (Std.Time.Database.Windows.getLocalTimeZoneIdentifierAt 0)
  report "transition" (Std.Time.Database.Windows.getNextTransition "" 0 false)

import Std.Time.DateTime.Timestamp
import Std.Time.Zoned.Database.Windows
/-! The externs of `Std.Time`. Those for the time zones of Windows fail, as Lean's do on other systems. -/
namespace RcoptLean

open Std.Time

@[extern "rcopt_lean_get_real_time"] opaque getRealTime : BaseIO Int64

@[export lean_get_current_time] def getTimestamp : IO Timestamp :=
  return .ofNanosecondsSinceUnixEpoch (.ofInt (← getRealTime).toInt)

@[export lean_windows_get_next_transition]
def getNextTransition (_zone : String) (_time : Int64) (_isDefault : Bool) : IO (Option (Int64 × TimeZone)) :=
  throw (.invalidArgument none 22 "failed to get timezone, its windows only.")

@[export lean_get_windows_local_timezone_id_at] def getLocalTimeZoneIdentifierAt (_time : Int64) : IO String :=
  throw (.invalidArgument none 22 "timezone retrieval is Windows-only")

end RcoptLean

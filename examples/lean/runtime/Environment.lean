import RcoptLean.Debug
import RcoptLean.Results
/-! Clocks, environment variables, random bytes and heartbeats. Their externs are in `environment.rcir`. -/
namespace RcoptLean

@[extern "rcopt_lean_get_heartbeats"] opaque getHeartbeats : BaseIO UInt64
@[extern "rcopt_lean_set_heartbeats"] opaque setHeartbeats (count : UInt64) : BaseIO Unit
@[extern "rcopt_lean_get_variable"] opaque getVariable (name : @& ByteArray) : BaseIO Bool
@[extern "rcopt_lean_get_random_bytes"] opaque getRandomBytes (size : USize) : BaseIO UInt32

@[export lean_io_mono_ms_now] def getMilliseconds : BaseIO Nat := return ((← getMonotonicTime) / 1000000).toNat
@[export lean_io_mono_nanos_now] def getNanoseconds : BaseIO Nat := return (← getMonotonicTime).toNat
@[export lean_io_get_num_heartbeats] def getNumHeartbeats : BaseIO Nat := return (← getHeartbeats).toNat
@[export lean_io_set_heartbeats] def setNumHeartbeats (count : Nat) : BaseIO Unit := setHeartbeats count.toUInt64

@[export lean_io_getenv] unsafe def getEnv (name : String) : BaseIO (Option String) := do
  let some name := toCString? name | return none
  if ← getVariable name then return some (← takeText) else return none

@[export lean_io_get_random_bytes] unsafe def readRandomBytes (size : USize) : IO ByteArray := do
  checkCode (← getRandomBytes size)
  takeResult

end RcoptLean

import RcoptLean.Core
/-! Redirection of the standard streams, which is separate for each thread. -/
namespace RcoptLean

@[extern "rcopt_lean_set_stream_slot"] opaque setStreamSlot (descriptor slot : USize) : BaseIO Unit

/-- Makes `stream` this thread's standard stream `descriptor`, and returns the previous one. -/
@[noinline] unsafe def setStream (descriptor : USize) (stream : IO.FS.Stream) : BaseIO IO.FS.Stream := do
  let previous ← getStream descriptor
  let slot ← getStreamSlot descriptor
  if slot == 0 then
    let slot ← redirectedStreams.modifyGet fun streams => (streams.usize + 1, streams.push stream)
    setStreamSlot descriptor slot
  else
    redirectedStreams.modify (·.uset (slot - 1) stream lcProof)
  return previous

@[export lean_get_set_stdin] unsafe def setStdin (stream : IO.FS.Stream) : BaseIO IO.FS.Stream := setStream 0 stream
@[export lean_get_set_stdout] unsafe def setStdout (stream : IO.FS.Stream) : BaseIO IO.FS.Stream := setStream 1 stream
@[export lean_get_set_stderr] unsafe def setStderr (stream : IO.FS.Stream) : BaseIO IO.FS.Stream := setStream 2 stream

end RcoptLean

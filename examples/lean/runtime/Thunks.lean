/-! A `Thunk α` is a reference to a `ThunkState α`. -/
namespace RcoptLean

@[extern "rcopt_lean_yield_thread"] opaque yieldThread : BaseIO Unit

inductive ThunkState (α : Type) where
  | pending (function : Unit → α)
  | running
  | finished (value : α)

@[export lean_mk_thunk] unsafe def makeThunk {α : Type} (function : Unit → α) : Thunk α :=
  unsafeCast (unsafeBaseIO (IO.mkRef (ThunkState.pending function)))

@[export lean_thunk_pure] unsafe def makePureThunk {α : Type} (value : α) : Thunk α :=
  unsafeCast (unsafeBaseIO (IO.mkRef (ThunkState.finished value)))

/-- Evaluates `thunk`, or waits for the thread that does. The function is moved out, so that its captures can be unique. -/
@[noinline] unsafe def evaluateThunk (thunk : IO.Ref (ThunkState α)) : BaseIO α := do
  match ← thunk.swap .running with
  | .pending function =>
    let value := function ()
    thunk.set (.finished value)
    return value
  | .finished value =>
    thunk.set (.finished value)
    return value
  | .running =>
    yieldThread
    evaluateThunk thunk

@[export lean_thunk_get_own] unsafe def getThunkValue {α : Type} (thunk : Thunk α) : α :=
  let thunk : IO.Ref (ThunkState α) := unsafeCast thunk
  unsafeBaseIO do
    if let .finished value ← thunk.get then return value
    evaluateThunk thunk

end RcoptLean

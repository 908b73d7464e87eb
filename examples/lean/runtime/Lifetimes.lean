/-! The functions of `Runtime` that extend the lifetime of a value. -/
namespace RcoptLean

/-- Creating a reference is an effect that uses `value`, so `value` is not released earlier. -/
@[noinline, export lean_runtime_hold] def hold {α : Type} (value : α) : BaseIO Unit := discard (IO.mkRef value)

/-- One closure for each value that must never be released. -/
@[noinline] unsafe def forgottenValues : IO.Ref (List (BaseIO Unit)) := unsafeBaseIO (IO.mkRef [])

@[export lean_runtime_forget] unsafe def forget {α : Type} (value : α) : BaseIO Unit :=
  forgottenValues.modify (hold value :: ·)

@[export lean_runtime_mark_persistent] unsafe def markPersistent {α : Type} (value : α) : BaseIO α := do
  forget value
  return value

/-- Does nothing: a value is shared when it is passed to another thread. -/
@[export lean_runtime_mark_multi_threaded] def markMultiThreaded {α : Type} (value : α) : BaseIO α := return value

end RcoptLean

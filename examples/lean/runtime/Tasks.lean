import RcoptLean.Debug
/-! Tasks and promises. The scheduler is `threads.c`, which knows only when to run each task; the values stay here. -/
namespace RcoptLean

opaque ActionPointed : NonemptyType
/-- A closure that C can hold. -/
def Action : Type := ActionPointed.type
instance : Nonempty Action := ActionPointed.property

opaque TaskHandlePointed : NonemptyType
/-- A reference to a task of the scheduler. Its last release drops a pure task that has not begun. -/
def TaskHandle : Type := TaskHandlePointed.type
instance : Nonempty TaskHandle := TaskHandlePointed.property

opaque PromiseHandlePointed : NonemptyType
/-- The right to resolve a task of the scheduler. Its last release resolves the task, if nothing has. -/
def PromiseHandle : Type := PromiseHandlePointed.type
instance : Nonempty PromiseHandle := PromiseHandlePointed.property

@[extern "rcopt_lean_make_action"] opaque makeAction (action : BaseIO Unit) : BaseIO Action
@[extern "rcopt_lean_share"] opaque share {α : Type} (value : @& α) : BaseIO Unit
@[extern "rcopt_lean_create_task"] opaque createTaskHandle (referenceCount : UInt32) : BaseIO TaskHandle
@[extern "rcopt_lean_create_promise"] opaque createPromiseHandle (task : @& TaskHandle) : BaseIO PromiseHandle
@[extern "rcopt_lean_get_task_address"] opaque getTaskAddress (task : @& TaskHandle) : UInt64
-- A `dependency` is the address of a task that `action` holds, or 0.
@[extern "rcopt_lean_schedule_task"]
opaque scheduleTask (task : @& TaskHandle) (dependency : UInt64) (action : Action) (priority : UInt8) (isPure : Bool) :
    BaseIO Unit
@[extern "rcopt_lean_continue_task"] opaque continueTask (dependency : UInt64) (action : Action) : BaseIO Unit
@[extern "rcopt_lean_claim_promise"] opaque claimPromise (promise : @& PromiseHandle) : BaseIO Bool
@[extern "rcopt_lean_resolve_promise"] opaque finishPromise (promise : @& PromiseHandle) : BaseIO Unit
@[extern "rcopt_lean_wait_for_task"] opaque waitForTask (task : @& TaskHandle) : BaseIO Unit
/-- Takes 8 bytes for each address, the least significant first. -/
@[extern "rcopt_lean_wait_for_any_task"] opaque waitForAnyTask (addresses : @& ByteArray) : BaseIO USize
@[extern "rcopt_lean_get_task_state"] opaque getHandleState (task : @& TaskHandle) : BaseIO UInt8
@[extern "rcopt_lean_cancel_task"] opaque cancelHandle (task : @& TaskHandle) : BaseIO Unit

/-- What a `Task α` is at run time. -/
inductive TaskValue (α : Type) where
  | pure (value : α)
  /-- `result` has a value once the task has finished. -/
  | scheduled (handle : TaskHandle) (result : IO.Ref (Option α))

/-- What an `IO.Promise α` is at run time. `result` is that of `task`, and holds `some none` until it is resolved. -/
structure PromiseValue (α : Type) where
  handle : PromiseHandle
  result : IO.Ref (Option (Option α))
  task : Task (Option α)

@[inline] unsafe def openTask (task : Task α) : TaskValue α := unsafeCast task
@[inline] unsafe def closeTask (task : TaskValue α) : Task α := unsafeCast task

@[export lean_task_pure] unsafe def makePureTask {α : Type} (value : α) : Task α := closeTask (.pure value)

@[noinline, export lean_io_wait] unsafe def wait {α : Type} (task : Task α) : BaseIO α := do
  match openTask task with
  | .pure value => return value
  | .scheduled handle result =>
    waitForTask handle
    let some value ← result.get | exitWithMessage "a finished task has no value"
    return value

@[export lean_task_get_own] unsafe def getTaskValue {α : Type} (task : Task α) : α := unsafeBaseIO (wait task)

/-- Returns the scheduler's address for `task`, or 0 if it has none. -/
@[noinline] unsafe def getAddress (task : Task α) : UInt64 :=
  match openTask task with
  | .pure _ => 0
  | .scheduled handle _ => getTaskAddress handle

@[noinline, export lean_io_get_task_state] unsafe def getState {α : Type} (task : Task α) : BaseIO IO.TaskState := do
  let .scheduled handle _ := openTask task | return .finished
  let state ← getHandleState handle
  return if state == 0 then .waiting else if state == 1 then .running else .finished

@[export lean_io_cancel] unsafe def cancel {α : Type} (task : Task α) : BaseIO Unit := do
  if let .scheduled handle _ := openTask task then cancelHandle handle

def appendWord (bytes : ByteArray) (word : UInt64) : ByteArray :=
  Nat.fold 8 (fun index _ bytes => bytes.push (word >>> (8 * index).toUInt64).toUInt8) bytes

@[export lean_io_wait_any] unsafe def waitAny {α : Type} (tasks : List (Task α)) (_ : tasks.length > 0) : BaseIO α := do
  let tasks := tasks.foldl Array.push (.emptyWithCapacity tasks.length)
  let index ← waitForAnyTask (tasks.foldl (fun addresses task => appendWord addresses (getAddress task)) .empty)
  wait (tasks.uget index lcProof)

/-- Returns the priority that `threads.c` uses. -/
def encodePriority (priority : Task.Priority) (sync : Bool) : UInt8 :=
  if sync then 10 else (min priority Task.Priority.dedicated).toUInt8

def makeSharedAction (action : BaseIO Unit) : BaseIO Action := do
  let action ← makeAction action
  share action
  return action

/-- Schedules a task that runs `body` after `dependency`. `body` must store the result or continue the task. -/
@[inline] unsafe def startTask (dependency : UInt64) (priority : UInt8) (isPure : Bool)
    (body : IO.Ref (Option α) → BaseIO Unit) : BaseIO (Task α) := do
  let result ← IO.mkRef none
  let handle ← createTaskHandle 1
  scheduleTask handle dependency (← makeSharedAction (body result)) priority isPure
  return closeTask (.scheduled handle result)

/-- Returns whether a continuation of `task` runs at once. Lean has no scheduler until it runs `main`. -/
unsafe def shouldRunNow (task : Task α) (sync : Bool) : BaseIO Bool := do
  return (← IO.initializing) || sync && (← getState task) matches .finished

@[noinline] unsafe def spawnWith (isPure : Bool) (action : BaseIO α) (priority : Task.Priority) : BaseIO (Task α) := do
  if ← IO.initializing then return makePureTask (← action)
  startTask 0 (encodePriority priority false) isPure fun result => do result.set (some (← action))

@[noinline] unsafe def mapWith (isPure : Bool) (function : α → BaseIO β) (task : Task α) (priority : Task.Priority)
    (sync : Bool) : BaseIO (Task β) := do
  if ← shouldRunNow task sync then return makePureTask (← function (← wait task))
  startTask (getAddress task) (encodePriority priority sync) isPure fun result => do
    result.set (some (← function (← wait task)))

@[noinline] unsafe def bindWith (isPure : Bool) (task : Task α) (function : α → BaseIO (Task β))
    (priority : Task.Priority) (sync : Bool) : BaseIO (Task β) := do
  if ← shouldRunNow task sync then return ← function (← wait task)
  startTask (getAddress task) (encodePriority priority sync) isPure fun result => do
    let inner ← function (← wait task)
    let forward : BaseIO Unit := do result.set (some (← wait inner))
    if (← getState inner) matches .finished then forward
    else continueTask (getAddress inner) (← makeSharedAction forward)

/-- Returns an action that calls `function` when it runs, and not when it is built. -/
@[noinline] def callLater (function : α → β) (argument : α) : BaseIO β := fun world => .mk (function argument) world

@[export lean_task_spawn] unsafe def spawn {α : Type} (function : Unit → α) (priority : Task.Priority) : Task α :=
  unsafeBaseIO (spawnWith true (callLater function ()) priority)

@[export lean_task_map]
unsafe def map {α β : Type} (function : α → β) (task : Task α) (priority : Task.Priority) (sync : Bool) : Task β :=
  unsafeBaseIO (mapWith true (callLater function) task priority sync)

@[export lean_task_bind]
unsafe def bind {α β : Type} (task : Task α) (function : α → Task β) (priority : Task.Priority) (sync : Bool) : Task β :=
  unsafeBaseIO (bindWith true task (callLater function) priority sync)

@[export lean_io_as_task] unsafe def asTask {α : Type} (action : BaseIO α) (priority : Task.Priority) : BaseIO (Task α) :=
  spawnWith false action priority

@[export lean_io_map_task]
unsafe def mapTask {α β : Type} (function : α → BaseIO β) (task : Task α) (priority : Task.Priority) (sync : Bool) :
    BaseIO (Task β) :=
  mapWith false function task priority sync

@[export lean_io_bind_task]
unsafe def bindTask {α β : Type} (task : Task α) (function : α → BaseIO (Task β)) (priority : Task.Priority)
    (sync : Bool) : BaseIO (Task β) :=
  bindWith false task function priority sync

@[export lean_io_promise_new] unsafe def createPromise {α : Type} [Nonempty α] : BaseIO (IO.Promise α) := do
  let result ← IO.mkRef (some none)
  let handle ← createTaskHandle 2
  let promise : PromiseValue α := ⟨← createPromiseHandle handle, result, closeTask (.scheduled handle result)⟩
  return unsafeCast promise

@[export lean_io_promise_resolve] unsafe def resolvePromise {α : Type} (value : α) (promise : IO.Promise α) : BaseIO Unit := do
  let promise : PromiseValue α := unsafeCast promise
  if ← claimPromise promise.handle then
    promise.result.set (some (some value))
    finishPromise promise.handle

@[export lean_io_promise_result_opt] unsafe def getPromiseTask {α : Type} (promise : IO.Promise α) : Task (Option α) :=
  (unsafeCast promise : PromiseValue α).task

unsafe def blockForever : BaseIO α := do
  sleep 0xffffffff
  blockForever

@[export lean_option_get_or_block] unsafe def getOrBlock {α : Type} [Nonempty α] (option : Option α) : α :=
  unsafeBaseIO do
    if let some value := option then return value
    reportPanic "PANIC: Promise.result!: promise has been dropped without ever being resolved".toUTF8
    blockForever

end RcoptLean

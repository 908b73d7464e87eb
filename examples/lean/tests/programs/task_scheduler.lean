-- Checks the states, order, cancellation and dropping of tasks and promises, and tasks that block the whole pool.
-- args: 14
-- oracle: compiled
-- checker: thread-sanitizer
partial def computeFibonacci (n : Nat) : Nat :=
  if n < 6 then n else
    let first := Task.spawn fun _ => computeFibonacci (n - 1)
    computeFibonacci (n - 2) + first.get

@[noinline] def dropPromise : BaseIO (Task (Option Nat)) := return (← IO.Promise.new).result?

partial def waitForCancellation : BaseIO String := do
  if ← IO.checkCanceled then return "canceled"
  IO.sleep 1
  waitForCancellation

def checkPromises (n : Nat) : IO Unit := do
  IO.println s!"dropped {(← dropPromise).get}"
  let promise ← IO.Promise.new (α := List Nat)
  let listeners ← (List.range 3).mapM fun index =>
    IO.mapTask (sync := true) (fun value => IO.println s!"listener {index} {value}") promise.result?
  IO.println s!"{← IO.getTaskState promise.result?} {← listeners.mapM (IO.getTaskState ·)}"
  let length := promise.result!.map List.length
  promise.resolve (List.range 3)
  IO.println s!"{← listeners.mapM (IO.hasFinished ·)} {length.get}"
  -- More tasks than any pool has workers, each waiting for one that is queued after it.
  let promises ← (Array.range (3 * n)).mapM fun _ => IO.Promise.new (α := Nat)
  let waiters ← promises.mapIdxM fun index promise => BaseIO.asTask do
    let next ← promises[index + 1]?.elim (pure 0) (IO.wait ·.result!)
    promise.resolve (next + index)
    return next
  IO.println (waiters.map Task.get).sum
  let (slow, fast) := (← IO.Promise.new (α := String), ← IO.Promise.new (α := String))
  discard (BaseIO.asTask (fast.resolve "fast") .dedicated)
  let (first, rest) ← IO.waitAny' [slow.resultD "none", fast.resultD "none"]
  slow.resolve "slow"
  IO.println s!"{first} {rest.map Task.get} {← IO.waitAny [Task.pure n]}"

def checkCancellation : IO Unit := do
  let task ← BaseIO.asTask waitForCancellation .dedicated
  let dependent ← BaseIO.mapTask (fun result => return (result, ← IO.checkCanceled)) task
  IO.cancel task
  IO.println s!"{dependent.get} {← IO.checkCanceled}"

def checkSharedValues (n : Nat) : IO Unit := do
  let counter ← IO.mkRef (0, #[])
  let evaluationCount ← IO.mkRef 0
  let thunk := Thunk.mk fun _ => unsafe unsafeBaseIO do evaluationCount.modify (· + 1); return List.range (100 * n)
  let workers ← (List.range 4).mapM fun worker => BaseIO.asTask (prio := 3 * worker) do
    for index in [0:50 * n] do
      counter.modify fun (count, log) => (count + 1, log.push s!"{index}")
      discard counter.get
    let (output, _) ← IO.FS.withIsolatedStreams (discard (IO.print worker).toBaseIO)
    return (output, thunk.get.sum)
  IO.println (workers.map Task.get)
  let (count, log) ← counter.get
  IO.println s!"{count} {log.size} {← evaluationCount.get}"

def main (args : List String) : IO Unit := do
  let n := args.head!.toNat!
  IO.println (computeFibonacci n)
  let chain := (100 * n).fold (init := Task.pure 0) fun index _ task =>
    if index % 2 == 0 then task.map (· + index) (sync := index % 3 == 0)
    else task.bind fun sum => Task.spawn fun _ => sum + 1
  IO.println chain.get
  let sum ← IO.mapTasks (fun values => pure values.sum) ((List.range n).map fun index => Task.spawn fun _ => 2 ^ (10 * index))
  IO.println (← IO.ofExcept sum.get)
  let failure ← IO.bindTask chain fun value => IO.asTask (throw (.userError s!"failed at {value}") : IO Unit)
  IO.println (failure.get matches .error (.userError _))
  checkPromises n
  checkCancellation
  checkSharedValues n
  -- A task that outlives `main` is canceled, and runs to its end.
  discard (IO.asTask do IO.println s!"after main: {← waitForCancellation}")

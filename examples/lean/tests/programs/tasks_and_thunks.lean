-- Combines thunks, tasks, promises, a mutex, IO.Ref and ST in ways whose output is independent of scheduling.
-- args: 6
-- checker: thread-sanitizer
import Std.Sync.Mutex

def buildFibonacciThunks (count : Nat) : Array (Thunk Nat) := Id.run do
  let mut thunks : Array (Thunk Nat) := #[.pure 0, .pure 1]
  for index in [0:count] do
    if let (some a, some b) := (thunks[index]?, thunks[index + 1]?) then
      thunks := thunks.push (.mk fun _ => a.get + b.get)
  return thunks

def sumSquares (count : Nat) : Nat := runST fun σ => do
  let total : ST.Ref σ Nat ← ST.mkRef 0
  for index in [0:count] do total.modify (· + index * index)
  total.get

def main (args : List String) : IO Unit := do
  let n := args.head!.toNat!
  -- Without memoization, forcing the last thunk takes exponential time.
  let thunks := buildFibonacciThunks (20 * n)
  IO.println s!"{thunks.back?.map (·.get)} {thunks[n]?.map fun thunk => (thunk.map (· + 1)).get}"
  let shared := List.range (100 * n)
  let tasks := (List.range n).map fun index => Task.spawn fun _ => (shared.map (· * index)).sum + sumSquares index
  IO.println (tasks.map Task.get)
  let chained := (Task.spawn fun _ => shared.reverse).bind fun values => (Task.pure values).map (·.take 3)
  IO.println chained.get
  let promise ← IO.Promise.new (α := String)
  let consumer ← IO.mapTask (fun value => pure s!"received {value}") promise.result?
  IO.println s!"resolved {← promise.isResolved}"
  promise.resolve s!"first {n}"
  promise.resolve "second"
  IO.println (← IO.ofExcept consumer.get)
  let mutex ← Std.Mutex.new (#[] : Array Nat)
  let workers ← (List.range n).mapM fun worker => IO.asTask do
    for index in [0:200] do mutex.atomically (modify (·.push (worker * 200 + index)))
    if worker == 2 then throw (IO.userError s!"worker {worker} failed")
    return worker
  for worker in workers do
    match ← IO.wait worker with
    | .ok value => IO.println s!"ok {value}"
    | .error error => IO.println s!"error {error}"
  let values ← mutex.atomically get
  IO.println s!"{values.size} {values.sum} {values.qsort == Array.range (200 * n)}"
  let reference ← IO.mkRef #[n]
  let snapshot ← reference.get
  reference.modify (·.push 1)
  IO.println s!"{snapshot} {← reference.swap #[]} {← reference.modifyGet fun a => (a.size, a.push 2)} {← reference.get}"

-- Passes values between threads through the channels, mutexes, condition variables and barriers of `Std.Sync`.
-- args: 200
-- checker: thread-sanitizer
-- checker: valgrind
import Std.Sync
open Std

def spawnThreads (count : Nat) (body : Nat → IO α) : IO (List (Task (Except IO.Error α))) :=
  (List.range count).mapM fun index => IO.asTask (body index) .dedicated

def joinThreads (threads : List (Task (Except IO.Error α))) : IO (List α) := threads.mapM (IO.ofExcept ·.get)

def checkChannel (capacity : Option Nat) (n : Nat) : IO Unit := do
  let channel ← CloseableChannel.Sync.new (α := List Nat) capacity
  let consumers ← spawnThreads 2 fun _ => do
    let mut sum := 0
    for message in channel do sum := sum + message.sum
    return sum
  discard <| joinThreads (← spawnThreads 3 fun producer => do
    for index in [0:n] do channel.send [producer, index])
  channel.close
  IO.println s!"{capacity} {(← joinThreads consumers).sum} {← channel.trySend []}"

def main (args : List String) : IO Unit := do
  let n := args.head!.toNat!
  for capacity in [none, some 0, some 4] do checkChannel capacity n
  let (turn, changed) := (← Mutex.new (0, ""), ← Condvar.new)
  discard <| joinThreads (← spawnThreads 3 fun player => do
    for _ in [0:4] do
      turn.atomicallyOnce changed (return (← get).1 % 3 == player) do
        modify fun (count, log) => (count + 1, log ++ toString player)
        changed.notifyAll)
  IO.println (← turn.atomically get)
  let barrier ← Barrier.new 4
  IO.println ((← joinThreads (← spawnThreads 4 fun _ => barrier.wait)).count true)
  let recursive ← RecursiveMutex.new 1
  IO.println (← recursive.atomically do recursive.atomically (modify (· + n)); recursive.tryAtomically get)
  let shared ← SharedMutex.new #[n]
  let tryBoth : IO (List (Option (Array Nat) × Option (Array Nat))) := do
    joinThreads (← spawnThreads 1 fun _ => return (← shared.tryAtomicallyRead read, ← shared.tryAtomically get))
  IO.println (← shared.atomicallyRead (m := IO) (liftM tryBoth))
  IO.println (← shared.atomically (m := IO) (liftM tryBoth))
  IO.println (← turn.atomically do joinThreads (← spawnThreads 1 fun _ => turn.tryAtomically get))
  let token ← IO.CancelToken.new
  discard <| joinThreads (← spawnThreads 1 fun _ => token.set)
  IO.println (← token.isSet)

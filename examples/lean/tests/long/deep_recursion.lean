-- Recurses far beyond 8 MiB of stack, in `main` and in a task, and then runs a `sorry`.
-- args: 3000000
-- oracle: compiled
set_option warn.sorry false

@[noinline] def foldDeeply : Nat → UInt64
  | 0 => 1
  | depth + 1 => mixHash (foldDeeply depth) depth.toUInt64

initialize wasInitializing : Bool ← IO.initializing
initialize earlyTask : Task Nat ← BaseIO.asTask (pure 5)

def main (args : List String) : IO Unit := do
  let depth := args.head!.toNat!
  IO.println s!"{wasInitializing} {← IO.hasFinished earlyTask} {foldDeeply depth}"
  let task ← BaseIO.asTask (IO.lazyPure (fun _ => foldDeeply (depth + 1))).toBaseIO
  IO.println task.get.toOption
  if depth > 0 then IO.println (sorry : Nat)

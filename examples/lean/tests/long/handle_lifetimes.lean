-- Closes files and drops promises and tasks that are held in data, closures, references, thunks and polymorphic code.
-- args: 3
-- oracle: compiled
-- checker: valgrind
open IO.FS

@[noinline] def openWithText (path : System.FilePath) (text : String) : IO Handle := do
  let handle ← Handle.mk path .write
  handle.putStr text
  return handle

def printContents (label : String) (paths : List System.FilePath) : IO Unit := do
  IO.println s!"{label}: {← paths.mapM readFile}"

structure Logger where
  handle : Handle
  lineCount : Nat

structure Resource where
  {type : Type}
  value : type
  close : type → IO Unit

@[noinline, nospecialize] def countAndDrop (values : Array α) : BaseIO Nat := pure values.size

def main (args : List String) : IO Unit := do
  let n := args.head!.toNat!
  let reference ← IO.mkRef (some (← openWithText "first" "in a reference"))
  printContents "held" ["first"]
  reference.set none
  printContents "overwritten" ["first"]
  let loggers ← IO.mkRef (#[] : Array Logger)
  let paths := (List.range n).map fun index => System.FilePath.mk s!"log{index}"
  for path in paths do
    let handle ← openWithText path path.toString
    loggers.modify (·.push ⟨handle, 0⟩)
  loggers.modify fun all => all.pop.map fun logger => { logger with lineCount := logger.lineCount + 1 }
  printContents "popped" paths
  IO.println (← countAndDrop (← loggers.swap #[]))
  printContents "dropped" paths
  let handle ← openWithText "second" "in a closure"
  let callbacks ← IO.mkRef [handle.putStr, IO.print]
  for callback in ← callbacks.get do callback "!\n"
  printContents "captured" ["second"]
  callbacks.modify List.tail
  printContents "removed" ["second"]
  let (count, third) := (← IO.mkRef 0, ← openWithText "third" "hidden")
  let resources := [Resource.mk third (·.putStr " type"), ⟨count, (·.set 1)⟩]
  for resource in resources do resource.close resource.value
  printContents "existential" ["third"]
  IO.withStdout (.ofHandle (← openWithText "fourth" "redirected")) (IO.print n)
  printContents "restored" ["fourth"]
  let promises ← IO.mkRef (← (Array.range n).mapM fun _ => IO.Promise.new (α := Float))
  let results := (← promises.get).map (·.result?)
  (← promises.get)[0]?.forM (·.resolve 0.5)
  IO.println (← results.mapM (IO.hasFinished ·))
  promises.set #[]
  IO.println (results.map Task.get)
  -- It stays open, and is flushed at exit.
  Runtime.forget (← openWithText "fifth" "forgotten")
  printContents "forgotten" ["fifth"]

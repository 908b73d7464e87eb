-- Exercises try/catch/finally, panics that return defaults, file IO and empty stdin, and ends with an uncaught exception.
-- args: 5
-- checker: valgrind

structure Setting where
  name : String := "unnamed"
  limit : Nat := 7
  deriving Repr
instance : Inhabited Setting := ⟨{}⟩

@[noinline] def makeSetting (limit : Nat) : Setting :=
  if limit > 3 then panic! s!"limit {limit} exceeds 3" else { name := "valid", limit }

def throwAtDepth : Nat → IO Nat
  | 0 => throw (IO.userError "depth 0")
  | depth + 1 => do
    try throwAtDepth depth
    catch error => if depth == 3 then return 42 else throw (IO.userError s!"{error} < {depth + 1}")
    finally IO.println s!"finally {depth + 1}"

def main (args : List String) : IO Unit := do
  let n := args.head!.toNat!
  IO.println (← throwAtDepth n)
  IO.println s!"{repr (makeSetting n)} {repr (makeSetting (n - 3))}"
  IO.println s!"{(Array.range n)[n]!} [{args[n]!}] {repr (#[makeSetting 1])[n]!} {(args[n]?.map String.length).get!}"
  let stdin ← IO.getStdin
  IO.println s!"stdin {(← stdin.getLine).quote} {(← stdin.read 16).size}"
  let path : System.FilePath := "errors_and_files.tmp"
  try
    IO.FS.writeFile path s!"first {n}\nsécond\n"
    IO.FS.withFile path .append fun handle => handle.putStr "no newline"
    IO.println s!"{← IO.FS.lines path} {(← IO.FS.readBinFile path).size} {(← path.metadata).byteSize}"
  finally
    IO.FS.removeFile path
  IO.println s!"exists {← path.pathExists}"
  try discard (IO.FS.readFile path)
  catch
    | .noFileOrDirectory name _ _ => IO.println s!"missing {name}"
    | error => IO.println s!"unexpected {error}"
  discard (throwAtDepth 2)
  IO.println "unreachable"

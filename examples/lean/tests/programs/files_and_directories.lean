-- Reads and writes files, directories and their metadata, and prints the error of each operation that fails.
-- args: 3
-- checker: valgrind
open IO.FS System

def report [ToString α] (label : String) (action : IO α) : IO Unit := do
  try IO.println s!"{label}: {← action}" catch error => IO.println s!"{label} failed: {error}"

def listNames (directory : FilePath) : IO (Array String) :=
  return (← directory.walkDir).map toString |>.qsort (· < ·)

@[noinline] def writeUnflushed (path : FilePath) (text : String) : IO Unit := do (← Handle.mk path .append).putStr text

def checkHandles (n : Nat) : IO Unit := do
  for index in [0:n] do writeUnflushed "log" s!"línea {index}\r\n"
  report "closed at its last release" (lines "log")
  let handle ← Handle.mk "log" .readWrite
  report "line" (repr <$> handle.getLine)
  report "bytes" (handle.read n.toUSize)
  report "no bytes" (handle.read 0)
  handle.truncate
  handle.rewind
  report "truncated" (repr <$> handle.readToEnd)
  handle.write ⟨#[0x61, 0xff, 0x80, 0x62, 0xe2, 0x82, 0x0a, 0xed, 0xa0, 0x80, 0x00, 0x63]⟩
  handle.flush
  report "invalid text" (readFile "log")
  report "invalid lines" (return (← lines "log").map fun line => (line.length, line.toUTF8))
  let other ← Handle.mk "log" .read
  handle.lock
  report "locked" (other.tryLock false)
  handle.unlock
  report "unlocked" (other.tryLock)
  report "terminal" other.isTty
  report "write to a reader" (other.putStr "x")
  report "read from a writer" (do (← Handle.mk "log" .append).getLine)
  report "existing" (discard (Handle.mk "log" .writeNew))
  report "full device" (do let full ← Handle.mk "/dev/full" .write; full.putStr "x"; full.flush)
  -- A leaked descriptor would exhaust the usual limit of 1,024.
  for _ in [0:400 * n] do discard (Handle.mk "log" .read)

def checkDirectories : IO Unit := do
  createDirAll "a/b/c"
  writeFile "a/b/file" "12345"
  hardLink "a/b/file" "a/link"
  rename "a/b/c" "a/d"
  report "tree" (listNames "a")
  let metadata ← FilePath.metadata "a/link"
  IO.println s!"{metadata.byteSize} {metadata.numLinks} {repr metadata.type} {decide (metadata.modified.sec > 1600000000)}"
  report "types" (return repr [(← FilePath.symlinkMetadata "/proc/self").type, (← FilePath.metadata "/proc/self").type,
    (← FilePath.metadata "/dev/null").type])
  IO.setAccessRights "a/link" { user := { read := true } }
  report "missing" (readFile "missing")
  report "below a file" (discard (FilePath.metadata "a/link/x"))
  report "directory as a file" (writeFile "a" "")
  report "remove a directory as a file" (removeFile "a")
  report "remove a full directory" (removeDir "a")
  report "create twice" (createDir "a")
  report "link twice" (hardLink "a/b/file" "a/link")
  report "rename missing" (rename "missing" "other")
  report "list a file" (discard (FilePath.readDir "a/link"))
  report "resolve missing" (realPath "a/link/x")
  report "long name" (discard (Handle.mk (String.ofList (List.replicate 300 'x')) .read))
  report "NUL" (readFile "a\x00b")
  report "enter missing" (IO.Process.setCurrentDir "missing")
  let start ← IO.currentDir
  IO.Process.setCurrentDir "a/d"
  report "entered" (return (← IO.Process.getCurrentDir) == start / "a" / "d" && (← realPath "../..") == start)
  IO.Process.setCurrentDir start
  removeDirAll "a"
  report "removed" (FilePath.pathExists "a")

def main (args : List String) : IO Unit := do
  checkHandles args.head!.toNat!
  checkDirectories
  let path ← withTempFile fun handle path => do
    handle.putStrLn "temporary"
    handle.rewind
    report "temporary file" handle.lines
    return path
  report "temporary name" (return (path.fileName.map (·.length), ← path.pathExists))
  withTempDir fun directory => report "temporary directory" (return (← directory.isDir, (← directory.readDir).size))
  report "executable" (do (← IO.appPath).pathExists)

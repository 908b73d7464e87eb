-- Starts child processes with pipes, directories and environments, and waits for or kills them.
-- args: 20000
open IO.Process

def runScript (script : String) (args : SpawnArgs := { cmd := "" }) (input? : Option String := none) : IO Unit := do
  let result ← output { args with cmd := "/bin/sh", args := #["-c", script, "name", "two words", ""] } input?
  IO.println s!"{result.exitCode} {repr result.stdout} {repr result.stderr}"

def main (args : List String) : IO Unit := do
  let n := args.head!.toNat!
  runScript "echo \"$#:$1\"; echo problem >&2; exit 3"
  runScript "tr a-z A-Z" (input? := "piped ünput\n")
  runScript "kill -TERM $$"
  runScript "echo $ADDED-$EMPTY-${HOME-unset}; pwd"
    { cmd := "", cwd := "/dev", env := #[("ADDED", "a=b"), ("EMPTY", ""), ("HOME", none)] }
  IO.println (← run { cmd := "/usr/bin/env", inheritEnv := false, env := #[("ONLY", "one")] })
  -- Both pipes fill up, so they must be read at the same time.
  let large ← output { cmd := "sh", args := #["-c", s!"seq {n} >&2; seq {n}"] }
  IO.println s!"{large.stdout.length} {large.stdout == large.stderr}"
  -- Lean's child would write this process's buffered output again when it fails.
  (← IO.getStdout).flush
  for failing in [{ cmd := "missing-program" : SpawnArgs }, { cmd := "true", cwd := "missing" }] do
    try discard (run failing) catch error => IO.println error; (← IO.getStdout).flush
  let echo ← spawn { cmd := "cat", stdin := .piped, stdout := .piped, stderr := .null }
  let (stdin, echo) ← echo.takeStdin
  for index in [0:3] do
    stdin.putStrLn s!"request {index}"
    stdin.flush
    IO.print s!"{← echo.tryWait} {← echo.stdout.getLine}"
  IO.println s!"{repr (← echo.stdout.readToEnd)} {← echo.wait}"
  let reporter ← spawn { cmd := "sh", args := #["-c", "echo $$"], stdout := .piped }
  IO.println s!"{(← reporter.stdout.getLine) == s!"{reporter.pid}\n"} {← reporter.wait}"
  let sleeper ← spawn { cmd := "sleep", args := #["500"] }
  sleeper.kill
  IO.println (← sleeper.wait)
  try discard sleeper.wait catch error => IO.println error
  IO.println "before the child"
  IO.println (← (← spawn { cmd := "echo", args := #["inherited"] }).wait)

-- Redirects the standard streams, reads the environment and the clocks, and exits from within a `try`.
-- args: 42 λ
def main (args : List String) : IO Unit := do
  IO.println s!"{args} {← IO.initializing}"
  let (outer, inner) ← IO.FS.withIsolatedStreams do
    IO.print "outer "
    let (inner, _) ← IO.FS.withIsolatedStreams (isolateStderr := false) do
      IO.println "inner"
      IO.eprintln "error"
    IO.println (dbgTrace "trace" fun _ => args.length)
    return inner
  IO.println (repr (outer, inner))
  let input ← IO.mkRef { data := "first\nsecond".toUTF8 : IO.FS.Stream.Buffer }
  IO.withStdin (.ofBuffer input) do IO.println (← (← IO.getStdin).lines)
  let stdin ← IO.getStdin
  IO.println s!"{repr (← stdin.getLine)} {(← stdin.read 10).size} {← stdin.isTty}"
  try stdin.putStr "x" catch error => IO.println error
  let stdout ← IO.getStdout
  stdout.write "bytes\n".toUTF8
  stdout.flush
  let (timing, value) ← IO.FS.withIsolatedStreams (timeit "timed" (pure args.length))
  IO.println s!"{timing.startsWith "timed "} {timing.endsWith "s\n"} {value}"
  IO.println s!"{(← IO.getEnv "PATH").isSome} {← IO.getEnv "RCOPT_UNSET_VARIABLE"} {← IO.getEnv "PATH\x00"}"
  let (startMilliseconds, startNanoseconds) := (← IO.monoMsNow, ← IO.monoNanosNow)
  IO.sleep 3
  IO.println [decide ((← IO.monoMsNow) ≥ startMilliseconds + 2), decide ((← IO.monoNanosNow) ≥ startNanoseconds + 3000000)]
  IO.println s!"{(← IO.getRandomBytes 40).size} {(← IO.getRandomBytes 16) == (← IO.getRandomBytes 16)}"
  IO.setRandSeed args.length
  IO.println s!"{← IO.rand 0 1000000} {← IO.rand 5 6}"
  IO.addHeartbeats 1000000
  IO.println [decide ((← IO.getNumHeartbeats) ≥ 1000000), (← IO.Process.getPID) != 0, (← IO.getTID) != 0]
  let values ← Runtime.markMultiThreaded args.toArray
  Runtime.forget values
  Runtime.hold values
  IO.println (values[5]!, (panic! "expected" : Nat))
  try
    IO.print "unflushed"
    IO.Process.exit args.head!.toNat!.toUInt8
  finally
    IO.println "not reached"

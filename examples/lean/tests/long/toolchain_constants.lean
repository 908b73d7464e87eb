-- The externs that only their own runtime modules implement: versions, the platform, ShareCommon and ByteSlice.
-- args: abcabd
import Std.Data.ByteSlice

def main (args : List String) : IO Unit := do
  IO.println s!"{Lean.versionString} {Lean.toolchain} {Lean.githash} {Lean.version.specialDesc} {Lean.version.isRelease}"
  IO.println [Lean.Internal.isStage0 (), Lean.Internal.hasLLVMBackend ()]
  IO.println s!"{System.Platform.numBits} {System.Platform.target}"
  IO.println [System.Platform.isWindows, System.Platform.isOSX, System.Platform.isEmscripten]
  IO.println (ShareCommon.shareCommon' (args, args ++ args))
  let bytes := args.head!.toUTF8
  let slices := [(0, 0), (0, 2), (3, 5), (0, 3), (3, 6), (4, 9), (7, 9)].map fun (start, stop) => bytes.toByteSlice start stop
  for slice in slices do IO.println (slices.map (slice == ·))

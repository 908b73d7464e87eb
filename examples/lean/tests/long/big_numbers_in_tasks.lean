-- Big numbers that several threads share and compute with, each through its own result buffer.
-- args: 300
-- checker: valgrind
-- checker: thread-sanitizer

def multiplyRange (initial start count : Nat) : Nat := (List.range' start count).foldl (· * ·) initial

def main (args : List String) : IO Unit := do
  let count := args.head!.toNat!
  let shared := 7 ^ count
  let tasks := (List.range 6).map fun index =>
    Task.spawn (prio := .dedicated) fun _ => toString (multiplyRange shared (index + 1) count / (shared + index))
  for task in tasks do IO.println task.get

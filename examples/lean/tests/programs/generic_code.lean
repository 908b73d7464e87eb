-- Runs code that has no single type: maps that Lean's specializer peels, hidden values, and unspecialized monadic loops.
-- args: 3 20000

structure Celsius where
  degrees : Float
  deriving TypeName
deriving instance TypeName for Nat
deriving instance TypeName for String

/-- The specializer gives the first iteration of the outer loop a function of its own. -/
def generateMatrix (size : Nat) : Array (Array Int) :=
  (Array.range size).map fun (row : Nat) => (Array.range size).map fun (column : Nat) => Int.ofNat row - Int.ofNat column

@[nospecialize] def mapGenerically [Monad m] (values : Array α) (visit : α → m β) : m (Array β) := values.mapM visit

@[nospecialize] def iterate [Monad m] (count : Nat) (visit : Nat → m Unit) : m Unit := do
  for index in [0:count] do visit index

/-- Moves a hidden value without using it, while other values in the same array are numbers. -/
@[noinline] def extractAll (α : Type) [TypeName α] (values : Array Dynamic) : List α := values.toList.filterMap (·.get? α)

def main (args : List String) : IO Unit := do
  let [size, count] := args.map String.toNat! | throw (IO.userError "expected arguments: SIZE COUNT")
  IO.println (generateMatrix size)
  IO.println (← mapGenerically (Array.range size) fun value => pure (toString value, value.toFloat))
  IO.println (mapGenerically (m := Option) #["1", "x"] String.toNat?)
  IO.println ((Array.range size).mapFinIdx fun index value _ => [index, value])
  let values : Array Dynamic := #[.mk size, .mk s!"size {size}", .mk (Celsius.mk 21.5), .mk (2 ^ 70 + size)]
  IO.println s!"{extractAll Nat values} {extractAll String values} {(extractAll Celsius values).map (·.degrees)}"
  IO.println ((iterate (m := StateM Nat) count fun index => modify (· + index)).run 0).2
  let total ← IO.mkRef 0
  discard (iterate (m := ExceptT String IO) count fun index => total.modify (· + index)).run
  IO.println (← total.get)

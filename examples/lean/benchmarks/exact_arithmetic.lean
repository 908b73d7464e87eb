-- Computes digits of pi by a spigot, a determinant by fraction-free elimination, and a harmonic sum of rationals.
-- args: 2500 64
structure Spigot where
  numerator : Int := 1
  accumulator : Int := 0
  denominator : Int := 1
  term : Nat := 0

def Spigot.extractDigit (state : Spigot) (point : Int) : Int :=
  (state.numerator * point + state.accumulator) / state.denominator

def Spigot.addTerm (state : Spigot) : Spigot :=
  let term := state.term + 1
  let factor : Int := 2 * term + 1
  { numerator := state.numerator * term, accumulator := (state.accumulator + 2 * state.numerator) * factor,
    denominator := state.denominator * factor, term }

def computePiDigits (digitCount : Nat) : Array Nat := Id.run do
  let mut state : Spigot := {}
  let mut digits := #[]
  while digits.size < digitCount do
    state := state.addTerm
    if state.numerator ≤ state.accumulator then
      let digit := state.extractDigit 3
      if digit == state.extractDigit 4 then
        digits := digits.push digit.toNat
        state := { state with accumulator := (state.accumulator - digit * state.denominator) * 10, numerator := state.numerator * 10 }
  return digits

/-- Bareiss's algorithm. Every leading principal minor of `matrix` must be nonzero. -/
def computeDeterminant (matrix : Array (Array Int)) : Int := Id.run do
  let mut rows := matrix
  let mut previousPivot : Int := 1
  for step in [0:rows.size] do
    let pivotRow := rows[step]!
    let pivot := pivotRow[step]!
    for index in [step + 1:rows.size] do
      rows := rows.modify index fun row =>
        let factor := row[step]!
        row.mapIdx fun column entry => (entry * pivot - factor * pivotRow[column]!) / previousPivot
    previousPivot := pivot
  return previousPivot

def generateMatrix (size offset : Nat) : Array (Array Int) :=
  (Array.range size).map fun (row : Nat) => (Array.range size).map fun (column : Nat) =>
    if row == column then Int.ofNat (10 * size) else Int.ofNat ((row * row * 31 + column * 17 + row * column + offset) % 19) - 9

def sumReciprocals (count : Nat) : Rat :=
  (List.range count).foldl (fun total index => total + mkRat 1 (index + 1)) 0

def main (args : List String) : IO Unit := do
  let [digitCount, size] := args.map String.toNat! | throw (IO.userError "expected arguments: DIGIT_COUNT MATRIX_SIZE")
  let digits := computePiDigits digitCount
  IO.println s!"{digits.take 10} {digits.foldl (· + ·) 0}"
  for offset in [0:4] do
    IO.println (computeDeterminant (generateMatrix size offset))
  let sum := sumReciprocals digitCount
  IO.println s!"{(toString sum.num).length} {sum.den % 1000000007}"

-- Every extern on fixed-width integers and floats, on boundary and random values.
-- args: 1 4

def advanceSeed (seed : UInt64) : UInt64 := seed * 6364136223846793005 + 1442695040888963407

def generateWords (initialSeed : UInt64) (count : Nat) : List UInt64 :=
  (List.range count).scanl (fun seed _ => advanceSeed seed) (advanceSeed initialSeed)

/-- Prints the row that `describe` gives for each pair of the values that `create` makes of `inputs`. -/
@[noinline] def printPairs (label : String) (inputs : List ι) (create : ι → α)
    (describe : α → α → List Int) : IO Unit := do
  IO.println label
  for x in inputs do
    for y in inputs do IO.println (describe (create x) (create y))

macro "shared_results%" x:ident y:ident : term => `(
  [($x).add $y, ($x).sub $y, ($x).mul $y, ($x).div $y, ($x).mod $y, ($x).land $y, ($x).lor $y, ($x).xor $y,
    ($x).shiftLeft $y, ($x).shiftRight $y, ($x).complement, ($x).neg])

macro "float_results%" x:ident : term => `([Int.ofNat ($x).toFloat.toBits.toNat, Int.ofNat ($x).toFloat32.toBits.toNat])

macro "test_unsigned%" type:ident inputs:term:max fromBool:ident conversions:term:max : term => `(
  printPairs $(Lean.quote type.getId.toString) $inputs (fun value : Int => (.ofNat (value.emod (2 ^ 80)).toNat : $type))
    fun x y =>
      let results : List $type := .ofBitVec x.toBitVec :: x.log2 :: [x == y, x < y, x ≤ y].map $fromBool ++ shared_results% x y
      (results.map (·.toNat) ++ $conversions x).map Int.ofNat ++ float_results% x)

macro "test_signed%" type:ident inputs:term:max fromBool:ident conversions:term:max : term => `(
  printPairs $(Lean.quote type.getId.toString) $inputs (fun value : Int => (.ofInt value : $type))
    fun x y =>
      let results : List $type :=
        .ofNat x.toInt.natAbs :: x.abs :: [x == y, x < y, x ≤ y].map $fromBool ++ shared_results% x y
      results.map (·.toInt) ++ $conversions x ++ float_results% x)

def testIntegers (words : List UInt64) : IO Unit := do
  let getInputs (width : Nat) : List Int :=
    let half := Int.ofNat (1 <<< (width - 1))
    [0, 1, -1, -7, .ofNat width, half, half - 1, half / 2, -half / 2, -2 ^ 70 - 3] ++ words.map (.ofNat ·.toNat)
  test_unsigned% UInt8 (getInputs 8) Bool.toUInt8
    fun x : UInt8 => [x.toUInt16.toNat, x.toUInt32.toNat, x.toUInt64.toNat, x.toUSize.toNat]
  test_unsigned% UInt16 (getInputs 16) Bool.toUInt16
    fun x : UInt16 => [x.toUInt8.toNat, x.toUInt32.toNat, x.toUInt64.toNat, x.toUSize.toNat]
  test_unsigned% UInt32 (getInputs 32) Bool.toUInt32
    fun x : UInt32 => [x.toUInt8.toNat, x.toUInt16.toNat, x.toUInt64.toNat, x.toUSize.toNat, (Char.ofNat x.toNat).toNat]
  test_unsigned% UInt64 (getInputs 64) Bool.toUInt64
    fun x : UInt64 => [x.toUInt8.toNat, x.toUInt16.toNat, x.toUInt32.toNat, x.toUSize.toNat, (mixHash x (x / 3)).toNat]
  test_unsigned% USize (getInputs 64) Bool.toUSize
    fun x : USize => [x.toUInt8.toNat, x.toUInt16.toNat, x.toUInt32.toNat, x.toUInt64.toNat, x.repr.hash.toNat]
  test_signed% Int8 (getInputs 8) Bool.toInt8
    fun x : Int8 => [x.toInt16.toInt, x.toInt32.toInt, x.toInt64.toInt, x.toISize.toInt]
  test_signed% Int16 (getInputs 16) Bool.toInt16
    fun x : Int16 => [x.toInt8.toInt, x.toInt32.toInt, x.toInt64.toInt, x.toISize.toInt]
  test_signed% Int32 (getInputs 32) Bool.toInt32
    fun x : Int32 => [x.toInt8.toInt, x.toInt16.toInt, x.toInt64.toInt, x.toISize.toInt]
  test_signed% Int64 (getInputs 64) Bool.toInt64
    fun x : Int64 => [x.toInt8.toInt, x.toInt16.toInt, x.toInt32.toInt, x.toISize.toInt]
  test_signed% ISize (getInputs 64) Bool.toISize
    fun x : ISize => [x.toInt8.toInt, x.toInt16.toInt, x.toInt32.toInt, x.toInt64.toInt]

macro "test_floats%" type:ident inputs:term:max : term => `(do
  let printBits (values : List $type) : IO Unit := IO.println (values.map (·.toBits.toNat))
  let inputs : List $type := $inputs
  for x in inputs do
    IO.println (x.toString, x.frExp.2, [x.isNaN, x.isInf, x.isFinite])
    IO.println [x.toUInt8.toNat, x.toUInt16.toNat, x.toUInt32.toNat, x.toUInt64.toNat, x.toUSize.toNat]
    IO.println [x.toInt8.toInt, x.toInt16.toInt, x.toInt32.toInt, x.toInt64.toInt, x.toISize.toInt]
    printBits [x, -x, x.frExp.1, x.abs, x.sqrt, x.cbrt, x.floor, x.ceil, x.round, .ofModel x.toModel]
    printBits [x.sin, x.cos, x.tan, x.asin, x.acos, x.atan, x.sinh, x.cosh, x.tanh, x.asinh, x.acosh, x.atanh]
    printBits [x.exp, x.exp2, x.log, x.log2, x.log10]
    printBits <| [0, 1, -130, -149, -1074, 1023, 2 ^ 31 - 1, 2 ^ 31, -2 ^ 31, -2 ^ 31 - 1, 2 ^ 70, -2 ^ 70].map x.scaleB
    for y in inputs do
      printBits [x + y, x - y, x * y, x / y, x.pow y, x.atan2 y]
      IO.println [x == y, x < y, x ≤ y])

def testFloats (words : List UInt64) : IO Unit := do
  -- The smallest subnormal, the largest finite value, infinity, and a signaling NaN.
  let extremes := [1, 0x7fefffffffffffff, 0x7ff0000000000000, 0x7ff0000000000001].map Float.ofBits
  let magnitudes := [0, 0.5, 1, 2.5, 128.5, 256, 65536, 2147483648, 9223372036854775808, 18446744073709551616, 1e-40]
  let inputs := (magnitudes ++ extremes).flatMap (fun x => [x, -x]) ++ words.map Float.ofBits ++
    words.map fun word => .ofScientific word.toNat true (word.toNat % 30)
  test_floats% Float inputs
  test_floats% Float32 (.ofBits 0x7f800001 :: inputs.map Float.toFloat32)
  -- Ties in the seventh decimal, and both sides of the limit of integer formatting.
  for x in [0.0078125, 0.0234375, 0.9999995, 0.0000005, 8796093022207.999, 8796093022208] do
    IO.println (words.map fun word => x + (word % 2).toFloat, -x)
  for word in words do
    IO.println [(Float32.ofBits word.toUInt32).toFloat, (word.toNat ^ 3).toFloat, (Float32.ofNat word.toNat).toFloat]

def main (args : List String) : IO Unit := do
  let [seed, count] := args.map String.toNat! | throw (IO.userError "expected arguments: SEED COUNT")
  let words := generateWords seed.toUInt64 count
  testIntegers words
  testFloats words
  IO.println [strictOr (seed == 1) (count == 0), strictAnd (seed == 1) (count == 0)]

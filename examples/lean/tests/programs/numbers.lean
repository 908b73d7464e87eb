-- Every extern on Nat and Int, around the limits of each representation and on random values.
-- args: 1 6

def advanceSeed (seed : UInt64) : UInt64 := seed * 6364136223846793005 + 1442695040888963407

/-- Returns the boundary values, and `count` random ones of up to 256 bits. -/
def generateNats (initialSeed : UInt64) (count : Nat) : Array Nat := Id.run do
  let mut values := #[0, 1, 2, 3, 10, 127, 128]
  for bitCount in [31, 32, 61, 62, 63, 64, 128] do
    values := values ++ #[2 ^ bitCount - 1, 2 ^ bitCount, 2 ^ bitCount + 1]
  let mut seed := initialSeed
  for index in [0:count] do
    let mut value := 0
    for _ in [0:4] do
      seed := advanceSeed seed
      value := value <<< 64 ||| seed.toNat
    values := values.push (value >>> (if index % 2 == 0 then (seed >>> 56).toNat else 192 + (seed >>> 58).toNat))
  return values

@[noinline] def printNatResults (x y : Nat) : IO Unit := IO.println <|
  s!"{x} {y}: {[x + y, x - y, x * y, x / y, x % y, x &&& y, x ||| y, x ^^^ y, x >>> y, x.gcd y]} " ++
  s!"{(x * y).divExact y (Nat.dvd_mul_left ..)} {[x == y, x < y, x ≤ y, x.beq y, x.ble y]}"

@[noinline] def printIntResults (x y : Int) : IO Unit := IO.println <|
  s!"{x} {y}: {[x + y, x - y, x * y, x / y, x % y, x.tdiv y, x.tmod y, x.fdiv y, x.fmod y]} " ++
  s!"{(x * y).divExact y (Int.dvd_mul_left ..)} {[x == y, x < y, x ≤ y]}"

@[noinline] def describeInt : Int → String
  | .ofNat value => s!"ofNat {value}"
  | .negSucc value => s!"negSucc {value}"

def main (args : List String) : IO Unit := do
  let [seed, count] := args.map String.toNat! | throw (IO.userError "expected arguments: SEED COUNT")
  let nats := generateNats seed.toUInt64 count
  let ints := nats.map Int.ofNat ++ nats.map (-Int.ofNat ·)
  for x in nats do
    IO.println s!"{x}: {x.pred} {x.log2} {Int.negSucc x} {hash x} {0 <<< x} {x + 123456789012345678901234567890}"
    for amount in [0, 1, 2, 3, 30, 31, 39, 40, 61, 62, 63, 64, 65] do
      IO.println s!"{amount}: {x <<< amount} {x >>> amount} {x ^ amount}"
    for y in nats do printNatResults x y
  for x in ints do
    IO.println s!"{describeInt x}: {-x} {x.natAbs} {x.toNat} {x.decNonneg.decide} {hash x} {x >>> 62} {x ^ 3}"
    for y in ints do printIntResults x y
  -- A result too large for the thread's buffer, and a small one after it.
  let huge := (seed + 2) ^ 600000
  IO.println s!"{huge.log2} {huge % 1000000007} {huge + 1 - huge} {(seed + 2) ^ 5000}"
  -- An exponent of more than 32 bits ends the process with status 1.
  IO.println (1 ^ (seed + 2 ^ 32))

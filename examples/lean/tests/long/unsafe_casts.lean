-- Hides values in other types, reinterprets types that have one layout, and uses dependent and existential types.
-- args: 5
import Std.Data.DHashMap
import Std.Data.HashMap

structure Point where
  x : Nat
  y : String
  deriving TypeName, Repr

structure Celsius where
  degrees : Float
  deriving TypeName

inductive Chain (α : Type) where
  | done
  | link (head : α) (tail : Chain α)
  deriving Repr

inductive Direction | north | east | south deriving Repr

inductive Code where
  | nat | text | real | unit
  | pair (first second : Code)
  | list (element : Code)
  | function (domain range : Code)
  deriving DecidableEq, Hashable

@[reducible] def Code.denote : Code → Type
  | .nat => Nat
  | .text => String
  | .real => Float
  | .unit => Unit
  | .pair first second => first.denote × second.denote
  | .list element => List element.denote
  | .function domain range => domain.denote → range.denote

mutual
def Code.create (seed : Nat) : (code : Code) → code.denote
  | .nat => seed ^ 30
  | .text => s!"t{seed}"
  | .real => seed.toFloat / 4
  | .unit => ()
  | .pair first second => (first.create seed, second.create (seed + 1))
  | .list element => [element.create seed, element.create (2 * seed)]
  | .function domain range => fun argument => range.create (domain.describe argument).length
def Code.describe : (code : Code) → code.denote → String
  | .nat, value => toString value
  | .text, value => value
  | .real, value => toString value
  | .unit, _ => "()"
  | .pair first second, value => s!"({first.describe value.1}, {second.describe value.2})"
  | .list element, values => toString (values.map element.describe)
  | .function domain range, value => s!"fun {range.describe (value (domain.create 1))}"
end

/-- A function of `arity` numbers. -/
@[reducible] def Curried : Nat → Type
  | 0 => Nat
  | arity + 1 => Nat → Curried arity

def sumCurried (sum : Nat) : (arity : Nat) → Curried arity
  | 0 => sum
  | arity + 1 => fun next => sumCurried (sum + next) arity

def applyCurried : (arity : Nat) → Curried arity → Nat
  | 0, result => result
  | arity + 1, function => applyCurried arity (function arity)

/-- A state machine whose state has a hidden type. -/
structure Machine (output : Type) where
  {state : Type}
  start : state
  step : state → Option (output × state)

def Machine.zip (left : Machine α) (right : Machine β) : Machine (α × β) :=
  ⟨(left.start, right.start), fun (a, b) => do
    let (x, a) ← left.step a
    let (y, b) ← right.step b
    return ((x, y), (a, b))⟩

def Machine.take (machine : Machine α) (count : Nat) : List α :=
  let rec collect (state : machine.state) : Nat → List α
    | 0 => []
    | count + 1 => (machine.step state).elim [] fun (output, state) => output :: collect state count
  collect machine.start count

inductive Free (effect : Type → Type) (α : Type) : Type 1 where
  | pure (value : α)
  | bind {β : Type} (request : effect β) (next : β → Free effect α)

inductive Console : Type → Type where
  | readByte : Console UInt8
  | readReal : Console Float
  | write (line : String) : Console Unit

def runConsole : Free Console α → IO α
  | .pure value => pure value
  | .bind .readByte next => runConsole (next 250)
  | .bind .readReal next => runConsole (next 1.5)
  | .bind (.write line) next => do IO.println line; runConsole (next ())

@[noinline, nospecialize] def nestPairs [ToString α] (value : α) : Nat → String
  | 0 => toString value
  | depth + 1 => nestPairs (value, depth) depth

@[noinline] def applyToBoth (function : {α : Type} → List α → List α) (pair : List Float × List String) :=
  (function pair.1, function pair.2)

@[noinline] unsafe def hideValue (value : α) : NonScalar := unsafeCast value
@[noinline] unsafe def reinterpret (value : α) : β := unsafeCast value

unsafe def main (args : List String) : IO Unit := do
  let n := args.head!.toNat!
  let dynamics := #[Dynamic.mk (Point.mk n "p"), .mk (Celsius.mk n.toFloat)]
  for dynamic in dynamics do
    IO.println s!"{dynamic.typeName} {repr (dynamic.get? Point)} {(dynamic.get? Celsius).map (·.degrees)}"
  let hidden := #v[hideValue n, hideValue "text", hideValue (fun x : Nat => x + n), hideValue #[1.5], hideValue (some n.toUInt64)]
  IO.println s!"{(unsafeCast hidden[0] : Nat)} {(unsafeCast hidden[1] : String)} {(unsafeCast hidden[2] : Nat → Nat) 1}"
  IO.println s!"{(unsafeCast hidden[3] : Array Float)} {(unsafeCast hidden[4] : Option UInt64)}"
  IO.println (repr (reinterpret (n, "pair") : Point))
  IO.println (repr (reinterpret (List.range n) : Chain Nat))
  IO.println (repr (reinterpret #[(n, "a"), (n + 1, "b")] : Array Point))
  IO.println s!"{repr (reinterpret (n - 3) : Direction)} {(reinterpret Direction.east : Nat)} {(reinterpret (n - 4) : Bool)}"
  IO.println s!"{(reinterpret (Float.ofNat n) : UInt64)} {(reinterpret 'a' : UInt32)} {(reinterpret (Int.ofNat n) : Nat)}"
  IO.println (reinterpret (Except.ok n : Except String Nat) : String ⊕ Nat)
  IO.println ((reinterpret fun point : Point => point.x + point.y.length : Nat × String → Nat) (n, "abc"))
  let codes : List Code := [.nat, .pair .real .unit, .list (.pair .text .nat), .function (.list .real) (.function .unit .real)]
  let table : Std.DHashMap Code Code.denote := codes.foldl (fun table code => table.insert code (code.create n)) {}
  for code in codes do IO.println ((table.get? code).map code.describe)
  IO.println s!"{applyCurried n (sumCurried 0 n)} {sumCurried n 3 1 2 3}"
  let counter : Machine Nat := ⟨n, fun count => some (count, count + 1)⟩
  let letters : Machine Char := ⟨"abc".toList, fun | [] => none | letter :: rest => some (letter, rest)⟩
  let halves : Machine Float := ⟨8.0, fun value => some (value, value / 2)⟩
  IO.println (((counter.zip letters).zip halves).take n)
  IO.println (← runConsole (.bind .readByte fun byte => .bind .readReal fun real =>
    .bind (.write s!"{byte + n.toUInt8 * 2} {real}") fun _ => .pure (byte, real)))
  IO.println s!"{nestPairs 0.5 n} {applyToBoth List.reverse ([1, 2], ["a", "b"])}"

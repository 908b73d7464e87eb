-- Instantiates the containers, iterators and parsers of `Std` at many types in one program.
-- args: 40
import Std.Data.HashMap
import Std.Data.HashSet
import Std.Data.TreeMap
import Std.Data.TreeSet
import Std.Data.ExtHashMap
import Std.Data.Iterators
import Std.Internal.Parsec
open Std

inductive Shape where
  | dot
  | circle (radius : UInt16)
  | group (label : Char) (inner : Shape)
  deriving BEq, Hashable, Ord, Repr, Inhabited

instance : ToString Shape := ⟨reprStr⟩

@[noinline, nospecialize]
def summarize [BEq α] [Hashable α] [Ord α] [ToString α] [ToString β] (count : Nat) (key : Nat → α) (value : Nat → β) : String := Id.run do
  let mut groups : HashMap α (Array β) := {}
  let mut ordered : TreeMap α β := {}
  for index in [0:count] do
    groups := groups.alter (key index) fun group => some ((group.getD #[]).push (value index))
    ordered := if index % 7 == 6 then ordered.erase (key (index / 2)) else ordered.insert (key index) (value index)
  let sorted := groups.keysArray.qsort (compare · · |>.isLT)
  return s!"{groups.size} {groups.toList.take 1} {ordered.maxEntry?} {sorted.extract 0 2} {(HashSet.ofArray sorted).size}"

open Std.Internal.Parsec Std.Internal.Parsec.String in
partial def parseSum : Parser Int := do
  let operand ← (pchar '(' *> parseSum <* pchar ')') <|> (Int.ofNat <$> digits)
  (pchar '-' *> (operand - ·) <$> parseSum) <|> pure operand

def main (args : List String) : IO Unit := do
  let n := args.head!.toNat!
  IO.println (summarize n (· % 9) (·.toFloat))
  IO.println (summarize n (fun index => -(2 : Int) ^ (index * 2)) (fun _ => ()))
  IO.println (summarize n (s!"k{· % 5}") (· % 2 == 0))
  IO.println (summarize n (·.toUInt8 * 37) (fun index => (index.toUInt64, some index.toFloat32)))
  IO.println (summarize n (fun index => [index % 2, index % 3]) (Char.ofNat <| · + 945))
  IO.println (summarize n (fun index => if index % 3 == 0 then Shape.dot else .group 'g' (.circle (index % 4).toUInt16)) (#[·]))
  IO.println (summarize n (fun index => if index % 2 == 0 then none else some (BitVec.ofNat 70 (index ^ 12))) (Fin.ofNat 5))
  let nested : HashMap String (TreeMap Nat (HashSet Int)) := n.fold (init := {}) fun index _ outer =>
    outer.alter (toString (index % 2)) fun inner => (inner.getD {}).alter (index % 3) fun set => (set.getD {}).insert (-index)
  for (name, inner) in nested do
    for (key, set) in inner do IO.println (name, key, set.toList)
  let extensional : ExtHashMap Nat (Nat → Nat) := .ofList [(1, (· + n)), (2, (· * n))]
  IO.println (extensional[2]?.map (· 3))
  IO.println (((1...n).iter.filter (· % 3 == 0)).map (·.toFloat) |>.zip "iterators".chars |>.take 4 |>.toList)
  IO.println (#[[1, 2], [], [n]].iter.flatMap (·.iter) |>.fold (· + ·) 0)
  for text in [s!"{n}-(7-2)-1", "(1-"] do IO.println (repr (parseSum.run text))

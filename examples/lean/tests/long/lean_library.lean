-- Uses the data structures of Lean's own compiler: persistent maps and arrays, tries and JSON.
-- args: 300
import Lean
open Lean

structure Item where
  name : Name
  weight : Float
  tags : Array (String × Option Int)
  deriving ToJson, FromJson, Repr

def main (args : List String) : IO Unit := do
  let n := args.head!.toNat!
  let persistent := n.fold (fun index _ map => map.insert (Name.mkNum `key index) (index * index)) ({} : PersistentHashMap Name Nat)
  IO.println s!"{persistent.find? (.mkNum `key 17)} {(persistent.erase (.mkNum `key 3)).foldl (fun sum _ value => sum + value) 0}"
  let array := (n.fold (fun index _ array => array.push index.toFloat) ({} : PersistentArray Float)).set 5 0.5
  IO.println s!"{array.size} {array.foldl (· + ·) 0} {(array.map (·.toUInt8))[n - 1]!}"
  let names := [`b.c, `a, `b].foldl (fun map name => map.insert name name.getNumParts) ({} : NameMap Nat)
  IO.println (names.toList)
  let item : Item := ⟨`x.y, 2.5, #[("k", some (-n)), ("é", none)]⟩
  let text := (toJson item).pretty 20
  IO.println s!"{text}\n{repr (Json.parse text >>= fromJson? (α := Item))}"
  let trie := ["tea", "ten", "to"].foldl (fun trie word => trie.insert word word.length) (Data.Trie.empty : Data.Trie Nat)
  IO.println s!"{trie.find? "ten"} {trie.values}"

-- Traverses DAGs of exponential size through caches keyed by address, and uses pointer equality as a shortcut.
-- args: 70
-- checker: valgrind
import Std.Data.HashMap

inductive Formula where
  | atom (index : Nat)
  | negation (operand : Formula)
  | conjunction (left right : Formula)
with
  @[computed_field] depth : Formula → UInt32
    | .atom _ => 0
    | .negation operand => operand.depth + 1
    | .conjunction left right => max left.depth right.depth + 1
  @[computed_field] digest : Formula → UInt64
    | .atom index => hash index
    | .negation operand => mixHash 3 operand.digest
    | .conjunction left right => mixHash left.digest right.digest

inductive Rose (α : Type) where
  | node (label : α) (children : Array (Rose α))

/-- Each entry holds its key's value, so that no other value can get that address. -/
abbrev Cache (α β : Type) := StateM (Std.HashMap USize (α × β))

@[noinline, nospecialize] unsafe def memoize (value : α) (compute : Unit → Cache α β β) : Cache α β β := do
  let address := ptrAddrUnsafe value
  if let some (_, result) := (← get)[address]? then return result
  let result ← compute ()
  modify (·.insert address (value, result))
  return result

unsafe def countAtoms (formula : Formula) : Cache Formula Nat Nat :=
  memoize formula fun _ => match formula with
    | .atom _ => pure 1
    | .negation operand => countAtoms operand
    | .conjunction left right => return (← countAtoms left) + (← countAtoms right)

/-- Replaces the atom `index`, and returns each subformula that does not contain it as it is. -/
unsafe def substitute (index : Nat) (replacement formula : Formula) : Cache Formula Formula Formula :=
  memoize formula fun _ => match formula with
    | .atom other => pure (if other == index then replacement else formula)
    | .negation operand => do
      let newOperand ← substitute index replacement operand
      return if ptrEq operand newOperand then formula else .negation newOperand
    | .conjunction left right => do
      let (newLeft, newRight) := (← substitute index replacement left, ← substitute index replacement right)
      return if ptrEq left newLeft && ptrEq right newRight then formula else .conjunction newLeft newRight

unsafe def sumLabels (tree : Rose Nat) : Cache (Rose Nat) Nat Nat :=
  memoize tree fun _ => match tree with
    | .node label children => children.foldlM (fun sum child => return sum + (← sumLabels child)) label

unsafe def areEqual (left right : Formula) : Bool :=
  ptrEq left right || match left, right with
    | .atom a, .atom b => a == b
    | .negation a, .negation b => areEqual a b
    | .conjunction a b, .conjunction c d => areEqual a c && areEqual b d
    | _, _ => false

@[noinline] def appendMark (text : String) (shouldMark : Bool) : String := if shouldMark then text.push '!' else text

unsafe def main (args : List String) : IO Unit := do
  let n := args.head!.toNat!
  let formula := n.fold (fun index _ formula => .conjunction formula (.negation (.conjunction formula (.atom index))))
    (Formula.atom n)
  let (atomCount, cache) := (countAtoms formula).run {}
  IO.println s!"{atomCount} {cache.size} {formula.depth} {formula.digest}"
  for index in [n / 2, 2 * n] do
    let replaced : Formula := (substitute index (.negation (.atom 0)) formula).run' {}
    let (atomCount, cache) := (countAtoms (.conjunction formula replaced)).run {}
    IO.println s!"{ptrEq formula replaced} {atomCount} {cache.size} {replaced.digest}"
  IO.println s!"{areEqual (.negation formula) (.negation formula)} {areEqual formula (.negation formula)}"
  let tree := n.fold (fun index _ tree => .node index #[tree, tree, tree]) (Rose.node n #[])
  let (sum, cache) := (sumLabels tree).run {}
  IO.println s!"{sum} {cache.size}"
  let words := (Array.range 5).map fun index => s!"{index + n}"
  let marked := words.mapMono fun word => appendMark word (word.endsWith "2")
  IO.println s!"{marked} {(words.zip marked).map fun (old, new) => ptrEq old new}"
  IO.println ((List.range n).mapMono (· / 20 * 20) |>.eraseDups)
  let first ← IO.mkRef words
  let second ← IO.mkRef words
  IO.println s!"{← first.ptrEq first} {ptrEq (← first.get) (← second.get)} {ptrEq words marked}"

-- Uses mutual and nested inductives, subtypes, quotients, lazy lists, partial functions and structure inheritance.
-- args: 9
mutual
inductive Statement where
  | assign (slot : Fin 3) (value : Expression)
  | repeat (count : Nat) (body : List Statement)
inductive Expression where
  | literal (value : UInt32)
  | slot (index : Fin 3)
  | sum (operands : Array Expression)
  | block (body : Statement) (result : Option Expression)
end

mutual
partial def execute : Statement → StateM (Vector UInt32 3) Unit
  | .assign slot value => do let value ← evaluate value; modify (·.set slot value)
  | .repeat count body => count.forM fun _ _ => body.forM execute
partial def evaluate : Expression → StateM (Vector UInt32 3) UInt32
  | .literal value => pure value
  | .slot index => return (← get)[index]
  | .sum operands => operands.foldlM (fun sum operand => return sum + (← evaluate operand)) 0
  | .block body result => do execute body; result.elim (pure 0) evaluate
end

inductive Document where
  | null
  | number (value : Float)
  | list (items : List Document)
  | record (fields : Array (String × Document))
  deriving Repr, BEq, Inhabited

inductive LazyList (α : Type) where
  | nil
  | cons (head : α) (tail : Thunk (LazyList α))
  deriving Inhabited

partial def LazyList.countFrom (start : Nat) : LazyList Nat := .cons start (.mk fun _ => countFrom (start + 1))

partial def LazyList.filter (keep : α → Bool) : LazyList α → LazyList α
  | .nil => .nil
  | .cons head tail => if keep head then .cons head (.mk fun _ => tail.get.filter keep) else tail.get.filter keep

partial def LazyList.sieve : LazyList Nat → LazyList Nat
  | .nil => .nil
  | .cons prime tail => .cons prime (tail.map fun rest => (rest.filter (· % prime != 0)).sieve)

def LazyList.take : LazyList α → Nat → List α
  | .cons head tail, count + 1 => head :: tail.get.take count
  | _, _ => []

/-- An infinitely branching tree. -/
inductive Ordinal where
  | zero
  | successor (previous : Ordinal)
  | limit (sequence : Nat → Ordinal)

def Ordinal.grow : Ordinal → Nat → Nat
  | .zero, n => n + 1
  | .successor previous, n => previous.grow (previous.grow n)
  | .limit sequence, n => (sequence n).grow n

structure Named where
  name : String := "unnamed"
  deriving Repr

structure Sized extends Named where
  width : UInt8 := 200
  ratio : Float32 := 0.5
  deriving Repr

structure Tagged extends Named where
  tags : List Char := []
  deriving Repr

structure Widget extends Sized, Tagged where
  count : { count : Nat // count > 0 }
  deriving Repr

def Parity := Quot fun a b : Nat => a % 2 = b % 2

def Parity.isEven (parity : Parity) : Bool := parity.lift (· % 2 == 0) fun _ _ equality => by simp [equality]

inductive Color | red | green | blue deriving Repr, DecidableEq, Ord, Hashable

def ackermann : Nat → Nat → Nat
  | 0, n => n + 1
  | m + 1, 0 => ackermann m 1
  | m + 1, n + 1 => ackermann m (ackermann (m + 1) n)

def main (args : List String) : IO Unit := do
  let n := args.head!.toNat!
  let step := [Statement.assign 2 (.sum #[.slot 0, .slot 1]), .assign 0 (.slot 1), .assign 1 (.slot 2)]
  let program := Expression.block (.repeat (10 * n) step) (some (.sum #[.slot 1, .literal 1]))
  IO.println (repr (Id.run ((evaluate program).run #v[0, 1, 0])))
  let document := n.fold (fun index _ inner => if index % 3 == 0 then .record #[(s!"k{index}", inner)]
    else .list [.number (index.toFloat / 4), inner]) Document.null
  IO.println s!"{repr document} {document == document} {document == .list []}"
  let primes := (LazyList.countFrom 2).sieve
  IO.println s!"{primes.take n} {(primes.take (20 * n)).sum}"
  IO.println ((Ordinal.limit (Nat.repeat .successor · .zero)).grow n)
  let widget : Widget := { count := ⟨n + 1, by omega⟩, tags := ['é'] }
  let wider := { widget with width := widget.width + n.toUInt8 * 10, name := "wider" }
  IO.println s!"{repr widget}\n{repr wider.toTagged} {wider.width}"
  IO.println ([n, n + 1].map fun value => Parity.isEven (Quot.mk _ value))
  let colors := (List.range 3).map fun index => Color.ofNat ((index + n) % 3)
  IO.println s!"{repr (colors.mergeSort (compare · · |>.isGE))} {colors.map hash}"
  IO.println (ackermann 2 n)

-- Runs an interpreter that is generic in its monad under several transformer stacks, with type classes of its own.
-- args: 7
inductive Term where
  | number (value : Int)
  | variable (name : String)
  | add (left right : Term)
  | divide (left right : Term)
  | bind (name : String) (value body : Term)
  | recover (body fallback : Term)
  deriving Repr, BEq, Hashable, Inhabited

class MonadLog (m : Type → Type) where
  log : String → m Unit

instance [MonadLift m n] [MonadLog m] : MonadLog n := ⟨fun line => monadLift (MonadLog.log line : m Unit)⟩
instance : MonadLog IO := ⟨IO.println⟩
instance : MonadLog Id := ⟨fun _ => ()⟩

abbrev Bindings := List (String × Int)

def evaluate [Monad m] [MonadReader Bindings m] [MonadWithReader Bindings m] [MonadStateOf Nat m]
    [MonadExceptOf String m] [MonadLog m] : Term → m Int
  | .number value => do modify (· + 1); return value
  | .variable name => do (← read).lookup name |>.getDM (throw s!"unbound {name}")
  | .add left right => return (← evaluate left) + (← evaluate right)
  | .divide left right => do
    let divisor ← evaluate right
    if divisor == 0 then throw "division by zero"
    return (← evaluate left) / divisor
  | .bind name value body => do
    let value ← evaluate value
    withReader ((name, value) :: ·) (evaluate body)
  | .recover body fallback =>
    try evaluate body catch message => MonadLog.log s!"recovered from {message}"; evaluate fallback

class Monoid (α : Type) where
  empty : α
  combine : α → α → α

instance : Monoid Nat := ⟨0, (· + ·)⟩
instance : Monoid String := ⟨"", (· ++ ·)⟩
instance [Monoid α] [Monoid β] : Monoid (α × β) :=
  ⟨(Monoid.empty, Monoid.empty), fun a b => (Monoid.combine a.1 b.1, Monoid.combine a.2 b.2)⟩
instance {α : Type} [Monoid β] : Monoid (α → β) := ⟨fun _ => Monoid.empty, fun f g x => Monoid.combine (f x) (g x)⟩

@[noinline, nospecialize] def combineAll [Monoid α] (values : List α) : α := values.foldl Monoid.combine Monoid.empty

def Continuation (ρ α : Type) := (α → ρ) → ρ

instance : Monad (Continuation ρ) where
  pure value := fun next => next value
  bind first rest := fun next => first (rest · next)

def choose (options : List α) : Continuation (List β) α := fun next => options.flatMap next

def findTriples (limit : Nat) : List (Nat × Nat × Nat) := Id.run do
  let search : Continuation (List (Nat × Nat × Nat)) (Nat × Nat × Nat) := do
    let a ← choose (List.range' 1 limit)
    let b ← choose (List.range' a limit)
    let c ← choose ((List.range' b limit).filter fun c => a * a + b * b == c * c)
    return (a, b, c)
  return search ([·])

/-- A value together with the instance that prints it. -/
structure Printable where
  {type : Type}
  [printer : ToString type]
  value : type

def findFirstLarge (rows : Array (Array Nat)) (limit : Nat) : OptionT (StateM Nat) Nat := do
  for row in rows do
    for cell in row do
      modify (· + 1)
      if cell % 2 == 1 then continue
      if cell > limit then return cell
  failure

def main (args : List String) : IO UInt32 := do
  let n := args.head!.toNat!
  let failing := Term.divide (.number n) (.add (.variable "x") (.number (-n)))
  let terms := [Term.bind "x" (.number n) (.recover failing (.variable "x")), failing, .divide (.number (-50)) (.number n)]
  for term in terms do
    IO.println s!"{repr term} {hash term} {term == failing}"
    let rollsBack : ReaderT Bindings (StateT Nat (ExceptT String Id)) Int := evaluate term
    let keepsState : ReaderT Bindings (ExceptT String (StateRefT Nat IO)) Int := evaluate term
    IO.println (repr (rollsBack.run [] |>.run 0 |>.run |> Id.run))
    IO.println (repr (← keepsState.run [] |>.run |>.run 0))
  IO.println (combineAll ((List.range n).map fun index => (index, toString index)))
  IO.println (combineAll ((List.range n).map fun index (offset : Nat) => (s!"{index + offset},", offset)) 10)
  IO.println (findTriples (2 * n))
  let printables : List Printable := [⟨n⟩, ⟨"text"⟩, ⟨n.toFloat / 2⟩, ⟨(n.toUInt8, [true])⟩, ⟨()⟩]
  IO.println (printables.map fun printable => printable.printer.toString printable.value)
  let rows := Array.ofFn (n := n) fun row => Array.ofFn (n := n) fun column => row.val * column.val
  for limit in [n, n * n] do IO.println (repr (Id.run ((findFirstLarge rows limit).run.run 0)))
  return n.toUInt32

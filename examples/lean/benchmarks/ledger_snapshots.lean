-- Applies batches of transfers to a persistent map of accounts, rolls failed batches back, and audits old snapshots.
-- args: 5000 30000
import Std.Data.TreeMap

structure Account where
  balance : Int := 1000
  transferCount : Nat := 0
  deriving Inhabited

structure Transfer where
  source : Nat
  target : Nat
  amount : Int

abbrev Ledger := Std.TreeMap Nat Account

def advanceSeed (seed : UInt64) : UInt64 := seed * 6364136223846793005 + 1442695040888963407

def applyTransfer (ledger : Ledger) (transfer : Transfer) : Except String Ledger := do
  let some source := ledger[transfer.source]? | throw s!"no account {transfer.source}"
  if source.balance < transfer.amount then throw s!"account {transfer.source} has only {source.balance}"
  let ledger := ledger.insert transfer.source
    { balance := source.balance - transfer.amount, transferCount := source.transferCount + 1 }
  return ledger.modify transfer.target fun target => { target with balance := target.balance + transfer.amount }

def generateBatch (accountCount : Nat) : StateM UInt64 (List Transfer) :=
  (List.range 8).mapM fun _ => do
    modify advanceSeed
    let seed ← get
    return { source := (seed >>> 44).toNat % accountCount, target := (seed >>> 24).toNat % accountCount,
             amount := (seed >>> 16).toNat % 200 }

def main (args : List String) : IO Unit := do
  let [accountCount, batchCount] := args.map String.toNat! | throw (IO.userError "expected arguments: ACCOUNT_COUNT BATCH_COUNT")
  let mut ledger : Ledger := (List.range accountCount).foldl (·.insert · {}) {}
  let mut snapshots := Array.replicate 32 ledger
  let mut seed : UInt64 := 1
  let mut rollbackCount := 0
  let mut lastError := ""
  let mut drift : Int := 0
  for index in [0:batchCount] do
    let (batch, nextSeed) := (generateBatch accountCount).run seed
    seed := nextSeed
    match batch.foldlM applyTransfer ledger with
    | .ok updated => ledger := updated
    | .error message => rollbackCount := rollbackCount + 1; lastError := message
    let oldest := snapshots[index % 32]!
    for transfer in batch do
      drift := drift + ledger[transfer.target]!.balance - oldest[transfer.target]!.balance
    snapshots := snapshots.set! (index % 32) ledger
  let transferCount := ledger.foldl (fun total _ account => total + account.transferCount) 0
  IO.println s!"{transferCount} transfers, {rollbackCount} rollbacks, drift {drift}; {lastError}"

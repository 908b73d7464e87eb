-- Makes a closure of each extern of `Init` and `Std` that is supported, so each must resolve and agree with its signature.
-- The closures are in one array, which also makes all their parameters `any`.
-- args:
import Lean
import Std
open Lean

def unsupportedModules : List Name :=
  `Std.Net :: [`DNS, `Loop, `Signal, `TCP, `Timer, `UDP].map (`Std.Internal.UV ++ ·)

@[noinline] unsafe def hide {α : Sort u} (value : α) : NonScalar := unsafeCast value

set_option compiler.extract_closed false in
set_option maxRecDepth 100000 in
-- `sorryAx` is one of the externs, and Lean would print its warning among the output.
set_option warn.sorry false in
open Elab Command in
run_cmd liftCoreM do
  let env ← getEnv
  let hidden := mkConst ``NonScalar
  let mut closures := mkApp (mkConst ``List.nil [0]) hidden
  let mut totalCount := 0
  for module in env.header.moduleNames, index in [0:env.header.moduleNames.size] do
    unless [`Init, `Std].contains module.getRoot do continue
    for (name, _) in externAttr.ext.getModuleEntries env index do
      -- No compiled code can call the others.
      if (← Compiler.LCNF.getMonoDecl? name).isNone || isNoncomputable env name then continue
      totalCount := totalCount + 1
      if unsupportedModules.any (·.isPrefixOf module) then continue
      let constant := mkConst name ((← getConstInfo name).levelParams.map fun _ => 1)
      let closure ← (Meta.mkAppOptM ``hide #[none, constant]).run'
      closures := mkApp3 (mkConst ``List.cons [0]) hidden closure closures
  let define (name : Name) (type value : Expr) :=
    addAndCompile (.defnDecl { name, levelParams := [], type, value, hints := .opaque, safety := .unsafe })
  define `closures (mkApp (mkConst ``List [0]) hidden) closures
  define `totalCount (mkConst ``Nat) (mkNatLit totalCount)

unsafe def main : IO Unit := IO.println s!"{closures.length} of {totalCount} externs"

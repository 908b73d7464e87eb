import Lean.Compiler.LCNF.ToImpureType
import Lean.Compiler.LCNF.PhaseExt
import Lean.Compiler.LCNF.MonoTypes
import Lean.Compiler.LCNF.ToExpr
import Lean.Compiler.NeverExtractAttr
import Lean.Compiler.ExportAttr
import Lean.Compiler.InitAttr
/-!
Saves the mono-phase LCNF that a program reaches, as a compacted region that `src/decode.rs` reads.

Each request on standard input is three lines: the search path, the modules to import with tabs between them, and the
output file. The reply is one line. This file is elaborated and interpreted for every build, so it leaves all the work
that it can to Lean's own compiled code.
-/
open Lean Compiler LCNF

/-- Returns the name of the declaration that `name` was specialized for, or else `name`. -/
unsafe def dropTemplate : Name → Name
  | .str parent part => if part == "_at_" then .anonymous else .str (dropTemplate parent) part
  | .num parent part => .num (dropTemplate parent) part
  | .anonymous => .anonymous

/-- Returns the position of `name` or of the nearest declaration that it is an auxiliary of. -/
unsafe def findPosition (env : Environment) (name : Name) : Option Position :=
  match declRangeExt.find? (level := .server) env name with
  | some ranges => some ranges.selectionRange.pos
  | none => if name.isAnonymous then none else findPosition env name.getPrefix

def getModuleName (env : Environment) (name : Name) : Name :=
  (env.header.modules[(env.getModuleIdxFor? name).getD (0 : Nat)]!).module

/-- Returns whether `name` is in one of the libraries that come with Lean. -/
def isInLibrary (env : Environment) (name : Name) : Bool :=
  [`Init, `Std, `Lean, `Lake].contains (getModuleName env name).getRoot

/-- A function, with its module, its position, whether it is `never_extract` and whether it is in a library; or an
inductive type, with its number of parameters, its constructors and their types, and the field that stands for it at
run time. -/
abbrev Item := (Decl .pure × Name × Option Position × Bool × Bool) ⊕
  (Name × Nat × List (Name × Expr) × Option TrivialStructureInfo)

/-- Returns the item for `name`, if it has one, and the names that it refers to. -/
unsafe def getItem (exports : NameMap Name) (name : Name) : CoreM (Option Item × List Name) := do
  let env ← getEnv
  if let some decl := getDeclCore? env monoExt name then
    let findExport (symbol : String) := (exports.find? (.mkSimple symbol)).toList
    let references := match getInitFnNameFor? env name, decl.value with
      | some initializer, _ => [initializer]
      | _, .code code => (FunDecl.toExpr (.mk default name decl.params decl.type code)).getUsedConstants.toList
      | _, _ => findExport ((getExternNameFor env `c name).getD "") ++
          findExport ("rcopt_lean_" ++ name.toStringWithSep "_" false)
    let item := (decl, getModuleName env name, findPosition env (dropTemplate name), hasNeverExtractAttribute env name,
      isInLibrary env name)
    return (some (.inl item), decl.type.getUsedConstants.toList ++ references)
  match env.find? name with
  | some (.ctorInfo info) => return (none, [info.induct])
  | some (.inductInfo info) =>
    let getType (constructor : Name) := (monoTypeExt.find? env constructor).getD anyExpr
    let constructors := info.ctors.map fun constructor => (constructor, getType constructor)
    let item := (name, info.numParams, constructors, ← hasTrivialImpureStructure? name)
    return (some (.inr item), (name ++ `_impl) :: (mkAppN anyExpr (info.ctors.map getType).toArray).getUsedConstants.toList)
  | _ => return (none, [])

unsafe def collectItems (exports : NameMap Name) (visited : NameSet) (items : Array Item) : List Name → CoreM (Array Item)
  | [] => pure items
  | name :: worklist => do
    if visited.contains name then return ← collectItems exports visited items worklist
    let (item, references) ← getItem exports name
    collectItems exports (visited.insert name) (items ++ item.toList) (references ++ worklist)

/-- Returns the entries of `parametric` in the modules below the index `stop`, in order, followed by `suffix`. -/
unsafe def listEntries (env : Environment) (parametrics : List (ParametricAttribute Name)) (stop : Nat)
    (suffix : List (Name × Name)) : List (Name × Name) :=
  if stop == 0 then suffix else listEntries env parametrics (stop - 1) <|
    parametrics.foldr (fun parametric rest => (parametric.ext.getModuleEntries env (stop - 1 : Nat)).toList ++ rest) suffix

unsafe def dumpProgram (modules : List String) (output : String) : IO Unit := do
  let env ← importModules (modules.map fun name => { module := name.toName : Import }).toArray {}
  let exports := listEntries env [exportAttr] env.header.modules.size []
  let initializers := listEntries env [builtinInitAttr, regularInitAttr] env.header.modules.size []
  let roots := `main :: `RcoptLean.runMain :: (initializers.map (·.1)).filter (!isInLibrary env ·)
  let exportsBySymbol := exports.foldl (fun map entry => NameMap.insert map entry.2 entry.1) {}
  let (items, _) ← (collectItems exportsBySymbol {} #[] roots).toIO { fileName := "", fileMap := default } { env }
  let _ ← CompactedRegion.save output `dump (items, exports, initializers) #[] none

unsafe def main : IO Unit := do
  let stdin ← IO.getStdin
  let searchPath ← stdin.getLine
  if searchPath.isEmpty then return
  searchPathRef.set (System.SearchPath.parse (searchPath.dropEnd 1).copy)
  let modules ← stdin.getLine
  let output ← stdin.getLine
  dumpProgram ((modules.dropEnd 1).copy.splitOn "\t") (output.dropEnd 1).copy
  IO.println "done"
  (← IO.getStdout).flush
  main

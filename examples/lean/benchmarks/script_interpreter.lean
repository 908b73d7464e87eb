-- Parses a small imperative language with parser combinators, and interprets it in a monad stack.
-- args: 300 16
import Std.Data.HashMap

inductive Expr where
  | number (value : Int)
  | read (name : String)
  | binary (operator : Char) (left right : Expr)
  deriving Inhabited

inductive Statement where
  | assign (name : String) (value : Expr)
  | branch (condition : Expr) (yes no : List Statement)
  | loop (condition : Expr) (body : List Statement)
  deriving Inhabited

abbrev Parser := StateT (List Char) Option

def satisfy (accepts : Char → Bool) : Parser Char
  | character :: rest => if accepts character then some (character, rest) else none
  | [] => none

partial def parseMany (item : Parser α) : Parser (List α) :=
  (return (← item) :: (← parseMany item)) <|> pure []

def parseToken (item : Parser α) : Parser α := item <* parseMany (satisfy Char.isWhitespace)

def parseWord (accepts : Char → Bool) : Parser String :=
  parseToken do return String.ofList ((← satisfy accepts) :: (← parseMany (satisfy accepts)))

def expectSymbol (symbol : Char) : Parser Unit := discard (parseToken (satisfy (· == symbol)))

def expectKeyword (keyword : String) : Parser Unit := do guard ((← parseWord Char.isAlpha) == keyword)

def parseChain (operators : List Char) (operand : Parser Expr) : Parser Expr := do
  let first ← operand
  let rest ← parseMany (Prod.mk <$> parseToken (satisfy operators.contains) <*> operand)
  return rest.foldl (fun left (operator, right) => .binary operator left right) first

partial def parseExpr : Parser Expr :=
  parseChain ['<', '~'] <| parseChain ['+', '-'] <| parseChain ['*', '/', '%'] <|
    (.number ·.toNat!) <$> parseWord Char.isDigit <|> .read <$> parseWord Char.isAlpha
      <|> expectSymbol '(' *> parseExpr <* expectSymbol ')'

mutual
partial def parseBlock : Parser (List Statement) := expectSymbol '{' *> parseMany parseStatement <* expectSymbol '}'

partial def parseStatement : Parser Statement :=
  expectKeyword "while" *> (.loop <$> parseExpr <*> parseBlock)
    <|> expectKeyword "if" *> (.branch <$> parseExpr <*> parseBlock <*> (expectKeyword "else" *> parseBlock <|> pure []))
    <|> .assign <$> parseWord Char.isAlpha <*> (expectSymbol '=' *> parseExpr <* expectSymbol ';')
end

structure Machine where
  variables : Std.HashMap String Int := {}
  stepCount : Nat := 0

abbrev Interpreter := StateRefT Machine (ExceptT String IO)

def evaluateExpr : Expr → Interpreter Int
  | .number value => pure value
  | .read name => do
    let some value := (← get).variables[name]? | throw s!"{name} is not defined"
    return value
  | .binary operator left right => do
    let a ← evaluateExpr left
    let b ← evaluateExpr right
    match operator with
    | '+' => return a + b
    | '-' => return a - b
    | '*' => return a * b
    | '<' => return if a < b then 1 else 0
    | '~' => return if a == b then 1 else 0
    | _ => if b == 0 then throw "division by zero" else return if operator == '/' then a / b else a % b

partial def executeBlock (statements : List Statement) : Interpreter Unit := do
  for statement in statements do
    modify fun machine => { machine with stepCount := machine.stepCount + 1 }
    match statement with
    | .assign name expr =>
      let value ← evaluateExpr expr
      modify fun machine => { machine with variables := machine.variables.insert name value }
    | .branch condition yes no => executeBlock (if (← evaluateExpr condition) != 0 then yes else no)
    | .loop condition body => while (← evaluateExpr condition) != 0 do executeBlock body

def generateScript (sectionCount : Nat) : String :=
  let sections := (List.range sectionCount).map fun index =>
    s!"n = {index + 2} + seed; while 1 < n \{ if n % 2 ~ 0 \{ n = n / 2; } else \{ n = 3 * n + 1; } total = (total * 7 + n) % 1000003; } "
  "{ total = 0; " ++ String.join sections ++ "}"

def main (args : List String) : IO Unit := do
  let [sectionCount, runCount] := args.map String.toNat! | throw (IO.userError "expected arguments: SECTION_COUNT RUN_COUNT")
  let mut checksum : Int := 0
  let mut stepCount := 0
  for run in [0:runCount] do
    let some (program, []) := parseBlock (generateScript (sectionCount + run)).toList | throw (IO.userError "syntax error")
    let (_, machine) ← IO.ofExcept (← ((executeBlock program).run { variables := {("seed", Int.ofNat run)} }).run)
    checksum := checksum + machine.variables["total"]!
    stepCount := stepCount + machine.stepCount
  IO.println s!"{stepCount} statements, checksum {checksum}"

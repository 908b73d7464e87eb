-- Integrates an n-body system in an array of structures, and diffuses heat on a grid in a FloatArray.
-- args: 48 800
structure Vec3 where
  (x y z : Float)
  deriving Inhabited

instance : Add Vec3 := ⟨fun a b => ⟨a.x + b.x, a.y + b.y, a.z + b.z⟩⟩
instance : Sub Vec3 := ⟨fun a b => ⟨a.x - b.x, a.y - b.y, a.z - b.z⟩⟩
instance : HMul Float Vec3 Vec3 := ⟨fun factor a => ⟨factor * a.x, factor * a.y, factor * a.z⟩⟩

def Vec3.dot (a b : Vec3) : Float := a.x * b.x + a.y * b.y + a.z * b.z

structure Body where
  position : Vec3
  velocity : Vec3
  mass : Float
  deriving Inhabited

def makeBody (index : Nat) : Body :=
  let angle := index.toFloat * 2.4
  let radius := 1 + index.toFloat / 8
  { position := ⟨radius * angle.cos, radius * angle.sin, angle.sin / 4⟩
    velocity := ⟨-angle.sin, angle.cos, 0⟩
    mass := 0.1 + (index % 5).toFloat / 50 }

def computeAcceleration (bodies : Array Body) (position : Vec3) : Vec3 :=
  bodies.foldl (init := ⟨0, 0, 0⟩) fun total other =>
    let offset := other.position - position
    let squared := offset.dot offset + 0.05
    total + (other.mass / (squared * squared.sqrt)) * offset

def advanceBodies (bodies : Array Body) (timeStep : Float) : Array Body :=
  bodies.map fun body =>
    let velocity := body.velocity + timeStep * computeAcceleration bodies body.position
    { body with velocity, position := body.position + timeStep * velocity }

def diffuseHeat (width : Nat) (grid : FloatArray) : FloatArray := Id.run do
  let mut next := grid
  for row in [1:width - 1] do
    for column in [1:width - 1] do
      let index := row * width + column
      let neighbors := grid[index - 1]! + grid[index + 1]! + grid[index - width]! + grid[index + width]!
      next := next.set! index (0.2 * (grid[index]! + neighbors))
  return next

def main (args : List String) : IO Unit := do
  let [bodyCount, stepCount] := args.map String.toNat! | throw (IO.userError "expected arguments: BODY_COUNT STEP_COUNT")
  let mut bodies := (Array.range bodyCount).map makeBody
  let mut grid : FloatArray := ⟨Array.replicate (64 * 64) 0⟩
  for _ in [0:stepCount] do
    bodies := advanceBodies bodies 0.001
    for body in bodies do
      let index := (body.position.y * 4 + 32).toUInt64.toNat % 64 * 64 + (body.position.x * 4 + 32).toUInt64.toNat % 64
      grid := grid.set! index (grid[index]! + body.mass)
    grid := diffuseHeat 64 grid
  let energy := bodies.foldl (fun total body => total + 0.5 * body.mass * body.velocity.dot body.velocity) 0
  IO.println s!"kinetic energy {energy}, heat {grid.foldl (· + ·) 0}"

-- Finds a minimum spanning forest with union-find, and shortest paths with a binary heap, in arrays of structures.
-- args: 20000 2
structure Edge where
  source : Nat
  target : Nat
  weight : Nat
  deriving Inhabited

structure SetNode where
  parent : Nat
  size : Nat := 1
  deriving Inhabited

structure Vertex where
  edges : Array Edge := #[]
  distance : Option Nat := none
  isSettled : Bool := false
  deriving Inhabited

def advanceSeed (seed : UInt64) : UInt64 := seed * 6364136223846793005 + 1442695040888963407

def generateEdges (vertexCount : Nat) (initialSeed : UInt64) : Array Edge := Id.run do
  let mut seed := initialSeed
  let mut edges := #[]
  for source in [0:vertexCount] do
    for _ in [0:4] do
      seed := advanceSeed seed
      edges := edges.push { source, target := (source + (seed >>> 40).toNat % 300) % vertexCount, weight := (seed >>> 20).toNat % 100000 }
  return edges

partial def findRoot (index : Nat) : StateM (Array SetNode) Nat := do
  let parent := (← get)[index]!.parent
  if parent == index then return index
  let root ← findRoot parent
  modify (·.modify index ({ · with parent := root }))
  return root

/-- Returns false if `first` and `second` were already in one set. -/
def uniteSets (first second : Nat) : StateM (Array SetNode) Bool := do
  let a ← findRoot first
  let b ← findRoot second
  if a == b then return false
  modify fun nodes =>
    let (small, large) := if nodes[a]!.size < nodes[b]!.size then (a, b) else (b, a)
    let size := nodes[a]!.size + nodes[b]!.size
    (nodes.modify small ({ · with parent := large })).modify large ({ · with size })
  return true

def findSpanningForest (vertexCount : Nat) (edges : Array Edge) : Array Edge :=
  let select := (edges.qsort (·.weight < ·.weight)).filterM fun edge => uniteSets edge.source edge.target
  (select.run' ((Array.range vertexCount).map ({ parent := · }))).run

def pushHeap [Inhabited α] (isLess : α → α → Bool) (heap : Array α) (item : α) : Array α := Id.run do
  let mut index := heap.size
  let mut heap := heap.push item
  while index > 0 && isLess item heap[(index - 1) / 2]! do
    heap := heap.swapIfInBounds index ((index - 1) / 2)
    index := (index - 1) / 2
  return heap

def popHeap [Inhabited α] (isLess : α → α → Bool) (heap : Array α) : Array α := Id.run do
  let mut heap := (heap.swapIfInBounds 0 (heap.size - 1)).pop
  let mut index := 0
  while 2 * index + 1 < heap.size do
    let left := 2 * index + 1
    let child := if left + 1 < heap.size && isLess heap[left + 1]! heap[left]! then left + 1 else left
    unless isLess heap[child]! heap[index]! do break
    heap := heap.swapIfInBounds index child
    index := child
  return heap

def findDistances (vertexCount : Nat) (edges : Array Edge) : Array Vertex := Id.run do
  let mut vertices : Array Vertex := Array.replicate vertexCount {}
  for edge in edges do
    vertices := vertices.modify edge.source fun vertex => { vertex with edges := vertex.edges.push edge }
    let reversed := { edge with source := edge.target, target := edge.source }
    vertices := vertices.modify edge.target fun vertex => { vertex with edges := vertex.edges.push reversed }
  let isCloser (a b : Nat × Nat) : Bool := a.1 < b.1
  let mut heap := #[(0, 0)]
  vertices := vertices.modify 0 ({ · with distance := some 0 })
  repeat
    let some (distance, index) := heap[0]? | break
    heap := popHeap isCloser heap
    if vertices[index]!.isSettled then continue
    vertices := vertices.modify index ({ · with isSettled := true })
    for edge in vertices[index]!.edges do
      let candidate := distance + edge.weight
      if vertices[edge.target]!.distance.all (candidate < ·) then
        vertices := vertices.modify edge.target ({ · with distance := some candidate })
        heap := pushHeap isCloser heap (candidate, edge.target)
  return vertices

def main (args : List String) : IO Unit := do
  let [vertexCount, graphCount] := args.map String.toNat! | throw (IO.userError "expected arguments: VERTEX_COUNT GRAPH_COUNT")
  for graph in [0:graphCount] do
    let edges := generateEdges vertexCount graph.toUInt64
    let forest := findSpanningForest vertexCount edges
    let distances := (findDistances vertexCount edges).filterMap (·.distance)
    IO.println s!"{forest.size} {(forest.map (·.weight)).sum} {distances.size} {distances.foldl max 0}"

# Finds shortest paths in a random graph, with a persistent leftist heap as the priority queue and each path as a list.
import std/[cmdline, sequtils, strutils]

type
  Edges {.acyclic.} = ref object
    target, weight: int
    rest: Edges
  Path {.acyclic.} = ref object
    vertex: int
    previous: Path
  Entry = object
    distance, last: int
    path: Path
  Heap {.acyclic.} = ref object
    rank: int
    entry: Entry
    left, right: Heap

func nextRandom(seed: int): int = (seed * 1103515245 + 12345) and 2147483647
func getRank(heap: Heap): int = (if heap.isNil: 0 else: heap.rank)

func makeNode(entry: sink Entry, first, second: sink Heap): Heap {.inline.} =
  let firstRank = getRank(first)
  let secondRank = getRank(second)
  if firstRank >= secondRank: Heap(rank: secondRank + 1, entry: entry, left: first, right: second)
  else: Heap(rank: firstRank + 1, entry: entry, left: second, right: first)

func mergeHeaps(first, second: Heap): Heap =
  if first.isNil: second
  elif second.isNil: first
  elif first.entry.distance <= second.entry.distance: makeNode(first.entry, first.left, mergeHeaps(first.right, second))
  else: makeNode(second.entry, second.left, mergeHeaps(first, second.right))

func insertEntry(heap: Heap, entry: sink Entry): Heap = mergeHeaps(Heap(rank: 1, entry: entry), heap)

func buildGraph(vertexCount: int): seq[Edges] =
  var seed = 1
  for vertex in 0 ..< vertexCount:
    var edges = Edges(target: (vertex + 1) mod vertexCount, weight: 1000)
    for _ in 1 .. 5:
      seed = nextRandom(seed)
      let target = (seed shr 8) mod vertexCount
      seed = nextRandom(seed)
      edges = Edges(target: target, weight: (seed shr 8) mod 1000 + 1, rest: edges)
    result.add edges

func findFarthest(graph: seq[Edges], source: int): Entry =
  var distances = newSeqWith(graph.len, 1000000000)
  distances[source] = 0
  result = Entry(last: source)
  var heap = insertEntry(nil, result)
  while not heap.isNil:
    let entry = heap.entry
    heap = mergeHeaps(heap.left, heap.right)
    if entry.distance == distances[entry.last]:
      let path = Path(vertex: entry.last, previous: entry.path)
      var edge {.cursor.} = graph[entry.last]
      while not edge.isNil:
        let candidate = entry.distance + edge.weight
        if candidate < distances[edge.target]:
          distances[edge.target] = candidate
          heap = insertEntry(heap, Entry(distance: candidate, last: edge.target, path: path))
        edge = edge.rest
      result = entry

proc main(vertexCount, sourceCount: int) =
  let graph = buildGraph(vertexCount)
  var total = 0
  for source in 0 ..< sourceCount:
    let farthest = findFarthest(graph, source mod vertexCount)
    total += farthest.distance
    var path = farthest.path
    while not path.isNil:
      total += path.vertex
      path = path.previous
  echo total

main(parseInt(paramStr(1)), parseInt(paramStr(2)))

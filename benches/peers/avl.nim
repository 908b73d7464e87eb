# Inserts into and removes from a persistent AVL map, and looks keys up in snapshots of it that stay alive.
import std/[cmdline, strutils]

type Tree {.acyclic.} = ref object
  left, right: Tree
  key, value, height: int

func nextRandom(seed: int): int = (seed * 1103515245 + 12345) and 2147483647
func getHeight(tree: Tree): int = (if tree.isNil: 0 else: tree.height)

func makeNode(left: sink Tree, key, value: int, right: sink Tree): Tree =
  let height = max(getHeight(left), getHeight(right)) + 1
  Tree(left: left, key: key, value: value, right: right, height: height)

func balanceNode(left: sink Tree, key, value: int, right: sink Tree): Tree =
  let leftHeight = getHeight(left)
  let rightHeight = getHeight(right)
  if leftHeight > rightHeight + 1:
    let inner {.cursor.} = left.right
    if getHeight(left.left) >= getHeight(inner):
      makeNode(left.left, left.key, left.value, makeNode(inner, key, value, right))
    else:
      makeNode(makeNode(left.left, left.key, left.value, inner.left), inner.key, inner.value,
               makeNode(inner.right, key, value, right))
  elif rightHeight > leftHeight + 1:
    let inner {.cursor.} = right.left
    if getHeight(right.right) >= getHeight(inner):
      makeNode(makeNode(left, key, value, inner), right.key, right.value, right.right)
    else:
      makeNode(makeNode(left, key, value, inner.left), inner.key, inner.value,
               makeNode(inner.right, right.key, right.value, right.right))
  else:
    Tree(left: left, key: key, value: value, right: right, height: max(leftHeight, rightHeight) + 1)

func insertKey(tree: Tree, key, value: int): Tree =
  if tree.isNil: Tree(key: key, value: value, height: 1)
  elif key < tree.key: balanceNode(insertKey(tree.left, key, value), tree.key, tree.value, tree.right)
  elif key > tree.key: balanceNode(tree.left, tree.key, tree.value, insertKey(tree.right, key, value))
  else: Tree(left: tree.left, key: key, value: value, right: tree.right, height: tree.height)

func removeMinimum(tree: Tree): Tree =
  if tree.left.isNil: tree.right
  else: balanceNode(removeMinimum(tree.left), tree.key, tree.value, tree.right)

func removeKey(tree: Tree, key: int): Tree =
  if tree.isNil: nil
  elif key < tree.key: balanceNode(removeKey(tree.left, key), tree.key, tree.value, tree.right)
  elif key > tree.key: balanceNode(tree.left, tree.key, tree.value, removeKey(tree.right, key))
  elif tree.right.isNil: tree.left
  else:
    var successor {.cursor.} = tree.right
    while not successor.left.isNil: successor = successor.left
    balanceNode(tree.left, successor.key, successor.value, removeMinimum(tree.right))

func findValue(tree: Tree, key: int): int =
  var node {.cursor.} = tree
  while not node.isNil:
    if key < node.key: node = node.left
    elif key > node.key: node = node.right
    else: return node.value

proc main(keyCount, stepCount: int) =
  var tree: Tree
  var snapshots: array[64, Tree]
  var seed = 1
  var total = 0
  for step in 0 ..< stepCount:
    seed = nextRandom(seed)
    let key = (seed shr 8) mod keyCount
    seed = nextRandom(seed)
    case (seed shr 16) and 3
    of 0, 1: tree = insertKey(tree, key, step)
    of 2: tree = removeKey(tree, key)
    else: total += findValue(snapshots[(seed shr 20) and 63], key)
    if (step and 15) == 0: snapshots[(step shr 4) and 63] = tree
  echo total, " ", getHeight(tree)

main(parseInt(paramStr(1)), parseInt(paramStr(2)))

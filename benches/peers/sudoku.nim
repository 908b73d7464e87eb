# Counts the solutions of sudokus by backtracking. Each guess changes a copy of the board, which is then dropped.
import std/[cmdline, strutils]

type Board = array[81, int]

func nextRandom(seed: int): int = (seed * 1103515245 + 12345) and 2147483647

func buildNeighbors(): array[81, seq[int]] =
  for cell in 0 ..< 81:
    for other in 0 ..< 81:
      if other != cell and (other div 9 == cell div 9 or other mod 9 == cell mod 9 or
          (other div 27 == cell div 27 and other mod 9 div 3 == cell mod 9 div 3)):
        result[cell].add other

func buildBitCounts(): array[512, int] =
  for mask in 0 ..< 512: result[mask] = result[mask shr 1] + (mask and 1)

let neighbors = buildNeighbors()
let bitCounts = buildBitCounts()

proc assignDigit(board: var Board, cell, bit: int): bool =
  ## Updates `board` in place. Returns false if a cell has no candidate left.
  board[cell] = bit
  for other in neighbors[cell]:
    if (board[other] and bit) != 0:
      let mask = board[other] xor bit
      if mask == 0: return false
      if (mask and (mask - 1)) != 0: board[other] = mask
      elif not assignDigit(board, other, mask): return false
  true

proc chooseCell(board: Board): int =
  result = -1
  var bestCount = 10
  for cell, mask in board:
    let count = bitCounts[mask]
    if count == 2: return cell
    if count > 1 and count < bestCount:
      result = cell
      bestCount = count

proc countSolutions(board: Board): int =
  let cell = chooseCell(board)
  if cell < 0: return 1
  var remaining = board[cell]
  while remaining != 0:
    let bit = remaining and -remaining
    remaining = remaining xor bit
    var guess = board
    if assignDigit(guess, cell, bit): result += countSolutions(guess)

proc main(clueCount, puzzleCount: int) =
  var seed = 1
  var total = 0
  for _ in 1 .. puzzleCount:
    var board: Board
    for mask in board.mitems: mask = 511
    var missingCount = clueCount
    for cell in 0 ..< 81:
      seed = nextRandom(seed)
      if (seed shr 8) mod (81 - cell) < missingCount:
        dec missingCount
        discard assignDigit(board, cell, 1 shl ((cell div 9 * 3 + cell div 27 + cell) mod 9))
    total += countSolutions(board)
  echo total

main(parseInt(paramStr(1)), parseInt(paramStr(2)))

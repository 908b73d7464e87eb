-- Every extern on strings, slices, names and scalar arrays, at valid and invalid positions.
-- args: 1 6
-- checker: valgrind

def advanceSeed (seed : UInt64) : UInt64 := seed * 6364136223846793005 + 1442695040888963407

/-- The first and last characters of each size in UTF-8, and some others. -/
def alphabet : Array Char :=
  #[0, 0x61, 0x62, 0x7f, 0x80, 0xe9, 0x7ff, 0x800, 0x2200, 0xd7ff, 0xe000, 0xffff, 0x10000, 0x1f600, 0x10ffff].map .ofNat

def generateStrings (initialSeed : UInt64) (count : Nat) : Array String := Id.run do
  let mut texts := #["", "a", "ab", "abcdefg", "abcdefgh", "abcdefghijklmnopq", String.ofList alphabet.toList]
  let mut seed := initialSeed
  for index in [0:count] do
    let mut text := ""
    for _ in [0:index % 9 + 1] do
      seed := advanceSeed seed
      text := text.push alphabet[(seed >>> 40).toNat % alphabet.size]!
    texts := texts.push text
  return texts

@[noinline] def describeString (text : String) : String := s!"{text.length}:{text.toUTF8.toList}"

@[noinline] def testPositions (text : String) : IO Unit := do
  IO.println s!"{describeString text} {text.utf8ByteSize} {text.hash} {text.toList.map Char.toNat}"
  let offsets := List.range (text.utf8ByteSize + 3) ++ [2 ^ 62 - 1, 2 ^ 62, 2 ^ 63 - 1]
  for offset in offsets ++ [2 ^ 63, 2 ^ 64] do
    let position : String.Pos.Raw := ⟨offset⟩
    IO.println <| s!"{offset}: {(position.get text).toNat} {(position.get? text).map Char.toNat} " ++
      s!"{(position.next text).byteIdx} {(position.prev text).byteIdx} {position.atEnd text} {position.isValid text}"
    if isInside : ¬position.atEnd text then
      IO.println s!"{(position.get' text isInside).toNat} {(position.next' text isInside).byteIdx}"
    if isInside : position < text.rawEndPos then IO.println (text.getUTF8Byte position isInside)
    IO.println (['z', 'é', '∀', '😀'].map fun character => describeString (position.set text character))
  for start in offsets do
    IO.println (offsets.map fun stop => String.Pos.Raw.extract text ⟨start⟩ ⟨stop⟩ |> fun part => (part.length, part.hash))
  IO.println [(String.Pos.Raw.get! text 0).toNat, (String.Pos.Raw.get! text ⟨1⟩).toNat]
  IO.println s!"{describeString text.toUpper} {describeString (text.map fun _ => 'é')} {describeString (text ++ text)}"

@[noinline] def testPair (left right : String) : IO Unit := do
  let (leftSlice, rightSlice) := (left.drop 1, right.dropEnd 1)
  IO.println <| s!"{describeString (left ++ right)} {left == right} {decide (left < right)} {repr (compare left right)} " ++
    s!"{left.startsWith right} {left.endsWith right} {decide (leftSlice < rightSlice)} {leftSlice == rightSlice} " ++
    s!"{hash leftSlice} {left.toUTF8 == right.toUTF8}"
  let createName (text : String) : Lean.Name := .num (.str .anonymous text) (text.length ^ 40)
  IO.println [createName left == createName right, createName left == .str .anonymous right]
  IO.println (hash (createName left))

/-- Decodes every sequence of up to four bytes from those that limit a range in UTF-8's definition. -/
def testValidation (prefixText : String) : IO Unit := do
  let leadBytes : List UInt8 := [0x7f, 0x80, 0xc0, 0xc1, 0xc2, 0xdf, 0xe0, 0xed, 0xef, 0xf0, 0xf4, 0xf5, 0xf8, 0xff]
  let nextBytes : List UInt8 := [0x7f, 0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbf, 0xc0]
  for leadByte in leadBytes do
    for secondByte in nextBytes do
      IO.println <| [[], [0x80], [0x41], [0xbf, 0xbf], [0x80, 0xc0]].map fun suffix =>
        (String.fromUTF8? (prefixText.toUTF8 ++ ⟨(leadByte :: secondByte :: suffix).toArray⟩)).map String.length
    IO.println (ByteArray.mk #[leadByte]).validateUTF8

@[noinline] def testByteArray (bytes : ByteArray) : IO Unit := do
  IO.println s!"{bytes.data} {bytes.size} {bytes.usize} {bytes.hash} {(bytes.push 255).data} {(bytes ++ bytes).data}"
  let indices := [0, 1, 2, bytes.size - 1, bytes.size, bytes.size + 1, 2 ^ 62, 2 ^ 63]
  for index in indices do
    IO.println s!"{bytes.get! index} {(bytes.set! index 200).data}"
    if isInside : index < bytes.size then IO.println s!"{bytes[index]} {(bytes.set index 201).data}"
    if isInside : index.toUSize.toNat < bytes.size then
      IO.println s!"{bytes.uget _ isInside} {(bytes.uset _ 202 isInside).data}"
    for count in indices do
      IO.println <| [.empty, ⟨#[1, 2, 3]⟩, bytes].flatMap fun target =>
        indices.map fun targetIndex => (bytes.copySlice index target targetIndex count).hash

@[noinline] def testFloatArray (floats : FloatArray) : IO Unit := do
  IO.println s!"{floats.data} {floats.size} {floats.usize} {(floats.push 0.5).data}"
  for index in [0, floats.size - 1, floats.size, 2 ^ 62, 2 ^ 64 + 1] do
    IO.println s!"{floats.get! index} {(floats.set! index 1.5).data}"
    if isInside : index < floats.size then IO.println s!"{floats[index]} {(floats.set index 2.5).data}"
    if isInside : index.toUSize.toNat < floats.size then
      IO.println s!"{floats.uget _ isInside} {(floats.uset _ 3.5 isInside).data}"

def main (args : List String) : IO Unit := do
  let [seed, count] := args.map String.toNat! | throw (IO.userError "expected arguments: SEED COUNT")
  let texts := generateStrings seed.toUInt64 count
  for text in texts do
    testPositions text
    for other in texts do testPair text other
    testByteArray text.toUTF8
    testFloatArray ⟨text.toUTF8.data.map UInt8.toFloat⟩
  for text in texts.take 5 do testValidation text
  -- A capacity that is no machine word ends the process with status 1.
  IO.println (ByteArray.emptyWithCapacity (seed + 2 ^ 64)).size

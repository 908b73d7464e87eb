import RcoptLean.Core
/-! Conversions for calls of C: strings that end with a NUL, lists of words and of strings, and libuv's errors. -/
namespace RcoptLean

@[extern "rcopt_lean_describe_libuv_error"] opaque describeLibuvError (code : UInt32) : BaseIO Unit

/-- Returns the bytes of `text` and a NUL, or `none` if `text` contains a NUL. -/
@[noinline] def toCString? (text : String) : Option ByteArray :=
  if (text.toUTF8.findIdx? (· == 0)).isSome then none else some (text.toUTF8.push 0)

/-- Returns the bytes of `text` and a NUL, and throws if `text` contains a NUL. -/
@[noinline] def toCString (text : String) : IO ByteArray := do
  let some bytes := toCString? text | throw (.invalidArgument text 22 "string contains NUL bytes")
  return bytes

/-- Appends to `buffer` the bytes of `text` up to and including its first NUL, or all of them and a NUL. -/
@[noinline] def appendCString (buffer : ByteArray) (text : String) : ByteArray :=
  let bytes := text.toUTF8
  (buffer ++ bytes.extract 0 ((bytes.findIdx? (· == 0)).getD bytes.size)).push 0

/-- As `checkCode`, for an operation that Lean performs through libuv, which negates the code and has its own messages. -/
@[noinline] unsafe def checkLibuvCode (code : UInt32) (path? : Option String := none) : IO Unit := do
  if code != 0 then
    describeLibuvError code
    throw (makeError (classifyError code) (0 - code) path? (← takeText))

/-- Returns the word at `index` of a result that C has set with `rcopt_lean_set_words_result`. -/
@[noinline] def getWord (words : ByteArray) (index : Nat) : UInt64 :=
  words.foldl (fun word byte => word >>> 8 ||| byte.toUInt64 <<< 56) 0 (8 * index) (8 * index + 8)

/-- Takes a result that C has built as a `TextList`. -/
@[noinline] unsafe def takeTexts : BaseIO (Array String) := do
  let bytes ← takeResult
  let mut texts := #[]
  let mut start := 0
  while start < bytes.size do
    let stop := (bytes.findIdx? (· == 0) start).getD bytes.size
    texts := texts.push (.ofByteArray (bytes.extract start stop) lcProof)
    start := stop + 1
  return texts

end RcoptLean

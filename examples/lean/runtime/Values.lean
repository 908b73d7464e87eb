/-! The externs on strings, arrays, floats and names that build or take apart inductive values. -/
namespace RcoptLean

@[export lean_array_mk] def convertListToArray {α : Type u} (list : List α) : Array α := list.toArrayImpl

@[export lean_array_to_list] def convertArrayToList {α : Type u} (array : Array α) : List α := array.toListImpl

@[export lean_byte_array_mk] def packBytes (array : Array UInt8) : ByteArray :=
  array.foldl ByteArray.push (.emptyWithCapacity array.size)

@[export lean_byte_array_data] def unpackBytes (bytes : ByteArray) : Array UInt8 :=
  bytes.foldl Array.push (.emptyWithCapacity bytes.size)

@[export lean_float_array_mk] def packFloats (array : Array Float) : FloatArray :=
  array.foldl FloatArray.push (.emptyWithCapacity array.size)

@[export lean_float_array_data] def unpackFloats (floats : FloatArray) : Array Float :=
  floats.foldl Array.push (.emptyWithCapacity floats.size)

@[export lean_string_mk] def encodeCharacters (characters : List Char) : String := characters.foldl String.push ""

/-- Returns the characters of `text` before `stop`, followed by `suffix`. -/
unsafe def prependCharacters (text : String) (stop : String.Pos.Raw) (suffix : List Char) : List Char :=
  if stop.byteIdx == 0 then suffix else
    let position := stop.prev text
    prependCharacters text position (position.get' text lcProof :: suffix)

@[export lean_string_data] unsafe def decodeCharacters (text : String) : List Char :=
  prependCharacters text text.rawEndPos []

@[export lean_string_utf8_get_opt] def getCharacter? (text : String) (position : String.Pos.Raw) : Option Char :=
  if !position.atEnd text && position.isValid text then some (position.get text) else none

@[export lean_string_utf8_get_bang] def getCharacter! (text : String) (position : String.Pos.Raw) : Char :=
  match getCharacter? text position with
  | some character => character
  | none => panicCore "Error: invalid `String.Pos` at `String.get!`"

@[extern "rcopt_lean_compare_ranges"]
opaque compareRanges (left : @& String) (leftStart leftSize : USize) (right : @& String) (rightStart rightSize : USize) :
  Int64

@[export lean_string_compare] def compareStrings (left right : String) : Ordering :=
  let order := compareRanges left 0 left.utf8ByteSize.toUSize right 0 right.utf8ByteSize.toUSize
  if order < 0 then .lt else if order == 0 then .eq else .gt

@[export lean_slice_dec_lt] def isSliceLess (left right : String.Slice) : Bool :=
  compareRanges left.str left.startInclusive.offset.byteIdx.toUSize left.utf8ByteSize.toUSize
    right.str right.startInclusive.offset.byteIdx.toUSize right.utf8ByteSize.toUSize < 0

@[extern "rcopt_lean_hash_range"] opaque hashRange (text : @& String) (start size : USize) : UInt64

@[export lean_slice_hash] def hashSlice (slice : String.Slice) : UInt64 :=
  hashRange slice.str slice.startInclusive.offset.byteIdx.toUSize slice.utf8ByteSize.toUSize

def areComponentsEqual : Lean.Name → Lean.Name → Bool
  | .anonymous, .anonymous => true
  | .str leftPrefix left, .str rightPrefix right => left == right && areComponentsEqual leftPrefix rightPrefix
  | .num leftPrefix left, .num rightPrefix right => left == right && areComponentsEqual leftPrefix rightPrefix
  | _, _ => false

@[export lean_name_eq] def areNamesEqual (left right : Lean.Name) : Bool :=
  left.hash == right.hash && areComponentsEqual left right

@[extern "rcopt_lean_frexp_significand"] opaque getSignificand (value : Float) : Float
@[extern "rcopt_lean_frexp_exponent"] opaque getExponent (value : Float) : Int

@[export lean_float_frexp] def splitFloat (value : Float) : Float × Int := (getSignificand value, getExponent value)

@[export lean_float32_frexp] def splitFloat32 (value : Float32) : Float32 × Int :=
  ((getSignificand value.toFloat).toFloat32, getExponent value.toFloat)

end RcoptLean

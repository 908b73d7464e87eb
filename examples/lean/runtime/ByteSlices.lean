import Std.Data.ByteSlice
/-! The extern of `Std.Data.ByteSlice`. -/
namespace RcoptLean

@[export lean_byteslice_beq] def areByteSlicesEqual (left right : ByteSlice) : Bool :=
  left.size == right.size &&
    left.size.all fun index _ => left.byteArray.get! (left.start + index) == right.byteArray.get! (right.start + index)

end RcoptLean

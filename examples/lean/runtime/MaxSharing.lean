/-!
The externs of `Init.ShareCommon`. Each returns its argument, as its reference implementation does: rcopt chooses how
values are laid out, so equal subterms cannot be found and merged at run time.
-/
namespace RcoptLean

open ShareCommon

@[export lean_sharecommon_quick] def shareSubterms {α : Sort u} (value : α) : α := value

@[export lean_state_sharecommon]
def shareSubtermsWithState {α : Type u} {factory : StateFactory} (state : State factory) (value : α) :
    α × State factory := (value, state)

/-- A `StateFactory` holds this and `hashObject` for the tables that `shareSubtermsWithState` does not use. -/
@[export lean_sharecommon_eq] unsafe def areObjectsEqual (left right : Object) : Bool := left.ptrEq right

@[export lean_sharecommon_hash] unsafe def hashObject (object : Object) : UInt64 := object.ptrHash

end RcoptLean

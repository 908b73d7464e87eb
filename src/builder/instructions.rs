//! One method for each instruction that is no terminator. `docs/language.md` gives their meaning.

use super::{FunctionBuilder, Result, Value, Variant};
use crate::ir::{BinaryOp, CompareOp, Conversion, Diagnostic, FuncId, GlobalId, Op, Place, Site, Type, UnaryOp};

/// References and data.
impl FunctionBuilder<'_> {
    /// `copy`: a new reference.
    pub fn copy(&mut self, value: Value) -> Result<Value> {
        self.one(Op::Copy, None, &[value])
    }

    /// `destroy`: releases a reference. Not in an `auto fn`.
    pub fn destroy(&mut self, value: Value) -> Result {
        self.none(Op::Destroy, &[value])
    }

    /// `keep`: a use that does nothing. At the end of a scope it gives a lexical lifetime.
    pub fn keep(&mut self, value: Value) -> Result {
        self.none(Op::Keep, &[value])
    }

    /// `share`: makes a value safe to count from several threads.
    pub fn share(&mut self, value: Value) -> Result {
        self.none(Op::Share, &[value])
    }

    /// `identity`: an `i64` that only equal values of one type have in common, for pointer equality.
    pub fn identity(&mut self, value: Value) -> Result<Value> {
        self.one(Op::Identity, None, &[value])
    }

    /// `collect`: destroys all unreachable objects, and runs their deinits.
    pub fn collect(&mut self) -> Result {
        self.none(Op::Collect, &[])
    }

    /// `collect_if_grown`: a `collect` whose total cost is proportional to allocation, however often it runs.
    pub fn collect_if_grown(&mut self) -> Result {
        self.none(Op::CollectIfGrown, &[])
    }

    /// `make`: a data value.
    pub fn make(&mut self, variant: Variant, fields: &[Value]) -> Result<Value> {
        self.one(Op::Make { variant: variant.index, site: Site::Heap }, Some(variant.data), fields)
    }

    /// `field`: the field with this index, borrowed. Traps on another variant.
    pub fn field(&mut self, data: Value, variant: Variant, field: u32) -> Result<Value> {
        let variant = self.variant_of(data, variant)?;
        self.one(Op::Field { variant, field }, None, &[data])
    }

    /// `unpack`: all the fields. Traps on another variant.
    pub fn unpack(&mut self, data: Value, variant: Variant) -> Result<Vec<Value>> {
        let variant = self.variant_of(data, variant)?;
        self.many(Op::Unpack { variant }, &[data])
    }

    /// `with`: the value with one field replaced. Traps on another variant.
    pub fn with(&mut self, data: Value, variant: Variant, field: u32, value: Value) -> Result<Value> {
        let variant = self.variant_of(data, variant)?;
        self.one(Op::With { variant, field }, None, &[data, value])
    }

    /// `erase`: an `any`.
    pub fn erase(&mut self, value: Value) -> Result<Value> {
        self.one(Op::Erase, None, &[value])
    }

    /// `is`: whether an `any` or a class object has this type.
    pub fn is(&mut self, ty: Type, value: Value) -> Result<Value> {
        self.one(Op::Is(ty), None, &[value])
    }

    /// `cast`: an `any` or a class object as this type, borrowed. Traps on another type.
    pub fn cast(&mut self, ty: Type, value: Value) -> Result<Value> {
        self.one(Op::Cast, Some(ty), &[value])
    }
}

/// Objects and globals.
impl FunctionBuilder<'_> {
    /// `new`: an object, from all its fields, its bases' first.
    pub fn new_object(&mut self, class: Type, fields: &[Value]) -> Result<Value> {
        self.one(Op::New { site: Site::Heap }, Some(class), fields)
    }

    /// `load`: a copy of a field.
    pub fn load(&mut self, object: Value, field: Place) -> Result<Value> {
        self.one(Op::Load(field), None, &[object])
    }

    /// `store`: writes a field, then destroys its old value.
    pub fn store(&mut self, object: Value, field: Place, value: Value) -> Result {
        self.none(Op::Store(field), &[object, value])
    }

    /// `swap`: writes a field, and returns its old value.
    pub fn swap(&mut self, object: Value, field: Place, value: Value) -> Result<Value> {
        self.one(Op::Swap(field), None, &[object, value])
    }

    /// `load @global`
    pub fn load_global(&mut self, global: GlobalId) -> Result<Value> {
        let place = self.module.place_of(global)?;
        self.one(Op::Load(place), None, &[])
    }

    /// `store @global`
    pub fn store_global(&mut self, global: GlobalId, value: Value) -> Result {
        let place = self.module.place_of(global)?;
        self.none(Op::Store(place), &[value])
    }

    /// `swap @global`
    pub fn swap_global(&mut self, global: GlobalId, value: Value) -> Result<Value> {
        let place = self.module.place_of(global)?;
        self.one(Op::Swap(place), None, &[value])
    }

    /// `begin_access`: moves a field's value out. Any other use of the field traps until [`end_access`](Self::end_access).
    pub fn begin_access(&mut self, object: Value, field: Place) -> Result<Value> {
        self.one(Op::BeginAccess(field), None, &[object])
    }

    /// `end_access`: moves a value into a field that is being accessed.
    pub fn end_access(&mut self, object: Value, field: Place, value: Value) -> Result {
        self.none(Op::EndAccess(field), &[object, value])
    }

    /// `begin_access @global`
    pub fn begin_global_access(&mut self, global: GlobalId) -> Result<Value> {
        let place = self.module.place_of(global)?;
        self.one(Op::BeginAccess(place), None, &[])
    }

    /// `end_access @global`
    pub fn end_global_access(&mut self, global: GlobalId, value: Value) -> Result {
        let place = self.module.place_of(global)?;
        self.none(Op::EndAccess(place), &[value])
    }

    /// `is_unique`: whether no other strong reference exists, and the same reference.
    pub fn is_unique(&mut self, object: Value) -> Result<(Value, Value)> {
        self.two(Op::IsUnique, &[object])
    }

    /// `downgrade`: a weak reference.
    pub fn downgrade(&mut self, object: Value) -> Result<Value> {
        self.one(Op::Downgrade, None, &[object])
    }
}

/// Arrays.
impl FunctionBuilder<'_> {
    /// `array`: an array of `element`s.
    pub fn array(&mut self, element: Type, elements: &[Value]) -> Result<Value> {
        let array = self.module.array_type(element)?;
        self.one(Op::Array { site: Site::Heap }, Some(array), elements)
    }

    /// `fill`: an array of `count` copies.
    pub fn fill(&mut self, count: Value, value: Value) -> Result<Value> {
        self.one(Op::Fill, None, &[count, value])
    }

    /// `len`
    pub fn len(&mut self, array: Value) -> Result<Value> {
        self.one(Op::Len, None, &[array])
    }

    /// `get`: an element, borrowed.
    pub fn get(&mut self, array: Value, index: Value) -> Result<Value> {
        self.one(Op::Get, None, &[array, index])
    }

    /// `set`: the array with one element replaced.
    pub fn set(&mut self, array: Value, index: Value, value: Value) -> Result<Value> {
        self.one(Op::Set, None, &[array, index, value])
    }

    /// `exchange`: the array with the element at `index` replaced by `value`, and the old element.
    pub fn exchange(&mut self, array: Value, index: Value, value: Value) -> Result<(Value, Value)> {
        self.two(Op::Exchange, &[array, index, value])
    }

    /// `reserve`: the array, with room for `capacity` elements in all.
    pub fn reserve(&mut self, array: Value, capacity: Value) -> Result<Value> {
        self.one(Op::Reserve, None, &[array, capacity])
    }

    /// `push`: the array with one more element.
    pub fn push(&mut self, array: Value, value: Value) -> Result<Value> {
        self.one(Op::Push, None, &[array, value])
    }

    /// `pop`: the array without its last element, and that element.
    pub fn pop(&mut self, array: Value) -> Result<(Value, Value)> {
        self.two(Op::Pop, &[array])
    }

    /// `pop_front`: the array without its first element, and that element.
    pub fn pop_front(&mut self, array: Value) -> Result<(Value, Value)> {
        self.two(Op::PopFront, &[array])
    }

    /// `swap_elements`: the array with the elements at two indices exchanged.
    pub fn swap_elements(&mut self, array: Value, left_index: Value, right_index: Value) -> Result<Value> {
        self.one(Op::SwapElements, None, &[array, left_index, right_index])
    }

    /// `begin_element`: a gap for [`end_element`](Self::end_element), and the element, which is moved out.
    pub fn begin_element(&mut self, array: Value, index: Value) -> Result<(Value, Value)> {
        self.two(Op::BeginElement, &[array, index])
    }

    /// `end_element`: the array of `gap`, whose type is `array_type`, with `value` as the missing element.
    pub fn end_element(&mut self, array_type: Type, gap: Value, value: Value) -> Result<Value> {
        self.one(Op::EndElement, Some(array_type), &[gap, value])
    }

    /// `append`: the array followed by another, which is borrowed.
    pub fn append(&mut self, array: Value, other: Value) -> Result<Value> {
        self.one(Op::Append, None, &[array, other])
    }

    /// `slice`: the elements from `from` up to `to`.
    pub fn slice(&mut self, array: Value, from: Value, to: Value) -> Result<Value> {
        self.one(Op::Slice, None, &[array, from, to])
    }
}

/// Calls and output.
impl FunctionBuilder<'_> {
    /// `closure`: binds a function's first parameters.
    pub fn closure(&mut self, func: FuncId, captures: &[Value]) -> Result<Value> {
        self.one(Op::Closure { func, lends: false, site: Site::Heap }, None, captures)
    }

    /// `call @func(...)`
    pub fn call(&mut self, func: FuncId, args: &[Value]) -> Result<Vec<Value>> {
        self.many(Op::Call(func), args)
    }

    /// `call %closure(...)`
    pub fn call_closure(&mut self, closure: Value, args: &[Value]) -> Result<Vec<Value>> {
        self.many(Op::CallClosure, &[&[closure], args].concat())
    }

    /// `print`: the values with spaces between, then a newline.
    pub fn print(&mut self, values: &[Value]) -> Result {
        self.none(Op::Print, values)
    }
}

/// Scalars.
impl FunctionBuilder<'_> {
    /// `abs`, `sqrt`, `clz` and the like.
    pub fn unary(&mut self, op: UnaryOp, value: Value) -> Result<Value> {
        self.one(Op::Unary(op), None, &[value])
    }

    /// `fma`: `left * right + addend`, rounded once.
    pub fn fma(&mut self, left: Value, right: Value, addend: Value) -> Result<Value> {
        self.one(Op::Fma, None, &[left, right, addend])
    }

    /// `add`, `sub`, `and`, `shl` and the like.
    pub fn binary(&mut self, op: BinaryOp, left: Value, right: Value) -> Result<Value> {
        self.one(Op::Binary(op), None, &[left, right])
    }

    /// `add_checked`, `sub_checked` or `mul_checked`: the wrapped result, and whether it overflowed.
    pub fn checked(&mut self, op: BinaryOp, left: Value, right: Value) -> Result<(Value, Value)> {
        self.two(Op::Checked(op), &[left, right])
    }

    /// `eq`, `lt`, `ult` and the like, on scalars or on arrays of scalars.
    pub fn compare(&mut self, op: CompareOp, left: Value, right: Value) -> Result<Value> {
        self.one(Op::Compare(op), None, &[left, right])
    }

    /// `convert`, `uconvert` or `bitcast`.
    pub fn convert(&mut self, how: Conversion, to: Type, value: Value) -> Result<Value> {
        self.one(Op::Convert(how), Some(to), &[value])
    }

    /// `select`
    pub fn select(&mut self, condition: Value, then: Value, otherwise: Value) -> Result<Value> {
        self.one(Op::Select, None, &[condition, then, otherwise])
    }
}

/// Pointers and C.
impl FunctionBuilder<'_> {
    /// `forget`: a reference leaves as a `ptr`.
    pub fn forget(&mut self, value: Value) -> Result<Value> {
        self.one(Op::Forget, None, &[value])
    }

    /// `adopt`: a reference comes in with a `ptr`.
    pub fn adopt(&mut self, ty: Type, pointer: Value) -> Result<Value> {
        self.one(Op::Adopt, Some(ty), &[pointer])
    }

    /// `acquire`: a new reference, from a `ptr` that carries none.
    pub fn acquire(&mut self, ty: Type, pointer: Value) -> Result<Value> {
        self.one(Op::Acquire, Some(ty), &[pointer])
    }

    /// `address`: the pointer of a foreign object.
    pub fn address(&mut self, object: Value) -> Result<Value> {
        self.one(Op::Address, None, &[object])
    }

    /// `address @func`: a C function pointer.
    pub fn address_of_function(&mut self, func: FuncId) -> Result<Value> {
        self.one(Op::AddressOfFunc(func), None, &[])
    }

    /// `address @global`, of an extern global.
    pub fn address_of_global(&mut self, global: GlobalId) -> Result<Value> {
        self.one(Op::AddressOfGlobal(global), None, &[])
    }

    /// `call extern`: calls a C function pointer. `ty` comes from [`closure_type`](super::ModuleBuilder::closure_type).
    pub fn call_pointer(&mut self, ty: Type, pointer: Value, args: &[Value]) -> Result<Vec<Value>> {
        self.many(Op::CallPointer(ty), &[&[pointer], args].concat())
    }

    /// `stack`: bytes that last until the function is left.
    pub fn stack(&mut self, size: u32, align: u32) -> Result<Value> {
        self.one(Op::StackBytes { size, align }, None, &[])
    }

    /// `peek`: reads a scalar.
    pub fn peek(&mut self, ty: Type, pointer: Value) -> Result<Value> {
        self.one(Op::Peek, Some(ty), &[pointer])
    }

    /// `peek [T]`: reads `count` scalars.
    pub fn peek_array(&mut self, element: Type, pointer: Value, count: Value) -> Result<Value> {
        let array = self.module.array_type(element)?;
        self.one(Op::Peek, Some(array), &[pointer, count])
    }

    /// `poke`: writes a scalar, or an array of scalars.
    pub fn poke(&mut self, pointer: Value, value: Value) -> Result {
        self.none(Op::Poke, &[pointer, value])
    }

    /// `offset`: a pointer moved by some bytes.
    pub fn offset(&mut self, pointer: Value, bytes: Value) -> Result<Value> {
        self.one(Op::Offset, None, &[pointer, bytes])
    }
}

// An instruction's operation decides how many results it has, so these index freely.
impl FunctionBuilder<'_> {
    fn none(&mut self, op: Op, args: &[Value]) -> Result {
        self.add(op, None, args).map(|_| ())
    }

    fn one(&mut self, op: Op, named_type: Option<Type>, args: &[Value]) -> Result<Value> {
        self.add(op, named_type, args).map(|results| self.handle(results[0]))
    }

    fn two(&mut self, op: Op, args: &[Value]) -> Result<(Value, Value)> {
        self.add(op, None, args).map(|results| (self.handle(results[0]), self.handle(results[1])))
    }

    fn many(&mut self, op: Op, args: &[Value]) -> Result<Vec<Value>> {
        self.add(op, None, args).map(|results| results.into_iter().map(|result| self.handle(result)).collect())
    }

    /// The index of a variant, which must be one of this value's type.
    pub(super) fn variant_of(&self, data: Value, variant: Variant) -> Result<u32> {
        self.module.check_types([data.ty(), variant.data])?;
        if data.ty() == variant.data {
            return Ok(variant.index);
        }
        let [found, expected] = [data.ty(), variant.data].map(|ty| self.module.decls().show_type(ty));
        let message = format!("the variant is one of `{expected}`, but the value has type `{found}`");
        Err(self.error(Diagnostic::new("wrong-type", self.pos, message)))
    }
}

//! An instruction, and the queries that resolve the roles of its [`Op`] against its operands.

use super::{Body, Decls, Op, OperandRole, Pos, ResultRole, Signature, Value, Values};

/// An instruction or a terminator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inst {
    pub op: Op,
    pub args: Values,
    pub results: Values,
    pub pos: Pos,
}

// Fetching instructions from memory dominates the time for a large module, so they are kept small.
const _: () = assert!(size_of::<Inst>() <= 48);

impl Inst {
    #[inline]
    pub fn new(
        op: Op,
        args: impl IntoIterator<Item = Value>,
        results: impl IntoIterator<Item = Value>,
        pos: Pos,
    ) -> Inst {
        Inst { op, args: args.into_iter().collect(), results: results.into_iter().collect(), pos }
    }

    /// Returns the role of the operand at `index`.
    #[inline]
    pub fn operand_role(&self, index: usize) -> OperandRole {
        self.op.semantics().operands.get(index, self.args.len())
    }

    /// Returns each operand with its role.
    #[inline]
    pub fn operands_with_roles(&self) -> impl Iterator<Item = (Value, OperandRole)> {
        let (roles, operand_count) = (&self.op.semantics().operands, self.args.len());
        self.args.iter().enumerate().map(move |(index, &operand)| (operand, roles.get(index, operand_count)))
    }

    /// Returns false if no operand is released, called, erased, shared or forgotten, or has its count observed.
    #[inline(always)]
    pub(crate) fn has_active_operand(&self) -> bool {
        self.op.semantics().operands.has_active_role
    }

    /// For a call of any kind, returns the callee's signature and the index of the first argument among the operands.
    #[inline(always)]
    pub fn callee_signature<'a>(&self, decls: &'a Decls, body: &Body) -> Option<(&'a Signature, usize)> {
        match self.op {
            Op::Call(func) | Op::Become(func) => Some((&decls.funcs[func].signature, 0)),
            Op::CallClosure | Op::BecomeClosure => Some((decls.types.closure(body.ty(*self.args.first()?))?, 1)),
            Op::CallPointer(ty) => Some((decls.types.closure(ty)?, 1)),
            _ => None,
        }
    }

    /// Returns whether the operand at `index` is consumed, if it is counted. `signature` is the enclosing function's.
    #[inline]
    pub fn consumes(&self, index: usize, decls: &Decls, signature: &Signature, body: &Body) -> bool {
        match self.operand_role(index) {
            OperandRole::Argument => self
                .callee_signature(decls, body)
                .and_then(|(callee, first_argument)| callee.params.get(index.checked_sub(first_argument)?))
                .is_some_and(|param| !param.is_borrowed()),
            OperandRole::Returned => signature.results.get(index).is_none_or(|result| !result.is_borrowed()),
            role => role.is_always_consumed(),
        }
    }

    /// Returns whether the result at `index` is borrowed, if it is counted.
    pub fn is_result_borrowed(&self, index: usize, decls: &Decls) -> bool {
        match self.op.semantics().results {
            ResultRole::Borrowed => true,
            ResultRole::Declared => self.op.callee().is_some_and(|callee| {
                decls.funcs[callee].signature.results.get(index).is_some_and(|result| result.is_borrowed())
            }),
            ResultRole::Scalar | ResultRole::Owned | ResultRole::Copied | ResultRole::Acquired => false,
        }
    }

    /// Returns the borrow sources of the borrowed results. Scalars and constants among them have no effect.
    pub fn borrow_sources(&self, decls: &Decls) -> Values {
        match (self.op.semantics().results, self.op.callee()) {
            (ResultRole::Borrowed, _) if self.operand_role(0) == OperandRole::Aliased => self.args.clone(),
            (ResultRole::Borrowed, _) => self.args.first().copied().into_iter().collect(),
            (ResultRole::Declared, Some(callee)) => self.select_args(&decls.funcs[callee].signature.borrow_sources),
            _ => Values::new(),
        }
    }

    /// Returns the operands at `indices`.
    pub(crate) fn select_args(&self, indices: &[u32]) -> Values {
        indices.iter().filter_map(|&index| self.args.get(index as usize).copied()).collect()
    }

    /// Returns the value whose reference count this instruction observes, or makes observable.
    #[inline(always)]
    pub fn observed_value(&self) -> Option<Value> {
        if self.op.semantics().results == ResultRole::Acquired {
            return self.results.first().copied();
        }
        if !self.has_active_operand() {
            return None;
        }
        self.operands_with_roles().find(|(_, role)| role.is_count_observed()).map(|(operand, _)| operand)
    }

    /// Returns whether this is a `copy` or a `load` of a counted value.
    pub fn is_retain(&self, body: &Body) -> bool {
        matches!(self.op, Op::Copy | Op::Load(_)) && self.results.first().is_some_and(|&result| body.is_tracked(result))
    }

    /// Returns whether the instruction allocates its result, if at all, on the heap, and could use another [`Site`].
    pub fn is_on_heap(&self) -> bool {
        self.op.site() == Some(Site::Heap) || matches!(self.op, Op::Fill)
    }

    /// Returns whether this is an `attach` of a constant, and the first of the `following` instructions destroys its
    /// result. If the array is shared, the two only release it, since nothing could read a copy.
    pub fn is_attach_before_destroy(&self, body: &Body, following: &[Inst]) -> bool {
        self.op == Op::Attach
            && body.is_constant(self.args[1])
            && following.first().is_some_and(|next| next.op == Op::Destroy && next.args == self.results)
    }

    /// Returns the object whose field the instruction accesses, if it accesses a field.
    pub fn object(&self, decls: &Decls) -> Option<Value> {
        if decls.global_at(self.op.access()?.place).is_some() {
            return None;
        }
        self.args.first().copied()
    }
}

/// Where a new value is allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Site {
    /// The heap, if the value needs memory.
    Heap,
    /// A stack slot of the current frame. The result is never copied, in this function or in one that borrows it. It
    /// may be updated by `set`, moved to a block parameter that receives nothing else, and stored in an object or
    /// closure on the stack; finally a `destroy` releases its contents. Invalid for a class with a deinit and for
    /// unboxed data.
    Stack,
    /// The cell of a reuse token, which is an additional last operand. If the token is empty or of another size, it is
    /// freed and the heap is used. Valid only for data.
    Reuse,
}

//! The typing rule of each instruction, shared by the parser, the builder and the verifier.

use super::{
    BinaryOp, CompareOp, Conversion, Decls, FuncId, Op, Passing, PlaceData, Signature, Site, Type, TypeKind, UnaryOp,
};
use smallvec::SmallVec;

/// The type information about an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    /// A value of this type.
    Typed(Type),
    /// A literal, which has this type unless the instruction requires another.
    Literal(Type),
}

impl Operand {
    fn ty(self) -> Type {
        let (Operand::Typed(ty) | Operand::Literal(ty)) = self;
        ty
    }
}

/// The operand and result types of an instruction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InstType {
    /// The type that each operand must have. [`infer`] does not compare these, or their number, with its `operands`.
    pub operands: SmallVec<Type, 4>,
    pub results: SmallVec<Type, 4>,
}

/// Why an instruction has no type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TypeError {
    /// An operand that determines the types is missing, or does not match the description `expected`, such as "an array".
    Operand { index: usize, expected: &'static str },
    /// The type that the instruction names is missing, or does not match the description `expected`.
    NamedType { expected: &'static str },
    /// The instruction is invalid for any operands. The text follows its mnemonic, as in "names no such field".
    Malformed(&'static str),
    /// The result has this type, which the module does not contain yet. The caller must intern it and retry.
    Uninterned(Box<TypeKind>),
}

/// Infers the operand and result types of `op`, in a function that has `signature`.
///
/// `named_type` is the type of the first result, and is read only where `operands` do not determine it: for `make`,
/// `view`, `new`, `array` (the array's type), `cast`, `unwrap`, `adopt`, `acquire`, `peek`, the conversions, `attach`,
/// `end_element` and `hole` (the hole's type). Every type, function, global and place that is referred to must exist; variants and
/// fields need not.
pub fn infer(
    decls: &Decls,
    signature: &Signature,
    op: Op,
    named_type: Option<Type>,
    operands: &[Operand],
) -> Result<InstType, TypeError> {
    let mut inst_type = InstType::default();
    inst_type.infer(decls, signature, op, named_type, operands)?;
    Ok(inst_type)
}

impl InstType {
    /// As [`infer`], in place: moving the lists just after they are filled costs as much as filling them.
    pub(crate) fn infer(
        &mut self,
        decls: &Decls,
        signature: &Signature,
        op: Op,
        named_type: Option<Type>,
        operands: &[Operand],
    ) -> Result<(), TypeError> {
        *self = InstType::default();
        TypeInference { decls, operands, named_type, inst_type: self }.apply_rule(signature, op)
    }
}

/// Returns the signature of a closure that binds the first `capture_count` parameters of `func`, or `None` if `func`
/// has fewer.
pub fn compute_closure_signature(decls: &Decls, func: FuncId, capture_count: usize) -> Option<Signature> {
    let signature = &decls.funcs[func].signature;
    Some(Signature::new(
        signature.params.get(capture_count..)?.iter().map(|param| param.to_signless()),
        signature.results.iter().map(|result| result.ty),
    ))
}

/// Returns whether `signature` has none of the features that only C functions or direct calls support.
pub fn is_plain(signature: &Signature) -> bool {
    !signature.variadic
        && signature.params.iter().all(|param| param.passing != Passing::Elements)
        && signature.results.iter().all(|result| !result.is_borrowed())
}

struct TypeInference<'a> {
    decls: &'a Decls,
    operands: &'a [Operand],
    named_type: Option<Type>,
    inst_type: &'a mut InstType,
}

/// A set of types.
#[derive(Clone, Copy)]
struct TypeConstraint {
    /// Describes a member of the set in error messages.
    description: &'static str,
    accepts: fn(Type, &TypeKind) -> bool,
}

impl TypeConstraint {
    const fn new(description: &'static str, accepts: fn(Type, &TypeKind) -> bool) -> TypeConstraint {
        TypeConstraint { description, accepts }
    }
}

fn is_ordinary(_: Type, kind: &TypeKind) -> bool {
    !matches!(kind, TypeKind::Cell | TypeKind::Gap | TypeKind::Hole(_))
}

fn is_flat(ty: Type, kind: &TypeKind) -> bool {
    ty.is_scalar() || matches!(kind, TypeKind::Array(element) if element.is_scalar())
}

const ANYTHING: TypeConstraint = TypeConstraint::new("a value", |_, _| true);
const ORDINARY: TypeConstraint = TypeConstraint::new("an ordinary value", is_ordinary);
const DESTRUCTIBLE: TypeConstraint =
    TypeConstraint::new("an ordinary value or a cell", |ty, kind| ty == Type::CELL || is_ordinary(ty, kind));
const ERASABLE: TypeConstraint =
    TypeConstraint::new("an ordinary type other than `any`", |ty, kind| ty != Type::ANY && is_ordinary(ty, kind));
const SCALAR: TypeConstraint = TypeConstraint::new("a scalar", |ty, _| ty.is_scalar());
const INTEGER: TypeConstraint = TypeConstraint::new("an integer", |ty, _| ty.is_int());
const FLOAT: TypeConstraint = TypeConstraint::new("a float", |ty, _| ty.is_float());
const NUMBER: TypeConstraint = TypeConstraint::new("an integer or a float", |ty, _| ty.is_int() || ty.is_float());
const LOGICAL: TypeConstraint = TypeConstraint::new("an integer or a `bool`", |ty, _| ty.is_int() || ty == Type::BOOL);
const UNSIGNED: TypeConstraint =
    TypeConstraint::new("an integer, a `bool` or a `ptr`", |ty, _| ty.is_scalar() && !ty.is_float());
const COMPARABLE: TypeConstraint = TypeConstraint::new("a scalar or an object", |_, kind| {
    matches!(kind, TypeKind::Scalar | TypeKind::Class(_) | TypeKind::Foreign(_))
});
const PRINTABLE: TypeConstraint = TypeConstraint::new("a number, a `bool` or an `[i8]`", |ty, _| {
    ty == Type::STRING || (ty.is_scalar() && ty != Type::PTR)
});
const FLAT: TypeConstraint = TypeConstraint::new("a scalar or an array of scalars", is_flat);
const DATA: TypeConstraint = TypeConstraint::new("a `data` value", |_, kind| matches!(kind, TypeKind::Data(_)));
const CLASS: TypeConstraint = TypeConstraint::new("a class object", |_, kind| matches!(kind, TypeKind::Class(_)));
const FOREIGN: TypeConstraint = TypeConstraint::new("a foreign object", |_, kind| matches!(kind, TypeKind::Foreign(_)));
const WEAK: TypeConstraint = TypeConstraint::new("a weak reference", |_, kind| matches!(kind, TypeKind::Weak(_)));
const ARRAY: TypeConstraint = TypeConstraint::new("an array", |_, kind| matches!(kind, TypeKind::Array(_)));
const HOLE: TypeConstraint = TypeConstraint::new("a hole", |_, kind| matches!(kind, TypeKind::Hole(_)));
const TESTABLE: TypeConstraint =
    TypeConstraint::new("an `any` or a class object", |_, kind| matches!(kind, TypeKind::Any | TypeKind::Class(_)));
const POINTER_LIKE: TypeConstraint = TypeConstraint::new("a foreign object, a class object or a closure", |_, kind| {
    matches!(kind, TypeKind::Foreign(_) | TypeKind::Class(_) | TypeKind::Closure(_))
});

impl<'a> TypeInference<'a> {
    fn apply_rule(&mut self, signature: &Signature, op: Op) -> Result<(), TypeError> {
        let decls = self.decls;
        let types = &decls.types;
        match op {
            Op::Const | Op::Copy => {
                let ty = self.infer_operand(ORDINARY)?;
                self.add_results([ty]);
            }
            Op::Destroy => _ = self.infer_operand(DESTRUCTIBLE)?,
            Op::Keep | Op::Share => _ = self.infer_operand(ORDINARY)?,
            Op::Identity => {
                self.infer_operand(ORDINARY)?;
                self.add_results([Type::I64]);
            }
            Op::NewIdentity => _ = self.add_results([Type::I64]),
            Op::Collect | Op::CollectIfGrown => {}
            Op::Abandon => _ = self.infer_operand(ANYTHING)?,

            Op::Make { variant, .. } | Op::View { variant } => {
                let data = self.check_named_type(DATA)?;
                self.add_operands(self.get_field_types(data, variant)?).add_results([data]);
            }
            Op::Field { variant, field } => {
                let data = self.infer_operand(DATA)?;
                self.add_results([self.get_field_type(data, variant, field)?]);
            }
            Op::Unpack { variant } | Op::Open { variant, .. } => {
                let data = self.infer_operand(DATA)?;
                if matches!(op, Op::Open { .. }) {
                    self.add_results([Type::CELL]);
                }
                self.add_results(self.get_field_types(data, variant)?);
            }
            Op::With { variant, field } => {
                let data = self.infer_operand(DATA)?;
                self.add_operands([self.get_field_type(data, variant, field)?]).add_results([data]);
            }
            Op::Hole => _ = self.add_results([self.check_named_type(HOLE)?]),
            Op::Extend { variant, field, .. } => {
                let hole = self.infer_operand(HOLE)?;
                let data = self.get_inner_type(hole);
                if self.get_field_type(data, variant, field)? != data {
                    return Err(TypeError::Malformed("must leave open a field of the hole's own type"));
                }
                let others = self.get_field_types(data, variant)?.zip(0..).filter(|&(_, index)| index != field);
                self.add_operands(others.map(|(ty, _)| ty)).add_results([hole]);
            }
            Op::Plug => {
                let hole = self.infer_operand(HOLE)?;
                let data = self.get_inner_type(hole);
                self.add_operands([data]).add_results([data]);
            }

            Op::New { .. } => {
                let class = self.check_named_type(CLASS)?;
                self.add_operands(types.all_fields(class).into_iter().map(|place| decls.place_type(place)))
                    .add_results([class]);
            }
            Op::Load(place)
            | Op::Borrow(place)
            | Op::Take(place)
            | Op::Store(place)
            | Op::Refill(place)
            | Op::Swap(place)
            | Op::BeginAccess(place)
            | Op::EndAccess(place)
            | Op::Extract(place) => {
                if let PlaceData::Field { class, .. } = decls.places[place] {
                    let object =
                        self.peek_operand().map(Operand::ty).filter(|&object| types.derives_from(object, class));
                    self.add_operands([object.unwrap_or(class)]);
                }
                let ty = decls.place_type(place);
                let is_store = matches!(op, Op::Store(_) | Op::Refill(_) | Op::EndAccess(_));
                if is_store || matches!(op, Op::Swap(_) | Op::Extract(_)) {
                    self.add_operands([ty]);
                }
                if !is_store {
                    self.add_results([ty]);
                }
            }
            Op::IsUnique => {
                let class = self.infer_operand(CLASS)?;
                self.add_results([Type::BOOL, class]);
            }
            Op::Downgrade => {
                let class = self.infer_operand(CLASS)?;
                self.add_interned_result(TypeKind::Weak(class))?;
            }

            Op::Array { .. } => {
                let array = self.check_named_type(ARRAY)?;
                self.add_operands(std::iter::repeat_n(self.get_inner_type(array), self.operands.len()))
                    .add_results([array]);
            }
            Op::Fill => {
                let element = self.add_operands([Type::I64]).infer_operand(ORDINARY)?;
                self.add_interned_result(TypeKind::Array(element))?;
            }
            Op::Len
            | Op::Get
            | Op::Set
            | Op::Exchange
            | Op::Reserve
            | Op::Push
            | Op::Pop
            | Op::Append
            | Op::Slice
            | Op::PopFront
            | Op::SwapElements
            | Op::Drain
            | Op::BeginElement
            | Op::Detach => {
                let array = self.infer_operand(ARRAY)?;
                let (element, index) = (self.get_inner_type(array), Type::I64);
                match op {
                    Op::Len => self.add_results([index]),
                    Op::Get => self.add_operands([index]).add_results([element]),
                    Op::Set => self.add_operands([index, element]).add_results([array]),
                    Op::Exchange | Op::Drain => self.add_operands([index, element]).add_results([array, element]),
                    Op::Reserve => self.add_operands([index]).add_results([array]),
                    Op::Push => self.add_operands([element]).add_results([array]),
                    Op::Pop | Op::PopFront => self.add_results([array, element]),
                    Op::Append => self.add_operands([array]).add_results([array]),
                    Op::Slice | Op::SwapElements => self.add_operands([index, index]).add_results([array]),
                    _ => self.add_operands([index]).add_results([Type::GAP, element]),
                };
            }
            Op::Attach | Op::EndElement => {
                let array = self.check_named_type(ARRAY)?;
                self.add_operands([Type::GAP, self.get_inner_type(array)]).add_results([array]);
            }

            Op::Closure { func, .. } => {
                let signature = compute_closure_signature(decls, func, self.operands.len())
                    .ok_or(TypeError::Malformed("binds more values than its function has parameters"))?;
                self.add_operands(
                    decls.funcs[func].signature.params[..self.operands.len()].iter().map(|param| param.ty),
                );
                self.add_interned_result(TypeKind::Closure(signature))?;
            }
            Op::Call(func) | Op::Become(func) => self.infer_call(op, &decls.funcs[func].signature)?,
            Op::CallClosure | Op::BecomeClosure => {
                let closure = self.peek_operand().map(Operand::ty).and_then(|ty| Some((ty, types.closure(ty)?)));
                let (ty, signature) = closure
                    .filter(|(_, signature)| is_plain(signature))
                    .ok_or(TypeError::Operand { index: 0, expected: "a closure" })?;
                self.add_operands([ty]).infer_call(op, signature)?;
            }
            Op::CallPointer(ty) => {
                let signature = types.closure(ty).ok_or(TypeError::NamedType { expected: "a function type" })?;
                self.add_operands([Type::PTR]).infer_call(op, signature)?;
            }

            Op::Erase => {
                self.infer_operand(ERASABLE)?;
                self.add_results([Type::ANY]);
            }
            Op::Is(tested) => {
                self.named_type = Some(tested);
                self.infer_type_test()?;
                self.add_results([Type::BOOL]);
            }
            Op::Cast | Op::Unwrap => {
                let tested = self.infer_type_test()?;
                self.add_results([tested]);
            }
            Op::Print => {
                for _ in 0..self.operands.len().max(1) {
                    self.infer_operand(PRINTABLE)?;
                }
            }

            Op::Forget | Op::Address => {
                self.infer_operand(if op == Op::Forget { POINTER_LIKE } else { FOREIGN })?;
                self.add_results([Type::PTR]);
            }
            Op::Adopt | Op::Acquire => {
                let ty = self.check_named_type(POINTER_LIKE)?;
                self.add_operands([Type::PTR]).add_results([ty]);
            }
            Op::AddressOfFunc(_) | Op::AddressOfGlobal(_) | Op::StackBytes { .. } => _ = self.add_results([Type::PTR]),
            Op::Peek => {
                let ty = self.check_named_type(FLAT)?;
                self.add_operands([Type::PTR]).add_results([ty]);
                if ty.is_counted() {
                    self.add_operands([Type::I64]);
                }
            }
            Op::Poke => _ = self.add_operands([Type::PTR]).infer_operand(FLAT)?,
            Op::Offset => _ = self.add_operands([Type::PTR, Type::I64]).add_results([Type::PTR]),

            Op::Unary(op) => {
                use UnaryOp::*;
                let ty = self.infer_operand(match op {
                    Abs => NUMBER,
                    Sqrt | Floor | Ceil | Trunc => FLOAT,
                    LeadingZeros | TrailingZeros | PopCount | ByteSwap => INTEGER,
                })?;
                self.add_results([ty]);
            }
            Op::Fma => {
                let ty = self.infer_same_operands::<3>(FLOAT)?;
                self.add_results([ty]);
            }
            Op::Binary(op) => {
                use BinaryOp::*;
                let ty = self.infer_same_operands::<2>(match op {
                    Add | Sub | Mul | Div | Rem | Min | Max => NUMBER,
                    CopySign => FLOAT,
                    And | Or | Xor => LOGICAL,
                    UDiv | URem | Shl | Shr | UShr | UMin | UMax | RotateLeft | RotateRight | MulHigh | UMulHigh => {
                        INTEGER
                    }
                })?;
                self.add_results([ty]);
            }
            Op::Checked(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul) => {
                let ty = self.infer_same_operands::<2>(INTEGER)?;
                self.add_results([ty, Type::BOOL]);
            }
            Op::Checked(_) => return Err(TypeError::Malformed("can check only `add`, `sub` and `mul`")),
            Op::Compare(op) => self.infer_comparison(op)?,
            Op::Convert(conversion) => {
                let (to, from) = (self.check_named_type(SCALAR)?, self.infer_operand(SCALAR)?);
                if conversion == Conversion::Bits && from.bits() != to.bits() {
                    return Err(TypeError::Operand { index: 0, expected: "a scalar as wide as the result" });
                }
                self.add_results([to]);
            }
            Op::Select => {
                let ty = self.add_operands([Type::BOOL]).infer_same_operands::<2>(SCALAR)?;
                self.add_results([ty]);
            }

            Op::Br => {}
            Op::If => _ = self.add_operands([Type::BOOL]),
            Op::Switch => _ = self.infer_operand(INTEGER)?,
            Op::Match => _ = self.infer_operand(DATA)?,
            Op::Upgrade => _ = self.infer_operand(WEAK)?,
            Op::Ret => _ = self.add_operands(signature.results.iter().map(|result| result.ty)),
            Op::Trap => _ = self.add_operands([Type::STRING]),
        }
        if op.site() == Some(Site::Reuse) {
            self.add_operands([Type::CELL]);
        }
        Ok(())
    }

    /// Returns the first operand whose type has not been inferred yet.
    fn peek_operand(&self) -> Option<Operand> {
        self.operands.get(self.inst_type.operands.len()).copied()
    }

    fn add_operands(&mut self, types: impl IntoIterator<Item = Type>) -> &mut Self {
        for ty in types {
            self.inst_type.operands.push(ty);
        }
        self
    }

    fn add_results(&mut self, types: impl IntoIterator<Item = Type>) -> &mut Self {
        for ty in types {
            self.inst_type.results.push(ty);
        }
        self
    }

    fn add_interned_result(&mut self, kind: TypeKind) -> Result<(), TypeError> {
        self.add_results([self.decls.types.find(&kind).ok_or_else(|| TypeError::Uninterned(Box::new(kind)))?]);
        Ok(())
    }

    /// Returns `ty` if it satisfies `constraint`.
    fn check_constraint(&self, constraint: TypeConstraint, ty: Option<Type>) -> Option<Type> {
        ty.filter(|&ty| (constraint.accepts)(ty, self.decls.types.kind(ty)))
    }

    /// Adds the next operand with its actual type, which must satisfy `constraint`, and returns that type.
    fn infer_operand(&mut self, constraint: TypeConstraint) -> Result<Type, TypeError> {
        let index = self.inst_type.operands.len();
        let ty = self
            .check_constraint(constraint, self.peek_operand().map(Operand::ty))
            .ok_or(TypeError::Operand { index, expected: constraint.description })?;
        self.add_operands([ty]);
        Ok(ty)
    }

    /// Adds `COUNT` operands of one type, and returns that type. A value determines it in preference to a literal, and
    /// a float literal in preference to an integer literal.
    fn infer_same_operands<const COUNT: usize>(&mut self, constraint: TypeConstraint) -> Result<Type, TypeError> {
        let first = self.inst_type.operands.len();
        let mut index = first;
        for other in first + 1..self.operands.len().min(first + COUNT) {
            if let (Operand::Literal(_), Operand::Typed(_) | Operand::Literal(Type::F64)) =
                (self.operands[index], self.operands[other])
            {
                index = other;
            }
        }
        let ty = self.check_constraint(constraint, self.operands.get(index).map(|operand| operand.ty()));
        let ty = ty.ok_or(TypeError::Operand { index, expected: constraint.description })?;
        self.add_operands([ty; COUNT]);
        Ok(ty)
    }

    fn check_named_type(&self, constraint: TypeConstraint) -> Result<Type, TypeError> {
        self.check_constraint(constraint, self.named_type)
            .ok_or(TypeError::NamedType { expected: constraint.description })
    }

    /// Returns the element type of an array type, or the data type of a hole type.
    fn get_inner_type(&self, ty: Type) -> Type {
        if let TypeKind::Array(inner) | TypeKind::Hole(inner) = *self.decls.types.kind(ty) { inner } else { ty }
    }

    fn get_field_types(&self, data: Type, variant: u32) -> Result<impl Iterator<Item = Type> + use<'a>, TypeError> {
        let variant = self.decls.types.data(data).and_then(|data| data.variants.get(variant as usize));
        let variant = variant.ok_or(TypeError::Malformed("names a variant that the type does not have"))?;
        Ok(variant.fields.iter().map(|field| field.ty))
    }

    fn get_field_type(&self, data: Type, variant: u32, field: u32) -> Result<Type, TypeError> {
        let field = self.decls.types.fields(data, variant).get(field as usize);
        field.map(|field| field.ty).ok_or(TypeError::Malformed("names a field that the type does not have"))
    }

    #[inline(always)]
    fn infer_call(&mut self, op: Op, callee: &Signature) -> Result<(), TypeError> {
        self.add_operands(callee.params.iter().map(|param| param.ty));
        while callee.variadic && self.peek_operand().is_some() {
            self.infer_operand(FLAT)?;
        }
        if !op.is_terminator() {
            self.add_results(callee.results.iter().map(|result| result.ty));
        }
        Ok(())
    }

    /// Adds the operand of `is`, `cast` or `unwrap`, and returns the type that it is tested for.
    fn infer_type_test(&mut self) -> Result<Type, TypeError> {
        let subject = self.infer_operand(TESTABLE)?;
        self.check_named_type(if subject == Type::ANY { ERASABLE } else { CLASS })
    }

    fn infer_comparison(&mut self, op: CompareOp) -> Result<(), TypeError> {
        use CompareOp::*;
        let first_type = self.peek_operand().map(Operand::ty);
        if let Some(array) = self.check_constraint(ARRAY, first_type) {
            let is_unsigned = matches!(op, ULt | ULe | UGt | UGe);
            let (element_constraint, expected) = if is_unsigned {
                (UNSIGNED, "an array of integers, `bool`s or `ptr`s")
            } else {
                (SCALAR, FLAT.description)
            };
            if self.check_constraint(element_constraint, Some(self.get_inner_type(array))).is_none() {
                return Err(TypeError::Operand { index: 0, expected });
            }
            self.add_operands([array, array]).add_results([Type::BOOL]);
            return Ok(());
        }
        let ty = self.infer_same_operands::<2>(match op {
            Eq | Ne => COMPARABLE,
            Lt | Le | Gt | Ge => SCALAR,
            ULt | ULe | UGt | UGe => UNSIGNED,
        })?;
        // Objects of any two classes may be compared.
        if let (Some(_), Some(other)) = (self.check_constraint(CLASS, Some(ty)), self.operands.get(1)) {
            self.inst_type.operands[1] = self.check_constraint(CLASS, Some(other.ty())).unwrap_or(ty);
        }
        self.add_results([Type::BOOL]);
        Ok(())
    }
}

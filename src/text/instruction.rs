//! Turns the syntax tree of one instruction into IR.
//!
//! Only what prevents that is an error here. Operands of the wrong type or number are left to the verifier.

use super::function::Lowering;
use super::literal;
use super::scope::{Lowered, Namespace, Stop, Symbol, fail};
use super::syntax::{self, Detail, Operand, Span, error};
use crate::ir::typing::{self, InstType, TypeError};
use crate::ir::{Constant, Inst, Op, Place, Pos, Traits, Type, TypeKind, Value, Values, show_count};
use crate::verify::describe_type_error;
use smallvec::SmallVec;

/// An instruction with only its operation.
pub fn blank(syntax: &syntax::Inst<'_>) -> Inst {
    Inst { op: syntax.op, args: Values::new(), results: Values::new(), pos: Pos::default() }
}

impl Lowering<'_, '_, '_> {
    /// Fills in a [`blank`] instruction, where it is to stay.
    pub fn inst(&mut self, inst: &mut Inst, syntax: &syntax::Inst<'_>) -> Lowered<()> {
        inst.pos = self.resolver.pos(syntax.at, syntax.origin, self.origins)?;
        let mut given = SmallVec::<typing::Operand, 8>::new();
        for &operand in syntax.operands {
            given.push(self.classify(operand, syntax.op)?);
        }
        let named_type = self.resolve_operation(inst, syntax, &given)?;
        let mut types = InstType::default();
        self.infer(&mut types, inst, syntax, named_type, &given)?;
        for (index, &operand) in syntax.operands.iter().enumerate() {
            inst.args.push(match operand {
                Operand::Value(local) => local.value,
                Operand::String(text) => self.body.add_constant(Type::STRING, self.resolver.string(text)),
                _ => self.operand(operand, types.operands.get(index).copied())?,
            });
        }
        if types.results.len() != syntax.results.len() {
            return Err(wrong_result_count(syntax, inst.op, types.results.len()));
        }
        for (index, (&result, &ty)) in syntax.results.iter().zip(&types.results).enumerate() {
            let is_borrowed = !self.is_auto && ty.is_counted() && inst.is_result_borrowed(index, &self.resolver.decls);
            self.define(result, ty, is_borrowed)?;
            inst.results.push(result.value);
        }
        Ok(())
    }

    /// What is known of an operand's type before the instruction is looked at.
    #[inline]
    fn classify(&mut self, operand: Operand<'_>, op: Op) -> Lowered<typing::Operand> {
        Ok(match operand {
            Operand::Value(local) => typing::Operand::Typed(self.type_of(local)?),
            Operand::Literal(span) => typing::Operand::Literal(literal::natural_type(self.resolver.text.get(span))),
            Operand::String(_) if matches!(op, Op::Print | Op::Const | Op::Trap) => {
                typing::Operand::Typed(Type::STRING)
            }
            Operand::String(text) => return Err(stray_string(text)),
            Operand::Typed(typed) => {
                typing::Operand::Typed(typed.ty.map_or(Ok(Type::STRING), |ty| self.resolver.ty(ty))?)
            }
        })
    }

    /// The value of an operand. A literal takes the `required` type if there is one.
    pub fn operand(&mut self, operand: Operand<'_>, required: Option<Type>) -> Lowered<Value> {
        let (ty, constant) = match operand {
            Operand::Value(local) => return self.type_of(local).map(|_| local.value),
            Operand::Literal(span) => {
                let ty = required.unwrap_or_else(|| literal::natural_type(self.resolver.text.get(span)));
                (ty, Constant::Scalar(self.resolver.literal(span, ty)?))
            }
            Operand::String(text) => return Err(stray_string(text)),
            Operand::Typed(typed) => self.resolver.typed(typed)?,
        };
        Ok(self.body.add_constant(ty, constant))
    }

    fn infer(
        &mut self,
        types: &mut InstType,
        inst: &Inst,
        syntax: &syntax::Inst<'_>,
        named_type: Option<Type>,
        given: &[typing::Operand],
    ) -> Lowered<()> {
        if let (Op::Const, Some(ty)) = (inst.op, named_type) {
            types.operands.push(ty);
            types.results.push(ty);
            return Ok(());
        }
        loop {
            let decls = &*self.resolver.decls;
            match types.infer(decls, &decls.funcs[self.func].signature, inst.op, named_type, given) {
                Ok(()) => return Ok(()),
                Err(TypeError::Uninterned(kind)) => _ = self.resolver.unnamed(*kind, inst.pos.offset)?,
                Err(type_error) => return Err(self.report_type_error(inst, syntax, &type_error)),
            }
        }
    }

    #[cold]
    fn report_type_error(&mut self, inst: &Inst, syntax: &syntax::Inst<'_>, type_error: &TypeError) -> Box<Stop> {
        let mut inst = inst.clone();
        for &operand in syntax.operands {
            match operand {
                Operand::String(text) => {
                    inst.args.push(self.body.add_constant(Type::STRING, self.resolver.string(text)))
                }
                _ => match self.operand(operand, None) {
                    Ok(value) => inst.args.push(value),
                    Err(stop) => return stop,
                },
            }
        }
        describe_type_error(&self.resolver.decls, &self.body, &inst, type_error).into()
    }

    /// Resolves the names in the operation. Returns the type that the instruction names, as the typing rules take it.
    fn resolve_operation(
        &mut self,
        inst: &mut Inst,
        syntax: &syntax::Inst<'_>,
        given: &[typing::Operand],
    ) -> Lowered<Option<Type>> {
        let subject =
            given.first().map_or(Type::I64, |&(typing::Operand::Typed(ty) | typing::Operand::Literal(ty))| ty);
        match syntax.detail {
            Detail::None | Detail::Edges(_) => {}
            Detail::Type(ty) => return self.resolve_named_type(&mut inst.op, ty).map(Some),
            Detail::Signature(signature) => {
                let kind = TypeKind::Closure(self.resolver.signature(signature)?);
                inst.op = Op::CallPointer(self.resolver.unnamed(kind, inst.pos.offset)?);
            }
            Detail::Variant { ty: name, variant } => {
                let data = self.resolver.named_type(name)?;
                if self.resolver.decls.types.data(data).is_none() {
                    let message = format!("`{}` is not a `data` type", self.resolver.decls.show_type(data));
                    return Err(error("wrong-type", name.start, message).help("an object is made with `new`").into());
                }
                inst.op = with_variant_field(inst.op, self.resolver.variant(data, variant)?, 0);
                return Ok(Some(data));
            }
            Detail::Fields { variant } => inst.op = self.with_names(inst.op, subject, variant, None)?,
            Detail::Field { variant, field } => inst.op = self.with_names(inst.op, subject, variant, Some(field))?,
            Detail::Member { class, field } => {
                let class = class.map_or(Ok(subject), |class| self.resolver.class(class, "the owner of a field"))?;
                if self.resolver.decls.types.class(class).is_none() {
                    return Err(self.report_type_error(
                        inst,
                        syntax,
                        &TypeError::Operand { index: 0, expected: "a class object" },
                    ));
                }
                inst.op = with_place(inst.op, self.resolver.member(class, field)?);
            }
            Detail::Symbol(name) => inst.op = self.with_symbol(inst.op, name)?,
        }
        Ok(None)
    }

    fn resolve_named_type(&mut self, op: &mut Op, syntax: &syntax::Type<'_>) -> Lowered<Type> {
        let ty = self.resolver.ty(syntax)?;
        self.resolver.check_not_broken(ty)?;
        match op {
            Op::Const if ty.is_counted() => return fail("wrong-type", syntax.at, "`const` needs a scalar type"),
            Op::Array { .. } => return self.resolver.unnamed(TypeKind::Array(ty), syntax.at),
            Op::Hole => return self.resolver.hole(ty, syntax.at),
            Op::Is(tested) => *tested = ty,
            _ => {}
        }
        Ok(ty)
    }

    fn with_names(&self, op: Op, subject: Type, variant: Span, field: Option<Span>) -> Lowered<Op> {
        let types = &self.resolver.decls.types;
        let data = if let TypeKind::Hole(data) = *types.kind(subject) { data } else { subject };
        if types.data(data).is_none() {
            // The typing rule says what is wrong.
            return Ok(op);
        }
        let variant = self.resolver.variant(data, variant)?;
        Ok(with_variant_field(op, variant, field.map_or(Ok(0), |field| self.resolver.field(data, variant, field))?))
    }

    fn with_symbol(&self, op: Op, name: Span) -> Lowered<Op> {
        let resolver = &self.resolver;
        Ok(match op {
            Op::CallClosure => Op::Call(resolver.func(name)?),
            Op::BecomeClosure => Op::Become(resolver.func(name)?),
            Op::Closure { lends, site, .. } => Op::Closure { func: resolver.func(name)?, lends, site },
            Op::Address => match resolver.symbol(name, Namespace::Functions)? {
                Symbol::Global(global) => Op::AddressOfGlobal(global),
                _ => Op::AddressOfFunc(resolver.func(name)?),
            },
            _ => with_place(op, resolver.decls.globals[resolver.global(name)?].place),
        })
    }
}

fn with_variant_field(op: Op, variant: u32, field: u32) -> Op {
    match op {
        Op::Make { site, .. } => Op::Make { variant, site },
        Op::View { .. } => Op::View { variant },
        Op::Field { .. } => Op::Field { variant, field },
        Op::With { .. } => Op::With { variant, field },
        Op::Unpack { .. } => Op::Unpack { variant },
        Op::Open { eager, .. } => Op::Open { variant, eager },
        Op::Extend { site, .. } => Op::Extend { variant, field, site },
        _ => op,
    }
}

fn with_place(mut op: Op, place: Place) -> Op {
    if let Some(placeholder) = op.place_mut() {
        *placeholder = place;
    }
    op
}

#[cold]
fn stray_string(text: Span) -> Box<Stop> {
    let error = error("string-operand", text.start, "only `print` takes a string as an operand");
    error.help("make an array of it first: `%text = string \"...\"`").into()
}

#[cold]
fn wrong_result_count(syntax: &syntax::Inst<'_>, op: Op, expected: usize) -> Box<Stop> {
    let (results, named) = (show_count(expected, "result"), syntax.results.len());
    let error = error("result-count", syntax.at, format!("this `{}` gives {results}, not {named}", op.name()));
    match op {
        _ if named > expected => error.into(),
        _ if expected == 1 && op.traits().contains(Traits::UPDATES) => {
            error.help(format!("an update gives the changed value: write `%new = {} ...`", op.name())).into()
        }
        _ => error.help("every result must be named").into(),
    }
}

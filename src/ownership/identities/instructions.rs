//! Rewrites the instructions of a body for the types that now carry an identity.

use super::constants::ConstantRewriter;
use super::{Carrier, Expansion, IDENTITY_FIELD, INNER_FIELD, WRAPPER_VARIANT};
use crate::ir::{BinaryOp, Body, Constant, Conversion, Decls, Inst, Op, Passing, Pos, Site, Type, TypeKind, Value};

pub(super) fn rewrite_body(decls: &Decls, expansion: &Expansion, constants: &mut ConstantRewriter, body: &mut Body) {
    for value in body.values.keys() {
        let written_type = body.ty(value);
        let ty = expansion.replace_type(written_type);
        body.values[value].ty = ty;
        if let Some(constant) = body.constant(value)
            && ty.is_counted()
        {
            let rewritten = constants.rewrite_constant(expansion, written_type, constant);
            let replacement = body.add_constant(ty, rewritten);
            body.values[value] = body.values[replacement];
        }
    }
    for block in body.blocks.keys() {
        let insts = std::mem::take(&mut body.blocks[block].insts);
        let mut term = body.blocks[block].term.clone();
        let mut writer = InstWriter { decls, expansion, body, insts: Vec::with_capacity(insts.len()), pos: term.pos };
        for inst in insts {
            writer.rewrite_inst(inst);
        }
        writer.pos = term.pos;
        writer.unwrap_operands(&mut term);
        let insts = writer.insts;
        (body.blocks[block].insts, body.blocks[block].term) = (insts, term);
    }
}

/// Collects the new instructions of one block.
pub(super) struct InstWriter<'a> {
    pub decls: &'a Decls,
    pub expansion: &'a Expansion,
    pub body: &'a mut Body,
    pub insts: Vec<Inst>,
    /// The position of the instruction that is being rewritten.
    pub pos: Pos,
}

impl InstWriter<'_> {
    fn emit(&mut self, op: Op, args: impl IntoIterator<Item = Value>, result_type: Type) -> Value {
        let result = self.body.add_value(result_type, None);
        self.insts.push(Inst::new(op, args, [result], self.pos));
        result
    }

    fn emit_new_identity(&mut self) -> Value {
        self.emit(Op::NewIdentity, [], Type::I64)
    }

    /// Returns the low 63 bits of `value`, sign-extended.
    fn emit_wrap_to_i63(&mut self, value: Value) -> Value {
        let one = self.body.add_constant(Type::I64, Constant::Scalar(1));
        let doubled = self.emit(Op::Binary(BinaryOp::Shl), [value, one], Type::I64);
        self.emit(Op::Binary(BinaryOp::Shr), [doubled, one], Type::I64)
    }

    pub fn emit_field(&mut self, data: Value, variant: u32, field: u32, field_type: Type) -> Value {
        let result = self.emit(Op::Field { variant, field }, [data], field_type);
        self.body.values[result].borrowed = field_type.is_counted();
        result
    }

    /// Emits the instructions that read the identity of `value`. The last of them defines it.
    pub fn emit_identity(&mut self, value: Value) -> Value {
        let ty = self.body.ty(value);
        if let Some(reader) = self.expansion.readers[ty] {
            return self.emit(Op::Call(reader), [value], Type::I64);
        }
        match self.expansion.carriers[ty] {
            Carrier::ClassField { place, .. } => self.emit(Op::Load(place), [value], Type::I64),
            Carrier::Wrapper { .. } => self.emit_field(value, WRAPPER_VARIANT, IDENTITY_FIELD, Type::I64),
            _ if matches!(self.decls.types.kind(ty), TypeKind::Foreign(_)) => {
                let address = self.emit(Op::Address, [value], Type::PTR);
                self.emit_identity(address)
            }
            _ if ty == Type::F32 => {
                let bits = self.emit(Op::Convert(Conversion::Bits), [value], Type::I32);
                self.emit_identity(bits)
            }
            _ if ty.bits() == 64 => self.emit(Op::Convert(Conversion::Bits), [value], Type::I64),
            _ => self.emit(Op::Convert(Conversion::Unsigned), [value], Type::I64),
        }
    }

    fn rewrite_inst(&mut self, mut inst: Inst) {
        self.pos = inst.pos;
        match &mut inst.op {
            Op::Identity => {
                self.emit_identity(inst.args[0]);
                if let Some(last) = self.insts.last_mut() {
                    last.results = inst.results;
                }
                return;
            }
            Op::Is(ty) => *ty = self.expansion.replace_type(*ty),
            Op::CallPointer(ty) => {
                let replacement = self.expansion.replace_type(*ty);
                *ty = self.expansion.get_inner_type(replacement).unwrap_or(replacement);
            }
            // The conditions of these forms may no longer hold. The optimizer finds them again where they do.
            Op::Drain => inst.op = Op::Exchange,
            op if op.site() == Some(Site::Stack) => *op = op.with_site(Site::Heap),
            _ => {}
        }
        self.unwrap_operands(&mut inst);
        if let Some(&result) = inst.results.first()
            && let Some(inner_type) = self.expansion.get_inner_type(self.body.ty(result))
            && is_builder_of_unnamed_type(inst.op)
        {
            return self.wrap_result(inst, inner_type);
        }
        self.add_identity_field(inst);
    }

    /// Replaces each wrapper among the operands that `inst` needs as an array, closure, weak reference or `any`.
    fn unwrap_operands(&mut self, inst: &mut Inst) {
        for index in 0..inst.args.len() {
            let wrapper = inst.args[index];
            let Some(inner_type) = self.expansion.get_inner_type(self.body.ty(wrapper)) else { continue };
            if !self.needs_inner_value(inst, index) {
                continue;
            }
            inst.args[index] = if let Some(constant) = self.body.constant(wrapper) {
                let inner = constant.children()[INNER_FIELD as usize].clone();
                self.body.add_constant(inner_type, inner)
            } else if inst.operand_role(index).is_always_consumed() {
                let results = [self.body.add_value(Type::I64, None), self.body.add_value(inner_type, None)];
                self.insts.push(Inst::new(Op::Unpack { variant: WRAPPER_VARIANT }, [wrapper], results, self.pos));
                results[INNER_FIELD as usize]
            } else {
                self.emit_field(wrapper, WRAPPER_VARIANT, INNER_FIELD, inner_type)
            };
        }
    }

    /// Returns whether `inst` operates on its operand at `index`, as opposed to passing or storing it.
    fn needs_inner_value(&self, inst: &Inst, index: usize) -> bool {
        use Op::*;
        match inst.op {
            Append | Compare(_) | Print | Poke | Trap => true,
            Len | Get | Set | Exchange | Reserve | Push | Pop | PopFront | SwapElements | Slice | Detach => index == 0,
            CallClosure | BecomeClosure | Is(_) | Cast | Unwrap | Forget | Upgrade => index == 0,
            Call(_) | CallPointer(_) => inst.callee_signature(self.decls, self.body).is_some_and(|(callee, first)| {
                callee.params.get(index - first).is_none_or(|param| param.passing == Passing::Elements)
            }),
            _ => false,
        }
    }

    /// Emits `inst`, whose first result now has `inner_type`, and wraps that result.
    fn wrap_result(&mut self, mut inst: Inst, inner_type: Type) {
        let identity = if inst.op == Op::Erase && self.expansion.is_kept_by_erase[self.body.ty(inst.args[0])] {
            self.emit_identity(inst.args[0])
        } else {
            self.emit_new_identity()
        };
        let inner = self.body.add_value(inner_type, None);
        let wrapper = std::mem::replace(&mut inst.results[0], inner);
        let make = Op::Make { variant: WRAPPER_VARIANT, site: Site::Heap };
        self.insts.extend([inst, Inst::new(make, [identity, inner], [wrapper], self.pos)]);
    }

    /// Emits `inst`, with the identity field of the data or object that it builds, reads or updates.
    fn add_identity_field(&mut self, mut inst: Inst) {
        let subject = match inst.op {
            Op::Make { .. } | Op::View { .. } | Op::New { .. } => inst.results[0],
            Op::Field { .. } | Op::Unpack { .. } | Op::With { .. } | Op::Open { .. } | Op::Extend { .. } => {
                inst.args[0]
            }
            _ => return self.insts.push(inst),
        };
        let ty = match *self.decls.types.kind(self.body.ty(subject)) {
            TypeKind::Hole(data) => data,
            _ => self.body.ty(subject),
        };
        if let Op::Make { variant, .. } | Op::View { variant } | Op::With { variant, .. } = inst.op
            && self.expansion.widened_variants.contains(&(ty, variant))
        {
            let index = usize::from(matches!(inst.op, Op::With { .. }));
            inst.args[index] = self.emit_wrap_to_i63(inst.args[index]);
        }
        let has_fields = |variant: &u32| !self.decls.types.fields(ty, *variant).is_empty();
        match (self.expansion.carriers[ty], &mut inst.op) {
            (Carrier::ClassField { index, .. }, _) => inst.args.insert(index, self.emit_new_identity()),
            (Carrier::DataField, Op::Make { variant, .. } | Op::View { variant }) if has_fields(variant) => {
                inst.args.insert(0, self.emit_new_identity());
            }
            (Carrier::DataField, Op::Unpack { variant }) if has_fields(variant) => {
                inst.results.insert(0, self.body.add_value(Type::I64, None));
            }
            (Carrier::DataField, Op::Open { .. }) => inst.results.insert(1, self.body.add_value(Type::I64, None)),
            (Carrier::DataField, Op::Field { field, .. }) => *field += 1,
            (Carrier::DataField, Op::Extend { field, .. }) => {
                *field += 1;
                inst.args.insert(1, self.emit_new_identity());
            }
            (Carrier::DataField, Op::With { variant, field }) => {
                *field += 1;
                let renumber = Op::With { variant: *variant, field: IDENTITY_FIELD };
                let (identity, updated) = (self.emit_new_identity(), self.body.add_value(ty, None));
                let result = std::mem::replace(&mut inst.results[0], updated);
                return self.insts.extend([inst, Inst::new(renumber, [updated, identity], [result], self.pos)]);
            }
            _ => {}
        }
        self.insts.push(inst);
    }
}

/// Returns whether the first result of `op` is a new value if it is an array, a closure, a weak reference or an `any`.
fn is_builder_of_unnamed_type(op: Op) -> bool {
    use Op::*;
    let builds_array = matches!(op, Array { .. } | Fill | Peek | Append | Slice | Attach);
    let updates_array = matches!(op, Set | Exchange | Reserve | Push | Pop | PopFront | SwapElements);
    builds_array || updates_array || matches!(op, Closure { .. } | Adopt | Acquire | Erase | Downgrade)
}

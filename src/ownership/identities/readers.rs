//! Builds, for each data type whose identity is taken, the function that reads it.
//!
//! ```text
//!   fn @"identity of List"(%value: &List) -> i64 {
//!     match %value { Nil: ^nil, Cons: ^cons }
//!   ^nil:
//!     ret -8
//!   ^cons:
//!     %identity = field %value, Cons.identity
//!     ret %identity
//!   }
//! ```

use super::constants::ConstantRewriter;
use super::instructions::InstWriter;
use super::{Carrier, Expansion, IDENTITY_FIELD};
use crate::ir::{Body, Constant, Decls, Edge, Func, Inst, Linkage, Module, Op, Param, Pos, Signature, Type};
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// Adds the readers to `module` at the source position `pos`, and records them in `expansion`.
pub(super) fn define_readers(
    module: &mut Module,
    expansion: &mut Expansion,
    constants: &mut ConstantRewriter,
    pos: Pos,
) {
    let decls = &module.decls;
    let symbols = decls.funcs.values().map(|func| &func.name).chain(decls.globals.values().map(|global| &global.name));
    let mut used_names: FxHashSet<String> = symbols.cloned().collect();
    for ty in expansion.carriers.keys() {
        if !matches!(expansion.carriers[ty], Carrier::DataField | Carrier::OptionalObject) {
            continue;
        }
        let mut name = format!("identity of {}", module.decls.show_type(ty));
        while !used_names.insert(name.clone()) {
            name.push('_');
        }
        let func = Func { pos, ..Func::new(name, Signature::new([Param::borrowed(ty)], [Type::I64]), Linkage::Local) };
        let body = build_reader(&module.decls, expansion, constants, ty, pos);
        expansion.readers[ty] = Some(module.add_function(func, body));
    }
}

fn build_reader(decls: &Decls, expansion: &Expansion, constants: &mut ConstantRewriter, ty: Type, pos: Pos) -> Body {
    let mut body = Body::default();
    let entry = body.add_block(None, pos);
    let value = body.add_value(ty, None);
    body.values[value].borrowed = true;
    body.blocks[entry].params.push(value);
    body.blocks[entry].term = Inst::new(Op::Match, [value], [], pos);
    for variant in 0..decls.types.data(ty).map_or(0, |data| data.variants.len() as u32) {
        let block = body.add_block(None, pos);
        body.blocks[entry].edges.push(Edge { case: Some(variant.into()), ..Edge::new(block, []) });
        let mut writer = InstWriter { decls, expansion, body: &mut body, insts: Vec::new(), pos };
        let identity = match decls.types.fields(ty, variant) {
            [] => {
                let identity = constants.get_identity(expansion, ty, &Constant::Variant(variant, Arc::default()));
                writer.body.add_constant(Type::I64, identity)
            }
            [object] => {
                let object = writer.emit_field(value, variant, 0, object.ty);
                writer.emit_identity(object)
            }
            _ => writer.emit_field(value, variant, IDENTITY_FIELD, Type::I64),
        };
        body.blocks[block].insts = writer.insts;
        body.blocks[block].term.args.push(identity);
    }
    body
}

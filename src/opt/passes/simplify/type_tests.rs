//! Replaces each `is` of a block parameter with a `bool` parameter, if the exact type of every argument is known.
//!
//! ```text
//!   %a = erase %pair                     %a = erase %pair
//!   br ^join(%a)                         br ^join(true, %a)
//! ^join(%value: any):            =>    ^join(%flag: bool, %value: any):
//!   %flag = is Pair %value               if %flag, ^pair, ^other
//!   if %flag, ^pair, ^other
//! ```
//!
//! Jump threading can then give each type its own path, on which the object or the box need not exist.

use crate::analysis::{Cfg, Definition, UseDef};
use crate::ir::{Block, Body, Constant, EditBuffer, Op, ProgramPoint, Type, Types, Value};
use crate::opt::passes::bodies::Function;

/// No parameter is added to a block that has this many.
const MAX_PARAMS: usize = 32;
/// The maximum number of `cast`s and `erase`s between an argument and its `new`.
const MAX_ALIAS_DEPTH: usize = 4;

/// An `is` whose result is known on each edge to the block of its operand.
struct TypeTest {
    point: ProgramPoint,
    block: Block,
    /// The result on each predecessor edge.
    results: Vec<bool>,
}

/// Returns whether `function` changed.
pub fn replace_type_tests(function: &mut Function, cfg: &Cfg) -> bool {
    let body = &mut *function.body;
    let types = &function.decls.types;
    let is_testable = |&param: &Value| body.ty(param) == Type::ANY || types.class(body.ty(param)).is_some();
    if !body.blocks.values().skip(1).any(|block| block.params.iter().any(is_testable)) {
        return false;
    }
    let mut edits = EditBuffer::default();
    for TypeTest { point, block, results } in find_type_tests(types, body, cfg) {
        let flag = body.inst_at(point).results[0];
        body.blocks[block].params.insert(0, flag);
        for (edge, is_instance) in cfg.preds(block).iter().zip(results) {
            let constant = body.add_constant(Type::BOOL, Constant::Scalar(is_instance.into()));
            edge.get_mut(body).args.insert(0, constant);
        }
        edits.remove(point);
    }
    edits.apply(body)
}

fn find_type_tests(types: &Types, body: &Body, cfg: &Cfg) -> Vec<TypeTest> {
    let use_def = UseDef::new(body);
    // How many parameters each block would have if every test so far had been replaced. This also bounds the time.
    let mut param_counts: Vec<usize> = body.blocks.values().map(|block| block.params.len()).collect();
    let mut tests = Vec::new();
    for (test_block, data) in &body.blocks {
        for (inst_index, inst) in data.insts.iter().enumerate() {
            let Op::Is(tested) = inst.op else { continue };
            let Definition::Param { block, index } = use_def.get_definition(inst.args[0]) else { continue };
            let param_count = &mut param_counts[block.as_u32() as usize];
            if block == Body::ENTRY || *param_count >= MAX_PARAMS {
                continue;
            }
            *param_count += 1;
            let results = cfg.preds(block).iter().map(|edge| {
                let ty = find_exact_type(types, body, &use_def, *edge.get(body).args.get(index as usize)?)?;
                Some(ty == tested || types.derives_from(ty, tested))
            });
            if let Some(results) = results.collect() {
                tests.push(TypeTest { point: ProgramPoint::new(test_block, inst_index), block, results });
            }
        }
    }
    tests
}

/// Returns the exact type of `value`, or of its payload if it is an `any`.
fn find_exact_type(types: &Types, body: &Body, use_def: &UseDef, mut value: Value) -> Option<Type> {
    if let Some(&Constant::Erased(ty, _)) = body.constant(value) {
        return (ty != Type::ANY).then_some(ty);
    }
    for _ in 0..=MAX_ALIAS_DEPTH {
        let ty = body.ty(value);
        if ty != Type::ANY && types.class(ty).is_none() {
            return Some(ty);
        }
        let inst = use_def.get_defining_inst(value)?;
        match inst.op {
            Op::New { .. } => return Some(ty),
            Op::Cast | Op::Erase => value = inst.args[0],
            _ => return None,
        }
    }
    None
}

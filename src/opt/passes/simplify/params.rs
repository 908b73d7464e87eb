//! Simplifies block parameters.
//!
//! - A parameter that only ever receives one other value is replaced by that value.
//! - A parameter that only receives newly constructed data, all of one variant, and that is only read, is replaced by
//!   its fields. The data is constructed again inside the block, where the reads then fold. The same holds for an
//!   `any` that only receives newly erased values of one type.
//! - [Type tests](super::type_tests) of a parameter become parameters themselves.

use super::type_tests::replace_type_tests;
use crate::analysis::{Cfg, IdSet, Shapes};
use crate::ir::{Block, Body, Constant, Decls, Inst, Op, Site, Substitution, Type, Value, Values};
use crate::opt::passes::bodies::Function;
use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

/// Sweeps alternate in direction: loops need one against the order of the blocks, and chains of branches one along it.
const MAX_SWEEPS: usize = 6;
const MAX_FIELDS: usize = 8;
/// A block with more parameters is not split, since each split rewrites its predecessor edges.
const MAX_PARAMS: usize = 64;

/// A block to which edges pass arguments.
#[derive(Clone, Copy)]
struct Join {
    block: Block,
    /// The number of leading parameters that receive an argument.
    passed_count: usize,
}

/// The `make` or `erase` that builds a value, and its operands.
type Construction = (Op, Values);

pub fn simplify_params(function: &mut Function, shapes: &Shapes) -> bool {
    let body = &mut *function.body;
    if body.blocks.values().skip(1).all(|block| block.params.is_empty()) {
        return false;
    }
    let cfg = Cfg::new(body);
    let blocks = cfg.order().iter().map(|&block| Join { block, passed_count: cfg.count_passed_params(body, block) });
    let joins: Vec<Join> = blocks.filter(|join| join.passed_count > 0).collect();
    remove_trivial_params(body, &cfg, joins.clone())
        || split_data_params(function, &cfg, &joins, shapes)
        || replace_type_tests(function, &cfg)
}

fn remove_trivial_params(body: &mut Body, cfg: &Cfg, mut joins: Vec<Join>) -> bool {
    let mut substitution = Substitution::default();
    let mut removed = IdSet::new();
    for _ in 0..MAX_SWEEPS {
        let mut changed = false;
        for &Join { block, passed_count } in &joins {
            for (index, &param) in body.blocks[block].params[..passed_count].iter().enumerate() {
                let args = cfg.preds(block).iter().map(|edge| substitution.resolve(edge.get(body).args[index]));
                let mut other_args = args.filter(|&arg| arg != param);
                if let Some(first_arg) = other_args.next()
                    && other_args.all(|arg| is_same_value(body, first_arg, arg))
                    && removed.insert(param)
                {
                    substitution.replace(param, first_arg);
                    changed = true;
                }
            }
        }
        if !changed {
            break;
        }
        joins.reverse();
    }
    if removed.is_empty() {
        return false;
    }
    body.remove_params(|param| removed.contains(param)) | substitution.apply(body)
}

fn is_same_value(body: &Body, left: Value, right: Value) -> bool {
    left == right || body.is_constant(left) && body.constant(left) == body.constant(right)
}

/// How a body constructs and uses its data values.
struct DataUsage {
    /// The operands of each `erase`, and of each `make` with at most `MAX_FIELDS` fields.
    constructions: FxHashMap<Value, Construction>,
    /// For each value, the number of its uses other than by `field`, `match`, `cast`, `is` and `keep`.
    escaping_use_counts: SecondaryMap<Value, u32>,
}

impl DataUsage {
    fn new(body: &Body) -> DataUsage {
        let mut constructions = FxHashMap::default();
        let mut escaping_use_counts = body.create_value_table(0);
        for block in body.blocks.values() {
            for inst in block.all_insts() {
                match inst.op {
                    Op::Field { .. } | Op::Match | Op::Cast | Op::Is(_) | Op::Keep => continue,
                    Op::Make { .. } | Op::Erase if inst.args.len() <= MAX_FIELDS => {
                        constructions.insert(inst.results[0], (inst.op, inst.args.clone()));
                    }
                    _ => {}
                }
                for &arg in &inst.args {
                    escaping_use_counts[arg] += 1;
                }
            }
            for edge in &block.edges {
                for &arg in &edge.args {
                    escaping_use_counts[arg] += 1;
                }
            }
        }
        DataUsage { constructions, escaping_use_counts }
    }
}

fn split_data_params(function: &mut Function, cfg: &Cfg, joins: &[Join], shapes: &Shapes) -> bool {
    let decls = function.decls;
    let body = &mut *function.body;
    let is_data = |&param: &Value| body.ty(param) == Type::ANY || decls.types.data(body.ty(param)).is_some();
    if !joins.iter().any(|join| body.blocks[join.block].params.iter().any(is_data)) {
        return false;
    }
    let DataUsage { constructions, escaping_use_counts } = DataUsage::new(body);
    let mut changed = false;
    for &Join { block, passed_count } in joins {
        for index in (0..passed_count).rev() {
            let param = body.blocks[block].params[index];
            if escaping_use_counts[param] > 0 || body.blocks[block].params.len() > MAX_PARAMS {
                continue;
            }
            let has_no_references = shapes.reference_count(body.ty(param)) == 0;
            let args: Values = cfg.preds(block).iter().map(|edge| edge.get(body).args[index]).collect();
            let get_construction = |arg: Value| match constructions.get(&arg) {
                Some(construction) => {
                    (has_no_references || escaping_use_counts[arg] == 1).then(|| construction.clone())
                }
                None => unpack_constant(decls, body, arg),
            };
            if let Some(inputs) = args.into_iter().map(get_construction).collect::<Option<Vec<Construction>>>()
                && inputs.iter().all(|input| is_same_constructor(body, input, &inputs[0]))
            {
                split_param(body, cfg, block, index, &inputs);
                changed = true;
            }
        }
    }
    changed
}

/// Returns the construction of `value`, if it is constant data with at most `MAX_FIELDS` fields, or a constant `any`.
fn unpack_constant(decls: &Decls, body: &mut Body, value: Value) -> Option<Construction> {
    if let Constant::Erased(ty, payload) = body.constant(value)?.clone() {
        return Some((Op::Erase, Values::from_iter([body.add_constant(ty, Constant::clone(&payload))])));
    }
    let (variant, fields) = body.unpack_constant_data(decls, value)?;
    (fields.len() <= MAX_FIELDS).then_some((Op::Make { variant, site: Site::Heap }, fields))
}

fn is_same_constructor(body: &Body, left: &Construction, right: &Construction) -> bool {
    left.0 == right.0 && (left.0 != Op::Erase || body.ty(left.1[0]) == body.ty(right.1[0]))
}

/// Replaces the parameter at `param_index` of `block` with its fields. `inputs` has the argument of each predecessor
/// edge.
fn split_param(body: &mut Body, cfg: &Cfg, block: Block, param_index: usize, inputs: &[Construction]) {
    let (op, ref first_fields) = inputs[0];
    let field_params: Values = first_fields.iter().map(|&field| body.add_value_like(field)).collect();
    for (edge, (_, fields)) in cfg.preds(block).iter().zip(inputs) {
        replace_element(&mut edge.get_mut(body).args, param_index, fields);
    }
    let data = &mut body.blocks[block];
    let param = data.params[param_index];
    replace_element(&mut data.params, param_index, &field_params);
    data.insts.insert(0, Inst::new(op, field_params, [param], data.pos));
}

fn replace_element(list: &mut Values, index: usize, replacements: &[Value]) {
    list.remove(index);
    list.insert_many(index, replacements.iter().copied());
}

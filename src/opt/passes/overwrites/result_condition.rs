//! Conditions on the results of a call: how a caller tests them, and which of the callee's paths may satisfy them.

use super::Facts;
use super::body_index::BodyIndex;
use super::pending_edits::PendingEdits;
use crate::analysis::Definition;
use crate::ir::{
    Block, BlockData, Body, CompareOp, Constant, Decls, Edge, FuncId, Inst, Op, ProgramPoint, RcMode, Type, Value,
    scalar,
};
use crate::opt::passes::splice::expand_become;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// The maximum number of edges of the terminator that tests a result.
const MAX_EDGES: usize = 32;
/// The maximum number of nested merges through which a returned value is traced.
const MAX_MERGE_DEPTH: usize = 16;

/// The part of a call's results that the caller branches on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Discriminant {
    result_index: usize,
    /// The field to read, if the result is data with one variant.
    field: Option<u32>,
    /// The comparison that is applied to the scalar, with its type and its constant right operand.
    comparison: Option<(CompareOp, Type, u64)>,
}

/// The results after which a caller needs the old value of an argument.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Condition {
    discriminant: Discriminant,
    /// The case of each edge, or `None` for all other cases, and whether the condition holds on that edge.
    cases: SmallVec<(Option<u64>, bool), 2>,
}

impl Condition {
    /// Creates the condition that `block`, which tests `discriminant`, takes an edge that satisfies `is_selected`.
    /// Returns `None` if every edge does.
    pub fn new(
        discriminant: Discriminant,
        block: &BlockData,
        mut is_selected: impl FnMut(usize, &Edge) -> bool,
    ) -> Option<Condition> {
        let mut cases = SmallVec::new();
        for (edge_index, edge) in block.edges.iter().enumerate() {
            let is_true_edge = block.term.op == Op::If && edge_index == 0;
            cases.push((if is_true_edge { Some(1) } else { edge.case }, is_selected(edge_index, edge)));
        }
        let condition = Condition { discriminant, cases };
        (condition.iter_edge_indices().count() < block.edges.len()).then_some(condition)
    }

    /// Returns the indices of the edges on which the condition holds.
    pub fn iter_edge_indices(&self) -> impl Iterator<Item = usize> {
        (0..self.cases.len()).filter(|&edge_index| self.cases[edge_index].1)
    }

    /// Returns whether the condition holds for a discriminant with the variant or the scalar `bits`.
    fn holds_for(&self, mut bits: u64) -> bool {
        if let Some((op, ty, right)) = self.discriminant.comparison {
            bits = scalar::evaluate_comparison(op, ty, bits, right).into();
        }
        self.cases.iter().find(|(case, _)| case.is_none_or(|case| case == bits)).is_none_or(|&(_, holds)| holds)
    }
}

/// Returns the direct call in `block` whose result the terminator of `block` branches on.
pub fn find_tested_call(decls: &Decls, index: &BodyIndex, block: Block) -> Option<(ProgramPoint, Discriminant)> {
    let (body, data) = (index.body, &index.body.blocks[block]);
    if !matches!(data.term.op, Op::Match | Op::If | Op::Switch) || data.edges.len() > MAX_EDGES {
        return None;
    }
    let use_def = index.use_def();
    let mut tested = data.term.args[0];
    let (mut field, mut comparison) = (None, None);
    if let Some(Inst { op: Op::Compare(op), args, .. }) = use_def.get_defining_inst(tested) {
        comparison = Some((*op, body.ty(args[0]), body.scalar(args[1])?));
        tested = args[0];
    }
    if let Some(Inst { op: Op::Field { field: field_index, .. }, args, .. }) = use_def.get_defining_inst(tested)
        && decls.types.data(body.ty(args[0]))?.variants.len() == 1
        && !decls.types.is_i63_variant(body.ty(args[0]), 0)
    {
        (field, tested) = (Some(*field_index), args[0]);
    }
    let Definition::Result(point) = use_def.get_definition(tested) else { return None };
    let call = body.inst_at(point);
    let result_index = call.results.iter().position(|&result| result == tested)?;
    (point.block == block && matches!(call.op, Op::Call(_)))
        .then_some((point, Discriminant { result_index, field, comparison }))
}

/// Returns a clone of the body of `callee` that returns only by `ret`, so that it can get another result.
pub fn prepare_callee(facts: Facts, edits: &mut PendingEdits, callee: FuncId) -> Option<Body> {
    let mut body = edits.clone_within_budget(facts.module.bodies.get(callee)?)?;
    if body.rc_mode != RcMode::Implicit || body.blocks.values().any(|block| block.term.op == Op::BecomeClosure) {
        return None;
    }
    for block in body.blocks.keys() {
        expand_become(facts.decls, &mut body, block);
    }
    Some(body)
}

/// Given a body, the point of a call in it and a condition on that call's results, may make the call also return the
/// parameter under that condition. Returns that result.
pub type ForwardResult<'f> = dyn FnMut(&mut Body, ProgramPoint, &Condition) -> Option<Value> + 'f;

/// Adds a result to a body: one of its parameters if a condition holds, and otherwise either that or a placeholder.
pub struct ResultBuilder<'r, 'b> {
    /// The index of `body` as it was before any edit.
    index: &'r BodyIndex<'b>,
    body: Body,
    condition: &'r Condition,
    param: Value,
    placeholder: Value,
    /// The additional result for each block parameter or result of a call, and a field of it.
    results: FxHashMap<(Value, Option<u32>), Value>,
}

impl<'r, 'b> ResultBuilder<'r, 'b> {
    /// Returns `None` if the type of the parameter at `param_index` has no placeholder.
    pub fn new(facts: Facts, index: &'r BodyIndex<'b>, param_index: usize, condition: &'r Condition) -> Option<Self> {
        let param = index.body.params()[param_index];
        let placeholder = facts.find_placeholder(index.body.ty(param))?;
        let mut body = index.body.clone();
        let placeholder = body.add_constant(body.ty(param), placeholder);
        Some(ResultBuilder { index, body, condition, param, placeholder, results: FxHashMap::default() })
    }

    /// Returns the new body, and the values in it through which the parameter may reach the new result.
    pub fn build_body(mut self, forward: &mut ForwardResult) -> (Body, Vec<Value>) {
        let Discriminant { result_index, field, .. } = self.condition.discriminant;
        for (block, data) in self.index.body.blocks.iter().filter(|(_, data)| data.term.op == Op::Ret) {
            let returned = self.build_result(forward, data.term.args[result_index], field, 0);
            self.body.blocks[block].term.args.push(returned);
        }
        (self.body, self.results.into_values().chain([self.param]).collect())
    }

    /// Returns a value that is defined wherever `value` is, and that equals the parameter if the condition holds for
    /// `value`, or for its `field`.
    fn build_result(&mut self, forward: &mut ForwardResult, value: Value, field: Option<u32>, depth: usize) -> Value {
        let original = self.index.body;
        if let Some(constant) = original.constant(value) {
            return match field.map_or(Some(constant), |field| constant.children().get(field as usize)) {
                Some(&Constant::Scalar(bits)) => self.select_result(bits),
                Some(&Constant::Variant(variant, _)) => self.select_result(variant.into()),
                _ => self.param,
            };
        }
        if let Some(&result) = self.results.get(&(value, field)) {
            return result;
        }
        match self.index.use_def().get_definition(value) {
            Definition::Result(point) => match (original.inst_at(point), field) {
                (&Inst { op: Op::Make { variant, .. }, .. }, None) => self.select_result(variant.into()),
                (Inst { op: Op::Make { .. }, args, .. }, Some(field)) => {
                    self.build_result(forward, args[field as usize], None, depth)
                }
                (Inst { op: Op::Call(_), results, .. }, _) => {
                    let result_index = results.iter().position(|&result| result == value).unwrap_or(0);
                    let discriminant = Discriminant { result_index, field, ..self.condition.discriminant };
                    let condition = Condition { discriminant, cases: self.condition.cases.clone() };
                    let result = forward(&mut self.body, point, &condition).unwrap_or(self.param);
                    self.results.insert((value, field), result);
                    result
                }
                _ => self.param,
            },
            Definition::Param { block, index }
                if block != Body::ENTRY
                    && depth < MAX_MERGE_DEPTH
                    && self.index.cfg().count_passed_params(original, block) == original.blocks[block].params.len() =>
            {
                let merged = self.body.add_value_like(self.param);
                self.results.insert((value, field), merged);
                let param_index = self.body.blocks[block].params.len();
                self.body.blocks[block].params.push(merged);
                let preds = self.index.cfg().preds(block);
                // The recursion may add later parameters to the same block.
                for edge in preds {
                    edge.get_mut(&mut self.body).args.push(self.param);
                }
                for edge in preds {
                    let arg = self.build_result(forward, edge.get(original).args[index as usize], field, depth + 1);
                    edge.get_mut(&mut self.body).args[param_index] = arg;
                }
                merged
            }
            Definition::Param { .. } | Definition::None => self.param,
        }
    }

    fn select_result(&self, bits: u64) -> Value {
        if self.condition.holds_for(bits) { self.param } else { self.placeholder }
    }
}

//! Finds the calls of a function to itself that can be moved to tail position.
//!
//! A call is eligible if it borrows no [frame-dependent](FrameDependentValues) value, and every path from it leads,
//! without a merge, to a `ret` of its results, of which one may be wrapped by instructions of one kind of
//! [`Accumulator`]. Every other instruction on those paths must be able to run before the call instead: it uses no
//! result of the call, is no event, cannot trap or loop, accesses no place, updates nothing, and has no observable
//! release.
//!
//! A `copy` may move, since its operand is alive throughout the call anyway.

use super::Accumulator;
use crate::analysis::{Cfg, Effects, FrameDependentValues, find_non_trapping_reads, sparse};
use crate::ir::{Block, Inst, Op, ProgramPoint, Traits, Value};
use crate::opt::passes::bodies::Function;
use cranelift_entity::EntitySet;

/// The maximum number of wrappers of one result.
const MAX_WRAPPERS: usize = 32;
/// The maximum number of `ret`s after one call. Each repeats the call's arguments.
const MAX_RETURN_BLOCKS: usize = 16;
const MAX_RESULTS: usize = 4;

pub struct RecursiveCall {
    pub point: ProgramPoint,
    pub return_blocks: Vec<ReturnBlock>,
}

/// A block that returns the results of a recursive call.
pub struct ReturnBlock {
    pub block: Block,
    /// Innermost first.
    pub wrappers: Vec<Wrapper>,
}

/// An instruction whose operand at `operand_index` is a recursive call's result, or the previous wrapper's.
pub struct Wrapper {
    pub inst_index: usize,
    pub operand_index: usize,
}

/// The calls that are eligible if `accumulator` defers the wrappers of the result at `result_index`.
pub struct LoopPlan {
    pub result_index: usize,
    pub accumulator: Accumulator,
    pub calls: Vec<RecursiveCall>,
}

impl LoopPlan {
    fn count_wrapped_returns(&self) -> usize {
        let return_blocks = self.calls.iter().flat_map(|call| &call.return_blocks);
        return_blocks.filter(|return_block| !return_block.wrappers.is_empty()).count()
    }
}

/// Returns the plan for `function` that eliminates the most wrapped returns, if any eliminates one.
pub fn plan_loop(function: &Function, effects: &Effects) -> Option<LoopPlan> {
    let (decls, body) = (function.decls, &*function.body);
    let cfg = &Cfg::new(body);
    let frame_dependent = &FrameDependentValues::new(decls, body);
    let non_trapping_reads = &find_non_trapping_reads(&decls.types, body, cfg);
    let build_plan = |(result_index, accumulator)| {
        let finder =
            CallFinder { function, effects, cfg, frame_dependent, non_trapping_reads, result_index, accumulator };
        let calls = body.blocks.keys().filter_map(|block| finder.find_eligible_call(block)).collect();
        LoopPlan { result_index, accumulator, calls }
    };
    // The order is reversed so that the first of equally good plans is chosen.
    let plans = collect_accumulators(function).into_iter().rev().map(build_plan);
    plans.max_by_key(LoopPlan::count_wrapped_returns).filter(|best| best.count_wrapped_returns() > 0)
}

/// Returns each pair of a result index and an accumulator for which `function` has an instruction of the result's type.
fn collect_accumulators(function: &Function) -> Vec<(usize, Accumulator)> {
    let body = &*function.body;
    let mut accumulators = Vec::new();
    for (result_index, declared) in function.signature.results.iter().enumerate().take(MAX_RESULTS) {
        for inst in body.all_insts() {
            if inst.results.iter().any(|&result| body.ty(result) == declared.ty)
                && let Some(accumulator) = Accumulator::for_inst(function.decls, body, inst)
                && !accumulators.contains(&(result_index, accumulator))
            {
                accumulators.push((result_index, accumulator));
            }
        }
    }
    accumulators
}

struct CallFinder<'a> {
    function: &'a Function<'a>,
    effects: &'a Effects,
    cfg: &'a Cfg,
    frame_dependent: &'a FrameDependentValues,
    non_trapping_reads: &'a EntitySet<Value>,
    result_index: usize,
    accumulator: Accumulator,
}

impl CallFinder<'_> {
    /// Returns the last recursive call in `block`, if it is eligible.
    fn find_eligible_call(&self, block: Block) -> Option<RecursiveCall> {
        let insts = &self.function.body.blocks[block].insts;
        let index = insts.iter().rposition(|inst| inst.op == Op::Call(self.function.id))?;
        let point = ProgramPoint::new(block, index);
        let return_blocks = self.find_return_blocks(point)?;
        if self.frame_dependent.is_borrowed_by(self.function.decls, &insts[index]) {
            return None;
        }
        Some(RecursiveCall { point, return_blocks })
    }

    /// Returns the blocks in which the paths from `call_point` return, or `None` if any path is not eligible.
    fn find_return_blocks(&self, call_point: ProgramPoint) -> Option<Vec<ReturnBlock>> {
        let body = &*self.function.body;
        let call_results = &body.inst_at(call_point).results;
        if call_results.len() > MAX_RESULTS {
            return None;
        }
        let uses_call_result = |args: &[Value]| args.iter().any(|arg| call_results.contains(arg));
        let mut return_blocks = Vec::new();
        sparse::try_solve([call_point.next()], |start, worklist| {
            let data = &body.blocks[start.block];
            let mut returned = call_results.clone();
            let wrappers = self.find_wrappers(start, &mut returned)?;
            match data.term.op {
                Op::Ret if data.term.args == returned => {
                    return_blocks.push(ReturnBlock { block: start.block, wrappers })
                }
                Op::Br | Op::If | Op::Switch | Op::Match
                    if wrappers.is_empty() && !uses_call_result(&data.term.args) =>
                {
                    for edge in &data.edges {
                        if self.cfg.preds(edge.to).len() != 1 || uses_call_result(&edge.args) {
                            return None;
                        }
                        worklist.push(ProgramPoint::at_start(edge.to));
                    }
                }
                _ => return None,
            }
            Some(())
        })?;
        if return_blocks.len() <= MAX_RETURN_BLOCKS { Some(return_blocks) } else { None }
    }

    /// Returns the wrappers of `results[self.result_index]` from `start` to the end of its block, and replaces that
    /// element with the outermost wrapper's result. Returns `None` if another instruction there cannot move above the
    /// call, or if a result or an intermediate value has any other use.
    fn find_wrappers(&self, start: ProgramPoint, results: &mut [Value]) -> Option<Vec<Wrapper>> {
        let (decls, body) = (self.function.decls, &*self.function.body);
        let mut wrappers = Vec::new();
        let mut dependent_values = results.to_vec();
        let wrapped = &mut results[self.result_index];
        for (inst_index, inst) in body.blocks[start.block].insts.iter().enumerate().skip(start.index()) {
            let mut dependent_operands =
                (0..inst.args.len()).filter(|&index| dependent_values.contains(&inst.args[index]));
            let Some(operand_index) = dependent_operands.next() else {
                if !self.can_move_above_call(inst) {
                    return None;
                }
                continue;
            };
            let is_wrapper = dependent_operands.next().is_none()
                && inst.args[operand_index] == *wrapped
                && Accumulator::for_inst(decls, body, inst) == Some(self.accumulator);
            if !is_wrapper || wrappers.len() == MAX_WRAPPERS {
                return None;
            }
            wrappers.push(Wrapper { inst_index, operand_index });
            *wrapped = inst.results[0];
            dependent_values.push(*wrapped);
        }
        Some(wrappers)
    }

    fn can_move_above_call(&self, inst: &Inst) -> bool {
        if inst.results.first().is_some_and(|&result| self.non_trapping_reads.contains(result)) {
            return true;
        }
        let inst_effects = self.effects.of_inst(self.function.decls, self.function.body, inst);
        !inst_effects.traits.intersects(Traits::ORDERED)
            && inst_effects.access.is_none()
            && inst_effects.summaries().all(|summary| summary.reads.is_empty() && summary.writes.is_empty())
    }
}

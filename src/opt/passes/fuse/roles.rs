//! The conditions on producers and consumers.
//!
//! Both are small and not `noinline`, have only values whose release is unobservable, have no `stack` bytes or `hole`,
//! and `become` nothing but themselves, since their other tail calls would turn into calls.
//!
//! A producer calls itself. It has no event, cannot trap, and neither accesses a place nor updates a value. It
//! terminates, or else overflows the stack: it has no loop, calls no other function that has one, and `become`s itself
//! only with a field of one fixed parameter as that parameter's argument.
//!
//! A consumer may have any effect. It calls itself, or begins with a loop.

use super::pairs::FusionKey;
use crate::analysis::{Cfg, Effects, IdSet, find_non_trapping_reads};
use crate::ir::{Body, FuncId, Inst, Module, Op, RcMode, Traits, Value, Values};
use crate::opt::passes::loops::{has_hole, has_stack_bytes};
use crate::opt::passes::splice::expand_become;

const MAX_SIZE: usize = 200;
const MAX_PARAMS: usize = 16;

fn is_fusible(module: &Module, func: FuncId) -> bool {
    let decl = &module.decls.funcs[func];
    let body = &module.bodies[func];
    let becomes_other = |op: Op| matches!(op, Op::Become(_) | Op::BecomeClosure) && op != Op::Become(func);
    decl.is_defined()
        && !decl.noinline
        && body.rc_mode == RcMode::Implicit
        && body.blocks.len() <= MAX_SIZE
        && body.size() <= MAX_SIZE
        && body.params().len() <= MAX_PARAMS
        && decl.signature.results.iter().all(|result| !result.is_borrowed())
        && !has_stack_bytes(body)
        && !has_hole(body)
        && !body.blocks.values().any(|block| becomes_other(block.term.op))
}

fn calls_itself(module: &Module, func: FuncId) -> bool {
    module.bodies[func].all_insts().any(|inst| inst.op.callee() == Some(func))
}

/// Returns whether `func` satisfies the conditions on a producer that need no effect summaries.
pub fn is_producer_candidate(module: &Module, func: FuncId) -> bool {
    let [result] = module.decls.funcs[func].signature.results[..] else { return false };
    module.decls.types.data(result.ty).is_some() && is_fusible(module, func) && calls_itself(module, func)
}

pub fn is_consumer_candidate(module: &Module, func: FuncId) -> bool {
    is_fusible(module, func) && (calls_itself(module, func) || begins_with_loop(&module.bodies[func]))
}

fn begins_with_loop(body: &Body) -> bool {
    let entry = &body.blocks[Body::ENTRY];
    let mut later_edges = body.blocks.values().skip(1).flat_map(|block| &block.edges);
    entry.insts.is_empty() && entry.term.op == Op::Br && later_edges.any(|edge| edge.to == entry.edges[0].to)
}

fn has_only_unobservable_releases(effects: &Effects, body: &Body) -> bool {
    body.values.values().all(|value| effects.observability().is_unobservable(value.ty))
}

/// Returns whether the candidate `func` satisfies the remaining conditions on a producer. If `is_fused` is set, `func`
/// runs one step of a producer each time that it calls itself, and so terminates whenever that producer does.
pub fn is_producer(module: &Module, effects: &Effects, func: FuncId, is_fused: bool) -> bool {
    let decls = &module.decls;
    let body = &module.bodies[func];
    let cfg = Cfg::new(body);
    let summary = effects.of_func(func);
    let non_trapping_reads = find_non_trapping_reads(&decls.types, body, &cfg);
    let is_reorderable = |inst: &Inst| {
        inst.op.callee() == Some(func)
            || inst.results.first().is_some_and(|&result| non_trapping_reads.contains(result))
            || !effects.of_inst(decls, body, inst).traits.intersects(Traits::ORDERED)
    };
    has_only_unobservable_releases(effects, body)
        && summary.reads.is_empty()
        && summary.writes.is_empty()
        && body.all_insts().all(is_reorderable)
        && !cfg.order().iter().any(|&block| cfg.is_loop_head(block))
        && (is_fused || has_structural_tail_recursion(body, func))
}

/// Returns whether there is a parameter to which every `become` of `func` in `body` passes a field of that parameter.
fn has_structural_tail_recursion(body: &Body, func: FuncId) -> bool {
    let iter_becomes = || body.blocks.values().map(|block| &block.term).filter(|term| term.op == Op::Become(func));
    let is_decreasing = |(index, &param): (usize, &Value)| {
        let reads = body.all_insts().filter(|inst| matches!(inst.op, Op::Field { .. }) && inst.args[0] == param);
        let fields: IdSet<Value> = reads.map(|inst| inst.results[0]).collect();
        iter_becomes().all(|term| fields.contains(term.args[index]))
    };
    iter_becomes().next().is_none() || body.params().iter().enumerate().any(is_decreasing)
}

/// One step of a consumer. A call of the consumer in `step` stands for the next step, and takes the step's parameters.
pub struct Consumer {
    /// The body of one step, which has no `become`.
    pub step: Body,
    /// The index of the step's parameter that takes the producer's result.
    pub param_index: usize,
    /// Whether a step is one iteration of a loop. If so, a call of the consumer cannot substitute for a step.
    pub is_loop: bool,
    /// The initial values of the step's other parameters.
    initial_values: Vec<InitialValue>,
}

enum InitialValue {
    /// The consumer's argument at this index.
    Argument(usize),
    /// A constant of `Consumer::step`.
    Constant(Value),
}

impl Consumer {
    pub fn new(module: &Module, effects: &Effects, key: FusionKey) -> Option<Consumer> {
        let mut step = module.bodies[key.consumer].clone();
        let params = Values::from(step.params());
        let is_loop = !calls_itself(module, key.consumer);
        let initial_args = if is_loop { convert_loop_to_recursion(&mut step, key.consumer) } else { params.clone() };
        for block in step.blocks.keys() {
            expand_become(&module.decls, &mut step, block);
        }
        let consumed = params[key.param_index];
        let mut consuming_indices = (0..initial_args.len()).filter(|&index| initial_args[index] == consumed);
        let param_index = consuming_indices.next()?;
        if consuming_indices.next().is_some()
            || initial_args.len() > MAX_PARAMS
            || !has_only_unobservable_releases(effects, &step)
        {
            return None;
        }
        let classify_arg = |&arg: &Value| {
            params.iter().position(|&param| param == arg).map_or(InitialValue::Constant(arg), InitialValue::Argument)
        };
        let initial_values = initial_args.iter().filter(|&&arg| arg != consumed).map(classify_arg).collect();
        Some(Consumer { step, param_index, is_loop, initial_values })
    }

    /// Returns the first step's arguments, except the consumed one, for a call of the consumer with `args` in `body`.
    pub fn build_initial_args(&self, body: &mut Body, args: &[Value]) -> Values {
        let get_value = |initial_value: &InitialValue| match *initial_value {
            InitialValue::Argument(index) => args[index],
            InitialValue::Constant(constant) => body.import_value(&self.step, constant),
        };
        self.initial_values.iter().map(get_value).collect()
    }
}

/// Makes the loop head that the entry of `body` jumps to the new entry, and each back edge a `become` of `func`.
/// Returns the arguments of the first iteration.
fn convert_loop_to_recursion(body: &mut Body, func: FuncId) -> Values {
    let entry_edge = body.blocks[Body::ENTRY].edges[0].clone();
    let loop_head = entry_edge.to;
    let used_values: IdSet<Value> = body.blocks.values().skip(1).flat_map(|block| block.operands()).collect();
    let live_params: Values = body.params().iter().copied().filter(|&param| used_values.contains(param)).collect();
    for block in body.blocks.keys().skip(1) {
        for index in 0..body.blocks[block].edges.len() {
            if body.blocks[block].edges[index].to == loop_head {
                let latch = body.split_edge(block, index);
                let data = &mut body.blocks[latch];
                let args = std::mem::take(&mut data.edges).into_iter().flat_map(|edge| edge.args);
                data.term = Inst::new(Op::Become(func), args.chain(live_params.iter().copied()), [], data.term.pos);
            }
        }
    }
    body.blocks[loop_head].params.extend(live_params.iter().copied());
    let other_blocks = body.blocks.keys().filter(|&block| block != Body::ENTRY && block != loop_head);
    let order: Vec<_> = [loop_head].into_iter().chain(other_blocks).collect();
    body.reorder_blocks(&order);
    entry_edge.args.into_iter().chain(live_params).collect()
}

//! Borrow inference: which parameters each function benefits from owning.

use super::{Facts, ParamMask, contains_param, get_param_bit};
use crate::analysis::{
    Adjacency, BodySummaries, BodySummary, CallGraph, Cfg, Effects, InstKindSet, SummaryEntry, sparse,
};
use crate::ir::{BlockData, Body, FuncId, Inst, Module, Op, Pos, RcMode, Reason, Type, Value};
use crate::opt::Context;
use crate::opt::passes::closure_types::{ClosureTarget, ClosureTypes};
use crate::opt::passes::ownership_transfer::TransferredParams;
use crate::opt::passes::reuse::get_built_variant;
use cranelift_entity::{EntityRef, SecondaryMap};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

/// A set of parameters for each closure type.
pub type ClosureParamMasks = SecondaryMap<Type, ParamMask>;

/// The maximum number of iterations that propagate projection roots along back edges. A parameter whose projections
/// need more to reach a consuming use is treated as not consumed.
const MAX_ITERATIONS: usize = 6;
/// The maximum number of distinct cell sizes in one function that are considered for reuse.
const MAX_CELL_SIZES: usize = 16;

/// Returns the index of `value` among the parameters of `body` that a mask can represent.
pub fn find_param_index(body: &Body, value: Value) -> Option<usize> {
    body.params().iter().take(ParamMask::BITS as usize).position(|&param| param == value)
}

#[derive(Clone, Default)]
pub struct ParamUsage {
    /// The parameters that are owned in the declared signature.
    pub declared_owned: ParamMask,
    /// The parameters whose convention may change.
    pub changeable: ParamMask,
    /// The parameters that are owned in the default specialization, which is valid for any caller.
    pub default_owned: ParamMask,
    /// The parameters that are consumed or rebuilt, or that have such a projection.
    pub consumed: ParamMask,
    /// The parameters that the entry block consumes, so that borrowing them would only move the copy.
    pub consumed_on_entry: ParamMask,
    /// The parameters whose projections are passed to recursive calls. A unique one can be freed during the traversal.
    pub traversed: ParamMask,
    /// Why each parameter is in `consumed`.
    consumption_reasons: Vec<(ParamMask, Reason)>,
    /// Why a parameter is owned even if it is not in `consumed`.
    other_ownership_reasons: Vec<(ParamMask, Reason)>,
    pub body_size: usize,
}

impl ParamUsage {
    /// Adds `params` to `consumed`. Returns whether that changed.
    fn mark_consumed(&mut self, params: ParamMask, reason: Reason) -> bool {
        let new_params = params & !self.consumed;
        if new_params == 0 {
            return false;
        }
        self.consumed |= new_params;
        self.consumption_reasons.push((new_params, reason));
        true
    }

    /// Makes the default specialization own every parameter that is declared owned, so that it needs no wrapper.
    fn keep_declared_ownership(&mut self, reason: Reason) {
        if self.declared_owned & !self.default_owned != 0 {
            self.other_ownership_reasons.push((self.declared_owned, reason));
        }
        self.default_owned = self.declared_owned;
    }

    /// Returns the first recorded reason for owning the parameter at `index`.
    pub fn find_ownership_reason(&self, index: usize) -> Option<Reason> {
        let mut reasons = self.consumption_reasons.iter().chain(&self.other_ownership_reasons);
        reasons.find(|&&(params, _)| contains_param(params, index)).map(|&(_, reason)| reason)
    }
}

#[derive(Clone, Copy)]
enum Callee {
    Func(FuncId),
    /// Any target of this closure type.
    Closure(Type),
}

/// An argument of a call that may be one of the `caller_params`, or a projection of one.
#[derive(Clone, Copy)]
struct ForwardedArgument {
    caller: FuncId,
    caller_params: ParamMask,
    callee: Callee,
    index: usize,
    pos: Pos,
}

/// Returns the call in tail position in `block`, if there is one.
pub fn find_tail_call(block: &BlockData) -> Option<&Inst> {
    match block.term.op {
        Op::Become(_) => Some(&block.term),
        Op::Ret => block.insts.last().filter(|last| last.op.callee().is_some() && last.results == block.term.args),
        _ => None,
    }
}

/// Returns the parameter usage of each function, and which of the `open_params` some target consumes.
///
/// `open_params` are the parameters of closure types whose convention is undecided. An argument for one is treated like
/// that of a direct call: it is consumed if some target consumes it.
pub(super) fn infer_param_usage(
    facts: &Facts,
    open_params: Option<(&ClosureTypes, &ClosureParamMasks)>,
    context: &Context,
) -> (SecondaryMap<FuncId, ParamUsage>, ClosureParamMasks) {
    let Facts { module, effects, call_graph, body_summaries, tail_called_closure_types, .. } = facts;
    let transferred_params = &TransferredParams::new(module, context, effects);
    let no_params = ClosureParamMasks::new();
    let open_masks = open_params.map_or(&no_params, |(_, masks)| masks);
    let analyzer = UsageAnalyzer { module, effects, call_graph, transferred_params, open_params: open_masks };
    let defined_funcs = body_summaries.iter().filter(|(_, summary)| summary.rc_mode.is_some());
    let local_results =
        context.workers.map(defined_funcs, |(func, summary)| (func, analyzer.analyze_function(func, summary)));
    let mut usage = SecondaryMap::<FuncId, ParamUsage>::new();
    usage.resize(module.bodies.len());
    let mut forwarded_arguments = Vec::new();
    for (func, (local_usage, arguments)) in local_results {
        usage[func] = local_usage;
        forwarded_arguments.extend(arguments);
    }
    analyzer.keep_borrowed_for_tail_calls(body_summaries, &mut usage);
    let mut open_targets = Vec::new();
    if let Some((closure_types, masks)) = open_params {
        for ty in closure_types.iter().filter(|&ty| masks[ty] != 0) {
            open_targets.extend(closure_types.get_targets(ty).iter().map(|&target| (ty, target)));
        }
    }
    let consumed_closure_params = propagate_consumption(module, &forwarded_arguments, &open_targets, &mut usage);
    keep_ownership_for_tail_calls(module, call_graph, context, &mut usage);
    keep_ownership_for_closure_tail_calls(module, tail_called_closure_types, context, &mut usage);
    for func_usage in usage.values_mut() {
        func_usage.default_owned |= func_usage.declared_owned & func_usage.consumed;
    }
    (usage, consumed_closure_params)
}

/// Marks each parameter as consumed that is forwarded to a consumed parameter, up to a fixed point. Returns the
/// parameters of the closure types in `open_targets` that some target consumes.
fn propagate_consumption(
    module: &Module,
    arguments: &[ForwardedArgument],
    open_targets: &[(Type, ClosureTarget)],
    usage: &mut SecondaryMap<FuncId, ParamUsage>,
) -> ClosureParamMasks {
    let func_count = module.bodies.len();
    let get_key = |callee: Callee| match callee {
        Callee::Func(func) => func.as_u32(),
        Callee::Closure(ty) => func_count as u32 + ty.as_u32(),
    };
    let keyed_arguments = arguments.iter().map(|argument| (get_key(argument.callee), argument));
    let arguments_by_callee = Adjacency::new(func_count + module.decls.types.count(), keyed_arguments);
    let types_by_target = Adjacency::new(func_count, open_targets.iter().map(|pair| (pair.1.func, pair)));
    let mut consumed_closure_params = ClosureParamMasks::new();
    sparse::solve(module.bodies.keys().map(Callee::Func), |callee, worklist| {
        let consumed = match callee {
            Callee::Func(func) => usage[func].consumed,
            Callee::Closure(ty) => consumed_closure_params[ty],
        };
        for argument in arguments_by_callee.get(get_key(callee)) {
            if contains_param(consumed, argument.index)
                && usage[argument.caller].mark_consumed(argument.caller_params, Reason::Consumed(argument.pos))
            {
                worklist.push(Callee::Func(argument.caller));
            }
        }
        let Callee::Func(func) = callee else { return };
        for &&(ty, target) in types_by_target.get(func) {
            let new_params = target.to_closure_params(consumed) & !consumed_closure_params[ty];
            if new_params != 0 {
                consumed_closure_params[ty] |= new_params;
                worklist.push(Callee::Closure(ty));
            }
        }
    });
    consumed_closure_params
}

/// If an argument of a tail call were borrowed, the caller's frame would have to stay on the stack to release it.
fn keep_ownership_for_tail_calls(
    module: &Module,
    call_graph: &CallGraph,
    context: &Context,
    usage: &mut SecondaryMap<FuncId, ParamUsage>,
) {
    let body_summaries = context.body_summaries(module);
    for (func, body) in module.defined() {
        if !body_summaries[func].has_any(InstKindSet::BECOME) && !call_graph.is_recursive(func) {
            continue;
        }
        for call in body.blocks.values().filter_map(find_tail_call) {
            if let Some(callee) = call.op.callee()
                && (call.op.is_terminator() || call_graph.is_same_component(func, callee))
            {
                usage[callee].keep_declared_ownership(Reason::TailCall(call.pos));
            }
        }
    }
}

/// A wrapper's frame would stay on the stack to release a borrowed argument, so a cycle of `become`s through a closure
/// must enter the target function directly.
fn keep_ownership_for_closure_tail_calls(
    module: &Module,
    tail_called_closure_types: &FxHashSet<Type>,
    context: &Context,
    usage: &mut SecondaryMap<FuncId, ParamUsage>,
) {
    if tail_called_closure_types.is_empty() {
        return;
    }
    let body_summaries = context.body_summaries(module);
    let mut closures = context.global_closures(&module.decls).to_vec();
    for entry in body_summaries.values().flat_map(BodySummary::entries) {
        if let SummaryEntry::CreatesClosure(ty, target) | SummaryEntry::HasConstantClosure(ty, target) = entry {
            closures.push((ty, target));
        }
    }
    for (ty, target) in closures {
        if tail_called_closure_types.contains(&ty)
            && body_summaries[target].has_any(InstKindSet::BECOME | InstKindSet::BECOME_CLOSURE)
        {
            usage[target].keep_declared_ownership(Reason::FixedSignature);
        }
    }
}

/// The intraprocedural step of the analysis.
struct UsageAnalyzer<'a> {
    module: &'a Module,
    effects: &'a Effects,
    call_graph: &'a CallGraph,
    transferred_params: &'a TransferredParams,
    open_params: &'a ClosureParamMasks,
}

impl UsageAnalyzer<'_> {
    /// Returns the usage of the parameters of `func` in its own body, and the arguments that forward them to callees.
    fn analyze_function(&self, func: FuncId, summary: &BodySummary) -> (ParamUsage, Vec<ForwardedArgument>) {
        let body = &self.module.bodies[func];
        let mut usage = self.analyze_signature(func, summary);
        if usage.changeable == 0 {
            usage.consumed = usage.declared_owned;
            return (usage, Vec::new());
        }
        body.prefetch();
        let projection_roots = compute_projection_roots(body);
        let forwarded_arguments = self.analyze_uses(func, &projection_roots, &mut usage);
        // Merges come last, since a consuming use is the more informative reason.
        mark_merged_params(body, &projection_roots, &mut usage);
        (usage, forwarded_arguments)
    }

    /// Returns the usage that follows from the signature and the effects of `func`.
    fn analyze_signature(&self, func: FuncId, summary: &BodySummary) -> ParamUsage {
        let body = &self.module.bodies[func];
        let mut usage = ParamUsage { body_size: summary.size(), ..ParamUsage::default() };
        for (index, param) in self.module.decls.funcs[func].signature.params.iter().enumerate() {
            let bit = get_param_bit(index);
            let is_observable = self.effects.observability().get_witness_type(param.ty).is_some();
            let may_change = body.rc_mode == RcMode::Implicit
                && param.ty.is_counted()
                && self.effects.shapes().reference_count(param.ty) > 0;
            if param.is_borrowed() {
                if may_change && (!is_observable || self.transferred_params.contains(func, index)) {
                    usage.changeable |= bit;
                }
                continue;
            }
            usage.declared_owned |= bit;
            if !may_change {
                usage.default_owned |= bit;
                continue;
            }
            usage.changeable |= bit;
            if is_observable || self.effects.must_release_before(self.effects.of_func(func), param.ty) {
                let reason = if is_observable { Reason::ReleasedInCallee } else { Reason::HoldsMemory };
                usage.default_owned |= bit;
                usage.other_ownership_reasons.push((bit, reason));
            }
        }
        usage
    }

    /// Returns whether the operand at `index` of `inst` is the argument for an open parameter of a closure type.
    fn is_open_argument(&self, body: &Body, inst: &Inst, index: usize) -> bool {
        matches!(inst.op, Op::CallClosure | Op::BecomeClosure)
            && index > 0
            && contains_param(self.open_params[body.ty(inst.args[0])], index - 1)
    }

    /// Keeps borrowed each parameter from which a `become` may borrow an argument that its callee could not own instead.
    fn keep_borrowed_for_tail_calls(&self, summaries: &BodySummaries, usage: &mut SecondaryMap<FuncId, ParamUsage>) {
        let decls = &self.module.decls;
        let mut arguments = Vec::new();
        for (caller, summary) in summaries {
            let borrowed_params = usage[caller].changeable & !usage[caller].declared_owned;
            if borrowed_params == 0 || !summary.has_any(InstKindSet::BECOME | InstKindSet::BECOME_CLOSURE) {
                continue;
            }
            let (signature, body) = (&decls.funcs[caller].signature, &self.module.bodies[caller]);
            let terms = body.blocks.values().map(|block| &block.term);
            for term in terms.filter(|term| matches!(term.op, Op::Become(_) | Op::BecomeClosure)) {
                for (index, &arg) in term.args.iter().enumerate().filter(|&(_, &arg)| body.is_tracked(arg)) {
                    if term.consumes(index, decls, signature, body) || self.is_open_argument(body, term, index) {
                        continue;
                    }
                    let sources = borrowed_params & find_param_index(body, arg).map_or(ParamMask::MAX, get_param_bit);
                    match term.op.callee() {
                        Some(callee) => arguments.push((callee, (index, caller, sources))),
                        None => usage[caller].changeable &= !sources,
                    }
                }
            }
        }
        let arguments_by_callee = Adjacency::new(summaries.len(), arguments.iter().copied());
        sparse::solve(summaries.keys(), |callee, worklist| {
            for &(index, caller, sources) in arguments_by_callee.get(callee) {
                if !contains_param(usage[callee].changeable, index) && usage[caller].changeable & sources != 0 {
                    usage[caller].changeable &= !sources;
                    worklist.push(caller);
                }
            }
        });
    }

    /// Records in `usage` how the instructions of `func` use its parameters. Returns the arguments that forward them.
    fn analyze_uses(
        &self,
        func: FuncId,
        projection_roots: &[ParamMask],
        usage: &mut ParamUsage,
    ) -> Vec<ForwardedArgument> {
        let (decls, body) = (&self.module.decls, &self.module.bodies[func]);
        let signature = &decls.funcs[func].signature;
        let shapes = self.effects.shapes();
        let allocated_cells = self.collect_allocated_cells(body);
        let mut forwarded_arguments = Vec::new();
        for (block, data) in &body.blocks {
            for inst in data.all_insts() {
                for (index, &arg) in inst.args.iter().enumerate() {
                    let params = projection_roots[arg.index()];
                    if params == 0 {
                        continue;
                    }
                    let is_param = || find_param_index(body, arg).is_some();
                    let mut forward = |callee, index| {
                        let (caller, pos) = (func, inst.pos);
                        forwarded_arguments.push(ForwardedArgument {
                            caller,
                            caller_params: params,
                            callee,
                            index,
                            pos,
                        });
                    };
                    match inst.op {
                        Op::Field { variant, .. } => {
                            let can_reuse = |size| Some(size) == shapes.cell_size(body.ty(arg), variant);
                            if let Some(&(_, pos)) = allocated_cells.iter().find(|&&(size, _)| can_reuse(size)) {
                                usage.mark_consumed(params, Reason::Consumed(pos));
                            }
                        }
                        _ if shapes.reference_count(body.ty(arg)) == 0 => {}
                        Op::Call(callee) | Op::Become(callee) if decls.funcs[callee].is_defined() => {
                            if !is_param() && self.call_graph.is_same_component(func, callee) {
                                usage.traversed |= params;
                            }
                            forward(Callee::Func(callee), index);
                        }
                        _ if self.is_open_argument(body, inst, index) => {
                            forward(Callee::Closure(body.ty(inst.args[0])), index - 1);
                        }
                        _ if inst.consumes(index, decls, signature, body) => {
                            usage.mark_consumed(params, Reason::Consumed(inst.pos));
                            if block == Body::ENTRY && inst.op != Op::Ret && is_param() {
                                usage.consumed_on_entry |= params;
                            }
                        }
                        _ => {}
                    }
                }
            }
        }
        forwarded_arguments
    }

    /// Returns each distinct size of cell that `body` allocates, with the source position of its first allocation.
    fn collect_allocated_cells(&self, body: &Body) -> SmallVec<(u32, Pos), 4> {
        let mut cells: SmallVec<(u32, Pos), 4> = SmallVec::new();
        for inst in body.all_insts() {
            if let Some((ty, variant)) = get_built_variant(&self.module.decls.types, body, inst)
                && let Some(size) = self.effects.shapes().cell_size(ty, variant)
                && cells.len() < MAX_CELL_SIZES
                && cells.iter().all(|&(known_size, _)| known_size != size)
            {
                cells.push((size, inst.pos));
            }
        }
        cells
    }
}

/// Marks the parameters as consumed that a block parameter merges with a counted value that derives from no parameter.
fn mark_merged_params(body: &Body, projection_roots: &[ParamMask], usage: &mut ParamUsage) {
    let mut has_unrelated_argument = vec![false; body.values.len()];
    for edge in body.blocks.values().flat_map(|block| &block.edges) {
        for (&arg, param) in edge.args.iter().zip(&body.blocks[edge.to].params) {
            has_unrelated_argument[param.index()] |= body.is_tracked(arg) && projection_roots[arg.index()] == 0;
        }
    }
    for block in body.blocks.values() {
        for param in block.params.iter().filter(|param| has_unrelated_argument[param.index()]) {
            usage.mark_consumed(projection_roots[param.index()], Reason::Merges(block.pos));
        }
    }
}

/// Returns, for each value of `body`, the mask of the parameters that it may alias, or be a field or a cast of.
fn compute_projection_roots(body: &Body) -> Vec<ParamMask> {
    let mut roots = vec![0; body.values.len()];
    for (index, &param) in body.params().iter().enumerate().filter(|&(_, &param)| body.is_tracked(param)) {
        roots[param.index()] = get_param_bit(index);
    }
    let cfg = Cfg::new(body);
    for _ in 0..MAX_ITERATIONS {
        let mut changed_on_back_edge = false;
        for &block in cfg.order() {
            let data = &body.blocks[block];
            for inst in &data.insts {
                if matches!(inst.op, Op::Field { .. } | Op::Cast) && body.is_tracked(inst.results[0]) {
                    roots[inst.results[0].index()] |= roots[inst.args[0].index()];
                }
            }
            for edge in &data.edges {
                for (arg, param) in edge.args.iter().zip(&body.blocks[edge.to].params) {
                    let new_roots = roots[arg.index()] & !roots[param.index()];
                    changed_on_back_edge |= new_roots != 0 && cfg.rank(edge.to) <= cfg.rank(block);
                    roots[param.index()] |= new_roots;
                }
            }
        }
        if !changed_on_back_edge {
            break;
        }
    }
    roots
}

//! How each function uses the closures that it is passed.
//!
//! A parameter is *called* if the function calls it, or passes it to a parameter that is called: knowing the closure
//! then justifies a specialization. It is *only called* if it is also never stored, returned, captured, passed along an
//! edge or borrowed by a `become`, in this function or in those that it is passed to. A specialization can construct
//! such a closure again, and that construction then becomes dead. It is *called first* if, moreover, its call is the
//! function's first call and is in the entry block.

use crate::analysis::{Adjacency, IdSet, sparse};
use crate::ir::{Body, FuncId, Module, Op, RcMode, Value, Workers};
use rustc_hash::{FxHashMap, FxHashSet};

/// A function, and the index of one of its parameters.
type ParamId = (FuncId, usize);

pub struct ClosureParams {
    called: FxHashSet<ParamId>,
    escaping: FxHashSet<ParamId>,
    called_first: FxHashSet<ParamId>,
    funcs_with_called_param: IdSet<FuncId>,
}

impl ClosureParams {
    pub fn new(module: &Module, workers: &Workers) -> ClosureParams {
        let candidates = module.defined().filter(|&(func, _)| can_specialize(module, func));
        let mut all_uses = DirectUses::default();
        for mut uses in workers.map(candidates, |(func, body)| DirectUses::new(module, func, body)) {
            all_uses.called.append(&mut uses.called);
            all_uses.called_first.append(&mut uses.called_first);
            all_uses.escaping.append(&mut uses.escaping);
            all_uses.forwarded.append(&mut uses.forwarded);
        }
        let graph = ForwardingGraph::new(&all_uses.forwarded);
        let called = graph.propagate_to_callers(all_uses.called);
        let escaping = graph.propagate_to_callers(all_uses.escaping);
        let funcs_with_called_param = called.iter().map(|&(func, _)| func).collect();
        let called_first = all_uses.called_first.into_iter().collect();
        ClosureParams { called, escaping, called_first, funcs_with_called_param }
    }

    pub fn has_called_param(&self, func: FuncId) -> bool {
        self.funcs_with_called_param.contains(func)
    }

    pub fn is_called(&self, func: FuncId, param_index: usize) -> bool {
        self.called.contains(&(func, param_index))
    }

    pub fn is_called_first(&self, func: FuncId, param_index: usize) -> bool {
        self.called_first.contains(&(func, param_index)) && self.is_only_called(func, param_index)
    }

    pub fn is_only_called(&self, func: FuncId, param_index: usize) -> bool {
        self.is_called(func, param_index) && !self.escaping.contains(&(func, param_index))
    }
}

/// Returns whether `func` takes a closure, and its body and signature may still change.
fn can_specialize(module: &Module, func: FuncId) -> bool {
    let signature = &module.decls.funcs[func].signature;
    module.bodies[func].rc_mode == RcMode::Implicit
        && signature.params.iter().any(|param| module.decls.types.closure(param.ty).is_some())
        && signature.results.iter().all(|result| !result.is_borrowed())
}

/// For each parameter of a callee, the parameters of callers that are passed to it.
struct ForwardingGraph {
    /// The key in `sources` of each parameter that some parameter is passed to.
    keys: FxHashMap<ParamId, u32>,
    sources: Adjacency<u32, ParamId>,
}

impl ForwardingGraph {
    fn new(forwarded: &[(ParamId, ParamId)]) -> ForwardingGraph {
        let mut keys = FxHashMap::default();
        let mut edges = Vec::with_capacity(forwarded.len());
        for &(callee_param, caller_param) in forwarded {
            let next_key = keys.len() as u32;
            edges.push((*keys.entry(callee_param).or_insert(next_key), caller_param));
        }
        ForwardingGraph { sources: Adjacency::new(keys.len(), edges.iter().copied()), keys }
    }

    /// Returns `params`, and every parameter that is transitively passed to one of them.
    fn propagate_to_callers(&self, params: Vec<ParamId>) -> FxHashSet<ParamId> {
        let mut reachable = FxHashSet::default();
        let get_sources = |param| self.keys.get(&param).map_or(&[][..], |&key| self.sources.get(key)).iter().copied();
        sparse::mark_reachable(params, get_sources, |param| reachable.insert(param));
        reachable
    }
}

/// The uses of closure parameters by the instructions of their own functions.
#[derive(Default)]
struct DirectUses {
    called: Vec<ParamId>,
    called_first: Vec<ParamId>,
    escaping: Vec<ParamId>,
    /// Pairs of a callee's parameter, and the caller's parameter that is passed to it.
    forwarded: Vec<(ParamId, ParamId)>,
}

impl DirectUses {
    fn new(module: &Module, func: FuncId, body: &Body) -> DirectUses {
        let decls = &module.decls;
        let mut closure_params: FxHashMap<Value, ParamId> = FxHashMap::default();
        for (index, &param) in body.params().iter().enumerate() {
            if decls.types.closure(body.ty(param)).is_some() {
                closure_params.insert(param, (func, index));
            }
        }
        let mut specializable_cache = FxHashMap::default();
        let mut is_specializable =
            |callee: FuncId| *specializable_cache.entry(callee).or_insert_with(|| can_specialize(module, callee));
        let mut uses = DirectUses::default();
        if let Some(call) =
            body.blocks[Body::ENTRY].all_insts().find(|inst| inst.callee_signature(decls, body).is_some())
            && matches!(call.op, Op::CallClosure | Op::BecomeClosure)
        {
            uses.called_first.extend(closure_params.get(&call.args[0]));
        }
        for block in body.blocks.values() {
            for inst in block.all_insts() {
                for (index, arg) in inst.args.iter().enumerate() {
                    let Some(&param) = closure_params.get(arg) else { continue };
                    match inst.op {
                        Op::CallClosure | Op::BecomeClosure if index == 0 => uses.called.push(param),
                        Op::Keep | Op::Abandon => {}
                        Op::Call(callee) | Op::Become(callee) if is_specializable(callee) => {
                            if inst.op.is_terminator() && decls.funcs[callee].signature.params[index].is_borrowed() {
                                uses.escaping.push(param);
                            }
                            uses.forwarded.push(((callee, index), param));
                        }
                        _ => uses.escaping.push(param),
                    }
                }
            }
            let edge_args = block.edges.iter().flat_map(|edge| &edge.args);
            uses.escaping.extend(edge_args.filter_map(|arg| closure_params.get(arg)));
        }
        uses
    }
}

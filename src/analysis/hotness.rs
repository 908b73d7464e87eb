//! Estimates which functions and blocks run often. Only those are worth inlining into: calls in the optimizer, and
//! retains, releases and allocation in the lowering.
//!
//! A loop is hot, and so are a recursive function, a deinit, a closure that is passed to a function, and every function
//! that hot code calls or closes over. A path that must trap or that calls a `cold` function is not hot, even within a
//! loop, and makes nothing hot.
//!
//! The callees of an indirect call share its executions, so they are hot only if they are few, or the module is small.
//! That applies to the functions of a closure type, and to those that C can call.
//!
//! In a large module nearly everything is reachable from some loop. The estimate then becomes *selective*: the unlikely
//! blocks of large functions, such as the arms of a wide `match`, are not hot either.
//!
//! The estimate is reachability rather than a ranking. So an edit changes the code of another function only if it adds
//! the first hot path to it, removes the last, or crosses one of the size limits. Most cached codegen units stay valid.

use super::block_frequency::{BlockFrequency, estimate_block_frequencies, for_each_node_in_cycle};
use super::{Digraph, sparse};
use crate::ir::{Body, Constant, Decls, FuncId, Init, Linkage, Module, Op, Type, Value, Workers};
use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};

/// The number of bodies in one task of a worker.
const BATCH_SIZE: usize = 64;
/// The maximum number of possible callees of an indirect call for which that call makes them hot.
const MAX_INDIRECT_CALLEES: usize = 64;
/// The maximum size of a module for which that limit does not apply.
pub const SMALL_MODULE_SIZE: usize = 10_000;
/// The maximum size of a function that is not hot for which a loop also makes the code around it hot. LLVM optimizes
/// a loop better if it sees how its arrays were created.
const MAX_LOOP_CONTEXT_SIZE: usize = 500;
/// The maximum total size of the hot functions for which the estimate is not selective. Clang takes up to a second for
/// each thousand hot instructions.
const MAX_TOTAL_HOT_SIZE: usize = 16_000;
/// The maximum total size of the hot functions for which LLVM's time permits more inlining than it does by default.
const MAX_COMPACT_HOT_SIZE: usize = 3_000;

/// The hot functions of a module.
pub struct HotnessEstimate {
    /// Indexed by the nodes of the [`ReferenceGraph`].
    is_node_hot: Vec<bool>,
    functions_with_loops: FxHashSet<FuncId>,
    pub is_selective: bool,
    /// Whether the module has so little hot code that its size does not matter.
    pub is_compact: bool,
}

/// The references from the likely blocks of the bodies that are not declared `cold`, and from closure types to their
/// functions.
#[derive(Default)]
struct ReferenceGraph {
    /// The nodes are the functions, followed by two for each type: one for the calls of its closures, and one for its
    /// values.
    edges: Vec<(u32, u32)>,
    /// The nodes that are hot whatever refers to them.
    hot_roots: Vec<u32>,
    /// The functions that are called indirectly, each with its closure type, or with `None` if C calls it.
    indirect_callees: Vec<(Option<Type>, FuncId)>,
    functions_with_loops: FxHashSet<FuncId>,
}

impl HotnessEstimate {
    /// Returns an estimate that is selective if `module` has much hot code.
    pub fn new(module: &Module, workers: &Workers) -> HotnessEstimate {
        let estimate = HotnessEstimate::with_selectivity(module, false, workers);
        let hot_bodies = module.defined().filter(|&(func, _)| estimate.is_hot(func));
        let total_hot_size: usize = hot_bodies.map(|(_, body)| body.size()).sum();
        if total_hot_size > MAX_TOTAL_HOT_SIZE {
            HotnessEstimate::with_selectivity(module, true, workers)
        } else {
            HotnessEstimate { is_compact: total_hot_size <= MAX_COMPACT_HOT_SIZE, ..estimate }
        }
    }

    pub fn with_selectivity(module: &Module, is_selective: bool, workers: &Workers) -> HotnessEstimate {
        let mut graph = ReferenceGraph::new(module, is_selective, workers);
        let is_node_hot = graph.find_hot_nodes(&module.decls);
        HotnessEstimate {
            is_node_hot,
            functions_with_loops: graph.functions_with_loops,
            is_selective,
            is_compact: false,
        }
    }

    /// Returns whether `func` is hot or has a hot loop.
    pub fn has_hot_code(&self, func: FuncId) -> bool {
        self.is_hot(func) || self.functions_with_loops.contains(&func)
    }

    /// Returns whether `func`, which may be an extern, is called often.
    pub fn is_hot(&self, func: FuncId) -> bool {
        self.is_node_hot[func.index()]
    }

    /// Returns whether values of `ty` may be created and dropped often.
    pub fn is_type_hot(&self, decls: &Decls, ty: Type) -> bool {
        // The helpers of a base class serve its subclasses too.
        !self.is_selective || decls.types.class(ty).is_some() || self.is_node_hot[get_value_node(decls, ty) as usize]
    }

    /// Returns, for each block of `body`, whether it is hot. `body` is that of `func`.
    pub fn find_hot_blocks(&self, decls: &Decls, func: FuncId, body: &Body) -> Vec<bool> {
        if decls.funcs[func].cold {
            return vec![false; body.blocks.len()];
        }
        let frequencies = estimate_block_frequencies(decls, func, body, self.is_selective);
        let is_function_hot = self.is_hot(func) || self.has_hot_code(func) && body.size() <= MAX_LOOP_CONTEXT_SIZE;
        let is_hot = |frequency| match frequency {
            BlockFrequency::Rare | BlockFrequency::Unlikely => false,
            BlockFrequency::AtMostOnce => is_function_hot,
            BlockFrequency::Repeated => true,
        };
        frequencies.into_iter().map(is_hot).collect()
    }
}

impl ReferenceGraph {
    fn new(module: &Module, is_selective: bool, workers: &Workers) -> ReferenceGraph {
        let decls = &module.decls;
        let bodies: Vec<(FuncId, &Body)> = module.defined().collect();
        let batches = workers.map(bodies.chunks(BATCH_SIZE), |batch| {
            let mut graph = ReferenceGraph::default();
            for &(func, body) in batch {
                graph.add_body(decls, func, body, is_selective);
            }
            graph
        });
        let mut graph = ReferenceGraph::default();
        for batch in batches {
            graph.edges.extend(batch.edges);
            graph.functions_with_loops.extend(batch.functions_with_loops);
            graph.hot_roots.extend(batch.hot_roots);
            graph.indirect_callees.extend(batch.indirect_callees);
        }
        let deinits = decls.types.iter().filter_map(|(ty, _)| decls.types.class(ty)?.deinit);
        graph.hot_roots.extend(deinits.map(FuncId::as_u32));
        for global in decls.globals.values() {
            if let Init::Constant(constant) = &global.init {
                graph.add_constant_closures(decls, global.ty, constant);
            }
        }
        graph.add_indirect_calls(module);
        graph
    }

    fn add_body(&mut self, decls: &Decls, func: FuncId, body: &Body, is_selective: bool) {
        body.prefetch();
        let decl = &decls.funcs[func];
        if decl.linkage == Linkage::Export && decl.name != "main" {
            self.indirect_callees.push((None, func));
        }
        let closure_targets = self.add_indirect_callees(decls, body);
        if decl.cold {
            return;
        }
        let frequencies = estimate_block_frequencies(decls, func, body, is_selective);
        let mut targets = Vec::new();
        for (block, frequency) in body.blocks.values().zip(frequencies) {
            if !frequency.is_likely() {
                continue;
            }
            for inst in block.all_insts() {
                let passed_closures = inst.args.iter().filter_map(|arg| closure_targets.get(arg));
                match inst.op {
                    Op::Call(callee) | Op::Become(callee) => {
                        self.hot_roots.extend(passed_closures);
                        // A tail call of the function itself is a loop in `frequencies`.
                        targets.extend((inst.op != Op::Become(func)).then_some(callee.as_u32()));
                    }
                    Op::CallClosure | Op::BecomeClosure => targets.push(get_closure_node(decls, body.ty(inst.args[0]))),
                    Op::Closure { func: target, .. } => targets.extend(passed_closures.chain([&target.as_u32()])),
                    _ => targets.extend(passed_closures),
                }
                if is_selective {
                    let owned_results = inst.results.iter().filter(|&&result| body.is_owned(result));
                    targets.extend(owned_results.map(|&result| get_value_node(decls, body.ty(result))));
                }
            }
            if frequency == BlockFrequency::Repeated {
                self.hot_roots.extend(&targets);
                self.functions_with_loops.insert(func);
            }
            self.edges.extend(targets.drain(..).map(|target| (func.as_u32(), target)));
        }
    }

    /// Records the functions that `body` closes over or takes the address of. Returns the node of the function of each
    /// value that is known to be a closure.
    fn add_indirect_callees(&mut self, decls: &Decls, body: &Body) -> FxHashMap<Value, u32> {
        let mut closure_targets = FxHashMap::default();
        let has_constant_closures = body.constants().iter().any(Constant::contains_closure);
        for block in body.blocks.values() {
            if has_constant_closures {
                for operand in block.operands() {
                    let Some(constant) = body.constant(operand) else { continue };
                    self.add_constant_closures(decls, body.ty(operand), constant);
                    let payload = if let Constant::Erased(_, payload) = constant { payload } else { constant };
                    if let Constant::Closure(target, _) = payload {
                        closure_targets.insert(operand, target.as_u32());
                    }
                }
            }
            for inst in &block.insts {
                match inst.op {
                    Op::Closure { func, .. } => {
                        self.indirect_callees.push((Some(body.ty(inst.results[0])), func));
                        closure_targets.insert(inst.results[0], func.as_u32());
                    }
                    Op::Copy | Op::Erase | Op::Const if let Some(&target) = closure_targets.get(&inst.args[0]) => {
                        closure_targets.insert(inst.results[0], target);
                    }
                    Op::AddressOfFunc(func) => self.indirect_callees.push((None, func)),
                    _ => {}
                }
            }
        }
        closure_targets
    }

    /// Records the closures in `constant`, whose type is `ty`. The recursion is at most [`Constant::MAX_DEPTH`] deep.
    fn add_constant_closures(&mut self, decls: &Decls, ty: Type, constant: &Constant) {
        if let Constant::Closure(func, _) = constant {
            self.indirect_callees.push((Some(ty), *func));
        }
        for (index, child) in constant.children().iter().enumerate() {
            if let Some(child_type) = constant.child_type(ty, index, decls) {
                self.add_constant_closures(decls, child_type, child);
            }
        }
    }

    /// Connects each kind of indirect call to its callees, unless those are too many.
    fn add_indirect_calls(&mut self, module: &Module) {
        let module_size: usize = module.defined().map(|(_, body)| body.size()).sum();
        self.indirect_callees.sort_unstable();
        self.indirect_callees.dedup();
        for group in self.indirect_callees.chunk_by(|left, right| left.0 == right.0) {
            if group.len() > MAX_INDIRECT_CALLEES && module_size > SMALL_MODULE_SIZE {
                continue;
            }
            for &(closure_type, callee) in group {
                match closure_type {
                    Some(ty) => self.edges.push((get_closure_node(&module.decls, ty), callee.as_u32())),
                    None => self.hot_roots.push(callee.as_u32()),
                }
            }
        }
    }

    /// Returns, for each node, whether a root or a cycle of the graph reaches it.
    fn find_hot_nodes(&mut self, decls: &Decls) -> Vec<bool> {
        let node_count = decls.funcs.len() + 2 * decls.types.count();
        let graph = Digraph::new(node_count, self.edges.iter().copied());
        for_each_node_in_cycle(&graph, |node| self.hot_roots.push(node as u32));
        let mut is_node_hot = vec![false; node_count];
        sparse::mark_reachable(
            self.hot_roots.drain(..),
            |node| graph.successors(node as usize).iter().copied(),
            |node| {
                let is_declared_cold = decls.funcs.get(FuncId::from_u32(node)).is_some_and(|func| func.cold);
                !is_declared_cold && !std::mem::replace(&mut is_node_hot[node as usize], true)
            },
        );
        is_node_hot
    }
}

fn get_closure_node(decls: &Decls, closure_type: Type) -> u32 {
    decls.funcs.len() as u32 + 2 * closure_type.as_u32()
}

fn get_value_node(decls: &Decls, ty: Type) -> u32 {
    get_closure_node(decls, ty) + 1
}

//! Removes the counted parameters and captures that nothing uses, so that no caller keeps a value alive for them.
//!
//! ```text
//!   fn @notify(%model: &Model, %old: &[i64]) {        fn @notify(%model: &Model) {
//!     call @log(%model, %old)                           call @log(%model)
//!   ...                                          =>   ...
//!   %new = push %old, %x                              %new = push %old, %x
//!   call @notify(%model, %old)                        call @notify(%model)
//! ```
//!
//! A parameter is *dead* if it only flows into dead parameters: directly, through block parameters, or through
//! [transparent](Analyzer::is_transparent) instructions, which are removed with it. The solution is optimistic, so
//! recursion keeps nothing live. A parameter of a [changeable](super::closure_types) closure type is dead if that of each
//! of its targets is.
//!
//! An owned parameter or a capture whose release is observable is always live, since it may be the last reference. A
//! borrowed one need not be, but its caller gets a `keep` after a call that may not return. [`unpin`](super::unpin) may have
//! removed the original one, since an argument that a recursion passes on for ever is never released.

use super::closure_types::{ClosureTypes, has_explicit_body};
use super::signatures::{ParamMask, SignatureChanges, contains_param, get_param_bit};
use crate::analysis::{Adjacency, Effects, ReleaseObservability, sparse};
use crate::ir::{
    Body, EditBuffer, FuncId, Inst, Module, Op, Param, ProgramPoint, Reason, Remark, RemarkKind, Traits, Type, Value,
};
use crate::opt::{Context, PassInfo};
use cranelift_entity::{EntityRef, SecondaryMap};

const NAME: &str = "dead-parameters";

/// The maximum number of walks over a body. If its flows have not converged by then, all its parameters are live.
const MAX_ITERATIONS: usize = 6;
/// The maximum number of closure types of which a function with dead parameters is a target. Each needs a version.
const MAX_CLOSURE_VERSIONS: usize = 3;
/// The bit that marks, in a value's mask of source parameters, that the mask has been read. No parameter has it.
const READ_FLAG: ParamMask = 1 << (ParamMask::BITS - 1);

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Removes the counted parameters and captures that nothing uses", run).require_implicit()
}

/// A function, or the number of functions plus a closure type.
type Node = u32;

/// The parameters `params` of `node` are live if the parameter at `index` of `callee` is.
#[derive(Clone, Copy)]
struct Dependency {
    node: Node,
    params: ParamMask,
    callee: Node,
    index: usize,
}

fn run(module: &mut Module, context: &Context) -> bool {
    if has_explicit_body(&context.body_summaries(module)) {
        return false;
    }
    let effects = context.effects(module);
    let closure_types = ClosureTypes::new(module, context);
    let analyzer = Analyzer::new(module, effects.observability(), &closure_types);
    let dead_params = analyzer.find_dead_params(context);
    let mut changes = SignatureChanges::default();
    for ty in closure_types.iter_changeable() {
        changes.remove_closure_params(ty, dead_params[analyzer.get_type_node(ty) as usize]);
    }
    let funcs = module.bodies.keys().filter(|func| dead_params[func.index()] != 0);
    let dead_values = context.workers.map(funcs, |func| {
        let mut sources = analyzer.create_sources(func, dead_params[func.index()]);
        analyzer.propagate_sources(func, &mut sources, |_, _, _| {});
        (func, sources)
    });
    let mut sources_by_func = SecondaryMap::<FuncId, &[ParamMask]>::new();
    dead_values.iter().for_each(|(func, sources)| sources_by_func[*func] = sources);
    let is_dead = |func: FuncId, value: Value| {
        sources_by_func[func].get(value.index()).is_some_and(|&params| params & !READ_FLAG != 0)
    };
    let mut keeps = Vec::new();
    if !dead_values.is_empty() && !effects.observability().is_all_unobservable() {
        keeps = context.workers.filter_map(module.defined(), |(func, body)| {
            let edits = analyzer.keep_removed_arguments(body, &effects, &dead_params, |value| is_dead(func, value));
            (!edits.is_empty()).then_some((func, edits))
        });
    }
    for (func, edits) in keeps {
        edits.apply(&mut module.bodies[func]);
    }
    for &(func, _) in &dead_values {
        changes.removed_params[func] = dead_params[func.index()];
        remove_dead_values(&mut module.bodies[func], |value| is_dead(func, value), context);
    }
    changes.apply(module, context, &closure_types)
}

/// Removes the instructions and block parameters that define a value for which `is_dead` holds.
fn remove_dead_values(body: &mut Body, is_dead: impl Fn(Value) -> bool, context: &Context) {
    for block in body.blocks.values_mut() {
        block.insts.retain(|inst| !inst.results.first().is_some_and(|&result| is_dead(result)));
    }
    body.remove_params(&is_dead);
    if context.remarks {
        let entry = &body.blocks[Body::ENTRY];
        for &param in entry.params.iter().filter(|&&param| is_dead(param)) {
            let (kind, pos) = (RemarkKind::RemovedParam, entry.pos);
            body.remarks.push(Remark { pass: NAME, kind, pos, value: Some(param), reason: Reason::Applies });
        }
    }
}

struct Analyzer<'a> {
    module: &'a Module,
    observability: &'a ReleaseObservability,
    closure_types: &'a ClosureTypes,
    /// For each node, the parameters that may be removed if they are unused.
    candidates: Vec<ParamMask>,
}

impl<'a> Analyzer<'a> {
    fn new(module: &'a Module, observability: &'a ReleaseObservability, closure_types: &'a ClosureTypes) -> Self {
        let decls = &module.decls;
        let select = |params: &[Param], capture_count: usize| {
            let mut mask = 0;
            for (index, param) in params.iter().enumerate().filter(|(_, param)| param.ty.is_counted()) {
                if observability.is_unobservable(param.ty) || param.is_borrowed() && index >= capture_count {
                    mask |= get_param_bit(index);
                }
            }
            mask & !READ_FLAG
        };
        let mut candidates = vec![0; decls.funcs.len() + decls.types.count()];
        for (func, decl) in decls.funcs.iter().filter(|(_, decl)| decl.is_defined()) {
            if !decl.signature.results.iter().any(|result| result.is_borrowed()) {
                candidates[func.index()] = select(&decl.signature.params, 0);
            }
        }
        let mut version_counts = vec![0; decls.funcs.len()];
        for ty in closure_types.iter() {
            let mut type_candidates = if closure_types.is_changeable(ty) { ParamMask::MAX } else { 0 };
            for target in closure_types.get_targets(ty) {
                let index = target.func.index();
                version_counts[index] += 1;
                candidates[index] &= select(&decls.funcs[target.func].signature.params, target.capture_count);
                if version_counts[index] > MAX_CLOSURE_VERSIONS {
                    candidates[index] = 0;
                }
                type_candidates &= target.to_closure_params(candidates[index]);
            }
            candidates[decls.funcs.len() + ty.index()] = type_candidates;
        }
        Analyzer { module, observability, closure_types, candidates }
    }

    fn get_type_node(&self, ty: Type) -> Node {
        self.module.decls.funcs.len() as u32 + ty.as_u32()
    }

    /// Returns the node and the index of the parameter that receives the operand at `index` of `inst`, if there is one.
    fn find_parameter(&self, body: &Body, inst: &Inst, index: usize) -> Option<(Node, usize)> {
        match inst.op {
            Op::Call(callee) | Op::Become(callee) | Op::Closure { func: callee, .. } => Some((callee.as_u32(), index)),
            Op::CallClosure | Op::BecomeClosure if index > 0 => {
                Some((self.get_type_node(body.ty(inst.args[0])), index - 1))
            }
            _ => None,
        }
    }

    /// Returns a `keep` after each call in `body` that may not return, for each argument that it loses and whose release
    /// is observable. A value for which `is_dead` holds is removed itself, and is kept alive by a caller.
    fn keep_removed_arguments(
        &self,
        body: &Body,
        effects: &Effects,
        dead_params: &[ParamMask],
        is_dead: impl Fn(Value) -> bool,
    ) -> EditBuffer {
        let mut edits = EditBuffer::default();
        for (block, data) in &body.blocks {
            for (inst_index, inst) in data.insts.iter().enumerate() {
                for (index, &arg) in inst.args.iter().enumerate() {
                    if let Some((callee, param_index)) = self.find_parameter(body, inst, index)
                        && contains_param(dead_params[callee as usize], param_index)
                        && body.is_tracked(arg)
                        && self.observability.is_observable(body.ty(arg))
                        && !is_dead(arg)
                        && effects
                            .of_inst(&self.module.decls, body, inst)
                            .traits
                            .intersects(Traits::LOOPS | Traits::TRAPS)
                    {
                        edits
                            .insert(ProgramPoint::new(block, inst_index + 1), Inst::new(Op::Keep, [arg], [], inst.pos));
                    }
                }
            }
        }
        edits
    }

    /// Returns the dead parameters of each node.
    fn find_dead_params(&self, context: &Context) -> Vec<ParamMask> {
        let mut dead_params = self.candidates.clone();
        let mut dependencies = Vec::new();
        let funcs = self.module.bodies.keys().filter(|func| self.candidates[func.index()] != 0);
        for (func, (live_params, mut local)) in context.workers.map(funcs, |func| (func, self.analyze_uses(func))) {
            dead_params[func.index()] &= !live_params;
            dependencies.append(&mut local);
        }
        for ty in self.closure_types.iter_changeable() {
            let node = self.get_type_node(ty);
            let param_count = self.module.decls.types.closure(ty).map_or(0, |signature| signature.params.len());
            for target in self.closure_types.get_targets(ty) {
                for index in (0..param_count).filter(|&index| contains_param(self.candidates[node as usize], index)) {
                    let (params, callee) = (get_param_bit(index), target.func.as_u32());
                    dependencies.push(Dependency { node, params, callee, index: target.capture_count + index });
                }
            }
        }
        let by_callee = Adjacency::new(dead_params.len(), dependencies.iter().map(|it| (it.callee, it)));
        sparse::solve(0..dead_params.len() as Node, |callee, worklist| {
            for &&Dependency { node, params, index, .. } in by_callee.get(callee) {
                if !contains_param(dead_params[callee as usize], index) && dead_params[node as usize] & params != 0 {
                    dead_params[node as usize] &= !params;
                    worklist.push(node);
                }
            }
        });
        dead_params
    }

    /// Returns the parameters that `func` itself uses, and the dependencies of the others.
    fn analyze_uses(&self, func: FuncId) -> (ParamMask, Vec<Dependency>) {
        let body = &self.module.bodies[func];
        let mut sources = self.create_sources(func, self.candidates[func.index()]);
        let mut live_params = 0;
        let mut dependencies = Vec::new();
        let has_converged = self.propagate_sources(func, &mut sources, |inst, index, params| {
            let Some((callee, index)) = self.find_parameter(body, inst, index) else { return live_params |= params };
            if !contains_param(self.candidates[callee as usize], index) {
                live_params |= params;
            } else if params & !live_params != 0 {
                dependencies.push(Dependency { node: func.as_u32(), params, callee, index });
            }
        });
        dependencies.retain(|dependency| dependency.params & !live_params != 0);
        (if has_converged { live_params } else { ParamMask::MAX }, dependencies)
    }

    /// Returns a table of the parameters that flow into each value of `func`, in which only `params` are entered.
    fn create_sources(&self, func: FuncId, params: ParamMask) -> Vec<ParamMask> {
        let body = &self.module.bodies[func];
        let mut sources = vec![0; body.values.len()];
        for (index, param) in body.params().iter().enumerate() {
            sources[param.index()] = params & get_param_bit(index);
        }
        sources
    }

    /// Propagates `sources` through the transparent instructions and the edges of `func`. Calls `visit_use` with every
    /// other instruction, the index of an operand, and the parameters that flow into that operand, if there are any.
    /// Returns whether it reached a fixed point.
    fn propagate_sources(
        &self,
        func: FuncId,
        sources: &mut [ParamMask],
        mut visit_use: impl FnMut(&Inst, usize, ParamMask),
    ) -> bool {
        let body = &self.module.bodies[func];
        body.prefetch();
        let read = |sources: &mut [ParamMask], value: Value| {
            sources[value.index()] |= READ_FLAG;
            sources[value.index()] & !READ_FLAG
        };
        for _ in 0..MAX_ITERATIONS {
            let mut has_stale_read = false;
            let mut add = |sources: &mut [ParamMask], value: Value, params: ParamMask| {
                let mask = &mut sources[value.index()];
                has_stale_read |= *mask & READ_FLAG != 0 && params & !*mask != 0;
                *mask |= params;
            };
            for block in body.blocks.values() {
                for inst in block.all_insts() {
                    for (index, &arg) in inst.args.iter().enumerate() {
                        let params = read(sources, arg);
                        if params != 0 && self.is_transparent(body, inst) {
                            add(sources, inst.results[0], params);
                        } else if params != 0 {
                            visit_use(inst, index, params);
                        }
                    }
                }
                for edge in &block.edges {
                    for (&arg, &param) in edge.args.iter().zip(&body.blocks[edge.to].params) {
                        let params = read(sources, arg);
                        add(sources, param, params);
                    }
                }
            }
            if !has_stale_read {
                return true;
            }
            for mask in sources.iter_mut() {
                *mask &= !READ_FLAG;
            }
        }
        false
    }

    /// Returns whether `inst` only wraps or projects its operands, so that it can be removed with its result.
    fn is_transparent(&self, body: &Body, inst: &Inst) -> bool {
        match inst.op {
            Op::Make { .. } | Op::Array { .. } | Op::Erase => {
                self.observability.is_unobservable(body.ty(inst.results[0]))
            }
            Op::Field { .. } => {
                self.module.decls.types.data(body.ty(inst.args[0])).is_some_and(|data| data.variants.len() == 1)
            }
            _ => false,
        }
    }
}

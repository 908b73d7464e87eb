//! Finds the instructions that copy an operand if it is shared: updates, and calls that may update an argument.

use super::Facts;
use super::body_index::{BodyIndex, iter_insts_with_points};
use super::origins::{Container, OriginTracer};
use crate::analysis::{CallTarget, Definition, Shapes, SummaryEntry, sparse};
use crate::ir::{Body, Decls, FuncId, Inst, Module, Op, Param, ProgramPoint, RcMode, Signature, Traits, Value};
use crate::opt::Context;
use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use std::collections::BTreeSet;
use std::sync::Arc;

/// A set of operands or parameters, with one bit for each index. Those beyond its width are never in it.
pub type IndexMask = u64;

/// The maximum number of values that one operand is traced back through.
pub const MAX_TRACED_VALUES: usize = 48;
/// The maximum number of iterations over one component of the call graph.
const MAX_ITERATIONS: usize = 3;

pub fn get_index_bit(index: usize) -> IndexMask {
    (1 as IndexMask).checked_shl(index as u32).unwrap_or(0)
}

/// Returns the `operands` whose indices are in `mask`, with those indices.
pub fn iter_masked(operands: &[Value], mask: IndexMask) -> impl Iterator<Item = (usize, Value)> {
    let operands = operands.iter().copied().enumerate().take((IndexMask::BITS - mask.leading_zeros()) as usize);
    operands.filter(move |&(index, _)| mask & get_index_bit(index) != 0)
}

pub struct UpdateSites {
    /// The parameters that each function may update, or update a field of.
    pub updated_params: SecondaryMap<FuncId, IndexMask>,
    /// The implicit functions that have an update site, each with the kinds of location that may hold an updated
    /// operand, if those have been traced.
    pub functions: Vec<(FuncId, Option<Vec<Container>>)>,
    /// The results of the update sites whose operand has been released from the location that held it.
    pub optimized_results: FxHashSet<(FuncId, Value)>,
    shapes: Arc<Shapes>,
}

impl UpdateSites {
    pub fn new(module: &Module, context: &Context) -> UpdateSites {
        let (updated_params, functions, optimized_results) = Default::default();
        let mut sites = UpdateSites { updated_params, functions, optimized_results, shapes: context.shapes(module) };
        let summaries = context.body_summaries(module);
        if !summaries.values().any(|summary| summary.traits.contains(Traits::UPDATES)) {
            return sites;
        }
        let decls = &module.decls;
        let is_updating_closure_call = |entry| {
            matches!(entry, SummaryEntry::Runs(CallTarget::Closure(ty))
                if decls.types.closure(ty).is_some_and(|signature| find_owned_arrays(decls, signature) != 0))
        };
        let has_site = |sites: &UpdateSites, func: FuncId| {
            let summary = &summaries[func];
            summary.rc_mode == Some(RcMode::Implicit)
                && (summary.traits.contains(Traits::UPDATES)
                    || summary.callees().any(|callee| sites.updated_params[callee] != 0)
                    || summary.entries().any(is_updating_closure_call))
        };
        let call_graph = context.call_graph(module);
        for component in call_graph.iter_components_bottom_up() {
            for _ in 0..MAX_ITERATIONS {
                let mut changed = false;
                for &func in component {
                    if has_site(&sites, func) {
                        let updated_params = sites.find_updated_params(decls, &module.bodies[func]);
                        changed |= std::mem::replace(&mut sites.updated_params[func], updated_params) != updated_params;
                    }
                }
                if !changed || !call_graph.is_recursive(component[0]) {
                    break;
                }
            }
            for &func in component {
                if has_site(&sites, func) {
                    sites.functions.push((func, None));
                }
            }
        }
        sites
    }

    /// Traces the origins of the updated operands in each function that has changed since the last call.
    pub fn trace_origins(&mut self, facts: Facts) {
        let mut tracer = OriginTracer::new(facts);
        let mut functions = std::mem::take(&mut self.functions);
        for (func, containers) in functions.iter_mut().filter(|(_, containers)| containers.is_none()) {
            let index = BodyIndex::new(&facts.module.bodies[*func]);
            let sites = self.iter_sites(facts.decls, index.body);
            *containers =
                Some(sites.flat_map(|(_, operand)| tracer.trace_values(&index, [operand]).containers).collect());
        }
        self.functions = functions;
    }

    /// Records that the `changed` functions have new bodies.
    pub fn invalidate_origins(&mut self, changed: impl Iterator<Item = FuncId>) {
        let changed: BTreeSet<FuncId> = changed.collect();
        self.functions.retain(|(func, _)| !changed.contains(func));
        self.functions.extend(changed.into_iter().map(|func| (func, None)));
    }

    /// Returns the functions that update an operand from a kind of location that satisfies `is_selected`.
    pub fn list_functions(&self, is_selected: impl Fn(Container) -> bool) -> Vec<FuncId> {
        let selected =
            self.functions.iter().filter(|(_, containers)| containers.iter().flatten().copied().any(&is_selected));
        selected.map(|&(func, _)| func).collect()
    }

    fn find_updated_params(&self, decls: &Decls, body: &Body) -> IndexMask {
        let index = BodyIndex::new(body);
        self.iter_sites(decls, body).fold(0, |params, (_, operand)| params | find_source_params(&index, operand))
    }

    /// Returns the operands that `inst` may update in place.
    #[inline]
    pub fn find_updated_operands(&self, decls: &Decls, body: &Body, inst: &Inst) -> IndexMask {
        match inst.op {
            Op::Call(callee) | Op::Become(callee) => self.updated_params[callee],
            Op::CallClosure | Op::BecomeClosure => decls
                .types
                .closure(body.ty(inst.args[0]))
                .map_or(0, |signature| find_owned_arrays(decls, signature) << 1),
            Op::With { .. } => IndexMask::from(self.shapes.is_boxed(body.ty(inst.args[0]))),
            op => IndexMask::from(op.traits().contains(Traits::UPDATES)),
        }
    }

    /// Returns the point and the operand of each update site of `body`, except those of constants.
    pub fn iter_sites(&self, decls: &Decls, body: &Body) -> impl Iterator<Item = (ProgramPoint, Value)> + use<> {
        let mut sites = Vec::new();
        for (point, inst) in iter_insts_with_points(body) {
            let updated_operands = self.find_updated_operands(decls, body, inst);
            if updated_operands != 0 {
                let operands = iter_masked(&inst.args, updated_operands).map(|(_, operand)| (point, operand));
                sites.extend(operands.filter(|&(_, operand)| body.is_tracked(operand)));
            }
        }
        sites.into_iter()
    }
}

/// Returns the parameters of `signature` that are owned arrays, which an unknown callee is assumed to update.
fn find_owned_arrays(decls: &Decls, signature: &Signature) -> IndexMask {
    let is_owned_array = |param: &Param| !param.is_borrowed() && decls.types.element(param.ty).is_some();
    let params = signature.params.iter().enumerate();
    params.filter(|(_, param)| is_owned_array(param)).fold(0, |mask, (index, _)| mask | get_index_bit(index))
}

/// Returns the function's parameters that `value` may be, or be a field or a cast of.
pub fn find_source_params(index: &BodyIndex, value: Value) -> IndexMask {
    let param_indices = collect_sources(index, value).into_iter().filter_map(|source| index.find_param_index(source));
    param_indices.fold(0, |params, param_index| params | get_index_bit(param_index))
}

/// Returns `value`, and the values that it may be, or be a field or a cast of.
pub fn collect_sources(index: &BodyIndex, value: Value) -> SmallVec<Value, 8> {
    let mut sources = SmallVec::new();
    sparse::solve([value], |value, worklist| {
        if sources.len() == MAX_TRACED_VALUES || sources.contains(&value) {
            return;
        }
        sources.push(value);
        match index.use_def().get_definition(value) {
            Definition::Param { block: Body::ENTRY, .. } | Definition::None => {}
            Definition::Param { block, index: param_index } => {
                worklist.extend(index.iter_incoming(block, param_index).take(MAX_TRACED_VALUES).map(|(_, arg)| arg));
            }
            Definition::Result(point) => {
                let inst = index.body.inst_at(point);
                if matches!(inst.op, Op::Field { .. } | Op::Cast) {
                    worklist.push(inst.args[0]);
                }
            }
        }
    });
    sources
}

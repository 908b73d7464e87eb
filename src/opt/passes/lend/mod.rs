//! Makes a function return a borrowed result, when that is a projection of an argument or of a global.
//!
//! ```text
//!   fn @find(%all: &[Item]) -> Option {        fn @find(%all: &[Item]) -> &Option from %all {
//!     %item = get %all, 0                        %item = get %all, 0
//!     %some = make Option.Some(%item)    =>      %some = view Option.Some(%item)
//!     ret %some                                  ret %some
//!   }                                          }
//! ```
//!
//! Each caller then borrows the result as it would a field, and copies it only where it must. A function is converted
//! if:
//!
//! - on every path, each counted result is a constant, is read from borrowed parameters or from a global, is the
//!   borrowed result of a call on such values, or is unboxed data made of those;
//! - neither it nor any code that it runs writes a place that a result is read through, unless nothing runs between
//!   that read and the `ret`. A result that was loaded or stored earlier is [read again](access_paths) there;
//! - it is neither the caller nor the callee of a `become`, and every function in its component of the call graph is
//!   converted too, so that no tail call is lost.
//!
//! A function whose signature is fixed, such as an entry point, is cloned, and becomes a wrapper of the converted
//! clone.
//!
//! In the other functions, a value that is used after it is stored is [read back](stored_values), so that it is borrowed too.

mod access_paths;
mod stored_values;

use super::bodies::{self, Function};
use super::derive::{Deriver, build_wrapper, for_each_entry_point, for_each_fixed_call};
use super::views::convert_to_views;
use crate::analysis::sparse::{self, Worklist};
use crate::analysis::{
    BodySummaries, BodySummary, Cfg, Definition, Effects, IdSet, InstKindSet, Shapes, SummaryEntry, UseDef,
};
use crate::ir::{Body, FuncId, Inst, Module, Op, Param, ProgramPoint, RcMode, Reason, RemarkKind, Value};
use crate::opt::{Context, PassInfo};
use access_paths::{StoredResult, find_stored_results, reload_results};
use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;
use std::cell::LazyCell;

const NAME: &str = "lend";

/// The maximum number of iterations over one component of the call graph before it must have reached a fixed point.
const MAX_ITERATIONS: usize = 6;

/// The maximum number of instructions between a call that writes the place of its borrowed result and the `ret`.
const MAX_TRAILING_READS: usize = 16;

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Returns a projection of an argument without copying it", run).require_implicit()
}

/// How one function returns its results as borrowed.
#[derive(Clone, Default, PartialEq)]
struct BorrowedReturn {
    /// The indices of the parameters from which the results are borrowed, in ascending order.
    borrow_sources: Vec<u32>,
    /// Whether anything but constants is returned.
    is_profitable: bool,
    /// The results of the `make`s that become views.
    views: Vec<Value>,
    /// The results that are read again before their `ret`.
    reloaded_results: Vec<StoredResult>,
}

type BorrowedReturns = FxHashMap<FuncId, BorrowedReturn>;

fn run(module: &mut Module, context: &Context) -> bool {
    let has_lent_results = lend_results(module, context);
    let stores_to_place = |summary: &BodySummary| {
        summary.has_any(InstKindSet::COUNTED_STORE)
            && summary.entries().any(|entry| matches!(entry, SummaryEntry::Writes(_)))
    };
    if !context.body_summaries(module).values().any(stores_to_place) {
        return has_lent_results;
    }
    let effects = context.effects(module);
    let reload = |function: &mut Function| stored_values::reload_stored_values(function, &effects);
    bodies::edit_selected(module, context, RcMode::Implicit, |_, summary| stores_to_place(summary), reload)
        || has_lent_results
}

fn lend_results(module: &mut Module, context: &Context) -> bool {
    let is_candidate = |(func, body): (FuncId, &Body)| {
        let signature = &module.decls.funcs[func].signature;
        body.rc_mode == RcMode::Implicit && signature.results.iter().any(|result| result.ty.is_counted())
    };
    if !module.defined().any(is_candidate) {
        return false;
    }
    let borrowed_returns = infer_borrowed_returns(module, context);
    if borrowed_returns.is_empty() {
        return false;
    }
    let converted_funcs = convert_functions(module, context, borrowed_returns);
    let effects = context.effects(module);
    bodies::edit_selected(
        module,
        context,
        RcMode::Implicit,
        |func, _| converted_funcs.contains(func),
        |function: &mut Function| {
            let pos = function.body.blocks[Body::ENTRY].pos;
            function.add_remark(NAME, RemarkKind::BorrowedResult, pos, None, Reason::Applies);
            if !super::in_place::move_out_projections(function, &effects) {
                super::place::insert_counts(function, &effects);
            }
            true
        },
    )
}

fn infer_borrowed_returns(module: &Module, context: &Context) -> BorrowedReturns {
    let effects = &*context.effects(module);
    let mut called_from_implicit = EntitySet::new();
    let mut involved_in_become = EntitySet::new();
    let body_summaries = &*context.body_summaries(module);
    for (func, summary) in body_summaries {
        if summary.rc_mode == Some(RcMode::Implicit) {
            called_from_implicit.extend(summary.callees());
        }
        if summary.has_any(InstKindSet::BECOME | InstKindSet::BECOME_CLOSURE) {
            involved_in_become.insert(func);
            for entry in summary.entries() {
                if let SummaryEntry::Becomes(callee) = entry {
                    involved_in_become.insert(callee);
                }
            }
        }
    }
    let is_eligible = |&func: &FuncId| {
        let results = &module.decls.funcs[func].signature.results;
        called_from_implicit.contains(func)
            && !involved_in_become.contains(func)
            && module.bodies[func].rc_mode == RcMode::Implicit
            && results.iter().any(|result| effects.shapes().reference_count(result.ty) > 0)
    };
    let mut borrowed_returns = BorrowedReturns::default();
    for component in context.call_graph(module).iter_components_bottom_up() {
        if component.iter().all(is_eligible)
            && !solve_component(module, effects, body_summaries, component, &mut borrowed_returns)
        {
            for func in component {
                borrowed_returns.remove(func);
            }
        }
    }
    borrowed_returns
}

/// Iterates the entries of `borrowed_returns` for `component` to a fixed point, starting from the assumption that no
/// result has a borrow source. Returns whether every function in `component` should be converted.
fn solve_component(
    module: &Module,
    effects: &Effects,
    body_summaries: &BodySummaries,
    component: &[FuncId],
    borrowed_returns: &mut BorrowedReturns,
) -> bool {
    borrowed_returns.extend(component.iter().map(|&func| (func, BorrowedReturn::default())));
    for _ in 0..MAX_ITERATIONS {
        let mut changed = false;
        for &func in component {
            let tracer = ResultTracer { module, effects, body_summaries, func, borrowed_returns };
            let Some(borrowed_return) = tracer.trace_results() else { return false };
            changed |= borrowed_returns[&func] != borrowed_return;
            borrowed_returns.insert(func, borrowed_return);
        }
        if !changed {
            return component.iter().all(|func| borrowed_returns[func].is_profitable);
        }
    }
    false
}

/// Traces the results of `func` back to their borrow sources.
struct ResultTracer<'a> {
    module: &'a Module,
    effects: &'a Effects,
    body_summaries: &'a BodySummaries,
    func: FuncId,
    borrowed_returns: &'a BorrowedReturns,
}

impl ResultTracer<'_> {
    /// Returns how the results can be borrowed, or `None` if any cannot.
    fn trace_results(&self) -> Option<BorrowedReturn> {
        let (decls, body) = (&self.module.decls, &self.module.bodies[self.func]);
        let use_def = UseDef::new(body);
        if let Some(borrowed_return) = self.trace_results_except(&use_def, Vec::new()) {
            return Some(borrowed_return);
        }
        let written_places = &self.effects.of_func(self.func).writes;
        let is_written = |place| written_places.contains(place);
        if !self.body_summaries[self.func]
            .places()
            .any(|place| is_written(place) && decls.place_type(place).is_counted())
        {
            return None;
        }
        let mut stored = find_stored_results(decls, &decls.funcs[self.func].signature, self.effects, &use_def, body);
        stored.retain(|result| {
            self.has_references(body.blocks[result.block].term.args[result.operand_index])
                && result.path.iter_places().any(is_written)
        });
        if stored.is_empty() { None } else { self.trace_results_except(&use_def, stored) }
    }

    /// As [`trace_results`](Self::trace_results), given that `reloaded_results`, which are in block order, are read again.
    fn trace_results_except(
        &self,
        use_def: &UseDef<'_>,
        reloaded_results: Vec<StoredResult>,
    ) -> Option<BorrowedReturn> {
        let body = &self.module.bodies[self.func];
        let params = &self.module.decls.funcs[self.func].signature.params;
        let cfg = LazyCell::new(|| Cfg::new(body));
        let mut results = Vec::new();
        let mut reloaded = reloaded_results.iter().peekable();
        for (block, data) in body.blocks.iter().filter(|(_, data)| data.term.op == Op::Ret) {
            for (index, &value) in data.term.args.iter().enumerate() {
                let is_reloaded = reloaded.next_if(|next| (next.block, next.operand_index) == (block, index)).is_some();
                if !is_reloaded && self.has_references(value) {
                    results.push(value);
                }
            }
        }
        let mut visited = EntitySet::new();
        let mut borrowed_return = BorrowedReturn {
            borrow_sources: reloaded_results.iter().filter_map(|result| result.path.param_index).collect(),
            is_profitable: !reloaded_results.is_empty(),
            views: Vec::new(),
            reloaded_results,
        };
        sparse::try_solve(results, |value, worklist| {
            if !body.is_tracked(value) || !visited.insert(value) {
                return Some(());
            }
            match use_def.get_definition(value) {
                Definition::Param { block: Body::ENTRY, index } => {
                    if !params[index as usize].is_borrowed() {
                        return None;
                    }
                    borrowed_return.borrow_sources.push(index);
                    borrowed_return.is_profitable = true;
                }
                Definition::Param { block, index } => {
                    for edge in cfg.preds(block) {
                        worklist.push(*edge.get(body).args.get(index as usize)?);
                    }
                }
                Definition::Result(point) => {
                    // A reload of a global comes after the call, and is assumed to run its initializer.
                    let may_be_final = borrowed_return.reloaded_results.is_empty();
                    let is_final = || may_be_final && self.is_final_call(use_def, point);
                    self.trace_inst(body.inst_at(point), value, is_final, &mut borrowed_return, worklist)?
                }
                Definition::None => return None,
            }
            Some(())
        })?;
        borrowed_return.borrow_sources.sort_unstable();
        borrowed_return.borrow_sources.dedup();
        Some(borrowed_return)
    }

    /// Adds to `worklist` the operands of `inst` from which `result` can be borrowed. Returns `None` if it must be
    /// owned.
    fn trace_inst(
        &self,
        inst: &Inst,
        result: Value,
        is_final: impl Fn() -> bool,
        borrowed_return: &mut BorrowedReturn,
        worklist: &mut Worklist<Value>,
    ) -> Option<()> {
        match inst.op {
            Op::Field { .. } | Op::Get | Op::Cast => worklist.push(inst.args[0]),
            Op::Load(place) if !self.effects.of_func(self.func).writes.contains(place) => {
                borrowed_return.is_profitable = true;
                worklist.extend(inst.args.iter().copied());
            }
            Op::Make { .. } if !self.effects.shapes().is_boxed(self.module.bodies[self.func].ty(result)) => {
                borrowed_return.views.push(result);
                worklist.extend(inst.args.iter().copied());
            }
            Op::Call(callee)
                if self.has_references(result) && (!self.may_invalidate_result_of(callee) || is_final()) =>
            {
                let callee_return = self.borrowed_returns.get(&callee)?;
                borrowed_return.is_profitable |= callee_return.is_profitable;
                worklist.extend(inst.select_args(&callee_return.borrow_sources));
            }
            _ => return None,
        }
        Some(())
    }

    /// Returns whether nothing can run, and no owned value's lifetime ends, between the call at `point` and a `ret`.
    fn is_final_call(&self, use_def: &UseDef<'_>, point: ProgramPoint) -> bool {
        let body = &self.module.bodies[self.func];
        let (data, params) = (&body.blocks[point.block], &self.module.decls.funcs[self.func].signature.params);
        if data.term.op != Op::Ret || data.insts.len() - point.index() > MAX_TRAILING_READS {
            return false;
        }
        let is_borrowed_param = |value: Value| {
            matches!(use_def.get_definition(value),
                Definition::Param { block: Body::ENTRY, index } if params[index as usize].is_borrowed())
        };
        let mut projections = IdSet::new();
        for (index, inst) in data.insts[point.index()..].iter().enumerate() {
            let is_read = matches!(inst.op, Op::Field { .. } | Op::Get | Op::Cast | Op::Len) || inst.op.is_arithmetic();
            let is_borrowed =
                |&arg: &Value| !body.is_tracked(arg) || projections.contains(arg) || is_borrowed_param(arg);
            if index > 0 && !is_read || !inst.args.iter().all(is_borrowed) {
                return false;
            }
            projections.extend(inst.results.iter().copied());
        }
        true
    }

    fn has_references(&self, value: Value) -> bool {
        self.effects.shapes().reference_count(self.module.bodies[self.func].ty(value)) > 0
    }

    /// Returns whether the function may write a counted place that `callee` reads.
    fn may_invalidate_result_of(&self, callee: FuncId) -> bool {
        let places = self.effects.of_func(callee).reads.intersection(&self.effects.of_func(self.func).writes);
        places.iter().any(|place| self.module.decls.place_type(place).is_counted())
    }
}

/// Applies `borrowed_returns` to `module`. Returns the functions whose results are now borrowed.
fn convert_functions(module: &mut Module, context: &Context, borrowed_returns: BorrowedReturns) -> EntitySet<FuncId> {
    let body_summaries = context.body_summaries(module);
    let mut fixed_signatures = EntitySet::new();
    for_each_entry_point(module, context, |func| _ = fixed_signatures.insert(func));
    for_each_fixed_call(&body_summaries, |func| _ = fixed_signatures.insert(func));
    let mut borrowed_returns: Vec<(FuncId, BorrowedReturn)> = borrowed_returns.into_iter().collect();
    borrowed_returns.sort_unstable_by_key(|&(func, _)| func);
    let mut deriver = Deriver::new(&module.decls);
    let shapes = context.shapes(module);
    let mut converted_funcs = EntitySet::new();
    let mut clones = FxHashMap::default();
    for (mut func, borrowed_return) in borrowed_returns {
        if fixed_signatures.contains(func) {
            let signature = module.decls.funcs[func].signature.clone();
            let body = std::mem::take(&mut module.bodies[func]);
            let clone = deriver.add_derived_function(module, func, "lent", signature.clone(), body);
            module.bodies[func] = build_wrapper(&module.bodies[clone], &signature, clone);
            clones.insert(func, clone);
            func = clone;
        }
        convert_function(module, &shapes, func, borrowed_return);
        converted_funcs.insert(func);
    }
    redirect_calls(module, &body_summaries, &clones);
    converted_funcs
}

fn convert_function(module: &mut Module, shapes: &Shapes, func: FuncId, borrowed_return: BorrowedReturn) {
    let signature = &mut module.decls.funcs[func].signature;
    signature.borrow_sources = borrowed_return.borrow_sources;
    for result in signature.results.iter_mut() {
        if shapes.reference_count(result.ty) > 0 {
            *result = Param::borrowed(result.ty);
        }
    }
    if !borrowed_return.reloaded_results.is_empty() {
        reload_results(&mut module.bodies[func], &borrowed_return.reloaded_results);
    }
    convert_to_views(&mut module.bodies[func], &borrowed_return.views.into_iter().collect());
}

/// Makes the implicit bodies of `module` call the `clones` instead of their wrappers.
fn redirect_calls(module: &mut Module, body_summaries: &BodySummaries, clones: &FxHashMap<FuncId, FuncId>) {
    // The clones themselves have no summary yet.
    let may_call_wrapper = |func| {
        body_summaries.get(func).is_none_or(|summary| summary.callees().any(|callee| clones.contains_key(&callee)))
    };
    for (_, body) in module.bodies.iter_selected_mut(may_call_wrapper) {
        if body.rc_mode != RcMode::Implicit {
            continue;
        }
        for inst in body.blocks.values_mut().flat_map(|block| &mut block.insts) {
            if let Op::Call(callee) = &mut inst.op
                && let Some(&clone) = clones.get(callee)
            {
                *callee = clone;
            }
        }
    }
}

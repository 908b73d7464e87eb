//! Proves that no observable component of a value is released: the ownership of each is transferred to another owner.
//!
//! A reference to such a value may be released early, or passed as owned instead of borrowed, because its release can
//! then be the last only for cells whose release is unobservable.

use super::closure_types::ClosureTypes;
use crate::analysis::{Adjacency, Cfg, Definition, EdgeId, Effects, IdSet, UseDef, sparse};
use crate::ir::{Block, Body, Decls, FuncId, Inst, Module, Op, ProgramPoint, RcMode, Signature, Traits, Type, Value};
use crate::opt::Context;
use crate::ownership::LastUses;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::LazyCell;

/// The maximum number of last uses and projections that one proof may visit.
const PROOF_FUEL: usize = 1000;
/// The maximum number of iterations over one component of the call graph, after which all its assumptions are dropped.
const MAX_ITERATIONS: usize = 4;

/// Where the lifetime of a value ends.
#[derive(Clone, Copy)]
pub enum LastUse {
    /// Before the first instruction of the block, of which the value is an unused parameter.
    UnusedParam(Block),
    /// After the instruction at this point.
    Inst(ProgramPoint),
    Edge(EdgeId),
}

/// The lifetimes of the values of one implicit body whose release is observable.
pub struct OwnershipTransfer<'a> {
    decls: &'a Decls,
    signature: &'a Signature,
    body: &'a Body,
    effects: &'a Effects,
    pub use_def: UseDef<'a>,
    pub last_uses: LastUses,
    last_uses_by_value: Adjacency<Value, LastUse>,
    /// The index of the instruction that ends a value's lifetime in a block.
    last_use_indices: FxHashMap<(Value, Block), usize>,
    /// The `field` and `cast` instructions of each value.
    projections: Adjacency<Value, &'a Inst>,
}

fn has_observable_release(body: &Body, effects: &Effects, value: Value) -> bool {
    body.is_tracked(value) && effects.observability().is_observable(body.ty(value))
}

impl<'a> OwnershipTransfer<'a> {
    pub fn new(decls: &'a Decls, func: FuncId, body: &'a Body, effects: &'a Effects, cfg: &Cfg) -> Self {
        let is_observable = |value: Value| has_observable_release(body, effects, value);
        let last_uses = LastUses::new(body, cfg, is_observable);
        let mut lifetime_ends = Vec::new();
        let mut last_use_indices = FxHashMap::default();
        let mut projections = Vec::new();
        for (block, data) in &body.blocks {
            for &param in &data.params {
                if is_observable(param) && !last_uses.is_live_at(block, param) {
                    lifetime_ends.push((param, LastUse::UnusedParam(block)));
                }
            }
            for (index, inst) in data.all_insts().enumerate() {
                // The operands of a terminator that has edges are last used on those edges.
                if index < data.insts.len() || data.edges.is_empty() {
                    for &value in last_uses.get_dead_after_inst(ProgramPoint::new(block, index)) {
                        lifetime_ends.push((value, LastUse::Inst(ProgramPoint::new(block, index))));
                        last_use_indices.insert((value, block), index);
                    }
                }
                if matches!(inst.op, Op::Field { .. } | Op::Cast) && is_observable(inst.args[0]) {
                    projections.push((inst.args[0], inst));
                }
            }
            for edge in (0..data.edges.len() as u32).map(|index| EdgeId { from: block, index }) {
                lifetime_ends.extend(
                    last_uses.compute_dead_on_edge(body, edge).iter().map(|value| (value, LastUse::Edge(edge))),
                );
            }
        }
        OwnershipTransfer {
            decls,
            signature: &decls.funcs[func].signature,
            body,
            effects,
            use_def: UseDef::new(body),
            last_uses,
            last_uses_by_value: Adjacency::new(body.values.len(), lifetime_ends.iter().copied()),
            last_use_indices,
            projections: Adjacency::new(body.values.len(), projections.iter().copied()),
        }
    }

    /// Returns whether every observable component of `root` is transferred on each path from `start`.
    ///
    /// Only the last uses that satisfy `is_relevant` are checked. A borrowed operand counts as consumed if
    /// `is_assumed_consumed` holds for the instruction's point, the instruction and the operand's index.
    pub fn is_transferred(
        &self,
        root: Value,
        start: ProgramPoint,
        is_relevant: impl Fn(LastUse) -> bool,
        is_assumed_consumed: impl Fn(ProgramPoint, &Inst, usize) -> bool,
    ) -> bool {
        let mut fuel = PROOF_FUEL;
        let mut owners = Vec::new();
        if !self.is_covered(root, start, &mut owners, &mut fuel) {
            return false;
        }
        let mut visited = IdSet::new();
        let proof = sparse::try_solve(owners, |value, owners| {
            if !visited.insert(value) {
                return Some(());
            }
            for &last_use in self.last_uses_by_value.get(value).iter().filter(|&&last_use| is_relevant(last_use)) {
                let is_transfer = match last_use {
                    LastUse::UnusedParam(_) => false,
                    LastUse::Inst(point) => {
                        let inst = self.body.inst_at(point);
                        let is_consumed = |index: usize| {
                            inst.consumes(index, self.decls, self.signature, self.body)
                                || is_assumed_consumed(point, inst, index)
                        };
                        (0..inst.args.len()).any(|index| inst.args[index] == value && is_consumed(index))
                            || self.are_projections_covered(value, point.next(), owners, &mut fuel)
                    }
                    LastUse::Edge(edge) => self.is_transferred_on_edge(value, edge, owners, &mut fuel),
                };
                if !is_transfer {
                    return None;
                }
                fuel = fuel.checked_sub(1)?;
            }
            Some(())
        });
        proof.is_some()
    }

    /// Returns whether the observable components of `value` outlive `edge_id`. Adds their new owners to `owners`.
    fn is_transferred_on_edge(
        &self,
        value: Value,
        edge_id: EdgeId,
        owners: &mut impl Extend<Value>,
        fuel: &mut usize,
    ) -> bool {
        let edge = edge_id.get(self.body);
        if let Some(index) = edge.args.iter().position(|&arg| arg == value) {
            owners.extend([self.body.blocks[edge.to].params[index]]);
            return true;
        }
        let term = &self.body.blocks[edge_id.from].term;
        if let Some(variant) = edge.case
            && term.op == Op::Match
            && term.args[0] == value
            && self.iter_observable_fields(value, variant as u32).next().is_none()
        {
            return true;
        }
        self.are_projections_covered(value, ProgramPoint::at_start(edge.to), owners, fuel)
    }

    fn iter_observable_fields(&self, value: Value, variant: u32) -> impl Iterator<Item = u32> {
        let fields = self.decls.types.fields(self.body.ty(value), variant).iter().zip(0..);
        fields.filter(|(field, _)| self.effects.observability().is_observable(field.ty)).map(|(_, index)| index)
    }

    /// Returns whether `value` is live at `point`, or else all its observable projections are covered there. Adds the
    /// live values to `owners`.
    fn is_covered(&self, value: Value, point: ProgramPoint, owners: &mut impl Extend<Value>, fuel: &mut usize) -> bool {
        let is_defined_earlier_in_block = has_observable_release(self.body, self.effects, value)
            && matches!(self.use_def.get_definition(value),
                Definition::Result(definition) if definition.block == point.block && definition < point);
        let is_dead = self.last_use_indices.get(&(value, point.block)).is_some_and(|&index| index < point.index());
        if (is_defined_earlier_in_block || self.last_uses.is_live_at(point.block, value)) && !is_dead {
            owners.extend([value]);
            return true;
        }
        self.are_projections_covered(value, point, owners, fuel)
    }

    /// Returns whether a cast of `value`, or each of its observable fields, is covered at `point`. A live field has
    /// been read before `point`, which also determines the variant.
    fn are_projections_covered(
        &self,
        value: Value,
        point: ProgramPoint,
        owners: &mut impl Extend<Value>,
        fuel: &mut usize,
    ) -> bool {
        let mut covered_ops = FxHashSet::default();
        let mut last_covered_op = None;
        for projection in self.projections.get(value) {
            if *fuel == 0 {
                return false;
            }
            *fuel -= 1;
            if self.is_covered(projection.results[0], point, owners, fuel) {
                covered_ops.insert(projection.op);
                last_covered_op = Some(projection.op);
            }
        }
        match last_covered_op {
            Some(Op::Field { variant, .. }) => self
                .iter_observable_fields(value, variant)
                .all(|field| covered_ops.contains(&Op::Field { variant, field })),
            cast => cast.is_some(),
        }
    }
}

/// The borrowed parameters with an observable release that a function stores or returns in full. Such a function has no
/// observable release and observes no reference count, so its caller's reference need not outlive the call.
#[derive(Default)]
pub struct TransferredParams {
    params: FxHashSet<(FuncId, usize)>,
    /// The parameters of closure types that every target transfers.
    closure_params: FxHashSet<(Type, usize)>,
}

impl TransferredParams {
    pub fn new(module: &Module, context: &Context, effects: &Effects) -> TransferredParams {
        let mut transferred = TransferredParams::default();
        for (func, body) in module.defined() {
            let depends_on_ref_counts = effects.of_func(func).traits.intersects(Traits::RELEASES | Traits::OBSERVES);
            if depends_on_ref_counts || body.rc_mode != RcMode::Implicit {
                continue;
            }
            // A value that only circles in such a loop has no last use, but `simplify` may remove it from the loop.
            let has_loop_without_exit = LazyCell::new(|| {
                body.may_have_loop() && Cfg::new(body).can_reach(body, |block| block.edges.is_empty()).contains(&false)
            });
            for (index, param) in module.decls.funcs[func].signature.params.iter().enumerate() {
                if param.is_borrowed() && effects.observability().is_observable(param.ty) && !*has_loop_without_exit {
                    transferred.params.insert((func, index));
                }
            }
        }
        if transferred.params.is_empty() {
            return transferred;
        }
        let closure_types = ClosureTypes::new(module, context);
        for ty in closure_types.iter() {
            let param_count = module.decls.types.closure(ty).map_or(0, |signature| signature.params.len());
            transferred.closure_params.extend((0..param_count).map(|index| (ty, index)));
        }
        transferred.remove_unproven_closure_params(&closure_types);
        for iteration in 1.. {
            for component in context.call_graph(module).iter_components_bottom_up() {
                transferred.remove_unproven_params(module, effects, component);
            }
            if !transferred.remove_unproven_closure_params(&closure_types) {
                break;
            }
            if iteration >= MAX_ITERATIONS {
                transferred.closure_params.clear();
            }
        }
        transferred
    }

    /// Returns whether the operand at `index` of `inst` is the argument of a `call` for a transferred parameter.
    pub fn contains_argument(&self, body: &Body, inst: &Inst, index: usize) -> bool {
        match inst.op {
            Op::Call(callee) => self.contains(callee, index),
            Op::CallClosure => index > 0 && self.closure_params.contains(&(body.ty(inst.args[0]), index - 1)),
            _ => false,
        }
    }

    /// Removes the parameters of closure types that some target does not transfer. Returns whether there was any.
    fn remove_unproven_closure_params(&mut self, closure_types: &ClosureTypes) -> bool {
        let old_count = self.closure_params.len();
        self.closure_params.retain(|&(ty, index)| {
            let mut targets = closure_types.get_targets(ty).iter();
            targets.all(|target| self.params.contains(&(target.func, target.capture_count + index)))
        });
        self.closure_params.len() < old_count
    }

    pub fn contains(&self, func: FuncId, index: usize) -> bool {
        self.params.contains(&(func, index))
    }

    /// Removes the parameters of the functions in `component` whose transfer cannot be proved, up to a fixed point.
    fn remove_unproven_params(&mut self, module: &Module, effects: &Effects, component: &[FuncId]) {
        for iteration in 0.. {
            let mut unproven_params = Vec::new();
            for &func in component {
                let body = &module.bodies[func];
                let transfer =
                    LazyCell::new(|| OwnershipTransfer::new(&module.decls, func, body, effects, &Cfg::new(body)));
                let is_transferred_by_callee =
                    |_: ProgramPoint, inst: &Inst, index: usize| self.contains_argument(body, inst, index);
                let entry = ProgramPoint::at_start(Body::ENTRY);
                for (index, &param) in body.params().iter().enumerate() {
                    if self.contains(func, index)
                        && (iteration >= MAX_ITERATIONS
                            || !transfer.is_transferred(param, entry, |_| true, is_transferred_by_callee))
                    {
                        unproven_params.push((func, index));
                    }
                }
            }
            if unproven_params.is_empty() {
                return;
            }
            for param in &unproven_params {
                self.params.remove(param);
            }
        }
    }
}

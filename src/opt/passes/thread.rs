//! Jump threading with tail duplication: gives an edge its own copy of the short path that it is known to take.
//!
//! ```text
//!   match %tree { Leaf: ^join(0), Node: ^node }            match %tree { Leaf: ^copy(0), Node: ^node }
//!   ...                                                    ...
//! ^join(%size: i64):                                =>   ^copy(%size.1: i64):
//!   %total = add %size, 1                                  %total.1 = add %size.1, 1
//!   match %tree { Leaf: ^leaf, Node: ^descend }            br ^leaf(%total.1)
//! ```
//!
//! A branch is known from a constant or a `make` that the path passes to it, and from a branch on the same value that
//! dominates the edge. `simplify` threads only through empty blocks, and only by their arguments.
//!
//! A path is also copied if it stores the value that it has loaded from the same place, or rebuilt from that value's
//! fields, as path compression does for a link that is already short. The copy has no such `store`. That needs an
//! available load, and a type whose release is unobservable.
//!
//! Every execution keeps its other instructions. A path is not copied if:
//!
//! - it enters a loop head, so that no loop gets a second entry;
//! - it has `stack` bytes, of which each instruction has its own;
//! - a counted projection that it reads is used after it. Its two definitions would merge, and so could no longer be
//!   moved out of their aggregate;
//! - the function has values with an observable release, and a loop would lose its last exit.

use super::bodies::{self, Function};
use super::body_index::BodyIndex;
use super::growth::select_growable_functions;
use super::simplify::{edit_keeping_loop_exits, merge_blocks};
use crate::analysis::{AvailableLoads, BranchFacts, Cfg, EdgeId, Effects};
use crate::ir::{Block, Body, Constant, Decls, Edge, Inst, Module, Op, ProgramPoint, RcMode, Value, scalar};
use crate::opt::{Context, PassInfo, PassOption};
use crate::ownership::ssa;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::cell::OnceCell;

const NAME: &str = "thread";
const BUDGET: PassOption<usize> =
    PassOption::new("budget", 6, "The most instructions that are copied for each branch that is resolved");

/// The maximum number of blocks in one path.
const MAX_PATH_LENGTH: usize = 16;
/// A block with more parameters or edges is not copied.
const MAX_BLOCK_WIDTH: usize = 64;
/// The number of instructions by which a function may grow, beyond half its size.
const BASE_GROWTH: usize = 60;
/// The cost of copying a call, in instructions.
const CALL_COST: usize = 4;

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Duplicates the short paths on which the outcome of a branch is known", run)
        .option(&BUDGET)
        .require_implicit()
}

fn run(module: &mut Module, context: &Context) -> bool {
    let selected = select_growable_functions(module, context, |_| true);
    let effects = context.effects(module);
    let budget = context.get(&BUDGET);
    bodies::edit_selected(
        module,
        context,
        RcMode::Implicit,
        |func, _| selected.contains(func),
        |function| thread_function(function, &effects, budget),
    )
}

/// The blocks that an edge gets a copy of.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Path {
    /// Each block with the index of the edge that is taken from it, or with `None` if it returns.
    blocks: SmallVec<(Block, Option<usize>), 4>,
    /// A `store` in one of `blocks` that the copy omits.
    redundant_store: Option<ProgramPoint>,
}

fn thread_function(function: &mut Function, effects: &Effects, budget: usize) -> bool {
    if function.body.blocks.len() < 3 {
        return false;
    }
    let index = BodyIndex::new(function.body);
    let paths = PathFinder::new(function.decls, effects, &index, budget).find_paths();
    drop(index);
    let body = &mut *function.body;
    let mut redefined_values = Vec::new();
    if paths.is_empty()
        || !edit_keeping_loop_exits(body, effects.observability(), |body| redefined_values = copy_paths(body, &paths))
    {
        return false;
    }
    body.reorder_blocks(Cfg::new(body).order());
    // Every path to a use passes the original definition or a copy of it.
    _ = ssa::construct(body, redefined_values);
    merge_blocks(body);
    true
}

/// Redirects each edge of `paths` to a copy of its path. Returns the values that now have several definitions.
fn copy_paths(body: &mut Body, paths: &[(EdgeId, Path)]) -> Vec<Value> {
    let mut first_copies: FxHashMap<&Path, Block> = FxHashMap::default();
    let mut redefined_values = Vec::new();
    for (_, path) in paths {
        if first_copies.contains_key(path) {
            continue;
        }
        let mut next_copy = None;
        for &(block, taken_index) in path.blocks.iter().rev() {
            let mut data = body.blocks[block].clone();
            if let Some(taken_index) = taken_index {
                let taken = data.edges.swap_remove(taken_index);
                data.set_jump(Edge::new(next_copy.unwrap_or(taken.to), taken.args));
            }
            if let Some(store) = path.redundant_store
                && store.block == block
            {
                data.insts.remove(store.index());
            }
            redefined_values.extend(data.params.iter().chain(data.insts.iter().flat_map(|inst| &inst.results)));
            next_copy = Some(body.blocks.push(data));
        }
        first_copies.extend(next_copy.map(|copy| (path, copy)));
    }
    for (edge, path) in paths {
        edge.get_mut(body).to = first_copies[path];
    }
    redefined_values
}

/// The state of the walk along one path.
struct PathState {
    start: EdgeId,
    path: Path,
    /// For each parameter of the path's blocks, the value that it is. That is no such parameter itself.
    arguments: FxHashMap<Value, Value>,
    /// The results of the arithmetic on known operands.
    scalars: FxHashMap<Value, u64>,
    /// The counted results of the path's reads.
    projections: SmallVec<Value, 8>,
    remaining_budget: usize,
}

impl PathState {
    fn resolve_value(&self, value: Value) -> Value {
        self.arguments.get(&value).copied().unwrap_or(value)
    }
}

struct PathFinder<'a, 'b> {
    decls: &'a Decls,
    effects: &'a Effects,
    index: &'a BodyIndex<'b>,
    facts: BranchFacts<'a>,
    /// The available loads of the places that the body stores to.
    available_loads: OnceCell<AvailableLoads<'a>>,
    budget: usize,
}

impl<'a, 'b> PathFinder<'a, 'b> {
    fn new(decls: &'a Decls, effects: &'a Effects, index: &'a BodyIndex<'b>, budget: usize) -> Self {
        let facts = BranchFacts::new(&decls.types, index.body, index.cfg());
        PathFinder { decls, effects, index, facts, available_loads: OnceCell::new(), budget }
    }

    /// Returns the edges that should get a copy of a path, each with that path.
    fn find_paths(&self) -> Vec<(EdgeId, Path)> {
        let (body, cfg) = (self.index.body, self.index.cfg());
        let mut remaining_growth = BASE_GROWTH + body.size() / 2;
        let mut paths = Vec::new();
        for &block in cfg.order() {
            for &edge in cfg.preds(block) {
                let path = self.find_path(edge);
                let size: usize = path.blocks.iter().map(|&(block, _)| body.blocks[block].insts.len()).sum();
                if !path.blocks.is_empty() && size <= remaining_growth {
                    remaining_growth -= size;
                    paths.push((edge, path));
                }
            }
        }
        paths
    }

    /// Returns the longest path from `start` that may be copied, and whose last block has a known branch or a redundant
    /// store. It has no blocks if there is none.
    fn find_path(&self, start: EdgeId) -> Path {
        let body = self.index.body;
        let (path, arguments, scalars, projections) = Default::default();
        let mut state = PathState { start, path, arguments, scalars, projections, remaining_budget: self.budget };
        let mut accepted_path = Path::default();
        let mut edge = start.get(body);
        while state.path.blocks.len() < MAX_PATH_LENGTH && self.walk_block(&mut state, edge) {
            let (block, data) = (edge.to, &body.blocks[edge.to]);
            let has_redundant_store = state.path.redundant_store.is_some_and(|store| store.block == block);
            if data.term.op == Op::Ret && has_redundant_store {
                state.path.blocks.push((block, None));
                return state.path;
            }
            let Some(taken_index) = self.find_taken_edge(&state, block) else { break };
            state.path.blocks.push((block, Some(taken_index)));
            edge = &data.edges[taken_index];
            if data.edges.len() > 1 || has_redundant_store {
                state.remaining_budget = state.remaining_budget.saturating_add(self.budget);
                if !state.projections.iter().any(|&value| self.index.liveness().at_start(edge.to).contains(value)) {
                    accepted_path = state.path.clone();
                }
            }
        }
        accepted_path
    }

    /// Advances `state` along `edge`, and over the instructions of its target. Returns whether those may be copied.
    fn walk_block(&self, state: &mut PathState, edge: &Edge) -> bool {
        let body = self.index.body;
        let data = &body.blocks[edge.to];
        if self.index.cfg().is_loop_head(edge.to)
            || edge.args.len() != data.params.len()
            || data.params.len().max(data.edges.len()) > MAX_BLOCK_WIDTH
        {
            return false;
        }
        for (&param, &arg) in data.params.iter().zip(&edge.args) {
            state.arguments.insert(param, state.resolve_value(arg));
        }
        for (index, inst) in data.insts.iter().enumerate() {
            if let Some(bits) = self.evaluate_inst(state, inst) {
                state.scalars.insert(inst.results[0], bits);
                continue;
            }
            let Some(remaining_budget) = state.remaining_budget.checked_sub(estimate_cost(inst)) else { return false };
            state.remaining_budget = remaining_budget;
            let point = ProgramPoint::new(edge.to, index);
            match inst.op {
                Op::StackBytes { .. } => return false,
                Op::Field { .. } | Op::Get | Op::Cast | Op::Load(_) if body.is_tracked(inst.results[0]) => {
                    state.projections.push(inst.results[0]);
                }
                Op::Store(_) if state.path.redundant_store.is_none() && self.is_redundant_store(state, point) => {
                    state.path.redundant_store = Some(point);
                }
                _ => {}
            }
        }
        true
    }

    /// Returns the bits of the scalar `value` or the variant of the data `value`, if the path determines it.
    fn get_case(&self, state: &PathState, value: Value) -> Option<u64> {
        let value = state.resolve_value(value);
        match self.index.body.constant(value) {
            Some(&Constant::Scalar(bits)) => Some(bits),
            Some(&Constant::Variant(variant, _)) => Some(variant.into()),
            Some(_) => None,
            None => match self.index.use_def().get_defining_inst(value)?.op {
                Op::Make { variant, .. } => Some(variant.into()),
                _ => state.scalars.get(&value).copied(),
            },
        }
    }

    /// Returns the bits of the result of `inst`, if it is integer arithmetic on known operands and does not trap.
    fn evaluate_inst(&self, state: &PathState, inst: &Inst) -> Option<u64> {
        let body = self.index.body;
        if !inst.op.is_arithmetic() || inst.results.len() != 1 || body.ty(inst.args[0]).is_float() {
            return None;
        }
        let operands: SmallVec<u64, 3> =
            inst.args.iter().map(|&arg| self.get_case(state, arg)).collect::<Option<_>>()?;
        scalar::evaluate(inst.op, body.ty(inst.args[0]), body.ty(inst.results[0]), &operands)
    }

    /// Returns the index of the edge that `block` takes on the path, if that is known.
    fn find_taken_edge(&self, state: &PathState, block: Block) -> Option<usize> {
        let data = &self.index.body.blocks[block];
        match data.term.op {
            Op::Br => Some(0),
            Op::If | Op::Switch | Op::Match => match self.get_case(state, data.term.args[0]) {
                Some(case) => data.find_taken_edge(case),
                None => {
                    let cases = self.facts.get_cases_on_edge(state.resolve_value(data.term.args[0]), state.start);
                    self.facts.find_taken_edge(block, cases)
                }
            },
            _ => None,
        }
    }

    /// Returns the data that the path rebuilds from all its fields as `value`, or else the value that `value` is.
    fn find_original_value(&self, state: &PathState, value: Value) -> Value {
        let (body, use_def) = (self.index.body, self.index.use_def());
        let value = state.resolve_value(value);
        let Some(Inst { op: Op::Make { variant, .. }, args, .. }) = use_def.get_defining_inst(value) else {
            return value;
        };
        let mut aggregates = args.iter().zip(0..).map(|(&arg, field)| {
            let read = use_def.get_defining_inst(state.resolve_value(arg))?;
            let is_same_field = read.op == Op::Field { variant: *variant, field };
            if is_same_field { Some(state.resolve_value(read.args[0])) } else { None }
        });
        match aggregates.next() {
            Some(Some(first)) if body.ty(first) == body.ty(value) && aggregates.all(|other| other == Some(first)) => {
                first
            }
            _ => value,
        }
    }

    /// Returns whether the `store` at `point`, in the block that follows `state.path`, writes what its place holds.
    fn is_redundant_store(&self, state: &PathState, point: ProgramPoint) -> bool {
        let body = self.index.body;
        let store = body.inst_at(point);
        let (Op::Store(place), Some(&stored)) = (store.op, store.args.last()) else { return false };
        let original = self.find_original_value(state, stored);
        let Some(load) = self.index.use_def().get_defining_inst(original) else { return false };
        let get_object = |access: &Inst| access.object(self.decls).map(|object| state.resolve_value(object));
        if load.op != Op::Load(place)
            || get_object(load) != get_object(store)
            || self.effects.observability().is_observable(body.ty(stored))
        {
            return false;
        }
        let available_loads = self.available_loads.get_or_init(|| {
            let stores = body.all_insts().filter(|inst| matches!(inst.op, Op::Store(_)));
            let places = stores.filter_map(|inst| inst.op.access()).map(|access| access.place).collect();
            AvailableLoads::new(self.decls, self.effects, body, self.index.cfg(), places)
        });
        let mut available = available_loads.at_start(state.start.from);
        let earlier_blocks = std::iter::once(state.start.from).chain(state.path.blocks.iter().map(|&(block, _)| block));
        let earlier_insts = earlier_blocks.flat_map(|block| &body.blocks[block].insts);
        for inst in earlier_insts.chain(&body.blocks[point.block].insts[..point.index()]) {
            available_loads.transfer_inst(body, inst, &mut available);
        }
        available.contains(original)
    }
}

fn estimate_cost(inst: &Inst) -> usize {
    match inst.op {
        Op::Call(_) | Op::CallClosure | Op::CallPointer(_) => CALL_COST,
        _ => 1,
    }
}

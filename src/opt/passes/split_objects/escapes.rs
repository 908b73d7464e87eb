//! Partial escape analysis: where each candidate is virtual, where it must be materialized, and what that gains.

use super::candidates::{Candidates, VirtualUse};
use crate::analysis::dataflow::{Analysis, Direction, Solution, solve};
use crate::analysis::{Cfg, EdgeId, IdSet, Liveness};
use crate::ir::{Block, Body, Decls, Edge, Inst, Op, Place, Value};
use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};

/// How the objects of one web are used.
#[derive(Default)]
pub struct WebUsage {
    /// The number of operands that splitting may add.
    pub cost: usize,
    /// The number of points at which an object is materialized.
    pub materialization_count: usize,
    allocation_count: usize,
    escapes: bool,
    /// Whether an object escapes other than as the argument of a call, so that `stack` cannot take it.
    needs_heap: bool,
    pub is_written: bool,
    /// Whether a virtual object's lifetime ends on a path that need not trap.
    has_virtual_end: bool,
    /// Whether an object is materialized because it may also reach a block materialized.
    has_merged_states: bool,
    /// Whether an object that is passed to a virtual parameter is also used under its old name.
    is_aliased: bool,
    /// Whether a materialized object is passed to a virtual parameter, or the analysis exceeded its budget.
    is_invalid: bool,
}

impl WebUsage {
    /// Returns whether splitting the web is legal and profitable.
    pub fn can_split(&self) -> bool {
        let is_legal = !(self.is_invalid || self.is_aliased && (self.is_written || self.escapes));
        // `stack` takes no value that merges with another.
        let prevents_stack = self.has_merged_states && self.materialization_count > 1 && !self.needs_heap;
        is_legal && !prevents_stack && (self.has_virtual_end || self.materialization_count < self.allocation_count)
    }
}

pub struct EscapeStates {
    /// The live objects that may be materialized at the start of each block. On every edge to it, they then are.
    materialized: Solution<IdSet<Value>>,
    usages: FxHashMap<Value, WebUsage>,
}

impl EscapeStates {
    /// At most about `budget` materializations are counted. If there are more, no web that escapes can be split.
    pub fn new(decls: &Decls, body: &Body, cfg: &Cfg, candidates: &Candidates, budget: usize) -> EscapeStates {
        let uses = ObjectUses { decls, body, candidates };
        let mut liveness = ObjectLiveness { uses, live_in: vec![IdSet::new(); body.blocks.len()] };
        let live_out = solve(body, cfg, &mut liveness);
        let live_in = &liveness.live_in;
        let materialized = solve(body, cfg, &mut MaterializationAnalysis { uses, live_in });
        let mut collector = UsageCollector::new(uses, cfg, live_in, &materialized, budget);
        for &block in cfg.order() {
            collector.visit_block(block, &live_out.get(block).cloned().unwrap_or_default());
        }
        let usages = collector.finish();
        EscapeStates { materialized, usages }
    }

    pub fn get_usage(&self, web: Value) -> &WebUsage {
        &self.usages[&web]
    }

    pub fn get_materialized(&self, block: Block) -> IdSet<Value> {
        self.materialized.get(block).cloned().unwrap_or_default()
    }
}

/// Maps the operands of a body to its candidates.
#[derive(Clone, Copy)]
pub struct ObjectUses<'a> {
    pub decls: &'a Decls,
    pub body: &'a Body,
    pub candidates: &'a Candidates,
}

impl ObjectUses<'_> {
    /// Returns the objects that escape through `inst`.
    pub fn iter_escaping(self, inst: &Inst) -> impl Iterator<Item = Value> {
        let operands = inst.args.iter().enumerate();
        let objects = operands.filter_map(move |(index, &arg)| Some((index, self.candidates.get_root(arg)?)));
        objects
            .filter(move |&(index, _)| self.candidates.classify_use(self.decls, self.body, inst, index).is_none())
            .map(|(_, root)| root)
    }

    /// Returns the objects that `edge` passes, each with whether its parameter is virtual.
    pub fn iter_passed(self, edge: &Edge) -> impl Iterator<Item = (Value, bool)> {
        edge.args.iter().zip(&self.body.blocks[edge.to].params).filter_map(move |(&arg, &param)| {
            Some((self.candidates.get_root(arg)?, self.candidates.get_root(param).is_some()))
        })
    }

    /// Returns the objects that `edge` passes to parameters that are not virtual.
    pub fn iter_escaping_on_edge(self, edge: &Edge) -> impl Iterator<Item = Value> {
        self.iter_passed(edge).filter(|&(_, is_virtual)| !is_virtual).map(|(root, _)| root)
    }
}

/// Liveness, in which a use of a cast is a use of its object.
struct ObjectLiveness<'a> {
    uses: ObjectUses<'a>,
    /// The objects that are live at the start of each block, without its parameters.
    live_in: Vec<IdSet<Value>>,
}

impl Analysis for ObjectLiveness<'_> {
    type Fact = IdSet<Value>;
    const DIRECTION: Direction = Direction::Backward;

    fn initial(&self) -> IdSet<Value> {
        IdSet::new()
    }

    fn through_block(&mut self, block: Block, live: &mut IdSet<Value>) {
        let data = &self.uses.body.blocks[block];
        for inst in data.all_insts().rev() {
            Liveness::transfer_backward(inst, live, |arg, live| live.extend(self.uses.candidates.get_root(arg)));
        }
        for &param in &data.params {
            live.remove(param);
        }
        self.live_in[block.index()] = live.clone();
    }

    fn across_edge(&mut self, edge: EdgeId, live: &mut IdSet<Value>) {
        live.extend(self.uses.iter_passed(edge.get(self.uses.body)).map(|(root, _)| root));
    }

    fn join(&self, into: &mut IdSet<Value>, from: &IdSet<Value>) -> bool {
        into.union_with(from)
    }
}

struct MaterializationAnalysis<'a> {
    uses: ObjectUses<'a>,
    live_in: &'a [IdSet<Value>],
}

impl Analysis for MaterializationAnalysis<'_> {
    type Fact = IdSet<Value>;
    const DIRECTION: Direction = Direction::Forward;

    fn initial(&self) -> IdSet<Value> {
        IdSet::new()
    }

    fn through_block(&mut self, block: Block, materialized: &mut IdSet<Value>) {
        for inst in self.uses.body.blocks[block].all_insts() {
            materialized.extend(self.uses.iter_escaping(inst));
        }
    }

    /// No object is live into the block that defines it, so each definition begins virtual.
    fn across_edge(&mut self, edge: EdgeId, materialized: &mut IdSet<Value>) {
        let edge = edge.get(self.uses.body);
        materialized.extend(self.uses.iter_escaping_on_edge(edge));
        materialized.intersect_with(&self.live_in[edge.to.index()]);
    }

    fn join(&self, into: &mut IdSet<Value>, from: &IdSet<Value>) -> bool {
        into.union_with(from)
    }
}

/// The blocks over which one object's fields are variables. A block's *rank* is its index in [`Cfg::order`].
struct ObjectRange {
    definition_rank: usize,
    last_use_rank: usize,
    /// The fields that are written outside the defining block. Only those can need block parameters.
    written_fields: FxHashSet<Place>,
}

/// Computes the usage of each web, in one walk in reverse postorder.
struct UsageCollector<'a> {
    uses: ObjectUses<'a>,
    cfg: &'a Cfg,
    live_in: &'a [IdSet<Value>],
    materialized: &'a Solution<IdSet<Value>>,
    can_return: Vec<bool>,
    remaining_budget: usize,
    /// The objects for which no virtual lifetime end has been found.
    undecided: IdSet<Value>,
    ranges: FxHashMap<Value, ObjectRange>,
    usages: FxHashMap<Value, WebUsage>,
}

impl<'a> UsageCollector<'a> {
    fn new(
        uses: ObjectUses<'a>,
        cfg: &'a Cfg,
        live_in: &'a [IdSet<Value>],
        materialized: &'a Solution<IdSet<Value>>,
        budget: usize,
    ) -> UsageCollector<'a> {
        let mut usages: FxHashMap<Value, WebUsage> = FxHashMap::default();
        for (_, object) in uses.candidates.iter_objects() {
            usages.entry(object.web).or_default().allocation_count += usize::from(!object.is_param);
        }
        UsageCollector {
            uses,
            cfg,
            live_in,
            materialized,
            can_return: cfg.can_return(uses.body),
            remaining_budget: budget,
            undecided: uses.candidates.iter_objects().map(|(root, _)| root).collect(),
            ranges: FxHashMap::default(),
            usages,
        }
    }

    fn get_usage(&mut self, root: Value) -> &mut WebUsage {
        self.usages.entry(self.uses.candidates.get_object(root).web).or_default()
    }

    fn count_fields(&self, root: Value) -> usize {
        if let Some(constructor) = self.uses.candidates.get_constructor(root) {
            return constructor.args.len();
        }
        let class = self.uses.candidates.get_object(root).ty;
        self.uses.decls.types.iter_class_chain(class).map(|(_, class)| class.fields.len()).sum()
    }

    /// Extends the range of `root` to `block`, and returns it.
    fn extend_range(&mut self, root: Value, block: Block) -> &mut ObjectRange {
        let rank = self.cfg.rank(block) as usize;
        let create_range =
            || ObjectRange { definition_rank: rank, last_use_rank: rank, written_fields: FxHashSet::default() };
        let range = self.ranges.entry(root).or_insert_with(create_range);
        range.last_use_rank = rank;
        range
    }

    fn record_materialization(&mut self, root: Value, block: Block) {
        self.extend_range(root, block);
        self.remaining_budget = self.remaining_budget.saturating_sub(1);
        let field_count = self.count_fields(root);
        let usage = self.get_usage(root);
        usage.materialization_count += 1;
        usage.cost += 1 + field_count;
    }

    /// Records that the lifetimes of the virtual `objects` end.
    fn record_virtual_ends(&mut self, objects: &IdSet<Value>) {
        for root in objects.intersection(&self.undecided).iter() {
            self.undecided.remove(root);
            self.get_usage(root).has_virtual_end = true;
        }
    }

    fn visit_block(&mut self, block: Block, live_out: &IdSet<Value>) {
        let ObjectUses { decls, body, candidates } = self.uses;
        let data = &body.blocks[block];
        let mut materialized = self.materialized.get(block).cloned().unwrap_or_default();
        let definitions = data.params.iter().chain(data.insts.iter().flat_map(|inst| &inst.results));
        let mut mentioned: IdSet<Value> = definitions.filter_map(|&value| candidates.get_root(value)).collect();
        for root in mentioned.iter() {
            self.extend_range(root, block);
        }
        for inst in data.all_insts() {
            for root in self.uses.iter_escaping(inst) {
                let usage = self.get_usage(root);
                usage.escapes = true;
                usage.needs_heap |= !matches!(inst.op, Op::Call(_) | Op::CallClosure | Op::Closure { .. });
                if materialized.insert(root) {
                    self.record_materialization(root, block);
                }
            }
            let Some(root) = inst.args.first().and_then(|&first| candidates.get_root(first)) else { continue };
            mentioned.insert(root);
            let range = self.extend_range(root, block);
            if let (Some(VirtualUse::Access(place)), 2) =
                (candidates.classify_use(decls, body, inst, 0), inst.args.len())
            {
                if range.last_use_rank != range.definition_rank {
                    range.written_fields.insert(place);
                }
                self.get_usage(root).is_written = true;
            }
        }
        if data.term.op != Op::Trap {
            self.record_virtual_ends(&mentioned.difference(live_out).difference(&materialized));
        }
        for edge in &data.edges {
            self.visit_edge(block, edge, live_out, materialized.clone());
        }
    }

    fn visit_edge(&mut self, from: Block, edge: &Edge, live_out: &IdSet<Value>, mut materialized: IdSet<Value>) {
        let live_in = &self.live_in[edge.to.index()];
        for root in self.uses.iter_escaping_on_edge(edge) {
            self.get_usage(root).escapes = true;
            if materialized.insert(root) {
                self.record_materialization(root, from);
            }
        }
        let mut passed = IdSet::new();
        for (root, _) in self.uses.iter_passed(edge).filter(|&(_, is_virtual)| is_virtual) {
            self.extend_range(root, from);
            let field_count = self.count_fields(root);
            let usage = self.get_usage(root);
            usage.cost += field_count;
            usage.is_invalid |= materialized.contains(root);
            usage.is_aliased |= !passed.insert(root) || live_in.contains(root);
        }
        if self.remaining_budget > 0
            && let Some(expected) = self.materialized.get(edge.to)
        {
            for root in expected.difference(&materialized).iter() {
                self.get_usage(root).has_merged_states = true;
                self.record_materialization(root, from);
            }
        }
        let leads_to_trap = self.uses.body.blocks[edge.to].term.op == Op::Trap
            || self.can_return[from.index()] && !self.can_return[edge.to.index()];
        if !leads_to_trap {
            self.record_virtual_ends(&live_out.difference(live_in).difference(&materialized).difference(&passed));
        }
    }

    fn finish(mut self) -> FxHashMap<Value, WebUsage> {
        let edge_counts = count_join_edges(self.cfg);
        for (root, range) in std::mem::take(&mut self.ranges) {
            let edge_count = edge_counts[range.last_use_rank] - edge_counts[range.definition_rank];
            self.get_usage(root).cost += range.written_fields.len() * edge_count;
        }
        if self.remaining_budget == 0 {
            for usage in self.usages.values_mut() {
                usage.is_invalid |= usage.escapes;
            }
        }
        self.usages
    }
}

/// Returns, for each rank, the number of edges that enter a join block of that rank or a lower one.
fn count_join_edges(cfg: &Cfg) -> Vec<usize> {
    let mut prefix_sums = Vec::with_capacity(cfg.order().len());
    let mut total = 0;
    for &block in cfg.order() {
        let predecessor_count = cfg.preds(block).len();
        if predecessor_count > 1 {
            total += predecessor_count;
        }
        prefix_sums.push(total);
    }
    prefix_sums
}

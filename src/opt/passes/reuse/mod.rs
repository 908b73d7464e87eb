//! Builds new data in the cells of dead data.
//!
//! ```text
//!   %head, %tail = unpack %list, Cons          %cell, %head, %tail = open %list, Cons #eager
//!   %rest = call @double(%tail)          =>    %rest = call @double(%tail)
//!   %new = make List.Cons(%head, %rest)        %new = make List.Cons(%head, %rest) #reuse %cell
//! ```
//!
//! Data has no identity, so reuse is unobservable. An `unpack`, or a `destroy` of a known variant, yields its cell as a
//! reuse token to a `make` of the same size, of any type, if the token is available and unused on every path to that
//! `make`. Of several tokens, the `make` takes the one whose cell already contains most of its fields. The token is
//! freed on each edge after which nothing can use it. If there is no such edge the `open` is eager, and the `make`s
//! need no test.
//!
//! An `extend` counts as a `make`. No code is duplicated, and at most [`MAX_TOKENS`] tokens are available at once. What
//! remains [unpaired], as across a join or in an `any`, is left to the emitter's cell cache.

mod unpaired;

use super::bodies::{self, Function};
use crate::analysis::{BodySummary, Cfg, Dominators, IdSet, InstKindSet, KnownVariants, PhiWebs, Shapes, SummaryEntry};
use crate::ir::{
    Block, Body, EditBuffer, Inst, Module, Op, ProgramPoint, RcMode, Reason, RemarkKind, Site, Type, TypeKind, Types,
    Value,
};
use crate::opt::{Context, PassInfo};
use crate::ownership::LastUses;
use cranelift_entity::{EntityRef, SecondaryMap};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

const NAME: &str = "reuse";
const MAX_TOKENS: usize = 8;
/// The maximum number of fields of a variant whose `destroy` is expanded into one for each field.
const MAX_FIELDS: usize = 64;

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Builds new data in the cells of dead data", run)
}

fn run(module: &mut Module, context: &Context) -> bool {
    let shapes = context.shapes(module);
    let builds_cell = |summary: &BodySummary| summary.has_any(InstKindSet::CELL | InstKindSet::EXPLICIT_ONLY);
    let is_boxing =
        |entry| matches!(entry, SummaryEntry::Contains(Type::ANY, ty) if unpaired::get_box_kind(&shapes, ty).is_some());
    let is_selected = |_, summary: &BodySummary| builds_cell(summary) || summary.entries().any(is_boxing);
    bodies::edit_selected(module, context, RcMode::Explicit, is_selected, |function| {
        reuse_cells(function, &shapes) | unpaired::expose_frees(&function.decls.types, &shapes, function.body)
    })
}

/// Returns the type and variant of the data that `inst` builds on the heap, if it is such a `make` or `extend`.
pub(super) fn get_built_variant(types: &Types, body: &Body, inst: &Inst) -> Option<(Type, u32)> {
    match inst.op {
        Op::Make { variant, site: Site::Heap } => Some((body.ty(inst.results[0]), variant)),
        Op::Extend { variant, site: Site::Heap, .. } => match *types.kind(body.ty(inst.results[0])) {
            TypeKind::Hole(data) => Some((data, variant)),
            _ => None,
        },
        _ => None,
    }
}

/// Returns the index of each field that a `make` or `extend` fills, with the index of its operand.
fn iter_field_operands(inst: &Inst) -> impl Iterator<Item = (usize, usize)> + use<> {
    // The hole is the first operand, and its field has none.
    let hole_field = if let Op::Extend { field, .. } = inst.op { Some(field as usize) } else { None };
    let fields = (0..inst.args.len()).filter(move |&field| Some(field) != hole_field);
    fields.zip(usize::from(hole_field.is_some())..)
}

/// An `unpack` or a `destroy` whose operand's cell could be reused.
struct ReuseCandidate {
    point: ProgramPoint,
    /// The value number of the operand.
    aggregate: Value,
    variant: u32,
    cell_size: u32,
    /// The `make`s that reuse the cell, on mutually exclusive paths.
    consumers: Vec<ProgramPoint>,
}

/// The indices of the candidates whose reuse tokens are available, oldest first.
type AvailableTokens = SmallVec<u32, MAX_TOKENS>;

fn reuse_cells(function: &mut Function, shapes: &Shapes) -> bool {
    if function.body.all_insts().any(|inst| matches!(inst.op, Op::Open { .. })) {
        return false;
    }
    let cfg = Cfg::new(function.body);
    let dominators = Dominators::new(function.body, &cfg);
    let (mut candidates, numbering) = find_candidates(function, shapes, &cfg, &dominators);
    remove_stack_candidates(function.body, &mut candidates);
    if candidates.is_empty() {
        return false;
    }
    assign_tokens(function, shapes, &cfg, &dominators, &numbering, &mut candidates);
    candidates.retain(|candidate| !candidate.consumers.is_empty());
    if candidates.is_empty() {
        return false;
    }
    let mut edits = EditBuffer::default();
    for candidate in &candidates {
        let open = convert_to_open(function, candidate, &mut edits);
        rewrite_consumers(function, candidate, &open, &numbering);
    }
    edits.apply(function.body);
    free_unused_tokens(function.body, &cfg);
    true
}

/// Identifies the values that are the same object or scalar: copies, and repeated reads or unpackings of one field.
/// The number of a value is the first such value.
struct ValueNumbering {
    numbers: SecondaryMap<Value, Option<Value>>,
    /// The number of each field, by the aggregate's number, the variant and the field's index.
    field_numbers: FxHashMap<(Value, u32, u32), Value>,
}

impl ValueNumbering {
    fn new(body: &Body) -> ValueNumbering {
        ValueNumbering { numbers: body.create_value_table(None), field_numbers: FxHashMap::default() }
    }

    fn get_number(&self, value: Value) -> Value {
        self.numbers[value].unwrap_or(value)
    }

    fn number_results(&mut self, inst: &Inst) {
        let (variant, first_field) = match inst.op {
            Op::Copy => {
                self.numbers[inst.results[0]] = Some(self.get_number(inst.args[0]));
                return;
            }
            Op::Field { variant, field } => (variant, field),
            Op::Unpack { variant } => (variant, 0),
            _ => return,
        };
        for (&result, field) in inst.results.iter().zip(first_field..) {
            let key = (self.get_number(inst.args[0]), variant, field);
            self.numbers[result] = Some(*self.field_numbers.entry(key).or_insert(result));
        }
    }

    /// Returns the fields of `make` whose bits the cell of `candidate` already contains, each with its operand's index.
    fn iter_unchanged_fields(
        &self,
        types: &Types,
        body: &Body,
        candidate: &ReuseCandidate,
        make: &Inst,
    ) -> impl Iterator<Item = (usize, usize)> {
        let &ReuseCandidate { aggregate, variant, .. } = candidate;
        let is_same_variant = get_built_variant(types, body, make) == Some((body.ty(aggregate), variant));
        iter_field_operands(make).filter(move |&(field, operand)| {
            is_same_variant
                && self.field_numbers.get(&(aggregate, variant, field as u32))
                    == Some(&self.get_number(make.args[operand]))
        })
    }
}

fn find_candidates(
    function: &Function,
    shapes: &Shapes,
    cfg: &Cfg,
    dominators: &Dominators,
) -> (Vec<ReuseCandidate>, ValueNumbering) {
    let (types, body) = (&function.decls.types, &*function.body);
    let mut variants = KnownVariants::new(types, body, cfg, dominators);
    let mut numbering = ValueNumbering::new(body);
    let mut candidates = Vec::new();
    for &block in dominators.preorder() {
        if let Some((scrutinee, variant)) = variants.enter_block(body, block) {
            variants.record_variant(numbering.get_number(scrutinee), variant, 0);
        }
        for (index, inst) in body.blocks[block].insts.iter().enumerate() {
            numbering.number_results(inst);
            variants.transfer_inst(inst, index);
            let aggregate = match inst.args.first() {
                Some(&operand) if body.is_tracked(operand) => numbering.get_number(operand),
                _ => continue,
            };
            let variant = match inst.op {
                Op::Field { variant, .. } => {
                    variants.record_variant(aggregate, variant, index);
                    continue;
                }
                Op::Unpack { variant } => variant,
                Op::Destroy => match variants.get_variant(body, aggregate) {
                    Some(variant) if types.fields(body.ty(aggregate), variant).len() <= MAX_FIELDS => variant,
                    _ => continue,
                },
                _ => continue,
            };
            if let Some(cell_size) = shapes.cell_size(body.ty(aggregate), variant) {
                let point = ProgramPoint::new(block, index);
                candidates.push(ReuseCandidate { point, aggregate, variant, cell_size, consumers: Vec::new() });
            }
        }
    }
    (candidates, numbering)
}

/// Removes the `candidates` that are allocated on the stack, since they have no heap cell.
fn remove_stack_candidates(body: &Body, candidates: &mut Vec<ReuseCandidate>) {
    let stack_allocations = body.all_insts().filter(|inst| inst.op.site() == Some(Site::Stack));
    let stack_values: IdSet<Value> = stack_allocations.map(|inst| inst.results[0]).collect();
    if !stack_values.is_empty() {
        let phi_webs = PhiWebs::new(body);
        candidates.retain(|candidate| {
            phi_webs
                .get_unique_definition(candidate.aggregate)
                .is_none_or(|definition| !stack_values.contains(definition))
        });
    }
}

/// Fills the `consumers` of `candidates`, in one pass in reverse postorder. No token is used in a loop that its
/// candidate is outside of, so a token that is available on entry to a loop is available in every iteration.
fn assign_tokens(
    function: &Function,
    shapes: &Shapes,
    cfg: &Cfg,
    dominators: &Dominators,
    numbering: &ValueNumbering,
    candidates: &mut [ReuseCandidate],
) {
    let (types, body) = (&function.decls.types, &*function.body);
    let candidate_indices: FxHashMap<ProgramPoint, u32> =
        candidates.iter().map(|candidate| candidate.point).zip(0..).collect();
    let mut tokens_at_end = vec![AvailableTokens::new(); body.blocks.len()];
    let mut loop_nest = LoopNest::default();
    for &block in cfg.order() {
        let header_rank = loop_nest.enter_block(cfg, block);
        let mut tokens = join_predecessor_tokens(cfg, dominators, block, &tokens_at_end);
        for (index, inst) in body.blocks[block].insts.iter().enumerate() {
            let point = ProgramPoint::new(block, index);
            if let Some((ty, variant)) = get_built_variant(types, body, inst)
                && let Some(cell_size) = shapes.cell_size(ty, variant)
            {
                let best_token = tokens
                    .iter()
                    .map(|&token| &candidates[token as usize])
                    .enumerate()
                    .filter(|(_, candidate)| {
                        candidate.cell_size == cell_size && cfg.rank(candidate.point.block) >= header_rank
                    })
                    .max_by_key(|(_, candidate)| numbering.iter_unchanged_fields(types, body, candidate, inst).count());
                if let Some((token_index, _)) = best_token {
                    candidates[tokens.remove(token_index) as usize].consumers.push(point);
                }
            } else if matches!(inst.op, Op::Unpack { .. } | Op::Destroy)
                && let Some(&candidate_index) = candidate_indices.get(&point)
            {
                if tokens.len() == MAX_TOKENS {
                    tokens.remove(0);
                }
                tokens.push(candidate_index);
            }
        }
        tokens_at_end[block.index()] = tokens;
    }
}

/// The loops that may contain the current block of a walk in reverse postorder, outermost first. Each is represented by
/// the ranks of its header and of its last latch.
#[derive(Default)]
struct LoopNest(Vec<(u32, u32)>);

impl LoopNest {
    /// Advances to `block`. Returns the rank of the header of its innermost loop, or 0 outside any loop.
    fn enter_block(&mut self, cfg: &Cfg, block: Block) -> u32 {
        let rank = cfg.rank(block);
        if let Some(latch_rank) = cfg.preds(block).iter().map(|edge| cfg.rank(edge.from)).max()
            && latch_rank >= rank
        {
            self.0.push((rank, latch_rank));
        }
        while self.0.pop_if(|(_, latch_rank)| *latch_rank < rank).is_some() {}
        self.0.last().map_or(0, |&(header_rank, _)| header_rank)
    }
}

/// Returns the tokens that are available on every forward edge into `block`.
fn join_predecessor_tokens(
    cfg: &Cfg,
    dominators: &Dominators,
    block: Block,
    tokens_at_end: &[AvailableTokens],
) -> AvailableTokens {
    let predecessors = cfg.preds(block).iter().map(|edge| edge.from);
    let is_forward = |predecessor: Block| cfg.rank(predecessor) < cfg.rank(block);
    // Another entry of an irreducible loop may be reached without the token.
    if predecessors.clone().any(|predecessor| !is_forward(predecessor) && !dominators.dominates(block, predecessor)) {
        return AvailableTokens::new();
    }
    let mut incoming = predecessors.filter(|&from| is_forward(from)).map(|from| &tokens_at_end[from.index()]);
    let mut tokens = incoming.next().cloned().unwrap_or_default();
    for other_tokens in incoming {
        tokens.retain(|token| other_tokens.contains(token));
    }
    tokens
}

/// Turns the instruction of `candidate` into an `open`, and returns a copy of that. If it was a `destroy`, adds a
/// `destroy` of each counted field to `edits`.
fn convert_to_open(function: &mut Function, candidate: &ReuseCandidate, edits: &mut EditBuffer) -> Inst {
    let body = &mut *function.body;
    let point = candidate.point;
    let name = body.add_name("cell");
    let token = body.add_value(Type::CELL, Some(name));
    let mut inst = body.inst_at(point).clone();
    if inst.op == Op::Destroy {
        let fields = function.decls.types.fields(body.ty(candidate.aggregate), candidate.variant);
        inst.results = fields.iter().map(|field| body.add_value(field.ty, None)).collect();
        for &field in inst.results.iter().rev().filter(|&&field| body.is_tracked(field)) {
            edits.insert(point.next(), Inst::new(Op::Destroy, [field], [], inst.pos));
        }
    }
    inst.op = Op::Open { variant: candidate.variant, eager: true };
    inst.results.insert(0, token);
    body.blocks[point.block].insts[point.index()] = inst.clone();
    inst
}

/// Makes the consumers of `candidate` reuse the token that `open` returns.
fn rewrite_consumers(function: &mut Function, candidate: &ReuseCandidate, open: &Inst, numbering: &ValueNumbering) {
    let (token, old_fields) = (open.results[0], &open.results[1..]);
    for &point in &candidate.consumers {
        let body = &*function.body;
        let original = body.inst_at(point);
        let mut make = original.clone();
        // The emitter omits the store of a field whose operand is the same value that `open` read from it.
        for (field, operand) in numbering.iter_unchanged_fields(&function.decls.types, body, candidate, original) {
            if body.ty(old_fields[field]).is_scalar() {
                make.args[operand] = old_fields[field];
            }
        }
        make.op = make.op.with_site(Site::Reuse);
        make.args.push(token);
        function.add_remark(NAME, RemarkKind::Reused, make.pos, Some(make.results[0]), Reason::Applies);
        function.body.blocks[point.block].insts[point.index()] = make;
    }
}

/// Destroys each reuse token on the edges where it becomes dead. An `open` whose token has no such edge stays eager.
fn free_unused_tokens(body: &mut Body, cfg: &Cfg) {
    let last_uses = LastUses::new(body, cfg, |value| body.ty(value) == Type::CELL);
    let mut edge_destroys = Vec::new();
    let mut freed_tokens = IdSet::new();
    for &block in cfg.order().iter().filter(|&&block| body.blocks[block].term.op != Op::Trap) {
        for &edge in cfg.preds(block) {
            let dead_tokens = last_uses.compute_dead_on_edge(body, edge);
            if dead_tokens.is_empty() {
                continue;
            }
            let pos = body.blocks[edge.from].term.pos;
            let destroys: Vec<Inst> =
                dead_tokens.iter().map(|token| Inst::new(Op::Destroy, [token], [], pos)).collect();
            freed_tokens.union_with(&dead_tokens);
            edge_destroys.push((edge, cfg.preds(block).len() == 1, destroys));
        }
    }
    for (edge, is_only_predecessor, destroys) in edge_destroys {
        body.insert_on_edge(edge.from, edge.index as usize, is_only_predecessor, destroys);
    }
    for inst in body.blocks.values_mut().flat_map(|block| &mut block.insts) {
        if let Op::Open { eager, .. } = &mut inst.op {
            *eager = !freed_tokens.contains(inst.results[0]);
        }
    }
}

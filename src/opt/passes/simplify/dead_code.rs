//! Removes the instructions and block parameters whose results are dead.
//!
//! An instruction is removable if it is no event, cannot trap or loop, writes nothing and consumes no value whose
//! release is observable. Data, an array, a closure or an `any` that only `keep`s use is removable too: its operands
//! with an observable release are kept instead, last to first.

use crate::analysis::{Effects, sparse};
use crate::ir::{Body, Inst, Op, Traits, Value, Values};
use crate::opt::passes::bodies::Function;
use cranelift_entity::{EntityRef, EntitySet};
use rustc_hash::FxHashMap;

/// The maximum number of operands with an observable release in a removed aggregate. Each `keep` of the aggregate turns
/// into one for each of them.
const MAX_KEPT_OPERANDS: usize = 8;

const SIDE_EFFECTS: Traits =
    Traits::EVENT.union(Traits::TRAPS).union(Traits::OBSERVES).union(Traits::RELEASES).union(Traits::LOOPS);

pub struct DceResult {
    pub changed: bool,
    /// Whether a block parameter was removed, or a `keep` was added, which may enable other rewrites.
    pub may_enable_rewrites: bool,
}

pub fn remove_dead_code(
    function: &mut Function,
    effects: &Effects,
    non_trapping_reads: &EntitySet<Value>,
) -> DceResult {
    let body = &*function.body;
    let has_observable_release =
        |&value: &Value| body.is_tracked(value) && effects.observability().is_observable(body.ty(value));
    let mut removable_aggregates = EntitySet::with_capacity(body.values.len());
    let mut kept_operands = FxHashMap::default();
    let mut graph = DependencyGraph::new(body);
    let mut kept_values = Vec::new();
    for block in body.blocks.values() {
        for inst in &block.insts {
            let is_aggregate = matches!(inst.op, Op::Make { .. } | Op::Array { .. } | Op::Closure { .. } | Op::Erase);
            if is_aggregate && inst.args.iter().filter(|arg| has_observable_release(arg)).count() <= MAX_KEPT_OPERANDS {
                let operands: Values = inst.args.iter().rev().copied().filter(has_observable_release).collect();
                if !operands.is_empty() {
                    graph.roots.extend(&operands);
                    kept_operands.insert(inst.results[0], operands);
                }
                removable_aggregates.insert(inst.results[0]);
                graph.add_dependencies(&inst.results, &inst.args);
            } else if matches!(inst.op, Op::Keep) {
                kept_values.push(inst.args[0]);
            } else if !is_aggregate && is_removable(function, effects, inst, non_trapping_reads) {
                graph.add_dependencies(&inst.results, &inst.args);
            } else {
                graph.roots.extend(inst.args.iter().chain(&inst.results));
            }
        }
        graph.roots.extend(&block.term.args);
        for edge in &block.edges {
            let params = &body.blocks[edge.to].params;
            for (&arg, &param) in edge.args.iter().zip(params) {
                graph.add_dependencies(&[param], &[arg]);
            }
            graph.roots.extend(&params[edge.args.len()..]);
        }
    }
    graph.roots.extend(kept_values.into_iter().filter(|&value| !removable_aggregates.contains(value)));
    let is_live = graph.mark_live_values();
    sweep_dead_values(function.body, |value| is_live[value.index()], &kept_operands)
}

/// Returns whether `inst` may be removed if its results are dead.
fn is_removable(function: &Function, effects: &Effects, inst: &Inst, non_trapping_reads: &EntitySet<Value>) -> bool {
    let body = &*function.body;
    let Some(&result) = inst.results.first() else { return false };
    let is_unobservable = |&value: &Value| effects.observability().is_unobservable(body.ty(value));
    let has_side_effects = || {
        let inst_effects = effects.of_inst(function.decls, body, inst);
        inst_effects.traits.intersects(SIDE_EFFECTS)
            || inst_effects.summaries().any(|summary| !summary.writes.is_empty())
    };
    use Op::*;
    match inst.op {
        Field { .. } | Cast => non_trapping_reads.contains(result),
        Fill => body.scalar(inst.args[0]).is_some_and(|count| count <= u32::MAX.into()) && is_unobservable(&result),
        Const | Len | Is(_) | Checked(_) | Compare(_) | Convert(_) | Select | Offset => true,
        Binary(_) | Load(_) => !has_side_effects(),
        New { .. } | Push | Append | Call(_) => {
            !has_side_effects() && inst.args.iter().chain(&inst.results).all(is_unobservable)
        }
        _ => false,
    }
}

/// For each value, the values that are live if it is. The adjacency lists are linked, so that one walk builds them.
struct DependencyGraph {
    /// The values that are live unconditionally.
    roots: Vec<Value>,
    /// For each value, the one-based index in `links` of its newest link, or zero.
    heads: Vec<u32>,
    /// A dependency, and the one-based index of the previous link of the same list, or zero.
    links: Vec<(Value, u32)>,
}

impl DependencyGraph {
    fn new(body: &Body) -> DependencyGraph {
        DependencyGraph {
            roots: Vec::with_capacity(body.values.len()),
            heads: vec![0; body.values.len()],
            links: Vec::with_capacity(body.values.len()),
        }
    }

    /// Records that `operands`, and the first of `results`, are live if any of `results` is.
    fn add_dependencies(&mut self, results: &[Value], operands: &[Value]) {
        for &operand in operands {
            if operand != results[0] {
                self.add_link(results[0], operand);
            }
        }
        for &result in &results[1..] {
            self.add_link(result, results[0]);
        }
    }

    fn add_link(&mut self, value: Value, dependency: Value) {
        self.links.push((dependency, self.heads[value.index()]));
        self.heads[value.index()] = self.links.len() as u32;
    }

    /// Returns, for each value, whether it is reachable from the roots.
    fn mark_live_values(self) -> Vec<bool> {
        let DependencyGraph { roots, mut heads, links } = self;
        let mut is_live = vec![false; heads.len()];
        sparse::solve(roots, |value, worklist| {
            is_live[value.index()] = true;
            let mut link = std::mem::take(&mut heads[value.index()]);
            while let Some(&(dependency, previous_link)) = links.get((link as usize).wrapping_sub(1)) {
                worklist.push(dependency);
                link = previous_link;
            }
        });
        is_live
    }
}

/// Removes the definitions and `keep`s of the values for which `is_live` is false. Each such instruction of an
/// aggregate is replaced by a `keep` of each of the aggregate's `kept_operands`.
fn sweep_dead_values(
    body: &mut Body,
    is_live: impl Fn(Value) -> bool,
    kept_operands: &FxHashMap<Value, Values>,
) -> DceResult {
    let get_subject = |inst: &Inst| {
        if matches!(inst.op, Op::Keep) { inst.args.first().copied() } else { inst.results.first().copied() }
    };
    let is_dead = |inst: &Inst| get_subject(inst).is_some_and(|value| !is_live(value));
    let mut changed = false;
    for block in body.blocks.values_mut().filter(|block| block.insts.iter().any(is_dead)) {
        changed = true;
        if kept_operands.is_empty() {
            block.insts.retain(|inst| !is_dead(inst));
            continue;
        }
        block.rewrite_insts(|_, inst, output| {
            let Some(inst) = inst else { return };
            if !is_dead(&inst) {
                output.push(inst);
            } else if let Some(operands) = get_subject(&inst).and_then(|value| kept_operands.get(&value)) {
                output.extend(operands.iter().map(|&operand| Inst::new(Op::Keep, [operand], [], inst.pos)));
            }
        });
    }
    let removed_params = body.remove_params(|param| !is_live(param));
    DceResult {
        changed: changed | removed_params,
        may_enable_rewrites: removed_params || changed && !kept_operands.is_empty(),
    }
}

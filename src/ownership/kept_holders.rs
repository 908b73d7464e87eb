//! Records what each `keep` holds alive, before `strip` removes the `keep`s of values with an unobservable release.
//!
//! ```text
//!   %name = load %person, name        // %name is covered
//!   call @allocate(%name)
//!   keep %person                      // %person is kept
//! ```
//!
//! As an instruction, such a `keep` would prevent tail calls, fusion and in-place updates. So it becomes a
//! [`KeepHint`] on the values, and RC insertion defers the holder's release only where that saves a copy. The release
//! is then no later than the `keep`.

use crate::analysis::dataflow::{Analysis, Direction, solve};
use crate::analysis::{Cfg, EdgeId, IdSet, ReleaseObservability};
use crate::ir::{Block, Body, Inst, KeepHint, Op, Substitution, Value};
use rustc_hash::FxHashMap;

/// Sets the hints of the values of `body`, which still has its `keep`s, and may have copies and destroys.
pub fn add_keep_hints(body: &mut Body, observability: &ReleaseObservability) {
    let mut originals = Substitution::default();
    for copy in body.all_insts().filter(|inst| inst.op == Op::Copy) {
        originals.replace(copy.results[0], copy.args[0]);
    }
    let originals: Vec<Value> = body.values.keys().map(|value| originals.resolve(value)).collect();
    let keeps = body.all_insts().filter(|inst| inst.op == Op::Keep);
    let is_candidate = |&value: &Value| body.is_tracked(value) && observability.is_unobservable(body.ty(value));
    let kept: IdSet<Value> = keeps.map(|keep| originals[keep.args[0].as_u32() as usize]).filter(is_candidate).collect();
    if kept.is_empty() {
        return;
    }
    let cfg = Cfg::new(body);
    let mut analysis = CoverageAnalysis { body, originals, kept, holders: FxHashMap::default(), uncovered: None };
    analysis.find_holders(&cfg);
    if analysis.holders.is_empty() {
        return;
    }
    let solution = solve(body, &cfg, &mut analysis);
    analysis.uncovered = Some(IdSet::new());
    for block in body.blocks.keys() {
        analysis.through_block(block, &mut solution.get(block).cloned().unwrap_or_default());
    }
    let CoverageAnalysis { holders, uncovered, .. } = analysis;
    let uncovered = uncovered.unwrap_or_default();
    for (projection, holder) in holders {
        if !uncovered.contains(projection) {
            body.values[projection].keep_hint |= KeepHint::COVERED;
            body.values[holder].keep_hint |= KeepHint::KEPT;
        }
    }
}

/// Computes, backwards, the values of which a `keep` may yet run.
struct CoverageAnalysis<'a> {
    body: &'a Body,
    /// For each value, the value that it is a copy of, or else itself.
    originals: Vec<Value>,
    kept: IdSet<Value>,
    /// For each value that is read from a kept value, directly or not, the nearest such value.
    holders: FxHashMap<Value, Value>,
    /// The keys of `holders` with a use that no `keep` of their holder follows. `None` until the fixed point is reached.
    uncovered: Option<IdSet<Value>>,
}

impl CoverageAnalysis<'_> {
    fn get_original(&self, value: Value) -> Value {
        self.originals[value.as_u32() as usize]
    }

    fn find_holder(&self, source: Value) -> Option<Value> {
        let source = self.get_original(source);
        if self.kept.contains(source) { Some(source) } else { self.holders.get(&source).copied() }
    }

    fn find_holders(&mut self, cfg: &Cfg) {
        let body = self.body;
        for &block in cfg.order() {
            let data = &body.blocks[block];
            let is_read =
                |inst: &&Inst| matches!(inst.op, Op::Field { .. } | Op::Get | Op::Cast | Op::Load(_) | Op::Call(_));
            for read in data.insts.iter().filter(is_read) {
                if let Some(holder) = read.args.iter().find_map(|&arg| self.find_holder(arg)) {
                    let results = read.results.iter().filter(|&&result| body.is_tracked(result));
                    self.holders.extend(results.map(|&result| (result, holder)));
                }
            }
            for edge in data.edges.iter().filter(|edge| cfg.rank(edge.to) > cfg.rank(block)) {
                for (&arg, &param) in edge.args.iter().zip(&body.blocks[edge.to].params) {
                    if let Some(holder) = self.find_holder(arg) {
                        self.holders.entry(param).or_insert(holder);
                    }
                }
            }
        }
    }

    fn check_uses(&mut self, inst: &Inst, kept_later: &IdSet<Value>) {
        for &arg in &inst.args {
            let value = self.get_original(arg);
            if let (Some(uncovered), Some(&holder)) = (&mut self.uncovered, self.holders.get(&value))
                && !kept_later.contains(holder)
            {
                uncovered.insert(value);
            }
        }
    }
}

impl Analysis for CoverageAnalysis<'_> {
    type Fact = IdSet<Value>;
    const DIRECTION: Direction = Direction::Backward;

    fn initial(&self) -> IdSet<Value> {
        IdSet::new()
    }

    fn through_block(&mut self, block: Block, kept_later: &mut IdSet<Value>) {
        let data = &self.body.blocks[block];
        // Consecutive `keep`s count as simultaneous.
        let mut keeps = Vec::new();
        for inst in data.all_insts().rev().filter(|inst| !matches!(inst.op, Op::Copy | Op::Destroy)) {
            if inst.op == Op::Keep {
                kept_later.insert(self.get_original(inst.args[0]));
                keeps.push(inst);
                continue;
            }
            for user in keeps.drain(..).chain([inst]) {
                self.check_uses(user, kept_later);
            }
            for &result in &inst.results {
                kept_later.remove(result);
            }
        }
        for keep in keeps {
            self.check_uses(keep, kept_later);
        }
        for &param in &data.params {
            kept_later.remove(param);
        }
    }

    fn across_edge(&mut self, _: EdgeId, _: &mut IdSet<Value>) {}

    fn join(&self, into: &mut IdSet<Value>, from: &IdSet<Value>) -> bool {
        into.union_with(from)
    }
}

//! Moves the release of an upgraded reference out of the callee that it is passed to.
//!
//! ```text
//! ^alive(%delegate: Delegate):          ^alive(%delegate: Delegate):
//!   call @notify(%delegate)        =>     call @notify(%delegate)
//!                                         keep %delegate
//! ```
//!
//! The argument then outlives the call, so `conventions` borrows it, and `reborrow` can remove the retain.
//!
//! Some other reference existed at the `upgrade`. If that is still there after the call, neither the release in the callee
//! nor the new one is the last. A call can drop such a reference only if it is passed it, overwrites a place that holds it,
//! or runs C or a `collect`.

use crate::analysis::{CallTarget, Cfg, Effects, ObjectEffects, sparse};
use crate::ir::{Body, EditBuffer, Inst, Module, Op, ProgramPoint, RcMode, Traits, Type, TypeKind, Value};
use crate::opt::Context;
use crate::opt::passes::bodies::{self, Function};
use crate::ownership::LastUses;
use rustc_hash::FxHashMap;

/// The maximum number of instructions after one `upgrade`, and of places that one callee writes, that are examined.
const MAX_STEPS: usize = 64;

/// Adds a `keep` after each call that consumes the result of an `upgrade`, where that is legal. Returns whether it added any.
pub fn keep_upgraded_arguments(module: &mut Module, context: &Context) -> bool {
    if !module.decls.types.iter().any(|(_, kind)| matches!(kind, TypeKind::Weak(_))) {
        return false;
    }
    let effects = context.effects(module);
    let barriers = ObjectEffects::new(module, &effects, Some(context.body_summaries(module))).get_upgrade_barriers();
    let Some(barriers) = barriers else { return false };
    bodies::edit_selected(
        module,
        context,
        RcMode::Implicit,
        |_, summary| summary.traits.contains(Traits::OBSERVES) && !summary.calls().is_empty(),
        |function| UpgradeAnalysis { function, effects: &effects, barriers }.plan_keeps().apply(function.body),
    )
}

struct UpgradeAnalysis<'a> {
    function: &'a Function<'a>,
    effects: &'a Effects,
    /// The [traits](ObjectEffects::get_upgrade_barriers) of the instructions that may depend on any reference.
    barriers: Traits,
}

impl UpgradeAnalysis<'_> {
    fn plan_keeps(&self) -> EditBuffer {
        let body: &Body = self.function.body;
        let mut edits = EditBuffer::default();
        let upgrades = body.blocks.values().filter(|block| block.term.op == Op::Upgrade);
        let alive_blocks = upgrades.map(|block| block.edges[0].to);
        let objects: FxHashMap<Value, _> =
            alive_blocks.filter_map(|block| Some((*body.blocks[block].params.last()?, block))).collect();
        if objects.is_empty() {
            return edits;
        }
        let cfg = Cfg::new(body);
        let last_uses = LastUses::new(body, &cfg, |value| objects.contains_key(&value));
        for (&object, &alive_block) in &objects {
            let mut remaining_steps = MAX_STEPS;
            sparse::try_solve([alive_block], |block, worklist| {
                if cfg.preds(block).len() > 1 || !last_uses.is_live_at(block, object) {
                    return Some(());
                }
                let data = &body.blocks[block];
                for (index, inst) in data.all_insts().enumerate() {
                    remaining_steps = remaining_steps.checked_sub(1)?;
                    if self.may_drop_other_reference(inst, object) {
                        return Some(());
                    }
                    // `loops` removes a tail call of the function itself.
                    let is_loop = inst.op == Op::Call(self.function.id)
                        && index + 1 == data.insts.len()
                        && data.term.op == Op::Ret;
                    let point = ProgramPoint::new(block, index);
                    if matches!(inst.op, Op::Call(_))
                        && !is_loop
                        && last_uses.get_dead_after_inst(point).contains(&object)
                        && self.iter_consumed_args(inst).any(|arg| arg == object)
                    {
                        edits.insert(point.next(), Inst::new(Op::Keep, [object], [], inst.pos));
                    }
                }
                worklist.extend(data.edges.iter().take(MAX_STEPS).map(|edge| edge.to));
                Some(())
            });
        }
        edits
    }

    fn iter_consumed_args(&self, inst: &Inst) -> impl Iterator<Item = Value> {
        let Function { decls, signature, body, .. } = self.function;
        inst.args
            .iter()
            .enumerate()
            .filter(|&(index, _)| inst.consumes(index, decls, signature, body))
            .map(|(_, &arg)| arg)
    }

    /// Returns whether `inst` may release, or count, a reference to `object` that existed before its `upgrade`.
    fn may_drop_other_reference(&self, inst: &Inst, object: Value) -> bool {
        let Function { decls, body, .. } = self.function;
        let inst_effects = self.effects.of_inst(decls, body, inst);
        if inst.op != Op::Upgrade && inst_effects.traits.intersects(self.barriers) {
            return true;
        }
        let class = body.ty(object);
        if !inst_effects.summaries().any(|summary| summary.freed_classes.contains(class)) {
            return false;
        }
        let Op::Call(callee) = inst.op else { return true };
        let may_hold_object = |ty: Type| self.effects.of_target(CallTarget::Release(ty)).freed_classes.contains(class);
        let summary = self.effects.of_func(callee);
        summary.releases_external_references
            || self.iter_consumed_args(inst).any(|arg| arg != object && may_hold_object(body.ty(arg)))
            || summary
                .writes
                .iter()
                .enumerate()
                .any(|(index, place)| index == MAX_STEPS || may_hold_object(decls.place_type(place)))
    }
}

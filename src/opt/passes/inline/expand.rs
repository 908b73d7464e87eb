//! Copies the selected callees into one function, and their selected callees into those copies.

use super::{InlineInfo, NAME};
use crate::analysis::Cfg;
use crate::analysis::sparse::{self, Worklist};
use crate::ir::{Block, Edge, FuncId, Inst, Module, Reason, RemarkKind};
use crate::opt::passes::bodies::Function;
use crate::opt::passes::simplify::merge_blocks;
use crate::opt::passes::splice::{copy_body, expand_become, redirect_return};
use cranelift_entity::SecondaryMap;

/// A block whose calls are yet to be expanded.
#[derive(Clone, Copy)]
struct PendingBlock {
    block: Block,
    /// Whether the function that `block` came from, or one that it is inlined into, may own a value whose release is
    /// observable.
    has_observable_release: bool,
}

pub struct Expander<'a> {
    pub module: &'a Module,
    pub infos: &'a SecondaryMap<FuncId, InlineInfo>,
    /// Returns whether a function may own a value whose release is observable.
    pub may_own_observable: &'a (dyn Fn(FuncId) -> bool + Sync),
}

impl Expander<'_> {
    /// Inlines the selected calls of `function`, which may own a value whose release is observable if
    /// `has_observable_release` is set. Returns whether there was any such call.
    pub fn expand_calls(&self, function: &mut Function, has_observable_release: bool) -> bool {
        let mut changed = false;
        let blocks = function.body.blocks.keys().map(|block| PendingBlock { block, has_observable_release });
        sparse::solve(blocks, |pending, worklist| changed |= self.expand_block(function, pending, worklist));
        if changed {
            let cfg = Cfg::new(function.body);
            function.body.reorder_blocks(cfg.order());
            merge_blocks(function.body);
            function.body.shrink_to_fit();
        }
        changed
    }

    /// Inlines the selected calls of `pending.block`, and pushes the copied blocks onto `worklist`. Returns whether
    /// there was any such call.
    fn expand_block(
        &self,
        function: &mut Function,
        pending: PendingBlock,
        worklist: &mut Worklist<PendingBlock>,
    ) -> bool {
        let caller_info = &self.infos[function.id];
        let get_inlined_callee = |inst: &Inst| {
            let callee = inst.op.callee()?;
            let info = &self.infos[callee];
            (info.is_inlined_into(caller_info) && !(pending.has_observable_release && info.may_not_return))
                .then_some(callee)
        };
        let data = &mut function.body.blocks[pending.block];
        if !data.all_insts().any(|inst| get_inlined_callee(inst).is_some()) {
            return false;
        }
        let insts = std::mem::take(&mut data.insts);
        let term = data.term.clone();
        let edges = std::mem::take(&mut data.edges);
        let mut enqueue_blocks = |callee: FuncId, blocks: Vec<Block>| {
            let has_observable_release = pending.has_observable_release || (self.may_own_observable)(callee);
            worklist.extend(blocks.into_iter().map(|block| PendingBlock { block, has_observable_release }));
        };
        let mut block = pending.block;
        for inst in insts {
            let Some(callee) = get_inlined_callee(&inst) else {
                function.body.blocks[block].insts.push(inst);
                continue;
            };
            let continuation = function.body.add_block(None, inst.pos);
            function.body.blocks[continuation].params = inst.results.clone();
            let copied_blocks = self.copy_callee(function, block, &inst, callee);
            for &copied_block in &copied_blocks {
                expand_become(&self.module.decls, function.body, copied_block);
                redirect_return(&mut function.body.blocks[copied_block], continuation);
            }
            enqueue_blocks(callee, copied_blocks);
            block = continuation;
        }
        if let Some(callee) = get_inlined_callee(&term) {
            enqueue_blocks(callee, self.copy_callee(function, block, &term, callee));
        } else {
            function.body.blocks[block].term = term;
            function.body.blocks[block].edges = edges;
        }
        true
    }

    /// Copies `callee` into `function` with the arguments of `call`, and ends `block` with a jump to the copy. Returns
    /// the copied blocks.
    fn copy_callee(&self, function: &mut Function, block: Block, call: &Inst, callee: FuncId) -> Vec<Block> {
        function.add_remark(NAME, RemarkKind::Inlined(callee), call.pos, None, Reason::Applies);
        let copied_blocks = copy_body(function.body, &self.module.bodies[callee], &call.args);
        let data = &mut function.body.blocks[block];
        data.term.pos = call.pos;
        data.set_jump(Edge::new(copied_blocks[0], []));
        copied_blocks
    }
}

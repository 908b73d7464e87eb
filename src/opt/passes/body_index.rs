//! The analyses of one body that a pass consults, each computed at its first use.

use crate::analysis::{Cfg, Definition, Dominators, Liveness, UseDef};
use crate::ir::{Block, Body, Decls, Edge, FuncId, Inst, Op, ProgramPoint, Value};
use std::cell::OnceCell;

pub struct BodyIndex<'a> {
    pub body: &'a Body,
    use_def: OnceCell<UseDef<'a>>,
    cfg: OnceCell<Cfg>,
    dominators: OnceCell<Dominators>,
    liveness: OnceCell<Liveness>,
}

impl<'a> BodyIndex<'a> {
    pub fn new(body: &'a Body) -> BodyIndex<'a> {
        let (use_def, cfg, dominators, liveness) = Default::default();
        BodyIndex { body, use_def, cfg, dominators, liveness }
    }

    pub fn use_def(&self) -> &UseDef<'a> {
        self.use_def.get_or_init(|| UseDef::new(self.body))
    }

    pub fn cfg(&self) -> &Cfg {
        self.cfg.get_or_init(|| Cfg::new(self.body))
    }

    pub fn liveness(&self) -> &Liveness {
        self.liveness.get_or_init(|| Liveness::new(self.body, self.cfg()))
    }

    pub fn dominators(&self) -> &Dominators {
        self.dominators.get_or_init(|| Dominators::new(self.body, self.cfg()))
    }

    /// Returns whether every path to `later` executes the instruction at `earlier` first.
    pub fn precedes(&self, earlier: ProgramPoint, later: ProgramPoint) -> bool {
        earlier != later && self.dominates(earlier, later)
    }

    /// Returns the point of the instruction that defines `value`.
    pub fn get_defining_point(&self, value: Value) -> Option<ProgramPoint> {
        if let Definition::Result(point) = self.use_def().get_definition(value) { Some(point) } else { None }
    }

    /// Returns whether every path to `later` passes through `earlier`.
    pub fn dominates(&self, earlier: ProgramPoint, later: ProgramPoint) -> bool {
        if earlier.block == later.block {
            return earlier <= later;
        }
        self.dominators().dominates(earlier.block, later.block)
    }

    pub fn is_defined_at(&self, value: Value, point: ProgramPoint) -> bool {
        self.dominates(self.use_def().get_first_point(value), point)
    }

    /// Returns whether the instruction at `point` or a later one may use the counted `value`, which is defined there.
    pub fn is_live_at(&self, value: Value, point: ProgramPoint) -> bool {
        self.liveness().at_end(point.block).contains(value) || self.is_used_in_block_from(value, point)
    }

    /// Returns whether `value` is used in the block of `point`, at or after `point`.
    fn is_used_in_block_from(&self, value: Value, point: ProgramPoint) -> bool {
        let uses = self.use_def().get_uses(value);
        let later_use = uses.get(uses.partition_point(|earlier_use| earlier_use.point < point));
        later_use.is_some_and(|later_use| later_use.point.block == point.block)
    }

    /// Returns whether `edge` passes `value`, or `value` is used after `edge` before it is defined again.
    pub fn is_live_on_edge(&self, value: Value, edge: &Edge) -> bool {
        edge.args.contains(&value)
            || self.liveness().at_start(edge.to).contains(value)
                && self.use_def().get_first_point(value).block != edge.to
    }

    /// Returns the index of `value` among the function's parameters.
    pub fn find_param_index(&self, value: Value) -> Option<usize> {
        match self.use_def().get_definition(value) {
            Definition::Param { block: Body::ENTRY, index } => Some(index as usize),
            _ => None,
        }
    }

    /// Returns whether `value` is a borrowed parameter of `func`, which its caller keeps alive.
    pub fn is_borrowed_param(&self, decls: &Decls, func: FuncId, value: Value) -> bool {
        self.find_param_index(value).is_some_and(|index| decls.funcs[func].signature.params[index].is_borrowed())
    }

    /// Returns, for the parameter of `block` at `index`, each predecessor block with the argument that it passes.
    pub fn iter_incoming(&self, block: Block, index: u32) -> impl Iterator<Item = (Block, Value)> {
        let preds = self.cfg().preds(block).iter();
        preds.filter_map(move |edge| Some((edge.from, *edge.get(self.body).args.get(index as usize)?)))
    }

    /// Returns the value that `value` is a cast of, through a few casts.
    pub fn strip_casts(&self, mut value: Value) -> Value {
        const MAX_CASTS: usize = 8;
        for _ in 0..MAX_CASTS {
            let Some(Inst { op: Op::Cast, args, .. }) = self.use_def().get_defining_inst(value) else { break };
            value = args[0];
        }
        value
    }
}

/// Returns the instructions and terminators of `body`, with their points.
pub fn iter_insts_with_points(body: &Body) -> impl Iterator<Item = (ProgramPoint, &Inst)> {
    body.blocks.iter().flat_map(|(block, data)| {
        data.all_insts().enumerate().map(move |(index, inst)| (ProgramPoint::new(block, index), inst))
    })
}

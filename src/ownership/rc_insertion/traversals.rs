//! Chooses how a loop walks down an owned value that has no later use.
//!
//! ```text
//! ^next(%list: List):                          ^next(%list: &List):
//!   %head, %tail = unpack %list, Cons    or      %tail = field %list, Cons.tail
//!   destroy %head                                br ^next(%tail)
//!   br ^next(%tail)
//! ```
//!
//! Unpacking frees a unique value in the same pass that reads it, but retains every field of a shared one. Borrowing
//! costs a unique value a second pass, in its `destroy` after the loop, and a shared one nothing. Both are legal. A loop
//! borrows if it only reads, unless the value is likely to be unique, or its last cell could be reused.

use crate::analysis::{Definition, IdSet, UseDef, sparse};
use crate::ir::{Block, Body, FuncId, Inst, Op, ProgramPoint, Traits, TypeKind, Value};
use crate::ownership::{BorrowSources, LastUses};
use std::cell::OnceCell;

/// The maximum number of instructions of a loop, and of uses of the values that its operand is built from, to visit.
const MAX_STEPS: usize = 256;
/// The maximum number of operands of a `ret` to visit.
const MAX_RESULTS: usize = 4;

pub struct TraversalChooser<'a> {
    func: FuncId,
    borrow_sources: &'a BorrowSources<'a>,
    last_uses: &'a LastUses,
    use_def: OnceCell<UseDef<'a>>,
}

impl<'a> TraversalChooser<'a> {
    pub fn new(func: FuncId, borrow_sources: &'a BorrowSources<'a>, last_uses: &'a LastUses) -> TraversalChooser<'a> {
        TraversalChooser { func, borrow_sources, last_uses, use_def: OnceCell::new() }
    }

    /// Returns whether the loop at `header` should borrow from `source` rather than unpack it.
    pub fn prefers_borrowing(&self, header: Block, source: Value) -> bool {
        self.borrow_sources.cfg.is_loop_head(header)
            && self.is_read_only_loop(header, source)
            && !self.is_likely_unique(source)
            && !self.may_reuse_cell(header, source)
    }

    /// Returns whether a value of the type of `source` is built after the loop at `header`, before another loop begins.
    fn may_reuse_cell(&self, header: Block, source: Value) -> bool {
        let BorrowSources { decls, body, cfg, .. } = *self.borrow_sources;
        let is_rebuild = |inst: &Inst| match inst.op {
            Op::Make { .. } | Op::With { .. } => !inst.args.is_empty() && body.ty(inst.results[0]) == body.ty(source),
            Op::Extend { .. } => *decls.types.kind(body.ty(inst.results[0])) == TypeKind::Hole(body.ty(source)),
            _ => false,
        };
        let (mut visited, mut remaining_steps, mut is_found) = (IdSet::new(), MAX_STEPS, false);
        sparse::try_solve([header], |block, worklist| {
            let data = &body.blocks[block];
            is_found |= data.insts.iter().take(remaining_steps).any(is_rebuild);
            remaining_steps = remaining_steps.checked_sub(data.insts.len() + data.edges.len())?;
            for edge in &data.edges {
                if !cfg.is_loop_head(edge.to) && visited.insert(edge.to) {
                    worklist.push(edge.to);
                }
            }
            Some(())
        });
        is_found
    }

    fn consumes(&self, inst: &Inst, index: usize) -> bool {
        let BorrowSources { decls, body, .. } = *self.borrow_sources;
        body.is_tracked(inst.args[index]) && inst.consumes(index, decls, &decls.funcs[self.func].signature, body)
    }

    /// Returns whether no instruction of the loop at `header` consumes a value, or needs `source` to be released.
    fn is_read_only_loop(&self, header: Block, source: Value) -> bool {
        let BorrowSources { decls, effects, body, cfg, .. } = *self.borrow_sources;
        let get_predecessors = |block: Block| cfg.preds(block).iter().map(|edge| edge.from).take(MAX_STEPS);
        let latches = get_predecessors(header).filter(|&from| cfg.rank(from) >= cfg.rank(header));
        let (mut visited, mut remaining_steps) = (IdSet::new(), MAX_STEPS);
        let outcome = sparse::try_solve(latches, |block, worklist| {
            if !visited.insert(block) {
                return Some(());
            }
            for inst in body.blocks[block].all_insts() {
                remaining_steps = remaining_steps.checked_sub(1 + inst.args.len() / 8)?;
                if effects.of_inst(decls, body, inst).must_release_before(body.ty(source))
                    || (0..inst.args.len()).any(|index| self.consumes(inst, index))
                {
                    return None;
                }
            }
            if block != header {
                worklist.extend(get_predecessors(block));
            }
            Some(())
        });
        outcome.is_some()
    }

    /// Returns whether the function returns a counted field of the type of `source`, as a search does. `conventions` makes
    /// the parameter of such a function owned for every caller that moves it, however many other references there are.
    fn returns_field_of(&self, source: Value, use_def: &UseDef<'_>) -> bool {
        let body = self.borrow_sources.body;
        let is_field = |&result: &Value| {
            body.is_tracked(result)
                && use_def
                    .get_defining_inst(result)
                    .is_some_and(|inst| matches!(inst.op, Op::Field { .. }) && body.ty(inst.args[0]) == body.ty(source))
        };
        let terms = body.blocks.values().take(MAX_STEPS).map(|block| &block.term);
        terms.filter(|term| term.op == Op::Ret).any(|term| term.args.iter().take(MAX_RESULTS).any(is_field))
    }

    /// Returns whether `source` is built from newly allocated values that have no other consuming use.
    fn is_likely_unique(&self, source: Value) -> bool {
        let BorrowSources { effects, body, cfg, .. } = *self.borrow_sources;
        let use_def = self.use_def.get_or_init(|| UseDef::new(body));
        let (mut visited, mut remaining_steps) = (IdSet::new(), MAX_STEPS);
        // Each value, and the instruction that moves it into the next, if one does.
        let outcome = sparse::try_solve([(source, None::<ProgramPoint>)], |(value, user), worklist| {
            if !body.is_tracked(value) || !visited.insert(value) {
                return Some(());
            }
            remaining_steps = remaining_steps.checked_sub(1 + use_def.get_uses(value).len())?;
            let mut inst_uses = use_def.get_uses(value).iter().filter(|it| it.edge_index.is_none());
            if !self.borrow_sources.needs_owner(value)
                || user.is_some_and(|point| !self.last_uses.get_dead_after_inst(point).contains(&value))
                || inst_uses.any(|it| {
                    Some(it.point) != user && self.consumes(body.inst_at(it.point), it.operand_index as usize)
                })
            {
                return None;
            }
            match use_def.get_definition(value) {
                // `conventions` makes a parameter that is only read owned for callers that pass a new value, or if the
                // function allocates.
                Definition::Param { block: Body::ENTRY, .. } => {
                    if effects.must_release_before(effects.of_func(self.func), body.ty(value))
                        || self.returns_field_of(source, use_def)
                    {
                        return None;
                    }
                }
                Definition::Param { block, index } => {
                    remaining_steps = remaining_steps.checked_sub(cfg.preds(block).len())?;
                    for edge in cfg.preds(block) {
                        worklist.push((*edge.get(body).args.get(index as usize)?, None));
                    }
                }
                Definition::Result(point) => {
                    let inst = body.inst_at(point);
                    remaining_steps = remaining_steps.checked_sub(inst.args.len())?;
                    match inst.op {
                        Op::Field { .. } => worklist.push((inst.args[0], None)),
                        // The loop does not walk into the elements, so it does not matter whether those are shared.
                        Op::Make { .. } => {
                            let links = inst.args.iter().filter(|&&arg| body.ty(arg) == body.ty(value));
                            worklist.extend(links.map(|&arg| (arg, Some(point))))
                        }
                        Op::Call(callee) if self.is_constructor(callee) => {
                            worklist.extend(inst.args.iter().map(|&arg| (arg, Some(point))))
                        }
                        _ => return None,
                    }
                }
                Definition::None => return None,
            }
            Some(())
        });
        outcome.is_some()
    }

    /// Returns whether `callee` builds its results from its arguments alone.
    fn is_constructor(&self, callee: FuncId) -> bool {
        let BorrowSources { decls, effects, .. } = *self.borrow_sources;
        let summary = effects.of_func(callee);
        let mut reads = summary.reads.iter().take(MAX_STEPS);
        !summary.traits.intersects(Traits::LOADS_CONST) && !reads.any(|place| decls.place_type(place).is_counted())
    }
}

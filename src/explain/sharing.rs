//! Finds why a value may have a second reference at the instruction that consumes it.
//!
//! A value that the function has just built has one reference. It may gain another where it is copied, or is borrowed
//! by a call that lets it escape. A value from anywhere else may have any number. The search goes backward from the
//! consumer, so a copy on another path, or a later one, is never blamed.

use super::effect_index::EffectIndex;
use crate::analysis::{Cfg, Definition, UseDef};
use crate::ir::{Block, Body, FuncId, Inst, Module, Op, Passing, ProgramPoint, Traits, Types, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// The maximum number of values and blocks that one search visits.
const MAX_STEPS: usize = 512;
/// The maximum number of values that one borrowed value is taken to be an alias of.
const MAX_ALIASES: usize = 32;

/// Why a value may have another reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// It may be a constant, and is otherwise unique.
    Constant,
    /// The search exceeded its limit.
    Unknown,
    /// It is a parameter of the function.
    Parameter,
    /// It is a result of this instruction.
    From(ProgramPoint),
    /// It is borrowed by this instruction, which may keep a copy.
    Borrowed(ProgramPoint),
    /// It is the result or the operand of this `copy` or `load`.
    Copied(ProgramPoint),
}

impl Sharing {
    /// Returns a rank that is higher for a more informative cause.
    fn get_priority(self) -> u8 {
        match self {
            Sharing::Constant => 0,
            Sharing::Unknown => 1,
            Sharing::Borrowed(_) => 2,
            Sharing::Parameter | Sharing::From(_) => 3,
            Sharing::Copied(_) => 4,
        }
    }
}

pub struct SharingAnalysis<'a> {
    types: &'a Types,
    body: &'a Body,
    use_def: &'a UseDef<'a>,
    cfg: Cfg,
    /// For each value, the instructions that may create another reference to it, in order.
    retainers: FxHashMap<Value, Vec<(ProgramPoint, Sharing)>>,
}

/// Returns whether the first result of `op` is unique.
fn has_unique_result(op: Op) -> bool {
    op.site().is_some() || op.traits().intersects(Traits::UPDATES) || matches!(op, Op::Fill | Op::Peek | Op::Erase)
}

/// Returns whether `inst` borrows its operand at `index`, and may keep a copy of it.
fn may_retain_operand(module: &Module, effect_index: &EffectIndex, func: FuncId, inst: &Inst, index: usize) -> bool {
    let (decls, body) = (&module.decls, &module.bodies[func]);
    let Some((signature, first_argument)) = inst.callee_signature(decls, body) else { return inst.op == Op::Fill };
    let param = index.checked_sub(first_argument).and_then(|index| signature.params.get(index));
    if !param.is_some_and(|param| param.passing == Passing::Borrowed) {
        return false;
    }
    match inst.op.callee() {
        Some(callee) if decls.funcs[callee].is_defined() => {
            !effect_index.get_escapes(module).is_confined(callee, module.bodies[callee].params()[index])
        }
        _ => true,
    }
}

impl<'a> SharingAnalysis<'a> {
    pub fn new(module: &'a Module, index: &EffectIndex, func: FuncId, use_def: &'a UseDef<'a>) -> SharingAnalysis<'a> {
        let body = &module.bodies[func];
        let mut analysis = SharingAnalysis {
            types: &module.decls.types,
            body,
            use_def,
            cfg: Cfg::new(body),
            retainers: FxHashMap::default(),
        };
        for point in super::costs::iter_points(body) {
            let inst = body.inst_at(point);
            if analysis.is_copy_without_cell(point) {
                continue;
            }
            for (operand_index, &operand) in inst.args.iter().enumerate().filter(|&(_, &arg)| body.is_tracked(arg)) {
                if inst.op == Op::Copy {
                    analysis.add_retainer(module, index, operand, point, Sharing::Copied(point));
                } else if may_retain_operand(module, index, func, inst, operand_index) {
                    analysis.add_retainer(module, index, operand, point, Sharing::Borrowed(point));
                }
            }
        }
        analysis
    }

    /// Returns whether the instruction at `point` copies the subject of a `match` in the arm for a variant that has no
    /// fields. Such a value is never shared.
    fn is_copy_without_cell(&self, point: ProgramPoint) -> bool {
        let (body, inst) = (self.body, self.body.inst_at(point));
        let (Op::Copy, &[edge]) = (inst.op, self.cfg.preds(point.block)) else { return false };
        let terminator = &body.blocks[edge.from].term;
        let has_no_fields = |variant: u64| self.types.fields(body.ty(inst.args[0]), variant as u32).is_empty();
        terminator.op == Op::Match && terminator.args == inst.args && edge.get(body).case.is_some_and(has_no_fields)
    }

    /// Records that the instruction at `point` may retain `operand`, and so each value that this may be an alias of.
    fn add_retainer(
        &mut self,
        module: &Module,
        index: &EffectIndex,
        operand: Value,
        point: ProgramPoint,
        sharing: Sharing,
    ) {
        let body = self.body;
        let mut aliases: smallvec::SmallVec<Value, 4> = [operand].into();
        let mut visited_count = 0;
        while let Some(&value) = aliases.get(visited_count) {
            visited_count += 1;
            self.retainers.entry(value).or_default().push((point, sharing));
            if body.is_owned(value) {
                continue;
            }
            let mut add_alias = |alias: Value| {
                if aliases.len() < MAX_ALIASES && body.is_tracked(alias) && !aliases.contains(&alias) {
                    aliases.push(alias);
                }
            };
            match self.use_def.get_definition(value) {
                Definition::Param { block, index } => {
                    self.iter_args(block, index).take(MAX_ALIASES).for_each(|(arg, _)| add_alias(arg))
                }
                Definition::Result(definition) => {
                    let inst = body.inst_at(definition);
                    for source in inst.borrow_sources(&module.decls) {
                        let source_type = body.ty(source);
                        let is_alias = match inst.op {
                            Op::Cast | Op::View { .. } => true,
                            Op::Field { .. } => !index.effects.shapes().is_boxed(source_type) && !body.is_owned(source),
                            Op::Call(_) => {
                                source_type == body.ty(value)
                                    || !index.effects.shapes().is_boxed(body.ty(value))
                                        && module.decls.types.data(body.ty(value)).is_some()
                            }
                            _ => false,
                        };
                        if is_alias {
                            add_alias(source);
                        }
                    }
                }
                Definition::None => {}
            }
        }
    }

    /// Returns the argument that each edge passes to the parameter of `block` at `index`, with the end of its source.
    fn iter_args(&self, block: Block, index: u32) -> impl Iterator<Item = (Value, ProgramPoint)> {
        self.cfg.preds(block).iter().filter_map(move |edge| {
            Some((
                *edge.get(self.body).args.get(index as usize)?,
                ProgramPoint::at_terminator(self.body, edge.from).next(),
            ))
        })
    }

    /// Returns the most informative reason for which `operand` may be shared at `point`, or `None` if it is unique.
    pub fn find_sharing(&self, operand: Value, point: ProgramPoint, ignores_constants: bool) -> Option<Sharing> {
        let mut best: Option<Sharing> = None;
        let mut worklist = vec![(operand, point)];
        let mut visited = FxHashSet::default();
        while let Some((value, end)) = worklist.pop() {
            if !visited.insert((value, end)) {
                continue;
            }
            let is_exhausted = visited.len() > MAX_STEPS || worklist.len() > MAX_STEPS;
            let found =
                if is_exhausted { Some(Sharing::Unknown) } else { self.search_backward(value, end, &mut worklist) };
            if let Some(sharing) = found
                && !(ignores_constants && sharing == Sharing::Constant)
                && best.is_none_or(|best| best.get_priority() < sharing.get_priority())
            {
                best = Some(sharing);
            }
            if is_exhausted || matches!(best, Some(Sharing::Copied(_))) {
                break;
            }
        }
        best
    }

    /// Returns what may share `value` in the block of `end`, before `end`. Adds the points to search next to `worklist`.
    fn search_backward(
        &self,
        value: Value,
        end: ProgramPoint,
        worklist: &mut Vec<(Value, ProgramPoint)>,
    ) -> Option<Sharing> {
        let body = self.body;
        if body.is_constant(value) {
            return Some(Sharing::Constant);
        }
        let retainers = self.retainers.get(&value).map_or(&[][..], Vec::as_slice);
        let preceding =
            retainers[..retainers.partition_point(|&(point, _)| point < end)].iter().rev().take(MAX_ALIASES);
        let in_block = preceding.take_while(|(point, _)| point.block == end.block).map(|&(_, sharing)| sharing);
        let retainer = in_block.min_by_key(|sharing| std::cmp::Reverse(sharing.get_priority()));
        let origin = if retainers.is_empty() || self.use_def.get_first_point(value).block == end.block {
            self.search_definition(value, worklist)
        } else {
            let predecessors = self.cfg.preds(end.block).iter().take(MAX_STEPS + 1);
            worklist.extend(predecessors.map(|edge| (value, ProgramPoint::at_terminator(body, edge.from).next())));
            None
        };
        origin.into_iter().chain(retainer).max_by_key(|sharing| sharing.get_priority())
    }

    /// Returns why `value` may be shared when it is defined, or adds the values that it renames to `worklist`.
    fn search_definition(&self, value: Value, worklist: &mut Vec<(Value, ProgramPoint)>) -> Option<Sharing> {
        match self.use_def.get_definition(value) {
            Definition::None => Some(Sharing::Unknown),
            Definition::Param { block: Body::ENTRY, .. } => Some(Sharing::Parameter),
            Definition::Param { block, index } => {
                worklist.extend(self.iter_args(block, index).take(MAX_STEPS + 1));
                None
            }
            Definition::Result(point) => {
                let inst = self.body.inst_at(point);
                let is_first_result = inst.results[0] == value;
                match inst.op {
                    Op::Const => Some(Sharing::Constant),
                    Op::Copy if self.is_copy_without_cell(point) => None,
                    Op::Copy | Op::Load(_) => Some(Sharing::Copied(point)),
                    // These leave a shared array as it is.
                    Op::Detach | Op::Drain if is_first_result => {
                        worklist.push((inst.args[0], point));
                        None
                    }
                    op if is_first_result && has_unique_result(op) => None,
                    _ => Some(Sharing::From(point)),
                }
            }
        }
    }
}

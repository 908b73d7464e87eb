//! Finds the use or the owner that forces a copy, for the copy's remark.

use crate::ir::{Block, Inst, Op, Pos, ProgramPoint, Reason, RemarkKind, Value};
use crate::ownership::last_uses::LastUses;
use crate::ownership::{BorrowSources, Source};
use rustc_hash::FxHashSet;

/// The maximum number of blocks or borrow sources that a search visits before it returns a less precise reason.
const MAX_STEPS: usize = 256;

pub struct ReasonFinder<'a> {
    borrow_sources: &'a BorrowSources<'a>,
    last_uses: &'a LastUses,
    /// Every use that keeps a value live, with the reason to report for it, sorted by value and then by point.
    /// An edge's arguments are used at the point after the terminator, or at the terminator if it replaces a call.
    uses: Vec<(Value, ProgramPoint, Reason)>,
}

impl<'a> ReasonFinder<'a> {
    pub fn new(borrow_sources: &'a BorrowSources<'a>, last_uses: &'a LastUses) -> ReasonFinder<'a> {
        let remarks = borrow_sources.body.remarks.iter();
        let removed_calls =
            remarks.filter(|remark| matches!(remark.kind, RemarkKind::Inlined(_) | RemarkKind::TailCall));
        let removed_call_positions: FxHashSet<Pos> = removed_calls.map(|remark| remark.pos).collect();
        let mut uses = Vec::new();
        let mut add_use = |value: Value, point: ProgramPoint, reason: Reason| {
            if borrow_sources.needs_owner(value) {
                uses.push((value, point, reason));
            }
        };
        for (block, data) in &borrow_sources.body.blocks {
            let mut previous_inst: Option<&Inst> = None;
            for (index, inst) in data.all_insts().enumerate() {
                let point = ProgramPoint::new(block, index);
                if inst.op != Op::Keep {
                    previous_inst = Some(inst);
                    for &arg in &inst.args {
                        add_use(arg, point, Reason::UsedAgain(inst.pos));
                    }
                    continue;
                }
                // An instruction that both consumes and borrows a value is followed by a `keep` at the same position.
                let previous_args = match previous_inst {
                    Some(previous) if previous.pos == inst.pos => &previous.args[..],
                    _ => &[],
                };
                for &value in last_uses.get_dead_after_inst(ProgramPoint::new(block, index)) {
                    let use_count = previous_args.iter().take(MAX_STEPS).filter(|&&arg| arg == value).count();
                    add_use(
                        value,
                        point,
                        if use_count > 1 { Reason::UsedTwice } else { Reason::ReleasedLater(inst.pos) },
                    );
                }
            }
            let terminator = ProgramPoint::at_terminator(borrow_sources.body, block);
            let edge_point =
                if removed_call_positions.contains(&data.term.pos) { terminator } else { terminator.next() };
            for &arg in data.edges.iter().flat_map(|edge| &edge.args) {
                add_use(arg, edge_point, Reason::UsedAgain(data.term.pos));
            }
        }
        uses.sort_by_key(|&(value, point, _)| (value, point));
        ReasonFinder { borrow_sources, last_uses, uses }
    }

    /// Returns the reason that names the first use of `value` at or after `start`. The source seldom shows an edge's
    /// argument, so one is named only if it was a call's, or if the parameter that receives it has no other use.
    pub fn find_next_use(&self, value: Value, start: ProgramPoint) -> Reason {
        let body = self.borrow_sources.body;
        let mut stack = vec![(value, start)];
        let mut visited = FxHashSet::default();
        let mut first_edge_use = None;
        while let Some((name, point)) = stack.pop()
            && visited.len() < MAX_STEPS
        {
            let index = self.uses.partition_point(|&(used, use_point, _)| (used, use_point) < (name, point));
            if let Some(&(used, use_point, reason)) = self.uses.get(index)
                && used == name
                && use_point.block == point.block
            {
                if use_point <= ProgramPoint::at_terminator(body, point.block) {
                    return reason;
                }
                first_edge_use.get_or_insert(reason);
            }
            for edge in body.blocks[point.block].edges.iter().take(MAX_STEPS).rev() {
                let bindings = edge.args.iter().zip(&body.blocks[edge.to].params).take(MAX_STEPS);
                let params = bindings.filter(|&(&arg, _)| arg == name).map(|(_, &param)| param);
                for next_name in params.chain(self.last_uses.is_live_at(edge.to, name).then_some(name)) {
                    if visited.insert((next_name, edge.to)) {
                        stack.push((next_name, ProgramPoint::at_start(edge.to)));
                    }
                }
            }
        }
        if let Some(reason) = first_edge_use {
            return reason;
        }
        let last_use = self.uses[..self.uses.partition_point(|&(used, ..)| used <= value)].last();
        last_use.map_or(Reason::UsedAgain(Pos::default()), |&(.., reason)| reason)
    }

    pub fn is_live_at(&self, block: Block, value: Value) -> bool {
        self.last_uses.is_live_at(block, value)
    }

    /// Returns whether `reason`, which ended some loan, names a place or a borrow source that `value` is read through.
    pub fn applies_to(&self, value: Value, reason: Reason) -> bool {
        let mut stack = vec![value];
        let mut visited = FxHashSet::default();
        while let Some(current) = stack.pop()
            && visited.len() < MAX_STEPS
        {
            let is_named = match reason {
                Reason::Overwritten(place, ..) => self.borrow_sources.get_source_places(current).contains(place),
                Reason::OutlivesBorrowSource(source, _) | Reason::HeldBy(source) => {
                    source == current && source != value
                }
                _ => return false,
            };
            if is_named {
                return true;
            }
            self.borrow_sources.for_each_input(current, |input| {
                if visited.len() < MAX_STEPS && visited.insert(input) {
                    stack.push(input);
                }
            });
        }
        false
    }

    /// Returns the reason that names the owner of the borrowed `value`.
    pub fn find_owner(&self, value: Value) -> Reason {
        let mut current = value;
        let (mut visited, mut pending_inputs) = (FxHashSet::default(), Vec::new());
        for _ in 0..MAX_STEPS {
            visited.insert(current);
            let old_count = pending_inputs.len();
            self.borrow_sources.for_each_input(current, |input| pending_inputs.push(input));
            pending_inputs[old_count..].reverse();
            // In a loop, inputs lead back to the block parameter. If all do, it only ever receives constants.
            let has_inputs = pending_inputs.len() > old_count;
            let mut candidates = std::iter::from_fn(|| pending_inputs.pop_if(|_| has_inputs));
            let source = candidates.find(|input| !visited.contains(input));
            match (self.borrow_sources.get_source(current), source) {
                (Source::Inst(&Inst { op: Op::Load(place), .. }), _) => return Reason::StaysIn(place),
                (Source::None, _) if self.borrow_sources.outlives_call(current) => return Reason::CallerKeeps(current),
                (_, Some(source)) if self.borrow_sources.outlives_call(current) => current = source,
                // These are other names for their input, so its owner is theirs.
                (Source::BlockParam(..) | Source::Inst(&Inst { op: Op::Cast, .. }), Some(source))
                    if matches!(self.borrow_sources.get_source(source), Source::Inst(_)) =>
                {
                    current = source;
                }
                (_, Some(source)) => return Reason::HeldBy(source),
                (Source::Inst(&Inst { op: Op::Call(getter), .. }), None) => {
                    let place = self.borrow_sources.effects.of_func(getter).borrowed_places.iter().next();
                    return place.map_or(Reason::BorrowedConstant, Reason::StaysIn);
                }
                (_, None) => return Reason::BorrowedConstant,
            }
        }
        Reason::RegionTooComplex
    }
}

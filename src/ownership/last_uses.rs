//! Where each counted value is used for the last time, and which of those uses may consume its reference.

use crate::analysis::{Cfg, EdgeId, IdSet, Liveness};
use crate::ir::{Block, Body, ProgramPoint, Value, Values};
use cranelift_entity::EntityRef;
use smallvec::SmallVec;

/// The points at which the lifetimes of the selected values of a body end.
pub struct LastUses {
    liveness: Liveness,
    /// The values that are live on entry to each block, without its parameters.
    live_in: Vec<IdSet<Value>>,
    /// For each instruction, including terminators, the start of its range in `values`.
    starts: Vec<u32>,
    values: Vec<Value>,
    /// For each block, the index in `starts` of its terminator, and its instruction count. The instructions follow the
    /// terminator, last to first.
    terminators: Vec<(u32, u32)>,
}

impl LastUses {
    pub fn new(body: &Body, cfg: &Cfg, is_selected: impl Fn(Value) -> bool) -> LastUses {
        let liveness = Liveness::for_values(body, cfg, &is_selected);
        let (mut starts, mut values) = (Vec::with_capacity(body.size() + 1), Vec::with_capacity(body.values.len()));
        let mut terminators = Vec::with_capacity(body.blocks.len());
        let mut live_in = Vec::with_capacity(body.blocks.len());
        for (block, data) in &body.blocks {
            terminators.push((starts.len() as u32, data.insts.len() as u32));
            let mut live = liveness.at_end(block).clone();
            for inst in data.all_insts().rev() {
                starts.push(values.len() as u32);
                for &result in &inst.results {
                    if is_selected(result) && !live.remove(result) {
                        values.push(result);
                    }
                }
                for &arg in &inst.args {
                    if is_selected(arg) && live.insert(arg) {
                        values.push(arg);
                    }
                }
            }
            // This set shares more of its structure with its neighbours than `live` does.
            let mut live = liveness.at_start(block).clone();
            for &param in &data.params {
                live.remove(param);
            }
            live_in.push(live);
        }
        starts.push(values.len() as u32);
        LastUses { liveness, live_in, starts, values, terminators }
    }

    /// Returns the unused results of the instruction or terminator at `point`, and the operands that it uses last, each once.
    #[inline(always)]
    pub fn get_dead_after_inst(&self, point: ProgramPoint) -> &[Value] {
        let (terminator, inst_count) = self.terminators[point.block.index()];
        let start_index = (terminator + inst_count) as usize - point.index();
        &self.values[self.starts[start_index] as usize..self.starts[start_index + 1] as usize]
    }

    /// Returns the values that are live at the start of `block`, including its used parameters.
    pub fn get_live_in(&self, block: Block) -> &IdSet<Value> {
        self.liveness.at_start(block)
    }

    /// Returns whether `value` is live at the start of `block`. For a parameter of `block`, that is whether it is used.
    pub fn is_live_at(&self, block: Block, value: Value) -> bool {
        self.get_live_in(block).contains(value)
    }

    /// Returns the values that are live at the terminator but not beyond `edge`, including the arguments that it uses
    /// last.
    pub fn compute_dead_on_edge(&self, body: &Body, edge: EdgeId) -> IdSet<Value> {
        let mut dead_values = self.liveness.at_end(edge.from).difference(&self.live_in[edge.get(body).to.index()]);
        dead_values.extend(self.get_dead_after_inst(ProgramPoint::at_terminator(body, edge.from)).iter().copied());
        dead_values
    }
}

/// How an instruction or an edge uses one operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Borrow,
    /// It consumes a reference, and the value is still needed afterwards.
    Share,
    /// It consumes a reference, and the same instruction needs the value once more.
    Repeat,
    /// It consumes the value's own reference.
    Last,
}

/// Distinguishes last uses from the others, in time linear in the number of operands.
pub struct UseClassifier {
    marks: Vec<Option<Use>>,
}

impl UseClassifier {
    pub fn new(body: &Body) -> UseClassifier {
        UseClassifier { marks: vec![None; body.values.len()] }
    }

    /// Returns the use of each of `operands`, and those of `dead_values` that no operand consumes.
    pub fn classify_uses(
        &mut self,
        operands: &[Value],
        consumes: impl Fn(usize) -> bool,
        dead_values: &[Value],
    ) -> (SmallVec<Use, 8>, Values) {
        let mut uses: SmallVec<Use, 8> = smallvec::from_elem(Use::Borrow, operands.len());
        for (index, use_kind) in uses.iter_mut().enumerate() {
            if consumes(index) {
                *use_kind = Use::Share;
            }
        }
        if dead_values.is_empty() {
            return (uses, Values::new());
        }
        for value in dead_values {
            self.marks[value.index()] = Some(Use::Last);
        }
        for (operand, _) in operands.iter().zip(&uses).filter(|&(_, &use_kind)| use_kind == Use::Borrow) {
            if let Some(mark) = &mut self.marks[operand.index()] {
                *mark = Use::Borrow;
            }
        }
        for (operand, use_kind) in operands.iter().zip(&mut uses).rev().filter(|(_, use_kind)| **use_kind == Use::Share)
        {
            match &mut self.marks[operand.index()] {
                Some(mark @ Use::Last) => *use_kind = std::mem::replace(mark, Use::Repeat),
                Some(_) => *use_kind = Use::Repeat,
                None => {}
            }
        }
        let mut unconsumed = Values::new();
        for &value in dead_values {
            if self.marks[value.index()].take() != Some(Use::Repeat) {
                unconsumed.push(value);
            }
        }
        (uses, unconsumed)
    }
}

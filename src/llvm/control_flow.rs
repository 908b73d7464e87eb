//! Writes structured control flow: conditionals, switches and counted loops.

use super::function_writer::{
    BranchProbability, FunctionWriter, Label, Val, emit, emit_value, join_with_commas, type_name,
};
use crate::analysis::shape::Slot;

impl FunctionWriter<'_> {
    pub fn emit_if(&mut self, condition: Val, probability: BranchProbability, emit_then: impl FnOnce(&mut Self)) {
        match condition {
            Val::TRUE => return emit_then(self),
            Val::FALSE => return,
            _ => {}
        }
        let [then_label, join_label] = self.create_labels();
        self.emit_branch(condition, probability, then_label, join_label);
        self.start_block(then_label);
        emit_then(self);
        self.emit_jump(join_label);
        self.start_block(join_label);
    }

    /// Emits a conditional whose arms each produce `N` values, and returns the merged values.
    pub fn emit_if_else<const N: usize>(
        &mut self,
        condition: Val,
        probability: BranchProbability,
        emit_then: impl FnOnce(&mut Self) -> [Val; N],
        emit_else: impl FnOnce(&mut Self) -> [Val; N],
    ) -> [Val; N] {
        match condition {
            Val::TRUE => return emit_then(self),
            Val::FALSE => return emit_else(self),
            _ => {}
        }
        let [then_label, else_label, join_label] = self.create_labels();
        self.emit_branch(condition, probability, then_label, else_label);
        self.start_block(then_label);
        let then_values = emit_then(self);
        let then_exit = self.emit_jump(join_label);
        self.start_block(else_label);
        let else_values = emit_else(self);
        let else_exit = self.emit_jump(join_label);
        self.start_block(join_label);
        std::array::from_fn(|index| {
            let operands = [(then_values[index], then_exit), (else_values[index], else_exit)]
                .map(|(value, exit)| exit.map(|exit| format!("[{value:#}, {exit}]")));
            let slot = then_values[index].slot;
            emit_value!(self, slot, "phi {} {}", type_name(slot), join_with_commas(operands.iter().flatten()))
        })
    }

    /// Emits a switch on `value`. Each of `arms` has the cases that select it and the argument for `emit_arm`. Unless
    /// `is_exhaustive`, a `value` that no arm lists skips them all.
    pub fn emit_dispatch<T, Cases: Clone + IntoIterator<Item = u64>>(
        &mut self,
        value: Val,
        is_exhaustive: bool,
        arms: impl IntoIterator<Item = (Cases, T)>,
        mut emit_arm: impl FnMut(&mut Self, T),
    ) {
        let mut arms: Vec<(Cases, T, Label)> =
            arms.into_iter().map(|(cases, arm)| (cases, arm, self.create_label())).collect();
        if is_exhaustive && arms.len() == 1 {
            let (_, only_arm, _) = arms.remove(0);
            return emit_arm(self, only_arm);
        }
        let [unreachable_label, join_label] = self.create_labels();
        let targets = arms.iter().flat_map(|(cases, _, label)| cases.clone().into_iter().map(|case| (case, *label)));
        self.emit_switch(value, targets, if is_exhaustive { unreachable_label } else { join_label });
        let mut is_join_reachable = !is_exhaustive;
        for (_, arm, label) in arms {
            self.start_block(label);
            emit_arm(self, arm);
            is_join_reachable |= self.emit_jump(join_label).is_some();
        }
        if is_exhaustive {
            self.start_block(unreachable_label);
            self.emit_unreachable();
        }
        if is_join_reachable {
            self.start_block(join_label);
        }
    }

    /// Emits a loop whose body, written by `emit_body`, runs for each index in `start..end`.
    pub fn emit_loop(&mut self, start: Val, end: Val, emit_body: impl FnOnce(&mut Self, Val)) {
        let [preheader, header, body, latch, exit] = self.create_labels();
        let next_index = self.create_register(Slot::I64);
        self.emit_jump(preheader);
        self.start_block(preheader);
        self.emit_jump(header);
        self.start_block(header);
        let index = emit_value!(self, Slot::I64, "phi i64 [{start:#}, {preheader}], [{next_index:#}, {latch}]");
        let is_in_range = self.emit_icmp("slt", index, end);
        self.emit_branch(is_in_range, BranchProbability::Even, body, exit);
        self.start_block(body);
        emit_body(self, index);
        self.emit_jump(latch);
        self.start_block(latch);
        emit!(self, "{next_index:#} = add nsw {index}, 1");
        self.emit_jump(header);
        self.start_block(exit);
    }
}

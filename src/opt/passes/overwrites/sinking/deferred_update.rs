//! A deferred update: instructions without effects that have been outlined, so that they can be moved as one call.

use crate::ir::{Block, Body, Edge, Inst, Op, Pos, RcMode, Type, Value, Values};
use crate::opt::passes::splice::copy_body;

#[derive(Clone)]
pub struct DeferredUpdate {
    /// The instructions. The parameters are their inputs, and the only `ret` gives their outputs.
    pub body: Body,
    exit: Block,
    /// The types of the arrays that the instructions update or append.
    pub array_types: Vec<Type>,
    /// Whether an input may hold a reference that no live output holds, so that deferring it delays a release.
    pub delays_release: bool,
}

impl DeferredUpdate {
    pub fn new(pos: Pos) -> DeferredUpdate {
        let mut body = Body::default();
        body.rc_mode = RcMode::Implicit;
        let exit = body.add_block(None, pos);
        DeferredUpdate { body, exit, array_types: Vec::new(), delays_release: false }
    }

    /// Moves `inst`, an instruction of `caller` that follows `call`, into this update. Adds its other operands and its
    /// results to `call`.
    pub fn absorb_inst(&mut self, caller: &Body, call: &mut Inst, inst: &Inst) {
        let mut absorbed = inst.clone();
        for arg in &mut absorbed.args {
            *arg = if let Some(index) = call.results.iter().position(|output| output == arg) {
                self.body.blocks[self.exit].term.args[index]
            } else if let Some(index) = call.args.iter().position(|input| input == arg) {
                self.body.params()[index]
            } else {
                let imported = self.body.import_value(caller, *arg);
                if !caller.is_constant(*arg) {
                    call.args.push(*arg);
                    self.body.blocks[Body::ENTRY].params.push(imported);
                }
                imported
            };
        }
        for result in &mut absorbed.results {
            call.results.push(*result);
            *result = self.body.import_value(caller, *result);
        }
        let exit = &mut self.body.blocks[self.exit];
        exit.term.args.extend(absorbed.results.iter().copied());
        exit.insts.push(absorbed);
    }

    /// Removes from this update and from `call` each output that does not satisfy `is_used`.
    pub fn retain_outputs(&mut self, call: &mut Inst, is_used: impl Fn(Value) -> bool) {
        let mut outputs = call.results.iter();
        self.body.blocks[self.exit].term.args.retain(|_| outputs.next().is_some_and(|&output| is_used(output)));
        call.results.retain(|&output| is_used(output));
    }

    /// Returns an update that takes a flag, the inputs, and one alternative for each of `output_indices`. It gives those
    /// outputs if the flag is true, and otherwise the alternatives.
    pub fn to_conditional(&self, output_indices: &[usize]) -> DeferredUpdate {
        let pos = self.body.blocks[Body::ENTRY].pos;
        let DeferredUpdate { mut body, .. } = DeferredUpdate::new(pos);
        let outputs = &self.body.blocks[self.exit].term.args;
        let create_outputs = |body: &mut Body| -> Values {
            let create_output = |&index: &usize| body.add_value(self.body.ty(outputs[index]), None);
            output_indices.iter().map(create_output).collect()
        };
        let flag = body.add_value(Type::BOOL, None);
        let inputs: Values = self.body.params().iter().map(|&input| body.import_value(&self.body, input)).collect();
        let (alternatives, results) = (create_outputs(&mut body), create_outputs(&mut body));
        let copied_blocks = copy_body(&mut body, &self.body, &inputs);
        let exit = body.add_block(None, pos);
        body.blocks[exit].term.args = results.clone();
        body.blocks[exit].params = results;
        for &block in &copied_blocks {
            let data = &mut body.blocks[block];
            if data.term.op == Op::Ret {
                data.set_jump(Edge::new(
                    exit,
                    output_indices.iter().map(|&index| data.term.args[index]).collect::<Values>(),
                ));
            }
        }
        let entry = &mut body.blocks[Body::ENTRY];
        entry.params = [flag].into_iter().chain(inputs).chain(alternatives.iter().copied()).collect();
        entry.term = Inst::new(Op::If, [flag], [], pos);
        entry.edges = vec![Edge::new(copied_blocks[0], []), Edge::new(exit, alternatives)];
        DeferredUpdate { body, exit, array_types: self.array_types.clone(), delays_release: self.delays_release }
    }
}

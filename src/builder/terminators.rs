//! The instructions that end a block.

use super::{Block, FunctionBuilder, Result, Value, Variant};
use crate::ir::{Edge, FuncId, Inst, Op, Values, scalar};

/// Where a branch goes. A [`Block`] stands for one without arguments.
#[derive(Clone, Debug)]
pub struct Target {
    block: Block,
    args: Vec<Value>,
}

impl Block {
    /// This block as a target, with arguments for its parameters.
    pub fn with(self, args: &[Value]) -> Target {
        Target { block: self, args: args.to_vec() }
    }
}

impl From<Block> for Target {
    fn from(block: Block) -> Target {
        block.with(&[])
    }
}

/// Terminators. A target's arguments are checked by [`finish`](Self::finish), when its parameters are all known.
impl FunctionBuilder<'_> {
    /// `br`
    pub fn br(&mut self, target: impl Into<Target>) -> Result {
        let edges = vec![self.edge(target, None)?];
        self.end(Op::Br, &[], edges)
    }

    /// `if`
    pub fn branch(&mut self, condition: Value, then: impl Into<Target>, otherwise: impl Into<Target>) -> Result {
        let edges = vec![self.edge(then, None)?, self.edge(otherwise, None)?];
        self.end(Op::If, &[condition], edges)
    }

    /// `switch`. Each case is cut down to the width of the integer.
    pub fn switch(
        &mut self,
        integer: Value,
        cases: impl IntoIterator<Item = (i64, Target)>,
        default: impl Into<Target>,
    ) -> Result {
        let cases = cases.into_iter().map(|(case, target)| (Some(scalar::truncate(integer.ty(), case as u64)), target));
        let edges = cases.chain([(None, default.into())]).map(|(case, target)| self.edge(target, case));
        let edges = edges.collect::<Result<_>>()?;
        self.end(Op::Switch, &[integer], edges)
    }

    /// `match`. Without a default, every variant needs a case.
    pub fn match_variant(
        &mut self,
        data: Value,
        cases: impl IntoIterator<Item = (Variant, Target)>,
        default: Option<Target>,
    ) -> Result {
        let mut edges = Vec::new();
        for (variant, target) in cases {
            edges.push(self.edge(target, Some(self.variant_of(data, variant)?.into()))?);
        }
        edges.extend(default.map(|target| self.edge(target, None)).transpose()?);
        self.end(Op::Match, &[data], edges)
    }

    /// `upgrade`. The block `alive` receives the reference as one more, last, parameter.
    pub fn upgrade(&mut self, weak: Value, alive: impl Into<Target>, dead: impl Into<Target>) -> Result {
        let edges = vec![self.edge(alive, None)?, self.edge(dead, None)?];
        self.end(Op::Upgrade, &[weak], edges)
    }

    /// `ret`
    pub fn ret(&mut self, results: &[Value]) -> Result {
        self.end(Op::Ret, results, Vec::new())
    }

    /// `ret`, or else `become` if `results` are just those of the block's last instruction, and that is a call which
    /// passes only owned arguments to a function of the module or to a closure.
    ///
    /// So a front end can lower a call like any expression, and find out afterwards that it is in tail position.
    pub fn ret_by_tail_call(&mut self, results: &[Value]) -> Result {
        self.ret(results)?;
        let (decls, body) = (self.module.decls(), &self.body);
        let block = &body.blocks[self.current];
        let Some(call) = block.insts.last().filter(|call| call.results[..] == block.term.args[..]) else {
            return Ok(());
        };
        let (op, signature) = match call.op {
            Op::Call(func) if decls.funcs[func].is_defined() => (Op::Become(func), Some(&decls.funcs[func].signature)),
            Op::CallClosure => (Op::BecomeClosure, decls.types.closure(body.ty(call.args[0]))),
            _ => return Ok(()),
        };
        if signature.is_some_and(|signature| !signature.params.iter().any(|param| param.is_borrowed())) {
            let block = &mut self.body.blocks[self.current];
            if let Some(call) = block.insts.pop() {
                block.term = Inst { op, results: Values::new(), ..call };
            }
        }
        Ok(())
    }

    /// `become @func(...)`
    pub fn tail_call(&mut self, func: FuncId, args: &[Value]) -> Result {
        self.end(Op::Become(func), args, Vec::new())
    }

    /// `become %closure(...)`
    pub fn tail_call_closure(&mut self, closure: Value, args: &[Value]) -> Result {
        self.end(Op::BecomeClosure, &[&[closure], args].concat(), Vec::new())
    }

    /// `trap`
    pub fn trap(&mut self, reason: &str) -> Result {
        let reason = self.string(reason);
        self.end(Op::Trap, &[reason], Vec::new())
    }

    fn edge(&self, target: impl Into<Target>, case: Option<u64>) -> Result<Edge> {
        let Target { block, args } = target.into();
        let args = args.into_iter().map(|arg| self.value_id(arg)).collect::<Result<_>>()?;
        Ok(Edge { to: self.block_id(block)?, args, case })
    }
}

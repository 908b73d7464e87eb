//! Makes a [reflexive comparison](ReflexiveComparison) return at once if its operands are the same pointer.
//!
//! ```text
//! ^loop(%x: &Tree, %y: &Tree):             ^loop(%x: &Tree, %y: &Tree):
//!   match %x { ... }                =>       %same = eq %x, %y
//!                                            if %same, ^identical, ^different
//!                                          ^identical:
//!                                            ret 0
//!                                          ^different:
//!                                            match %x { ... }
//! ```
//!
//! The result is valid only for lowering, since it compares the addresses of data.

use crate::analysis::ReflexiveComparison;
use crate::ir::{Body, CompareOp, Constant, Edge, FuncId, Inst, Op, Type};
use crate::llvm::plan::Plan;

/// Returns a copy of `body`, which is that of `func`, with the shortcut.
pub fn add_identity_shortcut(plan: &Plan, func: FuncId, body: &Body, comparison: &ReflexiveComparison) -> Body {
    let &ReflexiveComparison { block, operands, result } = comparison;
    let (decl, mut body) = (&plan.decls.funcs[func], body.clone());
    let [identical, different] = [(); 2].map(|()| body.add_block(None, decl.pos));
    let result = body.add_constant(decl.signature.results[0].ty, Constant::Scalar(result));
    body.blocks[identical].term = Inst::new(Op::Ret, [result], [], decl.pos);

    let is_same = body.add_value(Type::BOOL, None);
    body.blocks[different] = body.blocks[block].clone();
    body.blocks[different].params.clear();
    let head = &mut body.blocks[block];
    head.insts = [Inst::new(Op::Compare(CompareOp::Eq), operands, [is_same], decl.pos)].into();
    head.term = Inst::new(Op::If, [is_same], [], decl.pos);
    head.edges = [identical, different].map(|target| Edge::new(target, [])).into_iter().collect();
    body
}

//! Which values of an explicit body depend on its frame.

use super::{Adjacency, sparse};
use crate::ir::{Body, Decls, Inst, Op, Value};
use cranelift_entity::EntitySet;

/// The counted values that are owned, or transitively borrowed from an owned value. Any other value is borrowed only
/// from the caller, globals and constants, and so outlives the frame.
pub struct FrameDependentValues(EntitySet<Value>);

impl FrameDependentValues {
    /// Computes the set for a frame that remains active, so that its borrows from places stay valid.
    pub fn new(decls: &Decls, body: &Body) -> FrameDependentValues {
        FrameDependentValues::with_roots(decls, body, |_| false)
    }

    /// Computes the set for a tail call. Nothing keeps a borrow from a mutable place valid once the frame is gone, so
    /// the set includes the values that may have been read from one.
    pub fn for_tail_call(decls: &Decls, body: &Body) -> FrameDependentValues {
        FrameDependentValues::with_roots(decls, body, |inst| match inst.op {
            Op::Borrow(place) => !decls.is_const(place),
            op => op.callee().is_some(),
        })
    }

    /// Computes the set for a body whose views and borrowed results are about to become owned values, and includes
    /// those.
    pub fn for_lowered_borrows(decls: &Decls, body: &Body) -> FrameDependentValues {
        FrameDependentValues::with_roots(decls, body, |inst| matches!(inst.op, Op::View { .. } | Op::Call(_)))
    }

    fn with_roots(decls: &Decls, body: &Body, is_root: impl Fn(&Inst) -> bool) -> FrameDependentValues {
        let is_borrowed = |value: Value| body.is_tracked(value) && !body.is_owned(value);
        let mut roots: Vec<Value> = body.values.keys().filter(|&value| body.is_owned(value)).collect();
        // Pairs of a borrow source and a value that is borrowed from it.
        let mut loans: Vec<(Value, Value)> = Vec::new();
        for block in body.blocks.values() {
            for inst in &block.insts {
                for &result in inst.results.iter().filter(|&&result| is_borrowed(result)) {
                    if is_root(inst) {
                        roots.push(result);
                    }
                    loans.extend(inst.borrow_sources(decls).iter().map(|&source| (source, result)));
                }
            }
            // Only this frame knows that nothing releases the object of a borrowed `upgrade`.
            if block.term.op == Op::Upgrade {
                roots.extend(body.blocks[block.edges[0].to].params.last());
            }
            let passed = block.edges.iter().flat_map(|edge| edge.args.iter().zip(&body.blocks[edge.to].params));
            loans.extend(passed.map(|(&arg, &param)| (arg, param)).filter(|&(_, param)| is_borrowed(param)));
        }
        let borrowers = Adjacency::new(body.values.len(), loans.iter().copied());
        let mut dependent = EntitySet::with_capacity(body.values.len());
        sparse::mark_reachable(roots, |value| borrowers.get(value).iter().copied(), |value| dependent.insert(value));
        FrameDependentValues(dependent)
    }

    pub fn contains(&self, value: Value) -> bool {
        self.0.contains(value)
    }

    /// Returns whether `call` is a direct call that borrows a frame-dependent value.
    pub fn is_borrowed_by(&self, decls: &Decls, call: &Inst) -> bool {
        let params = call.op.callee().map_or(&[][..], |callee| &decls.funcs[callee].signature.params);
        call.args.iter().zip(params).any(|(&arg, param)| param.is_borrowed() && self.0.contains(arg))
    }
}

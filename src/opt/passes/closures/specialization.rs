//! What a new function is specialized for, and its signature and body.

use super::Facts;
use super::arity::{self, Application};
use crate::ir::{Body, Constant, Decls, FuncId, Inst, Module, Op, Param, Signature, Site, Substitution, Values};

/// The maximum length in bytes of the name of a closure's function that a specialization's name repeats. Names would
/// otherwise double with each round.
const MAX_SUFFIX_LENGTH: usize = 200;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum KnownClosure {
    Constant(FuncId, Constant),
    /// The result of a `closure` instruction.
    Constructed {
        func: FuncId,
        capture_count: usize,
    },
    /// The result of a call of this function, which the specialization makes first.
    Returned(FuncId),
}

impl KnownClosure {
    fn func(&self) -> FuncId {
        let (KnownClosure::Constant(func, _) | KnownClosure::Constructed { func, .. } | KnownClosure::Returned(func)) =
            *self;
        func
    }

    /// Returns the parameters that replace `param`, which receives this closure.
    fn get_replacement_params(&self, decls: &Decls, facts: &Facts, param: Param) -> Vec<Param> {
        match *self {
            KnownClosure::Constant(..) => Vec::new(),
            KnownClosure::Constructed { func, capture_count } => {
                let create_param = if param.is_borrowed() { Param::borrowed } else { Param::owned };
                let captures = &decls.funcs[func].signature.params[..capture_count];
                captures.iter().map(|capture| create_param(capture.ty)).collect()
            }
            KnownClosure::Returned(func) => arity::get_producer_params(decls, facts, func),
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Specialization {
    /// Some parameters of `original` receive known closures.
    ForClosures {
        original: FuncId,
        /// Each closure with the index of its parameter, in ascending order.
        closures: Vec<(usize, KnownClosure)>,
    },
    /// The closure that a producer returns is called with further parameters.
    Applied(Application),
}

impl Specialization {
    pub fn original(&self) -> FuncId {
        let (Specialization::ForClosures { original, .. }
        | Specialization::Applied(Application { producer: original, .. })) = *self;
        original
    }

    /// Returns what the name of the new function adds to that of the original.
    pub fn choose_suffix(&self, decls: &Decls) -> String {
        match self {
            Specialization::ForClosures { closures, .. } => {
                let name = &decls.funcs[closures[0].1.func()].name;
                name[..name.floor_char_boundary(MAX_SUFFIX_LENGTH)].to_owned()
            }
            Specialization::Applied(_) => "applied".to_owned(),
        }
    }

    pub(super) fn build_signature(&self, decls: &Decls, facts: &Facts) -> Signature {
        let (original, closures) = match self {
            Specialization::ForClosures { original, closures } => (original, closures),
            Specialization::Applied(application) => return application.build_signature(decls, facts),
        };
        let mut signature = decls.funcs[*original].signature.clone();
        for (index, closure) in closures.iter().rev() {
            let params = closure.get_replacement_params(decls, facts, signature.params[*index]);
            signature.params.splice(index..=index, params);
        }
        signature
    }

    pub(super) fn build_body(&self, module: &Module, facts: &Facts) -> Body {
        let (original, closures) = match *self {
            Specialization::ForClosures { original, ref closures } => (original, closures),
            Specialization::Applied(ref application) => return application.build_body(module),
        };
        let mut body = module.bodies[original].clone();
        let mut substitution = Substitution::default();
        for &(param_index, ref closure) in closures.iter().rev() {
            let param = body.blocks[Body::ENTRY].params.remove(param_index);
            let op = match *closure {
                KnownClosure::Constant(_, ref constant) => {
                    substitution.replace(param, body.add_constant(body.ty(param), constant.clone()));
                    continue;
                }
                KnownClosure::Constructed { func, .. } => Op::Closure { func, lends: false, site: Site::Heap },
                KnownClosure::Returned(func) => Op::Call(func),
            };
            let replacement_params = closure.get_replacement_params(&module.decls, facts, Param::owned(body.ty(param)));
            let target_params = &module.bodies[closure.func()].params()[..replacement_params.len()];
            let operands: Values =
                target_params.iter().map(|&value| body.import_value(&module.bodies[closure.func()], value)).collect();
            let entry = &mut body.blocks[Body::ENTRY];
            entry.params.insert_many(param_index, operands.iter().copied());
            entry.insts.insert(0, Inst::new(op, operands, [param], entry.pos));
        }
        substitution.apply(&mut body);
        body
    }
}

//! Lets optimized code that has `#lends` closures be loaded beside code that tail calls closures of the same type.
//!
//! ```text
//!   %c = closure @f(%s) #lends   =>   %c = closure @f.owning(%s)
//!
//!                                     fn @f.owning(%s: [i8], %n: i64) -> i64 {
//!                                       %r = call @f(%s, %n)
//!                                       destroy %s
//!                                       ret %r
//!                                     }
//! ```
//!
//! A `become` consumes its closure, so the callee cannot borrow the captures from it. The wrapper holds them for the
//! whole call instead, as the closure does in a `call`.

use crate::ir::{Body, Constant, Decls, Func, FuncId, Init, Inst, Linkage, Module, Op, Param, Site, Type, Values};
use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// Binds a wrapper in each closure of the well-typed `module` that lends its captures and whose type a `become` calls.
pub fn insert_capture_wrappers(module: &mut Module) {
    let mut tail_called_types = FxHashSet::default();
    for body in module.bodies.values() {
        for block in body.blocks.values().filter(|block| block.term.op == Op::BecomeClosure) {
            tail_called_types.insert(body.ty(block.term.args[0]));
        }
    }
    let decls = module.decls.clone();
    let mut wrappers = Wrappers { decls: &decls, tail_called_types, ids: FxHashMap::default(), targets: Vec::new() };
    for body in module.bodies.values_mut() {
        wrappers.rewrite_body(body);
    }
    for global in module.decls.globals.values_mut() {
        if let Init::Constant(constant) = &mut global.init {
            *constant = wrappers.rewrite_constant(global.ty, constant);
        }
    }
    let func_names = decls.funcs.values().map(|func| func.name.clone());
    let mut names: FxHashSet<String> = func_names.chain(decls.globals.values().map(|it| it.name.clone())).collect();
    for (target, capture_count) in wrappers.targets {
        let (mut wrapper, body) = build_wrapper(&decls, target, capture_count);
        while !names.insert(wrapper.name.clone()) {
            wrapper.name.push_str(".owning");
        }
        module.add_function(wrapper, body);
    }
}

struct Wrappers<'a> {
    decls: &'a Decls,
    tail_called_types: FxHashSet<Type>,
    /// The function and the number of captures of each wrapper, in the order in which they are added to the module.
    targets: Vec<(FuncId, usize)>,
    ids: FxHashMap<(FuncId, usize), FuncId>,
}

impl Wrappers<'_> {
    /// Returns the function to bind in a closure of `closure_type` that has `capture_count` captures for `target`.
    fn choose_function(&mut self, closure_type: Type, target: FuncId, capture_count: usize) -> FuncId {
        let captures = &self.decls.funcs[target].signature.params[..capture_count];
        if !self.tail_called_types.contains(&closure_type) || !captures.iter().any(|param| param.is_borrowed()) {
            return target;
        }
        *self.ids.entry((target, capture_count)).or_insert_with(|| {
            self.targets.push((target, capture_count));
            FuncId::new(self.decls.funcs.len() + self.targets.len() - 1)
        })
    }

    fn rewrite_body(&mut self, body: &mut Body) {
        let mut is_changed = false;
        for inst in body.blocks.values_mut().flat_map(|block| &mut block.insts) {
            if let Op::Closure { func, lends: true, .. } = inst.op
                && let closure_type = body.values[inst.results[0]].ty
                && self.tail_called_types.contains(&closure_type)
            {
                let func = self.choose_function(closure_type, func, inst.args.len());
                (inst.op, is_changed) = (Op::Closure { func, lends: false, site: Site::Heap }, true);
            }
        }
        // A call now copies the captures, so they cannot be on the stack.
        for inst in body.blocks.values_mut().flat_map(|block| &mut block.insts) {
            if is_changed && inst.op.site() == Some(Site::Stack) {
                inst.op = inst.op.with_site(Site::Heap);
            }
        }
        let mut replacements = FxHashMap::default();
        for value in body.values.keys() {
            if let Some(constant) = body.constant(value).filter(|constant| constant.contains_closure()) {
                let rewritten = self.rewrite_constant(body.ty(value), constant);
                replacements.insert(value, body.add_constant(body.ty(value), rewritten));
            }
        }
        for operand in body.blocks.values_mut().flat_map(|block| block.operands_mut()) {
            *operand = replacements.get(operand).copied().unwrap_or(*operand);
        }
    }

    /// Recurses no deeper than [`Constant::MAX_DEPTH`].
    fn rewrite_constant(&mut self, ty: Type, constant: &Constant) -> Constant {
        let mut children = Vec::with_capacity(constant.children().len());
        for (index, child) in constant.children().iter().enumerate() {
            let child_type = constant.child_type(ty, index, self.decls).unwrap_or(Type::ANY);
            children.push(self.rewrite_constant(child_type, child));
        }
        match *constant {
            Constant::Scalar(_) | Constant::Bytes(_) => constant.clone(),
            Constant::Array(_) => Constant::Array(children.into()),
            Constant::Variant(variant, _) => Constant::Variant(variant, children.into()),
            Constant::Closure(func, _) => {
                Constant::Closure(self.choose_function(ty, func, children.len()), children.into())
            }
            Constant::Erased(inner_type, _) => Constant::Erased(inner_type, Arc::new(children.remove(0))),
        }
    }
}

/// Returns a function that owns its first `capture_count` parameters, and otherwise acts as `target`.
fn build_wrapper(decls: &Decls, target: FuncId, capture_count: usize) -> (Func, Body) {
    let model = &decls.funcs[target];
    let (mut signature, mut body, pos) = (model.signature.clone(), Body::default(), model.pos);
    let (mut params, mut destroys) = (Values::new(), Vec::new());
    for (index, param) in signature.params.iter_mut().enumerate() {
        let value = body.add_value(param.ty, None);
        if index < capture_count && param.is_borrowed() {
            *param = Param::owned(param.ty);
            destroys.push(Inst::new(Op::Destroy, [value], [], pos));
        }
        body.values[value].borrowed = param.is_borrowed();
        params.push(value);
    }
    let results: Values = signature.results.iter().map(|result| body.add_value(result.ty, None)).collect();
    let entry = body.add_block(None, pos);
    let block = &mut body.blocks[entry];
    block.insts.push(Inst::new(Op::Call(target), params.clone(), results.clone(), pos));
    block.insts.extend(destroys.into_iter().rev());
    (block.params, block.term) = (params, Inst::new(Op::Ret, results, [], pos));
    let wrapper = Func::new(format!("{}.owning", model.name), signature, Linkage::Local);
    (Func { pos, derived_from: Some(decls.get_source_function(target)), ..wrapper }, body)
}

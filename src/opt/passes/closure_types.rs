//! The functions that the closures of each type may run, and which closure types a pass may redefine.
//!
//! A module is the whole program, so every closure and every closure call is known. A closure type is nevertheless
//! *fixed* if code outside the module can name it. That is the case if it is, or is reachable through fields, elements,
//! subclasses and signatures from:
//!
//! - the signature of an export, an extern, a function whose address is taken, or a C function pointer;
//! - the operand of a `forget`;
//! - any declared type of a module without `@main`, since the files that it is later combined with may declare that too.
//!
//! If `any` is reachable, every type is fixed. A type with an extern among its targets is fixed too, and so is every
//! type of a module that has an explicit body, which is verified against the present signatures and effects.

use crate::analysis::{Adjacency, BodySummaries, BodySummary, InstKindSet, SummaryEntry, TypeGraph, sparse};
use crate::ir::{Body, Constant, Decls, FuncId, Init, Linkage, Module, Op, RcMode, Signature, Type, TypeKind};
use crate::opt::Context;
use cranelift_entity::EntitySet;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// A function that a closure may run, and the number of its parameters that the closure binds.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ClosureTarget {
    pub func: FuncId,
    pub capture_count: usize,
}

pub struct ClosureTypes {
    targets: Adjacency<Type, ClosureTarget>,
    /// The closure types that have a target and are not fixed.
    changeable: EntitySet<Type>,
    types_with_targets: Vec<Type>,
}

impl ClosureTypes {
    pub fn new(module: &Module, context: &Context) -> ClosureTypes {
        let (decls, summaries) = (&*module.decls, context.body_summaries(module));
        let mut closures = context.global_closures(decls).to_vec();
        for entry in summaries.values().flat_map(BodySummary::entries) {
            if let SummaryEntry::CreatesClosure(ty, func) | SummaryEntry::HasConstantClosure(ty, func) = entry {
                closures.push((ty, func));
            }
        }
        closures.sort_unstable();
        closures.dedup();
        let pairs = closures.iter().map(|&(ty, func)| {
            let argument_count = decls.types.closure(ty).map_or(0, |signature| signature.params.len());
            (ty, ClosureTarget { func, capture_count: decls.funcs[func].signature.params.len() - argument_count })
        });
        let targets = Adjacency::new(decls.types.count(), pairs);
        let mut types_with_targets: Vec<Type> = closures.iter().map(|&(ty, _)| ty).collect();
        types_with_targets.dedup();
        let mut changeable = EntitySet::new();
        if !closures.is_empty() && !has_explicit_body(&summaries) {
            let exposed = find_exposed_types(decls, &summaries);
            for &ty in &types_with_targets {
                let has_extern_target = targets.get(ty).iter().any(|target| !decls.funcs[target.func].is_defined());
                if !(exposed.contains(ty) || exposed.contains(Type::ANY) || has_extern_target) {
                    changeable.insert(ty);
                }
            }
        }
        ClosureTypes { targets, changeable, types_with_targets }
    }

    pub fn get_targets(&self, ty: Type) -> &[ClosureTarget] {
        self.targets.get(ty)
    }

    pub fn is_changeable(&self, ty: Type) -> bool {
        self.changeable.contains(ty)
    }

    /// Returns the closure types that have a target, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = Type> + Clone {
        self.types_with_targets.iter().copied()
    }

    pub fn iter_changeable(&self) -> impl Iterator<Item = Type> + Clone {
        self.iter().filter(|&ty| self.is_changeable(ty))
    }
}

pub fn has_explicit_body(summaries: &BodySummaries) -> bool {
    summaries.values().any(|summary| summary.rc_mode == Some(RcMode::Explicit))
}

/// Returns the types of the closures that some `become` calls.
pub fn collect_tail_called_closure_types(module: &Module, summaries: &BodySummaries) -> FxHashSet<Type> {
    let mut types = FxHashSet::default();
    for (func, body) in module.bodies.iter() {
        if summaries[func].has_any(InstKindSet::BECOME_CLOSURE) {
            let tail_calls = body.blocks.values().map(|block| &block.term).filter(|term| term.op == Op::BecomeClosure);
            types.extend(tail_calls.map(|term| body.ty(term.args[0])));
        }
    }
    types
}

fn iter_signature_types(signature: &Signature) -> impl Iterator<Item = Type> {
    signature.params.iter().chain(&signature.results).map(|param| param.ty)
}

/// Returns the types that code outside the module can name.
fn find_exposed_types(decls: &Decls, summaries: &BodySummaries) -> EntitySet<Type> {
    let mut exposed = EntitySet::new();
    for func in decls.funcs.values().filter(|func| matches!(func.linkage, Linkage::Export | Linkage::Extern(_))) {
        exposed.extend(iter_signature_types(&func.signature));
    }
    for entry in summaries.values().flat_map(BodySummary::entries) {
        match entry {
            SummaryEntry::AddressOfFunc(func) => exposed.extend(iter_signature_types(&decls.funcs[func].signature)),
            SummaryEntry::CallsPointer(ty) | SummaryEntry::Forgets(ty) => _ = exposed.insert(ty),
            _ => {}
        }
    }
    let is_library = decls.main().is_none();
    let type_graph = TypeGraph::new(decls);
    let mut roots = Vec::new();
    let mut edges = Vec::new();
    for (ty, kind) in decls.types.iter() {
        if exposed.contains(ty) || is_library && matches!(kind, TypeKind::Data(_) | TypeKind::Class(_)) {
            roots.push(ty);
        }
        edges.extend(type_graph.get_contained(ty).iter().map(|&(contained, _)| (ty, contained)));
        match kind {
            TypeKind::Closure(signature) => edges.extend(iter_signature_types(signature).map(|named| (ty, named))),
            TypeKind::Class(class) if let Some(base) = class.base => edges.extend([(ty, base), (base, ty)]),
            _ => {}
        }
    }
    let graph = Adjacency::new(decls.types.count(), edges.iter().copied());
    let mut reachable = EntitySet::new();
    sparse::mark_reachable(roots, |ty| graph.get(ty).iter().copied(), |ty| reachable.insert(ty));
    reachable
}

/// Returns the replacement of a constant closure, given its target and its already rewritten captures.
pub type ClosureRewrite<'a> = dyn Fn(ClosureTarget, &[Constant]) -> Option<Constant> + Sync + 'a;

/// Returns `constant` with `rewrite` applied to each closure in it, or `None` if that changes nothing. Recurses no deeper
/// than [`Constant::MAX_DEPTH`].
fn rewrite_constant(constant: &Constant, rewrite: &ClosureRewrite) -> Option<Constant> {
    let mut new_children: Option<Vec<Constant>> = None;
    for (index, child) in constant.children().iter().enumerate() {
        if let Some(new_child) = rewrite_constant(child, rewrite) {
            new_children.get_or_insert_with(|| constant.children().to_vec())[index] = new_child;
        }
    }
    match *constant {
        Constant::Scalar(_) | Constant::Bytes(_) => None,
        Constant::Array(_) => Some(Constant::Array(new_children?.into())),
        Constant::Variant(variant, _) => Some(Constant::Variant(variant, new_children?.into())),
        Constant::Erased(ty, _) => Some(Constant::Erased(ty, Arc::new(new_children?.pop()?))),
        Constant::Closure(func, ref captures) => {
            let target = ClosureTarget { func, capture_count: captures.len() };
            rewrite(target, new_children.as_deref().unwrap_or(captures))
                .or_else(|| Some(Constant::Closure(func, new_children?.into())))
        }
    }
}

/// Applies `rewrite` to the closures in the constant operands of `body`.
pub fn rewrite_body_constants(body: &mut Body, rewrite: &ClosureRewrite) {
    if !body.constants().iter().any(Constant::contains_closure) {
        return;
    }
    let mut replacements = FxHashMap::default();
    for value in body.values.keys() {
        if let Some(constant) = body.constant(value).and_then(|constant| rewrite_constant(constant, rewrite)) {
            replacements.insert(value, body.add_constant(body.ty(value), constant));
        }
    }
    for operand in body.blocks.values_mut().flat_map(|block| block.operands_mut()) {
        *operand = replacements.get(operand).copied().unwrap_or(*operand);
    }
}

/// Applies `rewrite` to the closures in the constant initial values of the globals.
pub fn rewrite_global_constants(decls: &mut Decls, rewrite: &ClosureRewrite) {
    for global in decls.globals.keys() {
        if let Init::Constant(constant) = &decls.globals[global].init
            && let Some(constant) = rewrite_constant(constant, rewrite)
        {
            decls.globals[global].init = Init::Constant(constant);
        }
    }
}

//! Changes the parameters of functions and of closure types, together with every call, closure and constant.
//!
//! A function gets one version for each different change that its uses need: none for C and the runtime, one for its
//! direct calls, and one for each closure type. The first version keeps the `FuncId`.
//!
//! A closure type keeps its index, so the fields and signatures that name it change with it. It must stay distinct from
//! every other type, since `is` and `cast` tell types apart and effects are summarized by type. If its new signature is
//! that of another type, it gets unused scalar parameters as *padding*.

use super::closure_types::{ClosureTarget, ClosureTypes, rewrite_body_constants, rewrite_global_constants};
use super::derive::Deriver;
use crate::analysis::{BodySummary, CallTarget, SummaryEntry};
use crate::ir::{Body, Constant, FuncId, Module, Op, Param, Signature, Type, TypeKind, Types, Values};
use crate::opt::Context;
use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// A set of parameters, with one bit for each index. Parameters beyond its width never change.
pub type ParamMask = u64;

/// Returns the mask of the parameter at `index`, which is empty if `index` is beyond the width of a mask.
pub fn get_param_bit(index: usize) -> ParamMask {
    (1 as ParamMask).checked_shl(index as u32).unwrap_or(0)
}

pub fn contains_param(mask: ParamMask, index: usize) -> bool {
    mask & get_param_bit(index) != 0
}

/// Returns the mask of the first `count` parameters.
pub fn get_prefix_mask(count: usize) -> ParamMask {
    get_param_bit(count).wrapping_sub(1)
}

impl ClosureTarget {
    /// Converts a mask of the function's parameters to one of the closure type's.
    pub fn to_closure_params(self, func_params: ParamMask) -> ParamMask {
        func_params.checked_shr(self.capture_count as u32).unwrap_or(0)
    }

    /// Converts a mask of the closure type's parameters to one of the function's.
    pub fn to_func_params(self, closure_params: ParamMask) -> ParamMask {
        closure_params.checked_shl(self.capture_count as u32).unwrap_or(0)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct SignatureChange {
    removed: ParamMask,
    /// The parameters that change from owned to borrowed, or the reverse.
    inverted: ParamMask,
    /// The index of the padding: see [`iter_padding_types`].
    padding: u32,
}

/// Returns the types of the padding with `index`. Each index has a different list, which is empty for zero.
fn iter_padding_types(index: u32) -> impl Iterator<Item = Type> {
    (0..(index + 1).ilog2()).map(move |bit| if (index + 1) >> bit & 1 == 0 { Type::BOOL } else { Type::I8 })
}

impl SignatureChange {
    fn apply_to_signature(self, signature: &Signature) -> Signature {
        let mut params = Vec::new();
        for (index, &param) in signature.params.iter().enumerate() {
            if contains_param(self.inverted, index) {
                params.push(if param.is_borrowed() { Param::owned(param.ty) } else { Param::borrowed(param.ty) });
            } else if !contains_param(self.removed, index) {
                params.push(param);
            }
        }
        params.extend(iter_padding_types(self.padding).map(Param::owned));
        Signature { params, ..signature.clone() }
    }
}

/// Removes from `values` those of the parameters `removed`, of which the first corresponds to `values[first_index]`.
fn remove_values(values: &mut Values, removed: ParamMask, first_index: usize) {
    let mut index = 0usize;
    values.retain(|_| {
        index += 1;
        index <= first_index || !contains_param(removed, index - first_index - 1)
    });
}

/// The requested changes. No removed parameter may be used, except as the argument for a removed parameter.
#[derive(Default)]
pub struct SignatureChanges {
    /// The parameters to remove from each function, in its direct calls and among its captures.
    pub removed_params: SecondaryMap<FuncId, ParamMask>,
    closure_changes: SecondaryMap<Type, SignatureChange>,
}

/// One version of a function.
#[derive(Clone, Copy)]
struct Version {
    func: FuncId,
    change: SignatureChange,
}

/// The version that each use of a function must name, unless that is the unchanged original.
#[derive(Default)]
struct Versions {
    of_calls: SecondaryMap<FuncId, Option<Version>>,
    of_closures: FxHashMap<ClosureTarget, Version>,
    /// Every version of each function that has a changed one.
    by_original: FxHashMap<FuncId, SmallVec<Version, 2>>,
    /// The change of each version, by its own `FuncId`.
    changes: SecondaryMap<FuncId, SignatureChange>,
}

impl SignatureChanges {
    /// Requests that the changeable closure type `ty` lose `params`.
    pub fn remove_closure_params(&mut self, ty: Type, params: ParamMask) {
        self.closure_changes[ty].removed = params;
    }

    /// Requests that `params` of the changeable closure type `ty` change from owned to borrowed, or the reverse.
    pub fn invert_closure_params(&mut self, ty: Type, params: ParamMask) {
        self.closure_changes[ty].inverted = params;
    }

    fn changes_type(&self, ty: Type) -> bool {
        self.closure_changes[ty] != SignatureChange::default()
    }

    /// Rewrites `module`, whose bodies must be implicit. Returns whether it changed.
    pub fn apply(mut self, module: &mut Module, context: &Context, closure_types: &ClosureTypes) -> bool {
        if self.removed_params.values().all(|&params| params == 0)
            && !closure_types.iter().any(|ty| self.changes_type(ty))
        {
            return false;
        }
        let summaries = context.body_summaries(module);
        let mut uses = FunctionUses::default();
        module.decls.for_each_root(|func| _ = uses.fixed.insert(func));
        for summary in summaries.values() {
            uses.add(summary);
        }
        self.redefine_closure_types(&mut module.decls.types, closure_types);
        let versions = self.create_versions(module, closure_types, &uses);
        let is_changed = |func: FuncId| versions.by_original.contains_key(&func);
        let is_affected = |func: FuncId| {
            is_changed(func)
                || summaries.get(func).is_none_or(|summary| {
                    summary.callees().any(|callee| versions.of_calls[callee].is_some())
                        || summary.entries().any(|entry| match entry {
                            SummaryEntry::Runs(CallTarget::Closure(ty)) => self.changes_type(ty),
                            SummaryEntry::CreatesClosure(_, target) | SummaryEntry::HasConstantClosure(_, target) => {
                                is_changed(target)
                            }
                            _ => false,
                        })
                })
        };
        let rewrite_closure = |target: ClosureTarget, captures: &[Constant]| {
            let version = versions.of_closures.get(&target)?;
            let kept = captures.iter().enumerate().filter(|&(index, _)| !contains_param(version.change.removed, index));
            Some(Constant::Closure(version.func, kept.map(|(_, capture)| capture.clone()).collect()))
        };
        rewrite_global_constants(&mut module.decls, &rewrite_closure);
        context.workers.map(module.bodies.iter_selected_mut(is_affected), |(func, body)| {
            rewrite_body_constants(body, &rewrite_closure);
            self.rewrite_sites(body, &versions);
            let change = versions.changes[func];
            remove_values(&mut body.blocks[Body::ENTRY].params, change.removed, 0);
            for ty in iter_padding_types(change.padding) {
                let param = body.add_value(ty, None);
                body.blocks[Body::ENTRY].params.push(param);
            }
        });
        true
    }

    /// Gives each changed closure type its new signature, and chooses its padding.
    fn redefine_closure_types(&mut self, types: &mut Types, closure_types: &ClosureTypes) {
        let mut next_paddings: FxHashMap<Signature, u32> = FxHashMap::default();
        for ty in closure_types.iter_changeable() {
            let Some(old_signature) = types.closure(ty).cloned() else { continue };
            if !self.changes_type(ty) {
                continue;
            }
            let change = &mut self.closure_changes[ty];
            let next_padding = next_paddings.entry(change.apply_to_signature(&old_signature)).or_default();
            loop {
                change.padding = *next_padding;
                *next_padding += 1;
                let kind = TypeKind::Closure(change.apply_to_signature(&old_signature));
                if types.find(&kind).is_none() {
                    types.redefine(ty, kind);
                    break;
                }
            }
        }
    }

    /// Declares the versions of every function that changes, each with a copy of the unchanged body.
    fn create_versions(&self, module: &mut Module, closure_types: &ClosureTypes, uses: &FunctionUses) -> Versions {
        let mut closure_changes = Vec::new();
        for ty in closure_types.iter() {
            let SignatureChange { removed, inverted, padding } = self.closure_changes[ty];
            for &target in closure_types.get_targets(ty) {
                let removed_captures = self.removed_params[target.func] & get_prefix_mask(target.capture_count);
                let removed = removed_captures | target.to_func_params(removed);
                let inverted = target.to_func_params(inverted);
                closure_changes.push((target, SignatureChange { removed, inverted, padding }));
            }
        }
        let mut changed_funcs = EntitySet::new();
        changed_funcs.extend(self.removed_params.iter().filter(|&(_, &params)| params != 0).map(|(func, _)| func));
        for &(target, change) in &closure_changes {
            if change != SignatureChange::default() {
                changed_funcs.insert(target.func);
            }
        }
        let mut versions = Versions::default();
        let mut deriver = Deriver::new(&module.decls);
        let mut get_version = |func: FuncId, change: SignatureChange| {
            let known = versions.by_original.entry(func).or_default();
            if let Some(&version) = known.iter().find(|version| version.change == change) {
                return version;
            }
            let mut version = Version { func, change };
            if !known.is_empty() {
                let (signature, body) = (module.decls.funcs[func].signature.clone(), module.bodies[func].clone());
                version.func = deriver.add_derived_function(module, func, "v", signature, body);
            }
            known.push(version);
            versions.changes[version.func] = change;
            version
        };
        let mut closure_funcs = EntitySet::new();
        closure_funcs.extend(closure_changes.iter().map(|(target, _)| target.func));
        for func in changed_funcs.iter() {
            if uses.fixed.contains(func) {
                get_version(func, SignatureChange::default());
            }
            if uses.called.contains(func) || !uses.fixed.contains(func) && !closure_funcs.contains(func) {
                let change = SignatureChange { removed: self.removed_params[func], ..SignatureChange::default() };
                versions.of_calls[func] = Some(get_version(func, change));
            }
        }
        for (target, change) in closure_changes {
            if changed_funcs.contains(target.func) {
                versions.of_closures.insert(target, get_version(target.func, change));
            }
        }
        for (func, &change) in versions.changes.iter().filter(|&(_, &change)| change != SignatureChange::default()) {
            let signature = &mut module.decls.funcs[func].signature;
            *signature = change.apply_to_signature(signature);
        }
        versions
    }

    /// Adapts the calls and closures of `body` to `versions`.
    fn rewrite_sites(&self, body: &mut Body, versions: &Versions) {
        let mut padded_calls = Vec::new();
        for (block, data) in body.blocks.iter_mut() {
            for (index, inst) in data.insts.iter_mut().chain([&mut data.term]).enumerate() {
                match &mut inst.op {
                    Op::Call(func) | Op::Become(func) if let Some(version) = versions.of_calls[*func] => {
                        *func = version.func;
                        remove_values(&mut inst.args, version.change.removed, 0);
                    }
                    Op::Closure { func, .. } => {
                        let target = ClosureTarget { func: *func, capture_count: inst.args.len() };
                        if let Some(version) = versions.of_closures.get(&target) {
                            *func = version.func;
                            remove_values(&mut inst.args, version.change.removed, 0);
                        }
                    }
                    Op::CallClosure | Op::BecomeClosure => {
                        let change = self.closure_changes[body.values[inst.args[0]].ty];
                        remove_values(&mut inst.args, change.removed, 1);
                        padded_calls.extend(iter_padding_types(change.padding).map(|ty| (block, index, ty)));
                    }
                    _ => {}
                }
            }
        }
        for (block, index, ty) in padded_calls {
            let zero = body.add_constant(ty, Constant::Scalar(0));
            let data = &mut body.blocks[block];
            data.insts.get_mut(index).unwrap_or(&mut data.term).args.push(zero);
        }
    }
}

/// The uses of functions other than as the targets of closures.
#[derive(Default)]
struct FunctionUses {
    /// The functions that C or the runtime calls.
    fixed: EntitySet<FuncId>,
    called: EntitySet<FuncId>,
}

impl FunctionUses {
    fn add(&mut self, summary: &BodySummary) {
        self.called.extend(summary.callees());
        for entry in summary.entries() {
            if let SummaryEntry::AddressOfFunc(func) = entry {
                self.fixed.insert(func);
            }
        }
    }
}

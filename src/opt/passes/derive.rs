//! Derives new functions from existing ones, and finds the functions whose signatures are fixed.

use crate::analysis::{BodySummaries, InstKindSet, SummaryEntry};
use crate::ir::{Body, Decls, Func, FuncId, Inst, Linkage, Module, Op, ProgramPoint, RcMode, Signature, Values};
use crate::opt::Context;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::hash::BuildHasher;

/// Adds derived functions, with names that no other function or global has.
pub struct Deriver {
    /// The hashes of the names in use. A collision only causes an unnecessary numeric suffix.
    name_hashes: FxHashSet<u64>,
    /// For each stem, the numeric suffix that was tried last.
    last_suffixes: FxHashMap<String, u32>,
}

impl Deriver {
    pub fn new(decls: &Decls) -> Deriver {
        let func_names = decls.funcs.values().map(|func| &func.name);
        let names = func_names.chain(decls.globals.values().map(|global| &global.name));
        // Each derived name has a dot, so no other name can conflict with one.
        Deriver {
            name_hashes: names.filter(|name| name.contains('.')).map(|name| FxBuildHasher.hash_one(name)).collect(),
            last_suffixes: FxHashMap::default(),
        }
    }

    /// Adds a local function that is derived from `original`, and named after `original` and `suffix`.
    pub fn add_derived_function(
        &mut self,
        module: &mut Module,
        original: FuncId,
        suffix: &str,
        signature: Signature,
        body: Body,
    ) -> FuncId {
        let original_decl = &module.decls.funcs[original];
        let stem = format!("{}.{suffix}", original_decl.name);
        let mut name = stem.clone();
        while !self.name_hashes.insert(FxBuildHasher.hash_one(&name)) {
            let number = self.last_suffixes.entry(stem.clone()).or_insert(1);
            *number += 1;
            name = format!("{stem}{number}");
        }
        let derived_from = original_decl.derived_from.or(Some(original));
        let func = Func {
            name,
            signature,
            linkage: Linkage::Local,
            noinline: original_decl.noinline,
            cold: original_decl.cold,
            pos: original_decl.pos,
            derived_from,
        };
        module.add_function(func, body)
    }
}

/// Builds an implicit body that has the parameters of `original`, and only calls `callee`.
pub fn build_wrapper(original: &Body, signature: &Signature, callee: FuncId) -> Body {
    let mut body = Body::default();
    let pos = original.blocks[Body::ENTRY].pos;
    let entry = body.add_block(None, pos);
    for &param in original.params() {
        let param = body.import_value(original, param);
        body.blocks[entry].params.push(param);
    }
    let results: Values = signature.results.iter().map(|result| body.add_value(result.ty, None)).collect();
    let data = &mut body.blocks[entry];
    data.insts.push(Inst::new(Op::Call(callee), data.params.clone(), results.clone(), pos));
    data.term = Inst::new(Op::Ret, results, [], pos);
    body.rc_mode = RcMode::Implicit;
    body
}

/// Makes the `call` or `become` at `point` of `body` call `callee` with `args`.
pub fn redirect_call(body: &mut Body, point: ProgramPoint, callee: FuncId, args: Values) {
    let data = &mut body.blocks[point.block];
    let inst = data.insts.get_mut(point.index()).unwrap_or(&mut data.term);
    inst.op = if inst.op.is_terminator() { Op::Become(callee) } else { Op::Call(callee) };
    inst.args = args;
}

/// Visits the defined functions that are entered other than by an instruction that names them: by C, the runtime or a
/// constant closure. Their signatures are fixed.
pub fn for_each_entry_point(module: &Module, context: &Context, mut visit: impl FnMut(FuncId)) {
    let decls = &module.decls;
    let summaries = context.body_summaries(module);
    let mut visit_if_defined = |func: FuncId| {
        if decls.funcs[func].is_defined() {
            visit(func);
        }
    };
    decls.for_each_root(&mut visit_if_defined);
    for initializer in decls.globals.values().filter_map(|global| decls.find_initializer(global.place)) {
        visit_if_defined(initializer);
    }
    for &(_, func) in context.global_closures(decls).iter() {
        visit_if_defined(func);
    }
    for entry in summaries.values().flat_map(|summary| summary.entries()) {
        if let SummaryEntry::HasConstantClosure(_, func) | SummaryEntry::AddressOfFunc(func) = entry {
            visit_if_defined(func);
        }
    }
}

/// Visits the targets of `closure` instructions, and the callees of explicit bodies, whose RC operations are fixed.
pub fn for_each_fixed_call(summaries: &BodySummaries, mut visit: impl FnMut(FuncId)) {
    for summary in summaries.values() {
        if summary.rc_mode == Some(RcMode::Explicit) {
            for callee in summary.callees() {
                visit(callee);
            }
        }
        if summary.has_any(InstKindSet::CLOSURE) {
            for entry in summary.entries() {
                if let SummaryEntry::CreatesClosure(_, func) = entry {
                    visit(func);
                }
            }
        }
    }
}

//! Finds the closures that capture boxes.

use crate::analysis::{BodySummary, CallTarget, Cfg, IdSet, InstKindSet, Liveness, SummaryEntry, Use, UseDef};
use crate::ir::{Body, Constant, FuncId, Init, Inst, Module, Op, ProgramPoint, Type, Value};
use crate::opt::Context;
use crate::opt::passes::closure_types::{ClosureTarget, ClosureTypes, collect_tail_called_closure_types};
use crate::opt::passes::signatures::{ParamMask, contains_param, get_param_bit};
use rustc_hash::{FxHashMap, FxHashSet};

/// An object with more fields is not merged into a closure.
const MAX_BOX_FIELDS: usize = 16;
/// The maximum number of sets of boxes for which the function of a closure is copied.
const MAX_LAYOUTS_PER_FUNCTION: usize = 2;

/// A closure's target, and those of its captures that are boxes.
pub type Layout = (ClosureTarget, ParamMask);

/// A `closure` instruction that captures boxes.
pub struct BoxSite {
    pub point: ProgramPoint,
    pub closure_type: Type,
    pub layout: Layout,
}

/// Returns the functions that have closures to merge with their boxes, each with its sites.
pub fn find_box_sites(module: &Module, context: &Context) -> Vec<(FuncId, Vec<BoxSite>)> {
    let summaries = context.body_summaries(module);
    let has_both = |summary: &BodySummary| summary.has_any(InstKindSet::NEW) && summary.has_any(InstKindSet::CLOSURE);
    let creators: Vec<FuncId> = summaries.iter().filter(|(_, summary)| has_both(summary)).map(|it| it.0).collect();
    let is_collect = |entry| matches!(entry, SummaryEntry::Runs(CallTarget::Collect | CallTarget::CollectIfGrown));
    if creators.is_empty() || summaries.values().flat_map(BodySummary::entries).any(is_collect) {
        return Vec::new();
    }
    let closure_types = ClosureTypes::new(module, context);
    let mut fixed_types = collect_tail_called_closure_types(module, &summaries);
    for entry in summaries.values().flat_map(BodySummary::entries) {
        if let SummaryEntry::Contains(Type::ANY, ty) = entry {
            fixed_types.insert(ty);
        }
    }
    let types = closure_types.iter_changeable().filter(|ty| !fixed_types.contains(ty));
    let mut box_params = FxHashMap::default();
    for &ClosureTarget { func, .. } in types.flat_map(|ty| closure_types.get_targets(ty)) {
        box_params.entry(func).or_insert_with(|| find_box_params(module, func));
    }
    let get_box_params = |ty: Type, func: FuncId| {
        let is_candidate = closure_types.is_changeable(ty) && !fixed_types.contains(&ty);
        if is_candidate { box_params[&func] } else { 0 }
    };
    let mut sites = context.workers.filter_map(creators, |func| {
        let is_candidate = |entry| matches!(entry, SummaryEntry::CreatesClosure(ty, it) if get_box_params(ty, it) != 0);
        let has_candidate = summaries[func].entries().any(is_candidate);
        has_candidate.then(|| (func, find_sites_in_body(&module.bodies[func], &get_box_params)))
    });
    if sites.iter().all(|(_, sites)| sites.is_empty()) {
        return Vec::new();
    }
    let Some(adopted_types) = find_adopted_types(module) else { return Vec::new() };
    let mut layouts_by_func: FxHashMap<FuncId, Vec<Layout>> = FxHashMap::default();
    sites.retain_mut(|(_, sites)| {
        sites.retain(|site| {
            let layouts = layouts_by_func.entry(site.layout.0.func).or_default();
            if !layouts.contains(&site.layout) && layouts.len() < MAX_LAYOUTS_PER_FUNCTION {
                layouts.push(site.layout);
            }
            layouts.contains(&site.layout) && !adopted_types.contains(&site.closure_type)
        });
        !sites.is_empty()
    });
    sites
}

/// Returns the types that `module` converts from pointers, which cannot be data. Returns `None` if a constant is nested
/// too deeply for its closures to be wrapped.
fn find_adopted_types(module: &Module) -> Option<FxHashSet<Type>> {
    fn measure_depth(constant: &Constant) -> usize {
        constant.children().iter().map(|child| 1 + measure_depth(child)).max().unwrap_or(0)
    }
    let can_wrap =
        |constant: &Constant| !constant.contains_closure() || 2 * measure_depth(constant) < Constant::MAX_DEPTH;
    let mut types = FxHashSet::default();
    for body in module.bodies.values() {
        if !body.constants().iter().all(can_wrap) {
            return None;
        }
        let conversions = body.all_insts().filter(|inst| matches!(inst.op, Op::Adopt | Op::Acquire));
        types.extend(conversions.map(|inst| body.ty(inst.results[0])));
    }
    let mut globals = module.decls.globals.values();
    globals.all(|global| !matches!(&global.init, Init::Constant(constant) if !can_wrap(constant))).then_some(types)
}

/// Returns whether `inst` accesses a field of its operand at `operand_index`, or only keeps that operand alive.
fn is_field_access(inst: &Inst, operand_index: usize) -> bool {
    match inst.op {
        Op::Load(_) | Op::Keep => true,
        Op::Store(_) | Op::Swap(_) => operand_index == 0 && inst.args.len() == 2,
        _ => false,
    }
}

/// Returns the parameters of `func` that are objects without a deinit, of which it only accesses fields.
fn find_box_params(module: &Module, func: FuncId) -> ParamMask {
    let (types, body) = (&module.decls.types, &module.bodies[func]);
    let use_def = std::cell::LazyCell::new(|| UseDef::new(body));
    let mut box_params = 0;
    for (index, &param) in body.params().iter().enumerate().take(ParamMask::BITS as usize) {
        let ty = body.ty(param);
        if types.class(ty).is_some()
            && types.iter_class_chain(ty).all(|(_, class)| class.deinit.is_none())
            && types.iter_class_chain(ty).map(|(_, class)| class.fields.len()).sum::<usize>() <= MAX_BOX_FIELDS
            && count_escapes(body, &use_def, param) == 0
        {
            box_params |= get_param_bit(index);
        }
    }
    box_params
}

/// Returns the number of uses of `object` that are not field accesses.
fn count_escapes(body: &Body, use_def: &UseDef, object: Value) -> usize {
    let is_escape =
        |it: &&Use| it.edge_index.is_some() || !is_field_access(body.inst_at(it.point), it.operand_index as usize);
    use_def.get_uses(object).iter().filter(is_escape).count()
}

/// Returns the closures of `body` that capture boxes. `get_box_params` gives the candidates for a type and a function.
fn find_sites_in_body(body: &Body, get_box_params: &impl Fn(Type, FuncId) -> ParamMask) -> Vec<BoxSite> {
    let use_def = UseDef::new(body);
    let is_new = |value: Value| use_def.get_defining_inst(value).is_some_and(|inst| matches!(inst.op, Op::New { .. }));
    let liveness = Liveness::for_values(body, &Cfg::new(body), is_new);
    let mark_live = |value, live: &mut IdSet<Value>| {
        if is_new(value) {
            live.insert(value);
        }
    };
    let is_stored = |closure: Value| {
        let mut uses = use_def.get_uses(closure).iter();
        uses.any(|it| !matches!(body.inst_at(it.point).op, Op::CallClosure | Op::Keep) || it.operand_index > 0)
    };
    let mut escape_counts = FxHashMap::default();
    let mut sites = Vec::new();
    for (block, data) in &body.blocks {
        let mut live = liveness.at_end(block).clone();
        for (inst, index) in data.all_insts().rev().zip((0..=data.insts.len()).rev()) {
            if let Op::Closure { func, lends: false, .. } = inst.op {
                let (point, closure_type) = (ProgramPoint::new(block, index), body.ty(inst.results[0]));
                let box_params = get_box_params(closure_type, func);
                let mut boxes = 0;
                for (capture_index, &capture) in inst.args.iter().enumerate() {
                    if contains_param(box_params, capture_index)
                        && is_new(capture)
                        && !live.contains(capture)
                        && *escape_counts.entry(capture).or_insert_with(|| count_escapes(body, &use_def, capture)) == 1
                    {
                        boxes |= get_param_bit(capture_index);
                    }
                }
                if boxes != 0 && is_stored(inst.results[0]) {
                    let target = ClosureTarget { func, capture_count: inst.args.len() };
                    sites.push(BoxSite { point, closure_type, layout: (target, boxes) });
                }
            }
            Liveness::transfer_backward(inst, &mut live, mark_live);
        }
    }
    sites
}

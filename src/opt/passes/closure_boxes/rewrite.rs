//! Redefines closure types as data, and replaces their closures with objects.

use super::NAME;
use super::sites::{BoxSite, Layout};
use crate::analysis::{CallTarget, IdSet, InstKindSet, SummaryEntry};
use crate::ir::{Body, ClassDef, Constant, DataDef, Decls, Edge, EditBuffer, Field, FuncId, Inst, Module, Op, Param};
use crate::ir::{
    Place, PlaceData, Pos, ProgramPoint, RcMode, Reason, Remark, RemarkKind, Signature, Site, Type, TypeKind,
};
use crate::ir::{Value, Values, Variant};
use crate::opt::Context;
use crate::opt::passes::closure_types::{
    ClosureTarget, ClosureTypes, rewrite_body_constants, rewrite_global_constants,
};
use crate::opt::passes::derive::Deriver;
use crate::opt::passes::signatures::{ParamMask, contains_param};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// The replacement of the closures of one layout.
struct CaptureObject {
    class: Type,
    variant: u32,
    /// The version of the closure's function that takes the object instead of the captures.
    func: FuncId,
}

/// The replacement of one closure type.
struct RedefinedType {
    /// The function that calls a value of the type.
    dispatcher: FuncId,
    /// The new index of the closure type. It is the field of the first variant, if the type has remaining closures.
    closure_type: Type,
}

/// Merges the closure at each of the `sites` of each function with its boxes.
pub fn merge_boxes(module: &mut Module, context: &Context, sites: &[(FuncId, Vec<BoxSite>)]) {
    let mut site_counts: BTreeMap<Type, BTreeMap<Layout, usize>> = BTreeMap::new();
    for site in sites.iter().flat_map(|(_, sites)| sites) {
        *site_counts.entry(site.closure_type).or_default().entry(site.layout).or_default() += 1;
    }
    let summaries = context.body_summaries(module);
    let mut rewriter = Rewriter::new(module, context, &site_counts);
    for (&ty, layouts) in &site_counts {
        let merged_count: usize = layouts.values().sum();
        rewriter.redefine_type(module, ty, layouts.keys().copied().collect(), merged_count);
    }
    // The sites come first, so that the copies of the closures' functions have theirs rewritten too.
    for (func, sites) in sites {
        rewriter.rewrite_box_sites(&module.decls, &mut module.bodies[*func], sites, context);
    }
    for (&(target, boxes), object) in &rewriter.objects {
        module.bodies[object.func] = build_object_body(module, target, boxes, object.class);
    }
    let wrap_closure = |target: ClosureTarget, captures: &[Constant]| {
        let closure = Constant::Closure(target.func, captures.into());
        rewriter.targets.contains(&target).then(|| Constant::Variant(0, [closure].into()))
    };
    rewrite_global_constants(&mut module.decls, &wrap_closure);
    let names_redefined_type = |entry| match entry {
        SummaryEntry::Runs(CallTarget::Closure(ty))
        | SummaryEntry::CreatesClosure(ty, _)
        | SummaryEntry::HasConstantClosure(ty, _) => site_counts.contains_key(&ty),
        _ => false,
    };
    let is_affected = |func| summaries.get(func).is_none_or(|summary| summary.entries().any(names_redefined_type));
    context.workers.map(module.bodies.iter_selected_mut(is_affected), |(_, body)| {
        rewrite_body_constants(body, &wrap_closure);
        rewriter.rewrite_remaining_sites(body);
    });
    // The shapes of types have changed, and every summary depends on those.
    *context.cache.lock() = Default::default();
}

struct Rewriter {
    deriver: Deriver,
    type_names: FxHashSet<String>,
    /// The number of closures of each redefined type in the module. A constant counts as one more.
    closure_counts: FxHashMap<Type, usize>,
    /// The targets of the redefined types.
    targets: FxHashSet<ClosureTarget>,
    objects: BTreeMap<Layout, CaptureObject>,
    types: FxHashMap<Type, RedefinedType>,
}

impl Rewriter {
    fn new<T>(module: &Module, context: &Context, redefined_types: &BTreeMap<Type, T>) -> Rewriter {
        let mut closure_counts: FxHashMap<Type, usize> = FxHashMap::default();
        for &(ty, _) in context.global_closures(&module.decls).iter() {
            *closure_counts.entry(ty).or_default() += 1;
        }
        for (func, summary) in context.body_summaries(module).iter() {
            for entry in summary.entries() {
                if let SummaryEntry::HasConstantClosure(ty, _) = entry {
                    *closure_counts.entry(ty).or_default() += 1;
                }
            }
            if summary.has_any(InstKindSet::CLOSURE) {
                let body = &module.bodies[func];
                for inst in body.all_insts().filter(|inst| matches!(inst.op, Op::Closure { .. })) {
                    *closure_counts.entry(body.ty(inst.results[0])).or_default() += 1;
                }
            }
        }
        let closure_types = ClosureTypes::new(module, context);
        let targets = redefined_types.keys().flat_map(|&ty| closure_types.get_targets(ty)).copied().collect();
        let type_names = module.decls.types.iter().filter_map(|(_, kind)| match kind {
            TypeKind::Data(data) => Some(data.name.clone()),
            TypeKind::Class(class) => Some(class.name.clone()),
            TypeKind::Foreign(foreign) => Some(foreign.name.clone()),
            _ => None,
        });
        Rewriter {
            deriver: Deriver::new(&module.decls),
            type_names: type_names.collect(),
            closure_counts,
            targets,
            objects: BTreeMap::new(),
            types: FxHashMap::default(),
        }
    }

    /// Returns a name that no type has, made of that of `func` and `suffix`.
    fn create_type_name(&mut self, decls: &Decls, func: FuncId, suffix: &str) -> String {
        let mut name = format!("{}.{suffix}", decls.funcs[func].name);
        while !self.type_names.insert(name.clone()) {
            name = format!("{name}.{suffix}");
        }
        name
    }

    /// Redefines the closure type `ty` as data, of which `merged_count` closures have one of `layouts`.
    fn redefine_type(&mut self, module: &mut Module, ty: Type, layouts: Vec<Layout>, merged_count: usize) {
        let Some(signature) = module.decls.types.closure(ty).cloned() else { return };
        let first_func = layouts[0].0.func;
        let name = self.create_type_name(&module.decls, first_func, "closure");
        module.decls.types.redefine(ty, TypeKind::Data(DataDef { name, variants: Vec::new(), prefers_unboxed: false }));
        module.decls.type_positions[ty] = module.decls.funcs[first_func].pos;
        let closure_type = module.decls.types.intern(TypeKind::Closure(signature.clone()));
        let create_variant = |name: String, ty| Variant { name, fields: vec![Field::new("value", ty)] };
        let mut variants = Vec::new();
        let mut arms = Vec::new();
        if self.closure_counts[&ty] > merged_count {
            variants.push(create_variant("Closure".to_owned(), closure_type));
            arms.push((closure_type, Op::CallClosure));
        }
        for (layout @ (target, _), number) in layouts.into_iter().zip(1..) {
            let class = self.declare_class(module, layout);
            let signature = prepend_borrowed_param(class, &signature);
            let func = self.deriver.add_derived_function(module, target.func, "merged", signature, Body::default());
            self.objects.insert(layout, CaptureObject { class, variant: variants.len() as u32, func });
            variants.push(create_variant(format!("Object{number}"), class));
            arms.push((class, Op::Call(func)));
        }
        if let TypeKind::Data(data) = module.decls.types.definition_mut(ty) {
            data.variants = variants;
        }
        let signature = prepend_borrowed_param(ty, &signature);
        let body = build_dispatcher(&signature, &arms, module.decls.funcs[first_func].pos);
        let dispatcher = self.deriver.add_derived_function(module, first_func, "dispatch", signature, body);
        module.decls.funcs[dispatcher].noinline = false;
        self.types.insert(ty, RedefinedType { dispatcher, closure_type });
    }

    /// Declares the class that has the fields of the boxes of `layout` and its other captures, in their order.
    fn declare_class(&mut self, module: &mut Module, (target, boxes): Layout) -> Type {
        let (decls, body) = (&mut *module.decls, &module.bodies[target.func]);
        let name = self.create_type_name(decls, target.func, "captures");
        let class =
            decls.types.declare(TypeKind::Class(ClassDef { name, base: None, deinit: None, fields: Vec::new() }));
        decls.type_positions[class] = decls.funcs[target.func].pos;
        let mut fields = Vec::new();
        for (index, &capture) in body.params()[..target.capture_count].iter().enumerate() {
            let capture_name = body.value_name(capture).unwrap_or("capture");
            if !contains_param(boxes, index) {
                fields.push((capture_name.to_owned(), body.ty(capture)));
                continue;
            }
            for place in decls.types.all_fields(body.ty(capture)) {
                if let PlaceData::Field { name, ty, .. } = &decls.places[place] {
                    fields.push((format!("{capture_name}_{name}"), *ty));
                }
            }
        }
        // Names of values need not be unique.
        for (index, (name, ty)) in fields.into_iter().enumerate() {
            decls.add_field(class, format!("{name}_{index}"), ty);
        }
        class
    }

    /// Replaces each of the `sites` of `body` with an object. The boxes are left for `split-objects` to remove.
    fn rewrite_box_sites(&self, decls: &Decls, body: &mut Body, sites: &[BoxSite], context: &Context) {
        let mut edits = EditBuffer::default();
        for &BoxSite { point, layout, .. } in sites {
            let Inst { args: captures, results, pos, .. } = body.inst_at(point).clone();
            let CaptureObject { class, variant, .. } = self.objects[&layout];
            let mut insts = Vec::new();
            let mut field_values = Values::new();
            for (index, &capture) in captures.iter().enumerate() {
                if !contains_param(layout.1, index) {
                    field_values.push(capture);
                    continue;
                }
                for place in decls.types.all_fields(body.ty(capture)) {
                    let value = body.add_value(decls.place_type(place), None);
                    insts.push(Inst::new(Op::Load(place), [capture], [value], pos));
                    field_values.push(value);
                }
                if context.remarks {
                    let (kind, reason) = (RemarkKind::MergedIntoClosure, Reason::Applies);
                    body.remarks.push(Remark { pass: NAME, kind, pos, value: Some(capture), reason });
                }
            }
            let name = body.add_name("captures");
            let object = body.add_value(class, Some(name));
            insts.push(Inst::new(Op::New { site: Site::Heap }, field_values, [object], pos));
            // The boxes are released here, while the object holds their fields, and before a count can be observed.
            let boxes = captures.iter().enumerate().filter(|&(index, _)| contains_param(layout.1, index));
            insts.extend(boxes.map(|(_, &capture)| Inst::new(Op::Keep, [capture], [], pos)));
            insts.push(Inst::new(Op::Make { variant, site: Site::Heap }, [object], results, pos));
            edits.replace(point, insts);
        }
        edits.apply(body);
    }

    /// Wraps the remaining closures of the redefined types in `body`, and redirects their calls to the dispatchers.
    fn rewrite_remaining_sites(&self, body: &mut Body) {
        let mut edits = EditBuffer::default();
        for block in body.blocks.keys() {
            for index in 0..body.blocks[block].insts.len() {
                let inst = &mut body.blocks[block].insts[index];
                let get_type = |value: Value| self.types.get(&body.values[value].ty);
                match inst.op {
                    Op::CallClosure if let Some(ty) = get_type(inst.args[0]) => inst.op = Op::Call(ty.dispatcher),
                    Op::Closure { .. } if let Some(ty) = get_type(inst.results[0]) => {
                        let (wrapper, pos) = (inst.results[0], inst.pos);
                        let closure = body.add_value(ty.closure_type, body.values[wrapper].name.expand());
                        body.blocks[block].insts[index].results[0] = closure;
                        let make = Inst::new(Op::Make { variant: 0, site: Site::Heap }, [closure], [wrapper], pos);
                        edits.insert(ProgramPoint::new(block, index + 1), make);
                    }
                    _ => {}
                }
            }
        }
        edits.apply(body);
    }
}

fn prepend_borrowed_param(ty: Type, signature: &Signature) -> Signature {
    let mut signature = signature.clone();
    signature.params.insert(0, Param::borrowed(ty));
    signature
}

/// Builds the function that matches its first parameter, and calls the field of each variant as its entry of `arms` says.
fn build_dispatcher(signature: &Signature, arms: &[(Type, Op)], pos: Pos) -> Body {
    let mut body = Body::default();
    body.rc_mode = RcMode::Implicit;
    let entry = body.add_block(None, pos);
    let params: Values = signature.params.iter().map(|param| body.add_value(param.ty, None)).collect();
    for (&(field_type, call_op), variant) in arms.iter().zip(0..) {
        let mut args = params.clone();
        args[0] = body.add_value(field_type, None);
        let results: Values = signature.results.iter().map(|result| body.add_value(result.ty, None)).collect();
        let block = body.add_block(None, pos);
        let data = &mut body.blocks[block];
        data.insts.push(Inst::new(Op::Field { variant, field: 0 }, [params[0]], [args[0]], pos));
        data.insts.push(Inst::new(call_op, args, results.clone(), pos));
        data.term.args = results;
        body.blocks[entry].edges.push(Edge { case: Some(variant.into()), ..Edge::new(block, []) });
    }
    body.blocks[entry].term = Inst::new(Op::Match, [params[0]], [], pos);
    body.blocks[entry].params = params;
    body
}

/// Returns the body of `target`, changed to take an object of `class` instead of its captures, of which `boxes` are boxes.
fn build_object_body(module: &Module, target: ClosureTarget, boxes: ParamMask, class: Type) -> Body {
    let types = &module.decls.types;
    let mut body = module.bodies[target.func].clone();
    let name = body.add_name("captures");
    let object = body.add_value(class, Some(name));
    let (params, pos) = (Values::from(body.params()), body.blocks[Body::ENTRY].pos);
    let (captures, other_params) = params.split_at(target.capture_count);
    let mut new_places = types.all_fields(class).into_iter();
    let mut box_places: FxHashMap<(Value, Place), Place> = FxHashMap::default();
    let mut box_values = IdSet::new();
    let mut loads = Vec::new();
    for (index, &capture) in captures.iter().enumerate() {
        if contains_param(boxes, index) {
            box_values.insert(capture);
            let old_places = types.all_fields(body.ty(capture)).into_iter().map(|place| (capture, place));
            box_places.extend(old_places.zip(&mut new_places));
        } else {
            loads.extend(new_places.next().map(|place| Inst::new(Op::Load(place), [object], [capture], pos)));
        }
    }
    for inst in body.blocks.values_mut().flat_map(|block| &mut block.insts) {
        if let Some(accessed) = inst.args.first_mut().filter(|accessed| box_values.contains(**accessed)) {
            if let Some(place) = inst.op.place_mut() {
                *place = box_places[&(*accessed, *place)];
            }
            *accessed = object;
        }
    }
    let entry = &mut body.blocks[Body::ENTRY];
    entry.params = [object].into_iter().chain(other_params.iter().copied()).collect();
    entry.insts.splice(..0, loads);
    body
}

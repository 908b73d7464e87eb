//! Declares the `#unboxed` copies of types, and gives them to the members of webs.

use super::NAME;
use super::webs::{Member, MemberId, Webs};
use crate::analysis::shape::MAX_MARKED_SIZE;
use crate::analysis::{IdSet, Shapes};
use crate::ir::{Body, DataDef, Inst, Module, Op, Reason, Remark, RemarkKind, Type, TypeKind, Types, Value, Variant};
use rustc_hash::{FxHashMap, FxHashSet};

/// Chooses the type of each web.
struct TypeChooser<'a> {
    shapes: &'a Shapes,
    webs: &'a Webs,
    /// The webs that keep their type.
    fixed: IdSet<MemberId>,
    slot_counts: FxHashMap<MemberId, usize>,
    types: FxHashMap<MemberId, Type>,
    /// The copy of each type with each list of variants.
    copies: FxHashMap<(Type, Vec<Variant>), Type>,
    names: FxHashSet<String>,
    /// For each type, the numeric suffix of the name that was tried last.
    last_suffixes: FxHashMap<Type, usize>,
}

impl<'a> TypeChooser<'a> {
    fn new(types: &Types, shapes: &'a Shapes, webs: &'a Webs) -> TypeChooser<'a> {
        let get_name = |(_, kind): (Type, &TypeKind)| match kind {
            TypeKind::Data(data) => Some(data.name.clone()),
            TypeKind::Class(class) => Some(class.name.clone()),
            TypeKind::Foreign(foreign) => Some(foreign.name.clone()),
            _ => None,
        };
        let names = types.iter().filter_map(get_name).collect();
        let (slot_counts, types, copies, last_suffixes) = Default::default();
        TypeChooser { shapes, webs, fixed: webs.fixed.clone(), slot_counts, types, copies, names, last_suffixes }
    }

    /// Returns the variant, the index, the type and the web of each field of `web`, whose type is `ty`.
    fn list_fields(&self, types: &Types, web: MemberId, ty: Type) -> Vec<(usize, usize, Type, Option<MemberId>)> {
        let mut fields = Vec::new();
        for (variant_index, variant) in types.data(ty).iter().flat_map(|data| &data.variants).enumerate() {
            for (index, field) in variant.fields.iter().enumerate() {
                let field_web = self.webs.fields.get(&(web, variant_index as u32, index as u32)).copied();
                fields.push((variant_index, index, field.ty, field_web));
            }
        }
        fields
    }

    /// Fixes the types of the fields of `web`, whose type is `ty`, at any depth.
    fn fix_fields(&mut self, types: &Types, web: MemberId, ty: Type) {
        for (_, _, field_type, field_web) in self.list_fields(types, web, ty) {
            if let Some(field_web) = field_web
                && self.fixed.insert(field_web)
            {
                self.fix_fields(types, field_web, field_type);
            }
        }
    }

    /// Returns an upper bound of the number of slots of `web`, whose type is `ty`. If that is too many with its fields
    /// unboxed, fixes their types.
    fn limit_slots(&mut self, types: &Types, web: MemberId, ty: Type) -> usize {
        if self.fixed.contains(web) {
            return self.shapes.slots(ty).len();
        }
        if let Some(&slot_count) = self.slot_counts.get(&web) {
            return slot_count;
        }
        let mut variant_sizes = vec![0; types.data(ty).map_or(0, |data| data.variants.len())];
        for (variant, _, field_type, field_web) in self.list_fields(types, web, ty) {
            variant_sizes[variant] += match field_web {
                Some(field_web) => self.limit_slots(types, field_web, field_type),
                None => self.shapes.slots(field_type).len(),
            };
        }
        let slot_count = usize::from(variant_sizes.len() > 1) + variant_sizes.into_iter().max().unwrap_or(0);
        if slot_count > MAX_MARKED_SIZE {
            self.fix_fields(types, web, ty);
        }
        self.slot_counts.insert(web, slot_count);
        slot_count
    }

    /// Returns the new type of `web`, whose type is `ty`, and declares it on first use.
    fn choose_type(&mut self, module: &mut Module, web: MemberId, ty: Type) -> Type {
        if let Some(&chosen) = self.types.get(&web) {
            return chosen;
        }
        let (Some(data), false) = (module.decls.types.data(ty), self.fixed.contains(web)) else { return ty };
        let (name, mut variants) = (data.name.clone(), data.variants.clone());
        let mut needs_copy = self.shapes.is_large(ty);
        for (variant, index, field_type, field_web) in self.list_fields(&module.decls.types, web, ty) {
            if let Some(field_web) = field_web {
                variants[variant].fields[index].ty = self.choose_type(module, field_web, field_type);
                needs_copy |= variants[variant].fields[index].ty != field_type;
            }
        }
        let chosen = if needs_copy { self.get_copy(module, ty, &name, variants) } else { ty };
        self.types.insert(web, chosen);
        chosen
    }

    /// Returns the copy of `ty`, which is called `original_name`, that has `variants`.
    fn get_copy(&mut self, module: &mut Module, ty: Type, original_name: &str, variants: Vec<Variant>) -> Type {
        *self.copies.entry((ty, variants)).or_insert_with_key(|(_, variants)| {
            let mut name = format!("{original_name}.unboxed");
            while !self.names.insert(name.clone()) {
                let number = self.last_suffixes.entry(ty).or_insert(1);
                *number += 1;
                name = format!("{original_name}.unboxed{number}");
            }
            let data = DataDef { name, variants: variants.clone(), prefers_unboxed: true };
            let copy = module.decls.types.declare(TypeKind::Data(data));
            module.decls.type_positions[copy] = module.decls.type_positions[ty];
            copy
        })
    }
}

/// Returns the type of `member`, unless it only links other members.
fn get_member_type(module: &Module, member: Member) -> Option<Type> {
    match member {
        Member::Result(func, index) => Some(module.decls.funcs[func].signature.results[index].ty),
        Member::Value(func, value) => Some(module.bodies[func].ty(value)),
        Member::Cells(..) => None,
    }
}

/// Returns whether any type changed.
pub fn retype_webs(module: &mut Module, shapes: &Shapes, webs: &Webs, wants_remarks: bool) -> bool {
    let mut chooser = TypeChooser::new(&module.decls.types, shapes, webs);
    for &(member, web) in &webs.members {
        if let Some(ty) = get_member_type(module, member) {
            chooser.limit_slots(&module.decls.types, web, ty);
        }
    }
    let mut funcs = IdSet::new();
    for &(member, web) in &webs.members {
        let Some(ty) = get_member_type(module, member) else { continue };
        let chosen = chooser.choose_type(module, web, ty);
        match member {
            Member::Result(func, index) if chosen != ty => {
                module.decls.funcs[func].signature.results[index].ty = chosen;
                funcs.insert(func);
            }
            Member::Value(func, value) if chosen != ty => {
                module.bodies[func].values[value].ty = chosen;
                funcs.insert(func);
            }
            _ => {}
        }
    }
    let large_copies = chooser.copies.into_iter().filter(|&((original, _), _)| shapes.is_large(original));
    let large_copies: IdSet<Type> = large_copies.map(|(_, copy)| copy).collect();
    for func in funcs.iter() {
        let result_types: Vec<Type> =
            module.decls.funcs[func].signature.results.iter().map(|result| result.ty).collect();
        let body = &mut module.bodies[func];
        retype_constants(&module.decls.types, body, &result_types);
        if wants_remarks {
            add_remarks(body, &large_copies);
        }
    }
    !funcs.is_empty()
}

/// Returns the type that the operand of `inst` at `index` must have, if that follows from the type of the result.
fn get_expected_type(types: &Types, body: &Body, inst: &Inst, index: usize) -> Option<Type> {
    let result_type = body.ty(*inst.results.first()?);
    match (inst.op, index) {
        (Op::Const | Op::Copy | Op::With { .. }, 0) => Some(result_type),
        (Op::With { variant, field }, _) => Some(types.fields(result_type, variant)[field as usize].ty),
        (Op::Make { variant, .. }, _) => Some(types.fields(result_type, variant)[index].ty),
        _ => None,
    }
}

/// Replaces each constant that flows into a value or a result whose type has changed.
fn retype_constants(types: &Types, body: &mut Body, result_types: &[Type]) {
    let convert = |body: &mut Body, operand: Value, expected: Type| match body.constant(operand) {
        Some(constant) if body.ty(operand) != expected => body.add_constant(expected, constant.clone()),
        _ => operand,
    };
    for block in body.blocks.keys() {
        for index in 0..body.blocks[block].insts.len() {
            for operand_index in 0..body.blocks[block].insts[index].args.len() {
                let inst = &body.blocks[block].insts[index];
                if let Some(expected) = get_expected_type(types, body, inst, operand_index) {
                    let operand = inst.args[operand_index];
                    body.blocks[block].insts[index].args[operand_index] = convert(body, operand, expected);
                }
            }
        }
        if body.blocks[block].term.op == Op::Ret {
            for (index, &expected) in result_types.iter().enumerate() {
                body.blocks[block].term.args[index] = convert(body, body.blocks[block].term.args[index], expected);
            }
        }
        for edge_index in 0..body.blocks[block].edges.len() {
            for index in 0..body.blocks[block].edges[edge_index].args.len() {
                let edge = &body.blocks[block].edges[edge_index];
                let (operand, expected) = (edge.args[index], body.ty(body.blocks[edge.to].params[index]));
                body.blocks[block].edges[edge_index].args[index] = convert(body, operand, expected);
            }
        }
    }
}

/// Adds a remark for each `make` in `body` of one of the types `copies`.
fn add_remarks(body: &mut Body, copies: &IdSet<Type>) {
    let is_unboxed = |inst: &&Inst| matches!(inst.op, Op::Make { .. }) && copies.contains(body.ty(inst.results[0]));
    let create_remark = |inst: &Inst| Remark {
        pass: NAME,
        kind: RemarkKind::UnboxedResult,
        pos: inst.pos,
        value: Some(inst.results[0]),
        reason: Reason::OnlyRead,
    };
    let remarks: Vec<Remark> = body.all_insts().filter(is_unboxed).map(create_remark).collect();
    body.remarks.extend(remarks);
}

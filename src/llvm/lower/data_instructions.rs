//! Lowers the instructions on data values and holes.
//!
//! A hole has two slots: the root cell and the address of the missing field. Both are null until it is first extended.

use super::function::FunctionLowering;
use crate::ir::{Inst, Op, Site, Type, TypeKind, Value};
use crate::layout::AliasClass;
use crate::llvm::function_writer::{BranchProbability, FunctionWriter, Val, Vals};
use rustc_hash::FxHashSet;

/// The maximum number of fields of a variant for which `destroy`s are fused into an `unpack` or an `open`.
const MAX_FUSED_FIELDS: usize = 16;
/// The least number of `destroy`s for which an `unpack` is lowered as a release of the whole cell.
const MIN_SPARSE_DESTROYS: usize = 4;

impl<'a> FunctionLowering<'a> {
    /// Lowers a `make` or a `view`.
    pub fn lower_make(&mut self, inst: &'a Inst, variant: u32) -> Vals {
        let ty = self.body.ty(inst.results[0]);
        let mut fields = self.get_slots_of_each(&inst.args);
        if let Some(first) = fields.first_mut() {
            *first = self.writer.wrap_field(ty, variant, std::mem::take(first));
        }
        if inst.op.site() == Some(Site::Stack) {
            if let Some(record) = self.writer.plan.get_cell_record(ty, variant) {
                return [self.allocate_members(inst, record, &fields)].into();
            }
            // The field, which takes the place of the cell, may itself be on the stack.
            self.stack_allocations.insert(inst.results[0], inst);
        }
        self.create_variant(inst, ty, variant, fields)
    }

    /// Creates a value of `variant` from `fields`. If `inst` reuses a cell, the last of `fields` is its token instead.
    fn create_variant(&mut self, inst: &Inst, ty: Type, variant: u32, mut fields: Vec<Vals>) -> Vals {
        let mut token = None;
        if inst.op.site() == Some(Site::Reuse) {
            fields.pop();
            token = inst.args.last().and_then(|cell| self.reuse_tokens.get(cell));
        }
        self.writer.create_data_in_cell(token, ty, variant, &fields)
    }

    pub fn lower_field(&mut self, inst: &Inst, variant: u32, field: usize) -> Vals {
        let value = self.check_variant(inst.args[0], variant, inst.pos);
        self.writer.load_field(self.body.ty(inst.args[0]), variant, field, &value)
    }

    pub fn lower_with(&mut self, inst: &Inst, variant: u32, field: usize) -> Vals {
        let value = self.check_variant(inst.args[0], variant, inst.pos);
        let ty = self.body.ty(inst.args[0]);
        let new_field = self.writer.wrap_field(ty, variant, self.get_slots(inst.args[1]));
        self.writer.replace_field(ty, variant, field, &value, new_field)
    }

    /// Lowers an `unpack` and binds its results. Returns how many of the `following` instructions were fused into it.
    pub fn lower_unpack(&mut self, inst: &Inst, variant: u32, following: &[Inst]) -> usize {
        let ty = self.body.ty(inst.args[0]);
        let value = self.check_variant(inst.args[0], variant, inst.pos);
        if let Some(fused_count) = self.lower_sparse_unpack(inst, variant, &value, following) {
            return fused_count;
        }
        let unused_fields = self.find_unused_fields(ty, variant, &inst.results, following);
        let fields = self.writer.unpack_data(ty, variant, &value, &unused_fields);
        self.bind_fields(&inst.results, fields);
        unused_fields.len()
    }

    /// If `following` destroys most fields of a wide cell at once, and the code is not hot in a large module, retains
    /// the other fields and releases `value` as a whole instead. Returns the number of those `destroy`s.
    fn lower_sparse_unpack(&mut self, inst: &Inst, variant: u32, value: &[Val], following: &[Inst]) -> Option<usize> {
        let plan = self.writer.plan;
        let ty = self.body.ty(inst.args[0]);
        let record = plan.get_cell_record(ty, variant)?;
        // Only the fields of a cell that can be shared are certain to have reference counts.
        let is_legal = record.has_count && !plan.get_traits(ty).has_observable_drop;
        if !(is_legal && plan.hotness.is_selective && self.writer.should_outline()) {
            return None;
        }
        let mut used_fields: FxHashSet<Value> = inst.results.iter().copied().collect();
        let destroys_field = |next: &&Inst| next.op == Op::Destroy && used_fields.remove(&next.args[0]);
        let destroy_count = following.iter().take_while(destroys_field).count();
        if destroy_count < MIN_SPARSE_DESTROYS.max(used_fields.len()) {
            return None;
        }
        for (&result, member) in inst.results.iter().zip(&record.members) {
            if used_fields.contains(&result) {
                let field = self.writer.load_member(record.locate(value[0]), member);
                self.writer.retain_value(member.ty, &field);
                self.bind_value(result, field);
            }
        }
        self.writer.release_value(ty, value);
        Some(destroy_count)
    }

    /// Like [`lower_unpack`](Self::lower_unpack), for an `open`.
    pub fn lower_open(&mut self, inst: &Inst, variant: u32, is_eager: bool, following: &[Inst]) -> usize {
        let ty = self.body.ty(inst.args[0]);
        let value = self.check_variant(inst.args[0], variant, inst.pos);
        let unused_fields = self.find_unused_fields(ty, variant, &inst.results[1..], following);
        let (token, fields) = self.writer.open_data(ty, variant, is_eager, &value, &unused_fields);
        if let Some(token) = token {
            self.reuse_tokens.insert(inst.results[0], token);
        }
        self.bind_fields(&inst.results[1..], fields);
        unused_fields.len()
    }

    /// Returns the index among `fields` of the operand of each `destroy` that begins `following`. Such a field need not
    /// be retained when its cell is not unique.
    fn find_unused_fields(&self, ty: Type, variant: u32, fields: &[Value], following: &[Inst]) -> Vec<usize> {
        if fields.len() > MAX_FUSED_FIELDS || self.writer.plan.get_cell_record(ty, variant).is_none() {
            return Vec::new();
        }
        let destroys = following.iter().take_while(|inst| inst.op == Op::Destroy);
        destroys.map_while(|destroy| fields.iter().position(|&field| field == destroy.args[0])).collect()
    }

    fn bind_fields(&mut self, results: &[Value], fields: Vec<Vals>) {
        for (&result, field) in results.iter().zip(fields) {
            self.bind_value(result, field);
        }
    }

    pub fn lower_hole(&mut self) -> Vals {
        [Val::NULL, Val::NULL].into()
    }

    pub fn lower_extend(&mut self, inst: &Inst, variant: u32, field: usize, args: &[Val]) -> Vals {
        let plan = self.writer.plan;
        let TypeKind::Hole(ty) = *plan.decls.types.kind(self.body.ty(inst.args[0])) else { return args.into() };
        let Some(record) = plan.get_cell_record(ty, variant) else { return args.into() };
        let mut fields = self.get_slots_of_each(&inst.args[1..]);
        fields.insert(field, Vals::new());
        let node = self.create_variant(inst, ty, variant, fields)[0];
        let root = self.fill_hole(args, node);
        [root, self.writer.compute_address(record.locate(node), record.members[field].offsets[0])].into()
    }

    pub fn lower_plug(&mut self, args: &[Val]) -> Vals {
        [self.fill_hole(args, args[2])].into()
    }

    /// Stores `value` in the missing field of `hole`, and returns the root, which is `value` if `hole` has none.
    fn fill_hole(&mut self, hole: &[Val], value: Val) -> Val {
        let (root, field_address) = (hole[0], hole[1]);
        let has_root = self.writer.emit_icmp_literal("ne", field_address, 0);
        let emit_store = |writer: &mut FunctionWriter| {
            writer.emit_store(value, field_address, AliasClass::Immutable);
            [root]
        };
        self.writer.emit_if_else(has_root, BranchProbability::Even, emit_store, |_| [value])[0]
    }
}

//! Lowers an `auto fn`: checks what only such a function must obey, builds SSA form, and inserts the RC operations.

use super::cleanup::{CleanupOptions, CleanupPlan, Release, has_large_cleanup, may_have_large_cleanup};
use super::{DEFAULT_CLEANUP_THRESHOLD, LastUses, insert_counts_as_written, make_implicit, ssa};
use crate::analysis::{Cfg, ReleaseObservability};
use crate::ir::{Body, Decls, Diagnostic, Inst, Op, RcMode, Signature, Site, Type, TypeKind, Types, Value};
use cranelift_entity::{EntityRef, EntitySet};
use rustc_hash::{FxHashMap, FxHashSet};

/// The data that accompanies the SSA body of an `auto fn` until its RC operations are inserted.
#[derive(Clone, Debug)]
pub struct PendingInsertion {
    renamed: ssa::VariableMap,
    /// For each block parameter that shared cleanup added, the value that it replaces.
    originals: FxHashMap<Value, Value>,
}

impl PendingInsertion {
    /// Converts the `body` of an `auto fn` with `signature` to implicit SSA form.
    ///
    /// In `body` each name is one [`Value`], numbered in order of first appearance and assigned any number of times, and
    /// [`Op::Copy`] is plain assignment. It must have no unreachable blocks and have passed
    /// [`check_types`](crate::verify::check_types). A `borrowed` flag matters only on a block parameter, where it is an error.
    pub fn new(decls: &Decls, signature: &Signature, body: &mut Body) -> Result<PendingInsertion, Diagnostic> {
        check_auto_rules(decls, signature, body)?;
        let names: Vec<Value> = body.values.keys().filter(|&value| !body.is_constant(value)).collect();
        let renamed = ssa::construct(body, names).map_err(|error| error.to_diagnostic(body))?;
        body.rc_mode = RcMode::Implicit;
        Ok(PendingInsertion { renamed, originals: FxHashMap::default() })
    }

    /// Shares the releases of the exits of `body`, if there are many. It needs the final definitions of all types, which a
    /// builder may not have when the function is finished.
    fn share_cleanup(&mut self, decls: &Decls, signature: &Signature, body: &mut Body) {
        if let Some(plan) = self.plan_cleanup(decls, signature, body) {
            self.originals = plan.apply(body);
        }
    }

    /// Returns the rank of `value`: the position of its name among the names in the text.
    fn get_rank(&self, value: Value) -> u32 {
        self.renamed.get_variable(self.originals.get(&value).copied().unwrap_or(value)).as_u32()
    }

    fn plan_cleanup(&self, decls: &Decls, signature: &Signature, body: &Body) -> Option<CleanupPlan> {
        let threshold = DEFAULT_CLEANUP_THRESHOLD;
        if !may_have_large_cleanup(body, threshold) {
            return None;
        }
        let mut is_owned: Vec<bool> = body.values.keys().map(|value| body.is_tracked(value)).collect();
        for (value, param) in body.params().iter().zip(&signature.params) {
            is_owned[value.index()] &= !param.is_borrowed();
        }
        let cfg = Cfg::new(body);
        // The optimizer's forms restrict which values a block parameter may receive.
        let is_optimized = |inst: &Inst| inst.op.is_explicit_only() || inst.op.site() == Some(Site::Stack);
        if !has_large_cleanup(body, &cfg, &LastUses::new(body, &cfg, |value| is_owned[value.index()]), threshold)
            || body.all_insts().any(is_optimized)
        {
            return None;
        }
        let mut is_plain = FxHashMap::default();
        for data in body.values.values() {
            is_plain.entry(data.ty).or_insert_with(|| is_plain_data(&decls.types, data.ty));
        }
        let get_release = |value: Value| match (is_owned[value.index()], is_plain[&body.ty(value)]) {
            (false, _) => Release::None,
            (true, true) => Release::Unordered,
            (true, false) => Release::Ordered { rank: self.get_rank(value) },
        };
        let options = CleanupOptions {
            types: &decls.types,
            threshold,
            get_release: &get_release,
            can_merge: &|_| true,
            needs_cleanup: &|_| true,
        };
        CleanupPlan::new(body, &cfg, &options)
    }

    /// Inserts the RC operations into `body`, as the language defines them for an `auto fn`.
    pub fn insert_counts(mut self, decls: &Decls, signature: &Signature, body: &mut Body) {
        let source_block_count = body.blocks.len();
        self.share_cleanup(decls, signature, body);
        insert_counts_as_written(decls, signature, body, &|value| self.get_rank(value));
        remove_cleanup_keeps(body, source_block_count);
    }

    /// Produces the body that [`insert_counts`](Self::insert_counts) and then the pass `strip` would, in a module where
    /// no [declaration](declarations_depend_on_ref_counts) and no [body](depends_on_ref_counts) depends on reference
    /// counts.
    pub fn strip(mut self, decls: &Decls, signature: &Signature, body: &mut Body) {
        let source_block_count = body.blocks.len();
        self.share_cleanup(decls, signature, body);
        if body.blocks.values().skip(1).any(|block| !block.params.is_empty()) {
            let mut retained_params = EntitySet::with_capacity(body.values.len());
            retained_params.extend(body.blocks.values().flat_map(|block| block.operands()));
            retained_params.extend(body.values.keys().filter(|&value| !body.is_tracked(value)));
            body.remove_params(|param| !retained_params.contains(param));
        }
        remove_cleanup_keeps(body, source_block_count);
        make_implicit(decls, signature, &ReleaseObservability::default(), body);
        body.trim_values();
    }
}

/// Removes the `keep`s of the shared cleanup blocks, which follow the first `source_block_count` blocks of `body`.
fn remove_cleanup_keeps(body: &mut Body, source_block_count: usize) {
    for block in body.blocks.values_mut().skip(source_block_count) {
        block.insts.retain(|inst| inst.op != Op::Keep);
    }
}

/// Returns whether `ty` is built of scalars, arrays and data alone, so that its release is unobservable in any module.
/// It returns false for a type that is too large to search.
fn is_plain_data(types: &Types, ty: Type) -> bool {
    const MAX_STEPS: usize = 1024;
    let (mut pending, mut visited) = (vec![ty], FxHashSet::default());
    for _ in 0..MAX_STEPS {
        let Some(ty) = pending.pop() else { return true };
        if visited.insert(ty) {
            match types.kind(ty) {
                TypeKind::Scalar => {}
                TypeKind::Array(element) => pending.push(*element),
                TypeKind::Data(data) => {
                    let fields = data.variants.iter().flat_map(|variant| &variant.fields);
                    pending.extend(fields.map(|field| field.ty).take(MAX_STEPS));
                }
                _ => return false,
            }
        }
        if pending.len() >= MAX_STEPS {
            break;
        }
    }
    false
}

/// Returns whether a release may run code, or a function has a borrowed result.
pub(crate) fn declarations_depend_on_ref_counts(decls: &Decls) -> bool {
    let mut results = decls.funcs.values().flat_map(|func| &func.signature.results);
    decls.types.has_finalizers() || results.any(|result| result.is_borrowed())
}

/// Returns whether `body` observes a reference count or the number of finalizable objects, or has an instruction that
/// depends on other bodies' RC operations.
pub(crate) fn depends_on_ref_counts(body: &Body) -> bool {
    body.all_insts().any(|inst| {
        let is_special = inst.op.is_explicit_only() || inst.op.is_source_only() || inst.op.site() == Some(Site::Stack);
        is_special || matches!(inst.op, Op::Upgrade | Op::CollectIfGrown) || inst.observed_value().is_some()
    })
}

fn check_auto_rules(decls: &Decls, signature: &Signature, body: &Body) -> Result<(), Diagnostic> {
    let mut is_borrowed_param = vec![false; body.values.len()];
    for (value, param) in body.params().iter().zip(&signature.params) {
        is_borrowed_param[value.index()] = param.is_borrowed();
    }
    let mut is_assigned = vec![false; body.values.len()];
    for block in body.blocks.values().skip(1) {
        for &param in &block.params {
            is_assigned[param.index()] = true;
            if body.values[param].borrowed {
                let message = format!("`{}` is a `&` block parameter in an `auto fn`", body.show_value(param));
                let help = "remove the `&`: here every name holds a reference of its own, and the optimizer borrows";
                return Err(Diagnostic::new("borrowed-in-auto", block.pos, message).help(help));
            }
        }
    }
    for inst in body.all_insts() {
        for result in &inst.results {
            is_assigned[result.index()] = true;
        }
        if matches!(inst.op, Op::Destroy) {
            return Err(Diagnostic::new("destroy-in-auto", inst.pos, "`destroy` is not allowed in an `auto fn`")
                .help("a value is destroyed after its last use; write `keep` to make this its last use"));
        }
    }
    let outlives_frame = |value: Value| is_borrowed_param[value.index()] && !is_assigned[value.index()];
    let tail_calls = body.blocks.values().map(|block| &block.term);
    for term in tail_calls.filter(|term| matches!(term.op, Op::Become(_) | Op::BecomeClosure)) {
        for (index, &arg) in term.args.iter().enumerate() {
            if body.is_tracked(arg) && !term.consumes(index, decls, signature, body) && !outlives_frame(arg) {
                return Err(create_tail_call_borrow_error(body, term, arg));
            }
        }
    }
    Ok(())
}

fn create_tail_call_borrow_error(body: &Body, term: &Inst, arg: Value) -> Diagnostic {
    let message = format!("`become` borrows `{}`, which would be destroyed with this frame", body.show_value(arg));
    Diagnostic::new("become-borrows-local", term.pos, message).help(
        "in an `auto fn`, `become` may borrow only a `&` parameter that is never assigned; \
         make the callee's parameter owned, or use `call` and `ret`",
    )
}

//! Moves the `new` of a returned object from the callee to its callers, where it may be split or put on the stack.
//!
//! ```text
//!   fn @find(%key: i64) -> Entry {            fn @find(%key: i64) -> (bool, i64) {
//!     %e = new Entry(true, %key)                %e = new Entry(true, %key)
//!     ret %e                           =>       %found = load %e, found
//!   }                                           %value = load %e, value
//!                                               ret %found, %value
//!                                             }
//!   %e = call @find(1)                        %found, %value = call @find(1)
//!                                             %e = new Entry(%found, %value)
//! ```
//!
//! The callee's object is then split, so each call still allocates at most once. A function's only result is moved if:
//!
//! - it is a small class whose release is unobservable, and the function is only called by name, from implicit bodies;
//! - each returned object is fresh: it comes from a `new`, or from a call whose result is moved too, and nothing has used
//!   it other than to access its fields. Objects that merge are not written;
//! - each `become` to or from the function joins two functions whose results are moved;
//! - some caller of the functions that return one another's objects only accesses the fields of the result.

use crate::analysis::{Adjacency, Definition, IdSet, InstKindSet, UseDef, sparse};
use crate::ir::{
    Body, Decls, FuncId, Inst, Module, Op, Param, Place, RcMode, Reason, Remark, RemarkKind, Site, Type, Value, Values,
};
use crate::opt::Context;
use crate::opt::passes::derive::{for_each_entry_point, for_each_fixed_call};

/// The maximum number of fields, and of scalars in them, of a class whose objects are returned as their fields.
const MAX_SLOTS: usize = 8;

/// Returns whether `module` changed.
pub fn move_result_allocations(module: &mut Module, context: &Context) -> bool {
    let candidates = find_candidates(module, context);
    if candidates.is_empty() {
        return false;
    }
    let summaries = context.body_summaries(module);
    let find_involved = |funcs: &IdSet<FuncId>| -> Vec<FuncId> {
        let is_involved =
            |&func: &FuncId| funcs.contains(func) || summaries[func].callees().any(|callee| funcs.contains(callee));
        summaries.keys().filter(is_involved).collect()
    };
    let mut constraints = Constraints::default();
    for func in find_involved(&candidates) {
        constraints.add_body(&module.decls, func, &module.bodies[func], &candidates);
    }
    let selected = constraints.select_functions(module.decls.funcs.len(), &candidates);
    for func in find_involved(&selected) {
        rewrite_body(&module.decls, func, &mut module.bodies[func], &selected, context.remarks);
    }
    for func in selected.iter() {
        let fields = list_result_fields(&module.decls, func);
        let results = fields.into_iter().map(|place| Param::owned(module.decls.place_type(place))).collect();
        module.decls.funcs[func].signature.results = results;
    }
    !selected.is_empty()
}

/// Returns the functions whose signatures qualify.
fn find_candidates(module: &Module, context: &Context) -> IdSet<FuncId> {
    let (decls, shapes, summaries) = (&module.decls, context.shapes(module), context.body_summaries(module));
    let is_small_class = |ty: Type| {
        let fields = decls.types.iter_class_chain(ty).flat_map(|(_, class)| &class.fields).take(MAX_SLOTS + 1);
        let slot_counts = fields.map(|&place| shapes.slots(decls.place_type(place)).len().max(1));
        decls.types.class(ty).is_some() && slot_counts.sum::<usize>() <= MAX_SLOTS
    };
    let mut candidates = IdSet::new();
    for (func, decl) in &decls.funcs {
        if matches!(decl.signature.results[..], [result] if is_small_class(result.ty))
            && summaries[func].rc_mode == Some(RcMode::Implicit)
        {
            candidates.insert(func);
        }
    }
    if !candidates.iter().any(|func| summaries[func].has_any(InstKindSet::NEW)) {
        return IdSet::new();
    }
    for_each_entry_point(module, context, |func| _ = candidates.remove(func));
    for_each_fixed_call(&summaries, |func| _ = candidates.remove(func));
    let effects = context.effects(module);
    let is_unobservable =
        |&func: &FuncId| effects.observability().is_unobservable(decls.funcs[func].signature.results[0].ty);
    candidates.iter().filter(is_unobservable).collect()
}

fn list_result_fields(decls: &Decls, func: FuncId) -> Vec<Place> {
    decls.types.all_fields(decls.funcs[func].signature.results[0].ty)
}

#[derive(Default)]
struct Constraints {
    /// The functions whose results cannot be moved, whatever the others do.
    rejected: Vec<FuncId>,
    /// The pairs in which the second function's result can be moved only if the first one's is.
    dependencies: Vec<(FuncId, FuncId)>,
    /// The functions that have a call whose result need not be allocated.
    profitable: Vec<FuncId>,
}

impl Constraints {
    fn add_body(&mut self, decls: &Decls, func: FuncId, body: &Body, candidates: &IdSet<FuncId>) {
        let use_def = UseDef::new(body);
        let mut returned = Vec::new();
        for inst in body.all_insts() {
            match inst.op {
                Op::Ret => returned.extend(inst.args.first()),
                Op::Become(callee) => {
                    self.dependencies.extend([(callee, func), (func, callee)]);
                    self.rejected.extend([callee, func].into_iter().filter(|&other| !candidates.contains(other)));
                }
                Op::BecomeClosure => self.rejected.push(func),
                Op::Call(callee) if candidates.contains(callee) => {
                    let is_access = |inst: &Inst, index| index == 0 && inst.object(decls).is_some();
                    let mut uses = use_def.get_uses(inst.results[0]).iter();
                    if uses.all(|site| {
                        site.edge_index.is_none() && is_access(body.inst_at(site.point), site.operand_index)
                    }) {
                        self.profitable.push(callee);
                    }
                }
                _ => {}
            }
        }
        if candidates.contains(func) {
            let Some(callees) = find_fresh_sources(decls, body, &use_def, returned) else {
                return self.rejected.push(func);
            };
            self.dependencies.extend(callees.iter().map(|&callee| (callee, func)));
            self.rejected.extend(callees.into_iter().filter(|&callee| !candidates.contains(callee)));
        }
    }

    /// Returns the `candidates` that are not rejected, and that are profitable or that a profitable one depends on.
    fn select_functions(self, func_count: usize, candidates: &IdSet<FuncId>) -> IdSet<FuncId> {
        let find_reachable = |roots: Vec<FuncId>, successors: Adjacency<FuncId, FuncId>| {
            let mut reached = IdSet::new();
            sparse::solve(roots, |func, worklist| {
                if reached.insert(func) {
                    worklist.extend(successors.get(func).iter().copied());
                }
            });
            reached
        };
        let dependencies = self.dependencies.iter().copied();
        let legal =
            candidates.difference(&find_reachable(self.rejected, Adjacency::new(func_count, dependencies.clone())));
        let roots = self.profitable.into_iter().filter(|&func| legal.contains(func)).collect();
        find_reachable(roots, Adjacency::new(func_count, dependencies.map(|(source, dependent)| (dependent, source))))
    }
}

/// If each of the `returned` objects is fresh provided that some callees' results are, returns those callees.
fn find_fresh_sources(decls: &Decls, body: &Body, use_def: &UseDef, returned: Vec<Value>) -> Option<Vec<FuncId>> {
    let mut incoming = Vec::new();
    for edge in body.blocks.values().flat_map(|block| &block.edges) {
        let params = &body.blocks[edge.to].params;
        // The parameter that an `upgrade` defines has no argument.
        incoming.extend(params.iter().enumerate().map(|(index, &param)| (param, edge.args.get(index).copied())));
    }
    let incoming: Adjacency<Value, Option<Value>> = Adjacency::new(body.values.len(), incoming.iter().copied());
    let (mut callees, mut visited, mut worklist) = (Vec::new(), IdSet::new(), returned);
    while let Some(object) = worklist.pop() {
        if !visited.insert(object) {
            continue;
        }
        let mut is_merged = false;
        match (use_def.get_definition(object), use_def.get_defining_inst(object).map(|inst| inst.op)) {
            (_, Some(Op::New { .. })) => {}
            (_, Some(Op::Call(callee))) => callees.push(callee),
            (Definition::Param { block, .. }, _) if block != Body::ENTRY => {
                is_merged = true;
                for &arg in incoming.get(object) {
                    worklist.push(arg?);
                }
            }
            _ => return None,
        }
        let mut is_written = false;
        for site in use_def.get_uses(object) {
            let (data, inst) = (&body.blocks[site.point.block], body.inst_at(site.point));
            if let Some(edge_index) = site.edge_index {
                is_merged = true;
                worklist.push(body.blocks[data.edges[edge_index as usize].to].params[site.operand_index as usize]);
            } else if site.operand_index == 0 && inst.object(decls).is_some() {
                is_written |= inst.args.len() > 1;
            } else if inst.op != Op::Ret {
                return None;
            }
        }
        if is_merged && is_written {
            return None;
        }
    }
    Some(callees)
}

/// Rewrites the calls of the `selected` functions in the `body` of `func`, and its `ret`s if it is one of them.
fn rewrite_body(decls: &Decls, func: FuncId, body: &mut Body, selected: &IdSet<FuncId>, wants_remarks: bool) {
    let create_values = |body: &mut Body, fields: &[Place]| -> Values {
        fields.iter().map(|&place| body.add_value(decls.place_type(place), None)).collect()
    };
    for block in body.blocks.keys() {
        let mut insts = Vec::new();
        for mut inst in std::mem::take(&mut body.blocks[block].insts) {
            let Some(callee) = inst.op.callee().filter(|&callee| selected.contains(callee)) else {
                insts.push(inst);
                continue;
            };
            let (object, pos) = (inst.results[0], inst.pos);
            inst.results = create_values(body, &list_result_fields(decls, callee));
            let allocation = Inst::new(Op::New { site: Site::Heap }, inst.results.clone(), [object], pos);
            insts.extend([inst, allocation]);
            if wants_remarks {
                let (kind, reason) = (RemarkKind::UnboxedResult, Reason::UnobservableRelease);
                body.remarks.push(Remark { pass: super::NAME, kind, pos, value: Some(object), reason });
            }
        }
        let term = &body.blocks[block].term;
        if term.op == Op::Ret && selected.contains(func) {
            let (object, pos, fields) = (term.args[0], term.pos, list_result_fields(decls, func));
            let values = create_values(body, &fields);
            insts.extend(
                fields.iter().zip(&values).map(|(&place, &value)| Inst::new(Op::Load(place), [object], [value], pos)),
            );
            body.blocks[block].term.args = values;
        }
        body.blocks[block].insts = insts;
    }
}

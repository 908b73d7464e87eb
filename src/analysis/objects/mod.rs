//! Effects by object: which objects a call may write the fields of, and what may release the target of an `upgrade`.
//!
//! [`Effects`] says that a function may write `List.items`. This says of which lists: those that are [passed](usage) for
//! certain parameters, and those from certain [allocation sites](points_to). Writes to an object that is allocated during
//! the call are left out. Code that is not called by name keeps its effects by field.
//!
//! Each part is computed at its first use, since few modules need any.

mod points_to;
mod usage;

pub(crate) use points_to::ObjectSet;
pub(crate) use usage::get_aliased_operand;

use super::body_summary::summarize_bodies;
use super::{
    BodySummaries, BodySummary, CallTarget, Cycles, Digraph, Effects, IdSet, InstEffects, InstKindSet, SummaryEntry,
    collect_global_closures, get_implicitly_shared_types, may_run_on_several_threads,
};
use crate::ir::{Decls, FuncId, Inst, Module, Op, OperandRole, Place, Traits, TypeKind, Value, Values, Workers};
use cranelift_entity::{EntityRef, SecondaryMap};
use points_to::PointsTo;
use std::sync::{Arc, OnceLock};
use usage::{ModuleUsage, Usage};

/// The counted fields of each class are divided into this many groups, whose writes are summarized separately.
const GROUP_COUNT: usize = 8;

/// The group of each counted field.
type FieldGroups = SecondaryMap<Place, Option<u8>>;

/// The effects by object of a module, whose bodies must be explicit and well typed.
pub(crate) struct ObjectEffects<'a> {
    module: &'a Module,
    pub effects: &'a Effects,
    body_summaries: OnceLock<Arc<BodySummaries>>,
    upgrade_barriers: OnceLock<Option<Traits>>,
    closing_fields: OnceLock<IdSet<Place>>,
    accesses: OnceLock<ModuleAccesses>,
}

/// Some objects that one instruction accesses.
#[derive(Default)]
pub(crate) struct AccessedObjects {
    pub operands: Values,
    pub others: ObjectSet,
}

struct ModuleAccesses {
    groups: FieldGroups,
    usage: ModuleUsage,
    points_to: PointsTo,
    /// One for each function.
    summaries: Vec<AccessSummary>,
}

/// The accesses of a function, and of all that it runs, to objects other than its arguments.
#[derive(Clone, Default)]
struct AccessSummary {
    /// The places that it may write in any object.
    unattributed_writes: IdSet<Place>,
    /// For each field group, the objects that it may write; and last, those that its results may be borrowed from.
    objects: [ObjectSet; GROUP_COUNT + 1],
}

impl AccessSummary {
    fn union_with(&mut self, other: &AccessSummary) {
        self.unattributed_writes.union_with(&other.unattributed_writes);
        for (objects, other_objects) in self.objects.iter_mut().zip(&other.objects) {
            objects.union_with(other_objects);
        }
    }
}

impl<'a> ObjectEffects<'a> {
    /// If `body_summaries` is `None`, they are computed when they are needed.
    pub fn new(
        module: &'a Module,
        effects: &'a Effects,
        body_summaries: Option<Arc<BodySummaries>>,
    ) -> ObjectEffects<'a> {
        let body_summaries = body_summaries.map_or_else(OnceLock::new, OnceLock::from);
        ObjectEffects {
            module,
            effects,
            body_summaries,
            upgrade_barriers: OnceLock::new(),
            closing_fields: OnceLock::new(),
            accesses: OnceLock::new(),
        }
    }

    fn get_body_summaries(&self) -> &BodySummaries {
        self.body_summaries.get_or_init(|| Arc::new(summarize_bodies(self.module, self.effects.shapes())))
    }

    /// Returns the traits of the instructions, other than an `upgrade`, that may test the count of any object or let another
    /// thread release it. Returns `None` if another thread may release an object at any time.
    pub fn get_upgrade_barriers(&self) -> Option<Traits> {
        *self.upgrade_barriers.get_or_init(|| {
            let (decls, summaries) = (&self.module.decls, self.get_body_summaries());
            let mut barriers = Traits::empty();
            if may_run_on_several_threads(decls, summaries.values().flat_map(BodySummary::entries)) {
                if summaries.values().any(|summary| summary.has_any(InstKindSet::SHARE))
                    || get_implicitly_shared_types(decls).next().is_some()
                {
                    return None;
                }
                // Another thread may collect while this one is in a foreign type's retain function.
                let has_foreign_type = decls.types.iter().any(|(_, kind)| matches!(kind, TypeKind::Foreign(_)));
                if has_foreign_type && !self.get_closing_fields().is_empty() {
                    return None;
                }
                // A `leaf` call may pass the object to another thread.
                barriers |= Traits::EVENT;
            }
            let observers =
                self.module.defined().filter(|&(func, _)| summaries[func].traits.contains(Traits::OBSERVES));
            let mut operands = observers.flat_map(|(_, body)| body.all_insts()).flat_map(Inst::operands_with_roles);
            if operands.any(|(_, role)| role == OperandRole::CountTested) {
                barriers |= Traits::OBSERVES;
            }
            Some(barriers)
        })
    }

    /// Returns whether an instruction with `effects` may start an automatic collection, by writing a closing field. That
    /// frees the object of an `upgrade` if only garbage holds it, and its weak references have been released.
    pub fn may_start_collection(&self, effects: &InstEffects) -> bool {
        let closing_fields = self.get_closing_fields();
        effects.access.is_some_and(|access| access.writes && closing_fields.contains(access.place))
            || effects.summaries().any(|summary| !summary.writes.intersection(closing_fields).is_empty())
    }

    fn get_closing_fields(&self) -> &IdSet<Place> {
        self.closing_fields
            .get_or_init(|| Cycles::new(self.module, &Workers::default()).closing_stores.into_keys().collect())
    }

    fn get_accesses(&self) -> &ModuleAccesses {
        self.accesses.get_or_init(|| ModuleAccesses::new(self.module, self.effects, self.get_body_summaries()))
    }

    /// Returns the objects that `value` of `func` may be.
    pub fn get_objects(&self, func: FuncId, value: Value) -> &ObjectSet {
        self.get_accesses().points_to.get_objects(func, value)
    }

    /// Returns whether each execution of `inst` allocates the object that it gives.
    pub fn is_allocation(&self, inst: &Inst) -> bool {
        match inst.op {
            Op::Call(callee) => self.get_accesses().usage.funcs[callee].returns_new_object(),
            op => matches!(op, Op::New { .. }),
        }
    }

    /// Returns the objects in which `inst` may write the counted field `place`, by running `target` or, for `None`,
    /// directly. Objects that `target` allocates are left out. Returns `None` if they are unknown.
    pub fn find_written_objects(
        &self,
        inst: &Inst,
        target: Option<CallTarget>,
        place: Place,
    ) -> Option<AccessedObjects> {
        match target {
            None => Some(AccessedObjects {
                operands: [inst.object(&self.module.decls)?].into_iter().collect(),
                ..Default::default()
            }),
            Some(CallTarget::Func(callee)) => {
                let accesses = self.get_accesses();
                if accesses.summaries[callee.index()].unattributed_writes.contains(place) {
                    return None;
                }
                Some(accesses.find_call_accesses(inst, callee, accesses.groups[place]?.into()))
            }
            Some(_) => None,
        }
    }

    /// Returns the objects from whose fields `inst`, a `borrow` or a call, may borrow its results.
    pub fn find_lent_objects(&self, inst: &Inst) -> AccessedObjects {
        match inst.op.callee() {
            Some(callee) => self.get_accesses().find_call_accesses(inst, callee, GROUP_COUNT),
            None => AccessedObjects { operands: inst.args.clone(), ..Default::default() },
        }
    }
}

impl ModuleAccesses {
    fn new(module: &Module, effects: &Effects, body_summaries: &BodySummaries) -> ModuleAccesses {
        let decls = &module.decls;
        let mut summaries = vec![AccessSummary::default(); decls.funcs.len()];
        let mut edges = Vec::new();
        for ((func, body_summary), summary) in body_summaries.iter().zip(&mut summaries) {
            let initializers = body_summary.places().filter_map(|place| decls.find_initializer(place));
            edges.extend(body_summary.callees().chain(initializers).map(|callee| (func.as_u32(), callee.as_u32())));
            if body_summary.rc_mode.is_none() {
                summary.unattributed_writes = effects.of_func(func).writes.clone();
            }
            for entry in body_summary.entries() {
                if let SummaryEntry::Runs(target) = entry {
                    summary.unattributed_writes.union_with(&effects.of_target(target).writes);
                }
            }
        }
        let call_graph = Digraph::new(decls.funcs.len(), edges.iter().copied());
        let groups = assign_field_groups(decls);
        let usage = ModuleUsage::new(module, body_summaries, &groups, &call_graph);
        let points_to = PointsTo::new(module, body_summaries, &collect_global_closures(decls), &usage);
        for (func, summary) in decls.funcs.keys().zip(&mut summaries) {
            for &(root, root_usage) in &usage.other_accesses[func] {
                for (index, objects) in summary.objects.iter_mut().enumerate() {
                    if root_usage.contains(Usage::from_index(index)) {
                        objects.union_with(points_to.get_objects(func, root));
                    }
                }
            }
        }
        propagate_unions(&call_graph, &mut summaries, AccessSummary::union_with);
        ModuleAccesses { groups, usage, points_to, summaries }
    }

    /// Returns the objects that get the [usage at `index`](Usage::from_index) when `inst` runs `callee`.
    fn find_call_accesses(&self, inst: &Inst, callee: FuncId, index: usize) -> AccessedObjects {
        // An initializer has no parameter, so no operand of the instruction that runs it is selected.
        let is_accessed =
            |param_index| self.usage.funcs[callee].get_param(param_index).contains(Usage::from_index(index));
        let operands = inst.args.iter().enumerate().filter(|&(param_index, _)| is_accessed(param_index));
        AccessedObjects {
            operands: operands.map(|(_, &arg)| arg).collect(),
            others: self.summaries[callee.index()].objects[index].clone(),
        }
    }
}

fn assign_field_groups(decls: &Decls) -> FieldGroups {
    let mut groups = FieldGroups::new();
    for class in decls.types.iter().filter_map(|(ty, _)| decls.types.class(ty)) {
        for (index, &place) in class.fields.iter().filter(|&&place| decls.place_type(place).is_counted()).enumerate() {
            groups[place] = Some((index % GROUP_COUNT) as u8);
        }
    }
    groups
}

/// Replaces each of `sets`, one for each node of `graph`, with its union over all the nodes that the node reaches.
pub(crate) fn propagate_unions<T: Clone + Default>(graph: &Digraph, sets: &mut [T], union_with: impl Fn(&mut T, &T)) {
    graph.for_each_component(|component| {
        let mut union = T::default();
        for &node in component {
            union_with(&mut union, &sets[node]);
            for &successor in graph.successors(node) {
                union_with(&mut union, &sets[successor as usize]);
            }
        }
        for &node in component {
            sets[node] = union.clone();
        }
    });
}

//! Points-to analysis: the allocation sites of the objects that each value may be or directly hold.
//!
//! It is inclusion-based and flow-insensitive. It is also field-based, with one set for each place, so its constraints
//! are a fixed graph, and one pass over the components of that solves them. Data and arrays are transparent: their set is
//! that of all the objects in them. An object that comes out of an `any`, a closure or C has an unknown site.
//!
//! A call that returns a new object, and leaves no other reference to it, is an allocation site itself. So the objects
//! from one constructor are still told apart.

use super::usage::{ModuleUsage, Origin, Usage, has_object_result};
use crate::analysis::{Adjacency, BodySummaries, Digraph, IdSet, SummaryEntry, sparse};
use crate::ir::{Decls, FuncId, Inst, Module, Op, Place, Type, TypeKind, Value};
use cranelift_entity::{EntitySet, entity_impl};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct AllocationSite(u32);
entity_impl!(AllocationSite, "site");

/// It stands for every site.
const UNKNOWN_SITE: AllocationSite = AllocationSite(0);

/// A set of objects, by their allocation sites.
#[derive(Clone, Default)]
pub struct ObjectSet(IdSet<AllocationSite>);

impl ObjectSet {
    pub fn union_with(&mut self, other: &ObjectSet) {
        self.0.union_with(&other.0);
    }

    /// Returns whether one object may be in both sets.
    pub fn may_overlap(&self, other: &ObjectSet) -> bool {
        !self.0.is_empty()
            && !other.0.is_empty()
            && (self.0.contains(UNKNOWN_SITE)
                || other.0.contains(UNKNOWN_SITE)
                || !self.0.intersection(&other.0).is_empty())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    /// The objects that are not tracked.
    Unknown,
    Place(Place),
    Value(FuncId, Value),
    Result(FuncId, usize),
}

pub struct PointsTo {
    node_indices: FxHashMap<Node, u32>,
    sets: Vec<ObjectSet>,
}

impl PointsTo {
    pub fn new(
        module: &Module,
        summaries: &BodySummaries,
        closures: &[(Type, FuncId)],
        usage: &ModuleUsage,
    ) -> PointsTo {
        let decls = &module.decls;
        let mut graph = ConstraintGraph {
            module,
            usage,
            tracked_types: find_tracked_types(decls),
            points_to: PointsTo { node_indices: FxHashMap::default(), sets: Vec::new() },
            edges: Vec::new(),
            site_count: 0,
        };
        graph.add_site(Node::Unknown);
        for global in decls.globals.values().filter(|global| global.ty.is_counted()) {
            if let Some(initializer) = decls.find_initializer(global.place) {
                graph.add_flow(Node::Result(initializer, 0), Node::Place(global.place));
            }
        }
        let only_called = find_only_called_functions(decls, summaries, closures);
        for (func, body) in module.defined() {
            if !only_called.contains(func) {
                for &param in body.params() {
                    graph.add_flow_to_value(Node::Unknown, func, param);
                }
            }
            graph.add_body(func);
        }
        let ConstraintGraph { mut points_to, edges, .. } = graph;
        let sources = Digraph::new(points_to.sets.len(), edges.iter().copied());
        super::propagate_unions(&sources, &mut points_to.sets, ObjectSet::union_with);
        points_to
    }

    /// Returns the objects that `value` of `func` may be. It may be any if the analysis has not seen the value.
    pub fn get_objects(&self, func: FuncId, value: Value) -> &ObjectSet {
        &self.sets[self.node_indices.get(&Node::Value(func, value)).map_or(0, |&index| index as usize)]
    }
}

/// Returns the functions that have direct calls, and that nothing else runs with arguments.
fn find_only_called_functions(
    decls: &Decls,
    summaries: &BodySummaries,
    closures: &[(Type, FuncId)],
) -> EntitySet<FuncId> {
    let mut funcs = EntitySet::new();
    funcs.extend(summaries.values().flat_map(|summary| summary.callees()));
    decls.for_each_root(|func| _ = funcs.remove(func));
    for entry in summaries.values().flat_map(|summary| summary.entries()) {
        if let SummaryEntry::CreatesClosure(_, func)
        | SummaryEntry::HasConstantClosure(_, func)
        | SummaryEntry::AddressOfFunc(func) = entry
        {
            funcs.remove(func);
        }
    }
    for &(_, func) in closures {
        funcs.remove(func);
    }
    funcs
}

/// Returns the classes and weak references, and the types that hold those other than in an `any` or a closure.
fn find_tracked_types(decls: &Decls) -> EntitySet<Type> {
    let (mut roots, mut edges) = (Vec::new(), Vec::new());
    for (ty, kind) in decls.types.iter() {
        match kind {
            TypeKind::Class(_) | TypeKind::Weak(_) | TypeKind::Gap => roots.push(ty),
            TypeKind::Array(contained) | TypeKind::Hole(contained) => edges.push((*contained, ty)),
            TypeKind::Data(data) => {
                edges.extend(data.variants.iter().flat_map(|variant| &variant.fields).map(|field| (field.ty, ty)))
            }
            TypeKind::Scalar | TypeKind::Any | TypeKind::Closure(_) | TypeKind::Foreign(_) | TypeKind::Cell => {}
        }
    }
    let containers = Adjacency::new(decls.types.count(), edges.iter().copied());
    let mut types = EntitySet::new();
    sparse::mark_reachable(roots, |ty| containers.get(ty).iter().copied(), |ty| types.insert(ty));
    types
}

struct ConstraintGraph<'a> {
    module: &'a Module,
    usage: &'a ModuleUsage,
    tracked_types: EntitySet<Type>,
    points_to: PointsTo,
    /// Each node, with one whose set it includes.
    edges: Vec<(u32, u32)>,
    site_count: u32,
}

impl ConstraintGraph<'_> {
    fn get_index(&mut self, node: Node) -> u32 {
        let PointsTo { node_indices, sets } = &mut self.points_to;
        *node_indices.entry(node).or_insert_with(|| {
            sets.push(ObjectSet::default());
            sets.len() as u32 - 1
        })
    }

    fn add_site(&mut self, node: Node) {
        let index = self.get_index(node);
        self.points_to.sets[index as usize].0.insert(AllocationSite(self.site_count));
        self.site_count += 1;
    }

    fn add_flow(&mut self, from: Node, to: Node) {
        let edge = (self.get_index(to), self.get_index(from));
        self.edges.push(edge);
    }

    fn is_tracked(&self, func: FuncId, value: Value) -> bool {
        self.tracked_types.contains(self.module.bodies[func].ty(value))
    }

    fn add_flow_to_value(&mut self, from: Node, func: FuncId, value: Value) {
        if self.is_tracked(func, value) {
            self.add_flow(from, Node::Value(func, value));
        }
    }

    fn add_flow_from_value(&mut self, func: FuncId, value: Value, to: Node) {
        if self.is_tracked(func, value) {
            self.add_flow(Node::Value(func, value), to);
        }
    }

    fn add_body(&mut self, func: FuncId) {
        let (body, results) = (&self.module.bodies[func], &self.module.decls.funcs[func].signature.results);
        let mut types = body.values.values().map(|value| value.ty).chain(results.iter().map(|result| result.ty));
        if !types.any(|ty| self.tracked_types.contains(ty)) {
            return;
        }
        for block in body.blocks.values() {
            for inst in block.all_insts() {
                self.add_inst(func, inst);
            }
            for edge in &block.edges {
                // An `upgrade` defines the last parameter from its operand.
                for (&arg, &param) in edge.args.iter().chain(&block.term.args).zip(&body.blocks[edge.to].params) {
                    self.add_flow_from_value(func, arg, Node::Value(func, param));
                }
            }
        }
    }

    /// Returns the index and the node of each tracked result of `inst`. Those of a tail call are the function's.
    fn collect_results(&self, func: FuncId, inst: &Inst) -> Vec<(usize, Node)> {
        if matches!(inst.op, Op::Become(_) | Op::BecomeClosure) {
            let results = self.module.decls.funcs[func].signature.results.iter().enumerate();
            let tracked = results.filter(|(_, result)| self.tracked_types.contains(result.ty));
            return tracked.map(|(index, _)| (index, Node::Result(func, index))).collect();
        }
        let tracked = inst.results.iter().enumerate().filter(|&(_, &result)| self.is_tracked(func, result));
        tracked.map(|(index, &result)| (index, Node::Value(func, result))).collect()
    }

    fn add_inst(&mut self, func: FuncId, inst: &Inst) {
        let (decls, body) = (&self.module.decls, &self.module.bodies[func]);
        let results = self.collect_results(func, inst);
        let source = match (inst.op, inst.op.access()) {
            (Op::Call(callee) | Op::Become(callee), _) if decls.funcs[callee].is_defined() => {
                return self.add_call(func, inst, callee, &results);
            }
            (Op::Ret, _) => {
                for (index, &arg) in inst.args.iter().enumerate() {
                    self.add_flow_from_value(func, arg, Node::Result(func, index));
                }
                return;
            }
            (Op::New { .. }, _) => {
                for (&arg, place) in inst.args.iter().zip(decls.types.all_fields(body.ty(inst.results[0]))) {
                    self.add_flow_from_value(func, arg, Node::Place(place));
                }
                return self.add_site(Node::Value(func, inst.results[0]));
            }
            (_, Some(access)) => {
                for &stored in inst.args.iter().skip(usize::from(inst.object(decls).is_some())) {
                    self.add_flow_from_value(func, stored, Node::Place(access.place));
                }
                Node::Place(access.place)
            }
            (Op::Cast | Op::Unwrap, _) if body.ty(inst.args[0]) == Type::ANY => Node::Unknown,
            (Op::Call(_) | Op::CallClosure | Op::BecomeClosure | Op::CallPointer(_) | Op::Adopt | Op::Acquire, _) => {
                Node::Unknown
            }
            _ => {
                for &(_, result) in &results {
                    for &arg in &inst.args {
                        self.add_flow_from_value(func, arg, result);
                    }
                }
                return;
            }
        };
        for (_, result) in results {
            self.add_flow(source, result);
        }
    }

    fn add_call(&mut self, func: FuncId, call: &Inst, callee: FuncId, results: &[(usize, Node)]) {
        for (&arg, &param) in call.args.iter().zip(self.module.bodies[callee].params()) {
            self.add_flow_from_value(func, arg, Node::Value(callee, param));
        }
        let usage = &self.usage.funcs[callee];
        if let &[(_, result)] = results
            && has_object_result(self.module, callee)
            && !usage.result.intersects(Origin::ESCAPED | Origin::UNKNOWN)
        {
            if usage.result.contains(Origin::NEW) {
                self.add_site(result);
            }
            for (index, &arg) in call.args.iter().enumerate() {
                if usage.get_param(index).contains(Usage::RETURNED) {
                    self.add_flow_from_value(func, arg, result);
                }
            }
            return;
        }
        for &(index, result) in results {
            self.add_flow(Node::Result(callee, index), result);
        }
    }
}

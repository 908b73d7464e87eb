//! Groups the values that must have the same type, and finds the groups whose type cannot change.

use crate::analysis::shape::MAX_LARGE_DEPTH;
use crate::analysis::{Adjacency, IdSet, Shapes, sparse};
use crate::ir::{Body, FuncId, Inst, Module, Op, Type, Value};
use cranelift_entity::{EntityRef, entity_impl};
use petgraph::unionfind::UnionFind;
use rustc_hash::FxHashMap;

/// Something whose type may change.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Member {
    Result(FuncId, usize),
    Value(FuncId, Value),
    /// All the values of one type that a function reads or builds. It only links webs in [`WebBuilder::cell_flows`].
    Cells(FuncId, Type),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct MemberId(u32);
entity_impl!(MemberId);

/// An aggregate, a variant and the index of a field.
type FieldKey = (MemberId, u32, u32);

/// A web is identified by one of its members.
pub struct Webs {
    /// Each member with its web.
    pub members: Vec<(Member, MemberId)>,
    /// The web of each field of each web, where some instruction reads or writes that field.
    pub fields: FxHashMap<FieldKey, MemberId>,
    /// The webs that must keep their type. So must their fields.
    pub fixed: IdSet<MemberId>,
}

pub struct WebBuilder<'a> {
    module: &'a Module,
    shapes: &'a Shapes,
    producers: &'a IdSet<FuncId>,
    members: Vec<Member>,
    ids: FxHashMap<Member, MemberId>,
    webs: UnionFind<u32>,
    /// The members that must stay boxed.
    boxed: Vec<MemberId>,
    /// The members that are read from a field, or put in one.
    projections: Vec<(FieldKey, MemberId)>,
    /// The pairs in which the cell of the first member could be reused for the second.
    cell_flows: Vec<(MemberId, MemberId)>,
}

impl<'a> WebBuilder<'a> {
    pub fn new(module: &'a Module, shapes: &'a Shapes, producers: &'a IdSet<FuncId>) -> WebBuilder<'a> {
        let (members, ids, boxed, projections, cell_flows) = Default::default();
        WebBuilder {
            module,
            shapes,
            producers,
            members,
            ids,
            webs: UnionFind::new_empty(),
            boxed,
            projections,
            cell_flows,
        }
    }

    fn intern_member(&mut self, member: Member) -> MemberId {
        *self.ids.entry(member).or_insert_with(|| {
            self.members.push(member);
            MemberId(self.webs.new_set())
        })
    }

    /// Returns the member for `value`, unless it is a constant or its type holds no large data.
    fn get_value(&mut self, func: FuncId, value: Value) -> Option<MemberId> {
        let body = &self.module.bodies[func];
        let is_member = self.shapes.contains_large(body.ty(value)) && !body.is_constant(value);
        is_member.then(|| self.intern_member(Member::Value(func, value)))
    }

    /// Returns the member for the result of `func` at `index`, unless its type holds no large data.
    fn get_result(&mut self, func: FuncId, index: usize) -> Option<MemberId> {
        if !self.shapes.contains_large(self.module.decls.funcs[func].signature.results[index].ty) {
            return None;
        }
        let id = self.intern_member(Member::Result(func, index));
        if !self.producers.contains(func) {
            self.boxed.push(id);
        }
        Some(id)
    }

    fn connect_members(&mut self, left: Option<MemberId>, right: Option<MemberId>) {
        if let (Some(left), Some(right)) = (left, right) {
            self.webs.union(left.0, right.0);
        }
    }

    fn connect_values(&mut self, func: FuncId, left: Value, right: Value) {
        let (left, right) = (self.get_value(func, left), self.get_value(func, right));
        self.connect_members(left, right);
    }

    /// Connects each of `values`, which belong to `func`, to the corresponding result of `callee`.
    fn connect_results(&mut self, func: FuncId, values: &[Value], callee: FuncId) {
        for (index, &value) in values.iter().enumerate() {
            let (value, result) = (self.get_value(func, value), self.get_result(callee, index));
            self.connect_members(value, result);
        }
    }

    fn keep_boxed(&mut self, func: FuncId, values: &[Value]) {
        for &value in values {
            let member = self.get_value(func, value);
            self.boxed.extend(member);
        }
    }

    /// Records that `values` are consecutive fields of `aggregate`, beginning at `first_field` of `variant`.
    fn record_fields(&mut self, func: FuncId, aggregate: Value, (variant, first_field): (u32, u32), values: &[Value]) {
        let Some(aggregate) = self.get_value(func, aggregate) else { return self.keep_boxed(func, values) };
        for (&value, field) in values.iter().zip(first_field..) {
            let member = self.get_value(func, value);
            self.projections.extend(member.map(|member| ((aggregate, variant, field), member)));
        }
    }

    /// Records that `func` builds `value` if `is_built`, and otherwise that it reads the fields of `value`.
    fn record_cell_flow(&mut self, func: FuncId, value: Value, is_built: bool) {
        if self.shapes.is_large(self.module.bodies[func].ty(value))
            && let Some(member) = self.get_value(func, value)
        {
            let cells = self.intern_member(Member::Cells(func, self.module.bodies[func].ty(value)));
            self.cell_flows.push(if is_built { (cells, member) } else { (member, cells) });
        }
    }

    pub fn add_body(&mut self, func: FuncId, body: &Body) {
        self.keep_boxed(func, body.params());
        for block in body.blocks.values() {
            for inst in block.all_insts() {
                self.add_inst(func, inst);
            }
            for edge in &block.edges {
                for (&arg, &param) in edge.args.iter().zip(&body.blocks[edge.to].params) {
                    self.connect_values(func, arg, param);
                }
            }
        }
    }

    fn add_inst(&mut self, func: FuncId, inst: &Inst) {
        match inst.op {
            Op::Const | Op::Copy => self.connect_values(func, inst.args[0], inst.results[0]),
            Op::With { variant, field } => {
                self.connect_values(func, inst.args[0], inst.results[0]);
                self.record_fields(func, inst.results[0], (variant, field), &inst.args[1..]);
            }
            Op::Make { variant, .. } => {
                self.record_cell_flow(func, inst.results[0], true);
                self.record_fields(func, inst.results[0], (variant, 0), &inst.args);
            }
            Op::Field { variant, field } => {
                self.record_cell_flow(func, inst.args[0], false);
                self.record_fields(func, inst.args[0], (variant, field), &inst.results);
            }
            Op::Match | Op::Keep | Op::Abandon => {}
            Op::Ret => self.connect_results(func, &inst.args, func),
            Op::Call(callee) => {
                self.connect_results(func, &inst.results, callee);
                self.keep_boxed(func, &inst.args);
            }
            Op::Become(_) | Op::BecomeClosure => {
                for index in 0..self.module.decls.funcs[func].signature.results.len() {
                    let result = self.get_result(func, index);
                    match inst.op.callee() {
                        Some(callee) => {
                            let callee_result = self.get_result(callee, index);
                            self.connect_members(result, callee_result);
                        }
                        None => self.boxed.extend(result),
                    }
                }
                self.keep_boxed(func, &inst.args);
            }
            _ => {
                self.keep_boxed(func, &inst.args);
                self.keep_boxed(func, &inst.results);
            }
        }
    }

    /// Connects the members that are the same field of one web. Each iteration completes one level of nesting.
    fn connect_fields(&mut self) -> FxHashMap<FieldKey, MemberId> {
        let mut fields = FxHashMap::default();
        for _ in 0..MAX_LARGE_DEPTH {
            fields.clear();
            for &((aggregate, variant, field), member) in &self.projections {
                let key = (MemberId(self.webs.find_mut(aggregate.0)), variant, field);
                self.webs.union(fields.entry(key).or_insert(member).0, member.0);
            }
        }
        fields
    }

    pub fn finish(mut self) -> Webs {
        let mut fields = self.connect_fields();
        let labels = self.webs.into_labeling();
        let get_web = |member: MemberId| MemberId(labels[member.index()]);
        for member in fields.values_mut() {
            *member = get_web(*member);
        }
        let find_reachable = |roots: &IdSet<MemberId>, edges: &[(MemberId, MemberId)]| {
            let pairs = edges.iter().map(|&(source, target)| (get_web(source).0, get_web(target)));
            let successors: Adjacency<u32, MemberId> = Adjacency::new(labels.len(), pairs);
            let mut reached = roots.clone();
            sparse::solve(roots.iter().collect::<Vec<_>>(), |web, worklist| {
                worklist.extend(successors.get(web.0).iter().copied().filter(|&next| reached.insert(next)));
            });
            reached
        };
        let containments: Vec<_> =
            self.projections.iter().map(|&((aggregate, ..), field)| (aggregate, field)).collect();
        let boxed = find_reachable(&self.boxed.iter().copied().map(get_web).collect(), &containments);
        let reversed_flows: Vec<_> = self.cell_flows.iter().map(|&(source, target)| (target, source)).collect();
        let reusing = find_reachable(&boxed, &self.cell_flows).intersection(&find_reachable(&boxed, &reversed_flows));
        let members = self.members.into_iter().zip((0..).map(MemberId).map(get_web)).collect();
        Webs { members, fields, fixed: find_reachable(&reusing, &containments) }
    }
}

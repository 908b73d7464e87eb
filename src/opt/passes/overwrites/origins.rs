//! Estimates which locations may still hold a value, by tracing it back through projections, merges and getters.
//!
//! The estimate only selects where a rewrite is worth trying. No rewrite's legality depends on it.

use super::Facts;
use super::access_path::AccessPath;
use super::body_index::BodyIndex;
use super::update_sites::{IndexMask, MAX_TRACED_VALUES, get_index_bit, iter_masked};
use crate::analysis::{Definition, sparse};
use crate::ir::{Body, Func, FuncId, Inst, Op, Place, ProgramPoint, Type, Types, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::rc::Rc;

/// The maximum number of nested calls that an analysis descends through.
pub const MAX_CALL_DEPTH: usize = 8;
/// The maximum number of locations, and of containers, that are recorded for one value.
const MAX_ORIGINS: usize = 4;

/// A kind of location: a field of any object, a global, an element of any array of a type, or a field of any node of a
/// recursive data type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Container {
    Place(Place),
    Array(Type),
    Node(Type),
}

impl Container {
    /// Returns the container for the fields of `variant` of `ty`, if that variant has a field of `ty` itself.
    pub fn from_variant(types: &Types, ty: Type, variant: u32) -> Option<Container> {
        types.fields(ty, variant).iter().any(|field| field.ty == ty).then_some(Container::Node(ty))
    }
}

pub type Containers = SmallVec<Container, MAX_ORIGINS>;

/// Adds `item` to `items`, unless it is there or the list is full.
pub fn add_origin<T: PartialEq>(items: &mut SmallVec<T, MAX_ORIGINS>, item: T) {
    if items.len() < MAX_ORIGINS && !items.contains(&item) {
        items.push(item);
    }
}

#[derive(Default)]
pub struct Origins {
    params: IndexMask,
    /// Each location, with the point of the `load` or the call that reads it.
    pub locations: SmallVec<(AccessPath, ProgramPoint), MAX_ORIGINS>,
    pub containers: Containers,
    /// The terminator that passes the value into the outermost loop that it is carried through.
    pub loop_entry: Option<ProgramPoint>,
}

pub struct OriginTracer<'a> {
    facts: Facts<'a>,
    /// The origins of the result at an index of a function, relative to its parameters.
    result_origins: FxHashMap<(FuncId, usize), Rc<Origins>>,
    depth: usize,
}

impl<'a> OriginTracer<'a> {
    pub fn new(facts: Facts<'a>) -> OriginTracer<'a> {
        OriginTracer { facts, result_origins: FxHashMap::default(), depth: 0 }
    }

    /// Returns the origins of any of `values`.
    pub fn trace_values(&mut self, index: &BodyIndex, values: impl IntoIterator<Item = Value>) -> Origins {
        let body = index.body;
        let mut origins = Origins::default();
        let mut visited: SmallVec<Value, 8> = SmallVec::new();
        sparse::solve(values, |value, worklist| {
            if !body.is_tracked(value) || visited.len() == MAX_TRACED_VALUES || visited.contains(&value) {
                return;
            }
            visited.push(value);
            match index.use_def().get_definition(value) {
                Definition::Param { block: Body::ENTRY, index } => origins.params |= get_index_bit(index as usize),
                Definition::Param { block, index: param_index } => {
                    let cfg = index.cfg();
                    for (from, arg) in index.iter_incoming(block, param_index).take(MAX_TRACED_VALUES) {
                        if cfg.is_loop_head(block) && cfg.rank(from) < cfg.rank(block) {
                            origins.loop_entry = Some(ProgramPoint::at_terminator(body, from));
                        }
                        worklist.push(arg);
                    }
                }
                Definition::Result(point) => self.trace_result(body, value, point, &mut origins, worklist),
                Definition::None => {}
            }
        });
        origins
    }

    /// Adds to `origins` what the instruction at `point` reads `result` from, and to `inputs` its operands that may
    /// contain `result`.
    fn trace_result(
        &mut self,
        body: &Body,
        result: Value,
        point: ProgramPoint,
        origins: &mut Origins,
        inputs: &mut impl Extend<Value>,
    ) {
        let inst = body.inst_at(point);
        match inst.op {
            Op::Field { variant, .. } => {
                let aggregate_type = body.ty(inst.args[0]);
                if body.ty(result) != aggregate_type
                    && let Some(node) = Container::from_variant(&self.facts.decls.types, aggregate_type, variant)
                {
                    add_origin(&mut origins.containers, node);
                }
                inputs.extend([inst.args[0]]);
            }
            Op::Cast | Op::Erase | Op::Make { .. } => {
                inputs.extend(inst.args.iter().copied().take(MAX_TRACED_VALUES));
            }
            Op::Get => {
                add_origin(&mut origins.containers, Container::Array(body.ty(inst.args[0])));
                inputs.extend([inst.args[0]]);
            }
            Op::Load(place) if !self.facts.decls.is_const(place) => {
                add_origin(&mut origins.containers, Container::Place(place));
                if let Some(location) = AccessPath::from_access(self.facts.decls, inst) {
                    add_origin(&mut origins.locations, (location, point));
                }
            }
            Op::Call(callee) => {
                let result_index = inst.results.iter().position(|&other| other == result).unwrap_or(0);
                self.trace_call(inst, callee, result_index, point, origins, inputs);
            }
            _ => {}
        }
    }

    fn trace_call(
        &mut self,
        call: &Inst,
        callee: FuncId,
        result_index: usize,
        point: ProgramPoint,
        origins: &mut Origins,
        inputs: &mut impl Extend<Value>,
    ) {
        let callee_origins = self.summarize_result(callee, result_index);
        inputs.extend(iter_masked(&call.args, callee_origins.params).map(|(_, arg)| arg));
        for &container in &callee_origins.containers {
            add_origin(&mut origins.containers, container);
        }
        for (location, _) in &callee_origins.locations {
            if let Some(location) = location.to_caller_relative(&self.facts.module.bodies[callee], &call.args) {
                add_origin(&mut origins.locations, (location, point));
            }
        }
    }

    fn summarize_result(&mut self, func: FuncId, result_index: usize) -> Rc<Origins> {
        if let Some(origins) = self.result_origins.get(&(func, result_index)) {
            return origins.clone();
        }
        if self.depth == MAX_CALL_DEPTH || !self.facts.decls.funcs.get(func).is_some_and(Func::is_defined) {
            return Rc::default();
        }
        // A recursive call finds this entry.
        self.result_origins.insert((func, result_index), Rc::default());
        let body = &self.facts.module.bodies[func];
        let index = BodyIndex::new(body);
        self.depth += 1;
        let (mut returned, mut tail_origins) = (Vec::new(), Origins::default());
        for (block, data) in &body.blocks {
            match data.term.op {
                Op::Ret => returned.push(data.term.args[result_index]),
                Op::Become(callee) => {
                    let point = ProgramPoint::at_terminator(body, block);
                    self.trace_call(&data.term, callee, result_index, point, &mut tail_origins, &mut returned);
                }
                _ => {}
            }
        }
        let mut origins = self.trace_values(&index, returned);
        self.depth -= 1;
        for container in tail_origins.containers {
            add_origin(&mut origins.containers, container);
        }
        for (location, point) in std::mem::take(&mut origins.locations).into_iter().chain(tail_origins.locations) {
            if let Some(location) =
                location.expand_root(self.facts.decls, &index, |_, _| true).to_param_relative(&index)
            {
                add_origin(&mut origins.locations, (location, point));
            }
        }
        let origins = Rc::new(origins);
        self.result_origins.insert((func, result_index), origins.clone());
        origins
    }
}

//! Escape analysis: which references may outlive the frame that allocated them.
//!
//! A value *escapes* if it, or an alias of it, may be copied, downgraded, shared, stored by `fill`, passed as borrowed
//! to C or to a parameter that escapes, or consumed by anything but `destroy` or `abandon`. Its aliases are its
//! `cast`s, the `view`s that contain it and their fields, the `&` block parameters that it is passed to, and the
//! borrowed results that may be the value itself. A projection that is read with `field`, `get`, `load` or `borrow` is
//! another object, not an alias. An object with a `deinit` always escapes, because the `deinit` may copy it.
//!
//! Two kinds of consuming use are not escapes by themselves:
//!
//! - A `set` or an owned block parameter renames the value, if that is the unique definition of its [phi web](PhiWebs).
//! - A `new`, or a closure with borrowed captures, becomes its *container*. The value then escapes if its container
//!   does, if it escapes in the closure's function, or if any code accesses that field other than by a `borrow` that
//!   does not escape. If the value is on the stack, its container must be too.
//!
//! The module is one graph, with an edge from each alias or parameter to the value that it refers to. Escapes propagate
//! along the edges from the instructions that cause them, so recursion needs no iteration and the time is linear. A
//! query about some values adds only the bodies that may borrow those values.

use super::{Adjacency, PhiWebs, Shapes, sparse};
use crate::ir::{Body, Constant, Decls, FuncId, Init, Inst, Module, Op, Passing, Place, Pos, Signature, Type, Value};
use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::{FxHashMap, FxHashSet};

/// The escape analysis of a module, whose bodies must be explicit and well typed.
pub struct Escapes {
    /// The node of each function's first value, or `NONE`.
    first_node: SecondaryMap<FuncId, u32>,
    /// For each node, an index into `causes`, or `NONE` if it does not escape.
    cause_indices: Vec<u32>,
    causes: Vec<Pos>,
}

const NONE: u32 = u32::MAX;

impl Escapes {
    /// Analyzes every value of `module`.
    pub fn new(module: &Module, shapes: &Shapes) -> Escapes {
        let mut graph = EscapeGraph::new(module, shapes);
        graph.add_all();
        graph.finish()
    }

    /// Analyzes only the allocations in `funcs` that could be on the stack. The results for other values are invalid.
    pub(crate) fn for_allocations_in(
        module: &Module,
        shapes: &Shapes,
        funcs: impl IntoIterator<Item = FuncId>,
    ) -> Escapes {
        let mut graph = EscapeGraph::new(module, shapes);
        let mut allocations = Vec::new();
        for func in funcs {
            let first_node = graph.get_first_node(func);
            let candidates = module.bodies[func].all_insts().filter(|inst| is_stack_candidate(inst));
            allocations.extend(candidates.map(|inst| first_node + inst.results[0].as_u32()));
        }
        if graph.add_relevant_bodies(allocations).is_none() {
            graph.add_all();
        }
        graph.finish()
    }

    /// Returns a position at which the counted `value` of `func` may escape, in `func` or in a function that borrows
    /// it. Returns `None` if `value` does not escape.
    pub fn find_escape_position(&self, func: FuncId, value: Value) -> Option<Pos> {
        let node = self.first_node[func] + value.as_u32();
        self.causes.get(self.cause_indices[node as usize] as usize).copied()
    }

    /// Returns whether `value` never escapes. If it is owned, it may then be allocated in the frame of `func`, together
    /// with its container. `value` must have existed when the analysis ran.
    pub fn is_confined(&self, func: FuncId, value: Value) -> bool {
        self.find_escape_position(func, value).is_none()
    }
}

/// Returns whether `inst` allocates a value that could be on the stack.
fn is_stack_candidate(inst: &Inst) -> bool {
    inst.op.site().is_some() || inst.op == Op::Fill
}

/// An edge whose target escapes if its source does.
struct EscapeEdge {
    to: u32,
    /// Whether the source is an alias of the target in the same function, rather than a parameter that borrows it.
    is_alias: bool,
    /// The index of the next edge with the same source, or `NONE`.
    next: u32,
}

/// The nodes of the values of one function.
struct NodeRange {
    start: u32,
    end: u32,
    func: FuncId,
}

struct EscapeGraph<'a> {
    module: &'a Module,
    shapes: &'a Shapes,
    escapes: Escapes,
    ranges: Vec<NodeRange>,
    added_bodies: EntitySet<FuncId>,
    /// The `(target, source)` pairs of the edges, actual or potential, of the most recently added body.
    reverse_edges: Vec<(u32, u32)>,
    first_edge: Vec<u32>,
    edges: Vec<EscapeEdge>,
    /// The nodes that a `ret` returns as borrowed results, each with the position of that `ret`.
    returned: Vec<(u32, Pos)>,
    /// The node of each parameter of each closure type. It represents that parameter of all the type's functions.
    closure_params: FxHashMap<(Type, usize), u32>,
    added_closures: FxHashSet<(Type, FuncId)>,
    /// For the node of each parameter that is a borrow source, its calls: the node of the borrowed result, or `NONE`
    /// for a tail call, and the node of the argument.
    borrowed_result_calls: FxHashMap<u32, Vec<(u32, u32)>>,
}

impl<'a> EscapeGraph<'a> {
    fn new(module: &'a Module, shapes: &'a Shapes) -> EscapeGraph<'a> {
        let mut graph = EscapeGraph {
            module,
            shapes,
            escapes: Escapes {
                first_node: SecondaryMap::with_default(NONE),
                cause_indices: Vec::new(),
                causes: Vec::new(),
            },
            ranges: Vec::new(),
            added_bodies: EntitySet::new(),
            reverse_edges: Vec::new(),
            first_edge: Vec::new(),
            edges: Vec::new(),
            returned: Vec::new(),
            closure_params: FxHashMap::default(),
            added_closures: FxHashSet::default(),
            borrowed_result_calls: FxHashMap::default(),
        };
        // The node of a place is its index.
        graph.add_nodes(module.decls.places.len());
        graph
    }

    /// Adds `count` nodes, and returns the first.
    fn add_nodes(&mut self, count: usize) -> u32 {
        let first_node = self.first_edge.len();
        self.first_edge.resize(first_node + count, NONE);
        self.escapes.cause_indices.resize(first_node + count, NONE);
        first_node as u32
    }

    /// Returns the node of the first value of `func`, and adds the nodes of `func` if they do not exist yet.
    fn get_first_node(&mut self, func: FuncId) -> u32 {
        if self.escapes.first_node[func] == NONE {
            let first_node = self.add_nodes(self.module.bodies[func].values.len());
            self.ranges.push(NodeRange { start: first_node, end: self.first_edge.len() as u32, func });
            self.escapes.first_node[func] = first_node;
        }
        self.escapes.first_node[func]
    }

    fn add_all(&mut self) {
        for global in self.module.decls.globals.values() {
            if let Init::Constant(constant) = &global.init {
                self.add_constant(global.ty, constant, global.pos);
            }
        }
        for (func, body) in self.module.defined() {
            if self.added_bodies.insert(func) {
                self.add_body(func, body);
            }
        }
    }

    /// Adds the bodies that could make `nodes` escape. Returns `None` if any body could, through a place or a closure.
    fn add_relevant_bodies(&mut self, nodes: Vec<u32>) -> Option<()> {
        let mut visited = FxHashSet::default();
        // For each added function, the sources of the edges to each of its values.
        let mut predecessors = FxHashMap::<FuncId, Adjacency<u32, u32>>::default();
        sparse::try_solve(nodes, |node, worklist| {
            let range_index = self.ranges.partition_point(|range| range.end <= node);
            let &NodeRange { start, end, func } = self.ranges.get(range_index)?;
            if node < start {
                return None;
            }
            if self.added_bodies.insert(func) {
                self.add_body(func, &self.module.bodies[func]);
                let local_edges = self.reverse_edges.iter().filter(|(to, _)| (start..end).contains(to));
                let local_edges = local_edges.map(|&(to, from)| (to - start, from));
                predecessors.insert(func, Adjacency::new((end - start) as usize, local_edges));
            }
            if self.escapes.cause_indices[node as usize] == NONE && visited.insert(node) {
                worklist.extend(predecessors[&func].get(node - start).iter().copied());
            }
            Some(())
        })
    }

    fn finish(mut self) -> Escapes {
        self.add_borrowed_result_edges();
        self.propagate()
    }

    fn add_edge(&mut self, from: u32, to: u32, is_alias: bool) {
        self.reverse_edges.push((to, from));
        let next = std::mem::replace(&mut self.first_edge[from as usize], self.edges.len() as u32);
        self.edges.push(EscapeEdge { to, is_alias, next });
    }

    fn iter_edges(&self, node: u32) -> impl Iterator<Item = &EscapeEdge> {
        let get_edge = |index: u32| self.edges.get(index as usize);
        std::iter::successors(get_edge(self.first_edge[node as usize]), move |previous| get_edge(previous.next))
    }

    fn mark_escaping(&mut self, node: u32, pos: Pos) {
        let Escapes { cause_indices, causes, .. } = &mut self.escapes;
        if cause_indices[node as usize] == NONE {
            cause_indices[node as usize] = causes.len() as u32;
            causes.push(pos);
        }
    }

    /// Returns the node of the parameter of `func` at `index`, or `None` if `func` is an extern.
    fn get_param_node(&mut self, func: FuncId, index: usize) -> Option<u32> {
        let param = *self.module.bodies[func].params().get(index)?;
        Some(self.get_first_node(func) + param.as_u32())
    }

    fn get_closure_param_node(&mut self, ty: Type, index: usize) -> u32 {
        if let Some(&node) = self.closure_params.get(&(ty, index)) {
            return node;
        }
        let node = self.add_nodes(1);
        self.closure_params.insert((ty, index), node);
        node
    }

    /// Records that `node` is passed as borrowed to the parameter of `func` at `index`.
    fn pass_borrowed(&mut self, node: u32, func: FuncId, index: usize, pos: Pos) {
        match self.get_param_node(func, index) {
            Some(param) => self.add_edge(param, node, false),
            None => self.mark_escaping(node, pos),
        }
    }

    fn add_closure(&mut self, ty: Type, func: FuncId, capture_count: usize, pos: Pos) {
        if !self.added_closures.insert((ty, func)) {
            return;
        }
        let params = self.module.decls.funcs[func].signature.params.iter().enumerate().skip(capture_count);
        for (index, _) in params.filter(|(_, param)| param.is_borrowed()) {
            let node = self.get_closure_param_node(ty, index - capture_count);
            self.pass_borrowed(node, func, index, pos);
        }
    }

    fn add_constant(&mut self, ty: Type, constant: &Constant, pos: Pos) {
        if let Constant::Closure(func, captures) = constant {
            self.add_closure(ty, *func, captures.len(), pos);
        }
        for (index, child) in constant.children().iter().enumerate() {
            if let Some(child_type) = constant.child_type(ty, index, &self.module.decls) {
                self.add_constant(child_type, child, pos);
            }
        }
    }

    fn add_body(&mut self, func: FuncId, body: &Body) {
        let first_node = self.get_first_node(func);
        self.reverse_edges.clear();
        body.prefetch();
        let phi_webs = body.all_insts().any(is_stack_candidate).then(|| PhiWebs::new(body));
        let is_renamed =
            |new: Value| phi_webs.as_ref().is_some_and(|phi_webs| phi_webs.get_unique_definition(new).is_some());
        for block in body.blocks.values() {
            for operand in block.operands().filter(|&operand| body.ty(operand).is_counted()) {
                if let Some(constant) = body.constant(operand) {
                    self.add_constant(body.ty(operand), constant, block.pos);
                }
            }
            for inst in block.all_insts() {
                for index in (0..inst.args.len()).filter(|&index| body.is_tracked(inst.args[index])) {
                    if inst.op == Op::Set && index == 0 && is_renamed(inst.results[0]) {
                        self.add_edge(first_node + inst.results[0].as_u32(), first_node + inst.args[0].as_u32(), true);
                    } else {
                        self.add_operand(func, body, inst, index);
                    }
                }
                match (inst.op, inst.op.access()) {
                    (Op::Borrow(place), _) => {
                        self.add_edge(first_node + inst.results[0].as_u32(), place.as_u32(), true)
                    }
                    (_, Some(access)) => self.mark_escaping(access.place.as_u32(), inst.pos),
                    (Op::New { .. }, _) => self.add_fields(first_node, body, inst),
                    _ => {}
                }
                if let Op::Closure { func, .. } = inst.op {
                    self.add_closure(body.ty(inst.results[0]), func, inst.args.len(), inst.pos);
                }
            }
            let passed = block.edges.iter().flat_map(|edge| edge.args.iter().zip(&body.blocks[edge.to].params));
            for (&arg, &param) in passed.filter(|&(&arg, _)| body.is_tracked(arg)) {
                if body.is_owned(param) && !is_renamed(param) {
                    self.mark_escaping(first_node + arg.as_u32(), block.term.pos);
                } else {
                    self.add_edge(first_node + param.as_u32(), first_node + arg.as_u32(), true);
                }
            }
        }
    }

    fn add_fields(&mut self, first_node: u32, body: &Body, new: &Inst) {
        let (types, class) = (&self.module.decls.types, body.ty(new.results[0]));
        if types.iter_class_chain(class).any(|(_, class)| class.deinit.is_some()) {
            self.mark_escaping(first_node + new.results[0].as_u32(), new.pos);
        }
        let fields: Vec<Place> = types.all_fields(class);
        for (&arg, place) in new.args.iter().zip(fields).filter(|&(&arg, _)| body.is_tracked(arg)) {
            self.add_edge(place.as_u32(), first_node + arg.as_u32(), false);
        }
    }

    fn add_operand(&mut self, func: FuncId, body: &Body, inst: &Inst, index: usize) {
        use crate::ir::OperandRole::*;
        let decls: &Decls = &self.module.decls;
        let first_node = self.escapes.first_node[func];
        let node = first_node + inst.args[index].as_u32();
        let ty = body.ty(inst.args[index]);
        let get_result_node = || first_node + inst.results[0].as_u32();
        let is_consumed = inst.consumes(index, decls, &decls.funcs[func].signature, body);
        match (inst.operand_role(index), inst.op) {
            (Destroyed | Abandoned | Read | Kept | ElementsRetained | CalledClosure | CalledPointer, _) => {}
            (Moved, Op::New { .. }) => self.add_edge(get_result_node(), node, false),
            (Erased, Op::Closure { func, lends: true, .. })
                if decls.funcs[func].signature.params[index].is_borrowed() =>
            {
                self.add_edge(get_result_node(), node, false);
                self.pass_borrowed(node, func, index, inst.pos);
            }
            (Retained | Downgraded | Shared | Moved | Erased | Overwriting | Updated | Truncated, _)
            | (CountTested | Forgotten | TailCalledClosure, _) => self.mark_escaping(node, inst.pos),
            (Argument | Returned, _) if is_consumed => self.mark_escaping(node, inst.pos),
            (Aliased, _) => self.add_edge(get_result_node(), node, true),
            (Projected, _) => {
                // Unboxed data may be a view, whose fields are its operands.
                if decls.types.data(ty).is_some() && !self.shapes.is_boxed(ty) {
                    self.add_edge(get_result_node(), node, true);
                }
            }
            (Returned, _) => self.returned.push((node, inst.pos)),
            (Argument, _) => self.add_borrowed_argument(first_node, body, inst, index),
        }
    }

    /// Adds the edge from the callee's parameter to the borrowed operand of `call` at `index`.
    fn add_borrowed_argument(&mut self, first_node: u32, body: &Body, call: &Inst, index: usize) {
        let decls: &Decls = &self.module.decls;
        let node = first_node + call.args[index].as_u32();
        let is_passed_to_c = |callee: &Signature, index: usize| {
            callee.params.get(index).is_some_and(|param| param.passing != Passing::Elements)
        };
        if let Some(callee) = call.op.callee() {
            let signature = &decls.funcs[callee].signature;
            if decls.funcs[callee].is_defined() || is_passed_to_c(signature, index) {
                self.pass_borrowed(node, callee, index, call.pos);
            }
            if signature.borrow_sources.binary_search(&(index as u32)).is_ok()
                && let Some(param) = self.get_param_node(callee, index)
            {
                let calls = self.borrowed_result_calls.entry(param).or_default();
                for &result in &call.results {
                    if body.values[result].borrowed {
                        self.reverse_edges.push((node, first_node + result.as_u32()));
                        calls.push((first_node + result.as_u32(), node));
                    }
                }
                if call.op.returns() {
                    calls.push((NONE, node));
                }
            }
        } else if let Op::CallPointer(ty) = call.op {
            if decls.types.closure(ty).is_some_and(|callee| is_passed_to_c(callee, index - 1)) {
                self.mark_escaping(node, call.pos);
            }
        } else {
            let param = self.get_closure_param_node(body.ty(call.args[0]), index - 1);
            self.add_edge(param, node, false);
        }
    }

    /// Finds the parameters that may themselves be returned, and makes the results of calls aliases of those arguments.
    fn add_borrowed_result_edges(&mut self) {
        let mut is_returned = vec![false; self.first_edge.len()];
        sparse::solve(std::mem::take(&mut self.returned), |(node, pos), worklist| {
            if std::mem::replace(&mut is_returned[node as usize], true) {
                return;
            }
            // A value that is borrowed from a place is not tracked into the callers.
            if (node as usize) < self.module.decls.places.len() {
                self.mark_escaping(node, pos);
            }
            worklist.extend(self.iter_edges(node).filter(|edge| edge.is_alias).map(|edge| (edge.to, pos)));
            for (result, arg) in self.borrowed_result_calls.remove(&node).unwrap_or_default() {
                if result != NONE {
                    self.add_edge(result, arg, true);
                }
                if result == NONE || is_returned[result as usize] {
                    worklist.push((arg, pos));
                }
            }
        });
    }

    /// Propagates each cause to the nodes that are reachable from its node.
    fn propagate(mut self) -> Escapes {
        let mut cause_indices = std::mem::take(&mut self.escapes.cause_indices);
        let escaping: Vec<u32> =
            (0..cause_indices.len() as u32).filter(|&node| cause_indices[node as usize] != NONE).collect();
        sparse::solve(escaping, |node, worklist| {
            for edge in self.iter_edges(node) {
                if cause_indices[edge.to as usize] == NONE {
                    cause_indices[edge.to as usize] = cause_indices[node as usize];
                    worklist.push(edge.to);
                }
            }
        });
        Escapes { cause_indices, ..self.escapes }
    }
}

//! What each function does with the objects that it is passed, and where the object that it returns comes from.
//!
//! Within a body, each class-typed value is an alias of some *roots*: parameters, new objects, and objects that are read
//! from elsewhere. Each use of a value is attributed to all its roots.

use super::{FieldGroups, GROUP_COUNT};
use crate::analysis::{Adjacency, BodySummaries, Digraph, sparse};
use crate::ir::{Body, FuncId, Inst, Module, Op, Value};
use bitflags::bitflags;
use cranelift_entity::{EntityRef, SecondaryMap};
use smallvec::SmallVec;

/// The number of iterations over a component of the call graph after which its functions get the worst usage.
const MAX_ITERATIONS: usize = 16;

bitflags! {
    /// What may be done with an object. Each of the low [`GROUP_COUNT`] bits is a write to a group of its counted fields.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Usage: u16 {
        const WRITTEN = (1 << GROUP_COUNT) - 1;
        /// A borrowed result may be read from one of its fields.
        const LENT = 1 << GROUP_COUNT;
        /// It is stored, wrapped, or passed to code that is not analyzed.
        const ESCAPES = 2 << GROUP_COUNT;
        /// It is the function's only result.
        const RETURNED = 4 << GROUP_COUNT;
    }
}

impl Usage {
    /// Returns the usage that is bit `index`: a field group, or for `GROUP_COUNT`, [`LENT`](Self::LENT).
    pub fn from_index(index: usize) -> Usage {
        Usage::from_bits_retain(1 << index)
    }
}

bitflags! {
    /// Where an object may come from, other than from an alias.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Origin: u8 {
        /// The function, or one that it calls, allocated it.
        const NEW = 1;
        /// It is new, and the function that returned it may have left another reference to it.
        const ESCAPED = 1 << 1;
        /// It is read from a place or a container, or is the result of code that is not analyzed.
        const UNKNOWN = 1 << 2;
    }
}

/// The part of a function's behaviour that its callers depend on.
#[derive(Clone, Default, PartialEq)]
pub struct FunctionUsage {
    params: SmallVec<Usage, 8>,
    /// The origin of the function's only result, besides the parameters that are [returned](Usage::RETURNED).
    pub result: Origin,
}

impl FunctionUsage {
    pub fn get_param(&self, index: usize) -> Usage {
        self.params.get(index).copied().unwrap_or_default()
    }

    /// Returns whether each call allocates the object that it returns.
    pub fn returns_new_object(&self) -> bool {
        self.result.contains(Origin::NEW)
            && !self.result.contains(Origin::UNKNOWN)
            && !self.params.iter().any(|usage| usage.contains(Usage::RETURNED))
    }
}

/// The usage of the objects of a module.
#[derive(Default)]
pub struct ModuleUsage {
    pub funcs: SecondaryMap<FuncId, FunctionUsage>,
    /// For each function, the accesses that its callers cannot attribute to an argument: each root, with its usage.
    pub other_accesses: SecondaryMap<FuncId, Vec<(Value, Usage)>>,
}

impl ModuleUsage {
    /// `call_graph` has a node for each function, and at least the edges of the direct calls.
    pub fn new(module: &Module, summaries: &BodySummaries, groups: &FieldGroups, call_graph: &Digraph) -> ModuleUsage {
        let mut usage = ModuleUsage::default();
        // For each function, the number of updates at the latest change of its usage, and at its latest update.
        let mut times: SecondaryMap<FuncId, (usize, usize)> = SecondaryMap::new();
        let mut update_count = 0;
        call_graph.for_each_component(|component| {
            let funcs =
                || component.iter().map(|&node| FuncId::new(node)).filter(|&func| summaries[func].rc_mode.is_some());
            for iteration in 0..MAX_ITERATIONS {
                let first_update = update_count;
                for func in funcs() {
                    if iteration == 0 || summaries[func].callees().any(|callee| times[callee].0 >= times[func].1) {
                        update_count += 1;
                        times[func].1 = update_count;
                        let new_usage = usage.update_function(module, groups, func);
                        if new_usage != usage.funcs[func] {
                            (usage.funcs[func], times[func].0) = (new_usage, update_count);
                        }
                    }
                }
                if update_count == first_update {
                    return;
                }
            }
            for func in funcs() {
                let params = smallvec::from_elem(Usage::all(), module.bodies[func].params().len());
                usage.funcs[func] = FunctionUsage { params, result: Origin::all() };
            }
            for func in funcs() {
                usage.update_function(module, groups, func);
            }
        });
        usage
    }

    /// Recomputes the other accesses of `func` from the usage of its callees, and returns its usage.
    fn update_function(&mut self, module: &Module, groups: &FieldGroups, func: FuncId) -> FunctionUsage {
        let (decls, body) = (&module.decls, &module.bodies[func]);
        if !body.values.values().any(|value| decls.types.class(value.ty).is_some()) && !has_object_result(module, func)
        {
            return FunctionUsage::default();
        }
        let node_count = body.values.len() + 1;
        let mut graph = AliasGraph {
            module,
            groups,
            funcs: &self.funcs,
            func,
            body,
            usages: vec![Usage::empty(); node_count],
            origins: vec![Origin::empty(); node_count],
            edges: Vec::new(),
        };
        graph.add_body();
        graph.propagate_usages();
        let AliasGraph { usages, origins, .. } = graph;
        let (mut result, mut other_accesses) = (Origin::empty(), Vec::new());
        for (node, (&usage, &origin)) in usages.iter().zip(&origins).enumerate() {
            if usage.contains(Usage::RETURNED) {
                result |= origin;
                if origin.contains(Origin::NEW) && usage.contains(Usage::ESCAPES) {
                    result |= Origin::ESCAPED;
                }
            }
            // No loan of a caller can depend on a field of an object that is allocated during the call.
            let visible = if origin.contains(Origin::UNKNOWN) { Usage::WRITTEN | Usage::LENT } else { Usage::LENT };
            if !origin.is_empty() && usage.intersects(visible) {
                other_accesses.push((Value::new(node), usage & visible));
            }
        }
        self.other_accesses[func] = other_accesses;
        FunctionUsage { params: body.params().iter().map(|param| usages[param.index()]).collect(), result }
    }
}

/// Returns whether `func` has one result, and that is an object.
pub fn has_object_result(module: &Module, func: FuncId) -> bool {
    matches!(module.decls.funcs[func].signature.results[..], [result] if module.decls.types.class(result.ty).is_some())
}

/// The aliases of one body. Its nodes are the values, followed by the result of the tail calls.
struct AliasGraph<'a> {
    module: &'a Module,
    groups: &'a FieldGroups,
    funcs: &'a SecondaryMap<FuncId, FunctionUsage>,
    func: FuncId,
    body: &'a Body,
    usages: Vec<Usage>,
    origins: Vec<Origin>,
    /// Each alias, with a value that it may be.
    edges: Vec<(Value, Value)>,
}

impl AliasGraph<'_> {
    fn is_object(&self, value: Value) -> bool {
        self.module.decls.types.class(self.body.ty(value)).is_some()
    }

    fn get_tail_result(&self) -> Value {
        Value::new(self.body.values.len())
    }

    fn add_body(&mut self) {
        let body = self.body;
        if has_object_result(self.module, self.func) {
            self.usages[body.values.len()] = Usage::RETURNED;
        }
        for block in body.blocks.values() {
            for inst in block.all_insts() {
                match inst.op.callee() {
                    Some(callee) if self.module.decls.funcs[callee].is_defined() => self.add_call(inst, callee),
                    _ => self.add_inst(inst),
                }
            }
            for edge in &block.edges {
                for (index, &param) in body.blocks[edge.to].params.iter().enumerate() {
                    match edge.args.get(index) {
                        _ if !self.is_object(param) => {}
                        Some(&arg) => self.edges.push((param, arg)),
                        None => self.origins[param.index()] = Origin::UNKNOWN,
                    }
                }
            }
        }
    }

    /// Removes [`Usage::LENT`] from `usage`, unless the function has borrowed results.
    fn restrict_usage(&self, usage: Usage) -> Usage {
        let results = &self.module.decls.funcs[self.func].signature.results;
        if usage.contains(Usage::LENT) && !results.iter().any(|result| result.is_borrowed()) {
            usage - Usage::LENT
        } else {
            usage
        }
    }

    fn add_call(&mut self, call: &Inst, callee: FuncId) {
        let callee_usage = &self.funcs[callee];
        let mut result = None;
        if has_object_result(self.module, callee) {
            let node = call.results.first().copied().unwrap_or(self.get_tail_result());
            self.origins[node.index()] |= callee_usage.result;
            result = Some(node);
        } else {
            self.set_result_origins(call, Origin::UNKNOWN);
        }
        for (index, &arg) in call.args.iter().enumerate() {
            if self.is_object(arg) {
                let usage = self.restrict_usage(callee_usage.get_param(index));
                self.usages[arg.index()] |= usage - Usage::RETURNED;
                if let Some(result) = result
                    && usage.contains(Usage::RETURNED)
                {
                    self.edges.push((result, arg));
                }
            }
        }
    }

    fn set_result_origins(&mut self, inst: &Inst, origin: Origin) {
        for &result in &inst.results {
            if self.is_object(result) {
                self.origins[result.index()] = origin;
            }
        }
    }

    fn add_inst(&mut self, inst: &Inst) {
        if let Some(source) = get_aliased_operand(inst)
            && self.is_object(source)
        {
            return self.edges.extend(inst.results.last().map(|&alias| (alias, source)));
        }
        self.set_result_origins(inst, if matches!(inst.op, Op::New { .. }) { Origin::NEW } else { Origin::UNKNOWN });
        if inst.op == Op::BecomeClosure {
            self.origins[self.body.values.len()] |= Origin::UNKNOWN;
        }
        let has_object_operand = inst.object(&self.module.decls).is_some();
        for (index, &arg) in inst.args.iter().enumerate() {
            if !self.is_object(arg) {
                continue;
            }
            let usage = match (inst.op, inst.op.access()) {
                (Op::Borrow(_), _) => self.restrict_usage(Usage::LENT),
                (_, Some(access)) if has_object_operand && index == 0 => match self.groups[access.place] {
                    Some(group) if access.writes => Usage::from_index(group.into()),
                    _ => Usage::empty(),
                },
                (Op::Destroy | Op::Keep | Op::Abandon | Op::Is(_) | Op::Compare(_), _) => Usage::empty(),
                (Op::Ret, _) if inst.args.len() == 1 => Usage::RETURNED,
                _ => Usage::ESCAPES,
            };
            self.usages[arg.index()] |= usage;
        }
    }

    /// Adds the usage of each alias to the values that it may be.
    fn propagate_usages(&mut self) {
        let sources = Adjacency::new(self.usages.len(), self.edges.iter().copied());
        let usages = &mut self.usages;
        let aliases = (0..usages.len()).map(Value::new).filter(|&value| !sources.get(value).is_empty());
        sparse::solve(aliases, |alias, worklist| {
            let usage = usages[alias.index()];
            for &source in sources.get(alias) {
                if !usages[source.index()].contains(usage) {
                    usages[source.index()] |= usage;
                    worklist.push(source);
                }
            }
        });
    }
}

/// Returns the operand that the last result of `inst` is the same reference as, provided that the operand is an object.
pub fn get_aliased_operand(inst: &Inst) -> Option<Value> {
    if matches!(inst.op, Op::Copy | Op::Cast | Op::Unwrap | Op::IsUnique) { inst.args.first().copied() } else { None }
}

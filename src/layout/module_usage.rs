//! One traversal of the whole module, which collects the facts that the layout depends on.

use crate::analysis::Shapes;
use crate::ir::{
    Body, Constant, Decls, FuncId, Init, Inst, Linkage, Module, Op, OperandRole, Param, Passing, ResultRole, Site,
    Type, TypeKind, Value, Workers,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

/// The number of bodies in one task of a worker.
const BATCH_SIZE: usize = 64;

/// A variant of a data type.
pub type VariantId = (Type, u32);

/// An operation that occurs somewhere in the module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Fact {
    /// A value of this type gets a second reference, or is a statically allocated constant.
    Copies(Type),
    /// A constant of this type is a variant that has a cell only on 32-bit targets.
    SmallConstant(Type),
    /// A value of this type is in read-only memory.
    StaticAllocation(Type),
    Shares(Type),
    Erases(Type),
    Downgrades(Type),
    Instantiates(Type),
    /// An update may remove the first elements of an array of this type.
    DropsFront(Type),
    /// A closure of this type captures this many parameters of this function.
    CreatesClosure(Type, FuncId, u32),
    /// A cell of the first variant is reused for the second.
    Reuses(VariantId, VariantId),
    /// A value of this type is passed to C or received from it.
    CrossesCBoundary(Type),
    /// C can call this function.
    ExposesToC(FuncId),
    /// This function makes a tail call to another, or is the target of one.
    TailCalls(FuncId),
    TailCallsClosure(Type),
    /// The module may call its own `@main`.
    CallsMain,
}

#[derive(Default)]
pub struct ModuleUsage {
    pub facts: BTreeSet<Fact>,
    /// The counted constants that are used, in order, with repeats.
    pub constants: Vec<(Type, Constant)>,
}

impl ModuleUsage {
    pub fn new(module: &Module, workers: &Workers) -> ModuleUsage {
        let decls = &module.decls;
        let defined: Vec<(FuncId, &Body)> = module.defined().collect();
        let mut collectors = workers.map(defined.chunks(BATCH_SIZE), |bodies| {
            let mut collector = UsageCollector::new(decls);
            for &(func, body) in bodies {
                collector.visit_body(func, body);
            }
            collector
        });
        collectors.push_mut(UsageCollector::new(decls)).visit_declarations();
        let mut usage = ModuleUsage::default();
        for collector in collectors {
            usage.facts.extend(collector.facts);
            usage.constants.extend(collector.constants);
        }
        usage
    }

    pub fn has_fact(&self, fact: Fact) -> bool {
        self.facts.contains(&fact)
    }

    /// Returns the values that `select` extracts from the facts, in a deterministic order.
    pub fn filter_facts<T>(&self, select: impl Fn(Fact) -> Option<T>) -> impl Iterator<Item = T> {
        self.facts.iter().copied().filter_map(select)
    }

    /// Returns the types that an `any` can hold.
    pub fn iter_erased_types(&self) -> impl Iterator<Item = Type> {
        self.filter_facts(|fact| if let Fact::Erases(ty) = fact { Some(ty) } else { None })
    }

    /// Returns the types of the operands of `share`.
    pub fn iter_shared_types(&self) -> impl Iterator<Item = Type> {
        self.filter_facts(|fact| if let Fact::Shares(ty) = fact { Some(ty) } else { None })
    }

    /// Returns the counted types that are exchanged with C, except for foreign types.
    pub fn iter_c_boundary_types(&self) -> impl Iterator<Item = Type> {
        self.filter_facts(|fact| if let Fact::CrossesCBoundary(ty) = fact { Some(ty) } else { None })
    }
}

struct UsageCollector<'a> {
    decls: &'a Decls,
    facts: FxHashSet<Fact>,
    constants: Vec<(Type, Constant)>,
}

impl<'a> UsageCollector<'a> {
    fn new(decls: &'a Decls) -> UsageCollector<'a> {
        UsageCollector { decls, facts: FxHashSet::default(), constants: Vec::new() }
    }

    fn visit_declarations(&mut self) {
        let decls = self.decls;
        for (id, func) in &decls.funcs {
            match func.linkage {
                Linkage::Export if func.name != "main" => self.record_exposed_function(id),
                Linkage::Extern(_) => {
                    self.record_c_boundary_types(func.signature.params.iter().chain(&func.signature.results))
                }
                Linkage::Export | Linkage::Local | Linkage::Removed => {}
            }
        }
        for global in decls.globals.values() {
            match &global.init {
                Init::Constant(constant) => self.record_constant(global.ty, constant),
                Init::Initializer(initializer) => self.record_function_use(*initializer),
                Init::Extern => {}
            }
        }
    }

    fn add_fact(&mut self, fact: Fact) {
        self.facts.insert(fact);
    }

    fn record_function_use(&mut self, func: FuncId) {
        if self.decls.funcs[func].name == "main" {
            self.add_fact(Fact::CallsMain);
        }
    }

    fn record_exposed_function(&mut self, func: FuncId) {
        let signature = &self.decls.funcs[func].signature;
        self.add_fact(Fact::ExposesToC(func));
        self.record_c_boundary_types(signature.params.iter().chain(&signature.results));
    }

    fn record_c_boundary_types<'p>(&mut self, params: impl IntoIterator<Item = &'p Param>) {
        for &Param { ty, passing } in params {
            let is_foreign = matches!(self.decls.types.kind(ty), TypeKind::Foreign(_));
            if ty.is_counted() && passing != Passing::Elements && !is_foreign {
                self.add_fact(Fact::CrossesCBoundary(ty));
            }
        }
    }

    fn record_constant(&mut self, ty: Type, constant: &Constant) {
        if ty.is_counted() {
            self.constants.push((ty, constant.clone()));
            self.record_nested_constant(ty, constant);
        }
    }

    /// Records the facts of `constant` and its descendants. The recursion is at most [`Constant::MAX_DEPTH`] deep.
    fn record_nested_constant(&mut self, ty: Type, constant: &Constant) {
        match constant {
            Constant::Closure(func, captures) => {
                self.record_function_use(*func);
                self.add_fact(Fact::CreatesClosure(ty, *func, captures.len() as u32));
            }
            Constant::Erased(erased_type, _) => self.add_fact(Fact::Erases(*erased_type)),
            Constant::Bytes(bytes) if !bytes.is_empty() => self.add_fact(Fact::Copies(ty)),
            _ => {}
        }
        let is_small = |variant| {
            let types = &self.decls.types;
            types.data(ty).is_some_and(|data| Shapes::is_small(types, data, types.fields(ty, variant)))
        };
        let is_small_variant = matches!(constant, Constant::Variant(variant, _) if is_small(*variant));
        let is_immediate = is_small_variant || matches!(constant, Constant::Variant(_, fields) if fields.is_empty());
        if ty.is_counted() && !is_immediate {
            self.add_fact(Fact::StaticAllocation(ty));
        }
        if !constant.children().is_empty() {
            self.add_fact(if is_small_variant { Fact::SmallConstant(ty) } else { Fact::Copies(ty) });
        }
        for (index, child) in constant.children().iter().enumerate() {
            if let Some(child_type) = constant.child_type(ty, index, self.decls) {
                self.record_nested_constant(child_type, child);
            }
        }
    }

    fn visit_body(&mut self, func: FuncId, body: &Body) {
        let mut opened_variants = FxHashMap::<Value, VariantId>::default();
        for inst in body.all_insts() {
            if let Op::Open { variant, .. } = inst.op {
                opened_variants.insert(inst.results[0], (body.ty(inst.args[0]), variant));
            }
        }
        for block in body.blocks.values() {
            for inst in block.all_insts() {
                self.visit_inst(func, body, inst, &opened_variants);
                self.visit_operands(body, &inst.args, matches!(inst.op, Op::Print | Op::Trap));
            }
            for edge in &block.edges {
                self.visit_operands(body, &edge.args, false);
            }
        }
    }

    /// Records the constants among `operands`. If `is_read_only` is set, a string reaches no update, and so adds no
    /// fact.
    fn visit_operands(&mut self, body: &Body, operands: &[Value], is_read_only: bool) {
        for &operand in operands {
            match (body.ty(operand), body.constant(operand)) {
                (Type::STRING, Some(text)) if is_read_only => self.constants.push((Type::STRING, text.clone())),
                (ty, Some(constant)) => self.record_constant(ty, constant),
                (_, None) => {}
            }
        }
    }

    /// Records what `inst`, in the body of `func`, does to reference counts.
    fn record_roles(&mut self, func: FuncId, body: &Body, inst: &Inst) {
        use OperandRole::*;
        match inst.op.semantics().results {
            ResultRole::Copied if inst.op.access().is_some() => self.add_fact(Fact::Copies(body.ty(inst.results[0]))),
            // The source of these is an operand, or a value that was passed to C.
            ResultRole::Copied | ResultRole::Acquired => {}
            ResultRole::Scalar | ResultRole::Owned | ResultRole::Borrowed | ResultRole::Declared => {}
        }
        for (operand, role) in inst.operands_with_roles() {
            let ty = body.ty(operand);
            match role {
                Retained if body.is_tracked(operand) => self.add_fact(Fact::Copies(ty)),
                ElementsRetained => {
                    if let Some(element_type) = self.decls.types.element(ty) {
                        self.add_fact(Fact::Copies(element_type));
                    }
                }
                Shared => self.add_fact(Fact::Shares(ty)),
                Erased if body.ty(inst.results[0]) == Type::ANY => self.add_fact(Fact::Erases(ty)),
                Downgraded => self.add_fact(Fact::Downgrades(ty)),
                Forgotten => self.record_c_boundary_types(&[Param::owned(ty)]),
                TailCalledClosure => self.facts.extend([Fact::TailCalls(func), Fact::TailCallsClosure(ty)]),
                Read | Projected | Aliased | Retained | Kept | CalledClosure | CalledPointer | Argument | Returned
                | Moved | Erased | Overwriting | Updated | Truncated | Destroyed | Abandoned | CountTested => {}
            }
        }
    }

    fn visit_inst(&mut self, func: FuncId, body: &Body, inst: &Inst, opened_variants: &FxHashMap<Value, VariantId>) {
        if let Op::Call(callee) | Op::Become(callee) | Op::Closure { func: callee, .. } = inst.op {
            self.record_function_use(callee);
        }
        self.record_roles(func, body, inst);
        let get_result_type = || body.ty(inst.results[0]);
        // The immediates that name a function, a class or a variant.
        match inst.op {
            Op::PopFront => self.add_fact(Fact::DropsFront(get_result_type())),
            Op::Slice if body.scalar(inst.args[1]) != Some(0) => self.add_fact(Fact::DropsFront(get_result_type())),
            Op::Array { .. } if inst.args.is_empty() => self.add_fact(Fact::StaticAllocation(get_result_type())),
            Op::New { .. } => self.add_fact(Fact::Instantiates(get_result_type())),
            Op::Closure { func, .. } => {
                self.add_fact(Fact::CreatesClosure(get_result_type(), func, inst.args.len() as u32))
            }
            Op::Make { variant, site: Site::Reuse } | Op::Extend { variant, site: Site::Reuse, .. } => {
                let data_type = if let TypeKind::Hole(data) = *self.decls.types.kind(get_result_type()) {
                    data
                } else {
                    get_result_type()
                };
                if let Some(&old_variant) = inst.args.last().and_then(|cell| opened_variants.get(cell)) {
                    self.add_fact(Fact::Reuses(old_variant, (data_type, variant)));
                }
            }
            Op::AddressOfFunc(target) if self.decls.funcs[target].is_defined() => self.record_exposed_function(target),
            Op::CallPointer(ty) => {
                if let Some(signature) = self.decls.types.closure(ty) {
                    self.record_c_boundary_types(signature.params.iter().chain(&signature.results));
                }
            }
            Op::Become(callee) if callee != func => self.facts.extend([func, callee].map(Fact::TailCalls)),
            _ => {}
        }
    }
}

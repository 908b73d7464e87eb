//! Value numbering and folding, in one walk down the dominator tree.
//!
//! - A read that a dominating instruction has already made is replaced by its result: `field`, `get`, `len`, `cast`,
//!   scalar arithmetic, and a `load` whose place nothing may have written since. The earlier result's lifetime is
//!   extended only while the aggregate that it was read from holds it anyway.
//! - A read of an aggregate that this body constructs is replaced by the constructor's operand: `field` of `make`,
//!   `cast` of `erase`. A counted operand is forwarded only if the aggregate is only read, so that it will become dead.
//! - A `load` of a value that an [available store](super::available_stores) wrote is replaced by that value, if that
//!   needs no retain: if it is a constant or has no references.
//! - Where such a read stays, its result still has the *identity* of the value that was stored or wrapped, so reads,
//!   tests and calls of the result fold. The read often becomes dead, and then so may [the store](super::dead_stores).
//! - A call of a known closure becomes a direct call with the captures as its first arguments.
//! - `with` becomes reads of all fields and a `make`, as the language defines it. The old field is kept until then if
//!   its release is observable.

use super::available_stores::AvailableStores;
use super::dead_stores::{FieldStore, remove_dead_stores};
use super::{ModuleFacts, NAME, constants};
use crate::analysis::{AvailableLoads, Cfg, Dominators, EdgeId, IdSet, KnownVariants};
use crate::ir::{
    Block, Body, Constant, Inst, Op, Place, ProgramPoint, Reason, RemarkKind, Site, Substitution, Type, Value, Values,
};
use crate::opt::passes::bodies::Function;
use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::{FxBuildHasher, FxHashMap};

/// The maximum number of fields of a variant whose `with` is expanded.
const MAX_EXPANDED_FIELDS: usize = 64;

pub struct FoldResult {
    pub changed: bool,
    /// Whether another walk might fold more: a read remains because its aggregate has other uses, or a callee became
    /// known.
    pub may_fold_more: bool,
    /// The edges that the conditional terminators of their blocks always take.
    pub taken_edges: Vec<EdgeId>,
    /// The results of the reads that cannot trap.
    pub non_trapping_reads: EntitySet<Value>,
}

pub fn fold_function(function: &mut Function, facts: ModuleFacts) -> FoldResult {
    let effects = facts.effects;
    let cfg = Cfg::new(function.body);
    let dominators = Dominators::new(function.body, &cfg);
    let usage = BodyUsage::new(function.body);
    let max_block_length = function.body.blocks.values().map(|block| block.insts.len()).max().unwrap_or(0);
    let non_trapping_reads = EntitySet::with_capacity(function.body.values.len());
    let available_stores = if usage.may_forward_stores {
        AvailableStores::new(function.decls, effects, function.body, (&cfg, &dominators), &usage.accessed_places)
    } else {
        None
    };
    let mut folder = Folder {
        available_stores,
        field_stores: Vec::new(),
        identities: FxHashMap::default(),
        variants: KnownVariants::new(&function.decls.types, function.body, &cfg, &dominators),
        available_loads: AvailableLoads::new(function.decls, effects, function.body, &cfg, usage.reloaded_places),
        escapes: usage.escapes,
        result: FoldResult { changed: false, may_fold_more: false, taken_edges: Vec::new(), non_trapping_reads },
        function,
        facts,
        dominators: &dominators,
        substitution: Substitution::default(),
        constructors: FxHashMap::with_capacity_and_hasher(usage.constructor_count, FxBuildHasher),
        expressions: FxHashMap::with_capacity_and_hasher(usage.expression_count, FxBuildHasher),
        valid_loads: IdSet::new(),
        current_block: Body::ENTRY,
        output: Vec::with_capacity(max_block_length),
    };
    for &block in dominators.preorder() {
        folder.fold_block(block);
    }
    if folder.field_stores.len() > 1 && remove_dead_stores(folder.function, facts, &cfg, &folder.field_stores) {
        (folder.result.changed, folder.result.may_fold_more) = (true, true);
    }
    folder.result
}

struct BodyUsage {
    /// Whether each value has a use other than a read of its projections.
    escapes: SecondaryMap<Value, bool>,
    /// The places that are loaded more than once.
    reloaded_places: IdSet<Place>,
    /// The places that are loaded or stored.
    accessed_places: IdSet<Place>,
    /// Whether one instruction may write a place that another accesses.
    may_forward_stores: bool,
    /// The number of instructions for which [`is_constructor`] holds.
    constructor_count: usize,
    /// The number of instructions for which [`is_numbered_expression`] holds.
    expression_count: usize,
}

impl BodyUsage {
    fn new(body: &Body) -> BodyUsage {
        let escapes = body.create_value_table(false);
        let mut usage = BodyUsage {
            escapes,
            reloaded_places: IdSet::new(),
            accessed_places: IdSet::new(),
            may_forward_stores: false,
            constructor_count: 0,
            expression_count: 0,
        };
        let (mut loaded_places, mut stored_places) = (IdSet::new(), IdSet::new());
        let (mut has_new, mut has_repeated_store) = (false, false);
        for block in body.blocks.values() {
            for inst in block.all_insts() {
                use Op::*;
                let is_read = matches!(inst.op, Field { .. } | With { .. } | Match | Keep | Cast | Is(_) | Len | Get);
                for &arg in inst.args.iter().skip(usize::from(is_read)) {
                    usage.escapes[arg] = true;
                }
                usage.constructor_count += usize::from(is_constructor(inst.op));
                usage.expression_count += usize::from(is_numbered_expression(inst.op));
                match inst.op {
                    Load(place) if !loaded_places.insert(place) => _ = usage.reloaded_places.insert(place),
                    Store(place) | Swap(place) => has_repeated_store |= !stored_places.insert(place),
                    New { .. } => has_new = true,
                    _ => {}
                }
            }
            for edge in &block.edges {
                for &arg in &edge.args {
                    usage.escapes[arg] = true;
                }
            }
        }
        usage.may_forward_stores =
            has_new || has_repeated_store || !loaded_places.intersection(&stored_places).is_empty();
        loaded_places.union_with(&stored_places);
        usage.accessed_places = loaded_places;
        usage
    }
}

fn is_constructor(op: Op) -> bool {
    matches!(op, Op::Make { .. } | Op::Erase | Op::Closure { .. } | Op::Array { .. } | Op::New { .. })
}

/// Returns whether value numbering applies to the instructions with `op`.
fn is_numbered_expression(op: Op) -> bool {
    matches!(op, Op::Field { .. } | Op::Get | Op::Len | Op::Cast | Op::Load(_) | Op::Binary(_) | Op::Convert(_))
}

/// An operand in the key of an expression. Scalar literals with equal bits compare equal.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Operand {
    None,
    Value(Value),
    Bits(u64),
}

struct Folder<'a, 'f> {
    function: &'a mut Function<'f>,
    facts: ModuleFacts<'a>,
    dominators: &'a Dominators,
    variants: KnownVariants<'a>,
    available_loads: AvailableLoads<'a>,
    available_stores: Option<AvailableStores<'a>>,
    /// The stores to fields that were emitted, if `available_stores` is `Some`.
    field_stores: Vec<FieldStore>,
    /// For the result of a read that stays, the first value that is known to be the same.
    identities: FxHashMap<Value, Value>,
    escapes: SecondaryMap<Value, bool>,
    substitution: Substitution,
    /// The operation and operands that constructed each value.
    constructors: FxHashMap<Value, (Op, Values)>,
    /// The block and result of the latest instruction with each operation, result type and operands.
    expressions: FxHashMap<(Op, Type, [Operand; 2]), (Block, Value)>,
    /// The results of the loads whose places have not been clobbered since.
    valid_loads: IdSet<Value>,
    current_block: Block,
    /// The instructions emitted so far for `current_block`.
    output: Vec<Inst>,
    result: FoldResult,
}

impl Folder<'_, '_> {
    fn fold_block(&mut self, block: Block) {
        self.current_block = block;
        self.valid_loads = self.available_loads.at_start(block);
        self.variants.enter_block(self.function.body, block);
        let mut insts = std::mem::take(&mut self.function.body.blocks[block].insts);
        if let Some(stores) = &mut self.available_stores {
            stores.enter_block(block);
        }
        for (index, inst) in insts.drain(..).enumerate() {
            let old_length = self.output.len();
            self.fold_inst(inst);
            // An instruction that is removed or expanded writes no place.
            if let Some(stores) = &mut self.available_stores
                && let [emitted] = &self.output[old_length..]
            {
                let get_identity = |value| self.identities.get(&value).copied().unwrap_or(value);
                stores.transfer_inst(self.function.body, index, emitted, get_identity);
            }
        }
        insts.append(&mut self.output);
        let data = &mut self.function.body.blocks[block];
        data.insts = insts;
        self.substitution.resolve_all(&mut data.term.args);
        for edge in &mut data.edges {
            self.substitution.resolve_all(&mut edge.args);
        }
        if matches!(data.term.op, Op::BecomeClosure) {
            let mut term = data.term.clone();
            self.devirtualize_call(&mut term);
            self.function.body.blocks[block].term = term;
        }
        self.record_taken_edge(block);
    }

    /// Records the edge that the terminator of `block` takes, if it branches on a known value.
    fn record_taken_edge(&mut self, block: Block) {
        let body = &*self.function.body;
        let data = &body.blocks[block];
        let selector = match data.term.op {
            Op::If | Op::Switch => body.scalar(data.term.args[0]),
            Op::Match => self.get_variant(data.term.args[0]).map(u64::from),
            _ => None,
        };
        if let Some(index) = selector.and_then(|selector| data.find_taken_edge(selector)) {
            self.result.taken_edges.push(EdgeId { from: block, index: index as u32 });
        }
    }

    /// Emits `inst`, unless it can be removed or its result can be replaced by another value.
    fn fold_inst(&mut self, mut inst: Inst) {
        self.substitution.resolve_all(&mut inst.args);
        match inst.op {
            Op::Keep | Op::Abandon if !self.has_observable_release(inst.args[0]) => {
                self.result.changed = true;
                return;
            }
            Op::With { variant, field } if self.expand_with(&inst, variant, field) => return,
            Op::CallClosure => self.devirtualize_call(&mut inst),
            _ => {}
        }
        let replacement =
            self.fold_constant(&mut inst).or_else(|| self.fold_read(&inst)).or_else(|| self.number_expression(&inst));
        if let Some(replacement) = replacement {
            self.escapes[replacement] |= self.escapes[inst.results[0]];
            self.substitution.replace(inst.results[0], replacement);
            self.result.changed = true;
            return;
        }
        let body = &*self.function.body;
        match inst.op {
            Op::Field { variant, .. } if self.get_variant(inst.args[0]) == Some(variant) => {
                self.result.non_trapping_reads.insert(inst.results[0]);
            }
            Op::Cast if self.evaluate_type_test(inst.args[0], body.ty(inst.results[0])) == Some(true) => {
                self.result.non_trapping_reads.insert(inst.results[0]);
            }
            op if is_constructor(op) => _ = self.constructors.insert(inst.results[0], (op, inst.args.clone())),
            _ => {}
        }
        self.variants.transfer_inst(&inst, self.output.len());
        self.available_loads.transfer_inst(body, &inst, &mut self.valid_loads);
        if let Op::Store(place) = inst.op {
            self.record_field_store(&inst, place);
        }
        self.output.push(inst);
    }

    /// Adds `store`, which writes `place` and is about to be emitted, to `field_stores` unless it writes a global.
    fn record_field_store(&mut self, store: &Inst, place: Place) {
        if let (Some(object), Some(_)) = (store.object(self.function.decls), &self.available_stores) {
            let old_value = self.find_stored_value(place, store);
            self.field_stores.push(FieldStore {
                point: ProgramPoint::new(self.current_block, self.output.len()),
                place,
                object: self.get_identity(object),
                overwrites_constant: old_value.is_some_and(|value| self.function.body.is_constant(value)),
            });
        }
    }

    fn get_identity(&self, value: Value) -> Value {
        self.identities.get(&value).copied().unwrap_or(value)
    }

    /// Records that the result of `read`, which stays, is the same as `value`.
    fn record_identity(&mut self, read: &Inst, value: Value) {
        self.identities.insert(read.results[0], self.get_identity(value));
    }

    fn get_variant(&self, value: Value) -> Option<u32> {
        let body = &*self.function.body;
        self.variants
            .get_variant(body, value)
            .or_else(|| self.variants.get_variant(body, *self.identities.get(&value)?))
    }

    /// Returns the value that is in `place` before `access`, if an available store wrote it.
    fn find_stored_value(&mut self, place: Place, access: &Inst) -> Option<Value> {
        let object = access.object(self.function.decls).map(|object| self.get_identity(object));
        self.available_stores.as_mut()?.find_stored_value(place, object)
    }

    /// Returns the result of `load`, which reads `place`, if it is a stored value that needs no retain.
    fn forward_store(&mut self, load: &Inst, place: Place) -> Option<Value> {
        let stored = self.find_stored_value(place, load)?;
        self.result.may_fold_more = true;
        let body = &*self.function.body;
        if body.is_constant(stored) || self.facts.effects.shapes().reference_count(body.ty(stored)) == 0 {
            self.function.add_remark(NAME, RemarkKind::Forwarded, load.pos, Some(load.results[0]), Reason::Applies);
            return Some(stored);
        }
        self.record_identity(load, stored);
        None
    }

    fn has_observable_release(&self, value: Value) -> bool {
        self.function.body.is_tracked(value)
            && self.facts.effects.observability().is_observable(self.function.body.ty(value))
    }

    /// Returns the result of `inst` as an operand, if it is a small constant. For a large constant, rewrites `inst` to
    /// a `const`, so that the constant is printed only once.
    fn fold_constant(&mut self, inst: &mut Inst) -> Option<Value> {
        let constant = constants::evaluate_inst(self.function.decls, self.function.body, inst)?;
        let is_small = constant.is_small();
        let result = inst.results[0];
        if inst.op.site().is_some() && !inst.args.is_empty() {
            self.function.add_remark(NAME, RemarkKind::Static, inst.pos, Some(result), Reason::Applies);
        }
        let value = self.function.body.add_constant(self.function.body.ty(result), constant);
        if is_small {
            return Some(value);
        }
        *inst = Inst::new(Op::Const, [value], [result], inst.pos);
        self.result.changed = true;
        None
    }

    /// Returns the result of `inst`, if it follows from the type, the value or the constructor of the first operand.
    fn fold_read(&mut self, inst: &Inst) -> Option<Value> {
        if let Op::Load(place) = inst.op {
            return self.forward_store(inst, place);
        }
        let &operand = inst.args.first()?;
        let body = &*self.function.body;
        match inst.op {
            Op::Is(tested) => {
                let is_instance = self.evaluate_type_test(operand, tested)?;
                Some(self.function.body.add_constant(Type::BOOL, Constant::Scalar(is_instance.into())))
            }
            Op::Cast if body.ty(inst.results[0]) == body.ty(operand) => Some(operand),
            Op::Cast if body.ty(operand) != Type::ANY => {
                self.record_identity(inst, operand);
                None
            }
            Op::Select => Some(inst.args[if body.scalar(operand)? != 0 { 1 } else { 2 }]),
            Op::Field { .. } | Op::Cast | Op::Get | Op::Len => self.fold_projection(inst, operand),
            _ => None,
        }
    }

    /// Returns the result of `inst`, which reads `aggregate`, if it follows from the constructor of `aggregate`.
    fn fold_projection(&mut self, inst: &Inst, aggregate: Value) -> Option<Value> {
        let body = &*self.function.body;
        let identity = self.get_identity(aggregate);
        let projection = match (inst.op, self.constructors.get(&identity)?) {
            (Op::Field { variant, field }, (Op::Make { variant: actual, .. }, fields))
                if variant == *actual && !self.function.decls.types.is_i63_variant(body.ty(aggregate), variant) =>
            {
                fields[field as usize]
            }
            (Op::Cast, (Op::Erase, erased)) if body.ty(inst.results[0]) == body.ty(erased[0]) => erased[0],
            (Op::Get, (Op::Array { .. }, elements)) => {
                *elements.get(usize::try_from(body.scalar(inst.args[1])?).ok()?)?
            }
            (Op::Len, (Op::Array { .. }, elements)) => {
                let length = Constant::Scalar(elements.len() as u64);
                return Some(self.function.body.add_constant(Type::I64, length));
            }
            _ => return None,
        };
        if body.is_tracked(projection) && (self.escapes[aggregate] || identity != aggregate) {
            self.record_identity(inst, projection);
            self.result.may_fold_more = true;
            return None;
        }
        Some(projection)
    }

    /// Returns the result of an `is` that tests `value` for the type `tested`, if that is known.
    fn evaluate_type_test(&self, value: Value, tested: Type) -> Option<bool> {
        self.test_known_type(value, tested).or_else(|| self.test_known_type(*self.identities.get(&value)?, tested))
    }

    /// As [`evaluate_type_test`](Self::evaluate_type_test), from the type and the constructor of `value` alone.
    fn test_known_type(&self, mut value: Value, tested: Type) -> Option<bool> {
        if let Some((Op::Erase, erased)) = self.constructors.get(&value) {
            value = erased[0];
        }
        let ty = self.function.body.ty(value);
        if ty == Type::ANY {
            return None;
        }
        let types = &self.function.decls.types;
        let is_exact_type =
            types.class(ty).is_none() || matches!(self.constructors.get(&value), Some((Op::New { .. }, _)));
        let is_instance = ty == tested || types.derives_from(ty, tested);
        (is_instance || is_exact_type).then_some(is_instance)
    }

    /// Returns the result of an equal instruction that dominates `inst`. If there is none, records `inst` for later
    /// ones.
    fn number_expression(&mut self, inst: &Inst) -> Option<Value> {
        if !is_numbered_expression(inst.op) {
            return None;
        }
        let body = &*self.function.body;
        let get_operand = |index: usize| match inst.args.get(index) {
            None => Operand::None,
            Some(&arg) if matches!(inst.op, Op::Convert(_)) => Operand::Value(arg),
            Some(&arg) => body.scalar(arg).map_or(Operand::Value(arg), Operand::Bits),
        };
        let result = inst.results[0];
        let key = (inst.op, body.ty(result), [0, 1].map(get_operand));
        let entry = self.expressions.entry(key).or_insert((self.current_block, result));
        let (earlier_block, earlier_result) = *entry;
        let is_available = !matches!(inst.op, Op::Load(_)) || self.valid_loads.contains(earlier_result);
        if earlier_result != result && is_available && self.dominators.dominates(earlier_block, self.current_block) {
            return Some(earlier_result);
        }
        *entry = (self.current_block, result);
        None
    }

    /// Rewrites `call`, a call or `become` of a closure, to a direct one if the closure's function is known.
    fn devirtualize_call(&mut self, call: &mut Inst) {
        let closure = self.get_identity(call.args[0]);
        let decls = self.function.decls;
        let target = match self.constructors.get(&closure) {
            Some(&(Op::Closure { func, .. }, ref captures)) => Some((func, captures.clone())),
            _ => self.function.body.unpack_constant_closure(decls, closure),
        };
        let Some((func, captures)) = target else { return };
        if !decls.funcs[func].is_defined() {
            return;
        }
        call.op = if matches!(call.op, Op::CallClosure) { Op::Call(func) } else { Op::Become(func) };
        call.args = captures.into_iter().chain(call.args[1..].iter().copied()).collect();
        self.result.changed = true;
        self.result.may_fold_more = true;
    }

    /// Folds the expansion of `with`, which replaces `replaced_field` of `variant`. Returns false, and does nothing, if
    /// `variant` has too many fields.
    fn expand_with(&mut self, with: &Inst, variant: u32, replaced_field: u32) -> bool {
        let aggregate = with.args[0];
        let field_decls = self.function.decls.types.fields(self.function.body.ty(aggregate), variant);
        if field_decls.len() > MAX_EXPANDED_FIELDS {
            return false;
        }
        let mut field_values = Values::new();
        for (field, decl) in (0..).zip(field_decls) {
            let name = self.function.body.add_name(&decl.name);
            let value = self.function.body.add_value(decl.ty, Some(name));
            self.escapes[value] = field != replaced_field;
            self.fold_inst(Inst::new(Op::Field { variant, field }, [aggregate], [value], with.pos));
            field_values.push(value);
        }
        let old_value = std::mem::replace(&mut field_values[replaced_field as usize], with.args[1]);
        self.fold_inst(Inst::new(Op::Make { variant, site: Site::Heap }, field_values, with.results.clone(), with.pos));
        self.fold_inst(Inst::new(Op::Keep, [old_value], [], with.pos));
        self.result.changed = true;
        true
    }
}

//! Lowers one function: its prologue, its blocks in dominator order, and their phis.

use super::cell_cache::{CellCache, find_cell_cache};
use super::data::ReuseToken;
use super::exit::find_releases_at_exit;
use super::identity_shortcuts::add_identity_shortcut;
use super::loop_versioning::{GuardedUpdate, version_loops};
use super::prefetching::find_traversed_types;
use super::runtime_layout::WORD_BYTES;
use super::tree_searches::rewrite_tree_searches;
use crate::analysis::shape::Slot;
use crate::analysis::{Cfg, Dominators, IdSet, PhiWebs};
use crate::interp::Trap;
use crate::ir::{
    Block, Body, Constant, FuncId, Inst, InstRef, Op, Place, PlaceData, Pos, ProgramPoint, Site, Type, Value,
};
use crate::layout::Referent;
use crate::llvm::function_writer::{FunctionWriter, Inlining, Label, Val, Vals, emit, join_with_commas, type_name};
use crate::llvm::helper::ModuleFragment;
use crate::llvm::metadata::{self, Locator};
use crate::llvm::plan::Plan;
use crate::llvm::sole_callers::SoleCaller;
use cranelift_entity::{EntityRef, EntitySet, SecondaryMap};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::OnceCell;

/// An estimate of the size of one instruction's text. Reserved memory that is never written costs almost nothing.
const BYTES_PER_INSTRUCTION: usize = 256;
/// The maximum number of returns of a function that has a cell cache in a large module. Each has an inline free.
const MAX_CELL_CACHE_RETURNS: usize = 8;

/// The incoming edges of a block with parameters.
#[derive(Clone, Default)]
struct IncomingEdges {
    /// The source of the most recently added edge.
    last_source: Option<Label>,
    /// For each slot of the parameters, the operands of its phi, each followed by a comma.
    phi_operands: Vec<String>,
}

/// A fact that holds in the blocks that `block` dominates.
struct ScopedFact<T> {
    fact: T,
    block: Block,
}

/// A condition that stays true once it has been checked.
#[derive(PartialEq, Eq, Hash)]
enum Check {
    /// The `const` at this place is initialized.
    Initialized(Place),
    HasType(Value, Type),
    /// The memory ahead of this node has been prefetched.
    Prefetched(Value),
}

/// The state of the lowering of one function.
pub struct FunctionLowering<'a> {
    pub writer: FunctionWriter<'a>,
    pub id: FuncId,
    pub body: &'a Body,
    pub cfg: Cfg,
    pub dominators: Dominators,
    /// The parameter through which the results are returned, if they are not returned in registers.
    pub result_pointer: Option<Val>,
    pub reuse_tokens: FxHashMap<Value, ReuseToken<'a>>,
    /// The instruction that allocated each value that is on the stack.
    pub stack_allocations: FxHashMap<Value, &'a Inst>,
    /// The aliases of such values. `None` if the body has none of them.
    pub phi_webs: Option<PhiWebs>,
    /// The `match` arms that also represent [equivalent arms](super::tail_merging).
    pub merged_arms: FxHashSet<Block>,
    pub non_trapping_reads: OnceCell<EntitySet<Value>>,
    /// The block parameters that count up by one, once [prefetching](super::prefetching) needs them.
    pub loop_counters: OnceCell<IdSet<Value>>,
    /// For each gap that is known to be in a unique array, the slots of the element, which are still stored there.
    pub detached_elements: FxHashMap<Value, Vals>,
    slots: SecondaryMap<Value, Vals>,
    locator: Option<Locator<'a>>,
    current_block: Block,
    labels: SecondaryMap<Block, Option<Label>>,
    incoming_edges: FxHashMap<Block, IncomingEdges>,
    known_variants: FxHashMap<(Type, Vals), ScopedFact<u32>>,
    passed_checks: FxHashMap<Check, ScopedFact<()>>,
    known_lengths: FxHashMap<Value, ScopedFact<Val>>,
    /// The subject of each merged arm, with the pointer tag of that arm's own variant.
    retagged_subjects: FxHashMap<Value, ScopedFact<Vals>>,
    releases_at_exit: FxHashSet<(Block, Value)>,
    /// The blocks that begin with an update whose [guard](super::loop_versioning) has passed.
    guarded_blocks: IdSet<Block>,
    /// For each block, whether it is [hot](crate::analysis::HotnessEstimate).
    hot_blocks: Vec<bool>,
    /// The types of the trees that the function may traverse whole, and so [prefetches](super::prefetching).
    traversed_types: IdSet<Type>,
    cell_cache: CellCache,
    /// The stack address of each slot of `cell_cache`.
    cache_addresses: Vec<Val>,
}

pub fn define_function(plan: &Plan, id: FuncId, body: &Body) -> ModuleFragment {
    body.prefetch();
    let shortcut =
        plan.reflexive_comparisons.get(&id).map(|comparison| add_identity_shortcut(plan, id, body, comparison));
    let body = shortcut.as_ref().unwrap_or(body);
    let rewritten = if plan.hotness.has_hot_code(id) { rewrite_tree_searches(plan, body) } else { None };
    let body = rewritten.as_ref().unwrap_or(body);
    match version_loops(plan, body) {
        Some(versioned) => FunctionLowering::new(plan, id, &versioned.body, versioned.guarded_blocks).lower_function(),
        None => FunctionLowering::new(plan, id, body, IdSet::new()).lower_function(),
    }
}

impl<'a> FunctionLowering<'a> {
    fn new(plan: &'a Plan<'a>, id: FuncId, body: &'a Body, guarded_blocks: IdSet<Block>) -> Self {
        let cfg = Cfg::new(body);
        let has_stack_values = body.all_insts().any(|inst| inst.op.site() == Some(Site::Stack));
        FunctionLowering {
            writer: FunctionWriter::new(plan),
            id,
            body,
            dominators: Dominators::new(body, &cfg),
            releases_at_exit: find_releases_at_exit(plan, id, body, cfg.order()),
            hot_blocks: plan.hotness.find_hot_blocks(plan.decls, id, body),
            traversed_types: find_traversed_types(id, body, &cfg),
            cfg,
            result_pointer: None,
            reuse_tokens: FxHashMap::default(),
            stack_allocations: FxHashMap::default(),
            phi_webs: has_stack_values.then(|| PhiWebs::new(body)),
            merged_arms: FxHashSet::default(),
            non_trapping_reads: OnceCell::new(),
            loop_counters: OnceCell::new(),
            detached_elements: FxHashMap::default(),
            slots: SecondaryMap::with_capacity(body.values.len()),
            locator: Locator::new(plan, id, body),
            current_block: Body::ENTRY,
            labels: SecondaryMap::with_capacity(body.blocks.len()),
            incoming_edges: FxHashMap::default(),
            known_variants: FxHashMap::default(),
            passed_checks: FxHashMap::default(),
            known_lengths: FxHashMap::default(),
            retagged_subjects: FxHashMap::default(),
            guarded_blocks,
            cell_cache: CellCache::default(),
            cache_addresses: Vec::new(),
        }
    }

    fn lower_function(mut self) -> ModuleFragment {
        let plan = self.writer.plan;
        let func = &plan.decls.funcs[self.id];
        let convention = plan.choose_convention(&func.signature, plan.needs_tail_convention(self.id));
        if convention.has_result_pointer {
            self.result_pointer = Some(self.writer.create_register(Slot::Ptr));
        }
        let params = self.writer.create_registers(&plan.flatten_params(&func.signature.params));
        let declared_params = self.writer.receive_params(&convention, &params);
        self.writer.text.reserve(BYTES_PER_INSTRUCTION * self.body.size());
        self.writer.has_hot_code = self.hot_blocks.contains(&true);
        self.create_cell_cache();
        self.bind_params(&params);
        self.lower_blocks();

        let attributes = self.choose_attributes();
        let params = join_with_commas(self.result_pointer.iter().chain(&declared_params));
        let result = convention.format_result();
        let symbol = plan.format_function_symbol(self.id);
        let debug_scope = metadata::format_debug_scope(plan, self.id);
        self.writer.into_fragment(format_args!("internal {result} {symbol}({params}) {attributes}{debug_scope}"))
    }

    /// Returns the attributes of the function.
    fn choose_attributes(&mut self) -> String {
        let plan = self.writer.plan;
        let func = &plan.decls.funcs[self.id];
        let has_hot_blocks = self.hot_blocks.contains(&true);
        let sole_caller = if has_hot_blocks { None } else { plan.sole_callers.get(&self.id).copied() };
        // Inlining would add these allocas to each frame of a recursive caller.
        let allocates_on_stack =
            self.phi_webs.is_some() || self.body.all_insts().any(|inst| matches!(inst.op, Op::StackBytes { .. }));
        let inlining = match sole_caller {
            Some(SoleCaller::Initialization) => return format!("#{} optnone", Inlining::Never as u8),
            _ if func.noinline || allocates_on_stack => Inlining::Never,
            Some(SoleCaller::Wrapper) if !plan.needs_tail_convention(self.id) => Inlining::Always,
            _ => Inlining::Heuristic,
        };
        self.writer.optimizes_for_size = !has_hot_blocks;
        format!("{}{}", self.writer.format_attributes(inlining), if func.cold { " cold" } else { "" })
    }

    /// Allocates an empty cell cache, if the body can use one.
    fn create_cell_cache(&mut self) {
        if self.writer.plan.hotness.is_selective {
            let return_count = self.body.blocks.values().filter(|block| block.term.op.returns()).count();
            if return_count > MAX_CELL_CACHE_RETURNS || !self.hot_blocks.contains(&true) {
                return;
            }
        }
        self.cell_cache = find_cell_cache(self.writer.plan, self.body, &self.cfg);
        for _ in &self.cell_cache.cell_sizes {
            let address = self.writer.emit_alloca(WORD_BYTES, WORD_BYTES);
            emit!(self.writer, "store ptr null, {address}");
            self.cache_addresses.push(address);
        }
    }

    /// Binds the body's parameters to `params`. A function that tail-calls itself begins with a loop header.
    fn bind_params(&mut self, params: &[Val]) {
        self.set_debug_location(self.writer.plan.decls.funcs[self.id].pos);
        if self.body.blocks.values().any(|block| block.term.op == Op::Become(self.id)) {
            self.jump_to(Body::ENTRY, params.into());
        } else {
            self.bind_values(self.body.params(), params);
        }
    }

    /// Binds `values` to consecutive ranges of `slots`.
    pub fn bind_values(&mut self, values: &[Value], mut slots: &[Val]) {
        for &value in values {
            let (value_slots, remaining_slots) =
                slots.split_at(self.writer.plan.shapes.slots(self.body.ty(value)).len());
            self.slots[value] = value_slots.into();
            slots = remaining_slots;
        }
    }

    pub fn bind_value(&mut self, value: Value, slots: Vals) {
        self.slots[value] = slots;
    }

    pub fn get_slots(&self, value: Value) -> Vals {
        let ty = self.body.ty(value);
        match self.body.constant(value) {
            None => self.slots[value].clone(),
            Some(&Constant::Scalar(bits)) => [Val::bits(Slot::from_type(ty), bits)].into(),
            Some(constant) => self.writer.plan.constants.by_value[&(ty, constant.clone())].clone(),
        }
    }

    pub fn get_slots_of_each(&self, values: &[Value]) -> Vec<Vals> {
        values.iter().map(|&value| self.get_slots(value)).collect()
    }

    /// Returns the concatenated slots of `values`.
    pub fn flatten_values(&self, values: &[Value]) -> Vals {
        let mut slots = Vals::with_capacity(values.len());
        for &value in values {
            if self.body.is_constant(value) {
                slots.extend(self.get_slots(value));
            } else {
                slots.extend(&self.slots[value]);
            }
        }
        slots
    }

    fn set_debug_location(&mut self, pos: Pos) {
        if let Some(locator) = &self.locator {
            self.writer.debug_suffix = locator.format_location_suffix(pos);
        }
    }

    /// Lowers each block that has an incoming edge. The phis follow, since they need all the edges.
    fn lower_blocks(&mut self) {
        let mut phi_offsets = Vec::new();
        for block in self.dominators.preorder().to_vec() {
            if let Some(label) = self.labels[block] {
                self.writer.start_block(label);
                if !self.body.blocks[block].params.is_empty() {
                    phi_offsets.push((self.writer.text.len(), block));
                }
            } else if block != Body::ENTRY {
                continue;
            }
            self.lower_block(block);
        }
        self.insert_phis(&phi_offsets);
    }

    fn lower_block(&mut self, block: Block) {
        let data = &self.body.blocks[block];
        self.current_block = block;
        self.writer.optimizes_for_size = !self.hot_blocks[block.index()];
        if let [predecessor] = *self.cfg.preds(block)
            && let terminator = &self.body.blocks[predecessor.from].term
            && terminator.op == Op::Match
            && let Some(variant) = predecessor.get(self.body).case
        {
            self.enter_match_arm(terminator.args[0], variant as u32);
        }
        let mut remaining = &data.insts[..];
        if self.guarded_blocks.contains(block)
            && let [inst, following @ ..] = remaining
            && let Some(update) = GuardedUpdate::from_op(inst.op)
        {
            self.set_debug_location(inst.pos);
            self.lower_guarded_update(update, inst);
            remaining = following;
        }
        while let [inst, following @ ..] = remaining {
            self.begin_instruction(ProgramPoint::new(block, data.insts.len() - remaining.len()));
            let is_omitted = inst.op == Op::Destroy && self.releases_at_exit.contains(&(block, inst.args[0]));
            let fused_count = if is_omitted { 0 } else { self.lower_instruction(inst, following) };
            if inst.op == Op::Get {
                self.prefetch_later_element(inst, following);
            }
            remaining = &following[fused_count..];
        }
        self.begin_instruction(ProgramPoint::at_terminator(self.body, block));
        if data.term.op.returns() && data.term.op != Op::Become(self.id) {
            for (&address, &cell_size) in self.cache_addresses.iter().zip(&self.cell_cache.cell_sizes) {
                self.writer.call_runtime("@rc.cell_cache.put", &[address, Val::NULL, Val::i64(cell_size)]);
            }
        }
        self.lower_terminator(data);
    }

    /// Sets the debug location, the profile site, the known checks and the cell cache that apply at `point`.
    fn begin_instruction(&mut self, point: ProgramPoint) {
        let inst = self.body.inst_at(point);
        self.set_debug_location(inst.pos);
        self.writer.set_profile_site(inst, InstRef { func: self.id, point });
        self.writer.is_check_redundant = self.record_check(inst);
        if let Op::Field { variant, .. } | Op::Unpack { variant } | Op::Open { variant, .. } = inst.op
            && let ty = self.body.ty(inst.args[0])
            && self.traversed_types.contains(ty)
            && self.writer.plan.is_branching_variant(ty, variant)
            && !self.writer.optimizes_for_size
            && !self.insert_check(Check::Prefetched(inst.args[0]))
        {
            self.writer.prefetch_after_node(self.get_slots(inst.args[0])[0]);
        }
        let cache_slot = inst.results.first().and_then(|result| self.cell_cache.sites.get(result));
        self.writer.cell_cache = cache_slot.map(|&slot| self.cache_addresses[slot]);
    }

    /// Records the [`Check`] that `inst` makes, if any. Returns whether a dominating instruction has made it.
    fn record_check(&mut self, inst: &Inst) -> bool {
        let decls = self.writer.plan.decls;
        let is_const = |place| matches!(decls.places[place], PlaceData::Global(id) if decls.globals[id].is_const);
        let check = match inst.op {
            Op::Load(place) | Op::Borrow(place) if is_const(place) => Check::Initialized(place),
            Op::Cast | Op::Unwrap => Check::HasType(inst.args[0], self.body.ty(inst.results[0])),
            _ => return false,
        };
        self.insert_check(check)
    }

    /// Records that `check` holds in the blocks that the current one dominates. Returns whether it already did.
    fn insert_check(&mut self, check: Check) -> bool {
        let is_redundant = self.get_if_in_scope(self.passed_checks.get(&check)).is_some();
        if !is_redundant {
            self.passed_checks.insert(check, ScopedFact { fact: (), block: self.current_block });
        }
        is_redundant
    }

    fn enter_match_arm(&mut self, subject: Value, variant: u32) {
        let ty = self.body.ty(subject);
        let slots = self.get_slots(subject);
        if self.merged_arms.contains(&self.current_block)
            && let Some(record) = self.writer.plan.get_cell_record(ty, variant)
        {
            let allocation = self.writer.strip_pointer_tag(Referent::Of(ty), slots[0]);
            let retagged = self.writer.offset_pointer(allocation, record.tag.into());
            self.retagged_subjects.insert(subject, ScopedFact { fact: [retagged].into(), block: self.current_block });
        } else {
            self.record_variant(ty, slots, variant);
        }
    }

    /// Returns the fact in `entry` if it holds in the current block.
    fn get_if_in_scope<'f, T>(&self, entry: Option<&'f ScopedFact<T>>) -> Option<&'f T> {
        let ScopedFact { fact, block } = entry?;
        self.dominators.dominates(*block, self.current_block).then_some(fact)
    }

    pub fn record_variant(&mut self, ty: Type, slots: Vals, variant: u32) {
        self.known_variants.insert((ty, slots), ScopedFact { fact: variant, block: self.current_block });
    }

    /// Loads the length of `array`, whose address is `pointer`, and caches it for later bounds checks. LLVM would load
    /// it again after each call or `push`.
    pub fn load_and_cache_length(&mut self, array: Value, pointer: Val) -> Val {
        let length = self.writer.load_length(pointer);
        self.known_lengths.insert(array, ScopedFact { fact: length, block: self.current_block });
        length
    }

    pub fn get_cached_length(&self, array: Value) -> Option<Val> {
        self.get_if_in_scope(self.known_lengths.get(&array)).copied()
    }

    /// Emits a check that traps at `pos` unless `value` is of `variant`, and returns the slots of `value`.
    pub fn check_variant(&mut self, value: Value, variant: u32, pos: Pos) -> Vals {
        if let Some(retagged) = self.get_if_in_scope(self.retagged_subjects.get(&value)) {
            return retagged.clone();
        }
        let key = (self.body.ty(value), self.get_slots(value));
        let is_known = self.get_if_in_scope(self.known_variants.get(&key)) == Some(&variant);
        let (ty, slots) = key;
        if !is_known && self.writer.plan.decls.types.data(ty).is_some_and(|data| data.variants.len() > 1) {
            let discriminant = self.writer.load_discriminant(ty, &slots);
            let expected = self.writer.get_discriminant(ty, variant);
            let is_expected = self.writer.emit_icmp_literal("eq", discriminant, expected);
            self.writer.trap_unless(is_expected, &Trap::WrongVariant, pos);
            self.record_variant(ty, slots.clone(), variant);
        }
        slots
    }

    /// Returns the label of `block`. The first call creates it, and the registers of the block's parameters.
    fn get_or_create_label(&mut self, block: Block) -> Label {
        if let Some(label) = self.labels[block] {
            return label;
        }
        for &param in &self.body.blocks[block].params {
            self.slots[param] = self.writer.create_registers(self.writer.plan.shapes.slots(self.body.ty(param)));
        }
        *self.labels[block].insert(self.writer.create_label())
    }

    /// Records an edge with `args` from the LLVM block being written to `target`, and returns the label of `target`.
    pub fn add_edge(&mut self, target: Block, args: Vals) -> Label {
        if !args.is_empty()
            && let Some(source) = self.writer.current_block
        {
            let IncomingEdges { last_source, phi_operands } = self.incoming_edges.entry(target).or_default();
            *last_source = Some(source);
            phi_operands.resize(args.len(), String::new());
            let operand_suffix = format!(",{source}],");
            for (operands, arg) in phi_operands.iter_mut().zip(&args) {
                operands.push('[');
                _ = arg.write_bare(operands);
                operands.push_str(&operand_suffix);
            }
        }
        self.get_or_create_label(target)
    }

    /// Returns whether the phis of `target` already have an operand for the LLVM block being written.
    pub fn has_phi_operand_from_current_block(&self, target: Block) -> bool {
        self.incoming_edges.get(&target).is_some_and(|edges| edges.last_source == self.writer.current_block)
    }

    pub fn jump_to(&mut self, target: Block, args: Vals) {
        let label = self.add_edge(target, args);
        self.writer.emit_jump(label);
    }

    /// Inserts the phis of each block in `phi_offsets` at the given offset in the text. The offsets ascend.
    fn insert_phis(&mut self, phi_offsets: &[(usize, Block)]) {
        if phi_offsets.is_empty() {
            return;
        }
        let mut insertions = Vec::new();
        for &(offset, block) in phi_offsets {
            let phi_operands = self.incoming_edges.remove(&block).unwrap_or_default().phi_operands;
            let params = self.flatten_values(&self.body.blocks[block].params);
            for (param, mut operands) in params.into_iter().zip(phi_operands) {
                operands.replace_range(operands.len() - 1.., "\n");
                insertions.push((offset, format!(" {param:#} = phi {} ", type_name(param.slot))));
                insertions.push((offset, operands));
            }
        }
        insert_strings(&mut self.writer.text, &insertions);
    }
}

/// Inserts each string of `insertions` at its offset in `text`. The offsets ascend, and each is the start of a line.
fn insert_strings(text: &mut String, insertions: &[(usize, String)]) {
    let mut bytes = std::mem::take(text).into_bytes();
    let mut read_end = bytes.len();
    let mut write_end = read_end + insertions.iter().map(|(_, inserted)| inserted.len()).sum::<usize>();
    bytes.resize(write_end, 0);
    // In reverse order, each byte of `text` moves only once.
    for (offset, inserted) in insertions.iter().rev() {
        write_end -= read_end - offset;
        bytes.copy_within(*offset..read_end, write_end);
        read_end = *offset;
        write_end -= inserted.len();
        bytes[write_end..write_end + inserted.len()].copy_from_slice(inserted.as_bytes());
    }
    *text = String::from_utf8(bytes).expect("every offset is the start of a line");
}

//! Software prefetching, for two access patterns that are too irregular for the processor's own prefetcher.
//!
//! - **A traversal of a whole tree.** The pool fills a page in address order, so the nodes that come next are usually
//!   just above the present one.
//! - **A loop over an array of objects that reads an array in each**, as over the adjacency lists of a graph. The inner
//!   loop's exit is mispredicted, so the processor does not reach the next object's array early by itself.

use super::function::FunctionLowering;
use super::memory::TaggedPointer;
use crate::analysis::{Cfg, IdSet};
use crate::ir::{BinaryOp, Body, FuncId, Inst, Op, Place, Pos, Type, Value};
use crate::llvm::Allocator;
use crate::llvm::function_writer::{FunctionWriter, Val};
use crate::llvm::plan::Plan;
use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;

/// The number of iterations by which a loop's prefetch precedes the access.
const PREFETCH_ITERATIONS: u64 = 4;
/// The number of instructions after a `get` that are searched for an access to a field of its result.
const MAX_SEARCHED_INSTRUCTIONS: usize = 8;
/// The distance in bytes from a node to the address that is prefetched.
const PREFETCH_DISTANCE: i64 = 1024;

/// Returns the types of the values from which `func` reads the arguments of its own calls, if it may recurse on several.
pub fn find_traversed_types(func: FuncId, body: &Body, cfg: &Cfg) -> IdSet<Type> {
    if !has_multiple_recursion(func, body, cfg) {
        return IdSet::new();
    }
    let recursive_calls = body.all_insts().filter(|inst| inst.op == Op::Call(func));
    let arguments: IdSet<Value> = recursive_calls.flat_map(|call| call.args.iter().copied()).collect();
    let reads_argument = |inst: &&Inst| {
        matches!(inst.op, Op::Field { .. } | Op::Unpack { .. } | Op::Open { .. })
            && inst.results.iter().any(|&result| arguments.contains(result))
    };
    body.all_insts().filter(reads_argument).map(|inst| body.ty(inst.args[0])).collect()
}

/// Returns whether one call of `func` may recurse several times, unlike a search or an update along one path.
fn has_multiple_recursion(func: FuncId, body: &Body, cfg: &Cfg) -> bool {
    let is_call = |inst: &Inst| inst.op == Op::Call(func);
    if !body.all_insts().any(is_call) {
        return false;
    }
    let recurses = |inst: &Inst| inst.op.callee() == Some(func);
    let reaches_recursion = cfg.can_reach(body, |block| block.all_insts().any(recurses));
    body.blocks.values().any(|block| {
        let mut from_first_call = block.all_insts().skip_while(|inst| !is_call(inst));
        from_first_call.next().is_some()
            && (from_first_call.any(recurses) || block.edges.iter().any(|edge| reaches_recursion[edge.to.index()]))
    })
}

/// Returns the block parameters of `body` to which an edge passes their own value plus one.
fn find_loop_counters(body: &Body) -> IdSet<Value> {
    let mut increments = FxHashMap::default();
    for inst in body.all_insts() {
        if inst.op == Op::Binary(BinaryOp::Add) && body.scalar(inst.args[1]) == Some(1) {
            increments.insert(inst.results[0], inst.args[0]);
        }
    }
    let edges = body.blocks.values().flat_map(|block| &block.edges);
    let assignments = edges.flat_map(|edge| edge.args.iter().zip(&body.blocks[edge.to].params));
    assignments.filter(|&(arg, param)| increments.get(arg) == Some(param)).map(|(_, &param)| param).collect()
}

/// Returns the first field of an array type that `following` soon reads from `object`, or from a copy of it.
fn find_array_field(plan: &Plan, object: Value, following: &[Inst]) -> Option<Place> {
    let mut aliases = vec![object];
    for inst in following.iter().take(MAX_SEARCHED_INSTRUCTIONS) {
        if !inst.args.first().is_some_and(|first| aliases.contains(first)) {
            continue;
        }
        match inst.op {
            Op::Copy => aliases.push(inst.results[0]),
            Op::Load(place) | Op::Borrow(place) if plan.decls.types.element(plan.decls.place_type(place)).is_some() => {
                return Some(place);
            }
            _ => {}
        }
    }
    None
}

impl Plan<'_> {
    /// Returns whether `variant` has several fields of its own type `ty`.
    pub(super) fn is_branching_variant(&self, ty: Type, variant: u32) -> bool {
        self.decls.types.fields(ty, variant).iter().filter(|field| field.ty == ty).count() > 1
    }

    fn has_prefetching(&self) -> bool {
        self.options.allocator == Allocator::Pool && self.options.target.is_posix() && !self.options.dev
    }
}

impl FunctionLowering<'_> {
    /// If `get`, which has been lowered, reads an object at a loop's counter, and `following` reads an array from that,
    /// prefetches the array of a later element.
    pub fn prefetch_later_element(&mut self, get: &Inst, following: &[Inst]) {
        let (plan, body) = (self.writer.plan, self.body);
        let (array_type, object) = (body.ty(get.args[0]), get.results[0]);
        // Another thread may be writing the field of a shared object.
        let is_local_object =
            plan.decls.types.class(body.ty(object)).is_some() && !plan.get_traits(body.ty(object)).is_shared;
        if is_local_object
            && plan.has_prefetching()
            && !self.writer.optimizes_for_size
            && let Some(place) = find_array_field(plan, object, following)
            && self.loop_counters.get_or_init(|| find_loop_counters(body)).contains(get.args[1])
        {
            let [array, index] = [0, 1].map(|operand| self.get_slots(get.args[operand])[0]);
            let writer = &mut self.writer;
            let length = writer.load_length(array);
            let last_index = writer.emit_binary_literal("sub", length, 1);
            let later_index = writer.emit_binary_literal("add", index, PREFETCH_ITERATIONS);
            let later_index = writer.lower_binary(BinaryOp::UMin, Type::I64, later_index, last_index, Pos::default());
            let later_object = writer.load_element(array_type, array, later_index)[0];
            let later_array = writer.load_member(TaggedPointer::untagged(later_object), &plan.fields[&place]);
            writer.call_runtime("@rc.prefetch", &later_array);
        }
    }
}

impl FunctionWriter<'_> {
    /// Emits a prefetch ahead of `node`, the cell of a tree that is being traversed.
    pub fn prefetch_after_node(&mut self, node: Val) {
        if self.plan.has_prefetching() {
            let address = self.offset_pointer(node, PREFETCH_DISTANCE);
            self.call_runtime("@rc.prefetch", &[address]);
        }
    }
}

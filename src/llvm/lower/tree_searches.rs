//! Makes the descent of a search tree a conditional move. The processor cannot predict which child comes next.
//!
//! ```text
//! ^loop(%tree: &Tree):                     ^loop(%tree: &Tree):
//!   ...                                      ...
//!   if %less, ^loop(%left), ^test            br ^test(%less, %left)
//! ^test:                              =>   ^test(%taken: bool, %child: &Tree):
//!   %equal = eq %key, %stored                %equal = eq %key, %stored
//!   if %equal, ^found, ^loop(%right)         if %equal, ^guard, ^descend
//!                                          ^guard:
//!                                            if %taken, ^loop(%child), ^found
//!                                          ^descend:
//!                                            %next = select %taken, %child, %right
//!                                            br ^loop(%next)
//! ```
//!
//! The *region* from `^test` on now runs whether or not the first edge was taken, so it may have no effect, trap or
//! loop. Every edge that leaves it tests `%taken`, which LLVM folds where the comparisons exclude each other.
//!
//! The result is valid only for lowering, since it selects between references.

use crate::analysis::{Cfg, Dominators, find_non_trapping_reads};
use crate::ir::{BinaryOp, Block, BlockData, Body, Constant, Edge, Inst, Op, Traits, Type, Value};
use crate::llvm::plan::Plan;
use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;

/// The maximum number of searches that are rewritten in one body. Each needs its own analysis of the body.
const MAX_SEARCHES: usize = 8;
const MAX_REGION_BLOCKS: usize = 12;
/// The maximum number of instructions of a block that runs speculatively.
const MAX_BLOCK_SIZE: usize = 6;

/// Returns a copy of `body` with its searches rewritten, or `None` if it has none.
pub fn rewrite_tree_searches(plan: &Plan, body: &Body) -> Option<Body> {
    let parents = collect_child_reads(plan, body);
    if parents.is_empty() {
        return None;
    }
    let mut rewritten: Option<Body> = None;
    for _ in 0..MAX_SEARCHES {
        let Some(search) = SearchFinder::new(plan, rewritten.as_ref().unwrap_or(body), &parents).find_search() else {
            break;
        };
        search.rewrite(rewritten.get_or_insert_with(|| body.clone()));
    }
    rewritten
}

/// Maps each value that is read as one of several children of a borrowed tree node to that node.
fn collect_child_reads(plan: &Plan, body: &Body) -> FxHashMap<Value, Value> {
    let mut parents = FxHashMap::default();
    for inst in body.all_insts() {
        if let Op::Field { variant, .. } = inst.op
            && let (node, child) = (inst.args[0], inst.results[0])
            && body.ty(child) == body.ty(node)
            && !body.is_owned(node)
            && plan.is_branching_variant(body.ty(node), variant)
        {
            parents.insert(child, node);
        }
    }
    parents
}

/// One step of a search, in terms of the module's example.
struct Search {
    /// The block that ends in `if %less`.
    branch_block: Block,
    /// The index of its edge that descends.
    edge_index: usize,
    /// A block on that edge which only reads fields, if there is one.
    reading_block: Option<Block>,
    /// The edge to `^loop`.
    descent: Edge,
    /// The index of `%tree` among the parameters of `^loop`.
    param_index: usize,
    /// The blocks of the region, beginning with `^test`.
    region: Vec<Block>,
}

struct SearchFinder<'a> {
    body: &'a Body,
    parents: &'a FxHashMap<Value, Value>,
    cfg: Cfg,
    dominators: Dominators,
    non_trapping_reads: EntitySet<Value>,
}

impl<'a> SearchFinder<'a> {
    fn new(plan: &Plan, body: &'a Body, parents: &'a FxHashMap<Value, Value>) -> SearchFinder<'a> {
        let cfg = Cfg::new(body);
        let non_trapping_reads = find_non_trapping_reads(&plan.decls.types, body, &cfg);
        SearchFinder { body, parents, dominators: Dominators::new(body, &cfg), cfg, non_trapping_reads }
    }

    fn find_search(&self) -> Option<Search> {
        let mut branch_blocks = self.cfg.order().iter().filter(|&&block| self.body.blocks[block].term.op == Op::If);
        branch_blocks.find_map(|&block| (0..2).find_map(|edge_index| self.match_search(block, edge_index)))
    }

    fn match_search(&self, branch_block: Block, edge_index: usize) -> Option<Search> {
        let body = self.body;
        let edges = &body.blocks[branch_block].edges;
        let (mut descent, test_block) = (&edges[edge_index], edges[1 - edge_index].to);
        let mut reading_block = None;
        let target = &body.blocks[descent.to];
        if target.term.op == Op::Br
            && target.params.is_empty()
            && self.cfg.preds(descent.to).len() == 1
            && self.is_speculatable(target)
        {
            reading_block = Some(descent.to);
            descent = &target.edges[0];
        }
        let param_index = self.find_descending_param(descent)?;
        let is_candidate = self.dominators.dominates(descent.to, branch_block)
            && self.dominators.dominates(descent.to, test_block)
            && self.cfg.count_passed_params(body, test_block) == body.blocks[test_block].params.len();
        if !is_candidate {
            return None;
        }
        let region = self.collect_region(test_block);
        let mut exits = region.iter().flat_map(|&block| &body.blocks[block].edges);
        exits
            .any(|exit| exit.to == descent.to && self.find_descending_param(exit) == Some(param_index))
            .then(|| Search { branch_block, edge_index, reading_block, descent: descent.clone(), param_index, region })
    }

    /// Returns the index of the only parameter that `edge` changes, if it replaces that with one of its children.
    fn find_descending_param(&self, edge: &Edge) -> Option<usize> {
        let params = &self.body.blocks[edge.to].params;
        let index = find_only_changed_param(params, edge)?;
        (self.parents.get(&edge.args[index]) == Some(&params[index])).then_some(index)
    }

    /// Returns the blocks from `start` on that may run speculatively. `start` dominates each.
    fn collect_region(&self, start: Block) -> Vec<Block> {
        let is_eligible = |block: Block| {
            !self.cfg.is_loop_head(block)
                && self.dominators.dominates(start, block)
                && self.is_speculatable(&self.body.blocks[block])
        };
        let mut region = Vec::from_iter(is_eligible(start).then_some(start));
        let mut next_index = 0;
        while let Some(&block) = region.get(next_index) {
            next_index += 1;
            for edge in &self.body.blocks[block].edges {
                if region.len() < MAX_REGION_BLOCKS && !region.contains(&edge.to) && is_eligible(edge.to) {
                    region.push(edge.to);
                }
            }
        }
        region
    }

    fn is_speculatable(&self, block: &BlockData) -> bool {
        let is_pure = |inst: &Inst| match inst.op {
            Op::Field { .. } => self.non_trapping_reads.contains(inst.results[0]),
            op => {
                op.is_arithmetic()
                    && !op.traits().contains(Traits::TRAPS)
                    && inst.args.iter().all(|&arg| self.body.ty(arg).is_scalar())
            }
        };
        matches!(block.term.op, Op::Br | Op::If | Op::Match)
            && block.insts.len() <= MAX_BLOCK_SIZE
            && block.insts.iter().all(is_pure)
    }
}

/// Returns the index of the only argument of `edge` that differs from its parameter among `params`.
fn find_only_changed_param(params: &[Value], edge: &Edge) -> Option<usize> {
    if params.len() != edge.args.len() {
        return None;
    }
    let mut changed_indices = (0..params.len()).filter(|&index| params[index] != edge.args[index]);
    let index = changed_indices.next()?;
    changed_indices.next().is_none().then_some(index)
}

impl Search {
    fn rewrite(self, body: &mut Body) {
        let test_block = self.region[0];
        let loop_params = body.blocks[self.descent.to].params.clone();
        let node = loop_params[self.param_index];
        let (taken, child) = (body.add_value(Type::BOOL, None), body.add_borrowed_like(node));
        let not_taken = body.add_constant(Type::BOOL, Constant::Scalar(0));
        body.blocks[test_block].params.extend([taken, child]);
        for edge in body.blocks.values_mut().flat_map(|block| &mut block.edges) {
            if edge.to == test_block {
                edge.args.extend([not_taken, node]);
            }
        }
        self.remove_branch(body);
        let create_descent = |next: Value| {
            let mut edge = Edge::new(self.descent.to, loop_params.iter().copied());
            edge.args[self.param_index] = next;
            edge
        };
        for &block in &self.region {
            for edge_index in 0..body.blocks[block].edges.len() {
                let exit = body.blocks[block].edges[edge_index].clone();
                if self.region.contains(&exit.to) {
                    continue;
                }
                let middle = body.split_edge(block, edge_index);
                let pos = body.blocks[middle].pos;
                if exit.to == self.descent.to && find_only_changed_param(&loop_params, &exit) == Some(self.param_index)
                {
                    let next = body.add_borrowed_like(node);
                    let select = Inst::new(Op::Select, [taken, child, exit.args[self.param_index]], [next], pos);
                    body.blocks[middle].insts.push(select);
                    body.blocks[middle].set_jump(create_descent(next));
                } else {
                    body.blocks[middle].term = Inst::new(Op::If, [taken], [], pos);
                    body.blocks[middle].edges.insert(0, create_descent(child));
                }
            }
        }
        body.remove_unreachable_blocks();
    }

    /// Replaces the `if` with a jump to the region, whose last two arguments say whether to descend, and to which child.
    fn remove_branch(&self, body: &mut Body) {
        let mut insts =
            self.reading_block.map(|block| std::mem::take(&mut body.blocks[block].insts)).unwrap_or_default();
        let Inst { ref args, pos, .. } = body.blocks[self.branch_block].term;
        let mut taken = args[0];
        if self.edge_index == 1 {
            let operands = [taken, body.add_constant(Type::BOOL, Constant::Scalar(1))];
            taken = body.add_value(Type::BOOL, None);
            insts.push(Inst::new(Op::Binary(BinaryOp::Xor), operands, [taken], pos));
        }
        let block = &mut body.blocks[self.branch_block];
        let mut edge = block.edges[1 - self.edge_index].clone();
        edge.args.truncate(edge.args.len() - 2);
        edge.args.extend([taken, self.descent.args[self.param_index]]);
        block.insts.extend(insts);
        block.set_jump(edge);
    }
}

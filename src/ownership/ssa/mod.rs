//! SSA construction for values that are assigned many times.
//!
//! ```text
//!   %x = const i64 0                %x = const i64 0
//!   br ^loop                        br ^loop(%x)
//! ^loop:                    =>    ^loop(%x.1: i64):
//!   %x = add %x, 1                  %x.2 = add %x.1, 1
//!   br ^loop                        br ^loop(%x.2)
//! ```
//!
//! 1. Find the merges, where a variable may need a parameter, from the dominance frontiers of its assignments.
//! 2. Walk the dominator tree and rename, recording for each variable which definition reaches which range of blocks.
//! 3. Give a parameter to each merge that a use has reached, and look up its arguments, which may reach more merges.
//!
//! A merge that no use reaches costs nothing per edge, so the result is pruned without a liveness analysis.

mod frontier;
mod tree;

use crate::analysis::{Adjacency, Cfg};
use crate::ir::{Block, Body, Diagnostic, Edge, Inst, Op, Pos, Substitution, Value};
use cranelift_entity::{EntityRef, EntitySet};
use frontier::Frontiers;
use tree::{Node, Tree};

/// Maps each value that SSA construction added to its variable.
#[derive(Clone, Debug)]
pub struct VariableMap {
    first_new: usize,
    variables: Vec<Value>,
}

impl VariableMap {
    /// Returns the variable that `value` is a version of: `value` itself, unless [`construct`] added it.
    pub fn get_variable(&self, value: Value) -> Value {
        let new = value.index().checked_sub(self.first_new);
        new.and_then(|new| self.variables.get(new)).copied().unwrap_or(value)
    }
}

/// A use that some path reaches without an assignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnassignedUse {
    pub variable: Value,
    pub pos: Pos,
}

impl UnassignedUse {
    /// Returns the diagnostic for the user.
    pub fn to_diagnostic(self, body: &Body) -> Diagnostic {
        let assignment = body.blocks.values().find_map(|block| {
            if block.params.contains(&self.variable) {
                return Some(block.pos);
            }
            block.insts.iter().find(|inst| inst.results.contains(&self.variable)).map(|inst| inst.pos)
        });
        let message = format!("`{}` may be used before it is assigned", body.show_value(self.variable));
        let error = Diagnostic::new("unassigned", self.pos, message)
            .label(self.pos, "some path gets here without assigning it");
        match assignment.filter(|&pos| pos != self.pos) {
            Some(pos) => error.label(pos, "assigned here, but not on every path"),
            None => error,
        }
    }
}

/// Puts `variables` into SSA form. Each may be assigned any number of times, as a result or a block parameter.
///
/// A variable's first assignment keeps its value. The others, and the block parameters that are added, get new values
/// with its type, name and `borrowed` flag. New parameters follow a block's old ones, but stay before the one that an
/// `upgrade` supplies. Unreachable blocks must have been removed. After an error the body is only partly renamed.
pub fn construct(body: &mut Body, variables: impl IntoIterator<Item = Value>) -> Result<VariableMap, UnassignedUse> {
    let renamed = VariableMap { first_new: body.values.len(), variables: Vec::new() };
    let (mut slots, mut selected) = (vec![NONE; body.values.len()], Vec::new());
    let variables = variables.into_iter();
    selected.reserve(variables.size_hint().0);
    for value in variables {
        if slots[value.index()] == NONE {
            slots[value.index()] = selected.len() as u32;
            selected.push(Variable { value, is_defined: false, current: ReachingDefinition::Nothing, history: NONE });
        }
    }
    if selected.is_empty() || body.blocks.is_empty() {
        return Ok(renamed);
    }
    let cfg = Cfg::new(body);
    let (tree, has_merges) = (Tree::new(body, &cfg), !cfg.is_tree());
    drop(cfg);
    let mut builder = SsaBuilder {
        body,
        tree,
        slots,
        variables: selected,
        merges: Vec::new(),
        histories: Vec::new(),
        shadowed: Vec::new(),
        reached_merges: Vec::new(),
        renamed,
    };
    if has_merges {
        builder.find_merges();
    }
    builder.rename()?;
    builder.add_parameters()?;
    Ok(builder.renamed)
}

/// Replaces `variables`, which only [`Op::Copy`] assigns, by the values assigned to them. Removes those copies. Block
/// parameters are added as by [`construct`].
pub fn promote(body: &mut Body, variables: &EntitySet<Value>) -> Result<(), UnassignedUse> {
    if variables.is_empty() {
        return Ok(());
    }
    let renamed = construct(body, variables.iter())?;
    let mut substitution = Substitution::default();
    for block in body.blocks.values_mut() {
        block.insts.retain(|inst| {
            let is_assignment = inst.op == Op::Copy && variables.contains(renamed.get_variable(inst.results[0]));
            if is_assignment {
                substitution.replace(inst.results[0], inst.args[0]);
            }
            !is_assignment
        });
    }
    substitution.apply(body);
    Ok(())
}

const NONE: u32 = u32::MAX;

/// The definition of a variable that reaches some point.
#[derive(Clone, Copy)]
enum ReachingDefinition {
    Nothing,
    Value(Value),
    Merge(u32),
}

struct Variable {
    value: Value,
    /// Whether `value` is already the result of an assignment.
    is_defined: bool,
    current: ReachingDefinition,
    /// An index into the histories, if the variable has merges.
    history: u32,
}

/// A block where a variable needs a parameter, should a use be reached from there.
struct Merge {
    node: u32,
    variable: u32,
    param: Option<Value>,
}

struct SsaBuilder<'a> {
    body: &'a mut Body,
    tree: Tree,
    /// For each of the old values, its index among the variables.
    slots: Vec<u32>,
    variables: Vec<Variable>,
    /// Sorted by node.
    merges: Vec<Merge>,
    /// For each variable with merges, the definition that reaches the end of each block, from an entry's node up to
    /// that of the next entry.
    histories: Vec<Vec<(u32, ReachingDefinition)>>,
    /// What to restore as the walk leaves a subtree: the subtree's end, a variable and its earlier definition.
    shadowed: Vec<(u32, u32, ReachingDefinition)>,
    /// The merges that a use has reached and that lack arguments, each with such a use.
    reached_merges: Vec<(u32, Pos)>,
    renamed: VariableMap,
}

impl SsaBuilder<'_> {
    fn get_slot(&self, value: Value) -> Option<usize> {
        self.slots.get(value.index()).filter(|&&slot| slot != NONE).map(|&slot| slot as usize)
    }

    /// Returns the sorted pairs of a variable and a node that assigns it. A variable that is never live into a block is
    /// omitted.
    fn collect_assignments(&self) -> Vec<(u32, u32)> {
        let mut last_assigned = vec![NONE; self.variables.len()];
        let mut is_live_in = vec![false; self.variables.len()];
        let mut assignments = Vec::new();
        for node in 0..self.tree.len() as u32 {
            let block = &self.body.blocks[self.tree.get_block(node as Node)];
            let mut record_accesses = |used: &[Value], assigned: &[Value]| {
                for slot in used.iter().filter_map(|&value| self.get_slot(value)) {
                    is_live_in[slot] |= last_assigned[slot] != node;
                }
                for slot in assigned.iter().filter_map(|&value| self.get_slot(value)) {
                    if std::mem::replace(&mut last_assigned[slot], node) != node {
                        assignments.push((slot as u32, node));
                    }
                }
            };
            record_accesses(&[], &block.params);
            for inst in block.all_insts() {
                record_accesses(&inst.args, &inst.results);
            }
            for edge in &block.edges {
                record_accesses(&edge.args, &[]);
            }
        }
        assignments.retain(|&(slot, _)| is_live_in[slot as usize]);
        assignments.sort_unstable();
        assignments
    }

    fn find_merges(&mut self) {
        let (tree, body) = (&self.tree, &*self.body);
        let successors = |node| body.blocks[tree.get_block(node)].edges.iter().map(|edge| tree.get_node(edge.to));
        let (mut frontiers, mut nodes) = (None, Vec::new());
        for assigned in self.collect_assignments().chunk_by(|a, b| a.0 == b.0).filter(|assigned| assigned.len() > 1) {
            let (variable, old_merge_count) = (assigned[0].0, self.merges.len());
            nodes.clear();
            nodes.extend(assigned.iter().map(|&(_, node)| node as Node));
            let frontiers = frontiers.get_or_insert_with(|| Frontiers::new(tree, successors));
            frontiers.for_each_merge(tree, &nodes, |node| {
                self.merges.push(Merge { node: node as u32, variable, param: None })
            });
            if self.merges.len() > old_merge_count {
                self.variables[variable as usize].history = self.histories.len() as u32;
                self.histories.push(vec![(0, ReachingDefinition::Nothing)]);
            }
        }
        self.merges.sort_unstable_by_key(|merge| (merge.node, merge.variable));
    }

    fn rename(&mut self) -> Result<(), UnassignedUse> {
        let mut next_merge = 0;
        for node in 0..self.tree.len() {
            while let Some((_, slot, earlier)) = self.shadowed.pop_if(|&mut (end, ..)| end as Node <= node) {
                self.set_definition(slot as usize, node, earlier);
            }
            while let Some(merge) = self.merges.get(next_merge)
                && merge.node as Node == node
            {
                self.shadow_definition(merge.variable as usize, node, ReachingDefinition::Merge(next_merge as u32));
                next_merge += 1;
            }
            let block = self.tree.get_block(node);
            let data = &mut self.body.blocks[block];
            let (mut params, mut insts) = (std::mem::take(&mut data.params), std::mem::take(&mut data.insts));
            let (mut args, mut edges) = (std::mem::take(&mut data.term.args), std::mem::take(&mut data.edges));
            let pos = data.term.pos;
            self.rename_definitions(&mut params, node);
            let result = self.rename_block_contents(&mut insts, &mut args, &mut edges, node, pos);
            let data = &mut self.body.blocks[block];
            (data.params, data.insts, data.term.args, data.edges) = (params, insts, args, edges);
            result?;
        }
        Ok(())
    }

    /// Renames the variables in the `insts`, the terminator's operands and the `edges` of the block `node`.
    fn rename_block_contents(
        &mut self,
        insts: &mut [Inst],
        term_args: &mut [Value],
        edges: &mut [Edge],
        node: Node,
        term_pos: Pos,
    ) -> Result<(), UnassignedUse> {
        for inst in insts {
            self.rename_uses(&mut inst.args, inst.pos)?;
            self.rename_definitions(&mut inst.results, node);
        }
        self.rename_uses(term_args, term_pos)?;
        for edge in edges {
            self.rename_uses(&mut edge.args, term_pos)?;
        }
        Ok(())
    }

    fn rename_uses(&mut self, operands: &mut [Value], pos: Pos) -> Result<(), UnassignedUse> {
        for operand in operands {
            if let Some(slot) = self.get_slot(*operand) {
                *operand = self.resolve_definition(slot, self.variables[slot].current, pos)?;
            }
        }
        Ok(())
    }

    fn rename_definitions(&mut self, results: &mut [Value], node: Node) {
        for result in results {
            if let Some(slot) = self.get_slot(*result) {
                if std::mem::replace(&mut self.variables[slot].is_defined, true) {
                    *result = self.add_version(slot);
                }
                self.shadow_definition(slot, node, ReachingDefinition::Value(*result));
            }
        }
    }

    /// Makes `definition` the current one of the variable `slot` for the rest of the subtree of `node`.
    fn shadow_definition(&mut self, slot: usize, node: Node, definition: ReachingDefinition) {
        if self.tree.get_subtree_end(node) < self.tree.len() {
            self.shadowed.push((self.tree.get_subtree_end(node) as u32, slot as u32, self.variables[slot].current));
        }
        self.set_definition(slot, node, definition);
    }

    fn set_definition(&mut self, slot: usize, node: Node, definition: ReachingDefinition) {
        let variable = &mut self.variables[slot];
        variable.current = definition;
        if let Some(history) = self.histories.get_mut(variable.history as usize) {
            history.pop_if(|&mut (from, _)| from as Node == node);
            history.push((node as u32, definition));
        }
    }

    fn add_version(&mut self, slot: usize) -> Value {
        let variable = self.variables[slot].value;
        self.renamed.variables.push(variable);
        self.body.values.push(self.body.values[variable])
    }

    /// Returns the value of `definition`, which reaches the use at `pos`. A merge gets its parameter at its first use.
    fn resolve_definition(
        &mut self,
        slot: usize,
        definition: ReachingDefinition,
        pos: Pos,
    ) -> Result<Value, UnassignedUse> {
        match definition {
            ReachingDefinition::Nothing => Err(UnassignedUse { variable: self.variables[slot].value, pos }),
            ReachingDefinition::Value(value) => Ok(value),
            ReachingDefinition::Merge(merge) => Ok(self.merges[merge as usize].param.unwrap_or_else(|| {
                let param = self.add_version(slot);
                self.merges[merge as usize].param = Some(param);
                self.reached_merges.push((merge, pos));
                param
            })),
        }
    }

    fn add_parameters(&mut self) -> Result<(), UnassignedUse> {
        if self.reached_merges.is_empty() {
            return Ok(());
        }
        let incoming = collect_incoming_edges(self.body, &self.tree);
        let (mut args, mut first_args) = (Vec::new(), vec![0; self.merges.len()]);
        while let Some((merge, pos)) = self.reached_merges.pop() {
            let Merge { node, variable, .. } = self.merges[merge as usize];
            first_args[merge as usize] = args.len();
            let mut entry = 0;
            for &(source, _) in incoming.get(node) {
                let history = &self.histories[self.variables[variable as usize].history as usize];
                entry = find_history_entry(history, entry, source);
                args.push(self.resolve_definition(variable as usize, history[entry].1, pos)?);
            }
        }
        let live =
            self.merges.iter().zip(first_args).filter_map(|(merge, first)| Some((merge.node, merge.param?, first)));
        for merges in live.collect::<Vec<_>>().chunk_by(|a, b| a.0 == b.0) {
            let node = merges[0].0 as Node;
            let source_block = |source: u32| -> Block { self.tree.get_block(source as Node) };
            let edges = incoming.get(node as u32);
            let is_upgraded = edges
                .iter()
                .any(|&(source, edge)| edge == 0 && self.body.blocks[source_block(source)].term.op == Op::Upgrade);
            let params = &mut self.body.blocks[self.tree.get_block(node)].params;
            let insertion_index = params.len().saturating_sub(usize::from(is_upgraded));
            params.insert_many(insertion_index, merges.iter().map(|&(_, param, _)| param));
            for (index, &(source, edge)) in edges.iter().enumerate() {
                let passed = &mut self.body.blocks[source_block(source)].edges[edge as usize].args;
                passed.insert_many(
                    insertion_index.min(passed.len()),
                    merges.iter().map(|&(.., first)| args[first + index]),
                );
            }
        }
        Ok(())
    }
}

/// Returns the index of the entry that covers `node`, by galloping search: it is at least `from`, and usually close to
/// it.
fn find_history_entry(history: &[(u32, ReachingDefinition)], mut from: usize, node: u32) -> usize {
    let mut stride = 1;
    while history.get(from + stride).is_some_and(|entry| entry.0 <= node) {
        from += stride;
        stride *= 2;
    }
    from + history[from + 1..history.len().min(from + stride)].partition_point(|entry| entry.0 <= node)
}

/// Returns the edges into each node, as the source node and the edge's index there, sorted.
fn collect_incoming_edges(body: &Body, tree: &Tree) -> Adjacency<u32, (u32, u32)> {
    let edges = (0..tree.len()).flat_map(|source| {
        let outgoing = body.blocks[tree.get_block(source)].edges.iter().zip(0..);
        outgoing.map(move |(edge, index)| (tree.get_node(edge.to) as u32, (source as u32, index)))
    });
    Adjacency::new(tree.len(), edges)
}

//! Body transformations that many passes share.

use super::{Block, BlockData, Body, Constant, Decls, Edge, FuncId, Inst, Op, Value, Values};
use cranelift_entity::EntityRef;

/// A mapping from values to their replacements, which may themselves be replaced.
#[derive(Clone, Debug, Default)]
pub struct Substitution {
    /// Each value's replacement, or itself.
    replacements: Vec<Value>,
}

impl Substitution {
    /// Records that `new` replaces `old`.
    pub fn replace(&mut self, old: Value, new: Value) {
        let old_len = self.replacements.len();
        if old_len == 0 {
            // Values tend to be replaced in ascending order.
            self.replacements.reserve(2 * old.index() + 32);
        }
        self.replacements.extend((old_len..=old.index()).map(Value::new));
        self.replacements[old.index()] = self.resolve(new);
    }

    /// Returns the end of the chain of replacements that starts at `value`.
    pub fn resolve(&mut self, mut value: Value) -> Value {
        while let Some(&next) = self.replacements.get(value.index())
            && next != value
        {
            self.replacements[value.index()] = self.replacements.get(next.index()).copied().unwrap_or(next);
            value = next;
        }
        value
    }

    /// Replaces each of `values` with its [resolution](Self::resolve).
    pub fn resolve_all(&mut self, values: &mut [Value]) {
        for value in values {
            *value = self.resolve(*value);
        }
    }

    /// Resolves every operand of `body`. Returns whether any replacement was recorded.
    pub fn apply(&mut self, body: &mut Body) -> bool {
        if self.replacements.is_empty() {
            return false;
        }
        for old in (0..self.replacements.len().min(body.values.len())).map(Value::new) {
            let keep_hint = body.values[old].keep_hint;
            if !keep_hint.is_empty() {
                body.values[self.resolve(old)].keep_hint |= keep_hint;
            }
        }
        for block in body.blocks.values_mut() {
            for inst in &mut block.insts {
                self.resolve_all(&mut inst.args);
            }
            self.resolve_all(&mut block.term.args);
            for edge in &mut block.edges {
                self.resolve_all(&mut edge.args);
            }
        }
        true
    }
}

impl Body {
    /// Adds a borrowed value with the type and name of `template`.
    pub fn add_borrowed_like(&mut self, template: Value) -> Value {
        let value = self.add_value_like(template);
        self.values[value].borrowed = true;
        value
    }

    /// Adds a counterpart of `value`, which belongs to `from`: the same constant, or a value of the same type and name.
    pub fn import_value(&mut self, from: &Body, value: Value) -> Value {
        if let Some(constant) = from.constant(value) {
            return self.add_constant(from.ty(value), constant.clone());
        }
        let name = from.value_name(value).map(|name| self.add_name(name));
        let imported = self.add_value(from.ty(value), name);
        self.values[imported].keep_hint = from.values[value].keep_hint;
        imported
    }

    /// If `value` is a data constant, returns its variant, and its fields as new constant operands.
    pub fn unpack_constant_data(&mut self, decls: &Decls, value: Value) -> Option<(u32, Values)> {
        let &Constant::Variant(variant, _) = self.constant(value)? else { return None };
        Some((variant, self.add_constant_children(decls, value)?))
    }

    /// If `value` is a closure constant, returns its function, and its captures as new constant operands.
    pub fn unpack_constant_closure(&mut self, decls: &Decls, value: Value) -> Option<(FuncId, Values)> {
        let &Constant::Closure(func, _) = self.constant(value)? else { return None };
        Some((func, self.add_constant_children(decls, value)?))
    }

    fn add_constant_children(&mut self, decls: &Decls, value: Value) -> Option<Values> {
        let parent = self.constant(value)?.clone();
        let ty = self.ty(value);
        let add_child = |(index, child): (usize, &Constant)| {
            Some(self.add_constant(parent.child_type(ty, index, decls)?, child.clone()))
        };
        parent.children().iter().enumerate().map(add_child).collect()
    }

    /// Inserts a new entry block that passes its parameters to the old one, so that the old entry may have
    /// predecessors; it may have some already. Every block's index increases by one. Returns the old entry, which
    /// receives `name` if it is unnamed.
    pub fn prepend_entry_block(&mut self, name: &str) -> Block {
        let name = self.add_name(name);
        let old = Block::new(1);
        let blocks = std::mem::take(&mut self.blocks);
        let entry = self.add_block(None, blocks[Body::ENTRY].pos);
        for (_, mut block) in blocks {
            for edge in &mut block.edges {
                edge.to = Block::new(edge.to.index() + 1);
            }
            self.blocks.push(block);
        }
        self.blocks[old].name = self.blocks[old].name.expand().or(Some(name)).into();
        let params: Values =
            self.blocks[old].params.iter().map(|&param| self.values.push(self.values[param])).collect();
        self.blocks[entry].set_jump(Edge::new(old, params.iter().copied()));
        self.blocks[entry].params = params;
        old
    }

    /// Splits the edge of `from` at `index` with a new, empty block, and returns that block. It passes the edge's
    /// arguments, and forwards the reference that an `upgrade` defines.
    pub fn split_edge(&mut self, from: Block, index: usize) -> Block {
        let middle = self.add_block(None, self.blocks[from].term.pos);
        let edge = &mut self.blocks[from].edges[index];
        let mut outgoing = Edge::new(std::mem::replace(&mut edge.to, middle), std::mem::take(&mut edge.args));
        if let Some(&upgrade_param) = self.blocks[outgoing.to].params.get(outgoing.args.len()) {
            let forwarded = self.add_value_like(upgrade_param);
            self.values[forwarded].borrowed = self.values[upgrade_param].borrowed;
            self.blocks[middle].params.push(forwarded);
            outgoing.args.push(forwarded);
        }
        self.blocks[middle].set_jump(outgoing);
        middle
    }

    /// Undoes [`split_edge`](Self::split_edge) wherever the inserted block is still empty.
    pub fn remove_empty_edge_blocks(&mut self) {
        let is_empty_edge_block = |block: &BlockData| {
            block.name.is_none() && block.insts.is_empty() && block.params.is_empty() && block.term.op == Op::Br
        };
        if !self.blocks.values().skip(1).any(is_empty_edge_block) {
            return;
        }
        let mut pred_counts = vec![0u32; self.blocks.len()];
        for edge in self.blocks.values().flat_map(|block| &block.edges) {
            pred_counts[edge.to.index()] += 1;
        }
        let is_skipped: Vec<bool> = self
            .blocks
            .values()
            .zip(pred_counts)
            .map(|(block, pred_count)| pred_count == 1 && is_empty_edge_block(block))
            .collect();
        for from in self.blocks.keys().filter(|from| !is_skipped[from.index()]) {
            for index in 0..self.blocks[from].edges.len() {
                while let middle = self.blocks[from].edges[index].to
                    && is_skipped[middle.index()]
                {
                    let Edge { to, args, .. } = self.blocks[middle].edges.remove(0);
                    let edge = &mut self.blocks[from].edges[index];
                    (edge.to, edge.args) = (to, args);
                }
            }
        }
        self.remove_unreachable_blocks();
    }

    /// Truncates `values` after the last one that is defined, is a constant, or is the subject of a remark. No remark's
    /// reason may refer to a removed value.
    pub fn trim_values(&mut self) {
        let mut last = self.values.keys().rfind(|&value| self.is_constant(value));
        last = last.max(self.remarks.iter().filter_map(|remark| remark.value).max());
        for block in self.blocks.values() {
            let defined = block.params.iter().chain(block.insts.iter().flat_map(|inst| &inst.results));
            last = last.max(defined.copied().max());
        }
        let mut values = Vec::from(std::mem::take(&mut self.values));
        values.truncate(last.map_or(0, |last| last.index() + 1));
        self.values = values.into();
    }

    /// Moves the instructions of `block` from `index` on, and its terminator, to a new block that `block` then jumps
    /// to. Returns the new block.
    pub fn split_block(&mut self, block: Block, index: usize) -> Block {
        let tail = self.add_block(None, self.blocks[block].insts[index].pos);
        let data = &mut self.blocks[block];
        let insts = data.insts.split_off(index);
        let term = data.term.clone();
        let edges = std::mem::take(&mut data.edges);
        data.set_jump(Edge::new(tail, []));
        let data = &mut self.blocks[tail];
        (data.insts, data.term, data.edges) = (insts, term, edges);
        tail
    }

    /// Inserts `insts` so that they execute only on the edge of `from` at `index`, before its arguments are passed.
    /// `is_only_pred` states that no other edge has the same target.
    pub fn insert_on_edge(&mut self, from: Block, index: usize, is_only_pred: bool, insts: Vec<Inst>) {
        if insts.is_empty() {
            return;
        }
        let to = self.blocks[from].edges[index].to;
        if self.blocks[from].term.op == Op::Br {
            self.blocks[from].insts.reserve_exact(insts.len());
            self.blocks[from].insts.extend(insts);
        } else if is_only_pred && self.blocks[to].params.is_empty() {
            self.blocks[to].insts.reserve_exact(insts.len());
            self.blocks[to].insts.splice(..0, insts);
        } else {
            let middle = self.split_edge(from, index);
            self.blocks[middle].insts = insts;
        }
    }

    /// Removes the block parameters that satisfy `is_removed`, and their arguments. The entry's parameters remain.
    /// `is_removed` must be false for a parameter that an `upgrade` defines. Returns whether any was removed.
    pub fn remove_params(&mut self, is_removed: impl Fn(Value) -> bool) -> bool {
        if !self.blocks.values().skip(1).flat_map(|block| &block.params).any(|&param| is_removed(param)) {
            return false;
        }
        // The mask of a block that keeps all its parameters is empty.
        let compute_mask = |params: &[Value]| -> Vec<bool> {
            if !params.iter().any(|&param| is_removed(param)) {
                return Vec::new();
            }
            params.iter().map(|&param| is_removed(param)).collect()
        };
        let masks: Vec<Vec<bool>> = self.blocks.values().map(|block| compute_mask(&block.params)).collect();
        for (id, block) in self.blocks.iter_mut() {
            if id != Body::ENTRY {
                block.params.retain(|param| !is_removed(*param));
            }
            for edge in block.edges.iter_mut().filter(|edge| !masks[edge.to.index()].is_empty()) {
                let mut removed = masks[edge.to.index()].iter();
                edge.args.retain(|_| removed.next() == Some(&false));
            }
        }
        true
    }
}

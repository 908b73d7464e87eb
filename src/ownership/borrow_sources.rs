//! The borrow sources of each counted value, and which values need no owner in their function.

use crate::analysis::{Adjacency, Cfg, Dominators, Effects, IdSet, sparse};
use crate::ir::{Block, Body, Decls, Inst, Op, Place, Signature, Value};
use cranelift_entity::EntityRef;
use std::cell::{LazyCell, OnceCell};

/// How a value is read from another.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// The value is newly created, is a parameter of the function, or is not counted.
    None,
    Inst(&'a Inst),
    /// A block's parameter, by its index.
    BlockParam(Block, u32),
}

/// The source of each value of an implicit body.
pub struct BorrowSources<'a> {
    pub decls: &'a Decls,
    pub effects: &'a Effects,
    pub body: &'a Body,
    pub cfg: &'a Cfg,
    sources: Vec<Source<'a>>,
    defining_blocks: Vec<Block>,
    /// For each value, whether it is valid for the whole call. That holds for `&` parameters, and for all that is read
    /// from those or from globals through places that are not written.
    outlives_call: Vec<bool>,
    dominators: OnceCell<Dominators>,
}

impl<'a> BorrowSources<'a> {
    /// `written_places` contains the places that may be written while a value is live. If it is `None`, all but
    /// `const`s may be.
    pub fn new(
        decls: &'a Decls,
        signature: &Signature,
        effects: &'a Effects,
        body: &'a Body,
        cfg: &'a Cfg,
        written_places: Option<&IdSet<Place>>,
    ) -> BorrowSources<'a> {
        let value_count = body.values.len();
        let mut borrow_sources = BorrowSources {
            decls,
            effects,
            body,
            cfg,
            sources: vec![Source::None; value_count],
            defining_blocks: vec![Body::ENTRY; value_count],
            outlives_call: vec![false; value_count],
            dominators: OnceCell::new(),
        };
        for (value, param) in body.params().iter().zip(&signature.params) {
            borrow_sources.outlives_call[value.index()] = param.is_borrowed();
        }
        let mut derived_values = Vec::with_capacity(value_count);
        for (block, data) in &body.blocks {
            let mut define = |value: Value, source: Source<'a>| {
                (borrow_sources.sources[value.index()], borrow_sources.defining_blocks[value.index()]) =
                    (source, block);
                if !matches!(source, Source::None) {
                    derived_values.push(value);
                }
            };
            let passed_count = LazyCell::new(|| cfg.count_passed_params(body, block));
            let merged_params = if block == Body::ENTRY { &[] } else { &data.params[..] };
            for (index, &param) in merged_params.iter().enumerate() {
                let is_merge = body.is_tracked(param) && index < *passed_count;
                define(param, if is_merge { Source::BlockParam(block, index as u32) } else { Source::None });
            }
            for inst in &data.insts {
                for (index, &result) in inst.results.iter().enumerate().filter(|&(_, &result)| body.is_tracked(result))
                {
                    let is_read = matches!(inst.op, Op::Load(_)) || inst.is_result_borrowed(index, decls);
                    define(result, if is_read { Source::Inst(inst) } else { Source::None });
                }
            }
        }
        let returned = borrow_sources.find_returned_borrows(signature);
        borrow_sources.find_values_outliving_call(&derived_values, &returned, written_places);
        borrow_sources
    }

    /// Returns the borrowed results, and all that they are read from. `lend` has proved those valid until the `ret`,
    /// even if the function writes their places earlier.
    fn find_returned_borrows(&self, signature: &Signature) -> IdSet<Value> {
        let mut returned = IdSet::new();
        if !signature.results.iter().any(|result| result.is_borrowed()) {
            return returned;
        }
        let returns = self.body.blocks.values().map(|block| &block.term).filter(|term| term.op == Op::Ret);
        let results = returns.flat_map(|term| term.args.iter().zip(&signature.results));
        sparse::solve(
            results.filter(|(_, result)| result.is_borrowed()).map(|(&value, _)| value),
            |value, worklist| {
                if returned.insert(value) {
                    self.for_each_input(value, |input| worklist.push(input));
                }
            },
        );
        returned
    }

    /// Optimistically marks each of `derived_values` that is `returned` or is read through no written place, and then
    /// unmarks the transitive users of unmarked values.
    fn find_values_outliving_call(
        &mut self,
        derived_values: &[Value],
        returned: &IdSet<Value>,
        written_places: Option<&IdSet<Place>>,
    ) {
        for &value in derived_values {
            let places = self.get_source_places(value);
            self.outlives_call[value.index()] = returned.contains(value)
                || written_places
                    .map_or(places.is_empty(), |written_places| written_places.intersection(&places).is_empty());
        }
        let mut users: Vec<(Value, Value)> = Vec::new();
        let mut invalidated = Vec::with_capacity(derived_values.len());
        for &value in derived_values.iter().filter(|value| self.outlives_call[value.index()]) {
            self.for_each_input(value, |input| match self.outlives_call[input.index()] {
                true => users.push((input, value)),
                false => invalidated.push(value),
            });
        }
        if invalidated.is_empty() {
            return;
        }
        let users = Adjacency::new(self.body.values.len(), users.iter().copied());
        let unmark = |value: Value| std::mem::take(&mut self.outlives_call[value.index()]);
        sparse::mark_reachable(invalidated, |value| users.get(value).iter().copied(), unmark);
    }

    pub fn get_source(&self, value: Value) -> Source<'a> {
        self.sources[value.index()]
    }

    /// Returns whether `value` is valid for the whole call.
    pub fn outlives_call(&self, value: Value) -> bool {
        self.outlives_call[value.index()]
    }

    /// Returns whether an owner in this function must keep `value` alive.
    pub fn needs_owner(&self, value: Value) -> bool {
        self.body.is_tracked(value) && !self.outlives_call(value)
    }

    pub fn dominators(&self) -> &Dominators {
        self.dominators.get_or_init(|| Dominators::new(self.body, self.cfg))
    }

    /// Calls `visit` on each counted value that `value` is read from or may be equal to.
    pub fn for_each_input(&self, value: Value, mut visit: impl FnMut(Value)) {
        let visit = |input: Value| {
            if self.body.is_tracked(input) {
                visit(input);
            }
        };
        match self.get_source(value) {
            Source::None => {}
            Source::Inst(inst) if matches!(inst.op, Op::Load(_)) => inst.args.iter().copied().for_each(visit),
            Source::Inst(inst) => inst.borrow_sources(self.decls).iter().copied().for_each(visit),
            Source::BlockParam(block, index) => {
                self.cfg.preds(block).iter().map(|edge| edge.get(self.body).args[index as usize]).for_each(visit);
            }
        }
    }

    /// Returns the mutable places through which the defining instruction of `value` reads it.
    pub fn get_source_places(&self, value: Value) -> IdSet<Place> {
        let is_mutable = |&place: &Place| !self.decls.is_const(place);
        match self.get_source(value) {
            Source::Inst(&Inst { op: Op::Load(place), .. }) => [place].into_iter().filter(is_mutable).collect(),
            Source::Inst(&Inst { op: Op::Call(func), .. }) => {
                self.effects.of_func(func).borrowed_places.iter().filter(is_mutable).collect()
            }
            _ => IdSet::new(),
        }
    }

    pub fn get_defining_block(&self, value: Value) -> Block {
        self.defining_blocks[value.index()]
    }
}

//! Rewrites each use of a virtual object as an assignment to or from a variable, and then promotes the variables to SSA
//! values. A materialized object is a variable too, since it may be created on several paths.

use super::NAME;
use super::candidates::{Candidates, Object, VirtualUse};
use super::escapes::{EscapeStates, ObjectUses};
use crate::analysis::{Cfg, IdSet};
use crate::ir::{
    Block, Constant, Inst, KeepHint, Op, Place, PlaceData, Pos, Reason, RemarkKind, Site, Type, Value, Values,
};
use crate::opt::passes::bodies::Function;
use crate::ownership::ssa;
use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;

/// Splits all of `candidates`.
pub fn split_objects(function: &mut Function, cfg: &Cfg, candidates: &Candidates, states: &EscapeStates) {
    let mut splitter = Splitter {
        function,
        candidates,
        states,
        selected: candidates.iter_objects().map(|(root, _)| root).collect(),
        field_variables: FxHashMap::default(),
        variables: EntitySet::new(),
        operand_variables: FxHashMap::default(),
        positions: FxHashMap::default(),
        output: Vec::new(),
    };
    let mut edge_insertions = Vec::new();
    for &block in cfg.order() {
        let materialized = splitter.rewrite_block(block);
        for index in 0..splitter.function.body.blocks[block].edges.len() {
            splitter.rewrite_edge(block, index, materialized.clone());
            if !splitter.output.is_empty() {
                edge_insertions.push((block, index, std::mem::take(&mut splitter.output)));
            }
        }
    }
    for &block in cfg.order() {
        splitter.rewrite_params(block);
    }
    let body = &mut *splitter.function.body;
    let old_block_count = body.blocks.len();
    for (from, index, insts) in edge_insertions {
        let is_only_predecessor = cfg.preds(body.blocks[from].edges[index].to).len() == 1;
        body.insert_on_edge(from, index, is_only_predecessor, insts);
    }
    ssa::promote(body, &splitter.variables)
        .expect("an object's definition assigns every field, and dominates every use");
    if body.blocks.len() != old_block_count {
        body.reorder_blocks(Cfg::new(body).order());
    }
}

struct Splitter<'a, 'f> {
    function: &'a mut Function<'f>,
    candidates: &'a Candidates,
    states: &'a EscapeStates,
    selected: IdSet<Value>,
    /// The variable for each field of each object.
    field_variables: FxHashMap<(Value, Place), Value>,
    variables: EntitySet<Value>,
    /// The variable for each operand of the constructor of each immutable object.
    operand_variables: FxHashMap<Value, Values>,
    /// The source position of the first `new` of each web, to which profiles attribute its materializations.
    positions: FxHashMap<Value, Pos>,
    /// The instructions emitted so far for the current block or edge.
    output: Vec<Inst>,
}

impl Splitter<'_, '_> {
    fn get_uses(&self) -> ObjectUses<'_> {
        ObjectUses { decls: self.function.decls, body: self.function.body, candidates: self.candidates }
    }

    /// Rewrites the instructions and the terminator of `block`. Returns the objects that are materialized at its end.
    fn rewrite_block(&mut self, block: Block) -> IdSet<Value> {
        let mut materialized = self.states.get_materialized(block);
        for mut inst in std::mem::take(&mut self.function.body.blocks[block].insts) {
            self.materialize_escaping(&inst, &mut materialized);
            let accessed = inst.args.first().and_then(|&first| self.candidates.get_root(first));
            match accessed.zip(self.candidates.classify_use(self.function.decls, self.function.body, &inst, 0)) {
                Some((_, VirtualUse::Alias)) => {}
                Some((root, kind)) if !materialized.contains(root) => self.rewrite_virtual_use(&inst, root, kind),
                _ => {
                    self.rename_objects(&mut inst.args, inst.pos);
                    match inst.results.first() {
                        Some(&root) if self.selected.contains(root) => self.rewrite_definition(&inst, root),
                        _ => self.output.push(inst),
                    }
                }
            }
        }
        let mut term = self.function.body.blocks[block].term.clone();
        self.materialize_escaping(&term, &mut materialized);
        self.rename_objects(&mut term.args, term.pos);
        let data = &mut self.function.body.blocks[block];
        (data.insts, data.term) = (std::mem::take(&mut self.output), term);
        materialized
    }

    /// Rewrites the arguments of the edge of `from` at `index`, and emits the instructions that must run on it.
    fn rewrite_edge(&mut self, from: Block, index: usize, mut materialized: IdSet<Value>) {
        let data = &self.function.body.blocks[from];
        let (edge, pos) = (data.edges[index].clone(), data.term.pos);
        let mut required = self.states.get_materialized(edge.to).difference(&materialized).intersection(&self.selected);
        required.extend(self.get_uses().iter_escaping_on_edge(&edge));
        for root in required.iter().filter(|&root| materialized.insert(root)) {
            self.materialize_object(root, pos);
        }
        let mut args = Values::new();
        for (param_index, &arg) in edge.args.iter().enumerate() {
            let param = self.function.body.blocks[edge.to].params[param_index];
            match self.candidates.get_root(arg) {
                Some(root) if self.selected.contains(param) => args.extend(self.list_field_variables(root)),
                _ => args.push(self.rename_object(arg, pos)),
            }
        }
        self.function.body.blocks[from].edges[index].args = args;
    }

    /// Replaces each virtual parameter of `block` with one for each field.
    fn rewrite_params(&mut self, block: Block) {
        let data = &self.function.body.blocks[block];
        if !data.params.iter().any(|&param| self.selected.contains(param)) {
            return;
        }
        let pos = data.pos;
        let mut params = Values::new();
        for param in data.params.clone() {
            if !self.selected.contains(param) {
                params.push(param);
                continue;
            }
            for variable in self.list_field_variables(param) {
                let field_param = self.function.body.add_value_like(variable);
                params.push(field_param);
                self.emit_assignment(variable, field_param, pos);
            }
        }
        let data = &mut self.function.body.blocks[block];
        data.params = params;
        data.insts.splice(..0, self.output.drain(..));
    }

    fn rewrite_definition(&mut self, inst: &Inst, root: Value) {
        let web = self.candidates.get_object(root).web;
        self.positions.entry(web).or_insert(inst.pos);
        let is_materialized = self.states.get_usage(web).materialization_count > 0;
        let kind = if is_materialized { RemarkKind::Sunk } else { RemarkKind::Split };
        self.function.add_remark(NAME, kind, inst.pos, Some(root), Reason::UnobservableRelease);
        // A `keep` of the object also kept what its fields hold.
        let values = &mut self.function.body.values;
        if values[root].keep_hint.contains(KeepHint::KEPT) && !self.states.get_usage(web).is_written {
            for &value in &inst.args {
                values[value].keep_hint |= KeepHint::KEPT;
            }
        }
        for (variable, &value) in self.list_field_variables(root).into_iter().zip(&inst.args) {
            self.emit_assignment(variable, value, inst.pos);
        }
    }

    fn rewrite_virtual_use(&mut self, inst: &Inst, root: Value, kind: VirtualUse) {
        match kind {
            VirtualUse::Access(place) => {
                let variable = self.get_field_variable(root, place);
                if let Some(&loaded) = inst.results.first() {
                    self.emit_assignment(loaded, variable, inst.pos);
                }
                if let Some(&stored) = inst.args.get(1) {
                    let stored = self.rename_object(stored, inst.pos);
                    self.emit_assignment(variable, stored, inst.pos);
                }
            }
            VirtualUse::Projection(index) => {
                self.emit_assignment(inst.results[0], self.operand_variables[&root][index], inst.pos);
            }
            VirtualUse::TypeTest(tested) => {
                let class = self.candidates.get_object(root).ty;
                let is_instance = self.function.decls.types.derives_from(class, tested);
                let constant = self.function.body.add_constant(Type::BOOL, Constant::Scalar(is_instance.into()));
                self.emit_assignment(inst.results[0], constant, inst.pos);
            }
            VirtualUse::Alias | VirtualUse::Lifetime => {}
        }
    }

    /// Materializes the objects that escape through `inst` and are not yet in `materialized`, and adds them to it.
    fn materialize_escaping(&mut self, inst: &Inst, materialized: &mut IdSet<Value>) {
        let objects: Values = self.get_uses().iter_escaping(inst).filter(|&root| materialized.insert(root)).collect();
        for root in objects {
            self.materialize_object(root, inst.pos);
        }
    }

    fn materialize_object(&mut self, root: Value, pos: Pos) {
        let fields = self.list_field_variables(root);
        let Object { ty, web, .. } = self.candidates.get_object(root);
        let pos = self.positions.get(&web).copied().unwrap_or(pos);
        let body = &mut *self.function.body;
        let object = body.add_value(ty, body.values[root].name.expand());
        let op =
            self.candidates.get_constructor(root).map_or(Op::New { site: Site::Heap }, |constructor| constructor.op);
        self.output.push(Inst::new(op, fields, [object], pos));
        let object = self.emit_cast(object, root, pos);
        self.emit_assignment(root, object, pos);
    }

    fn rename_objects(&mut self, operands: &mut [Value], pos: Pos) {
        for operand in operands {
            *operand = self.rename_object(*operand, pos);
        }
    }

    /// Returns the value that replaces `operand`. If that is an alias of an object, the object must be materialized.
    fn rename_object(&mut self, operand: Value, pos: Pos) -> Value {
        self.candidates.get_root(operand).map_or(operand, |root| self.emit_cast(root, operand, pos))
    }

    /// Returns `object` as a value of the type of `template`.
    fn emit_cast(&mut self, object: Value, template: Value, pos: Pos) -> Value {
        let body = &mut *self.function.body;
        if body.ty(object) == body.ty(template) {
            return object;
        }
        let result = body.add_value_like(template);
        self.output.push(Inst::new(Op::Cast, [object], [result], pos));
        result
    }

    fn list_field_variables(&mut self, root: Value) -> Values {
        if let Some(constructor) = self.candidates.get_constructor(root) {
            let body = &mut *self.function.body;
            let create_variables = || constructor.args.iter().map(|&arg| body.add_value_like(arg)).collect();
            return self.operand_variables.entry(root).or_insert_with(create_variables).clone();
        }
        let fields = self.function.decls.types.all_fields(self.candidates.get_object(root).ty);
        fields.into_iter().map(|place| self.get_field_variable(root, place)).collect()
    }

    /// Returns the variable for the field `place` of `root`, creating it on first use.
    fn get_field_variable(&mut self, root: Value, place: Place) -> Value {
        *self.field_variables.entry((root, place)).or_insert_with(|| {
            let Function { decls, body, .. } = self.function;
            let name = match &decls.places[place] {
                PlaceData::Field { name, .. } => Some(body.add_name(name)),
                PlaceData::Global(_) => None,
            };
            body.add_value(decls.place_type(place), name)
        })
    }

    fn emit_assignment(&mut self, variable: Value, value: Value, pos: Pos) {
        self.variables.insert(variable);
        self.output.push(Inst::new(Op::Copy, [value], [variable], pos));
    }
}

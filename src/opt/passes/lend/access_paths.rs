//! Finds the results that a field or a global holds when the function returns, and reads them from there again.
//!
//! ```text
//!   %storage = make Storage.Set(%items)          %storage = make Storage.Set(%items)
//!   store %element, children, %storage     =>    store %element, children, %storage
//!   ret %items                                   %storage.1 = load %element, children
//!                                                %items.1 = field %storage.1, Set.items
//!                                                ret %items.1
//! ```
//!
//! A forward dataflow tracks the *access paths* at which each value is found: chains of reads that begin at a borrowed
//! parameter or at a global. A path is valid until something may write one of its places. Nothing runs between the new
//! reads and the `ret`, so the result can be borrowed although the function writes those places.

use crate::analysis::dataflow::{Analysis, Direction, solve};
use crate::analysis::{Cfg, EdgeId, Effects, IdSet, UseDef, sparse};
use crate::ir::{BinaryOp, Block, Body, Constant, Decls, Inst, Op, Place, Pos, Signature, Type, Value};
use rustc_hash::FxHashMap;

/// The maximum number of reads in an access path.
const MAX_PATH_LENGTH: usize = 8;
/// The maximum number of pairs of a value and its path that are tracked at one point. The oldest are dropped.
const MAX_TRACKED_PATHS: usize = 32;

/// The maximum number of values that are found in one stored value.
const MAX_CONTENTS: usize = 16;

/// One read of an access path.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Read {
    /// A `load`, `field` or `cast`.
    Unary(Op),
    Element(Value),
    LastElement,
}

/// A chain of reads, each with the type of its result.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct AccessPath {
    /// The index of the parameter at which the chain begins, or `None` if its first read loads a global.
    pub param_index: Option<u32>,
    reads: Vec<(Read, Type)>,
}

impl AccessPath {
    pub fn iter_places(&self) -> impl Iterator<Item = Place> {
        self.reads
            .iter()
            .filter_map(|(read, _)| if let Read::Unary(Op::Load(place)) = read { Some(*place) } else { None })
    }
}

/// The operand at `operand_index` of the `ret` of `block`, and a path at which it is found there.
#[derive(Clone, PartialEq)]
pub struct StoredResult {
    pub block: Block,
    pub operand_index: usize,
    pub path: AccessPath,
}

/// Returns the operands of the `ret`s of the implicit `body` that are found at an access path.
pub fn find_stored_results(
    decls: &Decls,
    signature: &Signature,
    effects: &Effects,
    use_def: &UseDef<'_>,
    body: &Body,
) -> Vec<StoredResult> {
    let mut analysis = PathAnalysis {
        decls,
        effects,
        body,
        use_def,
        paths: Vec::new(),
        path_indices: FxHashMap::default(),
        param_paths: FxHashMap::default(),
    };
    for ((&value, param), index) in body.params().iter().zip(&signature.params).zip(0..) {
        if param.is_borrowed() {
            let path = analysis.intern_path(AccessPath { param_index: Some(index), reads: Vec::new() });
            analysis.param_paths.insert(value, path);
        }
    }
    let solution = solve(body, &Cfg::new(body), &mut analysis);
    let mut results = Vec::new();
    for (block, data) in body.blocks.iter().filter(|(_, data)| data.term.op == Op::Ret) {
        let mut known_paths = solution.get(block).cloned().unwrap_or_default();
        analysis.through_block(block, &mut known_paths);
        let first_result = results.len();
        for (operand_index, &operand) in data.term.args.iter().enumerate() {
            let Some(path) = analysis.find_path(&known_paths, operand) else { continue };
            let path = analysis.paths[path].clone();
            // The verifier assumes that a global's initializer runs again, which could invalidate an earlier read.
            if path.param_index.is_some() || results.len() == first_result {
                results.push(StoredResult { block, operand_index, path });
            }
        }
    }
    results
}

/// Replaces each of `results` in `body` with a new read of its path, just before the `ret`.
pub fn reload_results(body: &mut Body, results: &[StoredResult]) {
    let mut replaced = Vec::new();
    for StoredResult { block, operand_index, path } in results {
        let old_result = body.blocks[*block].term.args[*operand_index];
        let root = path.param_index.map(|index| body.params()[index as usize]);
        if let (insts, Some(new_result)) = build_reads(body, root, &path.reads, body.blocks[*block].term.pos) {
            body.blocks[*block].insts.extend(insts);
            body.values[new_result].name = body.values[old_result].name;
            body.blocks[*block].term.args[*operand_index] = new_result;
            replaced.push(old_result);
        }
    }
    remove_unused_params(body, replaced);
}

/// Returns the instructions of `reads`, which begin at `root` or, for `None`, at a global; and their final result.
pub fn build_reads(
    body: &mut Body,
    root: Option<Value>,
    reads: &[(Read, Type)],
    pos: Pos,
) -> (Vec<Inst>, Option<Value>) {
    let mut insts = Vec::new();
    let mut append = |body: &mut Body, op: Op, args: [Option<Value>; 2], ty: Type| {
        let result = body.add_value(ty, None);
        insts.push(Inst::new(op, args.into_iter().flatten(), [result], pos));
        Some(result)
    };
    let mut source = root;
    for &(read, ty) in reads {
        let (op, index) = match read {
            Read::Unary(op) => (op, None),
            Read::Element(index) => (Op::Get, Some(index)),
            Read::LastElement => {
                let length = append(body, Op::Len, [source, None], Type::I64);
                let one = body.add_constant(Type::I64, Constant::Scalar(1));
                (Op::Get, append(body, Op::Binary(BinaryOp::Sub), [length, Some(one)], Type::I64))
            }
        };
        source = append(body, op, [source, index], ty);
    }
    (insts, source)
}

/// Returns `container` and some of the counted values that it was built from, each with the reads that give it again.
pub fn collect_contents(body: &Body, use_def: &UseDef<'_>, container: Value) -> Vec<(Value, Vec<(Read, Type)>)> {
    let mut contents = vec![(container, Vec::new())];
    let mut next_index = 0;
    while let Some((container, prefix)) = contents.get(next_index).cloned() {
        next_index += 1;
        let Some(inst) = use_def.get_defining_inst(container) else { continue };
        for (index, &operand) in inst.args.iter().enumerate().take(MAX_CONTENTS) {
            let read = match (inst.op, index) {
                (Op::Make { variant, .. }, _) => Read::Unary(Op::Field { variant, field: index as u32 }),
                (Op::With { variant, field }, 1) => Read::Unary(Op::Field { variant, field }),
                (Op::Erase, _) => Read::Unary(Op::Cast),
                (Op::Set, 2) => Read::Element(inst.args[1]),
                (Op::Push, 1) => Read::LastElement,
                _ => continue,
            };
            if body.is_tracked(operand) && contents.len() < MAX_CONTENTS {
                contents.push((operand, prefix.iter().copied().chain([(read, body.ty(operand))]).collect()));
            }
        }
    }
    contents
}

/// Removes the block parameters that only carried the `replaced` results, since each would need an owned reference.
fn remove_unused_params(body: &mut Body, replaced: Vec<Value>) {
    let mut args_by_param: FxHashMap<Value, Vec<Value>> = FxHashMap::default();
    for edge in body.blocks.values().flat_map(|block| &block.edges) {
        for (&arg, &param) in edge.args.iter().zip(&body.blocks[edge.to].params) {
            args_by_param.entry(param).or_default().push(arg);
        }
    }
    let get_args = |value: Value| args_by_param.get(&value).into_iter().flatten().copied();
    let mut unused = IdSet::new();
    sparse::mark_reachable(replaced, get_args, |value| args_by_param.contains_key(&value) && unused.insert(value));
    let other_params = args_by_param.keys().copied().filter(|&param| !unused.contains(param));
    let operands = body.all_insts().flat_map(|inst| inst.args.iter().copied());
    let used: Vec<Value> = operands.chain(other_params.flat_map(get_args)).collect();
    sparse::mark_reachable(used, get_args, |value| unused.remove(value));
    body.remove_params(|param| unused.contains(param));
}

/// An index into [`PathAnalysis::paths`].
type PathIndex = usize;

/// The values that are found at a path on every execution, oldest first.
type KnownPaths = Vec<(Value, PathIndex)>;

struct PathAnalysis<'a> {
    decls: &'a Decls,
    effects: &'a Effects,
    body: &'a Body,
    use_def: &'a UseDef<'a>,
    paths: Vec<AccessPath>,
    path_indices: FxHashMap<AccessPath, PathIndex>,
    /// The empty path of each borrowed parameter.
    param_paths: FxHashMap<Value, PathIndex>,
}

impl Analysis for PathAnalysis<'_> {
    type Fact = KnownPaths;
    const DIRECTION: Direction = Direction::Forward;

    fn initial(&self) -> KnownPaths {
        KnownPaths::new()
    }

    fn through_block(&mut self, block: Block, known_paths: &mut KnownPaths) {
        for inst in &self.body.blocks[block].insts {
            self.transfer_inst(inst, known_paths);
        }
    }

    fn across_edge(&mut self, id: EdgeId, known_paths: &mut KnownPaths) {
        let edge = id.get(self.body);
        let mut passed = KnownPaths::new();
        for (&arg, &param) in edge.args.iter().zip(&self.body.blocks[edge.to].params) {
            passed.extend(known_paths.iter().filter(|(value, _)| *value == arg).map(|&(_, path)| (param, path)));
        }
        // A path whose index is a parameter's previous value is absent on the first entry, so the join removes it.
        known_paths.retain(|(value, _)| !self.body.blocks[edge.to].params.contains(value));
        for (param, path) in passed {
            add_path(known_paths, param, path);
        }
    }

    fn join(&self, into: &mut KnownPaths, from: &KnownPaths) -> bool {
        let old_count = into.len();
        into.retain(|entry| from.contains(entry));
        into.len() < old_count
    }
}

fn add_path(known_paths: &mut KnownPaths, value: Value, path: PathIndex) {
    if known_paths.len() == MAX_TRACKED_PATHS {
        known_paths.remove(0);
    }
    known_paths.push((value, path));
}

impl PathAnalysis<'_> {
    fn intern_path(&mut self, path: AccessPath) -> PathIndex {
        *self.path_indices.entry(path).or_insert_with_key(|path| {
            self.paths.push(path.clone());
            self.paths.len() - 1
        })
    }

    fn find_path(&self, known_paths: &KnownPaths, value: Value) -> Option<PathIndex> {
        let known_path = || known_paths.iter().rfind(|&&(other, _)| other == value).map(|&(_, path)| path);
        self.param_paths.get(&value).copied().or_else(known_path)
    }

    /// Returns `prefix`, or for `None` the empty path to the globals, followed by a `read` that gives `value`.
    fn extend_path(&mut self, prefix: Option<PathIndex>, read: Read, value: Value) -> Option<PathIndex> {
        let mut path =
            prefix.map_or(AccessPath { param_index: None, reads: Vec::new() }, |index| self.paths[index].clone());
        if path.reads.len() == MAX_PATH_LENGTH || !self.body.is_tracked(value) {
            return None;
        }
        path.reads.push((read, self.body.ty(value)));
        Some(self.intern_path(path))
    }

    /// Returns the path of `value`, which `read` gives from `source`, or from a global if that is `None`.
    fn find_read_path(
        &mut self,
        known_paths: &KnownPaths,
        source: Option<Value>,
        read: Read,
        value: Value,
    ) -> Option<PathIndex> {
        let prefix = match source {
            Some(source) => Some(self.find_path(known_paths, source)?),
            None => None,
        };
        self.extend_path(prefix, read, value)
    }

    fn transfer_inst(&mut self, inst: &Inst, known_paths: &mut KnownPaths) {
        let inst_effects = self.effects.of_inst(self.decls, self.body, inst);
        known_paths.retain(|&(_, path)| !self.paths[path].iter_places().any(|place| inst_effects.may_write(place)));
        let read = match inst.op {
            Op::Load(_) | Op::Field { .. } | Op::Cast => Read::Unary(inst.op),
            Op::Get => Read::Element(inst.args[1]),
            Op::Store(place) | Op::Swap(place) => {
                // The release of the old value comes after the write.
                if !inst_effects.summaries().any(|summary| summary.writes.contains(place))
                    && let Some(&stored) = inst.args.last()
                    && let Some(path) =
                        self.find_read_path(known_paths, inst.object(self.decls), Read::Unary(Op::Load(place)), stored)
                {
                    self.record_contents(known_paths, stored, path);
                }
                return;
            }
            _ => return,
        };
        if let Some(path) = self.find_read_path(known_paths, inst.args.first().copied(), read, inst.results[0]) {
            add_path(known_paths, inst.results[0], path);
        }
    }

    /// Records that `stored` is at `path`, and the paths of the values that it was built from.
    fn record_contents(&mut self, known_paths: &mut KnownPaths, stored: Value, path: PathIndex) {
        for (value, reads) in collect_contents(self.body, self.use_def, stored) {
            let mut value_path = self.paths[path].clone();
            value_path.reads.extend(reads);
            if value_path.reads.len() <= MAX_PATH_LENGTH {
                add_path(known_paths, value, self.intern_path(value_path));
            }
        }
    }
}

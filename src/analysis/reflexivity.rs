//! Finds the structural comparisons whose result is known when both operands are one value.
//!
//! ```text
//! fn @compare(%x: &Tree, %y: &Tree) -> i64       @compare(%t, %t) is 0 for every %t
//! ```
//!
//! Immutable values share their parts, so a pointer comparison then skips whole subtrees.
//!
//! The proof is an induction on the size of the value. It executes every path of the body symbolically, with one symbol
//! for both operands. A path may only read data and compute scalars, without a trap, and must return the same constant as
//! the others. A call of a comparison, or the next iteration of a loop, may assume the result only for a proper part of
//! the value. So the code that is skipped has no event, and ends.

use super::{Cfg, Shapes, sparse};
use crate::ir::{BinaryOp, Block, Body, CompareOp, Edge, FuncId, Inst, Module, Op, Type, Types, Value, scalar};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// The maximum number of instructions and edges that one proof executes.
const MAX_STEPS: usize = 4000;
/// The maximum number of blocks on one path, which bounds the recursion.
const MAX_PATH_LENGTH: usize = 64;
/// The maximum number of parameters of a function or a loop, whose pairs are examined.
const MAX_PARAMS: usize = 16;

/// A function that returns the bits `result` if `operands`, which are parameters of `block`, are the same value.
#[derive(Clone, Copy)]
pub struct ReflexiveComparison {
    pub block: Block,
    pub operands: [Value; 2],
    pub result: u64,
}

/// What a function returns for identical operands. The variants are in the order of the lattice.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    NoReturn,
    Constant(u64),
    Unknown,
}

/// A function with two borrowed parameters of one boxed type, and a scalar result.
struct Candidate<'a> {
    body: &'a Body,
    cfg: Cfg,
    param_indices: [usize; 2],
    /// The entry block, or the loop that the entry only jumps to.
    head: Block,
    /// The parameters of `head` that receive the two.
    operands: [Value; 2],
    outcome: Outcome,
}

impl<'a> Candidate<'a> {
    fn new(module: &Module, shapes: &Shapes, func: FuncId, body: &'a Body) -> Option<Candidate<'a>> {
        let params = body.params();
        let returns_scalar = matches!(module.decls.funcs[func].signature.results[..], [only] if !only.ty.is_counted());
        if !returns_scalar || params.len() > MAX_PARAMS {
            return None;
        }
        let is_operand = |value: Value| shapes.is_boxed(body.ty(value)) && !body.is_owned(value);
        let param_indices = iter_index_pairs(params.len()).find(|&[x, y]| {
            body.ty(params[x]) == body.ty(params[y]) && is_operand(params[x]) && is_operand(params[y])
        })?;
        let (mut head, mut operands) = (Body::ENTRY, param_indices.map(|index| params[index]));
        let entry = &body.blocks[Body::ENTRY];
        if let ([], Op::Br, [edge]) = (&entry.insts[..], entry.term.op, &entry.edges[..]) {
            let [x, y] = operands.map(|operand| edge.args.iter().position(|&arg| arg == operand));
            (head, operands) = (edge.to, [x?, y?].map(|index| body.blocks[edge.to].params[index]));
        }
        Some(Candidate { body, cfg: Cfg::new(body), param_indices, head, operands, outcome: Outcome::NoReturn })
    }
}

fn iter_index_pairs(length: usize) -> impl Iterator<Item = [usize; 2]> {
    (0..length).flat_map(move |first| (first + 1..length).map(move |second| [first, second]))
}

/// Returns the reflexive comparisons among the functions of `module` for which `is_selected` holds.
pub fn find_reflexive_comparisons(
    module: &Module,
    shapes: &Shapes,
    is_selected: impl Fn(FuncId) -> bool,
) -> FxHashMap<FuncId, ReflexiveComparison> {
    let mut candidates = FxHashMap::default();
    let mut funcs = Vec::new();
    let mut callers = FxHashMap::<FuncId, Vec<FuncId>>::default();
    for (func, body) in module.defined().filter(|&(func, _)| is_selected(func)) {
        let Some(candidate) = Candidate::new(module, shapes, func, body) else { continue };
        candidates.insert(func, candidate);
        funcs.push(func);
        for callee in body.all_insts().filter_map(|inst| inst.op.callee()) {
            let known_callers = callers.entry(callee).or_default();
            if known_callers.last() != Some(&func) {
                known_callers.push(func);
            }
        }
    }
    sparse::solve(funcs, |func, worklist| {
        let old_outcome = candidates[&func].outcome;
        if old_outcome == Outcome::Unknown {
            return;
        }
        let outcome = Prover::compute_outcome(&module.decls.types, &candidates, func);
        if outcome != old_outcome {
            candidates.entry(func).and_modify(|candidate| candidate.outcome = outcome);
            worklist.extend(callers.get(&func).into_iter().flatten().copied());
        }
    });
    let to_comparison = |(func, Candidate { head, operands, outcome, .. })| match outcome {
        Outcome::Constant(result) => Some((func, ReflexiveComparison { block: head, operands, result })),
        Outcome::NoReturn | Outcome::Unknown => None,
    };
    candidates.into_iter().filter_map(to_comparison).collect()
}

/// A symbolic value. Equal symbols are equal values.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Symbol {
    Scalar(u64),
    /// An index of [`Prover::origins`].
    Variable(usize),
}

type Symbols = SmallVec<Symbol, 4>;

/// The relation of a variable to an earlier one.
#[derive(Clone, Copy)]
enum Origin {
    Unrelated,
    FieldOf(Symbol),
    /// A loop's parameter, which is this argument or a part of it.
    Within(Symbol),
}

/// A block on the current path.
struct PathEntry {
    block: Block,
    /// For a loop, the indices of the two parameters that are assumed to be equal, and their symbol.
    induction: Option<([usize; 2], Symbol)>,
}

/// The symbolic execution of one body. A method returns `None` if the proof fails.
struct Prover<'a> {
    types: &'a Types,
    candidates: &'a FxHashMap<FuncId, Candidate<'a>>,
    subject: &'a Candidate<'a>,
    /// The symbol of both operands.
    root: Symbol,
    symbols: FxHashMap<Value, Symbol>,
    origins: Vec<Origin>,
    /// The result of each operation on symbols, with its type.
    expressions: FxHashMap<(Op, Type, Symbols), Symbol>,
    path: Vec<PathEntry>,
    /// The variant of each symbol that the path has matched.
    known_variants: Vec<(Symbol, u64)>,
    remaining_steps: usize,
    outcome: Outcome,
}

impl<'a> Prover<'a> {
    fn compute_outcome(types: &'a Types, candidates: &'a FxHashMap<FuncId, Candidate<'a>>, func: FuncId) -> Outcome {
        let subject = &candidates[&func];
        let mut prover = Prover {
            types,
            candidates,
            subject,
            root: Symbol::Variable(0),
            symbols: subject.operands.map(|operand| (operand, Symbol::Variable(0))).into_iter().collect(),
            origins: vec![Origin::Unrelated],
            expressions: FxHashMap::default(),
            path: Vec::new(),
            known_variants: Vec::new(),
            remaining_steps: MAX_STEPS,
            outcome: subject.outcome,
        };
        let params = &subject.body.blocks[subject.head].params;
        let indices = subject.operands.map(|operand| params.iter().take_while(|&&param| param != operand).count());
        let entry = PathEntry { block: subject.head, induction: Some((indices, prover.root)) };
        prover.execute_block(entry).map_or(Outcome::Unknown, |()| prover.outcome)
    }

    fn create_variable(&mut self, origin: Origin) -> Symbol {
        self.origins.push(origin);
        Symbol::Variable(self.origins.len() - 1)
    }

    /// Returns the symbol of `value`, which is a new variable at the first use of a parameter or a counted constant.
    fn get_symbol(&mut self, value: Value) -> Symbol {
        let known = self.subject.body.scalar(value).map(Symbol::Scalar).or_else(|| self.symbols.get(&value).copied());
        known.unwrap_or_else(|| {
            let variable = self.create_variable(Origin::Unrelated);
            *self.symbols.entry(value).or_insert(variable)
        })
    }

    fn get_symbols(&mut self, values: &[Value]) -> Symbols {
        values.iter().map(|&value| self.get_symbol(value)).collect()
    }

    /// Returns whether the `args` at `indices` are one value, which is a proper part of `aggregate`.
    fn is_smaller_pair(&self, args: &[Symbol], [x, y]: [usize; 2], aggregate: Symbol) -> bool {
        let (mut symbol, mut is_proper) = (args[x], false);
        while symbol != aggregate {
            let Symbol::Variable(index) = symbol else { return false };
            (symbol, is_proper) = match self.origins[index] {
                Origin::Unrelated => return false,
                Origin::FieldOf(parent) => (parent, true),
                Origin::Within(parent) => (parent, is_proper),
            };
        }
        is_proper && args[x] == args[y]
    }

    /// Returns the variant that `symbol`, a value of `ty`, has on the current path.
    fn get_variant(&self, symbol: Symbol, ty: Type) -> Option<u64> {
        let matched = self.known_variants.iter().find(|&&(known, _)| known == symbol);
        matched.map(|&(_, variant)| variant).or((self.types.data(ty)?.variants.len() == 1).then_some(0))
    }

    fn consume_step(&mut self) -> Option<()> {
        self.remaining_steps = self.remaining_steps.checked_sub(1)?;
        Some(())
    }

    fn execute_block(&mut self, entry: PathEntry) -> Option<()> {
        let data = &self.subject.body.blocks[entry.block];
        for inst in &data.insts {
            self.consume_step()?;
            let args = self.get_symbols(&inst.args);
            let &[result] = &inst.results[..] else { return None };
            let symbol = match inst.op {
                Op::Call(callee) => match self.get_call_outcome(callee, &args) {
                    Outcome::NoReturn => return Some(()),
                    Outcome::Constant(bits) => Symbol::Scalar(bits),
                    Outcome::Unknown => return None,
                },
                _ => self.evaluate_inst(inst, args)?,
            };
            self.symbols.insert(result, symbol);
        }
        if self.path.len() == MAX_PATH_LENGTH {
            return None;
        }
        self.path.push(entry);
        let args = self.get_symbols(&data.term.args);
        match (data.term.op, &args[..]) {
            (Op::Ret, &[Symbol::Scalar(bits)]) => self.merge_outcome(Outcome::Constant(bits))?,
            (Op::Become(callee), _) => self.merge_outcome(self.get_call_outcome(callee, &args))?,
            (Op::If | Op::Switch, &[Symbol::Scalar(bits)]) => {
                self.follow_edge(&data.edges[data.find_taken_edge(bits)?])?
            }
            (Op::Br | Op::If | Op::Switch, _) => data.edges.iter().try_for_each(|edge| self.follow_edge(edge))?,
            (Op::Match, &[subject]) => {
                let ty = self.subject.body.ty(data.term.args[0]);
                let all_variants = 0..self.types.data(ty)?.variants.len() as u64;
                for variant in self.get_variant(subject, ty).map_or(all_variants, |known| known..known + 1) {
                    self.known_variants.push((subject, variant));
                    self.follow_edge(&data.edges[data.find_taken_edge(variant)?])?;
                    self.known_variants.pop();
                }
            }
            _ => return None,
        }
        self.path.pop().map(drop)
    }

    fn merge_outcome(&mut self, outcome: Outcome) -> Option<()> {
        if self.outcome == Outcome::NoReturn {
            self.outcome = outcome;
        }
        (outcome != Outcome::Unknown && [self.outcome, Outcome::NoReturn].contains(&outcome)).then_some(())
    }

    fn get_call_outcome(&self, callee: FuncId, args: &[Symbol]) -> Outcome {
        match self.candidates.get(&callee) {
            Some(callee) if self.is_smaller_pair(args, callee.param_indices, self.root) => callee.outcome,
            _ => Outcome::Unknown,
        }
    }

    /// Executes the target of `edge`. A loop runs once, for arbitrary parameters of which two are equal. An edge back to it
    /// ends the path, if it passes a smaller pair.
    fn follow_edge(&mut self, edge: &Edge) -> Option<()> {
        self.consume_step()?;
        let mut args = self.get_symbols(&edge.args);
        if let Some(earlier) = self.path.iter().find(|entry| entry.block == edge.to) {
            let (indices, aggregate) = earlier.induction?;
            return self.is_smaller_pair(&args, indices, aggregate).then_some(());
        }
        let (body, mut induction) = (self.subject.body, None);
        let params = &body.blocks[edge.to].params;
        if self.subject.cfg.is_loop_head(edge.to) {
            let [x, y] = iter_index_pairs(args.len().min(MAX_PARAMS))
                .find(|&[x, y]| args[x] == args[y] && body.ty(params[x]).is_counted())?;
            let current = self.create_variable(Origin::Within(args[x]));
            args = params.iter().map(|_| self.create_variable(Origin::Unrelated)).collect();
            (args[x], args[y]) = (current, current);
            induction = Some(([x, y], current));
        }
        self.symbols.extend(params.iter().copied().zip(args));
        self.execute_block(PathEntry { block: edge.to, induction })
    }

    /// Returns the result of `inst`, which must have no effect and cannot trap.
    fn evaluate_inst(&mut self, inst: &Inst, args: Symbols) -> Option<Symbol> {
        let body = self.subject.body;
        let (operand_type, result_type) = (body.ty(*inst.args.first()?), body.ty(inst.results[0]));
        let origin = match inst.op {
            Op::Const | Op::Copy if !result_type.is_counted() => return Some(args[0]),
            Op::Field { variant, .. } if self.get_variant(args[0], operand_type) == Some(variant.into()) => {
                Origin::FieldOf(args[0])
            }
            Op::Binary(op) if op.divides() => return None,
            op if op.is_arithmetic() || op == Op::Len => Origin::Unrelated,
            _ => return None,
        };
        // A NaN differs from itself, and its computed bits are unspecified.
        let compared_type = self.types.element(operand_type).unwrap_or(operand_type);
        if inst.op.is_arithmetic() && (compared_type.is_float() || result_type.is_float()) {
            return Some(self.create_variable(origin));
        }
        if let Some(bits) = fold_operation(inst.op, operand_type, result_type, &args) {
            return Some(Symbol::Scalar(bits));
        }
        if let (Op::Select, &[Symbol::Scalar(flag), if_true, if_false]) = (inst.op, &args[..]) {
            return Some(if flag != 0 { if_true } else { if_false });
        }
        let variable = self.create_variable(origin);
        Some(*self.expressions.entry((inst.op, result_type, args)).or_insert(variable))
    }
}

/// Returns the constant result of `op`, if its `args`, which are not floats, are all constants or are equal.
fn fold_operation(op: Op, operand_type: Type, result_type: Type, args: &[Symbol]) -> Option<u64> {
    match (op, args) {
        (Op::Binary(BinaryOp::Sub | BinaryOp::Xor), [x, y]) if x == y => Some(0),
        (Op::Compare(op), [x, y]) if x == y => Some(is_reflexive(op).into()),
        _ => {
            let get_bits = |&symbol: &Symbol| if let Symbol::Scalar(bits) = symbol { Some(bits) } else { None };
            let operands: SmallVec<u64, 4> = args.iter().map(get_bits).collect::<Option<_>>()?;
            scalar::evaluate(op, operand_type, result_type, &operands)
        }
    }
}

fn is_reflexive(op: CompareOp) -> bool {
    scalar::evaluate_comparison(op, Type::I64, 0, 0)
}

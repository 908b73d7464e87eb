//! The rules that each instruction and edge must satisfy individually: indices, counts, types, and what it may name.
//! They hold before SSA construction as well as after it.

use super::constants::{BorrowingClosure, ConstantChecker};
use super::declarations::{check_closure_target, create_c_results_error};
use super::indices::{create_malformed_error, is_valid_func, is_valid_type};
use super::type_errors::{
    create_operand_count_error, create_operand_type_error, create_wrong_type_error, describe_type_error,
};
use crate::ir::typing::{InstType, Operand};
use crate::ir::{Block, BlockData, Body, Decls, Diagnostic, FuncId, Init, Inst, Op, Pos, Signature, Site, show_count};
use crate::ir::{Type, TypeKind, Value, scalar, show_word};
use cranelift_entity::EntityRef;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

/// The maximum number of errors that are reported for one function.
const MAX_ERRORS: usize = 20;

/// The greatest alignment of `stack` bytes.
const MAX_ALIGN: u32 = 1 << 16;

/// Checks the types in `body`, which need not be in SSA form. Returns the errors, if any.
///
/// [`check_declarations`](super::check_declarations) must have found nothing [fatal](super::is_fatal).
pub fn check_types(decls: &Decls, func: FuncId, body: &Body) -> Vec<Diagnostic> {
    check(decls, func, body).err().unwrap_or_default()
}

/// As [`check_types`]. Returns whether `body` has a form that needs more proof than its types and its RC operations.
pub(crate) fn check_types_and_forms(decls: &Decls, func: FuncId, body: &Body) -> Result<bool, Vec<Diagnostic>> {
    check(decls, func, body).map(|forms| forms.has_optimizer_form || forms.depends_on_other_bodies())
}

/// Checks `inst`, which is about to be added to `body`. A terminator's edges are not checked.
pub(crate) fn check_instruction(decls: &Decls, func: FuncId, body: &Body, inst: &Inst) -> Result<(), Diagnostic> {
    Checker::new(decls, func, body).check_inst(inst, inst.op.is_terminator())
}

/// Which of the forms that need more proof a body uses.
#[derive(Debug, Default)]
pub(super) struct FormUsage {
    /// It has a `borrow` or a `take` of a mutable place, or calls for a borrowed result.
    pub relies_on_effects: bool,
    /// It has an `upgrade` whose result is borrowed.
    pub has_borrowed_upgrade: bool,
    pub has_stack_site: bool,
    /// It has a form that `forms.rs` checks.
    pub has_optimizer_form: bool,
    /// The position of an instruction that loading must expand.
    pub source_only_pos: Option<Pos>,
    pub borrowing_closures: Vec<BorrowingClosure>,
    /// The type of each closure that `become` calls, and the position of the call.
    pub tail_called_closures: Vec<(Type, Pos)>,
}

impl FormUsage {
    /// Returns whether checking these forms requires the other bodies.
    pub fn depends_on_other_bodies(&self) -> bool {
        self.relies_on_effects
            || self.has_stack_site
            || !self.borrowing_closures.is_empty()
            || !self.tail_called_closures.is_empty()
    }
}

pub(super) fn check(decls: &Decls, func: FuncId, body: &Body) -> Result<FormUsage, Vec<Diagnostic>> {
    let mut checker = Checker::new(decls, func, body);
    checker.check_entry(decls.funcs[func].pos).map_err(|error| vec![error])?;
    let mut errors = Vec::new();
    for (block, data) in &body.blocks {
        checker.check_params(block, data).map_err(|error| vec![error])?;
    }
    for data in body.blocks.values() {
        for inst in &data.insts {
            if errors.len() < MAX_ERRORS
                && let Err(error) = checker.check_inst(inst, false)
            {
                errors.push(error);
            }
        }
        if errors.len() < MAX_ERRORS
            && let Err(error) = checker.check_inst(&data.term, true).and_then(|()| checker.check_edges(data))
        {
            errors.push(error);
        }
    }
    checker.forms.borrowing_closures.append(&mut checker.constants.borrowing_closures);
    if errors.is_empty() { Ok(checker.forms) } else { Err(errors) }
}

struct Checker<'a> {
    decls: &'a Decls,
    signature: &'a Signature,
    body: &'a Body,
    constants: ConstantChecker<'a>,
    forms: FormUsage,
    /// Scratch space.
    operands: SmallVec<Operand, 16>,
}

type CheckResult<T = ()> = Result<T, Diagnostic>;

impl<'a> Checker<'a> {
    fn new(decls: &'a Decls, func: FuncId, body: &'a Body) -> Checker<'a> {
        let (signature, constants) = (&decls.funcs[func].signature, ConstantChecker::new(decls));
        Checker { decls, signature, body, constants, forms: FormUsage::default(), operands: SmallVec::new() }
    }

    /// Checks `value`, which is defined at `pos`, and returns its type.
    #[inline]
    fn check_definition(&self, value: Value, pos: Pos) -> CheckResult<Type> {
        match self.body.values.get(value) {
            Some(data) if is_valid_type(self.decls, data.ty) && !self.body.is_constant(value) => Ok(data.ty),
            _ => Err(create_malformed_error(
                pos,
                format!("value number {} is defined here, but is a constant or unknown", value.index()),
            )),
        }
    }

    /// Checks `value`, which is used at `pos`, and returns its type.
    #[inline(always)]
    fn check_use(&mut self, value: Value, pos: Pos) -> CheckResult<Type> {
        let Some(data) = self.body.values.get(value).filter(|data| is_valid_type(self.decls, data.ty)) else {
            return Err(create_malformed_error(
                pos,
                format!("value number {}, or its type, does not exist", value.index()),
            ));
        };
        if let Some(constant) = self.body.constant(value) {
            self.constants.check(constant, data.ty, pos)?;
        }
        Ok(data.ty)
    }

    fn check_entry(&self, pos: Pos) -> CheckResult {
        let param_types = self.body.params().iter().map(|&param| self.body.values.get(param).map(|data| data.ty));
        if self.body.blocks.is_empty() || !param_types.eq(self.signature.params.iter().map(|param| Some(param.ty))) {
            return Err(create_malformed_error(pos, "the entry block's parameters are not those of the signature"));
        }
        Ok(())
    }

    fn check_params(&self, block: Block, data: &BlockData) -> CheckResult {
        for &param in &data.params {
            let kind = self.decls.types.kind(self.check_definition(param, data.pos)?);
            let is_borrowed_hole = matches!(kind, TypeKind::Hole(_)) && self.body.values[param].borrowed;
            if matches!(kind, TypeKind::Cell | TypeKind::Gap) || is_borrowed_hole {
                let message = format!("`{}` takes a cell, a gap or a borrowed hole", self.body.show_block(block));
                return Err(Diagnostic::new("linear-type", data.pos, message));
            }
        }
        Ok(())
    }

    fn check_inst(&mut self, inst: &Inst, is_last: bool) -> CheckResult {
        let (decls, body, pos) = (self.decls, self.body, inst.pos);
        if inst.op.is_terminator() != is_last {
            let problem = if is_last { "cannot end a block" } else { "must end its block" };
            return Err(create_malformed_error(pos, format!("`{}` {problem}", inst.op.name())));
        }
        if !has_valid_references(decls, inst.op) {
            return Err(create_malformed_error(
                pos,
                format!("this `{}` names something that does not exist", inst.op.name()),
            ));
        }
        self.operands.clear();
        for &arg in &inst.args {
            let ty = self.check_use(arg, pos)?;
            self.operands.push(Operand::Typed(ty));
        }
        let mut declared_type = None;
        for &result in inst.results.iter().rev() {
            declared_type = Some(self.check_definition(result, pos)?);
        }
        let mut expected = InstType::default();
        expected
            .infer(decls, self.signature, inst.op, declared_type, &self.operands)
            .map_err(|type_error| describe_type_error(decls, body, inst, &type_error))?;
        if expected.operands.len() != inst.args.len() {
            return Err(create_operand_count_error(decls, body, inst, expected.operands.len()));
        }
        if let Some(index) = find_type_mismatch(body, &inst.args, &expected.operands) {
            return Err(create_operand_type_error(decls, body, inst, index, expected.operands[index]));
        }
        if expected.results.len() != inst.results.len() {
            let message = format!("this `{}` gives {}", inst.op.name(), show_count(expected.results.len(), "result"));
            return Err(Diagnostic::new("result-count", pos, message).help("every result must be named"));
        }
        if let Some(index) = find_type_mismatch(body, &inst.results, &expected.results) {
            let (result, ty) = (inst.results[index], expected.results[index]);
            return Err(create_wrong_type_error(
                decls,
                body,
                pos,
                &format!("the result of this `{}`", inst.op.name()),
                ty,
                result,
            ));
        }
        self.check_referenced_entities(inst)?;
        self.record_forms(inst);
        Ok(())
    }

    /// Checks the functions, globals and immediates that the well-typed `inst` refers to.
    #[inline(always)]
    fn check_referenced_entities(&self, inst: &Inst) -> CheckResult {
        let (decls, pos) = (self.decls, inst.pos);
        let fail = |code, message: String| Err(Diagnostic::new(code, pos, message));
        if let Some(access) = inst.op.access()
            && let Some(global) = decls.global_at(access.place)
        {
            let name = decls.show_place(access.place);
            if global.init == Init::Extern {
                let message = format!("`{name}` is an extern global, which has only an address");
                let help = format!("use `address {name}`, then `peek` or `poke`");
                return Err(Diagnostic::new("extern-global", pos, message).help(help));
            }
            if access.writes && global.is_const {
                let error =
                    Diagnostic::new("write-to-const", pos, format!("`{name}` is a `const`, so it is never written"));
                return Err(error.label(global.pos, "declared here"));
            }
        }
        match inst.op {
            Op::Const | Op::Trap if !self.body.is_constant(inst.args[0]) => {
                fail("not-constant", format!("the operand of `{}` must be a constant", inst.op.name()))
            }
            Op::Closure { func, lends, .. } => self.check_closure(inst, func, lends),
            Op::AddressOfFunc(func) => self.check_address(func, pos),
            Op::AddressOfGlobal(global) if decls.globals[global].init != Init::Extern => fail(
                "bad-address",
                format!("`{}` is not an extern global, so it has no address", decls.show_global(global)),
            ),
            Op::CallPointer(_) => match inst.callee_signature(decls, self.body) {
                Some((callee, _)) if callee.results.len() > 1 => {
                    Err(create_c_results_error(pos, "this callee", callee))
                }
                _ => Ok(()),
            },
            Op::StackBytes { align, .. } if !align.is_power_of_two() || align > MAX_ALIGN => {
                fail("bad-alignment", format!("an alignment must be a power of two up to {MAX_ALIGN}, not {align}"))
            }
            Op::Become(_) | Op::BecomeClosure => self.check_tail_call(inst),
            _ => Ok(()),
        }
    }

    fn check_closure(&self, inst: &Inst, func: FuncId, borrows_captures: bool) -> CheckResult {
        check_closure_target(self.decls, func, inst.pos)?;
        if borrows_captures {
            return Ok(());
        }
        let target = &self.decls.funcs[func];
        let borrowed = target.signature.params.iter().take(inst.args.len()).position(|param| param.is_borrowed());
        let Some(index) = borrowed else { return Ok(()) };
        let message =
            format!("a closure binds parameter {} of `{}`, which is borrowed", index + 1, self.decls.show_func(func));
        let error = Diagnostic::new("bad-closure", inst.pos, message).label(target.pos, "declared here");
        Err(error.help("remove the `&`: each call passes a copy, which the optimizer removes where it can"))
    }

    fn check_address(&self, func: FuncId, pos: Pos) -> CheckResult {
        let (signature, name) = (&self.decls.funcs[func].signature, self.decls.show_func(func));
        if signature.results.len() > 1 {
            return Err(create_c_results_error(pos, &format!("`{name}`"), signature));
        }
        if signature.results.iter().any(|result| result.is_borrowed()) {
            return Err(Diagnostic::new(
                "borrowed-result",
                pos,
                format!("C cannot call `{name}`: its result is borrowed"),
            ));
        }
        Ok(())
    }

    fn check_tail_call(&self, inst: &Inst) -> CheckResult {
        fn signless_results(signature: &Signature) -> impl Iterator<Item = crate::ir::Param> {
            signature.results.iter().map(|result| result.to_signless())
        }
        let decls = self.decls;
        if let Some(func) = inst.op.callee().filter(|&func| !decls.funcs[func].is_defined()) {
            let message = format!("`become` cannot call `{}`, which is an extern", decls.show_func(func));
            return Err(Diagnostic::new("become-extern", inst.pos, message).help("use `call` and `ret`"));
        }
        match inst.callee_signature(decls, self.body) {
            Some((callee, _)) if !signless_results(callee).eq(signless_results(self.signature)) => {
                let (callee, signature) = (decls.show_signature(callee), decls.show_signature(self.signature));
                let error =
                    Diagnostic::new("become-results", inst.pos, "`become` needs a callee with this function's results");
                Err(error.label(inst.pos, format!("a `{callee}` is called from a `{signature}`")))
            }
            _ => Ok(()),
        }
    }

    #[inline(always)]
    fn record_forms(&mut self, inst: &Inst) {
        let forms = &mut self.forms;
        match inst.op {
            Op::Borrow(place) | Op::Take(place) | Op::Refill(place) => {
                forms.relies_on_effects |= !self.decls.is_const(place)
            }
            Op::Call(func) => {
                forms.relies_on_effects |=
                    self.decls.funcs[func].signature.results.iter().any(|result| result.is_borrowed());
            }
            Op::Closure { lends: true, .. } => forms.borrowing_closures.push((self.body.ty(inst.results[0]), inst.pos)),
            Op::BecomeClosure => forms.tail_called_closures.push((self.body.ty(inst.args[0]), inst.pos)),
            Op::Abandon | Op::Attach | Op::View { .. } | Op::Open { .. } | Op::Hole | Op::Extend { .. } => {
                forms.has_optimizer_form = true;
            }
            Op::Extract(_) | Op::Drain => forms.has_optimizer_form = true,
            Op::BeginAccess(_) | Op::EndAccess(_) | Op::BeginElement | Op::EndElement => {
                forms.has_optimizer_form |= inst.op == Op::EndElement;
                forms.source_only_pos = Some(inst.pos);
            }
            _ => {}
        }
        if let Some(site @ (Site::Stack | Site::Reuse)) = inst.op.site() {
            forms.has_optimizer_form = true;
            forms.has_stack_site |= site == Site::Stack;
        }
    }

    fn check_edges(&mut self, data: &BlockData) -> CheckResult {
        let (decls, body, term, pos) = (self.decls, self.body, &data.term, data.term.pos);
        let has_plain_edges = |expected_count: usize| {
            data.edges.len() == expected_count && data.edges.iter().all(|edge| edge.case.is_none())
        };
        let is_well_formed = match term.op {
            Op::Br => has_plain_edges(1),
            Op::If | Op::Upgrade => has_plain_edges(2),
            Op::Switch | Op::Match => data.edges.iter().rev().skip(1).all(|edge| edge.case.is_some()),
            _ => has_plain_edges(0),
        };
        if !is_well_formed || data.edges.iter().any(|edge| edge.to == Body::ENTRY || !body.blocks.is_valid(edge.to)) {
            return Err(create_malformed_error(pos, format!("this `{}` has the wrong edges", term.op.name())));
        }
        if let Op::Switch | Op::Match = term.op {
            self.check_cases(data)?;
        }
        for (index, edge) in data.edges.iter().enumerate() {
            let (target, name) = (&body.blocks[edge.to], body.show_block(edge.to));
            let mut params = &target.params[..];
            if term.op == Op::Upgrade && index == 0 {
                params = self.check_upgrade_target(term, edge.to)?;
                self.forms.has_borrowed_upgrade |= body.values[target.params[params.len()]].borrowed;
            }
            if params.len() != edge.args.len() {
                let message =
                    format!("`{name}` takes {}, not {}", show_count(params.len(), "argument"), edge.args.len());
                return Err(Diagnostic::new("operand-count", pos, message).label(target.pos, "the block begins here"));
            }
            for (index, (&arg, &param)) in edge.args.iter().zip(params).enumerate() {
                if self.check_use(arg, pos)? != body.ty(param) {
                    let error = create_wrong_type_error(
                        decls,
                        body,
                        pos,
                        &format!("argument {} of `{name}`", index + 1),
                        body.ty(param),
                        arg,
                    );
                    return Err(error.label(target.pos, "the block begins here"));
                }
            }
        }
        Ok(())
    }

    /// Checks the parameter that an `upgrade` supplies, and returns the other parameters.
    fn check_upgrade_target(&self, term: &Inst, success_block: Block) -> CheckResult<&'a [Value]> {
        let (body, target) = (self.body, &self.body.blocks[success_block]);
        let weak = self.decls.types.kind(body.ty(term.args[0]));
        match target.params.split_last() {
            Some((&last, others)) if *weak == TypeKind::Weak(body.ty(last)) => Ok(others),
            _ => {
                let class = if let TypeKind::Weak(class) = *weak { class } else { Type::ANY };
                let (name, class) = (body.show_block(success_block), self.decls.show_type(class));
                let message = format!("the last parameter of `{name}` must be a `{class}`, for `upgrade` to fill");
                Err(Diagnostic::new("bad-upgrade", term.pos, message).label(target.pos, "the block begins here"))
            }
        }
    }

    fn check_cases(&self, data: &BlockData) -> CheckResult {
        let (pos, ty) = (data.term.pos, self.body.ty(data.term.args[0]));
        let variants = self.decls.types.data(ty).map(|data| &data.variants);
        let mut seen_cases = CaseSet::default();
        for case in data.edges.iter().filter_map(|edge| edge.case) {
            if !variants.map_or(scalar::truncate(ty, case) == case, |variants| case < variants.len() as u64) {
                return Err(create_malformed_error(pos, format!("`{}` has no case {case}", self.decls.show_type(ty))));
            }
            if !seen_cases.insert(case) {
                let case = match variants {
                    Some(variants) => show_word(&variants[case as usize].name).to_string(),
                    None => scalar::to_signed(ty, case).to_string(),
                };
                return Err(Diagnostic::new("repeated-case", pos, format!("the case `{case}` is given twice")));
            }
        }
        if data.edges.last().is_some_and(|edge| edge.case.is_none()) {
            return Ok(());
        }
        let Some(variants) = variants else {
            return Err(Diagnostic::new("missing-default", pos, "a `switch` needs a `_` case"));
        };
        let mut missing = variants.iter().zip(0..).filter(|&(_, case)| !seen_cases.contains(case));
        let Some((first, _)) = missing.next() else { return Ok(()) };
        let others = variants.len() - data.edges.len() - 1;
        let others = if others == 0 { String::new() } else { format!(" and {}", show_count(others, "other variant")) };
        let message =
            format!("this `match` leaves out `{}.{}`{others}", self.decls.show_type(ty), show_word(&first.name));
        Err(Diagnostic::new("missing-variant", pos, message).help("give every variant a case, or add `_`"))
    }
}

/// A set of cases that allocates only for large ones.
#[derive(Default)]
struct CaseSet {
    small: u64,
    large: FxHashSet<u64>,
}

impl CaseSet {
    fn contains(&self, case: u64) -> bool {
        if case < 64 { self.small >> case & 1 == 1 } else { self.large.contains(&case) }
    }

    fn insert(&mut self, case: u64) -> bool {
        if case >= 64 {
            return self.large.insert(case);
        }
        let is_new = !self.contains(case);
        self.small |= 1 << case;
        is_new
    }
}

/// Returns whether the function, global, place or type that `op` refers to exists in `decls`.
pub(crate) fn has_valid_references(decls: &Decls, op: Op) -> bool {
    match op {
        Op::Call(func) | Op::Become(func) | Op::AddressOfFunc(func) | Op::Closure { func, .. } => {
            is_valid_func(decls, func)
        }
        Op::AddressOfGlobal(global) => decls.globals.is_valid(global),
        Op::Is(ty) | Op::CallPointer(ty) => is_valid_type(decls, ty),
        _ => op.access().is_none_or(|access| decls.places.is_valid(access.place)),
    }
}

/// Returns the index of the first of `values` whose type is not the one at that index in `expected`.
#[inline(always)]
fn find_type_mismatch(body: &Body, values: &[Value], expected: &[Type]) -> Option<usize> {
    for (index, (&value, &ty)) in values.iter().zip(expected).enumerate() {
        if body.ty(value) != ty {
            return Some(index);
        }
    }
    None
}

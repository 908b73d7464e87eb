//! Which loans a write to a field invalidates, if objects are told apart.
//!
//! A loan depends on some *reads*: the `borrow`s, and the calls with borrowed results, that it derives from. A write
//! conflicts with a read of the same field unless their objects have no allocation site in common, or the written object
//! was allocated after the read.

use super::loans::{Loan, LoanTable};
use crate::analysis::objects::{ObjectSet, get_aliased_operand, propagate_unions};
use crate::analysis::{CallTarget, Digraph, IdSet, ObjectEffects};
use crate::ir::{Decls, FuncId, Inst, Place, ProgramPoint, Value};
use crate::verify::dominance::Definitions;
use cranelift_entity::EntityRef;
use rustc_hash::FxHashMap;
use std::cell::OnceCell;

/// In a body that has more reads of one field, every write to it conflicts with them all.
const MAX_READS_PER_PLACE: usize = 64;
/// The maximum number of copies and casts through which an object is traced to its definition.
const MAX_ALIAS_DEPTH: usize = 16;

struct Read {
    /// A result of the instruction.
    result: Value,
    /// The objects that it reads from.
    objects: OnceCell<ObjectSet>,
    dependent_loans: IdSet<Loan>,
}

pub(super) struct ConflictFinder<'a> {
    func: FuncId,
    decls: &'a Decls,
    definitions: &'a Definitions<'a>,
    object_effects: &'a ObjectEffects<'a>,
    reads: Vec<Read>,
    /// For each field, indices into `reads`.
    reads_by_place: FxHashMap<Place, Vec<usize>>,
}

impl<'a> ConflictFinder<'a> {
    pub fn new(
        func: FuncId,
        decls: &'a Decls,
        definitions: &'a Definitions<'a>,
        object_effects: &'a ObjectEffects<'a>,
        loan_table: &LoanTable,
    ) -> ConflictFinder<'a> {
        let edges = loan_table.iter_loan_edges().map(|(borrower, source)| (source.as_u32(), borrower.as_u32()));
        let borrowers = Digraph::new(loan_table.loans.len(), edges);
        let mut dependents: Vec<IdSet<Loan>> = loan_table.loans.keys().map(|loan| IdSet::from_iter([loan])).collect();
        propagate_unions(&borrowers, &mut dependents, |loans, others| _ = loans.union_with(others));
        let (mut reads, mut reads_by_place) = (Vec::new(), FxHashMap::<Place, Vec<usize>>::default());
        for &(loan, result, ref places) in &loan_table.reads {
            for place in places.iter() {
                reads_by_place.entry(place).or_default().push(reads.len());
            }
            reads.push(Read { result, objects: OnceCell::new(), dependent_loans: dependents[loan.index()].clone() });
        }
        ConflictFinder { func, decls, definitions, object_effects, reads, reads_by_place }
    }

    /// Returns the loans that `inst` invalidates by writing `place`, in running `target` or, for `None`, directly.
    /// Returns `None` if it invalidates all the loans through `place`.
    pub fn find_invalidated_loans(&self, inst: &Inst, target: Option<CallTarget>, place: Place) -> Option<IdSet<Loan>> {
        let read_indices = self.reads_by_place.get(&place)?;
        if read_indices.len() > MAX_READS_PER_PLACE || self.decls.global_at(place).is_some() {
            return None;
        }
        let written = self.object_effects.find_written_objects(inst, target, place)?;
        let written_operands: Vec<Value> = written.operands.iter().map(|&operand| self.find_root(operand)).collect();
        let mut invalidated = IdSet::new();
        for read in read_indices.iter().map(|&index| &self.reads[index]) {
            let read_point = self.definitions.get_point(read.result);
            let objects = read.objects.get_or_init(|| self.compute_read_objects(read));
            let may_be_read = |&object: &Value| {
                !self.is_allocated_after(object, read_point)
                    && objects.may_overlap(self.object_effects.get_objects(self.func, object))
            };
            if objects.may_overlap(&written.others) || written_operands.iter().any(may_be_read) {
                invalidated.union_with(&read.dependent_loans);
            }
        }
        Some(invalidated)
    }

    fn compute_read_objects(&self, read: &Read) -> ObjectSet {
        let lent =
            self.definitions.get_defining_inst(read.result).map(|inst| self.object_effects.find_lent_objects(inst));
        let mut lent = lent.unwrap_or_default();
        for &operand in &lent.operands {
            lent.others.union_with(self.object_effects.get_objects(self.func, self.find_root(operand)));
        }
        lent.others
    }

    /// Returns the object that `value` is a copy or a cast of, or else `value`.
    fn find_root(&self, value: Value) -> Value {
        let get_source = |&alias: &Value| {
            let source = get_aliased_operand(self.definitions.get_defining_inst(alias)?)?;
            self.decls.types.class(self.definitions.body.ty(source)).map(|_| source)
        };
        std::iter::successors(Some(value), get_source).take(MAX_ALIAS_DEPTH).last().unwrap_or(value)
    }

    /// Returns whether, at any use of `object`, it was allocated after the last execution of `read_point`. A path from the
    /// allocation through `read_point` to a use would otherwise reach that use without the allocation.
    fn is_allocated_after(&self, object: Value, read_point: ProgramPoint) -> bool {
        self.definitions.get_defining_inst(object).is_some_and(|inst| self.object_effects.is_allocation(inst))
            && !self.definitions.dominates(object, read_point)
    }
}

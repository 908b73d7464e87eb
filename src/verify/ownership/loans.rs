//! The provenance of each value: what keeps it alive.
//!
//! A `field`, `get` or `cast` is usable exactly when its operand is, so a chain of them of any length has the
//! provenance of its first operand. Every other borrowed value that a body defines begins a *loan*, which lists all its
//! transitive borrow sources.

use crate::analysis::{Adjacency, Cfg, Effects, IdSet, compute_components};
use crate::ir::{Body, Decls, Diagnostic, Inst, Op, Place, Pos, Signature, Type, Value};
use crate::verify::indices::create_malformed_error;
use cranelift_entity::{EntityRef, PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;

/// An owned value. They are numbered densely, so that most sets of them fit in a word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Owner(u32);
entity_impl!(Owner, "owner");

/// A `&` block parameter, which an `upgrade` may define; a `borrow`, a `view` or the borrowed results of a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Loan(u32);
entity_impl!(Loan, "loan");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Provenance {
    /// A scalar, a constant or a projection of one.
    Static,
    /// This `&` parameter of the function.
    Caller(Value),
    /// The value itself if it is owned, or else the owned value that it is a projection of.
    Owner(Owner),
    Loan(Loan),
}

/// The values and places that a loan depends on.
#[derive(Clone, Default)]
pub(super) struct LoanDependencies {
    pub owners: IdSet<Owner>,
    pub params: IdSet<Value>,
    /// The mutable places that it was read through.
    pub places: IdSet<Place>,
    /// The classes of the `upgrade`s that it derives from, whose objects only unknown references keep alive.
    pub upgraded_classes: IdSet<Type>,
}

impl LoanDependencies {
    /// Returns whether an instruction that consumes none of the owners can still invalidate the loan.
    pub fn depends_on_effects(&self) -> bool {
        self.is_upgraded() || !self.places.is_empty()
    }

    pub fn is_upgraded(&self) -> bool {
        !self.upgraded_classes.is_empty()
    }

    fn union_with(&mut self, other: &LoanDependencies) {
        self.owners.union_with(&other.owners);
        self.params.union_with(&other.params);
        self.places.union_with(&other.places);
        self.upgraded_classes.union_with(&other.upgraded_classes);
    }
}

pub(super) struct LoanTable {
    provenances: Vec<Provenance>,
    pub owners: PrimaryMap<Owner, Value>,
    pub loans: PrimaryMap<Loan, LoanDependencies>,
    /// The places that some loan depends on, and the loans that a write to each of them invalidates.
    pub places: IdSet<Place>,
    pub loans_by_place: FxHashMap<Place, IdSet<Loan>>,
    /// The loans that derive from an `upgrade`; the classes of those; and the loans that derive from each class.
    pub upgraded_loans: IdSet<Loan>,
    pub upgraded_classes: IdSet<Type>,
    pub loans_by_class: FxHashMap<Type, IdSet<Loan>>,
    /// Each loan that itself reads mutable places, with one of its values and those places.
    pub reads: Vec<(Loan, Value, IdSet<Place>)>,
    /// Each loan, paired with each of its direct borrow sources.
    source_edges: Vec<(Loan, Value)>,
}

impl LoanTable {
    /// Returns an error if a value's `borrowed` flag contradicts its definition.
    pub fn new(
        decls: &Decls,
        signature: &Signature,
        body: &Body,
        cfg: &Cfg,
        effects: Option<&Effects>,
    ) -> Result<LoanTable, Diagnostic> {
        let mut table = LoanTable {
            provenances: vec![Provenance::Static; body.values.len()],
            owners: PrimaryMap::with_capacity(body.values.len() / 2),
            loans: PrimaryMap::new(),
            places: IdSet::new(),
            loans_by_place: FxHashMap::default(),
            upgraded_loans: IdSet::new(),
            upgraded_classes: IdSet::new(),
            loans_by_class: FxHashMap::default(),
            reads: Vec::new(),
            source_edges: Vec::new(),
        };
        for (&value, param) in body.params().iter().zip(&signature.params) {
            let source = if param.is_borrowed() { Some(Provenance::Caller(value)) } else { None };
            table.define(body, value, source, body.blocks[Body::ENTRY].pos)?;
        }
        for &block in cfg.order() {
            let data = &body.blocks[block];
            let merged_params = if block == Body::ENTRY { &[] } else { &data.params[..] };
            for (index, &param) in merged_params.iter().enumerate() {
                let mut source = None;
                if body.is_tracked(param) && body.values[param].borrowed {
                    let loan = table.loans.push(LoanDependencies::default());
                    for edge in cfg.preds(block) {
                        match edge.get(body).args.get(index) {
                            Some(&arg) => table.source_edges.push((loan, arg)),
                            None => _ = table.loans[loan].upgraded_classes.insert(body.ty(param)),
                        }
                    }
                    source = Some(Provenance::Loan(loan));
                }
                table.define(body, param, source, data.pos)?;
            }
            for inst in &data.insts {
                let mut provenance = None;
                for (index, &result) in inst.results.iter().enumerate().filter(|&(_, &result)| body.is_tracked(result))
                {
                    let is_borrowed = inst.is_result_borrowed(index, decls);
                    if is_borrowed && provenance.is_none() {
                        provenance = Some(table.create_result_provenance(decls, effects, inst, result));
                    }
                    table.define(body, result, if is_borrowed { provenance } else { None }, inst.pos)?;
                }
            }
        }
        table.compute_transitive_dependencies();
        Ok(table)
    }

    #[inline]
    pub fn get_provenance(&self, value: Value) -> Provenance {
        self.provenances[value.index()]
    }

    /// Returns each loan, paired with each loan that is a direct borrow source of it.
    pub fn iter_loan_edges(&self) -> impl Iterator<Item = (Loan, Loan)> + Clone {
        self.source_edges.iter().filter_map(|&(loan, source)| match self.get_provenance(source) {
            Provenance::Loan(other) => Some((loan, other)),
            _ => None,
        })
    }

    /// Returns all that `value` depends on, including itself.
    pub fn get_dependencies(&self, value: Value) -> LoanDependencies {
        match self.get_provenance(value) {
            Provenance::Static => LoanDependencies::default(),
            Provenance::Caller(param) => {
                LoanDependencies { params: IdSet::from_iter([param]), ..LoanDependencies::default() }
            }
            Provenance::Owner(owner) => {
                LoanDependencies { owners: IdSet::from_iter([owner]), ..LoanDependencies::default() }
            }
            Provenance::Loan(loan) => self.loans[loan].clone(),
        }
    }

    /// Records the provenance of `value`. `source` is set if it is borrowed.
    #[inline]
    fn define(&mut self, body: &Body, value: Value, source: Option<Provenance>, pos: Pos) -> Result<(), Diagnostic> {
        if !body.is_tracked(value) {
            return Ok(());
        }
        if body.values[value].borrowed != source.is_some() {
            let (marked, actual) = if source.is_some() { ("owned", "borrowed") } else { ("borrowed", "owned") };
            return Err(create_malformed_error(
                pos,
                format!("`{}` is {actual}, but marked as {marked}", body.show_value(value)),
            ));
        }
        self.provenances[value.index()] = source.unwrap_or_else(|| Provenance::Owner(self.owners.push(value)));
        Ok(())
    }

    /// Returns the provenance of the borrowed results of `inst`, the first of which is `result`.
    fn create_result_provenance(
        &mut self,
        decls: &Decls,
        effects: Option<&Effects>,
        inst: &Inst,
        result: Value,
    ) -> Provenance {
        let is_mutable = |&place: &Place| !decls.is_const(place);
        let places: IdSet<Place> = match (inst.op, effects) {
            (Op::Field { .. } | Op::Get | Op::Cast, _) => return self.get_provenance(inst.args[0]),
            (Op::Borrow(place), _) => [place].into_iter().filter(is_mutable).collect(),
            (Op::Call(func), Some(effects)) => {
                effects.of_func(func).borrowed_places.iter().filter(is_mutable).collect()
            }
            _ => IdSet::new(),
        };
        if !places.is_empty() {
            self.reads.push((self.loans.next_key(), result, places.clone()));
        }
        let loan = self.loans.push(LoanDependencies { places, ..LoanDependencies::default() });
        self.source_edges.extend(inst.borrow_sources(decls).iter().map(|&source| (loan, source)));
        Provenance::Loan(loan)
    }

    /// Adds to each loan the dependencies of its borrow sources. Loops create cycles, whose loans all have the same
    /// dependencies.
    fn compute_transitive_dependencies(&mut self) {
        if self.loans.is_empty() {
            return;
        }
        let sources =
            Adjacency::new(self.loans.len(), self.source_edges.iter().map(|&(loan, source)| (loan.as_u32(), source)));
        let edges = self.iter_loan_edges().map(|(loan, source)| (loan.index(), source.index()));
        for component in compute_components(self.loans.len(), edges) {
            let mut dependencies = LoanDependencies::default();
            for &loan in &component {
                for &source in sources.get(loan as u32) {
                    dependencies.union_with(&self.get_dependencies(source));
                }
                dependencies.union_with(&self.loans[Loan::new(loan)]);
            }
            for &loan in &component {
                self.loans[Loan::new(loan)] = dependencies.clone();
            }
        }
        for (loan, dependencies) in &self.loans {
            self.places.union_with(&dependencies.places);
            for class in dependencies.upgraded_classes.iter() {
                self.upgraded_loans.insert(loan);
                self.upgraded_classes.insert(class);
                self.loans_by_class.entry(class).or_default().insert(loan);
            }
            for place in dependencies.places.iter() {
                self.loans_by_place.entry(place).or_default().insert(loan);
            }
        }
    }
}

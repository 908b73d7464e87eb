//! Formats ownership errors. The check keeps no history, so the related instructions are searched for after it has
//! failed.

use super::loans::Provenance;
use super::{Checker, Location, MAX_TAKEN, OwnershipError, TakenPlace};
use crate::analysis::EdgeId;
use crate::ir::{Body, Diagnostic, Place, Pos, ProgramPoint, Value};
use crate::verify::dominance::get_inst;
use cranelift_entity::EntityRef;
use std::collections::VecDeque;

impl Checker<'_> {
    #[cold]
    pub(super) fn describe_error(&self, location: Location, error: OwnershipError) -> Diagnostic {
        let pos = self.get_position(location.point);
        let show_place = |place: Place| self.decls.show_place(place);
        let label_take =
            |error: Diagnostic, taken: TakenPlace| error.label(self.get_position(taken.point), "taken here");
        match error {
            OwnershipError::ConsumesBorrowed(value) => self.describe_consumed_borrow(pos, value),
            OwnershipError::UsedAfterConsume { value, owner } => {
                self.describe_use_after_consume(location, value, owner)
            }
            OwnershipError::UsedAfterWrite(value) => self.describe_use_after_write(location, value),
            OwnershipError::Leaked(value) => self.describe_leak(location, value),
            OwnershipError::DefinedAgain(value) => self.describe_redefinition(location, value),
            OwnershipError::TailCallBorrows(value) => self.describe_tail_call_borrow(pos, value),
            OwnershipError::BorrowsSharedUpgrade(value) => {
                let message =
                    format!("{} is borrowed, but another thread may release its object", self.format_name(value));
                Diagnostic::new("bad-upgrade", pos, message).help("make the parameter owned")
            }
            OwnershipError::InvalidResultSource(value) => self.describe_invalid_result_source(pos, value),
            OwnershipError::AccessesTaken(taken) => {
                let message = format!("this may read or write `{}` before it is refilled", show_place(taken.place));
                label_take(Diagnostic::new("touches-taken", pos, message), taken)
            }
            OwnershipError::FreesTakenObject(taken) => {
                let message =
                    format!("this may free an object whose `{}` is not yet refilled", show_place(taken.place));
                label_take(Diagnostic::new("loses-taken-object", pos, message), taken)
            }
            OwnershipError::ReturnsWithTaken(taken) => {
                let message = format!("the function is left before `{}` is refilled", show_place(taken.place));
                label_take(Diagnostic::new("not-refilled", pos, message), taken)
            }
            OwnershipError::NotTaken(refilled) => Diagnostic::new(
                "not-taken",
                pos,
                format!("`{}` is refilled, but may not be taken", show_place(refilled)),
            )
            .help("every path here needs a `take` of it, with the same object operand"),
            OwnershipError::TooManyTaken => {
                Diagnostic::new("too-many-taken", pos, format!("more than {MAX_TAKEN} places are taken at once"))
            }
        }
    }

    fn format_name(&self, value: Value) -> String {
        format!("`{}`", self.body.show_value(value))
    }

    fn get_position(&self, point: ProgramPoint) -> Pos {
        get_inst(self.body, point).pos
    }

    /// Adds to `error` a label at the definition of `value`.
    fn label_definition(&self, error: Diagnostic, value: Value) -> Diagnostic {
        let (point, name) = (self.definitions.get_point(value), self.format_name(value));
        let is_borrowed = self.body.values[value].borrowed;
        let label = match self.definitions.get_defining_inst(value) {
            None => {
                let param_kind = if point.block == Body::ENTRY { "parameter" } else { "block parameter" };
                format!("{name} is {} {param_kind}", if is_borrowed { "a borrowed" } else { "an owned" })
            }
            Some(inst) if is_borrowed => match inst.borrow_sources(self.decls)[..] {
                [source] if self.body.is_tracked(source) => {
                    format!("{name} is borrowed from {} here", self.format_name(source))
                }
                _ => format!("{name} is borrowed here"),
            },
            Some(_) => format!("{name} is made here"),
        };
        error.label(self.definitions.get_position(value), label)
    }

    /// Returns how many times `location` consumes `value`.
    fn count_consumptions(&self, location: Location, value: Value) -> usize {
        let body = self.body;
        if let Some(index) = location.edge_index {
            let edge = &body.blocks[location.point.block].edges[index as usize];
            let passed = edge.args.iter().zip(&body.blocks[edge.to].params);
            return passed.filter(|&(&arg, &param)| arg == value && body.is_owned(param)).count();
        }
        let inst = get_inst(body, location.point);
        let is_consumed =
            |&(index, &arg): &(usize, &Value)| arg == value && inst.consumes(index, self.decls, self.signature, body);
        inst.args.iter().enumerate().filter(is_consumed).count()
    }

    /// Returns the nearest location that satisfies `predicate` on a path from `definition`, the first point at which a
    /// value is available, up to but excluding the instruction of `end`.
    fn search_backward(
        &self,
        definition: ProgramPoint,
        end: Location,
        predicate: impl Fn(Location) -> bool,
    ) -> Option<Location> {
        let mut is_visited = vec![false; self.body.blocks.len()];
        let mut queue = VecDeque::from([end.point]);
        while let Some(mut point) = queue.pop_front() {
            while point != definition
                && let Some(previous) = point.previous()
            {
                point = previous;
                if predicate(Location::at_inst(point)) {
                    return Some(Location::at_inst(point));
                }
            }
            if point == definition {
                continue;
            }
            for &edge in self.definitions.cfg.preds(point.block) {
                let location = Location::at_edge(self.body, edge);
                if predicate(location) {
                    return Some(location);
                }
                if !std::mem::replace(&mut is_visited[edge.from.index()], true) {
                    queue.push_back(location.point.next());
                }
            }
        }
        None
    }

    fn describe_consumed_borrow(&self, pos: Pos, value: Value) -> Diagnostic {
        let name = self.format_name(value);
        let error = Diagnostic::new("consumes-borrowed", pos, format!("{name} is borrowed, so it cannot be consumed"));
        let help =
            format!("consume a `copy {}` instead; a borrowed value needs no `destroy`", self.body.show_value(value));
        self.label_definition(error, value).label(pos, "consumed here").help(help)
    }

    fn describe_use_after_consume(&self, location: Location, value: Value, owner: Value) -> Diagnostic {
        let (pos, name, owner_name) =
            (self.get_position(location.point), self.format_name(value), self.format_name(owner));
        let earlier = self.search_backward(self.definitions.get_point(owner), location, |candidate| {
            self.count_consumptions(candidate, owner) > 0
        });
        let error = match (earlier, value == owner) {
            (Some(_), true) => {
                Diagnostic::new("use-after-consume", pos, format!("{name} is used after it was consumed"))
            }
            (Some(_), false) => {
                let message = format!("{name} is used after its lender {owner_name} was consumed");
                Diagnostic::new("outlives-lender", pos, message)
            }
            (None, true) if self.count_consumptions(location, owner) > 1 => {
                Diagnostic::new("consumed-twice", pos, format!("{name} is consumed twice at once"))
            }
            (None, true) => {
                Diagnostic::new("consumes-and-borrows", pos, format!("{name} is consumed and borrowed at once"))
            }
            (None, false) => {
                let message = format!("{name} is borrowed just where its lender {owner_name} is consumed");
                Diagnostic::new("consumes-and-borrows", pos, message)
            }
        };
        let mut error = self.label_definition(error, owner);
        if value != owner {
            error = self.label_definition(error, value);
        }
        let copy = format!("`copy {}`", self.body.show_value(value));
        let Some(earlier) = earlier else {
            return error
                .label(pos, format!("{owner_name} is consumed here"))
                .help(format!("give one of the two uses a {copy}"));
        };
        let error = if earlier.point == location.point {
            error.label(pos, format!("{owner_name} is consumed here, and needed again the next time round"))
        } else {
            let consumed = format!("{owner_name} is consumed here");
            error.label(self.get_position(earlier.point), consumed).label(pos, format!("{name} is then used here"))
        };
        error.help(format!("make a {copy} before {owner_name} is consumed, or consume it later"))
    }

    /// Returns an instruction, up to `location`, that invalidates `value` because it derives from an `upgrade`.
    fn find_upgrade_barrier(&self, location: Location, value: Value) -> Option<Location> {
        let Provenance::Loan(loan) = self.loan_table.get_provenance(value) else { return None };
        let is_barrier = |candidate: Location| {
            let inst = get_inst(self.body, candidate.point);
            candidate.edge_index.is_none()
                && self
                    .get_inst_effects(inst)
                    .is_some_and(|effects| self.find_invalidated_upgrades(inst, &effects).contains(loan))
        };
        if !self.loan_table.upgraded_loans.contains(loan) {
            return None;
        }
        if is_barrier(location) {
            Some(location)
        } else {
            self.search_backward(self.definitions.get_point(value), location, is_barrier)
        }
    }

    fn describe_use_after_write(&self, location: Location, value: Value) -> Diagnostic {
        let (pos, name) = (self.get_position(location.point), self.format_name(value));
        if let Some(barrier) = self.find_upgrade_barrier(location, value) {
            let message = format!("{name} is borrowed from an `upgrade`, whose object may have been released");
            return self
                .label_definition(Diagnostic::new("stale-borrow", pos, message), value)
                .label(self.get_position(barrier.point), "this may release the object, or depend on its count")
                .help("make the parameter that `upgrade` fills owned");
        }
        let places = self.loan_table.get_dependencies(value).places;
        let find_written_place = |location: Location, includes_direct_write: bool| {
            if location.edge_index.is_some() {
                return None;
            }
            let inst = get_inst(self.body, location.point);
            if includes_direct_write
                && let Some(access) = inst.op.access()
                && access.writes
                && places.contains(access.place)
            {
                return Some(access.place);
            }
            self.get_inst_effects(inst)?
                .summaries()
                .find_map(|summary| summary.writes.intersection(&places).iter().next())
        };
        let concurrent_write = find_written_place(location, false).map(|place| (location, place));
        let write = concurrent_write.or_else(|| {
            // A projection uses its aggregate, so no write can lie between the start of the loan and the projection.
            let is_write = |candidate| find_written_place(candidate, true).is_some();
            let earlier = self.search_backward(self.definitions.get_point(value), location, is_write)?;
            Some((earlier, find_written_place(earlier, true)?))
        });
        let when = if concurrent_write.is_some() { "while" } else { "after" };
        let message = format!("{name} is used {when} the place that it was borrowed from may be overwritten");
        let mut error = self.label_definition(Diagnostic::new("stale-borrow", pos, message), value);
        if let Some((writer, place)) = write {
            error = error
                .label(self.get_position(writer.point), format!("this may write `{}`", self.decls.show_place(place)));
        }
        error.help("use `load`, which makes a copy")
    }

    /// Adds to `error` a label at the first location that consumes `value`, if there is one.
    fn label_consumption(&self, error: Diagnostic, value: Value) -> Diagnostic {
        let mut locations = self.body.blocks.iter().flat_map(|(block, data)| {
            let insts = (0..=data.insts.len()).map(move |index| Location::at_inst(ProgramPoint::new(block, index)));
            let edges = (0..data.edges.len() as u32).map(move |index| EdgeId { from: block, index });
            insts.chain(edges.map(|edge| Location::at_edge(self.body, edge)))
        });
        match locations.find(|&location| self.count_consumptions(location, value) > 0) {
            Some(location) => error.label(self.get_position(location.point), "consumed here, but not on every path"),
            None => error,
        }
    }

    fn describe_leak(&self, location: Location, value: Value) -> Diagnostic {
        let (pos, name) = (self.get_position(location.point), self.format_name(value));
        let error = Diagnostic::new("leak", pos, format!("{name} leaks: it is still owned when the function is left"));
        let help = if self.decls.types.is_linear(self.body.ty(value)) {
            "a hole must be plugged, a gap attached, and a cell reused or destroyed".to_owned()
        } else {
            format!("add `destroy {}` on this path, or write an `auto fn`", self.body.show_value(value))
        };
        self.label_consumption(self.label_definition(error, value), value)
            .label(pos, format!("{name} leaks here"))
            .help(help)
    }

    fn describe_redefinition(&self, location: Location, value: Value) -> Diagnostic {
        let (pos, name) = (self.definitions.get_position(value), self.format_name(value));
        let message = format!("{name} leaks: its definition runs again before it is consumed");
        let mut error =
            self.label_consumption(self.label_definition(Diagnostic::new("leak-in-loop", pos, message), value), value);
        if location.edge_index.is_some() {
            error = error.label(self.get_position(location.point), format!("the old {name} is still owned here"));
        }
        error.help(format!("add `destroy {}` before the loop goes round", self.body.show_value(value)))
    }

    fn describe_tail_call_borrow(&self, pos: Pos, value: Value) -> Diagnostic {
        let (dependencies, name) = (self.loan_table.get_dependencies(value), self.format_name(value));
        let help = "`become` may borrow only a `&` parameter or a part of one; \
                    make the callee's parameter owned, or use `call` and `ret`";
        let Some(owner) = dependencies.owners.iter().next().map(|owner| self.loan_table.owners[owner]) else {
            let origin = if dependencies.is_upgraded() {
                "comes from an `upgrade`"
            } else {
                "was read through a place that can be overwritten"
            };
            let message = format!("`become` borrows {name}, which {origin}");
            return self.label_definition(Diagnostic::new("become-borrows-place", pos, message), value).help(help);
        };
        let source_clause =
            if owner == value { String::new() } else { format!(", which is lent by {}", self.format_name(owner)) };
        let message = format!("`become` borrows {name}{source_clause}, which this frame owns");
        self.label_definition(Diagnostic::new("become-borrows-local", pos, message), owner).help(help)
    }

    fn describe_invalid_result_source(&self, pos: Pos, value: Value) -> Diagnostic {
        let (dependencies, allowed) = (self.loan_table.get_dependencies(value), &self.result_sources);
        let owners = dependencies.owners.iter().map(|owner| self.loan_table.owners[owner]);
        let invalid_source =
            owners.chain(dependencies.params.iter()).find(|&source| !allowed.contains(source)).unwrap_or(value);
        let allowed: String = allowed.iter().map(|param| self.format_name(param) + ", ").collect();
        let message = format!("a borrowed result is lent by {}", self.format_name(invalid_source));
        self.label_definition(Diagnostic::new("badly-lent-result", pos, message), invalid_source)
            .help(format!("the signature lets only {allowed}globals and constants lend it"))
    }
}

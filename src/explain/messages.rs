//! Formats the passes' remarks: their decisions and the reasons for those.
//!
//! A message is self-contained, as it must be in a profile: it names the line of each source position that it cites.

use super::cause::Cause;
use super::codes::ReasonCode;
use super::effect_index::EffectIndex;
use super::instructions::PositionIndex;
pub use super::instructions::get_source_op_name;
use super::naming::{Namer, quote};
use super::notes::validate_value;
use crate::analysis::{Use, UseDef};
use crate::ir::{Body, Decls, FuncId, Inst, Module, Op, Place, Pos, Reason, Remark, RemarkKind, Type, TypeKind, Value};

/// The maximum number of names of a value, and of uses of each, that a search for its consumer visits.
const MAX_SEARCH_SIZE: usize = 32;

/// Formats the remarks of one function.
pub struct MessageFormatter<'m> {
    pub module: &'m Module,
    pub decls: &'m Decls,
    pub effect_index: &'m EffectIndex,
    pub func: FuncId,
    pub body: &'m Body,
    pub use_def: &'m UseDef<'m>,
    pub namer: Namer<'m>,
    pub positions: PositionIndex<'m>,
}

impl<'m> MessageFormatter<'m> {
    pub fn new(
        module: &'m Module,
        effect_index: &'m EffectIndex,
        func: FuncId,
        use_def: &'m UseDef<'m>,
    ) -> MessageFormatter<'m> {
        let (decls, body) = (&module.decls, &module.bodies[func]);
        let (namer, positions) = (Namer::new(decls, func, body, use_def), PositionIndex::new(decls, func, body));
        MessageFormatter { module, decls, effect_index, func, body, use_def, namer, positions }
    }

    fn describe_instruction(&self, pos: Pos, here: Pos) -> String {
        self.positions.describe_instruction(&self.namer, pos, here)
    }

    /// Returns the headline of `remark`, unless it belongs to a remaining instruction.
    pub fn format_headline(&self, remark: &Remark, value: Option<Value>) -> Option<String> {
        let subject = self.namer.describe_value(value);
        let param = |index: u32| self.namer.describe_value(value.or(self.body.params().get(index as usize).copied()));
        Some(match remark.kind {
            RemarkKind::Retained { .. } | RemarkKind::NotInPlace => return None,
            RemarkKind::Pinned => format!("the release of {subject} cannot move up"),
            RemarkKind::Removed if matches!(remark.reason, Reason::NotWritten(_)) => {
                format!("{subject} is loaded without a retain")
            }
            RemarkKind::Removed => format!("this copy of {subject} is gone"),
            RemarkKind::OwnedParam(index) => format!("{} is owned", param(index)),
            RemarkKind::BorrowedParam(index) => format!("{} is borrowed", param(index)),
            RemarkKind::BorrowedResult => "the result is borrowed".to_owned(),
            RemarkKind::RemovedParam => format!("{subject} is unused, and is not passed"),
            RemarkKind::MergedIntoClosure => {
                format!("the fields of {subject} are stored in the only closure that refers to it")
            }
            RemarkKind::Inlined(func) => format!("{} is inlined", self.namer.describe_function(func)),
            RemarkKind::Specialized(func) => {
                format!("this call goes to the version {}", quote(self.decls.show_func(func)))
            }
            RemarkKind::Fused(func) => format!(
                "{subject} is never built: {} fuses its producer and consumer",
                quote(self.decls.show_func(func))
            ),
            RemarkKind::InPlace => {
                format!("{subject} is taken out, updated and put back, with no copy")
            }
            RemarkKind::Moved => format!("{subject} is moved out, with no retain"),
            RemarkKind::NotFilled => format!("{subject} is built by `push`, and never filled"),
            RemarkKind::ReleasedEarly => {
                format!("a location that is overwritten later releases {subject} before this update")
            }
            RemarkKind::Deferred => {
                format!("{subject} is computed later, where the update needs no copy")
            }
            RemarkKind::Reused => format!("{subject} is built in the memory of a value that dies"),
            RemarkKind::OnStack => format!("{subject} is on the stack"),
            RemarkKind::Split => format!("{subject} is never made, and its fields are plain values"),
            RemarkKind::Sunk => format!("{subject} is made only on the paths where it escapes"),
            RemarkKind::Forwarded => format!("{subject} is the value that was stored earlier"),
            RemarkKind::DeadStore => "this store is overwritten unread, and is gone".to_owned(),
            RemarkKind::Reassociated => {
                format!("{subject} is never made, and its operands are appended directly")
            }
            RemarkKind::UnboxedResult => format!("{subject} is returned without an allocation"),
            RemarkKind::Static => format!("{subject} is built at compile time"),
            RemarkKind::BaseCases => "the base cases of this call are inlined".to_owned(),
            RemarkKind::TailCall => "this call takes no stack".to_owned(),
        })
    }

    /// Returns the cause of a decision about `value` at `decided`, for a message at `here`.
    pub fn describe_cause(&self, reason: Reason, value: Option<Value>, decided: Pos, here: Pos) -> Cause {
        use ReasonCode as Code;
        let (namer, line) = (&self.namer, |pos| self.positions.describe_position(pos, here));
        let instruction = |pos| self.describe_instruction(pos, here);
        match reason {
            Reason::Applies => Cause::new(Code::Applies, ""),
            Reason::UsedAgain(pos) => self.describe_next_use(value, pos, decided, here),
            Reason::ReleasedLater(pos) => {
                let clause = format!("it is consumed, but must live until its release {}", line(pos));
                self.with_observer(Cause::new(Code::DiesLater, clause), value).with_evidence(pos, "it is released here")
            }
            Reason::UsedTwice if decided == here => Cause::new(Code::UsedTwice, "it is an operand twice"),
            Reason::UsedTwice => Cause::new(Code::UsedTwice, format!("{} needs it twice", instruction(decided))),
            Reason::CallerKeeps(param) => {
                let name = namer.describe_value(Some(param));
                let clause = match name == namer.describe_value(value) {
                    true => "it is only borrowed from the caller".to_owned(),
                    false => format!("it is read from {name}, which the caller keeps"),
                };
                Cause::new(Code::CallerKeeps, clause)
                    .with_evidence(self.decls.funcs[self.func].pos, format!("the caller keeps {name}"))
            }
            Reason::HeldBy(owner) => {
                self.describe_remaining_owner(Code::HeldBy, &namer.describe_value(Some(owner)), value)
            }
            Reason::StaysIn(owner) => self.describe_remaining_owner(Code::StaysIn, &namer.describe_place(owner), value),
            Reason::BorrowedConstant => Cause::new(Code::Constant, "it is borrowed from constants, and consumed"),
            Reason::OutlivesBorrowSource(borrow_source, pos) => {
                self.describe_outlived_source(value, borrow_source, pos, here)
            }
            Reason::Overwritten(written, pos, by) => self.describe_overwrite(written, pos, by, here),
            Reason::Merges(pos) => {
                Cause::new(Code::Merges, format!("paths merge {}, and another passes an owned reference", line(pos)))
                    .with_evidence(pos, "this block takes an owned value")
            }
            Reason::ObservableRelease(ty, pos) => {
                let mut cause = self.describe_observer(self.find_witness_type(value).unwrap_or(ty));
                cause.clause += &format!(", and {} comes between", instruction(pos));
                cause.with_evidence(pos, "this could observe it")
            }
            Reason::Replaced(pos) => Cause::new(Code::Replaced, format!("{} replaces it unread", instruction(pos)))
                .with_evidence(pos, "it is replaced"),
            Reason::HolderDies => Cause::new(Code::HolderDies, "what holds it is released without being read again"),
            Reason::UnobservableRelease => Cause::new(Code::Quiet, "its release is unobservable"),
            Reason::Covered => Cause::new(Code::Covered, "another reference outlives every use"),
            Reason::NotWritten(read) => Cause::new(
                Code::NotWritten,
                format!("nothing writes {} while it is in use", namer.describe_place(read)),
            ),
            Reason::OtherObjectsWritten(read) => Cause::new(
                Code::OtherObjects,
                format!("{} is written only in other objects while it is in use", namer.describe_place(read)),
            ),
            Reason::NotReleased => Cause::new(Code::NotReleased, "nothing can release the object while it is in use"),
            Reason::Consumed(pos) if pos == decided => {
                Cause::new(Code::Consumed, format!("it is borrowed until {} consumes it", instruction(pos)))
            }
            Reason::Consumed(pos) => {
                Cause::new(Code::Consumed, format!("{} consumes it, or a projection of it", instruction(pos)))
                    .with_evidence(pos, "it is consumed")
            }
            Reason::OnlyRead => Cause::new(Code::OnlyRead, "nothing consumes it"),
            Reason::CallersKeep => Cause::new(Code::CallersKeep, "the callers of this version keep it anyway"),
            Reason::CallersMove => Cause::new(Code::CallersGive, "the callers of this version do not use it again"),
            Reason::ReleasedInCallee => self.with_observer(
                Cause::new(Code::DiesInside, "it may be the last reference, which is released here"),
                value,
            ),
            Reason::HoldsMemory => {
                Cause::new(Code::HoldsMemory, "this function allocates, and a caller would hold it in memory meanwhile")
            }
            Reason::ContainerAccessed(place, pos) => self.describe_aggregate_use(place, pos, here),
            Reason::NotReplaced(pos) => {
                Cause::new(Code::StaysIn, format!("a path reaches {} without replacing it", instruction(pos)))
                    .with_evidence(pos, "it has not been replaced")
            }
            Reason::RegionTooComplex => {
                Cause::new(Code::TooTangled, "the code that uses it exceeds a limit of the analysis")
            }
            Reason::TailCall(pos) => Cause::new(Code::TailCall, format!("the tail call {} requires that", line(pos)))
                .with_evidence(pos, "the tail call"),
            Reason::FixedSignature => {
                Cause::new(Code::FixedSignature, "C, a closure or the runtime calls this function")
            }
        }
    }

    fn describe_next_use(&self, value: Option<Value>, pos: Pos, decided: Pos, here: Pos) -> Cause {
        let clause = if pos == decided && self.positions.is_unique(pos) {
            format!("it is used again when {} next runs", self.describe_instruction(pos, here))
        } else if self.positions.is_same_line(pos, here) {
            format!("it is used again by {}", self.describe_instruction(pos, here))
        } else {
            format!("it is used again {}", self.positions.describe_position(pos, here))
        };
        let cause = Cause::new(ReasonCode::UsedAgain, clause);
        if pos == decided {
            cause
        } else {
            cause.with_evidence(pos, format!("{} is used again", self.namer.describe_value(value)))
        }
    }

    /// Adds to `cause`, that of a retain, why `projection` was not moved out of its aggregate instead.
    pub fn add_not_in_place_reason(
        &self,
        mut cause: Cause,
        reason: Reason,
        projection: Option<Value>,
        here: Pos,
    ) -> Cause {
        let obstacle = match reason {
            Reason::ReleasedLater(pos) => {
                let clause = format!("its contents must live until {}", self.describe_instruction(pos, here));
                self.with_observer(Cause::new(ReasonCode::DiesLater, clause), projection)
                    .with_evidence(pos, "the old value is released")
            }
            Reason::RegionTooComplex => {
                Cause::new(ReasonCode::TooTangled, "the code up to its replacement is too complex")
            }
            reason => self.describe_cause(reason, projection, here, here),
        };
        cause.detail = format!(", and {}", obstacle.clause);
        obstacle.evidence.into_iter().fold(cause, |cause, label| cause.with_evidence(label.pos, label.message))
    }

    fn describe_aggregate_use(&self, place: Option<Place>, pos: Pos, here: Pos) -> Cause {
        let (instruction, op) = (self.describe_instruction(pos, here), self.positions.find_op(pos));
        let is_direct =
            |place| op.is_none_or(|op| op == Op::Share || op.access().is_some_and(|access| access.place == place));
        let action = match place {
            None => "uses the array".to_owned(),
            Some(place) if is_direct(place) || self.positions.is_call(pos) => "may access it".to_owned(),
            Some(place) => {
                let finalizer = self
                    .effect_index
                    .find_unique_finalizer(|effects| effects.reads.contains(place) || effects.writes.contains(place));
                format!("may run {}, which may access it", self.describe_finalizer(finalizer))
            }
        };
        Cause::new(ReasonCode::StaysIn, format!("{instruction} {action} first"))
            .with_evidence(pos, format!("this {action} before it is replaced"))
    }

    fn describe_finalizer(&self, finalizer: Option<FuncId>) -> String {
        finalizer.map_or("a deinit".to_owned(), |func| format!("the deinit {}", self.namer.describe_function(func)))
    }

    /// Returns `owner`, or a noun for it if the description of `value` already names it.
    fn abbreviate_owner(&self, owner: &str, value: Option<Value>) -> String {
        let subject = self.namer.describe_value(value);
        let holder =
            if subject.starts_with("the element of ") { owner.trim_start_matches("the value from ") } else { owner };
        match subject.strip_suffix(holder) {
            Some("the value from ") if owner.starts_with("`@") => "the global",
            Some("the value from ") => "the field",
            Some("") => "its owner",
            Some("the element of ") => "the array",
            _ => owner,
        }
        .to_owned()
    }

    fn describe_remaining_owner(&self, code: ReasonCode, owner: &str, value: Option<Value>) -> Cause {
        let read =
            value.and_then(|value| self.use_def.get_defining_inst(value)).map_or_else(Pos::default, |inst| inst.pos);
        Cause::new(code, format!("{} still holds it", self.abbreviate_owner(owner, value)))
            .with_evidence(read, format!("it is read from {owner}"))
    }

    fn describe_outlived_source(&self, value: Option<Value>, borrow_source: Value, pos: Pos, here: Pos) -> Cause {
        let pos = self.find_consumer_after_jump(borrow_source, pos).unwrap_or(pos);
        let is_released = self.positions.destroys_value(pos, borrow_source);
        let (name, verb) =
            (self.namer.describe_value(Some(borrow_source)), if is_released { "released" } else { "consumed" });
        let (owner, line) = (self.abbreviate_owner(&name, value), self.positions.describe_position(pos, here));
        let cause = Cause::new(ReasonCode::OutlivesLender, format!("it outlives {owner}, which is {verb} {line}"));
        self.with_observer(cause.with_evidence(pos, format!("{name} is {verb}")), is_released.then_some(borrow_source))
    }

    /// If a terminator at `pos` passes `value` to a block, returns the position of the nearest instruction that then
    /// consumes it, other than a release.
    fn find_consumer_after_jump(&self, value: Value, pos: Pos) -> Option<Pos> {
        let uses = self.use_def.get_uses(validate_value(self.body, Some(value))?).iter().take(MAX_SEARCH_SIZE);
        let mut jump_uses = uses.filter(|usage| self.body.inst_at(usage.point).pos == pos);
        let param = jump_uses.find_map(|usage| self.get_receiving_param(usage))?;
        let signature = &self.decls.funcs[self.func].signature;
        self.search_uses(
            param,
            |_, _| None,
            |user, operand_index| {
                (user.op != Op::Destroy && user.consumes(operand_index, self.decls, signature, self.body))
                    .then_some(user.pos)
            },
        )
    }

    /// Returns the block parameter that `usage` is the argument for, if it is on an edge.
    fn get_receiving_param(&self, usage: &Use) -> Option<Value> {
        let edge = &self.body.blocks[usage.point.block].edges[usage.edge_index? as usize];
        Some(self.body.blocks[edge.to].params[usage.operand_index as usize])
    }

    /// Returns the first result of `inspect` for a user of `value` and the index of its operand. The search is breadth
    /// first, and follows block parameters, and each new name that `rename` gives for a user and an index.
    pub fn search_uses<T>(
        &self,
        value: Value,
        rename: impl Fn(&Inst, usize) -> Option<Value>,
        inspect: impl Fn(&Inst, usize) -> Option<T>,
    ) -> Option<T> {
        let mut names = vec![value];
        for name_index in 0..MAX_SEARCH_SIZE {
            for usage in self.use_def.get_uses(*names.get(name_index)?).iter().take(MAX_SEARCH_SIZE) {
                let (user, operand_index) = (self.body.inst_at(usage.point), usage.operand_index as usize);
                match self.get_receiving_param(usage).or_else(|| rename(user, operand_index)) {
                    Some(name) if names.len() < MAX_SEARCH_SIZE && !names.contains(&name) => names.push(name),
                    None if let Some(result) = inspect(user, operand_index) => return Some(result),
                    _ => {}
                }
            }
        }
        None
    }

    fn describe_overwrite(&self, place: Place, pos: Pos, by: Option<FuncId>, here: Pos) -> Cause {
        let (namer, op) = (&self.namer, self.positions.find_op(pos));
        let (place_name, instruction) = (namer.describe_place(place), self.describe_instruction(pos, here));
        let format_cause = |action: &str| {
            Cause::new(ReasonCode::Overwritten, format!("{instruction} {action} {place_name}, which holds it"))
                .with_evidence(pos, format!("this may write {place_name}"))
        };
        if by.is_none() && (op.is_none() || self.positions.writes_place(pos, place)) {
            return format_cause("may overwrite");
        }
        let is_release = by.is_none() && !self.positions.is_call(pos);
        let finalizer = if is_release {
            self.effect_index.find_unique_finalizer(|effects| effects.writes.contains(place))
        } else {
            None
        };
        let mut cause = format_cause(&match (by, op) {
            (Some(func), _) if op.and_then(Op::callee) != Some(func) => {
                format!("may run {}, which may overwrite", namer.describe_function(func))
            }
            _ if is_release => format!("may run {}, which may overwrite", self.describe_finalizer(finalizer)),
            _ => "may overwrite".to_owned(),
        });
        let by = by.or(finalizer);
        if let Some((writer, write)) = self.effect_index.find_write(place, by, self.func) {
            let (writer_name, line) = (namer.describe_function(writer), self.positions.describe_position(write, here));
            cause.detail = if Some(writer) == by {
                format!(" (it stores {line})")
            } else {
                format!(" ({writer_name} stores {line})")
            };
            cause = cause.with_evidence(write, format!("{writer_name} stores to {place_name}"));
        }
        cause
    }

    /// Describes what makes the release of a `ty` itself observable.
    fn describe_observer(&self, ty: Type) -> Cause {
        let (types, name) = (&self.decls.types, self.namer.describe_type(ty));
        let format_cause = |predicate: &str| Cause::new(ReasonCode::Noticeable, format!("{name} {predicate}"));
        if let TypeKind::Foreign(_) = types.kind(ty) {
            return format_cause("is foreign");
        }
        if let Some(deinit) = types.iter_class_chain(ty).find_map(|(_, class)| class.deinit) {
            return format_cause("has a deinit")
                .with_evidence(self.decls.funcs[deinit].pos, format!("the deinit of {name}"));
        }
        match self.effect_index.find_count_observer(self.decls, ty) {
            Some((op, pos)) => {
                format_cause(&format!("is observed by `{}`", op.name())).with_evidence(pos, "this observes the count")
            }
            None => format_cause("has an observable release"),
        }
    }

    fn find_witness_type(&self, value: Option<Value>) -> Option<Type> {
        self.effect_index.find_witness_type(self.decls, self.body.values.get(value?)?.ty)
    }

    /// Adds to `cause` what makes the release of `value` observable, if anything does.
    fn with_observer(&self, mut cause: Cause, value: Option<Value>) -> Cause {
        if let Some(mut observer) = self.find_witness_type(value).map(|ty| self.describe_observer(ty)) {
            cause.detail = format!(" ({})", observer.clause);
            cause.evidence.append(&mut observer.evidence);
        }
        cause
    }
}

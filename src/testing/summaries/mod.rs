//! Checks a run against the module's [`Effects`] and [`Escapes`], which the verifier and the passes both trust.
//!
//! An effect must be permitted by the instruction that causes it and by each enclosing *scope*: every function that is
//! active or has made a tail call, and every instruction that waits for a call, a deinit, an initializer or a callback.
//! A scope stores the intersection of its summary with those around it, so a call costs one intersection and an effect
//! one lookup, at any depth.
//!
//! An object whose allocating instruction is confined must have no [`ObjectUse`] but `set`, and must be freed before
//! its frame ends.

#[cfg(test)]
mod tests;

use super::{Checker, Kind, TestHost, Violation};
use crate::analysis::{CallTarget, EffectSummary, Effects, Escapes, IdSet};
use crate::interp::{self, ObjectIndex, ObjectUse, Observer, Options};
use crate::ir::{FuncId, Inst, Linkage, Module, Op, Place, Pos, Purity, Traits, TypeKind};
use cranelift_entity::{EntitySet, SecondaryMap};

/// The traits that a run can show, with their descriptions.
const OBSERVED_TRAITS: [(Traits, &str); 8] = [
    (Traits::EVENT, "an event"),
    (Traits::TRAPS, "a trap"),
    (Traits::ALLOCATES, "an allocation"),
    (Traits::UPDATES, "a copying update"),
    (Traits::OBSERVES, "a read of a reference count or of raw memory"),
    (Traits::RELEASES, "an observable release"),
    (Traits::LOOPS, "a loop or recursion"),
    (Traits::LOADS_CONST, "a load of a `const`"),
];

/// Runs `module`, and returns the first operation that `effects` or `escapes` rules out.
pub(super) fn check_summaries(
    checker: &Checker,
    module: &Module,
    effects: &Effects,
    escapes: &Escapes,
) -> Result<(), Violation> {
    let options = Options { max_steps: checker.max_steps, max_bytes: 1 << 30, ..Options::default() };
    let (monitor, mut host) = (Monitor::new(module, effects, escapes), TestHost::default());
    let (_, monitor) = interp::run_observed(module, &checker.args, &mut std::io::sink(), &options, &mut host, monitor);
    monitor.violation.map_or(Ok(()), Err)
}

#[derive(Clone, Copy)]
enum Effect {
    Read(Place),
    Write(Place),
    Trait(Traits),
}

/// The effects that a summary permits.
#[derive(Clone, Default)]
struct EffectSet {
    traits: Traits,
    reads: IdSet<Place>,
    writes: IdSet<Place>,
}

/// Returns the union of the observed traits that satisfy `predicate`.
fn select_traits(predicate: impl Fn(Traits) -> bool) -> Traits {
    OBSERVED_TRAITS.iter().map(|entry| entry.0).filter(|&it| predicate(it)).fold(Traits::empty(), Traits::union)
}

impl EffectSet {
    fn from_summary(summary: &EffectSummary) -> EffectSet {
        EffectSet { traits: summary.traits, reads: summary.reads.clone(), writes: summary.writes.clone() }
    }

    fn from_inst(module: &Module, effects: &Effects, func: FuncId, inst: &Inst) -> EffectSet {
        let inst_effects = effects.of_inst(&module.decls, &module.bodies[func], inst);
        let mut set = EffectSet { traits: inst_effects.traits, ..EffectSet::default() };
        for summary in inst_effects.summaries() {
            set.reads.union_with(&summary.reads);
            set.writes.union_with(&summary.writes);
        }
        if let Some(access) = inst_effects.access {
            if module.decls.is_const(access.place) {
                set.traits |= Traits::LOADS_CONST;
            }
            if access.reads {
                set.reads.insert(access.place);
            }
            if access.writes {
                set.writes.insert(access.place);
            }
        }
        // Passes also ask `ReleaseObservability` whether a release is observable.
        if let [CallTarget::Release(ty)] = inst_effects.call_targets[..]
            && effects.observability().is_unobservable(ty)
        {
            set.traits = select_traits(|it| set.traits.intersects(it) && it != Traits::RELEASES);
        }
        set
    }

    fn contains(&self, effect: Effect) -> bool {
        match effect {
            Effect::Read(place) => self.reads.contains(place),
            Effect::Write(place) => self.writes.contains(place),
            Effect::Trait(traits) => self.traits.intersects(traits),
        }
    }

    /// Returns whether `self` changed.
    fn intersect_with(&mut self, other: &EffectSet) -> bool {
        let traits = select_traits(|it| self.traits.intersects(it) && other.traits.intersects(it));
        let has_changed = std::mem::replace(&mut self.traits, traits) != traits;
        has_changed | self.reads.intersect_with(&other.reads) | self.writes.intersect_with(&other.writes)
    }
}

/// What a summary belongs to.
#[derive(Clone, Copy)]
enum Subject {
    Func(FuncId),
    Step(usize),
}

struct Scope {
    subject: Subject,
    /// The effects that `subject` and all enclosing scopes permit.
    permitted: EffectSet,
}

struct StepInfo {
    func: FuncId,
    /// `None` in the stub of an extern.
    inst: Option<(Op, Pos)>,
    permitted: EffectSet,
    /// Whether it allocates an object that `Escapes` calls confined.
    is_confined: bool,
    /// The [`Frame::id`] under which it last ran, or 0.
    last_frame_id: u64,
}

#[derive(Clone, Copy, Default)]
struct Frame {
    /// Unique in the run. A tail call keeps it.
    id: u64,
    /// `None` until its first step.
    func: Option<FuncId>,
    step: Option<usize>,
    /// The number of scopes that belong to its callers.
    outer_scope_count: usize,
    /// The number of live confined objects that it allocated.
    confined_count: usize,
}

#[derive(Clone, Copy, Default)]
struct ObjectInfo {
    /// For a confined object, the depth of its frame and the step that allocated it.
    confinement: Option<(usize, usize)>,
    is_count_observed: bool,
}

struct Monitor<'a> {
    module: &'a Module,
    effects: &'a Effects,
    escapes: &'a Escapes,
    foreign_retains: EntitySet<FuncId>,
    steps: Vec<StepInfo>,
    /// A scope that permits all that the enclosing one does is omitted, so a cycle of tail calls takes bounded memory.
    scopes: Vec<Scope>,
    /// The first frame is that of no function. C's `exit` pops none, so it destroys the globals within its callers' scopes.
    frames: Vec<Frame>,
    call_count: u64,
    activation_counts: SecondaryMap<FuncId, usize>,
    objects: Vec<ObjectInfo>,
    violation: Option<Violation>,
}

impl<'a> Monitor<'a> {
    fn new(module: &'a Module, effects: &'a Effects, escapes: &'a Escapes) -> Monitor<'a> {
        let mut foreign_retains = EntitySet::new();
        for (_, kind) in module.decls.types.iter() {
            if let TypeKind::Foreign(foreign) = kind {
                foreign_retains.insert(foreign.retain);
            }
        }
        Monitor {
            module,
            effects,
            escapes,
            foreign_retains,
            steps: Vec::new(),
            scopes: Vec::new(),
            frames: vec![Frame::default()],
            call_count: 0,
            activation_counts: SecondaryMap::new(),
            objects: Vec::new(),
            violation: None,
        }
    }

    fn get_frame(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("the first frame is never popped")
    }

    /// Returns the current step, unless it is in the stub of an extern.
    fn get_inst_step(&self) -> Option<usize> {
        self.frames.last()?.step.filter(|&step| self.steps[step].inst.is_some())
    }

    fn get_object(&mut self, object: ObjectIndex) -> &mut ObjectInfo {
        if object >= self.objects.len() {
            self.objects.resize(object + 1, ObjectInfo::default());
        }
        &mut self.objects[object]
    }

    fn enter_scope(&mut self, subject: Subject, own: EffectSet) {
        let Some(outer) = self.scopes.last() else { return self.scopes.push(Scope { subject, permitted: own }) };
        let mut permitted = outer.permitted.clone();
        if permitted.intersect_with(&own) {
            self.scopes.push(Scope { subject, permitted });
        }
    }

    fn enter_step_scope(&mut self) {
        if let Some(step) = self.get_inst_step() {
            self.enter_scope(Subject::Step(step), self.steps[step].permitted.clone());
        }
    }

    /// Ends the activation of the current frame's function.
    fn leave_func(&mut self) {
        let depth = self.frames.len() - 1;
        if let Some(func) = self.frames[depth].func.take() {
            self.activation_counts[func] -= 1;
        }
        if self.frames[depth].confined_count > 0 && self.violation.is_none() {
            let mut confinements = self.objects.iter().filter_map(|object| object.confinement);
            if let Some((_, step)) = confinements.find(|confinement| confinement.0 == depth) {
                self.report_escape(step, "outlives its frame");
            }
        }
    }

    fn check_effect(&mut self, effect: Effect) {
        match self.get_inst_step() {
            Some(step) if !self.steps[step].permitted.contains(effect) => {
                self.report_effect(Subject::Step(step), effect)
            }
            _ => self.check_scopes(effect),
        }
    }

    fn check_scopes(&mut self, effect: Effect) {
        if self.scopes.last().is_some_and(|scope| !scope.permitted.contains(effect)) {
            let outermost = self.scopes.partition_point(|scope| scope.permitted.contains(effect));
            self.report_effect(self.scopes[outermost].subject, effect);
        }
    }

    fn format_subject(&self, subject: Subject) -> String {
        let decls = &self.module.decls;
        let (func, inst) = match subject {
            Subject::Func(func) => (func, None),
            Subject::Step(step) => (self.steps[step].func, self.steps[step].inst),
        };
        let name = &decls.funcs[func].name;
        let Some((op, pos)) = inst else { return format!("`@{name}`") };
        let location = decls.sources.locate(pos).map_or(String::new(), |location| format!(" at {location}"));
        format!("`{}` in `@{name}`{location}", op.name())
    }

    fn format_current_step(&self) -> String {
        let step = self.frames.last().and_then(|frame| frame.step);
        step.map_or("the exit".to_owned(), |step| self.format_subject(Subject::Step(step)))
    }

    fn report_effect(&mut self, subject: Subject, effect: Effect) {
        if self.violation.is_some() {
            return;
        }
        let decls = &self.module.decls;
        let description = match effect {
            Effect::Read(place) => format!("a read of `{}`", decls.show_place(place)),
            Effect::Write(place) => format!("a write of `{}`", decls.show_place(place)),
            Effect::Trait(traits) => {
                OBSERVED_TRAITS.iter().filter(|it| traits.intersects(it.0)).map(|it| it.1).collect()
            }
        };
        let (subject, cause) = (self.format_subject(subject), self.format_current_step());
        let message = format!("the summary of {subject} omits {description}, by {cause}");
        self.violation = Some(Violation { kind: Kind::Effects, message });
    }

    fn report_escape(&mut self, allocating_step: usize, description: &str) {
        if self.violation.is_none() {
            let (subject, cause) = (self.format_subject(Subject::Step(allocating_step)), self.format_current_step());
            let message = format!("the result of {subject} is confined, but {description}, by {cause}");
            self.violation = Some(Violation { kind: Kind::Escapes, message });
        }
    }
}

impl Observer for Monitor<'_> {
    fn declare_step(&mut self, func: FuncId, inst: Option<&Inst>) {
        let mut step =
            StepInfo { func, inst: None, permitted: EffectSet::default(), is_confined: false, last_frame_id: 0 };
        if let Some(inst) = inst {
            let allocates = inst.op.site().is_some() || inst.op == Op::Fill;
            step.inst = Some((inst.op, inst.pos));
            step.permitted = EffectSet::from_inst(self.module, self.effects, func, inst);
            step.is_confined = allocates && self.escapes.is_confined(func, inst.results[0]);
        }
        self.steps.push(step);
    }

    fn record_step(&mut self, step: u32) {
        let frame = self.get_frame();
        frame.step = Some(step as usize);
        let (frame_id, is_entry) = (frame.id, frame.func.is_none());
        let info = &mut self.steps[step as usize];
        let (func, mut is_repeated) = (info.func, std::mem::replace(&mut info.last_frame_id, frame_id) == frame_id);
        // The scope starts here and not at the call, because `become` releases its closure in between.
        if is_entry {
            self.get_frame().func = Some(func);
            is_repeated |= self.activation_counts[func] > 0 && self.module.decls.funcs[func].is_defined();
            self.activation_counts[func] += 1;
            self.enter_scope(Subject::Func(func), EffectSet::from_summary(self.effects.of_func(func)));
        }
        if is_repeated {
            self.check_scopes(Effect::Trait(Traits::LOOPS));
        }
    }

    fn record_restart(&mut self) {
        if let Some(step) = self.get_inst_step() {
            self.steps[step].last_frame_id = 0;
        }
    }

    fn record_result(&mut self, object: ObjectIndex) {
        if let Some(step) = self.get_inst_step()
            && self.steps[step].is_confined
            && object != 0
        {
            self.get_object(object).confinement = Some((self.frames.len() - 1, step));
            self.get_frame().confined_count += 1;
        }
    }

    fn record_call(&mut self) {
        let outer_scope_count = self.scopes.len();
        self.enter_step_scope();
        self.call_count += 1;
        self.frames.push(Frame { id: self.call_count, outer_scope_count, ..Frame::default() });
    }

    fn record_tail_call(&mut self) {
        self.enter_step_scope();
        self.leave_func();
    }

    fn record_return(&mut self) {
        self.leave_func();
        if let Some(frame) = self.frames.pop() {
            self.scopes.truncate(frame.outer_scope_count);
        }
    }

    fn record_extern_call(&mut self, func: FuncId) {
        // The retain that copying a foreign reference causes is no event.
        let is_retain = self.foreign_retains.contains(func) && self.get_inst_step().is_none();
        if !is_retain && self.module.decls.funcs[func].linkage != Linkage::Extern(Purity::Pure) {
            self.check_effect(Effect::Trait(Traits::EVENT));
        }
    }

    fn record_read(&mut self, place: Place) {
        let is_const = self.module.decls.is_const(place);
        self.check_effect(if is_const { Effect::Trait(Traits::LOADS_CONST) } else { Effect::Read(place) });
    }

    fn record_write(&mut self, place: Place) {
        self.check_effect(Effect::Write(place));
    }

    fn record_effect(&mut self, effect: Traits) {
        self.check_effect(Effect::Trait(effect));
    }

    fn record_use(&mut self, object: ObjectIndex, kind: ObjectUse) {
        let info = self.get_object(object);
        info.is_count_observed |= kind == ObjectUse::ObserveCount;
        let Some((_, allocating_step)) = info.confinement else { return };
        let is_set = self.get_inst_step().is_some_and(|step| matches!(self.steps[step].inst, Some((Op::Set, _))));
        let description = match kind {
            ObjectUse::Consume if is_set => return,
            ObjectUse::Consume => "is consumed",
            ObjectUse::Retain => "is retained",
            ObjectUse::ObserveCount => "has its reference count observed",
            ObjectUse::Share => "is shared",
            ObjectUse::PassToC => "is passed to C",
        };
        self.report_escape(allocating_step, description);
    }

    fn record_release(&mut self, object: ObjectIndex, has_finalizer: bool) {
        if has_finalizer || self.get_object(object).is_count_observed {
            self.check_effect(Effect::Trait(Traits::RELEASES));
        }
    }

    fn record_free(&mut self, object: ObjectIndex) {
        // After a violation, the frame may be gone.
        if let Some((depth, _)) = std::mem::take(self.get_object(object)).confinement
            && self.violation.is_none()
        {
            self.frames[depth].confined_count -= 1;
        }
    }
}

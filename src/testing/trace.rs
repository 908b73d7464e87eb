//! Runs a module, and records its events.

use super::TestHost;
use crate::interp::{self, Cause, Counts, Failure, Observer, Options, Trap};
use crate::ir::{Decls, FuncId, Inst, Module, Traits};

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum End {
    Exit(i64),
    /// With this reason.
    Trap(String),
    /// It broke a rule of the checked heap, or lost a reference.
    Fault(String),
    /// It ran out of steps or memory, or needs what the interpreter does not have. Nothing can be said of it.
    Unknown(String),
}

/// What one run on the interpreter did, with a [`TestHost`] standing in for C.
#[derive(Clone, Debug)]
pub struct Trace {
    pub output: Vec<u8>,
    /// The events that print nothing, each after this many `print`s.
    pub silent_events: Vec<(u64, String)>,
    pub end: End,
    /// The source position that the message of a trap names.
    pub trap_position: Option<String>,
    pub counts: Counts,
    pub steps: u64,
    pub peak_frames: usize,
    /// Whether it allocated while a call of a `cold` function was active.
    pub has_cold_allocation: bool,
}

/// Detects an allocation during a call of a `cold` function. Such a call includes its tail calls.
struct ColdAllocationObserver<'a> {
    decls: &'a Decls,
    /// Whether each step of the bytecode is in a `cold` function.
    is_step_cold: Vec<bool>,
    /// The number of frames from the outermost call of a `cold` function to the current frame, or 0 outside one.
    cold_frame_count: usize,
    has_cold_allocation: bool,
}

impl Observer for ColdAllocationObserver<'_> {
    fn declare_step(&mut self, func: FuncId, _: Option<&Inst>) {
        self.is_step_cold.push(self.decls.funcs[func].cold);
    }

    fn record_step(&mut self, step: u32) {
        self.cold_frame_count = self.cold_frame_count.max(usize::from(self.is_step_cold[step as usize]));
    }

    fn record_call(&mut self) {
        self.cold_frame_count += usize::from(self.cold_frame_count > 0);
    }

    fn record_return(&mut self) {
        self.cold_frame_count = self.cold_frame_count.saturating_sub(1);
    }

    fn record_effect(&mut self, effect: Traits) {
        self.has_cold_allocation |= self.cold_frame_count > 0 && effect.contains(Traits::ALLOCATES);
    }
}

impl Trace {
    pub fn of(module: &Module, args: &[i64], max_steps: u64) -> Trace {
        Trace::record(module, args, max_steps, false)
    }

    /// As [`of`](Self::of). If `stress_collector` is set, the run collects cycles at every allocation.
    pub fn record(module: &Module, args: &[i64], max_steps: u64, stress_collector: bool) -> Trace {
        let (mut output, mut host) = (Vec::new(), TestHost::default());
        let options = Options { max_steps, max_bytes: 1 << 30, stress_collector, ..Options::default() };
        let observer = ColdAllocationObserver {
            decls: &module.decls,
            is_step_cold: Vec::new(),
            cold_frame_count: 0,
            has_cold_allocation: false,
        };
        let (outcome, ColdAllocationObserver { has_cold_allocation, .. }) =
            interp::run_observed(module, args, &mut output, &options, &mut host, observer);
        let trap_position = match &outcome.result {
            // A native program reports this trap at the `deinit`, wherever the object was released.
            Err(Failure { cause: Cause::Trap(Trap::Resurrected), .. }) => None,
            Err(failure) if failure.is_trap() => module.decls.sources.locate(failure.pos()).map(|it| it.to_string()),
            _ => None,
        };
        let end = match outcome.result {
            Ok(_) if outcome.leaks.lost > 0 && !host.has_exited => {
                End::Fault(format!("{} references are never released", outcome.leaks.lost))
            }
            Ok(status) => End::Exit(status),
            Err(failure) => match &failure.cause {
                Cause::Trap(trap) => End::Trap(trap.reason().to_owned()),
                Cause::Fault(_) | Cause::Host(_) => End::Fault(failure.show(&module.decls).to_string()),
                cause => End::Unknown(cause.to_string().trim_start_matches("error: ").to_owned()),
            },
        };
        let (silent_events, counts, steps, peak_frames) =
            (host.log, outcome.counts, outcome.steps, outcome.peak_frames);
        Trace { output, silent_events, end, trap_position, counts, steps, peak_frames, has_cold_allocation }
    }

    /// Where the output first differs from `other`, in words.
    pub fn output_difference(&self, other: &[u8]) -> Option<String> {
        let [ours, theirs] = [&self.output[..], other].map(|output| output.split_inclusive(|&byte| byte == b'\n'));
        let show = |line: &[u8]| format!("`{}`", String::from_utf8_lossy(line).trim_end().escape_debug());
        first_difference(ours, theirs, show).map(|(at, words)| format!("line {} of the output {words}", at + 1))
    }

    /// Where the events first differ from those of `other`, in words.
    pub fn difference(&self, other: &Trace) -> Option<String> {
        let silent = || {
            let show = |(at, event): &(u64, String)| format!("`{event}` after {at} prints");
            let (_, words) = first_difference(self.silent_events.iter(), other.silent_events.iter(), show)?;
            Some(format!("an event {words}"))
        };
        let end = || (self.end != other.end).then(|| format!("the end is {:?}, not {:?}", other.end, self.end));
        self.output_difference(&other.output).or_else(silent).or_else(end)
    }
}

fn first_difference<T: PartialEq>(
    mut expected: impl Iterator<Item = T>,
    mut found: impl Iterator<Item = T>,
    show: impl Fn(T) -> String,
) -> Option<(usize, String)> {
    let pairs = std::iter::repeat_with(|| [found.next(), expected.next()]).take_while(|pair| *pair != [None, None]);
    let (at, pair) = pairs.enumerate().find(|(_, [found, expected])| found != expected)?;
    let [found, expected] = pair.map(|item| item.map_or("nothing".to_owned(), &show));
    Some((at, format!("is {found}, not {expected}")))
}

//! Fuses a function that builds a recursive value with the one that consumes it, so that the value is never built.
//!
//! ```text
//!   fn @upto(%i: i64, %n: i64) -> List {          fn @sum.upto(%total: i64, %i: i64, %n: i64) -> i64 {
//!     ...                                           ...
//!     %rest = call @upto(%next, %n)                 %more = add %total, %i
//!     %list = make List.Cons(%i, %rest)     =>      become @sum.upto(%more, %next, %n)
//!     ret %list                                   }
//!   }
//!   %list = call @upto(0, %n)                     %sum = call @sum.upto(0, 0, %n)
//!   %sum = call @sum(%list, 0)
//! ```
//!
//! Each step of the producer then runs when the consumer reaches it, or never. That is legal if:
//!
//! - nothing can observe when the producer runs, and the consumer is a plain recursion or loop ([`roles`]);
//! - the value has no other use, and is passed to the consumer at most once ([`pairs`]);
//! - the producer takes only scalars. Otherwise it releases its arguments later, so nothing may allocate or update
//!   between the two calls, nor in the fused function.
//!
//! A pair is fused only if the fused function never calls the producer ([`unfold`]). That function may be fused again.

mod pairs;
mod roles;
mod unfold;

use super::bodies::Function;
use super::derive::Deriver;
use crate::analysis::{Effects, IdSet};
use crate::ir::{FuncId, Module, Op, RcMode, Reason, RemarkKind};
use crate::opt::{Context, PassInfo, PassOption};
use pairs::{CallPair, ClaimedCalls, FusionKey};
use roles::Consumer;
use rustc_hash::FxHashMap;

const NAME: &str = "fuse";
const BUDGET: PassOption<usize> =
    PassOption::new("budget", 20_000, "How many instructions may be copied, in fusions that fail too");

/// The length of the longest chain of calls that is guaranteed to be fused completely.
const MAX_ITERATIONS: usize = 8;

pub(super) fn info() -> PassInfo {
    PassInfo::new(NAME, "Fuses a function that builds a list or tree with the one that consumes it", run)
        .option(&BUDGET)
        .require_implicit()
}

fn run(module: &mut Module, context: &Context) -> bool {
    let mut fuser =
        Fuser { context, budget: context.get(&BUDGET), fusions: FxHashMap::default(), fused_funcs: IdSet::new() };
    let mut changed = false;
    for _ in 0..MAX_ITERATIONS {
        if !fuser.fuse_pairs(module) {
            break;
        }
        changed = true;
    }
    changed
}

/// Returns each implicit function with its pairs of calls that satisfy the conditions that need no effect summaries.
fn find_candidates(module: &Module, context: &Context) -> Vec<(FuncId, Vec<CallPair>)> {
    let summaries = context.body_summaries(module);
    let recursive_funcs = module.bodies.keys().filter(|&func| summaries[func].may_call(func));
    let producers =
        context.workers.filter_map(recursive_funcs, |func| roles::is_producer_candidate(module, func).then_some(func));
    let producers: IdSet<FuncId> = producers.into_iter().collect();
    if producers.is_empty() {
        return Vec::new();
    }
    let callers = module.defined().filter(|&(func, body)| {
        body.rc_mode == RcMode::Implicit && summaries[func].callees().any(|callee| producers.contains(callee))
    });
    context.workers.filter_map(callers, |(func, body)| {
        let mut pairs = pairs::find_pairs(body, |callee| producers.contains(callee));
        pairs.retain(|CallPair { key, .. }| {
            key.consumer != key.producer && roles::is_consumer_candidate(module, key.consumer)
        });
        (!pairs.is_empty()).then_some((func, pairs))
    })
}

struct Fusion {
    func: FuncId,
    consumer: Consumer,
}

struct Fuser<'a> {
    context: &'a Context<'a>,
    budget: usize,
    /// The outcome of each attempted fusion, which is `None` if it failed.
    fusions: FxHashMap<FusionKey, Option<Fusion>>,
    /// The functions that this run of the pass has added.
    fused_funcs: IdSet<FuncId>,
}

impl Fuser<'_> {
    /// Runs one iteration over `module`. Returns whether any pair of calls was fused.
    fn fuse_pairs(&mut self, module: &mut Module) -> bool {
        let mut candidates = find_candidates(module, self.context);
        if candidates.is_empty() {
            return false;
        }
        // `effects` does not describe the functions of this iteration, so no body calls those until all are built.
        let effects = self.context.effects(module);
        let mut deriver = Deriver::new(&module.decls);
        for (func, pairs) in &mut candidates {
            let mut claimed_calls = ClaimedCalls::default();
            pairs.retain(|pair| {
                pair.can_delay_producer(&module.decls, &effects, &module.bodies[*func])
                    && self.ensure_fusion(module, &effects, &mut deriver, pair.key)
                    && claimed_calls.try_claim(pair)
            });
        }
        candidates.retain(|(_, pairs)| !pairs.is_empty());
        for (func, pairs) in &candidates {
            self.rewrite_calls(
                &mut Function::new(&module.decls, *func, &mut module.bodies[*func], self.context),
                pairs,
            );
        }
        !candidates.is_empty()
    }

    /// Returns whether `key` has a fused function, building it on the first request.
    fn ensure_fusion(&mut self, module: &mut Module, effects: &Effects, deriver: &mut Deriver, key: FusionKey) -> bool {
        let Fuser { context, budget, fusions, fused_funcs } = self;
        let build_fusion = || {
            let consumer = Consumer::new(module, effects, key)?;
            if !roles::is_producer(module, effects, key.producer, fused_funcs.contains(key.producer)) {
                return None;
            }
            let (signature, body) = unfold::build_fused_function(module, effects, context, key, &consumer, budget)?;
            let suffix = module.decls.funcs[key.producer].name.clone();
            let func = deriver.add_derived_function(module, key.consumer, &suffix, signature, body);
            fused_funcs.insert(func);
            Some(Fusion { func, consumer })
        };
        fusions.entry(key).or_insert_with(build_fusion).is_some()
    }

    /// Replaces each of `pairs` in `function` with calls of its fused function.
    fn rewrite_calls(&self, function: &mut Function, pairs: &[CallPair]) {
        for pair in pairs {
            let Some(Fusion { func, consumer }) = &self.fusions[&pair.key] else { continue };
            let pos = pair.get_producer_call(function.body).pos;
            function.add_remark(NAME, RemarkKind::Fused(*func), pos, Some(pair.value), Reason::Applies);
            pair.redirect_consumer_calls(function.body, *func, |body, args| consumer.build_initial_args(body, args));
        }
        let dead_results: IdSet<_> = pairs.iter().map(|pair| pair.value).collect();
        pairs::remove_calls(function.body, |op, value| matches!(op, Op::Call(_)) && dead_results.contains(value));
    }
}

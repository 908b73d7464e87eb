//! The analyses that passes share during one run of a pipeline. The verifier never sees them.
//!
//! Each entry records the [`Revision`] or the write count that it was computed for, so no pass has to invalidate
//! anything.

use super::Context;
use crate::analysis::{BodySummaries, BodySummary, CallGraph, Effects, Shapes, collect_global_closures};
use crate::ir::{Decls, FuncId, Module, Revision, Type, Workers};
use cranelift_entity::SecondaryMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

type GlobalClosures = Arc<[(Type, FuncId)]>;

#[derive(Default)]
pub(super) struct Cache(Mutex<CachedAnalyses>);

#[derive(Default)]
pub(super) struct CachedAnalyses {
    /// The write count of the module's bodies that `body_summaries` describes.
    write_count: u64,
    /// The revisions of the declarations and the bodies when a user's pass last saw the cache.
    revisions: Option<[Revision; 2]>,
    /// The shapes, and the number of types that they were computed for.
    shapes: Option<(usize, Arc<Shapes>)>,
    body_summaries: Arc<BodySummaries>,
    /// The effects, and the revision of the declarations that they were computed for.
    effects: Option<(Revision, Arc<Effects>)>,
    call_graph: Option<Arc<CallGraph>>,
    /// The closures in constant globals, and the revision of the globals that they were collected from.
    global_closures: Option<(Revision, GlobalClosures)>,
    /// For each body that `simplify` left at a fixed point, a hash of the module-wide facts that the body depended on.
    pub simplified_hashes: SecondaryMap<FuncId, Option<u64>>,
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").finish_non_exhaustive()
    }
}

impl Cache {
    pub fn lock(&self) -> MutexGuard<'_, CachedAnalyses> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records that the cache describes `module` as it is now, before a user's pass.
    pub fn synchronize(&self, module: &Module) {
        self.lock().revisions = Some(get_revisions(module));
    }

    /// Empties the cache if a user's pass may have changed `module` in any way.
    pub fn clear_if_changed(&self, module: &Module) {
        let revisions = Some(get_revisions(module));
        let mut analyses = self.lock();
        if analyses.revisions != revisions {
            *analyses = CachedAnalyses { revisions, ..CachedAnalyses::default() };
        }
    }

    /// Locks the cache, and recomputes the summary of each body of `module` that was opened for writing since the last
    /// update.
    fn lock_and_refresh(&self, module: &Module, workers: &Workers) -> MutexGuard<'_, CachedAnalyses> {
        let mut analyses = self.lock();
        let shapes = analyses.get_shapes(module);
        if analyses.write_count != module.bodies.write_count() {
            let summarize = |func| (func, BodySummary::with_prefetch(&module.decls, &shapes, &module.bodies[func]));
            let summaries = workers.map(module.bodies.opened_since(analyses.write_count), summarize);
            analyses.update(module, summaries);
        }
        analyses
    }
}

fn get_revisions(module: &Module) -> [Revision; 2] {
    [module.decls.revision().clone(), module.bodies.revision().clone()]
}

impl CachedAnalyses {
    fn get_shapes(&mut self, module: &Module) -> Arc<Shapes> {
        let types = &module.decls.types;
        self.shapes.take_if(|(count, _)| *count != types.count());
        self.shapes.get_or_insert_with(|| (types.count(), Arc::new(Shapes::new(types)))).1.clone()
    }

    fn get_global_closures(&mut self, decls: &Decls) -> GlobalClosures {
        get_or_compute(&mut self.global_closures, decls.globals.revision(), || collect_global_closures(decls))
    }

    /// Applies `renumber` to each body summary. Since the last update, only the numbers of the places and globals of
    /// `module` may have changed.
    pub fn renumber_summaries(&mut self, module: &Module, renumber: impl Fn(&mut BodySummary)) {
        self.write_count = module.bodies.write_count();
        self.effects = None;
        for summary in Arc::make_mut(&mut self.body_summaries).values_mut() {
            renumber(summary);
        }
    }

    /// Stores the summaries in `changed`, which lists every changed body of `module` in the order of their functions.
    pub fn update(&mut self, module: &Module, changed: impl IntoIterator<Item = (FuncId, BodySummary)>) {
        self.write_count = module.bodies.write_count();
        for (func, summary) in changed {
            let summaries = Arc::make_mut(&mut self.body_summaries);
            if summaries.get(func).is_none_or(|old_summary| old_summary.calls() != summary.calls()) {
                self.call_graph = None;
            }
            summaries.reserve_exact(module.bodies.len() - summaries.len());
            match summaries.get_mut(func) {
                Some(old_summary) => *old_summary = summary,
                None => _ = summaries.push(summary),
            }
            self.effects = None;
            self.simplified_hashes[func] = None;
        }
    }
}

/// Returns the value in `entry`, first replacing it with the result of `compute` unless it was cached for `revision`.
fn get_or_compute<T: Clone>(entry: &mut Option<(Revision, T)>, revision: &Revision, compute: impl FnOnce() -> T) -> T {
    entry.take_if(|(cached_revision, _)| cached_revision != revision);
    entry.get_or_insert_with(|| (revision.clone(), compute())).1.clone()
}

/// The analyses of a whole module. Each describes `module` as it is at the call, and is computed only if `module` has
/// changed since a pass last requested that analysis.
impl Context<'_> {
    pub fn shapes(&self, module: &Module) -> Arc<Shapes> {
        self.discard_stale_entries(module);
        self.cache.lock().get_shapes(module)
    }

    pub fn effects(&self, module: &Module) -> Arc<Effects> {
        let analyses = &mut *self.lock_current(module);
        let shapes = analyses.get_shapes(module);
        let closures = analyses.get_global_closures(&module.decls);
        let summarize =
            || Arc::new(Effects::from_summaries(&module.decls, shapes, &analyses.body_summaries, &closures));
        get_or_compute(&mut analyses.effects, module.decls.revision(), summarize)
    }

    pub fn call_graph(&self, module: &Module) -> Arc<CallGraph> {
        let analyses = &mut *self.lock_current(module);
        analyses.call_graph.get_or_insert_with(|| Arc::new(CallGraph::from_summaries(&analyses.body_summaries))).clone()
    }

    /// Returns the summary of each body. A pass should drop the result before it edits a body and calls this method
    /// again; otherwise the whole table is copied.
    pub(super) fn body_summaries(&self, module: &Module) -> Arc<BodySummaries> {
        self.lock_current(module).body_summaries.clone()
    }

    pub(super) fn global_closures(&self, decls: &Decls) -> GlobalClosures {
        self.cache.lock().get_global_closures(decls)
    }

    fn lock_current(&self, module: &Module) -> MutexGuard<'_, CachedAnalyses> {
        self.discard_stale_entries(module);
        self.cache.lock_and_refresh(module, self.workers)
    }

    fn discard_stale_entries(&self, module: &Module) {
        if !self.is_built_in {
            self.cache.clear_if_changed(module);
        }
    }
}

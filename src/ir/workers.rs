//! Runs one job on many functions, on the caller's thread or on a pool.

use rayon::prelude::*;
use std::sync::Arc;

/// The threads that run jobs. The default is only the caller's thread. Results never depend on the number of threads.
#[derive(Clone, Debug, Default)]
pub struct Workers {
    pool: Option<Arc<rayon::ThreadPool>>,
}

impl Workers {
    /// The maximum number of threads in a pool. Idle threads poll one another, so their cost is quadratic in their
    /// number.
    pub const MOST: usize = 256;

    /// Creates a dedicated pool of `thread_count` threads, at most [`MOST`](Self::MOST). If `thread_count` is less than
    /// 2, or the pool cannot start, jobs run on the caller's thread.
    pub fn new(thread_count: usize) -> Workers {
        if thread_count < 2 {
            return Workers::default();
        }
        let pool = rayon::ThreadPoolBuilder::new().num_threads(thread_count.min(Workers::MOST)).build();
        Workers { pool: pool.ok().map(Arc::new) }
    }

    /// Returns the results of `job` for `items`, in the order of `items`.
    pub fn map<T: Send, R: Send>(&self, items: impl IntoIterator<Item = T>, job: impl Fn(T) -> R + Sync) -> Vec<R> {
        self.run(items, |items| items.map(&job).collect(), |items| items.map(&job).collect())
    }

    /// As [`map`](Self::map), but omits the items for which `job` returns `None`.
    pub fn filter_map<T: Send, R: Send>(
        &self,
        items: impl IntoIterator<Item = T>,
        job: impl Fn(T) -> Option<R> + Sync,
    ) -> Vec<R> {
        self.run(items, |items| items.filter_map(&job).collect(), |items| items.filter_map(&job).collect())
    }

    fn run<T: Send, R: Send>(
        &self,
        items: impl IntoIterator<Item = T>,
        run_sequentially: impl FnOnce(std::vec::IntoIter<T>) -> R,
        run_in_parallel: impl FnOnce(rayon::vec::IntoIter<T>) -> R + Send,
    ) -> R {
        let items: Vec<T> = items.into_iter().collect();
        match &self.pool {
            Some(pool) if items.len() > 1 => pool.install(|| run_in_parallel(items.into_par_iter())),
            _ => run_sequentially(items.into_iter()),
        }
    }
}

//! The sparse solver: a fixed point over the nodes of any graph, such as values linked by their uses, or functions by
//! their calls. [`dataflow`](super::dataflow) is the dense one, with a fact for each block.

/// The nodes that are yet to be visited.
pub struct Worklist<N>(Vec<N>);

impl<N> Worklist<N> {
    /// Requests a visit of `node`, even if it has had one.
    #[inline]
    pub fn push(&mut self, node: N) {
        self.0.push(node);
    }
}

impl<N> Extend<N> for Worklist<N> {
    #[inline]
    fn extend<I: IntoIterator<Item = N>>(&mut self, nodes: I) {
        self.0.extend(nodes);
    }
}

/// Calls `transfer` on each of `seeds`, and on each node that it pushes, most recent first, until none is left.
///
/// It terminates if `transfer` pushes nodes only after it has changed a fact, and facts can change finitely often.
#[inline]
pub fn solve<N>(seeds: impl IntoIterator<Item = N>, mut transfer: impl FnMut(N, &mut Worklist<N>)) {
    try_solve(seeds, |node, worklist| {
        transfer(node, worklist);
        Some(())
    });
}

/// As [`solve`], but stops and returns `None` as soon as `transfer` does.
#[inline]
pub fn try_solve<N>(
    seeds: impl IntoIterator<Item = N>,
    mut transfer: impl FnMut(N, &mut Worklist<N>) -> Option<()>,
) -> Option<()> {
    let mut worklist = Worklist(seeds.into_iter().collect());
    while let Some(node) = worklist.0.pop() {
        transfer(node, &mut worklist)?;
    }
    Some(())
}

/// Calls `mark` on every node that is reachable from `seeds`. `mark` returns whether the node was unmarked until then.
#[inline]
pub fn mark_reachable<N: Copy, I: IntoIterator<Item = N>>(
    seeds: impl IntoIterator<Item = N>,
    mut get_successors: impl FnMut(N) -> I,
    mut mark: impl FnMut(N) -> bool,
) {
    solve(seeds, |node, worklist| {
        if mark(node) {
            worklist.extend(get_successors(node));
        }
    });
}

//! Analyses of bodies and modules: graphs, the dense and the sparse solver, liveness, effects, escapes and shapes.

mod adjacency;
mod available_loads;
mod body_summary;
mod call_graph;
mod cfg;
mod concurrency;
mod cycles;
pub mod dataflow;
mod digraph;
mod dominators;
mod effects;
mod escape;
mod frame_dependence;
mod id_set;
mod liveness;
pub(crate) mod objects;
mod phi_webs;
mod release_observability;
pub(crate) mod shape;
pub mod sparse;
mod type_graph;
mod use_def;
mod variants;

pub use call_graph::CallGraph;
pub use cfg::{Cfg, EdgeId};
pub use dominators::Dominators;
pub use effects::{CallTarget, EffectSummary, Effects, InstEffects};
pub use escape::Escapes;
pub use id_set::IdSet;
pub use liveness::Liveness;
pub use release_observability::ReleaseObservability;
pub use shape::Shapes;
pub use type_graph::{Containment, TypeGraph};
pub use use_def::{Definition, Use, UseDef};

pub(crate) use adjacency::Adjacency;
pub(crate) use available_loads::AvailableLoads;
pub(crate) use body_summary::{BodySummaries, BodySummary, InstKindSet, SummaryEntry, collect_global_closures};
pub(crate) use concurrency::{get_implicitly_shared_types, may_run_on_several_threads};
pub(crate) use cycles::{CycleTraits, Cycles, FINALIZABLE_ALLOWANCE, find_finalizable_classes};
pub(crate) use digraph::{Digraph, compute_components};
pub(crate) use frame_dependence::FrameDependentValues;
pub(crate) use objects::ObjectEffects;
pub(crate) use phi_webs::PhiWebs;
pub(crate) use variants::{KnownVariants, find_non_trapping_reads};

//! Everything that is decided for the whole module before any function is lowered: its layout, and what depends on the
//! options and the target's runtime.

use super::function_writer::Vals;
use super::metadata::collect_function_starts;
use super::sliding_arrays::SlidingArrays;
use super::sole_callers::{SoleCaller, find_sole_callers};
use super::{Options, Target};
use crate::analysis::{HotnessEstimate, ReflexiveComparison, find_reflexive_comparisons};
use crate::ir::{Constant, Decls, FuncId, Init, Linkage, Module, Place, Type, Workers};
use crate::layout::{Fact, Layout, ModuleUsage, Referent, TypeTraits};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Deref;

/// The module-wide decisions of the lowering. It dereferences to its [`Layout`].
pub struct Plan<'a> {
    pub options: &'a Options,
    pub layout: Layout<'a>,
    /// Whether C can run the module's code on several threads, and the target has threads.
    pub has_threads: bool,
    has_shared_types: bool,
    /// Whether the C library is musl, which the architecture in `options` does not determine.
    pub uses_musl: bool,
    /// Whether the module defines C's `main`, and so controls the process.
    pub is_executable: bool,
    /// Whether the program, or C code that is linked with it, can read `errno`. The runtime then leaves it unchanged.
    pub preserves_errno: bool,
    /// The maximum number of arguments that one call passes through memory.
    pub passed_argument_count: usize,
    tail_callers: FxHashSet<FuncId>,
    pub hotness: HotnessEstimate,
    pub sliding_arrays: SlidingArrays,
    /// Empty unless `hotness` is selective.
    pub sole_callers: FxHashMap<FuncId, SoleCaller>,
    /// The hot functions that return at once if their two operands are the same pointer.
    pub reflexive_comparisons: FxHashMap<FuncId, ReflexiveComparison>,
    /// For debug information; see [`collect_function_starts`].
    pub function_starts: Vec<(u32, FuncId)>,
    /// The slots of each counted constant.
    pub constants: ConstantSlots,
}

/// The slots of the constants that have been defined.
#[derive(Default)]
pub struct ConstantSlots {
    pub by_value: FxHashMap<(Type, Constant), Vals>,
    /// The initial values of globals. A lookup by value would hash a whole table at each load.
    pub by_global: FxHashMap<Place, Vals>,
}

impl<'a> Deref for Plan<'a> {
    type Target = Layout<'a>;

    fn deref(&self) -> &Layout<'a> {
        &self.layout
    }
}

impl<'a> Plan<'a> {
    pub fn new(module: &'a Module, options: &'a Options, workers: &Workers) -> Plan<'a> {
        let decls = &module.decls;
        let layout = Layout::new(module, options.target.pointer_bytes(), workers);
        let threads = layout.is_threaded && options.target.is_posix();
        let mut plan = Plan {
            options,
            has_threads: threads,
            has_shared_types: threads && decls.types.iter().any(|(ty, _)| layout.get_inferred_traits(ty).is_shared),
            uses_musl: false,
            is_executable: decls.main().is_some() && has_libc(options.target),
            preserves_errno: (layout.is_threaded || has_externs(decls)) && has_libc(options.target),
            passed_argument_count: 0,
            tail_callers: collect_tail_callers(&layout.usage),
            sliding_arrays: SlidingArrays::new(&layout, options.target, threads),
            hotness: HotnessEstimate::new(module, workers),
            sole_callers: FxHashMap::default(),
            reflexive_comparisons: FxHashMap::default(),
            function_starts: if options.debug_info { collect_function_starts(decls) } else { Vec::new() },
            constants: ConstantSlots::default(),
            layout,
        };
        if plan.hotness.is_selective {
            plan.sole_callers = find_sole_callers(module, &plan.layout);
        }
        // A profile identifies instructions by their program points, which a shortcut would change.
        let may_have_shortcut = |func| !options.profile && plan.hotness.has_hot_code(func);
        plan.reflexive_comparisons = find_reflexive_comparisons(module, &plan.shapes, may_have_shortcut);
        plan.passed_argument_count = plan.count_passed_arguments();
        plan
    }

    /// Returns the traits of `ty` on the target: without threads, no type is shared.
    pub fn get_traits(&self, ty: Type) -> TypeTraits {
        let traits = self.layout.get_inferred_traits(ty);
        TypeTraits { is_shared: traits.is_shared && self.has_threads, ..traits }
    }

    /// Returns the traits of the allocations of `referent`.
    pub fn get_referent_traits(&self, referent: Referent) -> TypeTraits {
        match referent {
            Referent::Of(ty) => self.get_traits(ty),
            Referent::Weak(ty) => TypeTraits { is_shared: self.get_traits(ty).is_shared, ..TypeTraits::default() },
            // C may pass a box to any thread that may access its contents, which may be shared, constant or scalars.
            Referent::Box(ty) => {
                let traits = self.get_traits(ty);
                let is_passed_to_c = self.has_threads && self.layout.usage.has_fact(Fact::CrossesCBoundary(ty));
                TypeTraits {
                    is_copied: true,
                    may_be_constant: true,
                    is_shared: traits.is_shared || is_passed_to_c,
                    ..traits
                }
            }
        }
    }

    /// Returns the functions for which [`needs_tail_convention`](Self::needs_tail_convention) holds.
    pub fn get_tail_callers(&self) -> impl Iterator<Item = FuncId> {
        self.tail_callers.iter().copied()
    }

    /// Returns whether `func` needs the calling convention that guarantees tail calls.
    pub fn needs_tail_convention(&self, func: FuncId) -> bool {
        self.tail_callers.contains(&func)
    }

    /// Returns the storage class of a thread-local global. The initial-exec model is the fastest, but only glibc lets a
    /// library that uses it be loaded with `dlopen`. An executable gets the best model in any case.
    pub fn get_thread_local_storage(&self) -> &'static str {
        match (self.has_threads, self.uses_musl) {
            (false, _) => "global",
            (true, false) => "thread_local(initialexec) global",
            (true, true) => "thread_local global",
        }
    }

    /// Returns whether any allocation may be retained and released on several threads.
    pub fn has_shared_types(&self) -> bool {
        self.has_shared_types
    }

    /// Returns whether the program counts its operations, for its totals or its profile.
    pub fn has_counters(&self) -> bool {
        self.options.counts || self.options.profile
    }
}

/// Returns whether `target` runs processes under a C library that has `errno` and standard output.
fn has_libc(target: Target) -> bool {
    target.is_posix() || target == Target::Wasm32
}

fn has_externs(decls: &Decls) -> bool {
    decls.funcs.values().any(|func| matches!(func.linkage, Linkage::Extern(_)))
        || decls.globals.values().any(|global| global.init == Init::Extern)
}

/// Returns the functions that make a tail call to another function or a closure, or that may be the target of one.
fn collect_tail_callers(usage: &ModuleUsage) -> FxHashSet<FuncId> {
    let tail_callers = usage.filter_facts(|fact| match fact {
        Fact::TailCalls(func) => Some(func),
        Fact::CreatesClosure(ty, func, _) if usage.has_fact(Fact::TailCallsClosure(ty)) => Some(func),
        _ => None,
    });
    tail_callers.collect()
}

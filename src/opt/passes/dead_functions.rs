//! Removes the functions, externs and globals that the program cannot reach.
//!
//! ```text
//!   global @cache: [i64] = @empty
//!   fn @empty() -> [i64] { ... }
//!   fn @helper() { ... }              =>    fn @main() { ret }
//!   fn @main() { ret }
//! ```
//!
//! The roots are `@main`, the exports, and the functions that types name: deinits, retains and releases. A body reaches
//! whatever it calls, closes over, takes the address of, or holds in a constant, and each global that it accesses. A
//! global reaches its initializer. A global that nothing accesses is never initialized, so removing it changes no
//! event.

use crate::analysis::sparse::{self, Worklist};
use crate::analysis::{BodySummaries, BodySummary, SummaryEntry};
use crate::ir::{Body, Constant, Decls, FuncId, GlobalId, Init, Linkage, Module, Op, Place, PlaceData};
use crate::ir::{Type, TypeKind};
use crate::opt::{Context, PassInfo};
use cranelift_entity::{EntitySet, PrimaryMap};

pub(super) fn info() -> PassInfo {
    PassInfo::new("dead-functions", "Removes the functions, externs and globals that nothing reaches", run)
        .accept_implicit()
}

pub(super) fn run(module: &mut Module, context: &Context) -> bool {
    // A client of a library may use any function or global.
    if module.decls.types.is_open_world {
        return false;
    }
    let reachable = ReachableSet::from_roots(&module.decls, &context.body_summaries(module));
    let mut changed = false;
    for func in module.decls.funcs.keys() {
        if !reachable.funcs.contains(func) && module.decls.funcs[func].linkage != Linkage::Removed {
            module.decls.funcs[func].linkage = Linkage::Removed;
            module.bodies[func] = Body::default();
            changed = true;
        }
    }
    if module.decls.globals.keys().any(|global| !reachable.globals.contains(global)) {
        retain_globals(module, context, &reachable.globals);
        changed = true;
    }
    changed
}

#[derive(Default)]
struct ReachableSet {
    funcs: EntitySet<FuncId>,
    globals: EntitySet<GlobalId>,
}

impl ReachableSet {
    fn from_roots(decls: &Decls, summaries: &BodySummaries) -> ReachableSet {
        let mut reachable = ReachableSet::default();
        let mut roots = Vec::new();
        decls.for_each_root(|func| {
            if reachable.funcs.insert(func) {
                roots.push(func);
            }
        });
        sparse::solve(roots, |func, worklist| reachable.mark_references(decls, &summaries[func], worklist));
        reachable
    }

    fn mark_func(&mut self, func: FuncId, worklist: &mut Worklist<FuncId>) {
        if self.funcs.insert(func) {
            worklist.push(func);
        }
    }

    fn mark_global(&mut self, decls: &Decls, global: GlobalId, worklist: &mut Worklist<FuncId>) {
        if !self.globals.insert(global) {
            return;
        }
        match &decls.globals[global].init {
            Init::Initializer(initializer) => self.mark_func(*initializer, worklist),
            Init::Constant(constant) => constant.for_each_descendant(&mut |descendant| {
                if let Constant::Closure(func, _) = descendant {
                    self.mark_func(*func, worklist);
                }
            }),
            Init::Extern => {}
        }
    }

    /// Marks the functions and globals that the body with `summary` refers to.
    fn mark_references(&mut self, decls: &Decls, summary: &BodySummary, worklist: &mut Worklist<FuncId>) {
        for callee in summary.callees() {
            self.mark_func(callee, worklist);
        }
        for entry in summary.entries() {
            match entry {
                SummaryEntry::CreatesClosure(_, func)
                | SummaryEntry::HasConstantClosure(_, func)
                | SummaryEntry::AddressOfFunc(func) => self.mark_func(func, worklist),
                SummaryEntry::AddressOfGlobal(global) => self.mark_global(decls, global, worklist),
                SummaryEntry::Reads(place) | SummaryEntry::Writes(place) => {
                    if let PlaceData::Global(global) = decls.places[place] {
                        self.mark_global(decls, global, worklist);
                    }
                }
                _ => {}
            }
        }
    }
}

/// Removes the globals that are not in `retained`, and their places, and renumbers every reference to the remaining
/// ones.
fn retain_globals(module: &mut Module, context: &Context, retained: &EntitySet<GlobalId>) {
    let summaries = context.body_summaries(module);
    let renumbering = compact_declarations(&mut module.decls, retained);
    let has_remarks = module.bodies.values().any(|body| !body.remarks.is_empty());
    let is_affected = |func: FuncId| has_remarks || summaries[func].entries().any(|entry| renumbering.affects(entry));
    for (_, body) in module.bodies.iter_selected_mut(is_affected) {
        body.prefetch();
        renumbering.renumber_body(body);
    }
    drop(summaries);
    let Renumbering { globals, places } = renumbering;
    context.cache.lock().renumber_summaries(module, |summary| {
        summary.renumber(|place| places[place].unwrap_or(place), |global| globals[global].unwrap_or(global));
    });
}

/// Removes from `decls` the globals that are not in `retained`, and their places.
fn compact_declarations(decls: &mut Decls, retained: &EntitySet<GlobalId>) -> Renumbering {
    let mut renumbering = Renumbering::default();
    for (id, global) in std::mem::take(&mut *decls.globals) {
        let new_id = if retained.contains(id) { Some(decls.globals.push(global)) } else { None };
        renumbering.globals.push(new_id);
    }
    for (_, data) in std::mem::take(&mut decls.places) {
        let new_place = match data {
            PlaceData::Field { .. } => Some(decls.places.push(data)),
            PlaceData::Global(old_id) if let Some(new_id) = renumbering.globals[old_id] => {
                let place = decls.places.push(PlaceData::Global(new_id));
                decls.globals[new_id].place = place;
                Some(place)
            }
            PlaceData::Global(_) => None,
        };
        renumbering.places.push(new_place);
    }
    for ty in decls.types.iter().map(|(ty, _)| ty).collect::<Vec<Type>>() {
        if let TypeKind::Class(class) = decls.types.definition_mut(ty) {
            class.fields.retain_mut(|place| renumbering.renumber_place(place));
        }
    }
    renumbering
}

/// The new number of each global and each place, or `None` if it was removed.
#[derive(Default)]
struct Renumbering {
    globals: PrimaryMap<GlobalId, Option<GlobalId>>,
    places: PrimaryMap<Place, Option<Place>>,
}

impl Renumbering {
    /// Returns whether `entry` refers to a global or a place that was renumbered or removed.
    fn affects(&self, entry: SummaryEntry) -> bool {
        match entry {
            SummaryEntry::Reads(place) | SummaryEntry::Writes(place) => self.places[place] != Some(place),
            SummaryEntry::AddressOfGlobal(global) => self.globals[global] != Some(global),
            _ => false,
        }
    }

    /// Updates `place` to its new number. Returns false if it was removed.
    fn renumber_place(&self, place: &mut Place) -> bool {
        let Some(new_place) = self.places[*place] else { return false };
        *place = new_place;
        true
    }

    fn renumber_body(&self, body: &mut Body) {
        for inst in body.blocks.values_mut().flat_map(|block| &mut block.insts) {
            if let Op::AddressOfGlobal(global) = &mut inst.op {
                *global = self.globals[*global].unwrap_or(*global);
            }
            if let Some(place) = inst.op.place_mut() {
                self.renumber_place(place);
            }
        }
        // A remark about a removed global explains a removed instruction.
        body.remarks.retain_mut(|remark| remark.reason.place_mut().is_none_or(|place| self.renumber_place(place)));
    }
}

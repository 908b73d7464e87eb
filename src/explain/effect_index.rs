//! The module-wide facts that the messages cite: where places are written, and where reference counts are observed.

use crate::analysis::{EffectSummary, Effects, Escapes, TypeGraph};
use crate::ir::{Body, Decls, FuncId, Inst, Module, Op, Place, Pos, Type, TypeKind};
use crate::layout::find_copied_types;
use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::hash_map::Entry;
use std::sync::OnceLock;

/// The maximum number of functions that are searched for the write that a call leads to, and of types for a witness.
const SEARCH_LIMIT: usize = 64;

pub struct EffectIndex {
    /// The first write of each place in each function.
    first_writes: FxHashMap<(FuncId, Place), Pos>,
    writers_by_place: FxHashMap<Place, Vec<FuncId>>,
    callees: FxHashMap<FuncId, Vec<FuncId>>,
    /// For each type, the first instruction that observes its reference count.
    count_observers: FxHashMap<Type, (Op, Pos)>,
    pub effects: Effects,
    /// The deinits and the foreign releases.
    finalizers: Vec<FuncId>,
    /// For each closure type, the functions of its closures that consume a capture: the first, and whether it is the
    /// only one.
    capture_consumers: FxHashMap<Type, (FuncId, bool)>,
    escapes: OnceLock<Escapes>,
    is_copied: Vec<bool>,
    type_graph: TypeGraph,
}

impl EffectIndex {
    pub fn new(module: &Module) -> EffectIndex {
        let get_finalizer = |(_, kind): (Type, &TypeKind)| match kind {
            TypeKind::Class(class) => class.deinit,
            TypeKind::Foreign(foreign) => Some(foreign.release),
            _ => None,
        };
        let mut index = EffectIndex {
            first_writes: FxHashMap::default(),
            writers_by_place: FxHashMap::default(),
            callees: FxHashMap::default(),
            count_observers: FxHashMap::default(),
            effects: Effects::new(module),
            finalizers: module.decls.types.iter().filter_map(get_finalizer).collect(),
            capture_consumers: FxHashMap::default(),
            escapes: OnceLock::new(),
            is_copied: find_copied_types(module),
            type_graph: TypeGraph::without_class_fields(&module.decls.types),
        };
        for (func, body) in module.defined() {
            for inst in body.all_insts() {
                index.record_inst(&module.decls, func, body, inst);
            }
        }
        index
    }

    fn record_inst(&mut self, decls: &Decls, func: FuncId, body: &Body, inst: &Inst) {
        if let Some(access) = inst.op.access()
            && access.writes
            && let Entry::Vacant(entry) = self.first_writes.entry((func, access.place))
        {
            entry.insert(inst.pos);
            self.writers_by_place.entry(access.place).or_default().push(func);
        }
        if let Some(callee) = inst.op.callee() {
            self.callees.entry(func).or_default().push(callee);
        }
        if let Op::Closure { func: target, .. } = inst.op {
            let has_references = |ty: Type| ty.is_counted() && self.effects.shapes().reference_count(ty) > 0;
            let mut captures = decls.funcs[target].signature.params.iter().take(inst.args.len());
            if captures.any(|param| !param.is_borrowed() && has_references(param.ty)) {
                let (first, is_only) = self.capture_consumers.entry(body.ty(inst.results[0])).or_insert((target, true));
                *is_only &= *first == target;
            }
        }
        if let Some(observed) = inst.observed_value() {
            self.count_observers.entry(body.ty(observed)).or_insert((inst.op, inst.pos));
        }
    }

    /// Returns whether the module ever creates a second reference to a value of the array or data type `ty`.
    pub fn is_ever_shared(&self, ty: Type) -> bool {
        self.is_copied[ty.index()]
    }

    /// Returns a function that a closure of type `ty` may call and that consumes a capture, and whether it is the only
    /// one.
    pub fn find_capture_consumer(&self, ty: Type) -> Option<(FuncId, bool)> {
        self.capture_consumers.get(&ty).copied()
    }

    /// Returns the escape analysis of `module`, the indexed one.
    pub fn get_escapes(&self, module: &Module) -> &Escapes {
        self.escapes.get_or_init(|| Escapes::new(module, self.effects.shapes()))
    }

    /// Returns the finalizer whose effects satisfy `predicate`, if there is exactly one.
    pub fn find_unique_finalizer(&self, predicate: impl Fn(&EffectSummary) -> bool) -> Option<FuncId> {
        get_only_item(self.finalizers.iter().copied().filter(|&func| predicate(self.effects.of_func(func))))
    }

    /// Returns an instruction that observes the reference count of `ty`, or of one of its bases.
    pub fn find_count_observer(&self, decls: &Decls, ty: Type) -> Option<(Op, Pos)> {
        let mut types = [ty].into_iter().chain(decls.types.iter_class_chain(ty).map(|(base, _)| base));
        types.find_map(|ty| self.count_observers.get(&ty).copied())
    }

    /// Returns the type that makes the release of a `ty` observable: the nearest one that `ty` contains by its
    /// declaration, or else any that it reaches.
    pub fn find_witness_type(&self, decls: &Decls, ty: Type) -> Option<Type> {
        let observability = self.effects.observability();
        let reachable_witness = observability.get_witness_type(ty)?;
        // A breadth-first search, so that the nearest witness is found.
        let mut queue = vec![ty];
        for index in 0..SEARCH_LIMIT {
            let Some(&ty) = queue.get(index) else { break };
            let has_deinit = decls.types.iter_class_chain(ty).any(|(_, class)| class.deinit.is_some());
            if has_deinit || self.find_count_observer(decls, ty).is_some() {
                return Some(ty);
            }
            let contained_types: Vec<Type> = match decls.types.kind(ty) {
                TypeKind::Foreign(_) => return Some(ty),
                TypeKind::Array(_) | TypeKind::Data(_) => self
                    .type_graph
                    .get_contained(ty)
                    .iter()
                    .map(|&(contained, _)| contained)
                    .take(SEARCH_LIMIT)
                    .collect(),
                // A class also contains the fields of its bases.
                _ => decls.types.all_fields(ty).into_iter().map(|place| decls.place_type(place)).collect(),
            };
            queue.extend(contained_types.into_iter().filter(|&contained| observability.is_observable(contained)));
        }
        Some(reachable_witness)
    }

    /// Returns the nearest write of `place` that a call of `callee` reaches, or else the first write in the only
    /// function other than `reader` that writes `place`.
    pub fn find_write(&self, place: Place, callee: Option<FuncId>, reader: FuncId) -> Option<(FuncId, Pos)> {
        let get_first_write = |func: FuncId| Some((func, *self.first_writes.get(&(func, place))?));
        let mut queue = Vec::from_iter(callee);
        let mut visited = FxHashSet::default();
        for index in 0..SEARCH_LIMIT {
            let Some(&func) = queue.get(index) else { break };
            if let Some(write) = get_first_write(func) {
                return Some(write);
            }
            for &next_func in self.callees.get(&func).into_iter().flatten().take(SEARCH_LIMIT) {
                if visited.insert(next_func) {
                    queue.push(next_func);
                }
            }
        }
        let other_writers = self.writers_by_place.get(&place)?.iter().copied().filter(|&func| func != reader);
        get_first_write(get_only_item(other_writers)?)
    }
}

/// Returns the item of `items`, if it has exactly one.
fn get_only_item<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    let first = items.next()?;
    items.next().is_none().then_some(first)
}

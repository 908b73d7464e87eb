//! Accounts for `unsafeCast`, which leaves no trace in LCNF but a flow between slots of different kinds.
//!
//! A program may *hide* a value in a slot that is declared with another type, as `Dynamic` does, and cast it back. That
//! slot then becomes free, and so does each that the value flows on to. Or it may *reinterpret* a value as another type
//! with the same layout in Lean. That becomes a conversion, field by field.

use super::graph::{Graph, Key, Kind, Rigidity, Slot, SlotData, Term};
use crate::program::{DeclaredType, Program};
use rustc_hash::FxHashSet;

/// The number of passes over the flows after which no declared type is trusted, so that the time stays linear.
const MAX_ROUNDS: usize = 32;

/// Returns whether values of other kinds in `slot` are meant to be used as `kind`. Otherwise the slot has a dependent
/// type or is shared by unrelated uses, and each value is used as what it is.
pub fn may_be_reinterpreted(slot: &SlotData, kind: Kind) -> bool {
    slot.is_cast || !slot.has_produced(kind)
}

/// Returns the pairs of fields that are at the same position in Lean's layouts of `constructor` in the two types, or
/// `None` if `target` has no such constructor, or a field of it has no counterpart.
pub fn match_fields(program: &Program, source: Kind, target: Kind, constructor: u32) -> Option<Vec<(Key, Key)>> {
    let list_fields = |kind| {
        let Kind::Data(inductive) = kind else { return None };
        let fields = program.inductives[inductive].constructors.get(constructor as usize)?.fields.iter().zip(0..);
        let relevant = fields.filter(|(field, _)| field.declared != DeclaredType::Erased);
        // Lean stores the scalars apart from the objects.
        let to_class = |declared| if let DeclaredType::Scalar(ty) = declared { Some(ty) } else { None };
        Some(relevant.map(|(field, index)| (to_class(field.declared), (constructor, index))).collect::<Vec<_>>())
    };
    let mut sources = list_fields(source)?;
    let find_source = |(class, key)| Some((sources.remove(sources.iter().position(|it| it.0 == class)?).1, key));
    list_fields(target)?.into_iter().map(find_source).collect()
}

pub fn resolve_casts(graph: &mut Graph) {
    let mut conversions = FxHashSet::default();
    for round in 0.. {
        let mut has_changed = false;
        for index in 0..graph.flows.len() {
            let (source, target) = graph.flows[index];
            has_changed |= check_flow(graph, source, target, &mut conversions);
        }
        if !has_changed && graph.flows.iter().all(|&flow| is_connected(graph, flow)) {
            return;
        }
        if round == MAX_ROUNDS {
            graph.slots.keys().for_each(|slot| _ = free_slot(graph, slot, true));
        }
        // A slot that has become free no longer produces the kind that it was declared with.
        for slot in graph.slots.values_mut().filter(|slot| slot.rigidity == Rigidity::Free) {
            slot.entries.iter_mut().for_each(|entry| entry.is_produced = false);
        }
        for index in 0..graph.flows.len() {
            let (source, target) = graph.flows[index];
            graph.connect_slots(source, target);
        }
    }
}

/// Returns whether a flow's ends are merged if both are free. Merging terms can make them free after the flow was seen.
fn is_connected(graph: &Graph, (source, target): (Slot, Slot)) -> bool {
    let are_free = [source, target].iter().all(|&slot| graph.get_slot(slot).rigidity == Rigidity::Free);
    !are_free || graph.find_slot(source) == graph.find_slot(target)
}

/// Stops trusting the declared type of `slot`, and returns whether it had one. `is_cast` is whether it is known to be wrong.
fn free_slot(graph: &mut Graph, slot: Slot, is_cast: bool) -> bool {
    let root = graph.find_slot(slot);
    let data = &mut graph.slots[root];
    let is_declared = data.rigidity == Rigidity::Declared;
    if is_declared {
        (data.rigidity, data.is_cast) = (Rigidity::Free, is_cast);
    }
    is_declared
}

/// Handles a flow whose ends may differ in kind, and returns whether that changed the graph.
fn check_flow(graph: &mut Graph, source: Slot, target: Slot, conversions: &mut FxHashSet<(Term, Term, u32)>) -> bool {
    let (from, to) = (graph.get_slot(source), graph.get_slot(target));
    if to.rigidity == Rigidity::Free {
        return false;
    }
    let expected = to.entries[0];
    if !from.entries.iter().any(|entry| entry.is_produced && entry.kind != expected.kind) {
        return false;
    }
    if to.rigidity == Rigidity::Declared && may_be_reinterpreted(from, expected.kind) {
        // Either declared type may be the wrong one.
        free_slot(graph, source, true);
        return free_slot(graph, target, true);
    }
    // `NonScalar`, the type in which Lean's library hides values, is `Nat` in LCNF.
    if to.rigidity == Rigidity::Declared && Some(expected.kind) == graph.find_kind(DeclaredType::Number) {
        return free_slot(graph, target, false);
    }
    if from.rigidity == Rigidity::Declared {
        return free_slot(graph, source, true);
    }
    if !may_be_reinterpreted(from, expected.kind) {
        return false;
    }
    let others = from.entries.iter().filter(|entry| entry.is_produced && entry.kind != expected.kind);
    let mut has_changed = false;
    for other in others.copied().collect::<Vec<_>>() {
        if let (Kind::Leaf(_), Kind::Data(inductive)) = (other.kind, expected.kind) {
            // A number stands for the constructor without fields that has it as its index.
            for (constructor, index) in graph.program.inductives[inductive].constructors.iter().zip(0..) {
                if constructor.fields.iter().all(|field| field.declared == DeclaredType::Erased) {
                    has_changed |= graph.get_term_mut(expected.term).constructors.insert(index);
                }
            }
        }
        for constructor in graph.get_term(other.term).constructors.clone() {
            let key = (graph.find_term(other.term), graph.find_term(expected.term), constructor);
            if let Some(pairs) = match_fields(graph.program, other.kind, expected.kind, constructor)
                && conversions.insert(key)
            {
                graph.get_term_mut(expected.term).constructors.insert(constructor);
                for (source_key, target_key) in pairs {
                    let fields = (graph.get_child(other.term, source_key), graph.get_child(expected.term, target_key));
                    graph.add_flow(fields.0, fields.1);
                }
                has_changed = true;
            }
        }
    }
    has_changed
}

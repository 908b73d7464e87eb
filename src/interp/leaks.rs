//! What a program leaves behind at exit.

use super::heap::{Heap, Storage, index};
use super::layout::{Form, Layout};
use super::machine::{GlobalState, Machine};
use super::observer::Observer;
use super::outcome::at;
use crate::ir::{Decls, PlaceData, Pos, Type, show_count};
use rustc_hash::FxHashMap;
use std::fmt::{self, Display};

/// How many groups, and how many steps of a cycle, are shown.
const SHOWN: usize = 12;

/// The objects still live at exit, but for those that a `const` holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leaks {
    /// The largest first.
    pub groups: Vec<LeakGroup>,
    /// One cycle of strong references: each step is the type of an object and which member of it leads to the next.
    pub cycle: Vec<(Type, String)>,
    /// Why the last collection had to leave objects: each type that it could not free, with the reason.
    pub causes: Vec<(Type, LeakCause)>,
    /// How many references belong to no object, no global and not to C. A module that verifies loses none, unless C
    /// makes it exit.
    pub lost: u64,
}

/// Why an automatic collection leaves an object, and all that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum LeakCause {
    HeldByC,
    HasDeinit,
    IsForeign,
    /// A weak reference or a raw pointer can still lead to it.
    CanBeRecovered,
    /// Its release is observable, so freed garbage kept its reference to it, or that garbage was left to `collect`.
    HasObservableRelease,
}

impl Display for LeakCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            LeakCause::HeldByC => "C holds a reference to it",
            LeakCause::HasDeinit => "it has a deinit, which only `collect` runs on garbage",
            LeakCause::IsForeign => "it is foreign, and only `collect` releases it from garbage",
            LeakCause::CanBeRecovered => "`upgrade` or `acquire` could still reach it",
            LeakCause::HasObservableRelease => "its release is observable, so only `collect` releases it from garbage",
        })
    }
}

/// The leaked blocks of one type that were made at one position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeakGroup {
    pub made_at: Pos,
    pub ty: Type,
    pub blocks: u64,
}

impl Leaks {
    /// Whether nothing leaked.
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// How many blocks leaked in all.
    pub fn blocks(&self) -> u64 {
        self.groups.iter().map(|group| group.blocks).sum()
    }

    /// A report of several lines, each with its newline.
    pub fn show<'a>(&'a self, decls: &'a Decls) -> impl Display + 'a {
        fmt::from_fn(move |f| {
            writeln!(f, "warning: {} leaked", show_count(self.blocks() as usize, "object"))?;
            for group in self.groups.iter().take(SHOWN) {
                writeln!(f, "  {} of `{}`, made{}", group.blocks, decls.show_type(group.ty), at(decls, group.made_at))?;
            }
            if let Some(more @ 1..) = self.groups.len().checked_sub(SHOWN) {
                writeln!(f, "  and those made in {more} more places")?;
            }
            for &(ty, cause) in self.causes.iter().take(SHOWN) {
                writeln!(f, "  `{}` is not collected: {cause}", decls.show_type(ty))?;
            }
            let Some(&(start, _)) = self.cycle.first() else { return Ok(()) };
            write!(f, "  one cycle: ")?;
            for (ty, member) in self.cycle.iter().take(SHOWN) {
                write!(f, "{}{member} -> ", decls.show_type(*ty))?;
            }
            if let Some(more @ 1..) = self.cycle.len().checked_sub(SHOWN) {
                write!(f, "({more} more) -> ")?;
            }
            writeln!(f, "the first {}", decls.show_type(start))
        })
    }
}

pub(super) fn find(machine: &Machine<'_, impl Observer>) -> Leaks {
    let heap = &machine.heap;
    let is_owned = |at: usize| !matches!(heap.objects[at].storage, Storage::Free | Storage::Static | Storage::View);
    let live: Vec<usize> = (0..heap.objects.len()).filter(|&at| is_owned(at)).collect();
    if live.is_empty() {
        return Leaks::default();
    }
    let constants: Vec<usize> = (machine.decls.globals.iter())
        .filter(|(id, global)| global.ty.is_counted() && machine.globals[*id].0 == GlobalState::Ready)
        .map(|(id, _)| index(machine.globals[id].1))
        .collect();

    let mut held = vec![0u64; heap.objects.len()];
    let fields = live.iter().flat_map(|&owner| heap.counted_fields(owner)).map(|(_, field)| index(field));
    fields.chain(constants.iter().copied()).for_each(|object| held[object] += 1);
    machine.given_to_c.iter().for_each(|(&object, &references)| held[index(object)] += references);
    machine.collector.unreleased_references.iter().for_each(|(&object, &references)| held[object] += references);
    let lost = live.iter().map(|&object| u64::from(heap.objects[object].count).saturating_sub(held[object])).sum();

    let mut is_leaked: Vec<bool> = (0..heap.objects.len()).map(is_owned).collect();
    let mut pending = constants;
    while let Some(object) = pending.pop() {
        if std::mem::take(&mut is_leaked[object]) {
            pending.extend(heap.counted_fields(object).map(|(_, field)| index(field)));
        }
    }

    let mut sizes = FxHashMap::<(Pos, Type), u64>::default();
    for object in live.iter().filter(|&&at| is_leaked[at]).map(|&at| &heap.objects[at]) {
        if object.storage == Storage::Heap {
            let made_at = machine.code.origins[object.made_at as usize].1;
            *sizes.entry((made_at, heap.layouts[object.layout].ty)).or_default() += 1;
        }
    }
    let mut groups: Vec<_> =
        sizes.into_iter().map(|((made_at, ty), blocks)| LeakGroup { made_at, ty, blocks }).collect();
    groups.sort_by_key(|group| (!group.blocks, machine.decls.sources.locate(group.made_at), group.ty));

    let mut names = FxHashMap::default();
    let step = |(object, slot): (usize, usize)| {
        let layout = heap.objects[object].layout;
        let name = names
            .entry((layout, slot))
            .or_insert_with(|| format_member_name(machine.decls, &heap.layouts[layout], slot));
        (heap.layouts[layout].ty, name.clone())
    };
    let causes = find_causes(machine, &is_leaked);
    Leaks { groups, cycle: find_cycle(heap, is_leaked).into_iter().map(step).collect(), causes, lost }
}

/// Returns the most specific cause for each type of leaked object that has one, ordered by cause.
fn find_causes(machine: &Machine<'_, impl Observer>, is_leaked: &[bool]) -> Vec<(Type, LeakCause)> {
    let heap = &machine.heap;
    let c_objects = machine.given_to_c.iter().filter(|(_, references)| **references > 0);
    let c_objects = c_objects.map(|(&object, _)| (index(object), LeakCause::HeldByC));
    let unreleased_objects = machine.collector.unreleased_references.keys();
    let unreleased_objects = unreleased_objects.map(|&object| (object, LeakCause::HasObservableRelease));
    let mut causes = FxHashMap::<Type, LeakCause>::default();
    for (object, cause) in machine.find_observable_roots().into_iter().chain(c_objects).chain(unreleased_objects) {
        let ty = heap.layouts[heap.objects[object].layout].ty;
        if is_leaked[object] && heap.objects[object].storage != Storage::Inline {
            causes.entry(ty).and_modify(|known| *known = cause.min(*known)).or_insert(cause);
        }
    }
    let mut causes: Vec<(Type, LeakCause)> = causes.into_iter().collect();
    causes.sort_by_key(|&(ty, cause)| (cause, ty));
    causes
}

/// One cycle among the `unvisited` objects, as each object and the position of the field that leads on.
fn find_cycle(heap: &Heap<impl Observer>, mut unvisited: Vec<bool>) -> Vec<(usize, usize)> {
    let mut on_path = vec![false; unvisited.len()];
    // Each object on the path, and how many of its fields have been followed.
    let mut path: Vec<(usize, usize)> = Vec::new();
    for start in 0..unvisited.len() {
        if std::mem::take(&mut unvisited[start]) {
            path.push((start, 0));
        }
        while let Some((at, followed)) = path.last_mut() {
            let (object, slot) = (&heap.objects[*at], *followed);
            on_path[*at] = slot < object.fields.len();
            let Some(&field) = object.fields.get(slot) else {
                path.pop();
                continue;
            };
            *followed += 1;
            if !heap.layouts[object.layout].is_counted(slot) {
                continue;
            }
            let next = index(field);
            if on_path[next] {
                let cycle = path.iter().skip_while(|&&(object, _)| object != next);
                return cycle.map(|&(object, followed)| (object, followed - 1)).collect();
            }
            if std::mem::take(&mut unvisited[next]) {
                path.push((next, 0));
            }
        }
    }
    Vec::new()
}

/// How a field is written after the name of its type.
fn format_member_name(decls: &Decls, layout: &Layout, slot: usize) -> String {
    match layout.form {
        Form::Variant(variant) => format!(".{}", decls.types.fields(layout.ty, variant)[slot].name),
        Form::Closure(func, _) => format!(" (capture {slot} of @{})", decls.funcs[func].name),
        Form::Erased(_) => String::new(),
        Form::Only => match decls.types.all_fields(layout.ty).get(slot).map(|&place| &decls.places[place]) {
            Some(PlaceData::Field { name, .. }) => format!(".{name}"),
            Some(PlaceData::Global(_)) | None => format!("[{slot}]"),
        },
    }
}

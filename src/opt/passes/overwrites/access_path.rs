//! Access paths, which name a field, a global or an object across calls.

use super::Facts;
use super::body_index::BodyIndex;
use crate::ir::{Body, Decls, FuncId, Inst, Op, Place, PlaceData, Pos, ProgramPoint, Value};
use smallvec::SmallVec;

/// The maximum number of places in an access path.
const MAX_LENGTH: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Root {
    /// The first place of the path is a global.
    Global,
    Object(Value),
    /// An object that the function has no name for.
    Unknown,
}

/// What is reached from `root` by loading each of `places` in turn.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AccessPath {
    pub root: Root,
    pub places: SmallVec<Place, MAX_LENGTH>,
}

impl AccessPath {
    pub fn from_object(object: Value) -> AccessPath {
        AccessPath { root: Root::Object(object), places: SmallVec::new() }
    }

    /// Returns the path of the location that `inst` accesses directly, if any.
    pub fn from_access(decls: &Decls, inst: &Inst) -> Option<AccessPath> {
        let places = [inst.op.access()?.place].into_iter().collect();
        Some(AccessPath { root: inst.object(decls).map_or(Root::Global, Root::Object), places })
    }

    /// Returns the last place, and those that lead to its object.
    pub fn split_last(&self) -> Option<(Place, &[Place])> {
        self.places.split_last().map(|(&last, prefix)| (last, prefix))
    }

    /// Returns the same path, with its root replaced by the `load` that defines it for as long as `can_follow` holds for
    /// that load's result and place.
    pub fn expand_root(mut self, decls: &Decls, index: &BodyIndex, can_follow: impl Fn(Value, Place) -> bool) -> Self {
        while let Root::Object(object) = self.root
            && self.places.len() < MAX_LENGTH
            && let loaded = index.strip_casts(object)
            && let Some(load @ &Inst { op: Op::Load(place), .. }) = index.use_def().get_defining_inst(loaded)
            && can_follow(loaded, place)
        {
            self.root = load.object(decls).map_or(Root::Global, Root::Object);
            self.places.insert(0, place);
        }
        self
    }

    /// Returns whether both paths start at the same object, or both at a global.
    pub fn has_same_root(&self, other: &AccessPath, index: &BodyIndex) -> bool {
        match (self.root, other.root) {
            (Root::Global, Root::Global) => true,
            (Root::Object(left), Root::Object(right)) => index.strip_casts(left) == index.strip_casts(right),
            _ => false,
        }
    }

    /// Returns this path with a root that callers can translate: a global, or a parameter of the function.
    pub fn to_param_relative(&self, index: &BodyIndex) -> Option<AccessPath> {
        let Root::Object(object) = self.root else { return Some(self.clone()) };
        let param = index.strip_casts(object);
        index.find_param_index(param).map(|_| AccessPath { root: Root::Object(param), places: self.places.clone() })
    }

    /// Translates this path, which is [relative](Self::to_param_relative) to `callee`, for a call that passes `args`.
    pub fn to_caller_relative(&self, callee: &Body, args: &[Value]) -> Option<AccessPath> {
        let Root::Object(param) = self.root else { return Some(self.clone()) };
        let param_index = callee.params().iter().position(|&other| other == param)?;
        Some(AccessPath { root: Root::Object(args[param_index]), places: self.places.clone() })
    }

    /// Returns whether instructions that access this path may be inserted at `point` of `func`: they are well typed, and
    /// extend no lifetime whose end is observable. A global may still need to be initialized.
    pub fn is_accessible_at(&self, facts: Facts, func: FuncId, index: &BodyIndex, point: ProgramPoint) -> bool {
        let decls = facts.decls;
        let mut object_type = match self.root {
            Root::Global => None,
            Root::Unknown => return false,
            Root::Object(object) => {
                let ty = index.body.ty(object);

                let is_usable = decls.types.class(ty).is_some()
                    && index.is_defined_at(object, point)
                    && (facts.effects.observability().is_unobservable(ty)
                        || index.is_borrowed_param(decls, func, object)
                        || index.is_live_at(object, point));
                if !is_usable {
                    return false;
                }
                Some(ty)
            }
        };
        self.places.iter().all(|&place| match (object_type.replace(decls.place_type(place)), &decls.places[place]) {
            (None, PlaceData::Global(_)) => true,
            (Some(ty), &PlaceData::Field { class, .. }) => decls.types.derives_from(ty, class),
            _ => false,
        })
    }

    /// Appends to `code` the loads of the first `length` places. Returns the last result, or else the root object.
    pub fn emit_loads(
        &self,
        length: usize,
        decls: &Decls,
        body: &mut Body,
        pos: Pos,
        code: &mut Vec<Inst>,
    ) -> Option<Value> {
        let mut object = if let Root::Object(object) = self.root { Some(object) } else { None };
        for &place in &self.places[..length] {
            let loaded = body.add_value(decls.place_type(place), None);
            code.push(Inst::new(Op::Load(place), object, [loaded], pos));
            object = Some(loaded);
        }
        object
    }

    /// Appends to `code` a store of `value` in this path's location. Returns the object that it stores in.
    pub fn emit_store(
        &self,
        value: Value,
        decls: &Decls,
        body: &mut Body,
        pos: Pos,
        code: &mut Vec<Inst>,
    ) -> Option<Value> {
        let (place, prefix) = self.split_last()?;
        let object = self.emit_loads(prefix.len(), decls, body, pos, code);
        code.push(Inst::new(Op::Store(place), object.into_iter().chain([value]), [], pos));
        object
    }
}

//! Reads projections of aggregates, and updates them: read one, change it, write it back.

use super::Generator;
use super::control::Fork;
use super::scope::Val;
use super::types::{Kind, Projection, Ty, Types};

/// A field or element of a particular aggregate.
#[derive(Clone, Copy)]
struct Member {
    aggregate: Val,
    projection: Projection,
    ty: Ty,
    /// The index of an element.
    index: Option<Val>,
}

/// Something that `load`, `store` and `swap` name.
#[derive(Clone)]
pub struct Place {
    pub object: Option<Val>,
    /// How it is written, with a `#` for the object.
    pub text: String,
    pub ty: Ty,
}

impl Generator<'_> {
    /// Chooses a projection of this type, preferably one with a counted result.
    fn any_projection(&mut self, ty: Ty) -> Option<(Projection, Ty)> {
        let projections = self.types.projections(ty);
        let first = self.choices.pick(&projections)?;
        if first.1.is_scalar() { self.choices.pick(&projections) } else { Some(first) }
    }

    pub fn any_path(&mut self, mut ty: Ty, longest: usize) -> Vec<(Projection, Ty)> {
        let next = |_| self.any_projection(ty).inspect(|&(_, member_type)| ty = member_type);
        (0..longest).map_while(next).collect()
    }

    /// Selects a member, and returns the fork in whose first arm it exists, unless it surely does or the program dares.
    fn locate(&mut self, aggregate: Val, (projection, ty): (Projection, Ty)) -> (Member, Option<Fork>) {
        let mut member = Member { aggregate, projection, ty, index: None };
        let (known, dares) = (self[aggregate].known, self.dares());
        let fork = match projection {
            Projection::Field { variant, .. } => {
                let is_sure = self.types.variants(self[aggregate].ty).len() == 1
                    || known == Some(variant) && self.choices.choose_with_percent(50);
                (!is_sure && !dares)
                    .then(|| Fork::Cases("match", aggregate, vec![format!("V{variant}"), "_".to_owned()]))
            }
            Projection::Element => {
                let is_sure = known > Some(0) && self.choices.choose_with_percent(70);
                let index = if is_sure || self.choices.choose_with_percent(50) {
                    let index = self.choices.choose_index(known.filter(|_| is_sure).unwrap_or(2));
                    self.literal(Ty::I64, index)
                } else {
                    let number = self.varying();
                    self.define(Ty::I64, "and #, 1", &[number])
                };
                member.index = Some(index);
                (!is_sure && !dares).then(|| {
                    let length = self.define(Ty::I64, "len #", &[aggregate]);
                    Fork::If(self.define(Ty::BOOL, "ult *", &[index, length]))
                })
            }
            Projection::Cast => (!dares)
                .then(|| Fork::If(self.define(Ty::BOOL, &format!("is {} #", self.types.name(ty)), &[aggregate]))),
            Projection::Slot { .. } => None,
        };
        (member, fork)
    }

    fn read(&mut self, Member { aggregate, projection, ty, index }: Member) -> Val {
        let field = Types::field_name(projection);
        match projection {
            Projection::Field { .. } => self.define_borrowed(ty, &format!("field #, {field}"), &[aggregate]),
            Projection::Element => self.define_borrowed(ty, "get *", &[aggregate, index.unwrap_or(aggregate)]),
            Projection::Cast => self.define_borrowed(ty, &format!("cast {} #", self.types.name(ty)), &[aggregate]),
            Projection::Slot { .. } => self.define(ty, &format!("load #, {field}"), &[aggregate]),
        }
    }

    /// Reads along a path, and has `missing` end the block wherever a member does not exist.
    pub fn follow(&mut self, mut value: Val, path: &[(Projection, Ty)], missing: &mut dyn FnMut(&mut Self)) -> Val {
        for &projection in path {
            let (member, fork) = self.locate(value, projection);
            fork.inspect(|fork| self.require(fork, &mut *missing));
            value = self.read(member);
        }
        value
    }

    /// Runs `job` on some member of `aggregate`, if that exists.
    pub fn with_member(&mut self, aggregate: Val, job: &mut dyn FnMut(&mut Self, Val)) {
        let Some(projection) = self.any_projection(self[aggregate].ty) else { return };
        let (member, fork) = self.locate(aggregate, projection);
        let mut arm = |this: &mut Self, arm: usize| {
            if arm == 0 {
                let mut value = this.read(member);
                if this.choices.choose_with_percent(this.swarm.redundant_copies + 20) {
                    value = this.copy(value);
                    this.maybe_destroy(aggregate, 30);
                }
                job(this, value);
            }
            Vec::new()
        };
        match fork {
            Some(fork) => self.branch(&fork, &[], 1, &mut arm),
            None => arm(self, 0),
        };
    }

    /// Returns a changed version of a visible value, itself visible unless it is a literal.
    pub fn updated(&mut self, old: Val, depth: usize) -> Val {
        let ty = self[old].ty;
        if ty == Ty::I64 {
            let amount = self.choices.choose_integer(1, 9);
            return self.define(ty, &format!("add #, {amount}"), &[old]);
        }
        if !ty.is_scalar()
            && self.choices.choose_with_percent(12)
            && let Some(new) = self.call_updater(old)
        {
            return new;
        }
        let projection = self.any_projection(ty).filter(|_| depth > 0);
        match (self.types.kind(ty).clone(), projection) {
            (Kind::Array(element), _) if projection.is_none() || self.choices.choose_with_percent(55) => {
                self.resized(old, element)
            }
            (Kind::Data(_), _) if projection.is_none() || self.choices.choose_with_percent(20) => self.wrapped(old),
            (Kind::Class { .. }, _) => {
                if let Some(place) = self.field_of(old).filter(|_| depth > 0) {
                    self.update_place(&place, depth - 1);
                }
                old
            }
            (_, Some(projection)) => match self.locate(old, projection) {
                (member, None) => self.update_member(member, depth - 1),
                (member, Some(fork)) => self.branch(&fork, &[ty], 2, &mut |this, arm| {
                    let new = match arm {
                        0 => this.update_member(member, depth - 1),
                        _ if this.choices.choose_with_percent(50) => this.updated(old, 0),
                        _ => old,
                    };
                    vec![this.give(new)]
                })[0],
            },
            (_, None) => self.fresh(ty),
        }
    }

    /// Data that holds `old`, if its type can.
    fn wrapped(&mut self, old: Val) -> Val {
        let ty = self[old].ty;
        let projections: Vec<_> =
            self.types.projections(ty).into_iter().filter(|&(_, member_type)| member_type == ty).collect();
        let Some((Projection::Field { variant, field }, _)) = self.choices.pick(&projections) else {
            return self.fresh(ty);
        };
        let inner = self.give(old);
        self.make_around(ty, variant, field, inner)
    }

    /// Data with a reserved value in one field.
    pub fn make_around(&mut self, ty: Ty, variant: usize, field: usize, inner: Val) -> Val {
        let types = self.types.variants(ty)[variant].clone();
        let fields: Vec<Val> =
            types.into_iter().enumerate().map(|(at, ty)| if at == field { inner } else { self.owned(ty) }).collect();
        self.make(ty, variant, &fields)
    }

    fn update_member(&mut self, member: Member, depth: usize) -> Val {
        let (aggregate, ty) = (member.aggregate, self[member.aggregate].ty);
        if let Projection::Field { variant, field } = member.projection
            && self.choices.choose_with_percent(40)
        {
            let fields = self.destructure(aggregate, variant);
            return self.rebuild(ty, variant, &fields, field, depth);
        }
        let new = self.holding(&[aggregate], |this| {
            let old = this.read(member);
            this.update_with_interleaving(old, depth)
        });
        if member.projection == Projection::Cast {
            return self.define(ty, "erase #", &[new]);
        }
        let given = self.give(aggregate);
        let result = match member.index {
            Some(index) => self.define(ty, "set *", &[given, index, new]),
            None => self.define(ty, &format!("with #, {}, #", Types::field_name(member.projection)), &[given, new]),
        };
        self[result].known = self[aggregate].known;
        self.afterthought(aggregate);
        result
    }

    /// Makes a variant again from its fields, with one of them changed.
    fn rebuild(&mut self, ty: Ty, variant: usize, fields: &[Val], changed: usize, depth: usize) -> Val {
        let others = [&fields[..changed], &fields[changed + 1..]].concat();
        let new = self.holding(&others, |this| this.update_with_interleaving(fields[changed], depth));
        let mut given: Vec<Val> = others.into_iter().map(|field| self.give(field)).collect();
        given.insert(changed, new);
        let other = self.choices.choose_index(given.len());
        if self[given[other]].ty == self[new].ty && self.choices.choose_with_percent(30) {
            given.swap(changed, other);
        }
        self.make(ty, variant, &given)
    }

    /// The fields of data that is of this variant: unpacked, or else read and perhaps copied.
    pub fn destructure(&mut self, aggregate: Val, variant: usize) -> Vec<Val> {
        let types = self.types.variants(self[aggregate].ty)[variant].clone();
        if self.choices.choose_with_percent(35) {
            let given = self.give(aggregate);
            return self.emit(&types, &format!("unpack #, V{variant}"), &[given]);
        }
        let copies = self.choices.choose_with_percent(50);
        let field = |(field, ty): (usize, Ty)| {
            let view =
                self.read(Member { aggregate, projection: Projection::Field { variant, field }, ty, index: None });
            if copies && !ty.is_scalar() { self.copy(view) } else { view }
        };
        let fields = types.into_iter().enumerate().map(field).collect();
        self.maybe_destroy(aggregate, if copies { 60 } else { 0 });
        fields
    }

    /// An update of a member, reserved. Other statements may come before and after it, to prevent an in-place update.
    fn update_with_interleaving(&mut self, old: Val, depth: usize) -> Val {
        self.holding(&[old], Self::interleave_statements);
        let new = self.updated(old, depth);
        let new = self.give(new);
        self.afterthought(old);
        self.interleave_statements();
        new
    }

    /// May read the old version of something just updated, and may release it.
    pub fn afterthought(&mut self, old: Val) {
        if self.func.scope.visible.contains(&old) && self.choices.choose_with_percent(25) {
            self.observe(old);
        }
        self.maybe_destroy(old, 75);
    }

    fn resized(&mut self, old: Val, element: Ty) -> Val {
        let (ty, least) = (self[old].ty, self[old].known.unwrap_or(0));
        let (new, least) = match self.choices.choose_index(10) {
            8 => {
                let (capacity, given) = (self.choices.choose_one_of([-1, 0, 2, 40]), self.give(old));
                (self.define(ty, &format!("reserve #, {capacity}"), &[given]), least)
            }
            9 if least > 0 || self.dares() => {
                let added = self.holding(&[old], |this| this.owned(element));
                let (index, given) = (self.choices.choose_index(least.max(1)), self.give(old));
                (self.emit(&[ty, element], &format!("exchange #, {index}, #"), &[given, added])[0], least)
            }
            0..4 | 9 => {
                let added = self.holding(&[old], |this| this.owned(element));
                let given = self.give(old);
                (self.define(ty, "push *", &[given, added]), least + 1)
            }
            4 if least > 0 || self.dares() => {
                let given = self.give(old);
                (self.emit(&[ty, element], "pop #", &[given])[0], least.saturating_sub(1))
            }
            4 | 5 => {
                let length = self.define(Ty::I64, "len #", &[old]);
                let fork = Fork::If(self.define(Ty::BOOL, "gt #, 0", &[length]));
                let popped = self.branch(&fork, &[ty], 2, &mut |this, arm| {
                    let given = this.give(old);
                    let rest = (arm == 0).then(|| this.emit(&[ty, element], "pop #", &[given])[0]);
                    vec![rest.map_or(given, |rest| this.reserve(rest))]
                });
                return popped[0];
            }
            6 => {
                // Appending may double the length, so a slice follows.
                let other = self.holding(&[old], |this| this.usable(ty));
                let given = self.holding(&[other], |this| this.give(old));
                let longer = self.define(ty, "append *", &[given, other]);
                (self.sliced(longer), 0)
            }
            _ => (self.sliced(old), 0),
        };
        self[new].known = Some(least);
        new
    }

    pub fn sliced(&mut self, array: Val) -> Val {
        let length = self.define(Ty::I64, "len #", &[array]);
        let bound = if self.dares() { self.usable(Ty::I64) } else { length };
        let to = self.define(Ty::I64, "and #, 7", &[bound]);
        let shift = self.choices.choose_one_of([63, 2, 1]);
        let from = self.define(Ty::I64, &format!("ushr #, {shift}"), &[to]);
        let given = self.give(array);
        self.define(self[array].ty, "slice *", &[given, from, to])
    }

    /// A field of a class object, by preference a counted one.
    pub fn field_of(&mut self, object: Val) -> Option<Place> {
        let slots = self.types.slots(self[object].ty);
        let (projection, ty) = self.choices.recent(&slots)?;
        Some(Place { object: Some(object), text: format!("#, {}", Types::field_name(projection)), ty })
    }

    pub fn load(&mut self, place: &Place) -> Val {
        self.define(place.ty, &format!("load {}", place.text), place.object.as_slice())
    }

    /// Writes a reserved value to a place.
    pub fn store(&mut self, place: &Place, value: Val) {
        let operands: Vec<Val> = place.object.into_iter().chain([value]).collect();
        if self.choices.choose_with_percent(15) {
            self.define(place.ty, &format!("swap {}, #", place.text), &operands);
        } else {
            self.emit(&[], &format!("store {}, #", place.text), &operands);
        }
    }

    /// Loads, changes and stores; now and then to the same field of another object, which may be the same one.
    pub fn update_place(&mut self, place: &Place, depth: usize) {
        self.holding(place.object.as_slice(), |this| {
            let old = this.load(place);
            let new = this.update_with_interleaving(old, depth);
            let other = place
                .object
                .filter(|_| this.choices.choose_with_percent(10))
                .map(|object| this.usable(this[object].ty));
            this.store(&Place { object: other.or(place.object), ..place.clone() }, new);
        });
    }
}

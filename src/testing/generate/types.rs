//! The few types that one program is about. They are few so that its values meet and alias.
//!
//! Every type has a smallest value that needs only earlier types: a data type's first variant, an empty array.

use super::{ChoiceSource, SwarmConfig, commas};
use std::fmt::Write;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ty(usize);

impl Ty {
    pub const I64: Ty = Ty(0);
    pub const BOOL: Ty = Ty(1);
    pub const I8: Ty = Ty(2);
    pub const I16: Ty = Ty(3);
    pub const I32: Ty = Ty(4);
    pub const F32: Ty = Ty(5);
    pub const F64: Ty = Ty(6);
    pub const PTR: Ty = Ty(7);
    pub const STRING: Ty = Ty(8);
    pub const ANY: Ty = Ty(9);
    /// An array so large that holding it too long shows in the peak of memory. It is never updated.
    const BALLAST: Ty = Ty(10);
    /// The host's foreign type.
    pub const PROBE: Ty = Ty(11);

    pub fn is_scalar(self) -> bool {
        self <= Ty::PTR
    }

    pub fn is_float(self) -> bool {
        self == Ty::F32 || self == Ty::F64
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Param {
    pub ty: Ty,
    pub borrowed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signature {
    pub params: Vec<Param>,
    pub results: Vec<Ty>,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Scalar,
    Any,
    Ballast,
    Foreign,
    Data(Vec<Vec<Ty>>),
    Class { base: Option<Ty>, fields: Vec<Ty>, deinit: bool },
    Array(Ty),
    Weak(Ty),
    Closure(Signature),
}

/// Selects a field or element of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Projection {
    Field {
        variant: usize,
        field: usize,
    },
    Element,
    /// A field of an object, by the class that declares it.
    Slot {
        class: Ty,
        field: usize,
    },
    Cast,
}

pub struct Types {
    kinds: Vec<Kind>,
    names: Vec<String>,
    /// The counted types that the program uses.
    pub counted: Vec<Ty>,
    /// Data that is boxed for its size. It is not among `counted`, so that few values of it are stored.
    pub large_result: Ty,
    /// Each class that has a field for closing cycles, with the type of that field, and the field.
    pub links: Vec<(Ty, Ty, Projection)>,
    /// Data that may hold a `large_result`. It is not among `counted` either.
    pub wrapped_result: Ty,
}

impl Types {
    pub fn choose(choices: &mut ChoiceSource, swarm: &SwarmConfig, prefix: &str) -> Types {
        let scalars = ["i64", "bool", "i8", "i16", "i32", "f32", "f64", "ptr"].map(|name| (name, Kind::Scalar));
        let others =
            [("[i8]", Kind::Array(Ty::I8)), ("any", Kind::Any), ("[i16]", Kind::Ballast), ("Probe", Kind::Foreign)];
        let (names, kinds) = scalars.into_iter().chain(others).map(|(name, kind)| (name.to_owned(), kind)).unzip();
        let mut types = Types {
            kinds,
            names,
            counted: Vec::new(),
            large_result: Ty::I64,
            wrapped_result: Ty::I64,
            links: Vec::new(),
        };
        let chances =
            [(Ty::STRING, 20), (Ty::ANY, 20), (Ty::BALLAST, 12), (Ty::PROBE, 60 * usize::from(swarm.externs))];
        types
            .counted
            .extend(chances.into_iter().filter(|&(_, chance)| choices.choose_with_percent(chance)).map(|(ty, _)| ty));

        let mut sums = Vec::new();
        let weights = [
            choices.choose_integer(1, 6),
            choices.choose_index(3),
            choices.choose_index(3),
            choices.choose_index(8),
            choices.choose_index(7),
            choices.choose_index(6),
        ];
        // A program with observable releases has a class early enough for other types to hold it.
        let sure_class =
            (swarm.deinits || swarm.weak || swarm.uniqueness || swarm.cycles).then(|| choices.choose_index(2));
        for number in 0..choices.choose_integer(2, 7) {
            let name = |letter: char, types: &Types| format!("{prefix}{letter}{}", types.kinds.len() - Ty::PROBE.0);
            match if sure_class == Some(number) { 3 } else { choices.weighted(&weights) } {
                0 => {
                    let first = if choices.choose_with_percent(30) { types.some(choices, 1, 2) } else { Vec::new() };
                    sums.push(types.add(name('D', &types), Kind::Data(vec![first])));
                }
                1 => {
                    let most = choices.choose_one_of([3, 3, 3, 10]);
                    types.add(name('R', &types), Kind::Data(vec![types.some(choices, 1, most)]));
                }
                2 if choices.choose_with_percent(35) => {
                    let big = if choices.choose_with_percent(50) {
                        types.add_array(Ty::I64)
                    } else {
                        types.any_counted(choices)
                    };
                    let mut variants = vec![vec![Ty::I64], vec![big]];
                    choices.shuffle(&mut variants);
                    types.add(name('N', &types), Kind::Data(variants));
                }
                2 => _ = types.add(name('O', &types), Kind::Data(vec![Vec::new(), vec![types.any_counted(choices)]])),
                3 => types.add_class(name('C', &types), choices, swarm),
                4 => _ = types.add_array(types.any(choices)),
                _ => _ = types.add_closure(choices),
            }
        }
        for (index, class) in types.classes().into_iter().enumerate() {
            if swarm.cycles && (index == 0 || choices.choose_with_percent(50)) {
                types.add_link_field(class, choices);
            }
        }
        sums.into_iter().for_each(|sum| types.add_variants(sum, choices));
        let fields = [vec![Ty::I64; 8], types.some(choices, 1, 2)].concat();
        types.large_result = types.add(format!("{prefix}Large"), Kind::Data(vec![types.some(choices, 0, 1), fields]));
        types.counted.pop();
        let fields = [vec![types.large_result], types.some(choices, 0, 2)].concat();
        types.wrapped_result = types.add(format!("{prefix}Wrapper"), Kind::Data(vec![Vec::new(), fields]));
        types.counted.pop();
        types
    }

    pub fn add(&mut self, name: String, kind: Kind) -> Ty {
        let ty = Ty(self.names.iter().position(|known| *known == name).unwrap_or_else(|| {
            self.names.push(name);
            self.kinds.push(kind);
            self.kinds.len() - 1
        }));
        self.counted.push(ty);
        ty
    }

    pub fn add_array(&mut self, element: Ty) -> Ty {
        let element = if element == Ty::I16 { Ty::I64 } else { element };
        self.add(format!("[{}]", self.name(element)), Kind::Array(element))
    }

    fn add_class(&mut self, name: String, choices: &mut ChoiceSource, swarm: &SwarmConfig) {
        let base = choices.pick(&self.classes()).filter(|_| choices.choose_with_percent(30));
        let mut fields = if base.is_none() { vec![Ty::I64] } else { Vec::new() };
        fields.extend(self.some(choices, 0, 2));
        let class =
            self.add(name, Kind::Class { base, fields, deinit: swarm.deinits && choices.choose_with_percent(75) });
        if choices.choose_with_percent(15) {
            let held = choices.choose_one_of([Ty::I64, class]);
            let array = self.add_array(held);
            self.add_field(class, array);
        }
        if swarm.weak && choices.choose_with_percent(80) {
            self.add(format!("weak {}", self.name(class)), Kind::Weak(class));
        }
    }

    pub fn add_closure(&mut self, choices: &mut ChoiceSource) -> Ty {
        let params = self.some(choices, 0, 2).into_iter().map(|ty| Param::choose(ty, choices)).collect();
        let signature = Signature { params, results: self.some(choices, 0, 2) };
        self.add(format!("fn{}", self.show_signature(&signature, |_| String::new())), Kind::Closure(signature))
    }

    /// Adds a field of type `ty` to `class`, and returns it.
    pub fn add_field(&mut self, class: Ty, ty: Ty) -> Projection {
        let mut field = 0;
        if let Kind::Class { fields, .. } = &mut self.kinds[class.0] {
            field = fields.len();
            fields.push(ty);
        }
        Projection::Slot { class, field }
    }

    pub fn add_variant(&mut self, data: Ty, fields: Vec<Ty>) {
        if let Kind::Data(variants) = &mut self.kinds[data.0] {
            variants.push(fields);
        }
    }

    /// These may mention any type, the data itself above all.
    fn add_variants(&mut self, sum: Ty, choices: &mut ChoiceSource) {
        let is_recursive = choices.choose_with_percent(70);
        for _ in 0..choices.choose_one_of([1, 1, 1, 1, 2, 2, 3, 9]) {
            let mut fields = self.some(choices, 0, 2);
            fields.extend(vec![sum; usize::from(is_recursive) * choices.choose_one_of([1, 1, 1, 2])]);
            choices.shuffle(&mut fields);
            self.add_variant(sum, fields);
        }
        // A variant with one field may be stored in the tagged pointer.
        if is_recursive && choices.choose_with_percent(40) {
            self.add_variant(sum, vec![self.any_counted(choices)]);
        }
    }

    pub fn any_scalar(choices: &mut ChoiceSource) -> Ty {
        if choices.choose_with_percent(25) {
            choices.choose_one_of([Ty::BOOL, Ty::I8, Ty::I16, Ty::I32, Ty::F32, Ty::F64])
        } else {
            Ty::I64
        }
    }

    pub fn any_counted(&self, choices: &mut ChoiceSource) -> Ty {
        choices.pick(&self.counted).unwrap_or(Ty::STRING)
    }

    pub fn any(&self, choices: &mut ChoiceSource) -> Ty {
        if !self.counted.is_empty() && choices.choose_with_percent(65) {
            self.any_counted(choices)
        } else {
            Types::any_scalar(choices)
        }
    }

    pub fn some(&self, choices: &mut ChoiceSource, least: usize, most: usize) -> Vec<Ty> {
        (0..choices.choose_integer(least, most)).map(|_| self.any(choices)).collect()
    }

    pub fn kind(&self, ty: Ty) -> &Kind {
        &self.kinds[ty.0]
    }

    pub fn name(&self, ty: Ty) -> &str {
        &self.names[ty.0]
    }

    /// A word for the type that can be part of a name.
    pub fn tag(ty: Ty) -> usize {
        ty.0
    }

    pub fn variants(&self, ty: Ty) -> &[Vec<Ty>] {
        if let Kind::Data(variants) = self.kind(ty) { variants } else { &[] }
    }

    pub fn is_recursive(&self, ty: Ty) -> bool {
        self.variants(ty).iter().any(|fields| fields.contains(&ty))
    }

    pub fn classes(&self) -> Vec<Ty> {
        (0..self.kinds.len()).map(Ty).filter(|&ty| matches!(self.kind(ty), Kind::Class { .. })).collect()
    }

    /// A class and its bases, most derived first.
    pub fn iter_class_chain(&self, class: Ty) -> impl Iterator<Item = Ty> {
        let base = |class: &Ty| if let Kind::Class { base, .. } = self.kind(*class) { *base } else { None };
        std::iter::successors(Some(class), base)
    }

    /// The other classes that a `cast` of this one may succeed with.
    pub fn relatives(&self, class: Ty) -> Vec<Ty> {
        let derives = |sub: Ty, base: Ty| self.iter_class_chain(sub).skip(1).any(|ty| ty == base);
        self.classes().into_iter().filter(|&other| derives(other, class) || derives(class, other)).collect()
    }

    /// The fields of a class, its bases' first.
    pub fn slots(&self, ty: Ty) -> Vec<(Projection, Ty)> {
        let Kind::Class { base, fields, .. } = self.kind(ty) else { return Vec::new() };
        let own = fields.iter().enumerate().map(|(field, &held)| (Projection::Slot { class: ty, field }, held));
        base.iter().flat_map(|&base| self.slots(base)).chain(own).collect()
    }

    /// The types that the program erases.
    pub fn erased(&self) -> Vec<Ty> {
        [Ty::I64, Ty::F32].into_iter().chain(self.counted.iter().copied().filter(|&ty| ty != Ty::ANY).take(4)).collect()
    }

    /// Returns each projection of this type, with the type of its result.
    pub fn projections(&self, ty: Ty) -> Vec<(Projection, Ty)> {
        let casts = |types: Vec<Ty>| types.into_iter().map(|ty| (Projection::Cast, ty));
        match self.kind(ty) {
            Kind::Data(variants) => (variants.iter().enumerate())
                .flat_map(|(variant, fields)| {
                    fields.iter().enumerate().map(move |(field, &ty)| (Projection::Field { variant, field }, ty))
                })
                .collect(),
            Kind::Class { .. } => self.slots(ty).into_iter().chain(casts(self.relatives(ty))).collect(),
            Kind::Array(element) => vec![(Projection::Element, *element)],
            Kind::Any => casts(self.erased()).collect(),
            Kind::Scalar | Kind::Ballast | Kind::Foreign | Kind::Weak(_) | Kind::Closure(_) => Vec::new(),
        }
    }

    /// The name of the field that a step reads.
    pub fn field_name(step: Projection) -> String {
        match step {
            Projection::Field { variant, field } => format!("V{variant}.f{field}"),
            Projection::Slot { class, field } => format!("m{}_{field}", class.0 - Ty::PROBE.0),
            Projection::Element | Projection::Cast => String::new(),
        }
    }

    pub fn show_param(&self, param: Param) -> String {
        format!("{}{}", if param.borrowed { "&" } else { "" }, self.name(param.ty))
    }

    /// `(A, &B) -> (R)`, with `label` before each parameter.
    pub fn show_signature(&self, signature: &Signature, label: impl Fn(usize) -> String) -> String {
        let params =
            commas(signature.params.iter().enumerate().map(|(at, &param)| label(at) + &self.show_param(param)));
        let results = commas(signature.results.iter().map(|&ty| self.name(ty)));
        match signature.results.len() {
            0 => format!("({params})"),
            1 => format!("({params}) -> {results}"),
            _ => format!("({params}) -> ({results})"),
        }
    }

    pub fn deinit_name(&self, class: Ty) -> Option<String> {
        matches!(self.kind(class), Kind::Class { deinit: true, .. }).then(|| format!("@{}.deinit", self.name(class)))
    }

    pub fn declarations(&self) -> String {
        let mut text = String::new();
        for (ty, name) in self.names.iter().enumerate().map(|(at, name)| (Ty(at), name)) {
            if let Kind::Data(variants) = self.kind(ty) {
                let variants = variants.iter().enumerate().map(|(variant, fields)| {
                    let is_i63 = fields[..] == [Ty::I64] && ty.0 % 4 != 0;
                    let get_type_name = |ty| if is_i63 { "i63" } else { self.name(ty) };
                    let listed =
                        commas(fields.iter().enumerate().map(|(at, &ty)| format!("f{at}: {}", get_type_name(ty))));
                    if fields.is_empty() { format!("V{variant}") } else { format!("V{variant}({listed})") }
                });
                _ = writeln!(text, "data {name} {{ {} }}", commas(variants));
            } else if let Kind::Class { base, fields, .. } = self.kind(ty) {
                let base = base.map_or(String::new(), |base| format!(" : {}", self.name(base)));
                let deinit = self.deinit_name(ty).map_or(String::new(), |deinit| format!(" deinit {deinit}"));
                let fields = fields.iter().enumerate().map(|(field, &held)| {
                    format!("{}: {}", Types::field_name(Projection::Slot { class: ty, field }), self.name(held))
                });
                _ = writeln!(text, "class {name}{base}{deinit} {{ {} }}", commas(fields));
            }
        }
        text
    }
}

impl Param {
    pub fn owned(ty: Ty) -> Param {
        Param { ty, borrowed: false }
    }

    pub fn choose(ty: Ty, choices: &mut ChoiceSource) -> Param {
        Param { ty, borrowed: !ty.is_scalar() && choices.choose_with_percent(50) }
    }
}

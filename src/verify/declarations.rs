//! The rules for types, signatures and globals.

use super::constants::{BorrowingClosure, ConstantChecker};
use super::indices::{self, MALFORMED, create_malformed_error};
use crate::ir::typing::is_plain;
use crate::ir::{
    ClassDef, DataDef, Decls, Diagnostic, Field, ForeignDef, Func, FuncId, Global, GlobalId, Init, Linkage, Param,
    Passing,
};
use crate::ir::{PlaceData, Pos, Purity, Signature, Type, TypeKind, show_name, show_word};
use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

/// The maximum number of direct and indirect bases of a class.
pub const MAX_CLASS_DEPTH: usize = 256;

/// LLVM's address spaces have 24 bits.
const ADDRESS_SPACE_COUNT: u32 = 1 << 24;

const BASE_CYCLE: &str = "base-cycle";
const CLASS_TOO_DEEP: &str = "class-too-deep";

/// Checks everything but the bodies. Returns the errors, if any.
pub fn check_declarations(decls: &Decls) -> Vec<Diagnostic> {
    check(decls).0
}

/// Returns whether [`check_declarations`] would find nothing [fatal](is_fatal).
pub(crate) fn can_check_bodies(decls: &Decls) -> bool {
    if indices::check(decls).is_err() {
        return false;
    }
    let mut checker = Checker::new(decls);
    checker.check_bases();
    checker.errors.is_empty()
}

/// Returns whether `error`, from [`check_declarations`], makes it impossible to check or lower the bodies.
pub fn is_fatal(error: &Diagnostic) -> bool {
    matches!(error.code, MALFORMED | BASE_CYCLE | CLASS_TOO_DEEP)
}

/// Returns the errors, and the closures among the globals' constants that pass their captures as borrowed.
pub(super) fn check(decls: &Decls) -> (Vec<Diagnostic>, Vec<BorrowingClosure>) {
    if let Err(error) = indices::check(decls) {
        return (vec![error], Vec::new());
    }
    let mut checker = Checker::new(decls);
    checker.check_bases();
    if !checker.errors.iter().any(is_fatal) {
        checker.check_names();
        for (ty, kind) in decls.types.iter() {
            checker.check_type(ty, kind);
        }
        for (id, func) in decls.funcs.iter().filter(|(_, func)| func.linkage != Linkage::Removed) {
            checker.check_func(id, func);
        }
        for (id, global) in &decls.globals {
            checker.check_global(id, global);
        }
    }
    (checker.errors, checker.constants.borrowing_closures)
}

struct Checker<'a> {
    decls: &'a Decls,
    errors: Vec<Diagnostic>,
    constants: ConstantChecker<'a>,
    /// The integer types whose unsigned spelling is the name of a declared type.
    shadowed_unsigned: Vec<Type>,
    /// Whether a declared type is named `i63`.
    is_i63_shadowed: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Depth {
    #[default]
    Unknown,
    InProgress,
    Bases(usize),
    Reported,
}

impl<'a> Checker<'a> {
    fn new(decls: &'a Decls) -> Checker<'a> {
        let mut shadowed_unsigned = Vec::new();
        let mut is_i63_shadowed = false;
        for (_, kind) in decls.types.iter() {
            if let TypeKind::Data(DataDef { name, .. })
            | TypeKind::Class(ClassDef { name, .. })
            | TypeKind::Foreign(ForeignDef { name, .. }) = kind
            {
                is_i63_shadowed |= name == Field::I63_NAME;
                if let Some(ty) = Type::from_unsigned_name(name)
                    && !shadowed_unsigned.contains(&ty)
                {
                    shadowed_unsigned.push(ty);
                }
            }
        }
        Checker {
            decls,
            errors: Vec::new(),
            constants: ConstantChecker::new(decls),
            shadowed_unsigned,
            is_i63_shadowed,
        }
    }

    fn report_error(&mut self, code: &'static str, pos: Pos, message: String) {
        self.errors.push(Diagnostic::new(code, pos, message));
    }

    /// Follows the bases of each class up to one whose depth is known, so that each error is reported once, in linear
    /// time.
    fn check_bases(&mut self) {
        let decls = self.decls;
        let mut depths = SecondaryMap::<Type, Depth>::new();
        for (start, _) in decls.types.iter() {
            let (mut path, mut next) = (Vec::new(), Some(start));
            while let Some((ty, class)) = next.and_then(|ty| Some((ty, decls.types.class(ty)?))) {
                if depths[ty] != Depth::Unknown {
                    break;
                }
                depths[ty] = Depth::InProgress;
                path.push(ty);
                next = class.base;
            }
            let mut base_depth = next.map_or(Depth::Unknown, |ty| depths[ty]);
            if let (Depth::InProgress, Some(ty)) = (base_depth, next) {
                let message = format!("class `{}` is its own base", decls.show_type(ty));
                self.report_error(BASE_CYCLE, decls.type_positions[ty], message);
            }
            for &ty in path.iter().rev() {
                base_depth = match base_depth {
                    Depth::Unknown => Depth::Bases(0),
                    Depth::Bases(MAX_CLASS_DEPTH) => {
                        let message = format!("class `{}` has more than {MAX_CLASS_DEPTH} bases", decls.show_type(ty));
                        self.report_error(CLASS_TOO_DEEP, decls.type_positions[ty], message);
                        Depth::Reported
                    }
                    Depth::Bases(count) => Depth::Bases(count + 1),
                    Depth::InProgress | Depth::Reported => Depth::Reported,
                };
                depths[ty] = base_depth;
            }
        }
    }

    fn check_names(&mut self) {
        let decls = self.decls;
        let funcs = decls.funcs.values().filter(|func| func.linkage != Linkage::Removed);
        let globals = decls.globals.values().map(|global| (&global.name, global.pos));
        self.check_unique(funcs.map(|func| (&func.name, func.pos)).chain(globals), |name| {
            show_name('@', name).to_string()
        });
        let types = decls.types.iter().filter_map(|(ty, kind)| match kind {
            TypeKind::Data(data) => Some((&data.name, decls.type_positions[ty])),
            TypeKind::Class(class) => Some((&class.name, decls.type_positions[ty])),
            TypeKind::Foreign(foreign) => Some((&foreign.name, decls.type_positions[ty])),
            _ => None,
        });
        self.check_unique(types, |name| show_word(name).to_string());
        for (ty, data) in decls.types.iter().filter_map(|(ty, _)| Some((ty, decls.types.data(ty)?))) {
            let pos = decls.type_positions[ty];
            let member = |name: &str| format!("{}.{}", decls.show_type(ty), show_word(name));
            self.check_unique(data.variants.iter().map(|variant| (&variant.name, pos)), member);
            for variant in &data.variants {
                let fields = variant.fields.iter().map(|field| (&field.name, pos));
                self.check_unique(fields, |name| format!("{}.{}", member(&variant.name), show_word(name)));
            }
        }
        let fields = decls.places.iter().filter_map(|(place, data)| match data {
            PlaceData::Field { class, name, .. } => Some((place, *class, name)),
            PlaceData::Global(_) => None,
        });
        let mut declared = FxHashSet::default();
        for (place, class, name) in fields {
            if !declared.insert((class, name)) {
                self.errors.push(create_duplicate_name_error(
                    decls.show_place(place).to_string(),
                    decls.type_positions[class],
                ));
            }
        }
    }

    fn check_unique(&mut self, names: impl Iterator<Item = (&'a String, Pos)>, show: impl Fn(&str) -> String) {
        let mut seen = FxHashMap::with_capacity_and_hasher(names.size_hint().1.unwrap_or(0), Default::default());
        for (name, pos) in names {
            if let Some(earlier) = seen.insert(name, pos) {
                self.errors.push(create_duplicate_name_error(show(name), pos).label(earlier, "also declared here"));
            }
        }
    }

    fn check_type(&mut self, ty: Type, kind: &TypeKind) {
        let (decls, pos) = (self.decls, self.decls.type_positions[ty]);
        match kind {
            TypeKind::Data(data) => {
                for variant in &data.variants {
                    for field in &variant.fields {
                        self.check_stored(field.ty, pos);
                    }
                    if variant.fields.iter().any(|field| field.is_i63) {
                        self.check_i63_variant(&variant.fields, pos);
                    }
                }
            }
            TypeKind::Class(class) => self.check_class(ty, class, pos),
            TypeKind::Foreign(foreign) => self.check_foreign(ty, foreign, pos),
            TypeKind::Array(element) => self.check_stored(*element, pos),
            TypeKind::Closure(signature) => {
                self.check_passing(signature, pos);
                if !signature.borrow_sources.is_empty() || signature.results.iter().any(|result| result.is_borrowed()) {
                    let message = format!("the closure type `{}` has a borrowed result", decls.show_type(ty));
                    self.report_error("borrowed-result", pos, message);
                }
            }
            TypeKind::Weak(class) if decls.types.class(*class).is_none() => {
                let message = format!("`weak` needs a class, but `{}` is not one", decls.show_type(*class));
                self.report_error("not-a-class", pos, message);
            }
            TypeKind::Weak(_)
            | TypeKind::Scalar
            | TypeKind::Any
            | TypeKind::Cell
            | TypeKind::Gap
            | TypeKind::Hole(_) => {}
        }
    }

    /// Checks the `fields` of a variant, of which one is an `i63`.
    fn check_i63_variant(&mut self, fields: &[Field], pos: Pos) {
        if !matches!(fields, [only] if only.ty == Type::I64) {
            self.report_error("wrong-type", pos, "an `i63` must be the only field of its variant".to_owned());
        } else if self.is_i63_shadowed {
            let message = "a field is an `i63`, but a declared type has that name";
            self.errors.push(Diagnostic::new("reserved-name", pos, message).help("rename the declared type"));
        }
    }

    /// Checks `ty`, which is stored in memory or passed to a function.
    fn check_stored(&mut self, ty: Type, pos: Pos) {
        if self.decls.types.is_linear(ty) {
            let message = format!("a `{}` cannot be stored or passed to a function", self.decls.show_type(ty));
            self.report_error("linear-type", pos, message);
        }
    }

    fn check_class(&mut self, ty: Type, class: &ClassDef, pos: Pos) {
        let decls = self.decls;
        for &place in &class.fields {
            self.check_stored(decls.place_type(place), pos);
        }
        if let Some(base) = class.base.filter(|&base| decls.types.class(base).is_none()) {
            let message = format!("the base of `{}`, `{}`, is not a class", decls.show_type(ty), decls.show_type(base));
            self.report_error("not-a-class", pos, message);
        }
        if let Some(deinit) = class.deinit {
            let describe_role = || format!("the `deinit` of `{}`", decls.show_type(ty));
            self.check_expected_signature(
                "bad-deinit",
                pos,
                deinit,
                &Signature::new([Param::borrowed(ty)], []),
                describe_role,
            );
        }
    }

    /// Reports an error unless the signature of `func` equals `expected`.
    fn check_expected_signature(
        &mut self,
        code: &'static str,
        pos: Pos,
        func: FuncId,
        expected: &Signature,
        describe_role: impl Fn() -> String,
    ) {
        let (decls, actual) = (self.decls, &self.decls.funcs[func]);
        if actual.signature.to_signless() != *expected {
            let message = format!("{} must be a `{}`", describe_role(), decls.show_signature(expected));
            let label = format!("`{}` is a `{}`", decls.show_func(func), decls.show_signature(&actual.signature));
            self.errors.push(Diagnostic::new(code, pos, message).label(actual.pos, label));
        }
    }

    fn check_foreign(&mut self, ty: Type, foreign: &ForeignDef, pos: Pos) {
        for (role, id) in [("retain", foreign.retain), ("release", foreign.release)] {
            let func = &self.decls.funcs[id];
            let rule = if !matches!(func.linkage, Linkage::Extern(Purity::Opaque | Purity::Leaf)) {
                "be an extern that is not `pure`"
            } else if func.signature.params != [Param::owned(Type::PTR)] || func.signature.variadic {
                "take one `ptr`"
            } else {
                continue;
            };
            let message = format!("the `{role}` function of `{}` must {rule}", self.decls.show_type(ty));
            let label = format!("`{}` is declared here", self.decls.show_func(id));
            self.errors.push(Diagnostic::new("bad-foreign", pos, message).label(func.pos, label));
        }
    }

    /// Checks the rules that apply to every signature.
    fn check_passing(&mut self, signature: &Signature, pos: Pos) {
        for param in signature.params.iter().chain(&signature.results) {
            self.check_stored(param.ty, pos);
            if param.passing == Passing::Elements && !self.decls.types.element(param.ty).is_some_and(Type::is_scalar) {
                let message = format!("`*` needs an array of scalars, not `{}`", self.decls.show_type(param.ty));
                self.report_error("bad-elements", pos, message);
            } else if param.is_borrowed() && param.ty.is_scalar() {
                self.errors.push(create_malformed_error(pos, "a signature marks a scalar as borrowed"));
            } else if param.is_unsigned() && !param.ty.is_int() {
                self.errors
                    .push(create_malformed_error(pos, "a signature marks a type that is not an integer as unsigned"));
            } else if param.is_unsigned() && self.shadowed_unsigned.contains(&param.ty) {
                let name = self.decls.show_param(*param);
                let message =
                    format!("a signature has the unsigned integer `{name}`, but a declared type has that name");
                self.errors.push(Diagnostic::new("reserved-name", pos, message).help("rename the declared type"));
            }
        }
    }

    fn check_func(&mut self, id: FuncId, func: &Func) {
        let (name, signature, pos) = (self.decls.show_func(id), &func.signature, func.pos);
        self.check_passing(signature, pos);
        let has_elements = |params: &[Param]| params.iter().any(|param| param.passing == Passing::Elements);
        if has_elements(&signature.results)
            || (func.is_defined() && (signature.variadic || has_elements(&signature.params)))
        {
            self.report_error(
                "extern-only",
                pos,
                format!("`{name}` has `*[T]` or `...`, which only an extern's parameters may"),
            );
            return;
        }
        if func.linkage != Linkage::Local && signature.results.len() > 1 {
            self.errors.push(create_c_results_error(pos, &format!("`{name}`"), signature));
        }
        if let Linkage::Extern(Purity::Leaf | Purity::Pure) = func.linkage
            && let Some(param) = signature.params.iter().find(|param| param.ty.is_counted() && !param.is_borrowed())
        {
            let ty = self.decls.show_type(param.ty);
            let message = format!("`{name}` is `leaf` or `pure`, so it cannot take an owned `{ty}`");
            self.errors.push(Diagnostic::new("leaf-takes-owned", pos, message).help(format!("borrow it: `&{ty}`")));
        }
        let has_borrowed_result = signature.results.iter().any(|result| result.is_borrowed());
        if has_borrowed_result && func.linkage != Linkage::Local {
            self.report_error(
                "borrowed-result",
                pos,
                format!("`{name}` is known to C, so its result cannot be borrowed"),
            );
        }
        let is_valid_source = |&source: &u32| {
            has_borrowed_result && signature.params.get(source as usize).is_some_and(|param| param.is_borrowed())
        };
        if !signature.borrow_sources.iter().all(is_valid_source) || !signature.borrow_sources.is_sorted() {
            self.report_error(
                "bad-lender",
                pos,
                format!("`from` in `{name}` must link a `&` result to a `&` parameter"),
            );
        }
        if func.name == "main" && func.is_defined() {
            let takes_integers = signature.params.iter().all(|param| param.ty == Type::I64);
            if !takes_integers
                || signature.results.len() > 1
                || signature.results.iter().any(|result| !result.ty.is_int())
            {
                let label = format!("it is a `{}`", self.decls.show_signature(signature));
                let message = "`@main` must take `i64`s, and return nothing or an integer";
                self.errors.push(Diagnostic::new("bad-main", pos, message).label(pos, label));
            }
        }
    }

    fn check_global(&mut self, id: GlobalId, global: &'a Global) {
        let (name, pos) = (self.decls.show_global(id), global.pos);
        self.check_stored(global.ty, pos);
        if global.addrspace >= ADDRESS_SPACE_COUNT {
            self.report_error(
                "bad-addrspace",
                pos,
                format!("the address space of `{name}` must be below {ADDRESS_SPACE_COUNT}"),
            );
        }
        match &global.init {
            Init::Initializer(initializer) => {
                let expected = Signature::new([], [global.ty]);
                self.check_expected_signature("bad-builder", pos, *initializer, &expected, || {
                    format!("the function that builds `{name}`")
                });
            }
            Init::Constant(_) if global.ty.is_counted() && !global.is_const => {
                self.report_error("bad-builder", pos, format!("`{name}` is counted, so a function must build it"));
            }
            Init::Constant(constant) => {
                if let Err(error) = self.constants.check(constant, global.ty, pos) {
                    self.errors.push(error);
                }
            }
            Init::Extern if global.ty != Type::PTR => {
                self.errors
                    .push(create_malformed_error(pos, format!("the extern global `{name}` must have the type `ptr`")));
            }
            Init::Extern => {}
        }
    }
}

fn create_duplicate_name_error(name: String, pos: Pos) -> Diagnostic {
    Diagnostic::new("duplicate-name", pos, format!("`{name}` is declared twice"))
}

pub(super) fn create_c_results_error(pos: Pos, subject: &str, signature: &Signature) -> Diagnostic {
    let message =
        format!("{subject} has {} results, but a function known to C has at most one", signature.results.len());
    Diagnostic::new("c-results", pos, message).help("return them together in a `data` value")
}

/// Checks that `func`, which a closure binds, can be called with the closure calling convention.
pub(super) fn check_closure_target(decls: &Decls, func: FuncId, pos: Pos) -> Result<(), Diagnostic> {
    if is_plain(&decls.funcs[func].signature) {
        return Ok(());
    }
    let message =
        format!("`{}` has `*[T]`, `...` or a borrowed result, so it cannot be a closure", decls.show_func(func));
    Err(Diagnostic::new("bad-closure", pos, message).help("wrap the call in a function of your own"))
}

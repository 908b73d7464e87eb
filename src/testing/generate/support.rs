//! Globals, deinits, and the small fixed functions that statements lean on. Each is written when first needed.

use super::Generator;
use super::control::Fork;
use super::projections::Place;
use super::scope::Val;
use super::types::{Kind, Param, Projection, Signature, Ty, Types};
use std::fmt::Write;

const MAX_GLOBALS: usize = 3;
/// The elements of a ballast array: 32 KiB.
pub const BALLAST_LENGTH: usize = 16384;

#[derive(Clone)]
pub struct Global {
    name: String,
    ty: Ty,
    is_const: bool,
    is_finished: bool,
}

impl Generator<'_> {
    /// The name of a fixed item. `text` writes the item, given that name, the first time.
    pub fn fixture(&mut self, word: &str, text: impl FnOnce(&mut Self, &str) -> String) -> String {
        let name = format!("@{}{word}", self.prefix);
        if !self.fixtures.contains(&name) {
            self.fixtures.push(name.clone());
            let text = text(self, &name);
            self.text += &text;
        }
        name
    }

    pub fn random_source(&mut self) -> String {
        self.fixture("random", |this, name| {
            format!(
                "\nglobal {name}.state: i64 = {}\nnoinline fn {name}() -> i64 {{\n  %old = load {name}.state\n  \
                 %mixed = mul %old, 6364136223846793005\n  %new = add %mixed, 1442695040888963407\n  \
                 store {name}.state, %new\n  %high = ushr %new, 57\n  ret %high\n}}\n",
                this.choices.choose_index(256)
            )
        })
    }

    /// It is never inlined, since only a call or a loop is sure to come after the releases written before it.
    pub fn ballast_maker(&mut self) -> String {
        self.fixture("ballast", |_, name| {
            format!(
                "\nnoinline fn {name}(%n: i64) -> [i16] {{\n  %filler = convert i16 %n\n  \
                 %array = fill {BALLAST_LENGTH}, %filler\n  ret %array\n}}\n"
            )
        })
    }

    /// A number that depends on all near the top of a counted value.
    pub fn digest(&mut self, value: Val) -> Val {
        let (ty, depth) = (self[value].ty, self.choices.choose_integer(2, 4));
        let digest =
            if self.choices.choose_with_percent(8) { self.wrapped_digest(ty) } else { self.digest_function(ty) };
        self.func.cost += 40 * self.func.repeats;
        self.define(Ty::I64, &format!("call {digest}(#, {depth})"), &[value])
    }

    /// The same number, by way of an option that holds the value and may outlive its other uses.
    fn wrapped_digest(&mut self, ty: Ty) -> String {
        self.fixture(&format!("wrap{}", Types::tag(ty)), |this, name| {
            let (option, held, digest) = (format!("\"{}\"", &name[1..]), this.types.name(ty).to_owned(), this.digest_function(ty));
            let read = format!("  %n = call {name}.open(%some, %depth)\n");
            let direct = format!("  %n = call {digest}(%x, %depth)\n");
            let uses = this.choices.choose_one_of([read.clone(), format!("{read}{direct}"), format!("{direct}{read}")]);
            let borrow_sigil = this.choices.choose_one_of(["", "&"]);
            format!(
                "\ndata {option} {{ None, Some(it: {held}) }}\n\
                 noinline auto fn {name}.open(%some: &{option}, %depth: i64) -> i64 {{\n  %x = field %some, Some.it\n{direct}  ret %n\n}}\n\
                 auto fn {name}.make(%x: {borrow_sigil}{held}, %depth: i64) -> i64 {{\n  %some = make {option}.Some(%x)\n{uses}  ret %n\n}}\n\
                 auto fn {name}(%x: &{held}, %depth: i64) -> i64 {{\n  %n = call {name}.make(%x, %depth)\n  ret %n\n}}\n"
            )
        })
    }

    fn digest_function(&mut self, ty: Ty) -> String {
        self.fixture(&format!("digest{}", Types::tag(ty)), |this, name| {
            let word = if this.choices.choose_with_percent(70) { "noinline " } else { "" };
            let param = this.types.show_param(Param { ty, borrowed: true });
            format!(
                "\n{word}auto fn {name}(%x: {param}, %depth: i64) -> i64 {{\n  %sum = const i64 1\n  \
                 %depth = sub %depth, 1\n  %deep = lt %depth, 0\n  if %deep, ^done, ^look\n^look:\n{}^done:\n  ret %sum\n}}\n",
                this.digest_body(ty)
            )
        })
    }

    /// Lines that read a member by the instruction `how`, and mix it into `%sum`.
    fn digest_member(&mut self, how: &str, ty: Ty) -> String {
        let part = format!("%part{}", Types::tag(ty));
        let number = match ty.is_scalar() {
            true => format!("convert i64 {part}"),
            false => format!("call {}({part}, %depth)", self.digest_function(ty)),
        };
        format!("  {part} = {how}\n  %n = {number}\n  %sum = mul %sum, 31\n  %sum = add %sum, %n\n")
    }

    fn digest_body(&mut self, ty: Ty) -> String {
        const DONE: &str = "  br ^done\n";
        let mut text = String::new();
        match self.types.kind(ty).clone() {
            Kind::Data(variants) => {
                let cases = super::commas((0..variants.len()).map(|variant| format!("V{variant}: ^v{variant}")));
                _ = writeln!(text, "  match %x {{ {cases} }}");
                for (variant, fields) in variants.into_iter().enumerate() {
                    _ = writeln!(text, "^v{variant}:\n  %sum = const i64 {}", variant + 2);
                    for (field, ty) in fields.into_iter().enumerate() {
                        let name = Types::field_name(Projection::Field { variant, field });
                        text += &self.digest_member(&format!("field %x, {name}"), ty);
                    }
                    text += DONE;
                }
                return text;
            }
            Kind::Class { .. } => {
                for (step, ty) in self.types.slots(ty) {
                    text += &self.digest_member(&format!("load %x, {}", Types::field_name(step)), ty);
                }
            }
            Kind::Array(element) => {
                text += "  %sum = len %x\n  %i = and %sum, 7\n  br ^test\n^test:\n  %i = sub %i, 1\n  \
                         %more = ge %i, 0\n  if %more, ^next, ^done\n^next:\n";
                return text + &self.digest_member("get %x, %i", element) + "  br ^test\n";
            }
            Kind::Any => {
                for (at, held) in self.types.erased().into_iter().enumerate() {
                    let name = self.types.name(held).to_owned();
                    _ = writeln!(text, "  %is = is {name} %x\n  if %is, ^yes{at}, ^no{at}\n^yes{at}:");
                    _ = writeln!(text, "{}{DONE}^no{at}:", self.digest_member(&format!("cast {name} %x"), held));
                }
            }
            Kind::Weak(class) => {
                _ = writeln!(text, "  upgrade %x, ^alive, ^done\n^alive(%object: {}):", self.types.name(class));
                text += &self.digest_member("copy %object", class);
            }
            Kind::Ballast => text += &self.digest_member("get %x, 1", Ty::I16),
            Kind::Foreign => text += &self.digest_member("call @probe_id(%x)", Ty::I64),
            Kind::Scalar | Kind::Closure(_) => {}
        }
        text + DONE
    }

    pub fn any_global(&mut self, for_writing: bool) -> Option<Place> {
        let dares = self.dares();
        let usable = |global: &&Global| (global.is_finished || dares) && !(for_writing && global.is_const);
        let usable: Vec<Global> = self.globals.iter().filter(usable).cloned().collect();
        let is_new = self.globals.len() < MAX_GLOBALS
            && self.choices.choose_with_percent(if usable.is_empty() { 70 } else { 15 });
        let global = if is_new { self.add_global(for_writing) } else { self.choices.pick(&usable)? };
        Some(Place { object: None, text: global.name, ty: global.ty })
    }

    fn add_global(&mut self, for_writing: bool) -> Global {
        let handy = self.subject().map(|value| self[value].ty).filter(|_| self.choices.choose_with_percent(70));
        let ty = handy.unwrap_or_else(|| self.types.any(&mut self.choices));
        let (name, at) = (self.new_name("global"), self.globals.len());
        let is_const = !for_writing && self.choices.choose_with_percent(50);
        self.globals.push(Global { name: name.clone(), ty, is_const, is_finished: false });
        let mut first = format!("{name}.build");
        if ty == Ty::I64 && !is_const && self.choices.choose_with_percent(60) {
            first = self.choices.choose_index(100).to_string();
        } else {
            self.function(&first, &Signature { params: Vec::new(), results: vec![ty] }, |this, _| {
                if this.choices.choose_with_percent(35) { this.plain_body() } else { this.finish(Vec::new()) }
            });
        }
        let word = if is_const { "const" } else { "global" };
        _ = writeln!(self.text, "{word} {name}: {} = {first}", self.types.name(ty));
        self.globals[at].is_finished = true;
        self.globals[at].clone()
    }

    /// The global that deinits and callbacks draw on.
    pub fn fuel(&mut self) -> String {
        self.fixture("fuel", |this, name| format!("\nglobal {name}: i64 = {}\n", this.choices.choose_integer(2, 12)))
    }

    /// The rest of a function that may run anywhere: any statements at all, while the fuel lasts.
    pub fn fuelled_body(&mut self) {
        let fuel = self.fuel();
        let left = self.define(Ty::I64, &format!("load {fuel}"), &[]);
        let has_fuel = self.define(Ty::BOOL, "gt #, 0", &[left]);
        self.require(&Fork::If(has_fuel), |this| this.finish(Vec::new()));
        let less = self.define(Ty::I64, "sub #, 1", &[left]);
        self.emit(&[], &format!("store {fuel}, #"), &[less]);
        self.func.budget += 1;
        for _ in 0..self.choices.choose_index(3) {
            let Some(place) = self.any_global(true) else { break };
            let value = if self.choices.choose_with_percent(50) { self.load(&place) } else { self.owned(place.ty) };
            if self.func.scope.reserved.contains(&value) {
                self.store(&place, value);
            }
        }
        if self.choices.choose_with_percent(50) {
            self.update();
        }
        self.plain_body();
    }

    pub fn deinit(&mut self, class: Ty) {
        let Some(name) = self.types.deinit_name(class) else { return };
        let signature = Signature { params: vec![Param { ty: class, borrowed: true }], results: Vec::new() };
        self.function(&name, &signature, |this, params| {
            if this.choices.choose_with_percent(85) {
                let first = Types::field_name(this.types.slots(class)[0].0);
                let id = this.define(Ty::I64, &format!("load #, {first}"), params);
                this.emit(&[], &format!("print \"{name}\", #"), &[id]);
            }
            if this.choices.choose_with_percent(30) {
                this.observe(params[0]);
            }
            if !this.choices.choose_with_percent(60) {
                return this.finish(Vec::new());
            }
            for _ in 0..2 {
                this.field_of(params[0]).map(|place| this.load(&place));
            }
            // Statements that can see the object being deinitialized tend to resurrect it, which traps.
            if !this.swarm.reckless || this.choices.choose_with_percent(60) {
                this.func.scope.visible.retain(|&value| value != params[0]);
            }
            this.fuelled_body();
        });
    }
}

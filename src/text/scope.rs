//! The names that a module declares, and the diagnostics for undeclared names.

use super::name_table::NameTable;
use super::suggest::did_you_mean;
use super::syntax::{error, pos};
use crate::ir::{Decls, Diagnostic, FuncId, GlobalId, Place, PlaceData, SourceName, Type, show_name, show_word};
use rustc_hash::{FxHashMap, FxHashSet};
use std::borrow::Cow;

pub type Table<'t, T> = FxHashMap<Cow<'t, str>, T>;

#[derive(Default)]
pub struct Scope<'t> {
    pub types: Table<'t, Type>,
    pub symbols: Symbols<'t>,
    pub file_names: Table<'t, SourceName>,
    pub variants: FxHashMap<(Type, Cow<'t, str>), u32>,
    pub fields: FxHashMap<(Type, u32, Cow<'t, str>), u32>,
    /// The fields that each class itself declares.
    pub members: FxHashMap<(Type, Cow<'t, str>), Place>,
    /// The types whose declarations have errors.
    pub broken: FxHashSet<Type>,
    /// Whether a syntax error may have hidden a declaration.
    pub is_partial: bool,
}

/// What an `@name` stands for.
#[derive(Clone, Copy)]
pub enum Symbol {
    Func(FuncId),
    Global(GlobalId),
    /// Its declaration has an error.
    Broken,
}

/// The `@name`s, numbered in the order of the text.
#[derive(Default)]
pub struct Symbols<'t> {
    numbers: NameTable,
    entries: Vec<(Cow<'t, str>, Symbol)>,
}

impl<'t> Symbols<'t> {
    /// The number of a name. A new one is broken until it is [set](Self::set).
    pub fn number(&mut self, name: Cow<'t, str>) -> usize {
        let number = self.numbers.find_or_add(&name, |number| self.entries[number as usize].0 == name) as usize;
        self.entries.extend((number == self.entries.len()).then_some((name, Symbol::Broken)));
        number
    }

    pub fn set(&mut self, number: usize, symbol: Symbol) {
        self.entries[number].1 = symbol;
    }

    #[inline]
    pub fn get(&self, name: &str) -> Option<Symbol> {
        let number = self.numbers.find(name, |number| self.entries[number as usize].0 == name)?;
        Some(self.entries[number as usize].1)
    }
}

/// Where a name was looked for.
#[derive(Clone, Copy)]
pub enum Namespace {
    Types,
    Functions,
    Globals,
    Variants(Type),
    Fields(Type, u32),
    Members(Type),
}

/// Why something was not turned into IR.
pub enum Stop {
    Error(Diagnostic),
    /// Worded later, since looking for a similar name takes too long to do for every error.
    Unknown {
        at: u32,
        name: String,
        among: Namespace,
    },
    /// It follows from an error that is reported elsewhere.
    Consequence,
    /// It needs a type that the module does not hold yet, and other threads are reading the module.
    NewType,
}

pub type Lowered<T> = Result<T, Box<Stop>>;

impl From<Box<Diagnostic>> for Box<Stop> {
    #[cold]
    fn from(error: Box<Diagnostic>) -> Box<Stop> {
        Box::new(Stop::Error(*error))
    }
}

impl From<Diagnostic> for Box<Stop> {
    #[cold]
    fn from(error: Diagnostic) -> Box<Stop> {
        Box::new(Stop::Error(error))
    }
}

#[cold]
pub fn fail<T>(code: &'static str, at: u32, message: impl Into<String>) -> Lowered<T> {
    Err(error(code, at, message).into())
}

/// How many errors get a guess at the name that was meant.
const MOST_SUGGESTIONS: usize = 50;

impl Scope<'_> {
    #[cold]
    pub fn unknown(&self, at: u32, name: &str, among: Namespace) -> Box<Stop> {
        let may_be_hidden =
            self.is_partial && matches!(among, Namespace::Types | Namespace::Functions | Namespace::Globals);
        Box::new(if may_be_hidden { Stop::Consequence } else { Stop::Unknown { at, name: name.to_owned(), among } })
    }

    /// Words the errors.
    pub fn diagnostics(&self, decls: &Decls, stops: Vec<Stop>) -> Vec<Diagnostic> {
        let mut unknown_names = 0;
        let word = |stop| match stop {
            Stop::Error(error) => Some(error),
            Stop::Unknown { at, name, among } => {
                unknown_names += 1;
                let mut error = Diagnostic::new("unknown-name", pos(at), missing(decls, &name, among));
                error.help =
                    (unknown_names <= MOST_SUGGESTIONS).then(|| self.suggestion(decls, &name, among)).flatten();
                Some(error)
            }
            Stop::Consequence | Stop::NewType => None,
        };
        stops.into_iter().filter_map(word).collect()
    }

    fn suggestion(&self, decls: &Decls, name: &str, among: Namespace) -> Option<String> {
        let word = |name: &str| show_word(name).to_string();
        let symbol = |name: &str| show_name('@', name).to_string();
        match among {
            Namespace::Types if name == "void" => Some("a function with no result has no `->`".to_owned()),
            Namespace::Types if name == crate::ir::Field::I63_NAME => {
                Some("write `i64`: `i63` is only for the field of a variant".to_owned())
            }
            Namespace::Types if let Some(ty) = Type::from_unsigned_name(name) => Some(format!(
                "write `{}`: `{name}` is only for a parameter or result of a function or of `call extern`",
                decls.show_type(ty)
            )),
            Namespace::Types => did_you_mean(name, self.types.keys().map(|name| &**name), word).or_else(|| {
                let is_lowercase = name.starts_with(|first: char| first.is_ascii_lowercase());
                let help = "the scalars are `bool i8 i16 i32 i64 f32 f64 ptr`, and a string is an `[i8]`";
                is_lowercase.then(|| help.to_owned())
            }),
            Namespace::Functions => did_you_mean(name, decls.funcs.values().map(|func| &*func.name), symbol)
                .or_else(|| Some("a C function needs a declaration: `extern fn @name(i32) -> i32`".to_owned())),
            Namespace::Globals => did_you_mean(name, decls.globals.values().map(|global| &*global.name), symbol),
            Namespace::Variants(ty) => {
                did_you_mean(name, decls.types.data(ty)?.variants.iter().map(|it| &*it.name), word)
            }
            Namespace::Fields(ty, variant) => {
                did_you_mean(name, decls.types.fields(ty, variant).iter().map(|field| &*field.name), word)
            }
            Namespace::Members(class) => {
                let field_name = |place| match &decls.places[place] {
                    PlaceData::Field { name, .. } => Some(&**name),
                    PlaceData::Global(_) => None,
                };
                did_you_mean(name, decls.types.all_fields(class).into_iter().filter_map(field_name), word)
            }
        }
    }
}

fn missing(decls: &Decls, name: &str, among: Namespace) -> String {
    let (word, symbol) = (show_word(name), show_name('@', name));
    match among {
        Namespace::Types => format!("there is no type `{word}`"),
        Namespace::Functions => format!("there is no function `{symbol}`"),
        Namespace::Globals => format!("there is no global `{symbol}`"),
        Namespace::Variants(ty) => format!("`{}` has no variant `{word}`", decls.show_type(ty)),
        Namespace::Fields(ty, variant) => {
            let variant = decls.types.data(ty).map_or("", |data| &data.variants[variant as usize].name);
            format!("`{}.{}` has no field `{word}`", decls.show_type(ty), show_word(variant))
        }
        Namespace::Members(class) => format!("`{}` has no field `{word}`", decls.show_type(class)),
    }
}

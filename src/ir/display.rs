//! Formats names, strings and types, for the printer and for messages.

use super::{Block, Body, Decls, FuncId, GlobalId, Param, Passing, Place, PlaceData, Signature, Type, TypeKind, Value};
use std::fmt::{self, Display, Formatter, Write};

/// Formats `count` and `noun`, with a plural `s` unless `count` is 1.
pub fn show_count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Formats `bytes` as a string literal, escaping everything but printable UTF-8.
pub fn show_string(bytes: &[u8]) -> impl Display {
    fmt::from_fn(move |f| {
        f.write_char('"')?;
        for chunk in bytes.utf8_chunks() {
            for character in chunk.valid().chars() {
                match character {
                    '\n' => f.write_str("\\n")?,
                    '\t' => f.write_str("\\t")?,
                    '\r' => f.write_str("\\r")?,
                    '\0' => f.write_str("\\0")?,
                    '\\' | '"' => write!(f, "\\{character}")?,
                    _ if character.is_control() => write_escaped(f, character.encode_utf8(&mut [0; 4]).as_bytes())?,
                    _ => f.write_char(character)?,
                }
            }
            write_escaped(f, chunk.invalid())?;
        }
        f.write_char('"')
    })
}

fn write_escaped(f: &mut Formatter<'_>, bytes: &[u8]) -> fmt::Result {
    bytes.iter().try_for_each(|byte| write!(f, "\\x{byte:02x}"))
}

/// Returns whether `name` can follow `%`, `@` or `^` without quotes.
pub fn is_bare_name(name: &str) -> bool {
    // Without a branch for each byte, the loop is vectorized.
    let is_bare = |byte: u8| byte.is_ascii_alphanumeric() | (byte == b'_') | (byte == b'.') | (byte == b'$');
    name.bytes().fold(!name.is_empty(), |all, byte| all & is_bare(byte))
}

/// Formats `name` after its `sigil` (`%`, `@` or `^`), in quotes if necessary.
pub fn show_name(sigil: char, name: &str) -> impl Display {
    fmt::from_fn(move |f| {
        f.write_char(sigil)?;
        if is_bare_name(name) { f.write_str(name) } else { show_string(name.as_bytes()).fmt(f) }
    })
}

/// Returns whether `name`, of a type, variant or field, needs no quotes.
pub fn is_bare_word(name: &str) -> bool {
    name != "_"
        && name.bytes().next().is_some_and(|first| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// Formats the `name` of a type, variant or field, in quotes if necessary.
pub fn show_word(name: &str) -> impl Display {
    fmt::from_fn(move |f| if is_bare_word(name) { f.write_str(name) } else { show_string(name.as_bytes()).fmt(f) })
}

/// Formats types, given a function that looks up their kinds.
#[derive(Clone, Copy)]
pub(crate) struct TypeFormatter<'a, 't>(pub &'a dyn Fn(Type) -> &'t TypeKind);

impl TypeFormatter<'_, '_> {
    pub fn ty(self, f: &mut dyn Write, ty: Type) -> fmt::Result {
        let (mut ty, mut array_depth) = (ty, 0);
        while let TypeKind::Array(element) = self.0(ty) {
            (ty, array_depth) = (*element, array_depth + 1);
            f.write_char('[')?;
        }
        match self.0(ty) {
            TypeKind::Scalar => f.write_str(Type::SCALARS[ty.0 as usize].1)?,
            TypeKind::Any => f.write_str("any")?,
            TypeKind::Data(def) => write!(f, "{}", show_word(&def.name))?,
            TypeKind::Class(def) => write!(f, "{}", show_word(&def.name))?,
            TypeKind::Foreign(def) => write!(f, "{}", show_word(&def.name))?,
            TypeKind::Array(_) => {}
            TypeKind::Closure(signature) => {
                f.write_str("fn")?;
                self.params(f, &signature.params, signature.variadic)?;
                self.results(f, &signature.results)?;
            }
            TypeKind::Weak(class) => f.write_str("weak ").and_then(|()| self.ty(f, *class))?,
            TypeKind::Hole(data) => f.write_str("#hole ").and_then(|()| self.ty(f, *data))?,
            TypeKind::Cell => f.write_str("#cell")?,
            TypeKind::Gap => f.write_str("#gap")?,
        }
        (0..array_depth).try_for_each(|_| f.write_char(']'))
    }

    pub fn param(self, f: &mut dyn Write, param: Param) -> fmt::Result {
        f.write_str(match param.passing {
            Passing::Owned => "",
            Passing::Borrowed => "&",
            Passing::Elements => "*",
            Passing::Unsigned => return write!(f, "u{}", param.ty.bits()),
        })?;
        self.ty(f, param.ty)
    }

    /// Writes `(A, &B, ...)`.
    pub fn params(self, f: &mut dyn Write, params: &[Param], variadic: bool) -> fmt::Result {
        f.write_char('(')?;
        for (index, &param) in params.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { ", " })?;
            self.param(f, param)?;
        }
        if variadic {
            f.write_str(if params.is_empty() { "..." } else { ", ..." })?;
        }
        f.write_char(')')
    }

    /// Writes ` -> A`, ` -> (A, B)`, or nothing if `results` is empty.
    pub fn results(self, f: &mut dyn Write, results: &[Param]) -> fmt::Result {
        match results {
            [] => Ok(()),
            [only] => f.write_str(" -> ").and_then(|()| self.param(f, *only)),
            _ => f.write_str(" -> ").and_then(|()| self.params(f, results, false)),
        }
    }
}

impl Decls {
    /// Formats `ty` in the text format.
    pub fn show_type(&self, ty: Type) -> impl Display {
        fmt::from_fn(move |f| TypeFormatter(&|ty| self.types.kind(ty)).ty(f, ty))
    }

    /// Formats `signature` as `fn(A, &B) -> R`.
    pub fn show_signature(&self, signature: &Signature) -> impl Display {
        fmt::from_fn(move |f| {
            let formatter = TypeFormatter(&|ty| self.types.kind(ty));
            f.write_str("fn")?;
            formatter.params(f, &signature.params, signature.variadic)?;
            formatter.results(f, &signature.results)
        })
    }

    /// Formats `param` as `T`, `&T` or `*T`.
    pub fn show_param(&self, param: Param) -> impl Display {
        fmt::from_fn(move |f| TypeFormatter(&|ty| self.types.kind(ty)).param(f, param))
    }

    /// Formats `func` as `@name`.
    pub fn show_func(&self, func: FuncId) -> impl Display {
        show_name('@', &self.funcs[func].name)
    }

    /// Formats `global` as `@name`.
    pub fn show_global(&self, global: GlobalId) -> impl Display {
        show_name('@', &self.globals[global].name)
    }

    /// Formats `place` as `Class.field` or `@global`.
    pub fn show_place(&self, place: Place) -> impl Display {
        fmt::from_fn(move |f| match &self.places[place] {
            PlaceData::Field { class, name, .. } => write!(f, "{}.{}", self.show_type(*class), show_word(name)),
            PlaceData::Global(global) => self.show_global(*global).fmt(f),
        })
    }
}

impl Body {
    /// Formats `value` as `%name`, for messages. An unnamed value shows its index.
    pub fn show_value(&self, value: Value) -> impl Display {
        fmt::from_fn(move |f| match self.value_name(value) {
            Some(name) => show_name('%', name).fmt(f),
            None => value.fmt(f),
        })
    }

    /// Formats `block` as `^name`, for messages. An unnamed block shows its index.
    pub fn show_block(&self, block: Block) -> impl Display {
        fmt::from_fn(move |f| match self.blocks[block].name.expand() {
            Some(name) => show_name('^', self.name(name)).fmt(f),
            None => block.fmt(f),
        })
    }
}

//! Writes a module as text that reads back as the same module.
//!
//! Types come first, then externs, globals and functions. A body with implicit RC operations prints as an `auto fn`.

mod function;
mod items;
mod names;

pub use function::FunctionPrinter;

use crate::ir::display::{is_bare_name, is_bare_word};
use crate::ir::show_string;
use crate::ir::{Body, Constant, Decls, FuncId, Module, Origin, Place, PlaceData, Pos, Type, TypeKind, Workers};
use crate::text::literal;
use rustc_hash::FxHashSet;
use std::fmt::Write;
use std::io;

/// About how many instructions a thread prints at a time.
const CHUNK_SIZE: usize = 4096;

/// How many chunks are held in memory at once.
const BATCH_SIZE: usize = 16;

/// The text of a module.
pub fn print(module: &Module, workers: &Workers) -> String {
    let mut text = String::new();
    let Ok(()) = print_fragments::<std::convert::Infallible>(module, workers, |fragment| {
        text.push_str(fragment);
        Ok(())
    });
    text
}

/// Writes the text of a module without holding all of it.
pub fn write(module: &Module, workers: &Workers, out: &mut dyn io::Write) -> io::Result<()> {
    print_fragments(module, workers, |fragment| out.write_all(fragment.as_bytes()))
}

fn print_fragments<E>(module: &Module, workers: &Workers, mut put: impl FnMut(&str) -> Result<(), E>) -> Result<(), E> {
    let printer = Printer::new(&module.decls);
    let declarations = printer.declarations();
    put(&declarations)?;
    let functions: Vec<(FuncId, &Body)> = module.defined().collect();
    let mut size = 0;
    let chunks: Vec<_> = functions
        .split_inclusive(|(_, body)| {
            size = if size < CHUNK_SIZE { size } else { 0 } + body.size();
            size >= CHUNK_SIZE
        })
        .collect();
    let mut is_first = declarations.is_empty();
    for batch in chunks.chunks(BATCH_SIZE) {
        let fragments = workers.map(batch, |chunk| {
            let mut out = String::with_capacity(CHUNK_SIZE * 64);
            for &(func, body) in *chunk {
                out.push('\n');
                body.prefetch();
                printer.function(func, body).all(&mut out);
            }
            out
        });
        fragments.iter().try_for_each(|fragment| put(&fragment[usize::from(std::mem::take(&mut is_first))..]))?;
    }
    Ok(())
}

/// Formats the declarations of one module.
pub struct Printer<'m> {
    decls: &'m Decls,
    /// The fields of the classes that have a base, which may hide one of the base's.
    hiding: FxHashSet<(Type, &'m str)>,
}

impl<'m> Printer<'m> {
    pub fn new(decls: &'m Decls) -> Printer<'m> {
        let hiding = decls.places.values().filter_map(|place| match place {
            PlaceData::Field { class, name, .. } => decls.types.class(*class)?.base.map(|_| (*class, &**name)),
            PlaceData::Global(_) => None,
        });
        Printer { decls, hiding: hiding.collect() }
    }

    /// Prints one function, whole or a line at a time.
    pub fn function<'p>(&'p self, func: FuncId, body: &'p Body) -> FunctionPrinter<'p> {
        FunctionPrinter::new(self, func, body)
    }

    fn ty(&self, out: &mut String, ty: Type) {
        match self.decls.types.kind(ty) {
            TypeKind::Any => out.push_str("any"),
            TypeKind::Data(data) => word(out, &data.name),
            TypeKind::Class(class) => word(out, &class.name),
            _ => _ = write!(out, "{}", self.decls.show_type(ty)),
        }
    }

    fn func(&self, out: &mut String, func: FuncId) {
        name(out, '@', &self.decls.funcs[func].name);
    }

    /// `Variant` or `Variant.field`.
    fn part(&self, out: &mut String, data: Type, variant: u32, field: Option<u32>) {
        let variant = self.decls.types.data(data).and_then(|data| data.variants.get(variant as usize));
        word(out, variant.map_or("?", |variant| &variant.name));
        if let Some(field) = field {
            out.push('.');
            word(out, variant.and_then(|variant| variant.fields.get(field as usize)).map_or("?", |field| &field.name));
        }
    }

    /// `@global`, or a field of an object of type `object`, with its class if another field hides it.
    fn place(&self, out: &mut String, place: Place, object: Option<Type>) {
        match &self.decls.places[place] {
            PlaceData::Global(global) => name(out, '@', &self.decls.globals[*global].name),
            PlaceData::Field { class, name, .. } => {
                let class_chain = self.decls.types.iter_class_chain(object.unwrap_or(*class)).map(|(ty, _)| ty);
                if class_chain.take_while(|ty| ty != class).any(|ty| self.hiding.contains(&(ty, name))) {
                    self.ty(out, *class);
                    out.push('.');
                }
                word(out, name);
            }
        }
    }

    fn origin(&self, out: &mut String, pos: Pos) {
        let Some(Origin { file, line, column }) = self.decls.sources.origin(pos) else { return };
        out.push_str(" !");
        quoted(out, self.decls.sources.name(file));
        for number in [line, column] {
            out.push(':');
            out.push_str(itoa::Buffer::new().format(number));
        }
    }

    /// `#(type: value)`, or `#"text"`.
    fn typed(&self, out: &mut String, ty: Type, constant: &Constant) {
        out.push('#');
        if let Constant::Bytes(bytes) = constant {
            return string(out, bytes);
        }
        out.push('(');
        self.ty(out, ty);
        out.push_str(": ");
        self.constant(out, ty, constant);
        out.push(')');
    }

    fn constant(&self, out: &mut String, ty: Type, constant: &Constant) {
        let (open, close) = match constant {
            Constant::Scalar(bits) => return literal::write(out, ty, *bits),
            Constant::Bytes(bytes) => return string(out, bytes),
            Constant::Erased(ty, inner) => return self.typed(out, *ty, inner),
            Constant::Array(_) => ("[", "]"),
            Constant::Variant(variant, parts) => {
                self.part(out, ty, *variant, None);
                if parts.is_empty() { ("", "") } else { ("(", ")") }
            }
            Constant::Closure(func, _) => {
                self.func(out, *func);
                ("(", ")")
            }
        };
        out.push_str(open);
        commas(out, constant.children().iter().enumerate(), |out, (index, part)| {
            self.constant(out, constant.child_type(ty, index, self.decls).unwrap_or(Type::I64), part);
        });
        out.push_str(close);
    }
}

#[inline]
fn commas<T>(out: &mut String, items: impl IntoIterator<Item = T>, mut each: impl FnMut(&mut String, T)) {
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push_str(", ");
        }
        each(out, item);
    }
}

fn string(out: &mut String, bytes: &[u8]) {
    match str::from_utf8(bytes) {
        Ok(text) => quoted(out, text),
        Err(_) => _ = write!(out, "{}", show_string(bytes)),
    }
}

fn quoted(out: &mut String, text: &str) {
    // With no branch for each byte, a long name is tested many bytes at a time.
    let is_plain = |byte: u8| matches!(byte, b' '..=b'~') & (byte != b'"') & (byte != b'\\');
    if text.bytes().fold(true, |all, byte| all & is_plain(byte)) {
        out.push('"');
        out.push_str(text);
        out.push('"');
    } else {
        _ = write!(out, "{}", show_string(text.as_bytes()));
    }
}

#[inline]
fn name(out: &mut String, sigil: char, name: &str) {
    out.push(sigil);
    if is_bare_name(name) { out.push_str(name) } else { quoted(out, name) }
}

fn word(out: &mut String, name: &str) {
    if is_bare_word(name) { out.push_str(name) } else { quoted(out, name) }
}

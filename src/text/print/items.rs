//! Prints everything but the functions that have a body.

use super::{Printer, commas, name, word};
use crate::ir::display::TypeFormatter;
use crate::ir::{
    ClassDef, Constant, DataDef, Func, Global, Init, Linkage, PlaceData, Purity, Signature, Type, TypeKind,
};
use crate::text::literal;
use std::fmt::Write;

impl Printer<'_> {
    /// The types, the externs and the globals, with an empty line between the three.
    pub fn declarations(&self) -> String {
        let mut sections = [String::new(), String::new(), String::new()];
        let [types, externs, globals] = &mut sections;
        self.decls.types.iter().for_each(|(_, kind)| self.named_type(types, kind));
        self.decls.funcs.values().for_each(|func| self.extern_function(externs, func));
        self.decls.globals.values().for_each(|global| self.global(globals, global));
        sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
    }

    fn named_type(&self, out: &mut String, kind: &TypeKind) {
        match kind {
            TypeKind::Data(data) => self.data(out, data),
            TypeKind::Class(class) => self.class(out, class),
            TypeKind::Foreign(foreign) => {
                out.push_str("foreign ");
                word(out, &foreign.name);
                out.push_str(" retain ");
                self.func(out, foreign.retain);
                out.push_str(" release ");
                self.func(out, foreign.release);
            }
            _ => return,
        }
        out.push('\n');
    }

    fn field(&self, out: &mut String, name: &str, ty: Type) {
        word(out, name);
        out.push_str(": ");
        self.ty(out, ty);
    }

    fn data(&self, out: &mut String, data: &DataDef) {
        out.push_str("data ");
        word(out, &data.name);
        if data.prefers_unboxed {
            out.push_str(" #unboxed");
        }
        braces(out, &data.variants, |out, variant| {
            word(out, &variant.name);
            if !variant.fields.is_empty() {
                out.push('(');
                commas(out, &variant.fields, |out, field| {
                    if field.is_i63 {
                        word(out, &field.name);
                        out.extend([": ", crate::ir::Field::I63_NAME]);
                    } else {
                        self.field(out, &field.name, field.ty);
                    }
                });
                out.push(')');
            }
        });
    }

    fn class(&self, out: &mut String, class: &ClassDef) {
        out.push_str("class ");
        word(out, &class.name);
        if let Some(base) = class.base {
            out.push_str(" : ");
            self.ty(out, base);
        }
        if let Some(deinit) = class.deinit {
            out.push_str(" deinit ");
            self.func(out, deinit);
        }
        braces(out, &class.fields, |out, &place| {
            if let PlaceData::Field { name, ty, .. } = &self.decls.places[place] {
                self.field(out, name, *ty);
            }
        });
    }

    fn extern_function(&self, out: &mut String, func: &Func) {
        out.push_str(match func.linkage {
            Linkage::Extern(Purity::Opaque) => "extern fn ",
            Linkage::Extern(Purity::Leaf) => "extern leaf fn ",
            Linkage::Extern(Purity::Pure) => "extern pure fn ",
            Linkage::Local | Linkage::Export | Linkage::Removed => return,
        });
        name(out, '@', &func.name);
        _ = TypeFormatter(&|ty| self.decls.types.kind(ty)).params(out, &func.signature.params, func.signature.variadic);
        self.results(out, &func.signature);
        self.origin(out, func.pos);
        out.push('\n');
    }

    pub(super) fn results(&self, out: &mut String, signature: &Signature) {
        _ = TypeFormatter(&|ty| self.decls.types.kind(ty)).results(out, &signature.results);
    }

    fn global(&self, out: &mut String, global: &Global) {
        out.push_str(match global.init {
            Init::Extern => "extern global ",
            _ if global.is_const => "const ",
            _ => "global ",
        });
        name(out, '@', &global.name);
        if global.init != Init::Extern {
            out.push_str(": ");
            self.ty(out, global.ty);
            if global.addrspace != 0 {
                _ = write!(out, " addrspace({})", global.addrspace);
            }
            out.push_str(" = ");
        }
        match &global.init {
            Init::Extern => {}
            Init::Initializer(initializer) => self.func(out, *initializer),
            &Init::Constant(Constant::Scalar(bits)) if literal::has_literal(global.ty, bits) => {
                literal::write(out, global.ty, bits);
            }
            Init::Constant(constant) => self.typed(out, global.ty, constant),
        }
        out.push('\n');
    }
}

pub(super) fn braces<T>(out: &mut String, items: &[T], each: impl FnMut(&mut String, &T)) {
    out.push_str(if items.is_empty() { " {" } else { " { " });
    commas(out, items, each);
    out.push_str(if items.is_empty() { "}" } else { " }" });
}

//! Prevents separately built modules from exchanging counted values.
//!
//! Layouts, the type numbers of `any`, the function numbers of closures and the pool all belong to one module, so no
//! other module can use its counted values. An extern with counted types is still valid if C defines it, and only the
//! linker knows which object defines it. So each counted parameter or result of an export, and of an extern that is used, has symbols:
//!
//! | symbol | exporter | importer | effect |
//! | --- | --- | --- | --- |
//! | conflict | defines it | defines it in a COMDAT group | Importers share one definition. With an exporter's too, the linker reports a duplicate symbol, whose name states the cause |
//! | marker | defines it | refers to it weakly | A definition in a shared library is no duplicate, so the importer tests the address of this one, and traps |
//!
//! A module that declares the parameter as `ptr` or as a foreign type has no symbols for it, and so links with any other.

use super::count_symbols::mangle;
use super::function_writer::{
    BranchProbability, Dependency, FunctionWriter, Inlining, Val, define_c_string, emit_value,
};
use super::header::iter_exports;
use super::helper::{Helper, ModuleFragment};
use super::plan::Plan;
use crate::analysis::shape::Slot;
use crate::ir::{Func, FuncId, Param, Passing, Type, TypeKind};
use std::fmt::Write;

const CONFLICT_PREFIX: &str = "rcopt.error.separately_built_modules_cannot_exchange_counted_values";
const MARKER_PREFIX: &str = "rcopt.counted";

/// Returns whether C sees a value of type `ty` as a foreign object's own pointer or null, in every module alike.
fn is_foreign_pointer(plan: &Plan, mut ty: Type) -> bool {
    while let Some(data) = plan.decls.types.data(ty) {
        let mut fields = data.variants.iter().flat_map(|variant| &variant.fields);
        let is_wrapper = !plan.shapes.is_boxed(ty) && plan.shapes.slots(ty) == [Slot::Ptr];
        match fields.find(|field| plan.has_references(field.ty)) {
            Some(field) if is_wrapper => ty = field.ty,
            _ => return false,
        }
    }
    matches!(plan.decls.types.kind(ty), TypeKind::Foreign(_))
}

/// Returns whether the representation of `param` belongs to this module, on a target whose linker can check that.
fn is_guarded(plan: &Plan, param: &Param) -> bool {
    param.ty.is_counted()
        && param.passing != Passing::Elements
        && !is_foreign_pointer(plan, param.ty)
        && !plan.options.target.is_accelerator()
        && !plan.options.target.is_macos()
}

/// Returns a symbol suffix for each parameter and result of `func` whose representation belongs to this module.
fn collect_suffixes(plan: &Plan, func: &Func) -> Vec<String> {
    let mut suffixes = Vec::new();
    for (role, params) in [("parameter", &func.signature.params), ("result", &func.signature.results)] {
        for (param, number) in params.iter().zip(1..) {
            if is_guarded(plan, param) {
                // An identifier stays readable. It cannot equal a mangled name, which starts with a dot here.
                let is_identifier = func.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
                let name = if is_identifier { func.name.clone() } else { format!(".{}", mangle(&func.name)) };
                suffixes.push(format!("{name}.{role}{number}"));
            }
        }
    }
    suffixes
}

/// Defines the symbols of the module's exports.
pub fn define_export_markers(plan: &Plan, text: &mut String) {
    for (_, func) in iter_exports(plan.decls) {
        for suffix in collect_suffixes(plan, func) {
            _ = writeln!(text, "@{CONFLICT_PREFIX}.{suffix} = hidden constant i8 0");
            if plan.options.target.is_linux() {
                _ = writeln!(text, "@{MARKER_PREFIX}.{suffix} = constant i8 0");
            }
        }
    }
}

impl FunctionWriter<'_> {
    /// Guards a use of the extern `id`: the link fails, or else this code traps, if another module defines it with a
    /// counted type in the same position.
    pub fn guard_extern(&mut self, id: FuncId) {
        let signature = &self.plan.decls.funcs[id].signature;
        if signature.params.iter().chain(&signature.results).any(|param| is_guarded(self.plan, param)) {
            self.call_helper(Helper::Guard(id), &[], &[]);
        }
    }

    /// Defines the helper that every use of the extern `id` calls.
    pub fn define_guard(self, id: FuncId) -> ModuleFragment {
        self.define(Helper::Guard(id), Inlining::Heuristic, &[], |writer, _| {
            writer.emit_guard(id);
            []
        })
    }

    fn emit_guard(&mut self, id: FuncId) {
        let plan = self.plan;
        for suffix in collect_suffixes(plan, &plan.decls.funcs[id]) {
            let conflict = format!("{CONFLICT_PREFIX}.{suffix}");
            let definition = format!("${conflict} = comdat any\n@{conflict} = hidden constant i8 0, comdat\n");
            self.dependencies.insert(Dependency::Declaration(definition));
            if plan.options.target.is_linux() {
                self.dependencies
                    .insert(Dependency::Declaration(format!("@{MARKER_PREFIX}.{suffix} = extern_weak constant i8\n")));
                let is_defined = emit_value!(self, Slot::Bool, "icmp ne ptr @{MARKER_PREFIX}.{suffix}, null");
                self.emit_if(is_defined, BranchProbability::Unlikely, |writer| {
                    let name = plan.decls.show_func(id);
                    let message = format!("separately built modules cannot exchange counted values, as {name} does");
                    writer.trap_with_message(&format!("@rc.text.guard.{}", id.as_u32()), &message);
                });
            }
        }
    }

    /// Traps with `message`, which is stored in the global `name`.
    pub fn trap_with_message(&mut self, name: &str, message: &str) {
        self.dependencies.insert(Dependency::Declaration(define_c_string(name, message)));
        let text = emit_value!(self, Slot::Ptr, "bitcast ptr {name} to ptr");
        let size_slot = if self.plan.options.target.pointer_bytes() == 8 { Slot::I64 } else { Slot::I32 };
        self.call_runtime("@rc.stop", &[text, Val::bits(size_slot, message.len() as u64), Val::i64(0u32)]);
        self.emit_unreachable();
    }
}

//! The C boundary: externs, exports, raw memory and `print`.

use crate::analysis::shape::Slot;
use crate::ir::{FuncId, GlobalId, Linkage, Param, Passing, Pos, Purity, Signature, Type};
use crate::llvm::function_writer::{
    FunctionWriter, Inlining, Val, Vals, emit, emit_value, escape_bytes, join_with_commas, type_name,
};
use crate::llvm::helper::{Helper, ModuleFragment};
use crate::llvm::plan::Plan;
use std::fmt::{self, Display};

/// Displays the LLVM symbol of the C identifier `name`.
pub fn format_c_symbol(name: &str) -> impl Display {
    fmt::from_fn(move |f| write!(f, "@\"{}\"", escape_bytes(name.as_bytes())))
}

/// Returns the attribute, with a space after it, that extends an outgoing small integer as C expects.
///
/// An incoming value never has one. The attribute would let LLVM assume that the other side has extended the value, but
/// AAPCS64 leaves the upper bits unspecified, and the other side may declare the opposite signedness.
fn get_extension(param: Param) -> &'static str {
    match param.ty {
        Type::BOOL => "zeroext ",
        Type::I8 | Type::I16 if param.is_unsigned() => "zeroext ",
        Type::I8 | Type::I16 => "signext ",
        _ => "",
    }
}

fn get_c_result_type(signature: &Signature) -> &'static str {
    signature.results.first().map_or("void", |result| type_name(Slot::from_type(result.ty)))
}

fn format_c_params(signature: &Signature) -> impl Display {
    let types = signature.params.iter().map(|param| type_name(Slot::from_type(param.ty)));
    join_with_commas(types.chain(signature.variadic.then_some("...")))
}

/// Returns the declaration of the extern `func`.
pub fn declare_extern(plan: &Plan, func: FuncId) -> String {
    let func = &plan.decls.funcs[func];
    let signature = &func.signature;
    let takes_pointers =
        signature.variadic || signature.params.iter().any(|param| Slot::from_type(param.ty) == Slot::Ptr);
    let attributes = match func.linkage {
        // Each call returns a new reference, so LLVM must not merge two calls.
        Linkage::Extern(Purity::Pure) if signature.results.iter().any(|result| result.ty.is_counted()) => " nocallback",
        Linkage::Extern(Purity::Pure) if takes_pointers => " readonly willreturn",
        Linkage::Extern(Purity::Pure) => " readnone willreturn",
        // A leaf may synchronize with another thread that runs the module's code.
        Linkage::Extern(Purity::Leaf) if !plan.has_threads => " nocallback",
        _ => "",
    };
    format!(
        "declare {} {}({}) nounwind{attributes}\n",
        get_c_result_type(signature),
        format_c_symbol(&func.name),
        format_c_params(signature)
    )
}

impl Plan<'_> {
    /// Returns whether a parameter or the result of `signature` crosses the C boundary in a box.
    fn has_boxed_values(&self, signature: &Signature) -> bool {
        signature.params.iter().chain(&signature.results).any(|param| !self.is_passed_unboxed(param.ty))
    }
}

impl FunctionWriter<'_> {
    /// Applies C's default argument promotions to `value`. An array becomes the address of its elements.
    fn promote_variadic(&mut self, ty: Type, value: Val) -> Val {
        match ty {
            Type::BOOL => self.coerce_to_slot(value, Slot::I32),
            Type::I8 | Type::I16 => self.emit_cast("sext", value, Slot::I32),
            Type::F32 => self.emit_cast("fpext", value, Slot::F64),
            _ if ty.is_counted() => self.compute_element_address(ty, value, Val::i64(0u32)),
            _ => value,
        }
    }

    /// Calls the extern `id`. `args` has the type and the slots of each argument.
    pub fn call_extern(&mut self, id: FuncId, args: &[(Type, Vals)]) -> Vals {
        let plan = self.plan;
        let signature = &plan.decls.funcs[id].signature;
        let has_counted_values = signature
            .params
            .iter()
            .chain(&signature.results)
            .any(|param| param.ty.is_counted() && param.passing != Passing::Elements);
        if signature.variadic || !(plan.has_boxed_values(signature) || has_counted_values && self.optimizes_for_size) {
            return self.call_extern_inline(id, args);
        }
        let args: Vals = args.iter().flat_map(|(_, value)| value.iter().copied()).collect();
        self.call_helper(Helper::CallExtern(id), &args, &plan.flatten_params(&signature.results))
    }

    /// Defines the helper that calls the extern `id`. Beside the boxing that it does, its own call costs little.
    pub fn define_extern_call(mut self, id: FuncId) -> ModuleFragment {
        let plan = self.plan;
        let params = &plan.decls.funcs[id].signature.params;
        self.optimizes_for_size = !plan.hotness.is_hot(id);
        self.define(Helper::CallExtern(id), Inlining::Never, &plan.flatten_params(params), |writer, mut slots| {
            let mut args = Vec::new();
            for param in params {
                args.extend(slots.split_off(..plan.shapes.slots(param.ty).len()).map(|value| (param.ty, value.into())));
            }
            writer.call_extern_inline(id, &args)
        })
    }

    fn call_extern_inline(&mut self, id: FuncId, args: &[(Type, Vals)]) -> Vals {
        let func = &self.plan.decls.funcs[id];
        let is_pure = func.linkage == Linkage::Extern(Purity::Pure);
        self.guard_extern(id);
        self.call_c(&func.signature, format_c_symbol(&func.name), args, is_pure)
    }

    /// Calls the C function pointer that is the first of `args`, with the signature of the closure type `ty`.
    pub fn call_c_pointer(&mut self, ty: Type, args: &[(Type, Vals)]) -> Vals {
        let Some(signature) = self.plan.decls.types.closure(ty) else { return Vals::new() };
        let (_, pointer) = &args[0];
        self.call_c(signature, format_args!("{:#}", pointer[0]), &args[1..], false)
    }

    fn call_c(&mut self, signature: &Signature, callee: impl Display, args: &[(Type, Vals)], is_pure: bool) -> Vals {
        let mut temporary_boxes = Vec::new();
        let mut words = Vec::with_capacity(args.len());
        for (index, (ty, value)) in args.iter().enumerate() {
            words.push(match signature.params.get(index) {
                Some(&param) => self.convert_to_c(param, value.clone(), &mut temporary_boxes),
                None => self.promote_variadic(*ty, value[0]),
            });
        }
        let params = if signature.variadic { format!(" ({})", format_c_params(signature)) } else { String::new() };
        // An impure call is an event. Without `nobuiltin`, LLVM would change or remove a call to a known libc function.
        let attributes = if is_pure { "" } else { " #5" };
        let operands = join_with_commas(words.iter().enumerate().map(|(index, word)| {
            let extension = signature.params.get(index).copied().map_or("", get_extension);
            fmt::from_fn(move |f| write!(f, "{} {extension}{word:#}", type_name(word.slot)))
        }));
        let call = format_args!("call {}{params} {callee}({operands}){attributes}", get_c_result_type(signature));
        let was_running = (!is_pure).then(|| self.set_running(Val::FALSE));
        let result = signature.results.first().copied();
        let word = self.emit_call_text(call, result.map(|result| Slot::from_type(result.ty)).as_slice());
        if let Some(was_running) = was_running {
            self.set_running(was_running);
        }
        let results = result.map_or_else(Vals::new, |result| self.convert_from_c(result, word[0]));
        for (ty, pointer) in temporary_boxes {
            self.call_helper(Helper::ReleaseBox(ty), &[pointer], &[]);
        }
        results
    }

    /// Defines the function `name`, which has C's calling convention and calls `func`.
    pub fn define_c_wrapper(mut self, func: FuncId, linkage: &str, name: impl Display) -> ModuleFragment {
        let signature = &self.plan.decls.funcs[func].signature;
        self.optimizes_for_size = !self.plan.hotness.is_hot(func);
        let words: Vec<Val> =
            signature.params.iter().map(|param| self.create_register(Slot::from_type(param.ty))).collect();
        let was_running = self.set_running(Val::TRUE);
        let mut args = Vals::new();
        for (&param, &word) in signature.params.iter().zip(&words) {
            args.extend(self.convert_from_c(param, word));
        }
        let results = self.call_from_c(func, &args);
        let result_word = signature.results.first().map(|&result| self.convert_to_c(result, results, &mut Vec::new()));
        self.set_running(was_running);
        self.emit_return(result_word.as_slice());
        let params = join_with_commas(&words);
        let extension = signature.results.first().copied().map_or("", get_extension);
        let attributes = self.format_attributes(Inlining::Heuristic);
        self.into_fragment(format_args!(
            "{linkage}{extension}{} {name}({params}) {attributes}",
            get_c_result_type(signature)
        ))
    }

    pub fn get_function_pointer(&mut self, id: FuncId) -> Val {
        let func = &self.plan.decls.funcs[id];
        if func.linkage == Linkage::Local || func.is_defined() && func.name == "main" {
            return self.get_helper_address(Helper::Callback(id));
        }
        if !func.is_defined() {
            self.guard_extern(id);
        }
        emit_value!(self, Slot::Ptr, "bitcast ptr {} to ptr", format_c_symbol(&func.name))
    }

    pub fn get_extern_address(&mut self, global: GlobalId) -> Val {
        emit_value!(self, Slot::Ptr, "bitcast ptr {} to ptr", format_c_symbol(&self.plan.decls.globals[global].name))
    }

    pub fn offset_raw_pointer(&mut self, pointer: Val, byte_offset: Val) -> Val {
        emit_value!(self, Slot::Ptr, "getelementptr i8, {pointer}, {byte_offset}")
    }

    pub fn lower_peek(&mut self, ty: Type, args: &[Val], pos: Pos) -> Val {
        let pointer = args[0];
        if ty == Type::BOOL {
            let byte = self.lower_peek(Type::I8, args, pos);
            return self.emit_icmp_literal("ne", byte, 0);
        }
        if ty.is_scalar() {
            return emit_value!(
                self,
                Slot::from_type(ty),
                "load {}, {pointer}, align 1",
                type_name(Slot::from_type(ty))
            );
        }
        self.check_length(args[1], pos);
        let array = self.allocate_array(ty, args[1], args[1]);
        if self.get_element_layout(ty).ty == Type::BOOL {
            self.emit_loop(Val::i64(0u32), args[1], |writer, index| {
                let source = writer.offset_raw_pointer(pointer, index);
                let flag = writer.lower_peek(Type::BOOL, &[source], pos);
                writer.store_element(ty, array, index, &[flag]);
            });
        } else {
            let first_element = self.compute_element_address(ty, array, Val::i64(0u32));
            self.move_elements(ty, first_element, pointer, args[1]);
        }
        array
    }

    /// Stores `value` at `pointer`. A `poke` is an event, so the store is volatile.
    pub fn lower_poke(&mut self, pointer: Val, ty: Type, value: Val) {
        if ty.is_counted() {
            let first_element = self.compute_element_address(ty, value, Val::i64(0u32));
            let length = self.load_length(value);
            let byte_count = self.emit_binary_literal("mul", length, self.get_stride(ty).into());
            return self.call_runtime("@rc.move.volatile", &[pointer, first_element, byte_count]);
        }
        let value = if ty == Type::BOOL { self.coerce_to_slot(value, Slot::I8) } else { value };
        emit!(self, "store volatile {value}, {pointer}, align 1");
    }

    pub fn lower_print(&mut self, types: impl Iterator<Item = Type>, values: &[Val]) {
        for (index, (ty, &value)) in types.zip(values).enumerate() {
            let (printer, value) = match ty {
                Type::BOOL => ("@rc.print.bool", value),
                Type::F32 | Type::F64 => ("@rc.print.float", self.promote_variadic(ty, value)),
                Type::I8 | Type::I16 | Type::I32 => ("@rc.print.integer", self.emit_cast("sext", value, Slot::I64)),
                Type::I64 => ("@rc.print.integer", value),
                _ => ("@rc.print.bytes", value),
            };
            let separator = if index + 1 == values.len() { b'\n' } else { b' ' };
            self.call_runtime(printer, &[value, Val::i32(separator.into())]);
        }
    }
}

//! Calls among the module's own functions: by name, through closures, and in tail position.

use super::memory::TaggedPointer;
use super::runtime_layout::WORD_BYTES;
use crate::analysis::shape::Slot;
use crate::ir::{FuncId, Signature, Type};
use crate::layout::{Fact, Record, Referent};
use crate::llvm::Target;
use crate::llvm::function_writer::{
    Dependency, FunctionWriter, Inlining, Val, Vals, emit, emit_value, escape_bytes, format_result_type,
    join_with_commas, type_name,
};
use crate::llvm::helper::{Helper, ModuleFragment};
use crate::llvm::plan::Plan;
use std::fmt::{self, Display};

/// A closure type with more functions than this is called through a table, so that each call stays small.
pub const MAX_SWITCH_TARGETS: usize = 8;

/// The number of integer or pointer arguments, and of float arguments, that x86-64 passes in registers.
const X86_64_INTEGER_REGISTERS: usize = 6;
const X86_64_FLOAT_REGISTERS: usize = 8;

/// How a function receives its arguments and returns its results.
pub struct CallingConvention {
    name: &'static str,
    results: Vec<Slot>,
    /// Whether the results are stored through a pointer, the first parameter, which a tail call forwards.
    pub has_result_pointer: bool,
    /// The maximum number of other arguments that are call operands: integers and pointers, then floats. The rest are
    /// passed in `@rc.passed`. On wasm32 LLVM guarantees a tail call only between functions that have the same
    /// parameters, and on x86-64 LLVM 22 miscompiles one whose caller or callee has arguments on the stack.
    operand_limits: [usize; 2],
}

impl CallingConvention {
    /// Splits `args` into the call operands and the arguments that are passed in `@rc.passed`.
    fn split_arguments(&self, args: &[Val]) -> (Vals, Vals) {
        let mut remaining_counts = self.operand_limits;
        let mut operands = Vals::new();
        let mut in_memory = Vals::new();
        for &arg in args {
            let remaining_count = &mut remaining_counts[usize::from(matches!(arg.slot, Slot::F32 | Slot::F64))];
            if *remaining_count > 0 {
                *remaining_count -= 1;
                operands.push(arg);
            } else {
                in_memory.push(arg);
            }
        }
        (operands, in_memory)
    }

    fn get_returned_slots(&self) -> &[Slot] {
        if self.has_result_pointer { &[] } else { &self.results }
    }

    /// Displays the convention's name and the return type, which precede the function's name.
    pub fn format_result(&self) -> impl Display {
        fmt::from_fn(|f| write!(f, "{}{}", self.name, format_result_type(self.get_returned_slots())))
    }
}

impl Plan<'_> {
    pub fn choose_convention(&self, signature: &Signature, has_tail_calls: bool) -> CallingConvention {
        let results = self.flatten_params(&signature.results);
        let float_count = results.iter().filter(|slot| matches!(slot, Slot::F32 | Slot::F64)).count();
        // LLVM cannot make a tail call whose results it must itself put in memory.
        let (name, result_register_count) =
            if self.options.target.is_posix() { ("tailcc ", 3) } else { ("fastcc ", 1) };
        let has_result_pointer = has_tail_calls && results.len() > result_register_count || float_count > 2;
        let operand_limits = match self.options.target {
            Target::Wasm32 if has_tail_calls => [0, 0],
            Target::X86_64 if has_tail_calls => {
                [X86_64_INTEGER_REGISTERS - usize::from(has_result_pointer), X86_64_FLOAT_REGISTERS]
            }
            _ => [usize::MAX; 2],
        };
        CallingConvention { name: if has_tail_calls { name } else { "" }, results, has_result_pointer, operand_limits }
    }

    /// Returns the maximum number of arguments that one call passes in `@rc.passed`, which has a 64-bit word for each.
    pub fn count_passed_arguments(&self) -> usize {
        let count_for_signature = |signature: &Signature, closure: Option<Slot>| {
            let slots = closure.into_iter().chain(self.flatten_params(&signature.params));
            let args: Vals = slots.map(|slot| Val::bits(slot, 0)).collect();
            self.choose_convention(signature, true).split_arguments(&args).1.len()
        };
        let function_counts =
            self.get_tail_callers().map(|func| count_for_signature(&self.decls.funcs[func].signature, None));
        let closure_counts = self.usage.filter_facts(|fact| match fact {
            Fact::TailCallsClosure(ty) => Some(count_for_signature(self.decls.types.closure(ty)?, Some(Slot::Ptr))),
            _ => None,
        });
        function_counts.chain(closure_counts).max().unwrap_or(0)
    }

    /// Returns whether `func` is defined, and a plain `call` with the slots of its signature can call it.
    pub fn has_default_convention(&self, func: FuncId) -> bool {
        let decl = &self.decls.funcs[func];
        decl.is_defined()
            && !self.needs_tail_convention(func)
            && !self.choose_convention(&decl.signature, false).has_result_pointer
    }

    fn has_musttail(&self) -> bool {
        self.options.target.is_posix() || self.options.target == Target::Wasm32
    }

    /// Displays the symbol of the defined function `func`. It cannot collide with a C symbol.
    pub fn format_function_symbol(&self, func: FuncId) -> impl Display {
        let name = self.decls.funcs[func].name.as_bytes();
        fmt::from_fn(move |f| {
            f.write_str("@\"rc:")?;
            // A symbol cannot contain a NUL. The byte 0xFF replaces it, and never occurs in UTF-8.
            for (index, segment) in name.split(|&byte| byte == 0).enumerate() {
                write!(f, "{}{}", if index > 0 { "\\FF" } else { "" }, escape_bytes(segment))?;
            }
            f.write_str("\"")
        })
    }
}

impl FunctionWriter<'_> {
    /// Returns the attributes that follow a call's arguments. LLVM drops the debug locations of a callee that it
    /// inlines at a call without one.
    fn get_call_attributes(&self, may_inline: bool) -> &'static str {
        let lacks_location = self.plan.options.debug_info && self.debug_suffix.is_empty();
        if lacks_location || !may_inline { " noinline" } else { "" }
    }

    /// Returns whether LLVM may inline a call in the current block. In a large module only hot code is worth the time.
    fn may_inline_calls(&self) -> bool {
        !(self.optimizes_for_size && self.plan.hotness.is_selective)
    }

    fn get_passed_argument_address(&mut self, index: usize) -> Val {
        let storage = self.plan.get_thread_local_storage();
        let count = self.plan.passed_argument_count;
        let definition = format!("@rc.passed = internal {storage} [{count} x i64] zeroinitializer, align 8\n");
        self.dependencies.insert(Dependency::Declaration(definition));
        emit_value!(self, Slot::Ptr, "getelementptr inbounds [{count} x i64], ptr @rc.passed, i32 0, i32 {index}")
    }

    /// Stores those of `args` that the next call passes in memory, and returns the rest, which are its operands.
    fn pass_arguments(&mut self, convention: &CallingConvention, args: &[Val]) -> Vals {
        let (operands, in_memory) = convention.split_arguments(args);
        for (index, arg) in in_memory.iter().enumerate() {
            let address = self.get_passed_argument_address(index);
            emit!(self, "store {arg}, {address}");
        }
        operands
    }

    /// Loads those of the registers `params` that are passed in memory, and returns the rest, which the function must
    /// declare as its parameters.
    pub fn receive_params(&mut self, convention: &CallingConvention, params: &[Val]) -> Vals {
        let (operands, in_memory) = convention.split_arguments(params);
        for (index, param) in in_memory.iter().enumerate() {
            let address = self.get_passed_argument_address(index);
            emit!(self, "{param:#} = load {}, {address}", type_name(param.slot));
        }
        operands
    }

    /// Returns stack memory for `word_count` results. Each call reads its results at once, so all calls share it.
    fn get_result_buffer(&mut self, word_count: usize) -> Val {
        if let Some(&(_, buffer)) = self.result_buffers.iter().find(|&&(count, _)| count == word_count) {
            return buffer;
        }
        let buffer = self.emit_alloca(WORD_BYTES * word_count as u32, WORD_BYTES);
        self.result_buffers.push((word_count, buffer));
        buffer
    }

    fn call_with_convention(
        &mut self,
        convention: &CallingConvention,
        callee: impl Display,
        may_inline: bool,
        args: &[Val],
    ) -> Vals {
        let operands = self.pass_arguments(convention, args);
        let mut result_pointer = None;
        if convention.has_result_pointer {
            result_pointer = Some(self.get_result_buffer(convention.results.len()));
        }
        let result = convention.format_result();
        let operands = join_with_commas(result_pointer.iter().chain(&operands));
        let attributes = self.get_call_attributes(may_inline);
        let call = format_args!("call {result} {callee}({operands}){attributes}");
        let mut results = self.emit_call_text(call, convention.get_returned_slots());
        if let Some(result_pointer) = result_pointer {
            for (&slot, index) in convention.results.iter().zip(0..) {
                let address = self.offset_pointer(result_pointer, i64::from(WORD_BYTES) * index);
                results.push(emit_value!(self, slot, "load {}, {address}", type_name(slot)));
            }
        }
        results
    }

    /// Emits a return of `results`, through `result_pointer` if the function has one.
    pub fn return_results(&mut self, result_pointer: Option<Val>, results: &[Val]) {
        let Some(result_pointer) = result_pointer else { return self.emit_return(results) };
        for (result, index) in results.iter().zip(0..) {
            let address = self.offset_pointer(result_pointer, i64::from(WORD_BYTES) * index);
            emit!(self, "store {result}, {address}");
        }
        self.emit_return(&[]);
    }

    fn emit_tail_call(
        &mut self,
        signature: &Signature,
        callee: impl Display,
        result_pointer: Option<Val>,
        args: &[Val],
    ) {
        let convention = self.plan.choose_convention(signature, true);
        let marker = if self.plan.has_musttail() { "musttail" } else { "tail" };
        let args = self.pass_arguments(&convention, args);
        let result = convention.format_result();
        let args = join_with_commas(result_pointer.iter().chain(&args));
        let attributes = self.get_call_attributes(self.may_inline_calls());
        if convention.get_returned_slots().is_empty() {
            emit!(self, "{marker} call {result} {callee}({args}){attributes}");
            return self.emit_return(&[]);
        }
        let returned = emit_value!(self, Slot::Ptr, "{marker} call {result} {callee}({args}){attributes}");
        self.end_block(format_args!("ret {} {returned:#}", format_result_type(convention.get_returned_slots())));
    }

    pub fn call_defined(&mut self, func: FuncId, args: &[Val]) -> Vals {
        let plan = self.plan;
        let convention = plan.choose_convention(&plan.decls.funcs[func].signature, plan.needs_tail_convention(func));
        let may_inline = self.may_inline_calls() || plan.sole_callers.contains_key(&func);
        self.call_with_convention(&convention, plan.format_function_symbol(func), may_inline, args)
    }

    /// Calls `func` from a function that C calls.
    ///
    /// The caller may be a signal handler that has interrupted a call between the stores and the loads of its arguments
    /// in `@rc.passed`, so those are saved and restored. It may also be a new thread, which has no signal stack yet.
    pub fn call_from_c(&mut self, func: FuncId, args: &[Val]) -> Vals {
        let plan = self.plan;
        if plan.has_threads && plan.is_executable {
            self.call_runtime("@rc.overflow.enter", &[]);
        }
        if !plan.has_threads || plan.passed_argument_count == 0 {
            return self.call_defined(func, args);
        }
        let byte_count = WORD_BYTES * plan.passed_argument_count as u32;
        let passed = self.get_passed_argument_address(0);
        let saved = self.emit_alloca(byte_count, WORD_BYTES);
        self.call_runtime("@rc.move", &[saved, passed, Val::i64(byte_count)]);
        let results = self.call_defined(func, args);
        self.call_runtime("@rc.move", &[passed, saved, Val::i64(byte_count)]);
        results
    }

    /// Calls `func`, which is defined or extern. `args` has the slots of each argument.
    fn call_function(&mut self, func: FuncId, args: &[Vals]) -> Vals {
        let callee = &self.plan.decls.funcs[func];
        if callee.is_defined() {
            return self.call_defined(func, &args.concat());
        }
        let types = callee.signature.params.iter().map(|param| param.ty);
        self.call_extern(func, &types.zip(args.iter().cloned()).collect::<Vec<_>>())
    }

    /// Calls a deinit, or the retain or release function of a foreign type.
    pub fn call_hook(&mut self, func: FuncId, pointer: Val) {
        self.call_function(func, &[[pointer].into()]);
    }

    pub fn call_without_arguments(&mut self, func: FuncId) -> Vals {
        self.call_function(func, &[])
    }

    /// Prevents LLVM from changing the signature of `name`, a function that ends in a tail call. LLVM 15 would remove a
    /// result that no caller uses, and then reject that call.
    pub fn preserve_signature(&mut self, name: impl Display, signature: &Signature) {
        if self.plan.has_musttail() && !self.plan.choose_convention(signature, true).get_returned_slots().is_empty() {
            self.dependencies.insert(Dependency::PreservedSignature(name.to_string()));
        }
    }

    pub fn become_function(&mut self, func: FuncId, result_pointer: Option<Val>, args: &[Val]) {
        let plan = self.plan;
        self.emit_tail_call(&plan.decls.funcs[func].signature, plan.format_function_symbol(func), result_pointer, args);
    }

    /// Calls the closure of type `ty` that is the first of `args`.
    pub fn call_closure(&mut self, ty: Type, args: &[Val]) -> Vals {
        let Some(signature) = self.plan.decls.types.closure(ty) else { return Vals::new() };
        self.dependencies.insert(Dependency::Helper(Helper::Call(ty)));
        self.call_with_convention(
            &self.plan.choose_convention(signature, false),
            Helper::Call(ty),
            self.may_inline_calls(),
            args,
        )
    }

    pub fn become_closure(&mut self, ty: Type, result_pointer: Option<Val>, args: &[Val]) {
        let Some(signature) = self.plan.decls.types.closure(ty) else { return };
        self.dependencies.insert(Dependency::Helper(Helper::Become(ty)));
        self.emit_tail_call(signature, Helper::Become(ty), result_pointer, args);
    }

    /// Defines `helper`, which calls a closure of type `ty`.
    ///
    /// A closure has no code pointer, but an id that selects one of the functions of its type. Each call site gets its
    /// own branch on that id, which the processor predicts far better than a shared branch.
    pub fn define_closure_call(mut self, helper: Helper, ty: Type) -> ModuleFragment {
        let plan = self.plan;
        let Some(signature) = plan.decls.types.closure(ty) else { return ModuleFragment::default() };
        let is_tail_call = matches!(helper, Helper::Become(_));
        let convention = plan.choose_convention(signature, is_tail_call);
        let result_pointer = convention.has_result_pointer.then(|| self.create_register(Slot::Ptr));
        let closure = self.create_register(Slot::Ptr);
        let params: Vec<Vals> =
            signature.params.iter().map(|param| self.create_registers(plan.shapes.slots(param.ty))).collect();
        let all_params = [&[closure][..], &params.concat()].concat();
        let declared_params = self.receive_params(&convention, &all_params);
        if is_tail_call {
            self.preserve_signature(helper, signature);
        }
        let emit_direct_call = |writer: &mut Self, record: &Record| {
            let func = record.functions[0];
            let mut args = writer.load_captures(closure, record);
            args.extend_from_slice(&params);
            if is_tail_call {
                writer.release_value(ty, &[closure]);
            }
            if is_tail_call && plan.decls.funcs[func].is_defined() {
                writer.become_function(func, result_pointer, &args.concat());
            } else {
                let results = writer.call_function(func, &args);
                writer.return_results(result_pointer, &results);
            }
        };
        let records = plan.get_records(Referent::Of(ty));
        match helper {
            Helper::CallRecord(_, record_index) => {
                let record = &records[record_index as usize];
                self.optimizes_for_size = !plan.hotness.is_hot(record.functions[0]);
                emit_direct_call(&mut self, record)
            }
            Helper::Call(_) if records.len() > MAX_SWITCH_TARGETS => {
                let callee = self.load_closure_target(ty, closure);
                let results = self.call_with_convention(&convention, format_args!("{callee:#}"), true, &all_params);
                self.return_results(result_pointer, &results);
            }
            _ => self.dispatch_on_record(Referent::Of(ty), closure, emit_direct_call),
        }
        let is_dispatch = matches!(helper, Helper::Call(_)) && records.len() > 1;
        let inlining = if is_dispatch { Inlining::Always } else { Inlining::Heuristic };
        let attributes = self.format_attributes(inlining);
        let result = convention.format_result();
        let params = join_with_commas(result_pointer.iter().chain(&declared_params));
        self.into_fragment(format_args!("internal {result} {helper}({params}) {attributes}"))
    }

    /// Loads the captures of `closure`, whose layout is `record`, and retains those that its function consumes.
    fn load_captures(&mut self, closure: Val, record: &Record) -> Vec<Vals> {
        let captures = self.load_members(TaggedPointer::untagged(closure), record);
        for (capture, param) in captures.iter().zip(&self.plan.decls.funcs[record.functions[0]].signature.params) {
            if !param.is_borrowed() {
                self.retain_value(param.ty, capture);
            }
        }
        captures
    }

    /// Returns the address of the [helper](Helper::CallRecord) that calls `closure`.
    fn load_closure_target(&mut self, ty: Type, closure: Val) -> Val {
        let records = self.plan.get_records(Referent::Of(ty));
        let helpers = (0..records.len() as u32).map(|record_index| Helper::CallRecord(ty, record_index));
        // The discriminants need not be consecutive.
        let count = records.iter().map(|record| record.discriminant as usize + 1).max().unwrap_or(0);
        let mut entries = vec![Val::NULL; count];
        for (record, helper) in records.iter().zip(helpers) {
            entries[record.discriminant as usize] = self.get_helper_address(helper);
        }
        let table = format!("@rc.Forms.{}", ty.as_u32());
        let entries = join_with_commas(&entries);
        self.dependencies
            .insert(Dependency::Declaration(format!("{table} = internal constant [{count} x ptr] [{entries}]\n")));
        let record_index = self.load_record_case(Referent::Of(ty), closure);
        let record_index = self.coerce_to_slot(record_index, Slot::I64);
        let entry = emit_value!(self, Slot::Ptr, "getelementptr inbounds ptr, ptr {table}, {record_index}");
        emit_value!(self, Slot::Ptr, "load ptr, {entry}")
    }
}

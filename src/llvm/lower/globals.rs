//! Globals: their storage, their initialization at first use, and their destruction at exit.
//!
//! A global with an initializer also has an initialization state, which `runtime/globals.ll` describes. A front end may
//! create thousands of `const`s, so those of one type share one initialization helper. The storage of each has a
//! *header* for that helper: the state, and the address of the initializer.

use super::runtime_layout::GLOBAL_STATE_WORDS;
use crate::analysis::shape::Slot;
use crate::ir::{Global, GlobalId, Init, Pos, Type};
use crate::layout::AliasClass;
use crate::llvm::function_writer::{
    BranchProbability, Dependency, FunctionWriter, Inlining, Val, Vals, emit, emit_value, join_with_commas, type_name,
};
use crate::llvm::helper::{Action, Helper, ModuleFragment};
use crate::llvm::metadata;
use crate::llvm::plan::Plan;
use cranelift_entity::EntityRef;
use std::fmt::{self, Display, Write};

/// The number of members in the header of a global's storage, and the index of the initializer among them.
const HEADER_MEMBER_COUNT: usize = 2;
const INITIALIZER_INDEX: usize = 1;

/// Displays the type of a pointer into `address_space`.
fn format_pointer_type(address_space: u32) -> impl Display {
    fmt::from_fn(
        move |f| if address_space == 0 { f.write_str("ptr") } else { write!(f, "ptr addrspace({address_space})") },
    )
}

impl Plan<'_> {
    /// Returns the LLVM type of the storage for a value of `ty`.
    fn format_storage_type(&self, ty: Type, has_header: bool) -> String {
        let header = format!("[{GLOBAL_STATE_WORDS} x i64], ptr");
        let slots = self.shapes.slots(ty).iter().map(|&slot| type_name(slot));
        format!("{{{}}}", join_with_commas(has_header.then_some(header.as_str()).into_iter().chain(slots)))
    }

    /// Returns whether the storage of `global` has a header, for [`Helper::InitializeConst`].
    fn has_header(&self, global: &Global) -> bool {
        let Init::Initializer(initializer) = global.init else { return false };
        global.is_const && global.addrspace == 0 && self.has_default_convention(initializer)
    }

    /// Returns the value of `global` at program start, if that is a constant.
    fn get_initial_value(&self, global: &Global) -> Option<Vals> {
        match &global.init {
            Init::Constant(_) => Some(self.constants.by_global[&global.place].clone()),
            Init::Initializer(_) | Init::Extern => None,
        }
    }

    /// Defines the storage of the module's own globals. A `const` whose value is a constant needs none.
    pub fn define_globals(&self, text: &mut String) {
        for (id, global) in &self.decls.globals {
            let value = match self.get_initial_value(global) {
                _ if global.init == Init::Extern => continue,
                Some(_) if global.is_const => continue,
                Some(value) => format!("{{{}}}", join_with_commas(&value)),
                None if let Init::Initializer(initializer) = global.init
                    && self.has_header(global) =>
                {
                    let initializer = self.format_function_symbol(initializer);
                    let mut members = format!("[{GLOBAL_STATE_WORDS} x i64] zeroinitializer, ptr {initializer}");
                    for &slot in self.shapes.slots(global.ty) {
                        _ = write!(members, ", {}", Val::bits(slot, 0));
                    }
                    format!("{{{members}}}")
                }
                None => {
                    let state_type = format_args!("[{GLOBAL_STATE_WORDS} x i64]");
                    _ = writeln!(
                        text,
                        "@rc.state.{} = internal global {state_type} zeroinitializer, align 8",
                        id.index()
                    );
                    "zeroinitializer".to_owned()
                }
            };
            let address_space = global.addrspace;
            let ty = self.format_storage_type(global.ty, self.has_header(global));
            _ = writeln!(text, "@rc.global.{} = internal addrspace({address_space}) global {ty} {value}", id.index());
        }
    }
}

impl FunctionWriter<'_> {
    fn get_state_address(&mut self, id: GlobalId) -> Val {
        let kind = if self.plan.has_header(&self.plan.decls.globals[id]) { "global" } else { "state" };
        emit_value!(self, Slot::Ptr, "bitcast ptr @rc.{kind}.{} to ptr", id.index())
    }

    pub fn ensure_initialized(&mut self, id: GlobalId, pos: Pos) {
        let global = &self.plan.decls.globals[id];
        if self.is_check_redundant || !matches!(global.init, Init::Initializer(_)) {
            return;
        }
        let has_header = self.plan.has_header(global);
        let (state, site) = (self.get_state_address(id), self.get_trap_site(pos));
        let emit_initialization = |writer: &mut Self| {
            if has_header {
                writer.call_helper(Helper::InitializeConst(global.ty), &[state, site], &[]);
            } else {
                writer.call_helper(Helper::Initialize(id), &[site], &[]);
            }
        };
        if has_header && self.optimizes_for_size {
            emit_initialization(self);
        } else {
            self.emit_if_uninitialized(state, emit_initialization);
        }
    }

    fn emit_if_uninitialized(&mut self, state: Val, emit_then: impl FnOnce(&mut Self)) {
        let is_uninitialized = self.call_runtime_for_value("@rc.global.is_missing", &[state], Slot::Bool);
        self.emit_if(is_uninitialized, BranchProbability::Unlikely, emit_then);
    }

    /// Returns the typed address operand, followed by the alias tag, for the slot at `index` of the global `id`, whose
    /// address is `base`.
    fn format_slot_operand(&mut self, id: GlobalId, base: &str, index: usize) -> String {
        let global = &self.plan.decls.globals[id];
        let pointer_type = format_pointer_type(global.addrspace);
        let tag = metadata::get_alias_tag(self.plan.decls, AliasClass::Place(global.place));
        let has_header = self.plan.has_header(global);
        let index = if has_header { HEADER_MEMBER_COUNT + index } else { index };
        if index == 0 {
            return format!("{pointer_type} {base}, !tbaa !{tag}");
        }
        let ty = self.plan.format_storage_type(global.ty, has_header);
        let address = emit_value!(self, Slot::Ptr, "getelementptr {ty}, {pointer_type} {base}, i32 0, i32 {index}");
        format!("{pointer_type} {address:#}, !tbaa !{tag}")
    }

    fn load_global_at(&mut self, id: GlobalId, base: &str) -> Vals {
        let mut value = Vals::new();
        for (index, &slot) in self.plan.shapes.slots(self.plan.decls.globals[id].ty).iter().enumerate() {
            let address = self.format_slot_operand(id, base, index);
            value.push(emit_value!(self, slot, "load {}, {address}", type_name(slot)));
        }
        value
    }

    pub fn load_global(&mut self, id: GlobalId) -> Vals {
        let global = &self.plan.decls.globals[id];
        if global.is_const
            && let Some(value) = self.plan.get_initial_value(global)
        {
            return value;
        }
        self.load_global_at(id, &format!("@rc.global.{}", id.index()))
    }

    pub fn store_global(&mut self, id: GlobalId, value: &[Val]) {
        for (index, scalar) in value.iter().enumerate() {
            let address = self.format_slot_operand(id, &format!("@rc.global.{}", id.index()), index);
            emit!(self, "store {scalar}, {address}");
        }
    }

    /// Emits the code of `emit_body`, to run only if this thread must initialize the global that has `state`.
    fn emit_once(&mut self, state: Val, site: Val, emit_body: impl FnOnce(&mut Self)) {
        self.optimizes_for_size = true;
        let must_initialize = self.call_runtime_for_value("@rc.global.begin", &[state, site], Slot::Bool);
        self.emit_if(must_initialize, BranchProbability::Even, |writer| {
            emit_body(writer);
            writer.call_runtime("@rc.global.mark_initialized", &[state]);
        });
    }

    pub fn define_initialize(self, id: GlobalId) -> ModuleFragment {
        self.define(Helper::Initialize(id), Inlining::Never, &[Slot::I64], |writer, site| {
            let global = &writer.plan.decls.globals[id];
            let state = writer.get_state_address(id);
            let Init::Initializer(initializer) = global.init else { return [] };
            writer.emit_once(state, site[0], |writer| {
                let value = writer.call_without_arguments(initializer);
                writer.store_global(id, &value);
                if global.is_const {
                    writer.visit_reachable(Action::Share, global.ty, &value);
                } else if global.ty.is_counted() {
                    writer.register_destroy(id);
                }
            });
            []
        })
    }

    /// Defines the helper that all the `const`s of type `ty` share. Its parameters are the storage and the trap site.
    pub fn define_initialize_const(self, ty: Type) -> ModuleFragment {
        let storage_type = self.plan.format_storage_type(ty, true);
        self.define(Helper::InitializeConst(ty), Inlining::Never, &[Slot::Ptr, Slot::I64], |writer, params| {
            let (storage, site) = (params[0], params[1]);
            let get_member_address = |writer: &mut Self, index: usize| {
                emit_value!(writer, Slot::Ptr, "getelementptr {storage_type}, {storage}, i32 0, i32 {index}")
            };
            writer.emit_if_uninitialized(storage, |writer| {
                writer.emit_once(storage, site, |writer| {
                    let address = get_member_address(writer, INITIALIZER_INDEX);
                    let initializer = emit_value!(writer, Slot::Ptr, "load ptr, {address}");
                    let slots = writer.plan.shapes.slots(ty);
                    let value = writer.emit_call("call", format_args!("{initializer:#}"), &[], slots);
                    for (scalar, index) in value.iter().zip(HEADER_MEMBER_COUNT..) {
                        let address = get_member_address(writer, index);
                        emit!(writer, "store {scalar}, {address}");
                    }
                    writer.visit_reachable(Action::Share, ty, &value);
                });
            });
            []
        })
    }

    /// Returns whether `__cxa_atexit` can forward the address of the global `id`. A pointer cannot change its address
    /// space.
    fn can_pass_address_at_exit(&self, id: GlobalId) -> bool {
        self.plan.decls.globals[id].addrspace == self.plan.options.target.get_atexit_address_space()
    }

    fn register_destroy(&mut self, id: GlobalId) {
        let destroy = self.get_helper_address(Helper::Destroy(id));
        let pointer_type = format_pointer_type(self.plan.options.target.get_atexit_address_space());
        let argument =
            if self.can_pass_address_at_exit(id) { format!("@rc.global.{}", id.index()) } else { "null".into() };
        self.dependencies.insert(Dependency::Runtime("@rc.at_exit"));
        emit!(self, "call void @rc.at_exit({destroy}, {pointer_type} {argument})");
    }

    pub fn define_destroy(mut self, id: GlobalId) -> ModuleFragment {
        let state = self.get_state_address(id);
        let is_initialized = self.call_runtime_for_value("@rc.global.end", &[state], Slot::Bool);
        let is_uninitialized = self.emit_binary("xor", is_initialized, Val::TRUE);
        self.emit_if(is_uninitialized, BranchProbability::Unlikely, |writer| writer.emit_return(&[]));
        let was_running = self.set_running(Val::TRUE);
        let value =
            if self.can_pass_address_at_exit(id) { self.load_global_at(id, "%global") } else { self.load_global(id) };
        self.release_value(self.plan.decls.globals[id].ty, &value);
        self.set_running(was_running);
        self.emit_return(&[]);
        let pointer_type = format_pointer_type(self.plan.options.target.get_atexit_address_space());
        self.into_fragment(format_args!("internal void {}({pointer_type} %global) #0", Helper::Destroy(id)))
    }

    /// Defines the function that runs last in a program with counters. It excludes what the `const`s reach from the
    /// leaks, and prints the report.
    pub fn define_report(self) -> ModuleFragment {
        self.define("@rc.finish", Inlining::Heuristic, &[], |writer, _| {
            let plan = writer.plan;
            for (id, global) in &plan.decls.globals {
                if plan.options.counts && global.is_const && matches!(global.init, Init::Initializer(_)) {
                    let state = writer.get_state_address(id);
                    let is_uninitialized = writer.call_runtime_for_value("@rc.global.is_missing", &[state], Slot::Bool);
                    let is_initialized = writer.emit_binary("xor", is_uninitialized, Val::TRUE);
                    writer.emit_if(is_initialized, BranchProbability::Even, |writer| {
                        let value = writer.load_global(id);
                        writer.visit_reachable(Action::Spare, global.ty, &value);
                    });
                }
            }
            writer.call_runtime("@rc.report", &[]);
            []
        })
    }
}

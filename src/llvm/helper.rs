//! The functions that are generated for a type or a declaration. Each is defined only if it is referenced.

use super::function_writer::{Dependency, FunctionWriter, Inlining, Val, Vals, format_result_type, join_with_commas};
use super::lower::{CollectorHelper, Operation};
use super::plan::Plan;
use crate::analysis::shape::Slot;
use crate::ir::{CompareOp, FuncId, GlobalId, Type};
use crate::layout::Referent;
use cranelift_entity::EntityRef;
use rustc_hash::FxHashSet;
use std::fmt::{self, Display};

/// An operation on each reference in a value. All except `Retain` take one more operand, the *context*.
///
/// The variants' names are part of the helpers' symbols.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Action {
    Retain,
    /// The context is the remaining recursion depth for drop glue.
    Release,
    /// Adds the release of the reference to a work list, the context.
    Defer,
    /// Adds the referent to a work list that makes its reference count atomic.
    Share,
    /// Adds the referent to a work list that marks it, at exit, as reachable from a `const` and so not leaked.
    Spare,
}

impl Action {
    /// Returns the slot of the context operand, if there is one.
    pub fn get_context_slot(self) -> Option<Slot> {
        match self {
            Action::Retain => None,
            Action::Release => Some(Slot::I32),
            Action::Defer | Action::Share | Action::Spare => Some(Slot::Ptr),
        }
    }
}

/// An array operation that has a helper. The variants' names are part of the helpers' symbols.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ArrayOp {
    Fill,
    /// Makes the array unique, with capacity for a given number of additional elements.
    Own,
    Set,
    Exchange,
    Reserve,
    Push,
    Pop,
    Append,
    Slice,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Helper {
    /// Applies the action to each reference in a value of the type.
    Visit(Action, Type),
    /// Applies the action to the counted payload of an `any`.
    VisitErased(Action),
    /// Applies the action to a large integer of the boxed type, and to the reference that it may own.
    VisitLarge(Action, Type),
    /// The out-of-line form of an operation on a value of the type.
    Outlined(Operation, Type),
    /// Processes one entry of a work list.
    Step(Action, Referent),
    /// Drop glue: frees an allocation that has lost its last reference, and releases or defers its members.
    Drop(Action, Referent),
    /// The drop glue of a tree that works level by level.
    DropInBatches(Type),
    /// Releases a non-unique cell of this variant, and returns a new cell with the same fields.
    Clone(Type, u32),
    Array(ArrayOp, Type),
    /// Compares two arrays of scalars of this type.
    Compare(CompareOp, Type),
    /// Moves a value into a new box for C.
    Box(Type),
    /// Consumes a box, and returns its contents.
    Unbox(Type),
    ReleaseBox(Type),
    /// Calls a closure of this type.
    Call(Type),
    /// Calls a closure of this type that is known to have the record at this index.
    CallRecord(Type, u32),
    /// Consumes a closure of this type in a tail call.
    Become(Type),
    /// The wrapper of a function that has C's calling convention.
    Callback(FuncId),
    /// Calls this extern, with the boxing and the guard that its signature needs.
    CallExtern(FuncId),
    /// Checks that no other module defines this extern with counted types.
    Guard(FuncId),
    /// Runs the initializer of a global.
    Initialize(GlobalId),
    /// Runs a given initializer of a given `const` of this type, unless it has run.
    InitializeConst(Type),
    /// Destroys a global at exit.
    Destroy(GlobalId),
    /// A part of the cycle collector.
    Collector(CollectorHelper),
}

impl Display for Referent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Referent::Of(ty) => write!(f, "{}", ty.index()),
            Referent::Weak(ty) => write!(f, "weak{}", ty.index()),
            Referent::Box(ty) => write!(f, "box{}", ty.index()),
        }
    }
}

impl Display for Helper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Helper::Visit(action, ty) => write!(f, "@rc.{action:?}.{}", ty.index()),
            Helper::VisitErased(action) => write!(f, "@rc.{action:?}.erased"),
            Helper::VisitLarge(action, ty) => write!(f, "@rc.{action:?}.Large.{}", ty.index()),
            Helper::Outlined(operation, ty) => write!(f, "@rc.Outlined.{operation}.{}", ty.index()),
            Helper::Step(action, referent) => write!(f, "@rc.Step.{action:?}.{referent}"),
            Helper::Drop(action, referent) => write!(f, "@rc.Drop.{action:?}.{referent}"),
            Helper::DropInBatches(ty) => write!(f, "@rc.DropInBatches.{}", ty.index()),
            Helper::Clone(ty, variant) => write!(f, "@rc.Clone.{}.{variant}", ty.index()),
            Helper::Array(op, ty) => write!(f, "@rc.{op:?}.{}", ty.index()),
            Helper::Compare(op, ty) => write!(f, "@rc.Compare.{op:?}.{}", ty.index()),
            Helper::Box(ty) => write!(f, "@rc.Box.{}", ty.index()),
            Helper::Unbox(ty) => write!(f, "@rc.Unbox.{}", ty.index()),
            Helper::ReleaseBox(ty) => write!(f, "@rc.ReleaseBox.{}", ty.index()),
            Helper::Call(ty) => write!(f, "@rc.Call.{}", ty.index()),
            Helper::CallRecord(ty, record_index) => write!(f, "@rc.Call.{}.{record_index}", ty.index()),
            Helper::Become(ty) => write!(f, "@rc.Become.{}", ty.index()),
            Helper::CallExtern(func) => write!(f, "@rc.CallExtern.{}", func.index()),
            Helper::InitializeConst(ty) => write!(f, "@rc.InitializeConst.{}", ty.index()),
            Helper::Guard(func) => write!(f, "@rc.Guard.{}", func.index()),
            Helper::Callback(func) => write!(f, "@rc.Callback.{}", func.index()),
            Helper::Destroy(global) => write!(f, "@rc.Destroy.{}", global.index()),
            Helper::Collector(helper) => helper.fmt(f),
            Helper::Initialize(global) => write!(f, "@rc.Build.{}", global.index()),
        }
    }
}

/// The text of some definitions, and their dependencies.
#[derive(Default)]
pub struct ModuleFragment {
    pub text: String,
    pub dependencies: FxHashSet<Dependency>,
}

impl FromIterator<ModuleFragment> for ModuleFragment {
    fn from_iter<I: IntoIterator<Item = ModuleFragment>>(fragments: I) -> ModuleFragment {
        let mut texts = Vec::new();
        let mut dependencies = FxHashSet::default();
        for fragment in fragments {
            texts.push(fragment.text);
            dependencies.extend(fragment.dependencies);
        }
        let text = if let [only] = &mut texts[..] { std::mem::take(only) } else { texts.concat() };
        ModuleFragment { text, dependencies }
    }
}

impl<'a> FunctionWriter<'a> {
    /// Returns the fragment that defines this function. `header` is the text between `define` and the opening brace.
    pub fn into_fragment(mut self, header: fmt::Arguments) -> ModuleFragment {
        ModuleFragment { text: self.finish_definition(header), dependencies: self.dependencies }
    }

    /// Defines the internal function `name`. `emit_body` receives its parameters and returns its results.
    pub fn define<R: IntoIterator<Item = Val>>(
        mut self,
        name: impl Display,
        inlining: Inlining,
        params: &[Slot],
        emit_body: impl FnOnce(&mut Self, &[Val]) -> R,
    ) -> ModuleFragment {
        let params = self.create_registers(params);
        let results: Vals = emit_body(&mut self, &params).into_iter().collect();
        self.emit_return(&results);
        let slots: Vec<Slot> = results.iter().map(|result| result.slot).collect();
        let attributes = self.format_attributes(inlining);
        self.into_fragment(format_args!(
            "internal {} {name}({}) {attributes}",
            format_result_type(&slots),
            join_with_commas(&params)
        ))
    }
}

impl Helper {
    /// Returns whether the helper is expected to run rarely, whatever calls it.
    fn is_cold(self, plan: &Plan) -> bool {
        let is_type_cold = |ty| !plan.hotness.is_type_hot(plan.decls, ty);
        match self {
            Helper::Visit(Action::Retain | Action::Release, _)
            | Helper::VisitErased(Action::Retain | Action::Release)
            | Helper::Outlined(Operation::Retain | Operation::Release, _) => false,
            Helper::Drop(Action::Release, Referent::Of(ty) | Referent::Box(ty) | Referent::Weak(ty))
            | Helper::Outlined(_, ty)
            | Helper::Clone(ty, _)
            | Helper::Box(ty)
            | Helper::Unbox(ty)
            | Helper::ReleaseBox(ty) => is_type_cold(ty),
            Helper::Visit(..) | Helper::VisitErased(_) | Helper::Step(..) | Helper::Drop(..) => {
                plan.hotness.is_selective
            }
            _ => matches!(self, Helper::Destroy(_) | Helper::VisitLarge(..)),
        }
    }

    pub fn define(self, plan: &Plan) -> ModuleFragment {
        let mut writer = FunctionWriter::new(plan);
        writer.optimizes_for_size = self.is_cold(plan);
        match self {
            Helper::Visit(action, ty) => writer.define_visit(action, ty),
            Helper::VisitErased(action) => writer.define_visit_erased(action),
            Helper::VisitLarge(action, ty) => writer.define_visit_large(action, ty),
            Helper::Step(action, referent) => writer.define_step(action, referent),
            Helper::Drop(action, referent) => writer.define_drop(action, referent),
            Helper::DropInBatches(ty) => writer.define_drop_in_batches(ty),
            Helper::Clone(ty, variant) => writer.define_clone(ty, variant),
            Helper::Array(op, ty) => writer.define_array_op(op, ty),
            Helper::Compare(op, ty) => writer.define_array_comparison(op, ty),
            Helper::Box(ty) => writer.define_box(ty),
            Helper::Unbox(ty) => writer.define_unbox(ty),
            Helper::ReleaseBox(ty) => writer.define_release_box(ty),
            Helper::Call(ty) | Helper::CallRecord(ty, _) | Helper::Become(ty) => writer.define_closure_call(self, ty),
            Helper::Outlined(operation, ty) => writer.define_outlined(operation, ty),
            Helper::CallExtern(func) => writer.define_extern_call(func),
            Helper::InitializeConst(ty) => writer.define_initialize_const(ty),
            Helper::Guard(func) => writer.define_guard(func),
            Helper::Callback(func) => writer.define_c_wrapper(func, "internal ", self),
            Helper::Collector(helper) => writer.define_collector_helper(helper),
            Helper::Initialize(global) => writer.define_initialize(global),
            Helper::Destroy(global) => writer.define_destroy(global),
        }
    }
}

//! The out-of-line forms of operations, which code that is not [hot](crate::analysis::HotnessEstimate) calls.
//!
//! An inline retain, release or allocation is several basic blocks, and LLVM's time grows with their number. Each
//! function here has the inline form as its body, so both forms have the same effects and the same counts.

use super::data::FieldList;
use crate::analysis::shape::Slot;
use crate::ir::Type;
use crate::llvm::function_writer::{FunctionWriter, Inlining, Val, Vals};
use crate::llvm::helper::{Helper, ModuleFragment};

/// An operation on a value of some type. The variants' names are part of the helpers' symbols.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Operation {
    Retain,
    Release,
    /// Creates a cell of this variant from its fields.
    Make(u32),
    /// Consumes a cell of this variant whose fields have been loaded, and releases the listed ones.
    Unpack(u32, FieldList),
    /// Moves a value into a new box for an `any`.
    Erase,
}

impl std::fmt::Display for Operation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Operation::Make(variant) => write!(f, "Make.{variant}"),
            Operation::Unpack(variant, unused_fields) => {
                write!(f, "Unpack.{variant}")?;
                unused_fields.iter().try_for_each(|index| write!(f, "_{index}"))
            }
            Operation::Retain | Operation::Release | Operation::Erase => write!(f, "{self:?}"),
        }
    }
}

impl FunctionWriter<'_> {
    /// Returns whether the current instruction should call an [`Operation`]. One that uses the cell cache cannot.
    pub fn should_outline(&self) -> bool {
        self.optimizes_for_size && self.cell_cache.is_none()
    }

    pub fn call_outlined(&mut self, operation: Operation, ty: Type, args: &[Val]) -> Vals {
        let results: &[Slot] = match operation {
            Operation::Retain | Operation::Release | Operation::Unpack(..) => &[],
            Operation::Make(_) | Operation::Erase => &[Slot::Ptr],
        };
        self.call_helper(Helper::Outlined(operation, ty), args, results)
    }

    pub fn define_outlined(self, operation: Operation, ty: Type) -> ModuleFragment {
        let plan = self.plan;
        let params = match operation {
            Operation::Make(variant) => plan.shapes.flatten_fields(plan.decls.types.fields(ty, variant)).to_vec(),
            _ => plan.shapes.slots(ty).to_vec(),
        };
        self.define(Helper::Outlined(operation, ty), Inlining::Never, &params, |writer, mut params| {
            match operation {
                Operation::Retain => writer.retain_value(ty, params),
                Operation::Release => writer.release_value(ty, params),
                Operation::Unpack(variant, unused_fields) => {
                    let record = plan.get_cell_record(ty, variant)?;
                    let fields = writer.load_fields(ty, variant, params);
                    writer.consume_cell(ty, record, params[0], &fields, &unused_fields.iter().collect::<Vec<_>>());
                }
                Operation::Make(variant) => {
                    let mut fields = Vec::new();
                    for field in plan.decls.types.fields(ty, variant) {
                        fields.extend(params.split_off(..plan.shapes.slots(field.ty).len()).map(Vals::from));
                    }
                    return Some(writer.create_record(plan.get_cell_record(ty, variant)?, &fields));
                }
                Operation::Erase => return Some(writer.create_record(plan.get_box_record(ty), &[params.into()])),
            }
            None
        })
    }
}

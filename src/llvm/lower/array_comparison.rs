//! Comparisons of two arrays of scalars. `ir/scalar.rs` defines their results.

use crate::analysis::shape::Slot;
use crate::ir::{BinaryOp, CompareOp, Pos, Type};
use crate::llvm::function_writer::{BranchProbability, FunctionWriter, Inlining, Val};
use crate::llvm::helper::{Helper, ModuleFragment};

impl FunctionWriter<'_> {
    /// Defines the helper that applies `op` to two arrays of `array_type`.
    pub fn define_array_comparison(self, op: CompareOp, array_type: Type) -> ModuleFragment {
        self.define(Helper::Compare(op, array_type), Inlining::Heuristic, &[Slot::Ptr; 2], |writer, arrays| {
            let arrays = [arrays[0], arrays[1]];
            let [left_length, right_length] = arrays.map(|array| writer.load_length(array));
            let result_by_length = writer.lower_comparison(op, Type::I64, left_length, right_length);
            if let CompareOp::Eq | CompareOp::Ne = op {
                let lengths_differ = writer.emit_icmp("ne", left_length, right_length);
                writer
                    .emit_if(lengths_differ, BranchProbability::Even, |writer| writer.emit_return(&[result_by_length]));
            }
            let common_length =
                writer.lower_binary(BinaryOp::UMin, Type::I64, left_length, right_length, Pos::default());
            writer.return_at_first_difference(op, array_type, arrays, common_length);
            [result_by_length]
        })
    }

    /// Emits a return of `op` applied to the first unequal pair among the first `length` elements of `arrays`, if any.
    fn return_at_first_difference(&mut self, op: CompareOp, array_type: Type, arrays: [Val; 2], length: Val) {
        let element_type = self.get_element_layout(array_type).ty;
        let return_if_unequal = |writer: &mut Self, op: CompareOp, ty: Type, left: Val, right: Val| {
            let is_unequal = writer.lower_comparison(CompareOp::Ne, ty, left, right);
            writer.emit_if(is_unequal, BranchProbability::Even, |writer| {
                let result = writer.lower_comparison(op, ty, left, right);
                writer.emit_return(&[result]);
            });
        };
        if let Some(memcmp_op) = find_memcmp_comparison(op, element_type) {
            let [left, right] = arrays.map(|array| self.compute_element_address(array_type, array, Val::i64(0u64)));
            let byte_count = self.emit_binary_literal("mul", length, self.get_stride(array_type).into());
            let order = self.call_runtime_for_value("@rc.array.compare_bytes", &[left, right, byte_count], Slot::I32);
            return return_if_unequal(self, memcmp_op, Type::I32, order, Val::i32(0));
        }
        self.emit_loop(Val::i64(0u64), length, |writer, index| {
            let [left, right] = arrays.map(|array| writer.load_element(array_type, array, index)[0]);
            return_if_unequal(writer, op, element_type, left, right);
        });
    }
}

/// Returns the comparison of `memcmp`'s result with zero that implements `op` on elements of `element_type`, if any
/// does.
fn find_memcmp_comparison(op: CompareOp, element_type: Type) -> Option<CompareOp> {
    match (op, element_type) {
        (CompareOp::Eq | CompareOp::Ne, _) if element_type.is_int() => Some(op),
        (CompareOp::ULt, Type::I8) => Some(CompareOp::Lt),
        (CompareOp::ULe, Type::I8) => Some(CompareOp::Le),
        (CompareOp::UGt, Type::I8) => Some(CompareOp::Gt),
        (CompareOp::UGe, Type::I8) => Some(CompareOp::Ge),
        _ => None,
    }
}

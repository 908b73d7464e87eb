//! The C `main` of an executable, which parses the arguments and calls the module's `@main`.

use crate::analysis::shape::Slot;
use crate::ir::FuncId;
use crate::llvm::function_writer::{FunctionWriter, Inlining, Val, Vals};
use crate::llvm::helper::ModuleFragment;
use crate::llvm::{Allocator, Target};

impl FunctionWriter<'_> {
    pub fn define_main(mut self, main: FuncId) -> ModuleFragment {
        let signature = &self.plan.decls.funcs[main].signature;
        let argc = self.create_register(Slot::I32);
        let argv = self.create_register(Slot::Ptr);
        self.call_runtime("@rc.arguments", &[argc, Val::i32(signature.params.len() as u32)]);
        let args: Vals = (0..signature.params.len() as u32)
            .map(|index| self.call_runtime_for_value("@rc.argument", &[argv, Val::i32(index + 1)], Slot::I64))
            .collect();
        if self.plan.options.allocator == Allocator::Pool && self.plan.options.target.is_linux() {
            self.call_runtime("@rc.advise.stack", &[]);
        }
        if self.plan.is_executable {
            self.call_runtime("@rc.process.start", &[]);
        }
        let was_running = self.set_running(Val::TRUE);
        let status = match self.call_defined(main, &args).first() {
            Some(&result) => self.coerce_to_slot(result, Slot::I32),
            None => Val::i32(0),
        };
        self.set_running(was_running);
        self.emit_return(&[status]);
        let name = if self.plan.options.target == Target::Wasm32 { "__main_argc_argv" } else { "main" };
        self.into_fragment(format_args!("i32 @{name}({argc}, {argv}) #{}", Inlining::Heuristic as u8))
    }
}

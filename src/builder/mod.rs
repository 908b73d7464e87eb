//! Builds a module from Rust, without going through text.
//!
//! Declare types, functions and globals with a [`ModuleBuilder`], in any order, and give each function its body with a
//! [`FunctionBuilder`]. In an `auto` function a front end neither builds SSA form nor inserts a `copy` or `destroy`.
//!
//! ```
//! use rcopt::builder::ModuleBuilder;
//! use rcopt::ir::{BinaryOp, CompareOp, Param, Signature, Type, Workers};
//!
//! let mut module = ModuleBuilder::new();
//! let list = module.declare_data("List");
//! let nil = module.add_variant(list, "Nil", &[])?;
//! let cons = module.add_variant(list, "Cons", &[("head", Type::I64), ("tail", list)])?;
//! let main = module.declare_function("main", Signature::new([Param::owned(Type::I64)], []))?;
//!
//! // Builds the list 1, 2, ... n from its end, and prints its head.
//! let mut f = module.define_auto(main)?;
//! let (n, items) = (f.variable("n", Type::I64)?, f.variable("items", list)?);
//! let (again, done) = (f.block("again"), f.block("done"));
//! let (empty, one) = (f.make(nil, &[])?, f.i64(1));
//! f.assign(n, f.params()[0])?;
//! f.assign(items, empty)?;
//! f.br(again)?;
//!
//! f.switch_to(again)?;
//! let (head, tail) = (f.read(n)?, f.read(items)?);
//! let longer = f.make(cons, &[head, tail])?;
//! let next = f.binary(BinaryOp::Sub, head, one)?;
//! f.assign(items, longer)?;
//! f.assign(n, next)?;
//! let more = f.compare(CompareOp::Ge, next, one)?;
//! f.branch(more, again, done)?;
//!
//! f.switch_to(done)?;
//! let first = f.field(longer, cons, 0)?;
//! f.print(&[first])?;
//! f.ret(&[])?;
//! f.finish()?;
//!
//! let module = module.finish(&Workers::default())?;
//! let mut output = Vec::new();
//! let outcome = rcopt::interp::run(&module, &[10], &mut output, &Default::default());
//! assert_eq!((&output[..], outcome.counts.leaked), (&b"1\n"[..], 0));
//! # Ok::<(), rcopt::builder::Error>(())
//! ```
//!
//! No method panics. A call that fails changes nothing, and its [`Error`] names the step that was missed:
//!
//! ```
//! # use rcopt::{builder::ModuleBuilder, ir::Signature};
//! let mut module = ModuleBuilder::new();
//! let main = module.declare_function("main", Signature::default())?;
//! let error = module.define(main)?.finish().unwrap_err();
//! assert_eq!(error.diagnostics()[0].message, "in `@main`: `^entry` has no terminator");
//! # Ok::<(), rcopt::builder::Error>(())
//! ```

mod function;
mod instructions;
mod module;
mod terminators;
#[cfg(test)]
mod tests;
mod variables;

pub use function::{Block, FunctionBuilder, Value};
pub use module::{ModuleBuilder, Variant};
pub use terminators::Target;
pub use variables::Variable;

pub use crate::ir::Error;

/// What the builder's methods return.
pub type Result<T = ()> = std::result::Result<T, Error>;

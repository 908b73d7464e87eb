//! A standalone reference-counting optimizer: ownership-aware SSA in, LLVM IR out.
//!
//! | to | use |
//! | --- | --- |
//! | read a module from text, or print one | [`text::load`], [`text::print`] |
//! | build one | [`builder`] |
//! | check one | [`verify::verify`] |
//! | optimize it | [`opt::Pipeline`] |
//! | run it without LLVM | [`interp::run`], [`interp::run_with_host`] |
//! | lower it | [`llvm::emit`], [`llvm::c_header`] |
//! | explain why each retain remains | [`explain::text`], [`explain::report`] |
//! | write a pass | [`opt`], [`ir`], [`analysis`] |
//!
//! ```
//! use rcopt::ir::Workers;
//! use rcopt::{interp, llvm, opt::Pipeline, text};
//!
//! let source = r#"
//!     fn @main(%n: i64) {
//!       %row = fill %n, 7
//!       %alias = copy %row
//!       %length = len %alias
//!       destroy %alias
//!       destroy %row
//!       print %length
//!       ret
//!     }"#;
//! let workers = Workers::default(); // this thread alone
//! let mut module = text::load(&[("row.rcir", source.as_bytes())], &workers)?;
//! Pipeline::default().run(&mut module, &workers)?;
//!
//! let mut output = Vec::new();
//! let outcome = interp::run(&module, &[3], &mut output, &interp::Options::default());
//! assert_eq!((output.as_slice(), outcome.counts.retains), (b"3\n".as_slice(), 0));
//!
//! let ir = llvm::emit(&module, &llvm::Options::default(), &workers)?;
//! assert!(ir.contains("@main("));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Outside `cli`, the library has no global state, touches no file, and starts threads only for [`Workers::new`](ir::Workers::new).
//! A [`Module`](ir::Module) owns all that it needs, and is `Send`.
//!
//! | feature | adds |
//! | --- | --- |
//! | `cli` (default) | The `rcopt` command, its subcommands for a front end of your own, and `testing` |
//! | `testing` | The program generator, the differential check and the reducer |
//! | `capi` | The C API |

pub use ir::Error;

// Each module uses only those above it.
pub mod ir;

pub mod analysis;

pub mod verify;

mod ownership;

pub mod text;

pub mod builder;

pub mod opt;

pub mod interp;

mod layout;

pub mod llvm;

pub mod explain;

#[cfg(feature = "testing")]
pub mod testing;

#[cfg(feature = "capi")]
pub mod capi;

#[cfg(feature = "cli")]
pub mod cli;

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct EmbeddingManual;

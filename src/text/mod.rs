//! The text format: reading it, printing it, and showing errors in it.
//!
//! | step | files |
//! | --- | --- |
//! | Text to tokens | `lexer`, `keywords`, `literal` |
//! | Tokens to a syntax tree | `parser`, `reader`, `syntax`, `expected`, and `grammar/rcir.lalrpop` |
//! | Items to declarations | `declare`, which fills a `scope` |
//! | Functions to bodies, in parallel | `function`, `instruction`, `constant`, `resolve` |
//! | All of that, and verifying | `load` |
//! | A module to text | `print` |
//! | Errors to text or JSON | `render`, `json`, `syntax_help`, `suggest` |

mod constant;
mod declare;
mod expected;
mod function;
mod instruction;
mod json;
mod keywords;
mod lexer;
mod literal;
mod load;
mod name_table;
mod parser;
mod print;
mod reader;
mod render;
mod resolve;
mod scope;
mod suggest;
mod syntax;
mod syntax_help;

lalrpop_util::lalrpop_mod!(
    #[allow(clippy::all, reason = "generated")]
    grammar,
    "/rcir.rs"
);

pub use crate::ir::Error as Errors;
pub use json::diagnostics_json;
pub use load::{load, load_owned, load_owned as load_stripped, parse};
pub use print::{print, write};
pub use render::render;

pub(crate) use json::format_message_json;
pub(crate) use load::read_unfinished;
pub(crate) use print::{FunctionPrinter, Printer};
pub(crate) use render::{render_note, show_location, show_plain};
pub(crate) use suggest::did_you_mean;
